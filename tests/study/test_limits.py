"""Beyond a limit a job is refused before it allocates. Each case runs under a limit on memory and CPU time."""

import os
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.study.studies import SETTINGS
from tests.support import concat_rows, make_object_rows
from trackassess import limits
from trackassess.core.errors import LimitError
from trackassess.truth.drafts import draft

MAX_MEMORY_BYTES, CPU_SECONDS = 2 * 2**30, 120  # the time allows for compiling
THREAD_LIMITS = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # each reserves memory


def get_refusal_message(directory, truth, tracks, *options, settings=""):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    truth.write_csv(directory / "truth.csv")
    tracks.write_csv(directory / "tracks.csv")
    (directory / "settings.toml").write_text(settings)
    arguments = ["assess", "truth.csv", "tracks.csv", "--sigma", "10", "--config", "settings.toml", *options]
    environment = os.environ | THREAD_LIMITS
    process = subprocess.run(
        [sys.executable, "-m", "trackassess", *arguments],
        cwd=directory, env=environment, preexec_fn=set_resource_limits, capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert (process.returncode, "Traceback" in process.stderr) == (2, False), process.stderr
    return process.stderr


def make_dense_rows(count, steps=1):
    """Return `count` objects that are all within one gate."""
    index = np.arange(count * steps)
    return pl.DataFrame({"time": index // count, "id": index % count, "x": index % 7, "y": index % 11})


@pytest.mark.parametrize("offset", [0, 0.4], ids=["shared scans", "even steps"])
def test_outlier_truth_time_is_refused_before_steps_are_allocated(tmp_path, offset):
    truth = concat_rows(make_object_rows("a", range(50)), make_object_rows("b", [1e9]))
    message = get_refusal_message(tmp_path, truth, make_object_rows("p", np.arange(50) + offset))
    assert all(part in message for part in ("truth.csv", "1000000000", f"{limits.MAX_STEPS:,}", "outlier"))


def test_tiny_step_is_refused_before_rows_are_allocated(tmp_path):
    settings = "[sensor]\nstep_seconds = 1e-6\n"  # 9 million steps, within their limit
    offset_rows = make_dense_rows(200, 10).with_columns(pl.col("time") + 0.4)
    assert f"{limits.MAX_ROWS:,}" in get_refusal_message(
        tmp_path, make_dense_rows(200, 10), offset_rows, settings=settings
    )


def test_too_many_targets_in_one_gate_are_refused(tmp_path):
    assert "gates" in get_refusal_message(tmp_path, make_dense_rows(40_000), make_dense_rows(40_000))


def test_3000_targets_in_one_gate_are_refused_before_the_pairs_are_allocated():
    rows, one_pair_each = make_dense_rows(3000, 5), make_dense_rows(1, 5)
    calls = [
        lambda: trackassess.assess(rows, {"t": rows}, SETTINGS, "rating"),
        lambda: trackassess.assess(rows, {"t": rows}, SETTINGS, "hota,gospa"),
        lambda: trackassess.assess(rows, {"t": one_pair_each}, SETTINGS, "context", detections=rows),
        lambda: draft({"t": rows, "u": rows}, SETTINGS),
    ]
    for call in calls:
        with pytest.raises(LimitError, match="inside one another's gates"):
            call()  # loads the compiled code, whose allocations are not of interest
        tracemalloc.start()
        try:
            with pytest.raises(LimitError):
                call()
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak_bytes < 3000**2 * 4  # less than one 32-bit index for each pair of one step


def test_too_many_ids_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_IDS", 4)
    with pytest.raises(LimitError, match="ids: 5 is beyond the limit of 4"):
        trackassess.assess(make_dense_rows(3), {"t": make_dense_rows(5)}, SETTINGS)


def test_outlier_track_time_changes_no_rate():
    truth, tracks = (
        make_object_rows("a", range(50)),
        concat_rows(make_object_rows("p", range(50)), make_object_rows("false", range(3), x=900)),
    )
    expected, actual = (
        trackassess.assess(truth, {"t": rows}, SETTINGS).summary()
        for rows in (tracks, concat_rows(tracks, make_object_rows("outlier", [1e15])))
    )
    assert actual["trackers"]["t"]["metrics"] == expected["trackers"]["t"]["metrics"]


def test_outlier_truth_time_within_the_limit_produces_a_notice():
    truth = concat_rows(make_object_rows("a", range(50)), make_object_rows("b", [86_400]))
    notices = trackassess.assess(truth, {"t": make_object_rows("p", range(50))}, SETTINGS).summary()["notices"]
    assert any("between times 49 and 86400" in notice for notice in notices)
