"""Tables with a row for each row of a job, so that every number can be traced to its rows."""

import numpy as np
import polars as pl

from trackassess.alignment.rows import BRIDGED, IGNORED, MANOEUVRING, UNCOVERED, AlignedRows
from trackassess.alignment.scene import Scene
from trackassess.alignment.trajectories import extract_kinematics
from trackassess.association.state_machine import STATE_NAMES, Association
from trackassess.core.columns import HORIZONTAL_COVARIANCE_COLUMNS
from trackassess.core.stacks import StackedTable
from trackassess.core.table import Table
from trackassess.numerics.jit import Ints


def tabulate_associations(scene: Scene, association: Association) -> StackedTable:
    """Return a table with a row for each track of `scene` at each step, with its state in `association`."""
    reporting = np.zeros(len(scene.tracks) + 1, dtype=np.bool_)
    reporting[association.reporting] = True
    covariance = {name: scene.tracks.get_column(name) for name in HORIZONTAL_COVARIANCE_COLUMNS}
    table = pl.DataFrame(
        {
            **_tabulate_positions(scene, scene.tracks, "track"),
            "state": pl.Series(STATE_NAMES).gather(association.state),
            "truth": _get_row_ids(scene.truth, association.match),
            "d3": pl.Series(association.distance, nan_to_null=True),
            "reporting": reporting[:-1],
            "misclassified": association.misclassified,
            "counted": association.counted,
            **{name: values for name, values in covariance.items() if values is not None},
        }
    )
    return StackedTable(table, scene.tracks.dataset_offsets)


def tabulate_truth_rows(scene: Scene, association: Association) -> StackedTable:
    """Return a table with a row for each truth of `scene` at each step, with its reporting track in `association`."""
    flags = {"bridged": BRIDGED, "manoeuvring": MANOEUVRING, "ignored": IGNORED, "uncovered": UNCOVERED}
    table = pl.DataFrame(
        {
            **_tabulate_positions(scene, scene.truth, "truth"),
            "track": _get_row_ids(scene.tracks, association.reporting),
            **{name: scene.truth.has_flag(flag) for name, flag in flags.items()},
        }
    )
    return StackedTable(table, scene.truth.dataset_offsets)


def _tabulate_positions(scene: Scene, rows: AlignedRows, role: str) -> dict[str, object]:
    """Return the id, step, time and position columns of `rows`. x and y are centres, and steps count from 1."""
    position = rows.states.position
    extra_axes = scene.space.axes[2:]
    return {
        role: rows.ids.gather(rows.object_index),
        "step": scene.timeline.step_numbers[rows.step],
        "time": scene.timeline.times[rows.step],
        **dict(zip("xy", scene.space.compute_centres(position), strict=True)),
        **{name: pl.Series(values, nan_to_null=True) for name, values in zip(extra_axes, position[2:], strict=True)},
    }


def _get_row_ids(rows: AlignedRows, indices: Ints) -> pl.Series:
    ids = rows.ids.extend_constant(None, 1)
    return ids.gather(np.append(rows.object_index, len(rows.ids))[indices])


def tabulate_detections(scene: Scene, table: Table) -> StackedTable:
    """Return the time, x and y of the detections in `table`, in the space of `scene`."""
    position = np.stack([axis for axis in extract_kinematics(table, scene.space)[0] if axis is not None])
    centres = dict(zip("xy", scene.space.compute_centres(position), strict=True))
    return StackedTable.from_frame(pl.DataFrame({"time": table.frame["time"], **centres}))
