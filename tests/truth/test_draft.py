import math

import numpy as np
import polars as pl
import pytest

from benchmarks import truth_scenes as scenes
from benchmarks.truth import DEMO
from tests.support import concat_rows, get_external_path, make_object_rows
from trackassess.core.errors import AssessError
from trackassess.lab.demo import simulate_demo_dataset
from trackassess.truth.drafts import draft
from trackassess.truth.state import build_review_queue

SETTINGS = scenes.SETTINGS
DOPPLER = {"sensor": {"sigma": {"range": 10, "azimuth": 0.1, "range_rate": 0.5}, "ambiguous_speed": 30}}


def build_eastward_track(name, times, y=0.0, **columns):
    return make_object_rows(name, times, x=lambda t: 20 * t, y=y, **columns)


def list_spans(truth):
    summary = truth.group_by("id").agg(first=pl.col("time").min(), last=pl.col("time").max(), y=pl.col("y").mean())
    return sorted((first, last, round(y)) for _, first, last, y in summary.rows())


def test_one_tracker_is_converted_as_it_is_and_needs_no_sigma():
    tracks = concat_rows(
        build_eastward_track("007", range(3), confidence=[5, 50, 50]),
        build_eastward_track("NA", [1], y=7.25, confidence=50),
    )
    truth = draft({"pda": tracks}, {"association": {"min_confidence": 20}})
    assert truth.rows() == [
        (t, name, 20 * t, y, "standard", "pda") for t, name, y in ((1, "007", 0), (1, "NA", 7.25), (2, "007", 0))
    ]


def test_a_consensus_needs_sigma():
    with pytest.raises(AssessError, match=r"sigma under \[sensor\]\.$"):
        draft({"a": build_eastward_track("1", range(9)), "b": build_eastward_track("1", range(9))})


def test_fragments_are_stitched_even_where_all_trackers_lost_the_object():
    a = concat_rows(build_eastward_track("1", range(20)), build_eastward_track("2", range(32, 60)))
    b = concat_rows(
        build_eastward_track("1", range(3, 22)),
        build_eastward_track("5", range(30, 45)),
        build_eastward_track("6", range(47, 60)),
    )
    truth = draft({"a": a, "b": b}, SETTINGS)
    assert truth["time"].to_list() == list(range(60))
    assert truth["x"].to_numpy() == pytest.approx(20 * np.arange(60), abs=0.1)
    assert truth.select("id", "tag", "sources").unique().rows() == [("1", "standard", "a;b")]


def test_an_object_that_appears_off_course_is_not_stitched():
    tracks = concat_rows(
        build_eastward_track("1", range(20)),
        make_object_rows("2", range(24, 50), x=480, y=lambda t: 20 * (t - 24)),
    )
    assert draft({"a": tracks, "b": tracks}, SETTINGS)["id"].n_unique() == 2


def build_crossing_tracks(swapped):
    def build_offset_function(sign):
        return lambda t: sign * 4 * (abs(t - 30) if swapped else 30 - t)

    return concat_rows(
        build_eastward_track("1", range(60), y=build_offset_function(1)),
        build_eastward_track("2", range(60), y=build_offset_function(-1)),
    )


@pytest.mark.parametrize("swaps", [(0, 0, 1), (1, 0), (0, 1), (1, 1, 0)])
def test_a_swap_at_a_crossing_is_undone(swaps):
    truth = draft({str(k): build_crossing_tracks(swapped) for k, swapped in enumerate(swaps)}, SETTINGS)
    assert list_spans(truth) == [(0, 59, 2), (0, 59, -2)][::-1]


def test_a_bounce_that_every_tracker_reports_is_kept():
    assert list_spans(draft(dict.fromkeys("abc", build_crossing_tracks(True)), SETTINGS)) == [
        (0, 59, -60),
        (0, 59, 60),
    ]


