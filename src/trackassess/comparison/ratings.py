"""Intervals on the rating and the agreement, from their counts by unit, by truth and by block of time.

The last axis of a count vector holds the flattened sample counts of `metrics.rating.counts`, and then
the ROW_COUNTS.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from trackassess.comparison.resampling import (
    ALPHA,
    ZERO_EVENT_BOUND,
    CountPartitions,
    Interval,
    Jackknife,
    Units,
    estimate_by_jackknife,
)
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.metrics.rating.counts import (
    ROW_COUNTS,
    compute_agreement,
    compute_mean_rating,
    compute_metric_ratings,
    count_job_samples,
    count_samples,
)
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.numerics.jit import Floats, Ints

MAX_TRUTH_GROUP_COUNT = 60
TIME_BLOCK_COUNT = 20  # in each unit
NORMAL_QUANTILE = 1.96  # two-sided, at ALPHA
MIN_SIGNIFICANT_FAULT_COUNT = 6  # fewer faults, against none, are not significant in a sign test
RARE_FAULT_FACTOR = 1.3  # above 1, since the true difference may have the opposite sign


def get_sample_counts(counts: Floats) -> Floats:
    """Return the sample counts in the count vectors `counts`, with shape (..., metrics, 3)."""
    metric_count = (counts.shape[-1] - len(ROW_COUNTS)) // 3
    return counts[..., : -len(ROW_COUNTS)].reshape(*counts.shape[:-1], metric_count, 3)


def get_row_counts(counts: Floats) -> dict[str, Floats]:
    """Return each of the ROW_COUNTS in the count vectors `counts`, by name."""
    return dict(zip(ROW_COUNTS, np.moveaxis(counts[..., -len(ROW_COUNTS) :], -1, 0), strict=True))


def compute_rating_from_counts(counts: Floats, scheme: RatingScheme) -> Floats:
    """Return the mean rating under `scheme` of each count vector in `counts`."""
    return compute_mean_rating(get_sample_counts(counts), scheme)


def compute_agreement_from_counts(counts: Floats) -> Floats:
    """Return the agreement of each count vector in `counts`."""
    return compute_agreement(**get_row_counts(counts))


def compute_score_from_counts(counts: Floats, name: str, scheme: RatingScheme) -> Floats:
    """Return the score `name`, which is "rating" (under `scheme`) or "agreement", of each vector in `counts`."""
    return compute_rating_from_counts(counts, scheme) if name == "rating" else compute_agreement_from_counts(counts)


def compute_mean_by_metric(sample_counts: Floats, scheme: RatingScheme) -> Floats:
    """Reduce `sample_counts`, of shape (..., metrics, 3), to each metric's mean rating under `scheme` (eq. 4)."""
    means: Floats = np.sqrt(compute_metric_ratings(sample_counts, scheme).prod(axis=-1))
    return means


def count_by_dataset(merged: MergedResults, scheme: RatingScheme) -> Floats:
    """Return the count vectors of `merged` under `scheme`, with shape (data sets, trackers, counts)."""
    jobs = [dict(job["counts"]) for job in merged.jobs]
    row_counts = np.array([[counts[key] for key in ROW_COUNTS] for counts in jobs], dtype=np.float64)
    return _pack_counts(count_job_samples(merged, scheme), row_counts, len(merged.trackers))


