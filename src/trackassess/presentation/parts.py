"""The components of a page. Notebooks and exports take their charts and tables from the same sections."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import wrap
from typing import NamedTuple

from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest
from trackassess.presentation.style import MUTED_COLOUR, Figure, PlotlyJson, escape_plotly_text
from trackassess.presentation.tables import ReportTable

NOTE_WIDTH = 100  # characters in one line of the note under an exported figure


@dataclass
class Chart:
    """A figure with its title and caption."""

    name: str  # the stem of its exported files
    title: str
    figure: Figure
    caption: str = ""
    column_span: int = 6  # of the page's six grid columns
    metric: str = ""  # the one that its link opens in the drill-down
    uses_shared_legend: bool = False
    downsampling_note: str = ""
    subject: str = ""  # the data set and the tracker, which the page names outside the figure

    def build_standalone_layout(self) -> PlotlyJson:
        """Return the layout attributes that add the legend, the subject and the downsampling note to the figure."""
        layout = self.figure["layout"]
        overrides: PlotlyJson = {}
        if self.uses_shared_legend:
            overrides |= {"showlegend": True, "legend": {"x": 1.02}, "height": max(layout["height"], 320)}
        lines = [line for text in (self.subject, self.downsampling_note) for line in wrap(text, NOTE_WIDTH)]
        if lines:
            note = {"text": "<br>".join(map(escape_plotly_text, lines)), "font": {"size": 10, "color": MUTED_COLOUR}}
            overrides["title"] = note | {"x": 0.99, "y": 0, "yanchor": "bottom", "pad": {"b": 13 * len(lines) - 7}}
            overrides["margin"] = layout["margin"] | {"b": 48 + 13 * len(lines)}
        return overrides

    def build_standalone_figure(self) -> Figure:
        """Return the figure for use outside the page."""
        return {"data": self.figure["data"], "layout": self.figure["layout"] | self.build_standalone_layout()}


@dataclass
class ChartSelector:
    """A menu that shows one group of charts at a time."""

    prompt: str
    options: dict[str, list[Chart]]
    note: str = ""


@dataclass
class TextBlock:
    """Paragraphs under a title."""

    title: str
    paragraphs: list[str]
    column_span: int = 6
    css_class: str = ""  # "notices", "caption", "code" or "listing"


class Statistic(NamedTuple):
    """One labelled value."""

    label: str
    value: str
    note: str = ""
    css_class: str = ""  # "good", "bad", "unsure" or "factor"


@dataclass
class StatisticPanel:
    """A row of statistics under a title."""

    title: str
    statistics: list[Statistic]
    column_span: int = 6


@dataclass
class SharedLegend:
    """One legend for the charts that follow it."""


type Part = Chart | ChartSelector | StatisticPanel | SharedLegend | TextBlock | ReportTable


@dataclass
class Section:
    """A titled group of parts. `name` is its anchor."""

    name: str
    title: str
    introduction: str = ""
    parts: list[Part] = field(default_factory=list)


def require_known_name(name: str, known: Collection[str], kind: str) -> str:
    """Return `name` if it is in `known`, else raise a SettingsError that calls it a `kind`."""
    if name not in known:
        suggestion = suggest_nearest(name, known) if known else ""
        raise SettingsError(f"This result has no {kind} '{name}'. {suggestion}".strip())
    return name


def iter_charts(sections: Iterable[Section], shown_only: bool = False) -> Iterator[Chart]:
    """Yield the charts of `sections`. With `shown_only`, a selector yields only its first option."""
    for part in (part for section in sections for part in section.parts):
        if isinstance(part, ChartSelector):
            options = list(part.options.values())[: 1 if shown_only else None]
            yield from (chart for charts in options for chart in charts)
        elif isinstance(part, Chart):
            yield part


def iter_tables(sections: Iterable[Section]) -> Iterator[ReportTable]:
    """Yield the tables of `sections`."""
    return (part for section in sections for part in section.parts if isinstance(part, ReportTable))
