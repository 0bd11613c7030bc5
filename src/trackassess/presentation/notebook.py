"""`result.plot`: the report's figures and tables, for notebooks and for export."""

import html
from collections.abc import Iterable, Iterator
from functools import cache, partial
from os import PathLike
from pathlib import Path

import polars as pl
lazy from plotly.graph_objects import Figure as PlotlyFigure

from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import SettingsError
from trackassess.presentation.case_windows import list_windows
from trackassess.presentation.context import plot_against_time
from trackassess.presentation.drill_down import (
    ROW_TABLES,
    Case,
    JobRows,
    iter_job_rows,
    plot_closeup,
    plot_whole_scene,
    select_worst_cases,
)
from trackassess.presentation.export import export_sections
from trackassess.presentation.parts import Chart, Section, iter_charts, iter_tables, require_known_name
from trackassess.presentation.ratings import tabulate_ratings
from trackassess.presentation.same_truth import plot_same_truth, read_histories
from trackassess.presentation.sections import DETAIL_SECTIONS, MAIN_SECTIONS
from trackassess.presentation.standard import tabulate_headline_metrics
from trackassess.presentation.tables import ReportTable
from trackassess.presentation.verdict import describe_scope, list_notices
from trackassess.presentation.view_model import ResultView
from trackassess.study.result import StudyResult


