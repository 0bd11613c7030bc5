"""The rows of each layer: which are in view, how they are downsampled, and which a click hits."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.rows import DEFAULT_GAP_PERIODS
from trackassess.alignment.timeline import MAX_DRIFT_STEPS, TIME_TOLERANCE_STEPS
from trackassess.config import Config
from trackassess.config.sensor import Sigma
from trackassess.core.table import Table
from trackassess.core.text import format_count
from trackassess.editor.messages import (
    DETECTIONS,
    TRACKS_PREFIX,
    TRUTH,
    Bounds,
    ClickRequest,
    Hit,
    ObjectSummary,
    SelectionState,
    ViewState,
)
from trackassess.geometry.platform import PlatformPath
from trackassess.geometry.registry import find_space_type
from trackassess.io.local_frame import convert_to_cartesian
from trackassess.numerics.jit import Bools, Floats
from trackassess.presentation.style import assign_trace_styles
from trackassess.presentation.views import ViewSettings

MAX_POINTS = 6000  # drawn in all layers together
MAX_SORTED_ROWS = 120_000  # per layer and window; further ids are not drawn
MIN_ROWS_PER_LINE = 3  # on average, after downsampling
MAX_SUMMARIES = 20  # per layer of a selection
HIT_RADIUS = 9  # screen pixels
DEFAULT_SIGMA = 5.0  # metres; only scales the view, if no sigma is set
MIN_EXTENT_SIGMAS = 60
EXTENT_SAMPLE_ROWS = 50_000
EXTENT_OUTLIER_FRACTION = 0.001  # of the rows, ignored on each side
DRAWN_COLUMNS = "^(id|time|x|y|tag|left|width|height|state|misclassified|truth_x|truth_y)$"
TIME, ID = pl.col("time"), pl.col("id")


class VisibleRows(NamedTuple):
    rows: pl.DataFrame
    is_truncated: bool  # whether whole objects were omitted


@dataclass
class Layer:
    """The truth, one tracker's tracks, or the detections."""

    key: str
    name: str
    colour: str
    table: Table
    config: Config
    window_cache: dict[Hashable, VisibleRows] = field(default_factory=dict)  # holds the last window only

    @property
    def title(self) -> str:
        return "Truth" if self.key == TRUTH else self.name

    @property
    def unit(self) -> str:
        return find_space_type(self.table.coordinates).length_unit

    @cached_property
    def sigma(self) -> float:
        """The scale of the position noise, in `unit`."""
        if self.unit == "px" and self.table.frame.height:
            return float(np.median(self.table.frame["height"].to_numpy())) / 20
        sigma = self.config.sensor.sigma
        return (sigma.x or sigma.range if isinstance(sigma, Sigma) else sigma) or DEFAULT_SIGMA

    @cached_property
    def ignored_ids(self) -> pl.Series:
        """The ids of the truths that their tag excludes from the rating."""
        frame = self.table.frame
        return frame["id"].filter(frame["tag"].is_in(self.config.truth.ignore)).unique()

    @cached_property
    def has_misclassified_rows(self) -> bool:
        return "misclassified" in self.table.frame and self.table.frame["misclassified"].any()

    def select_rows(self, *predicates: pl.Expr) -> pl.DataFrame:
        """Return the rows that satisfy `predicates`, with `x` and `y` whatever the table's coordinates."""
        frame = self.table.frame.filter(predicates) if predicates else self.table.frame
        return convert_to_cartesian(replace(self.table, frame=frame), self.config)


Layers = dict[str, Layer]  # by key


def build_tracker_layers(tracks: dict[str, Table], config: Config) -> Layers:
    """Build a layer, in the report's colour, for each tracker of `tracks` under the settings `config`."""
    return {
        TRACKS_PREFIX + name: Layer(TRACKS_PREFIX + name, name, style.colour, tracks[name], config)
        for name, style in assign_trace_styles(tracks).items()
    }


def _group_selection(layers: Layers, state: SelectionState) -> list[tuple[Layer, list[str]]]:
    ids = {key: [each.id for each in state.selection if each.layer == key] for key in layers}
    return [(layer, ids[key]) for key, layer in layers.items() if ids[key] and key != DETECTIONS]


def summarize_selection(layers: Layers, state: SelectionState) -> list[ObjectSummary]:
    """Describe each object of `state.selection` that exists in `layers`."""
    summaries = []
    for layer, ids in _group_selection(layers, state):
        selected = layer.table.frame.filter(ID.is_in(ids[:MAX_SUMMARIES]))
        for (object_id,), rows in selected.group_by("id", maintain_order=True):
            start, end = rows.select(start=TIME.min(), end=TIME.max()).row(0)
            title, detail = f"{layer.title} {object_id}", _describe_rows(rows, layer.key == TRUTH)
            summaries.append(ObjectSummary(layer.key, object_id, title, detail, start, end))
    return summaries


