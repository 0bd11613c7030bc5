"""Sample the horizontal residuals of track rows against the truths that their tracks follow."""

import numpy as np
import polars as pl

from trackassess.alignment.rows import AlignedRows
from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import ASSOCIATED, Association
from trackassess.core.stacks import StackedTable
from trackassess.numerics.grouping import repeat_by_segment
from trackassess.numerics.jit import Bools, Floats, Ints


def find_followed_rows(scene: Scene, association: Association, track_rows: Ints) -> Ints:
    """Return, for each of `track_rows`, the simultaneous row of the truth that its track follows, or -1.

    That truth is the one of the track's last associated row or, before the first, of the first. So the
    association gate does not censor the rows that a bias moves furthest.
    """
    truth, tracks = scene.truth, scene.tracks
    is_associated = association.state == ASSOCIATED
    followed = association.match[track_rows]
    pending = np.flatnonzero(~is_associated[track_rows])
    associated_rows = np.flatnonzero(is_associated)
    if len(pending) and len(associated_rows):
        rows = track_rows[pending]
        index, track = np.searchsorted(associated_rows, rows), tracks.object_index[rows]
        previous_row, next_row = (associated_rows.take(index + offset, mode="clip") for offset in (-1, 0))
        anchor = np.where(tracks.object_index[previous_row] == track, previous_row, next_row)
        step_count = np.int64(len(scene.timeline.times))
        truth_keys = truth.object_index * step_count + truth.step
        keys = truth.object_index[association.match[anchor]] * step_count + tracks.step[rows]
        found = np.searchsorted(truth_keys, keys).clip(max=len(truth) - 1)
        followed[pending] = np.where((tracks.object_index[anchor] == track) & (truth_keys[found] == keys), found, -1)
    return followed


def mark_true_tracks(scene: Scene, association: Association) -> Bools:
    """Return whether each of `scene.tracks.ids` has a row that is associated in `association`."""
    is_true = np.zeros(len(scene.tracks.ids), dtype=np.bool_)
    is_true[scene.tracks.object_index[association.state == ASSOCIATED]] = True
    return is_true


def sample_residuals(scene: Scene, association: Association, max_row_counts: Ints | int) -> StackedTable:
    """Return the residuals of a seeded sample of the rows of true tracks in each data set.

    Args:
        scene: A scene of points.
        association: The association of `scene`.
        max_row_counts: The largest size of the sample, for all data sets or for each.

    Returns:
        The columns `truth` (its index), `time`, the truth's position `x`, `y` and its offset `east`, `north` from
        the sensor, its velocity `vx`, `vy` (0 at rest), and the track's position minus the truth's, `dx`, `dy`.
        `is_matched` is whether the row is associated or divergent.
    """
    rows: Ints = np.flatnonzero(association.counted & mark_true_tracks(scene, association)[scene.tracks.object_index])
    rows = _sample_rows(rows, np.searchsorted(rows, scene.tracks.dataset_offsets), max_row_counts)
    truth_rows = find_followed_rows(scene, association, rows)
    is_usable = truth_rows >= 0
    is_usable[is_usable] = association.measured[truth_rows[is_usable]]
    rows, truth_rows = rows[is_usable].astype(np.int32), truth_rows[is_usable]
    truth = scene.interpolate_truth(rows, truth_rows)
    position = truth.states.position[:, truth.column]
    lag = scene.tracks.lag[rows] if scene.has_lag else np.zeros(len(rows))
    times = scene.timeline.times[scene.tracks.step[rows]] + lag
    velocity = estimate_velocities(scene.truth, truth_rows, lag)
    speed = np.hypot(*velocity)
    if scene.truth.states.velocity.size:  # the position of an object at rest jitters, but its stated speed does not
        speed = np.fmin(speed, np.hypot(*scene.truth.states.velocity[:2, truth_rows]))
    vectors = {
        ("east", "north"): scene.space.compute_sensor_offsets(truth.states)[:, truth.column],
        ("vx", "vy"): np.where(speed > scene.config.truth.still_speed, velocity, 0.0),
        ("dx", "dy"): scene.compute_horizontal_errors(scene.tracks.states.position[:, rows], position, lambda: times),
    }
    offsets = np.searchsorted(rows, scene.tracks.dataset_offsets)
    first_truths = repeat_by_segment(scene.truth.trajectories.object_offsets[:-1].astype(np.int32), offsets)
    table = pl.DataFrame(
        {
            "truth": scene.truth.object_index[truth_rows] - first_truths,
            "time": times,
            "is_matched": association.match[rows] >= 0,
            "x": position[0],
            "y": position[1],
            **{names[axis]: values[axis].astype(np.float32) for names, values in vectors.items() for axis in (0, 1)},
        }
    )
    return StackedTable(table, offsets)


def _sample_rows(rows: Ints, offsets: Ints, max_row_counts: Ints | int) -> Ints:
    """Keep a seeded sample of at most `max_row_counts` of the `rows` in each segment of `offsets`."""
    row_counts = np.diff(offsets)
    sample_sizes = np.minimum(row_counts, max_row_counts)
    is_kept = np.repeat(sample_sizes == row_counts, row_counts)
    for index in np.flatnonzero(sample_sizes < row_counts):
        sample = np.random.default_rng(0).choice(row_counts[index], sample_sizes[index], replace=False, shuffle=False)
        is_kept[offsets[index] + sample] = True
    return rows.compress(is_kept)


def estimate_velocities(aligned: AlignedRows, rows: Ints, lag: Floats | float) -> Floats:
    """Differentiate the parabola through each of `rows` of `aligned` and its neighbours, `lag` seconds from it.

    Positions are differentiated because a stated velocity may be absent, filtered, or in another unit.

    Returns:
        vx and vy in m/s, shape (2, rows). They are 0 for a row with no neighbour.
    """
    times, position = aligned.timeline.times, aligned.states.position
    before = rows - aligned.follows_previous[rows]
    after = rows + np.append(aligned.follows_previous, False)[rows + 1]

    def compute_slopes(first: Ints, last: Ints) -> tuple[Floats, Floats]:
        seconds = times[aligned.step[last]] - times[aligned.step[first]]
        return (position[:2, last] - position[:2, first]) / np.where(seconds > 0, seconds, 1), seconds

    (incoming, seconds_before), (outgoing, seconds_after) = compute_slopes(before, rows), compute_slopes(rows, after)
    is_interior = (before < rows) & (rows < after)
    fraction = (seconds_before + 2 * lag) / np.where(is_interior, seconds_before + seconds_after, 1)
    return np.where(is_interior, incoming + fraction * (outgoing - incoming), incoming + outgoing)
