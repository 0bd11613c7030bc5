"""Read Monte Carlo runs that are data frames as one table, since reading costs more by the call than by the row."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
lazy import pandas

from trackassess.config import Config
from trackassess.core.errors import AssessError
from trackassess.core.table import Role, Table
from trackassess.io.raw import TimeOfDayTable
from trackassess.numerics.grouping import compute_offsets
from trackassess.numerics.jit import Ints
from trackassess.study.datasets import PooledRuns
from trackassess.study.inputs import get_read_arguments, read_input
from trackassess.study.plan import InputSource
from trackassess.study.runs import Runs

MIN_POOLED_RUNS = 16


def pool_inputs(
    config: Config, truth: Runs | InputSource, tracks: dict[str, Runs]
) -> tuple[Table, dict[str, Table]] | None:
    """Return the truth and each tracker's tracks as one table each, or None if each run must be read alone.

    Args:
        config: The settings.
        truth: The truth of each run, or the one that serves them all.
        tracks: By tracker, the tracks of each run.
    """
    if config.sensor.platform or any(len(runs) < MIN_POOLED_RUNS for runs in tracks.values()):
        return None
    tables = {}
    try:
        for tracker, runs in tracks.items():
            if (table := _pool_runs(config, runs, "tracks", tracker)) is None:
                return None
            tables[tracker] = table
        if not isinstance(truth, InputSource):
            return (table, tables) if (table := _pool_runs(config, truth, "truth")) else None
        table = None if truth.is_pattern else _read_source(config, truth, "truth")
    except AssessError:  # the job of the run at fault reports it
        return None
    if table is None or not _is_poolable(table) or table.dropped or "dataset" in table.frame.columns:
        return None
    return table, tables


def _read_source(config: Config, source: InputSource, role: Role, tracker: str = "") -> Table:
    return read_input(source, role, *get_read_arguments(source, role, config, tracker))


def _is_poolable(table: Table) -> bool:
    """Return whether `table` needs no projection, and no alignment of its day, which each belong to one run."""
    is_local = table.coordinates in ("cartesian", "polar") and table.platform is None
    return is_local and not isinstance(table, TimeOfDayTable)


def _pool_runs(config: Config, runs: Runs, role: Role, tracker: str = "") -> Table | None:
    """Return `runs` as one table with a `dataset` column, or None unless reading them only converts each row.

    They must be non-empty frames with the same columns. The reader infers the id column, the clock and the units
    from the values of a whole table, so the runs of `_select_probe_runs` must read the same alone.
    """
    frames: list[Any] = list(runs.values())
    if not _have_same_columns(frames) or "dataset" in frames[0].columns:
        return None
    row_counts, names = [len(frame) for frame in frames], list(runs)
    run_indices, offsets = np.repeat(np.arange(len(runs)), row_counts), compute_offsets(row_counts)
    if isinstance(frames[0], pl.DataFrame):
        source = InputSource(pl.concat(frames, rechunk=True).with_columns(dataset=pl.Series(names)[run_indices]))
    else:
        source = InputSource(pandas.concat(frames).assign(dataset=np.array(names, dtype=object)[run_indices]))
    table = _read_source(config, source, role, tracker)
    frame = table.frame
    if frame.height < sum(row_counts) or not _is_poolable(table):
        return None
    if "dataset" not in frame.columns or frame["dataset"].rle().struct["value"].to_list() != names:
        return None
    frame = frame.with_columns(row=frame["row"] - pl.Series(offsets[run_indices]).cast(frame["row"].dtype))
    for index in _select_probe_runs(frame, offsets[:-1]):
        alone = _read_source(config, InputSource(frames[index]), role, tracker)
        if not alone.frame.equals(frame.slice(offsets[index], row_counts[index]).drop("dataset")):
            return None
        if vars(alone) | {"frame": None} != vars(table) | {"frame": None}:
            return None
    return replace(PooledRuns(**vars(table)), frame=frame)


def _select_probe_runs(frame: pl.DataFrame, first_rows: Ints) -> set[int]:
    """Return the indices of the first run of `frame`, and of those with the most extreme times and smallest angles."""
    times = frame["time"].to_numpy()
    indices = [0, np.minimum.reduceat(times, first_rows).argmax(), np.maximum.reduceat(times, first_rows).argmin()]
    for name in {"azimuth", "heading"}.intersection(frame.columns):
        indices.append(np.maximum.reduceat(frame[name].abs().fill_null(0).to_numpy(), first_rows).argmin())
    return set(np.array(indices).tolist())


def _have_same_columns(frames: list[Any]) -> bool:
    """Return whether `frames` are all polars frames or all pandas frames, with equal columns and data types."""
    first = frames[0]
    if not (isinstance(first, pl.DataFrame) or (hasattr(first, "iloc") and hasattr(first, "columns"))):
        return False
    columns, data_types = list(first.columns), list(first.dtypes)
    return all(
        type(frame) is type(first) and list(frame.columns) == columns and list(frame.dtypes) == data_types
        for frame in frames
    )
