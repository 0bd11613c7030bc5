"""Turn paths, path patterns, data frames or a study file into the recordings to assess."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path, PurePath
from typing import TypeIs

from trackassess.config import Config, FileSettings
from trackassess.config.source import SourceSettings, get_file_settings
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.files import FileVersion
from trackassess.core.table import Table
from trackassess.core.text import format_truncated_list
from trackassess.io.opening import redact_url, strip_compression_suffix
from trackassess.study.runs import Runs, is_keyed_by_run, match_run_names, materialize_input, split_runs
from trackassess.study.selection import Selection, check_selection

DATASET_PLACEHOLDER, TRACKER_PLACEHOLDER = "{dataset}", "{tracker}"

# Files that a file manager, a file server or Git creates.
SYSTEM_FILE_PATTERN = re.compile(r"(?i)\.DS_Store|\._.*|\.git(keep|ignore)|Thumbs\.db|desktop\.ini|__MACOSX|@eaDir")
_BACKUP_FILE_PATTERN = re.compile(r"(?i)~\$.*|#.*#|.*(~|\.bak|\.orig|\.swp|\.tmp|:Zone\.Identifier)")
# The stems of files that a benchmark or an annotation tool keeps beside the truth.
_SIDE_FILE_PATTERN = re.compile(r"(?i).*seqmaps?|seqinfo|labels|classes|readme|licen[cs]e|.*_(summary|detailed)")

# By path, the values of "dataset" and "tracker" under which it matches a pattern.
type PatternMatches = dict[str, dict[str, str]]


@dataclass(frozen=True)
class InputSource:
    """One input of a job.

    Attributes:
        value: A path or URL as a string, or anything else that `io.read_table` accepts.
        settings: Reading settings for this input alone.
        base_directory: The base of a relative path, for a worker with another working directory.
        hashed_version: The version of the local file when it was hashed, if it was.
        run: The name of the Monte Carlo run that this input belongs to, for messages.
    """

    value: object
    settings: SourceSettings | None = None
    base_directory: str = ""
    hashed_version: FileVersion | None = None
    run: str | None = None

    @property
    def path(self) -> str | None:
        """The path or URL as the user gave it, or None for an input in memory."""
        return self.value if isinstance(self.value, str) else None

    @property
    def location(self) -> str | None:
        """`path`, resolved against `base_directory`."""
        path = self.path
        return os.path.join(self.base_directory, path) if path and not _is_anchored(path) else path

    @property
    def is_url(self) -> bool:
        """Whether `path` is a URL."""
        return "://" in (self.path or "")

    @property
    def is_pattern(self) -> bool:
        """Whether `path` contains a placeholder."""
        return self.has_placeholder(DATASET_PLACEHOLDER) or self.has_placeholder(TRACKER_PLACEHOLDER)

    def has_placeholder(self, placeholder: str) -> bool:
        """Return whether `path` contains `placeholder`."""
        return placeholder in (self.path or "")

    def fill_placeholder(self, placeholder: str, name: str) -> InputSource:
        """Return this input with `name` in place of `placeholder`."""
        return replace(self, value=self.path.replace(placeholder, name)) if self.path else self


@dataclass(frozen=True)
class Recording:
    """The inputs of one data set, or of many if the tables have a `dataset` column.

    `tracks` is keyed by tracker name, and `selection` holds the values of the `dataset` column to assess.
    The other fields are those of `config.DatasetSettings`.
    """

    name: str
    truth: InputSource
    tracks: dict[str, InputSource]
    detections: InputSource | None = None
    clutter: float | None = None
    start: float | None = None
    end: float | None = None
    recording: str | None = None
    selection: Selection = None
    platform: InputSource | None = None

    @property
    def sources(self) -> list[InputSource]:
        """The truth, each tracker's tracks, the detections and the platform table."""
        return [source for source in (self.truth, *self.tracks.values(), self.detections, self.platform) if source]

    def apply_platform(self, config: Config) -> Config:
        """Return `config` with this recording's platform table, if it has one, as `sensor.platform`."""
        if self.platform is None:
            return config
        settings = self.platform.settings.model_dump(exclude_unset=True) if self.platform.settings else {}
        return config.with_platform(FileSettings.model_validate(settings | {"path": self.platform.location}))

    def with_base_directory(self, directory: str) -> Recording:
        """Return this recording with its relative paths based on `directory`."""
        return self._map_sources(lambda source: replace(source, base_directory=directory))

    def fill_dataset(self, name: str) -> Recording:
        """Return this recording with `name` in place of {dataset} in its paths."""
        return self._map_sources(lambda source: source.fill_placeholder(DATASET_PLACEHOLDER, name))

    def _map_sources(self, transform: Callable[[InputSource], InputSource]) -> Recording:
        return replace(
            self,
            truth=transform(self.truth),
            tracks={name: transform(source) for name, source in self.tracks.items()},
            detections=self.detections and transform(self.detections),
            platform=self.platform and transform(self.platform),
        )


