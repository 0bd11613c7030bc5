"""Locate the items of ASTERIX records, and decode their fields."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.io.formats.asterix.layouts import FIELDS, ITEMS, Field
from trackassess.io.raw import add_row_numbers
from trackassess.numerics.jit import Ints, jitable, kernel, make_read_only

type Octets = NDArray[np.uint8]

SPARE, FIXED, EXTENDED, REPEATED, EXPLICIT, COMPOUND, EXTENDED_ONCE = range(7)
# The columns of an item table. For a compound item, SIZE is the number of subfields.
KIND, SIZE, FIRST_SUBFIELD, OUTPUT_COLUMN = range(4)
INVALID_OFFSET = 1 << 62  # beyond the end of any block
# The 6-bit character set of ICAO Annex 10, volume IV, table 3-9. Unassigned codes are shown as spaces.
_CALLSIGN_CHARACTERS = " ABCDEFGHIJKLMNOPQRSTUVWXYZ".ljust(48) + "0123456789".ljust(16)


def decode_records(data: bytes, block_offsets: Ints, layout: str) -> tuple[pl.DataFrame, Ints]:
    """Decode the `FIELDS` of `layout` from the blocks at `block_offsets` in `data`.

    Returns:
        One row for each record of the valid blocks, and the offsets of the blocks that do not fit `layout`.
    """
    octets = np.frombuffer(data, dtype=np.uint8)
    names = list(dict.fromkeys(field.item for field in FIELDS[layout]))
    item_table, item_offsets, invalid_indexes = _locate_named_items(octets, block_offsets, layout, names)
    columns: dict[str, pl.Series] = {}
    for field in FIELDS[layout]:
        offsets = item_offsets[:, names.index(field.item)]
        if field.subfield is not None:
            first_row = item_table[item_table[:, OUTPUT_COLUMN] == names.index(field.item), FIRST_SUBFIELD][0]
            offsets = _locate_subfield(octets, offsets, item_table[first_row : first_row + field.subfield, SIZE])
        values = _decode_field(octets, offsets, field)
        columns[field.column] = columns[field.column].fill_null(values) if field.column in columns else values
    return pl.DataFrame(columns), block_offsets[invalid_indexes]


def extract_items(data: bytes, block_offsets: Ints, layout: str) -> dict[str, list[bytes | None]]:
    """Return, by name, the octets of every item of `layout` in each record of the blocks at `block_offsets`."""
    octets = np.frombuffer(data, dtype=np.uint8)
    names = [item.rpartition(":")[0] for item in ITEMS[layout].split() if item != "-"]
    item_table, item_offsets, _ = _locate_named_items(octets, block_offsets, layout, names)
    return {
        names[column]: [
            None if start < 0 else data[start : _skip_item(octets, start, len(data), item_table, index)]
            for start in item_offsets[:, column].tolist()
        ]
        for index, column in enumerate(item_table[:, OUTPUT_COLUMN].tolist())
        if column >= 0
    }


def tabulate_items(data: bytes, block_offsets: Ints, layout: str) -> pl.DataFrame:
    """Return the result of `extract_items` for `data`, `block_offsets` and `layout`, as one numbered row a record.

    Each item is a column such as `I048/220`, in hexadecimal.
    """
    category, items = int(layout.partition("/")[0]), extract_items(data, block_offsets, layout)
    columns = {}
    for name, values in items.items():
        columns[f"I{category:03}/{name}"] = [item and f"0x{item.hex()}" for item in values]
    return add_row_numbers(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))


def format_identities(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the decoded records `frame` with `address` in hexadecimal, `squawk` in octal and `callsign` as text."""
    formatters = {"address": "{:06x}".format, "squawk": "{:04o}".format, "callsign": _decode_callsign}
    for name in formatters.keys() & frame.columns:
        codes = frame[name].cast(pl.Int64)
        texts = {code: formatters[name](code) or None for code in codes.drop_nulls().unique()}
        frame = frame.with_columns(codes.replace_strict(texts, default=None, return_dtype=pl.String).cast(pl.String))
    return frame


def _decode_callsign(bits: int) -> str:
    return "".join(_CALLSIGN_CHARACTERS[bits >> shift & 63] for shift in range(42, -1, -6)).strip()


def _locate_subfield(octets: Octets, item_offsets: Ints, earlier_sizes: Ints) -> Ints:
    """Return the offsets of one of a compound item's first 7 subfields, which follows those of `earlier_sizes`."""
    flags = np.where(item_offsets >= 0, octets[item_offsets], 0)
    offsets, is_extended = item_offsets + 1, flags & 1 == 1
    while is_extended.any():
        offsets += is_extended
        is_extended &= octets[offsets - 1] & 1 == 1
    for index, size in enumerate(earlier_sizes):
        offsets += size * (flags & 128 >> index != 0)
    return np.where(flags & 128 >> len(earlier_sizes), offsets, -1)


