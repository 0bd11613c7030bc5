"""What the terminal and the page show of the scored geometry and classes."""

from typing import NamedTuple

from trackassess.core.summary_schema import Bounds, MetricValues, Summary
from trackassess.core.text import format_truncated_list
from trackassess.presentation.summary import MetricRow, list_standard_metrics, rank_trackers

MAX_LISTED_CLASSES = 8
CLASS_AVERAGE_NOTE = "The class average weighs equally each class that has truth. Pooled scores weigh each box equally."


class ClassRow(NamedTuple):
    """One tracker's values for one class, or for all classes combined."""

    label: str
    tracker: str
    values: MetricValues
    intervals: dict[str, Bounds]

    def get_interval(self, metric: str) -> tuple[float | None, float | None]:
        """Return the bounds of the 95% interval of `metric`, or None for each."""
        bounds = self.intervals.get(metric)
        return (bounds["low"], bounds["high"]) if bounds else (None, None)


def describe_scored_objects(summary: Summary) -> str:
    """Return the geometry and the classes that `summary` scores, such as "image boxes of class car"."""
    geometry, classes = summary["scored"]["geometry"], summary["scored"]["classes"]
    if classes is None:
        return geometry
    if not classes:
        return f"{geometry} of any class"
    return f"{geometry} of class{'es' * (len(classes) > 1)} {format_truncated_list(classes, MAX_LISTED_CLASSES)}"


def list_class_metrics(summary: Summary) -> list[MetricRow]:
    """List the metrics of the table by class in `summary`."""
    return [metric for metric in list_standard_metrics(summary) if metric.is_headline]


def list_class_rows(summary: Summary) -> list[ClassRow]:
    """List the rows of the table by class in `summary`: none unless it has several classes."""
    trackers = {name: summary["trackers"][name] for name in rank_trackers(summary)}
    trackers = {name: tracker for name, tracker in trackers.items() if "standard_by_class" in tracker}
    class_names = dict.fromkeys(name for tracker in trackers.values() for name in tracker["standard_by_class"])
    if len(class_names) < 2:
        return []
    rows = [
        ClassRow(class_name, name, values, tracker.get("intervals_by_class", {}).get(class_name, {}))
        for class_name in class_names
        for name, tracker in trackers.items()
        if (values := tracker["standard_by_class"].get(class_name))
    ]
    rows += [
        ClassRow("(class average)", name, values, {})
        for name, tracker in trackers.items()
        if (values := tracker.get("standard_class_average"))
    ]
    return rows + [
        ClassRow("(pooled)", name, tracker["standard"], tracker.get("intervals", {}))
        for name, tracker in trackers.items()
    ]
