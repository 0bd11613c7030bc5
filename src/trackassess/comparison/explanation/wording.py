"""An explanation in words, for the terminal, the page and the gate."""

from collections.abc import Container

from trackassess.core.explanation_schema import Breakdown, RegimePart, Shortfall, TimePart, TruthPart
from trackassess.core.text import format_timestamp, join_words

SCORE_LABELS = {"hota": "HOTA", "rating": "rating"}
KIND_LABELS = {
    "late_starts": "late starts",
    "drop_outs": "drop-outs",
    "early_ends": "early ends",
    "omitted_truths": "omitted truths",
    "false_tracks": "false tracks",
    "duplicates": "duplicates",
    "overshoot": "overshoot",
    "fragmentation": "fragmentation",
    "swaps": "swaps",
    "localisation": "localisation",
    "interaction": "interaction",
}
KIND_MEANINGS = {
    "late_starts": "tracks that start late",
    "drop_outs": "holes in tracks",
    "early_ends": "tracks that end early",
    "omitted_truths": "targets left untracked",
    "false_tracks": "false tracks",
    "duplicates": "second tracks on a target",
    "overshoot": "tracks that outlive their target",
    "fragmentation": "broken tracks",
    "swaps": "tracks that swap targets",
    "localisation": "position errors",
    "interaction": "the rest, since the kinds overlap",
}
_UNRATED_KINDS = ("early_ends", "duplicates", "interaction")  # always 0 in a split of the rating
RATING_MEANINGS = {kind: meaning for kind, meaning in KIND_MEANINGS.items() if kind not in _UNRATED_KINDS} | {
    "drop_outs": "holes and early ends in tracks",
    "fragmentation": "broken or duplicate tracks",
    "localisation": "position and velocity errors",
}
MAX_NAMED_KINDS = 3
MIN_NAMED_SHARE = 0.1  # of the largest part
MIN_NAMED_VALUE = 5e-5  # a smaller part rounds to 0.00 points
MIN_REGIME_CONCENTRATION = 1.5  # a regime's share of the loss, over its share of the truth rows


def get_kind_meanings(by: str) -> dict[str, str]:
    """Return the meaning of each kind of error that the score `by` distinguishes."""
    return RATING_MEANINGS if by == "rating" else KIND_MEANINGS


def format_points(fraction: float) -> str:
    """Format `fraction` as points of 100, with one decimal, or two below 0.1 points."""
    return f"{100 * fraction:z.{2 if abs(fraction) < 1e-3 else 1}f}"


def describe_shortfall(shortfall: Shortfall, location: str = "") -> str:
    """Say by how much the tracker of `shortfall` is behind, and through which errors. `location` follows that."""
    tracker, reference, total = shortfall["tracker"], shortfall["reference"], shortfall["total"]
    amount = f"{format_points(abs(total))} {SCORE_LABELS[shortfall['by']]} points"
    losses, gains = (_list_main_kinds(shortfall, sign) for sign in (1, -1))
    if reference is None:
        text = f"{tracker} is {amount} short of 100"
    else:
        text = f"{tracker} is {amount} {'behind' if total >= 0 else 'ahead of'} {reference}"
    if total < 0:
        losses, gains = gains, losses
    text += f", mainly through {'fewer ' * (total < 0)}{join_words(losses)}." if losses else "."
    if gains and reference is not None:
        text += f" It loses {'less' if total >= 0 else 'more'} to {gains[0]}."
    sample = shortfall["sample"] and f"This is estimated from {shortfall['sample']}."
    return " ".join(filter(None, (text, location, sample)))


def _list_main_kinds(shortfall: Shortfall, sign: int) -> list[str]:
    parts, meanings = shortfall["parts"], get_kind_meanings(shortfall["by"])
    threshold = max(MIN_NAMED_SHARE * max(map(abs, parts.values())), MIN_NAMED_VALUE)
    kinds = sorted((kind for kind in parts if sign * parts[kind] >= threshold), key=lambda kind: -abs(parts[kind]))
    return [f"{meanings[kind]} ({format_points(abs(parts[kind]))})" for kind in kinds[:MAX_NAMED_KINDS]]


def describe_main_location(shortfall: Shortfall, names_dataset: bool) -> str:
    """Name the truth with most of `shortfall`, with its data set if `names_dataset`, and a regime that stands out."""
    truths = [part for part in shortfall["truths"] if part["truth"] is not None]
    sentences = [f"The most affected target is {describe_truth(part, names_dataset)}." for part in truths[:1]]
    if regime := find_concentrated_regime(shortfall):
        subject = "gap" if shortfall["reference"] else "loss"
        sentences.append(f"The {subject} is concentrated at {describe_regime(regime)}.")
    return " ".join(sentences)


def find_concentrated_regime(breakdown: Breakdown) -> RegimePart | None:
    """Return the first regime of `breakdown` with clearly more of the total than of the truth rows."""
    threshold = MIN_REGIME_CONCENTRATION * abs(breakdown["total"])
    return next((part for part in breakdown["regimes"] if abs(part["value"]) >= threshold * part["share"] > 0), None)


def describe_truth(part: TruthPart, names_dataset: bool = True) -> str:
    """Name the truth of `part`, with its data set if `names_dataset`."""
    subject = "tracks on no truth" if part["truth"] is None else f"truth {part['truth']}"
    return f"{subject} in {part['dataset']}" if names_dataset else subject


def describe_span(part: TimePart, dated_datasets: Container[str], names_dataset: bool = True) -> str:
    """Name the time span of `part`, with its data set if `names_dataset`. The `dated_datasets` count from 1970."""
    start, end = (format_timestamp(time, part["dataset"] in dated_datasets) for time in (part["start"], part["end"]))
    span = end if start == end else f"{start.rpartition(' ')[0]} to {end}"
    return f"{span} in {part['dataset']}" if names_dataset else span


def describe_regime(part: RegimePart) -> str:
    """Name the regime of `part`, with its share of the truth rows."""
    return f"{part['axis']} {part['range']} ({part['share']:.0%} of the truth)"
