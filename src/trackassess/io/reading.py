"""Read a file, a frame or Stone Soup objects into a table."""

import os
import re
from dataclasses import replace

import polars as pl

from trackassess.config import Config
from trackassess.config.source import SourceSettings, get_file_settings
from trackassess.core.errors import ArgumentTypeError
from trackassess.core.table import Role, Table
from trackassess.io.converted import get_converted_labels, read_converted
from trackassess.io.formats import InputFormat, detect_format, get_format, is_benchmark_format
from trackassess.io.local_frame import align_clock, apply_origin_offset, resolve_geometry
from trackassess.io.normalization import ONE_OBJECT_NOTE, normalize_table
from trackassess.io.opening import OpenedFile, open_file
from trackassess.io.platform import build_platform_path
from trackassess.io.raw import ROW_COLUMN, RawTable, ReadOptions, add_row_numbers, create_encoding_error
from trackassess.io.state_vectors import expand_state_vectors
lazy from trackassess.io.formats.benchmark import normalize_boxes
lazy from trackassess.io.formats.frames import convert_benchmark_frame
lazy from trackassess.io.formats.objects import convert_objects

# The start of a table that `write_table` wrote, such as a drafted truth that is assessed with a benchmark's text.
_NATIVE_TABLE_PATTERN = rb"(?i)PAR1|\W*time\W+id\W"


def read_table(data: object, role: Role, source: SourceSettings, config: Config, name: str | None = None) -> Table:
    """Read one input.

    Args:
        data: A path or URL, an `OpenedFile`, a polars or pandas frame, Stone Soup objects, or a `Table`.
        role: Whether it holds truth, tracks or detections.
        source: Its reading settings.
        config: The assessment's settings.
        name: What messages call an input that is not a file; by default `role`.

    Returns:
        Its rows under our column names, in seconds, metres and degrees.

    Raises:
        InputError: The input is missing or malformed.
        SettingsError: The settings name an unknown format, or do not fit the input.
    """
    if isinstance(data, Table):
        return data
    if format_name := source.format or config.format:
        get_format(format_name)  # an unknown name is an error before any download, and for frames too
    if isinstance(data, str | os.PathLike):
        data = open_file(os.fspath(data))

    def read_with(source: SourceSettings, default_format: str | None = None) -> Table:
        if not isinstance(data, OpenedFile):
            if (format_name := source.format or default_format) and is_benchmark_format(format_name):
                options = ReadOptions(get_format(format_name).name, role, source, config)
                if raw := convert_benchmark_frame(data, name or role, options):
                    return normalize_boxes(raw, options, is_file=False)
            raw = convert_objects(data, name or role, role, source)
            return normalize_table(raw, role, source, config)
        input_format = select_format(data, source, default_format)
        options = ReadOptions(input_format.name, role, source, config)
        raw = read_raw(data, options)
        return normalize_boxes(raw, options) if input_format.benchmark else normalize_table(raw, role, source, config)

    if labels := get_converted_labels(data):
        table = read_converted(read_with, labels, source, config)
        return _resolve_geometry(table, SourceSettings(), config)
    table = read_with(source, config.format)
    if source.time_offset:
        table = replace(
            table,
            frame=table.frame.with_columns(pl.col("time") + source.time_offset),
            notes=(*table.notes, f"Times are moved by {source.time_offset:+.15g} s."),
        )
    return _resolve_geometry(table, source, config)


def _resolve_geometry(table: Table, source: SourceSettings, config: Config) -> Table:
    """Call `resolve_geometry` with the path that `sensor.platform` names, if any, on the clock of `table`."""
    if config.sensor.platform is None:
        return resolve_geometry(table, source, config, None)
    path_source = get_file_settings(config.sensor.platform).model_copy(update={"one_object": True})
    path_config = config.with_platform(None).model_copy(update={"format": None, "object_class": None})
    path = read_table(path_source.path, "truth", path_source, path_config)
    fixes = replace(path, frame=build_platform_path(apply_origin_offset(path, path_source, path_config)))
    platform = align_clock(fixes, table).frame
    notes = (f"In the platform table: {note}" for note in path.notes if not note.startswith(ONE_OBJECT_NOTE))
    return resolve_geometry(replace(table, notes=(*table.notes, *notes)), source, config, platform)


def select_format(file: OpenedFile, source: SourceSettings, default_format: str | None) -> InputFormat:
    """Return the format of `file`: the one that `source` states, or else `default_format`, or else as detected."""
    if source.format:
        return get_format(source.format)
    if default_format:
        input_format = get_format(default_format)
        if not (input_format.benchmark and re.match(_NATIVE_TABLE_PATTERN, file.head)):
            return input_format
    return detect_format(file)


def read_raw(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the records of `file` under its own labels, as the reader of `options.format` parses them."""
    try:
        result: object = get_format(options.format).reader.read(file, options)
    except UnicodeError:
        raise create_encoding_error(file.name) from None
    raw = RawTable(result, file.name, options.format) if isinstance(result, pl.DataFrame) else result
    if not isinstance(raw, RawTable):
        raise ArgumentTypeError(
            f"The reader of '{options.format}' must return a polars DataFrame or a RawTable, not {type(raw).__name__}."
        )
    if ROW_COLUMN not in raw.frame.columns:
        raw.frame = add_row_numbers(raw.frame)
    expand_state_vectors(raw, options.role, options.source)
    return raw
