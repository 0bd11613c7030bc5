"""The purity family: the context paper's performance metrics (section 2.1).

Matches are scored row by row, so that the scores can be set against the context of the same rows.
"""

import math
from typing import Literal, NamedTuple, cast

import numpy as np
import polars as pl

from trackassess.alignment.rows import MANOEUVRING, tabulate_objects
from trackassess.alignment.scene import Scene, find_class_errors, has_classes
from trackassess.association.state_machine import ASSOCIATED, Association
from trackassess.config import Config
from trackassess.context.clutter import find_truth_indices
from trackassess.context.definitions import PURITY_DEFINITIONS
from trackassess.core.job_schema import FamilyMetadata, JobMetadata, SumAndCount
from trackassess.core.results import MergedResults, StackResult
from trackassess.core.stacks import transpose_columns
from trackassess.core.summary_schema import PuritySummary, SummaryPart, TrackerSummary
from trackassess.core.table import Table
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.family import Job
from trackassess.metrics.rating.family import measure_job_rating
from trackassess.numerics.grouping import (
    count_by_group,
    count_distinct_members,
    find_most_frequent_member,
    mark_equal_to_previous,
    sum_and_count,
    sum_segments,
)
from trackassess.numerics.jit import Bools, Floats, Ints

MATCH_SCORES = ("rms_position_error", "by_identity", "by_detection", "rms_velocity_error", "class_error")
TRUTH_RATIOS = {  # the numerator and the denominator, as columns of the table `purity_truths`
    "track_purity": ("pure_rows", "track_rows"),
    "track_fragmentation": ("fragments", "detected"),
    "track_life": ("pure_seconds", "tracks"),
    "target_detection_probability": ("detected", "truths"),
}

type AssociationBasis = Literal["detection", "identity"]


class Matches(NamedTuple):
    """The track rows that are associated with a truth row that counts, sorted by track and then by step."""

    track_row: Ints
    truth_row: Ints
    track: Ints  # object indices
    truth: Ints
    continues_pair: Bools  # whether the previous match has the same track and truth


class ScoredMatches(NamedTuple):
    """A job's matches and their scores."""

    matches: Matches
    scores: dict[str, Floats]  # some of `MATCH_SCORES`: squared errors, or 0 or 1; NaN where undefined
    offsets: Ints  # data set k has the matches `offsets[k]:offsets[k + 1]`
    bases: list[AssociationBasis | None]  # of correct association in each data set; None with no matches


class PurityFamily:
    """The `StackingFamily` of the context paper's performance metrics."""

    name, label, needs_association = "purity", "Purity and accuracy", True
    definitions = tuple(PURITY_DEFINITIONS.values())

    def measure_stack(self, job: Job) -> StackResult:
        """Return the sums and the table by truth of `job`."""
        scene, association = job.scene, job.association
        assert association
        matches, scores, offsets, bases = job.compute_once(score_matches)
        columns, truths = _count_by_truth(scene, association, matches)
        table = tabulate_objects(scene.truth, truths, {"id": scene.truth.ids.gather(truths), **columns})
        sums = {
            name: np.column_stack([sum_segments(columns[column], table.offsets) for column in ratio]).astype(float)
            for name, ratio in TRUTH_RATIOS.items()
        }
        sums |= {name: sum_and_count(values, np.isfinite(values), offsets) for name, values in scores.items()}
        metadata: list[FamilyMetadata] = []
        ratings = job.compute_once(measure_job_rating).metadata
        for purity, basis, rating in zip(transpose_columns(sums), bases, ratings, strict=True):
            false_count, true_count = rating["counts"]["false_tracks"], rating["counts"]["true_tracks"]
            purity["false_track_probability"] = [false_count, false_count + true_count]
            metadata.append({"purity": purity, "association_by": basis})
        return StackResult(metadata, {"purity_truths": table})

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return each tracker's `purity` section from `merged`. It does not depend on `config`."""
        trackers: dict[str, TrackerSummary] = {}
        for tracker in merged.trackers:
            jobs = merged.get_tracker_jobs(tracker)
            basis, sums, values = get_association_basis(jobs), [job["purity"] for job in jobs], {}
            for name in PURITY_DEFINITIONS:
                mean = compute_pooled_mean(sums, get_score_name(name, basis))
                values[name] = math.sqrt(mean) if mean and name.startswith("rms_") else mean
            reasons = {name: PURITY_DEFINITIONS[name].null_reason for name, value in values.items() if value is None}
            unit = get_space_type(jobs[0]["space"]).length_unit
            section = {**values, "association_by": basis, "unit": unit, "reasons": reasons}
            trackers[tracker] = {"purity": cast(PuritySummary, section)}  # its keys are the definitions' names
        return {"trackers": trackers}


