"""A killed server, a second tab, and a second server."""

from pathlib import Path

import pytest

from tests.browser import open_page
from tests.editor.support import ARGUMENTS, EditorDriver, get_spans, read_truth, run_server
from tests.support import run_tat
from trackassess.config import load_config
from trackassess.editor.session import open_session


def test_a_killed_server_resumes_with_its_undo_history(scene):
    inputs = {file: file.read_bytes() for file in scene.iterdir()}
    with run_server(*ARGUMENTS, cwd=scene) as first, open_page(first.url) as page:
        editor = EditorDriver(page)
        editor.click(240, 100)
        editor.press("s", "Delete")
        editor.click(400, 400)
        editor.press("c")
        first.kill()
        editor.press("Delete")
        assert "has stopped" in editor.get_text("#alarm") and "not confirmed" in editor.get_text("#message")
        assert all("Failed to load" in problem for problem in page.problems)
        page.problems.clear()

    with run_server(*ARGUMENTS, cwd=scene) as second:
        assert "Resuming from" in second.startup_output
        with open_page(second.url) as page:
            editor = EditorDriver(page)
            editor.wait_until_synced()
            resumed = get_spans(read_truth(scene / "truth-edited.csv"))
            assert resumed["a"] == (0, 11, 12) and "radar-3" in resumed and "1" not in resumed
            editor.press("Control+z", "Control+z")
        assert "tat assess truth-edited.csv radar.csv --config truth-edited.toml" in second.stop()

    final = get_spans(read_truth(scene / "truth-edited.csv"))
    assert final["1"] == (12, 40, 29) and "radar-3" not in final
    run_tat("truth", "apply", "truth-edited.edits.jsonl", "--out", "again.csv", cwd=scene)
    assert (scene / "again.csv").read_bytes() == (scene / "truth-edited.csv").read_bytes()
    assert {file: file.read_bytes() for file in inputs} == inputs


def test_a_second_tab_is_blocked_until_the_change_is_acknowledged(scene):
    with run_server(*ARGUMENTS, cwd=scene) as server, open_page(server.url) as page:
        other = page.context.new_page()
        other.goto(server.url)
        first, second = EditorDriver(page), EditorDriver(other)
        for editor in (first, second):
            editor.click(240, 100)
        first.press("a")
        second.press("Delete")
        assert "another tab" in second.get_text("#message")
        other.wait_for_selector("#alarm:has-text('Truncated a')")
        first.wait_until_synced()
        assert get_spans(read_truth(scene / "truth-edited.csv"))["a"] == (0, 12, 13)

        other.click("#alarm button")
        second.press("Delete")
        second.wait_until_synced()
        assert "a" not in get_spans(read_truth(scene / "truth-edited.csv"))
        page.wait_for_selector("#alarm:has-text('Deleted a')")

        result = run_tat("truth", "edit", *ARGUMENTS, "--no-browser", cwd=scene, status=2)
        assert "another editor" in result.stderr


def test_the_editors_own_settings_resume_it_and_its_coverage_can_still_be_undone(scene):
    config = load_config({"sensor": {"sigma": 5}, "truth": {"time_offset": 2}})
    first = open_session("truth.csv", [], None, config, None, None)
    first.workbench.do({"op": "coverage", "coverage": {"range": [0, 300]}})
    _, settings_path = first.close()
    second = open_session("truth.csv", [], None, load_config(settings_path), settings_path, None)
    assert second.workbench.coverage == first.workbench.coverage
    second.workbench.undo()
    second.close()
    assert load_config(settings_path).sensor.coverage is None
    # The output keeps the input's times, so the settings must keep the offset.
    assert get_spans(read_truth(scene / "truth-edited.csv"))["a"] == (0, 40, 41)
    assert load_config(settings_path).truth.time_offset == 2


@pytest.mark.parametrize("is_replaced", [False, True])
def test_an_interrupt_before_or_after_replacing_the_output_does_not_block_the_resume(
    make_session, monkeypatch, is_replaced
):
    replace = Path.replace

    def raise_interrupt(self, target):
        if is_replaced:
            replace(self, target)
        raise KeyboardInterrupt

    first = make_session(tracks=())
    first.workbench.do({"op": "delete", "id": "a"})
    first.workbench.write(Path("truth-edited.csv"))
    first.workbench.do({"op": "delete", "id": "b"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", raise_interrupt)
        first.close()
    assert not {"a", "b"} & set(get_spans(read_truth(make_session(tracks=()).close()[0])))
