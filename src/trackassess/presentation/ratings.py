"""The report's sections on the rating: the points lost, the ratings, and each metric's distribution."""

import numpy as np
import polars as pl

from trackassess.core.definitions import RatingMetric
from trackassess.core.summary_schema import Difference
from trackassess.metrics.rating.counts import compute_points_lost
from trackassess.numerics.jit import Floats, Ints
from trackassess.presentation.parts import Chart, Section, SharedLegend
from trackassess.presentation.style import (
    PlotlyJson,
    build_axis,
    build_figure,
    build_row_axis,
    build_tracker_trace,
    build_vertical_line,
    compute_row_chart_height,
    merge_layout_marks,
    round_for_json,
    shorten_labels,
)
from trackassess.presentation.summary import (
    MIN_POINTS_LOST,
    RATING_TABLE_NOTE,
    ROW_SHARES,
    SCORE_MEANINGS,
    get_interval,
)
from trackassess.presentation.tables import (
    MAX_EXPANDED_ROWS,
    Cell,
    ReportTable,
    Row,
    format_heading,
    format_number,
    make_number_cell,
    make_percent_cell,
)
from trackassess.presentation.view_model import ResultView

type PointsLost = dict[str, dict[str, float]]  # by tracker, best first, and by metric

CATEGORY_FILLS = {"establishment": "#2f3e50", "maintenance": "#6c7f95", "error": "#a8b6c6", "false_tracks": "#dbe2ea"}
STATUS_CLASSES = {"pass": "good", "fail": "bad", "too little evidence": "unsure", "not assessable": ""}  # CSS classes
MAX_CURVE_POINTS = 300


def build_losses_section(view: ResultView) -> Section | None:
    """Return the points that each tracker of `view` loses, by category and by metric."""
    if not view.has_rating:
        return None
    losses = {name: compute_points_lost(view.trackers[name]["metrics"]) for name in view.ranked}
    chart, table = _plot_losses(view, losses), _tabulate_losses(view, losses)
    if len(view.ranked) <= 2:
        chart.column_span = table.column_span = 3
    return Section(
        "losses", "Points lost", f"{SCORE_MEANINGS['rating']} Each tracker loses these points of 100.", [chart, table]
    )


def _plot_losses(view: ResultView, losses: PointsLost) -> Chart:
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": format_heading(category),
            "marker": {"color": fill},
            "x": round_for_json(sum(points[name] for name in members) for points in losses.values()),
            "y": list(range(len(losses))),
            "texttemplate": "%{x:.1f}",
            "textposition": "inside",
            "textangle": 0,
            "hovertemplate": "%{x:.1f}",
        }
        for category, fill in CATEGORY_FILLS.items()
        if (members := [name for name, metric in view.metrics.items() if metric.category == category])
    ]
    labels = [f'{view.styles[name].label} <span style="color:{view.styles[name].colour}">■</span>' for name in losses]
    figure = build_figure(
        traces,
        build_axis("Points lost (of 100)", rangemode="nonnegative"),
        build_row_axis(labels),
        compute_row_chart_height(len(losses)),
        barmode="stack",
        uniformtext={"minsize": 10, "mode": "hide"},
    )
    return Chart("losses", "Points lost, by category", figure)


def _tabulate_losses(view: ResultView, losses: PointsLost) -> ReportTable:
    full_shade_loss = max(5.0, *(loss for points in losses.values() for loss in points.values()))
    rows: list[Row] = []
    for metric in sorted(view.metrics, key=lambda metric: -sum(points[metric] for points in losses.values())):
        weight = view.trackers[view.ranked[0]]["metrics"][metric]["weight"]
        cells = [
            make_number_cell(points[metric], ".1f")._replace(
                shade=points[metric] / full_shade_loss,
                link=(metric, name),
                css_class="slight" if points[metric] < MIN_POINTS_LOST else "",
            )
            for name, points in losses.items()
        ]
        rows.append([format_heading(metric), make_percent_cell(weight), *cells])
    totals = (make_number_cell(sum(points.values()), ".1f") for points in losses.values())
    rows.append([cell._replace(css_class="total") for cell in (Cell("Total"), make_percent_cell(1), *totals)])
    caption = "A metric loses its weight times what its rating lacks. Each number leads to its worst tracks."
    header: Row = ["Metric", "Weight", *view.make_tracker_cells()]
    return ReportTable("losses", "Points lost, by metric", header, rows, caption)


def build_ratings_section(view: ResultView) -> Section | None:
    """Return the ratings of `view`, their paired differences, and the evidence for each requirement."""
    if not view.has_rating:
        return None
    introduction = SCORE_MEANINGS["rating"]
    if view.summary["verdict"]["by"] == "rating":
        verdict = view.summary["verdict"]
        introduction = " ".join(filter(None, (introduction, verdict["basis"], verdict["advice"])))
    tables = tabulate_ratings(view), _tabulate_comparisons(view), _tabulate_requirements(view)
    return Section("ratings", "Ratings", introduction, [table for table in tables if table.rows])


