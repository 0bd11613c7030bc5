"""The text of the VisDrone multi-object tracking benchmark (Zhu et al. 2018), as its toolkit's README defines it."""

from dataclasses import replace

import polars as pl

from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest
from trackassess.io.classes import format_class_numbers, resolve_class_numbers
from trackassess.io.formats.benchmark import set_row_roles
from trackassess.io.formats.mot import MOT17
from trackassess.io.raw import RawTable, ReadOptions

_CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_CHALLENGE_CLASSES = ("pedestrian", "car", "van", "truck", "bus")
_REGION_CLASSES = ("0", "11")  # "ignored regions" and "others"


def _select_classes(options: ReadOptions) -> tuple[str, ...]:
    if not options.config.object_class:
        return _CHALLENGE_CLASSES
    selected = resolve_class_numbers(options.config.class_names, _CLASSES)
    for name in selected:
        if name not in _CLASSES:
            raise SettingsError(f"class: VisDrone scores no class '{name}'. {suggest_nearest(name, _CLASSES)}")
    return selected or _CLASSES


def _classify_rows(raw: RawTable, options: ReadOptions) -> None:
    raw.selected_classes = selected = _select_classes(options)
    is_truth, numbers = options.role == "truth", raw.frame["class"]
    is_unknown = ~numbers.is_in([float(number) for number in range(len(_CLASSES) + 2)]).fill_null(False)
    if not is_truth:
        is_unknown &= numbers.fill_null(-1) != -1
    raw.reject_rows(is_unknown, "class", "but VisDrone's classes are 0 to 11.")
    raw.set_column("class", format_class_numbers(numbers, _CLASSES))
    is_region = pl.col("class").is_in(_REGION_CLASSES) & is_truth
    raw.drop_rows(~pl.col("class").is_in(selected) & ~is_region, "another class")
    if is_truth:
        set_row_roles(raw, is_region, pl.col("confidence") == 0, pl.lit(None, pl.String))


VISDRONE = replace(
    MOT17,
    description="VisDrone text (frame, id, left, top, width, height, score, category, truncation, occlusion)",
    labels=(*MOT17.used_labels, "truncation", "occlusion"),
    classify_rows=_classify_rows,
)