def get_association_basis(jobs: list[JobMetadata]) -> AssociationBasis:
    """Return "detection" only if every one of `jobs` that has a match can be scored by detection."""
    bases = {job["association_by"] for job in jobs} - {None}
    return "detection" if bases == {"detection"} else "identity"


def get_score_name(metric: str, basis: AssociationBasis) -> str:
    """Return the name under which the sums of `metric` are stored, if association is scored on `basis`."""
    return f"by_{basis}" if metric == "correct_association" else metric


def compute_pooled_mean(sums: list[dict[str, SumAndCount]], name: str) -> float | None:
    """Return the mean of `name` over those of the jobs' `sums` that have it; None if its count is 0."""
    total, count = (math.fsum(job_sums[name][part] for job_sums in sums if name in job_sums) for part in (0, 1))
    return total / count if count else None


def score_matches(job: Job) -> ScoredMatches:
    """Score the matches of `job`, which must have an association. Velocity and class need the purity family."""
    scene, association, has_purity = job.scene, job.association, job.has_family(PurityFamily.name)
    assert association
    is_match = (association.state == ASSOCIATED) & association.counted
    if not association.measured.all():
        is_match &= association.measured[association.match]
    truth_row = association.match[is_match].astype(np.intp)
    track, truth = scene.tracks.object_index[is_match], scene.truth.object_index.take(truth_row)
    continues_pair = mark_equal_to_previous(track) & mark_equal_to_previous(truth)
    matches = Matches(np.flatnonzero(is_match), truth_row, track, truth, continues_pair)

    scores = {"by_identity": _score_by_identity(matches), **_compute_squared_errors(scene, matches, has_purity)}
    if origins := _find_detection_origins(scene, matches, job.detections):
        scores["by_detection"] = _score_by_detection(matches, *origins)
    if has_purity and has_classes(scene):
        scores["class_error"] = find_class_errors(scene, matches.truth_row, matches.track_row)
    offsets = np.searchsorted(matches.track_row, scene.tracks.dataset_offsets)
    basis: AssociationBasis = "detection" if origins else "identity"
    return ScoredMatches(matches, scores, offsets, [basis if count else None for count in np.diff(offsets).tolist()])


def _compute_squared_errors(scene: Scene, matches: Matches, with_velocity: bool) -> dict[str, Floats]:
    """Return NaN where the truth is manoeuvring, or cannot be interpolated to the report's time."""
    tracks, rows = scene.tracks.states, matches.track_row
    truth, columns, is_extrapolated = scene.truth.states, matches.truth_row, None
    if scene.has_lag:
        truth, columns, is_extrapolated = scene.interpolate_truth(rows, matches.truth_row.astype(np.int32))

    def sum_squares(reported: Floats, true: Floats) -> Floats:
        total = np.zeros(len(rows))
        for axis in range(len(true)):
            error = reported[axis].take(rows)
            error -= true[axis].take(columns)
            error *= error
            total += np.nan_to_num(error) if axis == 2 else error
        return total

    positions = tracks.position, truth.position
    centres = map(scene.space.compute_centres, positions) if scene.space.has_extents else positions
    errors = {"rms_position_error": sum_squares(*centres) if len(rows) else np.empty(0)}
    if with_velocity and tracks.velocity.size and truth.velocity.size:
        errors["rms_velocity_error"] = sum_squares(tracks.velocity, truth.velocity)
    is_manoeuvring = scene.truth.has_flag(MANOEUVRING)
    for is_excluded in (is_extrapolated, is_manoeuvring[matches.truth_row] if is_manoeuvring.any() else None):
        if is_excluded is not None:
            for values in errors.values():
                values[is_excluded] = np.nan
    return errors


