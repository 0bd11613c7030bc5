"""The `Reader` interface, and the registry of input formats.

A format is one module in this package and one entry in `_BUILT_IN_FORMATS`. A module is imported when a
file needs it, so the registry loads neither polars nor any format.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, cast
lazy from pkgutil import resolve_name

lazy import polars as pl

from trackassess.core.errors import ArgumentTypeError, SettingsError
lazy from trackassess.core.text import suggest_nearest
lazy from trackassess.io.opening import OpenedFile
lazy from trackassess.io.raw import RawTable, ReadOptions

DELIMITED_FORMAT = "csv"  # also the format of a file that no reader detects


class Reader(Protocol):
    """Parses the files of one format. Column names, units and timestamps are interpreted afterwards.

    Examples:
        >>> import json
        >>> class RecordsReader:
        ...     def detect(self, file):
        ...         return file.head.startswith(b"RECORDS")
        ...
        ...     def read(self, file, options):
        ...         return pl.DataFrame(json.loads(file.read().removeprefix(b"RECORDS")))
        >>> reader: trackassess.Reader = RecordsReader()
        >>> reader.detect(trackassess.OpenedFile.from_bytes("a.rec", ".rec", b"RECORDS []"))
        True
    """

    def detect(self, file: OpenedFile, /) -> bool:
        """Return whether `file` has this format. It is called for each input, so it should read only `file.head`."""

    def read(self, file: OpenedFile, options: ReadOptions, /) -> pl.DataFrame | RawTable:
        """Return one row for each record of `file`, under the file's own column labels.

        Args:
            file: The decompressed file.
            options: The file's role and settings.

        Returns:
            A frame, or a `RawTable` if there are notes or dropped rows to report.

        Raises:
            InputError: The file is malformed.
        """


@dataclass(frozen=True)
class InputFormat:
    """An entry of the registry.

    Attributes:
        name: The value of `--format` that selects it.
        reader: Its reader.
        suffixes: The lower-case file suffixes, with their dots, that select it where no reader detects the file.
        aliases: Other values of `--format` that select it.
        benchmark: For a benchmark's text, the `module:name` of its `Benchmark` in this package.
        record_pattern: Matches one line of a headerless format, so that an error can suggest the format.
    """

    name: str
    reader: Reader
    suffixes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    benchmark: str | None = None
    record_pattern: str | None = None


@dataclass(frozen=True)
class _LazyReader:
    """A reader whose functions, named as `module:function`, are imported on first use.

    Attributes:
        read_function: The implementation of `Reader.read`.
        signature: A pattern at the start of a file that identifies the format, whatever the suffix.
        hint: A pattern in the head of a file that suggests the format, if no format has the file's suffix.
        confirm_function: Takes the head of a file that has the `hint`, and returns whether it has the format.
    """

    read_function: str
    signature: bytes | None = None
    hint: bytes | None = None
    confirm_function: str | None = None

    def detect(self, file: OpenedFile) -> bool:
        if self.signature and re.match(self.signature, file.head):
            return True
        if not self.hint or _find_format_by_suffix(file.suffix) or not re.search(self.hint, file.head):
            return False
        return not self.confirm_function or bool(import_member(self.confirm_function)(file.head))

    def read(self, file: OpenedFile, options: ReadOptions) -> pl.DataFrame | RawTable:
        return cast("pl.DataFrame | RawTable", import_member(self.read_function)(file, options))


def _define_benchmark(name: str, benchmark: str, record_pattern: str) -> InputFormat:
    return InputFormat(name, _LazyReader("benchmark:read_cells"), benchmark=benchmark, record_pattern=record_pattern)


_TEXT_START = rb"\A[\xef\xbb\xbf\s]*+"  # a byte order mark and white space
_NMEA_SENTENCE = rb"([!$][A-Z]{5},[^*\n]{0,200}\*[0-9A-Fa-f]{2}|!AIVD[MO],\d|\$(G[PN]|RA)[A-Z]{3},\d)"
_MOT_RECORD = r"([-+.\deE]+[,;\s]+){5}[-+.\deE,;\s]+"
_KITTI_RECORD = r"\s*\d+\s+-?\d+\s+[A-Za-z_]+(\s+[-+.\de]+){12,}\s*"
_BUILT_IN_FORMATS = (
    InputFormat(DELIMITED_FORMAT, _LazyReader("delimited:read_delimited"), (".csv", ".tsv"), ("tsv", "ais", "opensky")),
    InputFormat("parquet", _LazyReader("parquet:read_parquet", rb"PAR1"), (".parquet", ".pq")),
    InputFormat(
        "xlsx", _LazyReader("workbook:read_workbook", rb"\xd0\xcf\x11\xe0"), (".xlsx", ".xlsm", ".xls", ".ods")
    ),
    InputFormat("mat", _LazyReader("matlab:read_matlab", rb"MATLAB .{0,15}MAT-file"), (".mat",)),
    InputFormat("gpx", _LazyReader("gpx:read_gpx", hint=_TEXT_START + rb"(?=<)[\s\S]{0,2000}<gpx"), (".gpx",)),
    InputFormat(
        "asterix",  # before json, since a decoder's JSON output is read as ASTERIX
        _LazyReader(
            "asterix:read_asterix",
            signature=rb'\{[\s\S]{0,4000}?"cat": ?\d{1,3},[^{}]{0,200}"hexdata"',
            hint=rb"\x00",
            confirm_function="asterix.framing:is_asterix",
        ),
        (".ast", ".asterix", ".raw", ".ff", ".pcap", ".pcapng"),
    ),
    InputFormat(
        "json",
        _LazyReader("nested:read_json", hint=_TEXT_START + rb'(\{["\r\n]|\[[{\[\r\n])'),
        (".json", ".jsonl", ".ndjson"),
        ("jsonl",),
    ),
    InputFormat(
        "nmea",
        _LazyReader(
            "nmea:read_nmea",
            signature=_TEXT_START + rb"(\\[^\\\n]+\\)?" + _NMEA_SENTENCE,
            hint=rb"(?m)^[^!$\\\n]{0,40}+(\\[^\\\n]+\\)?" + _NMEA_SENTENCE,
        ),
        (".nmea", ".nm4"),
    ),
    _define_benchmark("mot15", "mot:MOT15", _MOT_RECORD),
    _define_benchmark("mot17", "mot:MOT17", _MOT_RECORD),
    _define_benchmark("mot20", "mot:MOT20", _MOT_RECORD),
    _define_benchmark("kitti", "kitti:KITTI", _KITTI_RECORD),
    _define_benchmark("kitti3d", "kitti3d:KITTI_3D", _KITTI_RECORD),
    _define_benchmark("visdrone", "visdrone:VISDRONE", _MOT_RECORD),
)
_external_formats: tuple[InputFormat, ...] = ()  # newest first; replaced whole, since threads read it


def register_reader(name: str, reader: Reader, *, suffixes: Iterable[str] = ()) -> None:
    """Add an input format to this process, and to the worker processes that it uses.

    Args:
        name: The value of the setting `format` that selects it. Registering it again replaces the reader.
        reader: An object with the methods `detect` and `read`. It is tried before the built-in readers,
            and is sent to workers with cloudpickle.
        suffixes: File suffixes, such as `.trk`, that select the format where no reader detects the file.

    Raises:
        ArgumentTypeError: `reader` is a class, or lacks `detect` or `read`.
        SettingsError: `name` is invalid, or is that of a built-in format.

    Examples:
        >>> from pathlib import Path
        >>> class PositionsReader:
        ...     def detect(self, file):
        ...         return file.suffix == ".pos"
        ...
        ...     def read(self, file, options):
        ...         positions = file.read().decode().split()
        ...         return pl.DataFrame({"time": range(len(positions)), "id": "a", "x": positions, "y": 0})
        >>> trackassess.register_reader("positions", PositionsReader())
        >>> _ = Path("ship.pos").write_text("0 10 20")
        >>> trackassess.assess("ship.pos", "ship.pos", {"standard": {"cutoff": 5}}, "clear")
        <Result of ship on 1 data set(s)>
    """
    if isinstance(reader, type) or not all(callable(getattr(reader, method, None)) for method in ("detect", "read")):
        raise ArgumentTypeError(f"reader must be an instance with the methods detect and read, not {reader!r}.")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise SettingsError(f"name is {name!r}, but must be a lower-case letter, then letters, digits, '_' or '-'.")
    if any(name in (entry.name, *entry.aliases) for entry in _BUILT_IN_FORMATS):
        raise SettingsError(f"name is '{name}', which is a built-in format. Choose another name.")
    suffixes = [suffixes] if isinstance(suffixes, str) else suffixes
    added = InputFormat(name, reader, tuple("." + suffix.lower().lstrip(".") for suffix in suffixes))
    set_external_formats((added, *(entry for entry in _external_formats if entry.name != name)))


def get_external_formats() -> tuple[InputFormat, ...]:
    """Return the formats that `register_reader` added."""
    return _external_formats


def set_external_formats(formats: tuple[InputFormat, ...]) -> None:
    """Replace the formats that `register_reader` added with `formats`."""
    global _external_formats
    _external_formats = formats


def bind_external_formats[T, R](function: Callable[[T], R]) -> Callable[[T], R]:
    """Wrap `function` so that it has this process's formats, and no others, when a worker calls it."""
    return partial(_call_with_formats, _external_formats, function)


