"""The report: one offline page for a stored result, a probe or a sweep."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import cast

from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import InputError
from trackassess.core.parallel import run_concurrently
from trackassess.core.progress import report_progress
from trackassess.core.text import format_count
from trackassess.io.output import OutputWriter
from trackassess.presentation.export import export_sections, parse_formats
from trackassess.presentation.sections import DETAIL_SECTIONS, MAIN_SECTIONS, build_sections
from trackassess.presentation.style import assign_trace_styles
from trackassess.presentation.tuning import build_tuning_sections
from trackassess.presentation.verdict import describe_scope
from trackassess.presentation.view_model import ResultView
from trackassess.report.drill import build_drill_down
from trackassess.report.page import Page
from trackassess.report.same_truth import build_same_truth_section
from trackassess.study.store import EXPORT_DIRECTORY, REPORT_FILE, get_commit_lock, load_with_manifest, read_manifest
lazy from trackassess.lab.result_schema import LAB_FORMAT, LabResult
lazy from trackassess.lab.tuning.result import TuningResult
lazy from trackassess.presentation.lab import build_lab_sections

LAB_KINDS = ("probe", "sweep", "tune")


@check_argument_types
def write_report(folder: str | PathLike[str], export: Iterable[str] | str | None = None) -> Path:
    """Write `report.html` for a stored result, a probe or a sweep.

    Args:
        folder: The directory that holds the result.
        export: Formats in which to also write the figures and tables to its `export` directory.

    Returns:
        The path of the report.

    Raises:
        AssessError: The result is missing or damaged, or the user created or edited a file to be written.
    """
    directory = Path(folder)
    formats = None if export is None else parse_formats(export)
    if read_manifest(directory) is None and not _find_lab_results(directory):
        raise InputError(
            f"{directory} holds no stored result. Give the directory that `tat assess`, `tat rate`, "
            "`tat probe` or `tat sweep` wrote with --out."
        )
    with get_commit_lock(directory):  # so that the report is never written beside a newer result
        has_manifest = read_manifest(directory) is not None
        output = OutputWriter("report", directory, [REPORT_FILE])
        report_progress("Writing the report")
        result, manifest = load_with_manifest(directory) if has_manifest else (None, None)
        page = (
            _build_result_page(ResultView(result, manifest.settings))
            if result and manifest
            else _build_lab_page(directory)
        )
        output.write(REPORT_FILE, page.render_html())
        if formats:
            report_progress("Exporting figures and tables")
            export_sections(page.sections, directory / EXPORT_DIRECTORY, formats, result=result)
    return directory / REPORT_FILE


def _build_result_page(view: ResultView) -> Page:
    drill_result, detail_sections = run_concurrently(
        lambda: build_drill_down(view), lambda: build_sections(view, DETAIL_SECTIONS), view.truth_row_count
    )
    drill_sections, drill_down = drill_result
    main_sections = build_sections(view, MAIN_SECTIONS)
    same_truth_sections, same_truth = build_same_truth_section(view)
    sections = [*main_sections, *same_truth_sections, *drill_sections, *detail_sections]
    return Page("Tracker assessment", describe_scope(view), sections, view.styles, drill_down, same_truth)


def _find_lab_results(directory: Path) -> dict[str, Path]:
    return {kind: path for kind in LAB_KINDS if (path := directory / f"{kind}.json").is_file()}


def _build_lab_page(directory: Path) -> Page:
    results = {kind: _read_lab_result(path, kind) for kind, path in _find_lab_results(directory).items()}
    try:
        tuning = cast("TuningResult | None", results.pop("tune", None))
        styles = assign_trace_styles({name for result in results.values() for name in result["trackers"]})
        sections = [section for result in results.values() for section in build_lab_sections(result, styles)]
        sections[:0] = build_tuning_sections(tuning) if tuning else []
    except KeyError as missing:
        raise InputError(f"The result in {directory} is damaged: it lacks {missing}.") from None
    if tuning:
        scope = f"{format_count(len(tuning['trials']), 'trial')}, scored on steps of {tuning['step_seconds']:g} s"
        return Page(f"Tuning of {tuning['tracker']}", scope, sections, styles)
    scope = f"{format_count(len(styles), 'tracker')} on simulated scenes: {', '.join(styles)}"
    subject = next(iter(styles)) if len(styles) == 1 else format_count(len(styles), "tracker")
    return Page(f"{' and '.join(results).capitalize()} of {subject}", scope, sections, styles)


def _read_lab_result(path: Path, kind: str) -> LabResult:
    try:
        result = json.loads(path.read_bytes())
    except ValueError:
        result = None
    if not isinstance(result, dict) or result.get("kind") != kind:
        raise InputError(f"{path} is damaged, or is not from `tat {kind}`.")
    if result.get("format") != LAB_FORMAT:
        raise InputError(f"{path} has format {result.get('format')}. Upgrade trackassess to open it.")
    return cast(LabResult, result)
