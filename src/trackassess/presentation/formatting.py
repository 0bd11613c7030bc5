"""How a metric's value and unit are shown, on the terminal and on the page."""

from typing import NamedTuple

NO_VALUE = "-"
PERCENT = 100


class DisplayUnit(NamedTuple):
    """The unit in which a value is shown, and the factor that converts the value to it."""

    scale: int
    symbol: str


def get_display_unit(unit: str) -> DisplayUnit:
    """Return the display unit of a metric's `unit`. A fraction is shown as a percentage."""
    return DisplayUnit(PERCENT, "%") if unit == "fraction" else DisplayUnit(1, unit)


def format_value(value: float | None, format_spec: str, scale: float = 1) -> str:
    """Format `value` times `scale` with `format_spec`, or return `NO_VALUE` for None."""
    return NO_VALUE if value is None else format(scale * value, format_spec)


def format_percent(fraction: float | None, format_spec: str = ".1f") -> str:
    """Format `fraction` as a percentage with `format_spec`, without the percent sign."""
    return format_value(fraction, format_spec, PERCENT)


def format_compact(value: float | None) -> str:
    """Format `value` to three significant digits, or as an integer from 100."""
    return format_value(value, ",.0f" if (value or 0) >= 100 else ".3g")


def format_quantity(value: float | None, unit: str) -> str:
    """Format `value` followed by its `unit`, unless that is a count or an overlap."""
    if value is None:
        return NO_VALUE
    if unit == "fraction":
        return f"{format_percent(value)}%"
    number = format(value, ",.0f" if unit == "count" or 1000 <= value < 1e12 else ".4g")
    return number if unit == "count" or "IoU" in unit else f"{number} {unit}"
