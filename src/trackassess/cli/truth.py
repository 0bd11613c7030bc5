"""`tat truth`: draft, edit, apply, rank and spawn."""

import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated
lazy import webbrowser

import typer

from trackassess.cli import options
from trackassess.core.termination import SIGNAL_STATUS_BASE
from trackassess.presentation.terminal.console import print_json, print_notice, print_output
lazy from trackassess.editor import server
lazy from trackassess.editor.session import open_session
lazy from trackassess.presentation.terminal.progress import show_progress
lazy from trackassess.presentation.terminal.truth import format_draft, format_leave_one_out_ranking
lazy from trackassess.truth import spawning
lazy from trackassess.truth.drafts import plan_drafts, write_drafts
lazy from trackassess.truth.ranking import rank_leave_one_out
lazy from trackassess.truth.workbench import Workbench

commands = typer.Typer()
truth_commands = typer.Typer(no_args_is_help=True, help="Draft truth from trackers, correct it, and spawn data sets.")
commands.add_typer(truth_commands, name="truth")

TrackFiles = Annotated[
    list[str], typer.Argument(metavar="TRACKS...", help="Each tracker's file, or NAME=FILE; or one study file.")
]
DraftDetections = Annotated[
    str | None, typer.Option(metavar="FILE", help="The sensor's detections: they find each truth's real ends.")
]
PartialTruth = Annotated[
    str | None, typer.Option(metavar="FILE", help="Partial truth, such as ADS-B, to keep and add to.")
]


@truth_commands.command("draft")
def draft_truth(
    tracks: TrackFiles,
    output_pattern: Annotated[
        str, typer.Option("--out", metavar="FILE", help="The draft. With several recordings it holds {dataset}.")
    ],
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    step_seconds: options.StepSeconds = None,
    detections: DraftDetections = None,
    truth: PartialTruth = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    doubtful: Annotated[bool, typer.Option(help="Keep doubtful truths, tagged fading, for review.")] = True,
) -> None:
    """Draft truth: from one tracker its tracks as they are, and from several their consensus."""
    config = options.resolve_config(config_file, sigma, step_seconds, format_name, object_class)
    recordings, config = plan_drafts(tracks, detections, truth, config)
    descriptions, notices = [], []
    with show_progress():
        for path, draft in write_drafts(recordings, output_pattern, config, doubtful):
            descriptions.append(format_draft(path, draft.frame, show_queue=len(recordings) == 1))
            notices += draft.notices
    print_notice(*dict.fromkeys(notices))
    print_output("\n".join(descriptions))
    print_output(
        "\nA draft flatters the trackers that it came from. "
        "Review it with `tat truth edit`, and compare them with `tat truth rank`."
    )


@truth_commands.command("edit")
def edit_truth(
    truth: Annotated[str, typer.Argument(metavar="TRUTH", help="The truth to edit. It is never changed.")],
    tracks: Annotated[
        list[str] | None, typer.Argument(metavar="[TRACKS...]", help="Each tracker's file, or NAME=FILE.")
    ] = None,
    detections: options.DetectionsFile = None,
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    step_seconds: options.StepSeconds = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    output_file: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="The edited truth. By default TRUTH-edited, in this directory."),
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="By default any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
) -> None:
    """Edit the truth in your browser, over the trackers' tracks and the detections.

    Each edit goes into a log beside the edited truth at once. Run the same command again to resume.
    """
    config = options.resolve_config(config_file, sigma, step_seconds, format_name, object_class)
    with server.open_listener(port) as listener:
        with show_progress():
            session = open_session(truth, tracks or [], detections, config, config_file, output_file)
        app = server.create_app(session, listener.getsockname()[1])
        if session.workbench.revision:
            print_output(f"Resuming from the edits in {session.workbench.log}.")
        print_output(f"The editor is at {app.url}\nEach edit is saved at once. Press Ctrl+C to stop.")
        sys.stdout.flush()
        if browser:  # in a thread, because a text browser blocks
            threading.Thread(target=webbrowser.open, args=[app.create_single_use_url()], daemon=True).start()
        is_hung_up = server.serve_app(app, listener)
    if is_hung_up:  # the terminal is closed, so printing would fail
        session.close()
        raise typer.Exit(SIGNAL_STATUS_BASE + signal.SIGHUP)
    with show_progress():
        paths = [str(path) for path in session.close()]
    print_notice(*session.workbench.notices)
    if not paths:
        return print_output("\nNothing was edited, so nothing was written.")
    command = shlex.join(["tat", "assess", paths[0], *(tracks or ["TRACKS"]), "--config", paths[1]])
    print_output(f"\nWrote {' and '.join(paths)}, from the edits in {session.workbench.log}. To assess:\n  {command}")


@truth_commands.command("apply")
def apply_edit_log(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="An edit log, as `tat truth edit` writes it.")],
    output_file: Annotated[Path, typer.Option("--out", metavar="FILE", help="The edited truth.")],
    truth: Annotated[str | None, typer.Option(metavar="FILE", help="The truth, if it has moved.")] = None,
    sources: Annotated[
        list[str] | None,
        typer.Option("--source", metavar="NAME=FILE", help="A file that edits copy from, if it has moved."),
    ] = None,
) -> None:
    """Replay an edit log on the truth that it was made on."""
    with show_progress():
        workbench = Workbench.replay(log, truth, sources or [])
        _, config_file = workbench.write(output_file)
    print_notice(*workbench.notices)
    print_output(
        f"Replayed {workbench.revision} steps, and wrote {output_file}. Assess it with --config {config_file}."
    )


@truth_commands.command("rank")
def rank_trackers(
    tracks: TrackFiles,
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    step_seconds: options.StepSeconds = None,
    detections: DraftDetections = None,
    truth: PartialTruth = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank the trackers with each left out of the draft, so that none is judged by its own output."""
    with show_progress():
        config = options.resolve_config(config_file, sigma, step_seconds, format_name, object_class)
        ranking = rank_leave_one_out(*plan_drafts(tracks, detections, truth, config))
    print_notice(*ranking["notices"])
    if as_json:
        print_json(ranking)
    else:
        print_output(format_leave_one_out_ranking(ranking))


@truth_commands.command("spawn")
def spawn_datasets(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="One recording's truth, detections or tracks.")],
    dataset_count: Annotated[int, typer.Option("--every", metavar="N", min=1, help="How many data sets to make.")],
    directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="Gets DIR/1/FILE to DIR/N/FILE.")],
    config_file: options.ConfigFile = None,
    step_seconds: options.StepSeconds = None,
    format_name: options.FormatName = None,
) -> None:
    """Cut a recording into N interleaved data sets, each of every N-th step."""
    with show_progress():
        config = options.resolve_config(config_file, step_seconds=step_seconds, format_name=format_name)
        notices = spawning.spawn_datasets(files, dataset_count, directory, config, [config_file] if config_file else [])
    print_notice(*notices)
    print_output(
        f"Wrote {directory / '1'} to {directory / str(dataset_count)}. "
        f"For their step, use --config {directory / spawning.SETTINGS_FILE}."
    )
