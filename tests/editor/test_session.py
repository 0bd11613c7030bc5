"""The session without a page: what it opens, what it refuses, and that its rating is that of `assess`."""

from pathlib import Path

import polars as pl
import pytest

import trackassess
from tests.editor.support import make_eastward_path
from tests.support import concat_rows, get_external_path
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.editor.messages import ClickRequest, EditRequest, ViewState

WHOLE_VIEW = {"time": 20, "start": -1, "end": 41, "bounds": (-1e4, 1e4, -1e4, 1e4)}


def apply_action(session, action, *ids, layer="truth", **fields):
    selection = [{"layer": layer, "id": each} for each in ids]
    return session.apply_edit(
        EditRequest(revision=session.workbench.revision, action=action, selection=selection, **fields)
    )


def wait_for_status(session):
    session.wait()
    return session.get_status()


def make_points(*points):
    return [{"time": 0, "x": x, "y": y} for x, y in points]


def assert_rated_as_assess_rates(session, tracks):
    actual = wait_for_status(session).rating.trackers[0]
    truth, settings = session.close()
    (expected,) = trackassess.assess(truth, [tracks], settings, "rating").summary()["trackers"].values()
    assert actual.mean == pytest.approx(expected["rating"]["mean"])
    assert actual.agreement == pytest.approx(expected["rows"]["agreement"])
    assert actual.false_tracks == expected["counts"]["false_tracks"]


@pytest.mark.parametrize(
    "columns",
    [
        {"range": (pl.col("x") ** 2 + pl.col("y") ** 2).sqrt(), "azimuth": pl.arctan2("x", "y").degrees()},
        {"lat": 50 + pl.col("y") / 111_000, "lon": 4 + pl.col("x") / 71_700},
        {"left": pl.col("x"), "top": pl.col("y"), "width": 40, "height": 60},
        {"x": "x", "y": "y", "time": pl.from_epoch(pl.col("time").cast(int) + 1_700_000_000)},
    ],
    ids=["polar", "geodetic", "boxes", "dated"],
)
def test_other_coordinates_are_drawn_edited_and_rated_as_assess_rates_them(scene, make_session, columns):
    for name in ("truth.csv", "radar.csv"):
        pl.read_csv(name).with_columns(**columns).select(*{"time", "id", *columns}).write_csv(name)
    session = make_session()
    start, end = session.recording.span
    west, east, south, north = bounds = session.recording.bounds
    apply_action(session, "delete", "a")  # which moves the middle of the truth
    apply_action(session, "copy", "3", layer="tracks:radar")
    middle = (west + east) / 2
    apply_action(session, "blank", points=make_points((west, south), (middle, south), (middle, north), (west, north)))
    session.wait()
    figures = session.render_figures(ViewState(time=start + 20, start=start, end=end, bounds=bounds))
    for view in ("plan", "range"):
        assert {"truth", "track", "association", "now"} <= {trace["meta"] for trace in getattr(figures, view)["data"]}
    assert_rated_as_assess_rates(session, "radar.csv")


def test_the_airport_is_rated_as_assess_rates_it(make_session):
    truth, radar = (str(get_external_path(f"real/airport/{name}.csv")) for name in ("truth", "radar"))
    session = make_session(truth, [radar], sensor={"sigma": 10})
    before = wait_for_status(session)
    assert [queue.item_count for queue in before.queues] == [0, 515, 300]
    assert "draw the coverage" in before.rating.notes[0]
    apply_action(session, "coverage", points=make_points((-1000, -1800), (2300, -1800), (2300, 1500), (-1000, 1500)))
    apply_action(session, "review", item=before.queues[1].items[0].key, verdict="accept")
    assert session.workbench.get_rows("radar-1715").height == pl.read_csv(radar).filter(id=1715).height
    assert_rated_as_assess_rates(session, radar)


def test_a_verdict_copies_only_the_false_segment_of_a_reused_number(make_session):
    concat_rows(make_eastward_path("1", range(11), 103), make_eastward_path("1", range(25, 31), 700)).write_csv(
        "radar.csv"
    )
    session = make_session()
    (item,) = wait_for_status(session).queues[1].items
    assert item.detail == "6 of 17 rows, moves 100 m" and item.is_segment
    apply_action(session, "review", item=item.key, verdict="accept")
    assert session.workbench.get_rows("radar-1")["time"].to_list() == list(range(25, 31))


def test_truth_alone_can_be_edited_and_an_empty_one_filled(make_session):
    truth_only = make_session(tracks=[], sensor={})
    assert apply_action(truth_only, "split", "a", time=5.4).message.startswith("Split a")
    assert truth_only.workbench.get_rows("a").height == 5 and not wait_for_status(truth_only).rating.trackers

    Path("empty.csv").write_text("time,id,x,y\n")
    empty = make_session("empty.csv")
    assert wait_for_status(empty).queues[1].item_count == 5
    assert not empty.find_hits(ClickRequest(**WHOLE_VIEW, view="plan", position=(0, 900), pixel_size=(1, 1)))
    apply_action(empty, "copy", "1", "2", layer="tracks:radar")
    assert wait_for_status(empty).queues[1].item_count == 3


