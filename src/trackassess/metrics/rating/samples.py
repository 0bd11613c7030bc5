"""The samples and events of the rating's metrics for truths and tracks (DSTO paper, 2.2)."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.alignment.rows import IGNORED, OUT_OF_SPAN, tabulate_objects
from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import ASSOCIATED, DIVERGENT, UNASSOCIATED, Association
from trackassess.core.definitions import RATING_METRICS
from trackassess.core.stacks import StackedTable
from trackassess.numerics.grouping import (
    Runs,
    count_by_group,
    count_distinct_members,
    count_marked_in_runs,
    find_most_frequent_member,
    find_runs,
    group_rows,
    mark_equal_to_previous,
)
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

EVENTS = ("omission", "association_change", "swap", "outbreak", "misclassification", "false_track")
_METRIC_NAMES, _EVENT_NAMES = pl.Series(list(RATING_METRICS)), pl.Series(EVENTS)
_METRIC_INDICES = {name: index for index, name in enumerate(RATING_METRICS)}


type Indices = Ints | int  # one value stands for all records
type RecordBatch = tuple[Floats | Indices, ...]  # one entry for each column


class SampleAccumulator:
    """Collects a job's samples and events as arrays, and builds their two tables at the end.

    Truths and tracks are given as object indices, with -1 for none.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._samples: list[RecordBatch] = []
        self._events: list[RecordBatch] = []
        # A column of ids is one gather from this series: null, then the truths, then the tracks.
        self._ids = pl.concat([pl.Series([None], dtype=pl.String), scene.truth.ids, scene.tracks.ids])
        self._track_offset = 1 + len(scene.truth.ids)

    def get_truth_ids(self, truths: Ints) -> pl.Series:
        """Return the id of each of `truths`."""
        return self._ids.gather(truths + 1)

    def get_track_ids(self, tracks: Ints) -> pl.Series:
        """Return the id of each of `tracks`."""
        return self._ids.gather(self._encode_tracks(tracks))

    def _encode_tracks(self, tracks: Indices) -> Ints:
        return np.where(tracks < 0, 0, tracks + self._track_offset)

    def add_samples(self, metric: str, values: Floats | Ints, spans: Runs, truths: Indices | None = None) -> None:
        """Record samples of the rating metric called `metric`.

        Args:
            metric: A key of `RATING_METRICS`.
            values: The samples, in the metric's unit.
            spans: The rows that each sample describes: truth rows or track rows, as the metric's subject.
            truths: For samples of tracks, the truth of each. None for samples of truths.
        """
        rows = self.scene.truth if RATING_METRICS[metric].subject == "truth" else self.scene.tracks
        index = rows.object_index[spans.first]
        subject, truth = (index + 1, index) if truths is None else (index + self._track_offset, truths)
        steps = rows.step[spans.first], rows.step[spans.last]
        self._samples.append((_METRIC_INDICES[metric], subject, values, truth + 1, *steps))

    def add_events(
        self,
        kind: str,
        steps: Ints,
        track: Indices = -1,
        truth: Indices = -1,
        rows: Indices = 1,
        previous: Indices = -1,
    ) -> None:
        """Record events.

        Args:
            kind: One of `EVENTS`.
            steps: The step at which each event starts.
            track: The track of each event.
            truth: The truth of each event.
            rows: The number of rows that each event lasts.
            previous: The truth before a swap, or the track before an association change.
        """
        previous_id = previous + 1 if kind == "swap" else self._encode_tracks(previous)
        self._events.append((EVENTS.index(kind), steps, self._encode_tracks(track), truth + 1, previous_id, rows))

    def tabulate_samples(self) -> StackedTable:
        """Return the `samples` table."""
        timeline = self.scene.timeline
        metric, subject, truth, first, last = (_concatenate_column(self._samples, k, np.int32) for k in (0, 1, 3, 4, 5))
        values, times = _concatenate_column(self._samples, 2, np.float64), timeline.times
        order, offsets = group_rows(make_read_only(timeline.dataset_of_step[first]), len(timeline.firsts))
        table = pl.DataFrame(
            {
                "metric": _METRIC_NAMES.gather(metric),
                "id": self._ids.gather(subject),
                "value": values,
                "truth": self._ids.gather(truth),
                "start": times[first],
                "end": times[last],
            }
        )
        return StackedTable(table[order] if len(offsets) > 2 else table, offsets)

    def tabulate_events(self) -> StackedTable:
        """Return the `events` table, sorted by step."""
        columns = [_concatenate_column(self._events, index, np.int32) for index in range(6)]
        order = np.argsort(columns[1], kind="stable")
        kind, step, track, truth, previous, rows = (column[order] for column in columns)
        timeline = self.scene.timeline
        table = pl.DataFrame(
            {
                "event": _EVENT_NAMES.gather(kind),
                "step": timeline.step_numbers[step],
                "time": timeline.times[step],
                "track": self._ids.gather(track),
                "truth": self._ids.gather(truth),
                "previous": self._ids.gather(previous),
                "rows": rows,
            }
        )
        return StackedTable(table, np.searchsorted(step, timeline.step_offsets))


