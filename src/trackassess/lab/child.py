"""The process in which a user's Python tracker runs: `python -m trackassess.lab.child DIRECTORY`."""

import importlib
import inspect
import pickle
import sys
import tomllib
import traceback
from pathlib import Path
from typing import Any

import polars as pl

from trackassess.lab.blackbox import PickledTracker
from trackassess.lab.stone_soup import is_stone_soup, run_stone_soup


def _import_reference(reference: str) -> Any:
    """Import the object that `module:name` or `file.py:name` refers to."""
    module, _, name = reference.rpartition(":")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).parent))
        module = Path(module).stem
    return getattr(importlib.import_module(module), name)


def _call_tracker(tracker: Any, detections: pl.DataFrame, settings: dict[str, Any]) -> Any:
    """Return the tracker's tracks, or the Stone Soup tracker that it is or builds."""
    tracker = pickle.loads(tracker.data) if isinstance(tracker, PickledTracker) else _import_reference(tracker)
    if is_stone_soup(tracker):
        return tracker
    parameters = inspect.signature(tracker).parameters
    arguments = [detections] if parameters.keys() - {"settings"} else []  # a factory of trackers takes no detections
    return tracker(*arguments, **({"settings": settings} if "settings" in parameters else {}))


def detect_stone_soup(tracker: PickledTracker | str, detections: pl.DataFrame, settings: dict[str, Any]) -> Any:
    """Return `detections` if `tracker`, built with `settings`, is a Stone Soup tracker, and else no rows.

    This runs as a black box, so that the tracker is never loaded into the user's process.
    """
    return detections if is_stone_soup(_call_tracker(tracker, detections, settings)) else detections.clear()


def main(directory: Path) -> None:
    """Run the tracker whose inputs are in `directory`, and write `tracks.csv` there."""
    search_path, tracker = pickle.loads((directory / "tracker.pickle").read_bytes())
    sys.path[:0] = search_path
    settings = tomllib.loads((directory / "config.toml").read_text(encoding="utf-8"))
    detections = pl.read_parquet(directory / "detections.parquet")
    tracks = _call_tracker(tracker, detections, settings)
    if is_stone_soup(tracks):
        tracks = run_stone_soup(tracks, detections, settings)
    if hasattr(tracks, "to_csv"):  # pandas
        tracks.to_csv(directory / "tracks.csv", index=False)
    elif tracks is None:
        sys.exit("it returned None, and not a table of tracks")
    else:
        pl.DataFrame(tracks, infer_schema_length=None).write_csv(directory / "tracks.csv")


def _format_error(error: Exception) -> str:
    """A failure's report keeps only the last line of output."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {message} ({Path(frame.filename).name}, line {frame.lineno})"


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except Exception as error:
        sys.exit(_format_error(error))
