"""`explain` assigns each kind of error to its own part."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import trackassess
from benchmarks.damage import DAMAGE_FUNCTIONS, POINT_SETTINGS, create_point_subject
from benchmarks.scenes import generate_points
from tests.support import ROOT
from trackassess.cli.app import app
from trackassess.metrics import candidate_tables
from trackassess.study.result import create_explainer

KIND_BY_DAMAGE = dict.fromkeys(("noise", "bias", "latency"), "localisation") | {
    "dropped rows": "drop_outs",
    "new ids": "fragmentation",
    "late starts": "late_starts",
    "early ends": "early_ends",
    "lost tracks": "omitted_truths",
    "duplicates": "duplicates",
    "ghosts": "false_tracks",
}
TIME, ID = pl.col("time"), pl.col("id")
TRUTH = pl.DataFrame(
    [(time, name, 1000.0 * index, 0.0) for index, name in enumerate("ab") for time in range(20)],
    schema=["time", "id", "x", "y"],
    orient="row",
).filter((ID == "a") | (TIME < 16))
TRACKS_BY_KIND = {
    "late_starts": TRUTH.filter(TIME >= 4),
    "drop_outs": TRUTH.filter(TIME != 7),
    "early_ends": TRUTH.filter(TIME < 12),
    "omitted_truths": TRUTH.filter(ID == "a"),
    "false_tracks": pl.concat([TRUTH, TRUTH.with_columns(ID + "2", y=500.0)]),
    "duplicates": pl.concat([TRUTH, TRUTH.with_columns(ID + "2", y=1.0)]),
    "overshoot": pl.concat([TRUTH, TRUTH.filter(TIME >= 16).with_columns(id=pl.lit("b"), x=1000.0)]),
    "fragmentation": TRUTH.with_columns(ID + (TIME // 8).cast(pl.String)),
    "swaps": TRUTH.with_columns(id=((ID == "a") ^ (TIME < 8)).cast(pl.String)),
    "localisation": TRUTH.with_columns(y=pl.when(TIME == 9).then(500.0).otherwise(10.0)),
}


def assess_tracks(tracks, truth=TRUTH, metrics="hota", **options):
    return trackassess.assess(truth, tracks, POINT_SETTINGS, metrics, **options)


@pytest.mark.parametrize("kind", TRACKS_BY_KIND)
def test_a_single_kind_of_error_is_the_whole_loss(kind):
    result = assess_tracks({"tracker": TRACKS_BY_KIND[kind]})
    loss = result.explain("tracker")["trackers"]["tracker"]
    expected = 1 - result.summary()["trackers"]["tracker"]["standard"]["hota"]
    assert expected > 0.01
    assert loss["parts"] == pytest.approx(dict.fromkeys(TRACKS_BY_KIND, 0) | {kind: expected}, abs=1e-9)


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_the_largest_part_of_the_gap_matches_the_damage(damage):
    truth, tracks = generate_points(15, 100)
    damaged = DAMAGE_FUNCTIONS[damage](create_point_subject(truth, tracks), np.random.default_rng(0))
    parts = assess_tracks({"a": tracks, "b": damaged}, truth).explain("a", "b")["gap"]["parts"]
    assert max(parts, key=parts.get) == KIND_BY_DAMAGE[damage]


def test_the_gap_names_the_data_set_truth_and_time():
    truth = pl.concat(TRUTH.with_columns(dataset=pl.lit(name)) for name in ("first", "second"))
    damaged = truth.filter((pl.col("dataset") == "first") | (ID == "a") | ~TIME.is_in([6, 7]))
    result = assess_tracks({"a": truth, "b": damaged}, truth)
    gap = result.explain()["gap"]
    assert gap["total"] == pytest.approx(1 - result.summary()["trackers"]["b"]["standard"]["hota"])
    assert gap["truths"] == [{"dataset": "second", "truth": "b", "value": pytest.approx(gap["total"])}]
    assert [gap["times"][0][key] for key in ("dataset", "start", "end")] == ["second", 6, 7]
    assert result.explain("b", "a")["gap"]["truths"][0]["value"] == pytest.approx(-gap["total"])


def test_a_tracker_without_rows_omits_every_truth():
    loss = assess_tracks({"empty": TRUTH.clear(), "full": TRUTH}).explain()["trackers"]["empty"]
    assert loss["parts"]["omitted_truths"] == pytest.approx(1)


def test_the_parts_of_the_rating_sum_to_its_loss():
    settings = POINT_SETTINGS | {"verdict": {"by": "rating"}}
    result = trackassess.assess(TRUTH, {"a": TRUTH, "b": TRUTH.filter(TIME >= 10)}, settings)
    explanation = result.explain("a", "b")
    parts = explanation["gap"]["parts"]
    assert max(parts, key=parts.get) == "late_starts"
    expected = 1 - result.summary()["trackers"]["b"]["rating"]["mean"]
    assert sum(explanation["trackers"]["b"]["parts"].values()) == pytest.approx(expected)


def test_the_rating_is_split_by_truth():
    settings = POINT_SETTINGS | {"verdict": {"by": "rating"}}
    gap = trackassess.assess(TRUTH, {"a": TRUTH, "b": TRUTH.filter((ID == "a") | (TIME >= 10))}, settings).explain()[
        "gap"
    ]
    assert [(part["truth"], part["value"]) for part in gap["truths"]] == [("b", pytest.approx(gap["total"]))]
    assert (gap["times"][0]["truth"], gap["times"][0]["start"]) == ("b", 0)


def test_a_result_without_row_tables_is_explained_by_its_rating():
    explanation = trackassess.load(ROOT / "tests/stored/format-1/default").explain()
    assert (explanation["by"], explanation["gap"]["a"]) == ("rating", "steady")
    assert explanation["gap"]["truths"]
    assert "Assess again" in explanation["notices"][0]


def test_rows_that_both_trackers_miss_are_no_part_of_the_gap():
    """The ghost crosses an omitted truth at both ends, which makes the rows between a drop-out of one tracker."""
    truth = pl.DataFrame({"time": range(60), "id": "unseen", "x": 5000.0, "y": 0.0})
    ghost = truth.with_columns(y=pl.when(TIME.is_between(3, 56)).then(900.0).otherwise(0.0))
    ghosts = pl.concat([ghost.filter(TIME < 3), ghost.filter(TIME > 56), ghost.with_columns(id=pl.lit("far"), y=900.0)])
    explanation = assess_tracks({"a": TRUTH, "b": pl.concat([TRUTH, ghosts])}, pl.concat([TRUTH, truth])).explain(
        "a", "b"
    )
    assert explanation["trackers"]["b"]["parts"]["drop_outs"] > 0.1
    parts = explanation["gap"]["parts"]
    assert (max(parts, key=parts.get), parts["drop_outs"]) == ("false_tracks", 0)


def test_a_lost_track_is_an_omission_although_other_tracks_follow_its_truth():
    tracks = TRUTH.with_columns(ID + (TIME // 7).cast(pl.String))
    parts = assess_tracks({"a": tracks, "b": tracks.filter(ID != "a1")}).explain("a", "b")["gap"]["parts"]
    assert (max(parts, key=parts.get), parts["drop_outs"]) == ("omitted_truths", 0)


def test_a_duplicate_is_no_track_of_an_omitted_neighbour():
    first = TRUTH.filter(ID == "a")
    truth = pl.concat([first, first.filter(TIME < 10).with_columns(id=pl.lit("b"), y=50.0)])
    tracks = {"single": first, "double": pl.concat([first, first.with_columns(id=pl.lit("copy"), y=3.0)])}
    parts = assess_tracks(tracks, truth).explain("double")["trackers"]["double"]["parts"]
    assert parts["duplicates"] > 0.05
    assert (parts["overshoot"], parts["localisation"]) == (0, 0)


def test_a_duplicate_that_outlasts_the_first_track_then_follows_the_truth():
    truth = TRUTH.filter(ID == "a")
    copy = truth.filter(TIME >= 8).with_columns(id=pl.lit("copy"), y=3.0)
    parts = assess_tracks({"a": pl.concat([truth.filter(TIME < 15), copy])}, truth).explain()["trackers"]["a"]["parts"]
    assert min(parts["duplicates"], parts["fragmentation"]) > 0.05
    assert parts["early_ends"] == 0


def test_a_brief_track_does_not_hide_an_omission():
    truth = pl.DataFrame({"time": range(40), "id": "a", "x": 0.0, "y": 0.0})
    tracks = {"middle": truth.filter(TIME.is_between(20, 21)), "start": truth.filter(TIME < 2)}
    losses = assess_tracks(tracks, truth).explain()["trackers"]
    assert losses["middle"]["parts"]["omitted_truths"] == losses["start"]["parts"]["early_ends"] == pytest.approx(0.95)


def test_the_gap_names_the_crowded_regime():
    rows = [(time, f"{x}", float(x), 0.0) for x in (0, 40, 80, 120, 9000, 19000, 29000, 39000) for time in range(20)]
    truth = pl.DataFrame(rows, schema=["time", "id", "x", "y"], orient="row")
    tracks = {"a": truth, "b": truth.filter((pl.col("x") > 200) | (TIME < 10))}
    gap = assess_tracks(tracks, truth, "hota,context").explain()["gap"]
    (regime,) = [part for part in gap["regimes"] if part["axis"] == "density"]
    assert regime["value"] == pytest.approx(gap["total"])
    assert 0.5 <= regime["share"] < 1
    assert regime["truth"] in ("0", "40", "80", "120")


@pytest.mark.parametrize(
    ("life", "details", "expected_sample"),
    [(400, True, "25% of the steps"), (400, "sample", "25% of the steps"), (20, True, "the middle 50% of the time")],
)
def test_a_large_study_is_estimated_from_a_sample_and_says_so(monkeypatch, life, expected_sample, details):
    monkeypatch.setattr(candidate_tables, "MAX_UNSAMPLED_ROWS", 1000)
    monkeypatch.setattr(candidate_tables, "SAMPLE_ROWS", 400)
    rows = [(time, f"{lane}-{time // life}", 1000.0 * lane, 0.0) for lane in range(4) for time in range(400)]
    truth = pl.DataFrame(rows, schema=["time", "id", "x", "y"], orient="row")
    result = assess_tracks({"a": truth, "b": truth.filter(TIME % life >= life // 4)}, truth, details=details)
    shortfall = create_explainer(result).explain_shortfall("b", "a")
    assert expected_sample in shortfall["sample"]
    assert shortfall["parts"]["late_starts"] == pytest.approx(0.25, abs=0.04)
    if details is True:
        assert result.explain()["gap"]["parts"]["late_starts"] == pytest.approx(0.25)


def test_sampled_details_keep_only_the_tables_of_some_recordings(monkeypatch):
    monkeypatch.setattr("trackassess.study.assessment.MAX_SAMPLE_DATASETS", 2)
    tracks = {"a": [TRUTH] * 4, "b": [TRACKS_BY_KIND["swaps"]] * 4}
    result = assess_tracks(tracks, [TRUTH] * 4, "rating,hota", details="sample")
    assert "associations" not in result.merged.sources
    assert result.table("hota_pairs")["dataset"].n_unique() == 2
    assert "2 of the 4 data sets" in result.explain()["notices"][0]


def test_sampled_details_keep_only_the_tables_of_some_values_of_a_dataset_column():
    truth, tracks = (
        pl.concat(rows.with_columns(dataset=pl.lit(f"{run:03}")) for run in range(250))
        for rows in (TRUTH, TRACKS_BY_KIND["swaps"])
    )
    sampled, whole = (assess_tracks({"a": truth, "b": tracks}, truth, details=each) for each in ("sample", True))
    assert sampled.summary() == whole.summary()
    assert set(sampled.table("hota_pairs")["dataset"]) == {f"{run:03}" for run in range(0, 250, 5)}
    assert "50 of the 250 data sets" in sampled.explain()["notices"][0]
    assert sampled.explain()["gap"]["parts"] == pytest.approx(whole.explain()["gap"]["parts"])


def test_missing_tables_and_unknown_trackers_are_errors():
    with pytest.raises(trackassess.InputError, match="details=True"):
        assess_tracks({"a": TRUTH}, details=False).explain()
    with pytest.raises(trackassess.SettingsError, match="no tracker 'c'"):
        assess_tracks({"a": TRUTH}).explain("a", "c")


def test_the_command_explains_a_stored_result(tmp_path):
    result = assess_tracks({"a": TRUTH, "b": TRACKS_BY_KIND["swaps"]}, out=tmp_path / "result")
    arguments = ["explain", str(tmp_path / "result"), "a", "b"]
    assert json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout) == result.explain("a", "b")
    output = CliRunner().invoke(app, arguments).stdout
    assert output.split("\n\n")[1].splitlines()[1].startswith("swaps")
    assert "#same-truth?dataset=data&truth=a&a=a&b=b" in output
