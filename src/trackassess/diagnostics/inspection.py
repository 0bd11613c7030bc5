"""Read files as an assessment would, and report their size, timing, extent and suspicious rows."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.progress import report_progress
from trackassess.core.table import POSITION_COLUMNS, Coordinates, Role, Table
from trackassess.core.text import format_significant, format_timestamp
from trackassess.diagnostics.alignment import LossDiagnoser, TableComparison, compare_tables, format_extent
from trackassess.diagnostics.sampling import PlanarTrajectories, make_ids_distinct
from trackassess.diagnostics.velocities import find_velocity_faults
from trackassess.geometry.registry import find_space_type
from trackassess.io import read_table
from trackassess.io.conventions import mark_conventions
from trackassess.io.converted import CONVERSION_KEYS, mark_as_converted
from trackassess.io.formats import is_benchmark_format
from trackassess.io.local_frame import apply_origin_offset, transform_to_local_frame
from trackassess.io.opening import redact_url
from trackassess.io.ordering import order_rows
from trackassess.io.plausibility import ImplausibleUnitError, UncheckedSourceSettings
from trackassess.io.raw import DISTRACTOR_OF, OBJECT, NoIdsError
from trackassess.io.unused_settings import create_unused_setting_error, list_stated_settings

GAP_PERIODS = 1.5
JUMP_SPEED_RATIO = 10  # to the neighbouring segments, and to the upper quartile of the file
MAX_JUMP_EXAMPLES = 5


class InputFile(NamedTuple):
    """A path or URL, and the settings under which it is read."""

    path: str
    source: SourceSettings


class LoadedFile(NamedTuple):
    """A table as read, with the role and the settings that were used."""

    role: Role
    table: Table
    source: SourceSettings


class Jump(TypedDict):
    """An implausibly fast segment, identified by the row that ends it."""

    row: int
    id: str
    time: float
    distance: float
    seconds: float


class JumpSurvey(TypedDict):
    """The number of jumps, and the longest ones."""

    count: int
    worst: list[Jump]


class FileSurvey(TypedDict):
    """What one file holds. Times are in seconds. The optional keys need ids."""

    role: Role
    file: str
    format: str
    coordinates: Coordinates
    columns: list[str]
    rows: int
    ids: int | None
    datasets: int
    dated: bool
    start: float | None
    end: float | None
    span: float | None
    extent: dict[str, list[float]]
    period: float | None
    dropped: dict[str, int]
    notes: list[str]
    gaps: NotRequired[dict[str, float]]  # count, longest
    repeats: NotRequired[dict[str, int]]  # exact, conflicting
    jumps: NotRequired[JumpSurvey]
    velocity: NotRequired[list[str]]


class DatasetSurvey(TypedDict):
    """A survey of each file, and a comparison of each tracker with the truth."""

    files: list[FileSurvey]
    pairs: list[TableComparison]


def load_file(file: InputFile, role: Role, config: Config, is_strict: bool = False) -> LoadedFile:
    """Read `file` in `role` under the study's `config`. Unless `is_strict`, an implausible unit is only noted."""
    report_progress(f"Reading {redact_url(file.path)}")
    try:
        table = read_table(file.path, role, file.source, config)
    except ImplausibleUnitError as error:
        if is_strict:
            raise
        stated = file.source.model_dump(include=set(SourceSettings.model_fields), exclude_unset=True)
        table = read_table(file.path, role, UncheckedSourceSettings.model_validate(stated), config)
        table = replace(table, notes=(*table.notes, f"An assessment rejects {error}"))
    notes = [f"The setting {key} has no effect on this file." for key in table.unused_settings]
    return LoadedFile(role, replace(table, notes=(*table.notes, *notes)), file.source)


def read_single_file(path: str, role: Role | None, config: Config, is_strict: bool = False) -> LoadedFile:
    """Read `path` under `config`. With no `role` it is inferred, and a file with no ids holds detections.

    `is_strict` is as for `load_file`.
    """

    def load_as(role: Role) -> LoadedFile:
        source = config.get_tracker_settings(PurePath(path).stem) if role == "tracks" else getattr(config, role)
        return load_file(InputFile(path, source), role, config, is_strict)

    try:
        return load_as(role or _infer_role(path, config))
    except NoIdsError:
        if role:
            raise
        return load_as("detections")


