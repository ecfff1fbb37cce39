"""Flags over `DRYSTREAM_*` variables over a YAML file, with errors that name the source."""

import difflib
import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from drystream.config.breaker_syntax import split_at_commas
from drystream.config.list_syntax import phrases
from drystream.config.schema import Config
from drystream.errors import ConfigError, field_path, show
from drystream.messages import Json

Model = TypeVar("Model", bound=BaseModel)
Layer = dict[str, tuple[Any, str]]
"""Each key's value, and where it was set."""

SYNONYMS = {
    "banned_string": "banned_strings",
    "dry_sequence_breaker": "dry_sequence_breakers",
    "engine_arg": "engine_args",
    "n_predict": "max_tokens",
    "temp": "temperature",
    "typical": "typical_p",
    "top_nsigma": "top_n_sigma",
    "repetition_penalty": "repeat_penalty",
    "max_model_len": "ctx_size",
}
MAPPINGS = ("speculative_config", "engine_args", "cpus", "scaling")
LISTS = ("dry_sequence_breakers", "dry_sequence_breaker_text", "banned_strings", "allowed_origins")
# One of these flags can hold several entries.
_FLAG_ENTRIES: dict[str, Callable[[str], list[str]]] = {
    "dry_sequence_breakers": split_at_commas,
    "banned_strings": phrases,
}
# Each pair is one setting in two forms: a source that gives either replaces both.
_PAIRS = (
    {"dry_sequence_breakers", "dry_sequence_breaker_text"},
    {"chat_template_file", "chat_template_text"},
)
_PREFIX = "DRYSTREAM_"
# What Kubernetes puts in every pod's environment for a Service named drystream-*.
_SERVICE_LINK = re.compile(r".*(_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP)|_PORT=(tcp|udp)://)")


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def load_config(flags: Mapping[str, Any], environment: Mapping[str, str], file: Path | None) -> Config:
    merged: Layer = {}
    for layer in (_file_layer(file) if file else {}, _environment_layer(environment), _flag_layer(flags)):
        for pair in _PAIRS:
            if layer.keys() & pair:
                merged = {key: entry for key, entry in merged.items() if key not in pair}
        for key, (value, source) in layer.items():
            merged[key] = (_overlay(merged[key][0], value) if key in merged else value, source)
    return _validate_layer(Config, merged)


def validate(schema: type[Model], settings: Mapping[str, Any], source: str) -> Model:
    return _validate_layer(schema, _layer(settings, source))


def _layer(settings: Mapping[Any, Any], source: str) -> Layer:
    layer: Layer = {}
    for typed, value in settings.items():
        key = _canonical(str(typed))
        if key in layer:
            raise ConfigError(f"{source}: {typed}: sets {key} a second time")
        if key == "api_key" and not isinstance(value, str):  # YAML reads 0123 as 83, and nothing as no key
            raise ConfigError(f"{source}: {typed}: the key must be a string; put it in quotes")
        if value is not None or key not in Config.model_fields:
            layer[key] = (value, f"{source}: {typed}")
    return layer


def _canonical(typed: str) -> str:
    key = typed.strip().lower().replace("-", "_")
    return SYNONYMS.get(key, key)


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML would let the later of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _file_layer(path: Path) -> Layer:
    try:
        settings = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        where = f"line {mark.line + 1}, {show((mark.get_snippet(0) or '').splitlines()[0])}: " if mark else ""
        raise ConfigError(f"{path}: {where}{error.problem}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not UTF-8 text: {str(error).splitlines()[0]}") from None
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{path}: expected lines of `key: value`, but found {show(settings)}")
    return _layer(settings or {}, str(path))


def _environment_layer(environment: Mapping[str, str]) -> Layer:
    layer: Layer = {}
    for name, text in environment.items():
        if name.startswith(_PREFIX) and not _SERVICE_LINK.match(f"{name}={text}"):
            key = _canonical(name.removeprefix(_PREFIX))
            value: Any = text
            if key in MAPPINGS:
                value = _mapping([text], name)
            elif key in LISTS and re.match(r'\s*\[\s*["\]]', text):
                value = _json_or_text(text)
            # An empty variable counts as unset, but an empty key must not open the server.
            if text or key == "api_key":
                layer[key] = (value, name)
    return layer


def _flag_layer(flags: Mapping[str, Any]) -> Layer:
    layer: Layer = {}
    for key, value in flags.items():
        if value is None or value == []:
            continue
        flag = flag_name(key.removesuffix("s") if key in ("dry_sequence_breakers", "engine_args") else key)
        if key in MAPPINGS:
            value = _mapping(value, flag)
        elif key in _FLAG_ENTRIES:
            try:
                value = [entry for typed in value for entry in _FLAG_ENTRIES[key](typed)]
            except ValueError as error:
                raise ConfigError(f"{flag}: {error}") from None
        layer[key] = (value, flag)
    return layer


def _mapping(assignments: list[str], source: str) -> Json:
    """Each assignment is a JSON object or `KEY=JSON`, where dots in KEY nest."""
    mapping: Json = {}
    for assignment in assignments:
        value = _json_or_text(assignment)
        if not isinstance(value, dict):
            path, equals, text = assignment.partition("=")
            value = _json_or_text(text)
            broken_json = value is text and text.startswith(("{", "["))
            if not (path and equals) or broken_json:
                raise ConfigError(f"{source}: {show(assignment)} is not KEY=JSON")
            for key in reversed(path.strip().split(".")):
                value = {key: value}
        mapping = _overlay(mapping, value)
    return mapping


def _json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    return text


def _overlay(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlay(below.get(key), value) for key, value in above.items()}
    return above


def _validate_layer(schema: type[Model], layer: Layer) -> Model:
    try:
        return schema.model_validate({key: value for key, (value, _) in layer.items()})
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(schema, layer, error.errors()))) from None


def _explain(schema: type[BaseModel], layer: Layer, problems: list[ErrorDetails]) -> Iterator[str]:
    for problem in problems:
        key, *inner = problem["loc"]
        where = layer[str(key)][1] + (f" {field_path(inner)}" if inner else "")
        if problem["type"] == "extra_forbidden":
            yield f"{where}: unknown setting{_suggestion(schema, problem['loc'])}"
        elif problem["type"] == "value_error" or key == "api_key":
            yield f"{where}: {problem['msg'].removeprefix('Value error, ')}"
        else:
            yield f"{where}: {problem['msg']}, not {show(problem['input'])}"


def _suggestion(schema: Any, location: tuple[int | str, ...]) -> str:
    for key in location[:-1]:
        schema = schema.model_fields[key].annotation
    close = difflib.get_close_matches(str(location[-1]), schema.model_fields, n=1, cutoff=0.5)
    return f"; did you mean {close[0]}?" if close else ""
