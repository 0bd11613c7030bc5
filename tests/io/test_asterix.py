import io
import json
import random
import struct

import dpkt
import numpy as np
import polars as pl
import pytest
from asterix import base, generated

import trackassess
from tests.io.reading import fuzz_reader, get_error_message, get_rows, read_source, write_file
from tests.support import get_external_path
from trackassess.config import load_config
from trackassess.io.formats.asterix.framing import find_blocks
from trackassess.io.formats.asterix.layouts import FIELDS, ITEMS
from trackassess.io.formats.asterix.records import decode_records, extract_items, tabulate_items
from trackassess.io.local_frame import transform_to_local_frame

SPECIFICATIONS = {
    "10": generated.Cat_010_1_1,
    "21": generated.Cat_021_2_7,
    "21/2.1": generated.Cat_021_2_1,
    "21/0.23": generated.Cat_021_0_23,
    "21/0.26": generated.Cat_021_0_26,
    "48": generated.Cat_048_1_32,
    "62": generated.Cat_062_1_21,
}


def encode_block(category, *records):
    body = b"".join(records)
    return struct.pack(">BH", category, len(body) + 3) + body


def encode_surface_record(time, track, x, ends=False, sic=7):
    """A record of category 010, with items 010, 140, 042, 202, 161 and 170."""
    items = struct.pack(">hhhhHB", x, -2, 5, -1, track, 64 * ends)
    return bytes([0b10010011, 0b01110000, 0, sic]) + int(time * 128).to_bytes(3) + items


def encode_final_frames(blocks):
    return b"".join((len(part) + 12).to_bytes(2) + bytes(6) + part + b"\xa5" * 4 for part in blocks)


def encode_capture(blocks, writer=dpkt.pcap.Writer):
    stream = io.BytesIO()
    packets = writer(stream)
    for part in blocks:
        datagram = dpkt.ip.IP(p=17, data=dpkt.udp.UDP(data=part, ulen=len(part) + 8))
        packets.writepkt(bytes(dpkt.ethernet.Ethernet(data=datagram)), ts=0)
    return stream.getvalue()


