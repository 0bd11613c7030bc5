"""The page's drill-down and whole scenes, within a budget of time and size. Each job's rows are read once."""

from collections import Counter, defaultdict
from typing import NamedTuple

from trackassess.core.summary_schema import RequirementResult, WorstObject
from trackassess.core.text import format_count, format_timestamp
from trackassess.metrics.rating.counts import compute_points_lost
from trackassess.presentation.case_windows import CaseEvent, describe_error_sample, list_case_events, list_windows
from trackassess.presentation.drill_down import (
    MAX_SCENE_ROWS,
    ROW_TABLES,
    Case,
    JobRows,
    RequirementCase,
    iter_job_rows,
    plot_closeup,
    plot_whole_scene,
    select_worst_cases,
)
from trackassess.presentation.parts import Chart, ChartSelector, Section
from trackassess.presentation.surveillance import describe_faults, get_drill_down_key, list_compliance_checks
from trackassess.presentation.tables import format_heading, format_number
from trackassess.presentation.view_model import ResultView
from trackassess.presentation.views import get_range_time_title
from trackassess.report.page import CaseEntry, DrillDownData, pack_json, serialize_chart

CASES_PER_METRIC = 8  # for each tracker
MAX_CLOSEUPS, MAX_CLOSEUP_BYTES = 300, 5_500_000  # in the whole page
SMALL_STUDY_ROWS = 250_000  # truth rows of all jobs; a smaller study gets twice as many close-ups
ROWS_PER_CLOSEUP = 600_000  # searching this many truth rows takes as long as drawing one close-up
MAX_WINDOWS, MAX_EVENTS = 40, 500  # of one case
MAX_SCENES, MAX_TOTAL_SCENE_ROWS = 40, 60_000


class CaseDetails(NamedTuple):
    """What the stored rows add to a case."""

    explanation: str
    events: list[CaseEvent]
    closeups: list[str]  # packed, for each of the first windows


def build_drill_down(view: ResultView) -> tuple[list[Section], DrillDownData | None]:
    """Return the drill-down and scene sections of `view`, and the cases that the page's script shows."""
    worst = select_worst_cases(view, CASES_PER_METRIC).iter_rows() if view.has_rating else ()
    checks = [check for check in list_compliance_checks(view.summary) if check["worst"] and view.has_rating]
    fault_texts = {_make_case(check, each): describe_faults(check, each) for check in checks for each in check["worst"]}
    ranks = _rank_cases([*fault_texts, *(Case(*row) for row in worst)])
    has_rows = view.has_tables(*ROW_TABLES)
    closeups, scenes = _plot_jobs(view, ranks) if has_rows else ({}, None)
    # A case with no close-up is listed only if it is the worst of its tracker and metric.
    cases = [case for case, rank in ranks.items() if case in closeups or rank == 0 or not scenes]
    text = f"Each tracker's worst {CASES_PER_METRIC} cases of each metric. "
    if scenes:
        text += (
            "A ring and a dashed line mark the moment of the fault, and pale paths are other traffic. Bold labels "
            "are ids. Where a case has several events, they are numbered (#1) and listed below: click one to show it."
        )
        text += f" Thinned to the worst {len(cases):,} of these {len(ranks):,}." * (len(cases) < len(ranks))
    else:
        text += "The row-by-row tables were not kept, so there are no views: assess with --rows to get them."
    sections = [Section("drill-down", "Drill-down", text)] if view.has_rating else []
    if scenes:
        text = "The truth and one tracker's output. Pale truths are never tracked; pale tracks are on no truth."
        text += " A dot marks the start of each path."
        sections.append(Section("scene", "Scene", text, [scenes]))
    if not view.has_rating:
        return sections, None
    points_lost = compute_points_lost(view.trackers[view.ranked[0]]["metrics"])
    metrics_with_cases = {case.metric for case in cases if case.tracker == view.ranked[0]}
    return sections, {
        "metrics": {
            name: {"title": format_heading(name), "description": view.metrics[name].description}
            for name in sorted(points_lost, key=lambda name: (name not in metrics_with_cases, -points_lost[name]))
        }
        | {
            get_drill_down_key(check): {"title": f"Requirement {check['name']}", "description": f"{check['text']}."}
            for check in checks
        },
        "trackers": view.ranked,
        "cases": [_build_case_entry(view, case, closeups.get(case), fault_texts.get(case)) for case in cases],
        "range_time_title": get_range_time_title(view.space.is_image),
    }


def _make_case(check: RequirementResult, worst: WorstObject) -> Case:
    truth, times = worst["id"] if worst["role"] == "truth" else None, sorted((worst["time"], worst["end"]))
    key = get_drill_down_key(check)
    return RequirementCase(
        key, check["tracker"], worst["dataset"], worst["id"], worst["value"], truth, times[0], times[1]
    )


