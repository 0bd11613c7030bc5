"""Detect tracks that lie on the truth horizontally, but too far above or below it to associate."""

import math

import numpy as np

from trackassess.alignment.heights import HEIGHT_LABELS, select_height_column
from trackassess.alignment.scene import get_association_gate, select_space
from trackassess.config import Config
from trackassess.core.columns import LENGTH_UNITS
from trackassess.core.text import format_significant
from trackassess.diagnostics.faults import FaultSearch
from trackassess.geometry.points import CartesianSpace

MIN_EXCLUDED_SHARE = 0.25  # of the rows inside the horizontal gate, that height puts outside the whole gate
UNIT_TOLERANCE = 0.05  # relative; within it, a ratio of heights is that of a foot to a metre


def diagnose_heights(search: FaultSearch, config: Config) -> list[str]:
    """Return a cause if height alone keeps many of the rows in `search` outside the gate that `config` defines."""
    truth, tracks, pairs = search.truth, search.tracks, search.pairs
    if not (column := select_height_column(truth.table, tracks.table)) or not len(pairs.residual):
        return []
    space = select_space(truth.table, tracks.table, config.sensor)
    if config.sensor.sigma is None and config.standard.cutoff:
        gate = config.standard.cutoff**2
    else:
        gate = get_association_gate(config.association, space)
    if (
        not isinstance(space, CartesianSpace)
        or "z" not in space.axes
        or not (config.sensor.sigma or config.standard.cutoff)
    ):
        return []
    nearest = pairs.find_nearest_pairs()[1]
    rows = tracks.sample_indices(pairs.sample_size)[pairs.sample_index[nearest]]
    reported = tracks.table.frame[column].to_numpy()[tracks.order.rows[rows]]
    expected = truth.interpolate_column(column, pairs.object_index[nearest], tracks.time[rows])
    residual = pairs.residual[nearest]
    horizontal = (residual.real / space.sigma[0]) ** 2 + (residual.imag / space.sigma[1]) ** 2
    is_near = horizontal < gate
    is_excluded = is_near & (horizontal + ((reported - expected) / space.sigma[2]) ** 2 >= gate)
    if is_excluded.sum() <= MIN_EXCLUDED_SHARE * is_near.sum():
        return []
    reported, expected = reported[is_excluded], expected[is_excluded]
    difference = float(np.median(np.abs(reported - expected)))
    direction = "above" if (reported > expected).all() else "below" if (reported < expected).all() else "from"
    ratio = np.median(np.abs(reported)) / max(np.median(np.abs(expected)), 1e-9)
    advice = "Check its unit and datum, and whether one file's is a pressure altitude (pressure_alt)."
    for role, unit_ratio in (("tracks", ratio), ("truth", 1 / max(ratio, 1e-9))):
        if math.isclose(unit_ratio * LENGTH_UNITS["ft"], 1, rel_tol=UNIT_TOLERANCE):
            advice = f"It looks to be in feet in the {role}: set its unit under [{role}]."
    return [
        f"Height alone keeps {is_excluded.sum() / is_near.sum():.0%} of the track rows that are near a truth from "
        f"associating: their {HEIGHT_LABELS[column]} is typically {format_significant(difference, 2)} m {direction} "
        f"the truth's. {advice} To associate horizontally, set sigma = {{ x = .., y = .. }} under [sensor]."
    ]
