"""Conversions between a table's own coordinates and the ground plane, in which truth is drafted and edited."""

import polars as pl

from trackassess.config import Config
from trackassess.config.position import GeodeticPosition
from trackassess.core.table import Table
from trackassess.geometry.geodesy import project_to_plane
from trackassess.geometry.registry import find_space_type
from trackassess.io.conventions import get_antenna, get_file_antenna, revert_conventions
from trackassess.io.local_frame import convert_to_cartesian, transform_to_source_frame
from trackassess.io.platform import convert_to_platform, fill_own_columns, is_measured_from_platform
from trackassess.io.polar_rows import add_polar_columns
from trackassess.io.source_file import SourceFile

X, Y, VX, VY = map(pl.col, ("x", "y", "vx", "vy"))


def convert_to_plane(rows: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Return local-frame `rows` with x, y, vx and vy, by the sensor in `config`. An unknown velocity is null."""
    plane = convert_to_cartesian(Table(rows, ""), config).with_columns(rows.select("^range_rate$"))
    plane = add_missing_columns(plane, {"vx": pl.Float64(), "vy": pl.Float64()})
    if not {"speed", "heading"} <= set(rows.columns):
        return plane
    speed = pl.col("speed")
    angle = pl.when(speed == 0).then(0.0).otherwise(pl.col("heading").radians())
    return plane.with_columns(VX.fill_null(speed * angle.sin()), VY.fill_null(speed * angle.cos()))


def convert_from_plane(plane: pl.DataFrame, schema: pl.Schema, config: Config) -> pl.DataFrame:
    """Invert `convert_to_plane`. A rate or heading that the rows lack is derived from the velocity.

    Args:
        plane: Rows with x, y, vx and vy.
        schema: The columns of the result.
        config: The settings, for the sensor's position.
    """
    if not {"range", "range_rate", "azimuth_rate"}.isdisjoint(schema):
        offsets = plane.with_columns(X - config.sensor.origin[0], Y - config.sensor.origin[1])
        plane = add_polar_columns(offsets, get_antenna(config.sensor)).with_columns(plane.select("x", "y"))
    positions = {"left": X - pl.col("width") / 2, "top": Y - pl.col("height") / 2}
    rates = {"speed": (VX**2 + VY**2).sqrt(), "heading": pl.arctan2(VX, VY).degrees() % 360}
    derived = positions | {name: pl.col(name).fill_null(rate.fill_nan(None)) for name, rate in rates.items()}
    return add_missing_columns(plane, schema).select(
        derived.get(name, pl.col(name)).cast(dtype).alias(name) for name, dtype in schema.items()
    )


def convert_to_file_coordinates(rows: pl.DataFrame, source_file: SourceFile, config: Config) -> pl.DataFrame:
    """Return the placed `rows` in the coordinates of `source_file`, about its origin, in our units.

    This is the inverse of the spatial part of `read_table` and `transform_to_local_frame`.
    """
    table, source = source_file.table, source_file.effective_source
    origin, is_polar = source.origin, "range" in source_file.raw.labels
    if find_space_type(table.coordinates).is_image:
        offset = origin if isinstance(origin, list) else (0, 0)
        rows = rows.with_columns(pl.col("left") - offset[0], pl.col("top") - offset[1])
        return rows.with_columns(right=pl.col("left") + pl.col("width"), bottom=pl.col("top") + pl.col("height"))
    antenna = get_file_antenna(is_polar, source, source_file.config)
    if "range" in rows.columns:
        return revert_conventions(rows, table.conventions, antenna)
    if isinstance(origin, list):
        offsets = zip("xyz", origin, strict=False)
        rows = rows.with_columns(pl.col(axis) - offset for axis, offset in offsets if axis in rows.columns)
    rows = transform_to_source_frame(rows, table, config)
    if table.platform is not None:
        rows = fill_own_columns(rows, table)
    if is_polar:
        rows = add_missing_columns(rows, {"vx": pl.Float64(), "vy": pl.Float64()})
    if is_measured_from_platform(table, is_polar, source):
        return convert_to_platform(rows, table, source_file.config)
    if isinstance(origin, GeodeticPosition) and "lat" in rows.columns:
        rows = project_to_plane(rows, origin)
    return revert_conventions(add_polar_columns(rows, antenna) if is_polar else rows, table.conventions, antenna)


def add_missing_columns(rows: pl.DataFrame, schema: pl.Schema | dict[str, pl.DataType]) -> pl.DataFrame:
    """Return `rows` with a null column for each name of `schema` that they lack."""
    present = set(rows.columns)
    return rows.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in present)
