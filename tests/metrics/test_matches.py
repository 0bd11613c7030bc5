"""`result.table("matches")` lists CLEAR's matches, with the ids behind each switch."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trackassess
from tests.metrics.scenes import assess_scene, make_crowd
from tests.support import concat_rows, make_object_rows


def test_a_switch_after_a_gap_names_both_tracks():
    tracks = concat_rows(make_object_rows("007", range(2), 3), make_object_rows("7", range(4, 6), 0, 4))
    matches = assess_scene(make_object_rows("ship", range(6)), tracks, "clear", cutoff=10).table("matches")
    assert matches.select("step", "time", "truth", "track", "distance", "switch", "previous_track").rows() == [
        (1, 0, "ship", "007", 3, False, None),
        (2, 1, "ship", "007", 3, False, "007"),
        (5, 4, "ship", "7", 4, True, "007"),
        (6, 5, "ship", "7", 4, False, "7"),
    ]


def test_the_rows_sum_to_each_datasets_metrics_and_are_stored(tmp_path):
    truth, tracks = (
        pl.concat(make_crowd(seed)[role].with_columns(dataset=pl.lit(str(seed))) for seed in range(3))
        for role in (0, 1)
    )
    inputs = truth, {"a": tracks.filter(pl.col("dataset") != "1")}, {"standard": {"cutoff": 2}}, "clear"
    result = trackassess.assess(*inputs)
    for dataset, values in result.summary()["trackers"]["a"]["standard_by_dataset"].items():
        matches = result.table("matches").filter(dataset=dataset)
        assert (matches.height, matches["switch"].sum()) == (values["matches"], values["id_switches"])
        assert matches["distance"].mean() == pytest.approx(values["motp"])
    assert result.table("matches")["switch"].sum() > 10
    trackassess.assess(*inputs, out=tmp_path)
    assert_frame_equal(trackassess.load(tmp_path).table("matches"), result.table("matches"))


def test_the_error_names_the_family_that_the_table_needs():
    with pytest.raises(trackassess.SettingsError, match="needs the family 'clear'"):
        assess_scene(*make_crowd(0), "hota", cutoff=2).table("matches")
