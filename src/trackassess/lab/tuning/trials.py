"""Run a tracker under one set of parameters on every data set of a study, and assess its tracks."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median_low

import numpy as np
import polars as pl

from trackassess.config import Config, merge_source_settings
from trackassess.config.evaluation import TrackSettings
from trackassess.config.source import SourceSettings
from trackassess.core.errors import AssessError, InputError
from trackassess.core.files import hash_file
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import StackResult
from trackassess.io import read_table
from trackassess.lab.blackbox import Command, PickledTracker
from trackassess.lab.reference import assign_scans
from trackassess.lab.trackers import Tracker, prepare_detections, run_tracker
from trackassess.lab.tuning.search import Parameters
from trackassess.study.cache import JobCache, compute_cache_key, deserialize_results, open_archive, serialize_results
from trackassess.study.executors import map_unordered
from trackassess.study.inputs import JobTables, RecordingReader, read_input
from trackassess.study.job import JobRunner, JobSettings
from trackassess.study.plan import InputSource, Recording
from trackassess.study.stacking import JobStack

type Jobs = list[StackResult[JobMetadata]]

TIME_BLOCK_COUNT = 10
MIN_BLOCK_STEPS = 5
MAX_STEP_RATIO = 1.05  # between the scan periods of two data sets that share one step length


@dataclass(frozen=True)
class TuningDataset:
    """One data set's truth and detections, in the local frame.

    Attributes:
        tables: The truth, with the detections in place of the tracks.
        parts: What is assessed of each run: the whole data set, or blocks of its time.
        group: The name of the recording, which is never split between folds.
    """

    tables: JobTables
    parts: tuple[Recording, ...]
    group: str

    def compute_fingerprint(self) -> str:
        """Return a hash of the rows and the parts."""
        hashes = (table.frame.hash_rows().to_numpy().tobytes() for table in (self.tables.truth, self.tables.tracks))
        return hashlib.sha256(b"".join(hashes) + repr(self.parts).encode()).hexdigest()


@dataclass(frozen=True)
class TrialRun:
    """One run of the tracker, as it is sent to a worker. `settings.config.filter` holds its parameters."""

    dataset: TuningDataset
    tracker: Tracker
    settings: JobSettings
    time_limit: float


def load_datasets(recordings: Iterable[Recording], config: Config) -> list[TuningDataset]:
    """Read the truth and the detections of `recordings` under `config`, once for all trials."""
    datasets = []
    for recording in recordings:
        assert recording.detections
        settings = merge_source_settings(config.detections, recording.detections.settings)
        detections = read_input(recording.detections, "detections", settings, config, "the detections")
        # As tracks, the detections are moved to the truth's frame and split into its data sets.
        reading = config.model_copy(
            update={
                "truth": merge_source_settings(config.truth, recording.truth.settings),
                "tracks": TrackSettings(**settings.model_dump(exclude_unset=True)),
            }
        )
        reader = RecordingReader(replace(recording, detections=None), reading)
        for tables in reader.iter_job_tables("detections", InputSource(detections)):
            tables = replace(tables, tracks=replace(tables.tracks, frame=prepare_detections(tables.tracks, config)))
            truth = InputSource(None, recording.truth.settings)
            part = replace(recording, name=tables.dataset, truth=truth, tracks={}, detections=None)
            spawned_from = tables.truth.frame.get_column("recording", default=pl.Series([])).drop_nulls().to_list()[:1]
            datasets.append(TuningDataset(tables, (part,), recording.recording or [*spawned_from, part.name][0]))
    return datasets


def infer_step_seconds(datasets: Sequence[TuningDataset], config: Config) -> float:
    """Return the step length in `config`, or else the scan period that the detections of `datasets` share."""
    periods = {d.tables.dataset: assign_scans(d.tables.tracks.frame, config.sensor)[1] for d in datasets}
    shortest, longest = (select(periods, key=periods.__getitem__) for select in (min, max))
    if periods[longest] > MAX_STEP_RATIO * periods[shortest]:
        raise InputError(
            f"The detections come each {periods[shortest]:g} s in '{shortest}' but each {periods[longest]:g} s in "
            f"'{longest}'. All trials are scored on the same steps: set step_seconds under [sensor]."
        )
    return config.sensor.step_seconds or float(f"{median_low(periods.values()):.6g}")


def split_time_blocks(datasets: Sequence[TuningDataset], config: Config) -> list[TuningDataset]:
    """Cut the time span of `datasets`, which are one recording, into blocks of whole steps of `config`."""
    step, times = (
        config.sensor.step_seconds or 1.0,
        pl.concat(d.tables.truth.frame["time"] for d in datasets).to_numpy(),
    )
    whole = datasets[0].parts[0]
    start = next(time for time in (whole.start, config.start, float(times.min())) if time is not None)
    end = next(time for time in (whole.end, config.end, float(times.max())) if time is not None)
    step_count = round((end - start) / step) + 1
    block_count = min(TIME_BLOCK_COUNT, step_count // MIN_BLOCK_STEPS)
    if block_count < 2:
        raise InputError(f"The recording has {step_count} steps, too few to hold any out. Add more data.")
    edges = (start + step * np.rint(np.linspace(0, step_count, block_count + 1))).tolist()
    spans = [(edges[index], edges[index + 1] - step / 2) for index in range(block_count)]
    return [
        replace(
            dataset,
            parts=tuple(
                replace(
                    dataset.parts[0],
                    name=f"{dataset.tables.dataset}, block {index}",
                    start=first,
                    end=last,
                    recording=f"block {index}",
                )
                for index, (first, last) in enumerate(spans)
            ),
        )
        for dataset in datasets
    ]


class TrialRunner:
    """Runs trials on the present executors, and keeps each finished run in a cache.

    Args:
        datasets: The data on which every trial runs.
        tracker: The tracker.
        settings: The settings and metric families of the assessment.
        cache: Where finished runs are kept.
        time_limit: Seconds for one run of a user's tracker.
        worker_count: The number of local processes.
        scheduler: The address of a Dask scheduler, or None.
    """

    def __init__(
        self,
        datasets: Sequence[TuningDataset],
        tracker: Tracker,
        settings: JobSettings,
        cache: JobCache,
        time_limit: float,
        worker_count: int,
        scheduler: str | None,
    ) -> None:
        for dataset in datasets:
            settings.check_sigma(dataset.tables)
        self._datasets, self._tracker, self._settings, self._cache = datasets, tracker, settings, cache
        self._time_limit = time_limit
        self._map = partial(map_unordered, worker_count=worker_count, scheduler=scheduler)
        config = settings.config.model_dump(mode="json", exclude={"tune"})
        common = [_fingerprint_tracker(tracker), config, settings.families, settings.family_fingerprints]
        self._keys = [compute_cache_key(common, dataset.compute_fingerprint()) for dataset in datasets]
        self.reused_run_count = 0

    def run_trials(self, trials: Sequence[Parameters], description: str) -> list[Jobs | str]:
        """Return for each of `trials` its jobs on all data sets, or else why the tracker failed.

        `description` names the trials in progress messages.
        """
        slots = [(parameters, index) for parameters in trials for index in range(len(self._datasets))]
        outcomes: list[bytes | str | None] = [self._cache.get(slot, self._keys[slot[1]]) for slot in slots]
        pending = [index for index, outcome in enumerate(outcomes) if outcome is None]
        self.reused_run_count += len(slots) - len(pending)
        runs = [self._build_run(*slots[index]) for index in pending]
        for run_index, outcome in self._map(_run_trial, runs, plural_noun=f"runs of {description}"):
            index = pending[run_index]
            outcomes[index] = outcome
            if isinstance(outcome, bytes):  # a failure may be transient, so it is never cached
                self._cache.put(slots[index], self._keys[slots[index][1]], outcome)
        count = len(self._datasets)
        return [_collect_jobs(outcomes[first : first + count]) for first in range(0, len(slots), count)]

    def _build_run(self, parameters: Parameters, dataset_index: int) -> TrialRun:
        config = self._settings.config
        settings = replace(self._settings, config=config.model_copy(update={"filter": config.filter | parameters}))
        return TrialRun(self._datasets[dataset_index], self._tracker, settings, self._time_limit)


def _run_trial(run: TrialRun) -> bytes | str:
    """Return the serialised jobs, or the cause of a failure."""
    tables = run.dataset.tables

    def iter_jobs() -> Iterator[StackResult[JobMetadata]]:
        rows = run_tracker(run.tracker, tables.tracks.frame, run.settings.config, run.time_limit)
        tracks = read_table(rows, "tracks", SourceSettings(), Config(), "the tracker's output")
        for part in run.dataset.parts:
            job_tables = replace(tables, dataset=part.name, tracker="trial", tracks=tracks)
            stack = JobStack.from_tables(job_tables, part, part.apply_platform(run.settings.config))
            yield from JobRunner(run.settings).run_stacks([stack])

    try:
        return serialize_results(iter_jobs())
    except AssessError as error:
        return f"{str(error).rstrip('.')}, on the data set {tables.dataset}"


def _collect_jobs(outcomes: Sequence[bytes | str | None]) -> Jobs | str:
    jobs: Jobs = []
    for outcome in outcomes:
        if not isinstance(outcome, bytes):
            return str(outcome)
        jobs += deserialize_results(open_archive(outcome), partial(open_archive, outcome))
    return jobs


def _fingerprint_tracker(tracker: Tracker) -> list[str]:
    """Describe a tracker by its name and by the content of the files that the name refers to."""
    if isinstance(tracker, PickledTracker):
        return [hashlib.sha256(tracker.data).hexdigest()]
    words = list(tracker.arguments) if isinstance(tracker, Command) else [tracker.rpartition(":")[0], tracker]
    paths = [path for path in map(Path, words) if path.is_file()]
    return [*words, *map(hash_file, paths[:2])]  # the program and its script; a later file may be its log
