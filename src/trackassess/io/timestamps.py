"""Convert the column `time` to seconds: from date-times, other units, frame numbers or times of day.

A numeric column that looks like day numbers, like hhmmss or like a time of day is rejected until the settings
say what it is, because reading it as seconds would give wrong results without an error.
"""

import math
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.columns import TIME_UNITS
from trackassess.core.errors import InputError
from trackassess.io.dates import (
    DAY_US,
    EPOCH,
    SECOND_US,
    TIME_OF_DAY_PATTERN,
    convert_to_utc,
    get_label_offset,
    parse_timestamps,
)
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, RawTable
from trackassess.io.receiver_logs import get_object_keys
from trackassess.numerics.jit import Floats

DAY = 86400.0
HOUR = 3600.0
UNIX_TIME_RANGE = (9e8, 2.6e9)  # 1998 to 2052, in seconds since 1970
MAX_DISORDER_SECONDS = 600.0  # by which a row of a log may be out of order
MIN_REPORT_PERIOD = 1e-3  # seconds; a shorter period suggests day numbers, in which this is 86 s
MIN_FRAME_PERIOD = 1 / 130  # seconds; as a day number this is 11 minutes
SAMPLE_ROW_COUNT = 20_000  # rows that are inspected for day numbers and hhmmss
_TWO_FIELD_PATTERN = r"^([0-9]+):([0-5][0-9](?:[.,][0-9]+)?)$"  # hh:mm or mm:ss
_SERIAL_EPOCHS = {"excel": 25569, "datenum": 719529}  # the day number of 1 January 1970
_SERIAL_DAY_RANGE = (10957, 29584)  # 2000 to 2050, in days since 1970


class Clock(NamedTuple):
    """The meaning of a converted `time` column.

    Attributes:
        is_dated: Whether times are seconds since 1970, UTC.
        frame_seconds: The duration of a frame, if the file counts frames.
    """

    is_dated: bool = False
    frame_seconds: float | None = None


def is_calendar(cells: pl.Series) -> bool:
    """Whether `cells` holds dates or times of day, as opposed to numbers. For text, the first cell decides."""
    if cells.dtype != pl.String or cells.is_empty():
        return cells.dtype.is_temporal()
    return bool(cells.head(1).str.contains(r"\d:\d|\d[-/]\w+[-/]\d|\.\d\d?\.\d|\d[Tt_]\d|\w+ \w+,? \d{4}")[0])


def parse_calendar_times(raw: RawTable, source: SourceSettings) -> Clock:
    """Convert the temporal or text column `time` of `raw` to seconds in place, under the settings `source`."""
    cells = raw.frame["time"]
    raw.time_of_day &= cells.dtype in (pl.String, pl.Time)
    if cells.dtype == pl.Duration:
        _set_microseconds(raw, cells.dt.total_microseconds())
        return Clock()
    if cells.dtype in (pl.Datetime, pl.Date):
        microseconds = convert_to_utc(raw, cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells, source)
    else:
        cells = (cells.dt.to_string("%T%.f") if cells.dtype == pl.Time else cells).str.strip_chars()
        if (seconds := _parse_minutes_and_seconds(raw, cells, source)) is not None:
            raw.set_column("time", seconds)
            raw.time_of_day = False
            _unwrap_hours(raw)
            return Clock()
        raw.time_of_day = all(part.str.contains(TIME_OF_DAY_PATTERN).all() for part in (cells.head(1), cells))
        if raw.time_of_day and "date" in raw.frame.columns:
            dates = raw.frame["date"].cast(pl.String).str.strip_chars().str.replace(r"[ T]00:00[:0.]*$", "")
            raw.reject_rows(dates.is_null(), "date", "so the time has no day.")
            cells, raw.time_of_day = dates + " " + cells, False
            raw.set_column("time", cells)
        if not raw.time_of_day:
            raw.used_settings.add("day_first")
        microseconds = parse_timestamps(raw, cells, source) if cells.len() else pl.Series([], dtype=pl.Int64)
    _set_microseconds(raw, microseconds)
    return _unwrap_times_of_day(raw, source) if raw.time_of_day else Clock(is_dated=True)


