import re
import tomllib

import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, get_external_path, make_object_rows, run_tat, run_tat_json
from trackassess.config import load_config
from trackassess.diagnostics.inspection import InputFile, convert_table, inspect_dataset, inspect_file
from trackassess.diagnostics.starter import build_starter_study
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.io import write_table


@pytest.fixture
def scene(tmp_path):
    truth = wandering_truth(5, 60, seed=1)
    write_table(truth, tmp_path / "truth.csv")
    write_table(faulty_tracks(truth, seed=2), tmp_path / "pda.csv")
    write_table(faulty_tracks(truth, seed=2).with_columns(pl.col("x") - 900), tmp_path / "moved.csv")
    return tmp_path


def test_inspect_counts_gaps_repeats_and_jumps(tmp_path):
    wild = make_object_rows("a", range(0, 40, 2), x=lambda t: 9000 if t == 10 else t)
    write_table(
        concat_rows(wild, make_object_rows("b", [0, 2, 10, 10, 12, 12], y=[0, 0, 0, 0, 0, 1])),
        tmp_path / "a.csv",
    )
    (summary,) = run_tat_json("inspect", tmp_path / "a.csv")["files"]
    assert [summary[key] for key in ("rows", "ids", "period", "span")] == [26, 2, 2, 38]
    assert summary["extent"] == {"x": [0, 9000], "y": [0, 1]}
    assert (summary["gaps"], summary["repeats"]) == ({"count": 1, "longest": 8}, {"exact": 1, "conflicting": 1})
    assert summary["jumps"] == {
        "count": 1,
        "worst": [{"row": 7, "id": "a", "time": 10, "distance": 8992, "seconds": 2}],
    }
    assert "row 7: id a moves 8992 m in 2 s" in run_tat("inspect", tmp_path / "a.csv").stdout


def test_inspect_takes_detections_empty_files_and_data_sets(tmp_path):
    texts = ["time,x,y\n0,1,2\n0,3,4\n", "time,id,x,y\n", "time,id,x,y,dataset\n0,a,1,2,1\n0,a,3,4,2\n"]
    summary = []
    for text in texts:
        (tmp_path / "a.csv").write_text(text)
        summary.append(inspect_file(str(tmp_path / "a.csv"), None, load_config(None)))
    assert (summary[0]["role"], summary[1]["rows"], summary[2]["repeats"]["conflicting"]) == ("detections", 0, 0)


def test_inspect_and_assess_report_a_bias_and_leave_it(scene):
    assert "Likely position bias" in run_tat("inspect", "truth.csv", "moved.csv", cwd=scene).stdout
    done = run_tat("assess", "truth.csv", "moved.csv", "--sigma", "5", cwd=scene)
    assert "Likely position bias" in done.stdout + done.stderr


def test_the_outlying_longitude_in_the_solent_is_found():
    summary = inspect_file(str(get_external_path("real/ais/SolentAIS_20160112_130211.csv")), None, load_config(None))
    assert (summary["jumps"]["count"], summary["repeats"]["exact"], summary["velocity"]) == (1, 3, [])


def test_init_writes_a_study_that_runs_and_never_overwrites(scene):
    run_tat("init", "truth.csv", "pda.csv", "--out", "studies/s.toml", cwd=scene)
    text = (scene / "studies/s.toml").read_text()
    assert 4 < tomllib.loads(text)["sensor"]["sigma"] < 7
    assert load_config(tomllib.loads(text.replace("# coverage", "coverage"))).sensor.coverage.polygons
    assert run_tat_json("assess", scene / "studies/s.toml")["trackers"]["pda"]["rows"]["covered"] > 0.8
    assert "exists already" in run_tat("init", "--out", "studies/s.toml", cwd=scene, status=2).stderr
    assert (scene / "studies/s.toml").read_text() == text


