"""What the label of a time or date column states: a time zone, the order of day and month, or a notation."""

import re
from typing import NamedTuple

from trackassess.config.source import SourceSettings, is_time_zone

# Only unambiguous abbreviations: CST, IST and BST each denote several zones.
_ZONE_HOURS = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONE_HOURS |= {"est": -5, "edt": -4, "mdt": -6, "pst": -8, "pdt": -7, "aest": 10, "aedt": 11}
_OFFSET = r"(?i)(?:utc|gmt|(?<=[(\[]))\s*[-+]\d\d?(?::?\d\d)?"
_IANA_NAME = r"[A-Z][a-z]+(?:/[A-Z][\w-]+)+|US/\w+"


class TimeLabel(NamedTuple):
    """The statements in a label such as `Time (dd/mm/yyyy hh:mm CET)`.

    Attributes:
        zone: The time zone as the label spells it.
        utc_offset: The seconds by which `zone` is ahead of UTC, if it is a known fixed offset.
        day_first: Whether the day precedes the month.
        notation: `hh:mm`, `mm:ss` or `hhmmss`.
    """

    zone: str | None = None
    utc_offset: int | None = None
    day_first: bool | None = None
    notation: str | None = None

    def is_overridden(self, source: SourceSettings) -> bool:
        """Whether `source.time_zone` applies. It refines an abbreviation, which may omit daylight saving time."""
        return bool(source.time_zone) and not re.search(r"(?i)utc|gmt|^z$|[-+/]", self.zone or "")


def parse_time_label(label: str) -> TimeLabel:
    """Return what `label` states."""
    zone = _find_zone(label)
    order = re.search(r"(?i)\b(?<!y[-/. ])(dd?[-/.]mm?|mm?[-/.]dd?)[-/.]yy", label)
    notation = re.search(r"hh?:mm|mm?:ss|hhmmss", label.lower())
    return TimeLabel(
        zone,
        parse_utc_offset(zone.lower()) if zone else None,
        order[1][0] in "dD" if order else None,
        {"h:mm": "hh:mm", "m:ss": "mm:ss"}.get(notation[0], notation[0]) if notation else None,
    )


def parse_utc_offset(zone: str) -> int | None:
    """Return the seconds by which the lower-case `zone` is ahead of UTC, or None if it is not known."""
    match = re.fullmatch(r"(?P<name>[a-z]*)\s*(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>[0-5]\d)?)?", zone)
    if not match or match["name"] not in _ZONE_HOURS or (hours := int(match["hours"] or 0)) > 14:
        return None
    offset = hours * 3600 + int(match["minutes"] or 0) * 60
    return _ZONE_HOURS[match["name"]] * 3600 + (-offset if match["sign"] == "-" else offset)


def _find_zone(label: str) -> str | None:
    if offset := re.search(_OFFSET, label):
        return offset[0].strip()
    if (name := re.search(_IANA_NAME, label)) and is_time_zone(name[0]):
        return name[0]
    for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", label):
        if word.lower() in (*_ZONE_HOURS, "local") and word not in ("est", "Est", "z"):  # est is also "estimated"
            return str(word)
    abbreviation = re.search(r"[(\[](?:.*\W)?([A-Z]{1,3}T|MSK)[)\]]", label)
    return abbreviation[1] if abbreviation else None
