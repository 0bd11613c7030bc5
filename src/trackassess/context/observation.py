"""The sensor's observation space in units of its noise, in which a plain density is that of eq. 11 and 12."""

import math
from typing import NamedTuple

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import resolve_thresholds
from trackassess.context.models import AXIS_ENTROPY
from trackassess.core.stacks import isolate_datasets
from trackassess.geometry.plane import wrap_periodic
from trackassess.geometry.spaces import GATE_PROBABILITY, States
from trackassess.numerics.grouping import expand_counts, repeat_by_segment, sum_by_group
from trackassess.numerics.jit import Floats, make_read_only
from trackassess.numerics.statistics import compute_chi_square_quantile

MIN_EXTENT = 1.0  # of a box, in its unit of length
MIN_RANGE_SIGMAS = 1e-3  # azimuth is undefined at the sensor itself
CIRCULAR_MEAN_SAMPLES = 4096

type RowValues = Floats | float  # a value for each row, or one for all rows
type Jacobian = list[dict[int, RowValues]]  # for each observed axis, its nonzero derivatives by position axis


class ObservedAxis(NamedTuple):
    """One quantity that the sensor measures. `sigma`, `period` and `centre` are in its own unit."""

    observed_index: int | None  # in `States.observed`; None for the range rate
    sigma: float
    period: float = 0.0  # 0 if it is not periodic
    centre: RowValues = 0.0  # the circular mean of the data set's targets, so that a periodic axis wraps far from them

    def get_values(self, states: States) -> Floats:
        """Return this quantity for each of `states`, shape (rows,)."""
        return states.range_rate if self.observed_index is None else states.observed[self.observed_index]


