"""Match a file's labels to the columns of the track table: by the settings, by name, by alias or by dialect."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from trackassess.config.source import SourceSettings
from trackassess.core.columns import (
    ADDRESS_ALIASES,
    COLUMNS,
    FRAME_ALIASES,
    TRACK_NUMBER_ALIASES,
    ColumnSpec,
    normalize_unit,
)
from trackassess.core.errors import InputError
from trackassess.core.table import BOX_3D_COLUMNS, POSITION_COLUMNS, Coordinates, Role
from trackassess.core.text import suggest_nearest
from trackassess.io.raw import ROW_COLUMN, SOURCE_SECTIONS, truncate_text
from trackassess.io.time_labels import parse_time_label

type Dialect = Literal["ais", "adsb", "opensky"]
"""A kind of receiver log, which is recognized by its header and has its own units."""

MAX_LABEL_LENGTH = 200  # characters that are searched for a unit
_COORDINATE_PRIORITY: tuple[Coordinates, ...] = ("boxes", "cartesian", "geodetic", "polar")
_BOX_SIZE, _BOX_CORNER = {"width", "height"}, {"right", "bottom"}
_IMPLIED_UNITS = {"sog": "knots", "flightlevel": "fl", "fl": "fl", **dict.fromkeys(FRAME_ALIASES.split(), "frames")}
_KNOTS = dict.fromkeys(("speed", "speedoverground", "groundspeed", "gs"), "knots")
_FEET = dict.fromkeys(("altitude", "geoaltitude", "baroaltitude", "altgeom", "altbaro"), "ft")
# OpenSky's state vectors are metric. ADS-B decoders such as readsb and traffic use knots and feet.
_DIALECT_UNITS: dict[Dialect | None, dict[str, str]] = {
    "ais": _KNOTS,
    "adsb": _KNOTS | _FEET | {"verticalrate": "ft/min"},
}
_POSITION_TIME_ALIASES = ("lastposupdate", "lastposition", "timeposition")  # of OpenSky and traffic
# Columns that qualify another one, and are not kept.
_AUXILIARY_ALIASES = {
    "lat_hemisphere": ("ns", "nsindicator", "latns", "latdir", "latdirection", "lathem", "lathemisphere"),
    "lon_hemisphere": ("ew", "ewindicator", "lonew", "londir", "londirection", "lonhem", "lonhemisphere"),
    "position_age": ("seenpos",),
    "station_type": ("typeofmobile",),
}
_ALL_UNITS = {unit for spec in COLUMNS.values() for unit in spec.units}


class MatchedColumn(NamedTuple):
    """A column of a file, with its label split into a name and a unit.

    Attributes:
        label: The label as the file spells it.
        alias: The name in the label, normalized.
        unit: The unit that the label states or implies.
        is_bracketed: Whether the unit is in brackets, and so cannot be part of the name.
    """

    label: str
    alias: str
    unit: str | None = None
    is_bracketed: bool = False


class ColumnMapping(NamedTuple):
    """The result of matching a header.

    Attributes:
        columns: The file's column for each name of `COLUMNS` that has one, in table order.
        coordinates: The coordinate system of the position, or None if no position is complete.
        dialect: The kind of receiver log, if the header is one.
        notes: The assumptions made, for display to the user.
        fault: Why the header is not that of a track table, or None if it is.
        other_id: The label of the object id, for use if the column named `id` only numbers the rows.
        auxiliary: The labels of `other_time`, a second clock, and of the keys of `_AUXILIARY_ALIASES`.
    """

    columns: dict[str, MatchedColumn]
    coordinates: Coordinates | None
    dialect: Dialect | None
    notes: tuple[str, ...]
    fault: str | None
    other_id: str | None
    auxiliary: dict[str, str]

    @property
    def has_position_times(self) -> bool:
        """Whether `time` is when each position was received, in a log that repeats a position until the next."""
        return self.dialect is not None and (
            self.columns["time"].alias in _POSITION_TIME_ALIASES or "position_age" in self.auxiliary
        )

    @property
    def number_labels(self) -> list[str]:
        """The labels of the numeric columns. That of `time` is first."""
        return [column.label for name, column in self.columns.items() if COLUMNS[name].dtype == "number"]


def match_columns(labels: Sequence[str], role: Role, source: SourceSettings) -> ColumnMapping:
    """Match the header `labels` of a file with the given `role`, under its reading settings `source`."""
    header = tuple(label for label in labels if label != ROW_COLUMN)
    return _match_header(header, role, tuple(source.columns.items()), source.coordinates)


def require_columns(labels: Sequence[str], name: str, role: Role, source: SourceSettings) -> ColumnMapping:
    """Match as `match_columns` does, but raise a fault as an InputError about the file `name`."""
    mapping = match_columns(labels, role, source)
    if mapping.fault:
        raise InputError(f"{name}: {mapping.fault}")
    return mapping


def find_label(reference: str, labels: Sequence[str]) -> str | None:
    """Return the one of `labels` that `reference` denotes: in any case, without its unit, or by number from 1."""
    matches = [label for label in labels if label.strip().lower() == reference.strip().lower()]
    matches = matches or [label for label in labels if label.lower().startswith(f"{reference.lower()} (")]
    if matches:
        return reference if reference in matches else matches[0]
    return labels[int(reference) - 1] if reference.isdecimal() and 0 < int(reference) <= len(labels) else None


def normalize_label(label: str) -> str:
    """Return `label` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", label.lower())


