"""Map the outcome of a command to an exit status and, for a failure, a message without a traceback."""

import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

import typer

from trackassess.core.errors import AssessError
from trackassess.core.termination import SIGNAL_STATUS_BASE, get_signal_status
from trackassess.presentation.terminal.console import print_notice
from trackassess.version import VERSION

SUCCESS_STATUS, ERROR_STATUS = 0, 2
TRACEBACK_VARIABLE = "TAT_TRACEBACK"

_BUG_ADVICE = f"For a bug report, run the command again with {TRACEBACK_VARIABLE}=1 to print the traceback."
_MEMORY_ADVICE = "Split the input into data sets, or lower --jobs."


def run_command(command: Callable[[], object]) -> int:
    """Run `command` and return its exit status, which is 1 only if it raised `typer.Exit(1)`."""
    if os.environ.get(TRACEBACK_VARIABLE):
        faulthandler.enable()
    threading.excepthook = lambda failure: _report_thread_error(failure.exc_value)
    try:
        status = _invoke_command(command)
        if sys.stdout:
            sys.stdout.flush()
    except BaseException as error:  # a panic in polars is not an `Exception`
        status = get_signal_status() or _report_error(error)
    _discard_unwritable_output()
    return status


def report_crash(exit_code: int) -> int:
    """Report a process that ended with `exit_code` and raised no exception. Return the exit status."""
    if exit_code == -signal.SIGKILL:
        _print_error(f"the process was killed, most likely for lack of memory. {_MEMORY_ADVICE}")
    else:
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        _print_error(f"trackassess {VERSION} crashed in native code ({cause}). {_BUG_ADVICE}")
    return ERROR_STATUS


def _invoke_command(command: Callable[[], object]) -> int:
    try:
        command()
    except SystemExit as request:
        # typer also exits with 1 for a closed pipe and for `Abort`; the context distinguishes them.
        cause = request.__context__
        if isinstance(cause, typer.Exit):
            return cause.exit_code
        if request.code == ERROR_STATUS and not get_signal_status():  # a usage error, already printed
            return ERROR_STATUS
        raise (cause or request) from None
    return SUCCESS_STATUS


def _discard_unwritable_output() -> None:
    """Otherwise the interpreter's final flush fails, prints the exception and exits with 120."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report_error(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return SIGNAL_STATUS_BASE + signal.SIGINT
    _print_error(_describe_error(error), error)
    return ERROR_STATUS


def _report_thread_error(error: BaseException | None) -> None:
    if error and not isinstance(error, SystemExit):
        _print_error(_describe_error(error), error)


def _describe_error(error: BaseException) -> str:
    match error:
        case AssessError():
            return str(error)
        case MemoryError():
            return f"this needs more memory than there is. {_MEMORY_ADVICE}"
        case UnicodeEncodeError():
            return f"the name {error.object[:200]} is not valid UTF-8. Rename it."
        case BrokenPipeError():
            return "the output pipe was closed before the command finished."
        case OSError():
            return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
        case typer.Abort():
            return "the command was aborted."
    summary = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return f"trackassess {VERSION} failed unexpectedly ({summary}). {_BUG_ADVICE}"


def _print_error(message: str, error: BaseException | None = None) -> None:
    with suppress(OSError):  # standard error may be closed too
        if error and os.environ.get(TRACEBACK_VARIABLE):
            traceback.print_exception(error)
        print_notice(f"Error: {message}")
