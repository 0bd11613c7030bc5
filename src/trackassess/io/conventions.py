"""Convert between a file's geometric conventions and those of the track table, about the file's own origin."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.position import GeodeticPosition
from trackassess.config.sensor import SensorSettings
from trackassess.config.source import SourceSettings
from trackassess.core.columns import COLUMNS
from trackassess.core.table import Conventions, Table, rotate_columns
from trackassess.geometry.antenna import Antenna
from trackassess.geometry.geodesy import (
    Site,
    compute_enu_rotations,
    compute_true_north,
    convert_enu_to_plane,
    convert_plane_to_enu,
    solve_enu_up,
)
from trackassess.io.column_matching import ColumnMapping
from trackassess.io.raw import RawTable
from trackassess.numerics.jit import Floats

NOMINAL_LAT_LON = (45.0, 0.0)  # gives the curvature of a round earth where the sensor's position is unknown
SENSOR_POSITION_SETTING = "position = { lat = .., lon = .. } under [sensor]"
_RELATIVE_AZIMUTH_ALIASES = ("relativebearing", "relbearing", "relativeazimuth")
_MARKER_PREFIX = "tat_geometry_"
_MARKER_WORDS: dict[str, tuple[str, Any]] = {  # the field of `Conventions` that each word sets, and its value
    "slant": ("range_kind", "slant"),
    "ground": ("range_kind", "ground"),
    "round": ("is_round_earth", True),
    "enu": ("is_tangent_plane", True),
    "altitude": ("vertical", "altitude"),
    "up": ("vertical", "up"),
    "target": ("has_target_north", True),
}
_APPLICABLE_COORDINATES = {"frame": ("cartesian",), "north": ("cartesian", "polar"), "bearings": ("polar",)}


def detect_conventions(raw: RawTable, mapping: ColumnMapping, labels: list[str], source: SourceSettings) -> Conventions:
    """Return the conventions that `source` states, or else `labels` as `mapping` matched them, or else `raw`.

    The settings that apply to the file's coordinates are added to `raw.used_settings`.
    """
    applicable = {key for key, systems in _APPLICABLE_COORDINATES.items() if mapping.coordinates in systems}
    raw.used_settings.update(applicable)
    source = source.model_copy(update=dict.fromkeys(_APPLICABLE_COORDINATES.keys() - applicable))
    if mapping.coordinates not in ("cartesian", "polar"):
        return Conventions()
    stated = parse_conventions_marker(labels) or raw.conventions
    aliases = {name: column.alias for name, column in mapping.columns.items()}
    has_enu_labels = (aliases.get("x"), aliases.get("y")) == ("east", "north")
    is_tangent_plane = source.frame == "enu" if source.frame else stated.is_tangent_plane or has_enu_labels
    is_relative = stated.has_relative_azimuth or aliases.get("azimuth") in _RELATIVE_AZIMUTH_ALIASES
    conventions = replace(
        stated,
        is_tangent_plane=is_tangent_plane,
        has_target_north=source.north == "target" if source.north else stated.has_target_north,
        has_relative_azimuth=source.bearings == "relative" if source.bearings else is_relative,
    )
    if aliases.get("range") in ("slantrange", "groundrange"):
        conventions = replace(conventions, range_kind="slant" if aliases["range"] == "slantrange" else "ground")
    if "alt" in source.columns or aliases.get("z") in ("alt", *COLUMNS["alt"].aliases.split()):
        return replace(conventions, vertical="altitude")
    if is_tangent_plane and "z" in aliases and (source.frame or aliases["z"] == "up"):
        return replace(conventions, vertical="up")
    return conventions


def mark_conventions(table: Table, source: SourceSettings, config: Config) -> Table:
    """Prepare `table`, as read under `source` and `config`, to be written as our table.

    Without the sensor's geodetic position its conventions could not be applied exactly. So a marker column
    names them, and the file's own range is kept, for a later read that has the position.
    """
    antenna = get_file_antenna(table.coordinates == "polar", source, config)
    conventions, frame = table.conventions, table.frame
    if antenna.site or source.origin or table.platform is not None:
        return table
    if table.coordinates != "polar":
        conventions = replace(conventions, range_kind=None, is_round_earth=False)
    if conventions.range_kind:
        original = revert_conventions(frame, conventions, antenna)
        frame = frame.with_columns(original["azimuth"], original["range"].alias(f"{conventions.range_kind}_range"))
    words = [word for word, (name, value) in _MARKER_WORDS.items() if getattr(conventions, name) == value]
    return (
        replace(table, frame=frame.with_columns(pl.lit(1).alias(_MARKER_PREFIX + "_".join(words)))) if words else table
    )


def parse_conventions_marker(labels: list[str]) -> Conventions | None:
    """Return the conventions that a marker of `mark_conventions` among `labels` names, if there is one."""
    marker = next((label for label in labels if label.startswith(_MARKER_PREFIX)), None)
    if marker is None:
        return None
    return Conventions(**dict(_MARKER_WORDS[word] for word in marker.split("_") if word in _MARKER_WORDS))


def get_antenna(sensor: SensorSettings, origin: list[float] | GeodeticPosition | None = None) -> Antenna:
    """Return the antenna of `sensor`, or that of a file whose positions count from `origin`."""
    site = origin if isinstance(origin, GeodeticPosition) else sensor.position
    lat_lon, datum = ((site.lat, site.lon), site.alt) if isinstance(site, GeodeticPosition) else (None, 0.0)
    if origin is None:
        return Antenna(sensor.slant_range, sensor.origin[2], datum + sensor.origin[2], lat_lon)
    return Antenna(sensor.slant_range, 0.0, datum + (sum(origin[2:]) if isinstance(origin, list) else 0.0), lat_lon)


def get_file_antenna(is_polar: bool, source: SourceSettings, config: Config) -> Antenna:
    """Return the antenna of a file that is read under `source`. Rows that are not polar count from the origin."""
    origin = source.origin
    if is_polar and isinstance(origin, list) and (*origin, 0.0)[:3] == config.sensor.origin:
        origin = None
    return get_antenna(config.sensor, origin if origin or is_polar else [0.0, 0.0])


def apply_conventions(table: Table, antenna: Antenna) -> Table:
    """Return `table`, as normalised, in the map plane and with the kind of range that `antenna` has."""
    conventions, frame, site, notes = table.conventions, table.frame, antenna.site, []
    if conventions == Conventions() or frame.is_empty():
        return table
    if conventions.vertical == "altitude" and "z" in frame.columns:
        frame = frame.with_columns(pl.col("z") - (antenna.altitude - antenna.z))
    if (file_antenna := _get_stated_antenna(conventions, antenna)) and "range" in frame.columns:
        frame = _convert_ranges(frame, file_antenna, replace(file_antenna, has_slant_range=antenna.has_slant_range))
        if file_antenna.has_slant_range:
            notes.append("Slant ranges are reduced to the ground, in rows that have a height.")
    if conventions.is_tangent_plane and site:
        frame = _convert_from_tangent_plane(frame, conventions, antenna, site)
        notes.append('Positions are read in the tangent plane at the origin; frame = "map" reads the map plane.')
    if conventions.has_target_north and site:
        frame = rotate_columns(frame, _compute_north(frame, antenna, site))
    elif conventions.has_target_north and {"heading", "vx"} & set(frame.columns):
        notes.append(f"Its velocities refer to north at the target. To rotate them, set {SENSOR_POSITION_SETTING}.")
    return replace(table, frame=frame, notes=(*table.notes, *notes))


def revert_conventions(frame: pl.DataFrame, conventions: Conventions, antenna: Antenna) -> pl.DataFrame:
    """Invert `apply_conventions` for the rows `frame` of a file with `conventions` and `antenna`."""
    site = antenna.site
    if frame.is_empty():
        return frame
    if conventions.has_target_north and site:
        frame = rotate_columns(frame, -_compute_north(frame, antenna, site))
    if conventions.is_tangent_plane and site:
        frame = _convert_to_tangent_plane(frame, conventions, antenna, site)
    if (file_antenna := _get_stated_antenna(conventions, antenna)) and "range" in frame.columns:
        frame = _convert_ranges(frame, replace(file_antenna, has_slant_range=antenna.has_slant_range), file_antenna)
    if conventions.vertical == "altitude" and "z" in frame.columns:
        frame = frame.with_columns(pl.col("z") + (antenna.altitude - antenna.z))
    return frame


def compute_offsets(frame: pl.DataFrame, antenna: Antenna) -> Floats:
    """Return x and y, shape (2, rows), of the Cartesian rows `frame`, or of polar rows from `antenna`."""
    if "range" not in frame.columns:
        return np.stack([frame["x"].to_numpy(), frame["y"].to_numpy()])
    distance, azimuth = frame["range"].to_numpy(), frame["azimuth"].to_numpy()
    return antenna.convert_to_offsets(distance, azimuth, antenna.compute_heights(frame))


def _compute_north(frame: pl.DataFrame, antenna: Antenna, site: Site) -> Floats:
    x, y = compute_offsets(frame, antenna)
    return compute_true_north(x, y, site)


def _get_stated_antenna(conventions: Conventions, antenna: Antenna) -> Antenna | None:
    """Return `antenna` with the file's kind of range, or None if it has that kind already."""
    if conventions.range_kind in (None, "slant" if antenna.has_slant_range else "ground"):
        return None
    lat_lon = antenna.lat_lon or (NOMINAL_LAT_LON if conventions.is_round_earth else None)
    return replace(antenna, has_slant_range=not antenna.has_slant_range, lat_lon=lat_lon)


