"""The spaces of upright 3-D boxes, compared by 3-D IoU, by bird's-eye IoU or by the distance of their centres.

A position is the centre's x, y and z, then the length, width and height in metres, and then the yaw: the angle
of the length axis in radians, counterclockwise from x.
"""

import math
from collections.abc import Collection, Mapping
from typing import ClassVar, Self, override

import numpy as np

from trackassess.core.table import BOX_3D_COLUMNS
from trackassess.geometry.boxes import ImageBoxSpace, OverlapSpace
from trackassess.geometry.points import CartesianSpace
from trackassess.geometry.spaces import BIRDS_EYE_BOXES, BOXES_3D, ErrorCriteria, SpaceParameters
from trackassess.numerics.jit import Floats, jitable, jitable_inline, square_scalar
from trackassess.numerics.vectorized import Values

LENGTH, WIDTH, HEIGHT, YAW = range(3, 7)  # indices into a position
DEFAULT_CENTRE_DISTANCE = 2.0  # metres, as in the nuScenes tracking benchmark
AREA_TOLERANCE = 1e-12  # relative to a footprint; a smaller intersection is rounding error


class Box3dSpace(OverlapSpace):
    """Boxes compared by the IoU of their volumes."""

    name, kind, object_label = "boxes_iou_3d", BOXES_3D, "3-D boxes"
    error_criteria: ClassVar[Mapping[str, ErrorCriteria]] = ImageBoxSpace.error_criteria
    default_gates = (0.75, 0.9)  # AB3DMOT matches at an IoU of 0.25

    @classmethod
    @override
    def accepts(cls, coordinates: str, sigma_axes: Collection[str]) -> bool:
        return False  # the coordinates are Cartesian, and `select_box_space_type` decides

    @classmethod
    @override
    def from_parameters(cls, parameters: SpaceParameters) -> Self:
        return cls(
            BOX_3D_COLUMNS,
            (1.0,) * len(BOX_3D_COLUMNS),
            parameters.origin,
            platform=parameters.platform,
            height_column="z",
        )

    @override
    def get_extents(self, position: Floats) -> Floats:
        cosine, sine = np.abs(np.cos(position[YAW])), np.abs(np.sin(position[YAW]))
        length, width = position[LENGTH], position[WIDTH]
        return np.stack([length * cosine + width * sine, length * sine + width * cosine])

    @override
    def unwrap_angles(self, position: Floats) -> Floats:
        return np.vstack([position[:YAW], np.unwrap(position[YAW], period=math.pi)])  # a half turn is the same box


class BirdsEyeSpace(Box3dSpace):
    """Boxes compared by the IoU of their footprints in the x-y plane."""

    name, kind, object_label = "boxes_iou_bev", BIRDS_EYE_BOXES, "3-D boxes (bird's-eye IoU)"


class BoxCentreSpace(CartesianSpace):
    """Boxes compared by the Euclidean distance of their centres, in metres."""

    name, object_label, needs_sigma = "boxes_centre", "3-D boxes (centre distance)", False

    @classmethod
    @override
    def accepts(cls, coordinates: str, sigma_axes: Collection[str]) -> bool:
        return False

    @classmethod
    @override
    def from_parameters(cls, parameters: SpaceParameters) -> Self:
        return cls(
            BOX_3D_COLUMNS[:LENGTH], (1.0,) * LENGTH, parameters.origin, platform=parameters.platform, height_column="z"
        )

    @classmethod
    @override
    def get_distance_label(cls, has_cutoff: bool) -> str:
        return cls.length_unit

    @property
    @override
    def default_gate(self) -> float:
        return self.to_separation(DEFAULT_CENTRE_DISTANCE)

    @override
    def get_default_cutoff(self, gate: float) -> float:
        return DEFAULT_CENTRE_DISTANCE


