"""Tie each report, which is one row of the track file, to its truth at the report's own time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from trackassess.alignment.rows import IGNORED, OUT_OF_SPAN, UNCOVERED
from trackassess.alignment.scene import Scene
from trackassess.alignment.timeline import TIME_TOLERANCE_STEPS
from trackassess.alignment.trajectories import Trajectories, interpolate_rows
from trackassess.association.state_machine import Association
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only


@dataclass(frozen=True)
class TiedReports:
    """The reports that count. Each array but `untied_rows` has an entry for each tied report, by track and time.

    Attributes:
        scene: The scene that the indices refer to.
        report_row: The report's row in `scene.tracks.trajectories`.
        track_row: The row of `scene.tracks`, and so of the association, that stands for the report.
        truth_row: The row of `scene.truth` that it is tied to.
        segment_row: The row of `scene.truth.trajectories` from which the truth is interpolated.
        fraction: The elapsed part of that segment at the report's time; None if it is 0 for every report.
        untied_rows: The rows of `scene.tracks.trajectories` that count and have no truth.
    """

    scene: Scene
    report_row: Ints
    track_row: Ints
    truth_row: Ints
    segment_row: Ints
    fraction: Floats | None
    untied_rows: Ints

    def __len__(self) -> int:
        return len(self.report_row)

    @cached_property
    def time(self) -> Floats:
        """The time of each report, in seconds."""
        return self.scene.tracks.trajectories.time.take(self.report_row)

    @cached_property
    def truth_position(self) -> Floats:
        """The truth's position at each report's time, along the axes of the scene's space: shape (axes, reports)."""
        return self.interpolate_truth(self.scene.truth.trajectories.position)

    @cached_property
    def residual(self) -> Floats:
        """The report's x and y minus the truth's, in metres or pixels: shape (2, reports)."""
        reported = self.scene.tracks.trajectories.position.take(self.report_row, axis=1)
        return self.scene.compute_horizontal_errors(reported, self.truth_position, lambda: self.time)

    @property
    def is_extrapolated(self) -> Bools:
        """Whether each report's time lies beyond its truth's ends, or in a hole of the truth."""
        if self.fraction is None:
            return np.zeros(len(self), dtype=np.bool_)
        offset = np.abs(self.fraction - 0.5) - 0.5
        in_hole = (offset < -TIME_TOLERANCE_STEPS) & self.scene.interpolator.hole[self.segment_row]
        return (offset > TIME_TOLERANCE_STEPS) | in_hole

    def interpolate_truth(self, values: Floats) -> Floats:
        """Interpolate `values`, of shape (k, rows of `scene.truth.trajectories`), to shape (k, reports)."""
        if self.fraction is None:
            return values.take(self.segment_row, axis=1)
        return interpolate_rows(make_read_only(values), make_read_only(self.segment_row), make_read_only(self.fraction))


def tie_reports(scene: Scene, association: Association) -> TiedReports:
    """Tie each report of `scene` to the truth that its track matches in `association`, or else by `address`.

    A report counts once, however many steps it stands at, and also if a newer one replaces it before its step.
    It does not count below `min_confidence`, outside the span, on a truth that does not count, or if it is
    untied outside the coverage. The result is cached in `scene`.
    """
    if TiedReports not in scene.cache:
        scene.cache[TiedReports] = _tie_reports(scene, association)
    reports: TiedReports = scene.cache[TiedReports]
    return reports


def gather_column(trajectories: Trajectories, name: str, rows: Ints | None = None) -> pl.Series | None:
    """Return the column `name` at `rows` of `trajectories` (default: all), or None if it is absent or all null."""
    column: pl.Series | None = trajectories.table.frame.get_column(name, default=None)
    if column is None or column.null_count() == len(column):
        return None
    return column.gather(trajectories.table_row if rows is None else trajectories.table_row.take(rows))