def _build_case_entry(view: ResultView, case: Case, details: CaseDetails | None, fault_text: str | None) -> CaseEntry:
    if fault_text:
        value = fault_text
    elif (metric := view.metrics[case.metric]).subject == "study" or metric.unit == "steps":
        value = format_count(int(case.value), "step")
    else:
        value = format_number(case.value, 3) + {"count": "", "%": "%"}.get(metric.unit, f" {metric.unit}")
    explanation, events, closeups = details or CaseDetails("", [], [])
    dataset = case.dataset if len(view.summary["datasets"]) > 1 else ""
    start, end = (format_timestamp(time, view.is_dated(case.dataset)) for time in (case.start, case.end))
    subject = f"Truth {case.id}" if case.role == "truth" else f"Track {case.id} of {case.tracker}"
    return {
        "metric": case.metric,
        "tracker": case.tracker,
        "dataset": dataset,
        "subject": f"{case.role} {case.id}",
        "value": value,
        "caption": f"{subject}{dataset and f' in {dataset}'}, from {start} to {end}. {explanation}".strip(),
        "events": list(events),
        "closeups": closeups,
    }


def _rank_cases(cases: list[Case]) -> dict[Case, int]:
    """Number each case from 0 among those of its tracker and metric."""
    counts: Counter[tuple[str, str]] = Counter()
    ranks = {}
    for case in cases:
        ranks[case] = counts[case.tracker, case.metric]
        counts[case.tracker, case.metric] += 1
    return ranks


def _select_within_budget(view: ResultView, ranks: dict[Case, int]) -> list[Case]:
    """Select the worst case of every tracker and metric, then the second worst, until the budget is spent."""
    budget = MAX_CLOSEUPS * (2 if view.truth_row_count < SMALL_STUDY_ROWS else 1)
    selected, cost = [], 0.0
    for case in sorted(ranks, key=lambda case: (ranks[case], view.ranked.index(case.tracker))):
        cost += 1 + view.jobs[case.dataset, case.tracker]["counts"]["rows"] / ROWS_PER_CLOSEUP
        if int(cost) <= budget or ranks[case] == 0:
            selected.append(case)
    return selected


def _build_case_details(view: ResultView, job: JobRows, case: Case) -> CaseDetails:
    windows = list_windows(job, case)
    events = list_case_events(job, case, windows)
    explanation = ""
    if case.metric in view.metrics:
        explanation = describe_error_sample(job, case, view.metrics[case.metric].unit)
    if len(events) > MAX_EVENTS:
        explanation += f" Thinned to the first {MAX_EVENTS} of {len(events):,} events; events.parquet has all."
    max_windows = max(MAX_WINDOWS // (1 + job.rows["truth"].frame.height // ROWS_PER_CLOSEUP), 1)
    closeups = [pack_json(list(map(serialize_chart, plot_closeup(job, case, each)))) for each in windows[:max_windows]]
    return CaseDetails(explanation.strip(), events[:MAX_EVENTS], closeups)


def _truncate_to_size(details: dict[Case, CaseDetails], ranks: dict[Case, int]) -> dict[Case, CaseDetails]:
    """Keep the close-ups of `details` that fit the size limit: by `ranks`, and within a rank the first windows."""
    closeups = [(case, index, text) for case, each in details.items() for index, text in enumerate(each.closeups)]
    counts: Counter[Case] = Counter()
    size = 0
    for case, _, text in sorted(closeups, key=lambda item: (ranks[item[0]], item[1])):
        if (size := size + len(text)) > MAX_CLOSEUP_BYTES:
            break
        counts[case] += 1
    return {case: details[case]._replace(closeups=details[case].closeups[:count]) for case, count in counts.items()}


def _plot_jobs(view: ResultView, ranks: dict[Case, int]) -> tuple[dict[Case, CaseDetails], ChartSelector]:
    """Return the details of each case in `ranks` that fits the budget, and the whole scenes."""
    jobs = [(dataset, tracker) for tracker in view.ranked for dataset in view.merged.datasets]
    scene_numbers = {job: number for number, job in enumerate(sorted(jobs[:MAX_SCENES], key=lambda job: job[0]), 1)}
    max_rows = min(MAX_SCENE_ROWS, MAX_TOTAL_SCENE_ROWS // len(scene_numbers))
    cases, cases_by_job = _select_within_budget(view, ranks), defaultdict(list)
    for case in cases:
        cases_by_job[case.dataset, case.tracker].append(case)

    details: dict[Case, CaseDetails] = {}
    scenes: dict[tuple[str, str], list[Chart]] = {}
    for tracker in view.ranked:
        datasets = sorted({dataset for dataset, name in (*cases_by_job, *scene_numbers) if name == tracker})
        for rows in iter_job_rows(view, tracker, datasets):
            job = rows.dataset, tracker
            details |= {case: _build_case_details(view, rows, case) for case in cases_by_job[job]}
            if job in scene_numbers:
                scenes[job] = plot_whole_scene(rows, str(scene_numbers[job]), max_rows)

    closeups = _truncate_to_size({case: details[case] for case in cases}, ranks)
    note = f"Thinned to {len(scenes)} of {len(jobs):,} pairs." if len(jobs) > len(scenes) else ""
    if len(jobs) == len(view.ranked):
        return closeups, ChartSelector("Tracker", {job[1]: scenes[job] for job in scene_numbers}, note)
    return closeups, ChartSelector(
        "Data set and tracker", {" · ".join(job): scenes[job] for job in scene_numbers}, note
    )
