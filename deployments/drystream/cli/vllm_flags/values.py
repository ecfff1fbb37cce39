"""Reads the value of one of vLLM's flags."""

import json
import re
from typing import Any

from drystream.cli.vllm_flags.installed import Flag
from drystream.config.sources import json_or_text
from drystream.config.syntax.sizes import SIZE, read_size
from drystream.core.messages import Json
from drystream.errors import ConfigError, show

TRUTHS = {"true": True, "false": False}
_STRING_OR_SIZE = re.compile(rf'"(?:[^"\\]|\\.)*"|\b(?:{SIZE.pattern})\b')
_ASSIGNMENTS = re.compile(r"\w+=[^,=]*(,\s*\w+=[^,=]*)*")
_EXPECTED = {
    "switch": "true or false",
    "integer": "an integer",
    "number": "a number",
    "mapping": "a JSON object",
    "list": "a list of such values",
}


def read_value(typed: str, flag: Flag, texts: list[str]) -> Any:
    """`typed` is the flag as it was spelt, and `texts` are the words after it."""
    if not texts and flag.kind == "switch":
        return not flag.is_negated
    if not texts:
        raise ConfigError(f"{typed} needs a value")
    try:
        return _read(flag, texts)
    except (ValueError, KeyError):
        shown = show(" ".join(texts))
        raise ConfigError(f"{typed}: {shown} is not {_EXPECTED[flag.kind]}") from None


def _read(flag: Flag, texts: list[str]) -> Any:
    text = " ".join(texts)
    if text in ("", "None") and flag.kind != "switch":
        return None
    match flag.kind:
        case "switch":
            return TRUTHS[text.lower()] != flag.is_negated
        case "integer":
            return int(str(read_size(text)))
        case "number":
            return float(text)
        case "text":
            return text
        case "mapping":
            return _mapping(text)
        case "list" if flag.holds_integers:
            return [int(item) for item in text.replace(",", " ").split()]
        case "list":
            return texts
    return read_untyped(text)


def _mapping(text: str) -> Json:
    # Earlier releases took image=4,video=1, and recipes still have it.
    if _ASSIGNMENTS.fullmatch(text):
        pairs = (assignment.split("=") for assignment in text.split(","))
        return {key.strip(): read_untyped(value) for key, value in pairs}
    expanded = _STRING_OR_SIZE.sub(lambda found: str(read_size(found[0])), text)
    mapping = json.loads(expanded)
    if not isinstance(mapping, dict):
        raise ValueError
    return mapping


def read_untyped(text: str) -> Any:
    value = json_or_text(text)
    return read_size(text) if value is text else value


def read_nested(path: str, text: str) -> Json:
    """For `--flag.a.b VALUE`. A final `+` makes a list of the value."""
    value = text.split(",") if path.endswith("+") else read_untyped(text)
    first, *rest = path.removesuffix("+").split(".")
    for key in reversed(rest):
        value = {key: value}
    return {first: value}


def merged(earlier: Any, later: Any) -> Any:
    """As in vLLM, the lists that two dotted flags give to one key are joined."""
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + later
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: merged(earlier.get(key), later[key]) for key in later}
    return later
