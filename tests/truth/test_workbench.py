import random
import shutil

import polars as pl
import pytest

from tests.support import concat_rows, make_object_rows, run_tat
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.io import read_table
from trackassess.truth.state import build_review_queue
from trackassess.truth.workbench import Workbench

DELETE = {"op": "delete", "id": "1"}


@pytest.fixture
def directory(tmp_path):
    truths = (make_object_rows(str(n), range(n, n + 12), x=lambda t: 10 * t, y=100 * n) for n in range(1, 5))
    concat_rows(*truths).write_csv(tmp_path / "truth.csv")
    make_object_rows("7", range(9), x=5, y=-50).write_csv(tmp_path / "pda.csv")
    return tmp_path


def open_workbench(directory, settings=None, tracks=("pda.csv",)):
    tracks = [str(directory / name) for name in tracks]
    return Workbench.open(str(directory / "truth.csv"), tracks, load_config(settings), directory / "a.edits.jsonl")


def get_state(bench):
    return bench.frame.sort("id", "time").rows(), bench.coverage, bench.reviewed


def generate_edit(random_source, names):
    one, other = random_source.choice(names), random_source.choice(names)
    time = random_source.randrange(-3, 22)
    return random_source.choice(
        [
            {"op": "copy", "source": "pda", "id": "7", "end": time},
            {"op": "copy", "id": one},
            {"op": "join", "ids": [one, other], "overlap": "first"},
            {"op": "split", "id": one, "time": time},
            {"op": "delete", "id": one, "start": time, "end": time + 2},
            {"op": "truncate", "id": one, "end": time},
            {"op": "project", "id": one, "time": time},
            {"op": "start", "points": [{"time": time, "x": 0, "y": 0}, {"time": time + 3, "x": 1, "y": 7}]},
            {"op": "move", "id": one, "time": time, "x": 1 / 3, "y": 2},
            {"op": "tag", "id": one, "tag": "fading"},
            {"op": "coverage", "coverage": {"range": [0, 500 + time]}},
            {"op": "reviewed", "key": one},
        ]
    )


def test_any_history_undoes_resumes_and_replays_to_the_same_file(directory):
    random_source, before = random.Random(1), (directory / "truth.csv").read_bytes()
    with open_workbench(directory) as bench:
        history = [get_state(bench)]
        for _ in range(120):
            try:
                bench.do(generate_edit(random_source, sorted(bench.frame["id"].unique())))
            except AssessError:
                assert get_state(bench) == history[-1]
                continue
            history.append(get_state(bench))
            assert not bench.frame.select("id", "time").is_duplicated().any()
        assert len(history) > 60
        for earlier in history[-2:-32:-1]:
            bench.undo()
            assert get_state(bench) == earlier
        bench.redo()
        bench.write(directory / "first.csv")
    with open_workbench(directory, tracks=()) as resumed:
        assert (get_state(resumed), resumed.revision) == (history[-30], bench.revision)
        resumed.redo()
        assert get_state(resumed) == history[-29]
        resumed.undo()
    moved = shutil.copytree(directory, directory.with_name(directory.name + "-moved"))
    (directory / "pda.csv").unlink()
    run_tat("truth", "apply", "a.edits.jsonl", "--out", "again.csv", cwd=moved)
    for suffix in ("csv", "toml"):
        assert (moved / f"again.{suffix}").read_bytes() == (directory / f"first.{suffix}").read_bytes()
    assert load_config(moved / "again.toml").sensor.coverage == bench.coverage
    assert (directory / "truth.csv").read_bytes() == before


def test_a_step_of_several_edits_is_all_or_nothing(directory):
    with open_workbench(directory) as bench:
        with pytest.raises(AssessError):
            bench.do([DELETE, DELETE])
        assert "1" in bench and not bench.revision
        change = bench.do([{"op": "copy", "source": "pda", "id": "7"}] * 2 + [DELETE])
        assert (change.created, change.ids) == (("5", "6"), ("5", "6", "1"))
        bench.undo()
        assert "1" in bench and "5" not in bench and not bench.can_undo


def test_a_line_cut_short_by_a_crash_is_dropped(directory):
    with open_workbench(directory) as bench:
        bench.do(DELETE)
    with bench.log.open("ab") as log:
        log.write(b'{"do": [{"op": "delete", "i')
    with open_workbench(directory) as bench:
        bench.do({"op": "delete", "id": "2"})
    assert sorted(Workbench.replay(bench.log).frame["id"].unique()) == ["3", "4"]


