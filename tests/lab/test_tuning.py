import json
import math
import sys
import tomllib

import numpy as np
import polars as pl
import pytest
import tomli_w

import trackassess
from tests.support import get_external_path, run_tat, run_tat_json
from trackassess import SettingsError, lab
from trackassess.config.tuning import TuneSettings
from trackassess.example import wandering_truth
from trackassess.lab.tuning import trials
from trackassess.lab.tuning.search import compute_importances, iter_batches

# A command that reports each detection as a track, displaced by the parameter `offset` less its optimum of 12.
TRACKER_SCRIPT = """
import csv, sys, time, tomllib
detections, tracks, config, log = sys.argv[1:]
offset = tomllib.load(open(config, "rb")).get("filter", {}).get("offset", 0)
open(log, "a").write(f"{offset}\\n")
if offset == 99:
    sys.exit("diverged")
if offset == 77:
    time.sleep(600)
with open(tracks, "w") as output:
    output.write("time,id,x,y\\n")
    for row in csv.DictReader(open(detections)):
        output.write(f"{row['time']},{row['class']},{float(row['x']) + offset - 12},{row['y']}\\n")
"""


def write_study(directory, parameters, recording_count=6, seed=0, steps=30, **settings):
    """The detections are the truth with noise of 3 m. Their class is the truth's id."""
    random = np.random.default_rng(seed)
    for index in range(recording_count):
        truth = wandering_truth(5, steps, 100 * seed + index).select("time", "id", "x", "y")
        noise = random.normal(0, 3, (2, truth.height))
        detections = truth.select("time", x=pl.col("x") + noise[0], y=pl.col("y") + noise[1], **{"class": "id"})
        for name, table in (("truth", truth), ("detections", detections)):
            (directory / name).mkdir(exist_ok=True)
            table.write_csv(directory / name / f"r{index}.csv")
    datasets = [{"truth": "truth/{dataset}.csv", "detections": "detections/{dataset}.csv"}]
    study = {"sensor": {"sigma": 5}, "tune": {"parameters": parameters}, "datasets": datasets, **settings}
    (directory / "study.toml").write_text(tomli_w.dumps(study))
    return directory / "study.toml"


def write_command(directory):
    (directory / "tracker.py").write_text(TRACKER_SCRIPT)
    return [sys.executable, "-S", directory / "tracker.py", "{detections}", "{tracks}", "{config}", directory / "log"]


def count_runs(directory):
    return len((directory / "log").read_text().split())


def tune_in_process(monkeypatch, study, compute_tracks, **options):
    """Run `compute_tracks(detections, parameters)` without a process of its own, which is far quicker."""
    monkeypatch.setattr(
        trials, "run_tracker", lambda _, detections, config, __: compute_tracks(detections, config.filter)
    )
    return lab.tune(study, "module:name", **options)


def shift_detections(detections, parameters):
    return detections.select("time", "y", id="class", x=pl.col("x") + parameters.get("offset", 0) - 12)


def test_the_command_finds_a_planted_optimum_and_survives_a_crash_and_a_hang(tmp_path):
    study = write_study(tmp_path, {"offset": [6, 12, 99, 77]}, recording_count=2)
    command = " ".join(f'"{part}"' for part in write_command(tmp_path))
    options = ("--command", command, "--time-limit", 4, "--jobs", 2, "--out", tmp_path / "out")
    result = run_tat_json("tune", study, *options)
    assert result["best"] == {"offset": 12}
    assert result["held_out"]["low"] < result["held_out"]["value"] == pytest.approx(result["best_score"])
    assert result["held_out"]["significant"]
    assert "diverged" in result["trials"][3]["failure"]
    assert "time limit" in result["trials"][4]["failure"]
    assert result == json.loads((tmp_path / "out/tune.json").read_text())
    best = tomllib.loads((tmp_path / "out/best.toml").read_text())
    assert best == {"sensor": {"sigma": 5, "step_seconds": 1}, "filter": {"offset": 12}}
    assert "Misses against false tracks" in (tmp_path / "out/report.html").read_text()


