"""Format values in seconds, metres and degrees as cells, in the units and notation of one text table."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from trackassess.core.columns import COLUMNS
from trackassess.core.table import Conventions
from trackassess.io.cells import detect_decimal_marks
from trackassess.io.dates import has_zone_suffix, shift_date, shift_timestamp
from trackassess.io.source_file import SourceFile
from trackassess.io.timestamps import DAY

SAMPLE_ROW_COUNT = 500
VALUE_DECIMALS = 10  # of a metre or a degree; removes the rounding error of the unit and map conversions
EXACT_DECIMALS = 30  # more than a float has, so a value that needs no conversion reads back bit for bit
TIME_DECIMALS = 6  # of a second


class CellFormatter:
    """Formats values in the units and notation of `source_file`."""

    def __init__(self, source_file: SourceFile) -> None:
        self._file, self._raw, self._source = source_file, source_file.raw, source_file.effective_source
        self._timeline = source_file.table.frame.select("time", "row").unique("time", keep="first").sort("time")
        self._is_transformed = (
            "lat" in self._raw.labels
            or self._source.origin is not None
            or source_file.table.conventions != Conventions()
            or source_file.table.platform is not None
        )
        self._time_cells: dict[float, dict[str, str | None]] = {}
        self._min_decimals: dict[str, int] = {}

    def format_values(self, values: Mapping[str, str | float | None]) -> dict[str, str | None]:
        """Return cells by the file's label, for `values` by our column name. None is a missing value."""
        cells: dict[str, str | None] = {}
        for name, value in values.items():
            label = self._raw.labels.get(name, name)
            if value is None or isinstance(value, str):
                cells[label] = value
            elif name == "time":
                if value not in self._time_cells:
                    self._time_cells[value] = self._format_time(value)
                cells |= self._time_cells[value]
            else:
                value = value % 360 if name == "lon" and self._has_unsigned_longitude else value
                scale = self._raw.scales.get(name, 1.0)
                is_converted = scale != 1 or name in ("right", "bottom") or self._is_transformed
                decimals = _get_decimals(VALUE_DECIMALS, scale) if is_converted else EXACT_DECIMALS
                cells[label] = self._format_number(label, value / scale, decimals)
        return cells

    def _parse_number(self, cell: str) -> float:
        """Return the number in `cell`, or NaN if it holds none."""
        digits = "".join(cell.split()).replace("," if self._decimal_mark == "." else ".", "")
        try:
            return float(digits.replace("'", "").replace(",", "."))
        except ValueError:
            return math.nan

    @cached_property
    def _sample(self) -> list[dict[str, str]]:
        rows = self._file.table.frame["row"]
        return [self._file.get_values(row) for row in rows.gather_every(len(rows) // SAMPLE_ROW_COUNT + 1)]

    @cached_property
    def _has_unsigned_longitude(self) -> bool:
        return bool((self._file.table.frame["lon"] > 180).any())

    @cached_property
    def _decimal_mark(self) -> str:
        marks: set[str] = set()
        for name, label in self._raw.labels.items():
            if name in COLUMNS and COLUMNS[name].dtype == "number":
                cells = pl.Series(name, [values.get(label) for values in self._sample], dtype=pl.String)
                marks |= detect_decimal_marks(cells)
        return self._source.decimal or (marks.pop() if len(marks) == 1 else self._raw.default_decimal or ".")

    def _format_number(self, label: str, value: float, max_decimals: int) -> str:
        """Return the shortest text for `value` with at least as many decimals as any cell under `label`."""
        if label not in self._min_decimals:
            cells = (values.get(label, "") for values in self._sample)
            fractions = (cell.partition(self._decimal_mark)[2] for cell in cells if re.fullmatch(r"[-+]?[\d.,]+", cell))
            self._min_decimals[label] = min(map(len, fractions), default=0)
        integer, _, fraction = np.format_float_positional(round(value, max_decimals) + 0.0, trim="-").partition(".")
        fraction = fraction.ljust(self._min_decimals[label], "0")
        return integer + self._decimal_mark + fraction if fraction else integer

    def _format_time(self, time: float) -> dict[str, str | None]:
        """Offset the cells of the row nearest in time, which accounts for any epoch or `time_offset`."""
        labels, source = self._raw.labels, self._source
        label, scale = labels["time"], self._raw.scales.get("time")
        frame_seconds = self._file.table.frame_seconds
        cells: dict[str, str | None] = {}
        if frame_seconds and label != "frame" and "frame" in self._file.table.frame.columns:
            cells["frame"] = self._format_number("frame", time / frame_seconds, TIME_DECIMALS)
        if self._timeline.is_empty():
            return cells | {label: self._format_number(label, (time - source.time_offset) / (scale or 1), 9)}
        times = self._timeline["time"].to_numpy()
        start = max(int(np.searchsorted(times, time)) - 1, 0)
        reference_time, row = self._timeline.row(start + int(np.abs(times[start : start + 2] - time).argmin()))
        reference, seconds = self._file.get_values(row), time - reference_time
        instant = reference_time - source.time_offset if self._file.table.dated else 0.0
        utc = datetime.fromtimestamp(instant, UTC)
        is_wall_clock = scale is None or self._raw.wraps_at_midnight
        if source.time_zone and instant and is_wall_clock and not has_zone_suffix(reference[label]):
            zone = ZoneInfo(source.time_zone)
            first, last = (datetime.fromtimestamp(instant + delta, zone) for delta in (0, seconds))
            seconds = (last - first).total_seconds()  # within one zone, the difference of the wall clocks
        day_first = source.day_first is not False
        if abs(seconds) < 0.5 * 10**-TIME_DECIMALS:
            cells[label], day_count = reference[label], 0
        elif scale is None:
            cells[label], day_count = shift_timestamp(reference[label], seconds, utc.date(), day_first)
        else:
            cells[label], day_count = self._shift_count(reference[label], seconds, scale)
        if "date" in labels:
            date_cell = reference.get(labels["date"], "")
            cells[labels["date"]] = shift_date(date_cell, day_count, utc.date(), day_first)
        return cells

    def _shift_count(self, cell: str, seconds: float, scale: float) -> tuple[str, int]:
        """Add `seconds` to a number in units of `scale` seconds. Also return the midnights passed."""
        label, count = self._raw.labels["time"], self._parse_number(cell)
        if self._source.clock == "hhmmss":
            total = count // 10_000 * 3600 + count // 100 % 100 * 60 + count % 100 + seconds
            day_count, total = divmod(round(total, TIME_DECIMALS), DAY)
            count = total // 3600 * 10_000 + total // 60 % 60 * 100 + total % 60
            integer, mark, fraction = self._format_number(label, count, TIME_DECIMALS).partition(self._decimal_mark)
            return integer.zfill(6) + mark + fraction, int(day_count)
        count, day_count = count + seconds / scale, 0
        if self._raw.wraps_at_midnight:
            day_count, count = divmod(count, DAY / scale)
        return self._format_number(label, count, _get_decimals(TIME_DECIMALS, scale)), int(day_count)


def _get_decimals(decimals: int, scale: float) -> int:
    """Return the decimals in a unit of size `scale` that resolve `decimals` in ours."""
    return max(decimals + math.ceil(math.log10(abs(scale))), 0)
