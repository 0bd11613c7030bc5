"""The length of each item of an ASTERIX record, and the position of each value that is read.

A layout is a category, and for category 021 also an edition. The figures are from EUROCONTROL's
specifications. The tests compare them with libasterix, which is a hundred times slower at reading.
"""

from typing import NamedTuple

FOOT, NAUTICAL_MILE = 0.3048, 1852.0  # in metres

# By layout, `name:format` for each item in the order of the field specification (FSPEC). The formats are:
#   4   fixed length, in octets            x, x3  extended by 1 or 3 octets while the last bit is set
#   r8  a count, then that many 8 octets   e      explicit: the first octet is the length
#   (2,x)  compound, with its subfields    -      spare
#   o   one octet, and a second if the last bit of the first is set
_EARLY_ADSB_ITEMS = (
    "010:2 040:2 030:3 130:{} 080:3 140:2 090:2 210:1 230:2 145:2 150:2 151:2 152:2 155:2 157:2 160:4 165:x "
    "170:6 095:1 032:1 200:1 020:1 220:(2,2,2,1) 146:2 148:2 110:(x,r15) 070:2 131:1 - - - - - RE:e SP:e"
)
ITEMS = {
    "10": "010:2 000:1 020:x 140:3 041:8 040:4 042:4 200:4 202:4 161:2 170:x 060:2 220:3 245:7 250:r8 300:1 "
    "090:2 091:2 270:x 550:1 310:1 500:4 280:r2 131:1 210:2 - SP:e RE:e",
    "21": "010:2 040:x 161:2 015:1 071:3 130:6 131:8 072:3 150:2 151:2 080:3 073:3 074:4 075:3 076:4 140:2 "
    "090:x 210:1 070:2 230:2 145:2 152:2 200:1 155:2 157:2 160:4 165:2 077:3 170:6 020:1 220:(2,2,2,1) "
    f"146:2 148:2 110:(x,r15) 016:1 008:1 271:x 132:1 250:r8 260:7 400:1 295:({'1,' * 22}1) "
    "- - - - - RE:e SP:e",
    "21/0.23": _EARLY_ADSB_ITEMS.format(6),
    "21/0.26": _EARLY_ADSB_ITEMS.format(8),
    "48": "010:2 140:3 020:x 040:4 070:2 090:2 130:(1,1,1,1,1,1,1) 220:3 240:6 250:r8 161:2 042:4 200:4 "
    "170:x 210:4 030:x 080:2 100:4 110:2 120:(2,r6) 230:2 260:7 055:1 050:2 065:1 060:2 SP:e RE:e",
    "62": "010:2 - 015:1 070:3 105:8 100:6 185:4 210:2 060:2 245:7 "
    "380:(3,6,2,2,2,2,2,x,r15,2,2,7,2,2,2,2,2,2,1,8,1,6,2,1,r8,2,2,2) 040:2 080:x "
    f"290:(1,1,1,1,2,1,1,1,1,1) 200:1 295:({'1,' * 30}1) 136:2 130:2 135:2 220:2 "
    "390:(2,7,4,1,4,1,4,4,3,2,2,r4,6,1,7,7,2,7) 270:x 300:1 110:(1,4,6,2,2,1,1) 120:2 510:x3 "
    "500:(4,2,4,1,1,2,2,1) 340:(2,4,2,2,2,1) - - - - - RE:e SP:e",
}
ITEMS["21/2.1"] = ITEMS["21"].replace("271:x", "271:o")
CATEGORY_21_EDITIONS = {
    "0.23": "21/0.23",
    **dict.fromkeys(("0.24", "0.25", "0.26"), "21/0.26"),
    "2.1": "21/2.1",
    **{f"2.{minor}": "21" for minor in range(2, 8)},
}


class Field(NamedTuple):
    """A bit field of an item.

    Attributes:
        column: The column that receives its value.
        item: The name of the item.
        bit_offset: The index of its first bit in the item.
        bit_count: Its width.
        unit: The value of its least significant bit, in seconds, metres and degrees.
        is_signed: Whether it is in two's complement.
        is_extension: Whether it exists only if each earlier octet of the item has its extension bit set.
        invalid_mask: The bits of the item's first octet that mark the value as garbled or invalid.
        invalid_code: The integer that stands for no value.
        subfield: In a compound item, the index of its subfield. The earlier subfields must have fixed lengths.
    """

    column: str
    item: str
    bit_offset: int
    bit_count: int
    unit: float = 1.0
    is_signed: bool = False
    is_extension: bool = False
    invalid_mask: int = 0
    invalid_code: int | None = None
    subfield: int | None = None


def _define_signed_pair(first: str, second: str, item: str, bit_count: int, unit: float) -> list[Field]:
    return [Field(first, item, 0, bit_count, unit, True), Field(second, item, bit_count, bit_count, unit, True)]


def _define_polar_pair(magnitude: str, angle: str, item: str, unit: float) -> list[Field]:
    return [Field(magnitude, item, 0, 16, unit), Field(angle, item, 16, 16, 360 / 2**16)]


def _define_times(*items: str) -> list[Field]:
    return [Field("time", item, 0, 24, 1 / 128) for item in items]


