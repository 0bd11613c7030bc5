"""Small scenes with known faults, for the per-report metrics."""

import polars as pl

import trackassess
from tests.support import concat_rows, make_object_rows

TIME, NUMBER = pl.col("time"), pl.col("id").cast(pl.Int64)
WEST_HALF = [[[-5, -500], [505, -500], [505, 1e6], [-5, 1e6]]]  # holds the first 50 s of each truth


def make_truth(truth_count=8, times=range(101)):
    """Return truths that fly east at 10 m/s, 1 km apart, each with its own codes."""
    return concat_rows(
        *(
            make_object_rows(
                str(number),
                times,
                x=lambda time: 10 * time,
                y=1000 * number,
                address=f"ABC{number:03}",
                squawk=f"{number:04o}",
                callsign=f"CALL{number}",
                pressure_alt=lambda time: 10 * time,
            )
            for number in range(truth_count)
        )
    )


def replace_where(frame, condition, column, value):
    return frame.with_columns(pl.when(condition).then(value).otherwise(column).alias(column))


def assess_radar(truth, tracks, out=None, metrics=("surveillance",), **settings):
    config = {"sensor": {"sigma": 5, "step_seconds": 1}} | settings
    return trackassess.assess(truth, {"radar": tracks}, config, metrics=list(metrics), out=out)


def get_figures(result, zone=None):
    tracker = result.summary()["trackers"]["radar"]
    return tracker["surveillance_by_zone"][zone] if zone else tracker["surveillance"]


def get_checks(result):
    return {check["name"]: check for check in result.summary()["requirements"]}