def tabulate_ratings(view: ResultView) -> ReportTable:
    """Tabulate the rating and the row shares of each tracker of `view`."""
    rows, has_rivals = [], len(view.ranked) > 1
    for name in view.ranked:
        tracker = view.trackers[name]
        rating = tracker["rating"]
        assert rating
        fractions = [rating["mean"], *get_interval(view.summary, name, "rating")]
        fractions += [rating["mean_sd"], rating["goal"], rating["baseline"], *[tracker["p_best"]] * has_rivals]
        fractions += [tracker["rows"][key] for key in ROW_SHARES]
        rows.append([view.make_tracker_cell(name), *map(make_percent_cell, fractions)])
    header = ["Tracker", "Mean", "95% low", "95% high", "Spread", "Goal", "Baseline"]
    header += [*["Chance best (p_best)"] * has_rivals, *map(format_heading, ROW_SHARES)]
    caption = f"Spread is the DSTO paper's standard deviation, which takes no account of pairing. {RATING_TABLE_NOTE}"
    return ReportTable("ratings", "Ratings and row shares (%)", header, rows, caption)


def _tabulate_comparisons(view: ResultView) -> ReportTable:
    """Tabulate each pair's differences in rating, with the tracker that the verdict ranks higher first."""
    ranks = {name: index for index, name in enumerate(view.ranked)}
    rows = []
    for pair in sorted(view.summary["comparisons"], key=lambda pair: sorted((ranks[pair["a"]], ranks[pair["b"]]))):
        sign = 1 if ranks[pair["a"]] < ranks[pair["b"]] else -1
        rows.append(
            [
                *map(view.make_tracker_cell, (pair["a"], pair["b"])[::sign]),
                *_make_difference_cells(pair, sign),
                Cell("yes", css_class="good") if pair["separated"] else Cell("no"),
                *_make_difference_cells(pair.get("agreement"), sign),
            ]
        )
    bounds = ["95% low", "95% high"]
    header = ["Tracker", "Against", "Rating lead", *bounds, "Separated", "Agreement lead", *bounds]
    caption = (
        "Both saw the same data, so these intervals are paired, and can separate two trackers whose own "
        "intervals overlap. Separated allows for the number of pairs."
    )
    is_collapsed = len(rows) > MAX_EXPANDED_ROWS
    return ReportTable("comparisons", "Differences (points)", header, rows, caption, is_collapsed=is_collapsed)


def _make_difference_cells(difference: Difference | None, sign: int) -> list[Cell]:
    """Return cells of the value and the bounds of `difference` times `sign`, which is 1 or -1."""
    if difference is None:
        return [make_number_cell(None)] * 3
    values = (difference["difference"], *(difference["low"], difference["high"])[::sign])
    return [make_percent_cell(None if value is None else sign * value, "+.1f") for value in values]


def _tabulate_requirements(view: ResultView) -> ReportTable:
    checks = view.summary.get("requirements", [])
    names = [check["name"] for check in checks]
    rows = [
        [
            Cell(check["name"], css_class="long"),
            Cell(check["text"], css_class="long"),
            view.make_tracker_cell(check["tracker"]),
            Cell(check["status"], css_class=f"{STATUS_CLASSES[check['status']]} short"),
            Cell(check["detail"], css_class="long"),
        ]
        for check in sorted(checks, key=lambda check: (names.index(check["name"]), view.ranked.index(check["tracker"])))
    ]
    header = ["Name", "Requirement", "Tracker", "Outcome", "Evidence"]
    return ReportTable("requirements", "Requirements", header, rows, is_collapsed=len(rows) > MAX_EXPANDED_ROWS)


def build_metrics_section(view: ResultView) -> Section | None:
    """Return the distribution of each rated metric of `view`, and a table of the criteria."""
    if not view.has_rating:
        return None
    samples = view.merged.get_table("samples").select("metric", "tracker", "value")
    groups = samples.partition_by("metric", "tracker", as_dict=True)
    charts = []
    for name, metric in view.metrics.items():
        values = {tracker: groups[name, tracker]["value"] for tracker in view.styles if (name, tracker) in groups}
        is_sampled = metric.subject != "study"
        charts.append(_plot_distribution(view, metric, values) if is_sampled else _plot_single_values(view, metric))
    introduction = (
        "Lower values are better, so the better curve lies higher and further left. Where a curve crosses "
        "the goal and the baseline, its height is the tracker's rating against each."
    )
    return Section("metrics", "Metrics", introduction, [SharedLegend(), *charts, _tabulate_criteria(view)])