def _decode_field(octets: Octets, item_offsets: Ints, field: Field) -> pl.Series:
    is_present = item_offsets >= 0
    if field.invalid_mask:
        is_present &= octets[item_offsets] & field.invalid_mask == 0
    for octet_index in range(field.bit_offset // 8 if field.is_extension else 0):
        is_present &= octets.take(item_offsets + octet_index, mode="clip") & 1 == 1
    offsets, end_bit = item_offsets[is_present], field.bit_offset + field.bit_count
    integers = np.zeros(len(offsets), dtype=np.int64)
    for octet_index in range(field.bit_offset // 8, (end_bit + 7) // 8):
        integers = integers << 8 | octets[offsets + octet_index]
    integers = integers >> -end_bit % 8 & (1 << field.bit_count) - 1
    if field.is_signed:
        integers -= integers >> (field.bit_count - 1) << field.bit_count
    values = np.full(len(item_offsets), np.nan)
    values[is_present] = np.where(integers == field.invalid_code, np.nan, integers * field.unit)
    return pl.Series(values, nan_to_null=True)


def _locate_named_items(octets: Octets, block_offsets: Ints, layout: str, names: list[str]) -> tuple[Ints, Ints, Ints]:
    """Return the item table of `layout`, with a row for each item and then each subfield, and `_locate_items`."""
    items = [item.rpartition(":") for item in ITEMS[layout].split()]
    item_rows, subfield_rows = [], list[list[int]]()
    for name, _, item_format in items:
        column = names.index(name) if name in names else -1
        if item_format.startswith("("):
            subfields = item_format.strip("()").split(",")
            item_rows.append([COMPOUND, len(subfields), len(items) + len(subfield_rows), column])
            subfield_rows += [[*_parse_simple_format(subfield), 0, -1] for subfield in subfields]
        else:
            item_rows.append([*_parse_simple_format(item_format), 0, column])
    item_table = np.array(item_rows + subfield_rows, dtype=np.int64)
    locate = _locate_items.select_implementation(len(octets) // 10)
    return item_table, *locate(octets, make_read_only(block_offsets), item_table, len(items), len(names))


def _parse_simple_format(item_format: str) -> tuple[int, int]:
    if item_format.isdigit():
        return FIXED, int(item_format)
    kinds = {"-": SPARE, "x": EXTENDED, "o": EXTENDED_ONCE, "r": REPEATED, "e": EXPLICIT}
    return kinds[item_format[0]], int(item_format[1:] or 1)


@jitable
def _skip_simple_item(octets: Octets, offset: int, end: int, kind: int, size: int) -> int:
    """Return the offset after the non-compound item at `offset`, in a block that stops at `end`."""
    if offset >= end or kind == SPARE:
        return INVALID_OFFSET
    if kind == REPEATED:
        return offset + 1 + np.int64(octets[offset]) * size  # type: ignore[return-value]
    if kind == EXPLICIT:
        return offset + np.int64(octets[offset]) if octets[offset] else INVALID_OFFSET  # type: ignore[return-value]
    if kind == EXTENDED_ONCE and octets[offset] & 1:
        offset += size
    offset += size
    while kind == EXTENDED and offset <= end and octets[offset - 1] & 1:
        offset += size
    return offset


@jitable
def _is_flagged(octets: Octets, flags_offset: int, index: int) -> bool:
    return bool(octets[flags_offset + index // 7] & (128 >> index % 7))


@jitable
def _skip_item(octets: Octets, start: int, end: int, item_table: Ints, index: int) -> int:
    """Return the offset after the item at `start`, which row `index` of `item_table` describes."""
    kind, size = item_table[index, KIND], item_table[index, SIZE]
    if kind != COMPOUND:
        return _skip_simple_item(octets, start, end, kind, size)
    offset = _skip_simple_item(octets, start, end, EXTENDED, 1)
    for subfield in range(7 * (offset - start) if offset <= end else 0):
        if _is_flagged(octets, start, subfield):
            if subfield >= size:
                return INVALID_OFFSET
            row = item_table[index, FIRST_SUBFIELD] + subfield
            offset = _skip_simple_item(octets, offset, end, item_table[row, KIND], item_table[row, SIZE])
    return offset


@kernel
def _locate_items(
    octets: Octets, block_offsets: Ints, item_table: Ints, item_count: int, column_count: int
) -> tuple[Ints, Ints]:
    """Return item offsets, shape (record_count, column_count) with -1 for absent, and the invalid blocks' indexes."""
    item_offsets = np.empty((len(block_offsets), column_count), dtype=np.int64)
    is_invalid = np.zeros(len(block_offsets), dtype=np.bool_)
    record_count = 0
    for block_index, start in enumerate(block_offsets):
        offset, first_record = start + 3, record_count
        end = start + np.int64(octets[start + 1]) * 256 + np.int64(octets[start + 2])
        while offset < end:
            if record_count == len(item_offsets):
                item_offsets = np.concatenate((item_offsets, item_offsets))
            item_offsets[record_count] = -1
            flags_offset, offset = offset, _skip_simple_item(octets, offset, end, EXTENDED, 1)
            for index in range(7 * (offset - flags_offset) if offset <= end else 0):
                if not _is_flagged(octets, flags_offset, index):
                    continue
                if index >= item_count:
                    offset = INVALID_OFFSET
                    break
                if item_table[index, OUTPUT_COLUMN] >= 0:
                    item_offsets[record_count, item_table[index, OUTPUT_COLUMN]] = offset
                offset = _skip_item(octets, offset, end, item_table, index)
            record_count += 1
        if offset > end:
            is_invalid[block_index], record_count = True, first_record
    return item_offsets[:record_count], np.flatnonzero(is_invalid)
