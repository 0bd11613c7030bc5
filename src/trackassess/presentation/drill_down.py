"""From a metric to its worst samples, and from a job's stored rows to views of one case or the whole scene."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from trackassess.core.definitions import RATING_METRICS
from trackassess.core.text import format_timestamp
from trackassess.metrics.rating.accuracy import PEAK_TABLE
from trackassess.numerics.jit import Floats, Ints
from trackassess.presentation.ellipses import build_ellipse_traces
from trackassess.presentation.id_labels import separate_labels
from trackassess.presentation.parts import Chart
from trackassess.presentation.style import (
    MUTED_COLOUR,
    TEXT_COLOUR,
    Figure,
    PlotlyJson,
    TraceStyle,
    apply_opacity,
    convert_time_axis_values,
)
from trackassess.presentation.view_model import ResultView
from trackassess.presentation.views import (
    ViewLayers,
    ViewSettings,
    get_range_time_title,
    plot_plan_view,
    plot_range_time_view,
)

type ObjectRole = Literal["truth", "track"]
type TimeRange = tuple[float, float]

ROW_TABLES = ("associations", "truth_rows")
KILOMETRE_THRESHOLD = 20_000.0  # metres from the origin, beyond which axes are in kilometres
MAX_NEIGHBOURS, MAX_DETECTIONS = 6, 200  # around one case
PLAN_ASPECT = np.array([1.5, 1.0])
MAX_SCENE_ROWS = 8000  # of the truth, and of the tracks
MIN_ROWS_PER_ID = 4
_LEGEND_NAMES = {
    "association": "link to its truth",
    "associated": "on a truth",
    "unassociated": "on no truth",
    "divergent": "diverged",
    "misclassified": "wrong Doppler",
}
_UNMATCHED_NAMES = {"other truths": "untracked truths", "other tracks": "tracks on no truth"}


class Case(NamedTuple):
    """One truth or track, over the time range of one of its samples."""

    metric: str
    tracker: str
    dataset: str
    id: str
    value: float
    truth: str | None
    start: float
    end: float

    @property
    def role(self) -> ObjectRole:
        """Whether `id` is a truth's or a track's."""
        is_truth = self.metric == "omitted_tracks" or RATING_METRICS[self.metric].subject == "truth"
        return "truth" if is_truth else "track"


class RequirementCase(Case):
    """One of the worst objects of a per-report requirement. `truth` is None if `id` is a track's."""

    @property
    def role(self) -> ObjectRole:
        """Whether `id` is a truth's or a track's."""
        return "track" if self.truth is None else "truth"


class Window(NamedTuple):
    """The part of a case that one close-up shows."""

    time_range: TimeRange
    marks: dict[float, str]  # the label of the ring at each marked time
    is_cropped: bool  # whether the case extends beyond `time_range`


