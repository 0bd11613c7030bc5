import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import trackassess
from tests.study.studies import SETTINGS, assert_same_tables, write_study
from tests.support import run_tat
from trackassess.core.errors import InputError, SettingsError
from trackassess.study import merging


@pytest.fixture
def patterns(tmp_path):
    return write_study(tmp_path)


def store_job(directory, dataset, tracker, settings=SETTINGS, metrics=None):
    out = directory / f"{dataset}-{tracker}"
    tracks = {tracker: directory / f"runs/{tracker}/{dataset}.csv"}
    trackassess.assess(directory / f"gt/{dataset}.csv", tracks, settings, metrics, out=out)
    return out


def test_loaded_result_equals_the_result_in_memory(tmp_path, patterns):
    expected_result = trackassess.assess(*patterns, SETTINGS, "all")
    trackassess.assess(*patterns, SETTINGS, "all", out=tmp_path / "out")
    loaded = trackassess.load(tmp_path / "out")
    assert loaded.summary() == expected_result.summary() == json.loads((tmp_path / "out/summary.json").read_text())
    assert_same_tables(loaded, expected_result)
    assert loaded.samples.columns[:5] == ["dataset", "tracker", "metric", "id", "value"]
    expected = hashlib.sha256((tmp_path / "gt/d1.csv").read_bytes()).hexdigest()
    assert loaded.provenance["inputs"]["d1"]["truth"]["sha256"] == expected


def test_tables_written_in_many_batches_are_complete(tmp_path, patterns, monkeypatch):
    expected_result = trackassess.assess(*patterns, SETTINGS)
    sizes = {"ROWS_PER_BATCH": 300, "JOBS_PER_BATCH": 4, "JOBS_PER_CHUNK": 3, "ROWS_PER_BLOCK": 250}
    for name, size in sizes.items():
        monkeypatch.setattr(merging, name, size)
    trackassess.assess(*patterns, SETTINGS, out=tmp_path / "out")
    assert_same_tables(trackassess.rate(tmp_path / "out"), expected_result)


def test_jobs_merge_in_any_order_and_duplicates_count_once(tmp_path, patterns):
    expected_result = trackassess.assess(*patterns, SETTINGS)
    parts = [store_job(tmp_path, d, tracker) for d in ("d0", "d1", "d2") for tracker in ("steady", "jumpy")]
    for directories in (parts, parts[::-1], [*parts[3:], *parts]):
        merged = trackassess.rate(*directories)
        assert merged.summary() == expected_result.summary()
        assert_same_tables(merged, expected_result)
    with pytest.raises(InputError, match="only on the same data"):
        trackassess.rate(*parts[1:])


def test_new_criteria_rate_as_a_new_assessment_would_and_are_flagged(tmp_path, patterns):
    trackassess.assess(*patterns, SETTINGS, out=tmp_path / "out")
    stricter = {"criteria": {"establishment_delay": {"goal": 1, "baseline": 2}}}
    rerated = trackassess.rate(tmp_path / "out", config=stricter).summary()
    fresh = trackassess.assess(*patterns, SETTINGS | stricter).summary()
    assert rerated["trackers"] == fresh["trackers"] != trackassess.rate(tmp_path / "out").summary()["trackers"]
    assert (rerated["changed_after_assessment"], fresh["changed_after_assessment"]) == (True, False)
    with pytest.raises(SettingsError, match="needs a new association"):
        trackassess.rate(tmp_path / "out", config={"sensor": {"sigma": 20}})


def test_results_under_different_settings_do_not_merge(tmp_path, patterns):
    directories = store_job(tmp_path, "d0", "steady"), store_job(tmp_path, "d1", "steady", {"sensor": {"sigma": 20}})
    with pytest.raises(InputError, match=r"sensor\.sigma"):
        trackassess.rate(*directories)


def test_directory_without_a_result_is_not_modified(tmp_path, patterns):
    before = sorted(tmp_path.rglob("*"))
    message = run_tat("assess", *patterns, "--sigma", 10, "--out", tmp_path / "gt", status=2).stderr
    assert "is not a result" in message
    assert sorted(tmp_path.rglob("*")) == before


def test_replacing_a_result_keeps_the_users_files_and_drops_the_stale_report(tmp_path, patterns):
    out = tmp_path / "out"
    first = trackassess.assess(*patterns, SETTINGS, out=out)
    (out / "notes.txt").write_text("mine")
    run_tat("report", out)
    trackassess.assess(*patterns, {"sensor": {"sigma": 20}}, out=out, details=False)
    assert (out / "notes.txt").read_text() == "mine"
    assert not {"report.html", "associations.parquet"} & set(os.listdir(out))
    with pytest.raises(InputError, match="another result"):
        first.table("associations")
    (out / "report.html").write_text("my own")
    trackassess.assess(*patterns, SETTINGS, out=out)
    assert (out / "report.html").read_text() == "my own"


