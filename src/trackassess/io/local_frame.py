"""Transform the tables of a data set into its local frame of reference, and onto the truth's clock."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from trackassess.config import Config
from trackassess.config.position import GeodeticPosition
from trackassess.config.sensor import Sigma
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.table import POSITION_COLUMNS, Table
from trackassess.geometry.antenna import Antenna
from trackassess.geometry.geodesy import (
    compute_median_position,
    compute_true_north,
    project_to_geodetic,
    project_to_plane,
)
from trackassess.io.conventions import SENSOR_POSITION_SETTING, apply_conventions, get_antenna, get_file_antenna
from trackassess.io.converted import ConvertedTable
from trackassess.io.formats import is_benchmark_format
from trackassess.io.platform import convert_from_platform, extract_own_path, is_measured_from_platform
from trackassess.io.polar_rows import convert_polar_rows
from trackassess.io.raw import TimeOfDayTable
from trackassess.io.timestamps import DAY


def resolve_geometry(table: Table, source: SourceSettings, config: Config, platform: pl.DataFrame | None) -> Table:
    """Apply the conventions of a normalised table, and anchor rows that count from a platform or a geodetic origin.

    Args:
        table: The table as normalised.
        source: Its reading settings.
        config: The settings.
        platform: The path that `sensor.platform` names. A row's own position takes precedence over it.

    Raises:
        InputError: The rows need a platform's position or heading that is unknown.
    """
    if table.coordinates == "boxes":
        return _anchor_to_origin(table, source, config, Antenna())
    is_polar, own_path = table.coordinates == "polar", extract_own_path(table)
    range_kind = table.conventions.range_kind or ("slant" if config.sensor.slant_range else "ground")
    table = replace(table, has_slant_range=is_polar and range_kind == "slant")
    if own_path is not None and source.origin:
        raise InputError(f"{table.name}: has own-position columns, to which `origin` cannot apply.")
    if own_path is not None or platform is not None:
        table = replace(table, platform=own_path if platform is None else platform)
    if is_measured_from_platform(table, is_polar, source):
        return convert_from_platform(table, config)
    if table.conventions.has_relative_azimuth:
        raise InputError(
            f"{table.name}: its bearings are relative, so it needs the sensor's position and heading: "
            "own-position columns with own_heading, or platform under [sensor]."
        )
    antenna = get_file_antenna(is_polar, source, config)
    return _anchor_to_origin(apply_conventions(table, antenna), source, config, antenna)


def transform_to_local_frame(table: Table, source: SourceSettings, truth: Table, config: Config) -> Table:
    """Transform a table to x and y in metres, to range and azimuth from the sensor, or to image boxes.

    Args:
        table: The table as read.
        source: Its reading settings.
        truth: The data set's truth as read. It defines the clock, and the origin if the settings do not.
        config: The settings.

    Raises:
        InputError: If the settings do not relate the coordinates of `table` to those of `truth`.
    """
    if table.frame.is_empty() and is_benchmark_format(table.format) and table.coordinates != truth.coordinates:
        table = replace(table, frame=truth.frame.clear())  # an empty file does not show whether it is of boxes
    _require_known_polar_origins(table, source, truth, config)
    _require_compatible_coordinates(table, truth, config)
    table = align_clock(table, truth)
    if "frame" in truth.frame.columns and not source.step_seconds:
        table = match_frame_rate(table, truth, source)
    reference = truth if truth.frame.height and truth.coordinates == "geodetic" else table
    if table.coordinates == "geodetic":
        origin = get_frame_origin(reference, config)
        table = replace(table, frame_origin=(origin.lat, origin.lon))
        note = f"x and y are metres east and north of lat {origin.lat:.9g}, lon {origin.lon:.9g}."
        table = replace(table, frame=project_to_plane(table.frame, origin), notes=(*table.notes, note))
    if table.platform is not None and "lat" in table.platform.columns:
        origin = get_frame_origin(reference, config)
        fixes = project_to_plane(table.platform.drop("heading").drop_nulls(["lat", "lon"]), origin)
        north = compute_true_north(fixes["x"].to_numpy(), fixes["y"].to_numpy(), origin)
        table = replace(table, platform=fixes.with_columns(north=north))
    return apply_origin_offset(table, source, config)


def transform_to_source_frame(frame: pl.DataFrame, truth: Table, config: Config) -> pl.DataFrame:
    """Convert the local-frame rows `frame` to lat and lon if `truth`, as read under `config`, is geodetic."""
    return project_to_geodetic(frame, get_frame_origin(truth, config)) if truth.coordinates == "geodetic" else frame


def get_frame_origin(truth: Table, config: Config) -> GeodeticPosition:
    """Return the local frame's origin: the sensor's position in `config`, or else the geodetic `truth`'s median."""
    if isinstance(config.sensor.position, GeodeticPosition):
        return config.sensor.position
    lat, lon = compute_median_position(truth.frame)
    return GeodeticPosition(lat=lat, lon=lon)


