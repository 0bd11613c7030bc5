"""Resolve and run any tracker: a reference tracker, a Python callable, a Stone Soup tracker or a program."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import polars as pl

from trackassess.config import Config, ConfigLike, load_config
from trackassess.core.arguments import check_argument_types
from trackassess.core.columns import select_column_names
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.table import Table
from trackassess.core.text import suggest_nearest
from trackassess.geometry.registry import find_space_type
from trackassess.io import read_table
from trackassess.io.local_frame import transform_to_local_frame
from trackassess.lab.blackbox import Command, PickledTracker, TrackerFailed, run_black_box, serialize_tracker
from trackassess.lab.mixture import POLICIES
from trackassess.lab.reference import run_reference_tracker
from trackassess.lab.stone_soup import is_stone_soup
from trackassess.study.assessment import load_study_config
from trackassess.study.plan import Recording, plan_inputs, plan_study

TIME_LIMIT = 600.0  # default timeout in seconds for one run of a black-box tracker

# A string is the name of a reference tracker, `module:name` or `/path/file.py:name`.
Tracker = str | Command | PickledTracker


def is_reference(tracker: object) -> TypeGuard[str]:
    """Return whether `tracker` is the name of a reference tracker."""
    return isinstance(tracker, str) and tracker in POLICIES


def resolve_tracker(tracker: object) -> Tracker:
    """Validate a tracker, and return a form that can be sent to another process.

    Args:
        tracker: A reference tracker's name, `module:name`, `file.py:name`, a callable, a Stone Soup tracker,
            a `Command` or a list of command arguments.

    Raises:
        SettingsError: `tracker` is none of these, or its file or program does not exist.
    """
    if isinstance(tracker, list | tuple):
        tracker = Command([str(argument) for argument in tracker])
    if isinstance(tracker, Command):
        line = " ".join(tracker.arguments)
        if "{detections}" not in line or "{tracks}" not in line:
            raise SettingsError(f"The command '{line}' must name its files as {{detections}} and {{tracks}}.")
        if not shutil.which(tracker.arguments[0]):
            raise SettingsError(f"The command '{line}': no program {tracker.arguments[0]} can be run.")
    elif isinstance(tracker, str) and tracker not in POLICIES:
        module, _, name = tracker.rpartition(":")
        if not (module and name.isidentifier()):
            raise SettingsError(
                f"No tracker '{tracker}'. {suggest_nearest(tracker, POLICIES)} Name yours as file.py:name."
            )
        if module.endswith(".py"):
            if not Path(module).is_file():
                raise SettingsError(f"{module}: no such file.")
            return f"{Path(module).resolve()}:{name}"
    elif callable(tracker) or is_stone_soup(tracker):
        return serialize_tracker(tracker)
    elif not isinstance(tracker, str | PickledTracker):
        raise SettingsError(f"{tracker!r} is not a name, a callable, a Stone Soup tracker or an argument list.")
    return tracker


def resolve_trackers(trackers: object) -> dict[str, Tracker]:
    """Return validated trackers by name.

    Args:
        trackers: One tracker, a mapping of trackers by name, or a list of reference trackers' names.
            None selects all reference trackers.
    """
    trackers = list(POLICIES) if trackers is None else trackers
    if isinstance(trackers, list | tuple) and all(map(is_reference, trackers)):
        trackers = {name: name for name in trackers}
    if not isinstance(trackers, Mapping):
        trackers = {trackers if is_reference(trackers) else "tracker": trackers}
    if not trackers:
        raise SettingsError("Give at least one tracker.")
    return {name: resolve_tracker(tracker) for name, tracker in trackers.items()}


@check_argument_types
def track(
    detections: object,
    tracker: object = "jpda",
    config: ConfigLike = None,
    *,
    time_limit: float = TIME_LIMIT,
) -> pl.DataFrame:
    """Run one tracker on each data set of the detections, and return its tracks.

    Args:
        detections: A file or frame of point detections.
        tracker: A reference tracker's name, `module:name`, `file.py:name`, a callable, a Stone Soup tracker,
            a `Command` or a list of command arguments.
        config: Settings, of which [sensor], [filter] and [detections] apply.
        time_limit: Timeout in seconds for one run of a black-box tracker.

    Raises:
        TrackerFailed: A black-box tracker crashed, timed out or returned unusable tracks.
    """
    config, tracker = load_config(config), resolve_tracker(tracker)
    rows = _read_detections(detections, config)
    if "dataset" not in rows.columns or rows.is_empty():
        return run_tracker(tracker, rows, config, time_limit)
    frames = []
    for (dataset,), dataset_rows in rows.partition_by("dataset", as_dict=True).items():
        try:
            tracks = run_tracker(tracker, dataset_rows, config, time_limit)
        except TrackerFailed as failure:
            raise TrackerFailed(f"{failure}, on the data set {dataset}") from None
        frames.append(tracks.with_columns(dataset=pl.lit(dataset)))
    return pl.concat(frames, how="diagonal_relaxed")


def run_tracker(tracker: Tracker, detections: pl.DataFrame, config: Config, time_limit: float) -> pl.DataFrame:
    """Run a resolved `tracker` on one data set's normalised `detections`, without their labels.

    `config` and `time_limit` are as in `track`.
    """
    inputs = detections.select(select_column_names(lambda spec: spec.is_tracker_input and spec.name in detections))
    if is_reference(tracker):
        return run_reference_tracker(tracker, inputs, config)
    tracks = run_black_box(tracker, inputs.sort("time", maintain_order=True), config, time_limit)
    return tracks.frame.drop("row")


def plan_detections(source: str, config: Config) -> tuple[list[Recording], Config]:
    """Return the recordings whose detections `source` names, and the settings that apply to them.

    Args:
        source: A study file, a path with {dataset}, or one file of detections.
        config: Settings, which override a study's.
    """
    if not source.lower().endswith(".toml"):
        recordings = plan_inputs(None, {"detections": source}).recordings
        return [replace(each, detections=each.tracks["detections"]) for each in recordings], config
    config = load_study_config(source, config)
    datasets = []
    for number, dataset in enumerate(config.datasets, 1):
        if dataset.detections is None:
            raise SettingsError(f"{source}: data set {dataset.name or number} has no detections to run a tracker on.")
        # The tracks need not exist yet, so the detections take their place in the plan.
        datasets.append(dataset.model_copy(update={"tracks": {"detections": dataset.detections}}))
    return plan_study(config.model_copy(update={"datasets": datasets}), Path(source).parent).recordings, config


def _read_detections(source: object, config: Config) -> pl.DataFrame:
    table = read_table(source, "detections", config.detections, config)
    if table.coordinates == "geodetic" and isinstance(config.sensor.position, list):
        raise SettingsError(f"{table.name} is in latitude and longitude: give sensor.position as lat and lon.")
    return prepare_detections(transform_to_local_frame(table, config.detections, table, config), config)


def prepare_detections(table: Table, config: Config) -> pl.DataFrame:
    """Return the rows of `table`, detections in the local frame, each with an id. `config` has the sensor."""
    if table.platform is not None and any(getattr(config.sensor.sigma, axis, None) for axis in ("range", "range_rate")):
        raise SettingsError(
            f"{table.name}: the laboratory has no moving polar sensor. Give sigma in metres along x and y."
        )
    if find_space_type(table.coordinates).has_extents:
        raise InputError(f"{table.name}: the laboratory runs trackers on points, not on boxes.")
    rows = table.frame
    return rows if "id" in rows.columns else rows.with_columns(id=pl.col("row").cast(pl.String))
