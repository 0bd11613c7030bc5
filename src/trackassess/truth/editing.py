"""Each edit as a pure function from truth rows to truth rows, and the interpolation of new rows."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from trackassess.alignment.timeline import MAX_DRIFT_STEPS
from trackassess.config import Config
from trackassess.core.columns import select_column_names
from trackassess.core.errors import InputError
from trackassess.core.text import suggest_nearest
from trackassess.numerics.jit import Floats
from trackassess.truth import edits
from trackassess.truth.coordinates import add_missing_columns, convert_from_plane, convert_to_plane
from trackassess.truth.state import ScanTimes

MAX_NEW_ROWS = 1_000_000  # per edit
VELOCITY_FIT_ROWS = 5  # rows from which to estimate a velocity that the last row lacks
ID, TAG = pl.col("id"), pl.col("tag")
DOUBT_COLUMNS = ("doubt", "doubt_reason")

EditResult = tuple[pl.DataFrame, str]  # the resulting rows, and a description for the user


class OverlapError(InputError):
    """A join of truths that overlap in time. `description` names them and the overlap."""

    def __init__(self, description: str) -> None:
        super().__init__(f'join: {description} Set "overlap": "first" to keep the rows of the id that is listed first.')
        self.description = description


@dataclass(frozen=True)
class EditContext:
    """The inputs of an edit other than the truth's rows.

    Attributes:
        config: The settings, which define the plane.
        scans: The times at which new rows are created.
        sources: The rows of each file that can be copied from, by name.
        defaults: The column values of a new truth, where the edit gives none.
    """

    config: Config
    scans: ScanTimes
    sources: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)


def apply_edit(truth: pl.DataFrame, edit: edits.Edit, context: EditContext) -> EditResult:
    """Apply one edit.

    Args:
        truth: Rows in the data set's local frame, including all those of `edit.input_ids`.
        edit: The edit to apply.
        context: The settings, scan times and source files.

    Returns:
        The rows of `truth` after the edit, and a sentence that describes it.

    Raises:
        InputError: If the edit does not apply to these rows.
    """
    truth = add_missing_columns(truth, {"tag": pl.String(), "sources": pl.String()})
    if isinstance(edit, edits.CreatingEdit):
        edit = assign_new_id(edit, set(truth["id"].unique()))
    is_input = ID.is_in(edit.input_ids)
    rows = truth.filter(is_input).sort("time")
    for truth_id in edit.input_ids:
        if truth_id not in rows["id"]:
            raise InputError(f"{edit.op}: there is no truth '{truth_id}'.")
    edited, description = _HANDLERS[type(edit)](rows, edit, context)
    return pl.concat([truth.filter(~is_input), edited]), description


def assign_new_id(edit: edits.CreatingEdit, used_ids: Collection[str]) -> edits.CreatingEdit:
    """Return `edit` with a `new_id` outside `used_ids`. Raises `InputError` if it states a used one."""
    if edit.new_id is None:
        return edit.model_copy(update={"new_id": str(compute_next_id(used_ids))})
    if edit.new_id in used_ids:
        raise InputError(f"{edit.op}: there is a truth '{edit.new_id}' already.")
    return edit


def compute_next_id(used_ids: Iterable[str]) -> int:
    """Return one more than the largest integer among `used_ids`, or 1 if there is none."""
    return max((int(each) for each in used_ids if each.isdecimal() and len(each) < 30), default=0) + 1


def _copy_truth(rows: pl.DataFrame, edit: edits.Copy, context: EditContext) -> EditResult:
    if edit.source is None:
        copied = rows.filter(_mask_span(rows, edit, context))
    elif edit.source not in context.sources:
        raise InputError(f"copy: no file is called '{edit.source}'. {suggest_nearest(edit.source, context.sources)}")
    else:
        track = context.sources[edit.source].filter(edit.id == ID).unique("time", keep="last").sort("time")
        if track.is_empty():
            raise InputError(f"copy: {edit.source} has no track '{edit.id}'.")
        plane = convert_to_plane(track.filter(_mask_span(track, edit, context)), context.config)
        plane = plane.drop("row", strict=False).with_columns(sources=pl.lit(edit.source))
        copied = _build_new_truth(plane, rows.schema, context)
    tag = pl.lit(edit.tag) if edit.tag else TAG.fill_null("standard")
    description = f"Copied {edit.id}{f' of {edit.source}' if edit.source else ''} as {edit.new_id}."
    return pl.concat([rows, copied.with_columns(id=pl.lit(edit.new_id), tag=tag)]), description


def _join_truths(rows: pl.DataFrame, edit: edits.Join, context: EditContext) -> EditResult:
    parts, step = [rows.filter(truth_id == ID) for truth_id in edit.ids], context.scans.step
    joined = parts[0]
    for part in parts[1:]:
        times, joined_times = part["time"].to_numpy(), joined["time"].to_numpy()
        enclosing_gap = np.diff(joined_times, prepend=-np.inf, append=np.inf)[joined_times.searchsorted(times)]
        overlaps = (_measure_time_to_nearest(times, joined_times) <= step / 2) | (
            enclosing_gap <= MAX_DRIFT_STEPS * step
        )
        if overlaps.any() and edit.overlap == "refuse":
            time = times[overlaps][0]
            other_id = joined["id"][int(np.abs(joined_times - time).argmin())]
            raise OverlapError(
                f"{other_id} and {part['id'][0]} both exist in {overlaps.sum()} rows, from time {time:.15g}."
            )
        joined = pl.concat([joined, part.filter(~overlaps)]).sort("time")
    boundaries = np.flatnonzero((joined["id"] != joined["id"].shift(-1)).fill_null(False))
    gap_rows = (_interpolate_gap(joined.slice(int(index), 2), context) for index in boundaries)
    joined = pl.concat([joined, *gap_rows]).sort("time").with_columns(id=pl.lit(edit.ids[0]))
    # One fading row would make the whole truth fade.
    if not all("fading" in part["tag"] for part in parts):
        joined = _clear_doubt(joined.with_columns(TAG.replace("fading", "standard")))
    return joined, f"Joined {', '.join(edit.ids[:-1])} and {edit.ids[-1]}."


def _split_truth(rows: pl.DataFrame, edit: edits.Split, context: EditContext) -> EditResult:
    is_later = rows["time"] >= edit.time - context.scans.tolerance
    if is_later.all() or not is_later.any():
        raise InputError(f"split: {_format_span(rows)}, so time {edit.time:.15g} would leave one part empty.")
    ids = pl.when(is_later).then(pl.lit(edit.new_id)).otherwise(ID)
    return rows.with_columns(id=ids), f"Split {edit.id}; its later part is {edit.new_id}."


def _delete_span(rows: pl.DataFrame, edit: edits.Delete, context: EditContext) -> EditResult:
    kept = rows.filter(~_mask_span(rows, edit, context))
    return kept, f"Deleted {f'{rows.height - kept.height} rows of ' if kept.height else ''}{edit.id}."


def _truncate_truth(rows: pl.DataFrame, edit: edits.Truncate, context: EditContext) -> EditResult:
    kept = rows.filter(_mask_span(rows, edit, context))
    if kept.height == rows.height:
        raise InputError(f"truncate: {_format_span(rows)}, so there is nothing to cut off.")
    return kept, f"Truncated {edit.id} by {rows.height - kept.height} rows."


def _project_truth(rows: pl.DataFrame, edit: edits.Project, context: EditContext) -> EditResult:
    is_forward = edit.time > rows["time"][-1]
    end_rows = convert_to_plane((rows.reverse() if is_forward else rows).head(VELOCITY_FIT_ROWS), context.config)
    end, scans = end_rows.row(0, named=True), context.scans
    times = np.empty(0)
    if is_forward or edit.time < end["time"]:
        first, last = sorted([end["time"], edit.time])
        times = scans.generate_times(first, last, MAX_NEW_ROWS, anchor=end["time"])
        times = times[np.abs(times - end["time"]) > scans.step / 2]
    if not len(times):
        raise InputError(f"project: {_format_span(rows)}. Choose a time at least one step beyond an end.")
    columns: dict[str, Floats] = {}
    for axis in (axis for axis in "xyz" if end.get(axis) is not None):
        if (velocity := end.get(f"v{axis}")) is None:
            velocity = _fit_slope(end_rows.select("time", axis).drop_nulls())
        columns[axis] = end[axis] + velocity * (times - end["time"])
        columns[f"v{axis}"] = np.full(len(times), velocity)
    new_rows = convert_from_plane(_build_rows(end_rows, times, columns), rows.schema, context.config)
    description = f"Projected {edit.id} {'forward' if is_forward else 'back'} by {len(times)} rows."
    return pl.concat([rows, new_rows]).sort("time"), description


def _start_truth(rows: pl.DataFrame, edit: edits.Start, context: EditContext) -> EditResult:
    points = pl.DataFrame([point.model_dump() for point in edit.points]).sort("time")
    if points["time"].is_duplicated().any():
        raise InputError("start: two points have the same time. Advance the time between points.")
    first, last, margin = points["time"][0], points["time"][-1], 0.49 * context.scans.step
    times = context.scans.generate_times(first - margin, last + margin, MAX_NEW_ROWS, anchor=first)
    times = times if len(times) else np.array([first])
    constants = {"id": edit.new_id, "tag": edit.tag, "width": edit.width, "height": edit.height}
    plane = pl.DataFrame({"time": times, **_interpolate_columns(points, times)})
    plane = plane.with_columns(pl.lit(value).alias(name) for name, value in constants.items() if value)
    created = _build_new_truth(
        add_missing_columns(plane, {"vx": pl.Float64(), "vy": pl.Float64()}), rows.schema, context
    )
    if "width" in created.columns and (created["width"].has_nulls() or created["height"].has_nulls()):
        raise InputError("start: give `width` and `height`, since the truth has no box to take them from.")
    return created, f"Started {edit.new_id} with {created.height} rows."


def _move_point(rows: pl.DataFrame, edit: edits.Move, context: EditContext) -> EditResult:
    time_deltas = np.abs(rows["time"].to_numpy() - edit.time)
    index = int(time_deltas.argmin())
    if time_deltas[index] > MAX_DRIFT_STEPS * context.scans.step:
        raise InputError(f"move: truth '{edit.id}' has no row near time {edit.time:.15g}.")
    size = edit.model_dump(include={"width", "height"}, exclude_none=True)
    if size and "left" not in rows:
        raise InputError("move: `width` and `height` apply only to image boxes.")
    plane = convert_to_plane(rows.slice(index, 1), context.config).with_columns(x=edit.x, y=edit.y, **size)
    position = convert_from_plane(plane, rows.schema, context.config).select("^(x|y|range|azimuth|left|top)$", *size)
    moved = rows.slice(index, 1).update(position)
    description = f"{'Resized a box' if size else 'Moved a box' if 'left' in rows else 'Moved a point'} of {edit.id}."
    return pl.concat([rows.head(index), moved, rows.slice(index + 1)]), description


def _set_tag(rows: pl.DataFrame, edit: edits.SetTag, context: EditContext) -> EditResult:
    in_span = _mask_span(rows, edit, context)
    mask = in_span & (rows["tag"].fill_null("standard") == edit.only) if edit.only else in_span
    tagged = rows.with_columns(tag=pl.when(mask).then(pl.lit(edit.tag)).otherwise(TAG))
    description = f"Tagged {'' if in_span.all() else f'{mask.sum()} rows of '}{edit.id} {edit.tag}."
    return tagged if "fading" in tagged["tag"] else _clear_doubt(tagged), description


_HANDLERS: dict[type[edits.Edit], Callable[[pl.DataFrame, Any, EditContext], EditResult]] = {
    edits.Copy: _copy_truth,
    edits.Join: _join_truths,
    edits.Split: _split_truth,
    edits.Delete: _delete_span,
    edits.Truncate: _truncate_truth,
    edits.Project: _project_truth,
    edits.Start: _start_truth,
    edits.Move: _move_point,
    edits.SetTag: _set_tag,
    edits.SetCoverage: lambda rows, edit, context: (rows, "Set the coverage."),
    edits.SetZone: lambda rows, edit, context: (rows, f"{'Set' if edit.zone else 'Removed'} the zone {edit.name}."),
    edits.MarkReviewed: lambda rows, edit, context: (rows, "Marked as reviewed."),
}


def _mask_span(rows: pl.DataFrame, edit: edits.SpanEdit, context: EditContext) -> pl.Series:
    first = -np.inf if edit.start is None else edit.start - context.scans.tolerance
    last = np.inf if edit.end is None else edit.end + context.scans.tolerance
    mask = rows["time"].is_between(first, last)
    if not mask.any():
        raise InputError(f"{edit.op}: {_format_span(rows)}, and has no row in that span.")
    return mask


def _format_span(rows: pl.DataFrame) -> str:
    return f"'{rows['id'][0]}' runs from time {rows['time'][0]:.15g} to {rows['time'][-1]:.15g}"


def _clear_doubt(rows: pl.DataFrame) -> pl.DataFrame:
    return add_missing_columns(rows.drop(DOUBT_COLUMNS, strict=False), rows.schema).select(rows.columns)


def _build_new_truth(plane: pl.DataFrame, schema: pl.Schema, context: EditContext) -> pl.DataFrame:
    defaults = (pl.lit(value).alias(name) for name, value in context.defaults.items() if name not in plane)
    return convert_from_plane(plane.with_columns(defaults), schema, context.config)


def _build_rows(template: pl.DataFrame, times: Floats, columns: Mapping[str, Floats]) -> pl.DataFrame:
    """Build one row per time. Columns other than `columns` repeat the first row of `template`."""
    omitted = select_column_names(lambda spec: spec.interpolation in ("derived", "null"))
    rows = template.drop("row", *omitted, strict=False)[np.zeros(len(times), dtype=np.int64)]
    return rows.with_columns(pl.Series(name, values) for name, values in {"time": times, **columns}.items())


def _interpolate_gap(endpoints: pl.DataFrame, context: EditContext) -> pl.DataFrame:
    """Build a row for each scan between the two rows of `endpoints`."""
    first, last = endpoints["time"]
    times = context.scans.generate_times(first, last, MAX_NEW_ROWS)
    times = times[_measure_time_to_nearest(times, endpoints["time"].to_numpy()) > context.scans.step / 2]
    plane = convert_to_plane(endpoints, context.config)
    rows = _build_rows(plane, times, _interpolate_columns(plane, times))
    return convert_from_plane(rows, endpoints.schema, context.config)


def _interpolate_columns(points: pl.DataFrame, times: Floats) -> dict[str, Floats]:
    """Evaluate each linear column and its rate at `times` on the polyline through `points`."""
    knots = points["time"].to_numpy()
    segment = np.clip(np.searchsorted(knots, times, side="right") - 1, 0, max(len(knots) - 2, 0))
    columns = {}
    linear_names = select_column_names(lambda spec: spec.interpolation == "linear")
    for values in points:
        if values.name in linear_names and not values.has_nulls():
            columns[values.name] = values.to_numpy()[segment]
            if len(knots) > 1:
                columns[f"v{values.name}"] = rate = (np.diff(values) / np.diff(knots))[segment]
                columns[values.name] = columns[values.name] + rate * (times - knots[segment])
    return columns


def _fit_slope(points: pl.DataFrame) -> float:
    """Return the least-squares slope of the second column of `points` against the first."""
    time, value = (column.to_numpy() - column.mean() for column in points)
    return float(time @ value / (time @ time)) if points.height > 1 else 0.0


def _measure_time_to_nearest(times: Floats, sorted_times: Floats) -> Floats:
    padded = np.concatenate([[-np.inf], sorted_times, [np.inf]])
    next_index = np.searchsorted(padded, times)
    time_deltas: Floats = np.minimum(times - padded[next_index - 1], padded[next_index] - times)
    return time_deltas
