"""Conversions between WGS 84, the map plane and the tangent plane.

The map plane is azimuthal equidistant: distance and bearing from its centre are those of the geodesic, so
ground range and azimuth are exact at any range, and the antimeridian and the poles need no special case.
Its z is the height above the centre's altitude. The tangent plane (east, north, up: ENU) is a rotation of
earth-centred coordinates. Arrays of points have shape (3, rows), in metres.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
lazy from pyproj import Geod, Transformer

from trackassess.core.table import rotate_columns
from trackassess.geometry.plane import compute_bearing, convert_polar_to_cartesian
from trackassess.numerics.jit import Floats

MEAN_RADIUS = 6_371_000.0  # metres; only for first estimates and derivatives
NEWTON_ITERATIONS = 2  # each divides the error in height by about 100,000

type RowValues = float | Floats  # one value for all rows, or one for each


class GeodeticPoint(Protocol):
    """A position on WGS 84, or one for each row."""

    @property
    def lat(self) -> RowValues:
        """Degrees north."""

    @property
    def lon(self) -> RowValues:
        """Degrees east."""

    @property
    def alt(self) -> RowValues:
        """Metres."""


class Site(NamedTuple):
    """A `GeodeticPoint`."""

    lat: RowValues
    lon: RowValues
    alt: RowValues


def compute_median_position(frame: pl.DataFrame) -> tuple[float, float]:
    """Return the latitude and longitude of the median direction from the Earth's centre to the rows of `frame`.

    The result, in degrees to three decimals, does not depend on the row order or on an outlier.
    """
    if frame.is_empty():
        return 0.0, 0.0
    lat, lon = (np.radians(frame[name].to_numpy()) for name in ("lat", "lon"))
    x, y, z = (np.median(part) for part in (np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)))
    median_lat, median_lon = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).round(3).tolist()
    return median_lat, median_lon


def project_to_plane(frame: pl.DataFrame, centre: GeodeticPoint) -> pl.DataFrame:
    """Replace lat, lon and alt of `frame` by x, y and z in metres from `centre`.

    Velocities and headings are rotated to the plane's north.
    """
    x, y, north = _project_forward(frame["lon"].to_numpy(), frame["lat"].to_numpy(), centre)
    frame = frame.with_columns(lat=x, lon=y).rename({"lat": "x", "lon": "y"})
    if "alt" in frame.columns:
        frame = frame.with_columns(pl.col("alt") - centre.alt).rename({"alt": "z"})
    return rotate_columns(frame, north)


def project_to_geodetic(frame: pl.DataFrame, centre: GeodeticPoint) -> pl.DataFrame:
    """Invert `project_to_plane` for a `frame` with x, y and optionally z in metres from `centre`."""
    lon, lat, north = _project_inverse(frame["x"].to_numpy(), frame["y"].to_numpy(), centre)
    frame = frame.with_columns(x=lat, y=lon).rename({"x": "lat", "y": "lon"})
    if "z" in frame.columns:
        frame = frame.with_columns(pl.col("z") + centre.alt).rename({"z": "alt"})
    return rotate_columns(frame, -north)


def compute_true_north(x: Floats, y: Floats, centre: GeodeticPoint) -> Floats:
    """Return the direction of true north at (`x`, `y`) in the map plane of `centre`, in degrees clockwise from y."""
    return _project_inverse(x, y, centre)[2]


def convert_plane_to_enu(points: Floats, centre: GeodeticPoint) -> Floats:
    """Convert `points` from the map plane of `centre` to its tangent plane."""
    lon, lat, _ = _project_inverse(points[0], points[1], centre)
    offsets = _convert_to_ecef(Site(lat, lon, points[2] + centre.alt)) - _convert_to_ecef(centre)
    return np.asarray(np.einsum("ij...,j...->i...", _compute_enu_axes(centre.lat, centre.lon), offsets))


def convert_enu_to_plane(points: Floats, centre: GeodeticPoint) -> Floats:
    """Convert `points` from the tangent plane of `centre` to its map plane."""
    lon, lat, alt = _convert_enu_to_geodetic(points, centre)
    return np.stack([*_project_forward(lon, lat, centre)[:2], alt - centre.alt])


def solve_enu_up(east: Floats, north: Floats, height: Floats, centre: GeodeticPoint) -> Floats:
    """Return `up` of the points at `east` and `north` in the tangent plane that are `height` above `centre`."""
    radius = MEAN_RADIUS + centre.alt
    up = np.sqrt(np.maximum((radius + height) ** 2 - east**2 - north**2, 1)) - radius
    for _ in range(NEWTON_ITERATIONS):
        residual = height + centre.alt - _convert_enu_to_geodetic(np.stack([east, north, up]), centre)[2]
        up += residual * (radius + height) / (radius + up)
    return np.asarray(up)


def convert_slant_to_enu(slant_range: Floats, azimuth: Floats, height: Floats, centre: GeodeticPoint) -> Floats:
    """Return the points in the tangent plane at `slant_range` and `azimuth` that are `height` above `centre`.

    A point whose `height` exceeds its `slant_range` is put on the vertical.
    """

    def build_points(up: Floats) -> Floats:
        up = np.clip(up, -slant_range, slant_range)
        return np.stack([*convert_polar_to_cartesian(np.sqrt((slant_range - up) * (slant_range + up)), azimuth), up])

    radius = MEAN_RADIUS + centre.alt
    points = build_points(height + (height**2 - slant_range**2) / (2 * radius))  # the law of cosines on a sphere
    for _ in range(NEWTON_ITERATIONS):
        residual = height + centre.alt - _convert_enu_to_geodetic(points, centre)[2]
        points = build_points(points[2] + residual * (1 + height / radius))
    return points


def compute_enu_rotations(x: Floats, y: Floats, centre: GeodeticPoint) -> Floats:
    """Return the matrices, shape (3, 3, rows), that rotate a vector at (`x`, `y`) from ENU axes to the map plane's."""
    lon, lat, north = _project_inverse(x, y, centre)
    east_axis, north_axis, up_axis = _compute_enu_axes(lat, lon)
    sine, cosine = convert_polar_to_cartesian(1.0, north)
    plane_axes = np.stack([cosine * east_axis + sine * north_axis, cosine * north_axis - sine * east_axis, up_axis])
    return np.asarray(np.einsum("ik...,jk...->ij...", plane_axes, _compute_enu_axes(centre.lat, centre.lon)))


