"""The moments that a case marks, the time windows that show them, and the list of its events."""

from typing import NamedTuple

import polars as pl

from trackassess.core.text import format_count, format_timestamp
from trackassess.presentation.drill_down import Case, JobRows, RequirementCase, Window
from trackassess.presentation.tables import format_number

WINDOW_STEPS, MARGIN_STEPS = 50, 8  # the longest part of a case in one window, and the margin at each end
METRIC_EVENTS = {
    "track_swaps": "swap",
    "association_changes": "association_change",
    "number_associated": "association_change",
    "divergent_outbreaks": "outbreak",
    "misclassified_segments": "misclassification",
    "misclassified_length": "misclassification",
}


class CaseEvent(NamedTuple):
    """One line of a case's event list. `window` is the index of the first window that shows it."""

    text: str
    window: int


def list_windows(job: JobRows, case: Case) -> list[Window]:
    """Return windows that together cover every marked moment of `case` in `job`, in order of time."""
    times = _select_counted_events(job, case)["time"].to_list() or [_find_fault_time(job, case)]
    first, last = min(case.start, times[0]), max(case.end, times[-1])
    duration, margin = WINDOW_STEPS * job.step_seconds, MARGIN_STEPS * job.step_seconds
    windows: list[Window] = []
    end = first
    for number, time in enumerate(times, 1):
        if not windows or time > end:
            start = max(first, min(time - duration / 2, last - duration))
            end = max(time, min(last, start + duration))
            windows.append(Window((start - margin, end + margin), {}, is_cropped=last - first > duration))
        windows[-1].marks.setdefault(time, f"#{number}" if len(times) > 1 else "")
    return windows


def _select_counted_events(job: JobRows, case: Case) -> pl.DataFrame:
    """Return the events that the metric of `case` counts, sorted by time. Most metrics count none."""
    if case.metric not in METRIC_EVENTS or job.events is None:
        return pl.DataFrame(schema={"time": pl.Float64})
    events = job.events.filter(pl.col(case.role) == case.id, event=METRIC_EVENTS[case.metric])
    return events.sort("time", maintain_order=True)


def _select_error_peak(job: JobRows, case: Case) -> pl.DataFrame:
    """Return the row of the error peaks for `case`. A result of an earlier release has none."""
    return pl.DataFrame() if job.error_peaks is None else job.error_peaks.filter(metric=case.metric, track=case.id)


def _find_fault_time(job: JobRows, case: Case) -> float:
    """Return the time at which the fault of `case` is largest."""
    rows = job.rows[case.role].select_object(case.id)
    if isinstance(case, RequirementCase):
        return float(rows.select(pl.col("time").get((pl.col("time") - case.start).abs().arg_min())).item())
    if case.metric == "missed_history":
        is_untracked = pl.col("partner").is_null() & ~pl.col("bridged") & ~pl.col("uncovered")
        is_missed = is_untracked & (pl.col("partner").is_not_null().cum_sum() > 0)
        longest_gap = (is_missed * pl.len().over(is_missed.rle_id())).arg_max()
        return float(rows.select(pl.col("time").get(longest_gap)).item())
    if (peak := _select_error_peak(job, case)).height:
        return float(peak["time"].item())
    if case.metric.endswith("_error"):
        associated = rows.filter(counted=True, state="associated")
        return float(associated["time"][associated["d3"].arg_max() or 0])
    return case.end if case.metric == "establishment_delay" else case.start


def describe_error_sample(job: JobRows, case: Case, unit: str) -> str:
    """Explain the value and the ring of `case` if it is a sample of an error metric in `unit`, else return ""."""
    if isinstance(case, RequirementCase) or not case.metric.endswith("_error"):
        return ""
    if (peak := _select_error_peak(job, case)).is_empty():
        return "The ring marks the largest position error: this result does not store the time of the others."
    row_count, time, value = peak.select("rows", "time", "value").row(0)
    text = (
        f"The ring marks its largest error, {format_number(value, 3)} {unit} at "
        f"{format_timestamp(time, job.view_settings.is_dated)}. Its value, {format_number(case.value, 3)} {unit}, "
        f"is the root of the sum of its {row_count:,} squared errors divided by {row_count - 1:,} "
        "(n - 1, as in eq. 2 of the DSTO paper)"
    )
    return f"{text}, which is why it exceeds every single error." if case.value > value else f"{text}."


def describe_event(event: str, track: str | None, truth: str | None, previous: str | None, rows: int) -> str:
    """Return a sentence for a row of the `events` table, whose columns the parameters are named after."""
    duration = f"for {format_count(rows, 'step')}"
    return {
        "omission": f"Truth {truth} goes untracked {duration}.",
        "association_change": f"Truth {truth} passes from track {previous} to track {track}.",
        "swap": f"Track {track} swaps from truth {previous} to truth {truth}.",
        "outbreak": f"Track {track} diverges from truth {truth} {duration}.",
        "misclassification": f"Track {track} holds the wrong Doppler ambiguity {duration}.",
        "false_track": f"Track {track} is false {duration}.",
    }[event]


def list_case_events(job: JobRows, case: Case, windows: list[Window]) -> list[CaseEvent]:
    """Return every event of the object of `case` in `job` that one of `windows` shows, in order of time."""
    if job.events is None:
        return []
    is_own = pl.col(case.role).eq_missing(case.id)
    leaving_event = "swap" if case.role == "truth" else "association_change"
    leaves_case = (pl.col("event") == leaving_event) & (pl.col("previous") == case.id)
    is_counted = is_own & (pl.col("event") == METRIC_EVENTS.get(case.metric, ""))
    events = job.events.filter(is_own | leaves_case).sort("time", maintain_order=True)
    rows = events.select(is_counted.alias("is_marked"), "step", "time", "event", "track", "truth", "previous", "rows")
    window_by_mark = {time: index for index, window in enumerate(windows) for time in window.marks}
    listed = []
    for is_marked, step, time, *columns in rows.iter_rows():
        candidates = (i for i, window in enumerate(windows) if window.time_range[0] <= time <= window.time_range[1])
        index = window_by_mark[time] if is_marked else next(candidates, None)
        if index is not None:
            ring = f" ({label})" if is_marked and (label := windows[index].marks[time]) else ""
            moment = f"Step {step:,}, {format_timestamp(time, job.view_settings.is_dated)}{ring}"
            listed.append(CaseEvent(f"{moment}: {describe_event(*columns)}", index))
    return listed
