"""Spreadsheets: the one sheet that has the required columns, or the one that the settings name."""

import logging
from typing import Any

import polars as pl

from trackassess.core.errors import AssessError, InputError
from trackassess.core.text import suggest_nearest
from trackassess.io.header import MAX_TITLE_ROWS, Header, drop_non_data_rows, find_header, select_closest_header
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import SOURCE_SECTIONS, RawTable, ReadOptions, add_row_numbers, import_extra, truncate_text

_EPOCH_DATE_PATTERN = r"^(1899-12-3[01]|1904-01-01) "  # of a time of day, in either of Excel's date systems


def read_workbook(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the data rows of the sheet of `file` that fits `options`."""
    fastexcel = import_extra("fastexcel", "excel", file.name)
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of each empty column
    try:
        return _read_sheet(fastexcel.read_excel(file.read()), file.name, options)
    except AssessError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(f"{file.name}: is not a valid workbook: {truncate_text(error, 200)}") from None


def _read_sheet(workbook: Any, name: str, options: ReadOptions) -> RawTable:
    sheet_name, frame, header = _select_sheet(workbook, name, options)
    frame = frame.slice(header.data_index).rename(dict(zip(frame.columns, header.labels, strict=True)))
    # As text a cell keeps only nine decimals, so the columns that hold only numbers are read again with their type.
    typed_sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=header.data_index, schema_sample_rows=None)
    frame = frame.with_columns(
        cells.alias(label)
        for label, cells in zip(header.labels, typed_sheet.to_polars(), strict=False)
        if label in header.mapping.number_labels and cells.dtype.is_numeric() and cells.len() == frame.height
    )
    if frame[header.time_label].dtype == pl.String:
        frame = frame.with_columns(frame[header.time_label].str.replace(_EPOCH_DATE_PATTERN, ""))
    raw = RawTable(add_row_numbers(frame, header.data_index + 1), name, options.format)
    if len(workbook.sheet_names) > 1:
        raw.notes.append(f"Read the sheet '{sheet_name}'.")
    drop_non_data_rows(raw, header)
    return raw


def _select_sheet(workbook: Any, name: str, options: ReadOptions) -> tuple[str, pl.DataFrame, Header]:
    """Return the name, the text cells and the header of the sheet to read."""
    stated_name = options.source.sheet
    if stated_name and stated_name not in workbook.sheet_names:
        raise InputError(f"{name}: has no sheet '{stated_name}'. {suggest_nearest(stated_name, workbook.sheet_names)}")
    sheets: dict[str, tuple[pl.DataFrame, Header]] = {}
    for sheet_name in [stated_name] if stated_name else workbook.sheet_names:
        frame = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        rows = ([cell or "" for cell in row] for row in frame.head(MAX_TITLE_ROWS).iter_rows())
        if header := find_header(rows, options.role, options.source):
            sheets[sheet_name] = frame, header
    names = [sheet_name for sheet_name, (_, header) in sheets.items() if not header.mapping.fault]
    if not names:
        closest = select_closest_header(header for _, header in sheets.values())
        raise InputError(f"{name}: {closest.mapping.fault if closest else 'no sheet has a header.'}")
    if len(names) > 1:
        names = [sheet_name for sheet_name in names if sheet_name.strip().lower() == options.role] or names
    if len(names) > 1:
        raise InputError(f'{name}: the sheets {names} all hold tables. Set sheet = "{names[0]}" {SOURCE_SECTIONS}.')
    return names[0], *sheets[names[0]]
