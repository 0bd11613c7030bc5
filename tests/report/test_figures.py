"""The data of figures and tables, compared with the result and with worked values."""

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.report.scenes import SETTINGS, make_random_scene, make_swap_scene
from tests.support import concat_rows, make_object_rows
from trackassess.comparison.regimes import compute_curves
from trackassess.core.errors import SettingsError
from trackassess.presentation.curves import Curve, build_curve_traces
from trackassess.presentation.style import assign_trace_styles


@pytest.fixture(scope="module")
def result():
    settings = SETTINGS | {"verdict": {"thresholds": [0, 50, 70]}}
    return trackassess.assess(*make_random_scene(3), settings, "all")


def get_traces_by_role(figure, role):
    return [trace for trace in figure.data if trace.meta == role]


def get_column(table, title):
    index = [getattr(cell, "text", cell) for cell in table.header].index(title)
    return [row[index] for row in table.rows]


def test_every_figure_is_valid_plotly_with_units_on_its_axes(result):
    plots = result.plot
    assert len(set(plots.names)) == len(plots.names) and len(set(plots.table_names)) == len(plots.table_names)
    assert {"rating_against_time", "rating_against_density", "rating_against_threshold", "hota"} <= set(plots.names)
    for name in plots.names[::3]:
        layout = plots.figure(name).layout
        assert layout.xaxis.title.text.endswith(")"), name
        assert layout.yaxis.ticktext or layout.yaxis.title.text.endswith(")"), name


def test_the_ranking_shows_the_verdicts_intervals(result):
    trackers = result.summary()["trackers"]
    points = result.plot.ranking().data
    assert [point.name for point in points] == result.summary()["verdict"]["ranking"]
    assert [point.x[0] for point in points] == sorted((point.x[0] for point in points), reverse=True)
    for point in points:
        bounds = point.x[0] - point.error_x.arrayminus[0], point.x[0] + point.error_x.array[0]
        interval = trackers[point.name]["intervals"]["hota"]
        assert bounds == pytest.approx((100 * interval["low"], 100 * interval["high"]), abs=1e-3)


def test_points_lost_sum_to_100_minus_the_rating(result):
    table, bars = result.plot.table("losses"), result.plot.losses().data
    for row, (name, mean) in enumerate(result.ratings.select("tracker", "mean").iter_rows()):
        *lost, total = (cell.value for cell in get_column(table, name))
        assert [sum(lost), total, sum(bar.x[row] for bar in bars)] == pytest.approx([100 - 100 * mean] * 3, 1e-5)


def test_a_difference_is_negated_when_the_second_tracker_leads():
    truth, tracks = make_random_scene(4)
    result = trackassess.assess(truth, {"a": tracks["t03"], "b": tracks["t00"]}, SETTINGS, "rating")
    (pair,) = result.summary()["comparisons"]
    ((leader, _, lead, low, high, *_),) = result.plot.table("comparisons").rows
    assert leader.text == "b" and low.value < lead.value < high.value
    assert [low.value, high.value] == pytest.approx([-100 * pair["high"], -100 * pair["low"]])


def test_a_downsampled_distribution_is_exact_at_the_criteria():
    result = trackassess.assess(
        *make_random_scene(1, target_count=60, step_count=400),
        SETTINGS | {"criteria": {"position_error": {"goal": 5.6, "baseline": 6}}},
        "rating",
    )
    figure, rated = (
        result.plot.distribution("position_error"),
        result.summary()["trackers"]["t00"]["metrics"]["position_error"],
    )
    (curve,) = figure.data
    assert len(curve.x) < 310 < rated["n"] and "Thinned" in figure.layout.title.text
    assert [line.x0 for line in figure.layout.shapes] == [5.6, 6]
    heights = [curve.y[np.searchsorted(curve.x, at, "right") - 1] for at in (5.6, 6)]
    assert 0 < heights[0] < heights[1] < 100
    assert heights == pytest.approx([100 * rated["goal"], 100 * rated["baseline"]], 1e-5)


def test_a_swap_is_marked_at_its_position_and_time():
    truth, tracks = make_swap_scene()
    settings = {"sensor": {"sigma": 10, "coverage": {"range": [1100, 9000]}, "position": [0, -200]}}
    detections = make_object_rows("d", [20, 21], x=205, y=[1490, 90_000]).drop("id")
    plots = trackassess.assess(truth, {"t": tracks}, settings, "rating", detections=detections).plot
    assert plots.worst("track_swaps").select("id", "value").rows() == [("7", 1)]
    plan, range_time = plots.case("track_swaps")
    assert [(ring.x, ring.y) for ring in get_traces_by_role(plan, "event")] == [((203,), (1504,))]
    assert [(each.x, each.y) for each in get_traces_by_role(plan, "detection")] == [((205,), (1490,))]
    assert [line.x0 for line in range_time.layout.shapes if line.yref == "paper"] == [20]
    (links,) = get_traces_by_role(plan, "association")
    assert (links.x[:3], links.y[:3]) == ((3, 0, None), (1004, 1000, None))
    assert get_traces_by_role(range_time, "track")[0].y[20] == pytest.approx(np.hypot(203, 1704), abs=0.1)
    assert max(y for y in get_traces_by_role(plan, "coverage")[0].y if y is not None) == 8800


