"""Resample truth and tracks to the steps, with at most one row for an id at a step, and flag their rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess import limits
from trackassess.alignment.timeline import MAX_DRIFT_STEPS, Timeline
from trackassess.alignment.trajectories import Trajectories, TruthInterpolator
from trackassess.config.evaluation import TruthSettings
from trackassess.config.sensor import Coverage
from trackassess.core.stacks import StackedTable
from trackassess.core.table import add_dropped_count
from trackassess.geometry.kernels import compute_position_separations
from trackassess.geometry.pair_search import RowsByStep, search_pairs
from trackassess.geometry.plane import is_inside_polygon
from trackassess.geometry.spaces import MeasurementSpace, States
from trackassess.numerics.grouping import expand_counts, group_rows, sum_segments
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

# Bit flags of a row. The first three apply only to truth, and the last only to tracks.
BRIDGED, MANOEUVRING, IGNORED, UNCOVERED, OUT_OF_SPAN = (1 << bit for bit in range(5))
OUTSIDE_SPAN = "outside the data set's span"
DEFAULT_GAP_PERIODS = 5
MIN_JITTER_INTERVALS, MAX_JITTER_CORRELATION = 10, -0.2
MAX_REST_SECONDS = 360.0  # transponders slow down at rest: AIS reports every 3 minutes, and one may be lost
COVERAGE_TOLERANCE = 1e-9  # keeps a row on a limit inside it after conversion from polar to x, y and back


def is_covered(coverage: Coverage, space: MeasurementSpace, states: States) -> Bools:
    """Return whether the centre of each of `states`, which are in `space`, is inside `coverage`."""
    x, y = space.compute_centres(states.position)
    inside = np.ones(len(x), dtype=np.bool_)
    if coverage.range:
        distance, (min_range, max_range) = space.compute_ranges(states), coverage.range
        inside &= (distance >= min_range * (1 - COVERAGE_TOLERANCE)) & (
            distance <= max_range * (1 + COVERAGE_TOLERANCE)
        )
    if coverage.azimuth:
        first, last = coverage.azimuth
        width = (last - first) % 360 or 360
        inside &= (space.compute_azimuths(states) - first + COVERAGE_TOLERANCE) % 360 <= width + 2 * COVERAGE_TOLERANCE
    if coverage.polygons:
        inside &= np.logical_or.reduce([is_inside_polygon(x, y, corners) for corners in coverage.polygons])
    for corners in coverage.blanked:
        inside &= ~is_inside_polygon(x, y, corners)
    return inside


class TruthEndings(NamedTuple):
    """Finds the final reports of tracks that end together with their truth, between two steps.

    Such a report would stand at the next step, where its truth has no row, and count as false.

    Attributes:
        interpolator: The truth.
        gate: The separation below which a report is on a truth.
    """

    interpolator: TruthInterpolator
    gate: float

    def match_reports(self, tracks: Trajectories, reports: Ints, timeline: Timeline, space: MeasurementSpace) -> Bools:
        """Return whether each report was made on a truth that ends before the report's step.

        Args:
            tracks: The tracks at their own times.
            reports: Increasing row indices into `tracks`.
            timeline: The steps.
            space: The space in which `gate` is a separation.
        """
        interpolator, truth = self.interpolator, self.interpolator.trajectories
        matched = np.zeros(len(reports), dtype=np.bool_)
        endings = np.flatnonzero(~interpolator.joined).astype(np.int32)
        end_time, report_time = truth.time[endings], tracks.time[reports]
        end_offsets = np.searchsorted(endings, truth.dataset_offsets)
        end_step = timeline.find_steps(end_time, end_offsets)
        report_step = timeline.find_steps(report_time, np.searchsorted(reports, tracks.dataset_offsets))
        relevant = np.append(timeline.times, np.inf)[end_step] - end_time > timeline.tolerance
        relevant &= ~timeline.is_past_end(end_step, end_offsets)
        relevant &= np.isin(end_step, report_step)
        if not relevant.any():
            return matched
        endings, end_time, end_step = endings[relevant], end_time[relevant], end_step[relevant]
        steps = np.unique(report_step)

        def index_by_step(states: States, step: Ints) -> RowsByStep:
            order, offsets = group_rows(make_read_only(np.searchsorted(steps, step).astype(np.int32)), len(steps))
            return states.observed, make_read_only(order), make_read_only(offsets)

        end_states = space.build_states(truth.position[:, endings], times=end_time)
        report_states = space.build_states(tracks.position[:, reports], times=report_time)
        max_age = MAX_DRIFT_STEPS * timeline.step_seconds
        latest = end_time + timeline.tolerance
        path_length = interpolator.compute_path_length(endings, end_time - max_age, latest)
        margins = space.compute_search_margins(end_states, path_length, max_age)
        sides = index_by_step(end_states, end_step), index_by_step(report_states, report_step)
        pairs = search_pairs(space, self.gate, *sides, tracks.table.name, margins)
        pairs = pairs.select(report_time[pairs.track] <= latest[pairs.truth])

        segments = interpolator.locate(endings[pairs.truth], report_time[pairs.track])
        truth_position = interpolator.interpolate_states(space, *segments).position
        separations = compute_position_separations(
            space, truth_position, report_states.position[:, pairs.track], report_time[pairs.track]
        )
        matched[pairs.track[separations < self.gate]] = True
        return matched


@dataclass(frozen=True)
class AlignedRows:
    """The rows of one table at the steps, sorted by id and then by step."""

    trajectories: Trajectories
    timeline: Timeline
    source_row: Ints | None  # the row of `trajectories` at or before each; None if the rows are identical
    object_index: Ints  # index in `ids`
    step: Ints  # index in `timeline.times`
    states: States
    flags: Ints
    lag: Floats  # each report's time minus its step's, in seconds; empty if all are 0
    dropped: list[dict[str, int]]  # for each data set, row counts by reason

    def __len__(self) -> int:
        return len(self.step)

    @property
    def ids(self) -> pl.Series:
        """The ids, sorted as text."""
        return self.trajectories.ids

    @cached_property
    def offsets(self) -> Ints:
        """The rows of id k are `offsets[k]:offsets[k + 1]`. An id may have none."""
        return make_read_only(
            np.searchsorted(self.object_index, np.arange(len(self.ids) + 1, dtype=np.int32)).astype(np.int32)
        )

    @cached_property
    def dataset_offsets(self) -> Ints:
        """The rows of data set k are `dataset_offsets[k]:dataset_offsets[k + 1]`."""
        return np.searchsorted(self.object_index, self.trajectories.object_offsets.astype(np.int32))

    def count_by_dataset(self, mask: Bools) -> Ints:
        """Return the number of rows in each data set for which `mask` is true."""
        return sum_segments(mask, self.dataset_offsets)

    @cached_property
    def by_step(self) -> tuple[Ints, Ints]:
        """`order` and `offsets`: the rows of step k are `order[offsets[k]:offsets[k + 1]]`, by id."""
        order, offsets = group_rows(self.step, len(self.timeline.times))
        return make_read_only(order), make_read_only(offsets)

    @cached_property
    def follows_previous(self) -> Bools:
        """Whether each row's id has a row at the previous step."""
        follows = np.zeros(len(self), dtype=np.bool_)
        follows[1:] = (self.object_index[1:] == self.object_index[:-1]) & (np.diff(self.step) == 1)
        return make_read_only(follows)

    def has_flag(self, flags: int) -> Bools:
        """Return whether each row has any of the bits in `flags`."""
        return np.asarray((self.flags & flags) != 0)

    def get_source_rows(self, rows: Ints) -> Ints:
        """Return the indices in `trajectories` from which `rows` derive."""
        return rows if self.source_row is None else self.source_row[rows]

    def get_column(self, name: str) -> pl.Series | None:
        """Return the table's column `name`, such as `confidence`, at these rows; None if it is absent."""
        column = self.trajectories.table.frame.get_column(name, default=None)
        rows = self.trajectories.table_row if self.source_row is None else self.trajectories.table_row[self.source_row]
        return None if column is None else column.gather(rows)


