"""Reads a schema's `pattern` as xgrammar would.

xgrammar itself only checks it, and then hands it on as text.
"""

import re
from collections import deque

from drystream.resolver.grammar.expressions import (
    EMPTY,
    CodePointRange,
    Expression,
    character,
    choice,
    complement,
    repeat,
    sequence,
)

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|u\{[0-9a-fA-F]+\}|c[a-zA-Z]|.)"
_CLASS = rf"\[(?:{_ESCAPE}|[^\]\\])*\]"
_GROUP_OPENING = r"\((?:\?(?:[:=!]|P?<\w+>))?"
_BRACES = r"\{[\d, ]+\}"
_ELEMENT = re.compile(rf"{_ESCAPE}|{_CLASS}|{_GROUP_OPENING}|{_BRACES}|.", re.DOTALL)
_CLASS_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_COUNT = re.compile(r"\{(\d+)(,?)(\d*)\}")

_IGNORE_CASE = "(?i)"
_LOOKAHEADS = {"(?=", "(?!"}
_QUANTIFIERS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_CONTROL_ESCAPES = dict(zip("0abefnrtv", "\0\a\b\x1b\f\n\r\t\v", strict=True))
# With the two ranges below, these are ECMAScript's white space.
_SPACES = (0x20, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF)
_SHORTHANDS: dict[str, list[CodePointRange]] = {
    r"\d": [(0x30, 0x39)],
    r"\w": [(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)],
    r"\s": [(0x09, 0x0D), (0x2000, 0x200A), *((code, code) for code in _SPACES)],
}
_SHORTHANDS |= {
    name.upper(): complement(ranges) for name, ranges in _SHORTHANDS.items()
}
_ESCAPED_IN_JSON = [(0x00, 0x1F), (0x22, 0x22), (0x5C, 0x5C)]


def read_pattern(pattern: str, in_json_string: bool) -> Expression:
    """A pattern has to match the whole text, so its anchors mean nothing.

    Lookaheads are not enforced.
    """
    return _PatternParser(pattern, in_json_string).read_group()


def without_counts(pattern: str) -> str:
    """The pattern with no count above 1.

    It is valid if the original is, and matches some text if the original does.
    """
    return _ELEMENT.sub(_with_count_of_one, pattern)


def _with_count_of_one(match: re.Match[str]) -> str:
    element = match[0]
    count = _match_count(element)
    if not count:
        return element
    least, _, most = count.groups()
    if most and int(most) < int(least):  # it has to stay invalid
        return element
    return re.sub(r"[1-9]\d*", "1", element)


def _match_count(element: str) -> re.Match[str] | None:
    return _COUNT.fullmatch(element.replace(" ", ""))


class _PatternParser:
    def __init__(self, pattern: str, in_json_string: bool) -> None:
        self._ignore_case = pattern.startswith(_IGNORE_CASE)
        self._elements = deque(_ELEMENT.findall(pattern.removeprefix(_IGNORE_CASE)))
        self._forbidden = _ESCAPED_IN_JSON if in_json_string else []

    def read_group(self) -> Expression:
        """Reads to the end of the current group, or of the pattern."""
        options: list[list[Expression]] = [[]]
        while self._elements:
            element = self._elements.popleft()
            if element == ")":
                break
            items = options[-1]
            count = _match_count(_QUANTIFIERS.get(element, element))
            if element == "|":
                options.append([])
            elif count and items:
                items[-1] = self._repeated(items[-1], count)
            else:
                items.append(self._item(element))
        return choice(*[sequence(*items) for items in options])

    def _repeated(self, item: Expression, count: re.Match[str]) -> Expression:
        # A lazy repetition matches the same texts as a greedy one.
        if self._elements and self._elements[0] == "?":
            self._elements.popleft()
        least, comma, most = count.groups()
        if not comma:
            return repeat(item, int(least), int(least))
        if not most:
            return repeat(item, int(least))
        return repeat(item, int(least), int(most))

    def _item(self, element: str) -> Expression:
        if element in ("^", "$"):
            return EMPTY
        if element.startswith("("):
            group = self.read_group()
            if element in _LOOKAHEADS:
                return EMPTY
            return group
        if element == ".":
            ranges = complement([])
        elif element.startswith("[^"):
            ranges = complement(self._class_ranges(element[2:-1]))
        elif element.startswith("["):
            ranges = self._class_ranges(element[1:-1])
        else:
            ranges = self._class_ranges(element)
        return character(ranges, without=self._forbidden)

    def _class_ranges(self, listed: str) -> list[CodePointRange]:
        members = deque(_CLASS_MEMBER.findall(listed))
        ranges = []
        while members:
            first = members.popleft()
            if first in _SHORTHANDS:
                ranges += _SHORTHANDS[first]
                continue
            if len(members) > 1 and members[0] == "-" and members[1] not in _SHORTHANDS:
                members.popleft()
                last = members.popleft()
            else:
                last = first
            ranges.append((_code_point(first), _code_point(last)))
        if self._ignore_case:
            ranges += _in_the_other_case(ranges)
        return ranges


def _code_point(member: str) -> int:
    if len(member) == 1:
        return ord(member)
    if len(member) == 2:
        escaped = member[1]
        return ord(_CONTROL_ESCAPES.get(escaped, escaped))
    if member.startswith(r"\c"):
        return ord(member[-1]) % 32
    return int(member[2:].strip("{}"), 16)


def _in_the_other_case(ranges: list[CodePointRange]) -> list[CodePointRange]:
    """ASCII letters only."""
    others = []
    for first, last in ranges:
        for code in range(first, min(last, 0x7F) + 1):
            other = ord(chr(code).swapcase())
            others.append((other, other))
    return others
