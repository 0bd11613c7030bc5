"""Assess many sets of tracks against one truth, which is read once."""

from dataclasses import replace

from trackassess.config import Config
from trackassess.core.table import Table
from trackassess.numerics.jit import Kernel
from trackassess.study.assessment import build_result, create_job_settings
from trackassess.study.inputs import get_read_arguments, read_input
from trackassess.study.job import JobReader, JobRunner, JobSettings
from trackassess.study.manifest import create_provenance
from trackassess.study.merging import merge_job_results
from trackassess.study.plan import Plan, Recording, add_platform, create_source, get_recording_name, plan_inputs
from trackassess.study.result import StudyResult
from trackassess.study.runs import materialize_input, split_runs
from trackassess.study.stacking import combine_stacks

# A scorer that has been called this often is in a long loop, whose rows in all justify compiling every kernel.
LONG_LOOP_CALLS, LONG_LOOP_ROWS = 20, 10**8


class StudyScorer:
    """Runs the jobs of `assess` for the metric `families` under `config`, and keeps the work on `truth`."""

    def __init__(self, truth: object, config: Config, families: tuple[str, ...]) -> None:
        self._config, self._families, self._name = config, families, get_recording_name(truth)
        truth = materialize_input(truth)
        runs = split_runs(truth, "the truth")
        self._truth: Table | dict[str, Table] = (
            {name: self._read_truth(name, run, name) for name, run in runs.items()}
            if runs
            else self._read_truth(self._name, truth)
        )
        self._job_settings: dict[bool, JobSettings] = {}  # by whether trackers are compared
        self._readers: dict[str, JobReader] = {}  # by the name of the recording
        self._runner: JobRunner | None = None
        self._call_count = 0

    def score(self, tracks: object) -> StudyResult:
        """Return the result of `tracks`, as `assess` takes them. Its summary is built on first use."""
        self._call_count += 1
        if self._call_count == LONG_LOOP_CALLS:
            Kernel.expect_rows(LONG_LOOP_ROWS)
        plan = add_platform(plan_inputs(self._truth, tracks, name=self._name), self._config)
        is_compared = len(plan.recordings[0].tracks) > 1
        if is_compared not in self._job_settings:
            self._job_settings[is_compared] = create_job_settings(plan, self._config, self._families, is_compared, True)
        settings = self._job_settings[is_compared]
        self._runner = self._runner or JobRunner(settings, fix_steps=True)
        self._runner.settings = settings
        stacks = (
            stack
            for recording in plan.recordings
            for tracker, source in recording.tracks.items()
            for stack in self._get_reader(recording).read_stacks(tracker, source)
        )
        merged = merge_job_results(self._runner.run_stacks(combine_stacks(stacks) if plan.recordings[1:] else stacks))
        return build_result(plan, merged, self._config, settings.families, create_provenance())

    def _read_truth(self, name: str, value: object, run: str | None = None) -> Table:
        source = create_source(value, run)
        (recording,) = add_platform(Plan([Recording(name, source, {})]), self._config).recordings
        config = recording.apply_platform(self._config)
        return read_input(source, "truth", *get_read_arguments(source, "truth", config))

    def _get_reader(self, recording: Recording) -> JobReader:
        if recording.name not in self._readers:
            self._readers[recording.name] = JobReader(replace(recording, tracks={}), self._config)
        return self._readers[recording.name]
