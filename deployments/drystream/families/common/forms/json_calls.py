"""Calls whose arguments are a JSON object."""

import re
from dataclasses import dataclass
from functools import cache, partial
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
    MISSING_SEPARATOR,
    SURPLUS_BRACE,
)
from drystream.families.common.forms.form import CallForm, head_pattern, pattern_of
from drystream.families.common.forms.values import JsonReader, read_whole_value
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


@dataclass(frozen=True)
class JsonObjects(CallForm):
    """A call is an object that has the name too."""

    key: str = "arguments"
    is_listed: bool = False
    """One list holds all of a reply's calls."""
    name_key: str = "name"

    @property
    def starts(self) -> list[str]:
        return ["{", "[" if self.is_listed else "[{", "```json{", "```{"]

    def bare_starts(self, closer: str) -> list[str]:
        start = "[" * self.is_listed + f'{{"{self.name_key}":"{{name}}"'
        return [start, start.replace('"', "'")]

    def opens(self, source: CallText) -> bool:
        return source.peek() in ("[", "{")

    def read(self, source: CallText) -> ParsedCalls:
        return _read_objects(source, self)


@dataclass(frozen=True)
class NamedJson(CallForm):
    """The name comes first, and then the arguments as an object."""

    separator: str = ""
    """The token before the arguments, which a model may lose."""

    @property
    def heads(self) -> tuple[str, ...]:
        heads = [head.partition("```")[0] for head in super().heads]
        return tuple(head.removesuffix(self.separator) for head in heads)

    @property
    def starts(self) -> list[str]:
        return [*super().starts, "{name}[", "{name}{"]

    def bare_starts(self, closer: str) -> list[str]:
        starts = zip(super().bare_starts(closer), self.heads, strict=True)
        return [start + self.separator * (start == head) for start, head in starts]

    def opens(self, source: CallText) -> bool:
        head = head_pattern(self.heads).match(source.text, source.position)
        before_json = _following(self.separator, "(?:\\{|```)")
        return bool(head and before_json.match(source.text, head.end()))

    def read(self, source: CallText) -> ParsedCalls:
        calls: ParsedCalls = [self._read_one(source)]
        while _following("", "<").match(source.text, source.position):
            calls.append(self._read_one(source))
        return calls

    def _read_one(self, source: CallText) -> Call:
        name = source.expect(head_pattern(self.heads))["name"]
        if self.separator and not source.take(_following(self.separator)):
            if source.peek() not in ("{", "`"):
                raise ValueError("only a name follows the marker")
            source.repairs.append(MISSING_SEPARATOR)
        call = read_arguments(source, name)
        if tail := self.tail.strip("`\n"):
            source.take(_following(tail))
        return call


@cache
def _following(piece: str, pattern: str = "") -> re.Pattern[str]:
    """Matches a piece of a layout, and then a pattern."""
    return re.compile(SPACE + pattern_of([piece]) + (pattern and SPACE + pattern))


def read_arguments(source: CallText, name: str) -> Call:
    """Reads the rest of a call whose name has been read."""
    is_fenced = source.take(_FENCE)
    if source.peek() == CLOSE and not source.tools.get(name, {}).get("properties"):
        source.repairs.append(MISSING_ARGUMENTS)
        return source.call(name, {})
    with source.inside(lambda arguments: Call(name, arguments)):
        arguments = _as_arguments(source, JsonReader(source).value())
    if is_fenced:
        source.take(_FENCE)
    return finish_call(source, name, arguments)


def _read_objects(source: CallText, form: JsonObjects) -> ParsedCalls:
    """Reads one `{"name": ..., "arguments": ...}`, or several, in a list or not."""
    is_fenced = source.take(_FENCE)
    if is_fenced:
        source.repairs.append("it was in a code fence")
    is_list = source.skip("[")
    calls = [_read_object_or_skip_it(source, form)]
    while _another_follows(source, is_list):
        calls.append(_read_object_or_skip_it(source, form))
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
    source: CallText, form: JsonObjects
) -> Call | UnreadableCall:
    source.peek()
    start = source.position
    try:
        return _read_object(source, form)
    except ValueError:
        if not source.is_isolated:
            raise
        source.repairs.clear()
        source.position = _end_of_broken_object(source.text, start)
    return UnreadableCall(source.text[start : source.position])


def _end_of_broken_object(text: str, start: int) -> int:
    """Where the next call begins, unless that may be an argument of the broken one."""
    following = _NEXT_CALL.search(text, start + 1)
    if following and not following["nested"]:
        return following.start()
    return len(text) - len(CLOSE)


def _read_object(source: CallText, form: JsonObjects) -> Call:
    with source.inside(partial(_unfinished_call, form)):
        fields = JsonReader(source).value()
    if not isinstance(fields, dict):
        raise ValueError("a call is an object")
    fields.pop("id", None)
    fields.pop("tool_call_id", None)
    if fields.get("type") == "function":
        del fields["type"]
    if fields.keys() == {"function"} and isinstance(fields["function"], dict):
        source.repairs.append("it was wrapped in another object")
        fields = fields["function"]
    name = fields.pop(form.name_key, None)
    other_keys = fields.keys() - {form.key, *_ARGUMENT_KEYS}
    if not isinstance(name, str) or len(fields) > 1 or other_keys:
        raise ValueError("a call has a name and arguments, and nothing else")
    if not fields:
        return finish_call(source, name, {})
    key, arguments = fields.popitem()
    if key != form.key:
        source.repairs.append(f"it had {key} for {form.key}")
    return finish_call(source, name, _as_arguments(source, arguments))


def _unfinished_call(form: JsonObjects, fields: Any) -> Call | None:
    """The name has to come before the arguments."""
    if not (isinstance(fields, dict) and isinstance(fields.get(form.name_key), str)):
        return None
    key = next(reversed(fields))
    if key not in (form.key, *_ARGUMENT_KEYS):
        return None
    return Call(fields[form.name_key], fields[key])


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
