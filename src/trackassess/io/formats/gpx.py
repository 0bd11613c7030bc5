"""GPX. Each track is one object. Waypoints and routes are plans rather than measurements, and are dropped."""

import re
from collections import Counter
from datetime import UTC
from pathlib import PurePath
from typing import Any

import polars as pl

from trackassess.core.errors import InputError
from trackassess.io.opening import OpenedFile
from trackassess.io.raw import EXTRA_PREFIX, RawTable, ReadOptions, import_extra, truncate_text

_ENCODING_DECLARATION = rb"""<\?xml[^>]*\sencoding\s*=\s*["'](?!(?i:utf-?16))([\w.-]+)"""  # XML 1.0, section 4.3.3
_NUMBER_COLUMNS = dict.fromkeys(("lat", "lon", "alt", "speed", "heading"), pl.Float64())
_SCHEMA = pl.Schema({"time": pl.Datetime("us", "UTC"), "id": pl.String(), **_NUMBER_COLUMNS})
# The other fields of a point, by gpxpy's attribute. They are kept when the truth is edited.
_EXTRA_FIELDS = (
    *("name", "comment", "description", "source", "link", "symbol", "type", "type_of_gpx_fix", "satellites"),
    *("horizontal_dilution", "vertical_dilution", "position_dilution", "age_of_dgps_data", "dgps_id"),
    *("magnetic_variation", "geoid_height"),
)


def read_gpx(file: OpenedFile, options: ReadOptions) -> RawTable:
    """Return one row for each track point of `file`, which is decoded as `options` or the file states."""
    gpxpy = import_extra("gpxpy", "gpx", file.name)
    declaration = re.match(_ENCODING_DECLARATION, file.head)
    try:
        text = file.read_text(options.source.encoding or (declaration[1].decode() if declaration else None))
        document = gpxpy.parse(re.sub(r"\A<\?xml[^>]*>", "", text))  # gpxpy encodes the text again, as UTF-8
    except (LookupError, gpxpy.gpx.GPXException, ValueError, OverflowError) as error:
        raise InputError(f"{file.name}: is not valid GPX: {truncate_text(error, 200)}") from None
    rows, extra_fields, name_counts = [], [], Counter[str]()
    for track in document.tracks:
        name = (track.name or "").strip() or PurePath(file.name).stem
        name_counts[name] += 1
        name += f"#{name_counts[name]}" if name_counts[name] > 1 else ""
        for point in track.walk(only_points=True):
            time = point.time and point.time.replace(tzinfo=point.time.tzinfo or UTC).astimezone(UTC)
            rows.append((time, name, point.latitude, point.longitude, point.elevation, point.speed, point.course))
            extra_fields.append(_get_extra_fields(point))
    frame = pl.DataFrame(rows, schema=_SCHEMA, orient="row")
    frame = frame.with_columns(*pl.DataFrame(extra_fields, infer_schema_length=None))
    if not frame["time"].count():
        raise InputError(
            f"{file.name}: none of its {frame.height:,} track points has a time, so it cannot be compared."
        )
    frame = frame.select(cells for cells in frame if cells.count())
    raw = RawTable(frame, file.name, options.format, is_receiver_log=True)
    route_point_count = sum(len(route.points) for route in document.routes)
    raw.count_dropped("waypoint or route point", len(document.waypoints) + route_point_count)
    return raw


def _get_extra_fields(point: Any) -> dict[str, str]:
    """Return the fields of gpxpy's `point` that have no column of ours, its extensions included."""
    fields = {name: getattr(point, name) for name in _EXTRA_FIELDS}
    for element in (element for extension in point.extensions for element in extension.iter()):
        fields[element.tag.rpartition("}")[2]] = (element.text or "").strip() or None
    return {EXTRA_PREFIX + name: str(value) for name, value in fields.items() if value is not None}