def _convert_ranges(frame: pl.DataFrame, source: Antenna, target: Antenna) -> pl.DataFrame:
    heights = source.compute_heights(frame)
    polar = target.convert_to_polar(compute_offsets(frame, source), heights)
    distance, azimuth = np.where(np.isnan(heights), frame.select("range", "azimuth").to_numpy().T, polar)
    return frame.with_columns(range=distance, azimuth=azimuth)


def _convert_from_tangent_plane(
    frame: pl.DataFrame, conventions: Conventions, antenna: Antenna, site: Site
) -> pl.DataFrame:
    """A row without `up` lies at its height, or else at that of the origin."""
    east, north = compute_offsets(frame, antenna)
    up = frame["z"].to_numpy() if conventions.vertical == "up" else np.full(frame.height, np.nan)
    if np.isnan(up).any():
        up = np.where(np.isnan(up), solve_enu_up(east, north, np.nan_to_num(antenna.compute_heights(frame)), site), up)
    points = convert_enu_to_plane(np.stack([east, north, up]), site)
    return _rotate_velocities(_set_positions(frame, points, conventions), points, conventions, site, is_inverse=False)


def _convert_to_tangent_plane(
    frame: pl.DataFrame, conventions: Conventions, antenna: Antenna, site: Site
) -> pl.DataFrame:
    points = np.vstack([compute_offsets(frame, antenna), np.nan_to_num(antenna.compute_heights(frame))])
    frame = _set_positions(frame, convert_plane_to_enu(points, site), conventions)
    return _rotate_velocities(frame, points, conventions, site, is_inverse=True)


