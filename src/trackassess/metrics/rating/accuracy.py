"""The error metrics of the rating (DSTO paper, 2.2.3)."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.alignment.rows import BRIDGED, MANOEUVRING, tabulate_objects
from trackassess.alignment.scene import Scene, TruthAtReports
from trackassess.association.state_machine import ASSOCIATED, Association
from trackassess.core.stacks import StackedTable
from trackassess.geometry.kernels import compute_position_errors
from trackassess.metrics.rating.samples import SampleAccumulator, TrueTracks
from trackassess.metrics.rating.stray_rows import StrayRows
from trackassess.numerics.grouping import mark_equal_to_previous
from trackassess.numerics.jit import (
    Bools,
    Floats,
    Ints,
    jitable_inline,
    make_read_only,
    square_scalar,
    vectorized_kernel,
)
from trackassess.numerics.vectorized import (
    Values,
    add_at,
    assign_at,
    compute_atan2,
    iter_indices,
    maximize_at,
    select_values,
)

type SquaresByRow = NDArray[np.float32]
type TrackTotals = tuple[Floats, Floats, Floats, Ints]  # the first four fields of `SquaredErrors`

POSITION, SECOND_POSITION, SPEED, HEADING = range(4)  # the first two are `MeasurementSpace.error_metrics`
# In place of a squared error: no track row, or only one at an instant for which there is no truth.
NO_ROW, NOT_COMPARABLE = -2.0, -1.0
MAX_SQUARED_ERROR = 1e38  # fits a 32-bit float
PEAK_TABLE = "error_peaks"


class SquaredErrors(NamedTuple):
    """Squared errors, of the four kinds above."""

    sums: Floats  # shape (tracks, 4), over associated rows
    counts: Floats  # shape (tracks, 4): the rows in those sums
    peaks: Floats  # shape (tracks, 4): the largest term of each sum
    peak_rows: Ints  # shape (tracks, 4): the track row of that term
    largest: SquaresByRow  # shape (truth rows, 4), over associated and stray rows; NO_ROW where there is none


def get_error_names(scene: Scene) -> dict[int, str]:
    """Return the metric's name for each kind of error that the space of `scene` has."""
    position = dict(enumerate(scene.space.error_metrics))
    return position | {SPEED: "speed_error", HEADING: "heading_error"}


def compute_squared_errors(scene: Scene, association: Association, stray: StrayRows) -> SquaredErrors:
    """Return the errors of the associated rows of `scene`, and of the `stray` rows that have a truth row."""
    tracks, excluded = scene.tracks, scene.truth.has_flag(BRIDGED | MANOEUVRING)
    largest = np.full((len(scene.truth), 4), NO_ROW, dtype=np.float32)

    def accumulate_errors(rows: Ints, truth_rows: Ints, scatter: bool) -> TrackTotals:
        if excluded.any():
            rows, truth_rows = (values[~excluded[truth_rows]] for values in (rows, truth_rows))
        truth = scene.interpolate_truth(rows, truth_rows)
        if (extrapolated := truth.is_extrapolated) is not None:
            largest[truth_rows[extrapolated]] = largest[truth_rows[extrapolated]].clip(min=NOT_COMPARABLE)
            rows, truth_rows = rows[~extrapolated], truth_rows[~extrapolated]
            truth = TruthAtReports(truth.states, make_read_only(truth.column[~extrapolated]))
        if scatter:
            rows, truth = _fit_truth_lines(scene, association, rows, truth)
            truth_rows = association.match[rows]
        return _sum_squares.select_implementation(len(rows))(
            scene.space.kind,
            (truth.states.observed, truth.states.velocity, truth.column),
            (tracks.states.observed, tracks.states.velocity, make_read_only(rows)),
            tracks.object_index,
            len(tracks.ids),
            scene.config.truth.still_speed,
            (largest, make_read_only(truth_rows)),
        )

    rows = np.flatnonzero((association.state == ASSOCIATED) & association.counted).astype(np.int32)
    totals = accumulate_errors(rows, association.match.take(rows), scene.config.metrics.error == "scatter")
    if (tied := stray.truth_row >= 0).any():
        accumulate_errors(stray.row[tied], stray.truth_row[tied], False)
    return SquaredErrors(*totals, largest)


