"""Tuning: how often a useless parameter shows a significant gain, and what the search costs beyond the tracker."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl
import tomli_w

from benchmarks.harness import QUICK, print_result
from trackassess import lab
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.lab.tuning import trials

STUDY_COUNT = 2 if QUICK else 100


def write_study(directory, tables, settings):
    """Write each pair of truth and detections in `tables`, and a study file with `settings`."""
    for index, name in enumerate(("truth", "detections")):
        frames = (pair[index].with_columns(dataset=pl.lit(f"r{number}")) for number, pair in enumerate(tables))
        pl.concat(frames).write_parquet(Path(directory, f"{name}.parquet"))
    datasets = [{"truth": "truth.parquet", "detections": "detections.parquet"}]
    Path(directory, "study.toml").write_text(tomli_w.dumps(settings | {"datasets": datasets}))
    return Path(directory, "study.toml")


def measure_false_gains(recording_count, step_count):
    """The tracker ignores its parameter, and makes other random faults in every run."""
    generator, significant_count = np.random.default_rng(recording_count), 0

    def run_random_tracker(tracker, detections, config, time_limit):
        truth = detections.select("time", "x", "y", id=pl.col("class").cast(pl.Int64), vx=0.0, vy=0.0)
        return faulty_tracks(truth, int(generator.integers(2**31)), 6.0)

    settings = {"sensor": {"sigma": 10, "step_seconds": 1}, "tune": {"parameters": {"unused": [1, 2, 3, 4]}}}
    for _ in range(STUDY_COUNT):
        truths = [
            wandering_truth(10, step_count, int(generator.integers(2**31)), life=60) for _ in range(recording_count)
        ]
        tables = [(truth, truth.select("time", "x", "y", **{"class": "id"})) for truth in truths]
        with TemporaryDirectory() as directory, patch.object(trials, "run_tracker", run_random_tracker):
            significant_count += lab.tune(write_study(directory, tables, settings), "random:tracker")["held_out"][
                "significant"
            ]
    label = f"A useless parameter, {recording_count} recordings"
    print_result(label, f"significant gain in {significant_count} of {STUDY_COUNT} studies", "at most 7%")


def measure_overhead(label, **scene):
    scenes = [lab.simulate(seed=seed, **scene) for seed in range(4)]
    parameters = {"acceleration": {"low": 0.01, "high": 10, "log": True}, "confirm": [80, 90, 99]}
    run_tracker, tracker_seconds = trials.run_tracker, []

    def time_tracker(*arguments):
        start_time = time.perf_counter()
        tracks = run_tracker(*arguments)
        tracker_seconds.append(time.perf_counter() - start_time)
        return tracks

    with TemporaryDirectory() as directory, patch.object(trials, "run_tracker", time_tracker):
        settings = scenes[0].settings | {"tune": {"parameters": parameters}}
        study = write_study(directory, [(each.truth, each.detections) for each in scenes], settings)
        lab.tune(study, "jpda", trials=2)  # loads the compiled code
        tracker_seconds.clear()
        start_time = time.perf_counter()
        lab.tune(study, "jpda", trials=2 if QUICK else 16)
        seconds = time.perf_counter() - start_time
    print_result(
        f"Tuning JPDA, {label}",
        f"{seconds:.1f} s, {1 - sum(tracker_seconds) / seconds:.0%} outside the tracker",
        "under 10%",
    )


if __name__ == "__main__":
    measure_overhead("20 targets, 100 false alarms a scan", steps=20 if QUICK else 300, clutter=[{"rate": 100}])
    measure_overhead("20 targets, 5 false alarms a scan", steps=20 if QUICK else 300, clutter=[{"rate": 5}])
    for recording_count, step_count in ((1, 150), (2, 60), (3, 60), (6, 60)):
        measure_false_gains(recording_count, step_count)
