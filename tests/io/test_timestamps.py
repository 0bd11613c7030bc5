from datetime import UTC, datetime, time, timedelta

import polars as pl
import pytest

from tests.io.reading import fuzz_reader, get_error_message, read_source, write_file
from trackassess.config import load_config
from trackassess.io.local_frame import transform_to_local_frame

INSTANT = datetime(2024, 3, 15, 13, 5, 7, tzinfo=UTC).timestamp()


def make_frame(times, **columns):
    return pl.DataFrame({"time": times, "id": "a", "x": 0.0, "y": 0.0, **columns})


def read_seconds(times, **source):
    return read_source(make_frame(times), **source).frame["time"].to_list()


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-15T13:05:07Z", "2024-03-15 13:05:07", "2024-03-15T15:05:07+02:00", "20240315T130507Z"),
        *("2024-03-15 08:05:07 -0500", "2024/3/15 13:05:07 UTC", "15/03/2024 13:05:07", "3/15/24 1:05:07 PM"),
        *("15.03.2024 14:05:07 CET", "15-Mar-2024 13:05:07", "March 15th, 2024 at 1:05:07 p.m."),
        *("Fri, 15 Mar 2024 13:05:07 GMT", "Fri Mar 15 13:05:07 2024", " 2024-03-15 13:05:07,000 "),
        *(20240315130507, INSTANT, INSTANT * 1000, int(INSTANT) * 10**9, datetime(2024, 3, 15, 13, 5, 7)),
    ],
)
def test_each_notation_parses_to_the_same_instant(cell):
    table = read_source(make_frame([cell]))
    assert table.frame["time"].to_list() == [INSTANT]
    assert table.dated


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2016-12-31 23:59:60", "2017-01-01T00:00Z"),
        ("2024-03-15 24:00", "2024-03-16T00:00Z"),
        ("2024-03-05 13:05 GMT+2", "2024-03-05T11:05Z"),
        ("5 Sept 24 12:30 am", "2024-09-05T00:30Z"),
    ],
)
def test_boundary_notations_parse_with_day_first(cell, expected):
    assert read_seconds([cell], day_first=True) == [datetime.fromisoformat(expected).timestamp()]


def test_mixed_notations_keep_fractional_seconds():
    times = ["2024-03-15 13:05:07.25", "2024-03-15T14:05:08.5+01:00", "2024-03-16"]
    assert read_seconds(times) == [INSTANT + 0.25, INSTANT + 1.5, INSTANT + 39293]


def test_ambiguous_day_month_order_is_rejected():
    assert "row 1: time is '01/02/2024 00:00'" in get_error_message(make_frame(["01/02/2024 00:00"]))
    february = datetime(2024, 2, 1, tzinfo=UTC).timestamp()
    assert read_seconds(["01/02/2024 00:00"], day_first=True) == [february]
    assert read_seconds(["01/02/2024 00:00", "13/02/2024 00:00"])[0] == february
    assert read_seconds(["02/01/2024 00:00", "02/13/2024 00:00"])[0] == february
    assert "row 2" in get_error_message(make_frame(["13/02/2024 00:00", "02/13/2024 00:00"]))


@pytest.mark.parametrize(
    "invalid_cell", ["2024-02-30 10:00", "2024-03-15 25:00", "2024-03-15 10:00 IST", "10:00", "x", "March 2024"]
)
def test_invalid_timestamp_error_cites_the_row(invalid_cell):
    assert f"row 2: time is '{invalid_cell}'" in get_error_message(make_frame(["2024-03-15 13:05:07", invalid_cell]))


def test_time_zone_applies_only_to_naive_timestamps():
    assert read_seconds(["2024-03-15 14:05:07", "2024-03-15 13:05:07Z"], time_zone="Europe/Oslo") == [INSTANT] * 2
    assert "skip or show twice" in get_error_message(make_frame(["2024-10-27 02:30:00"]), time_zone="Europe/Oslo")


def test_date_and_time_columns_are_combined():
    assert read_source(make_frame(["13:05:07"], Date=["15/03/2024"])).frame["time"].to_list() == [INSTANT]


def test_units_frame_numbers_and_offsets_convert_to_seconds():
    assert read_seconds([100, 300], units={"time": "ms"}, time_offset=2) == [2.1, 2.3]
    assert read_seconds([timedelta(seconds=1.5)]) == [1.5]
    assert read_seconds([45366.5], units={"time": "excel"}) == [INSTANT - 3907]
    assert read_seconds([500, 501], units={"time": "frames"}, step_seconds=10) == [5000, 5010]
    table = read_source(make_frame([1, 2]).rename({"time": "Frame"}), config={"sensor": {"frame_rate": 4}})
    assert (table.frame["time"].to_list(), table.frame_seconds) == ([0.25, 0.5], 0.25)


