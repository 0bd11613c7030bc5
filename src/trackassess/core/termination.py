"""Bounded termination: run a command in a child process that its parent kills if it does not exit.

Python runs a signal handler only between bytecodes, so a process inside native code cannot react to a
signal. The parent runs no native code. It forwards the signal, allows the child a grace period to unwind,
kills it if necessary, and removes its scratch files. It also observes crashes that raise no exception.
"""

import mmap
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

GRACE_SECONDS = 2  # from a termination signal to SIGKILL
SIGNAL_STATUS_BASE = 128  # as in a shell, signal N gives exit status 128 + N

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_JOURNAL_NAME = "scratch-paths"
_REMOVAL_ATTEMPTS = 10

# Bytes that the child writes and the parent reads, at these offsets.
_shared_state = mmap.mmap(-1, 3)
_HAS_FINISHED, _EXIT_STATUS, _EXTRA_GRACE_SECONDS = range(3)

_received_signals: list[int] = []
_journal_path: Path | None = None


def register_scratch_path(path: Path) -> None:
    """Have the file or directory at `path` removed when the command ends, even if it must be killed.

    Register a path with a unique name, before creating it if possible. Paths in `tempfile`'s default
    directory need no registration. Outside `run_supervised` this has no effect.
    """
    if _journal_path is not None:
        # A full temporary directory must not prevent a write to another file system.
        with suppress(OSError), _journal_path.open("ab") as journal:
            journal.write(os.fsencode(path.absolute()) + b"\0")


def extend_grace_period(seconds: int) -> None:
    """Allow this command `seconds` (at most 255) more to save its work after a termination signal."""
    _shared_state[_EXTRA_GRACE_SECONDS] = seconds


def get_signal_status() -> int | None:
    """Return the exit status for the first termination signal received, or None if there was none."""
    return SIGNAL_STATUS_BASE + _received_signals[0] if _received_signals else None


def run_supervised(command: Callable[[], int], report_crash: Callable[[int], int]) -> NoReturn:
    """Run a command, and exit with its status.

    Args:
        command: Returns an exit status. The first SIGINT raises `KeyboardInterrupt` in it; the first
            SIGTERM or SIGHUP raises `SystemExit`.
        report_crash: Called if the child process ends before `command` returns, with the child's exit code
            (the negated signal number if it was killed). Returns the exit status.
    """
    # Windows has no fork, and polars' threads do not survive one.
    if sys.platform == "win32" or "polars" in sys.modules:
        _install_handler(_raise_termination)
        sys.exit(command())

    scratch_directory = None
    with suppress(OSError):  # most commands also work on a read-only file system
        scratch_directory = Path(tempfile.mkdtemp(prefix="tat-"))
    read_descriptor, write_descriptor = os.pipe()
    # Signals stay pending until each process has installed its handler.
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINATION_SIGNALS)
    child_pid = os.fork()
    if child_pid == 0:
        os.close(write_descriptor)
        _prepare_child(read_descriptor, scratch_directory)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        _shared_state[_EXIT_STATUS] = status = command()
        _shared_state[_HAS_FINISHED] = True
        sys.exit(status)

    _forward_signals(child_pid)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, [*_TERMINATION_SIGNALS, signal.SIGALRM])
    if scratch_directory:
        _remove_registered_paths(scratch_directory / _JOURNAL_NAME)
        remove_directory(scratch_directory)
    if _shared_state[_HAS_FINISHED]:
        sys.exit(_shared_state[_EXIT_STATUS])
    sys.exit(get_signal_status() or report_crash(exit_code))


def remove_directory(directory: Path) -> None:
    """Remove `directory` and its contents, retrying while exiting processes still write to it."""
    for _ in range(_REMOVAL_ATTEMPTS):
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return
        time.sleep(0.05)


def _install_handler(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, handler)


def _raise_termination(number: int, _frame: FrameType | None) -> None:
    # A signal to the process group arrives twice, and the duplicate must not interrupt the cleanup.
    if not _received_signals:
        _received_signals.append(number)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(get_signal_status())


def _prepare_child(parent_pipe: int, scratch_directory: Path | None) -> None:
    global _journal_path
    if scratch_directory:
        tempfile.tempdir, _journal_path = str(scratch_directory), scratch_directory / _JOURNAL_NAME

    def exit_with_parent() -> None:
        os.read(parent_pipe, 1)  # returns at end of file, which means that the parent was killed
        # Registered paths stay: the main thread could still commit a partly removed staging directory.
        if scratch_directory:
            remove_directory(scratch_directory)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    _install_handler(_raise_termination)


def _forward_signals(child_pid: int) -> None:
    def send_signal(number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(child_pid, number)

    def forward_signal(number: int, _frame: FrameType | None) -> None:
        if not _received_signals:
            signal.alarm(GRACE_SECONDS + _shared_state[_EXTRA_GRACE_SECONDS])
        _received_signals.append(number)
        send_signal(number)

    signal.signal(signal.SIGALRM, lambda *_: send_signal(signal.SIGKILL))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, `waitpid` gets no exit code
    _install_handler(forward_signal)


def _remove_registered_paths(journal_path: Path) -> None:
    entries = journal_path.read_bytes().split(b"\0")[:-1] if journal_path.exists() else []
    for path in (Path(os.fsdecode(entry)) for entry in entries):
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
