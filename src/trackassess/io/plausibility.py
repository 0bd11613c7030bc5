"""Reject a column whose values contradict the meaning that its label suggests.

Each message names the setting that states the meaning, and a stated meaning is not checked.
"""

import math
from typing import cast

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.io.cells import parse_text
from trackassess.io.column_matching import ColumnMapping, format_labels
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, NoIdsError, RawTable

SAMPLE_ROW_COUNT = 2000
MIN_ROW_COUNT = 10  # fewer rows are no evidence
MAX_DEGREES_PER_SECOND = 0.005  # of latitude: 550 m/s. As metres, this is 5 mm/s
MAX_RADIANS = 2 * math.pi + 0.01
MIN_RADIAN_SPREAD = 0.75  # from the first to the last decile; a narrower sector may well be in degrees
MAX_COURSE_ERROR = 15.0  # degrees between a heading and the direction of motion


class ImplausibleUnitError(InputError):
    """A column's values suggest another unit than its default."""


class UncheckedSourceSettings(SourceSettings):
    """Reading settings under which `check_angle_units` is skipped, so that a rejected file can be inspected."""


def check_id_column(raw: RawTable, mapping: ColumnMapping, is_truth: bool) -> None:
    """Reject an id that is a course, or that only numbers the rows.

    Objects may last one step each. So such a table is rejected only if another column could be its id, or if it is
    a truth with one row per time, as in the log of one object.

    Args:
        raw: The table, under the file's own labels.
        mapping: Its matched header, which has an `id`.
        is_truth: Whether it holds truth.
    """
    column = mapping.columns["id"]
    if column.alias == "track":
        numbers = parse_text(raw.frame[column.label].head(SAMPLE_ROW_COUNT), raw).cast(pl.Float64, strict=False)
        if not numbers.has_nulls() and numbers.is_between(-180, 360).all() and (numbers != numbers.round()).any():
            raise InputError(
                f"{raw.name}: its column '{column.label}' has fractions, like a course and unlike an id. Set "
                f'columns = {{ id = "...", heading = "{column.label}" }}, or id = "{column.label}", {SOURCE_SECTIONS}.'
            )
    if not is_row_number(raw, mapping):
        return
    used_labels = {ROW_COLUMN, *(each.label for each in mapping.columns.values())}
    candidates = [
        cells.name
        for cells in raw.frame.head(SAMPLE_ROW_COUNT)
        if cells.name not in used_labels and not cells.dtype.is_nested() and 1 < cells.n_unique() <= cells.len() / 2
    ]
    cause = f"Its column '{column.label}' only numbers the rows, so each row would be another object."
    if not (candidates or (is_truth and raw.frame[mapping.columns["time"].label].is_unique().all())):
        raw.notes.append(cause)
        return
    raise NoIdsError(
        f"{raw.name}: has no column for id. {cause} "
        + (f"These columns have repeated values: {format_labels(candidates)}. " if candidates else "")
        + f'Name the id with columns = {{ id = "..." }} {SOURCE_SECTIONS}, or set one_object = true.'
    )


def is_row_number(raw: RawTable, mapping: ColumnMapping) -> bool:
    """Whether the id of `mapping` rises by one in each row of `raw`, over several times."""
    ids = raw.frame[mapping.columns["id"].label]
    try:  # two cells rule out almost every file, without a query
        if ids.len() < MIN_ROW_COUNT or float(ids[-1]) - float(ids[0]) != ids.len() - 1:
            return False
    except TypeError, ValueError:
        return False
    increments = parse_text(ids, raw).cast(pl.Int64, strict=False).diff().slice(1)
    return bool((increments == 1).all(ignore_nulls=False)) and raw.frame[mapping.columns["time"].label].n_unique() > 2


