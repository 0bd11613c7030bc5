"""Small runs in memory: GOSPA beside a scipy loop, and the default metrics beside the same rows as one data set."""

import polars as pl

import trackassess
from benchmarks.harness import QUICK, measure_best_time, print_result
from benchmarks.scenes import SIGMA
from benchmarks.standard import CUTOFF, compute_dense_gospa, print_speedup, require_agreement
from trackassess.example import faulty_tracks, wandering_truth

RUN_COUNT, TARGET_COUNT, STEP_COUNT = 20 if QUICK else 1000, 4, 50
SETTINGS = {"sensor": {"sigma": SIGMA}}


def generate_runs(faults=1.0):
    truths = [wandering_truth(TARGET_COUNT, STEP_COUNT, seed) for seed in range(RUN_COUNT)]
    return truths, [faulty_tracks(truth, RUN_COUNT + seed, faults=faults) for seed, truth in enumerate(truths)]


def label_runs(runs):
    return pl.concat([rows.with_columns(dataset=pl.lit(str(index))) for index, rows in enumerate(runs)], rechunk=True)


def chain_runs(runs):
    """Return `runs` as one data set, each after the previous and with its own ids."""
    index = pl.col("dataset").cast(pl.Int64)
    return (
        label_runs(runs).with_columns(pl.col("time") + STEP_COUNT * index, pl.col("id") + 10**6 * index).drop("dataset")
    )


def make_assessment(truth, tracks, *arguments):
    return lambda: trackassess.assess(truth, {"it": tracks}, *arguments).summary()


def compare_gospa(runs):
    chained = list(map(chain_runs, runs))
    expected = compute_dense_gospa(chained, RUN_COUNT * STEP_COUNT)
    theirs = measure_best_time(lambda: compute_dense_gospa(chained, RUN_COUNT * STEP_COUNT))
    for label, tables in (("a dataset column", list(map(label_runs, runs))), ("lists of frames", runs)):
        ours = make_assessment(*tables, {"standard": {"cutoff": CUTOFF}}, "gospa")
        require_agreement("The dense loop", ours()["trackers"]["it"]["standard"]["gospa"], expected)
        print_speedup(f"GOSPA, {label}, against a scipy loop", measure_best_time(ours, 5), theirs, "at least 2 x")


def compare_default_metrics(label, runs, prepare, target=""):
    single = measure_best_time(make_assessment(*map(chain_runs, runs), SETTINGS), 5)
    seconds = measure_best_time(make_assessment(*map(prepare, runs), SETTINGS))
    print_result(f"Default metrics, {label}", f"{seconds:.2f} s = {seconds / single:.1f} x one data set", target)


if __name__ == "__main__":
    truths, tracks = generate_runs()
    compare_gospa((truths, tracks))
    compare_default_metrics("a dataset column", (truths, tracks), label_runs, "at most 3 x")
    compare_default_metrics("lists of frames", (truths, tracks), list, "at most 3 x")
    delayed = [rows.with_columns(pl.col("time") - 0.3) for rows in tracks]
    compare_default_metrics("tracks between the truth's times", (truths, delayed), label_runs)
    compare_default_metrics("a tracker that loses many rows", generate_runs(faults=5), label_runs)
