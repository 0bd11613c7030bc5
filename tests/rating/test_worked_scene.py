"""Scenes whose answers come from an independent implementation."""

import json
from pathlib import Path

import polars as pl
import pytest

import trackassess
from tests.support import get_external_path, run_tat_json


def test_every_sample_and_figure_of_the_radar_scene():
    case = Path(__file__).parent / "radar_scene"
    expected = json.loads((case / "expected.json").read_text())
    result = trackassess.assess(case / "truth.csv", case / "tracks.csv", case / "config.toml", ["rating"])
    tracker = result.summary()["trackers"]["tracks"]
    assert set(tracker["metrics"]) == set(expected["metrics"])
    for name, expected_values in expected["metrics"].items():
        samples = result.samples.filter(pl.col("metric") == name)["value"].sort().to_list()
        assert samples == pytest.approx(expected_values.pop("samples", []), abs=1e-6), name
        assert tracker["metrics"][name] == pytest.approx(expected_values, abs=1e-6), name
    assert {key: tracker["rating"][key] for key in expected["rating"]} == pytest.approx(expected["rating"], abs=1e-6)


def test_real_airport_radar():
    directory = get_external_path("real/airport")
    radar = run_tat_json("assess", directory / "truth.csv", directory / "radar.csv", "--sigma", 10)["trackers"]["radar"]
    assert radar["counts"]["truths"] == 393
    assert radar["counts"]["omitted"] == pytest.approx(300, abs=2)
    assert radar["counts"]["false_tracks"] == pytest.approx(515, abs=5)
    assert 0.285 <= radar["rating"]["mean"] <= 0.305
