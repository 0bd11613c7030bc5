"""Manipulations that raise the rating without better tracking neither win nor hide a regression."""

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
    summarize_scene,
)
from trackassess import gate

TRUTH = build_lanes(40, 100)


def build_honest_tracks():
    """Late on every truth, off course and too fast on half of them, with ten long false tracks."""
    is_inaccurate = (LANE < 20).cast(pl.Float64)
    tracks = delay_starts(TRUTH, 4).with_columns(
        x=pl.col("x") + 25 * is_inaccurate, vx=pl.col("vx") + 6 * is_inaccurate, vy=6 * is_inaccurate
    )
    return pl.concat([tracks, build_false_tracks(TRUTH, 10, 20)])


def truncate_to_two_rows():
    return TRUTH.filter(TIME < 2)


def change_id_on_every_row():
    return TRUTH.filter(TIME < 99).with_columns(id=pl.format("{}-{}", "id", "time"))


def add_short_duplicates():
    """Exact pairs of rows, on truths that already miss their criteria for duplicates."""
    copies = TRUTH.filter(LANE < 2, TIME >= 10).with_columns(id=pl.format("{}-{}", "id", TIME // 2))
    return pl.concat([build_honest_tracks(), copies])


def add_short_false_tracks():
    return pl.concat([build_honest_tracks(), build_false_tracks(TRUTH, 60, 1, "short")])


def drop_inaccurate_tracks():
    return build_honest_tracks().filter(~LANE.is_between(0, 19))


def withhold_bad_velocities():
    return build_honest_tracks().with_columns(pl.when(pl.col("vy") == 0).then(pl.col("vx", "vy")))


def split_false_tracks():
    """The same rows, under a new id every few steps."""
    return build_honest_tracks().with_columns(
        id=pl.when(LANE < 0).then(pl.format("{}-{}", "id", TIME // 4)).otherwise("id")
    )


def drop_all_rows():
    return TRUTH.clear()


INFLATING_MANIPULATIONS = [truncate_to_two_rows, add_short_duplicates, add_short_false_tracks]
MANIPULATIONS = [*INFLATING_MANIPULATIONS, change_id_on_every_row, drop_inaccurate_tracks, drop_all_rows]
FAMILIES = ("rating", "hota")


@pytest.fixture(scope="module")
def baseline():
    return assess_scene(TRUTH, {"ours": build_honest_tracks()}, FAMILIES)


@pytest.mark.parametrize("manipulate", INFLATING_MANIPULATIONS)
def test_a_manipulation_that_raises_the_rating_does_not_win(manipulate):
    summary = summarize_scene(TRUTH, {"altered": manipulate(), "honest": build_honest_tracks()})
    assert summary["comparisons"][0]["low"] > 0
    assert summary["verdict"]["leader"] == "honest"
    assert summary["verdict"]["advice"].startswith("altered has the highest rating")


@pytest.mark.parametrize("manipulate", MANIPULATIONS)
def test_no_manipulation_wins_or_passes_with_many_data_sets(manipulate):
    truth, tracks = (
        concat_datasets([TRUTH] * 5),
        {"altered": concat_datasets([manipulate()] * 5), "honest": concat_datasets([build_honest_tracks()] * 5)},
    )
    assert summarize_scene(truth, tracks)["winner"] == "honest"
    assert not gate.check(*(assess_scene(truth, {"ours": each}, FAMILIES) for each in tracks.values()))["passed"]


@pytest.mark.parametrize(
    "manipulate", [manipulate for manipulate in MANIPULATIONS if manipulate is not add_short_duplicates]
)
def test_no_manipulation_of_many_truths_passes_the_gate_on_one_data_set(manipulate, baseline):
    assert not gate.check(assess_scene(TRUTH, {"ours": manipulate()}, FAMILIES), baseline)["passed"]


@pytest.mark.parametrize("manipulate", [truncate_to_two_rows, change_id_on_every_row, drop_all_rows])
def test_a_tracker_below_min_agreement_fails_every_requirement(manipulate):
    requirements = {"false_tracks": {"metric": "false_track_rate", "at_most": 500}}
    assert summarize_scene(TRUTH, {"a": TRUTH}, requirements=requirements)["requirements"][0]["status"] == "pass"
    (check,) = summarize_scene(TRUTH, {"a": manipulate()}, requirements=requirements)["requirements"]
    assert check["status"] == "fail"
    assert "barely tracks" in check["detail"]


@pytest.mark.parametrize(("count", "rows"), [(0, 1), (10, 3), (12, 3)])
def test_fewer_false_rows_win_and_pass_the_gate(count, rows, baseline):
    better = pl.concat([build_honest_tracks().filter(LANE >= 0), build_false_tracks(TRUTH, count, rows)])
    assert summarize_scene(TRUTH, {"better": better, "honest": build_honest_tracks()})["winner"] == "better"
    assert gate.check(assess_scene(TRUTH, {"ours": better}), baseline)["passed"]


@pytest.mark.parametrize("manipulate", [add_short_false_tracks, add_short_duplicates])
def test_padding_raises_the_rating_but_not_a_requirement_on_it(manipulate):
    tracks = {"altered": manipulate(), "honest": build_honest_tracks()}
    summary = summarize_scene(TRUTH, tracks, requirements={"r": {"metric": "rating", "at_least": 0.3}})
    assert summary["trackers"]["altered"]["rating"]["mean"] > summary["trackers"]["honest"]["rating"]["mean"]
    assert summary["requirements"][0]["value"] <= summary["requirements"][1]["value"]


def test_padding_cannot_hide_a_regression(baseline):
    worse = build_honest_tracks().with_columns(x=pl.col("x") + 25 * LANE.is_between(20, 39))
    padded = assess_scene(TRUTH, {"ours": pl.concat([worse, build_false_tracks(TRUTH, 30, 1, "short")])}, FAMILIES)
    (check,) = gate.check(padded, baseline)["checks"]
    assert check["rating"]["high"] > 0
    assert check["status"] == "fail"


def test_padding_cannot_dilute_a_requirement():
    requirements = {"close": {"metric": "position_error", "at_most": 10, "share": 0.7}}
    plain, padded = summarize_scene(
        TRUTH, {"a": build_honest_tracks(), "b": add_short_duplicates()}, requirements=requirements
    )["requirements"]
    assert plain["value"] == padded["value"] == 0.5


def test_a_withheld_velocity_fails_a_requirement_on_speed():
    requirements = {"speed": {"metric": "speed_error", "at_most": 1, "share": 0.7}}
    (check,) = summarize_scene(TRUTH, {"a": withhold_bad_velocities()}, requirements=requirements)["requirements"]
    assert (check["value"], check["status"]) == (0.5, "fail")


def test_a_real_improvement_wins_and_passes_the_gate(baseline):
    better = pl.concat([TRUTH, build_false_tracks(TRUTH, 10, 3)])
    assert summarize_scene(TRUTH, {"better": better, "honest": build_honest_tracks()})["winner"] == "better"
    assert gate.check(assess_scene(TRUTH, {"ours": better}), baseline)["passed"]


@pytest.mark.parametrize("dataset_count", [1, 5])
@pytest.mark.parametrize("manipulate", [withhold_bad_velocities, split_false_tracks])
def test_a_manipulation_that_leaves_hota_equal_wins_neither_the_study_nor_a_regime(manipulate, dataset_count):
    truth, honest, inflated = (
        concat_datasets([frame] * dataset_count) for frame in (TRUTH, build_honest_tracks(), manipulate())
    )
    summary = summarize_scene(truth, {"a": inflated, "honest": honest}, metrics=[*FAMILIES, "context"])
    assert len(set(summary["verdict"]["score"]["values"].values())) == 1
    assert summary["comparisons"][0]["low"] > 0  # in the reported rating
    assert summary["winner"] != "a"
    bins = [each for axis in summary["regimes"].values() for each in axis["bins"]]
    # A false track counts in the HOTA of one truth's bin, so splitting it changes HOTA in some bins.
    tied_bins = [each for each in bins if each["trackers"]["a"]["score"] == each["trackers"]["honest"]["score"]]
    assert tied_bins
    assert "a" not in {each["winner"] for each in tied_bins}
    current, stored = (assess_scene(truth, {"ours": tracks}, FAMILIES) for tracks in (honest, inflated))
    assert gate.check(current, stored)["passed"]


@pytest.mark.parametrize("manipulate", [withhold_bad_velocities, split_false_tracks])
def test_a_manipulation_cannot_hide_worse_velocities_from_the_gate(manipulate, baseline):
    """The velocities of 15 more lanes are withheld, which costs nothing in the reported rating's shares."""
    tracks = manipulate().with_columns(pl.when(~LANE.is_between(20, 34)).then(pl.col("vx", "vy")))
    (check,) = gate.check(assess_scene(TRUTH, {"ours": tracks}, FAMILIES), baseline)["checks"]
    assert (check["hota"]["difference"], check["rating"]["difference"] > 0) == (0, True)
    assert check["status"] == "fail"
    assert "monotone rating" in check["message"]


def test_missing_rows_do_not_mask_velocities_in_a_tie():
    tracks = delay_starts(TRUTH, 50)
    assert summarize_scene(TRUTH, {"a": tracks.drop("vx", "vy"), "b": tracks})["winner"] == "b"
