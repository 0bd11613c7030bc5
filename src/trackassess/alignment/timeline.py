"""The steps of a data set: the scans that both tables share, or else an even grid.

The step length is chosen so that a tracker cannot change it by omitting rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from trackassess import limits
from trackassess.alignment.trajectories import Trajectories
from trackassess.core.errors import InputError, SettingsError
from trackassess.numerics.grouping import (
    compute_lower_median,
    compute_offsets,
    expand_counts,
    expand_offsets,
    repeat_by_segment,
)
from trackassess.numerics.jit import Bools, Floats, Ints, kernel_replacing, make_read_only

TIME_TOLERANCE_STEPS = 0.01
MAX_DRIFT_STEPS = 1.5  # a longer interval between rows is a gap
PERIOD_TOLERANCE = 0.05  # relative; allows for antenna drift and rounded timestamps
MIN_SILENCE_STEPS = 1000  # in a shorter data set, a long interval with no rows is plausible
MIN_LABELLED_FRAMES = 3  # two frames have one interval, which shows no regular stride


@dataclass(frozen=True)
class Timeline:
    """Step times in seconds. `times[first:stop]` are the data set's span; the others each hold a track row.

    A stack has the steps of its data sets one after another, so its `times` are sorted only within each.
    """

    times: Floats
    offsets: Sequence[int]  # data set k has the steps `offsets[k]:offsets[k + 1]`
    firsts: Sequence[int]  # the first step of each data set's span
    stops: Sequence[int]  # the step after its last
    step_seconds: float
    shared_scans: bool
    bounds: tuple[float, float]  # the declared start and end; infinite where not declared
    frame_seconds: float | None = None  # set only where the steps are every nth frame, as the truth labels

    @classmethod
    def concatenate(cls, timelines: Sequence[Timeline]) -> Timeline:
        """Return the stack of the `timelines` of single data sets, which differ only in their times and spans."""
        if len(timelines) == 1:
            return timelines[0]
        offsets = compute_offsets([len(each.times) for each in timelines]).tolist()
        return replace(
            timelines[0],
            times=make_read_only(np.concatenate([each.times for each in timelines])),
            offsets=offsets,
            firsts=[offset + each.first for offset, each in zip(offsets, timelines, strict=False)],
            stops=[offset + each.stop for offset, each in zip(offsets, timelines, strict=False)],
        )

    @property
    def first(self) -> int:
        """The first step of the span of a single data set."""
        (first,) = self.firsts
        return first

    @property
    def stop(self) -> int:
        """The step after the span of a single data set."""
        (stop,) = self.stops
        return stop

    @cached_property
    def step_offsets(self) -> Ints:
        """`offsets` as an array."""
        return make_read_only(np.array(self.offsets, dtype=np.int32))

    @cached_property
    def span_lengths(self) -> Ints:
        """The number of steps in each data set's span."""
        return np.subtract(self.stops, self.firsts, dtype=np.int32)

    @cached_property
    def dataset_of_step(self) -> Ints:
        """The index of each step's data set."""
        return expand_offsets(self.step_offsets)

    @cached_property
    def step_numbers(self) -> Ints:
        """The number of each step in its data set, where the first of the span is 1."""
        return np.arange(1, len(self.times) + 1, dtype=np.int32) - self._spread_over_steps(self.firsts)

    @cached_property
    def is_in_span(self) -> Bools:
        """Whether each step is inside its data set's span."""
        return (self.step_numbers > 0) & (np.arange(len(self.times)) < self._spread_over_steps(self.stops))

    @cached_property
    def is_before_last(self) -> Bools:
        """Whether each step is earlier than the last of its data set's span."""
        return np.arange(1, len(self.times) + 1) < self._spread_over_steps(self.stops)

    def _spread_over_steps(self, values: Sequence[int]) -> Ints:
        return repeat_by_segment(np.array(values, dtype=np.int32), self.step_offsets)

    def clip_to_span(self, steps: Ints) -> Ints:
        """Return the nearest step to each of `steps` that is inside its data set's span."""
        dataset = self.dataset_of_step[steps]
        return steps.clip(np.take(self.firsts, dataset), np.take(self.stops, dataset) - 1)

    @property
    def tolerance(self) -> float:
        """Seconds within which two times are one instant: 1% of a step, or of a frame if that is shorter."""
        return TIME_TOLERANCE_STEPS * (self.frame_seconds or self.step_seconds)

    @property
    def duration(self) -> float:
        """A single data set's duration in seconds (DSTO paper, 4.3)."""
        return (self.stop - self.first) * self.step_seconds

    def find_steps(self, time: Floats, offsets: Ints | None = None) -> Ints:
        """Return the index of the first step that is not before each `time`, or else the end of its data set.

        In a stack, `time[offsets[k]:offsets[k + 1]]` are of data set k.
        """
        tolerance = self.tolerance * (1 + self.shared_scans)
        row_offsets = _to_offsets([0, len(time)] if offsets is None else offsets)
        return _search_segments(self.times, self.step_offsets, make_read_only(time), row_offsets, tolerance)

    def is_past_end(self, steps: Ints, offsets: Ints) -> Bools:
        """Return whether `find_steps` found no step, for each of the `steps` that it returned under `offsets`."""
        return np.asarray(steps == repeat_by_segment(self.step_offsets[1:], offsets))


