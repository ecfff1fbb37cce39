"""Tells a loop from the repeats of tables, code and songs, one clause at a time.

Those bring something new with each copy, such as a name, a number or a verse, and a
loop does not. `python -m benchmarks.quality` measures what the constants achieve.
"""

import copy
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from drystream.gateway.generation.loops.cycles import Cycles

_FIRST_COUNTED_COPY = 7
_FIRST_COUNTED_COPY_IF_MOSTLY_REPEATS = 4
_FEWEST_WORDS_OF_PROSE = 3
_SHORT_CLAUSE = 48
_FREE_RUN_OF_A_VERDICT = 50  # as in "7. That is true."
_FREE_RUN_OF_A_REFRAIN = 6
_NEW_BYTES_OF_A_SONG = 2000
# The more a text has said, the more it may repeat.
_NEW_BYTES_FOR_A_POINT = 4
_LOWEST_LIMIT = 100
_HIGHEST_LIMIT = 300

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_NAME = re.compile(r"\w+")
_CODE = re.compile(r"[<>={}|]|[a-z_]{2}[.(/][a-z]")
_STUTTER = re.compile(r"(_[a-z]+(?:_[a-z]+)??)\1+")
_SENTENCE_ENDS = (b"\n", b".", b"!", b"?")
_LIST_NUMBER = re.compile(r"\d{1,3}[.)](?: |$)")

Part = int | None
"""A call, known by the position of its first token, or the text outside calls."""


class _Copies(NamedTuple):
    number: int
    names: int
    """How many names the text had by the last copy."""
    run: int
    """The copies since the last new name."""
    second: int


_UNSEEN = _Copies(0, 0, 0, 0)


class Repetition:
    """The repeats in one kind of text. It has two signs of a loop.

    A *score* grows by the length of each clause of prose that comes yet again, with no
    new name since its last copy, and shrinks by the length of each new clause. So it
    sees a loop that is reworded or shuffled. A *cycle* is an exact repeat of anything.
    """

    def __init__(
        self, allowed_copies: Callable[[bytes], int], tools: Iterable[str]
    ) -> None:
        self._allowed_copies = allowed_copies
        self._cycles = Cycles(allowed_copies, tools)
        self._clauses: dict[str, _Copies] = {}
        self._names: set[str] = set()
        self._begins_a_sentence = True
        self._follows_a_number = False
        self._new_length = 0
        self._repeated_length = 0
        self._score = 0
        self._is_stuck = False
        self._part: Part = None
        self._looped_parts: frozenset[Part] = frozenset()
        self.is_suspect = False
        """Only then can the next clause be a loop's."""
        self.second_copy = 0
        """Where the newest clause was first repeated, or else where it is."""

    def __deepcopy__(self, memo: object) -> Self:
        """Every rewind makes a copy, and copying each entry would take too long."""
        other = copy.copy(self)
        other._cycles = self._cycles.copy()
        other._clauses = self._clauses.copy()
        other._names = self._names.copy()
        return other

    def note_loop(self, part: Part) -> None:
        """A model that has looped tends to go on, with a counter or a new word."""
        self._looped_parts |= {part}
        self.is_suspect = True

    def is_loop(self, clause: bytes, position: int, part: Part) -> bool:
        """Takes the next clause, and tells whether it carries a loop on."""
        if part != self._part:
            self._part = part
            self._cycles.begin_part()
        was_suspect = self.is_suspect
        is_counted = self._count(clause, position)
        is_in_cycle = self._cycles.add(clause)
        # Good code has echoes too, so they count only in a part that has looped.
        is_echo = part in self._looped_parts and self._cycles.ends_in_echo()
        # A few new words do not show that the model is free.
        if self._score == 0:
            self._is_stuck = False
        elif self._score >= self._limit():
            self._is_stuck = True
        self.is_suspect = is_in_cycle or self._is_stuck or bool(self._looped_parts)
        return was_suspect and (is_counted or is_in_cycle or is_echo)

    def _count(self, clause: bytes, position: int) -> bool:
        """True if the clause adds to the score."""
        text, is_numbered = self._without_list_number(clause)
        stutters = 0
        if "_" in text:  # a name that grows, such as `size_in_kb_in_kb`, is not new
            text, stutters = _STUTTER.subn(r"\1", text)
        words = _words_of_prose(text)
        copies = self._add_copy(words or text, len(clause), position)

        if stutters:
            is_worn = copies.run > 1
        elif not words or copies.number < self._first_counted_copy():
            is_worn = False
        else:
            is_worn = copies.run > self._free_run(len(clause), is_numbered)
        if not is_worn or copies.number <= self._allowed_copies(clause):
            return False
        self._score += len(clause)
        return True

    def _without_list_number(self, clause: bytes) -> tuple[str, bool]:
        """A list's numbers say nothing new. One may be a clause by itself."""
        spelt = clause.replace(b"\\n", b"\n")  # as it is outside a call's JSON
        text = spelt.decode(errors="replace").strip().lower()
        is_numbered = self._follows_a_number
        self._follows_a_number = False
        if self._begins_a_sentence and (number := _LIST_NUMBER.match(text)):
            text = text[number.end() :]
            is_numbered = True
            self._follows_a_number = not text
        self._begins_a_sentence = spelt.rstrip(b" \t").endswith(_SENTENCE_ENDS)
        return text, is_numbered

    def _add_copy(self, text: str, length: int, position: int) -> _Copies:
        number, names, run, second = self._clauses.get(text, _UNSEEN)
        if number:
            self._repeated_length += length
        else:
            self._names.update(_NAME.findall(text))
            self._new_length += length
            self._score = max(self._score - length, 0)
        run = run + 1 if names == len(self._names) else 1
        self.second_copy = second if number > 1 else position
        copies = _Copies(number + 1, len(self._names), run, self.second_copy)
        self._clauses[text] = copies
        return copies

    def _first_counted_copy(self) -> int:
        if self._is_stuck or self._repeated_length > self._new_length:
            return _FIRST_COUNTED_COPY_IF_MOSTLY_REPEATS
        return _FIRST_COUNTED_COPY

    def _free_run(self, length: int, is_numbered: bool) -> int:
        """How often a clause may come with no new name in between."""
        if self._is_stuck:
            return 0
        if length <= _SHORT_CLAUSE and is_numbered:
            return _FREE_RUN_OF_A_VERDICT
        if length <= _SHORT_CLAUSE and self._new_length <= _NEW_BYTES_OF_A_SONG:
            return _FREE_RUN_OF_A_REFRAIN
        return 1

    def _limit(self) -> int:
        earned = self._new_length // _NEW_BYTES_FOR_A_POINT
        return min(max(earned, _LOWEST_LIMIT), _HIGHEST_LIMIT)


def _words_of_prose(clause: str) -> str:
    """Its distinct words, since a doubled one is no news. Empty unless it is prose."""
    if _CODE.search(clause):
        return ""
    words = _WORD.findall(clause)
    spelt = [word for word in words if word.isalpha()]
    if len(set(spelt)) < _FEWEST_WORDS_OF_PROSE:
        return ""
    if 2 * len("".join(spelt)) < len(clause):
        return ""
    return " ".join(dict.fromkeys(words))
