"""The laboratory's commands: `tat simulate`, `tat track`, `tat probe`, `tat sweep` and `tat demo`."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option
lazy import oslex
lazy import tomli_w

from trackassess.cli import options
from trackassess.cli.assess import print_result
from trackassess.cli.exit_status import ERROR_STATUS
from trackassess.cli.options import drop_unset
from trackassess.core.errors import SettingsError
from trackassess.presentation.terminal.console import print_json, print_notice, print_output, wrap_paragraph
lazy import trackassess
lazy from trackassess import lab
lazy from trackassess.config import merge_source_settings
lazy from trackassess.core.progress import report_progress
lazy from trackassess.io.output import OutputWriter
lazy from trackassess.io.writing import TABLE_SUFFIXES
lazy from trackassess.lab.blackbox import TrackerFailed
lazy from trackassess.lab.demo import write_demo
lazy from trackassess.lab.reference import list_assumptions
lazy from trackassess.lab.result_schema import LabResult
lazy from trackassess.lab.simulation import list_reader_notes
lazy from trackassess.lab.trackers import Tracker, is_reference, plan_detections, resolve_trackers
lazy from trackassess.lab.tuning import SETTINGS_FILE
lazy from trackassess.presentation.terminal.lab import format_failures, format_lab_result
lazy from trackassess.presentation.terminal.progress import show_progress
lazy from trackassess.presentation.tuning import format_tuning_result
lazy from trackassess.report import write_report
lazy from trackassess.study.inputs import read_input

commands = typer.Typer()

TRACKER_HELP = "A reference tracker (pda, jpda, gpb2, mr), or your own as [NAME=]file.py:object."
TrackerSpecs = Annotated[
    list[str] | None,
    Option("--tracker", metavar="T", help=f"{TRACKER_HELP} Repeatable. By default, all four reference trackers."),
]
CommandLines = Annotated[
    list[str] | None,
    Option("--command", metavar="LINE", help="A tracker as '[NAME=]program {detections} {tracks}'. No shell."),
]
Timeout = Annotated[float, Option("--time-limit", metavar="S", help="Seconds for one run of your tracker.", min=0.001)]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same data.")]
StepCount = Annotated[int | None, Option(metavar="N", help="Scans to simulate.")]
TargetCount = Annotated[int | None, Option(metavar="N", help="Targets at a time. Fewer suit a slow tracker.")]
RepeatCount = Annotated[int | None, Option(metavar="N", help="Independent scenes at each point.")]
Densities = Annotated[str | None, Option(metavar="D,D", help="Normalised densities, comma-separated.")]
ResultDirectory = Annotated[Path | None, Option("--out", metavar="DIR", help="Store the result and its report here.")]
SettingsFile = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Settings, in TOML.")]


@commands.command("simulate")
def simulate_scene(
    settings_file: SettingsFile = None,
    directory: Annotated[Path, Option("--out", metavar="DIR", help="For truth, detections and settings.")] = Path(
        "simulation"
    ),
    density: Annotated[float | None, Option(metavar="D", help="Normalised density of the targets.")] = None,
    mobility: Annotated[float | None, Option(metavar="M", help="In nats, with lengths in metres.")] = None,
    truth: Annotated[Path | None, Option(metavar="FILE", help="Simulate the sensor on these trajectories.")] = None,
    sigma: options.SigmaText = None,
    step_seconds: Annotated[float | None, Option(metavar="S", help="From scan to scan.")] = None,
    clutter: Annotated[float | None, Option(metavar="N", help="False alarms in a scan.")] = None,
    targets: TargetCount = None,
    steps: StepCount = None,
    seed: Seed = None,
) -> None:
    """Simulate truth, and a sensor's labelled detections of it."""
    output = OutputWriter("simulate", directory, ["truth.csv", "detections.csv", "config.toml"], [settings_file, truth])
    overrides = drop_unset(
        seed=seed,
        steps=steps,
        targets=drop_unset(count=targets),
        context=drop_unset(density=density, mobility=mobility),
        sensor=drop_unset(sigma=options.parse_sigma(sigma), step_seconds=step_seconds),
        clutter=None if clutter is None else [{"rate": clutter}],
    )
    with show_progress():
        simulation = lab.simulate(settings_file, trajectories=truth, **overrides)
        output.write("truth.csv", simulation.truth)
        output.write("detections.csv", simulation.detections)
        output.write("config.toml", tomli_w.dumps(simulation.settings))
    print_notice(*simulation.notes)
    labels = simulation.detections["truth"]
    detections, config, tracks = (str(directory / name) for name in ("detections.csv", "config.toml", "tracks"))
    print_output(
        f"{directory}: {simulation.truth['id'].n_unique():,} truths in {simulation.truth.height:,} rows, "
        f"and {len(labels):,} detections, {labels.null_count():,} of them false.\n"
        f"Next: {shlex.join(['tat', 'track', detections, '--config', config, '--out', tracks])}"
    )


