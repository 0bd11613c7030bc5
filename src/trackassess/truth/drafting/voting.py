"""Decide by vote which reports belong to one object, and how objects continue from step to step."""

import numpy as np
import polars as pl

from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.grouping import expand_offsets
from trackassess.numerics.jit import Floats, Ints, jitable, kernel, make_read_only
from trackassess.truth.drafting.rows import (
    ATTRIBUTE_COLUMNS,
    STEP,
    TRACK_IDS,
    TRUTH,
    VOTES,
    SensorModel,
    compute_truth_offsets,
    find_chain_heads,
    is_within_span,
    stack_columns,
)

SIMILARITY_WINDOW = 5  # steps on each side over which two tracks are compared
LIFETIME_WEIGHT = 0.3  # of two tracks' similarity over their lives, relative to that within the window
RATE_SCALE_SIGMAS = 12.0  # a range-rate difference of this size weighs as much as a distance of one gate
CURVATURE_STEPS = 4
CURVATURE_WEIGHT = 0.3  # in votes: breaks a tie, and cannot outweigh a majority
VELOCITY_WINDOW, MIN_VELOCITY_WINDOW = 10, 4  # steps before and after an encounter that give the velocities
VOTE_LOG_ODDS = 0.75  # evidence of one track for its continuation through an encounter
MAX_MOTION_LOG_ODDS = 6.0  # cap on the evidence of the velocities
DUPLICATE_FRACTION = 0.5  # of a truth's rows, that must lie near better supported rows
MAX_OVERSHOOT_STEPS = 15  # a minority that continues for longer is assumed to follow a real object


def build_consensus_rows(reports: pl.DataFrame, sensor: SensorModel) -> pl.DataFrame:
    """Merge the trackers' reports into truths, and remove what only a minority added.

    Args:
        reports: Rows from `align_reports`.
        sensor: The sensor model.

    Returns:
        One row per `truth` and `step`, with the trackers' median position, their number `votes`, and their
        bit mask `sources`.
    """
    tracker = reports["tracker"].to_numpy()
    tracker_bit = make_read_only(np.left_shift(1, tracker.astype(np.int64)))
    first, second = _find_similar_reports(reports, sensor)
    cluster = pl.Series(_cluster_reports(make_read_only(first), make_read_only(second), tracker_bit)).rank("dense") - 1
    reports = reports.with_columns(cluster=cluster.cast(pl.Int32), tracker_bit=tracker_bit)
    axes = ("x", "y", *sensor.extra_axes)
    rows = (
        reports.with_columns(pl.when(~pl.col("is_interpolated")).then(pl.col(*axes, "rate")).name.keep())
        .group_by("cluster")
        .agg(
            pl.col("step", "ambiguous_speed", *ATTRIBUTE_COLUMNS).max(),
            pl.col(axes).median(),
            pl.col("rate").quantile(0.5, "lower"),  # the mean of two Doppler aliases is not an alias
            is_coasting=pl.col("is_coasting").mean() > 0.5,
            votes=pl.len().cast(pl.Int32),
            sources=pl.col("tracker_bit").sum(),
        )
        .sort("cluster")
    )
    track_ids = np.full((rows.height, tracker.max() + 1), -1, dtype=np.int32)
    track_ids[cluster.to_numpy(), tracker] = reports["id"].to_numpy()
    rows = rows.with_columns(
        *(pl.Series(f"id_{index}", column).replace(-1, None) for index, column in enumerate(track_ids.T)),
        truth=find_chain_heads(*_link_clusters(reports, sensor), rows.height),
    ).sort("truth", "step")
    order, truth = rows["cluster"].to_numpy(), np.empty(rows.height, dtype=np.int64)
    truth[order] = _resolve_crossings(rows, sensor)
    membership = reports.select("track", truth=truth[cluster.to_numpy()]).group_by("track", "truth").len()
    rows = rows.drop("cluster").with_columns(truth=truth[order]).sort("truth", "step")
    rows = _drop_diverged_segments(rows.filter(is_within_span(pl.col("x").is_not_null())), membership)
    return _trim_overshoot(_drop_duplicates(rows, sensor))


