"""What llguidance's lexer can do with a set of lexemes, erring towards too much.

It ignores the counts of repetitions, and takes all characters with the same first byte for one.
A set of bytes is an integer with a bit for each.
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


@dataclass(eq=False, slots=True)
class Place:
    """In `part`, before its item `index`. A repetition is at 1 once it has matched."""

    part: Expression
    index: int
    then: "Place | None"
    moves: "_Moves | None" = None


class _Moves(NamedTuple):
    """The bytes that lead from one place to each other."""

    onward: dict[Place, int]
    all_bytes: int
    may_end: bool


_Position = tuple[Expression, Place]
"""A lexeme, and how far it has matched."""
State = frozenset[_Position]


class Lexer:
    def __init__(self) -> None:
        self._end = Place(EMPTY, 0, None, _Moves({}, 0, may_end=True))
        self._places: dict[tuple[Expression, int, Place], Place] = {}
        self._successors: dict[State, list[State]] = {}

    def may_be_empty(self, terminal: Expression) -> bool:
        return terminal.is_regular and self._moves(self._start(terminal)).may_end

    def first_bytes(self, terminals: Iterable[Expression]) -> int:
        found = 0
        for terminal in terminals:
            if terminal.is_regular:
                found |= self.next_bytes(self._start(terminal))
        return found

    def next_bytes(self, place: Place) -> int:
        return self._moves(place).all_bytes

    def start(self, lexemes: Iterable[Expression]) -> State:
        return frozenset((lexeme, self._start(lexeme)) for lexeme in lexemes)

    def complete(self, state: State) -> frozenset[Expression]:
        return frozenset(
            lexeme for lexeme, place in state if self._moves(place).may_end
        )

    def after_a_byte(self, state: State) -> list[State]:
        if state not in self._successors:
            targets: dict[int, list[_Position]] = {}
            for lexeme, place in state:
                for target, accepted in self._moves(place).onward.items():
                    targets.setdefault(accepted, []).append((lexeme, target))
            self._successors[state] = [
                frozenset(
                    position
                    for accepted in targets
                    if accepted & group
                    for position in targets[accepted]
                )
                for group in _disjoint_groups(targets)
            ]
        return self._successors[state]

    def _start(self, lexeme: Expression) -> Place:
        return self._place(lexeme, 0, self._end)

    def _place(self, part: Expression, index: int, then: Place) -> Place:
        key = (part, index, then)
        if key not in self._places:
            self._places[key] = Place(*key)
        return self._places[key]

    def _moves(self, start: Place) -> _Moves:
        if start.moves is None:
            onward: dict[Place, int] = {}
            all_bytes = 0
            seen = set()
            pending = [start]
            while pending:
                place = pending.pop()
                if place in seen:
                    continue
                seen.add(place)
                if place.then and isinstance(place.part, Character):
                    accepted = _first_bytes_of(place.part)
                    onward[place.then] = onward.get(place.then, 0) | accepted
                    all_bytes |= accepted
                else:
                    pending += self._without_a_byte(place)
            start.moves = _Moves(onward, all_bytes, may_end=self._end in seen)
        return start.moves

    def _without_a_byte(self, place: Place) -> list[Place]:
        part, index, then = place.part, place.index, place.then
        if then is None:
            return []
        if part is EMPTY:
            return [then]
        if isinstance(part, Choice):
            return [self._place(option, 0, then) for option in part.children]
        if isinstance(part, Repeat):
            after_one = then if part.most == 1 else self._place(part, 1, then)
            again = self._place(part.children[0], 0, after_one)
            return [again] if index == 0 and part.least else [again, then]
        if index + 1 < len(part.children):
            then = self._place(part, index + 1, then)
        return [self._place(part.children[index], 0, then)]


def _first_bytes_of(part: Character) -> int:
    found = 0
    for first, last in part.ranges:
        lowest = chr(first).encode()[0]
        highest = chr(last).encode()[0]
        found |= (2 << highest) - (1 << lowest)
    return found


def _disjoint_groups(byte_sets: Iterable[int]) -> list[int]:
    """The fewest groups of bytes such that each set is a union of some."""
    groups: list[int] = []
    for each in byte_sets:
        new = each & ~sum(groups)
        halves = [half for group in groups for half in (group & each, group & ~each)]
        groups = list(filter(None, [*halves, new]))
    return groups
