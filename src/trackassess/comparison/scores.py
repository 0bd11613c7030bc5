"""A score: one metric's value for each tracker, with intervals on values and paired differences."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from trackassess.comparison.ratings import Ratings, get_row_counts
from trackassess.comparison.resampling import (
    ALPHA,
    MAX_GROUP_COUNT,
    MIN_UNIT_COUNT,
    ZERO_EVENT_BOUND,
    CountPartitions,
    Interval,
    Jackknife,
    Units,
    estimate_by_jackknife,
    sum_rows_by_group,
)
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.metrics.counts import BLOCK_TABLE, TRUTH_TABLE, CountLayout
from trackassess.numerics.jit import Floats, Ints

FAILED_TRUTH_LOSS = 0.75  # of its share: between a track broken in half (0.5) and a lost one (1)


RATING = MetricDefinition("rating", "rating", "fraction", "higher", "rating", "The DSTO paper's mean rating (eq. 7).")
MONOTONE_RATING = RATING._replace(label="monotone rating", description="The mean rating over truths, not samples.")
AGREEMENT = MetricDefinition(
    "agreement", "agreement", "fraction", "higher", "rating", "The share of all rows on a truth and its main track."
)


@dataclass(frozen=True)
class Score:
    """One metric's values and intervals. A tracker is an index into `values`.

    Attributes:
        definition: The metric's name, unit and direction.
        values: Shape (trackers,). NaN where the metric is undefined.
        compute_interval: Maps a tracker to its value and 95% interval.
        compute_difference: Maps (tracker, other, alpha) to the first value minus the second, with the
            paired interval at confidence 1 - alpha.
    """

    definition: MetricDefinition
    values: Floats
    compute_interval: Callable[[int], Interval]
    compute_difference: Callable[[int, int, float], Interval]

    def compute_advantage(self, tracker: int, other: int, alpha: float = ALPHA) -> Interval:
        """Return the paired difference, signed so that it is positive if `tracker` is better than `other`."""
        pair = (tracker, other) if self.definition.sign > 0 else (other, tracker)
        return self.compute_difference(*pair, alpha)

    def compute_sort_keys(self) -> Floats:
        """Return a key for each tracker that sorts the best first and undefined values last."""
        return np.nan_to_num(-self.definition.sign * self.values, nan=np.inf).round(12)


def _build_score(definition: MetricDefinition, estimate: Jackknife) -> Score:
    """Build the score of the metric of `definition` from `estimate`, the jackknife of its additive counts."""
    inflation, maximum = definition.inflation, 1.0 if definition.unit == "fraction" else math.inf
    # Rare events can leave a count with no sample variance, so the rule of three bounds the unobserved ones.
    margin = ZERO_EVENT_BOUND if definition.unit == "count" else 0
    # Likewise, a share from few recordings allows for one more truth whose track fails.
    crossed = estimate.counts.crossed
    share_margin = FAILED_TRUTH_LOSS / (max(map(len, crossed)) + 1) if crossed else 0.0

    def apply_inflation(interval: Interval) -> Interval:
        value, low, high = interval
        if crossed and inflation > 1:
            return interval.ensure_margins(inflation * (value - low), inflation * (high - value))
        return interval

    def compute_interval(tracker: int) -> Interval:
        interval = apply_inflation(estimate.compute_interval(tracker)).widen(0, margin)
        if (definition.minimum, maximum) == (0, 1):
            interval = interval.skew_as_share().widen(*(share_margin, 0)[:: definition.sign])
        return interval.clip(definition.minimum, maximum) if interval.is_bounded else interval

    def compute_difference(tracker: int, other: int, alpha: float) -> Interval:
        interval = apply_inflation(estimate.compute_interval(tracker, other, alpha))
        return interval.widen(margin, margin) if estimate.counts.has_difference(tracker, other) else interval

    return Score(definition, estimate.values, compute_interval, compute_difference)


def build_rating_score(ratings: Ratings, definition: MetricDefinition = RATING) -> Score:
    """Build the score of the mean rating in `ratings`, under `definition`."""
    return Score(definition, ratings.values, ratings.compute_rating_interval, ratings.compute_rating_difference)


def build_agreement_score(ratings: Ratings) -> Score:
    """Build the score of the agreement in `ratings`."""
    return Score(
        AGREEMENT, ratings.agreements, ratings.compute_agreement_interval, ratings.compute_agreement_difference
    )


def build_rating_scores(ratings: Ratings) -> dict[str, Score]:
    """Build the scores `rating` and, if `ratings` covers any truth, `agreement`."""
    scores = [build_rating_score(ratings), *([build_agreement_score(ratings)] if ratings.truth_count else [])]
    return {score.definition.name: score for score in scores}


def build_monotone_agreement(ratings: Ratings) -> Score:
    """Build the agreement of `ratings` in which a missing row counts like one that another track reports."""

    def cover_all_rows(counts: Floats) -> Floats:
        counts = counts.copy()
        views = get_row_counts(counts)
        views["covered"][...] = views["rows"]
        return counts

    parts = ratings.parts.map_arrays(cover_all_rows)
    return build_agreement_score(Ratings(ratings.names, ratings.scheme, parts, ratings.truth_count))


def define_standard_scores(layout: CountLayout) -> list[MetricDefinition]:
    """Return the definitions of the metrics in `layout` that have intervals."""
    return [definition for definition in layout.definitions.values() if definition.headline]


def build_standard_scores(
    parts: CountPartitions, layout: CountLayout, names: Container[str] | None = None
) -> dict[str, Score]:
    """Build a score for each metric in `layout` that has an interval.

    Args:
        parts: Count vectors of any subset of the data; each array has shape (parts, trackers, layout.width).
        layout: The layout of those vectors.
        names: The metrics to score; by default all.
    """
    metrics = [metric for metric in define_standard_scores(layout) if names is None or metric.name in names]

    def compute_values(counts: Floats) -> Floats:
        values = layout.finalize(counts)
        return np.stack([layout.mask_uncounted(counts, each.name, values[each.name]) for each in metrics], axis=-1)

    @cache
    def compute_jackknife(per_recording: bool) -> Jackknife:
        return estimate_by_jackknife(compute_values, CountPartitions(parts.units) if per_recording else parts)

    return {
        metric.name: _build_score(metric, compute_jackknife(metric.per_recording).select_column(index))
        for index, metric in enumerate(metrics)
    }


def partition_standard_counts(merged: MergedResults, units: Units, layout: CountLayout) -> CountPartitions:
    """Split the `layout` vectors of `merged` by recording and, if `units` are too few, by time and by truth."""
    table, tracker_count = merged.get_table(BLOCK_TABLE), len(merged.trackers)
    by_unit = units.sum_by_group(layout.sum_by_job(merged).reshape(-1, tracker_count, layout.width))
    if not units.are_too_few:
        return CountPartitions(by_unit)

    def index_parts(table: pl.DataFrame, column: str) -> Ints:
        unit = units.index_by_dataset[get_job_indices(merged, table) // tracker_count]
        key = table[column].rank("dense").to_numpy().astype(np.int64)
        return np.unique(unit * (key.max(initial=0) + 1) + key, return_inverse=True)[1]

    def sum_parts(table: pl.DataFrame, part: Ints) -> Floats:
        cell = part * tracker_count + get_job_indices(merged, table) % tracker_count
        sums = sum_rows_by_group(layout.pack(table), cell, (int(part.max()) + 1) * tracker_count)
        return sums.reshape(-1, tracker_count, layout.width)

    partitions = [sum_parts(table, index_parts(table, "block"))]
    if TRUTH_TABLE in merged.sources:
        truth_table = merged.get_table(TRUTH_TABLE)
        truth = index_parts(truth_table, "id")
        if (truth_count := int(truth.max(initial=-1)) + 1) >= MIN_UNIT_COUNT:
            partitions.append(sum_parts(truth_table, truth * min(truth_count, MAX_GROUP_COUNT) // truth_count))
    return CountPartitions(by_unit, crossed=tuple(partitions))
