"""Choose the format of an edited, drafted or spawned file, and render it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import polars as pl
import tomli_w

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.errors import SettingsError
from trackassess.core.table import POSITION_COLUMNS, Table
from trackassess.io.converted import mark_as_converted
from trackassess.io.formats import is_benchmark_format
from trackassess.io.local_frame import transform_to_source_frame
from trackassess.io.source_file import SourceFile
from trackassess.io.writing import TABLE_SUFFIXES, escape_formulas
from trackassess.truth.inputs import tag_distractors_as_fading
from trackassess.truth.rewriting import UnrepresentableError

DEGREE_DECIMALS = 10  # 0.01 mm; removes the rounding error of the projection and its inverse
REQUIRED_COLUMNS = {"time", "id", "tag", *(name for names in POSITION_COLUMNS.values() for name in names)}


@dataclass(frozen=True)
class RenderedFile:
    """The content of an output file, as bytes or as our table, and notices for the user about it."""

    content: bytes | pl.DataFrame
    notices: list[str]


def get_output_suffix(source_file: SourceFile | None) -> str:
    """Return the suffix that suits an edited or spawned copy of `source_file`."""
    if source_file and (source_file.is_text or source_file.file.suffix == ".parquet"):
        return source_file.file.suffix or ".csv"
    return ".csv"


def check_output_suffix(path: PurePath, source_file: SourceFile | None) -> None:
    """Raise SettingsError unless `path` has the suffix of our table or that of the text `source_file`."""
    suffixes = list(dict.fromkeys([*TABLE_SUFFIXES, get_output_suffix(source_file)]))
    if path.suffix.lower() not in suffixes:
        raise SettingsError(f"{path}: a table is written as {', '.join(suffixes[:-1])} or {suffixes[-1]}.")


def render_file(
    path: PurePath,
    source_file: SourceFile | None,
    rewrite: Callable[[SourceFile], tuple[bytes, list[str]]],
    convert: Callable[[], pl.DataFrame],
) -> RenderedFile:
    """Render an output in the format of its input if possible, and else as our table with all its fields.

    Args:
        path: The output path, whose suffix can ask for another format.
        source_file: The input, or None if it was not a regular file or a URL.
        rewrite: Returns the output in the input's format, and notices. It may raise UnrepresentableError.
        convert: Returns the output as our table, with the column `row`.
    """
    suffix = path.suffix.lower()
    if source_file is None:
        notice = f"{path} is a converted table with only the columns that tat reads, as its input is no file."
        return RenderedFile(convert().drop("row"), [notice])
    if not source_file.is_text:
        reason = f"tat cannot rewrite {source_file.format} files"
    elif _is_conversion_requested(suffix, source_file):
        reason = f"its suffix is {suffix}"
    else:
        try:
            return RenderedFile(*rewrite(source_file))
        except UnrepresentableError as error:
            reason = f"in that format {error}"
    frame = source_file.join_extra_fields(convert()).drop("row")
    notice = (
        f"{path} is not in the format of {source_file.file.name}, because {reason}. It is a converted table "
        "in seconds, metres and degrees, with the input's other fields as extra columns."
    )
    if omitted_count := _count_omitted_rows(source_file):
        notice += f" It lacks the {omitted_count:,} records that tat drops or filters."
    return RenderedFile(frame if suffix in TABLE_SUFFIXES else escape_formulas(frame).write_csv().encode(), [notice])


def convert_truth(truth: pl.DataFrame, as_read: Table, source: SourceSettings, config: Config) -> pl.DataFrame:
    """Return the placed rows `truth` as our table: sorted by time, and with no empty column but `row`.

    Args:
        truth: The placed rows.
        as_read: The truth before it was placed. If it has lat and lon, so has the result.
        source: The truth's reading settings, under which the result is not converted again.
        config: The settings.
    """
    truth = transform_to_source_frame(truth.sort("time", "id"), as_read, config)
    truth = truth.with_columns(pl.col("^(lat|lon)$").round(DEGREE_DECIMALS), pl.col("tag").fill_null("standard"))
    kept = [cells.name for cells in truth if cells.name in REQUIRED_COLUMNS or cells.count()]
    truth = truth.select(kept) if "row" in kept else truth.select(*kept, row=pl.lit(None, pl.UInt32))
    return mark_converted(truth, as_read, source, config)


def mark_converted(frame: pl.DataFrame, as_read: Table, source: SourceSettings, config: Config) -> pl.DataFrame:
    """Mark our table `frame` as converted, if `source` or the format in `config` would misread it."""
    if config.format and not is_benchmark_format(config.format):
        source = source.model_copy(update={"format": config.format})
    return mark_as_converted(frame, source, as_read)


def format_settings(settings: dict[str, Any]) -> str:
    """Return `settings` as TOML, without any data sets."""
    return tomli_w.dumps(_drop_none({key: value for key, value in settings.items() if key != "datasets"}))


def dump_method_settings(source: SourceSettings) -> dict[str, Any]:
    """Return the settings in `source` that still apply once its file is converted."""
    return source.model_dump(mode="json", exclude_unset=True, exclude=set(SourceSettings.model_fields) - {"repeats"})


def _is_conversion_requested(suffix: str, source_file: SourceFile) -> bool:
    if suffix == source_file.file.suffix:
        return False
    if suffix == ".tsv":
        return source_file.raw.separator != "\t"
    return suffix == ".parquet" or source_file.file.suffix == ".tsv"


def _count_omitted_rows(source_file: SourceFile) -> int:
    table = source_file.read_content()
    return sum(table.dropped.values()) + table.frame.height - tag_distractors_as_fading(table).frame.height


def _drop_none(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _drop_none(value) for key, value in settings.items() if value is not None}
