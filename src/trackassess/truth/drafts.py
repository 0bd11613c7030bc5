"""Draft truth from files or frames: one tracker's plain conversion (DSTO paper, 4.1), or a consensus."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from trackassess import limits
from trackassess.config import Config, ConfigLike, load_config, merge_source_settings
from trackassess.core.arguments import check_argument_types
from trackassess.core.columns import select_column_names
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.progress import report_progress
from trackassess.core.table import Role, Table
from trackassess.geometry.registry import find_space_type
from trackassess.io.local_frame import transform_to_local_frame
from trackassess.io.output import OutputWriter
from trackassess.io.source_file import SourceFile
from trackassess.study.inputs import JobTables, RecordingReader, get_read_arguments, read_input
from trackassess.study.job import require_sigma
from trackassess.study.plan import DATASET_PLACEHOLDER, InputSource, Recording, plan_inputs, plan_study
from trackassess.truth.coordinates import add_missing_columns, convert_from_plane, convert_to_plane
from trackassess.truth.inputs import EXCUSED_SUFFIX, load_source_file, set_plane_origin, tag_distractors_as_fading
from trackassess.truth.log import LOG_SUFFIX, read_log
from trackassess.truth.output import RenderedFile, check_output_suffix, convert_truth, render_file
from trackassess.truth.rewriting import has_datasets, rewrite_truth, select_distinct_rows
from trackassess.truth.state import EXCUSED
lazy from trackassess.truth.drafting import draft_consensus

MAX_TRACKER_COUNT = 60  # each is a bit of one integer


@dataclass(frozen=True)
class Draft:
    """Drafted truth.

    Attributes:
        frame: The draft as our table.
        notices: What the user should know about it.
        placed_rows: The same rows in the plane. `row` is null except in rows of the external truth.
    """

    frame: pl.DataFrame
    notices: list[str]
    placed_rows: pl.DataFrame


@check_argument_types
def draft(tracks: Any, config: ConfigLike = None, *, detections: Any = None, truth: Any = None) -> pl.DataFrame:
    """Draft the truth of one recording.

    Args:
        tracks: A list of paths, or a mapping from trackers' names to paths or frames.
        config: Settings, as a path or a dict.
        detections: The sensor's detections, as a path or a frame.
        truth: Partial external truth, which is kept unchanged and added to.

    Returns:
        The truth in the standard columns and units, with `tag` and `sources`.
    """
    recordings = plan_inputs(truth, tracks, detections).recordings
    if len(recordings) > 1:
        raise SettingsError("These paths stand for several recordings. Draft one at a time.")
    return Drafter(recordings[0], load_config(config)).draft().frame


def plan_drafts(
    tracks: Sequence[str], detections: str | None, truth: str | None, config: Config
) -> tuple[list[Recording], Config]:
    """Resolve a command's `tracks`, `detections` and `truth` into recordings, with `config` as it then applies.

    `tracks` may be one study file, whose own truth is not used.
    """
    if len(tracks) > 1 or not tracks[0].lower().endswith(".toml"):
        return plan_inputs(truth, list(tracks), detections).recordings, config
    if detections or truth:
        raise SettingsError("A study file names its own files, so it takes no --detections or --truth.")
    study = load_config(tracks[0]).with_overrides(config.dump_explicit())
    recordings = plan_study(study, Path(tracks[0]).parent).recordings
    return [replace(each, truth=InputSource(None, each.truth.settings)) for each in recordings], study.model_copy(
        update={"datasets": []}
    )


class Drafter:
    """Reads the files of `recording` once under `config`, and drafts from all of its trackers or from some."""

    def __init__(self, recording: Recording, config: Config) -> None:
        advice = "Draft from the best and most different of them."
        limits.check_limit(len(recording.tracks), MAX_TRACKER_COUNT, "Trackers in one draft", advice)
        for name in recording.tracks:
            if ";" in name:
                raise SettingsError(f"'{name}': a tracker's name cannot hold ';'. Name it, as in NAME=PATH.")
        span = {"start": recording.start, "end": recording.end}
        self._config = config = config.model_copy(update={k: v for k, v in span.items() if v is not None})
        self._has_external_truth = recording.truth.value is not None
        self._truth_settings = merge_source_settings(config.truth, recording.truth.settings)
        read_config = recording.apply_platform(config)

        def load_input(source: InputSource, role: Role, tracker: str = "") -> Table:
            report_progress(f"Reading {source.path or 'a frame'}")
            return read_input(source, role, *get_read_arguments(source, role, read_config, tracker))

        self._track_tables = {
            name: load_input(recording.tracks[name], "tracks", name) for name in sorted(recording.tracks)
        }
        # With no external truth, the largest track table defines the plane and the clock.
        largest = max(self._track_tables.values(), key=lambda table: table.frame.height)
        substitute_truth = replace(largest, frame=largest.frame.drop("dataset", strict=False))
        external_truth, self.source_file = load_source_file(recording.truth, "truth", self._truth_settings, read_config)
        self.truth_table = load_input(external_truth, "truth") if self._has_external_truth else substitute_truth
        truth = InputSource(self.truth_table, external_truth.settings if self._has_external_truth else None)
        tracks = {
            name: InputSource(table, recording.tracks[name].settings) for name, table in self._track_tables.items()
        }
        source = recording.detections
        detections = source and InputSource(load_input(source, "detections"), source.settings)
        self.recording = replace(recording, truth=truth, tracks=tracks, detections=detections)

    def draft(self, without: str | None = None, keep_doubtful: bool = True) -> Draft:
        """Draft from all trackers but `without`. Doubtful truths are left out unless `keep_doubtful`."""
        parts, notices = [], []
        for name, jobs in self._datasets.items():
            report_progress(f"Drafting {name or 'the truth'}{f' without {without}' if without else ''}")
            trackers = {data.tracker: self._select_usable_tracks(data) for data in jobs if data.tracker != without}
            rows, dataset_notices = self._draft_dataset(trackers, jobs[0])
            labels = {"dataset": name, "recording": _find_recording_name(jobs)}
            parts.append(rows.with_columns(pl.lit(text).alias(key) for key, text in labels.items() if text))
            notices += dataset_notices
        rows = pl.concat(parts, how="diagonal_relaxed")
        rows = add_missing_columns(rows, {"row": pl.UInt32()})
        if not keep_doubtful and "doubt_reason" in rows.columns:
            rows = rows.filter(pl.col("doubt_reason").fill_null(EXCUSED) == EXCUSED)
        return Draft(self._convert_rows(rows).drop("row"), list(dict.fromkeys(notices)), rows)

    def render_draft(self, draft: Draft, path: Path) -> RenderedFile:
        """Render `draft` for `path`: as the external truth's file with rows added, or else as our table."""
        if not self._has_external_truth:
            return RenderedFile(draft.frame, [])
        rows = draft.placed_rows
        rewrite, convert = partial(self._render_into_external_truth, rows), partial(self._convert_rows, rows)
        return render_file(path, self.source_file, rewrite, convert)

    def _convert_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return convert_truth(rows, self.truth_table, self._truth_settings, self._config)

    def _render_into_external_truth(self, rows: pl.DataFrame, source_file: SourceFile) -> tuple[bytes, list[str]]:
        as_read, settings = self.truth_table, self._truth_settings
        config = set_plane_origin(as_read, self._config)
        external_truth = tag_distractors_as_fading(transform_to_local_frame(as_read, settings, as_read, config))
        before = select_distinct_rows(external_truth, settings.repeats)
        labels = rows.select("row", "^(dataset|recording)$")
        kept = before.drop(labels.columns[1:], strict=False).join(labels, on="row", maintain_order="left")
        schema = pl.Schema({**rows.select("^(tag|sources|doubt|doubt_reason)$").schema, **kept.schema})
        added = rows.filter(pl.col("row").is_null())
        if added.height:
            kept = pl.concat(
                [kept, convert_from_plane(convert_to_plane(added, config), schema, config)], how="diagonal_relaxed"
            )
        return rewrite_truth(source_file, before, kept, config)

    @cached_property
    def _datasets(self) -> dict[str | None, list[JobTables]]:
        """Each tracker's job, by the value of the `dataset` column."""
        reader, tracks = RecordingReader(self.recording, self._config), self.recording.tracks
        jobs = [list(reader.iter_job_tables(tracker, source)) for tracker, source in tracks.items()]
        tables = [table for table in self._track_tables.values() if table.frame.height]
        undivided = [table.name for table in tables if not has_datasets(table)]
        if len(undivided) == len(tables) and all(len(each) == 1 for each in jobs):
            return {None: [each[0] for each in jobs]}
        if undivided:
            raise InputError(f"Other tracks have a dataset column, so {undivided[0]} needs one too.")
        by_name = [{data.dataset: data for data in each} for each in jobs]
        jobs_by_dataset = {
            data.dataset: data for each in jobs for data in each if data.tracks.frame.height or self._has_external_truth
        }
        # A tracker with no row in a data set still votes there, against every object.
        return {
            name: [
                tracker_jobs.get(name)
                or replace(jobs_by_dataset[name], tracker=tracker, tracks=_clear_rows(jobs_by_dataset[name].tracks))
                for tracker, tracker_jobs in zip(tracks, by_name, strict=True)
            ]
            for name in sorted(jobs_by_dataset)
        }

    def _draft_dataset(self, trackers: dict[str, Table], shared_tables: JobTables) -> tuple[pl.DataFrame, list[str]]:
        config = self._config
        external_truth = tag_distractors_as_fading(shared_tables.truth) if self._has_external_truth else None
        kept = [] if external_truth is None else [_prepare_external_truth(external_truth, config)]
        largest = max(trackers, key=lambda name: trackers[name].frame.height)
        is_plain_conversion = (
            len(self.recording.tracks) == 1 and external_truth is None and shared_tables.detections is None
        )
        if is_plain_conversion or trackers[largest].frame.is_empty():
            return kept[0] if kept else _convert_tracks_to_truth(trackers[largest].frame, largest), []

        # Trackers fed the same detections differ by far less than sigma, so only real truth suggests one.
        reference_truth = external_truth or _clear_rows(trackers[largest])
        require_sigma(replace(shared_tables, truth=reference_truth, tracks=trackers[largest]), config)
        rows, notices = draft_consensus(trackers, shared_tables.detections, external_truth, config)
        if external_truth is not None:
            rows = _drop_duplicate_boxes(rows, external_truth.frame)
        return pl.concat([rows.drop("row", strict=False), *kept], how="diagonal_relaxed"), notices

    def _select_usable_tracks(self, data: JobTables) -> Table:
        """Return the rows that an assessment would use."""
        config, source = self._config, self.recording.tracks[data.tracker]
        table = data.tracks
        repeats = merge_source_settings(config.get_tracker_settings(data.tracker), source.settings).repeats
        frame = select_distinct_rows(table, repeats)
        if (min_confidence := config.association.min_confidence) is not None and "confidence" in frame.columns:
            frame = frame.filter((pl.col("confidence") >= min_confidence).fill_null(True))
        start, end = (
            (-np.inf if config.start is None else config.start),
            (np.inf if config.end is None else config.end),
        )
        return replace(table, frame=frame.filter(pl.col("time").is_between(start, end)))


