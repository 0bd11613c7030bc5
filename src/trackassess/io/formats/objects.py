"""Inputs in memory: polars and pandas frames, and Stone Soup's tracks, ground-truth paths and detections.

pandas and Stone Soup are never imported. Their objects are recognised by their attributes.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.table import Role
from trackassess.io.column_matching import find_label, require_columns
from trackassess.io.formats.arrays import convert_array
from trackassess.io.raw import RawTable, add_row_numbers
from trackassess.io.state_vectors import (
    ELEMENT_ORDERS,
    describe_element_order,
    expand_state_vectors,
    find_element_order,
    has_state_vectors,
    index_covariance_elements,
    infer_element_order,
)

_DEFAULT_LENGTHS = (2, 4, 6)  # of a position, and of the states of Stone Soup's constant-velocity models
_POLAR_ELEMENTS = ("azimuth", "range", "range_rate")
_ANGLE_TYPES = {"Bearing", "Elevation", "Azimuth", "Latitude", "Longitude"}


def convert_objects(data: Any, name: str, role: Role, source: SourceSettings) -> RawTable:
    """Return the rows of `data`, which messages call `name`, and which has `role` and the settings `source`."""
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif isinstance(data, np.ndarray) and not (data.dtype.kind == "O" and data.ndim == 1):
        data = convert_array(data, name)
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        data = _convert_pandas_frame(data, name, role, source)
    if isinstance(data, pl.DataFrame):
        raw = RawTable(add_row_numbers(data), name, "table")
        expand_state_vectors(raw, role, source)
        return raw
    return _convert_stone_soup(data, name, role, source)


def _convert_pandas_frame(frame: Any, name: str, role: Role, source: SourceSettings) -> pl.DataFrame:
    """Convert the used columns one by one, since `pl.from_pandas` needs pyarrow for text."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    labels = [str(label) for label in frame.columns]
    if has_state_vectors(labels, role, source):
        return pl.DataFrame({label: convert_pandas_series(frame.iloc[:, index]) for index, label in enumerate(labels)})
    mapping = require_columns(labels, name, role, source)
    used = {column.label for column in mapping.columns.values()} | {find_label(key, labels) for key in source.where}
    used |= {mapping.other_id, *mapping.auxiliary.values()}
    nulls = pl.repeat(None, len(frame), eager=True)
    return pl.DataFrame(
        {
            label: convert_pandas_series(frame.iloc[:, index]) if label in used else nulls
            for index, label in enumerate(labels)
        }
    )


