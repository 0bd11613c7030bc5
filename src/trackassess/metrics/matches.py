"""The table `matches`: CLEAR's matches, row by row."""

import numpy as np
import polars as pl

from trackassess.core.stacks import StackedTable
from trackassess.metrics.batch import Batch
from trackassess.metrics.frame_matching import IS_SWITCH


def tabulate_matches(batch: Batch) -> StackedTable:
    """Return a row for each of `batch.matches`, in the order of the steps.

    Returns:
        `step` (from 1), `time`, the ids `truth` and `track`, `distance` in the unit of the cutoff, `switch`, and
        `previous_track`: the truth's track at its last match, which is null at its first.
    """
    matches, truths, tracks = batch.matches, batch.truths, batch.tracks
    truth = truths.object_index[matches.truth_row]
    table = pl.DataFrame(
        {
            "step": batch.scene.timeline.step_numbers[matches.step],
            "time": batch.times[matches.step],
            "truth": truths.ids.gather(truth),
            "track": tracks.ids.gather(tracks.object_index[matches.track_row]),
            "distance": matches.distance,
        }
    )
    previous = pl.col("track").shift().over(pl.lit(pl.Series(truth)))
    is_switch: pl.Expr | pl.Series = (pl.col("track") != previous).fill_null(False)
    if truths.has_column(IS_SWITCH):
        is_switch = truths.get_column(IS_SWITCH).gather(matches.truth_row)
    table = table.with_columns(switch=is_switch, previous_track=previous)
    return StackedTable(table, np.searchsorted(matches.step, batch.step_offsets))
