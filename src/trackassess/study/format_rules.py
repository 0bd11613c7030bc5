"""Apply the rules for boxes and benchmark formats that need both a job's truth and its tracks."""

from trackassess.alignment.classes import assign_scored_classes
from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.results import MergedResults
from trackassess.core.table import Table
from trackassess.io.converted import ConvertedTable
from trackassess.io.formats import is_benchmark_format
from trackassess.io.ordering import RepeatPolicy
from trackassess.study.inputs import JobTables
lazy from trackassess.diagnostics.boxes import check_box_layout, check_frame_range
lazy from trackassess.metrics.distractors import apply_benchmark_rules
lazy from trackassess.metrics.kitti3d import apply_kitti3d_rules

_IN_MEMORY_FORMATS = ("table", "stonesoup")


def apply_box_rules(
    truth: Table,
    tracks: Table,
    config: Config,
    start: float | None = None,
    end: float | None = None,
    track_repeats: RepeatPolicy | None = None,
) -> tuple[Table, Table]:
    """Validate the boxes of one job, remove the rows that do not count, and assign the classes to score.

    Args:
        truth: The truth as read.
        tracks: One tracker's tracks as read.
        config: The settings.
        start: The data set's start time in seconds; by default `config.start`.
        end: The data set's end time in seconds; by default `config.end`.
        track_repeats: What to do with track rows of one id and time; by default `config.tracks.repeats`.

    Raises:
        InputError: The tracks have frames outside the sequence, or either table has boxes in another layout.
    """
    span = config.start if start is None else start, config.end if end is None else end
    if truth.frame_range:
        check_frame_range(truth, tracks, *span)
    if truth.coordinates == tracks.coordinates == "boxes":
        check_box_layout(truth, tracks)
    if truth.has_3d_boxes and "counts_as" in truth.frame.columns:
        truth, tracks = apply_kitti3d_rules(truth, tracks, config, span, track_repeats or config.tracks.repeats)
    elif truth.coordinates == "boxes" or is_benchmark_format(truth.format):
        truth, tracks = apply_benchmark_rules(truth, tracks, config)
    return assign_scored_classes(truth, tracks, config)


def check_format_effect(tables: JobTables, config: Config, track_settings: SourceSettings) -> None:
    """Raise `SettingsError` if a `format` in `config` or `track_settings` applied to none of `tables`."""

    def is_unaffected(table: Table, format_name: str) -> bool:
        if isinstance(table, ConvertedTable):  # written to be read under the settings of its source
            return False
        if is_benchmark_format(format_name):
            return not is_benchmark_format(table.format)
        return table.format in _IN_MEMORY_FORMATS

    sources = ((tables.truth, config.truth), (tables.tracks, track_settings))
    scopes = [(settings.format, [table]) for table, settings in sources]
    if config.format:  # a source's own format may then serve to exempt it
        shared = [table for table, settings in sources if not settings.format]
        scopes = [(config.format, [*shared, tables.detections] if tables.detections else shared)]
    for format_name, inputs in scopes:
        if format_name and inputs and all(is_unaffected(table, format_name) for table in inputs):
            raise SettingsError(
                f"format '{format_name}' has no effect on {' and '.join(table.name for table in inputs)}: the rows "
                "are already a track table with its own times. Remove `format`, or pass the rows in that format."
            )


def check_truth_rows(merged: MergedResults, config: Config) -> None:
    """Raise `InputError` if no data set in `merged` has truth, though `config` selects a class or a benchmark."""
    jobs = merged.jobs
    if any(job["truth_sums"][0] for job in jobs):
        return
    has_dropped_rows = any(job["dropped"]["truth"] for job in jobs)
    if config.class_names and has_dropped_rows:
        raise InputError(f"No row of the truth is of class '{config.object_class}'. Give --class all to list them.")
    if jobs[0]["benchmark"] and not has_dropped_rows:
        raise InputError("The truth has no rows in any data set. Did its export fail?")
