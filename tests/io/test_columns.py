import math

import pandas as pd
import polars as pl
import pytest

from tests.io.reading import get_error_message, get_rows, read_source, write_file
from tests.support import get_external_path


def make_row(**cells):
    return pl.DataFrame([{"time": 0, "id": "a", **cells}])


def test_units_come_from_the_settings_or_the_header():
    frame = make_row(**{"Range [NM]": 2, "az_rad": math.pi / 2, "range_rate": 36, "altitude (ft)": 1000})
    table = read_source(frame, units={"velocity": "km/h"})
    assert get_rows(table, "range", "azimuth", "range_rate", "z") == [pytest.approx((3704, 90, 10, 304.8))]
    assert get_rows(read_source(make_row(x_km=1, y_km=2), units={"y": "m"}), "x", "y") == [(1000, 2)]


def test_invalid_settings_suggest_the_nearest_value():
    assert "Did you mean 'knots'" in get_error_message(make_row(), units={"speed": "knotts"})
    assert "Did you mean 'speed'" in get_error_message(make_row(), columns={"sped": "v"})
    assert "has no column 'eest', given for x. Did you mean 'east'" in get_error_message(
        make_row(east=1, y=1), columns={"x": "eest"}
    )
    assert "Did you mean 'kitti'" in get_error_message(make_row(), format="kiti")


def test_explicit_columns_override_canonical_names():
    assert get_rows(read_source(make_row(x=1, y=2), columns={"x": "Y", "y": "X"}), "x", "y") == [(2, 1)]


def test_one_coordinate_system_is_selected():
    frame = make_row(x=1, y=2, lat=3, lon=4)
    assert read_source(frame).frame.columns == ["time", "id", "x", "y", "row"]
    assert read_source(frame, coordinates="geodetic").coordinates == "geodetic"
    assert read_source(make_row(bb_left=1, bb_top=2, bb_width=3, bb_height=4, x=-1, y=-1)).coordinates == "boxes"
    assert get_rows(read_source(make_row(x1=1, y1=2, x2=4, y2=8)), "left", "top", "width", "height") == [(1, 2, 3, 6)]


def test_tag_spellings_are_normalized():
    tags = pl.concat([make_row(x=0, y=0, tag=tag) for tag in (" Maneuvering", "FADING", "", "n/a")])
    assert read_source(tags).frame["tag"].to_list() == ["manoeuvring", "fading", None, None]


def test_filtered_rows_are_dropped_and_counted():
    frame = pl.concat([make_row(x=0, y=0, radar=n, **{"class": c}) for n, c in ((1, "Car"), (1, "van"), (2, "car"))])
    table = read_source(frame, config={"class": "car"}, where={"radar": 1})
    assert (get_rows(table, "row"), table.dropped) == ([(1,)], {"radar is not 1": 1, "another class": 1})
    assert "Did you mean 'car'" in get_error_message(frame, config={"class": "cars"})


def test_detections_need_no_id_and_keep_their_label():
    table = read_source(pl.DataFrame({"time": 0, "x": [1, 2], "y": 0, "truth": ["7", None]}), "detections")
    assert get_rows(table, "x", "truth") == [(1, "7"), (2, None)]


def test_a_gps_log_is_one_object(tmp_path):
    assert (
        get_rows(read_source(write_file(tmp_path, "time,lat,lon\n0,1,2\n1,1,2\n", "van.csv")), "id") == [("van",)] * 2
    )
    assert "no column for id" in get_error_message(write_file(tmp_path, "time,lat,lon\n0,1,2\n0,3,4\n"))
    assert get_rows(read_source(write_file(tmp_path, "time,x,y\n0,1,2\n"), one_object=True)) == [(0, "a", 1, 2)]


def test_id_reused_after_a_gap_starts_a_new_track():
    frame = pl.DataFrame({"time": [100, 0, 1, 1], "id": [7, 7, 7, 8], "x": 0, "y": 0})
    assert read_source(frame, reuse_seconds=30).frame["id"].to_list() == ["7#2", "7", "7", "8"]


def test_pandas_dtypes_and_index_are_converted():
    frame = pd.DataFrame(
        {
            "Time": pd.to_datetime(["1970-01-01 01:00:01", "1970-01-01 01:00:02"]).tz_localize("Europe/Oslo"),
            "id": [1.0, 4e9],
            "x": pd.array([1, 2], dtype="Int64"),
            "y": [3, 4],
            "confidence": pd.array([None, 5], dtype="Int64"),
            "tag": pd.Categorical(["fading", None]),
            "other": [object(), {}],
        }
    ).set_index("Time")
    rows = get_rows(read_source(frame), "time", "id", "x", "confidence", "tag")
    assert rows == [(1, "1", 1, None, "fading"), (2, "4000000000", 2, 5, None)]


def test_cells_of_an_invalid_type_are_rejected():
    assert "row 1: x is" in get_error_message(make_row(x=[1, 2], y=0))
    assert "id holds" in get_error_message(make_row(x=1, y=0).with_columns(id=pl.lit([1])))
    assert "expected a path" in get_error_message(42)


def test_marine_cadastre_missing_value_codes_are_decoded(tmp_path):
    text = """MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading,VesselName,Length,Width
1,2017-01-01T00:00:00,40,-70,36,-196.6,511,A,10,3
1,2017-01-01T00:00:01,40,-70,102.3,360,90,A,10,3
1,2017-01-01T00:00:02,40,-70,-0.1,-49.6,90,A,10,3
1,2017-01-01T00:00:03,91,181,0,0,90,A,10,3
2,2017-01-01T00:00:03,41,-70,0,5,90,B,,
2,2017-01-01T00:00:03,41,-70,0,10,90,B,,
"""
    for settings in ({}, {"columns": {"id": "MMSI", "speed": "SOG"}, "units": {"speed": "knots"}}):
        table = read_source(write_file(tmp_path, text), **settings)
        assert get_rows(table, "speed", "heading") == [
            pytest.approx((18.52, 213)),
            (None, None),
            (None, None),
            (0, 10),
        ]
        assert (table.format, sum(table.dropped.values())) == ("ais", 2)