@jitable
def _integrate_edge(x0: float, y0: float, x1: float, y1: float, max_x: float, max_y: float) -> float:
    """Integrate y, clamped to +-`max_y`, along the part of the edge (x0, y0) to (x1, y1) within +-`max_x`."""
    start, stop = min(max(x0, -max_x), max_x), min(max(x1, -max_x), max_x)
    if start == stop:
        return 0.0
    start_y, stop_y = y0 + (y1 - y0) * ((start - x0) / (x1 - x0)), y0 + (y1 - y0) * ((stop - x0) / (x1 - x0))
    low, high = min(start_y, stop_y), max(start_y, stop_y)
    clamped_low, clamped_high = min(max(low, -max_y), max_y), min(max(high, -max_y), max_y)
    if clamped_low == clamped_high:
        return (stop - start) * clamped_low
    below, inside, above = clamped_low - low, clamped_high - clamped_low, high - clamped_high
    integral = max_y * (above - below) + inside * (clamped_low + clamped_high) / 2
    return (stop - start) * integral / (below + inside + above)


@jitable
def _compute_intersection_area(
    x: float, y: float, yaw: float, length: float, width: float, max_x: float, max_y: float
) -> float:
    """Return the area of the rectangle with centre (`x`, `y`) that is within +-`max_x` and +-`max_y`.

    By Green's theorem it is the integral of the clamped y along the boundary. That is continuous in every
    argument, so parallel and coincident edges are no special case.
    """
    cosine, sine = math.cos(yaw) / 2, math.sin(yaw) / 2
    left_x, left_y = length * cosine - width * sine, length * sine + width * cosine  # the front corners' offsets
    right_x, right_y = length * cosine + width * sine, length * sine - width * cosine
    return (
        _integrate_edge(x + left_x, y + left_y, x + right_x, y + right_y, max_x, max_y)
        + _integrate_edge(x + right_x, y + right_y, x - left_x, y - left_y, max_x, max_y)
        + _integrate_edge(x - left_x, y - left_y, x - right_x, y - right_y, max_x, max_y)
        + _integrate_edge(x - right_x, y - right_y, x + left_x, y + left_y, max_x, max_y)
    )


@jitable_inline
def compute_rotated_iou(first: Floats, i: int, second: Floats, j: int, has_height: bool) -> float:
    """Return the IoU of `first[:, i]` and `second[:, j]`: of volumes if `has_height`, otherwise of footprints."""
    height_i, height_j, common_height = 1.0, 1.0, 1.0
    if has_height:
        height_i, height_j = float(first[HEIGHT, i]), float(second[HEIGHT, j])
        common_height = min(height_i, height_j, (height_i + height_j) / 2 - abs(float(first[2, i] - second[2, j])))
    length_i, width_i, yaw = float(first[LENGTH, i]), float(first[WIDTH, i]), float(first[YAW, i])
    length_j, width_j = float(second[LENGTH, j]), float(second[WIDTH, j])
    area_i, area_j = length_i * width_i, length_j * width_j
    if min(common_height, area_i, area_j) <= 0.0:
        return 0.0
    east, north = float(second[0, j] - first[0, i]), float(second[1, j] - first[1, i])
    cosine, sine = math.cos(yaw), math.sin(yaw)
    x, y = east * cosine + north * sine, north * cosine - east * sine  # in the frame of the first box
    area = _compute_intersection_area(x, y, float(second[YAW, j]) - yaw, length_j, width_j, length_i / 2, width_i / 2)
    if area <= AREA_TOLERANCE * area_i:
        return 0.0
    intersection = min(area, area_i, area_j) * common_height
    return intersection / (area_i * height_i + area_j * height_j - intersection)


@jitable_inline
def compute_footprint_radius(boxes: Floats, row: Values) -> Values:
    """Return the radius of the circle around the footprint of `boxes[:, row]`."""
    return np.sqrt(square_scalar(boxes[LENGTH, row]) + square_scalar(boxes[WIDTH, row])) / 2


@jitable_inline
def compute_relative_centre_error(truth: Floats, i: Values, tracks: Floats, j: Values, axis_count: int) -> Values:
    """Return the squared distance of the centres, in diagonals of `truth[:, i]`, over the first `axis_count` axes."""
    distance, diagonal = 0.0, 0.0
    for axis in range(axis_count):
        distance += square_scalar(tracks[axis, j] - truth[axis, i])
        diagonal += square_scalar(truth[LENGTH + axis, i])
    return distance / diagonal
