"""Small scenes worked by hand. With sigma 1, d2 is the squared distance in metres."""

import math

import polars as pl
import pytest
from scipy.stats import chi2

import trackassess
from tests.support import concat_rows, make_object_rows
from trackassess.numerics.statistics import compute_chi_square_quantile

GATES = {"sensor": {"sigma": 1}, "association": {"associate": 4, "diverge": 16}}


def assess_rating(truth, tracks, **settings):
    return trackassess.assess(truth, {"a": tracks}, GATES | settings, ["rating"])


def get_samples(result, metric):
    return result.samples.filter(pl.col("metric") == metric)["value"].to_list()


def test_figure_2_a_track_diverges_from_one_truth_and_swaps_to_another():
    truth = concat_rows(make_object_rows("near", range(10), y=100), make_object_rows("far", range(10), y=112))
    result = assess_rating(
        truth, make_object_rows("1", range(10), y=[100, 101, 103, 104, 106, 108, 109, 111, 112, 112])
    )
    rows = result.associations
    assert rows["state"].to_list() == ["associated"] * 3 + ["divergent"] * 4 + ["associated"] * 3
    assert rows["truth"].to_list() == ["near"] * 7 + ["far"] * 3
    assert [get_samples(result, m) for m in ("track_swaps", "divergent_outbreaks", "divergence_length")] == [
        [1],
        [1],
        [4],
    ]
    assert result.events.select("event", "step", "track", "truth", "previous").rows() == [
        ("outbreak", 4, "1", "near", None),
        ("swap", 8, "1", "far", "near"),
    ]


def test_a_divergent_track_between_the_thresholds_is_unassociated():
    result = assess_rating(make_object_rows("T", range(5)), make_object_rows("1", range(5), x=[0, 5, 3, 5, 1]))
    states = ["associated", "divergent", "unassociated", "unassociated", "associated"]
    assert result.associations["state"].to_list() == states


def test_a_change_of_reporting_track_is_an_event_that_names_both():
    result = assess_rating(
        make_object_rows("T", range(1, 7)),
        concat_rows(make_object_rows("P", [1, 2, 3]), make_object_rows("Q", [4, 5, 6])),
    )
    assert result.events.drop("dataset", "tracker", "rows").rows() == [("association_change", 4, 4.0, "Q", "T", "P")]


def test_two_changes_need_only_two_tracks():
    result = assess_rating(
        make_object_rows("T", range(6)), concat_rows(make_object_rows("A", [0, 1, 4, 5]), make_object_rows("B", [2, 3]))
    )
    assert get_samples(result, "association_changes") == get_samples(result, "number_associated") == [2]


def test_an_exact_tie_goes_to_the_id_that_sorts_first():
    truth = concat_rows(make_object_rows("b", range(3), x=1), make_object_rows("a", range(3), x=-1))
    assert set(assess_rating(truth, make_object_rows("1", range(3))).associations["truth"]) == {"a"}


def test_an_aliased_range_rate_associates_and_stays_misclassified_after_its_truth_ends():
    sensor = {"sigma": {"range": 10, "azimuth": 1, "range_rate": 1}, "ambiguous_speed": 100}
    truth = concat_rows(
        make_object_rows("T", range(4), y=1000, vx=0, vy=10), make_object_rows("other", range(8), x=5000, vx=0, vy=0)
    )
    result = assess_rating(
        truth, make_object_rows("1", range(7), y=1000, vx=0, vy=[110, 10, 110, 110, 110, 110, 110]), sensor=sensor
    )
    assert result.associations["misclassified"].to_list() == [True, False, True, True, True, True, True]
    assert get_samples(result, "misclassified_segments") == [2]
    assert get_samples(result, "misclassified_length") == [6]
    assert get_samples(result, "overshoot") == []


def test_the_ambiguous_speed_may_change_by_scan():
    sensor = {"sigma": {"range": 10, "azimuth": 1, "range_rate": 1}}
    truth = make_object_rows("T", range(2), y=1000, vx=0, vy=10, ambiguous_speed=[100, 70])
    states = assess_rating(truth, make_object_rows("1", range(2), y=1000, vx=0, vy=80), sensor=sensor).associations[
        "state"
    ]
    assert states.to_list() == ["unassociated", "associated"]


def test_polar_tracks_are_compared_with_cartesian_truth():
    sensor = {"sigma": {"range": 10, "azimuth": 1}, "position": [100, 0]}
    truth = make_object_rows("T", range(3), x=100, y=1000, vx=0, vy=10)
    tracks = pl.DataFrame({"time": [0, 1, 2], "id": "1", "range": 1004.0, "azimuth": 359.5})
    result = assess_rating(truth, tracks.with_columns(range_rate=10.0, azimuth_rate=0.0), sensor=sensor)
    scale = math.sqrt(3 / 2)  # eq. 2 divides by one less than the rows
    for metric, error in (("range_error", 4), ("azimuth_error", 0.5), ("heading_error", 0.5), ("speed_error", 0)):
        assert get_samples(result, metric) == pytest.approx([error * scale], abs=1e-9)


