from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.io import savemat

import trackassess
from trackassess.presentation.case_windows import list_windows
from trackassess.presentation.drill_down import Case, iter_job_rows, plot_closeup
from trackassess.presentation.view_model import ResultView
from trackassess.report import write_report

CONFIG = {"standard": {"cutoff": 100}}
TRUTH = pl.DataFrame({"time": [0, 1, 2], "id": "a", "x": [0.0, 10, 20], "y": 0.0})
TRACKS = TRUTH.with_columns(x=pl.col("x") + 1, y=2.0, cov_xx=2.0, cov_xy=1.0, cov_yy=3.0)
EXPECTED_ANEES = (3 * 1 - 2 * 1 * 2 + 2 * 4) / 5 / 2
STATE_COVARIANCE = np.array([[2.0, 0.1, 1, 0], [0.1, 9, 0, 0], [1, 0, 3, 0.2], [0, 0, 0.2, 9]])


def assess_tracks(truth, track_table, **settings):
    return trackassess.assess(truth, {"a": track_table}, CONFIG | settings, "consistency")


def get_tracker_summary(truth, track_table, **settings):
    return assess_tracks(truth, track_table, **settings).summary()["trackers"]["a"]


def simulate_kalman_filter(seed, truth_count=10, step_count=40):
    """Filter random walks with the matched model. The errors' autocorrelation at lag 1 is about 0.8."""
    generator, shape = np.random.default_rng(seed), (truth_count, 2)
    estimate = np.arange(truth_count)[:, None] * np.array([1000.0, 0])
    state, variance, rows = estimate + generator.normal(0, 2, shape), 4.0, []
    for time in range(step_count):
        state, variance = state + generator.normal(0, 1, shape), variance + 1
        gain = variance / (variance + 25)
        estimate = estimate + gain * (state + generator.normal(0, 5, shape) - estimate)
        variance *= 1 - gain
        rows += [(time, str(index), *state[index], *estimate[index], variance) for index in range(truth_count)]
    frame = pl.DataFrame(rows, ["time", "id", "x", "y", "track_x", "track_y", "variance"], orient="row")
    tracks = frame.select("time", "id", x="track_x", y="track_y", cov_xx="variance", cov_yy="variance")
    return frame.select("time", "id", "x", "y"), tracks


def test_matched_filter_is_inside_bounds_and_halved_covariance_is_flagged():
    outcomes = {"matched": [], "halved": []}
    for seed in range(100):
        truth, tracks = simulate_kalman_filter(seed)
        trackers = {"matched": tracks, "halved": tracks.with_columns(pl.col("cov_xx", "cov_yy") / 2)}
        for name, tracker in trackassess.assess(truth, trackers, CONFIG, "consistency").summary()["trackers"].items():
            outcomes[name].append(tracker["consistency_basis"]["outcome"])
    assert 90 <= outcomes["matched"].count("consistent") <= 99
    assert outcomes["halved"].count("overconfident") >= 97


def test_scores_curves_notices_and_report(tmp_path):
    truth, tracks = simulate_kalman_filter(0)
    trackers = {"a": tracks.with_columns(pl.col("cov_xx", "cov_yy") * 3), "b": tracks.drop("cov_xx", "cov_yy")}
    result = trackassess.assess(truth, trackers, CONFIG, "consistency", out=tmp_path)
    row = result.scores.filter(pl.col("dataset").is_null(), tracker="a", metric="anees").row(0, named=True)
    assert row["low"] < row["value"] < row["high"] < 1
    curve = result.curves("time").filter(metric="anees")
    assert curve.height == 40
    assert curve["value"].mean() == pytest.approx(row["value"])
    step = result.table("consistency_steps").row(0, named=True)
    assert (step["lower_bound"], step["upper_bound"]) == pytest.approx((9.591 / 20, 34.170 / 20), rel=1e-4)
    assert result.summary()["trackers"]["b"]["consistency"] == {"anees": None, "inside_ellipse": None}
    assert any(text.startswith("a: the covariances are too large") for text in result.summary()["notices"])
    assert "Consistency of the covariances" in write_report(tmp_path).read_text()


def test_worked_values_in_2d_and_3d():
    assert get_tracker_summary(TRUTH, TRACKS)["consistency"] == pytest.approx(
        {"anees": EXPECTED_ANEES, "inside_ellipse": 1}
    )
    tracker = get_tracker_summary(TRUTH.with_columns(z=0.0), TRACKS.with_columns(z=6.0, cov_zz=4.0))
    assert tracker["consistency"] == pytest.approx({"anees": (2 * EXPECTED_ANEES + 9) / 3, "inside_ellipse": 0})


def test_invalid_covariances_are_counted_and_omitted():
    tracker = get_tracker_summary(TRUTH, TRACKS.with_columns(cov_xy=pl.Series([1.0, 5.0, None])))
    assert tracker["consistency"]["anees"] == pytest.approx(EXPECTED_ANEES)
    assert tracker["consistency_basis"]["invalid_rows"] == 2


