"""The rows that every drafting stage works on, their measurement noise, and searches among them.

Rows are frames with `step`, `x` and `y`; for a box, `x` and `y` are its centre. Time is in steps, and speed
in metres per step. The rows of drafted truths are sorted by `truth` and `step`, with no step missing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from trackassess.alignment.timeline import Timeline
from trackassess.core.columns import select_column_names
from trackassess.geometry.pair_search import search_pairs
from trackassess.geometry.plane import wrap_periodic
from trackassess.geometry.spaces import MeasurementSpace
from trackassess.numerics.grouping import expand_counts, group_rows
from trackassess.numerics.jit import Floats, Ints, make_read_only

ATTRIBUTE_COLUMNS = select_column_names(lambda spec: spec.is_object_attribute)
TRUTH, STEP, VOTES = pl.col("truth"), pl.col("step"), pl.col("votes")
TRACK_IDS = pl.col(r"^id_\d+$")  # one column per tracker: the index of its track id in that row, or null

BOX_SIGMA = 0.1  # position noise, as a fraction of a box's width and height
BOX_GATE_MARGIN = 0.1  # extra 1 - IoU allowed between two tracks, beyond that between a track and its truth
MIN_CROSS_RANGE_SIGMA = 0.01  # as a fraction of the range sigma; applies close to the sensor


@dataclass(frozen=True)
class SensorModel:
    """The sensor's measurement space, steps and noise."""

    space: MeasurementSpace
    timeline: Timeline
    gate: float  # the association threshold between a truth and a track

    @cached_property
    def step_times(self) -> Floats:
        """The time of each step since the first, in steps."""
        return np.asarray((self.timeline.times - self.timeline.times[0]) / self.timeline.step_seconds)

    @property
    def track_gate(self) -> float:
        """The threshold between two tracks, which have independent errors."""
        return min(self.gate + BOX_GATE_MARGIN, 0.9) if self.space.has_extents else 2 * self.gate

    @property
    def extra_axes(self) -> tuple[str, ...]:
        """The position columns other than x and y."""
        return self.space.axes[2:]

    @property
    def rate_sigma(self) -> float | None:
        """The standard deviation of the range rate in metres per step, if it is measured."""
        sigma = self.space.range_rate_sigma
        return sigma and sigma * self.timeline.step_seconds

    def to_frame(self, position: Floats) -> pl.DataFrame:
        """Convert `position`, shape (axes, rows), to the columns `x`, `y` and `extra_axes`."""
        x, y = self.space.compute_centres(position)
        extra_columns = dict(zip(self.extra_axes, position[2:], strict=True))
        return pl.DataFrame({"x": x, "y": y, **extra_columns}).fill_nan(None)

    def compute_line_of_sight(self, position: Floats) -> Floats:
        """Return the unit vector from the sensor to each `position`. Both have shape (rows, 2)."""
        offset = position - self.space.origin[:2]
        return np.asarray(offset / np.maximum(np.hypot(*offset.T), 1e-9)[:, None])

    def compute_range_rate(self, states: Floats) -> Floats:
        """Return the range rate (rows,) of `states`, shape (rows, 4), in metres per step."""
        return np.asarray((self.compute_line_of_sight(states[:, :2]) * states[:, 2:]).sum(axis=1))

    def fold_rate_residual(self, residual: Floats, ambiguous_speed: Floats) -> Floats:
        """Return the smallest alias of each `residual` (m per step), given `ambiguous_speed` (m/s or NaN)."""
        period = ambiguous_speed * self.timeline.step_seconds
        return np.where(period > 0, wrap_periodic(residual, np.where(period > 0, period, 1)), residual)

    def compute_noise_axes(self, position: Floats, rows: pl.DataFrame) -> tuple[Floats, Floats]:
        """Return the principal axes (rows, 2, 2) of the position noise, and its sigma (rows, 2) along each.

        Args:
            position: Shape (rows, 2).
            rows: For boxes, the `width` and `height` at each position. Ignored for points.
        """
        axes, sigmas = self.space.compute_noise_axes(position, MIN_CROSS_RANGE_SIGMA * self.space.sigma[0])
        if self.space.has_extents:
            extents = self.space.get_extents(np.hstack([position, stack_columns(rows, *self.extra_axes)]).T).T
            return axes, np.maximum(BOX_SIGMA * extents, 1e-6)
        return axes, sigmas

    def compute_squared_distance(self, offset: Floats, position: Floats, rows: pl.DataFrame) -> Floats:
        """Return eq. 1 for each `offset` (rows, 2), with the noise at `position` and `rows`."""
        axes, sigmas = self.compute_noise_axes(position, rows)
        return np.asarray(((np.einsum("nij,nj->ni", axes, offset) / sigmas) ** 2).sum(axis=1))

    def find_pairs(self, first: pl.DataFrame, second: pl.DataFrame, gate: float) -> tuple[Ints, Ints, Floats]:
        """Find the rows of `first` and `second` that share a step and lie within `gate`.

        Returns:
            For each pair, the index in `first`, the index in `second`, and the distance divided by `gate`.
        """
        first_index = self._index_by_step(first)
        second_index = first_index if second is first else self._index_by_step(second)
        pairs = search_pairs(self.space, gate, first_index, second_index, "The draft")
        return pairs.truth, pairs.track, pairs.separation / gate

    def _index_by_step(self, rows: pl.DataFrame) -> tuple[Floats, Ints, Ints]:
        position = stack_columns(rows, "x", "y", *self.extra_axes).T
        position = self.space.move_centres(position, position[:2])
        order, offsets = group_rows(make_read_only(rows["step"].to_numpy()), len(self.timeline.times))
        return (
            self.space.build_states(position).observed,
            make_read_only(order),
            make_read_only(offsets),
        )


