"""A moving sensor: own-position columns, the platform table, and what is measured relative to it."""

import json

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.geometry.earth import GEOD, assess_errors, compute_enu, compute_rms
from tests.support import concat_rows, get_external_path, make_object_rows
from trackassess.core.errors import InputError, SettingsError
from trackassess.presentation.views import ViewSettings
from trackassess.study.store import load_result

POLAR = {"range": 10, "azimuth": 1}


def make_ship(times):
    """The ship sails east from x = 50 km at 20 m/s, and its bow swings through north."""
    times = np.asarray(times, dtype=np.float64)
    return pl.DataFrame({"time": times, "x": 50_000 + 20 * times, "y": 0.0, "heading": (340 + 2 * times) % 360})


def make_truth(times=range(30)):
    return make_object_rows("boat", times, x=lambda time: 50_300 + 5 * time, y=400, vx=5, vy=0)


def observe_truth(truth):
    """Return the exact polar measurements of `truth` from the ship, with the ship's state."""
    ship = make_ship(truth["time"])
    east, north = truth["x"] - ship["x"], truth["y"] - ship["y"]
    distance, azimuth = np.hypot(east, north), np.degrees(np.arctan2(east, north))
    return truth.select(
        "time",
        "id",
        range=distance,
        bearing=azimuth % 360,
        relative_bearing=(azimuth - ship["heading"]) % 360,
        range_rate=-15 * east / distance,
        azimuth_rate=np.degrees(-15 * north / distance**2),
        own_x=ship["x"],
        own_y=ship["y"],
        own_heading=ship["heading"],
    )


@pytest.fixture
def platform(tmp_path):
    path = tmp_path / "ship.csv"
    make_ship(range(0, 31, 3)).write_csv(path)
    return str(path)


@pytest.mark.parametrize("bearing", ["bearing", "relative_bearing"])
@pytest.mark.parametrize("has_own_columns", [True, False])
@pytest.mark.parametrize("times", [range(30), np.arange(29) + 0.37], ids=["scans", "lagged"])
def test_exact_polar_rows_have_no_error(platform, bearing, has_own_columns, times):
    tracks = observe_truth(make_truth(times)).select("time", "id", "range", bearing, "^own_.*$")
    tracks, sensor = (tracks, {}) if has_own_columns else (tracks.drop("^own_.*$"), {"platform": platform})
    _, errors, _ = assess_errors(make_truth(), tracks, {"sigma": {"range": 0.1, "azimuth": 0.01}, **sensor})
    assert errors == pytest.approx({"range_error": 0, "azimuth_error": 0}, abs=1e-6)


