"""An Aho-Corasick automaton over bytes, for stop strings and banned phrases.

It is built as the output reaches it, so a pattern costs nothing until it begins to match.
"""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Self


class State:
    """The longest end of the text so far that begins some pattern."""

    __slots__ = (
        "_fallback",
        "_first",
        "_last",
        "_patterns",
        "completed",
        "length",
        "transitions",
    )

    def __init__(
        self,
        patterns: list[bytes],
        first: int,
        last: int,
        length: int,
        fallback: "State | None",
    ) -> None:
        """`patterns[first:last]` are those that it begins. They are sorted, so one that it equals comes first."""
        is_whole = first < last and len(patterns[first]) == length
        self._patterns = patterns
        self._first = first + is_whole
        self._last = last
        self._fallback = fallback
        self.length = length
        self.transitions: dict[int, State] = {}
        self.completed: bytes | None = None
        """The longest pattern that ends here, since it starts earliest."""
        if is_whole:
            self.completed = patterns[first]
        elif fallback:
            self.completed = fallback.completed

    @classmethod
    def start(cls, patterns: list[bytes]) -> "State":
        """The patterns are distinct, sorted and not empty."""
        return cls(patterns, 0, len(patterns), 0, None)

    def __deepcopy__(self, memo: object) -> Self:
        return (
            self  # it only ever learns transitions, which are the same for every reader
        )

    def add_transition(self, byte: int) -> "State":
        """For a byte that `transitions` lacks."""
        lacking, state = [], self
        while byte not in state.transitions:
            lacking.append(state)
            if state._fallback is None:
                break
            state = state._fallback
        target = state.transitions.get(byte, state)
        for state in reversed(lacking):
            target = state._longer(byte, fallback=target) or target
            state.transitions[byte] = target
        return target

    def _longer(self, byte: int, fallback: "State") -> "State | None":
        next_byte = itemgetter(self.length)
        first = bisect_left(
            self._patterns, byte, self._first, self._last, key=next_byte
        )
        last = bisect_right(self._patterns, byte, first, self._last, key=next_byte)
        if first == last:
            return None
        return State(self._patterns, first, last, self.length + 1, fallback)
