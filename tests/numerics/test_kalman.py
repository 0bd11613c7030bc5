"""The Kalman filter and smoother against the matrix formulas and batch least squares."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from trackassess.numerics import kalman
from trackassess.numerics.jit import make_read_only

SEQUENCE_BOUNDS = [(0, 7), (7, 20)]


def build_transition_matrix(time_delta):
    return np.eye(4) + time_delta * np.eye(4, k=2)


def build_noise_matrix(position_variance, cross_covariance, velocity_variance):
    return np.kron([[position_variance, cross_covariance], [cross_covariance, velocity_variance]], np.eye(2))


def draw_states(count):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(count, 4, 4))
    return rng.normal(size=(count, 4)), root @ root.transpose(0, 2, 1) + np.eye(4)


def draw_measurements(rng):
    angle = rng.uniform(0, 6, (20, 3))
    value = np.where(rng.random((20, 3)) < 0.2, np.nan, rng.normal(0, 3, (20, 3)))
    time, direction = np.cumsum(rng.uniform(0.5, 2, 20)), np.stack([np.sin(angle), np.cos(angle)], axis=2)
    arrays = np.array([0, 7, 20]), time, np.ones((20, 2)), direction, value, rng.uniform(1, 2, (20, 3))
    return kalman.MeasurementSequences(*map(make_read_only, arrays))


def solve_least_squares(measurements, spectral_density, start, stop):
    """Return all states of one sequence and their joint covariance, from the normal equations."""
    size = 4 * (stop - start)
    information, information_vector = np.zeros((size, size)), np.zeros(size)
    prior_precision = 1 / (kalman.DIFFUSE_PRIOR_SCALE * measurements.variance[start, 0])
    information[:4, :4] = prior_precision * np.eye(4)
    information_vector[:2] = prior_precision * measurements.prior_position[start]
    for index, row in enumerate(range(start, stop)):
        for component in np.flatnonzero(~np.isnan(measurements.value[row])):
            jacobian, precision = np.zeros(size), 1 / measurements.variance[row, component]
            column = 4 * index + 2 * (component == kalman.VELOCITY_COMPONENT)
            jacobian[column : column + 2] = measurements.direction[row, component]
            information += np.outer(jacobian, jacobian) * precision
            information_vector += jacobian * measurements.value[row, component] * precision
        if index:
            time_delta, difference = measurements.time[row] - measurements.time[row - 1], np.zeros((4, size))
            transition = build_transition_matrix(time_delta)
            difference[:, 4 * index - 4 : 4 * index + 4] = np.hstack([-transition, np.eye(4)])
            noise = spectral_density[row] * build_noise_matrix(time_delta**3 / 3, time_delta**2 / 2, time_delta)
            information += difference.T @ np.linalg.inv(noise) @ difference
    return np.linalg.solve(information, information_vector).reshape(-1, 4), np.linalg.inv(information)


def test_the_smoother_and_the_forward_filter_equal_least_squares(both_forms):
    rng = np.random.default_rng(0)
    measurements, spectral_density = draw_measurements(rng), rng.uniform(0.1, 1, 20)
    states = kalman.smooth_states(measurements, spectral_density)
    result = kalman.filter_forward(measurements, spectral_density)
    for sequence, (start, stop) in enumerate(SEQUENCE_BOUNDS):
        means, covariance = solve_least_squares(measurements, spectral_density, start, stop)
        assert states[start:stop] == pytest.approx(means, abs=1e-5)
        assert result.mean[sequence] == pytest.approx(means[-1], abs=1e-5)
        assert result.covariance[sequence] == pytest.approx(covariance[-4:, -4:], abs=1e-5)


def test_the_backward_filter_equals_least_squares_at_the_first_row():
    measurements, spectral_density = (
        draw_measurements(np.random.default_rng(0)),
        np.repeat([0.2, 0.9], [7, 13]),
    )
    result = kalman.filter_backward(measurements, spectral_density)
    for sequence, (start, stop) in enumerate(SEQUENCE_BOUNDS):
        means, covariance = solve_least_squares(measurements, spectral_density, start, stop)
        # The two diffuse priors are at opposite ends of the sequence, so they differ slightly.
        assert result.mean[sequence] == pytest.approx(means[0], abs=1e-3)
        assert result.covariance[sequence] == pytest.approx(covariance[:4, :4], abs=1e-3)


def test_prediction_equals_the_matrix_formula_forward_and_backward():
    mean, covariance = draw_states(2)
    time_deltas = np.array([3.0, -3.0])
    process_noise = kalman.compute_continuous_process_noise(time_deltas, 2.0)
    predicted_mean, predicted_covariance = kalman.predict_states(mean, covariance, time_deltas, process_noise)
    for index, noise in enumerate([build_noise_matrix(18, 9, 6), build_noise_matrix(18, -9, 6)]):
        transition = build_transition_matrix(time_deltas[index])
        assert predicted_mean[index] == pytest.approx(transition @ mean[index])
        assert predicted_covariance[index] == pytest.approx(transition @ covariance[index] @ transition.T + noise)


def test_discrete_process_noise_over_two_steps_equals_two_predictions():
    assert kalman.compute_discrete_process_noise(2, 2, 0.5) == pytest.approx((4, 2, 1))
    noise, transition = build_noise_matrix(4, 2, 1), build_transition_matrix(2)
    actual = build_noise_matrix(*kalman.compute_discrete_process_noise(4, 2, 0.5))
    assert actual == pytest.approx(transition @ noise @ transition.T + noise)


def test_two_scalar_updates_equal_one_vector_update():
    mean, covariance = draw_states(1)
    measurement, noise_variances = np.array([1.5, -2.0]), [0.5, 3.0]
    innovation, noise = measurement - mean[:, :2], np.diag(noise_variances)
    expected_mean, expected_covariance = kalman.update_states(mean, covariance, innovation, noise)
    kalman_gain = np.empty(4)
    for axis in range(2):
        kalman.update_covariance(covariance[0], np.eye(4)[axis], noise_variances[axis], kalman_gain)
        mean += kalman_gain * (measurement[axis] - mean[0, axis])
    assert mean == pytest.approx(expected_mean) and covariance == pytest.approx(expected_covariance)


def test_innovations_have_the_gaussian_log_density():
    innovation, covariance = np.array([[2.0, 3.0]]), np.array([[[4.0, 1.0], [1.0, 1.0]]])
    squared_distance, log_density = kalman.evaluate_innovations(innovation, covariance)
    assert squared_distance == pytest.approx([28 / 3])
    assert log_density == pytest.approx([multivariate_normal(cov=covariance[0]).logpdf(innovation[0])])
