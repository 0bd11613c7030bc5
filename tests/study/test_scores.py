"""`result.scores` holds the values of every family, as the summary gives them."""

import polars as pl
import pytest

import trackassess
from tests.metrics.scenes import make_crowd
from trackassess.metrics.registry import BUILTIN_FAMILIES, get_family

CONFIG = {"sensor": {"sigma": 1, "step_seconds": 1}}
TRUTH, TRACKS = (
    pl.concat(make_crowd(seed)[role].with_columns(dataset=pl.lit(f"run{seed}")) for seed in range(2)) for role in (0, 1)
)


@pytest.fixture(scope="module")
def result():
    tracks = TRACKS.with_columns(cov_xx=1.0, cov_xy=0.0, cov_yy=1.0)
    return trackassess.assess(TRUTH, {"a": tracks, "b": tracks.with_columns(pl.col("x") + 1)}, CONFIG, "all")


def get_score(result, metric, dataset=None):
    row = result.scores.filter(pl.col("dataset").eq_missing(dataset), tracker="a", metric=metric)
    return row.select("value", "low", "high").row()


def test_the_key_is_unique_and_every_family_has_rows(result):
    scores = result.scores
    assert scores.columns == ["tracker", "dataset", "class", "metric", "value", "low", "high"]
    assert not scores.select("tracker", "dataset", "class", "metric").is_duplicated().any()
    for family in BUILTIN_FAMILIES:
        assert set(scores["metric"]) & {definition.name for definition in get_family(family).definitions}, family


def test_values_and_intervals_are_those_of_the_summary(result):
    summary = result.summary()
    tracker = summary["trackers"]["a"]
    assert get_score(result, "hota") == (tracker["standard"]["hota"], *tracker["intervals"]["hota"].values())
    assert get_score(result, "rating") == (tracker["rating"]["mean"], *tracker["intervals"]["rating"].values())
    assert get_score(result, "mota", "run1") == (tracker["standard_by_dataset"]["run1"]["mota"], None, None)
    assert get_score(result, "rating_track_swaps")[0] == tracker["metrics"]["track_swaps"]["mean"]
    assert get_score(result, "track_purity")[0] == tracker["purity"]["track_purity"]
    assert get_score(result, "bias_x") == (tracker["bias"]["x"], *tracker["intervals"]["bias_x"].values())
    assert get_score(result, "position_rms")[0] == tracker["surveillance"]["position_rms"]
    assert get_score(result, "density", "run0")[0] == summary["datasets"]["run0"]["context"]["density"]


def test_a_datasets_rating_is_that_of_the_dataset_alone(result):
    alone = trackassess.assess(TRUTH.filter(dataset="run1"), {"a": TRACKS.filter(dataset="run1")}, CONFIG, "rating")
    assert get_score(result, "rating", "run1")[0] == pytest.approx(get_score(alone, "rating")[0])


def test_metrics_has_the_same_columns_without_a_rating(result):
    unrated = trackassess.assess(TRUTH, {"a": TRACKS}, CONFIG, "clear").metrics
    assert dict(unrated.schema) == dict(result.metrics.schema)
    assert unrated.filter(metric="mota")["value"].item() == get_score(result, "mota")[0]
