"""Compare each tracker with its stored baseline, as a study of two trackers on the same data."""

import math
from functools import partial
from typing import NamedTuple, cast

import polars as pl

from trackassess.alignment.timeline import PERIOD_TOLERANCE
from trackassess.comparison.decision import HOTA, DecisionRule, compute_study_scores
from trackassess.comparison.ratings import Ratings
from trackassess.comparison.resampling import ALPHA
from trackassess.comparison.scores import AGREEMENT, RATING
from trackassess.comparison.wording import describe_advantage, format_difference
from trackassess.config import Config
from trackassess.core.errors import InputError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import MergedResults, get_job_key
from trackassess.core.summary_schema import BaselineCheck, MetricRegression
from trackassess.metrics.rating.scheme import build_rating_scheme, find_unrated_reason
from trackassess.study.combine import check_same_measurement_settings
from trackassess.study.merging import check_comparable, unify_truthless_spans
from trackassess.study.result import StudyResult
lazy from trackassess.comparison.explanation import Explainer
lazy from trackassess.gate.regressions import count_span_rows, count_truth_rows

BASELINE_REMEDY = "Store the baseline again, from the same truth and settings."
CURRENT, BASELINE = 0, 1  # indices into the sorted trackers of a pair
MAX_LISTED_LOCATIONS = 20  # of each kind


class Failure(NamedTuple):
    """The name of the `score` on which the baseline is better, and the `reason` in words."""

    score: str
    reason: str


def compare_with_baseline(result: StudyResult, baseline: StudyResult) -> list[BaselineCheck]:
    """Compare each tracker of `result` with the one of its name in `baseline`, under the settings of `result`.

    If no name is shared, every tracker is compared with the baseline's only tracker.

    Raises:
        InputError: The two have different data or settings, or no trackers that can be paired.
    """
    # The confidence threshold is part of the tracker, and tuning it is a change like any other.
    check_same_measurement_settings({"this result": result, "the baseline": baseline}, ["association.min_confidence"])
    current, stored = result.merged, baseline.merged
    if current.datasets != stored.datasets and len(current.datasets + stored.datasets) > 2:
        unshared = min(set(current.datasets) ^ set(stored.datasets))
        raise InputError(f"Data set '{unshared}' is in only one of this result and the baseline. {BASELINE_REMEDY}")
    stored_names = {name: name for name in current.trackers if name in stored.trackers}
    if not stored_names and len(stored.trackers) > 1:
        raise InputError(
            f"The baseline holds {', '.join(stored.trackers)}, and no tracker here has one of those names. "
            "Name the one to compare, as in NAME=FILE."
        )
    stored_names = stored_names or dict.fromkeys(current.trackers, stored.trackers[0])
    families = tuple(name for name in result.families if name in baseline.families)
    return [
        _check_pair(_build_pair(current, name, stored, stored_name), result.config, families, ALPHA / len(stored_names))
        for name, stored_name in stored_names.items()
    ]


def find_failure(rule: DecisionRule, alpha: float, tolerance: float = 0.0) -> Failure | None:
    """Return why tracker CURRENT fails against tracker BASELINE, or None if it passes.

    Args:
        rule: The decision rule over the two trackers.
        alpha: The significance level.
        tolerance: The loss that is allowed: points of a fraction, else percent of the baseline's value.
    """
    scale = 1.0 if rule.deciding.definition.unit == "fraction" else abs(float(rule.deciding.values[BASELINE]))
    margin = scale * tolerance / 100
    if advantage := rule.find_advantage(BASELINE, CURRENT, alpha, margin):
        reason = f"the baseline is better by {describe_advantage(advantage, BASELINE, CURRENT)}"
        if veto := rule.find_veto(BASELINE, CURRENT, alpha):
            reason = f"Conflict: {reason}, but this tracker by {describe_advantage(veto, CURRENT, BASELINE)}"
        else:
            reason = f"Regression beyond {f'the tolerance of {tolerance:g}' if tolerance else 'chance'}: {reason}"
        return Failure(advantage.score.definition.name, reason)
    if veto := rule.find_veto(CURRENT, BASELINE, alpha, margin):
        reason = f"Conflict: the baseline is better by {describe_advantage(veto, BASELINE, CURRENT)}"
        return Failure(veto.score.definition.name, reason)
    return None


