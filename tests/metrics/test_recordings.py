"""Public benchmarks, against TrackEval's values and published ones."""

import polars as pl
import pytest

import trackassess
from tests.metrics.peers import TRACKEVAL_NAMES
from tests.metrics.scenes import assert_close
from tests.support import get_external_path, run_tat_json

TRUTH = {"mot17": "gt/{dataset}/gt/gt.txt", "kitti": "gt/{dataset}.txt"}


@pytest.mark.parametrize("rating", ["", ",rating"])
@pytest.mark.parametrize("format", TRUTH)
def test_every_sequence_matches_trackeval(format, rating):
    directory = get_external_path(f"real/{format}")
    paths = TRUTH[format], "trackers/{tracker}/{dataset}.txt"
    summary = run_tat_json(
        "assess", *paths, "--format", format, "--metrics", f"clear,identity,hota{rating}", cwd=directory
    )
    rows = pl.read_csv(directory / "expected.csv", schema_overrides={"seq": pl.String}).to_dicts()
    assert len(rows) == 9
    for row in rows:
        actual = summary["trackers"][row.pop("tracker")]["standard_by_dataset"][row.pop("seq")]
        assert_close(actual, {TRACKEVAL_NAMES[name.removesuffix("___AUC")]: value for name, value in row.items()})
    steps = {round(1 / dataset["step_seconds"]) for dataset in summary["datasets"].values()}
    assert steps == ({14, 30} if format == "mot17" else {10})


@pytest.mark.parametrize(("name", "mota", "idf1"), [("Campus", 52.6, 55.8), ("Stadtmitte", 56.4, 64.5)])
def test_tud_scores_match_published_values(name, mota, idf1):
    directory = get_external_path(f"real/tud/TUD-{name}")
    tracks = {tracker: directory / f"{tracker}.txt" for tracker in ("test", "MPNTrack")}
    result = trackassess.assess(directory / "gt.txt", tracks, metrics="clear,identity", format="mot15")
    actual = result.summary()["trackers"]["test"]["standard"]
    assert (round(100 * actual["mota"], 1), round(100 * actual["idf1"], 1), actual["id_switches"]) == (
        mota,
        idf1,
        7,
    )
