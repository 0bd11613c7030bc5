"""Ordinary files whose labels, or values, could be misread without an error."""

import json
from compression import zstd
from datetime import UTC, datetime, time

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from scipy.io import savemat

import trackassess
from tests.io.reading import get_error_message, get_rows, read_source, write_file

NOON = datetime(2024, 3, 5, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def read_text(tmp_path):
    return lambda text, *arguments, **source: read_source(write_file(tmp_path, text), *arguments, **source)


def make_frame(times, label="time"):
    return pl.DataFrame({label: times, "id": "a", "x": 0.0, "y": 0.0})


def read_times(times, label="time", **source):
    return read_source(make_frame(times, label), **source).frame["time"].to_list()


@pytest.mark.parametrize(
    ("label", "cell", "expected"),
    [
        ("Time (CET)", "2024-03-05 13:00:00", NOON),
        ("time_cet", "2024-03-05 13:00:00", NOON),
        ("Time (CET)", "2024-03-05T12:00:00Z", NOON),
        ("Time (UTC+5:30)", "2024-03-05 17:30:00", NOON),
        ("Time [America/New_York]", "2024-03-05 07:00:00", NOON),
        ("Time (dd/mm/yyyy hh:mm)", "05/03/2024 12:00", NOON),
        ("Date (EST)", 45356 + 7 / 24, NOON),
        ("Time (UTC)", NOON * 1000, NOON),
        ("Time (CET)", "13:00:00", 43200),
        ("time_of_day (CET)", 46800, 43200),
        ("Time (hhmmss)", 120000, 43200),
        ("Time (hh:mm)", "01:05", 3900),
        ("Time (mm:ss)", "01:05", 65),
        ("time", 202403051200, NOON),
    ],
)
def test_time_label_is_applied(label, cell, expected):
    assert read_times([cell], label) == [expected]


@pytest.mark.parametrize("zone", ["local", "IST"])
def test_unknown_zone_in_header_requires_time_zone(zone):
    label, cells = f"Time ({zone})", ["2024-03-05 17:30:00"]
    assert f"time zone '{zone}'" in get_error_message(make_frame(cells, label))
    assert read_times(cells, label, time_zone="Asia/Kolkata") == [NOON]


def test_minutes_and_seconds_are_read_only_where_certain():
    assert "hh:mm or mm:ss" in get_error_message(make_frame(["01:05", "01:06"]))
    assert read_times(["01:05", "01:06"], clock="mm:ss") == [65, 66]
    assert read_times(["01:05", "75:00"]) == [65, 4500]
    assert read_times(["59:58.0", "59:59.5", "00:00.0"]) == [3598, 3599.5, 3600]
    assert "hours are missing" in get_error_message(make_frame(["59:58.0", "00:01.0", "59:59.0"]))


@pytest.mark.parametrize(("period", "columns"), [(180, ("id", "x", "y")), (1, ("lat", "lon"))])
def test_matlab_datenum_is_recognized(tmp_path, period, columns):
    seconds = np.arange(20) * period
    savemat(tmp_path / "a.mat", {"time": 739316.5 + seconds / 86400, **dict.fromkeys(columns, np.ones(20))})
    assert read_source(tmp_path / "a.mat").frame["time"].to_list() == list(NOON + seconds)


def test_seconds_in_the_range_of_day_numbers_are_seconds():
    times = [45000 + index / 25 for index in range(20)]
    assert read_times(times) == times


def test_time_of_day_in_a_1904_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["time", "id", "x", "y"])
        sheet.write_datetime(1, 0, time(13, 5), workbook.add_format({"num_format": "hh:mm:ss"}))
        sheet.write_row(1, 1, [1, 0, 0])
    table = read_source(tmp_path / "a.xlsx")
    assert (get_rows(table, "time"), table.dated) == ([(47100,)], False)


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("lat,NS,lon,EW\n0,1,33.9,S,70.5,W", {}),
        ("lat,hem,lon,hem\n0,1,33.9,south,-70.5,w", {}),
        ("lat,lon,lat_dir,lon_dir\n0,1,33.9,70.5,S,W", {}),
        ("Latitude (°S),Longitude (°W)\n0,1,33.9,70.5", {}),
        ("lat_deg_s,lon_deg_w\n0,1,33.9,70.5", {"units": {"lon": "degrees"}}),
    ],
)
def test_hemispheres_are_applied(read_text, text, source):
    assert get_rows(read_text(f"time,id,{text}\n", **source), "lat", "lon") == [(-33.9, -70.5)]


