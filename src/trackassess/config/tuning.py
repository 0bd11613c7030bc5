"""Settings of a search for a tracker's parameters."""

import math
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag, model_validator

from trackassess.config.base import Count, Number, SettingsSection, get_value_form

type ParameterValue = bool | int | float | str


class ParameterRange(SettingsSection):
    """A continuous or integer range, with both ends included."""

    low: Number
    high: Number
    log: bool = False  # whether the search is uniform in the logarithm
    integer: bool = False

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}).")
        if self.log and self.low <= 0:
            raise ValueError(f"with log = true, low must be above 0, not {self.low:g}.")
        if self.integer and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("with integer = true, low and high must be integers.")
        return self

    def is_near_end(self, value: float) -> bool:
        """Return whether `value` is within 5% of the range, on its own scale, from either end."""
        low, high, position = (math.log(v) if self.log and v > 0 else v for v in (self.low, self.high, value))
        return min(abs(position - low), abs(high - position)) < 0.05 * (high - low)


ParameterDomain = Annotated[
    Annotated[list[ParameterValue], Field(min_length=1), Tag("<plain>")] | Annotated[ParameterRange, Tag("<table>")],
    Discriminator(get_value_form),
]


class TuneSettings(SettingsSection):
    """The [tune] section."""

    parameters: dict[str, ParameterDomain] = Field(default_factory=dict)  # they reach the tracker under [filter]
    seed: Count = 0
