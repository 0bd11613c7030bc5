"""Format settings as TOML, one line for each. tomli_w writes a table as a section, which is not one comment."""

import json
import re
from collections.abc import Mapping


def format_setting(key: str, value: object) -> str:
    """Return the line that sets `key` to `value`, with any table inline."""
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _format_value(key)} = {_format_value(value)}"


def format_sections(sections: Mapping[str, Mapping[str, object]]) -> str:
    """Return the TOML of `sections`, which maps each section's name to its settings."""
    return "\n".join(
        line
        for name, settings in sections.items()
        for line in (f"[{name}]", *(format_setting(*item) for item in settings.items()))
    )


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(format_setting(key, part) for key, part in value.items() if part is not None) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
