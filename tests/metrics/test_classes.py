"""Scores by class, pooled and class-averaged, and ignored regions."""

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.metrics.peers import TRACKEVAL_NAMES, compute_box_similarity, compute_trackeval_results
from trackassess.core.errors import AssessError
from trackassess.presentation.terminal.summary import format_summary

FAMILIES = "clear,identity,hota"
CLASSES = ("bus", "car", "dog")


def generate_scene(seed, classes=CLASSES):
    """Return overlapping boxes of several classes, with misses, id switches and wrong classes."""
    random, truth, tracks = np.random.default_rng(seed), [], []
    for index in range(6):
        class_name, start = classes[index % len(classes)], int(random.integers(0, 10))
        origin, velocity = random.uniform(0, 60, 2), random.uniform(-1, 1, 2)
        for time in range(start, start + int(random.integers(10, 25))):
            box = np.array([*(origin + velocity * time), 50, 60])
            truth.append((time, index, class_name, *box))
            if random.random() < 0.75:
                reported = random.choice(classes) if random.random() < 0.15 else class_name
                tracks.append((time, index + 10 * (time > 18), str(reported), *(box + random.normal(0, 4, 4))))
    schema = ["time", "id", "class", "left", "top", "width", "height"]
    return pl.DataFrame(truth, schema, orient="row"), pl.DataFrame(tracks, schema, orient="row")


def combine_scenes(scenes):
    return [
        pl.concat(table.with_columns(dataset=pl.lit(f"d{index}")) for index, table in enumerate(tables))
        for tables in zip(*scenes, strict=True)
    ]


def assess_tracker(truth, tracks, config=None, metrics=FAMILIES, format=None):
    return trackassess.assess(truth, {"it": tracks}, config, metrics, format).summary()["trackers"]["it"]


def assert_equals_trackeval(actual, expected):
    for peer_name, name in TRACKEVAL_NAMES.items():
        assert actual[name] == pytest.approx(np.mean(expected[peer_name]), abs=1e-9), name


@pytest.mark.parametrize("seed", range(4))
def test_class_pooled_and_averaged_scores_equal_trackeval(seed):
    scenes = [generate_scene(seed), generate_scene(seed + 100), generate_scene(seed + 200, CLASSES[:2])]
    if seed == 3:  # a class without tracks has undefined ratios
        scenes = [(truth, tracks.filter(pl.col("class") != "dog")) for truth, tracks in scenes]
    actual = assess_tracker(*combine_scenes(scenes), {"sensor": {"step_seconds": 1}})
    results = {
        name: compute_trackeval_results(
            [[table.filter(pl.col("class") == name) for table in scene] for scene in scenes], compute_box_similarity
        )
        for name in CLASSES
    }
    pooled, averaged = {}, {}
    for index, (metric, _) in enumerate(results["car"]):
        by_class = {name: results[name][index][1] for name in CLASSES}
        pooled |= metric.combine_classes_det_averaged(by_class)
        averaged |= metric.combine_classes_class_averaged(by_class)
    assert_equals_trackeval(actual["standard"], pooled)
    assert_equals_trackeval(actual["standard_class_average"], averaged)
    for name in CLASSES[: 2 if seed == 3 else 3]:
        expected = {key: value for _, values in results[name] for key, value in values.items()}
        assert_equals_trackeval(actual["standard_by_class"][name], expected)


def test_a_class_has_the_values_and_intervals_of_a_run_on_that_class():
    scenes = [generate_scene(seed) for seed in range(5)]
    tables, metrics = combine_scenes(scenes), f"{FAMILIES},gospa,ospa,ospa2,tgospa,siap"
    config = {"sensor": {"step_seconds": 1}, "start": 0, "end": 35}
    combined, single = (assess_tracker(*tables, config | {"class": name}, metrics) for name in ("all", "car"))
    assert combined["standard_by_class"]["car"] == pytest.approx(single["standard"])
    assert combined["intervals_by_class"]["car"]["hota"] == pytest.approx(single["intervals"]["hota"])


@pytest.mark.parametrize("selection", ["Car, dog", ["car", "dog"]])
def test_a_list_selects_classes(selection):
    assert list(assess_tracker(*generate_scene(0), {"class": selection})["standard_by_class"]) == ["car", "dog"]


