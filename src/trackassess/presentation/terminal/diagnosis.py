"""The bias and the diagnosis of lost rows on the screen."""

from trackassess.core.diagnosis_schema import Diagnosis
from trackassess.core.summary_schema import Summary
from trackassess.presentation.diagnosis import (
    FLATTERY_NOTE,
    describe_next_step,
    describe_totals,
    iter_bias_notes,
    list_bias_rows,
    list_diagnosis_rows,
)
from trackassess.presentation.summary import rank_trackers
from trackassess.presentation.terminal.console import format_table, join_paragraphs, wrap_paragraph
from trackassess.presentation.terminal.metrics import format_tracker_tables

MIN_SHOWN_SHARE = 0.05  # of a cause in the brief form


def format_diagnosis_sections(summary: Summary) -> list[str]:
    """Return the main causes of the losses of the best diagnosed tracker in `summary`."""
    paragraphs = []
    if names := [name for name in rank_trackers(summary) if "diagnosis" in summary["trackers"][name]]:
        diagnosis = summary["trackers"][names[0]]["diagnosis"]
        causes = [cause for cause in diagnosis["causes"] if cause["share"] >= MIN_SHOWN_SHARE]
        others = f" Also diagnosed: {', '.join(names[1:])}." * (len(names) > 1)
        lines = [
            f"Why {names[0]} has {describe_totals(diagnosis, len(summary['datasets']))}",
            _format_causes(diagnosis | {"causes": causes}),
            wrap_paragraph(f"Nothing was applied. `tat inspect` on the same files prints each next step.{others}"),
        ]
        paragraphs.append("\n".join(lines))
    return paragraphs


def format_full_diagnosis(tracks_name: str, diagnosis: Diagnosis) -> str:
    """Format every cause of the `diagnosis` of the file `tracks_name`, with its next step."""
    paragraphs = [f"Why {tracks_name} has {describe_totals(diagnosis)}\n{_format_causes(diagnosis)}"]
    for cause in diagnosis["causes"]:
        action = cause["setting"] or cause["command"] or ""
        lines = [wrap_paragraph(describe_next_step(cause)), *(f"  {line}" for line in action.splitlines())]
        paragraphs.append("\n".join(lines))
    if diagnosis["combined_scores"]:
        paragraphs.append("`tat init` on the same files writes these settings together, as comments.")
    return join_paragraphs(paragraphs)


def _format_causes(diagnosis: Diagnosis) -> str:
    table = format_table(list_diagnosis_rows(diagnosis), (0, 2))
    return f"{table}\n{FLATTERY_NOTE}" if any(cause["flatters"] for cause in diagnosis["causes"]) else table


def format_bias_sections(summary: Summary) -> list[str]:
    """Return the table of the bias in `summary`, and its notes."""
    rows = list_bias_rows(summary)
    labels = [["Bias, with its 95% interval", "unit"], *([row.label, row.unit] for row in rows)]
    columns = {name: [row.texts[index] for row in rows] for index, name in enumerate(rank_trackers(summary))}
    return [*format_tracker_tables(labels, columns), "\n".join(map(wrap_paragraph, iter_bias_notes(summary)))]
