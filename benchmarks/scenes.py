"""Scenes of any size for the benchmarks, with the faults of a fair tracker."""

from pathlib import Path

import polars as pl

from trackassess.example import faulty_tracks, wandering_truth

SIGMA = 10.0


def generate_points(targets, steps, seed=0):
    """About targets x steps rows of truth, and as many of tracks, in order of time."""
    truth = wandering_truth(targets, steps, seed)
    return truth, faulty_tracks(truth, seed + 1, noise=SIGMA / 2)


def generate_boxes(targets, steps, seed=0):
    """The same scene as 80 x 160 boxes, with frames counted from 1."""
    return tuple(
        frame.select((pl.col("time") + 1).cast(pl.Int64), "id", left="x", top="y", width=80.0, height=160.0)
        for frame in generate_points(targets, steps, seed)
    )


def write_scene(directory, tables):
    """The paths of the truth and the tracks, as CSV files."""
    paths = [Path(directory, "truth.csv"), Path(directory, "tracks.csv")]
    for path, table in zip(paths, tables, strict=True):
        table.write_csv(path)
    return paths
