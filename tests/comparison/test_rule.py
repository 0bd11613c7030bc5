"""The decision rule on generated scenes: which tracker wins, and whether the gate agrees."""

import json

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.comparison.scenes import (
    LANE,
    SETTINGS,
    TIME,
    assess_scene,
    build_false_tracks,
    build_lanes,
    concat_datasets,
    delay_starts,
    generate_study,
    summarize_scene,
)
from trackassess import SettingsError, gate
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.presentation.terminal.summary import format_summary

TRUTH = wandering_truth(12, 120, seed=1, life=25)
FAMILIES = ("rating", "hota")


def add_noise(sigma, seed=0, tracks=TRUTH):
    offsets = np.random.default_rng(seed).normal(0, sigma, (2, tracks.height))
    return tracks.with_columns(x=pl.col("x") + offsets[0], y=pl.col("y") + offsets[1])


def add_bias(tracks, metres):
    return tracks.with_columns(x=pl.col("x") + metres)


def add_false_tracks(tracks, count, row_count):
    tracks = tracks.with_columns(pl.col("id").cast(pl.String))
    return pl.concat([tracks, build_false_tracks(tracks, count, row_count, f"false{row_count}-")])


# Each returns the better and the worse tracker.
CASES = {
    "blips": lambda: (
        add_false_tracks(add_noise(3), 6, 1),
        add_noise(13, 1).with_columns(-pl.col("vx", "vy")),
    ),
    "velocities": lambda: (add_noise(5), add_noise(5).drop("vx", "vy")),
    "lose10": lambda: (add_noise(5), add_noise(5).filter(pl.col("id") % 10 != 1)),
    "saturated": lambda: (add_bias(add_noise(3), 22), add_bias(add_noise(3, 1), 30)),
    "noise3x": lambda: (add_noise(2), add_noise(6, 1)),
    "latency": lambda: (
        add_noise(3),
        add_noise(3, 1).with_columns(x=pl.col("x") - pl.col("vx"), y=pl.col("y") - pl.col("vy")),
    ),
    "ghosts2030": lambda: (
        add_false_tracks(add_noise(3), 5, 20),
        add_false_tracks(add_false_tracks(add_noise(3), 5, 20), 300, 1),
    ),
}


def check_gate(truth, current, baseline, metrics=FAMILIES, **settings):
    results = (assess_scene(truth, {"ours": tracks}, metrics, **settings) for tracks in (current, baseline))
    return gate.check(*results)["checks"][0]


@pytest.mark.parametrize("case", CASES)
def test_the_better_tracker_wins_and_only_the_worse_fails_the_gate(case):
    good, bad = CASES[case]()
    result = summarize_scene(TRUTH, {"good": good, "bad": bad})
    assert (result["winner"], result["verdict"]["by"]) == ("good", "hota")
    assert result["verdict"]["worse"] == {"bad": "rating" if case == "velocities" else "hota"}
    assert result["verdict"]["sentence"].startswith("Choose good: bad is surely worse. It beats bad with ")
    assert check_gate(TRUTH, bad, good)["status"] == "fail"
    assert check_gate(TRUTH, good, bad)["status"] == "pass"


def test_one_tracker_is_described_by_hota_and_coverage():
    truth = build_lanes()
    result = summarize_scene(truth, {"brief": truth.filter(TIME < 10)}, metrics=FAMILIES)
    assert result["trackers"]["brief"]["rating"]["mean"] > 0.9
    assert result["verdict"]["sentence"].startswith("brief has HOTA 20.0% (95% interval ")
    assert result["verdict"]["sentence"].endswith("and covers 20.0% of the truth.")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "hota"),
        ({"weights": {"error": 5}}, "rating"),
        ({"criteria": {"overshoot": {"goal": 1}}}, "rating"),
        ({"weights": {"error": 5}, "verdict": {"by": "IDF1"}}, "idf1"),
    ],
)
def test_the_settings_select_the_deciding_score(settings, expected):
    truth = build_lanes()
    result = summarize_scene(truth, {"a": truth, "b": delay_starts(truth, 8)}, **settings)
    assert (result["verdict"]["by"], result["winner"]) == (expected, "a")


