"""The figures of two trackers on one truth, and the labels that they share with the other views."""

import re

import polars as pl
import pytest

import trackassess
from tests.report.scenes import SETTINGS, make_random_scene, read_page_data, read_page_markup, unpack_json
from tests.support import concat_rows, make_object_rows
from trackassess.core.errors import SettingsError
from trackassess.presentation.style import shorten_labels
from trackassess.report import same_truth, write_report

TRUTH = make_object_rows("A", range(5000), x=lambda t: t)
TRACKS = {
    "whole": TRUTH.with_columns(y=4.0),
    "broken": concat_rows(
        make_object_rows("1", range(1234), x=lambda t: t, y=3),
        make_object_rows("2", range(1237, 5000), x=lambda t: t, y=6),
    ),
}


def get_trace(figure, role, tracker):
    (trace,) = (trace for trace in figure.data if (trace.meta, trace.legendgroup) == (role, tracker))
    return trace


def test_downsampling_keeps_the_ends_of_a_short_gap():
    plan, errors = trackassess.assess(TRUTH, TRACKS, SETTINGS, "rating").plot.same_truth("A", "whole", "broken")
    assert get_trace(errors, "reported", "broken").x == (0, 1233, None, 1237, 4999)
    assert get_trace(errors, "track start", "broken").text == ("1", "2")
    curve = get_trace(errors, "error", "broken")
    assert len(curve.x) < 600 and set(curve.y) == {3, None, 6}
    assert get_trace(plan, "track", "broken").x.count(None) == 1 and "1 step in 9" in plan.layout.title.text


def test_a_result_without_positions_shows_the_similarity(tmp_path):
    result = trackassess.assess(TRUTH, TRACKS, SETTINGS | {"standard": {"cutoff": 20}}, "hota", out=tmp_path)
    (errors,) = result.plot.same_truth("A", "whole", "broken")
    assert get_trace(errors, "reported", "broken").x == (0, 1233, None, 1237, 4999)
    assert set(get_trace(errors, "error", "whole").y) == {0.1}  # the similarity is 0.5 at the cutoff
    (entry,) = read_page_data(write_report(tmp_path))["sameTruth"]["truths"]
    assert [chart["title"] for chart in unpack_json(entry["charts"])] == ["Reporting track and error"]


def test_an_unknown_truth_is_an_error():
    with pytest.raises(SettingsError, match="has no truth 'B'"):
        trackassess.assess(TRUTH, TRACKS, SETTINGS, "rating").plot.same_truth("B", "whole", "broken")


def test_a_downsampled_page_has_the_truths_of_every_pair(tmp_path, monkeypatch):
    monkeypatch.setattr(same_truth, "MAX_TOTAL_ROWS", 1)
    result = trackassess.assess(*make_random_scene(3), SETTINGS, out=tmp_path)
    entries = read_page_data(write_report(tmp_path))["sameTruth"]["truths"]
    trackers = {entry["truth"]: set(dict(entry["descriptions"])) for entry in entries}
    for pair in (("t00", "t01"), ("t02", "t00"), ("t01", "t02")):
        truths = [part["truth"] for part in result.explain(*pair)["gap"]["truths"] if part["truth"]]
        assert truths and all(set(pair) <= trackers[truth] for truth in truths)


def test_the_page_has_the_linked_truths_when_hota_contradicts_the_rating(tmp_path):
    def make_rows(get_times):
        return concat_rows(*(make_object_rows(str(n), get_times(n), y=1000 * n) for n in range(20)))

    tracks = {"brief": make_rows(lambda n: range(2 + n)), "late": make_rows(lambda n: range(5 + 7 * (n > 11), 200))}
    settings = SETTINGS | {"verdict": {"by": "rating"}}
    result = trackassess.assess(make_rows(lambda n: range(200)), tracks, settings, out=tmp_path)
    assert result.summary()["verdict"]["conflict"]["kind"] == "hota"
    report = write_report(tmp_path)
    linked = set(re.findall(r"#same-truth\?dataset=[^&]*&amp;truth=(\d+)", read_page_markup(report)))
    assert linked and linked <= {entry["truth"] for entry in read_page_data(report)["sameTruth"]["truths"]}


@pytest.mark.parametrize("max_length", [16, 28])
def test_labels_are_distinct_wherever_the_names_differ(max_length):
    names = ["x" * 60, "x" * 61, *("x" * index + sign + "x" * (59 - index) for index in range(60) for sign in "ab")]
    assert len(set(shorten_labels(names, max_length).values())) == len(names)
    names = [f"kalman-filter-2027-gate-{gate}-noise-{noise}-with-smoothing" for gate in (9, 16) for noise in (1, 2)]
    labels = shorten_labels(names[:2], max_length).values()
    assert len(set(labels)) == 2 and all(len(label) <= max_length + 2 for label in labels)
    assert len(set(shorten_labels(names, max_length).values())) == 4


def test_the_id_labels_of_coincident_truths_are_on_different_sides():
    truth = concat_rows(
        *(
            make_object_rows(name, range(40), x=lambda t: 10 * t, y=lambda t, s=s: s * t)
            for name, s in (("A", 9), ("B", -9))
        )
    )
    tracks = truth.filter((pl.col("id") == "A") == (pl.col("time") < 20)).with_columns(id=pl.lit("7"))
    for figure in trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating").plot.case("track_swaps"):
        (labels,) = (trace for trace in figure.data if trace.meta == "label" and len(trace.x) == 2)
        assert labels.textposition == ("bottom center", "top center")


def test_residuals_about_north_are_not_split_at_360_degrees():
    truth = make_object_rows("A", range(100), x=lambda t: 10 * t - 500, y=5000)
    plots = trackassess.assess(truth, {"t": truth.with_columns(y=5003.0)}, SETTINGS, "rating").plot
    azimuths = plots.figure("errors_1_residuals_by_azimuth").data[1].x
    assert -6 < min(azimuths) < -5 and 5 < max(azimuths) < 6
