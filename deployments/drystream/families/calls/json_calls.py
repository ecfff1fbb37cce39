"""Calls whose arguments are a JSON object."""

import re
from collections.abc import Iterable
from typing import Any

from drystream.families.calls.reading import (
    BOUNDARIES,
    CLOSE,
    SPACE,
    CallText,
    Reading,
    Unreadable,
)
from drystream.families.calls.values import (
    SURPLUS_BRACE,
    JsonReader,
    read_whole_value,
    require_one_reading,
)
from drystream.families.segments import Call, Json

_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input")
_SURPLUS_BRACES = re.compile(rf"(?:{SPACE}\}})+(?={SPACE}[{BOUNDARIES}])")
_FENCE = re.compile(rf"{SPACE}```(?:json)?")
_NEXT_CALL = re.compile(
    r"""(?P<nested>[\[:] ?)?\{\s*+["']name["']\s*+:\s*+["'][\w.-]++["']\s*+,\s*+["'](?:argu|para)"""
)


def object_starts(tools: Iterable[str]) -> list[str]:
    """How the object of a call to one of these tools begins, without whitespace."""
    return [
        f"{{{quote}name{quote}:{quote}{name}{quote}"
        for name in tools
        for quote in "\"'"
    ]


def read_arguments(source: CallText, name: str) -> Call:
    """The arguments of a call whose name has been read."""
    is_fenced = source.take(_FENCE)
    if source.peek() == CLOSE and not source.tools.get(name, {}).get("properties"):
        source.repairs.append("its empty arguments were missing")
        return source.call(name, {})
    arguments = _as_arguments(source, JsonReader(source).value())
    if is_fenced:
        source.take(_FENCE)
    return finish_call(source, name, arguments)


def read_objects(source: CallText, argument_key: str) -> Reading:
    """One `{"name": ..., "arguments": ...}`, or several, in a list or side by side."""
    is_fenced = source.take(_FENCE)
    if is_fenced:
        source.repairs.append("it was in a code fence")
    is_list = source.skip("[")
    reading = [_read_object_or_skip_it(source, argument_key)]
    while _another_follows(source, is_list):
        reading.append(_read_object_or_skip_it(source, argument_key))
    if source.skip("]") != is_list and isinstance(reading[-1], Call):
        reading[-1] = reading[-1]._replace(
            repairs=(*reading[-1].repairs, "a bracket was missing")
        )
    if is_fenced:
        source.take(_FENCE)
    return reading


def _another_follows(source: CallText, is_list: bool) -> bool:
    end = source.position
    has_separator = source.skip(",;")
    following = source.peek()
    if following == "{" or (is_list and has_separator and following.isalnum()):
        return True
    if following != CLOSE:
        source.position = end
    return False


def _read_object_or_skip_it(source: CallText, argument_key: str) -> Call | Unreadable:
    source.peek()
    start = source.position
    try:
        call = _read_object(source, argument_key)
    except ValueError:
        if not source.is_isolated:
            raise
        source.repairs.clear()
        source.position = _end_of_broken_object(source.text, start)
        return Unreadable(source.text[start : source.position])
    if call.name in source.tools:
        return call
    return Unreadable(source.text[start : source.position])


def _end_of_broken_object(text: str, start: int) -> int:
    """Where the next call begins, unless that one may be an argument of the broken one."""
    following = _NEXT_CALL.search(text, start + 1)
    if following and not following["nested"]:
        return following.start()
    return len(text) - len(CLOSE)


def _read_object(source: CallText, argument_key: str) -> Call:
    fields = JsonReader(source).value()
    if not isinstance(fields, dict):
        raise ValueError("a call is an object")
    fields.pop("id", None)
    if fields.get("type") == "function":
        del fields["type"]
    if fields.keys() == {"function"} and isinstance(fields["function"], dict):
        source.repairs.append("it was wrapped in another object")
        fields = fields["function"]
    name = fields.pop("name", None)
    if not isinstance(name, str) or len(fields) > 1 or fields.keys() - _ARGUMENT_KEYS:
        raise ValueError("a call has a name and arguments, and nothing else")
    key, arguments = fields.popitem() if fields else (argument_key, {})
    if key != argument_key:
        source.repairs.append(f"it had {key} for {argument_key}")
    return finish_call(source, name, _as_arguments(source, arguments))


def _as_arguments(source: CallText, value: Any) -> Json:
    if value is None or value == "":
        source.repairs.append("its empty arguments were missing")
        return {}
    if isinstance(value, str):
        value, repairs = read_whole_value(value)
        source.repairs += repairs
    if not isinstance(value, dict):
        raise ValueError("arguments are an object")
    return value


def finish_call(source: CallText, name: str, arguments: Json) -> Call:
    if source.take(_SURPLUS_BRACES):
        source.repairs.append(SURPLUS_BRACE)
    require_one_reading(source, name, arguments)
    return source.call(name, arguments)
