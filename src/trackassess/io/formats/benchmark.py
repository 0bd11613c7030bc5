"""The text of tracking benchmarks: one box on each line, in fixed columns, with no need of a header.

A benchmark's own module defines a `Benchmark`, and this module reads any of them.
"""

import configparser
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import polars as pl

from trackassess.core.columns import TAGS
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.table import POSITION_COLUMNS, Table
from trackassess.io.cells import is_blank, parse_numbers, parse_text
from trackassess.io.formats import get_format, import_member
from trackassess.io.formats.delimited import is_binary
from trackassess.io.header import MAX_TITLE_ROWS
from trackassess.io.normalization import MAX_MAGNITUDE
from trackassess.io.opening import OpenedFile, check_row_count, find_seqinfo, open_file
from trackassess.io.raw import (
    DISTRACTOR,
    DISTRACTOR_OF,
    OBJECT,
    REGION,
    ROW_COLUMN,
    RawTable,
    ReadOptions,
    add_row_numbers,
    truncate_text,
)
from trackassess.io.unused_settings import list_stated_settings

# The formats have no column for these, so a record that needs one ends in a comment with a JSON object.
ANNOTATION = "annotation"
ANNOTATION_SCHEMA = pl.Schema(
    {
        "tag": pl.String,
        "sources": pl.String,
        "doubt": pl.Float64,
        "doubt_reason": pl.String,
        "recording": pl.String,
        "frame_rate": pl.Float64,
    }
)
_ANNOTATION_PATTERN = rf' ?# (\{{"(?:{"|".join(ANNOTATION_SCHEMA)})":.*\}})\s*$'
_NUMBER = re.compile(r"[-+]?\.?\d[\d.]*([eE][-+]?\d+)?")
# A class number, and a centre and a size as fractions of the image; then perhaps a confidence and an id.
_YOLO_LABEL = re.compile(r"\s*\d+\s+0\.\d*[1-9]\d*(\s+(0|0\.\d+|1|1\.0+)){3}(\s+[\d.]+){0,2}\s*")
_UNCONFIRMED_ID = "-1"
_COMMENT_PATTERN, _SPREADSHEET_ERROR_PATTERN = r"^(#|%|//)", r"^#(N/A|[A-Z/0]+[!?])"


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The layout and class rules of one benchmark format.

    Attributes:
        description: What error messages call the format.
        labels: The name of each column, in file order.
        used_labels: The columns that are read. They include `frame`, `id`, `confidence`, `left` and `top`,
            and either `width` and `height` or `right` and `bottom`.
        optional_labels: Further columns that are read, but validated only in a file that needs them.
        extra_columns: Further columns that `classify_rows` derives for the table.
        text_labels: The used columns that are not numbers.
        min_column_count: The number of columns that every record has.
        separator: The cell separator of the format's specification.
        header_pattern: Matches an optional header, with its cells joined by commas.
        frame_rate: The default frame rate, in frames per second.
        has_fixed_frame_rate: Whether all the benchmark's sequences have that rate.
        first_frame: The number of a sequence's first frame.
        classify_rows: Keeps the rows of the selected classes, and sets `counts_as` in a truth with distractors.
    """

    description: str
    labels: tuple[str, ...]
    used_labels: tuple[str, ...]
    optional_labels: tuple[str, ...] = ()
    extra_columns: tuple[str, ...] = ()
    text_labels: tuple[str, ...]
    min_column_count: int
    separator: str
    header_pattern: str
    frame_rate: float
    has_fixed_frame_rate: bool = False
    first_frame: int = 1
    classify_rows: Callable[[RawTable, ReadOptions], None]

    @property
    def read_labels(self) -> tuple[str, ...]:
        """The used and the optional columns."""
        return (*self.used_labels, *self.optional_labels)


def load_benchmark(format_name: str) -> Benchmark:
    """Import and return the `Benchmark` of the benchmark format `format_name`."""
    return cast("Benchmark", import_member(cast("str", get_format(format_name).benchmark)))


def read_cells(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the used columns of `file` in `options.format`: as numbers if the file is clean, and else as text."""
    benchmark, encoding = load_benchmark(options.format), options.source.encoding
    head = file.decode_head(encoding)
    if is_binary(head):
        raise InputError(f"{file.name}: holds binary data. Expected {benchmark.description}.")
    if _YOLO_LABEL.fullmatch(head.lstrip("\ufeff").partition("\n")[0]):
        raise InputError(
            f"{file.name}: holds YOLO labels (class, then centre and size as fractions of the image), which have "
            f"no frame numbers. Convert them to {benchmark.description}, in pixels."
        )
    file.check_line_count()
    frame = None if encoding else _read_typed_rows(file, head, benchmark)
    if frame is not None:
        return RawTable(frame, file.name, options.format, separator=benchmark.separator)
    text = re.sub(r"\r+\n?", "\n", file.read_text(encoding)).rstrip("\x1a\n")
    lines = add_row_numbers(pl.DataFrame({"line": pl.Series(text.split("\n")).str.strip_chars("\ufeff ")}))
    raw = RawTable(lines.filter(pl.col("line").str.contains(r'[^\s,;|"]')), file.name, options.format)
    annotations = _extract_annotations(raw) if "# {" in text else None
    _drop_non_data_lines(raw, benchmark)
    _split_lines(raw, benchmark)
    if annotations is not None:
        raw.frame = raw.frame.join(annotations, on=ROW_COLUMN, how="left", maintain_order="left")
    return raw


