"""Calls that put each argument between tags.

A value is not escaped, so it may hold any of those tags.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from drystream.families.common.calls.parameter_types import value_of_text
from drystream.families.common.calls.parameters import Parameters
from drystream.families.common.calls.reading import (
    ANY_BOUNDARY,
    BOUNDARIES,
    CLOSE,
    OPEN,
    SPACE,
    CallText,
    NeedsMoreText,
)
from drystream.families.common.calls.repairs import MISSING_TAG
from drystream.families.common.segments import Call, Json

_LAST_TAG = re.compile(r"</(?P<name>[\w.-]++)>\s*+\Z")
_LONGEST_INDENT = 32
_SHORTEST_REMNANT = 3
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Tags:
    """One family's tags. All are patterns, but for `close_texts`."""

    head: str
    """Begins a call, with the group `name`."""
    open: str
    """Begins a value, with the group `key`.

    It also has the group `string` if the model says whether the value is one.
    """
    close_texts: tuple[str, ...]
    tail: str
    """Ends the call, before its closing marker."""
    close_before_lost_key: str
    """A closing tag as it would look if the next value had lost its opening one."""
    values_have_own_lines: bool = False

    @cached_property
    def patterns(self) -> "_TagPatterns":
        return _TagPatterns(self)


class _TagPatterns:
    """What a reader searches for, compiled once for each family."""

    def __init__(self, tags: Tags) -> None:
        close = "|".join(map(re.escape, tags.close_texts))
        boundary = f"[{BOUNDARIES}]"
        if tags.tail:
            after_tail = f"{boundary}|{tags.head}"
            last_tail = rf"{tags.tail}{SPACE}{boundary}\Z"
        else:
            after_tail = boundary
            last_tail = rf"{CLOSE}\Z"
        self.head = re.compile(SPACE + tags.head)
        self.open = re.compile(SPACE + tags.open)
        self.bare_open = re.compile(tags.open)
        self.close = re.compile(close)
        self.tail = re.compile(SPACE + tags.tail)
        self.any_tag = re.compile(f"(?P<close>{close})|{tags.open}|(?P<call>{OPEN})")
        self.end = re.compile(f"{SPACE}{tags.tail}{SPACE}(?:{after_tail})")
        self.isolated_end = re.compile(rf"{SPACE}(?:{tags.tail})?{SPACE}{boundary}\Z")
        self.last_tail = re.compile(last_tail)
        self.close_before_lost_key = re.compile(tags.close_before_lost_key)
        self.remnants = tuple(_remnants(tags.close_texts))


def _remnants(tags: Iterable[str]) -> Iterator[str]:
    """What may be left of each tag once a run of its characters is lost."""
    for tag in tags:
        for start, end in combinations(range(len(tag) + 1), 2):
            remnant = tag[:start] + tag[end:]
            if len(remnant) >= _SHORTEST_REMNANT:
                yield remnant


