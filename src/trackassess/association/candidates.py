"""Find the pairs of a truth row and a track row that are within a gate of each other at one step."""

import math
from threading import Lock
from typing import cast

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.alignment.timeline import MAX_DRIFT_STEPS
from trackassess.core.parallel import map_parallel
from trackassess.core.table import SCORED_CLASS
from trackassess.geometry.kernels import compute_pair_separations
from trackassess.geometry.pair_search import NO_MARGINS, NearPairs, search_pairs
from trackassess.geometry.spaces import MeasurementSpace
from trackassess.numerics.jit import Floats, Ints, make_read_only


def find_near_pairs(scene: Scene, limit: float, space: MeasurementSpace | None = None) -> NearPairs:
    """Return all pairs in `scene` whose separation is at most `limit`. Boxes must also overlap.

    `space` is `scene.space`, which is the default, or its `to_euclidean()`. The widest search so far is
    cached, and serves narrower ones.
    """
    space = space or scene.space
    key = find_near_pairs, space

    with scene.cache.setdefault(Lock, Lock()):  # families run in threads on a large job
        if key not in scene.cache or limit > scene.cache[key][0]:
            scene.cache[key] = limit, _search_scene(scene, limit, space)
        cached_limit, pairs = cast("tuple[float, NearPairs]", scene.cache[key])
    return pairs if limit == cached_limit else pairs.select(pairs.separation <= limit)


def compute_separations(scene: Scene, space: MeasurementSpace, track_rows: Ints, truth_rows: Ints) -> Floats:
    """Return the separation in `space` of `track_rows[k]` and `truth_rows[k]`, at the time of each report."""
    truth = scene.interpolate_truth(track_rows, truth_rows)
    truth_side = space.get_observed(truth.states), truth.column
    track_side = space.get_observed(scene.tracks.states), make_read_only(track_rows)
    return compute_pair_separations(space.kind, np.array(space.sigma), *truth_side, *track_side)


def _search_scene(scene: Scene, limit: float, space: MeasurementSpace) -> NearPairs:
    truth, tracks = map_parallel(
        lambda rows: (space.get_observed(rows.states), *rows.by_step),
        (scene.truth, scene.tracks),
        len(scene.truth) + len(scene.tracks),
    )
    name = scene.tracks.trajectories.table.name
    pairs = search_pairs(space, limit, truth, tracks, name, _compute_search_margins(scene, space))
    if scene.matches_within_class:
        truth_classes, track_classes = (rows.get_column(SCORED_CLASS) for rows in (scene.truth, scene.tracks))
        assert truth_classes is not None and track_classes is not None
        pairs = pairs.select((truth_classes.gather(pairs.truth) == track_classes.gather(pairs.track)).to_numpy())
    if not scene.has_lag:
        return pairs
    separation = make_read_only(compute_separations(scene, space, pairs.track, pairs.truth))
    max_separation = min(limit, math.nextafter(space.max_separation, 0.0))
    return pairs._replace(separation=separation).select(separation <= max_separation)


def _compute_search_margins(scene: Scene, space: MeasurementSpace) -> Floats:
    """Bound how far each truth row is from the truth at a report's time, along two observed axes."""
    if not scene.has_lag or not len(scene.truth):
        return NO_MARGINS
    timeline, truth = scene.timeline, scene.truth
    times, source_rows = timeline.times[truth.step], truth.get_source_rows(np.arange(len(truth), dtype=np.int32))
    min_lag = min(-MAX_DRIFT_STEPS * timeline.step_seconds, float(scene.tracks.lag.min()))
    path_length = scene.interpolator.compute_path_length(
        source_rows, times + min_lag, times + 2 * timeline.tolerance
    ) * (1 + 1e-6)
    return space.compute_search_margins(truth.states, path_length, -min_lag)