def convert_pandas_series(series: Any) -> pl.Series:
    """Convert the pandas `series` without pyarrow."""
    if getattr(series.dtype, "tz", None) is not None:
        return convert_pandas_series(series.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    values = series.to_numpy()
    if values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind in "fiub":
        return pl.Series(values)
    texts = series.astype(str).to_numpy(dtype=object, copy=True)
    texts[series.isna().to_numpy()] = None
    return pl.Series(texts.tolist(), dtype=pl.String)


def _convert_stone_soup(data: Any, name: str, role: Role, source: SourceSettings) -> RawTable:
    """Return a column for each element of the state vector. `source.columns` may refer to them by number."""
    objects = [data] if hasattr(data, "states") or not isinstance(data, Iterable) else list(data)
    if not all(hasattr(item, "states") or hasattr(item, "state_vector") for item in objects):
        raise InputError(
            f"{name}: expected a path, a polars or pandas frame, or Stone Soup tracks, paths or detections, "
            f"and not this {type(data).__name__}."
        )
    # A track holds a prediction and then an update for one timestamp. The later state is kept.
    latest_states = {
        (index, state.timestamp): (getattr(item, "id", None), state)
        for index, item in enumerate(objects)
        for state in getattr(item, "states", [item])
    }
    if not latest_states:
        empty_frame = pl.DataFrame(schema=dict.fromkeys(("time", "id", "x", "y"), pl.Float64))
        return RawTable(add_row_numbers(empty_frame), name, "stonesoup")
    object_ids, states = zip(*latest_states.values(), strict=True)
    elements = _tabulate_state_vectors(states, name, source)
    frame = elements.with_columns(time=pl.Series([state.timestamp for state in states], strict=False))
    if any(object_id is not None for object_id in object_ids):
        frame = frame.with_columns(id=pl.Series([None if value is None else str(value) for value in object_ids]))
    if role == "tracks":
        order = find_element_order(frame.columns, elements.columns, source)
        frame = frame.with_columns(**_extract_covariances(states, order, elements.width))
    raw = RawTable(add_row_numbers(frame), name, "stonesoup")
    state_count = sum(len(getattr(item, "states", [item])) for item in objects)
    raw.count_dropped("state replaced by a later one of the same time", state_count - len(states))
    if not source.columns:
        _check_element_order(frame, elements.columns, name)
        raw.notes.append(f"State vectors are read as {', '.join(elements.columns)}.")
    return raw


def _extract_covariances(states: Sequence[Any], order: dict[str, int], length: int) -> dict[str, pl.Series]:
    """Return the covariance columns of `states`, whose vectors have `length` elements in `order`, if they have any."""
    matrices: list[Any] = [getattr(state, "covar", None) for state in states]
    indices = [index for index, matrix in enumerate(matrices) if np.shape(matrix) == (length, length)]
    if not indices:
        return {}
    values = np.full((len(states), length, length), np.nan)
    values[indices] = [matrices[index] for index in indices]
    return {name: pl.Series(values[:, row, column]) for name, (row, column) in index_covariance_elements(order).items()}


def _tabulate_state_vectors(states: Sequence[Any], name: str, source: SourceSettings) -> pl.DataFrame:
    # A particle or ensemble state has many vectors, whose mean is the estimate.
    vectors = [state.state_vector if state.state_vector.shape[1] == 1 else state.mean for state in states]
    lengths = {len(vector) for vector in vectors}
    if len(lengths) > 1:
        raise InputError(f"{name}: its state vectors have different lengths: {sorted(lengths)}.")
    length = lengths.pop()
    values = np.array(vectors, dtype=np.float64).reshape(-1, length)
    type_names = [type(element).__name__ for element in np.asarray(vectors[0]).ravel()]
    model_name = type(getattr(states[0], "measurement_model", None)).__name__
    if "Bearing" in model_name and _ANGLE_TYPES.isdisjoint(type_names):  # the model's angles, as plain floats
        angle_names = ["Elevation", "Bearing"] if "Elevation" in model_name else ["Bearing"]
        type_names[: len(angle_names)] = angle_names
    if source.columns:
        labels = [
            f"{number} (rad)" if kind in _ANGLE_TYPES else str(number) for number, kind in enumerate(type_names, 1)
        ]
    elif _ANGLE_TYPES.isdisjoint(type_names) and length in _DEFAULT_LENGTHS:
        labels = list(ELEMENT_ORDERS[length][0])
    elif _ANGLE_TYPES.intersection(type_names) and _needs_model_inversion(states, type_names):
        positions = [_invert_measurement(state) for state in states]
        return pl.DataFrame(positions, schema=["x", "y", "z"][: len(positions[0])], orient="row")
    elif type_names[0] == "Bearing" and 2 <= length <= len(_POLAR_ELEMENTS):
        labels = ["azimuth (rad)", *_POLAR_ELEMENTS[1:length]]
    else:
        raise InputError(
            f"{name}: say what its {length} state elements are, by their numbers from 1, as in "
            "columns = { x = 1, y = 3 }."
        )
    for index, type_name in enumerate(type_names):
        if type_name == "Bearing":  # anticlockwise from east
            values[:, index] = (np.pi / 2 - values[:, index]) % (2 * np.pi)
    return pl.DataFrame(values, schema=labels, orient="row")


def _needs_model_inversion(states: Sequence[Any], type_names: list[str]) -> bool:
    """Whether the measurements `states` have invertible models, and are not plain bearings from the origin."""
    models = {id(model): model for state in states for model in [getattr(state, "measurement_model", None)]}.values()
    if not all(hasattr(model, "inverse_function") for model in models):
        return False
    offsets = (getattr(model, name, None) for model in models for name in ("translation_offset", "rotation_offset"))
    return type_names[0] != "Bearing" or any(
        offset is not None and np.any(np.asarray(offset, float)) for offset in offsets
    )


def _invert_measurement(detection: Any) -> list[float]:
    model = detection.measurement_model
    return [float(value) for value in np.ravel(model.inverse_function(detection))[list(model.mapping)]]


def _check_element_order(frame: pl.DataFrame, elements: list[str], name: str) -> None:
    """Reject `frame` if another model's order of `elements` explains the changes of position much better."""
    if "id" not in frame.columns or "vx" not in elements or not frame["time"].dtype.is_temporal():
        return
    order = infer_element_order([frame[label] for label in elements], frame["time"].dt.epoch("us") / 1e6, frame["id"])
    if list(order) != elements:
        raise InputError(
            f"{name}: its state vectors do not move as {', '.join(elements)} would. Say what their elements "
            f"are, by their numbers from 1, as in columns = {describe_element_order(order)}."
        )
