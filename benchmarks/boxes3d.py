"""3-D boxes beside their peers, from KITTI files to scores. Each comparison also checks that the values agree.

Set TRACKASSESS_PEERS to a Python that has eval-ab-3d-mot or motrics. A peer that it lacks is skipped.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import trackassess
from benchmarks.harness import QUICK, find_peer_python, measure_best_time, print_result
from tests.metrics.kitti_scenes import write_kitti_scene


def compare_with_peer(peer, families, object_count, frame_count, repeats, target):
    if QUICK:
        object_count, frame_count = 5, 40
    label = f"3-D boxes, {object_count * frame_count:,} rows, against {peer}"
    if not (python := find_peer_python(peer)):
        print_result(label, f"not run: TRACKASSESS_PEERS has no {peer}", target)
        return
    with TemporaryDirectory() as directory:
        paths = write_kitti_scene(Path(directory), "0000", object_count, frame_count, seed=0)

        def compute_scores():
            result = trackassess.assess(paths[0], {"it": paths[1]}, metrics=families, format="kitti3d")
            return result.summary()["trackers"]["it"]["standard"]

        code = (
            f"from benchmarks.box_3d_peers import run_peer; run_peer{peer, directory, {'0000': frame_count}, repeats}"
        )
        expected, peer_seconds = json.loads(subprocess.check_output([python, "-c", code]))
        scores = compute_scores()
        for name, value in expected.items():
            if abs(scores[name] - value) > 1e-6:
                sys.exit(f"{peer} gives {name} {value}, and we give {scores[name]}.")
        seconds = measure_best_time(compute_scores)
        print_result(label, f"{peer_seconds / seconds:,.1f} x ({seconds:.3f} s against {peer_seconds:.2f} s)", target)


if __name__ == "__main__":
    compare_with_peer("eval_ab_3d_mot", "clear,amota", 8, 125, 1, "at least 10 x")
    compare_with_peer("motrics", "clear,identity,hota", 50, 2000, 3, "at least 2 x")
