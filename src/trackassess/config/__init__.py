"""Validated settings, from a TOML file or a dict."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator

from trackassess.config.base import (
    NonNegative,
    Number,
    SettingsData,
    SettingsSection,
    check_known_keys,
    get_value_form,
    merge_nested,
    read_toml,
    validate_settings,
)
from trackassess.config.evaluation import (
    AssociationSettings,
    ContextSettings,
    Criterion,
    MetricSettings,
    StandardSettings,
    TrackSettings,
    TruthSettings,
)
from trackassess.config.geojson import resolve_zone_files
from trackassess.config.sensor import SensorSettings, require_areas
from trackassess.config.source import FileEntry, SourceSettings, get_file_settings
from trackassess.config.source import FileSettings as FileSettings
from trackassess.config.surveillance import SurveillanceSettings, Zone
from trackassess.config.tuning import ParameterValue, TuneSettings
from trackassess.config.verdict import Requirement, VerdictSettings
from trackassess.core.arguments import check_argument_types
from trackassess.core.definitions import CATEGORY_WEIGHTS, RATING_METRICS

ALL_CLASSES = "all"


def _convert_to_seconds(instant: object) -> object:
    if isinstance(instant, str):
        try:
            instant = datetime.fromisoformat(instant)
        except ValueError:
            raise ValueError(
                f"give seconds with no quotes, or a date-time such as 2024-05-01T12:00:00Z, not {instant!r}."
            ) from None
    if isinstance(instant, datetime):
        return (instant if instant.tzinfo else instant.replace(tzinfo=UTC)).timestamp()
    return instant


Instant = Annotated[Number, BeforeValidator(_convert_to_seconds)]


class DatasetSettings(SettingsSection):
    """One `[[datasets]]` entry of a study file. `start` and `end` are in seconds."""

    name: str | None = None  # optional if the paths contain {dataset}
    truth: FileEntry
    tracks: Annotated[
        Annotated[str, Tag("<plain>")] | Annotated[dict[str, FileEntry], Tag("<table>")],
        Discriminator(get_value_form),
    ] = Field(default_factory=dict)  # `tat track` and `tat tune` need none
    detections: FileEntry | None = None
    platform: FileEntry | None = None  # replaces `sensor.platform`
    clutter: NonNegative | None = None  # kappa of eq. 22
    start: Instant | None = None
    end: Instant | None = None
    recording: str | None = None  # data sets cut from one recording are not independent


class Config(SettingsSection):
    """All settings of an assessment."""

    format: str | None = None
    object_class: str | None = Field(default=None, alias="class")
    start: Instant | None = None
    end: Instant | None = None
    sensor: SensorSettings = Field(default_factory=SensorSettings)
    association: AssociationSettings = Field(default_factory=AssociationSettings)
    metrics: MetricSettings = Field(default_factory=MetricSettings)
    criteria: dict[str, Criterion] = Field(default_factory=dict)
    weights: dict[str, NonNegative] = Field(default_factory=dict)
    standard: StandardSettings = Field(default_factory=StandardSettings)
    context: ContextSettings = Field(default_factory=ContextSettings)
    surveillance: SurveillanceSettings = Field(default_factory=SurveillanceSettings)
    zones: dict[Annotated[str, Field(min_length=1)], Zone] = Field(default_factory=dict)
    verdict: VerdictSettings = Field(default_factory=VerdictSettings)
    requirements: dict[str, Requirement] = Field(default_factory=dict)
    truth: TruthSettings = Field(default_factory=TruthSettings)
    tracks: TrackSettings = Field(default_factory=TrackSettings)
    trackers: dict[str, TrackSettings] = Field(default_factory=dict)
    detections: SourceSettings = Field(default_factory=SourceSettings)
    filter: dict[str, ParameterValue] = Field(default_factory=dict)  # tunes the reference trackers; the lab checks it
    tune: TuneSettings = Field(default_factory=TuneSettings)
    datasets: list[DatasetSettings] = Field(default_factory=list)

    @field_validator("object_class", mode="before")
    @classmethod
    def _convert_class_to_string(cls, value: object) -> object:
        items = value if isinstance(value, list | tuple) else [value]
        if not all(type(item) in (int, str) for item in items):
            return value
        text = ",".join(map(str, items))
        names = [name.strip().lower() for name in text.split(",")]
        if len(names) > 1 and not {"", ALL_CLASSES}.isdisjoint(names):
            raise ValueError(f"give class names separated by commas, or '{ALL_CLASSES}' alone, not {text!r}.")
        return text

    @field_validator("criteria", mode="before")
    @classmethod
    def _check_criteria_names(cls, criteria: object) -> object:
        check_known_keys(criteria if isinstance(criteria, Mapping) else (), RATING_METRICS)
        return criteria

    @field_validator("weights")
    @classmethod
    def _check_weight_names(cls, weights: dict[str, float]) -> dict[str, float]:
        check_known_keys(weights, [*RATING_METRICS, *CATEGORY_WEIGHTS])
        return weights

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes that `class` lists, in lower case. Empty if it is not set, or is "all"."""
        names = (name.strip().lower() for name in (self.object_class or "").split(","))
        return tuple(dict.fromkeys(name for name in names if name not in ("", ALL_CLASSES)))

    @property
    def profiles(self) -> dict[str | None, str]:
        """The name of the profile of each zone that has one. The key None is the whole coverage."""
        sections: list[tuple[str | None, SurveillanceSettings]] = [(None, self.surveillance), *self.zones.items()]
        return {zone: section.profile for zone, section in sections if section.profile}

    @property
    def has_requirements(self) -> bool:
        """Whether there is a requirement or a profile."""
        return bool(self.requirements or self.profiles)

    def get_report_parameters(self, zone: str | None) -> SurveillanceSettings:
        """Return the per-report parameters that are in force in `zone`, or with None in the whole coverage."""
        overall = self.surveillance.with_defaults()
        return overall if zone is None else self.zones[zone].with_defaults(overall)

    def get_tracker_settings(self, name: str) -> TrackSettings:
        """Return `[tracks]` with the overrides for the tracker called `name`."""
        return merge_source_settings(self.tracks, self.trackers.get(name))

    def get_frame_seconds(self, source: SourceSettings) -> float | None:
        """Return the duration of a frame in a file with the settings `source`, or None if it is not set."""
        frame_rate = self.sensor.frame_rate
        return source.step_seconds or (1 / frame_rate if frame_rate else self.sensor.step_seconds)

    def with_platform(self, platform: FileSettings | None) -> Config:
        """Return these settings with `platform` as `sensor.platform`."""
        return self.model_copy(update={"sensor": self.sensor.model_copy(update={"platform": platform})})

    def dump_explicit(self) -> SettingsData:
        """Return the settings that the user specified, as JSON data."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)

    def with_overrides(self, overrides: Mapping[str, object]) -> Config:
        """Return these settings with the nested `overrides` applied and validated."""
        return validate_settings(Config, merge_nested(self.dump_explicit(), overrides), "settings")


ConfigLike = Config | Mapping[str, Any] | str | PathLike[str] | None

# These apply after the association, so a stored result can be rated again under new values.
RATING_SECTIONS = ("criteria", "weights", "verdict", "requirements", "surveillance")


@check_argument_types
def load_config(given: ConfigLike) -> Config:
    """Return validated settings from `given`: a mapping, the path of a TOML file, or None for the defaults.

    Raises:
        SettingsError: The file cannot be read, or a key is unknown or has an invalid value.
    """
    if isinstance(given, Config):
        return given
    if given is None or isinstance(given, Mapping):
        data, origin = given or {}, "settings"
    else:
        data, origin = read_toml(Path(given)), str(given)
    base_directory = Path(given).parent if isinstance(given, str | PathLike) else Path()
    config = validate_settings(Config, resolve_zone_files(data, base_directory), origin)
    for name, zone in config.zones.items():
        require_areas(zone.all_polygons + [rings[0] for rings in zone.lon_lat], f"{origin}: zones.{name}")
    require_areas(config.sensor.clutter_areas, f"{origin}: sensor.clutter_areas")
    if coverage := config.sensor.coverage:
        require_areas(coverage.all_polygons, f"{origin}: sensor.coverage")
    if config.sensor.platform and isinstance(given, str | PathLike):
        platform = get_file_settings(config.sensor.platform)
        path = Path(given).parent.absolute() / Path(platform.path).expanduser()
        if "://" not in platform.path:
            return config.with_platform(platform.model_copy(update={"path": str(path)}))
    return config


def merge_source_settings[S: SourceSettings](base: S, overrides: SourceSettings | None) -> S:
    """Return `base` with the values that `overrides` sets explicitly."""
    if overrides is None:
        return base
    explicit = overrides.model_dump(exclude_unset=True, exclude={"path"})
    return validate_settings(type(base), merge_nested(base.model_dump(exclude_unset=True), explicit), "settings")


def hash_json(data: object) -> str:
    """Return the SHA-256 of `data` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
