"""Trajectory GOSPA (Garcia-Fernandez, Rahmathullah and Svensson), as the exact optimum of its LP.

The paper's LP has a weight for every truth, track and step. Most can be eliminated:

- A truth and a track that are never near gain nothing, so only links have weights.
- Between two steps at which a link is near, its weight can stay at its minimum.
- While a link is near, and no other link of its truth or its track is, it can stay at its maximum.

That leaves one weight for each such interval and one for each gap. Links that share no id are solved apart.
In a large cluster the simplex method gets only the intervals that a first-order method selects, and its result
is accepted only if it meets an upper bound on the whole LP.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog
lazy from scipy.sparse import coo_array, vstack
lazy from scipy.sparse.csgraph import connected_components

from trackassess import limits
from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.core.errors import LimitError
from trackassess.core.progress import report_progress
from trackassess.metrics.batch import Batch, Counts
from trackassess.metrics.candidates import Pairs
from trackassess.metrics.dual_bound import Segments, iterate_bounds
from trackassess.metrics.family import NO_STEPS, compute_root
from trackassess.numerics.grouping import group_rows, sum_by_group
from trackassess.numerics.jit import Floats, Ints, make_read_only

INTERVALS_PER_PROGRAM = 1000  # small clusters are solved together, since each solver call has a fixed cost
TOLERANCE, MAX_COST_SCALE = 1e-9, 1e6  # the solver's tolerance; the most that small costs are scaled up
DIRECT_SIMPLEX_COST = 20_000  # up to this `_predict_simplex_cost`, a program needs no first-order method
MAX_ITERATIONS, MAX_SEGMENT_UPDATES = 20_000, 1_000_000_000  # of the first-order method, in one program
# The relative changes of the bound below which an integral, and then a fractional, solution is sought.
INTEGRAL_PROGRESS, FRACTIONAL_PROGRESS = 1e-4, 1e-8
SELECTION_WEIGHTS = 0.5, 1e-3  # the least approximate weight of a interval in each of those solutions
MAX_CHANGED_SHARE = 0.05  # the most that a fractional selection may have changed since the previous restart
RELATIVE_GAP, MIN_RELATIVE_GAP = 1e-10, 1e-13  # between a solution and the bound; the second is rounding
# Of two optima, the one with fewer switches is chosen, whichever other data sets share the solver's call.
SWITCH_PREMIUM = 1 + 1e-7
LIMIT_ADVICE = "Lower the cutoff, or split the data set."

_define = partial(
    MetricDefinition,
    null_reason=NO_STEPS,
    is_total=True,
    parameters=("order", "switch_penalty"),
    needs_finite_order=True,
)


class MatchIntervals(NamedTuple):
    """Ranges of steps over which a link is near and its weight is constant, sorted by link and time."""

    link: Ints
    truth: Ints  # object indices
    track: Ints  # object indices, numbered after the truths'
    first: Ints  # steps
    last: Ints
    gain: Floats  # over leaving both unassigned, with the cutoff as 1

    def take(self, indices: Ints) -> MatchIntervals:
        """Return the intervals at `indices`."""
        return MatchIntervals._make(values[indices] for values in self)


class TrajectoryGospaFamily:
    """Trajectory GOSPA, and the four parts of its p-th power."""

    name, label = "tgospa", "Trajectory GOSPA"
    # fmt: off
    definitions = (
        _define("tgospa", "Trajectory GOSPA", "distance", "lower", name,
            "The least cost of errors, misses, false tracks and switches over all steps (the LP form).", headline=True),
        _define("tgospa_localisation", "T-GOSPA localisation", "distance^p", "lower", name,
            "The sum of assigned distances to the power p."),
        _define("tgospa_missed", "T-GOSPA missed", "distance^p", "lower", name,
            "Half the cutoff to the power p for each truth row with no assigned track near."),
        _define("tgospa_false", "T-GOSPA false", "distance^p", "lower", name,
            "Half the cutoff to the power p for each track row with no assigned truth near."),
        _define("tgospa_switch", "T-GOSPA switch", "distance^p", "lower", name,
            "The switch penalty to the power p for each change of assignment; half if to or from none."),
    )
    # fmt: on

    def compute_counts(self, batch: Batch) -> Counts:
        """Solve the LP of each data set in `batch`, and return the parts of its cost by step."""
        pairs, order = batch.pairs_below_cutoff, batch.settings.order
        if math.isinf(order):
            return {}
        costs = (pairs.distance / batch.cutoff) ** order
        intervals, interval_of_pair = _build_intervals(pairs, 1 - costs)
        # No switch is optimal once it costs more than a link can gain, and huge costs destabilise the solver.
        max_penalty = (2 * len(costs) + 2) ** (1 / order)
        half_switch = min(batch.switch_penalty / batch.cutoff, max_penalty) ** order / 2
        # Under a cutoff far above the errors, pairs differ by a tiny part of their gains.
        small_cost = float(np.quantile(costs, 0.05)) if len(costs) else 1.0
        cost_scale = max(1.0, 1e-3 / max(small_cost, 1e-3 / MAX_COST_SCALE))
        weights = np.ones((3, len(intervals.link)))  # before, during and after each interval
        name = batch.scene.tracks.trajectories.table.name
        for program in _partition_contested_intervals(intervals, name):
            report_progress(f"Solving trajectory GOSPA for {len(program):,} contested pairs")
            weights[:, program] = _solve_program(
                intervals.take(program), SWITCH_PREMIUM * half_switch, cost_scale, name
            )

        before, during, after = weights
        pair_weight, unit_cost = during[interval_of_pair], batch.cutoff**order
        assigned = batch.sum_by_step(pairs.step, pair_weight)
        final_step = batch.step_offsets[batch.dataset_of_step[intervals.last] + 1] - 1
        rises = batch.sum_by_step(intervals.first, during - before)
        falls = batch.sum_by_step(np.minimum(intervals.last + 1, final_step), during - after)
        return {
            "tgospa_localisation": batch.sum_by_step(pairs.step, pair_weight * costs) * unit_cost,
            "tgospa_missed": np.maximum(batch.truths.rows_per_step - assigned, 0) * unit_cost / 2,
            "tgospa_false": np.maximum(batch.tracks.rows_per_step - assigned, 0) * unit_cost / 2,
            "tgospa_switch": (rises + falls) * half_switch * unit_cost,
        }

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Compute the root, of degree `settings.order`, of the sum of the parts in `counts`."""
        parts = {part.name: np.where(counts["steps"] > 0, counts[part.name], np.nan) for part in self.definitions[1:]}
        return {"tgospa": compute_root(np.sum(list(parts.values()), axis=0), settings.order), **parts}


