"""Slow reference implementations of the distances, from their definitions, with a matrix of all ids at every step."""

from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment, linprog
from scipy.sparse import eye, hstack, kron, vstack


def build_position_grid(table, steps):
    """Return positions by step, id and axis; NaN where there is no row."""
    ids, number = np.unique(table["id"].to_numpy(), return_inverse=True)
    grid = np.full((steps, len(ids), 2), np.nan)
    grid[table["time"].to_numpy(), number] = table.select("x", "y").to_numpy()
    return grid


def compute_distances(truth, tracks):
    """Return distances by step, truth and track, and the presence of each truth and track by step."""
    first, second = (build_position_grid(table, truth["time"].max() + 1) for table in (truth, tracks))
    distance = np.linalg.norm(first[:, :, None] - second[:, None], axis=-1)
    return distance, ~np.isnan(first[..., 0]), ~np.isnan(second[..., 0])


def compute_set_distances(distance, cutoff, order):
    """GOSPA and OSPA at one step, by trying every assignment."""
    distance = np.minimum(distance if distance.shape[0] <= distance.shape[1] else distance.T, cutoff)
    min_count, max_count = distance.shape
    choices = distance[np.arange(min_count), np.array(list(permutations(range(max_count), min_count)), dtype=int)]
    if np.isinf(order):
        return (cutoff if min_count < max_count else choices.max(axis=1).min(),) * 2
    min_cost, extra = (choices**order).sum(axis=1).min(), cutoff**order * (max_count - min_count)
    return (min_cost + extra / 2) ** (1 / order), ((min_cost + extra) / max_count) ** (1 / order)


def compute_ospa2(truth, tracks, cutoff, order):
    distance, has_truth, has_track = compute_distances(truth, tracks)
    either = has_truth[:, :, None] | has_track[:, None]
    costs = ((np.fmin(distance, cutoff) * either).sum(axis=0) / either.sum(axis=0)) ** order
    total = costs[linear_sum_assignment(costs)].sum() + cutoff**order * abs(costs.shape[0] - costs.shape[1])
    return (total / max(costs.shape)) ** (1 / order)


def compute_trajectory_gospa(truth, tracks, cutoff, order, penalty):
    """Solve the paper's full LP. The last row and column of each step's matrix stand for no assignment."""
    distance, has_truth, has_track = compute_distances(truth, tracks)
    steps, n, m = distance.shape
    has_truth, has_track = (np.pad(is_present, ((0, 0), (0, 1))) for is_present in (has_truth, has_track))
    costs = (has_truth[:, :, None] ^ has_track[:, None]) * cutoff**order / 2
    costs[:, :n, :m] += np.nan_to_num(np.minimum(distance, cutoff) ** order)
    sums = vstack([kron(eye(n, n + 1), np.ones((1, m + 1))), kron(np.ones((1, n + 1)), eye(m, m + 1))])
    change = kron(eye(steps - 1, steps, 1) - eye(steps - 1, steps), kron(eye(n, n + 1), eye(m, m + 1)))
    size, sums = eye(change.shape[0]), kron(eye(steps), sums)
    solution = linprog(
        np.append(costs, np.full(change.shape[0], penalty**order / 2)),
        vstack([hstack([change, -size]), hstack([-change, -size])]),
        np.zeros(2 * change.shape[0]),
        hstack([sums, 0 * eye(sums.shape[0], change.shape[0])]),
        np.ones(sums.shape[0]),
    )
    return solution.fun ** (1 / order)
