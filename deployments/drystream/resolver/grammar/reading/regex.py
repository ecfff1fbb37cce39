"""Reads a regular expression that a whole text has to match."""

import re
import sys
from functools import cache, lru_cache

import regex

from drystream.core.expressions import EMPTY, CodePointRange, Expression, character
from drystream.errors import show
from drystream.resolver.grammar.reading.operators import combined
from drystream.resolver.json_schema import patterns

_OPERATOR = re.compile(r"[|*+?]|\{.")
_FLAGS = re.compile(r"\(\?[ims-]+[:)]")
_PLAIN_OPENING = re.compile(r"\((\?:|\?P?<\w+>)?")
_CODE_IN_BRACES = re.compile(r"\\[xu]\{(\w+)\}")


def read_regex(pattern: str) -> Expression:
    """Raises ValueError."""
    items: list[Expression | str] = []
    flags = [""]
    """Those that hold in each group that is open."""
    for element in patterns.elements(pattern):
        if _FLAGS.fullmatch(element) and patterns.sets_flags(element):
            flags[-1] += element
        elif _FLAGS.fullmatch(element):
            flags.append(f"{flags[-1]}{element[:-1]})")
            items.append("(")
        elif _PLAIN_OPENING.fullmatch(element):
            flags.append(flags[-1])
            items.append("(")
        elif element == ")":
            flags = flags[:-1] or flags
            items.append(")")
        elif element in patterns.BEGINNINGS + patterns.ENDS:
            items.append(EMPTY)
        elif element in patterns.LOOKAROUNDS or element.startswith("("):
            raise ValueError(f"{show(element)} cannot be enforced in {show(pattern)}")
        elif _OPERATOR.match(element):
            items.append(element)
        else:
            items.append(character(_matched_by(flags[-1], element)))
    return combined(items)


@lru_cache(1024)
def _matched_by(flags: str, element: str) -> list[CodePointRange]:
    r"""As in a schema, `\d` and `\w` stand for ASCII."""
    if element not in ".[\\" and len(element) == 1 and not flags:
        return [(ord(element), ord(element))]
    spelt = _CODE_IN_BRACES.sub(lambda code: rf"\U{code[1]:0>8}", element)
    is_ascii = spelt.isascii() and r"\p" not in spelt.lower()
    try:
        runs = regex.compile(f"{flags}(?:{spelt})++", regex.ASCII * is_ascii)
    except regex.error as error:
        raise ValueError(f"{show(element)} cannot be read: {error}") from None
    return [(run.start(), run.end() - 1) for run in runs.finditer(_all_characters())]


@cache
def _all_characters() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))