class ObservationSpace:
    """The axes along which the sensor separates the truths of `scene`.

    Attributes:
        axes: The two axes of the plane, then height and range rate where the truth has them.
        periods: The period of each axis in sigmas, or 0, shape (axes,).
        row_scale: For objects with extents, the reciprocal of each truth row's own sigma, shape (2, rows).
            Otherwise it has no columns.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene, space, states = scene, scene.space, scene.truth.states
        self.axes = [ObservedAxis(index, sigma) for index, sigma in enumerate(space.sigma)]
        self.axes[:2] = map(self._set_period, self.axes[:2], space.periods, strict=True)
        self.row_scale = make_read_only(np.empty((2, 0)))
        if space.has_extents:
            del self.axes[2:]
            extents = np.maximum(np.abs(space.get_extents(states.position)), MIN_EXTENT)
            self.row_scale = make_read_only(1 / (scene.config.context.box_sigma * extents))
        if space.range_rate_sigma:
            range_rate = ObservedAxis(None, space.range_rate_sigma)
            self.axes.append(self._set_period(range_rate, self._compute_median_ambiguous_speed()))
        for axis in self.axes[2:]:  # an unknown value becomes the median of its own data set
            if (is_unknown := np.isnan(axis.get_values(states))).any() and not is_unknown.all():
                isolate_datasets(scene.truth.count_by_dataset(is_unknown) > 0)
        self.axes[2:] = [axis for axis in self.axes[2:] if not np.isnan(axis.get_values(states)).all()]
        self.periods = make_read_only(np.array([axis.period / axis.sigma for axis in self.axes]))

    @property
    def gate(self) -> float:
        """d of eq. 14. The association threshold of objects with extents is an overlap, so it cannot serve."""
        config, space = self.scene.config, self.scene.space
        if space.has_extents:
            return config.context.gate or compute_chi_square_quantile(GATE_PROBABILITY, 2)
        return config.context.gate or resolve_thresholds(config.association, space).associate

    def project(self, states: States) -> Floats:
        """Return `states` in sigmas, shape (axes, rows), up to the first axis on which all are unknown.

        Other unknown values become the median. Objects with extents keep their unit; see `row_scale`.
        """
        if self.scene.space.has_extents:
            return make_read_only(self.scene.space.compute_centres(states.position))
        points = np.empty((len(self.axes), states.position.shape[1]))
        for index, axis in enumerate(self.axes):
            values = axis.get_values(states)
            values = wrap_periodic(values - axis.centre, axis.period) if axis.period else values
            if index >= 2:
                if (is_unknown := np.isnan(values)).all():
                    return make_read_only(points[:index])
                values = np.where(is_unknown, np.median(values[~is_unknown]), values) if is_unknown.any() else values
            np.divide(values, axis.sigma, out=points[index])
        return make_read_only(points)

    def compute_jacobian(self, rows: slice) -> Jacobian:
        """Return the change in sigmas along each axis per unit of prediction error, at the truth `rows`."""
        space = self.scene.space
        if space.has_extents:
            return [{axis: self.row_scale[axis, rows]} for axis in (0, 1)]
        jacobian: Jacobian = [
            {axis.observed_index: 1 / axis.sigma} for axis in self.axes if axis.observed_index is not None
        ]
        has_azimuth, has_range_rate = bool(space.periods[1]), self.axes[-1].observed_index is None
        if not (has_azimuth or has_range_rate):
            return jacobian
        east, north, ground_range = self._compute_sensor_offsets(rows)
        east, north = east / ground_range, north / ground_range
        if has_azimuth:
            cross_range_scale = math.degrees(1) / space.sigma[1] / ground_range
            jacobian = [
                {0: east / space.sigma[0], 1: north / space.sigma[0]},
                {0: north * cross_range_scale, 1: -east * cross_range_scale},
            ]
        if has_range_rate:  # a second difference is a change of velocity times the step length
            scale = 1 / (self.axes[-1].sigma * self.scene.timeline.step_seconds)
            jacobian.append({0: east * scale, 1: north * scale})
        return jacobian

    def compute_noise_entropy(self, axis_count: int) -> RowValues:
        """Return eq. 8, in nats, for the measurement noise at each truth row, over `axis_count` position axes."""
        space = self.scene.space
        log_volume: RowValues = math.log(math.prod(space.sigma[:axis_count]))
        if space.has_extents:
            log_volume = -np.log(self.row_scale[0] * self.row_scale[1])
        elif space.periods[1]:  # the cross-range sigma grows with range
            log_volume += np.log(np.radians(self._compute_sensor_offsets(slice(None))[2]))
        return axis_count * AXIS_ENTROPY + log_volume

    def _compute_sensor_offsets(self, rows: slice) -> tuple[Floats, Floats, Floats]:
        """Return the east and north offsets of the truth `rows` from the sensor, and their ground range."""
        space, states = self.scene.space, self.scene.truth.states
        sensor_position = np.broadcast_to(states.sensor_position[:2], states.position[:2].shape)
        east, north = states.position[:2, rows] - sensor_position[:, rows]
        return east, north, np.maximum(np.sqrt(east**2 + north**2), MIN_RANGE_SIGMAS * space.sigma[0])

    def _set_period(self, axis: ObservedAxis, period: float) -> ObservedAxis:
        if not period:
            return axis
        values = axis.get_values(self.scene.truth.states)
        if not len(values):
            return axis._replace(period=period)
        offsets = self.scene.truth.dataset_offsets
        strides = np.diff(offsets) // CIRCULAR_MEAN_SAMPLES + 1
        sample_counts = -(-np.diff(offsets) // strides)
        dataset, sample = expand_counts(sample_counts)
        angles = 2 * np.pi / period * values[offsets[dataset] + sample * strides[dataset]]
        sine, cosine = (sum_by_group(dataset, np.nan_to_num(part(angles)), len(strides)) for part in (np.sin, np.cos))
        centre = repeat_by_segment(np.arctan2(sine, cosine) * period / (2 * np.pi), offsets)
        return axis._replace(period=period, centre=centre)

    def _compute_median_ambiguous_speed(self) -> float:
        """One value serves all rows, because it affects the density only through the axis' period."""
        column = self.scene.truth.get_column("ambiguous_speed")
        speeds = np.empty(0) if column is None else column.to_numpy()
        if (speeds > 0).any():
            return float(np.median(speeds[speeds > 0]))
        return self.scene.config.sensor.ambiguous_speed or 0.0