def _score_by_identity(matches: Matches) -> Floats:
    """Return 1 where a track keeps its truth, and 0 where it switches or takes over a tracked truth.

    The first match of a new track on an untracked truth is NaN.
    """
    is_correct, changes = matches.continues_pair.astype(np.float64), np.flatnonzero(~matches.continues_pair)
    changes = changes[np.argsort(matches.truth_row[changes], kind="stable")]
    first_on_truth = changes[~mark_equal_to_previous(matches.truth[changes])]
    is_new_track = (first_on_truth == 0) | (matches.track[first_on_truth] != matches.track[first_on_truth - 1])
    is_correct[first_on_truth[is_new_track]] = np.nan
    return is_correct


def _find_detection_origins(scene: Scene, matches: Matches, detections: Table | None) -> tuple[Ints, Bools] | None:
    """Return for each match the truth that its detection came from, or -1, and whether it has a detection.

    None if no origin is known, as when the files number their detections or their truths differently.
    """
    detection_ids, truth = scene.tracks.get_column("detection"), scene.truth.trajectories.table.frame
    if detection_ids is None or detection_ids.null_count() == len(detection_ids):
        return None
    if detections and {"id", "truth"} <= set(detections.frame.columns):
        labels = detections.frame.select("time", "truth", detection="id")
    elif "detection" in truth.columns:
        labels = truth.select("time", "detection", truth="id")
    else:
        return None
    labels, keys = labels.drop_nulls("detection"), ["detection"]
    if labels["detection"].is_duplicated().any():  # the ids restart in each scan
        keys.append("step")
        labels = labels.with_columns(step=scene.timeline.find_steps(labels["time"].to_numpy()))
    labels = labels.sort("truth", nulls_last=True).unique(keys, keep="first").select(*keys, "truth")
    rows = pl.DataFrame(
        {"detection": detection_ids.gather(matches.track_row), "step": scene.tracks.step[matches.track_row]}
    )
    origin = find_truth_indices(rows.join(labels, on=keys, how="left", maintain_order="left")["truth"], scene.truth)
    return (origin, rows["detection"].is_not_null().to_numpy()) if (origin >= 0).any() else None


def _score_by_detection(matches: Matches, origin: Ints, has_detection: Bools) -> Floats:
    """Return 1 where the detection's `origin` is the target that the track followed at its previous row.

    During a run of matches with one truth, a track follows the target that most of its detections come from.
    In a dense field, that is more reliable than its position.
    """
    run, is_target = np.cumsum(~matches.continues_pair) - 1, origin >= 0
    weights = np.ones(is_target.sum(), dtype=np.int64)
    followed = find_most_frequent_member(run[is_target], origin[is_target], weights, len(run))[0][run]
    previous = np.where(mark_equal_to_previous(matches.track), np.roll(followed, 1), followed)
    previous = np.where(previous < 0, followed, previous)
    return np.where(has_detection, is_target & (origin == previous), np.nan)


def _count_by_truth(scene: Scene, association: Association, matches: Matches) -> tuple[dict[str, Ints | Floats], Ints]:
    """Return the columns of `TRUTH_RATIOS`, and their truths. A track belongs to the truth that it follows longest."""
    truth_count, track_count = len(scene.truth.ids), len(scene.tracks.ids)
    first = np.flatnonzero(~matches.continues_pair)
    track, truth, run_lengths = matches.track[first], matches.truth[first], np.diff(first, append=len(matches.track))
    dominant_truth, dominant_rows = find_most_frequent_member(track, truth, run_lengths, track_count)
    # A track row during a gap in its truth does not count against the track.
    is_counted = association.counted & np.append(association.measured, True)[association.match]
    track_rows, is_true = count_by_group(scene.tracks.object_index[is_counted], track_count), dominant_truth >= 0
    fragments = count_distinct_members(truth, track, truth_count)
    pure_rows = count_by_group(dominant_truth[is_true], truth_count, dominant_rows[is_true])
    columns: dict[str, Ints | Floats] = {
        "truths": np.ones(truth_count, dtype=np.int64),
        "detected": np.minimum(fragments, 1),
        "fragments": fragments,
        "tracks": count_by_group(dominant_truth[is_true], truth_count),
        "track_rows": count_by_group(dominant_truth[is_true], truth_count, track_rows[is_true]),
        "pure_rows": pure_rows,
        "pure_seconds": pure_rows.astype(np.float64) * scene.timeline.step_seconds,
    }
    truths = np.flatnonzero(count_by_group(scene.truth.object_index[association.measured], truth_count))
    return {name: values[truths] for name, values in columns.items()}, truths
