"""Colours, axes and traces that all figures share.

A figure is Plotly's JSON as plain data, because Plotly's own objects are slow to build.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import cycle, takewhile, zip_longest
from typing import Any, NamedTuple

import numpy as np

from trackassess.numerics.jit import Floats

type PlotlyJson = dict[str, Any]  # Plotly defines this schema
type Figure = PlotlyJson

TEXT_COLOUR, MUTED_COLOUR, FAINT_COLOUR, GRID_COLOUR = "#1d2733", "#5b6776", "#a9b2bd", "#e7ebef"
FONT = "Inter, 'Segoe UI', 'Helvetica Neue', Helvetica, Arial, sans-serif"
# Six colours from Okabe and Ito, then six from Paul Tol. Each tracker also has a marker and a dash pattern,
# for colour-blind readers, greyscale printing and coinciding curves.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#117733", "#aa4499", "#999933", "#44aa99"),
)
SYMBOLS = (
    *("circle", "square", "diamond", "triangle-up", "triangle-down", "star"),
    *("cross", "x", "pentagon", "triangle-left", "triangle-right", "hourglass"),
)
DASHES = ("solid", "11px,4px", "5px,4px", "2px,2px", "9px,3px,2px,3px")

# Plotly interprets tags and entities in any text, %{...} in a template, and $...$ as TeX.
_PLOTLY_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})


class TraceStyle(NamedTuple):
    """How one tracker is drawn in every figure."""

    colour: str
    symbol: str
    dash: str
    label: str  # escaped and shortened, and unique among the trackers


def read_plotly_script() -> str:
    """Return Plotly's JavaScript from the installed package, so that pages need no network."""
    return files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")


def assign_trace_styles(trackers: Iterable[str]) -> dict[str, TraceStyle]:
    """Style `trackers` in the order of their names, so that a style does not depend on the ranking."""
    labels = shorten_labels(trackers)
    styles = map(TraceStyle, cycle(PALETTE), cycle(SYMBOLS), cycle(DASHES), labels.values(), strict=False)
    return dict(zip(labels, styles, strict=True))


def escape_plotly_text(text: str) -> str:
    """Escape the user's `text`, so that Plotly shows it literally."""
    return text.translate(_PLOTLY_ESCAPES)


def truncate_label(text: str, max_length: int = 28) -> str:
    """Escape `text`, and elide its middle if it is longer than `max_length` characters."""
    half = max_length // 2
    return escape_plotly_text(text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}")


def shorten_labels(names: Iterable[str], max_length: int = 28) -> dict[str, str]:
    """Return a distinct, escaped label of about `max_length` characters for each of `names`, in sorted order.

    Where `truncate_label` gives two names one label, they keep the characters at which they first differ,
    or else all their characters.
    """
    ordered = sorted(set(names))

    def keep_difference(index: int) -> str:
        name, neighbours = ordered[index], ordered[max(index - 1, 0) : index] + ordered[index + 1 : index + 2]
        difference, quarter = max(_count_common_prefix(name, other) for other in neighbours), max_length // 4
        start = max(difference - quarter + 1, quarter)
        end = start + 2 * quarter
        parts = name[:quarter], "…" * (start > quarter), name[start:end], "…" * (end < len(name) - quarter)
        return escape_plotly_text("".join(parts) + name[max(end, len(name) - quarter) :])

    labels = [truncate_label(name, max_length) for name in ordered]
    for relabel in (keep_difference, lambda index: escape_plotly_text(ordered[index])):
        counts = Counter(labels)
        labels = [relabel(index) if counts[label] > 1 else label for index, label in enumerate(labels)]
    return dict(zip(ordered, labels, strict=True))


def _count_common_prefix(first: str, second: str) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip_longest(first, second))))


