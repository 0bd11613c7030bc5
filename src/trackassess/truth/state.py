"""The state of a truth under edit: its rows, its scan times, and the truths that await review."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from trackassess import limits
from trackassess.alignment.timeline import MAX_DRIFT_STEPS, TIME_TOLERANCE_STEPS
from trackassess.core.table import Table
from trackassess.io.ordering import RepeatPolicy, RowOrder, order_rows
from trackassess.numerics.grouping import compute_lower_median, expand_counts
from trackassess.numerics.jit import Floats
from trackassess.truth.coordinates import add_missing_columns


@dataclass(frozen=True)
class ScanTimes:
    """The instants at which a truth has rows. `step` is the scan period in seconds."""

    step: float
    times: Floats  # of the sensor's scans; empty where each object is stamped at its own time

    @classmethod
    def from_times(cls, times: Floats, step: float) -> Self:
        """Find the scans in the sorted, distinct `times`, given the period `step` in seconds."""
        scans = times[np.diff(times, prepend=-np.inf) > 2 * TIME_TOLERANCE_STEPS * step]
        is_too_dense = (compute_lower_median(np.diff(scans)) or step) < step / MAX_DRIFT_STEPS
        return cls(step, scans[:0] if is_too_dense else scans)

    @property
    def tolerance(self) -> float:
        """The largest difference, in seconds, between two times of one scan."""
        return TIME_TOLERANCE_STEPS * self.step

    def generate_times(self, first: float, last: float, max_count: int, anchor: float | None = None) -> Floats:
        """Return the scan times from `first` to `last`, with one at each step where there are no scans.

        Args:
            first: The start, in seconds.
            last: The end, in seconds.
            max_count: The largest number of steps that is accepted.
            anchor: With no scans, the time from which steps are counted. It defaults to `first`.
        """
        description = f"Steps of {self.step:g} s from time {first:.15g} to {last:.15g}"
        limits.check_limit((last - first) / self.step, max_count, description, "Check both times.")
        first, last = first - self.tolerance, last + self.tolerance
        low, high = np.searchsorted(self.times, [first, last])
        anchors = self.times[max(low - 1, 0) : high + 1]
        if not len(anchors):
            anchors = np.array([first + self.tolerance if anchor is None else anchor])
        # A scan far outside the span sets only the phase.
        before = anchors[0] + self.step * np.floor((first - anchors[0]) / self.step)
        after = anchors[-1] + self.step * np.ceil((last - anchors[-1]) / self.step)
        anchors = np.concatenate([[before], anchors[(anchors >= first) & (anchors <= last)], [after]])
        anchors = np.unique(anchors)
        scan, step_offset = expand_counts(np.maximum(np.rint(np.diff(anchors) / self.step), 1).astype(np.int64))
        times = np.append(anchors[scan] + self.step * step_offset, anchors[-1])
        return times[(times >= first) & (times <= last)]


def compute_period(order: RowOrder) -> float | None:
    """Return the lower median of the intervals, in seconds, between successive rows of one id in `order`."""
    return compute_lower_median(np.diff(order.time)[np.diff(order.object_index) == 0])


class EditedRows:
    """The rows as read, and the current rows of each edited truth. An edit costs only the truths it changes.

    Args:
        truth: The truth, in the local frame.
        repeats: How rows with the same id and time are resolved.
    """

    def __init__(self, truth: Table, repeats: RepeatPolicy) -> None:
        order = order_rows(truth, repeats)
        self._base = add_missing_columns(truth.frame, {"tag": pl.String(), "sources": pl.String()}).rechunk()
        self._order = order.rows
        offsets = np.searchsorted(order.object_index, np.arange(len(order.ids) + 1)).tolist()
        self._spans = dict(zip(order.ids, map(slice, offsets, offsets[1:], strict=False), strict=True))
        self._changed: dict[str, pl.DataFrame] = {}
        self.period = compute_period(order)
        self.empty = self._base.clear()

    def get_rows(self, truth_id: str) -> pl.DataFrame:
        """Return the current rows of `truth_id`, sorted by time."""
        if truth_id in self._changed:
            return self._changed[truth_id]
        return self._base[self._order[self._spans[truth_id]]] if truth_id in self._spans else self.empty

    def get_ids(self) -> set[str]:
        """Return the ids that currently have rows."""
        deleted = {truth_id for truth_id, rows in self._changed.items() if rows.is_empty()}
        return (self._spans.keys() | self._changed.keys()) - deleted

    def gather_rows(self, ids: Iterable[str]) -> pl.DataFrame:
        """Concatenate the current rows of `ids`."""
        return pl.concat([self.empty, *map(self.get_rows, ids)])

    def replace_rows(self, rows: Mapping[str, pl.DataFrame]) -> None:
        """Replace the rows of each id in `rows`. An empty frame deletes that truth."""
        if rows:
            self._changed.update(rows)
            self.__dict__.pop("frame", None)

    @cached_property
    def original_frame(self) -> pl.DataFrame:
        """The rows before any edit, without repeats."""
        return self._base[np.sort(self._order)]

    @cached_property
    def frame(self) -> pl.DataFrame:
        """All current rows."""
        kept = np.zeros(self._base.height, dtype=np.bool_)
        kept[self._order] = True
        for truth_id in self._changed.keys() & self._spans.keys():
            kept[self._order[self._spans[truth_id]]] = False
        return pl.concat([self._base.filter(kept), self.gather_rows(self._changed).rechunk()])


EXCUSED = "excused by the benchmark"  # the `doubt_reason` of a fading truth that needs no review


def build_review_queue(truth: pl.DataFrame) -> pl.DataFrame:
    """List the fading truths that need review.

    Args:
        truth: Rows with `id` and `time`, and optionally `tag`, `doubt` and `doubt_reason`.

    Returns:
        One row per truth, by descending doubt: `id`, `reason`, `doubt`, `start` and `end` (seconds), and
        `rows` (the row count).
    """
    truth = add_missing_columns(truth, {"tag": pl.String(), "doubt": pl.Float64(), "doubt_reason": pl.String()})
    fading_ids = truth["id"].filter((truth["tag"] == "fading") & truth["doubt_reason"].ne_missing(EXCUSED)).unique()
    return (
        truth.lazy()
        .filter(pl.col("id").is_in(fading_ids.implode()))
        .group_by("id")
        .agg(
            reason=pl.col("doubt_reason").max().fill_null("tagged fading"),
            doubt=pl.col("doubt").max(),
            start=pl.col("time").min(),
            end=pl.col("time").max(),
            rows=pl.len(),
        )
        .sort("doubt", "start", "id", descending=[True, False, False], nulls_last=True)
        .collect()
    )
