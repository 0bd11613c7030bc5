"""The monotone form of the rating and of its metrics, in which a trial is a truth or an hour, not a sample.

A tracker therefore cannot add easy trials or withhold hard ones.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.comparison.ratings import StudyRatings
from trackassess.comparison.resampling import ALPHA, Interval, Units
from trackassess.core.definitions import RATING_METRICS
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.metrics.family import MISSING_ROW_FACTOR
from trackassess.metrics.rating.counts import CRITERION_TOLERANCE, SECONDS_PER_HOUR, rate_single_value
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.numerics.jit import Floats
from trackassess.numerics.statistics import compute_binomial_bounds, compute_poisson_bounds

# A truth is lost where more than this fraction of its rows, and more than this many, have no track.
LOST_FRACTION, LOST_ROW_COUNT = 0.2, 5
RATE_METRICS = ("false_track_rate", "false_track_length")  # counted per hour, not per truth
# The metrics whose samples are faults, so that more short faults would raise the share within a criterion.
FAULT_LENGTH_METRICS = ("divergence_length", "false_track_length", "misclassified_length")
UNREACHABLE_CRITERION = 1e18  # steps
TRUTH_KEY = ("dataset", "tracker", "truth")
IS_OMITTED = pl.col("covered") == 0
MISSING_ROWS = pl.col("rows") - pl.col("covered")


class FaultCount(NamedTuple):
    """One tracker's faults, scaled to the effective number of independent observations."""

    faults: float
    exposure: float  # the truths, or the hours, in which they could occur
    uncovered: float = 0.0  # the faults that are within the limit on the rows that the tracker reported


