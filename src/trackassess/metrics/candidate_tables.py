"""The row tables from which HOTA can be computed again: the rows that count, and their candidate pairs."""

import math

import numpy as np
import polars as pl

from trackassess.core.stacks import StackedTable
from trackassess.metrics.batch import Batch
from trackassess.metrics.candidates import Rows
from trackassess.numerics.grouping import repeat_by_segment
from trackassess.numerics.jit import Bools, Floats, Ints

CANDIDATE_TABLES = ("hota_truth_rows", "hota_track_rows", "hota_pairs")
TRUTH_ROW_TABLE, TRACK_ROW_TABLE, PAIR_TABLE = CANDIDATE_TABLES
MAX_UNSAMPLED_ROWS, SAMPLE_ROWS = 150_000, 25_000  # of one tracker, or of the truth
MIN_ROWS_PER_OBJECT = 10  # in a sample of the steps, so that late starts and drop-outs remain distinct
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def compute_step_share(row_count: int, object_count: int) -> float:
    """Return the fraction of the steps that reduces `row_count` rows of `object_count` objects to a sample.

    HOTA is a ratio of row counts, so thinning the steps preserves it, as long as each object keeps enough rows.
    """
    if row_count <= MAX_UNSAMPLED_ROWS:
        return 1.0
    return min(max(SAMPLE_ROWS, MIN_ROWS_PER_OBJECT * object_count) / row_count, 1.0)


def select_steps(steps: Ints | Floats, step_share: float) -> Bools:
    """Return which of the step numbers `steps` are in an evenly spread fraction `step_share` of all steps."""
    phase = steps * GOLDEN_RATIO  # its multiples alias with no period of a tracker
    return np.asarray(phase - np.floor(phase) < step_share)


def tabulate_rows(batch: Batch, rows: Rows, step_share: float = 1.0) -> StackedTable:
    """Return the `id` and `time` of the `rows` of `batch` in `step_share` of its steps, sorted by object and time."""
    objects, steps, offsets = rows.object_index, rows.step, rows.dataset_offsets
    if step_share < 1:
        kept = _find_kept_rows(batch, steps, step_share)
        objects, steps, offsets = objects[kept], steps[kept], np.searchsorted(kept, offsets)
    return StackedTable(pl.DataFrame({"id": rows.ids.gather(objects), "time": batch.times.take(steps)}), offsets)


def tabulate_pairs(batch: Batch, step_share: float = 1.0) -> StackedTable:
    """Return the candidate pairs of `batch` in `step_share` of its steps.

    Their rows index those of `tabulate_rows` within each data set.
    """
    pairs = batch.candidates
    kept = _find_kept_rows(batch, pairs.step, step_share) if step_share < 1 else slice(None)
    offsets = np.searchsorted(pairs.step[kept], batch.step_offsets)

    def renumber_rows(numbers: Ints, rows: Rows) -> Ints:
        starts = rows.dataset_offsets[:-1]
        if step_share < 1:
            kept_rows = _find_kept_rows(batch, rows.step, step_share)
            numbers, starts = np.searchsorted(kept_rows, numbers), np.searchsorted(kept_rows, starts)
        return np.asarray(numbers - repeat_by_segment(starts, offsets))

    columns = {
        "truth_row": renumber_rows(pairs.truth_row[kept], batch.truths),
        "track_row": renumber_rows(pairs.track_row[kept], batch.tracks),
        "similarity": pairs.similarity[kept],
    }
    return StackedTable(pl.DataFrame(columns).cast({"truth_row": pl.Int32, "track_row": pl.Int32}), offsets)


def _find_kept_rows(batch: Batch, steps: Ints, step_share: float) -> Ints:
    """Return the indices of the selected `steps`. They count from the span's start, which all trackers share."""
    step_numbers = np.arange(batch.step_count) - batch.scene.datasets[0].timeline.first
    return np.flatnonzero(select_steps(step_numbers, step_share).take(steps))
