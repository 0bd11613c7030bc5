import csv
import io
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

import trackassess
from tests.browser import find_chromium
from tests.report.scenes import SETTINGS, make_random_scene
from tests.support import run_tat
from trackassess.core.errors import SettingsError
from trackassess.presentation.tables import ReportTable, make_number_cell, make_percent_cell


def make_table(*names):
    return ReportTable("s", "S", ["Name", "Lead (%)"], [[name, make_percent_cell(-1 / 3)] for name in names])


def test_csv_keeps_precision_and_escapes_formulas():
    rows = list(csv.reader(io.StringIO(make_table("=1+1", "@SUM(A1)", 'a,"b"\nc', "007").csv())))
    assert [row[0] for row in rows] == ["Name", "'=1+1", "'@SUM(A1)", 'a,"b"\nc', "007"]
    assert float(rows[1][1]) == pytest.approx(-100 / 3, 1e-10)


def test_csv_round_trips_extreme_magnitudes():
    values = [1.25e-14, -3e-12, 4e20, 1200.0]
    text = ReportTable("s", "S", ["Value"], [[make_number_cell(value)] for value in values]).csv()
    assert [float(line) for line in text.split()[1:]] == values


def test_markdown_renders_back_to_the_same_text():
    names = ["a|b", "*c* _d_ `e`", "<img src=x>", "[f](g)", "h\\|", "&amp; ~~i~~", "![j](k)"]
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(make_table(*names).markdown())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in cells for child in children} == {"text"}
    assert ["".join(child.content for child in children) for children in cells[2::2]] == names


def test_latex_escapes_every_special_character():
    assert make_table("\\input{x} & 5%_$#", "[1]~^<\n\n--").latex().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"Name & Lead (\%) \\",
        r"\hline",
        r"\textbackslash{}input\{x\} \& 5\%\_\$\# & -33.3 \\",
        r"{[}1{]}\textasciitilde{}\textasciicircum{}\textless{} -{}- & -33.3 \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_a_table_prints_as_aligned_text():
    assert str(make_table("[b]a\nb")).splitlines() == ["Name    Lead (%)", "[b]a b     -33.3"]


@pytest.fixture
def result(tmp_path):
    return trackassess.assess(*make_random_scene(), SETTINGS, "rating", out=tmp_path / "result")


def test_figures_export_as_svg_png_and_pdf(result, tmp_path):
    find_chromium()
    svg, png, pdf = result.plot.export(tmp_path / "paper", "svg,png,pdf", ["missed_history"])
    assert all(text in svg.read_text() for text in ("Missed history (%)", "baseline", "t01"))
    assert png.read_bytes().startswith(b"\x89PNG") and pdf.read_bytes().startswith(b"%PDF")


def test_export_is_repeatable_and_keeps_a_file_of_the_user(result, tmp_path):
    directory = tmp_path / "result"
    for _ in range(2):
        run_tat("report", directory, "--export", "CSV, markdown")
    assert (directory / "export" / "ratings.md").read_text() == result.plot.table("ratings").markdown()
    (directory / "export" / "losses.tex").write_text("mine")
    assert "losses.tex exists, and is not as" in run_tat("report", directory, "--export", "tex", status=2).stderr
    assert [path.read_text() for path in directory.glob("export/*.tex")] == ["mine"]


def test_export_reports_invalid_arguments(result, tmp_path):
    with pytest.raises(SettingsError, match="Did you mean 'svg'"):
        result.plot.export(tmp_path, "svgz")
    with pytest.raises(SettingsError, match="nothing to export"):
        result.plot.export(tmp_path, "csv", ["ranking"])


def test_image_export_without_kaleido_names_the_extra_and_writes_nothing(result, tmp_path):
    program = "import sys; sys.modules['kaleido'] = None; from trackassess.cli.app import main; main()"
    command = [sys.executable, "-c", program, "report", tmp_path / "result", "--export", "csv,png"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2 and "the export extra" in process.stderr
    assert not (tmp_path / "result" / "export").exists()
