"""The per-report figures of one tracker in one zone, with 95% bounds that resample truths.

Each figure is a ratio of sums over clusters. A cluster is one truth in one data set, or the untied reports of
one track. The variance is the jackknife's, over clusters.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.config.surveillance import SurveillanceSettings
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.numerics.jit import Bools, Floats, Ints
from trackassess.numerics.statistics import compute_binomial_bounds, compute_t_quantile

TABLE_NAME = "surveillance"
ALPHA = 0.05
DEFAULT_TOLERANCE_UPDATES, DEFAULT_LONG_GAP_UPDATES = 0.1, 3
ROUNDING_UPDATES = 1e-4  # of an update interval: the rounding error of a time since 1970, or of a stored gap


class Estimate(NamedTuple):
    """A figure with its bounds. Any of the three is None where the data do not define it.

    Attributes:
        counts: For each cluster, the numerator; for an error, that error.
        totals: For each cluster, the denominator.
    """

    value: float | None
    low: float | None
    high: float | None
    counts: Floats
    totals: Floats

    @property
    def cluster_count(self) -> int:
        """The number of clusters that contribute."""
        return int(np.count_nonzero(self.totals))


class _Lists(NamedTuple):
    """A list column as one array. Row k has `values[offsets[k]:offsets[k + 1]]`."""

    values: Floats
    offsets: Ints

    @classmethod
    def from_series(cls, column: pl.Series) -> _Lists:
        lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
        return cls(column.explode(empty_as_null=False, keep_nulls=False).to_numpy(), np.append(0, np.cumsum(lengths)))

    def count_by_row(self, mask: Bools) -> Floats:
        return np.diff(np.flatnonzero(mask).searchsorted(self.offsets)).astype(np.float64)

    def sum_by_row(self, values: Floats) -> Floats:
        sums, is_filled = np.zeros(len(self.offsets) - 1), np.diff(self.offsets) > 0
        sums[is_filled] = np.add.reduceat(values, self.offsets[:-1][is_filled])
        return sums

    def find_rows(self, indices: Ints) -> Ints:
        return self.offsets.searchsorted(indices, "right") - 1


@dataclass(frozen=True)
class ZoneSample:
    """One tracker's rows of the table `surveillance` in one zone, with each row's step length in seconds."""

    rows: pl.DataFrame
    step_seconds: Floats

    @cached_property
    def _errors(self) -> _Lists:
        return _Lists.from_series(self.rows["errors"])

    @cached_property
    def _gaps(self) -> _Lists:
        return _Lists.from_series(self.rows["gaps"])

    @cached_property
    def _sorted_errors(self) -> Floats:
        return np.sort(self._errors.values)

    @cached_property
    def tied_counts(self) -> Floats:
        """The number of tied reports in each row."""
        return np.diff(self._errors.offsets).astype(np.float64)

    def get_counts(self, column: str) -> Floats:
        """Return the count `column` of each row."""
        return self.rows[column].to_numpy().astype(np.float64)

    def get_update_seconds(self, settings: SurveillanceSettings) -> Floats:
        """Return each row's update interval under `settings`."""
        return np.full(self.rows.height, settings.update_seconds) if settings.update_seconds else self.step_seconds

    def _select_gaps(self, min_seconds: Floats) -> tuple[Floats, Ints]:
        """Return the gaps that are longer than their row's `min_seconds`, and their rows."""
        indices = np.flatnonzero(self._gaps.values >= np.float32(min_seconds.min(initial=1e30) * (1 - 1e-6)))
        gaps, rows = self._gaps.values[indices].astype(np.float64), self._gaps.find_rows(indices)
        is_longer = gaps > min_seconds[rows]
        return gaps[is_longer], rows[is_longer]

    def estimate_update_probability(self, settings: SurveillanceSettings) -> Estimate:
        """Return 1 - missed / expected updates under `settings`."""
        update, stays = self.get_update_seconds(settings), _Lists.from_series(self.rows["stays"])
        tolerance = settings.tolerance_seconds
        margin = (DEFAULT_TOLERANCE_UPDATES * update if tolerance is None else tolerance) - ROUNDING_UPDATES * update
        expected = stays.sum_by_row(np.floor(stays.values / update.repeat(np.diff(stays.offsets)) + ROUNDING_UPDATES))
        gaps, rows = self._select_gaps(update + margin)
        missed = np.bincount(rows, np.floor((gaps - margin[rows]) / update[rows]), len(update))
        return estimate_share(np.maximum(expected - missed, 0), expected)

    def estimate_long_gap_rate(self, settings: SurveillanceSettings) -> Estimate:
        """Return the long gaps per tied report under `settings`. It can exceed 1, so it is bounded as odds."""
        update = self.get_update_seconds(settings)
        limit = (settings.long_gap_seconds or DEFAULT_LONG_GAP_UPDATES * update) + ROUNDING_UPDATES * update
        counts = np.bincount(self._select_gaps(limit)[1], minlength=len(update)).astype(np.float64)
        share = estimate_share(counts, counts + self.tied_counts)
        if not self.tied_counts.any():
            return Estimate(None, None, None, counts, share.totals)
        low, high = (None if bound is None or bound == 1 else bound / (1 - bound) for bound in share[1:3])
        return Estimate(float(counts.sum() / self.tied_counts.sum()), low, high, counts, share.totals)

    def _count_errors_over(self, distance: float) -> Floats:
        return self._errors.count_by_row(self._errors.values > np.float32(distance))

    def estimate_share_within(self, distance: float) -> Estimate:
        """Return the share of the tied reports whose error is at most `distance`."""
        return estimate_share(self.tied_counts - self._count_errors_over(distance), self.tied_counts)

    def estimate_false_report_rate(self, settings: SurveillanceSettings) -> Estimate:
        """Return the share of all reports that are untied, or beyond the `false_distance` of `settings`."""
        untied = self.get_counts("untied")
        distant = self._count_errors_over(settings.false_distance) if settings.false_distance else 0
        return estimate_share(untied + distant, untied + self.tied_counts)

    def estimate_outcome_share(self, column: str, outcome: str) -> Estimate:
        """Return the share of the tied reports whose truth has `column` that have `outcome`."""
        return estimate_share(self.get_counts(f"{column}_{outcome}"), self.get_counts(f"{column}_known"))

    @cached_property
    def position_rms(self) -> Estimate:
        """The root mean square error. The bounds are Student's, on the logarithm of the mean square."""
        squares, totals = self._errors.sum_by_row(np.square(self._errors.values, dtype=np.float64)), self.tied_counts
        by_cluster = np.sqrt(squares / np.maximum(totals, 1))
        if not totals.any():
            return Estimate(None, None, None, by_cluster, totals)
        mean = float(squares.sum() / totals.sum())
        if (spread := _compute_spread(squares, totals)) is None:
            return Estimate(math.sqrt(mean), None, None, by_cluster, totals)
        factor = math.exp(min(spread.t_quantile * math.sqrt(spread.variance) / mean / 2, 50)) if mean else 1.0
        return Estimate(math.sqrt(mean), math.sqrt(mean) / factor, math.sqrt(mean) * factor, by_cluster, totals)

    def compute_error_quantile(self, probability: float) -> float | None:
        """Return the smallest error that at least the share `probability` of the tied reports are within."""
        errors = self._sorted_errors
        if not len(errors):
            return None
        error = errors[min(max(math.ceil(probability * len(errors) - 1e-9) - 1, 0), len(errors) - 1)]
        return float(str(error))  # the shortest decimal that gives this 32-bit float

    def estimate_error_quantile(self, probability: float) -> Estimate:
        """Return the quantile of the error at `probability`, with Woodruff's bounds (JASA 47, 1952)."""
        if (value := self.compute_error_quantile(probability)) is None:
            return Estimate(None, None, None, self.tied_counts, self.tied_counts)
        share = self.estimate_share_within(value)
        if share.value is None or share.low is None or share.high is None:
            return Estimate(value, None, None, share.counts, share.totals)
        # The share's bounds are reflected: if it may be lower than it seems, the quantile may be higher.
        levels = (probability + share.value - end for end in (share.high, share.low))
        low, high = (self.compute_error_quantile(level) if level <= 1 else None for level in levels)
        return Estimate(value, low, high, share.counts, share.totals)


