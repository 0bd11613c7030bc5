"""Slant ranges, the tangent plane, north at the target and kinds of height, against PROJ."""

import numpy as np
import polars as pl
import pytest
from asterix import generated

import trackassess
from tests.geometry.earth import GEOD, assess_errors, compute_enu, compute_rms, observe_flight
from tests.io.reading import read_source, write_file
from tests.support import get_external_path, make_object_rows
from trackassess.config import load_config
from trackassess.core.errors import SettingsError
from trackassess.diagnostics.inspection import convert_table
from trackassess.geometry.antenna import Antenna
from trackassess.geometry.geodesy import Site, convert_enu_to_plane, convert_plane_to_enu, solve_enu_up
from trackassess.io.local_frame import convert_to_cartesian
from trackassess.io.writing import write_table

SITE = {"lat": 60.0, "lon": 10.0, "alt": 1500.0}
TRUTH_COLUMNS = ("time", "id", "lat", "lon", "alt", "speed", "heading")
HORIZONTAL, POLAR = {"x": 50, "y": 50}, {"range": 30, "azimuth": 0.08}
ERROR_LIMITS = {"position_error": 7, "range_error": 7, "azimuth_error": 0.004, "speed_error": 1, "heading_error": 0.2}


@pytest.mark.parametrize("seed", range(20))
def test_conversions_equal_pyproj_within_a_millimetre(seed):
    random = np.random.default_rng(seed)
    lat = (0.0, 80.0, -80.0)[seed] if seed < 3 else random.uniform(-80, 80)
    site = {"lat": lat, "lon": random.uniform(-180, 180), "alt": 3000.0 if seed < 3 else random.uniform(0, 3000)}
    distance, bearing = np.append(random.uniform(100, 450e3, 199), 450e3), random.uniform(0, 360, 200)
    alt = random.uniform(0, 20e3, 200)
    lon, lat, _ = GEOD.fwd(np.full(200, site["lon"]), np.full(200, site["lat"]), bearing, distance)
    enu, height = compute_enu(site, lat, lon, alt), alt - site["alt"]
    plane = np.stack([distance * np.sin(np.radians(bearing)), distance * np.cos(np.radians(bearing)), height])
    slant_range, azimuth = np.linalg.norm(enu, axis=0), np.degrees(np.arctan2(enu[0], enu[1])) % 360

    centre, antenna = Site(**site), Antenna(True, 0.0, site["alt"], (site["lat"], site["lon"]))
    assert convert_plane_to_enu(plane, centre) == pytest.approx(enu, abs=1e-3)
    assert convert_enu_to_plane(enu, centre) == pytest.approx(plane, abs=1e-3)
    assert solve_enu_up(enu[0], enu[1], height, centre) == pytest.approx(enu[2], abs=1e-3)
    assert antenna.convert_to_polar(plane[:2], height) == pytest.approx(np.stack([slant_range, azimuth]), abs=1e-6)

    rows = pl.DataFrame({"time": 0.0, "id": np.arange(200), "azimuth": azimuth, "alt": alt})
    for label, is_slant in (("slant_range", False), ("range", True)):
        settings = {"sensor": {"position": site, "slant_range": is_slant}}
        table = read_source(rows.with_columns(pl.Series(label, slant_range)), "tracks", settings)
        actual = convert_to_cartesian(table, load_config(settings)).select("x", "y", "z").to_numpy().T
        assert actual == pytest.approx(plane, abs=1e-3)


def write_asterix(directory, category, flight, build_items, name="a.ast"):
    specification = {21: generated.Cat_021_2_7, 48: generated.Cat_048_1_32, 62: generated.Cat_062_1_21}[category]
    blocks = []
    for row in flight.iter_rows(named=True):
        body = specification.cv_record.create({"010": 1, **build_items(row)}).unparse().to_bytes()
        blocks.append(bytes([category]) + (len(body) + 3).to_bytes(2) + body)
    return write_file(directory, b"".join(blocks), name)


