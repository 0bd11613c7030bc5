"""Assign detections to the drafted truths, and use them to trim and extend each truth.

A row's `score` is the log likelihood ratio of its detection, or of its miss, for a truth against clutter.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from trackassess.alignment.trajectories import extract_kinematics
from trackassess.config import Config
from trackassess.core.table import Table
from trackassess.numerics import kalman
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Bools, Floats, Ints
from trackassess.truth.coordinates import add_missing_columns
from trackassess.truth.drafting.alignment import MAX_EXTENSION_STEPS
from trackassess.truth.drafting.rows import (
    STEP,
    VOTES,
    SensorModel,
    StepTree,
    fill_missing_steps,
    is_within_span,
    stack_columns,
)
from trackassess.truth.drafting.smoothing import PathFit, fit_paths, stitch_fragments
from trackassess.truth.drafting.voting import MAX_OVERSHOOT_STEPS

GATE = 16.0  # squared Mahalanobis distance
POSITION_VARIANCE_FACTOR = 1.5  # a detection's variance about a drafted path, relative to the real path
RATE_VARIANCE_FACTOR = 4.0  # the same for its range rate
CLUTTER_NEIGHBOURS = 20  # k of the nearest-neighbour estimate of the clutter density
CANDIDATE_COUNT = 6  # nearest detections tested for each row
MAX_SCORE_DROP = 10.0  # an extension stops when its score is this far below its maximum
MIN_EXTENSION_SCORE = 1.0  # an extension is kept if its maximum score exceeds this


@dataclass(frozen=True)
class DetectionModel:
    """The detections, aligned to steps, and the probability that a truth is detected in a step."""

    # `step`, `lag` after it in steps, the position, `rate`, `ambiguous_speed` and `log_clutter_density`
    detections: pl.DataFrame
    detection_probability: float

    @property
    def miss_score(self) -> float:
        return float(np.log(1 - self.detection_probability))


def estimate_detection_model(table: Table, fit: PathFit, config: Config) -> DetectionModel | None:
    """Estimate the detection probability and clutter density of the detections in `table`.

    Args:
        table: The detections.
        fit: The truths drafted from tracks alone.
        config: Supplies the default `sensor.ambiguous_speed`.

    Returns:
        None if the detection probability is below 0.1, which is too low to locate the ends of a truth.
    """
    detections = _align_detections(table, fit.sensor, config)
    if detections.is_empty():
        return None
    row, detection, _ = _match_detections(fit, detections, None)
    is_in_span = STEP.is_between(detections["step"].min(), detections["step"].max())
    is_reliable = fit.rows.select(is_in_span & (VOTES.median() <= VOTES)).to_series().to_numpy()
    probability = int(is_reliable[row].sum()) / max(int(is_reliable.sum()), 1)
    if probability < 0.1:
        return None
    log_density = _estimate_log_clutter_density(detections, _mark_unassigned(detections, detection), fit.sensor)
    return DetectionModel(detections.with_columns(log_clutter_density=log_density), min(probability, 0.95))


def refine_with_detections(fit: PathFit, model: DetectionModel) -> PathFit:
    """Refit `fit` to the detections of `model`, which have neither the lag nor the overshoot of tracks.

    Assignment and fitting alternate, because each fit improves the next assignment.
    """
    sensor = fit.sensor
    fit = fit_paths(_assign_detections(fit, model), sensor)
    fit = stitch_fragments(fit_paths(_trim_unsupported_ends(_assign_detections(fit, model)), sensor))
    fit = fit_paths(_assign_detections(fit, model), sensor)
    fit = stitch_fragments(fit_paths(_extend_truths(fit, model), sensor))
    return fit_paths(_trim_unsupported_ends(_assign_detections(fit, model)), sensor)


def _align_detections(table: Table, sensor: SensorModel, config: Config) -> pl.DataFrame:
    frame = add_missing_columns(table.frame, {"range_rate": pl.Float64(), "ambiguous_speed": pl.Float64()})
    axes = [
        np.full(frame.height, np.nan) if axis is None else axis for axis in extract_kinematics(table, sensor.space)[0]
    ]
    step_times, step_seconds, time = (
        sensor.timeline.times,
        sensor.timeline.step_seconds,
        frame["time"].to_numpy(),
    )
    step = np.searchsorted((step_times[1:] + step_times[:-1]) / 2, time).astype(np.int32)
    detections = sensor.to_frame(np.stack(axes)).with_columns(
        step=step,
        lag=(time - step_times[step]) / step_seconds,
        rate=frame["range_rate"] * step_seconds,
        ambiguous_speed=frame["ambiguous_speed"].fill_null(pl.lit(config.sensor.ambiguous_speed)),
    )
    return detections.filter(pl.col("lag").abs() <= 0.75).sort("step", "x", "y")


def _mark_unassigned(detections: pl.DataFrame, assigned: Ints) -> Bools:
    return np.isin(np.arange(detections.height), assigned, invert=True, kind="table")


def _estimate_log_clutter_density(detections: pl.DataFrame, is_unassigned: Bools, sensor: SensorModel) -> Floats:
    """Return the log of the unassigned detections per unit of area and step, around each detection."""
    position = stack_columns(detections, "x", "y")
    gate_area = np.pi * GATE * sensor.compute_noise_axes(position, detections)[1].prod(axis=1)
    count = min(CLUTTER_NEIGHBOURS, int(is_unassigned.sum()))
    if count > 1:
        area = np.pi * KDTree(position[is_unassigned]).query(position, k=[count])[0][:, 0] ** 2
    else:
        area = np.ptp(position, axis=0).prod()
    return np.asarray(np.log(max(count - 1, 1) / np.maximum(area, gate_area) / detections["step"].n_unique()))


def _match_detections(
    fit: PathFit, detections: pl.DataFrame, detection_probability: float | None
) -> tuple[Ints, Ints, Floats]:
    """Return matched row indices, detection indices and scores. With no probability, only gating applies."""
    sensor, path, lag = fit.sensor, fit.smoothed_rows, detections["lag"].to_numpy()
    position = stack_columns(detections, "x", "y")
    if np.abs(lag).max() <= 0.02:
        gate = sensor.track_gate if sensor.space.has_extents else GATE * POSITION_VARIANCE_FACTOR
        row, detection, _ = sensor.find_pairs(path, detections, gate)
    else:
        tree = StepTree(position, detections["step"].to_numpy())
        row, detection = tree.find_nearest(fit.states[:, :2], path["step"].to_numpy(), CANDIDATE_COUNT)
    states = fit.states[row]
    residual = position[detection] - states[:, :2] - states[:, 2:] * lag[detection, None]
    sizes = path.select(sensor.extra_axes)[row] if sensor.extra_axes else path
    squared_distance = sensor.compute_squared_distance(residual, states[:, :2], sizes) / POSITION_VARIANCE_FACTOR
    rate_distance, rate_score = _score_range_rates(detections, detection, states, np.zeros(len(row)), sensor)
    score, min_score = GATE - squared_distance - rate_distance, 0.0
    if detection_probability:
        sigmas = sensor.compute_noise_axes(states[:, :2], sizes)[1]
        log_density = -squared_distance / 2 - np.log(2 * np.pi * POSITION_VARIANCE_FACTOR * sigmas.prod(axis=1))
        log_clutter_density = detections["log_clutter_density"].to_numpy()[detection]
        score = np.log(detection_probability) + log_density + rate_score - log_clutter_density
        min_score = np.log(1 - detection_probability)
    # Of two truths that compete for a detection, the one with more votes has the higher prior.
    log_prior = np.log(path.select(VOTES.mean().over("truth")).to_series().to_numpy()[row] + 0.1)
    eligible = np.flatnonzero((squared_distance < GATE) & (score > min_score))
    selected = eligible[solve_assignment(row[eligible], detection[eligible], -(score + log_prior)[eligible] - 6)]
    return row[selected], detection[selected], score[selected]


def _score_range_rates(
    detections: pl.DataFrame, detection: Ints, states: Floats, state_variance: Floats, sensor: SensorModel
) -> tuple[Floats, Floats]:
    """Return each range rate's squared distance and log likelihood ratio; both are 0 without a rate."""
    all_rates = detections["rate"].drop_nulls().to_numpy()
    if not sensor.rate_sigma or not len(all_rates):
        return np.zeros(len(detection)), np.zeros(len(detection))
    rate, ambiguous_speed = (detections[name].to_numpy()[detection] for name in ("rate", "ambiguous_speed"))
    variance = state_variance + RATE_VARIANCE_FACTOR * sensor.rate_sigma**2
    residual = sensor.fold_rate_residual(rate - sensor.compute_range_rate(states), ambiguous_speed)
    squared_distance, normalizer = residual**2 / variance, np.sqrt(2 * np.pi * variance)
    log_ratio = np.log(np.fmax(np.ptp(all_rates), normalizer) / normalizer) - squared_distance / 2
    log_ratio = np.logaddexp(np.log(0.95) + np.nan_to_num(log_ratio), np.log(0.05))  # 5% are outliers
    return np.nan_to_num(squared_distance), np.nan_to_num(log_ratio)


