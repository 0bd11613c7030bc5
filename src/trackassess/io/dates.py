"""Dates and times of day as text: parse a column of them, and shift one while keeping its notation.

polars parses a column in ISO 8601. Any other column is split into date, time and zone by one regular expression,
and `strptime` parses each distinct date. A general parser is unsuitable: dateutil swaps day and month cell by
cell, completes a partial date from today's, and inverts the sign of GMT+2.
"""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.io.raw import SOURCE_SECTIONS, RawTable
from trackassess.io.time_labels import parse_utc_offset

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US
EPOCH = date(1970, 1, 1)

_TIME = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?P<fraction>[.,][0-9]+)?)?"
    r"(?:\s*(?P<meridiem>[ap])\.?m\.?)?"
)
TIME_OF_DAY_PATTERN = rf"(?i)^{_TIME}\s*(z|utc|gmt|[-+]\d\d:?\d\d)?$"
_ZONE = r"(?P<zone>[a-z]{0,4}\s*(?:[-+][0-9:]{1,5})?)"
_TIMESTAMP = rf"^(?P<date>.*?)(?:(?:^|t|[\s,_]+){_TIME}\s*{_ZONE}(?P<year>\s[0-9]{{4}})?)?$"
_COMPACT_TIMESTAMP = (  # as in 20240131T130500
    r"^(?P<date>[0-9]{8}|[0-9-]{10})[t_ ]?(?P<hour>[0-9]{2})[-.]?(?P<minute>[0-9]{2})[-.]?(?P<second>[0-9]{2})"
    r"(?P<fraction>[.,][0-9]+)?"
)
_COMPACT_MINUTE = r"^([0-9]{8}[t_ ]?[0-9]{4})(z?)$"  # as in 202401311305
_DIGIT_GROUPS = ("minute", "second", "fraction")
_WEEKDAY = r"(?i)\b(?:mon|tue|wed|thu|fri|sat|sun)([a-z]*)"
_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_DATE_FORMATS_BY_DAY_FIRST = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


def parse_timestamps(raw: RawTable, cells: pl.Series, source: SourceSettings) -> pl.Series:
    """Parse text as microseconds since 1970 in UTC. Times of day without a date fall on 1 January 1970.

    Args:
        raw: The table whose column `time` an error cites.
        cells: One timestamp for each row of `raw`, without surrounding spaces. There is at least one.
        source: Gives `day_first` and `time_zone`.

    Raises:
        InputError: If a cell is invalid, or if the order of day and month is ambiguous.
    """
    if iso := re.fullmatch(r"\d{4}-\d\d-\d\d([T ])[\d:.]{8,}(Z|[-+]\d\d:\d\d)?", cells[0] or ""):
        iso_format = f"%Y-%m-%d{iso[1]}%H:%M:%S%.f{'%#z' if iso[2] else ''}"
        instants = cells.str.to_datetime(iso_format, time_unit="us", strict=False)
        if not instants.null_count():
            return convert_to_utc(raw, instants, source)
    texts = (
        cells.str.to_lowercase()
        .str.replace(_COMPACT_MINUTE, "${1}00$2")
        .str.replace(_COMPACT_TIMESTAMP, "$date $hour:$minute:$second$fraction")
    )
    fields = texts.str.extract_groups(_TIMESTAMP).struct.unnest()
    date_texts, zones = fields["date"] + fields["year"].fill_null(""), fields["zone"].fill_null("")
    is_undated = (date_texts == "").fill_null(False)
    if not is_undated.all():
        raw.reject_rows(is_undated, "time", "which has no date, while other rows have one.")
    day_first = raw.time_label.day_first if source.day_first is None else source.day_first
    local = _parse_dates(raw, date_texts, day_first) * DAY_US + _compute_time_of_day(fields)
    raw.reject_rows(local.is_null(), "time", "which is neither a number nor a date-time such as 2024-01-31 13:05:00.")
    offsets = zones.replace_strict({zone: parse_utc_offset(zone) for zone in zones.unique()}, return_dtype=pl.Int64)
    raw.reject_rows(offsets.is_null(), "time", "whose time zone is not known. Write it as in +02:00.")
    utc, has_zone = local - offsets * SECOND_US, zones != ""
    if is_undated.all():
        if has_zone.any():
            raw.time_label = raw.time_label._replace(zone=None, utc_offset=None)
        return utc % DAY_US if has_zone.any() else utc
    naive = pl.select(pl.when(~has_zone).then(local).cast(pl.Datetime("us"))).to_series()
    return convert_to_utc(raw, naive, source).fill_null(utc)