def _plot_distribution(view: ResultView, metric: RatingMetric, samples: dict[str, pl.Series]) -> Chart:
    """Plot the empirical cumulative distribution of each tracker's `samples`."""
    traces, max_95th_percentile, max_value, downsampling_note = [], 0.0, 0.0, ""
    for name, column in samples.items():
        values, counts = np.unique(column.to_numpy(), return_counts=True)
        percentages = 100 * np.cumsum(counts) / len(column)
        max_95th_percentile = max(max_95th_percentile, values[np.searchsorted(percentages, 95)])
        max_value = max(max_value, float(values[-1]))
        if len(values) > MAX_CURVE_POINTS:
            indices = _select_curve_points(values, percentages, metric)
            values, percentages = values[indices], percentages[indices]
            downsampling_note = f"Thinned to {MAX_CURVE_POINTS} points a curve."
        hover = f"{view.styles[name].label}: %{{y:.1f}}% of {len(column):,} samples are at most %{{x}}<extra></extra>"
        x, y = round_for_json([values[0], *values]), round_for_json([0, *percentages])
        trace = build_tracker_trace(name, view.styles[name], x, y, hovertemplate=hover)
        trace["line"]["shape"] = "hv"
        traces.append(trace)
    x_limit = float(max(min(max_value, 2 * max_95th_percentile), 1.3 * metric.baseline) or 1) * 1.06
    for trace in traces:
        trace["x"].append(max(x_limit, max_value))
        trace["y"].append(100)
    y_axis = build_axis("Samples at or below (%)", range=[-3, 103])
    chart = _build_metric_chart(metric, traces, x_limit, y_axis)
    if metric.unit in ("count", "steps") and x_limit < 8:
        chart.figure["layout"]["xaxis"]["dtick"] = 1
    if max_value > x_limit:
        chart.caption += f" The tail runs on to {format_number(max_value, 3)}."
    if unsampled := [name for name in view.ranked if name not in samples]:
        names = ", ".join(unsampled) if len(unsampled) <= 3 else f"{len(unsampled)} of the trackers"
        chart.caption += f" No samples for {names if samples else 'any tracker'}."
    chart.uses_shared_legend, chart.downsampling_note = True, downsampling_note
    return chart


def _select_curve_points(values: Floats, percentages: Floats, metric: RatingMetric) -> Ints:
    """Return the indices of evenly spaced quantiles, and of the criteria, so that the ratings stay exact."""
    criteria = np.searchsorted(values, [metric.goal, metric.baseline], "right") - 1
    quantiles = np.searchsorted(percentages, np.linspace(0, percentages[-1], MAX_CURVE_POINTS))
    return np.unique(np.append(quantiles, criteria.clip(0)))


def _plot_single_values(view: ResultView, metric: RatingMetric) -> Chart:
    values = round_for_json(view.trackers[name]["metrics"][metric.name]["value"] for name in view.ranked)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": values,
        "y": list(range(len(values))),
        "width": min(0.6, 0.12 * len(values)),
        "text": [format_number(value or 0, 3) for value in values],
        "textposition": "outside",
        "constraintext": "none",
        "textfont": {"size": 11},
        "marker": {"color": [view.styles[name].colour for name in view.ranked]},
        "hovertemplate": "%{x}<extra></extra>",
    }
    x_limit = 1.2 * max(1.1 * metric.baseline, *(value or 0 for value in values)) or 1
    labels = shorten_labels(view.ranked, 16)
    y_axis = build_row_axis([labels[name] for name in view.ranked])
    return _build_metric_chart(metric, [bars], x_limit, y_axis)


def _build_metric_chart(metric: RatingMetric, traces: list[PlotlyJson], x_limit: float, y_axis: PlotlyJson) -> Chart:
    # The goal is labelled on its left and the baseline on its right, so that the labels never overlap.
    criteria = merge_layout_marks(
        build_vertical_line(metric.goal, "goal", "dot", "right"), build_vertical_line(metric.baseline, "baseline")
    )
    title = format_heading(metric.name)
    x_axis = build_axis(f"{title} ({metric.unit})", range=[-0.03 * x_limit, x_limit])
    figure = build_figure(traces, x_axis, y_axis, 250, showlegend=False, **criteria)
    return Chart(metric.name, title, figure, metric.description, 2, metric.name)


def _tabulate_criteria(view: ResultView) -> ReportTable:
    rows: list[Row] = [
        [
            format_heading(name),
            metric.unit,
            make_number_cell(metric.goal),
            make_number_cell(metric.baseline),
            view.summary["criteria"][name]["source"],
            *(make_percent_cell(view.trackers[tracker]["metrics"][name]["mean"], ".0f") for tracker in view.ranked),
        ]
        for name, metric in view.metrics.items()
    ]
    header: Row = ["Metric", "Unit", "Goal", "Baseline", "Set by", *view.make_tracker_cells()]
    caption = "A mean rating is the geometric mean of the ratings against the goal and against the baseline."
    return ReportTable("metrics", "Criteria, and mean ratings (%)", header, rows, caption)
