"""Paths with {dataset} and {tracker}, in typical directory layouts."""

from pathlib import Path

import pytest

from trackassess.core.errors import InputError
from trackassess.study.plan import plan_inputs


@pytest.fixture
def plan_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def create_files_and_plan(files, *inputs):
        for path in map(Path, files.split()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        study_plan = plan_inputs(*inputs)
        return (
            [recording.name for recording in study_plan.recordings],
            list(study_plan.recordings[0].tracks),
            study_plan.notices,
        )

    return create_files_and_plan


def test_hidden_backup_and_lock_files_are_ignored(plan_files):
    ignored_names = [".DS_Store", "._a.csv", "a.csv~", "#a.csv#", "~$a.csv", "a.csv.bak", "Thumbs.db", "old/a.csv"]
    files = " ".join(f"{directory}/{name}" for directory in ("gt", "runs/p") for name in ["a.csv", *ignored_names])
    files += " runs/__MACOSX/a.csv runs/.ipynb_checkpoints/a.csv"
    assert plan_files(files, "gt/{dataset}.csv", "runs/{tracker}/{dataset}.csv") == (["a"], ["p"], [])
    assert plan_files(files, "gt/{dataset}", "runs/{tracker}/{dataset}") == (["a.csv"], ["p"], [])


@pytest.mark.parametrize("truth", ["truth.csv", "./truth.csv", "~/truth.csv"])
def test_truth_and_detections_are_not_matched_as_trackers(plan_files, truth):
    assert plan_files("truth.csv plots.csv p.csv", truth, "{tracker}.csv", "plots.csv") == (["truth"], ["p"], [])


def test_a_pattern_may_start_from_home(plan_files):
    files = "gt/a.csv gt/b.csv p/a.csv p/b.csv"
    assert plan_files(files, "~/gt/{dataset}.csv", "~/{tracker}/{dataset}.csv") == (["a", "b"], ["p"], [])


def test_truth_names_decide_where_a_file_name_splits(plan_files):
    datasets, trackers = ["run_1", "run_2"], ["pda", "pda_v2"]
    files = " ".join(f"gt/{d}.csv {t}_{d}.csv {d}_{t}.txt" for d in datasets for t in trackers)
    for pattern in ("{tracker}_{dataset}.csv", "{dataset}_{tracker}.txt"):
        assert plan_files(files, "gt/{dataset}.csv", pattern) == (datasets, trackers, [])


@pytest.mark.parametrize("tracks", ["{dataset}_{tracker}.csv", {"p": "{dataset}_p.csv"}])
def test_all_files_may_share_one_directory(plan_files, tracks):
    files = "a.csv a_p.csv a_plots.csv b.csv b_p.csv b_plots.csv"
    assert plan_files(files, "{dataset}.csv", tracks, "{dataset}_plots.csv") == (["a", "b"], ["p"], [])


def test_tracker_directory_without_a_matching_file_produces_a_notice(plan_files):
    files = "gt/a.csv p/a.csv crashed/log.txt"
    _, trackers, (notice,) = plan_files(files, "gt/{dataset}.csv", "{tracker}/{dataset}.csv")
    assert (trackers, notice.split()[-1]) == (["p"], "crashed.")


def test_a_tracker_with_files_for_other_data_alone_is_not_dropped(plan_files):
    files = "gt/a.csv gt/b.csv runs/p/a.csv runs/p/b.csv runs/q/c.csv"
    with pytest.raises(InputError, match="tracker 'q' on data set 'a'"):
        plan_files(files, "gt/{dataset}.csv", "runs/{tracker}/{dataset}.csv")
