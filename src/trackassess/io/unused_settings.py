"""Find the reading settings that do not apply to a file."""

from collections.abc import Collection

from trackassess.config.source import SourceSettings
from trackassess.core.columns import COLUMNS
from trackassess.core.errors import SettingsError

_IN_MEMORY_FORMATS = {"table", "stonesoup"}
# The formats that ignore each setting. A registered reader may use any of them.
_IGNORING_FORMATS = {
    "sheet": {"csv", "nmea", "parquet", "gpx", "asterix", *_IN_MEMORY_FORMATS},
    "edition": {"csv", "nmea", "parquet", "gpx", "json", "xlsx", "mat", *_IN_MEMORY_FORMATS},
    "encoding": {"parquet", "xlsx", "mat", *_IN_MEMORY_FORMATS},
    "decimal": {"parquet", "nmea", "gpx", "asterix", "mat", *_IN_MEMORY_FORMATS},
}
_TARGETS = {
    "sheet": "a workbook, a MATLAB file or JSON",
    "edition": "ASTERIX",
    "encoding": "a text file",
    "decimal": "numbers that are written as text",
    "time_zone": "date-times that state no zone",
    "date": "times of day that have no date",
    "day_first": "dates that are written as text",
    "clock": "numeric times and times of day",
    "step_seconds": "times that count frames",
    "one_object": "a file without ids",
    "frame": "positions in x and y",
    "north": "positions in x and y, or in range and azimuth",
    "bearings": "positions in range and azimuth",
    "units.time": "numeric times",
}


def list_stated_settings(source: SourceSettings) -> list[str]:
    """Return the keys that `source` states and that may not apply to a file, such as `sheet` and `units.speed`."""
    keys = [key for key in _TARGETS if key in source.model_fields_set and getattr(source, key) is not None]
    if not source.one_object:
        keys = [key for key in keys if key != "one_object"]
    return [*keys, *(f"units.{key}" for key in source.units), *(f"columns.{key}" for key in source.columns)]


def find_unused_settings(
    source: SourceSettings, format_name: str, column_names: Collection[str], used_settings: Collection[str]
) -> tuple[str, ...]:
    """Return the keys of `list_stated_settings` that do not apply to a file.

    Args:
        source: The file's reading settings.
        format_name: Its format.
        column_names: Our names of the columns that were read.
        used_settings: The keys that its parsers consulted.
    """
    used = {*used_settings, *(key for key, formats in _IGNORING_FORMATS.items() if format_name not in formats)}
    for name in column_names:
        used.add(f"columns.{name}")
        if name != "time":
            used |= {f"units.{name}", f"units.{COLUMNS[name].unit_group}"}
    if "z" in column_names or "alt" in column_names:  # either is read as the other
        used |= {"columns.z", "columns.alt"}
    return tuple(key for key in list_stated_settings(source) if key not in used)


def create_unused_setting_error(key: str, origin: str, inputs: str) -> SettingsError:
    """Return the error for the setting `key`, which is stated at `origin` and does not apply to `inputs`."""
    column = key.partition(".")[2]
    cause = f"it applies only to {_TARGETS[key]}" if key in _TARGETS else f"no column is read as {column}"
    advice = " A barometric altitude is read as pressure_alt." if column == "alt" else ""
    return SettingsError(f"{origin}: {key} has no effect on {inputs}: {cause}.{advice} Correct or remove the setting.")