def sample_errors(scene: Scene, errors: SquaredErrors, accumulator: SampleAccumulator, true_tracks: TrueTracks) -> None:
    """Add to `accumulator` the `errors` of each of `true_tracks` that has at least two usable rows (eq. 2)."""
    for error, name in get_error_names(scene).items():
        rows = errors.counts[true_tracks.track, error]
        has_two_rows = rows >= 2
        values = np.sqrt(errors.sums[true_tracks.track[has_two_rows], error] / (rows[has_two_rows] - 1))  # eq. 2
        accumulator.add_samples(name, values, true_tracks.life.select(has_two_rows), true_tracks.truth[has_two_rows])


def tabulate_error_peaks(scene: Scene, errors: SquaredErrors) -> StackedTable:
    """Return, for each error metric and each track of `scene`, its `rows` in `errors` and the largest error."""
    names = get_error_names(scene)
    track, column = np.nonzero(errors.counts[:, list(names)])
    error = np.array(list(names))[column]
    columns = {
        "metric": pl.Series(list(names.values())).gather(column),
        "track": scene.tracks.ids.gather(track),
        "rows": errors.counts[track, error].astype(np.int64),
        "time": scene.timeline.times[scene.tracks.step[errors.peak_rows[track, error]]],
        "value": np.sqrt(errors.peaks[track, error]),
    }
    return tabulate_objects(scene.tracks, track, columns)


def sum_errors_by_truth(scene: Scene, association: Association, errors: SquaredErrors) -> dict[str, Floats]:
    """Sum `errors` into three columns for each error metric, with an entry for each of `scene.truth.ids`.

    `<metric>_rows` counts the truth's rows to which the metric applies, `<metric>_missing` those that no
    track row estimates, and `<metric>_squares` sums the largest squared error at each of the others.
    """
    truth = scene.truth
    applicable = make_read_only(association.measured & ~truth.has_flag(MANOEUVRING))
    sums = _sum_by_truth(
        errors.largest,
        applicable,
        truth.states.velocity,
        truth.object_index,
        len(truth.ids),
        scene.config.truth.still_speed,
    )
    return {
        f"{name}_{suffix}": sums[index, :, error]
        for error, name in get_error_names(scene).items()
        for index, suffix in enumerate(("rows", "missing", "squares"))
    }


@vectorized_kernel
def _sum_by_truth(
    largest: SquaresByRow, applicable: Bools, velocity: Floats, truth_index: Ints, truth_count: int, still_speed: float
) -> Floats:
    sums = np.zeros((3, truth_count, 4))
    for row in iter_indices(len(applicable), True):
        truth, speed = truth_index[row], math.nan
        if velocity.shape[1]:
            speed = np.sqrt(square_scalar(velocity[0, row]) + square_scalar(velocity[1, row]))
        last_error = SECOND_POSITION + ~np.isnan(speed) + (speed >= still_speed)  # then SPEED, then HEADING
        for error in range(4):
            square = largest[row, error]
            is_counted = applicable[row] & (error <= last_error) & (square != NOT_COMPARABLE)
            add_at(sums, (0, truth, error), 1.0, is_counted)
            add_at(sums, (1, truth, error), 1.0, is_counted & (square == NO_ROW))
            add_at(sums, (2, truth, error), square, is_counted & (square > 0))
    return sums


@jitable_inline
def _accumulate_square(
    totals: tuple[Floats, Floats, Floats, Ints, SquaresByRow], index: tuple[Values, ...], error: int, square: Values
) -> None:
    sums, counts, peaks, peak_rows, largest = totals
    track, track_row, truth_row = index
    is_finite = np.isfinite(square)
    if not np.any(is_finite):
        return
    add_at(sums, (track, error), square, is_finite)
    add_at(counts, (track, error), 1.0, is_finite)
    is_higher = is_finite & (square > peaks[track, error])
    maximize_at(peaks, (track, error), square, is_higher)
    assign_at(peak_rows, (track, error), track_row, is_higher & (square == peaks[track, error]))
    maximize_at(largest, (truth_row, error), np.minimum(square, MAX_SQUARED_ERROR), is_finite)


