"""The operations with which a `vectorized_kernel` is written once, for both numba and numpy.

Such a kernel loops over `iter_indices`. Compiled, the loop variable is an integer and each value is a scalar.
Interpreted, it is a slice and each value is an array. So the body may branch on a value only through `np.any`,
must not update a value in place (`+=`), and writes to computed indices only through the functions below.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackassess.numerics.jit import compiled_as

BATCH_SIZE = 32_768  # a batch's temporary arrays fit the processor's cache

type Values = Any  # a scalar when compiled; when interpreted, an array with a value for each index of a batch


def _iter_scalar_indices(count: int, is_vectorized: bool) -> Iterable[int]:
    return range(count)


@compiled_as(_iter_scalar_indices)
def iter_indices(count: int, is_vectorized: bool) -> Iterable[Values]:
    """Return the indices below `count`: as slices if `is_vectorized`, else as integers."""
    if not is_vectorized:
        return range(count)
    return [slice(start, min(start + BATCH_SIZE, count)) for start in range(0, count, BATCH_SIZE)]


@compiled_as(lambda condition, if_true, if_false: if_true if condition else if_false)
def select_values(condition: Values, if_true: Values, if_false: Values) -> Values:
    """Return `if_true` where `condition` holds, and `if_false` elsewhere."""
    return np.where(condition, if_true, if_false) if np.any(condition) else if_false


@compiled_as(lambda y, x: math.atan2(y, x))
def compute_atan2(y: Values, x: Values) -> Values:
    """Return `math.atan2(y, x)`, from which `np.arctan2` differs in the last bit on some processors."""
    return np.fromiter(map(math.atan2, y.tolist(), x.tolist(), strict=True), np.float64, len(y))


def _select_updates(array: NDArray[Any], index: Values, value: Values, mask: Values) -> tuple[Values, Values]:
    """Return the flat indices into `array`, and the values in its dtype, where `mask` is true."""
    flat_index = np.intp(0)
    for length, axis_index in zip(array.shape, index if isinstance(index, tuple) else (index,), strict=True):
        flat_index = flat_index * length + axis_index
    flat_indices, values = np.broadcast_arrays(flat_index, np.asarray(value, dtype=array.dtype))
    return (flat_indices, values) if np.all(mask) else (flat_indices[mask], values[mask])


def _add_scalar(array: NDArray[Any], index: Values, value: float, mask: bool) -> None:
    if mask:
        array[index] += value


@compiled_as(_add_scalar)
def add_at(array: NDArray[Any], index: Values, value: Values, mask: Values) -> None:
    """Add `value` to the contiguous `array` at `index` where `mask` is true, in order. Indices may repeat."""
    np.add.at(array.reshape(-1, copy=False), *_select_updates(array, index, value, mask))


def _maximize_scalar(array: NDArray[Any], index: Values, value: float, mask: bool) -> None:
    if mask and value > array[index]:
        array[index] = value


@compiled_as(_maximize_scalar)
def maximize_at(array: NDArray[Any], index: Values, value: Values, mask: Values) -> None:
    """Raise the contiguous `array` at `index` to at least `value` where `mask` is true. Indices may repeat."""
    np.maximum.at(array.reshape(-1, copy=False), *_select_updates(array, index, value, mask))


def _assign_scalar(array: NDArray[Any], index: Values, value: float, mask: bool) -> None:
    if mask:
        array[index] = value


@compiled_as(_assign_scalar)
def assign_at(array: NDArray[Any], index: Values, value: Values, mask: Values) -> None:
    """Set `array` at `index` to `value` where `mask` is true. In one batch, a repeated index gets its first value."""
    flat_indices, values = _select_updates(array, index, value, mask)
    flat_indices, first = np.unique(flat_indices, return_index=True)
    array.put(flat_indices, values[first])
