"""Sort a table's rows by id and time, and resolve the rows that share both."""

from typing import Literal, NamedTuple, cast

import numpy as np
import polars as pl

from trackassess import limits
from trackassess.core.errors import InputError
from trackassess.core.stacks import isolate_datasets
from trackassess.core.table import Table, add_dropped_count
from trackassess.numerics.grouping import expand_offsets, group_rows, repeat_by_segment
from trackassess.numerics.jit import Floats, Ints, make_read_only

type RepeatPolicy = Literal["refuse", "first", "last"]
PLACEHOLDER_IDS = ("-1", "-1.0", "0", "0.0", "", "nan", "none", "null", "na")
MIN_HASHED_ROWS = 2000  # fewer ids are encoded faster by sorting
MAX_KEYS_PER_ROW = 8  # more pairs of a data set and an id are numbered faster by sorting


class RowOrder(NamedTuple):
    """The rows of a table, sorted by id and then by time. In a stack, by data set first.

    Attributes:
        ids: The distinct ids of each data set, sorted as text.
        rows: Indexes into the table's frame, shape (row_count,).
        object_index: Each row's index in `ids`, shape (row_count,).
        time: Each row's time in seconds, shape (row_count,).
        dropped: The number of omitted rows by reason, including the table's own.
        object_offsets: Data set k has the objects `object_offsets[k]:object_offsets[k + 1]`.
    """

    ids: pl.Series
    rows: Ints
    object_index: Ints
    time: Floats
    dropped: dict[str, int]
    object_offsets: Ints


def order_rows(table: Table, repeats: RepeatPolicy = "refuse") -> RowOrder:
    """Sort the rows of `table`. Exact repeats are dropped and counted.

    Args:
        table: A table with ids.
        repeats: Which row to keep where rows differ at one id and time.

    Raises:
        InputError: If there are such rows and `repeats` is "refuse".
        MixedStackError: If some data sets of a stack have repeats.
    """
    ids, codes = _encode_ids(table.frame["id"])
    object_offsets: Ints = np.array([0, len(ids)])
    if table.stack_offsets is not None:
        ids, codes, object_offsets = _number_stacked_objects(ids, codes, table.stack_offsets)
    limits.check_limit(len(ids), limits.MAX_IDS, f"{table.name}: ids", "Split it into data sets.")
    time = table.frame["time"].to_numpy()
    is_ordered = time[1:] >= time[:-1]
    is_ordered[table.dataset_offsets[1:-1] - 1] = True
    if is_ordered.all():
        rows, offsets = group_rows(codes, len(ids))
    else:
        time_order = table.frame.select(pl.arg_sort_by("time", maintain_order=True).cast(pl.Int32))[:, 0].to_numpy()
        rows, offsets = group_rows(make_read_only(codes[time_order]), len(ids))
        rows = time_order[rows]
    object_index, time = expand_offsets(offsets), time.take(rows)
    order = RowOrder(ids, rows, object_index, time, dict(table.dropped), object_offsets)
    repeated = np.flatnonzero(time[1:] == time[:-1])
    repeated = repeated[object_index[repeated] == object_index[repeated + 1]]
    if not len(repeated):
        return order
    isolate_datasets(np.diff(np.searchsorted(object_index[repeated], object_offsets)) > 0)
    return _resolve_repeats(table, order, repeated, repeats)


def _number_stacked_objects(ids: pl.Series, codes: Ints, dataset_offsets: Ints) -> tuple[pl.Series, Ints, Ints]:
    """Make each id an object of its own in each data set. Return their ids, each row's object, and their offsets."""
    dataset_keys = np.arange(len(dataset_offsets), dtype=np.int64) * len(ids)
    keys = repeat_by_segment(dataset_keys[:-1], dataset_offsets) + codes
    if dataset_keys[-1] <= MAX_KEYS_PER_ROW * len(keys):
        is_used = np.zeros(dataset_keys[-1], dtype=np.bool_)
        is_used[keys] = True
        used_keys, objects = np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1).take(keys)
    else:
        used_keys, objects = np.unique(keys, return_inverse=True)
    objects = make_read_only(objects.astype(np.int32, copy=False))
    return ids.gather(used_keys % len(ids)), objects, np.searchsorted(used_keys, dataset_keys)


def _encode_ids(ids: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the distinct `ids`, sorted as text, and each row's index among them."""
    is_ranked = len(ids) < MIN_HASHED_ROWS or cast(int, ids.approx_n_unique()) > len(ids) // 4
    # The codes of a new set of categories start at 0.
    codes = (
        ids.rank("dense") if is_ranked else ids.cast(pl.Categorical(pl.Categories.random())).to_physical()
    ).to_numpy()
    row_by_code = np.full(int(codes.max(initial=0)) + 1, -1, dtype=np.int32)
    row_by_code[codes] = np.arange(len(codes), dtype=np.int32)
    used_codes = np.flatnonzero(row_by_code >= 0)
    distinct = ids[row_by_code[used_codes]]
    if is_ranked:
        return distinct, make_read_only(codes.astype(np.int32) - 1)
    text_order = distinct.arg_sort().to_numpy()
    rank_by_code = np.empty(len(row_by_code), dtype=np.int32)
    rank_by_code[used_codes[text_order]] = np.arange(len(used_codes), dtype=np.int32)
    return distinct[text_order], make_read_only(rank_by_code.take(codes))


def _resolve_repeats(table: Table, order: RowOrder, repeated: Ints, repeats: RepeatPolicy) -> RowOrder:
    """`repeated` holds each index of `order` whose successor has the same id and time."""
    earlier, later = table.frame[order.rows[repeated]], table.frame[order.rows[repeated + 1]]
    is_exact = np.all([cells.eq_missing(later[cells.name]).to_numpy() for cells in earlier if cells.name != "row"], 0)
    if repeats == "refuse" and not is_exact.all():
        index = int(np.argmin(is_exact))
        raise InputError(_describe_conflict(table, earlier.row(index, named=True), later["row"][index]))
    is_kept = np.ones(len(order.rows), dtype=np.bool_)
    is_kept[repeated if repeats == "last" else repeated + 1] = False
    dropped = add_dropped_count(order.dropped, "exact repeat", is_exact.sum())
    dropped = add_dropped_count(dropped, f"same id and time as another row (the {repeats} is kept)", (~is_exact).sum())
    return order._replace(
        rows=order.rows[is_kept], object_index=order.object_index[is_kept], time=order.time[is_kept], dropped=dropped
    )


def _describe_conflict(table: Table, first: dict[str, object], second_row: int) -> str:
    conflict = (
        f"{table.name}: id {first['id']} is at time {first['time']:.15g} on rows {first['row']} and "
        f"{second_row}, with different values."
    )
    object_id, is_only_id = str(first["id"]).lower(), table.frame["id"].n_unique() == 1
    row_count = table.frame.filter(id=first["id"], time=first["time"]).height
    if object_id in PLACEHOLDER_IDS and (object_id.startswith("-") or is_only_id or row_count > 2):
        return (
            f"{conflict} This looks like a placeholder id: {row_count} rows of that time carry it. "
            "Are these detections rather than tracks? Each track needs an id of its own."
        )
    return f'{conflict} To keep the last such row, set repeats = "last" under [truth] or [tracks].'