def count_span_rows(layers: Layers, state: SelectionState, tolerance: float) -> int:
    """Count the rows of `state.selection` in `layers` that are within `tolerance` seconds of `state.span`."""
    if not state.span:
        return 0
    in_span = TIME.is_between(state.span[0] - tolerance, state.span[1] + tolerance)
    selected = _group_selection(layers, state)
    return sum(layer.table.frame.select((ID.is_in(ids) & in_span).sum()).item() for layer, ids in selected)


def _describe_rows(rows: pl.DataFrame, is_truth: bool) -> str:
    """Give the row count, and the counts by tag or by state, which add up to it."""
    parts = [format_count(rows.height, "row")]
    if (column := "tag" if is_truth else "state") in rows and rows[column].count():
        values = rows[column].cast(pl.String).fill_null("standard" if is_truth else "not rated")
        counts = values.value_counts().sort("count", column, descending=True).rows()
        parts[0] += ": " + ", ".join(value if count == rows.height else f"{count:,} {value}" for value, count in counts)
    if "misclassified" in rows and (misclassified_count := rows["misclassified"].sum()):
        parts.append(f"{misclassified_count:,} misclassified")
    if is_truth and "sources" in rows:
        sources = rows["sources"].drop_nulls().unique().str.split(";").explode().drop_nulls().unique().sort()
        parts += [f"from {' + '.join(sources)}"] if len(sources) else []
    return "; ".join(parts)


