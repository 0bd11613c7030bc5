"""Give each sentence of an NMEA 0183 log a time. AIS and heading sentences have none, and most others no date."""

import numpy as np
import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.io.raw import ROW_COLUMN, RawTable
from trackassess.io.timestamps import DAY, parse_calendar_times

_TARGET_SENTENCES = ("TTM", "TLL")
_MAX_SECOND_STEP = 10.0  # seconds between the stamps of consecutive AIS reports, beyond which one is an outlier
_MAX_OUTLIER_RUN = 5


def assign_times(raw: RawTable, source: SourceSettings) -> None:
    """Add the column `time`: a sentence's own UTC, or else its receive time, or else the log's latest time.

    Args:
        raw: The sentences in the order of the log. If none has a date, its `time_of_day` is set, and times count
            from the first midnight.
        source: The settings for receive times that are written as date-times.

    Raises:
        InputError: No sentence has a time.
    """
    _parse_receive_texts(raw, source)
    if not (raw.frame["receive_time"].count() or raw.frame["time_of_day"].count()):
        raise InputError(
            f"{raw.name}: has no times. Record it with a receive time on each line, with tag blocks, "
            "or together with the RMC, GGA or ZDA sentences of a GPS receiver."
        )
    times_of_day = raw.frame["time_of_day"]
    if times_of_day.count():
        unwrapped = np.unwrap(times_of_day.forward_fill().backward_fill().to_numpy(), period=DAY)
        dated_time = pl.coalesce("receive_time", pl.col("midnight") + pl.col("time_of_day"))
        day_offset = ((dated_time - pl.Series(unwrapped)) / DAY).round() * DAY
        stated_time = day_offset.forward_fill().backward_fill().fill_null(0) + pl.Series(unwrapped)
    else:
        stated_time = pl.lit(None, pl.Float64)
    time = pl.coalesce(pl.when(pl.col("time_of_day").is_not_null()).then(stated_time), "receive_time")
    frame = raw.frame.with_columns(time=time)
    raw.time_of_day |= not (frame["receive_time"].count() or frame["midnight"].count())
    # A target's time can be a whole scan old, so it sets the clock only where nothing else does.
    is_clock = frame["time"].is_not_null() & ~frame["sentence"].is_in(_TARGET_SENTENCES)
    clock_indexes = (is_clock if is_clock.any() else frame["time"].is_not_null()).arg_true()
    clock = frame["time"].clear(frame.height).scatter(clock_indexes, frame["time"].gather(clock_indexes))
    _extend_clock_backward(clock, frame["second"], clock_indexes[0])
    # Sentences before the first time are as recent as any, if there are no more than between two later times.
    max_interval = int(np.diff(clock_indexes.to_numpy()).max(initial=0))
    raw.frame = frame.with_columns(
        pl.col("time").fill_null(clock.forward_fill().fill_null(strategy="backward", limit=max_interval)),
        is_time_inferred=pl.col("time").is_null(),
    )


def _extend_clock_backward(clock: pl.Series, seconds: pl.Series, first_index: int) -> None:
    """Fill `clock` before `first_index` from the AIS stamps `seconds` (0 to 59), as far as they are continuous."""
    time, outlier_count, times = clock[first_index], 0, {}
    for index in seconds.head(first_index).is_not_null().arg_true().reverse():
        step = (seconds[index] - time + 30) % 60 - 30
        if abs(step) <= _MAX_SECOND_STEP:
            time = times[index] = time + step
            outlier_count = 0
        elif (outlier_count := outlier_count + 1) > _MAX_OUTLIER_RUN:
            break
    if times:
        clock.scatter(list(reversed(times)), list(reversed(times.values())))


def _parse_receive_texts(raw: RawTable, source: SourceSettings) -> None:
    """Fill `receive_time` from `receive_text`. One that has no date is the sentence's time of day, if it lacks one."""
    indexes = raw.frame["receive_text"].is_not_null().arg_true()
    if indexes.is_empty():
        return
    texts = RawTable(raw.frame[indexes].select(ROW_COLUMN, time="receive_text"), raw.name, raw.format)
    is_dated = parse_calendar_times(texts, source).is_dated
    raw.notes += texts.notes
    raw.used_settings |= texts.used_settings
    times = raw.frame["receive_time"].clear(raw.frame.height).scatter(indexes, texts.frame["time"])
    column = "receive_time" if is_dated else "time_of_day"
    raw.set_column(column, raw.frame[column].fill_null(times if is_dated else times % DAY))
