"""Serialize job results, and cache them on disk under a hash of everything that determines them."""

import hashlib
import io
import json
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import polars as pl

from trackassess.config import hash_json
from trackassess.core.files import translate_write_errors
from trackassess.core.job_schema import JobMetadata
from trackassess.core.results import StackResult
from trackassess.core.stacks import StackedTable

CACHE_DIRECTORY = ".tat-jobs"
MIN_COMPRESSED_ROWS = 1000  # below this, compression costs more than it saves
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def hash_source_code() -> str:
    """Return a hash of the package's source, which distinguishes checkouts with the same version number."""
    package_directory = Path(__file__).parent.parent
    return hash_json([path.read_text(encoding="utf-8") for path in sorted(package_directory.rglob("*.py"))])


def compute_cache_key(*parts: object) -> str:
    """Return a hash of the source code and of `parts`, which are JSON data."""
    return hash_json([hash_source_code(), *parts])


class JobCache:
    """A cache with one entry for each slot, so that a changed job replaces its old entry.

    A slot is any JSON data. Each entry has a checksum, so a truncated entry counts as absent and none needs
    an fsync.

    Args:
        output_directory: The directory that contains the cache. With None, nothing is cached.
    """

    def __init__(self, output_directory: Path | None) -> None:
        self._directory = output_directory and output_directory / CACHE_DIRECTORY

    def get_key(self, slot: object) -> str | None:
        """Return the key of the entry in `slot`, or None if it has none."""
        return self._read_entry(slot)[0]

    def get(self, slot: object, key: str) -> bytes | None:
        """Return the data in `slot` if they were stored under `key`, or else None."""
        stored_key, data = self._read_entry(slot)
        return data if stored_key == key else None

    def put(self, slot: object, key: str, data: bytes) -> None:
        """Store `data` in `slot` under `key`."""
        if self._directory is None:
            return
        entry = key.encode() + b"\n" + data
        temporary_path = self._directory / f"partial-{secrets.token_hex(8)}"
        with translate_write_errors(self._directory.parent):
            self._directory.mkdir(parents=True, exist_ok=True)
            try:
                temporary_path.write_bytes(hashlib.sha256(entry).digest() + entry)
                temporary_path.replace(self._directory / hash_json(slot))
            finally:
                temporary_path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove every entry."""
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _read_entry(self, slot: object) -> tuple[str | None, bytes]:
        path = self._directory and self._directory / hash_json(slot)
        content = path.read_bytes() if path and path.is_file() else b""
        checksum, entry = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(entry).digest() != checksum:
            return None, b""
        key, _, data = entry.partition(b"\n")
        return key.decode(), data


def serialize_results(results: Iterable[StackResult[JobMetadata]]) -> bytes:
    """Return `results` as a ZIP archive of JSON and Arrow. Unlike a pickle, it runs no code when it is read."""
    buffer, index = io.BytesIO(), []
    with ZipFile(buffer, "w") as archive:
        for stack_index, result in enumerate(results):
            offsets: dict[str, list[int]] = {}
            for name in (*result.tables, *result.row_tables):
                table = result.tables[name] if name in result.tables else result.row_tables[name]()
                is_large, offsets[name] = table.rows.height > MIN_COMPRESSED_ROWS, table.offsets.tolist()
                stream = table.rows.write_ipc_stream(None, compression="lz4" if is_large else "uncompressed")
                archive.writestr(f"{stack_index}/{name}", stream.getbuffer())
            index.append((result.metadata, offsets, list(result.row_tables)))
        archive.writestr("index", json.dumps(index))
    return buffer.getvalue()


def open_archive(data: bytes) -> ZipFile:
    """Open the `data` that `serialize_results` returned."""
    return ZipFile(io.BytesIO(data))


def deserialize_results(archive: ZipFile, reopen_archive: Callable[[], ZipFile]) -> Iterator[StackResult[JobMetadata]]:
    """Yield the results in `archive`. Row tables are read on demand, from what `reopen_archive` returns."""

    def read_table(open_source: Callable[[], ZipFile], member: str, offsets: list[int]) -> StackedTable:
        return StackedTable(pl.read_ipc_stream(open_source().read(member)), np.array(offsets))

    for stack_index, (metadata, offsets, row_table_names) in enumerate(json.loads(archive.read("index"))):
        arguments = {name: (f"{stack_index}/{name}", offsets[name]) for name in offsets}
        yield StackResult(
            metadata,
            {name: read_table(lambda: archive, *arguments[name]) for name in offsets if name not in row_table_names},
            {name: partial(read_table, reopen_archive, *arguments[name]) for name in row_table_names},
        )
