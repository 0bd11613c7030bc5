"""Write a table in our columns as CSV, TSV or Parquet."""

from os import PathLike
from pathlib import Path

import polars as pl

from trackassess.core.errors import SettingsError
from trackassess.core.files import write_atomically
from trackassess.io.cells import FORMULA_PATTERN

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
SIGNED_NUMBER_PATTERN = r"[-+][0-9.,]+([eE][-+]?[0-9]+)?"  # starts like a formula, but is data


def write_table(frame: pl.DataFrame, path: str | PathLike[str]) -> None:
    """Write `frame` atomically to `path`, in the format of its suffix. `read_table` returns the same rows."""
    suffix = get_table_suffix(Path(path))
    with write_atomically(Path(path)) as temporary_path:
        write_rows(frame, temporary_path, suffix)


def get_table_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, or raise `SettingsError` if it is not in `TABLE_SUFFIXES`."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise SettingsError(f"{path}: a table is written as .csv, .tsv or .parquet.")
    return path.suffix.lower()


def write_rows(frame: pl.DataFrame, path: Path, suffix: str) -> None:
    """Write `frame` to `path` in the format of `suffix`, with time and id first and without the column `row`."""
    keys = [name for name in ("time" if "time" in frame.columns else "frame", "id") if name in frame.columns]
    frame = frame.select(*keys, pl.exclude(*keys, "row"))
    if suffix == ".parquet":
        frame.write_parquet(path)
    else:
        escape_formulas(frame).write_csv(path, separator="\t" if suffix == ".tsv" else ",")


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to each text in `frame` that a spreadsheet would evaluate. Reading removes it."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(f"^{FORMULA_PATTERN}") & ~text.str.contains(f"^{SIGNED_NUMBER_PATTERN}$")
    return frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
