"""Converted tables: those that a command wrote in seconds, metres and degrees.

A marker column prevents the reading settings of the original file from being applied a second time.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import polars as pl

from trackassess.config import Config, hash_json
from trackassess.config.source import SourceSettings
from trackassess.core.errors import SettingsError
from trackassess.core.table import Table
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import TimeOfDayTable

MARKER_PREFIX = "tat_converted_"  # followed by a hash of the settings in CONVERSION_KEYS
MARKER_VERSION = 1  # the value in the marker column
TIME_OF_DAY_MARKER = "tat_time_of_day"  # the column that marks times as counted from an undated midnight
CONVERSION_KEYS = {"units", "origin", "time_offset"}


class ConvertedTable(Table):
    """A table whose positions are already in the data set's frame, so that no origin applies."""


class ConvertedTimeOfDayTable(ConvertedTable, TimeOfDayTable):
    """A converted table whose times count from an undated midnight."""


def mark_as_converted(frame: pl.DataFrame, source: SourceSettings, original: Table | None = None) -> pl.DataFrame:
    """Add the marker columns that a table needs in order to read back unchanged, if it needs any.

    Args:
        frame: The rows to be written.
        source: The reading settings of the original file.
        original: That file's table. Its frame numbers or its times of day are preserved.
    """
    if isinstance(original, TimeOfDayTable) and not original.dated:
        frame = frame.with_columns(pl.lit(1).alias(TIME_OF_DAY_MARKER))
    elif original and original.frame_seconds:
        frame_numbers = (frame["time"] / original.frame_seconds).round(6)
        is_integral = (frame_numbers == frame_numbers.round()).all()
        frame = frame.with_columns(frame=frame_numbers.cast(pl.Int64) if is_integral else frame_numbers)
    elif not source.model_dump(exclude={"repeats"}, exclude_defaults=True):
        return frame
    return frame.with_columns(pl.lit(MARKER_VERSION).alias(_compute_marker(source)))


def get_converted_labels(data: object) -> list[str]:
    """Return the column names of the opened file or data frame `data` if it has a marker, and else none."""
    names: Iterable[object]
    if not isinstance(data, OpenedFile):
        names = data.collect_schema() if isinstance(data, pl.LazyFrame) else getattr(data, "columns", ())
    else:
        names = re.findall(r"\w+", data.head[:1000].partition(b"\n")[0].decode("latin-1"))
        if data.head.startswith(b"PAR1"):
            with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):  # the reader reports it
                names = pl.scan_parquet(data.content, glob=False).collect_schema()
    labels = [str(name) for name in names]
    return labels if any(label.startswith(MARKER_PREFIX) for label in labels) else []


def get_converted_source(labels: list[str], source: SourceSettings) -> SourceSettings:
    """Return the part of `source` that applies to a converted table with the columns `labels`."""
    where = {key: value for key, value in source.where.items() if key == "dataset" and key in labels}
    return SourceSettings(clock="elapsed", where=where)


def read_converted(
    read: Callable[[SourceSettings], Table], labels: list[str], source: SourceSettings, config: Config
) -> Table:
    """Read a converted table.

    Args:
        read: Reads the table under the settings that it is given.
        labels: The table's column names.
        source: The user's reading settings, of which only a filter by `dataset` applies.
        config: The settings, which may give the duration of a frame.

    Raises:
        SettingsError: If `source` has conversions other than those that produced the table.
    """
    converted_source = get_converted_source(labels, source)
    table = read(converted_source)
    marker = next(label for label in labels if label.startswith(MARKER_PREFIX))
    if _compute_marker(source) not in (marker, _compute_marker(SourceSettings())):
        raise SettingsError(
            f"{table.name}: is converted already, but the settings give it other units, another origin or "
            f"another time_offset than it was made under. Remove those; or, to apply them to the numbers "
            f"that it now has, remove its column {marker}."
        )
    if "frame" in labels and table.frame.height:
        frame_source = SourceSettings(columns={"time": "frame"}, step_seconds=1, where=converted_source.where)
        frame_numbers = read(frame_source).frame["time"]
        frame_seconds = config.get_frame_seconds(source) or _infer_frame_seconds(frame_numbers, table.frame["time"])
        frame = table.frame.with_columns(time=frame_numbers.to_numpy() * frame_seconds, frame=frame_numbers)
        table = replace(table, frame=frame, frame_seconds=frame_seconds)
    note = "It is converted already, so the settings that say how to read a file do not apply."
    table_type = ConvertedTimeOfDayTable if TIME_OF_DAY_MARKER in labels else ConvertedTable
    return table_type(**vars(replace(table, notes=(*table.notes, note), unused_settings=())))


def _infer_frame_seconds(frame_numbers: pl.Series, times: pl.Series) -> float:
    """Return the duration of a frame from the row with the largest frame number, whose ratio is the most precise."""
    index = frame_numbers.abs().arg_max() or 0
    frame_number, time = frame_numbers[index], times[index]
    return 1 / float(f"{frame_number / time:.12g}") if frame_number * time > 0 else 1.0


def _compute_marker(source: SourceSettings) -> str:
    return MARKER_PREFIX + hash_json(source.model_dump(mode="json", include=CONVERSION_KEYS, exclude_defaults=True))[:8]
