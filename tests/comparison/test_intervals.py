import json
import random

import numpy as np
import polars as pl
import pytest
from scipy import stats

import trackassess
from benchmarks import calibration
from tests.comparison.scenes import (
    LANE,
    assess_scene,
    build_false_tracks,
    build_lanes,
    concat_datasets,
    delay_starts,
    generate_study,
    summarize_by_rating,
    summarize_scene,
)
from trackassess import gate
from trackassess.comparison.ratings import count_by_dataset, count_by_time, count_by_truth
from trackassess.comparison.resampling import build_units
from trackassess.presentation.terminal.summary import format_summary


def get_rating_difference(summary):
    a, b = (tracker["rating"]["mean"] for tracker in summary["trackers"].values())
    return a - b


def compute_half_width(replicates):
    parts = len(replicates)
    return stats.t.isf(0.025, parts - 1) * np.sqrt((parts - 1) * np.var(replicates))


def filter_study(frames, predicate):
    truth, tracks = frames
    return truth.filter(predicate), {name: frame.filter(predicate) for name, frame in tracks.items()}


def test_with_enough_data_sets_the_interval_equals_leaving_out_each():
    frames = generate_study(6, a=1, b=2)
    summary = summarize_scene(*frames)
    half_width = compute_half_width(
        [
            get_rating_difference(summarize_scene(*filter_study(frames, pl.col("dataset") != f"d{index}")))
            for index in range(6)
        ]
    )
    (comparison,) = summary["comparisons"]
    assert summary["verdict"]["resampled"] == "data sets"
    assert [comparison[key] for key in ("low", "difference", "high")] == pytest.approx(
        [
            get_rating_difference(summary) - half_width,
            get_rating_difference(summary),
            get_rating_difference(summary) + half_width,
        ],
        abs=1e-5,
    )


def test_with_one_data_set_the_interval_equals_leaving_out_each_truth():
    truth = build_lanes(16, 20)
    frames = truth, {"a": delay_starts(truth, 5, lane_count=3), "b": delay_starts(truth, 8, lane_count=9)}
    summary = summarize_by_rating(*frames)
    half_width = compute_half_width(
        [get_rating_difference(summarize_scene(*filter_study(frames, lane != LANE))) for lane in range(16)]
    )
    assert summary["comparisons"][0]["high"] == pytest.approx(get_rating_difference(summary) + half_width, abs=1e-5)
    assert "16 truths" in summary["verdict"]["basis"]


def test_the_parts_by_truth_and_by_time_add_up_to_the_whole():
    result = assess_scene(*generate_study(3, a=1, b=3))
    evidence, scheme, units = result.merged, result.scheme, build_units(result.merged, 0)
    whole = count_by_dataset(evidence, scheme)
    parts = count_by_truth(evidence, scheme, units)[0], count_by_time(evidence, scheme, units, whole)
    assert sum(part.sum(axis=0) for part in parts) == pytest.approx(whole.sum(axis=0))


@pytest.mark.parametrize("datasets", [1, 3, 6])
def test_a_tracker_against_itself_differs_by_exactly_0(datasets):
    truth, tracks = generate_study(datasets, a=2)
    summary = summarize_scene(truth, {"a": tracks["a"], "b": tracks["a"].reverse()})
    assert [summary["comparisons"][0][key] for key in ("low", "difference", "high")] == [0, 0, 0]
    assert summary["winner"] is None
    assert summary["verdict"]["sentence"].startswith(
        "Choose either of a and b: they cannot be separated by HOTA. a and b both have "
    )


@pytest.mark.parametrize("truths", [1, 2, 3])
def test_three_truths_or_fewer_give_no_winner(truths):
    truth = build_lanes(truths)
    summary = summarize_by_rating(truth, {"a": truth, "b": delay_starts(truth, 8)})
    assert summary["winner"] is None
    assert summary["comparisons"][0]["low"] <= 0


def test_a_perfect_rating_has_an_interval_below_1():
    truth = build_lanes()
    interval = summarize_scene(truth, {"a": truth})["trackers"]["a"]["intervals"]["rating"]
    assert 0.6 < interval["low"] < 0.95
    assert interval["high"] == pytest.approx(1)


@pytest.mark.parametrize(("false_tracks", "winner"), [(3, None), (30, "clean")])
def test_a_few_false_tracks_against_none_are_not_significant(false_tracks, winner):
    truth = build_lanes()
    cluttered = pl.concat([truth, build_false_tracks(truth, false_tracks, 3)])
    assert summarize_by_rating(truth, {"clean": truth, "cluttered": cluttered})["winner"] == winner


def test_copies_of_one_recording_do_not_narrow_the_interval():
    truth, tracks = generate_study(1, a=1, b=1.3)
    once = summarize_scene(truth, tracks)
    copies = summarize_scene(
        concat_datasets([truth] * 6).with_columns(recording=pl.lit("monday")),
        {name: concat_datasets([frame] * 6) for name, frame in tracks.items()},
    )
    assert copies["verdict"]["units"] == 1
    assert copies["comparisons"][0]["low"] == pytest.approx(once["comparisons"][0]["low"], abs=1e-3)


