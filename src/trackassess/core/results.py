"""The results of jobs, in a form that merges in any order. A job is one tracker on one data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.core.errors import InputError
from trackassess.core.job_schema import FamilyMetadata, JobMetadata
from trackassess.core.stacks import StackedTable

Json = dict[str, Any]  # foreign data only: raw JSON or TOML input, or a Plotly figure

JOB_KEY_COLUMNS = ("dataset", "tracker")
FALLBACK_STEP_SOURCES = ("truth", "times", "assumed")  # values of "step_source" that the tracks did not set


@dataclass
class JobResult[Metadata: FamilyMetadata = FamilyMetadata]:
    """What one metric family measured in a job or, as `JobResult[JobMetadata]`, the result of a whole job.

    Attributes:
        metadata: Counts and assumptions, as JSON data.
        tables: By name, the tables with a row for each sample, id, event or step.
        row_tables: By name, functions that build the tables with a row for each input row.
    """

    metadata: Metadata = field(default_factory=dict)  # type: ignore[assignment]  # an empty FamilyMetadata
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    row_tables: dict[str, Callable[[], pl.DataFrame]] = field(default_factory=dict)


@dataclass
class StackResult[Metadata: FamilyMetadata = FamilyMetadata]:
    """A `JobResult` for each data set of a stack, with each table in one piece."""

    metadata: list[Metadata]
    tables: dict[str, StackedTable] = field(default_factory=dict)
    row_tables: dict[str, Callable[[], StackedTable]] = field(default_factory=dict)

    @staticmethod
    def from_job[M: FamilyMetadata](job: JobResult[M]) -> StackResult[M]:
        """Return `job` as a stack of one."""
        return StackResult(
            [job.metadata],
            {name: StackedTable.from_frame(rows) for name, rows in job.tables.items()},
            {name: partial(_build_stacked_table, build) for name, build in job.row_tables.items()},
        )

    def select_job(self, index: int) -> JobResult[Metadata]:
        """Return the result of the data set `index`."""
        return JobResult(
            self.metadata[index],
            {name: table.select_dataset(index) for name, table in self.tables.items()},
            {name: partial(_build_job_table, build, index) for name, build in self.row_tables.items()},
        )

    def update(self, other: StackResult) -> None:
        """Add the metadata and the tables of `other`, which has the same data sets."""
        items: Sequence[FamilyMetadata] = self.metadata
        for metadata, other_metadata in zip(items, other.metadata, strict=True):
            metadata.update(other_metadata)
        self.tables |= other.tables
        self.row_tables |= other.row_tables


def _build_stacked_table(build: Callable[[], pl.DataFrame]) -> StackedTable:
    return StackedTable.from_frame(build())


def _build_job_table(build: Callable[[], StackedTable], index: int) -> pl.DataFrame:
    return build().select_dataset(index)


@dataclass
class MergedResults:
    """The results of many jobs. Each table starts with the columns `dataset` and `tracker`.

    Attributes:
        jobs: Each job's metadata. Like the tables, it is sorted by data set and tracker.
        sources: By table name, a function that builds or opens the table.
        batches: By table name, a function that yields the table in parts. Empty for a stored result.
        row_table_names: The tables that have a row for each input row.
    """

    jobs: list[JobMetadata]
    sources: dict[str, Callable[[], pl.DataFrame | pl.LazyFrame]]
    batches: dict[str, Callable[[], Iterator[pl.DataFrame]]] = field(default_factory=dict)
    row_table_names: frozenset[str] = frozenset()
    _loaded: dict[str, pl.DataFrame] = field(default_factory=dict)

    def get_table(self, name: str) -> pl.DataFrame:
        """Return the table called `name`, and keep it in memory."""
        if name not in self._loaded:
            source = self.sources[name]()
            self._loaded[name] = collect_query(source) if isinstance(source, pl.LazyFrame) else source
        return self._loaded[name]

    def scan_table(self, name: str) -> pl.LazyFrame:
        """Return the table called `name` lazily, so that a query reads only what it needs from disk."""
        source = self._loaded[name] if name in self._loaded else self.sources[name]()
        if isinstance(source, pl.DataFrame):
            self._loaded[name] = source
        return source.lazy()

    @property
    def trackers(self) -> list[str]:
        """The tracker names, sorted."""
        return sorted({job["tracker"] for job in self.jobs})

    @property
    def datasets(self) -> list[str]:
        """The data set names, sorted."""
        return sorted({job["dataset"] for job in self.jobs})

    def group_jobs_by_dataset(self) -> Iterator[list[JobMetadata]]:
        """Yield the jobs of each data set."""
        return (list(jobs) for _, jobs in groupby(self.jobs, lambda job: job["dataset"]))

    def get_tracker_jobs(self, tracker: str) -> list[JobMetadata]:
        """Return the jobs of `tracker`, one for each data set."""
        return [job for job in self.jobs if job["tracker"] == tracker]


def select_self_timed_jobs(jobs: list[JobMetadata]) -> list[JobMetadata]:
    """Return those of `jobs` whose step length is no fallback, or all of them if there are none."""
    return [job for job in jobs if job["step_source"] not in FALLBACK_STEP_SOURCES] or jobs


def get_job_key(job: JobMetadata) -> tuple[str, str]:
    """Return the data set and the tracker of `job`."""
    return job["dataset"], job["tracker"]


def collect_query(query: pl.LazyFrame) -> pl.DataFrame:
    """Run a `query` on a table of a result, and raise `InputError` if its stored file cannot be decoded."""
    try:
        return query.collect()
    except pl.exceptions.ComputeError as error:
        raise InputError(f"A stored table is damaged ({error}). Assess again, into a new directory.") from None


def get_job_indices(merged: MergedResults, table: pl.DataFrame) -> NDArray[np.int32]:
    """Return, for each row of a `table` of `merged`, the index of its job in `merged.jobs`."""
    if len(merged.jobs) == 1:
        return np.zeros(table.height, dtype=np.int32)
    index_by_key = {get_job_key(job): index for index, job in enumerate(merged.jobs)}
    row_counts = table.group_by(JOB_KEY_COLUMNS, maintain_order=True).len()
    indices = np.array([index_by_key[key] for key in row_counts.drop("len").iter_rows()], dtype=np.int32)
    return np.repeat(indices, row_counts["len"].to_numpy())
