"""Angles, polar coordinates and polygons in the x-y plane."""

import numpy as np

from trackassess.numerics.jit import Bools, Floats, jitable


@jitable
def wrap_periodic[T: (float, Floats)](value: T, period: T | float) -> T:
    """Shift `value` by the multiple of `period` that gives the least magnitude. Serves angles and Doppler."""
    wrapped: T = value - period * np.rint(value / period)
    return wrapped


@jitable
def compute_bearing[T: (float, Floats)](east: T, north: T) -> T:
    """Return the direction of the vector (`east`, `north`) in degrees clockwise from north, from 0 to 360."""
    angle: T = np.degrees(np.arctan2(east, north))
    return angle + 360.0 * (angle < 0.0)


@jitable
def convert_polar_to_cartesian[T: (float, Floats)](length: T | float, degrees: T) -> tuple[T, T]:
    """Return the east and north components of a vector of `length`, `degrees` clockwise from north."""
    angle = np.radians(degrees)
    return length * np.sin(angle), length * np.cos(angle)


def is_inside_polygon(x: Floats, y: Floats, corners: list[tuple[float, float]]) -> Bools:
    """Return whether each point (`x`, `y`) is inside the polygon with `corners`, under the even-odd rule.

    Edges may cross. A point on an edge that two adjacent polygons share is inside exactly one of them.
    """
    inside = np.zeros(len(x), dtype=np.bool_)
    for (x0, y0), (x1, y1) in zip(corners, [*corners[1:], corners[0]], strict=True):
        if y0 != y1:
            inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside
