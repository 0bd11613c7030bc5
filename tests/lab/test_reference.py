import json

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, get_external_path, make_object_rows, run_tat
from trackassess import lab
from trackassess.core.errors import AssessError
from trackassess.numerics import jit as compiled

POLICIES = ("pda", "jpda", "gpb2", "mr")
UNIT_SIGMA = {"sensor": {"sigma": 1}}


def build_detections(*paths):
    return concat_rows(*paths).drop("id")


def assess_reference_trackers(truth, detections, config):
    tracks = {policy: lab.track(detections, policy, config) for policy in POLICIES}
    return trackassess.assess(truth, tracks, config, ["rating"]).summary()["trackers"]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_track_is_initiated_coasts_over_an_empty_scan_and_is_deleted(policy):
    detections = build_detections(
        make_object_rows("a", [*range(10), *range(11, 20)], x=lambda t: 2 * t),
        make_object_rows("far", [40], x=900),
    )
    tracks = lab.track(detections, policy, UNIT_SIGMA)
    assert tracks["id"].n_unique() == 1 and tracks["time"][0] <= 5
    assert tracks["time"].to_list() == list(range(int(tracks["time"][0]), 22))
    assert tracks.filter(pl.col("detection").is_null())["time"].to_list() == [10, 20, 21]
    assert tracks["x"].tail(3).to_list() == pytest.approx([38, 40, 42], abs=0.05)
    last = tracks["confidence"].tail(3)
    assert 100 >= last[0] > 99 > last[1] > 50 > last[2] >= 5


@pytest.mark.parametrize("policy", POLICIES)
def test_later_detections_never_change_an_earlier_row(policy):
    scene = lab.simulate(steps=40, clutter=[{"rate": 30}])
    all_tracks = lab.track(scene.detections, policy, scene.settings)
    early_tracks = lab.track(scene.detections.filter(pl.col("time") < 25), policy, scene.settings)
    assert early_tracks.height > 300 and early_tracks.equals(all_tracks.filter(pl.col("time") < 25))


@pytest.mark.parametrize("sigma", [10, {"range": 10, "azimuth": 0.1, "range_rate": 1}])
def test_compiled_and_interpreted_give_the_same_bits(sigma, monkeypatch):
    scene = lab.simulate(steps=20, sensor={"sigma": sigma}, targets={"count": 8}, clutter=[{"rate": 4}])
    tracks = []
    for rows in (0, 10**18):
        monkeypatch.setattr(compiled, "MAX_INTERPRETED_ROWS", rows)
        tracks.append(lab.track(scene.detections, "mr", scene.settings))
    assert tracks[0].height > 100 and tracks[0].equals(tracks[1])


def test_neither_labels_nor_the_order_of_rows_matter():
    scene = lab.simulate(steps=30, clutter=[{"rate": 10}])
    shuffled = scene.detections.drop("truth").sample(fraction=1, shuffle=True, seed=0)
    assert lab.track(shuffled, "mr", scene.settings).equals(lab.track(scene.detections, "mr", scene.settings))


@pytest.mark.parametrize("waveforms", [[60], [60, 71]])
def test_doppler_ambiguity_is_resolved(waveforms):
    sensor = {"sigma": {"range": 200, "azimuth": 0.2, "range_rate": 2}, "waveforms": waveforms}
    scene = lab.simulate(
        steps=60, sensor=sensor, targets={"speed": [150, 250], "acceleration": 1}, clutter=[{"rate": 5}]
    )
    for result in assess_reference_trackers(scene.truth, scene.detections, scene.settings).values():
        assert result["rows"]["covered"] > 0.85 and result["metrics"]["speed_error"]["baseline"] > 0.8
        assert result["metrics"]["misclassified_length"]["baseline"] > 0.9


def test_joint_association_is_better_at_high_density():
    scene = lab.simulate(steps=60, targets={"count": 80}, context={"density": 0.01, "mobility": 2, "clutter": 0.0005})
    results = assess_reference_trackers(scene.truth, scene.detections, scene.settings)
    agreement = {policy: result["rows"]["agreement"] for policy, result in results.items()}
    assert min(agreement[policy] for policy in POLICIES[1:]) > agreement["pda"] + 0.05


def test_individually_stamped_detections_are_grouped_into_scans():
    offsets = np.random.default_rng(0).uniform(0, 0.95, 12)
    detections = build_detections(
        *(
            make_object_rows("", np.arange(30) + offset, x=lambda t: 4 * t, y=100 * n)
            for n, offset in enumerate(offsets)
        )
    )
    with pytest.raises(AssessError, match="step_seconds"):
        lab.track(detections, "jpda", UNIT_SIGMA)
    tracks = lab.track(detections, "jpda", {"sensor": {"sigma": 1, "step_seconds": 1}})
    late = tracks.filter(pl.col("time") > 20)
    assert (
        tracks["id"].n_unique() == 12 and (late["x"] - 4 * late["time"]).abs().max() < 0.25
    )  # a detection is up to 3.8 m old


def test_data_sets_are_tracked_separately_and_no_detections_give_no_tracks():
    both = build_detections(*(make_object_rows("", range(12), dataset=name) for name in ("mon", "tue")))
    tracks = lab.track(both, "pda", UNIT_SIGMA)
    monday, tuesday = (part.drop("dataset", "detection") for part in tracks.partition_by("dataset"))
    assert monday.equals(tuesday)
    assert tracks.height > 10 and lab.track(both.clear(), "pda", UNIT_SIGMA).is_empty()


@pytest.mark.parametrize("scenario", [2, 4, 16])
def test_real_radar_detections_against_gps_truth(scenario):
    detections, truth = (
        get_external_path(f"real/autoferry/scenario{scenario}_{role}.json") for role in ("detections", "groundTruth")
    )
    config = {"sensor": {"sigma": 6}, "filter": {"max_speed": 8, "acceleration": 0.3}}
    for result in assess_reference_trackers(truth, detections, config).values():
        assert result["metrics"]["omitted_tracks"]["value"] == 0 and result["rows"]["held"] > 0.7


def test_from_simulate_through_track_to_assess(tmp_path):
    run_tat("simulate", "--steps", 30, "--targets", 4, "--clutter", 1, "--out", "s", cwd=tmp_path)
    run_tat("track", "s/detections.csv", "--config", "s/config.toml", "--out", "t", cwd=tmp_path)
    files = [f"t/{policy}.csv" for policy in POLICIES]
    result = run_tat("assess", "s/truth.csv", *files, "--config", "s/config.toml", "--json", cwd=tmp_path)
    assert [json.loads(result.stdout)["trackers"][policy]["rows"]["covered"] > 0.8 for policy in POLICIES] == [True] * 4
    arguments = ("track", "s/detections.csv", "--sigma", 10, "--tracker", "pda", "--out", "s/detections.csv")
    assert "is an input" in run_tat(*arguments, cwd=tmp_path, status=2).stderr
    for user_file in ("s/truth.csv", "mine.csv"):
        (tmp_path / "mine.csv").write_text("time,id,x,y\n0,a,1,2\n")
        before = (tmp_path / user_file).read_bytes()
        assert "not as `tat track` wrote it" in run_tat(*arguments[:-1], user_file, cwd=tmp_path, status=2).stderr
        assert (tmp_path / user_file).read_bytes() == before
