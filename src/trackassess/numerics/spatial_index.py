"""Spatial indexing over two axes, of which the second may be periodic. Columns divide axis 0, and lines axis 1.

A query of known size uses `HashGrid`, whose cells have that size and are found in constant time. A
nearest-neighbour query has no known size, and uses `QuantileGrid`, whose cells adapt to the points and are
found by binary search. As a range index, that is up to three times slower on large groups and when interpreted.

All functions are for use inside kernels, which allocate one grid and rebuild it for each group of points.
"""

import math
from typing import NamedTuple

import numpy as np

from trackassess.numerics.jit import Floats, Ints, jitable, jitable_inline, square_scalar
from trackassess.numerics.vectorized import Values

POINTS_PER_CELL = 3.0
MIN_GRID_POINTS = 32  # fewer points share one cell
SAMPLES_PER_EDGE = 6
ROUNDING_MARGIN = 1 + 1e-9  # widens a search radius, so that rounding excludes no point on its boundary
MAX_GATE_CANDIDATES = 4096  # a gate with more is counted on an evenly spaced sample of them
CELL_HALF_WIDTHS = 4.0  # a hashed cell's side in mean half-widths of a query, which then probes about two cells
MAX_CELL_INDEX = 1e15  # keeps an outlier's cell within the integers
COLUMN_HASH, LINE_HASH = 1021, 7

type Block = tuple[int, int, int, int]  # first column, last column, first line, number of lines
type FourSmallest = tuple[float, float, float, float]  # ascending


class HashGrid(NamedTuple):
    """A uniform grid of rectangles, whose cells are hashed into linked lists. A periodic axis starts at 0."""

    rectangles: Floats  # centre x and y, half-width and half-height, shape (capacity, 4); the caller fills it
    cells: Ints  # each rectangle's column and line, shape (capacity, 2)
    heads: Ints  # each bucket's first rectangle, or -1
    successors: Ints  # each rectangle's successor in its bucket, or -1
    period: float  # of axis 1, or 0


# Cells per unit along each axis, lines per period or 0, buckets, and the largest half-width and half-height.
type HashLayout = tuple[float, float, int, int, float, float]


@jitable
def allocate_hash_grid(capacity: int, period: float) -> HashGrid:
    """Allocate a grid for up to `capacity` rectangles. `period` is that of axis 1, or 0."""
    heads, successors = np.empty(4 * capacity + 2, dtype=np.int32), np.empty(capacity, dtype=np.int32)
    return HashGrid(np.empty((capacity, 4)), np.empty((capacity, 2), dtype=np.int64), heads, successors, period)


@jitable_inline
def _quantize_coordinate(value: float, cells_per_unit: float) -> int:
    return math.floor(min(max(value * cells_per_unit, -MAX_CELL_INDEX), MAX_CELL_INDEX))


@jitable_inline
def build_hash_grid(grid: HashGrid, count: int, half_width: float, half_height: float) -> HashLayout:
    """Index the first `count` rectangles of `grid`, for queries of about `half_width` and `half_height`."""
    rectangles, cells, heads, successors, period = grid
    scale_x, scale_y = 1 / (CELL_HALF_WIDTHS * half_width + 1e-12), 1 / (CELL_HALF_WIDTHS * half_height + 1e-12)
    period_lines = 0
    if period > 0:
        period_lines = max(1, _quantize_coordinate(period, scale_y))
        scale_y = period_lines / period
    bucket_count = 2
    while bucket_count < 2 * count:
        bucket_count *= 2
    for bucket in range(bucket_count + 1):
        heads[bucket] = -1
    max_half_width, max_half_height = 0.0, 0.0
    for index in range(count):
        bucket = bucket_count  # an extra bucket holds oversized rectangles, so that they widen no query
        if rectangles[index, 2] * scale_x <= 1 and rectangles[index, 3] * scale_y <= 1:
            max_half_width = max(max_half_width, rectangles[index, 2])
            max_half_height = max(max_half_height, rectangles[index, 3])
            column = _quantize_coordinate(rectangles[index, 0], scale_x)
            line = _quantize_coordinate(rectangles[index, 1], scale_y)
            line = line % period_lines if period_lines else line
            cells[index, 0], cells[index, 1] = column, line
            bucket = (column * COLUMN_HASH + line * LINE_HASH) & (bucket_count - 1)
        successors[index], heads[bucket] = heads[bucket], index
    return scale_x, scale_y, period_lines, bucket_count, max_half_width, max_half_height


