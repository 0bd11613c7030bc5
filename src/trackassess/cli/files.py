"""Commands on input files: `tat inspect`, `tat init` and `tat convert`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from trackassess.cli import options
from trackassess.core.errors import SettingsError
from trackassess.presentation.terminal.console import (
    format_table,
    join_paragraphs,
    print_json,
    print_notice,
    print_output,
)
lazy from trackassess.config import Config, load_config
lazy from trackassess.diagnostics.inspection import (
    DatasetSurvey,
    InputFile,
    convert_table,
    format_survey,
    inspect_dataset,
    inspect_file,
)
lazy from trackassess.diagnostics.starter import build_starter_study, fit_track_origins
lazy from trackassess.io.output import OutputWriter
lazy from trackassess.presentation.terminal.diagnosis import format_full_diagnosis
lazy from trackassess.presentation.terminal.progress import show_progress
lazy from trackassess.study.inputs import get_read_arguments
lazy from trackassess.study.inspection import diagnose_tables
lazy from trackassess.study.plan import Recording, add_platform, plan_inputs, plan_study

commands = typer.Typer()

RoleName = Annotated[
    Literal["truth", "tracks", "detections"] | None,
    typer.Option("--as", help="What a single file holds, and so which section of the settings applies."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file even if you created or edited it.")]


@commands.command("inspect")
def inspect_files(
    files: Annotated[list[str], typer.Argument(metavar="FILE | TRUTH TRACKS... | STUDY.toml", show_default=False)],
    config_file: options.ConfigFile = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    role: RoleName = None,
    as_json: options.AsJson = False,
) -> None:
    """Say what a file holds. Given truth and tracks, also name their bias, and the causes of lost rows."""
    with show_progress():
        config = options.resolve_config(config_file, format_name=format_name, object_class=object_class)
        survey = _build_survey(files, config, role)
    if as_json:
        return print_json(survey)
    paragraphs = [
        f"{file['file']} ({file['format']}, read as {file['role']})\n"
        + format_table([["", *line] for line in format_survey(file)], range(3))
        for file in survey["files"]
    ]
    for pair in survey["pairs"]:
        suggestion = [f"The data suggest --sigma {pair['sigma']:g}."] if pair["sigma"] else []
        paragraphs.append("\n  ".join([f"{pair['tracks']} against {pair['truth']}", *pair["diagnosis"], *suggestion]))
        paragraphs += [format_full_diagnosis(pair["tracks"], pair["losses"])] if "losses" in pair else []
    print_output(join_paragraphs(paragraphs))


@commands.command("init")
def write_study_file(
    files: Annotated[list[str] | None, typer.Argument(metavar="[TRUTH TRACKS...]", show_default=False)] = None,
    study_file: Annotated[Path, typer.Option("--out", metavar="FILE", help="The study file.")] = Path("study.toml"),
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    step_seconds: options.StepSeconds = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    align: Annotated[
        bool, typer.Option("--align", help="Set each tracker's origin to the offset that fits it to the truth.")
    ] = False,
    force: Force = False,
) -> None:
    """Write a commented study file, with a sigma and a coverage suggested by the data."""
    config = options.resolve_config(config_file, sigma, step_seconds, format_name, object_class)
    directory, inputs = study_file.parent, []
    dataset: dict[str, object] = {"truth": directory / "truth.csv", "tracks": {"tracker": directory / "tracker.csv"}}
    if files:
        truth, *tracks = files
        if not tracks:
            raise SettingsError("Give the truth and at least one file of tracks, or no files for a blank study.")
        first = plan_inputs(truth, tracks).recordings[0]
        inputs = _list_input_files(first, config)
        patterns = {
            name: _find_pattern(str(file.value), first.name, name, tracks) for name, file in first.tracks.items()
        }
        dataset = {"truth": truth, "tracks": patterns}
    output = _create_output("init", study_file, [*(file.path for file in inputs), config_file], force=True)
    if study_file.exists() and not force:  # even an unedited study file belongs to the user
        raise SettingsError(f"{study_file} exists already. Name another file with --out, or add --force.")
    with show_progress():
        notes: list[str] = []
        if align and files:
            config, notes = fit_track_origins(inputs, list(first.tracks), config)
            inputs = _list_input_files(first, config)
        text, diagnoses = build_starter_study(dataset, inputs, config, directory, diagnose_tables, notes)
    output.write(study_file.name, text.encode(errors="replace"))
    print_notice(*diagnoses)
    print_output(f"Wrote {study_file}. Check it, then run: tat assess {study_file}")


@commands.command("convert")
def convert_file(
    file: Annotated[str, typer.Argument(metavar="FILE", show_default=False)],
    output_argument: Annotated[Path | None, typer.Argument(metavar="[OUT]", show_default=False)] = None,
    output_option: Annotated[
        Path | None, typer.Option("--out", metavar="OUT", help="A .csv, .tsv or .parquet file to write.")
    ] = None,
    config_file: options.ConfigFile = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    role: RoleName = None,
    force: Force = False,
) -> None:
    """Convert a file to the standard column names and units, with its time offset and origin applied."""
    path = output_option or output_argument
    if path is None or output_argument not in (None, path):
        raise SettingsError("Name one file to write, as in: tat convert radar.ast --out radar.csv")
    output = _create_output("convert", path, [file, config_file], force)
    with show_progress():
        config = options.resolve_config(config_file, format_name=format_name, object_class=object_class)
        table = convert_table(file, role, config)
        output.write(path.name, table.frame)
    print_notice(*table.notes, *(f"Dropped {count:,}: {reason}." for reason, count in table.dropped.items()))
    print_output(f"Wrote {table.frame.height:,} rows to {path}.")


def _build_survey(files: list[str], config: Config, role: RoleName) -> DatasetSurvey:
    if len(files) > 1:
        plan = plan_inputs(files[0], files[1:])
    elif files[0].lower().endswith(".toml"):
        config = load_config(files[0]).with_overrides(config.dump_explicit())
        plan = plan_study(config, Path(files[0]).parent)
    else:
        return {"files": [inspect_file(files[0], role, config)], "pairs": []}
    surveys = []
    for recording in add_platform(plan, config).recordings:
        truth, *trackers = _list_input_files(recording, config)
        surveys.append(inspect_dataset(truth, trackers, recording.apply_platform(config), diagnose_tables))
    return {
        "files": [file for survey in surveys for file in survey["files"]],
        "pairs": [pair for survey in surveys for pair in survey["pairs"]],
    }


def _list_input_files(recording: Recording, config: Config) -> list[InputFile]:
    """List the truth and then each tracker's file, with the settings under which an assessment reads them."""
    tracks = (
        InputFile(str(file.value), get_read_arguments(file, "tracks", config, name)[0])
        for name, file in recording.tracks.items()
    )
    return [InputFile(str(recording.truth.value), get_read_arguments(recording.truth, "truth", config)[0]), *tracks]


def _find_pattern(path: str, dataset: str, tracker: str, arguments: list[str]) -> str:
    """Return the one of `arguments` that expands to `path`, with its {dataset} placeholder kept."""
    for argument in arguments:
        for pattern in (argument.replace("{tracker}", tracker), argument.partition("=")[2]):
            if pattern.replace("{dataset}", dataset) == path:
                return pattern
    return path


def _create_output(command: str, path: Path, inputs: Iterable[str | Path | None], force: bool) -> OutputWriter:
    return OutputWriter(command, path.parent, [path.name], [Path(file).expanduser() for file in inputs if file], force)
