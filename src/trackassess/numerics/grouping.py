"""Group-by operations and run-length encoding on arrays. Group indices run from 0 to `group_count` - 1."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trackassess.numerics.jit import Bools, Floats, Ints, kernel_replacing


class Runs(NamedTuple):
    """Runs of consecutive rows, as the inclusive indices of their first and last rows."""

    first: Ints
    last: Ints

    @property
    def length(self) -> Ints:
        """The number of rows in each run."""
        return self.last - self.first + 1

    def select(self, mask: Bools) -> Runs:
        """Return the runs for which `mask` is true."""
        return Runs(self.first[mask], self.last[mask])


def find_runs(mask: Bools, follows: Bools) -> Runs:
    """Return the maximal runs of rows where `mask` is true. A row where `follows` is false starts a new run."""
    continues_run = np.zeros(len(mask), dtype=np.bool_)
    continues_run[1:] = mask[1:] & mask[:-1] & follows[1:]
    is_last = mask.copy()
    is_last[:-1] &= ~continues_run[1:]
    return Runs(np.flatnonzero(mask & ~continues_run), np.flatnonzero(is_last))


def mark_equal_to_previous(values: Ints) -> Bools:
    """Return whether each of `values` equals its predecessor. The first does not."""
    is_equal = np.zeros(len(values), dtype=np.bool_)
    is_equal[1:] = values[1:] == values[:-1]
    return is_equal


def count_marked_in_runs(mask: Bools, runs: Runs) -> Ints:
    """Return, for each of `runs`, the number of its rows where `mask` is true."""
    # Search the indices of whichever value of `mask` is rarer.
    is_sparse = 2 * np.count_nonzero(mask) < len(mask)
    rows = np.flatnonzero(mask if is_sparse else ~mask)
    counts = np.searchsorted(rows, runs.last, side="right") - np.searchsorted(rows, runs.first)
    return counts if is_sparse else runs.length - counts


def count_by_group(group: Ints, group_count: int, weights: Ints | None = None) -> Ints:
    """Return the integer sum of `weights` for each value of `group`; with no weights, the row counts."""
    return np.bincount(group, weights, minlength=group_count).astype(np.int64)


def count_distinct_members(group: Ints, member: Ints, group_count: int) -> Ints:
    """Return the number of distinct values of `member` for each value of `group`."""
    keys = np.sort(member.astype(np.int64) * group_count + group)  # np.unique hashes, which is far slower
    return count_by_group(keys[~mark_equal_to_previous(keys)] % max(group_count, 1), group_count)


def find_most_frequent_member(group: Ints, member: Ints, weights: Ints, group_count: int) -> tuple[Ints, Ints]:
    """Return, for each value of `group`, the `member` with the greatest sum of `weights`, and that sum.

    A tie goes to the lowest member. An empty group has member -1.
    """
    member_count = int(member.max(initial=0)) + 1
    keys, key_index = np.unique(group.astype(np.int64) * member_count + member, return_inverse=True)
    sums = count_by_group(key_index, len(keys), weights)
    key_group, top_member, total = keys // member_count, np.full(group_count, -1), np.zeros(group_count, dtype=np.int64)
    np.maximum.at(total, key_group, sums)
    best = np.flatnonzero(sums == total[key_group])
    best = best[~mark_equal_to_previous(key_group[best])]
    top_member[key_group[best]] = keys[best] % member_count
    return top_member, total


def _argsort_groups(group: Ints, group_count: int) -> tuple[Ints, Ints]:
    keys = group.astype(np.min_scalar_type(group_count))  # numpy uses a radix sort up to 16 bits
    offsets = np.cumulative_sum(np.bincount(group, minlength=group_count), dtype=np.int32, include_initial=True)
    return np.argsort(keys, kind="stable").astype(np.int32), offsets


@kernel_replacing(_argsort_groups)
def group_rows(group: Ints, group_count: int) -> tuple[Ints, Ints]:
    """Sort rows stably by `group`, and return `order` and `offsets`.

    The rows of group g are `order[offsets[g]:offsets[g + 1]]`.
    """
    offsets = np.zeros(group_count + 1, dtype=np.int32)
    for value in group:
        offsets[value + 1] += 1
    for index in range(group_count):
        offsets[index + 1] += offsets[index]
    order = np.empty(len(group), dtype=np.int32)
    next_index = offsets[:-1].copy()
    for row in range(len(group)):
        order[next_index[group[row]]] = row
        next_index[group[row]] += 1
    return order, offsets


def expand_offsets(offsets: Ints) -> Ints:
    """Return the group index of each row, for rows that are grouped by `offsets`."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def compute_offsets(lengths: Ints | Sequence[int]) -> Ints:
    """Return the start of each of the consecutive segments with these `lengths`, and then their total."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def sum_segments(values: NDArray[Any], offsets: Ints) -> NDArray[Any]:
    """Return the sum of `values[offsets[k]:offsets[k + 1]]` for each k. The last offset is `len(values)`.

    A sum does not depend on the other segments, to the last bit.
    """
    if len(offsets) == 2 and values.dtype == np.bool_:
        return np.array([np.count_nonzero(values)])
    sums = np.zeros(len(offsets) - 1, dtype=np.result_type(values, np.int64))
    is_filled = offsets[:-1] < offsets[1:]
    sums[is_filled] = np.add.reduceat(values, offsets[:-1][is_filled], dtype=sums.dtype)
    return sums


def sum_and_count(values: Floats | Bools, selected: Bools, offsets: Ints) -> Floats:
    """Return the sum and the number of the `selected` `values` in each segment of `offsets`: shape (segments, 2)."""
    sums = sum_segments(values if selected.all() else np.where(selected, values, 0), offsets)
    return np.column_stack([sums, sum_segments(selected, offsets)]).astype(np.float64)


def repeat_by_segment(values: NDArray[Any], offsets: Ints) -> NDArray[Any]:
    """Repeat `values[k]` for each row of segment k of `offsets`. One value is left for numpy to broadcast."""
    return values if len(values) == 1 else np.repeat(values, np.diff(offsets))


def compute_lower_median(values: Floats) -> float | None:
    """Return the lower median of `values`, or None if there are none."""
    if not len(values):
        return None
    middle = (len(values) - 1) // 2
    # Evenly spaced rows, the usual case, need no selection.
    if np.count_nonzero(values == values[middle]) * 2 > len(values):
        return float(values[middle])
    return float(np.partition(values, middle)[middle])


def expand_counts(counts: Ints) -> tuple[Ints, Ints]:
    """Repeat item i `counts[i]` times, and return each copy's item and its index among that item's copies."""
    item = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    starts = (np.cumsum(counts) - counts).astype(np.int32)
    return item, np.arange(len(item), dtype=np.int32) - starts[item]


def sum_by_group(group: Ints, weights: Floats | Bools | None, group_count: int = 0) -> Floats:
    """Return the sum of `weights` for each value of `group`; with no weights, the row counts as floats."""
    return np.bincount(group, weights, group_count).astype(np.float64, copy=False)