def _find_similar_reports(reports: pl.DataFrame, sensor: SensorModel) -> tuple[Ints, Ints]:
    """Return index pairs of different trackers' reports whose tracks stay close, most similar first."""
    tracker, track, step = (reports[name].to_numpy() for name in ("tracker", "track", "step"))
    first, second, distance = sensor.find_pairs(reports, reports, sensor.track_gate)
    unique = np.flatnonzero(tracker[first] < tracker[second])
    track_pair = track[first[unique]] * (track[-1] + 1) + track[second[unique]]
    order = np.argsort(track_pair, kind="stable")  # each track pair stays sorted by step
    first, second, distance = first[unique[order]], second[unique[order]], distance[unique[order]]
    if sensor.rate_sigma:
        rate, ambiguous_speed = reports["rate"].to_numpy(), reports["ambiguous_speed"].to_numpy()
        residual = sensor.fold_rate_residual(rate[first] - rate[second], ambiguous_speed[first])
        residual /= RATE_SCALE_SIGMAS * sensor.rate_sigma
        distance = np.minimum(distance + np.minimum(np.nan_to_num(residual) ** 2, 0.5), 1)

    pair_step, window = step[first].astype(np.int64), SIMILARITY_WINDOW
    pair_number = np.cumsum(np.diff(track_pair[order], prepend=-1) != 0)
    key = pair_number * (len(sensor.step_times) + 2 * window) + pair_step
    start, stop = np.searchsorted(key, key - window), np.searchsorted(key, key + window, "right")
    prefix_sum = np.append(0, np.cumsum(1 - distance))
    last_rows = np.flatnonzero(np.diff(track, append=-1))
    birth, death = step[np.append(0, last_rows[:-1] + 1)], step[last_rows]
    common_first = np.maximum(np.maximum(birth[track[first]], birth[track[second]]), pair_step - window)
    common_last = np.minimum(np.minimum(death[track[first]], death[track[second]]), pair_step + window)
    common_steps = common_last - common_first + 1
    # The pseudo-count of 3 lowers the similarity of tracks that overlap in few steps.
    similarity = (prefix_sum[stop] - prefix_sum[start] + 1 - distance) / (common_steps + 3)
    # Slow targets stay close for longer than the window, where only the rest of their lives tells them apart.
    longer_life = np.maximum((death - birth)[track[first]], (death - birth)[track[second]]) + 1
    similarity += LIFETIME_WEIGHT * np.bincount(pair_number, 1 - distance)[pair_number] / longer_life
    kept = np.flatnonzero(2 * (stop - start) > common_steps)
    kept = kept[np.argsort(-similarity[kept], kind="stable")]
    return first[kept], second[kept]


@jitable
def _find_root(parent: Ints, row: int) -> int:
    while parent[row] != row:
        row = parent[row]
    return row


@kernel
def _cluster_reports(first: Ints, second: Ints, tracker_bit: Ints) -> Ints:
    """Apply union-find to the pairs in order, skipping a union that would repeat a tracker in a cluster."""
    parent, tracker_mask = np.arange(len(tracker_bit)), tracker_bit.copy()
    for pair in range(len(first)):
        root, other_root = _find_root(parent, first[pair]), _find_root(parent, second[pair])
        if not tracker_mask[root] & tracker_mask[other_root]:
            parent[other_root] = root
            tracker_mask[root] |= tracker_mask[other_root]
    for row in range(len(tracker_bit)):
        parent[row] = _find_root(parent, row)
    return parent


def _link_clusters(reports: pl.DataFrame, sensor: SensorModel) -> tuple[Ints, Ints]:
    """Return clusters and their successors. Each track votes for the transition that it makes."""
    weight = 1 - CURVATURE_WEIGHT * _score_curvature(reports, sensor)
    transitions = (
        reports.select("cluster", successor=pl.col("cluster").shift(-1), weight=weight)
        .filter(reports["track"] == reports["track"].shift(-1))
        .group_by("cluster", "successor")
        .agg(pl.col("weight").sum().round(9))
        .sort("cluster", "successor")
    )
    cluster, successor, votes = (column.to_numpy() for column in transitions)
    selected = solve_assignment(cluster, successor, -(votes**2))  # squared, so one link of 2 votes beats two links of 1
    return cluster[selected], successor[selected]


