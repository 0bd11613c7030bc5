"""Tune a tracker's parameters on recordings, and report the gain on held-out data."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike, fspath
from pathlib import Path

import tomli_w

from trackassess.comparison.decision import get_requested_score
from trackassess.comparison.wording import format_value
from trackassess.config import Config, ConfigLike, load_config
from trackassess.config.base import validate_settings
from trackassess.config.tuning import ParameterRange
from trackassess.core.arguments import check_argument_types
from trackassess.core.definitions import MetricDefinition
from trackassess.core.errors import SettingsError
from trackassess.core.progress import report_progress
from trackassess.io.output import OutputWriter
from trackassess.lab.blackbox import TrackerFailed
from trackassess.lab.output import ResultFile
from trackassess.lab.settings import FilterSettings
from trackassess.lab.trackers import TIME_LIMIT, Tracker, is_reference, plan_detections, resolve_trackers
from trackassess.lab.tuning.result import Estimate, HeldOutSummary, TrialSummary, TuningResult
from trackassess.lab.tuning.search import Parameters, Proposal, compute_importances, is_grid, iter_batches
from trackassess.lab.tuning.selection import (
    Evaluation,
    Trial,
    cross_validate,
    evaluate_trials,
    merge_trials,
    select_best,
)
from trackassess.lab.tuning.trials import TrialRunner, infer_step_seconds, load_datasets, split_time_blocks
from trackassess.metrics.counts import build_count_layout
from trackassess.metrics.registry import find_standard_definition, sort_family_names
from trackassess.study.cache import JobCache
from trackassess.study.job import JobSettings
from trackassess.study.store import lock_directory

SETTINGS_FILE = "best.toml"
GRID_FOLD_COUNT = 5
SEARCH_FOLD_COUNT = 2  # each fold of an adaptive search takes its own share of the trials
_COMPLETION_SLOT = "is complete"


@check_argument_types
def tune(
    study: str | PathLike[str],
    tracker: object = "jpda",
    config: ConfigLike = None,
    *,
    trials: int | None = None,
    by: str | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    resume: bool = False,
    time_limit: float = TIME_LIMIT,
) -> TuningResult:
    """Search for the parameters under which a tracker scores best on a study.

    Args:
        study: A study file with `[tune.parameters]`, whose data sets have a truth and detections.
        tracker: A reference tracker's name, `file.py:name`, a callable, a Stone Soup tracker or a command. It
            receives the parameters as `settings["filter"]`.
        config: Settings that override the study's.
        trials: The number of trials. By default, the whole grid if every parameter is a list, and else 50.
        by: The objective. By default, the study's deciding score.
        out: A directory for `tune.json`, `best.toml` and the finished runs, from which a killed search resumes.
        jobs: The number of local processes.
        scheduler: The address of a Dask scheduler.
        resume: Whether to reuse the runs of a finished search too. The user's tracker must then be unchanged.
        time_limit: Seconds for one run of a user's tracker.

    Returns:
        The content of `tune.json`. `best` has the parameters, and `held_out` the score on other data.

    Raises:
        TrackerFailed: Every trial failed.

    Examples:
        >>> result = lab.tune("study.toml", "jpda", trials=20)  # doctest: +SKIP
        >>> result["best"], result["held_out"]["value"]  # doctest: +SKIP
    """
    (name, resolved), *others = resolve_trackers(tracker).items()
    if others or (trials is not None and trials < SEARCH_FOLD_COUNT):
        raise SettingsError("Tune one tracker at a time." if others else f"trials is {trials}. Give 2 or more.")
    overrides = load_config(config).with_overrides({"verdict": {"by": by}} if by else {})
    if not fspath(study).lower().endswith(".toml"):
        raise SettingsError(f"{fspath(study)}: give a study file (.toml) with [[datasets]] and [tune.parameters].")
    recordings, settings = plan_detections(fspath(study), overrides)
    _check_parameters(settings, resolved)
    directory = None if out is None else Path(out)
    result_file = ResultFile("tune", directory)
    output = directory and OutputWriter("tune", directory, [SETTINGS_FILE], [Path(study)])

    datasets = load_datasets(recordings, settings)
    settings = settings.with_overrides({"sensor": {"step_seconds": infer_step_seconds(datasets, settings)}})
    is_one_recording = len({dataset.group for dataset in datasets}) == 1
    datasets = split_time_blocks(datasets, settings) if is_one_recording else datasets
    groups = {
        part.name: str(part.recording) if is_one_recording else dataset.group
        for dataset in datasets
        for part in dataset.parts
    }
    folds = _assign_folds(groups, GRID_FOLD_COUNT if is_grid(settings.tune, trials) else SEARCH_FOLD_COUNT)
    job_settings, cache = _build_job_settings(settings), JobCache(directory)

    with lock_directory(directory) if directory else nullcontext():
        # A finished search says nothing of the files that a user's tracker imports, which may have changed since.
        if cache.get_key(_COMPLETION_SLOT) == "yes" and not (resume or is_reference(resolved)):
            cache.clear()
        cache.put(_COMPLETION_SLOT, "no", b"")
        runner = TrialRunner(datasets, resolved, job_settings, cache, time_limit, jobs, scheduler)
        outcomes = _run_search(runner, job_settings, trials, folds)
        result = _summarize_search(outcomes, name, job_settings, folds, is_one_recording, trials)
        if runner.reused_run_count:
            report_progress(f"Reused {runner.reused_run_count:,} finished runs from {directory}")
        result_file.write_result(result)
        if output:
            best = settings.with_overrides({"filter": result["best"]}).model_dump(
                mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude={"datasets", "tune"}
            )
            output.write(SETTINGS_FILE, tomli_w.dumps(best))
        cache.put(_COMPLETION_SLOT, "yes", b"")
    return result


def _check_parameters(config: Config, tracker: Tracker) -> None:
    if not config.tune.parameters:
        raise SettingsError(
            "The study has nothing to tune. Add a section such as:\n[tune.parameters]\n"
            "acceleration = { low = 0.01, high = 10, log = true }\nconfirm = [80, 90, 99]"
        )
    for name, domain in config.tune.parameters.items() if is_reference(tracker) else ():
        for value in domain if isinstance(domain, list) else (domain.low, domain.high):
            validate_settings(FilterSettings, {name: value}, "tune.parameters")


def _assign_folds(groups: dict[str, str], max_fold_count: int) -> list[list[str]]:
    """Split the data sets, given each one's group, into folds of successive whole groups."""
    ranks = {group: rank for rank, group in enumerate(dict.fromkeys(groups.values()))}
    count = min(max_fold_count, len(ranks))
    return [[name for name in groups if ranks[groups[name]] * count // len(ranks) == fold] for fold in range(count)]


def _build_job_settings(config: Config) -> JobSettings:
    """Measure HOTA, and whatever the objective and the requirements need. Requirements hold for every trial."""
    metrics = [get_requested_score(config), *(requirement.metric for requirement in config.requirements.values())]
    families = {definition.family if (definition := find_standard_definition(name)) else "rating" for name in metrics}
    requirements = {name: each.model_copy(update={"trackers": None}) for name, each in config.requirements.items()}
    verdict = config.verdict.model_copy(update={"thresholds": []})
    config = config.model_copy(update={"datasets": [], "requirements": requirements, "verdict": verdict})
    return JobSettings(config, sort_family_names({"hota", *families}))


def _run_search(
    runner: TrialRunner, settings: JobSettings, trial_count: int | None, folds: Sequence[list[str]]
) -> list[tuple[Proposal, Trial | str]]:
    """Return each proposal with its trial or the cause of its failure. The first has the starting parameters."""
    outcomes: list[tuple[Proposal, Trial | str]] = []
    for batch in iter_batches(settings.config.tune, trial_count, len(folds)):
        batch = batch if outcomes else [Proposal({}), *batch]
        description = f"trials {len(outcomes):,} to {len(outcomes) + len(batch) - 1:,}"
        results = runner.run_trials([proposal.parameters for proposal in batch], description)
        for proposal, jobs in zip(batch, results, strict=True):
            outcomes.append((proposal, jobs if isinstance(jobs, str) else Trial(proposal, jobs)))
            if proposal.fold is not None and not isinstance(jobs, str):
                (evaluation,) = evaluate_trials([Trial(proposal, jobs)], settings, folds[proposal.fold])
                proposal.objective, proposal.violation_count = evaluation.objective, evaluation.failed_count
    return outcomes


def _summarize_search(
    outcomes: Sequence[tuple[Proposal, Trial | str]],
    name: str,
    settings: JobSettings,
    folds: Sequence[list[str]],
    is_one_recording: bool,
    trial_count: int | None,
) -> TuningResult:
    config, trials = settings.config, [trial for _, trial in outcomes if isinstance(trial, Trial)]
    failures = [cause for _, cause in outcomes if isinstance(cause, str)]
    if not trials:
        raise TrackerFailed(f"Every trial of {name} failed. The first {failures[0]}.")
    evaluations = evaluate_trials(trials, settings)
    best_index = select_best(evaluations)
    best, start = evaluations[best_index], outcomes[0][1] if isinstance(outcomes[0][1], Trial) else None
    split = "time blocks" if is_one_recording else "recordings"
    held_out, definition = cross_validate(trials, start, folds, split, settings)
    summaries = iter(_summarize_trials(trials, evaluations, settings))
    scored = [
        (trial.proposal.parameters, evaluation.score)
        for trial, evaluation in zip(trials, evaluations, strict=True)
        if trial is not start and not math.isnan(evaluation.score)
    ]
    domains, parameters = config.tune.parameters, trials[best_index].proposal.parameters
    if not parameters:  # the starting parameters are best
        defaults = FilterSettings().model_dump(exclude_none=True) if is_reference(name) else {}
        parameters = {key: value for key, value in (defaults | config.filter).items() if key in domains}
        # A user's tracker has its own defaults, so a trial with the same result supplies the unstated values.
        equivalents = (
            trial.proposal.parameters for trial, each in zip(trials, evaluations, strict=True) if each == best
        )
        parameters = next((each for each in equivalents if each.items() > parameters.items()), parameters)

    notices = [f"{len(failures):,} of {len(outcomes):,} trials failed. The first {failures[0]}."] if failures else []
    if len(scored) > 1 and len({each.score for each in evaluations}) == 1 and not is_reference(name):
        notices.append(
            "Every trial has the same score, so the tracker may not read its parameters. A function needs a "
            "parameter `settings`, a command needs {config}, and a Stone Soup tracker must be built by such a function."
        )
    if is_one_recording:
        notices.append(
            "With one recording, blocks of time were held out, and each block is scored apart. They share targets "
            "and conditions, so the gain may not carry over to another recording."
        )
    if best.unmet_requirements:
        notices.append(f"No trial meets all requirements. The best misses: {', '.join(best.unmet_requirements)}.")
    notices += [
        f"The best {key} is within 5% of an end of its range. Widen the range, since the optimum may lie outside."
        for key, domain in domains.items()
        if isinstance(domain, ParameterRange) and key in parameters and domain.is_near_end(float(parameters[key]))
    ]
    return {
        "format": 1,
        "kind": "tune",
        "tracker": name,
        "by": definition.name,
        "label": definition.label,
        "unit": definition.unit,
        "better": definition.better or "higher",
        "search": "grid" if is_grid(config.tune, trial_count) else "optuna",
        "step_seconds": config.sensor.step_seconds or 1.0,
        "best": parameters,
        "best_score": best.score,
        "meets_requirements": not best.unmet_requirements,
        "held_out": held_out,
        "sentence": _describe_outcome(parameters if trials[best_index] is not start else {}, held_out, definition),
        "importance": compute_importances(domains, [each for each, _ in scored], [score for _, score in scored]),
        "log_parameters": [key for key, domain in domains.items() if isinstance(domain, ParameterRange) and domain.log],
        "trials": [
            next(summaries)
            if isinstance(outcome, Trial)
            else TrialSummary(
                parameters=proposal.parameters,
                score=None,
                missed=None,
                false=None,
                unmet_requirements=[],
                failure=outcome,
            )
            for proposal, outcome in outcomes
        ],
        "notices": notices,
    }


def _summarize_trials(
    trials: Sequence[Trial], evaluations: Sequence[Evaluation], settings: JobSettings
) -> list[TrialSummary]:
    """Misses and false rows are HOTA's, averaged over its thresholds."""
    merged = merge_trials({f"{index:06}": trial.jobs for index, trial in enumerate(trials)})
    layout = build_count_layout(merged, settings.families, settings.config.standard)
    totals = layout.sum_by_job(merged).reshape(-1, len(trials), layout.width).sum(axis=0)
    recall, counts = layout.compute_metric(totals, "detre"), layout.unpack(totals)
    false = counts["tracks"] / counts["truths"].clip(min=1) - recall
    return [
        {
            "parameters": trial.proposal.parameters,
            "score": _replace_nan(evaluation.score),
            "missed": _replace_nan(1 - recall[index]),
            "false": _replace_nan(false[index]),
            "unmet_requirements": evaluation.unmet_requirements,
            "failure": None,
        }
        for index, (trial, evaluation) in enumerate(zip(trials, evaluations, strict=True))
    ]


def _replace_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _describe_outcome(parameters: Parameters, held_out: HeldOutSummary, definition: MetricDefinition) -> str:
    def format_estimate(estimate: Estimate) -> str:
        value, low, high = (
            "undefined" if part is None else format_value(part, definition)
            for part in (estimate["value"], estimate["low"], estimate["high"])
        )
        return value if estimate["low"] is None else f"{value} (95% interval {low} to {high})"

    choice = ", ".join(f"{key} = {value}" for key, value in parameters.items())
    sentence = f"The best parameters are {choice}." if choice else "No trial beats the starting parameters."
    sentence += f" On held-out {held_out['split']}, tuning gives {definition.label} {format_estimate(held_out)}"
    if not (held_out["gain"] and held_out["start"] and held_out["start"]["value"] is not None):
        return f"{sentence}. The starting parameters have no score to compare with."
    conclusion = "so tuning helps" if held_out["significant"] else "so the data do not show that tuning helps"
    return (
        f"{sentence}, against {format_value(held_out['start']['value'], definition)} for the starting parameters. "
        f"The gain is {format_estimate(held_out['gain'])}, {conclusion}."
    )
