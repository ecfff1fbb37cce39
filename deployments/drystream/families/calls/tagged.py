"""Calls that put each argument between tags. A value is not escaped, so it may hold any of them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from drystream.families.calls.reading import ANY_BOUNDARY, BOUNDARIES, CLOSE, OPEN, SPACE, CallText, Undecided
from drystream.families.calls.schemas import Parameters, json_type
from drystream.families.calls.values import PYTHON_LITERAL, read_whole_value
from drystream.families.segments import Call, Json

_MISSING_TAG = "a closing tag was missing"
_JSON_SYNTAX = re.compile(r'[][{}"]')
_SHORTEST_REMNANT = 3


@dataclass(frozen=True)
class Tags:
    """One family's tags. All are patterns, but for `close_texts`."""

    head: str
    """Begins a call, with the group `name`."""
    open: str
    """Begins a value, with the group `key`, and `string` if the model says whether the value is one."""
    close_texts: tuple[str, ...]
    tail: str
    """Ends the call, before its closing marker."""
    close_before_lost_key: str
    """A closing tag as it would look if the next value had lost its opening one."""
    values_have_own_lines: bool = False

    @cached_property
    def patterns(self) -> "_Patterns":
        return _Patterns(self)


class _Patterns:
    def __init__(self, tags: Tags) -> None:
        close = "|".join(map(re.escape, tags.close_texts))
        line_start = r"(?<=\n)" if tags.values_have_own_lines else ""
        self.head = re.compile(SPACE + tags.head)
        self.open = re.compile(SPACE + tags.open)
        self.close = re.compile(close)
        self.tail = re.compile(SPACE + tags.tail)
        self.landmark = re.compile(f"(?P<close>{close})|{line_start}{tags.open}|(?P<call>{OPEN})")
        self.end = re.compile(f"{SPACE}{tags.tail}{SPACE}[{BOUNDARIES}]")
        self.isolated_end = re.compile(rf"{SPACE}(?:{tags.tail})?{SPACE}[{BOUNDARIES}]\Z")
        self.last_tail = re.compile(rf"{tags.tail}{SPACE}[{BOUNDARIES}]\Z" if tags.tail else rf"{CLOSE}\Z")
        self.close_before_lost_key = re.compile(tags.close_before_lost_key)
        self.remnants = tuple(
            text[:start] + text[end:]
            for text in tags.close_texts
            for start in range(len(text))
            for end in range(start + 1, len(text) + 1)
            if len(text) - (end - start) >= _SHORTEST_REMNANT
        )


