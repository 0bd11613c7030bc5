"""Exit status 1 means a failed gate. Every other failure gives 2, a message and no traceback."""

import os
import subprocess
import sys

import oslex
import pytest

import trackassess
from tests.support import make_object_rows, run_tat
from trackassess.cli.lab import parse_trackers

PROGRAM = """
import ctypes, os, signal, sys, threading, typer
from trackassess.cli.app import app, main

@app.command()
def fail():
    {statement}

main()
"""

BARE_SCHEDULER = """
import sys, time
from distributed import LocalCluster

sys.modules["trackassess"] = None  # makes its import fail
cluster = LocalCluster(
    n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
)
print(cluster.scheduler_address, flush=True)
time.sleep(120)
"""


def run_statement(statement, environment=None, **streams):
    """Run `statement` as the body of a subcommand."""
    return subprocess.run(
        [sys.executable, "-c", PROGRAM.format(statement=statement), "fail"],
        env=os.environ | (environment or {}),
        text=True,
        timeout=60,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("{}['key']", "failed unexpectedly (KeyError: 'key')"),
        ("raise BaseException('panic')", "BaseException: panic"),
        ("raise typer.Abort()", "aborted"),
        ("raise EOFError()", "aborted"),
        ("sys.exit(1)", "SystemExit: 1"),
        ("raise MemoryError()", "more memory"),
        ("os._exit(1)", "crashed in native code (exit status 1)"),
        ("ctypes.string_at(0)", "crashed in native code (Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "lack of memory"),
    ],
)
def test_a_crash_exits_with_2_and_a_message(statement, expected_message):
    process = run_statement(statement)
    assert process.returncode == 2
    assert expected_message in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("status", [0, 1, 2])
def test_a_requested_exit_status_is_kept(status):
    process = run_statement(f"raise typer.Exit({status})")
    assert (process.returncode, process.stderr) == (status, "")


@pytest.mark.parametrize("statement", ["{}['key']", "ctypes.string_at(0)"])
def test_the_environment_variable_prints_the_traceback(statement):
    assert "TAT_TRACEBACK=1" in run_statement(statement).stderr
    process = run_statement(statement, {"TAT_TRACEBACK": "1"})
    assert process.returncode == 2
    assert "in fail" in process.stderr


def test_an_exception_in_a_thread_prints_no_traceback():
    process = run_statement("thread = threading.Thread(target=lambda: 1 / 0); thread.start(); thread.join()")
    assert "ZeroDivisionError" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("statement", ["print('x')", "print('x' * 100_000)"], ids=["buffered", "flushed"])
@pytest.mark.parametrize("stream_names", [["stdout"], ["stdout", "stderr"]], ids=" and ".join)
def test_a_closed_pipe_exits_with_2(statement, stream_names):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = run_statement(statement, **dict.fromkeys(stream_names, write_descriptor))
    os.close(write_descriptor)
    assert process.returncode == 2
    assert process.stderr in (None, "Error: the output pipe was closed before the command finished.\n")


def test_a_chrome_that_does_not_start_is_reported(tmp_path, monkeypatch):
    pytest.importorskip("kaleido")
    browser = tmp_path / "chrome"
    browser.write_text("#!/bin/sh\nexit 1\n")
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER_PATH", str(browser))
    rows = make_object_rows("a", range(20))
    trackassess.assess(rows, {"t": rows}, {"sensor": {"sigma": 10}}, "rating", out=tmp_path / "result")
    assert "Chrome did not start" in run_tat("report", tmp_path / "result", "--export", "svg", status=2).stderr


def test_a_scheduler_without_trackassess_is_reported(tmp_path):
    pytest.importorskip("distributed")
    with subprocess.Popen([sys.executable, "-c", BARE_SCHEDULER], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            rows = make_object_rows("a", range(20))
            with pytest.raises(trackassess.SettingsError, match="Install the same version of trackassess"):
                trackassess.assess(rows, {"t": rows}, {"sensor": {"sigma": 10}}, "rating", scheduler=address)
        finally:
            server.kill()


def test_backslashes_in_a_windows_command_are_kept(monkeypatch):
    monkeypatch.setattr(oslex, "split", oslex.split_ms)  # what `oslex.split` is on Windows
    monkeypatch.setattr("shutil.which", lambda program: program)
    command_line = r'C:\tools\track.exe "C:\my data\a.ini" {detections} {tracks}'
    arguments = parse_trackers(None, [command_line])["command"].arguments
    assert list(arguments) == [r"C:\tools\track.exe", r"C:\my data\a.ini", "{detections}", "{tracks}"]
