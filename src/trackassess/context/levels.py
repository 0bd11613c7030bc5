"""The context at the levels of the context paper's section 4.3: by row, by step, by truth and overall."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from trackassess.alignment.rows import BRIDGED, IGNORED, UNCOVERED, tabulate_objects
from trackassess.alignment.scene import Scene
from trackassess.context.clutter import compute_uniform_clutter, measure_clutter
from trackassess.context.density import group_by_step, measure_neighbourhoods
from trackassess.context.mobility import compute_prediction
from trackassess.context.models import gate_volume
from trackassess.context.observation import ObservationSpace
from trackassess.core.job_schema import ContextMetadata
from trackassess.core.stacks import StackedTable, isolate_datasets, transpose_columns
from trackassess.core.table import Table
from trackassess.numerics.grouping import (
    compute_offsets,
    mark_equal_to_previous,
    sum_and_count,
    sum_by_group,
    sum_segments,
)
from trackassess.numerics.jit import Bools, Floats, Ints

DENSITY_METRICS = ("density", "predicted_density", "neighbours")
# On a uniform field, eq. 13 rarely expects more points in a gate than this factor times its count, plus the margin.
GATE_COUNT_FACTOR, GATE_COUNT_MARGIN = 4, 20


@dataclass(frozen=True)
class RowContext:
    """The context of the truth rows that count. Each array has one value for each of them."""

    rows: Ints | slice  # their indices in `scene.truth`
    object_index: Ints
    step: Ints
    densities: dict[str, Floats]  # `DENSITY_METRICS`; all but `neighbours` are NaN at a step with two targets
    mobility: Floats  # nats; minus infinity with no uncertainty, and NaN where unknown
    offsets: Ints  # data set k has the entries `offsets[k]:offsets[k + 1]`
    metadata: list[ContextMetadata]  # for each data set, the sums behind the overall level


def measure_row_context(scene: Scene, detections: Table | None) -> RowContext:
    """Measure density and mobility at each truth row of `scene`, with the false alarms among `detections`."""
    truth, timeline, space = scene.truth, scene.timeline, ObservationSpace(scene)
    prediction = compute_prediction(space)
    # An ignored truth confuses a tracker as much as any other.
    targets = group_by_step(space.project(truth.states), truth, ~truth.has_flag(UNCOVERED))
    density, neighbour_count = measure_neighbourhoods(targets, targets, space, prediction)
    density[np.diff(targets.offsets)[truth.step] == 2] = np.nan  # one distance estimates no density

    clutter, clutter_rate = None, scene.config.sensor.clutter_rate
    if len(truth) and detections:
        clutter = measure_clutter(detections, targets, space, prediction)
    elif len(truth) and clutter_rate is not None:
        isolate_datasets([True] * len(scene.datasets))  # the false alarms fill the field of one data set
        clutter = compute_uniform_clutter(clutter_rate, targets, space, prediction)
    if clutter:
        density, neighbour_count = density + clutter.density, neighbour_count + clutter.neighbour_count
    predicted_density = _compute_predicted_density(density, neighbour_count, prediction.volume_ratio, space)

    is_excluded = truth.has_flag(BRIDGED | IGNORED | UNCOVERED)
    rows = np.flatnonzero(~is_excluded) if is_excluded.any() else slice(None)
    densities = dict(zip(DENSITY_METRICS, (density[rows], predicted_density[rows], neighbour_count[rows]), strict=True))
    mobility = prediction.mobility[rows]
    offsets = compute_offsets(truth.count_by_dataset(~is_excluded))
    is_finite = np.isfinite(mobility)
    sums = {name: sum_and_count(values, ~np.isnan(values), offsets) for name, values in densities.items()}
    sums["mobility"] = sum_and_count(mobility, is_finite, offsets)
    noise = space.compute_noise_entropy(prediction.axis_count)
    relative_mobility = mobility - (noise[rows] if isinstance(noise, np.ndarray) else noise)
    sums["relative_mobility"] = sum_and_count(relative_mobility, is_finite, offsets)
    sums["predictable"] = sum_and_count(~is_finite, ~np.isnan(mobility), offsets)
    all_rows = np.ones(len(mobility), dtype=np.bool_)
    if clutter:
        sums["clutter_density"] = sum_and_count(clutter.density[rows], all_rows, offsets)
    if clutter and clutter.is_detected is not None:
        sums["detection_probability"] = sum_and_count(clutter.is_detected[rows], all_rows, offsets)
    times = np.append(timeline.times, 0.0)
    columns = {
        "two_target_rows": sum_segments(np.isnan(densities["density"]), offsets),
        "crowded_rows": sum_segments(densities["density"] > 0, offsets),
        "start": times[np.where(timeline.span_lengths, timeline.firsts, -1)],
        "end": times[np.where(timeline.span_lengths, timeline.stops, 0) - 1],
    }
    gate = space.gate
    metadata = [
        cast(ContextMetadata, {"sums": dataset_sums, "gate": gate, **others})
        for dataset_sums, others in zip(transpose_columns(sums), transpose_columns(columns), strict=True)
    ]
    return RowContext(rows, truth.object_index[rows], truth.step[rows], densities, mobility, offsets, metadata)


def _compute_predicted_density(
    density: Floats, neighbour_count: Floats, volume_ratio: Floats, space: ObservationSpace
) -> Floats:
    """Return eq. 13, capped by `neighbour_count`: a gate larger than the field does not hold `density` throughout."""
    predicted, volume = density * volume_ratio, gate_volume(space.gate, len(space.axes))
    rows = np.flatnonzero(predicted > GATE_COUNT_MARGIN / volume)
    cap = np.maximum((GATE_COUNT_FACTOR * neighbour_count[rows] + GATE_COUNT_MARGIN) / volume, density[rows])
    predicted[rows] = np.minimum(predicted[rows], cap)
    return predicted


def tabulate_rows(scene: Scene, context: RowContext) -> StackedTable:
    """Return the table `context_rows`: the `context` of each truth row of `scene`."""
    keys = {
        "truth": scene.truth.ids.gather(context.object_index),
        "step": scene.timeline.step_numbers[context.step],
        "time": scene.timeline.times[context.step],
    }
    table = pl.DataFrame({**keys, **context.densities, "mobility": context.mobility}, nan_to_null=True)
    return StackedTable(table, context.offsets)


def tabulate_steps(scene: Scene, context: RowContext) -> StackedTable:
    """Return the table `context_steps`: the mean `context` at each step of `scene` that has a truth row."""
    step = context.step.astype(np.intp)
    row_counts = np.bincount(step)
    steps = np.flatnonzero(row_counts)
    means = _average_by_group(context, row_counts[steps], lambda values: sum_by_group(step, values)[steps])
    table = pl.DataFrame({"time": scene.timeline.times[steps], **means}, nan_to_null=True)
    return StackedTable(table, np.searchsorted(steps, scene.timeline.step_offsets))


def tabulate_truths(scene: Scene, context: RowContext) -> StackedTable:
    """Return the table `context_truths`: the mean `context` of each truth of `scene`."""
    first = np.flatnonzero(~mark_equal_to_previous(context.object_index))
    row_counts, times = np.diff(first, append=len(context.step)), scene.timeline.times
    means = _average_by_group(context, row_counts, lambda values: np.add.reduceat(values, first, dtype=np.float64))
    span = {"start": times[context.step[first]], "end": times[context.step[first + row_counts - 1]]}
    truths = context.object_index[first]
    return tabulate_objects(scene.truth, truths, {"id": scene.truth.ids.gather(truths), **span, **means})


def _average_by_group(
    context: RowContext, row_counts: Ints, sum_groups: Callable[[Floats | Bools], Floats]
) -> dict[str, Floats | Ints]:
    """Return the columns of means. `sum_groups` reduces an array over the rows to one over the groups."""
    mobility, is_finite = context.mobility, np.isfinite(context.mobility)
    finite_counts, predictable_counts = row_counts.astype(np.float64), np.zeros(len(row_counts))
    if not is_finite.all():
        finite_counts, predictable_counts = sum_groups(is_finite), sum_groups(mobility == -np.inf)
        mobility = np.where(is_finite, mobility, 0.0)

    def average_known(values: Floats) -> Floats:
        """NaN where the unknown values outnumber the positive ones."""
        is_unknown = np.isnan(values)
        if not is_unknown.any():
            return sum_groups(values) / row_counts
        means = sum_groups(np.where(is_unknown, 0.0, values)) / sum_groups(~is_unknown)
        return np.where(sum_groups(is_unknown) > sum_groups(values > 0), np.nan, means)

    with np.errstate(invalid="ignore"):
        return {
            "rows": row_counts,
            **{name: average_known(values) for name, values in context.densities.items()},
            "mobility": sum_groups(mobility) / finite_counts,
            "predictable": predictable_counts / (predictable_counts + finite_counts),
        }
