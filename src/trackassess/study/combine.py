"""Combine stored results and rate them again, without a new association (DSTO paper, section 4.3)."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

from trackassess.config import RATING_SECTIONS, Config
from trackassess.config.base import SettingsData, merge_nested, validate_settings
from trackassess.config.surveillance import SurveillanceSettings
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import JobResult, MergedResults, StackResult
from trackassess.core.text import format_truncated_list
from trackassess.study.manifest import RecordingInputs, create_provenance
from trackassess.study.merging import JobSplitter, check_comparable, merge_job_results
from trackassess.study.result import StudyResult
from trackassess.study.selection import Selection, check_selection
from trackassess.study.store import load_result, lock_result_directory, resolve_settings, save_result

type ResultsByDirectory = dict[str, StudyResult]
type SettingKeys = Mapping[str, tuple[str, ...] | None]  # by section; None selects every key

# Results must agree on the settings that determine their samples. Reading settings may differ.
_MEASUREMENT_KEYS: SettingKeys = {
    "sensor": ("position", "sigma", "slant_range", "box_distance"),
    "association": None,
    "metrics": None,
    "standard": None,
    "context": None,
    "truth": ("ignore", "max_gap_seconds", "still_speed"),
    "tracks": ("max_gap_steps",),
}
# These may differ between data sets, but not between the trackers on one data set.
_DATASET_KEYS: SettingKeys = {"sensor": ("coverage", "ambiguous_speed", "clutter_rate")}


def combine_results(
    directories: Sequence[str | PathLike[str]],
    overrides: Config,
    output_directory: Path | None,
    selection: Selection = None,
) -> StudyResult:
    """Combine the results in `directories`, rate them under `overrides`, and store them in `output_directory`.

    Only the data sets in `selection` are included.
    """
    if not directories:
        raise SettingsError("Give at least one stored result.")
    with lock_result_directory(output_directory):
        results = {str(directory): load_result(directory) for directory in directories}
        check_selection(selection, {name for result in results.values() for name in result.merged.datasets})
        check_same_measurement_settings(results)
        first, *others = results.values()
        families = tuple(name for name in first.families if all(name in other.families for other in others))
        if not families:
            raise InputError("These results have no family of metrics in common.")
        config, is_rerated = _resolve_rating_config(results, overrides)
        excluded_tables, notices = _find_unshared_tables(results, families)
        for directory, result in results.items():
            lost_tables = sorted(excluded_tables & set(result.merged.sources))
            is_replaced = output_directory and output_directory.resolve() == Path(directory).resolve()
            if is_replaced and selection and not set(result.merged.datasets) <= set(selection):
                raise SettingsError(f"{directory} would lose the data sets that are not selected. Name another --out.")
            if lost_tables and is_replaced:
                raise SettingsError(
                    f"{directory} would lose tables that the other results lack "
                    f"({format_truncated_list(lost_tables)}). Name another directory for the merged result."
                )
        merged, inputs = _merge_stored_jobs(results, excluded_tables, selection)
        check_comparable(merged)
        provenance = create_provenance() | {
            "command": ["tat", "rate", *results],
            "inputs": inputs,
            "notices": sorted(set(notices).union(*(result.provenance["notices"] for result in results.values()))),
            "changed_after_assessment": is_rerated,
        }
        combined = StudyResult(merged, config, families, provenance)
        combined.summary()  # so that invalid rating settings fail here
        if output_directory:
            save_result(combined, output_directory)
        return combined


def check_same_measurement_settings(results: ResultsByDirectory, may_differ: Container[str] = ()) -> None:
    """Raise `InputError` if `results` were measured under different settings, except the keys in `may_differ`."""
    (first_name, expected), *others = (
        (name, _flatten_settings(resolve_settings(result), _MEASUREMENT_KEYS)) for name, result in results.items()
    )
    for name, settings in others:
        actual = {key: value for key, value in settings.items() if key not in may_differ}
        _check_equal_settings(f"{first_name} and {name}", expected, actual)


def _flatten_settings(settings: SettingsData, selection: SettingKeys) -> dict[str, object]:
    return {
        f"{section}.{key}": value
        for section, keys in selection.items()
        for key, value in settings.get(section, {}).items()
        if keys is None or key in keys
    }


def _check_equal_settings(subject: str, expected: Mapping[str, object], actual: Mapping[str, object]) -> None:
    for key, value in actual.items():
        if value != expected.get(key, value):
            raise InputError(
                f"{subject} were assessed under different settings: {key} is {expected[key]} "
                f"in one and {value} in the other. Assess them again under the same settings."
            )


def _resolve_rating_config(results: ResultsByDirectory, overrides: Config) -> tuple[Config, bool]:
    """Return the settings to rate under, and whether criteria or weights changed after the assessment."""
    explicit = overrides.dump_explicit()
    measurement_overrides = {key: value for key, value in explicit.items() if key not in (*RATING_SECTIONS, "datasets")}
    zones = explicit.get("zones", {})  # a zone's region is measured, and its profile and parameters are not
    zone_parameters = {
        name: {key: zone.pop(key) for key in SurveillanceSettings.model_fields if key in zone}
        for name, zone in zones.items()
    }
    resolved = [resolve_settings(result) for result in results.values()]
    if not any(merge_nested(settings, measurement_overrides) == settings for settings in resolved):
        updated = merge_nested(resolved[0], measurement_overrides)
        section = next(key for key in measurement_overrides if updated[key] != resolved[0].get(key))
        raise SettingsError(
            f"The settings change [{section}], which needs a new association: run `tat assess`. "
            f"A stored result can take new {', '.join(RATING_SECTIONS)}."
        )
    rating_overrides = {key: value for key, value in explicit.items() if key in RATING_SECTIONS}
    rating_overrides |= {"zones": zone_parameters} if zones else {}
    # Sorted by content, so that the order of the directories has no effect.
    stored_configs = sorted((result.config for result in results.values()), key=Config.model_dump_json)
    candidates = [
        merge_nested(config.dump_explicit() | {"datasets": []}, rating_overrides) for config in stored_configs
    ]
    for section in (*RATING_SECTIONS, "zones"):
        if any(candidate.get(section, {}) != candidates[0].get(section, {}) for candidate in candidates):
            raise SettingsError(f"These results differ in [{section}]. Say which to use, with --config.")
    config = validate_settings(Config, candidates[0], "settings")
    is_rerated = any(
        result.provenance["changed_after_assessment"]
        or (result.config.criteria, result.config.weights) != (config.criteria, config.weights)
        for result in results.values()
    )
    return config, is_rerated


def _find_unshared_tables(results: ResultsByDirectory, families: tuple[str, ...]) -> tuple[set[str], list[str]]:
    """Return the tables that only some `results` have, which would look complete if merged, and notices."""
    notices = []
    if unshared_families := sorted({name for result in results.values() for name in result.families} - set(families)):
        notices.append(f"Left out, as only some of the results have them: {', '.join(unshared_families)}.")
    table_names = [set(result.merged.sources) for result in results.values()]
    unshared = set.union(*table_names) - set.intersection(*table_names)
    if "associations" in unshared:
        notices.append("The row-by-row tables are left out, as only some of the results have them.")
    else:
        unshared.discard("detections")  # in a single study too, only some data sets may have detections
    return unshared, notices


def _merge_stored_jobs(
    results: ResultsByDirectory, excluded_tables: set[str], selection: Selection
) -> tuple[MergedResults, dict[str, RecordingInputs]]:
    """Merge the jobs of `results`, counting duplicates once. A name and a truth hash identify a data set."""
    truth_hashes = defaultdict(set)
    for result in results.values():
        for job in result.merged.jobs:
            truth_hashes[job["dataset"]].add(result.provenance["inputs"][job["inputs"]]["truth"]["sha256"])

    jobs: dict[tuple[str, str], tuple[Callable[[], JobResult[JobMetadata]], JobMetadata]] = {}
    expected_conditions: dict[str, tuple[str, dict[str, object]]] = {}  # by data set, with their directory
    inputs: dict[str, RecordingInputs] = {}
    for directory, result in sorted(results.items()):
        splitter = JobSplitter(result.merged, excluded_tables)
        settings = _flatten_settings(resolve_settings(result), _DATASET_KEYS) | {"class": result.config.object_class}
        for job_index, job in enumerate(result.merged.jobs):
            if selection and job["dataset"] not in selection:
                continue
            job_inputs, dataset, tracker = result.provenance["inputs"][job["inputs"]], job["dataset"], job["tracker"]
            if len(truth_hashes[dataset]) > 1:
                dataset += f" ({job_inputs['truth']['sha256'][:8]})"
            conditions = settings | _get_job_conditions(job, job_inputs)
            first_directory, expected = expected_conditions.setdefault(dataset, (directory, conditions))
            _check_equal_settings(f"On data set '{dataset}', {first_directory} and {directory}", expected, conditions)

            record, read_job = job_inputs["tracks"][tracker], partial(splitter.read_job, job_index)
            first_record = inputs.setdefault(dataset, job_inputs | {"tracks": {}})["tracks"].setdefault(tracker, record)
            read_first, _ = jobs.setdefault(
                (dataset, tracker), (read_job, job | {"dataset": dataset, "inputs": dataset})
            )
            is_same_job = first_record["sha256"] == record["sha256"] and (
                read_first is read_job or _has_same_tables(read_first(), read_job())
            )
            if not is_same_job:
                raise InputError(
                    f"{directory} and another result hold different tracks for tracker '{tracker}' on data set "
                    f"'{dataset}', or read them differently. Give them different names, as in NAME=PATH."
                )
    stacks = (StackResult.from_job(replace(read(), metadata=metadata)) for read, metadata in jobs.values())
    return merge_job_results(stacks), inputs


def _get_job_conditions(job: JobMetadata, inputs: RecordingInputs) -> dict[str, object]:
    """Return what all jobs on one data set must share, keyed by its description."""
    checksum = job.get("truth_sums")  # one file may have been read in other units, or with a time offset
    return {
        "the declared start and end": job["bounds"],
        "clutter": job["clutter"],
        "recording": job["recording"],
        "the hash of the detections": inputs["detections"] and inputs["detections"]["sha256"],
        "the hash of the platform table": inputs["platform"]["sha256"] if "platform" in inputs else None,
        **({"the checksum of the truth as read": [f"{value:.9g}" for value in checksum]} if checksum else {}),
    }


def _has_same_tables(first: JobResult[JobMetadata], second: JobResult[JobMetadata]) -> bool:
    """Compare the samples or, without a rating, every table that has the same columns in both."""
    names = ["samples"] if "samples" in first.tables else first.tables.keys() & second.tables.keys()
    pairs = ((first.tables[name], second.tables[name]) for name in names)
    return all(left.equals(right) for left, right in pairs if left.columns == right.columns)
