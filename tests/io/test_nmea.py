from datetime import UTC, datetime
from functools import reduce

import pyais
import pyproj
import pytest

import trackassess
from tests.io.reading import fuzz_reader, get_error_message, get_rows, read_source, write_file
from tests.support import get_external_path

KNOT = 1852 / 3600
NOON = datetime(2024, 3, 20, 12, tzinfo=UTC).timestamp()


def add_checksum(body):
    return f"{body}*{reduce(lambda checksum, octet: checksum ^ octet, body.encode(), 0):02X}"


def encode_sentence(body):
    return "$" + add_checksum(body)


def encode_ais(**fields):
    message = {"type": 1, "mmsi": 235000001, "lat": 50.5, "lon": -1.25, "speed": 10, "course": 90} | fields
    return pyais.encode_dict(message, sentence_type="VDM")[0]


def encode_rmc(time="120000", date="200324", position="5000.00,N,00100.00,W", status="A"):
    return encode_sentence(f"GPRMC,{time},{status},{position},10.0,45.0,{date},,")


def encode_ttm(number=1, distance=1.0, bearing="90.0,T", motion="10.0,180.0,T", unit="N", status="T", time=""):
    return encode_sentence(f"RATTM,{number:02},{distance},{bearing},{motion},0.5,3.0,{unit},,{status},,{time},A")


def write_log(directory, *lines, name="ship.log"):
    return write_file(directory, "\r\n".join(lines) + "\r\n", name)


@pytest.mark.parametrize(
    "template",
    [
        "{},1710936000,1710936001",
        "{},d-85,S0123,r003669945,1710936000",
        "1710936000.000 {}",
        "1710936000000;N;{}",
        "2024-03-20T13:00:00+01:00 {}",
        "[20/03/2024 12:00:00] {}",
        "\\" + add_checksum("s:2573535000,c:1710936000") + "\\{}",
        "\\" + add_checksum("c:1710936000000") + "\\{}",
    ],
)
def test_receive_time_is_read_in_each_notation(tmp_path, template):
    table = read_source(write_log(tmp_path, template.format(encode_ais())))
    assert (table.format, table.dated) == ("nmea", True)
    assert get_rows(table, "time", "id", "lat", "lon", "speed", "heading") == [
        (NOON, "235000001", 50.5, -1.25, pytest.approx(10 * KNOT), 90)
    ]


@pytest.mark.parametrize(
    ("fields", "expected_knots", "expected_course"),
    [
        ({"type": 1, "speed": 102.3, "course": 360}, None, None),
        ({"type": 3, "speed": 63, "course": 359.9}, 63, 359.9),
        ({"type": 18, "speed": 102.3, "course": 360}, None, None),
        ({"type": 19, "speed": 102.3}, None, 90),
        ({"type": 27, "speed": 63, "course": 511}, None, None),
        ({"type": 27, "speed": 62}, 62, 90),
        ({"type": 9, "speed": 1023, "alt": 4095}, None, 90),
        ({"type": 9, "speed": 150, "alt": 4095}, 150, 90),
    ],
)
def test_not_available_values_depend_on_the_message_type(tmp_path, fields, expected_knots, expected_course):
    lines = (encode_ais(**fields), encode_ais(mmsi=2), encode_ais(**fields, lat=91, lon=181))
    table = read_source(write_log(tmp_path, *(f"{line},1710936000" for line in lines)))
    expected = (expected_knots and pytest.approx(expected_knots * KNOT), expected_course, 50.5, -1.25)
    assert get_rows(table, "speed", "heading", "lat", "lon")[0] == expected
    assert (table.dropped, "alt" in table.frame) == ({"no position": 1}, False)


def test_unusable_lines_are_counted(tmp_path):
    valid = encode_ais()
    lines = [
        valid.replace(",1,1,", ",1,2,"),
        valid[:30],
        "\\c:1710936000*00\\" + valid,
        "!" + add_checksum("AIVDM,1,1,,A,13aGua?P00PH,0"),
        encode_ais(type=4),
        encode_rmc(status="V"),
        encode_sentence("SDDPT,5.0,0.0"),
        "receiver restarted",
    ]
    assert read_source(write_log(tmp_path, encode_rmc(), valid, *lines)).dropped == {
        "wrong or missing checksum": 3,
        "malformed sentence": 1,
        "base station or aid to navigation": 1,
        "no valid fix": 1,
        "sentence of another type": 1,
        "line that is no NMEA sentence": 1,
        "sentence outside the stream ais": 1,
    }


def test_log_without_times_is_rejected(tmp_path):
    assert "has no times" in get_error_message(write_log(tmp_path, encode_ais()))


def test_ais_takes_the_gps_clock_across_midnight(tmp_path):
    fix = encode_sentence("GPGGA,000001,5000.60,N,00100.00,W,1,08,1.0,3.5,M,45.0,M,,")
    first, second, third = (encode_ais(mmsi=mmsi, second=60) for mmsi in (1, 2, 3))
    path = write_log(tmp_path, first, encode_rmc("235959"), second, fix, third)
    expected = [(NOON + 43199, "1", 50), (NOON + 43199, "2", 50), (NOON + 43201, "3", pytest.approx(50.01))]
    assert get_rows(read_source(path), "time", "id", "own_lat") == expected


