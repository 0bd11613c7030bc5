"""The laboratory's settings: the measurement noise, the [filter] section and simulation scenarios."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from trackassess.config.base import (
    NonNegative,
    Positive,
    SettingsSection,
    merge_nested,
    read_toml,
    validate_settings,
)
from trackassess.config.evaluation import TruthSettings
from trackassess.config.sensor import SensorSettings, Sigma
from trackassess.core.errors import SettingsError

DEFAULT_MAX_SPEED = 5.0  # sigmas per step
DEFAULT_ACCELERATION = 0.1  # sigmas per step squared


def _validate_interval(interval: tuple[float, float]) -> tuple[float, float]:
    if interval[0] > interval[1]:
        raise ValueError(f"give [lowest, highest], not {list(interval)}.")
    return interval


Interval = Annotated[tuple[float, float], AfterValidator(_validate_interval)]
Probability = Annotated[float, Field(gt=0, le=1)]
Percent = Annotated[float, Field(gt=0, lt=100)]
Magnitude = Annotated[float, Field(ge=1e-12, le=1e12)]  # bounded so that its powers stay finite
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]
Mobility = Annotated[float, Field(ge=-100, le=100)]
SettingsLike = Mapping[str, Any] | str | PathLike[str] | None


def load_settings[S: SettingsSection](model: type[S], source: SettingsLike, overrides: Mapping[str, Any]) -> S:
    """Validate `source` (a TOML file, a mapping or None), with `overrides` merged in, as a `model`."""
    if source is None or isinstance(source, Mapping):
        return validate_settings(model, merge_nested(source or {}, overrides), "settings")
    return validate_settings(model, merge_nested(read_toml(Path(source)), overrides), str(source))


class MeasurementNoise(NamedTuple):
    """The columns that a sensor measures in the ground plane, and their standard deviations."""

    columns: tuple[str, ...]
    sigmas: tuple[float, ...]  # metres, degrees or m/s

    @classmethod
    def from_sensor(cls, sensor: SensorSettings) -> Self:
        """Read `sensor.sigma`, without z. Raise `SettingsError` if it is not set."""
        if sensor.sigma is None:
            raise SettingsError("The measurement noise is needed: give --sigma, or sigma under [sensor].")
        sigma = sensor.sigma if isinstance(sensor.sigma, Sigma) else Sigma(x=sensor.sigma, y=sensor.sigma)
        sigmas = sigma.model_dump(exclude_none=True, exclude={"z"})
        return cls(tuple(sigmas), tuple(sigmas.values()))

    @property
    def is_polar(self) -> bool:
        return self.columns[0] == "range"

    @property
    def has_doppler(self) -> bool:
        return "range_rate" in self.columns

    @property
    def length_scale(self) -> float:
        """The position noise as one length in metres, which scales default speeds and areas."""
        return self.sigmas[0] if self.is_polar else float((self.sigmas[0] * self.sigmas[1]) ** 0.5)


class FilterSettings(SettingsSection):
    """The [filter] section, which tunes a tracker to its targets."""

    acceleration: NonNegative | None = None  # standard deviation in each axis, m/s^2
    max_speed: NonNegative | None = None  # m/s
    detection_probability: Probability = 0.9
    clutter: NonNegative | None = None  # uniform normalised density (eq. 11); estimated if None
    confirm: Percent = 90.0  # confidence at which a track is first reported
    end: Percent = 5.0  # confidence below which a track is deleted


class Area(SettingsSection):
    """A rectangle, in metres."""

    x: Interval
    y: Interval

    @model_validator(mode="after")
    def _check_extent(self) -> Self:
        if self.x[0] == self.x[1] or self.y[0] == self.y[1]:
            raise ValueError("an area needs a width and a height.")
        return self


class MotionWeights(SettingsSection):
    """The relative frequency of each motion model."""

    still: NonNegative = 0.0
    straight: NonNegative = 0.0
    turning: NonNegative = 0.0
    stop_and_go: NonNegative = 0.0

    @model_validator(mode="after")
    def _check_total_weight(self) -> Self:
        if not any(weight for _, weight in self):
            raise ValueError("give at least one motion model a weight above 0.")
        return self


class TargetSettings(SettingsSection):
    """The simulated targets. A value of None is derived from the sensor's noise and step."""

    count: Annotated[int, Field(ge=0)] = 20  # mean number of simultaneous targets
    life: Annotated[float, Field(ge=1)] = 200.0  # mean lifetime in steps
    shortest: Count = 1  # a truth of fewer rows is dropped
    area: Area | None = None
    speed: Interval | None = None  # m/s
    acceleration: NonNegative | None = None  # standard deviation in each axis, m/s^2
    turn: NonNegative = 3.0  # turn rate, degrees per step
    leg: Count = 15  # duration of a turn, a stop or a fade, in steps
    motion: MotionWeights = Field(default_factory=lambda: MotionWeights(straight=1))
    fading: Annotated[float, Field(ge=0, le=1)] = 0.0  # fraction of the targets


