"""Each edit, made in Chromium as a user makes it, checked in the written truth, and undone."""

import tomllib

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.browser import open_page
from tests.editor.support import (
    ARGUMENTS,
    MARKUP_ID,
    EditorDriver,
    get_spans,
    read_truth,
    run_server,
    write_scene,
)
from tests.support import run_tat_json

COLUMNS = ("id", "time", "x", "y", "vx", "vy", "tag")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("editor")
    write_scene(directory)
    return directory


@pytest.fixture(scope="module")
def shared_editor(directory):
    with run_server(*ARGUMENTS, cwd=directory) as server, open_page(server.url) as page:
        yield EditorDriver(page)


@pytest.fixture
def editor(shared_editor, directory):
    """After each test its edits are undone, and that must restore the original truth."""
    shared_editor.wait_until_synced()
    shared_editor.press("Escape", "Escape", "Escape", "z")  # nothing selected, and all in view
    rating = shared_editor.get_text("#ratings b")
    yield shared_editor
    shared_editor.undo_all()
    shared_editor.wait_until_synced()
    assert shared_editor.get_text("#ratings b") == rating
    if (directory / "truth-edited.csv").exists():
        original, restored = (
            read_truth(directory / name).select(COLUMNS) for name in ("truth.csv", "truth-edited.csv")
        )
        assert_frame_equal(restored, original)


@pytest.fixture
def read_output(editor, directory):
    def read_rows(truth_id=None):
        editor.wait_until_synced()
        truth = read_truth(directory / "truth-edited.csv")
        return truth.filter(id=truth_id) if truth_id else truth

    return read_rows


def test_a_click_selects_the_truth_and_the_next_the_track_beneath(editor):
    editor.click(240, 101)
    assert "Truth a" in editor.get_text("#selected") and editor.get_text("#clock") == "12.0 s"
    editor.click(240, 101)
    assert "radar 1" in editor.get_text("#selected") and "associated" in editor.get_text("#selected")
    assert editor.get_traces("selected", "plan") and editor.get_traces("selected", "range")
    editor.click(240, 150)
    assert not editor.get_traces("selected")


def test_a_click_in_the_range_view_selects_too(editor):
    editor.click(12, (240**2 + 400**2) ** 0.5, view="range")
    assert "radar 3" in editor.get_text("#selected") and editor.get_text("#clock") == "12.0 s"


def test_stepping_and_replay_move_the_marks(editor):
    editor.set_time(4)
    editor.press("ArrowRight", "ArrowRight", "ArrowLeft")
    assert editor.get_traces("now")[0]["x"] == [100, None, 100]
    assert editor.get_traces("scan")[0]["y"] == [98, 198]
    assert editor.get_traces("association")[0]["y"][:3] == [103, 100, None]
    editor.set_time(37)
    editor.press("Space")
    editor.page.wait_for_selector("#clock:text('40.0 s')")
    editor.page.wait_for_selector("[data-command=play]:text('Play')")


def test_dragging_pans_and_sends_only_what_is_then_visible(editor):
    mouse = editor.page.mouse
    mouse.move(*editor.to_pixels(400, 450))
    mouse.down()
    mouse.move(*editor.to_pixels(400, 130), steps=4)
    mouse.up()
    editor.page.wait_for_function("() => document.getElementById('plan').data.every((t) => !t.y.includes(103))")
    assert 400 in [y for trace in editor.get_traces("track") for y in trace["y"]]


def test_split_then_undo_and_redo(editor, read_output):
    editor.click(240, 100)
    editor.press("s")
    assert get_spans(read_output())["a"] == (0, 11, 12) and get_spans(read_output())["1"] == (12, 40, 29)
    editor.click_button("undo")
    assert "1" not in get_spans(read_output())
    editor.press("Control+Shift+z")
    assert get_spans(read_output())["1"] == (12, 40, 29)


def test_join_bridges_the_gap_and_the_rating_follows(editor, read_output, directory):
    before = editor.get_text("#ratings b")
    editor.click(100, 200)
    editor.click(600, 200, shift=True)
    editor.press("j")
    assert read_output("b")["x"].to_list() == [20 * time for time in range(41)] and read_output("c").is_empty()
    summary = run_tat_json(
        "assess", "truth-edited.csv", "radar.csv", "--sigma", 5, "--metrics", "rating", cwd=directory
    )
    assert before != editor.get_text("#ratings b") == f"{summary['trackers']['radar']['rating']['mean']:.1%}"