class Trials:
    """Counts the faults of each tracker of `merged` against any limit on a metric of `scheme`.

    With `penalize_misses`, truth rows that have no track count against every metric. Without it they count
    against the metrics of coverage only, while a value withheld from a reported row still counts.
    """

    def __init__(self, merged: MergedResults, scheme: RatingScheme, penalize_misses: bool = True) -> None:
        self._merged, self._scheme, self._penalize_misses = merged, scheme, penalize_misses
        self._truths = merged.get_table("truths").rename({"id": "truth"})
        self._largest_samples: dict[tuple[str, ...], pl.Expr] = {}
        metrics = RATING_METRICS | {metric.name: metric for metric in scheme.metrics}
        self._allowed_delay = metrics["establishment_delay"].baseline

    def count_faults(self, metric: str, limit: float, units: Units) -> list[FaultCount]:
        """Count each tracker's truths, or false tracks, whose `metric` exceeds `limit`, in its unit.

        `omitted_tracks` and `false_track_rate` count every omitted truth and false track, whatever `limit`.
        The data sets of one of `units` together count as one, since they may repeat its truths and hours.
        """
        is_rate = metric in RATE_METRICS
        by_job = self._count_false_tracks(metric, limit) if is_rate else self._count_truths(metric, limit)
        counts = by_job.reshape(3, -1, len(self._merged.trackers))
        weights = np.reshape([job["clutter"] if is_rate else 1.0 for job in self._merged.jobs], counts.shape[1:])
        repeats = np.bincount(units.index_by_dataset)[units.index_by_dataset, None]
        totals, squares = (weights * counts).sum(axis=1), (repeats * weights**2 * counts[1]).sum(axis=0)  # eq. 22
        scaled = totals * (totals[1] / np.where(squares > 0, squares, 1.0))
        return [FaultCount(*values) for values in scaled.T.tolist()]

    def build_samples(self) -> pl.DataFrame:
        """Return a table of samples with one row for each trial, and the lengths of the false tracks.

        A trial's value is 0 if it meets the goal, the baseline if it meets only that, and infinite otherwise.
        """
        keys = (*TRUTH_KEY, "start", "end")
        tables = [self._get_samples("false_track_length").select(*keys, "metric", "value")]
        for metric in self._scheme.metrics:
            if metric.subject != "study" and metric.name not in RATE_METRICS:
                goal, baseline = (self._evaluate(metric.name, limit) for limit in (metric.goal, metric.baseline))
                value = np.select([baseline["failed"], goal["failed"]], [np.inf, metric.baseline], 0.0)
                table = self._truths.select(*keys, metric=pl.lit(metric.name), value=pl.Series(value))
                tables.append(table.filter(goal["trial"]))
        return pl.concat(tables).sort("dataset", "tracker", maintain_order=True)

    def _count_false_tracks(self, metric: str, limit: float) -> Floats:
        """Return the fields of FaultCount, with shape (3, jobs)."""
        samples = self._get_samples("false_track_length")
        if metric == "false_track_length":
            samples = samples.filter(pl.col("value") > limit * (1 + CRITERION_TOLERANCE))
        hours = np.array([job["duration"] for job in self._merged.jobs]) / SECONDS_PER_HOUR
        counts = np.bincount(get_job_indices(self._merged, samples), minlength=len(hours))
        return np.stack([counts, hours, np.zeros(len(hours))])

    def _count_truths(self, metric: str, limit: float) -> Floats:
        """Return the fields of FaultCount, with shape (3, jobs)."""
        job_indices, flags = get_job_indices(self._merged, self._truths), self._evaluate(metric, limit)
        return np.array([np.bincount(job_indices, flag.to_numpy(), len(self._merged.jobs)) for flag in flags], float)

    def _evaluate(self, metric: str, limit: float) -> pl.DataFrame:
        """Return the boolean columns `failed`, `trial` and `uncovered`, with a row for each truth."""
        evaluate = self._evaluate_error if RATING_METRICS[metric].category == "error" else self._evaluate_count
        is_trial, exceeded, uncovered = evaluate(metric, limit * (1 + CRITERION_TOLERANCE))
        exceeded, uncovered = exceeded.fill_null(False), uncovered | IS_OMITTED
        flags = {
            "failed": is_trial & (exceeded | uncovered),
            "trial": is_trial,
            "uncovered": is_trial & uncovered & ~exceeded,
        }
        return self._truths.with_columns(**flags).select(*flags).fill_null(False)

    def _evaluate_error(self, metric: str, limit: float) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        """Apply eq. 2 over the truth's rows, each with the largest error of the track rows that are tied to it."""
        if f"{metric}_rows" in self._truths.columns and not self._truths[f"{metric}_rows"].has_nulls():
            rows, missing, squares = (pl.col(f"{metric}_{key}") for key in ("rows", "missing", "squares"))
            is_trial, diverged = rows >= 2, pl.lit(False)
        else:  # a result stored by 0.1.0 has each track's error, and none for divergent rows
            sample = self._find_largest_sample(metric)
            diverged = (self._find_largest_sample("divergence_length") > 0).fill_null(False)
            is_trial = sample.is_not_null() | self._find_largest_sample("position_error", "range_error").is_null()
            if metric in ("speed_error", "heading_error"):  # a truth at rest has a sample of speed alone
                is_trial |= self._find_largest_sample("speed_error").is_null()
            rows, squares = pl.col("rows"), (sample**2 * (pl.col("covered") - 1)).fill_null(0)
            missing = pl.when(sample.is_null()).then(rows).otherwise(MISSING_ROWS)
        exceeded = diverged | (squares > limit**2 * (rows - missing - 1).clip(lower_bound=1))
        excused = pl.lit(0) if self._penalize_misses else pl.min_horizontal(missing, MISSING_ROWS)
        total = squares + (missing - excused) * (MISSING_ROW_FACTOR * limit) ** 2
        return is_trial, exceeded, (total > limit**2 * (rows - excused - 1)) | (missing == rows)

    def _evaluate_count(self, metric: str, limit: float) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        """Return whether each truth is a trial, exceeds `limit`, and has too many missing rows to be judged."""
        is_trial, value = pl.lit(True), self._find_largest_sample(metric)
        is_lost = (LOST_FRACTION * pl.col("rows")).clip(lower_bound=LOST_ROW_COUNT) < MISSING_ROWS
        uncovered = is_lost & self._penalize_misses
        is_stored = metric in self._truths.columns and not self._truths[metric].has_nulls()
        match metric:
            case "omitted_tracks":
                return is_trial, IS_OMITTED, IS_OMITTED
            case "establishment_delay":
                uncovered = pl.lit(False)
            case "missed_history":
                # A late start would otherwise hide the misses before it.
                excused = self._find_largest_sample("establishment_delay").fill_null(0).clip(0, self._allowed_delay)
                uncovered = 100 * (MISSING_ROWS - excused) > limit * (pl.col("rows") - excused)
            case "overshoot" if is_stored:
                stored = pl.col(metric)
                is_trial, uncovered = stored.is_not_nan(), stored.is_infinite()
                value = pl.when(stored.is_finite()).then(stored).otherwise(value)
            case "overshoot":
                is_trial = value.is_not_null() | is_lost
            case "divergent_outbreaks" | "divergence_length" if is_stored:
                value = pl.col(metric)
            case "track_swaps":
                value = self._count_swaps()
            case "misclassified_segments" | "misclassified_length":
                uncovered |= self._find_largest_sample("misclassified_segments").is_null()  # no range rate
        return is_trial, value > limit, uncovered

    def _get_samples(self, *metrics: str) -> pl.DataFrame:
        return self._merged.get_table("samples").filter(pl.col("metric").is_in(metrics))

    def _find_largest_sample(self, *metrics: str) -> pl.Expr:
        """Return each truth's largest sample of `metrics`, or null."""
        if metrics not in self._largest_samples:
            self._largest_samples[metrics] = self._select_largest(self._get_samples(*metrics))
        return self._largest_samples[metrics]

    def _count_swaps(self) -> pl.Expr:
        """Return, for each truth, the most swaps of any track that swaps to or from it."""
        swaps = self._merged.get_table("events").filter(pl.col("event") == "swap")
        swaps = swaps.with_columns(value=pl.len().over("dataset", "tracker", "track"))
        return self._select_largest(pl.concat([swaps, swaps.with_columns(truth="previous")]))

    def _select_largest(self, table: pl.DataFrame) -> pl.Expr:
        largest = table.group_by(TRUTH_KEY).agg(pl.col("value").max())
        joined = self._truths.select(TRUTH_KEY).join(largest, on=TRUTH_KEY, how="left", maintain_order="left")
        return pl.lit(joined["value"])


