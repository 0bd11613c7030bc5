"""Gather small jobs into stacks, which `core.stacks` describes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.evaluation import TrackSettings
from trackassess.config.position import GeodeticPosition
from trackassess.core.stacks import require_uniform
from trackassess.core.table import Table
from trackassess.numerics.grouping import sum_segments
from trackassess.study.inputs import JobTables, TrackerTables
from trackassess.study.plan import Recording

# Rows of the truth and the tracks together. A larger data set gains nothing, and alone it shares its work on the
# truth between trackers.
MAX_STACKED_DATASET_ROWS = 20_000
MAX_STACK_ROWS, MAX_STACK_DATASETS = 1_000_000, 2000
# Each is summarised over a whole data set.
UNSTACKABLE_COLUMNS = frozenset({"recording", "sources", "ambiguous_speed", "detection", "pressure_alt"})
_SHARED_TABLE_FIELDS = [field.name for field in fields(Table) if field.name not in ("frame", "name", "dropped")]


class JobLabel(NamedTuple):
    """Where a job's data set comes from. With `is_sampled`, it is in the sample of its recording's data sets."""

    dataset: str
    recording: Recording
    geodetic_origin: GeodeticPosition | None = None
    is_sampled: bool = True


@dataclass(frozen=True)
class JobStack:
    """Jobs of one tracker under the same settings.

    Attributes:
        labels: One for each job.
        keys: What `load_tables` takes for each job.
        load_tables: Returns the stacked tables of some of `keys`.
        config: The settings, with those of the recording applied.
        track_settings: The tracker's settings.
    """

    labels: list[JobLabel]
    keys: Sequence[int]
    load_tables: Callable[[Sequence[int]], JobTables]
    config: Config
    track_settings: TrackSettings

    @classmethod
    def from_tables(cls, tables: JobTables, recording: Recording, config: Config) -> JobStack:
        """Return the single job on `tables` of `recording`, under `config` and its settings for all tracks."""
        return cls([JobLabel(tables.dataset, recording)], [0], lambda _: tables, config, config.tracks)

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, indices: Sequence[int]) -> JobStack:
        """Return the stack of the jobs at `indices`."""
        return replace(self, labels=[self.labels[k] for k in indices], keys=[self.keys[k] for k in indices])

    def split(self, groups: Iterable[object]) -> list[JobStack]:
        """Return a stack for each distinct value of `groups`, which has one for each job."""
        indices = defaultdict(list)
        for index, group in enumerate(groups):
            indices[group].append(index)
        return [self.select(each) for each in indices.values()]


def is_stackable(tables: JobTables) -> bool:
    """Return whether `tables` hold points with nothing that is resolved for a whole data set."""
    return tables.detections is None and all(
        table.platform is None
        and not (table.coordinates == "boxes" or table.has_3d_boxes)
        and UNSTACKABLE_COLUMNS.isdisjoint(table.frame.columns)
        for table in (tables.truth, tables.tracks)
    )


def assign_stacks(tables: TrackerTables) -> Iterator[int]:
    """Yield the number of the stack of each data set in `tables`. It is negative for one that must be alone."""
    can_stack, stack, row_sum, job_count = is_stackable(tables.select([0])), 0, 0, 0
    for index, name in enumerate(tables.datasets, 1):
        truth_rows, track_rows = tables.truth.get_range(name)[1], tables.tracks.get_range(name)[1]
        has_dropped_rows = tables.truth.has_dropped_rows(name) or tables.tracks.has_dropped_rows(name)
        if has_dropped_rows or not (can_stack and _is_small(truth_rows, track_rows)):
            yield -index
            continue
        if row_sum >= MAX_STACK_ROWS or job_count >= MAX_STACK_DATASETS:
            stack, row_sum, job_count = stack + 1, 0, 0
        row_sum, job_count = row_sum + truth_rows + track_rows, job_count + 1
        yield stack


def _is_small(truth_rows: int, track_rows: int) -> bool:
    return truth_rows > 0 and track_rows > 0 and truth_rows + track_rows <= MAX_STACKED_DATASET_ROWS


def require_same_columns(table: Table) -> None:
    """Raise `MixedStackError` if a column of the stack `table` is null throughout only some of its data sets."""
    if table.stack_offsets is not None:
        has_values = [
            (sum_segments(column.is_not_null().to_numpy(), table.stack_offsets) > 0).tolist()
            for column in table.frame
            if column.has_nulls()
        ]
        require_uniform(list(zip(*has_values, strict=True)))


def combine_stacks(stacks: Iterable[JobStack]) -> Iterator[JobStack]:
    """Yield `stacks`, with the single small jobs among them stacked wherever their settings and columns agree."""
    pending: dict[str, list[tuple[JobStack, JobTables]]] = defaultdict(list)
    row_sum = job_count = 0
    for stack in stacks:
        tables = stack.load_tables(stack.keys) if len(stack) == 1 else None
        if tables is None or (signature := _describe_job(stack, tables)) is None:
            yield stack
            continue
        pending[signature].append((stack, tables))
        row_sum, job_count = row_sum + tables.truth.frame.height + tables.tracks.frame.height, job_count + 1
        if row_sum >= MAX_STACK_ROWS or job_count >= MAX_STACK_DATASETS:
            yield from map(_concatenate_jobs, pending.values())
            pending, row_sum, job_count = defaultdict(list), 0, 0
    yield from map(_concatenate_jobs, pending.values())


def _describe_job(stack: JobStack, tables: JobTables) -> str | None:
    """Return a text that is equal for single jobs that can share a stack, or None if this one cannot be in any."""
    truth, tracks, recording = tables.truth, tables.tracks, stack.labels[0].recording
    if (
        truth.dropped
        or tracks.dropped
        or not (_is_small(truth.frame.height, tracks.frame.height) and is_stackable(tables))
    ):
        return None
    sources = recording.truth, recording.tracks.get(tables.tracker)
    settings = [source and source.settings and source.settings.model_dump(exclude={"path"}) for source in sources]
    layouts = [
        (table.frame.schema, [getattr(table, name) for name in _SHARED_TABLE_FIELDS]) for table in (truth, tracks)
    ]
    return repr((tables.tracker, recording.start, recording.end, settings, layouts))


def _concatenate_jobs(jobs: list[tuple[JobStack, JobTables]]) -> JobStack:
    jobs = sorted(jobs, key=lambda job: job[1].dataset)
    labels, load_tables = [stack.labels[0] for stack, _ in jobs], partial(_stack_tables, [tables for _, tables in jobs])
    return replace(jobs[0][0], labels=labels, keys=range(len(jobs)), load_tables=load_tables)


def _stack_tables(jobs: list[JobTables], indices: Sequence[int]) -> JobTables:
    first, *others = (jobs[index] for index in indices)
    if not others:
        return first

    def concatenate_tables(tables: list[Table]) -> Table:
        offsets = np.cumsum([0, *(table.frame.height for table in tables)])
        return replace(
            tables[0], frame=pl.concat([table.frame for table in tables], rechunk=True), stack_offsets=offsets
        )

    truths, tracks = [job.truth for job in (first, *others)], [job.tracks for job in (first, *others)]
    return replace(first, truth=concatenate_tables(truths), tracks=concatenate_tables(tracks))
