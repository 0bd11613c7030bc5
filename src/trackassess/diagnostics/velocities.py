"""Check a file's velocities against its positions. No other check shows a wrong unit or convention."""

import numpy as np
import polars as pl

from trackassess.core.columns import SPEED_UNITS
from trackassess.diagnostics.sampling import PlanarTrajectories, Points
from trackassess.numerics.jit import Floats

WINDOW_ROWS = 5  # motion is measured over this many rows, to reduce the effect of noise
MIN_WINDOW_COUNT, MAX_WINDOW_COUNT = 20, 50_000
TOLERANCE = 0.12  # relative for speeds, and in radians for directions


def find_velocity_faults(trajectories: PlanarTrajectories, frame: pl.DataFrame) -> list[str]:
    """Return a message for each velocity column that fits the positions only in another unit or convention.

    Args:
        trajectories: The table's trajectories.
        frame: The rows from which `trajectories` was built.
    """
    objects, position, time = trajectories.object_index, trajectories.position, trajectories.time
    start = np.flatnonzero(objects[WINDOW_ROWS:] == objects[:-WINDOW_ROWS])
    start = start[:: len(start) // MAX_WINDOW_COUNT + 1]
    if len(start) < MIN_WINDOW_COUNT:
        return []
    end = start + WINDOW_ROWS
    measured = (position[end] - position[start]) / (time[end] - time[start])
    is_moving = np.abs(measured) > np.quantile(np.abs(measured), 0.75) / 2
    measured, rows = measured[is_moving], frame[trajectories.order.rows[start[is_moving] + WINDOW_ROWS // 2]]
    stated = {name: rows[name].to_numpy() for name in ("vx", "vy", "speed", "heading") if name in rows.columns}
    messages = []
    if "vx" in stated:
        velocity = stated["vx"] + 1j * stated["vy"]
        messages += _check_unit(np.abs(velocity), measured, "vx and vy look", "velocity")
        swapped = {'swapped. Set columns = { vx = "vy", vy = "vx" }': 1j * velocity.conj()}
        messages += _check_direction(velocity, swapped, measured, "vx and vy look")
    if "speed" in stated:
        messages += _check_unit(stated["speed"], measured, "speed looks", "speed")
    if "heading" in stated:
        degrees, radians = np.exp(1j * np.radians(stated["heading"])), np.exp(1j * stated["heading"])
        alternatives = {
            'to be in radians. Set units = { heading = "radians" }': 1j * radians.conj(),
            "to count anticlockwise from east, and must count clockwise from north": degrees,
            "to be in radians anticlockwise from east, and must count clockwise from north": radians,
        }
        messages += _check_direction(1j * degrees.conj(), alternatives, measured, "heading looks")
    return messages


def _compute_finite_median(values: Floats) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) >= MIN_WINDOW_COUNT / 2 else np.nan


def _check_unit(speed: Floats, measured: Points, subject: str, setting: str) -> list[str]:
    ratio = speed / np.abs(measured)
    median = _compute_finite_median(ratio)
    unit = min(("knots", "km/h", "mph", "ft/s"), key=lambda name: abs(median * SPEED_UNITS[name] - 1))
    if _compute_finite_median(np.abs(ratio * SPEED_UNITS[unit] - 1)) < TOLERANCE:
        return [f'Against the positions, {subject} to be in {unit}. Set units = {{ {setting} = "{unit}" }}.']
    return []


def _check_direction(stated: Points, alternatives: dict[str, Points], measured: Points, subject: str) -> list[str]:
    def compute_error(direction: Points) -> float:
        return _compute_finite_median(np.abs(np.angle(direction * measured.conj())))

    best = min(alternatives, key=lambda description: compute_error(alternatives[description]))
    is_wrong = compute_error(alternatives[best]) < 2 * TOLERANCE and compute_error(stated) > 4 * TOLERANCE
    return [f"Against the positions, {subject} {best}."] if is_wrong else []
