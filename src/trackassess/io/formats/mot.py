"""MOTChallenge text: MOT15, MOT17 and MOT20."""

from dataclasses import replace

import polars as pl

from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest
from trackassess.io.classes import format_class_numbers, resolve_class_numbers
from trackassess.io.formats.benchmark import Benchmark
from trackassess.io.raw import BYSTANDER, DISTRACTOR, DISTRACTOR_OF, OBJECT, UNSELECTED, RawTable, ReadOptions

MOT_CLASSES = (
    *("pedestrian", "person_on_vehicle", "car", "bicycle", "motorbike", "non_mot_vehicle", "static_person"),
    *("distractor", "occluder", "occluder_on_ground", "occluder_full", "reflection", "crowd"),
)
MOT_DISTRACTORS = {"mot17": (2, 7, 8, 12), "mot20": (2, 6, 7, 8, 12)}  # class numbers, from 1
_PEDESTRIAN, _COCO_PERSON = 1, 0
_MAX_CLASS_NUMBER = 100_000
_COMMON_LABELS = ("frame", "id", "left", "top", "width", "height", "confidence")


def _select_classes(options: ReadOptions) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the selected classes, which are none for all, and the names by which class numbers are reported.

    Users' own data sets reuse the format with other classes. So MOTChallenge's names apply only by default, or if
    the setting `class` has one of them.
    """
    given = options.config.class_names if options.config.object_class else MOT_CLASSES[:1]
    for name in given:
        if not (name.isdecimal() or name in MOT_CLASSES):
            advice = f"{suggest_nearest(name, MOT_CLASSES)} Give your own classes by number."
            raise SettingsError(f"class: MOTChallenge has no class '{name}'. {advice}")
    names = () if all(name.isdecimal() for name in given) else MOT_CLASSES
    return resolve_class_numbers(given, names), names


def _classify_mot15_rows(raw: RawTable, options: ReadOptions) -> None:
    if not {MOT_CLASSES[0], str(_PEDESTRIAN)}.issuperset(_select_classes(options)[0]):
        raise SettingsError(f"class: mot15 has only pedestrians, so '{options.config.object_class}' cannot be chosen.")
    if options.role == "truth":
        raw.drop_rows(pl.col("confidence") == 0, "marked as not to be considered")


def _classify_rows(raw: RawTable, options: ReadOptions) -> None:
    raw.selected_classes, names = _select_classes(options)
    if options.role == "truth":
        _classify_truth_rows(raw, options, names)
    else:
        _classify_track_rows(raw, options, names)


def _is_class_number(cells: pl.Series, minimum: int) -> pl.Series:
    return (cells.is_between(minimum, _MAX_CLASS_NUMBER) & (cells == cells.floor())).fill_null(False)


def _classify_track_rows(raw: RawTable, options: ReadOptions, names: tuple[str, ...]) -> None:
    numbers, selected = raw.frame["class"].fill_null(-1), raw.selected_classes
    # The eighth column may instead hold a world coordinate, or a constant.
    has_classes = _is_class_number(numbers, -1).all() and not (names and (numbers > len(names)).all())
    if not has_classes or (selected == (str(_PEDESTRIAN),) and (numbers == _COCO_PERSON).all()):
        raw.frame = raw.frame.drop("class")
        return
    if (numbers == _COCO_PERSON).any() and (numbers > _COCO_PERSON).any():
        if selected == MOT_CLASSES[:1]:
            raw.notes.append("It has class 0, so that is read as pedestrian, as in COCO, and class 1 is not.")
            raw.drop_rows(numbers > _COCO_PERSON, "another class")
            numbers = raw.frame["class"]
        elif selected == (str(_PEDESTRIAN),):
            raw.notes.append("Class 1 is scored. If its class 0 is COCO's person, give --class pedestrian.")
    raw.set_column(
        "class", format_class_numbers(numbers.replace(_COCO_PERSON, _PEDESTRIAN) if names else numbers, names)
    )
    if selected:
        raw.drop_rows(~pl.col("class").is_in(selected), "another class")
    if not options.config.object_class:
        raw.frame = raw.frame.drop("class")


def _classify_truth_rows(raw: RawTable, options: ReadOptions, names: tuple[str, ...]) -> None:
    numbers, selected = raw.frame["class"], raw.selected_classes
    cause = "but a class is a whole number. For truth with no classes, use --format mot15."
    raw.reject_rows(~_is_class_number(numbers, 0), "class", cause)
    if names:
        cause = "but MOTChallenge's classes start at 1. For your own, give --class all or their numbers."
        raw.reject_rows(numbers == 0, "class", cause)
    classes, is_considered = format_class_numbers(numbers, names), raw.frame["confidence"].ne_missing(0)
    is_selected, pedestrian = classes.is_in(selected), names[0] if names else str(_PEDESTRIAN)
    considered_classes = classes.filter(is_considered).unique().to_list()
    if not options.config.object_class and set(considered_classes) - {pedestrian}:
        raw.notes.append("Only class 1 is scored, as pedestrians. For your own classes, give --class all.")
    # MOTChallenge flags every class but pedestrians as not to be considered, and one can still be selected.
    is_object = is_considered & (is_selected | (not selected))
    is_object |= is_selected & ~classes.is_in([pedestrian, *considered_classes])
    is_distractor = numbers.cast(pl.Int64).is_in(MOT_DISTRACTORS[options.format]) & (~is_considered | bool(names))
    is_distractor &= not selected or pedestrian in selected
    counts_as = pl.when(is_object).then(pl.lit(OBJECT)).when(is_distractor).then(pl.lit(DISTRACTOR))
    counts_as = counts_as.when(is_considered & bool(options.config.object_class)).then(pl.lit(UNSELECTED))
    raw.frame = raw.frame.with_columns(classes, counts_as=counts_as.otherwise(pl.lit(BYSTANDER)))
    if len(selected) != 1:
        raw.frame = raw.frame.with_columns(pl.when(is_distractor).then(pl.lit(pedestrian)).alias(DISTRACTOR_OF))


MOT17 = Benchmark(
    description="MOTChallenge text (frame, id, left, top, width, height, ...)",
    labels=(*_COMMON_LABELS, "class", "visibility", "unused"),
    used_labels=(*_COMMON_LABELS, "class"),
    text_labels=("id",),
    min_column_count=6,
    separator=",",
    header_pattern=r"(?i)\W*(fr|time|fn)[^,]*,[^,]*(id|track|obj)[^,]*,[^,]*(left|x)[^,]*,[^,]*(top|y)[^,]*,[^,]*w",
    frame_rate=30.0,
    classify_rows=_classify_rows,
)
MOT20 = replace(MOT17, frame_rate=25.0)
MOT15 = replace(
    MOT17,
    labels=(*_COMMON_LABELS, "world_x", "world_y", "world_z"),
    used_labels=_COMMON_LABELS,
    optional_labels=("world_x", "world_y", "world_z"),
    classify_rows=_classify_mot15_rows,
)
