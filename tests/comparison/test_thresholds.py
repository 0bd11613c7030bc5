import polars as pl
import pytest

import trackassess
from tests.comparison.scenes import (
    TIME,
    assess_scene,
    build_false_tracks,
    build_lanes,
    concat_datasets,
    generate_study,
    summarize_scene,
)

BY_RATING = {"thresholds": [0, 50], "by": "rating"}


def test_each_point_is_the_assessment_at_that_threshold():
    frames = generate_study(2, a=1, b=2)
    swept = summarize_scene(*frames, verdict={"thresholds": [50, 0, 70]})["thresholds"]
    for index, threshold in enumerate([0, 50, 70]):
        for name, rated in summarize_scene(*frames, association={"min_confidence": threshold})["trackers"].items():
            point = swept[name]["curve"][index]
            expected = threshold, rated["rating"]["mean"], rated["rows"]["agreement"]
            assert (point["threshold"], point["rating"], point["agreement"]) == pytest.approx(expected)
            assert point["score"] == pytest.approx(rated["standard"]["hota"])


def test_the_best_threshold_is_scored_on_data_that_did_not_choose_it():
    """Alone, one data set would choose 50, which removes its false tracks; the other 0, as 50 makes it late."""
    truth = build_lanes(10, 100)
    cluttered = pl.concat(
        [truth.with_columns(confidence=90), build_false_tracks(truth, 2, 20).with_columns(confidence=10)]
    )
    delayed = truth.with_columns(confidence=pl.when(TIME < 7).then(10).otherwise(90))
    tracks = {"a": concat_datasets([cluttered, delayed])}
    swept = summarize_scene(concat_datasets([truth] * 2), tracks, verdict=BY_RATING)["thresholds"]["a"]
    crossed = summarize_scene(
        concat_datasets([truth] * 2), {"a": concat_datasets([cluttered, delayed.filter(TIME >= 7)])}
    )
    assert swept["held_out"]["chosen"] == [0, 50]
    assert swept["held_out"]["rating"] == pytest.approx(crossed["trackers"]["a"]["rating"]["mean"])
    assert swept["held_out"]["rating"] < swept["best_rating"]


def test_a_threshold_that_cuts_tracks_short_is_not_chosen():
    truth = build_lanes(10, 100)
    tracks = pl.concat([truth, build_false_tracks(truth, 2, 20)])
    tracks = tracks.with_columns(confidence=pl.when(TIME < 2, pl.col("y") >= 0).then(90).otherwise(10))
    swept = summarize_scene(truth, {"a": tracks}, verdict=BY_RATING)["thresholds"]["a"]
    assert swept["curve"][1]["rating"] > swept["curve"][0]["rating"]
    assert (swept["best"], swept["held_out"]) == (0, None)


@pytest.mark.parametrize(("by", "best"), [(None, 0), ("rating", 50), ("mota", 0), ("siap_spuriousness", 50)])
def test_the_deciding_score_chooses_the_threshold(by, best):
    """The threshold 50 removes 12 false rows, and the last 30 true rows."""
    truth = build_lanes(10, 100)
    tracks = pl.concat([truth, build_false_tracks(truth, 2, 6)])
    tracks = tracks.with_columns(confidence=pl.when(TIME < 97, pl.col("y") >= 0).then(90).otherwise(10))
    swept = summarize_scene(truth, {"a": tracks}, verdict={"thresholds": [0, 50], "by": by})["thresholds"]["a"]
    assert (swept["by"], swept["best"]) == (by or "hota", best)


def test_a_tracker_with_no_confidence_is_named():
    summary = summarize_scene(build_lanes(2, 5), {"plain": build_lanes(2, 5)}, verdict={"thresholds": [1]})
    assert summary["thresholds"] == {}
    assert "There is no confidence column to sweep in plain." in summary["notices"]


def test_a_stored_result_offers_only_its_own_thresholds(tmp_path):
    stored = assess_scene(*generate_study(2, a=1), out=tmp_path, verdict={"thresholds": [0, 50, 70]}).summary()
    fewer = trackassess.rate(tmp_path, config={"verdict": {"thresholds": [0, 70]}}).summary()
    assert fewer["thresholds"]["a"]["curve"] == stored["thresholds"]["a"]["curve"][::2]
    with pytest.raises(trackassess.SettingsError, match="not assessed at 60"):
        trackassess.rate(tmp_path, config={"verdict": {"thresholds": [60]}}).summary()


def test_assessing_again_into_a_directory_sweeps_the_new_thresholds(tmp_path):
    truth, tracks = generate_study(1, a=1)
    truth.write_csv(tmp_path / "truth.csv")
    tracks["a"].write_csv(tmp_path / "a.csv")
    for thresholds in ([0], [0, 60]):
        files = tmp_path / "truth.csv", {"a": tmp_path / "a.csv"}
        summary = summarize_scene(*files, out=tmp_path / "out", verdict={"thresholds": thresholds})
        assert [point["threshold"] for point in summary["thresholds"]["a"]["curve"]] == thresholds
