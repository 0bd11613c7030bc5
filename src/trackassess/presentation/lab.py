"""The pages of a probe and of a sweep (context paper, section 5 and figure 4)."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final, Literal, NamedTuple

from trackassess.core.text import format_count
from trackassess.lab.result_schema import (
    LabResult,
    ProbeEstimate,
    ProbeResult,
    SweepCell,
    SweepMeasure,
    SweepParameter,
    SweepResult,
    list_varied_sensor_parameters,
)
from trackassess.numerics.statistics import Estimate
from trackassess.presentation.curves import (
    Curve,
    build_curve_traces,
    build_density_axis,
    build_reference_line,
    describe_intervals,
)
from trackassess.presentation.formatting import PERCENT, get_display_unit
from trackassess.presentation.parts import Chart, ChartSelector, Part, Section, SharedLegend, TextBlock
from trackassess.presentation.provenance import build_settings_listing
from trackassess.presentation.style import (
    TEXT_COLOUR,
    PlotlyJson,
    TraceStyle,
    build_axis,
    build_figure,
    build_tracker_trace,
    round_for_json,
)
from trackassess.presentation.tables import (
    Cell,
    ReportTable,
    format_heading,
    format_number,
    make_number_cell,
    make_percent_cell,
)

type Styles = Mapping[str, TraceStyle]
type GridSlice = tuple[str, list[SweepCell]]  # a title, and cells that differ in one parameter only
type ErrorTest = Literal["prediction", "estimation"]

MAX_SLICES = 9  # charts of one measure against one parameter
MAX_FAILURES = 20
ESTIMATE_KEYS: Final = ("value", "low", "high")
ERROR_TESTS: dict[ErrorTest, tuple[str, str]] = {  # the title of the x axis, and the introduction
    "prediction": ("Time since the last detection (steps)", "Targets are detected finely, and then not at all."),
    "estimation": ("Detections so far (count)", "Targets fly straight lines, so prediction adds no error."),
}


class ProbeQuantity(NamedTuple):
    """A quantity that a probe measures. `name` is its key in probe.json."""

    name: str
    title: str
    unit: str


class ProbePoint(NamedTuple):
    """One point of a probe's test."""

    x: float
    held: float | None  # the fraction of targets that have a track
    estimates: list[ProbeEstimate]  # of each quantity


type ProbePoints = dict[str, list[ProbePoint]]  # by tracker

ERROR_QUANTITIES = (
    ProbeQuantity("position", "RMS position error", "m"),
    ProbeQuantity("velocity", "RMS velocity error", "m/s"),
)
ASSOCIATION_QUANTITIES = (ProbeQuantity("correct", "Correct associations", "fraction"),)


def build_lab_sections(result: LabResult, styles: Styles) -> list[Section]:
    """Return the sections for the `result` of a probe or a sweep, with each tracker drawn in its one of `styles`."""
    if result["kind"] == "probe":
        sections = [_build_error_section(result, styles, test) for test in ERROR_TESTS]
        sections.append(_build_association_section(result, styles))
    else:
        sections = _build_sweep_sections(result, styles)
    if failures := [f"{run['tracker']} {run['cause']} (in {run['run']})." for run in result["failures"]]:
        if len(failures) > MAX_FAILURES:
            failures[MAX_FAILURES:] = [f"And {len(failures) - MAX_FAILURES:,} more."]
        sections[0].parts.insert(0, TextBlock("Runs that failed, and are left out", failures, css_class="notices"))
    kind, listing = result["kind"], build_settings_listing(result["settings"])
    introduction = f"Give these settings to tat {kind}, with the same trackers, to run it again."
    return [*sections, Section(f"{kind}-settings", f"{format_heading(kind)} settings", introduction, [listing])]


def _build_curve(x: Sequence[float], estimates: Sequence[Estimate]) -> Curve:
    value, low, high = ([estimate[key] for estimate in estimates] for key in ESTIMATE_KEYS)
    return Curve(list(x), value, low, high, [""] * len(x))


