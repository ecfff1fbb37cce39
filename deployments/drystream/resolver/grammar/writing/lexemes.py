"""Chooses the lexemes: the parts that llguidance matches as regular expressions.

Inside a lexeme, a token mask takes microseconds. A parser that reads single characters
needs milliseconds. But llguidance's lexer is greedy: it goes on for as long as any
lexeme can, and never looks back. Given `"a"+` and then `"ab"`, it would reject every
text.

So lexemes start as large as they can be. Wherever one could go on with a byte that
could also begin the next, it is cut there, until no such overrun is left. Single
characters never overrun, so they are also the answer for a grammar that would take too
long to search.

The search errs towards cutting. It has no stack, ignores the counts of repetitions, and
does not tell apart characters with the same first byte.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from drystream.core.expressions import (
    EMPTY,
    Character,
    Choice,
    Expression,
    Opaque,
    Recursion,
    Repeat,
)
from drystream.resolver.grammar.writing.division import LexemeDivision

_MOST_WORK = 1_000_000  # about a second
_OPAQUE = 256  # stands for its first byte


@dataclass(eq=False, slots=True)
class _Position:
    """A point in `part`, just before its child `index`.

    In a repetition or a recursion, 0 is before it and 1 is after a round.
    """

    part: Expression
    index: int
    then: "_Position | None"
    """Where matching goes on after `part`. None is wherever a recursion was used."""


_END = _Position(EMPTY, 0, None)


def divide(root: Expression) -> LexemeDivision:
    search = _OverrunSearch()
    while search.work < _MOST_WORK:
        known = search.knowledge()
        search.run(root)
        if search.knowledge() == known and search.work < _MOST_WORK:
            return search.division
    return LexemeDivision(cuts=None)


class _OverrunSearch:
    """Follows all the ways in which a grammar can read one text, side by side."""

    def __init__(self) -> None:
        self.work = 0
        self._cuts: set[tuple[Expression, int]] = set()
        self._after_uses: dict[Expression, set[_Position]] = defaultdict(set)
        self._position = cache(_Position)

    def knowledge(self) -> tuple[int, int]:
        return len(self._cuts), sum(map(len, self._after_uses.values()))

    def run(self, root: Expression) -> None:
        self.division = LexemeDivision(frozenset(self._cuts))
        steps_from = cache(self._steps_from)
        is_in_last_lexeme = cache(self._is_in_last_lexeme)
        first = self._position(root, 0, _END)
        pending = [frozenset([first])]
        seen = set(pending)
        while pending and self.work < _MOST_WORK:
            state = pending.pop()
            if all(map(is_in_last_lexeme, state)):
                continue
            steps = [(start, *step) for start in state for step in steps_from(start)]
            for byte in _disjoint_groups(step[1] for step in steps):
                taken = [step for step in steps if step[1] & byte]
                self.work += len(steps)
                if first not in state and any(ends for *_, ends in taken):
                    overruns = [start for start, *_, ends in taken if not ends]
                    self._cuts.update((each.part, each.index) for each in overruns)
                following = frozenset(target for _, _, target, _ in taken)
                if following not in seen:
                    seen.add(following)
                    pending.append(following)

    def _is_in_last_lexeme(self, position: _Position | None) -> bool:
        """Nothing follows it that it could overrun. Most grammars are one such."""
        while position and position is not _END:
            part = position.part
            later = range(position.index, max(len(part.children), 2))
            if any(self.division.is_boundary(part, index) for index in later):
                return False
            position = position.then
        return position is _END

    def _steps_from(self, start: _Position) -> list[tuple[int, _Position, bool]]:
        """For each next character: its first bytes, where it leads, and whether a
        lexeme ends before it."""
        steps = []
        pending = [(start, False)]
        seen = set()
        while pending:
            position, ends = pending.pop()
            part = position.part
            if position.index:
                ends = ends or self.division.is_boundary(part, position.index)
            if (position, ends) in seen:
                continue
            seen.add((position, ends))
            if position.then and isinstance(part, Character):
                steps.append((_first_bytes(part), position.then, ends))
            elif position.then and isinstance(part, Opaque):
                steps.append((1 << _OPAQUE, position.then, True))
            else:
                pending += [(each, ends) for each in self._without_a_byte(position)]
        self.work += len(seen)
        return steps

    def _without_a_byte(self, position: _Position) -> Iterable[_Position]:
        part = position.part
        index = position.index
        then = position.then
        if then is None:
            return self._after_uses[part]
        if part is EMPTY:
            return [then]
        if isinstance(part, Recursion):
            self._after_uses[part].add(then)
            return [self._position(part.children[0], 0, self._position(part, 1, None))]
        if isinstance(part, Choice):
            return [self._position(option, 0, then) for option in part.children]
        if isinstance(part, Repeat):
            again = then if part.most == 1 else self._position(part, 1, then)
            next_round = self._position(part.children[0], 0, again)
            return [next_round] if part.least and not index else [next_round, then]
        if index + 1 < len(part.children):
            then = self._position(part, index + 1, then)
        return [self._position(part.children[index], 0, then)]


def _first_bytes(part: Character) -> int:
    """A set of bytes has one bit for each."""
    found = 0
    for first, last in part.ranges:
        found |= (2 << chr(last).encode()[0]) - (1 << chr(first).encode()[0])
    return found


def _disjoint_groups(byte_sets: Iterable[int]) -> list[int]:
    """The fewest sets of bytes such that each given set is a union of some."""
    groups: list[int] = []
    for byte_set in set(byte_sets):
        inside = [group & byte_set for group in groups]
        outside = [group & ~byte_set for group in groups]
        groups = list(filter(None, [*inside, *outside, byte_set & ~sum(groups)]))
    return groups
