"""Judge each requirement: one on a score by its interval, and one on a rating metric by exact bounds."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import cast

from trackassess.comparison.decision import MAX_DATA_FACTOR, StudyScores, round_up_factor
from trackassess.comparison.ratings import StudyRatings, get_row_counts
from trackassess.comparison.resampling import ALPHA, Interval
from trackassess.comparison.scores import AGREEMENT, RATING, build_monotone_agreement, build_standard_scores
from trackassess.comparison.trials import RATE_METRICS, FaultCount, Trials, compute_monotone_ratings
from trackassess.config import Config
from trackassess.config.verdict import Requirement
from trackassess.core.definitions import RATING_METRICS, MetricDefinition
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import RequirementResult
from trackassess.core.surveillance import SURVEILLANCE_METRICS
from trackassess.core.text import suggest_nearest
from trackassess.metrics.family import RequirementBound
from trackassess.metrics.rating.counts import compute_agreement
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.metrics.registry import find_standard_definition
from trackassess.numerics.statistics import compute_binomial_bounds, compute_poisson_bounds

STATUSES = FAIL, INCONCLUSIVE, PASS = "fail", "too little evidence", "pass"  # worst first


@dataclass(frozen=True)
class _Judgement:
    """The fields of `RequirementResult` that do not identify the requirement or the tracker."""

    text: str
    limit: float
    unit: str
    detail: str = ""
    status: str = INCONCLUSIVE
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: float | None = None
    more_data: float | None = None


def check_requirements(merged: MergedResults, study: StudyScores, config: Config) -> list[RequirementResult]:
    """Judge each requirement of `config` for each tracker of `merged` that it applies to, from `study`.

    Raises:
        SettingsError: A requirement names a tracker or a metric that `study` lacks, or its bound does not
            fit the metric's direction or unit.
    """
    ratings, results = study.ratings, []
    failures = _find_negligible_trackers(ratings, config.verdict.min_agreement) if ratings else {}
    for name, requirement in sorted(config.requirements.items()):
        metric, location = requirement.metric, f"requirements.{name}"
        for tracker in requirement.trackers or ():
            if tracker not in study.trackers:
                suggestion = suggest_nearest(tracker, study.trackers)
                raise SettingsError(f"{location}: there is no tracker '{tracker}'. {suggestion}")
        if metric in SURVEILLANCE_METRICS:  # `check_compliance` judges it
            _check_bound(location, requirement, SURVEILLANCE_METRICS[metric])
            continue
        if standard := find_standard_definition(metric):
            if metric not in study.scores:
                raise SettingsError(f"{location} needs {metric}. Add '{standard.family}' to the metrics.")
            _check_bound(location, requirement, study.scores[metric].definition)
            judgements = _evaluate_standard_metric(requirement, merged, study)
        elif not ratings:
            raise SettingsError(f"{location} needs {metric}. Add 'rating' to the metrics.")
        elif metric in RATING_METRICS:
            judgements = _evaluate_rating_metric(requirement, merged, ratings)
        else:
            definition = RATING if metric == RATING.name else AGREEMENT
            _check_bound(location, requirement, definition)
            judgements = _evaluate_rating_score(definition, requirement.limit, merged, ratings)
        for tracker, judgement in zip(study.trackers, judgements, strict=True):
            if tracker in failures:
                judgement = replace(judgement, status=FAIL, more_data=None, detail=failures[tracker])
            if tracker in (requirement.trackers or study.trackers):
                results.append({"name": name, "tracker": tracker, "metric": metric, **asdict(judgement)})
    return cast(list[RequirementResult], results)


def _check_bound(location: str, requirement: Requirement, definition: MetricDefinition) -> None:
    key = "at_least" if definition.better == "higher" else "at_most"
    if getattr(requirement, key) is None:
        raise SettingsError(f"{location}: {definition.better} is better for {definition.name}, so it takes {key}.")
    if definition.unit == "fraction" and requirement.limit > 1:
        raise SettingsError(f"{location}: give {key} as a fraction, such as 0.8 for 80%, not {requirement.limit:g}.")


def _find_negligible_trackers(ratings: StudyRatings, min_agreement: float) -> dict[str, str]:
    """Return, by name, why each tracker below `min_agreement` fails: an empty output has no false tracks."""
    counts = get_row_counts(ratings.totals)
    # Without the rows of a truth's other tracks, deleting those cannot raise the agreement.
    upper_bounds = compute_agreement(**counts | {"covered": counts["held"]})
    return {
        name: f"{name} barely tracks: its agreement with the truth is {value:.1%}, "
        f"below the {100 * min_agreement:g}% of verdict.min_agreement."
        for name, value, upper_bound in zip(ratings.names, ratings.agreements, upper_bounds, strict=True)
        if ratings.truth_count and upper_bound < min_agreement
    }


def _evaluate_standard_metric(requirement: Requirement, merged: MergedResults, study: StudyScores) -> list[_Judgement]:
    score, parts, limit = study.scores[requirement.metric], study.standard_parts, requirement.limit
    assert parts
    totals = study.layout.unpack(parts.units.sum(axis=0))
    if not totals["truths"].any():
        return [_evaluate_interval(score.definition, limit)] * len(study.trackers)
    cutoff = merged.jobs[0]["standard"]["cutoff"]
    layout = replace(study.layout, bound=RequirementBound(limit, cutoff, study.layout.has_extents, totals))
    monotone = build_standard_scores(parts, layout, [requirement.metric])[requirement.metric]
    return [
        _evaluate_interval(score.definition, limit, monotone.compute_interval(tracker), reported)
        for tracker, reported in enumerate(score.values)
    ]


def _evaluate_rating_score(
    definition: MetricDefinition, limit: float, merged: MergedResults, ratings: StudyRatings
) -> list[_Judgement]:
    """Judge the agreement or the rating, as `definition` says. The agreement must meet a bound on the rating too."""
    if not ratings.truth_count:
        return [_evaluate_interval(definition, limit)] * len(ratings.names)
    agreement = build_monotone_agreement(ratings)
    judgements = [
        _evaluate_interval(AGREEMENT, limit, agreement.compute_interval(tracker), reported)
        for tracker, reported in enumerate(ratings.agreements)
    ]
    if definition == AGREEMENT:
        return judgements
    for tracker, interval in enumerate(compute_monotone_ratings(ratings, Trials(merged, ratings.scheme))):
        judgement, other = _evaluate_interval(RATING, limit, interval, ratings.values[tracker]), judgements[tracker]
        if STATUSES.index(other.status) < STATUSES.index(judgement.status):
            detail = f"The rating is {interval.value:.1%}, but the agreement must meet the same bound, and is "
            judgement = replace(judgement, status=other.status, more_data=other.more_data, detail=detail + other.detail)
        judgements[tracker] = judgement
    return judgements


def _evaluate_interval(
    definition: MetricDefinition, limit: float, interval: Interval | None = None, reported: float = math.nan
) -> _Judgement:
    """Judge one tracker's score against `limit`.

    Args:
        definition: The score's label, unit and direction.
        limit: The worst value that the requirement allows.
        interval: The monotone form of the score; None or NaN where nothing was measured.
        reported: The value that the summary shows for the score.
    """
    is_fraction, sign = definition.unit == "fraction", definition.sign

    def format_number(number: float) -> str:
        return f"{number:.1%}" if is_fraction else f"{number:,.4g}"

    bound = f"{100 * limit:g}%" if is_fraction else f"{limit:g}"
    judgement = _Judgement(f"{definition.label} at {'least' if sign > 0 else 'most'} {bound}", limit, definition.unit)
    if interval is None or math.isnan(interval.value):
        return replace(judgement, detail="Nothing was measured against a truth.")
    value, low, high = interval
    detail = format_number(value)
    if interval.is_bounded:
        detail += f" (95% interval {format_number(low)} to {format_number(high)})"
    if format_number(reported) != format_number(value):
        rule = "rated per truth" if definition == RATING else "with no credit for missing or duplicate rows"
        detail += f" {rule}, against {format_number(reported)} as reported"
    if not interval.is_bounded:
        return replace(judgement, value=value, detail=f"{detail}, with no interval: that takes more data.")
    worst, best = (low, high)[::sign]
    status = PASS if sign * worst >= sign * limit else FAIL if sign * best < sign * limit else INCONCLUSIVE
    judgement = replace(judgement, status=status, value=value, low=low, high=high, detail=f"{detail}.")
    # A total grows with the data, so more data would not answer the same question.
    if status == INCONCLUSIVE and value != limit and definition.unit != "count" and not definition.is_total:
        is_met = sign * value > sign * limit
        factor = (((worst if is_met else best) - value) / (limit - value)) ** 2
        if factor < MAX_DATA_FACTOR:
            return _recommend_more_data(judgement, round_up_factor(factor), PASS if is_met else FAIL)
    return judgement


def _recommend_more_data(judgement: _Judgement, factor: float, status: str) -> _Judgement:
    """Add to `judgement` that `factor` times the present data would give `status`."""
    detail = f"{judgement.detail[:-1]}; about {factor:g} times as much data like this would show a {status}."
    return replace(judgement, more_data=factor, detail=detail)


def _evaluate_rating_metric(requirement: Requirement, merged: MergedResults, ratings: StudyRatings) -> list[_Judgement]:
    scheme = ratings.scheme
    text = _describe_requirement(requirement, scheme)
    if reason := scheme.left_out.get(requirement.metric):
        judgement = _evaluate_faults(requirement, text, FaultCount(0, 0))
        return [replace(judgement, detail=f"Not measured, as {reason}.")] * len(ratings.names)
    fault_counts = Trials(merged, scheme).count_faults(requirement.metric, requirement.limit, ratings.units)
    return [_evaluate_faults(requirement, text, fault_count) for fault_count in fault_counts]


def _describe_requirement(requirement: Requirement, scheme: RatingScheme) -> str:
    limit = f"{requirement.limit:g}"
    if requirement.metric == "false_track_rate":
        return f"at most {limit} false tracks an hour"
    if requirement.per_hour:
        return f"at most {requirement.per_hour:g} false tracks an hour last over {limit} steps"
    if not requirement.share:
        return f"at most {limit}% of truths are omitted"
    unit = (RATING_METRICS | {metric.name: metric for metric in scheme.metrics})[requirement.metric].unit
    unit = {"count": "", "%": "%"}.get(unit, f" {unit}")
    return f"{100 * requirement.share:g}% of truths have {requirement.metric} at most {limit}{unit}"


def _evaluate_faults(requirement: Requirement, text: str, fault_count: FaultCount) -> _Judgement:
    """Judge `fault_count` against `requirement`, which `text` describes, by exact binomial or Poisson bounds."""
    (faults, exposure, uncovered), is_rate = fault_count, requirement.metric in RATE_METRICS
    limit = requirement.share or requirement.per_hour or requirement.limit
    # Faults per truth or hour are shown as they are, as a percentage, or as the share without a fault.
    offset, scale, unit = (0, 1, "per hour") if is_rate else (1, -1, "share") if requirement.share else (0, 100, "%")
    allowed = (limit - offset) / scale
    if not exposure:
        return _Judgement(text, limit, unit, "Nothing was measured.", n=exposure)

    def compute_bounds(factor: float) -> tuple[float, float]:
        if not is_rate:
            return compute_binomial_bounds(factor * faults, factor * exposure, ALPHA)
        low, high = compute_poisson_bounds(factor * faults, ALPHA)
        return low / (factor * exposure), high / (factor * exposure)

    def get_status(factor: float) -> str:
        low, high = compute_bounds(factor)
        return PASS if high <= allowed else FAIL if low > allowed else INCONCLUSIVE

    value = offset + scale * faults / exposure
    low, high = sorted(offset + scale * bound for bound in compute_bounds(1))
    numbers = [f"{number:.3g}" if is_rate else f"{number / abs(scale):.1%}" for number in (value, low, high)]
    basis = f"an hour in {exposure:.3g} hours" if is_rate else f"of {exposure:,.0f} truths"
    detail = f"{numbers[0]} {basis}, bounded by {numbers[1]} and {numbers[2]}"
    if uncovered:
        detail += f"; {uncovered / exposure:.1%} fail for missing rows"
    judgement = _Judgement(text, limit, unit, f"{detail}.", get_status(1), value, low, high, exposure)
    if judgement.status == INCONCLUSIVE and (factor := _find_min_factor(lambda each: get_status(each) != INCONCLUSIVE)):
        return _recommend_more_data(judgement, factor, get_status(factor))
    return judgement


def _find_min_factor(is_sufficient: Callable[[float], bool]) -> float | None:
    """Return the smallest factor up to MAX_DATA_FACTOR that `is_sufficient`, by bisection, or None."""
    low, high = 1.0, float(MAX_DATA_FACTOR)
    if not is_sufficient(high):
        return None
    while high > 1.01 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_sufficient(middle) else (middle, high)
    return round_up_factor(high)