def _build_error_section(probe: ProbeResult, styles: Styles, test: ErrorTest) -> Section:
    x_title, introduction = ERROR_TESTS[test]
    points = {
        name: [ProbePoint(row["steps"], row["held"], [row["position"], row["velocity"]]) for row in tests[test]]
        for name, tests in probe["trackers"].items()
    }
    x_axis = build_axis(x_title)
    parts: list[Part] = [
        SharedLegend(),
        *_plot_quantities(points, styles, test, ERROR_QUANTITIES, x_axis, "matched Kalman filter"),
        _plot_held_targets(points, styles, test, x_axis),
        _tabulate_probe(points, styles, test, ERROR_QUANTITIES, x_title),
    ]
    introduction += " The black line is the matched Kalman filter, the best to be expected."
    return Section(test, format_heading(test), introduction, parts)


def _build_association_section(probe: ProbeResult, styles: Styles) -> Section:
    points = {
        name: [ProbePoint(row["density"], row["covered"], [row["correct"]]) for row in tests["association"]]
        for name, tests in probe["trackers"].items()
    }
    x_axis = build_density_axis(probe["settings"]["densities"])
    (chart,) = _plot_quantities(points, styles, "association", ASSOCIATION_QUANTITIES, x_axis, "optimal assignment")
    chart.column_span = 6
    if methods := sorted({row["method"] for tests in probe["trackers"].values() for row in tests["association"]}):
        chart.caption += f" Judged by {' or '.join(methods)}."
    table = _tabulate_probe(points, styles, "association", ASSOCIATION_QUANTITIES, "Density")
    introduction = "Still targets, ever closer together, so that only association can go wrong. Black is the ideal."
    return Section("association", "Association", introduction, [SharedLegend(), chart, table])


def _plot_quantities(
    points: ProbePoints, styles: Styles, test: str, quantities: Sequence[ProbeQuantity], x_axis: PlotlyJson, ideal: str
) -> list[Chart]:
    """Plot each of `quantities`, with its expected values as a reference line named `ideal`."""
    charts = []
    for index, quantity in enumerate(quantities):
        scale, unit = get_display_unit(quantity.unit)
        curves = {
            name: _build_curve([point.x for point in series], [point.estimates[index] for point in series])
            for name, series in points.items()
            if series
        }
        traces = build_curve_traces(curves, styles, scale)
        pairs = {(point.x, point.estimates[index]["expected"]) for series in points.values() for point in series}
        if expected := sorted((x, y) for x, y in pairs if y is not None):
            x, y = zip(*expected, strict=True)
            line = {"color": TEXT_COLOUR, "width": 1.2}
            traces.append(build_reference_line(ideal, list(x), round_for_json(y, scale), line=line))
        y_axis = build_axis(f"{quantity.title} ({unit})", rangemode="tozero")
        figure, caption = build_figure(traces, x_axis, y_axis, 300, showlegend=False), describe_intervals(len(curves))
        charts.append(Chart(f"{test}_{quantity.name}", quantity.title, figure, caption, 2, uses_shared_legend=True))
    return charts


def _plot_held_targets(points: ProbePoints, styles: Styles, test: str, x_axis: PlotlyJson) -> Chart:
    traces = [
        build_tracker_trace(
            name, styles[name], [point.x for point in series], round_for_json((point.held for point in series), PERCENT)
        )
        for name, series in sorted(points.items())
        if series
    ]
    figure = build_figure(traces, x_axis, build_axis("Targets held (%)", range=[-3, 103]), 300, showlegend=False)
    caption = "The errors are those of the targets that still have a track."
    return Chart(f"{test}_held", "Targets held", figure, caption, 2, uses_shared_legend=True)


def _tabulate_probe(
    points: ProbePoints, styles: Styles, test: str, quantities: Sequence[ProbeQuantity], x_title: str
) -> ReportTable:
    header = ["Tracker", x_title, "Targets held (%)"]
    for name, _, unit in quantities:
        header += [f"{format_heading(name)} ({get_display_unit(unit).symbol})", "95% low", "95% high", "Ideal"]
    rows = [
        [
            Cell(name, colour=styles[name].colour),
            make_number_cell(point.x),
            make_percent_cell(point.held, ".0f"),
            *(
                (make_percent_cell if quantity.unit == "fraction" else make_number_cell)(estimate[key])
                for quantity, estimate in zip(quantities, point.estimates, strict=True)
                for key in ("value", "low", "high", "expected")
            ),
        ]
        for name, series in points.items()
        for point in series
    ]
    return ReportTable(test, "As a table", header, rows, is_collapsed=True)


