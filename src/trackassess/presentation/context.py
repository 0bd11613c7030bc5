"""The report's sections on performance against time and context (the context paper's figure 4)."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import polars as pl

from trackassess.comparison.regimes import compute_context_over_time, compute_curves
from trackassess.context.definitions import CONTEXT_DEFINITIONS
from trackassess.core.summary_schema import MetricValues
from trackassess.core.text import format_count
from trackassess.metrics.registry import find_standard_definition
from trackassess.presentation.curves import (
    Curve,
    build_curve_traces,
    build_density_axis,
    build_reference_line,
    describe_intervals,
)
from trackassess.presentation.parts import Chart, ChartSelector, Part, Section, SharedLegend, require_known_name
from trackassess.presentation.style import Figure, PlotlyJson, build_axis, build_figure, round_for_json
from trackassess.presentation.summary import describe_regime_changes, iter_definitions, list_standard_metrics
from trackassess.presentation.tables import Cell, ReportTable, Row, format_heading, make_number_cell
from trackassess.presentation.view_model import ResultView

CONTEXT_AXES = ("density", "mobility")
ROW_SHARE_TITLES = {
    "agreement": "Row agreement",
    "covered": "Truth rows covered",
    "held": "Truth rows held",
    "stray": "Stray rows per truth row",
    "redundant": "Redundant rows per truth row",
}
MAX_PAGE_POINTS = 1000  # of a curve in the report, whose size grows with them
MAX_CHART_POINTS = 4000  # of all trackers' curves in one chart of the report
TIME_AXIS_TITLE = "Time since the start of the data set (s)"
CURVE_HEIGHT, PANEL_HEIGHT, PANEL_GAP = 270, 105, 20  # pixels


class MetricCurves(NamedTuple):
    """One metric's curve for each tracker."""

    name: str  # the prefix of its charts' names
    title: str
    unit: str
    points: pl.DataFrame  # rows of `compute_curves`

    def build_figure(self, view: ResultView, x_axis: PlotlyJson) -> Figure:
        """Plot the trackers of `view` against `x_axis`."""
        curves = {}
        for tracker in view.ranked:
            points = self.points.filter(tracker=tracker)
            notes = [_describe_point(*row) for row in points["n", "runs", "range"].rows()]
            x, y, lower, upper = (points[column].to_list() for column in ("at", "value", "lower", "upper"))
            curves[tracker] = Curve(x, y, lower, upper, notes)
        scale, unit = (100, "%") if self.unit == "fraction" else (1, self.unit or "no unit")
        traces, y_axis = build_curve_traces(curves, view.styles, scale), build_axis(f"{self.title} ({unit})")
        return build_figure(traces, x_axis, y_axis, 330, showlegend=False)


def _describe_point(sample_count: int, run_count: int | None, label: str) -> str:
    if run_count is None:
        return f"{sample_count:,} samples, {label}"
    return f"{label} s, {format_count(run_count, 'run')}"


def _list_metric_curves(view: ResultView, axis: str, max_points: int | None = None) -> list[MetricCurves]:
    """List the curves against `axis`: the rating and the row shares, then each metric's value and rating."""
    result = view.result
    curves = compute_curves(view.merged, result.scheme, result.config, axis, result.families, max_points)
    points = curves.drop_nulls("value").partition_by("metric", "quantity", as_dict=True)
    labels = {("rating", "rating"): ("Mean rating", "fraction")}
    labels |= {(name, "value"): (title, "fraction") for name, title in ROW_SHARE_TITLES.items()}
    labels |= {(metric.name, "value"): (metric.label, metric.unit) for metric in list_standard_metrics(view.summary)}
    for metric in iter_definitions(view.summary):
        if metric.name not in view.metrics:
            labels.setdefault((metric.name, "value"), (metric.label, metric.unit))
    labels |= {(name, "value"): (format_heading(name), metric.unit) for name, metric in view.metrics.items()}
    labels |= {(name, "rating"): (f"{format_heading(name)} rating", "fraction") for name in view.metrics}
    labels |= {
        key: (title, "per step")
        for key, (title, unit) in labels.items()
        if unit == "count" and key[0] not in view.metrics
    }
    return [
        MetricCurves("_".join(dict.fromkeys(key)).removesuffix("_value"), title, view.get_unit(unit), points[key])
        for key, (title, unit) in labels.items()
        if key in points
    ]


def build_context_section(view: ResultView) -> Section | None:
    """Build the curves against density and mobility, the regimes and the context of `view`, if it has a context."""
    if "context" not in view.summary:
        return None
    charts: dict[str, list[Chart]] = {}
    caption, mobility_title = (
        describe_intervals(len(view.ranked)),
        f"Mobility (nats, with lengths in {view.space.length_unit})",
    )
    for axis in CONTEXT_AXES if view.has_rating else ():
        for curves in _list_metric_curves(view, axis):
            x_axis = (
                build_density_axis(curves.points["at"].to_list()) if axis == "density" else build_axis(mobility_title)
            )
            name, title = f"{curves.name}_against_{axis}", f"{curves.title} against {axis}"
            chart = Chart(name, title, curves.build_figure(view, x_axis), caption, 3, uses_shared_legend=True)
            charts.setdefault(curves.title, []).append(chart)
    parts: list[Part] = [SharedLegend(), ChartSelector("Measure", charts)] if charts else []
    lead = (
        "Density says how crowded the targets are, on the scale of the sensor's noise; mobility, how hard "
        "their motion is to predict, in nats: one more nat means 2.7 times the area or volume in which a target "
        "may turn up next. Both describe the scene, whatever the tracker."
    )
    return Section("context", "Context", lead, [*parts, *_iter_regime_tables(view), *_iter_context_tables(view)])


