"""The standard metrics beside their peers. Each comparison also checks that the two give the same value.

TrackEval and Stone Soup come with the test extra. For motrics, evaldet, trackers and boxmot, set TRACKASSESS_PEERS
to the Pythons that have them, separated as in PATH.
With --full, Stone Soup's SIAP runs on 100k rows, which takes it many minutes.
"""

import json
import math
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import trackassess
from benchmarks.harness import QUICK, TAT, find_peer_python, measure_best_time, measure_process, print_result
from benchmarks.scenes import generate_boxes, generate_points
from tests.metrics.peers import prepare_stone_soup_siap

EVALDET_TOLERANCE = 1e-3  # of HOTA, for which it uses another matching than TrackEval
BOX_FAMILIES = "clear,identity,hota"
CUTOFF = 30.0
AUTHORS_SECONDS = 15.0  # their trajectory GOSPA on 10k rows, measured once on 2 cores of an AMD EPYC
SIZES = {"10k": (20, 500), "100k": (50, 2000), "1M": (200, 5000)}


def get_scene_size(name):
    return (5, 60) if QUICK else SIZES[name]


def compute_scores(truth, tracks, families, **options):
    result = trackassess.assess(truth, {"it": tracks}, metrics=families, **options)
    return result.summary()["trackers"]["it"]["standard"]


def make_point_scorer(tables, families):
    return lambda: compute_scores(*tables, families, config={"standard": {"cutoff": CUTOFF}})


def require_agreement(peer, ours, theirs):
    if not math.isclose(ours, theirs, abs_tol=EVALDET_TOLERANCE if peer == "evaldet" else 1e-6):
        sys.exit(f"{peer} gives {theirs}, and we give {ours}.")


def print_speedup(label, ours, theirs, target):
    print_result(label, f"{theirs / ours:,.1f} x ({ours:.3f} s against {theirs:.2f} s)", target)


def compare_boxes(name, peers):
    with TemporaryDirectory() as directory:
        paths = Path(directory, "gt/scene/gt/gt.txt"), Path(directory, "trackers/it/scene.txt")
        for path, table in zip(paths, generate_boxes(*get_scene_size(name)), strict=True):
            path.parent.mkdir(parents=True)
            table.with_columns(confidence=1, kind=1, visibility=1).write_csv(path, include_header=False)

        def compute_hota():
            return compute_scores(*paths, BOX_FAMILIES, format="mot17")["hota"]

        def build_peer_command(peer, repeats):
            arguments = peer, directory, get_scene_size(name)[1], repeats
            code = f"from benchmarks.box_peers import run_peer; run_peer{arguments}"
            return [find_peer_python(peer), "-c", code]

        for peer, target in peers.items():
            label = f"Boxes, {name}, warm, against {peer}"
            if not find_peer_python(peer):
                print_result(label, "not run: set TRACKASSESS_PEERS", target)
                continue
            hota, seconds = json.loads(subprocess.check_output(build_peer_command(peer, 1 if name == "1M" else 3)))
            require_agreement(peer, compute_hota(), hota)
            print_speedup(label, measure_best_time(compute_hota), seconds, target)
        if "boxmot" in peers and find_peer_python("boxmot"):
            whole, memory = measure_process([*TAT, "assess", *paths, "--format", "mot17", "--metrics", BOX_FAMILIES], 3)
            theirs, their_memory = measure_process(build_peer_command("boxmot", 0))
            print_speedup(f"Boxes, {name}, whole process, against boxmot", whole, theirs, "at least 5 x")
            measured = f"{memory / their_memory:.2f} x ({memory / 1e6:,.0f} MB against {their_memory / 1e6:,.0f} MB)"
            print_result("  its peak memory", measured, "at most a third")


def compute_dense_gospa(tables, steps):
    """The usual way: a matrix and an assignment at each step."""
    sides = (
        np.split(table.select("x", "y").to_numpy(order="c"), np.searchsorted(table["time"], range(1, steps)))
        for table in tables
    )
    total = 0.0
    for truths, tracks in zip(*sides, strict=True):
        costs = np.minimum(cdist(truths, tracks, "sqeuclidean"), CUTOFF**2)
        total += math.sqrt(costs[linear_sum_assignment(costs)].sum() + CUTOFF**2 / 2 * abs(len(truths) - len(tracks)))
    return total / steps


