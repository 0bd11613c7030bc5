"""The drag handles of the selected truth's current row, and the edit that a drag stands for."""

import math

import polars as pl

from trackassess.core.errors import InputError
from trackassess.editor.axes import format_position
from trackassess.editor.layers import Viewport
from trackassess.editor.messages import TRUTH, CurrentRow, Drag, Handle, HandleName
from trackassess.truth import edits

MIN_HANDLE_SPACING = 10  # screen pixels; a smaller box has fewer handles
MIN_BOX_SIZE = 1  # image pixels
# Each handle's offset from the centre of a box, in half widths and half heights. y increases downwards.
HANDLE_SIDES: dict[HandleName, tuple[int, int]] = {
    "move": (0, 0),
    "nw": (-1, -1),
    "n": (0, -1),
    "ne": (1, -1),
    "e": (1, 0),
    "se": (1, 1),
    "s": (0, 1),
    "sw": (-1, 1),
    "w": (-1, 0),
}


def describe_current_row(viewport: Viewport) -> CurrentRow | None:
    """Describe the current row of the only selected object in `viewport`. Only a visible truth has handles."""
    view, truth = viewport.view, viewport.layers[TRUTH]
    if len(view.selection) != 1 or not viewport.selected_paths:
        return None
    rows = viewport.selected_paths[0].filter("now")
    if rows.is_empty():
        return None
    row = rows.row(-1, named=True)
    x, y = row["x"], row["y"]
    half_sizes = (row["width"] / 2, row["height"] / 2) if truth.unit == "px" else (0.0, 0.0)
    handles = []
    for name, sides in HANDLE_SIDES.items() if view.selection[0].layer == TRUTH and TRUTH not in view.hidden else ():
        dx, dy = (side * half_size for side, half_size in zip(sides, half_sizes, strict=True))
        # A corner is kept if it is clear of the centre, and an edge's handle if it is clear of the corners too.
        clearance = math.hypot(dx, dy) if all(sides) else min(half_sizes)
        if name == "move" or clearance >= MIN_HANDLE_SPACING * view.pixel_extent[0]:
            edges = [name == "move" or side == edge_side for side in sides for edge_side in (-1, 1)]
            handles.append(Handle(name, x + dx, y + dy, edges))
    bounds = x - half_sizes[0], x + half_sizes[0], y - half_sizes[1], y + half_sizes[1]
    return CurrentRow(view.selection[0], row["time"], format_position(row, truth), bounds, handles)


def translate_drag(drag: Drag, row: pl.DataFrame, pixel_size: float) -> edits.Move:
    """Return the edit that `drag` stands for.

    Args:
        drag: The handle and its displacement.
        row: The one dragged row, with `x` and `y` in the plane.
        pixel_size: The size of a screen pixel in the plane. The displacement is rounded to that precision.

    Raises:
        InputError: If the drag changes nothing, resizes a point, or leaves a box smaller than `MIN_BOX_SIZE`.
    """
    values = row.row(0, named=True)
    decimals = max(0, round(-math.log10(pixel_size))) if pixel_size > 0 else 9
    offset, sides = [round(each, decimals) for each in drag.offset], HANDLE_SIDES[drag.handle]
    if drag.handle == "move":
        shift, size = offset, {}
    elif "left" not in values:
        raise InputError("Only a box can be resized.")
    else:
        shift = [abs(side) * each / 2 for side, each in zip(sides, offset, strict=True)]
        changes = zip(("width", "height"), sides, offset, strict=True)
        size = {name: values[name] + side * each for name, side, each in changes if side}
    if not any(shift):
        raise InputError("The drag changed nothing.")
    if any(each < MIN_BOX_SIZE for each in size.values()):
        raise InputError(f"Not resized: a box must be at least {MIN_BOX_SIZE} px wide and high.")
    return edits.Move(id=values["id"], time=values["time"], x=values["x"] + shift[0], y=values["y"] + shift[1], **size)
