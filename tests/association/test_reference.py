"""Compare the association with the reference implementation, on dense scenes that straddle azimuth 0."""

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.association import reference
from trackassess.alignment.scene import align_scene
from trackassess.association.candidates import compute_separations, find_near_pairs
from trackassess.config import load_config
from trackassess.io import read_table

SIGMA = {"range": 40, "azimuth": 0.5, "range_rate": 3}
SETTINGS = {
    "sensor": {"step_seconds": 1, "sigma": SIGMA, "ambiguous_speed": 50, "coverage": {"range": [0, 5400]}},
    "association": {"associate": 12, "diverge": 20},
}


def make_random_scene(seed):
    random = np.random.default_rng(seed)
    # One truth is always there, so that no scan is a pause.
    truth = [(step, "anchor", 0.0, 900.0, 0.0, 0.0, "standard") for step in range(60)]
    tracks = []
    for number in range(12):
        first_step, step_count = random.integers(0, 45), random.integers(1, 40)
        start, velocity = random.normal([0, 5000], 300), random.normal(0, 15, 2)
        fading = random.random() < 0.15
        hole = range(hole_start := first_step + random.integers(1, 20), hole_start + random.integers(0, 8))
        for step in range(first_step, min(first_step + step_count, 60)):
            tag = "fading" if fading else "manoeuvring" if random.random() < 0.1 else "standard"
            if step not in hole:
                truth.append((step, f"T{number}", *(start + velocity * (step - first_step)), *velocity, tag))
        for copy in range(random.integers(0, 4)):
            drift, is_aliased = np.zeros(2), False
            for step in range(first_step + random.integers(-3, 6), first_step + step_count + random.integers(-3, 12)):
                drift, is_aliased = 0.9 * drift + random.normal(0, 55, 2), is_aliased ^ (random.random() < 0.1)
                rates = velocity + random.normal(0, 2, 2) + [0, 50 * is_aliased]
                if random.random() > 0.1:
                    name = f"{number % 5}-{copy}" if number % 2 else f"{number}+{copy}"
                    tracks.append((step, name, *(start + velocity * (step - first_step) + drift), *rates))
    columns = ["time", "id", "x", "y", "vx", "vy", "tag"]
    tracks = pl.DataFrame(tracks, columns[:-1], orient="row").unique(["time", "id"], keep="first", maintain_order=True)
    return pl.DataFrame(truth, columns, orient="row"), tracks


@pytest.mark.parametrize("seed", range(12))
def test_samples_and_counts_equal_the_reference(seed, both_forms):
    truth, tracks = make_random_scene(seed)
    result = trackassess.assess(truth, {"a": tracks}, SETTINGS, ["rating"])
    samples, totals = reference.assess_tracks(truth, tracks, list(SIGMA.values()), 50, 12, 20, 5400)
    for name in {*samples, *result.samples["metric"]}:
        actual = result.samples.filter(pl.col("metric") == name)["value"].sort().to_list()
        assert actual == pytest.approx(sorted(samples[name]), abs=1e-8), name
    counts = result.summary()["trackers"]["a"]["counts"]
    assert {key: counts[key] for key in totals} == totals
    for key in ("rows", "covered", "held", "stray", "redundant"):
        assert result.table("steps")[key].sum() == totals[key]


@pytest.mark.parametrize("lag", [0.0, 0.37])
@pytest.mark.parametrize("kind", ["polar", "2d", "3d", "boxes"])
def test_pair_search_equals_brute_force(kind, lag, both_forms):
    random = np.random.default_rng(5)

    def make_random_rows(shift):
        rows = 40 * 6
        position = np.repeat(random.normal(0, 150, (3, 40)), 6, axis=1) + random.normal(0, 25, (3, rows))
        columns = dict(zip("xyz" if kind == "3d" else "xy", position, strict=False))
        if kind == "boxes":
            sizes = np.repeat(random.lognormal(3.5, 1.2, (2, 40)), 6, axis=1)
            columns = dict(zip(("left", "top", "width", "height"), [*position[:2], *sizes], strict=True))
        return pl.DataFrame({"time": np.tile(np.arange(6.0), 40) + shift, "id": np.repeat(np.arange(40), 6), **columns})

    config = load_config({"sensor": {"sigma": {"range": 15, "azimuth": 8} if kind == "polar" else 20}})
    truth, tracks = (read_table(make_random_rows(shift), "truth", config.truth, config) for shift in (0.0, lag))
    scene = align_scene(truth, tracks, config)
    truths, reports = (rows.astype(np.int32) for rows in np.nonzero(scene.truth.step[:, None] == scene.tracks.step))
    limit = 0.97 if kind == "boxes" else 9.0
    near = compute_separations(scene, scene.space, reports, truths) <= limit
    pairs = find_near_pairs(scene, limit)
    assert scene.has_lag == bool(lag)
    assert near.sum() > 30
    assert sorted(zip(*pairs[:2], strict=True)) == sorted(zip(truths[near], reports[near], strict=True))
