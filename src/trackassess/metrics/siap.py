"""The attributes of the single integrated air picture (Votruba et al. 2001), by Stone Soup's conventions.

Several tracks may be on one truth. A segment is a run of one track's rows on one truth. A gap in the track
does not end a segment, but is not counted as time tracked.
"""

import math

import numpy as np

from trackassess.alignment.rows import UNCOVERED
from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import ASSOCIATED, label_tracks
from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.metrics.batch import Batch, Counts
from trackassess.metrics.candidates import Pairs, Rows
from trackassess.metrics.family import NO_MATCH, NO_TRACKS, NO_TRUTH, RequirementBound, divide
from trackassess.numerics.grouping import sum_by_group
from trackassess.numerics.jit import Bools, Floats, Ints, kernel, make_read_only


class SiapFamily:
    """Completeness, clarity, accuracy and continuity."""

    name, label = "siap", "SIAP"
    # fmt: off
    definitions = (
        MetricDefinition("siap_completeness", "Completeness", "fraction", "higher", name,
            "The share of truth rows that have a track.", NO_TRUTH, headline=True),
        MetricDefinition("siap_ambiguity", "Ambiguity", "tracks per truth", "lower", name,
            "Tracks on each truth that has any; 1 is the least.", NO_MATCH),
        MetricDefinition("siap_spuriousness", "Spuriousness", "fraction", "lower", name,
            "The share of track rows that are on no truth.", NO_TRACKS, headline=True),
        MetricDefinition("siap_position_accuracy", "Position accuracy", "m", "lower", name,
            "The mean distance of a track from its truth; for boxes, of their centres.", NO_MATCH, box_unit="px"),
        MetricDefinition("siap_velocity_accuracy", "Velocity accuracy", "m/s", "lower", name,
            "The mean size of the difference between a track's velocity and its truth's.",
            "no track and its truth both have a velocity"),
        MetricDefinition("siap_track_number_change_rate", "Rate of track number change", "per s", "lower", name,
            "The fewest changes of track that follow the truths, per second tracked.",
            "no truth was tracked from one step to the next"),
        MetricDefinition("siap_longest_track_segment", "Longest track segment", "fraction", "higher", name,
            "The share of the truths' lives that each one's longest segment of track covers.",
            "no truth lasts from one step to the next", whole_sequence=True),
    )
    # fmt: on

    def compute_counts(self, batch: Batch) -> Counts:
        """Associate the rows of `batch`, and count by step."""
        truth_rows, track_rows = _associate_rows(batch.pairs)
        is_tracked = np.bincount(truth_rows, minlength=len(batch.truths)) > 0
        step = batch.tracks.step[track_rows]
        source_rows = batch.truths.get_source_rows(truth_rows), batch.tracks.get_source_rows(track_rows)
        position_error, velocity_error = _compute_errors(batch.scene, *source_rows)
        has_velocity = ~np.isnan(velocity_error)
        return {
            "tracked": batch.sum_by_step(batch.truths.step[is_tracked]),
            "assigned": batch.sum_by_step(step),
            "position_errors": batch.sum_by_step(step, position_error),
            "velocity_errors": batch.sum_by_step(step[has_velocity], velocity_error[has_velocity]),
            "velocities": batch.sum_by_step(step[has_velocity]),
            **_count_continuity(batch, truth_rows, track_rows, is_tracked),
        }

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Compute the metrics from summed `counts`."""
        tracked, assigned = counts["tracked"], counts["assigned"]
        return {
            "siap_completeness": divide(tracked, counts["truths"]),
            "siap_ambiguity": divide(assigned, tracked),
            "siap_spuriousness": divide(counts["tracks"] - assigned, counts["tracks"]),
            "siap_position_accuracy": divide(counts["position_errors"], assigned),
            "siap_velocity_accuracy": divide(counts["velocity_errors"], counts["velocities"]),
            "siap_track_number_change_rate": divide(counts["number_changes"], counts["seconds_tracked"]),
            "siap_longest_track_segment": divide(counts["seconds_longest"], counts["seconds_alive"]),
        }

    def finalize_monotone(self, counts: Counts, settings: StandardSettings, bound: RequirementBound) -> Counts:
        """Compute the spuriousness from `counts` without the duplicate tracks of a truth."""
        spurious = counts["tracks"] - counts["assigned"]
        return {"siap_spuriousness": divide(spurious, spurious + counts["tracked"])}


def _associate_rows(pairs: Pairs) -> tuple[Ints, Ints]:
    """Return truth rows and track rows, sorted by the latter. A track keeps its truth, or takes the nearest."""
    is_in_span = np.ones(len(pairs.tracks), dtype=np.bool_)
    track_follows, truth_follows = _mark_consecutive_rows(pairs.tracks).copy(), _mark_consecutive_rows(pairs.truths)
    candidates = pairs.truth_row, pairs.track_row, pairs.distance, pairs.distance
    state, truth_rows, _ = label_tracks(track_follows, is_in_span, truth_follows, candidates, math.inf, math.inf)
    track_rows = np.flatnonzero(state == ASSOCIATED).astype(np.int32)
    return truth_rows[track_rows], track_rows


def _mark_consecutive_rows(rows: Rows) -> Bools:
    """Return whether each row's object has a row that counts at the previous step."""
    follows = rows.select(rows.source.follows_previous)
    return follows if rows.selection is None else make_read_only(follows & (np.diff(rows.selection, prepend=-2) == 1))