def test_hemisphere_that_contradicts_the_sign_is_rejected(tmp_path):
    assert "but lat is negative" in get_error_message(write_file(tmp_path, "time,id,lat,NS,lon\n0,1,-3,N,7\n"))


def test_unit_inside_a_stated_label_is_applied(read_text):
    table = read_text("time,id,lat,lon,alt_ft_msl\n0,1,3,7,1000\n", columns={"alt": "alt_ft_msl"})
    assert get_rows(table, "alt") == [(304.8,)]


@pytest.mark.parametrize("date", ["05/03/2024", "18/03/2024"])
def test_danish_ais_has_the_day_first_and_drops_fixed_stations(read_text, date):
    text = "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,SOG,COG\n" + "".join(
        f"{date} 12:00:00,{station},{mmsi},56,11,0,0\n"
        for mmsi, station in enumerate(["Base Station", "AtoN", "Class A"])
    )
    table = read_text(text)
    assert get_rows(table, "time", "id") == [(NOON + (int(date[:2]) - 5) * 86400, "2")]
    assert table.dropped == {"base station or aid to navigation": 2}
    assert get_rows(read_text(text, where={"type of mobile": "AtoN"}), "id") == [("1",)]


def test_ais_second_of_the_minute_is_not_the_clock():
    seconds = np.arange(0, 180, 10)
    frame = pl.DataFrame({"mmsi": 1, "timestamp": seconds % 60, "lat": 50 + seconds / 1e4, "lon": 1.0})
    assert read_source(frame.with_columns(rx_time=NOON + seconds)).frame["time"].to_list() == list(NOON + seconds)
    assert "second of the minute" in get_error_message(frame)


def test_integer_and_float_spellings_are_one_id(read_text):
    assert set(read_text("time,id,x,y\n0,1,0,0\n1,1.0,1,0\n1,01,1,0\n").frame["id"]) == {"1", "01"}
    assert read_text("time,id,x,y\n0,1,0,0\n1,1.0,1,0\n1,1.1,1,0\n").frame["id"].n_unique() == 3


def test_column_with_a_unit_is_not_the_id(read_text, tmp_path):
    table = read_text("Timestamp,ICAO code,Callsign,Latitude,Longitude,Track (deg)\n0,F00001,T1,50,1,7\n")
    assert get_rows(table, "id", "heading") == [("F00001", 7)]
    assert "no column for id" in get_error_message(write_file(tmp_path, "time,Track (deg),x,y\n0,7,0,0\n"))
    assert "like a course" in get_error_message(write_file(tmp_path, "time,name,track,x,y\n0,a,7.5,0,0\n"))