def convert_to_monotone(merged: MergedResults, scheme: RatingScheme) -> tuple[MergedResults, RatingScheme]:
    """Return `merged` and `scheme` in a form whose rating is the monotone one that breaks ties.

    HOTA already counts missing and false rows, so misses do not mask the errors of reported rows here, and
    every false track meets its criteria of length: splitting a false track can then only lower the rating.
    """
    samples = Trials(merged, scheme, penalize_misses=False).build_samples()
    sources = {name: partial(merged.get_table, name) for name in merged.sources}
    metrics = tuple(
        metric._replace(goal=UNREACHABLE_CRITERION, baseline=UNREACHABLE_CRITERION)
        if metric.name == "false_track_length"
        else metric
        for metric in scheme.metrics
    )
    return MergedResults(merged.jobs, {**sources, "samples": lambda: samples}), replace(scheme, metrics=metrics)


def compute_monotone_ratings(ratings: StudyRatings, trials: Trials) -> list[Interval]:
    """Compute the mean rating (eq. 4 and 7) of each tracker of `ratings` from `trials` in place of samples.

    The bounds are each metric's exact ones. Those of the sampled metrics add, as in eq. 21; those of the
    two single-valued metrics are independent of them.
    """
    scheme, is_single_valued = ratings.scheme, ratings.is_single_valued
    weighted = np.zeros((len(ratings.names), len(scheme.metrics), 3))  # the value, and its two bounds
    for index, (metric, weight) in enumerate(zip(scheme.metrics, scheme.weights, strict=True)):
        goal, baseline = (
            [_rate_faults(metric.name, limit, each) for each in trials.count_faults(metric.name, limit, ratings.units)]
            for limit in (metric.goal, metric.baseline)
        )
        weighted[:, index] = weight * np.sqrt(np.multiply(goal, baseline))
    intervals = []
    for by_metric in weighted:
        margins = np.abs(by_metric[:, 1:] - by_metric[:, :1])
        terms = np.vstack([margins[is_single_valued], margins[~is_single_valued].sum(axis=0)])
        value, (below, above) = min(float(by_metric[:, 0].sum()), 1.0), np.linalg.norm(terms, axis=0).tolist()
        intervals.append(Interval(value, value - below, value + above).clip(0.0, 1.0))
    return intervals


def _rate_faults(metric: str, criterion: float, fault_count: FaultCount) -> Floats:
    """Return the rating of `metric` against `criterion`, then its lower and its upper bound."""
    count, exposure, _ = fault_count
    if metric in FAULT_LENGTH_METRICS or not exposure:
        return np.full(3, float(count == 0 or metric not in FAULT_LENGTH_METRICS))
    if metric == "false_track_rate":
        return rate_single_value(np.array([count, *compute_poisson_bounds(count, ALPHA)[::-1]]) / exposure, criterion)
    shares = np.array([count / exposure, *compute_binomial_bounds(count, exposure, ALPHA)[::-1]])
    return rate_single_value(100 * shares, criterion) if metric == "omitted_tracks" else 1 - shares
