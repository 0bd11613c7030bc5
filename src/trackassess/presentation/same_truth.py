"""Several trackers on one truth: the plan view, and the reporting track and its error against time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from trackassess.core.errors import SettingsError
from trackassess.core.text import format_count
from trackassess.metrics.candidate_tables import PAIR_TABLE, TRACK_ROW_TABLE, TRUTH_ROW_TABLE
from trackassess.presentation.drill_down import ROW_TABLES, JobRows, iter_job_rows
from trackassess.presentation.parts import Chart
from trackassess.presentation.style import (
    FAINT_COLOUR,
    TEXT_COLOUR,
    Figure,
    PlotlyJson,
    build_axis,
    build_figure,
    build_time_axis,
    build_tracker_trace,
    convert_time_axis_values,
    escape_plotly_text,
    round_for_json,
    shorten_labels,
)
from trackassess.presentation.view_model import ResultView
from trackassess.presentation.views import MAX_LABELS, VIEW_HEIGHT, ViewLayers, ViewSettings, plot_plan_view

type TruthKey = tuple[str, str]  # data set and id

MAX_TRUTH_ROWS = 600  # of one truth, for one tracker
HOTA_TABLES = (TRUTH_ROW_TABLE, TRACK_ROW_TABLE, PAIR_TABLE)
_TRACK = pl.col("track")


class TruthHistory(NamedTuple):
    """One tracker's output on one truth.

    Attributes:
        rows: The truth's rows, with `time`, and the reporting `track` and its `error`, which may be null.
            With `settings` they also have `step`, `x`, `y`, `track_x` and `track_y`.
        description: A sentence on all the rows, before downsampling.
        stride: The downsampling factor of `rows`.
        settings: The axes of the plan view, or None if the result stores no positions.
    """

    rows: pl.DataFrame
    description: str
    stride: int
    settings: ViewSettings | None


def has_histories(view: ResultView) -> bool:
    """Return whether `view` has the row tables that `read_histories` needs."""
    return view.has_tables(*ROW_TABLES) or view.has_tables(*HOTA_TABLES)


def read_histories(
    view: ResultView, tracker: str, truths: Iterable[TruthKey], max_rows: int = MAX_TRUTH_ROWS
) -> dict[TruthKey, TruthHistory]:
    """Return the history of `tracker` in `view` on each of `truths` that exists, in about `max_rows` rows each.

    Raises:
        SettingsError: The result has no row tables.
    """
    truths = list(truths)
    datasets = sorted({dataset for dataset, _ in truths})
    selected: dict[TruthKey, tuple[pl.DataFrame, ViewSettings | None]] = {}
    if view.has_tables(*ROW_TABLES):
        for job in iter_job_rows(view, tracker, datasets):
            for key in (key for key in truths if key[0] == job.dataset):
                rows = _join_associations(job, key[1])
                selected[key] = rows, job.with_unit_for(rows).view_settings
    elif view.has_tables(*HOTA_TABLES):
        tables = [view.read_by_dataset(name, tracker, datasets) for name in HOTA_TABLES]
        selected = {key: (_join_candidates(key[1], *(table[key[0]] for table in tables)), None) for key in truths}
    else:
        raise SettingsError("This result has no row-by-row tables. Assess with details=True to keep them.")
    histories = {}
    for key, (rows, settings) in selected.items():
        if rows.height:
            stride = math.ceil(rows.height / max_rows)
            description = f"{tracker} {_describe_rows(rows, settings)}."
            histories[key] = TruthHistory(_downsample_rows(rows, stride, max_rows), description, stride, settings)
    return histories


def _join_associations(job: JobRows, truth: str) -> pl.DataFrame:
    """Return the rows of `truth`, each with its reporting track in `job` and their horizontal distance."""
    rows = job.rows["truth"].select_object(truth).select("step", "time", "x", "y", track="partner")
    tracks = job.rows["track"].frame.filter(partner=truth).select("step", track="id", track_x="x", track_y="y")
    rows = rows.join(tracks, on=["step", "track"], how="left", maintain_order="left")
    east, north = (pl.col(f"track_{axis}") - pl.col(axis) for axis in "xy")
    return rows.with_columns(error=(east**2 + north**2).sqrt())


def _join_candidates(truth: str, truths: pl.DataFrame, tracks: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `truth` in HOTA's `truths`, each with the most similar of `tracks` among `pairs`."""
    rows = truths.with_row_index("truth_row").filter(id=truth).cast({"truth_row": pairs.schema["truth_row"]})
    pairs = pairs.join(rows, on="truth_row", how="semi").sort("similarity", "track_row")
    best = pairs.unique("truth_row", keep="last", maintain_order=True)
    best = best.select("truth_row", track=tracks["id"].gather(best["track_row"]), error=1 - pl.col("similarity"))
    return rows.join(best, on="truth_row", how="left", maintain_order="left").select("time", "track", "error")


