"""Name the elements of a filter's state vector, as MATLAB's `objectTrack` and Stone Soup's writers store it."""

import math
import re
from collections.abc import Sequence

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.columns import COVARIANCE_AXES
from trackassess.core.errors import InputError
from trackassess.core.table import Role
from trackassess.io.column_matching import find_label, match_columns, normalize_label
from trackassess.io.raw import SOURCE_SECTIONS, RawTable

type ElementOrder = dict[str, int]
"""The index in a state vector of each column that is read from it."""


def _define_orders(*orders: str) -> list[ElementOrder]:
    return [{name: index for index, name in enumerate(order.split()) if name != "-"} for order in orders]


# By length, the orders of the common motion models, the usual one first. `-` is an acceleration or a turn rate.
ELEMENT_ORDERS = {
    2: _define_orders("x y"),
    4: _define_orders("x vx y vy", "x y vx vy"),
    5: _define_orders("x vx y vy -", "x y vx vy -"),
    6: _define_orders("x vx y vy z vz", "x vx - y vy -", "x y z vx vy vz", "x y vx vy - -"),
    7: _define_orders("x vx y vy - z vz"),
    9: _define_orders("x vx - y vy - z vz -", "x y z vx vy vz - - -"),
}
_MIN_RESIDUAL_RATIO = 3  # by which another order must explain the motion better than the usual one
_STATE_LABELS = ("state", "statevector")
_ELEMENT_LABEL = re.compile(r"(?i)(state(?:_?vector)?)[._ ]?\d+")
_COVARIANCE_LABEL = re.compile(r"(?i)state_?covariance[._ ]?\d+")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan)"
_VECTOR_CELL = rf"^[\s\[(]*(?:{_NUMBER})(?:[\s,;\[\]]+(?:{_NUMBER}))+[\s\])]*$"


def infer_element_order(elements: Sequence[pl.Series], seconds: pl.Series, ids: pl.Series | None) -> ElementOrder:
    """Return the one of `ELEMENT_ORDERS` whose velocities explain the changes of position.

    Args:
        elements: A Float64 series for each element of the state vector. Their count is a key of `ELEMENT_ORDERS`.
        seconds: The time of each row.
        ids: The object of each row, or None for one object.
    """
    usual, *others = ELEMENT_ORDERS[len(elements)]
    if not others:
        return usual
    frame = pl.DataFrame({str(index): cells for index, cells in enumerate(elements)})
    frame = frame.with_columns(time=seconds, id=0 if ids is None else ids).sort("time")

    def compute_residual(order: ElementOrder) -> float:
        total = 0.0
        for axis in order.keys() & {"x", "y", "z"}:
            position, velocity = pl.col(str(order[axis])), pl.col(str(order[f"v{axis}"]))
            residual = position.diff() - (velocity + velocity.shift()) / 2 * pl.col("time").diff()
            total += frame.select(residual.abs().over("id").median()).item() or 0.0
        return total

    best = min(others, key=compute_residual)
    return best if _MIN_RESIDUAL_RATIO * compute_residual(best) < compute_residual(usual) else usual


def describe_element_order(order: ElementOrder) -> str:
    """Return `order` as the value of the setting `columns`, with elements numbered from 1."""
    return f"{{ {', '.join(f'{name} = {index + 1}' for name, index in order.items())} }}"


def has_state_vectors(labels: Sequence[str], role: Role, source: SourceSettings) -> bool:
    """Return whether the header `labels` has a time and a state, but no position under `role` and `source`."""
    if not any(normalize_label(label) in _STATE_LABELS or _ELEMENT_LABEL.fullmatch(label) for label in labels):
        return False
    mapping = match_columns(labels, role, source)
    return mapping.coordinates is None and "time" in mapping.columns


def index_covariance_elements(order: ElementOrder) -> dict[str, tuple[int, int]]:
    """Return the row and column in a state covariance of each covariance column whose axes are in `order`."""
    return {
        name: (order[row], order[column])
        for name, (row, column) in COVARIANCE_AXES.items()
        if row in order and column in order
    }


def _parse_element_number(label: str) -> int:
    return int(re.sub(r"\D", "", label))


def _add_position_covariance(raw: RawTable, order: ElementOrder) -> None:
    """Copy the position block of a matrix in the columns `StateCovariance.1` and so on, for states in `order`."""
    labels = sorted(filter(_COVARIANCE_LABEL.fullmatch, raw.frame.columns), key=_parse_element_number)
    size = math.isqrt(len(labels))
    if size**2 != len(labels) or size <= max(order.values(), default=size):
        return
    for name, (row, column) in index_covariance_elements(order).items():
        if name not in raw.frame:
            raw.set_column(name, raw.frame[labels[row * size + column]])
            raw.has_derived_columns = True


