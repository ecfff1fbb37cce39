"""Writes a grammar in llguidance's Lark syntax.

A name in capitals is a regular expression there, and one in lower case is a rule.
"""

import json
from itertools import groupby

from drystream.resolver.grammar.expressions import (
    EMPTY,
    NOTHING,
    Character,
    Choice,
    Expression,
    Repeat,
    Sequence,
    Token,
)
from drystream.resolver.grammar.writing.division import LexemeDivision

# By default, llguidance allows fixed text only in the tokens that the tokenizer would
# choose for it.
_OPTIONS = '%llguidance {"no_forcing": true}'
_NO_CHARACTER = r"/[^\x00-\x{10ffff}]/"


def write_lark(root: Expression, division: LexemeDivision) -> str:
    writer = _LarkWriter(division)
    start = writer.name(root, in_lexeme=False)
    return "\n".join([_OPTIONS, f"start: {start}", *writer.lines])


class _LarkWriter:
    def __init__(self, division: LexemeDivision) -> None:
        self.lines: list[str] = []
        self._division = division
        self._names: dict[tuple[Expression, bool], str] = {}

    def name(self, part: Expression, in_lexeme: bool) -> str:
        """The name of the part's definition, which is written on first use."""
        if not in_lexeme:
            in_lexeme = self._division.is_lexeme(part)
        key = (part, in_lexeme)
        if key not in self._names:
            prefix = "TEXT" if in_lexeme else "rule"
            name = f"{prefix}{len(self._names)}"
            self._names[key] = name
            body = self._body(part, in_lexeme)
            self.lines.append(f"{name}: {body}")
        return self._names[key]

    def _body(self, part: Expression, in_lexeme: bool) -> str:
        if part is EMPTY:
            return '""'
        if part is NOTHING:
            return _NO_CHARACTER
        if isinstance(part, Character):
            return _character_class(part)
        if isinstance(part, Token):
            return _token_class(part)
        if isinstance(part, Choice):
            names = [self.name(option, in_lexeme) for option in part.children]
            return " | ".join(names)
        if isinstance(part, Sequence):
            if in_lexeme:
                return self._sequence_in_lexeme(part)
            names = [self.name(item, in_lexeme) for item in self._division.items(part)]
            return " ".join(names)
        child = self.name(part.children[0], in_lexeme)
        if isinstance(part, Repeat):
            return child + _count(part)
        return child

    def _sequence_in_lexeme(self, part: Sequence) -> str:
        """Fixed text is written as one string, which llguidance holds in one node."""
        words = []
        runs = groupby(part.children, key=lambda item: bool(_only_character(item)))
        for is_fixed, run in runs:
            if is_fixed:
                literal = "".join(map(_only_character, run))
                words.append(_quoted(literal))
            else:
                words += [self.name(item, in_lexeme=True) for item in run]
        return " ".join(words)


def _character_class(part: Character) -> str:
    spans = [rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in part.ranges]
    return f"/[{''.join(spans)}]/"


def _token_class(part: Token) -> str:
    ids = ",".join(map(str, part.ids))
    if part.negated:
        return f"<[^{ids}]>"
    return f"<[{ids}]>"


def _count(part: Repeat) -> str:
    if part.most:
        return f"{{{part.least},{part.most}}}"
    return f"{{{part.least},}}"


def _quoted(literal: str) -> str:
    return json.dumps(literal, ensure_ascii=False).replace("\x7f", r"\u007f")


def _only_character(part: Expression) -> str:
    """The one character that the part matches, or "" if there is not just one."""
    match part:
        case Character(ranges=[(first, last)]) if first == last:
            return chr(first)
    return ""
