"""GOSPA, OSPA, OSPA(2) and trajectory GOSPA, against their definitions and other tools' values."""

import json
import math

import numpy as np
import pytest

from tests.metrics import dense
from tests.metrics.scenes import assert_close, assess_scene, compute_scores, make_crowd
from tests.support import concat_rows, get_external_path, make_object_rows
from trackassess import limits
from trackassess.core.errors import LimitError
from trackassess.metrics import trajectory_gospa as trajectory
from trackassess.metrics.trajectory_gospa import _run_simplex

PARTS = ("localisation", "missed", "false")


@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf])
def test_every_step_agrees_with_brute_force(both_forms, order):
    for seed in range(3):
        truth, tracks = make_crowd(seed, targets=4, side=5)
        if math.isinf(order):  # any unmatched object gives the cutoff, so most steps get equal numbers
            tracks = tracks.filter(
                tracks.select(tracks["time"].cum_count() - tracks["time"].rank("min")).to_series() < 4
            )
        expected = [
            dense.compute_set_distances(distance[has_truth][:, has_track], 4, order)
            for distance, has_truth, has_track in zip(*dense.compute_distances(truth, tracks), strict=True)
        ]
        actual = assess_scene(truth, tracks, ["gospa", "ospa"], cutoff=4, order=order)
        steps = actual.merged.get_table("standard_steps")
        np.testing.assert_allclose(steps.select("gospa", "ospa").to_numpy(), expected)
        means = dict(zip(("gospa", "ospa"), np.mean(expected, axis=0), strict=True))
        assert_close(actual.summary()["trackers"]["it"]["standard"], means)


@pytest.mark.parametrize("seed", range(6))
def test_ospa2_agrees_with_its_definition(both_forms, seed):
    scene, order = make_crowd(seed), 1 + seed % 3
    for truth, tracks in (scene, (scene[0], scene[1].filter(scene[1]["id"] < 3))):
        assert compute_scores(truth, tracks, ["ospa2"], cutoff=3, order=order)["ospa2"] == pytest.approx(
            dense.compute_ospa2(truth, tracks, 3, order)
        )


@pytest.mark.parametrize("penalty", [0, 0.7, 3, 8, 1000])
@pytest.mark.parametrize("seed", range(6))
def test_trajectory_gospa_is_the_optimum_of_the_whole_lp(monkeypatch, seed, penalty):
    monkeypatch.setattr(trajectory, "INTERVALS_PER_PROGRAM", 5 if seed % 2 else 1000)
    scene, order = make_crowd(seed, targets=4, steps=16, side=(6, 15, 40)[seed % 3]), 1 + seed // 3
    actual = compute_scores(*scene, ["tgospa"], cutoff=3, order=order, switch_penalty=penalty)
    assert actual["tgospa"] == pytest.approx(dense.compute_trajectory_gospa(*scene, 3, order, penalty), rel=1e-7)


@pytest.mark.parametrize(("cutoff", "order"), [(1e3, 2), (1e5, 2), (1e6, 2), (100, 6)])
def test_trajectory_gospa_under_a_cutoff_far_above_the_errors(cutoff, order):
    truth, _ = make_crowd(1, targets=4, steps=16, side=6)
    tracks = truth.with_columns(x=truth["x"] + 3 * np.sin(np.arange(truth.height)))
    actual = compute_scores(truth, tracks, ["tgospa"], cutoff=cutoff, order=order, switch_penalty=1)
    assert actual["tgospa"] == pytest.approx(dense.compute_trajectory_gospa(truth, tracks, cutoff, order, 1))