def convert_to_utc(raw: RawTable, instants: pl.Series, source: SourceSettings) -> pl.Series:
    """Return the Datetime `instants` of the rows of `raw` as microseconds since 1970.

    Naive instants are in the zone that the column's label states, or else in `source.time_zone`.

    Raises:
        InputError: If that zone is not known, or skips or repeats an instant.
    """
    if getattr(instants.dtype, "time_zone", None) or not instants.count():
        return instants.dt.epoch("us")
    label, zone = raw.time_label, raw.time_label.zone
    if label.is_overridden(source):
        raw.used_settings.add("time_zone")
        zone = source.time_zone
    elif not (zone and "/" in zone):
        return instants.dt.epoch("us") - get_label_offset(raw) * SECOND_US
    aware = instants.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    cause = f"which the clocks of {zone} skip or show twice. Write the offset, as in +02:00."
    raw.reject_rows(aware.is_null() & instants.is_not_null(), "time", cause)
    return aware.dt.epoch("us")


def get_label_offset(raw: RawTable) -> int:
    """Return the seconds by which the zone in the time label of `raw` is ahead of UTC; 0 if it states none.

    Raises:
        InputError: If the zone has no known fixed offset.
    """
    zone, offset = raw.time_label.zone, raw.time_label.utc_offset
    if zone and offset is None:
        raise InputError(
            f"{raw.name}: its header states the time zone '{zone}', whose offset from UTC is not known. Set "
            f'time_zone, as in time_zone = "Europe/Oslo", {SOURCE_SECTIONS}; and date, if the times have none.'
        )
    if offset:
        raw.notes.append(f"Times are read as {zone}, {offset / 3600:+g} h from UTC, on every date.")
    return offset or 0


def has_zone_suffix(cell: str) -> bool:
    """Whether the timestamp `cell` states a time zone or a UTC offset."""
    time = _find_time(cell)
    return bool(time and re.match(r"(?i)\s*([a-z]|[-+]\d)", cell[time.end() :]))


