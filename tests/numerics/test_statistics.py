import pytest
from scipy import stats

from trackassess.numerics.statistics import (
    compute_binomial_bounds,
    compute_poisson_bounds,
    compute_t_quantile,
)


@pytest.mark.parametrize("degrees_of_freedom", [1, 1.3, 2, 2.7, 9, 59, 199])
@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_the_t_quantile_matches_scipy(alpha, degrees_of_freedom):
    assert compute_t_quantile(alpha, degrees_of_freedom) == pytest.approx(
        stats.t.isf(alpha / 2, degrees_of_freedom), rel=5e-3
    )


@pytest.mark.parametrize(("count", "trials"), [(0, 1), (0, 29), (1, 2), (3, 20), (20, 20), (70, 10**6), (0, 10**8)])
def test_binomial_bounds_match_scipy(count, trials):
    exact = stats.binomtest(count, trials).proportion_ci(0.9)
    assert compute_binomial_bounds(count, trials, 0.05) == pytest.approx(tuple(exact), rel=1e-4)


@pytest.mark.parametrize("count", [0, 0.25, 1, 7, 10**7])
def test_poisson_bounds_match_scipy(count):
    exact = stats.gamma.ppf(0.05, count) if count else 0, stats.gamma.ppf(0.95, count + 1)
    assert compute_poisson_bounds(count, 0.05) == pytest.approx(exact, rel=1e-4)
