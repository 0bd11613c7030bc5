"""The metrics on which a study is rated, with their criteria and weights (DSTO paper, 2.3)."""

from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np

from trackassess.config import Config
from trackassess.core.definitions import CATEGORY_WEIGHTS, RATING_METRICS, RatingMetric
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import MergedResults, select_self_timed_jobs
from trackassess.geometry.registry import SPACE_TYPES, get_space_type
from trackassess.numerics.jit import Floats


@dataclass(frozen=True)
class RatingScheme:
    """The terms on which all trackers of a study are rated. Arrays have an entry for each of `metrics`."""

    metrics: tuple[RatingMetric, ...]  # with the criteria in force, in their units
    weights: Floats  # eq. 8
    left_out: dict[str, str]  # the reason for each metric that is not rated

    @property
    def names(self) -> list[str]:
        """The names of `metrics`."""
        return [metric.name for metric in self.metrics]

    @property
    def criteria(self) -> Floats:
        """The goal and the baseline of each metric, shape (metrics, 2)."""
        return np.array([(metric.goal, metric.baseline) for metric in self.metrics], dtype=np.float64)


def find_unrated_reason(merged: MergedResults) -> str | None:
    """Return why `merged` has no rating, if the coverage excludes all of its truth.

    A recording with no truth at all is still rated, on its false tracks.
    """
    jobs = [job for job in merged.jobs if "counts" in job]
    is_excluded = any(job["uncounted"]["truth"].get("out of coverage") for job in jobs)
    has_truth = any(job["counts"]["truths"] for job in jobs)
    return "no truth lies inside sensor.coverage" if is_excluded and not has_truth else None


def build_rating_scheme(merged: MergedResults, config: Config) -> RatingScheme:
    """Select the metrics that `merged` supports, with the criteria and weights of `config` or their defaults.

    Raises:
        InputError: No row counts.
        SettingsError: A goal is above its baseline, or all weights are 0.
    """
    reasons = _find_exclusion_reasons(merged)
    space_type = get_space_type(merged.jobs[0]["space"])
    other_errors = {name for other in SPACE_TYPES.values() for name in other.error_metrics}
    reasons |= dict.fromkeys(other_errors - set(space_type.error_metrics), space_type.other_errors_reason)
    metrics = tuple(_resolve_criteria(name, merged, config) for name in RATING_METRICS if name not in reasons)
    if not metrics:
        raise InputError("There is nothing to rate: neither the truth nor the tracks have a row that counts.")
    scheme = RatingScheme(metrics, np.empty(0), {name: reasons[name] for name in RATING_METRICS if name in reasons})
    return replace(scheme, weights=normalize_weights(metrics, config.weights))


def normalize_weights(metrics: tuple[RatingMetric, ...], overrides: dict[str, float]) -> Floats:
    """Return the weights of eq. 8 for `metrics`, which sum to 1. `overrides` replaces entries of Table 1."""
    metric_weights = np.array([overrides.get(metric.name, metric.weight) for metric in metrics], dtype=np.float64)
    weights = np.zeros(len(metrics))
    for category, weight in CATEGORY_WEIGHTS.items():
        members = np.array([metric.category == category for metric in metrics])
        if metric_weights[members].sum() > 0:
            weights[members] = overrides.get(category, weight) * metric_weights[members] / metric_weights[members].sum()
    if weights.sum() == 0:
        raise SettingsError("weights: every metric that the data can show has weight 0.")
    return weights / weights.sum()


def _find_exclusion_reasons(merged: MergedResults) -> dict[str, str]:
    jobs = merged.jobs
    reasons: dict[str, str] = {}
    truth_count = sum(job["counts"]["truths"] for job in jobs)
    # Where no tracker associates at all, metrics with no sample are kept, and rate 0.
    if not truth_count or any(job["counts"]["omitted"] < job["counts"]["truths"] for job in jobs):
        sampled = set(merged.get_table("samples")["metric"].unique())
        for name, metric in RATING_METRICS.items():
            if metric.subject != "study" and not metric.fault_only and name not in sampled:
                reasons[name] = "no tracker has a sample"
    if not any(job["velocities"] for job in jobs):
        reasons |= dict.fromkeys(("speed_error", "heading_error"), "truth or tracks have no velocities")
    misclassified = ("misclassified_segments", "misclassified_length")
    if not any(job["ambiguous"] for job in jobs):
        reasons |= dict.fromkeys(misclassified, "there is no ambiguous_speed")
    elif not any(job["range_rates"] for job in jobs):
        reasons |= dict.fromkeys(misclassified, "truth or tracks have no range rates")
    if not truth_count:
        reasons["omitted_tracks"] = "there are no truths"
    if not any(job["clutter"] * job["duration"] for job in jobs):
        reasons["false_track_rate"] = "the duration, weighted by clutter, is 0"
    return reasons if truth_count or any(job["duration"] for job in jobs) else dict.fromkeys(RATING_METRICS, "")


def _resolve_criteria(name: str, merged: MergedResults, config: Config) -> RatingMetric:
    job = merged.jobs[0]
    metric = RATING_METRICS[name]
    if absolute := get_space_type(job["space"]).error_criteria.get(name):
        metric = metric._replace(unit=absolute.unit, goal=absolute.goal, baseline=absolute.baseline, scale=None)
    scale = _compute_criteria_scale(metric.scale, job, merged) if metric.scale else 1.0
    goal, baseline = float(metric.goal * scale), float(metric.baseline * scale)
    if overrides := config.criteria.get(name):
        goal = goal if overrides.goal is None else overrides.goal
        baseline = baseline if overrides.baseline is None else overrides.baseline
    if goal > baseline:
        raise SettingsError(f"criteria.{name}: the goal ({goal:g}) is above the baseline ({baseline:g}).")
    return metric._replace(goal=goal, baseline=baseline, scale=None)


def _compute_criteria_scale(quantity: str, job: JobMetadata, merged: MergedResults) -> float:
    sigma = job["sigma"]
    length = get_space_type(job["space"]).compute_length_scale(sigma)
    if quantity == "speed":
        return length / median_low(timed_job["step_seconds"] for timed_job in select_self_timed_jobs(merged.jobs))
    return sigma[1] if quantity == "azimuth" else length
