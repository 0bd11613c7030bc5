"""`Scorer` and `Accumulator` give the values of `assess`, and reject invalid arguments."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import trackassess
from trackassess.example import faulty_tracks, wandering_truth

CONFIG = {"sensor": {"sigma": 10}}
METRICS = "rating,context,clear,identity,hota,gospa"
LAYOUTS = {"2-D": ["x", "y"], "3-D": ["x", "y", "z"], "boxes": ["left", "top", "width", "height"]}
POINT = [[0.0, 0.0]]


def make_scene(labels, seed):
    truth = wandering_truth(4, 30, seed=1, life=20)
    frames = [
        frame.with_columns(
            id=pl.col("id").rank("dense"), z=pl.col("x") / 9, left="x", top="y", width=90.0, height=150.0
        ).select(pl.col("time", "id", *labels).cast(pl.Float64))
        for frame in (truth, faulty_tracks(truth, seed, faults=3))
    ]
    return frames, {} if "left" in labels else CONFIG


@pytest.mark.parametrize("labels", LAYOUTS.values(), ids=LAYOUTS)
def test_the_scorer_gives_the_summary_of_assess_on_every_call(labels):
    (truth, _), config = make_scene(labels, 0)
    scorer = trackassess.Scorer(truth.to_numpy(), config=config, metrics=METRICS)
    all_tracks = [make_scene(labels, seed)[0][1] for seed in (2, 3)]
    results = [scorer.score(all_tracks[0]), scorer.score(all_tracks[1].to_numpy())]
    for tracks, result in zip(all_tracks, results, strict=True):
        assert result.summary() == trackassess.assess(truth, tracks, config, METRICS).summary()
    assert results[0].summary() != results[1].summary()


@pytest.mark.parametrize("labels", LAYOUTS.values(), ids=LAYOUTS)
def test_the_accumulator_gives_the_summary_of_assess(labels):
    (truth, tracks), config = make_scene(labels, 2)
    accumulator = trackassess.Accumulator(config=config, metrics=METRICS)
    for time in np.union1d(truth["time"], tracks["time"]):
        truth_rows, track_rows = (frame.filter(time=time).to_numpy(writable=True) for frame in (truth, tracks))
        accumulator.update(time, truth_rows[:, 1], truth_rows[:, 2:], track_rows[:, 1], track_rows[:, 2:])
        track_rows[:] = 0  # a training loop reuses its buffers
    assert accumulator.compute().summary() == trackassess.assess(truth, tracks, config, METRICS).summary()


def test_the_scorer_reads_the_truth_once_and_scores_runs_and_trackers(tmp_path):
    (truth, tracks), config = make_scene(["x", "y"], 2)
    truth.write_csv(path := tmp_path / "monday.csv")
    inputs = [tracks, {"a": [tracks, truth], "b": [truth, truth]}, {"a": tracks, "b": truth}, tracks.clear()]
    expected = [trackassess.assess(path, each, config, "gospa").scores for each in inputs]
    scorer = trackassess.Scorer(path, config, "gospa")
    path.unlink()
    for each, scores in zip(inputs, expected, strict=True):
        assert scorer.score(each).scores.equals(scores)


def test_the_scorer_keeps_its_steps_when_the_tracks_skip_scans():
    truth = pl.DataFrame({"time": range(10), "id": "a", "x": 0, "y": 0})
    scorer = trackassess.Scorer(truth, CONFIG, "clear")
    summaries = [scorer.score(tracks).summary() for tracks in (truth, truth[::2])]
    assert [summary["trackers"]["tracker"]["standard"]["recall"] for summary in summaries] == [1, 0.5]


@pytest.mark.parametrize("shape", [(5,), (5, 3), (5, 9), (2, 5, 4)])
def test_the_scorer_rejects_an_array_of_another_shape(shape):
    scorer = trackassess.Scorer(np.array([[0, 1, 0, 0]]), CONFIG, "clear")
    with pytest.raises(trackassess.InputError, match=r"array of shape .* time and id"):
        scorer.score(np.zeros(shape))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0.0, [1], POINT, [1], POINT), "time 0.0 is repeated"),
        ((np.nan, [1], POINT, [1], POINT), "time must be finite"),
        ((datetime(2030, 1, 1), [1], POINT, [1], POINT), "an earlier time is a number"),
        (("1", [1], POINT, [1], POINT), "time must be float or datetime"),
        ((1, [1], [0, 0], [1], POINT), r"truth_positions has shape \(2,\)"),
        ((1, [1], POINT, [1], [[0] * 5]), r"track_positions has shape \(1, 5\)"),
        ((1, [1], POINT, [1], [[0] * 3]), "earlier positions have 2 columns"),
        ((1, [1, 2], POINT, [1], POINT), "truth_ids has length 2"),
        ((1, [1], POINT, [], POINT), "track_ids has length 0"),
        ((1, [1], POINT, [7, 7], POINT * 2), "track_ids has the id 7 more than once"),
        ((1, [None], POINT, [1], POINT), "truth_ids holds None"),
        ((1, "a", POINT, [1], POINT), "truth_ids must be a 1-D sequence"),
        ((1, [1], POINT, np.ones((1, 1)), POINT), "track_ids must be a 1-D sequence"),
        ((1, [1], POINT, [1], [[np.inf, 0]]), "NaN or infinity"),
        ((1, [1], POINT, [1], [["a", 0]]), "array of numbers"),
    ],
)
def test_an_invalid_update_is_rejected_and_adds_nothing(arguments, message):
    accumulator = trackassess.Accumulator(CONFIG, "clear")
    accumulator.update(0, [1], POINT, [1], POINT)
    with pytest.raises(trackassess.AssessError, match=message):
        accumulator.update(*arguments)
    accumulator.update(1, [1], POINT, [], [])
    assert accumulator.compute().summary()["trackers"]["tracker"]["standard"]["mota"] == 0.5


@pytest.mark.parametrize("positions", [POINT, [[0, 0, 0]], [[0, 0, 5, 5]]])
def test_date_times_no_tracks_and_reset(positions):
    accumulator = trackassess.Accumulator({"standard": {"cutoff": 0.5}}, "clear")
    for seconds in (4, 0, 2):
        accumulator.update(datetime(2030, 1, 1) + timedelta(seconds=seconds), ["a"], positions, [], [])
    assert accumulator.compute().summary()["trackers"]["tracker"]["standard"]["misses"] == 3
    accumulator.reset()
    with pytest.raises(trackassess.InputError, match="nothing to score"):
        accumulator.compute()
