"""Black-box tests of prediction, estimation and association in isolation (context paper, section 5)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field
lazy from scipy.spatial import KDTree

from trackassess import limits
from trackassess.config import load_config
from trackassess.config.base import NonNegative, SettingsSection
from trackassess.core.arguments import check_argument_types
from trackassess.core.progress import report_progress
from trackassess.lab.blackbox import Command, TrackerFailed, serialize_tracker
from trackassess.lab.output import ResultFile
from trackassess.lab.result_schema import (
    LAB_FORMAT,
    AssociationPoint,
    ErrorPoint,
    ProbeEstimate,
    ProbeResult,
    RunFailure,
    Specification,
)
from trackassess.lab.settings import Count, Magnitude, Probability, Seed, SettingsLike, load_settings
from trackassess.lab.simulation import MAX_ROWS
from trackassess.lab.trackers import TIME_LIMIT, Tracker, is_reference, resolve_trackers, run_tracker
from trackassess.numerics.jit import Floats, Ints
from trackassess.numerics.kalman import compute_discrete_process_noise, predict_states, update_states
from trackassess.numerics.statistics import estimate_mean, estimate_root_mean_square
lazy from trackassess.lab.child import detect_stone_soup

SETTLING_SCANS, COASTING_SCANS = 20, 10  # prediction test
ESTIMATION_SCANS = 30
NOISELESS_SCANS, NOISY_SCANS = 8, 8  # association test
PREDICTION_NOISE_FACTOR = 0.1  # multiplies sigma in the prediction test
ISOLATION_SIGMAS = 2000  # spacing of targets that must not interact
COASTING_END_CONFIDENCE = 1e-30  # `filter.end` in the prediction test, so that tracks are not deleted
COINCIDENCE_SIGMAS = 0.01  # a track this close to a detection is a copy of it, up to rounding
BORDER_SIGMAS = 2.0  # targets this close to the border have too few neighbours, and are not scored
STONE_SOUP_TARGETS = 25  # its run time is quadratic in the number of targets
STATIONARY_FILTER = {"acceleration": 0.0, "max_speed": 0.0}


class ProbeSettings(SettingsSection):
    """The settings of `probe`."""

    sigma: Magnitude = 10.0  # metres
    step_seconds: Magnitude = 1.0
    acceleration: NonNegative | None = None  # m/s^2, prediction test; by default 0.1 sigma per step squared
    targets: Annotated[int, Field(ge=4)] = 400
    densities: list[Probability] = Field(default=[0.01, 0.03, 0.1, 0.3])  # normalised (eq. 11)
    repeats: Count = 5  # scenes at each density
    seed: Seed = 0


class _AssociationScore(NamedTuple):
    correct: float
    covered: float
    is_by_detection: bool


@check_argument_types
def probe(
    trackers: object = None,
    settings: SettingsLike = None,
    *,
    out: str | PathLike[str] | None = None,
    time_limit: float = TIME_LIMIT,
    **changes: Any,
) -> ProbeResult:
    """Measure the prediction, estimation and association of each tracker.

    Args:
        trackers: One tracker, a mapping of trackers by name, or a list of reference trackers' names.
            None selects all reference trackers.
        settings: A TOML file or a mapping with keys such as `sigma`, `densities` and `repeats`.
        out: A directory to write probe.json in.
        time_limit: Timeout in seconds for one run of a black-box tracker.
        **changes: Values that override those of `settings`.

    Returns:
        The content of probe.json. Its `trackers` maps each name to a `Specification`, and its `failures`
        is a list of `RunFailure`.
    """
    plan, result_file = load_settings(ProbeSettings, settings, changes), ResultFile("probe", out)
    resolved = resolve_trackers(trackers)
    if "targets" not in plan.model_fields_set and any(
        _Prober(tracker, plan, time_limit).is_stone_soup() for tracker in resolved.values()
    ):
        plan = plan.model_copy(update={"targets": STONE_SOUP_TARGETS})
    limits.check_limit(plan.targets * ESTIMATION_SCANS, MAX_ROWS, "Rows to simulate", "Lower targets.")
    if plan.acceleration is None:
        plan = plan.model_copy(update={"acceleration": 0.1 * plan.sigma / plan.step_seconds**2})
    failures: list[RunFailure] = []
    results = {name: _Prober(tracker, plan, time_limit).run_tests(name, failures) for name, tracker in resolved.items()}
    run_count = len(results) * (2 + len(plan.densities) * plan.repeats)
    return result_file.write_result(
        ProbeResult(
            format=LAB_FORMAT,
            kind="probe",
            settings=plan.model_dump(),
            runs=run_count,
            trackers=results,
            failures=failures,
        )
    )


@dataclass(frozen=True)
class _Prober:
    """Runs the tests on one tracker."""

    tracker: Tracker
    settings: ProbeSettings
    time_limit: float

    def run_tests(self, name: str, failures: list[RunFailure]) -> Specification:
        """Run every test, and append the failed runs to `failures` under the tracker's `name`."""

        @contextmanager
        def record_failure(label: str) -> Iterator[None]:
            report_progress(f"Probing {name}: {label}")
            try:
                yield
            except TrackerFailed as failure:
                failures.append(RunFailure(tracker=name, run=label, cause=str(failure)))

        result = Specification(prediction=[], estimation=[], association=[])
        with record_failure("prediction"):
            result["prediction"] = self.measure_prediction()
        with record_failure("estimation"):
            result["estimation"] = self.measure_estimation()
        for density in self.settings.densities:
            scores = []
            for repeat in range(self.settings.repeats):
                with record_failure(f"association at density {density:g}, repeat {repeat + 1}"):
                    scores.append(self.measure_association(density, repeat))
            if scores:
                result["association"].append(_aggregate_scores(scores, density))
        return result

    def is_stone_soup(self) -> bool:
        """Detect a Stone Soup tracker in a child process, so that the user's code is not loaded here."""

        if is_reference(self.tracker) or isinstance(self.tracker, Command):
            return False
        echo = _Prober(serialize_tracker(partial(detect_stone_soup, self.tracker)), self.settings, self.time_limit)
        detections = self._build_detections(np.ones((1, 1, 2)))
        try:
            return echo._run_tracker(detections, STATIONARY_FILTER, self.settings.sigma).height > 0
        except TrackerFailed:  # the tests report the failure
            return False

    def measure_prediction(self) -> list[ErrorPoint]:
        """Section 5.1: low-noise detections until the filter has settled, and then none."""
        assert self.settings.acceleration is not None
        sigma = PREDICTION_NOISE_FACTOR * self.settings.sigma
        points = self._measure_errors(sigma, self.settings.acceleration, SETTLING_SCANS, COASTING_SCANS)
        return [{**point, "steps": steps} for steps, point in enumerate(points[SETTLING_SCANS:], 1)]

    def measure_estimation(self) -> list[ErrorPoint]:
        """Section 5.1: constant-velocity targets, so that prediction adds no error."""
        return self._measure_errors(self.settings.sigma, 0.0, ESTIMATION_SCANS, 0)[1:]

    def measure_association(self, density: float, repeat: int) -> _AssociationScore:
        """Section 5.2: stationary targets, detected without noise and then with it.

        A track belongs to its nearest target in the last noiseless scan. A row is correct if it uses that
        target's detection or, where the detection is unknown, if that target is still the nearest.
        """
        sigma, target_count = self.settings.sigma, self.settings.targets
        rng = np.random.default_rng([self.settings.seed, repeat, round(density * 1e9)])
        side = sigma * math.sqrt(target_count / density)
        positions = rng.uniform(0, side, (target_count, 2))
        is_scored = np.all(abs(positions - side / 2) < max(side / 2 - BORDER_SIGMAS * sigma, side / 4), axis=1)
        noise = rng.normal(0, sigma, (NOISELESS_SCANS + NOISY_SCANS, *positions.shape))
        noise[:NOISELESS_SCANS] = 0
        detections = self._build_detections(positions + noise)
        tracks = self._run_tracker(detections, STATIONARY_FILTER, sigma)

        distance, nearest = _find_nearest(positions, tracks)
        tracks, noisy_scan = (
            tracks.with_columns(distance=distance, nearest=nearest),
            pl.col("step") - NOISELESS_SCANS,
        )
        assignment = tracks.filter(noisy_scan == -1, is_scored[nearest]).sort("distance", "id")
        assignment = assignment.unique("nearest", keep="first").select("id", target="nearest")
        rows = tracks.filter(noisy_scan.is_between(0, NOISY_SCANS - 1)).join(assignment, on="id")
        rows = rows.unique(["id", "step"], keep="last")
        detected_target = self._find_detected_targets(rows, detections)
        associated = rows["nearest"] if detected_target is None else detected_target
        expected_count = max(int(is_scored.sum()), 1) * NOISY_SCANS
        correct_count = int((associated == rows["target"]).sum()) if rows.height else 0
        fractions = correct_count / expected_count, rows.height / expected_count
        return _AssociationScore(*fractions, is_by_detection=detected_target is not None)

    def _measure_errors(
        self, sigma: float, acceleration: float, detected_scans: int, missed_scans: int
    ) -> list[ErrorPoint]:
        """Return the errors on isolated targets at each scan, and those of the matched Kalman filter."""
        target_count, step_seconds = self.settings.targets, self.settings.step_seconds
        rng = np.random.default_rng([self.settings.seed, detected_scans])
        speed_std = max(sigma / step_seconds, acceleration * step_seconds * math.sqrt(detected_scans))
        count = target_count + 1  # one extra target is always detected, so that no scan is empty
        increments = rng.normal(0, acceleration * step_seconds, (detected_scans + missed_scans, count, 2))
        increments[0] = rng.normal(0, speed_std, (count, 2))
        velocity = np.cumsum(increments, axis=0)
        spacing = ISOLATION_SIGMAS * max(self.settings.sigma, acceleration * step_seconds**2)
        origins = spacing * np.column_stack(np.divmod(np.arange(count), math.isqrt(count)))
        position = origins + np.cumsum(velocity, 0) * step_seconds
        measured = position + rng.normal(0, sigma, position.shape)
        measured[detected_scans:, :-1] = np.nan
        filter_section = {"acceleration": acceleration, "max_speed": 4 * speed_std}
        if missed_scans:
            filter_section["end"] = COASTING_END_CONFIDENCE
        tracks = self._run_tracker(self._build_detections(measured), filter_section, sigma)

        process_noise = compute_discrete_process_noise(step_seconds, step_seconds, acceleration)
        mean, covariance = np.zeros((1, 4)), np.diag([sigma, sigma, speed_std, speed_std])[None] ** 2
        points = []
        for step in range(len(position)):
            if step:
                _, covariance = predict_states(mean, covariance, step_seconds, process_noise)
            if 0 < step < detected_scans:
                _, covariance = update_states(mean, covariance, np.zeros((1, 2)), sigma**2 * np.eye(2))
            rows = tracks.filter(step=step)
            distance, target = _find_nearest(position[step], rows)
            rows = rows.with_columns(target=target, distance=distance)
            rows = rows.filter(pl.col("target") < target_count, pl.col("distance") < spacing / 4)
            rows = rows.sort("distance").unique("target", keep="first", maintain_order=True)
            track_velocity, velocity_errors = rows.select("^v[xy]$").to_numpy(), np.empty(0)
            if track_velocity.shape[1] == 2:
                velocity_errors = np.sum((track_velocity - velocity[step, rows["target"]]) ** 2, axis=1)
            variances = np.diag(covariance[0])
            points.append(
                ErrorPoint(
                    steps=step + 1,
                    held=rows.height / target_count,
                    position=_summarize_errors(rows["distance"].to_numpy() ** 2, variances[:2]),
                    velocity=_summarize_errors(velocity_errors, variances[2:]),
                )
            )
        return points

    def _find_detected_targets(self, rows: pl.DataFrame, detections: pl.DataFrame) -> pl.Series | None:
        """Return the target of the detection that each row names or copies; None if the tracks do neither."""
        if "detection" in rows.columns and rows["detection"].count():
            return rows["detection"].replace_strict(detections["id"], detections["truth"], default=None)
        distance, index = _find_nearest(detections.select("x", "y").to_numpy(), rows)
        is_noisy = detections["time"].to_numpy()[index] >= NOISELESS_SCANS * self.settings.step_seconds
        is_copy = (distance < COINCIDENCE_SIGMAS * self.settings.sigma) & is_noisy
        if 2 * is_copy.sum() <= len(is_copy):
            return None
        return detections["truth"].gather(index).set(pl.Series(~is_copy), None)

    def _build_detections(self, positions: Floats) -> pl.DataFrame:
        """Tabulate `positions`, shape (steps, targets, 2), in which NaN is a missed detection."""
        step, target = np.indices(positions.shape[:2]).reshape(2, -1)
        x, y = positions.reshape(-1, 2).T
        rows = pl.DataFrame({"time": step * self.settings.step_seconds, "x": x, "y": y, "truth": target})
        return rows.drop_nans().sort("time", "x").with_columns(id=pl.int_range(1, pl.len() + 1).cast(pl.String))

    def _run_tracker(self, detections: pl.DataFrame, filter_section: dict[str, float], sigma: float) -> pl.DataFrame:
        """Return the tracks, with a column `step`."""
        step_seconds = self.settings.step_seconds
        filter_section = filter_section | {"detection_probability": 1.0, "clutter": 0.0}
        config = load_config({"sensor": {"sigma": sigma, "step_seconds": step_seconds}, "filter": filter_section})
        tracks = run_tracker(self.tracker, detections, config, self.time_limit)
        if "x" not in tracks.columns:
            raise TrackerFailed("returned no x and y columns for detections in x and y")
        return tracks.with_columns(step=(pl.col("time") / step_seconds).round().cast(pl.Int64, strict=False))


def _find_nearest(points: Floats, rows: pl.DataFrame) -> tuple[Floats, Ints]:
    """Return the distance to the nearest of `points`, shape (n, 2), and its index, for each of `rows`."""

    distance, index = KDTree(points).query(rows.select("x", "y").to_numpy())
    return distance, index


def _summarize_errors(squared_errors: Floats, expected_variances: Floats) -> ProbeEstimate:
    estimate = estimate_root_mean_square(squared_errors[~np.isnan(squared_errors)])
    return {**estimate, "expected": math.sqrt(expected_variances.sum())}


def _aggregate_scores(scores: list[_AssociationScore], density: float) -> AssociationPoint:
    """Average the repeats. Optimal assignment is correct with probability exp(-pi * density)."""
    is_by_detection = any(score.is_by_detection for score in scores)
    expected = math.exp(-math.pi * density) if is_by_detection else None
    return AssociationPoint(
        density=density,
        correct={**estimate_mean(score.correct for score in scores), "expected": expected},
        covered=estimate_mean(score.covered for score in scores)["value"],
        method="detection" if is_by_detection else "identity",
    )
