"""Sort every missed truth row and every stray track row under one cause.

Causes are tested in the order of the two classifiers, and a row takes the first that fits. Lengths are in
gate radii, so they follow the sensor's sigma.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.rows import AlignedRows
from trackassess.alignment.scene import Scene, get_association_gate
from trackassess.association.state_machine import ASSOCIATED, DIVERGENT, Association
from trackassess.diagnostics.blind_areas import BlindAreas, Square, find_blind_areas
from trackassess.diagnostics.residuals import find_followed_rows, mark_true_tracks
from trackassess.diagnostics.sampling import Points
from trackassess.numerics.grouping import count_by_group, expand_counts, find_runs
from trackassess.numerics.jit import Bools, Ints

MIN_STATIONARY_ROWS = 10
MAX_STATIONARY_RADIUS = 0.75  # within which 90% of a stationary object's rows lie about their median
MAX_COINCIDENT_SHARE = 0.02  # of an unseen truth's rows, which passing tracks may cover
MIN_FIXED_ROWS, MAX_FIXED_RETURNS = 20, 20
MAX_OFF_TARGET_RADIUS = 3
MIN_SMOOTH_ROWS = 10  # of a false track; a true track needs three times as many, since it may coast


class RowSet(NamedTuple):
    """Some aligned rows, with their positions as x + iy."""

    rows: Ints
    object_index: Ints
    position: Points

    @classmethod
    def from_mask(cls, aligned: AlignedRows, mask: Bools) -> RowSet:
        """Return the rows of `aligned` where `mask` is true."""
        rows = np.flatnonzero(mask)
        x, y = aligned.states.position[:2, rows]
        return cls(rows, aligned.object_index[rows], x + 1j * y)

    def select(self, mask: Bools) -> RowSet:
        """Return the rows of this set where `mask` is true."""
        return RowSet(self.rows[mask], self.object_index[mask], self.position[mask])


@dataclass(frozen=True)
class Losses:
    """The lost rows of one scene.

    Attributes:
        missed: By cause, indices into `scene.truth`.
        stray: By cause, indices into `scene.tracks`.
        stationary_truths: The median position of each stationary unseen truth, by its index.
        blind_areas: The areas in which the tracker never reports.
        fixed_returns: The squares that contain the fixed returns, most rows first.
    """

    missed: dict[str, Ints]
    stray: dict[str, Ints]
    stationary_truths: dict[int, complex]
    blind_areas: BlindAreas
    fixed_returns: list[Square]


def classify_losses(scene: Scene, association: Association) -> Losses:
    """Return the causes of the rows that `association` misses or leaves stray in `scene`, which holds points."""
    radius = _compute_gate_radius(scene)
    missed, stationary_truths, blind_areas = _classify_missed_rows(scene, association, radius)
    stray, fixed_returns = _classify_stray_rows(scene, association, radius)
    return Losses(missed, stray, stationary_truths, blind_areas, fixed_returns)


def _compute_gate_radius(scene: Scene) -> float:
    """Return the longer semi-axis of the gate in metres, at a typical track position."""
    offsets = scene.space.compute_sensor_offsets(scene.tracks.states)[:, :: len(scene.tracks) // 1000 + 1]
    centres = offsets.T + scene.space.origin[:2]
    sigmas = scene.space.compute_noise_axes(centres, 0.0)[1]
    return math.sqrt(get_association_gate(scene.config.association, scene.space)) * float(np.median(sigmas.max(axis=1)))


def _find_stationary_objects(rows: RowSet, radius: float) -> pl.DataFrame:
    """Return the `object`, `row_count`, median `x` and `y`, and `spread` of each stationary object in `rows`."""
    frame = pl.DataFrame({"object": rows.object_index, "x": rows.position.real, "y": rows.position.imag})
    x, y = pl.col("x"), pl.col("y")
    frame = frame.with_columns(spread=((x - x.median().over("object")) ** 2 + (y - y.median().over("object")) ** 2))
    objects = frame.group_by("object").agg(
        x.median(), y.median(), pl.col("spread").quantile(0.9).sqrt(), row_count=pl.len()
    )
    is_stationary = pl.col("spread") <= MAX_STATIONARY_RADIUS * radius
    return objects.filter(is_stationary).sort("row_count", "object", descending=[True, False])


def _classify_missed_rows(
    scene: Scene, association: Association, radius: float
) -> tuple[dict[str, Ints], dict[int, complex], BlindAreas]:
    truth, truth_count = scene.truth, len(scene.truth.ids)
    is_covered = association.measured & (association.reporting >= 0)
    missed = RowSet.from_mask(truth, association.measured & ~is_covered)
    covered_counts = count_by_group(truth.object_index[is_covered], truth_count)
    is_unseen = covered_counts <= MAX_COINCIDENT_SHARE * count_by_group(missed.object_index, truth_count)
    stationary = _find_stationary_objects(missed.select(is_unseen[missed.object_index]), radius)
    stationary = stationary.filter(pl.col("row_count") >= MIN_STATIONARY_ROWS)
    is_stationary = np.isin(missed.object_index, stationary["object"].to_numpy())
    causes, missed = {"stationary_truths": missed.rows[is_stationary]}, missed.select(~is_stationary)

    x, y = scene.tracks.states.position[:2]
    is_omitted = covered_counts[missed.object_index] == 0
    areas, is_blind = find_blind_areas(missed.position, missed.object_index, is_omitted, x + 1j * y, radius)
    first_covered = np.full(truth_count, len(truth))
    np.minimum.at(first_covered, truth.object_index[is_covered], np.flatnonzero(is_covered))
    is_early = missed.rows < first_covered[missed.object_index]
    causes["blind_areas"] = missed.rows[is_blind]
    causes["late_starts"] = missed.rows[~is_blind & ~is_omitted & is_early]
    causes["drop_outs"] = missed.rows[~is_blind & ~is_early]
    causes["other_missed"] = missed.rows[~is_blind & is_omitted]
    positions = {index: complex(x, y) for index, x, y in stationary.select("object", "x", "y").iter_rows()}
    return causes, positions, areas


def _classify_stray_rows(scene: Scene, association: Association, radius: float) -> tuple[dict[str, Ints], list[Square]]:
    stray = RowSet.from_mask(scene.tracks, association.counted & (association.state != ASSOCIATED))
    followed = find_followed_rows(scene, association, stray.rows)
    x, y = scene.truth.states.position[:2, followed]
    is_off_target = (followed >= 0) & (np.abs(stray.position - x - 1j * y) < MAX_OFF_TARGET_RADIUS * radius)
    squares, is_fixed = _find_fixed_returns(stray, is_off_target, radius, scene.timeline.stop - scene.timeline.first)
    is_off_target = (is_off_target | (association.state[stray.rows] == DIVERGENT)) & ~is_fixed
    remainder = stray.select(~is_fixed & ~is_off_target)
    is_true_track = mark_true_tracks(scene, association)[remainder.object_index]
    is_smooth = _mark_smooth_rows(remainder, is_true_track, radius)
    causes = {
        "fixed_returns": stray.rows[is_fixed],
        "unknown_objects": remainder.rows[is_smooth],
        "off_target": stray.rows[is_off_target],
        "other_stray": remainder.rows[~is_smooth],
    }
    return causes, squares


def _find_fixed_returns(
    stray: RowSet, is_off_target: Bools, radius: float, step_count: int
) -> tuple[list[Square], Bools]:
    """Find the positions at which stationary tracks persist, or at which brief ones keep recurring."""
    tracks = _find_stationary_objects(stray.select(~is_off_target), radius)
    centres, row_counts = tracks["x"].to_numpy() + 1j * tracks["y"].to_numpy(), tracks["row_count"].to_numpy()
    track_indices, is_free = tracks["object"].to_numpy(), np.ones(tracks.height, dtype=np.bool_)
    # Seeds are tried in the order of the rows in their grid cell, so that scattered clutter comes last.
    cells = np.unique_inverse(np.round(centres / (2 * radius))).inverse_indices
    seeds = np.argsort(-count_by_group(cells, 0, row_counts)[cells], kind="stable")
    squares: list[Square] = []
    is_fixed = np.zeros(len(stray.rows), dtype=np.bool_)
    for _ in range(2 * MAX_FIXED_RETURNS):
        if not len(seeds := seeds[is_free[seeds]]) or len(squares) == MAX_FIXED_RETURNS:
            break
        is_member = is_free & (np.abs(centres - centres[seeds[0]]) <= radius)
        is_free &= ~is_member
        counts = row_counts[is_member]
        is_persistent = counts[counts >= MIN_STATIONARY_ROWS].sum() >= MIN_FIXED_ROWS
        if is_persistent or counts.sum() >= max(MIN_FIXED_ROWS, step_count / 10):
            is_site = np.isin(stray.object_index, track_indices[is_member])
            position = stray.position[is_site]
            centre = complex(round(np.median(position.real)), round(np.median(position.imag)))
            distance = np.abs(stray.position - centre)
            half_width = math.ceil(np.clip(2 * np.quantile(distance[is_site], 0.8), radius / 4, 1.5 * radius))
            squares.append(Square(centre, half_width))
            is_fixed |= is_site & (distance <= 1.5 * radius)
    return squares, is_fixed


def _mark_smooth_rows(stray: RowSet, is_true_track: Bools, radius: float) -> Bools:
    """Return whether each row is in a long run that travels beyond the gate with small second differences."""
    follows = (np.diff(stray.rows, prepend=-2) == 1) & (np.diff(stray.object_index, prepend=-1) == 0)
    runs = find_runs(np.ones(len(follows), dtype=np.bool_), follows)
    runs = runs.select(runs.length >= MIN_SMOOTH_ROWS * (1 + 2 * is_true_track[runs.first]))
    run, offset = expand_counts(runs.length)
    index, position = runs.first[run] + offset, stray.position
    centre = index.clip(runs.first[run] + 1, runs.last[run] - 1)
    incoming, outgoing = position[centre] - position[centre - 1], position[centre + 1] - position[centre]
    is_steady = np.abs(outgoing - incoming) <= np.maximum(radius, np.abs(incoming) / 2)
    has_travelled = np.abs(position[index] - position[runs.first[run]]) > radius
    steady_counts, travelled_counts = (
        count_by_group(run[mask], len(runs.first)) for mask in (is_steady, has_travelled)
    )
    is_smooth = np.zeros(len(follows), dtype=np.bool_)
    is_smooth[index] = ((2 * steady_counts > runs.length) & (4 * travelled_counts > runs.length))[run]
    return is_smooth
