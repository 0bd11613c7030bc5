"""Tables and progress on the terminal, and the modules that a command imports."""

import os
import subprocess
import sys
import time

import pytest

from benchmarks.scenes import generate_boxes, generate_points, write_scene
from tests.support import make_object_rows
from trackassess.core.progress import report_progress
from trackassess.presentation.terminal import progress
from trackassess.presentation.terminal.console import format_table

HEAVY_PACKAGES = ("numba", "scipy", "pyproj", "plotly", "jinja2", "fsspec", "filelock", "loky", "pandas", "pyarrow")
LIST_MODULES_PROGRAM = """
import atexit, sys
from trackassess.cli.app import app

atexit.register(lambda: print(*{name.partition(".")[0] for name in sys.modules}, file=sys.stderr))
app()
"""


def list_imported_packages(*arguments):
    command = [sys.executable, "-c", LIST_MODULES_PROGRAM, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()[-1].split())


def wait_for_text(read_text, expected, timeout_seconds=20):
    """Return all that `read_text` gave, once it contains `expected`."""
    deadline, text = time.monotonic() + timeout_seconds, ""
    while expected not in text:
        assert time.monotonic() < deadline, text
        time.sleep(0.01)
        text += read_text()
    return text


def test_columns_are_aligned_by_display_width():
    assert format_table([["name", "n"], ["雷达", "100"], ["  a", ""]]).splitlines() == ["name    n", "雷达  100", "  a"]


def test_markup_and_control_characters_in_a_cell_are_shown_literally():
    assert (
        format_table([["[red]a[/red] :smile: [/]", "\x1b[2J\r\tb\nc"]]) == r"[red]a[/red] :smile: [/]  \x1b[2J\r\tb c"
    )


def test_a_table_does_not_depend_on_the_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "LINES": "1", "TERM": "dumb", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    long_text = "word " * 200 + "end"
    assert format_table([[long_text, "1"]] * 2).splitlines() == [f"{long_text}  1"] * 2


def test_short_work_shows_no_progress(capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.3)
    with progress.show_progress():
        report_progress("Reading")
    time.sleep(0.4)
    assert capsys.readouterr() == ("", "")


def test_piped_progress_prints_each_lasting_activity_once(capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    with progress.show_progress():
        for activity, expected in (("Reading 100% \x1b", "Reading 100% \\x1b\n"), ("Writing", "Writing\n")):
            report_progress(activity)
            assert (
                wait_for_text(lambda: capsys.readouterr().err, expected).removeprefix("Reading the inputs\n")
                == expected
            )


def test_progress_on_a_terminal_is_one_literal_line_that_is_erased(monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    controller, terminal = os.openpty()
    os.set_blocking(controller, False)
    with open(controller, "rb", buffering=0) as output, open(terminal, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)

        def read_text():
            return (output.read() or b"").decode()

        with progress.show_progress():
            report_progress("Reading [red]a\x07")
            wait_for_text(read_text, r"Reading [red]a\x07 (")
        assert wait_for_text(read_text, "\x1b[1A\x1b[2K").endswith("\x1b[2K")  # cursor up, erase line


def test_help_imports_no_large_library():
    assert list_imported_packages("--help").isdisjoint({"rich", "polars", "numpy", "pydantic"})


@pytest.mark.parametrize(("options", "expected"), [([], True), (["--json"], False)])
def test_only_text_output_imports_rich(tmp_path, options, expected):
    path = tmp_path / "rows.csv"
    make_object_rows("a", range(20)).write_csv(path)
    assert ("rich" in list_imported_packages("assess", path, path, "--sigma", "10", *options)) == expected


def test_a_small_run_imports_no_heavy_library(tmp_path):
    paths = write_scene(tmp_path, generate_points(10, 100))
    assert list_imported_packages("assess", *paths, "--sigma", "10").isdisjoint(HEAVY_PACKAGES)


def test_one_benchmark_sequence_imports_no_heavy_library(tmp_path):
    paths = tmp_path / "gt.txt", tmp_path / "tracker.txt"
    for path, table in zip(paths, generate_boxes(30, 600), strict=True):
        table.with_columns(confidence=1, kind=1, visibility=1).write_csv(path, include_header=False)
    options = "--format", "mot17", "--metrics", "clear,identity,hota", "--json"
    assert list_imported_packages("assess", *paths, *options).isdisjoint(HEAVY_PACKAGES)
