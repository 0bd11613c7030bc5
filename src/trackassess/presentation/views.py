"""The plan view and the range-time view (DSTO paper, figure 6), from plain frames.

Truth and tracks have `id`, `time`, `x` and `y`, sorted by id and time. Any frame may have `step`, which
breaks a line where steps are missing, and `faint`, which marks background rows. Tracks may have `state`,
`misclassified`, and `truth_x` and `truth_y` for the association lines.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.config.sensor import Coverage
from trackassess.geometry.plane import convert_polar_to_cartesian
from trackassess.numerics.jit import Bools, Floats, Ints
from trackassess.presentation.style import (
    FAINT_COLOUR,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Figure,
    PlotlyJson,
    apply_opacity,
    build_axis,
    build_figure,
    build_time_axis,
    convert_time_axis_values,
    escape_plotly_text,
    shorten_labels,
)

type Columns = dict[str, NDArray[Any]]
type Projection = Callable[[Floats, Floats, Floats], tuple[list[Any], list[Any]]]  # from time, x and y

VIEW_HEIGHT = 460  # pixels
MAX_LABELS = 12
LABEL_SHADOW = ", ".join(["0 0 2px white"] * 4)  # keeps a label legible over markers
STATE_SYMBOLS = {"associated": "circle", "unassociated": "circle-open", "divergent": "x"}
AXIS_UNITS = {"m": 1.0, "km": 1000.0, "px": 1.0}


@dataclass(frozen=True)
class ViewSettings:
    """The sensor and the axes of a view. With the unit "px", rows are centres of boxes in an image."""

    origin: tuple[float, float] = (0.0, 0.0)
    coverage: Coverage | None = None
    is_dated: bool = False
    unit: str = "m"  # of the axes; rows are in metres or pixels
    precision: float = 0.01  # metres or pixels to which coordinates are rounded, to keep the page small
    sensor_path: list[list[float]] | None = None  # of a moving sensor, in place of `origin`: times, x and y

    def compute_ranges(self, time: Floats, x: Floats, y: Floats) -> Floats:
        """Return the ground range in metres of the points (`x`, `y`) from where the sensor is at `time`."""
        if self.sensor_path is None:
            return np.asarray(np.hypot(x - self.origin[0], y - self.origin[1]))
        times, east, north = self.sensor_path
        return np.asarray(np.hypot(x - np.interp(time, times, east), y - np.interp(time, times, north)))

    def convert_lengths(self, values: Floats) -> list[float]:
        """Convert `values`, in metres or pixels, to rounded values in the unit of the axes."""
        scale = AXIS_UNITS[self.unit]
        return list((values / scale).round(math.ceil(math.log10(scale / self.precision))).tolist())


class ViewLayers(NamedTuple):
    """The rows that a view shows. `tracks` and `colours` are keyed by tracker."""

    truth: pl.DataFrame
    tracks: Mapping[str, pl.DataFrame]
    colours: Mapping[str, str]
    detections: pl.DataFrame | None


def plot_plan_view(settings: ViewSettings, layers: ViewLayers) -> Figure:
    """Plot `layers` from above, at one scale on both axes. The coverage in `settings` does not widen it."""
    data = _build_traces(settings, lambda _, x, y: (settings.convert_lengths(x), settings.convert_lengths(y)), layers)
    is_image = settings.unit == "px"
    x, y = (build_axis(f"{name} ({settings.unit})") for name in (("x", "y") if is_image else ("East", "North")))
    for name, axis in (("x", x), ("y", y)):
        if values := [value for trace in data for value in trace[name] if value is not None]:
            low, high = min(values), max(values)
            margin = 0.06 * (high - low) or 1
            axis["range"] = [low - margin, high + margin][:: -1 if is_image and name == "y" else 1]
    extent = max(abs(end) for axis in (x, y) for end in axis.get("range", [1])) * AXIS_UNITS[settings.unit]
    background = _build_coverage_traces(settings, extent)
    for trace in (trace for trace in background if trace["meta"] == "sensor" and data):
        # A sensor outside the initial view gets no legend entry.
        trace["showlegend"] = any(
            x["range"][0] <= east <= x["range"][1] and y["range"][0] <= north <= y["range"][1]
            for east, north in zip(trace["x"], trace["y"], strict=True)
        )
    return build_figure(background + data, x, y | {"scaleanchor": "x"}, VIEW_HEIGHT)


def get_range_time_title(is_image: bool) -> str:
    """Return the title of the range-time view, which shows x if `is_image`."""
    return "x against time" if is_image else "Range against time"


def plot_range_time_view(settings: ViewSettings, layers: ViewLayers) -> Figure:
    """Plot `layers` as ground range from the sensor in `settings` against time. An image shows x instead."""
    is_image = settings.unit == "px"

    def project_rows(time: Floats, x: Floats, y: Floats) -> tuple[list[Any], list[Any]]:
        distance = x if is_image else settings.compute_ranges(time, x, y)
        return convert_time_axis_values(time, settings.is_dated), settings.convert_lengths(distance)

    data = _build_traces(settings, project_rows, layers)
    limits = settings.coverage.range if settings.coverage and settings.coverage.range and not is_image else ()
    ranges = [value for trace in data for value in trace["y"] if value is not None]
    visible = [v for v in settings.convert_lengths(np.array(limits)) if ranges and min(ranges) <= v <= max(ranges)]
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"color": MUTED_COLOUR, "dash": "dot"}}
    shapes = [
        {**line, "y0": limit, "y1": limit, "name": "coverage", "showlegend": not index}
        for index, limit in enumerate(visible)
    ]
    range_axis = build_axis(f"{'x' if is_image else 'Range'} ({settings.unit})")
    return build_figure(data, build_time_axis(settings.is_dated), range_axis, VIEW_HEIGHT, shapes=shapes)


def _build_traces(settings: ViewSettings, project: Projection, layers: ViewLayers) -> list[PlotlyJson]:
    """Each trace's `meta` is its role. Each point of a path has its id and time as `customdata`."""

    def draw_paths(rows: Columns, role: str, name: str, colour: str, width: float) -> PlotlyJson:
        x, y = project(rows["time"], rows["x"], rows["y"])
        ids, times = rows["id"].tolist(), convert_time_axis_values(rows["time"], settings.is_dated)
        labels = shorten_labels(ids)
        text = [f"{labels[object_id]} at {time}" for object_id, time in zip(ids, times, strict=True)]
        breaks = rows["id"][1:] != rows["id"][:-1]
        if "step" in rows:
            breaks |= np.diff(rows["step"]) > 1
        points = {"x": x, "y": y, "text": text, "customdata": list(zip(ids, rows["time"].tolist(), strict=True))}
        return {
            **_make_trace(role, name, "lines+markers", **{k: _insert_gaps(v, breaks) for k, v in points.items()}),
            "line": {"color": colour, "width": width},
            "marker": {"color": colour, "size": width + 1.5},
            "hovertemplate": f"{role} %{{text}}{'' if settings.is_dated else ' s'}<br>%{{x}}, %{{y}}<extra></extra>",
        }

    def draw_markers(rows: Columns, role: str, name: str, **marker: Any) -> PlotlyJson:
        x, y = project(rows["time"], rows["x"], rows["y"])
        return _make_trace(role, name, "markers", x=x, y=y, marker=marker, hoverinfo="skip")

    def draw_associations(rows: Columns) -> PlotlyJson:
        ends = [np.column_stack([rows[axis], rows[f"truth_{axis}"]]).ravel() for axis in "xy"]
        x, y = project(rows["time"].repeat(2), *ends)
        breaks = np.arange(max(len(x) - 1, 0)) % 2 == 1
        points = {"x": _insert_gaps(x, breaks), "y": _insert_gaps(y, breaks), "hoverinfo": "skip"}
        line = {"color": apply_opacity(MUTED_COLOUR, 0.6), "width": 1}
        return _make_trace("association", "association", "lines", line=line, **points)

    def draw_labels(rows: Columns, colour: str, at_end: bool) -> PlotlyJson:
        is_last = np.append(rows["id"][1:] != rows["id"][:-1], True)[: len(rows["id"])]
        labelled = np.flatnonzero(is_last if at_end else np.roll(is_last, 1))
        rows = _select_rows(rows, labelled[: 0 if len(labelled) > MAX_LABELS else None])
        labels = shorten_labels(rows["id"])
        # The transparent marker offsets the text from the path.
        return draw_markers(rows, "label", "ids", size=12, color=apply_opacity(TEXT_COLOUR, 0)) | {
            "mode": "markers+text",
            "text": [f"<b>{labels[object_id]}</b>" for object_id in rows["id"]],
            "textposition": "top center" if at_end else "bottom center",
            "textfont": {"color": colour, "shadow": LABEL_SHADOW},
            "cliponaxis": False,
            "showlegend": False,
        }

    data = []
    if layers.detections is not None:
        rows = _convert_to_columns(layers.detections)
        data.append(draw_markers(rows, "detection", "detections", color=FAINT_COLOUR, size=4, symbol="cross"))
    foreground, background = _split_foreground(layers.truth)
    data.append(draw_paths(background, "truth", "other truths", "#c5ccd4", 1.5))
    data.append(draw_paths(foreground, "truth", "truth", TEXT_COLOUR, 1.5))
    labels = [draw_labels(foreground, TEXT_COLOUR, at_end=False)]
    tracker_labels = shorten_labels(layers.tracks)
    for tracker, frame in layers.tracks.items():
        colour = layers.colours[tracker]
        foreground, background = _split_foreground(frame)
        data.append(draw_paths(background, "track", "other tracks", apply_opacity(colour, 0.35), 1))
        if "truth_x" in foreground:
            data.append(draw_associations(_select_rows(foreground, ~np.isnan(foreground["truth_x"]))))
        paths = draw_paths(foreground, "track", tracker_labels[tracker], colour, 1.2)
        data.append(paths | {"legendgroup": escape_plotly_text(tracker)})
        for state, symbol in STATE_SYMBOLS.items() if "state" in foreground else ():
            rows, size = _select_rows(foreground, foreground["state"] == state), 6 if symbol == "circle" else 8
            data.append(draw_markers(rows, "state", state, color=colour, symbol=symbol, size=size))
        if "misclassified" in foreground:
            rows = _select_rows(foreground, foreground["misclassified"])
            data.append(draw_markers(rows, "state", "misclassified", color=TEXT_COLOUR, symbol="square-open", size=11))
        labels.append(draw_labels(foreground, colour, at_end=True))
    return [trace for trace in data + labels if trace["x"]]


