"""A snapshot of an input file, with its reader's mapping of its columns."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.table import Role, Table
from trackassess.io.column_matching import match_columns
from trackassess.io.converted import get_converted_labels, get_converted_source
from trackassess.io.formats import DELIMITED_FORMAT, is_benchmark_format
from trackassess.io.normalization import normalize_table
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import EXTRA_PREFIX, ROW_COLUMN, RawTable, ReadOptions
from trackassess.io.reading import read_raw, read_table, select_format
from trackassess.io.text_records import TextRecords, unquote_cell
lazy from trackassess.io.formats.benchmark import load_benchmark, strip_annotation


@dataclass(frozen=True)
class SourceFile:
    """An input file held in memory. It is parsed on first use, so that an assessment does not parse it twice.

    Attributes:
        file: The decompressed file.
        role: What the file holds.
        source: Its reading settings.
        config: The settings under which it is read.
    """

    file: OpenedFile
    role: Role
    source: SourceSettings
    config: Config

    def read_content(self, content: bytes | None = None) -> Table:
        """Read the file, or `content` as if it were the file."""
        file = self.file if content is None else OpenedFile.from_bytes(self.file.name, self.file.suffix, content)
        return read_table(file, self.role, self.source, self.config)

    @cached_property
    def table(self) -> Table:
        """The file's table, including the repeated rows that the reader of a receiver log would drop."""
        return read_table(self.file, self.role, self.source.model_copy(update={"repeats": "last"}), self.config)

    @cached_property
    def effective_source(self) -> SourceSettings:
        """The reading settings that apply, of which a converted table ignores most."""
        labels = get_converted_labels(self.file)
        return get_converted_source(labels, self.source) if labels else self.source

    @cached_property
    def format(self) -> str:
        """The name of the file's format. It is `csv` for all delimited text with named columns."""
        if get_converted_labels(self.file):
            return select_format(self.file, SourceSettings(), None).name
        return select_format(self.file, self.source, self.config.format).name

    @property
    def is_benchmark(self) -> bool:
        """Whether the file is a benchmark's text."""
        return is_benchmark_format(self.format)

    @property
    def is_text(self) -> bool:
        """Whether the file is a text table, which can be rewritten in its own format."""
        return self.is_benchmark or (self.format == DELIMITED_FORMAT and not self.raw.has_derived_columns)

    @cached_property
    def raw(self) -> RawTable:
        """All data rows under the file's own labels, with the column mapping that the reader chose."""
        raw = read_raw(self.file, ReadOptions(self.format, self.role, self.effective_source, self.config))
        if self.is_benchmark:
            raw.labels = {label: label for label in load_benchmark(self.format).used_labels} | {"time": "frame"}
            raw.scales = {"time": self.table.frame_seconds or 1.0}
            return raw
        fields = raw.frame
        normalize_table(raw, self.role, self.effective_source, self.config)
        raw.frame = fields
        return raw

    @cached_property
    def labels(self) -> list[str]:
        """The labels of the file's columns, in file order."""
        if self.is_benchmark:
            return list(load_benchmark(self.format).labels)
        return [label for label in self.raw.frame.columns if label != ROW_COLUMN]

    @cached_property
    def data_rows(self) -> list[int]:
        """The row numbers of all data records, including those that the reader drops or filters."""
        return self.raw.frame[ROW_COLUMN].to_list()

    @cached_property
    def text(self) -> TextRecords:
        """The records of a text table."""
        data, raw = self.file.read(), self.raw
        header_line_count = len(data) if self.is_benchmark else max(raw.header_rows, default=0)
        return TextRecords.parse(
            data, self.effective_source.encoding, raw.separator, header_line_count, raw.counts_lines
        )

    def get_values(self, row: int) -> dict[str, str]:
        """Return the unquoted cells of the text record numbered `row`, by label."""
        record = self.text.records[row]
        cells = self.text.split_cells(strip_annotation(record) if self.is_benchmark else record)
        return dict(zip(self.labels, map(unquote_cell, cells), strict=False))

    @cached_property
    def _fields(self) -> pl.DataFrame:
        """All fields of each data row, including those that the reader skips."""
        fields = self.raw.frame
        if self.is_benchmark:
            values = [self.get_values(row) for row in self.data_rows]
            return pl.DataFrame(values, infer_schema_length=None).with_columns(fields[ROW_COLUMN])
        if self.raw.load_extra_fields and fields.height:
            return fields.join(self.raw.load_extra_fields(), on=ROW_COLUMN)
        return fields

    def join_extra_fields(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Add the file's fields that have no column of ours to `frame`, matched by its column `row`."""
        fields = self._fields
        mapped_labels = {label for name, label in self.raw.labels.items() if name != "date"}
        if self.is_benchmark:
            mapped_labels -= {"confidence", "class", "truncated", "occluded"}
        is_converted = bool(get_converted_labels(self.file))
        labels = [name for name in frame.columns if name != "row"]
        # The reader prefers a column such as callsign to an id that never repeats.
        has_unique_ids = "id" in labels and frame["id"].is_unique().all()

        def get_interpretation(labels: list[str]) -> object:
            mapping = match_columns(labels, self.role, SourceSettings())
            return mapping.columns, mapping.dialect, mapping.fault, has_unique_ids and mapping.other_id

        columns = {}
        for cells in fields.drop(ROW_COLUMN):
            name = cells.name
            if name in mapped_labels or not cells.count() or (is_converted and re.match(r"tat_|frame$", name)):
                continue
            is_interpreted = get_interpretation([*labels, name]) != get_interpretation(labels)
            if is_interpreted or name in (*labels, "row", "frame"):
                name = EXTRA_PREFIX + name
            while name in labels:
                name = EXTRA_PREFIX + name
            labels.append(name)
            columns[name] = _convert_to_scalars(cells)
        extras = pl.DataFrame(columns | {"row": fields[ROW_COLUMN].cast(frame.schema["row"])}).unique("row")
        return frame.join(extras, on="row", how="left", maintain_order="left")


def _convert_to_scalars(cells: pl.Series) -> pl.Series:
    """Convert the types that CSV cannot hold to text."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series([None if value is None else str(value) for value in cells.to_list()], dtype=pl.String)
    return cells
