import json
import sys
from datetime import datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from scipy.io import savemat

from tests.io.reading import fuzz_reader, get_error_message, get_rows, read_source, write_file
from tests.support import get_external_path
from trackassess.io import write_table

FRAME = pl.DataFrame({"time": [0.0, 1.5], "id": ["007", "7"], "x": [1 / 3, 2], "y": [3.0, 4]})
RECORDS, ROWS = FRAME.to_dicts(), FRAME.rows()
GPX = """<?xml version="1.0"?><gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">
<wpt lat="1" lon="1"/><trk><name>van</name><trkseg>
<trkpt lat="50" lon="-1"><ele>12</ele><time>1970-01-01T01:00:05+01:00</time></trkpt>
<trkpt lat="51" lon="-1"/></trkseg></trk>
<trk><name>van</name><trkseg><trkpt lat="52" lon="2"><time>1970-01-01T00:00:05Z</time></trkpt></trkseg></trk>
</gpx>"""
JSON_SHAPES = {
    "lines": FRAME.write_ndjson(),
    "spaced lines": FRAME.write_ndjson().replace("\n", "\r\n\r\n"),
    "records": json.dumps(RECORDS, indent=1),
    "columns": json.dumps(FRAME.to_dict(as_series=False)),
    "indexed columns": json.dumps({cells.name: dict(enumerate(cells)) for cells in FRAME}),
    "wrapped": json.dumps({"about": {"by": "me"}, "rows": RECORDS}),
    "scans": json.dumps([{"time": t, "tracks": [{"id": id, "position": [x, y]}]} for t, id, x, y in ROWS]),
    "histories": json.dumps([{"id": id, "t": [t], "x": [x], "y": [y]} for t, id, x, y in ROWS]),
    "inner": "\n".join(json.dumps({"t": t, "id": id, "at": {"x": x, "y": y, "id": 0}}) for t, id, x, y in ROWS),
}


@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_each_json_structure_gives_the_same_table(tmp_path, shape):
    assert get_rows(read_source(write_file(tmp_path, JSON_SHAPES[shape], "a.json"))) == ROWS


def test_json_error_names_its_line(tmp_path):
    lines = JSON_SHAPES["spaced lines"]
    assert "row 3: is not valid JSON" in get_error_message(write_file(tmp_path, lines[:-9], "a.jsonl"))
    assert "row 3: y is 'four'" in get_error_message(write_file(tmp_path, lines.replace("4.0", '"four"'), "a.jsonl"))
    assert "too deeply" in get_error_message(write_file(tmp_path, "[" * 100_000, "a.json"))
    assert read_source(write_file(tmp_path, "[]", "a.json")).frame.is_empty()


@pytest.mark.parametrize("shape", ["lines", "columns", "scans", "wrapped"])
def test_mutated_json_is_read_or_rejected(tmp_path, shape):
    tokens = [b"[]", b"{}", b"null", b"1e999", b"9" * 30, b'"', b"1", b" ", b"true", b"\\ud800"]
    fuzz_reader(tmp_path, f"{shape}.json", JSON_SHAPES[shape].encode(), 150, tokens)


def test_parquet_is_detected_by_content(tmp_path):
    FRAME.write_parquet(tmp_path / "a.dat")
    assert get_rows(read_source(tmp_path / "a.dat")) == ROWS
    assert "not a valid Parquet" in get_error_message(write_file(tmp_path, (tmp_path / "a.dat").read_bytes()[:-20]))


def test_each_matlab_structure_gives_the_same_table(tmp_path):
    path = tmp_path / "a.mat"
    columns = {"time": [0, 1.5], "id": [1.0, 2.0], "x": [1 / 3, 2], "y": [3, 4]}
    expected = [(0, "1", 1 / 3, 3), (1.5, "2", 2, 4)]
    structs = np.array(list(zip(*columns.values(), strict=True)), dtype=[(name, object) for name in columns])
    for variables in (columns, {"log": columns}, {"log": structs}, {"truth": columns, "tracks": structs[:1]}):
        savemat(path, variables)
        assert get_rows(read_source(path)) == expected
    savemat(path, {"m": np.array(list(columns.values())).T})
    assert get_rows(read_source(path, columns={"time": 1, "id": 2, "x": 3, "y": 4})) == expected
    savemat(path, {"a": columns, "b": columns})
    assert 'Set sheet = "a"' in get_error_message(path)
    assert get_rows(read_source(path, sheet="b")) == expected
    assert "not a valid MAT-file" in get_error_message(write_file(tmp_path, path.read_bytes()[:200], "b.mat"))
    assert "'-v7'" in get_error_message(write_file(tmp_path, b"MATLAB 7.3 MAT-file", "b.mat"))


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, lines in sheets.items():
            sheet = book.add_worksheet(name)
            for index, line in enumerate(lines):
                sheet.write_row(index, 1, line)
    return path


