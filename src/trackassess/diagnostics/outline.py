"""The octagon that bounds a set of positions, with a margin."""

import math

import numpy as np

from trackassess.diagnostics.sampling import Points
from trackassess.numerics.jit import Bools, Floats

_OCTAGON_NORMALS = np.exp(2j * np.pi * np.arange(8) / 8)


def compute_bounding_octagon(position: Points) -> list[list[float]]:
    """Return the x and y of the corners of an octagon that contains every `position`, with a margin."""
    support = _compute_support(position)
    corners = _OCTAGON_NORMALS * (support + 1j * (np.sqrt(2) * np.roll(support, -1) - support))
    decimals = max(0, 2 - math.floor(math.log10(support[0] + support[4] or 1)))
    return [[round(part, decimals) + 0.0 for part in (corner.real, corner.imag)] for corner in corners.tolist()]


def is_inside_octagon(position: Points, bounded_points: Points) -> Bools:
    """Return whether each `position` is inside the bounding octagon of `bounded_points`."""
    inside = np.ones(len(position), dtype=np.bool_)
    for normal, limit in zip(_OCTAGON_NORMALS, _compute_support(bounded_points), strict=True):
        inside &= _project_points(position, normal) <= limit
    return inside


def _project_points(position: Points, normal: complex) -> Floats:
    return position.real * normal.real + position.imag * normal.imag


def _compute_support(position: Points) -> Floats:
    """Return the points' extent along each octagon normal, plus a twentieth of their diameter."""
    support: Floats = np.array([_project_points(position, normal).max() for normal in _OCTAGON_NORMALS])
    return support + float(max((support[:4] + support[4:]).max() / 20, 1e-9 * np.abs(support).max()))