def _drop_duplicate_boxes(rows: pl.DataFrame, external_truth: pl.DataFrame) -> pl.DataFrame:
    """Drop the drafted `rows` that extend an object of `external_truth` into its own distractor boxes, or those."""
    is_distractor = pl.col("id").str.ends_with(EXCUSED_SUFFIX)
    distractors = external_truth.filter(is_distractor).select(
        pl.col("id").str.strip_suffix(EXCUSED_SUFFIX), pl.col("time").round(6)
    )
    return rows.filter(~is_distractor).join(
        distractors, on=["id", pl.col("time").round(6)], how="anti", maintain_order="left"
    )


def _clear_rows(table: Table) -> Table:
    return replace(table, frame=table.frame.clear())


def _find_recording_name(jobs: list[JobTables]) -> str | None:
    """Return the name of the recording from which the tracks were spawned, if any."""
    frames = (data.tracks.frame for data in jobs)
    return next((frame["recording"][0] for frame in frames if frame.height and "recording" in frame), None)


def _convert_tracks_to_truth(tracks: pl.DataFrame, name: str) -> pl.DataFrame:
    """The DSTO paper's TK2IT: every track becomes a truth."""
    tracks = tracks.drop("frame", "row", *select_column_names(lambda spec: spec.is_tracker_output), strict=False)
    return add_missing_columns(tracks, {"tag": pl.String()}).with_columns(sources=pl.lit(name))


