"""Convert any reader's raw table to a track table: match, parse, convert and validate its columns."""

import math
from pathlib import PurePath
from typing import cast

import polars as pl

from trackassess import limits
from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.columns import COLUMNS, TIME_OF_DAY_ALIASES, ColumnSpec, normalize_unit
from trackassess.core.errors import InputError
from trackassess.core.table import BOX_3D_COLUMNS, POSITION_COLUMNS, Role, Table
from trackassess.core.text import suggest_nearest
from trackassess.io.cells import is_blank, match_filter, parse_identity, parse_ids, parse_numbers, parse_text
from trackassess.io.classes import select_class_rows
from trackassess.io.column_matching import ColumnMapping, MatchedColumn, find_label, format_labels, require_columns
from trackassess.io.conventions import detect_conventions, parse_conventions_marker
from trackassess.io.converted import MARKER_PREFIX
from trackassess.io.plausibility import UncheckedSourceSettings, check_angle_units, check_id_column, is_row_number
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, NoIdsError, RawTable, TimeOfDayTable
from trackassess.io.receiver_logs import (
    apply_log_columns,
    clean_adsb,
    clean_ais,
    drop_repeated_reports,
    drop_stale_positions,
    is_unusable_clock,
    split_reused_ids,
)
from trackassess.io.time_labels import parse_time_label
from trackassess.io.timestamps import Clock, is_calendar, parse_calendar_times, parse_numeric_times
from trackassess.io.unused_settings import find_unused_settings

MAX_MAGNITUDE = 1e19  # exceeds any timestamp or distance, and can be squared and summed without overflow
MIN_DISTINCT_TIME_FRACTION = 0.9  # of the rows, for a file without ids to be one object's GPS log
MAX_POSITION_AGE_SECONDS = 3600.0  # a larger difference shows that two time columns have different clocks
_HEMISPHERE_SIGNS = {
    "lat": {"n": 1, "north": 1, "s": -1, "south": -1},
    "lon": {"e": 1, "east": 1, "w": -1, "west": -1},
}
ONE_OBJECT_NOTE = "It has no ids, so it is read as one object"
_VALUE_REQUIRED = "but a row with a position needs one."


def normalize_table(raw: RawTable, role: Role, source: SourceSettings, config: Config) -> Table:
    """Build the track table from a reader's output.

    Args:
        raw: The file's own columns. It is modified, and afterwards records the labels and units that were used.
        role: What the file holds.
        source: The file's reading settings.
        config: The settings, which give the object class and the duration of a frame.

    Raises:
        InputError: If a required column is missing or a cell is invalid. The message names the row.
        NoIdsError: If truth or tracks have no ids.
    """
    limits.check_limit(raw.frame.height, limits.MAX_ROWS, f"{raw.name}: rows", "Split it into data sets.")
    labels = [label for label in raw.frame.columns if label != ROW_COLUMN]
    format_name, is_converted = raw.format, any(label.startswith(MARKER_PREFIX) for label in labels)
    mapping = _match_by_values(raw, labels, role, source, is_converted)
    raw.notes += mapping.notes
    raw.labels = {name: column.label for name, column in mapping.columns.items()}
    _apply_row_filters(raw, labels, source)
    first_snapshot = None
    if mapping.dialect and mapping.coordinates == "geodetic":
        first_snapshot = _find_first_snapshot(raw, mapping, source) if role == "truth" else None
        raw.format, raw.is_receiver_log = mapping.dialect, True
        apply_log_columns(raw, mapping, source)
    renamed = {name: raw.frame[label] for name, label in raw.labels.items()}
    raw.frame = pl.DataFrame({**renamed, **_select_hemispheres(raw, mapping), ROW_COLUMN: raw.frame[ROW_COLUMN]})

    clock = _parse_number_columns(raw, mapping, source, config)
    _parse_text_columns(raw, role)
    if not (is_converted or isinstance(source, UncheckedSourceSettings)):
        check_angle_units(raw, mapping, source, bool(clock.frame_seconds))
    if config.class_names:
        select_class_rows(raw, role, config.class_names)
    if role != "detections":
        if "id" not in raw.labels:
            _add_single_object_id(raw, labels, source)
        if raw.is_receiver_log and mapping.has_position_times and mapping.coordinates == "geodetic":
            drop_stale_positions(raw)
        if raw.is_receiver_log and "repeats" not in source.model_fields_set:
            drop_repeated_reports(raw)
        if reuse_seconds := source.reuse_seconds or raw.reuse_seconds:
            split_reused_ids(raw, reuse_seconds)
    # An edit writes a shared label through `id` alone.
    raw.labels = {name: label for name, label in raw.labels.items() if name == "id" or label != raw.labels.get("id")}
    frame = raw.frame.drop("date") if "date" in raw.labels else raw.frame.clone()
    frame.columns = ["row" if name == ROW_COLUMN else name for name in frame.columns]
    table_type = TimeOfDayTable if raw.time_of_day else Table
    if clock.is_dated and source.time_zone == "UTC":
        raw.used_settings.add("time_zone")
    conventions = detect_conventions(raw, mapping, labels, source)
    unused = find_unused_settings(source, format_name, mapping.columns, raw.used_settings) if frame.height else ()
    lead_seconds = None
    if first_snapshot is not None and frame.height and "dataset" not in frame.columns:
        lead_seconds = first_snapshot - cast(float, frame["time"].min())
        lead_seconds = lead_seconds if 0 < lead_seconds < MAX_POSITION_AGE_SECONDS else None
    notes = tuple(raw.notes)
    return table_type(
        frame,
        raw.name,
        raw.format,
        *clock,
        raw.dropped,
        notes,
        unused,
        lead_seconds,
        conventions,
        selected_classes=raw.selected_classes,
    )


