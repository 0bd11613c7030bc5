"""The points of the curves: a statistic of additive counts in each bin, with its 95% interval."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.comparison.ratings import compute_mean_by_metric, get_sample_counts
from trackassess.comparison.regimes.advice import build_truth_bins
from trackassess.comparison.regimes.bins import (
    Bin,
    assign_groups,
    build_context_bins,
    build_time_bins,
    compute_band_centres,
    format_range,
)
from trackassess.comparison.regimes.population import MAX_JACKKNIFE_GROUPS, Population
from trackassess.comparison.resampling import (
    MIN_UNIT_COUNT,
    CountPartitions,
    build_units,
    estimate_by_jackknife,
    sum_rows_by_group,
)
from trackassess.config import Config
from trackassess.context.definitions import PURITY_DEFINITIONS
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.metrics.context import build_weighted_mean, get_scene_table
from trackassess.metrics.counts import BLOCK_TABLE, build_count_layout
from trackassess.metrics.purity import MATCH_SCORES, TRUTH_RATIOS, get_association_basis, get_score_name
from trackassess.metrics.rating.counts import ROW_COUNTS, compute_agreement
from trackassess.numerics.jit import Floats, Ints

MIN_BIN_ROWS = 30  # for each tracker
MAX_CELL_BINS, MAX_BLOCK_BINS = 16, 8
MIN_DENOMINATOR = 1e-9  # a smaller one is the rounding error of a leave-one-out subtraction

type CountFunction = Callable[[Floats], Floats]  # from shape (..., trackers, counts) to (..., trackers)
type Columns = dict[str, int]  # the index of each count in a vector


class CurvePoint(NamedTuple):
    """One row of the table of curves."""

    tracker: str
    metric: str
    quantity: str  # "rating" for a mean rating, or "value"
    low: float | None  # the bin's edges, position and label
    high: float | None
    at: float
    range: str
    value: float
    lower: float | None  # the interval
    upper: float | None
    n: int  # samples
    truths: int | None  # in the bin, if it consists of whole truths
    runs: int | None = None  # the data sets that are averaged, in a curve by step


CURVE_SCHEMA = dict.fromkeys(CurvePoint._fields, pl.Float64()) | {
    **dict.fromkeys(("tracker", "metric", "quantity", "range"), pl.String()),
    **dict.fromkeys(("n", "truths", "runs"), pl.Int64()),
}


class Statistic(NamedTuple):
    """A metric as a function of counts, and the range of its values."""

    metric: str
    compute_value: CountFunction
    count_samples: CountFunction
    maximum: float = math.inf
    minimum: float = 0.0
    quantity: str = "value"


def iter_curve_points(population: Population, axis: str, families: Sequence[str]) -> Iterator[CurvePoint]:
    """Yield the points of `population` against `axis`, with the standard metrics of `families`."""
    yield from _iter_truth_points(population, axis)
    yield from _iter_cell_points(population, axis)
    if axis != "time" and BLOCK_TABLE in population.merged.sources:
        yield from iter_block_points(population.merged, population.config, axis, families)


def compute_time_origins(merged: MergedResults) -> Floats:
    """Return the time from which the curves of each job of `merged` count, with shape (jobs,).

    It is the job's first step. Data sets whose undated times overlap are runs on one clock, in which the first
    truth may appear at different times, so they all count from the earliest.
    """
    starts = np.full(len(merged.jobs), np.nan)
    if name := next((name for name in (BLOCK_TABLE, "steps") if name in merged.sources), None):
        table = merged.get_table(name)
        np.fmin.at(starts, get_job_indices(merged, table), table["time"].to_numpy())
    if np.isnan(starts).all():
        return np.zeros(len(starts))
    ends = starts + [job["duration"] for job in merged.jobs]
    if np.nanmax(starts) < np.nanmin(ends) and not any(job["dated"] for job in merged.jobs):
        return np.full(len(starts), np.nanmin(starts))
    return np.where(np.isnan(starts), 0.0, starts)


def _iter_truth_points(population: Population, axis: str) -> Iterator[CurvePoint]:
    """Yield the rating and the metrics that describe whole truths."""
    statistics = list(_define_truth_statistics(population))
    if axis == "time":
        bins = build_time_bins(population.merged, population.first_time, population.last_time)
    else:
        bins = build_truth_bins(population, axis)
        statistics += _define_row_shares(population.columns)
    for truth_bin in bins:
        if not truth_bin.members.any():
            continue
        counts = population.partition_counts(truth_bin.members, truth_bin.window)
        ratings = population.rate(truth_bin.members, counts)
        truth_count = ratings.truth_count
        for tracker, name in enumerate(population.trackers):
            value, *bounds = ratings.compute_rating_interval(tracker)
            lower, upper = bounds if truth_count > 1 else (None, None)
            yield CurvePoint(name, "rating", "rating", *truth_bin[:4], value, lower, upper, truth_count, truth_count)
        rated = (
            _define_metric_rating(population, index) for index, weight in enumerate(ratings.scheme.weights) if weight
        )
        for statistic in (*rated, *statistics):
            yield from _estimate_points(statistic, counts, population.trackers, truth_bin, truth_count)


def _iter_cell_points(population: Population, axis: str) -> Iterator[CurvePoint]:
    """Yield the metrics of single rows, from their sums in the table `context_cells`."""
    merged = population.merged
    cells = merged.get_table("context_cells").filter(pl.col("axis") == axis)
    names = ["rows", "covered", "held", *MATCH_SCORES, *(f"{name}_n" for name in MATCH_SCORES)]
    columns = {name: index for index, name in enumerate(names)}
    shares = () if axis == "time" else ("covered", "held")  # against time, these have a point at every step
    statistics = [_define_ratio(name, columns[name], columns["rows"], 1.0) for name in shares]
    basis = get_association_basis(merged.jobs)  # one for all trackers, so that they are comparable
    statistics += [
        _define_ratio(name, columns[score], columns[f"{score}_n"], get_maximum(definition))
        for name, definition in PURITY_DEFINITIONS.items()
        if (score := get_score_name(name, basis)) in MATCH_SCORES
    ]
    edges, min_rows = cells["low"].to_numpy(), MIN_BIN_ROWS * len(population.trackers)
    if axis == "time":
        bins = build_time_bins(merged, edges, edges)
    else:
        bins = build_context_bins(
            axis, compute_band_centres(axis, edges), cells["rows"].to_numpy(), min_rows, MAX_CELL_BINS
        )
    vectors = cells.select(names).to_numpy()
    yield from _iter_table_points(merged, cells, vectors, statistics, bins, cells["group"].to_numpy())


def iter_block_points(
    merged: MergedResults, config: Config, axis: str, families: Sequence[str]
) -> Iterator[CurvePoint]:
    """Yield the standard metrics of `families` against `axis`, from the blocks of time in `merged` under `config`.

    Totals are omitted, since they grow with a bin. Against time, so are the metrics that have a value at each step.
    """
    layout, blocks = build_count_layout(merged, families, config.standard), merged.get_table(BLOCK_TABLE)
    statistics = [
        Statistic(
            name,
            partial(layout.compute_metric, name=name),
            lambda counts: counts[..., layout.columns["truths"]],
            get_maximum(definition),
            definition.minimum,
        )
        for name, definition in layout.definitions.items()
        if definition.unit != "count" and not definition.is_total and (axis != "time" or definition.whole_sequence)
    ]
    if not statistics:
        return
    if axis == "time":
        bins = _build_block_time_bins(merged, blocks)
    else:
        context, min_rows = _compute_block_context(merged, blocks, axis), MIN_BIN_ROWS * len(merged.trackers)
        bins = build_context_bins(axis, context[axis].to_numpy(), context["rows"].to_numpy(), min_rows, MAX_BLOCK_BINS)
    yield from _iter_table_points(merged, blocks, layout.pack(blocks), statistics, bins, blocks["block"].to_numpy())


def _build_block_time_bins(merged: MergedResults, blocks: pl.DataFrame) -> list[Bin]:
    """Return bins of `blocks` that are as wide as the longest data set's blocks. The edges enclose their members."""
    job = get_job_indices(merged, blocks)
    duration, step_seconds = np.array([(item["duration"], item["step_seconds"]) for item in merged.jobs])[job].T
    start = blocks["time"].to_numpy() - compute_time_origins(merged)[job]
    is_last = np.append(job[1:] != job[:-1], True)
    end = np.where(is_last, start[np.searchsorted(job, job)] + duration, np.roll(start, -1))
    if not (is_known := end > start).any():
        return []
    width = np.max((duration / np.bincount(job)[job])[is_known])
    index, bins = np.where(is_known, (start + end) / 2 // width, np.nan), []
    for members in (index == value for value in np.unique(index[is_known])):
        low, high = round(float(start[members].min()), 6), round(float(end[members].max()), 6)
        position = float((start + end - step_seconds)[members].mean() / 2)
        bins.append(Bin(low, high, position, format_range(low, high), members))
    return bins


def _compute_block_context(merged: MergedResults, blocks: pl.DataFrame, axis: str) -> pl.DataFrame:
    """Return for each row of `blocks` the mean along `axis`, null where unknown, and the number of truth rows."""
    keys = ["dataset", "block"]
    starts = blocks.group_by(keys).agg(pl.col("time").min()).sort("time")
    steps = get_scene_table(merged, "context_steps").sort("time", maintain_order=True)
    steps = steps.join_asof(starts, on="time", by="dataset", check_sortedness=False)
    mean = build_weighted_mean(axis)
    if axis == "mobility":
        mean = pl.when(build_weighted_mean("predictable") > 0.5).then(-np.inf).otherwise(mean)
    means = steps.group_by(keys).agg(mean.alias(axis), pl.col("rows").sum())
    return blocks.select(keys).join(means, on=keys, how="left", maintain_order="left")


def _iter_table_points(
    merged: MergedResults,
    table: pl.DataFrame,
    vectors: Floats,
    statistics: list[Statistic],
    bins: list[Bin],
    part: Ints,
) -> Iterator[CurvePoint]:
    """Yield `statistics` of the `vectors` of the rows of `table`. With too few recordings, each `part` is resampled."""
    trackers, unit_by_dataset = merged.trackers, build_units(merged, 0).index_by_dataset
    tracker_count, job = len(trackers), get_job_indices(merged, table)
    for row_bin in bins:
        if not len(rows := np.flatnonzero(row_bin.members)):
            continue
        unit = unit_by_dataset[job[rows] // tracker_count]
        group, group_count = assign_groups(unit, MAX_JACKKNIFE_GROUPS)
        if group_count < MIN_UNIT_COUNT:
            group, group_count = assign_groups(unit * (int(part.max()) + 1) + part[rows], MAX_JACKKNIFE_GROUPS)
        cell = group * tracker_count + job[rows] % tracker_count
        sums = sum_rows_by_group(vectors[rows], cell, group_count * tracker_count)
        counts = CountPartitions(sums.reshape(group_count, tracker_count, -1))
        for statistic in statistics:
            yield from _estimate_points(statistic, counts, trackers, row_bin, None)


def _estimate_points(
    statistic: Statistic, counts: CountPartitions, trackers: list[str], data_bin: Bin, truth_count: int | None
) -> Iterator[CurvePoint]:
    """Yield a point for each tracker for which `statistic` is defined on `counts`."""
    estimate = estimate_by_jackknife(statistic.compute_value, counts)
    sample_counts = statistic.count_samples(counts.units.sum(axis=0)).tolist()
    for tracker, (name, sample_count) in enumerate(zip(trackers, sample_counts, strict=True)):
        interval = estimate.compute_interval(tracker)
        if not math.isfinite(value := interval.value):
            continue
        if statistic.maximum < math.inf:  # equal parts have no variance, so allow for one more that differs
            weight = 1 / ((truth_count or sample_count) + 1)
            interval = interval.ensure_margins(weight * abs(value), weight * (statistic.maximum - value))
        is_bounded = math.isfinite(interval.high) and truth_count != 1
        lower, upper = interval.clip(statistic.minimum, statistic.maximum)[1:] if is_bounded else (None, None)
        key = name, statistic.metric, statistic.quantity, *data_bin[:4]
        yield CurvePoint(*key, value, lower, upper, round(sample_count), truth_count)


def get_maximum(definition: MetricDefinition) -> float:
    """Return the greatest value that the metric of `definition` can have."""
    return 1.0 if definition.unit == "fraction" else math.inf


def _compute_ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > MIN_DENOMINATOR, denominator, np.nan)


def _define_ratio(
    metric: str, numerator: int, denominator: int, maximum: float = math.inf, scale: float = 1.0
) -> Statistic:
    """Define `metric` as one count over another, or as the root of that if its name begins with `rms_`."""

    def compute_value(counts: Floats) -> Floats:
        mean = scale * _compute_ratio(counts[..., numerator], counts[..., denominator])
        return np.sqrt(mean.clip(min=0)) if metric.startswith("rms_") else mean

    return Statistic(metric, compute_value, lambda counts: counts[..., denominator], maximum)


def _define_row_shares(columns: Columns) -> list[Statistic]:
    """Define the statistics that need the tracks' rows as well as the truth's."""
    rows = columns["rows"]

    def compute_value(counts: Floats) -> Floats:
        agreement = compute_agreement(*(counts[..., columns[name]] for name in ROW_COUNTS))
        return np.where(counts[..., rows] > 0, agreement, np.nan)

    ratios = (_define_ratio(name, columns[name], rows) for name in ("stray", "redundant"))
    return [Statistic("agreement", compute_value, lambda counts: counts[..., rows], 1.0), *ratios]


def _define_metric_rating(population: Population, index: int) -> Statistic:
    """Define the mean rating of the metric at `index` in the rating's scheme."""
    scheme, name = population.scheme, population.scheme.names[index]
    samples = population.columns["false_tracks" if name == "false_track_rate" else f"{name}.0"]

    def compute_value(counts: Floats) -> Floats:
        return compute_mean_by_metric(get_sample_counts(counts[..., : population.rating_width]), scheme)[..., index]

    return Statistic(name, compute_value, lambda counts: counts[..., samples], 1.0, quantity="rating")


def _define_truth_statistics(population: Population) -> Iterator[Statistic]:
    """Define the values of the rating's metrics, and the purity metrics of whole truths."""
    columns, false_tracks = population.columns, population.columns["false_tracks"]
    for name in population.scheme.names:
        if name == "omitted_tracks":
            yield _define_ratio(name, columns[f"{name}.1"], columns[f"{name}.0"], maximum=100.0, scale=100.0)
        elif name == "false_track_rate":
            rate = _define_ratio(name, columns[f"{name}.1"], columns[f"{name}.0"])
            yield rate._replace(count_samples=lambda counts: counts[..., false_tracks])
        else:
            yield _define_ratio(name, columns[f"{name}.sum"], columns[f"{name}.0"])
    if "purity_truths" not in population.merged.sources:
        return
    for name, (numerator, denominator) in TRUTH_RATIOS.items():
        yield _define_ratio(name, columns[numerator], columns[denominator], get_maximum(PURITY_DEFINITIONS[name]))

    def count_tracks(counts: Floats) -> Floats:
        return counts[..., false_tracks] + counts[..., columns["tracks"]]

    def compute_probability(counts: Floats) -> Floats:
        return _compute_ratio(counts[..., false_tracks], count_tracks(counts))

    yield Statistic("false_track_probability", compute_probability, count_tracks, 1.0)
