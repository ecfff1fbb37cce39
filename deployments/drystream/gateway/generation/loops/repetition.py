"""Tells a loop from the repeats of tables, code and songs, one clause at a time.

Those bring something new with each copy, such as a name, a number or a verse, and a
loop does not. `python -m benchmarks.quality traces` and `alarms` measure the constants.
"""

import copy
import re
from collections.abc import Callable
from typing import NamedTuple, Self

_FIRST_COUNTED_COPY = 7
_FIRST_COUNTED_COPY_IF_MOSTLY_REPEATS = 4
_SUSPECT_SCORE = 150
_FEWEST_WORDS_OF_PROSE = 3

_CYCLE_COPIES = 12
_CYCLE_BYTES = 512
_CYCLE_BYTES_OF_DATA = 3072
_LONGEST_PERIOD = 4096
_TAIL_BYTES = 64

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_NAME = re.compile(r"\w+")
_MARKUP = re.compile(r"[<>={}|]")
_LIST_NUMBER = re.compile(r"\d{1,3}[.)](?: |$)")
_DATA = re.compile(rb'[\d,|<"#]|\.\.|__')


class _Copies(NamedTuple):
    number: int
    names: int
    """How many names the text had by the last copy."""
    second: int


_UNSEEN = _Copies(0, 0, 0)


class Repetition:
    """The repeats in one kind of text. It has two signs of a loop.

    A *score* grows by the length of each clause of prose that comes yet again, with no
    new name since its last copy, and shrinks by the length of each new clause. So it
    sees a loop that is reworded or shuffled. A *cycle* is an exact repeat of anything.
    """

    def __init__(self, allowed_copies: Callable[[bytes], int]) -> None:
        self._allowed_copies = allowed_copies
        self._text = bytearray()
        self._clauses: dict[str, _Copies] = {}
        self._names: set[str] = set()
        self._new_length = 0
        self._repeated_length = 0
        self._score = 0
        self._next_cycle_check = _CYCLE_BYTES
        self.is_suspect = False
        """Only then can the next clause be a loop's."""
        self.second_copy = 0
        """Where the newest clause was first repeated, or else where it is."""

    def __deepcopy__(self, memo: object) -> Self:
        """Every rewind makes a copy, and copying each entry would take too long."""
        other = copy.copy(self)
        other._text = self._text.copy()
        other._clauses = self._clauses.copy()
        other._names = self._names.copy()
        return other

    def is_loop(self, clause: bytes, position: int) -> bool:
        """Takes the next clause, and tells whether it carries a loop on."""
        was_suspect = self.is_suspect
        is_counted = self._count(clause, position)
        self._text += clause
        is_in_cycle = self._is_in_cycle()
        self.is_suspect = is_in_cycle or self._score >= _SUSPECT_SCORE
        return was_suspect and (is_counted or is_in_cycle)

    def _count(self, clause: bytes, position: int) -> bool:
        """True if the clause adds to the score."""
        text = clause.decode(errors="replace").strip().lower()
        if self._text.endswith(b"\n") and (number := _LIST_NUMBER.match(text)):
            text = text[number.end() :]  # a list's numbers say nothing new
        words = _words_of_prose(text)
        key = words or text
        copies, names_by_then, second_copy = self._clauses.get(key, _UNSEEN)
        copies += 1
        self.second_copy = second_copy if copies > 2 else position
        if copies == 1:
            self._names.update(_NAME.findall(text))
            self._new_length += len(clause)
            self._score = max(self._score - len(clause), 0)
        else:
            self._repeated_length += len(clause)
        self._clauses[key] = _Copies(copies, len(self._names), self.second_copy)

        if not words or names_by_then != len(self._names):
            return False
        if copies < self._first_counted_copy() or copies <= self._allowed_copies(
            clause
        ):
            return False
        self._score += len(clause)
        return True

    def _first_counted_copy(self) -> int:
        if self._repeated_length > self._new_length:
            return _FIRST_COUNTED_COPY_IF_MOSTLY_REPEATS
        return _FIRST_COUNTED_COPY

    def _is_in_cycle(self) -> bool:
        if len(self._text) < self._next_cycle_check:
            return False
        if self._ends_in_cycle():
            return True
        self._next_cycle_check = len(self._text) + 2 * _TAIL_BYTES
        return False

    def _ends_in_cycle(self) -> bool:
        text = self._text
        tail = text[-_TAIL_BYTES:]
        earlier = text.rfind(tail, -_LONGEST_PERIOD - _TAIL_BYTES, -1)
        if earlier < 0:
            return False
        period = len(text) - _TAIL_BYTES - earlier
        is_data = _DATA.search(text[-period - 1 :])
        shortest = _CYCLE_BYTES_OF_DATA if is_data else _CYCLE_BYTES
        if not self._has_period(period, max(shortest, period * _CYCLE_COPIES)):
            return False
        allowed = self._allowed_copies(bytes(text[-period:]))
        return self._has_period(period, period * (allowed + 2))

    def _has_period(self, period: int, length: int) -> bool:
        text = self._text
        return length <= len(text) and text.endswith(text[-length:-period])


def _words_of_prose(clause: str) -> str:
    """Its distinct words, so that a stutter is no news. Empty unless it is prose."""
    if _MARKUP.search(clause):
        return ""
    words = _WORD.findall(clause)
    spelt = [word for word in words if word.isalpha()]
    if len(set(spelt)) < _FEWEST_WORDS_OF_PROSE:
        return ""
    if 2 * len("".join(spelt)) < len(clause):
        return ""
    return " ".join(dict.fromkeys(words))
