"""MAT-files up to version 7: vectors, structs of vectors, struct arrays, one matrix, or plots by scan."""

from typing import Any

import numpy as np
import polars as pl
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque

from trackassess.core.errors import InputError
from trackassess.io.column_matching import match_columns
from trackassess.io.formats.matlab_scans import tabulate_scans
from trackassess.io.formats.nested import select_table
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import RawTable, ReadOptions, truncate_text
from trackassess.io.state_vectors import expand_state_vectors

_MAX_MATRIX_COLUMNS = 100  # of a matrix that has one row for each record


def read_matlab(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the table that the variables of `file` form, or the one variable that fits `options`."""
    if file.head.startswith(b"MATLAB 7.3"):
        raise InputError(f"{file.name}: is a MAT-file of version 7.3. Save it again with save(..., '-v7').")
    try:
        with file.open_stream() as stream:
            variables = loadmat(stream, simplify_cells=True)
    except Exception as error:  # scipy raises arbitrary exception types for a corrupt file
        raise InputError(f"{file.name}: is not a valid MAT-file: {truncate_text(error, 200)}") from None
    object_names = [name for name, value in variables.items() if _has_opaque_object(value)]
    variables = {name: value for name, value in variables.items() if not name.startswith("__")}
    readable = {name: value for name, value in variables.items() if name not in object_names}
    if options.source.sheet not in object_names:
        raw = tabulate_scans(readable, file.name, options)
        raw = raw or select_table(_convert_variables(readable), file.name, options)
        expand_state_vectors(raw, options.role, options.source)
        if not object_names or not match_columns(raw.frame.columns, options.role, options.source).fault:
            raw.notes += [f"Its variable '{name}' holds a MATLAB object, and is not read." for name in object_names]
            return raw
    raise InputError(
        f"{file.name}: '{object_names[0]}' holds a MATLAB table, string or object, which only MATLAB can read. "
        "Save table2struct(T) or toStruct(tracks) with text as char, or use writetable or parquetwrite."
    )


def _has_opaque_object(value: Any) -> bool:
    """Whether `value`, or a field or the first element of it, is an instance of a MATLAB class."""
    if isinstance(value, MatlabOpaque):
        return True
    if hasattr(value, "_fieldnames"):
        value = {name: getattr(value, name) for name in value._fieldnames}
    if isinstance(value, dict):
        return any(map(_has_opaque_object, value.values()))
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat[:1])
    return isinstance(value, list) and any(map(_has_opaque_object, value[:1]))


def _convert_variables(variables: dict[str, Any]) -> object:
    """Return `variables` as one frame, or as a dict of frames, dicts and lists."""
    if (frame := _convert_to_frame(variables)) is not None:
        return frame
    if any(_is_numeric_array(value, 1) for value in variables.values()):  # the others may be further columns
        return _convert_to_builtins(variables)
    frames = {name: _convert_to_frame(value) for name, value in variables.items()}
    return {name: _convert_to_builtins(variables[name]) if frame is None else frame for name, frame in frames.items()}


def _convert_to_frame(value: Any) -> pl.DataFrame | None:
    """Convert a tall matrix, or a struct of equally long vectors, without a Python object for each cell."""
    if _is_numeric_array(value, 2) and len(value) > _MAX_MATRIX_COLUMNS >= value.shape[1]:
        value = {str(number): column for number, column in enumerate(value.T, 1)}
    if not (isinstance(value, dict) and all(_is_numeric_array(column, 1) for column in value.values())):
        return None
    if len({len(column) for column in value.values()}) != 1:
        return None
    return pl.DataFrame({name: column.astype(column.dtype.newbyteorder("=")) for name, column in value.items()})


def _is_numeric_array(value: object, dimension_count: int) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == dimension_count and value.dtype.kind in "fiu"


def _convert_to_builtins(value: Any) -> object:
    """Convert scipy's structs and arrays to dicts and lists, and MATLAB's missing value `[]` to None."""
    if hasattr(value, "_fieldnames"):
        value = {name: getattr(value, name) for name in value._fieldnames}
    if isinstance(value, dict):
        return {name: _convert_to_builtins(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype != object:
            return value.tolist() if value.size else None
        value = value.tolist()
    return [_convert_to_builtins(item) for item in value] if isinstance(value, list) else value