def tabulate_objects(rows: AlignedRows, objects: Ints, columns: Mapping[str, object]) -> StackedTable:
    """Return the table of `columns`, which have a value for each of the increasing indices `objects` of `rows.ids`."""
    table = pl.DataFrame(columns, nan_to_null=True)
    return StackedTable(table, np.searchsorted(objects, rows.trajectories.object_offsets))


def align_truth_rows(
    trajectories: Trajectories,
    timeline: Timeline,
    space: MeasurementSpace,
    settings: TruthSettings,
    coverage: Coverage | None,
    gate: float | None = None,
) -> tuple[AlignedRows, TruthInterpolator]:
    """Return the truth at the steps, and between its rows.

    Args:
        trajectories: The truth at its own times.
        timeline: The steps.
        space: The sensor's measurement space.
        settings: The `[truth]` settings.
        coverage: The sensor's coverage, if it is limited.
        gate: An object whose rows around a hole have a smaller separation is at rest. None: no object is.

    Raises:
        LimitError: There are more than `limits.MAX_ROWS` rows at the steps.
    """
    first_step = timeline.find_steps(trajectories.time, trajectories.dataset_offsets)
    time, on_step = _snap_to_steps(trajectories, first_step, timeline)
    joined, hole = _find_holes(trajectories, first_step, timeline, settings.max_gap_seconds)
    if gate and settings.max_gap_seconds is None:
        joined = _bridge_rests(trajectories, joined, space, gate, MAX_REST_SECONDS + timeline.tolerance)
    interpolator = TruthInterpolator(
        trajectories, make_read_only(time) if timeline.shared_scans else trajectories.time, joined, hole
    )

    counts = on_step.astype(np.int32)
    np.copyto(counts[:-1], np.diff(first_step), where=joined[:-1])
    dropped = {OUTSIDE_SPAN: _is_outside_bounds(trajectories, timeline)}
    flags = _compute_tag_flags(trajectories, settings.ignore)
    if timeline.shared_scans and on_step.all() and np.all(counts == 1):
        source_row, object_index, step = None, trajectories.object_index, first_step
        states = space.build_states(trajectories.position, trajectories.velocity, trajectories.range_rate, time)
    else:
        advice = "Check for an outlying timestamp, or a step_seconds that is too short."
        limits.check_limit(int(counts.sum()), limits.MAX_ROWS, f"{trajectories.table.name}: rows at the steps", advice)
        source_row, step_offset = expand_counts(counts)
        object_index, step, flags = (
            trajectories.object_index[source_row],
            first_step[source_row] + step_offset,
            flags[source_row],
        )
        flags[hole[source_row] & ((step_offset > 0) | ~on_step[source_row])] |= BRIDGED
        states = interpolator.interpolate_states(space, *interpolator.locate(source_row, timeline.times[step]))
        is_alone = ~joined & ~np.append(False, joined[:-1])
        dropped["alone between two steps"] = is_alone & ~on_step & ~dropped[OUTSIDE_SPAN]
    rows = _Resampled(source_row, object_index, step, states, flags, np.empty(0))
    return _build_aligned_rows(trajectories, timeline, rows, dropped, space, coverage), interpolator


