"""Settings of the per-report metrics: their parameters, the zones, and the profiles of requirements."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from trackassess.config.base import NonNegative, Number, Positive, SettingsSection
from trackassess.config.sensor import Coverage
from trackassess.config.verdict import Requirement
from trackassess.core.text import suggest_nearest

LonLat = tuple[Annotated[float, Field(ge=-180, le=360)], Annotated[float, Field(ge=-90, le=90)]]
Ring = Annotated[list[LonLat], Field(min_length=3)]


class Profile(NamedTuple):
    """A set of requirements, in seconds, metres and fractions. None omits a requirement."""

    update_probability: float
    update_seconds: float
    error_p95: float | None = None
    position_rms: float | None = None
    long_gap_rate: float | None = None
    long_gap_seconds: float | None = None
    false_report_rate: float | None = None
    false_distance: float | None = None
    address: float | None = None
    squawk: float | None = None
    callsign: float | None = None
    altitude: float | None = None

    def build_requirements(self, zone: str | None) -> dict[str, Requirement]:
        """Return the requirements by name, for `zone` or with None for the whole coverage."""
        fields: dict[str, dict[str, object]] = {
            "update": {"metric": "update_probability", "at_least": self.update_probability},
            "long_gaps": {"metric": "long_gap_rate", "at_most": self.long_gap_rate},
            "accuracy": {"metric": "report_error", "at_most": self.error_p95, "share": 0.95},
            "rms": {"metric": "position_rms", "at_most": self.position_rms},
            "false_reports": {"metric": "false_report_rate", "at_most": self.false_report_rate},
            **{
                column: {"metric": "identity_correct", "at_least": getattr(self, column), "column": column}
                for column in ("address", "squawk", "callsign")
            },
            "altitude": {"metric": "altitude_correct", "at_least": self.altitude},
        }
        return {
            name: Requirement.model_validate(values | {"zone": zone})
            for name, values in fields.items()
            if None not in values.values()
        }


# Second-hand: the default settings of OpenATS COMPASS, commit 6a01571.
PROFILES = {
    "ed-116": Profile(0.90, 1, error_p95=7.5),
    "ed-117a-manoeuvring": Profile(0.95, 1, 12, None, 0.001, 3, 0.0001, 60, 0.99, 0.97, 0.97),
    "ed-117a-apron": Profile(0.70, 1, 20, None, 0.01, 3, 0.0001, 100, 0.99, 0.97, 0.97),
    "ed-117a-stand": Profile(0.90, 5, 25, None, 0.001, 15, 0.0001, 125, 0.99, 0.97, 0.97),
    "ed-142-tma": Profile(0.97, 5, None, 150, 0.001, 16.5, 0.001, 1690, 0.99, 0.98, altitude=0.96),
    "ed-142-en-route": Profile(0.97, 8, None, 350, 0.001, 26.4, 0.001, 2100, 0.99, 0.98, altitude=0.96),
}


class SurveillanceSettings(SettingsSection):
    """The section `[surveillance]`, in seconds and metres. A stored result can be judged under new values."""

    profile: str | None = None
    update_seconds: Positive | None = None  # by default the step
    tolerance_seconds: NonNegative | None = None  # by default a tenth of `update_seconds`
    long_gap_seconds: Positive | None = None  # by default 3 times `update_seconds`
    false_distance: Positive | None = None  # by default only untied reports are false

    @field_validator("profile")
    @classmethod
    def _check_profile(cls, name: str | None) -> str | None:
        if name is not None and name.lower() not in PROFILES:
            raise ValueError(f"there is no profile '{name}'. {suggest_nearest(name.lower(), PROFILES)}")
        return name and name.lower()

    def with_defaults(self, defaults: SurveillanceSettings | None = None) -> SurveillanceSettings:
        """Return these parameters, with each unset one from this profile, or else from `defaults`."""
        values: dict[str, object] = {}
        profile_values = PROFILES[self.profile]._asdict() if self.profile else {}
        for source in (dict(defaults or {}), profile_values, dict(self)):
            values |= {key: source[key] for key in SurveillanceSettings.model_fields if source.get(key) is not None}
        return SurveillanceSettings.model_validate(values | {"profile": self.profile})


class Zone(SurveillanceSettings, Coverage):
    """One entry of `[zones]`: a region as for the coverage, and the parameters that differ in it."""

    # In place of `polygons`: the coordinates of a GeoJSON MultiPolygon. A polygon's later rings are its holes.
    lon_lat: list[Annotated[list[Ring], Field(min_length=1)]] = Field(default_factory=list)
    height: tuple[Number, Number] | None = None  # metres, from the first up to but excluding the second

    @model_validator(mode="after")
    def _check_height_order(self) -> Self:
        if self.height and self.height[0] >= self.height[1]:
            raise ValueError("height is [lowest, highest], in metres.")
        return self

    def dump_region(self) -> dict[str, object]:
        """Return the keys that define the region, as JSON data."""
        return self.model_dump(mode="json", exclude=set(SurveillanceSettings.model_fields))
