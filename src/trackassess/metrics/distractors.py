"""The benchmarks' rules for boxes that are neither misses nor false positives, as TrackEval applies them."""

from dataclasses import replace

import numpy as np
import polars as pl

from trackassess.alignment.classes import get_classes
from trackassess.config import Config
from trackassess.core.table import POSITION_COLUMNS, Table
from trackassess.geometry.boxes import ImageBoxSpace
from trackassess.geometry.pair_search import search_pairs
from trackassess.geometry.spaces import SpaceParameters
from trackassess.io.classes import REGION_CLASSES
from trackassess.io.formats import is_benchmark_format
from trackassess.io.formats.mot import MOT_DISTRACTORS
from trackassess.io.raw import DISTRACTOR, DISTRACTOR_OF, OBJECT, REGION, UNSELECTED
from trackassess.metrics.batch import EPSILON
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.grouping import group_rows
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

BOX_COLUMNS = POSITION_COLUMNS["boxes"]
MATCH_IOU = 0.5
KITTI_MIN_HEIGHT = 25  # pixels
MAX_SHARE_IN_REGION = 0.5
TIME_RESOLUTION = 1e-6  # seconds, in a table that does not count frames


def apply_benchmark_rules(truth: Table, tracks: Table, config: Config) -> tuple[Table, Table]:
    """Return the rows of `truth` that count, and `tracks` without the boxes that are excused under `config`."""
    truth = _mark_ignored_regions(truth)
    if "counts_as" not in truth.frame.columns:
        return truth, tracks
    if truth.format == "kitti" or truth.frame["counts_as"].is_in([DISTRACTOR, REGION, UNSELECTED]).any():
        tracks = _remove_excused_boxes(_remove_repeats(truth), _remove_repeats(tracks), config)
    counted = truth.frame.filter(pl.col("counts_as") == OBJECT).drop("counts_as", DISTRACTOR_OF, strict=False)
    reason = "not to be found, by the benchmark's rules" if is_benchmark_format(truth.format) else "ignored region"
    return truth.with_filtered_frame(counted, reason), tracks


def _mark_ignored_regions(truth: Table) -> Table:
    """Add `counts_as` to a track table of image boxes in which a class marks ignored regions."""
    if "counts_as" in truth.frame.columns or "class" not in truth.frame.columns or truth.coordinates != "boxes":
        return truth
    is_region = truth.frame["class"].str.to_lowercase().is_in(REGION_CLASSES)
    if not is_region.any():
        return truth
    counts_as = pl.when(is_region).then(pl.lit(REGION)).otherwise(pl.lit(OBJECT))
    classes = pl.when(~is_region).then("class")
    return replace(truth, frame=truth.frame.with_columns(classes, counts_as=counts_as))


def _classify_pairs(truth: Table, tracks: Table, truth_rows: Ints, track_rows: Ints) -> tuple[Bools, list[Bools]]:
    """Return whether the truth of each pair excuses its track, and for each class the pairs that may match."""
    counts_as, track_classes = truth.frame["counts_as"], get_classes(tracks)
    if track_classes is None or (truth_classes := get_classes(truth)) is None:
        is_distractor = counts_as.is_in([DISTRACTOR, UNSELECTED]).to_numpy()[truth_rows]
        return is_distractor, [np.ones_like(is_distractor)]
    classes = track_classes.gather(track_rows)
    is_same_class = ((truth_classes.gather(truth_rows) == classes) | (len(truth.selected_classes) == 1)).to_numpy()
    is_distractor = (counts_as == DISTRACTOR).to_numpy()[truth_rows] & is_same_class
    if DISTRACTOR_OF in truth.frame.columns:
        is_distractor |= truth.frame[DISTRACTOR_OF].gather(truth_rows).eq_missing(classes).to_numpy()
    # MOTChallenge matches with truth of every class, so a box on a car is not excused by a distractor behind it.
    is_eligible = is_same_class | is_distractor | (truth.format in MOT_DISTRACTORS)
    return is_distractor, [is_eligible & (classes == name).to_numpy() for name in classes.unique()]


