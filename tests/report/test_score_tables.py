"""The tables by tracker and by data set: on the screen, in the report, and as LaTeX."""

import re
import shutil
import subprocess

import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, make_object_rows
from trackassess.presentation.tables import ReportTable
from trackassess.presentation.terminal.summary import format_summary
from trackassess.report import write_report

CONFIG = {"sensor": {"sigma": 5}, "standard": {"cutoff": 20}}
SPECIAL_NAME = r"[a]_50% & \input{x} #1 $^~"
DIFFICULT_NAMES = [
    "a_b&c%#",
    "*[1em] !` ?` << --",
    "\N{GREEK SMALL LETTER ALPHA}-β filter, Δt ≤ 2 Ω",
    "Müller e\N{COMBINING ACUTE ACCENT} \N{MINUS SIGN}1\N{ZERO WIDTH SPACE} ±2°",
]


def make_runs(run_count, error=0, omitted_count=0):
    """Each run has ten objects. Run k lacks k times `omitted_count` of them."""
    return concat_rows(
        *(
            make_object_rows(str(lane), range(10), 100 * lane, error, dataset=f"run{run:02}")
            for run in range(run_count)
            for lane in range(10 - run * omitted_count)
        )
    )


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    tracks = {"complete": make_runs(3, error=4), SPECIAL_NAME: make_runs(3, error=1, omitted_count=1)}
    trackassess.assess(make_runs(3), tracks, CONFIG, "rating,clear,gospa", out=directory)
    write_report(directory, "tex,csv")
    return directory


def test_latex_has_intervals_and_the_best_value_of_each_direction_in_bold(result_directory):
    result = trackassess.load(result_directory)
    rows = [line.split(" & ")[-2:] for line in result.to_latex("mota,motp").splitlines() if "scriptsize" in line]
    low, high = result.summary()["trackers"][SPECIAL_NAME]["intervals"]["mota"].values()
    assert [[cell.split()[0] for cell in row] for row in rows] == [["90.0", r"\textbf{1}"], [r"\textbf{100.0}", "4"]]
    assert rows[0][0] == rf"90.0 {{\scriptsize [{100 * low:.1f}, {100 * high:.1f}]}}"
    assert (result_directory / "export/scores.tex").read_text() == result.to_latex()


def test_an_unknown_metric_is_an_error_with_a_suggestion(result_directory):
    with pytest.raises(trackassess.SettingsError, match="Did you mean 'gospa'"):
        trackassess.load(result_directory).to_latex(["gosp"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_exported_table_compiles(result_directory, tmp_path):
    tables = [path.read_text() for path in (result_directory / "export").glob("*.tex")]
    assert len(tables) > 5
    tables.append(ReportTable("names", "Names", ["Name"], [[name] for name in DIFFICULT_NAMES]).latex())
    body = "\n\n".join(tables)
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass{{article}}\n\\begin{{document}}\n{body}\n\\end{{document}}\n", encoding="utf-8"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stdout[-2000:]


def test_the_table_by_dataset_ends_with_the_combined_rows(result_directory):
    table = pl.read_csv(result_directory / "export/scores_by_dataset.csv").filter(Tracker=SPECIAL_NAME)
    assert dict(table.select("Data set", "MOTA (%)").rows()) == {"run00": 100, "run01": 90, "run02": 80, "Combined": 90}
    assert "Scores by data set" in (result_directory / "report.html").read_text()
    screen = format_summary(trackassess.load(result_directory).summary())
    assert re.search(
        r"^HOTA / MOTA / GOSPA .*\nrun00.*\nrun01.*\nrun02.* / 80.0% / .*\nCombined.* / 90.0% / ", screen, re.M
    )


@pytest.mark.parametrize(("run_count", "expected_row_count"), [(1, 0), (15, 12)])
def test_the_screen_lists_no_single_dataset_and_at_most_twelve(run_count, expected_row_count):
    screen = format_summary(trackassess.assess(make_runs(run_count), make_runs(run_count), CONFIG, "clear").summary())
    assert len(re.findall(r"^run\d\d ", screen, re.M)) == expected_row_count
    assert ("and 3 more\nCombined" in screen) == (run_count == 15)
