"""Divides a command line, or a config file, into our settings and vLLM's flags."""

import difflib
import json
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from drystream.cli.vllm_flags.installed import Flag, installed_flags
from drystream.cli.vllm_flags.values import (
    TRUTHS,
    merged,
    read_nested,
    read_untyped,
    read_value,
)
from drystream.config import Config
from drystream.config.names import canonical
from drystream.config.sources import MAPPINGS, flag_name
from drystream.core.messages import Json
from drystream.errors import ConfigError

_FLAG = re.compile(r"--?[A-Za-z]")
_OPTIMIZATION_LEVEL = re.compile(r"-O=?(.*)")
_AS_CLOSE_AS_A_TYPO = 0.85


@dataclass
class Words:
    own: list[str] = field(default_factory=list)
    """For our own parser, each flag in its main spelling."""
    vllms: Json = field(default_factory=dict)
    """The values of vLLM's other flags, by name."""
    unknown: Json = field(default_factory=dict)
    """Those that only another release of vLLM can have."""


def split_words(arguments: list[str], takes_a_value: Mapping[str, bool]) -> Words:
    """`takes_a_value` has every flag of our own."""
    words = Words()
    rest = deque(arguments)
    while rest:
        word = rest.popleft()
        if word in ("-h", "--help"):
            return Words(own=["--help"])
        if not _FLAG.match(word):
            words.own.append(word)
            continue
        if level := _OPTIMIZATION_LEVEL.fullmatch(word):
            word = f"--optimization-level={level[1]}".removesuffix("=")
        typed, equals, attached = word.partition("=")
        spelling, _, path = typed.partition(".")
        spelling = spelling.replace("_", "-")
        texts = [attached] if equals else []

        flag = None
        if spelling not in takes_a_value:
            flag = _find(spelling, takes_a_value)
            if flag and flag_name(flag.name) in takes_a_value:
                spelling = flag_name(flag.name)
        if spelling in takes_a_value:
            if takes_a_value[spelling] and rest and not equals:
                texts = [rest.popleft()]
            words.own.append(_own_word(typed, spelling, path, texts))
            _refuse_a_second_key(spelling, rest)
        elif flag:
            texts = texts or _take_values(flag, rest)
            _add_value(words.vllms, typed, flag, path, texts)
        else:
            texts = texts or _take_values(Flag("", "any"), rest)
            _add_unknown(words.unknown, spelling, path, texts)
    return words


def _find(spelling: str, own: Mapping[str, bool]) -> Flag | None:
    flags = installed_flags()
    if spelling in flags:
        return flags[spelling]
    # vLLM takes any beginning that fits only one flag.
    longer = [each for each in flags if each.startswith(spelling)]
    if spelling.startswith("--") and len({flags[each] for each in longer}) == 1:
        return flags[longer[0]]
    known = [*own, *flags]
    close = difflib.get_close_matches(spelling, known, 1, _AS_CLOSE_AS_A_TYPO)
    if close or longer:
        advice = f"; did you mean {(longer or close)[0]}?"
        raise ConfigError(no_such_flag(spelling) + advice)
    if not spelling.startswith("--"):
        raise ConfigError(no_such_flag(spelling))
    return None


def no_such_flag(spelling: str) -> str:
    if find_spec("vllm") is None:
        return f"{spelling}: drystream has no such flag, and vLLM is not installed"
    return f"{spelling}: neither drystream nor the installed vLLM has this flag"


def _own_word(typed: str, spelling: str, path: str, texts: list[str]) -> str:
    if path:
        if canonical(spelling.lstrip("-")) not in MAPPINGS:
            raise ConfigError(f"{typed}: {spelling} has no keys")
        texts = [json.dumps(read_nested(path, text)) for text in texts]
    return "=".join([spelling, *texts])


def _refuse_a_second_key(spelling: str, rest: deque[str]) -> None:
    """Taken for the model, it would be quoted in an error."""
    if spelling == "--api-key" and rest and not _FLAG.match(rest[0]):
        raise ConfigError(
            "--api-key takes one key, and MODEL must not follow it; "
            "give further keys with --api-keys NAME=DIGEST"
        )


def _take_values(flag: Flag, rest: deque[str]) -> list[str]:
    texts: list[str] = []
    while rest and not _FLAG.match(rest[0]):
        if flag.kind == "switch" and rest[0].lower() not in TRUTHS:
            break
        texts.append(rest.popleft())
        if flag.kind != "list":
            break
    return texts


def _add_value(
    values: Json, typed: str, flag: Flag, path: str, texts: list[str]
) -> None:
    if not (path and texts):
        values[flag.name] = read_value(typed, flag, texts)
    elif flag.kind in ("mapping", "any"):
        values[flag.name] = merged(values.get(flag.name), read_nested(path, texts[0]))
    else:
        raise ConfigError(f"{typed}: {flag_name(flag.name)} has no keys")


def _add_unknown(values: Json, spelling: str, path: str, texts: list[str]) -> None:
    name = spelling.lstrip("-").replace("-", "_")
    if not texts:
        values[name.removeprefix("no_")] = not name.startswith("no_")
    elif path:
        values[name] = merged(values.get(name), read_nested(path, texts[0]))
    else:
        values[name] = read_untyped(texts[0])


def split_document(document: Any, source: str) -> tuple[Any, Json]:
    """Our part of a config file, and the values of the keys that are vLLM's flags."""
    if not isinstance(document, dict):
        return document, {}
    own = {}
    vllms = {}
    for typed, value in document.items():
        key = canonical(typed)
        flag = None
        if key not in Config.model_fields:
            flag = installed_flags().get(flag_name(key))
        if flag is None:
            # vLLM's files often hold a mapping as a string of JSON.
            is_json = key in MAPPINGS and isinstance(value, str)
            own[typed] = read_untyped(value) if is_json else value
        elif value not in (None, []):
            texts = list(map(_as_typed, value if isinstance(value, list) else [value]))
            vllms[flag.name] = read_value(f"{source}: {typed}", flag, texts)
    return own, vllms


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