BLOCKS = [
    encode_block(10, encode_surface_record(86399, 5, 1), encode_surface_record(86399.5, 6, -2)),
    encode_block(34, b"\x80\0\7"),
    encode_block(10, encode_surface_record(1, 5, 3)),
]
FRAMINGS = {
    "raw": b"".join(BLOCKS),
    "final": encode_final_frames(BLOCKS),
    "pcap": encode_capture(BLOCKS),
    "pcapng": encode_capture(BLOCKS, dpkt.pcapng.Writer),
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_framing_is_detected_by_content_and_midnight_is_unwrapped(tmp_path, framing):
    table = read_source(write_file(tmp_path, FRAMINGS[framing], "recording"))
    assert get_rows(table) == [(86399, "5", 1, -2), (86399.5, "6", -2, -2), (86401, "5", 3, -2)]
    assert get_rows(table, "vx", "vy")[0] == (1.25, -0.25)
    assert table.dropped == {"data block of category 034": 1}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_mutated_recording_is_read_or_rejected(tmp_path, framing):
    fuzz_reader(tmp_path, f"{framing}.ast", FRAMINGS[framing], 250)


def test_truncated_recording_keeps_complete_blocks(tmp_path):
    table = read_source(write_file(tmp_path, FRAMINGS["raw"][:-4], "a.ast"))
    assert (table.frame.height, table.dropped["last data block cut short"]) == (2, 1)


def test_invalid_block_error_has_its_byte_offset(tmp_path):
    data = BLOCKS[2] + encode_block(10, encode_surface_record(2, 5, 3)[:-1])
    assert "byte 21: this data block does not follow category 010" in get_error_message(
        write_file(tmp_path, data, "a.ast")
    )


def test_reused_track_number_starts_a_new_track(tmp_path):
    records = [
        encode_surface_record(0, 5, 0),
        encode_surface_record(1, 5, 0, ends=True),
        encode_surface_record(2, 5, 9),
        encode_surface_record(3, 5, 9),
        encode_surface_record(99, 5, 7),
    ]
    table = read_source(write_file(tmp_path, encode_block(10, *records), "a.ast"))
    assert table.frame["id"].to_list() == ["5", "5", "5#2", "5#2", "5#3"]


def test_extrapolated_end_record_does_not_replace_the_last_update(tmp_path):
    records = (
        encode_surface_record(1, 5, 10),
        encode_surface_record(1, 5, 99, ends=True),
        encode_surface_record(2, 5, 500),
    )
    table = read_source(write_file(tmp_path, encode_block(10, *records), "a.ast"))
    assert (get_rows(table, "id", "x"), sum(table.dropped.values())) == ([("5", 10), ("5#2", 500)], 1)


def test_extracted_items_cover_the_record():
    items = {
        "010": "190c",
        "140": "356d4d",
        "020": "a100",
        "070": "2e40",
        "130": "c00102",
        "240": "10c236d41820",
    }
    data = bytes.fromhex("300018eb40" + "".join(items.values()))
    data = data[:2] + bytes([len(data)]) + data[3:]
    extracted = extract_items(data, np.array([0]), "48")
    assert {name: values[0].hex() for name, values in extracted.items() if values[0]} == items
    frame = tabulate_items(data, np.array([0]), "48")
    assert frame["I048/130"].to_list() == ["0xc00102"]


def test_sensors_are_not_mixed(tmp_path):
    path = write_file(
        tmp_path,
        encode_block(
            10, encode_surface_record(0, 5, 1), encode_surface_record(1, 5, 2), encode_surface_record(0, 5, 9, sic=8)
        ),
        "a.ast",
    )
    assert (get_rows(read_source(path), "x"), read_source(path).dropped) == ([(1,), (2,)], {"another sensor": 1})
    assert get_rows(read_source(path, where={"sic": 8}), "x") == [(9,)]


def test_slant_range_is_converted_to_ground_range(tmp_path):
    items = {"010": 1, "140": 128, "040": (("RHO", 2560), ("THETA", 2**14)), "090": 1200, "161": 9}
    record = SPECIFICATIONS["48"].cv_record.create(items)
    path = write_file(tmp_path, encode_block(48, record.unparse().to_bytes()), "a.ast")
    earth, height, slant = 6_388_838, 9144, 18520  # the east-west radius of WGS 84 at the nominal latitude, 45
    arc = earth * np.arccos((earth**2 + (earth + height) ** 2 - slant**2) / (2 * earth * (earth + height)))
    assert get_rows(read_source(path), "range", "azimuth", "pressure_alt") == [pytest.approx((arc, 90, height))]
    assert get_rows(read_source(path, config={"sensor": {"slant_range": True}}), "range") == [(slant,)]


def get_item_format(item):
    if item is None:
        return "-"
    variation = getattr(item.cv_rule, "cv_variation", None) or item.cv_rule.cv_default_variation
    if issubclass(variation, base.Compound):
        return f"({','.join(map(get_item_format, variation.cv_items_list))})"
    if issubclass(variation, base.Repetitive):
        bits = variation.cv_variation.cv_bit_size
        return f"r{bits // 8}" if variation.cv_rep_bytes else {7: "x", 23: "x3"}[bits]
    if issubclass(variation, base.Extended):
        return "x" if variation.cv_items_list[-1][-1] is None else "o"
    if issubclass(variation, base.Explicit):
        return "e"
    return str(variation.cv_bit_size // 8)


@pytest.mark.parametrize("layout", ITEMS)
def test_item_lengths_agree_with_libasterix(layout):
    items = [getattr(item, "cv_non_spare", None) for item in SPECIFICATIONS[layout].cv_record.cv_items_list]
    expected = [f"{item.cv_name}:{get_item_format(item)}" if item else "-" for item in items]
    actual = ITEMS[layout].split()
    if layout == "21/0.23":  # two items that later editions added are spare in this one
        actual[26:28] = "--"
    assert actual == expected


def get_elements(item):
    """The fields of a parsed item, by their first bit."""
    variation, elements, start = item.variation, {}, 0
    if isinstance(variation, base.Element):
        return {0: variation}
    parts = variation.arg if isinstance(variation, base.Group) else [p for group in variation.arg for p in group]
    for part in parts:
        if isinstance(part, base.Item):
            elements[start] = part.arg.variation
        start += 1 if part is None else len(part.unparse())
    return elements


def get_reference_value(record, field, layout):
    item = record.get_item(field.item)
    if item and field.subfield is not None:
        item = item.variation.get_item(item.variation.cv_items_list[field.subfield].cv_name)
    if not item or item.unparse().to_bytes()[0] & field.invalid_mask:
        return None
    element = get_elements(item).get(field.bit_offset)
    if layout.startswith("21/0") and field.column == "speed":  # 16 bits, of which the first is unused
        return get_elements(item)[0].as_uint() * 1852 / 2**14
    if element is None or element.as_uint() == field.invalid_code:
        return None
    if not isinstance(element.content, base.ContentQuantity):
        return element.as_uint()
    value = element.content.as_quantity() * {"NM": 1852, "NM/s": 1852, "ft": 0.3048, "FL": 30.48}.get(
        element.content.cv_unit, 1
    )
    # libasterix has 1/16 m/s for I010/202. The airport recording's own speeds and positions show 1/4.
    return value * 4 if (layout, field.item) == ("10", "202") else value


def assert_same_as_libasterix(data, layout):
    category = SPECIFICATIONS[layout].cv_category
    data, starts, _ = find_blocks(data, "data")
    starts = np.array([start for start in starts[:200] if data[start] == category])
    frame, invalid_offsets = decode_records(data, starts, layout)
    bodies = (data[start + 3 : start + int.from_bytes(data[start + 1 : start + 3])] for start in starts)
    records = [r for body in bodies for r in SPECIFICATIONS[layout].cv_uap.parse(base.Bits.from_bytes(body))]
    assert (frame.height, len(invalid_offsets)) == (len(records), 0)
    for row, record in zip(frame.iter_rows(named=True), records, strict=True):
        for column, value in row.items():
            references = [
                get_reference_value(record, field, layout) for field in FIELDS[layout] if field.column == column
            ]
            assert value == pytest.approx(
                next((reference for reference in references if reference is not None), None)
            ), column


@pytest.mark.parametrize("layout", ITEMS)
def test_random_records_agree_with_libasterix(layout):
    rng, specification = random.Random(1), SPECIFICATIONS[layout]
    sizes = dict(item.split(":") for item in ITEMS[layout].split() if item != "-")
    if layout == "21/0.23":  # spare in this edition
        del sizes["070"], sizes["131"]
    records = []
    for _ in range(40):
        names = [name for name, size in sizes.items() if size.isdigit() and rng.random() < 0.6]
        items = {name: rng.getrandbits(8 * int(sizes[name])) for name in names}
        if "090" in items and layout == "48":  # libasterix has no negative flight levels
            items["090"] &= 0xDFFF
        for name in sorted({field.item for field in FIELDS[layout] if sizes[field.item] == "x"}):
            group_count = len(specification.cv_record.spec(name).cv_rule.cv_variation.cv_items_list)
            items[name] = tuple(rng.getrandbits(7) for _ in range(rng.randint(1, min(group_count, 4))))
        if layout == "62":
            subfields = {"ADR": rng.getrandbits(24), "ID": rng.getrandbits(48), "MHG": 1, "BPS": 2}
            items["380"] = dict(rng.sample(sorted(subfields.items()), rng.randint(1, 4)))
        records.append(specification.cv_record.create(items).unparse().to_bytes())
    assert_same_as_libasterix(encode_block(specification.cv_category, *records), layout)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *[("airport-radar.cat010.ast", "10"), ("airport-truth.cat010.ast", "10"), ("cat21_re.ast", "21")],
        *[("cat_034_048.pcap", "48"), ("cat062cat065.raw", "62"), ("final_frame_062_30min.ff", "62")],
    ],
)
def test_public_recordings_agree_with_libasterix(name, layout):
    assert_same_as_libasterix(get_external_path(f"real/asterix/{name}").read_bytes(), layout)


