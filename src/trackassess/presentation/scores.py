"""The tables of scores: a row for each tracker, or for each data set and tracker."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from trackassess.core.errors import SettingsError
from trackassess.core.summary_schema import Direction
from trackassess.presentation.formatting import get_display_unit
from trackassess.presentation.parts import Section, require_known_name
from trackassess.presentation.summary import COMBINED_LABEL, iter_definitions, list_run_totals, list_standard_metrics
from trackassess.presentation.tables import MAX_EXPANDED_ROWS, Cell, Estimate, ReportTable, Row, make_score_cells
from trackassess.presentation.view_model import ResultView

_NO_ESTIMATE = Estimate(None, None, None)
_CAPTION = "The best value is in bold, whether or not its lead is significant. Brackets hold 95% intervals."


class _Column(NamedTuple):
    metric: str
    label: str
    unit: str
    better: Direction | None

    @property
    def heading(self) -> str:
        symbol = get_display_unit(self.unit).symbol
        return self.label if symbol in ("", "count") else f"{self.label} ({symbol})"


def build_scores_section(view: ResultView) -> Section | None:
    """Return the headline scores of `view` by tracker and, if there are several, by data set."""
    if not _select_columns(view, None):
        return None
    tables = [tabulate_scores(view)]
    if len(view.merged.datasets) > 1:
        tables.append(tabulate_scores(view, by_dataset=True))
    if totals := list_run_totals(view.summary):
        table = tabulate_scores(view, [f"{row.name}_per_run" for row in totals])
        tables.append(replace(table, name="scores_per_run", title="Totals, as means over the data sets"))
    headline = [row for row in list_standard_metrics(view.summary) if row.is_headline and row.has_value]
    definitions = [f"{row.label}: {row.description}" for row in headline if row.description]
    return Section("scores", "Scores", " ".join(["The headline metrics side by side.", *definitions]), [*tables])


def tabulate_scores(
    view: ResultView, metrics: Iterable[str] | str | None = None, by_dataset: bool = False
) -> ReportTable:
    """Tabulate scores, with a column for each metric.

    Args:
        view: The result.
        metrics: Names from `Result.scores`, as a list or comma-separated. By default, the headline metrics.
        by_dataset: Whether to give each data set's rows, followed by the combined rows.

    Raises:
        SettingsError: The result does not have one of `metrics`, or there is no metric.
    """
    if not (columns := _select_columns(view, metrics)):
        raise SettingsError("There is no metric to tabulate. Name one or more from result.scores.")
    is_selected = pl.col("class").is_null() & pl.col("metric").is_in([column.metric for column in columns])
    scores = view.result.scores.filter(is_selected).select("dataset", "tracker", "metric", *Estimate._fields)
    estimates = {row[:3]: Estimate(*row[3:]) for row in scores.iter_rows()}
    datasets: Sequence[str | None] = [*view.merged.datasets, None] if by_dataset else [None]
    cells_by_column = [
        make_score_cells(
            [
                [estimates.get((name, tracker, column.metric), _NO_ESTIMATE) for tracker in view.ranked]
                for name in datasets
            ],
            column.unit,
            column.better,
        )
        for column in columns
    ]
    rows: list[Row] = []
    for dataset, *groups in zip(datasets, *cells_by_column, strict=True):
        label = Cell(COMBINED_LABEL, css_class="total") if dataset is None else Cell(dataset)
        rows += [[label] * by_dataset + cells for (*cells,) in zip(view.make_tracker_cells(), *groups, strict=True)]
    header = [*["Data set"] * by_dataset, "Tracker", *(column.heading for column in columns)]
    if not by_dataset:
        return ReportTable("scores", "Scores by tracker", header, rows, _CAPTION)
    caption = f"{_CAPTION} The combined rows pool the counts of all data sets, so they are not means of the others."
    is_collapsed = len(rows) > MAX_EXPANDED_ROWS
    return ReportTable("scores_by_dataset", "Scores by data set", header, rows, caption, is_collapsed=is_collapsed)


def _select_columns(view: ResultView, metrics: Iterable[str] | str | None) -> list[_Column]:
    standard = list_standard_metrics(view.summary)
    if metrics is None:
        names = ["rating"] * view.has_rating + [row.name for row in standard if row.is_headline and row.has_value]
    else:
        known = view.result.scores["metric"].unique(maintain_order=True).to_list()
        items = metrics.split(",") if isinstance(metrics, str) else metrics
        names = [require_known_name(item.strip().lower(), known, "metric") for item in items]
    columns = {
        item.name: _Column(item.name, item.label, view.get_unit(item.unit), item.better)
        for item in iter_definitions(view.summary)
    }
    for name in view.metrics:
        columns[f"rating_{name}"] = _Column(f"rating_{name}", f"{columns[name].label} rating", "fraction", "higher")
    for name, label, better in _RATING_COLUMNS:
        columns[name] = _Column(name, label, "fraction", better)
    columns |= {row.name: _Column(row.name, row.label, row.unit, row.better) for row in standard}
    for row in standard:
        name = f"{row.name}_class_average"
        columns[name] = _Column(name, f"{row.label}, class average", row.unit, row.better)
        name = f"{row.name}_per_run"
        columns[name] = _Column(name, f"{row.label} per run", "" if row.unit == "count" else row.unit, row.better)
    return [columns.get(name, _Column(name, name, "", None)) for name in names]


_RATING_COLUMNS: tuple[tuple[str, str, Direction], ...] = (
    ("rating", "Rating", "higher"),
    ("rating_goal", "Goal rating", "higher"),
    ("rating_baseline", "Baseline rating", "higher"),
    ("p_best", "Chance best", "higher"),
    ("covered", "Covered", "higher"),
    ("held", "Held", "higher"),
    ("stray", "Stray", "lower"),
    ("redundant", "Redundant", "lower"),
    ("agreement", "Agreement", "higher"),
)
