"""The verdict's decision rule in each bin of density or mobility, and the values at which the winner changes."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import groupby, pairwise

import numpy as np

from trackassess.comparison.decision import DecisionRule, build_decision_rule
from trackassess.comparison.ratings import Ratings, compute_agreement_from_counts, compute_rating_from_counts
from trackassess.comparison.regimes.bins import Bin, build_context_bins, format_range, from_axis_scale, to_axis_scale
from trackassess.comparison.regimes.population import MAX_JACKKNIFE_GROUPS, IndexedTable, Population
from trackassess.comparison.resampling import ALPHA, MIN_UNIT_COUNT, CountPartitions, sum_rows_by_group
from trackassess.comparison.scores import AGREEMENT, RATING, build_rating_scores, build_standard_scores
from trackassess.comparison.trials import convert_to_monotone
from trackassess.core.definitions import MetricDefinition
from trackassess.core.summary_schema import AxisRegimes, MetricValues, RegimeBin, RegimeCrossing, RegimeRange
from trackassess.metrics.counts import TRUTH_TABLE, build_count_layout
from trackassess.metrics.registry import get_family
from trackassess.numerics.jit import Bools, Floats, Ints

BATCH_ROWS = 50_000  # of the table of counts, packed into vectors at once
MIN_TRUTH_COUNT = 10  # in a bin
MAX_BIN_COUNT = 10
MAX_CUT_COUNT = 60  # candidates for a crossing


class BinScorer:
    """Scores subsets of `population` on the rating, and on the metrics of `families` that are counted per truth."""

    def __init__(self, population: Population, families: tuple[str, ...]) -> None:
        self.population, merged, config = population, population.merged, population.config
        families = families if TRUTH_TABLE in merged.sources else ()
        families = tuple(name for name in families if any(item.per_truth for item in get_family(name).definitions))
        self._layout = build_count_layout(merged, families, config.standard)
        self._score_names = [
            name for name, item in self._layout.definitions.items() if item.headline and item.per_truth
        ]
        if config.verdict.by not in (RATING.name, AGREEMENT.name, *self._score_names):  # the default score decides
            config = config.model_copy(update={"verdict": config.verdict.model_copy(update={"by": None})})
        self._config = config

    def build_rule(self, selected: Bools, ratings: Ratings) -> DecisionRule:
        """Build the decision rule for the `selected` truths, whose ratings are `ratings`."""
        scores = build_rating_scores(ratings)
        if self._score_names:
            scores |= build_standard_scores(self._partition_counts(selected), self._layout, self._score_names)
        rule = build_decision_rule(scores, self._config, lambda: self._monotone_population.rate(selected))
        assert rule
        return rule

    def count_by_group(
        self, score: str, selected: Bools, group: Ints, group_count: int
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Sum the counts behind `score` over the `selected` truths of each `group`.

        Returns:
            The counts, of shape (`group_count`, trackers, counts), and the function from their sums to the score.
        """
        if score in self._score_names:
            return self._sum_counts(selected, group, group_count), partial(self._layout.compute_metric, name=score)
        counts = self.population.count_by_group(selected, group, group_count)[..., : self.population.rating_width]
        if score == AGREEMENT.name:
            return counts, compute_agreement_from_counts
        return counts, partial(compute_rating_from_counts, scheme=self.population.scheme)

    @cached_property
    def _monotone_population(self) -> Population:
        population = self.population
        return Population(*convert_to_monotone(population.merged, population.scheme), population.config)

    @cached_property
    def _truth_counts(self) -> IndexedTable:
        return self.population.index_table(TRUTH_TABLE, "id")

    def _partition_counts(self, selected: Bools) -> CountPartitions:
        """Split the standard counts by recording and, with too few of those, by truth."""
        population = self.population

        def sum_by_key(keys: Ints) -> Floats:
            return self._sum_counts(selected, *population.group_truths(selected, keys, MAX_JACKKNIFE_GROUPS))

        by_unit = sum_by_key(population.unit_by_dataset[population.dataset])
        crossed = () if len(by_unit) >= MIN_UNIT_COUNT else (sum_by_key(population.identity),)
        return CountPartitions(by_unit, crossed=crossed)

    def _sum_counts(self, selected: Bools, group: Ints, group_count: int) -> Floats:
        (table, job, truth), tracker_count = self._truth_counts, len(self.population.trackers)
        rows = np.flatnonzero(np.append(selected, False)[truth])
        sums = np.zeros((group_count * tracker_count, self._layout.width))
        for batch in np.array_split(rows, len(rows) // BATCH_ROWS + 1):
            cell = group[truth[batch]] * tracker_count + job[batch] % tracker_count
            sums += sum_rows_by_group(self._layout.pack(table[batch]), cell, len(sums))
        return sums.reshape(group_count, tracker_count, self._layout.width)


def build_truth_bins(population: Population, axis: str) -> list[Bin]:
    """Bin the truths of `population` along `axis`. The number of bins grows with the square root of theirs."""
    max_count = min(max(round(math.sqrt(len(population)) / 3), 2), MAX_BIN_COUNT)
    return build_context_bins(axis, population.context[axis], np.ones(len(population)), MIN_TRUTH_COUNT, max_count)


def summarize_axis(scorer: BinScorer, axis: str) -> AxisRegimes:
    """Return the deciding score of `scorer`, the advice in each bin along `axis`, and where the winner changes."""
    population = scorer.population
    bins = build_truth_bins(population, axis)
    alpha = ALPHA / max(len(bins), 1)  # the Bonferroni correction
    entries, definition = list[RegimeBin](), None
    for truth_bin in bins:
        ratings = population.rate(truth_bin.members)
        rule = scorer.build_rule(truth_bin.members, ratings)
        definition = rule.deciding.definition
        winner, status, text = _choose_tracker(rule, ratings, population.config.verdict.min_agreement, alpha)
        entries.append(
            RegimeBin(
                low=truth_bin.low,
                high=truth_bin.high,
                at=truth_bin.position,
                range=truth_bin.label,
                truths=ratings.truth_count,
                winner=winner,
                status=status,
                text=text,
                trackers={name: _describe_tracker(rule, ratings, index) for index, name in enumerate(ratings.names)},
            )
        )
    winners = [(index, entry["winner"]) for index, entry in enumerate(entries) if entry["winner"]]
    crossings = [
        _find_crossing(scorer, definition, axis, bins[left : right + 1], below, above)
        for (left, below), (right, above) in pairwise(winners)
        if definition and below != above
    ]
    return AxisRegimes(
        by=definition.name if definition else None, table=_merge_bins(entries), crossings=crossings, bins=entries
    )


def _choose_tracker(
    rule: DecisionRule, ratings: Ratings, min_agreement: float, alpha: float
) -> tuple[str | None, str, str]:
    """Return a bin's winner, status and advice."""
    decision, names = rule.decide(alpha), ratings.names
    leader = names[decision.leader]
    if ratings.truth_count < MIN_TRUTH_COUNT:
        return None, "too_few", "cannot tell: too few truths"
    if ratings.agreements.max() < min_agreement:
        return None, "untracked", "none: every tracker barely tracks"
    if conflicts := rule.decide(ALPHA).conflicts:  # a corrected level would weaken the veto
        other, veto = next(iter(conflicts.items()))
        label = veto.score.definition.label
        return None, "conflict", f"no winner: {leader} rates highest, but {names[other]} is better by {label}"
    if decision.tied:
        *others, last = sorted(names[tracker] for tracker in (decision.leader, *decision.tied))
        return None, "undecided", f"cannot tell between {', '.join(others)} and {last}"
    return leader, "winner", f"use {leader}"


def _describe_tracker(rule: DecisionRule, ratings: Ratings, tracker: int) -> MetricValues:
    score = float(rule.deciding.values[tracker])
    rating, lower, upper = map(float, ratings.compute_rating_interval(tracker))
    return {
        "score": None if math.isnan(score) else score,
        "rating": rating,
        "lower": lower,
        "upper": upper,
        "agreement": float(ratings.agreements[tracker]),
    }


def _merge_bins(entries: list[RegimeBin]) -> list[RegimeRange]:
    """Merge adjacent bins with the same advice into one regime."""
    runs = (list(run) for _, run in groupby(entries, lambda entry: entry["text"]))
    return [
        RegimeRange(
            low=run[0]["low"],
            high=run[-1]["high"],
            range=format_range(run[0]["low"], run[-1]["high"]) if len(run) > 1 else run[0]["range"],
            truths=sum(entry["truths"] for entry in run),
            winner=run[0]["winner"],
            status=run[0]["status"],
            text=run[0]["text"],
        )
        for run in runs
    ]


def _find_crossing(
    scorer: BinScorer, definition: MetricDefinition, axis: str, bins: list[Bin], below: str, above: str
) -> RegimeCrossing:
    """Find the cut within `bins` that maximizes the score, if tracker `below` is used under it and `above` over it."""
    population = scorer.population
    selected = np.logical_or.reduce([truth_bin.members for truth_bin in bins])
    values = to_axis_scale(axis, population.context[axis])
    group, group_count = population.group_truths(selected, values, MAX_CUT_COUNT)
    counts, compute_score = scorer.count_by_group(definition.name, selected, group, group_count)
    group_sizes = np.bincount(group[selected])
    first, second = map(population.trackers.index, (below, above))

    def compute_cumulative_gain(order: slice) -> Floats:
        scores = definition.sign * compute_score(counts[order].cumsum(axis=0))
        weights = 1 if definition.unit == "count" else group_sizes[order].cumsum()
        return np.nan_to_num((scores[:, first] - scores[:, second]) * weights)[order]

    cut = int(np.argmax(compute_cumulative_gain(np.s_[:])[:-1] - compute_cumulative_gain(np.s_[::-1])[1:]))
    under, over = values[selected & (group == cut)].max(), values[selected & (group == cut + 1)].min()
    position = from_axis_scale(axis, (under + over) / 2 if np.isfinite(under) else over)
    low, high = bins[0].position, bins[-1].position
    return RegimeCrossing(at=min(max(position, low), high), low=low, high=high, below=below, above=above)
