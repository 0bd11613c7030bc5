"""Detect image boxes that would be scored wrongly: in another layout, at another scale, or outside the sequence."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from trackassess.core.errors import InputError
from trackassess.core.table import POSITION_COLUMNS, Table
from trackassess.io.formats import is_benchmark_format
from trackassess.numerics.jit import Floats

BOX_COLUMNS = POSITION_COLUMNS["boxes"]
SAMPLE_FRAME_COUNT, MAX_SAMPLE_BOXES_PER_FRAME = 12, 40
MIN_ROW_COUNT = 10  # fewer rows can fit a correction by chance
MATCH_IOU = 0.5
# A correction is reported if at most the first share of the boxes match without it, and at least the second with it.
MAX_UNCORRECTED_SHARE, MIN_CORRECTED_SHARE = 0.15, 0.5
MAX_NORMALIZED_COORDINATE = 1.5


class _Correction(NamedTuple):
    """The sampled boxes, each of shape (rows, 4), after one correction, and the fault that it corrects."""

    truth: Floats
    tracks: Floats
    message: str


def check_frame_range(truth: Table, tracks: Table, start: float | None, end: float | None) -> None:
    """Raise `InputError` if `tracks` have frames outside the sequence of `truth`.

    A side on which the data set declares a `start` or an `end`, in seconds, is not checked.
    """
    if not (truth.frame_range and truth.frame_seconds and tracks.frame_seconds and tracks.frame.height):
        return
    first, last = truth.frame_range
    frames = np.rint(tracks.frame["time"].to_numpy() / truth.frame_seconds)
    is_outside = ((frames < first) & (start is None)) | ((frames > last) & (end is None))
    if is_outside.any():
        index = int(is_outside.argmax())
        extent = (
            f"starts at frame {first:.0f}" if last == np.inf else f"has frames {first:.0f} to {last:.0f} (seqLength)"
        )
        cause = "Does the tracker count frames from 0?" if frames.min() == first - 1 else "Is it of another sequence?"
        raise InputError(
            f"{tracks.name}, row {tracks.frame['row'][index]}: frame {frames[index]:.0f} is outside the sequence, "
            f"which {extent}. {cause} Renumber its frames, or set `start` and `end` to exclude such rows."
        )


def check_box_layout(truth: Table, tracks: Table) -> None:
    """Raise `InputError` if the image boxes of `truth` and `tracks` are placeholders, or match only when converted."""
    _check_placeholders(truth)
    if min(truth.frame.height, tracks.frame.height) < MIN_ROW_COUNT:
        return
    truth_times, track_times = (table.frame["time"].to_numpy() for table in (truth, tracks))
    times = np.unique(track_times[np.linspace(0, len(track_times) - 1, SAMPLE_FRAME_COUNT, dtype=int)])
    rows = [
        (np.flatnonzero(truth_times == time), np.flatnonzero(track_times == time)[:MAX_SAMPLE_BOXES_PER_FRAME])
        for time in times
    ]
    if not (rows := [(truth_rows, track_rows) for truth_rows, track_rows in rows if len(truth_rows)]):
        return
    truth_boxes, track_boxes = (
        np.column_stack([table.frame[name].to_numpy()[indices] for name in BOX_COLUMNS])
        for table, indices in zip((truth, tracks), map(np.concatenate, zip(*rows, strict=True)), strict=True)
    )
    truth_splits, track_splits = np.cumsum([list(map(len, frame_rows)) for frame_rows in rows], axis=0)[:-1].T

    def iter_matched_shares(truth_boxes: Floats, track_boxes: Floats) -> Iterator[float]:
        """Yield the cumulative share after each frame, so that a comparison can stop early."""
        frames = zip(np.split(truth_boxes, truth_splits), np.split(track_boxes, track_splits), strict=True)
        counts = accumulate(_count_matched_boxes(*frame) for frame in frames)
        return (count / min(len(truth_boxes), len(track_boxes)) for count in counts)

    if any(share > MAX_UNCORRECTED_SHARE for share in iter_matched_shares(truth_boxes, track_boxes)):
        return
    _check_placeholders(tracks)
    if len(track_boxes) < MIN_ROW_COUNT:
        return
    for correction in _iter_corrections(truth, tracks, truth_boxes, track_boxes):
        if max(iter_matched_shares(correction.truth, correction.tracks)) >= MIN_CORRECTED_SHARE:
            raise InputError(f"{correction.message} Convert the boxes to left, top, width and height in pixels.")
    if np.abs(track_boxes).max() <= MAX_NORMALIZED_COORDINATE < np.median(truth_boxes[:, 2:]):
        raise InputError(
            f"{tracks.name}: its boxes look like fractions of the image size, as in YOLO labels, but those of "
            f"{truth.name} are in pixels. Convert them to left, top, width and height in pixels."
        )


def _check_placeholders(table: Table) -> None:
    frame = table.frame
    if not is_benchmark_format(table.format) or frame.height < MIN_ROW_COUNT:
        return
    if not all((frame[name] == frame[name][0]).all() for name in BOX_COLUMNS):
        return
    box = frame.select(BOX_COLUMNS).row(0)
    if not box[2] * box[3] or frame.select("time", "id").n_unique() > frame["time"].n_unique():
        raise InputError(
            f"{table.name}: every row has the same image box ({', '.join(f'{value:g}' for value in box)}), so these "
            "are placeholder boxes. To score 3-D boxes in KITTI text, use --format kitti3d."
        )


def _count_matched_boxes(truth: Floats, tracks: Floats) -> int:
    """Return the number of boxes with a match, on the side of one frame that has fewer such boxes."""
    first, second = truth[:, None], tracks[None]
    ends = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    intersection = (ends - np.maximum(first[..., :2], second[..., :2])).clip(0).prod(axis=-1)
    union = first[..., 2:].prod(axis=-1) + second[..., 2:].prod(axis=-1) - intersection
    is_match = (intersection > 0) & (intersection >= MATCH_IOU * union)
    return int(min(is_match.any(axis=0).sum(), is_match.any(axis=1).sum()))


def _iter_layouts(boxes: Floats) -> Iterator[tuple[Floats, str]]:
    """Yield `boxes` as they would be if the file had another layout, with the description of that layout."""
    origin, size = boxes[:, :2], boxes[:, 2:]
    yield np.hstack([origin, (size - origin).clip(0)]), "two corners (left, top, right, bottom)"
    yield np.hstack([origin - size / 2, size]), "centres and sizes (centre x, centre y, width, height)"
    yield np.hstack([origin, origin + size]), "a corner and a size where the format has two corners"
    yield boxes[:, [1, 0, 3, 2]], "swapped axes (top, left, height, width)"


def _iter_corrections(truth: Table, tracks: Table, truth_boxes: Floats, track_boxes: Floats) -> Iterator[_Correction]:
    for (boxes, layout), (truth_variant, _) in zip(_iter_layouts(track_boxes), _iter_layouts(truth_boxes), strict=True):
        yield _Correction(truth_boxes, boxes, f"{tracks.name}: its boxes match the truth only when read as {layout}.")
        yield _Correction(truth_variant, track_boxes, f"{truth.name}: its boxes match only when read as {layout}.")
    if len(np.unique(track_boxes, axis=0)) < MIN_ROW_COUNT:  # some scale maps any one box near another
        return
    # The scale is estimated from the far corners, which are less noisy than the sizes, in three ways.
    for quantile in (0.5, 0.9, 1.0):
        truth_corner, track_corner = (
            np.quantile(boxes[:, :2] + boxes[:, 2:], quantile, axis=0) for boxes in (truth_boxes, track_boxes)
        )
        if min(truth_corner.min(), track_corner.min()) <= 0:
            continue
        scale = truth_corner / track_corner
        if np.abs(np.log(scale)).max() > np.log(1.2):  # a smaller factor could be fitted to an offset
            message = (
                f"{tracks.name}: its boxes match the truth only at another scale, with x multiplied by about "
                f"{scale[0]:.3g} and y by about {scale[1]:.3g}. Are they of a resized image, or normalized?"
            )
            yield _Correction(truth_boxes, track_boxes * np.tile(scale, 2), message)