def build_radar_items(row, height_item):
    return {
        "140": round(row["time"] * 128),
        "040": (("RHO", round(row["slant_range"] / 1852 * 256)), ("THETA", round(row["azimuth"] / 360 * 2**16))),
        height_item: round(row["alt"] / 7.62),
        "161": 1,
        "200": (("GSP", round(250 / 1852 * 2**14)), ("HDG", 0)),
    }


def assert_perfect(mota, errors, *required_errors):
    assert mota == 1
    assert errors.keys() >= set(required_errors)
    assert {name: value for name, value in errors.items() if not value < ERROR_LIMITS[name]} == {}


@pytest.mark.parametrize("height_item", ["090", "110"])
@pytest.mark.parametrize(
    ("distance", "sensor"),
    [
        (20e3, {"sigma": 50}),
        (20e3, {"sigma": HORIZONTAL}),
        (20e3, {"sigma": 50, "slant_range": True}),
        (20e3, {"sigma": HORIZONTAL, "slant_range": True}),
        (250e3, {"sigma": POLAR}),
        (250e3, {"sigma": POLAR, "slant_range": True}),
    ],
)
def test_perfect_radar_has_only_quantization_error(tmp_path, distance, sensor, height_item):
    flight = observe_flight(SITE, distance)
    path = write_asterix(tmp_path, 48, flight, lambda row: build_radar_items(row, height_item))
    mota, errors, notices = assess_errors(flight.select(TRUTH_COLUMNS), path, {"position": SITE, **sensor})
    assert_perfect(mota, errors, "speed_error", "heading_error")
    assert ("the tracks have pressure altitude" in notices) == (height_item == "090")


def test_system_track_velocity_refers_to_north_at_the_target(tmp_path):
    def build_items(row):
        position = (("X", round(row["x"] * 2)), ("Y", round(row["y"] * 2)))
        return {"070": round(row["time"] * 128), "040": 1, "100": position, "185": (("VX", 0), ("VY", 1000))}

    flight = observe_flight(SITE, 250e3)
    path = write_asterix(tmp_path, 62, flight, build_items)
    mota, errors, _ = assess_errors(flight.select(TRUTH_COLUMNS), path, {"position": SITE, "sigma": 50})
    assert_perfect(mota, errors, "position_error", "heading_error")


def test_north_setting_rotates_headings_of_a_table():
    flight, sensor = observe_flight(SITE, 250e3), {"position": SITE, "sigma": 50}
    pair = flight.select(TRUTH_COLUMNS), flight.select("time", "id", "x", "y", "speed", "heading")
    convergence = (flight["lon"][0] - SITE["lon"]) * np.sin(np.radians(SITE["lat"]))
    assert assess_errors(*pair, sensor)[1]["heading_error"] == pytest.approx(compute_rms(convergence, 12), abs=0.01)
    result = assess_errors(pair[0], pair[1], sensor, trackers={"it": {"north": "target"}})
    assert result[1]["heading_error"] < 1e-6


@pytest.mark.parametrize("sensor", [{"sigma": 50}, {"sigma": 50, "slant_range": True}])
def test_ground_range_is_not_reduced(sensor):
    truth = make_object_rows("a", range(3), x=0, y=4000, z=3000)
    tracks = truth.select("time", "id", "z", ground_range=4000.0, azimuth=0.0)
    assert assess_errors(truth, tracks, sensor)[1]["position_error"] < 1e-6


