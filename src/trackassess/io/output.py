"""The overwrite rule for every file that a command writes.

A file is replaced or removed only if its SHA-256 is one that was recorded when it was written. A file
that the user created or edited is refused. A file of ours that has no recorded hash, as release 0.1.0
wrote some, may have been edited: it is moved to a backup directory first.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

import polars as pl
from pydantic import BaseModel, ValidationError

from trackassess.core.errors import SettingsError
from trackassess.core.files import hash_file, translate_write_errors, write_atomically
from trackassess.core.text import format_truncated_list
from trackassess.io.writing import get_table_suffix, write_rows

WRITE_LOG_NAME = ".tat-written"  # append-only, with one `WriteRecord` on each line
BACKUP_DIRECTORY = ".tat-backup"
GENERATOR_META_TAG = '<meta name="generator" content="trackassess">'
# By command, the text in the first `_SIGNATURE_BYTES` of a file that identifies it as that command's output.
_SIGNATURES = {"report": GENERATOR_META_TAG.encode(), "assess --junit": b'<testsuites name="trackassess"'}
_SIGNATURE_BYTES = 1000
_FORMAT_1_EXPORT_INDEX = ".tat-export"  # release 0.1.0 listed exported files here, without hashes

_logger = logging.getLogger(__name__)


class WriteRecord(BaseModel, frozen=True):
    """One write of one file. Release 0.1.0 recorded no `name`."""

    command: str
    name: str | None
    sha256: str


class _FileState(Enum):
    REPLACEABLE = auto()  # absent, empty, or unchanged since the command wrote it
    UNVERIFIABLE = auto()  # written by the command, with no recorded hash
    PROTECTED = auto()  # created or edited by the user


class OutputWriter:
    """The files that one command writes in one directory. Create it before the work, to fail early.

    Args:
        command: The subcommand, without `tat`. A command replaces only its own files.
        directory: The output directory. It is created by the first write.
        names: The paths, relative to `directory`, that will be written.
        inputs: The command's input files, which are never overwritten.
        force: Whether to overwrite files that the user created or edited.

    Raises:
        SettingsError: One of `names` is an input, or was created or edited by the user.
    """

    def __init__(
        self,
        command: str,
        directory: Path,
        names: Iterable[str] = (),
        inputs: Iterable[Path | None] = (),
        force: bool = False,
    ) -> None:
        if directory.exists() and not directory.is_dir():
            raise SettingsError(f"{directory} is a file. Name a directory with --out.")
        self._command, self._directory, self._force = command, directory, force
        self._inputs = [path for path in inputs if path and path.exists()]
        self._records = {record for record in _read_write_log(directory) if record.command == command}
        self._unhashed_names = _read_export_index(directory) if command == "report --export" else set()
        for name in names:
            self._check_writable(name)

    def write(self, name: str, content: pl.DataFrame | str | bytes) -> None:
        """Write `content` to `name`: a frame in the format of its suffix, text as UTF-8, or bytes."""
        with self.stage_file(name) as temporary_path:
            if isinstance(content, pl.DataFrame):
                write_rows(content, temporary_path, get_table_suffix(self._directory / name))
            else:
                temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def stage_file(self, name: str) -> Iterator[Path]:
        """Yield a temporary path to write to. On exit it atomically replaces the file `name`."""
        path = self._directory / name
        with write_atomically(path) as temporary_path:
            yield temporary_path
            record = WriteRecord(command=self._command, name=name, sha256=hash_file(temporary_path))
            # Checked again, because the user may have edited the file while the command ran.
            if self._check_writable(name) is _FileState.UNVERIFIABLE and hash_file(path) != record.sha256:
                move_to_backup(path)
            # Recorded before the rename, so that a kill leaves no file that the command would refuse.
            if record not in self._records:
                with (self._directory / WRITE_LOG_NAME).open("ab") as write_log:
                    # The leading line break ends any last line that a full disk truncated.
                    write_log.write(b"\n" + record.model_dump_json().encode() + b"\n")
                self._records.add(record)

    def remove_stale_files(self, names: Iterable[str] = ()) -> None:
        """Remove `names` and all files that the command recorded, except inputs and files that the user edited."""
        expected_names = {*names, *self._unhashed_names, *self._get_recorded_names()}
        # Only existing children are matched, so the write log cannot name a file outside the directory.
        children = sorted(self._directory.iterdir()) if self._directory.is_dir() else []
        unverifiable_paths = []
        for path in (child for child in children if child.name in expected_names and not self._is_input(child)):
            with translate_write_errors(path):
                match self._get_state(path.name):
                    case _FileState.REPLACEABLE:
                        path.unlink()
                    case _FileState.UNVERIFIABLE:
                        unverifiable_paths.append(path)
                    case _FileState.PROTECTED:
                        _logger.warning("%s is your own file and is kept. It may be out of date.", path)
        move_to_backup(*unverifiable_paths)
        if self._unhashed_names:
            (self._directory / _FORMAT_1_EXPORT_INDEX).unlink(missing_ok=True)

    def _check_writable(self, name: str) -> _FileState:
        path = self._directory / name
        if self._is_input(path):
            raise SettingsError(f"{path} is an input, and is never overwritten. Choose another --out.")
        state = self._get_state(name)
        if state is _FileState.PROTECTED and not (self._force and path.is_file()):
            raise SettingsError(
                f"{path} exists, and is not as `tat {self._command}` wrote it. Move it, or choose another output path."
            )
        return state

    def _is_input(self, path: Path) -> bool:
        return path.exists() and any(map(path.samefile, self._inputs))

    def _get_recorded_names(self) -> set[str | None]:
        return {record.name for record in self._records}

    def _get_state(self, name: str) -> _FileState:
        path = self._directory / name
        if not path.is_file():
            return _FileState.PROTECTED if path.exists() else _FileState.REPLACEABLE
        sha256 = hash_file(path)
        candidates = {WriteRecord(command=self._command, name=key, sha256=sha256) for key in (name, None)}
        if candidates & self._records or not path.stat().st_size:
            return _FileState.REPLACEABLE
        if name not in self._get_recorded_names() and (name in self._unhashed_names or self._has_signature(path)):
            return _FileState.UNVERIFIABLE
        return _FileState.PROTECTED

    def _has_signature(self, path: Path) -> bool:
        with path.open("rb") as file:
            return self._command in _SIGNATURES and _SIGNATURES[self._command] in file.read(_SIGNATURE_BYTES)


def move_to_backup(*paths: Path) -> None:
    """Move `paths`, files of one directory, into its `BACKUP_DIRECTORY` under names that include a hash."""
    if not paths:
        return
    backup_directory = paths[0].parent / BACKUP_DIRECTORY
    backup_directory.mkdir(exist_ok=True)
    for path in paths:
        path.replace(backup_directory / f"{path.stem}-{hash_file(path)[:12]}{path.suffix}")
    names = format_truncated_list(path.name for path in paths)
    _logger.warning("Moved to %s, since no hash shows them to be unedited: %s.", backup_directory, names)


def _read_write_log(directory: Path) -> Iterator[WriteRecord]:
    path = directory / WRITE_LOG_NAME
    for line in path.read_text("utf-8", "replace").split("\n") if path.is_file() else ():
        if line.startswith("{"):
            with suppress(ValidationError):  # a line that a full disk truncated
                yield WriteRecord.model_validate_json(line)
        elif line:
            command, _, sha256 = line.strip().rpartition(" ")
            yield WriteRecord(command=command, name=None, sha256=sha256)


def _read_export_index(directory: Path) -> set[str]:
    try:
        return set(json.loads((directory / _FORMAT_1_EXPORT_INDEX).read_bytes())["files"])
    except FileNotFoundError, ValueError, LookupError, TypeError:
        return set()
