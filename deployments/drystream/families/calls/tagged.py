"""Calls that put each argument between tags. A value is not escaped, so it may hold any of them."""

import re
from dataclasses import dataclass
from functools import cached_property

from drystream.families.calls.parameter_types import value_of_text
from drystream.families.calls.reading import (
    ANY_BOUNDARY,
    BOUNDARIES,
    CLOSE,
    OPEN,
    SPACE,
    CallText,
    Undecided,
)
from drystream.families.calls.schemas import Parameters
from drystream.families.segments import Call, Json

_MISSING_TAG = "a closing tag was missing"
_LAST_TAG = re.compile(r"</(?P<name>[\w.-]++)>\s*+\Z")
_LONGEST_INDENT = 32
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
        self.head = re.compile(SPACE + tags.head)
        self.open = re.compile(SPACE + tags.open)
        self.bare_open = re.compile(tags.open)
        self.close = re.compile(close)
        self.tail = re.compile(SPACE + tags.tail)
        self.landmark = re.compile(f"(?P<close>{close})|{tags.open}|(?P<call>{OPEN})")
        next_head = f"|{tags.head}" if tags.tail else ""
        self.end = re.compile(f"{SPACE}{tags.tail}{SPACE}(?:[{BOUNDARIES}]{next_head})")
        self.isolated_end = re.compile(
            rf"{SPACE}(?:{tags.tail})?{SPACE}[{BOUNDARIES}]\Z"
        )
        self.last_tail = re.compile(
            rf"{tags.tail}{SPACE}[{BOUNDARIES}]\Z" if tags.tail else rf"{CLOSE}\Z"
        )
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
            is_string = {"true": True, "false": False}.get(
                opening.groupdict().get("string", "")
            )
            value, repairs = value_of_text(
                self._value_text(key), key, self._parameters, is_string
            )
            source.repairs += repairs
            if self._arguments.setdefault(key, value) != value:
                raise ValueError("a parameter has two values")
        self._read_tail()
        absent = (
            len(self._parameters.names - self._arguments.keys())
            if self._parameters.names
            else 1
        )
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
        opener = None
        for landmark in patterns.landmark.finditer(source.text, start):
            if landmark["call"]:
                opener = landmark.start()
            elif not landmark["close"]:
                if self._is_in_a_sentence(start, landmark):
                    continue
                if (
                    not depth
                    and opener is None
                    and self._is_sibling(self._key(landmark), key)
                ):
                    return self._unclosed_value(key, start, landmark.start())
                depth += self._has_a_value(start, landmark)
            elif depth:
                depth -= 1
            elif self._is_end_of_value(landmark.end()):
                if opener is not None and self._is_in_next_call(
                    start, opener, landmark.start()
                ):
                    break
                return self._closed_value(start, landmark)
            elif self._has_unclosed_value:
                raise ValueError("this tag may close the earlier value")
            elif patterns.close_before_lost_key.match(source.text, landmark.start()):
                self._lost_keys += 1
        if not source.is_isolated:
            raise Undecided
        tail = patterns.last_tail.search(source.text, start)
        if not tail:
            raise ValueError("the value may not be complete")
        return self._unclosed_value(key, start, tail.start())

    def _is_on_own_lines(self, start: int) -> bool:
        return self._tags.values_have_own_lines and self._source.text.startswith(
            "\n", start
        )

    def _is_in_a_sentence(self, start: int, tag: re.Match[str]) -> bool:
        """If this value began on a line of its own, so would the next one's tag."""
        before = self._source.text[max(tag.start() - _LONGEST_INDENT, 0) : tag.start()]
        return self._is_on_own_lines(start) and not before.rstrip(" \t").endswith("\n")

    def _has_a_value(self, start: int, tag: re.Match[str]) -> bool:
        """Otherwise the tag is only named, and the next closing one is not its own."""
        text = self._source.text
        if not self._is_on_own_lines(start):
            return True
        return text.startswith("\n", tag.end()) and not self._patterns.close.match(
            text, tag.end() + 1
        )

    def _is_in_next_call(self, start: int, opener: int, end: int) -> bool:
        """The value holds a closer, an opener and a tool's name, and that call is still open."""
        text = self._source.text
        head = self._patterns.head.match(text, opener + 1)
        names_a_tool = head is not None and head["name"] in self._source.tools
        return (
            names_a_tool
            and text[start:opener].rstrip().endswith(CLOSE)
            and CLOSE not in text[opener:end]
        )

    def _is_sibling(self, other: str, key: str) -> bool:
        return (
            other in self._parameters.names
            and other != key
            and other not in self._arguments
        )

    def _is_end_of_value(self, position: int) -> bool:
        patterns, text = self._patterns, self._source.text
        end = patterns.isolated_end if self._source.is_isolated else patterns.end
        return bool(patterns.open.match(text, position) or end.match(text, position))

    def _closed_value(self, start: int, close: re.Match[str]) -> str:
        text = self._trimmed(self._source.text[start : close.start()])
        line_start = "\n" * self._tags.values_have_own_lines
        ends_in_a_tag = text.endswith(
            tuple(line_start + tag for tag in self._tags.close_texts)
        )
        if ends_in_a_tag and not self._patterns.bare_open.search(text):
            raise ValueError("the closing tag may have been written twice")
        self._source.position = close.end()
        return text

    def _unclosed_value(self, key: str, start: int, end: int) -> str:
        source, patterns = self._source, self._patterns
        text = source.text[start:end]
        if ANY_BOUNDARY.search(text) or patterns.landmark.search(text):
            raise ValueError("the value could end in two places")
        source.position = end
        source.repairs.append(_MISSING_TAG)
        self._has_unclosed_value = True
        last_tag = _LAST_TAG.search(text)
        if last_tag and f"<{last_tag['name']}" not in text:
            if last_tag["name"] not in (key, "parameter", "param"):
                raise ValueError("that tag may be the value's, or a misspelt end")
            return self._trimmed(text[: last_tag.start()])
        if text.rstrip().endswith(patterns.remnants):
            raise ValueError("that may be a part of the closing tag")
        if not self._tags.values_have_own_lines:
            return text.removesuffix("\n") if self._tags_are_on_lines() else text
        if text.endswith(("\n\n", " ", "\t")):
            raise ValueError("the whitespace may be the value's, or the lost tag's")
        return self._trimmed(text)

    def _tags_are_on_lines(self) -> bool:
        """Some releases put a newline after each closing tag, and then one follows the head too."""
        head = self._patterns.head.match(self._source.text)
        return head is not None and self._source.text.startswith("\n", head.end())

    def _trimmed(self, text: str) -> str:
        return (
            text.removeprefix("\n").removesuffix("\n")
            if self._tags.values_have_own_lines
            else text
        )
