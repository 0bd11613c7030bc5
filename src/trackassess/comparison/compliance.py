"""Judge the requirements on per-report metrics, which are the user's own and those of the profiles."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from trackassess.comparison.decision import MAX_DATA_FACTOR, round_up_factor
from trackassess.comparison.requirements import FAIL, INCONCLUSIVE, PASS, STATUSES
from trackassess.comparison.resampling import MIN_UNIT_COUNT
from trackassess.config import Config
from trackassess.config.surveillance import PROFILES, SurveillanceSettings
from trackassess.config.verdict import Requirement
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import NOT_ASSESSABLE, RequirementResult, WorstObject
from trackassess.core.surveillance import ALTITUDE_COLUMN, IDENTITY_COLUMNS, SURVEILLANCE_METRICS, TIMING_METRICS
from trackassess.core.text import format_count
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.surveillance.estimates import (
    DEFAULT_LONG_GAP_UPDATES,
    TABLE_NAME,
    Estimate,
    ZoneSample,
    select_sample,
)
from trackassess.metrics.surveillance.family import find_missing_column_reason

MAX_WORST_OBJECTS = 5
ERROR_METRICS = ("position_rms", "position_p95")
TOTAL_NOUNS = {"update_probability": "expected update", "false_report_rate": "report"}  # otherwise "tied report"


class _Check(NamedTuple):
    """A requirement with the parameters that it is judged under."""

    name: str
    requirement: Requirement
    settings: SurveillanceSettings
    profile: str | None = None

    @property
    def limit(self) -> float:
        return self.requirement.share or self.requirement.limit

    @property
    def is_minimum(self) -> bool:
        return bool(self.requirement.share) or self.requirement.at_least is not None


def check_compliance(merged: MergedResults, config: Config) -> list[RequirementResult]:
    """Judge each tracker of `merged` on the per-report requirements and the profiles of `config`.

    Raises:
        SettingsError: There is such a requirement, and `merged` lacks the surveillance family.
    """
    results: list[RequirementResult] = []
    samples: dict[tuple[str, str | None], ZoneSample] = {}
    for check in _iter_checks(config):
        if TABLE_NAME not in merged.sources:
            raise SettingsError(f"The requirement '{check.name}' needs 'surveillance' among the metrics. Assess again.")
        for tracker in merged.trackers:
            if tracker in (check.requirement.trackers or [tracker]):
                key = tracker, check.requirement.zone
                if key not in samples:
                    samples[key] = select_sample(merged, *key)
                results.append(_judge_tracker(check, merged, tracker, samples[key], config.verdict.min_agreement))
    return results


def _iter_checks(config: Config) -> Iterator[_Check]:
    for name, requirement in sorted(config.requirements.items()):
        if requirement.metric in SURVEILLANCE_METRICS:
            yield _Check(name, requirement, config.get_report_parameters(requirement.zone))
    for zone, profile in config.profiles.items():
        settings = SurveillanceSettings(profile=profile).with_defaults()  # no setting weakens a profile
        for name, requirement in PROFILES[profile].build_requirements(zone).items():
            yield _Check("/".join(filter(None, (zone, profile, name))), requirement, settings, profile)


def _judge_tracker(
    check: _Check, merged: MergedResults, tracker: str, sample: ZoneSample, min_update_probability: float
) -> RequirementResult:
    requirement, jobs = check.requirement, merged.get_tracker_jobs(tracker)
    length_unit = get_space_type(jobs[0]["space"]).length_unit
    result: RequirementResult = {
        "name": check.name,
        "tracker": tracker,
        "metric": requirement.metric,
        "zone": requirement.zone,
        "profile": check.profile,
        "text": _describe_check(check, length_unit),
        "status": INCONCLUSIVE,
        "limit": check.limit,
        "unit": length_unit if requirement.metric in ERROR_METRICS else "share" if requirement.share else "fraction",
        "value": None,
        "low": None,
        "high": None,
        "n": None,
        "more_data": None,
        "detail": "",
        "worst": [],
    }
    columns: list[str | None] = [None]
    if requirement.metric.endswith(("_correct", "_false")):
        names = _list_columns(requirement)
        # Every column of the truth is judged, so that a tracker gains nothing by omitting one of them.
        names = [name for name in names if any(name in job["surveillance"]["truth_columns"] for job in jobs)] or names
        if reasons := [reason for name in names if (reason := find_missing_column_reason(jobs, name))]:
            result["status"] = NOT_ASSESSABLE if check.profile else INCONCLUSIVE
            result["detail"] = f"Not measured, as {'; '.join(reasons)}."
            return result
        columns = list(names)
    judged = [_judge_estimate(check, result.copy(), sample, column) for column in columns]
    sign = 1 if check.is_minimum else -1
    result = min(judged, key=lambda each: (STATUSES.index(each["status"]), sign * (each["value"] or 0)))
    if requirement.metric != "update_probability" and result["status"] != FAIL:
        # A figure per report says nothing about a tracker that withholds most reports.
        seconds = max(check.settings.update_seconds or 0, *(job["step_seconds"] for job in jobs))
        updates = sample.estimate_update_probability(SurveillanceSettings(update_seconds=seconds))
        if updates.high is not None and updates.high < min_update_probability:
            result["status"], result["more_data"] = FAIL, None
            result["detail"] = (
                f"{tracker} barely tracks here: it gives {updates.value:.1%} of the updates, "
                f"below the {100 * min_update_probability:g}% of verdict.min_agreement."
            )
            result["worst"] = _list_worst_objects("update_probability", sample, updates)
    return result


def _list_columns(requirement: Requirement) -> list[str]:
    if requirement.metric.startswith("altitude"):
        return [ALTITUDE_COLUMN]
    return [requirement.column] if requirement.column else list(IDENTITY_COLUMNS)


def _estimate_metric(check: _Check, sample: ZoneSample, column: str | None) -> Estimate:
    metric = check.requirement.metric
    if column:
        return sample.estimate_outcome_share(column, metric.rpartition("_")[2])
    estimators: dict[str, Callable[[], Estimate]] = {
        "update_probability": lambda: sample.estimate_update_probability(check.settings),
        "long_gap_rate": lambda: sample.estimate_long_gap_rate(check.settings),
        "position_rms": lambda: sample.position_rms,
        "position_p95": lambda: sample.estimate_error_quantile(0.95),
        "report_error": lambda: sample.estimate_share_within(check.requirement.limit),
        "false_report_rate": lambda: sample.estimate_false_report_rate(check.settings),
    }
    return estimators[metric]()


def _judge_estimate(
    check: _Check, result: RequirementResult, sample: ZoneSample, column: str | None
) -> RequirementResult:
    """Fill in `result` from the estimate of `check` in `sample`, for the identity or altitude `column` if any."""
    metric, limit, estimate = check.requirement.metric, check.limit, _estimate_metric(check, sample, column)
    value, low, high = result["value"], result["low"], result["high"] = estimate[:3]
    count = sample.tied_counts.sum() if metric == "long_gap_rate" else estimate.totals.sum()
    result["n"] = float(count)
    if value is None:
        result["detail"] = "Nothing was measured."
        return result

    def format_number(number: float) -> str:
        return f"{number:,.4g} {result['unit']}" if metric in ERROR_METRICS else format_share(number)

    truth_count = int(np.count_nonzero(estimate.totals[(sample.rows["role"] == "truth").to_numpy()]))
    basis = (
        f"{format_count(int(count), TOTAL_NOUNS.get(metric, 'tied report'))} of {format_count(truth_count, 'truth')}"
    )
    prefix = f"{column}: " if column in IDENTITY_COLUMNS and not check.requirement.column else ""
    detail = f"{prefix}{format_number(value)} over {basis}"
    if low is None:
        detail += ", with no bounds: those take more truths"
    else:
        upper = "no upper bound" if high is None else format_number(high)
        detail += f", bounded by {format_number(low)} and {upper}"
        sign = 1 if check.is_minimum else -1
        worst, best = (low, np.inf if high is None else high)[::sign]
        if sign * best < sign * limit:
            result["status"] = FAIL
        elif truth_count < MIN_UNIT_COUNT:
            detail += f"; a pass takes at least {MIN_UNIT_COUNT} truths"
        elif sign * worst >= sign * limit:
            result["status"] = PASS
        elif value != limit:
            is_met = sign * value > sign * limit
            # A bound on a share with no fault shrinks in proportion to the data, and others with its square root.
            power = 1 if value in (0, 1) and metric not in ERROR_METRICS else 2
            if (factor := (((worst if is_met else best) - value) / (limit - value)) ** power) < MAX_DATA_FACTOR:
                result["more_data"] = factor = round_up_factor(factor)
                detail += f"; about {factor:g} times as much data like this would show a {PASS if is_met else FAIL}"
    result["detail"] = f"{detail}."
    if result["status"] != PASS:
        result["worst"] = _list_worst_objects(metric, sample, estimate)
    return result


def format_share(share: float) -> str:
    """Format `share` as a percentage, with two significant digits of its distance from 0 or 100%."""
    distance = 100 * min(abs(share), abs(1 - share))
    decimals = int(np.clip(1 - np.floor(np.log10(distance)), 1, 6)) if distance else 0
    return f"{share:.{decimals}%}"


def _describe_check(check: _Check, length_unit: str) -> str:
    requirement, settings = check.requirement, check.settings
    metric, label = requirement.metric, SURVEILLANCE_METRICS[requirement.metric].label
    limit = f"{check.limit:g} {length_unit}" if metric in ERROR_METRICS else f"{100 * check.limit:g}%"
    update = settings.update_seconds
    long_gap = settings.long_gap_seconds or (update and DEFAULT_LONG_GAP_UPDATES * update)
    text = (
        f"{label.replace('identity', requirement.column or 'identity')} at {'least' if check.is_minimum else 'most'} "
    )
    text += limit
    if metric == "report_error":
        text = f"{limit} of reports within {requirement.limit:g} {length_unit}"
    elif metric == "update_probability":
        text += f" at {update:g} s" if update else " at the step"
    elif metric == "long_gap_rate":
        text += f" (over {long_gap:g} s)" if long_gap else f" (over {DEFAULT_LONG_GAP_UPDATES} steps)"
    elif metric == "false_report_rate":
        text += (
            f" (untied or over {settings.false_distance:g} {length_unit})" if settings.false_distance else " (untied)"
        )
    return f"{text} in {requirement.zone}" if requirement.zone else text


def _list_worst_objects(metric: str, sample: ZoneSample, estimate: Estimate) -> list[WorstObject]:
    """List the objects of `sample` with the most faults in the `estimate` of `metric`, or the largest RMS error."""
    counts_successes = SURVEILLANCE_METRICS[metric].better == "higher" or metric in ("position_p95", "report_error")
    faults = estimate.totals - estimate.counts if counts_successes else estimate.counts
    totals = sample.tied_counts if metric == "long_gap_rate" else estimate.totals
    worst: list[WorstObject] = []
    for index in np.argsort(-faults, kind="stable")[:MAX_WORST_OBJECTS].tolist():
        if faults[index] > 0:
            row = sample.rows.drop("errors", "stays", "gaps").row(index, named=True)
            time = row["max_gap_time" if metric in TIMING_METRICS else "max_error_time"]
            worst.append(
                {
                    "dataset": row["dataset"],
                    "role": row["role"],
                    "id": row["id"],
                    "metric": metric,
                    "value": float(faults[index]),
                    "n": int(totals[index]),
                    "time": row["start"] if time is None else time,
                    "end": row["end"],
                }
            )
    return worst
