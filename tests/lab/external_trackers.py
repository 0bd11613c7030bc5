"""Trackers that share no code with the laboratory, to be run as black boxes."""

import numpy as np
import polars as pl


def _iter_scans(detections):
    for (time,), scan in detections.group_by("time", maintain_order=True):
        yield time, scan.select("x", "y").to_numpy(), scan["id"]


def assign_optimally(detections):
    """Use the first scan as the target positions, and assign each later scan to them."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    positions, rows = None, []
    for time, measurements, ids in _iter_scans(detections):
        positions = measurements if positions is None else positions
        track, index = linear_sum_assignment(cdist(positions, measurements, "sqeuclidean"))
        x, y = positions[track].T
        rows.append(pl.DataFrame({"time": time, "id": track, "x": x, "y": y, "detection": ids.gather(index)}))
    return pl.concat(rows)


def copy_assigned_detections(detections):
    measurements = detections.select("x", "y", detection="id")
    return assign_optimally(detections).drop("x", "y").join(measurements, on="detection").drop("detection")


def run_matched_kalman(detections, settings):
    """One filter for each target of the first scan, which never ends. Both axes share one covariance."""
    sigma, step, filter_settings = (
        settings["sensor"]["sigma"],
        settings["sensor"]["step_seconds"],
        settings["filter"],
    )
    transition, noise_gain = (
        np.array([[1, step], [0, 1]]),
        filter_settings["acceleration"] * np.array([step**2, step]),
    )
    state, rows = None, []
    for time, measurements, _ in _iter_scans(detections):
        if state is None:
            state = np.stack([measurements, np.zeros_like(measurements)], axis=1)
            covariance = np.tile(np.diag([sigma, filter_settings["max_speed"] / 4]) ** 2, (len(measurements), 1, 1))
        else:
            state, covariance = (
                transition @ state,
                transition @ covariance @ transition.T + np.outer(noise_gain, noise_gain),
            )
            nearest = np.linalg.norm(measurements[:, None] - state[:, 0], axis=2).argmin(axis=1)
            kalman_gain = covariance[nearest, :, :1] / (covariance[nearest, :1, :1] + sigma**2)
            state[nearest] += kalman_gain * (measurements - state[nearest, 0])[:, None]
            covariance[nearest] -= kalman_gain * covariance[nearest, :1]
        columns = dict(zip(("x", "y", "vx", "vy"), state.reshape(-1, 4).T.copy(), strict=True))
        rows.append(pl.DataFrame({"time": time, "id": np.arange(len(state)), **columns}))
    return pl.concat(rows)


def build_stone_soup_tracker(settings):
    """Stone Soup's global nearest neighbour tracker, tuned to the scene."""
    from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
    from stonesoup.deleter.time import UpdateTimeStepsDeleter
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.initiator.simple import SimpleMeasurementInitiator
    from stonesoup.measures import Mahalanobis
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.measurement.nonlinear import CartesianToBearingRange
    from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.tracker.simple import MultiTargetTracker
    from stonesoup.types.state import GaussianState
    from stonesoup.updater.kalman import ExtendedKalmanUpdater

    sigma, filter_settings = settings["sensor"]["sigma"], settings["filter"]
    if isinstance(sigma, dict):
        model = CartesianToBearingRange(4, (0, 2), np.diag([np.radians(sigma["azimuth"]), sigma["range"]]) ** 2)
    else:
        model = LinearGaussian(4, (0, 2), np.eye(2) * sigma**2)
    motion = CombinedLinearGaussianTransitionModel([ConstantVelocity(filter_settings["acceleration"] ** 2)] * 2)
    updater = ExtendedKalmanUpdater(model)
    prior = GaussianState(np.zeros(4), np.diag([0, 1, 0, 1]) * (filter_settings["max_speed"] / 2 + 0.01) ** 2)
    hypothesiser = DistanceHypothesiser(KalmanPredictor(motion), updater, Mahalanobis(), missed_distance=4.5)
    return MultiTargetTracker(
        initiator=SimpleMeasurementInitiator(prior, model),
        deleter=UpdateTimeStepsDeleter(4),
        detector=None,
        data_associator=GNNWith2DAssignment(hypothesiser),
        updater=updater,
    )
