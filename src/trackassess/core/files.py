"""Write a file atomically, hash it, or detect that it changed."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from trackassess.core.termination import register_scratch_path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` once it is complete and synced to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    register_scratch_path(temporary_path)
    try:
        with translate_write_errors(path):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise a write failure, such as a full disk, as an `OSError` that names `path`, even if polars raised it."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise OSError(getattr(error, "errno", None), f"cannot be written: {cause}", str(path)) from None


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FileVersion(NamedTuple):
    """The attributes of a file that change when it is modified or replaced."""

    path: Path
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the present version of the file at `path`."""
        status = path.stat()
        return cls(path, status.st_ino, status.st_size, status.st_mtime_ns)

    def is_current(self) -> bool:
        """Return whether the file still exists in this version."""
        return self.path.exists() and self.from_path(self.path) == self
