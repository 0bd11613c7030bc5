"""What the workbench writes means the same when it is read back, under the settings that made it."""

from pathlib import Path

import polars as pl
import pytest

import trackassess
from tests.support import make_object_rows
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.io import read_table
from trackassess.truth.drafts import draft, plan_drafts, write_drafts
from trackassess.truth.ranking import rank_leave_one_out
from trackassess.truth.spawning import spawn_datasets
from trackassess.truth.workbench import Workbench

GPS = {
    "columns": {"id": "ship", "x": "e", "y": "n"},
    "units": {"x": "km", "y": "km"},
    "time_offset": -100,
    "origin": [500, 0],
    "where": {"kind": "ferry"},
}
SETTINGS = {"sensor": {"sigma": 10}, "truth": GPS}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{100 + time},7,{0.02 * time},1,ferry\n" for time in range(30))
    Path("gps.csv").write_text("time,ship,e,n,kind\n" + rows)
    make_object_rows("1", range(30), x=lambda time: 500 + 20 * time, y=1000).write_csv("a.csv")
    boxes = "".join(f"{frame},1,{10 * frame},5,20,40,1,1,1\n" for frame in range(1, 41))
    Path("seq/gt").mkdir(parents=True)
    Path("seq/seqinfo.ini").write_text("[Sequence]\nframeRate=14\n")
    for name in ("seq/gt/gt.txt", "one.txt", "two.txt"):
        Path(name).write_text(boxes)


def write_draft(out, tracks, settings, truth=None):
    recordings, config = plan_drafts(tracks, None, truth, load_config(settings))
    list(write_drafts(recordings, out, config, True))


def compute_idf1(truth, tracks, settings):
    summary = trackassess.assess(truth, {"it": tracks}, settings, ["identity"]).summary()
    return summary["trackers"]["it"]["standard"]["idf1"]


@pytest.mark.parametrize("outside", [None, "gps.csv"])
@pytest.mark.parametrize("out", ["draft.csv", "draft.tsv", "draft.parquet"])
def test_a_draft_is_not_converted_twice(out, outside):
    write_draft(out, ["a.csv"], SETTINGS, outside)
    assert compute_idf1(out, "a.csv", SETTINGS) == 1
    if outside and out == "draft.csv":  # it keeps the columns of the outside truth
        assert Path(out).read_text() == Path(outside).read_text()
    else:
        assert compute_idf1(out, "a.csv", {"sensor": {"sigma": 10}}) == 1
    assert compute_idf1(draft(["a.csv"], SETTINGS, truth=outside), "a.csv", SETTINGS) == 1


def test_other_conversions_are_refused_until_the_mark_is_removed():
    frame = draft(["a.csv"], SETTINGS)
    later = load_config({"truth": {"time_offset": 5}})
    with pytest.raises(AssessError, match="converted already"):
        read_table(frame, "truth", later.truth, later)
    assert read_table(frame.drop("^tat_.*$"), "truth", later.truth, later).frame["time"][0] == 5


def test_a_studys_settings_for_its_own_truth_do_not_convert_the_draft():
    study = '[sensor]\nsigma = 10\n[[datasets]]\nname = "d"\ntracks = {{ a = "a.csv" }}\ntruth = {}\n'
    Path("study.toml").write_text(study.format('{ path = "draft.csv", time_offset = -100 }'))
    write_draft("new.csv", ["study.toml"], None)
    Path("new.csv").rename("draft.csv")
    summary = trackassess.assess("study.toml", metrics=["identity"]).summary()
    assert summary["trackers"]["a"]["standard"]["idf1"] == 1


def test_edited_and_spawned_truth_is_not_converted_twice():
    with Workbench.open("gps.csv", [], load_config(SETTINGS), Path("a.edits.jsonl")) as bench:
        bench.do({"op": "tag", "id": "7", "tag": "manoeuvring"})
        bench.write(Path("edited.csv"))
    assert compute_idf1("edited.csv", "a.csv", SETTINGS) == compute_idf1("edited.csv", "a.csv", "edited.toml") == 1
    spawn_datasets(["truth=edited.csv", "a.csv"], 2, Path("parts"), load_config(SETTINGS))
    assert compute_idf1("parts/2/edited.csv", "parts/2/a.csv", SETTINGS) == 1


@pytest.mark.parametrize("tracks", [["one.txt"], ["one.txt", "two.txt"]])
def test_a_draft_of_frames_holds_at_any_frame_rate(tracks):
    mot = {"format": "mot17"}
    write_draft("draft.csv", tracks, mot)
    assert pl.read_csv("draft.csv")["frame"].to_list() == list(range(1, 41))
    assert compute_idf1("draft.csv", "one.txt", mot) == 1
    assert compute_idf1("draft.csv", "one.txt", mot | {"sensor": {"frame_rate": 7}}) == 1
    assert compute_idf1("seq/gt/gt.txt", "draft.csv", mot) == 1


def test_a_draft_keeps_the_frame_rate_of_its_sequence():
    config = load_config({"format": "mot17"})
    write_draft("draft.csv", ["one.txt", "two.txt"], config, "seq/gt/gt.txt")
    assert read_table("draft.csv", "truth", config.truth, config).frame_seconds == 1 / 14
    assert compute_idf1("draft.csv", "one.txt", config) == 1
    found = rank_leave_one_out(*plan_drafts(["one.txt", "two.txt"], None, "seq/gt/gt.txt", config))
    assert found["trackers"]["one"]["left_out"]["idf1"] == 1


def test_truth_in_times_of_day_still_meets_dated_tracks():
    for name, day in (("log.csv", ""), ("dated.csv", "2024-01-02T")):
        rows = "".join(f"{day}10:00:{second:02},1,{20 * second},0\n" for second in range(30))
        Path(name).write_text("time,id,x,y\n" + rows)
    config = load_config({"sensor": {"sigma": 10}})
    write_draft("draft.csv", ["dated.csv"], config, "log.csv")
    with Workbench.open("draft.csv", [], config, Path("a.edits.jsonl")) as bench:
        bench.write(Path("edited.csv"))
    assert compute_idf1("draft.csv", "dated.csv", config) == compute_idf1("edited.csv", "dated.csv", config) == 1
    spawn_datasets(["truth=log.csv", "dated.csv"], 7, Path("parts"), config)
    assert compute_idf1("parts/2/log.csv", "parts/2/dated.csv", config) == 1


@pytest.mark.parametrize("op", ["move", "delete"])
def test_an_edit_applies_to_the_stale_repeats_of_an_adsb_row(op):
    positions = [(0, 50.0), (10, 50.01), (10, 50.01), (10, 50.01), (40, 50.04)]
    lines = ["time,icao24,lat,lon,lastposupdate"]
    lines += [f"{10 * index},abc123,{lat},4.0,{time}" for index, (time, lat) in enumerate(positions)]
    Path("adsb.csv").write_text("\n".join(lines) + "\n")
    edit = {"time": 10, "x": 500, "y": 0} if op == "move" else {"start": 10, "end": 10}
    with Workbench.open("adsb.csv", [], load_config({}), Path("out.edits.jsonl")) as workbench:
        workbench.do({"op": op, "id": "abc123", **edit})
        workbench.write(Path("out.csv"))
    output = Path("out.csv").read_text().splitlines()
    assert not workbench.notices and output[:2] + output[-1:] == lines[:2] + lines[-1:]
    longitudes = [float(line.split(",")[3]) for line in output[2:-1]]
    assert longitudes == pytest.approx([4.007] * 3 if op == "move" else [], abs=1e-4)
