"""Makes one grammar of another."""

import json
from collections.abc import Callable

from drystream.core.expressions import (
    EMPTY,
    Character,
    Choice,
    Expression,
    Recursion,
    Repeat,
    Sequence,
    character,
    choice,
    repeat,
    sequence,
    text,
)

_ESCAPED_IN_JSON = (*range(0x20), ord('"'), ord("\\"))


def with_json_escapes(grammar: Expression) -> Expression:
    """The same texts, as they stand between the quotes of a JSON string."""

    @_through_recursion
    def escaped(part: Expression) -> Expression:
        if isinstance(part, Character):
            return _escaped_character(part)
        return _with_children(part, [escaped(child) for child in part.children])

    return escaped(grammar)


def _escaped_character(part: Character) -> Expression:
    plain = character(part.ranges, without=[(code, code) for code in _ESCAPED_IN_JSON])
    escapes = [
        text(json.dumps(chr(code))[1:-1])
        for code in _ESCAPED_IN_JSON
        if any(first <= code <= last for first, last in part.ranges)
    ]
    return choice(plain, *escapes)


def without_loops_in_loops(grammar: Expression) -> Expression:
    """`(X+ | Y)*` becomes `(X | Y)*`.

    Otherwise the parser tries every way to divide a run of X.
    """

    @_through_recursion
    def rewritten(part: Expression, is_in_loop: bool) -> Expression:
        """`is_in_loop` says that the part makes up a whole round of a loop."""
        if isinstance(part, Repeat) and part.least <= 1 and part.most is None:
            one_round = rewritten(part.children[0], True)
            if not is_in_loop:
                return repeat(one_round, part.least)
            if part.least:
                return one_round
            return choice(one_round, EMPTY)
        stays_in_loop = is_in_loop and isinstance(part, Choice)
        children = [rewritten(child, stays_in_loop) for child in part.children]
        return _with_children(part, children)

    return rewritten(grammar, False)


def _through_recursion(rewrite: Callable[..., Expression]) -> Callable[..., Expression]:
    """Rewrites each part once, and a recursion by way of a copy that is filled last."""
    done: dict[tuple[object, ...], Expression] = {}

    def once(part: Expression, *context: object) -> Expression:
        key = (part, *context)
        if key not in done and isinstance(part, Recursion):
            done[key] = Recursion(())
            done[key].children = (once(part.children[0], *context),)
        elif key not in done:
            done[key] = rewrite(part, *context)
        return done[key]

    return once


def _with_children(part: Expression, children: list[Expression]) -> Expression:
    if isinstance(part, Sequence):
        return sequence(*children)
    if isinstance(part, Choice):
        return choice(*children)
    if isinstance(part, Repeat):
        return repeat(children[0], part.least, part.most)
    return part
