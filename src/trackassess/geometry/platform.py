"""The path of a moving sensor, interpolated linearly in time."""

from functools import cached_property

import numpy as np
import polars as pl

from trackassess.numerics.jit import Floats

_ANGLE_COLUMNS = ("lon", "heading", "north")
SAMPLE_COUNT = 500
MAX_EXTRAPOLATION_PERIODS = 1.5  # a row may precede the first fix, or follow the last, by this many median intervals


class PlatformPath:
    """Interpolates `fixes`, the rows of one data set in a `Table.platform`. Times are in seconds.

    A quantity is extrapolated for `MAX_EXTRAPOLATION_PERIODS` beyond its first and last value, and then held.
    """

    def __init__(self, fixes: pl.DataFrame) -> None:
        self._fixes = fixes
        self._series: dict[str, tuple[Floats, Floats]] = {}

    def get_span(self, name: str) -> tuple[float, float]:
        """Return the first and last time at which the column `name` is known; NaN if it never is."""
        times, _ = self._get_series(name)
        return (float(times[0]), float(times[-1])) if len(times) else (np.nan, np.nan)

    def interpolate_values(self, name: str, times: Floats, default: float = np.nan) -> Floats:
        """Return the column `name` at `times`, or `default` if it has no value. Angles are not wrapped."""
        known_times, values = self._get_series(name)
        return np.interp(times, known_times, values) if len(values) else np.full(len(times), default)

    def compute_rates(self, name: str, times: Floats) -> Floats:
        """Return the derivative per second of the column `name` at `times`; 0 if it has fewer than two values."""
        known_times, values = self._get_series(name)
        if len(values) < 2:
            return np.zeros(len(times))
        return np.asarray(np.interp(times, known_times, np.gradient(values, known_times), left=0, right=0))

    def sample_positions(self, start: float, end: float) -> list[list[float]]:
        """Return `SAMPLE_COUNT` evenly spaced times from `start` to `end`, and x and y at each, for a plot."""
        times = np.linspace(start, end, SAMPLE_COUNT)
        return [times.tolist(), *(self.interpolate_values(axis, times, 0.0).round(2).tolist() for axis in "xy")]

    @cached_property
    def max_speed(self) -> float:
        """An upper bound of the speed along x, y and z, in m/s."""
        series = map(self._get_series, "xyz")
        return float(
            np.linalg.norm([np.abs(np.diff(values) / np.diff(times)).max(initial=0) for times, values in series])
        )

    def _get_series(self, name: str) -> tuple[Floats, Floats]:
        if name not in self._series:
            self._series[name] = self._build_series(name)
        return self._series[name]

    def _build_series(self, name: str) -> tuple[Floats, Floats]:
        if name not in self._fixes.columns:
            return np.empty(0), np.empty(0)
        known = self._fixes.select("time", name).drop_nulls().unique("time", keep="first", maintain_order=True)
        times, values = known["time"].to_numpy(), known[name].to_numpy()
        if len(times) < 2:
            return times, values
        if name in _ANGLE_COLUMNS:
            values = np.unwrap(values, period=360)
        margin = MAX_EXTRAPOLATION_PERIODS * np.median(np.diff(times))
        # The slope over one margin, since two fixes that are almost simultaneous give only noise.
        inner_times = np.minimum(times[0] + margin, times[-1]), np.maximum(times[-1] - margin, times[0])
        first, last = (
            values[end] + (values[end] - np.interp(inner, times, values)) * margin / abs(times[end] - inner)
            for end, inner in zip((0, -1), inner_times, strict=True)
        )
        return np.r_[times[0] - margin, times, times[-1] + margin], np.r_[first, values, last]
