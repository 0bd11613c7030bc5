"""`tat metrics`: print the definitions of the metrics."""

import textwrap
from typing import Annotated

import typer

from trackassess.core.definitions import MetricDefinition
from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest
from trackassess.metrics.registry import get_family, parse_family_names
from trackassess.presentation.terminal.console import print_output

commands = typer.Typer()


@commands.command("metrics", short_help="Explain the metrics.")
def print_metrics(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="One metric or family.")] = None,
) -> None:
    """Explain each metric, with its unit, and its default criteria and weight."""
    family_names = parse_family_names("all")
    definitions = [definition for family in family_names for definition in get_family(family).definitions]
    selected = [item for item in definitions if name is None or name.lower() in (item.name, item.family)]
    if name is not None and not selected:
        choices = [*family_names, *(definition.name for definition in definitions)]
        raise SettingsError(f"There is no metric '{name}'. {suggest_nearest(name, choices)}")
    print_output("\n\n".join(map(_format_definition, selected)))


def _format_definition(definition: MetricDefinition) -> str:
    direction = f"; {definition.better} is better" if definition.better else ""
    body = textwrap.fill(f"{definition.description} Family: {definition.family}.", 96)
    return f"{definition.name} ({definition.unit}{direction})\n{textwrap.indent(body, '    ')}"