def compare_gospa():
    tables, steps = generate_points(*get_scene_size("1M")), get_scene_size("1M")[1]
    ours = make_point_scorer(tables, "gospa,ospa")
    require_agreement("The dense loop", ours()["gospa"], compute_dense_gospa(tables, steps))
    theirs = measure_best_time(lambda: compute_dense_gospa(tables, steps))
    print_speedup("GOSPA + OSPA, 1M, against a dense scipy loop", measure_best_time(ours, 5), theirs, "at least 4 x")


def find_segments(truth, tracks):
    """Runs of successive steps in which a track has the same nearest truth, inside the cutoff."""
    squared_distance = (pl.col("x") - pl.col("x_truth")) ** 2 + (pl.col("y") - pl.col("y_truth")) ** 2
    near = tracks.join(truth, on="time", suffix="_truth").filter(squared_distance < CUTOFF**2).sort(squared_distance)
    near = near.unique(["id", "time"], keep="first").sort("id", "id_truth", "time")
    runs = near.with_columns(run=pl.col("time") - pl.row_index()).group_by("id_truth", "id", "run")
    spans = runs.agg(first=pl.col("time").min(), last=pl.col("time").max()).drop("run")
    return spans.filter(pl.col("first") < pl.col("last")).rows()


def compare_siap():
    """Stone Soup is handed its objects and associations. It cannot take a segment of one step."""
    name = "100k" if "--full" in sys.argv else "10k"
    tables = generate_points(*get_scene_size(name))
    compute, ours = prepare_stone_soup_siap(*tables, find_segments(*tables)), make_point_scorer(tables, "siap")
    start_time = time.perf_counter()
    theirs = compute()
    seconds = time.perf_counter() - start_time
    if abs(theirs["siap_completeness"] - ours()["siap_completeness"]) > 0.01:
        sys.exit("Stone Soup's completeness is not within 0.01 of ours.")
    print_speedup(f"SIAP, {name}, against Stone Soup", measure_best_time(ours), seconds, "at least 1,000 x at 100k")


def compare_trajectory_gospa():
    for name, target in (("10k", "at least 50 x"), ("100k", "at least 1 x"), ("1M", "")):
        ours = measure_best_time(make_point_scorer(generate_points(*get_scene_size(name)), "tgospa"))
        print_speedup(f"Trajectory GOSPA, {name}, against its authors' at 10k", ours, AUTHORS_SECONDS, target)


def measure_crowded_trajectory_gospa():
    """Every truth is within the cutoff of every track, which gives 180,500 contested pairs."""
    generator, (target_count, step_count) = np.random.default_rng(0), (10, 5) if QUICK else (95, 20)
    step, target = np.divmod(np.arange(target_count * step_count), target_count)
    x, y = generator.uniform(0, 0.6 * CUTOFF, (2, target_count))[:, target]
    truth = pl.DataFrame({"time": step, "id": target, "x": x, "y": y})
    for sigma in (0.01, 1.0):
        tracks = truth.with_columns(truth[axis] + generator.normal(0, sigma, truth.height) for axis in "xy")
        start_time, outcome = time.perf_counter(), "solved"
        try:
            make_point_scorer((truth, tracks), "tgospa")()
        except trackassess.LimitError:
            outcome = "refused"
        measured = f"{outcome} in {time.perf_counter() - start_time:.1f} s"
        print_result(f"Trajectory GOSPA, one crowd, errors of {sigma:g} m", measured, "at most 10 s")


if __name__ == "__main__":
    compare_boxes("100k", {"motrics": "at least 4 x", "trackeval": "at least 20 x", "evaldet": "", "trackers": ""})
    compare_boxes("1M", {"boxmot": "at least 10 x"})
    compare_gospa()
    compare_siap()
    compare_trajectory_gospa()
    measure_crowded_trajectory_gospa()
