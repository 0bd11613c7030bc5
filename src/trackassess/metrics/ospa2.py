"""OSPA(2) (Beard, Vo and Vo 2020), over the whole of each data set."""

import math

import numpy as np

from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.metrics.batch import Batch, Counts
from trackassess.metrics.family import NO_ROWS, compute_root, divide
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Ints, jitable_inline, kernel


class Ospa2Family:
    """OSPA between sets of trajectories. Its assignment spans a data set, so only recordings can be resampled."""

    name, label = "ospa2", "OSPA(2)"
    # fmt: off
    definitions = (
        MetricDefinition("ospa2", "OSPA(2)", "distance", "lower", name,
            "OSPA between whole truths and tracks, by their mean distance over the steps that either has.", NO_ROWS,
            headline=True, per_recording=True, whole_sequence=True, parameters=("order",), needs_finite_order=True),
    )
    # fmt: on

    def compute_counts(self, batch: Batch) -> Counts:
        """Count the cost of each object on the more numerous side of its data set in `batch`, at its first step."""
        order = batch.settings.order
        if math.isinf(order):
            return {}
        pairs, truths, tracks = batch.pairs_below_cutoff, batch.truths, batch.tracks
        links = pairs.links
        track_length, near_steps = tracks.rows_per_object[links.track], links.sum_pairs()
        common_steps = _count_common_steps.select_implementation(int(track_length.sum()) // 4 + len(links))(
            (links.truth, truths.row_offsets, truths.step), (links.track, tracks.row_offsets, tracks.step)
        )
        union_steps = truths.rows_per_object[links.truth] + track_length - common_steps
        costs = ((links.sum_pairs(pairs.distance / batch.cutoff) + (union_steps - near_steps)) / union_steps) ** order
        assigned = solve_assignment(links.truth, links.track, costs, 1.0)

        sums, object_counts = [], []  # for the truths, and then for the tracks
        for rows, object_of_link in ((truths, links.truth), (tracks, links.track)):
            object_costs = np.ones(rows.object_count)
            object_costs[object_of_link[assigned]] = costs[assigned]
            sums.append(batch.sum_by_step(rows.first_steps, object_costs[rows.present_objects] * batch.cutoff**order))
            object_counts.append(batch.sum_by_step(rows.first_steps))
        excess_truths = np.bincount(batch.dataset_of_step, object_counts[0] - object_counts[1])
        uses_truths = (excess_truths >= 0)[batch.dataset_of_step]
        return {"ospa2": np.where(uses_truths, *sums), "ospa2_objects": np.where(uses_truths, *object_counts)}

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Compute the root, of degree `settings.order`, of the mean cost per object in `counts`."""
        return {"ospa2": compute_root(divide(counts["ospa2"], counts["ospa2_objects"]), settings.order)}


@jitable_inline
def _bisect_left(steps: Ints, start: int, stop: int, step: int) -> int:
    while start < stop:
        middle = start + (stop - start) // 2
        if steps[middle] < step:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel
def _count_common_steps(truths: tuple[Ints, Ints, Ints], tracks: tuple[Ints, Ints, Ints]) -> Ints:
    """Count, for each link, the steps at which both its truth and its track have a row.

    `truths` and `tracks` hold each link's object, the objects' row offsets, and each row's step.
    """
    (truth, truth_offsets, truth_step), (track, track_offsets, track_step) = truths, tracks
    counts = np.zeros(len(truth), dtype=np.int32)
    for link in range(len(truth)):
        truth_row, truth_stop = int(truth_offsets[truth[link]]), int(truth_offsets[truth[link] + 1])
        track_start, track_stop = int(track_offsets[track[link]]), int(track_offsets[track[link] + 1])
        first_step, last_step = truth_step[truth_row], truth_step[truth_stop - 1]
        track_start = _bisect_left(track_step, track_start, track_stop, first_step)
        track_stop = _bisect_left(track_step, track_start, track_stop, last_step + 1)
        if last_step - first_step + 1 == truth_stop - truth_row:  # the truth has no hole
            counts[link] = track_stop - track_start
            continue
        for track_row in range(track_start, track_stop):
            if truth_step[truth_row] < track_step[track_row]:
                truth_row += 1
            if truth_step[truth_row] < track_step[track_row]:
                truth_row = _bisect_left(truth_step, truth_row, truth_stop, track_step[track_row])
            if truth_step[truth_row] == track_step[track_row]:
                counts[link] += 1
    return counts
