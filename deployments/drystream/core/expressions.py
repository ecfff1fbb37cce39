"""The parts of a grammar, from which a family builds that of a reply.

Equal parts are one object, so a grammar is a graph, and parts compare by identity.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

CodePointRange = tuple[int, int]
"""The first and the last code point."""

_LAST_CODE_POINT = 0x10FFFF
ANY_CHARACTER = [(0, _LAST_CODE_POINT)]
_SURROGATES = (0xD800, 0xDFFF)


@dataclass(eq=False, repr=False)
class Expression:
    children: tuple["Expression", ...]
    is_regular: bool = field(init=False)
    """Whether a regular expression can say it: nothing in it is opaque or recursive."""

    def __post_init__(self) -> None:
        self.is_regular = all(child.is_regular for child in self.children)


class Sequence(Expression):
    pass


class Choice(Expression):
    pass


@dataclass(eq=False, repr=False)
class Repeat(Expression):
    least: int
    most: int | None


@dataclass(eq=False, repr=False)
class Character(Expression):
    ranges: tuple[CodePointRange, ...]


@dataclass(eq=False, repr=False)
class Opaque(Expression):
    """A token, or a schema's value. It is in Lark already, and joins no lexeme."""

    lark: str

    def __post_init__(self) -> None:
        self.is_regular = False


@dataclass(eq=False, repr=False)
class Recursion(Expression):
    """Stands for a rule inside itself. Its one child is set after the rule is read."""

    def __post_init__(self) -> None:
        self.is_regular = False


@cache
def _intern(kind: Callable[..., Expression], *fields: Any) -> Expression:
    """The one expression of this kind with these fields."""
    return kind(*fields)


forget_all = _intern.cache_clear

EMPTY: Expression = Sequence(())
NOTHING: Expression = Character((), ())
"""Matches no text at all."""


def sequence(*items: Expression) -> Expression:
    kept = tuple(item for item in items if item is not EMPTY)
    if NOTHING in kept:
        return NOTHING
    if not kept:
        return EMPTY
    if len(kept) == 1:
        return kept[0]
    return _intern(Sequence, kept)


def choice(*options: Expression) -> Expression:
    kept = tuple(dict.fromkeys(option for option in options if option is not NOTHING))
    if not kept:
        return NOTHING
    if len(kept) == 1:
        return kept[0]
    return _intern(Choice, kept)


def repeat(item: Expression, least: int = 0, most: int | None = None) -> Expression:
    if item is EMPTY or most == 0:
        return EMPTY
    if item is NOTHING and least == 0:
        return EMPTY
    if item is NOTHING or least == most == 1:
        return item
    return _intern(Repeat, (item,), least, most)


def optional(*items: Expression) -> Expression:
    return repeat(sequence(*items), most=1)


def opaque(lark: str) -> Expression:
    return _intern(Opaque, (), lark)


def token(*ids: int, negated: bool = False) -> Expression:
    """A marker needs this, as its text would also match if spelt in other tokens."""
    listed = ",".join(map(str, ids))
    return opaque(f"<[^{listed}]>" if negated else f"<[{listed}]>")


def character(
    ranges: Iterable[CodePointRange], without: Iterable[CodePointRange] = ()
) -> Expression:
    excluded = [*complement(ranges), *without, _SURROGATES]
    kept = tuple(complement(excluded))
    if not kept:
        return NOTHING
    return _intern(Character, (), kept)


def text(literal: str) -> Expression:
    characters = [character([(code, code)]) for code in map(ord, literal)]
    return sequence(*characters)


def pattern_without(tag: str) -> str:
    """A regular expression in Lark, for any text that does not hold the tag.

    Lark's `~` is shorter, but beside a long `maxLength` it exhausts the lexer.
    """
    # This form needs a first character that comes only once, so it may bar an ending.
    while tag.count(tag[0]) > 1:
        tag = tag[1:]
    first, *others = _escaped(tag)
    departure = ""
    for expected in reversed(others):
        goes_on = f"|{expected}{departure}" if departure else ""
        departure = f"([^{first}{expected}][^{first}]*{goes_on})?"
    return f"[^{first}]*({first}{departure})*"


def text_without(tag: str) -> Expression:
    return opaque(f"/{pattern_without(tag)}/")


def text_through(tag: str) -> Expression:
    """Any text, up to the end of the first such tag."""
    return opaque(f"/{pattern_without(tag)}{''.join(_escaped(tag))}/")


def _escaped(literal: str) -> list[str]:
    return [rf"\x{{{ord(each):x}}}" for each in literal]


def complement(ranges: Iterable[CodePointRange]) -> list[CodePointRange]:
    gaps = []
    start = 0
    for first, last in sorted(ranges):
        if start < first:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    if start <= _LAST_CODE_POINT:
        gaps.append((start, _LAST_CODE_POINT))
    return gaps
