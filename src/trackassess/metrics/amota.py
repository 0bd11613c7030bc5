"""sAMOTA, AMOTA and AMOTP: CLEAR averaged over 40 recall levels (Weng et al. 2020, section V-B).

The score threshold of a recall level depends on all the data that are merged, so these metrics are no function
of additive counts. Each job stores its candidate pairs, and the summary matches them at each threshold.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import JobResult, MergedResults
from trackassess.core.summary_schema import MetricDescription, StandardSummary, SummaryPart, TrackerSummary
from trackassess.core.table import SCORED_CLASS
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.batch import Batch, build_batch
from trackassess.metrics.family import NO_TRUTH, Job, divide
from trackassess.metrics.frame_matching import Kitti3dTracks, MatchingProblem, ProblemTables
from trackassess.numerics.jit import Bools, Floats, Ints

LEVEL_COUNT = 40
TABLE_NAMES = ("amota_truths", "amota_tracks", "amota_pairs")  # the fields of `ProblemTables`
NO_CONFIDENCE = "a track has no confidence"

type Values = dict[str, float | None]


class AmotaFamily:
    """The `TableFamily` of the metrics that average over score thresholds. It requires the CLEAR family."""

    name, label, needs_association = "amota", "Averages over recall", False
    needs_sigma = False  # a stated cutoff is sufficient
    # fmt: off
    definitions = (
        MetricDefinition("samota", "sAMOTA", "fraction", "higher", name,
            "MOTA scaled to the range 0 to 1 at each of 40 recall levels, and averaged. A level keeps the tracks "
            "with the highest mean confidence.", headline=True),
        MetricDefinition("amota", "AMOTA", "fraction", "higher", name,
            "MOTA averaged over 40 recall levels. A perfect tracker has about 50%.", headline=True, minimum=-math.inf),
        MetricDefinition("amotp", "AMOTP", "distance", "lower", name,
            "MOTP averaged over 40 recall levels. A level that is not reached counts as IoU 0, or as the cutoff.",
            headline=True, box_unit="fraction", box_better="higher"),
    )
    # fmt: on

    def measure(self, job: Job) -> JobResult:
        """Return the rows and the candidate pairs of `job`. Row indices count within the job."""
        tracks = job.scene.tracks.trajectories.table
        if isinstance(tracks, Kitti3dTracks):
            parts = [_add_labels(tables, pl.lit(name), True) for name, tables in tracks.problems.items()]
        else:
            parts = [_tabulate_batch(build_batch(job.scene))]
        return JobResult(tables=dict(zip(TABLE_NAMES, _concatenate_problems(parts), strict=True)))

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return each tracker's values in `merged`: overall, by data set and by class."""
        has_extents = get_space_type(merged.jobs[0]["space"]).has_extents
        descriptions = {
            item.name: MetricDescription(
                label=item.label,
                better=item.box_better if has_extents and item.box_better else item.better,
                family=item.family,
                headline=item.headline,
                unit=(item.box_unit if has_extents else merged.jobs[0]["standard"]["distance"])
                if item.box_unit
                else item.unit,
            )
            for item in self.definitions
        }
        trackers = {tracker: _summarize_tracker(merged, tracker, has_extents) for tracker in merged.trackers}
        return {"trackers": trackers, "standard": cast(StandardSummary, {"metrics": descriptions})}


def _tabulate_batch(batch: Batch) -> ProblemTables:
    truths, tracks, pairs = batch.truths, batch.tracks, batch.pairs
    truth_table = pl.DataFrame(
        {"is_first": np.diff(truths.object_index, prepend=-1) != 0, "class": truths.get_column(SCORED_CLASS)}
    ).with_columns(is_ignored=pl.repeat(False, pl.len()))
    track_table = pl.DataFrame(
        {
            "track_index": tracks.object_index,
            "score": tracks.get_column("confidence").cast(pl.Float64),
            "class": tracks.get_column(SCORED_CLASS),
        }
    ).with_columns(pl.col("score").mean().over("track_index"), is_excusable=pl.repeat(False, pl.len()))
    pair_table = pl.DataFrame({"truth_row": pairs.truth_row, "track_row": pairs.track_row, "distance": pairs.distance})
    return _add_labels(ProblemTables(truth_table, track_table, pair_table), pl.col("class"), False)


