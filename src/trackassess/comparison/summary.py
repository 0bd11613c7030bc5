"""The comparison's part of the summary: the verdict, the intervals and the paired differences."""

import math
from collections.abc import Mapping
from itertools import combinations
from statistics import NormalDist

from trackassess.comparison.classes import compute_class_intervals
from trackassess.comparison.decision import (
    HOTA,
    MAX_DATA_FACTOR,
    Decision,
    DecisionRule,
    StudyScores,
    compute_study_scores,
    get_requested_score,
    round_up_factor,
)
from trackassess.comparison.ratings import Ratings
from trackassess.comparison.resampling import ALPHA, ROUNDING_TOLERANCE
from trackassess.comparison.robustness import assess_robustness
from trackassess.comparison.scores import AGREEMENT, RATING
from trackassess.comparison.wording import (
    describe_advantage,
    describe_basis,
    describe_decision,
    describe_single_tracker,
    is_testable,
)
from trackassess.config import Config
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import (
    Conflict,
    IntervalBasis,
    MetricComparison,
    RatingComparison,
    Summary,
    SummaryPart,
    TrackerSummary,
    Verdict,
)
from trackassess.core.text import format_count
from trackassess.metrics.rating.scheme import RatingScheme, find_unrated_reason
lazy from trackassess.comparison.compliance import check_compliance
lazy from trackassess.comparison.requirements import check_requirements
lazy from trackassess.comparison.thresholds import summarize_thresholds

POWER = 0.8  # the probability of a significant result that `more_data` aims at
PERSUASIVE_P_BEST = 0.8  # from this p_best on, a reader would choose the tracker


def summarize_comparison(
    merged: MergedResults, scheme: RatingScheme | None, config: Config, summary: Summary
) -> SummaryPart:
    """Return the intervals, the verdict, its robustness, the threshold sweep and the requirements.

    Args:
        merged: The results of all jobs.
        scheme: The rating's criteria and weights; None if there is no rating.
        config: The settings `verdict` and `requirements`, and those that the families ran under.
        summary: The metric families' parts of the summary, into which the result is to be merged.

    Raises:
        SettingsError: A requirement, a threshold or `verdict.by` needs something that was not measured.
    """
    if unrated_reason := find_unrated_reason(merged):
        if config.has_requirements or config.verdict.thresholds:
            raise SettingsError(f"Requirements and thresholds cannot be evaluated: {unrated_reason}.")
        return {"verdict": _build_undecided_verdict(merged.trackers, config, unrated_reason)}
    study = compute_study_scores(merged, scheme, config, summary["families"])
    part = _summarize_intervals(study)
    if study.standard_parts:
        part["standard"] = {**summary["standard"], "intervals": _describe_standard_basis(study)}
        for tracker, intervals in compute_class_intervals(merged, study.units, study.layout).items():
            part["trackers"][tracker]["intervals_by_class"] = intervals
    if study.rule:
        verdict = part["verdict"] = _build_verdict(study, study.rule, summary["trackers"])
        part["winner"] = verdict["leader"] if verdict["outcome"] == "winner" else None
        if not verdict["conflict"] and (robustness := assess_robustness(merged, study)):
            part["robustness"] = robustness
    if config.verdict.thresholds:
        part |= summarize_thresholds(merged, study, config)
    if config.has_requirements:
        part["requirements"] = check_requirements(merged, study, config) + check_compliance(merged, config)
    return part


def _summarize_intervals(study: StudyScores) -> SummaryPart:
    """Return each tracker's intervals, and the paired differences of every pair of trackers."""
    trackers: dict[str, TrackerSummary] = {name: {"intervals": {}} for name in study.trackers}
    comparisons: list[MetricComparison] = []
    for metric, score in study.scores.items():
        for index, name in enumerate(study.trackers):
            if (interval := score.compute_interval(index)).is_bounded:
                trackers[name]["intervals"][metric] = interval.to_bounds()
        if metric in study.layout.definitions:
            for (first, a), (second, b) in combinations(enumerate(study.trackers), 2):
                if (difference := score.compute_difference(first, second, ALPHA)).is_bounded:
                    comparisons.append({"a": a, "b": b, "metric": metric, **difference.to_difference()})
    part: SummaryPart = {"trackers": trackers}
    if study.ratings:
        part["comparisons"] = _compare_ratings(study.ratings)
    if study.standard_parts:
        part["standard_comparisons"] = comparisons
    return part


def _compare_ratings(ratings: Ratings) -> list[RatingComparison]:
    comparisons: list[RatingComparison] = []
    for (first, a), (second, b) in combinations(enumerate(ratings.names), 2):
        corrected = ratings.compute_rating_difference(first, second, ALPHA / (len(ratings.names) - 1))  # Bonferroni
        agreement = ratings.compute_agreement_difference(first, second) if ratings.truth_count else None
        comparisons.append(
            {
                "a": a,
                "b": b,
                **ratings.compute_rating_difference(first, second).to_difference(),
                "separated": corrected.low > ROUNDING_TOLERANCE or corrected.high < -ROUNDING_TOLERANCE,
                "agreement": agreement.to_difference() if agreement else None,
            }
        )
    return comparisons


