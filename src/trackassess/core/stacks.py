"""A stack is several small data sets of one tracker that are assessed in one pass.

Their rows, objects and steps are numbered consecutively, so that the cost follows the rows and not the data sets.
Each data set gets the result that it would get alone. A single data set is a stack of one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

type Offsets = NDArray[np.integer[Any]]  # data set k has the items `offsets[k]:offsets[k + 1]`

# A diagnosis takes far longer than a small job. A stack is sorted by name and diagnoses only this many data sets,
# and the summary shows no more, so it does not depend on how the data sets were stacked.
MAX_DIAGNOSED_DATASETS = 16


class MixedStackError(Exception):
    """The data sets of a stack need different treatment. Those with equal `labels` may be stacked again."""

    def __init__(self, labels: Sequence[object]) -> None:
        super().__init__(f"The stack has {len(set(labels))} kinds of data set.")
        self.labels = labels


def require_uniform(labels: Sequence[object]) -> None:
    """Raise `MixedStackError` unless the `labels`, one for each data set of a stack, are all equal."""
    if len(set(labels)) > 1:
        raise MixedStackError(labels)


def isolate_datasets(is_isolated: ArrayLike) -> None:
    """Raise `MixedStackError` unless each data set of a stack for which `is_isolated` is true is alone in it."""
    require_uniform(np.where(is_isolated, np.arange(np.size(is_isolated)), -1).tolist())


def transpose_columns(columns: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
    """Return a dict of Python values for each data set. Each of `columns` has a first axis over the data sets."""
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


class StackedTable(NamedTuple):
    """The rows of one table for all data sets of a stack."""

    rows: pl.DataFrame
    offsets: Offsets

    @classmethod
    def from_frame(cls, rows: pl.DataFrame) -> StackedTable:
        """Return `rows` as the table of a single data set."""
        return cls(rows, np.array([0, rows.height]))

    def select_dataset(self, index: int) -> pl.DataFrame:
        """Return the rows of the data set `index`."""
        start, stop = self.offsets[index : index + 2].tolist()
        return self.rows.slice(start, stop - start)