def expand_state_vectors(raw: RawTable, role: Role, source: SourceSettings) -> None:
    """Give `raw` positions and velocities from its state vectors, if it has no position under `role` and `source`.

    The vectors are in columns such as `State_1` and `State_2`, or are the text of one column `state`.
    Tracks also get the position block of a `StateCovariance`.
    """
    order = _name_state_elements(raw, role, source) if has_state_vectors(raw.frame.columns, role, source) else {}
    if role == "tracks" and any(map(_COVARIANCE_LABEL.fullmatch, raw.frame.columns)):
        labels = sorted(filter(_ELEMENT_LABEL.fullmatch, raw.frame.columns), key=_parse_element_number)
        _add_position_covariance(raw, order or find_element_order(raw.frame.columns, labels, source))


def find_element_order(labels: Sequence[str], element_labels: Sequence[str], source: SourceSettings) -> ElementOrder:
    """Return the index in `element_labels` of each column that `source` matches to one in a header of `labels`."""
    columns = match_columns(labels, "tracks", source).columns
    return {name: element_labels.index(each.label) for name, each in columns.items() if each.label in element_labels}


def _name_state_elements(raw: RawTable, role: Role, source: SourceSettings) -> ElementOrder:
    """Rename the state elements of `raw`, and return their order. It is empty if `source` names the elements."""
    mapping = match_columns(raw.frame.columns, role, source)
    _split_vector_cells(raw)
    labels = [label for label in raw.frame.columns if _ELEMENT_LABEL.fullmatch(label)]
    if not labels or match_columns(raw.frame.columns, role, source).coordinates:
        return {}
    if len(labels) not in ELEMENT_ORDERS:
        raise InputError(
            f"{raw.name}: say what its {len(labels)} state elements are, "
            f'as in columns = {{ x = "{labels[0]}", y = "{labels[-1]}" }} {SOURCE_SECTIONS}.'
        )
    labels.sort(key=_parse_element_number)
    ids = raw.frame[mapping.columns["id"].label] if "id" in mapping.columns else None
    elements = [raw.frame[label].cast(pl.Float64, strict=False) for label in labels]
    order = infer_element_order(elements, _estimate_seconds(raw.frame[mapping.columns["time"].label]), ids)
    raw.frame = raw.frame.rename({labels[index]: name for name, index in order.items() if name not in raw.frame})
    raw.has_derived_columns = True
    raw.notes.append(f"Read {', '.join(f'{name} from {labels[index]!r}' for name, index in order.items())}.")
    confirmed_label = find_label("IsConfirmed", raw.frame.columns)
    if confirmed_label and not any(find_label(key, [confirmed_label]) for key in source.where):
        texts = raw.frame[confirmed_label].cast(pl.String).str.to_lowercase()
        raw.drop_rows(texts.is_in(["0", "0.0", "false"]), "tentative track")
    return order


def _split_vector_cells(raw: RawTable) -> None:
    """Replace a column `state` of lists, or of text such as `1.0 2.0`, by `state.1`, `state.2` and so on."""
    label = next((label for label in raw.frame.columns if normalize_label(label) in _STATE_LABELS), None)
    if label is None:
        return
    cells = raw.frame[label]
    if cells.dtype == pl.String and cells.str.contains(_VECTOR_CELL).any():
        raw.reject_rows(~cells.str.contains(_VECTOR_CELL), label, "which is not a vector of numbers.")
        cells = cells.str.extract_all(_NUMBER)
    if cells.dtype not in (pl.List, pl.Array) or not cells.count():
        return
    vectors = cells.cast(pl.List(pl.Float64), strict=False)
    length = vectors.list.len().drop_nulls()[0]
    raw.reject_rows(vectors.list.len() != length, label, f"but the first vector has {length} elements.")
    elements = {f"{label}.{index + 1}": vectors.list.get(index) for index in range(length)}
    raw.frame, raw.has_derived_columns = raw.frame.drop(label).with_columns(**elements), True


def _estimate_seconds(cells: pl.Series) -> pl.Series:
    """Return the unparsed times `cells` in seconds if they are numbers or ISO 8601, and otherwise nulls."""
    if cells.dtype.is_numeric() or (cells.dtype == pl.String and cells.cast(pl.Float64, strict=False).count()):
        return cells.cast(pl.Float64, strict=False)
    texts = cells.cast(pl.String).str.replace("T", " ")
    return texts.str.to_datetime("%F %T%.f", strict=False, exact=False).dt.epoch("us") / 1e6