def _check_pair(pair: MergedResults, config: Config, families: tuple[str, ...], alpha: float) -> BaselineCheck:
    if unrated_reason := find_unrated_reason(pair):
        raise InputError(f"The baseline cannot be compared: {unrated_reason}.")
    scheme = build_rating_scheme(pair, config) if RATING.name in families else None
    study = compute_study_scores(pair, scheme, config, families)
    rule, ratings = study.rule, study.ratings
    if rule is None:
        raise InputError(f"This result and the baseline share neither HOTA nor the rating. {BASELINE_REMEDY}")
    changes = {name: score.compute_difference(CURRENT, BASELINE, ALPHA) for name, score in study.scores.items()}
    definition, failure = rule.deciding.definition, find_failure(rule, alpha, config.verdict.tolerance)
    change = format_difference(changes[definition.name], definition, "+")
    sentences = [f"The change in {definition.label} is {change}", failure.reason if failure else None]
    if HOTA not in study.scores and AGREEMENT.name in study.scores:
        sentences.append(
            "One of the two results has no HOTA, so the agreement replaces it, which ignores position errors "
            "inside the gate. Assess both with the default metrics to compare HOTA"
        )
    rating_losses = _compute_rating_losses(ratings) if ratings else {}
    shortfall = None
    if failure and (explainer := Explainer(pair, failure.score, scheme, rating_losses)).by:
        current, baseline = pair.trackers
        shortfall = explainer.explain_shortfall(current, baseline, max_count=MAX_LISTED_LOCATIONS)
        if failure.score == HOTA != shortfall["by"]:
            sentences.append("The rating explains it, since HOTA's row tables are not in both results")
    regression = shortfall if shortfall and shortfall["total"] > 0 else None
    check: BaselineCheck = {
        "kind": "baseline",
        "name": "baseline",
        "tracker": pair.trackers[CURRENT],
        "status": "fail" if failure else "pass",
        "message": f"{'. '.join(filter(None, sentences))}.",
        "by": definition.name,
        "rating": None,
        "agreement": None,
        "hota": None,
        "dated": all(job["dated"] for job in pair.jobs),
        "explanation": shortfall,
        "metrics": _list_metric_regressions(*rating_losses.values()) if ratings else [],
        "truths": count_truth_rows(pair, ratings.scheme, regression) if ratings and regression else [],
        "times": count_span_rows(pair, regression) if ratings and regression else [],
    }
    # A metric that has the name of another key, such as "status", must not replace it.
    differences = {name: each.to_difference() for name, each in changes.items() if each.is_bounded}
    return cast(
        BaselineCheck, {**check, **{name: each for name, each in differences.items() if check.get(name) is None}}
    )


def _compute_rating_losses(ratings: Ratings) -> dict[str, dict[str, float]]:
    """Return by tracker and by metric the fraction of the rating that is lost."""
    rows = ((1 - ratings.by_metric) * ratings.scheme.weights).tolist()
    return {
        name: dict(zip(ratings.scheme.names, row, strict=True)) for name, row in zip(ratings.names, rows, strict=True)
    }


def _list_metric_regressions(current: dict[str, float], baseline: dict[str, float]) -> list[MetricRegression]:
    """Return the metrics whose loss is larger in `current` than in `baseline`, the largest increase first."""
    increases = [MetricRegression(metric=name, lost=loss - baseline[name]) for name, loss in current.items()]
    return sorted((each for each in increases if each["lost"] > 0), key=lambda each: -each["lost"])


def _build_pair(current: MergedResults, name: str, stored: MergedResults, stored_name: str) -> MergedResults:
    """Return the results of tracker `name` of `current` together with those of `stored_name` of `stored`."""
    label, jobs = f"{name} (baseline)", []
    for job, stored_job in zip(current.get_tracker_jobs(name), stored.get_tracker_jobs(stored_name), strict=True):
        _check_same_truth(job, stored_job)
        relabelled = stored_job.copy()
        relabelled.update({"dataset": job["dataset"], "recording": job["recording"], "clutter": job["clutter"]})
        relabelled["tracker"] = label
        jobs += [job.copy(), relabelled]

    def build_table(table_name: str) -> pl.DataFrame:
        rows = current.get_table(table_name).filter(pl.col("tracker") == name)
        stored_rows = stored.get_table(table_name).filter(pl.col("tracker") == stored_name)
        stored_rows = stored_rows.with_columns(tracker=pl.lit(label))
        if len(current.datasets) == 1:
            stored_rows = stored_rows.with_columns(dataset=pl.lit(current.datasets[0]))
        return pl.concat([rows, stored_rows], how="diagonal").sort("dataset", maintain_order=True)

    table_names = (table_name for table_name in current.sources if table_name in stored.sources)
    pair = MergedResults(sorted(jobs, key=get_job_key), {each: partial(build_table, each) for each in table_names})
    check_comparable(pair)
    unify_truthless_spans(pair)
    return pair


def _check_same_truth(job: JobMetadata, stored_job: JobMetadata) -> None:
    dataset = job["dataset"]
    if "truth_sums" not in stored_job:
        raise InputError(f"The baseline has no checksum of the truth of '{dataset}'. {BASELINE_REMEDY}")
    if not all(map(partial(math.isclose, rel_tol=1e-7), job["truth_sums"], stored_job["truth_sums"], strict=False)):
        raise InputError(f"The truth of '{dataset}' is not the one that the baseline met. {BASELINE_REMEDY}")
    if "counts" not in job or "counts" not in stored_job:
        return
    row_count, stored_row_count = job["counts"]["rows"], stored_job["counts"]["rows"]
    if not math.isclose(row_count, stored_row_count, rel_tol=2 * PERIOD_TOLERANCE):
        raise InputError(
            f"In '{dataset}', {row_count:,} truth rows count here and {stored_row_count:,} in the baseline, so "
            f"the step, span or coverage differs. {BASELINE_REMEDY}"
        )
