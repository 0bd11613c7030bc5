"""Whether the leader stays first under other weights, other criteria, and without each data set."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.comparison.decision import StudyScores
from trackassess.comparison.ratings import StudyRatings, compute_mean_by_metric, compute_score_from_counts
from trackassess.comparison.resampling import ROUNDING_TOLERANCE, draw_uniform
from trackassess.comparison.scores import AGREEMENT, RATING
from trackassess.core.definitions import CATEGORY_WEIGHTS
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.core.summary_schema import RankChange, Robustness
from trackassess.metrics.rating.counts import CRITERION_TOLERANCE
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.numerics.jit import Bools, Floats, Ints

DRAW_COUNT = 1000
DRAWN_FACTORS = (1 / 2, 2 / 3, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0)
CRITERION_FACTORS = (1 / 4, *DRAWN_FACTORS, 4.0)  # each multiplies both the goal and the baseline of a metric
MAX_LISTED_UNITS = 10


class _Change(NamedTuple):
    """Multiplying the weight or criterion (`kind`) of `name` by `factor` puts the tracker `other` first."""

    kind: str
    name: str
    factor: float
    other: int


def assess_robustness(merged: MergedResults, study: StudyScores) -> Robustness | None:
    """Test the first rank of the leader of `study`, on the score that separates it from the runner-up.

    Returns:
        None if there is no lead, or nothing in `merged` to vary: weights and criteria affect only the rating.
    """
    if not study.rule or len(study.trackers) < 2:
        return None
    decision, units, ratings = study.rule.decide(), study.units, study.ratings
    leader, second = decision.ranking[:2]
    name = (decision.beaten[second].score if second in decision.beaten else study.rule.deciding).definition.name
    definition = study.scores[name].definition
    if not _is_first(definition.sign * study.scores[name].values[None], leader)[0]:
        return None
    if len(units) == 1 and definition != RATING:
        return None
    if ratings and definition in (RATING, AGREEMENT):
        counts = ratings.totals - units.sum_by_unit(ratings.dataset_counts)
        values = compute_score_from_counts(counts, name, ratings.scheme)
    else:
        counts = units.sum_by_unit(study.layout.sum_by_job(merged).reshape(-1, len(study.trackers), study.layout.width))
        values = study.layout.compute_metric(counts.sum(axis=0) - counts, name)
    stays_first = _is_first(definition.sign * values, leader) | (len(units) == 1)
    subsets = [f"{stays_first.sum():,} of {len(units):,} trials with one data set left out"] * (len(units) > 1)
    weights, criteria, change = None, None, None
    if ratings and definition == RATING:
        weights, criteria, change = _vary_scheme(merged, ratings, leader)
        shares = {"weights": weights, "criteria": criteria}
        *trials, last = (
            *(f"{math.floor(100 * share + 1e-9)}% of trials with other {key}" for key, share in shares.items()),
            *subsets,
        )
        closing = change["text"] if change else "No change to a single weight or criterion overturns it."
        extent = f"in {', '.join(trials)} and {last}. {closing}"
    else:
        extent = f"by {definition.label} in {subsets[0]}."
    return {
        "tracker": study.trackers[leader],
        "by": name,
        "weights": weights,
        "criteria": criteria,
        "smallest_change": change,
        "datasets": float(stays_first.mean()) if len(units) > 1 else None,
        "overturned_without": [units.names[unit] for unit in np.flatnonzero(~stays_first)[:MAX_LISTED_UNITS]],
        "sentence": f"{study.trackers[leader]} stays first {extent}",
    }


def _is_first(values: Floats, leader: int) -> Bools:
    """For `values` of shape (trials, trackers), return in which trials `leader` alone has the highest."""
    best_other: Floats = np.nan_to_num(np.delete(values, leader, axis=1), nan=-np.inf).max(axis=1)
    return values[:, leader] > best_other + ROUNDING_TOLERANCE


def _vary_scheme(merged: MergedResults, ratings: StudyRatings, leader: int) -> tuple[float, float, RankChange | None]:
    """Return the shares of random weights and criteria that keep `leader` first, and the least change that does not."""
    scheme = ratings.scheme
    category = np.array([list(CATEGORY_WEIGHTS).index(metric.category) for metric in scheme.metrics])
    draws = draw_uniform(ratings.units.seed, 3, DRAW_COUNT, len(category) + len(CATEGORY_WEIGHTS))
    rescaled = rate_under_scaled_criteria(merged, ratings)
    factor_index = 1 + (draws[2, :, : len(category)] * len(DRAWN_FACTORS)).astype(np.int64)
    under_criteria = np.einsum("dmt,m->dt", rescaled[factor_index, :, np.arange(len(category))], scheme.weights)
    under_weights = _perturb_weights(scheme.weights, category, draws) @ ratings.by_metric.T
    changes = [*_find_weight_changes(ratings, leader, category), *_find_criterion_changes(ratings, leader, rescaled)]
    smallest = min(changes, key=lambda change: abs(math.log(change.factor)), default=None)
    return (
        float(_is_first(under_weights, leader).mean()),
        float(_is_first(under_criteria, leader).mean()),
        _describe_change(smallest, ratings.names[smallest.other]) if smallest else None,
    )


def _perturb_weights(weights: Floats, category: Ints, draws: Floats) -> Floats:
    """Apply eq. 8, unnormalized, with each entry of Table 1 multiplied by 1/2 to 2 according to `draws`."""
    same_category = category[:, None] == category
    metric_weights = weights * 2 ** (2 * draws[0, :, : len(weights)] - 1)
    category_weights = (weights @ same_category) * 2 ** (2 * draws[1][:, category] - 1)
    perturbed: Floats = category_weights * metric_weights / np.maximum(metric_weights @ same_category, math.ulp(0.0))
    return perturbed


def rate_under_scaled_criteria(merged: MergedResults, ratings: StudyRatings) -> Floats:
    """Rate the samples of `merged` with all criteria of `ratings` multiplied by each of CRITERION_FACTORS.

    Returns:
        The mean ratings, with shape (factors, trackers, metrics).
    """
    scheme, samples, is_sampled = ratings.scheme, merged.get_table("samples"), ~ratings.is_single_valued
    codes = samples["metric"].cast(pl.Enum(scheme.names), strict=False).to_physical()
    is_rated = codes.is_not_null().to_numpy()
    metric_index, value = codes.drop_nulls().to_numpy(), samples["value"].to_numpy()[is_rated]
    cell = (get_job_indices(merged, samples)[is_rated] % len(ratings.names)) * len(scheme.metrics) + metric_index
    counts = np.repeat(ratings.sample_counts[None], len(CRITERION_FACTORS), axis=0)
    shape = (*ratings.by_metric.shape, len(CRITERION_FACTORS) + 1)
    for level, criteria in enumerate(scheme.criteria.T * (1 + CRITERION_TOLERANCE), 1):
        # A sample that meets its criterion under one factor meets it under every larger one.
        first_met = np.searchsorted(CRITERION_FACTORS, value / criteria.clip(min=1e-200)[metric_index])
        met = np.bincount(cell * shape[-1] + first_met, minlength=math.prod(shape)).reshape(shape).cumsum(axis=-1)
        counts[:, :, is_sampled, level] = np.moveaxis(met[:, is_sampled, :-1], -1, 0)
    schemes = (_scale_criteria(scheme, factor) for factor in CRITERION_FACTORS)
    return np.stack(list(map(compute_mean_by_metric, counts, schemes, strict=True)))


def _scale_criteria(scheme: RatingScheme, factor: float) -> RatingScheme:
    metrics = (each._replace(goal=each.goal * factor, baseline=each.baseline * factor) for each in scheme.metrics)
    return replace(scheme, metrics=tuple(metrics))


def _find_weight_changes(ratings: StudyRatings, leader: int, category: Ints) -> Iterator[_Change]:
    """Solve eq. 7 and 8 for the factor on each entry of Table 1 at which another tracker equals `leader`."""
    weights, same_category = ratings.scheme.weights, category[:, None] == category
    category_weights = weights @ same_category
    shares = weights / np.maximum(category_weights, math.ulp(0.0))
    for other in ratings.rank_trackers()[1:]:
        metric_leads = ratings.by_metric[leader] - ratings.by_metric[other]
        lead, category_leads = float(weights @ metric_leads), (weights * metric_leads) @ same_category
        metric_slopes = shares * (lead - category_leads + category_weights * metric_leads)
        slopes = dict(zip(ratings.scheme.names, metric_slopes, strict=True))
        slopes |= {list(CATEGORY_WEIGHTS)[index]: slope for index, slope in zip(category, category_leads, strict=True)}
        for name, slope in slopes.items():
            if abs(slope) > ROUNDING_TOLERANCE and (factor := 1 - lead / float(slope)) > 1e-9:
                yield _Change("weight", name, factor, other)


def _find_criterion_changes(ratings: StudyRatings, leader: int, rescaled: Floats) -> Iterator[_Change]:
    values = ratings.values[:, None] + (rescaled - ratings.by_metric) * ratings.scheme.weights
    for factor, metric in np.argwhere(values.max(axis=1) > values[:, leader] + ROUNDING_TOLERANCE):
        other = int(values[factor, :, metric].argmax())
        yield _Change("criterion", ratings.scheme.names[metric], CRITERION_FACTORS[factor], other)


def _describe_change(change: _Change, tracker: str) -> RankChange:
    subject = "the weight" if change.kind == "weight" else "the goal and baseline"
    return {
        "kind": change.kind,
        "name": change.name,
        "factor": change.factor,
        "in_favour_of": tracker,
        "text": f"Multiplying {subject} of {change.name} by {change.factor:.3g} would put {tracker} first.",
    }
