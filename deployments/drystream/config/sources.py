"""Flags over `DRYSTREAM_*` variables over a YAML file, with errors that name the source."""

import json
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from drystream.config.breaker_syntax import split_at_commas
from drystream.config.layers import (
    Layer,
    in_long_form,
    overlay,
    read_layer,
    split_path,
    stack,
    validate_layer,
)
from drystream.config.list_syntax import phrases
from drystream.config.models import check_names, with_complete_models
from drystream.config.names import canonical
from drystream.config.schema import Config
from drystream.errors import ConfigError, show
from drystream.messages import Json

MAPPINGS = (
    "speculative_config",
    "engine_args",
    "cpus",
    "scaling",
    "models",
    "adapters",
    "api_keys",
)
LISTS = (
    "dry_sequence_breakers",
    "dry_sequence_breaker_text",
    "banned_strings",
    "allowed_origins",
)
# One of these flags can hold several entries.
_FLAG_ENTRIES: dict[str, Callable[[str], list[str]]] = {
    "dry_sequence_breakers": split_at_commas,
    "banned_strings": phrases,
}
_PREFIX = "DRYSTREAM_"
# What Kubernetes puts in every pod's environment for a Service named drystream-*.
_SERVICE_LINK = re.compile(
    r".*(_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP)|_PORT=(tcp|udp)://)"
)


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def load_config(
    flags: Mapping[str, Any], environment: Mapping[str, str], file: Path | None
) -> Config:
    merged = _file_layer(file) if file else {}
    merged = stack(merged, _environment_layer(environment))
    merged = stack(merged, _flag_layer(flags))
    config = validate_layer(Config, with_complete_models(merged))
    check_names(config)
    return config


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML would let the later of two equal keys win in silence."""

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is set twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


def _file_layer(path: Path) -> Layer:
    try:
        settings = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        where = (
            f"line {mark.line + 1}, {show((mark.get_snippet(0) or '').splitlines()[0])}: "
            if mark
            else ""
        )
        raise ConfigError(f"{path}: {where}{error.problem}") from None
    except yaml.YAMLError as error:
        raise ConfigError(
            f"{path}: not UTF-8 text: {str(error).splitlines()[0]}"
        ) from None
    if not isinstance(settings, dict | None):
        raise ConfigError(
            f"{path}: expected lines of `key: value`, but found {show(settings)}"
        )
    return read_layer(settings or {}, str(path))


def _environment_layer(environment: Mapping[str, str]) -> Layer:
    layer: Layer = {}
    for name, text in environment.items():
        if name.startswith(_PREFIX) and not _SERVICE_LINK.match(f"{name}={text}"):
            key = canonical(name.removeprefix(_PREFIX))
            value: Any = text
            if key in MAPPINGS:
                value = _mapping(key, [text], name)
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
        flag = flag_name(
            key.removesuffix("s")
            if key in ("dry_sequence_breakers", "engine_args")
            else key
        )
        if key in MAPPINGS:
            value = _mapping(key, value, flag)
        elif key in _FLAG_ENTRIES:
            try:
                value = [
                    entry for typed in value for entry in _FLAG_ENTRIES[key](typed)
                ]
            except ValueError as error:
                raise ConfigError(f"{flag}: {error}") from None
        layer[key] = (value, flag)
    return layer


def _mapping(key: str, assignments: list[str], source: str) -> Json:
    """Each assignment is a JSON object or `KEY=JSON`, where dots in KEY nest."""
    mapping: Json = {}
    for assignment in assignments:
        value = _json_or_text(assignment)
        if not isinstance(value, dict):
            path, equals, text = assignment.partition("=")
            value = _json_or_text(text)
            broken_json = value is text and text.startswith(("{", "["))
            if not (path and equals) or broken_json:
                typed = (
                    "a value" if key == "api_keys" else show(assignment)
                )  # it may be a key
                raise ConfigError(f"{source}: {typed} is not KEY=JSON")
            for part in reversed(split_path(key, path.strip())):
                value = {part: value}
        mapping = overlay(mapping, in_long_form(key, value))
    return mapping


def _json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    return text
