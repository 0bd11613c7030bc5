"""Curves with a point at every step: each per-step metric, averaged over the runs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.timeline import TIME_TOLERANCE_STEPS
from trackassess.comparison.regimes.curves import CURVE_SCHEMA, compute_time_origins, get_maximum
from trackassess.comparison.resampling import build_units
from trackassess.comparison.runs import RunAverager
from trackassess.config import Config
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.metrics.counts import STEP_TABLE, build_count_layout
from trackassess.metrics.family import divide
from trackassess.metrics.rating.counts import ROW_COUNTS, compute_agreement
from trackassess.metrics.registry import get_family
from trackassess.numerics.jit import Floats, Ints

MAX_JITTER_STEPS = 0.5  # between the times of one scan in different runs


class StepValues(NamedTuple):
    """One metric's value in each row of a table of steps, NaN where undefined, and its possible range."""

    metric: str
    values: Floats
    minimum: float
    maximum: float


def iter_step_curves(
    merged: MergedResults, config: Config, families: Sequence[str], max_points: int | None
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `CURVE_SCHEMA` for each metric that has a value at a single step.

    Args:
        merged: The jobs' results.
        config: The study's settings.
        families: The names of the families whose metrics to include.
        max_points: If a curve would have more points, adjacent steps are averaged.
    """
    if "steps" in merged.sources:
        table = merged.get_table("steps")
        yield from _average_steps(merged, table, table["rows"], _compute_row_shares(table), max_points)
    definitions_by_table = {
        name: family.definitions for family in map(get_family, families) if (name := getattr(family, "step_table", ""))
    }
    definitions_by_table[STEP_TABLE] = list(build_count_layout(merged, families, config.standard).definitions.values())
    for name, definitions in definitions_by_table.items():
        if name in merged.sources:
            table = merged.get_table(name)
            truth_rows = table.get_column("truths", default=pl.repeat(1, table.height, eager=True))
            yield from _average_steps(merged, table, truth_rows, _iter_columns(table, definitions), max_points)


def _compute_row_shares(table: pl.DataFrame) -> Iterator[StepValues]:
    counts = {name: table[name].cast(pl.Float64).to_numpy() for name in ROW_COUNTS}
    yield StepValues("agreement", np.where(counts["rows"] > 0, compute_agreement(*counts.values()), np.nan), 0, 1)
    for name, maximum in (("covered", 1), ("held", 1), ("stray", math.inf), ("redundant", math.inf)):
        yield StepValues(name, divide(counts[name], counts["rows"]), 0, maximum)


def _iter_columns(table: pl.DataFrame, definitions: Sequence[MetricDefinition]) -> Iterator[StepValues]:
    for item in definitions:
        if item.name in table.columns:
            yield StepValues(item.name, table[item.name].cast(pl.Float64).to_numpy(), item.minimum, get_maximum(item))


def _average_steps(
    merged: MergedResults,
    table: pl.DataFrame,
    truth_rows: pl.Series,
    metrics: Iterator[StepValues],
    max_points: int | None,
) -> Iterator[pl.DataFrame]:
    """Yield the curves of each of `metrics`. `truth_rows` holds the sample size of each row of `table`."""
    if table.is_empty():
        return
    job, trackers = get_job_indices(merged, table).astype(np.int64), merged.trackers
    elapsed = (table["time"].to_numpy() - compute_time_origins(merged)[job]).round(6)
    step_seconds = min(merged.jobs[index]["step_seconds"] for index in np.unique(job).tolist())
    step = _number_steps(elapsed, job, len(trackers), step_seconds)
    steps_per_point = -(-(int(step.max()) + 1) // max_points) if max_points else 1
    _, group = np.unique(step // steps_per_point * len(trackers) + job % len(trackers), return_inverse=True)
    averager = RunAverager(group, build_units(merged, 0).index_by_dataset[job // len(trackers)])
    _, first_of_run, run = np.unique(group * len(merged.jobs) + job, return_index=True, return_inverse=True)

    time, labels = (
        pl.col("time"),
        (pl.col(edge).cast(pl.String).str.strip_suffix(".0") for edge in ("at", "low", "high")),
    )
    at_label, low_label, high_label = labels
    points = (
        pl.DataFrame({"group": group, "tracker": table["tracker"], "time": elapsed})
        .group_by("group")
        .agg(pl.col("tracker").first(), low=time.min(), high=time.max() + step_seconds, at=time.mean())
        .sort("group")
        .with_columns(pl.col("high", "at").round(6), quantity=pl.lit("value"), truths=None)
        .with_columns(range=at_label if steps_per_point == 1 else low_label + " to " + high_label)
    )
    for metric, values, minimum, maximum in metrics:
        means, is_defined = averager.compute_means(values, minimum, maximum), ~np.isnan(values)
        columns = dict(zip(("value", "lower", "upper"), means, strict=True)) | {
            "n": np.bincount(group, is_defined * truth_rows.to_numpy()),
            "runs": np.bincount(group[first_of_run], np.bincount(run, is_defined) > 0),
        }
        curves = points.hstack(pl.DataFrame(columns, nan_to_null=True)).with_columns(metric=pl.lit(metric))
        yield curves.drop_nulls("value").select(pl.col(name).cast(dtype) for name, dtype in CURVE_SCHEMA.items())


def _number_steps(elapsed: Floats, job: Ints, tracker_count: int, step_seconds: float) -> Ints:
    """Number the steps at `elapsed`. Where the runs' scans do not correspond, round them to `step_seconds`."""
    times, index = np.unique(elapsed, return_inverse=True)
    gaps = np.diff(times, prepend=times[0]) / step_seconds
    if job.max() < tracker_count:  # one data set, whose scans may be uneven
        return np.cumsum(gaps > TIME_TOLERANCE_STEPS)[index]
    for tolerance in (TIME_TOLERANCE_STEPS, MAX_JITTER_STEPS):
        if np.count_nonzero(gaps > tolerance) + 1 == np.bincount(job).max():
            return np.cumsum(gaps > tolerance)[index]
    return np.unique(np.rint(elapsed / step_seconds), return_inverse=True)[1]
