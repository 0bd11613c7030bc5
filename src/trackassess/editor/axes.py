"""Axes and positions in the units of the user's data: frame numbers, latitude and longitude, or pixels."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl

from trackassess.config.position import GeodeticPosition
from trackassess.editor.layers import Layer
from trackassess.editor.messages import Bounds, FrameClock
from trackassess.geometry.geodesy import project_to_geodetic, project_to_plane
from trackassess.numerics.jit import Floats
from trackassess.presentation.style import GRID_COLOUR, Figure

MAX_TICK_INTERVALS = 8
GRID_SAMPLES = 41  # per edge of the view, and per line of the graticule
MAX_GRATICULE_RANGE = 15e6  # metres from the origin; the projection is singular at the antipode
COORDINATE_DECIMALS = 5  # of a degree; about one metre
HEMISPHERES = {"lat": "NS", "lon": "EW"}


def get_frame_clock(truth: Layer) -> FrameClock | None:
    """Return the relation of time to the frame numbers in the file of `truth`, if that counts frames."""
    frame_seconds = truth.table.frame_seconds
    return FrameClock(frame_seconds, truth.config.truth.time_offset) if frame_seconds else None


def get_geodetic_origin(truth: Layer) -> GeodeticPosition | None:
    """Return the origin of the plane, if the file of `truth` has latitude and longitude."""
    position = truth.config.sensor.position
    return position if truth.table.frame_origin and isinstance(position, GeodeticPosition) else None


def format_position(row: Mapping[str, float], truth: Layer) -> str:
    """Format `x` and `y` of `row`, or its box if it has `width` and `height`, in the coordinates of `truth`."""
    x, y = row["x"], row["y"]
    if origin := get_geodetic_origin(truth):
        point = project_to_geodetic(pl.DataFrame({"x": [x], "y": [y]}), origin)
        return ", ".join(_format_degrees(point[name][0], name, COORDINATE_DECIMALS) for name in HEMISPHERES)
    if truth.unit != "px":
        return f"east {x:,.1f} m, north {y:,.1f} m"
    if "width" not in row:
        return f"x {x:.0f}, y {y:.0f} px"
    width, height = row["width"], row["height"]
    return f"left {x - width / 2:.0f}, top {y - height / 2:.0f}, width {width:.0f}, height {height:.0f} px"


def set_frame_ticks(figure: Figure, clock: FrameClock, start: float, end: float) -> None:
    """Label the x axis of `figure`, which spans `start` to `end` in seconds, with the frame numbers of `clock`."""
    first, last = ((time - clock.offset) / clock.frame_seconds for time in (start, end))
    frames, _ = _choose_ticks(first, last, min_interval=1)
    axis = figure["layout"]["xaxis"]
    axis["title"]["text"] = "Frame"
    axis["tickvals"] = (clock.offset + frames * clock.frame_seconds).tolist()
    axis["ticktext"] = [str(round(frame)) for frame in frames]


def draw_graticule(figure: Figure, origin: GeodeticPosition, bounds: Bounds) -> None:
    """Replace the grid of the plan `figure` by the meridians and parallels within `bounds`, in metres from `origin`.

    Each line has a tick where it crosses the bottom or the left edge.
    """
    x, y = np.meshgrid(np.linspace(*bounds[:2], GRID_SAMPLES), np.linspace(*bounds[2:], GRID_SAMPLES))
    if np.hypot(x, y).max() > MAX_GRATICULE_RANGE:
        return
    points = project_to_geodetic(pl.DataFrame({"x": x.ravel(), "y": y.ravel()}), origin)
    grids = {name: points[name].to_numpy().reshape(x.shape) for name in HEMISPHERES}
    # Longitudes are made continuous across the antimeridian.
    grids["lon"] = origin.lon + _wrap_degrees(grids["lon"] - origin.lon)
    for name, other, axis_name, title, edge_positions, edge_values in (
        ("lon", "lat", "xaxis", "Longitude", x[0], grids["lon"][0]),
        ("lat", "lon", "yaxis", "Latitude", y[:, 0], grids["lat"][:, 0]),
    ):
        values, decimals = _choose_ticks(grids[name].min(), grids[name].max(), 10.0**-COORDINATE_DECIMALS)
        samples = np.linspace(grids[other].min(), grids[other].max(), GRID_SAMPLES)
        ticks = []
        for value in values.tolist():
            line = project_to_plane(pl.DataFrame({name: np.full(GRID_SAMPLES, value), other: samples}), origin)
            path = "M" + "L".join(f"{east:.2f},{north:.2f}" for east, north in line.select("x", "y").rows())
            style = {"line": {"color": GRID_COLOUR, "width": 1}, "layer": "below"}
            figure["layout"]["shapes"].insert(0, {"type": "path", "name": "graticule", "path": path, **style})
            text = _format_degrees(value, name, decimals)
            ticks += [(position, text) for position in _find_crossings(edge_positions, edge_values - value)]
        axis = figure["layout"][axis_name]
        axis["title"]["text"] = title
        axis |= {"showgrid": False, "tickvals": [tick[0] for tick in ticks], "ticktext": [tick[1] for tick in ticks]}


def _choose_ticks(low: float, high: float, min_interval: float) -> tuple[Floats, int]:
    """Return the multiples of 1, 2 or 5 times a power of ten from `low` to `high`, and their decimal count."""
    least = max((high - low) / MAX_TICK_INTERVALS, min_interval)
    magnitude = 10.0 ** math.floor(math.log10(least))
    interval = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= least)
    multiples = np.arange(math.ceil(low / interval), math.floor(high / interval) + 1, dtype=np.float64)
    return multiples * interval, max(0, -math.floor(math.log10(interval)))


def _find_crossings(positions: Floats, angles: Floats) -> list[float]:
    """Interpolate the `positions` at which `angles`, in degrees, pass through zero without wrapping."""
    index = np.flatnonzero(np.diff(angles >= 0) & (np.abs(np.diff(angles)) < 180))
    return list((positions[index] - angles[index] * np.diff(positions)[index] / np.diff(angles)[index]).tolist())


def _wrap_degrees[Angle: (float, Floats)](angle: Angle) -> Angle:
    return (angle + 180) % 360 - 180


def _format_degrees(angle: float, name: str, decimals: int) -> str:
    rounded = round(_wrap_degrees(angle), decimals)
    hemisphere = "" if abs(rounded) in (0, 180) else f" {HEMISPHERES[name][int(rounded < 0)]}"
    return f"{abs(rounded):.{decimals}f}°{hemisphere}"