class _Spread(NamedTuple):
    variance: float
    t_quantile: float


def _compute_spread(counts: Floats, totals: Floats) -> _Spread | None:
    """Return the jackknife variance of `counts.sum() / totals.sum()`, or None with fewer than two clusters."""
    counts, totals = counts[totals > 0], totals[totals > 0]
    if len(totals) < 2:
        return None
    replicates = (counts.sum() - counts) / (totals.sum() - totals)
    # Kish's effective number of clusters, since a few long truths can outweigh many short ones.
    degrees_of_freedom = max(totals.sum() ** 2 / (totals**2).sum() - 1, 1.0)
    t_quantile = compute_t_quantile(ALPHA, float(f"{degrees_of_freedom:.2g}"))
    return _Spread((len(totals) - 1) * float(replicates.var()), t_quantile)


def estimate_share(counts: Floats, totals: Floats) -> Estimate:
    """Return the share `counts.sum() / totals.sum()`, of arrays with an entry for each cluster.

    The bounds are Clopper-Pearson's at the effective sample size (Korn and Graubard, Survey Methodology 24, 1998).
    """
    total = float(totals.sum())
    if not total:
        return Estimate(None, None, None, counts, totals)
    share = float(counts.sum()) / total
    if (spread := _compute_spread(counts, totals)) is None:
        return Estimate(share, None, None, counts, totals)
    size = min(total, share * (1 - share) / spread.variance) if spread.variance else total
    size *= (NormalDist().inv_cdf(1 - ALPHA / 2) / spread.t_quantile) ** 2
    return Estimate(share, *compute_binomial_bounds(share * size, size, ALPHA / 2), counts, totals)


def select_sample(merged: MergedResults, tracker: str, zone: str | None) -> ZoneSample:
    """Return the rows of `tracker` in `merged` for `zone`, or with None for the whole coverage."""
    table = merged.get_table(TABLE_NAME)
    step_seconds = np.array([job["step_seconds"] for job in merged.jobs])[get_job_indices(merged, table)]
    is_selected = table.select((pl.col("tracker") == tracker) & pl.col("zone").eq_missing(zone)).to_series()
    return ZoneSample(table.filter(is_selected), step_seconds[is_selected.to_numpy()])
