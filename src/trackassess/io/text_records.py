"""A lossless model of a text table: its records and cells can be replaced, and all other bytes are kept."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from trackassess.io.cells import FORMULA_PATTERN
from trackassess.io.writing import SIGNED_NUMBER_PATTERN

_LINE = re.compile(r"([^\r\n]*)(\r*\n|\r|\Z)")
_QUOTED = r'"(?:[^"]|"")*+"'


@dataclass(frozen=True)
class TextRecords:
    """The records of a text file, keyed by the row numbers that its reader reports.

    Attributes:
        records: The text of each record without its line ending, in file order.
        line_endings: The line ending of each record; empty for a last record that has none.
        separator: The cell separator. A space stands for any run of spaces and tabs.
        encoding: A codec that neither adds nor removes a byte order mark.
        prefix: The byte order mark, if there is one.
        suffix: DOS end-of-file characters, if there are any.
    """

    records: dict[int, str]
    line_endings: dict[int, str]
    separator: str
    encoding: str
    prefix: str
    suffix: str

    @classmethod
    def parse(
        cls, data: bytes, encoding: str | None, separator: str, header_line_count: int, counts_lines: bool
    ) -> Self:
        """Split a file into records.

        Args:
            data: The file's bytes.
            encoding: Its encoding, or None for UTF-8.
            separator: Its cell separator.
            header_line_count: The number of leading lines in which a quote cannot span lines.
            counts_lines: Whether to number records by their first line, as the reader did, or consecutively.
        """
        encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-be" if data.startswith("\ufeff".encode(f"{encoding}-be")) else "-le"
        text = data.decode(encoding)
        prefix = "\ufeff" * text.startswith("\ufeff")
        content = text.removeprefix(prefix).rstrip("\x1a")
        suffix = text[len(prefix) + len(content) :]
        cell = rf"(?: *{_QUOTED})?+[^{separator}\r\n]*+"
        quoted_record = re.compile(rf"({cell}(?:[{separator}]{cell})*+)(\r*\n|\r|\Z)")
        matches: list[tuple[str, str]] = []
        position = 0
        while len(matches) < header_line_count and (line := _LINE.match(content, position)) and line[0]:
            matches.append((line[1], line[2]))
            position = line.end()
        matches += (quoted_record if '"' in content else _LINE).findall(content, position)[:-1]
        rows = list(range(1, len(matches) + 1))
        if counts_lines:
            for index, (record, _) in enumerate(matches[:-1]):
                rows[index + 1] = rows[index] + len(_LINE.findall(record + "\n")) - 1
        records = {row: record for row, (record, _) in zip(rows, matches, strict=True)}
        line_endings = {row: ending for row, (_, ending) in zip(rows, matches, strict=True)}
        return cls(records, line_endings, separator, encoding, prefix, suffix)

    def split_cells(self, record: str) -> list[str]:
        """Return the cells of `record` with their quotes and padding, so that `join_cells` restores it."""
        if self.separator == " ":
            return re.findall(rf"\s*(?:{_QUOTED})?(?:(?<=\")\S*|\S+)(?:\s+$)?", record)
        if '"' not in record:
            return record.split(self.separator)
        cell = rf"((?: *{_QUOTED})?[^{self.separator}]*)[{self.separator}]"
        return re.findall(cell, record + self.separator)

    def join_cells(self, cells: Sequence[str]) -> str:
        """Return the record that consists of `cells`."""
        return ("" if self.separator == " " else self.separator).join(cells)

    def set_cells(self, record: str, values: Mapping[int, str | None]) -> str:
        """Return `record` with `values` (by cell index; None is missing) in the old padding and quoting."""
        cells = self.split_cells(record)
        blank = " nan" if self.separator == " " else ""
        cells += [blank] * (max(values, default=0) + 1 - len(cells))
        for index, value in values.items():
            cells[index] = self._format_cell(value, cells[index])
        return self.join_cells(cells)

    def encode(self, replacements: Mapping[int, Sequence[str]], last_line: str | None = None) -> bytes:
        """Return the file with each row in `replacements` replaced by any records, and `last_line` added.

        Raises:
            UnicodeEncodeError: If the file's encoding cannot represent a new record.
        """
        parts: list[str] = []
        line_ending = "\n"
        for row, record in self.records.items():
            line_ending = self.line_endings[row] or line_ending
            for text in replacements.get(row, (record,)):
                parts += text, line_ending
        parts += [last_line, line_ending] if last_line else []
        if parts and not next(reversed(self.line_endings.values()), "\n"):
            parts.pop()
        return (self.prefix + "".join(parts) + self.suffix).encode(self.encoding)

    def _format_cell(self, value: str | None, old_cell: str) -> str:
        old_text = old_cell.strip()
        text = value or ("nan" if self.separator == " " else "")
        if re.match(FORMULA_PATTERN, text) and not re.fullmatch(SIGNED_NUMBER_PATTERN, text):
            text = f"'{text}"
        if (text and old_text.startswith('"')) or re.search(f'[{self.separator}"\r\n]', text):
            text = '"' + text.replace('"', '""') + '"'
        if not (old_text and text):
            return text
        start = old_cell.index(old_text)
        return old_cell[:start] + text + ("" if text.endswith('"') else old_cell[start + len(old_text) :])


def unquote_cell(cell: str) -> str:
    """Return the value of `cell`, without its padding and quotes."""
    text = cell.strip()
    return text[1:-1].replace('""', '"').strip() if re.fullmatch(_QUOTED, text) else text
