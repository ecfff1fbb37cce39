"""Reads the settings: flags over `DRYSTREAM_*` variables over a YAML file."""

import json
import re
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml

from drystream.config.layers import (
    Layer,
    Setting,
    in_long_form,
    overlay,
    read_document,
    split_path,
    stack,
    validate_layer,
)
from drystream.config.models import check_names, with_complete_models
from drystream.config.names import canonical
from drystream.config.settings import Config
from drystream.config.syntax.addresses import START_OF_STRING_ARRAY
from drystream.config.syntax.breakers import split_at_commas, unescape
from drystream.config.syntax.lists import phrases
from drystream.core.messages import Json
from drystream.errors import ConfigError, show

MAPPINGS = (
    "speculative_config",
    "engine_args",
    "engine_env",
    "chat_template_kwargs",
    "cpus",
    "scaling",
    "models",
    "adapters",
    "api_keys",
)
LISTS = (
    "dry_sequence_breakers",
    "dry_sequence_breaker_text",
    "stop",
    "banned_strings",
    "allowed_origins",
    "extra_aliases",
)
# What one of these flags holds, which may be several entries.
_FLAG_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "dry_sequence_breakers": split_at_commas,
    "stop": lambda typed: [unescape(typed)],
    "banned_strings": phrases,
}
_SINGULAR_FLAGS = ("dry_sequence_breakers", "engine_args")
_PREFIX = "DRYSTREAM_"
# What Kubernetes puts in every pod's environment for a Service named drystream-*.
_SERVICE_LINK = re.compile(
    r".*(_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP)|_PORT=(tcp|udp)://)"
)
_PYTHON_BOOLEANS = {"True": "true", "False": "false"}


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def load_config(
    flags: Mapping[str, Any], environment: Mapping[str, str], file: Path | None
) -> Config:
    from_file = read_document(read_yaml(file), str(file)) if file else {}
    return config_from(stack_sources(flag_layer(flags), environment, from_file))


def stack_sources(flags: Layer, environment: Mapping[str, str], file: Layer) -> Layer:
    return stack(stack(file, _environment_layer(environment)), flags)


def config_from(merged: Layer) -> Config:
    config = validate_layer(Config, with_complete_models(merged))
    check_names(config)
    return config


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML would let the later of two equal keys win in silence."""

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, Any]:
        seen = []  # not a set, since a key can be a list
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is set twice", problem_mark=key.start_mark
                )
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> object:
    try:
        return yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{path}: {_describe_syntax_error(error)}") from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f"{path}: not UTF-8 text: {reason}") from None


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> str:
    mark = error.context_mark or error.problem_mark
    if not mark:
        return str(error.problem)
    snippet = mark.get_snippet(0) or ""
    line = snippet.splitlines()[0]
    return f"line {mark.line + 1}, {show(line)}: {error.problem}"


def _environment_layer(environment: Mapping[str, str]) -> Layer:
    layer: Layer = {}
    for name, text in environment.items():
        if not name.startswith(_PREFIX) or _SERVICE_LINK.match(f"{name}={text}"):
            continue
        key = canonical(name.removeprefix(_PREFIX))
        value: Any = text
        if key in MAPPINGS:
            value = _read_mapping(key, [text], name)
        elif key in LISTS and START_OF_STRING_ARRAY.match(text):
            value = json_or_text(text)
        # An empty variable counts as unset, but an empty key must not open the server.
        if text or key == "api_key":
            layer[key] = Setting(value, name)
    return layer


def flag_layer(flags: Mapping[str, Any]) -> Layer:
    layer: Layer = {}
    for key, value in flags.items():
        if value is None or value == []:
            continue
        flag = flag_name(key)
        if key in _SINGULAR_FLAGS:
            flag = flag.removesuffix("s")
        if key in MAPPINGS:
            value = _read_mapping(key, value, flag)
        elif key in _FLAG_SPLITTERS:
            value = _read_entries(key, value, flag)
        layer[key] = Setting(value, flag)
    return layer


def _read_entries(key: str, occurrences: list[str], flag: str) -> list[str]:
    split = _FLAG_SPLITTERS[key]
    entries = []
    for typed in occurrences:
        try:
            entries += split(typed)
        except ValueError as error:
            raise ConfigError(f"{flag}: {error}") from None
    return entries


def _read_mapping(key: str, assignments: list[str], source: str) -> Json:
    mapping: Json = {}
    for assignment in assignments:
        value = _read_assignment(key, assignment, source)
        mapping = overlay(mapping, in_long_form(key, value))
    return mapping


def _read_assignment(key: str, assignment: str, source: str) -> Any:
    """An assignment is a JSON object or `KEY=JSON`, where dots in KEY nest."""
    whole = json_or_text(assignment)
    if isinstance(whole, dict):
        return whole
    path, equals, text = assignment.partition("=")
    value = json_or_text(text)
    is_broken_json = value is text and text.startswith(("{", "["))
    if not path or not equals or is_broken_json:
        if key == "api_keys":  # what was typed may be a key, so it is not quoted
            raise ConfigError(f"{source}: a value is not KEY=JSON")
        raise ConfigError(f"{source}: {show(assignment)} is not KEY=JSON")
    for part in reversed(split_path(key, path.strip())):
        value = {part: value}
    return value


def json_or_text(text: str) -> Any:
    try:
        return json.loads(_PYTHON_BOOLEANS.get(text, text))
    except ValueError:
        return text
