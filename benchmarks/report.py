"""`tat report` as a whole process, and the size of its page: python -m benchmarks.report"""

import tempfile
from pathlib import Path

import polars as pl

import trackassess
from benchmarks.harness import QUICK, TAT, measure_process, print_result
from benchmarks.scenes import SIGMA, generate_points
from trackassess.example import faulty_tracks

SCALE = 100 if QUICK else 1


def generate_study(targets, steps, trackers=1):
    truth, tracks = generate_points(targets, steps)
    others = {f"t{n}": faulty_tracks(truth, n + 1, noise=5 + n / 2, faults=1 + n / 2) for n in range(1, trackers)}
    return truth, {"t0": tracks, **others}


def generate_one_row_tracks():
    truth, tracks = generate_points(200, 5000 // SCALE)
    return truth, {"t0": tracks.with_columns(id=pl.int_range(pl.len()))}


def generate_many_datasets():
    cut = (pl.col("time") // 10).cast(pl.Int64)
    truth, tracks = (frame.with_columns(dataset=cut) for frame in generate_points(100, 10_000 // SCALE))
    return truth, {"t0": tracks}


SHAPES = {
    "100k rows": lambda: generate_study(50, 2000 // SCALE),
    "1M rows": lambda: generate_study(200, 5000 // SCALE),
    "1M rows, 4 trackers": lambda: generate_study(200, 5000 // SCALE, 4),
    "100k rows, 12 trackers": lambda: generate_study(50, 2000 // SCALE, 12),
    "1M rows, 3 targets": lambda: generate_study(3, 333_000 // SCALE),
    "1M rows, 20,000 targets": lambda: generate_study(20_000 // SCALE, 50),
    "1M one-row tracks": generate_one_row_tracks,
    "1M rows in 1,000 data sets": generate_many_datasets,
}


def main():
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as directory:
            trackassess.assess(*shape(), {"sensor": {"sigma": SIGMA}}, out=directory, details=True)
            seconds, peak = measure_process([*TAT, "report", directory], repeats=1 if QUICK else 2)
            size = (Path(directory) / "report.html").stat().st_size
            print_result(
                f"Report, {name}",
                f"{seconds:.2f} s, {size / 1e6:.1f} MB, peak {peak / 1e6:.0f} MB",
                "5 s, 15 MB",
            )


if __name__ == "__main__":
    main()
