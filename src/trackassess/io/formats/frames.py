"""A benchmark's rows in memory: a polars or pandas frame or a 2-D array, with named or positional columns."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from trackassess.core.columns import COLUMNS, FRAME_ALIASES
from trackassess.core.errors import InputError
from trackassess.io.cells import parse_text
from trackassess.io.column_matching import find_label, format_labels, normalize_label
from trackassess.io.formats.benchmark import Benchmark, load_benchmark
from trackassess.io.formats.objects import convert_pandas_series
from trackassess.io.raw import SOURCE_SECTIONS, RawTable, ReadOptions, add_row_numbers

# The names in the benchmarks' documentation and in py-motmetrics, besides the aliases in `COLUMNS`.
_EXTRA_ALIASES = {
    "frame": f"{FRAME_ALIASES} time",
    "id": "identity targetid",
    "left": "x",
    "top": "y",
    "confidence": "flag consider considered mark active",
    "class": "type cls category objectcategory categoryid label",
    "truncated": "truncation",
    "occluded": "occlusion",
    **{f"world_{axis}": axis for axis in "xyz"},
}


def convert_benchmark_frame(data: Any, name: str, options: ReadOptions) -> RawTable | None:
    """Return the rows of `data` under the labels of the benchmark `options.format`, as its text reader would.

    Args:
        data: An input in memory.
        name: What messages call it.
        options: Its format, role and settings.

    Returns:
        None if `data` is no frame or array, or is a track table whose times are not frame numbers.

    Raises:
        InputError: A required column is missing.
    """
    if (frame := _convert_to_polars(data)) is None:
        return None
    benchmark = load_benchmark(options.format)
    labels = _match_named_columns(frame.columns, benchmark, options, name)
    if _is_track_table(frame, labels):
        return None
    labels = _add_positional_columns(labels, frame.columns, benchmark, name)
    raw = RawTable(frame, name, options.format)
    columns = {
        label: frame[labels[label]] if label in labels else pl.repeat(None, len(frame), dtype=pl.Float64, eager=True)
        for label in benchmark.read_labels
    }
    columns |= {label: parse_text(columns[label], raw) for label in benchmark.text_labels}
    if dataset_label := find_label("dataset", frame.columns):
        columns["dataset"] = parse_text(frame[dataset_label], raw)
    raw.frame = add_row_numbers(pl.DataFrame(columns))
    return raw


def _convert_to_polars(data: Any) -> pl.DataFrame | None:
    if isinstance(data, pl.LazyFrame | pl.DataFrame):
        return data.lazy().collect()
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind != "O":
        return pl.from_numpy(data, orient="row")
    if not (hasattr(data, "iloc") and hasattr(data, "columns")):
        return None
    levels = [level for level in data.index.names if level is not None and level not in data.columns]
    data = data.reset_index(levels) if levels else data
    return pl.DataFrame({str(label): convert_pandas_series(series) for label, series in data.items()})


def _match_named_columns(
    header: Sequence[str], benchmark: Benchmark, options: ReadOptions, name: str
) -> dict[str, str]:
    """Return the label in `header` of each column of `benchmark` that the settings or an alias identify."""
    labels = {}
    for key, reference in options.source.columns.items():
        if (label := find_label(reference, header)) is None:
            raise InputError(f"{name}: has no column '{reference}', given for {key}.")
        labels["frame" if key == "time" else key] = label
    for key in benchmark.read_labels:
        aliases = (
            f"{normalize_label(key)} {COLUMNS[key].aliases if key in COLUMNS else ''} {_EXTRA_ALIASES.get(key, '')}"
        )
        unused = {normalize_label(label): label for label in header if label not in labels.values()}
        if label := next((unused[alias] for alias in aliases.split() if alias in unused), None):
            labels.setdefault(key, label)
    return labels


def _is_track_table(frame: pl.DataFrame, labels: dict[str, str]) -> bool:
    """Return whether `frame` has a column `time` and either tags, as a drafted truth has, or fractional times."""
    if normalize_label(labels.get("frame", "")) != "time":
        return False
    times = frame[labels["frame"]]
    return "tag" in frame.columns or not times.dtype.is_numeric() or bool((times % 1 != 0).any())


def _add_positional_columns(
    labels: dict[str, str], header: Sequence[str], benchmark: Benchmark, name: str
) -> dict[str, str]:
    """Complete `labels` by position, if the named columns in `header` are in the order of the format."""
    if re.fullmatch(r"[\d.]+", header[0] if header else "") and list(header) != [*map(str, range(len(header)))]:
        raise InputError(
            f"{name}: its column labels look like a data row: {format_labels(header)}. "
            "Read the file with header=None in pandas, or has_header=False in polars."
        )
    positional = dict(zip(benchmark.labels, header, strict=False))
    required = [key for key in benchmark.labels[: benchmark.min_column_count] if key in benchmark.used_labels]
    if all(positional.get(key) == labels[key] for key in required if key in labels):
        is_unnamed = {label: normalize_label(label) not in COLUMNS and label not in labels.values() for label in header}
        labels = {key: label for key, label in positional.items() if is_unnamed[label]} | labels
    if missing := [key for key in required if key not in labels]:
        raise InputError(
            f"{name}: has no column for {', '.join(missing)}. Its columns are: {format_labels(header)}. Expected those "
            f'of {benchmark.description}, by position, by name, or as columns = {{ id = "..." }} {SOURCE_SECTIONS}.'
        )
    return labels