class TaggedReader:
    """Raises ValueError where the text has no reading, or two."""

    def __init__(self, source: CallText, tags: Tags) -> None:
        self._source = source
        self._tags = tags
        self._patterns = tags.patterns
        self._name = source.expect(self._patterns.head)["name"]
        self._parameters = Parameters(source.tools.get(self._name, {}))
        self._arguments: Json = {}
        self._has_unclosed_value = False
        self._lost_keys = 0

    def read(self) -> Call:
        source, patterns = self._source, self._patterns
        while opening := source.take(patterns.open):
            key = self._key(opening)
            if key != opening["key"]:
                source.repairs.append("a parameter's name was in quotes")
            value = self._typed(self._value_text(key), key, opening.groupdict().get("string"))
            if self._arguments.setdefault(key, value) != value:
                raise ValueError("a parameter has two values")
        self._read_tail()
        absent = len(self._parameters.names - self._arguments.keys()) if self._parameters.names else 1
        if 0 < self._lost_keys <= absent:
            raise ValueError("a value may hold another, which lost its name")
        return source.call(self._name, self._arguments)

    def _read_tail(self) -> None:
        source = self._source
        if not self._tags.tail:
            if not ANY_BOUNDARY.match(source.peek()):
                raise ValueError("a call holds only parameters")
        elif not source.take(self._patterns.tail):
            if source.peek() != CLOSE:
                raise ValueError("the call may not be complete")
            source.infer(_MISSING_TAG)

    def _key(self, opening: re.Match[str]) -> str:
        key = opening["key"]
        return key if key in self._parameters.names else key.strip().strip("\"'")

    def _value_text(self, key: str) -> str:
        source, patterns = self._source, self._patterns
        start = source.position
        depth = 0  # of the tags that the value itself opens
        mentions_a_call = False
        for landmark in patterns.landmark.finditer(source.text, start):
            if landmark["call"]:
                if not mentions_a_call and self._is_next_call(start, landmark):
                    break
                mentions_a_call = True
            elif not landmark["close"]:
                if not depth and not mentions_a_call and self._is_sibling(self._key(landmark), key):
                    return self._unclosed_value(start, landmark.start())
                depth += 1
            elif depth:
                depth -= 1
            elif self._is_end_of_value(landmark.end()):
                source.position = landmark.end()
                return self._trimmed(source.text[start : landmark.start()])
            elif self._has_unclosed_value:
                raise ValueError("this tag may close the earlier value")
            elif patterns.close_before_lost_key.match(source.text, landmark.start()):
                self._lost_keys += 1
        if not source.is_isolated:
            raise Undecided
        tail = patterns.last_tail.search(source.text, start)
        if not tail:
            raise ValueError("the value may not be complete")
        return self._unclosed_value(start, tail.start())

    def _is_next_call(self, start: int, opener: re.Match[str]) -> bool:
        """An opener that follows a closer and leads to a tool's name begins the next call."""
        text = self._source.text
        head = self._patterns.head.match(text, opener.end())
        follows_a_closer = text[start : opener.start()].rstrip().endswith(CLOSE)
        return follows_a_closer and head is not None and head["name"] in self._source.tools

    def _is_sibling(self, other: str, key: str) -> bool:
        return other in self._parameters.names and other != key and other not in self._arguments

    def _is_end_of_value(self, position: int) -> bool:
        patterns, text = self._patterns, self._source.text
        end = patterns.isolated_end if self._source.is_isolated else patterns.end
        return bool(patterns.open.match(text, position) or end.match(text, position))

    def _unclosed_value(self, start: int, end: int) -> str:
        source, patterns = self._source, self._patterns
        text = source.text[start:end]
        if ANY_BOUNDARY.search(text) or patterns.landmark.search(text) or text.rstrip().endswith(patterns.remnants):
            raise ValueError("the value could end in two places")
        if self._tags.values_have_own_lines and text.endswith("\n\n"):
            raise ValueError("the empty line may be the value's, or the lost tag's")
        source.position = end
        source.repairs.append(_MISSING_TAG)
        self._has_unclosed_value = True
        if self._tags.values_have_own_lines:
            return self._trimmed(text)
        return text.removesuffix("\n") if self._tags_are_on_lines() else text

    def _tags_are_on_lines(self) -> bool:
        """Some releases put a newline after each closing tag, and then one follows the head too."""
        head = self._patterns.head.match(self._source.text)
        return head is not None and self._source.text.startswith("\n", head.end())

    def _trimmed(self, text: str) -> str:
        return text.removeprefix("\n").removesuffix("\n") if self._tags.values_have_own_lines else text

    def _typed(self, text: str, key: str, is_string: str | None) -> Any:
        types = self._parameters.types(key)
        if is_string == "true" and (not types or "string" in types):
            return text
        constants = self._parameters.constants(key)
        for spelling in (text, text.strip()):
            if spelling in constants and is_string != "false":
                return spelling
        with suppress(ValueError):
            value, repairs = read_whole_value(text)
            wants_integer = types is not None and types & {"integer", "number"} == {"integer"}
            if wants_integer and isinstance(value, float) and value.is_integer():
                value = int(value)
            if self._fits(value, repairs, types, is_string):
                # The templates write past scalars with Python's str(), so that is no fault.
                self._source.repairs += repairs if isinstance(value, list | dict) else []
                return value
        if types and types <= {"array", "object", "null"} and _JSON_SYNTAX.search(text):
            raise ValueError("the value is broken JSON")
        return text

    def _fits(self, value: Any, repairs: list[str], types: frozenset[str] | None, is_string: str | None) -> bool:
        if isinstance(value, str):
            return False
        if not types:
            return not repairs or repairs == [PYTHON_LITERAL] or is_string == "false"
        return "string" not in types or json_type(value) in types
