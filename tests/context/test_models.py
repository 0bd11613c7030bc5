import math

import numpy as np
import pytest

from trackassess import InputError
from trackassess.context import models

LOG_2_PI_E = 2.8378770664093453


def test_discrete_entropy():
    assert models.discrete_mobility([0.5, 0.25, 0.25, 0]) == pytest.approx(1.5 * math.log(2))
    assert models.discrete_mobility([1]) == 0


def test_gaussian_entropy_uses_half_the_log_determinant():
    assert models.gaussian_mobility([[4, 1], [1, 2]]) == pytest.approx(LOG_2_PI_E + math.log(7) / 2)
    assert models.gaussian_mobility(np.zeros((2, 2))) == models.gaussian_mobility([[1, 3], [3, 9]]) == -math.inf
    assert models.gaussian_mobility(models.deviation_for_mobility(4.2, 3) ** 2 * np.eye(3)) == pytest.approx(4.2)


def test_a_sampled_gaussian_has_the_entropy_of_eq_8():
    x = np.arange(-30, 30, 0.1)
    density = np.exp(-(x**2) / 18) / math.sqrt(18 * math.pi)
    assert models.continuous_mobility(density, 0.1) == pytest.approx(models.gaussian_mobility(9))


def test_model_mobility_accumulates_process_noise():
    # White-noise acceleration of intensity 2 leaves the position a variance of 2 t^3 / 3.
    noise = 2 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
    actual = models.model_mobility([[1, 1], [0, 1]], noise, steps=3, axes=[0])
    assert actual == pytest.approx(models.gaussian_mobility(18))


def test_monte_carlo_divides_by_the_runs_and_averages_the_targets():
    runs = np.array([[1, 0], [-1, 0], [0, 2], [0, -2]]) + 50.0  # variances 0.5 and 2
    assert models.monte_carlo_mobility(runs) == pytest.approx(LOG_2_PI_E)
    both = np.stack([runs, runs * math.e], axis=1)
    assert models.monte_carlo_mobility(both) == pytest.approx(LOG_2_PI_E + 1)
    assert models.monte_carlo_mobility(np.full((7, 2), 0.1)) == -math.inf


def test_normalised_and_observed_densities_match_worked_values():
    assert models.normalised_density(1e-4, np.diag([100, 400])) == pytest.approx(0.02)
    assert models.normalised_density(1e-4, np.diag([100, 400]), np.diag([300, 500])) == pytest.approx(0.06)
    per_metre_and_degree = models.observed_density(1e-6, models.polar_jacobian(3000, 4000))
    assert per_metre_and_degree == pytest.approx(1e-6 * math.radians(5000))


def test_neighbour_count_excludes_the_target_itself():
    points = [[0, 0], [25, 0], [0, 25]]
    assert models.count_neighbours(points, 100 * np.eye(2), 4).tolist() == [0, 0, 0]
    assert models.count_neighbours(points, 100 * np.eye(2), 4, np.diag([100, 0])).tolist() == [1, 1, 0]
    assert models.gate_volume(4, 3) == pytest.approx(32 * math.pi / 3)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (models.discrete_mobility, ([0.5, 0.2],), "sum to 1"),
        (models.gaussian_mobility, ([[1, 2], [2, 1]],), "negative variance"),
        (models.gaussian_mobility, ([1, 2],), "square"),
        (models.gaussian_mobility, ([[math.nan]],), "finite"),
        (models.monte_carlo_mobility, (np.eye(2),), "more runs than axes"),
        (models.normalised_density, (1, np.eye(2), np.eye(3)), "shape"),
        (models.polar_jacobian, (0, 0), "own position"),
        (models.gate_volume, (-1, 3), "at least 0"),
    ],
)
def test_invalid_arguments_raise_input_error(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
