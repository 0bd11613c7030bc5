"""The per-report metrics by zone, and the report's section on compliance."""

from collections.abc import Iterator
from typing import NamedTuple

from trackassess.comparison.compliance import format_share
from trackassess.core.summary_schema import RequirementResult, Summary, SurveillanceFigures, WorstObject
from trackassess.core.surveillance import SURVEILLANCE_METRICS, WHOLE_COVERAGE
from trackassess.core.text import format_count, format_timestamp
from trackassess.presentation.formatting import NO_VALUE, format_compact
from trackassess.presentation.parts import Part, Section
from trackassess.presentation.summary import rank_trackers
from trackassess.presentation.tables import MAX_EXPANDED_ROWS, Cell, ReportTable
lazy from trackassess.presentation.ratings import STATUS_CLASSES
lazy from trackassess.presentation.view_model import ResultView

PROFILE_NOTICE = "A profile's figures are second-hand, and a pass is no certification."
FAULT_NAMES = {
    "update_probability": "missed",
    "position_p95": "beyond the 95th percentile",
    "report_error": "too far",
    "identity_correct": "not correct",
    "altitude_correct": "not correct",
}


class Figure(NamedTuple):
    """One formatted figure, with its 95% bounds if it has them."""

    label: str
    text: str
    bounds: str = ""


def format_figure(value: float | None, unit: str) -> str:
    """Format `value`, which is a length in `unit` unless that is "fraction" or "share"."""
    if value is None:
        return NO_VALUE
    return format_share(value) if unit in ("fraction", "share") else f"{format_compact(value)} {unit}"


def _format_bounds(low: float | None, high: float | None, unit: str) -> str:
    return "" if low is None or high is None else f"{format_figure(low, unit)} to {format_figure(high, unit)}"


def _iter_figures(figures: SurveillanceFigures) -> Iterator[Figure]:
    def make_figure(metric: str, value: float | None, column: str = "") -> Figure:
        definition = SURVEILLANCE_METRICS[metric]
        unit = figures["unit"] if definition.unit == "m" else definition.unit
        bounds = figures["intervals"].get(f"{metric}.{column}" if column else metric, {"low": None, "high": None})
        label = definition.label.replace("identity", column)
        return Figure(label, format_figure(value, unit), _format_bounds(bounds["low"], bounds["high"], unit))

    yield Figure("Truths", f"{figures['truths']:,}")
    yield Figure("Reports", f"{figures['tied_reports'] + figures['untied_reports']:,}")
    yield Figure("Update interval", f"{seconds:.4g} s" if (seconds := figures["update_seconds"]) else "the step")
    for metric in ("update_probability", "long_gap_rate", "position_rms", "position_p95", "false_report_rate"):
        yield make_figure(metric, figures[metric])
    for identity in ("identity_correct", "identity_false"):
        yield from (make_figure(identity, value, column) for column, value in figures[identity].items())
    for altitude in ("altitude_correct", "altitude_false"):
        yield make_figure(altitude, figures[altitude])


def list_zone_figures(summary: Summary) -> list[tuple[str, str, list[Figure]]]:
    """List each zone and tracker of `summary` with its figures. A figure that none of them has is omitted."""
    rows = []
    trackers = {name: summary["trackers"][name] for name in rank_trackers(summary)}
    for zone in (None, *next(iter(trackers.values()))["surveillance_by_zone"]):
        for name, tracker in trackers.items():
            figures = tracker["surveillance"] if zone is None else tracker["surveillance_by_zone"][zone]
            rows.append((zone or WHOLE_COVERAGE, name, list(_iter_figures(figures))))
    labels = {figure.label for _, _, figures in rows for figure in figures if figure.text != NO_VALUE}
    return [(zone, name, [each for each in figures if each.label in labels]) for zone, name, figures in rows]


def list_compliance_checks(summary: Summary) -> list[RequirementResult]:
    """List the results of the per-report requirements in `summary`, by zone, requirement and rank of tracker."""
    checks = [check for check in summary.get("requirements", []) if check["metric"] in SURVEILLANCE_METRICS]
    ranks, names = rank_trackers(summary), list(dict.fromkeys(check["name"] for check in checks))
    return sorted(
        checks, key=lambda each: (each["zone"] or "", names.index(each["name"]), ranks.index(each["tracker"]))
    )


