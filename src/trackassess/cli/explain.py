"""`tat explain`: split a stored result's losses by kind of error."""

from pathlib import Path
from typing import Annotated

import typer

from trackassess.cli import options
from trackassess.presentation.terminal.console import print_json, print_notice, print_output, wrap_paragraph
lazy import trackassess
lazy from trackassess.presentation.terminal.explanation import format_explanation
lazy from trackassess.study.store import REPORT_FILE

commands = typer.Typer()


@commands.command("explain", short_help="Show what a tracker loses, or why two differ.")
def explain_result(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A stored result.")],
    a: Annotated[str | None, typer.Argument(metavar="A", help="A tracker. By default, all of them.")] = None,
    b: Annotated[str | None, typer.Argument(metavar="B", help="The tracker to compare with A.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Split the deciding score's loss, and the gap between two trackers, by kind of error, truth, time and regime."""
    result = trackassess.load(directory)
    explanation = result.explain(a, b)
    print_notice(*map(wrap_paragraph, explanation["notices"]))
    if as_json:
        print_json(explanation)
    else:
        dated_datasets = {job["dataset"] for job in result.merged.jobs if job["dated"]}
        print_output(format_explanation(explanation, dated_datasets, directory / REPORT_FILE))
