"""The report's sections on the causes of lost rows, and on where the errors lie."""

from dataclasses import replace

import polars as pl

from trackassess.core.results import collect_query
from trackassess.metrics.bias import FAMILY_TABLE, SAMPLE_TABLE
from trackassess.presentation.diagnosis import (
    FLATTERY_NOTE,
    describe_next_step,
    describe_totals,
    iter_bias_notes,
    list_bias_rows,
    list_diagnosis_rows,
)
from trackassess.presentation.drill_down import describe_job
from trackassess.presentation.formatting import NO_VALUE
from trackassess.presentation.maps import build_maps
from trackassess.presentation.parts import Chart, ChartSelector, Part, Section, TextBlock
from trackassess.presentation.residuals import build_residual_charts
from trackassess.presentation.tables import Cell, ReportTable, Row
from trackassess.presentation.view_model import ResultView

MAX_DIAGNOSED_TRACKERS = 4
MAX_MAPPED_JOBS = 8
MAX_MAPPED_ROWS = 200_000  # of one table in one job; a longer one is thinned


def build_diagnosis_section(view: ResultView) -> Section | None:
    """Return the causes of the lost rows of the best trackers in `view` that lose many."""
    names = [name for name in view.ranked if "diagnosis" in view.trackers[name]]
    parts: list[Part] = []
    for index, name in enumerate(names[:MAX_DIAGNOSED_TRACKERS], 1):
        diagnosis = view.trackers[name]["diagnosis"]
        header, *rows = list_diagnosis_rows(diagnosis)
        title = f"{name}: {describe_totals(diagnosis, len(view.merged.datasets))}"
        caption = f"Shares and scores are in percent. {FLATTERY_NOTE}"
        cells = [
            [text if column in (0, 2) else _make_value_cell(text) for column, text in enumerate(row)] for row in rows
        ]
        parts.append(ReportTable(f"diagnosis_{index}", title, header, cells, caption))
        steps: list[Row] = [
            [
                describe_next_step(cause),
                Cell(_abbreviate_setting(cause["setting"]) or cause["command"] or "tat inspect", css_class="code"),
            ]
            for cause in diagnosis["causes"]
        ]
        parts.append(ReportTable(f"next_steps_{index}", "Next steps", ["Cause", "Setting or command"], steps))
        if setting := diagnosis["combined_setting"]:
            parts.append(TextBlock("All suggested settings", setting.splitlines(), css_class="code"))
    introduction = (
        "Each missed truth row and each stray track row has one cause. Nothing was applied: "
        "any scores are measured on a copy of the inputs, after that cause's next step alone."
    )
    return Section("diagnosis", "Diagnosis", introduction, parts) if parts else None


def _make_value_cell(text: str) -> Cell:
    return Cell(text, None if text in ("", NO_VALUE) else float(text), is_numeric=True)


def _abbreviate_setting(setting: str | None) -> str | None:
    return setting and f"{setting.partition(' =')[0].replace('\n', ' ')}, below"


def build_errors_section(view: ResultView) -> Section | None:
    """Return the bias of `view`, and the maps and the residuals of its best trackers on its largest data sets."""
    parts: list[Part] = []
    if "bias" in view.summary["families"]:
        rows: list[Row] = [
            [row.label, row.unit, *(Cell(text, is_numeric=True) for text in row.texts)]
            for row in list_bias_rows(view.summary)
        ]
        caption = " ".join(["Track minus truth, with the 95% interval.", *iter_bias_notes(view.summary)])
        parts.append(ReportTable("bias", "Bias", ["Term", "Unit", *view.make_tracker_cells()], rows, caption))
    table = next((name for name in (FAMILY_TABLE, SAMPLE_TABLE) if view.has_tables(name)), None)
    sizes = {name: view.jobs[name, view.ranked[0]]["steps"] for name in view.merged.datasets}
    jobs = [(dataset, name) for dataset in sorted(sizes, key=lambda name: -sizes[name]) for name in view.ranked]
    options = {
        f"{tracker} on {dataset}": charts
        for index, (dataset, tracker) in enumerate(jobs[:MAX_MAPPED_JOBS], 1)
        if table and (charts := _build_job_charts(view, dataset, tracker, table, f"errors_{index}"))
    }
    if len(options) > 1:
        note = f"The first {MAX_MAPPED_JOBS} of {len(jobs):,}, longest data sets first." * (len(jobs) > MAX_MAPPED_JOBS)
        parts.append(ChartSelector("Tracker", options, note))
    else:
        parts += [chart for charts in options.values() for chart in charts]
    introduction = (
        "Where a tracker misses, errs and reports nothing real. A residual is a track's position minus its truth's: "
        "a median that stays away from zero is a bias."
    )
    return Section("errors", "Maps and bias", introduction, parts) if parts else None


def _build_job_charts(view: ResultView, dataset: str, tracker: str, residual_table: str, prefix: str) -> list[Chart]:
    def read_rows(table: str, condition: pl.Expr, *names: str, **columns: pl.Expr) -> pl.DataFrame:
        query = view.merged.scan_table(table).filter(condition, dataset=dataset, tracker=tracker)
        rows = collect_query(query.select(*names, **columns))
        stride = rows.height // MAX_MAPPED_ROWS + 1
        return rows.gather_every(stride).with_columns(weight=stride)

    residuals = read_rows(residual_table, pl.col("is_matched"), "^(time|x|y|east|north|vx|vy|dx|dy)$")
    charts = []
    if view.has_tables("truth_rows", "associations"):
        is_counted = ~pl.any_horizontal("bridged", "ignored", "uncovered")
        truth_rows = read_rows("truth_rows", is_counted, "x", "y", is_covered=pl.col("track").is_not_null())
        track_rows = read_rows("associations", pl.col("counted"), "x", "y", is_stray=pl.col("state") != "associated")
        if track_rows.height:
            origin = view.jobs[dataset, tracker].get("geodetic_origin")
            charts += build_maps(prefix, truth_rows, track_rows, residuals, origin)
    charts += build_residual_charts(prefix, residuals, view.is_dated(dataset)) if residuals.height else []
    return [replace(chart, subject=describe_job(dataset, tracker)) for chart in charts]