def _to_offsets(values: Ints | Sequence[int]) -> Ints:
    return make_read_only(np.asarray(values, dtype=np.int32))


def search_sorted_times(steps: Floats, times: Floats, tolerance: float) -> Ints:
    """Return, for each of `times`, the first of the sorted `steps` that is at most `tolerance` before it."""
    return _search_segments(steps, _to_offsets([0, len(steps)]), times, _to_offsets([0, len(times)]), tolerance)


def _call_searchsorted(steps: Floats, step_offsets: Ints, times: Floats, row_offsets: Ints, tolerance: float) -> Ints:
    segments = zip(pairwise(step_offsets.tolist()), np.split(times - tolerance, row_offsets[1:-1]), strict=True)
    return np.concatenate(
        [start + steps[start:stop].searchsorted(part) for (start, stop), part in segments], dtype=np.int32
    )


@kernel_replacing(_call_searchsorted)
def _search_segments(steps: Floats, step_offsets: Ints, times: Floats, row_offsets: Ints, tolerance: float) -> Ints:
    """Search each segment of `times` in the same segment of `steps`.

    The successor of the previous result is tried before a binary search, since rows are usually a step apart.
    """
    indices = np.empty(len(times), dtype=np.int32)
    for segment in range(len(step_offsets) - 1):
        start, stop = int(step_offsets[segment]), int(step_offsets[segment + 1])
        low = start
        for row in range(row_offsets[segment], row_offsets[segment + 1]):
            time = times[row] - tolerance
            if not (start < low < stop and steps[low - 1] < time <= steps[low]):
                low, high = start, stop
                while low < high:
                    middle = (low + high) // 2
                    if steps[middle] < time:
                        low = middle + 1
                    else:
                        high = middle
            indices[row] = low
            low += 1
    return indices


def choose_step_length(truth: Trajectories, tracks: Trajectories, declared_seconds: float | None) -> tuple[float, str]:
    """Return the step length in seconds, and the name of its source.

    Args:
        truth: The truth at its own times.
        tracks: One tracker's tracks at their own times.
        declared_seconds: `sensor.step_seconds`, if it is set.

    Raises:
        InputError: Every interval within every track is a multiple of the same k > 1 scans of the truth.
    """
    frame_seconds = truth.table.frame_seconds or tracks.table.frame_seconds
    if frame_seconds and declared_seconds in (None, frame_seconds):
        if (stride := _find_label_stride(truth, tracks)) > 1:
            return stride * frame_seconds, "labelled frames"
        if declared_seconds is None:
            return frame_seconds, "frame rate"
    if declared_seconds:
        return declared_seconds, "settings"
    if truth.period and (scan_counts := count_scans_per_interval(truth, tracks)) is not None:
        period = remove_rounding_error(truth.period, truth.middle_time)
        if not np.any(scan_counts == 1) and (multiple := int(np.gcd.reduce(scan_counts))) > 1:
            raise InputError(
                f"{tracks.table.name}: rows come only at multiples of {multiple * period:g} s, but "
                f"{truth.table.name} has a scan every {period:g} s. If the sensor is slower than the truth, "
                f"give --step-seconds {multiple * period:g}. If the tracker skips scans, give "
                f"--step-seconds {period:g}. (In a settings file: step_seconds under [sensor].)"
            )
        return period, "scans"
    for source, paths in (("tracks", tracks), ("truth", truth)):
        if paths.period:
            return remove_rounding_error(paths.period, paths.middle_time), source
    spacing = compute_lower_median(np.diff(np.union1d(truth.distinct_times, tracks.distinct_times)))
    return (spacing, "times") if spacing else (1.0, "assumed")