class TaggedReader:
    """Reads one call. Raises ValueError where the text has no reading, or two."""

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
        while opening := self._source.take(self._patterns.open):
            self._read_argument(opening)
        self._read_tail()
        if 0 < self._lost_keys <= self._count_absent_parameters():
            raise ValueError("a value may hold another, which lost its name")
        return self._source.call(self._name, self._arguments)

    def _read_argument(self, opening: re.Match[str]) -> None:
        key = self._key(opening)
        if key != opening["key"]:
            self._source.repairs.append("a parameter's name was in quotes")
        is_string = _BOOLEANS.get(opening.groupdict().get("string", ""))
        text = self._value_text(key)
        value, repairs = value_of_text(text, key, self._parameters, is_string)
        self._source.repairs += repairs
        if self._arguments.setdefault(key, value) != value:
            raise ValueError("a parameter has two values")

    def _count_absent_parameters(self) -> int:
        """A schema that names no parameter is taken to have room for one more."""
        if not self._parameters.names:
            return 1
        return len(self._parameters.names - self._arguments.keys())

    def _read_tail(self) -> None:
        source = self._source
        if not self._tags.tail:
            if not ANY_BOUNDARY.match(source.peek()):
                raise ValueError("a call holds only parameters")
        elif not source.take(self._patterns.tail):
            if source.peek() != CLOSE:
                raise ValueError("the call may not be complete")
            source.infer(MISSING_TAG)

    def _key(self, opening: re.Match[str]) -> str:
        key = opening["key"]
        if key in self._parameters.names:
            return key
        return key.strip().strip("\"'")

    def _value_text(self, key: str) -> str:
        source = self._source
        patterns = self._patterns
        start = source.position
        depth = 0  # of the tags that the value itself opens
        call_opener = None
        for tag in patterns.any_tag.finditer(source.text, start):
            if tag["call"]:
                call_opener = tag.start()
            elif not tag["close"]:
                if self._is_in_a_sentence(start, tag):
                    continue
                is_nested = depth > 0 or call_opener is not None
                if not is_nested and self._is_sibling(self._key(tag), key):
                    return self._unclosed_value(key, start, tag.start())
                if self._has_a_value(start, tag):
                    depth += 1
            elif depth:
                depth -= 1
            elif self._is_end_of_value(tag.end()):
                if self._is_in_next_call(start, call_opener, tag.start()):
                    break
                return self._closed_value(start, tag)
            elif self._has_unclosed_value:
                raise ValueError("this tag may close the earlier value")
            elif patterns.close_before_lost_key.match(source.text, tag.start()):
                self._lost_keys += 1
        if not source.is_isolated:
            raise NeedsMoreText
        tail = patterns.last_tail.search(source.text, start)
        if not tail:
            raise ValueError("the value may not be complete")
        return self._unclosed_value(key, start, tail.start())

    def _is_on_own_lines(self, start: int) -> bool:
        if not self._tags.values_have_own_lines:
            return False
        return self._source.text.startswith("\n", start)

    def _is_in_a_sentence(self, start: int, tag: re.Match[str]) -> bool:
        """If this value began on a line of its own, so would the next one's tag."""
        if not self._is_on_own_lines(start):
            return False
        before = self._source.text[max(tag.start() - _LONGEST_INDENT, 0) : tag.start()]
        return not before.rstrip(" \t").endswith("\n")

    def _has_a_value(self, start: int, tag: re.Match[str]) -> bool:
        """If not, the tag is only named, and the next closing one is not its own."""
        if not self._is_on_own_lines(start):
            return True
        text = self._source.text
        if not text.startswith("\n", tag.end()):
            return False
        return not self._patterns.close.match(text, tag.end() + 1)

    def _is_in_next_call(self, start: int, opener: int | None, end: int) -> bool:
        """Whether the value has run on into another call, which is still open.

        It then holds a closer, an opener and a tool's name.
        """
        if opener is None:
            return False
        text = self._source.text
        head = self._patterns.head.match(text, opener + 1)
        if head is None or head["name"] not in self._source.tools:
            return False
        follows_a_closer = text[start:opener].rstrip().endswith(CLOSE)
        return follows_a_closer and CLOSE not in text[opener:end]

    def _is_sibling(self, other: str, key: str) -> bool:
        """Whether `other` is a parameter that this call has yet to give."""
        is_given = other == key or other in self._arguments
        return other in self._parameters.names and not is_given

    def _is_end_of_value(self, position: int) -> bool:
        text = self._source.text
        if self._patterns.open.match(text, position):
            return True
        if self._source.is_isolated:
            return bool(self._patterns.isolated_end.match(text, position))
        return bool(self._patterns.end.match(text, position))

    def _closed_value(self, start: int, close: re.Match[str]) -> str:
        text = self._trimmed(self._source.text[start : close.start()])
        endings = self._tags.close_texts
        if self._tags.values_have_own_lines:
            endings = tuple("\n" + tag for tag in endings)
        if text.endswith(endings) and not self._patterns.bare_open.search(text):
            raise ValueError("the closing tag may have been written twice")
        self._source.position = close.end()
        return text

    def _unclosed_value(self, key: str, start: int, end: int) -> str:
        source = self._source
        patterns = self._patterns
        text = source.text[start:end]
        if ANY_BOUNDARY.search(text) or patterns.any_tag.search(text):
            raise ValueError("the value could end in two places")
        source.position = end
        source.repairs.append(MISSING_TAG)
        self._has_unclosed_value = True
        last_tag = _LAST_TAG.search(text)
        if last_tag and f"<{last_tag['name']}" not in text:
            if last_tag["name"] not in (key, "parameter", "param"):
                raise ValueError("that tag may be the value's, or a misspelt end")
            return self._trimmed(text[: last_tag.start()])
        if text.rstrip().endswith(patterns.remnants):
            raise ValueError("that may be a part of the closing tag")
        if not self._tags.values_have_own_lines:
            if self._tags_are_on_lines():
                return text.removesuffix("\n")
            return text
        if text.endswith(("\n\n", " ", "\t")):
            raise ValueError("the whitespace may be the value's, or the lost tag's")
        return self._trimmed(text)

    def _tags_are_on_lines(self) -> bool:
        """A release that puts a newline after each tag puts one after the head too."""
        head = self._patterns.head.match(self._source.text)
        return head is not None and self._source.text.startswith("\n", head.end())

    def _trimmed(self, text: str) -> str:
        if self._tags.values_have_own_lines:
            return text.removeprefix("\n").removesuffix("\n")
        return text
