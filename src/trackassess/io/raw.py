"""The arguments and the result of a reader: a file's own columns, not yet mapped, parsed or validated."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.table import Conventions, Role, Table, add_dropped_count
from trackassess.io.formats import describe_formats
from trackassess.io.time_labels import TimeLabel

ROW_COLUMN = "\0row"  # no file's column has this name
EXTRA_PREFIX = "source_"  # for an unused field whose own label would be mapped to a column of ours
SOURCE_SECTIONS = "under [truth] or [tracks]"
# The values of `counts_as`, the column that gives a truth row's role under a benchmark's rules.
OBJECT, DISTRACTOR, BYSTANDER, REGION = "object", "distractor", "bystander", "region"
UNSELECTED = "unselected"  # an object of a class that is not scored; a distractor for tracks without classes
DISTRACTOR_OF = "distractor_of"  # with several classes, the column of the class whose boxes a truth row excuses


class NoIdsError(InputError):
    """The file has no object ids, so it is valid as detections but not as truth or tracks."""


class TimeOfDayTable(Table):
    """A table whose times count from an undated midnight, so that alignment may shift them by whole days."""


@dataclass(frozen=True)
class ReadOptions:
    """What a reader is told about a file.

    Attributes:
        format: The registered name of the file's format.
        role: Whether the file holds truth, tracks or detections.
        source: The file's own settings, such as `encoding`, `sheet` and `where`.
        config: The assessment's settings.

    Examples:
        >>> from trackassess.config import load_config
        >>> config = load_config({"truth": {"encoding": "latin-1"}})
        >>> options = trackassess.ReadOptions("tracklog", "truth", config.truth, config)
        >>> options.role, options.source.encoding
        ('truth', 'latin-1')
    """

    format: str
    role: Role
    source: SourceSettings
    config: Config


@dataclass
class RawTable:
    """A file's records, which normalisation modifies in place.

    Attributes:
        frame: One row for each record. Its column `ROW_COLUMN` holds the row number for messages, and is
            added if a reader omits it.
        name: What messages call the file.
        format: The name of its format.
        dropped: The number of dropped rows, by reason.
        notes: The reader's assumptions, as sentences for the user.
        is_receiver_log: Whether incomplete and repeated rows are normal, and are dropped rather than rejected.
        time_of_day: Whether times are seconds since midnight, UTC.
        reuse_seconds: The gap in seconds after which the format reuses an id for another object.
        track_end_rows: The row numbers that the file marks as the end of a track.
        default_decimal: The decimal mark for numbers such as 1,234, where no setting or other cell decides.
        default_day_first: The order of day and month where both fit and no setting decides.
        load_extra_fields: Returns the fields that `frame` omits, with `ROW_COLUMN`, for an edited truth.
        has_derived_columns: Whether `frame` has columns that the file's header lacks, so that an edit cannot
            rewrite the file's text.
        separator: The cell separator of a text file.
        header_rows: The row numbers of a text file's labels and of any units.
        counts_lines: Whether row numbers count lines rather than records, which differ after a quoted line break.
        conventions: The geometric meaning that the format gives its columns. Normalisation adds that of the labels.
        labels: The file's label for each column of ours. Set by normalisation.
        scales: The file's unit in our unit, by column; absent for a calendar time. Set by normalisation.
        wraps_at_midnight: Whether the file's times restart at midnight. Set by normalisation.
        selected_classes: The classes to which the rows are restricted; empty for all. Set by normalisation.
        time_label: What the labels of the time and the date state. Set by normalisation.
        used_settings: The keys of the reading settings that applied to the values. Set by normalisation.
        stale_rows: The `ROW_COLUMN` of each row dropped as stale, and the `original` row that it repeats. Set by
            normalisation.

    Examples:
        >>> table = trackassess.RawTable(pl.DataFrame({"time": [0], "id": "a", "x": 0, "y": 0}), "log.trk", "tracklog")
        >>> table.dropped["with a bad checksum"] = 2
        >>> table.frame.height, dict(table.dropped)
        (1, {'with a bad checksum': 2})
    """

    frame: pl.DataFrame
    name: str
    format: str
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_receiver_log: bool = False
    time_of_day: bool = False
    reuse_seconds: float | None = None
    track_end_rows: pl.Series | None = None
    default_decimal: str | None = None
    default_day_first: bool | None = None
    load_extra_fields: Callable[[], pl.DataFrame] | None = None
    has_derived_columns: bool = False
    separator: str = ","
    header_rows: tuple[int, ...] = ()
    counts_lines: bool = False
    conventions: Conventions = field(default_factory=Conventions)
    labels: dict[str, str] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    wraps_at_midnight: bool = False
    time_label: TimeLabel = field(default_factory=TimeLabel)
    used_settings: set[str] = field(default_factory=set)
    selected_classes: tuple[str, ...] = ()
    stale_rows: pl.DataFrame | None = None

    def drop_rows(self, mask: pl.Series | pl.Expr, reason: str) -> None:
        """Remove the rows where `mask` is true, and count them under `reason`."""
        row_count = self.frame.height
        self.frame = self.frame.filter(~mask.fill_null(False))
        self.count_dropped(reason, row_count - self.frame.height)

    def count_dropped(self, reason: str, count: int) -> None:
        """Add `count` to the number of records that were dropped for `reason`."""
        self.dropped = add_dropped_count(self.dropped, reason, count)

    def set_column(self, column: str, values: pl.Series | np.ndarray) -> None:
        """Add or replace `column`, with one of `values` for each row."""
        self.frame = self.frame.with_columns(pl.Series(column, values))

    def reject_rows(self, mask: pl.Series, column: str, cause: str) -> None:
        """Raise `InputError` for the first row where `mask` is true, with its cell in `column` and `cause`."""
        if mask.any():
            index = mask.arg_true()[0]
            cell = self.frame[column][index]
            description = "is empty" if cell is None else f"is {truncate_text(cell)!r}"
            raise InputError(f"{self.name}, row {self.frame[ROW_COLUMN][index]}: {column} {description}, {cause}")


def add_row_numbers(frame: pl.DataFrame, first_row: int = 1) -> pl.DataFrame:
    """Return `frame` with `ROW_COLUMN`, counted from `first_row`."""
    return frame.with_row_index(ROW_COLUMN, first_row)


def truncate_text(value: object, max_length: int = 60) -> str:
    """Return the first line of `value`, cut to `max_length` characters for a message."""
    line = str(value).strip().partition("\n")[0]
    return line if len(line) <= max_length else line[:max_length] + "..."


def describe_expected_input() -> str:
    """Return the sentence that lists the readable formats in an error message."""
    return f"Expected a table with a header, or another file in one of these formats: {describe_formats()}."


def create_encoding_error(file_name: str) -> InputError:
    """Return the error for the file `file_name`, which does not decode as text."""
    return InputError(
        f"{file_name}: holds binary data of no known kind, or text in another encoding. {describe_expected_input()} "
        f'If it is text, save it as UTF-8, or set its encoding, as in encoding = "cp1252" or "utf-16", '
        f"{SOURCE_SECTIONS}."
    )


def import_extra(module_name: str, extra_name: str, file_name: str) -> ModuleType:
    """Import `module_name`, or raise `InputError` to say that `file_name` needs the package extra `extra_name`."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise InputError(
            f'{file_name}: reading it needs the {extra_name} extra: pip install ".[{extra_name}]"'
        ) from None
