"""Finds a text that ends in the same bytes over and over."""

import re
from collections.abc import Callable

_COPIES = 12
_SHORTEST = 512
_SHORTEST_OF_DATA = 3072  # a table of zeros is a cycle too, but it ends
_LONGEST_PERIOD = 4096
_TAIL = 64

# DRY spares a call, so there a few long copies count if the reply has little else.
_LONG_PERIOD = 64
_COPIES_IN_A_CALL = 3
_SHARE_IN_A_CALL = 2 / 3

_DATA = re.compile(rb'[\d,|<"#]|\A[^A-Za-z\x80-\xff]*\Z')
_NOT_A_LETTER = re.compile(rb"[^A-Za-z\x80-\xff]")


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
        text = self._text
        earlier = text.rfind(text[-_TAIL:], -_LONGEST_PERIOD - _TAIL, -1)
        if earlier < 0:
            return False
        period = len(text) - _TAIL - earlier
        pattern = bytes(text[-period:])
        if not self._has_period(period, self._needed_length(pattern, is_in_call)):
            return False
        return self._has_period(period, period * (self._allowed_copies(pattern) + 2))

    def _needed_length(self, pattern: bytes, is_in_call: bool) -> int:
        shortest = _SHORTEST_OF_DATA if _DATA.search(pattern) else _SHORTEST
        needed = max(shortest, len(pattern) * _COPIES)
        if is_in_call and len(pattern) >= _LONG_PERIOD and _is_mostly_letters(pattern):
            most_of_the_reply = int(len(self._text) * _SHARE_IN_A_CALL)
            return min(needed, max(len(pattern) * _COPIES_IN_A_CALL, most_of_the_reply))
        return needed

    def _has_period(self, period: int, length: int) -> bool:
        text = self._text
        return length <= len(text) and text.endswith(text[-length:-period])


def _is_mostly_letters(pattern: bytes) -> bool:
    return 2 * len(_NOT_A_LETTER.findall(pattern)) < len(pattern)
