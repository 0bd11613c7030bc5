"""`Scorer.score` on 500 boxes, and `Accumulator.update` beside py-motmetrics' `update`."""

from importlib.util import find_spec

import numpy as np
lazy import motmetrics

import trackassess
from benchmarks.harness import QUICK, measure_best_time, print_result
from trackassess.study.scorer import LONG_LOOP_CALLS

FRAME_COUNT, OBJECT_COUNT = 50, 10
REPEATS = 1 if QUICK else 30


def make_boxes(noise):
    """Return rows of time, id, left, top, width and height, with normal errors of `noise` pixels."""
    frame, index = np.divmod(np.arange(FRAME_COUNT * OBJECT_COUNT), OBJECT_COUNT)
    left = 100 * index + 2 * frame + np.random.default_rng(0).normal(0, noise, len(frame))
    return np.column_stack([frame, index, left, np.tile([50, 40, 80], (len(frame), 1))])


def benchmark_scorer(truth, tracks):
    scorer = trackassess.Scorer(truth, metrics="hota")
    for _ in range(1 if QUICK else LONG_LOOP_CALLS):  # a long loop runs the compiled kernels
        scorer.score(tracks)
    for label, function, target in (
        ("Scorer.score, 500 boxes", lambda: scorer.score(tracks), "target 2 ms"),
        ("Scorer.score and its summary", lambda: scorer.score(tracks).summary(), ""),
        ("assess on the same boxes", lambda: trackassess.assess(truth, tracks, metrics="hota"), ""),
    ):
        print_result(label, f"{1e3 * measure_best_time(function, REPEATS):.2f} ms", target)


def benchmark_accumulator(truth, tracks):
    ids = np.arange(OBJECT_COUNT)
    frames = list(zip(*(np.split(rows[:, 2:], FRAME_COUNT) for rows in (truth, tracks)), strict=True))
    accumulator = trackassess.Accumulator(metrics="clear")

    def update_all():
        accumulator.reset()
        for time, (truth_boxes, track_boxes) in enumerate(frames):
            accumulator.update(time, ids, truth_boxes, ids, track_boxes)

    seconds = measure_best_time(update_all, REPEATS) / FRAME_COUNT
    print_result("Accumulator.update, 10 boxes", f"{1e6 * seconds:.1f} us")
    print_result("Accumulator.compute, 50 frames", f"{1e3 * measure_best_time(accumulator.compute, REPEATS):.2f} ms")
    if not find_spec("motmetrics"):
        print_result("py-motmetrics' update", "not installed")
        return
    # Its `iou_matrix` fails under numpy 2, so it gets distances that are computed beforehand and not timed.
    distances = [np.abs(truth_boxes[:, :1] - track_boxes[:, 0]) for truth_boxes, track_boxes in frames]
    distances = [np.where(matrix < 20, matrix, np.nan) for matrix in distances]

    def update_peer():
        peer = motmetrics.MOTAccumulator(auto_id=True)
        for matrix in distances:
            peer.update(ids, ids, matrix)

    peer_seconds = measure_best_time(update_peer, REPEATS) / FRAME_COUNT
    measured = f"{1e6 * peer_seconds:.1f} us; ours takes {seconds / peer_seconds:.2f} of that"
    print_result("py-motmetrics' update", measured, "target 0.1")


if __name__ == "__main__":
    benchmark_scorer(make_boxes(0), make_boxes(3))
    benchmark_accumulator(make_boxes(0), make_boxes(3))