def _add_labels(tables: ProblemTables, class_name: pl.Expr, is_kitti: bool) -> ProblemTables:
    """Give each row of `tables` its class, and each truth row whether it has KITTI's recall levels."""
    label = class_name.cast(pl.String).alias("class")
    truths = tables.truths.with_columns(label, is_kitti=is_kitti).select("class", "is_first", "is_ignored", "is_kitti")
    tracks = tables.tracks.with_columns(label).select("class", "track_index", "score", "is_excusable")
    return ProblemTables(truths, tracks.cast({"track_index": pl.Int32}), tables.pairs)


def _concatenate_problems(parts: Sequence[ProblemTables]) -> ProblemTables:
    """Concatenate `parts`, and offset the row indices of their pairs."""
    pairs, truth_offset, track_offset = [], 0, 0
    for part in parts:
        rows = part.pairs.cast({"truth_row": pl.Int32, "track_row": pl.Int32})
        pairs.append(rows.with_columns(pl.col("truth_row") + truth_offset, pl.col("track_row") + track_offset))
        truth_offset, track_offset = truth_offset + part.truths.height, track_offset + part.tracks.height
    return ProblemTables(
        pl.concat(part.truths for part in parts), pl.concat(part.tracks for part in parts), pl.concat(pairs)
    )


def _summarize_tracker(merged: MergedResults, tracker: str, has_extents: bool) -> TrackerSummary:
    jobs = merged.get_tracker_jobs(tracker)
    datasets = [job["dataset"] for job in jobs]
    stored = [merged.get_table(name).filter(tracker=tracker) for name in TABLE_NAMES]
    partitions = [(table.partition_by("dataset", as_dict=True), table.clear()) for table in stored]
    tables = _concatenate_problems(
        [ProblemTables(*(parts.get((dataset,), empty) for parts, empty in partitions)) for dataset in datasets]
    )
    problem, is_kitti = MatchingProblem.from_tables(tables), tables.truths["is_kitti"].any()
    worst_distance = 1.0 if has_extents else jobs[0]["standard"]["cutoff"]

    def evaluate_groups(group: pl.Expr, group_count: int) -> list[Values]:
        truth_group, track_group = (table.with_columns(group=group)["group"].to_numpy() for table in tables[:2])
        samota, amota, distance = average_over_recall(
            problem, truth_group, track_group, group_count, worst_distance, is_kitti
        )
        rows = zip(samota.tolist(), amota.tolist(), (1 - distance if has_extents else distance).tolist(), strict=True)
        names = [definition.name for definition in AmotaFamily.definitions]
        return [{name: None if math.isnan(x) else x for name, x in zip(names, row, strict=True)} for row in rows]

    def evaluate_by(column: str, names: list[str]) -> dict[str, Values]:
        if len(names) == 1:
            return {names[0]: dict(overall)}
        group = pl.col(column).cast(pl.String).cast(pl.Enum(names)).to_physical().cast(pl.Int64)
        return dict(zip(names, evaluate_groups(group, len(names)), strict=True))

    (overall,) = evaluate_groups(pl.lit(0), 1)
    reason = NO_TRUTH if problem.is_ignored.all() else NO_CONFIDENCE
    summary: TrackerSummary = {
        "standard": overall,
        "standard_reasons": {name: reason for name, value in overall.items() if value is None},
        "standard_by_dataset": evaluate_by("dataset", datasets),
    }
    classes = pl.concat([tables.truths["class"], tables.tracks["class"]])
    scored_classes = {name for job in jobs for name in job["standard"].get("classes", ())}
    if scored_classes and not classes.has_nulls():
        by_class = evaluate_by("class", sorted(classes.unique()))
        summary["standard_by_class"] = {name: row for name, row in by_class.items() if name in scored_classes}
        if defined := [row for row in by_class.values() if None not in row.values()]:
            summary["standard_class_average"] = dict(pl.DataFrame(defined).mean().row(0, named=True))
    return summary