class IndexedRows:
    """Stored truth or track rows, indexed by object.

    Args:
        frame: Rows grouped by `id` and sorted by time, with the id of the associated object in `partner`.
    """

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame.rechunk()
        runs = self.frame["id"].rle().struct.unnest()
        self._indices = {name: index for index, name in enumerate(runs["value"].to_list())}
        self.lengths = runs["len"].to_numpy().astype(np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.time, self.x, self.y = (self.frame[name].to_numpy() for name in ("time", "x", "y"))

    def find_objects(self, ids: Iterable[str]) -> Ints:
        """Return the indices of the objects that have these `ids`."""
        return np.array(sorted(self._indices[name] for name in set(ids) if name in self._indices), dtype=np.int64)

    def select_object(self, object_id: str) -> pl.DataFrame:
        """Return the rows of the object `object_id`, or no rows if there is no such object."""
        indices = self.find_objects([object_id])
        return self.frame.slice(int(self.starts[indices].sum()), int(self.lengths[indices].sum()))

    def find_rows(self, objects: Ints, time_range: TimeRange) -> Ints:
        """Return the indices of the rows of `objects` within `time_range`."""
        rows = [np.empty(0, np.int64)]
        for start, length in zip(self.starts[objects], self.lengths[objects], strict=True):
            time = self.time[start : start + length]
            rows.append(start + np.arange(time.searchsorted(time_range[0]), time.searchsorted(time_range[1], "right")))
        return np.concatenate(rows)


@dataclass
class JobRows:
    """The stored rows of one tracker on one data set."""

    tracker: str
    dataset: str
    style: TraceStyle
    view_settings: ViewSettings
    step_seconds: float
    noise_scale: float  # metres or pixels; sets the minimum extent of a view
    rows: dict[ObjectRole, IndexedRows]
    detections: pl.DataFrame | None
    events: pl.DataFrame | None
    error_peaks: pl.DataFrame | None

    def with_unit_for(self, *frames: pl.DataFrame) -> Self:
        """Return the job with axes in kilometres if the rows of `frames` are far from the origin."""
        extent = max(np.abs(frame[axis].to_numpy()).max(initial=0) for frame in frames for axis in "xy")
        if self.view_settings.unit == "m" and extent > KILOMETRE_THRESHOLD:
            return replace(self, view_settings=replace(self.view_settings, unit="km"))
        return self

    def plot_views(
        self, truth: pl.DataFrame, tracks: pl.DataFrame, detections: pl.DataFrame | None
    ) -> tuple[Figure, Figure]:
        """Return the plan and range-time views of `truth`, `tracks` and `detections`."""
        layers = ViewLayers(truth, {self.tracker: tracks}, {self.tracker: self.style.colour}, detections)
        figures = plot_plan_view(self.view_settings, layers), plot_range_time_view(self.view_settings, layers)
        for trace in (trace for figure in figures for trace in figure["data"]):
            trace.pop("customdata", None)  # only the editor selects points
            if trace["meta"] in ("state", "association"):
                trace["name"] = _LEGEND_NAMES.get(trace["name"], trace["name"])
            elif trace["meta"] == "track" and "legendgroup" in trace:
                trace["name"] = self.style.label
        return figures


def describe_job(dataset: str, tracker: str) -> str:
    """Name `dataset` and `tracker`, for the note under an exported figure."""
    return f"Tracker {tracker} on data set {dataset}"


def select_worst_cases(view: ResultView, count: int) -> pl.DataFrame:
    """Return each tracker's `count` worst samples of each metric in `view`, with the columns of a `Case`.

    The two single-value metrics list their longest omitted truths and false tracks.
    """
    samples = view.merged.get_table("samples").lazy()
    omitted = view.merged.get_table("truths").lazy().filter(pl.col("covered") == 0)
    candidates = [
        samples.filter(pl.col("value") > (pl.col("metric") == "number_associated").cast(pl.Float64)),
        samples.filter(metric="false_track_length").with_columns(metric=pl.lit("false_track_rate")),
        omitted.with_columns(metric=pl.lit("omitted_tracks"), value=pl.col("rows").cast(pl.Float64), truth="id"),
    ]
    return (
        pl.concat([frame.select(Case._fields) for frame in candidates])
        .filter(pl.col("metric").is_in(list(view.metrics)))
        .filter(pl.col("value").rank("ordinal", descending=True).over("tracker", "metric") <= count)
        .sort("tracker", "metric", "value", descending=[False, False, True], maintain_order=True)
        .collect()
    )


def iter_job_rows(view: ResultView, tracker: str, datasets: list[str]) -> Iterator[JobRows]:
    """Yield the rows that `view` stores for `tracker` on each of `datasets`."""
    tracks, truth, detections, events, peaks = (
        view.read_by_dataset(table, tracker, datasets) for table in (*ROW_TABLES, "detections", "events", PEAK_TABLE)
    )
    sensor, style = view.result.config.sensor, view.styles[tracker]
    for name in datasets:
        metadata = view.jobs[name, tracker]
        rows: dict[ObjectRole, IndexedRows] = {
            "truth": IndexedRows(truth[name].rename({"truth": "id", "track": "partner"})),
            "track": IndexedRows(tracks[name].rename({"track": "id", "truth": "partner"})),
        }
        noise = (
            (truth[name].select(pl.mean("height")).item() or 8) / 8 if view.space.has_extents else metadata["sigma"][0]
        )
        settings = ViewSettings(
            sensor.origin[:2],
            sensor.coverage,
            metadata["dated"],
            view.get_unit("m"),
            noise / 30,
            metadata.get("sensor_path"),
        )
        plots = detections[name].rechunk() if detections else None
        step_seconds = metadata["step_seconds"]
        yield JobRows(
            tracker, name, style, settings, step_seconds, noise, rows, plots, events.get(name), peaks.get(name)
        )


def plot_closeup(job: JobRows, case: Case, window: Window) -> tuple[Chart, Chart]:
    """Return the plan and range-time views of `case` and its surroundings in `window`, from the rows of `job`."""
    (index,) = job.rows[case.role].find_objects([case.id])
    start, end = (format_timestamp(time, job.view_settings.is_dated) for time in window.time_range)
    notes = [f"the steps from {start} to {end}"] * window.is_cropped
    rows, detections = _select_surroundings(job, case, index, window.time_range, notes)
    job = job.with_unit_for(*rows.values())
    truth_positions = rows["truth"].select("step", partner="id", truth_x="x", truth_y="y")
    tracks = rows["track"].join(truth_positions, on=["partner", "step"], how="left", maintain_order="left")
    plan, range_time = job.plot_views(rows["truth"], tracks, detections)
    _mark_moments(job, plan, range_time, rows[case.role], case.id, window.marks)
    if {"height", "cov_xx"} & set(tracks.columns):
        first_mark = min(window.marks)
        _draw_extents(job, plan, {role: frame.filter(time=first_mark, faint=False) for role, frame in rows.items()})
    separate_labels(plan)
    separate_labels(range_time)
    note = f"Thinned to {'; '.join(notes)}." if notes else ""
    subject = f"{describe_job(job.dataset, job.tracker)}, {case.role} {case.id}"
    return _build_charts(job, plan, range_time, note, subject)


def _build_charts(
    job: JobRows, plan: Figure, range_time: Figure, note: str, subject: str, suffix: str = ""
) -> tuple[Chart, Chart]:
    build_chart = partial(Chart, column_span=3, downsampling_note=note, subject=subject)
    title = get_range_time_title(job.view_settings.unit == "px")
    return build_chart(f"plan{suffix}", "Plan view", plan), build_chart(f"range_time{suffix}", title, range_time)


def _select_surroundings(
    job: JobRows, case: Case, index: int, time_range: TimeRange, notes: list[str]
) -> tuple[dict[ObjectRole, pl.DataFrame], pl.DataFrame | None]:
    """Select the rows of the case and its partners, its neighbours as `faint`, and the nearest detections."""
    other_role: ObjectRole = "track" if case.role == "truth" else "truth"
    case_rows = job.rows[case.role].find_rows(np.array([index]), time_range)
    partners = {*job.rows[case.role].frame["partner"].gather(case_rows), case.truth if other_role == "truth" else None}
    objects = {case.role: np.array([index]), other_role: job.rows[other_role].find_objects(filter(None, partners))}
    foreground = {case.role: case_rows, other_role: job.rows[other_role].find_rows(objects[other_role], time_range)}
    positions = np.hstack([(job.rows[role].x[rows], job.rows[role].y[rows]) for role, rows in foreground.items()]).T
    centre, extent = (positions.min(0) + positions.max(0)) / 2, np.ptp(positions, axis=0)
    half_size = PLAN_ASPECT * max(0.6 * (extent / PLAN_ASPECT).max(), 8 * job.noise_scale)
    low, high = centre - half_size, centre + half_size

    def find_visible_rows(time: Floats, x: Floats, y: Floats) -> Ints:
        rows = np.flatnonzero((time >= time_range[0]) & (time <= time_range[1]) & (x >= low[0]) & (x <= high[0]))
        return rows.compress((y[rows] >= low[1]) & (y[rows] <= high[1]))

    def compute_squared_distances(x: Floats, y: Floats) -> Floats:
        samples = positions[:: 1 + len(positions) // 8]
        return np.asarray(reduce(np.minimum, ((x - east) ** 2 + (y - north) ** 2 for east, north in samples)))

    selected = {}
    for role, rows in foreground.items():
        indexed = job.rows[role]
        nearby = find_visible_rows(indexed.time, indexed.x, indexed.y)
        object_index = indexed.starts.searchsorted(nearby, "right") - 1
        is_neighbour = ~np.isin(object_index, objects[role])
        nearby, object_index = nearby[is_neighbour], object_index[is_neighbour]
        # A redundant track on the case's truth is always kept, and in the foreground.
        is_tied = (indexed.frame["partner"].gather(nearby) == case.id).fill_null(False).to_numpy() & (
            role == other_role
        )
        distance = np.where(is_tied, -1.0, compute_squared_distances(indexed.x[nearby], indexed.y[nearby]))
        neighbours, starts = np.unique(object_index, return_index=True)
        nearest = neighbours[np.argsort(np.minimum.reduceat(distance, starts), kind="stable")[:MAX_NEIGHBOURS]]
        if len(neighbours) > MAX_NEIGHBOURS:
            notes.append(f"the nearest {MAX_NEIGHBOURS} of {len(neighbours):,} other {role}s")
        keep = np.isin(object_index, nearest)
        is_faint = np.append(np.zeros(len(rows), np.bool_), ~np.isin(object_index[keep], object_index[is_tied]))
        selected[role] = indexed.frame[np.append(rows, nearby[keep])].hstack([pl.Series("faint", is_faint)])
    if job.detections is None:
        return selected, None
    time, x, y = (job.detections[name].to_numpy() for name in ("time", "x", "y"))
    rows = find_visible_rows(time, x, y)
    if len(rows) > MAX_DETECTIONS:
        notes.append(f"the nearest {MAX_DETECTIONS} of {len(rows):,} detections")
        rows = rows[np.argsort(compute_squared_distances(x[rows], y[rows]), kind="stable")[:MAX_DETECTIONS]]
    return selected, job.detections[rows]


def _mark_moments(
    job: JobRows, plan: Figure, range_time: Figure, rows: pl.DataFrame, object_id: str, marks: dict[float, str]
) -> None:
    """Draw a labelled ring in `plan` and a dashed line in `range_time` at each of `marks`, on `object_id` in `rows`."""
    settings, rows = job.view_settings, rows.filter(pl.col("time").is_in(list(map(float, marks))), id=object_id)
    plan["data"].append(
        {
            "type": "scatter",
            "meta": "event",
            "name": "marked moment",
            "mode": "markers+text" if any(marks.values()) else "markers",
            **{axis: settings.convert_lengths(rows[axis].to_numpy()) for axis in "xy"},
            "marker": {"symbol": "circle-open", "size": 22, "color": TEXT_COLOUR},
            "text": [marks[time] for time in rows["time"]],
            "textposition": "top right",
            "hoverinfo": "skip",
        }
    )
    times = convert_time_axis_values(np.array(list(marks)), settings.is_dated)
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "name": "marked moment"}
    range_time["layout"]["shapes"] += [
        {
            **line,
            **{"x0": time, "x1": time, "showlegend": index == 0},
            "line": {"color": MUTED_COLOUR, "width": 1, "dash": "dash"},
            "label": {"text": label, "textposition": "end", "textangle": 0, "xanchor": "left", "yanchor": "top"},
        }
        for index, (time, label) in enumerate(zip(times, marks.values(), strict=True))
    ]


def _draw_extents(job: JobRows, plan: Figure, rows: dict[ObjectRole, pl.DataFrame]) -> None:
    """Draw the covariance ellipses and the boxes of `rows` in `plan`, and widen its axes to include them."""
    settings, layout = job.view_settings, plan["layout"]
    traces = build_ellipse_traces(rows["track"], settings, job.style.colour)
    for role, frame in rows.items():
        if frame.height and (settings.unit == "px" or "yaw" in frame.columns):
            colour = TEXT_COLOUR if role == "truth" else job.style.colour
            fill = {"fill": "toself", "fillcolor": apply_opacity(colour, 0.05)}
            style = {"mode": "lines", "line": {"color": colour, "width": 1}, "hoverinfo": "skip", **fill}
            outlines = _compute_box_outlines(frame, settings)
            traces.append({"type": "scatter", "meta": "box", "name": f"{role}'s box", **style, **outlines})
    plan["data"] += traces
    for axis in "xy":
        values = [value for trace in traces for value in trace[axis] if value is not None]
        if values and (bounds := layout[f"{axis}axis"].get("range")):
            margin = 0.04 * (max(values) - min(values))
            widened = [min(*bounds, min(values) - margin), max(*bounds, max(values) + margin)]
            layout[f"{axis}axis"]["range"] = widened[:: 1 if bounds[0] < bounds[1] else -1]


def _compute_box_outlines(boxes: pl.DataFrame, settings: ViewSettings) -> dict[str, list[float | None]]:
    """Return the `x` and `y` of the outlines of image or 3-D `boxes`, in the unit of `settings`, separated by None."""
    sizes = ("length", "width", "yaw") if "yaw" in boxes.columns else ("width", "height", pl.lit(0.0))
    x, y, length, width, yaw = boxes.select("x", "y", *sizes).to_numpy().T[:, :, None]
    corners = x + 1j * y + np.exp(1j * yaw) * (length * [1, 1, -1, -1, 1] + 1j * width * [1, -1, -1, 1, 1]) / 2
    return {
        name: [value for outline in axis for value in (*settings.convert_lengths(outline), None)]
        for name, axis in (("x", corners.real), ("y", corners.imag))
    }


def plot_whole_scene(job: JobRows, name: str, max_rows: int = MAX_SCENE_ROWS) -> list[Chart]:
    """Plot a whole data set. Truths that are never tracked, and tracks on no truth, are pale.

    Args:
        job: The rows.
        name: The suffix of the charts' names.
        max_rows: The approximate number of truth rows, and of track rows, to draw.
    """
    truth, truth_notes = _downsample_rows(job.rows["truth"], "truth", max_rows)
    tracks, track_notes = _downsample_rows(job.rows["track"], "track", max_rows)
    plan, range_time = job.with_unit_for(truth, tracks).plot_views(truth, tracks, None)
    for figure in (plan, range_time):
        figure["data"] = [trace for trace in figure["data"] if trace["meta"] != "label"]
        for trace in [trace for trace in figure["data"] if trace["meta"] in ("truth", "track")]:
            trace.update(mode="lines", name=_UNMATCHED_NAMES.get(trace["name"], trace["name"]))
            trace.setdefault("legendgroup", trace["name"])
            figure["data"].append(_build_start_markers(trace))
    notes = truth_notes + track_notes
    note = f"Thinned to {', '.join(notes)}." if notes else ""
    return list(_build_charts(job, plan, range_time, note, describe_job(job.dataset, job.tracker), f"_{name}"))


def _build_start_markers(lines: PlotlyJson) -> PlotlyJson:
    """Mark the start of each line, since a stationary target or a single row draws none."""
    starts = [index for index in range(len(lines["x"])) if index == 0 or lines["x"][index - 1] is None]
    points = {key: [lines[key][index] for index in starts] for key in ("x", "y", "text")}
    return lines | points | {"mode": "markers", "meta": "start", "showlegend": False}


def _downsample_rows(indexed: IndexedRows, role: ObjectRole, max_rows: int) -> tuple[pl.DataFrame, list[str]]:
    """Keep every nth object, and of each every mth row with its first and last."""
    starts, lengths = indexed.starts, indexed.lengths
    id_stride = math.ceil(len(lengths) * MIN_ROWS_PER_ID / max_rows) if lengths.sum() > max_rows else 1
    starts, lengths = starts[::id_stride], lengths[::id_stride]
    row_stride = math.ceil(lengths.sum() / max_rows) or 1
    kept = [
        np.append(np.arange(start, start + length - 1, row_stride), start + length - 1)
        for start, length in zip(starts, lengths, strict=True)
    ]
    rows = np.concatenate([np.empty(0, np.int64), *kept])
    associated_counts = np.append(0, np.cumsum(indexed.frame["partner"].is_not_null().to_numpy()))
    is_faint = np.repeat(associated_counts[starts + lengths] == associated_counts[starts], list(map(len, kept)))
    # Steps are renumbered so that a line breaks at a gap in the data, and not at rows dropped here.
    frame = indexed.frame.select("id", "time", "x", "y", "step")[rows]
    missing_steps = np.diff(frame["step"].to_numpy(), prepend=0) - np.diff(rows, prepend=0)
    notes = [f"1 {role} in {id_stride:,}"] * (id_stride > 1) + [f"1 {role} row in {row_stride:,}"] * (row_stride > 1)
    return frame.with_columns(faint=is_faint, step=np.cumsum(1 + (missing_steps >= row_stride))), notes
