"""Scenes with known drop-outs, outliers and wrong codes give those values back."""

import json
import math
import random
from itertools import pairwise

import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, make_object_rows
from tests.surveillance.scenes import NUMBER, TIME, WEST_HALF, assess_radar, get_figures, make_truth, replace_where
from trackassess.core.errors import InputError, SettingsError

TRUTH = make_truth()
ZONES = {"west": {"polygons": WEST_HALF}}


def test_drop_outs_give_update_probability_and_long_gaps_by_zone():
    tracks = TRUTH.filter(~TIME.is_between(10, 14), TIME != 70)
    result = assess_radar(TRUTH, tracks, zones=ZONES)
    overall, west = get_figures(result), get_figures(result, "west")
    assert (overall["expected_updates"], overall["update_probability"]) == (800, pytest.approx(0.94))
    assert (west["expected_updates"], west["update_probability"]) == (400, pytest.approx(0.90))
    assert (overall["long_gap_rate"], west["long_gap_rate"]) == pytest.approx((1 / 95, 1 / 46))
    assert overall["false_report_rate"] == overall["position_rms"] == 0
    slow = get_figures(assess_radar(TRUTH, tracks, surveillance={"update_seconds": 4, "long_gap_seconds": 6}))
    assert (slow["update_probability"], slow["long_gap_rate"]) == pytest.approx((24 / 25, 0))


def test_no_gate_censors_an_outlier():
    tracks = replace_where(TRUTH.drop("address"), TIME.is_in([20.0, 80.0]), "y", pl.col("y") + 300)
    stray = make_object_rows("stray", range(12), x=100, y=-400)
    result = assess_radar(TRUTH, concat_rows(tracks, stray), zones=ZONES, surveillance={"false_distance": 250})
    overall = get_figures(result)
    assert overall["position_rms"] == pytest.approx(300 * math.sqrt(2 / 101))
    assert (overall["position_p95"], overall["report_error"]["p99"]) == (0, 300)
    assert overall["false_report_rate"] == pytest.approx((16 + 12) / 820)
    assert get_figures(result, "west")["false_report_rate"] == pytest.approx((8 + 12) / 420)
    assert get_figures(assess_radar(TRUTH, concat_rows(tracks, stray)))["false_report_rate"] == pytest.approx(12 / 820)


def test_address_ties_a_report_that_never_associates():
    tracks = replace_where(TRUTH, NUMBER == 0, "y", pl.col("y") - 400).with_columns(
        pl.col("address").str.to_lowercase()
    )
    figures = get_figures(assess_radar(TRUTH, tracks))
    assert (figures["untied_reports"], figures["update_probability"]) == (0, 1)
    assert figures["position_rms"] == pytest.approx(400 / math.sqrt(8))
    assert figures["identity_correct"]["address"] == 1
    assert get_figures(assess_radar(TRUTH, tracks.drop("address")))["untied_reports"] == 101


def test_wrong_and_missing_codes_are_counted_separately():
    tracks = replace_where(TRUTH.drop("callsign"), TIME < 10, "squawk", pl.lit("7777"))
    tracks = replace_where(tracks, TIME > 95, "squawk", None)
    tracks = replace_where(tracks, TIME < 3, "pressure_alt", pl.col("pressure_alt") + 92)
    tracks = replace_where(tracks, TIME > 50, "pressure_alt", pl.col("pressure_alt") + 300 * 0.3048)
    figures = get_figures(assess_radar(TRUTH, tracks))
    assert figures["identity_correct"] == {"address": 1, "squawk": pytest.approx(86 / 101), "callsign": None}
    assert figures["identity_false"] == {"address": 0, "squawk": pytest.approx(10 / 101), "callsign": None}
    assert (figures["altitude_correct"], figures["altitude_false"]) == pytest.approx((98 / 101, 3 / 101))
    assert figures["reasons"] == {"callsign": "the tracks have no callsign column"}


