"""The table by data set on the screen."""

from itertools import batched

from trackassess.core.summary_schema import MetricValues, Summary
from trackassess.presentation.formatting import format_quantity
from trackassess.presentation.summary import (
    COMBINED_LABEL,
    MetricRow,
    list_run_totals,
    list_standard_metrics,
    rank_trackers,
)
from trackassess.presentation.terminal.console import format_table
from trackassess.presentation.terminal.metrics import MAX_TRACKER_COLUMNS

MAX_DATASET_ROWS = 12
MAX_VALUES_PER_ROW, MAX_VALUES_PER_CELL = 9, 3


def format_dataset_sections(summary: Summary) -> list[str]:
    """Return a table of the main standard metrics of `summary` on each data set, if there are several."""
    datasets, trackers = list(summary["datasets"]), rank_trackers(summary)
    metric_count = min(MAX_VALUES_PER_ROW // min(len(trackers), MAX_TRACKER_COLUMNS), MAX_VALUES_PER_CELL)
    if len(datasets) < 2 or not (metrics := _rank_metrics(summary)[:metric_count]):
        return []

    def format_cell(values: MetricValues) -> str:
        return " / ".join(format_quantity(values[metric.name], metric.unit) for metric in metrics)

    tables = []
    for names in batched(trackers, MAX_TRACKER_COLUMNS, strict=False):
        results = [summary["trackers"][name] for name in names]
        rows = [[" / ".join(metric.label for metric in metrics), *names]]
        for dataset in datasets[:MAX_DATASET_ROWS]:
            rows.append([dataset, *(format_cell(result["standard_by_dataset"][dataset]) for result in results)])
        if (omitted_count := len(datasets) - MAX_DATASET_ROWS) > 0:
            rows.append([f"and {omitted_count:,} more", *[""] * len(names)])
        rows.append([COMBINED_LABEL, *(format_cell(result["standard"]) for result in results)])
        for total in (row for row in list_run_totals(summary) if row.unit != "count"):
            means = (result["standard_per_run"][total.name]["value"] for result in results)
            rows.append([f"{total.label} per run", *(format_quantity(mean, total.unit) for mean in means)])
        tables.append(format_table(rows))
    return tables


def _rank_metrics(summary: Summary) -> list[MetricRow]:
    """Return the deciding metric, then the first headline metric of each other family."""
    deciding = summary.get("verdict", {}).get("by")
    first_by_family: dict[str, MetricRow] = {}
    for metric in sorted(list_standard_metrics(summary), key=lambda metric: metric.name != deciding):
        if metric.is_headline and metric.has_value:
            first_by_family.setdefault(metric.family, metric)
    return list(first_by_family.values())