def test_single_value_metrics_list_the_longest_false_track_and_omitted_truth():
    truth, tracks = make_swap_scene()
    truth = concat_rows(truth, make_object_rows("short", range(3), x=-900), make_object_rows("long", range(9), x=-2000))
    plots = trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating").plot
    assert plots.worst("omitted_tracks").select("id", "value").rows() == [("long", 9), ("short", 3)]
    assert plots.worst("false_track_rate").select("id", "value").rows() == [("99", 12)]
    assert set(get_traces_by_role(plots.case("omitted_tracks", rank=2)[0], "truth")[0].x) == {-900}
    with pytest.raises(SettingsError, match="no case 3"):
        plots.case("omitted_tracks", rank=3)


def test_a_long_case_is_cropped_around_its_longest_gap():
    truth = make_object_rows("A", range(400), x=lambda t: 5 * t)
    tracks = make_object_rows("1", [t for t in range(400) if not (t == 30 or 300 <= t < 304)], x=lambda t: 5 * t)
    _, range_time = trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating").plot.case("missed_history")
    (track,) = get_traces_by_role(range_time, "track")
    assert len(track.x) < 70 and track.x[track.x.index(299) :][:3] == (299, None, 304)


def test_a_downsampled_scene_keeps_endpoints_and_gaps_and_has_a_note():
    truth = make_object_rows("A", range(20_000), x=lambda t: t / 2)
    tracks = truth.filter(~pl.col("time").is_between(5000, 6000))
    plan, _ = trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating").plot.scene()
    (truth_trace,), (track_trace,) = get_traces_by_role(plan, "truth"), get_traces_by_role(plan, "track")
    assert len(truth_trace.x) < 8000 and (truth_trace.x[0], truth_trace.x[-1]) == (0, 9999.5)
    assert (truth_trace.x.count(None), track_trace.x.count(None)) == (0, 1)
    assert "1 truth row in 3" in plan.layout.title.text


def test_dates_are_shown_in_utc():
    truth, tracks = (
        frame.with_columns(pl.from_epoch(pl.col("time").cast(int) + 1_700_000_000)) for frame in make_swap_scene()
    )
    _, range_time = trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating").plot.case("track_swaps")
    assert range_time.layout.shapes[0].x0 == "2023-11-14T22:13:40.000"


def test_row_shares_against_time_need_no_context():
    truth, tracks = make_swap_scene()
    plots = trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating").plot
    assert set(plots.against("time", "covered").data[0].y) == {50}
    assert plots.against("time", "stray").data[0].y == (0,) * 5 + (50,) * 12 + (0,) * 23


def test_an_unknown_name_raises_with_a_suggestion(result):
    with pytest.raises(SettingsError, match="Did you mean 'ranking'"):
        result.plot.figure("rankings")
    with pytest.raises(SettingsError, match="no tracker 'x'"):
        result.plot.scene("x")


def test_the_notebook_overview_escapes_names():
    truth, tracks = make_swap_scene()
    markup = trackassess.assess(truth, {"<b>x": tracks, "y": tracks.head(9)}, SETTINGS, "rating,hota")._repr_html_()
    assert "&lt;b&gt;x" in markup and "<b>x" not in markup and "<script" not in markup
    assert "Agreement" in markup and "HOTA" in markup


def test_curves_against_context_and_threshold_match_the_result(result):
    curves = compute_curves(result.merged, result.scheme, result.config, "time")
    expected = curves.filter(metric="rating", tracker="t01").drop_nulls("value")
    *_, line = (trace for trace in result.plot.against("time").data if trace.name == "t01")
    assert line.y == pytest.approx((100 * expected["value"]).to_list(), 1e-5)

    sweep = result.summary()["thresholds"]["t01"]
    (line,) = (trace for trace in result.plot.against("threshold").data if trace.name == "t01")
    assert line.y == pytest.approx([100 * point["rating"] for point in sweep["curve"]], 1e-5)
    assert line.x[np.argmax(line.marker.size)] == sweep["best"]


def test_a_scene_shows_a_stationary_target_and_a_track_of_one_row():
    truth, tracks = (
        concat_rows(make_object_rows("A", range(9), x=5, y=7)),
        concat_rows(make_object_rows("1", [4], x=900, y=800)),
    )
    plan, _ = trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating", details=True).plot.scene()
    dots = [(*trace.x, *trace.y) for trace in plan.data if trace.meta == "start" and trace.mode == "markers"]
    assert dots == [(5, 7), (900, 800)]


def test_a_band_breaks_where_its_interval_is_unknown_or_spans_the_whole_range():
    low, high = [0.1, 0.2, 0, 0.3, None], [0.6, 0.7, 1, 0.9, None]
    band, line = build_curve_traces(
        {"t": Curve([1, 2, 3, 4, 5], [0.5] * 5, low, high, [""] * 5)}, assign_trace_styles("t"), 100
    )
    assert (band["x"], band["y"]) == ([1, 2, 2, 1], [60, 70, 20, 10])
    assert line["error_y"]["array"] == [None, None, None, 40, None]