def convert_to_cartesian(table: Table, config: Config) -> pl.DataFrame:
    """Return the rows of a local-frame `table` with x and y: a box's centre, or about the sensor in `config`."""
    if table.coordinates == "boxes":
        return table.frame.with_columns(x=pl.col("left") + pl.col("width") / 2, y=pl.col("top") + pl.col("height") / 2)
    if table.coordinates == "polar":
        return _translate_columns(
            convert_polar_rows(table.frame, get_antenna(config.sensor)), "xy", config.sensor.origin
        )
    return table.frame


def apply_origin_offset(table: Table, source: SourceSettings, config: Config) -> Table:
    """Translate `table` by `source.origin`, if that is in metres or pixels.

    Polar rows become Cartesian, unless the origin is the position of the sensor in `config`.
    """
    origin = source.origin
    if not isinstance(origin, list) or isinstance(table, ConvertedTable):
        return table
    if table.coordinates == "polar" and (*origin, 0.0)[:3] == config.sensor.origin:
        return table
    if table.coordinates == "boxes":
        return replace(table, frame=_translate_columns(table.frame, ("left", "top"), origin))
    frame = _translate_columns(_get_cartesian_offsets(table, get_antenna(config.sensor, origin)), "xyz", origin)
    note = f"Positions are moved by ({', '.join(f'{offset:g}' for offset in origin)}) m."
    return replace(table, frame=frame, notes=(*table.notes, note))


def match_frame_rate(table: Table, truth: Table, source: SourceSettings) -> Table:
    """Rescale the times of `table`, read under `source`, so that equal frame numbers in `truth` are simultaneous.

    The rates can differ because only a benchmark's truth has a seqinfo.ini.
    """
    if not (table.frame_seconds and truth.frame_seconds) or table.frame_seconds == truth.frame_seconds:
        return table
    frame_numbers = ((table.frame["time"].to_numpy() - source.time_offset) / table.frame_seconds).round(6)
    frame = table.frame.with_columns(time=frame_numbers * truth.frame_seconds + source.time_offset)
    return replace(table, frame=frame, frame_seconds=truth.frame_seconds)


def align_clock(table: Table, reference: Table) -> Table:
    """Return `table` on the day of `reference`, if either has only times of day."""
    has_time_of_day = isinstance(table, TimeOfDayTable) or isinstance(reference, TimeOfDayTable)
    return align_day(table, reference) if has_time_of_day and table is not reference else table


def align_day(table: Table, truth: Table) -> Table:
    """Shift `table` by the number of days that brings it nearest to `truth`. One of them has only times of day."""
    if table.frame.is_empty() or truth.frame.is_empty():
        return table
    times, truth_times = table.frame["time"].to_numpy(), truth.frame["time"].to_numpy()
    overlaps = times.min() <= truth_times.max() and truth_times.min() <= times.max()
    day_count = round((truth_times.min() + truth_times.max() - times.min() - times.max()) / 2 / DAY)
    if overlaps or not day_count:
        return table
    shifted_time = pl.col("time") + day_count * DAY
    return replace(
        table,
        frame=table.frame.with_columns(shifted_time),
        platform=None if table.platform is None else table.platform.with_columns(shifted_time),
        dated=truth.dated,
        notes=(*table.notes, "A time of day names no day, so these rows are put on the day of the truth."),
    )


