"""The rating beside polars reading the same files."""

import sys
from tempfile import TemporaryDirectory

import polars as pl

import trackassess
from benchmarks.harness import QUICK, TAT, measure_best_time, measure_process, print_result
from benchmarks.scenes import SIGMA, generate_points, write_scene

READ = [sys.executable, "-c", "import polars, sys; kept = [polars.read_csv(path) for path in sys.argv[1:]]"]
SETTINGS = {"sensor": {"sigma": SIGMA}}


def measure_warm_process(directory):
    truth, tracks = write_scene(directory, generate_points(200, 50 if QUICK else 5000, seed=11))
    baseline = measure_best_time(lambda: (pl.read_csv(truth), pl.read_csv(tracks)), 7)
    for label, options, target in (
        ("Rating, 1M rows, warm process", {"metrics": "rating"}, "at most 4"),
        ("The same with the default metrics", {}, "at most 6"),
        ("The same with all metrics", {"metrics": "all"}, ""),
    ):
        seconds = measure_best_time(lambda o=options: trackassess.assess(truth, tracks, SETTINGS, **o).summary(), 5)
        print_result(label, f"{seconds:.2f} s = {seconds / baseline:.1f} x reading", target)
    runs = iter(range(99))
    seconds = measure_best_time(lambda: trackassess.assess(truth, tracks, SETTINGS, out=f"{directory}/{next(runs)}"))
    print_result("The default, stored with all its rows", f"{seconds:.2f} s = {seconds / baseline:.1f} x reading")
    seconds = measure_best_time(lambda: trackassess.rate(f"{directory}/0").summary())
    print_result("Rating that stored result again", f"{seconds:.2f} s = {seconds / baseline:.1f} x reading")


def measure_large_input(directory):
    tables = generate_points(500, 20 if QUICK else 20_000, seed=12)
    paths, rows = write_scene(directory, tables), sum(table.height for table in tables)
    del tables
    baseline, _ = measure_process([*READ, *paths], 3)
    for label, metrics, target in (
        ("Rating, 10M rows, whole process", "rating", "at most 5 and 250"),
        ("The same with the default metrics", "rating,context,hota", ""),
    ):
        seconds, peak = measure_process([*TAT, "assess", *paths, "--sigma", SIGMA, "--metrics", metrics], 3)
        print_result(
            label, f"{seconds:.1f} s = {seconds / baseline:.1f} x reading, {peak / rows:.0f} bytes a row", target
        )


if __name__ == "__main__":
    for part in (measure_warm_process, measure_large_input):
        with TemporaryDirectory() as scratch:
            part(scratch)
