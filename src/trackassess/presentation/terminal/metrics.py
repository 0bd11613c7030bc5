"""The tables of metrics on the screen, and the context."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from trackassess.core.summary_schema import AxisRegimes, ContextSummary, MetricRating, Summary
from trackassess.presentation.classes import CLASS_AVERAGE_NOTE, list_class_metrics, list_class_rows
from trackassess.presentation.consistency import CONSISTENCY_HEADER, CONSISTENCY_NOTE, list_consistency_rows
from trackassess.presentation.formatting import format_compact, format_percent, format_quantity, get_display_unit
from trackassess.presentation.summary import (
    MetricRow,
    iter_definitions,
    list_purity_metrics,
    list_standard_metrics,
    rank_trackers,
)
from trackassess.presentation.terminal.console import format_table, wrap_paragraph

MAX_TRACKER_COLUMNS = 5  # more trackers continue in another table
MAX_STANDARD_ROWS = 26  # beyond this, only headline metrics are shown
MAX_CLASS_METRIC_COLUMNS = 7
CRITERIA_SOURCES = {"default": "the defaults", "user": "yours", "mixed": "partly yours and partly the defaults"}
ASSOCIATION_METHODS = {"detection": "detection id", "identity": "continuity"}
SHORT_REGIME_TEXTS = {"conflict": "no winner: the highest rating is not the best tracking"}


def format_rating_sections(summary: Summary) -> list[str]:
    """Return the paragraphs on each rated metric of `summary` and the criteria."""
    if "criteria" not in summary:
        return []
    criteria = summary["criteria"]
    ratings = {name: summary["trackers"][name]["metrics"] for name in rank_trackers(summary)}
    labels = [["Mean rating, % (samples)", "unit", "goal", "baseline"]]
    for metric, criterion in criteria.items():
        labels.append([metric, criterion["unit"], *map(format_compact, (criterion["goal"], criterion["baseline"]))])
    columns = {name: [_format_rating(metrics[metric]) for metric in criteria] for name, metrics in ratings.items()}
    return [*format_tracker_tables(labels, columns), _describe_criteria(summary)]


def format_tracker_tables(labels: list[list[str]], columns: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Append each tracker's entry of `columns` to the rows of `labels`, the first of which is the header."""
    for names in batched(columns, MAX_TRACKER_COLUMNS, strict=False):
        cells = zip(*((name, *columns[name]) for name in names), strict=True)
        yield format_table([[*label, *row] for label, row in zip(labels, cells, strict=True)], range(2))


def _format_rating(rating: MetricRating) -> str:
    basis = f"(n={rating['n']:,})" if "n" in rating else f"(is {format_compact(rating['value'])})"
    return f"{format_percent(rating['mean'], '.0f')} {basis:>10}"


def _describe_criteria(summary: Summary) -> str:
    criteria = CRITERIA_SOURCES[summary["criteria_source"]]
    weights = "yours" if summary["weights_source"] == "user" else "the DSTO paper's"
    lines = [f"Criteria are {criteria}, and weights {weights}. Lower values are better."]
    metrics_by_reason = defaultdict(list)
    for metric, reason in summary["left_out"].items():
        metrics_by_reason[reason].append(metric)
    lines += [f"Left out, as {reason}: {', '.join(metrics)}." for reason, metrics in metrics_by_reason.items()]
    return "\n".join(lines)


def format_standard_sections(summary: Summary) -> list[str]:
    """Return the paragraphs on the standard metrics of `summary`: all if they are few, else the headline ones."""
    if not (metrics := list_standard_metrics(summary)):
        return []
    if "rating" in summary["families"] or len(metrics) > MAX_STANDARD_ROWS:
        metrics = [metric for metric in metrics if metric.is_headline]
    labels = [["Standard metrics", ""]]
    labels += [[metric.label, f"{metric.better} is better" if metric.better else ""] for metric in metrics]
    columns = {
        name: [format_quantity(metric.values[name], metric.unit) for metric in metrics]
        for name in rank_trackers(summary)
    }
    notes = "\n".join(map(wrap_paragraph, _list_standard_notes(summary, metrics)))
    return [*format_tracker_tables(labels, columns), notes]


def format_class_tables(summary: Summary) -> list[str]:
    """Return the headline metrics of `summary` by class, if it has several classes."""
    if not (rows := list_class_rows(summary)):
        return []
    tables = []
    for metrics in batched(list_class_metrics(summary), MAX_CLASS_METRIC_COLUMNS, strict=False):
        cells = [
            [row.label, row.tracker, *(format_quantity(row.values[metric.name], metric.unit) for metric in metrics)]
            for row in rows
        ]
        tables.append(format_table([["By class", "", *(metric.label for metric in metrics)], *cells], range(2)))
    return [*tables, wrap_paragraph(CLASS_AVERAGE_NOTE)]


