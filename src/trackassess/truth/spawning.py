"""Cut one recording into n interleaved data sets (DSTO paper, 4.2)."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from trackassess import limits
from trackassess.alignment.timeline import MAX_DRIFT_STEPS, TIME_TOLERANCE_STEPS
from trackassess.config import Config, load_config
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.progress import report_progress
from trackassess.core.table import Role, Table
from trackassess.diagnostics.sampling import make_ids_distinct
from trackassess.io.formats import is_benchmark_format
from trackassess.io.local_frame import align_day, match_frame_rate
from trackassess.io.opening import OpenedFile, open_file, strip_compression_suffix
from trackassess.io.ordering import order_rows
from trackassess.io.output import OutputWriter
from trackassess.io.raw import NoIdsError, TimeOfDayTable
from trackassess.io.source_file import SourceFile
from trackassess.numerics.grouping import compute_lower_median
from trackassess.numerics.jit import Floats, Ints
from trackassess.truth.coordinates import add_missing_columns
from trackassess.truth.inputs import dump_reading_settings
from trackassess.truth.output import format_settings, get_output_suffix
from trackassess.truth.spawned_files import SpawnedFile, get_remaining_filters
from trackassess.truth.state import ScanTimes, compute_period

MAX_PART_COUNT = 1000
SETTINGS_FILE = "spawned.toml"
ROLE_PATTERNS: dict[Role, str] = {
    "truth": r"truth|label|\bgt\b",
    "detections": r"detection|plot|\bdet\b",
    "tracks": "track",
}


def spawn_datasets(
    files: Sequence[str], every: int, out: Path, config: Config, protected: Sequence[Path] = ()
) -> list[str]:
    """Write `out/1/FILE` to `out/every/FILE`, and the settings to assess them under.

    Args:
        files: The paths of one recording's files, each optionally labelled as in `truth=FILE`.
        every: The number of parts.
        out: The output directory.
        config: The settings.
        protected: Further inputs, which must not be overwritten.

    Returns:
        Notices for the user.
    """
    limits.check_limit(every, MAX_PART_COUNT, "--every", "Spawn fewer data sets.")
    inputs = _assign_roles(files, config)
    paths = [path for _, path in inputs]
    if (out / str(every + 1)).exists():
        raise SettingsError(f"{out} holds more than {every} parts of an earlier spawn. Choose another --out.")
    source_files, as_read, periods = zip(
        *(_read_input(role, open_file(path), config) for role, path in inputs), strict=True
    )
    names = _get_output_names(paths, source_files)
    part_names = [f"{part}/{name}" for part in range(1, every + 1) for name in names]
    output = OutputWriter("truth spawn", out, [*part_names, SETTINGS_FILE], [*map(Path, paths), *protected])
    reference_table = next(
        (table for table, (role, _) in zip(as_read, inputs, strict=True) if role == "truth"), as_read[0]
    )
    tables = [_align_clock(table, reference_table) for table in as_read]
    step = config.sensor.step_seconds or reference_table.frame_seconds or _infer_step_length(tables, periods)

    # Truth at a rate of its own is interpolated to whatever steps a part has, so each part needs all of it.
    is_copied_whole = [
        bool(period and not (reference_table.frame_seconds or step / MAX_DRIFT_STEPS < period < step * MAX_DRIFT_STEPS))
        for period in periods
    ]
    if all(is_copied_whole):
        raise SettingsError(f"No file has a row each {step:g} s. Correct step_seconds under [sensor].")
    frames = [
        add_missing_columns(table.frame, {"dataset": pl.String()}).select("row", "dataset", "time") for table in tables
    ]
    times_by_dataset = pl.concat(
        frame.drop("row") for frame, is_whole in zip(frames, is_copied_whole, strict=True) if not is_whole
    )
    steps = _assign_steps(times_by_dataset.unique(), step, config.start)
    if steps["step"].n_unique() < every:
        raise InputError(f"There are only {steps['step'].n_unique()} steps, too few for {every} data sets.")

    frame_seconds = next(filter(None, (table.frame_seconds for table in (reference_table, *as_read))), None)
    settings = _get_part_settings(config, step * every, frame_seconds)
    part_config, recording, notices = load_config(settings), _build_recording_name(tables[0]), []
    for name, source_file, table, frame, is_whole in zip(
        names, source_files, as_read, frames, is_copied_whole, strict=True
    ):
        row_steps = frame.join(steps, on=["dataset", "time"], nulls_equal=True).select("row", "step")
        spawned_file = SpawnedFile(source_file, table, None if is_whole else row_steps, step, recording)
        for index in range(every):
            rendered = spawned_file.render_part(out / "*" / name, index, every, part_config)
            output.write(f"{index + 1}/{name}", rendered.content)
            notices += rendered.notices
    output.write(SETTINGS_FILE, format_settings(settings))
    return [
        f"{table.name} has a row each {period:g} s and not each step, so every part has all of it."
        for table, period, is_whole in zip(tables, periods, is_copied_whole, strict=True)
        if is_whole
    ] + list(dict.fromkeys(notices))


def _get_output_names(paths: Sequence[str], source_files: Sequence[SourceFile]) -> list[str]:
    """Return each file's own name, under as many of its directories as distinguish it from the others."""
    files = []
    for path, source_file in zip(paths, source_files, strict=True):
        file, suffix = PurePath(os.path.abspath(strip_compression_suffix(path))), get_output_suffix(source_file)
        files.append(file if file.suffix.lower() == suffix else file.with_suffix(suffix))
    if len(set(files)) < len(files):
        raise SettingsError("Two of the files would be written under one name. Give each file once.")
    if len({file.name for file in files}) == len(files):
        return [file.name for file in files]
    return [file.relative_to(os.path.commonpath(files)).as_posix() for file in files]


