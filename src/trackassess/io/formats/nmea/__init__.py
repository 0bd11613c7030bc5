"""NMEA 0183 logs: AIS position reports, radar targets, and the own ship's position and heading."""

from collections import Counter

import numpy as np
import polars as pl

from trackassess.core.errors import InputError
from trackassess.core.table import Conventions
from trackassess.io.formats.nmea.clock import assign_times
from trackassess.io.formats.nmea.sentences import parse_sentences
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, RawTable, ReadOptions, import_extra
from trackassess.io.timestamps import DAY

_STREAM_SENTENCES = {"radar": ("TTM", "TLL"), "ais": ("VDM",), "own": ("RMC", "GGA", "GLL", "VDO")}
_VALUE_COLUMNS = ("lat", "lon", "alt", "range", "azimuth", "speed", "heading", "own_lat", "own_lon", "own_heading")
_MAX_FIX_AGE_SECONDS = 10.0  # for which the own ship's first or last position is held
_ID_REUSE_SECONDS = 60.0  # a radar reports each target every few seconds


def read_nmea(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return one stream of the log `file`: the one that `where` in `options` selects, or the one that fits its role."""
    dropped = Counter[str]()
    text = file.read_text(options.source.encoding or "latin-1")  # ASCII, with any noise from the serial line
    sentences = parse_sentences(text, import_extra("pyais", "nmea", file.name), dropped)
    raw = RawTable(sentences, file.name, options.format, dict(dropped), is_receiver_log=True)
    stream = _select_stream(raw, options)
    assign_times(raw, options.source)
    raw.frame = raw.frame.with_columns(pl.col("own_heading").forward_fill())
    own_fixes = _merge_own_fixes(raw.frame)
    is_selected = pl.col("sentence").is_in(_STREAM_SENTENCES[stream])
    raw.drop_rows(~is_selected, f"sentence outside the stream {stream}")
    if inferred_count := raw.frame["is_time_inferred"].sum():
        raw.notes.append(
            f"{inferred_count:,} sentences have no time of their own, and take the time of their position in the log."
        )
    raw.drop_rows(pl.col("time").is_null(), "no time")
    if stream == "own":
        raw.count_dropped("further sentence of the same fix", raw.frame.height - own_fixes.height)
        raw.frame = own_fixes.with_columns(id=pl.lit("own"))
    else:
        if stream == "radar":
            _select_radar_targets(raw, options, has_own_position=not own_fixes.is_empty())
        _add_own_position(raw, own_fixes)
    has_ids = options.role != "detections" and not (stream == "own" and options.source.one_object)
    columns = [name for name in _VALUE_COLUMNS if name in raw.frame and raw.frame[name].count()]
    raw.frame = raw.frame.select(
        ROW_COLUMN,
        pl.col("time") % DAY if raw.time_of_day else "time",
        *(["id"] if has_ids else []),
        *(columns if raw.frame.height else ("lat", "lon")),
        *(["status"] if stream == "radar" else []),
        stream=pl.lit(stream),
    )
    return raw


def _select_stream(raw: RawTable, options: ReadOptions) -> str:
    sentence_types = set(raw.frame["sentence"].unique())
    streams = [name for name, types in _STREAM_SENTENCES.items() if sentence_types.intersection(types)]
    if options.role == "truth":
        streams.sort(key=lambda name: name == "radar")
    if options.source.one_object:  # as for `sensor.platform`
        streams.sort(key=lambda name: name != "own")
    if not streams:
        counts = "".join(f" Dropped {count:,}: {reason}." for reason, count in raw.dropped.items())
        raise InputError(f"{raw.name}: has no usable NMEA position (VDM, VDO, RMC, GGA, GLL, TTM or TLL).{counts}")
    row_filter = options.source.filters.get("stream")
    selected = [name for name in streams if not row_filter or row_filter.accepts(name)]
    if not selected or (row_filter and len(selected) > 1):
        raise InputError(f"{raw.name}: where.stream must select one of its streams: {', '.join(streams)}.")
    if not row_filter and len(streams) > 1:
        raw.notes.append(
            f"Of its streams {', '.join(streams)}, {streams[0]} is read; "
            f'choose with where = {{ stream = "{streams[1]}" }} {SOURCE_SECTIONS}.'
        )
    return selected[0]


def _merge_own_fixes(sentences: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each time of the own ship, sorted. VDO has no time, so it is the last resort."""
    fixes = sentences.filter(pl.col("sentence").is_in(_STREAM_SENTENCES["own"]), pl.col("time").is_not_null())
    if (fixes["sentence"] != "VDO").any():
        fixes = fixes.filter(pl.col("sentence") != "VDO")
    values = pl.col(ROW_COLUMN, "lat", "lon", "alt", "speed", "heading", "own_heading")
    return fixes.group_by("time").agg(values.drop_nulls().last()).sort("time")


def _select_radar_targets(raw: RawTable, options: ReadOptions, has_own_position: bool) -> None:
    """Keep either TTM or TLL, which describe the same targets, and of those the ones that are being tracked."""
    is_polar_row = raw.frame["sentence"] == "TTM"
    is_polar = is_polar_row.all() or (has_own_position and 2 * is_polar_row.sum() >= len(is_polar_row))
    if coordinates := options.source.coordinates:
        is_polar = coordinates == "polar"
    raw.drop_rows(is_polar_row != is_polar, "TLL beside TTM" if is_polar else "TTM beside TLL")
    raw.reuse_seconds = _ID_REUSE_SECONDS
    is_lost = pl.col("status") == "L"
    raw.track_end_rows = raw.frame.filter(is_lost.shift(-1).over("id"))[ROW_COLUMN]
    if "status" not in options.source.where:
        raw.drop_rows(is_lost, "lost target")
        raw.drop_rows(pl.col("status") == "Q", "tentative track")
    if is_polar:
        raw.conventions = Conventions(range_kind="ground", has_target_north=True)
        true_azimuth = (pl.col("relative_azimuth") + pl.col("own_heading")) % 360
        raw.frame = raw.frame.with_columns(pl.col("azimuth").fill_null(true_azimuth))
        lacks_heading = raw.frame["relative_azimuth"].is_not_null() & raw.frame["azimuth"].is_null()
        if lacks_heading.any() and not raw.frame["azimuth"].count():
            raise InputError(f"{raw.name}: its TTM bearings are relative to the bow, but it has no heading (HDT).")
        raw.drop_rows(lacks_heading, "relative bearing before the first heading")


def _add_own_position(raw: RawTable, own_fixes: pl.DataFrame) -> None:
    """Interpolate `own_fixes` at the times of `raw`. A range and bearing outside their span has no position."""
    if own_fixes.is_empty():
        raw.frame = raw.frame.drop("own_heading")
        return
    times, fix_times = raw.frame["time"].to_numpy(), own_fixes["time"].to_numpy()
    longitudes = np.interp(times, fix_times, np.unwrap(own_fixes["lon"].to_numpy(), period=360))
    raw.set_column("own_lat", np.interp(times, fix_times, own_fixes["lat"].to_numpy()))
    raw.set_column("own_lon", (longitudes + 180) % 360 - 180)
    is_in_span = pl.col("time").is_between(fix_times[0] - _MAX_FIX_AGE_SECONDS, fix_times[-1] + _MAX_FIX_AGE_SECONDS)
    raw.drop_rows(~is_in_span & pl.col("range").is_not_null(), "no position of the own ship")