def test_undeclared_midnight_wrap_is_rejected():
    assert "row 2: time falls from 86396 to 0" in get_error_message(make_frame([86396, 0, 4]))
    assert read_seconds([86396, 0, 4], clock="elapsed") == [86396, 0, 4]


def test_time_of_day_is_unwrapped_at_midnight():
    assert read_seconds([86396, 0, 4], clock="time-of-day") == [86396, 86400, 86404]
    assert read_seconds(["23:59:56", "00:00:00", "00:00:04"]) == [86396, 86400, 86404]
    assert read_seconds([time(23, 59, 56), time(0, 0, 4)]) == [86396, 86404]
    assert read_seconds([4, 86396, 0, 86000], clock="time-of-day") == [86404, 86396, 86400, 86000]
    assert read_seconds(["06:00", "20:00"], clock="time-of-day") == [21600, 72000]
    assert read_seconds(["20:00:00", "04:00:00"] * 2) == [72000, 100800, 158400, 187200]
    assert read_seconds(["13:05:07"], date="2024-03-15") == [INSTANT]


def test_shuffled_rows_are_not_a_midnight_wrap():
    times = [86000, 100, 50000, 20000, 70000, 30000]
    assert read_seconds(times) == times


@pytest.mark.parametrize("truth_times", [["23:59:50", "00:00:10"], ["2024-03-15 23:59:50", "2024-03-16 00:00:10"]])
def test_tracks_starting_after_midnight_align_with_the_truth_day(truth_times):
    config, truth = load_config(None), read_source(make_frame(truth_times))
    tracks = transform_to_local_frame(read_source(make_frame(["00:00:05"])), config.tracks, truth, config)
    assert tracks.frame["time"][0] == truth.frame["time"][0] + 15


@pytest.mark.parametrize("cell", ["2024-03-15T13:05:07.5+01:00", "15 Mar 24 1:05 pm", "3/15/2024", "23:59:59"])
def test_corrupted_dates_are_parsed_or_rejected(tmp_path, cell):
    fragments = [fragment.encode() for fragment in (*"0123456789:-/.+TZ ", "9999", "pm", "٣")]
    text = f"time,id,x,y\n{cell},a,1,2\n{cell},b,1,2\n"
    assert read_source(write_file(tmp_path, text)).frame.height == 2
    fuzz_reader(tmp_path, "dates.csv", text.encode(), 150, fragments)


@pytest.mark.parametrize(
    ("times", "hours"),
    [
        (["23:00", "23:50", "00:10", "23:30", "23:55", "00:30"], [23, 23.83, 24.17, 23.5, 23.92, 24.5]),
        (["06:00", "14:00", "23:00"] * 2, [6, 14, 23] * 2),
        (["20:00", "22:00", "04:00", "21:00", "03:00", "05:00"], [20, 22, 28, 21, 27, 29]),
    ],
)
def test_midnight_is_unwrapped_per_object_in_a_file_sorted_by_id(times, hours):
    table = read_source(make_frame(times, id=list("aaabbb")), clock="time-of-day")
    assert (table.frame["time"] / 3600).round(2).to_list() == hours


def test_serial_day_numbers_are_not_read_as_seconds():
    days = [45366.5, 45366.5 + 10 / 86400]
    dated = read_source(make_frame(days).rename({"time": "DateTime"}))
    assert dated.frame["time"].to_list() == [INSTANT - 3907, INSTANT - 3897]
    assert 'units = { time = "excel" }' in get_error_message(make_frame(days))
    assert 'units = { time = "datenum" }' in get_error_message(make_frame([day + 693960 for day in days]))
    assert read_seconds(days, clock="elapsed") == days
    assert read_seconds([45366.5, 45366.6]) == [45366.5, 45366.6]


def test_hhmmss_requires_the_clock_setting():
    times = [130500 + 100 * minute + second for minute in range(2) for second in range(0, 60, 5)]
    assert 'clock = "hhmmss"' in get_error_message(make_frame(times))
    assert read_seconds(times, clock="hhmmss") == list(range(47100, 47220, 5))
    assert read_seconds([235959.5, 1], clock="hhmmss") == [86399.5, 86401]
    assert read_seconds(list(range(130500, 130700, 5)))[-1] == 130695
    assert "not valid hhmmss" in get_error_message(make_frame([130575]), clock="hhmmss")


def test_seconds_since_midnight_combine_with_a_date_column():
    input_frame = make_frame([47107, 47107], date=["2024-03-15", "2024-03-16"])
    assert "has several dates" in get_error_message(input_frame)
    assert read_source(input_frame, clock="time-of-day").frame["time"].to_list() == [INSTANT, INSTANT + 86400]
