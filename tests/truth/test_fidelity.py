"""An edited, drafted or spawned file is the user's file with the changes in it."""

import gzip
import json
import random
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trackassess
from tests.support import make_object_rows, run_tat
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.io import read_table
from trackassess.truth.drafts import plan_drafts, write_drafts
from trackassess.truth.spawning import spawn_datasets
from trackassess.truth.state import build_review_queue
from trackassess.truth.workbench import Workbench

LOG = Path("out.edits.jsonl")
MOT = "1,1,10,5,20,40,1,1,0.5\n2,1,12,5,20,40,1,1,0.25\n1,2,50,5,9,9,0,7,1\n2,3,90,5,9,9,0,9,0.75\n"
KITTI_BOX = "0.15 {}.00 18.00 {}.00 21.00 1.48 1.80 4.31 -4.11 1.82 30.90 0.02\n"
KITTI = (
    f"0 -1 DontCare -1 -1 {KITTI_BOX.format(70, 76)}0 1 Car 0 0 {KITTI_BOX.format(45, 56)}"
    f"1 1 Car 0 1 {KITTI_BOX.format(46, 57)}1 2 Cyclist 0 0 {KITTI_BOX.format(55, 66)}"
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def apply_edits(text, edits, settings=None, name="truth.csv", encoding="utf-8"):
    """Return the text of the edited truth, and the workbench."""
    Path(name).write_bytes(text.encode(encoding))
    out = Path(name).with_stem("out")
    with Workbench.open(name, [], load_config(settings), LOG) as bench:
        for edit in edits:
            bench.do(edit)
        bench.write(out)
    return out.read_bytes().decode(encoding), bench


def open_output(name="out.csv"):
    with Workbench.open(name, [], load_config("out.toml"), Path("other.edits.jsonl")) as bench:
        return bench


def make_project_edit(object_id, time):
    return {"op": "project", "id": object_id, "time": time}


def write_draft(out, tracks, settings, truth):
    recordings, config = plan_drafts(tracks, None, truth, load_config(settings))
    ((_, draft),) = write_drafts(recordings, out, config, True)
    return draft


@pytest.mark.parametrize(("encoding", "setting"), [("utf-8", None), ("utf-16-be", "utf-16")])
def test_a_move_changes_only_the_cells_of_the_position(encoding, setting):
    text = (
        '\ufeffTrial "7\r\n\r\ntime;id;x;y;note;sensor\r\ns;-;km;km;;\r\n0;"007";1,50;2,00;"a;\r\nb";1\r\n'
        "# pause\r\n1;007; 1,60 ;2,00;=1+1;1\r\n1;8;9,00;9,00;other;2\r\n\r\n2;007;;;lost;1"
    )
    settings = {"truth": {"where": {"sensor": 1}, "encoding": setting}}
    edit = {"op": "move", "id": "007", "time": 1, "x": 1700, "y": 2000}
    output, bench = apply_edits(text, [edit], settings, encoding=encoding)
    assert output == text.replace(" 1,60 ", " 1,70 ")
    assert not bench.notices


def test_rows_are_matched_after_a_quoted_line_break_in_an_irregular_file():
    text = 'time,id,x,y,note\n0,a,0,0, "two\nlines"\n1,a,1,0,b,\n2,a,2,0,c\n'
    output, _ = apply_edits(text, [{"op": "delete", "id": "a", "start": 1, "end": 1}])
    assert output == text.replace("1,a,1,0,b,\n", "")


@pytest.mark.parametrize(
    ("cells", "source"),
    [
        (("2016-01-31 23:59:58.500", "2016-01-31 23:59:59.500", "2016-02-01 00:00:00.500"), {}),
        (("2016-12-31T23:59:58+02:00", "2016-12-31T23:59:59+02:00", "2017-01-01T00:00:00+02:00"), {}),
        (("31.01.2024 23:59:58,25", "31.01.2024 23:59:59,25", "01.02.2024 00:00:00,25"), {}),
        (("1/31/24 11:59:58 PM", "1/31/24 11:59:59 PM", "2/1/24 12:00:00 AM"), {}),
        (("Wed 31 Jan 2024 23:59:58", "Wed 31 Jan 2024 23:59:59", "Thu 01 Feb 2024 00:00:00"), {}),
        (("20240131235958", "20240131235959", "20240201000000"), {}),
        (("2024-03-31 01:59:58", "2024-03-31 01:59:59", "2024-03-31 03:00:00"), {"time_zone": "Europe/Oslo"}),
        (("23:59:58", "23:59:59", "00:00:00"), {}),
        (("235958.0", "235959.0", "000000.0"), {"clock": "hhmmss"}),
        (("86398", "86399", "0"), {"clock": "time-of-day"}),
        (("1626098400250", "1626098401250", "1626098402250"), {"time_offset": -18}),
        (("7", "8", "9"), {"units": {"time": "frames"}, "step_seconds": 1}),
    ],
)
def test_a_new_row_has_the_time_notation_of_the_file(cells, source):
    lines = ["time|id|x|y\n", *(f"{cell}|a|{index}|0\n" for index, cell in enumerate(cells))]
    Path("truth.csv").write_text("".join(lines[:3]))
    config = load_config({"truth": source})
    last_time = read_table("truth.csv", "truth", config.truth, config).frame["time"][-1]
    assert apply_edits("".join(lines[:3]), [make_project_edit("a", last_time + 1)], config)[0] == "".join(lines)


def test_a_separate_date_column_advances_at_midnight():
    text = "date,time,id,x,y\n31/01/2024,23:59:58,a,0,0\n31/01/2024,23:59:59,a,1,0\n"
    assert apply_edits(text, [make_project_edit("a", 1706745600)])[0] == text + "01/02/2024,00:00:00,a,2,0\n"


def test_a_new_ais_row_has_knots_and_the_constant_cells_of_its_vessel():
    text = (
        "Time,MMSI,Latitude,Longitude,COG,SOG,Name,Signal\n"
        "2016-01-12 13:00:00,235,50,-1,0,10,ANNA,-71\n2016-01-12 13:00:10,235,50.0005,-1,0,10,ANNA,-74\n"
    )
    output, _ = apply_edits(text, [make_project_edit("235", 1452603620)])
    assert output.startswith(text)
    cells = output.removeprefix(text).rstrip().split(",")
    assert float(cells.pop(2)) == pytest.approx(50.0005 + 51.444 / 111_229, abs=1e-7)
    assert cells == ["2016-01-12 13:00:20", "235", "-1", "0", "10", "ANNA", ""]


def test_a_repeated_report_does_not_replace_an_edited_one():
    text = "time,mmsi,lat,lon,cog\n0,1,50,1,7\n0,1,50.1,1,7\n1,1,50,1,7\n1,1,50,1,7\n2,1,50,1,7\n"
    edits = [{"op": "delete", "id": "1", "end": 0}, {"op": "move", "id": "1", "time": 1, "x": 900, "y": 0}]
    _, first, repeat, last = apply_edits(text, edits)[0].splitlines()
    assert first == repeat and first.startswith("1,1,49.99999") and first.endswith(",7")
    assert last == "2,1,50,1,7"


def test_edited_state_vectors_are_written_as_columns():
    apply_edits("time,id,state\n0,a,0 1 5 0\n1,a,1 1 5 0\n", [{"op": "move", "id": "a", "time": 1, "x": 7, "y": 8}])
    assert pl.read_csv("out.csv").select("x", "y").rows() == [(0, 5), (7, 8)]


def test_a_tag_adds_a_column_and_an_undone_one_does_not():
    text = "# t id x y\n0  a  0 0\n0  b  5 0\n"
    output, bench = apply_edits(text, [{"op": "tag", "id": "b", "tag": "fading"}], name="truth.dat")
    assert output == "# t id x y tag\n0  a  0 0 nan\n0  b  5 0 fading\n"
    with Workbench.open("truth.dat", [], load_config(None), bench.log) as bench:
        bench.undo()
        assert bench.write(Path("out.dat"))[0].read_text() == text


def test_new_rows_follow_the_order_of_the_file():
    text = "time,id,x,y\n1,a,1,0\n2,a,2,0\n1,b,1,5\n2,b,2,5\n"
    output, _ = apply_edits(text, [make_project_edit("a", 3), make_project_edit("b", 0)])
    assert output == "time,id,x,y\n1,a,1,0\n2,a,2,0\n3,a,3,0\n0,b,0,5\n1,b,1,5\n2,b,2,5\n"


def test_a_second_object_gives_a_gps_log_an_id_column():
    output, _ = apply_edits("time,lat,lon\n0,50,1\n1,50,1\n", [{"op": "split", "id": "truth", "time": 1}])
    assert output == "time,lat,lon,id\n0,50,1,truth\n1,50,1,1\n"


def test_a_reused_id_keeps_its_number_when_its_first_use_is_deleted():
    text = "time,id,x,y\n0,7,0,0\n1,7,1,0\n50,7,9,0\n"
    output, _ = apply_edits(text, [{"op": "delete", "id": "7"}], {"truth": {"reuse_seconds": 5}})
    assert output == "time,id,x,y\n50,7#2,9,0\n"


def create_random_edit(generator, frame):
    first, second = (generator.choice(frame["id"].unique().sort()) for _ in range(2))
    time = frame["time"].min() + generator.randrange(-2, 12)
    point = {"time": time, "x": generator.uniform(0, 900), "y": generator.uniform(0, 900)}
    return generator.choice(
        [
            {"op": "copy", "id": first},
            {"op": "join", "ids": [first, second], "overlap": "first"},
            {"op": "split", "id": first, "time": time},
            {"op": "delete", "id": first, "start": time, "end": time + 1},
            make_project_edit(first, time),
            {"op": "start", "points": [point, {"time": time + 2, "x": 10, "y": 70}]},
            {"op": "move", "id": first, **point},
            {"op": "tag", "id": first, "tag": generator.choice(["fading", "manoeuvring"])},
        ]
    )


@pytest.mark.parametrize(
    ("header", "settings"),
    [
        ("time,id,x_nm,y_nm,speed_kt,heading", {"truth": {"origin": [5, 9], "time_offset": 100}}),
        ("time,id,range_km,azimuth_rad,range_rate,azimuth_rate", {"sensor": {"position": [30, 40]}}),
        ("time,id,range,azimuth,range_rate,azimuth_rate", {"truth": {"origin": [500, 0]}}),
        ("time,id,lat,lon,alt_ft,note", {}),
        ("time,id,x,y,z,note", {"truth": {"origin": {"lat": 50, "lon": 1}}}),
        ("time,id,x1,y1,w,h", {}),
        ("time,id,x1,y1,x2,y2", {"truth": {"origin": [5, 9]}}),
        ("", {"format": "mot15", "sensor": {"frame_rate": 1}}),
        ("", {"format": "mot17", "sensor": {"frame_rate": 1}}),
    ],
)
def test_any_edits_read_back_as_the_edited_truth(header, settings):
    rows = (f"{time},{n},{1 + time / 1000},{1 + n / 1000},3,4" for time in range(8) for n in (1, 2, 3))
    lines = [header, *rows] if header else [f"{row},1,1,1" for row in rows]
    Path("truth.csv").write_text("\n".join(lines) + "\n")
    generator = random.Random(3)
    with Workbench.open("truth.csv", [], load_config(settings), LOG) as bench:
        while bench.revision < 16:
            try:
                bench.do(create_random_edit(generator, bench.frame))
            except AssessError:
                continue
        bench.write(Path("out.csv"))
    assert not [notice for notice in bench.notices if "converted" in notice]
    expected, actual = (
        each.frame.drop("row", "class", "doubt_reason", strict=False)
        .with_columns(pl.col("tag").fill_null("standard"))
        .sort("id", "time")
        for each in (bench, open_output())
    )
    assert_frame_equal(actual, expected, rel_tol=0, abs_tol=1e-4, check_column_order=False)


def test_mot_text_keeps_its_visibility_and_other_classes():
    edits = [
        make_project_edit("1", 3 / 30),
        {"op": "tag", "id": "2", "tag": "standard"},
        {
            "op": "start",
            "points": [{"time": 1 / 30, "x": 10, "y": 10}],
            "width": 4,
            "height": 4,
            "tag": "fading",
        },
    ]
    output, bench = apply_edits(MOT, edits, {"format": "mot17"}, "gt.txt")
    lines = MOT.splitlines()
    assert output.splitlines() == [
        *lines[:2], "3,1,14,5,20,40,1,1,1", "1,2,50,5,9,9,1,1,1", lines[3], "1,4,8,8,4,4,0,8,1"
    ]  # fmt: skip
    assert not bench.notices


def test_mot_text_keeps_the_frame_rate_of_its_seqinfo_in_another_directory():
    Path("sequence").mkdir()
    Path("sequence/seqinfo.ini").write_text("[Sequence]\nframeRate=14\n")
    output, bench = apply_edits(MOT, [], {"format": "mot17"}, "sequence/gt.txt")
    assert output == MOT + '# {"frame_rate": 14.0}\n'
    assert "seqinfo.ini" in bench.notices[0]
    Path("moved.txt").write_text(output)
    assert read_table("moved.txt", "truth", bench.config.truth, bench.config).frame_seconds == 1 / 14


def test_gpx_keeps_its_fields_and_extensions():
    pytest.importorskip("gpxpy")
    point = "<time>2024-01-01T10:00:00Z</time><sat>7</sat><extensions><hr>120</hr></extensions>"
    track = f'<trk><trkseg><trkpt lat="50" lon="1">{point}</trkpt></trkseg></trk>'
    Path("run.gpx").write_text(f'<gpx version="1.1">{track}</gpx>')
    with Workbench.open("run.gpx", [], load_config(None), LOG) as bench:
        bench.write(Path("out.csv"))
    assert pl.read_csv("out.csv").select("source_satellites", "source_hr").rows() == [(7, 120)]


def test_kitti_text_keeps_its_regions_and_3d_columns():
    output, _ = apply_edits(KITTI, [make_project_edit("1", 0.2)], {"format": "kitti"}, "0001.txt")
    assert output == KITTI + "2 1 Car 0 0 -10 47.00 18.00 58.00 21.00 -1 -1 -1 -1000 -1000 -1000 -10\n"


def test_a_benchmark_row_is_annotated_with_a_tag_that_the_format_lacks():
    output, bench = apply_edits(MOT, [{"op": "tag", "id": "1", "tag": "decoupled", "end": 0.04}], {"format": "mot17"})
    assert output == MOT.replace("0.5\n", '0.5 # {"tag": "decoupled"}\n')
    assert "1 rows end in a comment" in bench.notices[0]
    assert open_output().get_rows("1")["tag"].to_list() == ["decoupled", "standard"]
    for annotation in ('{"tag": "odd"}', '{"tag": }'):
        with pytest.raises(AssessError, match=r"none of|not valid JSON"):
            apply_edits(f"1,1,0,0,9,9,1,1,1 # {annotation}\n", [], {"format": "mot17"}, "bad.txt")


def test_a_logged_id_that_another_class_has_is_renumbered():
    output, bench = apply_edits(MOT, [{"op": "split", "id": "1", "time": 2 / 30, "new_id": "3"}], {"format": "mot17"})
    assert output == MOT.replace("2,1,12", "2,4,12")
    assert "'3' as 4" in bench.notices[0]


def test_a_format_that_cannot_be_written_keeps_its_fields_and_says_so():
    record = {
        "id": "a",
        "x_km": 1,
        "y_km": 0,
        "callsign": "BOX413",
        "lat": 50,
        "lon": 1,
        "t": 9,
        "codes": "1 2",
    }
    Path("truth.json").write_text(json.dumps([{"time": time, **record} for time in range(3)]))
    with Workbench.open("truth.json", [], load_config(None), LOG) as bench:
        bench.do({"op": "delete", "id": "a", "end": 0})
    stderr = run_tat("truth", "apply", LOG, "--out", "out.csv").stderr
    assert "cannot rewrite json files" in " ".join(stderr.split())
    frame = pl.read_csv("out.csv")
    assert frame.select("x", "callsign", "lat", "lon", "t", "codes").rows() == [(1000, "BOX413", 50, 1, 9, "1 2")] * 2
    assert open_output().frame["x"].to_list() == [1000, 1000]


def test_an_edit_that_the_file_cannot_hold_gives_a_converted_table():
    settings = {"truth": {"columns": {"time": 1, "id": 2, "x": 3, "y": 4}}}
    _, bench = apply_edits("0,1,0,0,red\n", [{"op": "tag", "id": "1", "tag": "fading"}], settings)
    assert "no header to which to add the column tag" in bench.notices[0]
    assert pl.read_csv("out.csv")["5"].to_list() == ["red"]
    assert open_output().frame["tag"].to_list() == ["fading"]


def test_the_output_rests_on_the_file_as_it_was_opened():
    text = "time,id,x,y,note\n0,a,0,0,first\n"
    Path("truth.csv.gz").write_bytes(gzip.compress(text.encode()))
    with Workbench.open("truth.csv.gz", [], load_config(None), LOG) as bench:
        Path("truth.csv.gz").unlink()
        bench.write(Path("out.csv"))
        bench.write(Path("out.parquet"))
    assert Path("out.csv").read_text() == text
    assert pl.read_parquet("out.parquet")["note"].to_list() == ["first"]


def test_a_replay_writes_the_settings_of_the_last_resume():
    apply_edits("time,id,x,y\n0,a,0,0\n1,a,1,0\n", [make_project_edit("a", 2)], {"sensor": {"sigma": 10}})
    for sigma in (25, 10, 40):
        with Workbench.open("truth.csv", [], load_config({"sensor": {"sigma": sigma}}), LOG) as bench:
            bench.write(Path("out.csv"))
        replayed = Workbench.replay(LOG)
        replayed.write(Path("again.csv"))
        assert load_config("again.toml").sensor.sigma == sigma
        assert replayed.revision == 1


def test_a_changed_settings_file_is_kept_and_does_not_block_the_truth():
    apply_edits("time,id,x,y\n0,a,0,0\n1,a,1,0\n", [make_project_edit("a", 2)])
    Path("out.toml").write_text("[sensor]\nsigma = 3\n")
    with Workbench.open("truth.csv", [], load_config(None), LOG) as bench:
        for time in (3, 4):
            bench.do(make_project_edit("a", time))
            assert bench.write(Path("out.csv")) == [Path("out.csv"), Path("out.2.toml")]
    assert Path("out.csv").read_text().endswith("4,a,4,0\n")
    assert Path("out.toml").read_text() == "[sensor]\nsigma = 3\n"
    assert "out.2.toml" in bench.notices[0]


def test_a_draft_adds_rows_to_the_outside_truth_in_its_units():
    lines = ["Time;Ship;x (km);y (km);Name", *(f"{time};7;0,{time:02};1,5;ANNA" for time in range(20))]
    Path("gps.csv").write_text("\n".join(lines) + "\n")
    make_object_rows("1", range(20), x=lambda time: 10 * time, y=9000).write_csv("a.csv")
    settings = {"sensor": {"sigma": 10}, "truth": {"columns": {"id": "Ship"}}}
    assert not write_draft("draft.csv", ["a.csv"], settings, "gps.csv").notices
    output = Path("draft.csv").read_text().splitlines()
    assert output[0] == lines[0] + ";tag;sources;doubt;doubt_reason"
    assert output[1::2] == [f"{line};;;;" for line in lines[1:]]
    added = pl.read_csv("draft.csv", separator=";", decimal_comma=True).filter(sources="a")
    assert added["y (km)"].to_list() == pytest.approx([9] * 20)


def test_a_draft_on_mot_text_keeps_its_review_queue():
    Path("gt.txt").write_text(MOT)
    Path("a.txt").write_text("".join(f"{frame},1,{500 + frame},5,20,40,1\n" for frame in range(1, 13)))
    write_draft("draft.txt", ["a.txt"], {"format": "mot17"}, "gt.txt")
    assert Path("draft.txt").read_text().startswith(MOT)
    with Workbench.open("draft.txt", [], load_config({"format": "mot17"}), LOG) as bench:
        assert build_review_queue(bench.frame).select("id", "rows").rows() == [("4", 12)]


def test_a_draft_does_not_extend_an_object_into_its_own_distractor_boxes():
    rows = [f"{n} 1 Car 0 {3 * (n > 11)} {KITTI_BOX.format(10 + n, 60 + n)}" for n in range(16)]
    Path("gt.txt").write_text("".join(rows))
    Path("a.txt").write_text("".join(rows))
    assert not write_draft("draft.txt", ["a.txt"], {"format": "kitti"}, "gt.txt").notices
    assert Path("draft.txt").read_text() == "".join(rows)


def test_spawned_parts_have_the_rows_as_typed_including_filtered_ones():
    rows = [f"{time}000;{name};1,{time}0;2;{kind}" for time in range(6) for name, kind in ("1a", "2b")]
    rows += ["7000;2;1,70;2;b"]
    Path("truth.csv").write_bytes("\r\n".join(["Trial 7", "time_ms;id;x_km;y_km;kind", *rows, ""]).encode())
    assert not spawn_datasets(["truth.csv"], 2, Path("parts"), load_config({"truth": {"where": {"kind": "a"}}}))
    title, header, *lines = Path("parts/2/truth.csv").read_bytes().decode().split("\r\n")[:-1]
    assert (title, header) == ("Trial 7", "time_ms;id;x_km;y_km;kind;recording")
    assert [line.rpartition(";")[0] for line in lines] == [row for row in rows if int(row[0]) % 2]
    config = load_config("parts/spawned.toml")
    assert read_table("parts/2/truth.csv", "truth", config.truth, config).frame["x"].to_list() == [
        1100,
        1300,
        1500,
    ]


def test_spawned_mot_text_keeps_its_frame_rate_and_is_one_recording():
    rows = [f"{frame},{n},{50 * n + frame},5,20,40,1,{n},0.5" for n in (1, 3) for frame in range(1, 25)]
    Path("seqinfo.ini").write_text("[Sequence]\nframeRate=14\n")
    Path("gt.txt").write_text("\n".join(rows) + "\n")
    Path("a.txt").write_text("\n".join(rows[:24]) + "\n")
    spawn_datasets(["gt.txt", "a.txt"], 2, Path("parts"), load_config({"format": "mot17"}))
    assert Path("parts/2/gt.txt").read_text().splitlines()[:-1] == rows[1::2]
    config = load_config("parts/spawned.toml")
    first, second = (read_table(f"parts/{n}/gt.txt", "truth", config.truth, config) for n in (1, 2))
    assert first.frame_seconds == 1 / 14 and not first.dropped
    assert len({*first.frame["recording"], *second.frame["recording"]} - {None}) == 1
    result = trackassess.assess("parts/{dataset}/gt.txt", ["parts/{dataset}/a.txt"], config, ["identity"])
    assert result.summary()["trackers"]["a"]["standard"]["idf1"] == 1