def test_all_layers_can_be_hidden(make_session):
    hidden = ["truth", "tracks:radar", "detections"]
    figures = make_session(detections="plots.csv").render_figures(ViewState(**WHOLE_VIEW, hidden=hidden))
    assert [trace["meta"] for trace in figures.plan["data"]] == ["sensor"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output_path": Path("truth.csv")}, "is an input"),
        ({"output_path": Path("plots.csv"), "detections": "plots.csv"}, "is an input"),
        ({"output_path": Path("plots.csv")}, "exists"),
        ({"sensor": {}}, "sigma"),
    ],
)
def test_what_would_fail_later_is_refused_at_the_start(make_session, options, cause):
    with pytest.raises(AssessError, match=cause):
        make_session(**options)


def test_an_output_changed_by_hand_is_kept_and_the_status_reports_it(make_session, scene):
    session = make_session()
    apply_action(session, "delete", "a")
    session.wait()
    (scene / "truth-edited.csv").write_text("mine")
    apply_action(session, "delete", "b")
    assert "safe in the log" in wait_for_status(session).write_error
    assert (scene / "truth-edited.csv").read_text() == "mine"


def test_a_verdict_is_checked_against_the_queue_that_follows_the_previous_edit(make_session):
    make_eastward_path("9", range(10, 31), 402).write_csv("lidar.csv")
    session = make_session(tracks=["radar.csv", "lidar.csv"])
    first, second = wait_for_status(session).queues[1].items[:2]
    apply_action(session, "review", item=first.key, verdict="accept")
    with pytest.raises(AssessError, match="no longer"):
        apply_action(session, "review", item=second.key, verdict="accept")


def test_a_copy_does_not_take_the_id_of_a_deleted_copy(make_session):
    session = make_session()
    apply_action(session, "copy", "3", layer="tracks:radar")
    apply_action(session, "delete", "radar-3")
    assert apply_action(session, "copy", "3", layer="tracks:radar").selection[0].id == "radar-3-2"


def test_a_log_with_a_reused_id_and_a_polygon_with_no_area_still_replays(make_session):
    first = make_session(tracks=())
    first.workbench.do({"op": "split", "id": "a", "time": 10})
    first.close()
    with first.workbench.log.open("a") as log:
        log.write(
            '{"do": [{"op": "delete", "id": "1"}, {"op": "reviewed", "key": "omitted/1"}]}\n'
            '{"do": [{"op": "split", "new_id": "1", "id": "b", "time": 10.0}]}\n'
            '{"do": [{"op": "coverage", "coverage": {"blanked": [[[0, 0], [1, 1], [2, 2]]]}}]}\n'
        )
    workbench = make_session(tracks=()).workbench
    assert workbench.get_rows("1")["time"].to_list() == list(range(10, 16)) and not workbench.reviewed
    assert workbench.coverage.blanked == [[(0, 0), (1, 1), (2, 2)]]
    with pytest.raises(AssessError, match="no area"):
        workbench.do({"op": "coverage", "coverage": {"polygons": [[[0, 0], [1, 0], [2, 0]]]}})


@pytest.mark.parametrize(
    "polygon",
    [
        [[0, 0], [5, 0], [9, 0]],
        [[0.1, 0.3], [0.2, 0.6], [0.7, 2.1]],
        [[0, 0], [5, 0], [5, 5], [5, 0]],
        [[1, 1]] * 3,
    ],
)
def test_settings_refuse_a_polygon_with_no_area(polygon):
    for sensor in (
        {"coverage": {"polygons": [polygon]}},
        {"coverage": {"blanked": [polygon]}},
        {"clutter_areas": [polygon]},
    ):
        with pytest.raises(AssessError, match="no area"):
            load_config({"sensor": sensor})


def test_settings_accept_a_bow_tie_whose_signed_area_is_zero():
    assert load_config({"sensor": {"clutter_areas": [[[0, 0], [2, 2], [0, 2], [2, 0]]]}}).sensor.clutter_areas


def test_a_point_cannot_be_resized(make_session):
    session = make_session(tracks=())
    with pytest.raises(AssessError, match="Only a box"):
        apply_action(session, "drag", "a", drag={"handle": "se", "offset": (5, 5)})
    with pytest.raises(AssessError, match="only to image boxes"):
        session.workbench.do({"op": "move", "id": "a", "time": 0, "x": 0, "y": 0, "width": 5})
    assert session.workbench.revision == 0
