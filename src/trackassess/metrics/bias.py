"""The `bias` family: systematic errors of position and time, fitted over all data sets."""

import polars as pl

from trackassess.association.state_machine import ASSOCIATED
from trackassess.config import Config
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import MergedResults, StackResult, collect_query
from trackassess.core.stacks import isolate_datasets
from trackassess.core.summary_schema import BiasBasis, Bounds, SummaryPart, TrackerSummary
from trackassess.diagnostics.bias import TERMS, BiasFit, fit_bias
from trackassess.diagnostics.residuals import sample_residuals
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.family import Job
lazy from trackassess.diagnostics.bias_messages import describe_findings
lazy from trackassess.diagnostics.coarse_alignment import associate_after_correction

FAMILY_TABLE, SAMPLE_TABLE = "bias_residuals", "residual_sample"  # the family's, and that of any run
MAX_JOB_ROWS, MAX_FIT_ROWS = 40_000, 200_000
NOT_POINTS = "it is fitted to positions in metres, and these are image boxes"

_TERM_DESCRIPTIONS = {
    "x": ("Offset in x", "m", "The tracks' x minus the truth's."),
    "y": ("Offset in y", "m", "The tracks' y minus the truth's."),
    "time": ("Latency", "s", "The age of the position that a track reports. Positive when late."),
    "along_track": ("Offset along track", "m", "The offset in the direction of travel. Positive when ahead."),
    "range": ("Range offset", "m", "The offset away from the sensor."),
    "range_gain": ("Range gain", "fraction", "The offset away from the sensor, as a fraction of the range."),
    "azimuth": ("Azimuth offset", "deg", "The rotation about the sensor, clockwise."),
}


class BiasFamily:
    """The `StackingFamily` of the joint bias fit."""

    name, label, needs_association = "bias", "Bias", True
    definitions = tuple(
        MetricDefinition(f"bias_{term}", label, unit, None, "bias", description)
        for term, (label, unit, description) in _TERM_DESCRIPTIONS.items()
    )

    def measure_stack(self, job: Job) -> StackResult:
        """Return the table of residuals of `job`."""
        scene, association = job.scene, job.association
        assert association
        result: StackResult = StackResult([{} for _ in scene.datasets])
        if not scene.space.is_image:
            count_rows = scene.tracks.count_by_dataset
            is_poor = 2 * count_rows(association.state == ASSOCIATED) < count_rows(association.counted)
            is_poor &= scene.space.needs_sigma  # the search for a correction is for points
            isolate_datasets(is_poor)
            if len(scene.truth) and is_poor.any():
                association = associate_after_correction(scene, association)
            result.tables[FAMILY_TABLE] = sample_residuals(scene, association, MAX_JOB_ROWS)
        return result

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return each tracker's bias over all data sets of `merged`. `config` has no effect."""
        if FAMILY_TABLE in merged.sources:
            fits = fit_trackers(merged, FAMILY_TABLE, MAX_FIT_ROWS)
        else:
            fits = dict.fromkeys(merged.trackers, BiasFit.from_reason(NOT_POINTS))
        return {"trackers": {name: _summarize_fit(fit) for name, fit in fits.items()}, "notices": list_notices(fits)}


def fit_trackers(merged: MergedResults, table: str, max_row_count: int) -> dict[str, BiasFit]:
    """Fit each tracker's bias to at most `max_row_count` of its residuals in the `table` of `merged`."""
    job, fits = merged.jobs[0], {}
    for tracker in merged.trackers:
        rows = collect_query(merged.scan_table(table).filter(pl.col("tracker") == tracker))
        rows = rows.gather_every(max(-(-rows.height // max_row_count), 1))
        truth = pl.col("dataset").rle_id().cast(pl.Int64) * 2**32 + pl.col("truth")
        fits[tracker] = fit_bias(rows.with_columns(truth=truth), get_space_type(job["space"]), job["sigma"])
    return fits


def list_notices(fits: dict[str, BiasFit]) -> list[str]:
    """Return a notice for each tracker in `fits` whose bias is significant and matters."""
    return [
        " ".join([f"{name}: the positions are biased, and are scored as they are.", *describe_findings(fit)])
        for name, fit in fits.items()
        if fit.findings
    ]


def _summarize_fit(fit: BiasFit) -> TrackerSummary:
    return {
        "bias": {term: fit.values.get(term) for term in TERMS},
        "bias_reasons": fit.null_reasons,
        "bias_basis": BiasBasis(rows=fit.row_count, units=fit.unit_count, resampled=fit.resampled),
        "intervals": {f"bias_{term}": Bounds(low=low, high=high) for term, (low, high) in fit.intervals.items()},
    }
