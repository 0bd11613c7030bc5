"""Optimal linear assignment on a sparse cost matrix.

Each row in turn takes its shortest augmenting path (Jonker and Volgenant, 1987), which may also end by
leaving a row unmatched. A path stays within its connected component, so components are solved separately
without being enumerated, and no dense matrix is built.
"""

import numpy as np

from trackassess.numerics.jit import Bools, Floats, Ints, buffer_kernel, make_read_only

CONTINUITY_BONUS = 1000.0  # subtracted from the cost of a pair that continues a match; exceeds any two similarities


def solve_assignment(
    rows: Ints, columns: Ints, costs: Floats, unmatched_cost: float = 0.0, previous_pairs: Ints | None = None
) -> Ints:
    """Return the pairs of the cheapest one-to-one assignment, as increasing indices into the arguments.

    Args:
        rows: The row of each pair, shape (pairs,). The pairs of one row must be adjacent.
        columns: The column of each pair, shape (pairs,).
        costs: The cost of each pair, shape (pairs,).
        unmatched_cost: The cost of an unmatched row. At 0, only pairs of negative cost are chosen.
        previous_pairs: For each pair, the index of an earlier pair in another component, or -1. If that
            pair is chosen, this one's cost falls by `CONTINUITY_BONUS`.
    """
    rows, columns, predecessors = (
        make_read_only(np.asarray(values, dtype=np.int32))
        for values in (rows, columns, () if previous_pairs is None else previous_pairs)
    )
    costs, column_count = make_read_only(np.asarray(costs, dtype=np.float64)), int(columns.max(initial=-1)) + 1
    flags = np.zeros(len(rows), dtype=np.bool_), np.zeros(len(rows), dtype=np.bool_)
    # A column gets a slot only when two rows compete for it, so most of these buffers is never touched.
    int_buffers, float_buffers = np.zeros((6, column_count + 1), dtype=np.int32), np.empty((2, column_count + 1))
    _find_augmenting_paths(
        rows, columns, costs, float(unmatched_cost), predecessors, flags, tuple(int_buffers), tuple(float_buffers)
    )
    return np.flatnonzero(flags[0])


@buffer_kernel
def _find_augmenting_paths(
    rows: Ints,
    columns: Ints,
    costs: Floats,
    unmatched_cost: float,
    previous_pairs: Ints,
    flags: tuple[Bools, Bools],
    int_buffers: tuple[Ints, ...],
    float_buffers: tuple[Floats, ...],
) -> None:
    """Mark the chosen pairs in `flags[0]`. The other flags and the buffers are workspaces."""
    (chosen, has_bonus), (potential, distance) = flags, float_buffers
    column_pair, column_slot = int_buffers[0], int_buffers[1]  # the pair assigned to each column plus 1, and its slot
    last_search = int_buffers[2]  # the last search that reached the slot
    parent_pair, parent_slot = int_buffers[3], int_buffers[4]  # the shortest-path tree
    queue = int_buffers[5]  # settled slots, and then the frontier
    pair_count, has_previous_pairs = len(rows), len(previous_pairs) > 0
    stop, slot_count = 0, 0
    while stop < pair_count:
        start, row = stop, rows[stop]
        cheapest, min_cost = -1, unmatched_cost
        while stop < pair_count and rows[stop] == row:
            cost = costs[stop]
            if has_previous_pairs and previous_pairs[stop] >= 0 and chosen[previous_pairs[stop]]:
                has_bonus[stop], cost = True, cost - CONTINUITY_BONUS
            if cost < min_cost:
                cheapest, min_cost = stop, cost
            stop += 1
        if cheapest < 0:
            continue
        if column_pair[columns[cheapest]] == 0:  # no path is shorter, so there is no need to search
            chosen[cheapest], column_pair[columns[cheapest]] = True, cheapest + 1
            continue

        best_length, last_pair, last_slot = unmatched_cost, -1, 0
        pair, slot, base_length, settled_count, queue_length = start, 0, 0.0, 0, 0
        while True:
            row = rows[pair]
            while pair < pair_count and rows[pair] == row:
                length = base_length + (costs[pair] - CONTINUITY_BONUS if has_bonus[pair] else costs[pair])
                if length < best_length and column_pair[columns[pair]] == 0:
                    best_length, last_pair, last_slot = length, pair, slot
                elif length < best_length:
                    column = columns[pair]
                    if column_slot[column] == 0:
                        slot_count += 1
                        column_slot[column], potential[slot_count], last_search[slot_count] = slot_count, 0.0, 0
                    next_slot = column_slot[column]
                    length += potential[next_slot]
                    if length < best_length and (last_search[next_slot] != stop or length < distance[next_slot]):
                        if last_search[next_slot] != stop:
                            last_search[next_slot], queue[queue_length] = stop, next_slot
                            queue_length += 1
                        distance[next_slot], parent_pair[next_slot], parent_slot[next_slot] = length, pair, slot
                pair += 1
            nearest, min_distance = -1, best_length
            for index in range(settled_count, queue_length):
                if distance[queue[index]] < min_distance:
                    nearest, min_distance = index, distance[queue[index]]
            if nearest < 0:
                break
            slot = int(queue[nearest])
            queue[nearest], queue[settled_count] = queue[settled_count], slot
            settled_count += 1
            pair = int(column_pair[columns[parent_pair[slot]]]) - 1
            base_length = min_distance - (costs[pair] - CONTINUITY_BONUS * int(has_bonus[pair]) + potential[slot])
            # The potential rises by `best_length - min_distance` after the search. No path may return here.
            potential[slot] -= min_distance
            distance[slot] = -np.inf
            if base_length + unmatched_cost < best_length:
                best_length, last_pair, last_slot = base_length + unmatched_cost, -1, slot
            while pair > 0 and rows[pair - 1] == rows[pair]:
                pair -= 1

        for index in range(settled_count):
            potential[queue[index]] += best_length
        if last_pair >= 0:
            chosen[last_pair], column_pair[columns[last_pair]] = True, last_pair + 1
        while last_slot:
            pair = int(parent_pair[last_slot])
            chosen[column_pair[columns[pair]] - 1], chosen[pair] = False, True
            column_pair[columns[pair]], last_slot = pair + 1, int(parent_slot[last_slot])
