"""Find the near pairs of two sets of rows: each step's tracks are indexed, and each truth is a range query.

Where that does not justify loading or compiling the index, array operations test every pair of each step.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trackassess import limits
from trackassess.core.errors import LimitError
from trackassess.core.parallel import get_thread_count, map_parallel
from trackassess.geometry.kernels import (
    compute_pair_separations,
    compute_search_interval,
    compute_separation,
    get_volume_flag,
)
from trackassess.geometry.spaces import MeasurementSpace
from trackassess.numerics.grouping import expand_offsets
from trackassess.numerics.jit import Bools, Floats, Ints, jitable_inline, make_read_only, optional_kernel
from trackassess.numerics.spatial_index import (
    ROUNDING_MARGIN,
    allocate_hash_grid,
    build_hash_grid,
    find_overlaps,
    is_overlapping,
)
from trackassess.numerics.vectorized import BATCH_SIZE, Values

type RowsByStep = tuple[Floats, Ints, Ints]  # observed states, and the order and offsets of `by_step`
# A space's `kind`, `has_extents` and second period, and the half-widths of a point's gate along the gridded axes.
type Geometry = tuple[int, bool, float, tuple[float, float]]

PAIRS_PER_ROW = 20  # testing this many pairs costs as much as indexing one row
NO_MARGINS = np.empty((2, 0))  # for truths that are compared at their own rows


class NearPairs(NamedTuple):
    """Pairs of rows, sorted by step and then by truth. Each array has shape (pairs,)."""

    truth: Ints  # rows of the first side
    track: Ints  # rows of the second side
    separation: Floats  # d2; the squared metres in a Euclidean space; 1 - IoU for boxes

    def select(self, mask: Bools) -> NearPairs:
        """Return the pairs for which `mask` is true."""
        return self if mask.all() else NearPairs(*(make_read_only(values[mask]) for values in self))


NO_PAIRS = NearPairs(np.empty(0, dtype=np.int32), np.empty(0, dtype=np.int32), np.empty(0))


def search_pairs(
    space: MeasurementSpace,
    limit: float,
    truth: RowsByStep,
    tracks: RowsByStep,
    name: str,
    margins: Floats = NO_MARGINS,
) -> NearPairs:
    """Return the pairs of a truth row and a track row at one step whose separation is at most `limit`.

    Args:
        space: The space in which separations are computed.
        limit: The largest separation of a pair.
        truth: The observed states of the first side, and its `by_step`.
        tracks: The same for the second side.
        name: The name of the second side, for the error message.
        margins: How far each truth may be from its row along the two gridded axes, with shape (2, rows).
            With margins, every pair that may be near is returned.

    Raises:
        LimitError: There are more pairs than `limits.get_near_pair_limit` allows.
    """
    row_count = len(truth[1]) + len(tracks[1])
    max_pairs = limits.get_candidate_pair_limit(row_count)
    possible_pairs = int(np.diff(truth[2]).astype(np.int64) @ np.diff(tracks[2]))
    limit = min(float(limit), math.nextafter(space.max_separation, 0.0))  # unrelated rows are never a pair
    search = search_steps.select_compiled(row_count + possible_pairs // PAIRS_PER_ROW)
    sigma, radius = np.array(space.sigma), 0.0 if space.has_extents else math.sqrt(limit) * ROUNDING_MARGIN
    geometry = space.kind, space.has_extents, space.periods[1], (radius * sigma[0], radius * sigma[1])
    if search is None:
        parts = _search_all_pairs(geometry, sigma, limit, margins, truth, tracks, max_pairs)
    else:
        search_range = partial(search, geometry, get_volume_flag(space.kind), sigma, limit, margins, truth, tracks)
        parts = _search_index(search_range, truth[2], row_count, max_pairs)
    if parts is None:
        raise LimitError(
            f"{name}: more than {max_pairs:,} pairs of rows are inside one another's gates, which is the "
            f"limit for {row_count:,} rows. Is sigma or the cutoff far too large?"
        )
    return NearPairs(*(make_read_only(np.concatenate(values)) for values in zip(*parts, strict=True)))


def _search_index(
    search: Callable[..., tuple[int, int, int]], truth_offsets: Ints, row_count: int, max_pairs: int
) -> list[NearPairs] | None:
    """Run `search`, a partial `search_steps`, over all steps. Return None if there are more than `max_pairs`.

    Pairs beyond two per row are counted before they are allocated.
    """
    thread_count = get_thread_count(row_count)

    def search_range(steps: tuple[int, int], capacity: int) -> tuple[NearPairs, tuple[int, int], int]:
        """Return the pairs that fit in `capacity`, the remaining steps, and the number of pairs in those."""
        found = np.empty(capacity, dtype=np.int32), np.empty(capacity, dtype=np.int32), np.empty(capacity)
        resume, stored, count = search(steps, found, max_pairs)
        pairs = NearPairs(found[0][:stored], found[1][:stored], found[2][:stored])
        return pairs, (resume, steps[1]), count - stored

    boundaries = np.searchsorted(truth_offsets, np.arange(1, thread_count) * truth_offsets[-1] / thread_count).tolist()
    ranges = pairwise([0, *boundaries, len(truth_offsets) - 1])
    first_pass = map_parallel(lambda steps: search_range(steps, 2 * row_count // thread_count + 64), ranges, row_count)
    if sum(len(part.truth) + remaining for part, _, remaining in first_pass) > max_pairs:
        return None
    second_pass = map_parallel(
        lambda result: [result[0], search_range(*result[1:])[0]] if result[2] else [result[0]], first_pass, row_count
    )
    return [part for parts in second_pass for part in parts]


@np.errstate(all="ignore")
def _search_all_pairs(
    space: Geometry, sigma: Floats, limit: float, margins: Floats, truth: RowsByStep, tracks: RowsByStep, max_pairs: int
) -> list[NearPairs] | None:
    """Return the pairs that `search_steps` finds, in the same order, or None if there are more than `max_pairs`."""
    kind, _, period, radii = space
    (truth_states, truth_order, truth_offsets), (track_states, track_order, track_offsets) = truth, tracks
    (x, half_width), (y, half_height) = (
        np.broadcast_arrays(*_compute_gate_interval(kind, truth_states, radii[axis], margins, axis, truth_order))
        for axis in range(2)
    )
    track_order, step = track_order[::-1], expand_offsets(truth_offsets)  # the index lists tracks in descending order
    (track_x, track_half_width), (track_y, track_half_height) = (
        np.broadcast_arrays(*compute_search_interval(kind, track_states, axis, track_order)) for axis in range(2)
    )
    first_track, counts = len(track_order) - track_offsets[step + 1], np.diff(track_offsets)[step]
    max_count = int(counts.max(initial=1))
    x_windows, half_width_windows = (
        sliding_window_view(np.append(values, np.zeros(max_count)), max_count) for values in (track_x, track_half_width)
    )
    parts, pair_count = [NO_PAIRS], 0
    for batch, width in _iter_padded_batches(counts):
        windows = first_track[batch], slice(width)
        is_near = is_overlapping(
            x[batch, None], half_width[batch, None], x_windows[windows], half_width_windows[windows], 0.0
        )
        i, slot = np.divmod(np.flatnonzero(is_near & (np.arange(width) < counts[batch, None])), width)
        i += batch.start
        j = first_track[i] + slot
        near = np.flatnonzero(is_overlapping(y[i], half_height[i], track_y[j], track_half_height[j], period))
        rows, track_rows = (
            make_read_only(values.astype(np.int32)) for values in (truth_order[i[near]], track_order[j[near]])
        )
        separation = compute_pair_separations(kind, sigma, truth_states, rows, track_states, track_rows)
        pairs = NearPairs(rows, track_rows, separation)
        parts.append(pairs if margins.shape[1] else pairs.select(pairs.separation <= limit))
        pair_count += len(parts[-1].truth)
        if pair_count > max_pairs:
            return None
    return parts


def _iter_padded_batches(counts: Ints) -> Iterator[tuple[slice, int]]:
    """Yield consecutive ranges of `counts`, each with its largest count, whose product is about `BATCH_SIZE`."""
    start = 0
    while start < len(counts):
        widths = np.maximum.accumulate(counts[start : start + BATCH_SIZE // max(int(counts[start]), 1) + 1])
        length = max(1, int(np.searchsorted(widths * np.arange(1, len(widths) + 1), BATCH_SIZE)))
        yield slice(start, start + length), max(int(widths[length - 1]), 1)
        start += length


@jitable_inline
def _compute_gate_interval(
    kind: int, observed: Floats, radius: float, margins: Floats, axis: int, row: Values
) -> tuple[Values, Values]:
    """Return the centre and half-width along `axis` of the gate around the truth `row`."""
    centre, half_width = compute_search_interval(kind, observed, axis, row)
    return centre, half_width + radius + (margins[axis, row] if margins.shape[1] else 0.0)


@optional_kernel
def search_steps(
    space: Geometry,
    is_volume: bool | None,
    sigma: Floats,
    limit: float,
    margins: Floats,
    truth: tuple[Floats, Ints, Ints],
    tracks: tuple[Floats, Ints, Ints],
    steps: tuple[int, int],
    output: tuple[Ints, Ints, Floats],
    max_pairs: int,
) -> tuple[int, int, int]:
    """Find the pairs of a truth row and a track row at one step whose separation is at most `limit`.

    Args:
        space: The measurement space.
        is_volume: The space's `get_volume_flag`.
        sigma: The space's `sigma`.
        limit: The largest separation.
        margins: How far each truth may be from its row, shape (2, rows), or no columns. With margins,
            every pair that may be near is kept.
        truth: The observed states, and their order and offsets by step.
        tracks: The same for the tracks.
        steps: The start and stop of the steps to search.
        output: Receives the truth row, track row and separation of as many pairs as fit.
        max_pairs: The number of pairs beyond which the search stops.

    Returns:
        The first step whose pairs do not all fit in `output` (or the stop), the number of pairs before
        that step, and the number of pairs found.
    """
    kind, has_extents, period, (radius_x, radius_y) = space
    truth_states, truth_order, truth_offsets = truth
    track_states, track_order, track_offsets = tracks
    output_truth, output_track, output_separation = output
    capacity = 1
    for step in range(steps[0], steps[1]):
        capacity = max(capacity, int(track_offsets[step + 1] - track_offsets[step]))
    grid = allocate_hash_grid(capacity, period)
    rectangles, matches = grid.rectangles, np.empty(capacity, dtype=np.int32)

    pair_count, resume_step, stored_count = 0, steps[0], 0
    for step in range(steps[0], steps[1]):
        first_truth, first_track = int(truth_offsets[step]), int(track_offsets[step])
        truth_count, track_count = (
            int(truth_offsets[step + 1]) - first_truth,
            int(track_offsets[step + 1]) - first_track,
        )
        if truth_count == 0 or track_count == 0:
            continue
        mean_half_width, mean_half_height = radius_x, radius_y
        if has_extents or margins.shape[1]:
            mean_half_width, mean_half_height = 0.0, 0.0
            for index in range(truth_count):
                row = truth_order[first_truth + index]
                mean_half_width += (
                    _compute_gate_interval(kind, truth_states, radius_x, margins, 0, row)[1] / truth_count
                )
                mean_half_height += (
                    _compute_gate_interval(kind, truth_states, radius_y, margins, 1, row)[1] / truth_count
                )
        for index in range(track_count):
            row = track_order[first_track + index]
            rectangles[index, 0], rectangles[index, 2] = compute_search_interval(kind, track_states, 0, row)
            rectangles[index, 1], rectangles[index, 3] = compute_search_interval(kind, track_states, 1, row)
        layout = build_hash_grid(grid, track_count, mean_half_width, mean_half_height)

        if pair_count <= len(output_truth):
            resume_step, stored_count = step, pair_count
        for index in range(truth_count):
            row = truth_order[first_truth + index]
            x, half_width = _compute_gate_interval(kind, truth_states, radius_x, margins, 0, row)
            y, half_height = _compute_gate_interval(kind, truth_states, radius_y, margins, 1, row)
            for match in range(find_overlaps(grid, layout, x, y, half_width, half_height, matches)):
                track = track_order[first_track + matches[match]]
                separation = compute_separation(kind, is_volume, sigma, truth_states, row, track_states, track)
                if margins.shape[1] or separation <= limit:
                    if pair_count < len(output_truth):
                        output_truth[pair_count], output_track[pair_count] = row, track
                        output_separation[pair_count] = separation
                    pair_count += 1
            if pair_count > max_pairs:
                return resume_step, stored_count, pair_count
    if pair_count <= len(output_truth):
        return steps[1], pair_count, pair_count
    return resume_step, stored_count, pair_count