def _select_detection_columns(detections: pl.DataFrame, detection: Ints, velocity: Floats) -> pl.DataFrame:
    """Return the detections with the indices `detection`, moved by `velocity` to the times of their steps."""
    return detections[detection].select(
        "ambiguous_speed",
        detection=pl.Series(detection, dtype=pl.Int64),
        detection_x=pl.col("x") - pl.col("lag") * velocity[:, 0],
        detection_y=pl.col("y") - pl.col("lag") * velocity[:, 1],
        detection_rate="rate",
    )


def _assign_detections(fit: PathFit, model: DetectionModel) -> pl.DataFrame:
    """Return the rows with `detection` (null for a miss) and `score` (null outside the detections' span)."""
    row, detection, score = _match_detections(fit, model.detections, model.detection_probability)
    matches = _select_detection_columns(model.detections, detection, fit.states[row, 2:]).with_columns(score=score)
    match_index = pl.repeat(None, fit.rows.height, dtype=pl.UInt32, eager=True).scatter(row, np.arange(len(row)))
    matches = matches.select(pl.all().gather(match_index))
    steps = model.detections["step"]
    miss_score = pl.when(STEP.is_between(steps.min(), steps.max())).then(model.miss_score)
    return fit.rows.with_columns(
        *(fit.rows[axis].fill_null(fit.smoothed_rows[axis]) for axis in "xy"),
        *matches.with_columns(pl.col("ambiguous_speed").fill_null(fit.rows["ambiguous_speed"])),
    ).with_columns(pl.col("score").fill_null(miss_score))


