"""Means over the runs of a study, which are its data sets, with 95% intervals."""

from typing import NamedTuple

import numpy as np

from trackassess.comparison.resampling import ALPHA, build_units
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import RunMean, Summary, SummaryPart, TrackerSummary
from trackassess.metrics.family import divide
from trackassess.metrics.registry import find_standard_definition
from trackassess.numerics.jit import Floats, Ints
from trackassess.numerics.statistics import compute_t_quantile


class GroupMeans(NamedTuple):
    """The mean of each group and the ends of its interval. Each has shape (groups,), with NaN where undefined."""

    value: Floats
    low: Floats
    high: Floats


class RunAverager:
    """Averages samples by group. Samples of one recording are correlated, so the interval counts them once.

    The variance is the cluster-robust one (Liang and Zeger 1986), times G / (G - 1) for G recordings.
    With one sample for each recording, the interval is Student's.

    Args:
        group: Each sample's group, shape (samples,). The groups are numbered from 0, and none is empty.
        unit: Each sample's recording, shape (samples,).
    """

    def __init__(self, group: Ints, unit: Ints) -> None:
        unit_count = int(unit.max(initial=0)) + 1
        cells, self._cell = np.unique(group.astype(np.int64) * unit_count + unit, return_inverse=True)
        self._group_of_cell = cells // unit_count

    def compute_means(self, values: Floats, minimum: float, maximum: float) -> GroupMeans:
        """Average the `values` that are not NaN, and clip the intervals to `minimum` and `maximum`."""
        is_defined, group = ~np.isnan(values), self._group_of_cell
        sums, counts = np.bincount(self._cell, np.where(is_defined, values, 0)), np.bincount(self._cell, is_defined)
        sample_count, unit_count = np.bincount(group, counts), np.bincount(group, counts > 0)
        mean = divide(np.bincount(group, sums), sample_count)
        squares = np.bincount(group, (sums - mean[group] * counts) ** 2)
        error = divide(np.sqrt(divide(squares * unit_count, unit_count - 1)), sample_count)
        distinct_counts, index = np.unique(unit_count, return_inverse=True)
        quantiles = np.array([compute_t_quantile(ALPHA, max(count - 1, 1)) for count in distinct_counts.tolist()])
        half_width = quantiles[index] * error
        low, high = np.maximum(mean - half_width, minimum), np.minimum(mean + half_width, maximum)
        return GroupMeans(mean, np.minimum(low, mean), np.maximum(high, mean))


def summarize_totals_per_run(merged: MergedResults, summary: Summary) -> SummaryPart:
    """Return each tracker's mean over the data sets of `merged`, for each total among the metrics of `summary`."""
    definitions = (find_standard_definition(name) for name in summary["standard"]["metrics"])
    totals = [item for item in definitions if item and (item.is_total or item.unit == "count")]
    if not totals:
        return {}
    datasets, unit, tracker_count = merged.datasets, build_units(merged, 0).index_by_dataset, len(summary["trackers"])
    averager = RunAverager(np.repeat(np.arange(tracker_count), len(unit)), np.tile(unit, tracker_count))
    rows = [tracker["standard_by_dataset"][name] for tracker in summary["trackers"].values() for name in datasets]
    trackers: dict[str, TrackerSummary] = {name: {"standard_per_run": {}} for name in summary["trackers"]}
    for total in totals:
        means = averager.compute_means(np.array([row[total.name] for row in rows], float), total.minimum, np.inf)
        for tracker, numbers in zip(trackers.values(), np.transpose(means), strict=True):
            value, low, high = (None if np.isnan(number) else float(number) for number in numbers)
            tracker["standard_per_run"][total.name] = RunMean(value=value, low=low, high=high)
    return {"trackers": trackers}
