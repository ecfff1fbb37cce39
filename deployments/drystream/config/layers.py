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

_ENTRY_SCHEMAS: dict[object, type[BaseModel]] = {"adapters": AdapterConfig, "api_keys": NamedKey, "models": LiveConfig}
_SECRETS = ("api_key", "api_keys")


def validate(schema: type[Schema], settings: Mapping[str, Any], source: str) -> Schema:
    return validate_layer(schema, read_layer(settings, source))


def read_layer(settings: Mapping[Any, Any], source: str) -> Layer:
    layer: Layer = {}
    for typed, value in settings.items():
        key = canonical(typed)
        if key in layer:
            raise ConfigError(f"{source}: {typed}: sets {key} a second time")
        if key == "api_key" and not isinstance(value, str):  # YAML reads 0123 as 83, and nothing as no key
            raise ConfigError(f"{source}: {typed}: the key must be a string; put it in quotes")
        if key == "api_keys" and value is None:  # deleting the last key must not open the server
            value = {}
        if value is not None or key not in Config.model_fields:
            layer[key] = (value, f"{source}: {typed}")
    return layer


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
        return below | {key: overlay(below.get(key), value) for key, value in above.items()}
    return above


def validate_layer(schema: type[Schema], layer: Layer) -> Schema:
    try:
        return schema.model_validate({key: value for key, (value, _) in layer.items()})
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(schema, layer, error.errors()))) from None


def _explain(schema: type[BaseModel], layer: Layer, problems: list[ErrorDetails]) -> Iterator[str]:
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
    close = difflib.get_close_matches(str(location[-1]), schema.model_fields, n=1, cutoff=0.5)
    return f"; did you mean {close[0]}?" if close else ""
