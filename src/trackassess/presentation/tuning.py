"""The page and the screen of a tuning run."""

import math

from trackassess.presentation.parts import Chart, Part, Section, Statistic, StatisticPanel, TextBlock
from trackassess.presentation.style import (
    FAINT_COLOUR,
    PALETTE,
    TEXT_COLOUR,
    PlotlyJson,
    build_axis,
    build_figure,
    build_row_axis,
    escape_plotly_text,
    round_for_json,
    shorten_labels,
    truncate_label,
)
from trackassess.presentation.tables import Cell, ReportTable, format_number, make_number_cell, make_percent_cell
from trackassess.presentation.terminal.console import format_table, join_paragraphs, wrap_paragraph
lazy from trackassess.lab.tuning.result import Estimate, TrialSummary, TuningResult

SCREEN_TRIAL_COUNT = 5


def build_tuning_sections(result: TuningResult) -> list[Section]:
    """Return the sections of the page of `result`."""
    held_out = result["held_out"]
    statistics = [
        _describe_estimate(result, f"Held-out {result['label']}", held_out),
        *([_describe_estimate(result, "With the starting parameters", held_out["start"])] if held_out["start"] else []),
        *([_describe_estimate(result, "Gain", held_out["gain"])] if held_out["gain"] else []),
        Statistic("Best trial's own score", _format_score(result, result["best_score"]), "Biased: these data chose it"),
    ]
    explanation = (
        f"Held-out means that the {held_out['split']} were split into {len(held_out['folds'])} groups, and each group "
        "was scored under the parameters that were best on the others. best.toml has the settings to use."
    )
    outcome: list[Part] = [StatisticPanel("", statistics), TextBlock("", [explanation])]
    outcome += [TextBlock("Notices", result["notices"], css_class="notices")] if result["notices"] else []
    charts: list[Part] = [_plot_parameter(result, name, index) for index, name in enumerate(result["importance"], 1)]
    return [
        Section("tuning", "Result", result["sentence"], outcome),
        Section("parameters", "Parameters", "Each point is a trial, scored on all the data.", charts),
        Section("trade-off", "Importance and trade-off", "", [_plot_importance(result), _plot_trade_off(result)]),
        Section("trials", "Trials", "", [tabulate_trials(result)]),
    ]


def format_tuning_result(result: TuningResult) -> str:
    """Return the screen of `result`: the outcome, the best trials and the parameters' importance."""
    table = tabulate_trials(result, SCREEN_TRIAL_COUNT)
    rows = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in (table.header, *table.rows)]
    shares = [f"{name} {share:.0%}" for name, share in result["importance"].items() if share is not None]
    return join_paragraphs(
        [
            wrap_paragraph(result["sentence"]),
            f"The best of {len(result['trials']):,} trials, scored on the data that chose them:",
            format_table(rows, (0, len(table.header) - 1)),
            wrap_paragraph(f"Share of the variance in {result['label']}: {', '.join(shares)}.") if shares else "",
        ]
    )


def tabulate_trials(result: TuningResult, max_rows: int | None = None) -> ReportTable:
    """Return the best `max_rows` trials of `result`, or all of them, as a table."""
    sign = -1 if result["better"] == "higher" else 1
    ranked = sorted(
        enumerate(result["trials"]),
        key=lambda item: (
            len(item[1]["unmet_requirements"]),
            math.inf if item[1]["score"] is None else sign * item[1]["score"],
        ),
    )
    make_score_cell = make_percent_cell if result["unit"] == "fraction" else make_number_cell
    rows: list[list[Cell | str]] = [
        [
            str(number or "start"),
            *(_make_parameter_cell(trial["parameters"].get(name, "")) for name in result["importance"]),
            make_score_cell(trial["score"]),
            make_percent_cell(trial["missed"]),
            make_percent_cell(trial["false"]),
            trial["failure"] or ", ".join(f"misses {name}" for name in trial["unmet_requirements"]),
        ]
        for number, trial in ranked[:max_rows]
    ]
    header = ["Trial", *result["importance"], _get_score_title(result), "Missed (%)", "False (%)", "Note"]
    return ReportTable("trials", "Trials, best first", header, rows, "Missed and false rows are per 100 truth rows.")