class Plots:
    """The figures and tables of `result`. Figures are Plotly objects, which a notebook displays."""

    def __init__(self, result: StudyResult) -> None:
        self._view = ResultView(result)
        self._builders = [cache(partial(builder, self._view)) for builder in (*MAIN_SECTIONS, *DETAIL_SECTIONS)]

    @property
    def names(self) -> list[str]:
        """The names that `figure` accepts."""
        return [chart.name for chart in iter_charts(self._iter_sections())]

    @property
    def table_names(self) -> list[str]:
        """The names that `table` accepts."""
        return [table.name for table in iter_tables(self._iter_sections())]

    @check_argument_types
    def figure(self, name: str) -> PlotlyFigure:
        """Return the figure called `name`."""
        return PlotlyFigure(_find_part(name, iter_charts(self._iter_sections()), "figure").build_standalone_figure())

    @check_argument_types
    def table(self, name: str) -> ReportTable:
        """Return the table called `name`. It can be printed, and has `csv`, `markdown`, `latex` and `html`."""
        return _find_part(name, iter_tables(self._iter_sections()), "table")

    def ranking(self) -> PlotlyFigure:
        """Plot each tracker's deciding score with its 95% interval."""
        return self.figure("ranking")

    def losses(self) -> PlotlyFigure:
        """Plot the rating points that each tracker loses, by category."""
        return self.figure("losses")

    @check_argument_types
    def distribution(self, metric: str) -> PlotlyFigure:
        """Plot each tracker's cumulative distribution of the rated `metric`."""
        return self.figure(require_known_name(metric, self._view.metrics, "metric"))

    @check_argument_types
    def against(self, context: str, measure: str = "rating") -> PlotlyFigure:
        """Plot `measure` against `context`, which is "time", "density", "mobility" or "threshold"."""
        if context == "time" and measure != "context":
            return PlotlyFigure(plot_against_time(self._view, measure).build_standalone_figure())
        return self.figure(f"{measure}_against_{context}")

    @check_argument_types
    def scene(self, tracker: str | None = None, dataset: str | None = None) -> tuple[PlotlyFigure, PlotlyFigure]:
        """Return the plan and range-time views of `tracker` (default: the best) on `dataset` (default: the first)."""
        plan, range_time = plot_whole_scene(self._read_job_rows(tracker, dataset), "scene")
        return PlotlyFigure(plan.build_standalone_figure()), PlotlyFigure(range_time.build_standalone_figure())

    @check_argument_types
    def worst(self, metric: str, tracker: str | None = None, count: int = 10) -> pl.DataFrame:
        """Return the `count` worst samples of `metric` for `tracker` (default: the best), worst first."""
        metric = require_known_name(metric, self._view.metrics, "metric")
        return select_worst_cases(self._view, count).filter(metric=metric, tracker=self._resolve_tracker(tracker))

    @check_argument_types
    def case(
        self, metric: str, tracker: str | None = None, rank: int = 1, event: int = 1
    ) -> tuple[PlotlyFigure, PlotlyFigure]:
        """Return the plan and range-time views around one sample.

        Args:
            metric: The name of a rated metric.
            tracker: The tracker's name. By default, the best.
            rank: 1 for the worst sample, 2 for the second worst, and so on.
            event: For a metric that counts events, such as swaps, the number of the one to show, from 1.
        """
        cases = self.worst(metric, tracker, rank)
        if not 1 <= rank <= cases.height:
            raise SettingsError(f"{self._resolve_tracker(tracker)} has no case {rank} of {metric}.")
        case = Case(*cases.row(rank - 1))
        job = self._read_job_rows(case.tracker, case.dataset)
        windows = [window for window in list_windows(job, case) for _ in window.marks]
        if not 1 <= event <= len(windows):
            raise SettingsError(f"event must be from 1 to {len(windows)} for case {rank} of {metric}, not {event}.")
        plan, range_time = plot_closeup(job, case, windows[event - 1])
        return PlotlyFigure(plan.build_standalone_figure()), PlotlyFigure(range_time.build_standalone_figure())

    @check_argument_types
    def same_truth(self, truth: str, a: str, b: str, dataset: str | None = None) -> list[PlotlyFigure]:
        """Return the plan view, if positions are stored, and the errors against time of two trackers on one truth.

        Args:
            truth: The truth's id.
            a: One tracker's name.
            b: The other tracker's name.
            dataset: The data set's name. By default, the first.
        """
        key, histories = (self._resolve_dataset(dataset), truth), {}
        for name in map(self._resolve_tracker, (a, b)):
            if not (found := read_histories(self._view, name, [key])):
                raise SettingsError(f"The data set '{key[0]}' has no truth '{truth}'.")
            histories[name] = found[key]
        return [PlotlyFigure(chart.build_standalone_figure()) for chart in plot_same_truth(self._view, key, histories)]

    @check_argument_types
    def export(
        self,
        directory: str | PathLike[str],
        formats: Iterable[str] | str = "svg,csv",
        names: Iterable[str] | None = None,
    ) -> list[Path]:
        """Write figures and tables as files, and return their paths.

        Args:
            directory: The output directory.
            formats: Any of svg, png and pdf for figures, and of csv, md and tex for tables; and trackeval
                for TrackEval's summary and detailed files.
            names: The figures and tables to write. By default, those that the page shows when it opens.
        """
        return export_sections(list(self._iter_sections()), Path(directory), formats, names, self._view.result)

    def render_overview(self) -> str:
        """Return the verdict and the main tables as HTML without scripts, which any notebook viewer displays."""
        view = self._view
        sentence = view.summary.get("verdict", {}).get("sentence", "")
        tables = [tabulate_ratings(view) if view.has_rating else None, tabulate_headline_metrics(view)]
        parts = [f"<p><b>{html.escape(sentence)}</b><br>{html.escape(describe_scope(view))}</p>"]
        parts += [f"<p>{table.title}</p>{table.html()}" for table in tables if table]
        parts += [f"<p><i>Notice: {html.escape(notice)}</i></p>" for notice in list_notices(view)]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _iter_sections(self) -> Iterator[Section]:
        return (section for builder in self._builders if (section := builder()))

    def _resolve_tracker(self, name: str | None) -> str:
        return self._view.ranked[0] if name is None else require_known_name(name, self._view.trackers, "tracker")

    def _resolve_dataset(self, name: str | None) -> str:
        datasets = self._view.merged.datasets
        return datasets[0] if name is None else require_known_name(name, datasets, "data set")

    def _read_job_rows(self, tracker: str | None, dataset: str | None) -> JobRows:
        if not self._view.has_tables(*ROW_TABLES):
            raise SettingsError("This result has no row-by-row tables. Assess with details=True to keep them.")
        return next(iter_job_rows(self._view, self._resolve_tracker(tracker), [self._resolve_dataset(dataset)]))


def _find_part[Named: (Chart, ReportTable)](name: str, parts: Iterator[Named], kind: str) -> Named:
    """Consume `parts` only up to the one called `name`, so that later sections are not built."""
    visited = {}
    for part in parts:
        visited[part.name] = part
        if part.name == name:
            break
    return visited[require_known_name(name, visited, kind)]
