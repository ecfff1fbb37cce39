"""Chooses the lexemes: the parts that llguidance matches as regular expressions.

Inside a lexeme, a token mask takes microseconds. A parser that reads single characters
needs milliseconds. But llguidance's lexer is greedy: it goes on for as long as any
lexeme can, and never looks back. Given `"a"+` and then `"ab"`, it would reject every
text.

So lexemes start as large as they can be. Wherever one could go on with a byte that
could also begin the next, it is cut there, until no such overrun is left. Single
characters never overrun, so they are also the answer for a grammar that would take too
long to search.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from drystream.resolver.grammar.expressions import Expression
from drystream.resolver.grammar.writing.division import LexemeDivision
from drystream.resolver.grammar.writing.lexer import (
    ByteSet,
    LexerModel,
    LexerState,
    Position,
)
from drystream.resolver.grammar.writing.parser import (
    ParserModel,
    ParserNode,
    ParserState,
    ParserStateQueue,
)

# What can begin with this many different bytes is taken for free text.
_BYTES_OF_FREE_TEXT = 100
_MOST_WORK = 1_000_000  # about a second


class _TooMuchWorkError(Exception):
    pass


def divide(root: Expression) -> LexemeDivision:
    division = LexemeDivision()
    lexer = LexerModel()
    work_left = _MOST_WORK
    while True:
        search = _OverrunSearch(lexer, work_left)
        try:
            search.run(ParserModel(root, division))
        except _TooMuchWorkError:
            return LexemeDivision.into_characters(root)
        work_left = search.work_left
        if not search.overruns:
            return division
        for lexeme, positions in search.overruns.items():
            division.cut(lexeme, positions)
        division.cut_into_characters(search.beside_free_text)


class _Continuation(NamedTuple):
    """What the parser can read once it is past a node."""

    state: ParserState
    first_bytes: ByteSet


class _OverrunSearch:
    """Finds where a lexeme could take a byte that the parser needs for the next."""

    def __init__(self, lexer: LexerModel, work_left: int) -> None:
        self.work_left = work_left
        self.overruns: dict[Expression, set[Position]] = defaultdict(set)
        self.beside_free_text: set[Expression] = set()
        """Each further search would only take one more character off these."""
        self._lexer = lexer
        self._queue = ParserStateQueue()
        self._continuation = cache(self._find_continuation)
        self._overrun_positions: set[Position] = set()

    def run(self, parser: ParserModel) -> None:
        self._go_past([parser.start])
        for parser_state in self._queue:
            self._check(parser_state)

    def _check(self, parser_state: ParserState) -> None:
        nodes_of: dict[Expression, list[ParserNode]] = defaultdict(list)
        for node in parser_state:
            assert node.terminal
            nodes_of[node.terminal].append(node)
        lexemes = [terminal for terminal in nodes_of if terminal.is_regular]

        # A lexeme can overrun only if text can follow it. Most grammars are a single
        # lexeme with nothing after it.
        at_risk = set()
        for lexeme in lexemes:
            for node in nodes_of[lexeme]:
                if self._continuation(node).first_bytes:
                    at_risk.add(lexeme)
        self._go_past(node for node in parser_state if node.terminal not in at_risk)

        @cache
        def go_past_lexemes(complete: frozenset[Expression]) -> ByteSet:
            nodes = []
            for lexeme in complete:
                nodes += nodes_of[lexeme]
            return self._go_past(nodes)

        visited = set()
        pending = list(self._lexer.successors(self._lexer.initial_state(lexemes)))
        while pending:
            state = pending.pop()
            if state in visited or at_risk.isdisjoint(lexeme for lexeme, _ in state):
                continue
            visited.add(state)
            self._spend(3 + len(state))
            is_worth_following = True
            if complete := self._lexer.complete_lexemes(state):
                needed_bytes = go_past_lexemes(complete)
                is_worth_following = self._note_overruns(state, needed_bytes)
            if is_worth_following:
                pending += self._lexer.successors(state)

    def _spend(self, work: int) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise _TooMuchWorkError

    def _note_overruns(self, state: LexerState, needed_bytes: ByteSet) -> bool:
        """Returns False if every position in the state overruns, and was known to.

        It is then known from other lexemes that end in the same way, so the states
        after this one hold nothing new.
        """
        overrunning = [
            (lexeme, position)
            for lexeme, position in state
            if self._lexer.next_bytes(position) & needed_bytes
        ]
        known = sum(position in self._overrun_positions for _, position in overrunning)
        for lexeme, position in overrunning:
            self.overruns[lexeme].add(position)
            self._overrun_positions.add(position)
            if needed_bytes.bit_count() >= _BYTES_OF_FREE_TEXT:
                self.beside_free_text.add(lexeme)
        return known < len(state)

    def _go_past(self, nodes: Iterable[ParserNode]) -> ByteSet:
        """Queues the state after these nodes. Returns the bytes it can begin with."""
        continuations = [self._continuation(node) for node in nodes]
        self._spend(len(continuations))
        self._queue.add_union(continuation.state for continuation in continuations)
        first_bytes = 0
        for continuation in continuations:
            first_bytes |= continuation.first_bytes
        return first_bytes

    def _find_continuation(self, start: ParserNode) -> _Continuation:
        seen = set()
        pending = list(start.following)
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if node.terminal is None or self._lexer.may_be_empty(node.terminal):
                pending += node.following
        self._spend(len(seen))
        state = frozenset(node for node in seen if node.terminal)
        terminals = (node.terminal for node in state if node.terminal)
        return _Continuation(state, self._lexer.first_bytes(terminals))
