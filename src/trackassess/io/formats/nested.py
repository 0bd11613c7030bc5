"""JSON and JSON Lines, and the flattening of nested records or columns to one table, which MAT-files share."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.text import suggest_nearest
from trackassess.io.column_matching import match_columns, normalize_label
from trackassess.io.formats.autoferry import (
    convert_to_east_north_up,
    is_autoferry_scan,
    is_autoferry_truth,
    tabulate_scans,
)
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, RawTable, ReadOptions, add_row_numbers

type Record = dict[str, Any]  # a parsed JSON object or MATLAB struct

_VECTOR_ELEMENTS = {
    "position": ("x", "y", "z"),
    "pos": ("x", "y", "z"),
    "velocity": ("vx", "vy", "vz"),
    "vel": ("vx", "vy", "vz"),
}
_MAX_VECTOR_LENGTH = 12
_NON_WHITESPACE = re.compile(r"[^ \t\n\r]")


def read_json(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the table in `file`, which holds one JSON value or a sequence of them, that fits `options`."""
    text = file.read_text(options.source.encoding)
    if not text.strip() and not (options.role == "tracks" and file.suffix in (".jsonl", ".ndjson")):
        raise InputError(f"{file.name}: is empty. A table with no rows is written [].")
    if (frame := _read_flat_lines(text)) is not None:
        return RawTable(frame, file.name, options.format)
    values, line_numbers = _parse_json_values(text, file.name)
    raw = select_table(values[0] if len(values) == 1 else values, file.name, options)
    if len(values) == raw.frame.height:
        raw.set_column(ROW_COLUMN, pl.Series(line_numbers, dtype=pl.UInt32))
    return raw


def select_table(document: object, name: str, options: ReadOptions) -> RawTable:
    """Flatten `document`, of the file `name`, or else its one top-level member that has the columns `options` needs."""
    source, members = options.source, document if isinstance(document, dict) else {}
    if source.sheet and source.sheet not in members:
        raise InputError(f"{name}: has no part named '{source.sheet}'. {suggest_nearest(source.sheet, members)}")
    candidates: dict[str, object] = {
        key: member for key, member in members.items() if isinstance(member, list | dict | pl.DataFrame)
    }
    if source.sheet:
        candidates = {source.sheet: members[source.sheet]}
    elif not candidates or any(_is_time_key(key, source) for key in members):
        candidates = {"": document}
    tables = {key: _flatten_to_table(member, name, options) for key, member in candidates.items()}
    keys = [key for key, table in tables.items() if not match_columns(table.frame.columns, options.role, source).fault]
    if len(keys) > 1:
        keys = [key for key in keys if options.role.removesuffix("s") in key.lower()] or keys
    if len(keys) > 1:
        raise InputError(f'{name}: {keys} all hold tables. Set sheet = "{keys[0]}" {SOURCE_SECTIONS}.')
    if len(tables) == 1:
        return tables.popitem()[1]
    if not keys:  # the members may form a table together; if not, the error lists all their keys
        return _flatten_to_table(document, name, options)
    tables[keys[0]].notes.append(f"Read its part '{keys[0]}'.")
    return tables[keys[0]]


