"""EUROCONTROL ASTERIX: categories 010 (airport surface), 021 (ADS-B), 048 (radar) and 062 (system tracks)."""

from functools import partial

import numpy as np
import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.core.table import POSITION_COLUMNS, Conventions, Coordinates
from trackassess.io.cells import match_filter
from trackassess.io.formats.asterix.capture import TRUNCATED_BLOCK
from trackassess.io.formats.asterix.framing import DataBlocks, find_blocks
from trackassess.io.formats.asterix.layouts import CATEGORY_21_EDITIONS
from trackassess.io.formats.asterix.records import decode_records, format_identities, tabulate_items
from trackassess.io.formats.asterix.status import apply_status_defaults, derive_status_flags
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import (
    EXTRA_PREFIX,
    ROW_COLUMN,
    SOURCE_SECTIONS,
    NoIdsError,
    RawTable,
    ReadOptions,
    add_row_numbers,
)

# By category, the coordinate systems of its positions, the native one first.
_COORDINATES: dict[int, tuple[Coordinates, ...]] = {
    10: ("cartesian", "geodetic", "polar"),
    21: ("geodetic",),
    48: ("polar", "cartesian"),
    62: ("geodetic", "cartesian"),
}
_ID_REUSE_SECONDS = 60.0  # five rotations of the slowest antenna; trackers delete a track sooner


