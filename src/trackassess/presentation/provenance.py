"""The report's section on the inputs and settings of a result, and the command that reproduces it."""

import shlex

import tomli_w

from trackassess.config import hash_json
from trackassess.core.results import Json
from trackassess.io.opening import redact_url
from trackassess.presentation.parts import Part, Section, TextBlock
from trackassess.presentation.summary import iter_excluded_counts
from trackassess.presentation.tables import MAX_EXPANDED_ROWS, Cell, ReportTable, Row, make_number_cell
from trackassess.presentation.view_model import ResultView

SOURCE_LABELS = {"default": "the defaults", "user": "the user's", "mixed": "partly the user's and partly the defaults"}
MAX_SETTING_LENGTH = 400  # characters; a coverage polygon may have thousands of vertices


def build_provenance_section(view: ResultView) -> Section:
    """Return the command, the excluded rows, the inputs and the settings of `view`."""
    summary, provenance = view.summary, view.result.provenance
    introduction = f"Assessed by trackassess {provenance['version']}."
    if view.has_rating:
        criteria, weights = SOURCE_LABELS[summary["criteria_source"]], SOURCE_LABELS[summary["weights_source"]]
        introduction += f" Criteria: {criteria}. Weights: {weights}."
        if summary["changed_after_assessment"]:
            introduction += " They were changed after the data were assessed."
    command = (
        shlex.join(map(redact_url, provenance["command"]))
        if provenance["command"]
        else "# Made from Python: call trackassess.assess with the inputs and settings below."
    )
    tables = [table for table in (_tabulate_exclusions(view), _tabulate_inputs(view)) if table.rows]
    for table in tables:
        table.is_collapsed = len(table.rows) > MAX_EXPANDED_ROWS
    parts: list[Part] = [
        TextBlock("To run it again", [command], css_class="code"),
        *tables,
        TextBlock("SHA-256 of the settings", [hash_json(view.settings)], css_class="code"),
        build_settings_listing(view.settings),
    ]
    return Section("provenance", "Provenance", introduction, parts)


def build_settings_listing(settings: Json) -> TextBlock:
    """Return `settings` as TOML, with one paragraph for each table and without the unset keys."""
    settings = _drop_unset(settings)
    tables = {name: value for name, value in settings.items() if isinstance(value, dict)}
    top_level = {name: value for name, value in settings.items() if name not in tables}
    paragraphs = [_format_keys(top_level), *(f"[{name}]\n{_format_keys(table)}" for name, table in tables.items())]
    return TextBlock("Settings in force", list(filter(None, paragraphs)), css_class="listing")


def _drop_unset(table: Json) -> Json:
    pruned = {key: _drop_unset(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in pruned.items() if value not in (None, {}, [])}


def _format_keys(table: Json) -> str:
    lines = (f"{key} = {_format_inline(value)}" for key, value in table.items())
    return "\n".join(line if len(line) <= MAX_SETTING_LENGTH else f"{line[:MAX_SETTING_LENGTH]} …" for line in lines)


def _format_inline(value: object) -> str:
    """Format `value` as TOML on one line. `tomli_w` gives each element of an array its own line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_inline, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def _tabulate_exclusions(view: ResultView) -> ReportTable:
    rows: list[Row] = [
        [view.make_tracker_cell(source) if is_tracker else source.capitalize(), make_number_cell(row_count), reason]
        for source, is_tracker, row_count, reason in iter_excluded_counts(view.summary, view.ranked)
    ]
    rows += [
        [f"Metric: {name.replace('_', ' ')}", make_number_cell(None), reason]
        for name, reason in view.summary.get("left_out", {}).items()
    ]
    return ReportTable("left_out", "What was left out", ["What", "Rows", "Why"], rows)


def _tabulate_inputs(view: ResultView) -> ReportTable:
    rows = [
        [
            *(Cell(text, css_class="long") for text in (dataset, role, redact_url(file["path"] or "(a frame)"))),
            Cell(file["sha256"], css_class="code hash"),
        ]
        for dataset, files in view.result.provenance["inputs"].items()
        for role, file in (
            ("truth", files["truth"]),
            ("detections", files["detections"]),
            ("platform", files.get("platform")),
            *((f"tracks of {tracker}", file) for tracker, file in files["tracks"].items()),
        )
        if file
    ]
    return ReportTable("inputs", f"Inputs ({len(rows):,})", ["Data set", "Role", "File", "SHA-256"], rows)
