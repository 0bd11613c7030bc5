"""A moving sensor: its path, from a platform table or own-position columns, and polar rows measured along it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.table import Table
from trackassess.core.text import format_timestamp
from trackassess.geometry.antenna import Antenna
from trackassess.geometry.geodesy import Site, project_to_geodetic, project_to_plane
from trackassess.geometry.platform import PlatformPath
from trackassess.io.conventions import apply_conventions, get_antenna, revert_conventions
from trackassess.io.polar_rows import add_polar_columns, convert_polar_rows, has_polar_velocity
from trackassess.numerics.jit import Floats, Ints

_AXES = (("x", "y", "z"), ("lat", "lon", "alt"))
_OWN_PREFIX = "own_"
_VELOCITY_INTERVAL = 0.01  # seconds over which the platform's displacement gives its velocity

type OwnStates = dict[str, Floats]  # by column of `Table.platform`, its value at each row of a table


def extract_own_path(table: Table) -> pl.DataFrame | None:
    """Return the own-position columns of `table` as a `Table.platform`, or None if it has none.

    Raises:
        InputError: It has only one of a pair of own-position columns.
    """
    frame = table.frame
    for axes in _AXES:
        first, second, vertical = (_OWN_PREFIX + axis for axis in axes)
        if (first in frame.columns) != (second in frame.columns):
            raise InputError(f"{table.name}: has only one of the columns {first} and {second}.")
        if first in frame.columns and (frame[first].count() or frame.is_empty()):
            return _select_fixes(frame, dict(zip(axes, (first, second, vertical), strict=True)), "own_heading")
    return None


def build_platform_path(table: Table) -> pl.DataFrame:
    """Return `table`, which the setting `platform` names, as a `Table.platform`.

    Raises:
        InputError: It is not the path of one object in x and y, or in lat and lon.
    """
    frame = table.frame
    if table.platform is not None:
        return table.platform
    if table.coordinates not in ("cartesian", "geodetic") or frame.is_empty():
        raise InputError(f"{table.name}: a platform table needs rows with a time, and x and y or lat and lon.")
    if (
        frame.select(pl.col("id").n_unique().over("dataset" if "dataset" in frame.columns else pl.lit(0)).max()).item()
        > 1
    ):
        raise InputError(
            f"{table.name}: a platform table follows one object, but this has {frame['id'].n_unique():,} ids. "
            'Select one, as in platform = { path = "...", where = { id = "..." } }.'
        )
    columns = {axis: axis for axis in _AXES[table.coordinates == "geodetic"]}
    return _select_fixes(frame, columns, "own_heading" if "own_heading" in frame.columns else "heading")


def select_platform(table: Table, dataset: str | None) -> Table:
    """Return `table` with only the part of its platform's path that belongs to `dataset`.

    Raises:
        InputError: The path has several data sets, and `dataset` is none of them.
    """
    platform = table.platform
    if platform is None or "dataset" not in platform.columns or platform["dataset"].n_unique() == 1:
        return table
    fixes = platform.filter(pl.col("dataset").eq_missing(dataset))
    if fixes.is_empty() and table.frame.height:
        raise InputError(
            f"The sensor's path has several data sets, but not that of {table.name} ({dataset or 'none'})."
        )
    return replace(table, platform=fixes)


def is_measured_from_platform(table: Table, is_polar: bool, source: SourceSettings) -> bool:
    """Return whether the file of `table`, read under `source`, has polar rows that count from a moving sensor."""
    return is_polar and table.platform is not None and source.origin is None


def convert_from_platform(table: Table, config: Config) -> Table:
    """Convert the polar rows of `table` to the coordinates of `table.platform`, under the sensor in `config`.

    Raises:
        InputError: The platform's position, or a heading that is needed, is unknown at the time of a row.
    """
    _require_known_states(table)
    frame, own = table.frame, _interpolate_own_states(table, table.frame)
    antenna = _build_antenna(own, config)
    if table.conventions.has_relative_azimuth:
        frame = _offset_azimuths(frame, own, 1)
    table = apply_conventions(replace(table, frame=frame), antenna)
    frame = convert_polar_rows(table.frame, antenna).with_columns(table.frame.select("^range_rate$"))
    if has_polar_velocity(table.frame):
        frame = _offset_velocities(frame, own, 1)
    if "lat" in own:
        frame = project_to_geodetic(frame, Site(own["lat"], own["lon"], antenna.altitude))
    else:
        frame = frame.with_columns(pl.col("x") + own["x"], pl.col("y") + own["y"])
    note = "Range and azimuth are measured from the sensor's position at the time of each row."
    return replace(table, frame=frame, notes=(*table.notes, note))


def convert_to_platform(frame: pl.DataFrame, table: Table, config: Config) -> pl.DataFrame:
    """Invert `convert_from_platform`, which returned `table` under `config`, for rows with vx and vy in `frame`."""
    own = _interpolate_own_states(table, frame)
    antenna = _build_antenna(own, config)
    if "lat" in own:
        frame = project_to_plane(frame, Site(own["lat"], own["lon"], antenna.altitude))
    else:
        frame = frame.with_columns(pl.col("x") - own["x"], pl.col("y") - own["y"])
    frame = add_polar_columns(_offset_velocities(frame, own, -1), antenna).with_columns(frame.select("vx", "vy"))
    frame = revert_conventions(frame, table.conventions, antenna)
    return _offset_azimuths(frame, own, -1) if table.conventions.has_relative_azimuth else frame


def fill_own_columns(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Fill the own-position columns of the new rows in `frame`, whose `row` is null, from `table.platform`."""
    return frame.with_columns(
        pl.col(_OWN_PREFIX + name).fill_null(pl.when(pl.col("row").is_null()).then(pl.Series(values, nan_to_null=True)))
        for name, values in _interpolate_own_states(table, frame).items()
        if _OWN_PREFIX + name in frame.columns
    )