def _translate_columns(frame: pl.DataFrame, names: Sequence[str], offsets: Sequence[float]) -> pl.DataFrame:
    pairs = zip(names, offsets, strict=False)
    return frame.with_columns(pl.col(name) + offset for name, offset in pairs if name in frame.columns)


def _anchor_to_origin(table: Table, source: SourceSettings, config: Config, antenna: Antenna) -> Table:
    """Convert `table` to lat and lon if `source.origin` is geodetic, and is not the sensor's position."""
    if not isinstance(source.origin, GeodeticPosition) or source.origin == config.sensor.position:
        return table
    return replace(table, frame=project_to_geodetic(_get_cartesian_offsets(table, antenna), source.origin))


def _get_cartesian_offsets(table: Table, antenna: Antenna) -> pl.DataFrame:
    """Return the rows of `table` with x and y in metres from its own origin."""
    if table.coordinates not in ("cartesian", "polar"):
        raise InputError(f"{table.name}: has {_format_position_columns(table)}, to which this origin cannot apply.")
    return convert_polar_rows(table.frame, antenna) if table.coordinates == "polar" else table.frame


def _format_position_columns(table: Table) -> str:
    return ", ".join(POSITION_COLUMNS[table.coordinates])


def _require_known_polar_origins(table: Table, source: SourceSettings, truth: Table, config: Config) -> None:
    """Reject polar rows without own positions if the other table shows that the sensor moves."""
    if table.platform is None and truth.platform is None:
        return
    for each, origin in ((table, source.origin), (truth, config.truth.origin)):
        if each.coordinates == "polar" and origin is None and each.frame.height:
            raise InputError(
                f"{each.name} has range and azimuth without the sensor's position, but another input shows that the "
                "sensor moves. Set platform under [sensor], which may name a file with own-position columns; or set "
                "origin for this file, if its sensor is fixed."
            )


def _require_compatible_coordinates(table: Table, truth: Table, config: Config) -> None:
    systems, sensor = {table.coordinates, truth.coordinates}, config.sensor
    mismatch = ", but ".join(f"{each.name} has {_format_position_columns(each)}" for each in (truth, table))
    if "boxes" in systems and len(systems) > 1:
        raise InputError(f"{mismatch}. Image boxes can be compared only with boxes.")
    if isinstance(sensor.position, GeodeticPosition):
        return
    platform = truth.platform if table.platform is None else table.platform
    if platform is not None and ("lat" in platform.columns) != (truth.coordinates == "geodetic"):
        raise InputError(
            f"{truth.name} has {_format_position_columns(truth)}, but the sensor's path has "
            f"{'lat, lon' if 'lat' in platform.columns else 'x, y'}. State the geodetic origin of the positions "
            f"in metres: set {SENSOR_POSITION_SETTING}."
        )
    if "geodetic" not in systems:
        return
    if len(systems) > 1:
        raise InputError(
            f"{mismatch}. State the geodetic origin of the positions in metres: set {SENSOR_POSITION_SETTING}, "
            "or origin = { lat = .., lon = .. } for that file."
        )
    has_polar_sigma = isinstance(sensor.sigma, Sigma) and (sensor.sigma.range or sensor.sigma.range_rate)
    has_polar_coverage = sensor.coverage and (sensor.coverage.range or sensor.coverage.azimuth)
    # The truth alone is not rejected, because the tracks may give the path of a moving sensor.
    lacks_position = (has_polar_sigma or has_polar_coverage) and platform is None and table is not truth
    if lacks_position or any(sensor.position):
        raise InputError(
            f"{table.name} has lat, lon, and the settings measure from the sensor. Set {SENSOR_POSITION_SETTING}."
        )
