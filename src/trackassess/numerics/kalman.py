"""The Kalman filter and smoother for nearly constant velocity in the plane.

The state is (x, y, vx, vy). Length and time may be in any units, provided that all arguments agree.
The notation follows Bar-Shalom, Li and Kirubarajan, Estimation with Applications to Tracking and
Navigation (2001): mean x, covariance P, transition matrix F, process noise Q, measurement z, measurement
Jacobian H, measurement noise R, innovation v, innovation covariance S and Kalman gain K.

Prediction and the scalar update avoid BLAS, whose last digits can depend on its thread count.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from trackassess.numerics.jit import Floats, Ints, jitable_inline, kernel, make_read_only

VELOCITY_COMPONENT = 2  # index of the velocity among a row's three scalar measurements
DIFFUSE_PRIOR_SCALE = 1e6  # variance of a sequence's initial state, divided by that of its first measurement
WORK_PER_ROW = 30  # cost of one row, in the units of `Kernel.sized`

# Q of one axis: position variance, position-velocity covariance, velocity variance. Scalars or arrays (n,).
ProcessNoise = tuple[Any, Any, Any]


class MeasurementSequences(NamedTuple):
    """Scalar measurements of several independent objects, concatenated.

    Each row measures the position along two directions and the velocity along a third.
    All arrays are contiguous and read-only (see `compiled.frozen`).
    """

    offsets: Ints  # (sequences + 1,): sequence k has the rows offsets[k]:offsets[k + 1]
    time: Floats  # (rows,), increasing within a sequence
    prior_position: Floats  # (rows, 2): mean of the diffuse prior, if the sequence starts at that row
    direction: Floats  # (rows, 3, 2), unit vectors
    value: Floats  # (rows, 3); NaN for a missing measurement
    variance: Floats  # (rows, 3)


class FilterResult(NamedTuple):
    """The posterior at one end of each sequence."""

    mean: Floats  # (sequences, 4)
    covariance: Floats  # (sequences, 4, 4)
    log_likelihood: Floats  # (sequences,), without the constant -log(2 pi) / 2 of each measurement


@jitable_inline
def compute_continuous_process_noise(time_delta: Any, spectral_density: Any) -> ProcessNoise:
    """Return Q = q [[|T|^3 / 3, T |T| / 2], [T |T| / 2, |T|]], for white-noise acceleration (section 6.2.2).

    Args:
        time_delta: T, a scalar or shape (n,). Negative for a backward prediction.
        spectral_density: q, the velocity variance added per unit of time; a scalar or shape (n,).
    """
    velocity_variance = spectral_density * abs(time_delta)
    return (
        velocity_variance * time_delta * time_delta / 3,
        velocity_variance * time_delta / 2,
        velocity_variance,
    )


def compute_discrete_process_noise(time_delta: float, step: float, acceleration_std: float) -> ProcessNoise:
    """Return Q for a velocity that changes by a random increment at the start of each step.

    One step of length T has Q = a^2 T^2 [[T^2, T], [T, 1]]. This is its sum over `time_delta / step` steps.

    Args:
        time_delta: Length of the prediction.
        step: T, in the same unit.
        acceleration_std: a, the standard deviation of the acceleration in each axis.
    """
    velocity_variance = acceleration_std**2 * step * time_delta
    cross_covariance = velocity_variance * (time_delta + step) / 2
    return cross_covariance * (2 * time_delta + step) / 3, cross_covariance, velocity_variance


@jitable_inline
def _predict_in_place(mean: Floats, covariance: Floats, time_delta: Any, process_noise: ProcessNoise) -> None:
    """Predict one state, of shapes (4,) and (4, 4), or a batch, of shapes (4, n) and (4, 4, n)."""
    for axis in range(2):
        mean[axis] += time_delta * mean[axis + 2]
        for column in range(4):
            covariance[axis, column] += time_delta * covariance[axis + 2, column]
    for axis in range(2):
        for row in range(4):
            covariance[row, axis] += time_delta * covariance[row, axis + 2]
    for axis in range(2):
        covariance[axis, axis] += process_noise[0]
        covariance[axis, axis + 2] += process_noise[1]
        covariance[axis + 2, axis] += process_noise[1]
        covariance[axis + 2, axis + 2] += process_noise[2]


def predict_states(
    mean: Floats, covariance: Floats, time_delta: float | Floats, process_noise: ProcessNoise
) -> tuple[Floats, Floats]:
    """Return F x and F P F' + Q, where F = [[I, T I], [0, I]].

    Args:
        mean: x, shape (n, 4).
        covariance: P, shape (n, 4, 4).
        time_delta: T, a scalar or shape (n,).
        process_noise: Q of one axis, for that `time_delta`.
    """
    mean, covariance = mean.copy(), covariance.copy()
    _predict_in_place(mean.T, covariance.transpose(1, 2, 0), time_delta, process_noise)
    return mean, covariance


@jitable_inline
def update_covariance(covariance: Floats, jacobian: Any, noise_variance: float, kalman_gain: Floats) -> float:
    """Apply one scalar measurement to a covariance: S = H P H' + R, K = P H' / S, P <- P - K S K'.

    Measurements with independent errors are applied one after another, so no matrix is inverted.
    The caller updates the mean, x <- x + K v, and can use one gain for many innovations.

    Args:
        covariance: P, shape (4, 4). Updated in place.
        jacobian: H, an array or tuple of 4 numbers.
        noise_variance: R.
        kalman_gain: Receives K, shape (4,).

    Returns:
        The innovation variance S.
    """
    innovation_variance = noise_variance
    for row in range(4):
        kalman_gain[row] = (
            covariance[row, 0] * jacobian[0]
            + covariance[row, 1] * jacobian[1]
            + covariance[row, 2] * jacobian[2]
            + covariance[row, 3] * jacobian[3]
        )
        innovation_variance += jacobian[row] * kalman_gain[row]
    precision = 1 / innovation_variance
    for row in range(4):
        gain = kalman_gain[row] * precision
        for column in range(row, 4):  # these entries of `kalman_gain` still hold P H'
            covariance[row, column] = covariance[column, row] = covariance[row, column] - gain * kalman_gain[column]
        kalman_gain[row] = gain
    return innovation_variance


def update_states(
    mean: Floats, covariance: Floats, innovation: Floats, measurement_covariance: Floats
) -> tuple[Floats, Floats]:
    """Return x + K v and P - K H P for position measurements: H = [I, 0], K = P H' (H P H' + R)^-1.

    Args:
        mean: x, shape (n, 4).
        covariance: P, shape (n, 4, 4).
        innovation: v = z - H x, shape (n, 2).
        measurement_covariance: R, shape (n, 2, 2) or (2, 2).
    """
    innovation_covariance = covariance[:, :2, :2] + measurement_covariance
    kalman_gain = covariance[:, :, :2] @ np.linalg.inv(innovation_covariance)
    return mean + np.einsum("nij,nj->ni", kalman_gain, innovation), covariance - kalman_gain @ covariance[:, :2]


def evaluate_innovations(innovation: Floats, innovation_covariance: Floats) -> tuple[Floats, Floats]:
    """Return the squared Mahalanobis distance d^2 = v' S^-1 v and the log density -(d^2 + log|2 pi S|) / 2.

    Args:
        innovation: v, shape (n, k).
        innovation_covariance: S, shape (n, k, k).
    """
    solved = np.linalg.solve(innovation_covariance, innovation[..., None])[..., 0]
    squared_distance = (innovation * solved).sum(axis=1)
    return squared_distance, -(squared_distance + np.linalg.slogdet(2 * np.pi * innovation_covariance)[1]) / 2


def filter_forward(measurements: MeasurementSequences, spectral_density: Floats) -> FilterResult:
    """Filter each sequence from a diffuse prior, and return the posterior at its last row.

    The log likelihood is the sum of -(log S + v^2 / S) / 2 over the sequence's measurements.

    Args:
        measurements: The sequences.
        spectral_density: q of the white-noise acceleration that leads to each row, shape (rows,).
    """
    run_filter = _run_filter.select_implementation(WORK_PER_ROW * len(spectral_density))
    return FilterResult(*run_filter(tuple(measurements), make_read_only(spectral_density), np.empty((0, 3, 5))))


def filter_backward(measurements: MeasurementSequences, spectral_density: Floats) -> FilterResult:
    """Filter in reverse time, and return the posterior at each first row. See `filter_forward`.

    `spectral_density`, shape (rows,), must be constant within each sequence of `measurements`.
    """
    offsets, time, prior_position, direction, value, variance = (array[::-1] for array in measurements)
    mirrored = offsets[0] - offsets, -time, prior_position, direction, value * [1, 1, -1], variance
    result = filter_forward(MeasurementSequences(*map(make_read_only, mirrored)), spectral_density[::-1])
    mean, covariance, log_likelihood = (array[::-1] for array in result)
    sign = np.array([1, 1, -1, -1])
    return FilterResult(mean * sign, covariance * np.outer(sign, sign), log_likelihood)


def smooth_states(measurements: MeasurementSequences, spectral_density: Floats) -> Floats:
    """Return the mean state at each row given its whole sequence, shape (rows, 4).

    This is the fast state smoother of Durbin and Koopman, Time Series Analysis by State Space Methods
    (2012), sections 4.6.2 and 6.4. A backward pass computes the adjoint, r <- r + H' (v / S - K' r) for each
    measurement and r <- F' r between rows. A forward pass computes x[0] = x0 + P0 r[0] from the prior, and
    x[t] = F x[t - 1] + Q r[t].

    Args:
        measurements: The sequences.
        spectral_density: q of the white-noise acceleration that leads to each row, shape (rows,).
    """
    updates, work = np.zeros((len(spectral_density), 3, 5)), WORK_PER_ROW * len(spectral_density)
    _run_filter.select_implementation(work)(tuple(measurements), make_read_only(spectral_density), updates)
    return _run_smoother.select_implementation(work)(tuple(measurements), make_read_only(spectral_density), updates)


@kernel
def _run_filter(
    measurements: tuple[Any, ...], spectral_density: Floats, updates: Floats
) -> tuple[Floats, Floats, Floats]:
    """Unless `updates` is empty, `updates[row, component]` receives K (4 values) and v / S."""
    offsets, time, prior_position, direction, value, variance = measurements
    count = len(offsets) - 1
    means, covariances, log_likelihood = np.zeros((count, 4)), np.zeros((count, 4, 4)), np.zeros(count)
    mean, covariance, kalman_gain = np.empty(4), np.empty((4, 4)), np.empty(4)
    for sequence in range(count):
        start = offsets[sequence]
        mean[:], covariance[:] = 0.0, 0.0
        mean[0], mean[1] = prior_position[start, 0], prior_position[start, 1]
        for axis in range(4):
            covariance[axis, axis] = DIFFUSE_PRIOR_SCALE * variance[start, 0]
        for row in range(start, offsets[sequence + 1]):
            if row > start:
                time_delta = time[row] - time[row - 1]
                process_noise = compute_continuous_process_noise(time_delta, spectral_density[row])
                _predict_in_place(mean, covariance, time_delta, process_noise)
            for component in range(3):
                innovation = value[row, component]
                if math.isnan(innovation):
                    continue
                east, north = direction[row, component, 0], direction[row, component, 1]
                is_velocity = component == VELOCITY_COMPONENT
                jacobian = (0.0, 0.0, east, north) if is_velocity else (east, north, 0.0, 0.0)
                innovation -= mean[2 * is_velocity] * east + mean[2 * is_velocity + 1] * north
                innovation_variance = update_covariance(covariance, jacobian, variance[row, component], kalman_gain)
                weighted_innovation = innovation / innovation_variance
                log_likelihood[sequence] -= (math.log(innovation_variance) + innovation * weighted_innovation) / 2
                for axis in range(4):
                    mean[axis] += kalman_gain[axis] * innovation
                if len(updates):
                    for axis in range(4):
                        updates[row, component, axis] = kalman_gain[axis]
                    updates[row, component, 4] = weighted_innovation
        means[sequence], covariances[sequence] = mean, covariance
    return means, covariances, log_likelihood


@kernel
def _run_smoother(measurements: tuple[Any, ...], spectral_density: Floats, updates: Floats) -> Floats:
    offsets, time, prior_position, direction, _, variance = measurements
    states, adjoint = np.zeros((len(time), 4)), np.empty(4)
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence], offsets[sequence + 1]
        adjoint[:] = 0.0
        for row in range(stop - 1, start - 1, -1):  # the backward pass stores each row's adjoint in `states`
            for component in range(2, -1, -1):
                smoothing_error = updates[row, component, 4]
                for axis in range(4):
                    smoothing_error -= updates[row, component, axis] * adjoint[axis]
                first_axis = 2 if component == VELOCITY_COMPONENT else 0
                adjoint[first_axis] += direction[row, component, 0] * smoothing_error
                adjoint[first_axis + 1] += direction[row, component, 1] * smoothing_error
            for axis in range(4):
                states[row, axis] = adjoint[axis]
            if row > start:
                for axis in range(2):
                    adjoint[axis + 2] += (time[row] - time[row - 1]) * adjoint[axis]
        for axis in range(4):
            states[start, axis] *= DIFFUSE_PRIOR_SCALE * variance[start, 0]
        states[start, 0] += prior_position[start, 0]
        states[start, 1] += prior_position[start, 1]
        for row in range(start + 1, stop):
            time_delta = time[row] - time[row - 1]
            noise = compute_continuous_process_noise(time_delta, spectral_density[row])
            for axis in range(2):
                position_adjoint, velocity_adjoint = states[row, axis], states[row, axis + 2]
                velocity = states[row - 1, axis + 2]
                position = states[row - 1, axis] + time_delta * velocity
                states[row, axis] = position + noise[0] * position_adjoint + noise[1] * velocity_adjoint
                states[row, axis + 2] = velocity + noise[1] * position_adjoint + noise[2] * velocity_adjoint
    return states
