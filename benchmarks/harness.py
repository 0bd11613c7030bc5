"""Timing that all benchmarks share. Each prints ratios measured in one run."""

import os
import subprocess
import sys
import time

QUICK = "--quick" in sys.argv  # tiny sizes: shows only that a benchmark runs
TAT = [sys.executable, "-m", "trackassess"]

# A child inherits its parent's peak memory, so a small intermediate process starts the measured process.
_MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure_best_time(function, repeats=3):
    """Return the seconds of the fastest of `repeats` calls of `function`, after one warm-up call."""
    function()
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times)


def measure_process(argv, repeats=1, env=None):
    """Run `argv` `repeats` times with extra variables `env`, and return the fastest run's seconds and peak bytes."""
    runs = []
    for _ in range(repeats):
        command = [sys.executable, "-S", "-c", _MEASURE, *map(str, argv)]
        completed = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})})
        if completed.returncode:
            raise RuntimeError(f"{argv} failed:\n{completed.stderr}")
        runs.append(tuple(map(float, completed.stdout.split())))
    return min(runs)


def find_peer_python(module):
    """Return the first Python that has `module`, among those in TRACKASSESS_PEERS and this one; or None."""
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    candidates = filter(None, [*os.environ.get("TRACKASSESS_PEERS", "").split(os.pathsep), sys.executable])
    return next((python for python in candidates if subprocess.run([python, "-I", "-c", code]).returncode == 0), None)


def print_result(label, measured, target=""):
    """Print one line: `label`, the `measured` figure and its `target`."""
    print(f"{label:<52} {measured:<46} {target}", flush=True)