def read_asterix(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return the records in `file` of one category and one sensor: those that `options` selects, or the most common."""
    blocks, source = find_blocks(file.read(), file.name), options.source
    raw = RawTable(
        pl.DataFrame(), file.name, options.format, dict(blocks.dropped), is_receiver_log=True, time_of_day=True
    )
    category = _decode_category(raw, blocks, source)
    if category != 21:  # all ADS-B stations share one address space and one coordinate system
        _select_sensor(raw, source)
    _select_coordinates(raw, category, source)
    apply_status_defaults(raw, options)
    if category in (48, 62):
        raw.conventions = Conventions(range_kind="slant", is_round_earth=True, has_target_north=True)
    if options.role == "detections":  # redundant networks deliver each record twice
        raw.drop_rows(~pl.struct(pl.exclude(ROW_COLUMN)).is_first_distinct(), "exact repeat")
    else:
        _assign_track_ids(raw, category)
    if raw.frame.height:
        required = {"time", "sac", "sic", *(label.strip().lower() for label in source.where)}
        raw.frame = raw.frame.select(cells for cells in raw.frame if cells.count() or cells.name in required)
    return raw


def _decode_category(raw: RawTable, blocks: DataBlocks, source: SourceSettings) -> int:
    """Fill `raw` with the records of one category, and return that category."""
    categories = np.frombuffer(blocks.data, dtype=np.uint8)[blocks.offsets]
    counts = {int(category): int(count) for category, count in zip(*np.unique_counts(categories), strict=True)}
    row_filter = source.filters.get("category")
    candidates = [key for key in counts if key in _COORDINATES and (not row_filter or row_filter.accepts(str(key)))]
    if not candidates:
        raise InputError(
            f"{raw.name}: holds ASTERIX categories {', '.join(map(str, list(counts)[:20]))}, and none of "
            f"{source.where.get('category', '10, 21, 48 and 62')}."
        )
    category = max(candidates, key=counts.__getitem__)
    for other_category in counts.keys() - {category}:
        raw.count_dropped(f"data block of category {other_category:03}", counts[other_category])
    raw.notes.append(f"Read ASTERIX category {category:03}.")
    if len(candidates) > 1:
        raw.notes.append(f"It has categories {candidates}; choose with where = {{ category = {category} }}.")
    block_offsets = blocks.offsets[categories == category]
    layout, *other_layouts = _list_layouts(category, source.edition, raw.name)
    frame, invalid_offsets = decode_records(blocks.data, block_offsets, layout)
    for other_layout in other_layouts if len(invalid_offsets) else ():
        other_frame, other_offsets = decode_records(blocks.data, block_offsets, other_layout)
        if len(other_offsets) < len(invalid_offsets):
            layout, frame, invalid_offsets = other_layout, other_frame, other_offsets
    # One wrong length misaligns every later block, which also looks like a truncated file.
    if len(invalid_offsets) > (0 if TRUNCATED_BLOCK in blocks.dropped else counts[category] / 100):
        advice = f' For an old edition, set edition = "0.23" or "0.26" {SOURCE_SECTIONS}.' if category == 21 else ""
        raise InputError(
            f"{raw.name}, byte {invalid_offsets[0]:,}: this data block does not follow category {category:03}, "
            f"nor do {len(invalid_offsets) - 1:,} more of {counts[category]:,}.{advice}"
        )
    raw.count_dropped("damaged data block", len(invalid_offsets))
    frame = derive_status_flags(format_identities(frame))
    raw.frame = add_row_numbers(frame.with_columns(pl.repeat(category, frame.height).alias("category")))
    raw.load_extra_fields = partial(tabulate_items, blocks.data, block_offsets, layout)
    return category


def _list_layouts(category: int, edition: str | None, file_name: str) -> list[str]:
    """Return the layouts that the records of `category` may have, the likeliest first."""
    if category != 21:
        return [str(category)]
    if edition is None:
        return ["21", "21/2.1"]
    if edition not in CATEGORY_21_EDITIONS:
        editions = ", ".join(CATEGORY_21_EDITIONS)
        raise InputError(f"{file_name}: edition is '{edition}', but category 021 is read in editions {editions}.")
    return [CATEGORY_21_EDITIONS[edition]]


def _select_sensor(raw: RawTable, source: SourceSettings) -> None:
    """Keep the records of one sensor, since each has its own origin and track numbers."""
    for name in source.where.keys() & {"sac", "sic"}:
        raw.drop_rows(~match_filter(raw.frame[name], source.filters[name], raw), "another sensor")
    record_counts = raw.frame.group_by("sac", "sic").len().drop_nulls().cast(pl.Int64)
    if record_counts.height > 1:
        sensors = record_counts.sort("len", "sac", "sic", descending=[True, False, False]).drop("len").rows()
        sac, sic = sensors[0]
        raw.drop_rows((pl.col("sac") != sac) | (pl.col("sic") != sic), "another sensor")
        raw.notes.append(
            f"Of the sensors (SAC/SIC) {', '.join('/'.join(map(str, sensor)) for sensor in sensors[:12])}, the "
            f"busiest is read; choose with where = {{ sac = {sac}, sic = {sic} }}."
        )


def _select_coordinates(raw: RawTable, category: int, source: SourceSettings) -> None:
    """Use the stated coordinate system, or else the first that nearly as many records have as any other."""
    counts = {kind: raw.frame[POSITION_COLUMNS[kind][0]].count() for kind in _COORDINATES[category]}
    selected = source.coordinates or next(kind for kind in counts if counts[kind] >= 0.9 * max(counts.values()))
    if not counts.pop(selected, 0):
        raise InputError(f"{raw.name}: none of the {raw.frame.height:,} records chosen has a {selected} position.")
    raw.frame = raw.frame.rename({name: EXTRA_PREFIX + name for kind in counts for name in POSITION_COLUMNS[kind]})
    raw.drop_rows(pl.col(POSITION_COLUMNS[selected][0]).is_null(), "no position")
    if alternatives := " or ".join(f'"{kind}"' for kind, count in counts.items() if count):
        raw.notes.append(f"Positions are read as {selected}; coordinates = {alternatives} takes the others.")


def _assign_track_ids(raw: RawTable, category: int) -> None:
    ids = raw.frame["address"] if category == 21 else raw.frame["track"].cast(pl.Int64)
    if ids.len() and not ids.count():
        raise NoIdsError(f"{raw.name}: its records have no track numbers, so they are detections.")
    raw.set_column("id", ids)
    if category == 21:
        return
    raw.reuse_seconds = _ID_REUSE_SECONDS
    # Some trackers end a track with a record that has the last update's time but an extrapolated position.
    is_end = pl.col("ends") == 1
    end_times = raw.frame.filter(is_end).select("id", "time")
    raw.track_end_rows = raw.frame.join(end_times, on=["id", "time"], how="semi")[ROW_COLUMN]
    is_repeat = ~pl.struct("id", "time").is_first_distinct()
    raw.drop_rows(is_end & is_repeat, "end of a track, at the time of its last report")
