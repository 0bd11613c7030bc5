"""Files that release 0.1.0 stored open whole, through documented names and commands."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trackassess
from tests.support import run_tat, run_tat_json
from trackassess import lab
from trackassess.config import load_config
from trackassess.truth.workbench import Workbench

RESULT_NAMES = ["default", "all-metrics", "boxes"]
DEFAULT_INPUTS = [f"inputs/monday/{name}.csv" for name in ("truth", "steady", "jumpy")]
EDIT_LOG = Path("edits/edited.edits.jsonl")


@pytest.fixture(autouse=True)
def enter_sample_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "samples"))


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_contains(actual, expected, key_path="summary"):
    """Assert that `actual` has every value of `expected`. Later versions may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{key_path}.{key}"
            assert_contains(actual[key], value, f"{key_path}.{key}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-12), key_path
    else:
        assert actual == expected, key_path


def assert_stored_scores(summary, stored_summary):
    """Compare ratings, standard metrics and context. The verdict is derived, and may change."""
    for tracker, scores in stored_summary["trackers"].items():
        keys = scores.keys() & {"rating", "rows", "counts", "metrics", "standard", "purity"}
        assert_contains(summary["trackers"][tracker], {key: scores[key] for key in keys}, tracker)
    assert_contains(summary, {key: stored_summary[key] for key in stored_summary.keys() & {"context"}})


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_load_returns_every_table_and_score(name):
    result = trackassess.load(name)
    table_paths = list(Path(name).glob("*.parquet"))
    assert len(table_paths) >= 7
    for path in table_paths:
        expected = pl.read_parquet(path)
        assert_frame_equal(result.table(path.stem).select(expected.columns), expected)
    assert_stored_scores(result.summary(), read_json(f"{name}/summary.json"))


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_rate_reproduces_scores_and_passes_against_the_sample_as_baseline(name):
    summary = run_tat_json("rate", name, "--baseline", name, "--out", "rerated")
    assert_stored_scores(summary, read_json(f"{name}/summary.json"))
    assert summary["gate"]["passed"] and summary["gate"]["checks"]
    assert_stored_scores(trackassess.load("rerated").summary(), read_json(f"{name}/summary.json"))


def test_requirements_and_threshold_sweep_are_preserved():
    summary, stored_summary = trackassess.rate("all-metrics").summary(), read_json("all-metrics/summary.json")
    assert len(summary["requirements"]) == len(stored_summary["requirements"]) > 0
    assert summary["thresholds"].keys() >= stored_summary["thresholds"].keys() != set()


def test_new_assessment_is_gated_against_the_sample():
    truth, steady, jumpy = DEFAULT_INPUTS
    options = ["--sigma", 10, "--baseline", "default"]
    assert run_tat_json("assess", truth, steady, *options)["gate"]["passed"]
    assert not run_tat_json("assess", truth, f"steady={jumpy}", *options, status=1)["gate"]["passed"]


@pytest.mark.parametrize(
    ("name", "tracker"),
    [("default", "jumpy"), ("all-metrics", "jumpy"), ("boxes", "sort"), ("probe", "pda"), ("sweep", "pda")],
)
def test_report_and_export(name, tracker):
    run_tat("report", name, "--export", "md")
    assert Path(name, "report.html").stat().st_size > 100_000
    assert any(tracker in path.read_text() for path in Path(name, "export").glob("*.md"))


def test_study_file_is_assessed_again_into_its_result_directory():
    stored_summary = read_json("all-metrics/summary.json")
    result = trackassess.assess("study.toml", metrics=stored_summary["families"], out="all-metrics")
    assert list(result.summary()["datasets"]) == ["monday", "tuesday"]
    # A new assessment estimates the density again, with an estimator that has changed since 0.1.0.
    del stored_summary["context"]["density"], stored_summary["context"]["predicted_density"]
    assert_stored_scores(trackassess.load("all-metrics").summary(), stored_summary)


def assert_stored_truth(path, expected):
    columns = ["time", "id", "x", "y", "vx", "vy", "tag"]
    actual = pl.read_csv(path).select(columns).with_columns(pl.col("tag").fill_null("standard"))
    assert_frame_equal(actual, expected.select(columns), check_row_order=False, check_dtypes=False)


@pytest.mark.parametrize("output_path", ["applied.csv", "edits/edited.csv"])
def test_truth_apply_reproduces_the_stored_truth(output_path):
    expected = pl.read_csv("edits/edited.csv")
    run_tat("truth", "apply", EDIT_LOG, "--out", output_path)
    assert_stored_truth(output_path, expected)
    assert load_config(Path(output_path).with_suffix(".toml")) == load_config("edits/edited.toml")


def test_edit_log_resumes_with_its_undo_history():
    truth, _, jumpy = DEFAULT_INPUTS
    expected = pl.read_csv("edits/edited.csv")
    with Workbench.open(truth, [jumpy], load_config({"sensor": {"sigma": 10}}), EDIT_LOG) as workbench:
        workbench.redo()
        assert workbench.frame.height < expected.height
        workbench.undo()
    Workbench.replay(EDIT_LOG).write(Path("resumed.csv"))
    assert_stored_truth("resumed.csv", expected)


def test_sweep_resumes_into_its_directory():
    grid = {"density": [0.001, 0.01, 0.02], "mobility": 2, "steps": 12, "targets": 4, "repeats": 2}
    stored_cell_count = len(read_json("sweep/sweep.json")["cells"])
    lab.sweep(trackers=["pda"], out="sweep", **grid)
    assert len(read_json("sweep/sweep.json")["cells"]) == stored_cell_count + 1
