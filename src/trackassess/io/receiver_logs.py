"""Conventions of receiver logs: codes for missing values, stale and repeated reports, and reused track numbers.

Each function modifies the raw table that it is given.
"""

import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.io.cells import is_blank, parse_text
from trackassess.io.column_matching import ColumnMapping, find_label
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, RawTable

STALE_TOLERANCE_SECONDS = 0.15  # readsb rounds its clock and a position's age to 0.1 s


def clean_ais(raw: RawTable, mapping: ColumnMapping) -> None:
    """Apply the "not available" codes of ITU-R M.1371, and remove number formatting from MMSIs.

    Args:
        raw: An AIS log, with its numbers parsed and still in knots and degrees.
        mapping: Its matched header.
    """
    raw.drop_rows((pl.col("lat") == 91) | (pl.col("lon") == 181), "no position")
    ids = raw.frame.get_column("id", default=None)
    is_mmsi_text = ids is not None and ids.dtype == pl.String and mapping.columns["id"].alias == "mmsi"
    if is_mmsi_text and not raw.frame["id"].unique().str.contains(r"^\d+$").all():
        raw.set_column("id", raw.frame["id"].str.replace(r"[.,]0$", "").str.replace_all(r"[\s.,](\d{3})", "$1"))
    # MarineCadastre wrote the 10 bits of speed and the 12 bits of course as signed integers. In any other
    # source, a negative course is west of north.
    courses = raw.frame.get_column("heading", default=pl.Series([0.0]))
    has_signed_fields = mapping.columns["time"].alias == "basedatetime" or (courses < -180).any()
    course_modulus = 409.6 if has_signed_fields else 360
    for name, modulus, missing_code in (("speed", 102.4, 102.3), ("heading", course_modulus, 360.0)):
        if name in raw.frame.columns:
            value = pl.when(pl.col(name) < 0).then((pl.col(name) + modulus).round(6)).otherwise(name)
            raw.frame = raw.frame.with_columns(pl.when(value < missing_code).then(value).alias(name))


def clean_adsb(raw: RawTable) -> None:
    """Replace the altitude "ground", which decoders write for a landed aircraft, by null in `raw`."""
    for name in ("alt", "pressure_alt"):
        if raw.frame.schema.get(name) == pl.String:
            raw.set_column(name, raw.frame[name].replace("ground", None))


def is_unusable_clock(raw: RawTable, mapping: ColumnMapping) -> bool:
    """Whether the log `raw` should be timed by the `other_time` of its header `mapping`.

    That is so if its time column is empty, or is the time stamp of an AIS message: the second of the minute,
    with 60 to 63 for "not available" (ITU-R M.1371).

    Raises:
        InputError: If such seconds restart, and the log has no other clock.
    """
    cells, has_other_time = raw.frame[mapping.columns["time"].label], "other_time" in mapping.auxiliary
    if mapping.has_position_times:
        return has_other_time and is_blank(cells.head(1)).all() and is_blank(cells).all()
    if (
        mapping.dialect != "ais"
        or "id" not in mapping.columns
        or not (cells.dtype.is_numeric() or cells.dtype == pl.String)
    ):
        return False
    for part in (cells.head(1), cells):
        seconds = part.cast(pl.Float64, strict=False)
        if not (seconds.count() and (seconds.is_between(0, 63) & (seconds == seconds.round())).all()):
            return False
    rows = pl.DataFrame({"id": raw.frame[mapping.columns["id"].label], "second": seconds})
    restarts = rows.select((pl.col("second").diff().over("id") < 0).any()).item()
    if not has_other_time and restarts and rows.is_duplicated().any():
        raise InputError(
            f"{raw.name}: '{cells.name}' stays within 0 to 63, like AIS's second of the minute, which is not a clock. "
            f'Name the time of reception with columns = {{ time = "..." }} {SOURCE_SECTIONS}.'
        )
    return has_other_time


def apply_log_columns(raw: RawTable, mapping: ColumnMapping, source: SourceSettings) -> None:
    """Apply a station type or a position's age to the log `raw`, which has the file's own labels.

    Args:
        raw: The log.
        mapping: Its matched header.
        source: Its reading settings. A filter on the station type replaces the default one.
    """
    if label := mapping.auxiliary.get("station_type"):  # the Danish Maritime Authority's logs
        raw.default_day_first = True
        if not any(find_label(key, [label]) for key in source.where):
            station_types = parse_text(raw.frame[label], raw).str.to_lowercase()
            raw.drop_rows(station_types.is_in(["base station", "aton"]), "base station or aid to navigation")
    time = raw.frame[mapping.columns["time"].label]
    if (label := mapping.auxiliary.get("position_age")) and time.dtype.is_numeric():
        ages = raw.frame[label].cast(pl.Float64, strict=False).fill_nan(None).fill_null(0)
        is_milliseconds = (time > 1e11).any()
        raw.set_column(time.name, (time - ages * (1000 if is_milliseconds else 1)).round(3))


def drop_stale_positions(raw: RawTable) -> None:
    """Keep the first row of `raw` for each received position, which a decoder repeats until the next."""
    is_repeat = (
        (pl.col("time").diff().abs() < STALE_TOLERANCE_SECONDS)
        & (pl.col("lat").diff() == 0)
        & (pl.col("lon").diff() == 0)
    )
    original = pl.when(~is_repeat.fill_null(False)).then(ROW_COLUMN).forward_fill()
    rows = raw.frame.select(
        ROW_COLUMN, original=original.over(get_object_keys(raw.frame), order_by=["time", ROW_COLUMN])
    )
    is_stale = rows[ROW_COLUMN] != rows["original"]
    raw.stale_rows = rows.filter(is_stale)
    raw.drop_rows(is_stale, "stale position")


def get_object_keys(frame: pl.DataFrame) -> list[str]:
    """Return the columns of `frame` that together identify an object."""
    return [name for name in ("dataset", "id") if name in frame.columns]


def drop_repeated_reports(raw: RawTable) -> None:
    """Keep the last row of `raw` for each object and time, as several stations often receive one message."""
    keys = [*get_object_keys(raw.frame), "time"]
    if raw.frame.select(keys).is_duplicated().any():
        raw.drop_rows(~pl.struct(pl.exclude(ROW_COLUMN)).is_last_distinct(), "exact repeat")
        raw.drop_rows(~pl.struct(keys).is_last_distinct(), "same id and time as another row (the last is kept)")


def split_reused_ids(raw: RawTable, max_gap_seconds: float) -> None:
    """Give each later use of an id its own suffix: 7, then 7#2, and so on.

    Args:
        raw: Rows with parsed `id` and `time`. A new use begins after each of its `track_end_rows`.
        max_gap_seconds: A new use also begins after a longer interval without a row.
    """
    keys = get_object_keys(raw.frame)
    rows = raw.frame.with_row_index("index").sort(*keys, "time", maintain_order=True)
    is_start = pl.col("time").diff() > max_gap_seconds
    if raw.track_end_rows is not None:
        is_end = pl.col(ROW_COLUMN).is_in(raw.track_end_rows.implode())
        is_start |= is_end.shift() & ~is_end  # an end may be reported more than once
    use_number = is_start.fill_null(False).cum_sum().over(keys) + 1
    rows = rows.with_columns(id=pl.when(use_number > 1).then(pl.format("{}#{}", "id", use_number)).otherwise("id"))
    if added_count := rows["id"].n_unique() - raw.frame["id"].n_unique():
        raw.notes.append(f"{added_count:,} tracks reuse an earlier track's number, and are named as in 7#2.")
        raw.frame = rows.sort("index").drop("index")
