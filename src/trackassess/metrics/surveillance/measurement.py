"""Measure one job: each truth's errors, stays, gaps and identity counts, and each track's untied reports.

Nothing here depends on a limit or an update interval, so a stored result can be judged under new ones.
"""

import numpy as np
import polars as pl

from trackassess.alignment.trajectories import interpolate_rows
from trackassess.association.reports import TiedReports, gather_column
from trackassess.core.surveillance import ALTITUDE_COLUMN, IDENTITY_COLUMNS
from trackassess.metrics.surveillance.stays import StayFinder, Stays
from trackassess.metrics.surveillance.zones import ZoneRegion, get_heights
from trackassess.numerics.grouping import expand_offsets
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

ALTITUDE_TOLERANCE = 91.44 + 1e-6  # 300 ft in metres, and the rounding error of a conversion from feet
CODE_COLUMNS = (*IDENTITY_COLUMNS, ALTITUDE_COLUMN)
OUTCOMES = ("known", "correct", "false")  # the truth has a value; the report agrees; the report disagrees

# A row for each zone (null is the whole coverage) and each truth in it, or track with untied reports in it.
SCHEMA = pl.Schema(
    {
        "zone": pl.String(),
        "role": pl.String(),
        "id": pl.String(),
        "start": pl.Float64(),
        "end": pl.Float64(),
        "untied": pl.Int64(),
        "errors": pl.List(pl.Float32),
        "stays": pl.List(pl.Float64),
        "gaps": pl.List(pl.Float32),
        "max_error_time": pl.Float64(),
        "max_gap_time": pl.Float64(),
    }
)
SCHEMA.update({f"{column}_{outcome}": pl.Int64() for column in CODE_COLUMNS for outcome in OUTCOMES})


class ReportTabulator:
    """Builds the rows of the table `surveillance` from `reports`, one zone at a time."""

    def __init__(self, reports: TiedReports) -> None:
        self._reports, self._scene = reports, reports.scene
        self._stay_finder = StayFinder(reports)
        self._error = np.sqrt(np.einsum("ij,ij->j", reports.residual, reports.residual), dtype=np.float32)
        self._truth_index = self._scene.truth.object_index.take(reports.truth_row)
        self._order = np.argsort(self._truth_index, kind="stable")
        self._outcomes = {
            f"{column}_{outcome}": mask
            for column in CODE_COLUMNS
            for outcome, mask in zip(OUTCOMES, _compare_column(reports, column), strict=False)
        }

    def tabulate_zone(self, name: str | None, region: ZoneRegion | None) -> pl.DataFrame:
        """Return the rows of the zone `name`, which covers `region`. Both are None for the whole coverage."""
        order, untied_rows, is_truth_inside = self._order, self._reports.untied_rows, None
        if region:
            is_truth_inside, is_tied_inside, is_untied_inside = self._locate_rows(region)
            order, untied_rows = order[is_tied_inside.take(order)], untied_rows[is_untied_inside]
        truths = self._tabulate_truths(order, self._stay_finder.find_stays(is_truth_inside))
        rows = pl.concat([SCHEMA.to_frame(), truths, self._tabulate_tracks(untied_rows)], how="diagonal_relaxed")
        return rows.cast(SCHEMA).with_columns(pl.col(pl.Int64).fill_null(0), zone=pl.lit(name, pl.String))

    def _locate_rows(self, region: ZoneRegion) -> tuple[Bools, Bools, Bools]:
        """Return whether each truth row, tied report and untied report is in `region`."""
        scene, reports = self._scene, self._reports
        truth, tracks, untied_rows = scene.truth, scene.tracks.trajectories, reports.untied_rows

        def get_step_times() -> Floats:
            return scene.timeline.times[truth.step]

        def compute_step_heights() -> Floats | None:
            heights = get_heights(scene, truth.trajectories)
            if heights is None or truth.source_row is None:
                return heights
            segments = scene.interpolator.locate(truth.source_row, get_step_times())
            return np.asarray(interpolate_rows(make_read_only(heights[None]), *segments)[0])

        def compute_tied_heights() -> Floats | None:
            heights = get_heights(scene, truth.trajectories)
            return None if heights is None else reports.interpolate_truth(heights[None])[0]

        def get_untied_heights() -> Floats | None:
            heights = get_heights(scene, tracks)
            return None if heights is None else heights[untied_rows]

        is_truth_inside = region.contains(truth.states.position, get_step_times, compute_step_heights)
        if reports.fraction is None:
            is_tied_inside = is_truth_inside.take(reports.truth_row)
        else:
            is_tied_inside = region.contains(reports.truth_position, lambda: reports.time, compute_tied_heights)
        untied = tracks.position[:, untied_rows], lambda: tracks.time[untied_rows], get_untied_heights
        return is_truth_inside, is_tied_inside, region.contains(*untied)

    def _tabulate_truths(self, order: Ints, stays: Stays) -> pl.DataFrame:
        """Tabulate `stays` and the tied reports `order`, which are sorted by truth."""
        truth, timeline = self._scene.truth, self._scene.timeline
        boundaries = np.arange(len(truth.ids) + 1, dtype=np.int32)
        report_offsets = self._truth_index.take(order).searchsorted(boundaries)
        stay_offsets = truth.object_index[stays.first_row].searchsorted(boundaries)
        errors, gap_offsets = self._error.take(order), stays.gap_offsets[stay_offsets]
        frame = pl.DataFrame(
            {
                "id": truth.ids,
                "errors": _build_lists(errors, report_offsets),
                "stays": _build_lists(stays.duration, stay_offsets),
                "gaps": _build_lists(stays.gaps.astype(np.float32), gap_offsets),
            }
        )
        columns: dict[str, Floats | Ints] = {
            name: np.full(frame.height, np.nan) for name in ("start", "end", "max_error_time", "max_gap_time")
        }
        has_reports, has_stays = np.diff(report_offsets) > 0, np.diff(stay_offsets) > 0
        worst = report_offsets[:-1][has_reports] + frame["errors"].list.arg_max().drop_nulls().to_numpy()
        worst_time = timeline.times[truth.step[self._reports.truth_row[order[worst]]]]
        for name in columns:
            columns[name][has_reports] = worst_time
        columns["start"][has_stays] = timeline.times[truth.step[stays.first_row[stay_offsets[:-1][has_stays]]]]
        columns["end"][has_stays] = timeline.times[truth.step[stays.last_row[stay_offsets[1:][has_stays] - 1]]]
        longest = gap_offsets[:-1][has_stays] + frame["gaps"].list.arg_max().drop_nulls().to_numpy()
        columns["max_gap_time"][has_stays] = self._find_gap_times(stays, longest)
        for name, mask in self._outcomes.items():
            columns[name] = np.diff(np.flatnonzero(mask.take(order)).searchsorted(report_offsets))
        frame = frame.with_columns(pl.Series(name, values, nan_to_null=True) for name, values in columns.items())
        return frame.with_columns(role=pl.lit("truth")).filter(has_reports | has_stays)

    def _find_gap_times(self, stays: Stays, gap_indices: Ints) -> Floats:
        """Return the time of the step at which each of the gaps `gap_indices` of `stays` begins."""
        timeline, step = self._scene.timeline, self._scene.truth.step
        stay = stays.gap_offsets.searchsorted(gap_indices, "right") - 1
        elapsed = np.cumsum(stays.gaps)
        begin = elapsed[gap_indices] - stays.gaps[gap_indices] - (np.cumsum(stays.duration) - stays.duration)[stay]
        steps = timeline.find_steps(stays.start[stay] + begin)
        return timeline.times.take(steps.clip(step[stays.first_row[stay]], step[stays.last_row[stay]]))

    def _tabulate_tracks(self, untied_rows: Ints) -> pl.DataFrame:
        tracks, timeline = self._scene.tracks.trajectories, self._scene.timeline
        indices, first, counts = np.unique(tracks.object_index[untied_rows], return_index=True, return_counts=True)
        start, end = (
            timeline.times.take(timeline.find_steps(tracks.time[untied_rows[rows]]), mode="clip")
            for rows in (first, first + counts - 1)
        )
        frame = pl.DataFrame({"id": tracks.ids.gather(indices), "start": start, "end": end, "untied": counts})
        return frame.with_columns(role=pl.lit("track"))


