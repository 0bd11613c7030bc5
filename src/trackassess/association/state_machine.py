"""The association state machine of the DSTO paper, section 2.1."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trackassess.alignment.rows import BRIDGED, IGNORED, OUT_OF_SPAN, UNCOVERED
from trackassess.alignment.scene import Scene, get_association_gate
from trackassess.association.candidates import find_near_pairs
from trackassess.config.evaluation import AssociationSettings
from trackassess.core.errors import SettingsError
from trackassess.geometry.plane import wrap_periodic
from trackassess.geometry.spaces import MeasurementSpace
from trackassess.numerics.jit import Bools, Floats, Ints, buffer_kernel, kernel, make_read_only

UNASSOCIATED, ASSOCIATED, DIVERGENT = range(3)
STATE_NAMES = ("unassociated", "associated", "divergent")


class Thresholds(NamedTuple):
    """The separations below which a track associates, and from which it diverges."""

    associate: float
    diverge: float


def resolve_thresholds(settings: AssociationSettings, space: MeasurementSpace) -> Thresholds:
    """Return the thresholds in `settings`, with the defaults of `space` for those that are unset.

    Raises:
        SettingsError: `diverge` is below `associate`, or above the largest separation in `space`.
    """
    associate = get_association_gate(settings, space)
    diverge = settings.diverge or space.get_default_divergence_gate(associate)
    if diverge > space.max_separation:
        raise SettingsError(
            f"association: for {space.object_label} the distance is {space.get_distance_label(False)}, "
            f"so a threshold is at most {space.max_separation:g}."
        )
    if diverge < associate:
        raise SettingsError(f"association: diverge ({diverge:g}) may not be smaller than associate ({associate:g}).")
    return Thresholds(associate, diverge)


def label_tracks(
    follows: Bools,
    in_span: Bools,
    truth_follows: Bools,
    pairs: tuple[Ints, Ints, Floats, Floats],
    associate: float,
    diverge: float,
) -> tuple[Ints, Ints, Floats]:
    """Return each track row's state, its truth row (or -1), and its d3 (NaN unless it is associated).

    Args:
        follows: Whether each track row's track has a row at the previous step.
        in_span: Whether each track row is inside the data set's span.
        truth_follows: Whether each truth row's truth has a row at the previous step.
        pairs: The truth row, track row, d2 and d3 of at least every pair with d2 < `diverge`.
        associate: The association threshold on d3.
        diverge: The divergence threshold on d2.
    """
    row_count, next_pair = len(follows), np.empty(len(pairs[0]), dtype=np.int32)
    labels = np.zeros(row_count, dtype=np.uint8), np.full(row_count, -1, dtype=np.int32), np.empty(row_count)
    _fill_labels(follows, in_span, truth_follows, pairs, associate, diverge, next_pair, labels)
    return labels


@buffer_kernel
def _fill_labels(
    follows: Bools,
    in_span: Bools,
    truth_follows: Bools,
    pairs: tuple[Ints, Ints, Floats, Floats],
    associate: float,
    diverge: float,
    next_pair: Ints,
    labels: tuple[Ints, Ints, Floats],
) -> None:
    """Write to `labels` what `label_tracks` returns. `next_pair` is a workspace."""
    pair_truth, pair_track, d2, d3 = pairs
    state, match, distance = labels  # until a row is labelled, `match` holds the head of its list of pairs
    for pair in range(len(pair_track) - 1, -1, -1):
        next_pair[pair], match[pair_track[pair]] = match[pair_track[pair]], pair

    for row in range(len(follows)):
        previous_truth = -1  # the current row of the truth that the track's previous row matched
        if follows[row] and match[row - 1] >= 0:
            next_truth_row = match[row - 1] + 1
            if next_truth_row < len(truth_follows) and truth_follows[next_truth_row]:
                previous_truth = next_truth_row
        pair = match[row] if in_span[row] else -1
        previous_pair, nearest = -1, -1
        while pair >= 0:  # in the order of the truths' ids, so that a tie goes to the first
            if pair_truth[pair] == previous_truth and d2[pair] < diverge:
                previous_pair = pair
            if d3[pair] < associate and (nearest < 0 or d3[pair] < d3[nearest]):
                nearest = pair
            pair = next_pair[pair]

        chosen = previous_pair if previous_pair >= 0 and state[row - 1] == ASSOCIATED else nearest
        match[row], distance[row] = -1, np.nan
        if chosen >= 0:
            state[row], match[row], distance[row] = ASSOCIATED, pair_truth[chosen], d3[chosen]
        elif previous_truth >= 0 and previous_pair < 0:
            state[row], match[row] = DIVERGENT, previous_truth


@kernel
def propagate_misclassification(
    misclassified: Bools, match: Ints, follows: Bools, step: Ints, truth_index: Ints, truth_step: Ints
) -> Ints:
    """Keep an unassociated track misclassified while the truth that it last matched has no row.

    Args:
        misclassified: A flag for each track row. It is updated in place.
        match: Each track row's truth row, or -1.
        follows: Whether each track row's track has a row at the previous step.
        step: The step of each track row.
        truth_index: The object index of each truth row.
        truth_step: The step of each truth row.

    Returns:
        For each track row that this function flags, the last row of that truth; -1 for other rows.
    """
    last_truth_row = np.full(len(misclassified), -1, dtype=np.int32)
    for row in range(len(misclassified)):
        if match[row] < 0 and follows[row] and misclassified[row - 1]:
            truth_row = max(match[row - 1], last_truth_row[row - 1])
            resumes = truth_row + 1 < len(truth_step) and truth_index[truth_row + 1] == truth_index[truth_row]
            if not (resumes and truth_step[truth_row + 1] == step[row]):
                misclassified[row], last_truth_row[row] = True, truth_row
    return last_truth_row


def select_reporting_tracks(
    state: Ints, match: Ints, distance: Floats, track_index: Ints, truth_index: Ints, bridged: Bools
) -> Ints:
    """Return each truth row's reporting track row, or -1.

    Args:
        state: The state of each track row.
        match: Each track row's truth row, or -1.
        distance: The d3 of each track row.
        track_index: The object index of each track row.
        truth_index: The object index of each truth row.
        bridged: Whether each truth row is bridged, and so has no reporting track.
    """
    reporting, next_row = np.full(len(truth_index), -1, dtype=np.int32), np.empty(len(state), dtype=np.int32)
    _fill_reporting_tracks((state, match, distance), track_index, truth_index, bridged, next_row, reporting)
    return reporting


@buffer_kernel
def _fill_reporting_tracks(
    labels: tuple[Ints, Ints, Floats],
    track_index: Ints,
    truth_index: Ints,
    bridged: Bools,
    next_row: Ints,
    reporting: Ints,
) -> None:
    """Fill `reporting`, which at first holds the heads of lists of track rows that `next_row` links."""
    state, match, distance = labels
    for row in range(len(state) - 1, -1, -1):
        if state[row] == ASSOCIATED:
            next_row[row], reporting[match[row]] = reporting[match[row]], row

    previous_track = -1  # the track that reported the truth's previous recorded row
    for truth in range(len(truth_index)):
        if truth > 0 and truth_index[truth] != truth_index[truth - 1]:
            previous_track = -1
        row, best_row = reporting[truth], -1
        while row >= 0 and not bridged[truth]:
            if track_index[row] == previous_track:
                best_row = row
                break
            if best_row < 0 or distance[row] < distance[best_row]:
                best_row = row
            row = next_row[row]
        reporting[truth] = best_row
        if not bridged[truth]:
            previous_track = track_index[best_row] if best_row >= 0 else -1


@dataclass(frozen=True)
class Association:
    # For each row of `scene.tracks`:
    """The result of associating a scene's tracks with its truth."""

    state: Ints  # UNASSOCIATED, ASSOCIATED or DIVERGENT
    match: Ints  # the truth row that it is associated with or divergent from, or -1
    distance: Floats  # d3, where associated
    misclassified: Bools
    counted: Bools  # false outside the span, on a truth that does not count, and if unmatched out of coverage
    # For each row of `scene.truth`:
    reporting: Ints  # the reporting track's row, or -1
    measured: Bools  # not bridged, inside the coverage, and not ignored


