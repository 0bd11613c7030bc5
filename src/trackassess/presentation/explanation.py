"""The report's section on the reasons for the verdict."""

from trackassess.comparison.explanation.wording import KIND_LABELS, SCORE_LABELS, get_kind_meanings
from trackassess.core.explanation_schema import Shortfall
from trackassess.presentation.parts import Part, Section
from trackassess.presentation.same_truth import has_histories
from trackassess.presentation.shortfalls import iter_location_rows
from trackassess.presentation.tables import Cell, ReportTable, Row, make_percent_cell
from trackassess.presentation.view_model import ResultView

MAX_LOCATIONS_PER_KIND = 4


def build_why_section(view: ResultView) -> Section | None:
    """Return the shortfalls behind the verdict of `view`, by kind of error and by truth, time and regime."""
    if not view.shortfalls:
        return None
    parts: list[Part] = []
    for index, shortfall in enumerate(view.shortfalls):
        suffix = f"_{index + 1}" if index else ""
        parts += [_tabulate_kinds(shortfall, f"why{suffix}"), _tabulate_locations(view, shortfall, f"where{suffix}")]
    introduction = "Each kind of error is measured by the points that correcting it alone would gain."
    return Section("why", "Why", introduction, parts)


def _tabulate_kinds(shortfall: Shortfall, name: str) -> ReportTable:
    tracker, reference, meanings = shortfall["tracker"], shortfall["reference"], get_kind_meanings(shortfall["by"])
    parts = dict(sorted(shortfall["parts"].items(), key=lambda part: -part[1]))
    full_shade_value = max(*parts.values(), 0.01)
    rows: list[Row] = [
        [
            KIND_LABELS[kind].capitalize(),
            meanings[kind],
            make_percent_cell(value, ".2f")._replace(shade=max(value, 0) / full_shade_value * (kind in parts)),
        ]
        for kind, value in (parts | {"interaction": shortfall["interaction"]}).items()
        if kind in meanings
    ]
    totals = Cell("Total"), Cell(""), make_percent_cell(shortfall["total"], ".2f")
    rows.append([cell._replace(css_class="total") for cell in totals])
    title = f"Why {tracker} is behind {reference}" if reference else f"What {tracker} loses"
    notes = [f"A negative part is in favour of {tracker}."] * bool(reference)
    notes += [f"Estimated from {shortfall['sample']}; tat explain uses all the data."] * bool(shortfall["sample"])
    header = ["Kind of error", "Meaning", f"Points of {SCORE_LABELS[shortfall['by']]}"]
    return ReportTable(name, title, header, rows, " ".join(notes), column_span=3)


def _tabulate_locations(view: ResultView, shortfall: Shortfall, name: str) -> ReportTable:
    tracker, reference, datasets = shortfall["tracker"], shortfall["reference"], view.merged.datasets
    pair = (reference, tracker) if reference and has_histories(view) else None
    locations = list(iter_location_rows(shortfall, pair, set(filter(view.is_dated, datasets)), len(datasets) > 1))
    has_row_shares = shortfall["by"] == "rating"
    rows: list[Row] = [
        [
            kind.capitalize(),
            Cell(row.label, href=row.link),
            make_percent_cell(row.value, ".2f")._replace(interval="% of rows" * (has_row_shares and kind == "time")),
        ]
        for kind in ("truth", "time", "regime")
        for row in [each for each in locations if each.kind == kind][:MAX_LOCATIONS_PER_KIND]
    ]
    notes = ["Each link shows both trackers on one truth."] * any(row.link for row in locations)
    notes += ["A regime is a range of density (crowding) or mobility (erratic motion)."] * bool(shortfall["regimes"])
    notes += ["Times count missed and surplus rows, since the rating has no value at a time."] * has_row_shares
    header = ["By", "Largest parts", "Points"]
    return ReportTable(name, f"Where {tracker} loses most", header, rows, " ".join(notes), column_span=3)