def _build_lists(values: Floats, offsets: Ints) -> pl.Series:
    """Return a series whose k-th list is `values[offsets[k]:offsets[k + 1]]`."""
    rows = pl.DataFrame({"index": expand_offsets(offsets), "value": values}).set_sorted("index")
    lists = rows.group_by("index", maintain_order=True).agg("value")["value"]
    is_filled = np.diff(offsets) > 0
    lists = lists.append(pl.Series([[]], dtype=lists.dtype))
    return lists.gather(np.where(is_filled, np.cumsum(is_filled) - 1, len(lists) - 1))


def _compare_column(reports: TiedReports, column: str) -> tuple[Bools, ...]:
    """Return a mask of `reports` for each of `OUTCOMES`; none unless both tables have `column`."""
    truth, tracks = reports.scene.truth.trajectories, reports.scene.tracks.trajectories
    if gather_column(truth, column, reports.segment_row[:0]) is None:
        return ()
    reported = gather_column(tracks, column, reports.report_row)
    nearest_row = reports.segment_row if reports.fraction is None else reports.segment_row + (reports.fraction > 0.5)
    expected = gather_column(truth, column, None if column == ALTITUDE_COLUMN else nearest_row)
    assert expected is not None
    if column == ALTITUDE_COLUMN:
        altitude = reports.interpolate_truth(expected.to_numpy()[None])[0]
        if reported is None:
            return (~np.isnan(altitude),)
        difference = np.abs(reported.to_numpy() - altitude)
        return ~np.isnan(altitude), difference <= ALTITUDE_TOLERANCE, difference > ALTITUDE_TOLERANCE
    is_known = expected.is_not_null().to_numpy()
    if reported is None:
        return (is_known,)
    is_false = (reported != expected).fill_null(False).to_numpy(writable=True)
    rows = np.flatnonzero(is_false)
    is_false[rows] = (reported.gather(rows).str.to_lowercase() != expected.gather(rows).str.to_lowercase()).to_numpy()
    return is_known, is_known & reported.is_not_null().to_numpy() & ~is_false, is_false
