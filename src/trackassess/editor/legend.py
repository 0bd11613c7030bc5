"""The legend: the name, the icon and the meaning of each mark that a recording's views can show."""

from trackassess.editor.layers import Viewport
from trackassess.editor.messages import DETECTIONS, TRACKS_PREFIX, TRUTH, LegendEntry
from trackassess.presentation.style import FAINT_COLOUR, MUTED_COLOUR, TEXT_COLOUR, apply_opacity

SELECTION_COLOUR, COVERAGE_COLOUR, QUEUE_COLOUR, ZONE_COLOUR = "#ffc933", "#17703f", "#b3261e", "#6a3fb5"
# SVG paths in a box of 22 by 14 pixels.
LINE, RECTANGLE, SQUARE = "M1,7H21", "M2,2H20V12H2Z", "M6,2H16V12H6Z"
CIRCLE, RING = "M7.5,7a3.5,3.5 0 1 0 7,0a3.5,3.5 0 1 0 -7,0", "M5,7a6,6 0 1 0 12,0a6,6 0 1 0 -12,0"
# The label, the summary that is printed under it, and the tooltip.
DESCRIPTIONS = {
    "truth": ("Truth", "", "The path of a real target. Numbers are ids, in the colour of their layer."),
    "now": ("Truth, now", "", "Where a truth is at the current time."),
    "ignored": ("Truth, not rated", "", "A truth that counts towards nothing, such as one tagged fading."),
    "manoeuvring": ("Manoeuvring", "", "The rows of a truth that are tagged manoeuvring."),
    "box": ("Box, now", "", "The box of a truth or a track in the current frame. Lines join the boxes' centres."),
    "track": ("Track", "", "A tracker's track, in the colour of the tracker's checkbox."),
    "associated": ("Associated", "follows a truth", "The track is close enough to a truth to count as following it."),
    "unassociated": ("Unassociated", "follows no truth", "No truth is close enough to this row of the track."),
    "divergent": ("Divergent", "has left its truth", "The track followed a truth, and is now too far from it."),
    "misclassified": (
        "Misclassified",
        "wrong range rate",
        "The track's range rate (Doppler speed) is further from its truth's than association.misclassified allows. "
        "Usually the tracker chose the wrong Doppler ambiguity.",
    ),
    "association": ("Track to its truth", "", "Joins a row of a track to the position of its truth at that time."),
    "detection": ("Detection", "", "A measurement of the sensor in an earlier or a later scan."),
    "scan": ("Detection, now", "", "A measurement of the sensor in the current scan."),
    "faint": ("Pale: future or old", "", "Rows after the current time. In a crowded view, also the distant past."),
    "selected": ("Selected", "", "The truths and tracks on which an edit acts."),
    "handle": ("Drag handle", "", "Drag it to move the selected truth's current point, or to resize its box."),
    "queued": ("To review", "", "Where items of the open review queue begin; larger for more. Shown over long times."),
    "sensor": ("Sensor or origin", "", "Range is measured from here: sensor.position, or else the plane's origin."),
    "sensor_path": ("Sensor's path", "", "The path of the moving sensor, from which range is measured."),
    "coverage": ("Coverage", "", "What the sensor sees. Outside it no truth is missed and no track is false."),
    "blanked": ("Blanked area", "", "An area in which nothing counts."),
    "zone": ("Zone", "", "A named area for the per-report metrics. It does not change the rating."),
    "cursor": ("Current time", "", "In the lower view, the time at which edits act."),
    "span": ("Marked span", "", "In the lower view, the times to which a tag, a copy or a deletion is limited."),
}


def build_legend(viewport: Viewport) -> list[LegendEntry]:
    """List the marks of the recording in `viewport`. The list does not depend on the time or the bounds."""
    layers, site = viewport.layers, viewport.site
    trackers = [layer for key, layer in layers.items() if key.startswith(TRACKS_PREFIX)]
    entries = [
        _build_entry("truth", LINE, TEXT_COLOUR),
        _build_entry("now", "M11,1L17,7L11,13L5,7Z", TEXT_COLOUR, width=1),
        _build_entry("ignored", LINE, MUTED_COLOUR, dash="4 3"),
        _build_entry("manoeuvring", LINE, apply_opacity(TEXT_COLOUR, 0.2), width=7),
    ]
    if site.unit == "px":
        entries.append(_build_entry("box", "M7,1H15V13H7Z", TEXT_COLOUR, width=1))
    if trackers:
        colour = trackers[0].colour
        entries += [
            _build_entry("track", LINE, colour),
            _build_entry("associated", CIRCLE, colour, fill=colour, width=0),
            _build_entry("unassociated", CIRCLE, colour, width=1),
            _build_entry("divergent", "M8,4L14,10M14,4L8,10", colour, width=2.5),
        ]
        if any(layer.has_misclassified_rows for layer in trackers):
            entries.append(_build_entry("misclassified", SQUARE, TEXT_COLOUR, width=1))
        entries.append(_build_entry("association", "M7,12L15,2", apply_opacity(MUTED_COLOUR, 0.6), width=1))
    if DETECTIONS in layers:
        entries.append(_build_entry("detection", "M8,7H14M11,4V10", FAINT_COLOUR, width=2))
        entries.append(_build_entry("scan", "M5,7H17M11,1V13", TEXT_COLOUR, width=1))
    entries += [
        _build_entry("faint", LINE, apply_opacity(TEXT_COLOUR, 0.25)),
        _build_entry("selected", LINE, apply_opacity(SELECTION_COLOUR, 0.6), width=9),
        _build_entry("handle", CIRCLE, TEXT_COLOUR, fill=SELECTION_COLOUR),
        _build_entry("queued", RING, QUEUE_COLOUR, width=1),
    ]
    if site.sensor_path:
        entries.append(_build_entry("sensor_path", LINE, MUTED_COLOUR, width=2, dash="8 5"))
    elif site.unit != "px":
        entries.append(_build_entry("sensor", "M11,2L17,11H5Z", MUTED_COLOUR, fill=MUTED_COLOUR, width=0))
    if site.coverage:
        entries += [
            _build_entry("coverage", RECTANGLE, MUTED_COLOUR, fill=apply_opacity(COVERAGE_COLOUR, 0.07), dash="2 2"),
            _build_entry("blanked", RECTANGLE, MUTED_COLOUR, fill=apply_opacity(FAINT_COLOUR, 0.25), dash="2 2"),
        ]
    if layers[TRUTH].config.zones:
        entries.append(_build_entry("zone", RECTANGLE, ZONE_COLOUR))
    entries.append(_build_entry("cursor", "M11,0V14", MUTED_COLOUR))
    if viewport.view.span:
        entries.append(_build_entry("span", RECTANGLE, "none", fill=apply_opacity(SELECTION_COLOUR, 0.25)))
    return entries


def _build_entry(
    key: str, path: str, colour: str, fill: str = "none", width: float = 1.5, dash: str = "none"
) -> LegendEntry:
    icon = {"d": path, "stroke": colour, "fill": fill, "stroke-width": str(width), "stroke-dasharray": dash}
    return LegendEntry(key, *DESCRIPTIONS[key], icon)
