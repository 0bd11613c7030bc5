import json
import math
import shlex
import sys

import polars as pl
import pytest

import trackassess
from tests.support import run_tat
from trackassess import lab
from trackassess.core.errors import SettingsError
from trackassess.lab import sweeps
from trackassess.lab.grid import Grid
from trackassess.numerics.statistics import estimate_mean

SMALL = {"density": [0.001, 0.05], "mobility": 2, "targets": 10, "steps": 20, "repeats": 2}
PAIR = {"pda": "pda", "jpda": "jpda"}


def sweep_single_cell(**grid):
    (cell,) = lab.sweep(grid, "jpda")["cells"]
    return cell["trackers"]["jpda"]


def has_overlap(one, other):
    return one["low"] <= other["high"] and other["low"] <= one["high"]


def test_sets_of_one_class_are_run_once():
    # Twice the noise, the spacing and the acceleration is the same problem; so is a quarter of the
    # acceleration over twice the step.
    grid = {"sigma": [10, 20], "spacing": [100, 200], "acceleration": [1, 2], "step_seconds": [1, 2]}
    classes = Grid.model_validate(grid).find_equivalence_classes()
    ratios = [{(one.density, round(math.exp(one.relative_mobility / 2), 6)) for one in members} for members in classes]
    expected = {
        ((sigma / spacing) ** 2, kick * step**2 / sigma)
        for sigma in (10, 20)
        for spacing in (100, 200)
        for kick in (1, 2)
        for step in (1, 2)
    }
    assert all(len(ratio) == 1 for ratio in ratios) and set().union(*ratios) == expected
    assert (sum(map(len, classes)), len(classes)) == (16, 13)
    assert len(Grid.model_validate(grid | {"keep_equivalent": True}).find_equivalence_classes()) == 16


@pytest.mark.parametrize("varied", [{"detection_probability": [0.8, 0.9]}, {"clutter": [0, 1e-4]}, {"sigma": [5, 10]}])
def test_density_and_mobility_alone_make_no_class(varied):
    assert len(Grid.model_validate({"density": 0.01, "mobility": 2, **varied}).find_equivalence_classes()) == 2


def test_two_sets_of_one_class_perform_alike_and_another_class_does_not():
    near = {"sigma": 10, "step_seconds": 1, "spacing": 100, "acceleration": 1, "steps": 40}
    far = near | {"sigma": 500, "step_seconds": 10, "spacing": 5000, "acceleration": 0.5}
    first, twin, second = sweep_single_cell(**near), sweep_single_cell(**far), sweep_single_cell(**far, seed=1)
    harder = sweep_single_cell(**near | {"sigma": 20}, seed=1)
    for measure in sweeps.MEASURES:
        assert twin[measure] == pytest.approx(first[measure], abs=0.002)  # the same seeds: the same scenes, scaled
        assert second[measure] != first[measure] and has_overlap(first[measure], second[measure])
        assert not has_overlap(first[measure], harder[measure])


def test_intervals_use_students_t():
    # The standard error is 0.1 / sqrt(3), and t is 4.3027 with two degrees of freedom.
    assert estimate_mean([0.4, 0.5, 0.6]) == pytest.approx({"value": 0.5, "low": 0.2516, "high": 0.7484}, abs=1e-4)
    assert estimate_mean([0.4]) == {"value": 0.4, "low": None, "high": None}


def test_the_result_is_the_same_on_processes_and_on_a_cluster():
    distributed = pytest.importorskip("distributed")
    alone = lab.sweep(SMALL, PAIR)
    assert alone["cells"][0]["trackers"]["pda"] != alone["cells"][1]["trackers"]["pda"]
    assert lab.sweep(SMALL, PAIR, jobs=2) == alone
    local = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        assert lab.sweep(SMALL, PAIR, scheduler=cluster.scheduler_address) == alone


@pytest.fixture
def simulated(monkeypatch):
    """The scenes simulated so far. The user interrupts the third."""
    scenes = []

    def simulate_scene(scenario):
        scenes.append(scenario)
        if len(scenes) == 3:
            raise KeyboardInterrupt
        return lab.simulate(scenario)

    monkeypatch.setattr(sweeps, "simulate", simulate_scene)
    return scenes


