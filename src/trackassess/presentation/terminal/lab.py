"""The results of a probe and of a sweep, as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from trackassess.lab.result_schema import (
    LabResult,
    ProbeEstimate,
    ProbeResult,
    RunFailure,
    SweepResult,
    list_varied_sensor_parameters,
)
from trackassess.numerics.statistics import Estimate
from trackassess.presentation.formatting import PERCENT, format_value
from trackassess.presentation.terminal.console import format_table, join_paragraphs

# For each test: its title, what `steps` counts, and the values of `steps` that are shown.
ERROR_TESTS: tuple[tuple[Literal["prediction", "estimation"], str, str, tuple[int, ...]], ...] = (
    ("prediction", "Prediction: RMS error, by steps since the last detection", "steps", (1, 2, 5, 10)),
    ("estimation", "Estimation: RMS error on straight lines, by detections so far", "detections", (5, 10, 30)),
)


def format_lab_result(result: LabResult) -> str:
    """Format the `result` of a probe or a sweep."""
    return join_paragraphs(_format_probe(result) if result["kind"] == "probe" else _format_sweep(result))


def format_failures(failures: Iterable[RunFailure]) -> list[str]:
    """Return one message for each tracker and cause among `failures`."""
    runs = defaultdict(list)
    for failure in failures:
        runs[f"{failure['tracker']} failed: {failure['cause']}"].append(failure["run"])
    return [
        f"{message}\n  in {first}" + (f"; and in {len(others)} more of its runs" if others else "")
        for message, (first, *others) in runs.items()
    ]


def _format_probe(probe: ProbeResult) -> Iterator[str]:
    settings = probe["settings"]
    yield (
        f"Probed with sigma {settings['sigma']:g} m, steps of {settings['step_seconds']:g} s and "
        f"{settings['targets']} targets. In brackets: 95% intervals."
    )
    for name, specification in probe["trackers"].items():
        yield f"== {name} =="
        for test, title, step_heading, shown_steps in ERROR_TESTS:
            rows = [[step_heading, "targets held", "position, m", "Kalman", "velocity, m/s", "Kalman"]]
            for point in (point for point in specification[test] if point["steps"] in shown_steps):
                position, velocity = (_format_with_expected(point[key], ".2f") for key in ("position", "velocity"))
                rows.append([str(point["steps"]), f"{point['held']:.0%}", *position, *velocity])
            yield _format_titled_table(title, rows)
        rows = [["density", "targets held", "correct, %", "optimal", "judged by"]]
        for scores in specification["association"]:
            correct = _format_with_expected(scores["correct"], ".1f", PERCENT)
            rows.append([f"{scores['density']:g}", format_value(scores["covered"], ".0%"), *correct, scores["method"]])
        yield _format_titled_table("Association: still targets, by normalised density", rows)


def _format_sweep(sweep: SweepResult) -> Iterator[str]:
    repeat_count, varied = sweep["settings"]["repeats"], list_varied_sensor_parameters(sweep)
    yield (
        f"{sweep['parameter_sets']} parameter sets fall in {sweep['classes']} equivalence classes: "
        f"{sweep['runs']} runs made, {sweep['runs_saved']} saved.\n"
        f"Percentages, higher is better, with 95% intervals. Scenes in each row: {repeat_count}."
    )
    for measure, title in sweep["measures"].items():
        rows = [["density", "mobility", *varied, *sweep["trackers"]]]
        for cell in sweep["cells"]:
            parameters = (cell["density"], cell["mobility"], *(cell[key] for key in varied))
            estimates = (
                _format_estimate(scores[measure], ".0f", PERCENT)
                + (f" of {scores['runs']} runs" if scores["runs"] < repeat_count else "")
                for scores in cell["trackers"].values()
            )
            rows.append([*(f"{value:.3g}" for value in parameters), *estimates])
        yield _format_titled_table(title, rows)


def _format_titled_table(title: str, rows: list[list[str]]) -> str:
    return f"{title}\n{format_table(rows, left_columns=()) if len(rows) > 1 else 'The tracker failed.'}"


def _format_with_expected(estimate: ProbeEstimate, format_spec: str, scale: float = 1) -> list[str]:
    return [_format_estimate(estimate, format_spec, scale), format_value(estimate["expected"], format_spec, scale)]


def _format_estimate(estimate: Estimate, format_spec: str, scale: float) -> str:
    value, low, high = (format_value(estimate[key], format_spec, scale) for key in ("value", "low", "high"))
    return value if estimate["low"] is None else f"{value} ({low} to {high})"
