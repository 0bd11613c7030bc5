"""AB3DMOT's rules (Weng et al. 2020) for the 3-D boxes of KITTI that are neither misses nor false positives."""

from dataclasses import replace

import numpy as np
import polars as pl

from trackassess.alignment.rows import is_covered
from trackassess.alignment.scene import select_space
from trackassess.association.state_machine import resolve_thresholds
from trackassess.config import Config
from trackassess.core.errors import InputError
from trackassess.core.table import Table
from trackassess.geometry.pair_search import RowsByStep, search_pairs
from trackassess.geometry.spaces import MeasurementSpace
from trackassess.io.formats.kitti import EXCUSED_CLASSES
from trackassess.io.formats.kitti3d import IMAGE_COLUMNS
from trackassess.io.ordering import RepeatPolicy, order_rows
from trackassess.io.raw import DISTRACTOR_OF, OBJECT, REGION
from trackassess.metrics.batch import CUTOFF_TOLERANCE
from trackassess.metrics.distractors import KITTI_MIN_HEIGHT, MAX_SHARE_IN_REGION
from trackassess.metrics.frame_matching import (
    IGNORED_DISTANCE,
    IGNORED_MATCHES,
    IS_SWITCH,
    Kitti3dTracks,
    MatchingProblem,
    ProblemTables,
)
from trackassess.numerics.grouping import group_rows
from trackassess.numerics.jit import Bools, Floats, make_read_only

MISSING_SCORE = -1.0  # AB3DMOT's score of a row that has none
_EXCUSE = "excuse"  # a temporary column: why a track row does not count, or null


def apply_kitti3d_rules(
    truth: Table, tracks: Table, config: Config, span: tuple[float | None, float | None], track_repeats: RepeatPolicy
) -> tuple[Table, Kitti3dTracks]:
    """Return the rows of `truth` and `tracks` that count, each with the class in which it is scored.

    Args:
        truth: A truth in the format `kitti3d`.
        tracks: One tracker's 3-D boxes.
        config: The settings.
        span: The data set's start and end in seconds, where they are stated.
        track_repeats: What to do with track rows of one id and time.

    Raises:
        InputError: `tracks` has no 3-D boxes, or a table has conflicting rows of one id and time.
    """
    if not tracks.has_3d_boxes:
        raise InputError(f"{truth.name} holds 3-D boxes and {tracks.name} does not: they cannot be compared.")
    space, frame_seconds = select_space(truth, tracks, config.sensor), truth.frame_seconds or 1.0
    truth, tracks = _sort_rows(truth, config.truth.repeats, span), _sort_rows(tracks, track_repeats, span)
    if config.association.min_confidence is not None and "confidence" in tracks.frame.columns:
        is_low = (pl.col("confidence") < config.association.min_confidence).fill_null(False)
        tracks = tracks.with_filtered_frame(tracks.frame.filter(~is_low), "below min_confidence")
    frame_number = (pl.col("time") / frame_seconds).round().cast(pl.Int64).alias("frame")
    truth_rows, track_rows = (table.frame.with_columns(frame_number) for table in (truth, tracks))
    regions, truth_rows = truth_rows.filter(counts_as=REGION), truth_rows.filter(pl.col("counts_as") != REGION)
    track_rows = track_rows.with_columns(_find_excuses(track_rows, regions))
    present = {
        *truth_rows["class"].unique(),
        *track_rows.get_column("class", default=pl.Series()).drop_nulls().unique(),
    }
    class_names = truth.selected_classes or sorted(present - set(EXCUSED_CLASSES)) or ["car"]

    problems, truth_parts, track_parts = {}, [], []
    for name in class_names:
        is_member = pl.col("class").str.to_lowercase().is_in([name, *_list_distractor_classes(name)])
        members = track_rows.filter(is_member) if "class" in track_rows.columns else track_rows
        problems[name], class_truth, class_tracks = _match_class(
            name, truth_rows.filter(is_member), members, space, config, tracks.name
        )
        truth_parts.append(class_truth)
        track_parts.append(class_tracks)

    counted_truth = pl.concat(truth_parts).drop("counts_as", DISTRACTOR_OF, *IMAGE_COLUMNS, strict=False)
    track_rows, dropped = pl.concat(track_parts), dict(tracks.dropped)
    dropped |= track_rows[_EXCUSE].drop_nulls().value_counts().sort(_EXCUSE).iter_rows()
    counted_tracks = track_rows.filter(pl.col(_EXCUSE).is_null()).drop(_EXCUSE, *IMAGE_COLUMNS, strict=False)
    return (
        truth.with_filtered_frame(counted_truth, "not to be found, by the benchmark's rules"),
        Kitti3dTracks(
            counted_tracks, tracks.name, tracks.format, tracks.dated, tracks.frame_seconds, dropped, tracks.notes,
            tracks.selected_classes, problems=problems,
        ),
    )  # fmt: skip


def _list_distractor_classes(class_name: str) -> list[str]:
    # AB3DMOT's evaluation knows `person_sitting`, and skips the rows that KITTI's labels spell `Person`.
    return [name for name, excused in EXCUSED_CLASSES.items() if excused == class_name and name != "person"]


def _sort_rows(table: Table, repeats: RepeatPolicy, span: tuple[float | None, float | None]) -> Table:
    """Return `table` sorted by id and time, without repeats and without the rows outside `span`."""
    order, (start, end) = order_rows(table, repeats), span
    table = replace(table, frame=table.frame[order.rows], dropped=order.dropped)
    is_inside = pl.col("time").is_between(
        -np.inf if start is None else start - 1e-6, np.inf if end is None else end + 1e-6
    )
    return table.with_filtered_frame(table.frame.filter(is_inside), "outside the data set's span")