@pytest.mark.parametrize(
    ("selection", "message"), [("car,dogs", "Did you mean 'dog'"), ("zebra", "No row"), ("all,car", "'all' alone")]
)
def test_an_invalid_selection_is_an_error(selection, message):
    with pytest.raises(AssessError, match=message):
        assess_tracker(*generate_scene(0), {"class": selection})


def test_a_data_set_may_lack_the_selected_class():
    truth, tracks = combine_scenes([generate_scene(0), generate_scene(1, CLASSES[:2])])
    expected_count = truth.filter(pl.col("class") == "dog").height
    scores = assess_tracker(truth, tracks, {"class": "dog"})["standard"]
    assert scores["matches"] + scores["misses"] == expected_count


def test_the_rating_matches_within_a_class():
    truth, _ = generate_scene(0)
    summary = trackassess.assess(truth, {"it": truth.with_columns(pl.lit("cat").alias("class"))}).summary()
    assert summary["trackers"]["it"]["rows"]["covered"] == 0
    assert any("none of its classes (cat)" in notice for notice in summary["notices"])


def test_tracks_without_classes_match_any_class():
    truth, _ = generate_scene(0)
    actual = assess_tracker(truth, truth.drop("class"))
    assert actual["standard"]["mota"] == 1
    assert "standard_by_class" not in actual


def test_a_stored_result_shows_the_classes(tmp_path):
    truth, tracks = generate_scene(0)
    original = trackassess.assess(truth, {"it": tracks, "empty": tracks.clear()}, out=tmp_path / "result")
    summary = trackassess.rate(tmp_path / "result").summary()
    assert summary["trackers"]["it"]["standard_by_class"] == original.summary()["trackers"]["it"]["standard_by_class"]
    scores = original.scores.filter(pl.col("dataset").is_null(), tracker="it")
    assert scores.filter(metric="hota", **{"class": "car"}).select("low", "high").to_dicts() == [
        summary["trackers"]["it"]["intervals_by_class"]["car"]["hota"]
    ]
    assert (
        scores.filter(metric="hota_class_average")["value"].item()
        == summary["trackers"]["it"]["standard_class_average"]["hota"]
    )
    screen = format_summary(summary)
    assert "Scored: image boxes of classes bus, car, dog" in screen
    assert "(class average)" in screen


@pytest.mark.parametrize("config", [{}, {"class": "car"}])
def test_a_track_table_marks_ignored_regions(config):
    def make_rows(object_id, class_name, left, width=40):
        box = {"left": left, "top": 0, "width": width, "height": 40, "class": class_name}
        return pl.DataFrame({"time": [0.0, 0.04, 0.08], "id": object_id, **box})

    region = make_rows("r", "ignored_region", 0, 500).head(2)
    truth = pl.concat([make_rows("a", "car", 0), region])
    tracks = pl.concat([make_rows("1", "car", 0), make_rows("2", "car", 200), make_rows("3", "car", 485)])
    scores = assess_tracker(truth, tracks, config)["standard"]
    assert (scores["matches"], scores["misses"], scores["false_positives"]) == (3, 0, 4)


def test_each_kitti_class_keeps_its_distractors():
    def make_rows(*objects):
        rows = [
            (0, index, name, 0, 0, 0, left, 0, left + 60, 50) for index, (name, left) in enumerate(objects, start=1)
        ]
        return pl.DataFrame(rows, orient="row")

    truth = make_rows(("Car", 0), ("Van", 100), ("Pedestrian", 200), ("Person_sitting", 300), ("DontCare", 400))
    tracks = make_rows(*((name, left) for name in ("Car", "Pedestrian") for left in range(0, 500, 100)))
    for selection in ("all", "car,pedestrian", "car,van,pedestrian"):
        by_class = assess_tracker(truth, tracks, {"class": selection}, format="kitti")["standard_by_class"]
        assert ("van" in by_class) == ("van" in selection)
        for name in ("car", "pedestrian"):
            assert (by_class[name]["matches"], by_class[name]["false_positives"]) == (1, 2)
