"""Convert the polar columns of a table to x and y from the antenna, and back."""

import polars as pl

from trackassess.geometry.antenna import Antenna
from trackassess.io.conventions import compute_offsets

POLAR_COLUMNS = ("range", "azimuth", "range_rate", "azimuth_rate")
_X, _Y, _VX, _VY = map(pl.col, ("x", "y", "vx", "vy"))


def convert_polar_rows(frame: pl.DataFrame, antenna: Antenna) -> pl.DataFrame:
    """Replace range and azimuth in `frame` by x and y from `antenna`.

    Both rates together become vx and vy; one alone is dropped.
    """
    x, y = compute_offsets(frame, antenna)
    frame = frame.with_columns(x=x, y=y)
    if has_polar_velocity(frame):
        azimuth, radial = pl.col("azimuth").radians(), pl.col("range_rate")
        tangential = pl.col("azimuth_rate").radians() * (_X**2 + _Y**2).sqrt()
        frame = frame.with_columns(
            vx=radial * azimuth.sin() + tangential * azimuth.cos(),
            vy=radial * azimuth.cos() - tangential * azimuth.sin(),
        )
    return frame.drop(POLAR_COLUMNS, strict=False)


def has_polar_velocity(frame: pl.DataFrame) -> bool:
    """Return whether the range rate and the azimuth rate in `frame` define its velocity."""
    return {"range_rate", "azimuth_rate"} <= set(frame.columns) and "vx" not in frame.columns


def add_polar_columns(frame: pl.DataFrame, antenna: Antenna) -> pl.DataFrame:
    """Invert `convert_polar_rows`: add the polar columns to `frame`, which has x and y from `antenna`.

    A rate that a row lacks is derived from vx and vy, if `frame` has them.
    """
    distance, azimuth = antenna.convert_to_polar(frame.select("x", "y").to_numpy().T, antenna.compute_heights(frame))
    frame = frame.with_columns(range=distance, azimuth=azimuth)
    if "vx" not in frame.columns:
        return frame
    rates = {
        "range_rate": (_X * _VX + _Y * _VY) / pl.col("range"),
        "azimuth_rate": ((_Y * _VX - _X * _VY) / (_X**2 + _Y**2)).degrees(),
    }
    return frame.with_columns(
        pl.coalesce(pl.col(f"^{name}$"), rate.fill_nan(None)).alias(name) for name, rate in rates.items()
    )