def find_thresholds(scores: Floats, truth_count: int) -> Floats:
    """Return the highest threshold that reaches each recall level, for the levels that are reached.

    Args:
        scores: The score of each match with no threshold, in descending order.
        truth_count: The number of matches and misses.
    """
    match_counts = -(-np.arange(1, LEVEL_COUNT + 1) * truth_count // LEVEL_COUNT)
    return scores[match_counts[(match_counts > 0) & (match_counts <= len(scores))] - 1]


def find_kitti_thresholds(scores: Floats, truth_count: int) -> Floats:
    """Return the thresholds of KITTI's evaluation. The arguments are those of `find_thresholds`.

    Each level from recall 0 takes the unused match whose recall is nearest, until none is left. As in
    eval-ab-3d-mot, a positive threshold excludes the track that defines it. Where all scores are equal, that would
    exclude every track, so it is not done.
    """
    indices, recall, last = [-1], 0.0, len(scores) - 1
    while indices[-1] < last:
        index = min(max(indices[-1] + 1, int(recall * truth_count) - 3), last)
        while index < last and (index + 2) / truth_count - recall < recall - (index + 1) / truth_count:
            index += 1
        indices.append(index)
        recall += 1 / LEVEL_COUNT
    thresholds = scores[indices[2 : LEVEL_COUNT + 2]]
    if len(scores) and scores[0] != scores[-1]:
        return np.where(thresholds > 0, np.nextafter(thresholds, np.inf), thresholds)
    return thresholds


def average_over_recall(
    problem: MatchingProblem,
    truth_group: Ints,
    track_group: Ints,
    group_count: int,
    worst_distance: float,
    is_kitti: bool,
) -> Floats:
    """Return sAMOTA, AMOTA and the mean distance of each group, shape (3, groups). NaN where they are undefined.

    Args:
        problem: The rows and their pairs. No pair spans two groups.
        truth_group: The group of each truth row. Each group has its own thresholds.
        track_group: The group of each track row.
        group_count: The number of groups.
        worst_distance: The distance of a recall level that has no match.
        is_kitti: Whether to use `find_kitti_thresholds`.
    """

    def count_rows(group: Ints, mask: Bools) -> Floats:
        return np.bincount(group[mask], minlength=group_count).astype(float)

    def mark_matched(rows: Ints, row_count: int) -> Bools:
        is_matched = np.zeros(row_count, dtype=np.bool_)
        is_matched[rows[matches]] = True
        return is_matched

    is_counted, pair_group = ~problem.is_ignored, truth_group[problem.truth_row]
    matches = problem.match_pairs(np.ones(len(track_group), dtype=np.bool_))
    recall_totals = count_rows(truth_group, is_counted | mark_matched(problem.truth_row, len(truth_group)))
    scores, match_group = problem.score[problem.track_row[matches]], pair_group[matches]
    boundaries = np.cumsum(np.bincount(match_group, minlength=group_count))[:-1]
    thresholds = np.full((LEVEL_COUNT, group_count), np.inf)
    for group, group_scores in enumerate(np.split(scores[np.lexsort((-scores, match_group))], boundaries)):
        reached = (find_kitti_thresholds if is_kitti else find_thresholds)(group_scores, int(recall_totals[group]))
        thresholds[: len(reached), group] = reached

    truth_counts, sums = count_rows(truth_group, is_counted), np.zeros((3, group_count))
    is_excusable = problem.is_excusable & ~mark_matched(problem.track_row, len(track_group))
    for level, threshold in enumerate(thresholds, 1):
        is_active = problem.score >= threshold[track_group]
        matches = problem.match_pairs(is_active)
        is_unmatched = ~mark_matched(problem.track_row, len(track_group))
        is_excusable &= is_unmatched  # in AB3DMOT's evaluation, a row that has matched is never excused later
        is_missed = is_counted & ~mark_matched(problem.truth_row, len(truth_group))
        errors = count_rows(truth_group, is_missed | problem.find_switches(matches))
        errors += count_rows(track_group, is_active & is_unmatched & ~is_excusable)
        mota = 1 - divide(errors, truth_counts)  # 0 at a level that is not reached
        match_group = pair_group[matches]
        distance = divide(
            np.bincount(match_group, problem.distance[matches], group_count),
            np.bincount(match_group, minlength=group_count).astype(float),
        )
        sums += np.clip(mota * LEVEL_COUNT / level, 0, 1), mota, np.nan_to_num(distance, nan=worst_distance)
    is_defined = (truth_counts > 0) & (count_rows(track_group, np.isnan(problem.score)) == 0)
    return np.where(is_defined, sums / LEVEL_COUNT, np.nan)