def test_a_capture_agrees_with_another_decoders_output():
    reference = get_external_path("real/asterix/cat_062_065_json.txt")
    first = json.JSONDecoder().raw_decode(reference.read_text())[0]["CAT062"]
    table = read_source(get_external_path("real/asterix/cat_062_065.pcap"))
    expected = (first["I070"]["ToT"], *first["I105"].values(), *first["I185"].values())
    assert get_rows(table, "time", "lat", "lon", "vx", "vy")[0] == pytest.approx(expected, abs=1e-6)
    assert read_source(reference).frame.equals(table.frame)


@pytest.mark.parametrize(
    ("name", "origin", "monitor_row_count"), [("truth", [0, 0], 43_303), ("radar", [1400, -166], 0)]
)
def test_airport_recordings_match_their_csv_and_tag_the_field_monitors(name, origin, monitor_row_count):
    config = load_config({"tracks": {"origin": origin}})
    raw, csv = (
        read_source(get_external_path(f"real/asterix/airport-{name}.cat010.ast")),
        read_source(get_external_path(f"real/airport/{name}.csv")),
    )
    columns = ["time", "id", "x", "y", "vx", "vy"]
    transformed = transform_to_local_frame(raw, config.tracks, raw, config).frame
    assert transformed.select(columns).sort(columns).equals(csv.frame.select(columns).sort(columns))
    assert raw.frame.get_column("tag", default=pl.Series([])).count() == monitor_row_count


