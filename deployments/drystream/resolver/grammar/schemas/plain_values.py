"""The two syntaxes whose strings have no escapes: Gemma's, and tagged arguments."""

import re

from llguidance import regex_to_lark

from drystream.core import expressions
from drystream.families import ArgumentTags
from drystream.resolver.grammar.reading.regex import read_regex
from drystream.resolver.grammar.schemas.branches import Branch, BranchFinder, Subschema
from drystream.resolver.grammar.schemas.json_values import (
    JsonValues,
    by_kind,
    grammar_of,
    spellings_of,
)
from drystream.resolver.grammar.schemas.strings import plain_string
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


class TokenQuotedValues(JsonValues):
    """As JSON, but its keys are bare and sorted, and its quote is a token."""

    bare_key = _BARE_KEY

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
        if demands := plain_string(branch):
            # Where the string may not end yet, the quote would pass as its text.
            text = self._lark.terminal([*demands, _without(self._quote_text)])
        if grammar := grammar_of(branch):
            text = self._lark.expression(grammar)
        return in_turn(self._quote, text, self._quote)

    def _in_order(self, names: list[str]) -> list[str]:
        return sorted(names, key=str.lower)

    def _key(self, name: str) -> str:
        if re.fullmatch(_BARE_KEY, name):
            return quoted(name)
        return self._listed_strings([name])


class TaggedValues(JsonValues):
    """Each argument is between tags: a string as it is, and any other value as JSON."""

    bare_key = _BARE_KEY

    def __init__(
        self, lark: LarkWriter, finder: BranchFinder, tags: ArgumentTags
    ) -> None:
        super().__init__(lark, finder)
        self._json = JsonValues(lark, finder)
        self._tags = tags
        self._comma = EMPTY
        self._after_value = _regex(tags.after_value)

    def _in_brackets(self, brackets: str, contents: str, may_be_empty: bool) -> str:
        return any_of([contents, EMPTY]) if may_be_empty else contents

    def _key(self, name: str) -> str:
        return quoted(name)

    def _member(self, key: str, schemas: list[Subschema]) -> str:
        value = any_of(map(self._after_key, self._finder.of_all(schemas)))
        return self._lark.rule(in_turn(quoted(self._tags.before_key), key, value))

    def _after_key(self, branch: Branch) -> str:
        constants, kinds = branch.values()
        texts, words, nested = by_kind(constants)
        # Templates write past values with Python's `str`, and models follow them.
        words = [*spellings_of(words), *map(str, words)]
        strings = [self._closed(self._lark.literals(texts))]
        in_json = [self._json.constants(nested)]
        for kind in kinds:
            if kind == "string":
                strings.append(self._string(branch))
            else:
                in_json.append(self._json.of_type(kind, branch))
        closed_json = in_turn(any_of(in_json), self._after_value)
        others = [self._closed(self._lark.literals(words)), closed_json]
        as_string = in_turn(_regex(self._tags.before_string), any_of(strings))
        as_other = in_turn(_regex(self._tags.before_other), any_of(others))
        return any_of([as_string, as_other])

    def _string(self, branch: Branch) -> str:
        demands = [*plain_string(branch), _without(self._tags.close)]
        if grammar := grammar_of(branch):
            if not grammar.is_regular:
                closing = read_regex(self._tags.after_value)
                return self._lark.expression(expressions.sequence(grammar, closing))
            demands.append(self._lark.expression(grammar))
        return self._closed(self._lark.terminal(demands))

    def _closed(self, terminal: str) -> str:
        """One lexeme with its closing tag, which the lexer would else take for text."""
        return self._lark.terminal([in_turn(terminal, self._after_value)])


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
