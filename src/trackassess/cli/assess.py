"""`tat assess`, `tat rate` and `tat report`."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal
lazy from decimal import Decimal

import typer

from trackassess.cli import options
from trackassess.core.errors import SettingsError
from trackassess.metrics.registry import BUILTIN_FAMILIES, DEFAULT_FAMILIES, parse_family_names
from trackassess.presentation.terminal.console import print_json, print_notice, print_output, wrap_paragraph
lazy import trackassess
lazy from trackassess.config import Config
lazy from trackassess.config.geojson import read_zones
lazy from trackassess.config.verdict import MAX_THRESHOLD_COUNT
lazy from trackassess.core.summary_schema import ACCEPTED_STATUSES
lazy from trackassess.gate import check
lazy from trackassess.gate.junit import check_junit_destination, write_junit
lazy from trackassess.metrics.candidate_tables import PAIR_TABLE
lazy from trackassess.presentation.shortfalls import explain_verdict
lazy from trackassess.presentation.terminal.progress import show_progress
lazy from trackassess.presentation.terminal.summary import format_next_steps, format_summary
lazy from trackassess.report import write_report
lazy from trackassess.study.result import StudyResult, create_explainer
lazy from trackassess.study.store import EXPORT_DIRECTORY

commands = typer.Typer()

OutputDirectory = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Store the result in this directory.")
]
BaselineDirectory = Annotated[
    Path | None,
    typer.Option("--baseline", metavar="DIR", help="Exit with 1 if a tracker is worse than in this stored result."),
]
JunitFile = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Write the gate's checks as JUnit XML.")
]
ThresholdsText = Annotated[
    str | None, typer.Option("--thresholds", metavar="LIST", help="Sweep min_confidence: such as 0,20,50, or 0:100:10.")
]
DecidingMetric = Annotated[
    str | None, typer.Option("--by", metavar="METRIC", help="The score that decides: hota, rating, mota, idf1, ...")
]
ProfileName = Annotated[
    str | None, typer.Option("--profile", metavar="NAME", help="Requirements for the whole coverage, such as ed-116.")
]
ZonesFile = Annotated[Path | None, typer.Option("--zones", metavar="FILE", help="Add the zones in this GeoJSON file.")]

DatasetNames = Annotated[
    str | None, typer.Option("--datasets", metavar="LIST", help="Score only these data sets, comma-separated.")
]
SeqmapFile = Annotated[
    Path | None, typer.Option("--seqmap", metavar="FILE", help="Score only the sequences in this sequence map.")
]


@commands.command("assess", short_help="Rate and compare trackers against the truth.")
def assess_trackers(
    truth: Annotated[str, typer.Argument(metavar="TRUTH", help="The truth, or a study file (.toml).")],
    tracks: Annotated[
        list[str] | None, typer.Argument(metavar="TRACKS...", help="Each tracker's file, or NAME=FILE.")
    ] = None,
    config_file: options.ConfigFile = None,
    sigma: options.SigmaText = None,
    step_seconds: options.StepSeconds = None,
    format_name: options.FormatName = None,
    object_class: options.ClassName = None,
    detections: options.DetectionsFile = None,
    dataset_names: DatasetNames = None,
    seqmap_file: SeqmapFile = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help=f"Compute and print these, comma-separated: {', '.join(BUILTIN_FAMILIES)}, or all.",
            show_default=",".join(DEFAULT_FAMILIES),
        ),
    ] = None,
    deciding_metric: DecidingMetric = None,
    profile: ProfileName = None,
    zones_file: ZonesFile = None,
    as_json: options.AsJson = False,
    is_verbose: options.Verbose = False,
    output_directory: OutputDirectory = None,
    store_rows: Annotated[
        bool | None,
        typer.Option("--rows/--no-rows", help="With --out: store the row-by-row tables, or save the space."),
    ] = None,
    thresholds: ThresholdsText = None,
    baseline_directory: BaselineDirectory = None,
    junit_file: JunitFile = None,
    job_count: options.JobCount = 1,
    scheduler: options.Scheduler = None,
) -> None:
    """Rate and compare trackers against the truth.

    Paths may hold {dataset} and {tracker}, as in tat assess 'gt/{dataset}.csv' 'runs/{tracker}/{dataset}.csv'
    """
    with show_progress():
        families = parse_family_names(metrics)
        baseline = _prepare_gate(baseline_directory, junit_file, output_directory)
        config = options.resolve_config(config_file, sigma, step_seconds, format_name, object_class)
        config = _apply_surveillance_options(config, profile, zones_file)
        result = trackassess.assess(
            truth,
            tracks or None,
            _apply_verdict_options(config, deciding_metric, thresholds),
            (*families, "hota") if baseline else families,
            detections=detections,
            datasets=_split_names(dataset_names),
            seqmap=seqmap_file,
            out=output_directory,
            jobs=job_count,
            scheduler=scheduler,
            details=store_rows if output_directory or store_rows is not None else _select_details(as_json, baseline),
            command=["tat", *sys.argv[1:]],
        )
    shown_families = None if is_verbose else families if metrics else ()
    print_result(result, as_json, baseline, junit_file, shown_families, output_directory)


@commands.command("rate", short_help="Merge stored results, and rate them again.")
def rate_results(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results stored with --out.")],
    config_file: options.ConfigFile = None,
    dataset_names: DatasetNames = None,
    seqmap_file: SeqmapFile = None,
    deciding_metric: DecidingMetric = None,
    profile: ProfileName = None,
    as_json: options.AsJson = False,
    is_verbose: options.Verbose = False,
    output_directory: OutputDirectory = None,
    thresholds: ThresholdsText = None,
    baseline_directory: BaselineDirectory = None,
    junit_file: JunitFile = None,
) -> None:
    """Merge stored results, and rate them again with no new association.

    The settings may change the criteria, weights, verdict, requirements and profiles.
    """
    with show_progress("Reading the stored results"):
        baseline = _prepare_gate(baseline_directory, junit_file, output_directory)
        config = _apply_verdict_options(options.resolve_config(config_file), deciding_metric, thresholds)
        config = _apply_surveillance_options(config, profile)
        result = trackassess.rate(
            *directories, config=config, out=output_directory, datasets=_split_names(dataset_names), seqmap=seqmap_file
        )
    # Rated under other settings, the result differs from the one in its input directory.
    is_as_stored = len(directories) == 1 and not (config_file or deciding_metric or dataset_names or seqmap_file)
    directory = output_directory or (directories[0] if is_as_stored else None)
    print_result(result, as_json, baseline, junit_file, None if is_verbose else (), directory)


@commands.command("report", short_help="Write a stored result as one offline page.")
def create_report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A result, probe or sweep stored with --out.")],
    export: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Also write figures (svg, png, pdf) and tables (csv, md, tex, trackeval)."),
    ] = None,
) -> None:
    """Write DIR/report.html: one page that needs no network, from the verdict down to single tracks.

    With --export, its figures and tables go to DIR/export, as in: tat report result --export pdf,tex
    """
    with show_progress("Reading the stored result"):
        path = write_report(directory, export)
    print_output(f"The report is {path}")
    if export:
        print_output(f"Its figures and tables are in {directory / EXPORT_DIRECTORY}")


def _select_details(as_json: bool, baseline: StudyResult | None) -> Literal[False, "sample"] | None:
    """Return the `details` that explain a result which is not stored: for the gate, for the screen, or none."""
    if baseline and PAIR_TABLE in baseline.merged.sources:
        return None
    return False if as_json else "sample"


def _split_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _apply_verdict_options(config: Config, deciding_metric: str | None, thresholds: str | None) -> Config:
    overrides = options.drop_unset(by=deciding_metric, thresholds=_parse_thresholds(thresholds))
    return config.with_overrides({"verdict": overrides}) if overrides else config


def _apply_surveillance_options(config: Config, profile: str | None, zones_file: Path | None = None) -> Config:
    surveillance, zones = options.drop_unset(profile=profile), zones_file and read_zones(zones_file)
    overrides = options.drop_unset(surveillance=surveillance, zones=zones)
    return config.with_overrides(overrides) if overrides else config


def _parse_thresholds(text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        if ":" in text:
            first, last, step = map(Decimal, text.split(":"))  # exact, so that 0.1 x 3 is 0.3
            count = int((last - first) // step) + 1 if last >= first else 0
            values = [float(first + index * step) for index in range(min(count, MAX_THRESHOLD_COUNT + 1))]
        else:
            values = [float(value) for value in text.split(",")]
    except ValueError, ArithmeticError:
        values = []
    if not values:
        raise SettingsError(f"--thresholds {text}: give a list (0,20,50), or first:last:step (0:100:10).")
    return values


def _prepare_gate(baseline: Path | None, junit_file: Path | None, output_directory: Path | None) -> StudyResult | None:
    """Validate the gate's options before the assessment starts, and load the result stored in `baseline`."""
    if junit_file:
        check_junit_destination(junit_file)
    if baseline and output_directory and baseline.resolve() == output_directory.resolve():
        raise SettingsError(
            f"--out {output_directory} would replace the baseline before the comparison. Name another directory."
        )
    return trackassess.load(baseline) if baseline else None


