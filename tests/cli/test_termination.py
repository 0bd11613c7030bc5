"""A command exits within seconds of a termination signal, and leaves no process and no scratch file."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support import make_object_rows, reset_signal_handlers

EXIT_TIMEOUT_SECONDS = 10

# `sum` is one native call that holds the GIL, so no Python signal handler runs during it.
NATIVE_PROGRAM = """
import pathlib, tempfile
from trackassess.cli.app import app, main

@app.command()
def block():
    from trackassess.core.files import write_atomically

    with tempfile.TemporaryDirectory(), write_atomically(pathlib.Path("output/table.csv")) as partial:
        partial.write_text("half")
        pathlib.Path("ready").touch()
        sum(range(10**15))

main()
"""

SAVING_PROGRAM = """
import pathlib, time
from trackassess.core import termination
from trackassess.cli.app import app, main

@app.command()
def save():
    termination.extend_grace_period(30)
    try:
        pathlib.Path("ready").touch()
        time.sleep(60)
    finally:
        time.sleep(termination.GRACE_SECONDS + 0.5)
        pathlib.Path("saved").touch()

main()
"""


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_python(directory, *arguments):
    """Yield the process once it has created the file `ready`. Its TMPDIR is `directory / "scratch"`."""
    (directory / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=directory,
        env=os.environ | {"TMPDIR": str(directory / "scratch")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=reset_signal_handlers,
    ) as process:
        try:
            wait_until(lambda: (directory / "ready").exists() or process.poll() is not None)
            assert process.poll() is None, process.stderr.read()
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_stderr_to_end(process):
    """Return only when every process that inherited the pipe has exited."""
    return process.communicate(timeout=EXIT_TIMEOUT_SECONDS)[1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_ends_native_code_and_removes_scratch_files(tmp_path, number):
    with start_python(tmp_path, "-c", NATIVE_PROGRAM, "block") as process:
        time.sleep(0.2)
        assert any((tmp_path / "output").iterdir())
        process.send_signal(number)
        assert read_stderr_to_end(process) == ""
    assert process.returncode == 128 + number
    assert [*(tmp_path / "scratch").iterdir(), *(tmp_path / "output").iterdir()] == []


def test_a_duplicate_signal_does_not_interrupt_an_extended_grace_period(tmp_path):
    with start_python(tmp_path, "-c", SAVING_PROGRAM, "save") as process:
        for _ in range(2):
            os.killpg(process.pid, signal.SIGTERM)
            time.sleep(0.2)
        read_stderr_to_end(process)
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("send_signal", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["SIGTERM", "Ctrl-C", "SIGKILL"],
)
def test_a_parallel_sweep_leaves_no_worker_and_no_scratch_file(tmp_path, send_signal, number):
    tracker = shlex.join(["sh", "-c", "touch ready; sleep 60", "{detections}", "{tracks}"])
    arguments = ["-m", "trackassess", "sweep", "--command", tracker, "--jobs", "2", "--out", "output"]
    with start_python(tmp_path, *arguments) as process:
        send_signal(process.pid, number)
        assert "Traceback" not in read_stderr_to_end(process)
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not any((tmp_path / "scratch").iterdir()), EXIT_TIMEOUT_SECONDS)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_the_editor_closes_its_session_after_a_signal_to_its_process_group(tmp_path, number):
    make_object_rows("a", range(5)).write_csv(tmp_path / "truth.csv")
    arguments = ["-m", "trackassess", "truth", "edit", "truth.csv", "--sigma", "10", "--no-browser"]
    options = {"stdout": subprocess.PIPE, "start_new_session": True, "preexec_fn": reset_signal_handlers}
    with subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, text=True, **options) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert httpx.get(address, timeout=60, trust_env=False).status_code == 200
            os.killpg(process.pid, number)
            process.wait(60)
        finally:
            process.kill()
        assert "Nothing was edited" in process.stdout.read()
    assert process.returncode == 0
