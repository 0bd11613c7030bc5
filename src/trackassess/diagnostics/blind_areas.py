"""Find the areas that truths visit, and in which a tracker never reports."""

import math
from typing import NamedTuple

import numpy as np

from trackassess.diagnostics.outline import compute_bounding_octagon, is_inside_octagon
from trackassess.diagnostics.sampling import Points
from trackassess.numerics.grouping import count_by_group, count_distinct_members
from trackassess.numerics.jit import Bools, Ints

# One missed truth is no evidence of an area: in a sparse scene, any drop-out lies where nothing is reported.
MIN_TRUTH_COUNT, MIN_ROW_COUNT = 3, 20
GRID_LEVEL_COUNT = 9  # each doubles the width of a cell
MAX_SQUARE_COUNT = 16
MIN_SQUARE_SHARE = 0.01  # of the blind rows


class Square(NamedTuple):
    """An axis-aligned square about `centre`, which is x + iy in metres."""

    centre: complex
    half_width: float

    def list_corners(self) -> list[list[float]]:
        """Return the x and y of each corner."""
        corners = (self.centre + self.half_width * sign for sign in (-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j))
        return [[corner.real, corner.imag] for corner in corners]


class BlindAreas(NamedTuple):
    """Everything outside `outline`, if there is one, and the `squares` inside it that have the most missed rows."""

    outline: list[list[float]] | None
    squares: list[Square]


def find_blind_areas(
    missed: Points, truth_index: Ints, is_omitted: Bools, reported: Points, radius: float
) -> tuple[BlindAreas, Bools]:
    """Return the main blind areas, and whether each missed row lies in any blind area.

    Args:
        missed: The positions of the missed truth rows.
        truth_index: The truth of each.
        is_omitted: Whether that truth is never covered.
        reported: The positions of all track rows. There is at least one.
        radius: The gate's radius in metres, which sets the width of the smallest grid cell.
    """
    is_outside = ~is_inside_octagon(missed, reported)
    if len(np.unique(truth_index[is_outside])) < MIN_TRUTH_COUNT:
        is_outside &= is_omitted
    inside = np.flatnonzero(~is_outside)
    position, is_blind = missed[inside], is_outside.copy()
    levels = []
    for width in float(f"{radius:.0e}") * 2.0 ** np.arange(GRID_LEVEL_COUNT):
        keys, cell = np.unique_inverse(_compute_cell_keys(position, width))
        is_blind_cell = (
            ~np.isin(keys, _compute_cell_keys(reported, width))
            & (count_distinct_members(cell, truth_index[inside], len(keys)) >= MIN_TRUTH_COUNT)
            & (count_by_group(cell, len(keys)) >= MIN_ROW_COUNT)
        )
        is_blind[inside] |= is_blind_cell[cell]
        levels.append((float(width), np.where(is_blind_cell[cell], cell + 1, 0)))
    squares = _select_squares(position, levels, max(MIN_SQUARE_SHARE * is_blind.sum(), 1))
    return BlindAreas(compute_bounding_octagon(reported) if is_outside.any() else None, squares), is_blind


def _compute_cell_keys(position: Points, width: float) -> Ints:
    return np.asarray(np.floor(position.real / width).astype(np.int64) * 2**32 + (position.imag // width).astype(int))


def _select_squares(position: Points, levels: list[tuple[float, Ints]], min_row_count: float) -> list[Square]:
    """Greedily take the cell with the most remaining rows. Each level gives a row's blind cell from 1, or 0."""
    squares: list[Square] = []
    remaining = np.flatnonzero(np.logical_or.reduce([cell > 0 for _, cell in levels]))
    while len(remaining) and len(squares) < MAX_SQUARE_COUNT:
        counts = [np.bincount(cell[remaining], minlength=2)[1:] for _, cell in levels]
        level = int(np.argmax([level_counts.max() for level_counts in counts]))  # a tie goes to the smallest cell
        if counts[level].max() < min_row_count:
            break
        width, cell = levels[level]
        is_member = cell[remaining] == counts[level].argmax() + 1
        member = complex(position[remaining[is_member][0]]) / width
        squares.append(Square(complex(math.floor(member.real) + 0.5, math.floor(member.imag) + 0.5) * width, width / 2))
        remaining = remaining[~is_member]
    return squares
