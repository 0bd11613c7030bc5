"""Small scenes whose expected results can be computed by hand."""

import polars as pl

import trackassess
from trackassess.example import faulty_tracks, wandering_truth

SETTINGS = {"sensor": {"sigma": 10, "step_seconds": 1}}
LANE, TIME = (pl.col("y") / 1000).round(), pl.col("time")


def build_lanes(truth_count=20, step_count=50):
    """Return a truth in which object k moves east along y = 1000 k."""
    rows = pl.DataFrame({"k": range(truth_count)}).join(pl.DataFrame({"time": range(step_count)}), how="cross")
    return rows.select(
        TIME.cast(pl.Float64), id=pl.col("k").cast(pl.String), x=5.0 * TIME, y=1000.0 * pl.col("k"), vx=5.0, vy=0.0
    )


def delay_starts(truth, step_count, lane_count=10**6):
    """Return `truth` without the first `step_count` steps of its first `lane_count` lanes."""
    return truth.filter((step_count <= TIME) | (lane_count <= LANE))


def build_false_tracks(truth, track_count, row_count, prefix="false"):
    """Return `track_count` tracks of `row_count` rows, south of the lanes and spread over the time of `truth`."""
    last_start = int(truth["time"].max()) - row_count
    rows = [
        (float(index * last_start // track_count + row), f"{prefix}{index}", 1000.0 * index, -5000.0, 0.0, 0.0)
        for index in range(track_count)
        for row in range(row_count)
    ]
    return pl.DataFrame(rows, schema=truth.schema, orient="row")


def concat_datasets(frames):
    return pl.concat(frame.with_columns(dataset=pl.lit(f"d{index}")) for index, frame in enumerate(frames))


def generate_study(dataset_count, seed=0, **fault_levels):
    """Return a truth, and tracks for each tracker in `fault_levels`."""
    truths = [wandering_truth(8, 60, seed + index, life=50) for index in range(dataset_count)]
    return concat_datasets(truths), {
        name: concat_datasets(
            faulty_tracks(truth, 1000 * number + seed + index, faults=level) for index, truth in enumerate(truths)
        )
        for number, (name, level) in enumerate(fault_levels.items(), 1)
    }


def assess_scene(truth, tracks, metrics=("rating",), out=None, details=False, **settings):
    return trackassess.assess(truth, tracks, SETTINGS | settings, metrics, out=out, details=details)


def summarize_scene(truth, tracks, **settings):
    return assess_scene(truth, tracks, **settings).summary()


def summarize_by_rating(truth, tracks, **settings):
    return summarize_scene(truth, tracks, **settings | {"verdict": {"by": "rating"} | settings.get("verdict", {})})