def describe_requirement(check: RequirementResult) -> str:
    """Return the text of `check` without its zone."""
    return check["text"].removesuffix(f" in {check['zone']}" if check["zone"] else "")


def describe_faults(check: RequirementResult, worst: WorstObject) -> str:
    """Return how much `worst` counts against `check`."""
    metric = worst["metric"]
    if metric == "position_rms":
        return f"{format_figure(worst['value'], check['unit'])} RMS"
    if metric == "long_gap_rate":
        return format_count(int(worst["value"]), "long gap")
    return f"{worst['value']:,.0f} of {worst['n']:,} {FAULT_NAMES.get(metric, 'false')}"


def get_drill_down_key(check: RequirementResult) -> str:
    """Return the key of the worst cases of `check` in the drill-down, which no metric's name can equal."""
    return f"requirement:{check['name']}"


def build_compliance_section(view: ResultView) -> Section | None:
    """Return the compliance table of `view`, the worst truths of its failures, and its figures by zone."""
    if "surveillance" not in view.summary["families"]:
        return None
    checks = list_compliance_checks(view.summary)
    parts: list[Part] = [_tabulate_compliance(view, checks)] if checks else []
    parts += [_tabulate_worst_objects(view, checks)] if any(check["worst"] for check in checks) else []
    text = "A report is one row of the track file. The bounds are 95% intervals that resample truths."
    if any(check["profile"] for check in checks):
        text += f" {PROFILE_NOTICE}"
    return Section("compliance", "Compliance" if checks else "Reports", text, [*parts, _tabulate_zones(view)])


def _tabulate_compliance(view: ResultView, checks: list[RequirementResult]) -> ReportTable:
    rows = []
    for check in checks:
        link = (get_drill_down_key(check), check["tracker"]) if check["worst"] and view.has_rating else None
        bounds = _format_bounds(check["low"], check["high"], check["unit"])
        rows.append(
            [
                Cell(check["zone"] or WHOLE_COVERAGE, css_class="long"),
                Cell(check["profile"] or check["name"]),
                Cell(describe_requirement(check), css_class="long"),
                view.make_tracker_cell(check["tracker"]),
                Cell(check["status"], css_class=f"{STATUS_CLASSES[check['status']]} short", link=link),
                Cell(format_figure(check["value"], check["unit"]), check["value"], True, css_class="short"),
                Cell(bounds if check["status"] == "pass" else check["detail"], css_class="long"),
            ]
        )
    header = ["Zone", "Source", "Requirement", "Tracker", "Outcome", "Measured", "Bounds and evidence"]
    caption = "An outcome that is a link opens its worst truths in the drill-down." * view.has_rating
    return ReportTable("compliance", "Compliance by zone and requirement", header, rows, caption)


def _tabulate_worst_objects(view: ResultView, checks: list[RequirementResult]) -> ReportTable:
    rows = [
        [
            Cell(check["name"], css_class="long"),
            view.make_tracker_cell(check["tracker"]),
            Cell(worst["dataset"], css_class="long"),
            Cell(f"{worst['role']} {worst['id']}", css_class="long"),
            Cell(describe_faults(check, worst)),
            Cell(format_timestamp(worst["time"], view.is_dated(worst["dataset"]))),
        ]
        for check in checks
        for worst in check["worst"]
    ]
    header = ["Requirement", "Tracker", "Data set", "Object", "Faults", "Time"]
    title, is_collapsed = "Worst truths of the requirements that did not pass", len(rows) > MAX_EXPANDED_ROWS
    return ReportTable("compliance_worst", title, header, rows, is_collapsed=is_collapsed)


def _tabulate_zones(view: ResultView) -> ReportTable:
    zones = list_zone_figures(view.summary)
    rows = [
        [
            Cell(zone, css_class="long"),
            view.make_tracker_cell(tracker),
            *(Cell(each.text, is_numeric=True, css_class="short", tooltip=each.bounds) for each in figures),
        ]
        for zone, tracker, figures in zones
    ]
    header = ["Zone", "Tracker", *(figure.label for figure in zones[0][2])]
    return ReportTable("surveillance", "Figures by zone", header, rows, "Hover over a figure for its bounds.")
