"""The `consistency` family: whether a track's position covariance describes its actual error.

NEES and its chi-square test are from Bar-Shalom, Li and Kirubarajan, Estimation with Applications to Tracking and
Navigation (2001), section 5.4.2.
"""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
lazy from scipy.special import gammaincinv

from trackassess.alignment.scene import Scene
from trackassess.config import Config
from trackassess.core.columns import COVARIANCE_AXES
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import MergedResults, StackResult
from trackassess.core.stacks import StackedTable
from trackassess.core.summary_schema import Bounds, ConsistencyBasis, MetricValues, SummaryPart, TrackerSummary
from trackassess.metrics.batch import build_batch
from trackassess.metrics.family import Job
from trackassess.numerics.jit import Floats, Ints
from trackassess.numerics.statistics import compute_chi_square_quantile, compute_t_quantile

STEP_TABLE, SEGMENT_TABLE = "consistency_steps", "consistency_segments"
ALPHA, ELLIPSE_PROBABILITY = 0.05, 0.95
MIN_UNIT_COUNT = 5  # with fewer recordings, truths are resampled; with fewer truths, their segments
MIN_SEGMENT_ROWS = 10
MIN_EIGENVALUE_RATIO = 1e-14  # of the smallest to the largest; below it, a covariance is numerically singular
MAX_LOG_HALF_WIDTH = 100.0  # keeps the bounds finite for two units of very different size
NO_COVARIANCE = "no matched track row has a valid position covariance"
_UNIT_KEYS = {
    "recordings": ["recording"],
    "truths": ["recording", "truth"],
    "segments of truths": ["recording", "truth", "segment"],
}
_ROW_SCHEMA = {"dataset": pl.Int64, "step": pl.Int64, "truth": pl.String, "nees": pl.Float64}


class ConsistencyFamily:
    """The `StackingFamily` of the normalized estimation error squared (NEES) of CLEAR's matches."""

    name, label, step_table = "consistency", "Consistency", STEP_TABLE
    needs_association = needs_sigma = False
    definitions = (
        MetricDefinition(
            "anees",
            "ANEES",
            "",
            None,
            name,
            "The mean squared position error under the track's own covariance, divided by the dimension. "
            "1 is consistent. Above 1 the covariance is too small, and below 1 too large.",
            NO_COVARIANCE,
        ),
        MetricDefinition(
            "inside_ellipse",
            "Inside 95% ellipse",
            "fraction",
            None,
            name,
            "The share of matched rows whose truth is inside the track's own 95% ellipse. 95% is consistent.",
            NO_COVARIANCE,
        ),
    )

    def measure_stack(self, job: Job) -> StackResult:
        """Return the NEES of `job`, averaged by step and summed by segment of each truth."""
        axes = _select_axes(job.scene)
        rows, dimension = _tabulate_nees(job.scene, axes), len(axes) or 2
        rows = rows.with_columns(
            normalized_nees=pl.col("nees") / dimension,
            inside=pl.col("nees") <= compute_chi_square_quantile(ELLIPSE_PROBABILITY, dimension),
        )
        timeline = job.scene.timeline
        datasets = rows.drop_nulls("nees")["dataset"].to_numpy()
        steps = np.flatnonzero(np.isin(timeline.dataset_of_step, datasets))
        by_step = _average_by_step(rows, steps, timeline.times[steps], dimension)
        segments = _sum_by_segment(rows)
        segment_offsets = np.searchsorted(segments["dataset"].to_numpy(), np.arange(len(timeline.offsets)))
        tables = {
            STEP_TABLE: StackedTable(by_step, np.searchsorted(steps, timeline.step_offsets)),
            SEGMENT_TABLE: StackedTable(segments.drop("dataset"), segment_offsets),
        }
        return StackResult([{} for _ in job.scene.datasets], tables)

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return each tracker's values and bounds over the data sets of `merged`. `config` has no effect."""
        recordings = {
            job["dataset"]: f"recording {job['recording']}" if job["recording"] else f"dataset {job['dataset']}"
            for job in merged.jobs
        }
        recording = pl.col("dataset").cast(pl.String).replace(recordings)
        segments = merged.get_table(SEGMENT_TABLE).with_columns(recording=recording)
        trackers = {
            name: _summarize_tracker(segments.filter(pl.col("tracker") == name), merged.datasets)
            for name in merged.trackers
        }
        notices = [f"{name}: {text}" for name, tracker in trackers.items() for text in _iter_notices(tracker)]
        return {"trackers": trackers, "notices": notices}