@dataclass(frozen=True)
class Plan:
    """The recordings of a study, each with the same trackers, and notices about unused files."""

    recordings: list[Recording]
    notices: list[str] = field(default_factory=list)


def plan_inputs(
    truth: object,
    tracks: object,
    detections: object = None,
    selection: Selection = None,
    name: str | None = None,
    pool_inputs: Callable[[Runs | InputSource, dict[str, Runs]], tuple[Table, dict[str, Table]] | None] | None = None,
) -> Plan:
    """Plan a study from its inputs. A path may contain {dataset} and {tracker}.

    Args:
        truth: A path, a URL or a data frame; or a list or mapping of those, one for each run.
        tracks: One such input, a list of PATH or NAME=PATH strings, or a mapping from tracker names to inputs.
        detections: One such input, or None.
        selection: The data sets to assess.
        name: The name of a single data set; by default `get_recording_name(truth)`.
        pool_inputs: Given the truth and each tracker's runs, returns one table for each of them if it can.

    Raises:
        InputError: A pattern matches no file, or a tracker lacks a data set.
    """
    truth, tracks, detections = map(materialize_input, (truth, tracks, detections))
    truth_runs, detection_runs = split_runs(truth, "the truth"), split_runs(detections, "the detections")
    named_tracks = _name_trackers(tracks, truth_runs)
    track_runs = [split_runs(value, f"the tracks of {tracker}") for tracker, value in named_tracks]
    run_names = match_run_names(
        {"the truth": truth_runs, "the detections": detection_runs},
        {f"the tracks of {tracker}": runs for (tracker, _), runs in zip(named_tracks, track_runs, strict=True)},
    )
    runs_by_tracker = {tracker: runs for (tracker, _), runs in zip(named_tracks, track_runs, strict=True) if runs}
    can_pool = run_names and detections is None and selection is None and len(runs_by_tracker) == len(named_tracks)
    if can_pool and pool_inputs and (pooled := pool_inputs(truth_runs or create_source(truth), runs_by_tracker)):
        return plan_inputs(*pooled)

    def plan_run(run: str | None) -> Plan:
        def select_run(value: object, runs: Runs | None) -> InputSource:
            return create_source(runs[run], run) if runs and run is not None else create_source(value)

        recording = Recording(
            (name or get_recording_name(truth)) if run is None else run,
            select_run(truth, truth_runs),
            {},
            None if detections is None else select_run(detections, detection_runs),
        )
        sources = [
            (tracker, select_run(value, runs)) for (tracker, value), runs in zip(named_tracks, track_runs, strict=True)
        ]
        return _expand_patterns(recording, sources, run)

    return _combine_plans([plan_run(run) for run in run_names] or [plan_run(None)], selection)


def get_recording_name(truth: object) -> str:
    """Return the stem of `truth` if it is a path, and otherwise "data"."""
    return _get_stem(fspath(truth)) if _is_path(truth) else "data"


def _name_trackers(tracks: object, truth_runs: Runs | None) -> list[tuple[str, object]]:
    """Return each tracker's name and input from `tracks`, as `plan_inputs` takes them."""
    if isinstance(tracks, Mapping) and not is_keyed_by_run(tracks, truth_runs):
        return [(str(name), materialize_input(value)) for name, value in tracks.items()]
    if isinstance(tracks, Sequence) and not isinstance(tracks, str) and all(map(_is_path, tracks)):
        arguments = [_split_label(fspath(path)) for path in tracks]
        names = _derive_tracker_names([path for _, path in arguments])
        return [(label or name, path) for name, (label, path) in zip(names, arguments, strict=True)]
    return [(_derive_tracker_names([fspath(tracks)])[0] if _is_path(tracks) else "tracker", tracks)]


