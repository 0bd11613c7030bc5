"""Settings of the comparison between trackers, and the requirements that they must meet."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from trackassess.config.base import NonNegative, Positive, SettingsSection
from trackassess.core.definitions import RATING_METRICS
from trackassess.core.surveillance import SURVEILLANCE_METRICS
from trackassess.core.text import suggest_nearest

MAX_THRESHOLD_COUNT = 101  # each costs one more association of every job


class VerdictSettings(SettingsSection):
    """The section `[verdict]`."""

    by: str | None = None  # the deciding score; see `get_requested_score` for its default
    seed: Annotated[int, Field(ge=0)] = 0
    thresholds: list[float] = Field(default_factory=list)  # of confidence, to sweep
    min_agreement: Annotated[float, Field(ge=0, le=1)] = 0.25  # below it a regime has no winner
    tolerance: Annotated[float, Field(ge=0, le=100)] = 0.0  # the loss that the gate allows, in points

    @field_validator("by")
    @classmethod
    def _lower_score_name(cls, name: str | None) -> str | None:
        """`metrics.registry.check_metric_names` checks that the score exists."""
        return name and name.lower()

    @field_validator("thresholds")
    @classmethod
    def _sort_thresholds(cls, thresholds: list[float]) -> list[float]:
        if len(set(thresholds)) > MAX_THRESHOLD_COUNT:
            raise ValueError(f"at most {MAX_THRESHOLD_COUNT} can be swept, not {len(set(thresholds))}.")
        return sorted(set(thresholds))


class Requirement(SettingsSection):
    """One entry of `[requirements]`: a bound on `metric`."""

    metric: str
    at_most: NonNegative | None = None  # in the metric's unit
    at_least: float | None = None  # for a score of which higher is better
    share: float | None = None  # of the truths, or for report_error the reports, that must be within `at_most`
    per_hour: Positive | None = None  # false tracks that may be longer than `at_most`
    trackers: Annotated[list[str], Field(min_length=1)] | None = None  # those that it applies to; by default all
    zone: str | None = None  # for a per-report metric; by default the whole coverage
    column: Literal["address", "squawk", "callsign"] | None = None  # for an identity metric; by default each

    @property
    def limit(self) -> float:
        """`at_most` or `at_least`, whichever is set."""
        return self.at_most or self.at_least or 0.0

    @field_validator("metric")
    @classmethod
    def _lower_metric_name(cls, metric: str) -> str:
        """`metrics.registry.check_metric_names` checks that the metric exists."""
        return metric.lower()

    @field_validator("share")
    @classmethod
    def _check_share(cls, share: float | None) -> float | None:
        if share is not None and not 0 < share < 1:
            raise ValueError(
                f"give a fraction above 0 and below 1, such as 0.9 for 90%, not {share:g}. "
                "No amount of data can show that every truth would pass."
            )
        return share

    @model_validator(mode="after")
    def _check_keys_for_metric(self) -> Self:
        set_keys = {key for key in ("at_most", "at_least", "share", "per_hour") if getattr(self, key) is not None}
        if self.zone is not None and self.metric not in SURVEILLANCE_METRICS:
            suggestion = suggest_nearest(self.metric, SURVEILLANCE_METRICS)
            raise ValueError(f"zone is for the per-report metrics, not for {self.metric}. {suggestion}")
        if self.column and self.metric not in ("identity_correct", "identity_false"):
            raise ValueError(f"column is for identity_correct and identity_false, not for {self.metric}.")
        if self.metric == "report_error":
            if set_keys != {"at_most", "share"}:
                raise ValueError("report_error takes at_most and share.")
            return self
        if self.metric not in RATING_METRICS:
            if set_keys not in ({"at_least"}, {"at_most"}):
                hint = (
                    f" share and per_hour are for the rating's metrics. {suggest_nearest(self.metric, RATING_METRICS)}"
                )
                hint *= bool(set_keys & {"share", "per_hour"})
                raise ValueError(f"{self.metric} takes at_least or at_most alone.{hint}")
            return self
        is_single_valued = RATING_METRICS[self.metric].subject == "study"
        # Short false tracks would raise any share of false tracks, so long ones are counted instead.
        required_key = None if is_single_valued else "per_hour" if self.metric == "false_track_length" else "share"
        if set_keys != {"at_most", required_key} - {None}:
            raise ValueError(f"{self.metric} takes at_most {f'and {required_key}' if required_key else 'alone'}.")
        if is_single_valued and self.at_most == 0:
            raise ValueError(f"no amount of data can show that {self.metric} is 0. Give a limit above it.")
        if self.metric == "omitted_tracks" and self.limit >= 100:
            raise ValueError("omitted_tracks is a percentage, so at_most must be below 100.")
        return self