@pytest.mark.parametrize(
    ("columns", "source"),
    [
        ({"east": "east", "north": "north", "up": "up"}, {}),
        ({"east": "east", "north": "north", "alt": "alt"}, {}),
        ({"x": "east", "y": "north", "z": "up"}, {"frame": "enu"}),
        ({"east": "x", "north": "y", "alt": "alt"}, {"frame": "map"}),
    ],
)
@pytest.mark.parametrize("has_own_origin", [False, True])
def test_tangent_plane_positions_are_exact(columns, source, has_own_origin):
    flight = observe_flight(SITE, 300e3)
    sensor = {"sigma": 50} if has_own_origin else {"sigma": 50, "position": SITE}
    source = source | {"origin": SITE} if has_own_origin else source
    tracks = flight.select("time", "id", **columns)
    errors = assess_errors(flight.select(TRUTH_COLUMNS), tracks, sensor, trackers={"it": source})[1]
    assert errors["position_error"] < 1e-3


@pytest.mark.parametrize("names", [("vx", "vy", "vz"), ("vx", "vy")])
def test_tangent_plane_velocity_of_a_level_flight_is_level(names):
    flight = observe_flight(SITE, 400e3, alt=0.0)
    velocity = np.gradient(flight.select("east", "north", "up").to_numpy(), 4.0, axis=0, edge_order=2)
    tracks = flight.select("time", "id", "east", "north", "up", **dict(zip(names, velocity.T, strict=False)))
    errors = assess_errors(flight.select(TRUTH_COLUMNS), tracks, {"position": SITE, "sigma": 50})[1]
    assert errors["speed_error"] < 1e-3
    assert errors["heading_error"] < 1e-3


def test_frame_setting_without_effect_is_an_error():
    truth = observe_flight(SITE, 20e3).select(TRUTH_COLUMNS)
    with pytest.raises(SettingsError, match="frame has no effect"):
        assess_errors(truth, truth, {"sigma": 50}, trackers={"it": {"frame": "enu"}})


@pytest.mark.parametrize(
    ("truth_heights", "track_heights", "expected_error", "is_horizontal"),
    [
        ({"z": 9300, "pressure_alt": 9000}, {"pressure_alt": 9040}, 40, False),
        ({"z": [9300, None] * 3, "pressure_alt": 9000}, {"z": 9330, "pressure_alt": 9040}, 40, False),
        ({"z": 9300, "pressure_alt": 9000}, {"z": 9330, "pressure_alt": 9040}, 30, False),
        ({"z": 9300}, {"pressure_alt": 9040}, 0, True),
        ({"z": 9300}, {}, 0, True),
    ],
)
def test_only_like_heights_are_compared(truth_heights, track_heights, expected_error, is_horizontal):
    truth, tracks = (make_object_rows("a", range(6), **heights) for heights in (truth_heights, track_heights))
    _, errors, notices = assess_errors(truth, tracks, {"sigma": 50})
    assert errors["position_error"] == pytest.approx(compute_rms(expected_error, 6))
    assert ("association is horizontal" in notices) == is_horizontal


@pytest.mark.parametrize(
    ("track_height", "expected"),
    [(3400, "geometric height is typically 400 m above"), (3000 / 0.3048, "in feet in the tracks")],
)
def test_diagnosis_names_height_as_the_cause(track_height, expected):
    truth, tracks = (make_object_rows("a", range(20), x=lambda time: 200 * time, z=z) for z in (3000, track_height))
    mota, _, notices = assess_errors(truth, tracks, {"sigma": 50})
    assert mota == -1
    assert "Height alone keeps 100% of the track rows" in notices
    assert expected in notices


def test_diagnosis_does_not_name_height_for_a_horizontal_offset():
    truth = make_object_rows("a", range(20), x=lambda time: 200 * time, z=3000)
    mota, _, notices = assess_errors(truth, truth.with_columns(y=900.0), {"sigma": 50})
    assert mota == -1
    assert "Height" not in notices