def _find_first_snapshot(raw: RawTable, mapping: ColumnMapping, source: SourceSettings) -> float | None:
    """Return the earliest row time of a log whose positions have their own times, if it has a valid one."""
    label = raw.labels["time"] if "position_age" in mapping.auxiliary else mapping.auxiliary.get("other_time")
    if not (mapping.has_position_times and label):
        return None
    rows = raw.frame.select(ROW_COLUMN, time=raw.frame[label]).drop_nulls().unique("time", maintain_order=True)
    snapshots = RawTable(rows, raw.name, raw.format)
    if is_calendar(rows["time"]):
        try:
            parse_calendar_times(snapshots, source)
        except InputError:  # the positions do not depend on this column
            return None
    return cast(float | None, snapshots.frame["time"].cast(pl.Float64, strict=False).min())


def _match_by_values(
    raw: RawTable, labels: list[str], role: Role, source: SourceSettings, is_converted: bool
) -> ColumnMapping:
    """Match `labels`, and match again where the values of the id or the time contradict their label."""
    mapping, columns = require_columns(labels, raw.name, role, source), dict(source.columns)
    if mapping.other_id and _is_row_key(raw, mapping.columns["id"].label, mapping.other_id):
        columns["id"] = mapping.other_id
    if mapping.dialect and "time" not in columns and is_unusable_clock(raw, mapping):
        columns["time"] = mapping.auxiliary["other_time"]
    if (marked := parse_conventions_marker(labels)) and (label := f"{marked.range_kind}_range") in labels:
        columns.setdefault("range", label)
    if columns != source.columns:
        mapping = require_columns(labels, raw.name, role, source.model_copy(update={"columns": columns}))
    if role == "detections" or is_converted or "id" in columns or "id" not in mapping.columns:
        return mapping
    if source.one_object and is_row_number(raw, mapping):
        return mapping._replace(columns={name: column for name, column in mapping.columns.items() if name != "id"})
    check_id_column(raw, mapping, role == "truth")
    return mapping


def _select_hemispheres(raw: RawTable, mapping: ColumnMapping) -> dict[str, pl.Series]:
    """Return the columns of `raw` that mostly hold N and S, or E and W, as `lat_hemisphere` and `lon_hemisphere`."""
    hemispheres = {}
    for name, signs in _HEMISPHERE_SIGNS.items():
        label = mapping.auxiliary.get(key := f"{name}_hemisphere")
        if label and raw.frame[label].dtype in (pl.String, pl.Categorical, pl.Enum):
            sample = parse_text(raw.frame[label].drop_nulls().head(100), raw).drop_nulls().str.to_lowercase()
            if sample.is_in(list(signs)).sum() > 0.9 * sample.len():
                hemispheres[key] = parse_text(raw.frame[label], raw)
    return hemispheres


def _apply_hemispheres(raw: RawTable) -> None:
    """Give `lat` and `lon` the signs of their hemisphere columns, and remove those."""
    for name, signs_by_text in _HEMISPHERE_SIGNS.items():
        if (key := f"{name}_hemisphere") in raw.frame.columns:
            signs = raw.frame[key].str.to_lowercase().replace_strict(signs_by_text, default=None)
            raw.reject_rows(signs.is_null(), key, f"which is none of {', '.join(signs_by_text)}.")
            raw.reject_rows((signs > 0) & (raw.frame[name] < 0), key, f"but {name} is negative.")
            raw.frame = raw.frame.with_columns(raw.frame[name].abs() * signs).drop(key)
            raw.notes.append(f"{name} takes its sign from its hemisphere column.")