def test_interrupted_commit_is_completed_on_load(tmp_path, patterns, monkeypatch):
    out, new_settings = tmp_path / "out", {"sensor": {"sigma": 20}}
    trackassess.assess(*patterns, SETTINGS, out=out)
    replace = Path.replace

    def interrupt_replace(path, target):
        if target == out / "samples.parquet":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt_replace)
        trackassess.assess(*patterns, new_settings, out=out)
    assert_same_tables(trackassess.load(out), trackassess.assess(*patterns, new_settings))


@pytest.mark.parametrize("name", ["samples.parquet", "jobs.json"])
def test_damaged_result_is_reported_and_can_be_replaced(tmp_path, patterns, name):
    out = tmp_path / "out"
    expected = trackassess.assess(*patterns, SETTINGS, out=out).summary()
    (out / name).write_bytes((out / name).read_bytes()[:100])
    assert name in run_tat("rate", out, status=2).stderr
    assert trackassess.assess(*patterns, SETTINGS, out=out).summary() == expected


def test_a_pipe_is_read_once_though_it_is_hashed(tmp_path, patterns):
    command = [
        "assess",
        tmp_path / "gt/d0.csv",
        "t=/dev/stdin",
        "--sigma",
        "10",
        "--json",
        "--out",
        tmp_path / "out",
    ]
    tracks = tmp_path / "runs/steady/d0.csv"
    process = subprocess.run(
        [sys.executable, "-m", "trackassess", *command], input=tracks.read_bytes(), capture_output=True, timeout=300
    )
    expected = trackassess.assess(tmp_path / "gt/d0.csv", {"t": tracks}, SETTINGS).summary()
    assert json.loads(process.stdout)["trackers"] == expected["trackers"]


def test_new_criteria_on_reused_jobs_are_flagged_too(tmp_path, patterns):
    def is_marked_as_changed(settings):
        return trackassess.assess(*patterns, settings, out=tmp_path / "out").summary()["changed_after_assessment"]

    lenient = SETTINGS | {"criteria": {"overshoot": {"goal": 7}}}
    assert [is_marked_as_changed(settings) for settings in (SETTINGS, SETTINGS, lenient, lenient)] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": 10}, "start and end"),
        ({"sensor": {"sigma": 10, "coverage": {"azimuth": [0, 90]}}}, "coverage"),
        ({"sensor": {"sigma": 10, "step_seconds": 2}}, "every 2 s"),
        ({"truth": {"time_offset": 3}}, "truth as read"),
    ],
)
def test_jobs_on_one_data_set_under_different_conditions_do_not_merge(tmp_path, patterns, change, message):
    directories = store_job(tmp_path, "d0", "steady"), store_job(tmp_path, "d0", "jumpy", SETTINGS | change)
    with pytest.raises(InputError, match=message):
        trackassess.rate(*directories)


@pytest.mark.parametrize("metrics", ["rating", "hota"])
def test_one_file_read_with_different_settings_is_not_one_job(tmp_path, patterns, metrics):
    first = store_job(tmp_path, "d0", "steady", metrics=metrics).rename(tmp_path / "first")
    trackassess.rate(first, store_job(tmp_path, "d0", "steady", metrics=metrics))
    second = store_job(tmp_path, "d0", "steady", SETTINGS | {"tracks": {"time_offset": 1}}, metrics)
    with pytest.raises(InputError, match="read them differently"):
        trackassess.rate(first, second)


@pytest.mark.parametrize("detailed_tracker", ["jumpy", "steady"])
@pytest.mark.parametrize("families", ["rating", "clear,hota", "context,purity,hota"])
def test_unshared_families_and_tables_are_omitted_with_a_notice(tmp_path, patterns, detailed_tracker, families):
    for name in ("jumpy", "steady"):
        tracks, metrics = patterns[1].replace("{tracker}", name), "all" if name == detailed_tracker else families
        trackassess.assess(
            patterns[0], tracks, SETTINGS, metrics, out=tmp_path / name, details=name == detailed_tracker
        )
    directories = tmp_path / "jumpy", tmp_path / "steady"
    merged = trackassess.rate(*directories, out=tmp_path / "both")
    expected_result = trackassess.assess(*patterns, SETTINGS, families, details=False)
    summary = merged.summary()
    assert summary | {"notices": []} == expected_result.summary() | {"notices": []}
    assert sorted(merged.merged.sources) == sorted(expected_result.merged.sources)
    assert all(word in " ".join(summary["notices"]) for word in ("siap", "row-by-row"))
    with pytest.raises(SettingsError, match="would lose"):
        trackassess.rate(*directories, out=tmp_path / detailed_tracker)


def test_directory_with_only_system_files_counts_as_empty(tmp_path, patterns):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.DS_Store").touch()
    trackassess.assess(*patterns, SETTINGS, out=tmp_path / "out")
    assert {".DS_Store", "summary.json"} <= set(os.listdir(tmp_path / "out"))
