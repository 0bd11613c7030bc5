"""The counts of each class of boxes: their stored tables, and the class-averaged values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import JOB_KEY_COLUMNS, MergedResults
from trackassess.core.table import SCORED_CLASS
from trackassess.metrics.batch import Batch, Counts
from trackassess.metrics.counts import BLOCK_TABLE, KEY_COLUMNS, TRUTH_TABLE
from trackassess.numerics.jit import Floats

# By table of pooled counts, the table that has the same columns for each class, after a column `class`.
CLASS_TABLES = {BLOCK_TABLE: "standard_class_blocks", TRUTH_TABLE: "standard_class_truths"}
# In a mean over classes, TrackEval counts an undefined fraction as 0, except for these.
_UNDEFINED_FRACTIONS = {"loca": 1.0}


def split_batch_by_class(batch: Batch) -> Iterator[tuple[str, Batch]]:
    """Yield each class of `batch` with the batch of its rows, which is `batch` itself if it has no other rows."""
    if not batch.scene.matches_within_class:
        return
    truth_classes, track_classes = (rows.get_column(SCORED_CLASS) for rows in (batch.truths, batch.tracks))
    for name in sorted(pl.concat([truth_classes, track_classes]).drop_nulls().unique()):
        masks = (classes.eq_missing(name).to_numpy() for classes in (truth_classes, track_classes))
        candidates = batch.candidates.filter_rows(*masks)
        yield name, batch if candidates is batch.candidates else replace(batch, candidates=candidates)


def sort_class_names(names: Iterable[str]) -> list[str]:
    """Return the distinct `names`: numbers in numerical order, and then words."""
    return sorted(set(names), key=lambda name: (not name.isdecimal(), len(name) * name.isdecimal(), name))


def list_scored_classes(merged: MergedResults, tracker: str | None = None) -> list[str]:
    """Return the classes for which `merged` has the counts of `tracker`, or by default of any tracker.

    A tracker has none unless all its data sets were scored by class.
    """
    names: list[str] = []
    for name in merged.trackers if tracker is None else [tracker]:
        jobs = [job.get("standard") for job in merged.get_tracker_jobs(name)]
        if all(job and "classes" in job for job in jobs):
            names += (class_name for job in jobs if job for class_name in job["classes"])
    return sort_class_names(names)


def select_class(merged: MergedResults, class_name: str) -> MergedResults:
    """Return the counts of the class `class_name` in `merged`, as the tables of a study that has no other class."""
    sources = {BLOCK_TABLE: partial(_select_class_blocks, merged, class_name)}
    if CLASS_TABLES[TRUTH_TABLE] in merged.sources:
        sources[TRUTH_TABLE] = partial(_select_class_rows, merged, TRUTH_TABLE, class_name)
    return MergedResults(merged.jobs, dict(sources))


def _select_class_rows(merged: MergedResults, table_name: str, class_name: str) -> pl.DataFrame:
    return merged.get_table(CLASS_TABLES[table_name]).filter(pl.col("class") == class_name).drop("class")


def _select_class_blocks(merged: MergedResults, class_name: str) -> pl.DataFrame:
    """Return a row for every time block. A job without the class has its steps, and 0 for every other count."""
    blocks = merged.get_table(BLOCK_TABLE).select(*KEY_COLUMNS, "steps")
    counts, keys = (
        _select_class_rows(merged, BLOCK_TABLE, class_name).drop("time", "steps"),
        [*JOB_KEY_COLUMNS, "block"],
    )
    return blocks.join(counts, on=keys, how="left", maintain_order="left").with_columns(
        pl.col(name).fill_null(pl.lit([0.0] * dtype.size, dtype) if isinstance(dtype, pl.Array) else 0.0)
        for name, dtype in counts.drop(keys).schema.items()
    )


def average_over_classes(values: Counts, definitions: Mapping[str, MetricDefinition]) -> dict[str, Floats]:
    """Average as TrackEval's `combine_classes_class_averaged` does: counts add, and other values take their mean.

    Args:
        values: By metric name, the value of each class, with shape (classes,). NaN where it is undefined.
        definitions: The metrics to average, by name.

    Returns:
        By metric name, an array of shape (1,).
    """
    averages = {}
    for name, definition in definitions.items():
        column = values[name]
        if (definition.unit, definition.better) == ("fraction", "higher") and not np.isnan(column).all():
            column = np.nan_to_num(column, nan=_UNDEFINED_FRACTIONS.get(name, 0.0))
        averages[name] = column.sum(keepdims=True) / (1 if definition.unit == "count" else len(column))
    return averages
