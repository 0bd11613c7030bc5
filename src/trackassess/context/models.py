"""The context metrics of a model, for use without a recording (the context paper's eq. 6 to 14).

Entropies are in nats. Each function raises `InputError` for an argument of the wrong shape or range.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.spatial import KDTree

from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import InputError
from trackassess.numerics.jit import Floats, Ints

AXIS_ENTROPY = math.log(2 * math.pi * math.e) / 2  # of one Gaussian axis with unit variance
SINGULAR_TOLERANCE = 1e-12  # a variance below this fraction of the one that it was computed from is rounding error
SUM_TOLERANCE = 0.01  # a density sampled on a grid does not sum to exactly 1


@check_argument_types
def discrete_mobility(probabilities: ArrayLike) -> float:
    """Return eq. 6, from the `probabilities`, of any shape, of the states that a target can reach in the interval."""
    values = _parse_array(probabilities, "The probabilities").ravel()
    if (values < 0).any() or abs(values.sum() - 1) > SUM_TOLERANCE:
        raise InputError(f"Probabilities must not be negative and must sum to 1, not {values.sum():g}.")
    values = values[values > 0] / values.sum()
    return float(values @ np.log(1 / values))


@check_argument_types
def continuous_mobility(density: ArrayLike, cell_volume: float) -> float:
    """Return eq. 7, from a probability `density` sampled on a regular grid whose cells have `cell_volume`."""
    if not cell_volume > 0:
        raise InputError(f"The volume of a cell must be above 0, not {cell_volume:g}.")
    return discrete_mobility(_parse_array(density, "The density") * cell_volume) + math.log(cell_volume)


@check_argument_types
def gaussian_mobility(covariance: ArrayLike) -> float:
    """Return eq. 8 for `covariance`, of shape (axes, axes); minus infinity if that is singular."""
    matrix = _parse_covariance(covariance, "The covariance")
    scale = np.sqrt(np.diag(matrix))
    if not scale.all() or np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] < SINGULAR_TOLERANCE:
        return -math.inf
    return len(matrix) * AXIS_ENTROPY + float(np.linalg.slogdet(matrix)[1]) / 2


@check_argument_types
def model_mobility(
    transition: ArrayLike, process_noise: ArrayLike, steps: int = 1, axes: Sequence[int] | None = None
) -> float:
    """Return eq. 8 for a linear motion model that starts from a known state.

    Args:
        transition: The state transition over one step, shape (n, n).
        process_noise: The covariance that one step adds, shape (n, n).
        steps: The number of steps in the interval.
        axes: The indices of the state components to include; all by default.
    """
    noise = _parse_covariance(process_noise, "The process noise")
    matrix = _parse_array(transition, "The transition")
    if matrix.shape != noise.shape or steps < 1:
        raise InputError("The transition must have the shape of the process noise, and steps be at least 1.")
    if axes is not None and not set(axes) <= set(range(len(noise))):
        raise InputError(f"The state has axes 0 to {len(noise) - 1}, not {list(axes)}.")
    covariance = noise
    for _ in range(steps - 1):
        covariance = matrix @ covariance @ matrix.T + noise
    return gaussian_mobility(covariance if axes is None else covariance[np.ix_(axes, axes)])


@check_argument_types
def monte_carlo_mobility(ends: ArrayLike) -> float:
    """Return eq. 9 and 10, over runs that share their state at the start of the interval.

    Args:
        ends: The states at its end, shape (runs, axes), or (runs, targets, axes) for the mean over targets.
    """
    states = _parse_array(ends, "The states")
    if states.ndim not in (2, 3) or len(states) <= states.shape[-1]:
        raise InputError("Give states of shape (runs, axes) or (runs, targets, axes), and more runs than axes.")
    offsets = (states - states[0]).reshape(len(states), -1, states.shape[-1])  # equal runs give exactly 0
    offsets -= offsets.mean(axis=0)
    covariances = np.einsum("rti,rtj->tij", offsets, offsets) / len(states)
    return float(np.mean([gaussian_mobility(covariance) for covariance in covariances]))


@check_argument_types
def deviation_for_mobility(mobility: float, axes: int = 2) -> float:
    """Invert eq. 8: return the standard deviation, equal along `axes` axes, whose entropy is `mobility`."""
    return math.exp(mobility / axes - AXIS_ENTROPY)


@check_argument_types
def normalised_density(density: float, noise: ArrayLike, prediction: ArrayLike | None = None) -> float:
    """Return the targets per noise cell: eq. 11, or eq. 13 if `prediction` is given.

    Args:
        density: Targets per unit volume of the observation space.
        noise: The measurement noise covariance in that space, shape (axes, axes).
        prediction: The prediction error covariance, of the same shape.
    """
    return density * math.sqrt(np.linalg.det(_compute_innovation_covariance(noise, prediction)))


@check_argument_types
def observed_density(density: float, jacobian: ArrayLike) -> float:
    """Return eq. 12: a `density` of states as one of observations, given a one-to-one sensor's square `jacobian`."""
    if not (determinant := abs(float(np.linalg.det(_parse_square_matrix(jacobian, "The Jacobian"))))):
        raise InputError("The Jacobian is singular, so the sensor is not one-to-one there.")
    return density / determinant