def _describe_rows(rows: pl.DataFrame, settings: ViewSettings | None) -> str:
    reported = rows.drop_nulls("track")
    if reported.is_empty():
        return f"reports none of its {format_count(rows.height, 'step')}"
    track_count, error = reported.select(_TRACK.n_unique(), (pl.col("error") ** 2).mean().sqrt()).row(0)
    text = f"reports {reported.height:,} of its {format_count(rows.height, 'step')}"
    text += f" with {format_count(track_count, 'track')}"
    if settings is None or error is None:
        return text
    return f"{text}, at an RMS distance of {float(f'{error:.3g}'):,g} {_get_error_unit(settings)}"


def _get_error_unit(settings: ViewSettings) -> str:
    return "px" if settings.unit == "px" else "m"


def _downsample_rows(rows: pl.DataFrame, stride: int, max_rows: int) -> pl.DataFrame:
    """Keep 1 of `rows` in `stride`, and both ends of each `run` of one track if there are at most `max_rows`."""
    run = pl.col("run")
    rows = rows.with_columns(run=_TRACK.rle_id())
    is_end = run.is_first_distinct() | run.is_last_distinct()
    keeps_ends = 2 * rows["run"].n_unique() <= max_rows
    return rows.filter((pl.int_range(pl.len()) % stride == 0) | (is_end & keeps_ends))


def plot_same_truth(view: ResultView, key: TruthKey, histories: Mapping[str, TruthHistory]) -> list[Chart]:
    """Return the chart against time of the truth `key` in `view`, preceded by its plan view if there are positions.

    Every trace of a tracker in `histories` has the tracker's escaped name as its `legendgroup`.
    """
    stride, first = max(history.stride for history in histories.values()), next(iter(histories.values()))
    note = f"Thinned to 1 step in {stride:,}." if stride > 1 else ""
    figures = {"Reporting track and error": _plot_errors(view, key[0], histories, first.settings)}
    if first.settings:
        figures = {"Plan view": _plot_plan(view, key[1], histories, first.rows, first.settings)} | figures
    subject = f"Truth {key[1]} in data set {key[0]}"
    return [
        Chart(f"same_truth_{index}", title, figure, downsampling_note=note, subject=subject)
        for index, (title, figure) in enumerate(figures.items(), 1)
    ]


def _select_marker_size(rows: pl.DataFrame) -> float:
    """Return a size in pixels at which the markers of `rows` do not hide another tracker's line."""
    return 4 if rows.height <= 80 else 1.5


def _split_runs(rows: pl.DataFrame, *columns: Sequence[Any]) -> list[list[Any]]:
    """Return `columns`, which are parallel to `rows`, with None between the runs so that Plotly breaks the line."""
    breaks = np.flatnonzero(np.diff(rows["run"].to_numpy())) + 1
    return [np.insert(np.array(values, dtype=object), breaks, np.array(None)).tolist() for values in columns]


def _plot_plan(
    view: ResultView, truth: str, histories: Mapping[str, TruthHistory], rows: pl.DataFrame, settings: ViewSettings
) -> Figure:
    paths = {
        name: history.rows.drop_nulls("error").select(
            "time", id="track", x="track_x", y="track_y", step=pl.int_range(pl.len()) + pl.col("run")
        )
        for name, history in histories.items()
    }
    colours = {name: view.styles[name].colour for name in histories}
    layers = ViewLayers(rows.select("time", "x", "y", id=pl.lit(truth)), paths, colours, None)
    figure = plot_plan_view(settings, layers)
    styles = {escape_plotly_text(name): view.styles[name] for name in histories}
    figure["data"] = [trace for trace in figure["data"] if trace["meta"] != "label"]
    for trace in figure["data"]:
        trace.pop("customdata", None)
        if trace["meta"] == "truth":
            trace["mode"], trace["line"]["width"] = "lines", 2.5
        elif trace["meta"] == "track":
            style = styles[trace["legendgroup"]]
            trace["name"], trace["line"]["dash"], trace["marker"]["symbol"] = style.label, style.dash, style.symbol
            trace["marker"]["size"] = _select_marker_size(rows)
    x, y = (settings.convert_lengths(rows[axis].to_numpy()[:1]) for axis in "xy")
    marker = {"color": TEXT_COLOUR, "size": 11, "symbol": "diamond-open"}
    start = {"type": "scatter", "meta": "start", "name": "start of the truth", "mode": "markers", "marker": marker}
    figure["data"].append(start | {"x": x, "y": y, "hoverinfo": "skip"})
    return figure


