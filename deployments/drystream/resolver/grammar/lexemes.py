"""Chooses the lexemes: the parts of a grammar that llguidance matches as regular expressions.

Inside a lexeme, a token mask takes microseconds. A parser that reads single characters needs
milliseconds. But llguidance's lexer is greedy: it goes on for as long as any lexeme can, and never
looks back. Given `"a"+` and then `"ab"`, it would reject every text.

So lexemes start as large as they can be. Wherever one could go on with a byte that could also begin
the next, it is cut there, until no such place is left. Single characters always pass that test,
so they are also the answer for a grammar that would take too long to search.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from drystream.resolver.grammar.division import Division
from drystream.resolver.grammar.expressions import Expression
from drystream.resolver.grammar.lexer import Lexer, Place, State
from drystream.resolver.grammar.parser import Parser, Row, Rows, Step

_BYTES_OF_FREE_TEXT = 100
_MOST_WORK = 1_000_000  # about a second


class _TooMuchWorkError(Exception):
    pass


def divide(root: Expression) -> Division:
    division = Division()
    lexer = Lexer()
    work_left = _MOST_WORK
    while True:
        search = _Search(lexer, work_left)
        try:
            search.run(Parser(root, division))
        except _TooMuchWorkError:
            return Division.into_characters(root)
        work_left = search.work_left
        if not search.overruns:
            return division
        for lexeme, places in search.overruns.items():
            division.cut(lexeme, places)
        division.cut_into_characters(search.hopeless)


class _Following(NamedTuple):
    row: Row
    first_bytes: int


class _Search:
    """Finds the overruns: the places at which a lexeme could take a byte that the parser needs for the next."""

    def __init__(self, lexer: Lexer, work_left: int) -> None:
        self.work_left = work_left
        self.overruns: dict[Expression, set[Place]] = defaultdict(set)
        self.hopeless: set[Expression] = set()
        """Lexemes that run beside free text. Each search would only take one more character off them."""
        self._lexer = lexer
        self._rows = Rows()
        self._after = cache(self._find_what_follows)
        self._overrun_places: set[Place] = set()

    def run(self, parser: Parser) -> None:
        self._go_past([parser.start])
        for row in self._rows:
            self._check(row)

    def _check(self, row: Row) -> None:
        steps_of: dict[Expression, list[Step]] = defaultdict(list)
        for step in row:
            assert step.terminal
            steps_of[step.terminal].append(step)
        lexemes = [terminal for terminal in steps_of if terminal.is_regular]

        # Only a lexeme that text can follow can be overrun. Most grammars are one that it cannot.
        at_risk = {
            lexeme
            for lexeme in lexemes
            for step in steps_of[lexeme]
            if self._after(step).first_bytes
        }
        self._go_past(step for step in row if step.terminal not in at_risk)

        visited = set()
        go_past = cache(
            lambda complete: self._go_past(
                step for lexeme in complete for step in steps_of[lexeme]
            )
        )
        pending = list(self._lexer.after_a_byte(self._lexer.start(lexemes)))
        while pending:
            state = pending.pop()
            if state in visited or at_risk.isdisjoint(lexeme for lexeme, _ in state):
                continue
            visited.add(state)
            self._spend(3 + len(state))
            is_news = True
            if complete := self._lexer.complete(state):
                is_news = self._note_overruns(state, go_past(complete))
            if is_news:
                pending += self._lexer.after_a_byte(state)

    def _spend(self, work: int) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise _TooMuchWorkError

    def _note_overruns(self, state: State, needed_bytes: int) -> bool:
        """False if all of them are known from other lexemes, with which these share their rest."""
        overrunning = [
            (lexeme, place)
            for lexeme, place in state
            if self._lexer.next_bytes(place) & needed_bytes
        ]
        is_known = len(overrunning) == len(state) and all(
            place in self._overrun_places for _, place in state
        )
        for lexeme, place in overrunning:
            self.overruns[lexeme].add(place)
            self._overrun_places.add(place)
            if needed_bytes.bit_count() >= _BYTES_OF_FREE_TEXT:
                self.hopeless.add(lexeme)
        return not is_known

    def _go_past(self, steps: Iterable[Step]) -> int:
        """Has the next row checked, and returns the bytes that it can begin with."""
        following = [self._after(step) for step in steps]
        self._spend(len(following))
        self._rows.add(each.row for each in following)
        return reduce(or_, (each.first_bytes for each in following), 0)

    def _find_what_follows(self, start: Step) -> _Following:
        seen = set()
        pending = list(start.following)
        while pending:
            step = pending.pop()
            if step in seen:
                continue
            seen.add(step)
            if step.terminal is None or self._lexer.may_be_empty(step.terminal):
                pending += step.following
        self._spend(len(seen))
        row = frozenset(step for step in seen if step.terminal)
        return _Following(
            row, self._lexer.first_bytes(step.terminal for step in row if step.terminal)
        )