def shift_timestamp(cell: str, seconds: float, utc_date: date, day_first: bool) -> tuple[str, int]:
    """Shift a date-time or a time of day, and keep its notation and its time zone suffix.

    Args:
        cell: The timestamp as typed.
        seconds: The local time to add.
        utc_date: The date of `cell` in UTC, which identifies the order of day and month.
        day_first: The order to use where both fit.

    Returns:
        The new timestamp, and the number of days by which its date differs from that of `cell`.
    """
    if not (old := _find_time(cell)):
        return shift_timestamp(f"{cell} 00:00", seconds, utc_date, day_first)
    meridiem, old_fraction = old.groupdict().get("meridiem"), old["fraction"] or "."
    hour = int(old["hour"]) % 12 + 12 * (meridiem in "pP") if meridiem else int(old["hour"])
    microseconds = (hour * 3600 + int(old["minute"]) * 60 + int(old["second"] or 0)) * SECOND_US
    microseconds += int(old_fraction[1:7].ljust(6, "0")) + round(seconds * SECOND_US)
    day_count, microseconds = divmod(microseconds, DAY_US)
    new = datetime.min + timedelta(microseconds=microseconds)
    separator, suffix = cell[old.end("hour") : old.start("minute")], cell[max(map(old.end, _DIGIT_GROUPS)) :]
    text = f"{(new.hour - 1) % 12 + 1 if meridiem else new.hour:0{len(old['hour'])}}{separator}{new.minute:02}"
    fraction = f"{new.microsecond:06}".rstrip("0").ljust(len(old_fraction) - 1, "0")
    if old["second"] or new.second or fraction:
        text += f"{separator}{new.second:02}{old_fraction[0] + fraction if fraction else ''}"
    if meridiem:
        suffix = suffix.replace(meridiem, ("AP" if meridiem.isupper() else "ap")[new.hour // 12], 1)
    return shift_date(cell[: old.start("hour")], day_count, utc_date, day_first) + text + suffix, day_count


def shift_date(text: str, day_count: int, utc_date: date, day_first: bool) -> str:
    """Return the date in `text` shifted by `day_count` days, or `text` if its notation is not recognized.

    `utc_date` and `day_first` are as for `shift_timestamp`.
    """
    spans = _find_date_fields(text)[:3]
    for order in (day_first, not day_first) if day_count else ():
        parsed = _parse_date(text, spans, order)
        if parsed and abs((parsed[0] - utc_date).days) <= 1:
            new_date, is_padded = parsed[0] + timedelta(days=day_count), all(end - start > 1 for start, end in spans)
            for (start, end), field in reversed(list(zip(spans, new_date.strftime(parsed[1]).split(), strict=True))):
                text = text[:start] + (field if is_padded else field.lstrip("0")) + text[end:]
            break
    else:
        return text
    return re.sub(_WEEKDAY, lambda weekday: new_date.strftime("%A" if weekday[1] else "%a"), text)


def _find_time(cell: str) -> re.Match[str] | None:
    return re.search(rf"(?i)(?<![\d:]){_TIME}", cell) or re.match(_COMPACT_TIMESTAMP, cell, re.IGNORECASE)


def _compute_time_of_day(fields: pl.DataFrame) -> pl.Series:
    """Return microseconds since midnight from the groups of `_TIME`, or null for an invalid time.

    Unlike polars' `to_time`, this accepts a leap second and the hour 24.
    """
    hour, minute, second = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second"))
    fraction = pl.col("fraction").fill_null(".").str.pad_end(7, "0").str.slice(1, 6).cast(pl.Int64)
    meridiem = pl.col("meridiem")
    is_valid = (hour <= pl.when(meridiem.is_null()).then(24).otherwise(12)) & (minute < 60) & (second <= 60)
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    return fields.select(pl.when(is_valid).then((hour * 3600 + minute * 60 + second) * SECOND_US + fraction))[:, 0]


def _parse_dates(raw: RawTable, texts: pl.Series, day_first: bool | None) -> pl.Series:
    """Return days since 1970, and null from the first invalid date on. One order of day and month must fit all."""
    distinct = texts.drop_nulls().unique(maintain_order=True).to_list()
    preferred = raw.default_day_first is not False
    orders = (preferred, not preferred) if day_first is None else (day_first,)
    candidates = [_parse_valid_prefix(distinct, order) for order in orders]
    days = max(candidates, key=len)
    if raw.default_day_first is None and all(len(candidate) == len(distinct) for candidate in candidates):
        # A date with dots, such as 01.02.2024, has the day first by convention.
        ambiguous = [text for text in days if days[text] != candidates[-1][text] and "." not in text]
        cause = f"in which day and month can be either way round. Set day_first = true or false {SOURCE_SECTIONS}."
        raw.reject_rows(texts.is_in(ambiguous), "time", cause)
    return texts.replace_strict({"": 0} | days, default=None, return_dtype=pl.Int64)


def _parse_valid_prefix(texts: list[str], day_first: bool) -> dict[str, int]:
    """Return days since 1970 by text, for the `texts` before the first invalid one."""
    days = {}
    for text in texts:
        if not (parsed := _parse_date(text, _find_date_fields(text), day_first)):
            break
        days[text] = (parsed[0] - EPOCH).days
    return days


def _find_date_fields(text: str) -> list[tuple[int, int]]:
    """Return the spans of the numbers and words in `text`, except a weekday, an ordinal suffix or a preposition."""
    tokens = re.finditer(r"^\d{4}(?=\d{4})|(?<=^\d{4})\d\d|\d+|[^\W\d_]+", text)  # splits 20240131 in three
    return [token.span() for token in tokens if not re.fullmatch(f"{_WEEKDAY}|st|nd|rd|th|of|at", token[0])]


def _parse_date(text: str, spans: list[tuple[int, int]], day_first: bool) -> tuple[date, str] | None:
    """Return the date in the fields `spans` of `text`, and its `strptime` format; or None if there is none."""
    fields = re.sub(r"(?i)\bsept\b", "sep", " ".join(text[start:end] for start, end in spans))
    for date_format in (*_DATE_FORMATS, *_DATE_FORMATS_BY_DAY_FIRST[day_first]):
        with suppress(ValueError):
            return date.strptime(fields, date_format), date_format
    return None
