"""Settings that remember where they were set, so that an error can name the place."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from drystream.config.keys import NamedKey
from drystream.config.names import canonical, displaced_by
from drystream.config.schema import AdapterConfig, Config, LiveConfig
from drystream.errors import ConfigError, field_path, show

Schema = TypeVar("Schema", bound=BaseModel)
Layer = dict[str, tuple[Any, str]]
"""Each key's value, and where it was set."""

_ENTRY_SCHEMAS: dict[object, type[BaseModel]] = {
    "adapters": AdapterConfig,
    "api_keys": NamedKey,
    "models": LiveConfig,
}
SHORT_FORMS = {"models": "model", "adapters": "path", "api_keys": "sha256"}
"""The settings that have entries by name, and the key that an entry stands for if it is only a text."""
_SECRETS = ("api_key", "api_keys")


def validate(schema: type[Schema], settings: Mapping[str, Any], source: str) -> Schema:
    return validate_layer(schema, read_layer(settings, source))


def read_layer(settings: Mapping[Any, Any], source: str) -> Layer:
    layer: Layer = {}
    for typed, value in settings.items():
        key = canonical(typed)
        if key in layer:
            raise ConfigError(f"{source}: {typed}: sets {key} a second time")
        if key == "api_key" and not isinstance(
            value, str
        ):  # YAML reads 0123 as 83, and nothing as no key
            raise ConfigError(
                f"{source}: {typed}: the key must be a string; put it in quotes"
            )
        if (
            key in ("api_keys", "models") and value is None
        ):  # deleting the last entry must not bring back a default
            value = {}
        if value is not None or key not in Config.model_fields:
            layer[key] = (in_long_form(key, value), f"{source}: {typed}")
    return layer


def in_long_form(key: str, value: Any) -> Any:
    """Entries have to be mappings before a higher source can change a part of one."""
    if key not in SHORT_FORMS or not isinstance(value, dict):
        return value
    entries = {}
    for name, entry in value.items():
        if isinstance(entry, str):
            entry = {SHORT_FORMS[key]: entry}
        if key == "models" and isinstance(entry, dict) and "adapters" in entry:
            entry = entry | {"adapters": in_long_form("adapters", entry["adapters"])}
        entries[name] = entry
    return entries


def split_path(key: str, path: str) -> list[str]:
    """The keys in a flag's dotted path. A name may hold dots, so it runs up to the first part that is a setting."""
    parts = path.split(".")
    if key not in SHORT_FORMS:
        return parts
    settings = Config.model_fields.keys() | _ENTRY_SCHEMAS[key].model_fields.keys()
    for index in range(1, len(parts)):
        if (inner := canonical(parts[index])) in settings:
            rest = ".".join(parts[index + 1 :])
            return [
                ".".join(parts[:index]),
                parts[index],
                *(split_path(inner, rest) if rest else []),
            ]
    return [path]


def stack(below: Layer, above: Layer) -> Layer:
    displaced = displaced_by(set(above))
    merged = {key: entry for key, entry in below.items() if key not in displaced}
    for key, (value, source) in above.items():
        if key in merged:
            value = overlay(merged[key][0], value)
        merged[key] = (value, source)
    return merged


def overlay(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {
            key: overlay(below.get(key), value) for key, value in above.items()
        }
    return above


def validate_layer(schema: type[Schema], layer: Layer) -> Schema:
    try:
        return schema.model_validate({key: value for key, (value, _) in layer.items()})
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(schema, layer, error.errors()))) from None


def _explain(
    schema: type[BaseModel], layer: Layer, problems: list[ErrorDetails]
) -> Iterator[str]:
    for problem in problems:
        key, *inner = problem["loc"]
        where = layer[str(key)][1] if key in layer else str(key)
        if inner[-1:] == ["[key]"]:  # the message quotes the name
            inner = inner[:-2]
        if inner:
            where += f" {field_path(inner)}"
        if problem["type"] == "extra_forbidden":
            yield f"{where}: unknown setting{_suggestion(schema, problem['loc'])}"
        elif problem["type"] in ("value_error", "missing") or key in _SECRETS:
            yield f"{where}: {problem['msg'].removeprefix('Value error, ')}"
        else:
            yield f"{where}: {problem['msg']}, not {show(problem['input'])}"


def _suggestion(schema: Any, location: tuple[int | str, ...]) -> str:
    steps = iter(location[:-1])
    for key in steps:
        if key in _ENTRY_SCHEMAS:
            schema = _ENTRY_SCHEMAS[key]
            next(steps)  # the entry's name
        else:
            schema = schema.model_fields[key].annotation
    close = difflib.get_close_matches(
        str(location[-1]), schema.model_fields, n=1, cutoff=0.5
    )
    return f"; did you mean {close[0]}?" if close else ""
