"""Plan an assessment, run its jobs, and store its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Literal

from trackassess.config import Config, load_config
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.core.surveillance import SURVEILLANCE_METRICS
from trackassess.core.text import suggest_nearest
from trackassess.metrics.registry import find_standard_definition, sort_family_names
from trackassess.study.cache import JobCache
from trackassess.study.format_rules import check_truth_rows
from trackassess.study.job import JobSettings
from trackassess.study.manifest import Provenance
from trackassess.study.merging import check_comparable
from trackassess.study.plan import Plan, Recording, add_platform, plan_inputs, plan_study
from trackassess.study.pooling import pool_inputs
from trackassess.study.result import StudyResult
from trackassess.study.runner import run_jobs
from trackassess.study.selection import MAX_SAMPLE_DATASETS, Selection, select_evenly
from trackassess.study.settings_check import check_settings_used
from trackassess.study.store import lock_result_directory, read_manifest, save_result

# Without an output directory, the row tables of a larger study are not kept by default.
MAX_IN_MEMORY_JOBS, MAX_IN_MEMORY_BYTES = 200, 2**30
MAX_SAMPLE_BYTES = 2**26  # of details="sample"


def plan_assessment(
    truth: object,
    tracks: object,
    detections: object,
    config: Config,
    selection: Selection = None,
    pools_runs: bool = False,
) -> tuple[Plan, Config]:
    """Return the plan and the settings for `truth`, `tracks` and `detections`, as `assess` takes them.

    Without `tracks`, `truth` is the path of a study file, whose settings `config` overrides.
    Only the data sets in `selection` are planned. With `pools_runs`, runs in memory may become one recording,
    which is faster to read but has one hash for all of them.
    """
    if tracks is not None:
        plan = plan_inputs(
            truth, tracks, detections, selection, pool_inputs=partial(pool_inputs, config) if pools_runs else None
        )
        return add_platform(plan, config), config
    if not (isinstance(truth, str | PathLike) and fspath(truth).lower().endswith(".toml")):
        raise SettingsError("Give the truth and at least one file of tracks, or one study file (.toml).")
    config = load_study_config(truth, config)
    plan = plan_study(config, Path(truth).parent, selection)
    trackers = plan.recordings[0].tracks
    for name in config.trackers:
        if name not in trackers:
            raise SettingsError(f"trackers: there is no tracker '{name}'. {suggest_nearest(name, trackers)}")
    return add_platform(plan, config), config


def load_study_config(path: str | PathLike[str], overrides: Config) -> Config:
    """Return the settings of the study file at `path`, with `overrides` applied."""
    config = load_config(path)
    if overrides.sensor.sigma:  # replaced whole, since the study's sigma may have other axes
        config = config.with_overrides({"sensor": {"sigma": None}})
    return config.with_overrides(overrides.dump_explicit())


def run_assessment(
    plan: Plan,
    config: Config,
    families: tuple[str, ...],
    *,
    output_directory: Path | None = None,
    worker_count: int = 1,
    scheduler: str | None = None,
    keep_row_tables: bool | Literal["sample"] | None = None,
    command: Sequence[str] | None = None,
) -> StudyResult:
    """Run the jobs of `plan` for the metric `families`. The options are those of `trackassess.assess`."""
    if keep_row_tables is None or (keep_row_tables == "sample" and output_directory):
        keep_row_tables = output_directory is not None or _can_keep_row_tables(plan)
    # A stored rating can later be merged with other trackers' or serve as a baseline.
    is_compared = len(plan.recordings[0].tracks) > 1 or (output_directory is not None and "rating" in families)
    job_settings = create_job_settings(plan, config, families, is_compared, keep_row_tables is True)
    if keep_row_tables == "sample":
        job_settings = replace(job_settings, explained_recordings=_sample_recordings(plan))
    with lock_result_directory(output_directory):
        merged, provenance = run_jobs(plan, job_settings, output_directory, worker_count, scheduler)
        is_rerated = bool(provenance.get("reused_jobs")) and _has_changed_rating(output_directory, config)
        provenance["command"] = list(command) if command else None
        provenance["changed_after_assessment"] = is_rerated
        result = build_result(plan, merged, config, job_settings.families, provenance)
        result.summary()  # so that invalid rating settings fail here
        if output_directory:
            save_result(result, output_directory)
            JobCache(output_directory).clear()
    return result


def create_job_settings(
    plan: Plan, config: Config, families: tuple[str, ...], is_compared: bool, keep_row_tables: bool
) -> JobSettings:
    """Return the settings of the jobs of `plan`, with `families` and those that `config` or a comparison needs."""
    families = _add_deciding_families(families, config, is_compared)
    return JobSettings(config.model_copy(update={"datasets": []}), families, keep_row_tables, len(plan.recordings) == 1)


def build_result(
    plan: Plan, merged: MergedResults, config: Config, families: tuple[str, ...], provenance: Provenance
) -> StudyResult:
    """Validate the `merged` jobs of `plan`, and return their result without building its summary."""
    check_settings_used(plan, config, merged.jobs)
    check_comparable(merged)
    check_truth_rows(merged, config)
    provenance["notices"] = plan.notices + [
        f"The settings under [trackers.{name}] were not used: no tracker has that name."
        for name in config.trackers
        if name not in plan.recordings[0].tracks
    ]
    return StudyResult(merged, config, families, provenance)


def _has_changed_rating(directory: Path | None, config: Config) -> bool:
    """Return whether the result in `directory` has other criteria or weights, or was itself re-rated."""
    manifest = read_manifest(directory) if directory else None
    if manifest is None:
        return False
    previous, current = manifest.given_settings, config.dump_explicit()
    has_changed = any(previous.get(key, {}) != current.get(key, {}) for key in ("criteria", "weights"))
    return has_changed or manifest.provenance["changed_after_assessment"]


def _can_keep_row_tables(plan: Plan) -> bool:
    if sum(len(recording.tracks) for recording in plan.recordings) > MAX_IN_MEMORY_JOBS:
        return False
    paths = _list_input_paths(plan.recordings)
    return len(paths) <= 2 or _sum_file_sizes(paths) <= MAX_IN_MEMORY_BYTES


def _sample_recordings(plan: Plan) -> frozenset[str]:
    """Return the names of evenly spaced recordings of `plan`, whose inputs have about `MAX_SAMPLE_BYTES` at most."""
    recordings = select_evenly(plan.recordings, MAX_SAMPLE_DATASETS)
    if (byte_count := _sum_file_sizes(_list_input_paths(recordings))) > MAX_SAMPLE_BYTES:
        recordings = select_evenly(plan.recordings, max(len(recordings) * MAX_SAMPLE_BYTES // byte_count, 1))
    return frozenset(recording.name for recording in recordings)


def _list_input_paths(recordings: Sequence[Recording]) -> list[Path]:
    return [Path(source.path) for recording in recordings for source in recording.sources if source.path]


def _sum_file_sizes(paths: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def _add_deciding_families(families: tuple[str, ...], config: Config, is_compared: bool) -> tuple[str, ...]:
    """Add the families that the settings need, and HOTA if `is_compared` or thresholds are swept."""
    required = {*families, "hota"} if is_compared or config.verdict.thresholds else set(families)
    has_report_requirement = any(item.metric in SURVEILLANCE_METRICS for item in config.requirements.values())
    if has_report_requirement or config.zones or config.profiles:
        required.add("surveillance")
    if by := config.verdict.by:
        definition = find_standard_definition(by)
        required.add(definition.family if definition else "rating")
    return sort_family_names(required)