def _tie_reports(scene: Scene, association: Association) -> TiedReports:
    tracks, truth = scene.tracks, scene.truth
    report_row: Ints
    track_row: Ints
    if tracks.source_row is None:
        report_row = track_row = np.arange(len(tracks))
        truth_row, is_counted = association.match, association.counted
    else:
        report_row, track_row = _find_standing_rows(scene)
        truth_row, is_counted = association.match[track_row], association.counted[track_row]

    unmatched = np.flatnonzero(truth_row < 0)
    unmatched = unmatched[(tracks.flags[track_row[unmatched]] & OUT_OF_SPAN) == 0]
    positions, rows_by_address = _match_addresses(scene, report_row[unmatched])
    if len(positions):
        truth_row, is_counted = truth_row.copy(), is_counted.copy()
        truth_row[unmatched[positions]] = rows_by_address
        is_counted[unmatched[positions]] = (truth.flags[rows_by_address] & (IGNORED | UNCOVERED)) == 0

    untied_rows, tied = report_row[is_counted & (truth_row < 0)], np.flatnonzero(is_counted & (truth_row >= 0))
    report_row, track_row = (tied, tied) if tracks.source_row is None else (report_row[tied], track_row[tied])
    truth_row = truth_row.take(tied)
    segment_row, fraction = truth.get_source_rows(truth_row), None
    if scene.has_lag or truth.source_row is not None or tracks.source_row is not None:
        segment_row, fraction = scene.interpolator.locate(segment_row, tracks.trajectories.time.take(report_row))
    return TiedReports(scene, report_row, track_row, truth_row, segment_row, fraction, untied_rows)


def _find_standing_rows(scene: Scene) -> tuple[Ints, Ints]:
    """Return the reports that are in use, and for each the nearest row of `scene.tracks` of the same track."""
    tracks, timeline, min_confidence = scene.tracks, scene.timeline, scene.config.association.min_confidence
    trajectories, source_row = tracks.trajectories, tracks.source_row
    assert source_row is not None
    if not len(tracks):
        return source_row, source_row
    row_counts = np.bincount(source_row, minlength=len(trajectories.time))
    track_row, is_used = np.cumsum(row_counts) - row_counts, row_counts > 0
    if timeline.frame_seconds is None:  # otherwise the other reports are in frames that the truth does not label
        rows = np.flatnonzero(~is_used)
        time, track = trajectories.time[rows], trajectories.object_index[rows]
        candidates = np.stack([track_row[rows], track_row[rows] - 1]).clip(0, len(tracks) - 1)
        delay = np.abs(timeline.times[tracks.step[candidates]] - time)
        is_near = (tracks.object_index[candidates] == track) & (delay <= timeline.step_seconds + timeline.tolerance)
        track_row[rows] = np.where(is_near[0], *candidates)
        is_used[rows] = is_near.any(axis=0)
        if min_confidence is not None and (confidence := gather_column(trajectories, "confidence", rows)) is not None:
            is_used[rows[confidence.to_numpy() < min_confidence]] = False
    start, end = timeline.bounds
    is_used &= (trajectories.time >= start - timeline.tolerance) & (trajectories.time <= end + timeline.tolerance)
    report_row = np.flatnonzero(is_used)
    return report_row, track_row[report_row]


def _match_addresses(scene: Scene, report_rows: Ints) -> tuple[Ints, Ints]:
    """Return the indices in `report_rows` whose address a truth has within one step, and that truth's row."""
    truth, timeline = scene.truth, scene.timeline
    reported = gather_column(scene.tracks.trajectories, "address", report_rows)
    has_addresses = reported is not None and reported.null_count() < len(reported)
    if reported is None or not has_addresses or (expected := truth.get_column("address")) is None:
        return report_rows[:0], report_rows[:0]
    reports = pl.DataFrame({"address": reported, "time": scene.tracks.trajectories.time[report_rows]})
    truth_rows = pl.DataFrame({"address": expected, "time": timeline.times[truth.step]})
    left, right = (
        frame.lazy().with_row_index(name).drop_nulls().with_columns(pl.col("address").str.to_lowercase())
        for frame, name in ((reports, "position"), (truth_rows, "truth_row"))
    )
    tolerance = timeline.step_seconds - 2 * timeline.tolerance
    matches = (
        left.sort("time")
        .join_asof(
            right.join(left, on="address", how="semi").sort("time", maintain_order=True),
            on="time",
            by="address",
            strategy="nearest",
            tolerance=tolerance,
            check_sortedness=False,
        )
        .drop_nulls()
        .collect()
    )
    return matches["position"].to_numpy(), matches["truth_row"].to_numpy()
