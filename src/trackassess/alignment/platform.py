"""Check that the path of a moving sensor spans a scene."""

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.core.errors import InputError


def depends_on_platform(scene: Scene) -> bool:
    """Return whether `scene` has a moving sensor whose position affects the gates, the errors or the coverage."""
    space = scene.space
    return space.platform is not None and (any(space.periods) or space.has_doppler or _has_polar_coverage(scene))


def check_platform_span(scene: Scene) -> list[str]:
    """Return a note if the polar geometry of `scene` needs the sensor's position beyond the ends of its path.

    Raises:
        InputError: The coverage depends on that position. A path taken from a tracker's own rows would
            otherwise move the truths that it missed out of the coverage.
    """
    space = scene.space
    if space.platform is None or not depends_on_platform(scene):
        return []
    (start, end), times = space.platform.get_span("x"), scene.timeline.times[scene.truth.step]
    if not (row_count := np.count_nonzero(~((times >= start) & (times <= end)))):
        return []
    fact = f"The sensor's path does not span {row_count:,} of {len(times):,} truth rows"
    advice = "Give the whole path as platform under [sensor], or set start and end."
    if _has_polar_coverage(scene):
        raise InputError(f"{scene.tracks.trajectories.table.name}: {fact}, so their coverage is unknown. {advice}")
    return [f"{fact}, so the sensor is taken to rest at its nearer end. {advice}"]


def _has_polar_coverage(scene: Scene) -> bool:
    coverage = scene.config.sensor.coverage
    return bool(coverage and (coverage.range or coverage.azimuth))