def test_polar_rates_are_relative_to_the_platform():
    tracks = observe_truth(make_truth()).drop("relative_bearing")
    mota, errors, _ = assess_errors(make_truth(), tracks, {"sigma": POLAR | {"range_rate": 0.01}})
    assert mota == 1
    assert errors["speed_error"] == pytest.approx(0, abs=1e-6)
    assert errors["heading_error"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("error", ["error", "scatter"])
def test_polar_errors_are_about_the_platform(platform, error):
    tracks = observe_truth(make_truth()).select("time", "id", pl.col("range") + 4, pl.col("bearing") + 0.5)
    errors = assess_errors(make_truth(), tracks, {"sigma": POLAR, "platform": platform}, metrics={"error": error})[1]
    if error == "error":
        assert errors == pytest.approx({"range_error": compute_rms(4, 30), "azimuth_error": compute_rms(0.5, 30)})
    else:  # the mean offset is removed, and the rest follows the line of sight as it turns
        assert 0.1 < errors["azimuth_error"] < 0.5


def test_coverage_moves_with_the_platform(platform):
    buoy = make_object_rows("buoy", range(30), x=50_400, y=0)
    sensor = {"sigma": 10, "platform": platform, "coverage": {"range": [0, 210], "azimuth": [0, 180]}}
    # The buoy is within 210 m from time 10, and astern after time 20.
    assert assess_errors(buoy, buoy.filter(pl.col("time").is_between(10, 20)), sensor)[0] == 1
    assert assess_errors(buoy, buoy.filter(pl.col("time").is_between(11, 20)), sensor)[0] == pytest.approx(10 / 11)


def test_tracker_cannot_hide_misses_by_ending_its_own_path():
    tracks = observe_truth(make_truth(range(10)))
    with pytest.raises(InputError, match="path does not span 19 of 30 truth rows"):
        assess_errors(make_truth(), tracks, {"sigma": 10, "coverage": {"range": [0, 1000]}})


def test_density_is_that_of_the_scene_relative_to_the_platform(platform):
    offsets = np.random.default_rng(0).uniform(200, 500, (12, 2))

    def compute_density(start, speed, **sensor):
        rows = concat_rows(
            *(
                make_object_rows(str(index), range(30), x=lambda time, x=x: start + speed * time + x, y=float(y))
                for index, (x, y) in enumerate(offsets)
            )
        )
        result = trackassess.assess(rows, rows, {"sensor": {"sigma": POLAR, **sensor}}, ["context"], details=True)
        return result.table("context_rows")["density"].mean()

    expected = compute_density(0, 0)
    assert compute_density(50_000, 20, platform=platform) == pytest.approx(expected)
    assert compute_density(50_000, 20) > 2 * expected


def test_airborne_geodetic_sensor_equals_pyproj():
    times, ones = np.arange(20.0), np.ones(20)
    own_lon, own_lat, _ = GEOD.fwd(179.98 * ones, 65 * ones, 90 * ones, 200 * times)  # crosses the antimeridian
    lon, lat, _ = GEOD.fwd(-177 * ones, 65.5 * ones, 0 * ones, 100 * times)
    sites = ({"lat": own_lat[row], "lon": own_lon[row], "alt": 8000} for row in range(20))
    enu = np.array([compute_enu(site, lat[row], lon[row], 500) for row, site in enumerate(sites)]).T
    truth = pl.DataFrame({"time": times, "id": "a", "lat": lat, "lon": lon, "alt": 500.0})
    polar = {"slant_range": np.linalg.norm(enu, axis=0), "azimuth": np.degrees(np.arctan2(enu[0], enu[1]))}
    tracks = truth.select("time", "id", "alt", **polar, own_lat=own_lat, own_lon=own_lon, own_alt=8000.0)
    assert assess_errors(truth, tracks, {"sigma": 10})[1]["position_error"] < 1e-3

    # Azimuth limits refer to true north at the sensor, which is 3 degrees from the plane's.
    limits = [polar["azimuth"].min() - 0.1, polar["azimuth"].max() + 0.1]
    sensor = {"sigma": POLAR, "slant_range": True, "coverage": {"azimuth": limits}}
    mota, errors, _ = assess_errors(truth, tracks.with_columns(pl.col("slant_range") + 5).slice(1), sensor)
    assert mota == pytest.approx(19 / 20)
    assert errors["range_error"] == pytest.approx(compute_rms(5, 19), abs=0.02)


def test_each_data_set_of_a_table_has_its_own_path():
    shift = pl.col("^(own_)?x$") + 9000
    truth, tracks = (
        pl.concat([rows.with_columns(dataset=pl.lit("a")), rows.with_columns(shift, dataset=pl.lit("b"))])
        for rows in (make_truth(), observe_truth(make_truth()).with_columns(pl.col("range") + 4))
    )
    errors = assess_errors(truth, tracks, {"sigma": POLAR})[1]
    assert (errors["range_error"], errors["azimuth_error"]) == pytest.approx((compute_rms(4, 30), 0), abs=1e-6)


@pytest.mark.parametrize("section", ["sensor", "datasets"])
def test_platform_table_is_hashed_and_invalidates_stored_jobs(tmp_path, platform, section):
    make_truth().write_csv(tmp_path / "truth.csv")
    observe_truth(make_truth()).select("time", "id", "range", "bearing").write_csv(tmp_path / "it.csv")
    entry = dict.fromkeys(("sensor", "datasets"), "") | {section: 'platform = "ship.csv"'}
    study = tmp_path / "study.toml"
    study.write_text(
        f"[sensor]\nsigma = 10\n{entry['sensor']}\n"
        f'[[datasets]]\ntruth = "truth.csv"\ntracks = "it.csv"\n{entry["datasets"]}\n'
    )

    def run_study():
        summary = trackassess.assess(study, metrics=["clear"], out=tmp_path / "out").summary()
        inputs = json.loads((tmp_path / "out/result.json").read_text())["provenance"]["inputs"]["truth"]
        return summary["trackers"]["it"]["standard"]["mota"], inputs["platform"]["sha256"]

    first_mota, first_hash = run_study()
    make_ship(range(31)).with_columns(y=500.0).write_csv(platform)
    second_mota, second_hash = run_study()
    assert (first_mota, second_mota) == (1, -1)
    assert first_hash != second_hash


def test_empty_track_file_with_own_columns_omits_everything():
    truth = make_truth().select("time", "id", lat=60.0, lon=10.0)
    tracks = observe_truth(make_truth()).rename({"own_x": "own_lat", "own_y": "own_lon"}).clear()
    assert assess_errors(truth, tracks, {"sigma": POLAR})[0] == 0


@pytest.mark.parametrize(
    ("ship", "columns", "message"),
    [
        (make_ship(range(10)), ["bearing"], "row 12: the sensor's position at time 11"),
        (make_ship(range(30)).drop("heading"), ["relative_bearing"], "heading at time 0.* gives none"),
        (make_ship(range(30)).with_columns(id=pl.col("time") % 2), ["bearing"], "follows one object"),
        (make_ship(range(30)).select("time", lat=60.0, lon=10.0), ["bearing"], "State the geodetic origin"),
        (None, ["relative_bearing"], "its bearings are relative"),
        (None, ["bearing", "own_x"], "only one of the columns own_x and own_y"),
    ],
)
def test_unknown_sensor_state_is_an_error(platform, ship, columns, message):
    sensor = {"sigma": 10}
    if ship is not None:
        ship.write_csv(platform)
        sensor["platform"] = platform
    with pytest.raises(InputError, match=message):
        assess_errors(make_truth(), observe_truth(make_truth()).select("time", "id", "range", *columns), sensor)


def test_polar_rows_without_own_position_beside_a_moving_sensor_are_an_error():
    rows = observe_truth(make_truth())
    with pytest.raises(InputError, match="another input shows that the sensor moves"):
        assess_errors(rows, rows.drop("^own_.*$"), {"sigma": 10})


def test_platform_url_is_refused():
    with pytest.raises(SettingsError, match="is a URL"):
        assess_errors(make_truth(), make_truth(), {"sigma": 10, "platform": "file:///ship.csv"})


@pytest.mark.parametrize("sigma", [10, POLAR])
def test_external_relative_recording_scores_as_perfect(sigma):
    truth, tracks = (get_external_path(f"real/joyride/{name}.csv") for name in ("truth", "relative"))
    mota, errors, _ = assess_errors(truth, tracks, {"sigma": sigma})
    assert mota == 1
    assert max(errors.values()) < 1e-6


def test_stored_path_gives_the_plotted_range(platform, tmp_path):
    config = {"sensor": {"sigma": 10, "platform": platform}}
    trackassess.assess(make_truth(), {"it": make_truth()}, config, ["clear"], out=tmp_path / "out")
    settings = ViewSettings(sensor_path=load_result(tmp_path / "out").merged.jobs[0]["sensor_path"])
    ranges = settings.compute_ranges(*make_truth().select("time", "x", "y").to_numpy().T)
    assert ranges == pytest.approx(observe_truth(make_truth())["range"].to_numpy(), abs=0.01)


def test_trackers_with_and_without_a_path_are_compared_only_where_it_has_no_effect():
    truth = make_truth()
    tracks = {"relative": observe_truth(truth), "absolute": truth}
    summary = trackassess.assess(truth, tracks, {"sensor": {"sigma": 10}}, ["clear"]).summary()
    assert [tracker["standard"]["mota"] for tracker in summary["trackers"].values()] == [1, 1]
    with pytest.raises(InputError, match="only 'relative' gives the sensor's path"):
        trackassess.assess(truth, tracks, {"sensor": {"sigma": POLAR}}, ["clear"])