def _project_forward(lon: Floats, lat: Floats, centre: GeodeticPoint) -> tuple[Floats, Floats, Floats]:
    """Return x, y and the direction of true north."""
    azimuth, back_azimuth, distance = _call_pyproj(_get_ellipsoid().inv, centre.lon, centre.lat, lon, lat)
    return *convert_polar_to_cartesian(distance, azimuth), np.where(distance > 0, azimuth - back_azimuth - 180, 0.0)


def _project_inverse(x: Floats, y: Floats, centre: GeodeticPoint) -> tuple[Floats, Floats, Floats]:
    """Return the longitude, the latitude and the direction of true north."""
    azimuth = compute_bearing(x, y)
    lon, lat, back_azimuth = _call_pyproj(_get_ellipsoid().fwd, centre.lon, centre.lat, azimuth, np.hypot(x, y))
    return lon, lat, azimuth - back_azimuth - 180


def _convert_to_ecef(point: GeodeticPoint) -> Floats:
    return _call_pyproj(_get_ecef_transformer().transform, point.lon, point.lat, point.alt)


def _convert_enu_to_geodetic(points: Floats, centre: GeodeticPoint) -> Floats:
    """Return the longitude, the latitude and the altitude of `points`."""
    offsets = np.einsum("ij...,i...->j...", _compute_enu_axes(centre.lat, centre.lon), points)
    invert = partial(_get_ecef_transformer().transform, direction="INVERSE")
    ecef = offsets + _convert_to_ecef(centre)
    lon, lat, alt = _call_pyproj(invert, *ecef)
    # PROJ's inverse is one step of Bowring's method, which errs by micrometres aloft. Compensate for the residual.
    return _call_pyproj(invert, *(2 * ecef - _convert_to_ecef(Site(lat, lon, alt))))


def _compute_enu_axes(lat: RowValues, lon: RowValues) -> Floats:
    """Return the earth-centred unit vectors east, north and up, shape (3, 3, rows or 1)."""
    (sin_lat, cos_lat), (sin_lon, cos_lon) = (convert_polar_to_cartesian(1.0, np.atleast_1d(a)) for a in (lat, lon))
    return np.array(
        [
            [-sin_lon, cos_lon, np.zeros_like(sin_lon)],
            [-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat],
            [cos_lat * cos_lon, cos_lat * sin_lon, sin_lat],
        ]
    )


@cache
def _get_ellipsoid() -> Geod:
    return Geod(ellps="WGS84")


@cache
def _get_ecef_transformer() -> Transformer:
    return Transformer.from_pipeline("+proj=cart +ellps=WGS84")


def _call_pyproj(function: Callable[..., tuple[object, ...]], *arguments: RowValues) -> Floats:
    """Call `function` with the broadcast `arguments`, and return its results with shape (results, rows)."""
    arrays = np.array(np.broadcast_arrays(*map(np.atleast_1d, arguments)), dtype=np.float64)
    # pyproj treats an array of one element as a scalar.
    return np.array(function(*(arrays.tolist() if arrays.shape[1] == 1 else arrays)), dtype=np.float64)