@jitable_inline
def is_overlapping(
    centre: Values, half_width: Values, other: Values, other_half_width: Values, period: float
) -> Values:
    """Return whether the intervals around `centre` and `other` touch, on an axis with `period`, or 0."""
    distance = abs(other - centre)
    return (np.minimum(distance, period - distance) if period > 0 else distance) <= half_width + other_half_width


@jitable_inline
def find_overlaps(
    grid: HashGrid, layout: HashLayout, x: float, y: float, half_width: float, half_height: float, output: Ints
) -> int:
    """Write to `output` the indices of the rectangles that touch one centred on (`x`, `y`), in descending order.

    Returns:
        Their count.
    """
    rectangles, cells, heads, successors, period = grid
    scale_x, scale_y, period_lines, bucket_count, margin_x, margin_y = layout
    column = _quantize_coordinate(x - half_width - margin_x, scale_x)
    last_column = _quantize_coordinate(x + half_width + margin_x, scale_x)
    first_line = _quantize_coordinate(y - half_height - margin_y, scale_y)
    last_line = _quantize_coordinate(y + half_height + margin_y, scale_y)
    last_line = min(last_line, first_line + period_lines - 1) if period_lines else last_line
    is_full_scan = (last_column - column + 1.0) * (last_line - first_line + 1.0) > bucket_count
    probe_count = bucket_count if is_full_scan else (last_column - column + 1) * (last_line - first_line + 1)
    count, line = 0, first_line
    for probe in range(probe_count + (heads[bucket_count] >= 0)):
        is_any_cell = is_full_scan or probe == probe_count
        wrapped_line = line % period_lines if period_lines else line
        bucket = probe if is_full_scan else (column * COLUMN_HASH + wrapped_line * LINE_HASH) & (bucket_count - 1)
        index = heads[bucket_count if probe == probe_count else bucket]
        while index >= 0:
            if is_any_cell or (cells[index, 0] == column and cells[index, 1] == wrapped_line):
                is_near_x = is_overlapping(x, half_width, rectangles[index, 0], rectangles[index, 2], 0.0)
                if is_near_x & is_overlapping(y, half_height, rectangles[index, 1], rectangles[index, 3], period):
                    output[count] = index
                    count += 1
            index = successors[index]
        line += 1
        if line > last_line:
            column, line = column + 1, first_line
    _sort_descending(output, count)  # so that ties between pairs do not depend on the cells
    return count


