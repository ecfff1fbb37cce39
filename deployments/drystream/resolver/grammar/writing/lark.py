"""Writes a grammar in llguidance's Lark syntax.

A name in capitals is a terminal there, which the lexer matches as one regular
expression. A name in lower case is a rule of the parser.
"""

import json
import math
from collections.abc import Iterable

from llguidance import LLMatcher

from drystream.core import expressions
from drystream.core.expressions import (
    Character,
    Choice,
    Expression,
    Opaque,
    Repeat,
    Sequence,
)
from drystream.core.grammar_limits import parser_limits
from drystream.resolver.grammar.writing.division import LexemeDivision
from drystream.resolver.grammar.writing.lexemes import divide

NOTHING = ""
"""Matches no text at all, and nor does a piece that needs it."""
EMPTY = '""'
ANY_TEXT = "/(?s:.*)/"
PANIC = "it panicked"

# By default, llguidance allows fixed text only in the tokens that the tokenizer would
# choose for it.
_OPTIONS = '%llguidance {"no_forcing": true}'
_NO_CHARACTER = r"/[^\x00-\x{10ffff}]/"


def any_of(options: Iterable[str]) -> str:
    kept = list(dict.fromkeys(filter(None, options)))
    if len(kept) > 1:
        return f"({' | '.join(kept)})"
    return "".join(kept)


def in_turn(*items: str) -> str:
    return NOTHING if NOTHING in items else " ".join(items)


def count(least: int, most: float) -> str:
    return f"{{{least},{'' if most == math.inf else most}}}"


def quoted(literal: str) -> str:
    return json.dumps(literal, ensure_ascii=False).replace("\x7f", r"\u007f")


def problem_with(lark: str) -> str:
    """What llguidance objects to, or "" if it accepts the grammar."""
    try:
        return LLMatcher.validate_grammar(lark, limits=parser_limits())
    except BaseException:  # Rust's panics are no `Exception`
        return PANIC


class LarkWriter:
    """Collects definitions. Each method returns a name, or `NOTHING`."""

    def __init__(self, by_characters: bool = False) -> None:
        self._by_characters = by_characters
        self._bodies: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}

    def grammar(self, start: str) -> str:
        lines = [f"{name}: {body}" for name, body in self._bodies.items()]
        return "\n".join([_OPTIONS, f"start: {start}", *lines])

    def new_rule(self, prefix: str = "rule") -> str:
        """Reserves a name, for `define`."""
        name = f"{prefix}{len(self._bodies)}"
        self._bodies[name] = _NO_CHARACTER
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body or _NO_CHARACTER

    def rule(self, body: str, prefix: str = "rule") -> str:
        if body and (prefix, body) not in self._names:
            name = self._names[prefix, body] = self.new_rule(prefix)
            self.define(name, body)
        return self._names.get((prefix, body), NOTHING)

    def terminal(self, demands: list[str], but: Iterable[str] = ()) -> str:
        """The texts that match all these terminals, except for the listed ones."""
        if excluded := self.literals(but):
            demands = [*demands, f"~{excluded}"]
        return NOTHING if NOTHING in demands else self.rule(" & ".join(demands), "TEXT")

    def literals(self, texts: Iterable[str]) -> str:
        return self.rule(any_of(map(quoted, texts)), "TEXT")

    def expression(self, root: Expression) -> str:
        """A regular one becomes a terminal."""
        division = LexemeDivision(cuts=None) if self._by_characters else divide(root)
        return _ExpressionWriter(self, division).name(root, in_lexeme=False)


class _ExpressionWriter:
    def __init__(self, lark: LarkWriter, division: LexemeDivision) -> None:
        self._lark = lark
        self._division = division
        self._names: dict[tuple[Expression, bool], str] = {}

    def name(self, part: Expression, in_lexeme: bool) -> str:
        """The name of the part's definition, which is written on first use."""
        if not in_lexeme:
            in_lexeme = self._division.is_lexeme(part)
        key = (part, in_lexeme)
        if key not in self._names:
            name = self._lark.new_rule("TEXT" if in_lexeme else "rule")
            self._names[key] = name
            self._lark.define(name, self._body(part, in_lexeme))
        return self._names[key]

    def _body(self, part: Expression, in_lexeme: bool) -> str:
        if part is expressions.EMPTY:
            return EMPTY
        if part is expressions.NOTHING:
            return NOTHING
        if isinstance(part, Character):
            return _character_class(part)
        if isinstance(part, Opaque):
            return part.lark
        if isinstance(part, Choice):
            return any_of(self.name(option, in_lexeme) for option in part.children)
        if isinstance(part, Sequence):
            items = part.children if in_lexeme else self._division.items(part)
            return in_turn(*[self.name(item, in_lexeme) for item in items])
        child = self.name(part.children[0], in_lexeme)
        if isinstance(part, Repeat):
            return child + count(part.least, part.most or math.inf)
        return child


def _character_class(part: Character) -> str:
    spans = [rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in part.ranges]
    return f"/[{''.join(spans)}]/"
