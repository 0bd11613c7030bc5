"""Parse the lines of an NMEA 0183 log: checksums, tag blocks, receive times, and the sentences that are read."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from operator import xor
from types import ModuleType
from typing import NamedTuple

import polars as pl

from trackassess.core.columns import LENGTH_UNITS, SPEED_UNITS
from trackassess.io.raw import ROW_COLUMN

SENTENCE_SCHEMA = {
    ROW_COLUMN: pl.UInt32,
    **dict.fromkeys(("sentence", "id", "status", "receive_text"), pl.String),
    **dict.fromkeys(("receive_time", "midnight", "time_of_day", "lat", "lon", "alt", "range"), pl.Float64),
    **dict.fromkeys(("azimuth", "relative_azimuth", "speed", "heading", "own_heading", "second"), pl.Float64),
}
type Values = dict[str, str | float | None]
"""The values of one sentence, by column of `SENTENCE_SCHEMA`, in seconds, metres and degrees."""

_KNOT = SPEED_UNITS["knots"]
_TARGET_UNITS = {"N": LENGTH_UNITS["nm"], "K": LENGTH_UNITS["km"], "S": LENGTH_UNITS["mi"]}
_MAX_FIELD_COUNT = 16  # that a parser indexes; older editions omit the last fields
_SENTENCE = re.compile(r"[!$]((?:[A-Z][A-Z0-9][A-Z]{3}|P[A-Z0-9]{3,8}),[^*!$\\]*)(?:\*([0-9A-Fa-f]{2}))?")
_TAG_BLOCK = re.compile(r"\\([^\\*]*)\*([0-9A-Fa-f]{2})\\")
_UNIX_TIME = re.compile(r"(?<![\w.:-])(\d{9,10})(?:\.(\d+)|(\d{3}))?(?![\w.:-])")
_TAG_TIME = re.compile(r"(?:^|,)c:([\d.]+)")
_CALENDAR_TIME = re.compile(r"(?:\d[\d./-]{5,9}[ T])?\d\d?:\d\d:\d\d(?:\.\d+)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d)?")


class _PositionReport(NamedTuple):
    """An AIS message type that reports a vehicle's position (ITU-R M.1371-5, annex 8).

    Attributes:
        min_bit_count: The length of its payload up to the end of the course.
        missing_speed: The speed in knots that means "not available". For the course, that is 360 or more.
    """

    min_bit_count: int
    missing_speed: float


_POSITION_REPORTS = {
    **dict.fromkeys((1, 2, 3), _PositionReport(128, 102.3)),
    9: _PositionReport(128, 1023),
    **dict.fromkeys((18, 19), _PositionReport(124, 102.3)),
    27: _PositionReport(94, 63),
}
_MISSING_ALTITUDE = 4095  # metres, in message type 9


class _UnusableSentenceError(Exception):
    """A sentence is well formed but gives no record. The argument is the reason under which it is counted."""


def parse_sentences(text: str, pyais: ModuleType, dropped: Counter[str]) -> pl.DataFrame:
    """Parse a log.

    Args:
        text: Its lines.
        pyais: The module that decodes AIS payloads.
        dropped: Receives the number of unused lines, by reason.

    Returns:
        One row of `SENTENCE_SCHEMA` for each usable sentence, numbered by line.
    """
    parsers = _PARSERS | dict.fromkeys(("VDM", "VDO"), partial(_parse_ais, pyais))
    lines = text.splitlines()
    requires_checksum = 2 * text.count("*") > text.count("$") + text.count("!")  # so one without it is truncated
    rows: list[Values] = []
    for line_number, line in enumerate(lines, 1):
        matches = list(_SENTENCE.finditer(line))
        if not matches and line.strip():
            dropped["line that is no NMEA sentence"] += 1
        for match in matches:
            body, checksum = match.groups()
            try:
                if body[0] == "P" or body[2:5] not in parsers:
                    raise _UnusableSentenceError("sentence of another type")
                if not _has_checksum(body, checksum) if checksum else requires_checksum:
                    raise _UnusableSentenceError("wrong or missing checksum")
                fields = body.split(",")
                values = parsers[body[2:5]](fields + [""] * (_MAX_FIELD_COUNT - len(fields)))
                values |= _parse_receive_time(line[: matches[0].start()], line[matches[-1].end() :])
                rows.append(values | {ROW_COLUMN: line_number, "sentence": body[2:5]})
            except _UnusableSentenceError as error:
                dropped[str(error)] += 1
            except ValueError, KeyError, OverflowError, pyais.exceptions.AISBaseException:
                dropped["malformed sentence"] += 1
    return pl.DataFrame(rows, SENTENCE_SCHEMA)


def _has_checksum(body: str, checksum: str) -> bool:
    return reduce(xor, body.encode(), 0) == int(checksum, 16)


def _parse_receive_time(prefix: str, suffix: str) -> Values:
    """Return the time in a tag block, or else the first in the text before and after the sentence."""
    for body, checksum in _TAG_BLOCK.findall(prefix):
        if not _has_checksum(body, checksum):
            raise _UnusableSentenceError("wrong or missing checksum")
        if tag_time := _TAG_TIME.search(body):
            prefix = tag_time[1]
            break
    text = f"{_TAG_BLOCK.sub('', prefix)} {suffix}"
    if unix_time := _UNIX_TIME.search(text):
        return {"receive_time": float(f"{unix_time[1]}.{unix_time[2] or unix_time[3] or 0}")}
    calendar_time = _CALENDAR_TIME.search(text)
    return {"receive_text": calendar_time[0]} if calendar_time else {}


def _parse_number(field: str, scale: float = 1.0) -> float | None:
    if field and not abs(float(field)) < 1e9:
        raise ValueError(field)
    return float(field) * scale if field else None


def _parse_time_of_day(field: str) -> float | None:
    """Return the seconds since midnight of `field`, which is hhmmss.ss."""
    if not field:
        return None
    if not re.fullmatch(r"([01]\d|2[0-3])[0-5]\d([0-5]\d|60)(\.\d*)?", field):
        raise ValueError(field)
    return 3600 * int(field[:2]) + 60 * int(field[2:4]) + float(field[4:])


def _parse_midnight(day: str, month: str, year: str) -> float | None:
    """Return the start of the date in seconds since 1970. A `year` of two digits is from 1980 to 2079."""
    if not day:
        return None
    full_year = 1980 + (int(year) - 80) % 100 if len(year) == 2 else int(year)
    return datetime.datetime(full_year, int(month), int(day), tzinfo=datetime.UTC).timestamp()


def _parse_position(fields: list[str]) -> Values:
    """Parse the four `fields` ddmm.mm, N or S, dddmm.mm, E or W."""
    if not (fields[0] and fields[2]):
        raise _UnusableSentenceError("no position")
    values: Values = {}
    axes = (("lat", fields[0], {"N": 1, "S": -1}[fields[1]], 90), ("lon", fields[2], {"E": 1, "W": -1}[fields[3]], 180))
    for name, field, sign, maximum in axes:
        degrees, minutes = divmod(float(field), 100)
        if not (minutes <= 60 and 0 <= degrees + minutes / 60 <= maximum):
            raise ValueError(field)
        values[name] = sign * (degrees + minutes / 60)
    return values


def _require_fix(is_valid: bool) -> None:
    if not is_valid:
        raise _UnusableSentenceError("no valid fix")


def _parse_rmc(fields: list[str]) -> Values:
    _require_fix(fields[2] == "A" and fields[12] != "N")
    return _parse_position(fields[3:7]) | {
        "time_of_day": _parse_time_of_day(fields[1]),
        "speed": _parse_number(fields[7], _KNOT),
        "heading": _parse_number(fields[8]),
        "midnight": _parse_midnight(fields[9][:2], fields[9][2:4], fields[9][4:]),
    }


def _parse_gga(fields: list[str]) -> Values:
    _require_fix(fields[6] not in ("", "0"))
    return _parse_position(fields[2:6]) | {
        "time_of_day": _parse_time_of_day(fields[1]),
        "alt": _parse_number(fields[9]),
    }


def _parse_gll(fields: list[str]) -> Values:
    _require_fix(fields[6] != "V" and fields[7] != "N")
    return _parse_position(fields[1:5]) | {"time_of_day": _parse_time_of_day(fields[5])}


def _parse_zda(fields: list[str]) -> Values:
    return {"time_of_day": _parse_time_of_day(fields[1]), "midnight": _parse_midnight(*fields[2:5])}


def _parse_true_heading(fields: list[str]) -> Values:
    """Parse HDT or THS, whose mode V means not valid."""
    return {"own_heading": None if fields[2] == "V" else _parse_number(fields[1])}


def _parse_hdg(fields: list[str]) -> Values:
    """Parse a magnetic heading, which gives a true one only with its variation."""
    if not (fields[1] and fields[4]):
        return {}
    corrections = ((_parse_number(fields[index]) or 0) * (-1 if fields[index + 1] == "W" else 1) for index in (2, 4))
    return {"own_heading": math.fsum([_parse_number(fields[1]) or 0, *corrections]) % 360}


def _parse_ttm(fields: list[str]) -> Values:
    """Parse a tracked target. A relative course and speed are not over the ground, so they are not read."""
    unit, is_true_motion = _TARGET_UNITS[fields[10] or "N"], fields[7] == "T"
    return {
        "id": str(int(fields[1])),
        "range": _parse_number(fields[2], unit),
        {"T": "azimuth", "R": "relative_azimuth"}[fields[4] or "T"]: _parse_number(fields[3]),
        "speed": _parse_number(fields[5], unit / 3600) if is_true_motion else None,
        "heading": _parse_number(fields[6]) if is_true_motion else None,
        "status": fields[12] or None,
        "time_of_day": _parse_time_of_day(fields[14]),
    }


def _parse_tll(fields: list[str]) -> Values:
    return (_parse_position(fields[2:6]) if fields[2] else {}) | {
        "id": str(int(fields[1])),
        "time_of_day": _parse_time_of_day(fields[7]),
        "status": fields[8] or None,
    }


def _parse_ais(pyais: ModuleType, fields: list[str]) -> Values:
    """Decode a position report. Each of their types fits in one sentence."""
    if fields[1] != "1":
        raise _UnusableSentenceError("AIS message of another type")
    sentence = pyais.NMEAMessage(f"!{','.join(fields[:6])},{fields[6] or 0}*00".encode())
    if (report := _POSITION_REPORTS.get(sentence.ais_id)) is None:
        is_fixed = sentence.ais_id in (4, 21)
        raise _UnusableSentenceError("base station or aid to navigation" if is_fixed else "AIS message of another type")
    if 6 * len(sentence.payload) - sentence.fill_bits < report.min_bit_count:
        raise ValueError(fields[5])
    message = sentence.decode()
    if abs(message.lat) > 90 or abs(message.lon) > 180:  # 91 and 181 mean "not available"
        raise _UnusableSentenceError("no position")
    return {
        "id": str(message.mmsi),
        "lat": message.lat,
        "lon": message.lon,
        "alt": message.alt if sentence.ais_id == 9 and message.alt != _MISSING_ALTITUDE else None,
        "speed": message.speed * _KNOT if message.speed < report.missing_speed else None,
        "heading": message.course if message.course < 360 else None,
        "second": second if (second := getattr(message, "second", None)) in range(60) else None,
    }


_PARSERS: dict[str, Callable[[list[str]], Values]] = {
    "RMC": _parse_rmc,
    "GGA": _parse_gga,
    "GLL": _parse_gll,
    "ZDA": _parse_zda,
    "HDT": _parse_true_heading,
    "THS": _parse_true_heading,
    "HDG": _parse_hdg,
    "TTM": _parse_ttm,
    "TLL": _parse_tll,
}
