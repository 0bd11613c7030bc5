"""The density of points around each truth row (eq. 11), and their number inside its gate (eq. 14).

There is one estimator, `estimate_density`. Its neighbour distances come from the spatial index, or from a
vectorised comparison of all pairs where that takes less time than loading or compiling the index.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trackassess.alignment.rows import AlignedRows
from trackassess.context.mobility import Prediction
from trackassess.context.observation import ObservationSpace
from trackassess.core.parallel import get_thread_count, map_parallel
from trackassess.geometry.plane import wrap_periodic
from trackassess.numerics.grouping import expand_offsets, group_rows
from trackassess.numerics.jit import (
    COMPILE_CALL_FACTOR,
    MAX_INTERPRETED_ROWS,
    Bools,
    Floats,
    Ints,
    jitable,
    jitable_inline,
    make_read_only,
    optional_kernel,
)
from trackassess.numerics.spatial_index import (
    MAX_GATE_CANDIDATES,
    Query,
    allocate_quantile_grid,
    build_quantile_grid,
    count_in_gate,
    find_four_nearest,
)
from trackassess.numerics.vectorized import BATCH_SIZE, Values

NEIGHBOUR_RANK = 4  # the smallest k at which the estimate's variance is well behaved
MIN_RADIUS = 0.25  # sigmas: coincident targets have a large but finite density
MIN_FIELD_THICKNESS = 1.0  # sigmas: a height or range rate that all targets share separates none of them
MIN_PLANE_FRACTION = 0.25  # of a ball, along x or y: collinear targets have a finite density
FULL_PERIOD_FRACTION = 0.75  # a field that spans this much of a periodic axis has no boundary along it

PAIRS_PER_ROW = 40  # comparing this many pairs costs as much, relative to compiling, as a row of another kernel


class GroupedPoints(NamedTuple):
    """The points of group g, which is usually a step, are the columns `order[offsets[g]:offsets[g + 1]]`."""

    points: Floats  # in sigmas, shape (axes, rows)
    order: Ints
    offsets: Ints


def group_by_step(points: Floats, rows: AlignedRows, selected: Bools) -> GroupedPoints:
    """Group the `selected` columns of `points`, of shape (axes, rows), by the step of `rows`."""
    if selected.all():
        return GroupedPoints(points, *rows.by_step)
    indices = np.flatnonzero(selected).astype(np.int32)
    order, offsets = group_rows(make_read_only(rows.step[indices]), len(rows.timeline.times))
    return GroupedPoints(points, make_read_only(indices[order]), make_read_only(offsets))


@jitable_inline
def estimate_density(
    squared_radius: Values,
    point_count: Values,
    is_member: bool,
    position: Floats,
    scale: Floats,
    bounds: Floats,
    periods: Floats,
) -> Values:
    """Return the k-nearest-neighbour density (k - 1) / volume, which is unbiased on a uniform field.

    The volume is that of the part of the ball inside the field's bounding box. For several query points,
    each argument but `is_member` and `periods` has one more, last, axis.

    Args:
        squared_radius: The squared distance to neighbour k, where k is `NEIGHBOUR_RANK` or all there are.
        point_count: The number of points in the field.
        is_member: Whether the query point is one of them.
        position: Of the query point, shape (axes,).
        scale: The factor that converts a difference along each axis to sigmas, shape (axes,).
        bounds: The field's minimum and maximum, shape (2, axes).
        periods: Of each axis, or 0, shape (axes,).
    """
    axis_count, rank = len(periods), np.minimum(point_count - is_member, NEIGHBOUR_RANK)
    radius = np.maximum(np.sqrt(squared_radius), MIN_RADIUS)
    area = np.pi * radius * radius
    volume = area if axis_count == 2 else area * radius * (4 / 3 if axis_count == 3 else np.pi / 2 * radius)
    # A member sees only the other points. With k = 1 every estimate is biased; 0.5 serves a lone false alarm.
    density = np.maximum(rank - 1.0, 0.5) * point_count / (volume * np.maximum(point_count - is_member, 1))
    for axis in range(axis_count):
        below = np.maximum(position[axis] - bounds[0, axis], 0.0)
        above = np.maximum(bounds[1, axis] - position[axis], 0.0)
        period = periods[axis]
        if np.any((np.minimum(below, above) * scale[axis] < radius) | ((period > 0) & (period < 2 * radius))):
            # On average, a uniform field extends this far beyond its outermost point.
            margin = (below + above) / np.maximum(point_count - 1, 1)
            below, above = (below + margin) * scale[axis], (above + margin) * scale[axis]
            density /= _compute_fraction_inside(below, above, radius, period, axis, axis_count, rank)
    return density


@jitable
def _compute_fraction_inside(
    below: Values, above: Values, radius: Values, period: float, axis: int, axis_count: int, rank: Values
) -> Values:
    """Return the fraction of a ball between two boundaries along `axis`, at distances `below` and `above`."""
    if period > 0:
        is_full = below + above > FULL_PERIOD_FRACTION * period
        below, above = below + is_full * (period / 2 - below), above + is_full * (period / 2 - above)
    if axis >= 2:
        padding = np.maximum(MIN_FIELD_THICKNESS - below - above, 0.0) / 2
        below, above = below + padding, above + padding
    fraction = _compute_slab_fraction(below / radius, axis_count) + _compute_slab_fraction(above / radius, axis_count)
    if axis >= 2:
        return fraction
    # Three points (rank 2) are often nearly collinear by chance, and two (rank 1) show no boundary.
    return np.maximum(fraction, np.maximum(MIN_PLANE_FRACTION, np.maximum(0.5 * (rank <= 2), 1.0 * (rank <= 1))))


@jitable
def _compute_slab_fraction(height: Values, axis_count: int) -> Values:
    """Return the fraction of a unit ball between its centre and a plane at `height`.

    In 2 and 4 dimensions the cap beyond the plane is a series, whose last term makes it a half at height 0.
    """
    depth = 1 - np.minimum(height, 1.0)
    if axis_count == 2:
        return 0.5 - depth * np.sqrt(depth) * (0.6002 - depth * (0.09 + 0.0102 * depth))
    if axis_count == 3:
        return 0.5 - depth * depth * (3 - depth) / 4
    return 0.5 - depth * depth * np.sqrt(depth) * (0.9603 - depth * (0.5145 - 0.0542 * depth))


def measure_neighbourhoods(
    targets: GroupedPoints, field: GroupedPoints, space: ObservationSpace, prediction: Prediction
) -> tuple[Floats, Floats]:
    """Measure the points of `field` around each of `targets` in the same group.

    Args:
        targets: The truth rows.
        field: The confusers, which may be `targets` itself and may have fewer axes.
        space: The space that both are in.
        prediction: The covariance of each truth row's gate.

    Returns:
        The density per noise cell and the count inside the gate, each of shape (truth rows,).
    """
    density, neighbour_count = np.zeros(targets.points.shape[1]), np.zeros(targets.points.shape[1])
    row_count = max(len(targets.order), len(field.order))
    if not (len(targets.order) and len(field.order)):
        return density, neighbour_count
    capacity = int(np.diff(field.offsets).max())
    work = len(targets.order) * capacity // PAIRS_PER_ROW
    if capacity >= MAX_GATE_CANDIDATES:  # only the index samples a gate, and no result may depend on the choice
        work = max(work, COMPILE_CALL_FACTOR * MAX_INTERPRETED_ROWS)
    search = _search_index.select_compiled(work)
    if search is None:
        group, batch_size = expand_offsets(targets.offsets), BATCH_SIZE // capacity + 1
        for start in range(0, len(group), batch_size):
            rows, groups = targets.order[start : start + batch_size], group[start : start + batch_size]
            density[rows], neighbour_count[rows] = _search_all_pairs(targets, field, rows, groups, space, prediction)
        return density, neighbour_count

    geometry = make_read_only(space.periods[: len(field.points)]), space.row_scale
    gates = space.gate, prediction.eigenvalue_bound, prediction.cholesky
    thread_count = get_thread_count(row_count)
    cuts = np.searchsorted(targets.offsets, np.arange(1, thread_count) * len(targets.order) / thread_count).tolist()
    map_parallel(
        lambda groups: search(
            targets, field, field is targets, geometry, gates, groups, capacity, (density, neighbour_count)
        ),
        pairwise([0, *cuts, len(targets.offsets) - 1]),
        row_count,
    )
    return density, neighbour_count


@optional_kernel
def _search_index(
    targets: GroupedPoints,
    field: GroupedPoints,
    is_member: bool,
    geometry: tuple[Floats, Floats],
    gates: tuple[float, Floats, Floats],
    groups: tuple[int, int],
    capacity: int,
    output: tuple[Floats, Floats],
) -> None:
    """Fill `output` with the results of `measure_neighbourhoods` for the range `groups`."""
    periods, row_scale = geometry
    gate, eigenvalue_bound, cholesky = gates
    density, neighbour_count = output
    grid, axis_count = allocate_quantile_grid(capacity, periods), len(periods)
    position, scale, whitened = np.empty(axis_count), np.ones(axis_count), np.empty(axis_count)
    row_cholesky = np.empty(len(cholesky))

    for group in range(groups[0], groups[1]):
        field_rows = field.order[field.offsets[group] : field.offsets[group + 1]]
        start, stop = targets.offsets[group], targets.offsets[group + 1]
        rank = min(len(field_rows) - is_member, NEIGHBOUR_RANK)
        if rank < 1 or start == stop:
            continue
        first_row = targets.order[start]
        aspect = row_scale[0, first_row] / row_scale[1, first_row] if row_scale.shape[1] else 1.0
        build_quantile_grid(grid, field.points, field_rows, aspect)
        for index in range(stop - start):
            row = int(grid.rows[index]) if is_member else int(targets.order[start + index])
            for axis in range(axis_count):
                position[axis] = grid.points[axis, index] if is_member else targets.points[axis, row]
            if row_scale.shape[1]:
                scale[0], scale[1] = row_scale[0, row], row_scale[1, row]
            query = Query(position, scale, index if is_member else -1)
            nearest = find_four_nearest(grid, query)
            density[row] = estimate_density(
                nearest[rank - 1], len(field_rows), is_member, position, scale, grid.bounds, periods
            )
            if nearest[0] <= gate * eigenvalue_bound[row]:
                for entry in range(len(cholesky)):
                    row_cholesky[entry] = cholesky[entry, row]
                neighbour_count[row] = count_in_gate(grid, query, gate, row_cholesky, whitened)


def _search_all_pairs(
    targets: GroupedPoints,
    field: GroupedPoints,
    rows: Ints,
    group: Ints,
    space: ObservationSpace,
    prediction: Prediction,
) -> tuple[Floats, Floats]:
    """Return the results of `measure_neighbourhoods` for `rows`. Arrays of pairs have shape (slots, rows)."""
    start, periods, is_member = field.offsets[group], space.periods[: len(field.points)], field is targets
    point_count = field.offsets[group + 1] - start
    slot = np.arange(max(int(point_count.max()), 1))[:, None]
    is_padding = slot >= point_count
    other = field.order.astype(np.intp).take(start + slot * ~is_padding, mode="clip")
    is_excluded = is_padding | (other == rows) if is_member else is_padding
    position, points = targets.points[: len(periods), rows], field.points.take(other, axis=1)
    scale = space.row_scale[:, rows] if space.row_scale.size else np.ones(len(periods))

    cholesky, squared_distance = iter(prediction.cholesky[:, rows]), np.where(is_excluded, np.inf, 0.0)
    whitened: list[Floats] = []
    for axis, period in enumerate(periods):
        difference = points[axis] - position[axis]
        difference = (wrap_periodic(difference, period) if period else difference) * scale[axis]
        squared_distance += difference * difference
        for earlier in whitened:  # forward substitution
            difference -= next(cholesky) * earlier
        whitened.append(difference / next(cholesky))
    is_in_gate = (sum(values * values for values in whitened) <= space.gate) & ~is_excluded

    rank = np.minimum(point_count - is_member, NEIGHBOUR_RANK)
    nearest = np.sort(np.ascontiguousarray(squared_distance.T))[np.arange(len(rows)), rank - 1]
    bounds = np.stack([points.min(axis=1), points.max(axis=1)])
    density = estimate_density(
        np.where(rank > 0, nearest, 1.0), point_count, is_member, position, scale, bounds, periods
    )
    return np.where(rank > 0, density, 0.0), np.asarray(is_in_gate.sum(axis=0), dtype=np.float64)