def apply_opacity(colour: str, opacity: float) -> str:
    """Return `colour`, given as #rrggbb, with an `opacity` from 0 to 1."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def round_for_json(values: Iterable[float | None], scale: float = 1.0) -> list[float | None]:
    """Multiply `values` by `scale` and keep six significant digits. Non-finite values become None."""
    return [None if v is None or not math.isfinite(v) else float(f"{v * scale:.6g}") for v in values]


def build_axis(title: str = "", **options: Any) -> PlotlyJson:
    """Return an axis with `title`. `options` are Plotly's axis attributes."""
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 12}},
        "exponentformat": "none",
        "separatethousands": True,
        "gridcolor": GRID_COLOUR,
        "linecolor": FAINT_COLOUR,
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 3,
        **options,
    }


def build_row_axis(labels: Sequence[str]) -> PlotlyJson:
    """Return an axis that shows `labels` at 0, 1, ... from the top.

    It is numeric, because Plotly parses category names that look like numbers or dates.
    """
    count = len(labels)
    return build_axis(tickvals=list(range(count)), ticktext=list(labels), range=[count - 0.5, -0.5], showgrid=False)


def compute_row_chart_height(row_count: int) -> int:
    """Return the height in pixels of a chart with `row_count` rows on its y axis."""
    return 90 + max(60, row_count * (32 if row_count <= 6 else 20))


def build_time_axis(is_dated: bool, **options: Any) -> PlotlyJson:
    """Return an axis of UTC date-times if `is_dated`, else of seconds. `options` are as in `build_axis`."""
    return build_axis("Time (UTC)", type="date", **options) if is_dated else build_axis("Time (s)", **options)


def convert_time_axis_values(seconds: Floats, is_dated: bool) -> list[Any]:
    """Convert `seconds` for a time axis: to text if `is_dated`, since Plotly shows numbers in local time."""
    values = np.datetime_as_string(np.rint(seconds * 1000).astype("datetime64[ms]")) if is_dated else seconds.round(3)
    return list(values.tolist())


def build_figure(data: list[PlotlyJson], x: PlotlyJson, y: PlotlyJson, height: int = 320, **layout: Any) -> Figure:
    """Return a figure of the traces `data` on axes `x` and `y`, `height` pixels high, with extra `layout`."""
    defaults = {
        "template": {},
        "font": {"family": FONT, "size": 12, "color": TEXT_COLOUR},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 50, "r": 16, "t": 24, "b": 40},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
    }
    return {"data": data, "layout": {**defaults, "height": height, "xaxis": x, "yaxis": y, **layout}}


def build_tracker_trace(
    name: str, style: TraceStyle, x: list[Any], y: list[Any], mode: str = "lines", **options: Any
) -> PlotlyJson:
    """Return the scatter trace of tracker `name` through `x` and `y`, in its `style` and Plotly's `mode`."""
    return {
        "type": "scatter",
        "name": style.label,
        "legendgroup": escape_plotly_text(name),
        "x": x,
        "y": y,
        "mode": mode,
        "line": {"color": style.colour, "dash": style.dash, "width": 2},
        "marker": {"color": style.colour, "symbol": style.symbol, "size": 7},
        **options,
    }


def build_error_bars(values: list[Any], low: list[Any], high: list[Any], colour: str) -> PlotlyJson:
    """Return error bars in `colour` from `low` to `high` around `values`. None gives no bar."""
    above, below = (
        round_for_json(None if None in pair else abs(pair[0] - pair[1]) for pair in zip(bounds, values, strict=True))
        for bounds in (high, low)
    )
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1.5, "width": 3}


def build_vertical_line(x: Any, text: str, dash: str = "dash", anchor: str = "left") -> PlotlyJson:
    """Return the layout of a `dash` line at `x`, labelled `text`. `anchor` is the label's edge at the line."""
    line = {"x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper"}
    label = {"text": text, "x": x, "xanchor": anchor, "y": 1, "yref": "paper", "yanchor": "bottom"}
    return {
        "shapes": [{"type": "line", **line, "line": {"color": MUTED_COLOUR, "width": 1, "dash": dash}}],
        "annotations": [{**label, "showarrow": False, "font": {"size": 11, "color": MUTED_COLOUR}}],
    }


def merge_layout_marks(*layouts: PlotlyJson) -> PlotlyJson:
    """Concatenate the shapes and the annotations of `layouts`."""
    return {key: [item for layout in layouts for item in layout[key]] for key in ("shapes", "annotations")}
