import os
import shlex
import subprocess
import sys
import time

import polars as pl
import pytest

import trackassess
from tests.lab.external_trackers import build_stone_soup_tracker
from tests.support import run_tat
from trackassess import lab
from trackassess.core.errors import SettingsError
from trackassess.lab import blackbox
from trackassess.lab.blackbox import TrackerFailed

COPY = "import shutil, sys; shutil.copy(*sys.argv[1:3])"


def build_python_command(code, *more):
    return [sys.executable, "-c", code, "{detections}", "{tracks}", *more]


@pytest.fixture(scope="module")
def scene():
    return lab.simulate(steps=25, targets={"count": 4}, sensor={"detection_probability": 1})


def test_a_callable_is_told_the_sensor_but_not_the_labels(scene):
    def report_inputs(detections, settings):
        print("chatter")
        return detections.with_columns(id=pl.lit(f"{detections.columns} {settings['sensor']['sigma']}")).head(1)

    assert lab.track(scene.detections, report_inputs, scene.settings)["id"].item() == "['time', 'id', 'x', 'y'] 10.0"


def test_a_callable_may_return_pandas_or_nothing_at_all(scene):
    def convert_to_pandas(detections):
        import pandas

        return pandas.DataFrame(detections.to_dict(as_series=False))

    assert lab.track(scene.detections, convert_to_pandas)["x"].to_list() == pytest.approx(
        scene.detections["x"].to_list()
    )
    assert lab.track(scene.detections, lambda detections: []).is_empty()


def test_a_command_gets_its_arguments_as_they_are_and_no_labels(scene):
    check = "; assert sys.argv[3] == '$HOME; a b' and 'truth' not in open(sys.argv[1]).read()"
    assert (
        lab.track(scene.detections, build_python_command(COPY + check, "$HOME; a b")).height == scene.detections.height
    )


@pytest.mark.parametrize(
    ("tracker", "words"),
    [
        (lambda detections: 1 / 0, "status 1: ZeroDivisionError"),
        (lambda detections: os.kill(os.getpid(), 9), "signal 9"),
        (lambda detections: None, "returned None"),
        (build_python_command("pass"), "wrote no tracks"),
        (
            build_python_command("import sys; open(sys.argv[2], 'w').write('time,id,x,y\\n1,1,left,2')"),
            "cannot be read.*left",
        ),
    ],
)
def test_a_failure_is_reported_with_its_cause(scene, tracker, words):
    with pytest.raises(TrackerFailed, match=words):
        lab.track(scene.detections, tracker)


def build_hanging_command(heartbeat_path):
    """A tracker that waits for a process of its own, which adds to the file for as long as it lives."""
    heartbeat_script = (
        f"import time\nfor _ in range(900): open({str(heartbeat_path)!r}, 'a').write('.'); time.sleep(0.02)"
    )
    return build_python_command(
        "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[3]])", heartbeat_script
    )


def is_heartbeat_active(heartbeat_path):
    time.sleep(0.1)
    before = heartbeat_path.read_text()
    time.sleep(0.3)
    return heartbeat_path.read_text() != before


def wait_until(condition):
    return any(condition() or time.sleep(0.05) for _ in range(1200))


def test_a_hang_is_stopped_with_all_that_it_started(scene, tmp_path):
    with pytest.raises(TrackerFailed, match="time limit of 2 s"):
        lab.track(scene.detections, build_hanging_command(tmp_path / "pulse"), time_limit=2)
    assert not is_heartbeat_active(tmp_path / "pulse")


def test_a_tracker_and_its_files_do_not_outlive_a_killed_command(scene, tmp_path):
    heartbeat_path, scratch = tmp_path / "pulse", tmp_path / "scratch"
    scratch.mkdir()
    scene.detections.write_csv(tmp_path / "plots.csv")
    arguments = ["track", "plots.csv", "--command", shlex.join(build_hanging_command(heartbeat_path)), "--out", "out"]
    with subprocess.Popen(
        [sys.executable, "-m", "trackassess", *arguments],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as command:
        assert wait_until(heartbeat_path.exists) and any(scratch.iterdir())
        command.kill()
    assert wait_until(lambda: not any(scratch.iterdir())) and not is_heartbeat_active(heartbeat_path)


def test_large_output_is_not_stored_and_its_last_line_is_reported(scene):
    flood = "import os, sys\nfor _ in range(200): print('x' * 99999)\nsys.stdout.flush()\n"
    with pytest.raises(TrackerFailed, match=r"status 1: stored 0$"):
        lab.track(scene.detections, build_python_command(flood + "sys.exit(f'stored {os.fstat(1).st_size // 10**6}')"))


def test_tracks_that_would_fill_the_disk_are_stopped(scene, monkeypatch):
    monkeypatch.setattr(blackbox, "MAX_TRACK_BYTES", 1000)
    endless = "import sys, time; open(sys.argv[2], 'w').write('x' * 1001); time.sleep(60)"
    with pytest.raises(TrackerFailed, match="tracks passed 1,000 bytes"):
        lab.track(scene.detections, build_python_command(endless))


@pytest.mark.parametrize(
    ("tracker", "words"),
    [
        ("jdpa", "Did you mean 'jpda'"),
        ("absent.py:run", "no such file"),
        (["ls"], "must name its files"),
        (3, "not a name"),
    ],
)
def test_a_misnamed_tracker_is_refused(scene, tracker, words):
    with pytest.raises(SettingsError, match=words):
        lab.track(scene.detections, tracker)


def test_the_other_trackers_go_on_after_a_crash(scene, tmp_path):
    scene.detections.write_csv(tmp_path / "plots.csv")
    (tmp_path / "mine.py").write_text("def broken(detections):\n    raise RuntimeError('no luck')\n")
    trackers = (
        "--tracker",
        "mine.py:broken",
        "--tracker",
        "pda",
        "--command",
        f"copy={shlex.join(build_python_command(COPY))}",
    )
    done = run_tat("track", "plots.csv", "--sigma", 10, *trackers, "--out", "out", cwd=tmp_path, status=2)
    assert "broken exited with status 1: RuntimeError: no luck (mine.py, line 2)" in done.stderr
    assert sorted(file.name for file in (tmp_path / "out").glob("*.csv")) == ["copy.csv", "pda.csv"]


@pytest.mark.parametrize("sigma", [10, {"range": 10, "azimuth": 0.1}])
def test_a_stone_soup_tracker_is_assessed(sigma):
    scene = lab.simulate(steps=25, targets={"count": 4}, sensor={"sigma": sigma})
    tracks = lab.track(scene.detections, build_stone_soup_tracker(scene.settings), scene.settings)
    result = trackassess.assess(scene.truth, {"soup": tracks}, config=scene.settings).summary()["trackers"]["soup"]
    assert result["rows"]["agreement"] > 0.85 and result["metrics"]["speed_error"]["n"] >= 4
    assert tracks["detection"].count() == scene.detections.height
