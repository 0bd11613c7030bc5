"""Shared test utilities: the command line, small tables, and external data files."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parent.parent


def get_external_path(relative_path):
    """Return the path of a file that may not be committed, or skip the test if it is absent."""
    path = ROOT.parent / "shared" / relative_path
    if not path.exists():
        pytest.skip(f"{relative_path} is kept outside the repository and is not here")
    return path


def reset_signal_handlers():
    """A test run in the background inherits these signals as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def run_tat(*arguments, cwd=None, status=0):
    command = [sys.executable, "-m", "trackassess", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=900)
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == status, process.stderr
    return process


def run_tat_json(*arguments, **options):
    return json.loads(run_tat(*arguments, "--json", **options).stdout)


def make_object_rows(name, times, x=0.0, y=0.0, **columns):
    """Return one object's rows. Each column is a constant, a list, or a function of time."""
    times = [float(time) for time in times]

    def expand_column(value_spec):
        if callable(value_spec):
            value_spec = [value_spec(time) for time in times]
        value_spec = value_spec if isinstance(value_spec, list) else [value_spec] * len(times)
        return [float(value) if isinstance(value, int) else value for value in value_spec]

    cells = {key: expand_column(value_spec) for key, value_spec in {"x": x, "y": y, **columns}.items()}
    return pl.DataFrame({"time": times, "id": [name] * len(times), **cells})


def concat_rows(*frames):
    return pl.concat(frames, how="diagonal_relaxed")
