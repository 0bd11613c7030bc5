"""The manifest of a stored result, and the verification of the result's files against it."""

import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import polars as pl
from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError

from trackassess.config import Config, hash_json
from trackassess.config.base import SettingsData
from trackassess.core.errors import InputError
from trackassess.core.files import hash_file
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import JOB_KEY_COLUMNS, Json, get_job_key
from trackassess.version import VERSION

RESULT_FORMAT = 1
MANIFEST_FILE, SUMMARY_FILE, JOBS_FILE = "result.json", "summary.json", "jobs.json"
MAKER = "trackassess"
_CHECKSUM_KEY = "manifest_sha256"

type FileName = Annotated[str, StringConstraints(pattern=r"^[^/\\]+\.(json|parquet)$")]


class InputRecord(TypedDict):
    """The identity of one input. `path` is null for an input that was in memory."""

    path: str | None
    sha256: str
    seqinfo_sha256: NotRequired[str]
    table_sha256: NotRequired[str]  # of the rows that a reader from `register_reader` returned


class RecordingInputs(TypedDict):
    """The inputs of one recording, with `tracks` by tracker. A stored result has every key but `platform`."""

    truth: NotRequired[InputRecord]
    tracks: dict[str, InputRecord]
    detections: NotRequired[InputRecord | None]
    platform: NotRequired[InputRecord]


class Provenance(TypedDict):
    """How a result was produced. `inputs` is by recording, and `job_keys` by recording and tracker."""

    version: str
    command: list[str] | None
    inputs: dict[str, RecordingInputs]
    job_keys: NotRequired[dict[str, dict[str, str]]]
    reused_jobs: NotRequired[int]
    notices: list[str]
    changed_after_assessment: bool


def create_provenance() -> Provenance:
    """Return the provenance of a result of this version, with no inputs recorded."""
    return {"version": VERSION, "command": None, "inputs": {}, "notices": [], "changed_after_assessment": False}


class ResolvedSettings(Config):
    """Every setting in force, with the weight of each rated metric as a share of the total."""

    normalised_weights: dict[str, float] | None = None


def _declare_schema(model: type[Config]) -> BeforeValidator:
    """Give a field the JSON Schema of `model`, but keep its data as stored, since they are hashed."""
    return BeforeValidator(lambda data: data, json_schema_input_type=model)


class DamagedResultError(InputError):
    """A file of a stored result is missing, or differs from what was stored."""

    def __init__(self, path: Path, reason: str = "it is missing or cannot be parsed") -> None:
        super().__init__(f"{path} is damaged: {reason}. Restore it, or run the assessment again.")


class Manifest(BaseModel, frozen=True, defer_build=True):
    """The contents of `result.json`.

    Attributes:
        files: The result's other files.
        sha256: The hash of each of `files`. None in a result of release 0.1.0.
        row_tables: The tables that have a row for each input row.
        families: The metric families that were assessed.
        provenance: The version, the command, the inputs' hashes and the jobs' cache keys.
        settings: Every setting in force, with defaults resolved.
        settings_hash: The digest of `settings`.
        given_settings: The settings that the user specified.
        manifest_sha256: The hash of the other keys, which `write` sets. None in a result of release 0.1.0.
    """

    maker: str = MAKER
    format: int = RESULT_FORMAT
    files: list[FileName]
    sha256: dict[FileName, str] | None = None
    row_tables: list[str]
    families: list[str]
    provenance: Provenance
    settings: Annotated[SettingsData, _declare_schema(ResolvedSettings)]
    settings_hash: str
    given_settings: Annotated[SettingsData, _declare_schema(Config)]
    manifest_sha256: str | None = None

    def write(self, directory: Path) -> None:
        """Write the manifest into `directory`, with a checksum of its own contents."""
        data = self.model_dump(mode="json", exclude={_CHECKSUM_KEY})
        write_json(directory / MANIFEST_FILE, data | {_CHECKSUM_KEY: hash_json(data)}, indent=1)

    def is_unchanged(self, path: Path) -> bool:
        """Return whether the file at `path` has the hash that is recorded for its name."""
        expected_hash = (self.sha256 or {}).get(path.name)
        if expected_hash is None:
            return False
        if path.suffix == ".json":  # Git may convert the line endings of a committed baseline
            return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == expected_hash
        return hash_file(path) == expected_hash