def format_labels(labels: Sequence[str]) -> str:
    """List `labels` for a message, truncating long ones."""
    return truncate_text(", ".join(truncate_text(label, 30) for label in labels if label != ROW_COLUMN), 300)


@lru_cache(maxsize=256)
def _match_header(
    labels: tuple[str, ...], role: Role, explicit_items: tuple[tuple[str, str], ...], requested: Coordinates | None
) -> ColumnMapping:
    explicit = dict(explicit_items)
    candidates = [candidate for label in labels for candidate in _split_label(label)]
    aliases = {candidate.alias for candidate in candidates}
    dialect = _detect_dialect(aliases | explicit.keys())
    columns, faults, duplicates = {}, [], {}
    for name, reference in explicit.items():
        if (label := find_label(reference, labels)) is None:
            faults.append(f"has no column '{reference}', given for {name}. {suggest_nearest(reference, labels)}")
        else:
            matches = _filter_by_unit(COLUMNS[name], _split_label(label))
            columns[name] = next((match for match in matches if match.unit), None) or _find_inner_unit(name, matches[0])
    for name, spec in COLUMNS.items():
        if name in explicit or (name == "truth" and role != "detections"):
            continue
        used_labels = {column.label for key, column in columns.items() if not _can_share_label(name, key)}
        available = _filter_by_unit(spec, [each for each in candidates if each.label not in used_labels])
        if name == "id":
            available = [each for each in available if not _has_bracketed_unit(each.label)]
        if name == "heading" and dialect != "adsb":  # without a unit, `track` may be an id
            available = [each for each in available if each.alias != "track" or each.unit]
        for alias in _get_aliases(spec, role, dialect):
            if alias in aliases and (matches := [match for match in available if match.alias == alias]):
                columns[name] = matches[0]
                if len(matches) > 1 and matches[0].unit == matches[1].unit:
                    duplicates[name] = f"has two columns for {name}: '{matches[0].label}' and '{matches[1].label}'."
                break
    coordinates, notes = _select_coordinates(columns, explicit, requested)
    faults += [f"{fault} Rename or remove one." for name, fault in duplicates.items() if name in columns]
    faults += _describe_missing_columns(columns, coordinates, requested, labels)
    other_id = None
    if "id" in columns and "id" not in explicit:
        id_aliases = {
            each.alias for each in _filter_by_unit(COLUMNS["id"], candidates) if not _has_bracketed_unit(each.label)
        }
        faults += _describe_ambiguous_track(columns["id"], id_aliases, dialect)
        other_id = _find_other_id(columns, labels, role)
    if "yaw" not in columns:
        notes += _describe_unread_geometry(coordinates, aliases)
    if renamed := [
        f"{name} from '{column.label}'"
        for name, column in columns.items()
        if normalize_label(column.label) != normalize_label(name)
    ]:
        notes.append(f"Read {', '.join(renamed)}.")
    columns = {name: _add_implied_unit(COLUMNS[name], columns[name], dialect) for name in COLUMNS if name in columns}
    auxiliary = _find_auxiliary_labels(columns, labels)
    return ColumnMapping(columns, coordinates, dialect, tuple(notes), next(iter(faults), None), other_id, auxiliary)


def _find_auxiliary_labels(columns: dict[str, MatchedColumn], labels: Sequence[str]) -> dict[str, str]:
    if "lat" not in columns or "lon" not in columns:
        return {}
    used_labels = {column.label for column in columns.values()}
    unused = {_split_label(label)[0].alias: label for label in labels if label not in used_labels}
    auxiliary = {}
    for name in ("lat", "lon"):  # a hemisphere follows its coordinate, under any label
        index = labels.index(columns[name].label) + 1
        if index < len(labels) and labels[index] not in used_labels:
            auxiliary[f"{name}_hemisphere"] = labels[index]
    for key, aliases in {**_AUXILIARY_ALIASES, "other_time": ["time", *COLUMNS["time"].aliases.split()]}.items():
        if label := next((unused[alias] for alias in aliases if alias in unused), None):
            auxiliary[key] = label
    return auxiliary


