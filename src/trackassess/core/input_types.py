"""The types of the inputs of the public functions."""

from collections.abc import Iterable
from os import PathLike

import polars as pl

# A path, a URL, a polars frame, or an iterable: a pandas frame, Stone Soup objects, or a list or mapping of inputs.
type TableInput = str | PathLike[str] | pl.DataFrame | pl.LazyFrame | Iterable[object]
