"""Hash and read the inputs of a recording, and split them into data sets."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from trackassess import io
from trackassess.config import Config, merge_source_settings
from trackassess.config.position import GeodeticPosition
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.files import FileVersion, hash_file
from trackassess.core.parallel import run_concurrently
from trackassess.core.table import Role, Table
from trackassess.io.formats import get_external_formats
from trackassess.io.local_frame import align_clock, get_frame_origin, transform_to_local_frame
from trackassess.io.opening import find_seqinfo, open_file, redact_url
from trackassess.io.platform import select_platform
from trackassess.io.reading import select_format
from trackassess.study.datasets import SplitTable
from trackassess.study.manifest import InputRecord
from trackassess.study.plan import InputSource, Recording
from trackassess.study.selection import check_selection

TYPICAL_ROW_BYTES = 40


@dataclass(frozen=True)
class JobTables:
    """One job's tables, in one frame of reference. For a stack, `dataset` is the first of its data sets."""

    dataset: str
    tracker: str
    truth: Table
    tracks: Table
    detections: Table | None


def get_read_arguments(
    source: InputSource, role: Role, config: Config, tracker: str = ""
) -> tuple[SourceSettings, Config, str]:
    """Return the last three arguments of `read_input` for `source`. `tracker` applies to the `role` "tracks"."""
    role_settings = config.get_tracker_settings(tracker) if role == "tracks" else getattr(config, role)
    name = f"the {role} of {tracker}" if tracker else f"the {role}"
    if source.run is not None:
        name += f" in run {source.run}"
    return merge_source_settings(role_settings, source.settings), config, name


def read_input(source: InputSource, role: Role, settings: SourceSettings, config: Config, name: str) -> Table:
    """Read an input.

    Args:
        source: The path, URL or data frame.
        role: Whether it holds truth, tracks or detections.
        settings: The settings for reading it.
        config: The assessment's settings.
        name: What error messages call an input that is not a file.

    Raises:
        InputError: The input is invalid, or its file changed after `fingerprint_input` hashed it.
    """
    path, location = source.path, source.location
    table = io.read_table(location or source.value, role, settings, config, name)
    _require_unchanged(source, table.name)
    if not (path and location) or path == location:
        return table
    # The summary names a file as the user did, wherever the job ran.
    return replace(table, name=path, notes=tuple(note.replace(location, path) for note in table.notes))


def fingerprint_input(
    source: InputSource, role: Role, settings: SourceSettings, config: Config, name: str
) -> tuple[InputSource, InputRecord]:
    """Hash an input, so that the hash is of the bytes that are assessed. The arguments are those of `read_input`.

    A URL or a pipe is read only here. A local file is read again, so `read_input` checks that it is unchanged.

    Returns:
        The input to read from now on, and the record of its path and hash.
    """
    location, download = source.location, None
    if location and source.is_url:
        download = open_file(location)
        record = InputRecord(path=redact_url(location), sha256=hashlib.sha256(download.read()).hexdigest())
        source = replace(source, value=download)
    elif location and (path := Path(location).expanduser().absolute()).is_file():
        try:
            source = replace(source, hashed_version=FileVersion.from_path(path))
            record = InputRecord(path=source.path, sha256=hash_file(path))
        except OSError as error:
            raise InputError(f"{source.path}: {error.strerror}.") from None
        if (settings.format or config.format) and (seqinfo_path := find_seqinfo(str(path))):
            record["seqinfo_sha256"] = hash_file(seqinfo_path)
    else:
        table = read_input(source, role, settings, config, name)
        return replace(source, value=table), {"path": source.path, "sha256": _hash_table(table)}
    # The hash of our source code does not cover a user's reader, so its output identifies the job too.
    external_formats = get_external_formats()
    if external_formats and select_format(download or open_file(location), settings, config.format) in external_formats:
        record["table_sha256"] = _hash_table(read_input(source, role, settings, config, name))
    return source, record


def fingerprint_platform(source: InputSource, config: Config) -> tuple[InputSource, InputRecord]:
    """Hash the platform table `source`, as `fingerprint_input` does under `config`."""
    settings, config = source.settings or SourceSettings(), config.with_platform(None)
    return fingerprint_input(source, "truth", settings, config, "the platform")


def _require_unchanged(source: InputSource, name: str) -> None:
    if source.hashed_version and not source.hashed_version.is_current():
        raise InputError(f"{source.path or name} changed while it was read. Run again once it is complete.")


def _hash_table(table: Table) -> str:
    content = table.frame.write_csv() + repr((table.dated, dict(table.dropped), table.notes))
    return hashlib.sha256(content.encode()).hexdigest()