def test_the_order_of_merging_changes_nothing(tmp_path):
    frames = generate_study(4, a=1, b=2)
    first = pl.col("dataset").is_in(["d0", "d3"])
    assess_scene(*filter_study(frames, first), out=tmp_path / "x")
    assess_scene(*filter_study(frames, ~first), out=tmp_path / "y")
    whole = summarize_scene(*frames)
    for order in ("xy", "yx"):
        merged = trackassess.rate(*(tmp_path / name for name in order)).summary()
        for key in ("comparisons", "verdict", "robustness", "trackers"):
            assert merged[key] == whole[key]


def test_clutter_alone_is_judged_by_blocks_of_time():
    empty, span = build_lanes().clear(), {"start": 0, "end": 3599}
    hour = build_lanes(1, 3600)
    summary = summarize_scene(
        empty, {"few": build_false_tracks(hour, 8, 3), "many": build_false_tracks(hour, 90, 30)}, **span
    )
    assert summary["winner"] == "few"
    assert summary["comparisons"][0]["agreement"] is None
    json.dumps(summary, allow_nan=False)


@pytest.fixture(scope="module")
def pool():
    return calibration.JobPool(calibration.generate_independent_faults, 100)


@pytest.mark.parametrize("datasets", [1, 3, 10])
def test_coverage_and_false_winners(datasets, pool):
    """A small run of the calibration benchmark, so with wider limits."""
    summary = calibration.measure_calibration(pool, datasets, 80)
    for metric in ("conditional rating", "hota", "idf1", "assa"):
        assert summary["difference", metric] >= 0.88
        assert summary["value", metric] >= 0.88
    assert summary["winner", "hota"] <= 0.1
    assert summary["winner", "rating"] <= 0.1


@pytest.mark.parametrize("datasets", [1, 6])
def test_standard_metrics_get_intervals(datasets):
    truth, tracks = generate_study(datasets, a=1, b=4)
    summary = summarize_scene(truth, tracks | {"c": tracks["a"]}, metrics=["clear", "hota"])
    differences = {(each["b"], each["metric"]): each for each in summary["standard_comparisons"] if each["a"] == "a"}
    a, b = (summary["trackers"][name] for name in "ab")
    assert differences["b", "mota"]["difference"] == pytest.approx(a["standard"]["mota"] - b["standard"]["mota"])
    assert 0 < differences["b", "mota"]["low"] < differences["b", "mota"]["difference"]
    assert a["intervals"]["mota"]["low"] < a["standard"]["mota"] < a["intervals"]["mota"]["high"]
    assert {(each["low"], each["high"]) for (name, _), each in differences.items() if name == "c"} == {(0, 0)}
    assert a["intervals"]["hota"]["low"] < a["standard"]["hota"] < a["intervals"]["hota"]["high"]


def test_the_interval_on_a_total_is_students_with_a_margin_for_unobserved_events():
    summary = summarize_scene(*generate_study(6, a=9), metrics=["clear"])["trackers"]["a"]
    switches = [each["id_switches"] for each in summary["standard_by_dataset"].values()]
    half_width = 6 * stats.t.isf(0.025, 5) * stats.sem(switches)
    assert summary["intervals"]["id_switches"]["high"] == pytest.approx(
        sum(switches) + np.hypot(half_width, 3), rel=1e-4
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_minimal_data_give_finite_ordered_intervals(seed):
    generator = random.Random(seed)
    sizes = [
        (generator.choice([0, 1, 1, 2, 4]), generator.choice([1, 2, 12])) for _ in range(generator.choice([1, 1, 2, 5]))
    ]
    truths = [build_lanes(count or 1, steps) for count, steps in sizes]

    def draw_tracks():
        variants = (
            generator.choice([each, each, each.head(1), each.with_columns(y=-9e3), delay_starts(each, 2)])
            for each in truths
        )
        return concat_datasets(each if len(each) else build_lanes(1, 1) for each in variants).with_columns(confidence=1)

    tags = ["standard" if count else "fading" for count, _ in sizes]
    truth = concat_datasets(each.with_columns(tag=pl.lit(tag)) for each, tag in zip(truths, tags, strict=True))
    requirements = {"r": {"metric": "overshoot", "at_most": 1, "share": 0.5}}
    settings = {
        "requirements": requirements,
        "verdict": {"thresholds": [0, 2]},
        "metrics": ["rating", "clear", "hota"],
    }
    result = assess_scene(truth, {"a": draw_tracks(), "b": draw_tracks()}, **settings)
    summary = result.summary() | {"gate": gate.check(result, assess_scene(truth, {"old": draw_tracks()}))}
    json.dumps(summary, allow_nan=False)
    for each in summary["comparisons"] + summary["standard_comparisons"]:
        assert each["low"] <= each["difference"] <= each["high"]
    for tracker in summary["trackers"].values():
        interval = tracker["intervals"]["rating"]
        assert 0 <= interval["low"] <= tracker["rating"]["mean"] <= interval["high"] + 1e-12
    assert "\nVerdict: " in format_summary(summary)