def _select_fixes(frame: pl.DataFrame, columns: dict[str, str], heading: str) -> pl.DataFrame:
    """Select the `columns` of `frame`, which are keyed by their names in a `Table.platform`."""
    selected = {
        name: pl.col(column) if column in frame.columns else pl.lit(None, pl.Float64)
        for name, column in (columns | {"heading": heading}).items()
    }
    return frame.select("time", "^dataset$", **selected).unique().sort(pl.all(), nulls_last=True)


def _iter_paths(table: Table, frame: pl.DataFrame) -> Iterator[tuple[Ints, PlatformPath]]:
    """Yield the indices of the rows of each data set in `frame`, with that data set's path in `table.platform`."""
    if (platform := table.platform) is None:
        return
    if "dataset" not in platform.columns or platform["dataset"].n_unique() == 1:
        yield np.arange(frame.height), PlatformPath(platform)
        return
    if "dataset" not in frame.columns:
        raise InputError(f"The platform table has several data sets, so {table.name} needs a dataset column.")
    fixes = platform.partition_by("dataset", as_dict=True)
    for key, rows in frame.select("dataset").with_row_index().partition_by("dataset", as_dict=True).items():
        yield rows["index"].to_numpy(), PlatformPath(fixes.get(key, platform.clear()))


def _interpolate_own_states(table: Table, frame: pl.DataFrame) -> OwnStates:
    """Return the platform's position and heading at each row of `frame`, and its `vx`, `vy` and `turn_rate`."""
    axes = _AXES[table.platform is not None and "lat" in table.platform.columns]
    own = {name: np.full(frame.height, np.nan) for name in (*axes, "heading", "vx", "vy", "turn_rate")}
    times = frame["time"].to_numpy()
    for rows, path in _iter_paths(table, frame):
        for name in (*axes, "heading"):
            own[name][rows] = path.interpolate_values(name, times[rows])
        for name, column in (("vx", axes[0]), ("vy", axes[1]), ("turn_rate", "heading")):
            own[name][rows] = path.compute_rates(column, times[rows])
    own["heading"] %= 360
    if "lat" in own:
        lat_rate, lon_rate = own["vx"], own["vy"]
        later = {"lat": own["lat"] + lat_rate * _VELOCITY_INTERVAL, "lon": own["lon"] + lon_rate * _VELOCITY_INTERVAL}
        displacement = project_to_plane(pl.DataFrame(later), Site(own["lat"], own["lon"], 0.0))
        own["vx"], own["vy"] = displacement.select("x", "y").to_numpy().T / _VELOCITY_INTERVAL
    for name in (*axes, "heading"):  # rows of one time may state different values
        if _OWN_PREFIX + name in frame.columns:
            stated = frame[_OWN_PREFIX + name].to_numpy()
            own[name] = np.where(np.isnan(stated), own[name], stated)
    return own


def _require_known_states(table: Table) -> None:
    frame = table.frame
    needed = {"position": "lat" if table.platform is not None and "lat" in table.platform.columns else "x"}
    if table.conventions.has_relative_azimuth:
        needed["heading"] = "heading"
    for quantity, name in needed.items():
        is_stated = frame.select(pl.coalesce(pl.col(f"^{_OWN_PREFIX}{name}$"), pl.repeat(None, pl.len())).is_not_null())
        for rows, path in _iter_paths(table, frame):
            (start, end), times = path.get_span(name), frame["time"].to_numpy()[rows]
            is_known = ((times >= start) & (times <= end)) | is_stated.to_series().to_numpy()[rows]
            if not is_known.all():
                index = int(is_known.argmin())
                span = "" if np.isnan(start) else " to ".join(format_timestamp(t, table.dated) for t in (start, end))
                raise InputError(
                    f"{table.name}, row {frame['row'][int(rows[index])]}: the sensor's {quantity} at time "
                    f"{format_timestamp(times[index], table.dated)} is unknown. The platform gives "
                    f"{f'it from {span}' if span else 'none'}."
                )


def _build_antenna(own: OwnStates, config: Config) -> Antenna:
    """Where the platform states no height, the antenna has that of `sensor.position`."""
    fixed = get_antenna(config.sensor)
    if "lat" in own:
        altitude = np.where(np.isnan(own["alt"]), fixed.altitude, own["alt"])
        return replace(fixed, z=0.0, altitude=altitude, lat_lon=(own["lat"], own["lon"]))
    z = np.where(np.isnan(own["z"]), fixed.z, own["z"])
    return replace(fixed, z=z, altitude=fixed.altitude - fixed.z + z)


def _offset_azimuths(frame: pl.DataFrame, own: OwnStates, sign: int) -> pl.DataFrame:
    return frame.with_columns(
        (pl.col("azimuth") + sign * own["heading"]) % 360, pl.col("^azimuth_rate$") + sign * own["turn_rate"]
    )


def _offset_velocities(frame: pl.DataFrame, own: OwnStates, sign: int) -> pl.DataFrame:
    return frame.with_columns(pl.col(name) + sign * own[name] for name in ("vx", "vy"))
