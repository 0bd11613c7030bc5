import json
import math
from pathlib import Path

import pytest

from tests.lab import external_trackers
from tests.support import run_tat
from trackassess import lab


@pytest.mark.parametrize(
    ("tracker", "densities"),
    [
        (external_trackers.assign_optimally, [0.01, 0.03, 0.1, 0.3]),
        (external_trackers.copy_assigned_detections, [0.1]),
    ],
)
def test_optimal_assignment_follows_the_law_of_density(tracker, densities):
    points = lab.probe(tracker, targets=800, repeats=1, densities=densities)["trackers"]["tracker"]["association"]
    assert [point["density"] for point in points] == densities
    for point in points:
        assert point["correct"]["value"] == pytest.approx(math.exp(-math.pi * point["density"]), abs=0.03)
        assert (point["method"], point["covered"]) == ("detection", 1)


def test_a_matched_kalman_filter_has_the_errors_that_its_covariance_predicts():
    result = lab.probe(
        external_trackers.run_matched_kalman, sigma=30, step_seconds=2, targets=900, densities=[0.01], repeats=1
    )
    tests = result["trackers"]["tracker"]
    assert (len(tests["prediction"]), len(tests["estimation"])) == (10, 29)
    for row in tests["prediction"] + tests["estimation"]:
        assert row["held"] == 1
        for error in (row["position"], row["velocity"]):
            assert error["value"] == pytest.approx(error["expected"], rel=0.06)
    # The end of a least-squares line through n points has the variance (4n - 2) / (n (n + 1)), in each axis.
    assert tests["estimation"][-1]["position"]["expected"] == pytest.approx(30 * (2 * 118 / 930) ** 0.5, rel=0.001)
    assert tests["association"][0]["method"] == "identity"


def test_the_probe_separates_joint_from_independent_association():
    results = lab.probe({"pda": "pda", "jpda": "jpda"}, densities=[0.03], repeats=3)["trackers"]
    independent, joint = (results[name]["association"][0]["correct"] for name in ("pda", "jpda"))
    assert independent["high"] < joint["low"]
    for row in results["jpda"]["prediction"]:
        assert row["held"] > 0.98
        assert row["position"]["value"] == pytest.approx(row["position"]["expected"], rel=0.08)


def test_a_tracker_without_output_scores_zero_and_a_crash_fails_one_run():
    def reject_acceleration(detections, settings):
        assert settings["filter"]["acceleration"] == 0, "acceleration is unsupported"
        return detections.clear()

    result = lab.probe(reject_acceleration, densities=[0.1], repeats=1)
    tests = result["trackers"]["tracker"]
    assert [(failure["run"], "unsupported" in failure["cause"]) for failure in result["failures"]] == [
        ("prediction", True)
    ]
    assert result["settings"]["targets"] == 400
    assert tests["prediction"] == [] and tests["estimation"][-1]["position"]["value"] is None
    assert tests["association"][0]["correct"]["value"] == 0


def test_a_stone_soup_tracker_gets_a_specification_and_a_page(tmp_path):
    tracker = f"soup={Path(external_trackers.__file__)}:build_stone_soup_tracker"
    process = run_tat("probe", "--tracker", tracker, "--density", 0.003, "--repeats", 1, "--out", tmp_path)
    assert "== soup ==" in process.stdout and "soup" in (tmp_path / "report.html").read_text(encoding="utf-8")
    result = json.loads((tmp_path / "probe.json").read_text())
    tests = result["trackers"]["soup"]
    assert result["settings"]["targets"] == 25
    assert result["failures"] == [] and tests["prediction"][0]["held"] == 1
    steady_state = tests["estimation"][-1]["position"]
    assert steady_state["value"] == pytest.approx(steady_state["expected"], rel=0.5)
    assert tests["association"][0]["method"] == "detection" and tests["association"][0]["correct"]["value"] > 0.85
