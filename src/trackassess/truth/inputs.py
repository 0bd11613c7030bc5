"""The input files of an edit log, and the fingerprints that show them to be unchanged."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from trackassess import io
from trackassess.config import Config, FileSettings, merge_source_settings
from trackassess.config.base import SettingsSection
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.table import Role, Table
from trackassess.io.formats import is_benchmark_format
from trackassess.io.local_frame import get_frame_origin, transform_to_local_frame
from trackassess.io.opening import OpenedFile, open_file
from trackassess.io.ordering import order_rows
from trackassess.io.raw import DISTRACTOR, OBJECT
from trackassess.io.source_file import SourceFile
from trackassess.study.inputs import fingerprint_input, read_input
from trackassess.study.plan import InputSource, plan_inputs
from trackassess.truth.coordinates import add_missing_columns
from trackassess.truth.state import EXCUSED, compute_period

EXCUSED_SUFFIX = " excused"  # of the id of an object's distractor boxes, if it also has boxes that count


class InputFingerprint(SettingsSection):
    """One input, as a log records it."""

    path: str  # relative to the log's directory
    sha256: str
    settings: SourceSettings


class EditInputs:
    """One data set's truth and track files, in the local frame.

    Args:
        truth: The truth's source.
        config: The settings.
    """

    def __init__(self, truth: InputSource, config: Config) -> None:
        self.config = config
        self.tracks: dict[str, Table] = {}
        self._files: dict[str | None, tuple[InputSource, str, SourceSettings]] = {}
        self.source_file: SourceFile | None = None  # the truth's file as it was when it was read
        self.as_read, settings = self._read(None, truth, "truth", merge_source_settings(config.truth, truth.settings))
        self.truth = tag_distractors_as_fading(transform_to_local_frame(self.as_read, settings, self.as_read, config))
        self.paths = [Path(truth.location).expanduser()] if truth.location else []
        self.repeats = settings.repeats
        self.step = 1.0  # seconds; set by the workbench

    def add_tracks(self, name: str, source: InputSource) -> None:
        """Read the tracks of tracker `name` from `source`."""
        table, settings = self._read(
            name,
            source,
            "tracks",
            merge_source_settings(self.config.get_tracker_settings(name), source.settings),
        )
        self.tracks[name] = transform_to_local_frame(table, settings, self.as_read, self.config)
        self.paths += [Path(source.location).expanduser()] if source.location else []

    def read_detections(self, path: str) -> Table:
        """Read the detections at `path` into the local frame."""
        settings = self.config.detections
        table = transform_to_local_frame(
            io.read_table(path, "detections", settings, self.config), settings, self.as_read, self.config
        )
        self.paths.append(Path(path).expanduser())
        return table

    def choose_step_length(self, truth_period: float | None) -> float:
        """Return the seconds between the rows that edits add. `truth_period` is preferred to the settings."""
        periods = (compute_period(order_rows(table, "last")) for table in self.tracks.values())
        stated = self.as_read.frame_seconds or truth_period or self.config.sensor.step_seconds
        return stated or next(filter(None, periods), 1.0)

    def get_fingerprint(self, name: str | None, log_directory: Path) -> dict[str, Any]:
        """Describe tracker `name`'s file, or the truth's for None, for a log in `log_directory`."""
        source, sha256, settings = self._files[name]
        path = source.location or ""
        if path and "://" not in path:
            path = Path(os.path.relpath(Path(path).expanduser().resolve(), log_directory.resolve())).as_posix()
        return {"path": path, "sha256": sha256, "settings": dump_reading_settings(settings)}

    def require_unchanged(self, name: str | None, fingerprint: InputFingerprint, log: Path) -> None:
        """Raise InputError unless the file of `name` and its settings match the `fingerprint` in `log`."""
        source, sha256, settings = self._files[name]
        advice = "Restore it, or begin a new log by choosing another --out."
        if sha256 != fingerprint.sha256:
            raise InputError(f"{source.path} is not the file on which the edits in {log} were made. {advice}")
        if dump_reading_settings(settings) != (logged := dump_reading_settings(fingerprint.settings)):
            raise InputError(f"The edits in {log} were made on {source.path} as read with {logged}. {advice}")

    def get_frame_of_reference(self) -> dict[str, Any]:
        """Return the settings that define the times and positions in an edit."""
        sensor = self.get_fixed_origin_config().sensor
        sensor_settings = sensor.model_dump(mode="json", include={"position", "slant_range"})
        if self.as_read.frame_seconds:
            sensor_settings["frame_rate"] = round(1 / self.as_read.frame_seconds, 12)
        given = {"format": self.config.format, "class": self.config.object_class}
        return {key: value for key, value in given.items() if value} | {"sensor": sensor_settings}

    def get_fixed_origin_config(self) -> Config:
        """Return the settings with the plane's origin stated, so that edits do not move it."""
        return set_plane_origin(self.as_read, self.config)

    def _read[S: SourceSettings](
        self, name: str | None, source: InputSource, role: Role, settings: S
    ) -> tuple[Table, S]:
        label = name or "the truth"
        readable, description = fingerprint_input(source, role, settings, self.config, label)
        if role == "truth":
            readable, self.source_file = load_source_file(readable, role, settings, self.config)
        table = read_input(readable, role, settings, self.config, label)
        if role == "truth":
            _check_editable(table, self.config)
        if "dataset" in table.frame.columns and table.frame["dataset"].n_unique() > 1:
            raise InputError(
                f"{table.name}: holds several data sets, and they are edited one at a time. Choose one "
                f'with where = {{ dataset = "{table.frame["dataset"][0]}" }} under [truth] and [tracks].'
            )
        self._files[name] = source, description["sha256"], settings
        return table, settings


