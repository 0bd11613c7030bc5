import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from trackassess.numerics.assignment import solve_assignment


@pytest.mark.parametrize("ties", [False, True])
def test_assignment_cost_equals_that_of_a_dense_solver(both_forms, ties):
    generator = np.random.default_rng(1)
    for _ in range(300):
        shape = generator.integers(1, 14, 2)
        costs = generator.integers(0, 5, shape) / 3 if ties else generator.uniform(-0.5, 1.5, shape)
        allowed = generator.random(shape) < generator.random()
        rows, columns = np.nonzero(allowed)
        chosen = solve_assignment(rows, columns, costs[allowed], unmatched_cost=1.0)
        assert len(set(rows[chosen])) == len(set(columns[chosen])) == len(chosen)
        savings = np.minimum(costs - 1, 0) * allowed
        assert (costs[allowed][chosen] - 1).sum() == pytest.approx(savings[linear_sum_assignment(savings)].sum())


def test_unmatched_cost_is_part_of_the_objective():
    """Two pairs at 0.9 cost more than one at 0.1 and a row left over."""
    pairs = np.array([0, 0, 1]), np.array([0, 1, 0])
    assert solve_assignment(*pairs, np.array([0.1, 0.9, 0.9]), unmatched_cost=1.0).tolist() == [0]
    assert solve_assignment(*pairs, np.array([0.1, 0.5, 0.5]), unmatched_cost=1.0).tolist() == [1, 2]
