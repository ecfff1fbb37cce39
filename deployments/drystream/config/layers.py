"""Settings that remember where they were set, so that an error can name the place."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from drystream.config.keys import NamedKey
from drystream.config.names import canonical, displaced_by
from drystream.config.settings import AdapterConfig, Config, LiveConfig
from drystream.errors import ConfigError, field_path, show

Schema = TypeVar("Schema", bound=BaseModel)


class Setting(NamedTuple):
    value: Any
    source: str
    """Where it was set, as an error names it."""


Layer = dict[str, Setting]

_ENTRY_SCHEMAS: dict[object, type[BaseModel]] = {
    "adapters": AdapterConfig,
    "api_keys": NamedKey,
    "models": LiveConfig,
}
SHORT_FORMS = {"models": "model", "adapters": "path", "api_keys": "sha256"}
"""The settings that have entries by name, and the key that a bare string sets."""
_SECRETS = ("api_key", "api_keys")


def validate(schema: type[Schema], settings: Mapping[str, Any], source: str) -> Schema:
    return validate_layer(schema, read_layer(settings, source))


def read_document(document: object, source: str) -> Layer:
    """Takes whatever YAML gave where settings belong, which may be nothing at all."""
    if not isinstance(document, dict | None):
        raise ConfigError(
            f"{source}: expected lines of `key: value`, but found {show(document)}"
        )
    return read_layer(document or {}, source)


def read_layer(settings: Mapping[Any, Any], source: str) -> Layer:
    layer: Layer = {}
    for typed, value in settings.items():
        key = canonical(typed)
        where = f"{source}: {typed}"
        if key in layer:
            raise ConfigError(f"{where}: sets {key} a second time")
        # YAML reads 0123 as 83, and nothing as no key.
        if key == "api_key" and not isinstance(value, str):
            raise ConfigError(f"{where}: the key must be a string; put it in quotes")
        # Deleting the last entry must not bring back a default.
        if key in ("api_keys", "models") and value is None:
            value = {}
        if value is not None or key not in Config.model_fields:
            layer[key] = Setting(in_long_form(key, value), where)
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
            adapters = in_long_form("adapters", entry["adapters"])
            entry = entry | {"adapters": adapters}
        entries[name] = entry
    return entries


def split_path(key: str, path: str) -> list[str]:
    """The keys in a flag's dotted path.

    An entry's name may hold dots, so it runs up to the first part that is a setting.
    """
    parts = path.split(".")
    if key not in SHORT_FORMS:
        return parts
    settings = Config.model_fields.keys() | _ENTRY_SCHEMAS[key].model_fields.keys()
    for index in range(1, len(parts)):
        inner_key = canonical(parts[index])
        if inner_key not in settings:
            continue
        name = ".".join(parts[:index])
        rest = ".".join(parts[index + 1 :])
        keys = [name, parts[index]]
        if rest:
            keys += split_path(inner_key, rest)
        return keys
    return [path]


def stack(below: Layer, above: Layer) -> Layer:
    """One layer with the settings of both, in which `above` wins."""
    displaced = displaced_by(set(above))
    merged = {key: setting for key, setting in below.items() if key not in displaced}
    for key, (value, source) in above.items():
        if key in merged:
            value = overlay(merged[key].value, value)
        merged[key] = Setting(value, source)
    return merged


def overlay(below: Any, above: Any) -> Any:
    """Mappings merge at every depth, and any other value replaces what is below."""
    if not isinstance(below, dict) or not isinstance(above, dict):
        return above
    merged = dict(below)
    for key, value in above.items():
        merged[key] = overlay(below.get(key), value)
    return merged


def validate_layer(schema: type[Schema], layer: Layer) -> Schema:
    values = {key: setting.value for key, setting in layer.items()}
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines = [_explain(schema, layer, problem) for problem in error.errors()]
        raise ConfigError("\n".join(lines)) from None


def _explain(schema: type[BaseModel], layer: Layer, problem: ErrorDetails) -> str:
    location = problem["loc"]
    where = _describe_location(layer, location)
    if problem["type"] == "extra_forbidden":
        return f"{where}: unknown setting{_suggestion(schema, location)}"
    if problem["type"] in ("value_error", "missing") or location[0] in _SECRETS:
        message = problem["msg"].removeprefix("Value error, ")
        return f"{where}: {message}"
    return f"{where}: {problem['msg']}, not {show(problem['input'])}"


def _describe_location(layer: Layer, location: tuple[int | str, ...]) -> str:
    key, *inner = location
    where = str(key)
    if key in layer:
        where = layer[str(key)].source
    # An entry's name is at fault, and the message already quotes it.
    if inner[-1:] == ["[key]"]:
        inner = inner[:-2]
    if inner:
        where += f" {field_path(inner)}"
    return where


def _suggestion(schema: Any, location: tuple[int | str, ...]) -> str:
    *parents, unknown = location
    steps = iter(parents)
    for key in steps:
        if key in _ENTRY_SCHEMAS:
            schema = _ENTRY_SCHEMAS[key]
            next(steps)  # the entry's name
        else:
            schema = schema.model_fields[key].annotation
    known = schema.model_fields
    closest = difflib.get_close_matches(str(unknown), known, n=1, cutoff=0.5)
    if not closest:
        return ""
    return f"; did you mean {closest[0]}?"