def test_truths_that_overlap_are_joined_only_with_keep_first(editor, read_output):
    editor.click(100, 200)
    editor.click(600, 100, shift=True)
    editor.press("j")
    assert "b and a both exist in 16 rows" in editor.get_text("#message") and "Press K" in editor.get_text("#message")
    assert "400" in editor.page.problems.pop()
    editor.press("k")
    assert read_output("b")["y"].to_list() == [200] * 16 + [100] * 25 and read_output("a").is_empty()


def test_joining_a_track_extends_the_truth(editor, read_output):
    editor.click(100, 200)
    editor.click(360, 203, shift=True)
    editor.press("j")
    assert read_output("b")["y"].to_list() == [200] * 16 + [203] * 25


def test_truncate_at_both_ends(editor, read_output):
    editor.click(200, 100)
    editor.press("b", "Shift+ArrowRight", "a")
    assert get_spans(read_output())["a"] == (10, 20, 11)


def test_project_forward_and_back(editor, read_output):
    editor.click(500, 300)
    editor.press("ArrowRight", "ArrowRight", "e")
    editor.set_time(2)
    editor.click_button("project")
    assert read_output("d")["x"].to_list() == pytest.approx([20 * time for time in range(2, 28)])


def test_delete_a_span_and_then_the_rest(editor, read_output):
    editor.click(200, 100)
    editor.press("[", "Shift+ArrowRight", "]", "Delete")
    assert read_output("a")["time"].to_list() == [*range(10), *range(21, 41)]
    editor.press("Delete")
    assert read_output("a").is_empty() and "Click a truth" in editor.get_text("#selected")


def test_a_key_right_after_a_click_acts_on_what_was_clicked(editor, read_output):
    editor.click(240, 100)
    blocked_routes = []
    editor.page.route("**/hits", lambda route: blocked_routes.append(route), times=1)
    with editor.page.expect_request("**/hits"):
        editor.page.mouse.click(*editor.to_pixels(100, 200))
    editor.page.keyboard.press("Delete")
    while not blocked_routes:
        editor.page.wait_for_timeout(10)
    blocked_routes[0].continue_()
    assert read_output("b").is_empty() and read_output("a").height == 41


def test_copy_a_track_into_the_truth(editor, read_output):
    editor.click(400, 400)
    editor.press("c")
    assert get_spans(read_output())["radar-3"] == (10, 30, 21)
    assert "Truth radar-3" in editor.get_text("#selected") and "flatters" in editor.get_text("#ratings")


def test_start_a_truth_by_hand(editor, read_output):
    editor.set_time(10)
    editor.press("t")
    editor.click(100, 50)
    editor.press("ArrowRight", "ArrowRight", "ArrowRight")
    editor.click(300, 50)
    editor.press("Enter")
    assert read_output("1")["time"].to_list() == [10, 11, 12, 13, 14]
    assert read_output("1")["x"].to_list() == pytest.approx([100, 150, 200, 250, 300], abs=2)


def test_move_a_point(editor, read_output):
    editor.click(240, 100)
    editor.press("m")
    editor.click(250, 140)
    moved = read_output("a").filter(pl.col("y") != 100).select("time", "x", "y")
    assert moved.rows() == [pytest.approx((12, 250, 140), abs=2)]


def test_tag_a_span_and_a_whole_truth(editor, read_output):
    editor.click(200, 100)
    editor.press("[", "ArrowRight", "ArrowRight", "2")
    assert read_output("a").filter(tag="manoeuvring")["time"].to_list() == [10, 11, 12]
    assert editor.get_traces("manoeuvring")
    editor.press("4")
    assert set(read_output("a")["tag"]) == {"fading"} and 100 in editor.get_traces("ignored")[0]["y"]