def _score_curvature(reports: pl.DataFrame, sensor: SensorModel) -> Floats:
    """Return each report's second difference, scaled to [0, 1). It is large where a track swaps objects."""
    position, track, row = (
        stack_columns(reports, "x", "y"),
        reports["track"].to_numpy(),
        np.arange(reports.height),
    )
    margin = np.minimum(row - np.searchsorted(track, track), np.searchsorted(track, track, "right") - 1 - row)
    window = np.minimum(margin, CURVATURE_STEPS)
    second_difference = position[row + window] - 2 * position + position[row - window]
    curvature = sensor.compute_squared_distance(second_difference, position, reports)
    return np.where(window > 0, curvature / (curvature + 50), 0.5)


def _resolve_crossings(rows: pl.DataFrame, sensor: SensorModel) -> Ints:
    """Return each row's truth, after testing every close encounter of two truths for a swap.

    Single-step votes are unreliable there, so the test compares track ids and velocities on both sides.
    """
    offsets = compute_truth_offsets(rows)
    truth, index = expand_offsets(offsets), np.arange(rows.height)
    rows_before, rows_after = index - offsets[truth], offsets[truth + 1] - 1 - index
    margin = np.minimum(rows_before, rows_after)
    path = rows.with_columns(pl.col("x", "y", *sensor.extra_axes).interpolate().forward_fill().backward_fill())
    encounters = _find_encounters(path, truth, sensor)
    is_testable = np.minimum(*(margin[encounters[name]] for name in ("first", "second"))) >= MIN_VELOCITY_WINDOW
    if not is_testable.any():
        return truth
    first, second, distance, entry_steps, exit_steps = (column.to_numpy()[is_testable] for column in encounters)
    before = np.minimum(rows_before[first], rows_before[second])
    after = np.minimum(rows_after[first], rows_after[second])
    track_ids = rows.select(TRACK_IDS.fill_null(-1)).to_numpy()

    def count_votes(source: Ints, target: Ints) -> Ints:
        entering = track_ids[source - np.minimum(entry_steps, before)]
        leaving = track_ids[target + np.minimum(exit_steps, after)]
        return np.asarray(((entering == leaving) & (entering >= 0)).sum(axis=1))

    keep_votes = count_votes(first, first) + count_votes(second, second)
    swap_votes = count_votes(first, second) + count_votes(second, first)
    position = stack_columns(path, "x", "y")
    windows = np.minimum(before, VELOCITY_WINDOW), np.minimum(after, VELOCITY_WINDOW)
    incoming, outgoing = _estimate_velocities(position, first, *windows) - _estimate_velocities(
        position, second, *windows
    )
    # A swap negates the outgoing relative velocity. Compare the velocity change under both hypotheses.
    swap_cost = sensor.compute_squared_distance(outgoing + incoming, position[first], path[first])
    keep_cost = sensor.compute_squared_distance(outgoing - incoming, position[first], path[first])
    variance = _estimate_velocity_change_variance(path, np.flatnonzero(margin >= VELOCITY_WINDOW), sensor)
    motion_log_odds = np.clip((swap_cost - keep_cost) / (4 * variance), -MAX_MOTION_LOG_ODDS, MAX_MOTION_LOG_ODDS)
    keep_log_odds = VOTE_LOG_ODDS * (keep_votes - swap_votes) + motion_log_odds + 2 * distance
    is_swapped = (keep_log_odds < 0) & ~((swap_votes == 0) & (keep_votes >= 4))  # a unanimous vote is final

    successor = np.where(rows_after > 0, index + 1, -1)
    for row, other_row in zip(first[is_swapped], second[is_swapped], strict=True):
        if (successor[row], successor[other_row]) == (row + 1, other_row + 1):
            successor[row], successor[other_row] = other_row + 1, row + 1
    linked = np.flatnonzero(successor >= 0)
    return find_chain_heads(linked, successor[linked], rows.height)