@check_argument_types
def polar_jacobian(east: float, north: float) -> Floats:
    """Return the (2, 2) Jacobian of range (m) and azimuth (degrees) at `east` and `north` metres from the sensor."""
    if not (distance := math.hypot(east, north)):
        raise InputError("There is no azimuth at the sensor's own position.")
    return np.array([[east, north], np.degrees([north, -east]) / distance], dtype=np.float64) / distance


@check_argument_types
def count_neighbours(points: ArrayLike, noise: ArrayLike, gate: float, prediction: ArrayLike | None = None) -> Ints:
    """Return eq. 14: the number of other points inside each point's gate, shape (points,).

    Args:
        points: Positions in the observation space, shape (points, axes).
        noise: The measurement noise covariance, shape (axes, axes).
        gate: The largest squared Mahalanobis distance of a neighbour.
        prediction: The prediction error covariance, which is added to `noise`.
    """
    covariance, positions = _compute_innovation_covariance(noise, prediction), _parse_array(points, "The points")
    if positions.ndim != 2 or positions.shape[1] != len(covariance) or not gate > 0:
        raise InputError(f"Give points of shape (points, {len(covariance)}), and a gate above 0.")
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), positions.T).T
    return np.asarray(KDTree(whitened).query_ball_point(whitened, math.sqrt(gate), return_length=True)) - 1


@check_argument_types
def gate_volume(gate: float, axes: int) -> float:
    """Return the volume of a ball of radius sqrt(`gate`) in `axes` dimensions. Eq. 14 over it estimates eq. 13."""
    if not gate >= 0:
        raise InputError(f"The gate must be at least 0, not {gate:g}.")
    return math.pow(math.pi * gate, axes / 2) / math.gamma(axes / 2 + 1)


def _compute_innovation_covariance(noise: ArrayLike, prediction: ArrayLike | None) -> Floats:
    covariance = _parse_covariance(noise, "The noise covariance")
    if gaussian_mobility(covariance) == -math.inf:
        raise InputError("The noise covariance must not be singular.")
    if prediction is None:
        return covariance
    predicted = _parse_covariance(prediction, "The prediction covariance")
    if predicted.shape != covariance.shape:
        raise InputError("The prediction covariance must have the shape of the noise covariance.")
    return covariance + predicted


def _parse_covariance(argument: ArrayLike, label: str) -> Floats:
    matrix = _parse_square_matrix(argument, label)
    tolerance = 1e-9 * np.abs(matrix).max()
    is_asymmetric = np.abs(matrix - matrix.T).max() > tolerance
    if is_asymmetric or np.diag(matrix).min() < 0 or np.linalg.eigvalsh(matrix)[0] < -tolerance:
        raise InputError(f"{label} must be symmetric, with no negative variance in any direction.")
    return matrix


def _parse_square_matrix(argument: ArrayLike, label: str) -> Floats:
    matrix = np.atleast_2d(_parse_array(argument, label))
    if matrix.shape != (len(matrix), len(matrix)):
        raise InputError(f"{label} must be a square matrix, not of shape {matrix.shape}.")
    return matrix


def _parse_array(argument: ArrayLike, label: str) -> Floats:
    try:
        values = np.asarray(argument, dtype=np.float64)
    except TypeError, ValueError:
        raise InputError(f"{label} must be an array of numbers.") from None
    if not values.size or not np.isfinite(values).all():
        raise InputError(f"{label} must hold finite numbers.")
    return values
