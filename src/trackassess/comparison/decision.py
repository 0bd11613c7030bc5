"""The decision rule: when one tracker beats another, and which tracker wins a comparison."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from trackassess.comparison.ratings import Ratings, StudyRatings
from trackassess.comparison.resampling import ALPHA, ROUNDING_TOLERANCE, CountPartitions, Interval, Units, build_units
from trackassess.comparison.scores import (
    AGREEMENT,
    MONOTONE_RATING,
    RATING,
    Score,
    build_rating_score,
    build_rating_scores,
    build_standard_scores,
    define_standard_scores,
    partition_standard_counts,
)
from trackassess.config import Config
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.metrics.counts import CountLayout, build_count_layout
from trackassess.metrics.rating.scheme import RatingScheme
lazy from trackassess.comparison.trials import convert_to_monotone

HOTA = "hota"
MAX_DATA_FACTOR = 1000  # the largest multiple of the present data that is worth recommending
TIE_BREAK_SHARE = 0.2  # of alpha, spent on the tie-break; the deciding score has the rest


class Advantage(NamedTuple):
    """By how much one tracker is better than another on `score`, at the level of the test that found it."""

    score: Score
    interval: Interval


class Decision(NamedTuple):
    """Trackers are indices. `ranking` has the best first; `beaten`, `tied` and `conflicts` split the rest."""

    outcome: Literal["single", "winner", "inseparable", "conflict"]
    ranking: list[int]
    beaten: dict[int, Advantage]  # the leader's advantage over each tracker that it beats
    tied: list[int]
    conflicts: dict[int, Advantage]  # each tracker's advantage over the leader on the veto score

    @property
    def leader(self) -> int:
        """The first tracker of the ranking."""
        return self.ranking[0]


@dataclass(frozen=True)
class DecisionRule:
    """The scores that decide between trackers.

    Attributes:
        deciding: The score that ranks the trackers.
        get_tie_break: Returns the score that separates two trackers which `deciding` cannot, unless `deciding`
            has the opposite order. It is called only on such a tie, since that score is costly.
        veto: A tracker that is significantly worse on it cannot win or pass.
    """

    deciding: Score
    get_tie_break: Callable[[], Score] | None = None
    veto: Score | None = None

    def rank_trackers(self) -> list[int]:
        """Return the trackers' indices, best first."""
        keys = [score.compute_sort_keys() for score in (self.deciding, self.veto) if score]
        if self.get_tie_break and len(set(keys[0])) < len(keys[0]):
            keys.append(self.get_tie_break().compute_sort_keys())
        return sorted(range(len(keys[0])), key=lambda tracker: [key[tracker] for key in keys])

    def get_deciding_alpha(self, alpha: float) -> float:
        """Return the part of `alpha` that the test on the deciding score may spend."""
        return alpha * (1 - TIE_BREAK_SHARE) if self.get_tie_break else alpha

    def find_advantage(self, tracker: int, other: int, alpha: float, margin: float = 0.0) -> Advantage | None:
        """Return the significant advantage above `margin` of `tracker` over `other`, ignoring the veto."""
        advantage = _test_advantage(self.deciding, tracker, other, self.get_deciding_alpha(alpha), margin)
        if advantage or not self.get_tie_break:
            return advantage
        if self.deciding.compute_advantage(tracker, other).value >= -ROUNDING_TOLERANCE:
            return _test_advantage(self.get_tie_break(), tracker, other, alpha * TIE_BREAK_SHARE, margin)
        return None

    def find_veto(self, tracker: int, other: int, alpha: float, margin: float = 0.0) -> Advantage | None:
        """Return the significant advantage above `margin` of `other` over `tracker` on the veto score."""
        return _test_advantage(self.veto, other, tracker, alpha, margin) if self.veto else None

    def decide(self, alpha: float = ALPHA) -> Decision:
        """Decide among all trackers at the significance level `alpha`.

        A winner must pass every comparison, so those tests need no correction (an intersection-union test).
        Without a winner, the claims that single trackers are worse share `alpha` (Bonferroni).
        """
        leader, *others = ranking = self.rank_trackers()
        conflicts = {other: veto for other in others if (veto := self.find_veto(leader, other, alpha))}

        def find_beaten(level: float) -> dict[int, Advantage]:
            eligible = (other for other in others if other not in conflicts)
            return {other: lead for other in eligible if (lead := self.find_advantage(leader, other, level))}

        if len(beaten := find_beaten(alpha)) == len(others):
            return Decision("winner" if others else "single", ranking, beaten, [], {})
        beaten = find_beaten(alpha / len(others))
        tied = [other for other in others if other not in beaten and other not in conflicts]
        return Decision("conflict" if conflicts else "inseparable", ranking, beaten, tied, conflicts)