def test_a_score_of_which_lower_is_better_ranks_in_that_direction():
    tracks = {"complete": add_noise(6), "exact": add_noise(2).filter(TIME < 60)}
    assert summarize_scene(TRUTH, tracks)["verdict"]["ranking"] == ["complete", "exact"]
    assert summarize_scene(TRUTH, tracks, verdict={"by": "motp"})["winner"] == "exact"
    assert check_gate(TRUTH, *tracks.values(), verdict={"by": "motp"})["status"] == "fail"


def test_an_unknown_or_unmeasured_score_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="hota"):
        summarize_scene(TRUTH, {"a": TRUTH}, verdict={"by": "hoda"})
    assess_scene(TRUTH, {"a": TRUTH}, out=tmp_path / "stored")
    with pytest.raises(SettingsError, match="only these scores"):
        trackassess.rate(tmp_path / "stored", config={"verdict": {"by": "mota"}})


def test_a_higher_rating_with_a_worse_hota_is_a_conflict_that_fails_the_gate_both_ways():
    truth, settings = build_lanes(), {"verdict": {"by": "rating"}}
    brief, complete = truth.filter(TIME < 10), delay_starts(truth, 8)
    result = summarize_scene(truth, {"brief": brief, "complete": complete}, **settings)
    assert (result["winner"], result["verdict"]["outcome"]) == (None, "conflict")
    assert "brief has the better rating" in result["verdict"]["sentence"]
    assert "complete is better by HOTA 84.0% against 20.0%" in result["verdict"]["sentence"]
    for pair in ((brief, complete), (complete, brief)):
        check = check_gate(truth, *pair, **settings)
        assert (check["status"], "Conflict" in check["message"]) == ("fail", True)


def test_the_rating_breaks_no_tie_for_the_tracker_with_the_lower_hota():
    truth = build_lanes()
    tracks = {"with_velocity": delay_starts(truth, 1, lane_count=1), "without": truth.drop("vx", "vy")}
    result = summarize_scene(truth, tracks)
    assert result["comparisons"][0]["low"] > 0
    assert result["verdict"]["outcome"] == "inseparable"


def test_the_sentence_names_the_tied_and_the_worse_trackers():
    result = summarize_scene(TRUTH, {"a": add_noise(3), "b": add_noise(3, 1), "c": add_noise(9)})
    verdict = result["verdict"]
    assert {verdict["leader"], *verdict["tied"]} == {"a", "b"}
    assert " cannot be separated by HOTA" in verdict["sentence"]
    assert verdict["headline"].endswith(f"c is surely worse than {verdict['leader']}.")
    assert f"{verdict['leader']} beats c with HOTA" in verdict["sentence"]


def test_one_id_switch_is_one_observation_though_it_lowers_every_time_block():
    truth = build_lanes(20, 200)
    switched = truth.with_columns(id=pl.when((LANE == 0) & (TIME >= 100)).then(pl.lit("new")).otherwise("id"))
    result = summarize_scene(truth, {"a": truth, "b": switched}, metrics=["hota", "identity"])
    differences = {each["metric"]: each for each in result["standard_comparisons"]}
    assert all(differences[name]["low"] < 0 < differences[name]["difference"] for name in ("hota", "idf1", "assa"))