def _set_positions(frame: pl.DataFrame, points: Floats, conventions: Conventions) -> pl.DataFrame:
    frame = frame.with_columns(x=points[0], y=points[1])
    return _set_known_values(frame, "z", points[2]) if conventions.vertical == "up" else frame


def _rotate_velocities(
    frame: pl.DataFrame, plane_points: Floats, conventions: Conventions, site: Site, *, is_inverse: bool
) -> pl.DataFrame:
    """Rotate vx, vy and vz from the tangent plane's axes to the map plane's. Without vz, the motion is level."""
    if "vx" not in frame.columns or conventions.has_target_north:
        return frame
    rotations = compute_enu_rotations(plane_points[0], plane_points[1], site)
    vx, vy = frame["vx"].to_numpy(), frame["vy"].to_numpy()
    level_vz = 0.0 if is_inverse else -(rotations[2, 0] * vx + rotations[2, 1] * vy) / rotations[2, 2]
    has_vz = "vz" in frame.columns and conventions.vertical == "up"
    vz = frame["vz"].to_numpy() if has_vz else np.full(frame.height, np.nan)
    velocity = np.stack([vx, vy, np.where(np.isnan(vz), level_vz, vz)])
    rotated = np.einsum("jin,jn->in" if is_inverse else "ijn,jn->in", rotations, velocity)
    for name, values in zip(("vx", "vy", "vz")[: 2 + has_vz], rotated, strict=False):
        frame = _set_known_values(frame, name, values)
    return frame


def _set_known_values(frame: pl.DataFrame, name: str, values: Floats) -> pl.DataFrame:
    """Replace the column `name`, if it exists, by `values` in the rows where neither is unknown."""
    if name not in frame.columns:
        return frame
    known = pl.lit(pl.Series(values, nan_to_null=True)).fill_null(pl.col(name))
    return frame.with_columns(pl.when(pl.col(name).is_not_null()).then(known).alias(name))
