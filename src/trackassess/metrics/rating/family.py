"""The `rating` family: measures each job, and rates each tracker. Equations are the DSTO paper's."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Final, NotRequired, TypedDict, cast

import numpy as np
import polars as pl

from trackassess.alignment.rows import BRIDGED, IGNORED, OUT_OF_SPAN, OUTSIDE_SPAN, UNCOVERED, AlignedRows
from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import ASSOCIATED, Association
from trackassess.config import Config
from trackassess.core.definitions import CATEGORY_WEIGHTS, RATING_METRICS, MetricDefinition, RatingMetric
from trackassess.core.job_schema import CountsByReason, JobMetadata, RowCounts
from trackassess.core.parallel import run_concurrently
from trackassess.core.results import MergedResults, StackResult
from trackassess.core.stacks import MAX_DIAGNOSED_DATASETS, StackedTable, transpose_columns
from trackassess.core.summary_schema import (
    CriterionSummary,
    MetricRating,
    Rating,
    RowShares,
    SummaryPart,
    TrackerSummary,
)
from trackassess.metrics.family import Job
from trackassess.metrics.rating.accuracy import (
    PEAK_TABLE,
    SquaredErrors,
    compute_squared_errors,
    sample_errors,
    sum_errors_by_truth,
    tabulate_error_peaks,
)
from trackassess.metrics.rating.counts import (
    compute_agreement,
    compute_best_probabilities,
    compute_false_rate_sd,
    compute_mean_rating_sd,
    compute_metric_ratings,
    compute_omission_sd,
    compute_share_sd,
    compute_single_values,
    count_job_samples,
)
from trackassess.metrics.rating.samples import (
    SampleAccumulator,
    find_stretches,
    mark_rows_on_measured_truth,
    measure_tracks,
    measure_truths,
)
from trackassess.metrics.rating.scheme import RatingScheme, build_rating_scheme, find_unrated_reason
from trackassess.metrics.rating.stray_rows import attribute_stray_rows, count_stray_rows_by_truth
from trackassess.numerics.grouping import compute_offsets, sum_segments
from trackassess.numerics.jit import Bools, Floats, Ints
lazy from trackassess.diagnostics.alignment import diagnose_mismatch

MIN_FOUND_SHARE = 0.5  # of the truths; below it, the likely causes are diagnosed
SCALE_UNITS = {None: "", "range": " sigma", "azimuth": " sigma", "position": " sigma", "speed": " sigma per step"}
RATING_KEYS: Final = ("goal", "goal_sd", "baseline", "baseline_sd", "mean", "mean_sd")


class TrackerRating(TypedDict):
    """The keys that this family adds to a `TrackerSummary`."""

    rating: Rating
    rows: RowShares
    counts: RowCounts
    metrics: dict[str, MetricRating]
    p_best: NotRequired[float]


def measure_rating(scene: Scene, association: Association, max_gap_steps: int, details: bool = False) -> StackResult:
    """Return the counts and tables of the rating for each data set.

    Args:
        scene: The aligned truth and tracks.
        association: The association of `scene`.
        max_gap_steps: The longest gap within one stretch of a track.
        details: Whether to add the row table of each track's largest errors.
    """
    accumulator, stretches = SampleAccumulator(scene), find_stretches(scene, max_gap_steps)

    def measure_errors() -> tuple[SquaredErrors, dict[str, Floats]]:
        stray = attribute_stray_rows(scene, association, stretches)
        errors = compute_squared_errors(scene, association, stray)
        columns = sum_errors_by_truth(scene, association, errors)
        return errors, columns | count_stray_rows_by_truth(scene, association, stray, max_gap_steps)

    (truth_results, (tracks, true_tracks)), (errors, truth_columns) = run_concurrently(
        lambda: (
            measure_truths(scene, association, accumulator),
            measure_tracks(scene, association, accumulator, stretches),
        ),
        measure_errors,
        len(scene.tracks),
    )
    truths, held, truth_indices = truth_results
    sample_errors(scene, errors, accumulator, true_tracks)
    error_columns = pl.DataFrame({name: values[truth_indices] for name, values in truth_columns.items()})
    truths, events = truths._replace(rows=truths.rows.hstack(error_columns)), accumulator.tabulate_events()
    columns = {
        **{name: _sum_column(truths, truths.rows[name]) for name in ("rows", "covered", "held", "redundant")},
        "stray": _sum_column(tracks, tracks.rows["stray"]),
        "truths": np.diff(truths.offsets),
        "omitted": _sum_column(truths, truths.rows["covered"] == 0),
        "tracks": np.diff(tracks.offsets),
        "true_tracks": np.diff(np.searchsorted(true_tracks.track, scene.tracks.trajectories.object_offsets)),
        "false_tracks": _sum_column(events, events.rows["event"] == "false_track"),
    }
    tables = {"samples": accumulator.tabulate_samples(), "events": events, "truths": truths, "tracks": tracks}
    return StackResult(
        [{"counts": cast(RowCounts, counts)} for counts in transpose_columns(columns)],
        {**tables, "steps": _tabulate_steps(scene, association, held)},
        {PEAK_TABLE: partial(tabulate_error_peaks, scene, errors)} if details else {},
    )


def _sum_column(table: StackedTable, values: pl.Series) -> Ints:
    return sum_segments(values.to_numpy(), table.offsets)


def _tabulate_steps(scene: Scene, association: Association, held: Bools) -> StackedTable:
    """Return the counts behind the row shares, with a row for each step. `held` is a mask of truth rows."""
    timeline, truth, tracks = scene.timeline, scene.truth, scene.tracks
    span = timeline.is_in_span

    def count_by_step(rows: AlignedRows, mask: Bools) -> Ints:
        if 2 * np.count_nonzero(mask) > len(mask):  # counting the complement is faster
            return np.diff(rows.by_step[1])[span] - count_by_step(rows, ~mask)
        return np.bincount(rows.step[mask], minlength=len(timeline.times))[span].astype(np.int32)

    covered = count_by_step(truth, association.measured & (association.reporting >= 0))
    table = pl.DataFrame(
        {
            "time": timeline.times[span],
            "rows": count_by_step(truth, association.measured),
            "covered": covered,
            "held": count_by_step(truth, held),
            "stray": count_by_step(tracks, (association.state != ASSOCIATED) & association.counted),
            "redundant": count_by_step(tracks, mark_rows_on_measured_truth(association)) - covered,
        }
    )
    return StackedTable(table, compute_offsets(timeline.span_lengths))


def compute_ratings(merged: MergedResults, scheme: RatingScheme) -> dict[str, TrackerRating]:
    """Return, by tracker, the ratings, row shares and counts of `merged` under `scheme`."""
    tallies = count_job_samples(merged, scheme).sum(axis=0)
    trackers = {
        name: _rate_tracker(tally, scheme, merged.get_tracker_jobs(name))
        for name, tally in zip(merged.trackers, tallies, strict=True)
    }
    ratings = [tracker["rating"] for tracker in trackers.values()]
    probabilities = compute_best_probabilities(
        [each["mean"] for each in ratings], [each["mean_sd"] for each in ratings]
    )
    for tracker, probability in zip(trackers.values(), probabilities, strict=True):
        tracker["p_best"] = probability
    return trackers


def _rate_tracker(tally: Floats, scheme: RatingScheme, jobs: list[JobMetadata]) -> TrackerRating:
    job_counts = [cast("Mapping[str, int]", job["counts"]) for job in jobs]
    counts = cast("RowCounts", {key: sum(each[key] for each in job_counts) for key in job_counts[0]})
    tracks_nothing = 0 < counts["truths"] == counts["omitted"]
    ratings, values = compute_metric_ratings(tally, scheme), compute_single_values(tally, scheme)
    metrics: dict[str, MetricRating] = {}
    for index, metric in enumerate(scheme.metrics):
        goal, baseline = ratings[index].tolist()
        goal_sd, baseline_sd = _compute_metric_sds(metric, tally[index], values[index], tracks_nothing)
        size = {"value": float(values[index])} if metric.subject == "study" else {"n": int(tally[index, 0])}
        metrics[metric.name] = cast("MetricRating", size) | MetricRating(
            weight=float(scheme.weights[index]),
            goal=goal,
            goal_sd=goal_sd,
            baseline=baseline,
            baseline_sd=baseline_sd,
            mean=math.sqrt(goal * baseline),  # eq. 4
            mean_sd=compute_mean_rating_sd(goal, goal_sd, baseline, baseline_sd),
        )
    # Eq. 5 to 7, and eq. 21. Dividing by the sum of the weights makes a perfect rating exactly 1.
    weight_sum = math.fsum(scheme.weights)
    rating = {
        key: math.fsum(each["weight"] * each[key] for each in metrics.values()) / weight_sum for key in RATING_KEYS
    }
    return {"rating": cast("Rating", rating), "rows": _compute_row_shares(counts), "counts": counts, "metrics": metrics}


def _compute_metric_sds(metric: RatingMetric, tally: Floats, value: float, tracks_nothing: bool) -> list[float]:
    """Return the standard deviations of the goal and baseline ratings of `metric`, whose `tally` has shape (3,)."""
    total, *parts = tally.tolist()
    criteria = metric.goal, metric.baseline
    if metric.name == "omitted_tracks":
        return [compute_omission_sd(parts[0], total, criterion) for criterion in criteria]
    if metric.name == "false_track_rate":
        hours = total**2 / parts[1] if total else 0.0  # the effective duration under unequal clutter weights
        return [compute_false_rate_sd(value, hours, criterion) for criterion in criteria]
    if total == 0 or (tracks_nothing and metric.name != "false_track_length"):
        return [0.0, 0.0]
    return [compute_share_sd(passed, total) for passed in parts]


def _compute_row_shares(counts: RowCounts) -> RowShares:
    """Return `counts` per truth row. Every share is None if there are no truth rows."""
    rows, covered, held = counts["rows"], counts["covered"], counts["held"]
    stray, redundant = counts["stray"], counts["redundant"]
    if not rows:
        return RowShares(covered=None, held=None, stray=None, redundant=None, agreement=None)
    agreement = float(compute_agreement(*np.array([rows, covered, held, stray, redundant], dtype=np.float64)))
    return RowShares(
        covered=covered / rows, held=held / rows, stray=stray / rows, redundant=redundant / rows, agreement=agreement
    )


def _define_metric(metric: RatingMetric) -> MetricDefinition:
    """Return the definition of `metric`, with its default criteria and weight in the description."""
    scale = SCALE_UNITS[metric.scale]
    sampling = "One value for the study" if metric.subject == "study" else f"Sampled by {metric.subject}"
    description = (
        f"{metric.description} {sampling}. Goal {metric.goal:g}{scale}, baseline {metric.baseline:g}{scale}. "
        f"Weight {metric.weight:g} within {metric.category} ({CATEGORY_WEIGHTS[metric.category]:g})."
    )
    return MetricDefinition(metric.name, metric.name, metric.unit, "lower", "rating", description)


class RatingFamily:
    """The `StackingFamily` of the DSTO paper's metrics and their rating."""

    name, label, needs_association = "rating", "Rating", True
    definitions = tuple(map(_define_metric, RATING_METRICS.values()))

    def measure_stack(self, job: Job) -> StackResult:
        """Return the samples and counts of `job`, with a diagnosis where few truths are found."""
        scene, association = job.scene, job.association
        assert association
        result = job.compute_once(measure_job_rating)
        diagnosed_count = 0
        for index, uncounted in enumerate(_count_uncounted_rows(scene, association)):
            metadata = result.metadata[index]
            counts, metadata["uncounted"] = metadata["counts"], uncounted
            found_count = counts["truths"] - counts["omitted"]
            if job.diagnoses and counts["tracks"] and found_count < MIN_FOUND_SHARE * counts["truths"]:
                metadata["diagnosis"] = []
                if (diagnosed_count := diagnosed_count + 1) <= MAX_DIAGNOSED_DATASETS:
                    tables = scene.select_tables(index)
                    metadata["diagnosis"] = diagnose_mismatch(*tables, scene.config, reports_bias=False)
        return result

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return the trackers' ratings from `merged`, and the criteria that `config` gives."""
        if reason := find_unrated_reason(merged):
            return {"trackers": {name: {"rating": None, "rating_reason": reason} for name in merged.trackers}}
        scheme = build_rating_scheme(merged, config)
        criteria: dict[str, CriterionSummary] = {
            metric.name: {
                "goal": metric.goal,
                "baseline": metric.baseline,
                "unit": metric.unit,
                "source": "user" if metric.name in config.criteria else "default",
            }
            for metric in scheme.metrics
        }
        sources = {criterion["source"] for criterion in criteria.values()}
        return {
            "trackers": cast(dict[str, TrackerSummary], compute_ratings(merged, scheme)),
            "criteria": criteria,
            "criteria_source": sources.pop() if len(sources) == 1 else "mixed",
            "weights_source": "user" if config.weights else "default",
            "left_out": scheme.left_out,
        }


