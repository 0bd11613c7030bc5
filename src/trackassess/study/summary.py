"""Build the summary of merged results, with the notices that qualify it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, cast

from trackassess.alignment.timeline import MAX_DRIFT_STEPS
from trackassess.config import Config
from trackassess.config.base import merge_nested
from trackassess.core.job_schema import CountsByReason, JobMetadata
from trackassess.core.results import MergedResults, select_self_timed_jobs
from trackassess.core.summary_schema import ExcludedRows, ScoredObjects, Summary, SummaryPart
from trackassess.core.table import Role
from trackassess.core.text import format_truncated_list
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.classes import list_scored_classes, sort_class_names
from trackassess.metrics.rating.scheme import RatingScheme, find_unrated_reason
from trackassess.metrics.registry import check_metric_names, get_family
from trackassess.metrics.standard import group_families
from trackassess.study.diagnosis import summarize_diagnoses
from trackassess.study.manifest import RESULT_FORMAT
from trackassess.study.merging import check_requirement_steps
lazy from trackassess.comparison.regimes import summarize_regimes
lazy from trackassess.comparison.runs import summarize_totals_per_run
lazy from trackassess.comparison.summary import summarize_comparison

MAX_SIMILAR_NOTICES = 6
MAX_DURATION_RATIO = 1.25  # between two trackers on one data set; step alignment can cause a smaller ratio


def build_summary(
    merged: MergedResults, config: Config, families: tuple[str, ...], scheme: RatingScheme | None, is_rerated: bool
) -> Summary:
    """Return the summary of a study.

    Args:
        merged: The results of its jobs.
        config: The settings to rate and compare under.
        families: The names of the metric families that ran.
        scheme: The criteria and weights in force, or None if there is no rating.
        is_rerated: Whether the criteria or weights changed after the data were assessed.
    """
    check_metric_names(config)
    check_requirement_steps(merged, config)
    jobs_by_tracker = {name: merged.get_tracker_jobs(name) for name in merged.trackers}
    dataset_jobs = [select_self_timed_jobs(jobs)[0] for jobs in merged.group_jobs_by_dataset()]
    summary: Summary = {
        "format": RESULT_FORMAT,
        "families": list(families),
        "scored": _describe_scored_objects(merged),
        "trackers": {
            name: {
                "output": jobs[0]["output"],
                "dropped": _sum_excluded_rows(jobs, "dropped", "tracks"),
                "uncounted": _sum_excluded_rows(jobs, "uncounted", "tracks"),
            }
            for name, jobs in jobs_by_tracker.items()
        },
        "winner": None,
        "comparisons": [],
        "datasets": {
            job["dataset"]: {
                "steps": job["steps"],
                "step_seconds": job["step_seconds"],
                "step_source": job["step_source"],
                "duration": job["duration"],
                "clutter": job["clutter"],
            }
            for job in dataset_jobs
        },
        "truth": ExcludedRows(
            dropped=_sum_excluded_rows(dataset_jobs, "dropped", "truth"),
            uncounted=_sum_excluded_rows(dataset_jobs, "uncounted", "truth"),
        ),
        "detections": ExcludedRows(dropped=_sum_excluded_rows(dataset_jobs, "dropped", "detections")),
        "notices": list(_iter_notices(merged, families)),
    }
    for family in group_families([get_family(name) for name in families]):
        summary = _merge_part(summary, family.summarize(merged, config))
    summary = _merge_part(summary, summarize_diagnoses(merged, summary))
    if "standard" in summary and len(dataset_jobs) > 1:
        summary = _merge_part(summary, summarize_totals_per_run(merged, summary))
    if scheme:
        summary["changed_after_assessment"] = is_rerated
        if "context_cells" in merged.sources:
            summary = _merge_part(summary, summarize_regimes(merged, scheme, config, families))
    return _merge_part(summary, summarize_comparison(merged, scheme, config, summary))


def _describe_scored_objects(merged: MergedResults) -> ScoredObjects:
    jobs = merged.jobs
    selected = [name for job in jobs for name in job.get("selected_classes", ())]
    classes = sort_class_names(selected) or list_scored_classes(merged)
    is_recorded = all("selected_classes" in job for job in jobs)
    return {"geometry": get_space_type(jobs[0]["space"]).object_label, "classes": classes if is_recorded else None}


def _merge_part(summary: Summary, part: SummaryPart) -> Summary:
    """Return `summary` with the keys of `part` merged in recursively, and its notices appended."""
    return cast(Summary, merge_nested(summary, part) | {"notices": summary["notices"] + part.get("notices", [])})


def _sum_excluded_rows(jobs: list[JobMetadata], kind: Literal["dropped", "uncounted"], role: Role) -> CountsByReason:
    totals: Counter[str] = Counter()
    for job in jobs:
        if counts := job.get(kind, {}).get(role):
            totals.update(counts)
    return dict(sorted(totals.items()))


def _iter_notices(merged: MergedResults, families: tuple[str, ...]) -> Iterator[str]:
    jobs, jobs_by_dataset = merged.jobs, list(merged.group_jobs_by_dataset())
    yield from _truncate_notices(_iter_reader_notices(merged))
    if any(select_self_timed_jobs(group)[0]["step_source"] == "assumed" for group in jobs_by_dataset):
        yield (
            "The data do not show the step length, so 1 s is assumed. "
            "Give --step-seconds, or step_seconds under [sensor]."
        )
    yield from _truncate_notices(
        f"{job['tracker']} mostly reports every {job['track_period']:.4g} s, but is scored on the truth's "
        f"scans, every {job['step_seconds']:.4g} s. If the sensor is slower, give --step-seconds."
        for job in jobs
        if job["step_source"] == "scans" and (job["track_period"] or 0) > MAX_DRIFT_STEPS * job["step_seconds"]
    )
    yield from _truncate_notices(map(_describe_uncertain_duration, jobs_by_dataset))
    yield from _truncate_notices(
        f"{job['dataset']}: neither file has a row between times {job['silence'][0]:.15g} and "
        f"{job['silence'][1]:.15g}. That is most of the duration, and lowers every rate per hour. "
        "If a timestamp is an outlier, correct it, or set the data set's `start` and `end`."
        for job in jobs
        if job["silence"]
    )

    outputs = {job["tracker"]: job["output"] for job in jobs}
    if len(set(outputs.values())) > 1:
        revising_trackers = ", ".join(name for name, output in outputs.items() if output != "real-time")
        yield (
            f"This study mixes real-time output with revised-history output ({revising_trackers}). "
            "A tracker that may revise its history uses later measurements, so the comparison favours it."
        )
    if sources := sorted({name for job in jobs for name in job["truth_sources"]} & set(outputs)):
        yield (
            f"The truth was drafted from the output of {', '.join(sources)}, which flatters "
            f"{'it' if len(sources) == 1 else 'them'}. "
            "`tat truth rank` ranks each tracker against a draft without it."
        )
    if "rating" in families:
        if not any(job["counts"]["truths"] for job in jobs) and not find_unrated_reason(merged):
            yield "The truth is empty or ignored, so only false tracks are rated."
        yield from _truncate_notices(_describe_poor_association(job, len(jobs_by_dataset) > 1) for job in jobs)


def _iter_reader_notices(merged: MergedResults) -> Iterator[str]:
    """Yield each reader's note once, with the inputs that it concerns, and their data sets unless that is all."""
    datasets_by_note: dict[tuple[str, str], list[str]] = defaultdict(list)
    for job in merged.jobs:
        for role, notes in job["notes"].items():
            for note in notes:
                datasets_by_note[note, job["tracker"] if role == "tracks" else role].append(job["dataset"])
    dataset_count, inputs_by_note = len(merged.datasets), defaultdict(list)
    for (note, input_name), datasets in datasets_by_note.items():
        names = sorted(set(datasets))
        scope = "" if len(names) == dataset_count else f" on {format_truncated_list(names, 3)}"
        inputs_by_note[note, scope].append(input_name)
    return (f"{format_truncated_list(names)}{scope}: {note}" for (note, scope), names in inputs_by_note.items())


