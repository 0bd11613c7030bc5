"""A result, prepared for its figures and tables."""

from functools import cached_property

import polars as pl

from trackassess.core.explanation_schema import Shortfall
from trackassess.core.results import Json, collect_query, get_job_key
from trackassess.geometry.registry import get_space_type
from trackassess.presentation.style import assign_trace_styles
from trackassess.presentation.summary import convert_unit, rank_trackers
from trackassess.presentation.tables import Cell
from trackassess.study.result import StudyResult, create_explainer
from trackassess.study.store import resolve_settings
lazy from trackassess.comparison.explanation import Explainer
lazy from trackassess.presentation.shortfalls import explain_verdict


class ResultView:
    """A result with its summary, the order of its trackers, and their styles.

    Args:
        result: The assessment.
        settings: Those stored with it, since a later release may have other defaults.

    Attributes:
        ranked: The trackers' names, best first by the deciding score.
        metrics: The rated metrics, by name.
        jobs: Each job's metadata, by data set and tracker.
        space: The type of the measurement space.
    """

    def __init__(self, result: StudyResult, settings: Json | None = None) -> None:
        self.settings = settings or resolve_settings(result)
        self.result, self.merged, self.summary = result, result.merged, result.summary()
        self.trackers, self.ranked = self.summary["trackers"], rank_trackers(self.summary)
        self.styles = assign_trace_styles(self.trackers)
        self.has_rating = result.scheme is not None
        self.metrics = {metric.name: metric for metric in result.scheme.metrics} if result.scheme else {}
        self.space = get_space_type(self.merged.jobs[0]["space"])
        self.jobs = {get_job_key(job): job for job in self.merged.jobs}
        self.truth_row_count = sum(job["counts"]["rows"] for job in self.merged.jobs) if self.has_rating else 0

    @cached_property
    def explainer(self) -> Explainer:
        """The explainer of the deciding score, which all sections share."""
        return create_explainer(self.result)

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        """The reasons for the verdict."""
        return explain_verdict(self.explainer, self.summary)

    def make_tracker_cell(self, tracker: str) -> Cell:
        """Return a cell with the name and colour of `tracker`."""
        return Cell(tracker, colour=self.styles[tracker].colour)

    def make_tracker_cells(self) -> list[Cell]:
        """Return a header cell for each tracker, best first."""
        return [self.make_tracker_cell(name) for name in self.ranked]

    def has_tables(self, *tables: str) -> bool:
        """Return whether the result has all of `tables`."""
        return all(table in self.merged.sources for table in tables)

    def read_by_dataset(self, table: str, tracker: str, datasets: list[str]) -> dict[str, pl.DataFrame]:
        """Read only the rows of `tracker` in `table`, for each of `datasets`. A missing table gives no entry."""
        if not self.has_tables(table):
            return {}
        is_selected = (pl.col("tracker") == tracker) & pl.col("dataset").is_in(datasets)
        rows = collect_query(self.merged.scan_table(table).filter(is_selected).drop("tracker"))
        parts = rows.partition_by("dataset", as_dict=True, include_key=False)
        return {name: parts.get((name,), rows.drop("dataset").clear()) for name in datasets}

    def get_unit(self, declared: str) -> str:
        """Return the `declared` unit of a metric's definition, as it is in this study."""
        return convert_unit(declared, self.space.length_unit)

    def is_dated(self, dataset: str) -> bool:
        """Return whether the times of `dataset` count from 1970."""
        return self.jobs[dataset, self.ranked[0]]["dated"]