def set_plane_origin(truth: Table, config: Config) -> Config:
    """Return `config` with the centre of the plane stated, if the rows of the geodetic `truth` decide it."""
    if truth.coordinates != "geodetic":
        return config
    sensor = config.sensor.model_copy(update={"position": get_frame_origin(truth, config)})
    return config.model_copy(update={"sensor": sensor})


def load_source_file(
    source: InputSource, role: Role, settings: SourceSettings, config: Config
) -> tuple[InputSource, SourceFile | None]:
    """Load `source` into memory. Return the input to read it from, and its file, unless it is a frame."""
    if isinstance(source.value, OpenedFile):
        file = source.value
    elif source.location:
        file = open_file(source.location)
    else:
        return source, None
    source_file = SourceFile(replace(file, content=file.read()), role, settings, config)
    return replace(source, value=source_file.file), source_file


def dump_reading_settings(settings: SourceSettings) -> dict[str, Any]:
    """Return the non-default reading settings in `settings`, as JSON."""
    return settings.model_dump(mode="json", include=set(SourceSettings.model_fields), exclude_defaults=True)


def locate_logged_input(fingerprint: InputFingerprint, log_directory: Path) -> InputSource:
    """Return the source that `fingerprint`, in a log in `log_directory`, refers to."""
    path = (
        fingerprint.path if "://" in fingerprint.path else os.path.normpath(log_directory.resolve() / fingerprint.path)
    )
    return InputSource(path, FileSettings(path=path, **dump_reading_settings(fingerprint.settings)))


def resolve_track_files(truth: str, tracks: Sequence[str]) -> dict[str, InputSource]:
    """Name the paths in `tracks` as `tat assess` would beside `truth`."""
    if not tracks:
        return {}
    recordings = plan_inputs(truth, list(tracks)).recordings
    if len(recordings) > 1:
        raise InputError("These paths stand for several data sets, and they are edited one at a time.")
    return recordings[0].tracks


def _check_editable(truth: Table, config: Config) -> None:
    """Raise `InputError` if a row that an edit adds to `truth` would have no definite class or columns."""
    if config.object_class and len(config.class_names) != 1:
        raise InputError(f"class is '{config.object_class}', but classes are edited one at a time. Give one.")
    if truth.format == "visdrone" or (is_benchmark_format(truth.format) and truth.coordinates == "cartesian"):
        raise InputError(f"{truth.name}: cannot be edited in its own format. Convert it with `tat convert` first.")


def tag_distractors_as_fading(truth: Table) -> Table:
    """Return `truth` as a plain table, in which a benchmark's distractors are fading truths."""
    frame = truth.frame.drop("frame", strict=False)
    if "counts_as" in frame.columns:
        kind, name = pl.col("counts_as"), pl.col("id")
        is_partly_distractor = (kind == DISTRACTOR) & (kind == OBJECT).any().over("id")
        frame = add_missing_columns(frame, {"tag": pl.String(), "doubt_reason": pl.String()})
        frame = frame.filter(kind.is_in([OBJECT, DISTRACTOR])).with_columns(
            id=pl.when(is_partly_distractor).then(name + EXCUSED_SUFFIX).otherwise(name),
            tag=pl.col("tag").fill_null(kind.replace_strict({OBJECT: "standard", DISTRACTOR: "fading"})),
            doubt_reason=pl.col("doubt_reason").fill_null(pl.when(kind == DISTRACTOR).then(pl.lit(EXCUSED))),
        )
        truth = replace(truth, format="table")
    return replace(truth, frame=frame.drop("counts_as", strict=False))