@pytest.mark.parametrize(("lost_count", "expected"), [(3, None), (8, "all")])
def test_lost_tracks_count_even_if_one_is_far_longer_than_the_rest(lost_count, expected):
    truth = build_lanes(40, 200).filter((LANE % 20 == 0) | (TIME // 5 == LANE))
    assert (
        summarize_scene(truth, {"all": truth, "fewer": truth.filter(lost_count <= LANE)}, metrics=["hota"])["winner"]
        == expected
    )


def test_the_counts_by_truth_add_up_to_the_counts_by_time():
    result = assess_scene(*generate_study(2, a=4), metrics=["clear", "identity", "hota"])
    by_truth, by_time = result.table("standard_truths"), result.table("standard_blocks")
    for column in by_truth.drop("dataset", "tracker", "id").columns:
        assert by_truth[column].to_numpy().sum(axis=0) == pytest.approx(by_time[column].to_numpy().sum(axis=0))


def test_robustness_names_the_data_set_that_a_lead_in_hota_rests_on():
    truth = build_lanes(10, 30)
    tracks = {
        "a": concat_datasets([delay_starts(truth, 2), delay_starts(truth, 2), truth]),
        "b": concat_datasets([truth, truth, delay_starts(truth, 12)]),
    }
    robustness = summarize_scene(concat_datasets([truth] * 3), tracks)["robustness"]
    assert (robustness["by"], robustness["overturned_without"], robustness["weights"]) == (
        "hota",
        ["d2"],
        None,
    )


def write_sequences(directory, names):
    truth = wandering_truth(6, 60, seed=2, life=30)
    files = {"gt": truth, "a": faulty_tracks(truth, 1, faults=2), "b": faulty_tracks(truth, 2, faults=4)}
    for role, frame in files.items():
        (directory / role).mkdir(parents=True)
        constants = {"width": 80, "height": 160, "confidence": 1, "class": 1, "visibility": 1}
        boxes = frame.select(TIME.cast(pl.Int64) + 1, "id", "x", "y", **constants)
        for name in names:
            boxes.write_csv(directory / role / f"{name}.txt", include_header=False)
    truth_path, *paths = (str(directory / role / "{dataset}.txt") for role in files)
    tracks, settings = dict(zip("ab", paths, strict=True)), {"sensor": {"frame_rate": 25}}
    return trackassess.assess(truth_path, tracks, settings, FAMILIES, "mot17").summary()


def test_a_repeated_video_is_one_recording(tmp_path):
    once = write_sequences(tmp_path / "once", ["02-DPM"])
    repeated = write_sequences(tmp_path / "repeated", ["02-DPM", "02-FRCNN", "02-SDP"])
    assert repeated["verdict"]["units"] == 1
    for key in ("low", "high"):
        assert repeated["standard_comparisons"][0][key] == pytest.approx(once["standard_comparisons"][0][key])


def test_monte_carlo_runs_on_one_truth_are_separate_recordings():
    tracks = concat_datasets(add_noise(3, seed) for seed in range(5))
    assert summarize_scene(concat_datasets([TRUTH] * 5), {"a": tracks})["verdict"]["units"] == 5


def test_there_is_no_rating_with_no_truth_inside_the_coverage():
    sensor = SETTINGS["sensor"] | {"coverage": {"range": [9e5, 1e6]}}
    result = summarize_scene(TRUTH, {"a": TRUTH, "b": add_noise(3)}, sensor=sensor)
    assert result["trackers"]["a"]["rating"] is None
    assert "coverage" in result["trackers"]["a"]["rating_reason"]
    assert (result["winner"], result["verdict"]["outcome"]) == (None, "undecided")
    json.dumps(result, allow_nan=False)
    assert "100" not in format_summary(result)


def test_the_screen_ranks_by_the_deciding_score():
    truth = build_lanes()
    screen = format_summary(
        summarize_scene(truth, {"brief": truth.filter(TIME < 10), "complete": delay_starts(truth, 8)})
    )
    ranking = screen.split("\n\n")[2].splitlines()
    assert [line.split()[:2] for line in ranking[1:3]] == [["complete", "84.0%"], ["brief", "20.0%"]]


def test_a_baseline_with_no_hota_is_compared_by_agreement_and_says_so():
    truth = build_lanes()
    current = assess_scene(truth, {"ours": truth.filter(TIME < 10)}, FAMILIES)
    (check,) = gate.check(current, assess_scene(truth, {"ours": delay_starts(truth, 8)}, ["rating"]))["checks"]
    assert (check["status"], check["by"]) == ("fail", "agreement")
    assert "has no HOTA" in check["message"]
