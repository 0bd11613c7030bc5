"""The parts of a summary that both the terminal and the page show."""

from collections.abc import Iterator
from typing import Final, NamedTuple, cast

from trackassess.context.definitions import PURITY_DEFINITIONS
from trackassess.core.definitions import MetricDefinition
from trackassess.core.summary_schema import Direction, ExcludedRows, MetricValues, Summary
from trackassess.core.text import join_words
from trackassess.metrics.registry import get_family
from trackassess.metrics.standard import CLASS_ERROR

ROW_SHARES: Final = ("covered", "held", "stray", "redundant", "agreement")
COMBINED_LABEL = "Combined"  # of the row that pools all data sets
MIN_POINTS_LOST = 0.05  # a smaller loss rounds to 0.0
CHANGED_CRITERIA_NOTICE = "Criteria or weights were changed after the data were assessed."
SCORE_MEANINGS = {
    "hota": "HOTA scores finding the targets, placing them and keeping their identities, from 0 to 100%.",
    "rating": "The rating is the weighted share of tracks that meet the criteria, such as a prompt start.",
}
RATING_TABLE_NOTE = (
    "Mean combines the ratings against the goal criteria and the looser baseline criteria. Chance best is the DSTO "
    "paper's probability of being the best tracker (p_best). The rest are percentages of the truth's rows: covered by "
    "any track; held by the truth's most frequent track; stray, the track rows on no truth; and redundant, those of a "
    "second track on a truth. Agreement combines these four."
)


class MetricRow(NamedTuple):
    """One metric's description, and its value for each tracker."""

    name: str
    label: str
    unit: str  # as it is in this study
    better: Direction | None
    family: str
    is_headline: bool
    description: str
    values: MetricValues  # by tracker, best tracker first
    null_reasons: list[str]  # why a value is None, without repeats

    @property
    def has_value(self) -> bool:
        """Whether any tracker has a value."""
        return any(value is not None for value in self.values.values())


class ExcludedCount(NamedTuple):
    """The number of rows of one input that were left out for one reason."""

    source: str  # "truth", "detections", or a tracker's name
    is_tracker: bool
    row_count: int
    reason: str


def rank_trackers(summary: Summary) -> list[str]:
    """Return the names of the trackers in `summary`, best first by the deciding score."""
    return list(summary["verdict"]["ranking"] if "verdict" in summary else summary["trackers"])


def describe_score(summary: Summary, name: str) -> str:
    """Return a sentence that defines the score `name` of `summary`; empty if it has no definition."""
    definitions = (item for item in iter_definitions(summary) if item.name == name)
    return SCORE_MEANINGS.get(name) or next((f"{item.label}: {item.description}" for item in definitions), "")


def describe_interval_caveats(summary: Summary) -> str:
    """Say what a reader could misread in the intervals of the ranking of `summary`; empty if nothing."""
    verdict = summary["verdict"]
    leader_low, leader_high = get_interval(summary, verdict["ranking"][0], verdict["by"])
    intervals = (get_interval(summary, name, verdict["by"]) for name in verdict["worse"])
    has_overlap = any((low or 0) < (leader_high or 0) and (leader_low or 0) < (high or 0) for low, high in intervals)
    caveats = [
        *["A lead can be sure where intervals overlap, since the trackers saw the same data."] * has_overlap,
        *["With so few data sets, the intervals hold only for similar scenes."] * (verdict["resampled"] != "data sets"),
    ]
    return " ".join(caveats)


def get_standing(summary: Summary, tracker: str) -> str:
    """Return the standing of `tracker` in the verdict of `summary`, or nothing if it is the only tracker."""
    verdict = summary["verdict"]
    if tracker in verdict["worse"]:
        return "surely worse"
    return {"winner": "best", "inseparable": "may be best"}.get(verdict["outcome"], "")


def describe_regime_changes(summary: Summary) -> str:
    """Say at which density or mobility of `summary` the best tracker changes; empty if it never does."""
    changes = [
        f"{crossing['above']} overtakes {crossing['below']} as {axis} rises past {crossing['at']:.2g}"
        for axis, regime in summary.get("regimes", {}).items()
        for crossing in regime["crossings"]
    ]
    return f"The best tracker depends on the scene: {join_words(changes)}." if changes else ""


def get_interval(summary: Summary, tracker: str, metric: str) -> tuple[float | None, float | None]:
    """Return the bounds of the 95% interval of `metric` for `tracker` in `summary`, or None for each."""
    bounds = summary["trackers"][tracker].get("intervals", {}).get(metric)
    return (bounds["low"], bounds["high"]) if bounds else (None, None)


def convert_unit(unit: str, length_unit: str) -> str:
    """Restate a `unit` that was declared in metres, such as "m/s", in a study's `length_unit`."""
    return {"m": length_unit, "m/s": f"{length_unit}/s"}.get(unit, unit)


def iter_definitions(summary: Summary) -> Iterator[MetricDefinition]:
    """Yield the definitions of the metrics of each family in `summary`."""
    for name in summary["families"]:
        yield from get_family(name).definitions


def list_standard_metrics(summary: Summary) -> list[MetricRow]:
    """List the metrics that `summary` describes under "standard", of whichever family."""
    trackers = {name: summary["trackers"][name] for name in rank_trackers(summary)}
    definitions = {definition.name: definition for definition in (CLASS_ERROR, *iter_definitions(summary))}
    descriptions = summary["standard"]["metrics"] if "standard" in summary else {}
    return [
        MetricRow(
            name,
            *(metric["label"], metric["unit"], metric["better"], metric["family"], metric["headline"]),
            definitions[name].description,
            {tracker: results["standard"][name] for tracker, results in trackers.items()},
            _collect_reasons(name, [results["standard_reasons"] for results in trackers.values()]),
        )
        for name, metric in descriptions.items()
    ]


def list_run_totals(summary: Summary) -> list[MetricRow]:
    """List the headline metrics that `summary` also gives as means per run."""
    means = next(iter(summary["trackers"].values())).get("standard_per_run", {})
    return [row for row in list_standard_metrics(summary) if row.is_headline and row.has_value and row.name in means]


def list_purity_metrics(summary: Summary) -> list[MetricRow]:
    """List the context paper's performance metrics in `summary`, which must have them."""
    trackers = {name: summary["trackers"][name]["purity"] for name in rank_trackers(summary)}
    length_unit = next(iter(trackers.values()))["unit"]
    return [
        MetricRow(
            name,
            *(metric.label, convert_unit(metric.unit, length_unit), metric.better, metric.family, metric.headline),
            metric.description,
            {tracker: cast(MetricValues, purity)[name] for tracker, purity in trackers.items()},
            _collect_reasons(name, [purity["reasons"] for purity in trackers.values()]),
        )
        for name, metric in PURITY_DEFINITIONS.items()
    ]


def _collect_reasons(metric: str, tracker_reasons: list[dict[str, str]]) -> list[str]:
    return list(dict.fromkeys(reasons[metric] for reasons in tracker_reasons if metric in reasons))


def iter_excluded_counts(summary: Summary, trackers: list[str]) -> Iterator[ExcludedCount]:
    """Yield the rows that `summary` leaves out of the truth, the detections, and each of `trackers`."""
    sources: list[tuple[str, bool, ExcludedRows]] = [
        ("truth", False, summary["truth"]),
        ("detections", False, summary["detections"]),
        *((name, True, summary["trackers"][name]) for name in trackers),
    ]
    for source, is_tracker, excluded in sources:
        for reason, count in (*excluded.get("dropped", {}).items(), *excluded.get("uncounted", {}).items()):
            yield ExcludedCount(source, is_tracker, count, reason)
