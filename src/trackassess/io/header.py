"""Find the header in the first rows of a text file or a sheet, and drop the rows below it that are not data."""

import re
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.columns import COLUMNS, normalize_unit
from trackassess.core.table import Role
from trackassess.io.column_matching import ColumnMapping, match_columns
from trackassess.io.raw import ROW_COLUMN, RawTable
from trackassess.io.state_vectors import has_state_vectors

MAX_TITLE_ROWS = 200  # rows searched for the header


class Header(NamedTuple):
    """The header of a table.

    Attributes:
        cells: Its cells as written; empty if the settings number the columns of a headerless file.
        labels: The unique column labels, with any units from the row below.
        data_index: The zero-based index of the first data row.
        mapping: The mapping of `labels` to our columns.
        has_unit_row: Whether a row of units follows the labels.
    """

    cells: list[str]
    labels: list[str]
    data_index: int
    mapping: ColumnMapping
    has_unit_row: bool = False

    @property
    def time_label(self) -> str:
        """The label of the time column."""
        return self.mapping.columns["time"].label


def find_header(rows: Iterable[list[str]], role: Role, source: SourceSettings) -> Header | None:
    """Return the first of `rows` that has the columns which `role` needs under `source`, or else the closest."""
    is_numbered = len(source.columns) > 2 and all(label.isdecimal() for label in source.columns.values())
    candidates = []
    for index, (cells, next_cells) in enumerate(pairwise(chain(rows, [[]]))):
        if len(cells) < 2:
            continue
        if _is_data_row(cells):
            if is_numbered:
                labels = [str(number + 1) for number in range(len(cells))]
                return Header([], labels, index, match_columns(labels, role, source))
            continue
        labels = _make_unique_labels(cells)
        header = Header(cells, labels, index + 1, match_columns(labels, role, source))
        if has_state_vectors(labels, role, source):  # the columns are checked once the vectors are expanded
            return header._replace(mapping=header.mapping._replace(fault=None))
        if not header.mapping.fault:
            return _apply_unit_row(header, next_cells, role, source)
        candidates.append(header)
    return select_closest_header(candidates)


def select_closest_header(headers: Iterable[Header]) -> Header | None:
    """Return the one of `headers` that maps the most columns, whose error is the most useful to report."""
    return max(headers, key=lambda header: (len(header.mapping.columns), len(header.labels)), default=None)


def drop_non_data_rows(raw: RawTable, header: Header) -> None:
    """Drop comments, empty rows and the repeats of `header` that concatenating files leaves in `raw`."""
    first_label, time_label = header.labels[0], header.time_label
    if header.cells and raw.frame[time_label].dtype == pl.String:
        time_cell = header.cells[header.labels.index(time_label)].strip()
        raw.drop_rows(pl.col(time_label).str.strip_chars('\ufeff" ') == time_cell, "header repeated")
    text_labels = [column.label for name, column in header.mapping.columns.items() if COLUMNS[name].dtype == "text"]
    if first_label not in text_labels and raw.frame[first_label].dtype == pl.String:
        is_comment = pl.col(first_label).str.contains(r"^(#[^A-Z]|#$|%|//)")
        if first_label not in header.mapping.number_labels:  # free text may start like a comment in a data row
            is_comment &= ~pl.col(time_label).cast(pl.String).str.contains(r"^\s*[-+.]?\d").fill_null(False)
        raw.drop_rows(is_comment, "comment")
    if raw.frame.select(_is_empty(pl.col(time_label)).any()).item():
        raw.drop_rows(pl.all_horizontal(_is_empty(pl.exclude(ROW_COLUMN))), "empty row")


def _is_empty(cells: pl.Expr) -> pl.Expr:
    return cells.cast(pl.String).str.strip_chars().fill_null("") == ""


def _is_data_row(cells: list[str]) -> bool:
    number_count = sum(bool(re.match(r"\s*[-+.]?\d", cell)) for cell in cells)
    return number_count >= 2 and 2 * number_count > sum(bool(cell.strip()) for cell in cells)


def _make_unique_labels(cells: list[str]) -> list[str]:
    """Pad a repeated label with spaces: it is then a valid column name, and is still reported as a duplicate."""
    labels: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        label = cell.strip().replace("\0", "") or f"column {number}"
        while label in labels:
            label += " "
        labels[label] = None
    return list(labels)


def _apply_unit_row(header: Header, next_cells: list[str], role: Role, source: SourceSettings) -> Header:
    """Append the units to the labels if `next_cells` is a row of units, as instruments often write."""
    units = dict(zip(header.labels, (cell.strip(" ()[]") for cell in next_cells), strict=False))
    specs = {column.label: COLUMNS[name] for name, column in header.mapping.columns.items() if units.get(column.label)}
    known_count = sum(normalize_unit(units[label]) in spec.units for label, spec in specs.items())
    if known_count < 2 or _is_data_row(next_cells):
        return header
    labels = [
        f"{label} ({units[label]})" if label in specs and specs[label].units and units[label] != "-" else label
        for label in header.labels
    ]
    return Header(header.cells, labels, header.data_index + 1, match_columns(labels, role, source), True)