def _concatenate_column[T: np.generic](batches: list[RecordBatch], index: int, dtype: type[T]) -> NDArray[T]:
    """Concatenate column `index` of `batches`. Column 1 is always an array, and gives a batch's length."""
    column, start = np.empty(sum(np.size(batch[1]) for batch in batches), dtype), 0
    for batch in batches:
        stop = start + np.size(batch[1])
        column[start:stop], start = batch[index], stop
    return column


class TrueTracks(NamedTuple):
    """The tracks that associate with a truth that counts."""

    track: Ints  # object indices
    life: Runs  # from each one's first associated row to its last
    truth: Ints  # the truth with which each has the most associated rows


def find_association_runs(scene: Scene, association: Association, mask: Bools) -> Runs:
    """Return the runs of track rows, among those in `mask`, in which one track matches one truth at every step."""
    continues = scene.tracks.follows_previous.copy()
    continues[1:] &= np.diff(association.match) == 1
    if len(scene.truth):  # the next row of the truth's arrays may be another truth's first
        continues &= scene.truth.follows_previous.take(association.match)
    return find_runs(mask, continues)


def mark_rows_on_measured_truth(association: Association) -> Bools:
    """Return whether each track row counts, and is associated in `association` with a measured truth row."""
    mask: Bools = (association.state == ASSOCIATED) & association.counted
    return mask if association.measured.all() else mask & association.measured[association.match]


def find_stretches(scene: Scene, max_gap_steps: int) -> Runs:
    """Return the runs of a track's rows in `scene` that have no gap of more than `max_gap_steps` steps."""
    same_stretch = mark_equal_to_previous(scene.tracks.object_index)
    same_stretch[1:] &= np.diff(scene.tracks.step) <= max_gap_steps + 1
    return find_runs(~scene.tracks.has_flag(OUT_OF_SPAN), same_stretch)


def measure_tracks(
    scene: Scene, association: Association, accumulator: SampleAccumulator, stretches: Runs
) -> tuple[StackedTable, TrueTracks]:
    """Add the samples and events of each track to `accumulator`. `stretches` come from `find_stretches`.

    Returns:
        A table with a row for each track that has a counted row, and the true tracks.
    """
    tracks, object_count = scene.tracks, len(scene.tracks.ids)
    associated = association.state == ASSOCIATED
    runs = find_association_runs(scene, association, associated & association.counted)
    run_track, run_truth = (tracks.object_index[runs.first], scene.truth.object_index[association.match[runs.first]])
    is_first_run = ~mark_equal_to_previous(run_track)
    most_frequent = find_most_frequent_member(run_track, run_truth, runs.length, object_count)[0]
    life = Runs(runs.first[is_first_run], runs.last[np.roll(is_first_run, -1)])
    true_tracks = TrueTracks(run_track[is_first_run], life, most_frequent[run_track[is_first_run]])

    swaps = np.flatnonzero(~is_first_run & ~mark_equal_to_previous(run_truth))
    accumulator.add_samples(
        "track_swaps",
        count_by_group(run_track[swaps], object_count)[true_tracks.track],
        true_tracks.life,
        true_tracks.truth,
    )
    steps = tracks.step[runs.first[swaps]]
    accumulator.add_events("swap", steps, run_track[swaps], run_truth[swaps], previous=run_truth[swaps - 1])

    stretch_rows = count_marked_in_runs(association.counted, stretches)
    is_false = (count_marked_in_runs(associated, stretches) == 0) & (stretch_rows > 0)
    false_tracks = stretches.select(is_false)
    accumulator.add_samples("false_track_length", stretch_rows[is_false], false_tracks, -1)
    accumulator.add_events(
        "false_track",
        tracks.step[false_tracks.first],
        tracks.object_index[false_tracks.first],
        rows=stretch_rows[is_false],
    )

    _sample_overshoot(scene, association, accumulator, runs, stretches)
    _sample_divergence(scene, association, accumulator, true_tracks)
    if scene.space.has_doppler:
        _sample_misclassification(scene, association, accumulator, true_tracks)

    stretch_track = tracks.object_index[stretches.first]
    rows = count_by_group(stretch_track, object_count, stretch_rows)
    counted, timeline = np.flatnonzero(rows), scene.timeline
    table = {
        "id": accumulator.get_track_ids(counted),
        "start": timeline.times[timeline.clip_to_span(tracks.step[tracks.offsets[counted]])],
        "end": timeline.times[timeline.clip_to_span(tracks.step[tracks.offsets[counted + 1] - 1])],
        "rows": rows[counted],
        "stray": (rows - count_by_group(run_track, object_count, runs.length))[counted],
        "truth": accumulator.get_truth_ids(most_frequent[counted]),
    }
    return tabulate_objects(tracks, counted, table), true_tracks