def _infer_role(path: str, config: Config) -> Role:
    # A benchmark's truth and tracks give different meanings to the same columns.
    if is_benchmark_format(config.format):
        path_tail = "/".join(PurePath(path).parts[-3:]).lower()
        return "truth" if re.search(r"(?<![a-z])gt(?![a-z])|truth|label", path_tail) else "tracks"
    stated = config.model_fields_set
    return "tracks" if "truth" not in stated and stated & {"tracks", "trackers"} else "truth"


def inspect_file(path: str, role: Role | None, config: Config) -> FileSurvey:
    """Survey the file at `path`, read in `role` (inferred if None) under `config`."""
    role, table, source = read_single_file(path, role, config)
    return _build_survey(role, table, transform_to_local_frame(table, source, table, config), config)


def inspect_dataset(
    truth: InputFile, trackers: Sequence[InputFile], config: Config, diagnose_losses: LossDiagnoser | None = None
) -> DatasetSurvey:
    """Survey `truth` and each of `trackers` under `config`, and compare each tracker with the truth.

    `diagnose_losses` is as in `compare_tables`.
    """
    truth_table = load_file(truth, "truth", config).table
    local_truth = transform_to_local_frame(truth_table, truth.source, truth_table, config)
    survey = DatasetSurvey(files=[_build_survey("truth", truth_table, local_truth, config)], pairs=[])
    for file in trackers:
        table = load_file(file, "tracks", config).table
        local_tracks = transform_to_local_frame(table, file.source, truth_table, config)
        survey["files"].append(_build_survey("tracks", table, local_tracks, config))
        survey["pairs"].append(compare_tables(local_truth, local_tracks, config, diagnose_losses))
    return survey


def _build_survey(role: Role, table: Table, local_table: Table, config: Config) -> FileSurvey:
    frame = table.frame
    position_columns = [*POSITION_COLUMNS[table.coordinates], *(n for n in ("z", "alt") if n in frame.columns)]
    start, end = _get_limits(local_table.frame["time"]) if frame.height else (None, None)
    survey: FileSurvey = {
        "role": role,
        "file": table.name,
        "format": table.format,
        "coordinates": table.coordinates,
        "columns": [name for name in frame.columns if name != "row"],
        "rows": frame.height,
        "ids": frame["id"].n_unique() if "id" in frame.columns else None,
        "datasets": frame["dataset"].n_unique() if "dataset" in frame.columns else 1,
        "dated": table.dated,
        "start": start,
        "end": end,
        "span": None if start is None or end is None else end - start,
        "extent": {name: _get_limits(frame[name]) for name in position_columns if frame[name].count()},
        "period": None,
        "dropped": dict(table.dropped),
        "notes": list(local_table.notes),
    }
    if "id" in frame.columns and frame.height and not frame["id"].has_nulls():
        trajectories = PlanarTrajectories(local_table, config)
        time_deltas, dropped = trajectories.time_deltas, trajectories.order.dropped
        survey["period"] = trajectories.period
        survey["gaps"] = {
            "count": int((time_deltas > GAP_PERIODS * (trajectories.period or 0)).sum()),
            "longest": float(time_deltas.max(initial=0)),
        }
        survey["repeats"] = {
            "exact": dropped.get("exact repeat", 0),
            "conflicting": sum(count for reason, count in dropped.items() if reason.startswith("same id and time")),
        }
        survey["jumps"] = _find_jumps(trajectories, local_table.frame)
        survey["velocity"] = find_velocity_faults(trajectories, local_table.frame)
    return survey


def _get_limits(column: pl.Series) -> list[float]:
    values = column.drop_nulls().to_numpy()
    return [float(values.min()), float(values.max())]


def _find_jumps(trajectories: PlanarTrajectories, frame: pl.DataFrame) -> JumpSurvey:
    """One outlying row makes two long segments, so each segment is compared with those two positions away."""
    if trajectories.period is None:
        return {"count": 0, "worst": []}
    distance, starts, position = trajectories.segment_lengths, trajectories.segment_starts, trajectories.position
    speed = distance / np.maximum(trajectories.time_deltas, trajectories.period)
    padded = np.pad(speed, 2)
    reference_speed = np.maximum(np.maximum(padded[:-4], padded[4:]), np.quantile(speed, 0.75, method="lower"))
    # Where most objects are stationary, a jump must also be long relative to the scene.
    scene_size = math.hypot(*(np.ptp(np.quantile(axis, [0.1, 0.9])) for axis in (position.real, position.imag)))
    jumps = np.flatnonzero((speed > JUMP_SPEED_RATIO * reference_speed) & (distance > scene_size / 100))
    jumps = jumps[np.diff(starts[jumps], prepend=-2) > 1]
    worst = []
    for segment in jumps[np.argsort(-distance[jumps])[:MAX_JUMP_EXAMPLES]]:
        row = frame.row(int(trajectories.order.rows[starts[segment] + 1]), named=True)
        length, seconds = float(distance[segment]), float(trajectories.time_deltas[segment])
        worst.append(Jump(row=row["row"], id=row["id"], time=row["time"], distance=length, seconds=seconds))
    return {"count": len(jumps), "worst": worst}