class StepTree:
    """A k-d tree over points with a `position` (n, 2) and a `step` (n,), searched within one step."""

    def __init__(self, position: Floats, step: Ints) -> None:
        self._radius = 2 * float(np.ptp(position, axis=0).sum()) + 1e6
        self._tree = KDTree(np.column_stack([position, step * 2 * self._radius]), balanced_tree=False)

    def find_nearest(self, position: Floats, step: Ints, count: int) -> tuple[Ints, Ints]:
        """Return query indices and point indices of up to `count` neighbours of each `position` at `step`."""
        queries = np.column_stack([position, step * 2 * self._radius])
        neighbours = self._tree.query(queries, k=range(1, count + 1), distance_upper_bound=self._radius)[1]
        query, rank = np.nonzero(neighbours < self._tree.n)
        return query, neighbours[query, rank]


def stack_columns(rows: pl.DataFrame, *names: str) -> Floats:
    """Return the columns `names` of `rows` as an array (rows, names), with NaN for null."""
    return np.stack([rows[name].to_numpy() for name in names], axis=1)


def find_chain_heads(predecessor: Ints, successor: Ints, count: int) -> Ints:
    """Return the list head of each of `count` items, given the links `predecessor` -> `successor`."""
    head = np.arange(count)
    head[successor] = predecessor
    while not np.array_equal(next_head := head[head], head):
        head = next_head
    return head


def compute_truth_offsets(rows: pl.DataFrame) -> Ints:
    """Return offsets such that the k-th truth has `rows[offsets[k]:offsets[k + 1]]`."""
    return np.flatnonzero(np.diff(rows["truth"].to_numpy(), prepend=-1, append=-2))[: rows.height + 1]


def fill_missing_steps(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort `rows`, keep the first at each truth and step, and insert a null row at each missing step."""
    rows = rows.sort("truth", "step", maintain_order=True)
    rows = rows.filter(((TRUTH.diff() != 0) | (STEP.diff() != 0)).fill_null(True))
    gaps = rows.select(pl.when(TRUTH.diff(-1) == 0).then(-STEP.diff(-1)).otherwise(1)).to_series().to_numpy()
    if np.all(gaps == 1):
        return rows
    row, offset = expand_counts(gaps)
    masked = pl.when(pl.Series(offset == 0)).then(pl.exclude("truth", "step", "ambiguous_speed")).name.keep()
    return rows[row].with_columns(masked, STEP + offset).with_columns(pl.col("votes", "sources").fill_null(0))


def is_within_span(condition: pl.Expr) -> pl.Expr:
    """Return whether a row lies between its truth's first and last rows that satisfy `condition`."""
    steps = pl.when(condition).then(STEP)
    return STEP.is_between(steps.min().over("truth"), steps.max().over("truth")).fill_null(False)
