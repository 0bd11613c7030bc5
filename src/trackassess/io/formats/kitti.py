"""The text of the KITTI tracking benchmark, read as image boxes."""

import polars as pl

from trackassess.io.classes import check_class_spelling
from trackassess.io.formats.benchmark import Benchmark, set_row_roles
from trackassess.io.raw import RawTable, ReadOptions

_CLASSES = ("car", "van", "truck", "pedestrian", "person", "person_sitting", "cyclist", "tram", "misc")
# By distractor class, the class whose boxes it excuses. `--class all` scores every class but the distractors.
EXCUSED_CLASSES = {"van": "car", "person": "pedestrian", "person_sitting": "pedestrian"}
_REGION_CLASS = "dontcare"
BOX_3D_LABELS = ("height_3d", "width_3d", "length_3d", "location_x", "location_y", "location_z", "rotation_y")


def _classify_rows(raw: RawTable, options: ReadOptions) -> None:
    classify_kitti_rows(raw, options)
    if (raw.frame.get_column("length_3d", default=pl.Series()).cast(pl.Float64, strict=False) > 0).any():
        raw.notes.append("It has 3-D boxes, but its image boxes were scored. To score 3-D boxes, use --format kitti3d.")


def classify_kitti_rows(raw: RawTable, options: ReadOptions, keep_distractor_tracks: bool = False) -> None:
    """Keep the rows of `raw` in the classes that `options` select, and set `counts_as` in a truth.

    Rows of a distractor class are kept in a truth and, if `keep_distractor_tracks`, in tracks too.
    """
    is_truth, class_column = options.role == "truth", pl.col("class")
    raw.selected_classes = selected = options.config.class_names if options.config.object_class else ("car",)
    raw.set_column("class", raw.frame["class"].str.to_lowercase().replace("car_2", "car"))
    if is_truth:
        check_class_spelling(raw, selected, raw.frame["class"], _CLASSES)
    is_selected = class_column.is_in(selected) if selected else ~class_column.is_in([*EXCUSED_CLASSES, _REGION_CLASS])
    is_region = (class_column == _REGION_CLASS) & is_truth
    excused_classes = {
        name: excused for name, excused in EXCUSED_CLASSES.items() if not selected or excused in selected
    }
    has_distractor_class = class_column.is_in(list(excused_classes)) & (is_truth or keep_distractor_tracks)
    raw.drop_rows(~(is_selected | has_distractor_class | is_region), "another class")
    # If every id is negative, the rows are detections, or have a placeholder id that is rejected later.
    if not raw.frame["id"].str.starts_with("-").all():
        raw.drop_rows(pl.col("id").str.starts_with("-") & ~is_region, "negative id")
    if is_truth:
        is_distractor = ~is_selected | (pl.col("occluded") >= 3) | (pl.col("truncated") >= 1)
        set_row_roles(raw, is_region, is_distractor, class_column.replace_strict(EXCUSED_CLASSES, default=None))


KITTI = Benchmark(
    description="KITTI text (frame, id, type, truncated, occluded, alpha, left, top, right, bottom, ...)",
    labels=(
        *("frame", "id", "class", "truncated", "occluded", "alpha", "left", "top", "right", "bottom"),
        *BOX_3D_LABELS,
        "confidence",
    ),
    used_labels=("frame", "id", "class", "truncated", "occluded", "left", "top", "right", "bottom", "confidence"),
    optional_labels=("length_3d",),
    text_labels=("id", "class"),
    min_column_count=10,
    separator=" ",
    header_pattern=r"(?i)\W*(fr|time)[^,]*,[^,]*id",
    frame_rate=10.0,
    has_fixed_frame_rate=True,
    first_frame=0,
    classify_rows=_classify_rows,
)
