"""The accuracy of a draft against withheld truth, and the speed of drafting and editing."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks import truth_scenes as scenes
from benchmarks.harness import QUICK, TAT, measure_process, print_result
from trackassess.config import load_config
from trackassess.lab.demo import DATASETS, SENSOR, simulate_demo_dataset
from trackassess.truth.drafts import draft
from trackassess.truth.workbench import Workbench

SEEDS = range(1000, 1002 if QUICK else 1010)  # not used in tuning the drafting
DEMO = {"sensor": SENSOR, "association": {"min_confidence": 20}}


def measure_draft(title, truths, trackers, settings, detections=None):
    drafts = [
        draft(tracks, settings, detections=detections and detections[index]) for index, tracks in enumerate(trackers)
    ]
    truth, draft_truth = scenes.concatenate_datasets(truths), scenes.concatenate_datasets(drafts)
    tracks = {name: scenes.concatenate_datasets(item[name] for item in trackers) for name in trackers[0]}
    best = min(scenes.compute_identity_errors(truth, tracks, settings).values())
    errors = scenes.compute_identity_errors(
        truth, {"counted": scenes.drop_fading_truths(draft_truth), "all": draft_truth}, settings
    )
    measured = f"{errors['counted']:.2%} against {best:.2%}: {errors['counted'] / best:.2f}"
    print_result(f"{title}: 1 - IDF1", f"{measured} ({errors['all']:.2%} with fading)", "at most 0.5")
    concordant, pairs = scenes.count_concordant_pairs(truth, draft_truth, tracks, settings)
    print_result(f"{title}: ranking", f"{concordant} of {pairs} separated pairs", "all")


def measure_quality():
    demo = [simulate_demo_dataset(name) for name in DATASETS[: 2 if QUICK else None]]
    truths, trackers = [scene.truth for scene, _ in demo], [tracks for _, tracks in demo]
    measure_draft(
        "demo, with detections", truths, trackers, DEMO, [scene.detections.drop("truth") for scene, _ in demo]
    )
    measure_draft("demo, tracks alone", truths, trackers, DEMO)
    for title, scene in (
        ("apart", scenes.generate_separated_scene),
        ("crossing", scenes.generate_crossing_scene),
    ):
        for faults in [(1, 2, 4)] if QUICK else [(1, 2), (1, 2, 4), (1, 1.5, 2, 3, 4)]:
            truths, trackers = zip(*(scene(seed, faults) for seed in SEEDS), strict=True)
            measure_draft(f"{title}, {len(faults)} trackers", truths, trackers, scenes.SETTINGS)


def measure_speed(directory):
    for steps in (20, 200) if QUICK else (100, 1000):
        truth, tracks = scenes.generate_separated_scene(1, targets=20 if QUICK else 1000, steps=steps)
        for name, frame in {"truth": truth, **tracks}.items():
            frame.write_csv(directory / f"{name}.csv")
        files = [directory / f"{name}.csv" for name in tracks]
        seconds, peak = measure_process(
            [*TAT, "truth", "draft", *files, "--sigma", 10, "--out", directory / "draft.csv"], 2
        )
        print_result(f"draft from 3 trackers of {truth.height:,} rows", f"{seconds:.1f} s, {peak / 2**20:,.0f} MiB")

    edits = [
        {"op": "copy", "source": "t0", "id": tracks["t0"]["id"][0]},
        {"op": "join", "ids": [1, 2], "overlap": "first"},
        {"op": "project", "id": 3, "time": steps + 20},
        {"op": "tag", "id": 4, "tag": "fading"},
        {"op": "delete", "id": 5},
    ]
    latencies = []
    with Workbench.open(
        directory / "truth.csv", [str(files[0])], load_config(None), directory / "a.edits.jsonl"
    ) as workbench:
        for edit in edits:
            start_time = time.perf_counter()
            workbench.do(edit)
            rows = workbench.frame.height
            latencies.append(time.perf_counter() - start_time)
    print_result(f"slowest edit of {rows:,} rows, logged", f"{1000 * max(latencies):.0f} ms", "200 ms")


if __name__ == "__main__":
    measure_quality()
    if "--quality" not in sys.argv:
        with tempfile.TemporaryDirectory() as directory:
            measure_speed(Path(directory))
