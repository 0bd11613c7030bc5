"""The context family: the scene's difficulty, and performance summed in bands of time, density and mobility.

The bands are the same in every job, so the sums merge. Each band is split into cells by groups of truths,
whose variance gives the curves their intervals.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from trackassess.alignment.scene import Scene
from trackassess.alignment.timeline import Timeline
from trackassess.association.state_machine import Association
from trackassess.config import Config
from trackassess.context.definitions import CONTEXT_DEFINITIONS
from trackassess.context.levels import RowContext, measure_row_context, tabulate_rows, tabulate_steps, tabulate_truths
from trackassess.context.mobility import BATCH_ROWS
from trackassess.core.job_schema import ContextMetadata
from trackassess.core.parallel import run_concurrently
from trackassess.core.results import FALLBACK_STEP_SOURCES, MergedResults, StackResult, get_job_indices
from trackassess.core.scores import ScoreRow
from trackassess.core.stacks import StackedTable
from trackassess.core.summary_schema import MetricValues, Summary, SummaryPart
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.family import Job
from trackassess.metrics.purity import MATCH_SCORES, Matches, ScoredMatches, compute_pooled_mean, score_matches
from trackassess.numerics.grouping import (
    compute_offsets,
    expand_counts,
    expand_offsets,
    find_most_frequent_member,
    find_runs,
    mark_equal_to_previous,
)
from trackassess.numerics.jit import Floats, Ints, make_read_only, vectorized_kernel
from trackassess.numerics.vectorized import add_at, iter_indices

AXES = ("time", "density", "mobility")
TRUTH_GROUP_COUNT = 20
MAX_TIME_BANDS = 24
MOBILITY_BAND_WIDTH = 0.5  # nats
BAND_EDGES = {  # the lower edges; the first band includes density 0, or mobility minus infinity
    "density": np.array([0.0, *(float(f"{digit}e{power}") for power in range(-12, 2) for digit in (1, 2, 5))]),
    "mobility": np.append(-np.inf, np.arange(-30, 30, MOBILITY_BAND_WIDTH)),
}

DATASET_METRICS = ("mobility", "density", "neighbours")
TWO_TARGET_REASONS = dict.fromkeys(
    ("density", "predicted_density"), "there are mostly only two targets, and one distance estimates no density"
)
NO_UNCERTAINTY_REASONS = dict.fromkeys(
    ("mobility", "relative_mobility"), "it is minus infinity: the truth has no uncertainty"
)


class Cells(NamedTuple):
    """The cells that hold a truth row. A cell is one band of one axis, in one group of truths."""

    index_by_row: Ints  # shape (AXES, truth rows); the number of cells for a row that is in none
    table: StackedTable  # each cell's `axis`, `low` edge, `group` and `rows`


class ContextFamily:
    """The `StackingFamily` of the scene's difficulty."""

    name, label, needs_association = "context", "Context", False
    definitions = tuple(CONTEXT_DEFINITIONS.values())

    def measure_stack(self, job: Job) -> StackResult:
        """Return the context of the truth of `job` and, if it has an association, the performance by cell."""
        scene = job.scene
        if ContextFamily not in scene.truth_cache:
            scene.truth_cache[ContextFamily] = _measure_truth(job)
        truth_result, cells = scene.truth_cache[ContextFamily]
        if not job.association:
            return cast(StackResult, truth_result)
        scored = job.compute_once(score_matches)
        result: StackResult = StackResult(
            [{"association_by": basis} for basis in scored.bases],
            {"context_cells": _sum_scores(scene, job.association, cells, scored)},
        )
        result.update(truth_result)
        return result

    def iter_scores(self, summary: Summary) -> Iterator[ScoreRow]:
        """Yield the context in `summary`, overall and by data set. It is the same for every tracker."""
        contexts: dict[str | None, MetricValues] = {None: cast(MetricValues, summary["context"])}
        contexts |= {name: dataset.get("context", {}) for name, dataset in summary["datasets"].items()}
        for tracker in summary["trackers"]:
            for dataset, values in contexts.items():
                for name in filter(values.__contains__, CONTEXT_DEFINITIONS):
                    yield ScoreRow(tracker, name, values[name], dataset=dataset)

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return the context of `merged`, overall and by data set. It does not depend on `config`."""
        jobs = [merged.jobs[index] for index in _select_scene_jobs(merged)]
        contexts = [job["context"] for job in jobs]
        values = _average_metrics(contexts, CONTEXT_DEFINITIONS)
        reasons = {name: CONTEXT_DEFINITIONS[name].null_reason for name, value in values.items() if value is None}
        if _has_two_targets(contexts):
            reasons |= TWO_TARGET_REASONS
        if values["predictable"] == 1:
            reasons |= NO_UNCERTAINTY_REASONS
        row_count = round(sum(context["sums"]["neighbours"][1] for context in contexts))
        unit = get_space_type(jobs[0]["space"]).length_unit
        overall = {**values, "gate": contexts[0]["gate"], "rows": row_count, "reasons": reasons, "unit": unit}
        datasets = {job["dataset"]: {"context": _average_metrics([job["context"]], DATASET_METRICS)} for job in jobs}
        # The keys of `values` are the definitions' names, and the study supplies the data sets' other keys.
        return cast(SummaryPart, {"context": overall, "datasets": datasets})


def _measure_truth(job: Job) -> tuple[StackResult, Cells]:
    """Return what all trackers on the data set of `job` share."""
    scene, context = job.scene, measure_row_context(job.scene, job.detections)
    tables, cells = run_concurrently(
        lambda: {"context_steps": tabulate_steps(scene, context), "context_truths": tabulate_truths(scene, context)},
        lambda: _assign_cells(scene, context),
        len(scene.truth),
    )
    result: StackResult = StackResult([{"context": metadata} for metadata in context.metadata], tables)
    if job.details:
        result.row_tables["context_rows"] = partial(tabulate_rows, scene, context)
    return result, cells


def compute_time_band_width(step_seconds: float, duration: float) -> float:
    """Return `step_seconds` times a power of 2, so that two jobs' bands nest, for `duration` seconds of steps."""
    step_count = round(duration / step_seconds) + 1
    return math.ldexp(step_seconds, math.ceil(math.log2(max(step_count / MAX_TIME_BANDS, 1))))


