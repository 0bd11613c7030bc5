"""The mixture filter's kernels against slow reference implementations."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from trackassess.lab import mixture
from trackassess.lab.mixture import GATE, MISSED, Mixture

pytestmark = pytest.mark.usefixtures("both_forms")


def measure_state(state):
    distance = np.hypot(*state[:2])
    return np.array([distance, np.degrees(np.arctan2(*state[:2])), state[:2] @ state[2:] / distance])


def test_hypotheses_are_extended_kalman_updates():
    rng = np.random.default_rng(0)
    mean, root = np.array([-3.0, 5000, 40, -130]), rng.normal(0, 8, (4, 4))
    prior, sigmas = root @ root.T + np.eye(4), np.array([20, 0.3, 2])
    jacobian = np.column_stack(
        [(measure_state(mean + delta) - measure_state(mean - delta)) / 2e-4 for delta in 1e-4 * np.eye(4)]
    )
    innovation_covariance = jacobian @ prior @ jacobian.T + np.diag(sigmas**2)
    precision = np.linalg.inv(innovation_covariance)
    kalman_gain = prior @ jacobian.T @ precision
    innovations = rng.multivariate_normal(np.zeros(3), 5 * innovation_covariance, 60)
    innovations = innovations[np.argsort(innovations[:, 0])]
    detections = np.column_stack([measure_state(mean) + innovations, np.full(60, 50.0), np.zeros(60)])
    detections[:, 1] %= 360  # on both sides of north
    detections[:, 2] += 150  # three Doppler folds

    covariance, indices, posteriors = prior[None].copy(), np.zeros((61, 2), np.int64), np.zeros((61, 5))
    count = mixture.expand_hypotheses(mean[None], covariance, detections, sigmas, True, indices, posteriors)

    innovations[:, 2] = (innovations[:, 2] + 25) % 50 - 25
    gated = [index for index, innovation in enumerate(innovations) if innovation @ precision @ innovation <= GATE]
    assert 10 < len(gated) < 55 and indices[:count, 1].tolist() == [MISSED, *gated]
    assert posteriors[1:count, :4] == pytest.approx(mean + innovations[gated] @ kalman_gain.T, abs=1e-4)
    likelihoods = multivariate_normal(cov=innovation_covariance).pdf(innovations[gated])
    assert posteriors[1:count, 4] == pytest.approx(likelihoods, rel=1e-4)
    assert covariance[0] == pytest.approx(prior - kalman_gain @ innovation_covariance @ kalman_gain.T, abs=1e-4)


@pytest.mark.parametrize(
    ("history_depth", "expected_weights"), [(1, [0.9, 0.1]), (2, [0.6, 0.3, 0.1]), (0, [0.7, 0.2, 0.1])]
)
def test_merging_follows_the_policy_and_keeps_the_moments(history_depth, expected_weights):
    weight, detection_index = np.array([0.4, 0.3, 0.2, 0.1]), np.array([0, 1, 0, 0])
    mean = np.array([[0, 0, 0, 0], [0.5, 0.1, 0, 0], [9, 0, 3, 0], [0, 0, 0, 0.0]])
    covariance = np.tile(np.eye(4), (4, 1, 1))
    hypotheses = Mixture(np.zeros(4, np.int64), np.array([0, 0, 0, 1]), weight.copy(), mean, covariance)
    merged = Mixture.allocate(4)
    merged = merged.take(slice(mixture.merge_components(hypotheses, detection_index, history_depth, merged)))

    def compute_moments(weight, mean, covariance):
        return weight @ mean, np.tensordot(weight, covariance + mean[:, :, None] * mean[:, None], 1)

    assert merged.weight == pytest.approx(expected_weights) and merged.ambiguity[-1] == 1
    for actual, expected in zip(compute_moments(*merged[2:]), compute_moments(weight, mean, covariance), strict=True):
        assert actual == pytest.approx(expected)


def estimate_marginals(odds):
    track, detection = (index.copy() for index in np.nonzero(odds))
    joint_odds = odds.copy()
    joint_odds[track, detection] *= mixture.compute_jpda_weights(track, detection, odds[track, detection], *odds.shape)
    return joint_odds / (1 + joint_odds.sum(axis=1, keepdims=True))


def enumerate_marginals(odds):
    sums, total = np.zeros_like(odds), 0.0
    for event in product(range(-1, odds.shape[1]), repeat=len(odds)):
        pairs = [(track, detection) for track, detection in enumerate(event) if detection >= 0]
        if len({detection for _, detection in pairs}) == len(pairs):
            weight = np.prod([odds[pair] for pair in pairs])
            total += weight
            for pair in pairs:
                sums[pair] += weight
    return sums / total


def test_joint_association_is_exact_on_a_chain_and_close_on_loops():
    chain = np.array([[9.0, 4, 0], [0, 20, 3], [0, 0, 7]])
    assert estimate_marginals(chain) == pytest.approx(enumerate_marginals(chain), abs=1e-3)
    loops = np.random.default_rng(1).exponential(3, (20, 4, 4))
    assert np.mean([abs(estimate_marginals(odds) - enumerate_marginals(odds)).max() for odds in loops]) < 0.06
