"""Select the rows of the classes that the setting `class` names."""

from collections.abc import Sequence
lazy import difflib

import numpy as np
import polars as pl

from trackassess.core.errors import InputError
from trackassess.core.table import Role
from trackassess.io.raw import RawTable

REGION_CLASSES = ("ignored_region", "dontcare")  # in a truth table of image boxes, these mark ignored regions
MIN_MISSPELLING_SIMILARITY = 0.8


def select_class_rows(raw: RawTable, role: Role, class_names: Sequence[str]) -> None:
    """Drop the rows of `raw`, a table in `role`, whose class is none of the lower-case `class_names`."""
    raw.selected_classes = tuple(class_names)
    if "class" not in raw.labels:
        raw.notes.append(f"It has no class column, so every row counts as {' or '.join(class_names)}.")
        return
    classes = raw.frame["class"].str.to_lowercase()
    if role == "truth":
        check_class_spelling(raw, class_names, classes)
    kept_classes = [*class_names, *(REGION_CLASSES if role == "truth" else ())]
    raw.drop_rows(~classes.is_in(kept_classes).fill_null(False), "another class")


def check_class_spelling(
    raw: RawTable, class_names: Sequence[str], classes: pl.Series, known_classes: Sequence[str] = ()
) -> None:
    """Check each of `class_names` that is absent from the truth `raw`. One data set of a study may lack a class.

    Args:
        raw: The truth, which receives a note for each absent class.
        class_names: The selected classes, in lower case.
        classes: The class of each row, in lower case.
        known_classes: The classes that the format defines.

    Raises:
        InputError: An absent class is a near miss of another.
    """
    candidates = {*classes.drop_nulls().unique(), *known_classes}
    for name in class_names:
        if name in candidates:
            continue
        others = [other for other in candidates if other not in class_names and not other[-1:].isdecimal()]
        if matches := difflib.get_close_matches(name, others, 1, MIN_MISSPELLING_SIMILARITY):
            raise InputError(f"{raw.name}: no row is of class '{name}'. Did you mean '{matches[0]}'?")
        raw.notes.append(f"No row is of class '{name}'.")


def format_class_numbers(numbers: pl.Series, names: Sequence[str] = ()) -> pl.Series:
    """Return the class `numbers` as text, with `names[k - 1]` for class k. A negative number becomes null."""
    integers = numbers.cast(pl.Int64, strict=False).fill_null(-1)
    distinct = integers.unique().sort().to_numpy()
    labels = [_format_class_number(number, names) if number >= 0 else None for number in distinct.tolist()]
    return pl.Series(numbers.name, labels, pl.String).gather(np.searchsorted(distinct, integers.to_numpy()))


def _format_class_number(number: int, names: Sequence[str]) -> str:
    return names[number - 1] if 1 <= number <= len(names) else str(number)


def resolve_class_numbers(class_names: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Return `class_names`, with each number spelled as `format_class_numbers` spells it under `names`."""
    resolved = (_format_class_number(int(name), names) if name.isdecimal() else name for name in class_names)
    return tuple(dict.fromkeys(resolved))
