import math

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, get_external_path, make_object_rows, run_tat
from trackassess import lab
from trackassess.core.errors import AssessError

RADAR = {"sigma": {"range": 50, "azimuth": 0.5, "range_rate": 2}, "position": [1000, -2000]}


def join_detections_to_truth(scene):
    """Return each detection of a target, joined to that target's truth row."""
    return scene.detections.join(scene.truth, left_on=["time", "truth"], right_on=["time", "id"], suffix="_true")


def test_a_seed_fixes_the_scene_and_another_sensor_sees_the_same_truth():
    first, repeated, other = (lab.simulate(seed=seed, clutter=[{"rate": 2}]) for seed in (1, 1, 2))
    assert first.truth.equals(repeated.truth) and first.detections.equals(repeated.detections)
    assert not first.truth.equals(other.truth)
    assert lab.simulate(seed=1, sensor={"detection_probability": 0.5}).truth.equals(first.truth)


def test_noise_misses_and_clutter_match_the_settings():
    sensor = {"sigma": {"x": 3, "y": 12}, "detection_probability": 0.7}
    scene = lab.simulate(steps=500, sensor=sensor, clutter=[{"rate": 8}])
    pairs = join_detections_to_truth(scene)
    assert pairs.height / scene.truth.height == pytest.approx(0.7, abs=0.02)
    assert (pairs["x"] - pairs["x_true"]).std() == pytest.approx(3, rel=0.04)
    assert (pairs["y"] - pairs["y_true"]).std() == pytest.approx(12, rel=0.04)
    assert scene.detections["truth"].null_count() / 500 == pytest.approx(8, rel=0.05)


def test_order_and_id_do_not_reveal_the_label():
    detections = lab.simulate(steps=400, clutter=[{"rate": 20}]).detections
    rank = detections.select((pl.col("id").rank() / pl.len()).over("time"), false=pl.col("truth").is_null())
    assert abs(rank.select(pl.corr("id", pl.col("false").cast(float))).item()) < 0.03


def test_births_and_deaths_keep_the_count():
    truth = lab.simulate(steps=400, targets={"count": 200, "life": 50, "speed": [0, 0]}).truth
    assert truth.height / 400 == pytest.approx(200, rel=0.07)
    assert truth["id"].n_unique() == pytest.approx(200 + 400 * 200 / 50, rel=0.1)
    assert truth.select(pl.col("time").diff().over("id").max()).item() == 1


def test_each_motion_model():
    def simulate_motion(model):
        targets = {"motion": {model: 1}, "acceleration": 0, "speed": [10, 10], "turn": 3}
        truth = lab.simulate(targets=targets, sensor={"step_seconds": 2}).truth
        heading = pl.arctan2("vx", "vy").degrees().diff().over("id")
        speed = (pl.col("vx") ** 2 + pl.col("vy") ** 2).sqrt()
        position_error = (pl.col("x").diff().over("id") - 2 * pl.col("vx")).abs()
        rows = truth.select(
            "tag",
            speed=speed.round(6),
            turn=((heading + 180) % 360 - 180).abs().round(6),
            position_error=position_error,
        )
        assert rows["position_error"].max() < 1e-6
        return rows.drop_nulls()

    assert set(simulate_motion("still")["speed"]) == {0}
    assert simulate_motion("straight").drop("position_error").unique().rows() == [("standard", 10, 0)]
    assert set(simulate_motion("turning").drop("position_error").rows()) == {
        ("standard", 10, 0),
        ("manoeuvring", 10, 3),
    }
    stopping = simulate_motion("stop_and_go")
    assert set(stopping.filter(tag="standard")["speed"]) == {0, 10}
    assert (stopping["speed"] == 0).mean() == pytest.approx(0.25, abs=0.03)


def test_fading_targets_are_tagged_in_every_row_and_detected_less_often():
    scene = lab.simulate(targets={"count": 60, "fading": 0.5})
    assert scene.truth.select(pl.col("tag").n_unique().over("id").max()).item() == 1
    detection_rates = {
        tag: join_detections_to_truth(scene).filter(tag=tag).height / rows
        for tag, rows in scene.truth["tag"].value_counts().rows()
    }
    assert detection_rates == pytest.approx({"standard": 0.9, "fading": 0.9 * (2 + 0.1) / 3}, abs=0.03)