def _find_excuses(tracks: pl.DataFrame, regions: pl.DataFrame) -> pl.Series:
    """Return, for each row of `tracks`, why its image box would excuse it if it is unmatched; otherwise null."""
    if "image_height" not in tracks.columns or not (tracks["image_height"] > 0).any():  # placeholders excuse nothing
        return pl.repeat(None, tracks.height, dtype=pl.String, eager=True).alias(_EXCUSE)
    left, top, width, height = IMAGE_COLUMNS

    def compute_overlap(start: str, size: str) -> pl.Expr:
        stop = pl.min_horizontal(pl.col(start) + pl.col(size), pl.col(f"{start}_right") + pl.col(f"{size}_right"))
        return (stop - pl.max_horizontal(start, f"{start}_right")).clip(0)

    boxes, regions = (rows.select("frame", *IMAGE_COLUMNS) for rows in (tracks, regions))
    intersection = compute_overlap(left, width) * compute_overlap(top, height)
    pairs = boxes.with_row_index().join(regions, on="frame")
    inside = pairs.filter(intersection > MAX_SHARE_IN_REGION * pl.col(width) * pl.col(height))["index"]
    excuse = (
        pl.when(pl.col(height) <= KITTI_MIN_HEIGHT)
        .then(pl.lit("unmatched, and too small for KITTI"))
        .when(pl.row_index().is_in(inside.implode()))
        .then(pl.lit("unmatched, in a DontCare region"))
    )
    return boxes.select(excuse.alias(_EXCUSE)).to_series()


def _match_class(
    class_name: str, truth: pl.DataFrame, tracks: pl.DataFrame, space: MeasurementSpace, config: Config, name: str
) -> tuple[ProblemTables, pl.DataFrame, pl.DataFrame]:
    """Return the problem of one class, its counted `truth` rows, and its `tracks` with their final excuses."""
    frames = np.unique(np.concatenate([truth["frame"].to_numpy(), tracks["frame"].to_numpy()]))

    def index_by_frame(rows: pl.DataFrame) -> RowsByStep:
        order, offsets = group_rows(
            make_read_only(np.searchsorted(frames, rows["frame"].to_numpy()).astype(np.int32)), len(frames)
        )
        position = np.stack([rows[axis].to_numpy() for axis in space.axes])
        return make_read_only(position), make_read_only(order), make_read_only(offsets)

    def mark_uncovered(position: Floats) -> Bools:
        coverage = config.sensor.coverage
        return (
            ~is_covered(coverage, space, space.build_states(position))
            if coverage
            else np.zeros(position.shape[1], bool)
        )

    truth_side, track_side = index_by_frame(truth), index_by_frame(tracks)
    cutoff = config.standard.cutoff or space.get_default_cutoff(resolve_thresholds(config.association, space).associate)
    pairs = search_pairs(space, space.to_separation(cutoff * CUTOFF_TOLERANCE), truth_side, track_side, name)
    if "class" in tracks.columns:
        is_distractor = pl.col("class").str.to_lowercase() != class_name
        tracks = tracks.with_columns(pl.coalesce(_EXCUSE, pl.when(is_distractor).then(pl.lit("unmatched distractor"))))
    is_ignored = (
        (pl.col("counts_as") != OBJECT) | (pl.col("class") != class_name) | pl.Series(mark_uncovered(truth_side[0]))
    )
    scores = tracks.get_column("confidence", default=pl.repeat(MISSING_SCORE, tracks.height, eager=True))
    tables = ProblemTables(
        truth.select(is_first=pl.col("id").is_first_distinct(), is_ignored=is_ignored),
        tracks.select(
            track_index=pl.col("id").rle_id(),
            score=scores.fill_null(MISSING_SCORE),
            is_excusable=pl.col(_EXCUSE).is_not_null() | pl.Series(mark_uncovered(track_side[0])),
        ).with_columns(pl.col("score").mean().over("track_index")),
        pl.DataFrame(
            {"truth_row": pairs.truth, "track_row": pairs.track, "distance": space.to_distance(pairs.separation)}
        ),
    )
    problem = MatchingProblem.from_tables(tables)
    matches = problem.match_pairs(np.ones(tracks.height, dtype=np.bool_))
    ignored = matches[problem.is_ignored[problem.truth_row[matches]]]
    excuses = tracks[_EXCUSE].clone().scatter(problem.track_row[matches], None)
    excuses = excuses.scatter(problem.track_row[ignored], "on a distractor")
    label = pl.lit(class_name).alias("class")
    counted = truth.with_columns(label, pl.Series(IS_SWITCH, problem.find_switches(matches))).filter(
        ~problem.is_ignored
    )
    counted = _attach_ignored_matches(
        counted, truth["time"].to_numpy()[problem.truth_row[ignored]], problem.distance[ignored]
    )
    return tables, counted, tracks.with_columns(label, excuses)


def _attach_ignored_matches(truth: pl.DataFrame, times: Floats, distances: Floats) -> pl.DataFrame:
    """Sum the matches of ignored rows, at `times`, on the next row of `truth` in time. They count in MOTP."""
    order = np.argsort(truth["time"].to_numpy(), kind="stable")
    rows = order.take(np.searchsorted(truth["time"].to_numpy()[order], times), mode="clip") if truth.height else order
    return truth.with_columns(
        pl.Series(IGNORED_MATCHES, np.bincount(rows, minlength=truth.height), pl.Float64),
        pl.Series(IGNORED_DISTANCE, np.bincount(rows, distances[: len(rows)], truth.height), pl.Float64),
    )