def _build_intervals(pairs: Pairs, gains: Floats) -> tuple[MatchIntervals, Ints]:
    """Merge each link's consecutive uncontested `pairs`. Return the intervals, and the interval of each pair."""
    links = pairs.links
    order = group_rows(links.link_of_pair, len(links))[0]
    link, step = links.link_of_pair[order], pairs.step[order]
    continues = link[1:] == link[:-1]
    for rows in (pairs.truth_row[order], pairs.track_row[order]):
        pairs_per_row = np.bincount(rows)
        is_alone, rank = (pairs_per_row == 1)[rows], np.cumsum(pairs_per_row > 0, dtype=np.int32)[rows]
        continues &= is_alone[1:] & is_alone[:-1] & (np.diff(rank) == 1)
    is_first, is_last = np.append(True, ~continues)[: len(link)], np.append(~continues, True)[: len(link)]
    interval_of_pair = np.empty(len(link), dtype=np.int32)
    interval_of_pair[order] = np.cumsum(is_first, dtype=np.int32) - 1
    link, gain = link[is_first], sum_by_group(interval_of_pair, gains)
    truth, track = links.truth[link], links.track[link] + pairs.truths.object_count
    return MatchIntervals(link, truth, track, step[is_first], step[is_last], gain), interval_of_pair


def _partition_contested_intervals(intervals: MatchIntervals, name: str) -> list[Ints]:
    """Return the intervals of the links that share an object, in programs of whole clusters."""
    starts_link = np.diff(intervals.link, prepend=-1) != 0
    edges = intervals.truth[starts_link], intervals.track[starts_link]
    degree = np.bincount(np.concatenate(edges))
    contested = np.flatnonzero((degree[intervals.truth] > 1) | (degree[intervals.track] > 1))
    if len(contested) <= INTERVALS_PER_PROGRAM:
        return [contested] if len(contested) else []

    graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(degree),) * 2)
    cluster_count, cluster_of_object = connected_components(graph, directed=False)
    order, offsets = group_rows(make_read_only(cluster_of_object[intervals.truth[contested]]), cluster_count)
    subject = f"{name}: contested pairs in one cluster of trajectory GOSPA"
    limits.check_limit(np.diff(offsets).max(), limits.MAX_CLUSTER_INTERVALS, subject, LIMIT_ADVICE)
    targets = np.append(np.arange(0, len(contested), INTERVALS_PER_PROGRAM), len(contested))
    boundaries = np.unique(offsets[np.searchsorted(offsets, targets)])
    return [contested[order[start:stop]] for start, stop in pairwise(boundaries)]


