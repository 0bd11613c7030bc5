"""Small crowded scenes, in which assignments are contested, and helpers that score them."""

import numpy as np
import polars as pl

import trackassess

STANDARD_FAMILIES = ("clear", "identity", "hota", "gospa", "ospa", "ospa2", "tgospa", "siap")


def make_crowd(seed, targets=5, steps=25, side=12.0, gap_probability=0.1):
    """Truths with holes; tracks with gaps, duplicates, broken and swapped ids. Every step has a row."""
    generator = np.random.default_rng(seed)
    truth, tracks = [], []
    position = generator.uniform(0, side, (targets, 2))
    names, track_ids, next_id = list(range(targets)), list(range(2 * targets)), 2 * targets
    for step in range(steps):
        velocity = generator.normal(0, 0.7, position.shape)
        position += velocity
        next_id += 1
        if generator.random() < 0.1:
            names[generator.integers(targets)] = next_id
        if generator.random() < 0.3:
            track_ids[generator.integers(2 * targets)] = next_id
        if generator.random() < 0.2:
            first, second = generator.integers(2 * targets, size=2)
            track_ids[first], track_ids[second] = track_ids[second], track_ids[first]
        for target in range(targets):
            if target == 0 or generator.random() >= gap_probability:
                truth.append((step, names[target], *position[target], *velocity[target]))
        silent = gap_probability and generator.random() < 0.05
        for slot, track_id in enumerate(track_ids):
            if not silent and generator.random() >= (
                gap_probability if slot < targets else 0.8 if gap_probability else slot % 3 > 0
            ):
                state = np.append(position[slot % targets], velocity[slot % targets])
                tracks.append((step, track_id, *(state + generator.normal(0, 1.0, 4))))
    return tuple(pl.DataFrame(rows, ["time", "id", "x", "y", "vx", "vy"], orient="row") for rows in (truth, tracks))


def assess_scene(truth, tracks, families=STANDARD_FAMILIES, sensor=None, **standard):
    config = {"sensor": {"step_seconds": 1, **(sensor or {})}, "standard": standard}
    return trackassess.assess(truth, {"it": tracks}, config, families)


def compute_scores(*arguments, **settings):
    return assess_scene(*arguments, **settings).summary()["trackers"]["it"]["standard"]


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(
        [actual[name] for name in expected],
        list(expected.values()),
        tolerance,
        tolerance,
        err_msg=str(list(expected)),
    )
