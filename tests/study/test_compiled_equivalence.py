"""Whether a kernel runs compiled depends on what its process did before, so no result may depend on that."""

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.study.studies import assert_same_tables
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.numerics import jit as compiled

SPACES = {
    "2-D": ({"sigma": 10}, lambda frame: frame),
    "3-D": ({"sigma": 10}, lambda frame: frame.with_columns(z=pl.col("x") / 3, vz=pl.col("vx") / 3)),
    "polar": (
        {
            "sigma": {"range": 10, "azimuth": 0.2, "range_rate": 1},
            "position": [-900, 0],
            "ambiguous_speed": 20,
        },
        lambda frame: frame,
    ),
    "irregular times": (
        {"sigma": 10, "step_seconds": 1},
        lambda frame: frame.with_columns(pl.col("time") + np.sin(frame["id"].to_numpy()) / 3),
    ),
    "boxes": ({}, lambda frame: frame.select("time", "id", left="x", top="y", width=80.0, height=160.0)),
}


@pytest.mark.parametrize("space", SPACES)
def test_compiled_and_interpreted_agree_to_the_last_bit(space, monkeypatch):
    sensor, transform = SPACES[space]
    truth = wandering_truth(12, 200, seed=5, life=60)
    tables = transform(truth), {"t": transform(faulty_tracks(truth, 6, faults=3))}
    monkeypatch.setattr("trackassess.numerics.vectorized.BATCH_SIZE", 500)  # so that sums span batches
    results = []
    for rows in (0, 10**18):
        monkeypatch.setattr(compiled, "MAX_INTERPRETED_ROWS", rows)
        results.append(trackassess.assess(*tables, {"sensor": sensor}, "all"))
    assert_same_tables(*results)
    assert results[0].summary() == results[1].summary()