@commands.command("track")
def run_trackers(
    detections: Annotated[str, typer.Argument(help="A table of detections, a path with {dataset}, or a study file.")],
    output_path: Annotated[
        Path, Option("--out", metavar="DIR", help="For NAME.csv of each tracker; or one tracker's FILE.")
    ],
    tracker_specs: TrackerSpecs = None,
    command_lines: CommandLines = None,
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    max_speed: Annotated[float | None, Option(metavar="V", help="Of the targets, in m/s.")] = None,
    acceleration: Annotated[float | None, Option(metavar="A", help="Its standard deviation, in m/s^2.")] = None,
    timeout: Timeout = 600,
) -> None:
    """Run reference trackers, or your own, on detections."""
    trackers, config = parse_trackers(tracker_specs, command_lines), options.resolve_config(config_file, sigma)
    config = config.with_overrides({"filter": drop_unset(max_speed=max_speed, acceleration=acceleration)})
    recordings, config = plan_detections(detections, config)
    pattern = _get_track_pattern(output_path, len(trackers), len(recordings) > 1 or "{dataset}" in detections)
    paths = {
        (recording.name, name): Path(pattern.replace("{dataset}", recording.name).replace("{tracker}", name))
        for recording in recordings
        for name in trackers
    }
    inputs = [config_file, *(Path(source.path) for each in recordings for source in each.sources if source.path)]
    outputs = {path: OutputWriter("track", path.parent, [path.name], inputs) for path in paths.values()}
    has_failed = False
    notices: list[str] = []
    for recording in recordings:
        assert recording.detections
        settings = merge_source_settings(config.detections, recording.detections.settings)
        table = read_input(recording.detections, "detections", settings, config, "the detections")
        notices += list_reader_notes(table)
        for name, tracker in trackers.items():
            path = paths[recording.name, name]
            try:
                with show_progress():
                    report_progress(f"Running {name} on {recording.name}")
                    tracks = lab.track(
                        table, tracker, config.model_copy(update={"detections": settings}), time_limit=timeout
                    )
            except TrackerFailed as failure:
                print_notice(
                    f"Error: {name} {failure}." + (f" {path} is from an earlier run." if path.exists() else "")
                )
                has_failed = True
            else:
                outputs[path].write(path.name, tracks)
                print_output(f"{path}: {tracks['id'].n_unique():,} tracks in {tracks.height:,} rows.")
        notices += list_assumptions(config, table.frame) if any(map(is_reference, trackers.values())) else []
    print_notice(*dict.fromkeys(notices))
    if has_failed:
        raise typer.Exit(ERROR_STATUS)


def _get_track_pattern(output_path: Path, tracker_count: int, has_datasets: bool) -> str:
    """Return the path of each output file, with {tracker} and {dataset} as placeholders."""
    if output_path.suffix.lower() not in TABLE_SUFFIXES:
        return str(output_path / ("{tracker}/{dataset}.csv" if has_datasets else "{tracker}.csv"))
    if tracker_count > 1 and "{tracker}" not in str(output_path):
        raise SettingsError(
            f"--out {output_path}: one file holds one tracker. Choose it with --tracker, or give a directory."
        )
    if has_datasets and "{dataset}" not in str(output_path):
        raise SettingsError(f"--out {output_path}: there are several data sets. Give a directory, or use {{dataset}}.")
    return str(output_path)


@commands.command("tune")
def tune_tracker(
    study_file: Annotated[str, typer.Argument(metavar="STUDY.toml", help="With detections and [tune.parameters].")],
    tracker_specs: Annotated[list[str] | None, Option("--tracker", metavar="T", help=TRACKER_HELP)] = None,
    command_lines: CommandLines = None,
    trials: Annotated[int | None, Option(metavar="N", help="By default the whole grid, or 50 for ranges.")] = None,
    by: Annotated[str | None, Option(metavar="METRIC", help="The objective; by default the deciding score.")] = None,
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    timeout: Timeout = 600,
    job_count: options.JobCount = 1,
    scheduler: options.Scheduler = None,
    resume: Annotated[bool, Option("--resume", help="Your tracker is unchanged: reuse a finished search.")] = False,
    directory: ResultDirectory = None,
    as_json: options.AsJson = False,
) -> None:
    """Tune a tracker's parameters on a study's recordings."""
    if not (tracker_specs or command_lines):
        raise SettingsError("Name the tracker to tune, as in --tracker jpda or --tracker file.py:name.")
    with show_progress():
        result = lab.tune(
            study_file,
            parse_trackers(tracker_specs, command_lines),
            options.resolve_config(config_file, sigma),
            trials=trials,
            by=by,
            out=directory,
            jobs=job_count,
            scheduler=scheduler,
            resume=resume,
            time_limit=timeout,
        )
    if as_json:
        print_json(result)
    else:
        print_output(format_tuning_result(result))
    print_notice(*(wrap_paragraph(f"Notice: {notice}") for notice in result["notices"]))
    if directory:
        print_notice(f"The settings are in {directory / SETTINGS_FILE}. The report is {write_report(directory)}")
    if not result["meets_requirements"]:
        raise typer.Exit(1)