def test_a_search_over_a_range_finds_a_planted_optimum(tmp_path, monkeypatch):
    study = write_study(tmp_path, {"offset": {"low": -10, "high": 40}, "unused": ["a", "b"]}, recording_count=4)
    result = tune_in_process(monkeypatch, study, shift_detections, trials=30)
    assert result["search"] == "optuna"
    assert result["best"]["offset"] == pytest.approx(12, abs=2)
    assert result["held_out"]["gain"]["low"] > 0
    assert result["importance"]["offset"] > 0.5 > result["importance"]["unused"]


def test_a_function_receives_the_filter_section_although_the_study_has_none(tmp_path):
    (tmp_path / "own.py").write_text(
        "def run(detections, settings):\n"
        "    return detections.select('time', 'y', id='class', x=detections['x'] + settings['filter'].get('offset', 0))"
    )
    write_study(tmp_path, {"offset": [1]}, recording_count=1)
    assert lab.track(tmp_path / "detections/r0.csv", f"{tmp_path}/own.py:run").height


def test_an_optimum_at_the_default_of_the_tracker_is_stated(tmp_path, monkeypatch):
    study = write_study(tmp_path, {"offset": [0, 12, 20]}, recording_count=2)
    result = tune_in_process(monkeypatch, study, lambda rows, given: shift_detections(rows, {"offset": 12} | given))
    assert (result["best"], result["notices"]) == ({"offset": 12}, [])
    assert result["sentence"].startswith("No trial beats the starting parameters.")


def test_a_tracker_that_ignores_its_parameters_gets_a_notice(tmp_path, monkeypatch):
    study = write_study(tmp_path, {"offset": [0, 12]}, recording_count=2)
    result = tune_in_process(monkeypatch, study, lambda rows, _: shift_detections(rows, {}))
    assert "may not read its parameters" in result["notices"][0]


def test_each_fold_is_scored_under_parameters_chosen_without_it(tmp_path, monkeypatch):
    """Each value of `favourite` is perfect on one recording and worse than the start on the other."""
    study = write_study(tmp_path, {"favourite": [0, 1]}, recording_count=2)
    first_x = pl.read_csv(tmp_path / "detections/r0.csv")["x"][0]

    def compute_tracks(detections, parameters):
        is_favourite = parameters.get("favourite") == int(detections["x"][0] != first_x)
        return shift_detections(detections, {"offset": 12 if is_favourite else 5 if parameters else 7})

    result = tune_in_process(monkeypatch, study, compute_tracks)
    assert [fold["parameters"] for fold in result["held_out"]["folds"]] == [{"favourite": 1}, {"favourite": 0}]
    assert result["held_out"]["value"] < result["trials"][0]["score"] < result["best_score"]
    assert not result["held_out"]["significant"]


def test_a_search_is_never_told_the_scores_of_its_own_fold():
    settings = TuneSettings(parameters={"gain": {"low": 0, "high": 1}})

    def list_first_fold(other_fold_optimum):
        proposals = []
        for batch in iter_batches(settings, 24, 2):
            for proposal in batch:
                proposal.objective = -abs(proposal.parameters["gain"] - (other_fold_optimum if proposal.fold else 0.5))
            proposals += [proposal.parameters for proposal in batch if proposal.fold == 0]
        return proposals

    assert list_first_fold(0.1) == list_first_fold(0.9)


def test_the_objective_is_subject_to_the_requirements(tmp_path, monkeypatch):
    def compute_tracks(detections, parameters):
        is_complete = parameters.get("complete", False)
        tracks = shift_detections(detections, {"offset": 8 if is_complete else 12})
        return tracks if is_complete else tracks.filter(pl.col("time") % 3 > 0)

    options = {"parameters": {"complete": [False, True]}, "verdict": {"by": "motp"}}
    assert tune_in_process(monkeypatch, write_study(tmp_path, **options), compute_tracks)["best"] != {"complete": True}
    study = write_study(tmp_path, requirements={"detection": {"metric": "mota", "at_least": 0.8}}, **options)
    result = tune_in_process(monkeypatch, study, compute_tracks)
    assert (result["best"], result["better"], result["meets_requirements"]) == ({"complete": True}, "lower", True)
    assert result["trials"][1]["unmet_requirements"] == ["detection"]
    assert result["trials"][1]["missed"] > result["trials"][2]["missed"]


