"""Weights, standard deviations, metrics with no samples, and invariances of the rating."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

import trackassess
from tests.support import concat_rows, make_object_rows
from trackassess import InputError, SettingsError
from trackassess.core.definitions import RATING_METRICS
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.metrics.rating.counts import (
    compute_best_probabilities,
    compute_false_rate_sd,
    compute_omission_sd,
    compute_points_lost,
    compute_share_sd,
)
from trackassess.metrics.rating.scheme import normalize_weights

SETTINGS = {"sensor": {"sigma": 10}}
TRUTH = wandering_truth(8, 120, seed=1, life=40)
TRACKS = faulty_tracks(TRUTH, seed=2, faults=2)


def compute_summary(truth, settings=SETTINGS, **trackers):
    return trackassess.assess(truth, trackers, settings, ["rating"]).summary()


def test_table_1_through_equation_8():
    metrics = tuple(metric for metric in RATING_METRICS.values() if metric.name != "position_error")
    weights = normalize_weights(metrics, {})
    assert len(metrics) == 17
    assert weights.sum() == pytest.approx(1)
    assert weights[0] == pytest.approx(10 / 27.8 * 10 / 17.4) == pytest.approx(0.2067, abs=5e-5)
    assert normalize_weights(metrics, {"establishment": 17.8, "omitted_tracks": 0})[0] == pytest.approx(0.5)


def test_standard_deviations_are_finite_for_fewer_than_two_omissions():
    assert compute_omission_sd(0, 20, 5) == pytest.approx(0.253103, abs=1e-6)
    assert compute_omission_sd(1, 20, 5) == pytest.approx(0.440835, abs=1e-6)
    assert compute_share_sd(3, 10) == pytest.approx(stats.beta(4, 8).std())


@pytest.mark.parametrize(("omitted", "truths", "percent"), [(0, 1, 2), (7, 7, 10), (300, 393, 2), (2000, 10**5, 2)])
def test_equation_13_against_scipy(omitted, truths, percent):
    threshold, posterior = percent / 100, stats.beta(1 + omitted, 1 + truths - omitted)
    observed = 1 if omitted / truths <= threshold else threshold * truths / omitted
    low, high = posterior.ppf([1e-13, 1 - 1e-13])
    variance = integrate.quad(
        lambda p: (min(1, threshold / p) - observed) ** 2 * posterior.pdf(p), low, high, points=[threshold]
    )
    assert compute_omission_sd(omitted, truths, percent) == pytest.approx(math.sqrt(variance[0]), abs=1e-7)


@pytest.mark.parametrize(("rate", "hours"), [(1, 3), (57.6, 0.3), (2.01, 5000)])
def test_appendix_b_against_scipy(rate, hours):
    count = np.arange(20000)
    rating = np.minimum(1, 2 * hours / np.maximum(count, 1e-9))
    variance = (stats.poisson(rate * hours).pmf(count) * (rating - min(1, 2 / rate)) ** 2).sum()
    assert compute_false_rate_sd(rate, hours, 2) == pytest.approx(math.sqrt(variance), abs=1e-9)


def test_best_probabilities_equal_table_2():
    probabilities = compute_best_probabilities([78, 88, 87, 89], [3.9, 4.2, 5.7, 4.1])
    assert probabilities == pytest.approx([0.003, 0.307, 0.280, 0.410], abs=6e-4)
    assert compute_best_probabilities([1, 1, 0.5], [0, 0, 0]) == [0.5, 0.5, 0]
    assert compute_best_probabilities([0.5, 0.6], [0, 0.1]) == pytest.approx([0.158655, 0.841345], abs=1e-6)


@pytest.mark.parametrize("sigma", [10, {"range": 10, "azimuth": 0.1, "range_rate": 1}])
def test_a_perfect_tracker_rates_100_percent(sigma):
    tracker = compute_summary(TRUTH, {"sensor": {"sigma": sigma, "ambiguous_speed": 50}}, a=TRUTH)["trackers"]["a"]
    assert [tracker["rating"][key] for key in ("goal", "baseline", "mean")] == [1, 1, 1]
    assert tracker["rows"] == {"covered": 1, "held": 1, "stray": 0, "redundant": 0, "agreement": 1}


def test_ratings_do_not_depend_on_row_order_or_id_values():
    def renumber_and_shuffle(frame):
        return frame.with_columns(id=4_000_000_000 - pl.col("id") * 7).sample(fraction=1, shuffle=True, seed=0)

    plain = compute_summary(TRUTH, a=TRACKS)["trackers"]["a"]
    other = compute_summary(renumber_and_shuffle(TRUTH), a=renumber_and_shuffle(TRACKS))["trackers"]["a"]
    assert 0.3 < plain["rating"]["mean"] < 0.9
    assert (plain["metrics"], plain["rows"]) == (other["metrics"], other["rows"])


def test_empty_tracks_rate_zero_on_sampled_metrics():
    metrics = compute_summary(TRUTH, a=TRACKS.clear())["trackers"]["a"]["metrics"]
    above_zero = {name: rated["mean"] for name, rated in metrics.items() if rated["mean"]}
    assert above_zero == pytest.approx(
        {"omitted_tracks": math.sqrt(0.02 * 0.1), "false_track_rate": 1, "false_track_length": 1}
    )
    assert metrics["overshoot"]["mean_sd"] == 0


def test_omitting_velocities_lowers_the_rating():
    settings = {"sensor": {"sigma": 10, "ambiguous_speed": 50}}
    both = compute_summary(TRUTH, settings, full=TRACKS, positions_only=TRACKS.drop("vx", "vy"))["trackers"]
    assert [both["positions_only"]["metrics"][name]["mean"] for name in ("speed_error", "misclassified_segments")] == [
        0,
        0,
    ]
    assert both["positions_only"]["rating"]["mean"] < both["full"]["rating"]["mean"]
    alone = compute_summary(TRUTH, settings, positions_only=TRACKS.drop("vx", "vy"))
    assert "speed_error" not in alone["trackers"]["positions_only"]["metrics"]
    assert {"speed_error", "heading_error", "misclassified_length"} <= set(alone["left_out"])


def test_with_no_truth_every_track_is_false():
    summary = compute_summary(TRUTH.clear(), a=make_object_rows("1", range(36)))
    assert summary["left_out"]["omitted_tracks"] == "there are no truths"
    assert summary["trackers"]["a"]["metrics"]["false_track_rate"]["value"] == pytest.approx(100)
    assert summary["trackers"]["a"]["rows"]["agreement"] is None
    with pytest.raises(InputError, match="nothing to rate"):
        compute_summary(TRUTH.clear(), a=TRACKS.clear())


def test_user_criteria_override_defaults_and_a_goal_above_its_baseline_is_refused():
    summary = compute_summary(TRUTH, SETTINGS | {"criteria": {"establishment_delay": {"goal": 0}}}, a=TRACKS)
    assert summary["criteria"]["establishment_delay"] == {"goal": 0, "baseline": 6, "unit": "steps", "source": "user"}
    assert summary["criteria"]["position_error"]["goal"] == pytest.approx(0.75 * math.sqrt(200))
    assert summary["criteria_source"] == "mixed"
    with pytest.raises(SettingsError, match="above the baseline"):
        compute_summary(TRUTH, SETTINGS | {"criteria": {"establishment_delay": {"goal": 7}}}, a=TRACKS)


def make_twenty_objects(prefix, times, **columns):
    return concat_rows(*(make_object_rows(f"{prefix}{k}", times, x=1000 * k, vx=1, vy=1, **columns) for k in range(20)))


REFERENCE_TRACKS = concat_rows(
    make_twenty_objects("h", range(4, 100), y=12), make_object_rows("false", range(40), y=9000, vx=1, vy=1)
)
EXPLOITS = {
    "two rows per truth": make_twenty_objects("c", range(2)),
    "short duplicates": concat_rows(
        REFERENCE_TRACKS, *(make_twenty_objects(f"d{step}-", [step, step + 1]) for step in range(0, 100, 2))
    ),
    "short false tracks": concat_rows(
        REFERENCE_TRACKS, *(make_twenty_objects(f"f{step}-", [step], y=5000) for step in range(60))
    ),
    "a new id on every row": concat_rows(*(make_twenty_objects(f"n{step}-", [step]) for step in range(100))),
}


@pytest.mark.parametrize("exploit", EXPLOITS)
def test_row_shares_expose_each_exploit_of_the_rating(exploit):
    summary = compute_summary(
        make_twenty_objects("T", range(100)), reference=REFERENCE_TRACKS, exploit=EXPLOITS[exploit]
    )
    reference, exploiting = summary["trackers"]["reference"], summary["trackers"]["exploit"]
    assert exploiting["rating"]["mean"] > reference["rating"]["mean"]
    assert exploiting["rows"]["agreement"] < reference["rows"]["agreement"] - 0.15
    assert summary["winner"] != "exploit"


def test_two_rows_per_truth_rate_higher_than_late_complete_tracks():
    summary = compute_summary(
        make_twenty_objects("T", range(100)),
        brief=make_twenty_objects("b", range(2)),
        late=make_twenty_objects("l", range(4, 100)),
    )["trackers"]
    assert [round(100 * summary[name]["rating"]["mean"]) for name in ("brief", "late")] == [95, 79]
    assert [summary[name]["rows"]["covered"] for name in ("brief", "late")] == [0.02, 0.96]


def test_points_lost_sum_to_100_minus_the_rating():
    tracker = compute_summary(TRUTH, a=TRACKS)["trackers"]["a"]
    points = compute_points_lost(tracker["metrics"])
    assert sum(points.values()) == pytest.approx(100 - 100 * tracker["rating"]["mean"])
    assert max(points.values()) > 1
