"""Formatting of counts, numbers, times and lists for messages, screens and pages."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
lazy import difflib


def suggest_nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to `word`, or lists them if none is close."""
    choices = list(choices)
    matches = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."


def format_truncated_list(items: Iterable[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` with commas, and state how many are omitted."""
    items = list(items)
    return ", ".join(items[:max_count]) + (f" and {len(items) - max_count:,} more" if len(items) > max_count else "")


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join `words` with commas, and the last two with `conjunction`."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def round_significant(value: float, digits: int = 4) -> float:
    """Round `value` to `digits` significant digits, but never more coarsely than to an integer."""
    return round(value, max(0, digits - 1 - math.floor(math.log10(abs(value))))) + 0.0 if value else 0.0


def format_significant(value: float, digits: int = 4) -> str:
    """Format `value` as `round_significant` rounds it to `digits`."""
    return f"{round_significant(value, digits):.15g}"


def format_timestamp(seconds: float, is_dated: bool) -> str:
    """Format `seconds` as a UTC date-time if `is_dated` (they count from 1970), else as a number."""
    if is_dated and abs(seconds) < 1e10:
        return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S} UTC"
    return f"{round(seconds, 3):.15g} s"