def test_an_interrupted_sweep_resumes(tmp_path, simulated):
    with pytest.raises(KeyboardInterrupt):
        lab.sweep(SMALL, PAIR, out=tmp_path)
    lab.sweep(SMALL, PAIR, out=tmp_path)
    assert len(simulated) == 3 + 2
    lab.sweep(SMALL, PAIR, out=tmp_path, repeats=3)
    assert len(simulated) == 5 + 2
    lab.sweep(SMALL, PAIR, out=tmp_path / "fresh", repeats=3)
    assert (tmp_path / "sweep.json").read_bytes() == (tmp_path / "fresh/sweep.json").read_bytes()


def test_a_black_box_is_run_again_unless_resume_is_set(tmp_path):
    script, grid = tmp_path / "mine.py", SMALL | {"density": 0.001, "repeats": 1}

    def measure_coverage(code, **options):
        script.write_text(f"import shutil, sys\n{code}")
        result = lab.sweep(grid, [sys.executable, script, "{detections}", "{tracks}"], out=tmp_path, **options)
        return result["cells"][0]["trackers"]["tracker"]["covered"]["value"]

    copying, silent = "shutil.copy(*sys.argv[1:])", "open(sys.argv[2], 'w')"
    first = measure_coverage(copying)
    assert first > 0.8 and measure_coverage(silent, resume=True) == first
    assert measure_coverage(silent) == 0
    assert measure_coverage("1 / 0") is None and measure_coverage(copying, resume=True) == first


def test_a_crash_and_unusable_tracks_cost_only_their_own_runs():
    def fail_when_crowded(detections):
        assert detections["x"].max() > 300, "too crowded"
        return detections

    def on_the_globe(detections):
        return detections.select("time", "id", lat=pl.lit(1.0), lon=pl.lit(2.0))

    result = lab.sweep(SMALL, {"shy": fail_when_crowded, "globe": on_the_globe, "jpda": "jpda"}, repeats=1)
    runs = [[score["runs"] for score in cell["trackers"].values()] for cell in result["cells"]]
    assert runs == [[1, 0, 1], [0, 0, 1]]
    _, shy, globe = result["failures"]
    assert "too crowded" in shy["cause"] and "density 0.05" in shy["run"] and "lat, lon" in globe["cause"]


def test_the_command_says_what_it_saved_and_makes_a_page(tmp_path):
    grid = ("--density", 0.01, "--mobility", "2,3.386", "--sigma", "10,20", "--steps", 15, "--repeats", 2)
    done = run_tat("sweep", *grid, "--tracker", "pda", "--out", tmp_path)
    assert "4 parameter sets fall in 3 equivalence classes: 6 runs made, 2 saved" in done.stdout
    cells = json.loads((tmp_path / "sweep.json").read_text())["cells"]
    assert [[dropped["sigma"] for dropped in cell["equivalent"]] for cell in cells] == [[], [20], []]
    assert "pda" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_fails_when_no_run_succeeds():
    command = shlex.join([sys.executable, "-c", "exit('no licence')", "{detections}", "{tracks}"])
    done = run_tat("sweep", "--density", 0.01, "--mobility", 2, "--steps", 5, "--command", command, status=2)
    assert done.stderr.count("no licence") == 1 and "4 more of its runs" in done.stderr


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"densty": 1}, "Did you mean 'density'"),
        ({"density": 0}, "greater than 0"),
        ({"repeats": 10**6}, "beyond the limit"),
    ],
)
def test_a_bad_grid_is_refused(grid, words):
    with pytest.raises(SettingsError, match=words):
        lab.sweep(grid)


def test_the_settings_name_the_default_contexts():
    assert Grid().dump_with_defaults()["density"] == [0.001, 0.01, 0.1]
    spaced = Grid(spacing=[100])
    assert (
        spaced.dump_with_defaults()["mobility"] == [0, 2, 4]
        and Grid(**spaced.dump_with_defaults()).find_equivalence_classes() == spaced.find_equivalence_classes()
    )


def test_a_result_directory_is_refused(tmp_path):
    truth = lab.simulate(steps=5).truth
    trackassess.assess(truth, {"t": truth}, {"sensor": {"sigma": 10}}, "rating", out=tmp_path)
    with pytest.raises(SettingsError, match="holds an assessment"):
        lab.sweep(out=tmp_path)


def test_a_foreign_result_is_left_alone(tmp_path):
    (tmp_path / "sweep.json").write_text("mine")
    with pytest.raises(SettingsError, match="not as `tat sweep` wrote it"):
        lab.sweep(SMALL, out=tmp_path)
    assert (tmp_path / "sweep.json").read_text() == "mine"
