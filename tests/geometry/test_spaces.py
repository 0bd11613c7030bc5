"""The contract of `MeasurementSpace`, for each registered space and for one defined outside the package."""

from types import MappingProxyType

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.support import make_object_rows
from trackassess import InputError
from trackassess.geometry.boxes import ImageBoxSpace
from trackassess.geometry.kernels import compute_position_separations
from trackassess.geometry.points import CartesianSpace, PolarSpace
from trackassess.geometry.registry import SPACE_TYPES, get_space_type
from trackassess.geometry.spaces import ErrorCriteria, SpaceParameters

SPACES = [
    CartesianSpace.from_parameters(SpaceParameters({"x": 3, "y": 4})),
    PolarSpace.from_parameters(SpaceParameters({"range": 10, "azimuth": 2}, origin=(5, 0, 0))),
    ImageBoxSpace.from_parameters(SpaceParameters({})),
]


@pytest.mark.parametrize(
    ("space", "first", "second", "expected"),
    [
        (SPACES[0], [0, 0], [6, 4], 2**2 + 1),
        (SPACES[1], [5 - 100, 100], [5 + 100, 100], (90 / 2) ** 2),  # 315 and 45 degrees
        (SPACES[2], [0, 0, 30, 40], [15, 0, 30, 40], 1 - 1 / 3),
    ],
)
def test_separations_equal_worked_values(space, first, second, expected):
    positions = (np.array(values, dtype=np.float64)[:, None] for values in (first, second))
    assert compute_position_separations(space, *positions) == pytest.approx([expected])


@pytest.mark.parametrize("space", SPACES, ids=lambda space: space.name)
def test_conversions_are_inverses(space):
    random = np.random.default_rng(0)
    position, centres = random.uniform(1, 99, (len(space.axes), 5)), random.uniform(1, 99, (2, 5))
    moved = space.move_centres(position, centres)
    assert space.compute_centres(moved) == pytest.approx(centres)
    assert space.get_extents(moved) == pytest.approx(space.get_extents(position))
    assert space.to_distance(np.array([space.to_separation(0.3)])) == pytest.approx([0.3])
    assert space.compute_similarity(np.array([0, space.get_similarity_range(0.3)]), 0.3).tolist() == [1, 0]
    assert get_space_type(space.name) is type(space)


def test_a_registered_space_sets_the_gate_and_the_criteria(monkeypatch):
    class NarrowSpace(CartesianSpace):
        name, default_gate = "narrow", 1.0
        error_criteria = MappingProxyType({"position_error": ErrorCriteria("m", 7, 8)})

    def assess_offset_track():
        truth, tracks = make_object_rows("T", range(4)), make_object_rows("1", range(4), x=[2, 2, 0, 0])
        return trackassess.assess(truth, {"a": tracks}, {"sensor": {"sigma": 1}}, ["rating"]).summary()

    assert assess_offset_track()["trackers"]["a"]["rows"]["covered"] == 1
    monkeypatch.setattr(CartesianSpace, "accepts", classmethod(lambda cls, *_: cls is NarrowSpace))
    monkeypatch.setitem(SPACE_TYPES, NarrowSpace.name, NarrowSpace)
    summary = assess_offset_track()
    assert summary["trackers"]["a"]["rows"]["covered"] == 0.5
    assert summary["criteria"]["position_error"]["goal"] == 7


def test_an_unknown_space_name_is_an_input_error():
    with pytest.raises(InputError, match=r"'spherical' is unknown.*cartesian, polar, boxes"):
        get_space_type("spherical")


def test_boxes_and_points_cannot_be_compared():
    boxes = pl.DataFrame({"time": [0, 1], "id": "1", "left": 0, "top": 0, "width": 30, "height": 40})
    with pytest.raises(InputError, match="boxes"):
        trackassess.assess(make_object_rows("T", range(2)), {"a": boxes}, {"sensor": {"sigma": 1}})
