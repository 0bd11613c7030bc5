"""Run the jobs of a plan, except those that an earlier run into the same directory finished."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import batched, chain
from pathlib import Path
from zipfile import ZipFile

from trackassess.config import RATING_SECTIONS, Config
from trackassess.core.errors import AssessError, InputError, LimitError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.progress import report_progress
from trackassess.core.results import JobResult, MergedResults, StackResult
from trackassess.core.table import Role
from trackassess.numerics.jit import Kernel
from trackassess.study.cache import JobCache, compute_cache_key, deserialize_results, open_archive, serialize_results
from trackassess.study.datasets import SplitTable
from trackassess.study.executors import map_unordered
from trackassess.study.inputs import fingerprint_input, fingerprint_platform, get_read_arguments, read_input
from trackassess.study.job import WHOLE, JobReader, JobRunner, JobSettings, Shard
from trackassess.study.manifest import InputRecord, Provenance, RecordingInputs, create_provenance
from trackassess.study.merging import JobSplitter, merge_job_results
from trackassess.study.plan import InputSource, Plan, Recording
from trackassess.study.stacking import JobStack, combine_stacks
from trackassess.study.store import load_result, read_manifest

type CacheSlot = tuple[str, str]  # the names of a recording and a tracker

# With fewer, each tracker is a batch of its own, at the cost of reading the truth again.
MIN_RECORDINGS_PER_WORKER = 4
# Without a cache, a batch has up to this many recordings, so that small ones stack, if each worker still gets enough.
MAX_RECORDINGS_PER_BATCH, MIN_BATCHES_PER_WORKER = 50, 32
ASSUMED_CLUSTER_WORKERS = 16
MAX_LISTED_ERRORS = 10


@dataclass(frozen=True)
class JobBatch:
    """The work of one task: some or all of the trackers on some recordings.

    Attributes:
        recordings: The inputs. With an output directory there is one.
        settings: What to measure.
        cached_keys: By tracker, the cache keys for which results exist. None if there is no output directory.
        serialize: Whether the results will be sent to another process or cached.
        shard: The part of the recording's data sets to assess.
    """

    recordings: Sequence[Recording]
    settings: JobSettings
    cached_keys: dict[str, list[str]] | None
    serialize: bool
    shard: Shard = WHOLE


@dataclass(frozen=True)
class TrackerOutcome:
    """One tracker's part of a batch. With neither `results` nor `error`, its results are cached under `key`."""

    tracker: str
    key: str = ""
    inputs: RecordingInputs = field(default_factory=lambda: RecordingInputs(tracks={}))
    results: bytes | list[StackResult[JobMetadata]] | None = None
    error: str | None = None


def run_jobs(
    plan: Plan, settings: JobSettings, output_directory: Path | None, worker_count: int, scheduler: str | None
) -> tuple[MergedResults, Provenance]:
    """Run the jobs of `plan`.

    Args:
        plan: The recordings.
        settings: What to measure.
        output_directory: Where finished jobs are cached and reused from. With None, the first error stops the run.
        worker_count: The number of local processes.
        scheduler: The address of a Dask scheduler, or None.

    Returns:
        The merged results and their provenance. With `output_directory`, that has the inputs' hashes.
    """
    if output_directory is None and worker_count == 1 and not scheduler:
        return merge_job_results(_run_recordings(plan.recordings, settings)), create_provenance()
    coordinator = _Coordinator(plan, settings, output_directory)
    merged = merge_job_results(coordinator.iter_results(worker_count, scheduler))
    coordinator.raise_errors()
    return merged, coordinator.provenance


def run_batch(batch: JobBatch) -> list[TrackerOutcome]:
    """Run `batch` on a worker. With an output directory, invalid input is an outcome and not an exception."""
    if batch.cached_keys is None:
        return [
            TrackerOutcome(
                "", results=serialize_results(_run_recordings(batch.recordings, batch.settings, batch.shard))
            )
        ]
    try:
        return list(_run_uncached_jobs(batch, batch.cached_keys))
    except (InputError, LimitError) as error:
        return [TrackerOutcome(tracker, error=str(error)) for tracker in batch.cached_keys]