def align_track_rows(
    trajectories: Trajectories,
    timeline: Timeline,
    space: MeasurementSpace,
    min_confidence: float | None,
    coverage: Coverage | None,
    endings: TruthEndings | None = None,
) -> AlignedRows:
    """Return the report that stands at each step, for each track.

    Args:
        trajectories: The tracks at their own times.
        timeline: The steps.
        space: The sensor's measurement space.
        min_confidence: Rows with a lower confidence are dropped.
        coverage: The sensor's coverage, if it is limited.
        endings: If given, the final report of a track that ends with its truth between two steps is dropped.
    """
    first_step = timeline.find_steps(trajectories.time, trajectories.dataset_offsets)
    time, on_step = _snap_to_steps(trajectories, first_step, timeline)
    unlabelled = ~on_step & (timeline.frame_seconds is not None)
    outside = timeline.is_past_end(first_step, trajectories.dataset_offsets) & ~unlabelled
    outside |= _is_outside_bounds(trajectories, timeline)
    low_confidence = np.zeros(len(first_step), dtype=np.bool_)
    if min_confidence is not None and "confidence" in trajectories.table.frame.columns:
        low_confidence = (trajectories.table.frame["confidence"].to_numpy() < min_confidence)[trajectories.table_row]

    counts: Ints
    on_time: Bools
    if low_confidence.any():  # these rows are removed first, so they do not supersede earlier reports
        counts, on_time = np.zeros(len(first_step), dtype=np.int32), np.zeros(len(first_step), dtype=np.bool_)
        kept = np.flatnonzero(~low_confidence)
        columns = trajectories.object_index[kept], trajectories.time[kept], first_step[kept], on_step[kept]
        counts[kept], on_time[kept] = _count_standing_steps(timeline, *columns)
    else:
        counts, on_time = _count_standing_steps(
            timeline, trajectories.object_index, trajectories.time, first_step, on_step
        )
    if not timeline.shared_scans:
        # A report made before a declared start counts if it still stands at the first step.
        age = timeline.bounds[0] - trajectories.time
        outside &= ~((age > 0) & (on_time | (age < timeline.step_seconds - timeline.tolerance)) & (counts > 0))
    unused = outside | low_confidence
    dropped = {
        "below min_confidence": low_confidence,
        OUTSIDE_SPAN: outside & ~low_confidence,
        "in a frame that the truth does not label": unlabelled & ~unused,
    }
    unused |= unlabelled
    if endings and not timeline.shared_scans:
        is_final = ~on_time & ~on_step & ~unused
        is_final[is_final] = endings.match_reports(trajectories, np.flatnonzero(is_final), timeline, space)
        dropped["ends with its truth before the next step"] = is_final
        unused |= is_final
    dropped["followed by a newer report before its step"] = (counts == 0) & ~unused
    counts[unused] = 0

    source_row, object_index, step = None, trajectories.object_index, first_step
    position, velocity, range_rate = trajectories.position, trajectories.velocity, trajectories.range_rate
    if np.any(counts != 1):
        source_row, step_offset = expand_counts(counts)
        object_index, step = object_index[source_row], first_step[source_row] + step_offset
        position, velocity, range_rate = (
            values.take(source_row, axis=-1) if values.size else values for values in (position, velocity, range_rate)
        )
    lag = np.empty(0)
    if not (timeline.shared_scans and np.all(on_step | unused)):
        time = time if timeline.shared_scans else trajectories.time
        lag = (time if source_row is None else time[source_row]) - timeline.times[step]
    report_times = timeline.times[step] + (lag if len(lag) else 0.0) if space.platform else None
    states = space.build_states(position, velocity, range_rate, report_times)
    flags = np.where(timeline.is_in_span, np.uint8(0), np.uint8(OUT_OF_SPAN)).take(step)
    rows = _Resampled(source_row, object_index, step, states, flags, lag if lag.any() else np.empty(0))
    return _build_aligned_rows(trajectories, timeline, rows, dropped, space, coverage)


