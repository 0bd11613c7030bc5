"""A truth and its edit log: do, undo, redo, resume and write."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.base import Positive, SettingsSection, validate_settings
from trackassess.config.sensor import Coverage, require_areas
from trackassess.config.surveillance import Zone
from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import AssessError, InputError, SettingsError
from trackassess.core.table import Table
from trackassess.io.output import OutputWriter
from trackassess.study.plan import InputSource
from trackassess.truth import editing, edits
from trackassess.truth.benchmark_rows import get_file_ids
from trackassess.truth.inputs import EditInputs, InputFingerprint, locate_logged_input, resolve_track_files
from trackassess.truth.log import LogEntry, LogWriter, read_log
from trackassess.truth.output import check_output_suffix, convert_truth, format_settings, render_file
from trackassess.truth.rewriting import rewrite_truth
from trackassess.truth.state import EditedRows, ScanTimes


class LogHeader(SettingsSection):
    """The first line of an edit log."""

    kind: str
    format: int
    truth: InputFingerprint
    frame_of_reference: dict[str, Any]
    step_seconds: Positive
    settings: dict[str, Any]  # all that were given when the log began


class LogLine(SettingsSection):
    """Any later line of an edit log."""

    do: list[Any] | None = None
    sources: dict[str, InputFingerprint] | None = None  # the files that those edits copy from
    undo: bool = False
    redo: bool = False
    settings: dict[str, Any] | None = None  # all that were given when editing resumed under other ones


@dataclass(frozen=True)
class Change:
    """The effect of one step, with its description."""

    ids: tuple[str, ...]  # of the truths whose rows changed
    created: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Patch:
    """The state that one step sets. Applying a patch yields its inverse."""

    rows: dict[str, pl.DataFrame]
    coverage: Coverage | None
    zones: dict[str, Zone]
    reviewed: frozenset[str]
    text: str


class Workbench:
    """A truth under edit. Create one with `open` or `replay`.

    Args:
        inputs: The truth and the track files.
        log: The path of the edit log.
        step: The seconds between the rows that edits add. By default it is inferred.
    """

    def __init__(self, inputs: EditInputs, log: Path, step: float | None = None) -> None:
        self.inputs, self.log = inputs, log
        self.revision, self.last_description = 0, ""
        self.coverage, self.zones = inputs.config.sensor.coverage, inputs.config.zones
        self.reviewed: frozenset[str] = frozenset()
        self._rows = EditedRows(inputs.truth, inputs.repeats)
        self._undo: list[Patch] = []
        self._redo: list[Patch] = []
        self._writer: LogWriter | None = None
        self._logged_settings = inputs.config.dump_explicit()
        self.notices: list[str] = []  # about the files that were last written
        inputs.step = step or inputs.choose_step_length(self._rows.period)
        truth = inputs.truth.frame
        self._scans = ScanTimes.from_times(np.unique(truth["time"].to_numpy()), inputs.step)
        default_values = truth.select(pl.col("^(width|height)$").median(), pl.col("^(dataset|recording)$").first())
        self._default_values = default_values.row(0, named=True) if default_values.height else {}

    @classmethod
    @check_argument_types
    def open(cls, truth: str, tracks: Sequence[str], config: Config, log: Path) -> Self:
        """Resume from `log`, or create it at the first edit. The log is locked until `close`.

        Args:
            truth: The path of the truth.
            tracks: The paths of the track files from which edits may copy.
            config: The settings.
            log: The path of the edit log.
        """
        writer = LogWriter(log)
        try:
            inputs = EditInputs(InputSource(str(truth)), config)
            for name, source in resolve_track_files(str(truth), tracks).items():
                inputs.add_tracks(name, source)
            workbench = cls._replay_log(inputs, log) if log.exists() else cls(inputs, log)
        except BaseException:
            writer.close()
            raise
        workbench._writer = writer
        return workbench

    @classmethod
    @check_argument_types
    def replay(cls, log: Path, truth: str | None = None, tracks: Sequence[str] = ()) -> Self:
        """Apply `log` to its inputs. Give `truth` and `tracks` only for files that have moved since."""
        header = validate_settings(LogHeader, read_log(log)[0], str(log))
        source = locate_logged_input(header.truth, log.parent)
        inputs = EditInputs(replace(source, value=truth) if truth else source, cls.read_settings(log))
        for name, given in resolve_track_files(str(source.value), tracks).items():
            inputs.add_tracks(name, given)
        return cls._replay_log(inputs, log)

    @staticmethod
    def read_settings(log: Path) -> Config:
        """Return the settings under which `log` was last used."""
        header, entries = read_log(log)
        settings = validate_settings(LogHeader, header, str(log)).settings
        for _, entry in entries:
            settings = entry.get("settings", settings)
        return validate_settings(Config, settings, str(log))

    @classmethod
    def _replay_log(cls, inputs: EditInputs, log: Path) -> Self:
        first, entries = read_log(log)
        header = validate_settings(LogHeader, first, str(log))
        inputs.require_unchanged(None, header.truth, log)
        if inputs.get_frame_of_reference() != header.frame_of_reference:
            raise InputError(
                f"The edits in {log} were made under the settings {header.frame_of_reference}. "
                "Restore them, or begin a new log by choosing another --out."
            )
        workbench = cls(inputs, log, header.step_seconds)
        workbench._logged_settings = header.settings
        for number, entry in entries:
            line = validate_settings(LogLine, entry, f"{log}: line {number}")
            if line.settings is not None:
                workbench._logged_settings = line.settings
                continue
            for name, fingerprint in (line.sources or {}).items():
                if name not in inputs.tracks:
                    inputs.add_tracks(name, locate_logged_input(fingerprint, log.parent))
                inputs.require_unchanged(name, fingerprint, log)
            try:
                workbench.undo() if line.undo else workbench.redo() if line.redo else workbench.do(line.do or [])
            except AssessError as error:
                raise InputError(f"{log}: line {number}: {error}") from None
        return workbench

    def close(self) -> None:
        """Release the log."""
        if self._writer:
            self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __contains__(self, name: str) -> bool:
        return not self.get_rows(name).is_empty()

    @property
    def used_ids(self) -> set[str]:
        """The ids of the current truths, and of those that an edit has deleted or joined to another."""
        return self._rows.get_ids().union(self._reserved_ids, *(patch.rows for patch in self._undo))

    @cached_property
    def _reserved_ids(self) -> set[str]:
        """The ids in a benchmark's text, whose boxes of other classes stay in the output."""
        source_file = self.inputs.source_file
        return get_file_ids(source_file) if source_file and source_file.is_benchmark else set()

    def get_rows(self, name: str) -> pl.DataFrame:
        """Return the current rows of the truth `name`, sorted by time."""
        return self._rows.get_rows(name)

    @property
    def frame(self) -> pl.DataFrame:
        """All current rows, in the local frame."""
        return self._rows.frame

    @property
    def table(self) -> Table:
        """The current truth, in the local frame."""
        return replace(self.inputs.truth, frame=self.frame)

    @property
    def config(self) -> Config:
        """The settings, with the coverage and the zones as edited."""
        config = self.inputs.get_fixed_origin_config()
        sensor = config.sensor.model_copy(update={"coverage": self.coverage})
        return config.model_copy(
            update={"sensor": sensor} | ({"zones": self.zones} if self.zones or config.zones else {})
        )

    @property
    def can_undo(self) -> bool:
        """Whether there is a step to undo."""
        return bool(self._undo)

    @property
    def can_redo(self) -> bool:
        """Whether there is a step to redo."""
        return bool(self._redo)

    def do(self, given: Any) -> Change:
        """Apply and log `given`, one edit or a list of them, as one atomic step."""
        step = [edits.parse_edit(edit) for edit in (given if isinstance(given, list) else [given])]
        if not step:
            raise InputError("There is no edit to do.")
        patch, step = self._build_patch(step)
        if self._writer and patch.coverage:  # a replay accepts whatever was logged
            existing = self.coverage.all_polygons if self.coverage else []
            require_areas((each for each in patch.coverage.all_polygons if each not in existing), "coverage")
        for edit in step if self._writer else ():
            if isinstance(edit, edits.SetZone) and edit.zone:
                require_areas(edit.zone.all_polygons, f"zones.{edit.name}")
        entry: LogEntry = {"do": [edits.serialize_edit(edit) for edit in step]}
        if names := sorted({edit.source for edit in step if isinstance(edit, edits.Copy) and edit.source}):
            entry["sources"] = {name: self.inputs.get_fingerprint(name, self.log.parent) for name in names}
        change = self._apply_patch(patch, entry, patch.text, self._undo)
        self._redo.clear()
        return change

    def undo(self) -> Change:
        """Revert the last step."""
        return self._move_history("undo", "Undone", self._undo, self._redo)

    def redo(self) -> Change:
        """Apply the last reverted step again."""
        return self._move_history("redo", "Redone", self._redo, self._undo)

    def check_output(self, out: Path) -> OutputWriter:
        """Return the writer of the edited truth `out`.

        Raises:
            SettingsError: If `out` has an unsuitable suffix, or is a file that must not be overwritten.
        """
        check_output_suffix(out, self.inputs.source_file)
        return self._open_output(out)

    @check_argument_types
    def write(self, out: Path) -> list[Path]:
        """Write the truth to `out` and its settings beside it, return both paths, and set `notices`."""
        return self.prepare_write(out)()

    def prepare_write(self, out: Path) -> Callable[[], list[Path]]:
        """Return a function that does `write(out)` for the current state, and can run while edits go on."""
        self._log_settings()
        before, after, config, inputs = self._rows.original_frame, self.frame, self.config, self.inputs

        def write_files() -> list[Path]:
            output = self.check_output(out)
            rewrite = partial(rewrite_truth, before=before, after=after, config=config)
            convert = partial(convert_truth, after, inputs.as_read, config.truth, config)
            rendered = render_file(out, inputs.source_file, rewrite, convert)
            output.write(out.name, rendered.content)
            default_path, settings_path = out.with_suffix(".toml"), self._write_settings(out, config)
            notice = f"{default_path} is your own file or has your changes, so the settings are in {settings_path}."
            self.notices = rendered.notices + [notice] * (settings_path != default_path)
            return [out, settings_path]

        return write_files

    def _open_output(self, path: Path) -> OutputWriter:
        return OutputWriter("truth apply", path.parent, [path.name], [*self.inputs.paths, self.log])

    def _write_settings(self, out: Path, config: Config) -> Path:
        """Write `config` to the first of `OUT.toml`, `OUT.2.toml` and so on that is not the user's own."""
        path, number = out.with_suffix(".toml"), 1
        while path.exists():
            with suppress(SettingsError):
                self._open_output(path)
                break
            number += 1
            path = out.with_suffix(f".{number}.toml")
        self._open_output(path).write(path.name, format_settings(config.dump_explicit()))
        return path

    def _log_settings(self) -> None:
        """Record changed settings, so that a replay writes the same settings file as this workbench."""
        settings = self.inputs.config.dump_explicit()
        if self._writer and settings != self._logged_settings:
            self._writer.append({"settings": settings})
            self._logged_settings = settings

    def _build_patch(self, step: list[edits.Edit]) -> tuple[Patch, list[edits.Edit]]:
        """Also return the edits with their new ids assigned, so that a replay uses the same ids."""
        sources = {name: table.frame for name, table in self.inputs.tracks.items()}
        context = editing.EditContext(self.inputs.config, self._scans, sources, self._default_values)
        rows: dict[str, pl.DataFrame] = {}
        coverage, zones, reviewed, resolved, texts = self.coverage, self.zones, self.reviewed, [], []
        for edit in step:
            names = edit.input_ids
            before = [rows[name] if name in rows else self.get_rows(name) for name in names]
            if isinstance(edit, edits.CreatingEdit):
                # A log may state the id of a deleted truth. Its verdicts do not pass to the new one.
                existing_ids = self._rows.get_ids() if edit.new_id else self.used_ids
                edit = editing.assign_new_id(edit, existing_ids | rows.keys())
                reviewed -= {f"{queue}/{edit.new_id}" for queue in ("doubtful", "omitted")}
                names = [*names, str(edit.new_id)]
            after, text = editing.apply_edit(pl.concat([self._rows.empty, *before]), edit, context)
            rows |= {name: after.filter(pl.col("id") == name) for name in names}
            coverage = edit.coverage if isinstance(edit, edits.SetCoverage) else coverage
            if isinstance(edit, edits.SetZone):
                zones = {name: zone for name, zone in (zones | {edit.name: edit.zone}).items() if zone}
            reviewed |= {edit.key} if isinstance(edit, edits.MarkReviewed) else set()
            resolved.append(edit)
            texts += [text] * (len(step) == 1 or not isinstance(edit, edits.MarkReviewed))
        text = " ".join(texts) if 0 < len(texts) < 3 else f"Made {len(step)} edits."
        return Patch(rows, coverage, zones, reviewed, text), resolved

    def _move_history(self, verb: str, prefix: str, source: list[Patch], target: list[Patch]) -> Change:
        if not source:
            raise InputError(f"There is nothing to {verb}.")
        change = self._apply_patch(source[-1], {verb: True}, f"{prefix}: {source[-1].text}", target)
        source.pop()
        return change

    def _apply_patch(self, patch: Patch, entry: LogEntry, text: str, inverses: list[Patch]) -> Change:
        if self._writer:
            if not self.revision and not self.log.exists():
                self._writer.write_header(self._build_header())
            self._log_settings()
            self._writer.append(entry)
        before = {name: self.get_rows(name) for name in patch.rows}
        inverses.append(Patch(before, self.coverage, self.zones, self.reviewed, patch.text))
        self._rows.replace_rows(patch.rows)
        self.coverage, self.zones, self.reviewed = patch.coverage, patch.zones, patch.reviewed
        self.revision, self.last_description = self.revision + 1, text
        created = (name for name, rows in patch.rows.items() if rows.height and not before[name].height)
        return Change(tuple(patch.rows), tuple(created), text)

    def _build_header(self) -> LogEntry:
        return {
            "truth": self.inputs.get_fingerprint(None, self.log.parent),
            "frame_of_reference": self.inputs.get_frame_of_reference(),
            "step_seconds": self.inputs.step,
            "settings": self.inputs.config.dump_explicit(),
        }