def normalize_boxes(raw: RawTable, options: ReadOptions, is_file: bool = True) -> Table:
    """Validate the cells in `raw`, and apply the class rules of `options.format`.

    If `is_file`, `raw.name` is a path, beside which a seqinfo.ini may be.

    Returns:
        A table of boxes in pixels, with the column `frame` and, for a truth with distractors, `counts_as`.
    """
    benchmark, is_truth = load_benchmark(options.format), options.role == "truth"
    if is_truth and raw.frame.is_empty():
        raw.notes.append("It has no rows, so every track row is false.")
    if options.source.where:
        raise SettingsError(f"where has no effect on {raw.name}, which is read as {options.format}. Use `class`.")
    check_row_count(raw.frame.height, raw.name)
    _parse_number_columns(raw, benchmark, options)
    _normalize_ids(raw)
    seqinfo_path = find_seqinfo(raw.name) if is_file else None
    frame_range = _find_frame_range(raw, benchmark, seqinfo_path) if is_truth else None
    benchmark.classify_rows(raw, options)
    if options.role == "tracks" and not (raw.frame["id"] == _UNCONFIRMED_ID).all():
        raw.drop_rows(pl.col("id") == _UNCONFIRMED_ID, f"unconfirmed (id {_UNCONFIRMED_ID})")
    has_confidence = not is_truth and bool((raw.frame["confidence"] != -1).any())
    frame_seconds, provenance = _find_frame_seconds(raw, benchmark, options, seqinfo_path)
    if is_truth:
        raw.notes.append(f"The frame rate is {1 / frame_seconds:.6g} per second, {provenance}.")
    names = ["id", *POSITION_COLUMNS["boxes"], *["confidence"] * has_confidence, "class", "counts_as", "frame"]
    names += ["x", "y", "z", DISTRACTOR_OF, "dataset", *benchmark.extra_columns]
    names += [name for name in ANNOTATION_SCHEMA if name != "frame_rate"]
    frame = raw.frame.select(
        pl.Series("time", raw.frame["frame"].to_numpy() * frame_seconds),
        *(name for name in names if name in raw.frame.columns),
        row=ROW_COLUMN,
    )
    table = Table(frame, raw.name, options.format, False, frame_seconds, raw.dropped, tuple(raw.notes))
    used = ("encoding", "decimal", "step_seconds", *["columns."] * (not is_file))
    unused = tuple(key for key in list_stated_settings(options.source) if not key.startswith(used))
    return replace(table, unused_settings=unused, selected_classes=raw.selected_classes, frame_range=frame_range)


