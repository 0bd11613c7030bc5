"""Whole-process time: small runs beside importing polars, boxes beside motrics, and first runs beside later ones.

Each of these variables may name real data. Without it, a generated scene of the same size is used.

    TRACKASSESS_AIRPORT   a directory with truth.csv and radar.csv
    TRACKASSESS_MOT17     a directory with gt/SEQUENCE/gt/gt.txt and trackers/TRACKER/SEQUENCE.txt
    TRACKASSESS_KITTI     a directory with gt/SEQUENCE.txt and trackers/TRACKER/SEQUENCE.txt

The first tracker is scored. Each of MOT17-train's 21 sequences that is absent is replaced by the one present with the
nearest number of rows. For motrics, set TRACKASSESS_PEERS to a Python that has it. It is timed with a numpy
loader, which leaves boxes on distractors in, and with its own, which removes them as we do.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.harness import QUICK, TAT, find_peer_python, measure_process, print_result
from benchmarks.scenes import SIGMA, generate_boxes, generate_points, write_scene

REPEATS = 1 if QUICK else 5
BOX_OPTIONS = ["--format", "mot17", "--metrics", "clear,identity,hota", "--json"]
# The frames and the pedestrian rows of each video. Each is scored three times, once for each detector.
MOT17_SIZES = {
    "02": (600, 18581),
    "04": (1050, 47557),
    "05": (837, 6917),
    "09": (525, 5325),
    "10": (654, 12839),
    "11": (900, 9436),
    "13": (750, 11642),
}
DETECTORS = ("DPM",) if QUICK else ("DPM", "FRCNN", "SDP")
KITTI_SEQUENCE_COUNT, KITTI_SIZE = (2, (3, 20)) if QUICK else (21, (4, 380))


def get_data_directory(name):
    path = os.environ.get(f"TRACKASSESS_{name}")
    return Path(path) if path and not QUICK else None


def get_first_tracker(directory):
    return min((directory / "trackers").iterdir())


def measure_small_runs(directory):
    baseline, _ = measure_process([sys.executable, "-c", "import polars"], 2 * REPEATS)
    assess = [*TAT, "assess", *write_scene(directory, generate_points(10, 100)), "--sigma", SIGMA]
    for label, command, target in (
        ("tat --help", [*TAT, "--help"], "at most 1.5 x"),
        ("Rating, 1k rows, nothing compiled", [*assess, "--metrics", "rating"], "at most 4 x"),
        ("The same with the default metrics", assess, ""),
        ("The same with all metrics", [*assess, "--metrics", "all"], ""),
    ):
        seconds, _ = measure_process(command, REPEATS, {"NUMBA_CACHE_DIR": str(directory / "empty_cache")})
        print_result(label, f"{seconds:.2f} s = {seconds / baseline:.1f} x import polars", target)


def compare_first_run(label, command, cache_directory):
    """Print the time of `command` with an empty numba cache against its time afterwards, and return the latter."""
    environment = {"NUMBA_CACHE_DIR": str(cache_directory)}
    first, later = (measure_process(command, repeats, environment)[0] for repeats in (1, REPEATS))
    print_result(f"First run, {label}", f"{first / later:.1f} x ({first:.2f} s against {later:.2f} s)", "at most 3 x")
    return later


def measure_airport(directory):
    if source := get_data_directory("AIRPORT"):
        label, paths = "airport", [source / "truth.csv", source / "radar.csv"]
    else:
        truth, tracks = generate_points(14, 50 if QUICK else 7200)
        label, paths = "airport (generated)", write_scene(directory, (truth, tracks.filter(pl.col("id") % 8 < 3)))
    compare_first_run(label, [*TAT, "assess", *paths, "--sigma", SIGMA], directory / "airport_cache")


def write_mot17(directory):
    """Write MOT17-train's sequences to `directory`, and return each one's frame count and where the data are from."""
    source, frame_counts, substitute_count = get_data_directory("MOT17"), {}, 0
    (directory / "trackers/it").mkdir(parents=True)
    for video, (frame_count, row_count) in MOT17_SIZES.items():
        for detector in DETECTORS:
            name = f"MOT17-{video}-{detector}"
            paths = directory / f"gt/{name}/gt/gt.txt", directory / f"trackers/it/{name}.txt"
            paths[0].parent.mkdir(parents=True)
            if source:
                present = sorted(path.name for path in (source / "gt").glob("MOT17-*") if path.name[6:8] in MOT17_SIZES)
                nearest = min(present, key=lambda other: (abs(MOT17_SIZES[other[6:8]][1] - row_count), other != name))
                shutil.copyfile(source / f"gt/{nearest}/gt/gt.txt", paths[0])
                shutil.copyfile(get_first_tracker(source) / f"{nearest}.txt", paths[1])
                frame_counts[name] = MOT17_SIZES[nearest[6:8]][0]
                substitute_count += nearest != name
            else:
                frame_counts[name] = 10 if QUICK else frame_count
                tables = generate_boxes(round(row_count / frame_count), frame_counts[name], len(frame_counts))
                for path, table in zip(paths, tables, strict=True):
                    table.with_columns(confidence=1, kind=1, visibility=1).write_csv(path, include_header=False)
    return frame_counts, f"{substitute_count} substituted" if source else "generated"


def compare_motrics(label, seconds, directory, frame_counts, target):
    if not (python := find_peer_python("motrics")):
        print_result(f"{label}, against motrics", "not run: set TRACKASSESS_PEERS", target)
        return
    for loader, function in (("numpy loader", "score_with_motrics"), ("own loader", "score_with_motrics_loader")):
        code = (
            f"from pathlib import Path; from benchmarks.box_peers import {function}\n"
            f"for name, count in {frame_counts}.items(): {function}(Path({str(directory)!r}), count, name)"
        )
        theirs, _ = measure_process([python, "-c", code], REPEATS)
        measured = f"{theirs / seconds:.2f} x its speed ({seconds:.2f} s against {theirs:.2f} s)"
        print_result(f"{label}, against motrics, {loader}", measured, target)


def measure_mot17(directory):
    frame_counts, origin = write_mot17(directory)
    print_result("MOT17-train", f"{len(frame_counts)} sequences, {origin}")

    def build_command(sequence, options):
        paths = directory / f"gt/{sequence}/gt/gt.txt", directory / f"trackers/it/{sequence}.txt"
        return [*TAT, "assess", *paths, *options]

    for label, sequence, peer_counts, target in (
        ("MOT17-02", "MOT17-02-DPM", {"MOT17-02-DPM": frame_counts["MOT17-02-DPM"]}, "at least 0.5 x"),
        ("MOT17-train", "{dataset}", frame_counts, "at least 4 x"),
    ):
        seconds = compare_first_run(label, build_command(sequence, BOX_OPTIONS), directory / f"{label}_cache")
        compare_motrics(label, seconds, directory, peer_counts, target)
    default_command = build_command("{dataset}", ["--format", "mot17"])
    compare_first_run("MOT17-train, default metrics", default_command, directory / "default_cache")


def write_kitti(directory):
    for index in range(KITTI_SEQUENCE_COUNT):
        for side, table in zip(("gt", "trackers/it"), generate_boxes(*KITTI_SIZE, seed=index), strict=True):
            (directory / side).mkdir(parents=True, exist_ok=True)
            corners = {"x1": "left", "y1": "top", "x2": pl.col("left") + 80, "y2": pl.col("top") + 160}
            unused = {f"unused_{column}": -1 for column in range(7)}
            frame = table.select(
                pl.col("time") - 1, "id", kind=pl.lit("Car"), truncated=0, occluded=0, alpha=0, **corners, **unused
            )
            frame.write_csv(directory / f"{side}/{index:04}.txt", include_header=False, separator=" ")
    return directory


def measure_kitti(directory):
    source = get_data_directory("KITTI")
    label, source = ("KITTI", source) if source else ("KITTI (generated)", write_kitti(directory))
    paths = source / "gt/{dataset}.txt", get_first_tracker(source) / "{dataset}.txt"
    compare_first_run(label, [*TAT, "assess", *paths, "--format", "kitti"], directory / "kitti_cache")


if __name__ == "__main__":
    for part in (measure_small_runs, measure_airport, measure_mot17, measure_kitti):
        with TemporaryDirectory() as scratch:
            part(Path(scratch))