def _compute_errors(scene: Scene, truth_rows: Ints, track_rows: Ints) -> tuple[Floats, Floats]:
    """Return the errors in position and in velocity. The latter is NaN where either side has no velocity."""
    truth_states, columns, _ = scene.interpolate_truth(track_rows, truth_rows)
    track_states = scene.tracks.states

    def compute_norms(reported: Floats, true: Floats) -> Floats:
        if not (reported.size and true.size):
            return np.full(len(track_rows), np.nan)
        squares = [(a.take(track_rows) - b.take(columns)) ** 2 for a, b in zip(reported, true, strict=False)]
        total: Floats = squares[0] + squares[1] + sum(map(np.nan_to_num, squares[2:]))  # an unknown height adds 0
        return np.sqrt(total)

    positions = [track_states.position, truth_states.position]
    positions = list(map(scene.space.compute_centres, positions)) if scene.space.has_extents else positions
    return compute_norms(*positions), compute_norms(track_states.velocity, truth_states.velocity)


def _count_continuity(batch: Batch, truth_rows: Ints, track_rows: Ints, is_tracked: Bools) -> Counts:
    truths, seconds = batch.truths, _compute_row_durations(batch)
    truth = truths.object_index[truth_rows]
    continues_segment = (np.diff(track_rows, prepend=-2) == 1) & (np.diff(truth, prepend=-1) == 0)
    continues_segment &= np.diff(batch.tracks.object_index[track_rows], prepend=-1) == 0
    has_no_gap = continues_segment & (np.diff(truth_rows, prepend=-2) == 1)
    is_followed = np.bincount(truth_rows[has_no_gap], minlength=len(truths)) > 0
    segment_seconds = sum_by_group(np.cumsum(~continues_segment) - 1, seconds[truth_rows] * has_no_gap)
    longest_seconds = np.zeros(truths.object_count)
    np.maximum.at(longest_seconds, truth[~continues_segment], segment_seconds)

    # For each tracked truth row: the earliest row from which one segment has been on every tracked row.
    tracked_rank = np.cumsum(is_tracked, dtype=np.int32)[truth_rows]
    starts_run = ~continues_segment | (np.diff(tracked_rank, prepend=-2) != 1)
    run_start = np.full(len(truths), len(truths), dtype=np.int32)
    np.minimum.at(run_start, truth_rows, truth_rows[starts_run][np.cumsum(starts_run) - 1])
    is_change = _mark_track_changes(make_read_only(run_start), truths.object_index)
    alive_seconds = sum_by_group(truths.object_index, seconds, truths.object_count)
    return {
        "number_changes": batch.sum_by_step(truths.step[is_change]),
        "seconds_tracked": batch.sum_by_step(truths.step[is_followed], seconds[is_followed]),
        "seconds_alive": batch.sum_by_step(truths.first_steps, alive_seconds[truths.present_objects]),
        "seconds_longest": batch.sum_by_step(truths.first_steps, longest_seconds[truths.present_objects]),
    }


def _compute_row_durations(batch: Batch) -> Floats:
    """Return the seconds since each truth row's predecessor: 0 at a first row, and on a return to coverage."""
    truths = batch.truths
    continues = np.diff(truths.object_index, prepend=-1) == 0
    if truths.selection is not None:
        is_uncovered = truths.source.has_flag(UNCOVERED)
        continues &= np.diff(np.cumsum(is_uncovered)[truths.selection], prepend=0) == 0
    return np.where(continues, np.diff(batch.times[truths.step], prepend=0), 0.0)


@kernel
def _mark_track_changes(run_start: Ints, truth: Ints) -> Bools:
    """Return the truth rows at which the track must change, if each truth stays with the longest segment."""
    is_change = np.zeros(len(run_start), dtype=np.bool_)
    last_choice = -1
    for row in range(len(run_start)):
        if last_choice < run_start[row] <= row:
            is_change[row] = last_choice >= 0 and truth[last_choice] == truth[row]
            last_choice = row
    return is_change
