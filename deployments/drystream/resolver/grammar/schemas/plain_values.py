"""The syntaxes whose strings have no escapes: Gemma's, elements, and tags."""

import re

from llguidance import regex_to_lark

from drystream.core import expressions
from drystream.families import ArgumentTags
from drystream.families.common.forms.elements import ITEM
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


class _TokenDelimitedValues(JsonValues):
    """A string has no escapes, since a token of its own ends it."""

    bare_key = _BARE_KEY

    def __init__(
        self, lark: LarkWriter, finder: BranchFinder, token: int, token_text: str
    ) -> None:
        super().__init__(lark, finder, spaces=0)
        self._token = f"<[{token}]>"
        self._token_text = token_text

    def _string(self, branch: Branch) -> str:
        if grammar := grammar_of(branch):
            return self._lark.expression(grammar)
        if demands := plain_string(branch):
            # Where the string may not end yet, the token would pass as its text.
            return self._lark.terminal([*demands, _without(self._token_text)])
        return ANY_TEXT


class ElementValues(_TokenDelimitedValues):
    """Each member and each item is an element, with the token before both its tags."""

    def __init__(
        self, lark: LarkWriter, finder: BranchFinder, token: int, token_text: str
    ) -> None:
        super().__init__(lark, finder, token, token_text)
        self._comma = EMPTY

    def _listed_strings(self, texts: list[str]) -> str:
        return self._lark.literals(texts)

    def _in_brackets(self, brackets: str, contents: str, may_be_empty: bool) -> str:
        return any_of([contents, EMPTY]) if may_be_empty else contents

    def _item(self, schemas: list[Subschema]) -> str:
        return self._member(quoted(ITEM), schemas)

    def _member(self, key: str, schemas: list[Subschema]) -> str:
        opening = self._lark.terminal([in_turn(quoted("<"), key, quoted(">"))])
        closing = self._lark.terminal([in_turn(quoted("</"), key, quoted(">"))])
        value = self.value(schemas)
        return self._lark.rule(
            in_turn(self._token, opening, value, self._token, closing)
        )


class TokenQuotedValues(_TokenDelimitedValues):
    """As JSON, but its keys are bare and sorted, and its quote is the token."""

    def _listed_strings(self, texts: list[str]) -> str:
        return in_turn(self._token, self._lark.literals(texts), self._token)

    def _string(self, branch: Branch) -> str:
        return in_turn(self._token, super()._string(branch), self._token)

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
    return f"/{expressions.pattern_without(tag)}/"
