"""Finds a text that ends in the same bytes over and over."""

import copy
import re
from collections.abc import Callable, Iterable
from typing import Self

_COPIES = 12
_SHORTEST = 512
_SHORTEST_OF_DATA = 3072  # a table of zeros is a cycle too, but it ends
_LONGEST_PERIOD = 4096
_TAIL = 64
_PERIODS_TRIED = 4
_COPIES_OF_AN_ECHO = 3

_SIGN_OF_DATA = re.compile(rb'[\d,|<"#]')
_WORD = re.compile(rb"[A-Za-z\x80-\xff]{2}")


class Cycles:
    def __init__(
        self, allowed_copies: Callable[[bytes], int], tools: Iterable[str]
    ) -> None:
        self._allowed_copies = allowed_copies
        self._tools = [name.encode() for name in tools]
        self._text = bytearray()
        self._next_check = _SHORTEST
        self._start_of_part = 0

    def copy(self) -> Self:
        other = copy.copy(self)
        other._text = self._text.copy()
        return other

    def add(self, clause: bytes) -> bool:
        """Tells whether the text now ends in a cycle."""
        self._text += clause
        if len(self._text) < self._next_check:
            return False
        if self._ends_in_cycle():
            return True
        self._next_check = len(self._text) + 2 * _TAIL
        return False

    def begin_part(self) -> None:
        self._start_of_part = len(self._text)

    def ends_in_echo(self) -> bool:
        """The tail has lately come a few times in this part, whatever lay between."""
        tail = bytes(self._text[-_TAIL:])
        start = max(self._start_of_part, len(self._text) - _LONGEST_PERIOD)
        copies = self._text.count(tail, start)
        return copies >= _COPIES_OF_AN_ECHO and copies > self._allowed_copies(tail)

    def _ends_in_cycle(self) -> bool:
        """Each earlier copy of the tail suggests a period."""
        text = self._text
        tail = text[-_TAIL:]
        period = 0
        for _ in range(_PERIODS_TRIED):
            earlier = text.rfind(tail, -_LONGEST_PERIOD - _TAIL, -period - 1)
            if earlier < 0:
                return False
            period = len(text) - _TAIL - earlier
            if self._has_too_many_copies(period):
                return True
        return False

    def _has_too_many_copies(self, period: int) -> bool:
        if not self._has_period(period, max(period * _COPIES, _SHORTEST)):
            return False
        pattern = bytes(self._text[-period:])
        if self._is_data(pattern) and not self._has_period(period, _SHORTEST_OF_DATA):
            return False
        return self._has_period(period, period * (self._allowed_copies(pattern) + 2))

    def _is_data(self, pattern: bytes) -> bool:
        twice = pattern * 2  # it may begin in the middle of a word
        repeats_a_call = any(name in twice for name in self._tools)
        repeats_a_key = b'":' in twice and b"{" not in pattern
        if repeats_a_call or repeats_a_key:
            return False
        return bool(_SIGN_OF_DATA.search(pattern) or not _WORD.search(pattern))

    def _has_period(self, period: int, length: int) -> bool:
        text = self._text
        return length <= len(text) and text.endswith(text[-length:-period])
