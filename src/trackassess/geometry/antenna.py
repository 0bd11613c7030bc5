"""Conversions between a sensor's range and azimuth and offsets from it in the map plane."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from trackassess.geometry.geodesy import (
    RowValues,
    Site,
    convert_enu_to_plane,
    convert_plane_to_enu,
    convert_slant_to_enu,
)
from trackassess.geometry.plane import compute_bearing, convert_polar_to_cartesian
from trackassess.numerics.jit import Floats


@dataclass(frozen=True)
class Antenna:
    """The point from which range and azimuth are measured. Lengths are in metres, and angles in degrees.

    Attributes:
        has_slant_range: Whether range includes height, in rows that have one.
        z: Its height in the terms of the table's z column.
        altitude: Its altitude.
        lat_lon: Its latitude and longitude. Without them the earth is flat.
    """

    has_slant_range: bool = False
    z: RowValues = 0.0
    altitude: RowValues = 0.0
    lat_lon: tuple[RowValues, RowValues] | None = None

    @property
    def site(self) -> Site | None:
        """Its geodetic position, if that is known."""
        return Site(*self.lat_lon, self.altitude) if self.lat_lon else None

    def compute_heights(self, frame: pl.DataFrame) -> Floats:
        """Return the height above the antenna of each row of `frame`: from z, else `pressure_alt`, else NaN."""
        heights = np.full(frame.height, np.nan)
        for name, reference in (("z", self.z), ("pressure_alt", self.altitude)):
            if name in frame.columns:
                heights = np.where(np.isnan(heights), frame[name].cast(pl.Float64).to_numpy() - reference, heights)
        return heights

    def convert_to_offsets(self, distance: Floats, azimuth: Floats, heights: Floats) -> Floats:
        """Return x and y from the antenna, shape (2, rows), of the points at range `distance` and `azimuth`.

        Where `heights`, as `compute_heights` returns them, are NaN, the range is a ground range.
        """
        offsets = np.stack(convert_polar_to_cartesian(distance, azimuth))
        if not self.has_slant_range or (is_unknown := np.isnan(heights)).all():
            return offsets
        heights = np.nan_to_num(heights)
        if site := self.site:
            reduced = convert_enu_to_plane(convert_slant_to_enu(distance, azimuth, heights, site), site)[:2]
        else:
            reduced = np.stack(convert_polar_to_cartesian(np.sqrt(np.maximum(distance**2 - heights**2, 0)), azimuth))
        return np.where(is_unknown, offsets, reduced)

    def convert_to_polar(self, offsets: Floats, heights: Floats) -> Floats:
        """Invert `convert_to_offsets`: return the range and azimuth, shape (2, rows), of `offsets` at `heights`."""
        points = offsets
        if self.has_slant_range:
            points = np.stack([offsets[0], offsets[1], np.nan_to_num(heights)])
            if site := self.site:
                points = np.where(np.isnan(heights), points, convert_plane_to_enu(points, site))
        return np.stack([np.sqrt(np.einsum("ij,ij->j", points, points)), compute_bearing(points[0], points[1])])
