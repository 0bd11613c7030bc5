"""Trajectories in the ground plane, interpolated at the times of sampled rows.

Positions are complex numbers, x + iy, in metres or pixels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.config import Config
from trackassess.core.table import Table
from trackassess.io.local_frame import convert_to_cartesian
from trackassess.io.ordering import order_rows
from trackassess.numerics.grouping import compute_lower_median, expand_counts
from trackassess.numerics.jit import Floats, Ints

type Points = NDArray[np.complex128]
MAX_INTERPOLATED_PERIODS = 5


class RowSample(NamedTuple):
    """The times and positions of some rows."""

    time: Floats
    position: Points


@dataclass(frozen=True)
class SamplePairs:
    """Each row of a sample paired with each object that exists at its time, sorted by the row."""

    sample_index: Ints
    object_index: Ints
    residual: Points  # the object's position minus the row's
    velocity: Points  # the object's
    sample_size: int

    @cached_property
    def _groups(self) -> tuple[Ints, Ints]:
        """The first pair and the pair count of each row that has a pair."""
        counts = np.bincount(self.sample_index)
        counts = counts[counts > 0]
        return np.cumsum(counts) - counts, counts

    def shift_rows(self, displacement: Points) -> Self:
        """Return the pairs after moving each sampled row by its element of `displacement`."""
        return replace(self, residual=self.residual - displacement[self.sample_index])

    def compute_nearest_distances(self) -> Floats:
        """Return the distance to the nearest object from each row that has a pair."""
        return np.minimum.reduceat(np.abs(self.residual), self._groups[0])

    def find_nearest_pairs(self, shift: complex = 0) -> tuple[Floats, Ints]:
        """Return each paired row's nearest distance and pair index, after moving all rows by `shift`."""
        starts, counts = self._groups
        distance = np.abs(self.residual - shift)
        minimum = np.minimum.reduceat(distance, starts)
        nearest = np.flatnonzero(distance == minimum.repeat(counts))
        return minimum, nearest[nearest.searchsorted(starts)]


class PlanarTrajectories:
    """The rows of a table, sorted by id and then time, without repeats.

    Args:
        table: Rows in the data set's local frame.
        config: Settings, for the position of a polar sensor.
    """

    def __init__(self, table: Table, config: Config) -> None:
        order = order_rows(make_ids_distinct(table), "last")
        frame = convert_to_cartesian(table, config)
        self.table = table
        self.order, self.time, self.object_index = order, order.time, order.object_index
        self.position: Points = frame["x"].to_numpy()[order.rows] + 1j * frame["y"].to_numpy()[order.rows]
        # A segment joins a row to the next row of the same object.
        self.segment_starts = np.flatnonzero(self.object_index[1:] == self.object_index[:-1])
        self.time_deltas = self.time[self.segment_starts + 1] - self.time[self.segment_starts]
        self.period = compute_lower_median(self.time_deltas)
        self._first_row = np.flatnonzero(np.diff(self.object_index, prepend=-1))
        self._last_row = np.flatnonzero(np.diff(self.object_index, append=-1))
        self._start_time, self._end_time = self.time[self._first_row], self.time[self._last_row]
        # The key increases over all rows, so one sorted search finds a time within any object.
        durations = self._end_time - self._start_time + 1
        self._key_offset = np.cumsum(durations) - durations - self._start_time
        self._key = self.time + self._key_offset[self.object_index]

    @property
    def object_count(self) -> int:
        """The number of distinct ids."""
        return len(self._first_row)

    @property
    def segment_lengths(self) -> Floats:
        """The distance covered in each segment."""
        return np.abs(self.position[self.segment_starts + 1] - self.position[self.segment_starts])

    def sample_rows(self, row_count: int) -> RowSample:
        """Draw at most `row_count` rows, independently of their order in the file."""
        rows = self.sample_indices(row_count)
        return RowSample(self.time[rows], self.position[rows])

    def sample_indices(self, row_count: int) -> Ints:
        """Return the indices of the rows that `sample_rows` draws for `row_count`."""
        return np.random.default_rng(0).choice(len(self.time), min(row_count, len(self.time)), replace=False)

    def interpolate_column(self, name: str, object_index: Ints, times: Floats) -> Floats:
        """Return the table's column `name` for each of the objects `object_index` at `times`; NaN where unknown."""
        values = self.table.frame[name].to_numpy()[self.order.rows]
        times = np.clip(times, self._start_time[object_index], self._end_time[object_index])
        return np.asarray(np.interp(times + self._key_offset[object_index], self._key, values))

    def build_pairs(self, sample: RowSample) -> SamplePairs:
        """Pair each row of `sample` with each object, interpolated to that row's time."""
        tolerance = (self.period or 1.0) / 100
        rows, objects = self._find_live_objects(sample.time, tolerance)
        time, first, last = sample.time[rows], self._first_row[objects], self._last_row[objects]
        after = np.clip(np.searchsorted(self._key, time + self._key_offset[objects]), first + 1, last)
        before = np.maximum(after - 1, first)
        gap, elapsed = self.time[after] - self.time[before], time - self.time[before]
        velocity = (self.position[after] - self.position[before]) / np.where(gap > 0, gap, 1)
        residual = self.position[before] + velocity * elapsed - sample.position[rows]
        is_at_row = np.minimum(elapsed, gap - elapsed) <= tolerance
        valid = (gap <= MAX_INTERPOLATED_PERIODS * (self.period or 0)) | is_at_row
        return SamplePairs(rows[valid], objects[valid], residual[valid], velocity[valid], len(sample.time))

    def _find_live_objects(self, times: Floats, tolerance: float) -> tuple[Ints, Ints]:
        """Return each index into `times` with each object whose span contains that time, sorted by index."""
        time_order = np.argsort(times)
        starts = np.searchsorted(times[time_order], self._start_time - tolerance)
        stops = np.searchsorted(times[time_order], self._end_time + tolerance, side="right")
        objects, offsets = expand_counts(stops - starts)
        rows = time_order[starts[objects] + offsets]
        order = np.argsort(rows, kind="stable")
        return rows[order], objects[order]


def make_ids_distinct(table: Table) -> Table:
    """Return `table` with each id qualified by its data set, since one id in two data sets is two objects."""
    if "dataset" not in table.frame.columns:
        return table
    return replace(table, frame=table.frame.with_columns(id=pl.format("{} of {}", "id", "dataset")))


def select_first_dataset(truth: Table, tracks: Table) -> tuple[Table, Table]:
    """Return the rows of `truth` and of `tracks` in the first data set that both have."""
    names = [set(t.frame["dataset"].unique()) for t in (truth, tracks) if "dataset" in t.frame.columns]
    first = min(set.intersection(*names) or names[0], default=None) if names else None
    return select_dataset(truth, first), select_dataset(tracks, first)


def select_dataset(table: Table, name: str | None) -> Table:
    """Return the rows of data set `name`, or all of `table` if it has no `dataset` column."""
    if name is None or "dataset" not in table.frame.columns:
        return table
    return table.with_filtered_frame(table.frame.filter(pl.col("dataset") == name), "another data set")
