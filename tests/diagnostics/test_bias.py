"""The bias family, and the same fit in a default run and in `tat inspect`."""

import numpy as np
import polars as pl
import pytest

import trackassess
from benchmarks.bias import KNOWN_BIAS, generate_scene, measure_coverage
from tests.diagnostics.scenes import SETTINGS
from tests.support import concat_rows, get_external_path, make_object_rows
from trackassess.config import load_config
from trackassess.diagnostics.alignment import compare_tables
from trackassess.io import read_table
from trackassess.presentation.terminal.summary import format_summary

time, x, y = pl.col("time"), pl.col("x"), pl.col("y")


def summarize_run(truth, tracks, metrics="bias", config=SETTINGS):
    return trackassess.assess(truth, {"a": tracks}, config, metrics=metrics).summary()


def compute_bias(truth, tracks, config=SETTINGS):
    return summarize_run(truth, tracks, config=config)["trackers"]["a"]["bias"]


@pytest.mark.parametrize("sigma", [10, {"range": 10, "azimuth": 0.4}])
def test_all_terms_are_recovered_together_despite_outliers(sigma):
    scene = generate_scene(1, KNOWN_BIAS, noise=0.05, outlier_share=0.1)
    assert compute_bias(*scene, {"sensor": {"sigma": sigma}}) == pytest.approx(KNOWN_BIAS, rel=0.03)


def test_the_terms_are_about_the_sensor():
    truth, tracks = (frame.with_columns(x + 5e5, y + 4e6) for frame in generate_scene(1, KNOWN_BIAS, noise=0.05))
    config = {"sensor": {"sigma": 10, "position": [5e5, 4e6]}}
    assert compute_bias(truth, tracks, config) == pytest.approx(KNOWN_BIAS, rel=0.03)


@pytest.mark.parametrize("bias", [{"x": 150}, {"azimuth": 3}, {"time": 2.5}])
def test_a_bias_beyond_the_gate_is_recovered(bias):
    ((term, expected),) = bias.items()
    assert compute_bias(*generate_scene(2, bias))[term] == pytest.approx(expected, rel=0.05)


def test_intervals_cover_the_known_bias():
    assert 0.9 < np.mean(list(measure_coverage(30, truth_count=15, step_count=15).values())) < 0.995


def test_an_exact_copy_has_no_bias():
    truth, _ = generate_scene(0, {})
    summary = summarize_run(truth, truth)
    assert (set(summary["trackers"]["a"]["bias"].values()), summary["notices"]) == ({0}, [])


def test_at_one_speed_latency_and_along_track_offset_are_null_and_both_are_named():
    truth = concat_rows(
        *(
            make_object_rows(
                str(angle),
                range(60),
                x=lambda t, angle=angle: 3000 * np.sin(2 * angle) + 20 * t * np.cos(angle),
                y=lambda t, angle=angle: 400 * angle - 2000 + 20 * t * np.sin(angle),
            )
            for angle in range(12)
        )
    )
    summary = summarize_run(truth, truth.with_columns(time + 1))
    tracker, (notice,) = summary["trackers"]["a"], summary["notices"]
    assert tracker["bias_reasons"] == dict.fromkeys(
        ["time", "along_track"], "the data cannot tell it from the other terms"
    )
    assert (tracker["bias"]["time"], tracker["bias"]["x"]) == (None, pytest.approx(0, abs=0.01))
    assert all(text in notice for text in ("1 s late", "20 m behind", "cannot tell which"))
    assert "a has no time, along_track: the data cannot" in format_summary(summary)


def test_data_sets_are_fitted_together():
    scene = generate_scene(3, KNOWN_BIAS)
    split = [frame.with_columns(dataset=pl.col("id") // 2, id=pl.col("id") % 2) for frame in scene]
    tracker = summarize_run(*split)["trackers"]["a"]
    assert tracker["bias_basis"]["units"] == 30
    assert tracker["bias"] == pytest.approx(compute_bias(*scene), rel=0.02)


def test_terms_are_null_with_no_tracks_or_with_boxes():
    truth, _ = generate_scene(0, {}, 3, 10)
    boxes = truth.select("time", "id", left="x", top="y", width=50.0, height=50.0)
    for summary in (summarize_run(truth, truth.clear()), summarize_run(boxes, boxes, config={})):
        tracker = summary["trackers"]["a"]
        assert (set(tracker["bias"].values()), set(tracker["bias_reasons"])) == ({None}, set(KNOWN_BIAS))


@pytest.mark.parametrize(
    ("bias", "expected"),
    [
        ({}, None),
        ({"x": 2}, None),
        ({"x": 15}, "position bias"),
        ({"time": 1}, "latency"),
        ({"azimuth": 0.5}, "azimuth"),
    ],
)
def test_a_default_run_gives_a_notice_only_for_a_bias_that_matters(bias, expected):
    summary = summarize_run(*generate_scene(4, bias), metrics=None)
    assert [expected in notice and notice.count("Likely") for notice in summary["notices"]] == [1] * len(
        {expected} - {None}
    )
    assert "bias" not in summary["trackers"]["a"]


def test_inspect_names_simultaneous_biases():
    config = load_config(None)
    tables = (read_table(frame, "truth", config.truth, config) for frame in generate_scene(5, {"x": 25, "time": 1}))
    comparison = compare_tables(*tables, config)
    assert comparison["position_offset"] == pytest.approx([-25, 0], abs=2)
    assert comparison["time_offset"] == pytest.approx(-1, abs=0.15)


def test_biases_added_to_the_airport_radar_are_recovered():
    truth, radar = (pl.read_csv(get_external_path(f"real/airport/{name}.csv")) for name in ("truth", "radar"))
    sine, cosine = np.sin(np.radians(0.5)), np.cos(np.radians(0.5))
    changed = radar.with_columns(time + 1, x=x * cosine + y * sine + 15, y=y * cosine - x * sine)
    before, after = compute_bias(truth, radar), compute_bias(truth, changed)
    assert [after[term] - before[term] for term in ("time", "x", "azimuth")] == pytest.approx([1, 15, 0.5], rel=0.15)


def observe_in_polar(truth, own_x, own_y, range_offset, azimuth_offset):
    east, north = x - own_x, y - own_y
    return truth.select(
        "time",
        "id",
        range=(east**2 + north**2).sqrt() + range_offset,
        azimuth=(pl.arctan2(east, north).degrees() + azimuth_offset) % 360,
    )


@pytest.mark.parametrize("sigma", [15, {"range": 10, "azimuth": 0.2}])
def test_range_and_azimuth_offsets_are_about_a_moving_sensor(sigma):
    truth, _ = generate_scene(3, {})
    own_x, own_y = 60 * time - 1500, 20 * time
    tracks = observe_in_polar(truth, own_x, own_y, 20, 0.3).with_columns(own_x=own_x, own_y=own_y)
    bias = compute_bias(truth, tracks, {"sensor": {"sigma": sigma}})
    assert (bias["range"], bias["azimuth"]) == pytest.approx((20, 0.3), rel=0.01)
    assert (bias["x"], bias["y"], bias["along_track"]) == pytest.approx((0, 0, 0), abs=0.1)


def test_a_large_rotation_is_no_range_gain():
    truth, _ = generate_scene(3, {})
    summary = summarize_run(truth, observe_in_polar(truth, 0, 0, 0, 5))
    bias = summary["trackers"]["a"]["bias"]
    assert (bias["azimuth"], bias["range_gain"]) == pytest.approx((5, 0), abs=1e-4)
    assert "range gain" not in " ".join(summary["notices"])