@vectorized_kernel
def _sum_squares(
    kind: int,
    truth: tuple[Floats, Floats, Ints],
    tracks: tuple[Floats, Floats, Ints],
    track_index: Ints,
    track_count: int,
    still_speed: float,
    by_truth_row: tuple[SquaresByRow, Ints],
) -> TrackTotals:
    truth_observed, truth_velocity, truth_rows = truth
    track_observed, track_velocity, track_rows = tracks
    sums, counts = np.zeros((track_count, 4)), np.zeros((track_count, 4))
    largest, largest_rows = by_truth_row
    peaks, peak_rows = np.full((track_count, 4), -1.0), np.zeros((track_count, 4), dtype=np.int64)
    totals = sums, counts, peaks, peak_rows, largest
    has_velocities = truth_velocity.shape[1] > 0 and track_velocity.shape[1] > 0
    for pair in iter_indices(len(track_rows), True):
        i, j = truth_rows[pair], track_rows[pair]
        index = track_index[j], j, largest_rows[pair]
        first, second = compute_position_errors(kind, truth_observed, i, track_observed, j)
        _accumulate_square(totals, index, POSITION, first)
        _accumulate_square(totals, index, SECOND_POSITION, second)
        if not has_velocities:
            continue
        east, north = truth_velocity[0, i], truth_velocity[1, i]
        track_east, track_north = track_velocity[0, j], track_velocity[1, j]
        horizontal_square, track_horizontal_square = (
            square_scalar(east) + square_scalar(north),
            square_scalar(track_east) + square_scalar(track_north),
        )
        vertical_square, track_vertical_square = 0.0, 0.0
        if truth_velocity.shape[0] == 3:
            is_unknown = np.isnan(truth_velocity[2, i] + track_velocity[2, j])
            vertical_square = select_values(is_unknown, 0.0, square_scalar(truth_velocity[2, i]))
            track_vertical_square = select_values(is_unknown, 0.0, square_scalar(track_velocity[2, j]))
        speed_error = np.sqrt(track_horizontal_square + track_vertical_square) - np.sqrt(
            horizontal_square + vertical_square
        )
        _accumulate_square(totals, index, SPEED, square_scalar(speed_error))
        is_moving = np.sqrt(horizontal_square) >= still_speed
        if np.any(is_moving):
            # An object at rest has heading 0, as `compute_bearing` gives.
            north, track_north = north + (horizontal_square == 0), track_north + (track_horizontal_square == 0)
            angle = compute_atan2(track_east * north - track_north * east, track_east * east + track_north * north)
            heading_error = select_values(is_moving, angle * (180.0 / math.pi), math.nan)
            _accumulate_square(totals, index, HEADING, square_scalar(heading_error))
    return sums, counts, peaks, peak_rows


def _fit_truth_lines(
    scene: Scene, association: Association, rows: Ints, truth: TruthAtReports
) -> tuple[Ints, TruthAtReports]:
    """Replace `truth` by its least-squares line over each run of `rows`, shifted by the mean offset to the track.

    This is the scatter of section 2.2.3. Runs of one row have no line, and are omitted from the returned rows.
    """
    tracks = scene.tracks
    continues = mark_equal_to_previous(rows - np.arange(len(rows))) & tracks.follows_previous[rows]
    continues &= mark_equal_to_previous(scene.truth.object_index[association.match[rows]])
    run = np.cumsum(~continues) - 1
    run_lengths = np.bincount(run)

    def compute_run_mean(values: Floats) -> Floats:
        return (np.bincount(run, values) / run_lengths)[run]

    report_times = scene.timeline.times[tracks.step[rows]] + (tracks.lag[rows] if scene.has_lag else 0.0)
    time = report_times - report_times[~continues][run]
    time -= compute_run_mean(time)
    time_variance = compute_run_mean(time**2)
    position = truth.states.position[:, truth.column]
    velocity = np.full((len(scene.truth.states.velocity), len(rows)), np.nan)
    reported = tracks.states.position[:, rows]
    centres, reported_centres = (scene.space.compute_centres(values).copy() for values in (position, reported))
    for axis in (0, 1):
        velocity[axis] = compute_run_mean(time * (centres[axis] - compute_run_mean(centres[axis]))) / np.where(
            time_variance > 0, time_variance, 1
        )
        centres[axis] = compute_run_mean(reported_centres[axis]) + velocity[axis] * time
    # The line lies in the ground plane: a box keeps the truth's size, and a point the track's height.
    position = scene.space.move_centres(position if scene.space.has_extents else reported, centres)
    fitted = np.flatnonzero(time_variance > 0).astype(np.int32)
    return rows[fitted], TruthAtReports(
        scene.space.build_states(position, velocity, times=report_times), make_read_only(fitted)
    )
