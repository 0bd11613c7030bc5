"""Positions for the id labels of a view, so that they do not overlap."""

import numpy as np

from trackassess.numerics.jit import Floats
from trackassess.presentation.style import Figure

PLOT_SIZE = np.array([440.0, 300.0])  # pixels: the smallest plot area of a view on the page
CHARACTER_WIDTH, LINE_HEIGHT = 7.5, 14.0  # pixels
_DIRECTIONS = {"top center": (0, 1), "bottom center": (0, -1), "middle right": (1, 0), "middle left": (-1, 0)}


def separate_labels(figure: Figure) -> None:
    """Move each id label of `figure` to a free side of its point. One with no free side is left to the tooltip."""
    paths = [trace for trace in figure["data"] if trace["meta"] in ("truth", "track")]
    labels = [trace for trace in figure["data"] if trace["meta"] == "label"]
    if sum(len(trace["x"]) for trace in labels) < 2:
        return
    extents = [np.ptp(_convert_to_numbers([v for t in paths for v in t[axis] if v is not None])) or 1 for axis in "xy"]
    scale = PLOT_SIZE / extents
    if "scaleanchor" in (y_axis := figure["layout"]["yaxis"]):
        scale = scale.min() * np.array([1, np.sign(y_axis["range"][1] - y_axis["range"][0])])
    boxes: list[tuple[Floats, Floats]] = []  # the centre and the size of each label so far
    for trace in labels:
        points = np.column_stack([_convert_to_numbers(trace[axis]) for axis in "xy"]) * scale
        preferred, trace["textposition"] = trace["textposition"], [trace["textposition"]] * len(points)
        for index, point in enumerate(points):
            size = np.array([CHARACTER_WIDTH * (len(trace["text"][index]) - len("<b></b>")), LINE_HEIGHT])
            for position in dict.fromkeys([preferred, *_DIRECTIONS]):
                centre = point + (size + LINE_HEIGHT) / 2 * _DIRECTIONS[position]
                if all((abs(centre - other) >= (size + other_size) / 2).any() for other, other_size in boxes):
                    boxes.append((centre, size))
                    trace["textposition"][index] = position
                    break
            else:
                trace["text"][index] = ""


def _convert_to_numbers(values: list[float] | list[str]) -> Floats:
    """Return `values`, which are numbers or ISO date-times, as an array."""
    return np.array(values, dtype="datetime64[ms]" if isinstance(values[0], str) else None).astype(np.float64)
