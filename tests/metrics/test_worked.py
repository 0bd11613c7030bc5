"""Small scenes whose values can be worked by hand."""

import json
import math
import subprocess
import sys

import polars as pl
import pytest

import trackassess
from tests.metrics.scenes import STANDARD_FAMILIES, assert_close, assess_scene, compute_scores, make_crowd
from tests.support import concat_rows, make_object_rows, run_tat
from trackassess.core.errors import SettingsError
from trackassess.metrics.counts import build_count_layout
from trackassess.metrics.registry import get_family

EMPTY_TABLE = make_object_rows("none", [0]).clear()


def test_a_match_is_kept_from_the_previous_step_only():
    tracks = concat_rows(make_object_rows("P", range(3), [0.1, 5, 0.8]), make_object_rows("Q", [2], 0.1))
    assert_close(compute_scores(make_object_rows("A", range(3)), tracks, cutoff=1), {"id_switches": 1, "mota": -1 / 3})


def test_a_far_track_is_a_miss_and_a_false_track():
    actual = compute_scores(make_object_rows("A", [0]), make_object_rows("P", [0], 50), cutoff=10, order=1)
    assert_close(actual, {"gospa": 10, "gospa_missed": 5, "gospa_false": 5, "gospa_localisation": 0, "ospa": 10})
    assert (actual["motp"], actual["assa"], actual["hota"]) == (None, None, 0)


def test_an_untracked_truth_changes_no_track_number():
    actual = compute_scores(
        concat_rows(make_object_rows("A", range(5)), make_object_rows("B", range(5), 100)),
        make_object_rows("P", range(5)),
        cutoff=1,
    )
    expected = {"track_number_change_rate": 0, "completeness": 0.5, "longest_track_segment": 0.5}
    assert_close(actual, {f"siap_{name}": value for name, value in expected.items()})


def test_a_gap_is_missed_but_changes_no_track_number():
    truth, gapped = make_object_rows("A", range(1, 7)), make_object_rows("P", [1, 2, 5, 6])
    expected = {"misses": 2, "siap_track_number_change_rate": 0, "siap_longest_track_segment": 2 / 5}
    assert_close(compute_scores(truth, gapped, cutoff=1), expected)
    filled = compute_scores(truth, concat_rows(gapped, make_object_rows("Q", [3, 4])), cutoff=1)
    assert_close(filled, {"id_switches": 2, "siap_track_number_change_rate": 2 / 3})


def test_holes_in_the_truth_are_not_filled():
    actual = compute_scores(make_object_rows("A", [0, 1, 3, 4]), make_object_rows("P", range(5)), cutoff=1)
    assert_close(actual, {"matches": 4, "false_positives": 1, "siap_spuriousness": 0.2})


def test_tracks_beyond_the_truths_span_count_unless_it_is_declared():
    scene = make_object_rows("A", range(2, 5)), {"it": make_object_rows("P", range(7))}
    for span, false in (({}, 4), ({"start": 1, "end": 4}, 1)):
        summary = trackassess.assess(*scene, {"standard": {"cutoff": 1}, **span}, "clear").summary()
        assert summary["trackers"]["it"]["standard"]["false_positives"] == false


def test_an_ignored_truth_and_its_tracks_change_nothing():
    """It crosses the other truth, and is then the nearer of the two to that one's track."""
    ordinary, own = make_object_rows("A", range(9), tag="standard"), make_object_rows("P", range(9), 0.3)
    fading = make_object_rows("B", range(9), lambda time: time - 3.7, tag="fading")
    tracks_on_fading = make_object_rows("Q", range(9), lambda time: time - 3.6), make_object_rows("R", [0, 1], -3.2)
    expected = compute_scores(ordinary, own, cutoff=1)
    assert expected["mota"] == 1
    for tracks in (own, concat_rows(own, *tracks_on_fading)):
        assert compute_scores(concat_rows(ordinary, fading), tracks, cutoff=1) == expected