def _run_recordings(
    recordings: Sequence[Recording], settings: JobSettings, shard: Shard = WHOLE
) -> Iterator[StackResult[JobMetadata]]:
    def iter_stacks() -> Iterator[JobStack]:
        is_first = True
        for recording in recordings:
            reader = JobReader(recording, settings.config)
            for tracker, source in recording.tracks.items():
                stacks = reader.read_stacks(tracker, source, shard)
                if is_first and len(stacks) == 1 == len(stacks[0]):  # the first job predicts the others
                    tables = stacks[0].load_tables(stacks[0].keys)
                    row_count = tables.truth.frame.height + tables.tracks.frame.height
                    Kernel.expect_rows(row_count * sum(len(each.tracks) for each in recordings))
                is_first = False
                yield from stacks

    return JobRunner(settings).run_stacks(combine_stacks(iter_stacks()) if len(recordings) > 1 else iter_stacks())


def _run_uncached_jobs(batch: JobBatch, cached_keys: dict[str, list[str]]) -> Iterator[TrackerOutcome]:
    (recording,), runner = batch.recordings, JobRunner(batch.settings)
    config = recording.apply_platform(batch.settings.config)

    def hash_input(source: InputSource, role: Role, tracker: str = "") -> tuple[InputSource, InputRecord]:
        return fingerprint_input(source, role, *get_read_arguments(source, role, config, tracker))

    platform, platform_record = fingerprint_platform(recording.platform, config) if recording.platform else (None, None)
    truth, truth_record = hash_input(recording.truth, "truth")
    detections, detections_record = (
        hash_input(recording.detections, "detections") if recording.detections else (None, None)
    )
    reader = JobReader(replace(recording, truth=truth, detections=detections, platform=platform), batch.settings.config)
    for tracker, source in recording.tracks.items():
        try:
            tracks, tracks_record = hash_input(source, "tracks", tracker)
            inputs = RecordingInputs(truth=truth_record, tracks={tracker: tracks_record}, detections=detections_record)
            if platform_record:
                inputs["platform"] = platform_record
            outcome = TrackerOutcome(tracker, compute_cache_key(inputs, _list_key_settings(batch, tracker)), inputs)
            if outcome.key not in cached_keys[tracker]:
                results = runner.run_stacks(reader.read_stacks(tracker, tracks, batch.shard))
                outcome = replace(outcome, results=serialize_results(results) if batch.serialize else list(results))
            yield outcome
        except (InputError, LimitError) as error:
            yield TrackerOutcome(tracker, error=str(error))


def _list_key_settings(batch: JobBatch, tracker: str) -> list[object]:
    """Return the settings that determine the results of `tracker`: not the rating's, nor other trackers'."""
    (recording,), explicit = batch.recordings, batch.settings.config.dump_explicit()
    sources = (recording.truth, recording.tracks[tracker], recording.detections, recording.platform)
    return [
        {key: value for key, value in explicit.items() if key not in (*RATING_SECTIONS, "trackers")},
        explicit.get("trackers", {}).get(tracker),
        explicit.get("verdict", {}).get("thresholds"),  # each job associates again at these
        [
            source and source.settings and source.settings.model_dump(mode="json", exclude_unset=True)
            for source in sources
        ],
        [recording.name, recording.clutter, recording.start, recording.end, recording.recording, recording.selection],
        [batch.settings.family_fingerprints, batch.settings.keep_row_tables],
    ]


