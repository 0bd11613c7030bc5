"""Extract UDP payloads from a packet capture, in pcap or pcapng."""

import io
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from trackassess.core.errors import InputError
from trackassess.io.raw import import_extra

TRUNCATED_BLOCK = "last data block cut short"
INCOMPLETE_DATAGRAM = "datagram with a missing fragment"
_PCAPNG_MAGIC = b"\n\r\r\n"
CAPTURE_MAGIC = (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d", _PCAPNG_MAGIC)
_INTERFACE_BLOCK, _SIMPLE_PACKET_BLOCK, _ENHANCED_PACKET_BLOCK = 1, 3, 6
_UDP_HEADER_BYTES = 8
_REASSEMBLY_WINDOW_PACKETS = 1000  # far fewer than it takes a sender to reuse a 16-bit identification


@dataclass
class _FragmentBuffer:
    """The fragments of one IPv4 datagram, by byte offset (RFC 791, section 3.2)."""

    first_packet_index: int
    fragments: dict[int, bytes] = field(default_factory=dict)
    last_offset: int | None = None
    is_complete: bool = False

    def add_fragment(self, packet: Any) -> bytes | None:
        """Store the fragment `packet`, a `dpkt.ip.IP`, and return the datagram if this completes it."""
        self.fragments[8 * packet.offset] = bytes(packet.data)
        if not packet.mf:
            self.last_offset = 8 * packet.offset
        size = 0
        while self.last_offset is not None and not self.is_complete and self.fragments.get(size):
            if size == self.last_offset:
                self.is_complete = True
                return b"".join(self.fragments[offset] for offset in sorted(self.fragments))
            size += len(self.fragments[size])
        return None

    def accepts_fragment(self, packet: Any, packet_index: int) -> bool:
        """Whether `packet` belongs to this datagram, and not to a later one with the same identification."""
        data = bytes(packet.data)
        is_recent = packet_index - self.first_packet_index <= _REASSEMBLY_WINDOW_PACKETS
        return is_recent and self.fragments.get(8 * packet.offset, data) == data


def iter_udp_payloads(capture: bytes, name: str, dropped: Counter[str]) -> Iterator[bytes]:
    """Yield the UDP payload of each datagram in `capture`, reassembled; empty for a packet of another protocol.

    Args:
        capture: The content of the file.
        name: What messages call the file.
        dropped: Receives the counts of truncated packets and incomplete datagrams.
    """
    dpkt = import_extra("dpkt", "asterix", name)
    buffers: dict[tuple[bytes, bytes, int], _FragmentBuffer] = {}
    for packet_index, packet in enumerate(_iter_ip_packets(dpkt, capture, name, dropped)):
        if isinstance(packet, dpkt.ip.IP) and packet.p == dpkt.ip.IP_PROTO_UDP and (packet.mf or packet.offset):
            key = packet.src, packet.dst, packet.id
            if key not in buffers or not buffers[key].accepts_fragment(packet, packet_index):
                dropped[INCOMPLETE_DATAGRAM] += key in buffers and not buffers[key].is_complete
                buffers[key] = _FragmentBuffer(packet_index)
            if datagram := buffers[key].add_fragment(packet):
                yield datagram[_UDP_HEADER_BYTES:]
        else:
            yield bytes(packet.data.data) if packet is not None and isinstance(packet.data, dpkt.udp.UDP) else b""
    dropped[INCOMPLETE_DATAGRAM] += sum(not buffer.is_complete for buffer in buffers.values())


def _iter_ip_packets(dpkt: ModuleType, capture: bytes, name: str, dropped: Counter[str]) -> Iterator[Any]:
    """Yield the innermost IPv4 or IPv6 layer of each packet in `capture`, or None if it has none."""
    link_layers = {0: dpkt.loopback.Loopback, 1: dpkt.ethernet.Ethernet, 113: dpkt.sll.SLL, 276: dpkt.sll2.SLL2}
    link_layers |= dict.fromkeys((12, 101, 228), dpkt.ip.IP)
    try:
        if capture.startswith(_PCAPNG_MAGIC):
            packets = _iter_pcapng_packets(capture)
        else:
            reader = dpkt.pcap.Reader(io.BytesIO(capture))
            packets = ((reader.datalink(), packet) for _, packet in reader)
        for link_type, packet in packets:
            ip_layer = None
            try:
                layer = link_layers[link_type](packet)
            except Exception:  # an unknown link type, or one of dpkt's arbitrary exception types for a corrupt packet
                layer = None
            while isinstance(layer, dpkt.Packet):
                ip_layer = layer if isinstance(layer, dpkt.ip.IP | dpkt.ip6.IP6) else ip_layer
                layer = layer.data
            yield ip_layer
    except dpkt.NeedData, EOFError:
        dropped[TRUNCATED_BLOCK] += 1
    except (ValueError, IndexError, struct.error) as error:
        raise InputError(f"{name}: is a corrupt capture ({error}).") from None


def _iter_pcapng_packets(capture: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each packet's link type and bytes. dpkt's reader applies the first interface's link type to all."""
    offset, byte_order, link_types = 0, "<", list[int]()
    while offset < len(capture):
        if offset + 12 > len(capture):
            raise EOFError
        if capture.startswith(_PCAPNG_MAGIC, offset):  # a section has its own byte order and interfaces
            byte_order, link_types = ">" if capture[offset + 8] == 0x1A else "<", []
        block_type, length = struct.unpack_from(f"{byte_order}II", capture, offset)
        if length < 12:
            raise ValueError(f"the block at byte {offset:,} has length {length}")
        if offset + length > len(capture):
            raise EOFError
        body = capture[offset + 8 : offset + length - 4]
        if block_type == _INTERFACE_BLOCK:
            link_types += struct.unpack_from(f"{byte_order}H", body)
        elif block_type == _ENHANCED_PACKET_BLOCK:
            interface_index, captured_length = struct.unpack_from(f"{byte_order}I8xI", body)
            yield link_types[interface_index], body[20 : 20 + captured_length]
        elif block_type == _SIMPLE_PACKET_BLOCK:
            yield link_types[0], body[4:]
        offset += length