def parse_numeric_times(raw: RawTable, alias: str, unit: str | None, source: SourceSettings, config: Config) -> Clock:
    """Convert the Float64 column `time` to seconds in place.

    Args:
        raw: The table.
        alias: The normalized name of the column in the file.
        unit: Its key in `TIME_UNITS`, or None to infer the unit from the values.
        source: The file's reading settings.
        config: The settings, which give the duration of a frame.

    Raises:
        InputError: If the numbers may not be seconds, and `source` does not say what they are.
    """
    raw.used_settings.add("units.time")
    if unit and math.isnan(TIME_UNITS[unit]):
        raw.used_settings.add("step_seconds")
        return _convert_frame_numbers(raw, config.get_frame_seconds(source))
    if raw.frame.is_empty():
        return Clock()
    if source.clock != "mm:ss":
        raw.used_settings.add("clock")
    if raw.time_label.notation == "hhmmss" and not source.clock:
        source = source.model_copy(update={"clock": "hhmmss"})
    unit = None if unit in ("utc", "gmt") else unit
    if source.clock == "hhmmss":
        _convert_hhmmss(raw)
        unit = None
    minimum, maximum = _get_time_range(raw)
    if unit is None and source.clock is None and not raw.time_of_day:
        _reject_hhmmss(raw, minimum, maximum)
        unit = _detect_serial_days(raw, alias, minimum, maximum)
    if unit is None and source.clock is None and minimum > UNIX_TIME_RANGE[1]:
        # As in 20240131130500 and 202401311305.
        if (minimum > 1.9e13 and maximum < 2.1e13) or (minimum > 1.97e11 and maximum < 2.1e11):
            raw.set_column("time", raw.frame["time"].cast(pl.String).str.strip_suffix(".0"))
            return parse_calendar_times(raw, source)
        unit = _detect_unix_unit(raw, minimum, maximum)
    scale = raw.scales["time"] = TIME_UNITS[unit or "s"]
    is_serial = unit in _SERIAL_EPOCHS
    if unit and scale != 1:
        counts = raw.frame["time"].to_numpy() - _SERIAL_EPOCHS.get(unit, 0)
        seconds = counts * scale if scale > 1 else counts / round(1 / scale)
        raw.set_column("time", seconds.round(3) if is_serial else seconds)
        if is_serial:  # a day number is a wall-clock time
            instants = (raw.frame["time"] * SECOND_US).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
            raw.reject_rows(instants.is_null(), "time", f"which is too large for a day number ({unit}).")
            _set_microseconds(raw, convert_to_utc(raw, instants, source))
        minimum, maximum = _get_time_range(raw)
    is_time_of_day = source.clock in ("time-of-day", "hhmmss") or source.date or (raw.time_of_day and not source.clock)
    if "date" in raw.frame.columns and minimum >= 0 and maximum <= DAY + 1 and not is_serial:
        if is_time_of_day and raw.frame["date"].count():
            return _combine_with_dates(raw, source)
        if source.clock is None and raw.frame["date"].n_unique() > 1:
            raise InputError(
                f"{raw.name}: has several dates, and times that may start again on each. If they are seconds "
                f'since midnight, set clock = "time-of-day" {SOURCE_SECTIONS}; if not, clock = "elapsed".'
            )
    if is_time_of_day:
        return _unwrap_times_of_day(raw, source)
    raw.time_of_day = False
    if raw.time_label.utc_offset and not is_serial:
        raise InputError(
            f"{raw.name}: its header states the time zone '{raw.time_label.zone}', but its times are plain numbers. "
            f'If they count from midnight, set clock = "time-of-day" {SOURCE_SECTIONS}; if not, rename the column.'
        )
    if source.clock is None and 0 <= minimum < HOUR and DAY - HOUR < maximum <= DAY + 1:
        _reject_midnight_wrap(raw)
    return Clock(is_dated=is_serial or _is_unix_range(minimum + source.time_offset, maximum + source.time_offset))