class ClutterRegion(SettingsSection):
    """Uniform false alarms in a rectangle, or in a sector about the sensor; by default the targets' area."""

    rate: NonNegative  # mean count per scan
    area: Area | None = None
    range: Interval | None = None  # metres
    azimuth: tuple[float, float] | None = None  # degrees, clockwise from the first to the second
    range_rate: Interval | None = None  # m/s; by default the sensor's unambiguous interval
    steps: Interval | None = None  # first and last

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if (self.area and self.range) or (self.azimuth and not self.range):
            raise ValueError("give either area, or range with an optional azimuth.")
        return self


class SimulatedSensor(SensorSettings):
    """The [sensor] section of a scenario."""

    step_seconds: Magnitude = 1.0
    detection_probability: Probability = 0.9
    waveforms: list[Positive] = Field(default_factory=list)  # ambiguous speeds (m/s), cycled scan by scan

    @model_validator(mode="before")
    @classmethod
    def _set_default_sigma(cls, data: Any) -> Any:
        return {"sigma": 10.0, **data} if isinstance(data, Mapping) else data

    @model_validator(mode="after")
    def _check_supported(self) -> Self:
        if self.waveforms and self.ambiguous_speed:
            raise ValueError("give ambiguous_speed or waveforms, not both.")
        if self.ambiguous_speeds and not self.noise.has_doppler:
            raise ValueError("a sensor that folds Doppler needs a sigma for range_rate.")
        if max(self.noise.sigmas) > 1e12:
            raise ValueError(f"sigma must be at most 1e12, not {max(self.noise.sigmas):g}.")
        if getattr(self.sigma, "z", None) or self.slant_range:
            raise ValueError("the simulated sensor works in the ground plane: leave out z and slant_range.")
        return self

    @property
    def noise(self) -> MeasurementNoise:
        return MeasurementNoise.from_sensor(self)

    @property
    def ambiguous_speeds(self) -> list[float]:
        return [self.ambiguous_speed] if self.ambiguous_speed else self.waveforms


class ContextSettings(SettingsSection):
    """The context metrics that the simulated scene must have."""

    density: Magnitude | None = None  # normalised target density (eq. 11)
    mobility: Mobility | None = None  # nats, with lengths in metres (eq. 8)
    clutter: NonNegative | None = None  # false alarms per scan, normalised like the density


class Scenario(SettingsSection):
    """The settings of one simulation."""

    seed: Seed = 0
    steps: Count = 200
    sensor: SimulatedSensor = Field(default_factory=lambda: SimulatedSensor.model_validate({}))
    targets: TargetSettings = Field(default_factory=TargetSettings)
    clutter: list[ClutterRegion] = Field(default_factory=list)
    context: ContextSettings = Field(default_factory=ContextSettings)
    truth: TruthSettings = Field(default_factory=TruthSettings)  # how to read recorded trajectories

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if self.context.density is not None and self.targets.area:
            raise ValueError("context.density determines targets.area: give one of them.")
        if self.context.mobility is not None and self.targets.acceleration is not None:
            raise ValueError("context.mobility determines targets.acceleration: give one of them.")
        if (self.context.density or self.context.clutter) and self.sensor.noise.has_doppler:
            raise ValueError("context.density and context.clutter need a sensor with no range_rate.")
        return self
