"""Scenes of trackers with independent faults, and the two measures of a draft's quality."""

import numpy as np
import polars as pl

import trackassess
from trackassess.example import faulty_tracks, wandering_truth

SETTINGS = {"sensor": {"sigma": 10, "step_seconds": 1}}


def generate_separated_scene(seed, faults=(1, 2, 4), targets=20, steps=200):
    """Well separated targets. Trackers start late, miss rows, fragment, swap ids and add false tracks."""
    truth = wandering_truth(targets, steps, seed, life=150)
    return truth, {
        f"t{index}": faulty_tracks(truth, 100 * seed + index, faults=rate) for index, rate in enumerate(faults)
    }


def generate_crossing_scene(seed, faults=(1, 2, 4), pairs=10, steps=200):
    """Targets that cross in pairs, at 10 to 90 degrees, within a square of 2 km."""
    rng = np.random.default_rng(seed)
    truths, crossing_steps = [], []  # each path is an array of step, x, y, vx, vy
    for _ in range(pairs):
        crossing_step, crossing_point = rng.integers(40, steps - 40), rng.uniform(0, 2000, 2)
        course, speed = rng.uniform(0, 360), rng.uniform(8, 16)
        for heading in (course, course + rng.uniform(10, 90)):
            start = max(crossing_step - rng.integers(30, 90), 0)
            step = np.arange(start, min(crossing_step + rng.integers(30, 90), steps))
            is_turning = (step > crossing_step + 15) & (step < crossing_step + 30) & (rng.random() < 0.3)
            angle = np.radians(heading + 4 * np.cumsum(is_turning))
            velocity = speed * np.stack([np.sin(angle), np.cos(angle)], axis=1)
            position = np.cumsum(velocity, axis=0)
            position = position - position[crossing_step - start] + crossing_point
            truths.append(np.column_stack([step, position, velocity]))
        crossing_steps.append(crossing_step)
    return _to_frame(truths), {
        f"t{index}": _generate_tracks(truths, crossing_steps, steps, rate, rng) for index, rate in enumerate(faults)
    }


def _generate_tracks(truths, crossing_steps, steps, faults, rng):
    """Add correlated errors, swaps, late starts, breaks, divergence, overshoot, duplicates, false tracks."""
    paths = []
    for first, second, step in zip(truths[::2], truths[1::2], crossing_steps, strict=True):
        if rng.random() < 0.08 * faults:
            first, second = (
                np.vstack([head[head[:, 0] < step], tail[tail[:, 0] >= step]])
                for head, tail in ((first, second), (second, first))
            )
        paths += [first, second]
    tracks = []
    for path in paths:
        path = path[rng.poisson(1 + faults) :]
        while (length := 5 + rng.geometric(0.003 * faults)) < len(path) - 15:
            tracks.append(_extend_path(path[:length], rng.poisson(2 * faults), rng.normal(0, 8, 2)))
            path = path[length + rng.poisson(2 + faults) :]
        tracks.append(_extend_path(path, rng.poisson(faults), 0))
        if rng.random() < 0.05 * faults and len(path) > 20:
            tracks.append(path[rng.integers(len(path) - 15) :][:15])
    for _ in range(rng.poisson(2 * faults)):
        start = np.array([[rng.integers(steps), *rng.uniform(0, 2000, 2), *rng.normal(0, 8, 2)]])
        tracks.append(_extend_path(start, rng.integers(2, 12), 0))
    impulse_response = 0.7 ** np.arange(12)
    for index, track in enumerate(tracks):
        noise = rng.normal(0, [3.5, 3.5, 0.5, 0.5], (len(track) + len(impulse_response) - 1, 4))
        errors = [np.convolve(column, impulse_response, "valid") for column in noise.T]
        tracks[index] = (track + np.column_stack([np.zeros(len(track)), *errors]))[track[:, 0] < steps]
    return _to_frame(tracks)


def _extend_path(path, steps, velocity_error):
    elapsed, velocity = np.arange(1, steps + 1)[:, None], path[-1, 3:] + velocity_error
    columns = [path[-1, :1] + elapsed, path[-1, 1:3] + elapsed * velocity, np.tile(velocity, (steps, 1))]
    return np.vstack([path, np.hstack(columns)])


def _to_frame(paths):
    frame = pl.DataFrame(np.vstack(paths), schema=["time", "x", "y", "vx", "vy"], orient="row")
    return frame.with_columns(id=np.repeat(np.arange(len(paths)), [len(path) for path in paths]))


def concatenate_datasets(frames):
    return pl.concat(
        (frame.with_columns(dataset=pl.lit(f"{index:03}")) for index, frame in enumerate(frames)),
        how="diagonal_relaxed",
    )


def drop_fading_truths(draft):
    """Return the truths that count in an assessment."""
    return draft.filter(~(pl.col("tag") == "fading").any().over("dataset", "id"))


def compute_identity_errors(truth, tracks, settings):
    """Return 1 - IDF1 for each tracker."""
    summary = trackassess.assess(truth, tracks, settings, metrics=["identity"]).summary()
    return {name: 1 - tracker["standard"]["idf1"] for name, tracker in summary["trackers"].items()}


def count_concordant_pairs(truth, draft, tracks, settings):
    """Of the tracker pairs that `truth` separates, count those that `draft` orders the same way, and all."""
    expected_pairs, actual_pairs = (
        trackassess.assess(reference, tracks, settings, metrics=["rating"]).summary()["comparisons"]
        for reference in (truth, draft)
    )
    is_concordant = [
        expected["difference"] * actual["difference"] > 0
        for expected, actual in zip(expected_pairs, actual_pairs, strict=True)
        if expected["separated"]
    ]
    return sum(is_concordant), len(is_concordant)


def generate_duplicated_scene(seed, spacing=60.0, offset=8.0, is_whole_life=True):
    """40 slow targets about `spacing` metres apart, and four trackers that each track about 15% of them twice.

    A second track lies about `offset` metres from its target, for its whole life or for a random part of it.
    """
    rng, step = np.random.default_rng(seed), np.arange(150)
    truths = []
    for _ in range(40):
        velocity = rng.normal(0, 1.0, 2) + np.cumsum(rng.normal(0, 0.03, (len(step), 2)), axis=0)
        position = rng.uniform(0, spacing * 40**0.5, 2) + np.cumsum(velocity, axis=0)
        truths.append(np.column_stack([step, position, velocity]))

    def generate_tracks():
        tracks = list(truths)
        for path in truths:
            if rng.random() < 0.15:
                start = 0 if is_whole_life else rng.integers(100)
                part = path[start : None if is_whole_life else start + rng.integers(30, 120)]
                tracks.append(part + np.array([0, *rng.normal(0, offset, 2), 0, 0]))
        return _to_frame([path + rng.normal(0, 1, path.shape) * [0, 6, 6, 0.5, 0.5] for path in tracks])

    return _to_frame(truths), {f"t{index}": generate_tracks() for index in range(4)}
