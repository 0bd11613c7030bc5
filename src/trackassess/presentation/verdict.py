"""The report's sections on the verdict, its robustness, and the confidence thresholds."""

import re
from typing import Literal

from trackassess.core.summary_schema import DecidingScore, ThresholdSweep
from trackassess.core.text import format_count
from trackassess.presentation.classes import describe_scored_objects
from trackassess.presentation.difficulty import LEVELS, list_difficulty_factors
from trackassess.presentation.formatting import PERCENT, get_display_unit
from trackassess.presentation.parts import Chart, Part, Section, SharedLegend, Statistic, StatisticPanel, TextBlock
from trackassess.presentation.shortfalls import describe_shortfalls
from trackassess.presentation.standard import plot_estimates, tabulate_headline_metrics
from trackassess.presentation.style import (
    MUTED_COLOUR,
    PlotlyJson,
    build_axis,
    build_figure,
    build_tracker_trace,
    round_for_json,
    truncate_label,
)
from trackassess.presentation.summary import (
    CHANGED_CRITERIA_NOTICE,
    describe_interval_caveats,
    describe_regime_changes,
    describe_score,
    get_interval,
)
from trackassess.presentation.tables import (
    ReportTable,
    make_number_cell,
    make_percent_cell,
)
from trackassess.presentation.view_model import ResultView

type ThresholdKey = Literal["score", "rating", "agreement"]

TIME_UNITS = ((3600, "h"), (60, "min"))  # seconds, and the symbol
SETTING_PATTERN = re.compile(r" --\w|\[\w+\]")
SCORE_TITLES = {"rating": "Mean rating", "agreement": "Row agreement"}


def describe_scope(view: ResultView) -> str:
    """Return the numbers of trackers, data sets, truths and steps in `view`, and its duration."""
    datasets = view.summary["datasets"].values()
    counts = view.trackers[view.ranked[0]].get("counts")
    seconds = sum(dataset["duration"] for dataset in datasets)
    unit_seconds, unit = next((pair for pair in TIME_UNITS if seconds >= 2 * pair[0]), (1, "s"))
    steps = format_count(sum(dataset["steps"] for dataset in datasets), "step")
    return " · ".join(
        [
            format_count(len(view.ranked), "tracker"),
            format_count(len(datasets), "data set"),
            *([format_count(counts["truths"], "truth")] if counts else []),
            f"{steps} in {seconds / unit_seconds:,.1f} {unit}",
            describe_scored_objects(view.summary),
        ]
    )


def list_notices(view: ResultView) -> list[str]:
    """Return the notices of `view`, after one on changed criteria if that applies."""
    return [CHANGED_CRITERIA_NOTICE] * view.summary.get("changed_after_assessment", False) + view.summary["notices"]


def build_verdict_section(view: ResultView) -> Section:
    """Return the verdict of `view`, with the ranking, the context, the notices and the requirements."""
    verdict, robustness = view.summary.get("verdict", {}), view.summary.get("robustness")
    ranking = _plot_ranking(view, verdict["by"], score) if (score := verdict.get("score")) else None
    context = _build_context_panel(view)
    if ranking and context:
        ranking.column_span, context.column_span = 4, 2
    headline = verdict.get("headline", "Neither HOTA nor the rating was among the metrics, so there is no verdict.")
    remarks = [
        verdict.get("sentence", "").removeprefix(headline).strip(),
        describe_regime_changes(view.summary),
        verdict.get("advice") if verdict.get("by") != "rating" else None,  # else on p_best, in the ratings' section
        robustness["sentence"] if robustness and view.summary["winner"] and robustness["overturned_without"] else None,
    ]
    evidence, reasons = " ".join(filter(None, remarks)), describe_shortfalls(view.shortfalls, view.summary)
    parts = [
        TextBlock("How sure", [evidence], 3 if reasons else 6) if evidence else None,
        TextBlock("Why", reasons, 3 if evidence else 6) if reasons else None,
        ranking,
        context,
        None if view.has_rating else tabulate_headline_metrics(view),
        TextBlock("Notices", notices, css_class="notices") if (notices := list_notices(view)) else None,
        _build_requirements_panel(view),
        TextBlock("", [_define_terms(view, notices)], css_class="caption"),
    ]
    return Section("verdict", "Verdict", headline, [part for part in parts if part])