def test_objects_in_formation_stay_two_and_a_duplicate_is_dropped():
    pair = concat_rows(build_eastward_track("1", range(40)), build_eastward_track("2", range(40), y=25))
    truth = draft(
        {"a": pair, "b": pair, "c": concat_rows(pair, build_eastward_track("3", range(5, 30), y=-8))},
        SETTINGS,
    )
    assert list_spans(truth) == [(0, 39, 0), (0, 39, 25)]


def test_overshoot_is_trimmed_by_vote_and_an_early_start_is_kept():
    tracks = {
        "a": build_eastward_track("1", range(2, 30)),
        "b": build_eastward_track("1", range(4, 31)),
        "c": build_eastward_track("1", range(38)),
    }
    assert list_spans(draft(tracks, SETTINGS)) == [(0, 30, 0)]


def test_rows_with_no_detection_at_the_end_are_overshoot():
    tracks = build_eastward_track("1", range(30), detection=[str(t) if t < 26 else None for t in range(30)])
    assert list_spans(draft({"a": tracks, "b": tracks}, SETTINGS)) == [(0, 25, 0)]


def test_doubtful_truths_fade_and_queue_most_doubtful_first():
    zigzag = build_eastward_track("z", range(40), y=lambda t: 3000 + 22 * (-1) ** t)
    both = concat_rows(build_eastward_track("1", range(40)), zigzag)
    uncorroborated = concat_rows(
        build_eastward_track("long", range(40), y=1000), build_eastward_track("brief", range(5), y=2000)
    )
    truth = draft({"a": concat_rows(both, uncorroborated), "b": both}, SETTINGS)
    assert build_review_queue(truth).select("reason", "rows").rows() == [
        ("fails the quadratic fit", 40),
        ("seen by one tracker only", 5),
        ("seen by one tracker only", 40),
    ]
    assert truth.filter(pl.col("y") == 1000)["sources"].unique().to_list() == ["a"]


def test_a_brief_track_of_one_tracker_in_three_is_left_out_and_a_long_one_fades():
    real = build_eastward_track("1", range(60))
    with_extra_tracks = concat_rows(
        real,
        make_object_rows("brief", range(9), x=0, y=1000),
        make_object_rows("long", range(10), x=0, y=2000),
    )

    def draft_tags(**others):
        return dict(draft({"a": with_extra_tracks, **others}, SETTINGS).select("y", "tag").rows())

    assert draft_tags(b=real) == {0: "standard", 1000: "fading", 2000: "fading"}
    assert draft_tags(b=real, c=real) == {0: "standard", 2000: "fading"}
    assert draft_tags(b=with_extra_tracks, c=real) == dict.fromkeys((0, 1000, 2000), "standard")


def test_a_turn_is_tagged_and_followed():
    heading = np.radians(9 * np.clip(np.arange(80) - 35, 0, 10))
    x, y = np.cumsum(20 * np.cos(heading)), np.cumsum(20 * np.sin(heading))
    tracks = make_object_rows("1", range(80), x=x.tolist(), y=y.tolist())
    truth = draft({"a": tracks, "b": tracks}, SETTINGS)
    turning = set(truth.filter(tag="manoeuvring")["time"])
    assert set(range(36, 45)) <= turning <= set(range(30, 51))
    assert np.hypot(truth["x"] - x, truth["y"] - y).max() < 5


def build_radial_track(rate, speed=12):
    ranges = [5000.0 + speed * t for t in range(40)]
    return pl.DataFrame({"time": np.arange(40.0), "id": "1", "range": ranges, "azimuth": 90.0, "range_rate": rate})


def test_the_doppler_ambiguity_is_resolved_against_the_majority():
    truth = draft(
        {"a": build_radial_track(42.0), "b": build_radial_track(42.0), "c": build_radial_track(-18.0)},
        DOPPLER,
    )
    assert truth["vx"].to_numpy() == pytest.approx(12, abs=0.01)


