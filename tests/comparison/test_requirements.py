import math

import polars as pl
import pytest

from tests.comparison.scenes import (
    LANE,
    TIME,
    build_false_tracks,
    build_lanes,
    concat_datasets,
    delay_starts,
    summarize_scene,
)
from trackassess import SettingsError

DELAY_REQUIREMENT = {"metric": "establishment_delay", "at_most": 5, "share": 0.9}


def check_requirement(truth, tracks, requirement, **settings):
    return summarize_scene(truth, {"a": tracks}, requirements={"r": requirement}, **settings)["requirements"][0]


@pytest.mark.parametrize(("truths", "status"), [(28, "too little evidence"), (29, "pass")])
def test_it_takes_29_truths_to_show_90_percent(truths, status):
    truth = build_lanes(truths, 30)
    result = check_requirement(truth, delay_starts(truth, 5), DELAY_REQUIREMENT)
    assert (result["status"], result["value"], result["n"]) == (status, 1, truths)
    assert result["low"] == pytest.approx(0.05 ** (1 / truths), rel=1e-5)
    assert result["more_data"] == (1.1 if truths == 28 else None)


def test_an_omitted_truth_was_not_established():
    truth = build_lanes(40, 30)
    result = check_requirement(truth, truth.filter(LANE >= 10), DELAY_REQUIREMENT)
    assert (result["status"], result["value"]) == ("fail", 0.75)
    omitted = check_requirement(truth, truth.filter(LANE >= 10), {"metric": "omitted_tracks", "at_most": 50})
    assert (omitted["status"], omitted["value"]) == ("pass", 25)


@pytest.mark.parametrize(
    ("hours", "false_tracks", "status"),
    [(1, 0, "too little evidence"), (2, 0, "pass"), (2, 7, "too little evidence"), (2, 9, "fail")],
)
def test_the_false_track_rate_is_judged_by_poisson_bounds(hours, false_tracks, status):
    """With none seen the bound is 3.0; 7 and 9 are bounded below by 3.3 and 4.7."""
    truth = build_lanes(2, 60 * hours)
    tracks = pl.concat([truth, build_false_tracks(truth, false_tracks, 2)])
    truth, tracks = (frame.with_columns(pl.col("time") * 60) for frame in (truth, tracks))
    sensor = {"sigma": 10, "step_seconds": 60}
    result = check_requirement(truth, tracks, {"metric": "false_track_rate", "at_most": 2}, sensor=sensor)
    assert (result["status"], result["value"]) == (status, pytest.approx(false_tracks / hours))


def test_only_long_false_tracks_count_against_a_length():
    truth = build_lanes(20, 100)
    tracks = pl.concat([truth, build_false_tracks(truth, 2, 12), build_false_tracks(truth, 9, 3, "short")])
    result = check_requirement(truth, tracks, {"metric": "false_track_length", "at_most": 10, "per_hour": 1})
    assert (result["status"], result["value"]) == ("fail", pytest.approx(72))


def test_copies_of_one_recording_count_as_one():
    truths = concat_datasets([build_lanes(10, 20)] * 4)
    assert check_requirement(truths, truths, DELAY_REQUIREMENT)["status"] == "pass"
    copies = check_requirement(truths.with_columns(recording=pl.lit("monday")), truths, DELAY_REQUIREMENT)
    assert (copies["status"], copies["n"]) == ("too little evidence", 10)


def test_an_unmeasured_metric_does_not_pass():
    truth = build_lanes(40, 20)
    result = check_requirement(truth, truth, {"metric": "misclassified_segments", "at_most": 0, "share": 0.5})
    assert (result["status"], result["value"]) == ("too little evidence", None)
    assert "ambiguous_speed" in result["detail"]


@pytest.mark.parametrize(("limit", "status"), [(0.6, "pass"), (0.79, "too little evidence"), (0.97, "fail")])
@pytest.mark.parametrize("metric", ["MOTA", "siap_completeness"])
def test_a_standard_metric_is_judged_by_its_interval(metric, limit, status):
    """Six data sets in which 70, 80 or 90% of the rows are tracked."""
    truth = build_lanes(5, 20)
    tracks = concat_datasets([delay_starts(truth, steps) for steps in (2, 4, 6) * 2])
    requirements = {"metric": metric, "at_least": limit}
    result = check_requirement(concat_datasets([truth] * 6), tracks, requirements, metrics=["rating", "clear", "siap"])
    half_width = 2.5706 * (0.04 / 5 / 6) ** 0.5
    # A share's lower end is taken on the logit scale. MOTA is no share: it can be negative.
    low, more_data = (0.8 - half_width, 89) if metric == "MOTA" else (1 / (1 + math.exp(half_width / 0.16) / 4), 130)
    assert result["status"] == status
    assert [result[key] for key in ("low", "value", "high")] == pytest.approx([low, 0.8, 0.8 + half_width], abs=1e-4)
    assert result["more_data"] == (more_data if limit == 0.79 else None)


