"""What got worse: the explanation of a regression, with the row counts of its truths and times, and as text."""

from typing import cast

import polars as pl

from trackassess.comparison.explanation.rating import FAULTY_ROWS, count_missed_criteria
from trackassess.comparison.explanation.wording import (
    SCORE_LABELS,
    describe_regime,
    describe_shortfall,
    describe_span,
    describe_truth,
    format_points,
)
from trackassess.core.explanation_schema import Shortfall
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import GateCheck, SpanRegression, TruthRegression
from trackassess.metrics.rating.scheme import RatingScheme

FAULTY_ROW_LABELS = {"unheld": "missed or under another id", "stray": "on no truth", "redundant": "duplicate"}
_TRUTH_KEY = ["dataset", "truth"]


def count_truth_rows(pair: MergedResults, scheme: RatingScheme, shortfall: Shortfall) -> list[TruthRegression]:
    """Return the rows in `pair` of the truths of `shortfall`, and their metrics that now miss `scheme`'s criteria."""
    listed = pl.DataFrame(shortfall["truths"], dict.fromkeys(_TRUTH_KEY, pl.String))
    missed_count, is_current = count_missed_criteria(scheme), pl.col("tracker") == shortfall["tracker"]
    worse_metrics = (
        pair.get_table("samples")
        .join(listed, on=_TRUTH_KEY, how="semi")
        .with_columns(current=missed_count * is_current, before=missed_count * ~is_current)
        .group_by(*_TRUTH_KEY, "metric")
        .agg(pl.col("current", "before").max())
        .filter(pl.col("current") > pl.col("before"))
        .group_by(_TRUTH_KEY)
        .agg(metrics=pl.col("metric").sort())
    )
    truths = pair.get_table("truths").rename({"id": "truth"})
    before = truths.filter(~is_current).select(*_TRUTH_KEY, held_before="held", was_tracked=pl.col("covered") > 0)
    is_omitted = pl.col("was_tracked") & (pl.col("covered") == 0)
    metrics = pl.when(is_omitted).then(["omitted_tracks"]).otherwise(pl.col("metrics").fill_null([]))
    counts = (
        listed.join(truths.filter(is_current).join(before, on=_TRUTH_KEY), on=_TRUTH_KEY, maintain_order="left")
        .join(worse_metrics, on=_TRUTH_KEY, how="left", maintain_order="left")
        .select(*_TRUTH_KEY, "start", "end", "rows", "held", "held_before", metrics=metrics)
    )
    return cast(list[TruthRegression], counts.to_dicts())


def count_span_rows(pair: MergedResults, shortfall: Shortfall) -> list[SpanRegression]:
    """Return for each time span of `shortfall` the increase in each kind of faulty row in `pair`."""
    sign = pl.when(pl.col("tracker") == shortfall["tracker"]).then(1).otherwise(-1)
    increases = {kind: (count.cast(pl.Int64) * sign).sum() for kind, count in FAULTY_ROWS.items()}
    spans = []
    for span in shortfall["times"]:
        dataset, start, end = span["dataset"], span["start"], span["end"]
        steps = pair.get_table("steps").filter(pl.col("time").is_between(start, end), dataset=dataset)
        spans.append({"dataset": dataset, "start": start, "end": end, **steps.select(**increases).row(0, named=True)})
    return cast(list[SpanRegression], spans)


def describe_regressions(check: GateCheck, max_count: int | None = None) -> list[str]:
    """Return lines of text on why `check` failed, with its first `max_count` metrics, truths, times and regimes."""
    if check["kind"] != "baseline" or not (shortfall := check["explanation"]):
        return []
    lines, unit = [describe_shortfall(shortfall)], f"{SCORE_LABELS[shortfall['by']]} points"
    if shortfall["by"] == "rating" and check["metrics"]:
        losses = (f"{each['metric']} {format_points(each['lost'])}" for each in check["metrics"][:max_count])
        lines.append(f"Rating points lost, by metric: {', '.join(losses)}")
    if shortfall["total"] <= 0:  # the locations are those of a gain
        return lines
    counts_by_truth = {(each["dataset"], each["truth"]): each for each in check["truths"]}
    for part in shortfall["truths"][:max_count]:
        lines.append(f"On {describe_truth(part)}: {format_points(part['value'])} {unit}")
        if counts := counts_by_truth.get((part["dataset"], part["truth"] or "")):
            lines[-1] += f"; its main track has {counts['held']:,} of {counts['rows']:,} rows"
            lines[-1] += f", and had {counts['held_before']:,}"
    for index, span in enumerate(shortfall["times"][:max_count]):
        changes = [f"{format_points(span['value'])} {unit}"] * (shortfall["by"] == "hota")
        for increases in check["times"][index : index + 1]:
            row_counts = increases["unheld"], increases["stray"], increases["redundant"]
            labelled = zip(row_counts, FAULTY_ROW_LABELS.values(), strict=True)
            changes += [f"{count:+,} rows {label}" for count, label in labelled if count]
        lines.append(f"At {describe_span(span, [span['dataset']] * check['dated'])}: {', '.join(changes)}")
    for regime in shortfall["regimes"][:max_count]:
        lines.append(f"At {describe_regime(regime)}: {format_points(regime['value'])} {unit}")
    return lines
