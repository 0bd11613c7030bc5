import json
from xml.etree import ElementTree

import polars as pl
import pytest

from tests.comparison.scenes import (
    LANE,
    TIME,
    assess_scene,
    build_false_tracks,
    build_lanes,
    concat_datasets,
    delay_starts,
    generate_study,
)
from tests.support import run_tat, run_tat_json
from trackassess import InputError, gate
from trackassess.gate.junit import write_junit
from trackassess.gate.regressions import describe_regressions

TRUTH = build_lanes(20, 50)
WITH_GAPS = TRUTH.filter(~((LANE < 12) & TIME.is_between(20, 29)))
OPTIONS = ("--sigma", 10, "--metrics", "rating")


@pytest.fixture(scope="module")
def baseline():
    return assess_scene(TRUTH, {"ours": TRUTH})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gate")
    for name, frame in {"truth": TRUTH, "good": TRUTH.with_columns(confidence=0.3), "gaps": WITH_GAPS}.items():
        frame.write_csv(directory / f"{name}.csv")
    run_tat("assess", "truth.csv", "good.csv", *OPTIONS, "--out", "base", "--no-rows", cwd=directory)
    return directory


def test_a_regression_names_its_metric_truths_and_times(baseline):
    (check,) = gate.check(assess_scene(TRUTH, {"ours": WITH_GAPS}), baseline)["checks"]
    assert check["status"] == "fail"
    assert [each["metric"] for each in check["metrics"]] == ["missed_history"]
    assert {each["truth"] for each in check["truths"]} == {str(lane) for lane in range(12)}
    assert [check["truths"][0][key] for key in ("held", "held_before", "metrics")] == [
        40,
        50,
        ["missed_history"],
    ]
    assert [(each["start"], each["end"], each["unheld"]) for each in check["times"]] == [(20, 29, 120)]


def test_a_regression_has_the_explanation_of_the_gap():
    noisy, families = TRUTH.with_columns(pl.col("y") + 12), ["rating", "hota"]
    current, original = (assess_scene(TRUTH, {"ours": tracks}, families, details=True) for tracks in (noisy, TRUTH))
    (check,) = gate.check(current, original)["checks"]
    expected = assess_scene(TRUTH, {"a": TRUTH, "b": noisy}, families, details=True).explain("a", "b")["gap"]
    assert check["explanation"]["parts"] == pytest.approx(expected["parts"])
    assert "mainly through position errors" in describe_regressions(check)[0]
    assert gate.check(original, original)["checks"][0]["explanation"] is None


def test_a_newly_omitted_truth_comes_first(baseline):
    (check,) = gate.check(assess_scene(TRUTH, {"ours": WITH_GAPS.filter(LANE != 15)}), baseline)["checks"]
    assert (check["truths"][0]["truth"], check["truths"][0]["metrics"]) == ("15", ["omitted_tracks"])


def test_the_same_tracks_pass_and_so_does_a_loss_within_chance(baseline):
    assert gate.check(assess_scene(TRUTH, {"ours": TRUTH}), baseline)["passed"]
    assert gate.check(assess_scene(TRUTH, {"ours": delay_starts(TRUTH, 8, lane_count=1)}), baseline)["passed"]


def test_a_loss_within_the_tolerance_passes(baseline):
    assert gate.check(assess_scene(TRUTH, {"ours": WITH_GAPS}, verdict={"tolerance": 5}), baseline)["passed"]


@pytest.mark.parametrize(("threshold", "passed"), [(10, True), (50, False)])
def test_a_new_confidence_threshold_is_judged_like_any_change(threshold, passed, baseline):
    tracks = TRUTH.with_columns(confidence=pl.when(TIME < 10).then(20).otherwise(90))
    result = assess_scene(TRUTH, {"ours": tracks}, association={"min_confidence": threshold})
    assert gate.check(result, baseline)["passed"] == passed


def test_with_no_truth_fewer_false_tracks_over_a_shorter_span_rate_higher():
    many = build_false_tracks(TRUTH, 10, 2)
    current, original = (assess_scene(TRUTH.clear(), {"ours": tracks}) for tracks in (many.head(2), many))
    (check,) = gate.check(current, original)["checks"]
    assert check["rating"]["difference"] > 0


def test_dropping_all_velocities_is_a_regression(baseline):
    (check,) = gate.check(assess_scene(TRUTH, {"ours": TRUTH.drop("vx", "vy")}), baseline)["checks"]
    assert (check["status"], check["metrics"][0]["metric"]) == ("fail", "speed_error")