def test_nothing_counts_out_of_coverage():
    truth = make_object_rows("A", range(6), [50, 50, 150, 150, 50, 50])
    tracks = concat_rows(truth, make_object_rows("far", range(6), 500), make_object_rows("ghost", [0], 10))
    summary = assess_scene(truth, tracks, sensor={"coverage": {"range": [0, 100]}}, cutoff=5).summary()["trackers"][
        "it"
    ]
    expected = {"matches": 4, "misses": 0, "false_positives": 1, "siap_longest_track_segment": 1}
    assert_close(summary["standard"], expected)
    assert summary["standard_excused"] == 8


def test_with_no_cutoff_the_distance_is_in_sigmas():
    truth, tracks = (
        pl.DataFrame({"time": [0, 1], "id": "A", "range": 1000 + offset, "azimuth": azimuth})
        for offset, azimuth in ((0, 359.5), (15, 1.5))
    )
    summary = assess_scene(truth, tracks, sensor={"sigma": {"range": 10, "azimuth": 1}}).summary()
    assert summary["standard"]["cutoff"] == pytest.approx(math.sqrt(-2 * math.log(0.001)))
    assert summary["standard"]["metrics"]["motp"]["unit"] == "sigma"
    metres = math.sqrt(1000**2 + 1015**2 - 2 * 1000 * 1015 * math.cos(math.radians(2)))
    assert_close(summary["trackers"]["it"]["standard"], {"motp": 2.5, "siap_position_accuracy": metres})
    actual = compute_scores(truth, tracks, sensor={"sigma": {"range": 10, "azimuth": 1}}, cutoff=50)
    assert actual["motp"] == pytest.approx(metres)


def test_distance_includes_height():
    actual = compute_scores(make_object_rows("A", range(3), z=0), make_object_rows("P", range(3), 1, 2, z=2), cutoff=5)
    assert_close(actual, {"motp": 3, "gospa": 3, "ospa2": 3, "siap_position_accuracy": 3})


def test_an_exact_track_between_steps_has_no_error():
    truth = make_object_rows("A", range(10), lambda time: 30 * time)
    tracks = make_object_rows("P", [step - 0.4 for step in range(1, 10)], lambda time: 30 * time)
    assert_close(compute_scores(truth, tracks, cutoff=5), {"matches": 9, "motp": 0, "siap_position_accuracy": 0})


@pytest.mark.parametrize("order", [2, math.inf])
@pytest.mark.parametrize("sides", [(1, 0), (0, 1), (0, 0)])
def test_a_zero_denominator_gives_null_with_a_reason(sides, order):
    truth, tracks = (make_object_rows("A", range(3)) if is_present else EMPTY_TABLE for is_present in sides)
    summary = assess_scene(truth, tracks, cutoff=1, order=order, switch_penalty=1).summary()
    json.dumps(summary, allow_nan=False)
    actual, reasons = (summary["trackers"]["it"][key] for key in ("standard", "standard_reasons"))
    assert set(actual) == {item.name for name in STANDARD_FAMILIES for item in get_family(name).definitions}
    assert set(reasons) == {name for name in actual if actual[name] is None} and all(reasons.values())
    assert (actual["recall"], actual["precision"]) == tuple(0 if is_present else None for is_present in sides)
    assert actual["loca"] is None


def test_a_family_does_not_depend_on_which_others_run():
    scene = make_crowd(3)
    combined = compute_scores(*scene, cutoff=3)
    for family in STANDARD_FAMILIES:
        separate = compute_scores(*scene, [family], cutoff=3)
        assert_close(combined, separate, 1e-12)


def test_shuffled_rows_give_identical_values():
    scene = make_crowd(4)
    shuffled = (rows.sample(fraction=1, shuffle=True, seed=0) for rows in scene)
    assert compute_scores(*shuffled, cutoff=3) == compute_scores(*scene, cutoff=3)