def _plot_errors(
    view: ResultView, dataset: str, histories: Mapping[str, TruthHistory], settings: ViewSettings | None
) -> Figure:
    is_dated, data = view.is_dated(dataset), []
    row_labels = shorten_labels(view.ranked, 16)
    for name, history in histories.items():
        style, reported = view.styles[name], history.rows.drop_nulls("track")
        labels = shorten_labels(reported["track"].unique())
        times, errors, ids = _split_runs(
            reported,
            convert_time_axis_values(reported["time"].to_numpy(), is_dated),
            round_for_json(reported["error"].round_sig_figs(4)),
            [labels[track] for track in reported["track"]],
        )
        hover = f"{style.label}, track %{{text}}: %{{y}} at %{{x}}<extra></extra>"
        curve = build_tracker_trace(name, style, times, errors, "lines+markers", text=ids, hovertemplate=hover)
        curve["meta"], curve["line"]["width"], curve["marker"]["size"] = "error", 1.5, _select_marker_size(history.rows)
        data += [curve, *_build_timeline_traces(view, name, row_labels[name], history.rows, labels, is_dated)]
    marker = {"symbol": "line-ns-open", "size": 14, "color": TEXT_COLOUR}
    legend_entries: list[PlotlyJson] = [
        {"name": "not tracked", "mode": "lines", "line": {"color": FAINT_COLOUR, "width": 2}},
        {"name": "track starts (id)", "mode": "markers", "marker": marker},
    ]
    data += [{"type": "scatter", "meta": "legend", "x": [None], "y": [None], **entry} for entry in legend_entries]
    title = f"Distance from the truth ({_get_error_unit(settings)})" if settings else "Error (1 - similarity)"
    timeline_axis = build_axis(type="category", domain=[0.76, 1], showgrid=False, fixedrange=True)
    return build_figure(
        data,
        build_time_axis(is_dated),
        build_axis(title, domain=[0, 0.72], rangemode="tozero"),
        VIEW_HEIGHT,
        yaxis2=timeline_axis | {"range": [len(histories) - 0.6, -0.8]},
    )


def _build_timeline_traces(
    view: ResultView, tracker: str, row_label: str, rows: pl.DataFrame, labels: Mapping[str, str], is_dated: bool
) -> list[PlotlyJson]:
    """Draw the truth's lifetime in grey, a bar where `tracker` reports it, and a tick where the track id changes."""
    style = view.styles[tracker]

    def build_trace(role: str, times: list[Any], mode: str, **options: Any) -> PlotlyJson:
        y = [None if time is None else row_label for time in times]
        options = {"meta": role, "yaxis": "y2", "showlegend": False, "hoverinfo": "skip", **options}
        return build_tracker_trace(tracker, style, times, y, mode, **options)

    def convert_times(frame: pl.DataFrame) -> list[Any]:
        return convert_time_axis_values(frame["time"].to_numpy(), is_dated)

    reported, run = rows.drop_nulls("track"), pl.col("run")
    ends = reported.filter(run.is_first_distinct() | run.is_last_distinct())
    starts = reported.filter(_TRACK.ne_missing(_TRACK.shift()))
    bar_style = {"line": {"color": style.colour, "width": 7}, "marker": {"color": style.colour, "size": 6}}
    # An id is written only if it cannot overlap the previous one.
    min_interval = np.ptp(rows["time"].to_numpy()) / MAX_LABELS
    texts, labelled_time = [], -math.inf
    for time, track in starts.select("time", "track").iter_rows():
        has_room = time - labelled_time >= min_interval
        texts.append(labels[track] if has_room else "")
        labelled_time = time if has_room else labelled_time
    return [
        build_trace("lifetime", convert_times(rows[[0, -1]]), "lines", line={"color": FAINT_COLOUR, "width": 2}),
        build_trace("reported", _split_runs(ends, convert_times(ends))[0], "lines+markers", **bar_style),
        build_trace(
            "track start",
            convert_times(starts),
            "markers+text",
            marker={"symbol": "line-ns-open", "size": 14, "color": TEXT_COLOUR},
            text=texts,
            textposition="top right",
            textfont={"size": 10},
            hovertext=[f"track {labels[track]}" for track in starts["track"]],
            hoverinfo="text+x",
            cliponaxis=False,
        ),
    ]
