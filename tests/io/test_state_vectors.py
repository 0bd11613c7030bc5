from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io.matlab
from scipy.io import savemat
from stonesoup.models.measurement.nonlinear import CartesianToBearingRange, CartesianToElevationBearingRange
from stonesoup.types.angle import Bearing
from stonesoup.types.detection import Detection
from stonesoup.types.state import State

from tests.io.reading import get_error_message, get_rows, read_source, write_file
from tests.support import get_external_path

START = datetime(2024, 1, 1)
STATES = {
    "x vx y vy": lambda t: [3 * t, 3, 50 + 4 * t, 4],
    "x y vx vy": lambda t: [3 * t, 50 + 4 * t, 3, 4],
    "x vx y vy turn": lambda t: [3 * t, 3, 50 + 4 * t, 4, 0],
    "x vx y vy z vz": lambda t: [3 * t, 3, 50 + 4 * t, 4, 9, 0],
    "x vx ax y vy ay": lambda t: [3 * t, 3, 0, 50 + 4 * t, 4, 0],
    "x y z vx vy vz": lambda t: [3 * t, 50 + 4 * t, 9, 3, 4, 0],
}


def get_last_state(table):
    return get_rows(table, "x", "y", "vx", "vy")[-1]


@pytest.mark.parametrize("order", STATES)
def test_element_order_is_inferred_from_the_motion(tmp_path, order):
    vectors = [STATES[order](t) for t in range(4)]
    lines = [f"2024-01-01 10:00:0{t},a,{' '.join(map(str, vector))}" for t, vector in enumerate(vectors)]
    assert get_last_state(read_source(write_file(tmp_path, "\n".join(["time,id,state", *lines])))) == (9, 62, 3, 4)
    elements = {f"State_{number}": cells for number, cells in enumerate(zip(*vectors, strict=True), 1)}
    frame = pl.DataFrame({"TrackID": [1] * 4, "UpdateTime": range(4), **elements})
    frame.write_csv(tmp_path / "b.csv")
    for data in (tmp_path / "b.csv", frame, pd.DataFrame(frame.to_dict(as_series=False))):
        assert get_last_state(read_source(data)) == (9, 62, 3, 4)


def test_columns_select_elements_of_a_state_cell(tmp_path):
    path = write_file(tmp_path, "time,id,state\n0,a,1 2 3\n")
    assert "say what its 3 state elements are" in get_error_message(path)
    assert get_rows(read_source(path, columns={"x": "state.3", "y": "state.1"}), "x", "y") == [(3, 1)]


def test_invalid_state_cells_are_rejected(tmp_path):
    assert "row 3" in get_error_message(write_file(tmp_path, "time,id,state\n0,a,1 2 3 4\n1,a,1 2\n"))
    assert "no column for x, y" in get_error_message(write_file(tmp_path, "time,id,state\n0,a,confirmed\n"))


def test_object_track_log_omits_unconfirmed_tracks(tmp_path):
    fields = [(name, object) for name in ("TrackID", "UpdateTime", "State", "StateCovariance", "IsConfirmed")]
    tracks = [(1, float(t), np.array(STATES["x vx y vy z vz"](t), float), np.eye(6), t > 0) for t in range(4)]
    savemat(tmp_path / "a.mat", {"log": np.array(tracks, dtype=fields)})
    table = read_source(tmp_path / "a.mat", "tracks")
    assert (get_last_state(table), table.dropped) == ((9, 62, 3, 4), {"tentative track": 1})
    assert read_source(tmp_path / "a.mat", "tracks", where={"IsConfirmed": [0, 1]}).frame.height == 4


def create_cell_array(matrices):
    cells = np.empty(len(matrices), dtype=object)
    cells[:] = matrices
    return cells