def test_a_workbook_with_a_cover_sheet_titles_and_empty_rows(tmp_path):
    lines = [[], ["Trial 4"], [], FRAME.columns, ROWS[0], [], [1.5, 7, 2, 4]]
    table = read_source(write_workbook(tmp_path / "a.xlsx", cover=[["About", "this"]], data=lines))
    assert get_rows(table) == ROWS
    assert (table.frame["row"].to_list(), table.dropped) == ([5, 7], {"empty row": 1})


def test_dates_and_times_in_a_workbook(tmp_path):
    for cell, seconds in ((datetime(1970, 1, 2, 0, 0, 1, 250_000), 86401.25), (time(1, 0, 1), 3601)):
        path = write_workbook(tmp_path / "a.xlsx", data=[FRAME.columns, [cell, "a", 1, 2]])
        assert get_rows(read_source(path), "time") == [(seconds,)]


def test_workbook_errors_name_their_cause(tmp_path):
    lines = [FRAME.columns, *ROWS]
    assert "Set sheet" in get_error_message(write_workbook(tmp_path / "a.xlsx", one=lines, two=lines))
    assert get_rows(read_source(tmp_path / "a.xlsx", sheet="two")) == ROWS
    assert "row 4: x is 'far'" in get_error_message(
        write_workbook(tmp_path / "a.xlsx", one=[*lines, [2, "a", "far", 1]])
    )
    assert "not a valid workbook" in get_error_message(write_file(tmp_path, "time,id", "b.xlsx"))


def test_gpx_tracks_are_objects_and_waypoints_are_dropped(tmp_path):
    table = read_source(write_file(tmp_path, GPX, "a.gpx"))
    assert get_rows(table, "time", "id", "lat", "alt") == [(5, "van", 50, 12), (5, "van#2", 52, None)]
    assert table.dropped == {"waypoint or route point": 1, "no time": 1}
    assert "none of its 3 track points has a time" in get_error_message(
        write_file(tmp_path, GPX.replace("time>", "cmt>"), "a.gpx")
    )
    fuzz_reader(tmp_path, "a.gpx", GPX.encode(), 100, [b"9", b"-", b"nan", b"0000"])


