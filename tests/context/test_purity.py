import math

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import trackassess
from tests.context.scenes import assess_with_detections, make_table
from tests.support import concat_rows, make_object_rows

TIMES = range(10)


def assess_purity(truth, tracks, metrics=("purity",)):
    result = trackassess.assess(truth, {"t": tracks}, config={"sensor": {"sigma": 10}}, metrics=list(metrics))
    return result.summary()["trackers"]["t"]["purity"]


@pytest.mark.parametrize("metrics", [["purity"], ["rating", "context", "purity"]])
def test_metrics_match_a_worked_example(metrics, both_forms):
    stationary = {"vx": 0.0, "vy": 0.0}
    truth = concat_rows(
        make_object_rows("a", TIMES, 0.0, **stationary, **{"class": "car"}),
        make_object_rows("b", TIMES, 1000.0, **stationary, **{"class": "bus"}),
        make_object_rows("unseen", TIMES, 5000.0, **stationary),
    )
    tracks = concat_rows(
        # Six rows on a, 5 m off, and then four exactly on b.
        make_object_rows("1", TIMES, [3.0] * 6 + [1000.0] * 4, [4.0] * 6 + [0.0] * 4, **stationary, **{"class": "CAR"}),
        make_object_rows("2", range(6), 1000.0, vx=2.0, vy=0.0, **{"class": ["bus"] * 5 + [None]}),
        make_object_rows("3", range(8, 10), 0.0, **stationary, **{"class": "car"}),
        make_object_rows("false", range(3), 9000.0, **stationary),
    )
    actual = assess_purity(truth, tracks, metrics)
    assert (actual.pop("association_by"), actual.pop("unit"), actual.pop("reasons")) == ("identity", "m", {})
    assert actual == pytest.approx(
        {
            "rms_position_error": math.sqrt(6 * 25 / 18),
            "rms_velocity_error": math.sqrt(6 * 4 / 18),
            "class_error": 5 / 18,
            "correct_association": 14 / 16,  # the swap, and 3 taking over
            "track_purity": 14 / 18,
            "track_fragmentation": 2,
            "track_life": 14 / 3,
            "false_track_probability": 1 / 4,
            "target_detection_probability": 2 / 3,
        }
    )


def test_empty_tracks_give_null_metrics_with_reasons():
    truth = make_object_rows("a", TIMES)
    actual = assess_purity(truth, truth.clear())
    assert actual["target_detection_probability"] == 0
    assert len(actual["reasons"]) == 8 and all(actual[name] is None for name in actual["reasons"])


def test_a_new_id_on_every_row_gives_zero_correct_association():
    truth = make_object_rows("a", TIMES)
    assert assess_purity(truth, truth.with_columns(id=pl.col("time").cast(pl.String)))["correct_association"] == 0


def test_exact_asynchronous_tracks_have_zero_error():
    truth = make_object_rows("a", range(20), lambda t: 30 * t)
    tracks = make_object_rows("1", np.arange(19) * 1.01 + 0.4, lambda t: 30 * t)
    assert assess_purity(truth, tracks)["rms_position_error"] == pytest.approx(0, abs=1e-9)


def test_detection_ids_in_the_truth_determine_correct_association():
    truth = concat_rows(
        *(
            make_object_rows(name, TIMES, x, detection=lambda t, n=name: f"{n}{t:g}")
            for name, x in (("a", 0), ("b", 900))
        )
    )
    detection_ids = ["a0", "a1", "b2", "a3", "clutter", None, "a6", "a7", "a8", "a9"]
    actual = assess_purity(truth, make_object_rows("1", TIMES, detection=detection_ids))
    assert (actual["association_by"], actual["correct_association"]) == ("detection", pytest.approx(7 / 9))
    assert assess_purity(truth, make_object_rows("1", TIMES, detection="other"))["association_by"] == "identity"


@pytest.mark.parametrize("numbered_by_scan", [False, True])
def test_optimal_assignment_matches_the_theoretical_probability(tmp_path, numbered_by_scan):
    rng, targets, steps, density = np.random.default_rng(1), 300, 12, 0.03
    positions = rng.uniform(0, 10 * math.sqrt(targets / density), (targets, 1, 2))
    measured = positions + rng.normal(0, 10, (targets, steps, 2))
    assignment = np.transpose(
        [linear_sum_assignment(cdist(positions[:, 0], measured[:, k], "sqeuclidean"))[1] for k in range(steps)]
    )
    truth, scan = make_table(positions.repeat(steps, axis=1)), np.arange(steps) * (0 if numbered_by_scan else targets)
    detections = make_table(measured).with_columns(truth="id", id=(np.arange(targets)[:, None] + scan).ravel())
    tracks = truth.with_columns(detection=(assignment + scan).ravel())
    summary = assess_with_detections(tmp_path, truth, tracks, detections, metrics=["context", "purity"]).summary()
    actual = summary["trackers"]["t"]["purity"]
    assert actual["association_by"] == "detection"
    assert actual["correct_association"] == pytest.approx((assignment == np.arange(targets)[:, None]).mean(), abs=0.02)
    assert actual["correct_association"] == pytest.approx(math.exp(-math.pi * summary["context"]["density"]), abs=0.03)
