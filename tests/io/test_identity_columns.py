"""The identity columns, the two kinds of altitude, and the setting `where`."""

import polars as pl
import pytest

from tests.io.reading import get_error_message, get_rows, read_source, write_file


def test_one_label_feeds_id_and_address(tmp_path):
    text = "time,icao24,lat,lon,callsign,squawk,baroaltitude,geoaltitude\n0,00a1b2,47,8,SWR1@@  ,0123,900,1000\n"
    table = read_source(write_file(tmp_path, text))
    columns = "id", "address", "callsign", "squawk", "pressure_alt", "alt"
    assert get_rows(table, *columns) == [("00a1b2", "00a1b2", "SWR1", "0123", 900, 1000)]
    assert get_rows(read_source(tmp_path / "a.csv", columns={"address": "icao24"}), "id") == [("00a1b2",)]


def test_numeric_squawk_regains_leading_zeros():
    frame = pl.DataFrame({"time": [0, 1], "id": "a", "x": 0, "y": 0, "squawk": [23.0, None], "FL": 100})
    assert get_rows(read_source(frame), "squawk", "pressure_alt") == [("0023", 3048), (None, 3048)]


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({"sensor": [1, 3]}, "ac"),
        ({"sensor": {"not": 1}}, "bcd"),
        ({"sensor": {"not": [1, 2]}, "id": ["a", "c"]}, "c"),
        ({"test": True}, "ac"),
        ({"test": False}, "bd"),
        ({"test": {"not": True}}, "bd"),
    ],
)
def test_where_takes_lists_exclusions_and_flags(tmp_path, where, expected_ids):
    text = "time,track_id,x,y,sensor,test\n0,a,0,0,1,TRUE\n0,b,0,0,2,false\n0,c,0,0,3.0,1\n0,d,0,0,,\n"
    table = read_source(write_file(tmp_path, text), where=where)
    assert "".join(table.frame["id"]) == expected_ids
    assert sum(table.dropped.values()) == 4 - len(expected_ids)


@pytest.mark.parametrize("value", [[], {"above": 3}, [[1]]])
def test_invalid_filter_is_rejected(value):
    assert "sensor must be a value" in get_error_message(pl.DataFrame(), where={"sensor": value})