@jitable_inline
def _sort_descending(values: Ints, count: int) -> None:
    """Sort the first `count` of `values` in place, by Shell's method."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1
        for index in range(gap, count):
            value, slot = values[index], index
            while slot >= gap and values[slot - gap] < value:
                values[slot] = values[slot - gap]
                slot -= gap
            values[slot] = value


class QuantileGrid(NamedTuple):
    """A grid with its edges at quantiles of the points, so that clusters and outliers fill it about evenly.

    An entry is a position in the order by cell, so adjacent cells of a line hold a contiguous range of
    entries. A periodic axis is centred on 0.
    """

    points: Floats  # by entry, shape (axes, capacity)
    rows: Ints  # each entry's column in the array that the grid was built from
    cells: Ints  # each entry's column and line, shape (2, capacity)
    offsets: Ints  # each cell's first entry
    edges: Floats  # the lower edges of the columns and of the lines, shape (2, capacity + 1)
    shape: Ints  # the number of columns and of lines
    bounds: Floats  # the minimum and maximum along each axis, shape (2, axes)
    periods: Floats  # of each axis; 0 where it is not periodic
    unsorted_points: Floats  # workspace
    unsorted_cells: Ints  # workspace


class Query(NamedTuple):
    """A point whose neighbours are searched for."""

    position: Floats  # shape (axes,)
    scale: Floats  # the factor on a difference along each axis; 1 beyond the first two
    own_entry: int  # excluded from the results; -1 if the point is not in the grid


@jitable
def allocate_quantile_grid(capacity: int, periods: Floats) -> QuantileGrid:
    """Allocate a grid for up to `capacity` points, with one axis for each of `periods`."""
    return QuantileGrid(
        np.empty((len(periods), capacity)),
        np.empty(capacity, dtype=np.uint32),
        np.empty((2, capacity), dtype=np.int32),
        np.empty(capacity + 3, dtype=np.uint32),
        np.empty((2, capacity + 1)),
        np.ones(2, dtype=np.int64),
        np.empty((2, len(periods))),
        periods,
        np.empty((len(periods), capacity)),
        np.empty((2, capacity), dtype=np.int32),
    )


@jitable_inline
def build_quantile_grid(grid: QuantileGrid, points: Floats, rows: Ints, aspect: float) -> None:
    """Index the columns `rows` of `points`, of shape (axes, n), by a stable counting sort.

    Cells are about square after axis 0 is multiplied by `aspect`.
    """
    unsorted, cells, offsets, bounds = grid.unsorted_points, grid.unsorted_cells, grid.offsets, grid.bounds
    for index in range(len(rows)):
        for axis in range(len(unsorted)):
            unsorted[axis, index] = points[axis, rows[index]]
    column_count, line_count = _choose_edges(grid, len(rows), aspect)
    for cell in range(column_count * line_count + 2):
        offsets[cell] = 0
    for index in range(len(rows)):
        column, line = _find_cell(grid, 0, unsorted[0, index]), _find_cell(grid, 1, unsorted[1, index])
        cells[0, index], cells[1, index] = column, line
        offsets[line * column_count + column + 2] += 1
    for cell in range(column_count * line_count):
        offsets[cell + 2] += offsets[cell + 1]
    for axis in range(len(unsorted)):
        bounds[0, axis], bounds[1, axis] = np.inf, -np.inf
    for index in range(len(rows)):
        cell = cells[1, index] * column_count + cells[0, index] + 1
        entry = offsets[cell]
        offsets[cell] += 1
        grid.rows[entry], grid.cells[0, entry], grid.cells[1, entry] = rows[index], cells[0, index], cells[1, index]
        for axis in range(len(unsorted)):
            value = grid.points[axis, entry] = unsorted[axis, index]
            bounds[0, axis], bounds[1, axis] = min(bounds[0, axis], value), max(bounds[1, axis], value)


@jitable_inline
def _choose_edges(grid: QuantileGrid, point_count: int, aspect: float) -> tuple[int, int]:
    """Set the edges at quantiles of a sample of the unsorted points, and return the grid's shape."""
    edges, column_count, line_count = grid.edges, 1, 1
    if point_count >= MIN_GRID_POINTS:
        cell_count = point_count / POINTS_PER_CELL
        stride = max(1, int(point_count / (SAMPLES_PER_EDGE * math.sqrt(cell_count))))
        sample, size = grid.points, (point_count + stride - 1) // stride
        for axis in range(2):
            for index in range(size):  # an insertion sort: linear on average in `point_count`
                value, slot = grid.unsorted_points[axis, index * stride], index
                while slot > 0 and sample[axis, slot - 1] > value:
                    sample[axis, slot] = sample[axis, slot - 1]
                    slot -= 1
                sample[axis, slot] = value
        width = sample[0, size * 3 // 4] - sample[0, size // 4]
        height = sample[1, size * 3 // 4] - sample[1, size // 4]
        ratio = (aspect * width + 1e-9) / (height + 1e-9)
        column_count = int(min(max(math.sqrt(cell_count * ratio), 1), cell_count, size))
        line_count = int(min(cell_count / column_count, size))
        for column in range(column_count):
            edges[0, column] = sample[0, column * size // column_count]
        for line in range(line_count):
            edges[1, line] = sample[1, line * size // line_count]
    edges[0, 0], edges[0, column_count], edges[1, 0], edges[1, line_count] = -np.inf, np.inf, -np.inf, np.inf
    grid.shape[0], grid.shape[1] = column_count, line_count
    return column_count, line_count


@jitable_inline
def _find_cell(grid: QuantileGrid, axis: int, value: float) -> int:
    """Return the last column (`axis` 0) or line (`axis` 1) whose lower edge is not above `value`."""
    cell, remaining = 0, int(grid.shape[axis])
    while remaining > 1:
        half = remaining >> 1
        cell += half * (grid.edges[axis, cell + half] <= value)
        remaining -= half
    return cell


@jitable_inline
def _find_block(grid: QuantileGrid, x: float, y: float, half_width: float, half_height: float) -> Block:
    """Return the cells that intersect a rectangle centred on (`x`, `y`). Its lines may wrap around."""
    left, right = _find_cell(grid, 0, x - half_width), _find_cell(grid, 0, x + half_width)
    period, line_count, low, high = grid.periods[1], int(grid.shape[1]), y - half_height, y + half_height
    if period > 0 and high - low >= period:
        return left, right, 0, line_count
    wraps = period > 0 and (low < -period / 2 or high > period / 2)
    if wraps:
        low, high = _wrap_value(low, period), _wrap_value(high, period)
    first_line = _find_cell(grid, 1, low)
    return left, right, first_line, min(_find_cell(grid, 1, high) - first_line + 1 + line_count * wraps, line_count)


@jitable_inline
def _get_entry_range(grid: QuantileGrid, block: Block, line_offset: int) -> tuple[int, int]:
    """Return the start and stop of the entries in the line `line_offset` of `block`."""
    line, line_count = block[2] + line_offset, grid.shape[1]
    first_cell = (line - line_count * (line >= line_count)) * grid.shape[0]
    return int(grid.offsets[first_cell + block[0]]), int(grid.offsets[first_cell + block[1] + 1])


@jitable_inline
def _wrap_value(value: float, period: float) -> float:
    return value - period * float(np.rint(value / period)) if period > 0 else value


@jitable_inline
def _compute_difference(grid: QuantileGrid, entry: int, query: Query, axis: int) -> float:
    return _wrap_value(grid.points[axis, entry] - query.position[axis], grid.periods[axis])


@jitable_inline
def _insert_sorted(smallest: FourSmallest, value: float) -> FourSmallest:
    """Keep the four smallest values, without a branch, which would be mispredicted."""
    first, second, third, fourth = smallest
    return (
        min(first, value),
        min(second, max(first, value)),
        min(third, max(second, value)),
        min(fourth, max(third, value)),
    )


@jitable_inline
def _scan_block(grid: QuantileGrid, query: Query, block: Block) -> FourSmallest:
    """Return the four smallest squared distances from `query` to the points in `block`."""
    points, (position, scale, own_entry) = grid.points, query
    x, y, scale_x, scale_y = position[0], position[1], scale[0], scale[1]
    smallest, is_plane = (np.inf, np.inf, np.inf, np.inf), len(position) == 2 and grid.periods[1] == 0
    for line_offset in range(block[3]):
        start, stop = _get_entry_range(grid, block, line_offset)
        if is_plane:
            for entry in range(start, stop):
                dx, dy = (points[0, entry] - x) * scale_x, (points[1, entry] - y) * scale_y
                smallest = _insert_sorted(smallest, np.inf if entry == own_entry else dx * dx + dy * dy)
            continue
        for entry in range(start, stop):
            squared_distance = 0.0
            for axis in range(len(position)):
                squared_distance += square_scalar(_compute_difference(grid, entry, query, axis) * scale[axis])
            smallest = _insert_sorted(smallest, np.inf if entry == own_entry else squared_distance)
    return smallest


@jitable_inline
def find_four_nearest(grid: QuantileGrid, query: Query) -> FourSmallest:
    """Return the squared distances from `query` to its four nearest points; infinity for missing ones."""
    edges, period, column_count, line_count = grid.edges, grid.periods[1], int(grid.shape[0]), int(grid.shape[1])
    x, y, own_entry = query.position[0], query.position[1], query.own_entry
    column = int(grid.cells[0, own_entry]) if own_entry >= 0 else _find_cell(grid, 0, x)
    line = int(grid.cells[1, own_entry]) if own_entry >= 0 else _find_cell(grid, 1, y)
    left, right, bottom = max(column - 1, 0), min(column + 1, column_count - 1), max(line - 1, 0)
    height, is_final = min(line + 2, line_count) - bottom, False
    while True:
        smallest = _scan_block(grid, query, (left, right, bottom, height))
        width = right - left + 1
        if is_final or (width == column_count and height == line_count):
            return smallest
        if smallest[3] == np.inf:
            left, right = max(left - width, 0), min(right + width, column_count - 1)
            bottom, height = max(bottom - height, 0), min(3 * height, line_count)
            continue
        # The result is exact if the block contains the ball that reaches the fourth point.
        radius = math.sqrt(smallest[3]) * ROUNDING_MARGIN
        half_width, half_height = radius / query.scale[0], radius / query.scale[1]
        is_exact = (edges[0, left] <= x - half_width) & (x + half_width < edges[0, right + 1])
        is_exact &= (edges[1, bottom] <= y - half_height) & (
            y + half_height < edges[1, min(bottom + height, line_count)]
        )
        if is_exact and (period == 0 or abs(y) + half_height < period / 2):
            return smallest
        left, right, bottom, height = _find_block(grid, x, y, half_width, half_height)
        is_final = True


@jitable_inline
def count_in_gate(grid: QuantileGrid, query: Query, gate: float, cholesky: Floats, whitened: Floats) -> int:
    """Count the points whose squared Mahalanobis distance from `query` is at most `gate`.

    Args:
        grid: The points.
        query: The centre of the gate.
        gate: The largest squared distance.
        cholesky: The lower triangle, row by row, of the Cholesky factor of the scaled covariance.
        whitened: A workspace of shape (axes,).
    """
    position, scale, own_entry = query
    half_width = math.sqrt(gate) * cholesky[0] / scale[0] * ROUNDING_MARGIN
    half_height = math.sqrt(gate * (square_scalar(cholesky[1]) + square_scalar(cholesky[2]))) / scale[1]
    block = _find_block(grid, position[0], position[1], half_width, half_height * ROUNDING_MARGIN)
    candidate_count = 0
    for line_offset in range(block[3]):
        start, stop = _get_entry_range(grid, block, line_offset)
        candidate_count += stop - start
    count, skipped, stride = 0, 0, 1 + candidate_count // MAX_GATE_CANDIDATES
    for line_offset in range(block[3]):
        entry, stop = _get_entry_range(grid, block, line_offset)
        entry += skipped
        while entry < stop:
            first = _compute_difference(grid, entry, query, 0) * scale[0] / cholesky[0]
            second = (_compute_difference(grid, entry, query, 1) * scale[1] - cholesky[1] * first) / cholesky[2]
            squared_distance, row_start = first * first + second * second, 3
            for axis in range(2, len(position)):  # forward substitution
                whitened[0], whitened[1], residual = first, second, _compute_difference(grid, entry, query, axis)
                for earlier_axis in range(axis):
                    residual -= cholesky[row_start + earlier_axis] * whitened[earlier_axis]
                whitened[axis] = residual / cholesky[row_start + axis]
                squared_distance += square_scalar(whitened[axis])
                row_start += axis + 1
            count += (squared_distance <= gate) & (entry != own_entry)
            entry += stride
        skipped = entry - stop
    return count * stride