class _Resampled(NamedTuple):
    """The arrays of `AlignedRows`, before the coverage is applied."""

    source_row: Ints | None
    object_index: Ints
    step: Ints
    states: States
    flags: Ints
    lag: Floats


def _build_aligned_rows(
    trajectories: Trajectories,
    timeline: Timeline,
    rows: _Resampled,
    dropped_masks: dict[str, Bools],
    space: MeasurementSpace,
    coverage: Coverage | None,
) -> AlignedRows:
    """Flag the `rows` outside `coverage`, and count the `dropped_masks`, which are over `trajectories`, by reason."""
    if coverage:
        rows.flags[~is_covered(coverage, space, rows.states)] |= UNCOVERED
    offsets = trajectories.dataset_offsets
    dropped = [dict(trajectories.dropped) for _ in offsets[1:]]
    for reason, mask in dropped_masks.items():
        if mask.any():
            counts = sum_segments(mask, offsets).tolist()
            dropped = [add_dropped_count(each, reason, count) for each, count in zip(dropped, counts, strict=True)]
    object_index, step, flags, lag = map(make_read_only, (rows.object_index, rows.step, rows.flags, rows.lag))
    return AlignedRows(trajectories, timeline, rows.source_row, object_index, step, rows.states, flags, lag, dropped)


