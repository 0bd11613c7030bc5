"""The public functions that return a `Result`. It offers figures, so they stand above `presentation`."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from trackassess.config import ConfigLike, load_config
from trackassess.core.arguments import check_argument_types
from trackassess.core.input_types import TableInput
from trackassess.metrics.registry import parse_family_names
from trackassess.study.assessment import plan_assessment, run_assessment
from trackassess.study.combine import combine_results
from trackassess.study.result import StudyResult
from trackassess.study.selection import resolve_selection
from trackassess.study.store import load_result
lazy from trackassess.presentation.notebook import Plots
lazy from trackassess.presentation.scores import tabulate_scores
lazy from trackassess.presentation.view_model import ResultView


class Result(StudyResult):
    """The summary, the tables and the figures of a study.

    Examples:
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> result = trackassess.assess(truth, {"mine": truth.head(1)}, {"standard": {"cutoff": 5}}, "mota")
        >>> result.scores.filter(pl.col("dataset").is_null(), metric="mota").select("tracker", "value").rows()
        [('mine', 0.5)]
    """

    @classmethod
    def _from_study_result(cls, study_result: StudyResult) -> Self:
        result = cls.__new__(cls)
        vars(result).update(vars(study_result))  # includes the cached summary
        return result

    @property
    def plot(self) -> Plots:
        """The report's figures, for notebooks and for export."""
        return Plots(self)

    @check_argument_types
    def to_latex(self, metrics: Iterable[str] | str | None = None, by_dataset: bool = False) -> str:
        """Return a LaTeX `tabular` with a row for each tracker, 95% intervals, and the best values in bold.

        Args:
            metrics: The columns, as names from `scores`. By default, the rating and the headline metrics.
            by_dataset: Whether to give each data set's rows, followed by the combined rows.
        """
        return tabulate_scores(ResultView(self), metrics, by_dataset).latex()

    def _repr_html_(self) -> str:
        return self.plot.render_overview()


@check_argument_types
def assess(
    truth: TableInput,
    tracks: TableInput | None = None,
    config: ConfigLike = None,
    metrics: Iterable[str] | str | None = None,
    format: str | None = None,
    *,
    detections: TableInput | None = None,
    datasets: Iterable[str] | str | None = None,
    seqmap: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    details: bool | Literal["sample"] | None = None,
    command: Sequence[str] | None = None,
) -> Result:
    """Assess trackers against the truth.

    Args:
        truth: A path, a URL, a data frame, an array or Stone Soup objects; or a list or mapping of those, one
            for each Monte Carlo run. A single truth serves all runs. Without `tracks`, the path of a study file.
        tracks: One such input, a list of paths with one for each tracker, or a mapping from tracker names to inputs.
        config: Settings, or the path of a settings file. They override those of a study file.
        metrics: Names of metric families or of their metrics, or "all". By default the rating, the context and HOTA.
        format: The format of the input files, if it cannot be detected.
        detections: The sensor's detections, for the context metrics.
        datasets: The names of the data sets to score. By default, all.
        seqmap: A MOTChallenge or KITTI sequence map that lists them, in place of `datasets`.
        out: The directory in which to store the result.
        jobs: The number of local worker processes.
        scheduler: The address of a Dask scheduler, in place of `jobs`.
        details: Whether to keep the row-by-row tables. By default they are kept, unless the study is large
            and there is no `out`. Without `out`, "sample" keeps only those that `explain` reads, for up to 50
            recordings, for 50 values of a `dataset` column with over 200, and for some steps of a large data set.
        command: The command line to record in the stored result.

    Raises:
        AssessError: An input or a setting is invalid, or exceeds a limit in `trackassess.limits`.

    Examples:
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> tracks = truth.with_columns(y=3)
        >>> result = trackassess.assess(truth, {"mine": tracks}, {"standard": {"cutoff": 5}}, metrics="gospa")
        >>> result.summary()["trackers"]["mine"]["standard"]["gospa"]
        3.0
    """
    settings, families = load_config(config), parse_family_names(metrics)
    if format:
        settings = settings.with_overrides({"format": format})
    selection = resolve_selection(datasets, seqmap)
    plan, settings = plan_assessment(truth, tracks, detections, settings, selection, pools_runs=out is None)
    result = run_assessment(
        plan,
        settings,
        families,
        output_directory=None if out is None else Path(out),
        worker_count=jobs,
        scheduler=scheduler,
        keep_row_tables=details,
        command=command,
    )
    return Result._from_study_result(result)


@check_argument_types
def rate(
    *directories: str | PathLike[str],
    config: ConfigLike = None,
    out: str | PathLike[str] | None = None,
    datasets: Iterable[str] | str | None = None,
    seqmap: str | PathLike[str] | None = None,
) -> Result:
    """Combine stored results and rate them again, without a new association.

    Args:
        directories: One or more result directories.
        config: New criteria, weights, verdict settings or requirements.
        out: The directory in which to store the combined result.
        datasets: The names of the data sets to score. By default, all.
        seqmap: A MOTChallenge or KITTI sequence map that lists them, in place of `datasets`.

    Raises:
        AssessError: A result is damaged, or the results were measured under different settings.

    Examples:
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> for name in ("old", "new"):
        ...     _ = trackassess.assess(truth, {name: truth}, {"standard": {"cutoff": 5}}, "hota", out=name)
        >>> trackassess.rate("old", "new")
        <Result of new, old on 1 data set(s)>
    """
    output_directory, selection = None if out is None else Path(out), resolve_selection(datasets, seqmap)
    return Result._from_study_result(combine_results(directories, load_config(config), output_directory, selection))


@check_argument_types
def load(directory: str | PathLike[str]) -> Result:
    """Open and verify a result that `assess` or `rate` stored.

    Args:
        directory: The result directory.

    Raises:
        InputError: The directory holds no result, or a file of the result is missing or was modified.

    Examples:
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> _ = trackassess.assess(truth, {"mine": truth}, {"standard": {"cutoff": 5}}, "hota", out="result")
        >>> trackassess.load("result")
        <Result of mine on 1 data set(s)>
    """
    return Result._from_study_result(load_result(directory))
