"""Macros that generate the manual's reference pages from the installed package."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from types import get_original_bases
from typing import Any, is_typeddict

import typer

import trackassess
from trackassess import core
from trackassess.cli.app import app
from trackassess.metrics.registry import get_family, parse_family_names

type JsonSchema = dict[str, Any]

SCHEMA_MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.iter_modules(core.__path__, f"{core.__name__}.")
    if module.name.endswith("_schema")
]
COMMENTED_KEY = re.compile(r"^    (\w+): .*?  # (.*)$", re.MULTILINE)


def define_env(env: Any) -> None:
    """Register the macros. Zensical calls this by name."""
    for macro in (render_commands, render_metrics, render_summary_schema):
        env.macro(macro)


def render_commands() -> str:
    """Return a Markdown section for each `tat` command, with its usage, arguments and options."""
    return "\n\n".join(_iter_command_blocks(typer.Context(typer.main.get_command(app), info_name="tat")))


def render_metrics() -> str:
    """Return a Markdown table of the metric definitions of each built-in family."""
    blocks = []
    for name in parse_family_names("all"):
        rows = [
            (f"`{metric.name}`", metric.unit, metric.better or "", _escape_markdown(metric.description))
            for metric in get_family(name).definitions
        ]
        blocks += [f"## `{name}`", _format_table(("metric", "unit", "better", "definition"), rows)]
    return "\n\n".join(blocks)


def render_summary_schema() -> str:
    """Return a Markdown section for `Summary` and for each object type that it contains, breadth first."""
    definitions = trackassess.build_json_schema()["$defs"]
    type_names, blocks = ["Summary"], []
    for type_name in type_names:  # `_format_type` appends the types that it links to
        schema, comments = definitions[type_name], _read_key_comments(type_name)
        rows = [
            (
                f"`{key}`" + ("" if key in schema.get("required", ()) else "&nbsp;?"),
                _format_type(value, definitions, type_names),
                comments.get(key, ""),
            )
            for key, value in schema["properties"].items()
        ]
        blocks += [f"## {type_name}", schema.get("description", ""), _format_table(("key", "type", "meaning"), rows)]
    return "\n\n".join(blocks)


def _iter_command_blocks(context: typer.Context) -> Iterator[str]:
    command = context.command
    if isinstance(command, typer.core.TyperGroup):
        for name, subcommand in command.commands.items():
            yield from _iter_command_blocks(typer.Context(subcommand, parent=context, info_name=name))
        return
    yield f"## `{context.command_path}`"
    yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    yield _escape_markdown(inspect.cleandoc(command.help))
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    yield _format_table(("parameter", "meaning"), [(f"`{usage}`", _escape_markdown(text)) for usage, text in records])


def _format_type(schema: JsonSchema, definitions: dict[str, JsonSchema], type_names: list[str]) -> str:
    """Describe `schema` in words, and append each new object type that it links to to `type_names`."""

    def format_nested(nested: JsonSchema) -> str:
        return _format_type(nested, definitions, type_names)

    match schema:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2]
            if "properties" not in definitions[name]:
                return format_nested(definitions[name])
            if name not in type_names:
                type_names.append(name)
            return f"[{name}](#{name.lower()})"
        case {"anyOf": alternatives}:
            return " or ".join(map(format_nested, alternatives))
        case {"enum": values}:
            return " or ".join(f'`"{value}"`' for value in values)
        case {"const": value}:
            return f'`"{value}"`'
        case {"items": items}:
            return f"list of {format_nested(items)}"
        case {"additionalProperties": dict(values)}:
            return f"map of {format_nested(values)}"
        case _:
            return schema["type"]


def _read_key_comments(type_name: str) -> dict[str, str]:
    """Return the trailing comment of each key of the `TypedDict` named `type_name`, including inherited keys."""
    classes = [getattr(module, type_name) for module in SCHEMA_MODULES if hasattr(module, type_name)]
    comments: dict[str, str] = {}
    for typed_dict in classes:
        comments = dict(COMMENTED_KEY.findall(inspect.getsource(typed_dict))) | comments
        classes += filter(is_typeddict, get_original_bases(typed_dict))
    return comments


def _escape_markdown(text: str) -> str:
    """Escape the markup characters of `text` outside its code spans."""
    return re.sub(r"(`[^`]*`)|[][*<|]", lambda match: match[1] or f"&#{ord(match[0])};", text)


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