def _solve_program(intervals: MatchIntervals, half_switch: float, cost_scale: float, name: str) -> Floats:
    """Return the optimal weights before, during and after each interval, with shape (3, intervals)."""
    simplex_cost = _predict_simplex_cost(intervals)
    if simplex_cost > DIRECT_SIMPLEX_COST:
        weights = _solve_with_bound(intervals, half_switch, cost_scale)
        if weights is not None:
            return weights
        subject = f"{name}: contested pairs times their contention, in one cluster of trajectory GOSPA"
        limits.check_limit(simplex_cost, limits.MAX_SIMPLEX_COST, subject, LIMIT_ADVICE)
    return _run_simplex(intervals, half_switch, cost_scale)


def _predict_simplex_cost(intervals: MatchIntervals) -> float:
    """Return the number of intervals times their contention, with which the simplex method's time grows.

    The contention is the mean number of intervals of one id that begin at one step.
    """
    return float((np.bincount(_index_loads(intervals)[2]) ** 2).sum()) / 2


def _index_loads(intervals: MatchIntervals) -> tuple[int, Ints, Ints]:
    """Enumerate the loads: an id has one at each step where one of its intervals begins.

    Returns:
        The number of steps; each load's key (id x that number + step), sorted; and the load at which each
        interval begins, for the truths and then for the tracks.
    """
    step_count = int(intervals.last.max()) + 1
    keys = np.concatenate([intervals.truth, intervals.track]).astype(np.int64) * step_count
    return step_count, *np.unique(keys + np.tile(intervals.first, 2), return_inverse=True)