def _find_inner_unit(name: str, column: MatchedColumn) -> MatchedColumn:
    """Return `column` with a unit of the column `name` that is inside its label, as in `alt_ft_msl`."""
    words = re.findall(r"[^\s_()\[\],]+", column.label[:MAX_LABEL_LENGTH].lower())[1:] if name != "time" else []
    return column._replace(unit=next((word for word in words if len(word) > 1 and word in COLUMNS[name].units), None))


def _has_bracketed_unit(label: str) -> bool:
    return _split_label(label)[0].unit in _ALL_UNITS


def _can_share_label(*names: str) -> bool:
    """Whether the columns `names` are `id` and an identity column, as when an address is the id."""
    return "id" in names and any(COLUMNS[name].is_identity for name in names)


def _split_label(label: str) -> list[MatchedColumn]:
    """Return each way to split `label` into a name and a unit."""
    if bracketed := re.fullmatch(r"(.+?)[(\[]([^()\[\]]+)[)\]]\s*", label[:MAX_LABEL_LENGTH]):
        return [MatchedColumn(label, normalize_label(bracketed[1]), normalize_unit(bracketed[2]), is_bracketed=True)]
    candidates = [MatchedColumn(label, normalize_label(label))]
    for separator in re.finditer(r"[ _/.-]+|(?<=[a-z])(?=[A-Z])", label[:MAX_LABEL_LENGTH]):
        if suffix := label[separator.end() :]:
            unit = normalize_unit(re.sub(r"(?<=m)_(?=[sh]$)", "/", suffix))  # as in speed_km_h
            candidates.append(MatchedColumn(label, normalize_label(label[: separator.start()]), unit))
    return candidates


def _filter_by_unit(spec: ColumnSpec, candidates: list[MatchedColumn]) -> list[MatchedColumn]:
    """Keep the `candidates` whose suffix can be a unit of `spec`. A dimensionless column ignores brackets."""
    kept = [
        each
        for each in candidates
        if each.unit is None
        or each.is_bracketed
        or each.unit in spec.units
        or (spec.name == "time" and each.unit == (parse_time_label(each.label).zone or "").lower() != "local")
    ]
    return kept if spec.units else [each._replace(unit=None) if each.unit else each for each in kept]


def _detect_dialect(aliases: set[str]) -> Dialect | None:
    if aliases.isdisjoint(("lat", "latitude")):
        return None
    has_track_number = not aliases.isdisjoint(TRACK_NUMBER_ALIASES.split())
    if "mmsi" in aliases and (aliases & {"sog", "cog"} or not has_track_number):
        return "ais"
    if not has_track_number and aliases >= {"flightid", "groundspeed", "track"}:  # traffic's columns
        return "adsb"
    if has_track_number or aliases.isdisjoint(ADDRESS_ALIASES.split()):
        return None
    if aliases & {"groundspeed", "gs", "altbaro"}:
        return "adsb"
    return "opensky" if "icao24" in aliases and "track" not in aliases else None


def _get_aliases(spec: ColumnSpec, role: Role, dialect: Dialect | None) -> list[str]:
    """Return the normalized labels that match `spec`, in order of priority."""
    aliases = [spec.name.replace("_", ""), *spec.aliases.split()]
    match spec.name, role, dialect:
        case "heading", _, "ais":  # Heading in AIS is the direction of the bow, not of the motion
            return ["cog", "course", "courseoverground"]
        case "heading", _, "adsb":
            return ["track", *aliases]
        case "heading", _, _:
            return [*aliases, "track"]
        case "time", _, "adsb" | "opensky":
            return [*_POSITION_TIME_ALIASES, *aliases]
        case "alt", _, "adsb":  # a decoder's plain `altitude` is barometric
            return [alias for alias in aliases if alias != "altitude"]
        case "pressure_alt", _, "adsb":
            return [*aliases, "altitude"]
        case "id", "detections", _:
            return ["id", "detectionid", "plotid"]
        case "id", "truth", _:
            return ["id", "truthid", *aliases]
    return aliases