def _parse_minutes_and_seconds(raw: RawTable, cells: pl.Series, source: SourceSettings) -> pl.Series | None:
    """Return the seconds in `cells` such as 01:05, or None if they have another notation or are hours and minutes."""
    if cells.is_empty() or not all(part.str.contains(_TWO_FIELD_PATTERN).all() for part in (cells.head(1), cells)):
        return None
    minutes = cells.str.extract(_TWO_FIELD_PATTERN, 1).cast(pl.Float64)
    seconds = cells.str.extract(_TWO_FIELD_PATTERN, 2).str.replace(",", ".", literal=True)
    is_stated = source.clock == "mm:ss" or raw.time_label.notation == "mm:ss"
    if is_stated or (minutes > 24).any() or seconds.str.contains(".", literal=True).any():
        raw.used_settings |= {"clock"} if source.clock in ("mm:ss", "elapsed") else set()
        raw.notes.append("Times are read as minutes and seconds.")
        return minutes * 60 + seconds.cast(pl.Float64)
    label = raw.time_label
    has_day = source.date or "date" in raw.frame.columns
    if not (has_day or source.clock == "time-of-day" or raw.time_of_day or label.zone or label.notation):
        cause = f'which may be hh:mm or mm:ss. Set clock = "time-of-day" or "mm:ss" {SOURCE_SECTIONS}.'
        raw.reject_rows(cells.is_not_null(), "time", cause)
    return None


def _unwrap_hours(raw: RawTable) -> None:
    """Add an hour wherever minutes and seconds restart: a spreadsheet's format mm:ss.0 omits the hours."""
    keys, delta = get_object_keys(raw.frame), pl.col("time").diff()
    restarts = raw.frame.select((delta.over(keys) if keys else delta) < MAX_DISORDER_SECONDS - HOUR).to_series()
    if not restarts.any() or _get_time_range(raw)[1] >= HOUR:
        return
    unwrapped = raw.frame.select(pl.col("time") + HOUR * (delta < -HOUR / 2).fill_null(False).cum_sum()).to_series()
    if not unwrapped.diff().is_between(0, HOUR / 2).all():
        cause = "just after 59 minutes: the hours are missing. Save the file again with times as hh:mm:ss."
        raw.reject_rows(restarts, "time", cause)
    raw.set_column("time", unwrapped)
    raw.notes.append("The times have no hours, and pass 59:59; later times count on from 3600 s.")


def _set_microseconds(raw: RawTable, microseconds: pl.Series) -> None:
    raw.set_column("time", microseconds.to_numpy() / SECOND_US)


def _get_time_range(raw: RawTable) -> tuple[float, float]:
    return cast(float, raw.frame["time"].min()), cast(float, raw.frame["time"].max())


def _is_unix_range(minimum: float, maximum: float) -> bool:
    return UNIX_TIME_RANGE[0] < minimum and maximum < UNIX_TIME_RANGE[1]


def _convert_frame_numbers(raw: RawTable, frame_seconds: float | None) -> Clock:
    advice = "" if frame_seconds else " That is a guess, on which rates per hour depend: set sensor.step_seconds."
    scale = raw.scales["time"] = frame_seconds or 1.0
    raw.notes.append(f"Time counts frames of {scale:.6g} s.{advice}")
    raw.set_column("time", raw.frame["time"].to_numpy() * scale)
    return Clock(frame_seconds=scale)


def _detect_unix_unit(raw: RawTable, minimum: float, maximum: float) -> str | None:
    """Return the fraction of a second in which the times from `minimum` to `maximum` are in `UNIX_TIME_RANGE`."""
    for unit in ("ms", "us", "ns"):
        if _is_unix_range(minimum * TIME_UNITS[unit], maximum * TIME_UNITS[unit]):
            raw.notes.append(f"Times are read as {unit} since 1970.")
            return unit
    return None


