"""Run a user's tracker in a process of its own, within limits of time and output size."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w
lazy import cloudpickle

from trackassess import limits
from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.errors import AssessError, SettingsError
from trackassess.core.table import Table
from trackassess.io import read_table

OUTPUT_TAIL_BYTES = 300  # bytes of a tracker's output that are kept, however much it prints
MAX_TRACK_BYTES = limits.MAX_DECOMPRESSED_BYTES
POLL_SECONDS = 0.5  # between checks of the size of the tracks file

# Its standard input closes only if this process dies without stopping it, as under SIGKILL.
_WATCHDOG_SCRIPT = """
import contextlib, os, signal, sys
sys.stdin.read()
with contextlib.suppress(OSError):
    os.killpg(int(sys.argv[1]), signal.SIGKILL)
import shutil
shutil.rmtree(sys.argv[2], ignore_errors=True)
"""


class TrackerFailed(AssessError):
    """A tracker crashed, ran out of time, or gave no usable tracks."""


def run_tracker_process(arguments: list[str], tracks_path: Path, time_limit: float) -> None:
    """Run a tracker's command. It and its scratch directory never outlive this process.

    Args:
        arguments: The program and its arguments.
        tracks_path: The file that it is to write, in a scratch directory.
        time_limit: Seconds after which it is killed.

    Raises:
        TrackerFailed: If it does not start, exceeds a limit, or exits with a non-zero status.
    """
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise TrackerFailed(f"could not start {arguments[0]}: {error.strerror}") from None
    tail = bytearray()
    reader = threading.Thread(target=_read_output_tail, args=(process.stdout, tail), daemon=True)
    with _kill_on_exit(process, tracks_path.parent):
        reader.start()
        status = _wait_for_exit(process, tracks_path, time_limit)
    if status:
        reader.join(1)  # a descendant in another session may hold the pipe open
        last_line = tail.decode(errors="replace").strip().rpartition("\n")[2]
        last_line = last_line.replace(f"{tracks_path.parent}{os.sep}", "")  # the scratch directory differs in each run
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise TrackerFailed(f"{cause}: {last_line}" if last_line else cause)


def _read_output_tail(pipe: BufferedReader, tail: bytearray) -> None:
    with pipe:
        while chunk := pipe.read1(2**16):
            tail[:] = (tail + chunk)[-OUTPUT_TAIL_BYTES:]


def _wait_for_exit(process: subprocess.Popen[bytes], tracks_path: Path, time_limit: float) -> int:
    deadline = time.monotonic() + time_limit
    while (remaining := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(min(remaining, POLL_SECONDS))
        with contextlib.suppress(FileNotFoundError):
            if tracks_path.stat().st_size > MAX_TRACK_BYTES:
                raise TrackerFailed(f"was stopped when its tracks passed {MAX_TRACK_BYTES:,} bytes")
    raise TrackerFailed(f"was stopped at the time limit of {time_limit:g} s")


@contextlib.contextmanager
def _kill_on_exit(process: subprocess.Popen[bytes], scratch_directory: Path) -> Iterator[None]:
    """Kill the process group on leaving the context, or through a watchdog if this process is killed."""
    with contextlib.ExitStack() as stack:
        stack.callback(_kill_process_group, process)
        if sys.platform != "win32":
            command = [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, str(process.pid), str(scratch_directory)]
            watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            stack.enter_context(watchdog)
            stack.callback(watchdog.kill)
        yield


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


@dataclass(frozen=True)
class Command:
    """A program and its arguments, in which {detections}, {tracks} and {config} stand for files."""

    arguments: Sequence[str]


@dataclass(frozen=True)
class PickledTracker:
    """A callable or a Stone Soup tracker, as it is sent to the process that runs it."""

    data: bytes


def serialize_tracker(tracker: Any) -> PickledTracker:
    """Pickle `tracker`, a callable or a Stone Soup tracker, for the process that runs it."""
    try:
        return PickledTracker(cloudpickle.dumps(tracker))
    except (TypeError, pickle.PicklingError) as error:
        raise SettingsError(f"The tracker cannot be sent to a process ({error}). Name it as 'file.py:name'.") from None


def run_black_box(
    tracker: Command | PickledTracker | str, detections: pl.DataFrame, config: Config, time_limit: float
) -> Table:
    """Run a user's tracker, and return its tracks.

    Args:
        tracker: A command, a pickled object, or the `module:name` of a callable or a Stone Soup tracker.
        detections: The detections that it is given.
        config: The settings, of which it is given `sensor` and `filter`.
        time_limit: Seconds after which it is killed.
    """
    with tempfile.TemporaryDirectory(prefix="tat-", ignore_cleanup_errors=True) as scratch_directory:
        directory = Path(scratch_directory)
        files = {"detections": "detections.csv", "tracks": "tracks.csv", "config": "config.toml"}
        sections: dict[str, object] = {"sensor": {}, "filter": {}}  # present even if empty, since trackers index them
        settings = sections | config.model_dump(mode="json", exclude_defaults=True, include=set(sections))
        (directory / "config.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")
        if isinstance(tracker, Command):
            detections.write_csv(directory / "detections.csv")
            arguments = list(tracker.arguments)
            for key, file in files.items():
                arguments = [argument.replace(f"{{{key}}}", str(directory / file)) for argument in arguments]
        else:
            detections.write_parquet(directory / "detections.parquet")
            (directory / "tracker.pickle").write_bytes(pickle.dumps(([os.getcwd(), *sys.path], tracker)))
            arguments = [sys.executable, "-m", "trackassess.lab.child", scratch_directory]
        run_tracker_process(arguments, directory / "tracks.csv", time_limit)
        return _read_tracks(directory / "tracks.csv")


def _read_tracks(path: Path) -> Table:
    if not path.is_file():
        raise TrackerFailed("wrote no tracks file")
    # A tracker with no rows may write no header either.
    if path.stat().st_size < 80 and not path.read_bytes().strip():
        path.write_text("time,id,x,y\n")
    try:
        return read_table(path, "tracks", SourceSettings(), Config())
    except AssessError as error:
        raise TrackerFailed(f"gave tracks that cannot be read: {str(error).replace(str(path), 'tracks')}") from None
