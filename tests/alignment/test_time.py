"""Alignment to steps: holes, reports between steps, the span and the coverage."""

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, make_object_rows
from trackassess import InputError, LimitError


def assess_rating(truth, tracks, sensor=None, **settings):
    config = {"sensor": {"sigma": 1, **(sensor or {})}, **settings}
    return trackassess.assess(truth, tracks if isinstance(tracks, dict) else {"a": tracks}, config, ["rating"])


def get_samples(result, metric):
    return result.samples.filter(pl.col("metric") == metric)["value"].to_list()


def get_counts(result):
    return result.summary()["trackers"]["a"]["counts"]


def get_step_count(result):
    return next(iter(result.summary()["datasets"].values()))["steps"]


def test_the_truth_is_interpolated_to_the_tracks_times():
    result = assess_rating(make_object_rows("T", [0, 10], x=[0, 100]), make_object_rows("1", [1, 2], x=[10, 20]))
    assert get_samples(result, "position_error") == pytest.approx([0])


def test_gaps_in_a_track_are_not_filled():
    assert get_samples(
        assess_rating(make_object_rows("T", range(1, 6)), make_object_rows("1", [1, 2, 5])), "missed_history"
    ) == [40]


def test_results_do_not_depend_on_the_time_origin():
    one, other = (
        assess_rating(
            make_object_rows("T", np.arange(6) * 0.1 + start),
            make_object_rows("1", np.array([1, 2, 4, 5]) * 0.1 + start),
        ).summary()
        for start in (0, 1.7e9)
    )
    assert one["trackers"] == other["trackers"]


@pytest.mark.parametrize("truth_period", [0.1, 1.0, 3.0])
def test_an_exact_track_from_a_drifting_antenna_has_no_error_and_misses_nothing(truth_period, both_forms):
    truth_times = np.arange(0, 300.01, truth_period)
    random_walk = np.cumsum(np.random.default_rng(0).normal(0, 200 * truth_period, len(truth_times)))
    times = 0.4 + np.cumsum(np.random.default_rng(1).uniform(0.8, 1.25, 400))
    times = times[times < 300]
    tracks = make_object_rows("1", times, x=np.interp(times, truth_times, random_walk).tolist())
    result = assess_rating(make_object_rows("T", truth_times, x=random_walk.tolist()), tracks)
    assert get_samples(result, "position_error") == pytest.approx([0], abs=1e-9)
    assert get_samples(result, "missed_history") == [0]
    assert get_counts(result)["stray"] == 0


def test_a_later_report_does_not_improve_an_earlier_step():
    result = assess_rating(
        make_object_rows("T", range(5)), make_object_rows("1", [0.5, 1.5, 2.5, 3.5], x=[50, 0, 0, 0])
    )
    assert get_samples(result, "establishment_delay") == [2]


def test_one_track_between_scans_adds_no_steps():
    truth = concat_rows(*(make_object_rows(name, range(20), x=100 * k) for k, name in enumerate("ABC")))
    tracks = concat_rows(
        make_object_rows("1", range(20)),
        make_object_rows("2", range(20), x=100),
        make_object_rows("3", [4.5, 5.5, 6.5], x=200),
    )
    result = assess_rating(truth, tracks)
    assert get_step_count(result) == 20
    assert get_counts(result)["covered"] == 43


def test_uneven_scans_are_the_steps():
    times = np.cumsum(np.random.default_rng(2).uniform(0.4, 1.6, 50))
    result = assess_rating(make_object_rows("T", times), make_object_rows("1", np.delete(times, 20)))
    assert (get_step_count(result), get_samples(result, "missed_history")) == (50, [2])


def test_an_interval_with_no_rows_is_a_pause_only_if_a_truth_spans_it():
    times = [0, 1, 2, 100, 101, 102]
    paused = assess_rating(make_object_rows("T", times), make_object_rows("1", times))
    assert (get_step_count(paused), get_samples(paused, "missed_history")) == (6, [0])
    assert (
        get_step_count(
            assess_rating(
                concat_rows(make_object_rows("A", times[:3]), make_object_rows("B", times[3:])),
                make_object_rows("1", times),
            )
        )
        == 103
    )


def test_a_short_hole_in_the_truth_holds_the_association_and_a_long_one_does_not():
    truth, tracks = (
        make_object_rows("T", [0, 1, 2, 6, 7, 8]),
        make_object_rows("1", range(9), x=[0, 0, 0, 3, 3, 3, 0, 0, 0]),
    )
    bridged = assess_rating(truth, tracks)
    assert (get_counts(bridged)["rows"], get_counts(bridged)["stray"], get_samples(bridged, "position_error")) == (
        6,
        0,
        [0],
    )
    unbridged = trackassess.assess(truth, {"a": tracks}, {"sensor": {"sigma": 1}, "truth": {"max_gap_seconds": 3}})
    assert get_counts(unbridged)["stray"] == 3


@pytest.mark.parametrize("lag", [0, 0.3])
def test_a_track_row_outside_the_span_is_reported_and_does_not_dilute_the_rate(lag):
    tracks = concat_rows(
        make_object_rows("1", np.arange(9) + lag),
        make_object_rows("false", np.arange(3) + lag, x=99),
        make_object_rows("outlier", [1e12]),
    )
    tracker = assess_rating(make_object_rows("T", range(10)), tracks).summary()["trackers"]["a"]
    assert tracker["metrics"]["false_track_rate"]["value"] == pytest.approx(360)
    assert tracker["uncounted"] == {"outside the data set's span": 1}


