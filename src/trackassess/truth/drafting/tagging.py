"""Convert fitted paths to a truth table, with tags, doubt scores, ids and sources."""

import math

import numpy as np
import polars as pl
from scipy.special import chdtri

from trackassess.numerics.grouping import expand_offsets
from trackassess.numerics.jit import Bools, Floats
from trackassess.truth.drafting.rows import ATTRIBUTE_COLUMNS, VOTES, SensorModel, stack_columns
from trackassess.truth.drafting.smoothing import PathFit
from trackassess.truth.editing import compute_next_id

MANOEUVRE_STEPS = 5
MANOEUVRE_SIGMAS = 0.5  # deviation from a straight line after MANOEUVRE_STEPS
MANOEUVRE_MEDIAN_FACTOR = 3.0  # a manoeuvre also exceeds this multiple of the median acceleration

# Castella's interval is one minute of an air-traffic radar's scans. A row count applies to any sensor.
FIT_INTERVAL_ROWS = 10
FIT_SIGNIFICANCE = 0.001  # probability that a quadratic path fails the test in one interval
MIN_FIT_ROWS = 4  # a quadratic fits any 3 rows
MIN_CORROBORATED_ROWS = 3
MIN_DETECTION_SCORE = 10.0  # log likelihood ratio
MISFIT_REASON = "fails the quadratic fit"


def tag_rows(fit: PathFit, source_count: int) -> pl.DataFrame:
    """Add velocities, tags and doubt scores to the smoothed rows.

    Args:
        fit: The final paths.
        source_count: The number of trackers and external truths that could have reported an object.

    Returns:
        The rows with `vx`, `vy`, `range_rate` (m/s), `tag`, and for each truth `doubt` (0 to 1),
        `doubt_reason` (null if there is none) and `is_spurious` (brief, and supported by one tracker only).
    """
    step_seconds = fit.sensor.timeline.step_seconds
    rows = fit.smoothed_rows.with_columns(
        vx=fit.states[:, 2] / step_seconds,
        vy=fit.states[:, 3] / step_seconds,
        range_rate=pl.Series(fit.decoupled_rate / step_seconds).fill_nan(None),
    )
    tag = pl.when(pl.Series(_detect_manoeuvres(fit))).then(pl.lit("manoeuvring")).otherwise(pl.lit("standard"))
    tag = pl.when(pl.col("range_rate").is_not_null()).then(pl.lit("decoupled")).otherwise(tag)
    return rows.with_columns(tag=tag).join(_score_doubt(fit, source_count), on="truth", maintain_order="left")


def _detect_manoeuvres(fit: PathFit) -> Bools:
    if fit.sensor.space.is_image:  # camera motion is indistinguishable from object motion
        return np.zeros(fit.rows.height, dtype=np.bool_)
    row, truth = np.arange(fit.rows.height), expand_offsets(fit.offsets)
    before, after = np.maximum(row - 2, fit.offsets[truth]), np.minimum(row + 2, fit.offsets[truth + 1] - 1)
    time_delta = np.maximum(fit.measurements.time[after] - fit.measurements.time[before], 1)
    acceleration = np.hypot(*(fit.states[after, 2:] - fit.states[before, 2:]).T) / time_delta
    deviation: Floats = acceleration * MANOEUVRE_STEPS**2 / 2 / fit.sensor.space.sigma[0]
    return deviation > max(MANOEUVRE_SIGMAS, MANOEUVRE_MEDIAN_FACTOR * float(np.median(deviation)))


def _score_doubt(fit: PathFit, source_count: int) -> pl.DataFrame:
    row_count, misfit, score = pl.col("row_count"), pl.col("misfit").fill_null(0), pl.col("score")
    rows = fit.rows if "score" in fit.rows.columns else fit.rows.with_columns(score=pl.lit(None, pl.Float64))
    truths = rows.group_by("truth").agg(
        row_count=pl.len(),
        votes=VOTES.filter(VOTES > 0).mean().fill_null(1),
        is_uncorroborated=(VOTES > 1).sum() < (VOTES > 0).sum().clip(1, MIN_CORROBORATED_ROWS),
        score=pl.when(score.is_not_null().any()).then(score.sum()),
    )
    step_count, is_uncorroborated = len(fit.sensor.step_times), pl.col("is_uncorroborated")
    conditions = {
        "seen by one tracker only": is_uncorroborated & (source_count > 1),
        MISFIT_REASON: misfit >= 0.5,
        "few detections support it": score < MIN_DETECTION_SCORE,
        "too short to test": row_count < min(MIN_FIT_ROWS, step_count),
    }
    reasons = (pl.when(condition).then(pl.lit(reason)) for reason, condition in conditions.items())
    doubt_terms = [
        1 - VOTES / source_count,
        misfit,
        (1 / (1 + (score / MIN_DETECTION_SCORE - 1).exp())).fill_null(0),
        (row_count.cast(pl.Float64) / -FIT_INTERVAL_ROWS).exp(),
    ]
    is_brief = row_count < min(FIT_INTERVAL_ROWS, step_count / 4)
    return truths.join(_compute_misfit_fractions(fit), on="truth", how="left").select(
        "truth",
        doubt=(1 - math.prod((1 - term for term in doubt_terms), start=pl.lit(1.0))).round(3),  # noisy-OR
        doubt_reason=pl.concat_str(reasons, separator="; ", ignore_nulls=True).replace("", None),
        is_spurious=is_uncorroborated & is_brief & (score.fill_null(0) < MIN_DETECTION_SCORE),
    )


