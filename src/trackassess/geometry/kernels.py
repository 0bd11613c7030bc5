"""The per-pair arithmetic of every space, for use in kernels. Only these functions branch on `kind`.

An `observed` array has shape (observed axes, rows), as `MeasurementSpace.get_observed` returns it.
"""

import math

import numpy as np

from trackassess.geometry.boxes import compute_centre_error, compute_iou
from trackassess.geometry.boxes3d import compute_footprint_radius, compute_relative_centre_error, compute_rotated_iou
from trackassess.geometry.plane import wrap_periodic
from trackassess.geometry.spaces import BIRDS_EYE_BOXES, BOXES, BOXES_3D, POLAR, MeasurementSpace
from trackassess.numerics.jit import (
    Floats,
    Ints,
    jitable_inline,
    kernel,
    make_read_only,
    square_scalar,
    vectorized_kernel,
)
from trackassess.numerics.vectorized import Values, iter_indices, select_values

ROTATED_KINDS = BOXES_3D, BIRDS_EYE_BOXES
SEPARATIONS_PER_ROW = 5  # in array operations, this many cost as much as a row of other vectorized kernels


def get_volume_flag(kind: int) -> bool | None:
    """Return whether a rotated `kind` compares volumes rather than footprints, or None for any other kind.

    numba prunes a branch on an argument that is None, and so compiles the rotated IoU only where it is used.
    """
    return kind == BOXES_3D if kind in ROTATED_KINDS else None


@jitable_inline
def compute_separation(
    kind: int, is_volume: bool | None, sigma: Floats, first: Floats, i: Values, second: Floats, j: Values
) -> Values:
    """Return the separation of the observed `first[:, i]` and `second[:, j]`, given each axis's `sigma`.

    `is_volume` is `get_volume_flag(kind)`. Unless it is None, `i` and `j` must be scalars.
    """
    if is_volume is not None:
        return 1.0 - compute_rotated_iou(first, i, second, j, is_volume)
    if kind == BOXES:
        return 1.0 - compute_iou(first, i, second, j)
    total = 0.0
    for axis in range(len(sigma)):
        difference = first[axis, i] - second[axis, j]
        if kind == POLAR and axis == 1:
            difference = wrap_periodic(difference, 360.0)
        total = total + select_values(np.isnan(difference), 0.0, square_scalar(difference / sigma[axis]))
    return total


@jitable_inline
def compute_position_errors(kind: int, truth: Floats, i: Values, tracks: Floats, j: Values) -> tuple[Values, Values]:
    """Return the squared `error_metrics` of the observed `tracks[:, j]` against `truth[:, i]`, padded with NaN."""
    if kind == BOXES:
        return compute_centre_error(truth, i, tracks, j), math.nan
    if kind in ROTATED_KINDS:
        return compute_relative_centre_error(truth, i, tracks, j, 3 if kind == BOXES_3D else 2), math.nan
    first, second = tracks[0, j] - truth[0, i], tracks[1, j] - truth[1, i]
    if kind == POLAR:
        return square_scalar(first), square_scalar(wrap_periodic(second, 360.0))
    squared_error = square_scalar(first) + square_scalar(second)
    if truth.shape[0] == 3:
        third = tracks[2, j] - truth[2, i]
        squared_error = squared_error + select_values(np.isnan(third), 0.0, square_scalar(third))
    return squared_error, math.nan


@jitable_inline
def compute_search_interval(kind: int, observed: Floats, axis: int, row: Values) -> tuple[Values, Values]:
    """Return the centre and the half-width of `observed[:, row]` along `axis`, which is 0 or 1."""
    if kind == BOXES:
        half_width = abs(observed[axis + 2, row]) / 2
        return observed[axis, row] + half_width, half_width
    if kind in ROTATED_KINDS:
        return observed[axis, row], compute_footprint_radius(observed, row)
    return observed[axis, row], 0.0


def compute_pair_separations(
    kind: int, sigma: Floats, first: Floats, first_columns: Ints, second: Floats, second_columns: Ints
) -> Floats:
    """Return the separation of the observed `first[:, first_columns[k]]` and `second[:, second_columns[k]]`."""
    if kind in ROTATED_KINDS:
        compute = _rotated_kernel.select_implementation(len(first_columns))
    else:
        compute = _vectorized_kernel.select_implementation(len(first_columns) // SEPARATIONS_PER_ROW)
    return compute(kind, get_volume_flag(kind), sigma, first, first_columns, second, second_columns)


def _compute_separations(
    kind: int,
    is_volume: bool | None,
    sigma: Floats,
    first: Floats,
    first_columns: Ints,
    second: Floats,
    second_columns: Ints,
) -> Floats:
    separations = np.empty(len(first_columns))
    for pair in iter_indices(len(first_columns), is_volume is None):
        separations[pair] = compute_separation(
            kind, is_volume, sigma, first, first_columns[pair], second, second_columns[pair]
        )
    return separations


_rotated_kernel, _vectorized_kernel = kernel(_compute_separations), vectorized_kernel(_compute_separations)


def compute_position_separations(
    space: MeasurementSpace, first: Floats, second: Floats, times: Floats | None = None
) -> Floats:
    """Return the separation in `space` of each column of `first` and `second`, positions of shape (axes, rows).

    Both are seen from where the sensor is at `times`, in seconds.
    """
    columns = make_read_only(np.arange(first.shape[1], dtype=np.int32))
    first, second = (space.build_states(position, times=times).observed for position in (first, second))
    return compute_pair_separations(space.kind, np.array(space.sigma), first, columns, second, columns)