@pytest.mark.parametrize("is_transposed", [False, True])
def test_plots_by_scan_and_state_matrices_are_read(tmp_path, is_transposed):
    def orient_matrix(matrix):
        return np.array(matrix, float) if is_transposed else np.array(matrix, float).T

    scans = [
        orient_matrix([[1, 2], [3, 4], [5, 6]]),
        np.empty((0, 0)),
        orient_matrix([[7, 8]]),
        orient_matrix([[9, 10], [11, 12]]),
    ]
    variables = {
        "time": np.arange(5.0) * 2,
        "Z": create_cell_array([*scans, np.empty((0, 0))]),
        "Xgt": orient_matrix([STATES["x y vx vy"](2 * scan) for scan in range(5)]),
        "ownship": orient_matrix([[-2 * scan, 7, -1, 0] for scan in range(5)]),
    }
    savemat(tmp_path / "a.mat", variables)
    detections = read_source(tmp_path / "a.mat", "detections")
    assert get_rows(detections, "time", "x", "y") == [
        (0, 1, 2),
        (0, 3, 4),
        (0, 5, 6),
        (4, 7, 8),
        (6, 9, 10),
        (6, 11, 12),
    ]
    assert get_rows(detections, "own_x", "own_y")[-1] == (-6, 7)
    assert get_rows(read_source(tmp_path / "a.mat"), "time", "id", "x", "y", "vx", "vy")[-1] == (8, "Xgt", 24, 82, 3, 4)
    assert get_rows(read_source(tmp_path / "a.mat", sheet="ownship"))[-1] == (8, "ownship", -8, 7)


def test_plots_by_scan_take_a_period_and_numbered_columns(tmp_path):
    savemat(tmp_path / "a.mat", {"Ts": 2.5, "Z": create_cell_array([np.ones((2, 3)), np.array([[100.0], [45]])])})
    table = read_source(tmp_path / "a.mat", "detections", columns={"range": 1, "azimuth": 2})
    assert get_rows(table, "time", "range", "azimuth")[-1] == (2.5, 100, 45)


def test_joyride_recording_matches_its_csv():
    path, columns = get_external_path("real/joyride/data_joyride.mat"), ("time", "x", "y", "vx", "vy")
    expected = read_source(get_external_path("real/joyride/truth.csv")).frame.select(columns).to_numpy()
    assert read_source(path).frame.select(columns).to_numpy() == pytest.approx(expected, abs=1e-6)
    plot_count = sum(cell.shape[1] for cell in scipy.io.loadmat(path)["Z"].ravel())
    assert read_source(path, "detections").frame.height == plot_count


def test_matlab_object_is_reported(tmp_path):
    sample_path = Path(scipy.io.matlab.__file__).parent / "tests/data/testmatlabstring_7_WIN64.mat"
    assert "holds a MATLAB table, string or object" in get_error_message(sample_path)
    variables = {name: value for name, value in scipy.io.loadmat(sample_path).items() if not name.startswith("__")}
    savemat(tmp_path / "a.mat", variables | {"log": {"time": [0, 1], "id": [1, 1], "x": [2, 3], "y": [4, 5]}})
    assert get_rows(read_source(tmp_path / "a.mat"))[-1] == (1, "1", 3, 5)


@pytest.mark.parametrize(
    "source",
    [{}, {"columns": {"azimuth": 1, "range": 2}}, {"columns": {"azimuth": 1, "range": 2}, "units": {"azimuth": "rad"}}],
)
def test_stone_soup_bearing_is_converted_to_an_azimuth(source):
    model = CartesianToBearingRange(4, (0, 2), np.eye(2))
    for vector, detection_model in (([Bearing(np.radians(120)), 100], None), ([np.radians(120), 100], model)):
        table = read_source([Detection(vector, START, detection_model)], "detections", **source)
        assert get_rows(table, "azimuth", "range") == [pytest.approx((330, 100))]


@pytest.mark.parametrize(
    "model",
    [
        CartesianToBearingRange(
            6, (0, 2), np.eye(2), translation_offset=np.c_[[50, -20]], rotation_offset=np.c_[[0, 0, 1]]
        ),
        CartesianToElevationBearingRange(6, (0, 2, 4), np.eye(3)),
    ],
)
def test_stone_soup_measurement_model_is_inverted(model):
    detection = Detection(model.function(State([300, 0, 400, 0, 50, 0])), START, model)
    assert get_rows(read_source([detection], "detections"), "x", "y") == [pytest.approx((300, 400))]
