"""Performance against time and against context, and which tracker to use in which regime."""

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.context.levels import DENSITY_METRICS
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import SummaryPart
from trackassess.core.text import suggest_nearest
from trackassess.metrics.context import AXES, build_weighted_mean, get_scene_table
from trackassess.metrics.counts import BLOCK_TABLE
from trackassess.metrics.rating.scheme import RatingScheme
lazy from trackassess.comparison.regimes.advice import BinScorer, summarize_axis
lazy from trackassess.comparison.regimes.curves import CURVE_SCHEMA, CurvePoint, iter_block_points, iter_curve_points
lazy from trackassess.comparison.regimes.population import Population
lazy from trackassess.comparison.regimes.steps import iter_step_curves

MAX_TIME_POINTS = 400


def summarize_regimes(
    merged: MergedResults, scheme: RatingScheme, config: Config, families: tuple[str, ...]
) -> SummaryPart:
    """Return the regimes along density and mobility, if `merged` has two or more trackers.

    Args:
        merged: Results with the rating and the context.
        scheme: The rating's criteria and weights.
        config: The settings of the verdict.
        families: The names of the families that ran.
    """
    if len(merged.trackers) < 2:
        return {}
    scorer = BinScorer(Population(merged, scheme, config), families)
    return {"regimes": {axis: summarize_axis(scorer, axis) for axis in scorer.population.context}}


def compute_curves(
    merged: MergedResults,
    scheme: RatingScheme | None,
    config: Config,
    against: str,
    families: tuple[str, ...] = (),
    max_points: int | None = None,
) -> pl.DataFrame:
    """Return a row of `CURVE_SCHEMA` for each tracker, metric and bin or step.

    Args:
        merged: The jobs' results.
        scheme: The rating's criteria and weights; None if the rating did not run.
        config: The study's settings.
        against: "time", "density" or "mobility".
        families: The names of the families whose standard metrics to include.
        max_points: If a curve by step would have more points, adjacent steps are averaged.

    Raises:
        SettingsError: `against` is unknown, or it is not "time" and the rating or the context did not run.
    """
    if against not in AXES:
        raise SettingsError(f"There are no curves against '{against}'. {suggest_nearest(against, AXES)}")
    points: list[CurvePoint] = []
    by_step: list[pl.DataFrame] = []
    if scheme and "context_cells" in merged.sources:
        points += iter_curve_points(Population(merged, scheme, config), against, families)
    elif against != "time":
        raise SettingsError(f"Curves against {against} need both 'rating' and 'context' among the metrics.")
    if against == "time":
        by_step += iter_step_curves(merged, config, families, max_points)
        if BLOCK_TABLE in merged.sources:
            points += iter_block_points(merged, config, against, families)
    curves = pl.concat([pl.DataFrame(points, CURVE_SCHEMA, orient="row"), *by_step])
    return curves.sort("metric", "quantity", "tracker", "at")


def compute_context_over_time(merged: MergedResults) -> pl.DataFrame:
    """Return the mean context over the data sets of `merged`, at up to `MAX_TIME_POINTS` times since their start."""
    steps = get_scene_table(merged, "context_steps")
    starts = {job["dataset"]: job["context"]["start"] for job in merged.jobs}
    elapsed = (steps["time"] - steps["dataset"].replace_strict(starts, return_dtype=pl.Float64)).to_numpy()
    step_seconds = min(job["step_seconds"] for job in merged.jobs)
    width = step_seconds * np.ceil((elapsed.max(initial=0) / step_seconds + 1) / MAX_TIME_POINTS)
    means = (build_weighted_mean(name) for name in (*DENSITY_METRICS, "mobility", "predictable"))
    points = steps.with_columns(at=elapsed, point=(elapsed + step_seconds / 2) // width).group_by("point")
    return points.agg(build_weighted_mean("at"), pl.col("rows").sum(), *means).drop("point").sort("at")