def _iter_regime_tables(view: ResultView) -> Iterator[ReportTable]:
    """Yield the table of regimes, if there are any."""
    regimes = view.summary.get("regimes", {})
    rows: list[Row] = [
        [
            format_heading(axis),
            Cell(row["range"], css_class="short"),
            make_number_cell(row["truths"]),
            view.make_tracker_cell(row["winner"]) if row["winner"] else Cell("none"),
            Cell(row["text"], css_class="long"),
        ]
        for axis, regime in regimes.items()
        for row in regime["table"]
    ]
    if not rows:
        return
    score = next(regime["by"] for regime in regimes.values() if regime["by"])
    definition = find_standard_definition(score)
    caption = f"Decided by {definition.label if definition else score}. {describe_regime_changes(view.summary)}".strip()
    header = ["Context", "Range", "Truths", "Tracker", "Advice"]
    yield ReportTable("regimes", "Which tracker in which regime", header, rows, caption)


def _iter_context_tables(view: ResultView) -> Iterator[ReportTable]:
    """Yield the table of the overall context and, with several data sets, that of each."""
    context, datasets = view.summary["context"], view.summary["datasets"]
    rows: list[Row] = [
        [
            definition.label,
            make_number_cell(cast(MetricValues, context)[name]),
            view.get_unit(definition.unit),
            Cell(context["reasons"].get(name, definition.description), css_class="long"),
        ]
        for name, definition in CONTEXT_DEFINITIONS.items()
    ]
    yield ReportTable(
        "context", "The scene as a whole", ["Measure", "Value", "Unit", "Meaning"], rows, is_collapsed=True
    )
    if len(datasets) > 1:
        rows = [
            [
                name,
                *map(make_number_cell, (dataset["steps"], dataset["duration"])),
                *(make_number_cell(dataset["context"][key]) for key in ("density", "neighbours", "mobility")),
            ]
            for name, dataset in datasets.items()
        ]
        header = ["Data set", "Steps", "Duration (s)", "Density", "Neighbours", f"Mobility (nats, {context['unit']})"]
        yield ReportTable("datasets", "Each data set", header, rows, is_collapsed=True)


def build_time_section(view: ResultView) -> Section | None:
    """Build the curves of `view` against time, above its context. None if it has neither."""
    context = compute_context_over_time(view.merged) if "context" in view.summary else None
    metrics = _list_metric_curves(view, "time", min(MAX_PAGE_POINTS, -(-MAX_CHART_POINTS // len(view.ranked))))
    charts = {curves.title: [_build_time_chart(view, curves, context)] for curves in metrics}
    note = " Data sets are pooled by the time since each began." * (len(view.merged.datasets) > 1)
    if charts:
        lead = "Each tracker's performance against time" + ("." if context is None else ", above the scene's context.")
        return Section("time", "Over time", lead + note, [SharedLegend(), ChartSelector("Measure", charts)])
    if context is None:
        return None
    figure = build_figure([], build_axis(TIME_AXIS_TITLE), build_axis(visible=False))
    _add_context_panels(view, figure, context, 0)
    return Section("time", "Over time", note, [Chart("context_against_time", "Context against time", figure)])


def plot_against_time(view: ResultView, measure: str) -> Chart:
    """Return the chart of `measure` in `view`, with every step. Raise `SettingsError` if it has no curve."""
    curves = {item.name: item for item in _list_metric_curves(view, "time")}
    context = compute_context_over_time(view.merged) if "context" in view.summary else None
    return _build_time_chart(view, curves[require_known_name(measure, curves, "curve")], context)


def _build_time_chart(view: ResultView, curves: MetricCurves, context: pl.DataFrame | None) -> Chart:
    points = curves.points
    figure = curves.build_figure(view, build_axis(TIME_AXIS_TITLE, rangemode="tozero"))
    if context is not None:
        _add_context_panels(view, figure, context, CURVE_HEIGHT)
    run_count = cast(int | None, points["runs"].max())
    if run_count is None or points["range"].str.contains(" to ").any():
        caption = f"Steps are gathered into {format_count(points['low'].n_unique(), 'bin')}."
    elif run_count == 1:
        caption = "The value at each step."
    else:
        caption = f"The mean at each step over {'up to ' * (points['runs'].n_unique() > 1)}{run_count:,} runs."
    caption += f" {describe_intervals(len(view.ranked))}" if points["lower"].count() else ""
    return Chart(
        f"{curves.name}_against_time", f"{curves.title} against time", figure, caption, uses_shared_legend=True
    )


def _add_context_panels(view: ResultView, figure: Figure, context: pl.DataFrame, top: int) -> None:
    """Add a panel for each axis of `context` under the `top` pixels of `figure`, on the same time axis."""
    panels = [name for name in CONTEXT_AXES if context[name].count()]
    height, layout = top + len(panels) * (PANEL_HEIGHT + PANEL_GAP) or 1, figure["layout"]
    layout["yaxis"]["domain"], layout["height"] = [1 - max(top, 1) / height, 1], height + 70
    for index, name in enumerate(panels):
        number, bottom = index + 2, (len(panels) - 1 - index) * (PANEL_HEIGHT + PANEL_GAP) / height
        title = "Density<br>(per noise cell)" if name == "density" else f"Mobility<br>(nats, {view.space.length_unit})"
        options = {"rangemode": "tozero", "tickformat": ".2~g"} if name == "density" else {}
        layout[f"yaxis{number}"] = build_axis(
            title, domain=[bottom, bottom + PANEL_HEIGHT / height], nticks=4, **options
        )
        layout["xaxis"]["anchor"] = f"y{number}"
        x, y = round_for_json(context["at"]), round_for_json(context[name])
        figure["data"].append(build_reference_line(name, x, y, yaxis=f"y{number}", showlegend=False))
