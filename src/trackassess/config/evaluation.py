"""Settings of the association, the metrics and the rating."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, WithJsonSchema, field_serializer, field_validator, model_validator

from trackassess.config.base import Count, NonNegative, Number, Positive, SettingsSection
from trackassess.config.source import SourceSettings


class AssociationSettings(SettingsSection):
    """The thresholds of the association, and the confidence below which a track row is dropped."""

    associate: Positive | None = None
    diverge: Positive | None = None
    misclassified: Positive | None = None
    min_confidence: Number | None = None

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        if self.associate and self.diverge and self.diverge < self.associate:
            raise ValueError(f"diverge ({self.diverge:g}) may not be smaller than associate ({self.associate:g}).")
        return self


class Criterion(SettingsSection):
    """The goal and the baseline of one metric, in its unit."""

    goal: NonNegative | None = None
    baseline: NonNegative | None = None

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if self.goal is not None and self.baseline is not None and self.goal > self.baseline:
            raise ValueError(f"the goal ({self.goal:g}) is above the baseline ({self.baseline:g}); lower is better.")
        return self


class MetricSettings(SettingsSection):
    """Variants of the rating's metrics."""

    drop_zero_delay: bool = False
    error: Literal["error", "scatter"] = "error"


class TruthSettings(SourceSettings):
    """How to read the truth, and which of its rows count."""

    ignore: list[Literal["standard", "manoeuvring", "decoupled", "fading"]] = ["fading"]  # noqa: RUF012
    max_gap_seconds: NonNegative | None = None
    still_speed: NonNegative = 0.5

    @field_validator("ignore", mode="before")
    @classmethod
    def _lowercase_tags(cls, tags: object) -> object:
        return [str(tag).lower() for tag in tags] if isinstance(tags, list) else tags


class TrackSettings(SourceSettings):
    """How to read one tracker's output, and what kind of output it is."""

    max_gap_steps: Count = 5
    output: Literal["real-time", "revised-history"] = "real-time"


MAX_ORDER = 20  # beyond this, powers of a distance overflow
_ORDER_SCHEMA = WithJsonSchema({"anyOf": [{"type": "number", "minimum": 1}, {"const": "inf"}]})
Length = Annotated[float, Field(le=1e12)]


class StandardSettings(SettingsSection):
    """The parameters of the standard metrics."""

    cutoff: Annotated[Length, Field(ge=1e-12)] | None = None  # metres; for boxes, 1 - IoU
    order: Annotated[float, Field(ge=1, allow_inf_nan=True), _ORDER_SCHEMA] = 2.0
    switch_penalty: Annotated[Length, Field(ge=0)] | None = None  # by default, the cutoff

    @field_validator("order")
    @classmethod
    def _check_order(cls, order: float) -> float:
        if MAX_ORDER < order < math.inf:
            raise ValueError(f"give an order from 1 to {MAX_ORDER}, or inf.")
        return order

    @field_serializer("order", when_used="json")
    def _serialize_order(self, order: float) -> float | str:
        return order if math.isfinite(order) else "inf"


class ContextSettings(SettingsSection):
    """The parameters of the context metrics."""

    window: Annotated[int, Field(ge=4, le=100_000)] = 20  # steps over which mobility is estimated
    gate: Positive | None = None  # d of eq. 14; by default the association threshold
    # A box's sigma, as a share of its width and height. At 0.1 the gate ends about where IoU falls to a half.
    box_sigma: Positive = 0.1
