"""Awkward shapes, each at a tenth of its size and whole. Ten times the input should cost at most 12 times.

python -m benchmarks.shapes [FAMILIES] times other metrics than the default ones.
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import trackassess
from benchmarks.harness import QUICK, measure_best_time, print_result
from benchmarks.scenes import SIGMA, generate_points, write_scene


def make_scene_factory(truth=lambda table: table, tracks=lambda table: table):
    def generate_scene(size):
        tables = generate_points(200, 50 * size, seed=21)
        return truth(tables[0]), tracks(tables[1])

    return generate_scene


def convert_ids_to_text(table):
    return table.with_columns(id=pl.format("vessel/{}/north-sea", pl.col("id").hash()))


def shuffle_rows(table):
    return table.sample(fraction=1, shuffle=True, seed=0)


def perturb_times(table):
    time = table["time"] * 1.003 + np.sin(table["id"].to_numpy()) * 0.4
    return table.with_columns(
        time=time.round(3),
        x=pl.col("x") + pl.col("vx") * (time - pl.col("time")),
        y=pl.col("y") + pl.col("vy") * (time - pl.col("time")),
    )


def generate_tiny_datasets(size):
    return [table.with_columns(dataset=pl.col("time") // 40) for table in generate_points(5, 40 * 50 * size, seed=22)]


# Each takes a size in hundredths.
SHAPES = {
    "200 targets x 5,000 steps": make_scene_factory(),
    "3 targets x 300,000 steps": lambda size: generate_points(3, 3000 * size, seed=23),
    "20,000 targets x 50 steps": lambda size: generate_points(200 * size, 50, seed=24),
    "A million one-row tracks": make_scene_factory(tracks=lambda table: table.with_columns(id=pl.row_index())),
    "All tracks false": make_scene_factory(tracks=lambda table: table.with_columns(pl.col("x") + 1e6)),
    "Text ids": make_scene_factory(convert_ids_to_text, convert_ids_to_text),
    "Shuffled rows": make_scene_factory(shuffle_rows, shuffle_rows),
    "Odd times": make_scene_factory(tracks=perturb_times),
    "5,000 tiny data sets in one table": generate_tiny_datasets,
}


def measure_assessment(tables, families):
    with TemporaryDirectory() as directory:
        paths = write_scene(directory, tables)
        repeats = 1 if "dataset" in tables[0].columns else 3
        seconds = measure_best_time(lambda: trackassess.assess(*paths, {"sensor": {"sigma": SIGMA}}, families), repeats)
        return seconds, measure_best_time(lambda: [pl.read_csv(path) for path in paths])


if __name__ == "__main__":
    families = next((word for word in sys.argv[1:] if word != "--quick"), None)
    for name, shape in SHAPES.items():
        (tenth, _), (whole, reading) = (measure_assessment(shape(1 if QUICK else size), families) for size in (10, 100))
        measured = f"{whole:.2f} s = {whole / reading:.1f} x reading, {whole / tenth:.1f} x a tenth"
        print_result(name, measured, "at most 12 x a tenth")