def test_init_keeps_given_settings_and_odd_names(scene):
    odd = scene / 'a "b"\nsigma = 1.csv'
    (scene / "moved.csv").rename(odd)
    given = {"class": "car", "sensor": {"sigma": {"x": 1, "y": 2}}, "trackers": {"a.b": {"time_offset": 1}}}
    config, paths = load_config(given), [str(scene / "truth.csv"), str(odd)]
    sample = [InputFile(each, config.truth) for each in paths]
    text, findings = build_starter_study({"truth": paths[0], "tracks": {odd.stem: paths[1]}}, sample, config, scene)
    study = tomllib.loads(text)
    assert {key: study[key] for key in given} == given
    assert study["datasets"][0]["tracks"] == {odd.stem: odd.name}
    assert "Likely position bias" in findings[0]


def test_every_commented_setting_of_a_blank_study_is_valid(tmp_path):
    text, _ = build_starter_study({"truth": "a.csv", "tracks": {"b": "b.csv"}}, [], load_config(None), tmp_path)
    study = load_config(tomllib.loads(re.sub(r"(?m)^# (\w+ = )", r"\1", text)))
    assert (study.sensor.sigma, study.truth.units) == (10, {"speed": "knots"})


def test_convert_applies_the_settings_and_keeps_its_input(tmp_path):
    text = "T;Track;east_km;north_km\n1;007;1,5;2\n1;007;1,5;2\n"
    (tmp_path / "a.csv").write_text(text)
    (tmp_path / "c.toml").write_text("[tracks]\norigin = [1, 2]\ntime_offset = 3\n")
    done = run_tat("convert", "a.csv", "--out", "b.csv", "--config", "c.toml", cwd=tmp_path)
    header, row = (tmp_path / "b.csv").read_text().splitlines()
    assert (header[:26], row) == ("time,id,x,y,tat_converted_", "4.0,007,1501.0,2002.0,1")
    assert "Dropped 1: exact repeat" in done.stderr
    assert "is an input" in run_tat("convert", "a.csv", "./a.csv", "--force", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "a.csv").read_text() == text


def test_init_and_inspect_take_patterns_and_studies(scene):
    for name, copy in (("truth.csv", "gt"), ("moved.csv", "runs/pda")):
        (scene / copy).mkdir(parents=True)
        for day in ("mon", "tue"):
            (scene / copy / f"{day}.csv").write_bytes((scene / name).read_bytes())
    run_tat("init", "gt/{dataset}.csv", "runs/{tracker}/{dataset}.csv", cwd=scene)
    (dataset,) = tomllib.loads((scene / "study.toml").read_text())["datasets"]
    assert dataset == {"truth": "gt/{dataset}.csv", "tracks": {"pda": "runs/pda/{dataset}.csv"}}
    pairs = run_tat_json("inspect", "study.toml", cwd=scene)["pairs"]
    assert [pair["position_offset"] for pair in pairs] == [pytest.approx([900, 0], abs=2)] * 2


@pytest.fixture
def sequence(tmp_path):
    """At 14 frames a second, with a distractor."""
    (tmp_path / "gt").mkdir()
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=14\n")
    boxes = [f"{frame},1,{10 * frame},5,20,40" for frame in range(1, 30)]
    (tmp_path / "gt/gt.txt").write_text("".join(f"{box},1,1,1\n" for box in boxes) + "1,2,900,5,20,40,0,8,1\n")
    (tmp_path / "runs/a/b").mkdir(parents=True)
    (tmp_path / "runs/a/b/sort.txt").write_text("".join(f"{box},0.5,-1,-1,-1\n" for box in boxes))
    return [str(tmp_path / name) for name in ("gt/gt.txt", "runs/a/b/sort.txt")], load_config({"format": "mot17"})


def test_a_benchmarks_tracks_are_inspected_at_the_truths_frame_rate(sequence):
    paths, config = sequence
    summary = inspect_dataset(InputFile(paths[0], config.truth), [InputFile(paths[1], config.tracks)], config)
    assert [file["period"] for file in summary["files"]] == pytest.approx([1 / 14] * 2)
    assert summary["pairs"][0]["time_overlap"] == 1


