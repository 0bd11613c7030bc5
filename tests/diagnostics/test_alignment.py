import json
import warnings

import numpy as np
import polars as pl
import pytest

from tests.support import get_external_path, make_object_rows
from trackassess.config import load_config
from trackassess.diagnostics.alignment import (
    compare_tables,
    diagnose_mismatch,
    suggest_sigma,
)
from trackassess.diagnostics.outline import compute_bounding_octagon
from trackassess.diagnostics.sampling import PlanarTrajectories, RowSample
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.geometry.plane import is_inside_polygon
from trackassess.io import read_table

CONFIG = load_config(None)
TRUTH = wandering_truth(12, 200, seed=3)
TRACKS = faulty_tracks(TRUTH, seed=4, noise=5)
time, x, y = pl.col("time"), pl.col("x"), pl.col("y")


def call_with_tables(function, truth, tracks, config=CONFIG):
    return function(*(read_table(given, "truth", CONFIG.truth, CONFIG) for given in (truth, tracks)), config)


def select_causes(comparison):
    return [line for line in comparison["diagnosis"] if line.startswith(("Likely", "The axes", "The y", "The tracks'"))]


@pytest.mark.parametrize("seed", range(6))
def test_a_correct_tracker_is_given_no_fault_and_its_own_noise(seed):
    truth = wandering_truth(1 + 4 * seed, 100, seed)
    comparison = call_with_tables(compare_tables, truth, faulty_tracks(truth, seed, noise=5))
    assert select_causes(comparison) == []
    assert 4 < comparison["sigma"] < 6.5
    assert comparison["time_overlap"] > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_unrelated_scenes_are_given_no_fault(seed):
    comparison = call_with_tables(compare_tables, TRUTH, wandering_truth(12, 200, seed + 10))
    assert select_causes(comparison) == []
    assert any("are they of one recording" in line for line in comparison["diagnosis"])


@pytest.mark.parametrize("shift", [(40, 0), (1400, -166), (-500_000, 4e6)])
def test_a_position_bias_is_found(shift):
    comparison = call_with_tables(compare_tables, TRUTH, TRACKS.with_columns(x - shift[0], y - shift[1]))
    assert comparison["position_offset"] == pytest.approx(shift, abs=2)
    assert len(select_causes(comparison)) == 1


@pytest.mark.parametrize("offset", [2.5, -18, 70, 3600, -1.6e9])
def test_a_clock_offset_is_found(offset):
    comparison = call_with_tables(
        compare_tables, TRUTH, TRACKS.filter(time.is_between(20, 150)).with_columns(time - offset)
    )
    assert comparison["time_offset"] == pytest.approx(offset, abs=0.2)
    assert len(select_causes(comparison)) == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"x": x / 1000, "y": y / 1000}, 'units = { position = "km" } under [tracks]'),
        ({"x": x / 1852, "y": y / 1852}, "nautical miles"),
        ({"x": x / 0.3048, "y": y / 0.3048}, "feet"),
        ({"x": x * 1000, "y": y * 1000}, 'units = { position = "km" } under [truth]'),
        ({"time": time * 1000}, 'units = { time = "ms" } under [tracks]'),
        ({"x": y, "y": x}, "swapped"),
        ({"y": -y}, "y axes"),
        ({"x": x * 0.99939 - y * 0.0349, "y": y * 0.99939 + x * 0.0349}, "degrees is added to their azimuth"),
    ],
)
def test_wrong_units_and_axes_are_found(change, said):
    (sentence,) = select_causes(call_with_tables(compare_tables, TRUTH, TRACKS.with_columns(**change)))
    assert said in sentence


def test_azimuth_in_radians():
    polar = TRACKS.select("time", "id", range=(x**2 + y**2).sqrt(), azimuth_deg=pl.arctan2(x, y))
    assert "radians" in call_with_tables(diagnose_mismatch, TRUTH, polar)[0]


def test_kilometres_in_a_tiny_file_with_both_ranges():
    truth = make_object_rows("a", range(5), x=lambda t: 1000 + 100 * t, y=2000)
    said = " ".join(call_with_tables(diagnose_mismatch, truth, truth.with_columns(x / 1000, y / 1000)))
    assert "tracks' positions look to be in kilometres" in said
    assert "x 1000 to 1400, y 2000 to 2000 and the tracks have x 1 to 1.4, y 2 to 2" in said


def test_on_one_straight_path_a_clock_and_a_bias_cannot_be_told_apart():
    truth = make_object_rows("a", range(100), x=lambda t: 10 * t)
    comparison = call_with_tables(compare_tables, truth, truth.filter(time > 20).with_columns(x - 50))
    assert (comparison["time_offset"], comparison["position_offset"]) == (-5, [50, 0])


