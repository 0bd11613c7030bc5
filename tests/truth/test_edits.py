import numpy as np
import polars as pl
import pytest

from tests.support import concat_rows, make_object_rows
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.truth import edits
from trackassess.truth.editing import EditContext, apply_edit
from trackassess.truth.state import ScanTimes

TRUTH = concat_rows(
    make_object_rows("1", range(5), x=lambda t: 10 * t, y=0, vx=10, vy=0),
    make_object_rows("2", range(8, 11), x=lambda t: 10 * t, y=8, vx=10, vy=0, tag="fading"),
)


def edit_truth(truth=TRUTH, scans=(), settings=None, sources=None, **edit):
    context = EditContext(load_config(settings), ScanTimes(1.0, np.array(scans, float)), sources or {})
    return apply_edit(truth, edits.parse_edit(edit), context)[0]


def get_values(truth, truth_id, *columns):
    selected = truth.filter(pl.col("id") == truth_id).sort("time").select(columns)
    return selected.rows() if len(columns) > 1 else selected.to_series().to_list()


def test_copy_within_the_truth_takes_the_next_free_number():
    truth = edit_truth(op="copy", id="1", start=1, end=2)
    assert get_values(truth, "3", "time", "x") == [(1, 10), (2, 20)]
    assert len(get_values(truth, "1", "time")) == 5


def test_copy_from_a_polar_tracker_is_converted_to_the_truths_coordinates():
    radar = pl.DataFrame({"time": [0.0], "id": "7", "range": 100.0, "azimuth": 90.0, "confidence": 9.0})
    settings = {"sensor": {"position": [5, 6]}}
    truth = edit_truth(op="copy", source="radar", id="7", tag="fading", sources={"radar": radar}, settings=settings)
    assert get_values(truth, "3", "x", "y", "tag", "sources") == [(105, pytest.approx(6), "fading", "radar")]


def test_join_bridges_the_gap_and_does_not_propagate_fading():
    truth = edit_truth(op="join", ids=["1", "2"])
    assert get_values(truth, "1", "time") == list(range(11))
    assert get_values(truth, "1", "y") == [0, 0, 0, 0, 0, 2, 4, 6, 8, 8, 8]
    assert get_values(truth, "1", "vy")[5:8] == [2, 2, 2]
    assert "fading" not in truth["tag"] and "2" not in truth["id"]


def test_a_join_of_truths_that_overlap_needs_an_overlap_rule():
    truth = concat_rows(make_object_rows("a", [0, 1, 2, 6], y=1), make_object_rows("b", [0.5, 1.5, 3, 4, 5, 6, 7], y=2))
    with pytest.raises(AssessError, match="a and b both exist in 3 rows"):
        edit_truth(truth, op="join", ids=["a", "b"])
    joined = edit_truth(truth, op="join", ids=["a", "b"], overlap="first")
    assert get_values(joined, "a", "time", "y") == [
        (0, 1),
        (1, 1),
        (2, 1),
        (3, 2),
        (4, 2),
        (5, 2),
        (6, 1),
        (7, 2),
    ]


def test_split_delete_and_truncate():
    split = edit_truth(op="split", id="1", time=3)
    assert (get_values(split, "1", "time"), get_values(split, "3", "time")) == ([0, 1, 2], [3, 4])
    assert edit_truth(op="delete", id="1")["id"].unique().to_list() == ["2"]
    assert get_values(edit_truth(op="delete", id="1", start=1, end=3), "1", "time") == [0, 4]
    assert get_values(edit_truth(op="truncate", id="1", start=1, end=3), "1", "time") == [1, 2, 3]


def test_project_both_ways():
    assert get_values(edit_truth(op="project", id="1", time=6.2), "1", "time", "x")[5:] == [(5, 50), (6, 60)]
    back = edit_truth(op="project", id="2", time=6)
    assert get_values(back, "2", "time", "x", "tag")[:2] == [(6, 60, "fading"), (7, 70, "fading")]


def test_project_fits_a_missing_velocity_and_uses_the_scan_times():
    truth = make_object_rows("1", range(3), x=lambda t: 4 * t)
    projected = edit_truth(truth, scans=[0, 1, 2, 3.1, 4.2], op="project", id="1", time=5.3)
    assert get_values(projected, "1", "x")[3:] == pytest.approx([12.4, 16.8, 20.8])


def test_project_in_polar_coordinates():
    truth = pl.DataFrame({"time": [0.0, 1], "id": "1", "range": [100.0, 110], "azimuth": 30.0, "range_rate": 10.0})
    projected = edit_truth(truth, op="project", id="1", time=2)
    assert get_values(projected, "1", "range", "azimuth", "range_rate")[2] == pytest.approx((120, 30, 10))


def test_start_interpolates_onto_the_scans():
    points = [{"time": 3.1, "x": 31, "y": 1}, {"time": 0.9, "x": 9, "y": 1}]
    truth = edit_truth(scans=range(11), op="start", points=points)
    assert np.array(get_values(truth, "3", "time", "x", "vx")) == pytest.approx(
        np.array([(1, 10, 10), (2, 20, 10), (3, 30, 10)])
    )


def test_move_changes_one_position_and_a_box_by_its_centre():
    assert get_values(edit_truth(op="move", id="1", time=1.2, x=7, y=9), "1", "x", "y")[:3] == [
        (0, 0),
        (7, 9),
        (20, 0),
    ]
    box = pl.DataFrame({"time": [0.0], "id": "1", "left": 0.0, "top": 0.0, "width": 10.0, "height": 20.0})
    assert get_values(edit_truth(box, op="move", id="1", time=0, x=50, y=50), "1", "left", "top") == [(45, 40)]


def test_accepting_a_fading_truth_keeps_its_manoeuvre():
    truth = edit_truth(op="tag", id="2", tag="manoeuvring", start=9, end=9)
    truth = edit_truth(truth, op="tag", id="2", tag="standard", only="fading")
    assert get_values(truth, "2", "tag") == ["standard", "manoeuvring", "standard"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"op": "jion"}, "Did you mean 'join'"),
        ({"op": "delete", "id": "9"}, "no truth '9'"),
        ({"op": "delete", "id": "1", "strat": 1}, "unknown key"),
        ({"op": "delete", "id": "1", "start": 3, "end": 1}, "before the start"),
        ({"op": "truncate", "id": "1", "start": 7}, "no row in that span"),
        ({"op": "join", "ids": ["1", "1"]}, "itself"),
        ({"op": "split", "id": "1", "time": 0}, "one part empty"),
        ({"op": "split", "id": "1", "time": 2, "new_id": "2"}, "already"),
        ({"op": "project", "id": "1", "time": 2}, "beyond an end"),
        ({"op": "project", "id": "1", "time": 1e12}, "beyond the limit"),
        ({"op": "move", "id": "1", "time": 9, "x": 0, "y": 0}, "no row near"),
        ({"op": "move", "id": "1", "time": 1, "x": float("nan"), "y": 0}, "finite"),
        ({"op": "copy", "source": "pda", "id": "1"}, "no file is called"),
        ({"op": "start", "points": [{"time": 1, "x": 0, "y": 0}] * 2}, "same time"),
    ],
)
def test_an_invalid_edit_names_its_cause(edit, cause):
    with pytest.raises(AssessError, match=cause):
        edit_truth(**edit)
