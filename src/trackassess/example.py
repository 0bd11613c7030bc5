"""Synthetic truth, and tracks derived from it with known faults. No tracker runs, so large sizes are fast."""

import numpy as np
import polars as pl

from trackassess.core.arguments import check_argument_types
from trackassess.numerics.jit import Floats, Ints

METRES_PER_TARGET = 1000.0  # side of the mean square area per target


@check_argument_types
def wandering_truth(targets: int, steps: int, seed: int, life: int = 500) -> pl.DataFrame:
    """Generate targets whose velocities follow random walks.

    Args:
        targets: The number of targets at every step. A new one replaces each that ends.
        steps: The number of steps, each of 1 s.
        seed: Seed of the random number generator.
        life: The mean lifetime of a target, in steps.

    Returns:
        `targets * steps` rows of `time` (s), `id`, `x`, `y` (m), `vx` and `vy` (m/s), by time and id.
    """
    rng, row_count = np.random.default_rng(seed), targets * steps
    step = np.tile(np.arange(steps), targets)
    is_birth = (step == 0) | (rng.random(row_count) < 1 / life)
    target = np.cumsum(is_birth) - 1
    birth_row = np.flatnonzero(is_birth)[target]
    columns = {"time": step.astype(np.float64), "id": target + 1}
    for axis in "xy":
        velocity = rng.normal(0, 8, target[-1] + 1)[target]
        velocity += accumulate_since_birth(rng.normal(0, 0.2, row_count), birth_row)
        position = rng.uniform(0, METRES_PER_TARGET * targets**0.5, target[-1] + 1)[target]
        position += accumulate_since_birth(velocity, birth_row)
        columns |= {axis: position.round(2), f"v{axis}": velocity.round(2)}
    return pl.DataFrame(columns).select("time", "id", "x", "y", "vx", "vy").sort("time", "id")


@check_argument_types
def faulty_tracks(truth: pl.DataFrame, seed: int, noise: float = 5.0, faults: float = 1.0) -> pl.DataFrame:
    """Copy the truth with noise, late starts, misses, fragmentation, id swaps and short false tracks.

    Args:
        truth: Rows as `wandering_truth` returns them.
        seed: Seed of the random number generator.
        noise: Standard deviation of the position error, in metres. That of the velocity is a tenth, in m/s.
        faults: Multiplies the rate of every fault except the noise.

    Returns:
        The columns of `truth` and `confidence` (0 to 100), by time and id.
    """
    rng, row_count = np.random.default_rng(seed), truth.height
    tracks = truth.sort("id", "time")
    is_birth = tracks["id"].is_first_distinct().to_numpy()
    target = np.cumsum(is_birth) - 1
    age = np.arange(row_count) - np.flatnonzero(is_birth)[target]
    delay = rng.poisson(2 * faults, int(is_birth.sum()))[target]
    ids = np.cumsum(is_birth | (rng.random(row_count) < 0.002 * faults))
    is_reported = (age >= delay) & (rng.random(row_count) > 0.02 * faults)
    tracks = tracks.with_columns(id=ids, confidence=rng.integers(40, 101, row_count)).filter(is_reported)
    tracks = pl.concat([_swap_ids(tracks, rng, faults), _generate_false_tracks(tracks, rng, faults)])
    sigmas = {"x": noise, "y": noise, "vx": noise / 10, "vy": noise / 10}
    noisy = ((pl.col(name) + rng.normal(0, sigma, tracks.height)).round(2) for name, sigma in sigmas.items())
    return tracks.with_columns(noisy).sort("time", "id")


def accumulate_since_birth(increments: Floats, birth_row: Ints) -> Floats:
    """Sum `increments` cumulatively from 0 at each row's `birth_row`. Both have shape (rows,)."""
    total = np.cumsum(increments)
    return total - total[birth_row]


def _swap_ids(tracks: pl.DataFrame, rng: np.random.Generator, faults: float) -> pl.DataFrame:
    """Exchange the ids of random pairs of consecutively started tracks, from the later one's midpoint."""
    time = pl.col("time")
    spans = tracks.group_by("id").agg(start=time.min(), end=time.max()).sort("start", "id")
    first, second = (spans.head(spans.height // 2 * 2).gather_every(2, offset) for offset in (0, 1))
    swaps = second.select(id=first["id"], new_id="id", swap_time=(pl.col("start") + pl.col("end")) / 2)
    swaps = swaps.filter(rng.random(swaps.height) < 0.05 * faults)
    swaps = pl.concat([swaps, swaps.select(id="new_id", new_id="id", swap_time="swap_time")])
    ids = pl.when(time > pl.col("swap_time")).then("new_id").otherwise("id")
    tracks = tracks.join(swaps, on="id", how="left", maintain_order="left")
    return tracks.with_columns(id=ids).drop("new_id", "swap_time")


def _generate_false_tracks(tracks: pl.DataFrame, rng: np.random.Generator, faults: float) -> pl.DataFrame:
    count = rng.poisson(0.004 * faults * tracks.height)
    lengths = rng.integers(2, 10, count)
    track = np.repeat(np.arange(count), lengths)
    age = np.arange(len(track)) - (np.cumsum(lengths) - lengths)[track]
    templates = tracks[rng.integers(0, max(tracks.height, 1), count)[track]]
    return templates.with_columns(
        pl.col("time") + age,
        *(pl.col(axis) + rng.normal(0, METRES_PER_TARGET, count)[track] + pl.col(f"v{axis}") * age for axis in "xy"),
        id=track + tracks["id"].to_numpy().max(initial=0) + 1,
        confidence=rng.integers(5, 60, len(track)),
    ).filter(pl.col("time") <= tracks["time"].max())
