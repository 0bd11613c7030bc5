"""Find ASTERIX data blocks in a recording: raw, final-frame, a decoder's JSON, or UDP packets in pcap or pcapng."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from trackassess.core.errors import InputError
from trackassess.io.formats.asterix.capture import CAPTURE_MAGIC, TRUNCATED_BLOCK, iter_udp_payloads
from trackassess.numerics.jit import Ints

_FRAME_HEADER_BYTES, _FRAME_TRAILER_BYTES = 8, 4
# A record in the JSON output of Croatia Control's decoder, which includes its original octets.
_JSON_RECORD = re.compile(rb'"cat": ?(\d{1,3}),[^{}]{0,200}"hexdata": ?"((?:[0-9A-Fa-f]{2}){1,9999})"')


class DataBlocks(NamedTuple):
    """The data blocks of a recording. Each has one category octet, two length octets, and then its records.

    Attributes:
        data: The bytes that hold the blocks.
        offsets: The offset of each block in `data`, shape (block_count,).
        dropped: The number of packets or blocks that were dropped, by reason.
    """

    data: bytes
    offsets: Ints
    dropped: Counter[str]


def is_asterix(head: bytes) -> bool:
    """Return whether `head`, the start of a file, is a capture or a sequence of data blocks."""
    if head.startswith(CAPTURE_MAGIC) or _is_final_frame(head):
        return True
    offsets, end = _scan_blocks(head, 0, len(head))
    return (end == len(head) or len(offsets) > 20) and any(head[offset] in (10, 21, 48, 62) for offset in offsets[:20])


def find_blocks(data: bytes, name: str) -> DataBlocks:
    """Return the data blocks in `data`, the content of the file `name`."""
    if data.startswith(CAPTURE_MAGIC):
        return _extract_capture_blocks(data, name)
    if data.startswith(b"{") and _JSON_RECORD.search(data, 0, 4000):
        data = _convert_json_to_blocks(data)
    is_framed = _is_final_frame(data)
    offsets, end = _scan_final_frames(data) if is_framed else _scan_blocks(data, 0, len(data))
    remainder_size, has_remainder = len(data) - end, any(data[end:])  # zeros are padding
    is_truncated = remainder_size <= 2 or _read_length(data, end if is_framed else end + 1) > remainder_size
    if not offsets or (has_remainder and not is_truncated):
        raise InputError(
            f"{name}, byte {end:,}: no ASTERIX data block begins here. "
            "Expected raw blocks, final frames, or UDP packets in a pcap file."
        )
    return DataBlocks(data, np.array(offsets, dtype=np.int64), Counter([TRUNCATED_BLOCK] * has_remainder))


def _convert_json_to_blocks(text: bytes) -> bytes:
    records = ((int(category), bytes.fromhex(octets.decode())) for category, octets in _JSON_RECORD.findall(text))
    return b"".join(bytes([category % 256]) + (len(record) + 3).to_bytes(2) + record for category, record in records)


def _read_length(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 2])


def _scan_blocks(data: bytes, offset: int, end: int) -> tuple[list[int], int]:
    """Return the offsets of the consecutive complete blocks in `data[offset:end]`, and the offset after them."""
    offsets = []
    while offset + 3 < end:
        length = data[offset + 1] << 8 | data[offset + 2]
        if length <= 3 or offset + length > end:
            break
        offsets.append(offset)
        offset += length
    return offsets, offset


def _scan_final_frames(data: bytes) -> tuple[list[int], int]:
    """Return the offsets of the blocks in the consecutive valid frames of `data`, and the offset after those."""
    offsets, offset = [], 0
    while _FRAME_HEADER_BYTES + _FRAME_TRAILER_BYTES <= (length := _read_length(data, offset)) <= len(data) - offset:
        payload_end = offset + length - _FRAME_TRAILER_BYTES
        block_offsets, blocks_end = _scan_blocks(data, offset + _FRAME_HEADER_BYTES, payload_end)
        if blocks_end != payload_end:
            break
        offsets += block_offsets
        offset += length
    return offsets, offset


def _is_final_frame(data: bytes) -> bool:
    return bool(_scan_final_frames(data[: _read_length(data, 0)])[0])


def _extract_capture_blocks(capture: bytes, name: str) -> DataBlocks:
    data, offsets, dropped = bytearray(), [], Counter[str]()
    for payload in iter_udp_payloads(capture, name, dropped):
        block_offsets, blocks_end = _scan_blocks(payload, 0, len(payload))
        if block_offsets and blocks_end == len(payload):
            offsets += [len(data) + offset for offset in block_offsets]
            data += payload
        else:
            dropped["packet that is not whole ASTERIX over UDP"] += 1
    if not offsets:
        raise InputError(f"{name}: none of its {dropped.total():,} packets holds ASTERIX over UDP.")
    return DataBlocks(bytes(data), np.array(offsets, dtype=np.int64), +dropped)
