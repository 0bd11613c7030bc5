"""Open an input file: local or remote, plain or compressed."""

import codecs
import importlib
import io
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Self
lazy import zipfile

lazy import aiohttp
lazy import fsspec

from trackassess import limits
from trackassess.core.errors import AssessError, InputError

HEAD_BYTES = 1 << 16
CHUNK_BYTES = 1 << 22
MAX_UNMEASURED_BYTES = 1 << 29  # a stream that decompresses to more is measured before it is buffered
STALL_TIMEOUT_SECONDS = 300.0  # with no data received; a download has no total timeout
_MIN_ROW_BYTES = len("0,a,0,0\n")
# By module of the standard library's `compression` package: its suffix, and the pattern of its magic number.
_CODECS = {
    "gzip": (".gz", rb"\x1f\x8b\x08"),
    "bz2": (".bz2", rb"BZh[1-9]1AY"),
    "lzma": (".xz", rb"\xfd7zXZ\x00"),
    "zstd": (".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # RFC 8878: a frame, or a skippable frame
}
_ZIP_MAGIC = b"PK\x03\x04"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


@dataclass(frozen=True)
class OpenedFile:
    """An input file, decompressed.

    Attributes:
        name: Its path or redacted URL, for messages.
        suffix: Its lower-case suffix with the dot, without that of any compression.
        head: Its first `HEAD_BYTES` bytes.
        content: All its bytes; or the path of a large plain file, which a library can read by itself.

    Examples:
        >>> file = trackassess.OpenedFile.from_bytes("log.trk", ".trk", b"TRACKLOG 1")
        >>> file.head.startswith(b"TRACKLOG"), file.read()
        (True, b'TRACKLOG 1')
    """

    name: str
    suffix: str
    head: bytes
    content: str | bytes

    @classmethod
    def from_bytes(cls, name: str, suffix: str, content: bytes) -> Self:
        """Return the file `name`, which has `suffix` and holds `content`."""
        return cls(name, suffix, content[:HEAD_BYTES], content)

    @property
    def size(self) -> int:
        """The size in bytes."""
        return len(self.content) if isinstance(self.content, bytes) else os.path.getsize(self.content)

    def open_stream(self) -> IO[bytes]:
        """Return a seekable binary stream, which the caller closes."""
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else open(self.content, "rb")

    def read(self) -> bytes:
        """Return all bytes."""
        with self.open_stream() as stream:
            return stream.read()

    def read_text(self, encoding: str | None = None) -> str:
        """Return all text, decoded with `encoding`; by default UTF-8, without any byte order mark."""
        return self.read().decode(encoding or "utf-8-sig")

    def decode_head(self, encoding: str | None = None) -> str:
        """Return `head` decoded as in `read_text`, without a last character that `head` cuts."""
        decoder = codecs.getincrementaldecoder(encoding or "utf-8-sig")()
        return decoder.decode(self.head, final=len(self.head) < HEAD_BYTES)

    def read_tail(self, byte_count: int) -> bytes:
        """Return the last `byte_count` bytes."""
        with self.open_stream() as stream:
            stream.seek(max(self.size - byte_count, 0))
            return stream.read()

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield all bytes, at most `CHUNK_BYTES` at a time."""
        with self.open_stream() as stream:
            yield from _iter_chunks(stream)

    def check_line_count(self) -> None:
        """Raise `LimitError` for more lines than `limits.MAX_ROWS`, before a parser allocates memory for them."""
        if self.size > _MIN_ROW_BYTES * limits.MAX_ROWS:
            check_row_count(sum(chunk.count(b"\n") for chunk in self.iter_chunks()) - 1, self.name)


def open_file(location: str) -> OpenedFile:
    """Open the path or URL `location`, and decompress it if its magic number is that of a codec or of zip.

    Raises:
        InputError: The file cannot be read, fetched or decompressed.
        LimitError: It exceeds `limits.MAX_DECOMPRESSED_BYTES`.
    """
    name = redact_url(location)
    suffix = PurePath(name).suffix.lower()
    try:
        if "://" in location:
            file = OpenedFile.from_bytes(name, suffix, _download_url(location, name))
        else:
            file = _open_local_file(location, suffix)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or 'cannot be read'}.") from None
    codec = next((codec for codec, (_, magic) in _CODECS.items() if re.match(magic, file.head)), None)
    try:
        if codec:
            return _decompress_file(file, codec)
        return _extract_zip_member(file) if file.head.startswith(_ZIP_MAGIC) else file
    except AssessError:
        raise
    except Exception as error:  # each codec has its own exception types
        raise InputError(f"{name}: cannot be decompressed, so it may be truncated or corrupt: {error}.") from None


def strip_compression_suffix(path: str) -> str:
    """Return `path` without a final suffix such as `.gz` or `.zst`."""
    stem, suffix = os.path.splitext(path)
    return stem if any(suffix.lower() == known for known, _ in _CODECS.values()) else path


def find_seqinfo(path: str) -> Path | None:
    """Return the `seqinfo.ini`, which holds a benchmark's frame rate, beside `path` or one directory up."""
    candidates = (directory / "seqinfo.ini" for directory in Path(path).expanduser().absolute().parents[:2])
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def redact_url(text: str) -> str:
    """Remove the credentials and the query from a URL in `text`. Other text is returned unchanged."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if "://" in text else text


def check_row_count(row_count: int, name: str) -> None:
    """Raise `LimitError` if `row_count`, of the input `name`, exceeds `limits.MAX_ROWS`."""
    limits.check_limit(row_count, limits.MAX_ROWS, f"{name}: rows", "Split it into data sets.")


def _check_byte_count(byte_count: int, name: str) -> None:
    limits.check_limit(byte_count, limits.MAX_DECOMPRESSED_BYTES, f"{name}: bytes", "Split it into data sets.")


def _open_local_file(path: str, suffix: str) -> OpenedFile:
    if "\0" in path:
        raise InputError(f"{path!r} is not a valid file name.")
    with open(os.path.expanduser(path), "rb") as stream:
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):  # a pipe can be read only once
            return OpenedFile.from_bytes(path, suffix, _read_within_limit(stream, path))
        head = stream.read(HEAD_BYTES)
        return OpenedFile(path, suffix, head, head if len(head) < HEAD_BYTES else os.path.abspath(stream.name))


def _download_url(url: str, name: str) -> bytes:
    filesystem_options: dict[str, object] = {}
    open_options = {}
    if url.lower().startswith(("http://", "https://")):
        timeout = aiohttp.ClientTimeout(sock_connect=STALL_TIMEOUT_SECONDS, sock_read=STALL_TIMEOUT_SECONDS)
        filesystem_options["client_kwargs"] = {"timeout": timeout, "trust_env": True}  # for proxy variables
        # One GET request: no range requests, which many servers lack, and no request for the size.
        open_options = {"block_size": 0, "size": -1}
    try:
        filesystem, path = fsspec.core.url_to_fs(url, **filesystem_options)
        with filesystem.open(path, "rb", **open_options) as stream:
            _check_byte_count(getattr(stream, "size", None) or 0, name)
            return _read_within_limit(stream, name)
    except AssessError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: no such file.") from None
    except TimeoutError:
        raise InputError(f"{name}: cannot be fetched: no data for {STALL_TIMEOUT_SECONDS:g} s.") from None
    except Exception as error:  # each protocol's library has its own exception types
        cause = re.sub(r"\S+://\S+", lambda match: redact_url(match[0]), str(error) or type(error).__name__)
        raise InputError(f"{name}: cannot be fetched: {cause}") from None


def _iter_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")


def _read_within_limit(stream: IO[bytes], name: str, measure_first: bool = False) -> bytes:
    """Read `stream`. With `measure_first`, a decompression bomb is rejected before it fills the memory."""
    buffer = io.BytesIO()
    for chunk in _iter_chunks(stream):
        buffer.write(chunk)
        _check_byte_count(size := buffer.tell(), name)
        if measure_first and size > MAX_UNMEASURED_BYTES:
            for later_chunk in _iter_chunks(stream):
                _check_byte_count(size := size + len(later_chunk), name)
            stream.seek(buffer.tell())
            measure_first = False
    return buffer.getvalue()


def _decompress_file(file: OpenedFile, codec: str) -> OpenedFile:
    with file.open_stream() as compressed, importlib.import_module(f"compression.{codec}").open(compressed) as stream:
        content = _read_within_limit(stream, file.name, measure_first=True)
    return OpenedFile.from_bytes(file.name, PurePath(strip_compression_suffix(file.name)).suffix.lower(), content)


def _extract_zip_member(file: OpenedFile) -> OpenedFile:
    """Return the only member of the zip archive `file`. A workbook, which is one too, is returned whole."""
    with file.open_stream() as compressed, zipfile.ZipFile(compressed) as archive:
        _check_byte_count(sum(member.file_size for member in archive.infolist()), file.name)
        members = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX"))]
        if _WORKBOOK_MEMBERS.intersection(members):
            return OpenedFile(file.name, ".xlsx", file.head, file.content)
        if len(members) != 1:
            raise InputError(f"{file.name}: holds {len(members)} files. Extract it, and name one.")
        with archive.open(members[0]) as stream:
            content = _read_within_limit(stream, file.name)
    return OpenedFile.from_bytes(file.name, PurePath(members[0]).suffix.lower(), content)