def _detect_serial_days(raw: RawTable, alias: str, minimum: float, maximum: float) -> str | None:
    """Return the unit of Excel's or MATLAB's day numbers if `alias` names a date. Reject other likely ones."""
    first, last = _SERIAL_DAY_RANGE
    units = (unit for unit, epoch in _SERIAL_EPOCHS.items() if first < minimum - epoch and maximum - epoch < last)
    unit = next(units, None)
    if unit is None:
        return None
    keys, delta = get_object_keys(raw.frame), pl.col("time").diff()
    deltas = raw.frame.head(SAMPLE_ROW_COUNT).sort("time").select(delta.over(keys) if keys else delta).to_series()
    period = cast(float | None, deltas.filter(deltas > 0).median()) or math.inf
    # Excel's day numbers overlap the seconds of a day, so a camera's frame period must not suggest them.
    max_period = MIN_FRAME_PERIOD if unit == "excel" else 0.1
    is_whole_minutes = period < max_period and abs(math.remainder(period * DAY, 60)) < 0.01
    is_likely = is_whole_minutes or (period < MIN_REPORT_PERIOD and bool(keys or "lat" in raw.frame.columns))
    if "date" in alias or (is_likely and unit == "datenum" and raw.format == "mat"):
        raw.notes.append(f"Times are read as day numbers ({unit}).")
        return unit
    if is_likely:
        raise InputError(
            f"{raw.name}: times such as {minimum:.15g} rise by {period:.2g}, like day numbers. If they are, "
            f'set units = {{ time = "{unit}" }} {SOURCE_SECTIONS}; if they are seconds, clock = "elapsed".'
        )
    return None