def _build_verdict(study: StudyScores, rule: DecisionRule, trackers: Mapping[str, TrackerSummary]) -> Verdict:
    names, decision, definition = study.trackers, rule.decide(), rule.deciding.definition
    more_data = _estimate_more_data(rule, decision) if decision.outcome == "inseparable" else None
    if decision.outcome == "single":
        headline, evidence = _describe_single_tracker(study, rule, trackers[names[0]]), ""
    else:
        headline, evidence = describe_decision(names, rule, decision, more_data)
    if study.ratings and not study.ratings.truth_count:
        headline = f"With no truth, only false tracks can count. {headline}"
    values = zip(names, rule.deciding.values.tolist(), strict=True)
    is_standard = definition.name in study.layout.definitions
    return {
        "by": definition.name,
        "outcome": decision.outcome,
        "headline": headline,
        "sentence": f"{headline} {evidence}".strip(),
        "leader": names[decision.leader],
        "runner_up": names[decision.ranking[1]] if names[1:] else None,
        "ranking": [names[index] for index in decision.ranking],
        "score": {
            "label": definition.label,
            "unit": definition.unit,
            "better": "higher" if definition.sign > 0 else "lower",
            "values": {name: None if math.isnan(value) else value for name, value in values},
        },
        "tied": [names[index] for index in decision.tied],
        "worse": {names[index]: each.score.definition.name for index, each in decision.beaten.items()},
        "conflict": _describe_conflict(names, decision) if decision.conflicts else None,
        "more_data": more_data,
        "advice": _advise_on_rating(study, rule, decision, trackers),
        **(_describe_standard_basis(study) if is_standard else _describe_rating_basis(study)),
    }


def _build_undecided_verdict(trackers: list[str], config: Config, reason: str) -> Verdict:
    sentence = f"There is no rating and no verdict: {reason}. Check its limits and units."
    return {
        "by": get_requested_score(config),
        "outcome": "undecided",
        "headline": sentence,
        "sentence": sentence,
        "ranking": trackers,
        "score": None,
        "leader": None,
        "runner_up": None,
        "conflict": None,
        "more_data": None,
        "advice": None,
        "basis": None,
    }


def _describe_conflict(names: list[str], decision: Decision) -> Conflict:
    other, veto = next(iter(decision.conflicts.items()))
    text = f"{names[other]} is better by {describe_advantage(veto, other, decision.leader)}"
    return {"kind": veto.score.definition.name, "tracker": names[decision.leader], "rival": names[other], "text": text}


def _describe_single_tracker(study: StudyScores, rule: DecisionRule, tracker: TrackerSummary) -> str:
    first = study.scores.get(HOTA) or study.scores.get(AGREEMENT.name)
    if first is None or (study.ratings and not study.ratings.truth_count):
        first = rule.deciding
    covered = tracker["rows"]["covered"] if study.ratings else tracker["standard"].get("detre")
    return describe_single_tracker(study.trackers[0], [first, *[rule.deciding] * (first is not rule.deciding)], covered)


def _estimate_more_data(rule: DecisionRule, decision: Decision) -> float | None:
    """Return the multiple of the present data that would show the observed lead with probability POWER."""
    alpha, normal = rule.get_deciding_alpha(ALPHA), NormalDist()
    leads = [rule.deciding.compute_advantage(decision.leader, other, alpha) for other in decision.tied]
    if not all(is_testable(lead) and lead.value > ROUNDING_TOLERANCE for lead in leads):
        return None
    margin = 1 + normal.inv_cdf(POWER) / normal.inv_cdf(1 - alpha / 2)
    factor = max((margin * (lead.value - lead.low) / lead.value) ** 2 for lead in leads)
    return round_up_factor(factor) if factor < MAX_DATA_FACTOR else None


def _advise_on_rating(
    study: StudyScores, rule: DecisionRule, decision: Decision, trackers: Mapping[str, TrackerSummary]
) -> str | None:
    """Explain a rating or a p_best that would lead the reader to another choice than the verdict."""
    if not study.ratings or decision.outcome == "single":
        return None
    leader, highest = study.trackers[decision.leader], study.ratings.rank_trackers()[0]
    if study.ratings.values[highest] > study.ratings.values[decision.leader] + ROUNDING_TOLERANCE:
        return (
            f"{study.trackers[highest]} has the highest rating, but a rating can rise when a tracker reports less, "
            "so it does not decide here. To decide by it, assess with --by rating."
        )
    if rule.deciding.definition != RATING:
        return None
    p_best = trackers[leader]["p_best"]
    if decision.outcome == "winner":
        reason = "ignores that the trackers saw the same data" if p_best < 1 - ALPHA else None
    else:
        flaw = "sees only the rating" if decision.conflicts else "is not a test of the difference"
        reason = flaw if p_best >= PERSUASIVE_P_BEST else None
    return reason and (
        f"Act on this verdict, not on the DSTO paper's chance of being best (p_best, {p_best:.0%} for {leader}), "
        f"which {reason}."
    )


def _describe_rating_basis(study: StudyScores) -> IntervalBasis:
    truths = format_count(study.ratings.truth_count if study.ratings else 0, "truth")
    return describe_basis(study.units, "truths", f"{truths}, and blocks of time for false tracks")


def _describe_standard_basis(study: StudyScores) -> IntervalBasis:
    by_truth = study.standard_parts and len(study.standard_parts.crossed) > 1
    parts = "and truths" if by_truth else "alone, in each of which a lost or broken track counts again"
    return describe_basis(study.units, "blocks of time", f"blocks of time {parts}")
