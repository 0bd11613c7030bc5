"""The peers' CLEAR, identity and HOTA, from files to scores. This runs in any interpreter that has the peer.

The directory holds gt/SEQUENCE/gt/gt.txt and trackers/it/SEQUENCE.txt. With the numpy loader motrics ignores
distractors, and so does evaldet.
"""

import contextlib
import io
import json
from argparse import Namespace
from pathlib import Path

from benchmarks.harness import measure_best_time


def score_with_motrics(directory, frames, sequence="scene"):
    import motrics
    import numpy as np

    def read_frames(path, is_truth):
        rows = np.loadtxt(directory / path, delimiter=",", usecols=range(7))
        rows = rows[rows[:, 6] != 0] if is_truth else rows
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        rows[:, 4:6] += rows[:, 2:4]
        parts = np.split(rows, np.searchsorted(rows[:, 0], np.arange(2, frames + 1)))
        ids = [part[:, 1].astype(int).tolist() for part in parts]
        return motrics.Frames(ids=ids, boxes=[np.ascontiguousarray(part[:, 2:6]) for part in parts])

    truth, tracks = read_frames(f"gt/{sequence}/gt/gt.txt", True), read_frames(f"trackers/it/{sequence}.txt", False)
    return motrics.evaluate(truth, tracks).hota.hota


def score_with_motrics_loader(directory, frames, sequence="scene"):
    """With motrics' own loader, which removes boxes on distractors and so gives TrackEval's values."""
    import motrics

    truth = motrics.load_motchallenge_gt(directory / f"gt/{sequence}/gt/gt.txt")
    tracks = motrics.load_motchallenge(directory / f"trackers/it/{sequence}.txt")
    truth_ids, truth_boxes, track_ids, track_boxes = motrics.preprocess_motchallenge(truth, tracks)
    frames = motrics.Frames(ids=truth_ids, boxes=truth_boxes), motrics.Frames(ids=track_ids, boxes=track_boxes)
    return motrics.evaluate(*frames).hota.hota


def score_with_evaldet(directory, frames):
    """evaldet matches at each threshold, as HOTA's paper does, so its HOTA is near TrackEval's but not equal."""
    from evaldet import Tracks
    from evaldet.mot.motmetrics import MOTMetrics

    truth = Tracks.from_mot_gt(directory / "gt/scene/gt/gt.txt")
    tracks = Tracks.from_mot_gt(directory / "trackers/it/scene.txt")
    results = MOTMetrics().compute(truth, tracks, clearmot_metrics=True, id_metrics=True, hota_metrics=True)
    return results["hota"]["HOTA"]


def score_with_trackers(directory, frames):
    from trackers.eval import evaluate_mot_sequence

    paths = directory / "gt/scene/gt/gt.txt", directory / "trackers/it/scene.txt"
    return evaluate_mot_sequence(*paths, metrics=["CLEAR", "Identity", "HOTA"]).HOTA.HOTA


def score_with_boxmot(directory, frames):
    from boxmot.engine.eval.motmetrics import run_motmetrics

    settings, images = Namespace(exp_dir=directory / "trackers/it"), [directory / "gt/scene/img1"]
    results = run_motmetrics(settings, images, directory, directory / "gt", seq_info={"scene": frames})
    return results["person"]["HOTA"] / 100


def score_with_trackeval(directory, frames):
    from trackeval.datasets import MotChallenge2DBox
    from trackeval.metrics import CLEAR, HOTA, Identity

    directories = {"GT_FOLDER": str(directory / "gt"), "TRACKERS_FOLDER": str(directory / "trackers")}
    layout = {"SKIP_SPLIT_FOL": True, "TRACKER_SUB_FOLDER": "", "SEQ_INFO": {"scene": frames}}
    dataset = MotChallenge2DBox(directories | layout)
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("it", "scene"), "pedestrian")
    return [metric().eval_sequence(data) for metric in (CLEAR, Identity, HOTA)][-1]["HOTA"].mean()


def run_peer(peer, directory, frames, repeats):
    """Print the peer's HOTA and its warm seconds. With no repeats it runs just once."""
    scores = []

    def run_once():
        scores.append(float(globals()[f"score_with_{peer}"](Path(directory), frames)))

    with contextlib.redirect_stdout(io.StringIO()):
        seconds = measure_best_time(run_once, repeats) if repeats else run_once()
    print(json.dumps([scores[0], seconds]))