def _trim_unsupported_ends(rows: pl.DataFrame) -> pl.DataFrame:
    """Trim each truth to the detections that maximise its score. A truth with no detection is unchanged."""
    is_detected = pl.col("detection").is_not_null()
    is_endpoint = is_detected | pl.col("score").is_null()
    rows = rows.filter(is_within_span(is_endpoint) | ~is_detected.any().over("truth"))
    for reverse in (False, True):
        total = pl.col("score").fill_null(0).cum_sum(reverse=reverse).over("truth")
        # Only a short end is trimmed: a long end with a low score is a fade that the trackers followed.
        is_near_end = (STEP - STEP.min() if reverse else STEP.max() - STEP).over("truth") < MAX_OVERSHOOT_STEPS
        rows = rows.with_columns(total=pl.when(is_near_end & is_endpoint).then(total))
        peak = pl.when(pl.col("total") == pl.col("total").max().over("truth")).then(STEP)
        is_kept = peak.min().over("truth") <= STEP if reverse else peak.max().over("truth") >= STEP
        rows = rows.filter(is_kept.fill_null(True)).drop("total")
    return rows


def _extend_truths(fit: PathFit, model: DetectionModel) -> pl.DataFrame:
    """Extend each truth forward and backward through unassigned detections, to its maximum score."""
    is_unassigned = _mark_unassigned(model.detections, fit.rows["detection"].drop_nulls().to_numpy())
    tree = StepTree(stack_columns(model.detections, "x", "y"), model.detections["step"].to_numpy())
    extensions = [_track_extensions(fit, direction, model, tree, is_unassigned) for direction in (1, -1)]
    rows = pl.concat([fit.rows, *extensions], how="diagonal_relaxed")
    return fill_missing_steps(rows.with_columns(pl.col("votes", "sources").fill_null(0)))