def print_result(
    result: StudyResult,
    as_json: bool,
    baseline: StudyResult | None = None,
    junit_file: Path | None = None,
    shown_families: Collection[str] | None = (),
    directory: Path | None = None,
) -> None:
    """Print the summary of `result`, and apply the gate if there is a `baseline` or a requirement.

    Args:
        result: The assessment.
        as_json: Print JSON in place of text.
        baseline: The result from which no tracker may regress.
        junit_file: Where to write the gate's checks.
        shown_families: The default metric families whose tables to print. None prints everything.
        directory: Where `result` is stored, for the next steps.

    Raises:
        typer.Exit: With status 1, if the gate failed.
    """
    summary = result.summary()
    gate = check(result, baseline) if baseline or result.config.has_requirements else None
    if junit_file:
        if gate is None:
            raise SettingsError("--junit has nothing to report. Give --baseline, or [requirements] in the settings.")
        write_junit(gate, junit_file)
    if as_json:
        print_json({**summary, "gate": gate} if gate else summary)
    else:
        # One tracker's losses are no part of a gate's output, or of a request for certain metrics.
        needs_reasons = len(summary["trackers"]) > 1 or not (shown_families or baseline)
        shortfalls = explain_verdict(create_explainer(result), summary, is_brief=True) if needs_reasons else []
        print_output(format_summary(summary, gate, shortfalls, shown_families))
        print_output(f"\n{format_next_steps(summary, directory, is_verbose=shown_families is None)}")
    for notice in summary["notices"]:
        print_notice(("" if as_json else "\n") + wrap_paragraph(f"Notice: {notice}"))
    if gate and not gate["passed"]:
        failure_count = sum(outcome["status"] not in ACCEPTED_STATUSES for outcome in gate["checks"])
        print_notice(f"The gate failed: {failure_count} of {len(gate['checks'])} checks did not pass.")
        raise typer.Exit(1)