def _sample_overshoot(
    scene: Scene, association: Association, accumulator: SampleAccumulator, runs: Runs, stretches: Runs
) -> None:
    truth, last_truth_row = scene.truth, association.match[runs.last]
    truth_ends = last_truth_row == truth.offsets[truth.object_index[last_truth_row] + 1] - 1
    truth_ends &= scene.timeline.is_before_last[truth.step[last_truth_row]] & ~association.misclassified[runs.last]
    last_track_row = runs.last[truth_ends]
    # Any association ends an overshoot, even one with a truth that does not count.
    associated = find_runs(association.state == ASSOCIATED, np.ones(len(scene.tracks), dtype=np.bool_))
    run = np.searchsorted(associated.last, last_track_row)
    next_associated_row = np.append(associated.first, len(scene.tracks))[run + 1]
    last_row = np.where(associated.last[run] > last_track_row, last_track_row, next_associated_row - 1)
    overshoots = Runs(
        last_track_row, np.minimum(last_row, stretches.last[np.searchsorted(stretches.last, last_track_row)])
    )
    rows = count_marked_in_runs((association.state == UNASSOCIATED) & association.counted, overshoots)
    accumulator.add_samples("overshoot", rows, overshoots, truth.object_index[last_truth_row[truth_ends]])


def _sample_divergence(
    scene: Scene, association: Association, accumulator: SampleAccumulator, true_tracks: TrueTracks
) -> None:
    tracks = scene.tracks
    outbreaks = find_runs(association.state == DIVERGENT, tracks.follows_previous)
    outbreaks = outbreaks.select(association.counted[outbreaks.first] & association.counted[outbreaks.first - 1])
    track, truth = (tracks.object_index[outbreaks.first], scene.truth.object_index[association.match[outbreaks.first]])
    rows = count_marked_in_runs(association.counted, outbreaks)
    accumulator.add_samples(
        "divergent_outbreaks",
        count_by_group(track, len(tracks.ids))[true_tracks.track],
        true_tracks.life,
        true_tracks.truth,
    )
    accumulator.add_samples("divergence_length", rows, outbreaks, truth)
    accumulator.add_events("outbreak", tracks.step[outbreaks.first], track, truth, rows)


def _sample_misclassification(
    scene: Scene, association: Association, accumulator: SampleAccumulator, true_tracks: TrueTracks
) -> None:
    tracks, range_rate = scene.tracks, scene.tracks.states.range_rate
    if not (range_rate.size and scene.truth.states.range_rate.size):
        return
    segments = find_runs(association.misclassified & association.counted, tracks.follows_previous)
    track, match = tracks.object_index[segments.first], association.match[segments.first]
    truth = np.where(match >= 0, scene.truth.object_index[match], -1)
    accumulator.add_events("misclassification", tracks.step[segments.first], track, truth, segments.length)
    # A track with no range rate gives no sample; otherwise it would rate as never misclassified.
    has_range_rate = count_marked_in_runs(~np.isnan(range_rate), true_tracks.life) > 0
    segment_counts = count_by_group(track, len(tracks.ids))[true_tracks.track]
    accumulator.add_samples(
        "misclassified_segments",
        segment_counts[has_range_rate],
        true_tracks.life.select(has_range_rate),
        true_tracks.truth[has_range_rate],
    )
    rows = count_by_group(track, len(tracks.ids), segments.length)[true_tracks.track]
    accumulator.add_samples(
        "misclassified_length", rows[rows > 0], true_tracks.life.select(rows > 0), true_tracks.truth[rows > 0]
    )


