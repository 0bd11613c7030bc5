"""The selection and downsampling of visible rows."""

import numpy as np
import polars as pl

from tests.editor.support import make_eastward_path
from tests.support import concat_rows, make_object_rows
from trackassess.config import Config
from trackassess.core.table import Table
from trackassess.editor.layers import Layer, select_visible_paths, select_visible_points
from trackassess.editor.messages import ViewState

WIDE_BOUNDS = (-1e5, 1e5, -1e5, 1e5)


def make_layer(*paths):
    return Layer("truth", "truth", "#000000", Table(concat_rows(*paths).reverse(), "truth"), Config())


def select_paths(layer, time=5, start=0, end=1e4, bounds=WIDE_BOUNDS, max_points=1000):
    return select_visible_paths(layer, ViewState(time=time, start=start, end=end, bounds=bounds), 1.0, max_points)


def test_only_the_window_is_sent_with_one_point_beyond_each_edge():
    layer = make_layer(make_eastward_path("in", range(100), 0), make_eastward_path("out", range(100), 900))
    assert select_paths(layer, bounds=(190, 250, -50, 50)).rows["x"].to_list() == [180, 200, 220, 240, 260]
    assert select_paths(layer, start=3, end=4).rows["time"].to_list() == [3, 4, 3, 4]


def test_a_line_breaks_at_a_long_gap_but_not_between_the_rows_of_a_slow_truth():
    rows = select_paths(
        make_layer(make_eastward_path("gap", [0, 1, 2, 50, 51], 0), make_eastward_path("slow", [0, 60, 120], 0)),
        time=20,
    ).rows
    assert rows["joined"].to_list() == [False, True, True, False, True, False, True, True]
    assert rows.filter("now").select("id", "time").rows() == [("slow", 0)]


def test_downsampling_keeps_endpoints_and_the_current_row_and_favours_moving_objects():
    layer = make_layer(make_eastward_path("moves", range(5000), 0), make_object_rows("stationary", range(5000)))
    rows = select_paths(layer, time=777, end=5000, bounds=(0, 1e5, -1, 1), max_points=200).rows
    moving, stationary = rows.filter(id="moves"), rows.filter(id="stationary")
    assert rows.height <= 200 and moving.height > 5 * stationary.height
    assert {0, 777, 4999} <= set(moving["time"]) & set(stationary["time"])
    assert (np.diff(moving["step"]) == 1).all()


def test_truncation_keeps_the_same_ids_at_each_step():
    layer = make_layer(*(make_eastward_path(str(number), range(4), number) for number in range(300)))
    first, second = (select_paths(layer, time=time, max_points=90) for time in (1, 2))
    assert first.is_truncated and first.rows["id"].n_unique() == 30 and set(first.rows["id"]) == set(second.rows["id"])


def test_a_fragmented_track_is_truncated():
    times = [time + offset for time in range(0, 9000, 30) for offset in range(3)]
    visible = select_paths(make_layer(make_eastward_path("1", times, 0)), bounds=(0, 1e6, -1, 1), max_points=90)
    assert visible.is_truncated and 0 < visible.rows.height <= 135


def test_truncation_keeps_the_detections_of_the_nearest_scans():
    layer = make_layer(*(make_eastward_path(str(number), range(100), number) for number in range(10)))
    visible = select_visible_points(layer, ViewState(time=50, start=0, end=99, bounds=WIDE_BOUNDS), 30)
    assert visible.is_truncated and visible.rows.select(pl.col("time").unique().sort())["time"].to_list() == [
        49,
        50,
        51,
    ]
