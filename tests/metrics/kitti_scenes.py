"""Generated scenes in KITTI's tracking format."""

import numpy as np
import polars as pl


def write_kitti_scene(directory, name, object_count, frame_count, seed, has_van_tracks=False):
    """Write label/`name`.txt and it/data_0/`name`.txt in `directory`, and return their paths.

    The truth has vans, occluded rows and a DontCare region. The tracks have noise, misses, new ids and duplicates.
    """
    rng = np.random.default_rng(seed)
    frame, index = (values.ravel() for values in np.indices((frame_count, object_count)))
    row_count = len(frame)
    left, top = rng.uniform(0, 1100, row_count), rng.uniform(100, 200, row_count)
    truth = pl.DataFrame(
        {
            "frame": frame,
            "id": index,
            "class": np.where(index % 7 == 3, "Van", "Car"),
            "truncated": (rng.random(row_count) < 0.03).astype(int),
            "occluded": rng.choice(4, row_count, p=[0.6, 0.2, 0.15, 0.05]),
            "alpha": 0.0,
            "left": left,
            "top": top,
            "right": left + 60,
            "bottom": top + rng.uniform(15, 80, row_count),
            "height": 1.5,
            "width": 1.7,
            "length": 4.0,
            "x": 6.0 * (index % 8) + 2 * np.sin(frame / 20 + index),
            "y": 1.6,
            "z": 10.0 + 7 * (index // 8) + np.cos(frame / 30 + index),
            "rotation": (index + frame / 50) % (2 * np.pi) - np.pi,
        }
    )

    def perturb_rows(kept_share, first_id, sigma):
        lifetime = (frame + 11 * index) // 30
        ids = first_id + lifetime * object_count + index
        noise = (pl.col(axis) + rng.normal(0, sigma / scale, row_count) for axis, scale in scales.items())
        score = rng.normal(2, 3, ids.max() + 1)[ids] + rng.normal(0, 1, row_count)
        rows = truth.with_columns(*noise, id=ids, score=score)
        return rows.filter(rng.random(row_count) < kept_share)

    scales = {"x": 1, "y": 3, "z": 1, "length": 3, "rotation": 3}
    tracks = pl.concat([perturb_rows(0.92, 0, 0.3), perturb_rows(0.1, row_count + object_count, 0.7)])
    if not has_van_tracks:
        tracks = tracks.with_columns(pl.lit("Car").alias("class"))
    region = {"id": -1, "left": 0.0, "top": 0.0, "right": 300.0, "bottom": 400.0, "height": -1.0, "length": -1.0}
    regions = truth.filter(id=0).with_columns(pl.lit("DontCare").alias("class"), **region)
    paths = directory / f"label/{name}.txt", directory / f"it/data_0/{name}.txt"
    for path, rows in zip(paths, (pl.concat([regions, truth], how="vertical_relaxed"), tracks), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        rows.sort("frame", maintain_order=True).write_csv(path, include_header=False, separator=" ", float_precision=6)
    return paths