def test_a_still_object_with_doppler_is_decoupled():
    truth = draft(dict.fromkeys("ab", build_radial_track(11.0, speed=0)), DOPPLER)
    assert truth.select("x", "range_rate", "tag").unique().rows() == [(5000, 11, "decoupled")]


@pytest.mark.parametrize("lag", [0, 0.3])
def test_detections_give_the_real_ends_and_expose_a_shared_false_track(lag):
    rng = np.random.default_rng(3)
    clutter = pl.DataFrame({"time": np.repeat(np.arange(60.0), 3)}).with_columns(
        x=rng.uniform(0, 1200, 180), y=rng.uniform(-2000, 2000, 180)
    )
    target_detections = build_eastward_track("", np.arange(5, 46) + lag).drop("id")
    tracks = concat_rows(build_eastward_track("1", range(11, 50)), build_eastward_track("ghost", range(20, 35), y=900))
    truth = draft({"a": tracks, "b": tracks}, SETTINGS, detections=concat_rows(clutter, target_detections))
    assert list_spans(truth.filter(tag="standard")) == [(5, 45, 0)]
    assert build_review_queue(truth)["reason"].to_list() == ["few detections support it"]


def test_detections_of_something_else_are_not_used():
    tracks = dict.fromkeys("ab", build_eastward_track("1", range(30)))
    assert draft(tracks, SETTINGS, detections=build_eastward_track("", range(30), y=1e5).drop("id")).equals(
        draft(tracks, SETTINGS)
    )


def test_external_truth_is_kept_continued_and_added_to():
    external_truth = build_eastward_track("7", np.arange(10.5, 30, 2), y=3)
    across = make_object_rows("2", range(50), x=400, y=lambda t: 20 * (t - 20))
    tracks = concat_rows(build_eastward_track("1", range(50)), across)
    truth = draft({"a": tracks, "b": tracks}, SETTINGS, truth=external_truth)
    assert list_spans(truth) == [(0, 49, 1), (0, 49, 90)]
    assert (
        truth.filter(pl.col("time").is_between(10.5, 28.5), id="7")
        .select(external_truth.columns)
        .equals(external_truth)
    )
    assert truth.filter(id="8").height == 50 and "fading" not in truth["tag"]


def test_trackers_with_different_timestamps_are_merged():
    truth = draft(
        {
            "a": build_eastward_track("1", np.arange(30) + 0.2),
            "b": build_eastward_track("1", np.arange(0.7, 30, 1.02)),
        },
        {"sensor": {"sigma": 10}},
    )
    assert truth["id"].n_unique() == 1 and truth.height > 27
    assert truth["x"].to_numpy() == pytest.approx(20 * truth["time"].to_numpy(), abs=0.1)


def test_altitude_class_and_geodetic_coordinates_are_preserved():
    tracks = pl.DataFrame({"time": np.arange(20.0), "id": "1", "lat": 60.0, "alt": 900.0, "class": "bird"})
    tracks = tracks.with_columns(lon=(179.999 + 0.0002 * pl.col("time") + 180) % 360 - 180)
    truth = draft(dict.fromkeys("ab", tracks), SETTINGS)
    assert truth.select("id", "alt", "class").unique().rows() == [("1", 900, "bird")]
    assert (truth["lon"] % 360).to_numpy() == pytest.approx((tracks["lon"] % 360).to_numpy(), abs=1e-6)


def test_each_data_set_is_drafted_separately():
    one, two = (
        build_eastward_track("1", range(20), dataset="one"),
        build_eastward_track("1", range(20), y=500, dataset="two"),
    )
    truth = draft({"a": concat_rows(one, two), "b": one}, SETTINGS)
    assert sorted(truth.select("dataset", "y", "tag").unique().rows()) == [
        ("one", 0, "standard"),
        ("two", 500, "fading"),
    ]
    with pytest.raises(AssessError, match="dataset column"):
        draft({"a": one, "b": one.drop("dataset")}, SETTINGS)