def _make_trace(role: str, name: str, mode: str, **options: Any) -> PlotlyJson:
    return {"type": "scatter", "meta": role, "name": name, "mode": mode, **options}


def _convert_to_columns(frame: pl.DataFrame) -> Columns:
    return {column.name: column.to_numpy() for column in frame}


def _select_rows(rows: Columns, selection: Bools | Ints) -> Columns:
    return {name: values[selection] for name, values in rows.items()}


def _split_foreground(frame: pl.DataFrame) -> tuple[Columns, Columns]:
    rows = _convert_to_columns(frame)
    is_faint = rows.get("faint", np.zeros(frame.height, dtype=np.bool_))
    return _select_rows(rows, ~is_faint), _select_rows(rows, is_faint)


def _insert_gaps(values: list[Any], breaks_after: Bools) -> list[Any]:
    """Insert None, at which Plotly breaks a line, after each marked value."""
    result, start = [], 0
    for stop in (np.flatnonzero(breaks_after) + 1).tolist():
        result += [*values[start:stop], None]
        start = stop
    return result + values[start:]


def _build_coverage_traces(settings: ViewSettings, extent: float) -> list[PlotlyJson]:
    """Draw the sensor, its coverage and the blanked areas. A sector with no range limit passes `extent`."""
    east, north = settings.origin
    outlines, coverage = [], settings.coverage or Coverage()
    if (coverage.range or coverage.azimuth) and not settings.sensor_path:
        near, far = coverage.range or (0, 3 * (extent + abs(east) + abs(north)))
        first, last = coverage.azimuth or (0, 360)
        width = (last - first) % 360 or 360
        angles: Floats = first + np.linspace(0, width, 121)
        directions = np.column_stack(convert_polar_to_cartesian(1.0, angles))
        outer, inner = (directions * radius + settings.origin for radius in (far, near))
        outlines += [outer, inner] if width == 360 else [np.vstack([outer, inner[::-1]])]
    data = []
    for name, polygons in (("coverage", outlines + coverage.polygons), ("blanked", coverage.blanked)):
        if polygons:
            rings = [np.vstack([polygon, polygon[:1]]) for polygon in polygons]
            x, y = ([v for ring in rings for v in (*settings.convert_lengths(ring[:, i]), None)] for i in (0, 1))
            fill = {"fill": "toself", "fillcolor": apply_opacity(FAINT_COLOUR, 0.25)} if name == "blanked" else {}
            line = {"color": MUTED_COLOUR, "width": 1.2, "dash": "dot"}
            data.append(_make_trace("coverage", name, "lines", x=x, y=y, line=line, hoverinfo="skip", **fill))
    if settings.sensor_path:
        path_x, path_y = (settings.convert_lengths(np.array(values)) for values in settings.sensor_path[1:])
        line = {"color": MUTED_COLOUR, "dash": "dash"}
        data.append(_make_trace("sensor", "sensor", "lines", x=path_x, y=path_y, line=line))
    elif settings.unit != "px":
        origin = settings.convert_lengths(np.array(settings.origin))
        marker = {"color": MUTED_COLOUR, "symbol": "triangle-up", "size": 10}
        data.append(_make_trace("sensor", "sensor", "markers", x=origin[:1], y=origin[1:], marker=marker))
    return data