def format_survey(survey: FileSurvey) -> list[list[str]]:
    """Return `survey` as rows of a label and a text."""
    lines = [["rows", f"{survey['rows']:,}"], ["columns", ", ".join(survey["columns"])]]
    lines += [["ids", f"{survey['ids']:,}"]] if survey["ids"] is not None else []
    lines += [["data sets", f"{survey['datasets']:,}"]] if survey["datasets"] > 1 else []
    lines += [["period", f"{format_significant(survey['period'])} s"]] if survey["period"] else []
    if (start := survey["start"]) is not None and (end := survey["end"]) is not None:
        span = " to ".join(format_timestamp(time, survey["dated"]) for time in (start, end))
        lines.append(["span", f"{format_significant(end - start)} s, from {span}"])
        lines.append(["extent", format_extent(survey["extent"])])
    if "gaps" in survey:
        gaps, repeats, jumps = survey["gaps"], survey["repeats"], survey["jumps"]
        longest = f"; the longest is {format_significant(gaps['longest'])} s" if gaps["count"] else ""
        lines.append(["gaps", f"{gaps['count']:,} of more than {GAP_PERIODS} periods{longest}"])
        conflicting = f"{repeats['conflicting']:,} with the same id and time but other values"
        lines += [["repeats", f"{repeats['exact']:,} exact; {conflicting}"], ["wild jumps", f"{jumps['count']:,}"]]
        unit = "pixels" if find_space_type(survey["coordinates"]).is_image else "m"
        for jump in jumps["worst"]:
            motion = f"{format_significant(jump['distance'])} {unit} in {format_significant(jump['seconds'])} s"
            lines.append(["", f"row {jump['row']}: id {jump['id']} moves {motion}"])
        lines += [["velocity", message] for message in survey["velocity"]]
    lines += [["dropped", f"{count:,}: {reason}"] for reason, count in survey["dropped"].items()]
    return lines + [["note", note] for note in survey["notes"]]


def convert_table(path: str, role: Role | None, config: Config) -> Table:
    """Read `path` in `role` under `config`, for writing as our table.

    The rows keep their order and coordinate system. The origin is applied and repeats are resolved.
    """
    role, table, source = read_single_file(path, role, config, is_strict=True)
    if table.unused_settings and not config.datasets:  # in a study, they may apply to another file
        raise create_unused_setting_error(table.unused_settings[0], f"[{role}]", table.name)
    table = mark_conventions(apply_origin_offset(table, source, config), source, config)
    if is_benchmark_format(table.format):
        table = _drop_distractors(table, role)
    if role != "detections" and table.frame.height:
        order = order_rows(make_ids_distinct(table), source.repeats)
        table = replace(table, frame=table.frame[np.sort(order.rows)], dropped=order.dropped)
    if role == "detections" or not is_benchmark_format(table.format) or table.frame.is_empty():
        has_conversions = source.model_dump(include=CONVERSION_KEYS, exclude_defaults=True)
        # Without the marker, these would be rejected as having no effect on the converted file.
        has_parser_settings = any(not key.startswith("columns.") for key in list_stated_settings(source))
        is_marked = has_conversions or has_parser_settings
        return replace(table, frame=mark_as_converted(table.frame, source)) if is_marked else table
    # Only the truth has a frame rate, so writing seconds would put truth and tracks on different clocks.
    frames = (pl.col("time") / table.frame_seconds).round(6).alias("frame")
    return replace(table, frame=table.frame.select(frames, pl.exclude("time", "frame")))


def _drop_distractors(table: Table, role: Role) -> Table:
    """Our table cannot mark distractors, which would otherwise become truth."""
    table = replace(table, notes=(*table.notes, f"Read as {role}; --as chooses."))
    if "counts_as" not in table.frame.columns:
        return table
    objects = table.frame.filter(pl.col("counts_as") == OBJECT).drop("counts_as", DISTRACTOR_OF, strict=False)
    return table.with_filtered_frame(objects, "distractor or ignored region, which will no longer excuse a track")