def _find_label_stride(truth: Trajectories, tracks: Trajectories) -> int:
    """Return n if both files count frames and `truth` labels only every nth, otherwise 1."""
    frame_seconds = truth.table.frame_seconds
    if len(tracks.time) and tracks.table.frame_seconds != frame_seconds:
        return 1
    if not (frame_seconds and truth.period) or len(truth.distinct_times) < MIN_LABELLED_FRAMES:
        return 1
    frame_counts = np.rint(np.diff(truth.distinct_times) / frame_seconds)
    if not np.all(frame_counts < 2**53):  # an outlying timestamp, which `build_timeline` refuses
        return 1
    stride = int(np.gcd.reduce(frame_counts.astype(np.int64)))
    return stride if stride == round(truth.period / frame_seconds) else 1


@lru_cache
def remove_rounding_error(period: float, time: float) -> float:
    """Return 0.1 where the difference of two large times, near `time`, gave a `period` of 0.0999999."""
    noise = 2 * math.ulp(time)
    rounded = (float(f"{period:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - period) <= noise)


def build_timeline(
    truth: Trajectories,
    tracks: Trajectories,
    step: float,
    start: float | None,
    end: float | None,
    sparse_labels: bool = False,
) -> Timeline:
    """Return the steps of a data set.

    Args:
        truth: The truth at its own times.
        tracks: One tracker's tracks at their own times.
        step: The step length in seconds.
        start: The declared start time in seconds, or None for the truth's first row.
        end: The declared end time in seconds, or None for the truth's last row.
        sparse_labels: Whether the truth labels only frames that are `step` apart.

    Raises:
        SettingsError: `start` and `end` enclose no time.
        LimitError: There are more than `limits.MAX_STEPS` steps.
    """
    if start is not None and end is not None and end < start:
        raise SettingsError(f"The data set's end ({end:.15g}) is before its start ({start:.15g}).")
    bounds = (-np.inf if start is None else start, np.inf if end is None else end)
    span_source = truth if len(truth.time) else tracks
    span_times = span_source.distinct_times if len(span_source.time) else [t for t in (start, end) if t is not None]
    if not len(span_times):
        return Timeline(make_read_only(np.empty(0)), [0, 0], [0], [0], step, True, bounds)
    start, end = span_times[0] if start is None else start, span_times[-1] if end is None else end
    if end < start:
        raise SettingsError(
            f"{span_source.table.name} runs from {span_times[0]:.15g} to {span_times[-1]:.15g}, "
            "which is outside the declared start or end."
        )

    def check_step_count(steps: float) -> None:
        quantity = f"{span_source.table.name}: steps of {step:g} s from time {start:.15g} to {end:.15g}"
        advice = "If one timestamp is an outlier, correct it, or set `start` and `end`."
        limits.check_limit(steps, limits.MAX_STEPS, quantity, advice)

    frame_seconds = truth.table.frame_seconds if sparse_labels else None
    tolerance = TIME_TOLERANCE_STEPS * (frame_seconds or step)
    scans = _find_labelled_frames(truth, tracks, step) if sparse_labels else _find_shared_scans(truth, tracks, step)
    if scans is None:
        last = np.floor((end - start) / step + TIME_TOLERANCE_STEPS)
        check_step_count(last + 1)
        report_steps = np.ceil((tracks.distinct_times - start) / step - TIME_TOLERANCE_STEPS)
        before, after = (np.unique(report_steps[outside]) for outside in (report_steps < 0, report_steps > last))
        before, inside, after = (start + step * part for part in (before, np.arange(last + 1), after))
    else:
        early, late = scans < start - 2 * tolerance, scans > end + tolerance
        before, inside, after = scans[early], scans[~early & ~late], scans[late]
        if not len(inside):
            inside = np.array([start])
        leading_count, trailing_count = (
            np.floor(max(gap, 0) / step + TIME_TOLERANCE_STEPS) for gap in (inside[0] - start, end - inside[-1])
        )
        counts = np.append(_count_steps_per_scan(inside, truth, step), trailing_count + 1)
        check_step_count(leading_count + counts.sum())
        inside = np.concatenate(
            [inside[0] - step * np.arange(leading_count, 0, -1), _expand_scans(inside, counts, step)]
        )
    before, after = before if np.isinf(bounds[0]) else before[:0], after if np.isinf(bounds[1]) else after[:0]
    times = make_read_only(np.concatenate([before, inside, after]))
    span = [len(before)], [len(before) + len(inside)]
    return Timeline(times, [0, len(times)], *span, step, scans is not None, bounds, frame_seconds)


def find_longest_silence(timeline: Timeline, truth: Trajectories, tracks: Trajectories) -> list[float] | None:
    """Return the ends of an interval with no row in `truth` or `tracks`, if it is most of `timeline`."""
    steps = timeline.times[timeline.first : timeline.stop]
    if len(steps) < MIN_SILENCE_STEPS:
        return None
    times = np.union1d(truth.distinct_times, tracks.distinct_times).clip(steps[0], steps[-1])
    if len(times) < 2:
        return None
    index = int(np.argmax(np.diff(times)))
    silent_step_count = np.diff(np.searchsorted(steps, times[index : index + 2]))[0]
    return times[index : index + 2].tolist() if 2 * silent_step_count > len(steps) else None


def count_scans_per_interval(truth: Trajectories, tracks: Trajectories) -> Ints | None:
    """Return the number of the truth's scans in each interval between successive rows of a track.

    An interval that spans a stretch with no scan is omitted, since that stretch may be a pause, unless
    the tracks mostly report at successive scans.

    Returns:
        None unless the truth has scans (its objects mostly report at successive distinct times), and most
        intervals of `tracks` begin and end on them.
    """
    if not (truth.period and tracks.period):
        return None
    tolerance, times = TIME_TOLERANCE_STEPS * truth.period, truth.distinct_times
    scans = make_read_only(times[np.diff(times, prepend=-np.inf) > tolerance])
    if not _is_mostly_successive(truth, np.diff(search_sorted_times(scans, truth.time, 2 * tolerance))):
        return None
    scan = search_sorted_times(scans, tracks.time, 2 * tolerance)
    on_scan = np.abs(scans.take(scan, mode="clip") - tracks.time) <= 2 * tolerance
    follows_silence = np.diff(scans, prepend=-np.inf, append=np.inf) > MAX_DRIFT_STEPS * truth.period
    in_silence = follows_silence[scan] & ~on_scan
    aligned = tracks.has_successor & on_scan[:-1] & on_scan[1:]
    comparable = tracks.has_successor & ~in_silence[:-1] & ~in_silence[1:]
    if 2 * np.count_nonzero(aligned) <= np.count_nonzero(comparable):
        return None
    is_continuous = np.diff(np.cumsum(follows_silence, dtype=np.int32)[scan]) == 0
    is_continuous |= _is_mostly_successive(tracks, np.diff(scan))
    periods = np.rint(tracks.time_deltas[tracks.has_successor & ~aligned] / truth.period).clip(1, 2**30)
    return np.concatenate([np.diff(scan)[aligned & is_continuous], periods.astype(np.int32)])


def _is_mostly_successive(paths: Trajectories, advance: Ints) -> bool:
    """Return whether at least half of the intervals within `paths` have an `advance` of one scan."""
    return bool(2 * np.count_nonzero(paths.has_successor & (advance == 1)) >= np.count_nonzero(paths.has_successor))


def _has_period(paths: Trajectories, step: float) -> bool:
    """Return whether the period of `paths` is `step`. Uneven scans have only a rough period."""
    if paths.period is None or abs(paths.period - step) <= PERIOD_TOLERANCE * step:
        return True
    deviation = np.abs(paths.time_deltas[paths.has_successor] / paths.period - 1)
    return (
        bool(np.median(deviation) > PERIOD_TOLERANCE)
        and step / MAX_DRIFT_STEPS <= paths.period <= step * MAX_DRIFT_STEPS
    )


def _find_labelled_frames(truth: Trajectories, tracks: Trajectories, step: float) -> Floats:
    """Return the truth's frame times, and those of `tracks` that are a multiple of `step` from them."""
    origin = truth.distinct_times[0]
    times = np.concatenate([truth.distinct_times, tracks.distinct_times])
    number = np.rint((times - origin) / step)
    labelled = np.abs(times - origin - number * step) < (truth.table.frame_seconds or step) / 2
    return np.asarray(times[labelled][np.unique(number[labelled], return_index=True)[1]])


def _find_shared_scans(truth: Trajectories, tracks: Trajectories, step: float) -> Floats | None:
    """Return the scans' times, if the truth has scans that are `step` apart and `tracks` fall on them."""
    tolerance = TIME_TOLERANCE_STEPS * step
    times = np.union1d(truth.distinct_times, tracks.distinct_times)
    starts_scan = np.diff(times, prepend=-np.inf) > tolerance
    scans = make_read_only(times[starts_scan])
    if truth.table.frame_seconds and tracks.table.frame_seconds and step == truth.table.frame_seconds:
        return scans
    if np.any(times - scans[np.cumsum(starts_scan) - 1] > 2 * tolerance):
        return None
    if not _has_period(truth if truth.period else tracks, step):
        return None
    scan_indices = [search_sorted_times(scans, paths.time, 2 * tolerance) for paths in (truth, tracks)]
    skip_counts = np.zeros(len(scans) + 1, dtype=np.int64)
    for paths, scan in zip((truth, tracks), scan_indices, strict=True):
        advance = np.diff(scan)
        # A time is no scan if more objects skip it within one step than report at it.
        skips = np.flatnonzero(paths.has_successor & (advance > 1))
        skips = skips[paths.time_deltas[skips] <= MAX_DRIFT_STEPS * step]
        np.add.at(skip_counts, scan[skips] + 1, 1)
        np.add.at(skip_counts, scan[skips + 1], -1)
        if not _is_mostly_successive(paths, advance) and (
            paths is truth or count_scans_per_interval(truth, tracks) is None
        ):
            return None
    if skip_counts.any():
        truth_rows, track_rows = (np.bincount(scan, minlength=len(scans)) for scan in scan_indices)
        is_spurious: Bools = np.cumsum(skip_counts)[:-1] > truth_rows + track_rows
        if truth_rows[is_spurious].any():
            return None
        scans = scans[~is_spurious]
    return None if (compute_lower_median(np.diff(scans)) or step) < step / MAX_DRIFT_STEPS else scans


def _count_steps_per_scan(scans: Floats, truth: Trajectories, step: float) -> Floats:
    """Return the number of steps between successive `scans`: 1, unless the interval is long and no truth spans it."""
    interval_steps = np.diff(scans) / step
    counts = np.ones(len(interval_steps))
    long_intervals = np.flatnonzero(interval_steps > MAX_DRIFT_STEPS)
    if len(long_intervals):
        middle = (scans[long_intervals] + scans[long_intervals + 1]) / 2
        rows = len(truth.time)
        start_times = np.sort(truth.time[np.append(True, ~truth.has_successor)[:rows]])
        end_times = np.sort(truth.time[np.append(~truth.has_successor, True)[:rows]])
        empty = long_intervals[np.searchsorted(start_times, middle) == np.searchsorted(end_times, middle)]
        counts[empty] = np.rint(interval_steps[empty])
    return counts


def _expand_scans(scans: Floats, counts: Floats, step: float) -> Floats:
    scan, step_offset = expand_counts(counts.astype(np.int64))
    return scans[scan] + step * step_offset
