"""Quantiles, exact binomial and Poisson bounds, and confidence intervals on means.

Importing `scipy.special` takes as long as importing polars. Every assessment needs the chi-square and
Student quantiles, so those two are computed without it.
"""

import math
from collections.abc import Iterable
from functools import cache
from typing import TypedDict

import numpy as np
lazy from scipy.special import betaincinv, gammaincinv

QUADRATURE_POINT_COUNT = 8001


class Estimate(TypedDict):
    """A value and its 95% confidence interval. The value needs one sample, and the interval two."""

    value: float | None
    low: float | None
    high: float | None


@cache
def compute_chi_square_quantile(probability: float, dimension: int) -> float:
    """Return the quantile at `probability` of the chi-square distribution with `dimension` degrees of freedom."""

    def compute_tail(value: float) -> float:  # Abramowitz and Stegun, 26.4.4 and 26.4.5
        half, odd = value / 2, dimension % 2
        powers = (index + odd / 2 for index in range(dimension // 2))
        terms = sum(math.pow(half, power) / math.gamma(power + 1) for power in powers)
        return odd * math.erfc(math.sqrt(half)) + math.exp(-half) * terms

    low, high = 0.0, 1000.0
    for _ in range(64):
        middle = (low + high) / 2
        low, high = (middle, high) if compute_tail(middle) > 1 - probability else (low, middle)
    return high


@cache
def compute_t_quantile(alpha: float, degrees_of_freedom: float) -> float:
    """Return the value that Student's |t| exceeds with probability `alpha`. `degrees_of_freedom` is 1 or more."""
    # The angle whose tangent is t / sqrt(degrees_of_freedom) has the density cos^(degrees_of_freedom - 1).
    scale = math.sqrt(degrees_of_freedom)
    angles = np.linspace(0, min(math.pi / 2, 8 / scale), QUADRATURE_POINT_COUNT)
    density = np.cos(angles) ** (degrees_of_freedom - 1)
    areas = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return scale * math.tan(np.interp((1 - alpha) * areas[-1], areas, angles))


def compute_binomial_bounds(count: float, trials: float, alpha: float) -> tuple[float, float]:
    """Return the Clopper-Pearson bounds on the share `count` / `trials`, each one-sided at level `alpha`."""
    low = float(betaincinv(count, trials - count + 1, alpha)) if count > 0 else 0.0
    return low, float(betaincinv(count + 1, trials - count, 1 - alpha)) if count < trials else 1.0


def compute_poisson_bounds(count: float, alpha: float) -> tuple[float, float]:
    """Return Garwood's bounds on the mean of a Poisson `count`, each one-sided at level `alpha`."""
    return float(gammaincinv(count, alpha)) if count > 0 else 0.0, float(gammaincinv(count + 1, 1 - alpha))


def estimate_mean(samples: Iterable[float | None], upper_bound: float = 1.0) -> Estimate:
    """Return the mean of the non-null `samples`, with Student's interval clipped to [0, `upper_bound`]."""
    values = np.array([sample for sample in samples if sample is not None])
    mean = float(values.mean()) if len(values) else None
    if mean is None or len(values) == 1:
        return Estimate(value=mean, low=None, high=None)
    half_width = compute_t_quantile(0.05, len(values) - 1) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(value=mean, low=max(mean - half_width, 0.0), high=min(mean + half_width, upper_bound))


def estimate_root_mean_square(squares: Iterable[float | None]) -> Estimate:
    """Return the square root of the mean of `squares`, and of each end of its interval."""
    mean = estimate_mean(squares, math.inf)
    value, low, high = (square and math.sqrt(square) for square in (mean["value"], mean["low"], mean["high"]))
    return Estimate(value=value, low=low, high=high)