@pytest.mark.parametrize("period", [0.37, 1.0, 2.3])
def test_each_report_counts_once_at_its_own_time(period):
    generator = random.Random(1)
    times = [round(0.21 + index * period, 2) for index in range(int(99 / period))]
    times = [time for time in times if generator.random() < 0.8]
    tracks = make_truth(3, times).with_columns(pl.col("y") + 3)
    figures = get_figures(assess_radar(make_truth(3), tracks, surveillance={"update_seconds": 2}))
    gaps = [end - start for start, end in pairwise([0, *times, 100])]
    assert (figures["tied_reports"], figures["untied_reports"]) == (tracks.height, 0)
    assert figures["position_rms"] == pytest.approx(3)
    assert figures["altitude_correct"] == 1
    assert figures["update_probability"] == pytest.approx(1 - sum(max((gap - 0.2) // 2, 0) for gap in gaps) / 50)
    assert figures["long_gap_rate"] == pytest.approx(sum(gap > 6 for gap in gaps) / len(times))


def test_a_hole_in_the_truth_and_uncovered_rows_expect_no_update():
    truth = TRUTH.filter(~TIME.is_between(21, 39) | (NUMBER == 0))
    sensor = {"sigma": 5, "coverage": {"polygons": WEST_HALF}}
    figures = get_figures(assess_radar(truth, truth, sensor=sensor))
    assert (figures["expected_updates"], figures["update_probability"]) == (50 + 7 * 30, 1)
    assert figures["tied_reports"] == 51 + 7 * 32


def test_empty_tracks_miss_every_update():
    figures = get_figures(assess_radar(TRUTH, TRUTH.clear(), zones=ZONES), "west")
    assert figures["update_probability"] == pytest.approx(1 / 50)
    assert figures["position_rms"] is figures["false_report_rate"] is figures["long_gap_rate"] is None


def test_height_and_range_limit_a_zone():
    zones = {"low": {"height": [0, 200]}, "near": {"range": [0, 305]}, "nowhere": {"height": [-9, -1]}}
    result = assess_radar(TRUTH, TRUTH, zones=zones)
    assert [get_figures(result, zone)["tied_reports"] for zone in zones] == [8 * 20, 31, 0]
    assert any("zone 'nowhere'" in notice for notice in result.summary()["notices"])
    with pytest.raises(SettingsError, match="truth has no z, alt or pressure_alt"):
        assess_radar(TRUTH.drop("pressure_alt"), TRUTH, zones=zones)


def make_ring(west, east, south=-1, north=1):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def test_geojson_zones_have_holes_parts_names_and_profiles(tmp_path):
    truth = pl.DataFrame({"time": range(101), "id": "a", "lat": 0.0, "lon": [10 + step / 1000 for step in range(101)]})
    polygons = [[make_ring(9.9995, 10.0495), make_ring(10.0095, 10.0295, -0.5, 0.5)], [make_ring(10.0145, 10.0195)]]
    features = [
        {
            "properties": {"Name": "apron", "profile": "ED-116"},
            "geometry": {"type": "MultiPolygon", "coordinates": polygons},
        },
        {"properties": {"name": "east"}, "geometry": {"type": "Polygon", "coordinates": [make_ring(10.0895, 11)]}},
        {"properties": None, "geometry": {"type": "Point", "coordinates": [10, 0]}},
    ]
    document = {"type": "FeatureCollection", "features": [{"type": "Feature", **feature} for feature in features]}
    (tmp_path / "zones.geojson").write_text(json.dumps(document))
    (tmp_path / "settings.toml").write_text('zones = "zones.geojson"\n[sensor]\nsigma = 5\n')
    result = trackassess.assess(truth, {"radar": truth}, tmp_path / "settings.toml", metrics=["rating"])
    assert [get_figures(result, zone)["tied_reports"] for zone in ("apron", "east")] == [50 - 20 + 5, 11]
    assert result.config.profiles == {"apron": "ed-116"}
    union = assess_radar(truth, truth, zones={"all": {"geojson": tmp_path / "zones.geojson"}})
    assert get_figures(union, "all")["tied_reports"] == 46
    with pytest.raises(SettingsError, match="longitude and latitude, but the truth is not"):
        assess_radar(TRUTH, TRUTH, zones=tmp_path / "zones.geojson")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("{", "not valid GeoJSON"),
        ([], "not valid GeoJSON"),
        ({"type": "Polygon", "coordinates": [[1, 2]]}, "not valid GeoJSON"),
        (
            {
                "type": "GeometryCollection",
                "geometries": [{"type": kind, "coordinates": [make_ring(1, 2)]} for kind in ("Polygon", "polygon")],
            },
            "unknown geometry type 'polygon'",
        ),
        ({"type": "Point", "coordinates": [1, 2]}, "no Polygon"),
        ({"type": "Polygon", "coordinates": [make_ring(4e5, 5e5)]}, "longitude and latitude in WGS 84"),
        ({"type": "Polygon", "coordinates": [make_ring(1, 1)]}, "has no area"),
    ],
)
def test_invalid_geojson_is_refused(tmp_path, document, message):
    path = tmp_path / "zones.geojson"
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    with pytest.raises(SettingsError, match=message):
        assess_radar(TRUTH, TRUTH, zones=path)


def test_results_merge_by_counts(tmp_path):
    tracks = replace_where(TRUTH.filter((NUMBER > 2) | (TIME % 7 != 3)), NUMBER > 5, "y", pl.col("y") + NUMBER)
    expected = assess_radar(TRUTH, tracks, zones=ZONES)
    for name, condition in (("a", NUMBER < 2), ("b", NUMBER >= 2)):
        parts = (frame.filter(condition).with_columns(dataset=pl.lit(name)) for frame in (TRUTH, tracks))
        assess_radar(*parts, out=tmp_path / name, zones=ZONES)
    merged = trackassess.rate(tmp_path / "a", tmp_path / "b")
    assert get_figures(merged, "west") == get_figures(expected, "west")
    assert (
        merged.scores.filter(metric="west/position_rms")["value"].item() == get_figures(merged, "west")["position_rms"]
    )
    assess_radar(TRUTH, tracks, out=tmp_path / "c", zones={"west": {"range": [0, 500]}})
    with pytest.raises((InputError, SettingsError), match=r"\[zones\]"):
        trackassess.rate(tmp_path / "a", tmp_path / "c")