def test_ais_before_the_first_fix_is_dated_by_continuous_second_stamps(tmp_path):
    seconds = [*[20] * 6, 45, 52, 30, 59, 3]
    lines = [encode_ais(mmsi=index + 1, second=second) for index, second in enumerate(seconds)]
    table = read_source(write_log(tmp_path, *lines, encode_rmc("120005")))
    assert [time - NOON for time in table.frame["time"]] == [-15, -8, -8, -1, 3]
    assert table.dropped["no time"] == 6


def test_sentences_of_one_fix_are_merged(tmp_path):
    position = "3330.00,S,15115.00,E"
    fix = encode_sentence(f"GNGGA,120000.00,{position},1,08,1.0,3.5,M,45.0,M,,")
    path = write_log(tmp_path, encode_rmc(position=position), fix, encode_ais())
    table = read_source(path, where={"stream": "own"})
    assert get_rows(table, "time", "id", "lat", "lon", "alt", "heading") == [(NOON, "own", -33.5, 151.25, 3.5, 45)]
    assert "one of its streams: ais, own" in get_error_message(path, where={"stream": "radar"})


def test_radar_targets_without_own_position_are_polar(tmp_path):
    lines = [
        encode_ttm(time="235958", status="Q"),
        encode_ttm(time="235959"),
        encode_ttm(time="000001", unit="K", motion="10.0,180.0,R"),
        encode_ttm(time="000002", status="L"),
        encode_ttm(time="000003", unit="K", motion="36.0,10.0,T"),
    ]
    table = read_source(write_log(tmp_path, *lines), "tracks")
    assert get_rows(table, "time", "id", "range", "speed") == [
        (86399, "1", 1852, pytest.approx(10 * KNOT)),
        (86401, "1", 1000, None),
        (86403, "1#2", 1000, pytest.approx(10)),
    ]
    assert table.dropped == {"lost target": 1, "tentative track": 1}


def test_relative_bearing_needs_a_heading(tmp_path):
    assert "no heading" in get_error_message(write_log(tmp_path, encode_rmc(), encode_ttm(bearing="5.0,R")), "tracks")


def test_target_latitude_and_longitude_are_read(tmp_path):
    path = write_log(tmp_path, encode_sentence("RATLL,07,5030.00,N,00115.00,W,BUOY,120001.50,T,"), encode_rmc())
    assert get_rows(read_source(path, "tracks"), "time", "id", "lat", "lon") == [(NOON + 1.5, "7", 50.5, -1.25)]


@pytest.mark.parametrize("heading_sentence", ["HEHDT,350.0,T", "HCHDG,353.0,1.0,E,4.0,W"])
def test_radar_on_a_moving_ship_is_assessed_against_ais(tmp_path, heading_sentence):
    lines = []
    for second in range(0, 40, 2):
        own_minutes, target_lon = second / 200, -0.95 + second / 20_000
        bearing, _, distance = pyproj.Geod(ellps="WGS84").inv(-1, 50 + own_minutes / 60, target_lon, 50.02)
        lines += [
            encode_rmc(f"1200{second:02}", position=f"50{own_minutes:07.4f},N,00100.00,W"),
            encode_sentence(heading_sentence),
            encode_ais(lat=50.02, lon=target_lon),
            encode_ttm(distance=round(distance / 1852, 4), bearing=f"{(bearing - 350) % 360:.3f},R"),
        ]
    path = write_log(tmp_path, *lines)
    config = {"sensor": {"sigma": 10}, "standard": {"cutoff": 1}}
    summary = trackassess.assess(path, {"radar": path}, config, metrics=["clear"]).summary()
    assert summary["trackers"]["radar"]["standard"]["mota"] == 1


def test_platform_takes_the_own_ship_from_a_log_with_ais(tmp_path):
    lines = [encode_rmc(f"12000{second}", position=f"500{second}.00,N,00100.00,W") for second in range(3)]
    config = {"sensor": {"platform": str(write_log(tmp_path, *lines, encode_ais()))}}
    plots = write_file(tmp_path, f"time,range,azimuth\n{NOON + 1},0,0\n")
    assert get_rows(read_source(plots, "detections", config), "lat", "lon") == [pytest.approx((50 + 1 / 60, -1))]


def test_mutated_log_is_read_or_rejected(tmp_path):
    lines = [line.partition("*")[0] for line in (encode_rmc(), encode_ais(), encode_ttm(time="120001"))]
    tokens = (b",", b"nan", b"1e99", b"-", b"\\", b"99", b"\n")
    for role in ("truth", "tracks"):
        fuzz_reader(tmp_path, f"{role}.nmea", "\n".join(lines).encode(), 120, tokens, role=role)


@pytest.mark.parametrize("name", ["gofree-merrimac.log", "nais400-merrimac.log"])
def test_public_logs_have_every_vessel_that_pyais_finds(name):
    path = get_external_path(f"real/nmea/{name}")
    messages = [pyais.decode(line) for line in path.read_text().splitlines() if line.startswith("!AIVDM,1,1,")]
    expected = {str(each.mmsi) for each in messages if each.msg_type in (1, 2, 3, 18, 19) and abs(each.lat) <= 90}
    assert set(read_source(path).frame["id"]) == expected