def find_bands(axis: str, values: Floats) -> Ints:
    """Return the index in `BAND_EDGES[axis]` of each of `values`; the number of bands for NaN."""
    edges = BAND_EDGES[axis]
    if axis == "density":
        return np.searchsorted(np.append(edges[1:], np.nan), values, side="right")  # NaN sorts last
    bands = np.floor(values / MOBILITY_BAND_WIDTH) + (1 - edges[1] / MOBILITY_BAND_WIDTH)
    return np.asarray(np.fmin(bands.clip(0, len(edges) - 1), len(edges)), dtype=np.intp)


def _find_time_bands(timeline: Timeline) -> tuple[Ints, Floats]:
    """Return the time band of each step in the span, and the width in seconds of each data set's bands."""
    times = np.append(timeline.times, 0.0)
    starts, ends = times.take(timeline.firsts), times.take(np.maximum(np.subtract(timeline.stops, 1), timeline.firsts))
    durations, index = np.unique(ends - starts, return_inverse=True)
    widths = np.array([compute_time_band_width(timeline.step_seconds, each) for each in durations.tolist()])[index]
    dataset = timeline.dataset_of_step
    bands = (timeline.times - starts[dataset] + timeline.step_seconds / 2) // widths[dataset]
    return bands.clip(0, MAX_TIME_BANDS).astype(np.int32), widths


def _assign_cells(scene: Scene, context: RowContext) -> Cells:
    row_count, (band_by_step, widths) = len(context.step), _find_time_bands(scene.timeline)
    # Each axis ends with a band for unknown values, which has no cells. Time bands are in units of their width.
    edges = [np.append(values, np.nan) for values in (np.arange(MAX_TIME_BANDS + 1), *BAND_EDGES.values())]
    lower_edges, band_offsets = np.concatenate(edges), compute_offsets([len(values) for values in edges])
    first = np.flatnonzero(~mark_equal_to_previous(context.object_index))
    dataset, rank = expand_counts(np.diff(np.searchsorted(first, context.offsets)))
    shape = len(widths), len(lower_edges), min(int(rank.max(initial=0)) + 1, TRUTH_GROUP_COUNT)
    first_key = np.repeat(dataset * (shape[1] * shape[2]) + rank % TRUTH_GROUP_COUNT, np.diff(first, append=row_count))

    keys, is_used = np.empty((len(AXES), row_count), dtype=np.int32), np.zeros(math.prod(shape), dtype=np.bool_)
    batches = [slice(start, start + BATCH_ROWS) for start in range(0, row_count, BATCH_ROWS)]
    for batch in batches:
        bands = (
            band_by_step.take(context.step[batch]),
            find_bands("density", context.densities["density"][batch]),
            find_bands("mobility", context.mobility[batch]),
        )
        for axis, band in enumerate(bands):
            keys[axis, batch] = key = (band + band_offsets[axis]) * shape[2] + first_key[batch]
            is_used[key] = True
    is_used.reshape(shape)[:, np.isnan(lower_edges)] = False
    used_keys = np.flatnonzero(is_used)
    index_by_key = np.full(len(is_used), len(used_keys), dtype=np.int32)
    index_by_key[used_keys] = np.arange(len(used_keys))
    row_counts = np.zeros(len(used_keys) + 1, dtype=np.int64)
    for batch in batches:
        keys[:, batch] = cells = index_by_key.take(keys[:, batch])
        row_counts += np.bincount(cells.ravel(), minlength=len(row_counts))
    index_by_row = keys
    if row_count < len(scene.truth):
        index_by_row = np.full((len(AXES), len(scene.truth)), len(used_keys), dtype=np.int32)
        index_by_row[:, context.rows] = keys
    cell_dataset, cell_band, cell_group = np.unravel_index(used_keys, shape)
    cell_axis = expand_offsets(band_offsets)[cell_band]
    columns = {
        "axis": pl.Series(AXES).gather(cell_axis),
        "low": lower_edges[cell_band] * np.where(cell_axis == 0, widths[cell_dataset], 1.0),
        "group": cell_group.astype(np.int8),
        "rows": row_counts[:-1],
    }
    offsets = np.searchsorted(cell_dataset, np.arange(len(widths) + 1))
    return Cells(make_read_only(index_by_row), StackedTable(pl.DataFrame(columns), offsets))


