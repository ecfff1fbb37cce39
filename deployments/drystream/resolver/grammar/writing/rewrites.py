"""Two changes to a grammar's form that make it much cheaper to follow."""

from functools import cache

from drystream.resolver.grammar.expressions import (
    EMPTY,
    NOTHING,
    Choice,
    Expression,
    Recursion,
    Repeat,
    Sequence,
    choice,
    repeat,
    sequence,
)

_DEEPEST_FREE_JSON = 128
_FREE_JSON_RULES = ("basic_any", "basic_array", "basic_object")


class _RecursiveSchemaError(Exception):
    pass


def with_free_json_unrolled(schema: Expression) -> Expression:
    """Bounds the depth wherever a schema allows any value.

    All of the schema is then regular, and so one lexeme. A schema that refers to itself
    is left as it is.
    """

    @cache
    def unrolled(part: Expression, depth: int) -> Expression:
        if part.is_regular:
            return part
        if not isinstance(part, Recursion):
            children = [unrolled(child, depth) for child in part.children]
            return _with_children(part, children)
        if part.name not in _FREE_JSON_RULES:
            raise _RecursiveSchemaError
        if depth == 0:
            return NOTHING
        return unrolled(part.children[0], depth - 1)

    try:
        return unrolled(schema, _DEEPEST_FREE_JSON)
    except _RecursiveSchemaError:
        return schema


def without_loops_in_loops(grammar: Expression) -> Expression:
    """`(X+ | Y)*` becomes `(X | Y)*`.

    Otherwise the parser tries every way to divide a run of X.
    """
    copies: dict[tuple[Recursion, bool], Recursion] = {}

    @cache
    def rewritten(part: Expression, is_in_loop: bool) -> Expression:
        """`is_in_loop` says that the part makes up a whole round of a loop."""
        if isinstance(part, Recursion):
            if (part, is_in_loop) not in copies:
                copy = Recursion((), part.name)
                copies[part, is_in_loop] = copy
                copy.children = (rewritten(part.children[0], is_in_loop),)
            return copies[part, is_in_loop]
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


def _with_children(part: Expression, children: list[Expression]) -> Expression:
    if isinstance(part, Sequence):
        return sequence(*children)
    if isinstance(part, Choice):
        return choice(*children)
    if isinstance(part, Repeat):
        return repeat(children[0], part.least, part.most)
    return part
