"""The text that describes what is under the pointer."""

import numpy as np

from trackassess.editor.axes import format_position
from trackassess.editor.layers import HIT_RADIUS, ID, TIME, Viewport
from trackassess.editor.legend import DESCRIPTIONS
from trackassess.editor.messages import DETECTIONS, TRUTH, ClickRequest, Hit, Tooltip, TooltipEntry

MAX_ENTRIES = 5


def build_tooltip(viewport: Viewport, pointer: ClickRequest) -> Tooltip:
    """Describe the rows of `viewport` near `pointer`: truths and tracks, or else the nearest detection."""
    hits = viewport.find_hits(pointer)
    entries = [_describe_hit(viewport, hit) for hit in hits[:MAX_ENTRIES]] or _describe_detection(viewport, pointer)
    x, y = pointer.position
    position = format_position({"x": x, "y": y}, viewport.layers[TRUTH]) if pointer.view == "plan" else ""
    return Tooltip(entries, max(len(hits) - MAX_ENTRIES, 0), position)


def _describe_hit(viewport: Viewport, hit: Hit) -> TooltipEntry:
    layer = viewport.layers[hit.layer]
    row = viewport.paths[hit.layer].filter(hit.id == ID, hit.time == TIME).row(-1, named=True)
    if hit.layer == TRUTH:
        states = [row.get("tag"), "not rated" if hit.id in layer.ignored_ids else None]
    else:
        keys = [row.get("state"), "misclassified" if row.get("misclassified") else None]
        states = [f"{key} ({DESCRIPTIONS[key][1]})" for key in keys if key]
    position = format_position(row, viewport.layers[TRUTH])
    return TooltipEntry(hit.layer, f"{layer.title} {hit.id}", hit.time, ", ".join(filter(None, states)), position)


def _describe_detection(viewport: Viewport, pointer: ClickRequest) -> list[TooltipEntry]:
    if DETECTIONS not in viewport.visible:
        return []
    rows = viewport.visible[DETECTIONS].rows
    distances = np.hypot(*viewport.measure_offsets(rows, pointer).T)
    if not (distances <= HIT_RADIUS).any():
        return []
    row = rows.row(int(distances.argmin()), named=True)
    return [TooltipEntry(DETECTIONS, "Detection", row["time"], "", format_position(row, viewport.layers[TRUTH]))]
