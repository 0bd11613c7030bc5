"""The wording of a diagnosis and of a bias fit, which the terminal and the page share."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from trackassess.core.diagnosis_schema import Diagnosis, DiagnosisScores, LossCause
from trackassess.core.summary_schema import Summary
from trackassess.core.text import format_count, format_truncated_list
from trackassess.metrics.registry import get_family
from trackassess.presentation.formatting import NO_VALUE, format_percent, get_display_unit
from trackassess.presentation.summary import get_interval, rank_trackers

SCORE_LABELS: Final = ("HOTA", "rating", "covered", "stray")
FLATTERY_NOTE = "* Drawn from this tracker's own output, so it flatters this tracker."
MAX_LISTED_ITEMS = 8


class BiasRow(NamedTuple):
    """One term of the bias, with a text for each tracker, best tracker first."""

    label: str
    unit: str
    texts: list[str]


def list_bias_rows(summary: Summary) -> list[BiasRow]:
    """List each bias term in `summary` with its 95% interval."""
    rows = []
    for definition in get_family("bias").definitions:
        scale, unit = get_display_unit(definition.unit)
        texts = []
        for name in rank_trackers(summary):
            value = summary["trackers"][name]["bias"][definition.name.removeprefix("bias_")]
            high = get_interval(summary, name, definition.name)[1]
            texts.append(NO_VALUE if value is None or high is None else _format_estimate(scale * value, scale * high))
        rows.append(BiasRow(definition.label, unit, texts))
    return rows


def _format_estimate(value: float, high: float) -> str:
    margin = high - value
    decimals = next((count for count in range(3) if margin * 10**count >= 10), 3)
    return f"{value:+z,.{decimals}f} +/- {margin:,.{decimals}f}"


def iter_bias_notes(summary: Summary) -> Iterator[str]:
    """Yield the reason for each null bias term in `summary`, and any intervals that do not resample truths."""
    for name in rank_trackers(summary):
        tracker = summary["trackers"][name]
        reasons = tracker["bias_reasons"]
        for reason in dict.fromkeys(reasons.values()):
            yield f"{name} has no {', '.join(term for term in reasons if reasons[term] == reason)}: {reason}."
        if tracker["bias_basis"]["resampled"] != "truths":
            yield f"{name} follows few truths, so its intervals resample blocks of rows and speak only of those truths."


def describe_totals(diagnosis: Diagnosis, dataset_count: int = 1) -> str:
    """Return the lost rows of `diagnosis`, which is of a study with `dataset_count` data sets."""
    scope = f" in the {format_count(diagnosis['datasets'], 'data set')} where much is lost" * (dataset_count > 1)
    return f"{diagnosis['missed_rows']:,} missed truth rows and {diagnosis['stray_rows']:,} stray track rows{scope}"


def list_score_values(scores: DiagnosisScores | None) -> list[float | None]:
    """List `scores` in the order of `SCORE_LABELS`."""
    return [scores["hota"], scores["rating"], scores["covered"], scores["stray"]] if scores else [None] * 4


def list_diagnosis_rows(diagnosis: Diagnosis) -> list[list[str]]:
    """Return a header, and the share and the scores after the next step for each cause of `diagnosis`, in percent."""
    rows: list[tuple[list[str], DiagnosisScores | None]]
    rows = [(["", "", "as assessed"], diagnosis["scores"])] if diagnosis["scores"] else []
    rows += [
        ([cause["kind"], format_percent(cause["share"]), cause["label"] + " *" * cause["flatters"]], cause["scores"])
        for cause in diagnosis["causes"]
    ]
    if diagnosis["combined_scores"]:
        rows.append((["", "", "all suggested settings *"], diagnosis["combined_scores"]))
    header = ["rows", "%", "cause"]
    if not diagnosis["scores"]:
        return [header, *(labels for labels, _ in rows)]
    return [
        [*header[:2], "cause, and the scores after its next step", *SCORE_LABELS],
        *([*labels, *map(format_percent, list_score_values(scores))] for labels, scores in rows),
    ]


def describe_next_step(cause: LossCause) -> str:
    """Return the label of `cause`, where it was found, and its next step."""
    evidence = ""
    if cause["name"] == "fixed_returns" and cause["positions"]:
        positions = (f"({x:.0f}, {y:.0f})" for x, y in cause["positions"])
        evidence = f" at x, y = {format_truncated_list(positions, MAX_LISTED_ITEMS)}"
    elif cause["ids"]:
        evidence = f" (most rows: {', '.join(cause['ids'][:MAX_LISTED_ITEMS])})"
    return f"{cause['label'].capitalize()}{evidence}{' *' * cause['flatters']}. {cause['next_step']}"
