"""Attribute the rows of a true track that are not associated to its truth.

The DSTO paper's rules detach a track from its truth at any gap, so deleting one associated row would hide
the divergence or overshoot that follows. Requirements use these attributions, which last for a stretch.
"""

from typing import NamedTuple

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.association.candidates import compute_separations
from trackassess.association.state_machine import ASSOCIATED, Association, resolve_thresholds
from trackassess.numerics.grouping import Runs, find_runs
from trackassess.numerics.jit import Floats, Ints


class StrayRows(NamedTuple):
    """Each array has an entry for each stray row in a stretch that has an associated row."""

    row: Ints  # of `scene.tracks`
    anchor: Ints  # the stretch's last associated row before it; if there is none, the first after it
    truth: Ints  # the index of the anchor's truth in `scene.truth.ids`
    truth_row: Ints  # that truth's row at the same step, or -1 if it has none that is measured


def attribute_stray_rows(scene: Scene, association: Association, stretches: Runs) -> StrayRows:
    """Attribute each unassociated or divergent row to the truth that its stretch, of `stretches`, follows."""
    truth, tracks = scene.truth, scene.tracks
    associated = association.state == ASSOCIATED
    rows = np.flatnonzero(association.counted & ~associated)
    associated_runs = find_runs(associated, np.ones(len(tracks), dtype=np.bool_))
    next_run = np.searchsorted(associated_runs.first, rows)
    previous_row = np.append(-1, associated_runs.last)[next_run]
    next_row = np.append(associated_runs.first, len(tracks))[next_run]
    stretch = np.searchsorted(stretches.last, rows)
    anchors = np.where(previous_row >= stretches.first[stretch], previous_row, next_row)
    in_stretch = anchors <= stretches.last[stretch]
    rows, anchors = rows[in_stretch], anchors[in_stretch]

    truth_indices, step_count = truth.object_index[association.match[anchors]], np.int64(len(scene.timeline.times))
    truth_keys, keys = truth.object_index * step_count + truth.step, truth_indices * step_count + tracks.step[rows]
    truth_rows = np.searchsorted(truth_keys, keys).clip(max=len(truth) - 1)
    found = (truth_keys[truth_rows] == keys) & association.measured[truth_rows]
    return StrayRows(rows.astype(np.int32), anchors, truth_indices, np.where(found, truth_rows, -1).astype(np.int32))


def count_stray_rows_by_truth(
    scene: Scene, association: Association, stray: StrayRows, max_gap_steps: int
) -> dict[str, Floats]:
    """Summarise the `stray` rows as columns with an entry for each of `scene.truth.ids`.

    Returns:
        `divergent_outbreaks`: how often a track leaves the truth beyond the divergence threshold.
        `divergence_length`: the most rows in one such outbreak.
        `overshoot`: the most stray rows of one track after the truth's end. It is NaN where the truth
        ends out of coverage or with the data set, and infinite where no track reports the truth in its
        last `max_gap_steps` + 1 rows, since an overshoot would then be counted as a false track.
    """
    truth, truth_count = scene.truth, len(scene.truth.ids)

    def count_runs(selected: Ints) -> tuple[Floats, Floats]:
        """Return, for each truth, the number of anchors of the `selected` stray rows, and one's largest row count."""
        _, first, lengths = np.unique(stray.anchor[selected], return_index=True, return_counts=True)
        truth_indices, max_lengths = stray.truth[selected[first]], np.zeros(truth_count)
        np.maximum.at(max_lengths, truth_indices, lengths)
        return np.bincount(truth_indices, minlength=truth_count).astype(np.float64), max_lengths

    follows_anchor = stray.row > stray.anchor
    tied = np.flatnonzero(follows_anchor & (stray.truth_row >= 0))
    if len(tied):
        separation = compute_separations(scene, scene.space, stray.row[tied], stray.truth_row[tied])
        tied = tied[separation >= resolve_thresholds(scene.config.association, scene.space).diverge]
    outbreak_counts, divergence_lengths = count_runs(tied)

    last_rows = truth.offsets[1:] - 1
    after_end = scene.tracks.step[stray.row] > truth.step[last_rows[stray.truth]]
    _, overshoots = count_runs(np.flatnonzero(follows_anchor & after_end))
    ended = np.flatnonzero(np.diff(truth.offsets))
    ended = ended[association.measured[last_rows[ended]] & scene.timeline.is_before_last[truth.step[last_rows[ended]]]]
    reported_rows = np.append(-1, np.flatnonzero(association.reporting >= 0))
    last_reported = reported_rows[np.searchsorted(reported_rows, last_rows[ended], side="right") - 1]
    lost = last_reported < np.maximum(last_rows[ended] - max_gap_steps, truth.offsets[ended])
    overshoot = np.full(truth_count, np.nan)
    overshoot[ended] = np.where(lost, np.inf, overshoots[ended])
    return {"divergent_outbreaks": outbreak_counts, "divergence_length": divergence_lengths, "overshoot": overshoot}
