"""Align the inputs of a draft to common steps: the trackers' reports, and external truth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from trackassess.alignment.rows import BRIDGED, align_truth_rows
from trackassess.alignment.scene import select_space
from trackassess.alignment.timeline import Timeline, build_timeline, choose_step_length
from trackassess.alignment.trajectories import Trajectories, build_trajectories
from trackassess.association.state_machine import resolve_thresholds
from trackassess.config import Config
from trackassess.config.evaluation import TruthSettings
from trackassess.core.errors import SettingsError
from trackassess.core.table import Table
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Floats, make_read_only
from trackassess.truth.coordinates import add_missing_columns
from trackassess.truth.drafting.rows import ATTRIBUTE_COLUMNS, STEP, TRUTH, SensorModel, stack_columns

PASSTHROUGH_COLUMNS = {"ambiguous_speed": pl.Float64(), **dict.fromkeys(ATTRIBUTE_COLUMNS, pl.String())}
MAX_EXTENSION_STEPS = 100  # how far beyond all tracks a detection can belong to a truth
JUMP_THRESHOLD = 100.0  # squared distance between adjacent displacements at which a track is split
MIN_MATCHED_STEPS = 10  # gated steps that match a drafted truth to an external one, whatever their lengths
EXTERNAL_ID = pl.col("external_id")


def align_reports(
    trackers: Sequence[Table], detections: Table | None, config: Config
) -> tuple[pl.DataFrame, SensorModel]:
    """Interpolate all tracks to common steps. A track is split at each long gap and each jump.

    Args:
        trackers: Each tracker's tracks. At least one must have rows.
        detections: If given, the steps extend to cover them, by up to `MAX_EXTENSION_STEPS`.
        config: The settings.

    Returns:
        Rows sorted by `track` and `step`, with `tracker`, `id`, the position, `rate` (m per step),
        `is_coasting` and `is_interpolated`; and the sensor model.
    """
    tables = [table for table in trackers if table.frame.height]
    space = min((select_space(tables[0], table, config.sensor) for table in tables), key=lambda s: len(s.axes))
    if space.platform and (any(space.periods) or space.has_doppler):
        raise SettingsError(
            "A draft cannot weigh range, azimuth or range rate about a moving sensor. "
            "Give sigma as one number in metres, and no ambiguous_speed."
        )
    paths = _concatenate_paths([build_trajectories(table, space) for table in trackers], tables[0])
    empty_truth = build_trajectories(replace(tables[0], frame=tables[0].frame.clear()), space)
    step_seconds, _ = choose_step_length(empty_truth, paths, config.sensor.step_seconds)
    timeline = _build_timeline(paths, step_seconds, detections, config)
    sensor = SensorModel(space, timeline, resolve_thresholds(config.association, space).associate)
    paths = _split_at_jumps(paths, sensor)
    rows, _ = align_truth_rows(paths, timeline, space, TruthSettings(), None)
    rate = rows.states.range_rate * step_seconds if rows.states.range_rate.size else np.full(len(rows), np.nan)
    attributes = paths.table.frame.drop("time")[rows.get_source_rows(np.arange(len(rows)))]
    reports = sensor.to_frame(rows.states.position).with_columns(
        *attributes.with_columns(pl.col("ambiguous_speed").fill_null(pl.lit(config.sensor.ambiguous_speed))),
        track=np.cumsum(~rows.follows_previous) - 1,
        step=rows.step.astype(np.int32),
        rate=pl.Series(rate).fill_nan(None),
        is_interpolated=rows.has_flag(BRIDGED),
    )
    return reports, sensor


def _build_timeline(paths: Trajectories, step_seconds: float, detections: Table | None, config: Config) -> Timeline:
    start, end = paths.distinct_times[[0, -1]]
    if detections is not None and detections.frame.height:
        times, max_extension = detections.frame["time"].to_numpy(), MAX_EXTENSION_STEPS * step_seconds
        start -= step_seconds * np.rint(np.clip(start - times.min(), 0, max_extension) / step_seconds)
        end += step_seconds * np.rint(np.clip(times.max() - end, 0, max_extension) / step_seconds)
    start = start if config.start is None else max(start, config.start)
    return build_timeline(paths, paths, step_seconds, start, end if config.end is None else min(end, config.end))


def _concatenate_paths(tracker_paths: list[Trajectories], template: Table) -> Trajectories:
    def concatenate_field(name: str) -> Floats:
        arrays = [getattr(paths, name) for paths in tracker_paths]
        if any(array.size for array in arrays):  # a field that only some trackers have is NaN in the others
            arrays = [
                array if array.size else np.full((*array.shape[:-1], len(paths.time)), np.nan)
                for array, paths in zip(arrays, tracker_paths, strict=True)
            ]
        return make_read_only(np.concatenate(arrays, axis=-1))

    frame = pl.concat(
        add_missing_columns(paths.table.frame, PASSTHROUGH_COLUMNS)
        .select("time", *PASSTHROUGH_COLUMNS)[paths.table_row]
        .with_columns(tracker=pl.lit(index, pl.Int32), id=paths.object_index, is_coasting=_mark_coasting(paths))
        for index, paths in enumerate(tracker_paths)
    )
    offsets = np.cumsum([0, *(len(paths.ids) for paths in tracker_paths)])
    track = np.concatenate([paths.object_index + offset for paths, offset in zip(tracker_paths, offsets, strict=False)])
    table = Table(frame, "the tracks", frame_seconds=template.frame_seconds)
    time, position, velocity, rate = map(concatenate_field, ("time", "position", "velocity", "range_rate"))
    names, row = pl.int_range(offsets[-1], eager=True), np.arange(frame.height)
    objects = make_read_only(track.astype(np.int32))
    return Trajectories(table, names, objects, row, time, position, velocity, rate, {}, offsets[[0, -1]])


def _mark_coasting(paths: Trajectories) -> pl.Series | pl.Expr:
    """Return whether no detection updated each row; null if the tracker names no detections."""
    detection: pl.Series | None = paths.table.frame.get_column("detection", default=None)
    if detection is None or detection.is_null().all():
        return pl.lit(None, pl.Boolean)
    return detection.is_null().gather(paths.table_row)


def _split_at_jumps(paths: Trajectories, sensor: SensorModel) -> Trajectories:
    """Split each track at a displacement that is inconsistent with both the previous and the next one."""
    rows = sensor.to_frame(paths.position)
    position = stack_columns(rows, "x", "y")
    displacement, time_delta = (
        np.diff(position, axis=0),
        np.where(paths.has_successor, paths.time_deltas, np.nan)[:, None],
    )
    distance = np.full(len(displacement), np.nan)
    for shift in (1, -1):
        residual = displacement - np.roll(displacement / time_delta, shift, axis=0) * time_delta
        variance_factor = 1 + (time_delta / np.roll(time_delta, shift, axis=0))[:, 0] ** 2
        squared_distance = sensor.compute_squared_distance(residual, position[1:], rows[1:])
        distance = np.fmin(distance, squared_distance * 2 / variance_factor)
    finite = distance[np.isfinite(distance)]
    # The threshold scales with the observed scatter if sigma underestimates it.
    is_jump = distance > JUMP_THRESHOLD * max(1.0, np.median(finite) / 6 if len(finite) else 0)
    track = np.cumsum(np.append(True, is_jump | ~paths.has_successor)) - 1
    return replace(
        paths,
        object_index=make_read_only(track.astype(np.int32)),
        ids=pl.int_range(track[-1] + 1, eager=True),
        object_offsets=np.array([0, track[-1] + 1]),
    )


def subtract_external_truth(
    rows: pl.DataFrame, external_truth: Table, sensor: SensorModel, config: Config
) -> pl.DataFrame:
    """Return the drafted `rows` that `external_truth` lacks, with the `external_id` that each continues.

    `external_truth` is interpolated to the steps of `sensor`, as `config.truth` specifies.
    """
    paths = build_trajectories(external_truth, sensor.space, config.truth.repeats)
    aligned, _ = align_truth_rows(paths, sensor.timeline, sensor.space, config.truth, None)
    external = sensor.to_frame(aligned.states.position)
    external = external.with_columns(external_id=aligned.object_index, step=aligned.step.astype(np.int32))
    rows = rows.with_columns(external_id=_match_external_rows(rows, external, sensor))

    # A run of unmatched rows continues the adjacent id, unless that id is elsewhere during those steps.
    is_matched, is_present = pl.col("is_matched"), pl.col("is_present")
    run = pl.struct("truth", EXTERNAL_ID.is_null()).rle_id()
    rows = rows.with_columns(run=run, is_matched=EXTERNAL_ID.is_not_null())
    rows = rows.with_columns(EXTERNAL_ID.forward_fill().backward_fill().over("truth")).filter(~is_matched)
    presence = external.select("external_id", "step", is_present=True)
    rows = rows.join(presence, on=["external_id", "step"], how="left", maintain_order="left")
    diverges = is_present.sum().over("run") > MIN_MATCHED_STEPS
    rows = rows.filter(diverges | is_present.is_null()).with_columns(pl.when(~diverges).then(EXTERNAL_ID))
    rows = rows.filter(EXTERNAL_ID.is_null() | pl.struct(EXTERNAL_ID, STEP).is_first_distinct())
    rows = rows.drop("run", "is_matched", "is_present")
    return rows.with_columns(external_id=paths.ids.gather(rows["external_id"]))


def _match_external_rows(rows: pl.DataFrame, external: pl.DataFrame, sensor: SensorModel) -> pl.Series:
    """Return the `external_id` that each drafted row matches, or null. Paths that only cross do not match."""
    row, external_row, distance = sensor.find_pairs(rows, external, sensor.track_gate)

    def select_spans(frame: pl.DataFrame, key: str) -> pl.DataFrame:
        return frame.select(key, STEP.min().over(key).alias(f"{key}_first"), STEP.max().over(key).alias(f"{key}_last"))

    pairs = select_spans(rows, "truth")[row].hstack(select_spans(external, "external_id")[external_row])
    common_steps = pl.min_horizontal("^.*_last$") - pl.max_horizontal("^.*_first$") + 1
    gated_steps = pl.len().over(TRUTH, EXTERNAL_ID)
    pairs = pairs.with_columns(fraction=gated_steps / common_steps, is_long=gated_steps >= MIN_MATCHED_STEPS)
    eligible = np.flatnonzero((pairs["fraction"] >= 0.5) | pairs["is_long"])
    cost = distance / 2 - 0.5 - pairs["fraction"].to_numpy()
    selected = eligible[solve_assignment(row[eligible], external_row[eligible], cost[eligible])]
    matches = pl.repeat(None, rows.height, dtype=external["external_id"].dtype, eager=True)
    return matches.scatter(row[selected], pairs["external_id"].gather(selected))
