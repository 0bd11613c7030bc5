"""The page's views of two trackers on one truth: those of every truth that `explain` names for a pair."""

from collections import defaultdict
from itertools import combinations

from trackassess.core.explanation_schema import Locations, TruthPart
from trackassess.presentation.links import COMPARISON_SECTION
from trackassess.presentation.parts import Section
from trackassess.presentation.same_truth import (
    MAX_TRUTH_ROWS,
    TruthHistory,
    TruthKey,
    has_histories,
    plot_same_truth,
    read_histories,
)
from trackassess.presentation.style import escape_plotly_text
from trackassess.presentation.view_model import ResultView
from trackassess.report.page import SameTruthData, TrackerPair, pack_json, serialize_chart

MAX_PAIRS = 66  # all pairs of 12 trackers; the leader's pairs are always included
MAX_TOTAL_ROWS, MIN_TRUTH_ROWS = 80_000, 30  # of all truths and trackers; of one truth for one tracker


def build_same_truth_section(view: ResultView) -> tuple[list[Section], SameTruthData | None]:
    """Return the section of `view` that compares two trackers on one truth, and the data for the page's script."""
    if not has_histories(view) or view.explainer.by is None:
        return [], None
    pairs = list(combinations(view.ranked, 2))[: max(MAX_PAIRS, len(view.ranked) - 1)]
    gaps = {pair: _list_gap_truths(view, *pair) for pair in pairs}
    histories = _read_all_histories(view, gaps)
    if not histories:
        return [], None
    indices = {key: index for index, key in enumerate(histories)}
    introduction = (
        "Two trackers on the truths that account for most of the gap in their scores. The bars at the top right show "
        "when each tracker reports the truth, and with which track; below them is that track's error."
    )
    return [Section(COMPARISON_SECTION, "Same truth", introduction)], {
        "trackers": view.ranked,
        "legend_groups": [escape_plotly_text(name) for name in view.ranked],
        "pairs": [
            TrackerPair(
                trackers=list(pair), truths=[(indices[key], text) for key, text in gap.items() if key in indices]
            )
            for pair, gap in gaps.items()
        ],
        "truths": [
            {
                "dataset": key[0],
                "truth": key[1],
                "is_dated": view.is_dated(key[0]),
                "descriptions": [(name, history.description) for name, history in by_tracker.items()],
                "charts": pack_json([serialize_chart(chart) for chart in plot_same_truth(view, key, by_tracker)]),
            }
            for key, by_tracker in histories.items()
        ],
    }


def _list_gap_truths(view: ResultView, a: str, b: str) -> dict[TruthKey, str]:
    """Return the truths that the explanation of the gap between `a` and `b` names, each with the reason.

    The verdict's reasons may explain another score than the deciding one, so their truths are added.
    """
    shortfalls = [each for each in view.shortfalls if {each["tracker"], each["reference"]} == {a, b}]
    sources: list[Locations] = [*shortfalls, view.explainer.locate_gap(a, b)]
    reasons: dict[TruthKey, str] = {}
    for locations in sources:
        named: list[tuple[TruthPart, str]] = [
            *((part, f"{abs(100 * part['value']):.2g} points of gap") for part in locations["truths"]),
            *((part, "in a peak period") for part in locations["times"]),
            *((part, f"{part['axis']} {part['range']}") for part in locations["regimes"]),
        ]
        for part, reason in named:
            if part["truth"] is not None:
                reasons.setdefault((part["dataset"], part["truth"]), reason)
    return reasons


def _read_all_histories(
    view: ResultView, gaps: dict[tuple[str, str], dict[TruthKey, str]]
) -> dict[TruthKey, dict[str, TruthHistory]]:
    """Read each tracker's history on the truths of its pairs in `gaps`. A large number of them are downsampled."""
    truths = {name: sorted({key for pair, gap in gaps.items() if name in pair for key in gap}) for name in view.ranked}
    max_rows = min(MAX_TRUTH_ROWS, max(MIN_TRUTH_ROWS, MAX_TOTAL_ROWS // max(sum(map(len, truths.values())), 1)))
    histories: dict[TruthKey, dict[str, TruthHistory]] = defaultdict(dict)
    for name, keys in truths.items():
        for key, history in read_histories(view, name, keys, max_rows).items() if keys else ():
            histories[key][name] = history
    return histories
