"""What all settings sections share: strict validation, and error messages that name the key."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest

type SettingsData = dict[str, Any]  # settings as TOML or JSON data

MAX_MAGNITUDE = 1e30  # beyond this, or below its inverse, squares and ratios of settings overflow

_TOML_TYPE_MESSAGES = {
    **dict.fromkeys(("model_type", "dict_type"), "Input should be a table, as in { key = value }"),
    **dict.fromkeys(("list_type", "tuple_type"), "Input should be a list, in square brackets"),
}


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"give a number, not {str(value).lower()}.")
    return value


def _check_magnitude(value: float) -> float:
    if value and not 1 / MAX_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE:
        raise ValueError(f"{value:g} is too {'large' if abs(value) > 1 else 'small'} to compute with.")
    return value


_NUMBER_VALIDATORS = BeforeValidator(_reject_boolean), AfterValidator(_check_magnitude)
Number = Annotated[float, *_NUMBER_VALIDATORS]
Positive = Annotated[float, Field(gt=0), *_NUMBER_VALIDATORS]
NonNegative = Annotated[float, Field(ge=0), *_NUMBER_VALIDATORS]
Count = Annotated[int, Field(ge=0), *_NUMBER_VALIDATORS]


class SettingsSection(BaseModel):
    """An immutable section of the settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: object) -> object:
        if isinstance(data, Mapping):
            known_keys = [field.alias or name for name, field in cls.model_fields.items()]
            unknown_keys = [key for key in data if key not in cls.model_fields and key not in known_keys]
            for key in unknown_keys:
                for name, field in cls.model_fields.items():
                    if key in getattr(field.annotation, "model_fields", ()):
                        raise ValueError(f"unknown key '{key}'. It belongs under a section, such as [{name}].")
            check_known_keys(unknown_keys, known_keys)
        return data


def check_known_keys(keys: Iterable[str], known_keys: Collection[str]) -> None:
    """Raise `ValueError`, with a suggestion, for the first of `keys` that is not in `known_keys`."""
    for key in keys:
        if key not in known_keys:
            raise ValueError(f"unknown key '{key}'. {suggest_nearest(str(key), known_keys)}")


def read_toml(path: Path) -> SettingsData:
    """Parse the TOML file at `path`, or raise `SettingsError`."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise SettingsError(f"{path}: not a TOML file in UTF-8: {error}.") from None


def validate_settings[S: SettingsSection](section: type[S], data: Mapping[str, object], origin: str) -> S:
    """Return `data` as a `section`, or raise a `SettingsError` that names `origin`, the key and the cause."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        # A union fails once for each member. Our own validators' messages are the most specific.
        detail = max(error.errors(), key=lambda item: (item["type"] == "value_error", item["type"] != "model_type"))
        key_path = ".".join(str(part) for part in detail["loc"] if not str(part).startswith("<"))
        cause = _TOML_TYPE_MESSAGES.get(detail["type"], detail["msg"].removeprefix("Value error, "))
        if detail["type"] not in ("value_error", "missing"):
            cause += f", not {detail['input']!r}."
        raise SettingsError(f"{origin}: {key_path + ': ' if key_path else ''}{cause}") from None


def get_value_form(value: object) -> str:
    """Return the union tag of `value`, so that pydantic reports errors only for the form that was used."""
    return "<table>" if isinstance(value, Mapping | BaseModel) else "<plain>"


def merge_nested(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> SettingsData:
    """Return `base` with `overrides` applied, merging nested tables key by key."""
    merged = dict(base)
    for key, value in overrides.items():
        are_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_nested(merged[key], value) if are_tables else value
    return merged
