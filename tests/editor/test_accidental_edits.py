"""Input that must not edit the truth or misstate the rating, given in Chromium."""

import signal

import pytest

from tests.browser import open_page
from tests.editor.support import (
    ARGUMENTS,
    EditorDriver,
    get_spans,
    make_eastward_path,
    read_truth,
    run_server,
    write_scene,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("editor")
    write_scene(directory)
    make_eastward_path("9", range(10, 31), 402).write_csv(directory / "lidar.csv")  # the target of radar's track 3
    return directory


@pytest.fixture(scope="module")
def server(directory):
    with run_server(*ARGUMENTS, "lidar.csv", cwd=directory) as server:
        yield server


@pytest.fixture(scope="module")
def shared_editor(server):
    with open_page(server.url) as page:
        yield EditorDriver(page)


@pytest.fixture
def editor(shared_editor):
    shared_editor.wait_until_synced()
    shared_editor.press("Escape", "Escape", "Escape", "o", "o", "z")
    yield shared_editor
    shared_editor.press("Escape", "Escape")
    shared_editor.undo_all()


def assert_unedited(editor):
    editor.wait_until_synced()
    assert not editor.page.is_enabled("[data-command=undo]")


def open_first_false_track(editor):
    editor.page.click("#kinds :text('False tracks 4')")
    editor.press("n")
    assert "lidar 9" in editor.get_text("#selected")


def test_keys_after_a_search_go_to_the_search_box(editor):
    editor.page.fill("#find input", "a")
    editor.press("Enter")
    assert "Truth a" in editor.get_text("#selected")
    editor.press("Backspace", "Delete", "4", "Enter")
    assert "radar 4" in editor.get_text("#selected")
    assert_unedited(editor)
    editor.press("Escape", "c")
    assert "Truth radar-4" in editor.get_text("#selected")


def test_a_click_in_a_view_takes_the_focus_from_the_search_box(editor):
    editor.page.fill("#find input", "a")
    editor.click(240, 100)
    editor.press("Meta+Backspace")
    assert editor.get_text("#message") == "Deleted a."


def test_keys_during_and_after_a_drawing_do_not_edit(editor):
    editor.click(240, 100)
    editor.press("m", "Backspace", "Delete", "s", "4", "Escape", "Backspace")
    assert_unedited(editor)
    editor.press("m")
    editor.click(250, 140)
    editor.press("Backspace", "v")
    editor.click(100, 50)
    editor.click(300, 50)
    editor.press("Control+z")
    assert editor.page.locator("#sketch circle").count() == 1
    assert editor.get_text("#message") == "Moved a point of a."


@pytest.mark.parametrize("input_device", ["keyboard", "mouse"])
def test_a_doubled_verdict_applies_once(editor, directory, input_device):
    open_first_false_track(editor)
    if input_device == "keyboard":
        editor.press("r", "r")
    else:
        editor.page.dblclick("[data-command=accept]", delay=100)
    editor.wait_until_synced()
    assert [name for name in get_spans(read_truth(directory / "truth-edited.csv")) if "-" in name] == ["lidar-9"]
    editor.page.wait_for_selector("#selected:has-text('radar 4')")
    assert "False tracks 2" in editor.get_text("#kinds")


def test_a_new_truth_gets_a_new_id_and_no_verdict(editor):
    for expected_id in ("1", "2"):
        editor.set_time(10)
        editor.press("t")
        editor.click(100, 50)
        editor.click(120, 50)
        editor.press("Enter")
        editor.wait_until_synced()
        editor.page.click("#kinds :text('Omitted')")
        editor.page.click(f"#queue [data-key='omitted/{expected_id}']", timeout=5000)
        editor.wait_until_rendered()
        editor.press("f")
        assert editor.get_text("#message") == f"Truth {expected_id} is deleted."
        editor.press("Escape", "z")


@pytest.mark.parametrize("slope", [0, 0.37])
def test_a_polygon_with_no_area_is_refused(editor, slope):
    editor.press("v")
    for x in (100, 330, 600):
        editor.click(x, 50 + slope * x)
    editor.press("Enter")
    assert "no area" in editor.get_text("#message") and "400" in editor.page.problems.pop()
    editor.press("Escape")
    assert_unedited(editor)


def test_a_coverage_with_no_truth_shows_no_rating(editor):
    editor.press("v")
    for corner in [(100, 30), (300, 30), (200, 70)]:
        editor.click(*corner)
    editor.press("Enter")
    editor.wait_until_synced()
    assert "%" not in editor.get_text("#ratings") and "no rating" in editor.get_text("#ratings")


def test_sighup_after_an_edit_writes_the_truth(shared_editor, server, directory):
    """This stops the module's server, so it is the last test."""
    shared_editor.press("Escape", "z")
    shared_editor.click(240, 100)
    with shared_editor.page.expect_response("**/edit"):
        shared_editor.page.keyboard.press("Delete")
    server.process.send_signal(signal.SIGHUP)
    _, stderr = server.process.communicate(timeout=60)
    shared_editor.page.goto("about:blank")
    shared_editor.page.problems[:] = [text for text in shared_editor.page.problems if "Failed to load" not in text]
    assert server.process.returncode == 128 + signal.SIGHUP and "Traceback" not in stderr
    assert "a" not in get_spans(read_truth(directory / "truth-edited.csv"))
