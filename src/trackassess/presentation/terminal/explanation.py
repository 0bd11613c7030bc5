"""The output of `tat explain`."""

from collections.abc import Container
from pathlib import Path

from trackassess.comparison.explanation.wording import KIND_LABELS, SCORE_LABELS, get_kind_meanings
from trackassess.core.explanation_schema import Breakdown, Explanation
from trackassess.presentation.formatting import format_percent
from trackassess.presentation.shortfalls import iter_location_rows
from trackassess.presentation.terminal.console import format_table, join_paragraphs, wrap_paragraph


def format_explanation(explanation: Explanation, dated_datasets: Container[str], report_path: Path) -> str:
    """Format `explanation` as a table by kind of error, followed by the truths, times and regimes that lose most.

    Args:
        explanation: From `Result.explain`.
        dated_datasets: The data sets whose times count from 1970.
        report_path: The page that the links to views of two trackers open.
    """
    losses, gap, meanings = explanation["trackers"], explanation["gap"], get_kind_meanings(explanation["by"])
    columns: list[Breakdown] = [*losses.values(), *([gap] if gap else [])]
    focus, parts = columns[-1], [column["parts"] | {"interaction": column["interaction"]} for column in columns]
    kinds = [*sorted(focus["parts"], key=lambda kind: -abs(focus["parts"][kind])), "interaction"]
    rows = [
        ["", *losses, *["gap"] * bool(gap), ""],
        *(
            [KIND_LABELS[kind], *(_format_points(part[kind]) for part in parts), meanings[kind]]
            for kind in kinds
            if kind in meanings
        ),
        ["total", *(_format_points(column["total"]) for column in columns), ""],
    ]
    scores = ", ".join(f"{name} {_format_points(loss['score'])}" for name, loss in losses.items())
    introduction = (
        f"Points of 100 by {SCORE_LABELS[explanation['by']]}: {scores}. "
        "Each part is the points gained if that kind of error alone is corrected."
    )
    if gap:
        introduction += f" The gap is {gap['a']} less {gap['b']}, so a positive part is in favour of {gap['a']}."
        introduction += " It leaves out the rows that both miss." * (explanation["by"] == "hota")
    locations = list(iter_location_rows(focus, (gap["a"], gap["b"]) if gap else None, dated_datasets, True))
    paragraphs = [wrap_paragraph(introduction), format_table(rows, (0, len(columns) + 1))]
    for kind in dict.fromkeys(row.kind for row in locations):
        unit = "% of rows" if (kind, explanation["by"]) == ("time", "rating") else "gap" if gap else "loss"
        cells = [[row.label, _format_points(row.value), row.link] for row in locations if row.kind == kind]
        paragraphs.append(format_table([[f"By {kind}", unit, "view" * any(row[2] for row in cells)], *cells], (0, 2)))
    if any(row.link for row in locations):
        paragraphs.append(
            f"A view shows both trackers on one truth. Run `tat report {report_path.parent}`, and append the view to\n"
            f"{report_path.resolve().as_uri()}"
        )
    return join_paragraphs(paragraphs)


def _format_points(fraction: float) -> str:
    return format_percent(fraction, "z.2f")
