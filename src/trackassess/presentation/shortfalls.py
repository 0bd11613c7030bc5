"""The reasons for a verdict, which the terminal and the page share."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from trackassess.comparison.explanation import Explainer
from trackassess.comparison.explanation.wording import (
    describe_main_location,
    describe_regime,
    describe_shortfall,
    describe_span,
    describe_truth,
)
from trackassess.core.explanation_schema import Locations, Shortfall
from trackassess.core.summary_schema import Summary
from trackassess.presentation.links import build_comparison_link

MAX_EXPLAINED_TRACKERS = 2


class LocationRow(NamedTuple):
    """One truth, time or regime with a large part of a loss or gap."""

    kind: str  # "truth", "time" or "regime"
    label: str
    value: float
    link: str  # to the report's view of both trackers; empty if there is none


def explain_verdict(explainer: Explainer, summary: Summary, is_brief: bool = False) -> list[Shortfall]:
    """Explain the best trackers of `summary` that are surely worse than the leader, or else the leader's own loss.

    A lead that may be chance is not explained. `is_brief` is passed to `explainer`.
    """
    verdict = summary.get("verdict", {})
    leader, score = verdict.get("leader"), verdict.get("score")
    if explainer.by is None or leader is None or not score or None in score["values"].values():
        return []
    comparisons: list[tuple[str, str | None, str | None]] = [
        (name, leader, by) for name, by in verdict["worse"].items()
    ]
    if conflict := verdict["conflict"]:
        comparisons.insert(0, (leader, conflict["rival"], conflict["kind"]))
    return [
        explainer.explain_shortfall(*comparison, is_brief=is_brief)
        for comparison in comparisons[:MAX_EXPLAINED_TRACKERS] or [(leader, None, None)]
    ]


def describe_shortfalls(shortfalls: Sequence[Shortfall], summary: Summary) -> list[str]:
    """Return a paragraph for each of `shortfalls` of the study `summary`. The first also says where it is largest."""
    names_dataset = len(summary["datasets"]) > 1
    return [
        describe_shortfall(shortfall, "" if index else describe_main_location(shortfall, names_dataset))
        for index, shortfall in enumerate(shortfalls)
    ]


def iter_location_rows(
    locations: Locations, pair: tuple[str, str] | None, dated_datasets: Container[str], names_dataset: bool
) -> Iterator[LocationRow]:
    """Yield the truths, times and regimes of `locations`.

    Args:
        locations: Of a loss or a gap.
        pair: The two trackers to link to; None for no links.
        dated_datasets: The data sets whose times count from 1970.
        names_dataset: Whether labels name the data set.
    """

    def build_link(dataset: str, truth: str | None, time: float | None = None) -> str:
        return build_comparison_link(dataset, truth, *pair, time) if pair and truth is not None else ""

    for truth in locations["truths"]:
        link = build_link(truth["dataset"], truth["truth"])
        yield LocationRow("truth", describe_truth(truth, names_dataset), truth["value"], link)
    for span in locations["times"]:
        link = build_link(span["dataset"], span["truth"], round((span["start"] + span["end"]) / 2, 3))
        yield LocationRow("time", describe_span(span, dated_datasets, names_dataset), span["value"], link)
    for regime in locations["regimes"]:
        link = build_link(regime["dataset"], regime["truth"])
        yield LocationRow("regime", describe_regime(regime), regime["value"], link)
