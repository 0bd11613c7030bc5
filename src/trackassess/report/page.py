"""Sections as one self-contained HTML page."""

import base64
import gzip
import json
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import TypedDict

from jinja2 import Environment, StrictUndefined

from trackassess.io.output import GENERATOR_META_TAG
from trackassess.presentation.parts import Chart, Part, Section, iter_charts, iter_tables
from trackassess.presentation.style import PlotlyJson, TraceStyle, escape_plotly_text, read_plotly_script
from trackassess.presentation.tables import TABLE_FORMATS, ReportTable
from trackassess.version import VERSION

MAX_TABLE_ROWS = 200  # of one table


class CaseEntry(TypedDict):
    """One case of the drill-down, formatted for display."""

    metric: str
    tracker: str
    dataset: str
    subject: str
    value: str
    caption: str
    events: list[tuple[str, int]]  # each one's text, and the index of its close-up
    closeups: list[str]  # the packed plan and range-time charts of the first windows


class DrillDownData(TypedDict):
    """What the page's script needs for the drill-down."""

    metrics: dict[str, dict[str, str]]  # each metric's title and description
    trackers: list[str]
    cases: list[CaseEntry]
    range_time_title: str


class TrackerPair(TypedDict):
    """Two trackers, and the truths that account for most of their gap."""

    trackers: list[str]
    truths: list[tuple[int, str]]  # each one's index, and why it is listed


class TruthEntry(TypedDict):
    """One truth, with the trackers of every pair that lists it."""

    dataset: str
    truth: str
    is_dated: bool
    descriptions: list[tuple[str, str]]  # each tracker's name, and a sentence on its output
    charts: str  # packed


class SameTruthData(TypedDict):
    """What the page's script needs to show two trackers on one truth."""

    trackers: list[str]
    legend_groups: list[str]  # of each tracker's traces
    pairs: list[TrackerPair]
    truths: list[TruthEntry]


@dataclass
class Page:
    """A report page. `scope` is its subtitle."""

    title: str
    scope: str
    sections: list[Section]
    styles: dict[str, TraceStyle] = field(default_factory=dict)
    drill: DrillDownData | None = None
    same_truth: SameTruthData | None = None

    def render_html(self) -> str:
        """Return the page, with its data, styles and scripts inline."""
        sections = [replace(section, parts=list(map(_truncate_table, section.parts))) for section in self.sections]
        data = {
            "figures": {chart.name: serialize_chart(chart) for chart in iter_charts(sections)},
            "tables": {
                table.name: {suffix: table_format.write(table) for suffix, table_format in TABLE_FORMATS.items()}
                for table in iter_tables(sections)
            },
            "drill": self.drill,
            "sameTruth": self.same_truth,
        }
        jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        return (
            jinja.from_string(_read_asset("page.html"))
            .render(
                vars(self),
                sections=sections,
                data=pack_json(data),
                get_type_name=lambda part: type(part).__name__,
                table_formats=TABLE_FORMATS,
                mark=GENERATOR_META_TAG,
                escape_plotly_text=escape_plotly_text,
                version=VERSION,
                style=_read_asset("page.css"),
                script=_read_asset("page.js"),
                plotly=read_plotly_script(),
            )
            .lstrip()
        )


def serialize_chart(chart: Chart) -> PlotlyJson:
    """Return the figure of `chart`, with its name, its title, its note and the layout attributes of a saved image."""
    details = {"name": chart.name, "title": chart.title, "note": chart.downsampling_note}
    return chart.figure | details | {"standaloneLayout": chart.build_standalone_layout()}


def pack_json(data: object) -> str:
    """Encode `data` as JSON, gzip and base64, so that no text in it can close the enclosing element."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


def _read_asset(name: str) -> str:
    return files("trackassess.report").joinpath(name).read_text(encoding="utf-8")


def _truncate_table(part: Part) -> Part:
    if not isinstance(part, ReportTable) or len(part.rows) <= MAX_TABLE_ROWS:
        return part
    note = f"Thinned to the first {MAX_TABLE_ROWS} of {len(part.rows):,} rows; tat report --export csv writes all."
    return replace(part, rows=part.rows[:MAX_TABLE_ROWS], caption=f"{part.caption} {note}".strip())
