"""The verdict as text: what to choose, by which score, and what the intervals resample."""

import math
from collections.abc import Sequence

from trackassess.comparison.decision import Advantage, Decision, DecisionRule
from trackassess.comparison.resampling import MIN_UNIT_COUNT, ROUNDING_TOLERANCE, Interval, Units
from trackassess.comparison.scores import Score
from trackassess.core.definitions import MetricDefinition
from trackassess.core.summary_schema import IntervalBasis
from trackassess.core.text import join_words

MAX_LISTED_NAMES = 4
MAX_PROMISING_DATA_FACTOR = 20  # a lead that needs more data than this multiple is no reason to prefer a tracker


def format_value(value: float, definition: MetricDefinition) -> str:
    """Format `value` in the unit of `definition`; a fraction becomes a percentage."""
    if math.isnan(value):
        return "undefined"
    return _format_number(value, definition) + _get_suffix(definition, "%")


def format_difference(interval: Interval, definition: MetricDefinition, sign: str = "") -> str:
    """Format a difference and its 95% interval. With `sign` "+", a positive difference shows its sign."""
    number = sign * (interval.value >= 0) + _format_number(interval.value, definition)
    return number + _get_suffix(definition, " points") + _format_bounds(interval, definition)


def describe_advantage(advantage: Advantage, tracker: int, other: int) -> str:
    """Describe the `advantage` of `tracker` over `other`, with both values and the 95% interval."""
    score, definition = advantage.score, advantage.score.definition
    first, second = (format_value(score.values[index], definition) for index in (tracker, other))
    difference = format_difference(score.compute_advantage(tracker, other), definition)
    return f"{definition.label} {first} against {second}, a lead of {difference}"


def describe_single_tracker(name: str, scores: Sequence[Score], covered: float | None) -> str:
    """Describe the only tracker, `name`, by `scores` and by the share `covered` of truth rows."""

    def format_estimate(score: Score) -> str:
        interval, definition = score.compute_interval(0), score.definition
        return f"{definition.label} {format_value(interval.value, definition)}{_format_bounds(interval, definition)}"

    first, *others = map(format_estimate, scores)
    coverage = "" if covered is None else f" and covers {covered:.1%} of the truth"
    return f"{name} has {first}{coverage}." + "".join(f" It has {text}." for text in others)


def is_testable(difference: Interval) -> bool:
    """Return whether the data bound `difference`. On a single truth, that of two shares spans -1 to 1."""
    return difference.is_bounded and not difference.low <= -1 == -difference.high


def describe_decision(
    names: Sequence[str], rule: DecisionRule, decision: Decision, more_data: float | None
) -> tuple[str, str]:
    """Return a headline on which of `names` to choose and which are surely worse, and the evidence for it.

    `more_data` is the multiple of the present data that would separate the tied trackers, if any would.
    """
    leader, worse = names[decision.leader], [names[other] for other in decision.beaten]
    exclusion = f"{_join_names(worse)} {'are' if worse[1:] else 'is'} surely worse" if worse else ""
    if decision.conflicts:
        headline, evidence = _describe_conflict(names, rule, decision)
    elif decision.tied:
        headline, evidence = _describe_tie(names, rule, decision, more_data)
    else:
        return f"Choose {leader}: {exclusion}.", _describe_lead(names, rule, decision)
    for other, advantage in list(decision.beaten.items())[:1]:
        headline += f" {exclusion} than {leader}."
        evidence += f" {leader} beats {names[other]} with {describe_advantage(advantage, decision.leader, other)}."
    return headline, evidence


def describe_basis(units: Units, resampled: str, parts: str) -> IntervalBasis:
    """Describe what the intervals resample: `units` if they suffice, else `parts`, keyed as `resampled`."""
    noun = "data sets" if len(units) == len(units.index_by_dataset) else "recordings"
    if units.are_too_few:
        scope = "this one" if len(units) == 1 else "these"
        basis = f"With fewer than {MIN_UNIT_COUNT} {noun}, the intervals hold only for scenes like {scope}. "
        basis += f"They come from resampling {parts}."
    else:
        resampled, basis = "data sets", f"The intervals come from resampling the {len(units):,} {noun}."
    return {"resampled": resampled, "units": len(units), "basis": basis}


