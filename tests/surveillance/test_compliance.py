"""Requirements and profiles on the per-report metrics, from the settings to the exit status and the report."""

import polars as pl
import pytest

import trackassess
from tests.browser import open_page
from tests.support import concat_rows, make_object_rows, run_tat
from tests.surveillance.scenes import NUMBER, TIME, WEST_HALF, assess_radar, get_checks, make_truth, replace_where
from trackassess.core.errors import SettingsError
from trackassess.example import wandering_truth
from trackassess.gate import check
from trackassess.report import write_report

TRUTH = make_truth()
# In the west half, every truth has an error of 10 m and loses one report in five. Truth 3 loses more.
FAULTY = replace_where(TRUTH, TIME < 50, "y", pl.col("y") + 10).filter(
    (TIME > 50) | (TIME % 5 != 2), (NUMBER != 3) | ~TIME.is_between(30, 38)
)
ZONES = {"west": {"polygons": WEST_HALF}, "east": {"blanked": WEST_HALF}}
REQUIREMENTS = {
    "update_probability": {"at_least": 0.9},
    "long_gap_rate": {"at_most": 0.05},
    "position_rms": {"at_most": 5},
    "position_p95": {"at_most": 5},
    "report_error": {"at_most": 7.5, "share": 0.95},
    "false_report_rate": {"at_most": 0.05},
    "identity_correct": {"at_least": 0.9},
    "identity_false": {"at_most": 0.05, "column": "squawk"},
    "altitude_correct": {"at_least": 0.9},
    "altitude_false": {"at_most": 0.05},
}


def build_requirements(zone):
    return {metric: {"metric": metric, "zone": zone, **bound} for metric, bound in REQUIREMENTS.items()}


def get_statuses(result):
    return {name: each["status"] for name, each in get_checks(result).items()}


def test_every_figure_can_pass_and_fail_in_a_zone():
    tracks = replace_where(FAULTY.filter((TIME > 50) | (TIME % 10 < 6)), TIME < 40, "squawk", pl.lit("7777"))
    tracks = replace_where(tracks, TIME < 40, "pressure_alt", 9000.0)
    settings = {"zones": ZONES, "surveillance": {"false_distance": 8}, "metrics": ["rating"]}
    for zone, expected in (("west", "fail"), ("east", "pass")):
        result = assess_radar(TRUTH, tracks, requirements=build_requirements(zone), **settings)
        assert get_statuses(result) == dict.fromkeys(REQUIREMENTS, expected)


@pytest.mark.parametrize("truth_count", [1, 4])
def test_few_truths_are_too_little_evidence_however_many_reports(truth_count):
    truth = make_truth(truth_count, range(300))
    assert set(get_statuses(assess_radar(truth, truth, requirements=build_requirements(None))).values()) == {
        "too little evidence"
    }


def test_few_reports_give_a_percentile_no_upper_bound():
    truth = make_truth(6, range(5))
    result = get_checks(assess_radar(truth, truth, requirements=build_requirements(None)))["position_p95"]
    assert (result["status"], result["high"]) == ("too little evidence", None)


def test_bounds_widen_when_faults_cluster_in_one_truth():
    requirements = {"accuracy": {"metric": "report_error", "at_most": 5, "share": 0.8}}
    spread, clustered = (
        get_checks(
            assess_radar(TRUTH, replace_where(TRUTH, condition, "y", pl.col("y") + 9), requirements=requirements)
        )
        for condition in (TIME < 10, (NUMBER == 2) & (TIME < 80))
    )
    assert spread["accuracy"]["value"] == clustered["accuracy"]["value"] == pytest.approx(91 / 101)
    assert (spread["accuracy"]["status"], clustered["accuracy"]["status"]) == ("pass", "too little evidence")
    assert [(worst["id"], worst["value"]) for worst in clustered["accuracy"]["worst"]] == [("2", 80)]


@pytest.mark.parametrize("last_time", [10, -1])
def test_withholding_most_reports_fails_every_requirement(last_time):
    result = assess_radar(TRUTH, TRUTH.filter(last_time >= TIME), requirements=build_requirements(None))
    assert "pass" not in get_statuses(result).values()
    assert get_checks(result)["position_rms"]["status"] == "fail"


