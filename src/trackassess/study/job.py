"""Run jobs. A job assesses one tracker on one data set, and small ones run as a stack."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from trackassess.alignment.scene import Scene, align_scene, select_box_space_type
from trackassess.config import Config, merge_source_settings
from trackassess.core.errors import AssessError, SettingsError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.parallel import map_parallel
from trackassess.core.progress import report_progress
from trackassess.core.results import FALLBACK_STEP_SOURCES, StackResult
from trackassess.core.stacks import MAX_DIAGNOSED_DATASETS, MixedStackError, StackedTable, require_uniform
from trackassess.metrics.candidate_tables import CANDIDATE_TABLES, compute_step_share
from trackassess.metrics.family import Family, Job, can_measure_stacks, measure_family, needs_sigma
from trackassess.metrics.rating.row_tables import tabulate_associations, tabulate_detections, tabulate_truth_rows
from trackassess.metrics.registry import check_metric_names, fingerprint_families, get_family
from trackassess.metrics.standard import group_families
from trackassess.study.diagnosis import MAX_RESCORED_ROWS, diagnose_job, find_lossy_datasets, sample_job_residuals
from trackassess.study.format_rules import apply_box_rules, check_format_effect
from trackassess.study.inputs import JobTables, RecordingReader
from trackassess.study.metadata import build_job_metadata
from trackassess.study.plan import InputSource, Recording
from trackassess.study.selection import MAX_SAMPLE_DATASETS, MAX_UNSAMPLED_DATASETS, select_evenly
from trackassess.study.stacking import JobLabel, JobStack, assign_stacks, require_same_columns
lazy from trackassess.comparison.thresholds import measure_thresholds
lazy from trackassess.diagnostics.alignment import suggest_sigma


@dataclass(frozen=True)
class JobSettings:
    """What to measure in each job.

    Attributes:
        config: The assessment's settings.
        families: The names of the metric families.
        keep_row_tables: Whether to keep the tables that have a row for each input row.
        explained_recordings: Those whose sampled data sets keep HOTA's row tables even without `keep_row_tables`.
        rescores_losses: Whether a diagnosis of lost rows scores its next steps. Only one data set's are shown.
    """

    config: Config
    families: tuple[str, ...]
    keep_row_tables: bool = False
    rescores_losses: bool = False
    explained_recordings: frozenset[str] = frozenset()
    # Resolved in the parent process, since a worker's registry lacks the families registered at run time.
    resolved_families: tuple[Family, ...] = field(init=False)
    family_fingerprints: list[str] = field(init=False)

    def __post_init__(self) -> None:
        check_metric_names(self.config)
        object.__setattr__(self, "resolved_families", tuple(map(get_family, self.families)))
        object.__setattr__(self, "family_fingerprints", fingerprint_families(self.families))

    def check_sigma(self, tables: JobTables) -> None:
        """Raise `SettingsError` if the families need a sigma for `tables`, and the settings have none."""
        if not self.config.standard.cutoff or any(map(needs_sigma, self.resolved_families)):
            require_sigma(tables, self.config)


class Shard(NamedTuple):
    """Part `number` of `total` equal parts of the data sets in a recording's `dataset` column."""

    number: int
    total: int

    def select[T](self, items: list[T]) -> list[T]:
        """Return this part of `items`."""
        return items[len(items) * self.number // self.total : len(items) * (self.number + 1) // self.total]


WHOLE = Shard(0, 1)


class JobReader:
    """Reads the jobs of `recording` under `config`."""

    def __init__(self, recording: Recording, config: Config) -> None:
        config = recording.apply_platform(config)
        if recording.truth.settings:
            config = config.model_copy(update={"truth": merge_source_settings(config.truth, recording.truth.settings)})
        self._recording, self._config, self._reader = recording, config, RecordingReader(recording, config)

    def read_stacks(self, tracker: str, source: InputSource, shard: Shard = WHOLE) -> list[JobStack]:
        """Read the tracks of `tracker` from `source`, and return its jobs in `shard`, with the small ones stacked."""
        track_settings = merge_source_settings(self._config.get_tracker_settings(tracker), source.settings)
        tables, origin = self._reader.read_tracker_tables(tracker, source), self._reader.geodetic_origin
        names = tables.names
        sampled_names = set(select_evenly(names, MAX_SAMPLE_DATASETS) if len(names) > MAX_UNSAMPLED_DATASETS else names)
        tables = replace(tables, datasets=shard.select(tables.datasets))
        labels = [JobLabel(name, self._recording, origin, name in sampled_names) for name in tables.names]
        jobs = JobStack(labels, range(len(labels)), tables.select, self._config, track_settings)
        if len(jobs) > 1:
            return jobs.split(assign_stacks(tables))
        return [jobs] if len(jobs) else []  # a shard may be empty


class JobRunner:
    """Runs jobs under `settings`. A job's result does not depend on which others run.

    With `fix_steps` it does: each data set keeps the step length of its first job whose tracks show one.
    """

    def __init__(self, settings: JobSettings, fix_steps: bool = False) -> None:
        self.settings, self._fix_steps = settings, fix_steps
        self._fixed_steps: dict[str, tuple[float, str]] = {}  # by data set: the length and its source
        self._scene: Scene | None = None  # the previous job's, whose work on the truth the next job reuses

    def run_stacks(self, stacks: Iterable[JobStack]) -> Iterator[StackResult[JobMetadata]]:
        """Yield the results of `stacks`, in as many parts as their data sets need different treatment."""
        settings = self.settings
        can_stack = all(map(can_measure_stacks, settings.resolved_families)) and not settings.config.verdict.thresholds
        for stack in stacks:
            if len(stack) == 1:
                yield self._run_stack(stack)
            elif not can_stack:
                yield from self.run_stacks(stack.split(range(len(stack))))
            elif isinstance(outcome := self._try_stack(stack), StackResult):
                yield outcome
            else:
                yield from self.run_stacks(outcome)

    def _try_stack(self, stack: JobStack) -> StackResult[JobMetadata] | list[JobStack]:
        """Return the result of `stack`, or the parts to run in its place."""
        try:
            self.settings.check_sigma(stack.load_tables(stack.keys[:1]))
            return self._run_stack(stack)
        except MixedStackError as error:
            return stack.split(error.labels)
        except AssessError:  # bisection finds the job at fault, whose own error names its file and rows
            return stack.split(2 * index // len(stack) for index in range(len(stack)))

    def _run_stack(self, stack: JobStack) -> StackResult[JobMetadata]:
        tables, config, track_settings = stack.load_tables(stack.keys), stack.config, stack.track_settings
        subject = tables.dataset if len(stack) == 1 else f"{len(stack):,} data sets"
        report_progress(f"Assessing {tables.tracker} on {subject}")
        self.settings.check_sigma(tables)
        check_format_effect(tables, config, track_settings)
        fixed_steps = [self._fixed_steps.get(label.dataset) for label in stack.labels]
        explained_recordings = self.settings.explained_recordings
        is_explained = [label.is_sampled and label.recording.name in explained_recordings for label in stack.labels]
        require_uniform(list(zip(fixed_steps, is_explained, strict=True)))
        require_same_columns(tables.truth)
        require_same_columns(tables.tracks)
        start, end, repeats = stack.labels[0].recording.start, stack.labels[0].recording.end, track_settings.repeats
        truth, tracks = apply_box_rules(tables.truth, tables.tracks, config, start, end, repeats)
        align = partial(
            align_scene, config=config, track_repeats=repeats, start=start, end=end, fixed_step=fixed_steps[0]
        )
        self._scene = scene = align(truth, tracks, previous=self._scene)
        families, details = self.settings.resolved_families, self.settings.keep_row_tables or is_explained[0]
        job = Job(scene, families, tables.detections, track_settings.max_gap_steps, details)
        result = StackResult(build_job_metadata(stack.labels, tables, scene, track_settings.output))
        result.update(_measure_job(job))
        if details and not self.settings.keep_row_tables:
            _sample_row_tables(result, scene)

        rescores = self.settings.rescores_losses and "dataset" not in tracks.frame.columns
        for index in find_lossy_datasets(job)[:MAX_DIAGNOSED_DATASETS]:
            alone = job if len(stack) == 1 else job.with_scene(align(*scene.select_tables(index)))
            metadata = result.metadata[index]
            metadata["losses"] = diagnose_job(alone, metadata, rescores and len(scene.truth) <= MAX_RESCORED_ROWS)
        for label, steps in zip(stack.labels, scene.datasets, strict=True) if self._fix_steps else ():
            if steps.source not in FALLBACK_STEP_SOURCES:
                self._fixed_steps[label.dataset] = steps.timeline.step_seconds, steps.source
        return result


def _sample_row_tables(result: StackResult[JobMetadata], scene: Scene) -> None:
    """Keep only HOTA's row tables in `result`, on a sample of the steps if `scene` is one large data set."""
    step_share = 1.0
    if len(scene.datasets) == 1:
        step_share = result.metadata[0]["row_step_share"] = compute_step_share(len(scene.truth), len(scene.truth.ids))
    builders: dict[str, Callable[..., StackedTable]] = dict(result.row_tables)
    result.row_tables = {
        name: partial(builders[name], step_share=step_share) for name in CANDIDATE_TABLES if name in builders
    }


def _measure_job(job: Job) -> StackResult:
    """Return what the families measure in `job`."""
    scene = job.scene
    result: StackResult = StackResult([{} for _ in scene.datasets])
    # The standard families start first: their search for pairs is the widest, and serves the association too.
    tasks: list[Callable[[Job], StackResult]] = [partial(measure_family, each) for each in group_families(job.families)]
    tasks = [*tasks[::-1], sample_job_residuals]
    row_count = len(scene.truth) + len(scene.tracks)
    *parts, residuals = map_parallel(lambda measure: measure(job), tasks, row_count)
    for part in (*parts[::-1], residuals):
        result.update(part)
    if job.details and job.association:
        result.row_tables["associations"] = partial(tabulate_associations, scene, job.association)
        result.row_tables["truth_rows"] = partial(tabulate_truth_rows, scene, job.association)
        if job.detections:
            result.row_tables["detections"] = partial(tabulate_detections, scene, job.detections)
    if scene.config.verdict.thresholds:
        result.update(StackResult.from_job(measure_thresholds(job)))
    return result


def require_sigma(tables: JobTables, config: Config) -> None:
    """Raise `SettingsError`, with an estimate from `tables`, if they need a sigma and `config` has none."""
    if config.sensor.sigma or "boxes" in (tables.truth.coordinates, tables.tracks.coordinates):
        return
    if select_box_space_type(tables.truth, tables.tracks, config.sensor):
        return
    estimate = suggest_sigma(tables.truth, tables.tracks, config)
    hint = f" The data suggest --sigma {float(f'{estimate:.2g}'):g}." if estimate else ""
    raise SettingsError(
        "sigma, the sensor's measurement noise in metres, is not set. It decides every result, so it has no "
        f"default: give --sigma, or sigma under [sensor].{hint}"
    )
