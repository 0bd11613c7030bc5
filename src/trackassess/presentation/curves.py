"""Curves of one measure for each tracker, with 95% intervals."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from trackassess.presentation.style import (
    MUTED_COLOUR,
    PlotlyJson,
    TraceStyle,
    apply_opacity,
    build_axis,
    build_error_bars,
    build_tracker_trace,
    escape_plotly_text,
    round_for_json,
)

MAX_TRACKERS_WITH_BANDS = 6  # more bands would hide the curves
MAX_MARKERS = 30
type Values = list[float | None]


class Curve(NamedTuple):
    """One tracker's points, with the bounds of each."""

    x: Values
    y: Values
    low: Values
    high: Values
    notes: list[str]  # each point's tooltip, in place of its x


def build_curve_traces(
    curves: Mapping[str, Curve], styles: Mapping[str, TraceStyle], scale: float = 1
) -> list[PlotlyJson]:
    """Return the traces of all curves. An interval is a band, or a bar if neither neighbour has one.

    Args:
        curves: Each tracker's curve.
        styles: Each tracker's style.
        scale: The factor for y values: 100 for percentages.
    """
    bands, lines, has_bands = [], [], len(curves) <= MAX_TRACKERS_WITH_BANDS
    for name, curve in sorted(curves.items()):  # so the solid line is drawn under the dashed ones
        style, x = styles[name], round_for_json(curve.x)
        y, low, high = (round_for_json(values, scale) for values in (curve.y, curve.low, curve.high))
        bounded = [index for index, bounds in enumerate(zip(low, high, strict=True)) if None not in bounds]
        is_bounded = set(bounded)
        text = [
            (f" ({low[index]:.3g} to {high[index]:.3g})" if index in is_bounded else "")
            + f"<br>{note or f'at {x[index]}'}"
            for index, note in enumerate(curve.notes)
        ]
        hover = f"{style.label}: %{{y:.3g}}%{{text}}<extra></extra>"
        mode = "lines+markers" if len(x) <= MAX_MARKERS else "lines"
        line = build_tracker_trace(name, style, x, y, mode, text=text, hovertemplate=hover)
        # An interval from 0 to 100% has no information, and its band would hide the others.
        runs = _split_consecutive([i for i in bounded if scale == 1 or (low[i], high[i]) != (0, 100)])
        if isolated := {run[0] for run in runs if len(run) == 1 and (has_bands or len(bounded) == 1)}:
            bar_low, bar_high = ([v if i in isolated else None for i, v in enumerate(side)] for side in (low, high))
            line["error_y"] = build_error_bars(y, bar_low, bar_high, style.colour)
        lines.append(line)
        bands += [
            {
                "type": "scatter",
                "mode": "none",
                "x": [x[index] for index in (*run, *reversed(run))],
                "y": [*(high[index] for index in run), *(low[index] for index in reversed(run))],
                "fill": "toself",
                "fillcolor": apply_opacity(style.colour, 0.2 / len(curves) ** 0.6),
                "showlegend": False,
                "hoverinfo": "skip",
                "legendgroup": escape_plotly_text(name),
            }
            for run in runs
            if has_bands and len(run) > 1
        ]
    return bands + lines


def _split_consecutive(indices: list[int]) -> list[list[int]]:
    return [[i for _, i in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]


def describe_intervals(tracker_count: int) -> str:
    """Return the caption that says how a chart of `tracker_count` curves shows its intervals."""
    if tracker_count <= MAX_TRACKERS_WITH_BANDS:
        return "Bands are 95% intervals, left out where there is too little data."
    return "Hover over a point for its 95% interval."


def build_reference_line(name: str, x: Values, y: Values, **options: object) -> PlotlyJson:
    """Return a grey line called `name` through `x` and `y`. `options` are Plotly's trace attributes."""
    line = {"color": MUTED_COLOUR, "width": 1.5}
    return {"type": "scatter", "name": name, "mode": "lines", "x": x, "y": y, "line": line, **options}


def build_density_axis(values: Values) -> PlotlyJson:
    """Return a logarithmic axis whose tick spacing suits the range of the densities in `values`."""
    positive = [value for value in values if value]
    ratio = max(positive) / min(positive) if positive else 1
    ticks = {"nticks": 5} if ratio < 4 else {"dtick": 1 if ratio > 60 else "D2", "minorloglabels": "complete"}
    return build_axis("Normalised density (per noise cell)", type="log", tickangle=0, tickformat=".2~g", **ticks)
