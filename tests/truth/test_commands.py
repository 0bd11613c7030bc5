import numpy as np
import polars as pl
import pytest

import trackassess
from benchmarks.truth_scenes import generate_separated_scene
from tests.support import concat_rows, make_object_rows, run_tat, run_tat_json
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.truth.drafts import plan_drafts, write_drafts
from trackassess.truth.spawning import spawn_datasets
from trackassess.truth.state import build_review_queue
from trackassess.truth.workbench import Workbench

SETTINGS = load_config({"sensor": {"sigma": 10}})
TRACKS = ["t0.csv", "t1.csv", "t2.csv"]


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, tracks = generate_separated_scene(5, faults=(0.5, 3, 6), targets=8, steps=60)
    lone = make_object_rows("0", range(25), x=-9000, y=-9000, vx=0, vy=0)
    tracks["t2"] = pl.concat([tracks["t2"], lone], how="diagonal_relaxed")
    for name, frame in {"truth": truth, **tracks}.items():
        frame.write_csv(f"{name}.csv")


def write_draft_frames(out, tracks=TRACKS, keep_doubtful=True):
    recordings, config = plan_drafts(tracks, None, None, SETTINGS)
    return [draft.frame for _, draft in write_drafts(recordings, out, config, keep_doubtful)]


def test_a_draft_is_assessed_with_a_notice_and_opens_with_its_queue(tmp_path):
    said = run_tat("truth", "draft", *TRACKS, "--sigma", 10, "--out", "draft.csv").stdout
    assert "seen by one tracker only" in said
    notices = trackassess.assess("draft.csv", TRACKS, SETTINGS, ["rating"]).summary()["notices"]
    assert any("drafted from the output of t0, t1, t2" in notice for notice in notices)
    with Workbench.open("draft.csv", [], SETTINGS, tmp_path / "a.edits.jsonl") as bench:
        queue = build_review_queue(bench.frame)
        assert queue["doubt"].is_sorted(descending=True) and queue["doubt"][0] > 0.5
        bench.do({"op": "tag", "id": queue["id"][0], "tag": "standard", "only": "fading"})
        assert build_review_queue(bench.frame).equals(queue[1:])
    with pytest.raises(AssessError, match="were made on draft"):
        write_draft_frames("draft.csv", TRACKS[:2])


def test_a_draft_replaces_only_its_own_file():
    assert "fading" in write_draft_frames("draft.csv")[0]["tag"]
    assert "fading" not in write_draft_frames("draft.csv", keep_doubtful=False)[0]["tag"]
    for out, cause in (("t0.csv", "is an input"), ("truth.csv", "exists"), ("draft.txt", "written as")):
        with pytest.raises(AssessError, match=cause):
            write_draft_frames(out)


def test_a_sigma_far_too_small_is_noticed():
    recordings, config = plan_drafts(TRACKS, None, None, load_config({"sensor": {"sigma": 1.5}}))
    ((_, draft),) = write_drafts(recordings, "draft.csv", config, True)
    assert "Is sigma too small?" in draft.notices[0]


def test_a_study_is_drafted_without_its_truth(tmp_path):
    entries = (f'[[datasets]]\nname = "{n}"\ntruth = "absent.csv"\ntracks = "t{{tracker}}.csv"\n' for n in "ab")
    (tmp_path / "truth.csv").unlink()
    (tmp_path / "study.toml").write_text("".join(entries))
    with pytest.raises(AssessError, match="--out needs"):
        write_draft_frames("draft.csv", ["study.toml"])
    write_draft_frames("drafts/{dataset}.csv", ["study.toml"])
    assert "0;1;2" in pl.read_csv("drafts/b.csv")["sources"]


def test_rank_counts_the_false_tracks_that_a_trackers_own_draft_excuses():
    found = run_tat_json("truth", "rank", *TRACKS, "--sigma", 10)
    assert [each["without"] for each in found["drafts"]] == [None, "t0", "t1", "t2"]
    assert found["ranking"][-1] == "t2"
    worst = found["trackers"]["t2"]
    assert worst["left_out"]["rating"] < worst["in_draft"]["rating"]
    hota = [found["trackers"][name]["left_out"]["hota"] for name in found["ranking"]]
    assert (found["by"], hota) == ("hota", sorted(hota, reverse=True))
    assert "without t1" in run_tat("truth", "rank", *TRACKS[:2], "--sigma", 10).stdout
    assert "at least two" in run_tat("truth", "rank", "t0.csv", status=2).stderr