def _is_row_key(raw: RawTable, label: str, object_label: str) -> bool:
    """Whether the column `label` is unique, like a primary key, while the column `object_label` repeats."""
    keys, object_ids = (parse_text(raw.frame[each], raw).drop_nulls() for each in (label, object_label))
    return keys.n_unique() == keys.len() and object_ids.n_unique() < object_ids.len()


def _apply_row_filters(raw: RawTable, labels: list[str], source: SourceSettings) -> None:
    for reference, row_filter in source.filters.items():
        if (label := find_label(reference, labels) or raw.labels.get(reference)) is None:
            suggestion = suggest_nearest(reference, labels)
            raise InputError(f"{raw.name}: has no column '{reference}', given in `where`. {suggestion}")
        reason = f"{reference} is {'' if row_filter.is_exclusion else 'not '}{' or '.join(row_filter.values)}"
        raw.drop_rows(~match_filter(raw.frame[label], row_filter, raw), reason)


def _parse_number_columns(raw: RawTable, mapping: ColumnMapping, source: SourceSettings, config: Config) -> Clock:
    """Convert the numeric columns and `time` to Float64 in seconds, metres and degrees."""
    names = [name for name in mapping.columns if COLUMNS[name].dtype == "number" and name != "time"]
    position_names = (*POSITION_COLUMNS[mapping.coordinates or "boxes"], "right", "bottom")
    position_names += BOX_3D_COLUMNS if "yaw" in names else ()
    _drop_incomplete_rows(raw, [name for name in names if name in position_names])
    if raw.format == "adsb":
        clean_adsb(raw)
    has_calendar_times = is_calendar(raw.frame["time"])
    numeric_names = names if has_calendar_times else ["time", *names]
    if source.decimal and any(raw.frame[name].dtype == pl.String for name in numeric_names):
        raw.used_settings.add("decimal")
    parse_numbers(raw, numeric_names, source.decimal)
    if raw.format == "ais":
        clean_ais(raw, mapping)
    for name in numeric_names:
        _reject_infinite(raw, name)
    for name in names:
        unit = _resolve_unit(raw, COLUMNS[name], mapping.columns[name], source)
        scale = COLUMNS[name].units[unit] if unit else 1
        if COLUMNS[name].units.get(mapping.columns[name].unit or "", 1) < 0:  # a stated unit keeps the hemisphere
            scale = -abs(scale)
        if scale != 1:
            raw.scales[name] = scale
            raw.set_column(name, raw.frame[name] * scale)
            raw.notes.append(f"{name} is converted from {unit}.")
    if "right" in names:
        sizes = {"width": pl.col("right") - pl.col("left"), "height": pl.col("bottom") - pl.col("top")}
        raw.frame = raw.frame.with_columns(**sizes).drop("right", "bottom")
    _apply_hemispheres(raw)
    _reject_out_of_bounds(raw)
    raw.time_label = parse_time_label(" ".join(raw.labels[name] for name in ("time", "date") if name in raw.labels))
    time_column = mapping.columns["time"]
    raw.time_of_day |= time_column.alias in TIME_OF_DAY_ALIASES.split()
    if has_calendar_times:
        return parse_calendar_times(raw, source)
    if time_column.unit in (normalize_unit(raw.time_label.zone or ""), raw.time_label.notation):
        time_column = time_column._replace(unit=None)
    unit = _resolve_unit(raw, COLUMNS["time"], time_column, source)
    return parse_numeric_times(raw, time_column.alias, unit, source, config)


def _may_have_blanks(cells: pl.Series) -> bool:
    """A fast test that spares clean numeric columns the call of `is_blank`."""
    return cells.has_nulls() or cells.dtype == pl.String or (cells.dtype.is_float() and math.isnan(cells.sum()))


def _drop_incomplete_rows(raw: RawTable, position_names: list[str]) -> None:
    """Drop the rows without a position. A position without a time is an error, except in a receiver log."""
    if any(_may_have_blanks(raw.frame[name]) for name in position_names):
        raw.drop_rows(pl.all_horizontal(pl.exclude(ROW_COLUMN).is_null()), "empty row")
        blanks = pl.DataFrame({name: is_blank(raw.frame[name]) for name in position_names})
        lacks_position = blanks.select(pl.any_horizontal(pl.all())).to_series()
        if lacks_position.len() and lacks_position.all() and not raw.is_receiver_log:
            name = next(name for name in position_names if blanks[name][0])
            raw.reject_rows(lacks_position, name, "and no other row has a whole position either.")
        raw.drop_rows(lacks_position, "no position")
    if _may_have_blanks(raw.frame["time"]):
        _require_values(raw, "time", is_blank(raw.frame["time"]))


