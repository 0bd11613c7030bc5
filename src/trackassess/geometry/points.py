"""The spaces of sensors that measure points: Cartesian and polar. Equations are the DSTO paper's."""

import math
from collections.abc import Collection, Sequence
from typing import Self, override

import numpy as np
import polars as pl

from trackassess.geometry.spaces import CARTESIAN, GATE_PROBABILITY, POLAR, MeasurementSpace, SpaceParameters, States
from trackassess.numerics.jit import Floats
from trackassess.numerics.statistics import compute_chi_square_quantile

POINT_COORDINATES = ("cartesian", "polar", "geodetic")
DIVERGENCE_GATE_FACTOR = 4.0
MAX_MAP_SCALE = 1.01  # of a displacement aloft to its length in the map plane, up to 60 km high


class PointSpace(MeasurementSpace):
    """A space whose separation is the squared Mahalanobis distance d2 of eq. 1."""

    object_label = "points"

    @classmethod
    def _create(cls, axes: tuple[str, ...], sigma: tuple[float, ...], parameters: SpaceParameters) -> Self:
        return cls(
            axes,
            sigma,
            parameters.origin,
            parameters.sigma.get("range_rate"),
            parameters.has_doppler,
            height_column=parameters.height_column,
            antenna=parameters.antenna,
            platform=parameters.platform,
        )

    @classmethod
    @override
    def get_distance_label(cls, has_cutoff: bool) -> str:
        return cls.length_unit if has_cutoff else "sigma"

    @property
    @override
    def default_gate(self) -> float:
        return compute_chi_square_quantile(GATE_PROBABILITY, self.dimension)

    @override
    def get_default_divergence_gate(self, gate: float) -> float:
        return DIVERGENCE_GATE_FACTOR * gate

    @override
    def get_default_cutoff(self, gate: float) -> float:
        return math.sqrt(gate)

    @override
    def get_similarity_range(self, cutoff: float) -> float:
        return 2 * cutoff

    @override
    def to_distance(self, separation: Floats) -> Floats:
        return np.sqrt(separation)

    @override
    def to_separation(self, distance: float) -> float:
        return distance * distance

    @override
    def to_euclidean(self) -> MeasurementSpace:
        return CartesianSpace(self.axes, (1.0,) * len(self.axes), self.origin)


class CartesianSpace(PointSpace):
    """x, y and optionally z, in metres, with independent noise along each."""

    name, kind = "cartesian", CARTESIAN

    @classmethod
    @override
    def accepts(cls, coordinates: str, sigma_axes: Collection[str]) -> bool:
        return coordinates in POINT_COORDINATES and "range" not in sigma_axes

    @classmethod
    @override
    def from_parameters(cls, parameters: SpaceParameters) -> Self:
        stated = parameters.sigma
        has_z = parameters.height_column and ("z" in stated or not stated)
        axes = ("x", "y", "z") if has_z else ("x", "y")
        sigma = tuple(stated.get(axis, parameters.isotropic_sigma or 1.0) for axis in axes)
        return cls._create(axes, sigma, parameters)


class PolarSpace(PointSpace):
    """Range in metres and azimuth in degrees clockwise from north. Positions remain Cartesian."""

    name, kind = "polar", POLAR
    periods = (0.0, 360.0)
    error_metrics = ("range_error", "azimuth_error")
    other_errors_reason = "the sensor is polar"

    @classmethod
    @override
    def accepts(cls, coordinates: str, sigma_axes: Collection[str]) -> bool:
        return coordinates in POINT_COORDINATES and "range" in sigma_axes

    @classmethod
    @override
    def from_parameters(cls, parameters: SpaceParameters) -> Self:
        stated = parameters.sigma
        axes = ("x", "y", "z") if parameters.compares_slant_range else ("x", "y")
        sigma = stated["range"], stated["azimuth"]
        return cls._create(axes, sigma, parameters)

    @classmethod
    @override
    def compute_length_scale(cls, sigma: Sequence[float]) -> float:
        return sigma[0]

    @property
    @override
    def compares_slant_range(self) -> bool:
        return "z" in self.axes

    @override
    def get_observed(self, states: States) -> Floats:
        return states.observed

    @override
    def compute_ranges(self, states: States) -> Floats:
        return np.asarray(states.observed[0])

    @override
    def extract_heights(self, frame: pl.DataFrame) -> Floats:
        """Any kind of height serves, because it only restores the slant range."""
        return self.antenna.compute_heights(frame) + self.antenna.z

    @override
    def to_euclidean(self) -> MeasurementSpace:
        axes = self.axes if self.height_column == "z" else self.axes[:2]
        return CartesianSpace(axes, (1.0,) * len(axes), self.origin)

    @override
    def compute_search_margins(self, states: States, path_length: Floats, duration: float) -> Floats:
        if self.platform:
            path_length = path_length + self.platform.max_speed * duration
        if self.compares_slant_range and self.antenna.site:
            path_length = MAX_MAP_SCALE * path_length
        ground_range = np.hypot(*self.compute_sensor_offsets(states))
        misses_sensor = path_length < ground_range
        sine = path_length / np.where(misses_sensor, ground_range, path_length + 1)
        return np.stack([path_length, np.where(misses_sensor, np.degrees(np.arcsin(sine)), 180)])

    @override
    def compute_noise_axes(self, centres: Floats, min_cross_range_sigma: float) -> tuple[Floats, Floats]:
        offset = centres - self.origin[:2]
        ground_range = np.hypot(*offset.T)
        radial = offset / np.maximum(ground_range, 1e-9)[:, None]
        radial[ground_range == 0, 0] = 1
        cross_range_sigma = np.maximum(ground_range * np.radians(self.sigma[1]), min_cross_range_sigma)
        sigmas = np.stack([np.full(len(centres), self.sigma[0]), cross_range_sigma], axis=1)
        return np.stack([radial, radial[:, ::-1] * [1, -1]], axis=1), sigmas

    @override
    def _compute_observed(self, position: Floats, sensor_position: Floats) -> Floats:
        offsets = position - sensor_position[: len(position)]
        return self.observing_antenna.convert_to_polar(offsets[:2], offsets[-1])  # only a slant range has and uses a z
