"""An Aho-Corasick automaton over bytes, for stop strings and banned phrases.

It is built as the output reaches it, so a pattern costs nothing until it begins to
match.
"""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Self


class State:
    """The longest suffix of the text so far that is a prefix of some pattern."""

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
        """`patterns[first:last]` are those that start with this state's text.

        They are sorted, so one that equals the text comes first.
        """
        is_whole = first < last and len(patterns[first]) == length
        self._patterns = patterns
        self._first = first + 1 if is_whole else first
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
        # A state only ever learns transitions, which are the same for every reader.
        return self

    def add_transition(self, byte: int) -> "State":
        """Works out, and remembers, where a byte that `transitions` lacks leads."""
        lacking = []
        state = self
        while byte not in state.transitions:
            lacking.append(state)
            if state._fallback is None:
                break
            state = state._fallback
        target = state.transitions.get(byte, state)
        for state in reversed(lacking):
            target = state._extended(byte, fallback=target)
            state.transitions[byte] = target
        return target

    def _extended(self, byte: int, fallback: "State") -> "State":
        """The state that is one byte longer, or `fallback` if no pattern has it."""
        patterns = self._patterns
        next_byte = itemgetter(self.length)
        first = bisect_left(patterns, byte, self._first, self._last, key=next_byte)
        last = bisect_right(patterns, byte, first, self._last, key=next_byte)
        if first == last:
            return fallback
        return State(patterns, first, last, self.length + 1, fallback)