def get_requested_score(config: Config) -> str:
    """Return `verdict.by`, which defaults to the rating if `config` sets criteria or weights, else HOTA."""
    return config.verdict.by or (RATING.name if config.criteria or config.weights else HOTA)


def build_decision_rule(
    scores: Mapping[str, Score], config: Config, rate_monotonically: Callable[[], Ratings] | None = None
) -> DecisionRule | None:
    """Build the rule that `config` selects. Where `scores` lack HOTA, the agreement takes its role.

    `rate_monotonically` returns the ratings that break ties (see `convert_to_monotone`). Without it none is broken.

    Returns:
        None if `verdict.by` is unset and `scores` have neither HOTA nor the rating.

    Raises:
        SettingsError: `verdict.by` names a metric that is not in `scores`.
    """
    if config.verdict.by and config.verdict.by not in scores:
        raise SettingsError(
            f"verdict.by is '{config.verdict.by}', but this result has only these scores: "
            f"{', '.join(scores) or 'none'}. Choose one of them, or run `tat assess` again with --by."
        )
    rating, row_score = scores.get(RATING.name), scores.get(HOTA) or scores.get(AGREEMENT.name)
    deciding = scores.get(get_requested_score(config)) or row_score or rating
    if deciding is None:
        return None
    if deciding is rating:
        return DecisionRule(deciding, veto=row_score)
    if deciding is not row_score or not rate_monotonically:
        return DecisionRule(deciding)
    return DecisionRule(deciding, cache(lambda: build_rating_score(rate_monotonically(), MONOTONE_RATING)))


def round_up_factor(factor: float) -> float:
    """Round `factor` up to two significant digits."""
    step = 10.0 ** (math.floor(math.log10(factor)) - 1)
    return round(math.ceil(factor / step) * step, 1)


def _test_advantage(score: Score, tracker: int, other: int, alpha: float, margin: float) -> Advantage | None:
    interval = score.compute_advantage(tracker, other, alpha)
    return Advantage(score, interval) if interval.low > margin + ROUNDING_TOLERANCE else None


@dataclass(frozen=True)
class StudyScores:
    """All scores of a study, resampled by the same `units`.

    Attributes:
        trackers: The trackers' names. Scores refer to them by index.
        scores: By metric name.
        rule: None if no score can decide.
        ratings: None without the rating family.
        standard_parts: The count vectors, in `layout`, of the standard scores. None if there are none.
    """

    trackers: list[str]
    units: Units
    scores: dict[str, Score]
    rule: DecisionRule | None
    ratings: StudyRatings | None
    standard_parts: CountPartitions | None
    layout: CountLayout


def compute_study_scores(
    merged: MergedResults, scheme: RatingScheme | None, config: Config, families: Sequence[str]
) -> StudyScores:
    """Score the trackers of `merged` under `config` on `families`, and on the rating if there is a `scheme`."""
    units, layout = build_units(merged, config.verdict.seed), build_count_layout(merged, families, config.standard)
    ratings = StudyRatings(merged, scheme, units) if scheme else None
    scores, parts = build_rating_scores(ratings) if ratings else {}, None
    if define_standard_scores(layout):
        parts = partition_standard_counts(merged, units, layout)
        scores |= build_standard_scores(parts, layout)
    rule: DecisionRule | None
    if not ratings:
        rule = build_decision_rule(scores, config)
    elif ratings.truth_count:
        rule = build_decision_rule(
            scores, config, lambda: StudyRatings(*convert_to_monotone(merged, ratings.scheme), units)
        )
    else:  # only the rating measures false tracks without a truth
        rule = DecisionRule(scores.get(config.verdict.by or "") or scores[RATING.name])
    return StudyScores(merged.trackers, units, scores, rule, ratings, parts, layout)
