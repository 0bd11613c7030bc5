"""What a run adds unasked: a bias fit on a sample and, where much is lost, the causes of the loss."""

import copy
import math
from collections import Counter
from functools import partial

import numpy as np

from trackassess.alignment.scene import align_scene
from trackassess.association.state_machine import ASSOCIATED
from trackassess.config import Config
from trackassess.core.diagnosis_schema import Diagnosis, DiagnosisScores
from trackassess.core.errors import AssessError
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import MergedResults, StackResult
from trackassess.core.stacks import MAX_DIAGNOSED_DATASETS
from trackassess.core.summary_schema import Rating, Summary, SummaryPart
from trackassess.core.table import Table
from trackassess.metrics.family import Job, measure_family
from trackassess.metrics.registry import get_family
from trackassess.metrics.standard import group_families
from trackassess.study.merging import merge_job_results
lazy from trackassess.diagnostics.remedies import CAUSES, build_diagnosis
lazy from trackassess.diagnostics.residuals import sample_residuals
lazy from trackassess.metrics.bias import FAMILY_TABLE, SAMPLE_TABLE, fit_trackers, list_notices

MIN_LOST_SHARE = 0.2  # of the truth rows that are missed, or of the track rows that are stray
MIN_LOST_ROWS = 50
MIN_ASSOCIATED_SHARE = 0.1  # of the track rows; below it, the files are misaligned and no cause applies
MAX_RESCORED_ROWS = 500_000  # of the truth; above it, only `tat inspect` scores the next steps
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 300, 4000  # of one job; between these, a fifth of the track rows
MAX_FIT_ROWS = 8000


def sample_job_residuals(job: Job) -> StackResult:
    """Return the table of a sample of the residuals of `job`, if it associates points."""
    result: StackResult = StackResult([{} for _ in job.scene.datasets])
    if job.association and job.scene.space.needs_sigma:
        row_counts = (np.diff(job.scene.tracks.dataset_offsets) // 5).clip(MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
        result.tables[SAMPLE_TABLE] = sample_residuals(job.scene, job.association, row_counts)
    return result


def find_lossy_datasets(job: Job, min_lost_share: float = MIN_LOST_SHARE) -> list[int]:
    """Return the indices of the data sets of `job` that associate points, but lose many rows.

    Args:
        job: One data set or a stack.
        min_lost_share: The share of missed truth rows, or of stray track rows, that counts as many.
    """
    if not (association := job.association) or not job.scene.space.needs_sigma:
        return []
    truth, tracks = job.scene.truth, job.scene.tracks
    truth_rows, track_rows = truth.count_by_dataset(association.measured), tracks.count_by_dataset(association.counted)
    missed_rows = truth.count_by_dataset(association.measured & (association.reporting < 0))
    stray_rows = tracks.count_by_dataset(association.counted & (association.state != ASSOCIATED))
    is_lossy = missed_rows >= np.maximum(min_lost_share * truth_rows, MIN_LOST_ROWS)
    is_lossy |= stray_rows >= np.maximum(min_lost_share * track_rows, MIN_LOST_ROWS)
    is_aligned = (truth_rows > 0) & (track_rows - stray_rows > MIN_ASSOCIATED_SHARE * track_rows)
    return [int(index) for index in np.flatnonzero(is_lossy & is_aligned)]


def diagnose_job(job: Job, metadata: JobMetadata, rescores: bool) -> Diagnosis:
    """Return the causes of the lost rows of `job`.

    Args:
        job: A single data set that `find_lossy_datasets` selects.
        metadata: Its metadata.
        rescores: Whether to score each next step on a copy of the inputs, which costs one assessment each.
    """
    association = job.association
    assert association
    return build_diagnosis(job.scene, association, partial(_score_copy, job, metadata) if rescores else None)


def _score_copy(job: Job, metadata: JobMetadata, truth: Table, tracks: Table, config: Config) -> DiagnosisScores | None:
    """Return the scores of the changed inputs of `job`, or None if the change leaves nothing to assess."""
    start, end = metadata["bounds"]
    try:
        scene = align_scene(truth, tracks, config, track_repeats="last", start=start, end=end)
        copy_job = Job(scene, (get_family("rating"), get_family("hota")), None, job.max_gap_steps, diagnoses=False)
        result, families = StackResult([metadata.copy()]), group_families(copy_job.families)
        result.metadata[0]["duration"] = scene.timeline.duration
        for family in families:
            result.update(measure_family(family, copy_job))
        merged = merge_job_results([result])
        rated, standard = (family.summarize(merged, config)["trackers"][metadata["tracker"]] for family in families)
    except AssessError:
        return None
    rating, rows = rated["rating"], rated.get("rows")
    return DiagnosisScores(
        hota=standard["standard"]["hota"],
        rating=rating["mean"] if rating else None,
        covered=rows["covered"] if rows else None,
        stray=rows["stray"] if rows else None,
    )


def summarize_diagnoses(merged: MergedResults, summary: Summary) -> SummaryPart:
    """Return the diagnoses in `merged`, and the notices of the sampled bias fit. `summary` has the ratings."""
    part = SummaryPart(trackers={})
    if SAMPLE_TABLE not in merged.sources:  # some jobs have no association, so a diagnosis would be partial
        return part
    if FAMILY_TABLE not in merged.sources:
        part["notices"] = list_notices(fit_trackers(merged, SAMPLE_TABLE, MAX_FIT_ROWS))
    for tracker in merged.trackers:
        jobs = merged.get_tracker_jobs(tracker)
        if diagnoses := [job["losses"] for job in jobs if "losses" in job][:MAX_DIAGNOSED_DATASETS]:
            diagnosis = copy.deepcopy(diagnoses[0]) if len(jobs) == 1 else _merge_diagnoses(diagnoses)
            _clear_stale_ratings(diagnosis, summary["trackers"][tracker].get("rating"))
            part["trackers"][tracker] = {"diagnosis": diagnosis}
    return part


def _clear_stale_ratings(diagnosis: Diagnosis, rating: Rating | None) -> None:
    """Remove the ratings in `diagnosis` if the criteria or weights in force give another `rating` than its own."""
    scores = diagnosis["scores"]
    if scores and rating and not math.isclose(scores["rating"] or 0, rating["mean"]):
        for stale in filter(None, (scores, diagnosis["combined_scores"], *(c["scores"] for c in diagnosis["causes"]))):
            stale["rating"] = None


def _merge_diagnoses(diagnoses: list[Diagnosis]) -> Diagnosis:
    """Sum the rows of each cause. Ids, positions, settings and scores belong to one data set, so none is kept."""
    row_counts: Counter[str] = Counter()
    causes = {}
    for cause in (cause for diagnosis in diagnoses for cause in diagnosis["causes"]):
        row_counts[cause["name"]] += cause["rows"]
        causes[cause["name"]] = cause
    totals = {"missed": sum(each["missed_rows"] for each in diagnoses)}
    totals["stray"] = sum(each["stray_rows"] for each in diagnoses)
    return Diagnosis(
        datasets=len(diagnoses),
        missed_rows=totals["missed"],
        stray_rows=totals["stray"],
        causes=[
            cause
            | {"rows": row_counts[name], "share": row_counts[name] / totals[cause["kind"]]}
            | {"ids": [], "positions": [], "setting": None, "scores": None}
            for name, cause in sorted(causes.items(), key=lambda item: list(CAUSES).index(item[0]))
        ],
        scores=None,
        combined_setting=None,
        combined_scores=None,
    )
