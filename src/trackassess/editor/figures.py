"""The report's plan and range-time figures as Plotly JSON, with the editor's underlays and overlays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from trackassess.alignment.timeline import TIME_TOLERANCE_STEPS
from trackassess.config import Config
from trackassess.config.position import GeodeticPosition
from trackassess.config.sensor import Polygon
from trackassess.core.results import Json
from trackassess.core.text import format_count
from trackassess.editor.axes import draw_graticule, get_frame_clock, get_geodetic_origin, set_frame_ticks
from trackassess.editor.dragging import describe_current_row
from trackassess.editor.labels import build_label_trace
from trackassess.editor.layers import ID, TIME, Viewport, count_span_rows, is_inside, summarize_selection
from trackassess.editor.legend import COVERAGE_COLOUR, QUEUE_COLOUR, SELECTION_COLOUR, ZONE_COLOUR, build_legend
from trackassess.editor.messages import DETECTIONS, TRUTH, Bounds, FiguresResponse
from trackassess.metrics.surveillance.zones import project_ring
from trackassess.presentation.style import (
    MUTED_COLOUR,
    TEXT_COLOUR,
    Figure,
    apply_opacity,
    convert_time_axis_values,
    escape_plotly_text,
)
from trackassess.presentation.views import ViewLayers, ViewSettings, plot_plan_view, plot_range_time_view

MAX_MARKED_ROWS = 500  # above this, only current rows have a marker and an association line
MAX_SPARSE_ROWS = 1200  # above this, lines are drawn as shapes and old rows are faint
MAX_QUEUE_MARKERS = 400
TRAIL_STEPS = 30  # the age from which a row is faint in a dense view
MARGIN = {"l": 84, "r": 20, "t": 6, "b": 38}
SELECTED_LINE = {"color": apply_opacity(SELECTION_COLOUR, 0.6), "width": 9}
IGNORED_LINE = {"color": MUTED_COLOUR, "width": 1.5, "dash": "4px,3px"}
FULL_HEIGHT = {"yref": "paper", "y0": 0, "y1": 1}
CURRENT_TIME_ROLES = ("now", "state", "association")
NO_ROWS = pl.DataFrame(schema={"id": pl.String, "time": float, "x": float, "y": float, "now": bool})


def build_figures(viewport: Viewport, queue_items: pl.DataFrame) -> FiguresResponse:
    """Build both figures of `viewport`. The plan marks `queue_items`, the rows of the open review queue."""
    row_count = sum(rows.height for rows in viewport.paths.values())
    is_sparse, has_markers = row_count <= MAX_SPARSE_ROWS, row_count <= MAX_MARKED_ROWS
    paths = {key: _add_style_columns(rows, viewport, is_sparse, has_markers) for key, rows in viewport.paths.items()}
    plan, range_time = (
        _build_figure(plot, viewport, paths, has_markers) for plot in (plot_plan_view, plot_range_time_view)
    )
    _annotate_plan(plan, viewport, queue_items)
    _annotate_range_time(range_time, viewport)
    if not is_sparse:
        range_time["data"] = [trace for trace in range_time["data"] if trace["meta"] not in CURRENT_TIME_ROLES]
        _convert_lines_to_shapes(plan)
        _convert_lines_to_shapes(range_time)
    truncated = [viewport.layers[key].name for key, visible in viewport.visible.items() if visible.is_truncated]
    notice = f"Too many to draw all of: {', '.join(truncated)}. Zoom in." if truncated else ""
    span_row_count = count_span_rows(viewport.layers, viewport.view, TIME_TOLERANCE_STEPS * viewport.step)
    return FiguresResponse(
        plan=plan,
        range=range_time,
        truncation_notice=notice,
        selected=summarize_selection(viewport.layers, viewport.view),
        span_rows=format_count(span_row_count, "row"),
        current_row=describe_current_row(viewport),
        legend=build_legend(viewport),
    )


def _add_style_columns(rows: pl.DataFrame, viewport: Viewport, is_sparse: bool, has_markers: bool) -> pl.DataFrame:
    """Mark future and, in a dense view, old rows as `faint`. Null the states that get no marker."""
    now, faint, joined = pl.col("now"), pl.col("faint"), pl.col("joined")
    is_old = pl.lit(False) if is_sparse else viewport.view.time - TIME > TRAIL_STEPS * viewport.step
    rows = rows.with_columns(faint=pl.col("future") | (is_old & ~now))
    # A faint segment repeats the adjacent row, so that the line is continuous.
    boundaries = rows.filter(~faint & ((faint & joined).shift(-1) | (faint.shift(1) & joined)))
    rows = pl.concat([rows, boundaries.with_columns(faint=True, now=False)]).sort("step")
    if "state" not in rows:
        return rows
    shows_state = now | (is_sparse & (pl.col("state") != "associated"))
    return rows.with_columns(pl.when(shows_state).then("state"), pl.when(now | has_markers).then("truth_x"))


def _build_figure(
    plot: Callable[[ViewSettings, ViewLayers], Figure],
    viewport: Viewport,
    paths: dict[str, pl.DataFrame],
    has_markers: bool,
) -> Figure:
    layers, truth = viewport.layers, paths.get(TRUTH, NO_ROWS)
    is_ignored = ID.is_in(layers[TRUTH].ignored_ids.implode())
    counted, ignored = truth.filter(~is_ignored), truth.filter(is_ignored)
    tracks = {layers[key].name: rows for key, rows in paths.items() if key != TRUTH}
    colours = {layer.name: layer.colour for key, layer in layers.items() if key not in (TRUTH, DETECTIONS)}
    detections = viewport.visible[DETECTIONS].rows if DETECTIONS in viewport.visible else None
    figure = plot(viewport.site, ViewLayers(counted, tracks, colours, detections))
    traces = [trace for trace in figure["data"] if trace["meta"] != "label"]
    for trace in () if has_markers else traces:
        trace["mode"] = trace["mode"].removesuffix("+markers")

    def build_traces(rows: pl.DataFrame, role: str, **style: object) -> list[Json]:
        """Project `rows` with `plot`, as markers if `style` has a `marker`, or else as lines."""
        if rows.is_empty():
            return []
        traffic = ViewLayers(rows.drop("faint", strict=False), {}, {}, None)
        projected = plot(replace(viewport.site, coverage=None), traffic)["data"]
        mode = "markers" if "marker" in style else "lines"
        return [each | {"meta": role, "mode": mode, **style} for each in projected if each["meta"] == "truth"]

    manoeuvring = truth.filter(tag="manoeuvring") if "tag" in truth else NO_ROWS
    underlay = build_traces(manoeuvring, "manoeuvring", line={"color": apply_opacity(TEXT_COLOUR, 0.2), "width": 7})
    for rows in viewport.selected_paths:
        marker = {"color": SELECTION_COLOUR, "size": 20}
        underlay += build_traces(rows, "selected", line=SELECTED_LINE)
        underlay += build_traces(rows.filter("now"), "selected", marker=marker)
    if detections is not None:
        scan = detections.filter((viewport.view.time - TIME).abs() <= viewport.step / 2)
        marker = {"symbol": "cross-thin-open", "size": 9, "color": TEXT_COLOUR}
        underlay += build_traces(scan.with_columns(id=pl.lit("")), "scan", marker=marker)
    overlay = build_traces(ignored, "ignored", line=IGNORED_LINE)
    for rows, colour in ((counted, TEXT_COLOUR), (ignored, MUTED_COLOUR)):
        marker = {"symbol": "diamond-open", "size": 10 if has_markers else 8, "color": colour}
        overlay += build_traces(rows.filter("now"), "now", marker=marker)

    figure["data"] = [{**trace, "customdata": None, "text": None} for trace in underlay + traces + overlay]
    layout = figure["layout"]
    del layout["height"]
    layout |= {"showlegend": False, "hovermode": False, "margin": MARGIN, "shapes": layout.get("shapes", [])}
    for axis in ("xaxis", "yaxis"):  # fixed margins keep the pixel-to-data transform constant during a click
        layout[axis] |= {"automargin": False, "gridcolor": apply_opacity(TEXT_COLOUR, 0.08)}
    return figure


def _format_svg_path(corners: Polygon) -> str:
    return "M" + "L".join(f"{x},{y}" for x, y in corners) + "Z"


def _build_zone_shapes(config: Config) -> list[Json]:
    """Return the labelled outline of each polygon of each zone in `config`."""
    shapes, origin = [], config.sensor.position
    for name, zone in config.zones.items():
        polygons = list(zone.polygons)
        if isinstance(origin, GeodeticPosition):
            polygons += [project_ring(ring, origin) for rings in zone.lon_lat for ring in rings]
        label = {"text": escape_plotly_text(name), "textposition": "top left", "font": {"color": ZONE_COLOUR}}
        style = {"type": "path", "line": {"color": ZONE_COLOUR, "width": 1.5}, "label": label}
        shapes += [{**style, "path": _format_svg_path(corners)} for corners in polygons]
    return shapes


def _annotate_plan(figure: Figure, viewport: Viewport, queue_items: pl.DataFrame) -> None:
    layout, view, is_image = figure["layout"], viewport.view, viewport.site.unit == "px"
    west, east, south, north = view.bounds
    layout["xaxis"]["range"] = [west, east]
    layout["yaxis"]["range"] = [north, south] if is_image else [south, north]
    layout["dragmode"] = "pan"
    fill = {"fillcolor": apply_opacity(COVERAGE_COLOUR, 0.07), "line": {"width": 0}, "layer": "below"}
    for corners in viewport.site.coverage.polygons if viewport.site.coverage else ():
        layout["shapes"].append({"type": "path", "path": _format_svg_path(corners), **fill})
    layout["shapes"] += _build_zone_shapes(viewport.layers[TRUTH].config)

    if origin := get_geodetic_origin(viewport.layers[TRUTH]):
        draw_graticule(figure, origin, view.bounds)
    if is_image:
        figure["data"] += _build_box_traces(viewport)
    figure["data"].append(build_label_trace(viewport))
    # In a long window, a stationary or two-scan false track is too small to see without a marker.
    if view.end - view.start > 4 * TRAIL_STEPS * viewport.step:
        in_window = (pl.col("end") >= view.start) & (pl.col("start") <= view.end)
        items = queue_items.filter(in_window, is_inside(view.bounds), ~pl.col("layer").is_in(view.hidden))
        items = _bin_rows(items, view.bounds, 200, 100).head(MAX_QUEUE_MARKERS)
        sizes = (5 + 2 * items["count"].sqrt()).clip(0, 24).to_list()
        marker = {"symbol": "circle-open", "size": sizes, "color": apply_opacity(QUEUE_COLOUR, 0.7)}
        figure["data"].append(_build_plan_trace(items, "queued", mode="markers", marker=marker))

    figure["data"] = [trace for trace in figure["data"] if trace["x"]]


def _annotate_range_time(figure: Figure, viewport: Viewport) -> None:
    layout, view, dated = figure["layout"], viewport.view, viewport.site.is_dated
    start, end, now = convert_time_axis_values(np.array([view.start, view.end, view.time]), dated)
    values = [value for trace in figure["data"] for value in trace["y"] if value is not None] or [0]
    low, high = min(values), max(values)
    margin = max(0.08 * (high - low), 0.02 * (view.bounds[1] - view.bounds[0]))
    layout["xaxis"] |= {"range": [start, end], "fixedrange": True}
    layout["yaxis"] |= {"range": [low - margin, high + margin], "fixedrange": True}
    if clock := get_frame_clock(viewport.layers[TRUTH]):
        set_frame_ticks(figure, clock, view.start, view.end)
    cursor = {"type": "line", "x0": now, "x1": now, "line": {"color": MUTED_COLOUR, "width": 1.5}}
    layout["shapes"].append(cursor | FULL_HEIGHT)
    if view.span:
        first, last = convert_time_axis_values(np.array(view.span), dated)
        fill = {"fillcolor": apply_opacity(SELECTION_COLOUR, 0.15), "line": {"width": 0}, "layer": "below"}
        layout["shapes"].append({"type": "rect", "x0": first, "x1": last, **fill, **FULL_HEIGHT})


def _convert_lines_to_shapes(figure: Figure) -> None:
    """Replace line traces by path shapes: Plotly creates one SVG element per line, but one per shape."""
    traces = []
    for trace in figure["data"]:
        if "lines" not in trace["mode"] or trace["meta"] == "coverage":
            traces.append(trace)
            continue
        commands = ("M" if x is None else f"L{x},{y}" for x, y in zip(trace["x"], trace["y"], strict=True))
        # The T of an ISO date would be parsed as a path command.
        svg_path = ("M" + "".join(commands)).replace("ML", "M").replace("T", "_")
        # Plotly fails to remove old shapes from the layer "between".
        shape = {"type": "path", "path": svg_path, "line": trace["line"], "layer": "below"}
        figure["layout"]["shapes"].append(shape | {"name": trace["meta"]})
    figure["data"] = traces


def _bin_rows(rows: pl.DataFrame, bounds: Bounds, x_bins: int, y_bins: int) -> pl.DataFrame:
    """Keep the first row in each cell of a grid over `bounds`, with the cell's row `count`."""
    west, east, south, north = bounds
    cell = pl.struct((pl.col("x") * x_bins / (east - west)).floor(), (pl.col("y") * y_bins / (north - south)).floor())
    return rows.with_columns(count=pl.len().over(cell)).filter(cell.is_first_distinct())