def _count_standing_steps(
    timeline: Timeline, object_index: Ints, time: Floats, first_step: Ints, on_step: Bools
) -> tuple[Ints, Bools]:
    """Return the number of steps at which each report stands, and whether it stands until its successor.

    A report stands until the track's next if that comes within `MAX_DRIFT_STEPS`, and otherwise for one step.
    """
    counts, on_time = np.ones(len(first_step), dtype=np.int32), np.zeros(len(first_step), dtype=np.bool_)
    advance, has_successor = np.diff(first_step), object_index[1:] == object_index[:-1]
    on_time[:-1] = has_successor & (advance == 0)
    # Under sparse labels, a row between steps belongs to another frame: it is not a report that drifted.
    if timeline.frame_seconds is None and not (timeline.shared_scans and on_step.all()):
        within_drift = has_successor & (np.diff(time) <= MAX_DRIFT_STEPS * timeline.step_seconds)
        if timeline.shared_scans:  # uneven scans may be closer than a step, and a skipped one is a miss
            within_drift &= ~(on_step[:-1] & on_step[1:])
        on_time[:-1] |= within_drift
    np.copyto(counts[:-1], advance, where=on_time[:-1])
    return counts, on_time


def _snap_to_steps(trajectories: Trajectories, step: Ints, timeline: Timeline) -> tuple[Floats, Bools]:
    """Return the times, with those within the tolerance of their `step` set to its time, and a mask of those."""
    time = trajectories.time
    if not len(timeline.times):
        return time, np.zeros(len(time), dtype=np.bool_)
    step_time = timeline.times.take(step, mode="clip")
    has_step = ~timeline.is_past_end(step, trajectories.dataset_offsets)
    on_step = has_step & (step_time == time)
    if on_step.all():
        return time, on_step
    on_step = np.abs(step_time - time) <= timeline.tolerance * (1 + timeline.shared_scans)
    on_step &= has_step
    return np.where(on_step, step_time, time), on_step


def _is_outside_bounds(trajectories: Trajectories, timeline: Timeline) -> Bools:
    start, end = timeline.bounds
    return (trajectories.time < start - timeline.tolerance) | (trajectories.time > end + timeline.tolerance)