def test_truths_beyond_the_tracks_are_the_cause_and_the_only_thing_said():
    far = pl.concat(make_object_rows(f"far {n}", range(3), x=1e5 * n) for n in range(1, 15))
    truth = pl.concat([TRUTH, far], how="diagonal_relaxed")
    (sentence,) = call_with_tables(diagnose_mismatch, truth, TRACKS)
    assert sentence.startswith("Likely limit of coverage:")
    assert f" 14 of {truth['id'].n_unique()} truths" in sentence


def test_the_outline_holds_the_tracks_and_little_more():
    near = TRACKS.filter(x < 1500)
    corners = compute_bounding_octagon(near["x"].to_numpy() + 1j * near["y"].to_numpy())
    assert is_inside_polygon(near["x"].to_numpy(), near["y"].to_numpy(), corners).all()
    assert not is_inside_polygon(np.array([2500.0]), np.array([1500.0]), corners).any()


@pytest.mark.parametrize(("sigma", "is_blamed"), [(0.5, True), (4, False)])
def test_a_sigma_far_below_the_errors_is_the_cause(sigma, is_blamed):
    said = call_with_tables(diagnose_mismatch, TRUTH, TRACKS, load_config({"sensor": {"sigma": sigma}}))
    assert said[0].startswith("Likely too small a sigma") == is_blamed


def test_one_short_track_that_can_be_laid_on_a_truth_shows_no_bias():
    def make_slow_targets(*positions):
        return pl.concat(make_object_rows(str(x), range(20), x=lambda t, x=x: x + t, y=y) for x, y in positions)

    truth = make_slow_targets((0, 0), (4000, 1000), (9000, 7000))
    assert (
        call_with_tables(compare_tables, truth, make_slow_targets((2000, 5000), (7000, 2500), (500, 9000)))[
            "position_offset"
        ]
        is None
    )
    assert call_with_tables(compare_tables, truth, make_slow_targets((0, 5000), (4000, 6000), (500, 9000)))[
        "position_offset"
    ] == [
        0,
        -5000,
    ]


def test_each_time_is_paired_with_the_objects_that_exist_then():
    lives = {"a": range(0, 5), "b": range(3, 9), "c": [4], "d": range(20, 22)}
    truth = read_table(pl.concat(make_object_rows(*life) for life in lives.items()), "truth", CONFIG.truth, CONFIG)
    pairs = PlanarTrajectories(truth, CONFIG).build_pairs(
        RowSample(np.array([21, 4, 15, 0.5, 4.5]), np.zeros(5, complex))
    )
    assert (pairs.sample_index.tolist(), pairs.object_index.tolist()) == ([0, 1, 1, 1, 3, 4], [3, 0, 1, 2, 0, 1])


def test_sigma_is_found_behind_a_bias_and_not_from_nothing():
    assert 4 < call_with_tables(suggest_sigma, TRUTH, TRACKS.with_columns(x + 5000)) < 6.5
    assert call_with_tables(suggest_sigma, TRUTH, TRUTH) == 1
    assert call_with_tables(suggest_sigma, TRUTH, TRACKS.clear()) is None
    assert call_with_tables(suggest_sigma, make_object_rows("a", [0]), make_object_rows("b", [0], x=3, y=4)) > 2


def test_the_order_of_rows_does_not_matter():
    shuffled = (frame.sample(fraction=1, shuffle=True, seed=1) for frame in (TRUTH, TRACKS))
    assert call_with_tables(compare_tables, *shuffled) == call_with_tables(compare_tables, TRUTH, TRACKS)


def test_tiny_and_degenerate_pairs_give_plain_data():
    random = np.random.default_rng(0)

    def generate_tiny_table():
        rows = random.integers(0, 5)
        scale = random.choice([0, 1e-3, 1, 1e9])
        cells = {name: random.integers(-2, 3, rows) * scale for name in "xy"}
        return pl.DataFrame(
            {
                "time": random.integers(0, 4, rows) * random.choice([1, 1e5]),
                "id": random.integers(0, 2, rows),
                **cells,
            }
        )

    for _ in range(150):
        with warnings.catch_warnings(action="error"):
            comparison = call_with_tables(compare_tables, generate_tiny_table(), generate_tiny_table())
        assert comparison["diagnosis"]
        assert "nan" not in json.dumps(comparison, allow_nan=False)


def test_the_airports_origin_is_found():
    comparison = call_with_tables(
        compare_tables,
        *(get_external_path(f"real/asterix/airport-{name}.cat010.ast") for name in ("truth", "radar")),
    )
    assert comparison["position_offset"] == pytest.approx([1400, -166], abs=5)
    assert comparison["time_offset"] is None
