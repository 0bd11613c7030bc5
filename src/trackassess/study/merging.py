"""Merge job results as they arrive and split them again, in bounded memory; check that they are comparable."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.timeline import MAX_DRIFT_STEPS, PERIOD_TOLERANCE
from trackassess.config import Config
from trackassess.core.errors import InputError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import (
    FALLBACK_STEP_SOURCES,
    JOB_KEY_COLUMNS,
    JobResult,
    MergedResults,
    StackResult,
    collect_query,
    get_job_key,
    select_self_timed_jobs,
)
from trackassess.core.stacks import StackedTable
from trackassess.core.surveillance import SURVEILLANCE_METRICS, TIMING_METRICS
from trackassess.numerics.jit import Ints

STACKS_PER_CHUNK = 128  # a small frame has a large overhead, so frames are concatenated as they arrive
JOBS_PER_CHUNK = 8192
JOBS_PER_BATCH, ROWS_PER_BATCH = 1024, 4_000_000  # bounds on one written part of a table
ROWS_PER_BLOCK = 65_536  # in one row group of a stored table

type RowTableBuilder = tuple[list[JobMetadata], Callable[[], StackedTable]]  # the jobs of a stack, and its table


class _Chunk(NamedTuple):
    """The rows of some jobs in one table."""

    rows: pl.DataFrame | bytes  # compressed after the first chunk, since the summary reads few tables
    arrival_indices: list[int]  # of the jobs
    row_counts: Ints  # of the jobs


def merge_job_results(results: Iterable[StackResult[JobMetadata]]) -> MergedResults:
    """Merge `results`. Their order has no effect."""
    arrived_jobs: list[JobMetadata] = []
    chunks: dict[str, list[_Chunk]] = defaultdict(list)
    builders: dict[str, list[RowTableBuilder]] = defaultdict(list)
    for group in _group_results(results):
        tables: dict[str, list[tuple[range, StackedTable]]] = defaultdict(list)
        for result in group:
            for name, table in result.tables.items():
                tables[name].append((range(len(arrived_jobs), len(arrived_jobs) + len(result.metadata)), table))
            for name, build_table in result.row_tables.items():
                builders[name].append((result.metadata, build_table))
            arrived_jobs += result.metadata
        for name, parts in tables.items():
            rows = _concatenate_frames(table.rows for _, table in parts)
            content = rows.write_ipc_stream(None, compression="zstd").getvalue() if chunks[name] else rows
            arrival_indices = [index for indices, _ in parts for index in indices]
            row_counts = np.concatenate([table.offsets[1:] - table.offsets[:-1] for _, table in parts])
            chunks[name].append(_Chunk(content, arrival_indices, row_counts))

    order = sorted(range(len(arrived_jobs)), key=lambda index: get_job_key(arrived_jobs[index]))
    sorted_indices, jobs = np.argsort(order).astype(np.uint32), [arrived_jobs[index] for index in order]
    merged = MergedResults(jobs, {}, row_table_names=frozenset(builders))
    merged.batches |= {name: partial(_iter_chunk_batches, chunks[name], sorted_indices, jobs) for name in chunks}
    merged.batches |= {name: partial(_iter_row_table_batches, builders[name]) for name in builders}
    merged.sources |= {name: partial(_concatenate_batches, merged.batches[name]) for name in sorted(merged.batches)}
    unify_truthless_spans(merged)
    return merged


def _group_results(results: Iterable[StackResult[JobMetadata]]) -> Iterator[list[StackResult[JobMetadata]]]:
    group: list[StackResult[JobMetadata]] = []
    job_count = 0
    for result in results:
        group.append(result)
        job_count += len(result.metadata)
        if len(group) == STACKS_PER_CHUNK or job_count >= JOBS_PER_CHUNK:
            yield group
            group, job_count = [], 0
    yield group


class JobSplitter:
    """The inverse of `merge_job_results`. It reads only the requested rows, and is fastest in job order.

    Args:
        merged: The results to split.
        excluded_tables: The names of tables to omit.
    """

    def __init__(self, merged: MergedResults, excluded_tables: Container[str] = ()) -> None:
        self._merged = merged
        names = [name for name in merged.sources if name not in excluded_tables]
        index_by_key = {get_job_key(job): index for index, job in enumerate(merged.jobs)}
        self._offsets = {name: _compute_job_offsets(merged.scan_table(name), index_by_key) for name in names}
        self._block_readers = {name: lru_cache(2)(partial(self._read_rows, name)) for name in names}

    def read_job(self, job_index: int) -> JobResult[JobMetadata]:
        """Return the result of `merged.jobs[job_index]`."""
        names, row_table_names = self._offsets, self._merged.row_table_names
        return JobResult(
            self._merged.jobs[job_index],
            {name: self._read_job_rows(name, job_index) for name in names if name not in row_table_names},
            {name: partial(self._read_job_rows, name, job_index) for name in names if name in row_table_names},
        )

    def _read_job_rows(self, name: str, job_index: int) -> pl.DataFrame:
        start, stop = self._offsets[name][job_index : job_index + 2].tolist()
        block_start = start - start % ROWS_PER_BLOCK
        if stop <= block_start + ROWS_PER_BLOCK:
            return self._block_readers[name](block_start, ROWS_PER_BLOCK).slice(start - block_start, stop - start)
        return self._read_rows(name, start, stop - start)

    def _read_rows(self, name: str, start: int, row_count: int) -> pl.DataFrame:
        return collect_query(self._merged.scan_table(name).drop(JOB_KEY_COLUMNS).slice(start, row_count))


def _iter_chunk_batches(chunks: list[_Chunk], sorted_indices: Ints, jobs: list[JobMetadata]) -> Iterator[pl.DataFrame]:
    """Yield a table in job order. Jobs arrive nearly sorted, so each batch reads few of the `chunks`."""
    chunk_job_indices = [sorted_indices[chunk.arrival_indices] for chunk in chunks]
    for start in range(0, len(jobs), JOBS_PER_BATCH):
        frames, index_arrays = [], []
        for chunk, job_indices in zip(chunks, chunk_job_indices, strict=True):
            in_batch = (start <= job_indices) & (job_indices < start + JOBS_PER_BATCH)
            if in_batch.any():
                frame = pl.read_ipc_stream(chunk.rows) if isinstance(chunk.rows, bytes) else chunk.rows
                frames.append(frame if in_batch.all() else frame.filter(np.repeat(in_batch, chunk.row_counts)))
                index_arrays.append(np.repeat(job_indices[in_batch] - start, chunk.row_counts[in_batch]))
        if frames:
            frame, row_job_indices = _concatenate_frames(frames), np.concatenate(index_arrays)
            if (row_job_indices[1:] < row_job_indices[:-1]).any():
                order = np.argsort(row_job_indices, kind="stable")
                frame, row_job_indices = frame[order], row_job_indices[order]
            yield _prepend_job_keys(jobs[start : start + JOBS_PER_BATCH], row_job_indices, frame)


def _iter_row_table_batches(builders: list[RowTableBuilder]) -> Iterator[pl.DataFrame]:
    jobs: list[JobMetadata] = []
    frames: list[pl.DataFrame] = []
    row_count, tables = 0, {}  # the table of each stack is kept until its last job
    entries = [(get_job_key(job), stack, k) for stack, (each, _) in enumerate(builders) for k, job in enumerate(each)]
    remaining_counts = Counter(stack for _, stack, _ in entries)
    for built_count, (_, stack, index) in enumerate(sorted(entries), 1):
        stack_jobs, build_table = builders[stack]
        if stack not in tables:
            tables[stack] = build_table()
        jobs.append(stack_jobs[index])
        frames.append(tables[stack].select_dataset(index))
        remaining_counts[stack] -= 1
        if not remaining_counts[stack]:
            del tables[stack]
        row_count += frames[-1].height
        if row_count >= ROWS_PER_BATCH or len(jobs) == JOBS_PER_BATCH or built_count == len(entries):
            row_job_indices = np.repeat(np.arange(len(jobs), dtype=np.uint32), [frame.height for frame in frames])
            yield _prepend_job_keys(jobs, row_job_indices, _concatenate_frames(frames))
            jobs, frames, row_count = [], [], 0


def _concatenate_batches(iter_batches: Callable[[], Iterator[pl.DataFrame]]) -> pl.DataFrame:
    return _concatenate_frames(iter_batches())


def _concatenate_frames(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    first, *others = frames
    return pl.concat([first, *others], how="diagonal", rechunk=True) if others else first


def _prepend_job_keys(jobs: list[JobMetadata], row_job_indices: Ints, frame: pl.DataFrame) -> pl.DataFrame:
    keys = pl.DataFrame([get_job_key(job) for job in jobs], JOB_KEY_COLUMNS, orient="row")
    return keys[row_job_indices].hstack(frame)


def _compute_job_offsets(table: pl.LazyFrame, index_by_key: dict[tuple[str, str], int]) -> Ints:
    """Return `offsets` such that the rows of job k in `table` are `offsets[k]:offsets[k + 1]`."""
    row_counts = np.zeros(len(index_by_key) + 1, dtype=np.int64)
    for dataset, tracker, row_count in collect_query(table.group_by(JOB_KEY_COLUMNS).len()).iter_rows():
        row_counts[index_by_key[dataset, tracker] + 1] = row_count
    return np.cumsum(row_counts)


def unify_truthless_spans(merged: MergedResults) -> None:
    """Set the duration of each data set in `merged` that has no truth to the span of all trackers' rows.

    Over its own rows alone, a tracker with one brief false track would have the highest false track rate.
    """
    for jobs in merged.group_jobs_by_dataset():
        if times := [time for job in jobs for time in job.get("truthless_span") or ()]:
            step_seconds = select_self_timed_jobs(jobs)[0]["step_seconds"]
            for job in jobs:
                job["duration"] = (round((max(times) - min(times)) / step_seconds) + 1) * step_seconds


def check_comparable(merged: MergedResults) -> None:
    """Raise `InputError` unless all trackers in `merged` have the same data sets, axes and step lengths."""
    job_counts, trackers = Counter(map(get_job_key, merged.jobs)), merged.trackers
    for dataset in merged.datasets:
        for tracker in trackers:
            if job_counts[dataset, tracker] > 1:
                raise InputError(f"Two data sets are called '{dataset}'. Give each a unique name.")
            if not job_counts[dataset, tracker]:
                raise InputError(
                    f"Tracker '{tracker}' has no tracks for data set '{dataset}'. "
                    "Trackers are compared only on the same data."
                )

    first_job = merged.jobs[0]
    for job in merged.jobs:
        if (job["space"], job["sigma"]) != (first_job["space"], first_job["sigma"]):
            raise InputError(
                f"{_describe_axes(first_job)} but {_describe_axes(job)}. "
                "Say which to use, such as with sigma = { x = 10, y = 10 } under [sensor]."
            )

    for jobs in merged.group_jobs_by_dataset():
        _require_sensor_paths(jobs)
        periods = [
            (job["step_seconds"], job["tracker"]) for job in jobs if job["step_source"] not in FALLBACK_STEP_SOURCES
        ]
        if periods and max(periods)[0] > min(periods)[0] * (1 + PERIOD_TOLERANCE):
            (min_period, fastest), (max_period, slowest) = min(periods), max(periods)
            raise InputError(
                f"In data set '{jobs[0]['dataset']}', '{fastest}' reports every {min_period:g} s "
                f"and '{slowest}' every {max_period:g} s. "
                "Give --step-seconds, or step_seconds under [sensor], with the sensor's period."
            )


def _require_sensor_paths(jobs: Sequence[JobMetadata]) -> None:
    """Reject `jobs` on one data set of which some are measured from a moving sensor and others from a fixed one."""
    moving = [f"'{job['tracker']}'" for job in jobs if job.get("depends_on_sensor_path")]
    if moving and len(moving) < len(jobs):
        raise InputError(
            f"In data set '{jobs[0]['dataset']}', only {', '.join(moving)} gives the sensor's path. Set platform under "
            "[sensor], so that it applies to all trackers. It may name a file with own-position columns."
        )


def _describe_axes(job: JobMetadata) -> str:
    return f"'{job['tracker']}' on '{job['dataset']}' has {len(job['sigma'])} axes ({job['space']})"


def check_requirement_steps(merged: MergedResults, config: Config) -> None:
    """Raise `InputError` if a requirement in `config` would depend on a long step that a tracker in `merged` set."""
    for job in merged.jobs:
        step, truth_period = job["step_seconds"], job.get("truth_period")
        if job["step_source"] != "tracks" or not truth_period or step <= MAX_DRIFT_STEPS * truth_period * (1 + 1e-6):
            continue
        for name, requirement in config.requirements.items():
            if requirement.metric in SURVEILLANCE_METRICS and (
                requirement.metric not in TIMING_METRICS
                or config.get_report_parameters(requirement.zone).update_seconds
            ):
                continue
            if job["tracker"] in (requirement.trackers or [job["tracker"]]):
                raise InputError(
                    f"requirements.{name}: in data set '{job['dataset']}', '{job['tracker']}' reports every "
                    f"{step:g} s and the truth every {truth_period:g} s. A requirement cannot rest on a "
                    "period that the tracker chose. Assess with --step-seconds, or step_seconds under "
                    "[sensor], set to the sensor's period."
                )