def check_angle_units(raw: RawTable, mapping: ColumnMapping, source: SourceSettings, counts_frames: bool) -> None:
    """Reject degrees in `x` and `y`, and radians in `azimuth` or `heading`.

    Args:
        raw: The table, parsed and under our column names.
        mapping: Its matched header.
        source: Its reading settings.
        counts_frames: Whether its times are frame numbers, from which no speed follows.
    """

    def is_unstated_within(name: str, limit: float) -> bool:
        if name not in mapping.columns or mapping.columns[name].unit or source.get_unit(name):
            return False
        cells = raw.frame[name]
        return abs(cells[0] or 0) <= limit and cells.count() > 0 and cast(float, cells.abs().max()) <= limit

    if raw.frame.is_empty():
        return
    if is_unstated_within("azimuth", MAX_RADIANS):
        _check_azimuth(raw)
    if "id" not in raw.frame.columns:
        return
    if not (counts_frames or source.origin) and is_unstated_within("x", 180) and is_unstated_within("y", 180):
        _check_cartesian_degrees(raw)
    if mapping.coordinates in ("cartesian", "geodetic") and is_unstated_within("heading", MAX_RADIANS):
        _check_heading(raw)


def _check_azimuth(raw: RawTable) -> None:
    azimuths = raw.frame["azimuth"]
    if azimuths.len() < MIN_ROW_COUNT or (azimuths == azimuths.round(1)).all():
        return
    cause = f"'{raw.labels['azimuth']}' never exceeds 2 pi, like radians. {_describe_angle_setting('azimuth')}"
    if cast(float, azimuths.quantile(0.9)) - cast(float, azimuths.quantile(0.1)) > MIN_RADIAN_SPREAD:
        raise ImplausibleUnitError(f"{raw.name}: {cause}")
    raw.notes.append(f"The azimuth is read as degrees, but {cause}")


def _check_heading(raw: RawTable) -> None:
    course = pl.arctan2("east", "north").degrees()
    degree_error, radian_error = (
        _compute_displacements(raw)
        .select(((pl.col("heading") * scale - course + 180) % 360 - 180).abs().median())
        .item()
        for scale in (1, math.degrees(1))
    )
    if radian_error is not None and radian_error < MAX_COURSE_ERROR < degree_error:
        raise ImplausibleUnitError(
            f"{raw.name}: '{raw.labels['heading']}' follows the direction of motion only if it is in radians. "
            + _describe_angle_setting("heading")
        )


def _describe_angle_setting(name: str) -> str:
    return f'Set units = {{ {name} = "radians" }} or "degrees" {SOURCE_SECTIONS}.'


def _check_cartesian_degrees(raw: RawTable) -> None:
    rows = _compute_displacements(raw)
    speeds = (rows["east"] ** 2 + rows["north"] ** 2).sqrt() / rows["seconds"]
    if speeds.len() < 2 or cast(float, speeds.quantile(0.9)) > MAX_DEGREES_PER_SECOND:
        return
    smaller, larger = sorted(cast(float, rows[name].abs().median()) for name in "xy")
    is_coarse = all((rows[name] == rows[name].round(1)).all() for name in "xy")
    if smaller > 90 or larger < 1 or not smaller or is_coarse:
        return
    x_label, y_label = raw.labels["x"], raw.labels["y"]
    raise ImplausibleUnitError(
        f"{raw.name}: '{x_label}' and '{y_label}' are near {rows['x'][0]:.6g} and {rows['y'][0]:.6g}, and change by "
        f"{cast(float, speeds.median()):.2g} a second, like degrees of longitude and latitude. If they are, set "
        f'columns = {{ lon = "{x_label}", lat = "{y_label}" }} {SOURCE_SECTIONS}; if not, units = {{ position = "m" }}.'
    )


def _compute_displacements(raw: RawTable) -> pl.DataFrame:
    """Return the sampled rows whose object has moved, with `east`, `north` and `seconds` since its previous row."""
    rows = raw.frame.head(SAMPLE_ROW_COUNT).sort("id", "time")
    if "lat" in rows.columns:
        east, north = pl.col("lon").diff() * pl.col("lat").radians().cos(), pl.col("lat").diff()
    else:
        east, north = pl.col("x").diff(), pl.col("y").diff()
    return rows.with_columns(east=east, north=north, seconds=pl.col("time").diff()).filter(
        pl.col("id") == pl.col("id").shift(), pl.col("seconds") > 0, (pl.col("east") != 0) | (pl.col("north") != 0)
    )