def _assign_roles(files: Sequence[str], config: Config) -> list[tuple[Role, str]]:
    """As stated in `truth=FILE`, or as the name shows. The role decides which settings read a file."""
    roles: list[tuple[Role, str]] = []
    for text in files:
        label, _, path = text.partition("=")
        label, path = (label, path) if label in ROLE_PATTERNS else (PurePath(text).name.lower(), text)
        roles.append((next((role for role, words in ROLE_PATTERNS.items() if re.search(words, label)), "tracks"), path))
    if (
        is_benchmark_format(config.format)
        and roles[0][0] == "tracks"
        and re.search(ROLE_PATTERNS["truth"], roles[0][1])
    ):
        roles[0] = "truth", roles[0][1]
    for role in ROLE_PATTERNS.keys() - {role for role, _ in roles} - {"tracks"}:
        if dump_reading_settings(getattr(config, role)) and not any("=" in text for text in files):
            raise SettingsError(f"The settings say how to read the {role}. Label the files: {role}=FILE, tracks=FILE.")
    return roles


def _read_input(role: Role, file: OpenedFile, config: Config) -> tuple[SourceFile, Table, float | None]:
    """Return `file`, its table, and the period of an object's rows. Detections have no objects."""
    report_progress(f"Reading {file.name}")
    source = config.get_tracker_settings(PurePath(file.name).stem) if role == "tracks" else getattr(config, role)
    source_file = SourceFile(file, role, source, config)
    try:
        table = source_file.read_content()
    except NoIdsError:
        return _read_input("detections", file, config)
    period = None if role == "detections" else compute_period(order_rows(make_ids_distinct(table), "last"))
    if period is None and role == "tracks" and table.frame.height:
        return _read_input("detections", file, config)
    return source_file, table, period


def _align_clock(table: Table, reference_table: Table) -> Table:
    """Return `table` on the day and at the frame rate of `reference_table`, so that they share their steps."""
    if isinstance(table, TimeOfDayTable) or isinstance(reference_table, TimeOfDayTable):
        return table if table is reference_table else align_day(table, reference_table)
    return match_frame_rate(table, reference_table, SourceSettings())


def _infer_step_length(tables: Sequence[Table], periods: Sequence[float | None]) -> float:
    known = {table.name: period for table, period in zip(tables, periods, strict=True) if period}
    for table in (table for table in tables if table.name not in known):
        time_deltas = np.diff(np.unique(table.frame["time"].to_numpy()))
        if (period := compute_lower_median(time_deltas)) and np.mean(np.abs(time_deltas / period - 1) < 0.1) > 0.5:
            known[table.name] = period
    if not known or max(known.values()) > MAX_DRIFT_STEPS * min(known.values()):
        details = "".join(f" {name} has a row each {period:g} s." for name, period in known.items())
        raise SettingsError(f"The files do not agree on one step.{details} Set step_seconds under [sensor].")
    return float(f"{max(known.values()):.6g}")


def _assign_steps(times_by_dataset: pl.DataFrame, step: float, start: float | None) -> pl.DataFrame:
    """Each data set's times with their steps, counted from its first."""
    parts = times_by_dataset.sort("time").partition_by("dataset") or [times_by_dataset]
    return pl.concat(
        part.with_columns(step=_compute_step_indices(part["time"].to_numpy(), step, start)) for part in parts
    )


def _compute_step_indices(times: Floats, step: float, start: float | None) -> Ints:
    if not len(times):
        return np.empty(0, dtype=np.int64)
    start = times[0] if start is None else start
    scans = ScanTimes.from_times(times, step).times
    if not len(scans) or np.any(times - scans[np.searchsorted(scans, times, "right") - 1] > step / 2):
        return np.floor((times - start) / step + TIME_TOLERANCE_STEPS).astype(np.int64)
    # Counting from scan to scan follows an antenna whose period drifts.
    scan_steps = np.cumsum(np.rint(np.diff(scans, prepend=start) / step)).astype(np.int64)
    return scan_steps[np.searchsorted(scans, times, "right") - 1]


def _build_recording_name(table: Table) -> str:
    """Many recordings keep their truth under one file name, so the content tells them apart."""
    values = table.frame.select(pl.col(pl.Float64)).fill_null(0).to_numpy()
    return f"{PurePath(table.name).stem}-{hashlib.sha256(values.tobytes()).hexdigest()[:8]}"


def _get_part_settings(config: Config, step_seconds: float, frame_seconds: float | None) -> dict[str, Any]:
    """Return the settings with the parts' step, and with the length of a frame stated so that it stays."""
    settings = config.dump_explicit()
    settings["sensor"] = settings.get("sensor", {}) | {"step_seconds": step_seconds}
    if frame_seconds and not config.sensor.frame_rate:
        settings["sensor"]["frame_rate"] = float(f"{1 / frame_seconds:.15g}")
    for section in (*(settings.get(role, {}) for role in ROLE_PATTERNS), *settings.get("trackers", {}).values()):
        if "where" in section:
            section["where"] = get_remaining_filters(section["where"])
    return settings
