"""Tables as arrays at their own times, and linear interpolation of the truth between its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from trackassess.core.table import Table
from trackassess.geometry.plane import convert_polar_to_cartesian
from trackassess.geometry.spaces import MeasurementSpace, States
from trackassess.io.ordering import RepeatPolicy, order_rows
from trackassess.numerics.grouping import compute_lower_median
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only, vectorized_kernel
from trackassess.numerics.vectorized import iter_indices, select_values


@dataclass(frozen=True)
class Trajectories:
    """A table's rows, sorted by id and then by time; in a stack, by data set first. Times are in seconds."""

    table: Table
    ids: pl.Series  # the ids of each data set, sorted as text
    object_index: Ints  # each row's index in `ids`
    table_row: Ints  # each row's index in `table.frame`
    time: Floats
    position: Floats  # as in `States`
    velocity: Floats
    range_rate: Floats  # as stated in the table
    dropped: dict[str, int]  # row counts by reason
    object_offsets: Ints  # data set k has the objects `object_offsets[k]:object_offsets[k + 1]`

    @cached_property
    def dataset_offsets(self) -> Ints:
        """Data set k has the rows `dataset_offsets[k]:dataset_offsets[k + 1]`."""
        return np.searchsorted(self.object_index, self.object_offsets.astype(np.int32))

    def select_dataset(self, index: int) -> Trajectories:
        """Return the data set `index` of a stack, from which no row was dropped."""
        if len(self.object_offsets) == 2:
            return self
        rows, objects = (
            slice(*each[index : index + 2].tolist()) for each in (self.dataset_offsets, self.object_offsets)
        )
        position, velocity, range_rate = (each[..., rows] for each in (self.position, self.velocity, self.range_rate))
        return Trajectories(
            replace(self.table, frame=self.table.frame[rows], stack_offsets=None),
            self.ids[objects], self.object_index[rows] - objects.start, self.table_row[rows] - rows.start,
            self.time[rows], position, velocity, range_rate, {}, np.array([0, objects.stop - objects.start]),
        )  # fmt: skip

    @cached_property
    def has_successor(self) -> Bools:
        """For each row but the last, whether the next row has the same id."""
        return np.equal(self.object_index[1:], self.object_index[:-1])

    @cached_property
    def time_deltas(self) -> Floats:
        """For each row but the last, the seconds to the next row. Valid only where `has_successor` is true."""
        return np.diff(self.time)

    @cached_property
    def period(self) -> float | None:
        """The lower median of the intervals within an id, in seconds. None if no id has two rows."""
        return compute_lower_median(self.time_deltas[self.has_successor])

    @cached_property
    def distinct_times(self) -> Floats:
        """The distinct times of all rows, sorted."""
        time = self.table.frame["time"].to_numpy()
        return np.unique(time[np.concatenate([[True], time[1:] != time[:-1]])[: len(time)]])

    @property
    def middle_time(self) -> float:
        """The upper median of `distinct_times`."""
        return float(self.distinct_times[len(self.distinct_times) // 2])


def build_trajectories(table: Table, space: MeasurementSpace, repeats: RepeatPolicy = "refuse") -> Trajectories:
    """Convert `table` to arrays along the axes of `space`. `repeats` decides between rows of one id and time."""
    order = order_rows(table, repeats)

    def stack_columns(columns: list[Floats | None]) -> Floats:
        arrays = np.empty((len(columns), len(order.rows) if columns[0] is not None else 0))
        for array, column in zip(arrays, columns, strict=True):
            if column is None:
                array.fill(np.nan)
            elif array.size:
                column.take(order.rows, out=array, mode="clip")
        return make_read_only(arrays)

    position, velocity = extract_kinematics(table, space)
    range_rate = stack_columns([_get_numbers(table, "range_rate") if space.has_doppler else None])[0]
    return Trajectories(
        table, order.ids, make_read_only(order.object_index), order.rows, make_read_only(order.time),
        stack_columns(position), stack_columns(velocity), range_rate, order.dropped, order.object_offsets,
    )  # fmt: skip


def extract_kinematics(table: Table, space: MeasurementSpace) -> tuple[list[Floats | None], list[Floats | None]]:
    """Return the position and velocity columns of `table` along the axes of `space`; None for a missing one."""
    position = [space.extract_heights(table.frame) if axis == "z" else _get_numbers(table, axis) for axis in space.axes]
    if not space.has_velocities:
        return position, [None, None]
    velocity = [_get_numbers(table, f"v{axis}") for axis in space.axes[:3]]
    if velocity[0] is None or velocity[1] is None:
        velocity[:2] = None, None
    speed, heading = _get_numbers(table, "speed"), _get_numbers(table, "heading")
    if speed is not None and heading is not None:
        # A still object often has no heading, and needs none.
        _fill_velocity(velocity, convert_polar_to_cartesian(speed, np.where(speed == 0, 0.0, heading)))
    if table.coordinates == "polar":
        distance, azimuth = (table.frame[name].to_numpy() for name in ("range", "azimuth"))
        offsets = space.antenna.convert_to_offsets(distance, azimuth, space.antenna.compute_heights(table.frame))
        position[:2] = space.origin[0] + offsets[0], space.origin[1] + offsets[1]
        range_rate, azimuth_rate = _get_numbers(table, "range_rate"), _get_numbers(table, "azimuth_rate")
        if range_rate is not None and azimuth_rate is not None:
            east, north = convert_polar_to_cartesian(1.0, azimuth)
            cross_range_speed = np.hypot(*offsets) * np.radians(azimuth_rate)
            _fill_velocity(
                velocity, (range_rate * east + cross_range_speed * north, range_rate * north - cross_range_speed * east)
            )
    return position, velocity


def _fill_velocity(velocity: list[Floats | None], fallbacks: tuple[Floats, Floats]) -> None:
    for axis, fallback in enumerate(fallbacks):
        known = velocity[axis]
        velocity[axis] = fallback if known is None else np.where(np.isnan(known), fallback, known)


def _get_numbers(table: Table, name: str) -> Floats | None:
    column = table.frame.get_column(name, default=None)
    if column is None or 0 < len(column) == column.null_count():
        return None
    return np.asarray(column.to_numpy())


@dataclass(frozen=True)
class TruthInterpolator:
    """The truth as piecewise linear paths. Each array has an entry for each row of `trajectories`."""

    trajectories: Trajectories
    time: Floats  # of each row; a row in a shared scan takes the scan's time
    joined: Bools  # whether the truth is interpolated between the row and the next
    hole: Bools  # whether rows are missing between the two

    def locate(self, seed_rows: Ints, times: Floats) -> tuple[Ints, Floats]:
        """Find the segment that holds each of `times`, on the continuous path through the same entry of `seed_rows`.

        Returns:
            Each segment's first row, and the fraction of it that has elapsed, which is outside 0 to 1 beyond
            the path's ends.
        """
        locate_segments = _locate_segments.select_implementation(len(seed_rows))
        return locate_segments(self.time, self.joined, make_read_only(seed_rows), make_read_only(times))

    def interpolate_states(self, space: MeasurementSpace, row: Ints, fraction: Floats) -> States:
        """Return the states in `space` at each `row` and `fraction` that `locate` returned."""
        unwrapped = make_read_only(space.unwrap_angles(self.trajectories.position))
        position, velocity, range_rate = (
            interpolate_rows(values, row, fraction)
            for values in (unwrapped, self.trajectories.velocity, self.trajectories.range_rate[None])
        )
        times = interpolate_rows(self.time[None], row, fraction)[0] if space.platform else None
        return space.build_states(position, velocity, range_rate[0], times)

    def compute_path_length(self, seed_rows: Ints, start_times: Floats, end_times: Floats) -> Floats:
        """Return the length of the path through each of `seed_rows`, from `start_times` to `end_times`."""
        position = self.trajectories.position
        segment_lengths = np.sqrt(np.nansum(np.diff(position, prepend=position[:, :1]) ** 2, axis=0))
        segment_lengths[1:] *= self.joined[:-1]
        cumulative_length = make_read_only(np.cumsum(segment_lengths)[None])
        start, end = (interpolate_rows(cumulative_length, *self.locate(seed_rows, t)) for t in (start_times, end_times))
        return np.asarray((end - start)[0])


@vectorized_kernel
def _locate_segments(time: Floats, joined: Bools, seed_rows: Ints, query_times: Floats) -> tuple[Ints, Floats]:
    rows, fractions = np.empty(len(seed_rows), dtype=np.int32), np.empty(len(seed_rows))
    for index in iter_indices(len(seed_rows), True):
        row, query_time = seed_rows[index], query_times[index]
        while True:  # the last row is not joined, so `joined[-1]` is false
            is_late = joined[row - 1] & ((time[row] > query_time) | ~joined[row])
            if not np.any(is_late):
                break
            row = row - is_late
        while True:
            next_row = row + joined[row]
            is_early = joined[next_row] & (time[next_row] <= query_time)
            if not np.any(is_early):
                break
            row = row + is_early
        duration = time[next_row] - time[row]
        rows[index], fractions[index] = row, select_values(duration > 0, (query_time - time[row]) / duration, 0.0)
    return rows, fractions


def interpolate_rows(values: Floats, rows: Ints, fractions: Floats) -> Floats:
    """Interpolate `values`, shape (axes, rows), by `fractions` from `rows` to their successors.

    A fraction of 0 or 1 gives that row's value, even if the other one is NaN.
    """
    return _interpolate_rows.select_implementation(len(rows) if values.size else 0)(values, rows, fractions)


@vectorized_kernel
def _interpolate_rows(values: Floats, rows: Ints, fractions: Floats) -> Floats:
    interpolated = np.empty((values.shape[0], len(rows) if values.shape[1] else 0))
    for axis in range(interpolated.shape[0]):
        axis_values = values[axis]
        for index in iter_indices(interpolated.shape[1], True):
            row, fraction = rows[index], fractions[index]
            start, end = axis_values[row], axis_values[row + (fraction != 0.0)]
            is_at_row = (fraction == 0.0) | (fraction == 1.0)
            interpolated[axis, index] = select_values(is_at_row, end, start + fraction * (end - start))
    return interpolated