def compute_nees(errors: Floats, covariances: Floats) -> Floats:
    """Return e' P^-1 e for each row, or NaN where P is incomplete or not positive definite.

    Args:
        errors: e in metres, shape (rows, axes).
        covariances: P in square metres, shape (rows, axes, axes).
    """
    is_finite = np.isfinite(covariances).all(axis=(1, 2), keepdims=True)
    variances, directions = np.linalg.eigh(np.where(is_finite, covariances, 0.0))
    variances[variances[:, 0] <= MIN_EIGENVALUE_RATIO * variances[:, -1]] = np.nan
    return np.asarray((np.einsum("ni,nij->nj", errors, directions) ** 2 / variances).sum(axis=1))


def _select_axes(scene: Scene) -> str:
    """Return the axes that are compared and have variances: "xyz", "xy", or "" for image boxes or no covariance."""
    frame = scene.tracks.trajectories.table.frame
    stated = {axes[0] for name, axes in COVARIANCE_AXES.items() if axes[0] == axes[1] and _has_values(frame, name)}
    if scene.space.is_image or not stated >= {"x", "y"}:
        return ""
    return "xyz" if "z" in stated and "z" in scene.space.axes and scene.space.height_column else "xy"


def _has_values(frame: pl.DataFrame, name: str) -> bool:
    return name in frame.columns and frame[name].count() > 0


def _tabulate_nees(scene: Scene, axes: str) -> pl.DataFrame:
    """Return `_ROW_SCHEMA` for each match, in step order. `nees` is null where the covariance is invalid."""
    if not axes:
        return pl.DataFrame(schema=_ROW_SCHEMA)
    batch, dimension = build_batch(scene), len(axes)
    matches, (truth_rows, track_rows) = batch.matches, batch.get_source_rows(batch.matches)
    truth = scene.interpolate_truth(track_rows, truth_rows)
    errors = scene.tracks.states.position[:dimension, track_rows] - truth.states.position[:dimension, truth.column]
    covariances = np.zeros((len(matches), dimension, dimension))
    for name, (first, second) in COVARIANCE_AXES.items():
        if second in axes and (values := scene.tracks.get_column(name)) is not None and values.count():
            row, column = axes.index(first), axes.index(second)
            covariances[:, row, column] = covariances[:, column, row] = values.to_numpy()[track_rows]
    columns = {
        "dataset": batch.dataset_of_step[matches.step],
        "step": matches.step,
        "truth": scene.truth.ids.cast(pl.String).gather(scene.truth.object_index[truth_rows]),
        "nees": compute_nees(errors.T, covariances),
    }
    return pl.DataFrame(columns, _ROW_SCHEMA, nan_to_null=True)


def _average_by_step(rows: pl.DataFrame, indices: Ints, times: Floats, dimension: int) -> pl.DataFrame:
    """Return a row for each step in `indices`. Truths are independent at a step, so its bounds are chi-square's."""
    means = rows.group_by("step").agg(
        truths=pl.col("nees").count().cast(pl.Int64),
        anees=pl.col("normalized_nees").mean(),
        inside_ellipse=pl.col("inside").mean(),
    )
    steps = pl.DataFrame({"step": indices, "time": times})
    steps = steps.join(means, on="step", how="left", maintain_order="left").drop("step")
    steps = steps.with_columns(pl.col("truths").fill_null(0))
    counts, index = np.unique(steps["truths"].to_numpy(), return_inverse=True)
    shape = np.where(counts > 0, counts * dimension / 2, np.nan)
    return steps.with_columns(
        pl.Series(name, (gammaincinv(shape, probability) / shape)[index] if len(times) else [], pl.Float64).fill_nan(
            None
        )
        for name, probability in (("lower_bound", ALPHA / 2), ("upper_bound", 1 - ALPHA / 2))
    )