def test_row_number_is_not_the_id():
    frame = pl.DataFrame({"id": range(20), "time": np.arange(20) // 2, "x": 0, "y": 0, "vessel": ["a", "b"] * 10})
    for role in ("truth", "tracks"):
        assert "repeated values: vessel" in get_error_message(frame, role)
    assert "only numbers the rows" in read_source(frame.drop("vessel"), "tracks").notes[0]
    assert "only numbers the rows" in read_source(frame.drop("vessel"), "truth").notes[0]
    assert "one_object" in get_error_message(frame.drop("vessel").with_columns(time="id"), "truth")
    assert read_source(frame, columns={"id": "id"}).frame["id"].n_unique() == 20
    assert read_source(frame, one_object=True).frame["id"].n_unique() == 1


def test_degrees_in_x_and_y_are_rejected():
    frame = pl.DataFrame({"time": range(5), "id": 1, "x": 8.5 + np.arange(5) * 1e-4, "y": 47.2})
    assert 'lon = "x", lat = "y"' in get_error_message(frame)
    assert "is in degrees" in get_error_message(frame.rename({"x": "x (deg)"}))
    assert read_source(frame, columns={"lon": "x", "lat": "y"}).coordinates == "geodetic"
    assert read_source(frame, units={"position": "m"}).coordinates == "cartesian"
    assert read_source(frame.with_columns(x=8.5 + pl.col("time") * 0.3)).coordinates == "cartesian"


def test_radians_in_azimuth_and_heading_are_rejected():
    polar = pl.DataFrame({"time": range(20), "id": 1, "range": 900, "azimuth": np.linspace(0.1, 3, 20)})
    assert "like radians" in get_error_message(polar)
    assert read_source(polar, units={"azimuth": "degrees"}).frame["azimuth"][-1] == 3
    assert "like radians" in read_source(polar.with_columns(pl.col("azimuth") / 10)).notes[-1]
    eastbound = pl.DataFrame({"time": range(5), "id": 1, "x": range(5), "y": 0, "heading": np.pi / 2})
    assert "only if it is in radians" in get_error_message(eastbound)
    assert read_source(eastbound.rename({"x": "y", "y": "x"})).frame["heading"][0] == np.pi / 2


def test_traffic_columns_with_a_flight_id_are_in_feet_and_knots(read_text):
    table = read_text("timestamp,flight_id,latitude,longitude,altitude,groundspeed,track\n0,f,47,8,1000,36,90\n")
    assert get_rows(table, "pressure_alt", "speed", "heading") == [pytest.approx((304.8, 18.52, 90))]


def test_stale_positions_are_dropped_and_counted(read_text):
    table = read_text(
        "timestamp,icao24,latitude,longitude,groundspeed,track,last_position\n"
        + "".join(
            f"2024-03-05T12:00:0{second}Z,a,47,8.{min(second, 2)},9,90,2024-03-05T12:00:0{min(second, 2)}Z\n"
            for second in range(6)
        )
    )
    assert (table.frame["time"].to_list(), table.dropped) == ([NOON, NOON + 1, NOON + 2], {"stale position": 3})


def test_readsb_snapshots_need_no_settings(tmp_path):
    aircraft = {"hex": "f00001", "flight": "T1  ", "alt_baro": "ground", "gs": 0, "lat": 50, "lon": 1, "mlat": []}
    lines = [
        json.dumps({"now": NOON + second, "aircraft": [aircraft | {"seen_pos": age}, {"hex": "f00002"}]})
        for second, age in [(0, 0.5), (1, 1.6), (2, 0.2)]
    ]
    table = read_source(write_file(tmp_path, "\n".join(lines), "a.jsonl"))
    assert (table.frame["time"] - NOON).to_list() == pytest.approx([-0.6, 1.8], abs=1e-3)
    assert (table.frame["callsign"][0], table.dropped) == ("T1", {"no position": 3, "stale position": 1})


@pytest.mark.parametrize("seed", range(3))
def test_opensky_jitter_makes_no_error_and_no_holes(seed):
    times = NOON + np.arange(120)
    received = times - np.random.default_rng(seed).uniform(0, 1, 120)
    tracks = pl.DataFrame({"time": times, "id": 1, "lat": 47.0, "lon": 8 + (times - NOON) * 0.003})
    truth = tracks.drop("id").with_columns(
        icao24=pl.lit("a"), lon=8 + (received - NOON) * 0.003, lastposupdate=received
    )
    result = trackassess.assess(truth, {"a": tracks}, config={"standard": {"cutoff": 7}}, metrics=["clear"])
    standard = result.summary()["trackers"]["a"]["standard"]
    assert (standard["mota"], standard["matches"]) == (1, 119)


def test_zstandard_marine_cadastre_log(tmp_path):
    content = zstd.compress(b"mmsi,base_date_time,longitude,latitude,sog,cog\n1,2024-03-05 12:00:00,-122,48,36,9\n")
    table = read_source(write_file(tmp_path, content, "a.csv.zst"))
    assert get_rows(table, "time", "speed") == [(NOON, pytest.approx(18.52))]


def test_gpx_declared_encoding_is_used(tmp_path):
    text = (
        '<?xml version="1.0" encoding="ISO-8859-1"?><gpx version="1.0"><trk><name>Zürich</name><trkseg>'
        '<trkpt lat="47" lon="8"><time>2024-03-05T12:00:00Z</time></trkpt></trkseg></trk></gpx>'
    )
    assert get_rows(read_source(write_file(tmp_path, text.encode("latin-1"), "a.gpx")), "id") == [("Zürich",)]
