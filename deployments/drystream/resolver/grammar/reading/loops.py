"""Turns recursion at either end of a rule into repetition.

More of a grammar is then regular.
"""

from collections.abc import Callable
from functools import cache

from drystream.core.expressions import (
    EMPTY,
    NOTHING,
    Choice,
    Expression,
    Recursion,
    Sequence,
    choice,
    repeat,
    sequence,
)

_FIRST = 0
_LAST = -1


class RuleTable:
    """Named rules, each read on first use.

    A reference becomes the rule's body. If that rule is still being read, it becomes a
    `Recursion` instead.
    """

    def __init__(self, read_body: Callable[[str], Expression]) -> None:
        self._read_body = read_body
        self._rules: dict[str, Expression] = {}
        self._referenced: set[str] = set()

    def __getitem__(self, name: str) -> Expression:
        if name in self._rules:
            self._referenced.add(name)
            return self._rules[name]
        itself = Recursion(())
        self._rules[name] = itself
        body = self._read_body(name)
        if name in self._referenced:
            body = _without_end_recursion(body, itself)
        itself.children = (body,)
        self._rules[name] = body
        return body


def _without_end_recursion(body: Expression, itself: Recursion) -> Expression:
    """Arden's rule: `R = A R | B` is `A* B`, and `R = R A | B` is `B A*`."""
    before, rest = _split_options(itself, _LAST, body)
    if rest is before:
        return repeat(before, least=1)
    after, middle = _split_options(itself, _FIRST, rest)
    return sequence(repeat(before), middle, repeat(after))


def _split_options(
    itself: Recursion, end: int, body: Expression
) -> tuple[Expression, Expression]:
    """Returns the options that have the rule at this end, and then all the others.

    The rule itself is taken off the first.
    """

    @cache
    def split(part: Expression) -> tuple[Expression, Expression]:
        if part is itself:
            return EMPTY, NOTHING
        if part.is_regular:
            return NOTHING, part
        if isinstance(part, Choice):
            loops, others = zip(*map(split, part.children), strict=True)
            return choice(*loops), choice(*others)
        if isinstance(part, Sequence):
            loop, other = split(part.children[end])
            return with_end(part, loop), with_end(part, other)
        return NOTHING, part

    def with_end(part: Sequence, replacement: Expression) -> Expression:
        items = list(part.children)
        items[end] = replacement
        return sequence(*items)

    return split(body)