@pytest.mark.parametrize(
    ("module", "name", "content", "extra"),
    [
        ("gpxpy", "a.gpx", GPX, "gpx"),
        ("fastexcel", "a.xlsx", "x", "excel"),
        ("dpkt", "a.pcap", "\n\r\r\n", "asterix"),
    ],
)
def test_missing_extra_error_has_the_install_command(tmp_path, monkeypatch, module, name, content, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in get_error_message(write_file(tmp_path, content, name))


def test_autoferry_is_north_then_east(tmp_path):
    truth = [[{"targetID": 1, "position": [10, 20, 3], "time": 5}]]
    assert get_rows(read_source(write_file(tmp_path, json.dumps(truth), "a.json")), "x", "y", "z") == [(20, 10, -3)]
    scans = [
        {"sensorID": sensor, "ownshipPosition": [100, 200], "time": 5, "measurement": values}
        for sensor, values in ((2, [[1, 2], [3, 4]]), (2, [5, 6]), (2, []), (1, [7, 8]), (3, 0.5))
    ]
    path = write_file(tmp_path, json.dumps(scans), "a.json")
    radar = read_source(path, "detections")
    assert (get_rows(radar, "x", "y"), radar.dropped) == (
        [(203, 101), (204, 102), (206, 105)],
        {"another sensor": 2},
    )
    assert get_rows(read_source(path, "detections", where={"sensorID": 1}), "x", "y") == [(208, 107)]


@pytest.mark.parametrize(("role", "name"), [("truth", "groundTruth"), ("detections", "detections")])
def test_autoferry_in_matlab_equals_its_json(role, name):
    matlab = read_source(get_external_path("real/autoferry/scenario4.mat"), role)
    assert matlab.frame.equals(read_source(get_external_path(f"real/autoferry/scenario4_{name}.json"), role).frame)


def test_stone_soup_objects_are_converted():
    from stonesoup.types.angle import Bearing
    from stonesoup.types.detection import Detection
    from stonesoup.types.groundtruth import GroundTruthPath, GroundTruthState
    from stonesoup.types.state import GaussianState
    from stonesoup.types.track import Track

    start = datetime(1970, 1, 1)
    path = GroundTruthPath([GroundTruthState([1, 2, 3, 4], timestamp=start + timedelta(seconds=1))], id="T")
    assert get_rows(read_source(path), "time", "id", "x", "vx", "y", "vy") == [(1, "T", 1, 2, 3, 4)]
    assert get_rows(read_source([path], columns={"x": 1, "y": 2})) == [(1, "T", 1, 2)]
    track = Track([GaussianState([x, 0, 0, 0], np.eye(4), timestamp=start) for x in (1, 2)], id="k")
    assert get_rows(read_source({track, Track()}, "tracks")) == [(0, "k", 2, 0)]
    assert read_source(set(), "tracks").frame.is_empty()
    assert get_rows(read_source([Detection([1, 2], timestamp=start)], "detections"), "x", "y") == [(1, 2)]
    assert "say what its 2 state elements are" in get_error_message(
        [Detection([2, Bearing(1)], timestamp=start)], "detections"
    )


@pytest.mark.parametrize(
    ("vector", "columns"),
    [
        (lambda t: [3 * t, 50 + 4 * t, 3, 4], {"x": 1, "y": 2}),
        (lambda t: [3 * t, 3, 0, 50 + 4 * t, 4, 0], {"x": 1, "y": 4}),
        (lambda t: [3 * t, 3, 50 + 4 * t, 4], None),
        (lambda t: [3 * t, 3, 50 + 4 * t, 4, 100, 0], None),
    ],
)
def test_stone_soup_vectors_in_another_order_are_not_misread(vector, columns):
    from stonesoup.types.groundtruth import GroundTruthPath, GroundTruthState

    path = GroundTruthPath([GroundTruthState(vector(t), timestamp=datetime(2024, 1, 1, 0, 0, t)) for t in range(4)])
    if columns:
        assert "do not move as" in get_error_message(path)
    assert get_rows(read_source(path, columns=columns or {}), "x", "y")[-1] == (9, 62)


def test_an_empty_file_is_a_failed_export_unless_it_is_a_trackers_lines(tmp_path):
    assert "is empty" in get_error_message(write_file(tmp_path, "", "a.json"), "tracks")
    assert read_source(write_file(tmp_path, "", "a.jsonl"), "tracks").frame.is_empty()


def test_tall_matlab_matrix_is_mapped_by_column_number(tmp_path):
    savemat(tmp_path / "a.mat", {"m": np.arange(800.0).reshape(200, 4), "about": "a trial"})
    assert "columns = " in get_error_message(tmp_path / "a.mat")
    savemat(tmp_path / "b.mat", {"time": np.arange(200), "id": "a", "position": np.ones((200, 2))})
    assert get_rows(read_source(tmp_path / "b.mat"))[-1] == (199, "a", 1, 1)
    assert get_rows(read_source(tmp_path / "a.mat", columns={"time": 1, "id": 2, "x": 3, "y": 4}))[1] == (4, "5", 6, 7)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_drafted_truth_is_read_beside_a_benchmarks_text(tmp_path, suffix):
    cells = {"time": 0.5, "id": "a", "left": 1.0, "top": 2.0, "width": 3.0, "height": 4.0}
    draft = pl.DataFrame(cells | {"doubt": 0.25, "doubt_reason": "one source"})
    write_table(draft, tmp_path / f"a.{suffix}")
    assert read_source(tmp_path / f"a.{suffix}", config={"format": "mot15"}).frame.drop("row").equals(draft)
