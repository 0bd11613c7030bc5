"""The scores against the confidence threshold (DSTO paper, section 2), and the best threshold scored on other data."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from trackassess.association.state_machine import associate_tracks
from trackassess.comparison.decision import DecisionRule, StudyScores, build_decision_rule
from trackassess.comparison.ratings import (
    compute_score_from_counts,
    count_by_dataset,
    get_row_counts,
)
from trackassess.comparison.scores import AGREEMENT, RATING, build_rating_scores
from trackassess.config import Config
from trackassess.core.errors import SettingsError
from trackassess.core.job_schema import ThresholdCounts
from trackassess.core.results import JobResult, MergedResults
from trackassess.core.summary_schema import HeldOutScores, SummaryPart, SweptScores, ThresholdPoint, ThresholdSweep
from trackassess.metrics.counts import BLOCK_TABLE, CountLayout
from trackassess.metrics.family import Job, is_counting_family
from trackassess.metrics.rating.family import measure_rating
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.metrics.standard import StandardFamilies
from trackassess.numerics.jit import Bools, Floats, Ints

SAMPLE_TABLE = "threshold_samples"
STANDARD_TABLE = "threshold_standard"  # a row of standard counts for each job and threshold
MAX_FOLD_COUNT = 10
# A high threshold can raise the rating by cutting tracks short, and a low one by padding. So where the
# rating decides, a threshold may lose at most this much of the veto score.
MAX_VETO_LOSS = 0.05


def measure_thresholds(job: Job) -> JobResult:
    """Measure the rating and the standard metrics of `job` at each of `verdict.thresholds`, if it is rated."""
    if not job.has_family("rating"):
        return JobResult()
    scene, max_gap_steps = job.scene, job.max_gap_steps
    standard = StandardFamilies(tuple(filter(is_counting_family, job.families)))
    confidence = scene.tracks.trajectories.table.frame.get_column("confidence", default=None)
    by_removed_count: dict[int, JobResult] = {}  # thresholds that remove the same rows are measured once
    counts: list[ThresholdCounts] = []
    samples, standard_counts = [], []
    for threshold in scene.config.verdict.thresholds:
        removed_count = 0 if confidence is None else int((confidence < threshold).sum())
        if removed_count not in by_removed_count:
            filtered = scene.with_min_confidence(threshold)
            measured = measure_rating(filtered, associate_tracks(filtered), max_gap_steps)
            if standard.families:
                measured.update(standard.measure_scene(filtered))
            by_removed_count[removed_count] = measured.select_job(0)
        result = by_removed_count[removed_count]
        counts.append({"threshold": threshold, **result.metadata["counts"]})
        samples.append(result.tables["samples"].select("metric", "value").with_columns(threshold=threshold))
        if (blocks := result.tables.get(BLOCK_TABLE)) is not None:
            sums = {each.name: each.to_numpy().sum(axis=0, keepdims=True) for each in blocks.drop("block", "time")}
            standard_counts.append(pl.DataFrame(sums).with_columns(threshold=threshold))
    tables = {SAMPLE_TABLE: samples, STANDARD_TABLE: standard_counts}
    return JobResult(
        {"swept": {"confidence": confidence is not None, "counts": counts}},
        {name: pl.concat(frames) for name, frames in tables.items() if frames},
    )


@dataclass(frozen=True)
class _SweepScorer:
    """Scores count vectors that hold the standard counts of `layout`, and then the rating's counts."""

    scheme: RatingScheme
    layout: CountLayout
    rule: DecisionRule

    def compute_values(self, counts: Floats, name: str) -> Floats:
        """Return the score `name` of each vector in `counts`."""
        if name in self.layout.definitions:
            return self.layout.compute_metric(counts, name)
        return compute_score_from_counts(counts[..., self.layout.width :], name, self.scheme)

    def find_eligible(self, counts: Floats) -> Bools:
        """Return which thresholds the veto allows, for `counts` of shape (..., thresholds, counts)."""
        if not self.rule.veto:
            return np.ones(counts.shape[:-1], dtype=np.bool_)
        values = np.nan_to_num(self.compute_values(counts, self.rule.veto.definition.name))
        best: Floats = values.max(axis=-1, keepdims=True)
        return values >= best - MAX_VETO_LOSS

    def find_best(self, counts: Floats) -> Ints:
        """Return the index of the best eligible threshold in `counts`; of equal ones, the lowest."""
        definition = self.rule.deciding.definition
        values = (definition.sign * self.compute_values(counts, definition.name)).round(12)
        best: Ints = np.where(self.find_eligible(counts) & ~np.isnan(values), values, -np.inf).argmax(axis=-1)
        return best

    def compute_scores(self, counts: Floats) -> SweptScores:
        """Return the deciding score, the rating and the agreement of the single vector `counts`."""
        names = self.rule.deciding.definition.name, RATING.name, AGREEMENT.name
        score, rating, agreement = (float(self.compute_values(counts, name)) for name in names)
        return {"score": None if math.isnan(score) else score, "rating": rating, "agreement": agreement}