def encode_radar_block(time=0, track=1, descriptor="a0", status="00", **items):
    """A block of one category 048 record. `descriptor` and `status` are I048/020 and I048/170 in hexadecimal."""

    def split_octets(text):
        return tuple(octet >> 1 for octet in bytes.fromhex(text))

    fields = {"010": 1, "140": 128 * time, "040": (("RHO", 2560 * track), ("THETA", 100 * time)), "161": track}
    fields |= {"020": split_octets(descriptor), "170": split_octets(status)}
    fields |= {name.removeprefix("item_"): value for name, value in items.items()}
    return encode_block(48, SPECIFICATIONS["48"].cv_record.create(fields).unparse().to_bytes())


@pytest.fixture
def flagged_path(tmp_path):
    """Track 1 coasts once. Tracks 2 to 7: simulated, test, tentative, ghost, field monitor, never detected."""
    flags = [("b0", "00"), ("a180", "00"), ("a0", "80"), ("a0", "0140"), ("a2", "00"), ("00", "00")]
    blocks = [encode_radar_block(time, 1, "00" if time == 2 else "a0") for time in range(4)]
    blocks += [encode_radar_block(time, track, *pair) for track, pair in enumerate(flags, 2) for time in range(4)]
    return write_file(tmp_path, b"".join(blocks), "flags.ast")


def test_flagged_tracks_are_dropped_and_counted(flagged_path):
    table = read_source(flagged_path, "tracks")
    assert table.frame["id"].to_list() == ["1"] * 4
    assert table.dropped == {
        "simulated target": 4,
        "test target": 4,
        "tentative track": 4,
        "ghost track": 8,
        "field monitor": 4,
    }


def test_field_monitor_is_an_ignored_truth(flagged_path):
    assert set(get_rows(read_source(flagged_path), "id", "tag")) == {("1", None), ("6", "fading")}
    config = {"sensor": {"sigma": 50, "step_seconds": 1}}
    summary = trackassess.assess(flagged_path, {"radar": flagged_path}, config, metrics=["clear"]).summary()
    assert summary["trackers"]["radar"]["standard"]["mota"] == 1


def test_detections_omit_extrapolated_positions_and_keep_plots_of_tentative_tracks(flagged_path):
    table = read_source(flagged_path, "detections")
    assert get_rows(table, "time", "range") == [(time, 18520) for time in (0, 1, 3)] + [(t, 74080) for t in range(4)]
    assert table.dropped["extrapolated position"] == 1


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [({"simulated": True}, {"2"}), ({"tentative": [True, False]}, {"1", "4"}), ({"field_monitor": True}, {"6"})],
)
def test_where_overrides_the_default_for_a_flag(flagged_path, where, expected_ids):
    assert set(read_source(flagged_path, "tracks", where=where).frame["id"]) == expected_ids


def test_sensor_that_never_sets_the_detection_type_has_no_ghosts(tmp_path):
    path = write_file(tmp_path, encode_radar_block(0, 1, "00") + encode_radar_block(0, 2, "00"), "a.ast")
    assert read_source(path, "tracks").frame.height == 2