def measure_job_rating(job: Job) -> StackResult:
    """Return `measure_rating` for `job`, which must have an association."""
    assert job.association
    return measure_rating(job.scene, job.association, job.max_gap_steps, job.details)


def _count_uncounted_rows(scene: Scene, association: Association) -> list[dict[str, CountsByReason]]:
    """Count, for each data set, the aligned rows that the rating skips, by role and reason."""
    truth, tracks, truth_counts, earlier_flags = scene.truth, scene.tracks, {}, 0
    for flag, reason in ((IGNORED, "has an ignored tag"), (UNCOVERED, "out of coverage"), (BRIDGED, "bridges a hole")):
        truth_counts[reason] = truth.count_by_dataset((truth.flags & (flag | earlier_flags)) == flag)
        earlier_flags |= flag
    outside_counts = tracks.count_by_dataset(tracks.has_flag(OUT_OF_SPAN))
    excused_counts = tracks.count_by_dataset(~association.counted) - outside_counts
    track_counts = {OUTSIDE_SPAN: outside_counts, "on an ignored truth, or out of coverage": excused_counts}
    truth_rows, track_rows = (
        [{reason: count for reason, count in row.items() if count} for row in transpose_columns(counts)]
        for counts in (truth_counts, track_counts)
    )
    return [{"truth": first, "tracks": second} for first, second in zip(truth_rows, track_rows, strict=True)]