def set_row_roles(raw: RawTable, is_region: pl.Expr, is_distractor: pl.Expr, distractor_of: pl.Expr) -> None:
    """Set `counts_as` in the truth `raw`, and give each ignored region an id of its own.

    Args:
        raw: The truth, with its `selected_classes` set.
        is_region: Whether a row is an ignored region.
        is_distractor: Whether a row need not be found.
        distractor_of: The other class whose boxes a row excuses, or null. Unused if one class is selected.
    """
    counts_as = pl.when(is_region).then(pl.lit(REGION)).when(is_distractor).then(pl.lit(DISTRACTOR))
    raw.frame = raw.frame.with_columns(
        counts_as=counts_as.otherwise(pl.lit(OBJECT)),
        id=pl.when(is_region).then("DontCare " + pl.col(ROW_COLUMN).cast(pl.String)).otherwise("id"),
        **({} if len(raw.selected_classes) == 1 else {DISTRACTOR_OF: distractor_of}),
    )


def strip_annotation(record: str) -> str:
    """Return `record` without its trailing annotation."""
    return re.sub(_ANNOTATION_PATTERN, "", record) if "#" in record else record


def format_annotation(json_object: str | None) -> str:
    """Return the comment that attaches `json_object` to a record; nothing for None."""
    return f" # {json_object}" if json_object else ""


def _extract_annotations(raw: RawTable) -> pl.DataFrame:
    """Remove the annotations from `raw`, and return them by row. One on its own line applies to all."""
    texts = raw.frame["line"].str.extract(_ANNOTATION_PATTERN)
    lines = raw.frame["line"].str.replace(_ANNOTATION_PATTERN, "")
    try:
        values = texts.str.json_decode(pl.Struct(ANNOTATION_SCHEMA)).struct.unnest()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{raw.name}: an annotation after '#' is not valid JSON: {truncate_text(error)}") from None
    raw.reject_rows(~values["tag"].is_in(TAGS), "line", f"whose tag is none of {', '.join(TAGS)}.")
    values = values.select(cells for cells in values if cells.count())
    values = values.with_columns(pl.all().fill_null(pl.all().filter(lines == "").first()))
    annotations = pl.DataFrame([raw.frame[ROW_COLUMN], *values])
    raw.frame = raw.frame.with_columns(lines).filter(lines != "")
    return annotations


def _read_typed_rows(file: OpenedFile, head: str, benchmark: Benchmark) -> pl.DataFrame | None:
    """Parse `file` with one call of polars. Return None if any cell or row is irregular."""
    first_line = head.partition("\n")[0].rstrip("\r")
    column_count = first_line.count(benchmark.separator) + 1
    if column_count < benchmark.min_column_count or not re.fullmatch(r"[-+.\w, ]+", first_line):
        return None
    # Unused columns are parsed too, because polars detects an overlong row only if it reads every column.
    labels = [*benchmark.labels[:column_count], *map(str, range(len(benchmark.labels), column_count))]
    schema = {label: pl.String if label in benchmark.text_labels else pl.Float64 for label in labels}
    try:
        frame = pl.read_csv(
            file.content, has_header=False, schema=schema, separator=benchmark.separator, quote_char=None, glob=False
        )
    except pl.exceptions.PolarsError:
        return None
    null_counts = frame.null_count().row(0)
    filled_count = column_count - (null_counts[-1] == frame.height)  # each row may end in a separator
    if any(null_counts[: max(filled_count, benchmark.min_column_count)]):
        return None
    if any(frame[label].str.contains('"', literal=True).any() for label in benchmark.text_labels):
        return None
    nulls = pl.lit(None, pl.Float64)
    return add_row_numbers(
        frame.select(name if name in labels else nulls.alias(name) for name in benchmark.read_labels)
    )


def _drop_non_data_lines(raw: RawTable, benchmark: Benchmark) -> None:
    """Drop titles, a header and comments. They are counted, so that a misjudged data row is reported."""
    top_lines = raw.frame["line"].head(MAX_TITLE_ROWS)
    data_index = next((index for index, line in enumerate(top_lines) if _is_data_line(line)), len(top_lines))
    header = _find_header_line(top_lines.head(data_index), benchmark, raw.name)
    if data_index == len(top_lines) > 0 and not header:
        first_line = truncate_text(top_lines[0])
        raise InputError(f"{raw.name}: begins with {first_line!r}. Expected {benchmark.description}.")
    lines = pl.col("line")
    raw.drop_rows((pl.int_range(pl.len()) < data_index) | (lines == (header or "")), "title or header")
    raw.drop_rows(lines.str.contains(_COMMENT_PATTERN) & ~lines.str.contains(_SPREADSHEET_ERROR_PATTERN), "comment")


