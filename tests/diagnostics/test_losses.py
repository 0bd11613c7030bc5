"""The causes of lost rows, their next steps, and the maps of the report."""

import re
import tomllib

import polars as pl
import pytest

import trackassess
from tests.diagnostics.scenes import SETTINGS, make_lossy_scene
from tests.support import get_external_path
from trackassess.config import load_config
from trackassess.config.base import merge_nested
from trackassess.diagnostics.inspection import InputFile, inspect_dataset
from trackassess.diagnostics.starter import build_starter_study
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.presentation.diagnosis_sections import build_diagnosis_section, build_errors_section
from trackassess.presentation.parts import iter_charts, iter_tables
from trackassess.presentation.terminal.diagnosis import format_full_diagnosis
from trackassess.presentation.terminal.summary import format_summary
from trackassess.presentation.view_model import ResultView
from trackassess.study.inspection import diagnose_tables

TRUTH, TRACKS = make_lossy_scene()
EXPECTED_ROWS = {
    **{"stationary_truths": 150, "blind_areas": 144, "late_starts": 12, "drop_outs": 56, "other_missed": 15},
    **{"fixed_returns": 100, "unknown_objects": 60, "other_stray": 7},
}
x, y = pl.col("x"), pl.col("y")


def assess_tracker(truth=TRUTH, tracks=TRACKS, config=SETTINGS):
    return trackassess.assess(truth, {"a": tracks}, config, metrics="rating,hota")


def index_causes(diagnosis):
    return {cause["name"]: cause for cause in diagnosis["causes"]}


def extract_scores(result):
    tracker = result.summary()["trackers"]["a"]
    rows = {key: tracker["rows"][key] for key in ("covered", "stray")}
    return {"hota": tracker["standard"]["hota"], "rating": tracker["rating"]["mean"], **rows}


def convert_to_geodetic(frame):
    return frame.select("time", "id", lat=60 + y / 111_400, lon=(x / 55_800 + 359.98) % 360 - 180, alt=100.0)


@pytest.fixture(scope="module")
def result():
    return assess_tracker()


@pytest.fixture(scope="module")
def diagnosis(result):
    return result.summary()["trackers"]["a"]["diagnosis"]


def test_every_lost_row_has_its_cause(result, diagnosis):
    causes, counts = index_causes(diagnosis), result.summary()["trackers"]["a"]["counts"]
    # The outline's margin holds the first six of each object's last 30 rows, which are thus drop-outs.
    assert {name: cause["rows"] for name, cause in causes.items()} == EXPECTED_ROWS
    assert (diagnosis["missed_rows"], diagnosis["stray_rows"]) == (counts["rows"] - counts["covered"], counts["stray"])
    assert sum(cause["share"] for cause in causes.values()) == pytest.approx(2)
    assert (causes["stationary_truths"]["ids"], causes["unknown_objects"]["ids"]) == (["beacon"], ["van"])
    assert causes["fixed_returns"]["positions"] == [pytest.approx([700, 350], abs=2)]


def test_each_setting_gives_the_stated_scores_and_none_is_applied(result, diagnosis):
    assert diagnosis["scores"] == pytest.approx(extract_scores(result))
    steps = [(cause["setting"], cause["scores"]) for cause in diagnosis["causes"] if cause["setting"]]
    assert len(steps) == 3
    for setting, expected in (*steps, (diagnosis["combined_setting"], diagnosis["combined_scores"])):
        actual = extract_scores(assess_tracker(config=merge_nested(SETTINGS, tomllib.loads(setting))))
        assert actual == pytest.approx(expected)
        assert actual["hota"] > diagnosis["scores"]["hota"]


def test_edited_copies_gain_exactly_the_rows_of_their_cause(diagnosis):
    causes, before = index_causes(diagnosis), diagnosis["scores"]
    for name in ("late_starts", "drop_outs"):
        assert causes[name]["scores"]["covered"] - before["covered"] == pytest.approx(causes[name]["rows"] / len(TRUTH))
    assert causes["unknown_objects"]["scores"]["stray"] == pytest.approx(107 / (len(TRUTH) + 60))


def test_a_suggestion_keeps_the_stated_coverage_and_filter():
    blanked = [[[-9.0, -900.0], [9.0, -900.0], [0.0, -800.0]]]
    stated = {"sensor": {"coverage": {"blanked": blanked}}, "truth": {"where": {"id": {"not": ["omitted"]}}}}
    diagnosis = assess_tracker(config=merge_nested(SETTINGS, stated)).summary()["trackers"]["a"]["diagnosis"]
    setting = tomllib.loads(diagnosis["combined_setting"])
    assert setting["truth"]["where"] == {"id": {"not": ["omitted", "beacon"]}}
    assert setting["sensor"]["coverage"]["blanked"][:1] == blanked


