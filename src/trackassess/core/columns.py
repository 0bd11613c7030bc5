"""The columns of the track table, and the units in which a file may state them.

A column is one `ColumnSpec` in `COLUMNS`. Settings validation, name matching, parsing, unit conversion,
writing, rotation between frames of reference and truth editing all derive from that entry.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

type UnitTable = Mapping[str, float]
"""The size of each unit in seconds, metres and degrees, by normalized spelling."""


def _expand_spellings(sizes: UnitTable) -> UnitTable:
    return {spelling: size for spellings, size in sizes.items() for spelling in spellings.split()}


def normalize_unit(unit: str) -> str:
    """Return `unit` as a `UnitTable` spells it: lower case, without spaces, and with `/` for "per"."""
    return re.sub(r"[\s_]", "", unit.lower().replace("_per_", "/").replace(" per ", "/"))


_RADIAN = 180 / math.pi
LENGTH_UNITS = _expand_spellings(
    {
        "m metre metres meter meters": 1.0,
        "km kilometre kilometres kilometer kilometers": 1000.0,
        "nm nmi nauticalmiles": 1852.0,
        "ft foot feet": 0.3048,
        "fl": 30.48,
        "mi mile miles": 1609.344,
        "yd yards": 0.9144,
        "cm": 0.01,
        "mm": 0.001,
    }
)
# A length unit stands for its square, so that the setting `units.position` also covers the covariance.
AREA_UNITS = {unit + power: size**2 for power in ("^2", "2", "²", "") for unit, size in LENGTH_UNITS.items()}
SPEED_UNITS = _expand_spellings(
    {
        "m/s mps ms ms-1 m/sec": 1.0,
        "knots knot kn kt kts nm/h": 1852 / 3600,
        "km/h kmh kph kmph": 1 / 3.6,
        "km/s": 1000.0,
        "mph": 0.44704,
        "ft/s fps": 0.3048,
        "ft/min fpm": 0.3048 / 60,
        "cm/s": 0.01,
    }
)
TIME_UNITS = _expand_spellings(
    {
        "s sec secs second seconds utc gmt unix epoch": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us µs usec microseconds": 1e-6,
        "ns nsec nanoseconds": 1e-9,
        "min minutes": 60.0,
        "h hr hours": 3600.0,
        "days excel datenum": 86400.0,
        "frames frame steps scans": math.nan,  # the settings give the duration of a frame
    }
)
ANGLE_UNITS = _expand_spellings(
    {"degrees degree deg ° °n °e °t": 1.0, "radians radian rad": _RADIAN, "mrad": _RADIAN / 1000}
)


def _define_hemisphere_units(positive: str, negative: str) -> UnitTable:
    """Return `ANGLE_UNITS` with spellings such as `°w` and `degreeswest`, for the two named hemispheres."""
    return dict(ANGLE_UNITS) | {
        prefix + suffix: sign
        for hemisphere, sign in ((positive, 1.0), (negative, -1.0))
        for prefix in ("", "°", "deg", "degree", "degrees")
        for suffix in (hemisphere, hemisphere[0])
    }


ANGULAR_RATE_UNITS = _expand_spellings({"deg/s degrees/s °/s dps": 1.0, "rad/s radians/s": _RADIAN})
PIXEL_UNITS = _expand_spellings({"px pixel pixels": 1.0})
BOX_SIZE_UNITS = {**PIXEL_UNITS, **LENGTH_UNITS}
YAW_UNITS = _expand_spellings({"radians radian rad": 1.0, "degrees degree deg °": 1 / _RADIAN})
MAX_YAW = 13  # radians, about two turns; a larger value suggests degrees

COVARIANCE_AXES = {f"cov_{row}{column}": (row, column) for row, column in ("xx", "xy", "yy", "xz", "yz", "zz")}
"""The row and the column in the position covariance matrix of each of its table columns."""
HORIZONTAL_COVARIANCE_COLUMNS = ("cov_xx", "cov_xy", "cov_yy")

TAGS = ("standard", "manoeuvring", "decoupled", "fading")
FRAME_ALIASES = "frame frameid framenumber frameno frameindex frameidx scan scannumber step timestep"
TIME_OF_DAY_ALIASES = "timeofday tod secondsofday secondssincemidnight"
TRACK_NUMBER_ALIASES = "trackid tracknumber trackno tracknum trkid"
ADDRESS_ALIASES = "icao24 icao hex hexident icaoaddress icaocode icaohex modesaddress aircraftaddress targetaddress"


@dataclass(frozen=True)
class ColumnSpec:
    """The definition of one column of the track table.

    Attributes:
        name: The column's name in the table, and its key in the settings `columns` and `units`.
        aliases: Other labels that match it, separated by spaces, in order of priority. Each is in lower
            case and has no punctuation.
        dtype: `number` is Float64 and `text` is String. A `date` is consumed by the parser of `time`.
        units: The units that a file may use. Empty for a dimensionless column.
        unit_group: A key of the setting `units` that covers this column, such as `position`.
        bounds: The inclusive range of valid values, after unit conversion.
        choices: For an enumerated text, the canonical value of each accepted lower-case spelling.
        is_angle: Whether values that differ by 360 are equal.
        rotation: How it transforms when north rotates. A `bearing` is offset by the angle. A component of a
            vector or of a symmetric tensor is a quantity and its axes, as in `("velocity", "x")` or
            `("covariance", "xy")`. None is invariant, or is a position, which the projection transforms.
        interpolation: Its value in a row that a truth edit creates: `hold` repeats the adjacent row, `linear`
            interpolates in time, `derived` follows from the interpolated path, and `null` stays empty.
        is_object_attribute: Whether it is a text that describes the whole object, so that a drafted truth takes
            the most frequent value among its tracks.
        is_identity: Whether it is a code that the object transmits. It may share its label with `id`, and loses
            its padding.
        is_tracker_input: Whether a tracker under test receives it with the detections.
        is_tracker_output: Whether it describes a tracker's estimate, so that truth copied from a track omits it.
        is_appendable: Whether a truth edit may add it to a user's file that lacks it.
    """

    name: str
    aliases: str = ""
    _: KW_ONLY
    dtype: Literal["number", "text", "date"] = "number"
    units: UnitTable = field(default_factory=dict)
    unit_group: str | None = None
    bounds: tuple[float, float] | None = None
    choices: Mapping[str, str] = field(default_factory=dict)
    is_angle: bool = False
    rotation: Literal["bearing"] | tuple[str, str] | None = None
    interpolation: Literal["hold", "linear", "derived", "null"] = "hold"
    is_object_attribute: bool = False
    is_identity: bool = False
    is_tracker_input: bool = False
    is_tracker_output: bool = False
    is_appendable: bool = False


def _define_position(axis: str, aliases: str) -> ColumnSpec:
    return ColumnSpec(
        axis, aliases, units=LENGTH_UNITS, unit_group="position", interpolation="linear", is_tracker_input=True
    )


def _define_velocity(axis: str, aliases: str) -> ColumnSpec:
    return ColumnSpec(
        f"v{axis}",
        f"vel{axis} {axis}vel velocity{axis} {axis}velocity {axis}speed speed{axis} {aliases} {axis}dot",
        units=SPEED_UNITS,
        unit_group="velocity",
        rotation=("velocity", axis),
        interpolation="derived",
    )


def _define_covariance(name: str, row: str, column: str) -> ColumnSpec:
    return ColumnSpec(
        name,
        f"covariance{row}{column} covar{row}{column} " + (f"var{row}" if row == column else f"cov{column}{row}"),
        units=AREA_UNITS,
        unit_group="position",
        rotation=("covariance", row + column),
        interpolation="null",
        is_tracker_output=True,
    )


def _define_identity(name: str, aliases: str) -> ColumnSpec:
    return ColumnSpec(name, aliases, dtype="text", is_object_attribute=True, is_identity=True)


def _define_own_column(
    name: str, synonyms: str, units: UnitTable, bounds: tuple[float, float] | None = None
) -> ColumnSpec:
    """Define the column for the quantity `name` of a moving sensor's platform."""
    prefixes = ("own", "ownship", "platform")
    return ColumnSpec(
        f"own_{name}",
        " ".join(prefix + synonym for prefix in prefixes for synonym in (name, *synonyms.split())),
        units=units,
        unit_group="position" if name in ("x", "y", "z") else None,
        bounds=bounds,
        interpolation="null",
        is_tracker_output=True,
    )