def _prepare_external_truth(external_truth: Table, config: Config) -> pl.DataFrame:
    rows = select_distinct_rows(external_truth, config.truth.repeats)
    rows = (
        rows
        if find_space_type(external_truth.coordinates).has_extents
        else convert_to_plane(rows, config).drop("speed", "heading", strict=False)
    )
    rows = add_missing_columns(rows, {"tag": pl.String(), "sources": pl.String()})
    return rows.with_columns(pl.col("sources").fill_null(PurePath(external_truth.name).stem))


def write_drafts(
    recordings: Sequence[Recording], output_pattern: str, config: Config, keep_doubtful: bool
) -> Iterator[tuple[Path, Draft]]:
    """Draft and write each recording, and yield its path and draft. No edited file is overwritten.

    Args:
        recordings: The recordings.
        output_pattern: The output path, with {dataset} if there are several recordings.
        config: The settings.
        keep_doubtful: Whether doubtful truths are written.
    """
    if len(recordings) > 1 and DATASET_PLACEHOLDER not in output_pattern:
        raise SettingsError(
            f"There are {len(recordings)} recordings, so --out needs {DATASET_PLACEHOLDER}, "
            f"as in 'drafts/{DATASET_PLACEHOLDER}.csv'."
        )
    inputs = [Path(source.location) for each in recordings for source in each.sources if source.location]
    paths = [Path(output_pattern.replace(DATASET_PLACEHOLDER, recording.name)) for recording in recordings]
    outputs = []
    for path in paths:
        _require_unedited(path)
        outputs.append(OutputWriter("truth draft", path.parent, [path.name], inputs))
    for recording, path, output in zip(recordings, paths, outputs, strict=True):
        drafter = Drafter(recording, config)
        check_output_suffix(path, drafter.source_file)
        draft = drafter.draft(keep_doubtful=keep_doubtful)
        rendered = drafter.render_draft(draft, path)
        output.write(path.name, rendered.content)
        yield path, replace(draft, notices=draft.notices + rendered.notices)


def _require_unedited(path: Path) -> None:
    """An edit log is valid only for the draft on which it was made."""
    for log in path.parent.glob(f"*{LOG_SUFFIX}") if path.exists() else ():
        with suppress(InputError, KeyError, TypeError):
            if (log.parent / read_log(log)[0]["truth"]["path"]).resolve() == path.resolve():
                raise SettingsError(f"The edits in {log} were made on {path}. Choose another --out.")