def parse_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if the directory holds no result.

    Raises:
        InputError: The manifest is damaged, or has a later format.
    """
    path = directory / MANIFEST_FILE
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError:
        data = None
    if not isinstance(data, dict) or data.get("maker") != MAKER:
        if (directory / JOBS_FILE).exists() and (directory / SUMMARY_FILE).exists():
            raise _create_manifest_error(path, "it is not a valid manifest")
        return None
    if data.get("format") != RESULT_FORMAT:
        raise InputError(f"{directory} has result format {data.get('format')}. Upgrade trackassess to open it.")
    checksum = data.pop(_CHECKSUM_KEY, None)
    if (checksum or "sha256" in data) and checksum != hash_json(data):
        raise _create_manifest_error(path, "its checksum does not match its contents")
    try:
        return Manifest.model_validate(data)
    except ValidationError as error:
        raise _create_manifest_error(path, f"'{error.errors()[0]['loc'][0]}' is missing or invalid") from None


def write_json(path: Path, data: object, indent: int | None = None) -> None:
    """Write `data` to `path` as strict JSON with LF line endings."""
    path.write_bytes(json.dumps(data, indent=indent, allow_nan=False).encode() + b"\n")


def _create_manifest_error(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is damaged: {reason}. Restore it, or assess again into a new directory.")


# A result of release 0.1.0 has no file hashes, so its tables are checked against the totals in its own summary.
# These identities are those of that release, and share no code with the current metrics, which may change.
_CRITERION_TOLERANCE = 1e-12  # relative; a sample within it meets the criterion
_CLEAR_TOTALS = {name: pl.col(name).sum() for name in ("matches", "id_switches", "fragmentations", "idtp")}
_ROW_TOTALS = {name: pl.col(name).sum() for name in ("rows", "covered", "held", "redundant")}
# By table: the section of a tracker's summary, and the aggregate that equals each of its keys.
_TOTALS: dict[str, tuple[str, dict[str, pl.Expr]]] = {
    "truths": ("counts", _ROW_TOTALS | {"truths": pl.len()}),
    "tracks": ("counts", {"stray": pl.col("stray").sum(), "tracks": pl.len()}),
    "steps": ("counts", _ROW_TOTALS | {"stray": pl.col("stray").sum()}),
    "events": ("counts", {"false_tracks": (pl.col("event") == "false_track").sum()}),
    "associations": ("counts", {"stray": ((pl.col("state") != "associated") & pl.col("counted")).sum()}),
    "standard_steps": ("standard", _CLEAR_TOTALS),
    "standard_blocks": (
        "standard",
        _CLEAR_TOTALS
        | {name: pl.col(name).sum() / pl.col("steps").sum() for name in ("gospa", "ospa")}
        | {"motp": pl.col("motp").sum() / pl.col("matches").sum()}
        | {"detre": pl.col("hota_matches").arr.mean().sum() / pl.col("truths").sum()},
    ),
}

# The name of a quantity, its value in a file, and its value in the summary.
type Comparison = tuple[str, float | None, float]


def check_unhashed_result(directory: Path, manifest: Manifest, jobs: list[JobMetadata]) -> None:
    """Check that the manifest, the `jobs` and the tables in `directory` agree with its summary.

    Raises:
        DamagedResultError: A file cannot be parsed, or contradicts the summary.
    """
    if hash_json(manifest.settings) != manifest.settings_hash:
        raise DamagedResultError(directory / MANIFEST_FILE, "its settings do not match their hash")
    path = directory / SUMMARY_FILE
    try:
        summary = json.loads(path.read_bytes())
        expected_labels = {(dataset, name) for dataset in summary["datasets"] for name in summary["trackers"]}
        path = directory / JOBS_FILE
        if set(map(get_job_key, jobs)) != expected_labels:
            raise DamagedResultError(path, f"its trackers or data sets differ from those of {SUMMARY_FILE}")
        _check_comparisons(path, _compare_jobs(jobs, summary))
        for path in (directory / name for name in manifest.files if name.endswith(".parquet")):
            table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            if not set(table.select(JOB_KEY_COLUMNS).unique().collect().rows()) <= expected_labels:
                raise DamagedResultError(path, f"it has a tracker or data set that {SUMMARY_FILE} lacks")
            if path.stem == "samples":
                _check_comparisons(path, _compare_samples(table, summary))
            elif path.stem in _TOTALS:
                _check_comparisons(path, _compare_totals(table, summary, *_TOTALS[path.stem]))
    except pl.exceptions.PolarsError, LookupError, TypeError, ValueError:
        raise DamagedResultError(path) from None


def _check_comparisons(path: Path, comparisons: Iterator[Comparison]) -> None:
    for name, actual, expected in comparisons:
        if not math.isclose(actual or 0, expected, rel_tol=1e-6, abs_tol=1e-9):
            raise DamagedResultError(path, f"it gives {actual or 0:g} for {name}, but {SUMMARY_FILE} has {expected:g}")


def _compare_jobs(jobs: list[JobMetadata], summary: Json) -> Iterator[Comparison]:
    for tracker, scores in summary["trackers"].items():
        job_counts: list[Json] = [dict(job.get("counts", {})) for job in jobs if job["tracker"] == tracker]
        for key, expected in scores.get("counts", {}).items():
            yield f"{key} of {tracker}", sum(counts[key] for counts in job_counts), expected


def _compare_totals(
    table: pl.LazyFrame, summary: Json, section: str, aggregates: dict[str, pl.Expr]
) -> Iterator[Comparison]:
    expected_totals = {tracker: scores.get(section, {}) for tracker, scores in summary["trackers"].items()}
    keys = {key for totals in expected_totals.values() for key in aggregates if totals.get(key) is not None}
    query = table.group_by("tracker").agg(**{key: aggregates[key] for key in keys})
    actual_totals = query.collect().rows_by_key("tracker", named=True, unique=True)
    for tracker, totals in expected_totals.items():
        for key in sorted(keys):
            if totals[key]:  # a ratio with a denominator of 0 is stored as null or as 0
                yield f"{key} of {tracker}", actual_totals.get(tracker, {}).get(key), totals[key]


def _compare_samples(table: pl.LazyFrame, summary: Json) -> Iterator[Comparison]:
    groups = table.select("tracker", "metric", "value").collect().partition_by("tracker", "metric", as_dict=True)
    for tracker, scores in summary["trackers"].items():
        omits_every_truth = scores["counts"]["truths"] == scores["counts"]["omitted"]  # rated 0 regardless
        for metric, rating in scores["metrics"].items():
            if "n" not in rating:
                continue
            group = groups.get((tracker, metric))
            yield (
                f"the sample count of {metric} of {tracker}",
                0 if group is None else len(group),
                rating["n"],
            )
            if group is not None and not omits_every_truth:
                for level in ("goal", "baseline"):
                    criterion = summary["criteria"][metric][level] * (1 + _CRITERION_TOLERANCE)
                    share = (group["value"] <= criterion).sum() / len(group)
                    yield f"the {level} rating of {metric} of {tracker}", share, rating[level]