def _is_data_line(line: str) -> bool:
    """Return whether `line` starts with two numbers or is mostly numbers, as even a corrupt record is."""
    is_number = [bool(_NUMBER.fullmatch(cell)) for cell in re.findall(r'[^\s,;|"]+', line)]
    return all(is_number[:2]) or 2 * sum(is_number) > len(is_number) + 1


def _find_header_line(title_lines: pl.Series, benchmark: Benchmark, name: str) -> str | None:
    """Return the header among `title_lines`, if any. It must name the columns in the format's order."""
    for line in map(str, title_lines.reverse().head(5)):
        cells = re.split(r"\s*[,;|\t]\s*" if re.search(r"[,;|\t]", line) else r"\s+", line.strip("#% "))
        if re.match(benchmark.header_pattern, ",".join(cells)):
            return line
        if len(cells) >= 4 and {"id", "frame", "time"} & {cell.strip('"').lower() for cell in cells}:
            raise InputError(
                f"{name}: has the header {truncate_text(line)!r}, which is not that of {benchmark.description}. "
                'To read it by its header, leave out --format, or set format = "csv" for this file.'
            )
    return None


def _split_lines(raw: RawTable, benchmark: Benchmark) -> None:
    """Replace the column `line` of `raw` with the used columns, as text."""
    first_line = raw.frame["line"][0] if raw.frame.height else ""
    separator = next((mark for mark in ";\t|" if mark in first_line), "," if first_line.count(",") > 4 else " ")
    raw.default_decimal = "," if separator == ";" else None
    lines = pl.col("line")
    if separator == " " or (separator, benchmark.separator) == ("\t", " "):
        lines, separator = lines.str.replace_all(r"\s+", " "), " "
    raw.separator = separator
    split = lines.str.extract_all(r'\s*"[^"]*"\s*,?|[^,]*,|[^,]+') if separator == "," else lines.str.split(separator)
    cells = raw.frame.select(split).to_series()
    cell_counts, max_count = cells.list.len(), len(benchmark.labels)
    raw.reject_rows(cell_counts < benchmark.min_column_count, "line", f"which is not {benchmark.description}.")
    if (cell_counts > max_count).any():
        cell_counts = cells.list.eval(pl.element().str.contains(r'[^\s,"]').sum()).list.first()
        cause = "which has more cells than other rows. Are two rows joined, or are decimals set off by commas?"
        raw.reject_rows((cell_counts > max_count) & (cell_counts > cell_counts.min()), "line", cause)
    columns = {
        label: cells.list.get(benchmark.labels.index(label), null_on_oob=True).str.strip_chars(' \t",')
        for label in benchmark.read_labels
    }
    raw.frame = pl.DataFrame({**columns, ROW_COLUMN: raw.frame[ROW_COLUMN]})


def _parse_number_columns(raw: RawTable, benchmark: Benchmark, options: ReadOptions) -> None:
    if "class" in benchmark.text_labels:
        cause = f"but the class is a word in {benchmark.description}. Is this MOTChallenge text?"
        raw.reject_rows(raw.frame["class"].cast(pl.Float64, strict=False).is_not_null(), "class", cause)
    number_labels = [label for label in benchmark.used_labels if label not in benchmark.text_labels]
    parse_numbers(raw, number_labels, options.source.decimal)
    for label in number_labels:
        cells = raw.frame[label]
        if label in ("confidence", "class"):
            raw.set_column(label, cells.fill_nan(None))
        else:
            _reject_non_finite(raw, label)
    raw.reject_rows(raw.frame["frame"] != raw.frame["frame"].floor(), "frame", "which is not a whole number.")
    if "right" in number_labels:
        raw.frame = raw.frame.with_columns(
            width=pl.col("right") - pl.col("left"), height=pl.col("bottom") - pl.col("top")
        )
    if "world_x" in raw.frame.columns and _has_only_world_positions(raw):
        _use_world_positions(raw, options)
        return
    for name in ("width", "height"):
        is_negative = raw.frame[name] < 0
        if options.role == "truth":
            raw.reject_rows(is_negative, name, "which is negative.")
        elif is_negative.any():  # trackers do write such boxes, and the benchmarks count them as false positives
            raw.notes.append(f"{raw.name}: {is_negative.sum()} boxes have a negative {name}, and match nothing.")
            raw.set_column(name, raw.frame[name].clip(0))