def test_opensky_state_vectors_are_metric_and_timed_by_position(tmp_path):
    text = """time,icao24,lat,lon,velocity,heading,vertrate,callsign,baroaltitude,geoaltitude,lastposupdate
1626098400,4e0012,51,0,250,90,-1,AB1  ,1000,1100,1626098399.5
1626098400,001234,52,1,,,,,,,1626098300
1626098400,aaaaaa,,,,,,,,,
"""
    table = read_source(write_file(tmp_path, text))
    assert get_rows(table, "id", "alt", "speed", "vz") == [
        ("4e0012", 1100, 250, -1),
        ("001234", None, None, None),
    ]
    assert (table.format, table.dropped) == ("opensky", {"no position": 1})
    assert table.frame["time"][1] == 1626098300


@pytest.mark.parametrize(
    ("name", "count", "ids"),
    [
        ("adsb/OpenSky_Plane_States.csv", 5407, 84),
        ("ais/SolentAIS_20160112_130211.csv", 18620, 91),
        ("gps/UAV_Rot.csv", 965, 1),
        ("gps/around-visnjan-with-car.gpx", 104, 1),
        ("gps/cerknicko-without-times.gpx", 5, 1),
        ("gps/korita-zbevnica.gpx", 513, 2),
        ("autoferry/scenario2_groundTruth.json", 3814, 2),
        ("autoferry/scenario16_groundTruth.json", 3828, 2),
        ("autoferry/scenario4.mat", 3208, 2),
        ("asterix/cat062cat065.raw", 2, 2),
        ("asterix/cat21_re.ast", 2, 2),
        ("asterix/cat_062_065_json.txt", 2, 2),
        ("asterix/cat_034_048.pcap", 19, 19),
    ],
)
def test_public_recordings_load_without_settings(name, count, ids):
    frame = read_source(get_external_path(f"real/{name}")).frame
    assert (frame.height, frame["id"].n_unique()) == (count, ids)


@pytest.mark.parametrize(
    "header",
    ["timestamp,icao24,latitude,longitude,altitude,groundspeed,track", "time,hex,lat,lon,alt_baro,gs,track"],
)
def test_adsb_decoder_logs_use_knots_feet_and_track_as_course(tmp_path, header):
    table = read_source(write_file(tmp_path, f"{header}\n0,4e0012,51,0,1000,36,270\n1,4e0012,51,0,ground,0,271\n"))
    expected = [("4e0012", 304.8, pytest.approx(18.52), 270), ("4e0012", None, 0, 271)]
    assert get_rows(table, "id", "pressure_alt", "speed", "heading") == expected


def test_track_column_is_ambiguous_with_a_callsign_column(tmp_path):
    path = write_file(tmp_path, "time,callsign,track,lat,lon\n0,AB1,270,51,0\n")
    assert "a track number or a course" in get_error_message(path)
    assert get_rows(read_source(path, columns={"id": "track"}), "id") == [("270",)]


def test_generic_ais_uses_knots_and_signed_courses(tmp_path):
    table = read_source(write_file(tmp_path, "mmsi,timestamp,lat,lon,speed,course\n1,0,40,-70,36,-90\n"))
    assert get_rows(table, "speed", "heading") == [pytest.approx((18.52, 270))]


def test_mmsi_number_formatting_is_removed(tmp_path):
    text = 'mmsi,time,lat,lon\n367000000,0,4,5\n367000000.0,1,4,5\n"367,000,000",2,4,5\n'
    assert get_rows(read_source(write_file(tmp_path, text)), "id") == [("367000000",)] * 3


def test_tracks_with_an_mmsi_column_are_not_an_ais_log(tmp_path):
    table = read_source(write_file(tmp_path, "time,track_id,mmsi,lat,lon,speed\n0,t,1,40,-70,36\n"), "tracks")
    assert (table.format, get_rows(table, "id", "speed")) == ("csv", [("t", 36)])


def test_object_id_takes_priority_over_a_row_key(tmp_path):
    text = "id,time,track_id,x,y\n1,0,a,0,0\n{},1,a,0,0\n"
    assert get_rows(read_source(write_file(tmp_path, text.format(2))), "id") == [("a",), ("a",)]
    assert get_rows(read_source(write_file(tmp_path, text.format(1))), "id") == [("1",), ("1",)]


def test_truth_id_takes_priority_in_truth(tmp_path):
    path = write_file(tmp_path, "time,track_id,truth_id,x,y\n0,a,b,0,0\n")
    assert [get_rows(read_source(path, role), "id") for role in ("tracks", "truth")] == [[("a",)], [("b",)]]


def test_ids_are_unicode_normalized(tmp_path):
    assert get_rows(read_source(write_file(tmp_path, "time,id,x,y\n0,e\u0301,0,0\n1,é,0,0\n")), "id") == [
        ("é",),
        ("é",),
    ]


def test_box_corners_named_x_and_y_need_explicit_columns(tmp_path):
    path = write_file(tmp_path, "frame,id,x,y,w,h\n1,a,1,2,3,4\n")
    assert any('left = "x"' in note for note in read_source(path).notes)
    assert get_rows(read_source(path, columns={"left": "x", "top": "y"}), "left", "height") == [(1, 4)]