def _find_encounters(path: pl.DataFrame, truth: Ints, sensor: SensorModel) -> pl.DataFrame:
    """Return both rows and the distance at each closest approach, and the gated steps before and after."""
    first, second, distance = sensor.find_pairs(path, path, sensor.gate)
    pairs = pl.DataFrame({"first": first, "second": second, "distance": distance})
    pairs = pairs.with_columns(truth=truth[first], other_truth=truth[second]).filter(first < second)
    row, closest = pl.col("first"), pl.col("distance").arg_min()
    run = pl.struct("truth", "other_truth", (row.diff() > MIN_VELOCITY_WINDOW).fill_null(False).cum_sum())
    return (
        pairs.sort("truth", "other_truth", "first")
        .group_by(run.rle_id().alias("run"), maintain_order=True)
        .agg(
            pl.col("first", "second", "distance").get(closest),
            entry_steps=row.get(closest) - row.min() + 1,
            exit_steps=row.max() - row.get(closest) + 1,
        )
        .drop("run")
    )


def _estimate_velocities(position: Floats, row: Ints, before: Ints | int, after: Ints | int) -> Floats:
    """Return the mean velocities (2, n, 2) over `before` rows before, and `after` rows after, each `row`."""
    first, last = np.stack([row - before, row + 1]), np.stack([row - 1, row + after])
    displacement = position[last] + position[last - 1] - position[first] - position[first + 1]
    return np.asarray(displacement / (2 * (last - first - 1))[..., None])


def _estimate_velocity_change_variance(path: pl.DataFrame, row: Ints, sensor: SensorModel) -> float:
    """Return the variance per axis of a truth's velocity change across the rows `row`, in sigmas squared."""
    if not len(row):
        return 0.1
    position, row = stack_columns(path, "x", "y"), row[:: 1 + len(row) // 20_000]
    incoming, outgoing = _estimate_velocities(position, row, VELOCITY_WINDOW, VELOCITY_WINDOW)
    squared_change = sensor.compute_squared_distance(outgoing - incoming, position[row], path[row])
    return max(float(np.quantile(squared_change, 0.75)) / 2, 1e-3)


def _drop_diverged_segments(rows: pl.DataFrame, membership: pl.DataFrame) -> pl.DataFrame:
    """Drop a truth of one vote or a few steps, if its tracks have more rows (`membership.len`) in other truths."""
    truths = rows.group_by("truth").agg(is_weak=(VOTES.max() == 1) | (pl.len() <= SIMILARITY_WINDOW))
    corroborated_rows = pl.col("len").filter(~pl.col("is_weak")).sum().over("track")
    diverged = membership.join(truths, on="truth").filter("is_weak", pl.col("len") < corroborated_rows)
    return rows.filter(~TRUTH.is_in(diverged["truth"].implode()))


def _drop_duplicates(rows: pl.DataFrame, sensor: SensorModel) -> pl.DataFrame:
    """Drop a truth that stays within the gate of rows with at least twice its votes."""
    located = rows.filter(pl.col("x").is_not_null())
    candidates = located.filter(VOTES.max() >= 2 * VOTES)
    row, other_row, _ = sensor.find_pairs(candidates, located, sensor.track_gate)
    is_dominated = np.zeros(candidates.height, dtype=np.bool_)
    is_dominated[row[2 * candidates["votes"].to_numpy()[row] <= located["votes"].to_numpy()[other_row]]] = True
    counts = candidates.filter(is_dominated).group_by("truth").len("dominated")
    counts = counts.join(located.group_by("truth").len(), on="truth")
    duplicates = counts.filter(pl.col("dominated") > DUPLICATE_FRACTION * pl.col("len"))["truth"]
    return rows.filter(~TRUTH.is_in(duplicates.implode()))


def _trim_overshoot(rows: pl.DataFrame) -> pl.DataFrame:
    """End each truth at its last row that a majority of its recent trackers report without coasting."""
    recent_votes = VOTES.filter(STEP.max() - STEP <= 2 * MAX_OVERSHOOT_STEPS).max().over("truth")
    is_measured = ~pl.col("is_coasting").fill_null(False) & pl.col("x").is_not_null()
    rows = rows.with_columns(is_supported=(recent_votes < 2 * VOTES) & is_measured)
    last_supported = STEP.filter("is_supported").max().over("truth")
    is_kept = (last_supported >= STEP) | (STEP.max().over("truth") - last_supported > MAX_OVERSHOOT_STEPS)
    return rows.filter(is_kept.fill_null(True)).drop("is_supported", "is_coasting")
