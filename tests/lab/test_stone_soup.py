import numpy as np
import polars as pl
import pytest

from tests.lab.external_trackers import build_stone_soup_tracker
from trackassess.lab.stone_soup import run_stone_soup


def track_detections(detections, sigma, position=(0, 0)):
    sensor = {"sigma": sigma, "step_seconds": 1, "position": list(position)}
    settings = {"sensor": sensor, "filter": {"acceleration": 0.1, "max_speed": 20}}
    return run_stone_soup(build_stone_soup_tracker(settings), detections.with_row_index("id"), settings)


@pytest.mark.parametrize("sigma", [5, {"range": 5, "azimuth": 0.3}])
@pytest.mark.parametrize("position", [{"x": 600.0, "y": 100 + 500 * np.sqrt(3)}, {"range": 1000.0, "azimuth": 30.0}])
def test_detections_are_converted_to_the_coordinates_of_the_model(sigma, position):
    tracks = track_detections(pl.DataFrame({"time": np.arange(4.0), **position}), sigma, (100, 100))
    assert tracks.select("id", "x", "y").row(-1) == pytest.approx((1, 600, 100 + 500 * np.sqrt(3)))


def test_deleter_ends_a_track_during_empty_scans():
    tracks = track_detections(pl.DataFrame({"time": [0.0, 1, 2, 1e7, 1e7 + 1], "x": 5.0, "y": 5.0}), 5)
    assert tracks.select("time", "id").rows() == [*((time, 1) for time in range(6)), (1e7, 2), (1e7 + 1, 2)]
