"""The id labels of the plan view, positioned so that none overlaps another label or a current marker."""

import html
import unicodedata

import numpy as np
import polars as pl

from trackassess.editor.layers import Viewport, is_inside
from trackassess.presentation.style import PlotlyJson, shorten_labels

MAX_LABELS = 60  # per layer; a layer with more current rows has labels only on the selection
# In screen pixels. A monospace font makes the width of a label known without the browser.
FONT_SIZE, CHARACTER_WIDTH, LINE_HEIGHT, MARKER_RADIUS, PADDING = 11, 6.7, 14.0, 6.0, 1.5
# In order of preference: the side of the marker (-1 left, 0 centre, 1 right), and the lines above it.
CANDIDATES = np.array(
    [(1, -0.5), (1, 0.5), (-1, 0.5), (-1, -0.5), (0, 1), (0, -1), (1, 1.5), (1, -1.5), (-1, 1.5), (-1, -1.5)]
)


def build_label_trace(viewport: Viewport) -> PlotlyJson:
    """Label the current rows in `viewport`: the selection, then the truth, then the tracks.

    A label that has no free position is omitted.
    """
    view = viewport.view
    selected = {(each.layer, each.id) for each in view.selection}
    objects = []
    for key, rows in viewport.paths.items():
        current = rows.filter(pl.col("now"), is_inside(view.bounds)).select(pl.lit(key), "id", "x", "y").rows()
        objects += [row for row in current if len(current) <= MAX_LABELS or row[:2] in selected][:MAX_LABELS]
    objects.sort(key=lambda row: row[:2] not in selected)

    corner, pixel_size, plot_size = np.array(view.bounds[::2]), np.array(view.pixel_extent), np.array(view.plot_size)
    anchors = (np.array([row[2:] for row in objects]).reshape(-1, 2) - corner) / pixel_size
    centres, half_sizes = anchors, np.full_like(anchors, MARKER_RADIUS)  # of the occupied rectangles
    labels = shorten_labels(row[1] for row in objects)
    positions, texts, colours = [], [], []
    for (key, object_id, _, _), anchor in zip(objects, anchors, strict=True):
        text = labels[object_id]
        half_size = np.array([_measure_text_width(text) / 2 + PADDING, LINE_HEIGHT / 2])
        candidates = anchor + CANDIDATES * [half_size[0] + MARKER_RADIUS + PADDING, LINE_HEIGHT + 0.1]
        overlaps = (np.abs(candidates[:, None] - centres) < half_sizes + half_size).all(axis=2).any(axis=1)
        is_free = ~overlaps & ((candidates >= half_size) & (candidates <= plot_size - half_size)).all(axis=1)
        if is_free.any():
            centre = candidates[is_free.argmax()]
            centres, half_sizes = np.vstack([centres, centre]), np.vstack([half_sizes, half_size])
            positions.append((corner + centre * pixel_size).tolist())
            texts.append(text)
            colours.append(viewport.layers[key].colour)
    font = {"family": "monospace", "size": FONT_SIZE, "color": colours, "shadow": "0 0 2px white, 0 0 2px white"}
    x, y = ([position[axis] for position in positions] for axis in (0, 1))
    return {"meta": "label", "mode": "text", "x": x, "y": y, "text": texts, "textfont": font}


def _measure_text_width(escaped_text: str) -> float:
    """Return the width in screen pixels. A wide East Asian character takes two cells."""
    widths = map(unicodedata.east_asian_width, html.unescape(escaped_text))
    return CHARACTER_WIDTH * sum(2 if width in ("W", "F") else 1 for width in widths)
