import math

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.context.scenes import (
    assess_context,
    assess_with_detections,
    make_table,
    make_uniform_field,
    simulate_positions,
)
from tests.support import concat_rows, make_object_rows
from trackassess.context import models
from trackassess.presentation.terminal.metrics import format_context

POLAR = {"range": 20.0, "azimuth": 0.2}


def summarize_context(*arguments, **settings):
    return assess_context(*arguments, **settings).summary()["context"]


@pytest.mark.parametrize(("target_count", "density"), [(12, 0.001), (30, 0.1), (200, 0.01), (2000, 1.0)])
def test_estimate_recovers_a_uniform_density(target_count, density):
    side = math.sqrt(target_count * 10 * 30 / density)
    truth = make_uniform_field(np.random.default_rng(1), target_count, 6000 // target_count, (side, side))
    assert summarize_context(truth, {"x": 10, "y": 30})["density"] == pytest.approx(density, rel=0.1)


def test_estimate_recovers_lattice_and_3d_densities():
    lattice = np.indices((20, 20)).reshape(2, -1).T[:, None, :] * 100.0
    assert summarize_context(make_table(lattice))["density"] == pytest.approx(0.01, rel=0.1)
    truth = make_uniform_field(np.random.default_rng(2), 300, 15, (2000, 2000, 300))
    assert summarize_context(truth)["density"] == pytest.approx(300 * 1000 / 1.2e9, rel=0.1)


def test_neighbour_count_per_gate_volume_matches_eq_13():
    rng = np.random.default_rng(3)
    truth = make_table(simulate_positions(rng, 4000, 12, 8 * np.eye(2), side=12_000))
    context = summarize_context(truth)
    assert context["predicted_density"] / context["density"] == pytest.approx(1.64, rel=0.05)
    volume = models.gate_volume(context["gate"], 2)
    assert context["neighbours"] / volume == pytest.approx(context["predicted_density"], rel=0.06)


def test_predicted_density_is_robust_to_one_outlier():
    positions = simulate_positions(np.random.default_rng(12), 60, 300, 0.05 * np.eye(2), side=500)
    clean = summarize_context(make_table(positions))["predicted_density"]
    positions[0, 20, 0] += 1e7
    assert summarize_context(make_table(positions))["predicted_density"] == pytest.approx(clean, rel=0.1)


def test_scaling_separation_and_sigma_together_changes_no_density():
    positions = simulate_positions(np.random.default_rng(4), 30, 30, np.eye(2), side=400)
    small, large = summarize_context(make_table(positions), 10), summarize_context(make_table(1000 * positions), 10_000)
    for name in ("density", "predicted_density", "neighbours", "relative_mobility"):
        assert large[name] == pytest.approx(small[name], rel=1e-6)
    assert large["mobility"] - small["mobility"] == pytest.approx(2 * math.log(1000))


@pytest.mark.parametrize("sensor", [(0, -10_000), (0, 20_000), (-40_000, 0), (15_000, 15_000)])
def test_moving_a_polar_sensor_follows_eq_12(sensor):
    truth = make_uniform_field(np.random.default_rng(5), 300, 15, (4000, 4000))
    observed = models.observed_density(300 / 4000**2, models.polar_jacobian(*sensor))
    expected = models.normalised_density(observed, np.diag([20.0**2, 0.2**2]))
    assert summarize_context(truth, POLAR, sensor={"position": sensor})["density"] == pytest.approx(expected, rel=0.1)


def test_neighbours_are_counted_across_the_azimuth_wrap():
    ring = concat_rows(
        *(make_object_rows(str(a), [0], 5000 * math.sin(a), 5000 * math.cos(a)) for a in (-0.003, 0.003, 3.14))
    )
    assert assess_context(ring, POLAR).table("context_rows")["neighbours"].to_list() == [1, 1, 0]


def test_doppler_separates_targets_that_differ_in_it():
    rng = np.random.default_rng(6)
    truth = make_uniform_field(rng, 300, 15, (2000, 2000), centre=50_000)
    sigma, flat = {"x": 10, "y": 10, "range_rate": 2}, summarize_context(truth)["density"]
    spread = truth.with_columns(range_rate=rng.uniform(-50, 50, truth.height))
    assert summarize_context(spread, sigma)["density"] == pytest.approx(flat / 50, rel=0.1)
    assert summarize_context(spread, sigma, sensor={"ambiguous_speed": 20})["density"] == pytest.approx(
        flat / 10, rel=0.1
    )
    assert summarize_context(truth.with_columns(range_rate=0.0), sigma)["density"] == pytest.approx(flat, rel=0.1)
    assert summarize_context(truth, sigma)["density"] == flat


def test_boxes_are_scaled_by_their_own_size():
    truth = make_uniform_field(np.random.default_rng(7), 100, 40, (2000, 1000))
    boxes = truth.select("time", "id", left="x", top="y", width=40.0, height=100.0)
    context = summarize_context(boxes)
    assert context["density"] == pytest.approx(100 * 4 * 10 / 2e6, rel=0.1)
    assert context["unit"] == "px"
    doubled = boxes.with_columns(pl.col("left", "top", "width", "height") * 2)
    assert summarize_context(doubled)["density"] == pytest.approx(context["density"])


def test_two_targets_have_neighbours_where_they_cross_and_no_density():
    truth = concat_rows(
        make_object_rows("a", range(41), lambda t: 20 * (t - 20)),
        make_object_rows("b", range(41), lambda t: 20 * (20 - t)),
    )
    steps = assess_context(truth).table("context_steps")
    assert steps["density"].null_count() == 41
    assert steps["neighbours"].to_list() == [float(step == 20) for step in range(41)]
    assert summarize_context(make_object_rows("alone", range(5)))["density"] == 0


def test_summary_gives_the_reason_for_a_null_two_target_density():
    truth = concat_rows(make_object_rows("a", range(20)), make_object_rows("b", range(2, 20), 50.0))
    summary = assess_context(truth).summary()
    context = summary["context"]
    assert (context["density"], context["predicted_density"], context["rows"]) == (None, None, 38)
    assert "two targets" in context["reasons"]["density"]
    assert summary["datasets"]["data"]["context"]["density"] is None
    assert "density unknown (only two targets)" in format_context(summary)
    assert assess_context(truth).table("context_truths")["density"].to_list() == [None, None]


def test_a_close_pair_at_a_few_steps_does_not_inflate_the_density():
    field = make_uniform_field(np.random.default_rng(13), 8, 30, (1000, 1000))
    pair = concat_rows(make_object_rows("a", range(30, 34)), make_object_rows("b", range(30, 34), 1.0))
    truth = concat_rows(field, pair)
    result = trackassess.assess(truth, {"t": truth}, {"sensor": {"sigma": 10}}, "rating,context")
    assert result.summary()["context"]["density"] == pytest.approx(summarize_context(field)["density"])
    banded = result.table("context_cells").filter(axis="density")
    assert banded["rows"].sum() == field.height


@pytest.mark.parametrize("size", [(2000, 2000), (4000, 1000), (1000, 4000)])
@pytest.mark.parametrize("target_count", [4, 5, 6, 8])
def test_estimate_recovers_the_density_of_few_targets(target_count, size):
    truth = make_uniform_field(np.random.default_rng(14), target_count, 5000 // target_count, size)
    context = summarize_context(truth, tracks=truth.head(1))
    assert context["density"] == pytest.approx(target_count * 100 / 4e6, rel=0.15 if target_count > 4 else 0.2)


def test_an_ignored_truth_is_a_neighbour_but_is_not_measured():
    truth = concat_rows(make_object_rows("a", range(3)), make_object_rows("b", range(3), 5.0, tag="fading"))
    context = summarize_context(truth)
    assert (context["rows"], context["neighbours"]) == (3, 1)


@pytest.mark.parametrize(("alarm_count", "labelled"), [(60, False), (60, True), (1, False)])
def test_false_alarms_are_confusers(tmp_path, alarm_count, labelled):
    rng, steps = np.random.default_rng(8), 400
    truth = make_table(simulate_positions(rng, 1, steps, 0.01 * np.eye(2), side=1))
    false_alarms = make_uniform_field(rng, alarm_count, steps, (2000, 2000)).drop("id")
    detected = truth.filter(pl.col("time") % 5 > 0).rename({"id": "truth"})
    detections = concat_rows(detected if labelled else detected.drop("truth"), false_alarms).sort("time")
    context = assess_with_detections(tmp_path, truth, truth, detections).summary()["context"]
    expected = alarm_count * 100 / 2000**2
    assert context["density"] == context["clutter_density"]
    assert context["density"] == pytest.approx(expected, rel=0.15 if alarm_count > 1 else 0.5)
    assert context["detection_probability"] == pytest.approx(0.8, abs=0 if labelled else 0.03)


def test_a_clutter_rate_is_spread_over_the_coverage():
    sensor = {"clutter_rate": 50, "coverage": {"range": [0, 10_000], "azimuth": [0, 180]}}
    context = summarize_context(make_object_rows("a", range(3), 5000.0), POLAR, sensor=sensor)
    expected = 50 / (math.pi * 1e8 / 2) * 20 * 5000 * math.radians(0.2)
    assert context["density"] == pytest.approx(expected, rel=0.01)
    assert context["neighbours"] == pytest.approx(expected * math.pi * context["gate"], rel=0.01)


def make_irregular_scene(kind, seed):
    """Clusters, coincident targets, an outlier, and steps of every size."""
    rng = np.random.default_rng(seed)
    positions = simulate_positions(rng, 150, 8, 6 * np.eye(3) + 2, side=900) - 450
    positions[:40] = positions[:40] / 20 + 300
    positions[40:46] = positions[46]
    positions[50, 3] = 1e7
    truth = make_table(positions, range_rate=rng.uniform(-40, 40, 150))
    truth = truth.filter(pl.col("id").cast(int) < pl.Series([150] * 5 + [20, 4, 2]).gather(truth["time"].cast(int)))
    if kind == "boxes":
        sizes = rng.uniform(5, 300, (2, truth.height))
        return truth.select("time", "id", left="x", top="y", width=sizes[0], height=sizes[1]), 1.0, {}
    sigma = {
        "planar": {"x": 5, "y": 40},
        "3d": 10.0,
        "polar": {"range": 10, "azimuth": 4},
        "doppler": {"range": 10, "azimuth": 1, "range_rate": 3},
        "3d_doppler": {"x": 10, "y": 10, "z": 10, "range_rate": 3},
    }[kind]
    return truth, sigma, {"sensor": {"ambiguous_speed": 30}} if kind == "doppler" else {}


@pytest.mark.parametrize("kind", ["planar", "3d", "polar", "doppler", "3d_doppler", "boxes"])
def test_spatial_index_matches_brute_force(kind, monkeypatch):
    truth, sigma, settings = make_irregular_scene(kind, 9)
    monkeypatch.setattr("trackassess.numerics.jit.MAX_INTERPRETED_ROWS", 10**18)
    brute_force = assess_context(truth, sigma, **settings).table("context_rows")
    monkeypatch.setattr("trackassess.numerics.jit.MAX_INTERPRETED_ROWS", 0)
    indexed = assess_context(truth, sigma, **settings).table("context_rows")
    assert brute_force["neighbours"].sum() > 500
    assert indexed["neighbours"].to_list() == brute_force["neighbours"].to_list()
    np.testing.assert_array_equal(indexed["density"], brute_force["density"])


def test_neighbour_count_matches_eq_14_with_per_target_covariance():
    positions = simulate_positions(np.random.default_rng(10), 40, 15, [[9, 0], [7, 4]], side=300)
    rows = assess_context(make_table(positions), {"x": 10, "y": 20}).table("context_rows").filter(step=1)
    for name, actual in rows.select("truth", "neighbours").iter_rows():
        prediction = np.cov(np.diff(positions[int(name)], 2, axis=0).T)
        counts = models.count_neighbours(positions[:, 0], np.diag([100, 400]), 13.815510557964274, prediction)
        assert actual == counts[int(name)]


def test_a_gate_with_thousands_of_points_is_counted_on_a_sample():
    truth = make_uniform_field(np.random.default_rng(11), 9000, 1, (10, 10))
    assert summarize_context(truth, tracks=truth.head(1))["neighbours"] == pytest.approx(8999, rel=0.001)
