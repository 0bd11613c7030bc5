"""One robust least-squares fit of all bias terms to a table of residuals.

The estimator is Tukey's biweight (Beaton and Tukey 1974) on the norm of the whitened residual, started from
the least sum of norms. Standard errors are those of the delete-one-truth jackknife, linearised (CR3 in
MacKinnon, Nielsen and Webb 2023).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.geometry.spaces import MeasurementSpace
from trackassess.numerics.jit import Bools, Floats, Ints
from trackassess.numerics.statistics import compute_chi_square_quantile, compute_t_quantile

TERMS = ("x", "y", "time", "along_track", "range", "range_gain", "azimuth")
TERM_GROUPS = ((0, 1), (2,), (3,), (4,), (5,), (6,))  # indices into `TERMS` that are reported together
MIN_ROW_COUNT = 20
MAX_VARIANCE_INFLATION = 1000  # above it, the other terms reproduce all but 3% of a term's effect
BIWEIGHT_CUTOFF = 4.5  # in medians of the residual norm; 95% efficient for Gaussian noise in two dimensions
MAX_RESIDUAL_SIGMAS = 50  # a track that is further from its truth follows another object
MIN_TRUTH_COUNT = 8  # with fewer, blocks of each truth's rows are resampled
BLOCK_COUNT, MAX_UNIT_COUNT = 16, 256
NOTICE_ALPHA = 0.001  # the significance level of a finding
MIN_EFFECT_SIGMAS = 0.5  # the RMS displacement from which a term matters
RIDGE = 1e-10  # on columns of unit norm; it selects the least-norm solution of a singular system
MAX_ITERATIONS = 50
MAX_LINEARIZATION_SIGMAS = 0.02  # a larger second-order displacement is subtracted, and the fit is repeated

TOO_FEW_ROWS = f"fewer than {MIN_ROW_COUNT} track rows follow a truth"
POOR_FIT = "even with the bias removed, most rows of the true tracks lie outside the association gate"
NOT_SEPARABLE = "the data cannot tell it from the other terms"
NO_EFFECT = "it would move no row of these data"


class BiasFinding(NamedTuple):
    """Terms that are significant and matter, with their values by name."""

    values: dict[str, float]
    effect_metres: float  # the RMS displacement of the rows


@dataclass(frozen=True)
class BiasFit:
    """The fitted terms. Each dictionary is keyed by the names in `TERMS`.

    Attributes:
        values: The tracks' bias, in metres, seconds, metres per metre, or degrees clockwise.
        intervals: The 95% interval of each of `values`.
        null_reasons: Why each other term has no value.
        row_count: The number of residuals.
        unit_count: The number of resampled units.
        resampled: What those units are.
        findings: The terms that are significant and matter, largest effect first.
        is_ambiguous: Whether `findings` are alternative explanations of one displacement.
    """

    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    null_reasons: dict[str, str]
    row_count: int = 0
    unit_count: int = 0
    resampled: str = "truths"
    findings: Sequence[BiasFinding] = ()
    is_ambiguous: bool = False

    @classmethod
    def from_reason(cls, reason: str) -> BiasFit:
        """Return a fit in which every term is null for `reason`."""
        return cls({}, {}, dict.fromkeys(TERMS, reason))


class _Solution(NamedTuple):
    coefficients: Floats  # shape (terms,)
    covariance: Floats  # shape (terms, terms)


def fit_bias(residuals: pl.DataFrame, space_type: type[MeasurementSpace], sigma: Sequence[float]) -> BiasFit:
    """Fit all bias terms at once.

    Args:
        residuals: The columns of `sample_residuals`. `truth` must be distinct across data sets.
        space_type: The sensor's measurement space.
        sigma: The sensor's noise along each axis of that space, which weights the residuals.
    """
    space = space_type(("x", "y"), tuple(sigma[:2]))
    offset, velocity, error = (
        residuals.select(names).to_numpy(order="c").astype(np.float64)
        for names in (("east", "north"), ("vx", "vy"), ("dx", "dy"))
    )
    truths = residuals["truth"].to_numpy()
    fit = _fit_linear_model(space, truths, offset, velocity, error)
    # The linear model would take the second-order part of a large rotation for a range gain.
    angle = math.radians(fit.values.get("azimuth", 0.0))
    remainder = (math.cos(angle) - 1) * offset + (math.sin(angle) - angle) * offset[:, ::-1] * [1, -1]
    if np.abs(remainder).max(initial=0) < MAX_LINEARIZATION_SIGMAS * space.sigma[0]:
        return fit
    return _fit_linear_model(space, truths, offset, velocity, error - remainder)


def _fit_linear_model(
    space: MeasurementSpace, truths: Ints, offset: Floats, velocity: Floats, error: Floats
) -> BiasFit:
    """Fit `error` to the design of `offset` and `velocity`. Each has shape (rows, 2), and `truths` shape (rows,)."""
    axes, sigmas = space.compute_noise_axes(offset, space.sigma[0] / 10)
    whitening = axes / sigmas[:, :, None]
    target = np.einsum("rij,rj->ri", whitening, error)
    is_near = np.hypot(*target.T) < MAX_RESIDUAL_SIGMAS
    row_count = int(is_near.sum())
    if row_count < MIN_ROW_COUNT:
        return BiasFit.from_reason(TOO_FEW_ROWS)
    displacement = _build_design(offset[is_near], velocity[is_near])
    design, target = whitening[is_near] @ displacement, target[is_near]
    effect_sigmas = np.sqrt(np.einsum("rik,rik->k", design, design) / row_count)
    scale = np.where(effect_sigmas > 0, effect_sigmas, 1.0)
    design /= scale  # each coefficient is now its term's RMS effect, in sigmas

    weights, median_norm = _fit_weights(design, target)
    if median_norm**2 > space.default_gate or 2 * np.count_nonzero(weights) < len(is_near):
        return BiasFit.from_reason(POOR_FIT)
    unit, resampled = _assign_units(truths[is_near], weights > 0)
    equations = _NormalEquations(design, target, weights, unit)
    solution, inflation = equations.solve(range(len(TERMS))), equations.compute_variance_inflation()
    null_reasons = {
        name: NOT_SEPARABLE if effect_sigmas[index] else NO_EFFECT
        for index, name in enumerate(TERMS)
        if inflation[index] > MAX_VARIANCE_INFLATION
    }
    values = solution.coefficients / scale
    margins = compute_t_quantile(0.05, equations.unit_count - 1) * np.sqrt(np.diag(solution.covariance)) / scale
    known = {name: index for index, name in enumerate(TERMS) if name not in null_reasons}

    def build_finding(group: Sequence[int], group_coefficients: Floats) -> BiasFinding:
        group_values = group_coefficients / scale[list(group)]
        effect = math.sqrt(np.square(displacement[:, :, list(group)] @ group_values).sum() / row_count)
        return BiasFinding({TERMS[i]: float(value) for i, value in zip(group, group_values, strict=True)}, effect)

    groups = [group for group in TERM_GROUPS if all(TERMS[index] in known for index in group)]
    findings = [
        build_finding(group, solution.coefficients[list(group)])
        for group in groups
        if equations.is_material(group, _select_terms(solution, group))
    ]
    alternatives = [] if findings else equations.find_single_explanations(solution)
    findings += [build_finding(*alternative) for alternative in alternatives]
    return BiasFit(
        values={name: float(values[i]) for name, i in known.items()},
        intervals={name: (float(values[i] - margins[i]), float(values[i] + margins[i])) for name, i in known.items()},
        null_reasons=null_reasons,
        row_count=row_count,
        unit_count=equations.unit_count,
        resampled=resampled,
        findings=sorted(findings, key=lambda finding: -finding.effect_metres),
        is_ambiguous=len(alternatives) > 1,
    )


def _build_design(offset: Floats, velocity: Floats) -> Floats:
    """Return the displacement in metres for one unit of each of `TERMS`, shape (rows, 2, terms)."""

    def normalize_vectors(vectors: Floats) -> Floats:
        return np.asarray(vectors / np.maximum(np.hypot(*vectors.T), 1e-12)[:, None])

    east, north = (np.broadcast_to(axis, offset.shape) for axis in np.eye(2))
    clockwise = offset[:, ::-1] * np.radians([1.0, -1.0])
    columns = east, north, -velocity, normalize_vectors(velocity), normalize_vectors(offset), offset, clockwise
    return np.stack(columns, axis=2)


def _solve_ridge(matrix: Floats, vector: Floats) -> Floats:
    """Solve one system, or a stack of them. `vector` has one dimension fewer than `matrix`."""
    return np.asarray(np.linalg.solve(matrix + RIDGE * np.eye(matrix.shape[-1]), vector[..., None])[..., 0])


def _fit_weights(design: Floats, target: Floats) -> tuple[Floats, float]:
    """Return each row's biweight and the median residual norm, by iteratively reweighted least squares."""
    matrix, vector = design.reshape(-1, design.shape[2]), target.ravel()
    coefficients, weights, median_norm = np.zeros(design.shape[2]), np.ones(len(target)), 0.0
    for is_redescending in (False, True):
        for _ in range(MAX_ITERATIONS):
            squares = np.square(vector - matrix @ coefficients)
            norms = np.sqrt(squares[::2] + squares[1::2])
            median_norm = max(float(np.partition(norms, len(norms) // 2)[len(norms) // 2]), 1e-4)
            if is_redescending:
                weights = np.square(np.maximum(1 - np.square(norms / (BIWEIGHT_CUTOFF * median_norm)), 0))
            else:
                weights = 1 / np.maximum(norms, median_norm / 2)
            weighted = matrix.T * (weights / weights.sum()).repeat(2)
            normal_matrix = weighted @ matrix
            change = _solve_ridge(normal_matrix, weighted @ vector) - coefficients
            coefficients += change
            if change @ normal_matrix @ change < (median_norm * (1e-3 if is_redescending else 2e-2)) ** 2:
                break
    return weights, median_norm


def _assign_units(truth: Ints, is_inlier: Bools) -> tuple[Ints, str]:
    """Return each row's resampling unit, which is -1 for an outlier, and the name of the units."""
    truths, index = np.unique_inverse(truth[is_inlier])
    unit = np.full(len(truth), -1)
    if len(truths) >= MIN_TRUTH_COUNT:
        unit[is_inlier] = index % MAX_UNIT_COUNT
        return unit, "truths"
    rank = np.argsort(np.argsort(index, kind="stable"))
    unit[is_inlier] = rank * min(BLOCK_COUNT, len(rank)) // len(rank)
    return unit, "blocks of rows"


class _NormalEquations:
    """The biweight's estimating equations by resampling unit, at the fitted `weights`."""

    def __init__(self, design: Floats, target: Floats, weights: Floats, unit: Ints) -> None:
        self.unit_count, term_count = int(unit.max()) + 1, len(TERMS)
        # The mean slope of the influence function, relative to the mean weight (Huber 1981, section 7.6).
        self._slope_ratio = float((3 * weights - 2 * np.sqrt(weights)).sum() / weights.sum())
        root_weights = np.sqrt(weights / weights.sum())[:, None, None]
        rows = np.concatenate([design, target[:, :, None]], axis=2) * root_weights
        order = np.argsort(unit, kind="stable")
        blocks = np.split(rows[order], np.searchsorted(unit[order], np.arange(self.unit_count)))[1:]
        products = np.stack([flat.T @ flat for flat in (block.reshape(-1, term_count + 1) for block in blocks)])
        self._matrices, self._vectors = products[:, :-1, :-1], products[:, :-1, -1]
        self._matrix = self._matrices.sum(axis=0)

    def compute_variance_inflation(self) -> Floats:
        """Return each term's variance in the joint fit over its variance alone. It is infinite with no effect."""
        diagonal = np.diag(self._matrix)
        inflation = diagonal * np.diag(np.linalg.inv(self._matrix + RIDGE * np.eye(len(TERMS))))
        return np.where(diagonal > RIDGE, inflation, np.inf)

    def solve(self, terms: Sequence[int]) -> _Solution:
        """Fit only `terms`, and return their coefficients and jackknife covariance."""
        matrices, vectors = self._matrices[:, list(terms)][:, :, list(terms)], self._vectors[:, list(terms)]
        matrix, vector = matrices.sum(axis=0), vectors.sum(axis=0)
        replicates = _solve_ridge(matrix - matrices, vector - vectors)
        deviations = (replicates - replicates.mean(axis=0)) / self._slope_ratio
        return _Solution(_solve_ridge(matrix, vector), deviations.T @ deviations * (1 - 1 / self.unit_count))

    def _compute_effect(self, terms: Sequence[int], coefficients: Floats) -> float:
        return float(coefficients @ self._matrix[np.ix_(terms, terms)] @ coefficients)

    def is_material(self, terms: Sequence[int], solution: _Solution) -> bool:
        """Return whether the `solution` for `terms` is significant in a Wald test, and matters."""
        if self._compute_effect(terms, solution.coefficients) < MIN_EFFECT_SIGMAS**2:
            return False
        # The chi-square quantile, widened by the ratio of Student's quantile to the normal one.
        widening = compute_t_quantile(NOTICE_ALPHA, self.unit_count - 1) ** 2
        widening /= compute_chi_square_quantile(1 - NOTICE_ALPHA, 1)
        statistic = solution.coefficients @ _solve_ridge(solution.covariance, solution.coefficients)
        return bool(statistic > widening * compute_chi_square_quantile(1 - NOTICE_ALPHA, len(terms)))

    def find_single_explanations(self, joint: _Solution) -> list[tuple[Sequence[int], Floats]]:
        """Return each group of terms that alone is material and gives 90% of the `joint` fit's squared effect."""
        joint_effect = self._compute_effect(range(len(TERMS)), joint.coefficients)
        if joint_effect < MIN_EFFECT_SIGMAS**2:
            return []
        solutions = ((group, self.solve(group)) for group in TERM_GROUPS)
        return [
            (group, solution.coefficients)
            for group, solution in solutions
            if self._compute_effect(group, solution.coefficients) > 0.9 * joint_effect
            and self.is_material(group, solution)
        ]


def _select_terms(solution: _Solution, terms: Sequence[int]) -> _Solution:
    return _Solution(solution.coefficients[list(terms)], solution.covariance[np.ix_(terms, terms)])
