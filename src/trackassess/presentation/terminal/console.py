"""Text for the terminal: results on standard output, and notices on standard error."""

import io
import sys
from collections.abc import Container, Iterable, Sequence
lazy import json
lazy import textwrap

lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

PARAGRAPH_WIDTH = 100  # characters; fixed, so that the output does not depend on the terminal


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text`, except newlines, so that the terminal does not interpret them."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def print_output(text: str) -> None:
    """Print `text` on standard output."""
    print(escape_control_characters(text))


def print_notice(*lines: str) -> None:
    """Print each of `lines` on standard error."""
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr)


def print_json(data: object) -> None:
    """Print `data` as JSON on standard output."""
    print(json.dumps(data, indent=1, allow_nan=False))


def wrap_paragraph(text: str, first_indent: str = "", indent: str = "") -> str:
    """Wrap `text` at spaces, with `first_indent` before its first line and `indent` before the others."""
    return textwrap.fill(
        text,
        PARAGRAPH_WIDTH,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_table(rows: Sequence[Sequence[str]], left_columns: Container[int] = (0,)) -> str:
    """Format `rows` as plain text in columns. No cell is wrapped, truncated or interpreted as markup.

    Args:
        rows: At least one row. All have the same length.
        left_columns: The indices of the left-aligned columns. The others are right-aligned.
    """
    columns = (Column(justify="left" if index in left_columns else "right") for index in range(len(rows[0])))
    table = Table(*columns, box=None, show_header=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell).replace("\n", " ")) for cell in row))
    output = io.StringIO()
    size = sys.maxsize
    Console(file=output, width=size, height=size, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    """Join the non-empty `paragraphs` with blank lines."""
    return "\n\n".join(filter(None, paragraphs))
