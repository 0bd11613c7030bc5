"""GOSPA (Rahmathullah et al. 2017) and OSPA (Schuhmacher et al. 2008), which share their optimal assignment.

Costs are (distance / cutoff) ^ order, so an unmatched object costs 1.
"""

import math
from functools import partial

import numpy as np

from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.metrics.batch import Batch, Counts
from trackassess.metrics.family import NO_STEPS, divide
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Floats, Ints, kernel, make_read_only

_define = partial(MetricDefinition, null_reason=NO_STEPS, parameters=("order",))


def compute_set_distances(batch: Batch) -> Counts:
    """Return GOSPA, its parts and OSPA at each step of `batch`."""
    pairs, cutoff, order = batch.pairs_below_cutoff, batch.cutoff, batch.settings.order
    if math.isinf(order):
        return dict.fromkeys(("gospa", "ospa"), _compute_bottleneck_distances(batch))
    costs = make_read_only((pairs.distance / cutoff) ** order)
    matches = make_read_only(solve_assignment(pairs.truth_row, pairs.track_row, costs, 1.0))
    match_count, error = _sum_matches(matches, pairs.truth_row, batch.truths.step, costs, batch.step_count)
    truth_count, track_count = batch.truths.rows_per_step, batch.tracks.rows_per_step
    parts = {"localisation": error, "missed": (truth_count - match_count) / 2, "false": (track_count - match_count) / 2}
    total, max_count = error + parts["missed"] + parts["false"], np.maximum(truth_count, track_count)
    powers = {"gospa": total, "ospa": (error + (max_count - match_count)) / np.maximum(max_count, 1)}
    counts = {f"gospa_{name}": part * cutoff**order for name, part in parts.items()}
    counts |= {name: cutoff * power ** (1 / order) for name, power in powers.items()}
    if batch.settings.switch_penalty is not None:
        switching = counts["gospa_switching"] = _count_switches(batch, matches) * batch.switch_penalty**order
        counts["gospa_with_switching"] = (total * cutoff**order + switching) ** (1 / order)
    return counts


class _SetDistanceFamily:
    definitions: tuple[MetricDefinition, ...]
    compute_counts = staticmethod(compute_set_distances)  # a function that families share runs once

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Average `counts` over the steps."""
        names = (definition.name for definition in self.definitions)
        return {name: divide(counts[name], counts["steps"]) for name in names if name in counts}


class GospaFamily(_SetDistanceFamily):
    """GOSPA with alpha = 2, and its parts."""

    name, label = "gospa", "GOSPA"
    # fmt: off
    definitions = (
        _define("gospa", "GOSPA", "distance", "lower", name,
            "The cost of errors, misses and false tracks at a step (alpha 2), averaged over steps.", headline=True),
        _define("gospa_localisation", "GOSPA localisation", "distance^p", "lower", name,
            "The sum of matched distances to the power p, per step.", needs_finite_order=True),
        _define("gospa_missed", "GOSPA missed", "distance^p", "lower", name,
            "Half the cutoff to the power p for each unmatched truth, per step.", needs_finite_order=True),
        _define("gospa_false", "GOSPA false", "distance^p", "lower", name,
            "Half the cutoff to the power p for each unmatched track, per step.", needs_finite_order=True),
        _define("gospa_switching", "GOSPA switching", "distance^p", "lower", name,
            "The switch penalty to the power p for each change of a truth's match, and half for losing or "
            "regaining one, per step. Given where a penalty is set, and no part of GOSPA itself.",
            needs_finite_order=True, needs_switch_penalty=True),
        _define("gospa_with_switching", "GOSPA with switching", "distance", "lower", name,
            "GOSPA with its switching term added, averaged over steps. Given where a penalty is set.",
            needs_finite_order=True, needs_switch_penalty=True),
    )
    # fmt: on


class OspaFamily(_SetDistanceFamily):
    """OSPA."""

    name, label = "ospa", "OSPA"
    # fmt: off
    definitions = (
        _define("ospa", "OSPA", "distance", "lower", name,
            "The error per object at a step, with the cutoff for one unmatched, averaged over steps.", headline=True),
    )
    # fmt: on


@kernel
def _sum_matches(matches: Ints, truth_row: Ints, step_of_row: Ints, costs: Floats, step_count: int) -> Floats:
    """Return the number of `matches` and the sum of their `costs`, with shape (2, steps)."""
    sums = np.zeros((2, step_count))
    for pair in matches:
        sums[0, step_of_row[truth_row[pair]]] += 1.0
        sums[1, step_of_row[truth_row[pair]]] += costs[pair]
    return sums


def _count_switches(batch: Batch, matches: Ints) -> Floats:
    """Count by step, after a truth's first match: 1 for a change of track, and 0.5 for losing or regaining one."""
    pairs, truths = batch.pairs_below_cutoff, batch.truths
    track = np.full(len(truths), -1, dtype=np.int32)
    track[pairs.truth_row[matches]] = batch.tracks.object_index[pairs.track_row[matches]]
    rows = np.flatnonzero((track[1:] != track[:-1]) & (truths.object_index[1:] == truths.object_index[:-1])) + 1
    earlier_matches: Ints = np.cumsum(track >= 0) - (track >= 0)
    rows = rows[earlier_matches[rows] > earlier_matches[truths.row_offsets[truths.object_index[rows]]]]
    return batch.sum_by_step(truths.step[rows], np.where((track[rows] >= 0) & (track[rows - 1] >= 0), 1.0, 0.5))


def _compute_bottleneck_distances(batch: Batch) -> Floats:
    """Return, by step, the least distance that allows a perfect matching, or the cutoff. All steps bisect at once."""
    pairs = batch.pairs_below_cutoff
    max_count = np.maximum(batch.truths.rows_per_step, batch.tracks.rows_per_step)
    sorted_distances = np.append(pairs.distance[np.lexsort((pairs.distance, pairs.step))], batch.cutoff)
    offsets = np.searchsorted(pairs.step, np.arange(batch.step_count + 1))
    low, high = offsets[:-1], offsets[1:]
    while (low < high).any():
        middle = (low + high) // 2
        allowed = np.flatnonzero(pairs.distance <= np.where(low < high, sorted_distances[middle], -1.0)[pairs.step])
        costs = np.full(len(allowed), -1.0)
        matches = allowed[solve_assignment(pairs.truth_row[allowed], pairs.track_row[allowed], costs)]
        is_imperfect = (low < high) & (batch.sum_by_step(pairs.step[matches]) < max_count)
        low, high = np.where(is_imperfect, middle + 1, low), np.where(is_imperfect, high, middle)
    return np.where(low < offsets[1:], sorted_distances[low], batch.cutoff * (max_count > 0))