def _define_terms(view: ResultView, notices: list[str]) -> str:
    """Define the terms of the verdict's section of `view` that no caption does, and those of its `notices`."""
    sentences = ["A truth is the known path of one target, and a step is one scan or frame. Scores have 100 points."]
    if view.has_rating and view.summary["verdict"]["by"] != "rating":
        sentences.append(describe_score(view.summary, "rating"))
    if "context" in view.summary:
        sentences.append(
            "Neighbours are other targets and false alarms near enough to be taken for a target. Density is their "
            "number per cell of sensor noise. Mobility is the uncertainty of a target's next position, in nats, a "
            "logarithmic unit; motion is graded against the sensor's noise."
        )
    if any(map(SETTING_PATTERN.search, notices)):
        sentences.append("To apply an --option or a [setting] that a notice names, run tat assess again with it.")
    return " ".join(sentences)


def _plot_ranking(view: ResultView, metric: str, score: DecidingScore) -> Chart:
    """Plot each tracker's deciding score with its 95% interval, best first."""
    scale, unit = get_display_unit(score["unit"])
    values = score["values"]
    figure = plot_estimates(view, metric, values, SCORE_TITLES.get(metric, score["label"]), score["unit"])
    positions = round_for_json(
        (x for name in view.ranked for x in (values[name], *get_interval(view.summary, name, metric))), scale
    )
    caption = (
        f"{describe_score(view.summary, metric)} {score['better'].capitalize()} is better. Bars are 95% intervals."
    )
    caption = f"{caption} {describe_interval_caveats(view.summary)}".strip()
    if metric == "rating":
        agreement = _build_agreement_trace(view)
        figure["data"].insert(0, agreement)
        positions += agreement["x"]
        caption += " Row agreement, a check on the rating, compares tracks and truth at every step."
    if unit == "%":
        start = min(10 * (min((x for x in positions if x is not None), default=0) // 10), 70)
        padding = (100 - start) / 60
        figure["layout"]["xaxis"]["range"] = [start - padding, 100 + padding]
    right_margin = {"x": 1, "xref": "paper", "xanchor": "left", "showarrow": False}
    figure["layout"]["annotations"] = [
        {"text": f"<b>{scale * value:{'.1f' if unit == '%' else ',.4g'}}</b>", "y": row, **right_margin}
        for row, name in enumerate(view.ranked)
        if (value := values[name]) is not None
    ]
    figure["layout"]["margin"]["r"] = 44
    return Chart("ranking", f"Ranking by {score['label']}", figure, caption)


def _build_agreement_trace(view: ResultView) -> PlotlyJson:
    return {
        "type": "scatter",
        "name": "row agreement",
        "x": round_for_json((view.trackers[name]["rows"]["agreement"] for name in view.ranked), PERCENT),
        "y": list(range(len(view.ranked))),
        "mode": "markers",
        "marker": {"symbol": "line-ns-open", "size": 14, "color": MUTED_COLOUR, "line": {"width": 2}},
        "hovertemplate": "row agreement %{x:.1f}%<extra></extra>",
    }


def _build_context_panel(view: ResultView) -> StatisticPanel | None:
    if not (factors := list_difficulty_factors(view.summary["context"]) if "context" in view.summary else []):
        return None
    statistics = [
        Statistic(
            factor.name,
            LEVELS[factor.level],
            f"{factor.reason.capitalize()}{f' ({factor.measure})' if factor.measure else ''}.",
            "factor",
        )
        for factor in factors
    ]
    return StatisticPanel(f"How hard the scene was: {LEVELS[max(factor.level for factor in factors)]}", statistics)


def _build_requirements_panel(view: ResultView) -> StatisticPanel | None:
    if not (requirements := view.summary.get("requirements")):
        return None
    statistics = []
    for name in view.ranked:
        checks = [check for check in requirements if check["tracker"] == name]
        passed, failed, undecided, unassessed = (
            [check["name"] for check in checks if check["status"] == status]
            for status in ("pass", "fail", "too little evidence", "not assessable")
        )
        outcomes = (("Fails", failed), ("Too little evidence for", undecided), ("Not assessable:", unassessed))
        note = ". ".join(f"{outcome} {', '.join(names)}" for outcome, names in outcomes if names)
        css_class = "bad" if failed else "unsure" if undecided else "good"
        statistics.append(Statistic(name, f"{len(passed)} of {len(checks)} pass", note, css_class))
    return StatisticPanel("Requirements", statistics)


def build_robustness_section(view: ResultView) -> Section | None:
    """Return how often the first tracker of `view` stays first under other weights, criteria and data."""
    if not (robustness := view.summary.get("robustness")):
        return None
    trials = (
        ("Under other weights", robustness["weights"], "of trials"),
        ("Under other criteria", robustness["criteria"], "of trials"),
        ("With one data set left out", robustness["datasets"], "of the data sets"),
    )
    statistics = [
        Statistic(label, f"{int(PERCENT * share + 1e-9)}%", note) for label, share, note in trials if share is not None
    ]
    has_weights = robustness["weights"] is not None
    remarks = [change["text"]] if (change := robustness["smallest_change"]) else []
    if datasets := robustness["overturned_without"]:
        remarks.append(f"It loses first place without any one of: {', '.join(datasets)}.")
    remarks = remarks or [f"No single {'weight or criterion' if has_weights else 'data set'} overturns it."]
    parts: list[Part] = [
        StatisticPanel(f"How often {robustness['tracker']} stays first", statistics, 4),
        TextBlock("The smallest change that overturns it", remarks, 2),
    ]
    varied = "weights, criteria and data sets" if has_weights else "data sets"
    return Section("robustness", "Robustness", f"How much the first rank depends on the choice of {varied}.", parts)


def build_thresholds_section(view: ResultView) -> Section | None:
    """Return each tracker's scores in `view` against the confidence threshold."""
    if not (unordered := view.summary.get("thresholds")):
        return None
    sweeps = {name: unordered[name] for name in view.ranked if name in unordered}
    first = next(iter(sweeps.values()))
    caption = f"A large marker is the best threshold by {first['label']}."
    if not all(point["eligible"] for sweep in sweeps.values() for point in sweep["curve"]):
        caption += " An open marker is a threshold that withholds too much to be chosen."
    score_title = SCORE_TITLES.get(first["by"], first["label"])
    charts = [_plot_thresholds(view, sweeps, "score", first["by"], score_title, first["unit"], caption)]
    charts += [
        _plot_thresholds(view, sweeps, key, key, SCORE_TITLES[key], "fraction", caption)
        for key in ("rating", "agreement")
        if key != first["by"]
    ]
    parts: list[Part] = [SharedLegend(), *charts, _tabulate_thresholds(view, sweeps, score_title, first["unit"])]
    introduction = "Each tracker, with its rows below a confidence threshold removed."
    return Section("thresholds", "Thresholds", introduction, parts)


def _plot_thresholds(
    view: ResultView,
    sweeps: dict[str, ThresholdSweep],
    key: ThresholdKey,
    metric: str,
    title: str,
    unit: str,
    caption: str,
) -> Chart:
    """Plot the values of `metric`, which each point of `sweeps` holds under `key`."""
    scale, symbol = get_display_unit(unit)
    traces = []
    for name, sweep in sorted(sweeps.items()):
        style, curve = view.styles[name], sweep["curve"]
        x = round_for_json(point["threshold"] for point in curve)
        y = round_for_json((point[key] for point in curve), scale)
        hover = f"{view.styles[name].label}: %{{y:.3g}} {truncate_label(symbol)} at %{{x}}<extra></extra>"
        trace = build_tracker_trace(name, style, x, y, "lines+markers", hovertemplate=hover)
        trace["marker"] |= {
            "size": [13 if point["threshold"] == sweep["best"] else 6 for point in curve],
            "symbol": [style.symbol + ("" if point["eligible"] else "-open") for point in curve],
            "opacity": 1,
            "line": {"width": 1, "color": style.colour},
        }
        traces.append(trace)
    x_axis = build_axis("Least confidence kept (the tracker's own scale)")
    figure = build_figure(traces, x_axis, build_axis(f"{title} ({symbol})"), showlegend=False)
    return Chart(
        f"{metric}_against_threshold", f"{title} against threshold", figure, caption, 3, uses_shared_legend=True
    )


def _tabulate_thresholds(view: ResultView, sweeps: dict[str, ThresholdSweep], title: str, unit: str) -> ReportTable:
    has_held_out = any(sweep["held_out"] for sweep in sweeps.values())
    make_cell, symbol = make_percent_cell if unit == "fraction" else make_number_cell, get_display_unit(unit).symbol
    header = ["Tracker", "Best threshold", f"{title} there ({symbol})", *[f"Held out ({symbol})"] * has_held_out]
    rows = [
        [
            view.make_tracker_cell(name),
            make_number_cell(sweep["best"]),
            make_cell(sweep["best_score"]),
            *[make_cell(sweep["held_out"]["score"] if sweep["held_out"] else None)] * has_held_out,
        ]
        for name, sweep in sweeps.items()
    ]
    caption = (
        "Held out: the threshold is chosen on some data sets and scored on the others."
        if has_held_out
        else "The threshold is chosen and scored on the same data, so the score is optimistic."
    )
    return ReportTable("thresholds", "Best thresholds", header, rows, caption)
