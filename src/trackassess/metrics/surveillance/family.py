"""The surveillance family: figures that count reports, as contracts for surveillance systems do."""

from collections.abc import Iterator, Mapping
from typing import cast

import polars as pl

from trackassess.alignment.trajectories import Trajectories
from trackassess.association.reports import gather_column, tie_reports
from trackassess.config import Config, hash_json
from trackassess.config.surveillance import SurveillanceSettings
from trackassess.core.errors import InputError
from trackassess.core.job_schema import JobMetadata, SurveillanceMetadata
from trackassess.core.results import JobResult, MergedResults
from trackassess.core.scores import ScoreRow
from trackassess.core.summary_schema import MetricValues, Summary, SummaryPart, SurveillanceFigures, TrackerSummary
from trackassess.core.surveillance import ALTITUDE_COLUMN, IDENTITY_COLUMNS, SURVEILLANCE_METRICS
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.family import Job
from trackassess.metrics.surveillance.estimates import (
    TABLE_NAME,
    Estimate,
    ZoneSample,
    select_sample,
)
from trackassess.metrics.surveillance.measurement import CODE_COLUMNS, ReportTabulator
from trackassess.metrics.surveillance.zones import ZoneRegion

ERROR_QUANTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1.0}


class SurveillanceFamily:
    """The `TableFamily` of the per-report metrics."""

    name, label, needs_association = "surveillance", "Per-report metrics", True
    definitions = tuple(SURVEILLANCE_METRICS.values())

    def measure(self, job: Job) -> JobResult:
        """Return the table by zone and truth of `job`."""
        scene, zones = job.scene, job.scene.config.zones
        assert job.association
        regions = {name: ZoneRegion(name, zone, scene) for name, zone in sorted(zones.items())}
        tabulator = ReportTabulator(tie_reports(scene, job.association))
        table = pl.concat([tabulator.tabulate_zone(*zone) for zone in ((None, None), *regions.items())])
        metadata = SurveillanceMetadata(
            zones={name: hash_json(zones[name].dump_region()) for name in regions},
            truth_columns=_list_code_columns(scene.truth.trajectories),
            track_columns=_list_code_columns(scene.tracks.trajectories),
        )
        return JobResult({"surveillance": metadata}, {TABLE_NAME: table})

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return each tracker's figures in `merged`, overall and for each zone of `config`.

        Raises:
            InputError: The jobs were measured with different zones.
        """
        first, *others = merged.jobs
        for job in others:
            if job["surveillance"]["zones"] != first["surveillance"]["zones"]:
                raise InputError(
                    f"'{first['tracker']}' on '{first['dataset']}' and '{job['tracker']}' on '{job['dataset']}' "
                    "were assessed with different [zones]. Assess them again with the same zones."
                )
        trackers: dict[str, TrackerSummary] = {}
        for tracker in merged.trackers:
            jobs = merged.get_tracker_jobs(tracker)
            overall, *by_zone = (
                _summarize_zone(select_sample(merged, tracker, zone), config.get_report_parameters(zone), jobs)
                for zone in (None, *config.zones)
            )
            trackers[tracker] = {
                "surveillance": overall,
                "surveillance_by_zone": dict(zip(config.zones, by_zone, strict=True)),
            }
        notices = [
            f"No truth and no report that counts lies in the zone '{zone}'. Check its coordinates and the coverage."
            for zone in config.zones
            if zone not in merged.get_table(TABLE_NAME)["zone"]
        ]
        return {"trackers": trackers, "notices": notices}

    def iter_scores(self, summary: Summary) -> Iterator[ScoreRow]:
        """Yield the figures in `summary`, with names like `identity_correct.squawk` and `runway/position_rms`."""
        for tracker, results in summary["trackers"].items():
            for zone, figures in {"": results["surveillance"], **results["surveillance_by_zone"]}.items():
                for metric in SURVEILLANCE_METRICS:
                    entry = cast(Mapping[str, float | MetricValues | None], figures)[metric]
                    values = (
                        {f"{metric}.{k}": v for k, v in entry.items()} if isinstance(entry, dict) else {metric: entry}
                    )
                    for name, value in values.items():
                        bounds = figures["intervals"].get(name, {"low": None, "high": None})
                        yield ScoreRow(
                            tracker, f"{zone}/{name}" if zone else name, value, bounds["low"], bounds["high"]
                        )


def find_missing_column_reason(jobs: list[JobMetadata], column: str) -> str | None:
    """Return why one tracker's `jobs` cannot compare `column`, or None if they can."""
    in_truth = any(column in job["surveillance"]["truth_columns"] for job in jobs)
    in_tracks = any(column in job["surveillance"]["track_columns"] for job in jobs)
    if in_truth:
        return None if in_tracks else f"the tracks have no {column} column"
    return f"the truth has no {column} column" if in_tracks else f"the truth and the tracks have no {column} column"


def _list_code_columns(trajectories: Trajectories) -> list[str]:
    return [name for name in CODE_COLUMNS if gather_column(trajectories, name, trajectories.table_row[:0]) is not None]


def _summarize_zone(sample: ZoneSample, settings: SurveillanceSettings, jobs: list[JobMetadata]) -> SurveillanceFigures:
    estimates: dict[str, Estimate] = {
        "update_probability": sample.estimate_update_probability(settings),
        "long_gap_rate": sample.estimate_long_gap_rate(settings),
        "position_rms": sample.position_rms,
        "position_p95": sample.estimate_error_quantile(0.95),
        "false_report_rate": sample.estimate_false_report_rate(settings),
    }
    values: dict[str, object] = {name: estimate.value for name, estimate in estimates.items()}
    reasons = {column: reason for column in CODE_COLUMNS if (reason := find_missing_column_reason(jobs, column))}
    for outcome in ("correct", "false"):
        shares = {name: sample.estimate_outcome_share(name, outcome) for name in CODE_COLUMNS if name not in reasons}
        by_column = dict.fromkeys(CODE_COLUMNS) | {column: share.value for column, share in shares.items()}
        values[f"identity_{outcome}"] = {column: by_column[column] for column in IDENTITY_COLUMNS}
        values[f"altitude_{outcome}"] = by_column[ALTITUDE_COLUMN]
        for column, share in shares.items():
            estimates[f"altitude_{outcome}" if column == ALTITUDE_COLUMN else f"identity_{outcome}.{column}"] = share
    step_lengths = {job["step_seconds"] for job in jobs}
    figures = values | {
        "report_error": {name: sample.compute_error_quantile(level) for name, level in ERROR_QUANTILES.items()},
        "intervals": {
            name: {"low": estimate.low, "high": estimate.high}
            for name, estimate in estimates.items()
            if estimate.low is not None
        },
        "truths": int((sample.rows["role"] == "truth").sum()),
        "tied_reports": int(sample.tied_counts.sum()),
        "untied_reports": int(sample.rows["untied"].sum()),
        "expected_updates": int(estimates["update_probability"].totals.sum()),
        "update_seconds": settings.update_seconds or (step_lengths.pop() if len(step_lengths) == 1 else None),
        "long_gap_seconds": settings.long_gap_seconds,
        "false_distance": settings.false_distance,
        "unit": get_space_type(jobs[0]["space"]).length_unit,
        "reasons": reasons,
    }
    return cast(SurveillanceFigures, figures)