def test_block_and_step_tables_locate_an_error_in_time():
    actual = assess_scene(
        make_object_rows("A", range(40)),
        concat_rows(make_object_rows("P", range(25)), make_object_rows("Q", range(25, 30))),
        cutoff=1,
    )
    steps, blocks = (actual.merged.get_table(f"standard_{name}") for name in ("steps", "blocks"))
    assert steps.filter(id_switches=1)["time"].to_list() == [25]
    assert steps["motp"].null_count() == 10
    layout = build_count_layout(actual.merged, STANDARD_FAMILIES, actual.config.standard)
    values = layout.finalize(layout.pack(blocks))
    assert blocks["time"].to_list() == [0, 10, 20, 30]
    assert values["mota"].tolist() == [1, 1, 0.9, 0]
    assert values["assa"][:3] == pytest.approx([25 / 40, 25 / 40, (25 / 40 + 5 / 40) / 2])


def test_stored_results_merge_by_their_counts(tmp_path):
    scenes = [[rows.with_columns(dataset=seed) for rows in make_crowd(seed, 2 + seed)] for seed in (1, 2)]
    config = {"standard": {"cutoff": 3}}
    for number, (truth, tracks) in enumerate(scenes):
        trackassess.assess(truth, {"it": tracks}, config, STANDARD_FAMILIES, out=tmp_path / str(number))
    merged = trackassess.rate(tmp_path / "1", tmp_path / "0").summary()["trackers"]["it"]["standard"]
    assert merged == compute_scores(*map(pl.concat, zip(*scenes, strict=True)), cutoff=3)


def test_a_cutoff_for_boxes_is_at_most_1():
    boxes = pl.DataFrame({"time": [0], "id": "A", "left": 0, "top": 0, "width": 5, "height": 5})
    with pytest.raises(SettingsError, match="1 - IoU"):
        compute_scores(boxes, boxes, cutoff=20)


def test_the_screen_gives_units_and_directions(tmp_path):
    make_object_rows("A", [0]).write_csv(tmp_path / "truth.csv")
    make_object_rows("P", [0], 3, 4).write_csv(tmp_path / "it.csv")
    (tmp_path / "settings.toml").write_text("[standard]\ncutoff = 10\n")
    arguments = "truth.csv", "it.csv", "--config", "settings.toml", "--metrics", "gospa,siap"
    lines = [" ".join(line.split()) for line in run_tat("assess", *arguments, cwd=tmp_path).stdout.splitlines()]
    assert {"GOSPA lower is better 5 m", "Position accuracy lower is better 5 m"} <= set(lines)
    assert any(line.startswith("No value") and "velocity" in line for line in lines)


def test_importing_the_registry_loads_neither_numpy_nor_polars():
    code = "import sys, trackassess.metrics.registry; sys.exit(bool({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_track_that_adds_one_step_is_a_change_of_number():
    tracks = concat_rows(
        make_object_rows("P", range(4)),
        make_object_rows("Q", range(2, 5)),
        make_object_rows("idle", range(1, 4)),
        make_object_rows("R", range(4, 9)),
    )
    truth = make_object_rows("A", range(9))
    assert compute_scores(truth, tracks, cutoff=1)["siap_track_number_change_rate"] == 1 / 8
    later = tracks.filter((pl.col("id") != "R") | (pl.col("time") > 4))
    assert compute_scores(truth, later, cutoff=1)["siap_track_number_change_rate"] == 2 / 7


@pytest.mark.parametrize("metrics", ["clear", "rating,gospa"])
def test_scores_of_zero_come_with_one_diagnosis(metrics):
    truth = make_object_rows("A", range(5), x=lambda t: 1000 + 100 * t)
    trackers = {
        "km": make_object_rows("P", range(5), x=lambda t: 1 + t / 10),
        "right": truth,
        "empty": truth.clear(),
    }
    summary = trackassess.assess(truth, trackers, {"sensor": {"sigma": 10}}, metrics).summary()
    (notice,) = [notice for notice in summary["notices"] if "associated" in notice]
    assert notice.startswith("km: ")
    assert all(part in notice for part in ("nothing associated", "kilometres", "x 1000 to 1400", "x 1 to 1.4"))
