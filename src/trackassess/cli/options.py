"""Options that several commands share, and their parsing."""

from pathlib import Path
from typing import Annotated

import typer

from trackassess.core.errors import SettingsError
from trackassess.io.formats import describe_formats
lazy from trackassess.config import Config, load_config
lazy from trackassess.config.base import validate_settings

ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, in TOML.")]
SigmaText = Annotated[
    str | None,
    typer.Option("--sigma", metavar="S", help="Measurement noise: metres, or by axis as range=200,azimuth=0.2."),
]
StepSeconds = Annotated[
    float | None, typer.Option("--step-seconds", metavar="T", help="The sensor's period, in seconds from scan to scan.")
]
FormatName = Annotated[
    str | None,
    typer.Option(
        "--format", metavar="NAME", help=f"The files' format, where it is not detected: {describe_formats()}."
    ),
]
ClassName = Annotated[
    str | None, typer.Option("--class", metavar="C[,C...]|all", help="The classes to keep and score.")
]
DetectionsFile = Annotated[str | None, typer.Option("--detections", metavar="FILE", help="The sensor's detections.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print every metric, and not only the verdict.")]
JobCount = Annotated[int, typer.Option("--jobs", metavar="N", min=1, help="Run this many local processes.")]
Scheduler = Annotated[str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")]


def resolve_config(
    config_file: Path | None,
    sigma: str | None = None,
    step_seconds: float | None = None,
    format_name: str | None = None,
    object_class: str | None = None,
) -> Config:
    """Return the settings in `config_file`, overridden by each other argument that is not None.

    Raises:
        SettingsError: The file or an option is invalid.
    """
    settings = load_config(config_file).dump_explicit()
    if sensor := drop_unset(sigma=parse_sigma(sigma), step_seconds=step_seconds):
        settings["sensor"] = settings.get("sensor", {}) | sensor
    settings |= {key: value for key, value in (("format", format_name), ("class", object_class)) if value}
    return validate_settings(Config, settings, "options")


def drop_unset(**values: object) -> dict[str, object]:
    """Return the `values` that are neither None nor an empty dict."""
    return {key: value for key, value in values.items() if value is not None and value != {}}


def parse_sigma(text: str | None) -> float | dict[str, float] | None:
    """Parse the `text` of --sigma: metres, or comma-separated KEY=VALUE pairs."""
    if text is None:
        return None
    try:
        if "=" not in text:
            return float(text)
        return {key.strip(): float(value) for key, value in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise SettingsError(f"--sigma {text}: give metres (10), or parts (range=200,azimuth=0.2).") from None
