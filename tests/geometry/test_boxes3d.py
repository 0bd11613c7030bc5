"""3-D boxes: the rotated intersection against polygon clipping, and tables of boxes in every family."""

import math

import numpy as np
import polars as pl
import pytest

import trackassess
from trackassess.geometry.boxes3d import BirdsEyeSpace, Box3dSpace
from trackassess.geometry.kernels import compute_position_separations
from trackassess.geometry.spaces import SpaceParameters


def list_corners(box):
    x, y, _, length, width, _, yaw = box
    offsets = (complex(length * a, width * b) / 2 for a, b in ((1, 1), (-1, 1), (-1, -1), (1, -1)))
    return [complex(x, y) + offset * np.exp(1j * yaw) for offset in offsets]


def list_edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def compute_reference_iou(first, second, has_height):
    """Sutherland-Hodgman clipping, and the shoelace formula."""
    polygon = list_corners(first)
    for start, stop in list_edges(list_corners(second)):
        clipped = []
        for point, successor in list_edges(polygon):
            side, next_side = (((each - start) / (stop - start)).imag for each in (point, successor))
            clipped += [point] * int(side >= 0)
            if side * next_side < 0:
                clipped.append(point + (successor - point) * side / (side - next_side))
        polygon = clipped
    common = sum((a.conjugate() * b).imag for a, b in list_edges(polygon)) / 2
    if has_height:
        top, bottom = (
            min(box[2] + box[5] / 2 for box in (first, second)),
            max(box[2] - box[5] / 2 for box in (first, second)),
        )
        common *= max(top - bottom, 0)
    return common / (sum(math.prod(box[3 : 5 + has_height]) for box in (first, second)) - common)


def compute_ious(space_type, first, second):
    return 1 - compute_position_separations(space_type.from_parameters(SpaceParameters({})), first.T, second.T)


@pytest.mark.parametrize("space_type", [Box3dSpace, BirdsEyeSpace])
@pytest.mark.parametrize("is_on_grid", [False, True])
def test_iou_equals_polygon_clipping(space_type, is_on_grid):
    boxes = np.random.default_rng(0).uniform([-2, -2, -1, 1, 1, 1, -4], [2, 2, 1, 5, 3, 3, 4], (2, 400, 7))
    if is_on_grid:  # coincident edges and corners
        boxes = boxes.round() * [1, 1, 1, 1, 1, 1, math.pi / 2]
    expected = [compute_reference_iou(*pair, space_type is Box3dSpace) for pair in zip(*boxes, strict=True)]
    assert 100 < np.count_nonzero(expected) < 400
    assert compute_ious(space_type, *boxes) == pytest.approx(expected, abs=1e-9)
    assert (compute_ious(space_type, boxes[0], boxes[0]) == 1).all()


def test_iou_of_worked_cases():
    cube = [0, 0, 0, 1, 1, 1, 0]
    others = np.array([[*cube[:6], math.pi / 4], [0, 0, 0.5, 1, 1, 1, 0], [0, 0, 0, 0, 1, 1, 0], [9, 0, 0, 1, 1, 1, 1]])
    assert compute_ious(Box3dSpace, np.array([cube] * 4, float), others) == pytest.approx([0.5**0.5, 1 / 3, 0, 0])


def create_truth():
    time, index = (values.ravel() for values in np.indices((40, 3)))
    position = {"x": time + np.sin(time * time), "y": 8.0 * index + np.cos(time * time), "z": 1.0}
    size = {"length": 4.0, "width": 2.0, "height": 2.0, "yaw": 0.0}
    return pl.DataFrame({"time": time, "id": index, **position, **size, "vx": 1.0, "vy": 0.0, "confidence": 1.0})


def assess_tracks(truth, tracks, config=None, metrics="clear"):
    return trackassess.assess(truth, {"it": tracks}, config, metrics=metrics).summary()["trackers"]["it"]


@pytest.mark.parametrize(("distance", "motp"), [(None, 15 / 49), ("iou_bev", 0.6), ("centre", 1.25)])
def test_every_family_scores_each_distance(distance, motp):
    truth = create_truth()
    tracks = truth.with_columns(pl.col("x") + 1, pl.col("z") + 0.75)
    scores = assess_tracks(truth, tracks, {"sensor": {"box_distance": distance}}, "all")
    assert (scores["standard"]["motp"], scores["standard"]["amotp"]) == pytest.approx((motp, motp))
    assert scores["standard"]["mota"] == scores["standard"]["samota"] == scores["rows"]["covered"] == 1
    assert scores["metrics"]["speed_error"]["mean"] == 1


def test_yaw_is_counterclockwise_and_may_be_in_degrees():
    truth = create_truth().with_columns(yaw=math.pi / 6)
    tracks = truth.drop("yaw").with_columns(pl.col("x") + math.sqrt(0.75), pl.col("y") + 0.5, yaw_deg=30)
    assert assess_tracks(truth, tracks)["standard"]["motp"] == pytest.approx(0.6)
    with pytest.raises(trackassess.InputError, match="yaw"):
        assess_tracks(truth, tracks.rename({"yaw_deg": "yaw"}))


def test_interpolated_yaw_takes_the_shorter_arc():
    truth = create_truth().with_columns(x=0.0, y=pl.col("id") * 8, yaw=3.1 - 6.2 * (pl.col("time") % 2))
    tracks = truth.filter(pl.col("time") < 39).with_columns(pl.col("time") + 0.25, yaw=math.pi)
    assert assess_tracks(truth, tracks)["standard"]["motp"] > 0.95


def test_sigma_or_a_table_of_points_selects_points():
    truth = create_truth()
    tracks = truth.with_columns(pl.col("x") + 5)
    points = tracks.drop("yaw")
    assert assess_tracks(truth, tracks)["standard"]["matches"] == 0
    assert assess_tracks(truth, tracks, {"sensor": {"sigma": 2}})["standard"]["motp"] == pytest.approx(2.5)
    assert assess_tracks(truth, points, {"standard": {"cutoff": 6}})["standard"]["motp"] == pytest.approx(5)
    with pytest.raises(trackassess.InputError, match="box_distance needs the columns"):
        assess_tracks(truth, points, {"sensor": {"box_distance": "iou_3d"}})
