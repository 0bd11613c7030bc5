"""Fit a smooth path to each truth, resolve its Doppler ambiguity, and stitch the fragments of one object."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from trackassess.numerics import kalman
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.grouping import expand_offsets
from trackassess.numerics.jit import Floats, Ints, make_read_only
from trackassess.numerics.kalman import FilterResult, MeasurementSequences
from trackassess.truth.drafting.rows import (
    TRACK_IDS,
    SensorModel,
    StepTree,
    compute_truth_offsets,
    fill_missing_steps,
    find_chain_heads,
    stack_columns,
)

PROCESS_NOISE_GRID = 10.0 ** np.arange(-5, 2)  # spectral densities, as multiples of the position variance
PROCESS_NOISE_PENALTY = 1.0  # log likelihood per decade between a truth's process noise and the common one
REPORT_VARIANCE_FACTOR = 25.0  # variance of a tracker's report relative to a detection, if there are any
DECOUPLED_SIGMAS, MIN_DECOUPLED_ROWS = 8.0, 20  # median range-rate residual of a decoupled truth (4.1)

MAX_GAP_STEPS, MAX_OVERLAP_STEPS = 40, 4  # between stitched fragments
MEAN_GAP_STEPS = 8.0  # of the exponential prior on the gap
MAX_SHARED_ID_GAP_STEPS = 150  # between fragments that share a track id
SHARED_ID_LOG_ODDS = 6.0  # evidence of each tracker that keeps its id across the gap
SHARED_ID_VARIANCE_FACTOR = 4.0
STITCH_GATE = 25.0  # squared Mahalanobis distance over position and velocity
STITCH_CANDIDATES = 2  # for each fragment and gap length


@dataclass(frozen=True)
class PathFit:
    """The smoothed paths of all truths. Each array has one entry per row."""

    rows: pl.DataFrame
    sensor: SensorModel
    measurements: MeasurementSequences
    spectral_density: Floats  # of the process noise; constant within a truth
    states: Floats  # (rows, 4): x, y, vx, vy
    decoupled_rate: Floats  # the measured range rate of a decoupled truth (4.1); otherwise NaN

    @property
    def offsets(self) -> Ints:
        """The k-th truth has the rows `offsets[k]:offsets[k + 1]`."""
        return self.measurements.offsets

    @cached_property
    def smoothed_rows(self) -> pl.DataFrame:
        """`rows` with the smoothed positions."""
        return _interpolate_extra_axes(self.rows).with_columns(x=self.states[:, 0], y=self.states[:, 1])

    @cached_property
    def start(self) -> FilterResult:
        """The posterior at each truth's first row."""
        return kalman.filter_backward(self.measurements, self.spectral_density)

    @cached_property
    def end(self) -> FilterResult:
        """The posterior at each truth's last row."""
        return kalman.filter_forward(self.measurements, self.spectral_density)


def fit_paths(rows: pl.DataFrame, sensor: SensorModel) -> PathFit:
    """Smooth each truth of `rows`, with the noise of `sensor` and the likeliest process noise.

    A row's detection, if it has one, replaces the trackers' median position and range rate.
    """
    measurements, decoupled_rate = _build_position_measurements(rows, sensor), np.full(rows.height, np.nan)
    spectral_density = _estimate_process_noise(measurements)
    states = kalman.smooth_states(measurements, spectral_density)
    if sensor.rate_sigma:
        measurements, decoupled_rate = _add_rate_measurements(measurements, rows, states, sensor)
        spectral_density = _estimate_process_noise(measurements)
        states = kalman.smooth_states(measurements, spectral_density)
    return PathFit(rows, sensor, measurements, spectral_density, states, decoupled_rate)


def _interpolate_extra_axes(rows: pl.DataFrame) -> pl.DataFrame:
    names = [name for name in ("z", "width", "height") if name in rows.columns and rows[name].has_nulls()]
    return rows.with_columns(pl.col(names).interpolate().forward_fill().backward_fill().over("truth"))