@pytest.mark.parametrize(
    "names",
    [
        "site0_truth.csv site0.ast site0.toml",
        "g_truth.csv g_tracks.csv opensky.toml",
        "site_truth.csv site.ast site_2d.toml",
        "site_truth.csv site.ast site_slant.toml",
        "slant_truth.csv slant.ast slant_polar.toml",
        "enu_truth.csv enu.csv enu.toml",
        "h3d_truth.csv h3d.ast h3d_2d.toml",
        "baro21.ast baro62.ast flags.toml",
        "baro21_mixed.ast baro62.ast flags.toml",
        "c62_truth.csv c62.ast c62.toml",
    ],
)
def test_external_perfect_trackers_score_as_perfect(names):
    truth, tracks, settings = (get_external_path(f"cases/geometry/{name}") for name in names.split())
    mota, errors, _ = assess_errors(truth, tracks, **load_config(settings).dump_explicit())
    assert errors
    assert_perfect(mota, errors)


def test_external_distant_radar_has_only_its_quantization_error():
    truth, tracks = (get_external_path(f"cases/geometry/{name}") for name in ("north_truth.csv", "north.ast"))
    site = {"lat": 60, "lon": 10, "alt": 0}
    east, north, up = compute_enu(site, *pl.read_csv(truth).select("lat", "lon", "alt").to_numpy().T)
    ground_range = np.hypot(east, north)
    exact = (
        (np.hypot(ground_range, up), 1852 / 256),
        (ground_range * np.arctan2(east, north), ground_range * np.pi / 2**15),
    )
    squared_error = sum(((value - unit * np.rint(value / unit)) ** 2).sum() for value, unit in exact)
    mota, errors, _ = assess_errors(truth, tracks, {"position": site, "sigma": HORIZONTAL})
    assert errors.pop("position_error") == pytest.approx(np.sqrt(squared_error / (len(east) - 1)), rel=0.005)
    assert_perfect(mota, errors, "speed_error", "heading_error")


@pytest.mark.parametrize("kind", ["asterix", "enu", "altitude"])
@pytest.mark.parametrize("settings", [{}, {"sensor": {"position": SITE}}], ids=["no position", "position"])
def test_converted_file_scores_as_its_original(tmp_path, kind, settings):
    flight, path = observe_flight(SITE, 250e3), tmp_path / "original.csv"
    if kind == "asterix":
        path = write_asterix(tmp_path, 48, flight, lambda row: build_radar_items(row, "110"))
    else:
        flight.select("time", "id", *(("east", "north", "up") if kind == "enu" else ("x", "y", "alt"))).write_csv(path)
    write_table(convert_table(str(path), "tracks", load_config(settings)).frame, tmp_path / "converted.csv")
    original, converted = (
        assess_errors(flight.select(TRUTH_COLUMNS), tracks, {"position": SITE, "sigma": 50})[1]
        for tracks in (path, tmp_path / "converted.csv")
    )
    assert converted == pytest.approx(original, abs=1e-5)


@pytest.mark.parametrize("slant_range", [False, True])
@pytest.mark.parametrize(("truth_heights", "track_heights"), [(["alt"], []), ([], ["alt"])])
def test_exact_slant_ranges_have_no_error_if_only_one_table_has_a_height(truth_heights, track_heights, slant_range):
    flight = observe_flight(SITE, 20e3, row_count=30)
    truth = flight.select("time", "id", "lat", "lon", *truth_heights)
    tracks = flight.select("time", "id", "slant_range", "azimuth", *track_heights)
    config = {"sensor": {"position": SITE, "sigma": POLAR, "slant_range": slant_range}}
    summary = trackassess.assess(truth, {"it": tracks}, config, "clear,surveillance,bias").summary()
    tracker = summary["trackers"]["it"]
    assert tracker["standard"]["mota"] == 1
    assert tracker["surveillance"]["position_rms"] < 0.01
    assert not any("biased" in notice for notice in summary["notices"])


def test_unreduced_slant_ranges_under_a_cartesian_sigma_name_the_settings():
    flight = observe_flight(SITE, 20e3)
    tracks = flight.select("time", "id", "slant_range", "azimuth")
    *_, notices = assess_errors(flight.select(TRUTH_COLUMNS), tracks, {"position": SITE, "sigma": 50})
    assert "To compare slant ranges, set slant_range = true" in notices