def test_requirements_on_the_rating_on_a_distance_and_with_no_interval():
    truth = build_lanes(40, 20)
    requirements = {
        "a": {"metric": "rating", "at_least": 0.5},
        "b": {"metric": "agreement", "at_least": 0.99},
        "c": {"metric": "motp", "at_most": 0.4},
        "d": {"metric": "motp", "at_most": 0.2},
        "e": {"metric": "ospa2", "at_most": 3},
    }
    tracks = {"t": truth.filter(TIME % 10 != 5).with_columns(x=pl.col("x") + 3)}
    result = summarize_scene(truth, tracks, requirements=requirements, metrics=["rating", "clear", "ospa2"])[
        "requirements"
    ]
    assert [each["status"] for each in result] == ["pass", "fail", "pass", "fail", "too little evidence"]
    assert result[0]["text"] == "rating at least 50%"
    assert result[2]["value"] == pytest.approx(0.9 * 0.3 + 0.1 * 2 * 0.4)  # a miss counts as twice the limit


def test_with_no_truth_a_requirement_on_the_rating_does_not_pass():
    result = check_requirement(
        build_lanes().clear(), build_false_tracks(build_lanes(), 2, 3), {"metric": "rating", "at_least": 0.1}
    )
    assert result["status"] == "too little evidence"


def test_a_requirement_can_name_its_trackers():
    truth = build_lanes(5, 10)
    result = summarize_scene(
        truth, {"new": truth, "old": truth}, requirements={"r": DELAY_REQUIREMENT | {"trackers": ["new"]}}
    )
    assert [each["tracker"] for each in result["requirements"]] == ["new"]


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        (DELAY_REQUIREMENT | {"share": 90}, "such as 0.9"),
        (DELAY_REQUIREMENT | {"share": 1}, "No amount of data"),
        (DELAY_REQUIREMENT | {"metric": "establishment"}, "Did you mean 'establishment_delay'"),
        (DELAY_REQUIREMENT | {"trackers": ["b"]}, "no tracker 'b'"),
        ({"metric": "overshoot", "at_most": 5}, "at_most and share"),
        (DELAY_REQUIREMENT | {"metric": "false_track_length"}, "at_most and per_hour"),
        (DELAY_REQUIREMENT | {"metric": "false_track_rate"}, "at_most alone"),
        ({"metric": "false_track_rate", "at_most": 0}, "no amount of data"),
        ({"metric": "false_track_rate", "at_least": 1}, "at_most alone"),
        ({"metric": "rating"}, "at_least or at_most alone"),
        ({"metric": "rating", "at_most": 0.5}, "takes at_least"),
        ({"metric": "rating", "at_least": 80}, "such as 0.8"),
        ({"metric": "mota", "at_least": 0.5}, "Add 'clear'"),
    ],
)
def test_a_requirement_that_cannot_be_checked_is_refused(requirement, message):
    with pytest.raises(SettingsError, match=message):
        check_requirement(build_lanes(2, 5), build_lanes(2, 5), requirement)


def test_a_requirement_on_a_rating_metric_needs_the_rating_family():
    with pytest.raises(SettingsError, match=r"needs establishment_delay\. Add 'rating'"):
        check_requirement(build_lanes(2, 5), build_lanes(2, 5), DELAY_REQUIREMENT, metrics=["clear"])


@pytest.mark.parametrize(
    "requirement",
    [{"metric": "mota", "at_least": 0.5}, {"metric": "motp", "at_most": 0.05}, {"metric": "assa", "at_least": 0.5}],
)
def test_a_requirement_on_a_standard_metric_is_the_same_without_the_rating(requirement):
    truth = build_lanes()
    alone, with_rating = (
        check_requirement(truth, delay_starts(truth, 5).with_columns(x=pl.col("x") + 3), requirement, metrics=metrics)
        for metrics in (["clear", "hota"], ["rating", "clear", "hota"])
    )
    assert alone["status"] == ("fail" if requirement["metric"] == "motp" else "pass")
    assert alone == with_rating
