"""Many small jobs: the coordinator's memory and a job's overhead. Larger ones: two workers against one."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import LocalCluster

from benchmarks.harness import QUICK, print_result
from benchmarks.scenes import SIGMA
from trackassess.example import faulty_tracks, wandering_truth

TRACKERS = 4
ONE_THREAD = {"POLARS_MAX_THREADS": "1"}  # so that a worker is one core

# Reports the coordinator's own peak, without its workers'.
COORDINATOR = f"""
import json, re, sys, trackassess
settings, options = {{"sensor": {{"sigma": {SIGMA}}}}}, json.loads(sys.argv[1])
trackassess.assess("gt/{{dataset}}.parquet", "{{tracker}}/{{dataset}}.csv", settings, **options)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_campaign(directory, datasets, targets, steps):
    """A hundred different data sets at most; the rest are links to those."""
    locations = [("gt", "parquet"), *((f"t{number}", "csv") for number in range(TRACKERS))]
    for number in range(datasets):
        truth = wandering_truth(targets, steps, number) if number < 100 else None
        for rank, (subdirectory, suffix) in enumerate(locations):
            path = Path(directory, subdirectory, f"{number}.{suffix}")
            path.parent.mkdir(exist_ok=True)
            if truth is None:
                path.hardlink_to(path.with_stem(str(number % 100)))
            elif rank:
                faulty_tracks(truth, 1000 * rank + number, faults=rank).write_csv(path)
            else:
                truth.write_parquet(path)


def run_campaign(directory, environment=None, **options):
    """Seconds, and the coordinator's peak bytes."""
    start_time, command = time.perf_counter(), [sys.executable, "-c", COORDINATOR, json.dumps(options)]
    peak = subprocess.check_output(command, cwd=directory, env=os.environ | (environment or {}))
    return time.perf_counter() - start_time, int(peak) * 1024


def start_cluster(workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": ONE_THREAD, "silence_logs": 50}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **options)


def measure_small_jobs(directory):
    datasets = 8 if QUICK else 5000
    write_campaign(directory, datasets, 5, 40)
    jobs = datasets * TRACKERS
    serial_seconds, peak = run_campaign(directory)
    print_result(
        "5,000 data sets x 4 trackers, in one process",
        f"{1e3 * serial_seconds / jobs:.1f} ms a job, {peak / 1e6:.0f} MB",
    )

    def measure_overhead(label, workers, **options):
        seconds, peak = run_campaign(directory, **options)
        overhead = 1e3 * (workers * seconds - serial_seconds) / jobs  # in core time
        print_result(
            label, f"{seconds:.0f} s, overhead {overhead:.1f} ms a job, {peak / 1e6:.0f} MB", "10 ms, 1,000 MB"
        )

    measure_overhead("On two processes", 2, jobs=2)
    measure_overhead("On two processes, stored with all rows", 2, jobs=2, out="stored")
    seconds, peak = run_campaign(directory, jobs=2, out="stored")
    print_result("The same again, with every job kept", f"{seconds:.0f} s, {peak / 1e6:.0f} MB")
    with start_cluster(2) as cluster:
        measure_overhead("On two Dask workers", 2, scheduler=cluster.scheduler_address)


def measure_scaling(directory):
    write_campaign(directory, *((8, 5, 40) if QUICK else (200, 50, 1000)))
    run_campaign(directory, jobs=2)  # so that all is compiled
    one, two = run_campaign(directory, ONE_THREAD)[0], run_campaign(directory, jobs=2)[0]
    print_result("200 data sets of 50k rows x 4: two processes", f"{two:.0f} s = {one / two:.2f} x one", "at least 1.7")
    times = []
    for workers in (1, 2):
        with start_cluster(workers) as cluster:
            times.append(run_campaign(directory, scheduler=cluster.scheduler_address)[0])
    print_result("The same: two Dask workers", f"{times[1]:.0f} s = {times[0] / times[1]:.2f} x one", "at least 1.7")


if __name__ == "__main__":
    for part in (measure_small_jobs, measure_scaling):
        with TemporaryDirectory() as scratch:
            part(scratch)