def test_trackers_are_paired_by_name_over_many_data_sets():
    truth, tracks = generate_study(6, a=0.5, b=3)
    checks = gate.check(assess_scene(truth, {"a": tracks["b"], "b": tracks["a"]}), assess_scene(truth, tracks))[
        "checks"
    ]
    assert [(each["tracker"], each["status"]) for each in checks] == [("a", "fail"), ("b", "pass")]


def test_a_tracker_that_the_baseline_lacks_is_named(baseline):
    assert gate.check(assess_scene(TRUTH, {"ours": TRUTH, "new": WITH_GAPS}), baseline)["not_in_baseline"] == ["new"]


@pytest.mark.parametrize(
    ("truth", "settings", "message"),
    [
        (TRUTH.with_columns(x=pl.col("x") + 1), {}, "not the one that the baseline met"),
        (concat_datasets([TRUTH] * 2), {}, "in only one of"),
        (TRUTH, {"sensor": {"sigma": 50}}, "different settings"),
        (TRUTH, {"end": 19}, "span or coverage differs"),
    ],
)
def test_a_baseline_from_other_data_or_settings_is_refused(truth, settings, message, baseline):
    with pytest.raises(InputError, match=message):
        gate.check(assess_scene(truth, {"ours": truth}, **settings), baseline)


def test_a_regression_exits_with_1_and_writes_junit(directory):
    arguments = ("--baseline", "base", "--junit", "report.xml", "--out", "new")
    process = run_tat("assess", "truth.csv", "gaps.csv", *OPTIONS, *arguments, cwd=directory, status=1)
    assert "Gate: FAILED" in process.stdout
    assert "20 to 29 s in truth: +120 rows missed" in process.stdout
    assert "HOTA's row tables are not in both results" in " ".join(process.stdout.split())
    report = ElementTree.parse(directory / "report.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("1", "1")
    assert "On truth 11 in" in report.find("testsuite/testcase/failure").text
    assert (directory / "new/associations.parquet").exists()
    assert not (directory / "base/associations.parquet").exists()

    assert run_tat_json("rate", "base", "--baseline", "new", "--junit", "report.xml", cwd=directory)["gate"]["passed"]
    assert ElementTree.parse(directory / "report.xml").getroot().get("failures") == "0"


@pytest.mark.parametrize(("share", "status"), [(0.8, 0), (0.9, 1)])
def test_too_little_evidence_exits_with_1(share, status, directory):
    settings = f'[requirements.quick]\nmetric = "establishment_delay"\nat_most = 5\nshare = {share}\n'
    (directory / "contract.toml").write_text(settings)
    process = run_tat("rate", "base", "--config", "contract.toml", "--json", cwd=directory, status=status)
    assert json.loads(process.stdout)["requirements"][0]["status"] == ("too little evidence" if status else "pass")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--baseline", "base", "--junit", "truth.csv"), "truth.csv exists"),
        (("--baseline", "base", "--out", "./base/"), "would replace the baseline"),
        (("--baseline", "nowhere"), "not a stored result"),
        (("--junit", "none.xml"), "nothing to report"),
        (("--thresholds", "0:100:0"), "first:last:step"),
        (("--thresholds", "0:1e9:1"), "at most 101"),
    ],
)
def test_invalid_options_change_no_file(arguments, message, directory):
    original = {path: path.read_bytes() for path in (directory / "truth.csv", directory / "base/result.json")}
    assert message in run_tat("assess", "truth.csv", "gaps.csv", *OPTIONS, *arguments, cwd=directory, status=2).stderr
    assert all(path.read_bytes() == content for path, content in original.items())


def test_a_range_of_thresholds_is_exact(directory):
    summary = run_tat_json("assess", "truth.csv", "good.csv", *OPTIONS, "--thresholds", "0:0.4:0.1", cwd=directory)
    curve = summary["thresholds"]["good"]["curve"]
    assert [(point["threshold"], point["covered"]) for point in curve[-2:]] == [(0.3, 1), (0.4, 0)]


def test_junit_escapes_names(tmp_path):
    name = '<b a="1">&\x01'
    check = {"kind": "requirement", "name": name, "tracker": name, "status": "fail", "message": name}
    write_junit({"checks": [check]}, tmp_path / "report.xml")
    case = ElementTree.parse(tmp_path / "report.xml").find("testsuite/testcase")
    assert case.get("name") == case.find("failure").text == '<b a="1">&\N{REPLACEMENT CHARACTER}'
