"""Edits are written back in a file's own geometric conventions, and read back as they were made."""

import polars as pl
import pytest

from tests.geometry.earth import observe_flight
from trackassess.config import load_config
from trackassess.truth.coordinates import convert_to_plane
from trackassess.truth.drafts import draft
from trackassess.truth.edits import Move, Project
from trackassess.truth.workbench import Workbench

SITE = {"lat": 60.0, "lon": 10.0, "alt": 1500.0}
FLIGHT = observe_flight(SITE, 300e3, row_count=6).with_columns(
    vx=10.0, vy=250.0, vz=-3.0, range=pl.col("slant_range"), pressure_alt=9000.0, relative_bearing=pl.col("azimuth")
)
STEP = pl.int_range(pl.len())
GEODETIC_OWN = {"own_lat": 60 + STEP / 1000, "own_lon": 10.0, "own_alt": 30.0, "own_heading": (355.0 + 2 * STEP) % 360}


@pytest.mark.parametrize(
    ("rows", "sensor", "source"),
    [
        (FLIGHT.select("east", "north", "up", "vx", "vy", "vz"), {}, {}),
        (FLIGHT.select("east", "north", "alt", "vx", "vy"), {}, {"origin": SITE | {"lat": 61}}),
        (FLIGHT.select("slant_range", "azimuth", "alt", "speed", "heading"), {}, {"north": "target"}),
        (FLIGHT.select("ground_range", "azimuth", "pressure_alt"), {"slant_range": True}, {}),
        (FLIGHT.select("range", "azimuth", "alt"), {"slant_range": True}, {}),
        (FLIGHT.select("range", "azimuth", "alt"), {"slant_range": True}, {"origin": SITE | {"lon": 11}}),
        (FLIGHT.select("range", "azimuth", own_x=100.0 * STEP, own_y=5.0), {}, {}),
        (FLIGHT.select("slant_range", "relative_bearing", "alt", **GEODETIC_OWN), {}, {}),
        (FLIGHT.select("range", "azimuth", range_rate=5.0, azimuth_rate=0.05), {"platform": "ship.csv"}, {}),
    ],
)
def test_edited_file_keeps_its_columns_and_reads_back(tmp_path, monkeypatch, rows, sensor, source):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"time": [35_000, 37_000], "x": [0, 9000], "y": 0}).write_csv("ship.csv")
    FLIGHT.select("time", "id").hstack(rows).write_csv("truth.csv")
    config = load_config({"sensor": {"position": SITE, "sigma": 50, **sensor}, "truth": source})
    with Workbench.open("truth.csv", [], config, tmp_path / "a.edits.jsonl") as workbench:
        workbench.do(Move(id="A", time=36_008, x=250_000, y=40_000))
        workbench.do(Project(id="A", time=36_024))
        expected = convert_to_plane(workbench.frame, config).sort("time").select("x", "y").to_numpy()
        workbench.write(tmp_path / "edited.csv")

    original, edited = ((tmp_path / name).read_text().splitlines() for name in ("truth.csv", "edited.csv"))
    assert [index for index, line in enumerate(original) if line != edited[index]] == [3]
    assert len(edited) == len(original) + 1
    with Workbench.open("edited.csv", [], config, tmp_path / "b.edits.jsonl") as workbench:
        actual = convert_to_plane(workbench.frame, config).select("x", "y").to_numpy()
    assert actual == pytest.approx(expected, abs=1e-5)
    assert actual[2] == pytest.approx([250_000, 40_000], abs=1e-5)


def test_draft_keeps_pressure_altitude_apart_from_height():
    tracks = FLIGHT.select("time", "id", "x", "y", "pressure_alt")
    truth = draft({"a": tracks, "b": tracks}, {"sensor": {"position": SITE, "sigma": 50}})
    assert "z" not in truth.columns
    assert truth["pressure_alt"].to_list() == pytest.approx([9000] * 6)