def _describe_lead(names: Sequence[str], rule: DecisionRule, decision: Decision) -> str:
    leader, second = decision.ranking[:2]
    sentence = f"It beats {names[second]} with {describe_advantage(decision.beaten[second], leader, second)}."
    if tied := [names[other] for other, each in decision.beaten.items() if each.score is not rule.deciding]:
        label = rule.deciding.definition.label
        sentence += f" The rating decides, since {label} cannot separate it from {_join_names(tied)}."
    return sentence


def _describe_conflict(names: Sequence[str], rule: DecisionRule, decision: Decision) -> tuple[str, str]:
    leader, (other, veto) = decision.leader, next(iter(decision.conflicts.items()))
    definition = rule.deciding.definition
    first, second = (format_value(rule.deciding.values[index], definition) for index in (leader, other))
    return (
        f"No winner: the scores disagree. Choose {names[other]}, unless your criteria state all that matters.",
        f"{names[leader]} has the better {definition.label} ({first} against {second}), but "
        f"{names[other]} is better by {describe_advantage(veto, other, leader)}.",
    )


def _describe_tie(
    names: Sequence[str], rule: DecisionRule, decision: Decision, more_data: float | None
) -> tuple[str, str]:
    leader, second, definition = decision.leader, decision.tied[0], rule.deciding.definition
    tied = _join_names([names[index] for index in (leader, *decision.tied)])
    headline = f"{tied} cannot be separated by {definition.label}"
    lead = rule.deciding.compute_advantage(leader, second)
    if math.isnan(lead.value):
        return f"{headline}.", f"It is undefined for {names[second]}."
    choice = (
        f"Choose {'any' if decision.tied[1:] else 'either'} of {tied}: they cannot be separated by {definition.label}."
    )
    if lead.value <= ROUNDING_TOLERANCE:
        value = format_value(rule.deciding.values[leader], definition)
        return choice, f"{names[leader]} and {names[second]} both have {value}."
    evidence = f"{names[leader]} leads {names[second]} by {format_difference(lead, definition)}"
    if not is_testable(lead):
        return f"{headline}.", f"{evidence}, but the data are too few to test that."
    evidence += ", which may be chance" + ", since several comparisons were made" * (lead.low > 0)
    if not more_data:
        return choice, f"{evidence}. No practical amount of data would confirm so small a lead."
    if more_data <= MAX_PROMISING_DATA_FACTOR:
        choice = f"No sure winner: {headline}. If you must choose now, choose {names[leader]}."
    return choice, f"{evidence}. About {more_data:g} times as much data could confirm a lead of that size."


def _join_names(names: list[str]) -> str:
    if len(names) > MAX_LISTED_NAMES:
        names = [*names[: MAX_LISTED_NAMES - 1], f"{len(names) - MAX_LISTED_NAMES + 1} others"]
    return join_words(names)


def _format_bounds(interval: Interval, definition: MetricDefinition) -> str:
    low, high = (_format_number(end, definition) for end in interval[1:])
    return f" (95% interval {low} to {high})" if interval.is_bounded else ""


def _format_number(value: float, definition: MetricDefinition) -> str:
    if definition.unit == "fraction":  # one decimal, or one significant digit where that would round to 0
        return f"{100 * value:.1g}" if 1e-6 <= abs(value) < 5e-4 else f"{100 * value:z.1f}"
    return f"{value:z,.0f}" if definition.unit == "count" or abs(value) >= 1000 else f"{value:z.3g}"


def _get_suffix(definition: MetricDefinition, fraction_suffix: str) -> str:
    return {"fraction": fraction_suffix, "count": ""}.get(definition.unit, f" {definition.unit}")