def _make_parameter_cell(value: object) -> Cell:
    return (
        make_number_cell(value) if isinstance(value, int | float) and not isinstance(value, bool) else Cell(str(value))
    )


def _get_score_title(result: TuningResult) -> str:
    return f"{result['label']} ({'%' if result['unit'] == 'fraction' else result['unit']})"


def _format_score(result: TuningResult, value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{100 * value:z.1f}%" if result["unit"] == "fraction" else f"{format_number(value)} {result['unit']}"


def _describe_estimate(result: TuningResult, label: str, estimate: Estimate) -> Statistic:
    bounds = f"95% interval {_format_score(result, estimate['low'])} to {_format_score(result, estimate['high'])}"
    return Statistic(label, _format_score(result, estimate["value"]), bounds if estimate["low"] is not None else "")


def _build_trial_traces(result: TuningResult, x: list[object], y: list[float | None]) -> list[PlotlyJson]:
    """Draw each trial at its element of `x` and `y`, with a marker for its kind. None leaves it out."""

    def classify_trial(trial: TrialSummary) -> str:
        if not trial["parameters"]:
            return "start"
        return (
            "best"
            if trial["parameters"] == result["best"]
            else "misses a requirement"
            if trial["unmet_requirements"]
            else "trial"
        )

    markers = {
        "trial": {"color": PALETTE[0], "size": 7},
        "misses a requirement": {"color": FAINT_COLOUR, "symbol": "x", "size": 7},
        "start": {"color": TEXT_COLOUR, "symbol": "square-open", "size": 11},
        "best": {"color": PALETTE[1], "symbol": "star", "size": 14},
    }
    traces = []
    for name, marker in markers.items():
        points = [
            (x[index], y[index], escape_plotly_text(f"Trial {index}: {trial['parameters'] or 'start'}"))
            for index, trial in enumerate(result["trials"])
            if classify_trial(trial) == name and None not in (x[index], y[index])
        ]
        if points:
            columns = dict(zip(("x", "y", "text"), map(list, zip(*points, strict=True)), strict=True))
            traces.append({"type": "scatter", "mode": "markers", "name": name, "marker": marker, **columns})
    return traces


def _plot_parameter(result: TuningResult, name: str, number: int) -> Chart:
    values: list[object] = [trial["parameters"].get(name) for trial in result["trials"]]
    axis_type = "log" if name in result["log_parameters"] else "linear"
    if any(isinstance(value, str | bool) for value in values):
        labels = shorten_labels(map(str, values))
        axis_type, values = "category", [None if value is None else labels[str(value)] for value in values]
    scores = round_for_json((trial["score"] for trial in result["trials"]), 100 if result["unit"] == "fraction" else 1)
    axes = build_axis(truncate_label(name), type=axis_type), build_axis(_get_score_title(result))
    figure = build_figure(_build_trial_traces(result, values, scores), *axes)
    return Chart(f"parameter_{number}", f"{result['label']} against {name}", figure, column_span=3)


def _plot_importance(result: TuningResult) -> Chart:
    shares = round_for_json(result["importance"].values(), 100)
    bars = {"type": "bar", "orientation": "h", "x": shares, "y": list(range(len(shares))), "width": 0.5}
    x, y = (
        build_axis("Variance explained (%)", range=[0, 100]),
        build_row_axis([*map(truncate_label, result["importance"])]),
    )
    figure = build_figure([bars | {"marker": {"color": PALETTE[0]}}], x, y, showlegend=False)
    caption = "The share of the scores' variance that each parameter explains alone, within the values tried."
    return Chart("importance", "Importance", figure, caption, column_span=3)


def _plot_trade_off(result: TuningResult) -> Chart:
    missed = round_for_json((trial["missed"] for trial in result["trials"]), 100)
    false = round_for_json((trial["false"] for trial in result["trials"]), 100)
    x = build_axis("False track rows per 100 truth rows", rangemode="tozero")
    figure = build_figure(_build_trial_traces(result, list(false), missed), x, build_axis("Truth rows missed (%)"))
    caption = "Lower and further left is better. Rows are matched as in HOTA, averaged over its thresholds."
    return Chart("trade_off", "Misses against false tracks", figure, caption, column_span=3)