@pytest.mark.parametrize("system", ["polar", "geodetic"])
def test_other_coordinates_give_the_same_scores(system, diagnosis):
    def convert_to_polar(frame):
        return frame.select("time", "id", range=(x**2 + y**2).sqrt(), azimuth=pl.arctan2(x, y).degrees() % 360)

    convert = convert_to_polar if system == "polar" else convert_to_geodetic
    actual = index_causes(assess_tracker(convert(TRUTH), convert(TRACKS)).summary()["trackers"]["a"]["diagnosis"])
    for name, cause in index_causes(diagnosis).items():
        if cause["scores"]:
            assert actual[name]["scores"]["covered"] == pytest.approx(cause["scores"]["covered"], abs=0.01)


def test_a_healthy_run_classifies_nothing(monkeypatch):
    monkeypatch.setattr("trackassess.diagnostics.remedies.classify_losses", lambda *_: pytest.fail("classified"))
    truth = wandering_truth(6, 100, seed=1)
    assert "diagnosis" not in assess_tracker(truth, faulty_tracks(truth, seed=2)).summary()["trackers"]["a"]


def test_the_causes_of_data_sets_are_summed():
    truth, tracks = (pl.concat(frame.with_columns(dataset=index) for index in (1, 2)) for frame in (TRUTH, TRACKS))
    diagnosis = assess_tracker(truth, tracks).summary()["trackers"]["a"]["diagnosis"]
    assert {name: cause["rows"] / 2 for name, cause in index_causes(diagnosis).items()} == EXPECTED_ROWS
    assert (diagnosis["datasets"], diagnosis["scores"]) == (2, None)


def test_the_screen_and_the_report_show_the_causes_and_the_flattery(result):
    screen = format_summary(result.summary())
    assert re.search(r"stray +59\.9 +fixed returns \*", screen)
    assert "flatters this tracker" in screen
    causes, _ = iter_tables([build_diagnosis_section(ResultView(result))])
    assert "stray,59.9,fixed returns *" in causes.csv()


def test_inspect_prints_the_settings_and_init_writes_them_as_comments(tmp_path, diagnosis):
    paths = [str(tmp_path / name) for name in ("truth.csv", "a.csv")]
    TRUTH.write_csv(paths[0])
    TRACKS.write_csv(paths[1])
    config = load_config(SETTINGS)
    truth, tracks = (InputFile(path, config.truth) for path in paths)
    (pair,) = inspect_dataset(truth, [tracks], config, diagnose_tables)["pairs"]
    assert 'where = { id = { not = ["beacon"] } }' in format_full_diagnosis("a", pair["losses"])
    dataset = {"truth": paths[0], "tracks": {"a": paths[1]}}
    text, _ = build_starter_study(dataset, [truth, tracks], config, tmp_path, diagnose_tables)
    assert "flatters that tracker" in text
    for study, key in ((text, "scores"), (re.sub(r"(?m)^# (?=(coverage|where) =)", "", text), "combined_scores")):
        (tmp_path / "study.toml").write_text(study)
        assert extract_scores(trackassess.assess(tmp_path / "study.toml")) == pytest.approx(diagnosis[key])


def test_geodetic_maps_show_latitude_and_longitude_across_the_antimeridian():
    view = ResultView(assess_tracker(convert_to_geodetic(TRUTH), convert_to_geodetic(TRACKS)))
    charts = {chart.name: chart.figure for chart in iter_charts([build_errors_section(view)])}
    assert len(charts) == 6
    figure = charts["errors_1_stray_rows"]
    assert figure["layout"]["yaxis"]["title"]["text"] == "Latitude (deg)"
    (trace,) = figure["data"]
    _, row, column = max((count or 0, i, j) for i, counts in enumerate(trace["z"]) for j, count in enumerate(counts))
    assert (trace["y"][row], trace["x"][column] % 360) == pytest.approx((60.00314, 179.99254), abs=6e-4)


def test_the_airports_losses_are_accounted_for():
    truth, radar = (get_external_path(f"real/airport/{name}.csv") for name in ("truth", "radar"))
    causes = index_causes(assess_tracker(truth, radar).summary()["trackers"]["a"]["diagnosis"])
    assert max(causes["other_missed"]["share"], causes["other_stray"]["share"]) < 0.2
    assert set(causes["stationary_truths"]["ids"][:6]) == set("123456")
    assert pytest.approx([367, -111], abs=3) in causes["fixed_returns"]["positions"]


def test_a_scorer_gives_the_same_diagnosis(diagnosis):
    result = trackassess.Scorer(TRUTH, config=SETTINGS, metrics="rating,hota").score({"a": TRACKS})
    assert result.summary()["trackers"]["a"]["diagnosis"] == diagnosis