def _has_only_world_positions(raw: RawTable) -> bool:
    """Return whether `raw` has rows, and -1 in place of every box, as in MOTChallenge's 3-D files."""
    return raw.frame.height > 0 and all((raw.frame[name] == -1).all() for name in POSITION_COLUMNS["boxes"])


def _use_world_positions(raw: RawTable, options: ReadOptions) -> None:
    """Replace the boxes of `raw` with points in metres. They have a height unless z is always 0 or -1."""
    labels = {"world_x": "x", "world_y": "y", "world_z": "z"}
    parse_numbers(raw, list(labels), options.source.decimal)
    if raw.frame["world_z"].fill_null(0).is_in([0.0, -1.0]).all():
        del labels["world_z"]
    for label in labels:
        _reject_non_finite(raw, label)
    raw.frame = raw.frame.drop(POSITION_COLUMNS["boxes"]).rename(labels)
    raw.notes.append("Every box is -1, so the world coordinates are read as points in metres.")


def _reject_non_finite(raw: RawTable, label: str) -> None:
    is_finite = abs(raw.frame[label].to_numpy()) < MAX_MAGNITUDE  # a null becomes NaN
    if not is_finite.all():
        raw.reject_rows(pl.Series(~is_finite), label, "but it must be a finite number.")


def _normalize_ids(raw: RawTable) -> None:
    """Give numerically equal ids, such as `7`, `7.0` and `7e0`, one spelling."""
    ids = raw.frame["id"]
    if not ids.unique().str.contains(r"^(0|-?[1-9][0-9]*)$").all():
        raw.reject_rows(is_blank(ids), "id", "but every row needs one.")
        ids = ids.str.strip_chars()
        integers = ids.str.replace(r"[.,]0*$", "").cast(pl.Int64, strict=False).cast(pl.String)
        raw.set_column("id", integers.fill_null(parse_text(ids.cast(pl.Float64, strict=False), raw)).fill_null(ids))


def _find_frame_seconds(
    raw: RawTable, benchmark: Benchmark, options: ReadOptions, seqinfo_path: Path | None
) -> tuple[float, str]:
    """Return the duration of one frame in seconds, and a phrase that says where it comes from."""
    if frame_seconds := options.config.get_frame_seconds(options.source):
        return frame_seconds, "from the settings"
    if frame_rates := raw.frame.get_column("frame_rate", default=pl.Series()).drop_nulls().head(1).to_list():
        raw.reject_rows(raw.frame["frame_rate"] <= 0, "frame_rate", "but it must be positive.")
        return 1 / frame_rates[0], "from the file's annotation"
    if frame_rate := _read_sequence_number(seqinfo_path, "frameRate"):
        return 1 / frame_rate, "from seqinfo.ini"
    advice = "" if benchmark.has_fixed_frame_rate else ". Set sensor.frame_rate if this sequence has another"
    cause = ", as seqinfo.ini has no usable frameRate" if seqinfo_path else ""
    return 1 / benchmark.frame_rate, f"the usual one of {options.format}{cause}{advice}"


def _find_frame_range(raw: RawTable, benchmark: Benchmark, seqinfo_path: Path | None) -> tuple[float, float]:
    """Return the first and last frame of the sequence of the truth `raw`. The last needs a seqinfo.ini."""
    first = benchmark.first_frame
    last = first - 1 + (_read_sequence_number(seqinfo_path, "seqLength") or math.inf)
    frames = raw.frame["frame"].to_numpy()
    return float(frames.min(initial=first)), float(frames.max(initial=last))


def _read_sequence_number(seqinfo_path: Path | None, key: str) -> float | None:
    """Return the value of `key` in the file `seqinfo_path`, or None unless it is a positive number."""
    if seqinfo_path is None:
        return None
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(open_file(str(seqinfo_path)).read_text())
        value = parser.getfloat("Sequence", key)
    except configparser.Error, ValueError, InputError:
        return None
    return value if 0 < value < MAX_MAGNITUDE else None
