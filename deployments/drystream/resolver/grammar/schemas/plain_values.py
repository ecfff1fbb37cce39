"""The two syntaxes whose strings have no escapes: Gemma's, and tagged arguments."""

import re
from typing import Any

from llguidance import regex_to_lark

from drystream.families import ArgumentTags
from drystream.families.common import expressions
from drystream.resolver.grammar.reading.regex import read_regex
from drystream.resolver.grammar.schemas import scalars
from drystream.resolver.grammar.schemas.branches import Branch, BranchFinder, Subschema
from drystream.resolver.grammar.schemas.json_values import (
    CONSTANTS_OF_TYPE,
    JsonValues,
    grammars_of,
    spellings_of,
)
from drystream.resolver.grammar.writing.lark import (
    ANY_TEXT,
    EMPTY,
    LarkWriter,
    any_of,
    in_turn,
    quoted,
)

_WORD = r"""[^{}\[\](),:="'\u201c<>\s\x1c-\x1f]+"""
_BARE_KEY = f"{_WORD}( {_WORD})*"


class _PlainValues(JsonValues):
    def _other_key(self, schemas: list[Subschema], declared: list[str]) -> str:
        options = []
        for branch in self._finder.of_all(schemas):
            demands = [f"/{_BARE_KEY}/", *scalars.plain_string(branch)]
            if (constants := branch.constants()) is not None:
                demands.append(self._lark.literals(_strings_among(constants)))
            options.append(self._lark.terminal(demands, but=declared))
        return any_of(options)


class TokenQuotedValues(_PlainValues):
    """As JSON, but its keys are bare and sorted, and its quote is a token."""

    def __init__(
        self, lark: LarkWriter, finder: BranchFinder, quote: int, quote_text: str
    ) -> None:
        super().__init__(lark, finder, spaces=0)
        self._quote = f"<[{quote}]>"
        self._quote_text = quote_text

    def _listed_strings(self, texts: list[str]) -> str:
        return in_turn(self._quote, self._lark.literals(texts), self._quote)

    def _string(self, branch: Branch) -> str:
        text = ANY_TEXT
        if demands := scalars.plain_string(branch):
            # Where the string may not end yet, the quote would pass as its text.
            text = self._lark.terminal([*demands, _without(self._quote_text)])
        for grammar in grammars_of(branch):
            text = self._lark.expression(grammar)
        return in_turn(self._quote, text, self._quote)

    def _in_order(self, names: list[str]) -> list[str]:
        return sorted(names, key=str.lower)

    def _key(self, name: str) -> str:
        if re.fullmatch(_BARE_KEY, name):
            return quoted(name)
        return self._listed_strings([name])


class TaggedValues(_PlainValues):
    """Each argument is between tags: a string as it is, and any other value as JSON."""

    def __init__(
        self, lark: LarkWriter, finder: BranchFinder, tags: ArgumentTags
    ) -> None:
        super().__init__(lark, finder)
        self._json = JsonValues(lark, finder)
        self._tags = tags
        self._comma = EMPTY
        self._after_value = _regex(tags.after_value)

    def _in_brackets(
        self, opening: str, contents: str, closing: str, may_be_empty: bool
    ) -> str:
        return any_of([contents, *[EMPTY] * may_be_empty])

    def _key(self, name: str) -> str:
        return quoted(name)

    def _member(self, key: str, schemas: list[Subschema]) -> str:
        value = any_of(map(self._after_key, self._finder.of_all(schemas)))
        return self._lark.rule(in_turn(quoted(self._tags.before_key), key, value))

    def _after_key(self, branch: Branch) -> str:
        strings = []
        others = []
        constants = branch.constants()
        if constants is None:
            constants = []
            for kind in branch.types():
                if kind == "string":
                    strings.append(self._string(branch))
                elif kind in CONSTANTS_OF_TYPE:
                    constants += CONSTANTS_OF_TYPE[kind]
                else:
                    others.append(self._json.of_type(kind, branch))
        nested = [each for each in constants if isinstance(each, dict | list)]
        others.append(self._json.constants(nested))
        words = [word for each in constants for word in _words_for(each)]
        strings.append(self._closed(self._lark.literals(_strings_among(constants))))
        closed_others = [
            self._closed(self._lark.literals(words)),
            in_turn(any_of(others), self._after_value),
        ]
        return any_of(
            [
                in_turn(_regex(self._tags.before_string), any_of(strings)),
                in_turn(_regex(self._tags.before_other), any_of(closed_others)),
            ]
        )

    def _string(self, branch: Branch) -> str:
        demands = [*scalars.plain_string(branch), _without(self._tags.close)]
        for grammar in grammars_of(branch):
            if not grammar.is_regular:
                closing = read_regex(self._tags.after_value)
                return self._lark.expression(expressions.sequence(grammar, closing))
            demands.append(self._lark.expression(grammar))
        return self._closed(self._lark.terminal(demands))

    def _closed(self, terminal: str) -> str:
        """One lexeme with its closing tag, which the lexer would else take for text."""
        return self._lark.terminal([in_turn(terminal, self._after_value)])


def _strings_among(values: list[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str)]


def _words_for(value: Any) -> list[str]:
    """Templates write past values with Python's `str`, and models follow them."""
    if isinstance(value, str | dict | list):
        return []
    return [*spellings_of(value), str(value)]


def _regex(pattern: str) -> str:
    return f"/{regex_to_lark(pattern)}/"


def _without(tag: str) -> str:
    """Any text that does not hold this tag, whose first character is in it only once.

    Lark's `~` is shorter, but beside a long `maxLength` it exhausts the lexer.
    """
    first, *others = [rf"\x{{{ord(each):x}}}" for each in tag]
    departure = ""
    for expected in reversed(others):
        goes_on = f"|{expected}{departure}" if departure else ""
        departure = f"([^{first}{expected}][^{first}]*{goes_on})?"
    return f"/[^{first}]*({first}{departure})*/"
