"""False alarms as confusers: measured from the detections, or derived from a stated rate."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.rows import OUT_OF_SPAN, UNCOVERED, AlignedRows, align_track_rows, is_covered
from trackassess.alignment.scene import Scene
from trackassess.alignment.trajectories import build_trajectories
from trackassess.association.candidates import find_near_pairs
from trackassess.association.state_machine import resolve_thresholds
from trackassess.config import Config
from trackassess.context.density import MIN_FIELD_THICKNESS, GroupedPoints, group_by_step, measure_neighbourhoods
from trackassess.context.mobility import Prediction
from trackassess.context.models import gate_volume
from trackassess.context.observation import ObservationSpace
from trackassess.core.table import Table
from trackassess.geometry.plane import is_inside_polygon
from trackassess.io.local_frame import convert_to_cartesian
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

MIN_POOLED_ALARMS = 40  # steps with fewer false alarms are pooled until they have this many
AREA_SAMPLES = 128  # along each side of the grid that measures the area of the coverage


class Clutter(NamedTuple):
    """The false alarms around each truth row. Each array has shape (truth rows,)."""

    density: Floats  # per noise cell
    neighbour_count: Floats  # inside the gate
    is_detected: Bools | None = None  # None without detections


def measure_clutter(
    detections: Table, targets: GroupedPoints, space: ObservationSpace, prediction: Prediction
) -> Clutter:
    """Measure the false `detections` around `targets` in `space`, with the gates of `prediction`."""
    scene = space.scene
    if detections.frame.is_empty():
        zeros = np.zeros(len(scene.truth))
        return Clutter(zeros, zeros, zeros > 0)
    rows = _align_detections(scene, detections)
    is_true, is_detected = _match_by_label(scene, rows) or _match_by_position(scene, rows)
    alarms = group_by_step(space.project(rows.states), rows, ~is_true & ~rows.has_flag(OUT_OF_SPAN | UNCOVERED))
    density, neighbour_count = measure_neighbourhoods(targets, alarms, space, prediction)

    step_count = len(alarms.offsets) - 1
    pool_size = min(math.ceil(MIN_POOLED_ALARMS * step_count / max(len(alarms.order), 1)), step_count)
    if pool_size > 1:
        cuts = np.linspace(0, step_count, step_count // pool_size + 1).astype(np.int32)
        targets, alarms = (side._replace(offsets=make_read_only(side.offsets[cuts])) for side in (targets, alarms))
        density = measure_neighbourhoods(targets, alarms, space, prediction)[0]
        is_in_span = np.zeros(step_count)  # other steps have no false alarms, and must not lower the mean
        is_in_span[scene.timeline.first : scene.timeline.stop] = 1
        density /= np.repeat(np.add.reduceat(is_in_span, cuts[:-1]).clip(min=1), np.diff(cuts))[scene.truth.step]
    return Clutter(density, neighbour_count, is_detected)


def find_truth_indices(labels: pl.Series, truth: AlignedRows) -> Ints:
    """Return the index in `truth.ids` of each of `labels`, or -1."""
    return labels.cast(pl.Enum(truth.ids), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def _align_detections(scene: Scene, detections: Table) -> AlignedRows:
    """Assign `detections` to steps, each as a track of one row."""
    frame = detections.frame.with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    trajectories = build_trajectories(replace(detections, frame=frame), scene.space)
    return align_track_rows(trajectories, scene.timeline, scene.space, None, scene.config.sensor.coverage)


def _match_by_label(scene: Scene, detections: AlignedRows) -> tuple[Bools, Bools] | None:
    """Return which detections are true and which truth rows are detected, or None if no label names a truth."""
    labels, step_count = detections.get_column("truth"), len(scene.timeline.times)
    if labels is None:
        return None
    origin = find_truth_indices(labels, scene.truth)
    if not (is_true := origin >= 0).any():
        return None
    truth_keys = scene.truth.object_index.astype(np.int64) * step_count + scene.truth.step
    return is_true, np.isin(truth_keys, (origin * step_count + detections.step)[is_true])


def _match_by_position(scene: Scene, detections: AlignedRows) -> tuple[Bools, Bools]:
    """Return the same as `_match_by_label`, by greedy assignment inside the association gate."""
    gate = resolve_thresholds(scene.config.association, scene.space).associate
    pairs = find_near_pairs(replace(scene, tracks=detections, cache={}), gate)
    order = np.argsort(pairs.separation, kind="stable")
    truth, detection = pairs.truth[order], pairs.track[order]
    is_true, is_detected = np.zeros(len(detections), dtype=np.bool_), np.zeros(len(scene.truth), dtype=np.bool_)
    while len(truth):
        is_mutual = (pl.Series(truth).is_first_distinct() & pl.Series(detection).is_first_distinct()).to_numpy()
        is_true[detection[is_mutual]], is_detected[truth[is_mutual]] = True, True
        is_unassigned = ~is_true[detection] & ~is_detected[truth]
        truth, detection = truth[is_unassigned], detection[is_unassigned]
    return is_true, is_detected


def compute_uniform_clutter(
    rate: float, targets: GroupedPoints, space: ObservationSpace, prediction: Prediction
) -> Clutter:
    """Spread `rate` false alarms per step evenly over the ground, and over the span of `targets` on other axes."""
    cell_area = np.exp(space.compute_noise_entropy(2)) / (2 * math.pi * math.e) + np.zeros(len(space.scene.truth))
    min_side = 2 * math.sqrt(space.gate * np.median(cell_area))
    density = rate * cell_area / _compute_ground_area(space.scene, min_side)  # eq. 11 and 12
    for values, period in zip(targets.points[2:], space.periods[2:], strict=True):
        density /= max(period or np.ptp(values), MIN_FIELD_THICKNESS)
    return Clutter(density, density * prediction.volume_ratio * gate_volume(space.gate, len(space.axes)))


def _compute_ground_area(scene: Scene, min_side: float) -> float:
    """Return the area of the coverage or, with none, of the truth's bounding box with sides of `min_side` or more."""
    space, coverage = scene.space, scene.config.sensor.coverage
    points = space.compute_centres(scene.truth.states.position)
    times = np.full(AREA_SAMPLES**2, np.median(scene.timeline.times))  # a moving sensor's coverage is taken then
    if coverage and coverage.polygons:
        points = np.concatenate(coverage.polygons).T
    elif coverage and (coverage.range or coverage.azimuth):
        origin = space.build_states(np.zeros((len(space.axes), 1)), times=times[:1]).sensor_position[:2]
        max_range = (
            coverage.range[1] if coverage.range else np.hypot(*space.compute_sensor_offsets(scene.truth.states)).max()
        )
        points = origin + np.array([-max_range, max_range])
    sides = np.maximum(np.ptp(points, axis=1), min_side)
    if not coverage:
        return float(sides.prod())
    offsets = (np.indices((AREA_SAMPLES, AREA_SAMPLES)).reshape(2, -1) + 0.5) / AREA_SAMPLES - 0.5
    position = np.zeros((len(space.axes), offsets.shape[1]))
    position[:2] = ((points.min(axis=1) + points.max(axis=1)) / 2)[:, None] + sides[:, None] * offsets
    covered = is_covered(coverage, space, space.build_states(position, times=times))
    return float(sides.prod() * max(covered.mean(), 1 / len(covered)))


def compute_clutter_weight(detections: Table, config: Config) -> float | None:
    """Compute kappa (DSTO paper, eq. 22): the fraction of detections in clutter areas, averaged over the steps.

    Args:
        detections: The detections, in the local frame.
        config: Gives `sensor.clutter_areas`. Without `sensor.step_seconds`, each distinct time is a step.

    Returns:
        The weight of the data set's false tracks, or None without areas or detections.
    """
    if not config.sensor.clutter_areas or detections.frame.is_empty():
        return None
    frame = convert_to_cartesian(detections, config)
    x, y, time = (frame[name].to_numpy() for name in ("x", "y", "time"))
    is_inside = np.any([is_inside_polygon(x, y, area) for area in config.sensor.clutter_areas], axis=0)
    step_seconds = config.sensor.step_seconds
    # The margin of 0.01 steps keeps a scan with timing jitter out of the preceding step.
    step = np.floor((time - time.min()) / step_seconds + 0.01) if step_seconds else time
    fractions = pl.DataFrame({"step": step, "is_inside": is_inside}).group_by("step").mean()["is_inside"]
    return float(np.sort(fractions.to_numpy()).mean())
