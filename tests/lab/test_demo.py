import json
import shutil

import polars as pl
import pytest

import trackassess
from tests.support import run_tat, run_tat_json
from trackassess import lab
from trackassess.core.errors import SettingsError
from trackassess.lab import demo


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch") / "demo"


@pytest.fixture(scope="module")
def summary(demo_directory):
    return run_tat_json("demo", cwd=demo_directory.parent)


def test_four_trackers_are_rated_on_ten_recordings_and_all_17_metrics(demo_directory, summary):
    trackers = summary["trackers"]
    assert sorted(trackers) == ["gpb2", "jpda", "mr", "pda"] and len(summary["datasets"]) == 10
    for tracker in trackers.values():
        assert len(tracker["metrics"]) == 17
        assert all(metric.get("n", 1) > 0 for metric in tracker["metrics"].values())
    assert json.loads((demo_directory / "result/summary.json").read_text())["trackers"] == trackers
    assert "gpb2" in (demo_directory / "result/report.html").read_text(encoding="utf-8")


def test_joint_policies_outscore_pda_and_are_close_to_each_other(summary):
    means = {name: tracker["rating"]["mean"] for name, tracker in summary["trackers"].items()}
    independent, joint = means.pop("pda"), sorted(means.values())
    assert joint[0] - independent > 0.05 and 0 < joint[-1] - joint[0] < 0.02


def test_jpda_falls_behind_the_mixture_trackers_only_where_targets_cross(summary):
    sparsest, *_, densest = summary["regimes"]["density"]["bins"]
    assert densest["low"] >= 20 * sparsest["high"] and densest["truths"] > 30
    sparse_gap, dense_gap = (
        each["trackers"]["mr"]["score"] - each["trackers"]["jpda"]["score"] for each in (sparsest, densest)
    )
    assert abs(sparse_gap) < 0.005 and dense_gap > 0.02


def test_a_copy_of_the_study_gives_the_same_result_and_the_same_tracks(demo_directory, summary, tmp_path):
    study = shutil.copytree(demo_directory, tmp_path / "copy") / "study.toml"
    for name, tracker in trackassess.assess(study, metrics=["rating"]).summary()["trackers"].items():
        assert tracker["rating"] == pytest.approx(summary["trackers"][name]["rating"])
    repeated = lab.track(demo_directory / "data/d03/detections.csv", "mr", study)
    written = pl.read_csv(demo_directory / "data/d03/tracks/mr.csv")
    assert repeated["id"].equals(written["id"]) and (repeated["x"] - written["x"]).abs().max() < 100


def test_a_rerun_refuses_to_overwrite_a_modified_file(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "DATASETS", demo.DATASETS[:1])
    first = demo.write_demo(tmp_path).read_text()
    study = demo.write_demo(tmp_path)
    assert study.read_text() == first
    monkeypatch.setitem(demo.FILTER, "max_speed", 301)  # as a later release might
    assert "max_speed = 301" in demo.write_demo(tmp_path).read_text()
    study.write_text(first + "# my notes\n")
    with pytest.raises(SettingsError, match=r"study\.toml exists"):
        demo.write_demo(tmp_path)
    assert study.read_text().endswith("# my notes\n")


def test_a_directory_with_other_files_is_unchanged(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds no demo" in run_tat("demo", "--out", tmp_path, status=2).stderr
    assert "is a file" in run_tat("demo", "--out", tmp_path / "notes.txt", status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
