"""Flatten a summary into the tidy table of scores."""

from collections.abc import Iterator, Mapping
from typing import cast

import polars as pl

from trackassess.config import Config
from trackassess.core.results import MergedResults
from trackassess.core.scores import ScoreRow, ScoreSource
from trackassess.core.summary_schema import MetricValues, Summary
from trackassess.metrics.classes import list_scored_classes, select_class
from trackassess.metrics.counts import build_count_layout
from trackassess.metrics.family import is_counting_family
from trackassess.metrics.rating.scheme import RatingScheme
from trackassess.metrics.registry import get_family
from trackassess.metrics.standard import CLASS_ERROR
lazy from trackassess.comparison.ratings import compute_rating_from_counts, count_by_dataset

_ROW_SCHEMA = {name: pl.Float64 if name in ("value", "low", "high") else pl.String for name in ScoreRow._fields}


def tabulate_scores(
    summary: Summary, merged: MergedResults, scheme: RatingScheme | None, config: Config
) -> pl.DataFrame:
    """Return the columns tracker, dataset, class, metric, value, low and high for every family that ran.

    Args:
        summary: The summary of `merged`.
        merged: The jobs' results, from which each data set's rating and values by class are computed.
        scheme: The criteria and weights in force, or None if there is no rating.
        config: The settings that the families ran under.
    """
    rows = [*(_iter_rating_scores(summary, merged, scheme) if scheme else ()), *_iter_family_scores(summary)]
    rows += _iter_dataset_class_scores(summary, merged, config)
    frame = pl.DataFrame([_add_interval(row, summary) for row in rows], _ROW_SCHEMA, orient="row")
    keys = ["tracker", "dataset", "class"]
    frame = frame.rename({"object_class": "class"}).sort(keys, maintain_order=True)
    return frame.select(*keys, "metric", pl.col("value", "low", "high").fill_nan(None))


def _iter_rating_scores(summary: Summary, merged: MergedResults, scheme: RatingScheme) -> Iterator[ScoreRow]:
    by_dataset, datasets = compute_rating_from_counts(count_by_dataset(merged, scheme), scheme), merged.datasets
    for tracker, dataset_ratings in zip(merged.trackers, by_dataset.T.tolist(), strict=True):
        results = summary["trackers"][tracker]
        rating, metrics = results["rating"], results["metrics"]
        assert rating
        values: MetricValues = {
            "rating": rating["mean"],
            "rating_goal": rating["goal"],
            "rating_baseline": rating["baseline"],
            "p_best": results["p_best"],
            **cast(MetricValues, results["rows"]),
            **{f"rating_{name}": metric["mean"] for name, metric in metrics.items()},
            **{name: metric["value"] for name, metric in metrics.items() if "value" in metric},
        }
        yield from (ScoreRow(tracker, name, value) for name, value in values.items())
        for dataset, value in zip(datasets, dataset_ratings, strict=True):
            yield ScoreRow(tracker, "rating", value, dataset=dataset)


def _iter_dataset_class_scores(summary: Summary, merged: MergedResults, config: Config) -> Iterator[ScoreRow]:
    """Yield the standard metrics of each class on each data set that has rows of it."""
    layout = build_count_layout(merged, summary["families"], config.standard)
    for class_name in list_scored_classes(merged):
        columns = layout.finalize(layout.sum_by_job(select_class(merged, class_name)))
        for index, job in enumerate(merged.jobs):
            if class_name in job["standard"].get("classes", ()):
                for metric, values in columns.items():
                    yield ScoreRow(job["tracker"], metric, float(values[index]), None, None, job["dataset"], class_name)


def _iter_family_scores(summary: Summary) -> Iterator[ScoreRow]:
    for family in map(get_family, summary["families"]):
        if isinstance(family, ScoreSource):
            yield from family.iter_scores(summary)
        elif not is_counting_family(family):
            prefix = f"{family.name}_"
            # Class error is the one name that a table family shares with the standard metrics.
            names = {item.name: prefix * (item.name == CLASS_ERROR.name) + item.name for item in family.definitions}
            unprefixed = {key.removeprefix(prefix): name for key, name in names.items()}
            yield from _iter_section_scores(summary, family.name, unprefixed | names)
    if standard := summary.get("standard"):
        yield from _iter_section_scores(summary, "standard", {name: name for name in standard["metrics"]})
        for tracker, results in summary["trackers"].items():
            averages = results.get("standard_class_average", {})
            yield from (ScoreRow(tracker, f"{name}_class_average", value) for name, value in averages.items())
            for name, mean in results.get("standard_per_run", {}).items():
                yield ScoreRow(tracker, f"{name}_per_run", mean["value"], mean["low"], mean["high"])


def _iter_section_scores(summary: Summary, section: str, metric_by_key: Mapping[str, str]) -> Iterator[ScoreRow]:
    """Yield the values under each tracker's keys `section`, `section`_by_dataset and `section`_by_class."""
    for tracker, results in summary["trackers"].items():
        totals = cast(Mapping[str, MetricValues], results)
        groups = cast(Mapping[str, Mapping[str, MetricValues]], results)
        parts: list[tuple[str | None, str | None, MetricValues]] = [(None, None, totals.get(section) or {})]
        parts += [(name, None, values) for name, values in groups.get(f"{section}_by_dataset", {}).items()]
        parts += [(None, name, values) for name, values in groups.get(f"{section}_by_class", {}).items()]
        for dataset, object_class, values in parts:
            for key, value in values.items():
                if key in metric_by_key:
                    yield ScoreRow(tracker, metric_by_key[key], value, None, None, dataset, object_class)


def _add_interval(row: ScoreRow, summary: Summary) -> ScoreRow:
    """Return `row` with the interval that `summary` has for it, if it is over all data sets and has none."""
    if (row.dataset, row.low, row.high) != (None, None, None):
        return row
    results = summary["trackers"][row.tracker]
    intervals = (
        results.get("intervals")
        if row.object_class is None
        else results.get("intervals_by_class", {}).get(row.object_class)
    )
    bounds = (intervals or {}).get(row.metric)
    return row._replace(low=bounds["low"], high=bounds["high"]) if bounds else row