def count_by_truth(merged: MergedResults, scheme: RatingScheme, units: Units) -> tuple[Floats, int]:
    """Split the counts of `merged` under `scheme` that belong to a truth by groups of truths.

    Truths of one of `units` that start at about the same time share a group, since one outage affects all.

    Returns:
        The count vectors, of shape (groups, trackers, counts), and the number of distinct truths.
    """
    tracker_count = len(merged.trackers)

    def select_with_indices(table: pl.DataFrame, **columns: str) -> pl.DataFrame:
        job = get_job_indices(merged, table)
        unit = pl.Series(units.index_by_dataset[job // tracker_count])
        return table.select(**columns, unit=unit, tracker=pl.Series(job % tracker_count))

    table = merged.get_table("truths")
    truths = select_with_indices(table, truth="id", start="start")
    distinct = truths.group_by("unit", "truth").agg(pl.col("start").min()).sort("unit", "start", "truth")
    group_count = min(distinct.height, MAX_TRUTH_GROUP_COUNT)
    distinct = distinct.with_columns(group=np.arange(distinct.height) * group_count // max(distinct.height, 1))
    cell_count = group_count * tracker_count

    def find_cells(rows: pl.DataFrame) -> Ints:
        """A false track has no truth, and gets the index `cell_count`."""
        rows = rows.join(distinct, on=["unit", "truth"], how="left", maintain_order="left")
        return (rows["group"] * tracker_count + rows["tracker"]).fill_null(cell_count).to_numpy()

    samples, cell = merged.get_table("samples"), find_cells(truths)
    sample_cell = find_cells(select_with_indices(samples, truth="truth"))
    sample_counts = count_samples(samples, scheme, sample_cell, cell_count + 1)[:-1]
    if "omitted_tracks" in scheme.names:
        omitted = sample_counts[:, scheme.names.index("omitted_tracks")]
        omitted[:, 0] = np.bincount(cell, minlength=cell_count)
        omitted[:, 1] = np.bincount(cell, table["covered"].to_numpy() == 0, cell_count)
    table = table.with_columns(stray=0)  # stray rows are counted by time
    row_counts = np.column_stack([np.bincount(cell, table[key].to_numpy(), cell_count) for key in ROW_COUNTS])
    return _pack_counts(sample_counts, row_counts.astype(np.float64), tracker_count), distinct.height


def count_by_time(merged: MergedResults, scheme: RatingScheme, units: Units, dataset_counts: Floats) -> Floats:
    """Split the false tracks and stray rows of `merged` under `scheme` by blocks of time in each of `units`.

    `dataset_counts` is from `count_by_dataset`. The result has shape (blocks, trackers, counts).
    """
    tracker_count = len(merged.trackers)
    cell_count = len(units) * TIME_BLOCK_COUNT * tracker_count
    step_counts = np.array([job["steps"] for job in merged.jobs])

    false_tracks = merged.get_table("events").filter(pl.col("event") == "false_track")
    job_index = get_job_indices(merged, false_tracks)
    step = false_tracks["step"].to_numpy().astype(np.int64) - 1
    block = (step * TIME_BLOCK_COUNT // step_counts[job_index].clip(min=1)).clip(0, TIME_BLOCK_COUNT - 1)
    block += units.index_by_dataset[job_index // tracker_count] * TIME_BLOCK_COUNT
    cell = block * tracker_count + job_index % tracker_count
    lengths = false_tracks.with_columns(metric=pl.lit("false_track_length"), value="rows")
    sample_counts = count_samples(lengths, scheme, cell, cell_count)
    if "false_track_rate" in scheme.names:
        index = scheme.names.index("false_track_rate")
        hours = units.sum_by_unit(get_sample_counts(dataset_counts)[:, :, index]) / TIME_BLOCK_COUNT
        sample_counts[:, index] = hours.repeat(TIME_BLOCK_COUNT, axis=0).reshape(cell_count, 3)
        clutter_weights = np.array([job["clutter"] for job in merged.jobs])
        sample_counts[:, index, 1] = np.bincount(cell, clutter_weights[job_index], cell_count)

    block_starts = -(-step_counts[:, None] * np.arange(TIME_BLOCK_COUNT + 1) // TIME_BLOCK_COUNT)  # rounded up
    edges = (np.cumsum(step_counts) - step_counts)[:, None] + block_starts
    stray = np.diff(np.append(0, np.cumsum(merged.get_table("steps")["stray"].to_numpy()))[edges])
    stray_by_unit = units.sum_by_unit(stray.reshape(-1, tracker_count, TIME_BLOCK_COUNT))
    row_counts = np.outer(stray_by_unit.transpose(0, 2, 1), [key == "stray" for key in ROW_COUNTS])
    return _pack_counts(sample_counts, row_counts, tracker_count)


def _pack_counts(sample_counts: Floats, row_counts: Floats, tracker_count: int) -> Floats:
    counts = np.hstack([sample_counts.reshape(len(row_counts), 3 * sample_counts.shape[-2]), row_counts])
    return counts.reshape(len(row_counts) // tracker_count, tracker_count, counts.shape[1])


class Ratings:
    """The rating and the agreement of each tracker, with intervals. A tracker is an index into `names`.

    Attributes:
        parts: The count vectors, which cover `truth_count` distinct truths.
        totals: Shape (trackers, counts): their sums.
        by_metric: Shape (trackers, metrics): the mean rating of each metric of `scheme`.
        is_single_valued: Shape (metrics,): whether a metric has one value for a study, and no samples.
        values: Shape (trackers,): the mean ratings.
        agreements: Shape (trackers,).
    """

    def __init__(self, names: list[str], scheme: RatingScheme, parts: CountPartitions, truth_count: int) -> None:
        self.names, self.scheme, self.truth_count, self.parts = names, scheme, truth_count, parts
        self.totals: Floats = parts.units.sum(axis=0)
        self.sample_counts = get_sample_counts(self.totals)
        self.by_metric = compute_mean_by_metric(self.sample_counts, scheme)
        self.is_single_valued = np.array([metric.subject == "study" for metric in scheme.metrics])
        sampled_scheme = replace(scheme, weights=scheme.weights * ~self.is_single_valued)
        self._ratings = estimate_by_jackknife(partial(compute_rating_from_counts, scheme=scheme), parts)
        self._sampled = estimate_by_jackknife(partial(compute_rating_from_counts, scheme=sampled_scheme), parts)
        self._agreements = estimate_by_jackknife(compute_agreement_from_counts, parts)
        self.values, self.agreements = self._ratings.values, self._agreements.values

    def rank_trackers(self) -> list[int]:
        """Return the trackers in descending order of rating."""
        return sorted(range(len(self.names)), key=lambda tracker: -self.values[tracker])

    def compute_rating_interval(self, tracker: int) -> Interval:
        """Return the mean rating of `tracker`, with its 95% interval.

        Eq. 3 is constant up to its criterion, so the jackknife misses how near a value is to that criterion.
        The interval therefore also covers the ratings at the score bounds of the single-valued metrics' counts.
        """
        count, at_bounds = self.sample_counts[tracker, :, 1], np.stack([self.sample_counts[tracker]] * 2)
        half_width = NORMAL_QUANTILE * np.sqrt(count + NORMAL_QUANTILE**2 / 4)
        at_bounds[..., 1] = count + NORMAL_QUANTILE**2 / 2 + np.stack([half_width, -half_width])
        shifts = (compute_mean_by_metric(at_bounds, self.scheme) - self.by_metric[tracker]) * self.scheme.weights
        margins = np.linalg.norm(shifts * self.is_single_valued, axis=1).tolist()
        value, low, high = self._sampled.compute_interval(tracker).widen(*margins)
        interval = self._compute_share_interval(self._ratings, tracker)
        return interval.ensure_margins(value - low, high - value).clip(0.0, 1.0)

    def compute_agreement_interval(self, tracker: int) -> Interval:
        """Return the agreement of `tracker`, with its 95% interval."""
        return self._compute_share_interval(self._agreements, tracker).clip(0.0, 1.0)

    def compute_rating_difference(self, tracker: int, other: int, alpha: float = ALPHA) -> Interval:
        """Return the mean rating of `tracker` minus that of `other`, at confidence 1 - `alpha`."""
        difference = self._compute_share_difference(self._ratings, tracker, other, alpha)
        if self.truth_count and self.parts.has_difference(tracker, other):
            # Trackers that differ at all may differ on one more truth in each metric.
            margin = float(np.linalg.norm(self.scheme.weights)) / self.truth_count
            difference = difference.ensure_margins(margin, margin)
        below, above = self._compute_rare_fault_margin(tracker, other), self._compute_rare_fault_margin(other, tracker)
        return difference.widen(below, above).clip(-1.0, 1.0)

    def compute_agreement_difference(self, tracker: int, other: int, alpha: float = ALPHA) -> Interval:
        """Return the agreement of `tracker` minus that of `other`, at confidence 1 - `alpha`."""
        return self._compute_share_difference(self._agreements, tracker, other, alpha).clip(-1.0, 1.0)

    def _compute_share_interval(self, estimate: Jackknife, tracker: int) -> Interval:
        """Truths with equal scores have no variance, so allow for one more that scores 0 or 1."""
        value, low, high = estimate.compute_interval(tracker)
        if self.truth_count == 1:
            return Interval(value, 0.0, 1.0)
        weight = 1 / (self.truth_count + 1) if self.truth_count else 0.0
        value = min(value, 1.0)  # the sum of the weights has a rounding error
        return Interval(value, low, high).ensure_margins(weight * value, weight * (1 - value))

    def _compute_share_difference(self, estimate: Jackknife, tracker: int, other: int, alpha: float) -> Interval:
        """Truths with equal differences have no variance, so allow for unobserved ones with no difference."""
        difference = estimate.compute_interval(tracker, other, alpha)
        if self.truth_count == 1 and difference.value:
            return Interval(difference.value, -1.0, 1.0)
        margin = ZERO_EVENT_BOUND / self.truth_count * abs(difference.value) if self.truth_count else 0.0
        return difference.ensure_margins(margin, margin)

    def _compute_rare_fault_margin(self, tracker: int, other: int) -> float:
        """Return the lead of `tracker` over `other` that comes from kinds of fault which both rarely make.

        A rating is discontinuous between one fault and none, which leaving out one of two faults cannot show.
        """
        names, counts = self.scheme.names, self.sample_counts[[tracker, other]]
        faults = np.where([metric.fault_only for metric in self.scheme.metrics], counts[..., 0], np.nan)
        if "omitted_tracks" in names:
            faults[:, names.index("omitted_tracks")] = counts[:, names.index("omitted_tracks"), 1]
        if "false_track_rate" in names:
            faults[:, names.index("false_track_rate")] = faults[:, names.index("false_track_length")]
        is_rare = (faults.max(axis=0) < MIN_SIGNIFICANT_FAULT_COUNT) & (faults.sum(axis=0) > 1)
        lead = self.by_metric[tracker] - self.by_metric[other]
        return RARE_FAULT_FACTOR * max(0.0, float(lead @ (is_rare * self.scheme.weights)))


class StudyRatings(Ratings):
    """The ratings of a whole study, resampled by `units`, or by truths and time if those are too few.

    Attributes:
        dataset_counts: The count vectors of `merged`, with shape (data sets, trackers, counts).
    """

    def __init__(self, merged: MergedResults, scheme: RatingScheme, units: Units) -> None:
        self.units, self.dataset_counts = units, count_by_dataset(merged, scheme)
        finer: tuple[Floats, ...] = ()
        if units.are_too_few:
            by_truth, truth_count = count_by_truth(merged, scheme, units)
            finer = by_truth, count_by_time(merged, scheme, units, self.dataset_counts)
        else:
            truth_count = sum(job["counts"]["truths"] for job in merged.jobs) // len(merged.trackers)
        parts = CountPartitions(units.sum_by_group(self.dataset_counts), finer)
        super().__init__(merged.trackers, scheme, parts, truth_count)
