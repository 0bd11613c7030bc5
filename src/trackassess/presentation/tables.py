"""A table for display, defined once and written as HTML, CSV, Markdown, LaTeX or plain text, with its text escaped."""

import html
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.core.summary_schema import Direction
from trackassess.io.writing import escape_formulas
from trackassess.presentation.terminal.console import format_table

MAX_TRACKER_COLUMNS = 7  # beyond this, trackers' names do not fit horizontally in the header
MAX_EXPANDED_ROWS = 15  # a longer secondary table starts collapsed
# The last two alternatives would become automatic links.
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$!#@]|(?<=\w):(?=//)|(?<=www)\.")
_LATEX_NAMES = ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar", "pm", "degree")
# pdfLaTeX rejects these characters in text.
_LATEX_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX_MATH = {
    **{
        sign: f"\\{name}" for sign, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _LATEX_GREEK.split(), strict=True)
    },
    **{"\N{MINUS SIGN}": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq", "∞": r"\infty"},
}
_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`"}  # these would extend a preceding command or ligature
    | {sign: f"\\text{name}{{}}" for sign, name in zip("\\~^<>|±°", _LATEX_NAMES, strict=True)}
    | {sign: rf"\ensuremath{{{command}}}" for sign, command in _LATEX_MATH.items()}
)


class Cell(NamedTuple):
    """One cell's text and its styling."""

    text: str
    value: float | None = None  # written to CSV in place of the rounded text
    is_numeric: bool = False
    colour: str = ""  # of a tracker
    css_class: str = ""  # "good", "bad" or "code"
    shade: float = 0.0  # background intensity, from 0 to 1
    link: tuple[str, str] | None = None  # the metric and tracker to open in the drill-down
    tooltip: str = ""
    is_best: bool = False  # bold on the page and in LaTeX
    interval: str = ""  # follows the text on the page and in LaTeX
    href: str = ""  # the URL fragment of a view on the page


class Estimate(NamedTuple):
    """A value with the bounds of its 95% interval."""

    value: float | None
    low: float | None
    high: float | None


type Row = Sequence[Cell | str]


def format_number(value: float, digits: int = 4) -> str:
    """Format `value` to `digits` significant digits. Large values keep all their integer digits."""
    if abs(value) >= 10 ** (digits - 1) or value == int(value):
        return f"{value:z,.0f}"
    if abs(value) < 1e-7:
        return f"{value:.{digits}g}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def make_number_cell(value: float | None, format_spec: str = "") -> Cell:
    """Return a cell of `value` in `format_spec` (default: `format_number`), or an empty one for None."""
    if value is None:
        return Cell("", is_numeric=True)
    text = format(value, re.sub(r"^\+?", r"\g<0>z", format_spec)) if format_spec else format_number(value)
    return Cell(text, value, is_numeric=True)


def make_aligned_number_cells(values: Sequence[float | None]) -> list[Cell]:
    """Return cells of `values`, all with the same number of decimals."""
    format_spec = _select_aligned_format(values)
    return [make_number_cell(value, format_spec) for value in values]


def _select_aligned_format(values: Sequence[float | None]) -> str:
    fractional = [abs(value) for value in values if value is not None and value != int(value)]
    return f",.{max(3 - math.floor(math.log10(max(fractional))), 0) if fractional else 0}f"


def make_score_cells(groups: Sequence[Sequence[Estimate]], unit: str, better: Direction | None) -> list[list[Cell]]:
    """Return the cells of one metric, all with the same number of decimals.

    Args:
        groups: The estimates. Each group, such as the trackers on one data set, has its own best value.
        unit: The metric's unit. A fraction is shown as a percentage.
        better: The better direction, or None to mark no cell. A group of one has no best.
    """
    make_cell = make_percent_cell if unit == "fraction" else make_number_cell
    format_spec = (
        ".1f" if unit == "fraction" else _select_aligned_format([item.value for group in groups for item in group])
    )

    def make_group(group: Sequence[Estimate]) -> list[Cell]:
        values = [item.value for item in group if item.value is not None]
        best = (max if better == "higher" else min)(values) if better and values and len(group) > 1 else math.nan
        return [
            make_cell(value, format_spec)._replace(
                is_best=value is not None and math.isclose(value, best),
                interval=""
                if None in (value, low, high)
                else f"[{make_cell(low, format_spec).text}, {make_cell(high, format_spec).text}]",
            )
            for value, low, high in group
        ]

    return list(map(make_group, groups))


def make_percent_cell(fraction: float | None, format_spec: str = ".1f") -> Cell:
    """Return a cell of `fraction` as a percentage in `format_spec`."""
    return make_number_cell(None if fraction is None else 100 * fraction, format_spec)


def format_heading(name: str) -> str:
    """Format the snake_case `name` of a metric or setting as a heading."""
    return name.replace("_", " ").capitalize()


@dataclass
class ReportTable:
    """A table of the report."""

    name: str  # the stem of its exported files
    title: str
    header: Row
    rows: Sequence[Row]
    caption: str = ""
    column_span: int = 6  # of the page's six grid columns
    is_collapsed: bool = False  # on the page, until the reader expands it

    def _get_cells(self) -> list[list[Cell]]:
        rows = (self.header, *self.rows)
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]

    def _get_single_line_texts(self) -> list[list[str]]:
        return [[_join_lines(cell.text) for cell in row] for row in self._get_cells()]

    def _find_numeric_columns(self) -> list[bool]:
        return [any(cell.is_numeric for cell in column) for column in zip(*self._get_cells(), strict=True)]

    def csv(self) -> str:
        """Return the table as CSV. Numbers have 12 digits and no exponent, which would be escaped as text."""
        rows = [
            [
                cell.text
                if cell.value is None
                else np.format_float_positional(cell.value, 12, fractional=False, trim="-")
                for cell in row
            ]
            for row in self._get_cells()
        ]
        texts = pl.DataFrame(rows, orient="row").select(pl.all().replace("", None))
        return escape_formulas(texts).write_csv(include_header=False)

    def markdown(self) -> str:
        """Return the table as GitHub-flavoured Markdown."""
        header, *rows = [
            [_MARKDOWN_SPECIALS.sub(r"\\\g<0>", text) for text in row] for row in self._get_single_line_texts()
        ]
        separator = ["---:" if is_numeric else "---" for is_numeric in self._find_numeric_columns()]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))

    def latex(self) -> str:
        """Return the table as a LaTeX `tabular`, which needs no package, with intervals and the best values in bold."""
        header, *rows = [" & ".join(map(_render_latex_cell, row)) + r" \\" for row in self._get_cells()]
        alignment = "".join("r" if is_numeric else "l" for is_numeric in self._find_numeric_columns())
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def html(self) -> str:
        """Return the table as an HTML element."""
        cells, numeric_columns = self._get_cells(), self._find_numeric_columns()
        header, *rows = (
            "".join(_render_cell("td" if index else "th", *pair) for pair in zip(row, numeric_columns, strict=True))
            for index, row in enumerate(cells)
        )
        tracker_count = sum(bool(cell.colour) for cell in cells[0])
        css_class = "crowded" if tracker_count > MAX_TRACKER_COLUMNS else ""
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return (
            f'<table class="{css_class}" style="--trackers:{max(tracker_count, 3)}">'
            f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
        )

    def __str__(self) -> str:
        """Return the table as aligned plain text, for a terminal."""
        left_columns = [index for index, is_numeric in enumerate(self._find_numeric_columns()) if not is_numeric]
        return format_table(self._get_single_line_texts(), left_columns)

    def _repr_html_(self) -> str:
        return self.html()


class TableFormat(NamedTuple):
    """A text format in which tables are exported."""

    label: str
    write: Callable[[ReportTable], str]


TABLE_FORMATS = {
    "csv": TableFormat("CSV", ReportTable.csv),
    "md": TableFormat("Markdown", ReportTable.markdown),
    "tex": TableFormat("LaTeX", ReportTable.latex),
}


def _join_lines(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


def _render_latex_cell(cell: Cell) -> str:
    # pdfLaTeX also rejects combining accents, and invisible format characters (category Cf).
    text = "".join(sign for sign in unicodedata.normalize("NFC", cell.text) if unicodedata.category(sign) != "Cf")
    text = re.sub("-(?=-)", "-{}", _join_lines(text).translate(_LATEX_ESCAPES))
    text = rf"\textbf{{{text}}}" if cell.is_best else text
    return rf"{text} {{\scriptsize {cell.interval}}}" if cell.interval else text


def _render_cell(tag: str, cell: Cell, is_numeric: bool) -> str:
    text = f"<b>{html.escape(cell.text)}</b>" if cell.is_best else html.escape(cell.text)
    if cell.interval:
        text += f" <small>{html.escape(cell.interval)}</small>"
    if cell.colour:
        text = f'<div><span class="chip" style="color:{cell.colour}">&#9632;&nbsp;</span>{text}</div>'
    if cell.link:
        metric, tracker = map(html.escape, cell.link)
        text = f'<a href="#drill-down" data-metric="{metric}" data-tracker="{tracker}">{text}</a>'
    if cell.href:
        text = f'<a href="{html.escape(cell.href)}">{text}</a>'
    classes = " ".join(filter(None, ("number" * is_numeric, "tracker" if cell.colour else "", cell.css_class)))
    shade = f' style="background:rgba(213,94,0,{0.5 * cell.shade:.2f})"' if cell.shade else ""
    tooltip = f' title="{html.escape(cell.tooltip)}"' if cell.tooltip else ""
    return f'<{tag} class="{classes}"{shade}{tooltip}>{text}</{tag}>'