def _build_position_measurements(rows: pl.DataFrame, sensor: SensorModel) -> MeasurementSequences:
    weight = np.maximum(rows["votes"].to_numpy(), 1).astype(np.float64)
    if "detection" in rows.columns:
        weight = np.where(rows["detection"].is_null(), 1 / REPORT_VARIANCE_FACTOR, 1.0)
        rows = rows.with_columns(x=pl.coalesce("detection_x", "x"), y=pl.coalesce("detection_y", "y"))
    prior_position = stack_columns(rows.select(pl.col("x", "y").backward_fill().forward_fill()), "x", "y")
    axes, sigmas = sensor.compute_noise_axes(prior_position, _interpolate_extra_axes(rows))
    shape = rows.height, 3
    direction, value, variance = np.zeros((*shape, 2)), np.full(shape, np.nan), np.ones(shape)
    direction[:, :2], variance[:, :2] = axes, sigmas**2 / weight[:, None]
    value[:, :2] = np.einsum("nij,nj->ni", axes, stack_columns(rows, "x", "y"))
    offsets, time = compute_truth_offsets(rows), sensor.step_times[rows["step"].to_numpy()]
    return MeasurementSequences(*map(make_read_only, (offsets, time, prior_position, direction, value, variance)))


def _add_rate_measurements(
    measurements: MeasurementSequences, rows: pl.DataFrame, states: Floats, sensor: SensorModel
) -> tuple[MeasurementSequences, Floats]:
    """Add the alias of each range rate that is nearest to `states`. Also return `decoupled_rate`."""
    assert sensor.rate_sigma
    predicted_rate = sensor.compute_range_rate(states)
    rate = rows["detection_rate" if "detection" in rows.columns else "rate"].to_numpy()
    residual = sensor.fold_rate_residual(rate - predicted_rate, rows["ambiguous_speed"].to_numpy())
    rates = rows.select(
        "truth", residual=pl.Series(residual).fill_nan(None), rate=pl.coalesce("^detection_rate$", "rate")
    )
    is_inconsistent = pl.col("residual").abs().median() > DECOUPLED_SIGMAS * sensor.rate_sigma
    is_decoupled = (is_inconsistent & (pl.col("residual").count() >= MIN_DECOUPLED_ROWS)).over("truth")
    filled_rate = pl.col("rate").forward_fill().backward_fill()
    decoupled_rate = rates.select(pl.when(is_decoupled).then(filled_rate)).to_series().to_numpy()
    residual[~np.isnan(decoupled_rate)] = np.nan
    direction, value, variance = (array.copy() for array in measurements[3:])
    direction[:, kalman.VELOCITY_COMPONENT] = sensor.compute_line_of_sight(states[:, :2])
    value[:, kalman.VELOCITY_COMPONENT] = predicted_rate + residual
    variance[:, kalman.VELOCITY_COMPONENT] = sensor.rate_sigma**2
    return MeasurementSequences(*measurements[:3], *map(make_read_only, (direction, value, variance))), decoupled_rate


def _estimate_process_noise(measurements: MeasurementSequences) -> Floats:
    """Return each row's spectral density: its truth's maximum a posteriori value on the grid."""
    truth = expand_offsets(measurements.offsets)
    grid = np.median(measurements.variance[:, :2].min(axis=1)) * PROCESS_NOISE_GRID
    log_likelihood = np.stack(
        [kalman.filter_forward(measurements, np.full(len(truth), value)).log_likelihood for value in grid]
    )
    log_likelihood -= log_likelihood.max(axis=0)
    common_index = np.maximum(log_likelihood, -10).sum(axis=1).argmax()  # clipped to limit outliers' influence
    penalty = PROCESS_NOISE_PENALTY * np.abs(np.arange(len(grid)) - common_index)
    return np.asarray(grid[(log_likelihood - penalty[:, None]).argmax(axis=0)][truth])


