"""The scores of each class of boxes, with intervals."""

from trackassess.comparison.resampling import Units
from trackassess.comparison.scores import Score, build_standard_scores, partition_standard_counts
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import Bounds
from trackassess.metrics.classes import list_scored_classes, select_class
from trackassess.metrics.counts import CountLayout

type BoundsByClass = dict[str, dict[str, Bounds]]  # by class and then by metric


def build_class_scores(merged: MergedResults, units: Units, layout: CountLayout, class_name: str) -> dict[str, Score]:
    """Build the scores in `layout` of the class `class_name` in `merged`, with intervals that resample `units`."""
    return build_standard_scores(partition_standard_counts(select_class(merged, class_name), units, layout), layout)


def compute_class_intervals(merged: MergedResults, units: Units, layout: CountLayout) -> dict[str, BoundsByClass]:
    """Return the intervals of `build_class_scores`, for each tracker in `merged` that was scored by class."""
    scores = {name: build_class_scores(merged, units, layout, name) for name in list_scored_classes(merged)}
    intervals: dict[str, BoundsByClass] = {}
    for index, tracker in enumerate(merged.trackers):
        for class_name in list_scored_classes(merged, tracker):
            intervals.setdefault(tracker, {})[class_name] = {
                metric: interval.to_bounds()
                for metric, score in scores[class_name].items()
                if (interval := score.compute_interval(index)).is_bounded
            }
    return intervals