def test_identities_and_heights_are_columns(tmp_path):
    items = {"item_220": 0x03C660, "item_070": 0o0710, "item_240": 0x10C236D41820, "item_090": 400, "item_110": 440}
    path = write_file(tmp_path, encode_radar_block(**items) + encode_radar_block(track=2), "a.ast")
    table = read_source(path, where={"squawk": "0710"})
    assert get_rows(table, "address", "squawk", "callsign") == [("03c660", "0710", "DLH65A")]
    assert get_rows(table, "z", "pressure_alt") == [pytest.approx((3352.8, 3048))]
    assert get_rows(read_source(path, where={"callsign": {"not": ["DLH65A"]}}), "id") == [("2",)]


def test_garbled_and_unvalidated_codes_are_null(tmp_path):
    masks = (0, 0x8000, 0x4000)
    blocks = [encode_radar_block(time, item_070=mask | 1, item_090=mask | 400) for time, mask in enumerate(masks)]
    table = read_source(write_file(tmp_path, b"".join(blocks), "a.ast"))
    assert get_rows(table, "squawk", "pressure_alt") == [("0001", pytest.approx(3048)), (None, None), (None, None)]


@pytest.mark.parametrize("edition", [None, "2.1"])
def test_category_21_edition_2_1_is_read(tmp_path, edition):
    items = {"010": 1, "071": 128, "131": 1, "080": 0xABCDEF, "271": (0, 5)}
    record = SPECIFICATIONS["21/2.1"].cv_record.create(items).unparse().to_bytes()
    path = write_file(tmp_path, encode_block(21, record), "a.ast")
    assert get_rows(read_source(path, edition=edition), "time", "id", "address") == [(1, "abcdef", "abcdef")]
    assert "edition is '9'" in get_error_message(path, edition="9")


def test_duplicated_packets_give_one_detection(tmp_path):
    blocks = [encode_radar_block(time) for time in (0, 0, 1, 1)]
    table = read_source(write_file(tmp_path, encode_capture(blocks), "a.pcap"), "detections")
    assert (table.frame.height, table.dropped) == (2, {"exact repeat": 2})


@pytest.mark.parametrize(
    ("fragment_indexes", "expected_row_count", "expected_dropped"),
    [((0, 1, 2), 6, {}), ((2, 0, 0, 1, 1, 2), 6, {}), ((0, 2), 1, {"datagram with a missing fragment": 1})],
)
def test_fragmented_datagram_is_reassembled(tmp_path, fragment_indexes, expected_row_count, expected_dropped):
    block = encode_block(10, *(encode_surface_record(time, 5, time) for time in range(1, 6)))
    datagram = bytes(dpkt.udp.UDP(data=block, ulen=len(block) + 8))
    stream = io.BytesIO()
    writer = dpkt.pcap.Writer(stream, linktype=101)
    writer.writepkt(encode_ip_packet(encode_block(10, encode_surface_record(0, 5, 0))), ts=0)
    for index in fragment_indexes:
        packet = dpkt.ip.IP(p=17, id=7, data=datagram[40 * index : 40 * index + 40])
        packet.offset, packet.mf = 5 * index, int(index < 2)
        writer.writepkt(bytes(packet), ts=0)
    table = read_source(write_file(tmp_path, stream.getvalue(), "a.pcap"))
    assert (table.frame.height, table.dropped) == (expected_row_count, expected_dropped)


def encode_ip_packet(block):
    return bytes(dpkt.ip.IP(p=17, data=dpkt.udp.UDP(data=block, ulen=len(block) + 8)))


def test_each_pcapng_interface_has_its_own_link_type(tmp_path):
    raw_packet = dpkt.pcapng.EnhancedPacketBlockLE(iface_id=1, pkt_data=encode_ip_packet(BLOCKS[2]))
    capture = encode_capture(BLOCKS[:1], dpkt.pcapng.Writer)
    capture += bytes(dpkt.pcapng.InterfaceDescriptionBlockLE(linktype=101)) + bytes(raw_packet)
    assert get_rows(read_source(write_file(tmp_path, capture, "a.pcapng")), "x") == [(1,), (-2,), (3,)]