def test_a_profile_reports_a_missing_column_as_not_assessable():
    truth = make_truth(30, range(200)).drop("pressure_alt")
    result = assess_radar(truth, truth.drop("squawk"), surveillance={"profile": "ed-142-tma", "update_seconds": 60})
    checks = {name.removeprefix("ed-142-tma/"): each for name, each in get_checks(result).items()}
    assert {name for name, each in checks.items() if each["status"] != "pass"} == {"squawk", "altitude"}
    assert checks["squawk"]["status"] == checks["altitude"]["status"] == "not assessable"
    assert "the tracks have no squawk column" in checks["squawk"]["detail"]
    assert checks["update"]["n"] == 30 * (199 // 5)
    assert check(result)["passed"]
    own = assess_radar(
        TRUTH, TRUTH.drop("squawk"), requirements={"codes": {"metric": "identity_correct", "at_least": 0.5}}
    )
    assert not check(own)["passed"]


def test_stored_results_are_judged_again(tmp_path):
    assess_radar(TRUTH, FAULTY, out=tmp_path, zones=ZONES)
    settings = {"zones": {"east": {"profile": "ed-116"}}, "requirements": build_requirements("west")}
    expected = assess_radar(
        TRUTH, FAULTY, **settings | {"zones": ZONES | {"east": ZONES["east"] | {"profile": "ed-116"}}}
    )
    assert get_checks(trackassess.rate(tmp_path, config=settings)) == get_checks(expected)
    assert get_statuses(expected)["east/ed-116/update"] == "pass"
    with pytest.raises(SettingsError, match="needs a new association"):
        trackassess.rate(tmp_path, config={"zones": {"west": {"range": [0, 10]}}})


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ({"metric": "position_rms", "at_most": 1, "zone": "wets"}, "no zone 'wets'.*west"),
        ({"metric": "position_rms", "at_least": 1}, "takes at_most"),
        ({"metric": "update_probability", "at_least": 90}, "as a fraction"),
        ({"metric": "report_error", "at_most": 1}, "at_most and share"),
        ({"metric": "hota", "at_least": 0.5, "zone": "west"}, "zone is for the per-report metrics"),
    ],
)
def test_invalid_requirements_are_refused(requirement, message):
    with pytest.raises(SettingsError, match=message):
        assess_radar(TRUTH, TRUTH, zones=ZONES, requirements={"invalid": requirement})


def test_profile_option_sets_the_exit_status(tmp_path):
    TRUTH.write_csv(tmp_path / "truth.csv")
    FAULTY.write_csv(tmp_path / "radar.csv")
    options = ("--sigma", 5, "--profile", "ed-116")
    run_tat("assess", "truth.csv", "good=truth.csv", *options, cwd=tmp_path)
    output = run_tat("assess", "truth.csv", "radar.csv", *options, cwd=tmp_path, status=1).stdout
    assert "Compliance of radar with ed-116" in output and "95% of reports within 7.5 m" in output
    assert "no certification" in output


def test_init_aligns_two_frames_for_a_profile(tmp_path):
    truth = wandering_truth(10, 100, seed=1, life=60)
    truth.write_csv(tmp_path / "truth.csv")
    truth.with_columns(pl.col("x") - 1400, pl.col("y") + 170).write_csv(tmp_path / "radar.csv")
    messages = run_tat("init", "truth.csv", "radar.csv", "--sigma", 5, "--align", cwd=tmp_path).stderr
    assert "origin = [1400, -170]" in messages
    assert "Gate: passed" in run_tat("assess", "study.toml", "--profile", "ed-116", cwd=tmp_path).stdout


def test_a_failure_in_the_report_opens_its_worst_truth(tmp_path):
    zone = "<b>west</b>"
    tracks = concat_rows(FAULTY, make_object_rows("stray", range(40), x=100, y=-400))
    zones = {zone: {"polygons": WEST_HALF, "profile": "ed-117a-manoeuvring"}}
    assess_radar(TRUTH, tracks, out=tmp_path, metrics=["rating"], zones=zones)
    with open_page(write_report(tmp_path).as_uri()) as page:
        page.wait_for_selector("body[data-ready]")
        for requirement, subject in (("Update probability", "truth 3"), ("False report rate", "track stray")):
            row = page.locator("[data-name=compliance] tr", has_text=requirement)
            assert zone in row.inner_text()
            row.locator("a").click()
            assert subject in page.locator("#cases button").first.inner_text()
            page.wait_for_selector("#closeup:not([hidden]) #plan.js-plotly-plot")
