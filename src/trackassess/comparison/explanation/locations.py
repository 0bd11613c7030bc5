"""Find the truths, times and regimes that carry most of a loss, or of the gap between two losses."""

from collections.abc import Iterator
from typing import Protocol, cast

import polars as pl

from trackassess.comparison.regimes.bins import build_context_bins, get_context_values
from trackassess.core.explanation_schema import Locations, RegimePart, TimePart, TruthPart
from trackassess.core.results import MergedResults
from trackassess.metrics.context import get_scene_table

MAX_LISTED = 5
TIME_BLOCK_COUNT = 50  # in each data set
MAX_REGIME_COUNT, MIN_REGIME_SHARE = 4, 0.1  # on each axis; of the truth rows
MIN_LISTED_VALUE = 1e-9  # above rounding errors
_VALUE = pl.col("value")


class TrackerLoss(Protocol):
    """The difference, `total`, between a perfect score and one tracker's."""

    total: float

    @property
    def rows(self) -> pl.DataFrame:
        """The parts of `total`: `dataset`, `truth` (null for a false track), `start`, `end` and `value`."""

    @property
    def steps(self) -> pl.DataFrame:
        """The loss in time: `dataset`, `value` and `time`."""

    def split_by_kind(self, other: TrackerLoss | None) -> dict[str, float]:
        """Return the loss by kind of error, for a comparison with `other` if there is one."""


def locate_loss(
    merged: MergedResults,
    loss: TrackerLoss,
    reference: TrackerLoss | None,
    max_count: int = MAX_LISTED,
    lists_times: bool = True,
) -> Locations:
    """Return the `max_count` largest parts of `loss` less `reference` by truth, regime and, if `lists_times`, time."""
    is_reversed = reference is not None and reference.total > loss.total
    if reference and is_reversed:
        loss, reference = reference, loss
    rows, spans = _subtract_parts(loss.rows, reference.rows if reference else None), []
    by_truth = _rank_truths(rows)
    if lists_times:
        steps = _subtract_parts(loss.steps, reference.steps if reference else None)
        spans = _sort_descending(_merge_time_blocks(steps), "dataset", "start").head(max_count).to_dicts()
    locations = Locations(
        truths=cast("list[TruthPart]", by_truth.filter(_VALUE > MIN_LISTED_VALUE).head(max_count).to_dicts()),
        times=[_add_main_truth(cast("TimePart", span), rows) for span in spans],
        regimes=sorted(_iter_regimes(merged, by_truth), key=lambda part: -round(part["value"], 12))[:max_count],
    )
    for part in (*locations["truths"], *locations["times"], *locations["regimes"]) if is_reversed else ():
        part["value"] *= -1
    return locations


def _subtract_parts(parts: pl.DataFrame, other: pl.DataFrame | None) -> pl.DataFrame:
    return parts if other is None else pl.concat([parts, other.with_columns(-_VALUE)])


def _sort_descending(parts: pl.DataFrame, *tie_breaks: str) -> pl.DataFrame:
    return parts.sort(-_VALUE.round(12), *tie_breaks)


def _rank_truths(rows: pl.DataFrame) -> pl.DataFrame:
    return _sort_descending(rows.group_by("dataset", "truth").agg(_VALUE.sum().round(14)), "dataset", "truth")


def _merge_time_blocks(steps: pl.DataFrame) -> pl.DataFrame:
    """Return the runs of time blocks whose loss is above their data set's mean, or half its maximum."""
    time = pl.col("time")
    progress = ((time - time.min()) / (time.max() - time.min())).over("dataset").fill_nan(0)
    block = (progress * TIME_BLOCK_COUNT).floor().clip(upper_bound=TIME_BLOCK_COUNT - 1)
    threshold = pl.min_horizontal(_VALUE.clip(0).mean(), _VALUE.max() / 2).over("dataset")
    return (
        steps.group_by("dataset", "time")
        .agg(_VALUE.sum())
        .group_by("dataset", block=block)
        .agg(_VALUE.sum(), start=time.min(), end=time.max())
        .sort("dataset", "block")
        .with_columns(is_large=threshold.clip(MIN_LISTED_VALUE) < _VALUE)
        .with_columns(run=pl.col("is_large").rle_id())
        .filter("is_large")
        .group_by("dataset", "run")
        .agg(pl.col("start").min(), pl.col("end").max(), _VALUE.sum().round(14))
        .drop("run")
    )


def _add_main_truth(span: TimePart, rows: pl.DataFrame) -> TimePart:
    overlaps = (pl.col("start") <= span["end"]) & (pl.col("end") >= span["start"])
    truths = _rank_truths(rows.filter(overlaps, dataset=span["dataset"]).drop_nulls("truth"))
    span["truth"] = cast("str | None", truths.filter(_VALUE > MIN_LISTED_VALUE)["truth"].first())
    return span


def _iter_regimes(merged: MergedResults, by_truth: pl.DataFrame) -> Iterator[RegimePart]:
    """Yield the part of `by_truth` in each range of density and of mobility, where an axis has several."""
    if "context_truths" not in merged.sources:
        return
    truths = get_scene_table(merged, "context_truths").rename({"id": "truth"})
    truths = truths.join(by_truth, on="dataset", how="semi").join(by_truth, on=["dataset", "truth"], how="left")
    truths = _sort_descending(truths.with_columns(_VALUE.fill_null(0.0)), "dataset", "truth")
    shares = (truths["rows"] / max(truths["rows"].sum(), 1)).to_numpy()
    for axis, values in get_context_values(truths).items():
        bins = build_context_bins(axis, values, shares, MIN_REGIME_SHARE, MAX_REGIME_COUNT)
        for each in bins if len(bins) > 1 else ():
            members = truths.filter(each.members)
            if (value := float(members["value"].sum())) > MIN_LISTED_VALUE:
                dataset, truth = members.select("dataset", "truth").row(0)
                share = float(shares[each.members].sum())
                yield RegimePart(axis=axis, range=each.label, share=share, dataset=dataset, truth=truth, value=value)
