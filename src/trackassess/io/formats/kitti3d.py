"""The text of the KITTI tracking benchmark, read as 3-D boxes."""

from dataclasses import replace

import polars as pl

from trackassess.core.errors import InputError
from trackassess.io.formats.kitti import BOX_3D_LABELS, KITTI, classify_kitti_rows
from trackassess.io.raw import REGION, RawTable, ReadOptions

IMAGE_COLUMNS = ("image_left", "image_top", "image_width", "image_height")  # in pixels


def _classify_rows(raw: RawTable, options: ReadOptions) -> None:
    """Select the rows, and convert each from the camera's frame (x right, y down, z forward) to one with z up."""
    classify_kitti_rows(raw, options, keep_distractor_tracks=True)
    is_box = pl.col("counts_as") != REGION if "counts_as" in raw.frame.columns else pl.lit(True)
    is_placeholder = is_box & (pl.min_horizontal(BOX_3D_LABELS[:3]) <= 0)
    if raw.frame.height and raw.frame.select((is_placeholder | ~is_box).all() & is_placeholder.any()).item():
        raise InputError(f"{raw.name}: has no 3-D box of positive size. To score its image boxes, use --format kitti.")
    for label in BOX_3D_LABELS[:3]:
        raw.reject_rows(raw.frame.select(is_box & (pl.col(label) < 0)).to_series(), label, "which is negative.")
    image_names = dict(zip(("left", "top", "width", "height"), IMAGE_COLUMNS, strict=True))
    raw.frame = raw.frame.rename(image_names).with_columns(
        x="location_x",
        y="location_z",
        z=pl.col("height_3d") / 2 - pl.col("location_y"),  # the location is the centre of the bottom face
        length="length_3d",
        width="width_3d",
        height="height_3d",
        yaw=-pl.col("rotation_y"),
    )


KITTI_3D = replace(
    KITTI,
    description="KITTI text with 3-D boxes (17 columns, and optionally a score)",
    used_labels=(*KITTI.used_labels, *BOX_3D_LABELS),
    optional_labels=(),
    extra_columns=("length", "yaw", *IMAGE_COLUMNS),
    min_column_count=17,
    classify_rows=_classify_rows,
)