def _remove_repeats(table: Table) -> Table:
    """Remove exact repeats from `table`. Otherwise one copy would be excused and the other counted."""
    if table.frame.select("time", "id").hash_rows().n_unique() == table.frame.height:
        return table
    is_first = pl.struct(pl.exclude("row")).is_first_distinct()
    return table.with_filtered_frame(table.frame.filter(is_first), "exact repeat")


def _remove_excused_boxes(truth: Table, tracks: Table, config: Config) -> Table:
    truth_boxes, track_boxes = (
        make_read_only(table.frame.select(BOX_COLUMNS).to_numpy().T) for table in (truth, tracks)
    )
    truth_rows, track_rows, distance = _find_overlaps(truth, tracks, truth_boxes, track_boxes)
    is_region = (truth.frame["counts_as"] == REGION).to_numpy()
    is_distractor, class_masks = _classify_pairs(truth, tracks, truth_rows, track_rows)
    is_candidate = ~is_region[truth_rows] & (distance <= 1 - MATCH_IOU + EPSILON)
    if config.association.min_confidence is not None and "confidence" in tracks.frame.columns:
        is_candidate &= ~(tracks.frame["confidence"].to_numpy() < config.association.min_confidence)[track_rows]
    is_match = np.zeros(len(distance), dtype=np.bool_)
    for class_mask in class_masks:
        pairs = np.flatnonzero(is_candidate & class_mask)
        is_match[pairs[solve_assignment(truth_rows[pairs], track_rows[pairs], distance[pairs] - 1)]] = True

    def mark_tracks(pairs: Ints) -> Bools:
        return np.bincount(track_rows[pairs], minlength=tracks.frame.height) > 0

    unmatched, pairs = ~mark_tracks(np.flatnonzero(is_match)), np.flatnonzero(is_region[truth_rows])
    share_inside = _compute_share_inside(track_boxes[:, track_rows[pairs]], truth_boxes[:, truth_rows[pairs]])
    is_in_region = mark_tracks(pairs[share_inside > MAX_SHARE_IN_REGION + EPSILON])
    reasons = {
        "on a distractor": mark_tracks(np.flatnonzero(is_match & is_distractor)),
        f"unmatched, in {'a DontCare' if truth.format == 'kitti' else 'an ignored'} region": unmatched & is_in_region,
    }
    if truth.format == "kitti":
        reasons["unmatched, and too small for KITTI"] = unmatched & (track_boxes[3] <= KITTI_MIN_HEIGHT)
    rows, is_kept = tracks.frame, np.ones(tracks.frame.height, dtype=np.bool_)
    for reason, excused in reasons.items():
        is_kept &= ~excused
        tracks = tracks.with_filtered_frame(rows.filter(is_kept), reason)
    return tracks


def _find_overlaps(truth: Table, tracks: Table, truth_boxes: Floats, track_boxes: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the truth rows and track rows whose boxes overlap in one frame, and their 1 - IoU."""
    times = np.concatenate([table.frame["time"].to_numpy() for table in (truth, tracks)])
    frame_numbers = np.rint(times / (truth.frame_seconds or TIME_RESOLUTION))
    frames = pl.Series(frame_numbers).unique().sort().to_numpy()
    step = np.searchsorted(frames, frame_numbers)

    def group_by_step(boxes: Floats, steps: Ints) -> tuple[Floats, Ints, Ints]:
        order, offsets = group_rows(make_read_only(steps.astype(np.int32)), len(frames))
        return boxes, make_read_only(order), make_read_only(offsets)

    truth_side, track_side = (
        group_by_step(truth_boxes, step[: truth.frame.height]),
        group_by_step(track_boxes, step[truth.frame.height :]),
    )
    return search_pairs(ImageBoxSpace.from_parameters(SpaceParameters({})), 1.0, truth_side, track_side, tracks.name)


def _compute_share_inside(boxes: Floats, regions: Floats) -> Floats:
    ends = boxes[:2] + boxes[2:]
    intersection = np.minimum(ends, regions[:2] + regions[2:]) - np.maximum(boxes[:2], regions[:2])
    return intersection.prod(axis=0) / (ends - boxes[:2]).prod(axis=0)
