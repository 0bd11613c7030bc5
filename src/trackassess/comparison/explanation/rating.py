"""One tracker's loss in the rating, from its samples. It needs no row tables."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from trackassess.comparison.explanation.locations import TrackerLoss
from trackassess.core.results import MergedResults
from trackassess.metrics.rating.counts import CRITERION_TOLERANCE
from trackassess.metrics.rating.scheme import RatingScheme

# The rating's metrics that count each kind of error. It counts early ends within the missed history.
METRICS_BY_KIND = {
    "late_starts": ("establishment_delay",),
    "drop_outs": ("missed_history",),
    "early_ends": (),
    "omitted_truths": ("omitted_tracks",),
    "false_tracks": ("false_track_rate", "false_track_length"),
    "duplicates": (),
    "overshoot": ("overshoot",),
    "fragmentation": ("association_changes", "number_associated"),
    "swaps": ("track_swaps",),
    "localisation": (
        *("range_error", "azimuth_error", "position_error", "speed_error", "heading_error"),
        *("divergent_outbreaks", "divergence_length", "misclassified_segments", "misclassified_length"),
    ),
}
FAULTY_ROWS = {
    "unheld": pl.col("rows") - pl.col("held"),
    "stray": pl.col("stray"),
    "redundant": pl.col("redundant"),
}  # counts in the table `steps`


def count_missed_criteria(scheme: RatingScheme) -> pl.Expr:
    """Return how many of its goal and baseline in `scheme` each row of the table `samples` misses."""
    goal, baseline = (
        pl.col("metric").replace_strict(scheme.names, criteria * (1 + CRITERION_TOLERANCE), default=None)
        for criteria in scheme.criteria.T
    )
    return (pl.col("value") > goal).cast(pl.Int8) + (pl.col("value") > baseline)


class RatingLoss:
    """The `TrackerLoss` of `tracker` in `merged` that sums `metric_losses`, fractions of the rating under `scheme`."""

    def __init__(
        self, merged: MergedResults, tracker: str, scheme: RatingScheme, metric_losses: Mapping[str, float]
    ) -> None:
        self._merged, self._tracker, self._scheme, self._metric_losses = merged, tracker, scheme, metric_losses
        self.total = sum(metric_losses.values())

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Each metric's loss, shared among its samples in proportion to the criteria that they miss."""
        samples, truths = (self._merged.get_table(name).filter(tracker=self._tracker) for name in ("samples", "truths"))
        omitted = truths.filter(covered=0).with_columns(truth="id", metric=pl.lit("omitted_tracks"), weight=1)
        false_tracks = samples.filter(metric="false_track_length")
        frames = (
            samples.with_columns(weight=count_missed_criteria(self._scheme)),
            omitted,
            false_tracks.with_columns(metric=pl.lit("false_track_rate"), weight=1),
        )
        weight = pl.col("weight").cast(pl.Float64)
        faults = pl.concat(frame.select("dataset", "truth", "start", "end", "metric", weight) for frame in frames)
        loss = pl.col("metric").replace_strict(self._metric_losses, default=0.0, return_dtype=pl.Float64)
        return faults.filter(weight > 0).select(
            "dataset", "truth", "start", "end", value=loss * weight / weight.sum().over("metric")
        )

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The missed and surplus rows at each step, per truth row of the study."""
        faulty_count = pl.sum_horizontal(FAULTY_ROWS.values())
        steps = self._merged.get_table("steps").filter(tracker=self._tracker)
        return steps.select("dataset", value=faulty_count / pl.col("rows").sum().clip(1), time="time")

    def split_by_kind(self, other: TrackerLoss | None) -> dict[str, float]:
        """Return the loss on the metrics of each kind of error. It does not depend on `other`."""
        return {
            kind: sum(self._metric_losses.get(name, 0.0) for name in names) for kind, names in METRICS_BY_KIND.items()
        }