def _require_values(raw: RawTable, name: str, is_missing: pl.Series) -> None:
    if raw.is_receiver_log:
        raw.drop_rows(is_missing, f"no {name}")
    else:
        raw.reject_rows(is_missing, name, _VALUE_REQUIRED)


def _reject_infinite(raw: RawTable, name: str) -> None:
    """Replace NaN by null in the column `name`, and reject a magnitude of `MAX_MAGNITUDE` or more."""
    cells = raw.frame[name]
    extremes = (abs(bound) for bound in (cells.max(), cells.min()) if isinstance(bound, float))  # these skip NaN
    if math.isnan(cells.sum()) or max(extremes, default=0) >= MAX_MAGNITUDE:
        raw.set_column(name, cells.fill_nan(None))
        raw.reject_rows(raw.frame[name].abs() >= MAX_MAGNITUDE, name, "which is infinite or too large to be meant.")


def _reject_out_of_bounds(raw: RawTable) -> None:
    for cells in raw.frame:
        if (spec := COLUMNS.get(cells.name)) and spec.bounds:
            minimum, maximum = spec.bounds
            low, high = cells.min(), cells.max()
            if isinstance(low, float) and isinstance(high, float) and minimum <= low and high <= maximum:
                continue
            unit = "".join(f" {unit}" for unit in list(spec.units)[:1])
            cause = "which is negative." if spec.bounds == (0, math.inf) else f"outside {minimum} to {maximum}{unit}."
            raw.reject_rows((cells < minimum) | (cells > maximum), spec.name, cause)


def _resolve_unit(raw: RawTable, spec: ColumnSpec, column: MatchedColumn, source: SourceSettings) -> str | None:
    """Return the unit that the settings state for `spec`, or else that of the label of `column`."""
    unit = source.get_unit(spec.name) or column.unit
    if spec.name in ("x", "y") and unit and unit in {*COLUMNS["lat"].units, *COLUMNS["lon"].units}:
        raise InputError(
            f"{raw.name}: '{column.label}' is in degrees, and not a length. If it is a longitude or latitude, set "
            f'columns = {{ lon = "{raw.labels["x"]}", lat = "{raw.labels["y"]}" }} {SOURCE_SECTIONS}.'
        )
    if unit and unit not in spec.units:
        raise InputError(
            f"{raw.name}: the unit in '{column.label}' is not known. "
            f'State it, as in units = {{ {spec.name} = "{next(iter(spec.units))}" }} {SOURCE_SECTIONS}.'
        )
    return unit


def _parse_text_columns(raw: RawTable, role: Role) -> None:
    specs = [COLUMNS[name] for name in raw.labels if COLUMNS[name].dtype == "text"]
    for spec in specs:
        cells = raw.frame[spec.name]
        texts = parse_ids(cells, raw) if spec.name == "id" else parse_text(cells, raw)
        texts = parse_identity(texts) if spec.is_identity else texts
        if texts is not cells:
            raw.set_column(spec.name, texts)
    for name in ("dataset",) if role == "detections" else ("dataset", "id"):
        if name in raw.labels and raw.frame[name].has_nulls():
            _require_values(raw, name, raw.frame[name].is_null())
    for spec in specs:
        cells, valid_values = raw.frame[spec.name], dict.fromkeys(spec.choices.values())
        if valid_values and not set(cells.unique()) <= {*valid_values, None}:
            values = cells.str.to_lowercase().replace_strict(spec.choices, default=None, return_dtype=pl.String)
            cause = f"which is none of {', '.join(valid_values)}."
            raw.reject_rows(values.is_null() & ~is_blank(cells), spec.name, cause)
            raw.set_column(spec.name, values)


def _add_single_object_id(raw: RawTable, labels: list[str], source: SourceSettings) -> None:
    """Use the file's stem as the id, if `source.one_object` is set or the file is a GPS log."""
    row_count = raw.frame.height
    is_gps_log = "lat" in raw.labels and raw.frame["time"].n_unique() >= MIN_DISTINCT_TIME_FRACTION * row_count
    if not (source.one_object or is_gps_log):
        raise NoIdsError(
            f"{raw.name}: has no column for id. Its columns are: {format_labels(labels)}. Name yours with "
            f'columns = {{ id = "..." }} {SOURCE_SECTIONS}, or set one_object = true if it follows a single object.'
        )
    raw.used_settings.add("one_object")
    object_id = PurePath(raw.name).name.partition(".")[0] or "1"
    raw.frame = raw.frame.insert_column(1, pl.repeat(object_id, row_count, eager=True).alias("id"))
    raw.notes.append(f"{ONE_OBJECT_NOTE}, '{object_id}'.")