def _describe_uncertain_duration(dataset_jobs: list[JobMetadata]) -> str | None:
    jobs = sorted(select_self_timed_jobs(dataset_jobs), key=lambda job: job["duration"])
    dataset, shortest, longest = jobs[0]["dataset"], jobs[0], jobs[-1]
    if longest.get("truthless_span") is not None and None in longest["bounds"]:
        return (
            f"{dataset} has no truth, so it is taken to last as long as the tracks: {longest['duration']:g} s. "
            "If the recording is longer, declare its start and end, or the false track rate is too high."
        )
    if longest["duration"] > MAX_DURATION_RATIO * shortest["duration"] + longest["step_seconds"]:
        return (
            f"{dataset} lasts {longest['duration']:g} s for {longest['tracker']} but {shortest['duration']:g} s for "
            f"{shortest['tracker']}, since an interval with no row in either file is a pause. So their rates per "
            "hour are not comparable. Split the recording into data sets at its pauses."
        )
    return None


def _describe_poor_association(job: JobMetadata, names_dataset: bool) -> str | None:
    counts, job_label = job["counts"], f"{job['tracker']} on {job['dataset']}" if names_dataset else job["tracker"]
    if not counts["tracks"] and counts["truths"]:
        return f"{job_label}: there are no track rows that count, so every truth is omitted."
    if "diagnosis" not in job:
        return None
    associated_count = counts["truths"] - counts["omitted"]
    outcome = f"only {associated_count} of {counts['truths']} truths" if associated_count else "nothing"
    return " ".join([f"{job_label}: {outcome} associated with a track.", *job["diagnosis"]])


def _truncate_notices(notices: Iterable[str | None]) -> list[str]:
    distinct = [notice for notice in dict.fromkeys(notices) if notice]
    omitted_count = len(distinct) - MAX_SIMILAR_NOTICES
    if omitted_count <= 1:
        return distinct
    return [*distinct[:MAX_SIMILAR_NOTICES], f"There are {omitted_count} more notices like the last."]