class _Coordinator:
    """Distributes batches and collects their results. Finished jobs stay cached until the result is stored."""

    def __init__(self, plan: Plan, settings: JobSettings, output_directory: Path | None) -> None:
        self._plan, self._settings, self._directory = plan, settings, output_directory
        self._cache = JobCache(output_directory)
        manifest = read_manifest(output_directory) if output_directory else None
        self._stored_keys = manifest.provenance.get("job_keys", {}) if manifest else {}
        self._reopen_archive = lru_cache(len(plan.recordings[0].tracks))(self._open_cached_archive)
        self._errors: set[str] = set()
        self.provenance = create_provenance() | {
            "inputs": {recording.name: {"tracks": {}} for recording in plan.recordings},
            "job_keys": {recording.name: {} for recording in plan.recordings},
            "reused_jobs": 0,
        }

    def iter_results(self, worker_count: int, scheduler: str | None) -> Iterator[StackResult[JobMetadata]]:
        batches = self._create_batches(ASSUMED_CLUSTER_WORKERS if scheduler else worker_count, bool(scheduler))
        noun = "data sets" if len(batches) == len(self._plan.recordings) else "tasks"
        shards: dict[CacheSlot, list[TrackerOutcome]] = defaultdict(list)
        for index, outcomes in map_unordered(run_batch, batches, worker_count, scheduler, noun, _describe_batch):
            name, shard_count = batches[index].recordings[0].name, batches[index].shard.total
            for outcome in outcomes:
                if outcome.error:
                    self._errors.add(outcome.error)
                elif self._directory is None:
                    yield from _deserialize_outcome(outcome)
                else:
                    shards[name, outcome.tracker].append(outcome)
                    if len(shards[name, outcome.tracker]) == shard_count:
                        whole = _join_shards(shards.pop((name, outcome.tracker)))
                        self._record_outcome(name, whole)
                        yield from self._load_outcome(name, whole)

    def raise_errors(self) -> None:
        if not self._errors:
            return
        lines = sorted(self._errors)[:MAX_LISTED_ERRORS]
        if len(self._errors) > len(lines):
            lines.append(f"There are {len(self._errors) - len(lines):,} more errors.")
        if finished_count := sum(map(len, self.provenance["job_keys"].values())):
            lines.append(
                f"No verdict is given on unequal data. The other jobs ({finished_count:,}) are cached in "
                f"{self._directory}: correct the input, and the same command runs only the remaining jobs."
            )
        raise InputError("\n".join(lines))

    def _create_batches(self, worker_count: int, is_remote: bool) -> list[JobBatch]:
        recordings = sorted(self._plan.recordings, key=lambda recording: recording.name)  # the order of the merge
        if is_remote:
            recordings = [recording.with_base_directory(os.getcwd()) for recording in recordings]
        if worker_count > 1 and len(recordings) < worker_count * MIN_RECORDINGS_PER_WORKER:
            recordings = [part for recording in recordings for part in _split_by_tracker(recording)]
        shard_counts = [1] * len(recordings)
        if len(recordings) < worker_count:
            max_count = math.ceil(worker_count / len(recordings))
            shard_counts = [min(_count_datasets(each, self._settings.config), max_count) for each in recordings]
        if self._directory is None and (size := len(recordings) // (worker_count * MIN_BATCHES_PER_WORKER)) > 1:
            groups = batched(recordings, min(size, MAX_RECORDINGS_PER_BATCH), strict=False)
            return [JobBatch(group, self._settings, None, True) for group in groups]
        serialize = is_remote or self._directory is None or sum(shard_counts) > 1 or len(recordings[0].tracks) > 1
        return [
            JobBatch([recording], self._settings, self._get_cached_keys(recording), serialize, Shard(number, count))
            for recording, count in zip(recordings, shard_counts, strict=True)
            for number in range(count)
        ]

    def _get_cached_keys(self, recording: Recording) -> dict[str, list[str]] | None:
        if self._directory is None:
            return None
        stored_keys = self._stored_keys.get(recording.name, {}) if self._stored_jobs else {}
        return {
            tracker: [key for key in (stored_keys.get(tracker), self._cache.get_key((recording.name, tracker))) if key]
            for tracker in recording.tracks
        }

    def _record_outcome(self, recording_name: str, outcome: TrackerOutcome) -> None:
        inputs = self.provenance["inputs"]
        tracks = inputs[recording_name]["tracks"] | outcome.inputs["tracks"]
        inputs[recording_name] = outcome.inputs | {"tracks": dict(sorted(tracks.items()))}
        self.provenance["job_keys"][recording_name][outcome.tracker] = outcome.key
        self.provenance["reused_jobs"] += outcome.results is None

    def _load_outcome(self, recording_name: str, outcome: TrackerOutcome) -> Iterator[StackResult[JobMetadata]]:
        slot = recording_name, outcome.tracker
        reopen_archive = partial(self._reopen_archive, slot, outcome.key)
        if isinstance(outcome.results, list):
            yield from outcome.results
        elif outcome.results is not None:
            self._cache.put(slot, outcome.key, outcome.results)
            yield from deserialize_results(open_archive(outcome.results), reopen_archive)
        elif self._stored_jobs and self._stored_keys.get(recording_name, {}).get(outcome.tracker) == outcome.key:
            yield from (StackResult.from_job(read_job()) for read_job in self._stored_jobs[slot])
        else:
            yield from deserialize_results(reopen_archive(), reopen_archive)

    def _open_cached_archive(self, slot: CacheSlot, key: str) -> ZipFile:
        data = self._cache.get(slot, key)
        if data is None:
            raise InputError(f"The job cache in {self._directory} changed during the run. Run the command again.")
        return open_archive(data)

    @cached_property
    def _stored_jobs(self) -> dict[CacheSlot, list[Callable[[], JobResult[JobMetadata]]]]:
        """Readers for the jobs of the result in the output directory. A damaged result has none."""
        readers: dict[CacheSlot, list[Callable[[], JobResult[JobMetadata]]]] = defaultdict(list)
        if self._directory and self._stored_keys:
            report_progress("Reading the jobs that are already stored")
            try:
                merged = load_result(self._directory).merged
                splitter = JobSplitter(merged)
            except InputError:
                return {}
            for index, job in enumerate(merged.jobs):
                readers[job["inputs"], job["tracker"]].append(partial(splitter.read_job, index))
        return readers


def _split_by_tracker(recording: Recording) -> list[Recording]:
    """Return one recording for each tracker, unless each would download the truth or the detections again."""
    if any(source and source.is_url for source in (recording.truth, recording.detections)):
        return [recording]
    return [replace(recording, tracks={name: source}) for name, source in recording.tracks.items()]


def _count_datasets(recording: Recording, config: Config) -> int:
    """Return the number of data sets in the first tracks of `recording`; 1 if they cannot be read twice, or at all."""
    tracker, source = next(iter(recording.tracks.items()))
    if source.location and not Path(source.location).is_file():
        return 1
    try:
        arguments = get_read_arguments(source, "tracks", recording.apply_platform(config), tracker)
        return len(SplitTable(read_input(source, "tracks", *arguments)).ranges)
    except AssessError:  # its job reports it
        return 1


def _deserialize_outcome(outcome: TrackerOutcome) -> Iterator[StackResult[JobMetadata]]:
    assert isinstance(outcome.results, bytes)
    archive = open_archive(outcome.results)
    return deserialize_results(archive, lambda: archive)


def _join_shards(outcomes: list[TrackerOutcome]) -> TrackerOutcome:
    """Return the outcome of a tracker on a whole recording, from the `outcomes` of its shards."""
    first, *others = outcomes
    if any(other.key != first.key for other in others):
        raise InputError(f"An input of '{first.tracker}' changed while it was read. Run again once it is complete.")
    if not others or first.results is None:
        return first
    return replace(first, results=serialize_results(chain.from_iterable(map(_deserialize_outcome, outcomes))))


def _describe_batch(batch: JobBatch) -> str:
    first, *others = batch.recordings
    if others:
        return f"the data sets '{first.name}' to '{others[-1].name}'"
    return f"data set '{first.name}' ({', '.join(first.tracks)})"
