"""The entry point of `tat`, and its list of subcommands."""

import atexit
import gc
import io
import sys
import threading
from typing import Annotated

import typer

from trackassess.cli import assess, explain, files, lab, metrics, truth
from trackassess.cli.exit_status import report_crash, run_command
from trackassess.core.termination import run_supervised
from trackassess.version import VERSION

GC_DELAY_SECONDS = 1.5  # covers the imports, and is too short for much garbage to accumulate

app = typer.Typer(
    name="tat",
    help=f"trackassess {VERSION}: which tracker is better, how sure that is, and why.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(VERSION)
        raise typer.Exit()


@app.callback()
def _accept_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


for module in (assess, explain, metrics, files, lab, truth):
    app.add_typer(module.commands)


def _run_app() -> int:
    """Run `app` without the garbage collections that would only traverse imported modules."""
    gc.disable()
    timer = threading.Timer(GC_DELAY_SECONDS, gc.enable)
    timer.daemon = True
    timer.start()
    return run_command(app)


def main() -> None:
    """Run the subcommand that `sys.argv` names, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # otherwise the interpreter traverses every module as it shuts down
    run_supervised(_run_app, report_crash)