def test_headings_either_side_of_north_differ_by_60():
    truth, tracks = (make_object_rows("1", range(2), speed=5, heading=heading) for heading in (30, -30))
    assert get_samples(assess_rating(truth, tracks), "heading_error") == pytest.approx([60 * math.sqrt(2)])


def test_height_counts_where_both_files_have_it():
    truth = make_object_rows("T", range(2), z=100)
    assert get_samples(assess_rating(truth, make_object_rows("1", range(2), z=101)), "position_error") == pytest.approx(
        [math.sqrt(2)]
    )
    assert get_samples(assess_rating(truth, make_object_rows("1", range(2))), "position_error") == [0]


def test_boxes_associate_by_overlap():
    def make_box_rows(name, left):
        return pl.DataFrame({"time": [0, 1, 2], "id": name, "left": left, "top": 0, "width": 30, "height": 40})

    result = trackassess.assess(
        make_box_rows("T", [0, 0, 0]), {"a": make_box_rows("1", [5, 15, 25])}, metrics=["rating"]
    )
    assert result.associations["state"].to_list() == ["associated", "associated", "divergent"]  # IoU 5/7, 1/3, 1/11
    assert get_samples(result, "position_error") == pytest.approx([math.hypot(5 / 50, 15 / 50)])
    assert result.summary()["criteria"]["position_error"]["goal"] == 0.05


def test_a_fading_truth_and_its_track_count_towards_nothing():
    truth = concat_rows(
        make_object_rows("T", range(9)), make_object_rows("F", range(6), x=50, tag=["standard"] * 5 + ["Fading"])
    )
    one, both = (
        assess_rating(truth, tracks).summary()["trackers"]["a"]
        for tracks in (
            make_object_rows("1", range(9)),
            concat_rows(make_object_rows("1", range(9)), make_object_rows("2", range(8), x=50)),
        )
    )
    assert (both["counts"]["omitted"], both["counts"]["false_tracks"]) == (0, 0)
    assert (one["rating"], one["metrics"]) == (both["rating"], both["metrics"])


def test_a_decoupled_truth_counts_unless_it_is_ignored():
    truth = concat_rows(make_object_rows("T", range(4)), make_object_rows("D", range(4), x=50, tag="decoupled"))
    for ignore, omitted in ((["fading"], 1), (["decoupled"], 0)):
        result = trackassess.assess(
            truth, {"a": make_object_rows("1", range(4))}, GATES | {"truth": {"ignore": ignore}}
        )
        assert result.summary()["trackers"]["a"]["counts"]["omitted"] == omitted


def test_rows_below_the_confidence_threshold_are_missed():
    association = GATES["association"] | {"min_confidence": 50}
    result = assess_rating(
        make_object_rows("T", range(5)),
        make_object_rows("1", range(5), confidence=[10, 50, 49, None, 90]),
        association=association,
    )
    assert get_samples(result, "establishment_delay") == [1]
    assert get_samples(result, "missed_history") == [25]
    assert result.summary()["trackers"]["a"]["dropped"] == {"below min_confidence": 2}


def test_a_reused_track_id_does_not_hide_a_false_track():
    tracks = make_object_rows("1", [0, 1, 2, 9, 10], x=[0, 0, 0, 70, 70])
    assert get_samples(assess_rating(make_object_rows("T", range(12)), tracks), "false_track_length") == [2]


def test_a_zero_delay_is_dropped_only_for_a_track_with_earlier_rows():
    truth = concat_rows(make_object_rows("A", range(6)), make_object_rows("B", range(3, 6), x=50))
    tracks = concat_rows(make_object_rows("1", range(6)), make_object_rows("2", range(6), x=50))
    assert assess_rating(truth, tracks).samples.filter(metric="establishment_delay")["id"].to_list() == ["A"]
    assert get_samples(assess_rating(truth, tracks, metrics={"drop_zero_delay": True}), "establishment_delay") == []


def test_scatter_is_the_residual_about_a_line_and_ignores_a_constant_offset():
    truth = make_object_rows("T", range(4), x=lambda t: 0.1 * t, y=[0.2, -0.2, -0.2, 0.2])
    tracks = make_object_rows("1", range(4), x=lambda t: 0.1 * t + 1, y=[0.3, -0.3, 0.3, -0.3])
    assert get_samples(assess_rating(truth, tracks, metrics={"error": "scatter"}), "position_error") == pytest.approx(
        [math.sqrt(4 * 0.3**2 / 3)]
    )


@pytest.mark.parametrize("dimension", [2, 3, 4])
def test_the_default_gate_is_the_chi_square_quantile(dimension):
    assert compute_chi_square_quantile(0.999, dimension) == pytest.approx(chi2.ppf(0.999, dimension), abs=1e-9)
