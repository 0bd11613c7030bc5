"""Choose the best trial on some data sets, and score that choice on the others."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from trackassess.comparison.decision import StudyScores, compute_study_scores, get_requested_score
from trackassess.comparison.requirements import check_requirements
from trackassess.comparison.resampling import Interval
from trackassess.core.definitions import MetricDefinition
from trackassess.core.errors import InputError
from trackassess.core.results import MergedResults
from trackassess.lab.tuning.result import Estimate, FoldSummary, HeldOutSummary
from trackassess.lab.tuning.search import Proposal
from trackassess.lab.tuning.trials import Jobs
from trackassess.metrics.rating.scheme import build_rating_scheme
from trackassess.study.job import JobSettings
from trackassess.study.merging import merge_job_results

TIE_DECIMALS = 12  # scores that agree to this many decimals are equal, and the earlier trial is chosen


@dataclass(frozen=True)
class Trial:
    """A proposal, and its jobs on all data sets."""

    proposal: Proposal
    jobs: Jobs


class Evaluation(NamedTuple):
    """One trial's result on some data sets."""

    score: float  # NaN if it is undefined
    objective: float  # the score, signed so that higher is better
    unmet_requirements: list[str]
    failed_count: int  # of those, the ones that it surely fails

    @property
    def sort_key(self) -> tuple[bool, int, int, float]:
        """Sorts the best first: by requirements, and then by score."""
        is_undefined = math.isnan(self.objective)
        objective = 0.0 if is_undefined else round(self.objective, TIE_DECIMALS)
        return is_undefined, self.failed_count, len(self.unmet_requirements), -objective


def merge_trials(jobs: Mapping[str, Jobs], excluded: Collection[str] = ()) -> MergedResults:
    """Merge each list of `jobs` as a tracker of that name, without the data sets in `excluded`."""
    return merge_job_results(
        replace(job, metadata=[job.metadata[0] | {"tracker": name}])
        for name, trial_jobs in jobs.items()
        for job in trial_jobs
        if job.metadata[0]["dataset"] not in excluded
    )


def score_trials(merged: MergedResults, settings: JobSettings) -> StudyScores:
    """Score the trackers of `merged` on the families of `settings`."""
    scheme = build_rating_scheme(merged, settings.config) if "rating" in settings.families else None
    return compute_study_scores(merged, scheme, settings.config, settings.families)


def evaluate_trials(trials: Sequence[Trial], settings: JobSettings, excluded: Collection[str] = ()) -> list[Evaluation]:
    """Evaluate `trials` on equal terms under `settings`, on all data sets but those in `excluded`."""
    config, names = settings.config, [f"{index:06}" for index in range(len(trials))]
    merged = merge_trials({name: trial.jobs for name, trial in zip(names, trials, strict=True)}, excluded)
    study = score_trials(merged, settings)
    score = study.scores[get_requested_score(config)]
    statuses: dict[str, dict[str, str]] = {name: {} for name in names}
    for check in check_requirements(merged, study, config) if config.requirements else ():
        if check["status"] != "pass":
            statuses[check["tracker"]][check["name"]] = check["status"]
    return [
        Evaluation(value, score.definition.sign * value, list(unmet), list(unmet.values()).count("fail"))
        for value, unmet in zip(score.values.tolist(), statuses.values(), strict=True)
    ]


def select_best(evaluations: Sequence[Evaluation]) -> int:
    """Return the index of the best of `evaluations`."""
    index = min(range(len(evaluations)), key=lambda index: evaluations[index].sort_key)
    if math.isnan(evaluations[index].score):
        raise InputError("No trial has a value of the deciding score. Do the detections and the truth overlap?")
    return index


def cross_validate(
    trials: Sequence[Trial], start: Trial | None, folds: Sequence[list[str]], split: str, settings: JobSettings
) -> tuple[HeldOutSummary, MetricDefinition]:
    """Score each fold under the parameters that are best on the other folds.

    Args:
        trials: The trials that did not fail. A fold chooses only among those proposed without its scores.
        start: The trial of the starting parameters, or None if it failed.
        folds: The data sets of each fold.
        split: What the folds are made of.
        settings: The settings of the assessment.

    Returns:
        The held-out score with its gain over `start`, and the definition of that score.
    """
    jobs: dict[str, Jobs] = {"tuned": []} | ({"start": start.jobs} if start else {})
    fold_summaries = []
    for fold, datasets in enumerate(folds):
        candidates = [trial for trial in trials if trial.proposal.fold in (None, fold)]
        if not candidates:
            raise InputError("Too few trials succeeded to score a choice on held-out data. Give more --trials.")
        chosen = candidates[select_best(evaluate_trials(candidates, settings, datasets))]
        jobs["tuned"] += [job for job in chosen.jobs if job.metadata[0]["dataset"] in datasets]
        fold_summaries.append(FoldSummary(held_out=datasets, parameters=chosen.proposal.parameters))
    study = score_trials(merge_trials(jobs), settings)
    score, tuned = study.scores[get_requested_score(settings.config)], study.trackers.index("tuned")
    gain = score.compute_advantage(tuned, 1 - tuned) if start else None
    summary: HeldOutSummary = {
        **_convert_interval(score.compute_interval(tuned)),
        "start": _convert_interval(score.compute_interval(1 - tuned)) if start else None,
        "gain": _convert_interval(gain) if gain else None,
        "significant": bool(gain and gain.is_bounded and round(gain.low, TIE_DECIMALS) > 0),
        "split": split,
        "folds": fold_summaries,
    }
    return summary, score.definition


def _convert_interval(interval: Interval) -> Estimate:
    value, low, high = (float(part) if math.isfinite(part) else None for part in interval)
    return {"value": value, "low": low, "high": high}