def _solve_with_bound(intervals: MatchIntervals, half_switch: float, cost_scale: float) -> Floats | None:
    """Return weights that are proved optimal, or None if the iteration limit is reached first."""
    segments, load_count, segment_of_interval = _build_segments(intervals)
    max_iterations = min(MAX_ITERATIONS, MAX_SEGMENT_UPDATES // len(segments.gain))
    relative_gap = max(RELATIVE_GAP / cost_scale, MIN_RELATIVE_GAP)
    best_weights, best_value, upper_bound = np.zeros((3, len(intervals.link))), 0.0, math.inf
    previous_bound, was_fractional = math.inf, np.zeros(len(intervals.link), dtype=np.bool_)
    solved_selections: set[bytes] = set()
    for bound, approximate in iterate_bounds(segments, load_count, half_switch, max_iterations):
        progress = abs(previous_bound - bound) * cost_scale / max(bound, TOLERANCE)
        upper_bound = min(upper_bound, bound)
        is_integral, is_fractional = (approximate[segment_of_interval] > min_weight for min_weight in SELECTION_WEIGHTS)
        # Most optima are integral, and the simplex method is fast on the intervals that round to 1.
        selections = [is_integral] if progress < INTEGRAL_PROGRESS else []
        changed_count = np.count_nonzero(is_fractional != was_fractional)
        if progress < FRACTIONAL_PROGRESS and changed_count <= MAX_CHANGED_SHARE * is_fractional.sum():
            selections.append(is_fractional)
        previous_bound, was_fractional = bound, is_fractional
        for is_selected in selections:
            selected, key = np.flatnonzero(is_selected), np.packbits(is_selected).tobytes()
            if (
                len(selected)
                and key not in solved_selections
                and _predict_simplex_cost(intervals.take(selected)) <= limits.MAX_SIMPLEX_COST
            ):
                solved_selections.add(key)
                weights = _solve_selection(intervals, selected, half_switch, cost_scale)
                before, during, after = weights
                value = float((intervals.gain * during - half_switch * (2 * during - before - after)).sum())
                if value > best_value:
                    best_weights, best_value = weights, value
            if upper_bound - best_value <= relative_gap * upper_bound:
                return best_weights
    return None


def _build_segments(intervals: MatchIntervals) -> tuple[Segments, int, Ints]:
    """Return the intervals and the gaps that contain a load, the number of loads, and each interval's index."""
    step_count, load_keys, _ = _index_loads(intervals)
    starts_link = np.diff(intervals.link, prepend=-1) != 0
    next_first = np.where(np.roll(starts_link, -1), step_count, np.roll(intervals.first, -1))
    # Each interval has three segments: a gap if it is the link's first, the interval itself, and the next gap.
    boundaries = np.column_stack(
        [np.where(starts_link, 0, intervals.first), intervals.first, intervals.last + 1, next_first]
    )
    truth, track = (
        np.searchsorted(load_keys, ids.astype(np.int64)[:, None] * step_count + boundaries).astype(np.uint32)
        for ids in (intervals.truth, intervals.track)
    )
    is_kept = (np.diff(truth) > 0) | (np.diff(track) > 0)
    load_ranges = np.stack([truth[:, :-1], truth[:, 1:], track[:, :-1], track[:, 1:]], axis=2)[is_kept]
    interval, position = np.nonzero(is_kept)
    gain = np.where(position == 1, intervals.gain[interval], 0.0)
    segments = Segments(gain, np.diff(intervals.link[interval], prepend=-1) != 0, load_ranges)
    return segments, len(load_keys), np.flatnonzero(position == 1)


def _solve_selection(intervals: MatchIntervals, selected: Ints, half_switch: float, cost_scale: float) -> Floats:
    """Solve for the intervals with indices `selected`. Each other interval gets the weight of its gap."""
    selected_weights = _solve_merged(intervals.take(selected), half_switch, cost_scale)
    links = np.append(intervals.link[selected], -1)  # the sentinel is the neighbour at both ends
    before, _, after = np.pad(selected_weights, ((0, 0), (0, 1)))
    following = np.searchsorted(selected, np.arange(len(intervals.link)))
    gap = np.where(links[following - 1] == intervals.link, after[following - 1], 0.0)
    weights = np.tile(np.where(links[following] == intervals.link, before[following], gap), (3, 1))
    weights[:, selected] = selected_weights
    return weights


def _solve_merged(intervals: MatchIntervals, half_switch: float, cost_scale: float) -> Floats:
    """Solve with one variable for each run of a link's intervals that no other of `intervals` contests."""
    start_loads = _index_loads(intervals)[2]
    is_alone = (np.bincount(start_loads) == 1)[start_loads].reshape(2, -1).all(axis=0)
    is_next_load = (np.diff(start_loads.reshape(2, -1)) == 1).all(axis=0)
    continues = (np.diff(intervals.link) == 0) & is_alone[1:] & is_alone[:-1] & is_next_load
    is_first, is_last = np.append(True, ~continues), np.append(~continues, True)
    run = np.cumsum(is_first) - 1
    merged = intervals.take(np.flatnonzero(is_first))._replace(
        last=intervals.last[is_last], gain=sum_by_group(run, intervals.gain)
    )
    before, during, after = _run_simplex(merged, half_switch, cost_scale)[:, run]
    return np.stack([np.where(is_first, before, during), during, np.where(is_last, after, during)])


def _run_simplex(intervals: MatchIntervals, half_switch: float, cost_scale: float) -> Floats:
    """Return the weights before, during and after each interval.

    The variables are those, and each id's load (the sum of its links' weights, at most 1) at each step
    where one of its intervals begins. A load is the one before, plus the rises and less the falls since.
    """
    count = len(intervals.link)
    is_first = np.diff(intervals.link, prepend=-1) != 0
    during = np.arange(count)
    after = count + during + np.cumsum(is_first)
    before, weight_count = after - 1, after[-1] + 1

    step_count, load_keys, rise_load = _index_loads(intervals)
    ids = np.concatenate([intervals.truth, intervals.track]).astype(np.int64)
    interval = np.tile(during, 2)
    object_of_load = np.append(load_keys // step_count, -1)
    fall_load = np.searchsorted(load_keys, ids * step_count + intervals.last[interval], side="right")
    falls, starts_link = object_of_load[fall_load] == ids, is_first[interval]
    load, subsequent = np.arange(len(load_keys)), np.flatnonzero(object_of_load[1:] == object_of_load[:-1]) + 1
    width = weight_count + len(load_keys)

    def build_matrix(height: int, *terms: tuple[Ints, Ints, float]) -> coo_array:
        rows, columns, signs = zip(*terms, strict=True)
        values = np.repeat(signs, [len(part) for part in rows])
        return coo_array((values, (np.concatenate(rows), np.concatenate(columns))), shape=(height, width))

    loads = build_matrix(
        len(load_keys),
        (load, weight_count + load, -1.0),
        (subsequent, weight_count + subsequent - 1, 1.0),
        (np.searchsorted(load_keys, ids[starts_link] * step_count), before[interval[starts_link]], 1.0),
        (rise_load, interval, 1.0),
        (rise_load, before[interval], -1.0),
        (fall_load[falls], interval[falls], -1.0),
        (fall_load[falls], after[interval[falls]], 1.0),
    )
    gap_constraints = vstack(
        [build_matrix(count, (during, gap, 1.0), (during, during, -1.0)) for gap in (before, after)]
    )
    costs = -half_switch * gap_constraints.sum(axis=0)
    costs[:count] -= intervals.gain
    solution = linprog(
        costs * cost_scale,
        gap_constraints,
        np.zeros(2 * count),
        loads,
        np.zeros(len(load_keys)),
        bounds=(0, 1),
        method="highs-ds",
        options={"dual_feasibility_tolerance": TOLERANCE},
    )
    if not solution.success:
        raise LimitError(f"Trajectory GOSPA could not be solved: {solution.message} Try a smaller cutoff.")
    weights: Floats = solution.x.round(12)
    return weights[np.stack([before, during, after])]
