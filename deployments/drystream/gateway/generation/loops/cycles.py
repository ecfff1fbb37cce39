"""Finds a text that ends in the same bytes over and over."""

import re
from collections.abc import Callable

_COPIES = 12
_SHORTEST = 512
_SHORTEST_OF_DATA = 3072  # a table of zeros is a cycle too, but it ends
_LONGEST_PERIOD = 4096
_TAIL = 64
_PERIODS_TRIED = 4

# DRY spares a call. So if the reply has little else, a few copies of a call's own keys
# and values are a loop. The text within one value, such as a file, gets no such rule.
_COPIES_IN_A_CALL = 3
_SHORTEST_IN_A_CALL = 256
_SHARE_IN_A_CALL = 2 / 3
_FEWEST_WORDS = 3
_END_OF_A_KEY = re.compile(rb'[^\\]":')

_SIGN_OF_DATA = re.compile(rb'[\d,|<"#]')
_WORD = re.compile(rb"[A-Za-z\x80-\xff]{2,}")


class Cycles:
    def __init__(self, allowed_copies: Callable[[bytes], int]) -> None:
        self._allowed_copies = allowed_copies
        self._text = bytearray()
        self._next_check = 0

    def copy(self) -> "Cycles":
        other = Cycles(self._allowed_copies)
        other._text = self._text.copy()
        other._next_check = self._next_check
        return other

    def add(self, clause: bytes, is_in_call: bool) -> bool:
        """Tells whether the text now ends in a cycle."""
        self._text += clause
        if len(self._text) < self._next_check:
            return False
        if self._ends_in_cycle(is_in_call):
            return True
        self._next_check = len(self._text) + _TAIL
        return False

    def _ends_in_cycle(self, is_in_call: bool) -> bool:
        """Each earlier copy of the tail suggests a period."""
        text = self._text
        tail = text[-_TAIL:]
        period = 0
        for _ in range(_PERIODS_TRIED):
            earlier = text.rfind(tail, -_LONGEST_PERIOD - _TAIL, -period - 1)
            if earlier < 0:
                return False
            period = len(text) - _TAIL - earlier
            if self._has_period(period, 2 * period):
                pattern = bytes(text[-period:])
                if self._has_too_many(pattern, is_in_call):
                    return True
        return False

    def _has_too_many(self, pattern: bytes, is_in_call: bool) -> bool:
        period = len(pattern)
        words = set(_WORD.findall(pattern))
        is_data = not words or _SIGN_OF_DATA.search(pattern)
        needed = max(_SHORTEST_OF_DATA if is_data else _SHORTEST, period * _COPIES)
        if is_in_call and len(words) >= _FEWEST_WORDS and _END_OF_A_KEY.search(pattern):
            share = int(len(self._text) * _SHARE_IN_A_CALL)
            in_a_call = max(_SHORTEST_IN_A_CALL, period * _COPIES_IN_A_CALL, share)
            needed = min(needed, in_a_call)
        if not self._has_period(period, needed):
            return False
        return self._has_period(period, period * (self._allowed_copies(pattern) + 2))

    def _has_period(self, period: int, length: int) -> bool:
        text = self._text
        return length <= len(text) and text.endswith(text[-length:-period])
