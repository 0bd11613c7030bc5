"""Show the progress log on standard error: as a status line on a terminal, and otherwise line by line."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import override

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from trackassess.core.progress import PROGRESS_LOGGER, report_progress
from trackassess.presentation.terminal.console import escape_control_characters, print_notice

DELAY_SECONDS = 1.5  # before any progress is shown, and between lines if standard error is not a terminal


@contextmanager
def show_progress(first_activity: str = "Reading the inputs") -> Iterator[None]:
    """Show `first_activity`, or the latest one passed to `report_progress`, once the block lasts `DELAY_SECONDS`."""
    PROGRESS_LOGGER.setLevel(logging.INFO)
    PROGRESS_LOGGER.propagate = False  # a library may have added a handler to the root logger
    with closing(_ProgressHandler()) as handler:
        PROGRESS_LOGGER.addHandler(handler)
        try:
            report_progress(first_activity)
            yield
        finally:
            PROGRESS_LOGGER.removeHandler(handler)


class _ProgressHandler(logging.Handler):
    """Shows the latest record after a delay, so that a short run prints nothing and does not import rich."""

    def __init__(self) -> None:
        super().__init__()
        self._start_time = time.monotonic()
        self._activity = self._printed_activity = ""
        self._timer: threading.Timer | None = None
        self._status_line: Live | None = None
        self._display_lock = threading.Lock()

    @override
    def emit(self, record: logging.LogRecord) -> None:
        with self._display_lock:
            self._activity = record.getMessage()
            if self._timer is None:
                self._timer = threading.Timer(DELAY_SECONDS, self._show_activity)
                self._timer.daemon = True
                self._timer.start()

    @override
    def close(self) -> None:
        with self._display_lock:
            if self._timer:
                self._timer.cancel()
            if self._status_line:
                self._status_line.stop()
            self._timer = None
        super().close()

    def _show_activity(self) -> None:
        with self._display_lock:
            if self._timer is None:  # closed while this timer waited for the lock
                return
            if sys.stderr.isatty():
                self._start_status_line()
                return
            if self._activity != self._printed_activity:
                print_notice(self._activity)
            self._printed_activity, self._timer = self._activity, None

    def _start_status_line(self) -> None:
        console = Console(stderr=True)
        self._status_line = Live(
            console=console,
            get_renderable=self._render_status,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._status_line.start(refresh=True)
        console.show_cursor()  # a killed process could not restore it

    def _render_status(self) -> Text:
        status = f"{self._activity} ({time.monotonic() - self._start_time:.0f} s)"
        return Text(escape_control_characters(status), no_wrap=True, overflow="ellipsis")
