"""Associate tracks whose bias is larger than the association gate, so that the bias can be fitted."""

from dataclasses import replace

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import ASSOCIATED, Association, associate_tracks
from trackassess.diagnostics.faults import FaultSearch
from trackassess.diagnostics.residuals import estimate_velocities
from trackassess.diagnostics.sampling import PlanarTrajectories

MAX_DELAY_STEPS = 3  # a longer delay is not linear in the velocity


def associate_after_correction(scene: Scene, association: Association) -> Association:
    """Associate `scene` again after the best single correction of its tracks, unless `association` has more rows."""
    truth, tracks, config = scene.truth, scene.tracks, scene.config
    trajectories = (PlanarTrajectories(rows.trajectories.table, config) for rows in (truth, tracks))
    faults = FaultSearch(next(trajectories), next(trajectories), complex(*config.sensor.origin[:2])).find_faults()
    if not faults or faults[0].kind not in ("position_offset", "azimuth_offset", "time_offset"):
        return association
    seconds = faults[0].correction.get("time_offset") or 0.0
    if abs(seconds) > MAX_DELAY_STEPS * scene.timeline.step_seconds:
        return association
    x, y = tracks.states.position[:2] - seconds * estimate_velocities(tracks, np.arange(len(tracks)), 0.0)
    centres = faults[0].transform(x + 1j * y)
    position = scene.space.move_centres(tracks.states.position, np.stack([centres.real, centres.imag]))
    times = scene.timeline.times[tracks.step] + (tracks.lag if scene.has_lag else 0)
    states = scene.space.build_states(position, tracks.states.velocity, tracks.states.range_rate, times)
    corrected = associate_tracks(replace(scene, tracks=replace(tracks, states=states), cache={}))
    return max(association, corrected, key=lambda each: int(np.count_nonzero(each.state == ASSOCIATED)))
