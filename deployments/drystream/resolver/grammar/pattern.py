"""A schema's `pattern`, which xgrammar checks and then hands on as text. This reads it as xgrammar would."""

import re
from collections import deque

from drystream.resolver.grammar.expressions import (
    EMPTY,
    Expression,
    Range,
    character,
    choice,
    complement,
    repeat,
    sequence,
)

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|u\{[0-9a-fA-F]+\}|c[a-zA-Z]|.)"
_CLASS = rf"\[(?:{_ESCAPE}|[^\]\\])*\]"
_GROUP_OPENING = r"\((?:\?(?:[:=!]|P?<\w+>))?"
_PIECE = re.compile(rf"{_ESCAPE}|{_CLASS}|{_GROUP_OPENING}|\{{[\d, ]+\}}|.", re.DOTALL)
_CLASS_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_COUNT = re.compile(r"\{(\d+)(,?)(\d*)\}")

_IGNORE_CASE = "(?i)"
_LOOKAHEADS = {"(?=", "(?!"}
_QUANTIFIERS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_CONTROLS = dict(zip("0abefnrtv", "\0\a\b\x1b\f\n\r\t\v", strict=True))
_SHORTHANDS: dict[str, list[Range]] = {
    r"\d": [(0x30, 0x39)],
    r"\w": [(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)],
    r"\s": [(0x09, 0x0D), (0x20, 0x20)],
}
_SHORTHANDS |= {
    name.upper(): complement(ranges) for name, ranges in _SHORTHANDS.items()
}
_ESCAPED_IN_JSON = [(0x00, 0x1F), (0x22, 0x22), (0x5C, 0x5C)]


def read_pattern(pattern: str, in_json_string: bool) -> Expression:
    """It has to match the whole text, so anchors mean nothing. Lookaheads are not enforced."""
    return _Reader(pattern, in_json_string).options()


def without_counts(pattern: str) -> str:
    """A pattern that is valid if this one is, and matches something if this one does, but has no count above 1."""

    def at_most_one(piece: re.Match[str]) -> str:
        count = _COUNT.fullmatch(piece[0].replace(" ", ""))
        if not count or (count[3] and int(count[3]) < int(count[1])):
            return piece[0]
        return re.sub(r"[1-9]\d*", "1", piece[0])

    return _PIECE.sub(at_most_one, pattern)


class _Reader:
    def __init__(self, pattern: str, in_json_string: bool) -> None:
        self._ignore_case = pattern.startswith(_IGNORE_CASE)
        self._pieces = deque(_PIECE.findall(pattern.removeprefix(_IGNORE_CASE)))
        self._forbidden = _ESCAPED_IN_JSON if in_json_string else []

    def options(self) -> Expression:
        """Reads to the end of the current group."""
        options: list[list[Expression]] = [[]]
        while self._pieces and (piece := self._pieces.popleft()) != ")":
            items = options[-1]
            count = _COUNT.fullmatch(_QUANTIFIERS.get(piece, piece).replace(" ", ""))
            if piece == "|":
                options.append([])
            elif count and items:
                items[-1] = self._repeated(items[-1], *count.groups())
            else:
                items.append(self._item(piece))
        return choice(*(sequence(*items) for items in options))

    def _repeated(
        self, item: Expression, least: str, comma: str, most: str
    ) -> Expression:
        if (
            self._pieces and self._pieces[0] == "?"
        ):  # a lazy repetition matches the same texts
            self._pieces.popleft()
        if not comma:
            most = least
        return repeat(item, int(least), int(most) if most else None)

    def _item(self, piece: str) -> Expression:
        if piece in ("^", "$"):
            return EMPTY
        if piece.startswith("("):
            group = self.options()
            return EMPTY if piece in _LOOKAHEADS else group
        if piece == ".":
            ranges = complement([])
        elif piece.startswith("[^"):
            ranges = complement(self._members(piece[2:-1]))
        elif piece.startswith("["):
            ranges = self._members(piece[1:-1])
        else:
            ranges = self._members(piece)
        return character(ranges, without=self._forbidden)

    def _members(self, listed: str) -> list[Range]:
        members = deque(_CLASS_MEMBER.findall(listed))
        ranges = []
        while members:
            first = last = members.popleft()
            if first in _SHORTHANDS:
                ranges += _SHORTHANDS[first]
                continue
            if len(members) > 1 and members[0] == "-" and members[1] not in _SHORTHANDS:
                members.popleft()
                last = members.popleft()
            ranges.append((_code_point(first), _code_point(last)))
        if self._ignore_case:
            ranges += _in_the_other_case(ranges)
        return ranges


def _code_point(member: str) -> int:
    if len(member) <= 2:
        return ord(_CONTROLS.get(member[1:], member[-1]))
    if member.startswith(r"\c"):
        return ord(member[-1]) % 32
    return int(member[2:].strip("{}"), 16)


def _in_the_other_case(ranges: list[Range]) -> list[Range]:
    """ASCII letters only."""
    others = []
    for first, last in ranges:
        for code in range(first, min(last, 0x7F) + 1):
            other = ord(chr(code).swapcase())
            others.append((other, other))
    return others