def test_converted_boxes_share_a_clock_and_hold_no_distractor(sequence):
    paths, config = sequence
    truth, tracks = (convert_table(each, None, config) for each in paths)
    assert truth.frame["frame"].to_list() == tracks.frame["frame"].to_list() == list(range(1, 30))
    assert (sum(truth.dropped.values()), tracks.frame["confidence"][0]) == (1, 0.5)


vx, vy = pl.col("vx"), pl.col("vy")
speed, heading = (vx**2 + vy**2).sqrt(), pl.arctan2(vx, vy)


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"vx": vx, "vy": vy, "speed": speed, "heading": heading.degrees()}, None),
        ({"speed": speed * 3600 / 1852}, 'speed = "knots"'),
        ({"vx": vx * 3.6, "vy": vy * 3.6}, 'velocity = "km/h"'),
        ({"vx": vy, "vy": vx}, "swapped"),
        ({"heading": heading}, 'heading = "radians"'),
        ({"heading": 90 - heading.degrees()}, "anticlockwise from east"),
    ],
)
def test_velocities_are_checked_against_the_positions(tmp_path, columns, said):
    write_table(wandering_truth(12, 60, seed=1).select("time", "id", "x", "y", **columns), tmp_path / "a.csv")
    summary = inspect_file(str(tmp_path / "a.csv"), None, load_config(None))["velocity"]
    assert [said in line for line in summary] == ([True] if said else [])


def test_raw_airport_recordings_match_their_csv_with_the_field_monitors_ignored():
    def assess_recording(truth, radar_name, **settings):
        config = {"sensor": {"sigma": 10}, **settings}
        result = trackassess.assess(truth, {"radar": get_external_path(radar_name)}, config, metrics=["rating"])
        return result.summary()["trackers"]["radar"]["rating"]

    truth = pl.read_csv(get_external_path("real/airport/truth.csv"), schema_overrides={"id": pl.String})
    is_field_monitor = pl.col("id").is_in(list("123456"))
    expected = assess_recording(
        truth.with_columns(tag=pl.when(is_field_monitor).then(pl.lit("fading"))), "real/airport/radar.csv"
    )
    raw_truth = get_external_path("real/asterix/airport-truth.cat010.ast")
    actual = assess_recording(raw_truth, "real/asterix/airport-radar.cat010.ast", tracks={"origin": [1400, -166]})
    assert actual == pytest.approx(expected)


def test_a_converted_file_is_not_converted_again_by_the_same_settings(tmp_path):
    (tmp_path / "truth.csv").write_text("time,id,x,y\n0,a,1000,0\n1,a,1100,0\n")
    (tmp_path / "km.csv").write_text("time,id,x,y\n0,p,1,0\n1,p,1.1,0\n")
    (tmp_path / "km.toml").write_text('[sensor]\nsigma = 10\n[tracks]\nunits = { position = "km" }\n')
    run_tat("convert", "km.csv", "metres.csv", "--config", "km.toml", "--as", "tracks", cwd=tmp_path)
    for settings in (("--config", "km.toml"), ("--sigma", 10)):
        summary = run_tat_json("assess", "truth.csv", "metres.csv", *settings, cwd=tmp_path)
        assert summary["trackers"]["metres"]["rows"]["covered"] == 1


def test_a_file_name_that_is_not_utf8_is_named(tmp_path):
    name = b"caf\xe9.csv".decode(errors="surrogateescape")
    for file in ("truth.csv", name):
        (tmp_path / file).write_text("time,id,x,y\n0,a,0,0\n1,a,1,0\n")
    message = run_tat("assess", "truth.csv", name, "--sigma", 10, cwd=tmp_path, status=2).stderr
    assert "caf" in message
    assert "not valid UTF-8" in message