def _sum_scores(scene: Scene, association: Association, cells: Cells, scored: ScoredMatches) -> StackedTable:
    """Return the table `context_cells`. Each score has its sum, and in `NAME_n` its number of rows."""
    cell_count, rows = cells.table.rows.height, make_read_only(scored.matches.truth_row)
    scores = scored.scores | {"held": _mark_held(scene, association, scored.matches)}
    sum_by_cell = _sum_by_cell.select_implementation(len(rows))
    sums = {name: sum_by_cell(cells.index_by_row, cell_count, rows, make_read_only(scores[name])) for name in scores}
    columns = {"covered": sums["held"][1], "held": sums["held"][0]}
    for name in MATCH_SCORES:
        columns[name], columns[f"{name}_n"] = sums.get(name, np.zeros((2, cell_count)))
    return cells.table._replace(rows=cells.table.rows.hstack(pl.DataFrame(columns)))


def _mark_held(scene: Scene, association: Association, matches: Matches) -> Floats:
    """Return 1 where a match is by its truth's most frequent reporting track, else 0; NaN if it is redundant."""
    is_reporting = association.reporting.take(matches.truth_row) == matches.track_row
    runs = find_runs(is_reporting, matches.continues_pair)
    truth, track = matches.truth[runs.first], matches.track[runs.first]
    dominant_track = find_most_frequent_member(truth, track, runs.length, len(scene.truth.ids))[0]
    is_held = np.full(len(is_reporting), np.nan)
    is_held[is_reporting] = np.repeat(dominant_track[truth] == track, runs.length)
    return is_held


@vectorized_kernel
def _sum_by_cell(index_by_row: Ints, cell_count: int, rows: Ints, values: Floats) -> Floats:
    """Return the sum and the count of the finite `values` of the truth `rows` in each cell, shape (2, cells)."""
    sums = np.zeros((2, cell_count + 1))
    for index in iter_indices(len(rows), True):
        value = values[index]
        for axis in range(3):
            cell = index_by_row[axis, rows[index]]
            add_at(sums, (0, cell), value, np.isfinite(value))
            add_at(sums, (1, cell), 1.0, np.isfinite(value))
    return sums[:, :cell_count].copy()


def _has_two_targets(contexts: list[ContextMetadata]) -> bool:
    """Return whether the rows with one other target outnumber those with a density above 0."""
    return sum(context.get("two_target_rows", 0) - context.get("crowded_rows", 0) for context in contexts) > 0


def _average_metrics(contexts: list[ContextMetadata], names: Iterable[str]) -> MetricValues:
    """Return the mean of each of `names` over the jobs' `contexts`."""
    sums, undefined = (
        [context["sums"] for context in contexts],
        TWO_TARGET_REASONS if _has_two_targets(contexts) else (),
    )
    return {name: None if name in undefined else compute_pooled_mean(sums, name) for name in names}


def _select_scene_jobs(merged: MergedResults) -> list[int]:
    """Return for each data set the job that represents its context: one whose tracks set the steps, if any."""
    jobs = merged.jobs
    return [
        min(indices, key=lambda index: jobs[index]["step_source"] in FALLBACK_STEP_SOURCES)
        for _, indices in groupby(range(len(jobs)), lambda index: jobs[index]["dataset"])
    ]


def get_scene_table(merged: MergedResults, name: str) -> pl.DataFrame:
    """Return the context table `name` of `merged` once for each data set, although every tracker's job has it."""
    table, is_selected = merged.get_table(name), np.zeros(len(merged.jobs), dtype=np.bool_)
    is_selected[_select_scene_jobs(merged)] = True
    return (table if is_selected.all() else table.filter(is_selected[get_job_indices(merged, table)])).drop("tracker")


def build_weighted_mean(name: str) -> pl.Expr:
    """Build the mean of the column `name` of `context_steps`, weighted by the truth rows behind each value."""
    weight = pl.col("rows") * pl.col(name).is_not_null()
    weight = weight * (1 - pl.col("predictable")) if name == "mobility" else weight
    return ((pl.col(name) * weight).sum() / weight.sum()).fill_nan(None)
