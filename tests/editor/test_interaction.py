"""The legend, tooltips, labels, search, dragging, units and review history, in one shared Chromium page."""

from itertools import combinations
from pathlib import Path

import polars as pl
import pytest

from tests.browser import open_page
from tests.editor.support import MARKUP_ID, EditorDriver, make_eastward_path, run_thread_server
from tests.support import concat_rows
from trackassess.truth.workbench import Workbench

GET_RECTANGLES = "(elements) => elements.map((element) => element.getBoundingClientRect().toJSON())"
GET_X_RANGE = "() => document.getElementById('plan').layout.xaxis.range"
BOX_LINE = "{frame},7,{left},200,80,160,1,1,1\n"


@pytest.fixture(scope="module")
def server():
    with run_thread_server() as server:
        yield server


@pytest.fixture(scope="module")
def shared_page(server):
    with open_page(f"http://127.0.0.1:{server.port}/", {"width": 1366, "height": 768}) as page:
        yield page


@pytest.fixture
def open_editor(server, shared_page, make_session):
    """A factory that serves a new session, and returns the page's driver and the session's workbench."""

    def load_session(**options):
        shared_page.goto("about:blank")
        session = make_session(**options)
        session.wait()
        server.set_session(session)
        shared_page.goto(server.app.url)
        return EditorDriver(shared_page), session.workbench

    yield load_session
    shared_page.goto("about:blank")


@pytest.fixture
def box_editor(open_editor):
    """Truth 7 is selected at frame 20, where its box has left 300, top 200, width 80 and height 160."""
    Path("gt.txt").write_text("".join(BOX_LINE.format(frame=frame, left=100 + 10 * frame) for frame in range(1, 21)))
    editor, workbench = open_editor(truth="gt.txt", tracks=(), format="mot17", sensor={})
    editor.click(380, 230)  # on the outline
    assert "Truth 7" in editor.get_text("#selected")
    return editor, workbench


def get_last_box(workbench):
    return workbench.get_rows("7").select("left", "top", "width", "height").row(-1)


def get_tick_positions(editor, view, axis):
    layout = editor.page.evaluate("([view, axis]) => document.getElementById(view).layout[axis]", [view, axis])
    return dict(zip(layout["ticktext"], layout["tickvals"], strict=True))


def test_the_legend_and_the_tooltip_explain_each_drawn_mark(open_editor):
    pl.read_csv("truth.csv").with_columns(range_rate=0).write_csv("truth.csv")
    is_wrong = (pl.col("id") == 1) & (pl.col("time") == 12)
    pl.read_csv("radar.csv").with_columns(range_rate=is_wrong * 100).write_csv("radar.csv")
    sensor = {"sigma": {"x": 5, "y": 5, "range_rate": 100}, "ambiguous_speed": 100}
    editor, _ = open_editor(detections="plots.csv", sensor=sensor)
    editor.click(400, 100)
    traces = editor.page.evaluate("() => ['plan', 'range'].flatMap((id) => document.getElementById(id).data)")
    marks = {trace["name"] if trace["meta"] == "state" else trace["meta"] for trace in traces} - {"label"}
    entries = editor.page.locator("#legend li")
    assert "misclassified" in marks and marks <= set(entries.evaluate_all("(all) => all.map((li) => li.dataset.key)"))
    assert entries.last.bounding_box()["y"] < editor.page.locator("#slider").bounding_box()["y"]
    square = editor.page.locator("#legend [data-key=misclassified]")
    assert "wrong range rate" in square.inner_text() and "Doppler" in square.get_attribute("title")
    tooltip = editor.read_tooltip(240, 103)
    assert "radar 1 associated (follows a truth), misclassified (wrong range rate)" in tooltip
    assert "12.0 s · east 240.0 m, north 103.0 m" in tooltip and "Truth a standard" in tooltip


def test_tooltips_cover_both_views_and_detections_and_keep_ids_as_text(open_editor):
    Path("plots.csv").write_text("time,x,y\n20,600,50\n")
    editor, _ = open_editor(detections="plots.csv")
    editor.press("z")
    assert "radar 3 unassociated" in editor.read_tooltip(12, (240**2 + 400**2) ** 0.5, "range")
    assert f"Truth {MARKUP_ID}" in editor.read_tooltip(400, 500)
    assert "Detection\n20.0 s" in editor.read_tooltip(600, 50)