def _call_with_formats[T, R](formats: tuple[InputFormat, ...], function: Callable[[T], R], item: T) -> R:
    set_external_formats(formats)
    return function(item)


def list_formats() -> tuple[InputFormat, ...]:
    """Return all formats, in the order of detection."""
    return _external_formats + _BUILT_IN_FORMATS


def describe_formats() -> str:
    """Return the names of all formats as a phrase for help and error messages."""
    return ", ".join(entry.name for entry in list_formats())


def get_format(name: str) -> InputFormat:
    """Return the format that has the case-insensitive name or alias `name`.

    Raises:
        SettingsError: There is no such format.
    """
    formats = {key: entry for entry in list_formats() for key in (entry.name, *entry.aliases)}
    if name.lower() not in formats:
        raise SettingsError(f"'{name}' is not a format. {suggest_nearest(name.lower(), formats)}")
    return formats[name.lower()]


def is_benchmark_format(name: str | None) -> bool:
    """Return whether the format `name` is a benchmark's, whose files have fixed columns and scoring rules."""
    return any(entry.benchmark and entry.name == (name or "").lower() for entry in _BUILT_IN_FORMATS)


def detect_format(file: OpenedFile) -> InputFormat:
    """Return the format of `file`: that of the first reader to detect it, or else by its suffix, or else CSV."""
    detected = next((entry for entry in list_formats() if entry.reader.detect(file)), None)
    return detected or _find_format_by_suffix(file.suffix) or get_format(DELIMITED_FORMAT)


def _find_format_by_suffix(suffix: str) -> InputFormat | None:
    return next((entry for entry in list_formats() if suffix in entry.suffixes), None)


def import_member(reference: str) -> Any:
    """Import and return the object that `reference` names as `module:name`, relative to this package."""
    return resolve_name(f"{__name__}.{reference}")