def _compute_misfit_fractions(fit: PathFit) -> pl.DataFrame:
    """Return the fraction `misfit` of each truth's intervals that fail a quadratic fit (section 1).

    The chi-squared test uses the detections if there are any, and otherwise the trackers' median positions.
    """
    prefix = "detection_" if "detection" in fit.rows.columns else ""
    rows = fit.smoothed_rows.with_columns(x=fit.rows[f"{prefix}x"], y=fit.rows[f"{prefix}y"]).drop_nulls("x")
    rows = rows.filter(pl.len().over("truth") >= MIN_FIT_ROWS)
    part = pl.int_range(pl.len()) * (pl.len() / FIT_INTERVAL_ROWS).round().clip(1).cast(pl.Int64) // pl.len()
    interval = rows.select(pl.struct("truth", part=part.over("truth")).rle_id()).to_series().to_numpy()
    row_count = np.bincount(interval)

    def sum_by_interval(values: Floats) -> Floats:
        return np.bincount(interval, values).astype(np.float64, copy=False)

    position, time = stack_columns(rows, "x", "y"), fit.sensor.step_times[rows["step"].to_numpy()]
    time = time - (sum_by_interval(time) / row_count)[interval]
    residual, basis = position.copy(), [np.ones(len(position)), time, time**2]
    for index, term in enumerate(basis):  # Gram-Schmidt, vectorised over the intervals
        squared_norm = sum_by_interval(term**2)
        for values in (*basis[index + 1 :], *residual.T):
            values -= term * (sum_by_interval(term * values) / squared_norm)[interval]
    critical_values = chdtri(2 * np.arange(1, 2 * FIT_INTERVAL_ROWS), FIT_SIGNIFICANCE)
    chi_squared = sum_by_interval(fit.sensor.compute_squared_distance(residual, position, rows))
    is_misfit = chi_squared > critical_values[row_count - MIN_FIT_ROWS]
    truth = rows["truth"].gather(np.cumsum(row_count) - 1)
    return pl.DataFrame({"truth": truth, "misfit": is_misfit}).group_by("truth").mean()


def build_truth_table(
    rows: pl.DataFrame, tracker_names: list[str], reserved_ids: list[str], sensor: SensorModel
) -> pl.DataFrame:
    """Return the draft in the columns of a truth file, with time in seconds.

    Args:
        rows: Rows from `tag_rows`, with `external_id`. Those where it is null get new ids, by start time.
        tracker_names: The tracker of each bit of `sources`.
        reserved_ids: The ids of the external truth, which new ids must not repeat.
        sensor: The sensor model.
    """
    is_new, is_standard = pl.col("external_id").is_null(), pl.col("tag") == "standard"
    truths = rows.group_by("truth").agg(
        pl.col("step", "x", "y").first(),
        pl.col("sources").bitwise_or(),
        pl.col(ATTRIBUTE_COLUMNS).drop_nulls().mode().min(),
        has_standard_row=is_standard.any(),
        row_count=pl.len(),
        is_new=is_new.any(),
    )
    new_id = pl.col("is_new").cum_sum().cast(pl.Int128) + (compute_next_id(reserved_ids) - 1)
    source_names = (
        pl.when((pl.col("sources") & (1 << bit)) != 0).then(pl.lit(name)) for bit, name in enumerate(tracker_names)
    )
    truths = truths.sort("step", "x", "y", "truth").drop("step", "x", "y")
    truths = truths.with_columns(
        new_id=new_id.cast(pl.String), sources=pl.concat_str(source_names, separator=";", ignore_nulls=True)
    )
    # One `fading` row marks the whole truth, so the other tags are kept for when a review accepts it.
    is_fading = is_new & pl.col("doubt_reason").is_not_null() & (is_standard | ~pl.col("has_standard_row"))
    rows = rows.drop("sources", *ATTRIBUTE_COLUMNS).join(truths, on="truth", maintain_order="left")
    return rows.select(
        pl.Series("time", sensor.timeline.times[rows["step"].to_numpy()]),
        pl.coalesce("external_id", "new_id").alias("id"),
        *_select_state_columns(sensor),
        "ambiguous_speed",
        *ATTRIBUTE_COLUMNS,
        pl.when(is_fading).then(pl.lit("fading")).otherwise("tag").alias("tag"),
        "sources",
        pl.when(is_new).then(pl.col("doubt", "doubt_reason")).name.keep(),
    )


def _select_state_columns(sensor: SensorModel) -> list[pl.Expr]:
    """Return the position and velocity columns, rounded to about a thousandth of sigma."""
    decimals = 3 - int(np.floor(np.log10(sensor.space.sigma[0])))
    if sensor.space.is_image:
        left, top = pl.col("x") - pl.col("width") / 2, pl.col("y") - pl.col("height") / 2
        columns = [left.alias("left"), top.alias("top"), pl.col(sensor.extra_axes)]
        return [column.round(decimals) for column in columns]
    rates = pl.when(pl.col("row_count") > 1).then(pl.col("vx", "vy", "range_rate")).name.keep()
    columns = [pl.col(axis) for axis in sensor.space.axes]
    if sensor.extra_axes and sensor.space.height_column == "pressure_alt":
        antenna = sensor.space.antenna
        columns[2] = (pl.col("z") + (antenna.altitude - antenna.z)).alias("pressure_alt")
    return [*(column.round(decimals) for column in columns), rates.round(decimals + 3)]
