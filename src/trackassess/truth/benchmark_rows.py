"""Express edited truth in the columns of MOTChallenge and KITTI text."""

import json

import polars as pl

from trackassess.io.formats.benchmark import ANNOTATION, ANNOTATION_SCHEMA, format_annotation, load_benchmark
from trackassess.io.formats.mot import MOT_CLASSES, MOT_DISTRACTORS
from trackassess.io.raw import ROW_COLUMN
from trackassess.io.source_file import SourceFile
from trackassess.truth.coordinates import add_missing_columns
from trackassess.truth.inputs import EXCUSED_SUFFIX
from trackassess.truth.state import EXCUSED

ID, TAG = pl.col("id"), pl.col("tag")
# The cells of a new box that no edit determines. KITTI's are the "unknown" values of its development kit.
_NEW_MOT_CELLS = {"confidence": "1", "visibility": "1", "world_x": "-1", "world_y": "-1", "world_z": "-1"}
_NEW_KITTI_CELLS = {
    **dict.fromkeys(("truncated", "occluded"), "0"),
    **dict.fromkeys(("alpha", "rotation_y"), "-10"),
    **dict.fromkeys(("height_3d", "width_3d", "length_3d"), "-1"),
    **dict.fromkeys(("location_x", "location_y", "location_z"), "-1000"),
}


def get_file_ids(source_file: SourceFile) -> set[str]:
    """Return every id in `source_file`, including those of other classes."""
    ids = source_file.raw.frame["id"].str.strip_chars().str.replace(r"[.,]0*$", "")
    return set(ids.drop_nulls().unique())


def create_file_annotation(source_file: SourceFile, recording: str | None = None) -> str | None:
    """Return the comment line that a copy of `source_file` needs, if any.

    It holds `recording`, and a frame rate that only the input's seqinfo.ini states.
    """
    values: dict[str, str | float] = {"recording": recording} if recording else {}
    frame_rate = float(f"{1 / source_file.raw.scales['time']:.15g}")
    is_stated = source_file.config.get_frame_seconds(source_file.source) or "frame_rate" in source_file.raw.frame
    if source_file.role == "truth" and not is_stated and frame_rate != load_benchmark(source_file.format).frame_rate:
        values["frame_rate"] = frame_rate
    return format_annotation(json.dumps(values)).lstrip() if values else None


def assign_numeric_ids(source_file: SourceFile, before: pl.DataFrame, after: pl.DataFrame) -> dict[str, str]:
    """Return an unused number for each id in `after` that the format cannot hold.

    Such an id is not a number, or belongs to an object of the file that is not among the rows `before`.
    """
    file_ids, number = get_file_ids(source_file), ID.str.strip_suffix(EXCUSED_SUFFIX)
    known_ids = set(before.select(number).to_series())
    is_ambiguous = pl.struct(number, "time").is_duplicated() & (number != ID)
    is_invalid = ~number.str.contains(r"^(0|[1-9]\d*)$") | number.is_in(file_ids)
    ids = after.filter(is_ambiguous | (is_invalid & ~number.is_in(known_ids)))["id"].unique().sort()
    numbers = (int(name) for name in file_ids | set(after["id"].unique()) if name.isdecimal())
    return {name: str(new_id) for new_id, name in enumerate(ids, max(numbers, default=0) + 1)}


def convert_tags(
    source_file: SourceFile, before: pl.DataFrame, after: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `before` and `after` with the format's own cells in place of tags and doubt.

    A fading truth becomes a distractor. Any other tag, and a draft's doubt, goes into an annotation.
    Cells that stay as they are have null in both tables.
    """
    before, after = (_annotate_rows(source_file, frame) for frame in (before, after))
    previous = before.select("row", was_distractor="is_distractor")
    occlusion = source_file.raw.frame.select(pl.col(ROW_COLUMN).alias("row"), pl.col("^occluded$"))
    after = after.join(previous, on="row", how="left", maintain_order="left")
    after = after.join(occlusion, on="row", how="left", maintain_order="left")
    is_new, is_distractor = pl.col("row").is_null(), pl.col("is_distractor")
    is_retagged = is_distractor.ne_missing(pl.col("was_distractor"))
    defaults = _NEW_KITTI_CELLS if source_file.format == "kitti" else _NEW_MOT_CELLS
    cells: dict[str, pl.Expr] = {label: pl.when(is_new).then(pl.lit(text)) for label, text in defaults.items()}
    object_class = (source_file.config.object_class or "").lower()
    if source_file.format == "kitti":
        cells["class"] = pl.when(is_retagged & (is_new | ~is_distractor)).then(
            pl.lit((object_class or "car").capitalize())
        )
        cells["truncated"] = pl.when(is_retagged & (is_new | ~is_distractor)).then(pl.lit("0"))
        was_hidden = pl.col("occluded").cast(pl.Float64, strict=False) >= 3
        cells["occluded"] = pl.coalesce(
            pl.when(is_retagged & is_distractor).then(pl.lit("3")),
            pl.when(is_retagged & was_hidden).then(pl.lit("2")),
            cells["occluded"],
        )
    elif source_file.format in MOT_DISTRACTORS:
        distractor_class = pl.lit(str(MOT_CLASSES.index("distractor") + 1))
        own_class = pl.lit(_get_mot_class(source_file))
        cells["class"] = pl.when(is_retagged).then(pl.when(is_distractor).then(distractor_class).otherwise(own_class))
        cells["confidence"] = pl.when(is_retagged).then((~is_distractor).cast(pl.Int8).cast(pl.String))
    labels = source_file.get_values(source_file.data_rows[0])
    cells = {label: cell for label, cell in cells.items() if label in labels}
    geometry = [
        name for name in source_file.raw.labels if name in ("left", "top", "width", "height", "right", "bottom")
    ]
    columns: list[str | pl.Expr] = ["row", "time", ID.str.strip_suffix(EXCUSED_SUFFIX), *geometry, ANNOTATION]
    unchanged = {label: pl.lit(None, pl.String) for label in cells}
    return before.select(*columns, **unchanged), after.select(*columns, **cells)


def _get_mot_class(source_file: SourceFile) -> str:
    """Return the number of the class that is being edited."""
    name = (source_file.config.object_class or MOT_CLASSES[0]).lower()
    return str(MOT_CLASSES.index(name) + 1) if name in MOT_CLASSES else name


def _annotate_rows(source_file: SourceFile, frame: pl.DataFrame) -> pl.DataFrame:
    """Add `is_distractor`, and the annotation of each row that the format's own cells cannot describe."""
    has_distractors = source_file.format == "kitti" or (
        source_file.format in MOT_DISTRACTORS and _get_mot_class(source_file) == "1"
    )
    frame = add_missing_columns(frame, ANNOTATION_SCHEMA).with_columns(
        pl.col("doubt_reason").replace(EXCUSED, None),
        is_distractor=(TAG == "fading").all().over("id") & has_distractors,
    )
    needs_tag = (TAG != "standard") & ~pl.col("is_distractor")
    values = pl.struct(pl.when(needs_tag).then(TAG), "sources", "doubt", "doubt_reason")
    annotated = frame.select(pl.when(needs_tag | pl.col("doubt").is_not_null()).then(values)).to_series()
    texts = (
        values and json.dumps({key: value for key, value in values.items() if value is not None})
        for values in annotated
    )
    return frame.with_columns(pl.Series(ANNOTATION, texts, dtype=pl.String))
