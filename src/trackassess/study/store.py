"""Save and load a result: a manifest, the summary, the jobs, and one Parquet file for each table.

A result is replaced atomically, and other files in its directory are preserved. New files are written to a
hidden staging directory, and renaming that directory is the commit point. Its files are then moved into the
result directory, and the next reader completes the move if it was interrupted.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import polars as pl
from pydantic import TypeAdapter, ValidationError
lazy from filelock import BaseFileLock, FileLock, Timeout

from trackassess.config import Config, hash_json
from trackassess.config.base import SettingsData, validate_settings
from trackassess.core.errors import InputError
from trackassess.core.files import FileVersion, hash_file, translate_write_errors
from trackassess.core.job_schema import JobMetadata
from trackassess.core.progress import report_progress
from trackassess.core.results import Json, MergedResults
from trackassess.core.termination import register_scratch_path
from trackassess.io.opening import redact_url
from trackassess.io.output import OutputWriter, move_to_backup
from trackassess.study.manifest import (
    JOBS_FILE,
    MANIFEST_FILE,
    SUMMARY_FILE,
    DamagedResultError,
    Manifest,
    check_unhashed_result,
    parse_manifest,
    write_json,
)
from trackassess.study.merging import ROWS_PER_BLOCK
from trackassess.study.plan import SYSTEM_FILE_PATTERN
from trackassess.study.result import StudyResult


def resolve_settings(result: StudyResult) -> SettingsData:
    """Return every setting in force for `result`, with the data-dependent defaults filled in."""
    settings = result.config.model_dump(mode="json", by_alias=True, exclude={"datasets"})
    settings["association"] |= result.merged.jobs[0]["thresholds"]
    if scheme := result.scheme:
        settings["criteria"] = {m.name: {"goal": m.goal, "baseline": m.baseline} for m in scheme.metrics}
        settings["normalised_weights"] = dict(zip(scheme.names, scheme.weights.tolist(), strict=True))
    return settings


def save_result(result: StudyResult, directory: str | PathLike[str]) -> None:
    """Store `result` in `directory` atomically. From then on it reads its row-by-row tables from there."""
    directory, settings, merged = Path(directory), resolve_settings(result), result.merged
    summary = result.summary()
    with stage_result(directory) as staging, translate_write_errors(directory):
        for name in merged.sources:
            report_progress(f"Writing {name}")
            _write_table(merged.batches[name](), staging / f"{name}.parquet")
        write_json(staging / SUMMARY_FILE, summary, indent=1)
        write_json(staging / JOBS_FILE, merged.jobs)
        paths = sorted(staging.iterdir())
        with ThreadPoolExecutor() as executor:
            hashes = dict(zip((path.name for path in paths), executor.map(hash_file, paths), strict=True))
        manifest = Manifest(
            files=list(hashes),
            sha256=hashes,
            row_tables=sorted(merged.row_table_names),
            families=list(result.families),
            provenance=_redact_urls(result.provenance),
            settings=settings,
            settings_hash=hash_json(settings),
            given_settings=_redact_urls(result.config.dump_explicit()),
        )
        manifest.write(staging)
    sources = _create_table_sources(directory, manifest)
    merged.sources |= {name: sources[name] for name in merged.row_table_names}
    merged.batches.clear()


def load_result(directory: str | PathLike[str]) -> StudyResult:
    """Return the verified result in `directory`, or raise `InputError` if it is absent or damaged."""
    return load_with_manifest(Path(directory))[0]


def load_with_manifest(directory: Path) -> tuple[StudyResult, Manifest]:
    """Return the verified result in `directory` and its manifest. See `load`."""
    while manifest := read_manifest(directory):
        try:
            return _load_verified(directory, manifest), manifest
        except DamagedResultError:
            # Readers take no lock, so another run may have committed since the manifest was read.
            if read_manifest(directory) == manifest:
                raise
    raise InputError(f"{directory} is not a stored result: it has no {MANIFEST_FILE} from `tat assess --out`.")


def _load_verified(directory: Path, manifest: Manifest) -> StudyResult:
    # The files are read before they are hashed, so that a replacement in between fails the verification.
    sources = _create_table_sources(directory, manifest)
    with _detect_damage(directory / JOBS_FILE):
        jobs = _parse_jobs(directory / JOBS_FILE)

    def verify_hash(name: str) -> None:
        with _detect_damage(directory / name):
            if not manifest.is_unchanged(directory / name):
                raise DamagedResultError(directory / name, f"its SHA-256 is not the one in {MANIFEST_FILE}")

    if manifest.sha256 is None:
        check_unhashed_result(directory, manifest, jobs)
    else:
        with ThreadPoolExecutor() as executor:
            list(executor.map(verify_hash, manifest.files))
    config = validate_settings(Config, manifest.given_settings, str(directory / MANIFEST_FILE))
    merged = MergedResults(jobs, sources, row_table_names=frozenset(manifest.row_tables))
    return StudyResult(merged, config, tuple(manifest.families), manifest.provenance)


def _parse_jobs(path: Path) -> list[JobMetadata]:
    """Parse and validate `jobs.json`. Keys that another metric family or a later version added are kept."""
    try:
        jobs = _get_jobs_adapter().validate_python(data := json.loads(path.read_bytes()), strict=True)
    except ValidationError as error:
        location = ".".join(map(str, error.errors()[0]["loc"]))
        raise DamagedResultError(path, f"the value at '{location}' is missing or invalid") from None
    if not jobs:
        raise DamagedResultError(path, "it lists no job")
    return cast(list[JobMetadata], data)


@cache
def _get_jobs_adapter() -> TypeAdapter[list[JobMetadata]]:
    return TypeAdapter(list[JobMetadata])


def _create_table_sources(directory: Path, manifest: Manifest) -> dict[str, Callable[[], pl.DataFrame | pl.LazyFrame]]:
    """Return a lazy reader for each table. A reader fails if its file changes after this call."""
    versions = []
    for name in manifest.files:
        with _detect_damage(directory / name):
            versions.append(FileVersion.from_path(directory.absolute() / name))

    def scan_table(version: FileVersion) -> pl.LazyFrame:
        if not version.is_current():
            raise InputError(
                f"{version.path} changed after the result was opened: {directory} may hold another result. "
                "Load it again."
            )
        return pl.scan_parquet(version.path, glob=False, hive_partitioning=False)

    return {
        version.path.stem: partial(scan_table, version) for version in versions if version.path.suffix == ".parquet"
    }


@contextmanager
def _detect_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError, ValueError:
        raise DamagedResultError(path) from None


def _redact_urls(data: Any) -> Any:
    """Apply `redact_url` to every string in JSON `data`. A command or a study may hold signed URLs."""
    if isinstance(data, dict):
        return {key: _redact_urls(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_redact_urls(value) for value in data]
    return redact_url(data) if isinstance(data, str) else data


def _write_table(batches: Iterator[pl.DataFrame], path: Path) -> None:
    """Write `batches` as one Parquet file, through temporary files so that only one is in memory."""
    options: Json = {"compression": "lz4", "statistics": False, "row_group_size": ROWS_PER_BLOCK}
    with TemporaryDirectory(dir=path.parent) as temporary_directory:
        batch_paths = []
        for index, batch in enumerate(batches):
            batch_paths.append(Path(temporary_directory, str(index)))
            batch.write_parquet(batch_paths[-1], **options)
        if len(batch_paths) == 1:
            batch_paths[0].replace(path)
        else:
            scans = [pl.scan_parquet(batch_path, glob=False, hive_partitioning=False) for batch_path in batch_paths]
            pl.concat(scans, how="diagonal").sink_parquet(path, **options)


REPORT_FILE, EXPORT_DIRECTORY = "report.html", "export"
TRACKEVAL_DIRECTORY = "trackeval"  # in EXPORT_DIRECTORY, with a directory for each tracker
_INTERNAL_PREFIX = ".tat-"  # of every file that we write and that is not part of the result
_STAGING_PREFIX = _INTERNAL_PREFIX + "partial-"
_COMMITTED_DIRECTORY = _INTERNAL_PREFIX + "committed"
_RUN_LOCK = _INTERNAL_PREFIX + "lock"
_COMMIT_LOCK = _INTERNAL_PREFIX + "commit-lock"


def read_manifest(directory: Path) -> Manifest | None:
    """Complete any pending commit in `directory`, and return its manifest, or None if it holds no result."""
    _complete_commit(directory)
    return parse_manifest(directory)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and exclude other runs from it. The lock is re-entrant within a thread.

    The operating system releases the lock if the process dies.

    Raises:
        InputError: Another run holds the lock.
    """
    is_new = not directory.exists()
    lock = _get_lock(directory / _RUN_LOCK)
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            lock.acquire(blocking=False)
    if not lock.is_locked:
        raise InputError(f"{directory} is in use by another run. Wait for it, or choose another --out.")
    try:
        yield
    finally:
        with suppress(OSError):
            if is_new and os.listdir(directory) == [_RUN_LOCK]:  # the run failed before it wrote anything
                (directory / _RUN_LOCK).unlink()
                directory.rmdir()
        lock.release()