@dataclass(frozen=True)
class TrackerTables:
    """The tables of one tracker's jobs on a recording, whose name is `recording`.

    `datasets` holds the values of the `dataset` column to assess, or only None if there is no such column.
    """

    recording: str
    tracker: str
    datasets: list[str | None]
    truth: SplitTable
    tracks: SplitTable
    detections: SplitTable | None

    @property
    def names(self) -> list[str]:
        """The name of each of `datasets` in the result."""
        return [self.recording if dataset is None else dataset for dataset in self.datasets]

    def select(self, indices: Sequence[int]) -> JobTables:
        """Return the tables of the data set at a single index of `datasets`, or the stack of several."""
        datasets = [self.datasets[index] for index in indices]
        return JobTables(
            self.recording if datasets[0] is None else datasets[0],
            self.tracker,
            select_platform(self.truth.select(datasets), datasets[0]),
            select_platform(self.tracks.select(datasets), datasets[0]),
            self.detections.select(datasets) if self.detections else None,
        )


class RecordingReader:
    """Reads the truth and the detections of `recording` once, on demand, and one tracker's tracks at a time."""

    def __init__(self, recording: Recording, config: Config) -> None:
        self._recording, self._config = recording, config

    def iter_job_tables(self, tracker: str, source: InputSource) -> Iterator[JobTables]:
        """Read the tracks of `tracker` from `source`, and iterate over the tables of each data set."""
        tables = self.read_tracker_tables(tracker, source)
        return (tables.select([index]) for index in range(len(tables.datasets)))

    def read_tracker_tables(self, tracker: str, source: InputSource) -> TrackerTables:
        """Read the tracks of `tracker` from `source`, and return them with the other tables."""
        settings, config, label = get_read_arguments(source, "tracks", self._config, tracker)
        truths, table = run_concurrently(
            lambda: self._truths,
            lambda: read_input(source, "tracks", settings, config, label),
            _estimate_row_count(self._recording.truth) + _estimate_row_count(source),
        )
        detections, tracks, name = self._detections, self._split_datasets(table, settings), self._recording.name
        if self._recording.platform:
            _require_unchanged(self._recording.platform, "the platform")
        if None not in truths.ranges:  # otherwise one truth serves every run of the tracker
            _check_track_datasets(truths, tracks)
        datasets, selection = (tracks if None in truths.ranges else truths).ranges, self._recording.selection
        check_selection(selection, {name if dataset is None else dataset for dataset in datasets})
        return TrackerTables(name, tracker, list(selection or datasets), truths, tracks, detections)

    @cached_property
    def geodetic_origin(self) -> GeodeticPosition | None:
        """The origin of the local frame, if the truth or the sensor's position is geodetic."""
        truth, config = self._untransformed_truth, self._config
        is_geodetic = truth.coordinates == "geodetic" and truth.frame.height
        is_known = is_geodetic or isinstance(config.sensor.position, GeodeticPosition)
        return get_frame_origin(truth, config) if is_known else None

    @cached_property
    def _untransformed_truth(self) -> Table:
        source, detections = self._recording.truth, self._recording.detections
        truth = read_input(source, "truth", *get_read_arguments(source, "truth", self._config))
        if truth.platform is not None or not detections or self._untransformed_detections.platform is None:
            return truth
        # The sensor's path is then the same for all trackers.
        return replace(truth, platform=align_clock(self._untransformed_detections, truth).platform)

    @cached_property
    def _untransformed_detections(self) -> Table:
        source = self._recording.detections
        assert source
        return read_input(source, "detections", *get_read_arguments(source, "detections", self._config))

    @cached_property
    def _truths(self) -> SplitTable:
        settings, *_ = get_read_arguments(self._recording.truth, "truth", self._config)
        return self._split_datasets(self._untransformed_truth, settings)

    @cached_property
    def _detections(self) -> SplitTable | None:
        if not (source := self._recording.detections):
            return None
        settings, *_ = get_read_arguments(source, "detections", self._config)
        return self._split_datasets(self._untransformed_detections, settings)

    def _split_datasets(self, table: Table, settings: SourceSettings) -> SplitTable:
        return SplitTable(transform_to_local_frame(table, settings, self._untransformed_truth, self._config))


def _estimate_row_count(source: InputSource) -> int:
    """Return about how many rows `source` has if it is a local file or a polars frame, and otherwise 0."""
    if source.location and os.path.isfile(source.location):
        return os.path.getsize(source.location) // TYPICAL_ROW_BYTES
    return source.value.height if isinstance(source.value, pl.DataFrame) else 0


def _check_track_datasets(truths: SplitTable, tracks: SplitTable) -> None:
    truth_name, table = truths.table.name, tracks.table
    for dataset, (first_row, row_count) in tracks.ranges.items():
        if dataset is None and row_count:
            raise InputError(f"{truth_name} has a dataset column, so {table.name} needs one too.")
        if dataset is not None and dataset not in truths.ranges:
            row = table.frame["row"][first_row]
            raise InputError(f"{table.name}: row {row} is of data set '{dataset}', which {truth_name} lacks.")
