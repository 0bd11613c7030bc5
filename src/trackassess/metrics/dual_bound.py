"""An upper bound on the optimum of trajectory GOSPA's LP, and the variables that the optimum uses.

The LP maximises the sum of gain x weight over segments, less `switch_cost` x each change of weight along a
link, with every load (a sum of weights) at most 1. Any non-negative prices on the loads give an upper
bound by Lagrangian relaxation. The prices come from the primal-dual hybrid gradient method (PDHG) with
diagonal step sizes (Pock and Chambolle 2011, Lemma 2) and reflected Halpern restarts (Lu and Yang 2024).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trackassess.numerics.jit import Bools, Floats, Ints, jitable_inline, kernel

FIRST_RESTART_ITERATIONS, RESTART_GROWTH = 100, 1.2
INITIAL_PRIMAL_WEIGHT = 0.03  # the ratio of dual to primal step sizes; prices change far less than weights
MIN_MOVEMENT = 1e-12  # a smaller change of the iterate is rounding error


class Segments(NamedTuple):
    """Intervals over which a link's weight is constant, sorted by link and then by time."""

    gain: Floats  # (segments,)
    starts_link: Bools  # (segments,)
    load_ranges: Ints  # (segments, 4): start and stop indices of the truth's loads, then of the track's


def iterate_bounds(
    segments: Segments, load_count: int, switch_cost: float, max_iterations: int
) -> Iterator[tuple[float, Floats]]:
    """Yield an upper bound and the approximate optimal weights at each restart.

    Args:
        segments: The variables of the LP.
        load_count: The number of load constraints that `segments.load_ranges` indexes.
        switch_cost: The cost of changing a link's weight by 1, in the unit of the gains.
        max_iterations: No restart cycle begins after this many iterations.
    """
    segment_count = len(segments.gain)
    starts, stops = segments.load_ranges[:, ::2], segments.load_ranges[:, 1::2]
    increments = [np.bincount(indices.ravel(), minlength=load_count + 1) for indices in (starts, stops)]
    terms_per_load = np.cumsum(increments[0] - increments[1])[:-1]
    # The iterate holds the weights, then the prices of their changes, then the prices of the loads.
    step_sizes = 1 / np.concatenate(
        [2 + (stops - starts).sum(axis=1), np.full(segment_count, 2), np.maximum(terms_per_load, 1)]
    )
    is_primal = np.arange(len(step_sizes)) < segment_count
    iterate, primal_weight = np.zeros(len(step_sizes)), INITIAL_PRIMAL_WEIGHT
    iteration_count, cycle_length = 0, FIRST_RESTART_ITERATIONS
    while iteration_count < max_iterations:
        scaled_steps = step_sizes * np.where(is_primal, 1 / primal_weight, primal_weight)
        run_cycle = _run_cycle.select_implementation(segment_count * cycle_length)
        restart, bound = run_cycle(segments, switch_cost, scaled_steps, iterate, cycle_length)
        yield bound, restart[:segment_count]
        squares = (restart - iterate) ** 2 / step_sizes
        primal_movement, dual_movement = (math.sqrt(squares[part].sum()) for part in (is_primal, ~is_primal))
        if min(primal_movement, dual_movement) > MIN_MOVEMENT:  # Applegate et al. 2021, Algorithm 3
            primal_weight = math.sqrt(primal_weight * dual_movement / primal_movement)
        iterate, iteration_count = restart, iteration_count + cycle_length
        cycle_length = int(cycle_length * RESTART_GROWTH)


@jitable_inline
def _accumulate_prices(iterate: Floats, price_sums: Floats) -> None:
    offset = len(iterate) - len(price_sums) + 1
    for load in range(len(price_sums) - 1):
        price_sums[load + 1] = price_sums[load] + iterate[offset + load]


@jitable_inline
def _get_segment_price(price_sums: Floats, load_ranges: Ints, segment: int) -> float:
    truth_price: float = price_sums[load_ranges[segment, 1]] - price_sums[load_ranges[segment, 0]]
    track_price: float = price_sums[load_ranges[segment, 3]] - price_sums[load_ranges[segment, 2]]
    return truth_price + track_price


@kernel
def _run_cycle(
    segments: Segments, switch_cost: float, step_sizes: Floats, anchor: Floats, iteration_count: int
) -> tuple[Floats, float]:
    """Return the last PDHG update of a Halpern iteration from `anchor`, and the bound at its prices."""
    gain, starts_link, load_ranges = segments
    count = len(gain)
    load_count = len(anchor) - 2 * count
    iterate, update = anchor.copy(), anchor.copy()
    price_sums, increments = np.zeros(load_count + 1), np.zeros(load_count + 1)
    for iteration in range(iteration_count):
        _accumulate_prices(iterate, price_sums)
        previous = 0.0
        for segment in range(count):
            change = count + segment
            gradient = gain[segment] - _get_segment_price(price_sums, load_ranges, segment) - iterate[change]
            if segment + 1 < count:
                gradient += iterate[change + 1]
            update[segment] = min(1.0, max(0.0, iterate[segment] + step_sizes[segment] * gradient))
            extrapolated = 2 * update[segment] - iterate[segment]
            if not starts_link[segment]:
                price = iterate[change] + step_sizes[change] * (extrapolated - previous)
                update[change] = min(switch_cost, max(-switch_cost, price))
            previous = extrapolated
            if extrapolated != 0:
                for column in (0, 2):
                    increments[load_ranges[segment, column]] += extrapolated
                    increments[load_ranges[segment, column + 1]] -= extrapolated
        total = 0.0
        for load in range(load_count):
            total += increments[load]
            increments[load], index = 0.0, 2 * count + load
            update[index] = max(0.0, iterate[index] + step_sizes[index] * (total - 1))
        anchor_share = 1 / (iteration + 2)
        for index in range(len(iterate)):
            reflected = 2 * update[index] - iterate[index]
            iterate[index] = reflected + anchor_share * (anchor[index] - reflected)

    # Under fixed prices each link is independent, and its best weights are 0 or 1: a Viterbi recursion.
    _accumulate_prices(update, price_sums)
    bound, assigned, unassigned = price_sums[load_count], 0.0, 0.0
    for segment in range(count):
        if starts_link[segment]:
            bound, assigned, unassigned = bound + max(assigned, unassigned), 0.0, 0.0
        assigned, unassigned = (
            max(assigned, unassigned - switch_cost),
            max(unassigned, assigned - switch_cost),
        )
        assigned += gain[segment] - _get_segment_price(price_sums, load_ranges, segment)
    return update, bound + max(assigned, unassigned)