@contextmanager
def lock_result_directory(directory: Path | None) -> Iterator[None]:
    """Check that `directory` is empty or holds a result, and lock it. With None, do nothing."""
    if directory is None:
        yield
        return
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Name a directory for the result.")
    names = os.listdir(directory) if directory.is_dir() else []
    has_files = any(not (name.startswith(_INTERNAL_PREFIX) or SYSTEM_FILE_PATTERN.fullmatch(name)) for name in names)
    if has_files and read_manifest(directory) is None:
        raise InputError(f"{directory} is not empty and is not a result. Name a new directory.")
    with lock_directory(directory):
        yield


def get_commit_lock(directory: Path) -> BaseFileLock:
    """Return the blocking lock that is held while a result or its report in `directory` is replaced."""
    return _get_lock(directory / _COMMIT_LOCK)


@contextmanager
def stage_result(directory: Path) -> Iterator[Path]:
    """Yield a staging directory to fill with files and their manifest, and commit it to `directory`."""
    with lock_result_directory(directory):
        previous = read_manifest(directory)
        result_names = {MANIFEST_FILE, *previous.files} if previous else set()
        for abandoned in directory.glob(_STAGING_PREFIX + "*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=directory))
        register_scratch_path(staging)
        try:
            yield staging
            # Only the previous result's files may be replaced.
            OutputWriter("assess", directory, set(os.listdir(staging)) - result_names)
            for path in staging.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            staging.rename(directory / _COMMITTED_DIRECTORY)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _complete_commit(directory)


def remove_report(directory: Path) -> None:
    """Remove the reports and exports in `directory`, except files that the user created or edited."""
    OutputWriter("assess --junit", directory).remove_stale_files()
    OutputWriter("report", directory).remove_stale_files([REPORT_FILE])
    if (directory / EXPORT_DIRECTORY).is_dir():
        OutputWriter("report --export", directory / EXPORT_DIRECTORY).remove_stale_files()
    for tracker_directory in (directory / EXPORT_DIRECTORY / TRACKEVAL_DIRECTORY).glob("*/"):
        OutputWriter("report --export", tracker_directory).remove_stale_files()


def _get_lock(path: Path) -> BaseFileLock:
    return FileLock(path.resolve(), is_singleton=True)


def _complete_commit(directory: Path) -> None:
    """Move committed files into `directory`. Each step is idempotent, and the manifest moves last."""
    committed = directory / _COMMITTED_DIRECTORY
    if not committed.is_dir():
        return
    with get_commit_lock(directory):
        if not committed.is_dir():  # another process completed the commit
            return
        if manifest := parse_manifest(committed):
            remove_report(directory)
            pending_names = sorted(set(os.listdir(committed)) & set(manifest.files))
            if previous := parse_manifest(directory):
                moved_names = set(manifest.files) - set(pending_names)
                _remove_result_files(directory, previous, set(previous.files) - moved_names)
            for name in (*pending_names, MANIFEST_FILE):
                (committed / name).replace(directory / name)
        shutil.rmtree(committed)


def _remove_result_files(directory: Path, manifest: Manifest, names: set[str]) -> None:
    paths = [path for name in sorted(names) if (path := directory / name).is_file()]
    modified_paths = [path for path in paths if not manifest.is_unchanged(path)]
    move_to_backup(*modified_paths)
    for path in paths:
        path.unlink(missing_ok=True)
