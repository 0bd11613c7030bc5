import polars as pl
import pytest
from pyproj import Geod

from trackassess.config import load_config
from trackassess.context.clutter import compute_clutter_weight
from trackassess.core.errors import InputError
from trackassess.io import read_table
from trackassess.io.local_frame import (
    convert_to_cartesian,
    transform_to_local_frame,
    transform_to_source_frame,
)

SENSOR_POSITION = {"lat": -23.0, "lon": 170.0}


def make_frame(**columns):
    row_count = max(len(cells) if isinstance(cells, list) else 1 for cells in columns.values())
    return pl.DataFrame({"time": range(row_count), "id": "a", **columns})


def transform_pair(truth, tracks, /, **settings):
    config = load_config(settings)
    truth, tracks = (
        read_table(truth, "truth", config.truth, config),
        read_table(tracks, "tracks", config.tracks, config),
    )
    return [
        convert_to_cartesian(transform_to_local_frame(table, source, truth, config), config)
        for table, source in ((truth, config.truth), (tracks, config.tracks))
    ]


def test_one_degree_projects_to_its_wgs84_length():
    truth, _ = transform_pair(
        make_frame(lat=[0, 1], lon=[1, 0]), make_frame(x=0, y=0), sensor={"position": {"lat": 0, "lon": 0}}
    )
    assert truth.select("x", "y").to_numpy().ravel() == pytest.approx([111_319.49, 0, 0, 110_574.39], abs=0.01)


def test_projection_preserves_range_and_azimuth_across_the_antimeridian():
    lon, lat, back_azimuth = Geod(ellps="WGS84").fwd(SENSOR_POSITION["lon"], SENSOR_POSITION["lat"], 100, 3e6)
    assert lon < 0
    distant = make_frame(lat=lat, lon=lon, speed=200, heading=back_azimuth + 180, alt=900)
    truth, tracks = transform_pair(
        distant, make_frame(range=3e6, azimuth=100), sensor={"position": SENSOR_POSITION | {"alt": 100}}
    )
    assert truth.select("x", "y").row(0) == pytest.approx(tracks.select("x", "y").row(0), abs=1e-3)
    assert truth.select("heading", "z").row(0) == pytest.approx((100, 800))
    assert abs(back_azimuth + 180 - 100) > 5


def test_velocity_is_tangent_to_the_projected_path():
    north = make_frame(lat=[60.0, 60.001], lon=[10, 10], vx=0, vy=100)
    truth, _ = transform_pair(north, north, sensor={"position": {"lat": 60, "lon": 0}})
    displacement = complex(truth["x"].diff()[1], truth["y"].diff()[1])
    assert complex(truth["vx"][0], truth["vy"][0]) == pytest.approx(100 * displacement / abs(displacement), abs=0.2)
    assert truth["vx"][0] < -10


def test_origin_depends_only_on_the_set_of_truth_rows():
    path = make_frame(lat=[10, 10, 10], lon=[179.9, -179.9, 180])
    truth, tracks = transform_pair(path, path.head(1))
    assert truth["x"].to_list() == pytest.approx([-10_964, 10_964, 0], abs=1)
    assert tracks["x"][0] == truth["x"][0]
    assert transform_pair(path.reverse(), path)[0].reverse()["x"].equals(truth["x"])


def test_transform_to_source_frame_inverts_the_projection():
    config = load_config({"sensor": {"position": SENSOR_POSITION}})
    input_frame = make_frame(lat=[-40.0, -23], lon=[-170.0, 170], alt=5.0, vx=3.0, vy=4.0, heading=30.0)
    truth = read_table(input_frame, "truth", config.truth, config)
    inverse = transform_to_source_frame(
        transform_to_local_frame(truth, config.truth, truth, config).frame, truth, config
    )
    assert inverse.columns == truth.frame.columns
    assert inverse.drop("id").to_numpy() == pytest.approx(truth.frame.drop("id").to_numpy())


def test_cartesian_origin_translates_cartesian_and_polar_rows():
    _, tracks = transform_pair(make_frame(x=0, y=0), make_frame(x=1, y=2, z=3), tracks={"origin": [10, 20, 30]})
    assert tracks.select("x", "y", "z").row(0) == (11, 22, 33)
    polar = make_frame(range=100, azimuth=90, range_rate=5, azimuth_rate=1)
    _, tracks = transform_pair(make_frame(x=0, y=0), polar, tracks={"origin": [10, 20]})
    assert tracks.select("x", "y", "vx", "vy").row(0) == pytest.approx((110, 20, 5, -1.745329))


def test_geodetic_origin_anchors_polar_rows():
    origin = {"origin": {"lat": 0, "lon": 1}}
    truth, tracks = transform_pair(make_frame(lat=0, lon=2), make_frame(range=111_319.49, azimuth=90), tracks=origin)
    assert tracks.select("x", "y").row(0) == pytest.approx(truth.select("x", "y").row(0), abs=0.01)


@pytest.mark.parametrize(
    ("tracks", "settings", "message"),
    [
        (make_frame(x=0, y=0), {}, "truth has lat, lon, but tracks has x, y. State the geodetic origin"),
        (make_frame(left=0, top=0, width=1, height=1), {}, "only with boxes"),
        (make_frame(lat=0, lon=0), {"sensor": {"sigma": {"range": 1, "azimuth": 1}}}, "measure from the sensor"),
        (make_frame(lat=0, lon=0), {"tracks": {"origin": {"lat": 5, "lon": 5}}}, "origin cannot apply"),
    ],
)
def test_incompatible_coordinates_are_rejected(tracks, settings, message):
    with pytest.raises(InputError, match=message):
        transform_pair(make_frame(lat=0, lon=0), tracks, **settings)


def test_clutter_weight_is_the_mean_fraction_per_step():
    areas = [[(0, 0), (10, 0), (10, 10), (0, 10)], [(4, 4), (6, 4), (6, 6), (4, 6)]]
    config = load_config({"sensor": {"clutter_areas": areas, "step_seconds": 10}})
    detection_rows = pl.DataFrame({"time": [0, 1, 2, 3, 10], "x": [5, 20, 20, 20, 1], "y": 5})
    detections = read_table(detection_rows, "detections", config.detections, config)
    assert compute_clutter_weight(detections, config) == (1 / 4 + 1) / 2
    assert compute_clutter_weight(detections, load_config(None)) is None


def test_cartesian_origin_translates_geodetic_rows():
    _, tracks = transform_pair(make_frame(lat=0, lon=0), make_frame(lat=0, lon=0), tracks={"origin": [5, 6]})
    assert tracks.select("x", "y").rows() == [(5, 6)]