def plan_study(config: Config, study_directory: Path, selection: Selection = None) -> Plan:
    """Plan the `selection` of `config.datasets`, whose relative paths are based on `study_directory`."""

    def resolve_entry(entry: str | FileSettings) -> InputSource:
        path, settings = (entry, None) if isinstance(entry, str) else (entry.path, entry)
        return InputSource(path if _is_anchored(path) else str(study_directory / path), settings)

    if not config.datasets:
        raise SettingsError("Give the truth and at least one file of tracks, or a study file with [[datasets]].")
    plans = []
    for dataset in config.datasets:
        truth, tracks = resolve_entry(dataset.truth), dataset.tracks
        if isinstance(tracks, str):
            tracks = {_derive_tracker_names([tracks])[0]: tracks}
        detections = resolve_entry(dataset.detections) if dataset.detections else None
        name = dataset.name or _get_stem(str(truth.value))
        recording = Recording(
            name, truth, {}, detections, dataset.clutter, dataset.start, dataset.end, dataset.recording
        )
        if dataset.platform:
            recording = replace(recording, platform=resolve_entry(dataset.platform))
        named_tracks = [(tracker, resolve_entry(entry)) for tracker, entry in tracks.items()]
        plans.append(_expand_patterns(recording, named_tracks, dataset.name))
    return _combine_plans(plans, selection)


def add_platform(plan: Plan, config: Config) -> Plan:
    """Return `plan` with `config.sensor.platform` as an input of each recording that has no platform of its own.

    Raises:
        SettingsError: A platform table is a URL. It is read once for each table, so it must be a local file.
    """
    settings = config.sensor.platform and get_file_settings(config.sensor.platform)
    recordings = []
    for recording in plan.recordings:
        platform = recording.platform
        if settings and not platform:
            platform = InputSource(settings.path, settings).fill_placeholder(DATASET_PLACEHOLDER, recording.name)
        if platform and platform.is_url:
            raise SettingsError(f"platform: {redact_url(str(platform.path))} is a URL. Give the path of a local file.")
        recordings.append(replace(recording, platform=platform))
    return replace(plan, recordings=recordings)


def _expand_patterns(
    recording: Recording, named_tracks: list[tuple[str, InputSource]], name_prefix: str | None = None
) -> Plan:
    """Replace the placeholders in the paths of `recording` and `named_tracks` from the files that exist."""
    truth = recording.truth
    if truth.has_placeholder(TRACKER_PLACEHOLDER):
        raise InputError(f"The truth's path may not contain {TRACKER_PLACEHOLDER}: all trackers share one truth.")
    truth_matches = _find_files(str(truth.value)) if truth.is_pattern else {}
    truth_datasets = {values["dataset"] for values in truth_matches.values()}
    patterns = [str(source.value) for _, source in named_tracks if source.is_pattern]
    track_matches = {pattern: _find_files(pattern, truth_datasets) for pattern in patterns}
    datasets = _select_datasets(truth_matches, track_matches.values(), recording.detections)
    reserved_paths = _collect_paths(recording.fill_dataset(name) for name in datasets or [""])

    tracks: dict[str, InputSource] = {}
    notices = []
    for name, source in named_tracks:
        trackers = [name]
        if source.has_placeholder(TRACKER_PLACEHOLDER):
            pattern = str(source.value)
            matches = [
                (path, values)
                for path, values in track_matches[pattern].items()
                if values.get("dataset") in datasets or not _SIDE_FILE_PATTERN.fullmatch(values.get("dataset", ""))
            ]
            trackers = sorted(
                {values["tracker"] for path, values in matches if _normalize_path(path) not in reserved_paths}
            )
            if skipped := _find_skipped_trackers(pattern, trackers, reserved_paths):
                notices.append(
                    f"Not assessed, as they have no file that matches {pattern}: {format_truncated_list(skipped)}."
                )
        for tracker in trackers:
            if tracker in tracks:
                raise InputError(f"Two trackers are called '{tracker}'. Name them, as in NAME=PATH.")
            tracks[tracker] = source.fill_placeholder(TRACKER_PLACEHOLDER, tracker)
    if not tracks:
        raise InputError("There are no tracks to assess.")
    recording = replace(recording, tracks=tracks)
    if not datasets:
        return Plan([recording], notices)

    for tracker, source in tracks.items():
        if truth_matches and len(datasets) > 1 and not source.has_placeholder(DATASET_PLACEHOLDER):
            raise InputError(
                f"The truth's path contains {DATASET_PLACEHOLDER}, so the path of tracker '{tracker}' must too."
            )
    recordings = [
        replace(recording.fill_dataset(name), name=f"{name_prefix}/{name}" if name_prefix else name)
        for name in sorted(datasets)
    ]
    used_paths = _collect_paths(recordings)
    if unused := [
        path for matches in track_matches.values() for path in matches if _normalize_path(path) not in used_paths
    ]:
        notices.append(f"These files have no truth, and were not assessed: {format_truncated_list(unused)}.")
    return Plan(recordings, notices)


