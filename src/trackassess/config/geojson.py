"""Read zones from GeoJSON (RFC 7946). Their coordinates go into the settings, so a stored result needs no file."""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from trackassess.config.base import SettingsData, validate_settings
from trackassess.config.surveillance import Zone
from trackassess.core.errors import SettingsError

type Polygons = list[list[list[list[float]]]]  # the coordinates of a MultiPolygon

TYPES_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
WGS84_NAMES = ("CRS84", "4326")  # the endings of the names that a file from before RFC 7946 may give in `crs`


def resolve_zone_files(settings: Mapping[str, object], base_directory: Path) -> Mapping[str, object]:
    """Return `settings` with `zones = PATH` and each zone's `geojson = PATH` replaced by the file's content.

    Args:
        settings: Settings as TOML data.
        base_directory: The base of a relative path.
    """
    zones = settings.get("zones")
    if isinstance(zones, str | PathLike):
        return {**settings, "zones": read_zones(base_directory / zones)}
    if not isinstance(zones, Mapping):
        return settings
    resolved = dict(zones)
    for name, zone in zones.items():
        if isinstance(zone, Mapping) and isinstance(zone.get("geojson"), str | PathLike):
            features = _read_features(base_directory / zone["geojson"])
            polygons = [polygon for _, feature_polygons in features for polygon in feature_polygons]
            resolved[name] = {key: value for key, value in zone.items() if key != "geojson"} | {"lon_lat": polygons}
    return {**settings, "zones": resolved}


def read_zones(path: Path) -> dict[str, SettingsData]:
    """Return the settings of each zone in the GeoJSON file at `path`.

    The property `name` names a feature's zone, by default after the file. Features with one name form one zone.
    The properties `profile`, `min_height` and `max_height` are optional.

    Raises:
        SettingsError: The file is invalid, has no polygon, or gives one zone different properties.
    """
    zones: dict[str, SettingsData] = {}
    for properties, polygons in _read_features(path):
        name = str(properties.get("name", path.stem))
        options = {"profile": properties["profile"]} if "profile" in properties else {}
        if "min_height" in properties or "max_height" in properties:
            options["height"] = [properties.get("min_height", -1e9), properties.get("max_height", 1e9)]
        zone = zones.setdefault(name, options | {"lon_lat": []})
        if zone != options | {"lon_lat": zone["lon_lat"]}:
            raise SettingsError(f"{path}: the features named '{name}' differ in profile, min_height or max_height.")
        zone["lon_lat"] += polygons
    for name, zone in zones.items():
        validate_settings(Zone, zone, f"{path}: zone '{name}'")
    return zones


def _read_features(path: Path) -> list[tuple[SettingsData, Polygons]]:
    """Return the properties, with lower-case keys and no blank value, and the polygons of each feature with any."""
    try:
        document = json.loads(path.read_bytes())
        crs_name = document["crs"]["properties"]["name"] if document.get("crs") else WGS84_NAMES[0]
        is_wgs84, features = crs_name.endswith(WGS84_NAMES), []
        for feature in document["features"] if document["type"] == "FeatureCollection" else [document]:
            geometry = feature["geometry"] if feature["type"] == "Feature" else feature
            properties = {"name": feature.get("id")} | (feature.get("properties") or {})
            if polygons := list(_iter_polygons(geometry)):
                features.append(({k.lower(): v for k, v in properties.items() if v not in (None, "")}, polygons))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid GeoJSON ({type(error).__name__}: {error}).") from None
    positions = (position for _, polygons in features for rings in polygons for ring in rings for position in ring)
    if not is_wgs84 or any(not -180 <= lon <= 360 or abs(lat) > 90 for lon, lat in positions):
        raise SettingsError(f"{path}: the coordinates must be longitude and latitude in WGS 84, in that order.")
    if not features:
        raise SettingsError(f"{path}: there is no Polygon or MultiPolygon.")
    return features


def _iter_polygons(geometry: SettingsData | None) -> Iterator[list[list[list[float]]]]:
    """Yield the rings of each polygon in `geometry`, without altitudes."""
    if geometry is None:
        return
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _iter_polygons(member)
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in filter(None, [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]):
            yield [[[float(lon), float(lat)] for lon, lat, *_ in ring] for ring in rings]
    elif kind not in TYPES_WITHOUT_AREA:
        raise ValueError(f"unknown geometry type {kind!r}; a zone is a 'Polygon' or a 'MultiPolygon'")
