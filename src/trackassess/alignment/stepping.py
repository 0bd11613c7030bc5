"""Choose the steps of each data set in a stack."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.timeline import (
    Timeline,
    build_timeline,
    choose_step_length,
    find_longest_silence,
    remove_rounding_error,
)
from trackassess.alignment.trajectories import Trajectories
from trackassess.numerics.grouping import compute_offsets, expand_offsets, repeat_by_segment, sum_segments
from trackassess.numerics.jit import Floats, Ints

MAX_SCAN_DEVIATION = 1e-3  # of a step; far inside every tolerance of `choose_step_length` and `build_timeline`


class DatasetSteps(NamedTuple):
    """The steps of one data set, and what they were chosen from."""

    timeline: Timeline
    source: str  # of the step length, as `choose_step_length` names it
    truth_period: float | None
    track_period: float | None
    silence: list[float] | None = None  # from `find_longest_silence`


class StepSettings(NamedTuple):
    """What the user or an earlier job has fixed. Times are in seconds."""

    declared_seconds: float | None
    start: float | None
    end: float | None
    fixed_step: tuple[float, str] | None  # the length and its source, in place of `choose_step_length`


def choose_steps(truth: Trajectories, tracks: Trajectories, settings: StepSettings) -> list[DatasetSteps]:
    """Return the steps of each data set of `truth` and `tracks` under `settings`.

    Raises:
        AssessError: The step length is ambiguous, the span is empty, or there are too many steps.
    """
    dataset_count = len(truth.object_offsets) - 1
    is_free = settings.start is None and settings.end is None and settings.fixed_step is None
    evident = _find_evident_steps(truth, tracks, settings.declared_seconds) if is_free and dataset_count > 1 else {}
    return [
        evident.get(index) or _choose_dataset_steps(truth.select_dataset(index), tracks.select_dataset(index), settings)
        for index in range(dataset_count)
    ]


def _choose_dataset_steps(truth: Trajectories, tracks: Trajectories, settings: StepSettings) -> DatasetSteps:
    step, source = settings.fixed_step or choose_step_length(truth, tracks, settings.declared_seconds)
    start, end, lead_seconds = settings.start, settings.end, truth.table.lead_seconds
    if lead_seconds is not None and start is None and end is None and len(truth.time):
        times = truth.distinct_times
        start, end = float(min(times[0] + lead_seconds, times[-1])), float(times[-1])
    timeline = build_timeline(truth, tracks, step, start, end, source == "labelled frames")
    return DatasetSteps(timeline, source, truth.period, tracks.period, find_longest_silence(timeline, truth, tracks))


def _find_evident_steps(truth: Trajectories, tracks: Trajectories, declared: float | None) -> dict[int, DatasetSteps]:
    """Return, by index, the steps of the data sets that leave nothing to choose, as simulated runs mostly do.

    All rows of such a data set are at evenly spaced scans, none of which is empty. Both tables mostly report at
    successive scans, and some track does so where there is truth. Every data set of a stack has rows in both.
    """
    sides, (periods, track_periods) = (truth, tracks), map(_compute_periods, (truth, tracks))
    if truth.table.frame_seconds or tracks.table.frame_seconds or truth.table.lead_seconds is not None:
        return {}
    (truth_starts, track_starts), (truth_ends, track_ends) = (
        [reduce.reduceat(side.time, side.dataset_offsets[:-1]) for side in sides] for reduce in (np.minimum, np.maximum)
    )
    starts = np.minimum(truth_starts, track_starts)
    scan_counts = np.rint((np.maximum(truth_ends, track_ends) - starts) / periods) + 1
    is_evident = scan_counts <= np.diff(truth.dataset_offsets + tracks.dataset_offsets)
    for other_periods in (track_periods, declared or periods):
        is_evident &= np.abs(other_periods - periods) <= MAX_SCAN_DEVIATION * periods
    # Any other data set gets one scan, which takes all its rows.
    offsets = compute_offsets(np.where(is_evident, scan_counts, 1).astype(np.int32))
    rates = np.where(is_evident, 1 / periods, 0.0)

    def find_scans(times: Floats, row_offsets: Ints) -> Ints:
        elapsed = (times - repeat_by_segment(starts, row_offsets)) * repeat_by_segment(rates, row_offsets)
        return np.asarray(np.rint(elapsed).astype(np.intp) + repeat_by_segment(offsets[:-1], row_offsets))

    truth_scan, track_scan = (find_scans(side.time, side.dataset_offsets) for side in sides)
    scans = np.full(offsets[-1], np.nan)
    scans[truth_scan] = truth.time
    has_truth = ~np.isnan(scans)
    is_on_truth = has_truth.take(track_scan)
    scans[track_scan] = tracks.time
    for side, scan in zip(sides, (truth_scan, track_scan), strict=True):
        is_evident &= sum_segments(scans.take(scan) != side.time, side.dataset_offsets) == 0
    dataset = expand_offsets(offsets)
    deviations = (scans - starts[dataset]) * rates[dataset] - (np.arange(len(scans)) - offsets[dataset])
    is_evident &= sum_segments(~(np.abs(deviations) <= MAX_SCAN_DEVIATION), offsets) == 0
    is_successive = tracks.has_successor & (np.diff(track_scan) == 1) & is_on_truth[1:] & is_on_truth[:-1]
    is_evident &= sum_segments(np.append(is_successive, False), tracks.dataset_offsets) > 0

    firsts, lasts = (find_scans(times, np.arange(len(offsets))) - offsets[:-1] for times in (truth_starts, truth_ends))
    truth_offsets = compute_offsets(sum_segments(has_truth, offsets))
    middle_times = scans[has_truth].take((truth_offsets[:-1] + truth_offsets[1:]) // 2)
    scans.flags.writeable = False
    steps, source = {}, "settings" if declared else "scans"
    columns = np.arange(len(firsts)), offsets[:-1], offsets[1:], firsts, lasts + 1, periods, track_periods, middle_times
    for index, start, stop, first, last, period, track_period, middle_time in zip(
        *(column[is_evident].tolist() for column in columns), strict=True
    ):
        step = declared or remove_rounding_error(period, middle_time)
        timeline = Timeline(scans[start:stop], [0, stop - start], [first], [last], step, True, (-np.inf, np.inf))
        steps[index] = DatasetSteps(timeline, source, period, track_period)
    return steps


def _compute_periods(trajectories: Trajectories) -> Floats:
    """Return `Trajectories.period` for each data set of a stack, or NaN."""
    has_successor = np.append(trajectories.has_successor, False)
    offsets = compute_offsets(sum_segments(has_successor, trajectories.dataset_offsets))
    intervals = pl.DataFrame(
        {"dataset": expand_offsets(offsets), "seconds": trajectories.time_deltas[trajectories.has_successor]}
    )
    medians = intervals.set_sorted("dataset").group_by("dataset").agg(pl.col("seconds").quantile(0.5, "lower"))
    periods = np.full(len(offsets) - 1, np.nan)
    periods[medians["dataset"].to_numpy()] = medians["seconds"].to_numpy()
    return periods