@pytest.mark.parametrize("lag", [0, 0.3])
def test_a_declared_start_and_end_set_the_duration(lag):
    truth, tracks = make_object_rows("T", range(10, 20)), make_object_rows("1", np.arange(10, 20) + lag)
    assert get_step_count(assess_rating(truth, tracks, start=0, end=59)) == 60
    clipped = assess_rating(truth, tracks, start=12, end=15)
    assert (get_step_count(clipped), get_counts(clipped)["rows"]) == (4, 4)
    assert clipped.summary()["truth"]["dropped"] == {"outside the data set's span": 6}


def test_an_outlying_truth_timestamp_is_refused_before_allocation():
    with pytest.raises(LimitError, match="timestamp is an outlier"):
        assess_rating(
            concat_rows(make_object_rows("T", range(9)), make_object_rows("outlier", [1.7e9])),
            make_object_rows("1", range(9)),
        )


def test_trackers_whose_periods_disagree_need_a_step_length():
    tracks = {"fast": make_object_rows("1", range(20)), "slow": make_object_rows("1", np.arange(0.5, 19, 2))}
    with pytest.raises(InputError, match=r"'fast' reports every 1 s and 'slow' every 2 s"):
        assess_rating(make_object_rows("T", range(20)), tracks)
    assert (
        assess_rating(make_object_rows("T", range(20)), tracks, {"step_seconds": 1}).summary()["trackers"]["slow"][
            "rows"
        ]["covered"]
        == 0.5
    )


@pytest.mark.parametrize(
    "coverage",
    [
        {"range": [10, 1000]},
        {"azimuth": [300, 60]},
        {"polygons": [[[-50, 50], [50, 50], [0, 500]]]},
        {"blanked": [[[1000, -9000], [9000, -9000], [9000, 9000], [1000, 9000]]]},
    ],
)
def test_nothing_outside_the_coverage_counts(coverage):
    truth = concat_rows(
        make_object_rows("in", range(5), y=100),
        make_object_rows("out", range(5), x=5000),
        make_object_rows("unseen", range(5), x=6000),
    )
    tracks = concat_rows(
        make_object_rows("1", range(5), y=100),
        make_object_rows("2", range(5), x=5000),
        make_object_rows("false", range(5), x=7000),
    )
    result = assess_rating(truth, tracks, {"coverage": coverage})
    assert [get_counts(result)[key] for key in ("truths", "omitted", "false_tracks", "stray")] == [1, 0, 0, 0]


def test_a_truth_that_crosses_the_coverage_gives_no_overshoot_and_keeps_its_zero_delay():
    crossing = make_object_rows("T", range(10), y=lambda t: 100 * t)
    result = assess_rating(
        concat_rows(crossing, make_object_rows("U", range(20), x=300)), crossing, {"coverage": {"range": [250, 650]}}
    )
    assert (get_samples(result, "overshoot"), get_samples(result, "establishment_delay")) == ([], [0])


def test_rows_with_equal_id_and_time_follow_the_repeat_policy():
    truth = make_object_rows("T", range(5))
    assert assess_rating(truth, concat_rows(truth, truth[2:4])).summary()["trackers"]["a"]["dropped"] == {
        "exact repeat": 2
    }
    conflicting = concat_rows(make_object_rows("7", range(5)), make_object_rows("7", [3], x=1))
    with pytest.raises(InputError, match=r'id 7 is at time 3 on rows \d+ and \d+.*repeats = "last"'):
        assess_rating(truth, conflicting)
    kept = trackassess.assess(truth, {"a": conflicting}, {"sensor": {"sigma": 1}, "tracks": {"repeats": "last"}})
    assert get_samples(kept, "position_error") == [0.5]
    with pytest.raises(InputError, match="placeholder id"):
        assess_rating(truth, make_object_rows("-1", [0, 0, 0], x=[1, 2, 3]))


def test_a_track_that_drifts_across_shared_scans_misses_nothing():
    truth = concat_rows(*(make_object_rows(name, range(40), x=100 * k) for k, name in enumerate("ABC")))
    drifting = make_object_rows("C", [0, 1, 2, 2.9, 4.1, 5.05, *range(6, 40)], x=200)
    result = assess_rating(truth, concat_rows(truth.filter(pl.col("id") != "C"), drifting))
    assert result.merged.jobs[0]["shared_scans"]
    assert (get_step_count(result), get_counts(result)["covered"]) == (40, 120)


def test_a_report_below_min_confidence_does_not_supersede_an_earlier_one():
    tracks = make_object_rows("1", np.arange(0.3, 9, 0.5), confidence=[0.9, 0.1] * 9)
    settings = {"sensor": {"step_seconds": 1}, "association": {"min_confidence": 0.5}}
    thresholded, filtered = (
        assess_rating(make_object_rows("T", range(10)), rows, **settings) for rows in (tracks, tracks[::2])
    )
    assert get_counts(thresholded) == get_counts(filtered)
    assert get_counts(thresholded)["covered"] == 9
