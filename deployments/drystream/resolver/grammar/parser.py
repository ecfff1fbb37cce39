"""What llguidance's parser can do with a divided grammar, erring towards too much."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from drystream.resolver.grammar.division import Division
from drystream.resolver.grammar.expressions import (
    Choice,
    Expression,
    Recursion,
    Repeat,
    Sequence,
    Token,
)


@dataclass(eq=False)
class Step:
    """A place in the parser. It reads `terminal`, if it has one, and goes on at any of `following`."""

    terminal: Expression | None = None
    following: list["Step"] = field(default_factory=list)


Row = frozenset[Step]
"""The steps that may read the next byte or token."""


class Parser:
    """It has no stack and no counts."""

    def __init__(self, root: Expression, division: Division) -> None:
        self._division = division
        self._copies: dict[Expression, tuple[Step, Step]] = {}
        self._steps: dict[tuple[Expression, Step], Step] = {}
        self.start = Step(following=[self._step(root, Step())])

    def _step(self, part: Expression, then: Step) -> Step:
        # Long choices share their tails. A terminal is never shared, for that would merge unrelated rows.
        if (part, then) not in self._steps or self._division.is_lexeme(part):
            self._steps[part, then] = self._new_step(part, then)
        return self._steps[part, then]

    def _new_step(self, part: Expression, then: Step) -> Step:
        if isinstance(part, Token) or self._division.is_lexeme(part):
            return Step(part, [then])
        if isinstance(part, Choice):
            return Step(
                following=[self._step(option, then) for option in part.children]
            )
        if isinstance(part, Sequence):
            if isinstance(
                part.children[-1], Token
            ):  # such as a call, which a reply has in several places
                return self._shared(part, then, partial(self._in_sequence, part))
            return self._in_sequence(part, then)
        if isinstance(part, Repeat):
            after_one = Step(following=[then])
            first = self._step(part.children[0], after_one)
            if part.most != 1:
                after_one.following.append(first)
            return first if part.least else Step(following=[first, then])
        assert isinstance(part, Recursion)
        return self._shared(
            part, then, lambda leaving: self._step(part.children[0], leaving)
        )

    def _in_sequence(self, part: Sequence, then: Step) -> Step:
        for item in reversed(self._division.items(part)):
            then = self._step(item, then)
        return then

    def _shared(
        self, part: Expression, then: Step, build: Callable[[Step], Step]
    ) -> Step:
        """One copy for all its uses, which can go on wherever any of them does."""
        if part not in self._copies:
            entry, leaving = self._copies[part] = Step(), Step()
            entry.following.append(build(leaving))
        entry, leaving = self._copies[part]
        leaving.following.append(then)
        return entry


@dataclass(eq=False)
class _Group:
    steps: list[Step]


class Rows:
    """The rows to check. Those that share a step are merged, or an ambiguous grammar would have millions."""

    def __init__(self) -> None:
        self._known: set[Row] = set()
        self._group_of: dict[Step, _Group] = {}
        self._unchecked: dict[_Group, None] = {}

    def add(self, parts: Iterable[Row]) -> None:
        """Adds the union of these as one row."""
        groups = set()
        for part in parts:
            # All the steps of a known part are in one group already.
            for step in islice(part, 1) if part in self._known else part:
                groups.add(self._group_of.get(step) or self._new_group(step))
            self._known.add(part)
        if len(groups) < 2:
            return
        largest = max(groups, key=lambda group: len(group.steps))
        for group in groups:
            self._unchecked.pop(group, None)
            if group is not largest:
                largest.steps += group.steps
                self._group_of.update(dict.fromkeys(group.steps, largest))
        self._unchecked[largest] = None

    def _new_group(self, step: Step) -> _Group:
        group = self._group_of[step] = _Group([step])
        self._unchecked[group] = None
        return group

    def __iter__(self) -> Iterator[Row]:
        while self._unchecked:
            oldest = next(iter(self._unchecked))  # a row that is still growing waits
            del self._unchecked[oldest]
            yield frozenset(oldest.steps)