@commands.command("probe")
def probe_trackers(
    settings_file: SettingsFile = None,
    tracker_specs: TrackerSpecs = None,
    command_lines: CommandLines = None,
    sigma: Annotated[float | None, Option(metavar="S", help="Measurement noise in metres [10].")] = None,
    density: Densities = None,
    targets: TargetCount = None,
    repeats: RepeatCount = None,
    seed: Seed = None,
    timeout: Timeout = 600,
    directory: ResultDirectory = None,
    as_json: options.AsJson = False,
) -> None:
    """Test a tracker's prediction, estimation and association, each alone."""
    overrides = drop_unset(sigma=sigma, densities=_parse_numbers(density), targets=targets, repeats=repeats, seed=seed)
    with show_progress():
        trackers = parse_trackers(tracker_specs, command_lines)
        result = lab.probe(trackers, settings_file, out=directory, time_limit=timeout, **overrides)
    _print_lab_result(result, directory, as_json)


@commands.command("sweep")
def sweep_grid(
    settings_file: SettingsFile = None,
    tracker_specs: TrackerSpecs = None,
    command_lines: CommandLines = None,
    density: Densities = None,
    mobility: Annotated[str | None, Option(metavar="M,M", help="Mobilities in nats, comma-separated.")] = None,
    sigma: Annotated[str | None, Option(metavar="S,S", help="Sigmas in metres, comma-separated.")] = None,
    targets: TargetCount = None,
    steps: StepCount = None,
    repeats: RepeatCount = None,
    seed: Seed = None,
    timeout: Timeout = 600,
    job_count: options.JobCount = 1,
    scheduler: options.Scheduler = None,
    keep_equivalent: Annotated[
        bool, Option("--keep-equivalent", help="Run every parameter set, and not one of each class.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Your trackers are unchanged: reuse their runs.")] = False,
    directory: ResultDirectory = None,
    as_json: options.AsJson = False,
) -> None:
    """Rate trackers over a grid of density and mobility."""
    overrides = drop_unset(
        density=_parse_numbers(density),
        mobility=_parse_numbers(mobility),
        sigma=_parse_numbers(sigma),
        targets=targets,
        steps=steps,
        repeats=repeats,
        seed=seed,
        keep_equivalent=keep_equivalent or None,
    )
    with show_progress():
        result = lab.sweep(
            settings_file,
            parse_trackers(tracker_specs, command_lines),
            out=directory,
            time_limit=timeout,
            jobs=job_count,
            scheduler=scheduler,
            resume=resume,
            **overrides,
        )
    _print_lab_result(result, directory, as_json)


@commands.command("demo")
def run_demo(
    directory: Annotated[Path, Option("--out", metavar="DIR", help="For its inputs, study file and result.")] = Path(
        "demo"
    ),
    as_json: options.AsJson = False,
    is_verbose: options.Verbose = False,
) -> None:
    """Compare four trackers on ten simulated radar recordings."""
    with show_progress():
        study_file, result_directory = write_demo(directory), directory / "result"
        command = ["tat", "assess", str(study_file), "--out", str(result_directory)]
        result = trackassess.assess(study_file, out=result_directory, details=True, command=command)
    print_result(result, as_json, shown_families=None if is_verbose else (), directory=result_directory)
    with show_progress():
        report = write_report(result_directory)
    print_notice(f"\nThe report is {report}. For a study of your own, copy {study_file}.")


def parse_trackers(tracker_specs: list[str] | None, command_lines: list[str] | None) -> dict[str, Tracker]:
    """Resolve the values of --tracker (`tracker_specs`) and --command (`command_lines`), by name.

    With neither option, return the reference trackers.
    """
    trackers: dict[str, str | list[str]] = {}
    for text in [*(tracker_specs or []), *(command_lines or [])]:
        prefix = re.match(r"(\w[\w.-]*)=", text)
        value = text[prefix.end() :] if prefix else text
        is_command = text not in (tracker_specs or [])
        name = prefix[1] if prefix else "command" if is_command else value.rpartition(":")[2]
        if name in trackers:
            raise SettingsError(f"Two trackers are called '{name}': put NAME= before each.")
        try:
            trackers[name] = oslex.split(value, ms_like_cmd=False) if is_command else value
        except ValueError as error:
            raise SettingsError(f"--command {text}: {error}.") from None
    return resolve_trackers(trackers or None)


def _parse_numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise SettingsError(f"'{text}': give numbers with commas between, such as 0.01,0.1.") from None


def _print_lab_result(result: LabResult, directory: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_output(format_lab_result(result))
    print_notice(*format_failures(result["failures"]))
    if directory:
        print_notice(f"The report is {write_report(directory)}")
    if len(result["failures"]) == result["runs"]:
        raise typer.Exit(ERROR_STATUS)