def _build_plan_trace(rows: pl.DataFrame, role: str, **style: object) -> Json:
    return {"meta": role, "x": rows["x"].to_list(), "y": rows["y"].to_list(), **style}


def _build_box_traces(viewport: Viewport) -> list[Json]:
    """Outline the current boxes, over a highlight of the selected ones."""
    traces = [_build_box_trace(rows.filter("now"), SELECTED_LINE | {"width": 5}) for rows in viewport.selected_paths]
    for key, rows in viewport.paths.items():
        layer, boxes = viewport.layers[key], rows.filter("now")
        is_ignored = ID.is_in(layer.ignored_ids.implode()) if key == TRUTH else pl.lit(False)
        traces.append(_build_box_trace(boxes.filter(is_ignored), IGNORED_LINE | {"width": 1}))
        traces.append(_build_box_trace(boxes.filter(~is_ignored), {"color": layer.colour, "width": 1}))
    return traces


def _build_box_trace(boxes: pl.DataFrame, line: Json) -> Json:
    unit_x, unit_y = np.array([[-1, 1, 1, -1, -1, np.nan], [-1, -1, 1, 1, -1, np.nan]]) / 2
    x, y, width, height = boxes.select("x", "y", "width", "height").to_numpy().T[:, :, None]
    corners = pl.DataFrame({"x": (x + unit_x * width).ravel(), "y": (y + unit_y * height).ravel()})
    return _build_plan_trace(corners.fill_nan(None).head(-1), "box", mode="lines", line=line)
