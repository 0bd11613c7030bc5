"""A stored result is verified when opened, locked when written, and replaced atomically."""

import hashlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import trackassess
from tests.support import ROOT, run_tat
from trackassess.core.errors import InputError
from trackassess.io.output import OutputWriter
from trackassess.study import inputs, store
from trackassess.study.store import lock_directory

SAMPLES = ROOT / "tests/stored/format-1"
TRUTH, STEADY, JUMPY = (SAMPLES / f"inputs/monday/{name}.csv" for name in ("truth", "steady", "jumpy"))


def assess_into(directory, tracks=JUMPY, metrics="rating", **options):
    settings = {"sensor": {"sigma": 10}}
    return trackassess.assess(TRUTH, {"ours": tracks}, settings, metrics, out=directory, **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*") if path.is_file()}


@pytest.fixture
def result_directory(tmp_path):
    assess_into(tmp_path / "result")
    return tmp_path / "result"


def test_manifest_records_the_sha256_of_every_file(result_directory):
    files = read_files(result_directory)
    recorded_hashes = json.loads(files.pop("result.json"))["sha256"]
    assert recorded_hashes == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def test_every_replaced_or_missing_file_is_detected(tmp_path, result_directory):
    assess_into(tmp_path / "other", STEADY)
    other_files = read_files(tmp_path / "other")
    for name, content in read_files(result_directory).items():
        # A table of the truth alone is identical in both results, so a byte is appended to make it differ.
        (result_directory / name).write_bytes(other_files[name] + b"\0" * (other_files[name] == content))
        with pytest.raises(InputError, match="is damaged"):
            trackassess.load(result_directory)
        (result_directory / name).unlink()
        with pytest.raises(InputError, match=name):
            trackassess.load(result_directory)
        (result_directory / name).write_bytes(content)


def test_damaged_result_is_exit_2_and_its_jobs_are_not_reused(tmp_path, result_directory):
    expected = trackassess.load(result_directory).summary()
    assess_into(tmp_path / "other", STEADY)
    foreign_samples = (tmp_path / "other/samples.parquet").read_bytes()
    (result_directory / "samples.parquet").write_bytes(foreign_samples)
    for arguments in (["rate"], ["report"], ["assess", TRUTH, JUMPY, "--sigma", 10, "--baseline"]):
        assert "samples.parquet is damaged" in run_tat(*arguments, result_directory, status=2).stderr
    result = assess_into(result_directory)
    assert (result.summary(), result.provenance["reused_jobs"]) == (expected, 0)
    assert list(read_files(result_directory / ".tat-backup").values()) == [foreign_samples]


@pytest.mark.parametrize(
    ("old", "new"), [('"sigma": 10.0', '"sigma": 20.0'), ('"manifest_sha256"', '"other"'), ("{", "[")]
)
def test_edited_manifest_is_detected(result_directory, old, new):
    path = result_directory / "result.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"result\.json is damaged"):
        trackassess.load(result_directory)


def test_crlf_line_endings_from_a_git_checkout_are_not_damage(result_directory):
    expected = trackassess.load(result_directory).summary()
    for path in result_directory.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert trackassess.load(result_directory).summary() == expected


def test_manifest_cannot_name_a_file_outside_its_directory(tmp_path):
    directory = shutil.copytree(SAMPLES / "default", tmp_path / "result")
    path = directory / "result.json"
    path.write_text(path.read_text().replace('"events.parquet"', '"../mine.parquet"'))
    (tmp_path / "mine.parquet").write_text("mine")
    with pytest.raises(InputError, match="'files' is missing or invalid"):
        assess_into(directory)
    assert (tmp_path / "mine.parquet").read_text() == "mine"


@pytest.mark.parametrize("name", ["samples", "truths", "tracks", "steps", "standard_steps", "standard_blocks"])
def test_unhashed_result_with_swapped_trackers_is_detected(tmp_path, name):
    directory = shutil.copytree(SAMPLES / "all-metrics", tmp_path / "result")
    path = directory / f"{name}.parquet"
    swapped = pl.col("tracker").replace({"steady": "jumpy", "jumpy": "steady"})
    pl.read_parquet(path.read_bytes()).with_columns(swapped).write_parquet(path)
    with pytest.raises(InputError, match=rf"{name}\.parquet is damaged: it gives"):
        trackassess.load(directory)


def test_unhashed_result_with_other_sample_values_or_jobs_is_detected(tmp_path):
    directory = shutil.copytree(SAMPLES / "default", tmp_path / "result")
    samples = pl.read_parquet(SAMPLES / "default/samples.parquet")
    samples.with_columns(pl.col("value") / 10).write_parquet(directory / "samples.parquet")
    with pytest.raises(InputError, match=r"samples\.parquet is damaged: .* rating of"):
        trackassess.load(directory)
    shutil.copy(SAMPLES / "boxes/jobs.json", directory)
    with pytest.raises(InputError, match=r"jobs\.json is damaged"):
        trackassess.load(directory)


def test_second_run_into_a_locked_directory_is_refused(result_directory):
    expected_files = read_files(result_directory)
    with lock_directory(result_directory), ThreadPoolExecutor() as executor:
        for arguments in (["assess", TRUTH, STEADY, "--sigma", 10], ["rate", result_directory]):
            assert "in use by another run" in run_tat(*arguments, "--out", result_directory, status=2).stderr
        with pytest.raises(InputError, match="in use by another run"):
            executor.submit(assess_into, result_directory).result()
        assert executor.submit(trackassess.load, result_directory).result().summary()["trackers"]
    assert read_files(result_directory) == expected_files
    assert assess_into(result_directory).provenance["reused_jobs"] == 1


def test_failed_run_leaves_no_output_directory(tmp_path):
    (tmp_path / "bad.csv").write_text("time,id,x,y\n0,a,east,0\n")
    with pytest.raises(InputError, match="east"):
        assess_into(tmp_path / "result", tmp_path / "bad.csv")
    assert not (tmp_path / "result").exists()


def test_input_that_changes_between_its_hash_and_its_read_is_refused(tmp_path, monkeypatch):
    tracks_path, hash_file = shutil.copy(JUMPY, tmp_path / "tracks.csv"), inputs.hash_file

    def hash_then_overwrite(path):
        sha256 = hash_file(path)
        if path == tracks_path:
            shutil.copy(STEADY, path)
        return sha256

    monkeypatch.setattr(inputs, "hash_file", hash_then_overwrite)
    with pytest.raises(InputError, match=r"tracks\.csv changed while it was read"):
        assess_into(tmp_path / "result", tracks_path)
    assert not (tmp_path / "result").exists()


def test_load_during_a_commit_returns_the_new_result(result_directory, monkeypatch):
    read_manifest = store.read_manifest

    def commit_after_reading(directory):
        manifest = read_manifest(directory)
        monkeypatch.undo()
        assess_into(directory, STEADY)
        return manifest

    monkeypatch.setattr(store, "read_manifest", commit_after_reading)
    assert trackassess.load(result_directory).samples.equals(assess_into(None, STEADY).samples)


@pytest.mark.skipif(sys.platform == "win32", reason="uses fork")
@pytest.mark.parametrize("is_hashed", [True, False])
def test_kill_at_each_commit_step_leaves_the_old_or_the_new_result(tmp_path, is_hashed):
    old_directory, new_directory = tmp_path / "old", tmp_path / "new"
    if is_hashed:
        assess_into(old_directory).plot.export(old_directory / "export", "md", ["ratings"])
        OutputWriter("report", old_directory).write("report.html", "the old result's report")
    else:
        shutil.copytree(SAMPLES / "boxes", old_directory)
    assess_into(new_directory, STEADY, "rating,clear", details=False)
    (old_directory / "notes.txt").write_text("mine")
    old_files, new_files = read_files(old_directory), read_files(new_directory) | {"notes.txt": b"mine"}
    script = Path(__file__).with_name("kill_commit.py")
    subprocess.run([sys.executable, script, old_directory, new_directory, tmp_path / "killed"], check=True, timeout=600)

    outcomes = []
    for directory in sorted((tmp_path / "killed").iterdir(), key=lambda path: int(path.name)):
        trackassess.load(directory)
        files = read_files(directory)
        assert files in (old_files, new_files), directory.name
        outcomes.append(files == new_files)
        assert read_files(directory / "export") == ({} if outcomes[-1] else read_files(old_directory / "export"))
        with lock_directory(directory):  # the killed process left no lock
            pass
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(False), outcomes.count(True)) > 10
