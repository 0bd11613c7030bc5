"""Scenes with a known context, and trackers with controlled faults."""

import numpy as np
import polars as pl

import trackassess


def make_table(positions, first_id=0, step=1.0, **columns):
    """`positions` has shape (targets, steps, axes). Other `columns` have one value, or one per target."""
    target_count, step_count, axis_count = positions.shape
    return pl.DataFrame(
        {
            "time": np.tile(np.arange(step_count) * step, target_count),
            "id": np.repeat(np.arange(target_count) + first_id, step_count).astype(str),
            **{name: positions[..., axis].ravel() for axis, name in enumerate("xyz"[:axis_count])},
            **{name: np.repeat(np.broadcast_to(values, target_count), step_count) for name, values in columns.items()},
        }
    )


def make_uniform_field(rng, target_count, step_count, sides, centre=0.0):
    """Draw a new uniform field at each step. Every target lasts one step, so none has a mobility."""
    table = make_table(centre + (rng.random((target_count, step_count, len(sides))) - 0.5) * sides)
    return table.with_columns(id=pl.int_range(pl.len()).cast(pl.String))


def simulate_positions(rng, target_count, step_count, noise_factor, side=1e5):
    """Return positions whose second differences have the covariance `noise_factor @ noise_factor.T`."""
    accelerations = rng.normal(size=(target_count, step_count, len(noise_factor))) @ np.transpose(noise_factor)
    return rng.uniform(0, side, (target_count, 1, len(noise_factor))) + accelerations.cumsum(axis=1).cumsum(axis=1)


def assess_context(truth, sigma=10.0, tracks=None, **settings):
    config = {**settings, "sensor": {"sigma": sigma, **settings.get("sensor", {})}}
    tracks = {"t": truth if tracks is None else tracks}
    return trackassess.assess(truth, tracks, config=config, metrics=["context"], details=True)


def assess_with_detections(directory, truth, tracks, detections, metrics=("context",)):
    for name, table in {"truth": truth, "t": tracks, "detections": detections}.items():
        table.write_csv(directory / f"{name}.csv")
    (directory / "study.toml").write_text(
        "[sensor]\nsigma = 10\n[[datasets]]\nname = 'd'\ntruth = 'truth.csv'\n"
        "tracks = { t = 't.csv' }\ndetections = 'detections.csv'\n"
    )
    return trackassess.assess(directory / "study.toml", metrics=list(metrics), details=True)


def make_noisy_tracks(truth, rng, miss_probability=0.0, noise=3.0):
    """`miss_probability` is that of dropping a row: one number, or one per row."""
    noisy = truth.with_columns(pl.col(axis) + rng.normal(0, noise, truth.height) for axis in "xy")
    return noisy.filter(rng.random(truth.height) >= miss_probability)


def make_clusters(rng, densities, target_count=25, step_count=40):
    """Make a separate, slow, uniform cluster for each of `densities` at sigma 10, with a column `nominal_density`."""
    clusters = []
    for index, density in enumerate(densities):
        side = 10 * (target_count / density) ** 0.5
        positions = simulate_positions(rng, target_count, step_count, 0.01 * np.eye(2), side=side)
        clusters.append(make_table(positions + 1e6 * index, first_id=index * target_count, nominal_density=density))
    return pl.concat(clusters)