def test_an_edit_that_cannot_be_logged_is_not_made(directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with open_workbench(directory) as bench:
        bench.do({"op": "delete", "id": "2"})
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr("os.fsync", raise_disk_full)
            bench.do(DELETE)
        assert "1" in bench
        bench.do({"op": "delete", "id": "3"})
    assert sorted(Workbench.replay(bench.log).frame["id"].unique()) == ["1", "4"]


def test_two_editors_cannot_share_a_log(directory):
    with open_workbench(directory), pytest.raises(AssessError, match="another editor"):
        open_workbench(directory)
    open_workbench(directory).close()


@pytest.mark.parametrize("name", ["truth.csv", "pda.csv"])
def test_a_changed_input_is_refused(directory, name):
    with open_workbench(directory) as bench:
        bench.do({"op": "copy", "source": "pda", "id": "7"})
    with (directory / name).open("a") as file:
        file.write("99,9,0,0\n")
    with pytest.raises(AssessError, match=f"{name} is not the file"):
        open_workbench(directory)


@pytest.mark.parametrize("settings", [{"truth": {"time_offset": 2}}, {"sensor": {"position": [1, 0]}}])
def test_settings_that_change_an_edits_meaning_are_refused(directory, settings):
    with open_workbench(directory) as bench:
        bench.do(DELETE)
    open_workbench(directory, {"sensor": {"sigma": 3}}).close()
    with pytest.raises(AssessError, match="were made"):
        open_workbench(directory, settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "later release"),
        (lambda text: text + "garbage\n", "line 3 is damaged"),
        (lambda text: text + '{"redo": true}', "line 3: There is nothing to redo"),
        (lambda text: "time,id\n", "not an edit log"),
    ],
)
def test_a_bad_log_names_its_fault_and_is_left_alone(directory, change, cause):
    with open_workbench(directory) as bench:
        bench.do(DELETE)
    bench.log.write_text(text := change(bench.log.read_text()))
    with pytest.raises(AssessError, match=cause):
        open_workbench(directory)
    assert bench.log.read_text() == text


def test_no_input_or_foreign_file_is_overwritten(directory):
    (directory / "mine.csv").write_text("precious")
    with open_workbench(directory) as bench:
        for name in ("truth.csv", "pda.csv", "mine.csv"):
            with pytest.raises(AssessError, match=name):
                bench.write(directory / name)
        bench.write(directory / "new.csv")
        bench.do(DELETE)
        bench.write(directory / "new.csv")
    assert 1 not in pl.read_csv(directory / "new.csv")["id"]


def test_reading_settings_are_not_applied_twice(directory):
    settings = {"sensor": {"sigma": 1}, "truth": {"time_offset": 100, "still_speed": 2}}
    with open_workbench(directory, settings) as bench:
        _, written = bench.write(directory / "new.csv")
    assert pl.read_csv(directory / "new.csv")["time"][0] == 1
    config = load_config(written)
    assert config.dump_explicit() == settings
    assert read_table(directory / "new.csv", "truth", config.truth, config).frame["time"][0] == 101


def test_truth_in_lat_and_lon_stays_so(tmp_path):
    given = pl.DataFrame({"time": [0.0, 1], "id": "a", "lat": [60.1234567, 60.1244567], "lon": 10.7654321})
    given.write_csv(tmp_path / "truth.csv")
    with open_workbench(tmp_path, tracks=()) as bench:
        bench.do({"op": "project", "id": "a", "time": 2})
        bench.write(tmp_path / "new.csv")
    written = pl.read_csv(tmp_path / "new.csv").select(given.columns)
    assert written.head(2).equals(given)
    assert written["lat"][2] == pytest.approx(60.1254567, abs=1e-7)


def test_a_benchmarks_distractors_become_fading(tmp_path):
    (tmp_path / "truth.csv").write_text("1,1,0,0,9,9,1,1,1\n1,2,50,0,9,9,0,8,1\n1,3,90,0,9,9,0,3,1\n")
    with open_workbench(tmp_path, {"format": "mot17"}, tracks=()) as bench:
        assert bench.frame.select("id", "tag").rows() == [("1", "standard"), ("2", "fading")]
        assert build_review_queue(bench.frame).is_empty()
        bench.do({"op": "tag", "id": "1", "tag": "fading"})
        assert build_review_queue(bench.frame).select("id", "reason").rows() == [("1", "tagged fading")]