def test_drawn_areas_reach_the_settings_that_assess_takes(editor, directory):
    def draw_rectangle(key, west, south, east, north):
        editor.press(key)
        for corner in [(west, south), (east, south), (east, north), (west, north), (west, south)]:
            editor.click(*corner)
        editor.wait_until_synced()

    def assess_counts():
        arguments = ("truth-edited.csv", "radar.csv", "--config", "truth-edited.toml", "--metrics", "rating")
        counts = run_tat_json("assess", *arguments, cwd=directory)["trackers"]["radar"]["counts"]
        return counts["omitted"], counts["false_tracks"]

    assert editor.get_text("#ratings tr:last-child").split()[-2:] == ["1/4", "3"]
    draw_rectangle("v", -30, -20, 830, 450)
    draw_rectangle("x", 150, 350, 650, 430)
    assert assess_counts() == (0, 2)
    assert editor.get_text("#ratings tr:last-child").split()[-2:] == ["0/3", "2"]
    editor.page.click("#areas button:has-text('Area 1')")
    editor.wait_until_synced()
    coverage = tomllib.loads((directory / "truth-edited.toml").read_text())["sensor"]["coverage"]
    assert not coverage.get("polygons") and coverage["blanked"][0][0] == pytest.approx([150, 350], abs=2)


def test_a_drawn_zone_is_logged_and_reaches_the_settings(editor, directory):
    def read_zones():
        editor.wait_until_synced()
        return tomllib.loads((directory / "truth-edited.toml").read_text()).get("zones", {})

    name = "<b>runway 07"
    editor.press("d")
    editor.page.wait_for_selector("#zone-name:focus")
    editor.page.keyboard.type(name)
    for corner in [(-30, -20), (830, -20), (830, 130), (-30, 130)]:
        editor.click(*corner)
    editor.press("Enter")
    assert read_zones()[name]["polygons"][0][2] == pytest.approx([830, 130], abs=2)
    assert editor.page.locator("#plan .shape-label-text").text_content() == name
    assert any('"op": "zone"' in path.read_text() for path in directory.glob("*.jsonl"))
    summary = run_tat_json("assess", "truth-edited.csv", "radar.csv", "--config", "truth-edited.toml", cwd=directory)
    radar = summary["trackers"]["radar"]
    assert 0 < radar["surveillance_by_zone"][name]["tied_reports"] < radar["surveillance"]["tied_reports"]
    editor.page.click("#areas button:has-text('runway 07')")
    assert not read_zones()
    editor.press("Control+z")
    assert list(read_zones()) == [name]


def test_review_false_tracks_with_keys(editor, read_output):
    editor.page.click("#kinds :text('False tracks 3')")
    editor.press("n")
    editor.press("f", "Control+z")
    assert "radar 3" in editor.get_text("#selected")
    for key in "ruf":
        editor.press(key)
    truth = read_output()
    assert set(truth.filter(id="radar-3")["tag"]) == {"standard"}
    assert set(truth.filter(id="radar-4")["tag"]) == {"fading"}
    assert "radar-5" not in get_spans(truth)
    assert editor.get_text("#kinds").split("\n")[:2] == ["Doubtful 1", "False tracks 0"]


def test_review_doubtful_and_omitted_truths(editor, read_output):
    editor.page.click("#kinds :text('Doubtful')")
    editor.page.click("#queue :text('Truth d')")
    editor.wait_until_rendered()
    editor.click_button("accept")
    assert set(read_output("d")["tag"]) == {"standard"}
    editor.page.click("#kinds :text('Omitted 2')")
    editor.press("n", "n")
    assert MARKUP_ID in editor.get_text("#selected") and MARKUP_ID in editor.get_text("#queue")
    editor.press("f")
    assert MARKUP_ID not in get_spans(read_output())


def test_find_an_id_and_hide_a_layer(editor):
    editor.page.fill("#find input", "4")
    editor.press("Enter")
    assert "radar 4" in editor.get_text("#selected") and editor.get_text("#clock") == "35.0 s"
    editor.page.uncheck("#layers :text('radar')")
    editor.wait_until_rendered()
    assert not editor.get_traces("track")
    editor.page.check("#layers :text('radar')")
    editor.page.locator("#slider").focus()


def test_a_refused_edit_shows_its_cause(editor):
    editor.click(240, 100)
    editor.press("e")
    assert "Move the time past its end" in editor.get_text("#message")
    assert "400" in editor.page.problems.pop()
