"""Delimited text with a header. A clean file is one call of polars. Any other is read as text, and parsed later."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.io.formats import list_formats
from trackassess.io.header import MAX_TITLE_ROWS, Header, drop_non_data_rows, find_header, select_closest_header
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import (
    ROW_COLUMN,
    RawTable,
    ReadOptions,
    add_row_numbers,
    create_encoding_error,
    describe_expected_input,
    truncate_text,
)

_SEPARATORS = ",;\t| "
_LINE_ENDING = re.compile(r"\r*\n|\r")


def read_delimited(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the data rows of `file`. The header and separator are those that give the columns `options` needs."""
    head = file.decode_head(options.source.encoding)
    if is_binary(head):
        raise create_encoding_error(file.name)
    file.check_line_count()
    lines = _LINE_ENDING.split(head, maxsplit=MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]
    header, separator = _detect_dialect(lines, file.name, options)
    raw = RawTable(pl.DataFrame(), file.name, options.format, separator=separator)
    raw.default_decimal = "," if separator == ";" else None
    if header.cells:
        raw.header_rows = tuple(range(header.data_index - header.has_unit_row, header.data_index + 1))
    decimal = _find_unambiguous_decimal(file, head, separator, options.source)
    frame = _read_typed_rows(file, header, separator, decimal, lines) if decimal else None
    if frame is None:
        _read_text_rows(raw, file.read_text(options.source.encoding), header)
    else:
        raw.frame = add_row_numbers(frame, header.data_index + 1)
        if not any(frame[label].dtype == pl.String for label in header.mapping.number_labels[1:]):
            return raw
    drop_non_data_rows(raw, header)
    return raw


def is_binary(head: str) -> bool:
    """Return whether `head`, the decoded start of a file, has control characters that text does not."""
    return bool(re.search(r"[\x00-\x08\x0e-\x19]", head[:2000]))


def _detect_dialect(lines: list[str], name: str, options: ReadOptions) -> tuple[Header, str]:
    """Return the header among `lines`, and the separator."""
    incomplete_headers = []
    for separator in _SEPARATORS:
        header = find_header((_split_line(line, separator) for line in lines), options.role, options.source)
        if header and not header.mapping.fault:
            return header, separator
        if header:
            incomplete_headers.append(header)
    first_line = next((line for line in lines if line.strip()), None)
    if first_line is None:
        raise InputError(f"{name}: is empty. A table needs at least its header, such as time,id,x,y.")
    matching_formats = [
        entry.name
        for entry in list_formats()
        if entry.record_pattern and re.fullmatch(entry.record_pattern, first_line)
    ]
    if matching_formats or re.fullmatch(r"[-+.\deE,;\s]+", first_line):
        suggestion = f"If it is a benchmark's text, add --format {' or '.join(matching_formats)}. Otherwise add"
        raise InputError(
            f"{name}: has no header. {suggestion if matching_formats else 'Add'} a first "
            "line such as time,id,x,y, or number the columns: columns = { time = 1, id = 2, x = 3, y = 4 }."
        )
    if closest := select_closest_header(incomplete_headers):
        raise InputError(f"{name}: {closest.mapping.fault}")
    raise InputError(
        f"{name}: begins with {truncate_text(first_line)!r}, which is not a header. {describe_expected_input()}"
    )


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip("#% ")
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_unambiguous_decimal(file: OpenedFile, head: str, separator: str, source: SourceSettings) -> str | None:
    """Return the decimal mark with which polars either parses `file` correctly or fails; None if it could misread."""
    if separator == " " or source.encoding or re.search(r"\r(?!\n|$)", head[:2000]):
        return None
    if re.search(rb'[,;\t|\n]"\r?\Z', file.read_tail(3)):  # polars panics on a file that ends in an opening quote
        return None
    if source.decimal == "," or (separator == ";" and not source.decimal and "." not in head):
        # With `decimal_comma`, polars still parses 1.234 as a fraction, though the point may mark thousands.
        return None if separator == "," or any(b"." in chunk for chunk in file.iter_chunks()) else ","
    if separator != ";" or source.decimal:
        return "."
    # Between semicolons 1.234 may be an integer, unless another cell has a point that cannot mark thousands.
    return "." if re.search(r";-?(0|\d{4,}|\d+(?!\.\d{3}\b))\.\d+\s*(;|\n)", head) else None


def _parse_csv(
    content: str | bytes,
    schema: Mapping[str, type[pl.DataType]],
    separator: str,
    skipped_line_count: int = 0,
    decimal: str = ".",
) -> pl.DataFrame:
    # Without a header, polars applies `schema` by position, so it must be in file order.
    return pl.read_csv(
        content, has_header=False, skip_lines=skipped_line_count, schema=schema, separator=separator, glob=False,
        raise_if_empty=False, decimal_comma=decimal == ",",
    )  # fmt: skip


def _read_typed_rows(
    file: OpenedFile, header: Header, separator: str, decimal: str, lines: list[str]
) -> pl.DataFrame | None:
    """Parse `file` with its numeric columns as Float64. Return None if any cell or row is irregular."""
    number_labels = set(header.mapping.number_labels)
    first_cells = _split_line(lines[header.data_index], separator) if header.data_index < len(lines) else []
    time_index = header.labels.index(header.time_label)
    if time_index < len(first_cells) and re.search(r"\d[-:/]", first_cells[time_index]):
        number_labels.remove(header.time_label)
    schema = {label: pl.Float64 if label in number_labels else pl.String for label in header.labels}
    try:
        return _parse_csv(file.content, schema, separator, header.data_index, decimal)
    except pl.exceptions.PolarsError:
        return None


def _read_text_rows(raw: RawTable, text: str, header: Header) -> None:
    """Set `raw.frame` to the rows of `text` below `header`, with every cell as a string."""
    parts = (_LINE_ENDING.sub("\n", text) if "\r" in text else text).rstrip("\x1a").split("\n", header.data_index)
    body = parts[-1] if len(parts) > header.data_index else ""
    if raw.separator == " ":
        body = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", body))
    schema: dict[str, type[pl.DataType]] = dict.fromkeys(header.labels, pl.String)
    if f'{raw.separator} "' not in body:
        # polars rejects a stray quote and a trailing separator, and its errors name no line.
        with suppress(pl.exceptions.PolarsError):
            raw.frame = add_row_numbers(_parse_csv(body.encode(), schema, raw.separator), header.data_index + 1)
            return
    rows = list(_iter_validated_rows(body, header, raw.separator, raw.name))
    raw.frame = pl.DataFrame(rows, schema={**schema, ROW_COLUMN: pl.UInt32}, orient="row")
    raw.counts_lines = True


def _iter_validated_rows(body: str, header: Header, separator: str, name: str) -> Iterator[list[str | int | None]]:
    """Yield the cells of each record in `body`, followed by the number of its first line."""
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    column_count, row = len(header.labels), header.data_index + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[column_count:]) and not cells[0].startswith("#"):
                raise InputError(
                    f"{name}, row {row}: has {len(cells)} cells, but the header has {column_count}. "
                    f"A cell that holds '{separator}' needs quotes: {truncate_text(separator.join(cells))}"
                )
            yield [*(cell or None for cell in cells[:column_count]), *[None] * (column_count - len(cells)), row]
            row = header.data_index + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, row {row}: a quote is misplaced or never closed ({error}).") from None
