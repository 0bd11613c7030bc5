"""Each reader on a small and a large file, against the library that only parses that format."""

import gzip
import struct
import sys
import tempfile
from functools import partial
from pathlib import Path

import fastexcel
import gpxpy
import numpy as np
import polars as pl
from scipy.io import loadmat, savemat

from benchmarks.harness import QUICK, measure_best_time, measure_process, print_result
from trackassess.config import load_config
from trackassess.io import read_table

SMALL, OBJECTS = 100, 100
CLEAN_ROWS = 2_000 if QUICK else 10_000_000


def generate_rows(rows):
    number, random = np.arange(rows), np.random.default_rng(0)
    columns = {name: random.normal(0, 5000, rows).round(2) for name in ("x", "y", "vx", "vy")}
    return pl.DataFrame({"time": number // OBJECTS * 1.0, "id": number % OBJECTS + 1, **columns})


def format_times(frame, time_format):
    instants = pl.from_epoch(pl.col("time").cast(pl.Int64) + 1_710_507_907)
    return frame.with_columns(time=instants.dt.to_string(time_format))


def write_dated(time_format, frame, path):
    format_times(frame, time_format).write_csv(path)


def write_gzip(frame, path):
    path.write_bytes(gzip.compress(frame.write_csv().encode(), 1))


def write_ais(frame, path):
    frame = format_times(frame, "%FT%T").select(
        MMSI="id", BaseDateTime="time", LAT=pl.col("x") / 1e4, LON=pl.col("y") / 1e4, SOG=12.5, COG=-100.5
    )
    frame.write_csv(path)


def write_gpx(frame, path):
    rows = format_times(frame.with_columns(time=pl.int_range(pl.len())), "%FT%TZ").select("time", "x", "y").rows()
    body = "".join(f'<trkpt lat="{x / 1e4}" lon="{y / 1e4}"><time>{t}</time></trkpt>' for t, x, y in rows)
    path.write_text(f'<gpx version="1.1"><trk><trkseg>{body}</trkseg></trk></gpx>')


def write_asterix(frame, path):
    """Category 062, a record to a block, with items 010, 070, 100 and 040."""
    block = struct.Struct(">BH2B2B3s3s3sH").pack
    path.write_bytes(
        b"".join(
            block(62, 18, 0x94 | 1, 0x08, 1, 1, *(int(v).to_bytes(3, signed=True) for v in (t * 128, x, y)), id)
            for t, id, x, y in frame.select("time", "id", "x", "y").rows()
        )
    )


def write_mot(frame, path):
    frame.select(
        pl.col("time").cast(pl.Int64) + 1, "id", "x", "y", w=40.5, h=80.5, seen=1, kind=1, visible=1.0
    ).write_csv(path, include_header=False)


def write_kitti(frame, path):
    box = {"right": pl.col("x") + 40, "bottom": pl.col("y") + 80} | dict.fromkeys("abcdefg", 1.5)
    frame = frame.with_columns(pl.col("time").cast(pl.Int64), kind=pl.lit("Car"), cut=0, hidden=0, angle=0.5)
    frame.select("time", "id", "kind", "cut", "hidden", "angle", "x", "y", **box).write_csv(
        path, include_header=False, separator=" "
    )


def write_matlab(frame, path):
    savemat(path, {cells.name: cells.to_numpy() for cells in frame})


european = {"separator": ";", "decimal_comma": True}
# The name, the file, its rows when large, how it is written, and the bare parse.
READERS = [
    ("CSV", "a.csv", CLEAN_ROWS, pl.DataFrame.write_csv, pl.read_csv),
    ("CSV, ISO date-times", "a.csv", 1_000_000, partial(write_dated, "%FT%TZ"), pl.read_csv),
    ("CSV, other date-times", "a.csv", 500_000, partial(write_dated, "%d.%m.%Y %T"), pl.read_csv),
    ("CSV, decimal commas", "a.csv", 1_000_000, partial(pl.DataFrame.write_csv, **european),
     partial(pl.read_csv, **european)),
    ("CSV, gzip", "a.csv.gz", 1_000_000, write_gzip, pl.read_csv),
    ("AIS", "a.csv", 1_000_000, write_ais, pl.read_csv),
    ("Parquet", "a.parquet", 2_000_000, pl.DataFrame.write_parquet, pl.read_parquet),
    ("JSON Lines", "a.jsonl", 500_000, pl.DataFrame.write_ndjson, pl.read_ndjson),
    ("JSON", "a.json", 200_000, pl.DataFrame.write_json, pl.read_json),
    ("xlsx", "a.xlsx", 50_000, pl.DataFrame.write_excel,
     lambda path: fastexcel.read_excel(path).load_sheet(0)),
    ("MATLAB", "a.mat", 1_000_000, write_matlab, loadmat),
    ("GPX", "a.gpx", 20_000, write_gpx, lambda path: gpxpy.parse(path.read_text())),
    ("ASTERIX", "a.ast", 1_000_000, write_asterix, None),
    ("MOTChallenge", "mot17", 1_000_000, write_mot, partial(pl.read_csv, has_header=False)),
    ("KITTI", "kitti", 500_000, write_kitti, partial(pl.read_csv, has_header=False, separator=" ")),
]  # fmt: skip

READ = """
import sys, polars
from trackassess.config import load_config
from trackassess.io import read_table
config = load_config(None)
"""


def measure_reader(name, path, rows, parse_only):
    config = load_config({} if path.suffix else {"format": path.name})
    ours = partial(read_table, path, "truth", config.truth, config)
    if ours().frame.height != rows:
        raise RuntimeError(f"{name}: not every row was read")
    repeats = 20 if rows == SMALL else 2
    seconds = measure_best_time(ours, repeats)
    measured = f"{seconds * 1e3:,.2f} ms"
    if parse_only:
        parse = measure_best_time(partial(parse_only, path), repeats)
        extra = f"{(seconds - parse) * 1e3:+.2f} ms on" if rows == SMALL else f"{seconds / parse:.2f}x"
        measured += f", {extra} the bare parse"
    target = ("under 1 ms more" if rows == SMALL else "about 1x") if name == "CSV" else ""
    print_result(f"read {name}, {rows:,} rows", measured, target)


def measure_peak_memory(path):
    idle, parse_only, ours = (
        measure_process([sys.executable, "-c", READ + statement, path])[1]
        for statement in (
            "",
            "polars.read_csv(sys.argv[1])",
            "read_table(sys.argv[1], 'truth', config.truth, config)",
        )
    )
    measured = f"{(ours - idle) / CLEAN_ROWS:.0f} bytes a row; bare {(parse_only - idle) / CLEAN_ROWS:.0f}"
    print_result(f"read CSV, {CLEAN_ROWS:,} rows: peak memory", measured, "about the same")


def main():
    with tempfile.TemporaryDirectory() as directory:
        for name, file, large, write, parse_only in READERS:
            path = Path(directory) / file
            for rows in (SMALL, 2_000 if QUICK else large):
                write(generate_rows(rows), path)
                measure_reader(name, path, rows, parse_only)
            if name == "CSV":
                measure_peak_memory(path)


if __name__ == "__main__":
    main()
