"""Writes a grammar in llguidance's Lark syntax, where a name in capitals is a regular expression."""

import json
from itertools import groupby

from drystream.resolver.grammar.division import Division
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

# By default, llguidance allows fixed text only in the tokens that the tokenizer would choose.
_OPTIONS = '%llguidance {"no_forcing": true}'
_NO_CHARACTER = r"/[^\x00-\x{10ffff}]/"


def write_lark(root: Expression, division: Division) -> str:
    writer = _Writer(division)
    start = writer.name(root, in_lexeme=False)
    return "\n".join([_OPTIONS, f"start: {start}", *writer.lines])


class _Writer:
    def __init__(self, division: Division) -> None:
        self.lines: list[str] = []
        self._division = division
        self._names: dict[tuple[Expression, bool], str] = {}

    def name(self, part: Expression, in_lexeme: bool) -> str:
        in_lexeme = in_lexeme or self._division.is_lexeme(part)
        key = (part, in_lexeme)
        if key not in self._names:
            prefix = "TEXT" if in_lexeme else "rule"
            name = self._names[key] = f"{prefix}{len(self._names)}"
            self.lines.append(f"{name}: {self._body(part, in_lexeme)}")
        return self._names[key]

    def _body(self, part: Expression, in_lexeme: bool) -> str:
        if part is EMPTY:
            return '""'
        if part is NOTHING:
            return _NO_CHARACTER
        if isinstance(part, Character):
            spans = "".join(
                rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in part.ranges
            )
            return f"/[{spans}]/"
        if isinstance(part, Token):
            ids = ",".join(map(str, part.ids))
            return f"<[^{ids}]>" if part.negated else f"<[{ids}]>"
        if isinstance(part, Choice):
            return " | ".join(
                [self.name(option, in_lexeme) for option in part.children]
            )
        if isinstance(part, Sequence):
            if in_lexeme:
                return self._joined(part)
            return " ".join(
                [self.name(item, in_lexeme) for item in self._division.items(part)]
            )
        child = self.name(part.children[0], in_lexeme)
        if isinstance(part, Repeat):
            return f"{child}{{{part.least},{part.most or ''}}}"
        return child

    def _joined(self, part: Sequence) -> str:
        """Fixed text is written as one string, which llguidance holds in one node."""
        words = []
        for is_fixed, run in groupby(
            part.children, key=lambda item: bool(_letter(item))
        ):
            if is_fixed:
                words.append(
                    json.dumps("".join(map(_letter, run)), ensure_ascii=False).replace(
                        "\x7f", r"\u007f"
                    )
                )
            else:
                words += [self.name(item, in_lexeme=True) for item in run]
        return " ".join(words)


def _letter(part: Expression) -> str:
    """The one character that it matches, if there is just one."""
    match part:
        case Character(ranges=[(first, last)]) if first == last:
            return chr(first)
    return ""
