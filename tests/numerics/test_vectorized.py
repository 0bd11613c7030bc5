"""Array operations must give the bits of the compiled loops that they stand for."""

import numpy as np
import pytest

from trackassess.core.errors import LimitError
from trackassess.geometry import pair_search
from trackassess.geometry.boxes import ImageBoxSpace
from trackassess.geometry.points import CartesianSpace, PolarSpace
from trackassess.geometry.spaces import SpaceParameters
from trackassess.numerics import jit, vectorized
from trackassess.numerics.grouping import group_rows
from trackassess.numerics.jit import make_read_only

STEP_COUNT = 12
SPACES = {
    "cartesian": (CartesianSpace, {"x": 20, "y": 30}, 9.0),
    "polar": (PolarSpace, {"range": 20, "azimuth": 30}, 9.0),
    "boxes": (ImageBoxSpace, {}, 0.9),
}


def make_rows(generator, axis_count, row_count):
    """Return rows on a coarse lattice, so that separations tie, in steps of which some are crowded and some empty."""
    step = np.minimum(generator.geometric(0.5, row_count), STEP_COUNT - 2).astype(np.int32)
    observed = 20.0 * generator.integers(0, 18, (axis_count, row_count))
    return tuple(map(make_read_only, (observed, *group_rows(make_read_only(step), STEP_COUNT))))


@pytest.mark.parametrize("has_margins", [False, True])
@pytest.mark.parametrize("name", SPACES)
def test_array_search_returns_the_pairs_of_the_index_in_order(name, has_margins, monkeypatch):
    space_type, sigma, limit = SPACES[name]
    space, generator = space_type.from_parameters(SpaceParameters(sigma)), np.random.default_rng(0)
    truth, tracks = (make_rows(generator, len(space.sigma), row_count) for row_count in (150, 200))
    margins = generator.uniform(0, 20, (2, 150 * has_margins))
    monkeypatch.setattr(pair_search, "BATCH_SIZE", 500)
    results = []
    for row_limit in (10**18, 0):
        monkeypatch.setattr(jit, "MAX_INTERPRETED_ROWS", row_limit)
        results.append(pair_search.search_pairs(space, limit, truth, tracks, "tracks", margins))
    assert len(results[0].truth) > 500
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_both_searches_refuse_too_many_pairs(both_forms, monkeypatch):
    space = CartesianSpace.from_parameters(SpaceParameters({"x": 1000, "y": 1000}))
    rows = make_rows(np.random.default_rng(0), 2, 100)
    monkeypatch.setattr("trackassess.limits.get_candidate_pair_limit", lambda _: 100)
    with pytest.raises(LimitError, match="more than 100 pairs"):
        pair_search.search_pairs(space, 9.0, rows, rows, "tracks")


def test_indexed_updates_apply_the_mask_and_allow_repeats():
    index, values = (np.array([1, 1, 0, 1]), 1), np.array([2.0, 5.0, 7.0, 3.0])
    mask = np.array([True, True, False, True])
    for update, expected in ((vectorized.add_at, 11), (vectorized.maximize_at, 5), (vectorized.assign_at, 2)):
        array = np.ones((2, 2))
        update(array, index, values, mask)
        assert array.tolist() == [[1, 1], [1, expected]]


def test_batches_cover_each_index_once(monkeypatch):
    monkeypatch.setattr(vectorized, "BATCH_SIZE", 4)
    assert vectorized.iter_indices(9, True) == [slice(0, 4), slice(4, 8), slice(8, 9)]
    assert vectorized.iter_indices(0, True) == []
