"""Figures and tables of the metrics of every family but the rating and the context."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, groupby

from trackassess.metrics.registry import get_family
from trackassess.presentation.classes import CLASS_AVERAGE_NOTE, list_class_metrics, list_class_rows
from trackassess.presentation.consistency import CONSISTENCY_HEADER, CONSISTENCY_NOTE, list_consistency_rows
from trackassess.presentation.formatting import get_display_unit
from trackassess.presentation.parts import Chart, Part, Section
from trackassess.presentation.style import (
    Figure,
    build_axis,
    build_error_bars,
    build_figure,
    build_row_axis,
    build_tracker_trace,
    compute_row_chart_height,
    escape_plotly_text,
    round_for_json,
    shorten_labels,
)
from trackassess.presentation.summary import MetricRow, get_interval, list_purity_metrics, list_standard_metrics
from trackassess.presentation.tables import Cell, Estimate, ReportTable, Row, make_score_cells
from trackassess.presentation.view_model import ResultView


def build_standard_section(view: ResultView) -> Section | None:
    """Return a chart of each family's first headline metric in `view`, and tables of all metrics."""
    families: dict[str, list[MetricRow]] = defaultdict(list)
    for metric in list_standard_metrics(view.summary):
        families[metric.family].append(metric)
    charted = (
        next((metric for metric in families.get(family, []) if metric.is_headline), None)
        for family in view.summary["families"]
    )
    parts: list[Part] = [_plot_metric(view, metric) for metric in charted if metric]
    if view.has_rating and (table := tabulate_headline_metrics(view)):  # otherwise it is in the verdict's section
        parts.append(table)
    if class_table := _tabulate_classes(view):
        parts.append(class_table)
    for family, metrics in families.items():
        if not all(metric.is_headline for metric in metrics):
            title = f"{get_family(family).label} in full"
            parts.append(_tabulate_metrics(view, f"{family}_family", title, metrics, is_collapsed=True))
    if "purity" in view.summary["families"]:
        parts.append(_tabulate_purity(view))
    if consistency_rows := list_consistency_rows(view.summary):
        rows: list[Row] = [[*row] for row in consistency_rows]
        header: Row = ["Tracker", *CONSISTENCY_HEADER]
        parts.append(ReportTable("consistency", "Consistency of the covariances", header, rows, CONSISTENCY_NOTE))
    introduction = "The counts of all data sets are pooled."
    if standard := view.summary.get("standard"):
        cutoff = f"{standard['cutoff']:.4g} ({standard['distance']})"
        introduction += f" The cutoff, the largest distance of a match, is {cutoff}."
        introduction += f" The order, to which GOSPA and OSPA raise distances, is {float(standard['order']):g}. "
        introduction += intervals["basis"] if (intervals := standard.get("intervals")) else ""
    return Section("standard", "Standard metrics", introduction, parts) if parts else None


def tabulate_headline_metrics(view: ResultView) -> ReportTable | None:
    """Tabulate the metrics in `view` that represent their families, if there are any."""
    metrics = [metric for metric in list_standard_metrics(view.summary) if metric.is_headline]
    return _tabulate_metrics(view, "standard", "Headline figures", metrics) if metrics else None


def plot_estimates(
    view: ResultView,
    metric: str,
    values: Mapping[str, float | None],
    label: str,
    unit: str,
    max_label_length: int = 28,
) -> Figure:
    """Plot one row for each tracker, best first, with its value and 95% interval.

    Args:
        view: The result, which holds the intervals.
        metric: The name of the metric.
        values: Each tracker's value, in `unit`.
        label: The title of the x axis, without the unit.
        unit: The metric's unit. A fraction is plotted as a percentage.
        max_label_length: The number of characters to which trackers' names are shortened.
    """
    scale, symbol = get_display_unit(unit)
    traces = []
    for row, name in enumerate(view.ranked):
        style = view.styles[name]
        value, low, high = round_for_json((values[name], *get_interval(view.summary, name, metric)), scale)
        interval = "" if None in (value, low, high) else f" ({low:.4g} to {high:.4g})"
        hover = f"{style.label}: %{{x:.4g}}{interval}<extra></extra>"
        trace = build_tracker_trace(name, style, [value], [row], "markers", showlegend=False, hovertemplate=hover)
        trace["marker"]["size"] = 10
        traces.append(trace | {"error_x": build_error_bars([value], [low], [high], style.colour)})
    x_axis = build_axis(f"{escape_plotly_text(label)} ({symbol})")
    labels = shorten_labels(view.ranked, max_label_length)
    y_axis = build_row_axis([labels[name] for name in view.ranked])
    return build_figure(traces, x_axis, y_axis, compute_row_chart_height(len(traces)))


def _plot_metric(view: ResultView, metric: MetricRow) -> Chart:
    figure = plot_estimates(view, metric.name, metric.values, metric.label, metric.unit, max_label_length=16)
    caption = f"{metric.better.capitalize()} is better." if metric.better else ""
    if any(get_interval(view.summary, name, metric.name)[0] is not None for name in view.ranked):
        caption += " Bars are 95% intervals."
    return Chart(metric.name, metric.label, figure, caption, 2)


def _tabulate_metrics(
    view: ResultView, name: str, title: str, metrics: Sequence[MetricRow], is_collapsed: bool = False
) -> ReportTable:
    rows: list[Row] = []
    for metric in (metric for metric in metrics if metric.has_value):
        estimates = [
            Estimate(value, *get_interval(view.summary, tracker, metric.name))
            for tracker, value in metric.values.items()
        ]
        (cells,), unit = make_score_cells([estimates], metric.unit, metric.better), get_display_unit(metric.unit).symbol
        rows.append([Cell(metric.label, tooltip=metric.description), unit, metric.better or "", *cells])
    caption = " ".join(
        f"{metric.label} has no value where {reason}." for metric in metrics for reason in metric.null_reasons
    )
    header: Row = ["Metric", "Unit", "Better", *view.make_tracker_cells()]
    return ReportTable(name, title, header, rows, caption, is_collapsed=is_collapsed)


def _tabulate_classes(view: ResultView) -> ReportTable | None:
    if not (class_rows := list_class_rows(view.summary)):
        return None
    header: list[Cell | str] = ["Class", "Tracker"]
    rows: list[list[Cell | str]] = [[row.label, row.tracker] for row in class_rows]
    for metric in list_class_metrics(view.summary):
        header.append(f"{metric.label} ({get_display_unit(metric.unit).symbol})")
        groups = [
            [Estimate(row.values[metric.name], *row.get_interval(metric.name)) for row in group]
            for _, group in groupby(class_rows, lambda row: row.label)
        ]
        cells = chain.from_iterable(make_score_cells(groups, metric.unit, metric.better))
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell)
    return ReportTable("classes", "By class", header, rows, CLASS_AVERAGE_NOTE)


def _tabulate_purity(view: ResultView) -> ReportTable:
    table = _tabulate_metrics(view, "purity", "Purity and accuracy", list_purity_metrics(view.summary))
    methods = sorted({tracker["purity"]["association_by"] for tracker in view.trackers.values()})
    table.caption = f"Correct association is judged by {' or '.join(methods)}. {table.caption}"
    return table
