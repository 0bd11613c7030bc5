"""Mobility from a recording's own truth (eq. 8), and the prediction covariance of eq. 13 and 14."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.context.models import AXIS_ENTROPY, SINGULAR_TOLERANCE
from trackassess.context.observation import Jacobian, ObservationSpace, RowValues
from trackassess.core.parallel import map_parallel
from trackassess.core.stacks import require_uniform
from trackassess.numerics.grouping import mark_equal_to_previous
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

BATCH_ROWS = 32_768  # fits the processor's cache
RELATIVE_ROUNDING_ERROR = 1e-14  # of a coordinate, after a few additions
EARTH_SCALE = 1e6  # metres: small coordinates derived from latitudes have the rounding error of large ones

type LowerTriangle = dict[tuple[int, int], RowValues]  # of one small matrix per row, in row-major order


class Prediction(NamedTuple):
    """The prediction uncertainty at each truth row. S is P_y + R in sigmas, or R where P_y is unknown."""

    mobility: Floats  # nats; NaN where unknown
    axis_count: int  # the position axes that the mobility is over
    cholesky: Floats  # the lower triangle of S's Cholesky factor in row-major order, shape (entries, rows)
    volume_ratio: Floats  # the square root of S's determinant: eq. 13 over eq. 11
    eigenvalue_bound: Floats  # at least S's largest eigenvalue


def compute_prediction(space: ObservationSpace) -> Prediction:
    """Estimate each truth row's prediction error from the second differences around it, and map it to `space`."""
    scene, dimension = space.scene, len(space.axes)
    row_count, axis_count = len(scene.truth), _count_moving_axes(scene)
    mobility, volume_ratio, eigenvalue_bound = (np.empty(row_count) for _ in range(3))
    cholesky = np.empty((dimension * (dimension + 1) // 2, row_count))

    def process_batch(bounds: tuple[int, int]) -> None:
        rows = slice(*bounds)
        mobility[rows], covariance = _estimate_mobility(scene, rows, axis_count)
        innovation = _compute_innovation_covariance(covariance, space.compute_jacobian(rows))
        factor = _compute_cholesky(innovation, [1.0] * dimension)
        for entry, values in enumerate(factor.values()):
            cholesky[entry, rows] = values
        volume_ratio[rows] = _compute_diagonal_product(factor, dimension)
        eigenvalue_bound[rows] = sum(innovation[axis, axis] for axis in range(dimension)) - (dimension - 1)

    offsets = scene.truth.offsets  # a batch holds whole truths
    cuts = {0, row_count, *offsets[np.searchsorted(offsets, np.arange(0, row_count, BATCH_ROWS))].tolist()}
    map_parallel(process_batch, pairwise(sorted(cuts)), row_count)
    return Prediction(mobility, axis_count, make_read_only(cholesky), volume_ratio, make_read_only(eigenvalue_bound))


def _count_moving_axes(scene: Scene) -> int:
    """Count height only if it is measured and changes: a constant one makes every entropy minus infinity."""
    if len(scene.space.sigma) != 3:
        return 2
    truth = scene.truth
    changes_height = (np.abs(np.diff(truth.states.position[2], prepend=np.nan)) > 0) & truth.follows_previous
    require_uniform((truth.count_by_dataset(changes_height) > 0).tolist())
    return 3 if changes_height.any() else 2


def _estimate_mobility(scene: Scene, rows: slice, axis_count: int) -> tuple[Floats, LowerTriangle]:
    """Return the mobility of the truth `rows`, and the covariance of the second differences in each one's window.

    Only recorded rows are used, at most one per step, because interpolated ones are smoother than the target.
    """
    truth, window_length = scene.truth, scene.config.context.window
    source_rows: slice | Ints = rows
    sample_index: slice | Ints = slice(None)
    object_index, follows_previous = truth.object_index[rows], truth.follows_previous[rows]
    if truth.source_row is not None:
        is_new = ~mark_equal_to_previous(truth.source_row[rows])
        source_rows, sample_index = truth.source_row[rows][is_new], np.cumsum(is_new) - 1
        object_index, follows_previous = object_index[is_new], follows_previous[is_new]
    position = truth.trajectories.position[:, source_rows]
    position = scene.space.compute_centres(position) if axis_count == 2 else position
    time = scene.interpolator.time[source_rows]

    differences, is_valid = _compute_second_differences(position, time, follows_previous, scene.timeline.step_seconds)
    windows = _SlidingWindows(object_index, window_length)
    sample_count = windows.sum(is_valid.astype(np.float64))
    is_known = sample_count >= min(axis_count + 2, window_length)
    mean_weight, variance_weight = is_known / np.maximum(sample_count, 1), is_known / np.maximum(sample_count - 1, 1)
    sums = [windows.sum(values) for values in differences]
    products = {(i, j): windows.sum(differences[i] * differences[j]) for i in range(axis_count) for j in range(i + 1)}
    covariance = {
        (i, j): (product - sums[i] * sums[j] * mean_weight) * variance_weight for (i, j), product in products.items()
    }

    rounding = (RELATIVE_ROUNDING_ERROR * np.maximum(np.abs(position[0]) + np.abs(position[1]), EARTH_SCALE)) ** 2
    min_pivots = [SINGULAR_TOLERANCE * products[axis, axis] * variance_weight + rounding for axis in range(axis_count)]
    factor = _compute_cholesky(dict(covariance), min_pivots)
    mobility = np.asarray(np.log(_compute_diagonal_product(factor, axis_count)) + axis_count * AXIS_ENTROPY)  # eq. 8
    mobility -= _compute_log_determinant_bias(axis_count, window_length)[sample_count.astype(np.intp)] / 2
    for axis, min_pivot in enumerate(min_pivots):
        mobility[factor[axis, axis] <= np.sqrt(min_pivot)] = -np.inf
    mobility[~is_known] = np.nan
    return mobility[sample_index], {entry: values[sample_index] for entry, values in covariance.items()}


def _compute_second_differences(
    position: Floats, time: Floats, follows_previous: Bools, step_seconds: float
) -> tuple[Floats, Bools]:
    """Return the second difference at each row, or 0, and whether the row has a neighbour on both sides.

    Over uneven intervals it is the change of velocity, scaled to one step under white-noise acceleration.
    """
    differences, is_valid = np.zeros(position.shape), np.zeros(len(time), dtype=np.bool_)
    intervals, displacements = np.diff(time), np.diff(position)
    is_linked, is_one_step = follows_previous[1:] & (intervals > 0), intervals == step_seconds
    rows = np.flatnonzero(is_linked & ~is_one_step)
    rounding = 4 * np.spacing(np.maximum(np.abs(time[rows]), np.abs(time[rows + 1])))
    is_one_step[rows] = np.abs(intervals[rows] - step_seconds) <= rounding
    is_valid[1:-1] = is_linked[1:] & is_linked[:-1]
    if (is_one_step | ~is_linked).all():
        np.subtract(displacements[:, 1:], displacements[:, :-1], out=differences[:, 1:-1])
    else:
        steps = np.where(is_linked & ~is_one_step, intervals / step_seconds, 1.0)
        differences[:, 1:-1] = np.diff(displacements / steps) * np.sqrt(2 / (steps[1:] + steps[:-1]))
    if len(differences) == 3:
        is_valid &= ~np.isnan(differences[2])
    differences[:, np.flatnonzero(~is_valid)] = 0.0
    return differences, is_valid


class _SlidingWindows:
    """A window of `width` rows around each row, shifted inwards at a truth's ends. A shorter truth is one window."""

    def __init__(self, object_index: Ints, width: int) -> None:
        self._starts, row_count = np.flatnonzero(~mark_equal_to_previous(object_index)), len(object_index)
        lengths = np.diff(self._starts, append=row_count)
        is_short = lengths - 2 < width  # a truth's first and last rows have no second difference
        self._width, self._short_truths = width, np.flatnonzero(is_short)
        self._sliding_count = 0 if is_short.all() else row_count - width + 1
        short_window = self._sliding_count + np.cumsum(is_short) - 1  # these follow the sliding windows
        earliest = np.repeat(np.where(is_short, short_window, self._starts + 1), lengths)
        latest = np.repeat(np.where(is_short, short_window, self._starts + lengths - 1 - width), lengths)
        self._window_index = np.minimum(np.maximum(np.arange(row_count) - width // 2, earliest), latest)

    def sum(self, values: Floats) -> Floats:
        """Sum `values` over each row's window by doubling. A cumulative sum would spread an outlier's rounding."""
        count = self._sliding_count
        sums = np.zeros(count + len(self._short_truths))
        if len(self._short_truths):
            sums[count:] = np.add.reduceat(values, self._starts)[self._short_truths]
        span, summed_width = 1, 0
        while count and summed_width < self._width:
            if self._width & span:
                sums[:count] += values[summed_width : summed_width + count]
                summed_width += span
            if summed_width < self._width:
                values, span = values[:-span] + values[span:], 2 * span
        return np.asarray(sums.take(self._window_index))


@cache
def _compute_log_determinant_bias(axis_count: int, max_samples: int) -> Floats:
    """Return the bias of the log determinant of a sample covariance, indexed by the number of samples."""
    # Digamma at half of each index, by its recurrence: a small assessment must not import scipy.
    digamma = [math.nan, -np.euler_gamma - 2 * math.log(2), -np.euler_gamma]
    for index in range(3, max_samples):
        digamma.append(digamma[index - 2] + 2 / (index - 2))
    bias = np.zeros(max_samples + 1)
    for degrees in range(axis_count, max_samples):
        bias[degrees + 1] = sum(digamma[degrees - axis] + math.log(2 / degrees) for axis in range(axis_count))
    return bias


def _compute_innovation_covariance(covariance: LowerTriangle, jacobian: Jacobian) -> LowerTriangle:
    """Return J P J' + I, where P is `covariance` and J is `jacobian`."""
    innovation: LowerTriangle = {(i, j): float(i == j) for i in range(len(jacobian)) for j in range(i + 1)}
    for i, j in innovation:
        for a, left in jacobian[i].items():
            for b, right in jacobian[j].items():
                innovation[i, j] += left * right * covariance.get((max(a, b), min(a, b)), 0.0)
    return innovation


def _compute_cholesky(matrix: LowerTriangle, min_pivots: Sequence[RowValues]) -> LowerTriangle:
    """Return the Cholesky factor of `matrix`. Pivots are raised to `min_pivots`, so a singular one has a factor."""
    factor: LowerTriangle = {}
    for (i, j), residual in matrix.items():
        for k in range(j):
            residual = residual - factor[i, k] * factor[j, k]
        factor[i, j] = np.sqrt(np.maximum(residual, min_pivots[i])) if i == j else residual / factor[j, j]
    return factor


def _compute_diagonal_product(matrix: LowerTriangle, size: int) -> RowValues:
    return math.prod(matrix[axis, axis] for axis in range(size))
