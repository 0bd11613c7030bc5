import numpy as np
import pytest

from trackassess.numerics import spatial_index


def wrap_differences(differences, period):
    return differences - period * np.rint(differences / period) if period else differences


@pytest.mark.parametrize("period", [0.0, 360.0])
@pytest.mark.parametrize("expected_half_width", [0.1, 5.0, 500.0])
def test_range_query_matches_brute_force(period, expected_half_width):
    rng = np.random.default_rng(1)
    grid, output = spatial_index.allocate_hash_grid(80, period), np.empty(80, dtype=np.int32)
    grid.rectangles[:] = rng.uniform(0, [360, 360, 4, 4], (80, 4))
    grid.rectangles[:3, 2:], grid.rectangles[3, 0] = 90, 1e300  # oversized rectangles, and an outlier
    layout = spatial_index.build_hash_grid(grid, 80, expected_half_width, expected_half_width)
    for x, y, half_width, half_height in rng.uniform(0, [360, 360, 40, 40], (40, 4)):
        count = spatial_index.find_overlaps(grid, layout, x, y, half_width, half_height, output)
        xs, ys, half_widths, half_heights = grid.rectangles.T
        overlaps = abs(xs - x) <= half_width + half_widths
        overlaps &= abs(wrap_differences(ys - y, period)) <= half_height + half_heights
        assert sorted(output[:count]) == np.flatnonzero(overlaps).tolist()


@pytest.mark.parametrize("period", [0.0, 360.0])
@pytest.mark.parametrize("point_count", [4, 31, 200])
def test_nearest_neighbours_match_brute_force(period, point_count):
    rng = np.random.default_rng(2)
    points, scale = rng.uniform(-180, 180, (2, point_count)), np.array([2.0, 0.5])
    points[:, ::2] /= 100  # a cluster
    grid = spatial_index.allocate_quantile_grid(point_count, np.array([0.0, period]))
    spatial_index.build_quantile_grid(grid, points, np.arange(point_count), 4.0)
    for position in rng.uniform(-180, 180, (40, 2)):
        dx, dy = points - position[:, None]
        expected = np.sort((dx * scale[0]) ** 2 + (wrap_differences(dy, period) * scale[1]) ** 2)[:4]
        assert spatial_index.find_four_nearest(grid, spatial_index.Query(position, scale, -1)) == pytest.approx(
            expected
        )
