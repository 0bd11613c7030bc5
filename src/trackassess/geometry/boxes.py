"""The space of axis-aligned boxes in an image, compared by intersection over union (IoU)."""

from collections.abc import Collection, Mapping
from typing import ClassVar, Self, override

import numpy as np

from trackassess.geometry.spaces import BOXES, ErrorCriteria, MeasurementSpace, SpaceParameters, States
from trackassess.numerics.jit import Floats, jitable_inline, square_scalar
from trackassess.numerics.vectorized import Values, select_values


class OverlapSpace(MeasurementSpace):
    """A space whose separation and distance are both 1 - IoU."""

    has_extents, needs_sigma, max_separation = True, False, 1.0
    default_gates: ClassVar[tuple[float, float]] = (0.5, 0.8)  # of association and of divergence

    @classmethod
    @override
    def get_distance_label(cls, has_cutoff: bool) -> str:
        return "1 - IoU"

    @property
    @override
    def default_gate(self) -> float:
        return self.default_gates[0]

    @override
    def get_default_divergence_gate(self, gate: float) -> float:
        return max(self.default_gates[1], gate)

    @override
    def get_default_cutoff(self, gate: float) -> float:
        return self.default_gate  # the benchmarks' threshold, whatever the association uses

    @override
    def get_similarity_range(self, cutoff: float) -> float:
        return 1.0

    @override
    def to_distance(self, separation: Floats) -> Floats:
        return separation

    @override
    def to_separation(self, distance: float) -> float:
        return distance

    @override
    def to_euclidean(self) -> MeasurementSpace:
        return self

    @override
    def compute_search_margins(self, states: States, path_length: Floats, duration: float) -> Floats:
        # An edge moves with the position and with the size.
        return 2 * super().compute_search_margins(states, path_length, duration)


class ImageBoxSpace(OverlapSpace):
    """Left, top, width and height, in pixels."""

    name, kind, object_label = "boxes", BOXES, "image boxes"
    length_unit, is_image, has_velocities = "px", True, False
    error_criteria: ClassVar[Mapping[str, ErrorCriteria]] = {"position_error": ErrorCriteria("diagonals", 0.05, 0.1)}

    @classmethod
    @override
    def accepts(cls, coordinates: str, sigma_axes: Collection[str]) -> bool:
        return coordinates == "boxes"

    @classmethod
    @override
    def from_parameters(cls, parameters: SpaceParameters) -> Self:
        return cls(("left", "top", "width", "height"), (1.0,) * 4)

    @override
    def compute_centres(self, position: Floats) -> Floats:
        return position[:2] + position[2:] / 2

    @override
    def get_extents(self, position: Floats) -> Floats:
        return position[2:]

    @override
    def move_centres(self, position: Floats, centres: Floats) -> Floats:
        return np.concatenate([centres - position[2:] / 2, position[2:]])


@jitable_inline
def compute_iou(first: Floats, i: Values, second: Floats, j: Values) -> Values:
    """Return the IoU of the boxes `first[:, i]` and `second[:, j]`. Equal boxes give exactly 1."""
    left_i, top_i, left_j, top_j = first[0, i], first[1, i], second[0, j], second[1, j]
    right_i, bottom_i = left_i + first[2, i], top_i + first[3, i]
    right_j, bottom_j = left_j + second[2, j], top_j + second[3, j]
    width = np.minimum(right_i, right_j) - np.maximum(left_i, left_j)
    height = np.minimum(bottom_i, bottom_j) - np.maximum(top_i, top_j)
    area_i, area_j = (right_i - left_i) * (bottom_i - top_i), (right_j - left_j) * (bottom_j - top_j)
    return select_values((width <= 0.0) | (height <= 0.0), 0.0, width * height / (area_i + area_j - width * height))


@jitable_inline
def compute_centre_error(truth: Floats, i: Values, tracks: Floats, j: Values) -> Values:
    """Return the squared distance between the centres of `truth[:, i]` and `tracks[:, j]`, in truth diagonals."""
    x = tracks[0, j] - truth[0, i] + (tracks[2, j] - truth[2, i]) / 2
    y = tracks[1, j] - truth[1, i] + (tracks[3, j] - truth[3, i]) / 2
    return (square_scalar(x) + square_scalar(y)) / (square_scalar(truth[2, i]) + square_scalar(truth[3, i]))
