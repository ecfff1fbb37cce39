"""Calls whose arguments are a JSON object."""

import re
from collections.abc import Iterable
from typing import Any

from drystream.families.common.calls.parameters import Parameters, allows_string
from drystream.families.common.calls.reading import (
    BOUNDARIES,
    CLOSE,
    SPACE,
    CallText,
    ParsedCalls,
    UnreadableCall,
    with_repair,
)
from drystream.families.common.calls.repairs import (
    MISSING_ARGUMENTS,
    MISSING_BRACE,
    MISSING_BRACKET,
    MISSING_QUOTE,
    SURPLUS_BRACE,
)
from drystream.families.common.calls.values import JsonReader, read_whole_value
from drystream.families.common.segments import Call, Json

_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input")
_LOST_ENDS = {MISSING_BRACE, MISSING_BRACKET, MISSING_QUOTE}
_SURPLUS_BRACES = re.compile(rf"(?:{SPACE}\}})+(?={SPACE}[{BOUNDARIES}])")
_FENCE = re.compile(rf"{SPACE}```(?:json)?")
_NEXT_CALL = re.compile(
    r"(?P<nested>[\[:] ?)?"
    r"""\{\s*+["']name["']\s*+:\s*+["'][\w.-]++["']"""
    r"""\s*+,\s*+["'](?:argu|para)"""
)


def object_starts(tools: Iterable[str]) -> list[str]:
    """How the object of a call to one of these tools begins, without whitespace."""
    starts = []
    for name in tools:
        starts.append(f'{{"name":"{name}"')
        starts.append(f"{{'name':'{name}'")
    return starts


def read_arguments(source: CallText, name: str) -> Call:
    """Reads the rest of a call whose name has been read."""
    is_fenced = source.take(_FENCE)
    if source.peek() == CLOSE and not source.tools.get(name, {}).get("properties"):
        source.repairs.append(MISSING_ARGUMENTS)
        return source.call(name, {})
    arguments = _as_arguments(source, JsonReader(source).value())
    if is_fenced:
        source.take(_FENCE)
    return finish_call(source, name, arguments)


def read_objects(source: CallText, argument_key: str) -> ParsedCalls:
    """Reads one `{"name": ..., "arguments": ...}`, or several, in a list or not."""
    is_fenced = source.take(_FENCE)
    if is_fenced:
        source.repairs.append("it was in a code fence")
    is_list = source.skip("[")
    calls = [_read_object_or_skip_it(source, argument_key)]
    while _another_follows(source, is_list):
        calls.append(_read_object_or_skip_it(source, argument_key))
    closes_a_list = source.skip("]")
    if closes_a_list != is_list and isinstance(calls[-1], Call):
        calls[-1] = with_repair(calls[-1], "a bracket was missing")
    if is_fenced:
        source.take(_FENCE)
    return calls


def finish_call(source: CallText, name: str, arguments: Json) -> Call:
    if source.take(_SURPLUS_BRACES):
        source.repairs.append(SURPLUS_BRACE)
    _require_one_reading(source, name, arguments)
    return source.call(name, arguments)


def _another_follows(source: CallText, is_list: bool) -> bool:
    end = source.position
    has_separator = source.skip(",;")
    following = source.peek()
    if following == "{" or (is_list and has_separator and following.isalnum()):
        return True
    if following != CLOSE:
        source.position = end
    return False


def _read_object_or_skip_it(
    source: CallText, argument_key: str
) -> Call | UnreadableCall:
    source.peek()
    start = source.position
    try:
        call = _read_object(source, argument_key)
    except ValueError:
        if not source.is_isolated:
            raise
        source.repairs.clear()
        source.position = _end_of_broken_object(source.text, start)
    else:
        if call.name in source.tools:
            return call
    return UnreadableCall(source.text[start : source.position])


def _end_of_broken_object(text: str, start: int) -> int:
    """Where the next call begins, unless that may be an argument of the broken one."""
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
    if not fields:
        return finish_call(source, name, {})
    key, arguments = fields.popitem()
    if key != argument_key:
        source.repairs.append(f"it had {key} for {argument_key}")
    return finish_call(source, name, _as_arguments(source, arguments))


def _as_arguments(source: CallText, value: Any) -> Json:
    if value is None or value == "":
        source.repairs.append(MISSING_ARGUMENTS)
        return {}
    if isinstance(value, str):
        value, repairs = read_whole_value(value)
        source.repairs += repairs
    if not isinstance(value, dict):
        raise ValueError("arguments are an object")
    return value


def _require_one_reading(source: CallText, name: str, arguments: Json) -> None:
    """Raises ValueError if a brace or quote could have been mended in another way."""
    repairs = source.repairs
    if len(_LOST_ENDS.intersection(repairs)) > 1:
        raise ValueError("one lost quote could explain it all")
    if MISSING_BRACE in repairs and _ends_in_object_with_several_keys(arguments):
        raise ValueError("the inner object may have ended sooner")
    if SURPLUS_BRACE in repairs and _has_inner_object(arguments):
        raise ValueError("an inner object may have lost its opening brace")
    if MISSING_QUOTE in repairs or SURPLUS_BRACE in repairs:
        _require_fit(arguments, Parameters(source.tools.get(name, {})))


def _ends_in_object_with_several_keys(arguments: Json) -> bool:
    last: Any = arguments
    while isinstance(last, dict) and last:
        last = next(reversed(last.values()))
        if isinstance(last, dict) and len(last) > 1:
            return True
    return False


def _has_inner_object(arguments: Json) -> bool:
    return any(isinstance(value, dict) for value in arguments.values())


def _require_fit(arguments: Json, parameters: Parameters) -> None:
    if parameters.names and arguments.keys() - parameters.names:
        raise ValueError("an unknown key may be part of a value")
    for key, value in arguments.items():
        if isinstance(value, str) and not allows_string(parameters.types(key)):
            raise ValueError("what was taken for a string is none")