def associate_tracks(scene: Scene) -> Association:
    """Associate each track row of `scene` with a truth row, or with none."""
    truth, tracks = scene.truth, scene.tracks
    thresholds = resolve_thresholds(scene.config.association, scene.space)
    pairs = find_near_pairs(scene, thresholds.diverge)
    ambiguous_speed = get_ambiguous_speeds(scene)

    d3 = pairs.separation
    if scene.space.range_rate_sigma:
        residual = _compute_range_rate_residuals(scene, pairs.track, pairs.truth)
        if ambiguous_speed is not None:
            speed = ambiguous_speed[pairs.track]
            residual = np.where(np.isnan(speed), residual, wrap_periodic(residual, speed))
        d3 = make_read_only(d3 + np.nan_to_num(residual / scene.space.range_rate_sigma) ** 2)

    in_span = ~tracks.has_flag(OUT_OF_SPAN)
    follows = tracks.follows_previous & in_span
    state, match, distance = label_tracks(follows, in_span, truth.follows_previous, (*pairs, d3), *thresholds)
    reporting = select_reporting_tracks(
        state, match, distance, tracks.object_index, truth.object_index, truth.has_flag(BRIDGED)
    )

    misclassified, truth_row = np.zeros(len(tracks), dtype=np.bool_), match
    if ambiguous_speed is not None:
        matched_rows = np.flatnonzero(match >= 0).astype(np.int32)
        threshold = scene.config.association.misclassified or ambiguous_speed[matched_rows] / 2
        misclassified[matched_rows] = (
            np.abs(_compute_range_rate_residuals(scene, matched_rows, match[matched_rows])) > threshold
        )
        last_truth_row = propagate_misclassification(
            misclassified, match, follows, tracks.step, truth.object_index, truth.step
        )
        truth_row = np.maximum(match, last_truth_row)

    counted = in_span & ~((match < 0) & tracks.has_flag(UNCOVERED))
    uncounted_truth = truth.has_flag(IGNORED | UNCOVERED)
    if uncounted_truth.any():
        counted &= ~(uncounted_truth[truth_row] & (truth_row >= 0))
    measured = ~truth.has_flag(BRIDGED | IGNORED | UNCOVERED)
    return Association(
        make_read_only(state), make_read_only(match), distance, misclassified, counted, reporting, measured
    )


