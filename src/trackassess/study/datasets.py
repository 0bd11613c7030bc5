"""Split a table by its `dataset` column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from trackassess.core.errors import InputError
from trackassess.core.table import Table
from trackassess.numerics.grouping import expand_counts


class PooledRuns(Table):
    """Runs that were given apart and read as one table. Its `row` counts within each run."""


class SplitTable:
    """The data sets of `table`. If it has no `dataset` column, its only name is None, and it serves every data set.

    Attributes:
        table: The rows, with those of each data set adjacent and in their original order.
        ranges: By sorted name, the index of the data set's first row and its number of rows.

    Raises:
        InputError: Only some rows have a data set.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.ranges: dict[str | None, tuple[int, int]] = {None: (0, table.frame.height)}
        names = table.frame.get_column("dataset", default=None)
        if names is None or names.null_count() == len(names):
            return
        if names.has_nulls():
            row = table.frame.filter(pl.col("dataset").is_null())["row"][0]
            raise InputError(f"{table.name}: row {row} has no dataset, though other rows have.")
        runs = names.rle().struct.unnest()
        if runs["value"].n_unique() < runs.height:
            self.table = replace(table, frame=table.frame.sort("dataset", maintain_order=True))
            runs = self.table.frame["dataset"].rle().struct.unnest()
        runs = runs.select("value", pl.col("len").cum_sum() - pl.col("len"), count="len")
        self.ranges = {name: (start, count) for name, start, count in sorted(runs.rows())}

    def get_range(self, name: str | None) -> tuple[int, int]:
        """Return the index of the first row of the data set `name`, and its number of rows, which may be 0."""
        return self.ranges.get(name) or self.ranges.get(None) or (0, 0)

    def has_dropped_rows(self, name: str | None) -> bool:
        """Return whether the data set `name` counts the rows that the reader dropped. Only the first does."""
        return bool(self.table.dropped) and next(iter(self.ranges)) in (name, None)

    def select(self, names: Sequence[str | None]) -> Table:
        """Return the table of a single data set in `names`, or else their stack, which has no dropped rows."""
        table = self.table
        if len(names) == 1:
            if None in self.ranges:
                return table
            dropped = table.dropped if self.has_dropped_rows(names[0]) else {}
            name = f"{table.name} in {'run' if isinstance(table, PooledRuns) else 'data set'} {names[0]}"
            return replace(table, frame=table.frame.slice(*self.get_range(names[0])), name=name, dropped=dropped)
        starts, counts = np.array([self.get_range(name) for name in names]).T
        offsets = np.append(0, np.cumsum(counts))
        if np.array_equal(starts, starts[0] + offsets[:-1]):
            frame = table.frame.slice(starts[0], offsets[-1])
        else:
            dataset, row = expand_counts(counts)
            frame = table.frame[starts[dataset] + row]
        return replace(table, frame=frame, dropped={}, stack_offsets=offsets)
