"""An optional column needs only its entry in `COLUMNS`."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.io.reading import get_error_message, get_rows, read_source
from trackassess.config import load_config
from trackassess.core.columns import COLUMNS, LENGTH_UNITS, ColumnSpec
from trackassess.core.table import rotate_columns
from trackassess.truth.workbench import Workbench

TENSOR_AXES = ("xx", "xy", "xz", "yy", "yz", "zz")


@pytest.fixture(autouse=True)
def register_columns(monkeypatch):
    specs = (
        ColumnSpec("draught", "draft", units=LENGTH_UNITS, bounds=(0, math.inf), interpolation="linear"),
        ColumnSpec("beacon", "beaconcode", dtype="text"),
        ColumnSpec("snr", interpolation="null"),
        *(ColumnSpec(f"spread_{axes}", rotation=("spread", axes)) for axes in TENSOR_AXES),
    )
    for spec in specs:
        monkeypatch.setitem(COLUMNS, spec.name, spec)


def make_row(**cells):
    return pl.DataFrame([{"time": 0, "id": "a", "x": 0, "y": 0, **cells}])


def test_new_columns_are_matched_parsed_and_converted():
    table = read_source(make_row(Draft_ft="10", beacon_code=" 0077"))
    assert get_rows(table, "draught", "beacon") == [(3.048, "0077")]
    table = read_source(make_row(depth=250), columns={"draught": "depth"}, units={"draught": "cm"})
    assert get_rows(table, "draught") == [(2.5,)]


def test_new_columns_are_validated():
    assert "row 1: draught is '-1.0', which is negative" in get_error_message(make_row(draught=-1))
    assert "'knots' is not a unit of draught" in get_error_message(make_row(), units={"draught": "knots"})
    assert "unknown key 'beacon'" in get_error_message(make_row(), units={"beacon": "m"})


def test_new_columns_are_interpolated_and_written_in_the_file_unit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["0,a,0,0,10,0077,9", "1,a,1,0,10,0077,9", "3,b,3,0,20,0077,9", "4,b,4,0,20,0077,9"]
    Path("truth.csv").write_text("\n".join(["time,id,x,y,draft (ft),beacon,snr", *rows, ""]))
    with Workbench.open("truth.csv", [], load_config(None), Path("out.edits.jsonl")) as workbench:
        workbench.do({"op": "join", "ids": ["a", "b"]})
        workbench.write(Path("out.csv"))
    assert "2,a,2,0,15,0077," in Path("out.csv").read_text().splitlines()


def test_vectors_tensors_and_bearings_rotate_together():
    velocity, tensor = np.array([3.0, 4, 5]), np.array([[9.0, 2, 1], [2, 4, -1], [1, -1, 3]])
    sine, cosine = 0.5, math.sqrt(3) / 2
    rotation = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])

    def make_columns(velocity, tensor, heading):
        components = {f"spread_{axes}": tensor[*map("xyz".index, axes)] for axes in TENSOR_AXES}
        return dict(zip(("vx", "vy", "vz"), velocity, strict=True)) | components | {"heading": heading, "speed": 5.0}

    rotated = rotate_columns(pl.DataFrame([make_columns(velocity, tensor, 350.0)]), np.array([30.0]))
    expected = make_columns(rotation @ velocity, rotation @ tensor @ rotation.T, 20.0)
    assert rotated.row(0, named=True) == pytest.approx(expected)


def test_column_and_table_definitions_import_neither_polars_nor_numpy():
    script = "import sys, trackassess.core.table; print({'polars', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