def _define_flags(item: str, **bit_offsets: int) -> list[Field]:
    return [Field(name, item, offset, 1, is_extension=offset >= 8) for name, offset in bit_offsets.items()]


def _define_squawk(item: str) -> Field:
    return Field("squawk", item, 4, 12, invalid_mask=_NOT_VALIDATED_OR_GARBLED)


_NOT_VALIDATED_OR_GARBLED = 0b1100_0000  # the bits V and G
_FLIGHT_LEVEL = Field("pressure_alt", "090", 2, 14, 25 * FOOT, True, invalid_mask=_NOT_VALIDATED_OR_GARBLED)
_SENSOR_FIELDS = [Field("sac", "010", 0, 8), Field("sic", "010", 8, 8)]
_ADSB_FIELDS = [
    *_SENSOR_FIELDS,
    Field("address", "080", 0, 24),
    Field("callsign", "170", 0, 48),
    Field("alt", "140", 0, 16, 6.25 * FOOT, True, invalid_code=0x7FFF),  # "greater than"
    Field("pressure_alt", "145", 0, 16, 25 * FOOT, True),
    Field("speed", "160", 1, 15, NAUTICAL_MILE / 2**14, invalid_mask=0x80),  # RE: range exceeded
    Field("heading", "160", 16, 16, 360 / 2**16),
]
_EARLY_ADSB_FIELDS = [
    *_ADSB_FIELDS,
    *_define_times("030"),
    *(Field(name, "040", offset, 1) for name, offset in (("simulated", 2), ("test", 3), ("field_monitor", 4))),
]
# By layout. If a column is listed twice, the first of its items that has a valid value gives it.
FIELDS = {
    "10": [
        *_SENSOR_FIELDS,
        *_define_times("140"),
        Field("track", "161", 4, 12),
        *_define_flags("020", simulated=8, test=9, field_monitor=10),
        *_define_flags("170", tentative=0, ends=1, ghost=16),
        Field("extrapolated", "170", 2, 2),
        *_define_signed_pair("lat", "lon", "041", 32, 180 / 2**31),
        *_define_signed_pair("x", "y", "042", 16, 1),
        *_define_polar_pair("range", "azimuth", "040", 1),
        _FLIGHT_LEVEL,
        *_define_signed_pair("vx", "vy", "202", 16, 0.25),
        *_define_polar_pair("speed", "heading", "200", NAUTICAL_MILE / 2**14),
        Field("address", "220", 0, 24),
        _define_squawk("060"),
        Field("callsign", "245", 8, 48),
    ],
    "21": [
        *_ADSB_FIELDS,
        *_define_times("071", "073", "077"),
        *_define_flags("040", field_monitor=6, simulated=10, test=11),
        *_define_signed_pair("lat", "lon", "131", 32, 180 / 2**30),
        *_define_signed_pair("lat", "lon", "130", 24, 180 / 2**23),
        Field("squawk", "070", 4, 12),
    ],
    "21/0.23": [*_EARLY_ADSB_FIELDS, *_define_signed_pair("lat", "lon", "130", 24, 180 / 2**23)],
    "21/0.26": [
        *_EARLY_ADSB_FIELDS,
        *_define_signed_pair("lat", "lon", "130", 32, 180 / 2**25),
        _define_squawk("070"),
    ],
    "48": [
        *_SENSOR_FIELDS,
        *_define_times("140"),
        Field("track", "161", 4, 12),
        Field("detection_type", "020", 0, 3),
        *_define_flags("020", simulated=3, field_monitor=6, test=8),
        *_define_flags("170", tentative=0, ends=8, ghost=9),
        Field("range", "040", 0, 16, NAUTICAL_MILE / 256, invalid_code=0xFFFF),  # 256 NM or more
        Field("azimuth", "040", 16, 16, 360 / 2**16),
        *_define_signed_pair("x", "y", "042", 16, NAUTICAL_MILE / 128),
        Field("alt", "110", 2, 14, 25 * FOOT, True),
        _FLIGHT_LEVEL,
        *_define_polar_pair("speed", "heading", "200", NAUTICAL_MILE / 2**14),
        Field("address", "220", 0, 24),
        _define_squawk("070"),
        Field("callsign", "240", 0, 48),
    ],
    "62": [
        *_SENSOR_FIELDS,
        *_define_times("070"),
        Field("track", "040", 0, 16),
        *_define_flags("080", tentative=6, simulated=8, ends=9, extrapolated=24),
        *_define_signed_pair("lat", "lon", "105", 32, 180 / 2**25),
        *_define_signed_pair("x", "y", "100", 24, 0.5),
        *_define_signed_pair("vx", "vy", "185", 16, 0.25),
        Field("alt", "130", 0, 16, 6.25 * FOOT, True),
        Field("pressure_alt", "136", 0, 16, 25 * FOOT, True),
        Field("pressure_alt", "135", 1, 15, 25 * FOOT, True, invalid_mask=0x80),  # QNH: corrected, so no flight level
        Field("address", "380", 0, 24, subfield=0),
        _define_squawk("060"),
        Field("callsign", "380", 0, 48, subfield=1),
        Field("callsign", "245", 8, 48),
    ],
}
FIELDS["21/2.1"] = FIELDS["21"]
