"""Prepare a truth and a tracker's boxes to be matched within each class."""

from dataclasses import replace

import polars as pl

from trackassess.alignment.scene import select_box_space_type
from trackassess.config import Config
from trackassess.core.table import SCORED_CLASS, Table
from trackassess.core.text import format_truncated_list
from trackassess.geometry.registry import find_space_type

UNCLASSIFIED = "unclassified"  # the class of a row without one, in a table in which other rows have one
_PLACEHOLDER_CLASS = "-1"


def get_classes(table: Table) -> pl.Series | None:
    """Return the class of each row of `table` in lower case, or None if it has rows and none has a class."""
    if table.frame.is_empty():
        return pl.Series("class", [], pl.String)
    if "class" not in table.frame.columns:
        return None
    classes = table.frame["class"].cast(pl.String).str.to_lowercase().replace(_PLACEHOLDER_CLASS, None)
    return classes.fill_null(UNCLASSIFIED) if classes.count() else None


def assign_scored_classes(truth: Table, tracks: Table, config: Config) -> tuple[Table, Table]:
    """Add the column `SCORED_CLASS` to `truth` and `tracks`, if they hold boxes and both have classes.

    If a single class is selected, every row that was read is of that class. Only a selection in `config`, and not
    a format's default, applies to a table without classes.
    """
    if not (find_space_type(truth.coordinates).has_extents or select_box_space_type(truth, tracks, config.sensor)):
        return truth, tracks
    if not (config.object_class or any("class" in table.frame.columns for table in (truth, tracks))):
        return truth, tracks

    def resolve_classes(table: Table) -> pl.Series | None:
        classes = get_classes(table)
        if len(truth.selected_classes) == 1 and (config.object_class or classes is not None):
            return pl.repeat(truth.selected_classes[0], table.frame.height, eager=True)
        return classes

    if (track_classes := resolve_classes(tracks)) is None:
        if len(truth.selected_classes) != 1 and (classes := get_classes(truth)) is not None and classes.n_unique() > 1:
            tracks = _add_note(tracks, "It has no classes, so its boxes match truth of any class.")
        return truth, tracks
    if (truth_classes := resolve_classes(truth)) is None:
        return truth, tracks
    truth_names, track_names = (sorted(classes.unique()) for classes in (truth_classes, track_classes))
    if truth_names and track_names and set(truth_names).isdisjoint(track_names):
        tracks = _add_note(
            tracks,
            f"Boxes match only within a class, and none of its classes ({format_truncated_list(track_names)}) is "
            f"one of the truth's ({format_truncated_list(truth_names)}). Do both use the same names?",
        )
    return _set_scored_class(truth, truth_classes), _set_scored_class(tracks, track_classes)


def _add_note(table: Table, note: str) -> Table:
    return replace(table, notes=(*table.notes, note))


def _set_scored_class(table: Table, classes: pl.Series) -> Table:
    """Add `classes` to `table`. As in TrackEval, an id that occurs in several classes is one object in each."""
    frame = table.frame.with_columns(classes.alias(SCORED_CLASS))
    if classes.n_unique() > 1:
        is_shared = pl.col(SCORED_CLASS).n_unique().over("id") > 1
        frame = frame.with_columns(id=pl.when(is_shared).then(pl.format("{} ({})", "id", SCORED_CLASS)).otherwise("id"))
    return replace(table, frame=frame)