def _read_flat_lines(text: str) -> pl.DataFrame | None:
    """Parse `text` with polars if it has one flat record on each line."""
    first_line = text[: text.find("\n") + 1]
    is_flat = first_line.startswith("{") and first_line.count("{") == 1 and "[" not in first_line
    if not is_flat or "\n\n" in text or "\n\r" in text:
        return None
    try:
        frame = pl.read_ndjson(text.encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return None
    return None if any(dtype.is_nested() for dtype in frame.dtypes) else frame


def _parse_json_values(text: str, name: str) -> tuple[list[object], list[int]]:
    """Return the consecutive JSON values in `text`, and the number of the line on which each starts."""
    decoder, values, line_numbers = json.JSONDecoder(), [], []
    offset, line_number = 0, 1
    while start := _NON_WHITESPACE.search(text, offset):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, row {error.lineno}: is not valid JSON: {error.msg}.") from None
        except RecursionError, ValueError:
            raise InputError(f"{name}, row {line_number}: is nested too deeply or has too long a number.") from None
        values.append(value)
        line_numbers.append(line_number + text.count("\n", offset, start.start()))
        line_number, offset = line_number + text.count("\n", offset, end), end
    return values, line_numbers


def _is_time_key(key: str, source: SourceSettings) -> bool:
    is_numbered = source.columns.get("time", "").isdecimal()
    return not is_numbered and "time" in match_columns([key], "truth", source).columns


def _flatten_to_table(value: object, name: str, options: ReadOptions) -> RawTable:
    if isinstance(value, pl.DataFrame):
        return RawTable(add_row_numbers(value), name, options.format)
    try:
        records = list(_iter_records(value, {}, cache(partial(_is_time_key, source=options.source))))
    except RecursionError:
        raise InputError(f"{name}: is nested too deeply.") from None
    raw = RawTable(pl.DataFrame(), name, options.format)
    if records and is_autoferry_scan(records[0]):
        tabulate_scans(records, raw, options.source)
        return raw
    keys = dict.fromkeys(("time", "id", "x", "y") if value == [] else (key for record in records for key in record))
    columns: dict[str, pl.Series] = {}
    for key in keys:
        columns |= _expand_vectors(key, [record.get(key) for record in records])
    raw.frame = add_row_numbers(pl.DataFrame(columns))
    if is_autoferry_truth(keys):
        convert_to_east_north_up(raw)
    return raw


def _iter_records(value: object, inherited: Record, is_time_key: Callable[[str], bool]) -> Iterator[Record]:
    """Yield the flat records in `value`. Each inherits its parents' fields, as a track does its scan's time."""
    if isinstance(value, list) and value and not any(isinstance(item, list | dict) for item in value):
        if any(item is not None for item in value):
            yield inherited | {str(number): item for number, item in enumerate(value, 1)}
    elif isinstance(value, list):
        for item in value:
            yield from _iter_records(item, inherited, is_time_key)
    elif isinstance(value, dict):
        fields, children = dict(inherited), []
        for key, item in _iter_fields(value):
            if isinstance(item, list) and item and isinstance(item[0], dict):
                children.append(item)
            else:
                fields[key] = item
        yield from _iter_records(children, fields, is_time_key) if children else _transpose_columns(fields, is_time_key)


def _iter_fields(
    record: Record, prefix: str = "", outer_keys: frozenset[str] = frozenset()
) -> Iterator[tuple[str, object]]:
    """Yield the fields of `record` and its nested objects. A key that is in use gets a prefix, as in `sensor.id`."""
    used_keys = outer_keys | set(record)
    for key, value in record.items():
        name = prefix + key if key in outer_keys else key
        if not isinstance(value, dict):
            yield name, value
        elif value and all(index.isdecimal() for index in value):  # a column, as pandas writes it
            yield name, list(value.values())
        else:
            nested_fields = dict(_iter_fields(value, f"{prefix}{key}.", used_keys))
            used_keys |= set(nested_fields)
            yield from nested_fields.items()


def _transpose_columns(record: Record, is_time_key: Callable[[str], bool]) -> Iterator[Record]:
    """Yield one record for each time if `record` has a list of times, as a track's history does; else `record`."""
    lists = {key: value for key, value in record.items() if isinstance(value, list)}
    row_count = next((len(values) for key, values in lists.items() if is_time_key(key)), None)
    if row_count is None:
        yield record
        return
    columns = {}
    for key, values in lists.items():
        if len(values) == row_count:
            columns[key] = values
        elif values and all(isinstance(axis, list) and len(axis) == row_count for axis in values):
            columns[key] = [list(vector) for vector in zip(*values, strict=True)]  # MATLAB's 2-by-N
    for cells in zip(*columns.values(), strict=True):
        yield record | dict(zip(columns, cells, strict=True))


def _expand_vectors(key: str, cells: list[Any]) -> dict[str, pl.Series]:
    """Return a column for each element if `cells` are vectors: x, y, z for `position`, and `state.1`... for `state`."""
    max_length = _MAX_VECTOR_LENGTH
    if normalize_label(key) == "statecovariance":
        cells, max_length = [_flatten_matrix(cell) for cell in cells], _MAX_VECTOR_LENGTH**2
    lengths = {len(cell) for cell in cells if isinstance(cell, list) and cell}
    if len(lengths) != 1 or max(lengths) > max_length:
        return {key: _create_series(cells)}
    length = lengths.pop()
    names = _VECTOR_ELEMENTS.get(normalize_label(key), ()) if length in (2, 3) else ()
    return {
        names[index] if names else f"{key}.{index + 1}": _create_series(
            [cell[index] if isinstance(cell, list) and cell else cell or None for cell in cells]
        )
        for index in range(length)
    }


def _flatten_matrix(cell: object) -> object:
    is_matrix = isinstance(cell, list) and all(isinstance(row, list) for row in cell)
    return [element for row in cell for element in row] if isinstance(cell, list) and is_matrix else cell


def _create_series(cells: list[Any]) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}
    if types <= {int, float}:
        try:
            return pl.Series(cells, dtype=pl.Int64 if types == {int} else pl.Float64)
        except TypeError, OverflowError:
            pass
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