def _select_datasets(
    truth_matches: PatternMatches, track_matches: Iterable[PatternMatches], detections: InputSource | None
) -> set[str]:
    """Return the data sets of the truth's pattern, or else those of the tracks' patterns.

    In a single directory, the tracks `d1_pda.csv` also match the truth's pattern `{dataset}.csv`. A file that is
    an input of another data set is therefore no truth.
    """
    other_inputs = [
        (path, values["dataset"])
        for matches in track_matches
        for path, values in matches.items()
        if "dataset" in values
    ]
    if not truth_matches:
        return {dataset for _, dataset in other_inputs}
    candidates = {_normalize_path(path): values["dataset"] for path, values in truth_matches.items()}
    tracked_datasets = {dataset for path, dataset in other_inputs if _normalize_path(path) not in candidates}
    candidates = {
        path: name
        for path, name in candidates.items()
        if name in tracked_datasets or not tracked_datasets or not _SIDE_FILE_PATTERN.fullmatch(name)
    }
    names = set(candidates.values())
    if detections and detections.has_placeholder(DATASET_PLACEHOLDER):
        other_inputs += [(str(detections.value).replace(DATASET_PLACEHOLDER, name), name) for name in names]
    dataset_by_path = {_normalize_path(path): dataset for path, dataset in other_inputs if dataset in names}
    return {dataset for path, dataset in candidates.items() if dataset_by_path.get(path, dataset) == dataset}


def _find_skipped_trackers(pattern: str, trackers: list[str], reserved_paths: set[str]) -> list[str]:
    """Return the directories that {tracker} matches but that hold no input, as after a tracker's crash."""
    parts = PurePath(pattern).parts
    depth = next(index for index, part in enumerate(parts, 1) if TRACKER_PLACEHOLDER in part)
    if depth == len(parts) or DATASET_PLACEHOLDER in parts[depth - 1]:
        return []
    skipped = {
        _normalize_path(path): values["tracker"]
        for path, values in _match_pattern(os.path.join(*parts[:depth])).items()
        if os.path.isdir(path) and values["tracker"] not in trackers
    }
    input_directories = {str(parent) for path in reserved_paths for parent in Path(path).parents} if skipped else ()
    return sorted({name for directory, name in skipped.items() if directory not in input_directories})


def _select_recordings(recordings: list[Recording], selection: Selection) -> list[Recording]:
    """Return the `recordings` named in `selection`. In a single recording, the names may be in a `dataset` column."""
    names = {recording.name for recording in recordings}
    if selection is None or names == set(selection):
        return recordings
    if len(recordings) == 1:
        return [replace(recordings[0], selection=selection)]
    check_selection(selection, names)
    return [recording for recording in recordings if recording.name in selection]


def _combine_plans(plans: list[Plan], selection: Selection) -> Plan:
    """Concatenate `plans`, and check that every tracker has a file for every data set in `selection`."""
    recordings = _select_recordings([recording for plan in plans for recording in plan.recordings], selection)
    trackers = sorted({name for recording in recordings for name in recording.tracks})
    seen_names, missing = set(), []
    for recording in recordings:
        if recording.name in seen_names:
            raise SettingsError(f"Two data sets are called '{recording.name}'. Give each a unique name.")
        seen_names.add(recording.name)
        for tracker in trackers:
            source, job_label = recording.tracks.get(tracker), f"tracker '{tracker}' on data set '{recording.name}'"
            if source is None:
                missing.append(job_label)
            elif (
                len(recordings) > 1
                and source.path
                and not (source.is_url or os.path.exists(_normalize_path(source.path)))
            ):
                missing.append(f"{job_label} ({source.path})")
    if missing:
        raise InputError(
            f"There is no file for {format_truncated_list(missing)}. Trackers are compared only on the same data."
        )
    return Plan(recordings, [notice for plan in plans for notice in plan.notices])


