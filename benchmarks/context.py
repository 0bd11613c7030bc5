"""What the context adds to the rating, on usual and awkward shapes."""

from tempfile import TemporaryDirectory

import polars as pl

import trackassess
from benchmarks.harness import QUICK, measure_best_time, print_result
from benchmarks.scenes import SIGMA, generate_boxes, generate_points, write_scene

SCALE = 100 if QUICK else 1
CARTESIAN = {"sensor": {"sigma": SIGMA}}
POLAR = {"sensor": {"sigma": {"range": SIGMA, "azimuth": 0.03}}}


def measure_context_cost(tables, settings=CARTESIAN, trackers=1, repeats=3):
    """Seconds of the rating, from CSV files to summary, and those that the context adds."""
    with TemporaryDirectory() as directory:
        truth, path = write_scene(directory, tables)
        tracks = {f"t{number}": path for number in range(trackers)}
        rating, both = (
            measure_best_time(lambda m=metrics: trackassess.assess(truth, tracks, settings, metrics=m, jobs=1), repeats)
            for metrics in ("rating", "rating,context")
        )
    return rating, both - rating


def main():
    for label, tables, options in (
        ("1M rows: 200 targets x 5,000 steps", lambda: generate_points(200, 5000 // SCALE), {}),
        ("the same, polar", lambda: generate_points(200, 5000 // SCALE), {"settings": POLAR}),
        ("the same, boxes", lambda: generate_boxes(200, 5000 // SCALE), {}),
        ("the same, 3 trackers and their regimes", lambda: generate_points(200, 5000 // SCALE), {"trackers": 3}),
        ("3 targets x 300,000 steps", lambda: generate_points(3, 300_000 // SCALE), {}),
        ("20,000 targets x 50 steps", lambda: generate_points(20_000 // SCALE, 50), {}),
    ):
        rating, context = measure_context_cost(tables(), **options)
        print_result(f"Context, {label}", f"{context:.2f} s = {context / rating:.2f} x the rating", "at most 1")

    count = 1000 // SCALE
    tiny = [
        pl.concat(table.with_columns(dataset=number) for number in range(count)) for table in generate_points(5, 20)
    ]
    print_result(
        f"Context, {count:,} data sets of 100 rows",
        f"{1000 * measure_context_cost(tiny, repeats=1)[1] / count:.2f} ms each",
    )


if __name__ == "__main__":
    main()
