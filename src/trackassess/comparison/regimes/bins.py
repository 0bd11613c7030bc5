"""Bins along time, density or mobility, with round edges and a minimum amount of data in each."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.core.results import MergedResults
from trackassess.metrics.context import BAND_EDGES, MOBILITY_BAND_WIDTH, compute_time_band_width, find_bands
from trackassess.numerics.jit import Bools, Floats, Ints

# Density 0 and mobility minus infinity are plotted this far below the other values, on the axis' scale,
OPEN_BIN_OFFSET = {"density": math.log(10), "mobility": 2.0}
# or at this position if there are no others.
OPEN_BIN_POSITION = {"density": math.log(1e-6), "mobility": float(BAND_EDGES["mobility"][1])}
OPEN_BIN_LABEL = {"density": "0", "mobility": "minus infinity"}

type TimeWindow = tuple[float, float]  # seconds since a data set's start, with each end half a step early


class Bin(NamedTuple):
    """A range of one axis, and the items in it."""

    low: float | None  # None where the bin is open
    high: float | None
    position: float  # where it is plotted
    label: str
    members: Bools  # shape (items,)
    window: TimeWindow | None = None  # of a bin of time


def get_context_values(truths: pl.DataFrame) -> dict[str, Floats]:
    """Return by axis the density and the mobility of `truths`, which are rows of the table `context_truths`."""
    return {
        "density": truths["density"].to_numpy(),
        "mobility": np.where(truths["predictable"].to_numpy() > 0.5, -np.inf, truths["mobility"].to_numpy()),
    }


def build_context_bins(axis: str, values: Floats, sizes: Floats, min_size: float, max_count: int) -> list[Bin]:
    """Return bins of items in ascending order.

    Args:
        axis: "density" or "mobility".
        values: Each item's value along `axis`. An item with NaN is in no bin.
        sizes: Each item's weight.
        min_size: The smallest total weight of a bin, unless it is the only one.
        max_count: The largest number of bins.
    """
    edges, is_known = BAND_EDGES[axis], ~np.isnan(values)
    band = np.where(is_known, find_bands(axis, values), -1)
    band_sizes = np.bincount(band[is_known], sizes[is_known], minlength=len(edges)).astype(np.float64)
    scaled = to_axis_scale(axis, values)
    is_finite = np.isfinite(scaled)
    open_position = scaled[is_finite].min() - OPEN_BIN_OFFSET[axis] if is_finite.any() else OPEN_BIN_POSITION[axis]
    bins = []
    for first, last in _merge_bands(band_sizes, min_size, max_count):
        members = (band >= first) & (band <= last)
        low = float(edges[first]) if first else None
        high = float(edges[last + 1]) if last + 1 < len(edges) else None
        position, label = open_position, OPEN_BIN_LABEL[axis]
        if (finite_members := members & is_finite).any():
            position, label = np.average(scaled[finite_members], weights=sizes[finite_members]), format_range(low, high)
        bins.append(Bin(low, high, from_axis_scale(axis, position), label, members))
    return bins


def _merge_bands(band_sizes: Floats, min_size: float, max_count: int) -> list[tuple[int, int]]:
    """Merge the smallest bin with its nearest neighbour until the limits hold. Return the ranges of bands."""
    spans = [(band, band) for band in np.flatnonzero(band_sizes).tolist()]
    sizes = band_sizes[band_sizes > 0].tolist()
    while len(spans) > 1 and (len(spans) > max_count or min(sizes) < min_size):
        smallest = sizes.index(min(sizes))
        _, merged_size, left = min(
            (spans[left + 1][0] - spans[left][1], sizes[left] + sizes[left + 1], left)
            for left in (smallest - 1, smallest)
            if 0 <= left < len(spans) - 1
        )
        spans[left : left + 2] = [(spans[left][0], spans[left + 1][1])]
        sizes[left : left + 2] = [merged_size]
    return spans


def build_time_bins(merged: MergedResults, first: Floats, last: Floats) -> list[Bin]:
    """Return bins of equal width that cover the longest data set of `merged`.

    Args:
        merged: The jobs' results.
        first: Each item's first time, in seconds since its data set's start.
        last: Each item's last time. An item is in every bin that it overlaps.
    """
    jobs = [
        (job["step_seconds"], job["context"]["end"] - job["context"]["start"]) for job in merged.jobs if job["steps"]
    ]
    if not jobs:
        return []
    width = max(compute_time_band_width(*job) for job in jobs)
    step_seconds, duration = min(step for step, _ in jobs), max(span for _, span in jobs)
    shift = step_seconds / 2  # so that a step on an edge falls after it, despite rounding
    edges = width * np.arange((duration + shift) // width + 2)
    return [
        Bin(
            low,
            high,
            (low + min(high - step_seconds, duration)) / 2,
            format_range(low, high),
            (first < high - shift) & (last >= low - shift),
            (low - shift, high - shift),
        )
        for low, high in pairwise(edges.tolist())
    ]


def to_axis_scale(axis: str, values: Floats) -> Floats:
    """Return `values` on the scale of `axis`, which is logarithmic for density."""
    with np.errstate(divide="ignore"):
        return np.log(values) if axis == "density" else values


def from_axis_scale(axis: str, value: float) -> float:
    """Invert `to_axis_scale` for one `value` along `axis`."""
    return math.exp(value) if axis == "density" else float(value)


def compute_band_centres(axis: str, lower_edges: Floats) -> Floats:
    """Return the centres of the bands of `axis` with `lower_edges`. The open band at the bottom keeps its edge."""
    return lower_edges * 10 ** (1 / 6) if axis == "density" else lower_edges + MOBILITY_BAND_WIDTH / 2


def format_range(low: float | None, high: float | None) -> str:
    """Return the label of the range from `low` to `high`, where None is an open end."""
    if low is None:
        return "any" if high is None else f"below {high:g}"
    return f"{low:g} and above" if high is None else f"{low:g} to {high:g}"


def assign_groups(keys: Ints | Floats, max_count: int) -> tuple[Ints, int]:
    """Return the group of each of `keys`, and the number of groups. Beyond `max_count`, adjacent keys share one."""
    distinct, rank = np.unique(keys, return_inverse=True)
    group_count = min(len(distinct), max_count)
    return rank * group_count // max(len(distinct), 1), group_count
