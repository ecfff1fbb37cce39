"""A model of what llguidance's lexer can do with a set of lexemes.

It errs towards allowing too much: it ignores the counts of repetitions, and does not
tell apart characters with the same first byte.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from drystream.resolver.grammar.expressions import (
    EMPTY,
    Character,
    Choice,
    Expression,
    Repeat,
)

ByteSet = int
"""It has one bit for each of the 256 bytes."""


@dataclass(eq=False, slots=True)
class Position:
    """A point in a lexeme: in `part`, just before its child `index`."""

    part: Expression
    index: int
    """For a repetition, 0 at first and 1 once it has matched."""
    then: "Position | None"
    """Where matching goes on after `part`. None at the end of the lexeme."""
    transitions: "_Transitions | None" = None
    """Worked out on first use."""


class _Transitions(NamedTuple):
    """Where one more byte can lead from a position."""

    bytes_by_target: dict[Position, ByteSet]
    all_bytes: ByteSet
    may_end: bool


_PartialMatch = tuple[Expression, Position]
"""A lexeme, and how far it has matched."""
LexerState = frozenset[_PartialMatch]


class LexerModel:
    """An automaton over all lexemes, built only as far as it is explored."""

    def __init__(self) -> None:
        self._end = Position(EMPTY, 0, None, _Transitions({}, 0, may_end=True))
        self._positions: dict[tuple[Expression, int, Position], Position] = {}
        self._successors: dict[LexerState, list[LexerState]] = {}

    def may_be_empty(self, terminal: Expression) -> bool:
        return terminal.is_regular and self._transitions(self._start(terminal)).may_end

    def first_bytes(self, terminals: Iterable[Expression]) -> ByteSet:
        found = 0
        for terminal in terminals:
            if terminal.is_regular:
                found |= self.next_bytes(self._start(terminal))
        return found

    def next_bytes(self, position: Position) -> ByteSet:
        return self._transitions(position).all_bytes

    def initial_state(self, lexemes: Iterable[Expression]) -> LexerState:
        return frozenset((lexeme, self._start(lexeme)) for lexeme in lexemes)

    def complete_lexemes(self, state: LexerState) -> frozenset[Expression]:
        return frozenset(
            lexeme for lexeme, position in state if self._transitions(position).may_end
        )

    def successors(self, state: LexerState) -> list[LexerState]:
        """The states that one more byte can lead to."""
        if state not in self._successors:
            self._successors[state] = self._find_successors(state)
        return self._successors[state]

    def _find_successors(self, state: LexerState) -> list[LexerState]:
        matches_after: dict[ByteSet, list[_PartialMatch]] = {}
        for lexeme, position in state:
            for target, accepted in self._transitions(position).bytes_by_target.items():
                matches_after.setdefault(accepted, []).append((lexeme, target))

        successors = []
        for group in _disjoint_groups(matches_after):
            reached = []
            for accepted, matches in matches_after.items():
                if accepted & group:
                    reached += matches
            successors.append(frozenset(reached))
        return successors

    def _start(self, lexeme: Expression) -> Position:
        return self._position(lexeme, 0, self._end)

    def _position(self, part: Expression, index: int, then: Position) -> Position:
        key = (part, index, then)
        if key not in self._positions:
            self._positions[key] = Position(*key)
        return self._positions[key]

    def _transitions(self, position: Position) -> _Transitions:
        if position.transitions is None:
            position.transitions = self._find_transitions(position)
        return position.transitions

    def _find_transitions(self, start: Position) -> _Transitions:
        bytes_by_target: dict[Position, ByteSet] = {}
        all_bytes = 0
        seen = set()
        pending = [start]
        while pending:
            position = pending.pop()
            if position in seen:
                continue
            seen.add(position)
            target = position.then
            if target and isinstance(position.part, Character):
                accepted = _first_bytes_of(position.part)
                bytes_by_target[target] = bytes_by_target.get(target, 0) | accepted
                all_bytes |= accepted
            else:
                pending += self._reachable_without_a_byte(position)
        return _Transitions(bytes_by_target, all_bytes, may_end=self._end in seen)

    def _reachable_without_a_byte(self, position: Position) -> list[Position]:
        part = position.part
        index = position.index
        then = position.then
        if then is None:
            return []
        if part is EMPTY:
            return [then]
        if isinstance(part, Choice):
            return [self._position(option, 0, then) for option in part.children]
        if isinstance(part, Repeat):
            if part.most == 1:
                after_round = then
            else:
                after_round = self._position(part, 1, then)
            next_round = self._position(part.children[0], 0, after_round)
            if index == 0 and part.least:
                return [next_round]
            return [next_round, then]
        if index + 1 < len(part.children):
            then = self._position(part, index + 1, then)
        return [self._position(part.children[index], 0, then)]


def _first_bytes_of(part: Character) -> ByteSet:
    found = 0
    for first, last in part.ranges:
        lowest = chr(first).encode()[0]
        highest = chr(last).encode()[0]
        found |= (2 << highest) - (1 << lowest)
    return found


def _disjoint_groups(byte_sets: Iterable[ByteSet]) -> list[ByteSet]:
    """The fewest groups of bytes such that each set is a union of some."""
    groups: list[ByteSet] = []
    for byte_set in byte_sets:
        refined = []
        for group in groups:
            refined.append(group & byte_set)
            refined.append(group & ~byte_set)
        refined.append(byte_set & ~sum(groups))
        groups = [group for group in refined if group]
    return groups
