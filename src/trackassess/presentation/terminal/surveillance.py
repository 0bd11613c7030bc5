"""The per-report metrics by zone, and the compliance table, as text."""

from itertools import batched, groupby

from trackassess.core.summary_schema import Summary
from trackassess.core.surveillance import WHOLE_COVERAGE
from trackassess.presentation.surveillance import (
    PROFILE_NOTICE,
    describe_faults,
    describe_requirement,
    format_figure,
    list_compliance_checks,
    list_zone_figures,
)
from trackassess.presentation.terminal.console import format_table, wrap_paragraph

MAX_ZONE_COLUMNS, MAX_LISTED_OBJECTS = 5, 3


def format_zone_tables(summary: Summary) -> list[str]:
    """Return tables of the figures in `summary`, with a column for each zone and tracker."""
    tables = []
    for columns in batched(list_zone_figures(summary), MAX_ZONE_COLUMNS, strict=False):
        zones, trackers, figures = zip(*columns, strict=True)
        rows = [["Per report", *zones], *[["", *trackers]] * (len(summary["trackers"]) > 1)]
        rows += [[row[0].label, *(figure.text for figure in row)] for row in zip(*figures, strict=True)]
        tables.append(format_table(rows))
    return tables


def format_compliance_tables(summary: Summary) -> list[str]:
    """Return a table of the per-report requirements in `summary` for each tracker and zone."""
    checks = sorted(list_compliance_checks(summary), key=lambda check: check["tracker"])
    paragraphs = []
    for (tracker, zone), group in groupby(checks, lambda check: (check["tracker"], check["zone"])):
        rows, notes, title = [["", "requirement", "measured", "outcome"]], [], f"Compliance of {tracker}"
        for check in group:
            name = check["name"].rpartition("/")[2] if check["profile"] else check["name"]
            title = f"Compliance of {tracker} with {check['profile']}" if check["profile"] else title
            value = format_figure(check["value"], check["unit"])
            rows.append([name, describe_requirement(check), value, check["status"].upper()])
            worst = [
                f"{each['role']} {each['id']}{f' in {each["dataset"]}' * (len(summary['datasets']) > 1)} "
                f"({describe_faults(check, each)})"
                for each in check["worst"][:MAX_LISTED_OBJECTS]
            ]
            if check["status"] != "pass":
                note = f"{name}: {check['detail']}" + f" Worst: {', '.join(worst)}." * bool(worst)
                notes.append(wrap_paragraph(note, "  ", "    "))
        title += f" in {zone or f'the {WHOLE_COVERAGE}'}"
        paragraphs.append("\n".join([title, format_table(rows, (0, 1, 3)), *notes]))
    return paragraphs + [PROFILE_NOTICE] * any(check["profile"] for check in checks)