def _find_holes(
    trajectories: Trajectories, first_step: Ints, timeline: Timeline, max_gap: float | None
) -> tuple[Bools, Bools]:
    """Return whether each row is joined to the next, and whether rows are missing between the two."""
    step, row_count = timeline.step_seconds, len(first_step)
    joined, hole = np.append(trajectories.has_successor, False)[:row_count], np.zeros(row_count, dtype=np.bool_)
    is_long = trajectories.time_deltas > MAX_DRIFT_STEPS * step
    long_rows = np.flatnonzero(
        trajectories.has_successor & (is_long | (np.diff(first_step) > 1) if timeline.shared_scans else is_long)
    )
    if len(long_rows):
        has_long_interval = np.zeros(len(trajectories.ids), dtype=np.bool_)
        has_long_interval[trajectories.object_index[long_rows]] = True
        selected = trajectories.has_successor & has_long_interval[trajectories.object_index[:-1]]
        gaps = pl.DataFrame(
            {"object_index": trajectories.object_index[:-1][selected], "gap": trajectories.time_deltas[selected]}
        )
        medians = gaps.group_by("object_index").agg(pl.col("gap").quantile(0.5, "lower"), jitter=_estimate_jitter())
        periods, jitters = np.empty((2, len(trajectories.ids)))
        periods[medians["object_index"].to_numpy()] = np.maximum(medians["gap"].to_numpy(), step)
        jitters[medians["object_index"].to_numpy()] = medians["jitter"].to_numpy()
        period, gap = periods[trajectories.object_index[long_rows]], trajectories.time_deltas[long_rows]
        jitter = jitters[trajectories.object_index[long_rows]]
        hole[long_rows] = timeline.shared_scans | (gap > np.maximum(MAX_DRIFT_STEPS * period, period + jitter))
        max_seconds = DEFAULT_GAP_PERIODS * period if max_gap is None else max_gap
        joined[long_rows] = ~hole[long_rows] | (gap <= max_seconds + timeline.tolerance)
    return make_read_only(joined), hole


def _estimate_jitter() -> pl.Expr:
    """Return the seconds by which timestamp jitter can lengthen an interval in one object's column `gap`.

    A late timestamp lengthens one interval and shortens the next, so their correlation is -0.5. A lost row
    shortens none. Uniform jitter gives intervals a triangular distribution, whose first decile is 0.55 of its
    half-width below the median.
    """
    median = pl.col("gap").median()
    gap = pl.col("gap").clip(upper_bound=2 * median)
    is_jittered = (pl.len() >= MIN_JITTER_INTERVALS) & (pl.corr(gap, gap.shift()) < MAX_JITTER_CORRELATION)
    return pl.when(is_jittered).then(2.5 * (median - pl.col("gap").quantile(0.1))).otherwise(0.0)


def _bridge_rests(
    trajectories: Trajectories, joined: Bools, space: MeasurementSpace, gate: float, max_seconds: float
) -> Bools:
    """Return `joined` with the holes of up to `max_seconds` that end within `gate` of where they began."""
    before = np.flatnonzero(trajectories.has_successor & ~joined[:-1] & (trajectories.time_deltas <= max_seconds))
    if not len(before):
        return joined
    bridged = joined.copy()
    bridged[before] = (
        compute_position_separations(
            space, trajectories.position[:, before], trajectories.position[:, before + 1], trajectories.time[before]
        )
        < gate
    )
    return make_read_only(bridged)


def _compute_tag_flags(trajectories: Trajectories, ignore: Collection[str]) -> Ints:
    """Return each row's flags (DSTO paper, 4.1). `manoeuvring` applies to a row, and `ignore` to whole truths."""
    flags = np.zeros(len(trajectories.time), dtype=np.uint8)
    tags = trajectories.table.frame.get_column("tag", default=None)
    if tags is None and "standard" not in ignore:
        return flags

    def mark_tagged_rows(*names: str) -> Bools:
        return np.asarray(
            flags != 0 if tags is None else tags.is_in(names).fill_null(False).to_numpy()[trajectories.table_row]
        )

    def mark_tagged_truths(*names: str) -> Bools:
        return np.bincount(trajectories.object_index[mark_tagged_rows(*names)], minlength=len(trajectories.ids)) > 0

    ignored = mark_tagged_truths(*(tag for tag in ignore if tag != "standard")) if set(ignore) - {"standard"} else False
    if "standard" in ignore:
        ignored = ignored | ~mark_tagged_truths("manoeuvring", "decoupled", "fading")
    flags[mark_tagged_rows("manoeuvring")] = MANOEUVRING
    if np.any(ignored):
        flags[np.asarray(ignored)[trajectories.object_index]] |= IGNORED
    return flags
