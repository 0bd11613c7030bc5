"""MAT-files that hold a cell array with a matrix of plots for each scan, beside matrices of states."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from trackassess.core.errors import InputError
from trackassess.io.column_matching import match_columns, normalize_label
from trackassess.io.raw import SOURCE_SECTIONS, RawTable, ReadOptions, add_row_numbers
from trackassess.io.state_vectors import ELEMENT_ORDERS, describe_element_order, infer_element_order
from trackassess.numerics.jit import Floats

_PERIOD_NAMES = ("ts", "dt", "period")
_OWN_SHIP_NAME = re.compile(r"(?i)own|platform|sensor|ego")
_TRUTH_NAME = re.compile(r"(?i)gt|tru(th|e)")
_POSITION_NAMES = ("x", "y", "z")


def tabulate_scans(variables: Mapping[str, object], name: str, options: ReadOptions) -> RawTable | None:
    """Return the plots as detections, or a matrix with one state for each scan as one object.

    Args:
        variables: The variables of the MAT-file `name`, as scipy simplifies them.
        name: What messages call the file.
        options: The role, and the settings. `sheet` selects a variable, and `columns` may number its elements.

    Returns:
        None if the file has no such cell array, or `sheet` names another kind of variable.
    """
    plots = {key: cells for key, value in variables.items() if (cells := _convert_plot_cells(value))}
    if not plots:
        return None
    sheet = options.source.sheet
    scan_count = len(plots.get(sheet or "") or next(iter(plots.values())))
    states = {
        key: matrix
        for key, value in variables.items()
        if (matrix := _convert_state_matrix(value, scan_count)) is not None
    }
    if sheet and sheet not in (*plots, *states):
        return None
    own_name = next((key for key in states if _OWN_SHIP_NAME.search(key) and key != sheet), None)
    object_names = [key for key in states if key != own_name]
    if options.role == "truth":
        object_names = [key for key in object_names if _TRUTH_NAME.search(key)] or object_names
    candidates = plots if options.role == "detections" or not object_names else object_names
    selected = sheet or _require_single_variable(candidates, name)
    scans = pl.DataFrame(_find_times(variables, scan_count, options))
    seconds = scans.to_series().cast(pl.Float64)
    raw = RawTable(pl.DataFrame(), name, options.format, notes=[f"Read its variable '{selected}'."])
    if own_name:
        own_columns = _name_elements(states[own_name], seconds)
        scans = scans.with_columns(**{f"own_{axis}": states[own_name][own_columns[axis]] for axis in "xy"})
        raw.notes.append(f"The sensor's path is its variable '{own_name}'.")
    if selected in plots:
        elements = np.hstack(plots[selected])
        scans = scans[np.repeat(np.arange(scan_count), [scan.shape[1] for scan in plots[selected]])]
    else:
        elements, scans = states[selected], scans.with_columns(id=pl.lit(selected))
    if any(reference.isdecimal() for reference in options.source.columns.values()):
        order = {str(index + 1): index for index in range(len(elements))}
    else:
        order = _name_elements(elements, seconds)
        raw.notes.append(f"Its elements are read as columns = {describe_element_order(order)}.")
    raw.frame = add_row_numbers(pl.DataFrame({label: elements[index] for label, index in order.items()}).hstack(scans))
    return raw


def _require_single_variable(candidates: Collection[str], file_name: str) -> str:
    first, *others = candidates
    if others:
        raise InputError(f'{file_name}: {[first, *others]} all hold tables. Set sheet = "{first}" {SOURCE_SECTIONS}.')
    return first


def _name_elements(elements: Floats, seconds: pl.Series) -> dict[str, int]:
    """Return the index of each named row of `elements`, shape (length, count), whose columns are at `seconds`."""
    if len(elements) <= len(_POSITION_NAMES):
        return dict(zip(_POSITION_NAMES, range(len(elements)), strict=False))
    return infer_element_order([pl.Series(row) for row in elements], seconds, None)


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu"


def _convert_plot_cells(value: object) -> list[Floats]:
    """Return each cell of `value` with shape (2 or 3, plot_count), or nothing if it is no cell array of plots."""
    if not (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1):
        return []
    if not all(_is_numeric(cell) and cell.ndim <= 2 for cell in value):
        return []
    shapes = {cell.shape for cell in value if cell.size}
    for axis in (0, -1):  # plots are columns, unless only the rows have a constant length
        if (lengths := {shape[axis] for shape in shapes}) in ({2}, {3}):
            length = lengths.pop()
            return [(cell.T if axis else cell).reshape(length, -1).astype(np.float64) for cell in value]
    return []


def _convert_state_matrix(value: object, scan_count: int) -> Floats | None:
    """Return `value` with shape (state_length, `scan_count`), or None if it is no such matrix or its transpose."""
    if not (_is_numeric(value) and np.ndim(matrix := np.asarray(value)) == 2):
        return None
    matrix = matrix if matrix.shape[1] == scan_count else matrix.T
    return matrix.astype(np.float64) if matrix.shape[1] == scan_count and len(matrix) in (3, *ELEMENT_ORDERS) else None


def _find_times(variables: Mapping[str, object], scan_count: int, options: ReadOptions) -> dict[str, Floats]:
    """Return the scans' times under their label: a vector, or else multiples of a period, or else scan numbers."""
    vectors = [
        key for key, value in variables.items() if _is_numeric(value) and np.asarray(value).shape == (scan_count,)
    ]
    if time_column := match_columns(vectors, options.role, options.source).columns.get("time"):
        return {time_column.label: np.asarray(variables[time_column.label], dtype=np.float64)}
    scan_numbers = np.arange(scan_count, dtype=np.float64)
    for key, value in variables.items():
        if normalize_label(key) in _PERIOD_NAMES and isinstance(value, int | float) and value > 0:
            return {"time": value * scan_numbers}
    return {"scan": scan_numbers}
