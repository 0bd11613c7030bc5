import math

import numpy as np
import polars as pl
import pytest
from scipy.special import digamma

from tests.context.scenes import assess_context, make_table, simulate_positions
from tests.support import concat_rows, make_object_rows
from trackassess.context import mobility, models


def compute_expected_mobility(noise_factor):
    return models.gaussian_mobility(np.array(noise_factor) @ np.transpose(noise_factor))


@pytest.mark.parametrize("noise_factor", [1e-3 * np.eye(2), [[30, 0], [20, 5]], np.diag([1.0, 2.0, 0.1])])
@pytest.mark.parametrize("steps", [8, 100])
def test_mobility_recovers_a_known_process_noise(noise_factor, steps):
    truth = make_table(simulate_positions(np.random.default_rng(1), 4000 // steps, steps, noise_factor))
    assert assess_context(truth).summary()["context"]["mobility"] == pytest.approx(
        compute_expected_mobility(noise_factor), abs=0.1
    )


@pytest.mark.parametrize("window", [7, 20])
def test_each_row_has_the_entropy_of_its_window(window, monkeypatch):
    monkeypatch.setattr(mobility, "BATCH_ROWS", 50)
    rng = np.random.default_rng(2)
    paths = [simulate_positions(rng, 1, steps, np.eye(2)) for steps in (60, 3, 12, 22, 23, 1, 45)]
    truth = concat_rows(*(make_table(positions, first_id=index) for index, positions in enumerate(paths)))
    rows = assess_context(truth, context={"window": window}).table("context_rows")
    for name, step, actual in rows.select("truth", "step", "mobility").iter_rows():
        differences = np.diff(paths[int(name)][0], 2, axis=0)
        differences = differences[max(min(step - 2 - window // 2, len(differences) - window), 0) :][:window]
        if (degrees := len(differences) - 1) < 3:
            assert actual is None
            continue
        bias = digamma(degrees / 2) + digamma((degrees - 1) / 2) + 2 * math.log(2 / degrees)
        assert actual == pytest.approx(models.gaussian_mobility(np.cov(differences.T)) - bias / 2)


def test_zero_uncertainty_is_minus_infinity_and_is_excluded_from_means():
    times = 1.7e9 + np.arange(60) / 10
    straight = concat_rows(
        make_object_rows("still", times, 5e6, 1e3),
        make_object_rows(
            "line", times, [0.1 * k * k + 7.3 * k for k in range(60)], [1e6 - 21.7 * k for k in range(60)]
        ),
    )
    result = assess_context(straight)
    context = result.summary()["context"]
    assert (context["mobility"], context["predictable"]) == (None, 1)
    assert "minus infinity" in context["reasons"]["mobility"]
    assert set(result.table("context_rows")["mobility"]) == {-math.inf}

    moving = make_table(simulate_positions(np.random.default_rng(3), 2, 60, np.eye(2))).with_columns(
        time=np.tile(times, 2)
    )
    mixed, alone = (assess_context(truth).summary()["context"] for truth in (concat_rows(straight, moving), moving))
    assert (mixed["mobility"], mixed["predictable"]) == (pytest.approx(alone["mobility"]), 0.5)


def test_an_outlier_affects_only_its_own_window():
    positions = simulate_positions(np.random.default_rng(4), 1, 200, 0.01 * np.eye(2))
    clean = assess_context(make_table(positions)).table("context_rows")["mobility"]
    positions[0, 20] += 1e8
    assert assess_context(make_table(positions)).table("context_rows")["mobility"][40:].equals(clean[40:])


@pytest.mark.parametrize("stride", [1, 10, 13, 30])
def test_mobility_is_independent_of_the_truth_sampling_rate(stride):
    # White-noise acceleration, finely sampled. Second differences over 10 samples vary 670 times more.
    fine = simulate_positions(np.random.default_rng(5), 10, 3000, 0.1 * np.eye(2))
    truth, tracks = make_table(fine[:, ::stride], step=stride / 10), make_table(fine[:, 3::10])
    tracks = tracks.with_columns(pl.col("time") + 0.3)
    actual = assess_context(truth, tracks=tracks, sensor={"step_seconds": 1}).summary()["context"]["mobility"]
    assert actual == pytest.approx(compute_expected_mobility(0.1 * math.sqrt(670) * np.eye(2)), abs=0.2)


def test_a_constant_height_is_excluded():
    truth = make_table(simulate_positions(np.random.default_rng(6), 5, 50, np.eye(2)))
    flat, level = (assess_context(each).summary()["context"] for each in (truth, truth.with_columns(z=900.0)))
    assert level["mobility"] == flat["mobility"]


def test_the_three_levels_agree():
    rng = np.random.default_rng(7)
    truth = make_table(simulate_positions(rng, 12, 40, np.eye(2), side=300)).filter(rng.random(480) > 0.1)
    result = assess_context(truth)
    rows, summary = result.table("context_rows"), result.summary()
    assert rows.height == truth.height == summary["context"]["rows"]
    for name in ("density", "predicted_density", "neighbours", "mobility"):
        assert summary["context"][name] == pytest.approx(rows[name].mean())
        for level, key in (("context_steps", "time"), ("context_truths", "truth")):
            means = rows.group_by(key).agg(pl.col(name).mean()).sort(key)[name]
            np.testing.assert_allclose(result.table(level)[name], means)