def test_labels_of_coincident_objects_do_not_overlap(open_editor):
    trackers = [f"tracker{index}.csv" for index in range(5)]
    for index, name in enumerate(trackers):
        paths = (make_eastward_path(f"{index}{y}", range(41), y) for y in (100, 115, 200))
        concat_rows(*paths).write_csv(name)
    editor, _ = open_editor(tracks=trackers)
    editor.find_object("tracker4 4115")
    editor.press("Escape", "Shift+ArrowLeft")
    labels = editor.page.locator("#plan .textpoint text")
    assert {"4115", "a", "c"} <= set(labels.all_text_contents()) and labels.count() >= 13
    for a, b in combinations(labels.evaluate_all(GET_RECTANGLES), 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_find_accepts_displayed_names_and_steps_through_matches(open_editor):
    Path("my radar.csv").write_bytes(Path("radar.csv").read_bytes())
    editor, _ = open_editor(tracks=["radar.csv", "my radar.csv"])

    def get_match():
        return editor.get_text("#selected b"), editor.get_text("#find output")

    for text, expected in [("Truth b", "Truth b"), ("RADAR  3", "radar 3"), ("my radar 4", "my radar 4")]:
        editor.find_object(text)
        assert get_match() == (expected, "1 of 1")
    editor.find_object("2")
    assert get_match() == ("my radar 2", "1 of 2")
    for key, expected in [("Enter", "radar 2"), ("Enter", "my radar 2"), ("Shift+Enter", "radar 2")]:
        editor.press(key)
        assert get_match()[0] == expected
    editor.find_object("onerror")
    assert get_match()[0] == f"Truth {MARKUP_ID}"
    editor.find_object("radar 9")
    assert "No truth and no track matches" in editor.get_text("#message")


def test_dragging_a_point_is_one_undoable_edit(open_editor):
    editor, workbench = open_editor()
    editor.click(240, 100)
    x_range = editor.page.evaluate(GET_X_RANGE)
    editor.drag((240, 100), (270, 150))
    moved = workbench.get_rows("a").filter(pl.col("y") != 100).select("time", "x", "y")
    assert moved.rows() == [pytest.approx((12, 270, 150), abs=2)] and workbench.revision == 1
    assert editor.page.evaluate(GET_X_RANGE) == pytest.approx(x_range)
    editor.press("Control+z")
    assert set(workbench.get_rows("a")["y"]) == {100} and not workbench.can_undo


def test_clicks_pans_and_cancelled_drags_do_not_edit(open_editor):
    editor, workbench = open_editor()
    editor.click(240, 100)
    editor.drag((240, 100), (270, 150), release=False)
    editor.press("Delete", "Escape")
    editor.page.mouse.up()
    editor.drag((240, 100), (240, -150))  # released outside the plan
    assert "Truth a" in editor.get_text("#selected")
    editor.drag((240, 100), (243, 100))  # an imprecise click on the handle, which selects the track beneath
    assert "radar 1" in editor.get_text("#selected") and not editor.page.locator("#handles circle").count()
    for selected_position in [(240, 400), (400, 100)]:  # a track, and a truth whose handle is elsewhere
        editor.click(*selected_position)
        west, _ = editor.page.evaluate(GET_X_RANGE)
        start = (240, selected_position[1])
        editor.drag(start, (300, start[1]))
        assert editor.page.evaluate(GET_X_RANGE)[0] == pytest.approx(west - 60, abs=4)
    assert workbench.revision == 0


def test_a_box_is_moved_and_resized_and_the_log_replays(box_editor):
    editor, workbench = box_editor
    editor.drag((340, 280), (360, 270))
    left, top, *size = get_last_box(workbench)
    assert (left, top) == pytest.approx((320, 190), abs=2) and size == [80, 160]
    editor.drag((left + 80, top + 160), (left + 100, top + 130))
    _, _, width, height = resized = get_last_box(workbench)
    assert resized[:2] == (left, top) and (width, height) == pytest.approx((100, 130), abs=2)
    editor.drag((left, top + height / 2), (left - 30, top + 20))
    box = get_last_box(workbench)
    assert box[0] == pytest.approx(left - 30, abs=2) and (box[0] + box[2], *box[1::2]) == (left + width, top, height)
    editor.wait_until_synced()
    *unedited, last_line = Path("gt-edited.txt").read_text().splitlines()
    assert unedited == Path("gt.txt").read_text().splitlines()[:-1] and workbench.revision == 3
    assert last_line == "20,7,{:g},{:g},{:g},{:g},1,1,1".format(*box)
    assert get_last_box(Workbench.replay(workbench.log)) == box


def test_a_box_cannot_be_resized_past_its_opposite_edge(box_editor):
    editor, workbench = box_editor
    editor.drag((380, 280), (280, 280))
    assert "at least 1 px" in editor.get_text("#message") and "400" in editor.page.problems.pop()
    assert workbench.revision == 0


def test_video_shows_the_frame_numbers_of_the_file(box_editor):
    editor, _ = box_editor
    assert "frames 1 to 20" in editor.get_text("#selected") and editor.get_text("#clock") == "frame 20"
    assert get_tick_positions(editor, "range", "xaxis")["10"] == pytest.approx(10 / 30)
    editor.click(10 / 30, 240, "range")
    assert editor.get_text("#clock") == "frame 10" and "left 200, top 200" in editor.get_text("#selected")


@pytest.mark.parametrize(
    ("longitude", "tick", "position"), [(-0.1, "0.00°", "0.05000° E"), (179.9, "180.00°", "179.95000° W")]
)
def test_geodetic_data_shows_latitude_and_longitude(open_editor, longitude, tick, position):
    rows = [(time, "a", -33.0, (longitude + time / 100 + 180) % 360 - 180) for time in range(21)]
    pl.DataFrame(rows, schema=["time", "id", "lat", "lon"], orient="row").write_csv("truth.csv")
    editor, _ = open_editor(tracks=())
    assert editor.page.locator("#plan .xtitle").text_content() == "Longitude"
    # The plane's origin is the row at time 10, and 0.05 degrees of longitude at 33 degrees south are 4,673 m.
    assert get_tick_positions(editor, "plan", "xaxis")[tick] == pytest.approx(0, abs=1)
    assert get_tick_positions(editor, "plan", "yaxis")["33.00° S"] == pytest.approx(0, abs=20)
    assert f"33.00000° S, {position}" in editor.read_tooltip(4673, 0)
    editor.click(4673, 0)
    assert f"33.00000° S, {position}" in editor.get_text("#selected")


def test_a_reload_after_a_restart_explains_itself_and_gets_no_data(open_editor, server, make_session):
    editor, workbench = open_editor()
    workbench.close()
    server.set_session(make_session())
    editor.page.wait_for_selector("#alarm:has-text('new address')")
    response = editor.page.reload()
    assert "tat truth edit printed in the terminal" in editor.get_text("body") and response.status == 403
    assert server.app.url.split("/")[-2] not in response.text() and "truth.csv" not in response.text()
    assert editor.page.evaluate("async () => (await fetch('status', { method: 'POST' })).status") == 403
    editor.page.goto(server.app.url)
    assert EditorDriver(editor.page).get_traces("truth")
    assert all("403" in problem for problem in editor.page.problems)
    editor.page.problems.clear()


def test_undo_returns_the_queue_to_each_undone_item_also_after_a_restart(open_editor):
    editor, workbench = open_editor()
    editor.press("n")
    editor.press("f")
    editor.page.click("#kinds :text('False tracks')")
    for key in "nru":
        editor.press(key)
    editor.wait_until_synced()
    workbench.close()
    editor, _ = open_editor()
    for key, queue, title in [
        ("Control+z", "False tracks 2", "radar 4"),
        ("Control+z", "False tracks 3", "radar 3"),
        ("Control+y", "False tracks 2", "radar 4"),
        ("Control+z", "False tracks 3", "radar 3"),
        ("Control+z", "Doubtful 1", "Truth d"),
    ]:
        editor.press(key)
        assert editor.get_text("#kinds [aria-selected=true]") == queue and editor.get_text("#selected b") == title
        assert editor.get_text("#queue [aria-current=true]").startswith(title)
        assert editor.page.is_visible("[data-command=accept]")


def test_the_queue_and_the_selection_count_the_same_rows(open_editor):
    concat_rows(make_eastward_path("1", range(41), 103), make_eastward_path("slow", range(0, 41, 2), 600)).write_csv(
        "truth.csv"
    )
    concat_rows(
        make_eastward_path("1", range(41), 103, confidence=9),
        make_eastward_path("2", range(10, 16), 400, confidence=9),
        make_eastward_path("2", [16], 400, confidence=1),
    ).write_csv("radar.csv")
    editor, _ = open_editor(association={"min_confidence": 5})
    editor.press("n")
    assert "radar 2 · 6 of 7 rows" in editor.get_text("#queue")
    assert "7 rows: 6 unassociated, 1 not rated" in editor.get_text("#selected")
    assert "Marked span: 10.0 s to 15.0 s, 6 rows" in editor.get_text("#selected")
    editor.page.click("#kinds :text('Omitted')")
    editor.press("n")
    assert "Truth slow · 21 rows" in editor.get_text("#queue") and "21 rows" in editor.get_text("#selected")