def test_spawned_parts_interleave_and_count_as_one_recording():
    late = pl.read_csv("t0.csv").filter(pl.col("time") >= 4, pl.col("time") != 9)
    late.write_csv("t0.csv")
    run_tat("truth", "spawn", "t0.csv", "truth.csv", "--every", 6, "--out", "parts")
    for name in ("truth.csv", "t0.csv"):
        whole = pl.read_csv(name)
        for part in range(6):
            rows = pl.read_csv(f"parts/{part + 1}/{name}").drop("recording")
            assert rows.equals(whole.filter(pl.col("time") % 6 == part))
    config = load_config("parts/spawned.toml").with_overrides({"sensor": {"sigma": 10}})
    assert config.sensor.step_seconds == 6

    def get_resampling_unit():
        result = trackassess.assess("parts/{dataset}/truth.csv", ["parts/{dataset}/t0.csv"], config, ["rating"])
        return result.summary()["verdict"]["resampled"]

    assert get_resampling_unit() == "truths"
    for part in range(1, 7):
        pl.read_csv(f"parts/{part}/truth.csv").drop("recording").write_csv(f"parts/{part}/truth.csv")
    assert get_resampling_unit() == "data sets"


def test_two_recordings_under_one_file_name_stay_two(tmp_path):
    spawn_datasets(["truth.csv"], 2, tmp_path / "a", SETTINGS)
    pl.read_csv("truth.csv").with_columns(pl.col("x") + 1).write_csv("truth.csv")
    spawn_datasets(["truth.csv"], 2, tmp_path / "b", SETTINGS)
    spawn_datasets([str(tmp_path / "b/1/truth.csv")], 2, tmp_path / "c", SETTINGS)
    a, b, c = (pl.read_csv(tmp_path / name / "2/truth.csv")["recording"][0] for name in "abc")
    assert a != b == c


def test_spawning_follows_a_drifting_scan_and_keeps_slower_truth_whole(tmp_path):
    scans = np.cumsum(np.linspace(0.9, 1.1, 40))
    make_object_rows("", scans).drop("id").write_csv("plots.csv")
    make_object_rows("1", range(0, 45, 5)).write_csv("truth.csv")
    with pytest.raises(AssessError, match="do not agree on one step"):
        spawn_datasets(["plots.csv", "truth.csv"], 2, tmp_path / "parts", SETTINGS)
    notices = spawn_datasets(
        ["plots.csv", "truth.csv"], 2, tmp_path / "parts", load_config({"sensor": {"step_seconds": 1}})
    )
    assert pl.read_csv("parts/2/plots.csv")["time"].to_list() == scans[1::2].tolist()
    assert pl.read_csv("parts/2/truth.csv").height == 9 and "all of it" in notices[0]


def test_spawning_reads_each_file_by_its_own_settings(tmp_path):
    concat_rows(make_object_rows("1", range(100, 110))).write_csv("gps.csv")
    config = load_config({"truth": {"time_offset": -100}})
    with pytest.raises(AssessError, match="Label the files"):
        spawn_datasets(["gps.csv", "t0.csv"], 2, tmp_path / "parts", config)
    spawn_datasets(["truth=gps.csv", "t0.csv"], 2, tmp_path / "parts", config)
    assert pl.read_csv("parts/2/gps.csv")["time"].to_list() == [101, 103, 105, 107, 109]
    assert pl.read_csv("parts/2/t0.csv")["time"].min() == 1
    assert load_config("parts/spawned.toml").truth.time_offset == -100


def test_spawning_refuses_what_would_mislead_or_destroy(tmp_path):
    spawn_datasets(["truth.csv"], 3, tmp_path / "parts", SETTINGS)
    for files, every, cause in (
        (["truth.csv"], 2, "earlier spawn"),
        (["parts/1/truth.csv"], 3, "is an input"),
        (["truth.csv"], 61, "too few"),
        (["truth.csv", "./truth.csv"], 3, "once"),
    ):
        with pytest.raises(AssessError, match=cause):
            spawn_datasets(files, every, tmp_path / "parts", SETTINGS)