def test_a_radar_folds_doppler_by_the_waveform_of_each_scan():
    scene = lab.simulate(sensor={**RADAR, "waveforms": [30, 41]}, clutter=[{"rate": 5}])
    detections = scene.detections
    assert set(detections.select(pl.col("time") % 2, "ambiguous_speed").rows()) == {(0, 30), (1, 41)}
    assert (detections["range_rate"].abs() <= detections["ambiguous_speed"] / 2).all()
    pairs = join_detections_to_truth(scene)
    east, north = pairs["x"].to_numpy() - 1000, pairs["y"].to_numpy() + 2000
    rate = (east * pairs["vx"].to_numpy() + north * pairs["vy"].to_numpy()) / np.hypot(east, north)
    folds = ((pairs["range_rate"] - rate) / pairs["ambiguous_speed"]).round()
    assert folds.abs().max() >= 2
    assert (pairs["range_rate"] - rate - folds * pairs["ambiguous_speed"]).std() == pytest.approx(2, rel=0.05)
    assert (pairs["range"] - np.hypot(east, north)).std() == pytest.approx(50, rel=0.05)
    assert ((pairs["azimuth"] - np.degrees(np.arctan2(east, north)) + 180) % 360).std() == pytest.approx(0.5, rel=0.05)


def test_clutter_stays_inside_its_region_and_the_coverage():
    sensor = {"sigma": {"range": 0.001, "azimuth": 0.001}, "coverage": {"range": [0, 5500]}}
    region = {"rate": 40, "range": [5000, 6000], "azimuth": [350, 20], "steps": [10, 19]}
    detections = lab.simulate(sensor=sensor, targets={"count": 0}, clutter=[region]).detections
    assert set(detections["time"]) == set(range(10, 20))
    assert detections["range"].is_between(4999, 5501).all() and ((detections["azimuth"] + 10.01) % 360 < 30.02).all()
    assert detections.height == pytest.approx(200, rel=0.2)


@pytest.mark.parametrize("sigma", [10, 300, {"range": 10, "azimuth": 0.1}])
def test_a_scene_has_the_requested_context(sigma):
    mobility = 4 if sigma != 300 else 10
    scene = lab.simulate(
        steps=80,
        sensor={"sigma": sigma},
        targets={"count": 400},
        context={"density": 0.1, "mobility": mobility},
    )
    context = trackassess.assess(scene.truth, {"exact": scene.truth}, config=scene.settings).summary()["context"]
    assert context["density"] == pytest.approx(0.1, rel=0.1)
    assert context["mobility"] == pytest.approx(mobility, abs=0.2)


def test_recorded_paths_are_interpolated_but_not_across_gaps():
    trajectories = concat_rows(
        make_object_rows("a", [100, 110, 120, 500, 510], x=lambda t: 3 * t),
        make_object_rows("b", [101, 111], y=lambda t: -t),
    )
    truth = lab.simulate(trajectories=trajectories, sensor={"step_seconds": 4}).truth
    a = truth.filter(id="a")
    assert a["time"].to_list() == [100, 104, 108, 112, 116, 120, 500, 504, 508]
    assert a["x"].to_list() == pytest.approx(3 * a["time"].to_numpy()) and set(a["vx"]) == {3}
    assert truth.filter(id="b").select("time", "y").rows() == [(104, -104), (108, -108)]


def test_a_simulated_radar_over_real_aircraft():
    sensor = {
        "step_seconds": 5,
        "position": {"lat": 52.5, "lon": -1.5},
        "sigma": {"range": 100, "azimuth": 0.1},
        "coverage": {"range": [5000, 250000]},
    }
    scene = lab.simulate(
        trajectories=get_external_path("real/adsb/OpenSky_Plane_States.csv"),
        sensor=sensor,
        clutter=[{"rate": 10}],
    )
    assert scene.truth["id"].n_unique() > 75
    tracks = lab.track(scene.detections, "jpda", scene.settings)
    summary = trackassess.assess(scene.truth, {"jpda": tracks}, config=scene.settings).summary()
    assert summary["trackers"]["jpda"]["rows"]["covered"] > 0.85


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"targets": {"cuont": 3}}, "Did you mean 'count'"),
        ({"sensor": {"waveforms": [100]}}, "range_rate"),
        ({"context": {"mobility": 1}, "targets": {"acceleration": 1}}, "give one of them"),
        ({"targets": {"speed": [9, 1]}}, "lowest, highest"),
        ({"steps": 10**6, "targets": {"count": 10**6}}, "beyond the limit"),
        ({"clutter": [{"rate": math.inf}]}, "finite"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_cause(scenario, message):
    with pytest.raises(AssessError, match=message):
        lab.simulate(scenario)


def test_the_command_replaces_only_its_own_files(tmp_path):
    for _ in range(2):
        run_tat("simulate", "--steps", 10, "--out", tmp_path / "scene")
    before = (tmp_path / "scene/truth.csv").read_bytes()
    repeated = run_tat("simulate", "--truth", tmp_path / "scene/truth.csv", "--out", tmp_path / "scene", status=2)
    assert "is an input" in repeated.stderr and (tmp_path / "scene/truth.csv").read_bytes() == before
    (tmp_path / "truth.csv").write_text("mine")
    assert "truth.csv exists" in run_tat("simulate", "--out", tmp_path, status=2).stderr
    assert (tmp_path / "truth.csv").read_text() == "mine"
