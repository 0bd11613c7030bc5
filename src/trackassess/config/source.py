"""The settings for reading one file."""

import datetime
import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple
lazy from zoneinfo import ZoneInfo

from pydantic import Discriminator, Field, Tag, field_validator

from trackassess.config.base import Positive, SettingsSection, check_known_keys, get_value_form
from trackassess.config.position import Position
from trackassess.core.columns import COLUMNS, normalize_unit
from trackassess.core.table import Coordinates
from trackassess.core.text import suggest_nearest

type FilterValue = str | list[str] | dict[Literal["not"], list[str]]
"""One entry of the setting `where`: a value, a list of values, or the values to exclude."""


class RowFilter(NamedTuple):
    """A condition on one column: its cell is one of `values`, or none of them if `is_exclusion`."""

    values: tuple[str, ...]
    is_exclusion: bool = False

    def accepts(self, cell: str | None) -> bool:
        """Whether `cell` passes. Numbers and flags match in any notation, and an empty cell is a false flag."""
        is_match = cell in self.values or any(_is_equivalent(cell or "", value) for value in self.values)
        return is_match != self.is_exclusion


_FLAG_SPELLINGS = {"true": ("true", "t", "yes", "y", "1", "1.0"), "false": ("false", "f", "no", "n", "0", "0.0", "")}


def _is_equivalent(cell: str, value: str) -> bool:
    if spellings := _FLAG_SPELLINGS.get(value.lower()):
        return cell.lower() in spellings
    if spellings := _FLAG_SPELLINGS.get(cell.lower()):
        return value in spellings
    return re.sub(r"(?<=\d)\.0+$", "", cell) == re.sub(r"(?<=\d)\.0+$", "", value)


def _convert_filter_value(label: object, value: object) -> FilterValue:
    is_exclusion = isinstance(value, Mapping) and list(value) == ["not"]
    operand = value["not"] if is_exclusion and isinstance(value, Mapping) else value
    items = operand if isinstance(operand, list | tuple) else [operand]
    if not items or not all(isinstance(item, str | int | float) for item in items):
        raise ValueError(f"{label} must be a value, a non-empty list, or {{ not = [...] }}, not {value!r}.")
    texts = [str(item) for item in items]
    return {"not": texts} if is_exclusion else texts if items is operand else texts[0]


def is_time_zone(name: str) -> bool:
    """Whether `name` is a key of the IANA time zone database."""
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return False
    return True


class SourceSettings(SettingsSection):
    """The section `[truth]`, `[tracks]` or `[detections]`, or that of one tracker.

    Attributes:
        format: The name of the format, where detection would fail.
        sheet: The sheet of a workbook, the variable of a MATLAB file, or the key of a JSON file.
        encoding: The text encoding.
        decimal: The decimal mark.
        edition: The edition of an ASTERIX category.
        columns: The file's label, or its column number from 1, by the name of the table's column.
        units: The file's unit, by column name or by unit group.
        coordinates: The coordinate system to read, where the file has several.
        origin: The origin of the file's x and y, or of its range and azimuth.
        frame: Whether x, y and z are the map plane and height, or the tangent plane at the origin.
        north: Where north is taken for the headings and velocities of rows that have no lat and lon.
        bearings: Whether azimuths count from north, or from the heading of the sensor's platform.
        time_offset: Seconds to add to every time.
        step_seconds: The duration of a frame, where the file counts frames.
        clock: The meaning of a numeric time, or of one such as 01:05.
        date: The day on which times of day begin.
        time_zone: The IANA zone of date-times that state none. The default is UTC.
        day_first: Whether the day precedes the month in a numeric date.
        where: The values that a row must have, or must not have, to be kept, by the file's label.
        one_object: Whether the file has no ids because it follows one object.
        reuse_seconds: The interval without a row after which an id begins a new track.
        repeats: The row to keep where rows differ at one id and time.
    """

    format: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    edition: str | None = None

    columns: dict[str, str] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)
    coordinates: Coordinates | None = None
    origin: Position | None = None
    frame: Literal["map", "enu"] | None = None
    north: Literal["origin", "target"] | None = None
    bearings: Literal["true", "relative"] | None = None

    time_offset: float = 0.0
    step_seconds: Positive | None = None
    clock: Literal["elapsed", "time-of-day", "hhmmss", "mm:ss"] | None = None
    date: datetime.date | None = None
    time_zone: str | None = None
    day_first: bool | None = None

    where: dict[str, FilterValue] = Field(default_factory=dict)
    one_object: bool = False
    reuse_seconds: Positive | None = None
    repeats: Literal["refuse", "first", "last"] = "refuse"

    @field_validator("where", mode="before")
    @classmethod
    def _convert_filter_values(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        return {label: _convert_filter_value(label, value) for label, value in values.items()}

    @field_validator("columns", mode="before")
    @classmethod
    def _convert_integers_to_text(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        return {key: str(value) if isinstance(value, int) else value for key, value in values.items()}

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        check_known_keys(columns, COLUMNS)
        return columns

    @field_validator("units")
    @classmethod
    def _validate_units(cls, units: dict[str, str]) -> dict[str, str]:
        tables = {key: spec.units for spec in COLUMNS.values() for key in (spec.name, spec.unit_group) if key}
        check_known_keys(units, [key for key, table in tables.items() if table])
        for key, unit in units.items():
            if normalize_unit(unit) not in tables[key]:
                raise ValueError(f"'{unit}' is not a unit of {key}. {suggest_nearest(unit, tables[key])}")
        return units

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is not a text encoding. Give one such as cp1252.") from None
        return encoding

    @field_validator("time_zone")
    @classmethod
    def _validate_time_zone(cls, zone: str | None) -> str | None:
        if zone and not is_time_zone(zone):
            raise ValueError(f"'{zone}' is not a time zone. Give one such as Europe/Oslo.")
        return zone

    @property
    def filters(self) -> dict[str, RowFilter]:
        """The conditions of `where`, by its keys."""
        return {
            label: RowFilter(tuple(value["not"]), is_exclusion=True)
            if isinstance(value, dict)
            else RowFilter((value,) if isinstance(value, str) else tuple(value))
            for label, value in self.where.items()
        }

    def get_unit(self, column: str) -> str | None:
        """Return the normalized unit that is stated for `column`, or else for its unit group."""
        unit = self.units.get(column) or self.units.get(COLUMNS[column].unit_group or column)
        return unit and normalize_unit(unit)


class FileSettings(SourceSettings):
    """One file of a study, with reading settings of its own."""

    path: str


FileEntry = Annotated[
    Annotated[str, Tag("<plain>")] | Annotated[FileSettings, Tag("<table>")], Discriminator(get_value_form)
]


def get_file_settings(entry: str | FileSettings) -> FileSettings:
    """Return `entry` as a table of settings, even if it is only a path."""
    return FileSettings(path=entry) if isinstance(entry, str) else entry