def summarize_thresholds(merged: MergedResults, study: StudyScores, config: Config) -> SummaryPart:
    """Return the curve of each tracker of `merged` over `verdict.thresholds` in `config`, scored as in `study`.

    Raises:
        SettingsError: The rating, a threshold, or `verdict.by` at each threshold was not measured.
    """
    if not study.ratings:
        raise SettingsError("verdict.thresholds needs the rating. Add 'rating' to the metrics.")
    scheme, has_standard, thresholds = study.ratings.scheme, STANDARD_TABLE in merged.sources, config.verdict.thresholds
    by_threshold = []
    for threshold in thresholds:
        rating_counts = count_by_dataset(_select_threshold(merged, threshold), scheme)
        standard_counts = np.zeros((*rating_counts.shape[:-1], study.layout.width))
        if has_standard:
            table = merged.get_table(STANDARD_TABLE).filter(pl.col("threshold") == threshold)
            standard_counts = study.layout.pack(table).reshape(standard_counts.shape)
        counts = np.concatenate([standard_counts, rating_counts], axis=-1)
        by_threshold.append(study.units.sum_by_group(counts, MAX_FOLD_COUNT))
    folds = np.stack(by_threshold, axis=-2)
    scores = study.scores if has_standard else build_rating_scores(study.ratings)
    rule = build_decision_rule(scores, config) if study.ratings.truth_count else study.rule
    assert rule
    scorer = _SweepScorer(scheme, study.layout, rule)
    swept = {job["tracker"] for job in merged.jobs if job["swept"]["confidence"]}
    skipped = ", ".join(name for name in merged.trackers if name not in swept)
    return {
        "thresholds": {
            name: _summarize_curve(scorer, thresholds, folds[:, tracker])
            for tracker, name in enumerate(merged.trackers)
            if name in swept
        },
        "notices": [f"There is no confidence column to sweep in {skipped}."] if skipped else [],
    }


def _select_threshold(merged: MergedResults, threshold: float) -> MergedResults:
    """Return the rating's counts and samples of `merged` as if `threshold` had been `min_confidence`."""
    jobs = [job.copy() for job in merged.jobs]
    for job in jobs:
        swept = {counts["threshold"]: counts for counts in job["swept"]["counts"]} if "swept" in job else {}
        if threshold not in swept:
            raise SettingsError(
                f"verdict.thresholds: '{job['tracker']}' on '{job['dataset']}' was not assessed at "
                f"{threshold:g}. A new threshold needs a new association: run `tat assess` with it."
            )
        job["counts"] = swept[threshold]
    samples = merged.get_table(SAMPLE_TABLE).filter(pl.col("threshold") == threshold)
    return MergedResults(jobs, {"samples": lambda: samples})


def _summarize_curve(scorer: _SweepScorer, thresholds: list[float], folds: Floats) -> ThresholdSweep:
    """Summarize one tracker's `folds`, of shape (folds, thresholds, counts)."""
    total = folds.sum(axis=0)
    curve: list[ThresholdPoint] = []
    for threshold, counts, is_eligible in zip(thresholds, total, scorer.find_eligible(total), strict=True):
        rows = get_row_counts(counts)
        covered, stray = (float(rows[key]) / max(float(rows["rows"]), 1) for key in ("covered", "stray"))
        scores = scorer.compute_scores(counts)
        curve.append(
            {"threshold": threshold, **scores, "covered": covered, "stray": stray, "eligible": bool(is_eligible)}
        )
    held_out: HeldOutScores | None = None
    if len(folds) > 1:
        chosen = scorer.find_best(total - folds)
        scores = scorer.compute_scores(folds[np.arange(len(folds)), chosen].sum(axis=0))
        held_out = {**scores, "folds": len(folds), "chosen": [thresholds[index] for index in chosen]}
    best, definition = curve[int(scorer.find_best(total))], scorer.rule.deciding.definition
    return {
        "by": definition.name,
        "label": definition.label,
        "unit": definition.unit,
        "curve": curve,
        "best": best["threshold"],
        "best_score": best["score"],
        "best_rating": best["rating"],
        "held_out": held_out,
    }