def _add_implied_unit(spec: ColumnSpec, column: MatchedColumn, dialect: Dialect | None) -> MatchedColumn:
    implied = _DIALECT_UNITS.get(dialect, {}).get(column.alias) or _IMPLIED_UNITS.get(column.alias)
    is_implied = not column.unit and implied in spec.units
    return column._replace(unit=implied) if is_implied else column


def _select_coordinates(
    columns: dict[str, MatchedColumn], explicit: Collection[str], requested: Coordinates | None
) -> tuple[Coordinates | None, list[str]]:
    """Choose a coordinate system, and remove the others' columns from `columns`. Also return notes."""
    present = columns.keys() | (_BOX_SIZE if columns.keys() >= _BOX_CORNER else set())
    complete = [system for system in _COORDINATE_PRIORITY if present.issuperset(POSITION_COLUMNS[system])]
    complete.sort(key=lambda system: set(explicit).isdisjoint(POSITION_COLUMNS[system]))
    selected = next((system for system in complete if requested in (None, system)), None)
    if selected is None:
        return None, []
    unused = {name for system, names in POSITION_COLUMNS.items() if system != selected for name in names}
    if selected == "boxes":
        unused |= {"z", "alt", "pressure_alt"}
    if selected != "boxes" or columns.keys() >= _BOX_SIZE:
        unused |= _BOX_CORNER
    if selected == "cartesian" and requested is None and columns.keys() >= set(BOX_3D_COLUMNS):
        unused -= _BOX_SIZE
    else:
        unused |= {"length", "yaw"}
    for name in unused:
        columns.pop(name, None)
    vertical, synonym = ("alt", "z") if selected == "geodetic" else ("z", "alt")
    if synonym in columns:
        columns.setdefault(vertical, columns.pop(synonym))
    others = " or ".join(f'"{system}"' for system in complete if system != selected)
    return selected, [f"Positions are read as {selected}; coordinates = {others} takes the others."] if others else []


def _find_other_id(columns: dict[str, MatchedColumn], labels: Sequence[str], role: Role) -> str | None:
    """Return a label such as `track_id` or `mmsi` that the file has beside a column named `id`."""
    if role == "detections" or columns["id"].alias != "id":
        return None
    used_labels = {column.label for name, column in columns.items() if not COLUMNS[name].is_identity}
    unused = {normalize_label(label): label for label in labels if label not in used_labels}
    return next((unused[alias] for alias in _get_aliases(COLUMNS["id"], role, None) if alias in unused), None)


def _describe_missing_columns(
    present: Collection[str], coordinates: Coordinates | None, requested: Coordinates | None, labels: Sequence[str]
) -> list[str]:
    required = ["time"]
    if coordinates is None:
        nearest = max(POSITION_COLUMNS.values(), key=lambda names: sum(name in present for name in names))
        required += POSITION_COLUMNS[requested] if requested else nearest
    if "vx" in present or "vy" in present:
        required += ["vx", "vy"]
    if not (missing := [name for name in required if name not in present]):
        return []
    return [
        f"has no column for {', '.join(missing)}. Its columns are: {format_labels(labels)}. A table needs time, id "
        "and a position (x, y; range, azimuth; lat, lon; or left, top, width, height). "
        f'Name yours with columns = {{ {missing[0]} = "..." }} {SOURCE_SECTIONS}.'
    ]


def _describe_ambiguous_track(id_column: MatchedColumn, aliases: set[str], dialect: Dialect | None) -> list[str]:
    """In aviation data, `track` can label a track number or a course."""
    aircraft_ids = aliases & {*ADDRESS_ALIASES.split(), "callsign"}
    if dialect == "adsb" or not ("track" in aliases and aircraft_ids and id_column.alias in (*aircraft_ids, "track")):
        return []
    return [
        "its column 'track' may be a track number or a course. Set columns = { id = \"track\" }, "
        f'or columns = {{ id = "{min(aircraft_ids)}", heading = "track" }}, {SOURCE_SECTIONS}.'
    ]


def _describe_unread_geometry(coordinates: Coordinates | None, aliases: set[str]) -> list[str]:
    if coordinates == "cartesian" and (aliases >= {"l", "w", "h"} or aliases >= {"length", *_BOX_SIZE}):
        return [f"The rows are read as points. A 3-D box needs all of {', '.join(BOX_3D_COLUMNS)}."]
    if coordinates == "cartesian" and (aliases >= {"w", "h"} or aliases >= _BOX_SIZE):
        return ['x and y are read as points. If they are corners of boxes, set columns = { left = "x", top = "y" }.']
    if coordinates == "polar" and aliases & {"elevation", "el", "elev"}:
        return ["Elevation is not read, so the range is not reduced by it."]
    return []
