"""Remove a tracker's second track on one target, before the trackers vote.

Left in, such tracks split the votes for a target between two clusters, which then both become truths.
"""

import numpy as np
import polars as pl

from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Floats, Ints
from trackassess.truth.drafting.rows import SensorModel, stack_columns

MIN_OVERLAP_FRACTION = 0.5  # of a track's rows, that must lie within the gate of its sibling
MAX_COINCIDENT_SIGMAS = 2.0  # two tracks whose mean offset is smaller are not resolved by the sensor


def drop_duplicate_tracks(reports: pl.DataFrame, sensor: SensorModel) -> pl.DataFrame:
    """Return `reports`, from `align_reports`, without the tracks that double another of the same tracker.

    Two tracks of one tracker that stay within the gate of `sensor` are one target if at most half of the
    trackers that report there see two. If they coincide, one tracker that sees a single target is enough.
    """
    tracker, track = reports["tracker"].to_numpy(), reports["track"].to_numpy()
    first, second, distance = sensor.find_pairs(reports, reports, sensor.track_gate)
    is_sibling = (tracker[first] == tracker[second]) & (first < second)
    if not is_sibling.any():
        return reports
    across = tracker[first] < tracker[second]
    support = _find_supporting_trackers(tracker, track, first[across], second[across], distance[across])
    first, second, position = first[is_sibling], second[is_sibling], stack_columns(reports, "x", "y")
    siblings = (
        pl.DataFrame(
            {
                "track": track[first],
                "sibling": track[second],
                "row": first,
                "step": reports["step"].gather(first),
                "offset_x": position[second, 0] - position[first, 0],
                "offset_y": position[second, 1] - position[first, 1],
                "see_both": 1 + np.bitwise_count(support[first] & support[second]),
                "see_either": 1 + np.bitwise_count(support[first] | support[second]),
                "lead": np.bitwise_count(support[first]).astype(np.int64) - np.bitwise_count(support[second]),
            }
        )
        .group_by("track", "sibling")
        .agg(
            pl.len(),
            pl.col("row").min(),
            pl.col("offset_x", "offset_y", "see_both", "see_either", "lead").mean(),
            start=pl.col("step").min(),
            end=pl.col("step").max(),
        )
    )
    rows, offset = siblings["row"].to_numpy(), stack_columns(siblings, "offset_x", "offset_y")
    is_coincident = sensor.compute_squared_distance(offset, position[rows], reports[rows]) < MAX_COINCIDENT_SIGMAS**2
    see_both, see_either = siblings["see_both"].to_numpy(), siblings["see_either"].to_numpy()
    # The margins allow for steps at which some tracker has a gap.
    is_outvoted = (2 * see_both < see_either + 0.5) | (is_coincident & (see_both < see_either - 0.5))
    weaker = np.where(siblings["lead"] < 0, siblings["track"], siblings["sibling"])
    is_duplicate = is_outvoted & (siblings["len"].to_numpy() > MIN_OVERLAP_FRACTION * np.bincount(track)[weaker])
    spans = siblings.select("start", "end", track=pl.Series(weaker, dtype=reports["track"].dtype)).filter(is_duplicate)
    duplicates = reports.select("track", "step").with_row_index().join(spans, on="track")
    dropped = duplicates.filter(pl.col("step").is_between("start", "end"))["index"]
    kept = reports.filter(~pl.int_range(pl.len(), dtype=pl.get_index_type()).is_in(dropped.implode()))
    # Later stages need consecutive track numbers, and no missing step within a track.
    run = pl.struct("track", phase=pl.col("step") - pl.int_range(pl.len())).rle_id()
    return kept.with_columns(track=run.cast(reports["track"].dtype))


def _find_supporting_trackers(tracker: Ints, track: Ints, first: Ints, second: Ints, distance: Floats) -> Ints:
    """Return for each report a bit mask of the other trackers that have a report of their own for it.

    Each two trackers' reports are matched one to one, by how well their tracks agree over their whole lives.
    """
    lengths, tracker_count = np.bincount(track), int(tracker.max()) + 1
    link = np.unique(track[first].astype(np.int64) * len(lengths) + track[second], return_inverse=True)[1]
    similarity = np.bincount(link, 1 - distance)[link] / np.maximum(lengths[track[first]], lengths[track[second]])
    first_node, second_node = (
        np.unique(rows.astype(np.int64) * tracker_count + tracker[others], return_inverse=True)[1]
        for rows, others in ((first, second), (second, first))
    )
    order = np.argsort(first_node, kind="stable")
    matched = order[solve_assignment(first_node[order], second_node[order], -(similarity[order] ** 2))]
    support = np.zeros(len(track), dtype=np.int64)
    for rows, others in ((first[matched], second[matched]), (second[matched], first[matched])):
        np.bitwise_or.at(support, rows, np.left_shift(1, tracker[others].astype(np.int64)))
    return support
