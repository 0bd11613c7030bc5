"""Adapter between tables of detections and tracks, and a Stone Soup tracker."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
lazy from stonesoup.types.detection import Detection
lazy from stonesoup.types.state import State

from trackassess.config import load_config
from trackassess.config.sensor import SensorSettings
from trackassess.geometry.plane import convert_polar_to_cartesian
from trackassess.lab.reference import assign_scans

EPOCH = datetime(1970, 1, 1)
TRACK_SCHEMA = {"time": float, "id": int, "x": float, "y": float, "vx": float, "vy": float, "detection": str}


def is_stone_soup(value: object) -> bool:
    """Return whether `value` is a Stone Soup tracker, without importing Stone Soup."""
    return any(base.__module__.startswith("stonesoup.tracker") for base in type(value).__mro__)


def run_stone_soup(tracker: Any, detections: pl.DataFrame, settings: Mapping[str, Any]) -> pl.DataFrame:
    """Run a Stone Soup tracker, and return rows of `time` (s), `id`, `x`, `y`, `vx`, `vy` and `detection`.

    Args:
        tracker: Its updater must hold the measurement model, whose `mapping` gives the state indices of x
            and y. Each velocity follows its position, unless the model has a `velocity_mapping`.
        detections: Rows with `time` (s), `id`, and `x` and `y` (m) or `range` (m) and `azimuth` (degrees).
        settings: The [sensor] and [filter] sections.
    """
    updater = getattr(tracker.updater, "updater", tracker.updater)  # a PHD updater wraps another
    model = updater.measurement_model
    if model is None:
        raise ValueError("give the Stone Soup tracker's updater a measurement_model")
    position = list(model.mapping[:2])
    velocity = list(getattr(model, "velocity_mapping", [index + 1 for index in position])[:2])
    sensor = load_config(settings).sensor
    scans, step_seconds = assign_scans(_add_cartesian_position(detections, sensor), sensor)
    tracker.detector = _iter_scans(scans, step_seconds, tracker, model)
    track_numbers: dict[str, int] = {}
    rows = []
    for timestamp, tracks in tracker:
        # Sort by position, because set order and Stone Soup's ids differ between runs.
        for track in sorted(tracks, key=lambda track: track.mean[position].ravel().tolist()):
            state = np.ravel(track.mean).astype(float)
            velocities = [state[index] if model.ndim_state > 2 else None for index in velocity]
            number = track_numbers.setdefault(track.id, len(track_numbers) + 1)
            seconds = (timestamp - EPOCH).total_seconds()
            rows.append((seconds, number, *state[position], *velocities, _get_detection_id(track.state)))
    return pl.DataFrame(rows, TRACK_SCHEMA, orient="row")


def _add_cartesian_position(detections: pl.DataFrame, sensor: SensorSettings) -> pl.DataFrame:
    if "x" in detections.columns:
        return detections
    east, north = convert_polar_to_cartesian(*detections.select("range", "azimuth").to_numpy().T)
    return detections.with_columns(x=east + sensor.origin[0], y=north + sensor.origin[1])


def _iter_scans(
    scans: pl.DataFrame, step_seconds: float, tracker: Any, model: Any
) -> Iterator[tuple[datetime, set[Any]]]:
    """Yield each scan's detections, and an empty set for each scan without any while `tracker` has tracks."""
    last_seconds = None
    for (seconds,), scan in scans.sort("scan").group_by("scan", maintain_order=True):
        while last_seconds is not None and seconds - last_seconds > 1.5 * step_seconds and tracker.tracks:
            last_seconds += step_seconds
            yield EPOCH + timedelta(seconds=last_seconds), set()
        timestamp, last_seconds = EPOCH + timedelta(seconds=seconds), seconds
        rows = scan.iter_rows(named=True)
        yield timestamp, {Detection(_measure_row(row, model), timestamp, model, {"id": str(row["id"])}) for row in rows}


def _measure_row(row: Mapping[str, Any], model: Any) -> Any:
    """Return the measurement vector of the detection `row`, in the coordinates and conventions of `model`."""
    state = np.zeros((model.ndim_state, 1))
    for index, value in zip(model.mapping, (row["x"], row["y"], row.get("z") or 0.0), strict=False):
        state[index] = value
    measurement = model.function(State(state), noise=False)
    if hasattr(model, "velocity_mapping"):  # its last element is the range rate
        if row.get("range_rate") is None:
            raise ValueError(f"the measurement model {type(model).__name__} needs a range_rate in each detection")
        measurement[-1] = row["range_rate"]
    return measurement


def _get_detection_id(state: Any) -> str | None:
    """Return the id of the likeliest detection that updated `state`, or None."""
    hypothesis: Any = getattr(state, "hypothesis", None)
    if hasattr(hypothesis, "single_hypotheses"):
        hypothesis = max(hypothesis, key=lambda single: single.weight)
    return hypothesis.measurement.metadata.get("id") if hypothesis else None