def test_the_order_of_rows_and_trackers_does_not_matter():
    _, tracks = scenes.generate_crossing_scene(1, pairs=3)
    shuffled = {name: tracks[name].sample(fraction=1, shuffle=True, seed=1) for name in reversed(tracks)}
    assert draft(shuffled, SETTINGS).equals(draft(tracks, SETTINGS))


def test_any_tiny_input_gives_a_valid_table():
    rng = np.random.default_rng(0)

    def draw_rows(boxes):
        count = rng.choice([0, 1, 2, 5, 25])
        rows = pl.DataFrame(
            {"time": rng.integers(0, 9, count) * 1.0, "id": rng.integers(0, 3, count)}
            | {name: rng.normal(200, 12, count) for name in (("left", "top", "width", "height") if boxes else "xy")}
        )
        return rows.unique(["time", "id"], keep="first", maintain_order=True)

    for case in range(90):
        boxes = case % 3 == 0
        tracks = {name: draw_rows(boxes) for name in "abc"[: rng.integers(1, 4)]}
        others = {name: draw_rows(boxes) if rng.random() < 0.5 else None for name in ("detections", "truth")}
        truth = draft(tracks, DOPPLER if case % 3 == 1 else SETTINGS, **others)
        assert not truth.select("time", "id").is_duplicated().any()
        position = truth.select("^(x|y|left|top|width|height)$").to_numpy()
        assert np.all(np.abs(position - 200) < 1000), case


@pytest.mark.parametrize("scene", [scenes.generate_separated_scene, scenes.generate_crossing_scene])
def test_the_draft_halves_the_identity_error_and_preserves_the_ranking(scene):
    truths, trackers = zip(*map(scene, range(50, 55)), strict=True)
    assert_draft_quality(truths, trackers, [draft(tracks, SETTINGS) for tracks in trackers], SETTINGS)


def test_the_demo_draft_with_detections_halves_the_identity_error():
    simulations, trackers = zip(*map(simulate_demo_dataset, ("d01", "d04", "d06")), strict=True)
    drafts = [draft(t, DEMO, detections=m.detections.drop("truth")) for m, t in zip(simulations, trackers, strict=True)]
    assert_draft_quality([item.truth for item in simulations], trackers, drafts, DEMO)


def assert_draft_quality(truths, trackers, drafts, settings):
    truth, draft_truth = scenes.concatenate_datasets(truths), scenes.concatenate_datasets(drafts)
    tracks = {name: scenes.concatenate_datasets(item[name] for item in trackers) for name in trackers[0]}
    errors = scenes.compute_identity_errors(truth, tracks | {"draft": scenes.drop_fading_truths(draft_truth)}, settings)
    assert errors.pop("draft") < min(errors.values()) / 2
    concordant, pairs = scenes.count_concordant_pairs(truth, draft_truth, tracks, settings)
    assert concordant == pairs > 0


def test_real_boxes_come_near_the_better_tracker():
    directory, settings = get_external_path("real/tud/TUD-Campus"), {"format": "mot15"}
    tracks = {name: str(directory / f"{name}.txt") for name in ("test", "MPNTrack")}
    errors = scenes.compute_identity_errors(
        str(directory / "gt.txt"), tracks | {"draft": draft(tracks, settings)}, settings
    )
    assert math.isclose(errors["draft"], errors["MPNTrack"], abs_tol=0.05) and errors["test"] > 0.4


@pytest.mark.parametrize(("seed", "options"), [(5, {}), (6, {"is_whole_life": False}), (7, {"offset": 15.0})])
def test_second_tracks_among_slow_close_targets_make_no_second_truth(seed, options):
    truth, tracks = scenes.generate_duplicated_scene(seed, **options)
    assert all(frame["id"].n_unique() > 40 for frame in tracks.values())
    drafted = draft(tracks, SETTINGS)
    errors = scenes.compute_identity_errors(truth, tracks | {"draft": drafted}, SETTINGS)
    assert drafted["id"].n_unique() == 40
    assert errors.pop("draft") < 0.5 * min(errors.values())