def _list_standard_notes(summary: Summary, shown: list[MetricRow]) -> list[str]:
    standard = summary["standard"]
    parameters = {key for definition in iter_definitions(summary) for key in definition.parameters}
    settings = f"The cutoff is {format_quantity(standard['cutoff'], standard['distance'])}"
    if "IoU" in standard["distance"]:
        settings += f" in {standard['distance']}"
    if "order" in parameters:
        settings += f", the order {float(standard['order']):g}"
    if "switch_penalty" in parameters:
        settings += f", the switch penalty {format_quantity(standard['switch_penalty'], standard['distance'])}"
    hidden_count = len(standard["metrics"]) - len(shown)
    hidden = f", and {hidden_count} more metrics" if hidden_count else ""
    lines = [f"{settings}. --json has each data set's values{hidden}."]
    lines += [
        f"{name}: {count:,} rows on an ignored truth or a bridged hole, or out of coverage, do not count here."
        for name, tracker in summary["trackers"].items()
        if (count := tracker["standard_excused"])
    ]
    labels_by_reason = defaultdict(list)
    for metric in shown:
        for reason in metric.null_reasons:
            labels_by_reason[reason].append(metric.label)
    return lines + [f"No value (-) where {reason}: {', '.join(labels)}." for reason, labels in labels_by_reason.items()]


def format_purity_and_consistency(summary: Summary) -> list[str]:
    """Return the paragraphs on those of the two families that `summary` has."""
    paragraphs = [_format_purity(summary)] if "purity" in summary["families"] else []
    if rows := list_consistency_rows(summary):
        table = format_table([["Consistency", *CONSISTENCY_HEADER], *rows], range(2))
        paragraphs.append(f"{table}\n{wrap_paragraph(CONSISTENCY_NOTE)}")
    return paragraphs


def format_context(summary: Summary) -> str:
    """Return the context of `summary` and the best tracker by regime, or nothing if it has no context."""
    if "context" not in summary or not summary["context"]["rows"]:
        return ""
    return "\n".join([_describe_context(summary["context"]), *_format_regimes(summary.get("regimes", {}))])


def _format_purity(summary: Summary) -> str:
    trackers = summary["trackers"]
    rows = [["Purity", "unit", *trackers]]
    for metric in (metric for metric in list_purity_metrics(summary) if metric.has_value):
        format_cell = format_percent if metric.unit == "fraction" else format_compact
        unit = get_display_unit(metric.unit).symbol
        rows.append([metric.name, unit, *(format_cell(metric.values[name]) for name in trackers)])
        if metric.name == "correct_association":
            methods = (ASSOCIATION_METHODS[tracker["purity"]["association_by"]] for tracker in trackers.values())
            rows.append(["  judged by", "", *methods])
    return format_table(rows, range(2))


def _describe_context(context: ContextSummary) -> str:
    predictable = context["predictable"] or 0
    if context["mobility"] is None:
        mobility = "-inf (the truth has no uncertainty)" if predictable else "unknown (too few rows)"
    else:
        mobility = f"{context['mobility']:.2f} nats (lengths in {context['unit']})"
        if predictable >= 0.005:
            mobility += f", and -inf in {predictable:.0%} of rows"
    clutter = f" (clutter {context['clutter_density']:.2g})" if context["clutter_density"] else ""
    density = "unknown (only two targets)" if context["density"] is None else f"{context['density']:.2g}"
    return f"Context: density {density}{clutter}, neighbours {context['neighbours']:.2g}, mobility {mobility}"


def _format_regimes(regimes: Mapping[str, AxisRegimes]) -> list[str]:
    rows, undecided_axes = [], []
    for axis, regime in regimes.items():
        if len(regime["bins"]) <= 1:  # it would repeat the verdict
            continue
        if not any(row["winner"] for row in regime["table"]):
            undecided_axes.append(axis)
            continue
        rows += [
            [
                f"  {axis} {row['range']}",
                f"{row['truths']:,} truths",
                SHORT_REGIME_TEXTS.get(row["status"], row["text"]),
            ]
            for row in regime["table"]
        ]
        rows += [
            [f"  {axis} near {crossing['at']:.2g}", "", f"{crossing['above']} overtakes {crossing['below']}"]
            for crossing in regime["crossings"]
        ]
    lines = [format_table(rows, range(3))] if rows else []
    if undecided_axes:
        lines.append(f"  In no range of {' or '.join(undecided_axes)} do the data show one tracker to be the best.")
    return lines