@pytest.mark.parametrize("penalty", [0, 0.7, 3, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_the_first_order_method_proves_the_optimum_of_the_whole_lp(monkeypatch, seed, penalty):
    monkeypatch.setattr(trajectory, "DIRECT_SIMPLEX_COST", 0)
    monkeypatch.setattr(limits, "check_limit", fail_on_fallback)
    scene, order = make_crowd(seed, targets=5, steps=12, side=(4, 10)[seed % 2]), 1 + seed // 2
    actual = compute_scores(*scene, ["tgospa"], cutoff=3, order=order, switch_penalty=penalty)["tgospa"]
    assert actual == pytest.approx(dense.compute_trajectory_gospa(*scene, 3, order, penalty), rel=1e-7)


def fail_on_fallback(count, limit, subject, advice):
    assert limit != limits.MAX_SIMPLEX_COST, "the bound was not met, so the whole LP would be solved"


def test_an_unproved_cluster_goes_to_the_simplex_method_or_is_refused(monkeypatch):
    expected = compute_scores(*make_crowd(0), ["tgospa"], cutoff=5)
    monkeypatch.setattr(trajectory, "DIRECT_SIMPLEX_COST", 0)
    monkeypatch.setattr(trajectory, "MAX_ITERATIONS", 0)
    assert compute_scores(*make_crowd(0), ["tgospa"], cutoff=5) == expected
    monkeypatch.setattr(limits, "MAX_SIMPLEX_COST", 20)
    with pytest.raises(LimitError, match="contention"):
        compute_scores(*make_crowd(0), ["tgospa"], cutoff=5)


def test_a_formation_in_one_gate_sends_few_pairs_to_the_simplex_method(monkeypatch):
    generator, run_simplex = np.random.default_rng(0), _run_simplex
    positions = generator.uniform(0, 25, (95, 2))
    truth = concat_rows(
        *(make_object_rows(str(index), range(20), *position) for index, position in enumerate(positions))
    )
    errors = generator.normal(0, 0.01, truth.height)

    def run_small_simplex(intervals, *arguments):
        assert len(intervals.link) < 5_000  # of 180,500
        return run_simplex(intervals, *arguments)

    monkeypatch.setattr(trajectory, "_run_simplex", run_small_simplex)
    actual = compute_scores(truth, truth.with_columns(x=truth["x"] + errors), ["tgospa"], cutoff=40, order=2)
    assert actual["tgospa"] == pytest.approx(np.linalg.norm(errors))


def test_a_cluster_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(trajectory, "INTERVALS_PER_PROGRAM", 5)
    monkeypatch.setattr("trackassess.limits.MAX_CLUSTER_INTERVALS", 20)
    with pytest.raises(LimitError, match="Lower the cutoff"):
        compute_scores(*make_crowd(0), ["tgospa"], cutoff=5)


def load_reference_case(name):
    return json.loads(get_external_path(f"cases/{name}.json").read_text())


def score_single_step(case, families, order):
    sides = (
        concat_rows(
            *(
                make_object_rows(str(name), [0], *np.atleast_1d(position).tolist())
                for name, position in enumerate(case[side])
            )
        )
        for side in ("truth", "tracks")
    )
    return compute_scores(*sides, families, cutoff=case["c"], order=order)


def test_gospa_and_ospa_match_reference_values():
    cases = load_reference_case("set-metrics")
    for case in (cases["gospa_matlab"], *cases["gospa"]):
        expected = {"gospa": case["distance"]} | {f"gospa_{part}": case[part] for part in PARTS if part in case}
        assert_close(score_single_step(case, ["gospa"], case["p"]), expected)
    for case in cases["ospa"]:
        for order, expected in case["expected_by_p"].items():
            assert_close(score_single_step(case, ["ospa"], float(order)), {"ospa": expected}, 1e-5)


def test_switching_term_matches_stone_soup():
    case = load_reference_case("set-metrics")["gospa_switching"]
    sides = (
        concat_rows(*(make_object_rows(str(name), range(3), x) for name, x in enumerate(case[side])))
        for side in ("truth_paths", "track_paths")
    )
    actual = assess_scene(
        *sides, ["gospa"], cutoff=case["c"], order=case["p"], switch_penalty=case["switching_penalty"]
    )
    steps = actual.merged.get_table("standard_steps")
    assert steps["gospa_with_switching"].to_list() == pytest.approx(case["distance"])
    assert steps["gospa_switching"].sqrt().to_list() == pytest.approx(case["switching"])


def test_trajectory_gospa_matches_the_reference_implementation():
    def build_rows(paths):
        frames = [
            make_object_rows(str(name), range(path["start"], path["start"] + len(path["x"])), path["x"])
            for name, path in enumerate(paths)
        ]
        return concat_rows(*frames).drop_nulls() if frames else make_object_rows("none", [0]).clear()

    for case in load_reference_case("trajectory-gospa")["cases"]:
        for run in case["results"]:
            settings = {"cutoff": run["c"], "order": run["p"], "switch_penalty": run["gamma"]}
            expected = {"tgospa": run["distance"]} | {f"tgospa_{part}": run[part] for part in (*PARTS, "switch")}
            assert_close(
                compute_scores(build_rows(case["truth"]), build_rows(case["tracks"]), ["tgospa"], **settings),
                expected,
                1e-7,
            )
