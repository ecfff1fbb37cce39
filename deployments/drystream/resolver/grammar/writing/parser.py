"""A model of what llguidance's parser can do with a divided grammar.

It errs towards allowing too much: it has no stack, and ignores the counts of
repetitions.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from drystream.resolver.grammar.expressions import (
    Choice,
    Expression,
    Recursion,
    Repeat,
    Sequence,
    Token,
)
from drystream.resolver.grammar.writing.division import LexemeDivision


@dataclass(eq=False)
class ParserNode:
    """It reads `terminal`, if it has one, and goes on at any of `following`."""

    terminal: Expression | None = None
    following: list["ParserNode"] = field(default_factory=list)


ParserState = frozenset[ParserNode]
"""The nodes that may read the next byte or token."""


class ParserModel:
    """The grammar as a graph of nodes, built from the end backwards."""

    def __init__(self, root: Expression, division: LexemeDivision) -> None:
        self._division = division
        self._shared_ends: dict[Expression, tuple[ParserNode, ParserNode]] = {}
        self._nodes: dict[tuple[Expression, ParserNode], ParserNode] = {}
        end = ParserNode()
        self.start = ParserNode(following=[self._node(root, end)])

    def _node(self, part: Expression, then: ParserNode) -> ParserNode:
        """A node that reads `part` and goes on at `then`."""
        # Long choices share their tails. A lexeme's node is never shared, because
        # that would merge unrelated states.
        if (part, then) not in self._nodes or self._division.is_lexeme(part):
            self._nodes[part, then] = self._new_node(part, then)
        return self._nodes[part, then]

    def _new_node(self, part: Expression, then: ParserNode) -> ParserNode:
        if isinstance(part, Token) or self._division.is_lexeme(part):
            return ParserNode(part, [then])
        if isinstance(part, Choice):
            options = [self._node(option, then) for option in part.children]
            return ParserNode(following=options)
        if isinstance(part, Sequence):
            # A call ends in a token, and a reply can have one in several places.
            if isinstance(part.children[-1], Token):
                return self._shared(part, then, partial(self._in_sequence, part))
            return self._in_sequence(part, then)
        if isinstance(part, Repeat):
            after_round = ParserNode(following=[then])
            first = self._node(part.children[0], after_round)
            if part.most != 1:
                after_round.following.append(first)
            if part.least:
                return first
            return ParserNode(following=[first, then])
        assert isinstance(part, Recursion)
        return self._shared(part, then, lambda end: self._node(part.children[0], end))

    def _in_sequence(self, part: Sequence, then: ParserNode) -> ParserNode:
        for item in reversed(self._division.items(part)):
            then = self._node(item, then)
        return then

    def _shared(
        self,
        part: Expression,
        then: ParserNode,
        build: Callable[[ParserNode], ParserNode],
    ) -> ParserNode:
        """One copy for all uses of `part`, which can go on wherever any use does."""
        if part in self._shared_ends:
            start, end = self._shared_ends[part]
        else:
            start = ParserNode()
            end = ParserNode()
            self._shared_ends[part] = (start, end)
            start.following.append(build(end))
        end.following.append(then)
        return start


@dataclass(eq=False)
class _NodeGroup:
    nodes: list[ParserNode]


class ParserStateQueue:
    """The states that are still to be checked.

    States that share a node are merged. Otherwise an ambiguous grammar would have
    millions.
    """

    def __init__(self) -> None:
        self._known: set[ParserState] = set()
        self._group_of: dict[ParserNode, _NodeGroup] = {}
        self._unchecked: dict[_NodeGroup, None] = {}

    def add_union(self, states: Iterable[ParserState]) -> None:
        groups = set()
        for state in states:
            nodes: Iterable[ParserNode] = state
            if state in self._known:
                # All its nodes are in one group already, so any one will do.
                nodes = islice(state, 1)
            for node in nodes:
                if node not in self._group_of:
                    self._start_group(node)
                groups.add(self._group_of[node])
            self._known.add(state)
        if len(groups) > 1:
            self._merge(groups)

    def _start_group(self, node: ParserNode) -> None:
        group = _NodeGroup([node])
        self._group_of[node] = group
        self._unchecked[group] = None

    def _merge(self, groups: set[_NodeGroup]) -> None:
        """The result goes to the back of the queue, since it may grow further."""
        largest = max(groups, key=lambda group: len(group.nodes))
        for group in groups:
            self._unchecked.pop(group, None)
            if group is not largest:
                largest.nodes += group.nodes
                self._group_of.update(dict.fromkeys(group.nodes, largest))
        self._unchecked[largest] = None

    def __iter__(self) -> Iterator[ParserState]:
        while self._unchecked:
            oldest = next(iter(self._unchecked))
            del self._unchecked[oldest]
            yield frozenset(oldest.nodes)