def test_one_recording_holds_out_blocks_of_time_and_says_so(tmp_path, monkeypatch):
    study = write_study(tmp_path, {"offset": [6, 12]}, recording_count=1, steps=100)
    result = tune_in_process(monkeypatch, study, shift_detections)
    assert result["best"] == {"offset": 12}
    assert result["held_out"]["split"] == "time blocks"
    assert [len(fold["held_out"]) for fold in result["held_out"]["folds"]] == [2] * 5
    assert "blocks of time" in result["notices"][0]
    assert result["trials"][2]["missed"] < 0.2


def test_an_interrupted_search_resumes_and_a_finished_one_runs_again(tmp_path, monkeypatch):
    study, command = write_study(tmp_path, {"offset": [6, 12]}, recording_count=2), write_command(tmp_path)
    run_tracker = trials.run_tracker

    def interrupt_fifth_run(*arguments):
        if (tmp_path / "log").exists() and count_runs(tmp_path) == 4:
            raise KeyboardInterrupt
        return run_tracker(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trials, "run_tracker", interrupt_fifth_run)
        lab.tune(study, command, out=tmp_path / "out")
    resumed = lab.tune(study, command, out=tmp_path / "out")
    assert count_runs(tmp_path) == 6
    assert lab.tune(study, command, out=tmp_path / "out", resume=True) == resumed
    assert count_runs(tmp_path) == 6
    assert lab.tune(study, command, out=tmp_path / "out") == resumed
    assert count_runs(tmp_path) == 12


def test_the_best_settings_reproduce_the_best_score(tmp_path):
    study = write_study(tmp_path, {"confirm": [50, 99.99]}, recording_count=2, filter={"max_speed": 30})
    result = lab.tune(study, "jpda", out=tmp_path / "out")
    run_tat("track", study, "--tracker", "jpda", "--config", "out/best.toml", "--out", "runs", cwd=tmp_path)
    paths = (str(tmp_path / pattern) for pattern in ("truth/{dataset}.csv", "runs/{tracker}/{dataset}.csv"))
    summary = trackassess.assess(*paths, tmp_path / "out/best.toml", "hota").summary()
    assert summary["trackers"]["jpda"]["standard"]["hota"] == pytest.approx(result["best_score"])


def test_track_takes_a_pattern(tmp_path):
    write_study(tmp_path, {}, recording_count=2)
    arguments = ("track", "detections/{dataset}.csv", "--tracker", "pda", "--sigma", 5, "--out")
    run_tat(*arguments, "{dataset}-{tracker}.csv", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["r0-pda.csv", "r1-pda.csv"]
    assert "several data sets" in run_tat(*arguments, "one.csv", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "nothing to tune"),
        ({"acceleraton": [1, 2]}, "Did you mean 'acceleration'"),
        ({"confirm": {"low": 50, "high": 150}}, "confirm"),
        ({"acceleration": {"low": 0, "high": 1, "log": True}}, "low must be above 0"),
        ({"acceleration": {"low": 2, "high": 1}}, "must be below high"),
    ],
)
def test_invalid_parameters_are_refused(tmp_path, parameters, message):
    with pytest.raises(SettingsError, match=message):
        lab.tune(write_study(tmp_path, parameters, recording_count=1), "jpda")


def test_importance_is_the_share_of_variance_explained():
    grid = [{"a": a, "b": b} for a in (0, 1) for b in (0, 1)] * 50
    shares = compute_importances({"a": [0, 1], "b": [0, 1]}, grid, [2 * each["a"] + each["b"] for each in grid])
    assert shares == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.005)
    assert compute_importances({"a": [0, 1]}, grid, [0.5] * 200) == {"a": None}


def test_the_reference_jpda_is_tuned_on_marine_radar(tmp_path):
    directory = get_external_path("real/autoferry")
    files = {
        key: str(directory / f"{{dataset}}_{name}.json")
        for key, name in (("truth", "groundTruth"), ("detections", "detections"))
    }
    study = {"sensor": {"sigma": 6}, "filter": {"max_speed": 8}, "tune": {"parameters": {"acceleration": [0.1, 0.3]}}}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study | {"datasets": [files]}))
    result = lab.tune(tmp_path / "study.toml", "jpda")
    assert [len(fold["held_out"]) for fold in result["held_out"]["folds"]] == [1, 1, 1]
    assert math.isfinite(result["held_out"]["gain"]["value"])
    assert result["held_out"]["value"] > 0.3