def _reject_hhmmss(raw: RawTable, minimum: float, maximum: float) -> None:
    """GPS receivers write 13:05:07 as 130507. Such times end in all of 00 to 59, and never in 60 to 99."""
    if not 10_000 <= minimum < maximum < 240_000:
        return
    integers = raw.frame["time"].head(SAMPLE_ROW_COUNT).to_numpy().astype(np.int64)
    minutes, seconds = np.unique(integers // 100), np.unique(integers % 100)
    spans_a_minute = len(seconds) >= 6 and seconds[0] < 10 and 50 <= seconds[-1] < 60
    if spans_a_minute and (np.diff(minutes) == 1).any() and (minutes % 100 < 60).all():
        raise InputError(
            f"{raw.name}: times such as {minimum:.15g} never end in 60 to 99, like concatenated hours, minutes and "
            f'seconds. If they are, set clock = "hhmmss" {SOURCE_SECTIONS}; if they are seconds, clock = "elapsed".'
        )


def _convert_hhmmss(raw: RawTable) -> None:
    time = raw.frame["time"]
    hours, minutes, seconds = time // 10_000, time // 100 % 100, time % 100
    raw.reject_rows((time < 0) | (hours > 24) | (minutes > 59) | (seconds >= 61), "time", "which is not valid hhmmss.")
    raw.set_column("time", (hours * 3600 + minutes * 60 + seconds).round(6))


def _combine_with_dates(raw: RawTable, source: SourceSettings) -> Clock:
    """Convert seconds since midnight, on the days in the column `date`."""
    raw.wraps_at_midnight = True
    nanoseconds = (raw.frame["time"].clip(0, DAY - 1e-6) * SECOND_US).round().cast(pl.Int64) * 1000
    raw.set_column("time", nanoseconds.cast(pl.Time))
    return parse_calendar_times(raw, source)


def _unwrap_times_of_day(raw: RawTable, source: SourceSettings) -> Clock:
    """Add a day after each midnight, and count from `source.date` if it is set."""
    raw.used_settings |= {"date"} if source.clock == "mm:ss" else {"date", "clock"}
    if not source.date and (offset := get_label_offset(raw)):
        raw.set_column("time", (raw.frame["time"] - offset) % DAY)
    time = raw.frame["time"].to_numpy()
    raw.wraps_at_midnight = source.clock != "elapsed" and not (time > DAY + 1).any()
    unwrapped = time if source.clock == "elapsed" else _unwrap_midnights(raw.frame)
    if (unwrapped != time).any():
        raw.notes.append("The time of day passes midnight; later times count on from 86400 s.")
    raw.set_column("time", unwrapped)
    raw.time_of_day = source.date is None
    if source.date:
        local = np.rint(unwrapped * SECOND_US).astype(np.int64) + (source.date - EPOCH).days * DAY_US
        _set_microseconds(raw, convert_to_utc(raw, pl.Series(local).cast(pl.Datetime("us")), source))
    return Clock(is_dated=not raw.time_of_day)


def _unwrap_midnights(frame: pl.DataFrame) -> Floats:
    """Return the column `time` of `frame`, with a day added for each midnight since the recording began."""
    time: Floats = frame["time"].to_numpy()
    if len(time) < 2 or np.ptp(time) < DAY / 2:
        return time
    delta = pl.col("time").diff().fill_null(0)
    midnights = ((delta < -DAY / 2).cast(pl.Int32) - (delta > DAY - MAX_DISORDER_SECONDS).cast(pl.Int32)).cum_sum()
    unwrapped = pl.col("time") + DAY * (midnights - midnights.min())
    if (object_index := _index_contiguous_objects(frame)) is not None:
        # Time may fall from one object's last row to the next object's first without passing midnight.
        rows = pl.DataFrame({"time": _unwrap_at_longest_gap(time), "object": object_index})
        return rows.select(unwrapped.over("object")).to_series().to_numpy()
    in_file_order = frame.select(unwrapped).to_series().to_numpy()
    return in_file_order if np.diff(in_file_order).min() >= -MAX_DISORDER_SECONDS else _unwrap_at_longest_gap(time)


def _index_contiguous_objects(frame: pl.DataFrame) -> pl.Series | None:
    """Return each row's object index, if `frame` has several objects and the rows of each are contiguous."""
    if not (keys := get_object_keys(frame)):
        return None
    objects = frame.select(keys).to_struct()
    run_index, object_count = objects.rle_id(), objects.n_unique()
    return run_index if 1 < object_count < frame.height and run_index[-1] + 1 == object_count else None


def _unwrap_at_longest_gap(time: Floats) -> Floats:
    """Unwrap one midnight for rows in any order, assuming that the recording begins after the day's longest gap."""
    sorted_time = np.sort(time)
    gaps = np.diff(sorted_time)
    if gaps.max() < HOUR or sorted_time[0] + DAY - sorted_time[-1] >= HOUR:
        return time
    return np.where(time <= sorted_time[gaps.argmax()], time + DAY, time)


def _reject_midnight_wrap(raw: RawTable) -> None:
    """Reject a fall of nearly a day within one track, unless the rows are shuffled throughout the day."""
    keys, previous = get_object_keys(raw.frame), pl.col("time").shift()
    pairs = raw.frame.select(ROW_COLUMN, "time", previous=previous.over(keys) if keys else previous).drop_nulls()
    decrease = pairs["previous"] - pairs["time"]
    wraps = pairs.filter(decrease > DAY - HOUR)
    is_shuffled = int((decrease > 0).sum()) - wraps.height > 0.1 * pairs.height
    if wraps.height and (not is_shuffled or np.diff(np.sort(raw.frame["time"].to_numpy())).max() > DAY / 2):
        row, time, previous_time = wraps.row(0)
        raise InputError(
            f"{raw.name}, row {row}: time falls from {previous_time:g} to {time:g} in one track, like a time of day "
            f'at midnight. If it is one, set clock = "time-of-day" {SOURCE_SECTIONS}; if not, clock = "elapsed".'
        )