def get_ambiguous_speeds(scene: Scene) -> Floats | None:
    """Return each track row's ambiguous speed in m/s, or None if `scene` states none.

    It is the row's own, else the truth's at that step, else the sensor's, else NaN.
    """
    sensor_speed = scene.config.sensor.ambiguous_speed
    truth_speeds, track_speeds = (rows.get_column("ambiguous_speed") for rows in (scene.truth, scene.tracks))
    if not scene.space.has_doppler or (sensor_speed is None and truth_speeds is None and track_speeds is None):
        return None
    step_speeds = np.full(len(scene.timeline.times), sensor_speed or np.nan)
    if truth_speeds is not None:
        stated = (truth_speeds.to_numpy() > 0) & ~scene.truth.has_flag(BRIDGED)
        step_speeds[scene.truth.step[stated]] = truth_speeds.to_numpy()[stated]
    speeds = step_speeds[scene.tracks.step]
    return speeds if track_speeds is None else np.where(track_speeds.to_numpy() > 0, track_speeds.to_numpy(), speeds)


def _compute_range_rate_residuals(scene: Scene, track_rows: Ints, truth_rows: Ints) -> Floats:
    if not (scene.tracks.states.range_rate.size and scene.truth.states.range_rate.size and len(track_rows)):
        return np.full(len(track_rows), np.nan)
    truth = scene.interpolate_truth(track_rows, truth_rows)
    return scene.tracks.states.range_rate[track_rows] - truth.states.range_rate[truth.column]
