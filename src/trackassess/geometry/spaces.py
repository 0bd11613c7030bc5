"""The interface of a measurement space: what a sensor measures, and how two measurements are compared.

A *separation* is the quantity that gates apply to: d2 of eq. 1 in the DSTO paper for points, and 1 - IoU
for boxes. A *distance* is the quantity that cutoffs apply to: the square root of d2, or 1 - IoU again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from trackassess.geometry.antenna import Antenna
from trackassess.geometry.plane import compute_bearing
from trackassess.geometry.platform import PlatformPath
from trackassess.numerics.jit import Floats, make_read_only

# The values of `MeasurementSpace.kind`, which only kernels may compare.
CARTESIAN, POLAR, BOXES, BOXES_3D, BIRDS_EYE_BOXES = range(5)
GATE_PROBABILITY = 0.999

type HeightColumn = Literal["z", "pressure_alt"]


class States(NamedTuple):
    """States with one column per row, so `position[0]` holds every x. An absent quantity has no columns."""

    position: Floats  # shape (axes, rows), along `MeasurementSpace.axes`; only z can be NaN
    velocity: Floats  # vx, vy[, vz] in length units per second; NaN where unknown
    observed: Floats  # the position in the sensor's coordinates, such as range and azimuth
    range_rate: Floats  # shape (rows,), in m/s; NaN where unknown, and empty unless the space has Doppler
    sensor_position: Floats  # x, y and z at the time of each row, shape (3, rows); one column for a fixed sensor
    sensor_north: Floats  # true north at the sensor in degrees clockwise from y, shape (rows,) or (1,)


class SpaceParameters(NamedTuple):
    """The properties of the sensor and the tables from which a space is created."""

    sigma: Mapping[str, float]  # by axis: x, y, z, range, azimuth and range_rate; empty if not stated by axis
    isotropic_sigma: float | None = None  # metres, along every axis
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the sensor's position in metres
    height_column: HeightColumn | None = None  # the kind of height that both tables have
    antenna: Antenna = Antenna()
    has_doppler: bool = False
    platform: PlatformPath | None = None
    compares_slant_range: bool = False  # in a polar space


class ErrorCriteria(NamedTuple):
    """The absolute default criteria of an error metric, in `unit`."""

    unit: str
    goal: float
    baseline: float


@dataclass(frozen=True)
class MeasurementSpace(ABC):
    """A sensor's measurement space. Class attributes and class methods also serve code that has only its name.

    Attributes:
        axes: The table columns that form `States.position`.
        sigma: The standard deviation along each observed axis; 1 where none is stated.
        origin: The sensor's x, y and z.
        range_rate_sigma: The standard deviation of the range rate in m/s, if the sensor measures it.
        has_doppler: Whether states carry a range rate.
        height_column: The kind of height that the truth and the tracks both have, if any.
        antenna: Converts a table's range and azimuth about `origin`.
        platform: The path of a moving sensor, which replaces `origin` for states that have times.
    """

    name: ClassVar[str]  # the registry key, stored in job metadata
    kind: ClassVar[int]  # selects the branch in the kernels of `geometry.kernels`
    object_label: ClassVar[str]  # the plural noun for its rows in messages
    length_unit: ClassVar[str] = "m"
    is_image: ClassVar[bool] = False  # y points down, and the origin is no sensor position
    has_extents: ClassVar[bool] = False  # objects have a size, and the separation is 1 - IoU
    needs_sigma: ClassVar[bool] = True
    has_velocities: ClassVar[bool] = True
    max_separation: ClassVar[float] = math.inf  # the separation of unrelated rows
    periods: ClassVar[tuple[float, float]] = (0.0, 0.0)  # of the first two observed axes; 0 if one does not wrap
    error_metrics: ClassVar[tuple[str, ...]] = ("position_error",)  # at most two, see `compute_position_errors`
    error_criteria: ClassVar[Mapping[str, ErrorCriteria]] = {}  # by metric, where they do not scale with sigma
    other_errors_reason: ClassVar[str] = "the sensor is not polar"  # why other spaces' errors are not rated

    axes: tuple[str, ...]
    sigma: tuple[float, ...]
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    range_rate_sigma: float | None = None
    has_doppler: bool = False
    _: KW_ONLY
    height_column: HeightColumn | None = None
    antenna: Antenna = field(default_factory=Antenna)
    platform: PlatformPath | None = None

    @classmethod
    @abstractmethod
    def accepts(cls, coordinates: str, sigma_axes: Collection[str]) -> bool:
        """Return whether this space serves a table with `coordinates`, given the axes that have a stated sigma."""

    @classmethod
    @abstractmethod
    def from_parameters(cls, parameters: SpaceParameters) -> Self:
        """Create the space that `parameters` describe."""

    @classmethod
    @abstractmethod
    def get_distance_label(cls, has_cutoff: bool) -> str:
        """Return the unit of distances. `has_cutoff` is whether the user stated `standard.cutoff`."""

    @classmethod
    def compute_length_scale(cls, sigma: Sequence[float]) -> float:
        """Return the length of which the default error criteria are multiples, for a sensor with `sigma`."""
        return math.hypot(*sigma)

    @property
    @abstractmethod
    def default_gate(self) -> float:
        """The default association threshold, as a separation."""

    @abstractmethod
    def get_default_divergence_gate(self, gate: float) -> float:
        """Return the default divergence threshold for the association threshold `gate`. Both are separations."""

    @abstractmethod
    def get_default_cutoff(self, gate: float) -> float:
        """Return the default cutoff distance of the standard metrics, for the association threshold `gate`."""

    @abstractmethod
    def get_similarity_range(self, cutoff: float) -> float:
        """Return the distance at which the similarity falls to 0, given the `cutoff` distance."""

    def compute_similarity(self, distance: Floats, cutoff: float) -> Floats:
        """Return the similarity, from 0 to 1, for each `distance` within the similarity range of `cutoff`."""
        return 1 - distance / self.get_similarity_range(cutoff)

    @abstractmethod
    def to_distance(self, separation: Floats) -> Floats:
        """Convert each `separation` to a distance."""

    @abstractmethod
    def to_separation(self, distance: float) -> float:
        """Convert `distance` to a separation."""

    @abstractmethod
    def to_euclidean(self) -> MeasurementSpace:
        """Return the space in which a stated cutoff applies: for points, one whose distances are in metres."""

    @property
    def dimension(self) -> int:
        """The number of measured quantities, which is the number of degrees of freedom of d3."""
        return len(self.sigma) + (self.range_rate_sigma is not None)

    @property
    def compares_slant_range(self) -> bool:
        """Whether `States.observed` holds a range that includes height."""
        return False

    @property
    def observing_antenna(self) -> Antenna:
        """`antenna` with the kind of range that is compared, which may differ from that of the tables."""
        return replace(self.antenna, has_slant_range=self.compares_slant_range)

    def compute_centres(self, position: Floats) -> Floats:
        """Return x and y of the centres, shape (2, rows), for `position` of shape (axes, rows)."""
        return position[:2]

    def get_extents(self, position: Floats) -> Floats:
        """Return the size along x and y, shape (2, rows), for `position` of shape (axes, rows)."""
        return np.zeros((2, position.shape[1]))

    def move_centres(self, position: Floats, centres: Floats) -> Floats:
        """Return a copy of `position`, shape (axes, rows), whose centres are `centres`, shape (2, rows)."""
        return np.concatenate([centres, position[2:]])

    def unwrap_angles(self, position: Floats) -> Floats:
        """Return `position`, shape (axes, rows), in a form that can be interpolated linearly between rows."""
        return position

    def get_observed(self, states: States) -> Floats:
        """Return the array of `states` that the kernels compare in this space, shape (observed axes, rows)."""
        return states.position

    def extract_heights(self, frame: pl.DataFrame) -> Floats:
        """Return the z of `States.position` for each row of the table `frame`; NaN where it is unknown."""
        return self.antenna.compute_heights(frame.select(f"^{self.height_column or 'z'}$", "time")) + self.antenna.z

    def compute_sensor_offsets(self, states: States) -> Floats:
        """Return x and y of the centres of `states` from the sensor, shape (2, rows)."""
        return self.compute_centres(states.position) - states.sensor_position[:2]

    def compute_ranges(self, states: States) -> Floats:
        """Return the range from the sensor to each of `states`, shape (rows,), in `length_unit`."""
        return np.asarray(np.hypot(*self.compute_sensor_offsets(states)))

    def compute_azimuths(self, states: States) -> Floats:
        """Return the azimuth of each of `states` in degrees clockwise from north at the sensor, shape (rows,)."""
        return np.asarray(compute_bearing(*self.compute_sensor_offsets(states)) - states.sensor_north)

    def compute_search_margins(self, states: States, path_length: Floats, duration: float) -> Floats:
        """Bound the change of the first two observed axes, shape (2, rows), when objects and the sensor move.

        Args:
            states: The objects' states.
            path_length: The most that each position changes, as a Euclidean norm, shape (rows,).
            duration: The most that the time changes, in seconds.
        """
        return np.stack([path_length, path_length])

    def compute_noise_axes(self, centres: Floats, min_cross_range_sigma: float) -> tuple[Floats, Floats]:
        """Return the principal axes (rows, 2, 2) of the noise in the x-y plane, and its sigma (rows, 2) on each.

        Args:
            centres: x and y, shape (rows, 2).
            min_cross_range_sigma: A lower bound in metres, for noise that vanishes at the sensor.
        """
        return np.broadcast_to(np.eye(2), (len(centres), 2, 2)), np.broadcast_to(self.sigma[:2], centres.shape)

    def build_states(
        self,
        position: Floats,
        velocity: Floats | None = None,
        range_rate: Floats | None = None,
        times: Floats | None = None,
    ) -> States:
        """Return read-only states, with the observed coordinates and the range rate derived.

        Args:
            position: Shape (axes, rows).
            velocity: Shape (2 or 3, rows). None, or an array with no columns, if it is unknown.
            range_rate: The stated range rates in m/s, shape (rows,). None, or empty, if none is stated.
            times: Seconds, shape (rows,). Without them, a moving sensor is taken to be at `origin`.
        """
        velocity = np.empty((2, 0)) if velocity is None else velocity
        range_rate = np.empty(0) if range_rate is None else range_rate
        sensor_position, sensor_north, relative_velocity = np.array(self.origin)[:, None], np.zeros(1), velocity
        if (platform := self.platform) and times is not None:
            defaults = zip("xyz", self.origin, strict=True)
            sensor_position = np.stack([platform.interpolate_values(axis, times, value) for axis, value in defaults])
            sensor_north = platform.interpolate_values("north", times, 0.0)
            if self.has_doppler and velocity.size:
                sensor_velocity = [platform.compute_rates(axis, times) for axis in "xyz"[: len(velocity)]]
                relative_velocity = np.vstack([velocity[:2], np.nan_to_num(velocity[2:])]) - sensor_velocity
        if self.has_doppler and velocity.size:
            derived = _compute_range_rates(position - sensor_position[: len(position)], relative_velocity)
            range_rate = np.where(np.isnan(range_rate), derived, range_rate) if range_rate.size else derived
        observed = self._compute_observed(position, sensor_position)
        return States(*map(make_read_only, (position, velocity, observed, range_rate, sensor_position, sensor_north)))

    def _compute_observed(self, position: Floats, sensor_position: Floats) -> Floats:
        return position


def _compute_range_rates(offset: Floats, velocity: Floats) -> Floats:
    """Project `velocity` on the line of sight `offset`. An unknown z is the sensor's."""
    offset[2:] = np.nan_to_num(offset[2:])
    distance = np.sqrt(np.einsum("ij,ij->j", offset, offset))
    radial = offset[0] * velocity[0] + offset[1] * velocity[1]
    radial += (offset[2:] * np.nan_to_num(velocity[2:])).sum(axis=0)
    return np.asarray(radial / np.where(distance > 0, distance, np.nan))
