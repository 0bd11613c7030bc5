"""Generated scenes with known biases and known causes of lost rows."""

import numpy as np
import polars as pl

from tests.support import concat_rows, make_object_rows

SETTINGS = {"sensor": {"sigma": 10}}


def make_lossy_scene():
    """Return a truth and tracks with every cause. Six objects cross x from 0 to 3,000 m, 100 m apart."""
    rng = np.random.default_rng(0)
    truths, tracks = [], []
    for index in range(6):
        rows = make_object_rows(f"a{index}", range(150), x=lambda t: 20 * t, y=100 * index)
        time = pl.col("time")
        is_lost = (time >= 120) | ((time < 12) & (index == 0)) | (time.is_between(40, 59) & (index == 3))
        truths.append(rows)
        tracks.append(rows.filter(~is_lost).with_columns(id=pl.lit(f"t{index}")))
    truths.append(make_object_rows("beacon", range(150), x=1000, y=250))
    truths.append(make_object_rows("omitted", range(15), x=lambda t: 1500 + 20 * t, y=150))
    tracks.append(make_object_rows("mast", range(100), x=700, y=350))
    tracks.append(make_object_rows("van", range(60), x=lambda t: 2000 - 10 * t, y=450))
    tracks += [make_object_rows(f"blip{index}", [70], x=100 + 90 * index, y=50) for index in range(7)]
    frame = concat_rows(*tracks)
    noisy = frame.with_columns(pl.col(axis) + rng.normal(0, 3, frame.height) for axis in "xy")
    return concat_rows(*truths), noisy