def _find_files(pattern: str, datasets: Collection[str] = ()) -> PatternMatches:
    if "://" in pattern:
        raise InputError(f"{redact_url(pattern)}: a URL cannot be searched. List the data sets in a study file.")
    matches = {path: values for path, values in _match_pattern(pattern, datasets).items() if not os.path.isdir(path)}
    if not matches:
        raise InputError(f"{pattern}: no file matches this pattern.")
    return matches


def _match_pattern(pattern: str, datasets: Collection[str] = ()) -> PatternMatches:
    """Return the paths that match `pattern`. `datasets` decide where `pda_run_1` splits as {tracker}_{dataset}."""
    path = PurePath(os.path.expanduser(pattern))
    tokens = re.split(r"(\{dataset\}|\{tracker\})", str(path))

    def compile_regex(dataset_regex: str) -> re.Pattern[str]:
        groups = {DATASET_PLACEHOLDER: f"(?P<dataset>{dataset_regex})", TRACKER_PLACEHOLDER: r"(?P<tracker>[^/\\]+?)"}
        return re.compile(
            "".join(
                (f"(?P={token[1:-1]})" if token in tokens[:index] else groups[token])
                if token in groups
                else re.escape(token)
                for index, token in enumerate(tokens)
            )
        )

    general_regex = preferred_regex = compile_regex(r"[^/\\]+")
    if datasets and any(DATASET_PLACEHOLDER in part and TRACKER_PLACEHOLDER in part for part in path.parts):
        preferred_regex = compile_regex("|".join(map(re.escape, sorted(datasets, key=len, reverse=True))))
    placeholder_depths = [depth for depth, part in enumerate(path.parts) if InputSource(part).is_pattern]
    wildcard = "".join("*" if InputSource(token).is_pattern else glob.escape(token) for token in tokens)
    matches = {}
    for candidate in sorted(glob.glob(wildcard)):
        match = preferred_regex.fullmatch(candidate) or general_regex.fullmatch(candidate)
        names = (candidate.split(os.sep)[depth] for depth in placeholder_depths)
        if match and not any(
            SYSTEM_FILE_PATTERN.fullmatch(name) or _BACKUP_FILE_PATTERN.fullmatch(name) for name in names
        ):
            matches[candidate] = match.groupdict()
    return matches


def _derive_tracker_names(paths: list[str]) -> list[str]:
    """Name each tracker after its file, or after the nearest directory that distinguishes it."""

    def list_candidates(path: str) -> list[str]:
        stem = _get_stem(path).replace(DATASET_PLACEHOLDER, "").strip("-_. ")
        directories = [part for part in PurePath(redact_url(path)).parent.parts if DATASET_PLACEHOLDER not in part]
        return [name for name in (stem, *reversed(directories)) if name] or ["tracker"]

    candidate_lists = [list_candidates(path) for path in paths]
    default_names = {candidates[0] for candidates in candidate_lists}
    names = []
    for candidates in candidate_lists:
        default = candidates[0]
        collisions = [other for other in candidate_lists if other is not candidates and other[0] == default]
        used_names = default_names.union(*collisions)
        unique_names = (name for name in candidates if name not in used_names)
        names.append(next(unique_names, default) if collisions and TRACKER_PLACEHOLDER not in default else default)
    return names


def _split_label(argument: str) -> tuple[str | None, str]:
    """Split NAME=PATH, unless the whole of `argument` is a path."""
    label, separator, path = argument.partition("=")
    is_plain_path = not separator or re.search(r"[/\\{]", label) or Path(argument).exists()
    return (None, argument) if is_plain_path else (label, path)


def _get_stem(path: str) -> str:
    return PurePath(strip_compression_suffix(redact_url(path))).stem


def _normalize_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _collect_paths(recordings: Iterable[Recording]) -> set[str]:
    return {_normalize_path(source.path) for recording in recordings for source in recording.sources if source.path}


def _is_path(value: object) -> TypeIs[str | PathLike[str]]:
    return isinstance(value, str | PathLike)


def _is_anchored(path: str) -> bool:
    """Return whether `path` is a URL or starts at a home directory, so that no base directory applies."""
    return "://" in path or path.startswith("~")


def create_source(value: object, run: str | None = None) -> InputSource:
    """Return the input for `value`, a path or an object in memory, in the Monte Carlo `run` if there is one."""
    return InputSource(fspath(value) if _is_path(value) else value, run=run)
