"""Track tables as numpy arrays, whose columns are identified by their number or by the fields' names."""

from typing import Any

import polars as pl
from numpy.typing import NDArray

from trackassess.core.errors import InputError
from trackassess.core.table import POSITION_COLUMNS

POSITION_LABELS = {2: ("x", "y"), 3: ("x", "y", "z"), 4: POSITION_COLUMNS["boxes"]}  # by the number of columns
POSITION_LAYOUTS = "; or ".join(", ".join(labels) for labels in POSITION_LABELS.values())
_KEY_LABELS = ("time", "id")


def convert_array(array: NDArray[Any], name: str) -> pl.DataFrame:
    """Return a copy of `array`, which is structured or has the columns time, id and one of `POSITION_LABELS`.

    Raises:
        InputError: `array` has another shape. The message calls it `name`.
    """
    if array.dtype.names and array.ndim == 1:
        return pl.DataFrame([_convert_column(label, array[label]) for label in array.dtype.names])
    if array.shape == (0,):
        array = array.reshape(0, 4)
    if array.ndim != 2 or (labels := POSITION_LABELS.get(array.shape[1] - len(_KEY_LABELS))) is None:
        raise InputError(
            f"{name}: an array of shape {array.shape} is no track table. Expected the columns time and id, followed "
            f"by {POSITION_LAYOUTS}. For a benchmark's rows, give `format`."
        )
    return pl.DataFrame(list(map(_convert_column, (*_KEY_LABELS, *labels), array.T, strict=True)))


def _convert_column(label: str, values: NDArray[Any]) -> pl.Series:
    return pl.Series(label, values.tolist() if values.dtype.kind == "O" else values.copy(), strict=False)
