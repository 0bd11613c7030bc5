"""Campaigns on local processes and on a real Dask cluster, on loopback."""

import functools
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from distributed import Client, LocalCluster

import trackassess
from tests.study.studies import FAULT_RATES, SETTINGS, assert_same_tables, write_study
from tests.support import run_tat, run_tat_json
from trackassess.core.errors import InputError, LimitError, SettingsError
from trackassess.study.cache import CACHE_DIRECTORY, JobCache
from trackassess.study.executors import map_unordered

DATASET_COUNT = 40
TIMEOUT_SECONDS = 240
pytestmark = pytest.mark.timeout(3 * TIMEOUT_SECONDS)  # for the calls that wait in this process
LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "worker_dashboard_address": None,
    "threads_per_worker": 1,
    "silence_logs": 50,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
RELATIVE_PATTERNS = ("gt/{dataset}.csv", "runs/{tracker}/{dataset}.csv")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, **LOOPBACK_OPTIONS) as local_cluster:
        yield local_cluster


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    """The directory of a large study, and its result from a run in this process."""
    directory = tmp_path_factory.mktemp("campaign")
    return directory, trackassess.assess(*write_study(directory, DATASET_COUNT), SETTINGS)


@contextmanager
def start_assessment(directory, *options, **process_options):
    """Yield a running `tat assess`, and kill it on exit so that a timeout cannot block in `wait`."""
    command = [sys.executable, "-m", "trackassess", "assess", *RELATIVE_PATTERNS, "--sigma", "10", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=directory, **pipes, **process_options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def count_cached_jobs(output_directory):
    return len(list((output_directory / CACHE_DIRECTORY).glob("[0-9a-f]*")))


def count_reused_jobs(output_directory):
    return trackassess.load(output_directory).provenance["reused_jobs"]


def test_result_is_independent_of_the_executor(tmp_path, cluster, monkeypatch):
    write_study(tmp_path)
    monkeypatch.chdir(tmp_path)  # the cluster's workers have another working directory
    settings = SETTINGS | {"tracks": {"time_offset": 0.001}}  # produces a reader's notice
    expected = trackassess.assess(*RELATIVE_PATTERNS, settings, "all")
    for executor in ({"jobs": 2}, {"scheduler": cluster.scheduler_address}, {"jobs": 2, "out": "out"}):
        result = trackassess.assess(*RELATIVE_PATTERNS, settings, "all", **executor)
        assert result.summary() == expected.summary()
        assert_same_tables(result, expected)


def test_only_new_or_changed_jobs_run_again(tmp_path):
    output_directory, patterns = tmp_path / "out", write_study(tmp_path)

    def assess_and_count_reused(settings=SETTINGS):
        result, fresh = (
            trackassess.assess(*patterns, settings, out=destination) for destination in (output_directory, None)
        )
        assert result.summary() | {"changed_after_assessment": False} == fresh.summary()
        assert_same_tables(trackassess.load(output_directory), fresh)
        return count_reused_jobs(output_directory)

    assert assess_and_count_reused() == 0
    assert assess_and_count_reused() == 6
    write_study(tmp_path, trackers=FAULT_RATES | {"new": 1.0})
    assert assess_and_count_reused() == 6
    (tmp_path / "runs/new/d1.csv").write_bytes((tmp_path / "runs/jumpy/d1.csv").read_bytes())
    assert assess_and_count_reused() == 8
    assert assess_and_count_reused(SETTINGS | {"weights": {"overshoot": 1}}) == 9
    assert assess_and_count_reused(SETTINGS | {"trackers": {"new": {"max_gap_steps": 1}}}) == 6
    assert assess_and_count_reused({"sensor": {"sigma": 11}}) == 0
    assert not (output_directory / CACHE_DIRECTORY).exists()


def test_invalid_file_is_named_and_other_jobs_are_cached(tmp_path):
    output_directory, patterns = tmp_path / "out", write_study(tmp_path)
    bad_path = tmp_path / "runs/jumpy/d1.csv"
    valid_content = bad_path.read_bytes()
    bad_path.write_bytes(valid_content + b"3,7,east,0,0,0,50\n")
    with pytest.raises(InputError, match=r"(?s)jumpy/d1\.csv.*east.*No verdict.*\(5\)"):
        trackassess.assess(*patterns, SETTINGS, out=output_directory, jobs=2)
    assert not (output_directory / "summary.json").exists()
    bad_path.write_bytes(valid_content)
    assert_same_tables(
        trackassess.assess(*patterns, SETTINGS, out=output_directory), trackassess.assess(*patterns, SETTINGS)
    )
    assert count_reused_jobs(output_directory) == 5


def test_truncated_cache_entry_is_a_miss(tmp_path):
    cache = JobCache(tmp_path)
    cache.put("slot", "key", b"data")
    assert (cache.get("slot", "key"), cache.get("slot", "other")) == (b"data", None)
    (entry,) = (tmp_path / CACHE_DIRECTORY).iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.get("slot", "key") is None


@pytest.mark.parametrize("executor", ["processes", "cluster"])
def test_a_killed_client_resumes(tmp_path, campaign, cluster, executor):
    (directory, expected), output_directory = campaign, tmp_path / "out"
    options = [
        "--out",
        output_directory,
        *(("--jobs", "2") if executor == "processes" else ("--scheduler", cluster.scheduler_address)),
    ]
    with start_assessment(directory, *options) as client:
        wait_until(lambda: count_cached_jobs(output_directory) >= 4)
        client.kill()
        client.communicate(timeout=60)  # ends only once no orphaned worker holds the pipes
    finished = count_cached_jobs(output_directory)
    assert run_tat_json("assess", *RELATIVE_PATTERNS, "--sigma", 10, *options, cwd=directory) == expected.summary()
    assert count_reused_jobs(output_directory) == finished < 2 * DATASET_COUNT
    assert_same_tables(trackassess.load(output_directory), expected)


def test_jobs_of_a_killed_cluster_worker_are_retried(tmp_path, campaign, cluster):
    (directory, expected), output_directory = campaign, tmp_path / "out"
    with start_assessment(directory, "--out", output_directory, "--scheduler", cluster.scheduler_address) as client:
        wait_until(lambda: count_cached_jobs(output_directory) >= 4)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert count_cached_jobs(output_directory) < 2 * DATASET_COUNT
        assert json.loads(client.communicate(timeout=TIMEOUT_SECONDS)[0]) == expected.summary()
    assert_same_tables(trackassess.load(output_directory), expected)


def test_a_lost_scheduler_is_named_in_one_line_and_the_run_resumes(tmp_path, campaign):
    (directory, expected), output_directory = campaign, tmp_path / "out"
    with (
        LocalCluster(n_workers=1, **LOOPBACK_OPTIONS) as temporary_cluster,
        start_assessment(
            directory, "--out", output_directory, "--scheduler", temporary_cluster.scheduler_address, text=True
        ) as client,
    ):
        wait_until(lambda: count_cached_jobs(output_directory) >= 4)
        temporary_cluster.sync(temporary_cluster.scheduler.close)
        message = client.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert (client.returncode, "was lost" in message, "Traceback" in message) == (2, True, False), message
    assert (
        run_tat_json("assess", *RELATIVE_PATTERNS, "--sigma", 10, "--out", output_directory, cwd=directory)
        == expected.summary()
    )
    assert count_reused_jobs(output_directory) >= 4


def test_killed_local_worker_is_replaced_and_a_crashing_item_is_named(tmp_path):
    def compute_square(number):
        marker_path = tmp_path / "died"
        if number == 9 or (number == 2 and not marker_path.exists()):
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    results = []
    with pytest.raises(LimitError, match="each time it took item 9"):
        for result in map_unordered(compute_square, range(12), 2, None, "items", "item {}".format):
            results.append(result)
    assert sorted(results) == [(number, number**2) for number in range(12) if number != 9]


# The second limit lies between the size of a cached job and that of the largest table of the result.
@pytest.mark.parametrize("max_file_bytes", [2_000, 230_000], ids=["caching a job", "storing the result"])
def test_full_disk_is_reported_and_preserves_the_previous_result(tmp_path, campaign, cluster, max_file_bytes):
    (directory, expected), output_directory = campaign, tmp_path / "out"
    earlier = trackassess.assess(
        directory / "gt/d0.csv", directory / "runs/jumpy/d0.csv", SETTINGS, out=output_directory
    ).summary()
    options = ["--out", output_directory, "--scheduler", cluster.scheduler_address]
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    with start_assessment(directory, *options, preexec_fn=limit, text=True) as client:
        message = client.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert client.returncode == 2, message
    assert f"{output_directory}: cannot be written" in message
    assert "Traceback" not in message
    assert trackassess.load(output_directory).summary() == earlier
    assert run_tat_json("assess", *RELATIVE_PATTERNS, "--sigma", 10, *options, cwd=directory) == expected.summary()
    assert count_reused_jobs(output_directory) == (0 if max_file_bytes == 2_000 else 2 * DATASET_COUNT)


def test_workers_read_urls_and_the_result_stores_no_credentials(tmp_path, campaign, cluster):
    directory, output_directory = campaign[0], tmp_path / "out"
    handler = functools.partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://user:secret@127.0.0.1:{server.server_port}/{{}}/d0.csv?signature=secret".format
        study = f'[[datasets]]\ntruth = "{url("gt")}"\ntracks = {{ t = "{url("runs/jumpy")}" }}\n'
        (tmp_path / "study.toml").write_text(study)
        local = trackassess.assess(directory / "gt/d0.csv", {"t": directory / "runs/jumpy/d0.csv"}, SETTINGS)
        for inputs in ([url("gt"), "t=" + url("runs/jumpy")], [tmp_path / "study.toml"]):
            options = ["--sigma", 10, "--out", output_directory, "--scheduler", cluster.scheduler_address]
            assert run_tat_json("assess", *inputs, *options) == local.summary()
            assert [path.name for path in output_directory.iterdir() if b"secret" in path.read_bytes()] == []
        server.shutdown()


def test_worker_with_different_source_code_is_refused(cluster, monkeypatch):
    monkeypatch.setattr("trackassess.study.executors.hash_source_code", lambda: "another")
    with pytest.raises(SettingsError, match="another version"):
        list(map_unordered(abs, [-1], 1, cluster.scheduler_address, "items"))


def test_failure_to_fetch_a_result_from_the_cluster_does_not_hang(cluster, monkeypatch):
    async def raise_connection_error(*_arguments, **_options):
        raise ConnectionResetError

    monkeypatch.setattr(Client, "_gather", raise_connection_error)
    with pytest.raises(trackassess.AssessError, match="was lost"):
        list(map_unordered(abs, [-1], 1, cluster.scheduler_address, "items"))


def test_invalid_scheduler_address_is_reported(campaign):
    process = run_tat(
        "assess", *RELATIVE_PATTERNS, "--sigma", 10, "--scheduler", "nonsense://", cwd=campaign[0], status=2
    )
    assert "No Dask scheduler answers" in process.stderr
