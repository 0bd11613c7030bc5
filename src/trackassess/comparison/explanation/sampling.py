"""Select the rows from which HOTA is explained: all that are stored, or a sample of bounded size."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.core.results import MergedResults, collect_query
from trackassess.metrics import candidate_tables
from trackassess.metrics.candidate_tables import (
    TRACK_ROW_TABLE,
    TRUTH_ROW_TABLE,
    compute_step_share,
    select_steps,
)
from trackassess.numerics.jit import Bools, Floats

MIN_DATASET_COUNT = 5  # steps are thinned before the sample has fewer data sets
MIN_LIFETIMES = 3  # in a sampled time window, which truncates the objects at its ends


class DatasetExtent(NamedTuple):
    """The size of one data set's row tables. Times are in seconds."""

    name: str
    row_count: int
    object_count: int
    start: float
    end: float
    step_seconds: float


@dataclass(frozen=True)
class RowSample:
    """A subset of the rows of a study with `study_size` data sets.

    Attributes:
        datasets: The selected data sets.
        stored_share: The fraction of the steps that the row tables have.
        step_share: The fraction of those steps that is selected.
        span_share: The fraction of each data set's span, around its middle, that is selected.
    """

    study_size: int
    datasets: tuple[DatasetExtent, ...]
    stored_share: float = 1.0
    step_share: float = 1.0
    span_share: float = 1.0

    @property
    def description(self) -> str | None:
        """The subset in words, or None if it is the whole study."""
        step_share = self.stored_share * self.step_share
        parts = [
            *[f"{100 * step_share:.2g}% of the steps"] * (step_share < 1),
            *[f"the middle {100 * self.span_share:.2g}% of the time"] * (self.span_share < 1),
            *[f"{len(self.datasets):,} of the {self.study_size:,} data sets"] * (len(self.datasets) < self.study_size),
        ]
        return " in ".join(parts) or None

    def select_rows(self, dataset_names: pl.Series, times: Floats) -> Bools:
        """Return which rows are selected, given the `dataset_names` and `times` of rows of `datasets`."""
        index = dataset_names.cast(pl.Enum([dataset.name for dataset in self.datasets])).to_physical().to_numpy()
        start, end, step_seconds = np.array([dataset[3:] for dataset in self.datasets]).T
        elapsed, duration = times - start[index], (end - start)[index]
        is_in_window = np.abs(elapsed - duration / 2) <= self.span_share * duration / 2 + step_seconds[index] / 2
        return np.asarray(is_in_window & select_steps(np.rint(elapsed / step_seconds[index]), self.step_share))


def select_all_rows(merged: MergedResults) -> RowSample:
    """Return the data sets of `merged` for which every tracker has row tables."""
    time = pl.col("time")
    truths, tracks = (
        collect_query(
            merged.scan_table(name)
            .group_by("dataset", "tracker")
            .agg(rows=pl.len(), objects=pl.col("id").n_unique(), start=time.min(), end=time.max())
        )
        for name in (TRUTH_ROW_TABLE, TRACK_ROW_TABLE)
    )
    incomplete = truths.group_by("dataset").len().filter(pl.col("len") < len(merged.trackers))
    extents = (
        pl.concat([truths, tracks])
        .join(incomplete, on="dataset", how="anti")
        .group_by("dataset")
        .agg(pl.col("rows").max(), pl.col("objects").first(), pl.col("start").min(), pl.col("end").max())
        .sort("dataset")
    )
    step_seconds = {job["dataset"]: job["step_seconds"] for job in merged.jobs}
    datasets = tuple(DatasetExtent._make((*row, step_seconds[row[0]])) for row in extents.iter_rows())
    return RowSample(len(step_seconds), datasets, min(job.get("row_step_share", 1.0) for job in merged.jobs))


def select_bounded_rows(rows: RowSample) -> RowSample:
    """Return `rows` if they are few, else evenly spaced data sets, then evenly spread steps, then a time window."""
    row_count, target_count = sum(dataset.row_count for dataset in rows.datasets), candidate_tables.SAMPLE_ROWS
    if row_count <= candidate_tables.MAX_UNSAMPLED_ROWS:
        return rows
    available = len(rows.datasets)
    count = min(max(available * target_count // row_count, MIN_DATASET_COUNT), available)
    datasets = tuple(rows.datasets[index * available // count] for index in range(count))
    if (row_count := sum(dataset.row_count for dataset in datasets)) <= candidate_tables.MAX_UNSAMPLED_ROWS:
        return replace(rows, datasets=datasets)
    object_count = sum(dataset.object_count for dataset in datasets)
    # A second thinning by the same sequence would keep the same steps.
    step_share = compute_step_share(row_count, object_count) if rows.stored_share == 1 else 1.0
    step_count = sum((dataset.end - dataset.start) / dataset.step_seconds + 1 for dataset in datasets) / count
    lifetime_share = row_count / object_count / (step_count * rows.stored_share)
    span_share = max(target_count / (row_count * step_share), MIN_LIFETIMES * lifetime_share)
    return replace(rows, datasets=datasets, step_share=step_share, span_share=span_share if span_share < 0.9 else 1.0)