def _build_sweep_sections(sweep: SweepResult, styles: Styles) -> list[Section]:
    varied = list_varied_sensor_parameters(sweep)
    context: list[SweepParameter] = ["density", "relative_mobility" if "sigma" in varied else "mobility"]
    # Sigma and the step length act only through the density and the relative mobility.
    independent = [*context, *(key for key in varied if key not in ("sigma", "step_seconds"))]
    axes = [key for key in context if len({format_number(cell[key], 3) for cell in sweep["cells"]}) > 1]
    sections = [
        _build_axis_section(sweep, styles, axis, [key for key in independent if key != axis])
        for axis in axes or context[:1]
    ]
    introduction = (
        f"Parameter sets: {sweep['parameter_sets']:,}. Equivalence classes among them: {sweep['classes']:,}. "
        f"Runs made: {sweep['runs']:,}. Runs saved: {sweep['runs_saved']:,}."
    )
    tables = [_tabulate_sweep(sweep, styles, measure, [*context, *varied]) for measure in sweep["measures"]]
    for table in tables[1:]:
        table.is_collapsed = True
    return [*sections, Section("grid", "The grid", introduction, [*tables])]


def _build_axis_section(
    sweep: SweepResult, styles: Styles, axis: SweepParameter, fixed: list[SweepParameter]
) -> Section:
    """Plot each measure against `axis`, with one chart for each combination of the `fixed` parameters."""
    slices = defaultdict(list)
    for cell in sorted(sweep["cells"], key=lambda cell: [round(cell[key], 9) for key in (*fixed, axis)]):
        title = ", ".join(f"{key.replace('_', ' ')} {format_number(round(cell[key], 9), 3)}" for key in fixed)
        slices[title].append(cell)
    shown = list(slices.items())[:: math.ceil(len(slices) / MAX_SLICES)]
    options = {title: _plot_slices(sweep, styles, measure, axis, shown) for measure, title in sweep["measures"].items()}
    note = f"Thinned to {len(shown)} of {len(slices):,} slices of the grid." if len(shown) < len(slices) else ""
    scenes = format_count(sweep["settings"]["repeats"], "scene")
    introduction = f"Higher is better. Each point is the mean of {scenes}. {describe_intervals(len(styles))}"
    parts: list[Part] = [SharedLegend(), ChartSelector("Measure", options, note)]
    return Section(axis, f"Against {axis.replace('_', ' ')}", introduction, parts)


def _plot_slices(
    sweep: SweepResult, styles: Styles, measure: SweepMeasure, axis: SweepParameter, slices: list[GridSlice]
) -> list[Chart]:
    charts, column_span = [], {1: 6, 2: 3, 4: 3}.get(len(slices), 2)
    for number, (title, cells) in enumerate(slices, 1):
        x = [cell[axis] for cell in cells]
        curves = {
            name: _build_curve(x, [cell["trackers"][name][measure] for cell in cells]) for name in sweep["trackers"]
        }
        x_axis = build_density_axis([*x]) if axis == "density" else build_axis(f"{format_heading(axis)} (nats)")
        y_axis = build_axis(f"{sweep['measures'][measure]} (%)", range=[-3, 103])
        figure = build_figure(build_curve_traces(curves, styles, PERCENT), x_axis, y_axis, showlegend=False)
        name = f"{measure}_against_{axis}_{number}"
        charts.append(Chart(name, f"At {title}", figure, column_span=column_span, uses_shared_legend=True))
    return charts


def _tabulate_sweep(
    sweep: SweepResult, styles: Styles, measure: SweepMeasure, parameters: list[SweepParameter]
) -> ReportTable:
    names = sweep["trackers"]
    rows = [
        [
            *(make_number_cell(round(cell[key], 9)) for key in parameters),
            *(make_percent_cell(cell["trackers"][name][measure][key]) for name in names for key in ESTIMATE_KEYS),
        ]
        for cell in sweep["cells"]
    ]
    header: list[Cell | str] = [*map(format_heading, parameters)]
    for name in names:
        header += [Cell(name, colour=styles[name].colour), "95% low", "95% high"]
    return ReportTable(f"sweep_{measure}", f"{sweep['measures'][measure]} (%)", header, rows)