_NON_NEGATIVE = (0, math.inf)
_SPECS = (
    ColumnSpec(
        "time",
        "timestamp datetime basedatetime t utc unixtime epoch posixtime gpstime updatetime seconds "
        "rxtime receivetime receivedtime receptiontime receivedat now "
        f"{TIME_OF_DAY_ALIASES} {FRAME_ALIASES} date",
        units=TIME_UNITS,
        is_tracker_input=True,
    ),
    ColumnSpec(
        "id",
        f"{TRACK_NUMBER_ALIASES} truthid targetid objectid objid mmsi {ADDRESS_ALIASES} "
        "tid platformid vehicleid flightid track target object address callsign",
        dtype="text",
        is_tracker_input=True,
        is_appendable=True,
    ),
    ColumnSpec("left", "bbleft bboxleft bboxx xmin x1", units=PIXEL_UNITS, interpolation="derived"),
    ColumnSpec("top", "bbtop bboxtop bboxy ymin y1", units=PIXEL_UNITS, interpolation="derived"),
    ColumnSpec(
        "width", "bbwidth bboxwidth bboxw w", units=BOX_SIZE_UNITS, bounds=_NON_NEGATIVE, interpolation="linear"
    ),
    ColumnSpec(
        "height", "bbheight bboxheight bboxh h", units=BOX_SIZE_UNITS, bounds=_NON_NEGATIVE, interpolation="linear"
    ),
    ColumnSpec("right", "xmax x2", units=PIXEL_UNITS, interpolation="derived"),
    ColumnSpec("bottom", "ymax y2", units=PIXEL_UNITS, interpolation="derived"),
    ColumnSpec(
        "lat", "latitude", units=_define_hemisphere_units("north", "south"), bounds=(-90, 90), interpolation="derived"
    ),
    ColumnSpec(
        "lon",
        "longitude long lng",
        units=_define_hemisphere_units("east", "west"),
        bounds=(-180, 360),
        is_angle=True,
        interpolation="derived",
    ),
    ColumnSpec(
        "alt",
        "altitude geoaltitude altgeom geomalt geometricaltitude geometricheight gnssaltitude gpsaltitude ele",
        units=LENGTH_UNITS,
        interpolation="derived",
    ),
    _define_position("x", "east easting posx xpos positionx xposition px xeast"),
    _define_position("y", "north northing posy ypos positiony yposition py ynorth"),
    _define_position("z", "up posz zpos positionz zposition pz"),
    ColumnSpec("length", "l", units=LENGTH_UNITS, bounds=_NON_NEGATIVE, interpolation="linear"),
    ColumnSpec("yaw", units=YAW_UNITS, bounds=(-MAX_YAW, MAX_YAW)),
    ColumnSpec(
        "range",
        "rng rho groundrange slantrange r",
        units=LENGTH_UNITS,
        unit_group="position",
        bounds=_NON_NEGATIVE,
        interpolation="derived",
        is_tracker_input=True,
    ),
    ColumnSpec(
        "azimuth",
        "az azi bearing theta truebearing relativebearing relbearing relativeazimuth",
        units=ANGLE_UNITS,
        is_angle=True,
        interpolation="derived",
        is_tracker_input=True,
    ),
    _define_velocity("x", "veast ve"),
    _define_velocity("y", "vnorth vn"),
    _define_velocity("z", "vup vertrate verticalrate"),
    ColumnSpec(
        "range_rate",
        "radialvelocity radialspeed rdot",
        units=SPEED_UNITS,
        unit_group="velocity",
        interpolation="derived",
        is_tracker_input=True,
    ),
    ColumnSpec(
        "speed",
        "sog groundspeed speedoverground velocity spd gs",
        units=SPEED_UNITS,
        unit_group="velocity",
        interpolation="derived",
    ),
    ColumnSpec("ambiguous_speed", units=SPEED_UNITS, is_tracker_input=True),
    ColumnSpec("azimuth_rate", "azrate bearingrate", units=ANGULAR_RATE_UNITS, interpolation="derived"),
    ColumnSpec(
        "heading",
        "cog course courseoverground truetrack trackangle hdg",
        units=ANGLE_UNITS,
        is_angle=True,
        rotation="bearing",
        interpolation="derived",
    ),
    *(_define_covariance(name, *axes) for name, axes in COVARIANCE_AXES.items()),
    _define_own_column("x", "east", LENGTH_UNITS),
    _define_own_column("y", "north", LENGTH_UNITS),
    _define_own_column("z", "up", LENGTH_UNITS),
    _define_own_column("lat", "latitude", ANGLE_UNITS, (-90, 90)),
    _define_own_column("lon", "longitude", ANGLE_UNITS, (-180, 360)),
    _define_own_column("alt", "altitude", LENGTH_UNITS),
    _define_own_column("heading", "hdg", ANGLE_UNITS),
    ColumnSpec("confidence", "conf score", interpolation="null", is_tracker_input=True, is_tracker_output=True),
    ColumnSpec("date", dtype="date"),
    ColumnSpec(
        "tag",
        dtype="text",
        choices={tag: tag for tag in TAGS} | dict.fromkeys(("maneuvering", "manoeuvering", "maneuvring"), TAGS[1]),
        is_appendable=True,
    ),
    ColumnSpec("class", "classname objectclass classid", dtype="text", is_object_attribute=True, is_tracker_input=True),
    _define_identity("address", ADDRESS_ALIASES),
    _define_identity("squawk", "squawkcode mode3a mode3acode modea ssrcode"),
    _define_identity("callsign", "flight acid aircraftidentification targetidentification"),
    ColumnSpec(
        "pressure_alt",
        "pressurealtitude baroaltitude altbaro baroalt barometricaltitude altitudebaro flightlevel fl",
        units=LENGTH_UNITS,
        interpolation="linear",
    ),
    ColumnSpec("sources", dtype="text", is_appendable=True),
    ColumnSpec("doubt", is_appendable=True),
    ColumnSpec("doubt_reason", dtype="text", is_appendable=True),
    ColumnSpec("dataset", dtype="text", is_appendable=True),
    ColumnSpec("detection", "detectionid", dtype="text", interpolation="null", is_tracker_output=True),
    ColumnSpec("recording", dtype="text", is_appendable=True),
    ColumnSpec("truth", dtype="text"),
)
COLUMNS = {spec.name: spec for spec in _SPECS}
"""Every column by name, in the order of a table's columns. An earlier column matches a label first."""


def select_column_names(predicate: Callable[[ColumnSpec], object]) -> list[str]:
    """Return the names of the columns whose spec satisfies `predicate`, in table order."""
    return [name for name, spec in COLUMNS.items() if predicate(spec)]
