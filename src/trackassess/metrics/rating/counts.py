"""Ratings and their standard deviations, from additive counts, so that any grouping or resampling can be rated.

A tally has shape (..., metrics, 3). For a sampled metric the three are its samples, those that meet
the goal, and those that meet the baseline. For `omitted_tracks` they are the truths, the omitted ones
and 0. For `false_track_rate` they are eq. 22's weighted hours, its weighted count, and the hours
weighted twice, which the standard deviation needs. Equations are the DSTO paper's.
"""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np
import polars as pl

from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.core.summary_schema import MetricRating
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.numerics.jit import Floats, Ints

SECONDS_PER_HOUR = 3600.0
ROW_COUNTS = ("rows", "covered", "held", "stray", "redundant")
CRITERION_TOLERANCE = 1e-12  # a sample that equals its criterion meets it despite rounding error


def count_samples(samples: pl.DataFrame, scheme: RatingScheme, group: Ints, group_count: int) -> Floats:
    """Return the tally of `samples` under `scheme`, shape (`group_count`, metrics, 3), given each one's `group`.

    The entries of the two single-value metrics are 0.
    """
    metric_count = len(scheme.metrics)
    metric = samples["metric"].cast(pl.Enum(scheme.names), strict=False).to_physical().cast(pl.Int64)
    cell = group.astype(np.int64) * (metric_count + 1) + metric.fill_null(metric_count).to_numpy()
    criteria = np.append(scheme.criteria, [[0, 0]], axis=0) * (1 + CRITERION_TOLERANCE)
    value, metric_index = samples["value"].to_numpy(), cell % (metric_count + 1)
    selections = (cell, cell[value <= criteria[metric_index, 0]], cell[value <= criteria[metric_index, 1]])
    counts = np.stack([np.bincount(cells, minlength=group_count * (metric_count + 1)) for cells in selections], axis=-1)
    return counts.reshape(group_count, metric_count + 1, 3)[:, :metric_count].astype(np.float64)


def count_job_samples(merged: MergedResults, scheme: RatingScheme) -> Floats:
    """Return the tally of each job of `merged` under `scheme`, shape (data sets, trackers, metrics, 3)."""
    samples = merged.get_table("samples")
    tally = count_samples(samples, scheme, get_job_indices(merged, samples), len(merged.jobs))
    for index, name in enumerate(scheme.names):
        if name == "omitted_tracks":
            tally[:, index, :2] = [(job["counts"]["truths"], job["counts"]["omitted"]) for job in merged.jobs]
        elif name == "false_track_rate":
            tally[:, index] = [_count_false_tracks(job) for job in merged.jobs]
    return tally.reshape(len(merged.datasets), len(merged.trackers), *tally.shape[1:])


def _count_false_tracks(job: JobMetadata) -> tuple[float, float, float]:
    kappa, hours = job["clutter"], job["duration"] / SECONDS_PER_HOUR
    return kappa * hours, kappa * job["counts"]["false_tracks"], kappa**2 * hours


def compute_single_values(tally: Floats, scheme: RatingScheme) -> Floats:
    """Return the values of the single-value metrics in `tally`, shape (..., metrics); other entries are unused.

    `omitted_tracks` is in percent, and `false_track_rate` per hour.
    """
    percent = np.array([100.0 if name == "omitted_tracks" else 1.0 for name in scheme.names])
    return np.asarray(percent * tally[..., 1] / np.where(tally[..., 0] > 0, tally[..., 0], 1.0))


def compute_metric_ratings(tally: Floats, scheme: RatingScheme) -> Floats:
    """Return the goal and baseline ratings of `tally` under `scheme`, from 0 to 1, shape (..., metrics, 2)."""
    total = tally[..., :1]
    empty_rating = np.broadcast_to([float(metric.fault_only) for metric in scheme.metrics], tally.shape[:-1])
    if "omitted_tracks" in scheme.names:
        truths, omitted, _ = np.moveaxis(tally[..., scheme.names.index("omitted_tracks"), :], -1, 0)
        tracks_nothing = ((truths > 0) & (omitted >= truths))[..., None] & (
            np.array(scheme.names) != "false_track_length"
        )
        empty_rating = np.where(tracks_nothing, 0.0, empty_rating)
        total = np.where(tracks_nothing[..., None], 0.0, total)
    shares = np.where(total > 0, tally[..., 1:] / np.where(total > 0, total, 1.0), empty_rating[..., None])
    single_value_ratings = rate_single_value(compute_single_values(tally, scheme)[..., None], scheme.criteria)
    return np.where(np.array([[metric.subject == "study"] for metric in scheme.metrics]), single_value_ratings, shares)


def compute_mean_rating(tally: Floats, scheme: RatingScheme) -> Floats:
    """Return the overall mean rating of `tally` under `scheme` (eq. 4 and 7), shape (...)."""
    return (np.sqrt(compute_metric_ratings(tally, scheme).prod(axis=-1)) * scheme.weights).sum(axis=-1)


def compute_agreement(rows: Floats, covered: Floats, held: Floats, stray: Floats, redundant: Floats) -> Floats:
    """Return the fraction of all truth and track rows that belong to a truth and its most frequent track.

    The arguments are the counts that `RowCounts` describes, as arrays of one shape.
    """
    return 2 * held / np.maximum(rows + covered + stray + redundant, math.ulp(0.0))


