"""The edit log, in append-only JSON lines. A header, then each do, undo, redo or change of settings."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trackassess.core.errors import InputError
from trackassess.core.files import translate_write_errors, write_atomically

KIND, FORMAT = "trackassess edit log", 1
LOG_SUFFIX = ".edits.jsonl"

type LogEntry = dict[str, Any]  # raw JSON; the workbench validates it


def get_log_path(output_path: Path) -> Path:
    """Return the path of the log that belongs to the edited truth `output_path`."""
    return output_path.with_suffix(LOG_SUFFIX)


def read_log(path: Path) -> tuple[LogEntry, list[tuple[int, LogEntry]]]:
    """Return the header of the log at `path`, and its entries with their line numbers."""
    lines = _drop_partial_line(path.read_bytes()).split(b"\n")
    header = _parse_entry(lines[0]) or {}
    if header.get("kind") != KIND or not isinstance(header.get("format"), int):
        raise InputError(f"{path}: is not an edit log. `tat truth edit` writes one, ending in {LOG_SUFFIX}.")
    if header["format"] > FORMAT:
        raise InputError(f"{path}: was written by a later release of trackassess. Upgrade to read it.")
    entries = []
    for line_number, line in enumerate(lines[1:], 2):
        if line.strip():
            if (entry := _parse_entry(line)) is None:
                raise InputError(
                    f"{path}: line {line_number} is damaged. Correct it, or delete it and the lines after it."
                )
            entries.append((line_number, entry))
    return header, entries


class LogWriter:
    """Appends to the log at `path`, and holds its lock until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{path}: another editor has this log open. Use that one, or stop it.") from None
        self._length: int | None = None

    def write_header(self, header: LogEntry) -> None:
        """Create the log, with `header` as its first line."""
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(_encode_entry({"kind": KIND, "format": FORMAT, **header}))
        with suppress(OSError):  # not every system can sync a directory
            descriptor = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def append(self, entry: LogEntry) -> None:
        """Append `entry` and sync it to disk, after removing any partial line that a failed append left."""
        with translate_write_errors(self.path), self.path.open("rb+") as file:
            if self._length is None:
                self._length = len(_drop_partial_line(file.read()))
            file.seek(self._length - 1)
            line = (b"" if file.read(1) == b"\n" else b"\n") + _encode_entry(entry)
            file.truncate(self._length)
            file.seek(self._length)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)

    def close(self) -> None:
        """Release the lock."""
        self._lock.release()


def _encode_entry(entry: LogEntry) -> bytes:
    return json.dumps(entry, allow_nan=False).encode() + b"\n"


def _parse_entry(line: bytes) -> LogEntry | None:
    try:
        entry = json.loads(line)
    except ValueError, RecursionError:
        return None
    return entry if isinstance(entry, dict) else None


def _drop_partial_line(data: bytes) -> bytes:
    """A last line that a crash truncated was never acknowledged, so it is not part of the log."""
    last_line_start = data.rfind(b"\n") + 1
    return data if _parse_entry(data[last_line_start:]) is not None else data[:last_line_start]
