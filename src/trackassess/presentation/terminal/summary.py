"""A summary as text: the verdict, the ranking, the reasons and the gate, followed by the requested metrics."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from trackassess.core.explanation_schema import Shortfall
from trackassess.core.summary_schema import GateResult, HeldOutScores, Summary, ThresholdPoint, ThresholdSweep
from trackassess.core.text import format_count
from trackassess.metrics.registry import DEFAULT_FAMILIES
from trackassess.presentation.classes import describe_scored_objects
from trackassess.presentation.difficulty import describe_difficulty
from trackassess.presentation.formatting import (
    NO_VALUE,
    format_percent,
    format_quantity,
    format_value,
    get_display_unit,
)
from trackassess.presentation.summary import (
    CHANGED_CRITERIA_NOTICE,
    RATING_TABLE_NOTE,
    ROW_SHARES,
    describe_interval_caveats,
    describe_regime_changes,
    describe_score,
    get_interval,
    get_standing,
    iter_excluded_counts,
    list_standard_metrics,
    rank_trackers,
)
from trackassess.presentation.terminal.console import format_table, join_paragraphs, wrap_paragraph
from trackassess.presentation.terminal.datasets import format_dataset_sections
from trackassess.presentation.terminal.metrics import (
    format_class_tables,
    format_context,
    format_purity_and_consistency,
    format_rating_sections,
    format_standard_sections,
)
lazy from trackassess.gate.regressions import describe_regressions
lazy from trackassess.presentation.shortfalls import describe_shortfalls
lazy from trackassess.presentation.terminal.diagnosis import format_bias_sections, format_diagnosis_sections
lazy from trackassess.presentation.terminal.surveillance import format_compliance_tables, format_zone_tables

MAX_LISTED_REGRESSIONS = 3


def format_summary(
    summary: Summary,
    gate: GateResult | None = None,
    shortfalls: Sequence[Shortfall] = (),
    shown_families: Collection[str] | None = None,
) -> str:
    """Format `summary`, without its notices.

    Args:
        summary: The result.
        gate: The outcome of the gate, if there is one.
        shortfalls: The reasons for the verdict.
        shown_families: The default metric families whose tables to show. Any other family was requested, so it is
            always shown. None shows everything.
    """
    is_verbose, families = shown_families is None, set(summary["families"])
    shown = families if shown_families is None else families - (set(DEFAULT_FAMILIES) - set(shown_families))
    tabulated_checks = {check["name"] for check in summary.get("requirements", []) if "zone" in check}
    return join_paragraphs(
        [
            _format_scope(summary),
            _format_verdict(summary, is_verbose),
            _format_ranking(summary),
            _format_reasons(summary, shortfalls),
            _format_thresholds(sweeps) if (sweeps := summary.get("thresholds")) else "",
            *(format_zone_tables(summary) + format_compliance_tables(summary) if "surveillance" in shown else ()),
            _format_gate(gate, tabulated_checks) if gate else "",
            *_iter_metric_sections(summary, shown),
            *(format_diagnosis_sections(summary) if is_verbose and _list_diagnosed(summary) else ()),
            _format_excluded_rows(summary) if is_verbose else "",
        ]
    )


def format_next_steps(summary: Summary, directory: Path | None, is_verbose: bool) -> str:
    """List what to run next on `summary`, which is stored in `directory` if that is not None."""
    rows = []
    if diagnosed := _list_diagnosed(summary):
        rows.append(["tat inspect TRUTH TRACKS", f"why {diagnosed[0]} misses or adds so much, and what to set"])
    if directory is None:
        rows.append(["add --out DIR", "to store the result, for `tat report DIR` and `tat explain DIR`"])
    else:
        rows.append([shlex.join(["tat", "report", str(directory)]), "one page, from the verdict down to single tracks"])
        if "verdict" in summary:
            rows.append([shlex.join(["tat", "explain", str(directory)]), "every kind of error, and where it occurs"])
    if not is_verbose:
        excluded_count = sum(each.row_count for each in iter_excluded_counts(summary, list(summary["trackers"])))
        reasons = f", and the reasons for {format_count(excluded_count, 'row')} left out" * bool(excluded_count)
        rows.append(["add --verbose", f"for every metric{reasons}"])
    return format_table([["Next:" * (not index), *row] for index, row in enumerate(rows)], range(3))


def _list_diagnosed(summary: Summary) -> list[str]:
    return [name for name in rank_trackers(summary) if "diagnosis" in summary["trackers"][name]]


def _iter_metric_sections(summary: Summary, shown: Collection[str]) -> Iterator[str]:
    """Yield the tables of the `shown` families of `summary`."""
    if "rating" in shown:
        yield from (_format_ratings(summary), *format_rating_sections(summary))
    if any(metric.family in shown for metric in list_standard_metrics(summary)):
        yield from format_standard_sections(summary)
        if "criteria" not in summary and (leads := _list_standard_leads(summary)):
            yield format_table([["Ahead on", "", "of", "by", "95% interval"], *leads], range(3))
        yield from format_dataset_sections(summary)
    yield from format_class_tables(summary)
    yield from format_purity_and_consistency(summary)
    if "context" in shown:
        yield format_context(summary)
    if "bias" in shown and any("bias" in tracker for tracker in summary["trackers"].values()):
        yield from format_bias_sections(summary)


def _format_scope(summary: Summary) -> str:
    datasets = list(summary["datasets"].values())
    step_lengths, source = [dataset["step_seconds"] for dataset in datasets], datasets[0]["step_source"]
    step_range = " to ".join(f"{seconds:.4g}" for seconds in sorted({min(step_lengths), max(step_lengths)}))
    difficulty = describe_difficulty(summary["context"]) if "context" in summary else ""
    return (
        f"{format_count(len(summary['trackers']), 'tracker')} on {format_count(len(datasets), 'data set')}: "
        f"{format_count(sum(dataset['steps'] for dataset in datasets), 'step')} of {step_range} s "
        f"({source if source == 'assumed' else f'from the {source}'})\n"
        + wrap_paragraph(f"Scored: {describe_scored_objects(summary)}")
        + ("\n" + wrap_paragraph(difficulty, "Difficulty: ", "  ") if difficulty else "")
    )


def _format_verdict(summary: Summary, is_verbose: bool) -> str:
    if not (verdict := summary.get("verdict")):
        return ""
    robustness = summary.get("robustness")
    remarks = [
        verdict["sentence"].removeprefix(verdict["headline"]).strip(),
        describe_regime_changes(summary),
        # Where the rating decides, the advice is on p_best, which only the verbose output shows.
        verdict["advice"] if is_verbose or verdict["by"] != "rating" else None,
        CHANGED_CRITERIA_NOTICE if summary.get("changed_after_assessment") else None,
        robustness["sentence"] if robustness and is_verbose else None,
        verdict["basis"] if is_verbose else None,
    ]
    support = wrap_paragraph(" ".join(filter(None, remarks)), "  ", "  ")
    return "\n".join(filter(None, (wrap_paragraph(verdict["headline"], "Verdict: ", "  "), support)))


def _format_ranking(summary: Summary) -> str:
    """Tabulate the deciding score with its interval, beside HOTA and the rating, and define them."""
    verdict = summary.get("verdict", {})
    if not (score := verdict.get("score")):
        return ""
    trackers, names = summary["trackers"], rank_trackers(summary)
    others = {
        "hota": [trackers[name].get("standard", {}).get("hota") for name in names],
        "rating": [rating["mean"] if (rating := trackers[name].get("rating")) else None for name in names],
    }
    others = {key: values for key, values in others.items() if key != verdict["by"] and set(values) != {None}}
    labels = [key.upper() if key == "hota" else key for key in others]
    rows = [[f"Ranking ({score['better']} is better)", score["label"], "95% interval", *labels, ""]]
    for name, *values in zip(names, *others.values(), strict=True):
        bounds = get_interval(summary, name, verdict["by"])
        interval = " to ".join(format_quantity(bound, score["unit"]) for bound in bounds if bound is not None)
        cells = [format_quantity(score["values"][name], score["unit"]), interval or NO_VALUE]
        rows.append(
            [name, *cells, *(format_quantity(each, "fraction") for each in values), get_standing(summary, name)]
        )
    notes = [describe_score(summary, key) for key in (verdict["by"], *others)]
    notes.append(describe_interval_caveats(summary))
    lines = (wrap_paragraph(note, "  ", "  ") for note in notes if note)
    return "\n".join([format_table(rows, (0, len(rows[0]) - 1)), *lines])


def _format_reasons(summary: Summary, shortfalls: Sequence[Shortfall]) -> str:
    paragraphs = describe_shortfalls(shortfalls, summary) if shortfalls else []
    return "\n".join(wrap_paragraph(text, "  " if index else "Why: ", "  ") for index, text in enumerate(paragraphs))


def _format_ratings(summary: Summary) -> str:
    if "criteria" not in summary:
        return ""
    rows = [["Rating, %", "mean", "goal", "baseline", "chance best", *ROW_SHARES]]
    for name in rank_trackers(summary):
        tracker = summary["trackers"][name]
        rating = tracker["rating"]
        assert rating
        values = rating["mean"], rating["goal"], rating["baseline"]
        spreads = rating["mean_sd"], rating["goal_sd"], rating["baseline_sd"]
        levels = (
            f"{format_percent(value)} +/- {format_percent(spread)}"
            for value, spread in zip(values, spreads, strict=True)
        )
        fractions = (tracker["p_best"], *(tracker["rows"][key] for key in ROW_SHARES))
        rows.append([name, *levels, *(format_percent(fraction, ".0f") for fraction in fractions)])
    note = f"+/- gives the DSTO paper's standard deviation. {RATING_TABLE_NOTE}"
    return f"{format_table(rows)}\n{wrap_paragraph(note)}"


def _list_standard_leads(summary: Summary) -> list[list[str]]:
    """List the difference between the best and the second tracker on each standard metric that was compared."""
    pairs = {(pair["metric"], pair["a"], pair["b"]): pair for pair in summary.get("standard_comparisons", [])}
    metrics = {metric.name: metric for metric in list_standard_metrics(summary)}
    rows = []
    for metric in (metrics[name] for name in dict.fromkeys(name for name, _, _ in pairs)):
        ranked = sorted((value, name) for name, value in metric.values.items() if value is not None)
        (_, first), (_, second), *_ = ranked[::-1] if metric.better == "higher" else ranked
        if pair := pairs.get((metric.name, min(first, second), max(first, second))):
            values = [value for value in (pair["low"], pair["difference"], pair["high"]) if value is not None]
            scale = get_display_unit(metric.unit).scale * (1 if values[1] >= 0 else -1)
            low, lead, high = sorted(scale * value for value in values)
            rows.append([metric.label, first, second, f"{lead:.3g}", f"{low:.3g} to {high:.3g}"])
    return rows


def _format_thresholds(sweeps: dict[str, ThresholdSweep]) -> str:
    first = next(iter(sweeps.values()))
    is_by_rating = first["by"] == "rating"
    scale, unit = get_display_unit(first["unit"])

    def format_scores(scores: ThresholdPoint | HeldOutScores) -> str:
        secondary = format_percent(scores["agreement"] if is_by_rating else scores["rating"], ".0f")
        return f"{format_value(scores['score'], '.1f' if scale > 1 else '.2f', scale)} ({secondary})"

    title = first["label"][0].upper() + first["label"][1:]
    rows = [[f"{title} ({'agreement' if is_by_rating else 'rating'}), {unit}, at min_confidence", *sweeps]]
    for points in zip(*(sweep["curve"] for sweep in sweeps.values()), strict=True):
        rows.append([f"{points[0]['threshold']:g}", *map(format_scores, points)])
    rows.append(["best threshold", *(f"{sweep['best']:g}" for sweep in sweeps.values())])
    held_out = [format_scores(sweep["held_out"]) for sweep in sweeps.values() if sweep["held_out"]]
    if len(held_out) == len(sweeps):
        return format_table([*rows, ["scored on data that did not choose it", *held_out]])
    return f"{format_table(rows)}\nWith one recording, the best threshold is scored on the data that chose it."


def _format_gate(gate: GateResult, tabulated_checks: set[str]) -> str:
    lines = [f"Gate: {'passed' if gate['passed'] else 'FAILED'}"]
    for check in gate["checks"]:
        if check["kind"] == "requirement" and check["name"] in tabulated_checks:
            continue
        outcome = f"{check['tracker']}, {check['name']}: {check['status'].upper()}. {check['message']}"
        lines.append(wrap_paragraph(outcome, "  ", "    "))
        if check["status"] != "pass":
            regressions = describe_regressions(check, MAX_LISTED_REGRESSIONS)
            lines += [wrap_paragraph(line, "    ", "      ") for line in regressions]
    if uncompared := ", ".join(gate["not_in_baseline"]):
        lines.append(wrap_paragraph(f"Not in the baseline, so not compared: {uncompared}.", "  ", "    "))
    return "\n".join(lines)


def _format_excluded_rows(summary: Summary) -> str:
    counts = iter_excluded_counts(summary, list(summary["trackers"]))
    rows = [[excluded.source, f"{excluded.row_count:,} {excluded.reason}"] for excluded in counts]
    return f"Rows left out\n{format_table(rows, range(2))}" if rows else ""
