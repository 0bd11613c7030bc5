"""Generated scenes against TrackEval and Stone Soup."""

import numpy as np
import polars as pl
import pytest

from tests.metrics import peers
from tests.metrics.scenes import assert_close, compute_scores, make_crowd
from tests.support import concat_rows, make_object_rows

FAMILIES = ("clear", "identity", "hota")


def convert_to_boxes(rows):
    return rows.select("time", "id", left="x", top="y", width=6 + pl.col("vx"), height=7.0)


@pytest.mark.parametrize("seed", range(6))
def test_boxes_agree_with_trackeval(both_forms, seed):
    scene = [convert_to_boxes(rows) for rows in make_crowd(seed)]
    assert_close(
        compute_scores(*scene, FAMILIES), peers.compute_trackeval_scores([scene], peers.compute_box_similarity)
    )


@pytest.mark.parametrize("seed", range(6))
def test_points_agree_with_trackeval(seed):
    scene = make_crowd(seed, targets=8, steps=60)
    expected = peers.compute_trackeval_scores([scene], peers.make_point_similarity(2.5))
    expected["motp"] = (1 - expected["motp"]) * 5
    assert_close(compute_scores(*scene, FAMILIES, cutoff=2.5), expected)


def test_data_sets_merge_as_trackeval_merges_them():
    scenes = [[convert_to_boxes(rows) for rows in make_crowd(seed, 2 + seed, 10 + 15 * seed)] for seed in range(3)]
    sides = (
        pl.concat(rows.with_columns(dataset=number) for number, rows in enumerate(side))
        for side in zip(*scenes, strict=True)
    )
    assert_close(compute_scores(*sides, FAMILIES), peers.compute_trackeval_scores(scenes, peers.compute_box_similarity))


@pytest.mark.parametrize("seed", range(5))
def test_siap_agrees_with_stone_soup(both_forms, seed):
    """Truths lie far apart, and each track visits some of them, so that the associations are known.

    Visits last whole pairs of steps: Stone Soup stops counting at a segment that adds only one step.
    """
    generator = np.random.default_rng(seed)
    truth = concat_rows(*(make_object_rows(str(lane), range(40), x=100 * lane, vx=1, vy=0) for lane in range(4)))
    tracks, segments = [], []
    for name in map(str, range(12)):
        time = 2 * int(generator.integers(0, 11))
        for lane in generator.choice([-1, 0, 1, 2], 3, replace=False).tolist():
            times = range(time, time + 2 * int(generator.integers(1, 4)))
            x, y, vx, vy = generator.normal(0, 1, (4, len(times)))
            tracks.append(make_object_rows(name, times, list(x + 100 * lane), list(y), vx=list(vx), vy=list(vy)))
            segments += [(str(lane), name, times[0], times[-1])] * (lane >= 0)
            time = times.stop
    tracks = concat_rows(*tracks)
    assert_close(
        compute_scores(truth, tracks, ["siap"], cutoff=20), peers.prepare_stone_soup_siap(truth, tracks, segments)()
    )
