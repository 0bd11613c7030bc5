"""Apply row changes to a text table, and keep every other record and cell as it was typed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from trackassess.io.cell_formatter import CellFormatter
from trackassess.io.column_matching import find_label, normalize_label
from trackassess.io.raw import ROW_COLUMN
from trackassess.io.source_file import SourceFile
lazy from trackassess.io.formats.benchmark import ANNOTATION, format_annotation, strip_annotation

type Values = Mapping[str, str | float | None]  # by our column name, in our units
type Cells = Mapping[str, str | None]  # by the file's label


class TableRewriter:
    """Builds a modified copy of one text table.

    Args:
        source_file: The table.
        appended_columns: The names of columns to add after the table's own.
        rows: The data records that the copy will have; by default all.
        last_line: A line to add at the end.
    """

    def __init__(
        self,
        source_file: SourceFile,
        appended_columns: Sequence[str] = (),
        rows: set[int] | None = None,
        last_line: str | None = None,
    ) -> None:
        self._rows = source_file.data_rows if rows is None else rows
        self._file, self._text = source_file, source_file.text
        self._last_line = last_line
        self._formatter = CellFormatter(source_file)
        labels = [*source_file.labels, *appended_columns]
        self._indexes = {label: index for index, label in enumerate(labels)}
        self._records: dict[int, str] = {}
        self._constant_labels: dict[str, list[str]] = {}
        if appended_columns:
            self._append_columns(appended_columns)

    def update_row(self, row: int, values: Values) -> None:
        """Set `values`, by our column name and in our units, in the record numbered `row`."""
        self._records[row] = self._update_record(self._get_record(row), values)

    def encode_rows(self) -> bytes:
        """Return the file with the selected data records, and all titles and comments."""
        replacements = {row: [record] for row, record in self._records.items()}
        replacements |= {row: [] for row in set(self._file.data_rows).difference(self._rows)}
        return self._text.encode(replacements, self._last_line)

    def encode_changes(self, before: pl.DataFrame, after: pl.DataFrame) -> bytes:
        """Return the file with the differences between two tables applied to it.

        Args:
            before: The rows that were open to editing, in the file's coordinates and our units. `row`
                identifies each one's record. Records that are not among them are kept.
            after: The edited rows, with the same columns. `row` is null in a new row, and repeats in a copy.
        """
        names = [name for name in after.columns if name != "row"]
        pairs = after.join(before, on="row", how="left", suffix=" before", maintain_order="left")
        pairs = pairs.sort(pl.col("id").ne_missing(pl.col("id before")), maintain_order=True)
        is_original = pl.col("row").is_not_null() & pl.col("row").is_first_distinct()
        is_changed = pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name} before")) for name in names)
        originals = pairs.filter(is_original)

        def get_changes(pair: Values) -> Values:
            return {name: pair[name] for name in names if pair[name] != pair[f"{name} before"]}

        replacements = {row: [record] for row, record in self._records.items()}
        for row in before.join(after, on="row", how="anti")["row"]:
            replacements |= {repeat: [] for repeat in self._repeated_rows.get(row, [row])}
        for pair in originals.filter(is_changed).iter_rows(named=True):
            for row in self._repeated_rows.get(pair["row"], [pair["row"]]):
                replacements[row] = [self._update_record(self._get_record(row), get_changes(pair))]

        added = pairs.filter(~is_original).sort("time", "id", maintain_order=True)
        insertions: dict[int, list[str]] = defaultdict(list)
        for pair in self._locate_rows(added, originals).iter_rows(named=True):
            if pair["row"] is None:
                record, defaults = self._get_template(pair["id"], pair["neighbor row"], originals)
            else:
                record, defaults = self._get_record(pair["row"]), self._row_number_cells
            insertions[pair["preceding row"]].append(self._update_record(record, get_changes(pair), defaults))
        for row, records in insertions.items():
            if row in self._text.records:
                replacements[row] = [*replacements.get(row, [self._get_record(row)]), *records]
        if records := insertions.get(0, []):
            replacements[1] = [*records, *replacements.get(1, [self._get_record(1)])]
        return self._text.encode(replacements, self._last_line)

    def _get_record(self, row: int) -> str:
        return self._records.get(row, self._text.records[row])

    def _append_columns(self, names: Sequence[str]) -> None:
        text, width = self._text, len(self._file.labels)
        empty_cells = dict.fromkeys(range(width, width + len(names)))
        for row in (*self._file.raw.header_rows[1:], *self._rows):
            self._records[row] = text.set_cells(text.records[row], empty_cells)
        for row in self._file.raw.header_rows[:1]:
            cells = text.split_cells(text.records[row])
            start = len(cells) if text.separator == " " else width  # a leading "#" is not a label
            self._records[row] = text.set_cells(text.records[row], dict(enumerate(names, start)))

    def _update_record(self, record: str, values: Values, default_cells: Cells | None = None) -> str:
        cells = {**(default_cells or {}), **self._formatter.format_values(values)}
        annotation = ""
        if self._file.is_benchmark:
            content = strip_annotation(record)
            record, annotation = content, record[len(content) :]
            if ANNOTATION in cells:
                annotation = format_annotation(cells[ANNOTATION])
        indexed = {self._indexes[label]: cell for label, cell in cells.items() if label in self._indexes}
        return self._text.set_cells(record, indexed) + annotation

    @cached_property
    def _repeated_rows(self) -> dict[int, list[int]]:
        """The groups of rows with one id and time, and their stale repeats.

        An edit applies to all, or a repeat would replace it.
        """
        frame = self._file.table.frame.select("^(dataset|id|time|row)$")
        if (stale_rows := self._file.raw.stale_rows) is not None:
            repeats = frame.join(stale_rows.cast(frame.schema["row"]), left_on="row", right_on="original")
            frame = pl.concat([frame, repeats.with_columns(row=ROW_COLUMN).select(frame.columns)])
        groups = frame.group_by(pl.exclude("row")).agg("row")
        repeated = groups.filter(pl.col("row").list.len() > 1)["row"].to_list()
        return {row: rows for rows in repeated for row in rows}

    @cached_property
    def _row_number_cells(self) -> dict[str, None]:
        """Empty cells for a database's own row id, which a copied record must not repeat."""
        unmapped = set(self._file.labels) - set(self._file.raw.labels.values())
        return {label: None for label in unmapped if normalize_label(label) == "id"}

    def _locate_rows(self, added: pl.DataFrame, originals: pl.DataFrame) -> pl.DataFrame:
        """Add `neighbor row`, the same object's record nearest in time, and `preceding row`."""
        known = originals.select("id", "time", **{"neighbor row": "row", "neighbor time": "time"}).sort("time")
        added = added.join_asof(known, on="time", by="id", strategy="nearest", check_sortedness=False)
        frame, rows = self._file.table.frame, self._file.data_rows
        all_rows = list(self._text.records)
        previous_rows = dict(zip(all_rows, [0, *all_rows], strict=False))
        last_row = rows[-1] if rows else all_rows[-1]
        is_grouped_by_id = frame["id"].rle().len() <= 2 * frame["id"].n_unique()
        if is_grouped_by_id and not frame["time"].is_sorted():
            neighbor = pl.col("neighbor row").cast(pl.Int64)
            previous = neighbor.replace_strict(previous_rows, return_dtype=pl.Int64)
            preceding = pl.when(pl.col("time") < pl.col("neighbor time")).then(previous).otherwise(neighbor)
            located = added.with_columns(preceding.fill_null(last_row).alias("preceding row"))
            return located.sort(neighbor.is_null(), "id", "time", maintain_order=True)
        later = np.searchsorted(frame["time"].cum_max().to_numpy(), added["time"].to_numpy(), "right")
        preceding_rows = np.array([*(previous_rows[row] for row in frame["row"]), last_row])
        return added.with_columns(pl.Series("preceding row", preceding_rows[later]))

    def _get_template(self, object_id: str, neighbor_row: int | None, originals: pl.DataFrame) -> tuple[str, Cells]:
        """Return a record whose layout a new row copies, and the cells to reset in it.

        The new row keeps the cells that are constant within its object, and passes the `where` filter.
        """
        file, text = self._file, self._text
        source, table_rows = file.effective_source, file.table.frame["row"]
        template_row = neighbor_row or (table_rows[0] if len(table_rows) else None)
        if template_row is None:
            template = text.set_cells("", dict.fromkeys(self._indexes.values())).lstrip(" ")
        else:
            template = self._get_record(template_row)
        if file.is_benchmark:
            return strip_annotation(template), {}
        if neighbor_row and object_id not in self._constant_labels:
            rows = [file.get_values(row) for row in originals.filter(id=object_id)["row"]]
            unmapped = [label for label in file.labels if label not in file.raw.labels.values()]
            self._constant_labels[object_id] = [
                label for label in unmapped if len(rows) > 1 and len({row.get(label) for row in rows}) == 1
            ]
        kept_labels = {
            *self._constant_labels.get(object_id, ()),
            *(label for label in file.labels if label.startswith("tat_")),
        }
        cells: dict[str, str | None] = {label: None for label in self._indexes if label not in kept_labels}
        for key, row_filter in source.filters.items():
            label = find_label(key, file.labels) or file.raw.labels.get(key, key)
            if not row_filter.is_exclusion and label not in kept_labels:
                cells[label] = row_filter.values[0]
        return template, cells
