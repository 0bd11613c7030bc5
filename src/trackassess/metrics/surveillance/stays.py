"""The stays of the truths in a zone, and the gaps between their reports during each stay."""

from typing import NamedTuple

import numpy as np

from trackassess.alignment.rows import IGNORED, UNCOVERED
from trackassess.association.reports import TiedReports
from trackassess.numerics.grouping import find_runs, mark_equal_to_previous
from trackassess.numerics.jit import Bools, Floats, Ints


class Stays(NamedTuple):
    """Stays, sorted by truth and time, and their gaps in the same order. Durations are in seconds."""

    first_row: Ints  # in `scene.truth`
    last_row: Ints
    duration: Floats
    gap_offsets: Ints  # the gaps of stay k are `gaps[gap_offsets[k]:gap_offsets[k + 1]]`
    gaps: Floats
    start: Floats  # the time at which each stay starts


class StayFinder:
    """Finds stays from the tied `reports` of a scene.

    A path is a part of a truth with no unbridged hole. The paths are concatenated on one time axis, so that a
    single sort orders the reports by truth and time.
    """

    def __init__(self, reports: TiedReports) -> None:
        scene = reports.scene
        self._truth, self._timeline, interpolator = scene.truth, scene.timeline, scene.interpolator
        last_rows = np.flatnonzero(~interpolator.joined)
        row_counts = np.diff(last_rows, prepend=-1)
        self._path_start, self._path_end = (
            interpolator.time[rows].clip(*scene.timeline.bounds) for rows in (last_rows - row_counts + 1, last_rows)
        )
        lengths = self._path_end - self._path_start + scene.timeline.step_seconds
        self._shift = np.cumsum(lengths) - lengths
        path = np.repeat(np.arange(len(last_rows)), row_counts)
        self._path = path if scene.truth.source_row is None else path.take(scene.truth.source_row)
        self._follows = mark_equal_to_previous(self._path)
        self._is_counted = ~scene.truth.has_flag(IGNORED | UNCOVERED)
        self._report_keys = self._compute_keys(path.take(reports.segment_row), reports.time)
        self._report_keys.sort()

    def _compute_keys(self, path: Ints, time: Floats) -> Floats:
        """Return the position of each `time` on the concatenated axis, within its `path`."""
        keys: Floats = np.minimum(time, self._path_end.take(path))
        keys -= self._path_start.take(path)
        np.maximum(keys, 0, out=keys)
        keys += self._shift.take(path)
        return keys

    def find_stays(self, is_inside: Bools | None) -> Stays:
        """Return the stays in the zone that holds the rows `is_inside` of the truth; None is the whole coverage.

        A stay runs from its first step to its last, or to its path's own end where that comes before another step.
        """
        first, last = find_runs(self._is_counted if is_inside is None else self._is_counted & is_inside, self._follows)
        path, step_times, step = self._path[first], self._timeline.times, self._truth.step
        start = np.where(self._follows[first], step_times[step[first]], self._path_start[path])
        is_continued = np.append(self._follows, False)[last + 1]
        end = np.where(is_continued, step_times[step[last]], self._path_end[path])
        start_key, end_key = self._compute_keys(path, start), self._compute_keys(path, end)

        keys = self._report_keys
        low, high = keys.searchsorted(start_key), keys.searchsorted(end_key, "right")
        offsets = np.append(0, np.cumsum(high - low + 1))
        index = np.repeat(low - offsets[:-1], high - low + 1)
        index += np.arange(len(index))
        gap_ends = keys.take(index, mode="clip") if len(keys) else np.zeros(len(index))
        gap_ends[offsets[1:] - 1] = end_key
        gaps = np.diff(gap_ends, prepend=0.0)
        gaps[offsets[:-1]] = gap_ends[offsets[:-1]] - start_key
        return Stays(first, last, end_key - start_key, offsets, gaps, start)
