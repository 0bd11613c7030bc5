"""Select a subset of a study's data sets, by name or from a benchmark's sequence map."""

import re
from collections.abc import Collection, Iterable, Sequence
from os import PathLike
from pathlib import Path

from trackassess.core.errors import InputError, SettingsError
from trackassess.core.text import suggest_nearest

type Selection = tuple[str, ...] | None  # sorted names of data sets; None selects all

_KITTI_ENTRY = re.compile(r"(\d+)\s+\S+\s+\d+\s+\d+")  # the sequence, "empty", the first frame and the frame count
MAX_LISTED_NAMES = 20
MAX_SAMPLE_DATASETS = 50  # with details="sample": of a study's recordings, and of a `dataset` column's values
MAX_UNSAMPLED_DATASETS = 200  # in one `dataset` column


def resolve_selection(datasets: Iterable[str] | str | None, seqmap: str | PathLike[str] | None) -> Selection:
    """Return the names in `datasets` or in the file `seqmap`, or None if neither is given.

    Raises:
        AssessError: Both are given, there is no name, or the file cannot be read.
    """
    if datasets is not None and seqmap is not None:
        raise SettingsError("Give either datasets or seqmap, not both.")
    if seqmap is not None:
        datasets = _read_seqmap(Path(seqmap).expanduser())
    if datasets is None:
        return None
    if names := {datasets} if isinstance(datasets, str) else set(datasets):
        return tuple(sorted(names))
    raise SettingsError(f"{'datasets' if seqmap is None else seqmap} names no data set.")


def check_selection(selection: Selection, available: Collection[str]) -> None:
    """Raise `SettingsError` if `selection` has a name that is not among the `available` data sets."""
    for name in selection or ():
        if name not in available:
            suggestion = suggest_nearest(name, sorted(available)) if len(available) <= MAX_LISTED_NAMES else ""
            raise SettingsError(
                f"There is no data set '{name}' among the {len(available):,} found. {suggestion}".strip()
            )


def _read_seqmap(path: Path) -> list[str]:
    """Read MOTChallenge's layout (the header `name`, then a name on each line) or KITTI's."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: a sequence map must be UTF-8 text.") from None
    names = [
        entry[1].zfill(4) if (entry := _KITTI_ENTRY.fullmatch(line)) else line.partition(",")[0].strip()
        for line in lines
        if line
    ]
    return names[1:] if names and names[0].lower() == "name" else names


def select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` evenly spaced `items`, starting with the first."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]