def compute_extent(layers: Layers, state: SelectionState) -> Bounds | None:
    """Return padded bounds of the selection in `state`, or else of the visible `layers`; None if no rows."""
    in_span = [TIME.is_between(*state.span)] if state.span else []
    frames = [layer.select_rows(ID.is_in(ids), *in_span) for layer, ids in _group_selection(layers, state)]
    outlier_fraction = 0.0 if frames else EXTENT_OUTLIER_FRACTION
    if not frames:
        visible = (layer.select_rows(*in_span) for key, layer in layers.items() if key not in state.hidden)
        frames = [rows.gather_every(rows.height // EXTENT_SAMPLE_ROWS + 1) for rows in visible]
    if not any(rows.height for rows in frames):
        return None
    points = pl.concat(map(_select_extreme_points, frames)).to_numpy()
    low, high = np.quantile(points, [outlier_fraction, 1 - outlier_fraction], axis=0)
    half_size = np.maximum(0.58 * (high - low), MIN_EXTENT_SIGMAS * layers[TRUTH].sigma / 2)
    (west, south), (east, north) = ((low + high) / 2 + np.outer([-1, 1], half_size)).tolist()
    return west, east, south, north


def _select_extreme_points(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `x` and `y` of each point in `rows`, or of two opposite corners of each box."""
    if "left" not in rows:
        return rows.select("x", "y")
    x, y, width, height = map(pl.col, ("x", "y", "width", "height"))
    return pl.concat(rows.select(x + side * width, y + side * height) for side in (-0.5, 0.5))


def is_inside(bounds: Bounds) -> pl.Expr:
    """Return a predicate for whether a row's `x` and `y` lie within `bounds`."""
    west, east, south, north = bounds
    return pl.col("x").is_between(west, east) & pl.col("y").is_between(south, north)


def _intersects_bounds(rows: pl.DataFrame, bounds: Bounds) -> pl.Expr:
    """Return a predicate for whether a point of `rows`, or any part of a box, lies within `bounds`."""
    if "left" not in rows:
        return is_inside(bounds)
    west, east, south, north = bounds
    dx, dy = pl.col("width") / 2, pl.col("height") / 2
    return pl.col("x").is_between(west - dx, east + dx) & pl.col("y").is_between(south - dy, north + dy)


def select_visible_points(layer: Layer, view: ViewState, max_points: int) -> VisibleRows:
    """Return up to `max_points` detections of `layer` in `view`, those nearest to the current time.

    A sample of every scan would show no target.
    """
    rows = layer.select_rows(TIME.is_between(view.start, view.end)).select("time", "x", "y")
    rows = rows.filter(is_inside(view.bounds))
    return VisibleRows(rows.bottom_k(max_points, by=(TIME - view.time).abs()), rows.height > max_points)


def select_visible_paths(layer: Layer, view: ViewState, step: float, max_points: int) -> VisibleRows:
    """Select the rows to draw as polylines.

    Args:
        layer: The truth or a tracker's tracks.
        view: The time window and bounds.
        step: The sensor's period, in seconds.
        max_points: The approximate limit on the number of rows.

    Returns:
        Rows sorted by id and time, with the columns `now` (the object's current row), `future`,
        `joined` (connected to the previous row), `line` (polyline index) and `step` (consecutive
        within a polyline).
    """
    cache_key = view.start, view.end, view.bounds, max_points
    window = layer.window_cache.get(cache_key) or _select_window(layer, view, step, max_points)
    layer.window_cache = {cache_key: window}
    rows = _build_polylines(window.rows, view, step, max_points)
    # One id may have many polylines, as where track numbers are reused.
    stride = math.ceil(rows["line"].n_unique() * MIN_ROWS_PER_LINE / max_points)
    if stride > 1:
        rows = rows.filter(pl.col("now").any().over("line") | (pl.col("line").rle_id() % stride == 0))
    return VisibleRows(rows, window.is_truncated or stride > 1)


def _select_window(layer: Layer, view: ViewState, step: float, max_points: int) -> VisibleRows:
    """Do the part of the selection that does not depend on `view.time`."""
    rows = layer.select_rows(TIME.is_between(view.start, view.end)).select(DRAWN_COLUMNS)
    counts = rows.select(ID.filter(_intersects_bounds(rows, view.bounds)).value_counts()).unnest("id")
    # Sorting by hash keeps the same ids from one window to the next.
    kept = counts.sort(ID.hash()).head(max_points // MIN_ROWS_PER_LINE)
    kept = kept.filter(pl.col("count").cum_sum() - pl.col("count") < MAX_SORTED_ROWS)
    rows = _connect_rows(rows.filter(ID.is_in(kept["id"].implode())), step)
    return VisibleRows(rows, kept.height < counts.height)


def _connect_rows(rows: pl.DataFrame, step: float) -> pl.DataFrame:
    """Sort by id and time, and add each id's median `period` and the flag `joined`."""
    time_delta = pl.col("time_delta")
    return (
        rows.sort("id", "time")
        .with_columns(time_delta=pl.when(ID.shift(1) == ID).then(TIME.diff()))
        .with_columns(period=pl.max_horizontal(time_delta.quantile(0.5, "lower").over(ID.rle_id()), step))
        .with_columns(joined=(time_delta <= DEFAULT_GAP_PERIODS * pl.col("period")).fill_null(False))
    )


def _build_polylines(rows: pl.DataFrame, view: ViewState, step: float, max_points: int) -> pl.DataFrame:
    """Clip and downsample the result of `_connect_rows`."""
    joined, age = pl.col("joined"), view.time - TIME
    is_past = age >= -TIME_TOLERANCE_STEPS * step
    is_latest = is_past & ~(is_past & joined).shift(-1, fill_value=False)
    # A line that crosses the edge needs its first point beyond it.
    is_drawn = _intersects_bounds(rows, view.bounds)
    is_drawn |= (is_drawn.shift(1) & joined) | (is_drawn & joined).shift(-1)
    rows = rows.with_columns(
        now=is_latest & (age < MAX_DRIFT_STEPS * pl.col("period")),
        future=~is_past,
        line=(~(joined & is_drawn.shift(1))).cum_sum(),
    ).filter(is_drawn)
    if rows.height > max_points:
        rows = rows.filter(_downsample_rows(rows, view, max_points))
    joined = (pl.col("line").diff() == 0).fill_null(False)
    return rows.with_columns(joined=joined, step=pl.int_range(pl.len()) + pl.col("line"))


def _downsample_rows(rows: pl.DataFrame, view: ViewState, max_points: int) -> Bools:
    """Mask each polyline's endpoints and current row, and rows at equal arc lengths on the screen."""
    line = rows["line"].to_numpy()
    is_first = np.append(True, line[1:] != line[:-1])
    is_required: Bools = is_first | np.roll(is_first, -1) | rows["now"].to_numpy()
    west, east, south, north = view.bounds
    scales = {"x": east - west, "y": north - south, "time": 10 * (view.end - view.start)}
    lengths = sum(np.abs(np.diff(rows[name], prepend=0)) / (scale or 1) for name, scale in scales.items())
    arc_length = np.cumsum(np.where(is_first, 0, lengths))
    bin_count = max(max_points - int(is_required.sum()), max_points // 2)
    bins = np.floor(arc_length * (bin_count / (arc_length[-1] or 1)))
    starts_bin: Bools = np.diff(bins, prepend=0) > 0
    return is_required | starts_bin


@dataclass(frozen=True)
class Viewport:
    """The rows of `layers` that `view` shows. `step` is the sensor's period, in seconds."""

    layers: Layers
    step: float
    view: ViewState

    @cached_property
    def site(self) -> ViewSettings:
        truth = self.layers[TRUTH]
        sensor, path = truth.config.sensor, None
        platforms = (layer.table.platform for layer in self.layers.values())
        if (fixes := next((each for each in platforms if each is not None and each.height), None)) is not None:
            path = PlatformPath(fixes).sample_positions(fixes["time"][0], fixes["time"][-1])
        return ViewSettings(sensor.origin[:2], sensor.coverage, truth.table.dated, truth.unit, sensor_path=path)

    @cached_property
    def visible(self) -> dict[str, VisibleRows]:
        layers = [layer for key, layer in self.layers.items() if key not in self.view.hidden]
        max_points = MAX_POINTS // max(len(layers), 2)
        return {
            layer.key: select_visible_points(layer, self.view, max_points)
            if layer.key == DETECTIONS
            else select_visible_paths(layer, self.view, self.step, max_points)
            for layer in layers
        }

    @cached_property
    def paths(self) -> dict[str, pl.DataFrame]:
        return {key: visible.rows for key, visible in self.visible.items() if key != DETECTIONS}

    @cached_property
    def selected_paths(self) -> list[pl.DataFrame]:
        """The selected objects' polylines, which are drawn even if their layer is truncated."""
        view, step = self.view, self.step
        frames = (
            layer.select_rows(ID.is_in(ids), TIME.is_between(view.start, view.end))
            for layer, ids in _group_selection(self.layers, view)
        )
        return [_build_polylines(_connect_rows(rows, step), view, step, MAX_POINTS // 6) for rows in frames]

    def find_hits(self, click: ClickRequest) -> list[Hit]:
        """Return the objects near `click`, nearest first. A truth precedes a track that overlies it."""
        candidates, tolerance = [], HIT_RADIUS / 3
        for key, rows in self.paths.items():
            offsets = self.measure_offsets(rows, click)
            to_line = _measure_segment_distances(offsets, rows["joined"].to_numpy())
            to_row = np.hypot(*offsets.T)
            if self.site.unit == "px" and click.view == "plan":  # the outline of a current box is a target too
                half_sizes = rows.select("width", "height").to_numpy() / 2 / _get_pixel_size(click)
                to_box = np.where(rows["now"], np.abs((np.abs(offsets) - half_sizes).max(axis=1)), np.inf)
                to_line, to_row = np.minimum(to_line, to_box), np.minimum(to_row, to_box)
            distances = rows.select("id", "time", "now", to_line=to_line, to_row=to_row)
            # Among coincident rows, such as a stationary target's, prefer the current one.
            is_current = pl.col("now") & (pl.col("to_row") <= tolerance)
            nearest_time = TIME.sort_by(~is_current, "to_row", (TIME - click.time).abs()).first()
            groups = distances.filter(pl.col("to_line") <= HIT_RADIUS).group_by("id")
            for object_id, distance, time in groups.agg(pl.min("to_line"), nearest_time).rows():
                candidates.append((distance - tolerance * (key == TRUTH), key, object_id, time))
        return [Hit(key, object_id, time) for _, key, object_id, time in sorted(candidates)]

    def measure_offsets(self, rows: pl.DataFrame, click: ClickRequest) -> Floats:
        """Return the offsets in screen pixels, shape (n, 2), from `click` to `rows`."""
        offsets: Floats = self._project_rows(rows, click.view) - np.array(click.position)
        return offsets / _get_pixel_size(click)

    def _project_rows(self, rows: pl.DataFrame, view_name: str) -> Floats:
        time, x, y = (rows[name].to_numpy() for name in ("time", "x", "y"))
        if view_name == "plan":
            return np.column_stack([x, y])
        return np.column_stack([time, x if self.site.unit == "px" else self.site.compute_ranges(time, x, y)])


def _get_pixel_size(click: ClickRequest) -> Floats:
    return np.array([max(abs(size), 1e-12) for size in click.pixel_size])


def _measure_segment_distances(points: Floats, joined: Bools) -> Floats:
    """Return, shape (n,), the distance from the origin to the segments adjacent to `points`, shape (n, 2)."""
    to_previous = np.where(joined[:, None], np.roll(points, 1, axis=0) - points, 0)
    fraction = -(points * to_previous).sum(axis=1) / np.maximum((to_previous**2).sum(axis=1), 1e-12)
    distances: Floats = np.hypot(*(points + fraction.clip(0, 1)[:, None] * to_previous).T)
    return np.minimum(distances, np.where(np.roll(joined, -1), np.roll(distances, -1), np.inf))