def stitch_fragments(fit: PathFit) -> PathFit:
    """Join each truth of `fit` to one that starts near its predicted state, and fit the joined paths."""
    sensor, step, truth_count = fit.sensor, fit.rows["step"].to_numpy(), len(fit.offsets) - 1
    if truth_count < 2:
        return fit
    first_step, last_step = step[fit.offsets[:-1]], step[fit.offsets[1:] - 1]
    pairs = pl.concat([_find_shared_id_pairs(fit), *_iter_motion_pairs(fit, first_step, last_step)])
    pairs = pairs.group_by("earlier", "later").sum().sort("earlier", "later")
    earlier, later, shared_ids = (column.to_numpy() for column in pairs)
    gap = sensor.step_times[first_step[later]] - sensor.step_times[last_step[earlier]]
    is_valid = (first_step[later] > first_step[earlier]) & (last_step[later] > last_step[earlier])
    is_valid &= (first_step[later] - last_step[earlier] >= -MAX_OVERLAP_STEPS) & (gap <= MAX_SHARED_ID_GAP_STEPS)
    earlier, later, shared_ids, gap = earlier[is_valid], later[is_valid], shared_ids[is_valid], gap[is_valid]

    process_noise = kalman.compute_continuous_process_noise(gap, _get_pair_density(fit, earlier, later))
    mean, covariance = kalman.predict_states(fit.end.mean[earlier], fit.end.covariance[earlier], gap, process_noise)
    # A tracker that kept its id may have had evidence of a manoeuvre, so its gate is wider.
    variance_factor = np.where(shared_ids, SHARED_ID_VARIANCE_FACTOR, 1)[:, None, None]
    squared_distance, log_density = kalman.evaluate_innovations(
        fit.start.mean[later] - mean, variance_factor * (covariance + fit.start.covariance[later])
    )
    gap_penalty = np.where(shared_ids, 0, np.abs(gap) / MEAN_GAP_STEPS) + np.log(MEAN_GAP_STEPS)
    log_odds = log_density - _estimate_log_birth_density(fit) - gap_penalty + SHARED_ID_LOG_ODDS * shared_ids
    selected = solve_assignment(earlier, later, np.where(squared_distance < STITCH_GATE, -log_odds, 1))
    if not len(selected):
        return fit
    truth = find_chain_heads(earlier[selected], later[selected], truth_count)
    return fit_paths(fill_missing_steps(fit.rows.with_columns(truth=truth[expand_offsets(fit.offsets)])), sensor)


def _find_shared_id_pairs(fit: PathFit) -> pl.DataFrame:
    """Return a row for each tracker and each pair of truths that one of its ids visits in succession."""
    rows = fit.rows.lazy().with_columns(earlier=expand_offsets(fit.offsets).astype(np.int64))
    pairs = []
    for name in fit.rows.select(TRACK_IDS).columns:
        visits = rows.drop_nulls(name).group_by(name, "earlier").agg(pl.col("step").min()).sort(name, "step")
        visits = visits.with_columns(later=pl.col("earlier").shift(-1)).filter(pl.col(name).diff(-1) == 0)
        pairs.append(visits.select("earlier", "later", shared_ids=pl.lit(1, pl.Int64)))
    return pl.concat(pairs).collect()


def _iter_motion_pairs(fit: PathFit, first_step: Ints, last_step: Ints) -> Iterator[pl.DataFrame]:
    """Yield, for each gap length, the pairs of truths that pass a coarse gate on the predicted position."""
    eligible = np.flatnonzero(np.diff(fit.offsets) >= 2)  # a velocity needs two rows
    if len(eligible) < 2:
        return
    tree = StepTree(fit.start.mean[eligible, :2], first_step[eligible])
    end_variance, start_variance = (np.einsum("nii->ni", result.covariance) for result in (fit.end, fit.start))
    for gap in range(-MAX_OVERLAP_STEPS, MAX_GAP_STEPS + 1):
        predicted = fit.end.mean[:, :2] + gap * fit.end.mean[:, 2:]
        query, neighbour = tree.find_nearest(predicted[eligible], last_step[eligible] + gap, STITCH_CANDIDATES)
        earlier, later = eligible[query], eligible[neighbour]
        variance = end_variance[earlier, :2] + start_variance[later, :2] + gap**2 * end_variance[earlier, 2:]
        variance = variance.sum(axis=1) + _get_pair_density(fit, earlier, later) * abs(gap) ** 3
        is_gated = ((fit.start.mean[later, :2] - predicted[earlier]) ** 2).sum(axis=1) < 4 * STITCH_GATE * variance
        earlier, later = earlier[is_gated], later[is_gated]
        yield pl.DataFrame({"earlier": earlier, "later": later, "shared_ids": np.zeros_like(earlier)})


def _get_pair_density(fit: PathFit, earlier: Ints, later: Ints) -> Floats:
    """Return the greater spectral density of each pair of truths."""
    return np.maximum(fit.spectral_density[fit.offsets[earlier]], fit.spectral_density[fit.offsets[later]])


def _estimate_log_birth_density(fit: PathFit) -> float:
    """Return the log density of new objects per step, uniform over the observed positions and velocities."""
    sigma = np.sqrt(np.median(fit.measurements.variance[:, :2]))
    low, high = np.quantile(fit.states[:: 1 + len(fit.states) // 100_000], [0.02, 0.98], axis=0)
    extent = np.maximum(high - low, sigma * np.array([30, 30, 2, 2]))
    return float(np.log((len(fit.offsets) - 1) / len(fit.sensor.step_times) / extent.prod()))