def measure_truths(
    scene: Scene, association: Association, accumulator: SampleAccumulator
) -> tuple[StackedTable, Bools, Ints]:
    """Add the samples and events of each truth to `accumulator`.

    Returns:
        A table with a row for each truth that counts; a mask of the truth rows that their most frequent track
        reports; and the index in `scene.truth.ids` of each row of the table.
    """
    truth, tracks, object_count = scene.truth, scene.tracks, len(scene.truth.ids)
    measured_runs = find_runs(association.measured, mark_equal_to_previous(truth.object_index))
    rows = count_by_group(truth.object_index[measured_runs.first], object_count, measured_runs.length)
    first, last = np.zeros(object_count, dtype=np.int64), np.zeros(object_count, dtype=np.int64)
    first[truth.object_index[measured_runs.first[::-1]]], last[truth.object_index[measured_runs.last]] = (
        measured_runs.first[::-1],
        measured_runs.last,
    )

    # Runs of a truth's rows that one track reports.
    reporter = np.append(tracks.object_index, -1)[association.reporting]
    reported = association.measured & (reporter >= 0)
    reports = find_runs(reported, mark_equal_to_previous(truth.object_index) & mark_equal_to_previous(reporter))
    report_truth, report_track = truth.object_index[reports.first], reporter[reports.first]
    covered = count_by_group(report_truth, object_count, reports.length)
    most_frequent, held = find_most_frequent_member(report_truth, report_track, reports.length, object_count)

    is_first_run = ~mark_equal_to_previous(report_truth)
    tracked, established = report_truth[is_first_run], reports.first[is_first_run]
    life = Runs(first[tracked], last[tracked])
    delay = count_marked_in_runs(association.measured, Runs(life.first, established)) - 1
    kept = delay > 0
    if not scene.config.metrics.drop_zero_delay:
        kept |= ~_has_earlier_rows(scene, association, association.reporting[established])
    accumulator.add_samples("establishment_delay", delay[kept], Runs(life.first, established).select(kept))
    rows_since_established = rows[tracked] - delay
    accumulator.add_samples(
        "missed_history", 100 * (rows_since_established - covered[tracked]) / rows_since_established, life
    )

    changes = np.flatnonzero(~is_first_run & ~mark_equal_to_previous(report_track))
    accumulator.add_samples("association_changes", count_by_group(report_truth[changes], object_count)[tracked], life)
    steps = truth.step[reports.first[changes]]
    accumulator.add_events(
        "association_change", steps, report_track[changes], report_truth[changes], previous=report_track[changes - 1]
    )

    runs = find_association_runs(scene, association, mark_rows_on_measured_truth(association))
    run_track, run_truth = tracks.object_index[runs.first], truth.object_index[association.match[runs.first]]
    accumulator.add_samples(
        "number_associated", count_distinct_members(run_truth, run_track, object_count)[tracked], life
    )

    counted = np.flatnonzero(rows)
    omitted = counted[covered[counted] == 0]
    accumulator.add_events("omission", truth.step[first[omitted]], truth=omitted, rows=rows[omitted])
    table = {
        "id": accumulator.get_truth_ids(counted),
        "start": scene.timeline.times[truth.step[first[counted]]],
        "end": scene.timeline.times[truth.step[last[counted]]],
        "rows": rows[counted],
        "covered": covered[counted],
        "held": held[counted],
        "redundant": (count_by_group(run_truth, object_count, runs.length) - covered)[counted],
        "track": accumulator.get_track_ids(most_frequent[counted]),
    }
    is_most_frequent = reporter == np.repeat(most_frequent.astype(np.int32), np.diff(truth.offsets))
    return tabulate_objects(truth, counted, table), reported & is_most_frequent, counted


def _has_earlier_rows(scene: Scene, association: Association, rows: Ints) -> Bools:
    """Return whether the track of each of `rows` has an earlier row inside the span and the coverage."""
    eligible = association.counted
    if (ignored := scene.truth.has_flag(IGNORED)).any():
        eligible = eligible | ((association.match >= 0) & ignored[association.match])
    return count_marked_in_runs(eligible, Runs(scene.tracks.offsets[scene.tracks.object_index[rows]], rows - 1)) > 0
