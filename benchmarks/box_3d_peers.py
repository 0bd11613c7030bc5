"""The peers' scores of 3-D boxes, from files. This runs in any interpreter that has the peer.

The directory holds label/SEQUENCE.txt and it/data_0/SEQUENCE.txt, in KITTI's format.
"""

import contextlib
import io
import json
from pathlib import Path

from benchmarks.harness import measure_best_time


def score_with_eval_ab_3d_mot(directory, frame_counts, class_name="car"):
    """Run the steps of the peer's `evaluate_and_report`, without its report and its rerun at the best threshold."""
    from eval_ab_3d_mot.core.tracking_evaluation import TrackingEvaluation
    from eval_ab_3d_mot.stat import Stat
    from eval_ab_3d_mot.thresholds import get_thresholds

    run = TrackingEvaluation("it", frame_counts, ann_root=str(directory), res_root=str(directory), cls=class_name)
    run.load_data(is_ground_truth=False)
    run.load_data(is_ground_truth=True)
    run.compute_3rd_party_metrics()
    scores = {"mota": run.MOTA, "motp": run.MOTP, "false_positives": run.fp, "misses": run.fn}
    scores["id_switches"], totals = run.id_switches, Stat("it", class_name)
    for level in zip(*get_thresholds([score * (1 + 1e-12) for score in run.scores], run.num_gt), strict=True):
        run.reset()
        run.compute_3rd_party_metrics(*level)
        totals.update(run.get_data_dict())
    totals.output()
    return scores | {"samota": totals.sAMOTA, "amota": totals.amota, "amotp": totals.amotp}


def score_with_motrics(directory, frame_counts):
    import motrics

    (name,) = frame_counts
    truth, regions = motrics.load_kitti_3d_gt(directory / f"label/{name}.txt")
    tracks = motrics.load_kitti_3d(directory / f"it/data_0/{name}.txt")
    frames = motrics.preprocess_kitti_3d(truth, tracks, "car", ignore_regions=regions, iou_threshold=0.25)
    motrics.compute_clear_from_similarity(*frames, 0.25)
    return {
        "idf1": motrics.compute_identity_from_similarity(*frames, 0.25).idf1,
        "hota": motrics.compute_hota_from_similarity(*frames).hota,
    }


def run_peer(peer, directory, frame_counts, repeats):
    """Print the scores of `peer` on `directory`, and the seconds of the fastest of `repeats` warm runs."""
    scores = {}

    def run_once():
        scores.update(globals()[f"score_with_{peer}"](Path(directory), frame_counts))

    with contextlib.redirect_stdout(io.StringIO()):
        seconds = measure_best_time(run_once, repeats)
    print(json.dumps([scores, seconds]))