def _track_extensions(
    fit: PathFit, direction: int, model: DetectionModel, tree: StepTree, is_unassigned: Bools
) -> pl.DataFrame:
    """Filter on from each truth's end (`direction` 1) or start (-1). Update `is_unassigned` in place."""
    detections, sensor, miss_score = model.detections, fit.sensor, model.miss_score
    end_row = fit.offsets[1:] - 1 if direction > 0 else fit.offsets[:-1]
    mean, covariance, _ = (array.copy() for array in (fit.end if direction > 0 else fit.start))
    step, total, max_total = fit.rows["step"].to_numpy()[end_row], np.zeros(len(mean)), np.zeros(len(mean))
    position, lag = stack_columns(detections, "x", "y"), detections["lag"].to_numpy()
    log_clutter_density = detections["log_clutter_density"].to_numpy()
    active, frames = np.flatnonzero(np.diff(fit.offsets) > 2), []
    for _ in range(MAX_EXTENSION_STEPS):
        step = step + direction
        active = active[(step[active] >= 0) & (step[active] < len(sensor.step_times))]
        if not len(active):
            break
        time_delta = sensor.step_times[step[active]] - sensor.step_times[step[active] - direction]
        process_noise = kalman.compute_continuous_process_noise(time_delta, fit.spectral_density[end_row[active]])
        mean[active], covariance[active] = kalman.predict_states(
            mean[active], covariance[active], time_delta, process_noise
        )
        query, detection = tree.find_nearest(mean[active, :2], step[active], CANDIDATE_COUNT)
        truth, detection = active[query[is_unassigned[detection]]], detection[is_unassigned[detection]]
        axes, sigmas = sensor.compute_noise_axes(position[detection], detections[detection])
        noise = np.einsum("nki,nk,nkj->nij", axes, sigmas**2, axes)
        innovation = position[detection] - mean[truth, :2] - mean[truth, 2:] * lag[detection, None]
        squared_distance, log_density = kalman.evaluate_innovations(innovation, covariance[truth, :2, :2] + noise)
        radial = sensor.compute_line_of_sight(mean[truth, :2])
        rate_variance = np.einsum("ni,nij,nj->n", radial, covariance[truth, 2:, 2:], radial)
        score = np.log(model.detection_probability) + log_density - log_clutter_density[detection]
        score += _score_range_rates(detections, detection, mean[truth], rate_variance, sensor)[1]
        eligible = np.flatnonzero((squared_distance < GATE) & (score > miss_score))
        selected = eligible[solve_assignment(truth[eligible], detection[eligible], miss_score - score[eligible])]
        truth, detection, score = truth[selected], detection[selected], score[selected]
        mean[truth], covariance[truth] = kalman.update_states(
            mean[truth], covariance[truth], innovation[selected], noise[selected]
        )
        total[active] += miss_score
        total[truth] += score - miss_score
        is_unassigned[detection] = False
        matches = _select_detection_columns(detections, detection, mean[truth, 2:])
        frames.append(matches.with_columns(truth=truth, step=step[truth], score=score, total=total[truth]))
        max_total = np.maximum(max_total, total)
        active = active[total[active] > max_total[active] - MAX_SCORE_DROP]
    if not frames:
        return fit.rows.clear()
    rows = pl.concat(frames)
    truth = rows["truth"].to_numpy()
    peak = pl.when(pl.col("total") == pl.col("total").max()).then(direction * STEP).max().over("truth")
    is_before_peak = rows.select((direction * STEP <= peak).fill_null(False)).to_series().to_numpy()
    is_kept = is_before_peak & (max_total[truth] > MIN_EXTENSION_SCORE)
    is_unassigned[rows["detection"].to_numpy()[~is_kept]] = True
    return rows.with_columns(truth=fit.rows["truth"].gather(end_row[truth])).filter(is_kept).drop("total")
