"""Public recordings, against what is known of them by other means."""

import numpy as np
import pytest

import trackassess
from tests.support import get_external_path
from trackassess.context import models


def assess_recording(truth, tracks, /, **config):
    return trackassess.assess(truth, tracks, config=config, metrics=["context"], details=True)


def test_airport_traffic_is_sparse_and_largely_stationary():
    result = assess_recording(
        get_external_path("real/airport/truth.csv"),
        get_external_path("real/airport/radar.csv"),
        sensor={"sigma": 10},
    )
    context = result.summary()["context"]
    # About 14 targets at a time, most of them on an airfield of some 10 square kilometres.
    assert context["density"] == pytest.approx(14 * 100 / 1e7, rel=0.6)
    assert 0.2 < context["predictable"] < 0.7
    assert 1 < models.deviation_for_mobility(context["mobility"]) < 5  # multilateration's own jitter, in metres


def test_low_mobility_vessels_have_higher_density():
    path, source = (
        get_external_path("real/ais/SolentAIS_20160112_130211.csv"),
        {"columns": {"id": "MMSI"}, "repeats": "last"},
    )
    sensor = {"sigma": 10, "position": {"lat": 50.8, "lon": -1.1}}
    result = assess_recording(path, path, sensor=sensor, truth=source, tracks=source)
    rows = result.table("context_rows").drop_nulls("mobility")
    low_mobility, high_mobility = rows.filter(rows["mobility"] < 0), rows.filter(rows["mobility"] > 4)
    assert min(low_mobility.height, high_mobility.height) > 0.1 * rows.height
    assert np.median(low_mobility["density"]) > 5 * np.median(high_mobility["density"])
    context = result.summary()["context"]
    assert 0.0005 < context["density"] < 0.01
    assert context["predicted_density"] < 1.5 * context["density"]  # in spite of one outlying longitude