def _sum_by_segment(rows: pl.DataFrame) -> pl.DataFrame:
    """Split each truth's `rows` into up to `MIN_UNIT_COUNT` consecutive segments, and return their sums."""
    segment_count = (pl.len() // MIN_SEGMENT_ROWS).clip(1, MIN_UNIT_COUNT)
    segment = (pl.int_range(pl.len()) * segment_count // pl.len()).over("dataset", "truth")
    sums = rows.group_by("dataset", "truth", segment.cast(pl.Int64).alias("segment")).agg(
        pl.col("normalized_nees").sum(),
        pl.col("inside").sum().cast(pl.Int64),
        rows=pl.col("nees").count().cast(pl.Int64),
        invalid_rows=pl.col("nees").null_count().cast(pl.Int64),
    )
    return sums.sort("dataset", "truth", "segment")


def _compute_values(segments: pl.DataFrame) -> MetricValues:
    row_count = segments["rows"].to_numpy().sum()
    return {
        name: float(segments[column].to_numpy().sum() / row_count) if row_count else None
        for name, column in (("anees", "normalized_nees"), ("inside_ellipse", "inside"))
    }


def _group_into_units(segments: pl.DataFrame) -> tuple[str, pl.DataFrame]:
    """Return the coarsest kind of resampling unit of which `segments` has enough, and the sums of each unit."""
    for kind, keys in _UNIT_KEYS.items():
        units = segments.filter(pl.col("rows") > 0).group_by(keys, maintain_order=True)
        sums = units.agg(pl.col("normalized_nees", "inside", "rows").sum())
        if sums.height and round(_compute_effective_count(sums["rows"].to_numpy())) >= MIN_UNIT_COUNT:
            return kind, sums
    return kind, sums


def _compute_effective_count(row_counts: Ints) -> float:
    """Return Kish's effective number of units, which is their number if all `row_counts` are equal."""
    return float(1 / np.square(row_counts / row_counts.sum()).sum())


def _compute_half_width(sums: Floats, row_counts: Ints) -> float:
    """Return the half-width of the 95% jackknife interval of the ratio of the totals of two or more units."""
    replicates = (sums.sum() - sums) / (row_counts.sum() - row_counts)
    standard_error = math.sqrt((len(sums) - 1) * replicates.var())
    return compute_t_quantile(ALPHA, max(round(_compute_effective_count(row_counts)) - 1, 1)) * standard_error


def _summarize_tracker(segments: pl.DataFrame, datasets: list[str]) -> TrackerSummary:
    values, (kind, units) = _compute_values(segments), _group_into_units(segments)
    anees, inside, row_counts = values["anees"], values["inside_ellipse"], units["rows"].to_numpy()
    basis = ConsistencyBasis(
        rows=int(row_counts.sum()),
        invalid_rows=int(segments["invalid_rows"].sum()),
        units=units.height,
        resampled=kind,
        bounds=Bounds(low=None, high=None),
        outcome=None,
    )
    intervals = {}
    if anees is not None and inside is not None and units.height > 1:
        # NEES is skewed to the right, so the interval is symmetric in the logarithm.
        log_half_width = _compute_half_width(units["normalized_nees"].to_numpy(), row_counts) / (anees or 1.0)
        factor = math.exp(min(log_half_width, MAX_LOG_HALF_WIDTH))
        margin = _compute_half_width(units["inside"].to_numpy(), row_counts)
        intervals["anees"] = Bounds(low=anees / factor, high=anees * factor)
        intervals["inside_ellipse"] = Bounds(low=max(inside - margin, 0.0), high=min(inside + margin, 1.0))
        basis["bounds"] = Bounds(low=1 / factor, high=factor)
        basis["outcome"] = (
            "overconfident" if anees > factor else "underconfident" if anees < 1 / factor else "consistent"
        )
    parts = segments.partition_by("dataset", as_dict=True)
    return {
        "consistency": values,
        "consistency_by_dataset": {name: _compute_values(parts.get((name,), segments.clear())) for name in datasets},
        "consistency_basis": basis,
        "intervals": intervals,
    }


def _iter_notices(tracker: TrackerSummary) -> Iterator[str]:
    basis = tracker["consistency_basis"]
    if basis["outcome"] in ("overconfident", "underconfident"):
        yield (
            f"the covariances are too {'small' if basis['outcome'] == 'overconfident' else 'large'} for the errors. "
            f"ANEES is {tracker['consistency']['anees']:.3g}, outside its 95% bounds of "
            f"{basis['bounds']['low']:.3g} to {basis['bounds']['high']:.3g}."
        )
    if basis["invalid_rows"]:
        yield (
            f"ANEES omits {basis['invalid_rows']:,} matched rows whose covariance is empty or not positive definite."
        )