def test_drill_down_draws_ellipse_only_for_tracks_with_covariance():
    trackers = {"a": TRACKS, "b": TRACKS.drop("cov_xx", "cov_xy", "cov_yy")}
    view, ellipses = ResultView(trackassess.assess(TRUTH, trackers, {"sensor": {"sigma": 2}}, "rating")), {}
    for name in trackers:
        (job,) = iter_job_rows(view, name, view.merged.datasets)
        case = Case("overshoot", name, job.dataset, "a", 1, "a", 0, 2)
        plan = plot_closeup(job, case, list_windows(job, case)[0])[0].figure
        ellipses[name] = [trace for trace in plan["data"] if trace["meta"] == "ellipse"]
    assert ellipses["b"] == []
    (trace,) = ellipses["a"]
    x, y = np.array(trace["x"][:-1]) - 1, np.array(trace["y"][:-1]) - 2
    np.testing.assert_allclose((3 * x**2 - 2 * x * y + 2 * y**2) / 5, 5.991, rtol=0.02)


def test_no_match_gives_null():
    assert get_tracker_summary(TRUTH, TRACKS.with_columns(y=1e5))["consistency"]["anees"] is None


def test_position_unit_applies_to_covariance():
    tracks = TRACKS.with_columns(pl.col("x", "y") / 1e3, pl.col("^cov_.*$") / 1e6)
    tracker = get_tracker_summary(TRUTH, tracks, tracks={"units": {"position": "km"}})
    assert tracker["consistency"]["anees"] == pytest.approx(EXPECTED_ANEES)


@pytest.mark.parametrize("columns", [{}, {"x": "State.1", "y": "State.3"}])
def test_matlab_state_covariance(tmp_path, columns):
    structs = [
        {"TrackID": 1, "UpdateTime": time, "State": [10.0 * time + 1, 10, 2, 0], "StateCovariance": STATE_COVARIANCE}
        for time in range(3)
    ]
    savemat(tmp_path / "tracks.mat", {"tracks": structs})
    tracker = get_tracker_summary(TRUTH, tmp_path / "tracks.mat", tracks={"columns": columns})
    assert tracker["consistency"]["anees"] == pytest.approx(EXPECTED_ANEES)


@pytest.mark.parametrize("columns", [{}, {"x": 1, "y": 3}])
def test_stone_soup_state_covariance(columns):
    state_type = pytest.importorskip("stonesoup.types.state").GaussianState
    times = [datetime(2020, 1, 1) + timedelta(seconds=time) for time in range(3)]
    states = [state_type([10.0 * index + 1, 10, 2, 0], STATE_COVARIANCE, time) for index, time in enumerate(times)]
    track = pytest.importorskip("stonesoup.types.track").Track(states)
    tracker = get_tracker_summary(TRUTH.with_columns(time=pl.Series(times)), {track}, tracks={"columns": columns})
    assert tracker["consistency"]["anees"] == pytest.approx(EXPECTED_ANEES)


@pytest.mark.parametrize("box_distance", ["iou_3d", "iou_bev", "centre"])
def test_consistency_and_bias_of_the_centres_of_3d_boxes(box_distance):
    box = {"z": 1.0, "length": 8.0, "width": 6.0, "height": 2.0, "yaw": 0.3}
    truth = simulate_kalman_filter(0)[0].with_columns(pl.col("y") + 700 * (pl.col("id").cast(int) % 3), **box)
    tracks = truth.with_columns(pl.col("x") + 1, pl.col("y") - 0.5, cov_xx=4.0, cov_yy=1.0)
    config = {"sensor": {"box_distance": box_distance}}
    tracker = trackassess.assess(truth, {"a": tracks}, config, "consistency,bias").summary()["trackers"]["a"]
    assert tracker["consistency"]["anees"] == pytest.approx(0.25)
    assert (tracker["bias"]["x"], tracker["bias"]["y"]) == pytest.approx((1, -0.5), abs=1e-4)


def test_bounds_resample_recordings_from_five_on():
    errors = np.array([1.0, 2.0, 3.0, 2.0, 1.5, 2.5])
    runs = [TRUTH.with_columns(pl.col("x") + error, cov_xx=2.0, cov_yy=2.0) for error in errors]
    tracker = get_tracker_summary(TRUTH, runs)
    values = errors**2 / 4
    # With equal units, the jackknife gives the standard error of the mean. 2.5706 is Student's quantile.
    factor = np.exp(2.5706 * values.std(ddof=1) / np.sqrt(6) / values.mean())
    basis = tracker["consistency_basis"]
    assert (basis["resampled"], basis["units"], basis["outcome"]) == ("recordings", 6, "consistent")
    assert basis["bounds"] == pytest.approx({"low": 1 / factor, "high": factor}, rel=1e-4)
    assert tracker["intervals"]["anees"]["high"] == pytest.approx(values.mean() * factor, rel=1e-4)
    assert get_tracker_summary(TRUTH, runs[:4])["consistency_basis"]["resampled"] != "recordings"