def compute_points_lost(metrics: Mapping[str, MetricRating]) -> dict[str, float]:
    """Return the points, of 100, lost on each of a tracker's rated `metrics`. They sum to 100 less its rating."""
    return {name: 100 * rating["weight"] * (1 - rating["mean"]) for name, rating in metrics.items()}


def rate_single_value(value: Floats | float, criterion: Floats | float) -> Floats:
    """Rate `value` against `criterion` by eq. 3, with the `<=` of eq. A1 so that 0 against 0 rates 1."""
    return np.where(value <= criterion, 1.0, criterion / np.where(value > criterion, value, 1.0))


def compute_share_sd(passed: float, total: float) -> float:
    """Return the standard deviation of the rating when `passed` of `total` samples meet the criterion (eq. 12)."""
    return math.sqrt((1 + passed) * (1 + total - passed) / ((total + 2) ** 2 * (total + 3)))


def compute_omission_sd(omitted: float, truths: float, criterion: float) -> float:
    """Return the standard deviation of the rating for `omitted` of `truths`, against `criterion` in percent.

    Eq. 13 is integrated numerically: the closed forms A13 to A17 divide by zero for fewer than two omissions.
    """
    mode, half_width = omitted / truths, 40 * compute_share_sd(omitted, truths)
    low, high, threshold = max(0.0, mode - half_width), min(1.0, mode + half_width), criterion / 100
    edges = np.linspace(low, high, 81)
    if 0 < threshold < high:  # beyond the threshold the rating falls as 1 / share
        edges = np.union1d(edges, np.geomspace(max(threshold, low), high, 33))
    share, weight = _build_quadrature(edges.clip(low, high))
    log_density = omitted * np.log(share) + (truths - omitted) * np.log1p(-share)
    return _compute_rating_sd(share, weight * np.exp(log_density - log_density.max()), mode, threshold)


def compute_false_rate_sd(rate: float, hours: float, criterion: float) -> float:
    """Return the standard deviation of the rating for a Poisson `rate` seen over `hours` (appendix B).

    `rate` and `criterion` are false tracks per hour.
    """
    mean = rate * hours
    if mean == 0:
        return 0.0
    half_width = 12 * math.sqrt(mean) + 40
    counts = np.arange(max(0, math.floor(mean - half_width)), math.ceil(mean + half_width))
    log_probability = np.cumsum(np.log(mean / np.maximum(counts, 1)))  # B7, as ratios of successive terms
    return _compute_rating_sd(counts / hours, np.exp(log_probability - log_probability.max()), rate, criterion)


def compute_mean_rating_sd(goal: float, goal_sd: float, baseline: float, baseline_sd: float) -> float:
    """Return the change in eq. 4 when the ratings `goal` and `baseline` rise by `goal_sd` and `baseline_sd`.

    The DSTO paper gives no standard deviation for the mean rating.
    """
    return math.sqrt((goal + goal_sd) * (baseline + baseline_sd)) - math.sqrt(goal * baseline)


def compute_best_probabilities(means: list[float], standard_deviations: list[float]) -> list[float]:
    """Return the probability that each of independent Gaussians, with `means` and `standard_deviations`, is highest.

    Tied entries with a standard deviation of 0 share their probability.
    """
    mean, sd = np.array(means, dtype=np.float64), np.array(standard_deviations, dtype=np.float64)
    uncertain = np.flatnonzero(sd > 0)
    max_exact_mean = mean[sd == 0].max(initial=-np.inf)
    probabilities = np.zeros(len(mean))
    if len(uncertain):
        edges = np.unique(mean[uncertain, None] + sd[uncertain, None] * np.arange(-8, 9))
        nodes, weight = _build_quadrature(np.unique(edges.clip(min=max_exact_mean)))
        z_scores = (nodes - mean[uncertain, None]) / sd[uncertain, None]
        cdf = np.maximum(_compute_normal_cdf(z_scores), 1e-300)
        density = np.exp(-(z_scores**2) / 2) / (math.sqrt(2 * math.pi) * sd[uncertain, None])
        probabilities[uncertain] = (density * (cdf.prod(axis=0) / cdf) * weight).sum(axis=1)
    tied = (sd == 0) & (mean == max_exact_mean)
    if tied.any():
        probabilities[tied] = (
            _compute_normal_cdf((max_exact_mean - mean[uncertain]) / sd[uncertain]).prod() / tied.sum()
        )
    return [float(probability) for probability in probabilities / probabilities.sum()]


def _compute_normal_cdf(z_scores: Floats) -> Floats:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(-z_scores / math.sqrt(2)), dtype=np.float64) / 2


def _compute_rating_sd(values: Floats, weights: Floats, observed: float, criterion: float) -> float:
    """Return the RMS difference between the ratings of `values` and of `observed` (eq. 13 and B1)."""
    deviations = rate_single_value(values, criterion) - rate_single_value(observed, criterion)
    return math.sqrt((weights * deviations**2).sum() / weights.sum())


def _build_quadrature(edges: Floats) -> tuple[Floats, Floats]:
    """Return the Gauss-Legendre nodes and weights of the panels between `edges`."""
    points, weights = _get_legendre_rule()
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (points + 1)).ravel(), (half * weights).ravel()


@cache
def _get_legendre_rule() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(10)
