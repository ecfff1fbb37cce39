"""The rules of a schema's values in JSON. Other syntaxes override what differs."""

import json
import math
from collections.abc import Iterable
from functools import cache
from typing import Any

from drystream.core import expressions
from drystream.core.json_schema.drafts import unique
from drystream.core.messages import GRAMMAR_KEYWORD, Grammar
from drystream.resolver.grammar.reading.grammars import read_grammar
from drystream.resolver.grammar.schemas.branches import Branch, BranchFinder, Subschema
from drystream.resolver.grammar.schemas.numbers import number
from drystream.resolver.grammar.schemas.strings import json_string, plain_string
from drystream.resolver.grammar.writing.lark import (
    EMPTY,
    NOTHING,
    LarkWriter,
    any_of,
    count,
    in_turn,
    quoted,
)
from drystream.resolver.grammar.writing.rewrites import with_json_escapes


class JsonValues:
    """Each method returns a piece of Lark, which is `NOTHING` if no value fits.

    Whitespace is a part of the punctuation beside it, and so has a bound.
    """

    bare_key = ""
    """What a key may be, in a syntax that puts no quotes around it."""

    def __init__(self, lark: LarkWriter, finder: BranchFinder, spaces: int = 1) -> None:
        self._lark = lark
        self._finder = finder
        self._space = rf"[ \t\r\n]{{0,{spaces}}}" if spaces else ""
        self._comma = f"/{self._space},{self._space}/"
        self._colon = f"/{self._space}:{self._space}/"
        self._rules: dict[tuple[int, ...], str] = {}

    def value(self, schemas: Iterable[Subschema]) -> str:
        return any_of(map(self._of_branch, self._finder.of_all(schemas)))

    def _of_branch(self, branch: Branch) -> str:
        if branch.identity not in self._rules:
            # The name comes first, since the branch may hold itself.
            name = self._rules[branch.identity] = self._lark.new_rule()
            constants, kinds = branch.values()
            options = [self.of_type(kind, branch) for kind in kinds]
            body = any_of([*options, self.constants(constants)])
            self._lark.define(name, body)
            if body == NOTHING:
                self._rules[branch.identity] = NOTHING
        return self._rules[branch.identity]

    def of_type(self, kind: str, branch: Branch) -> str:
        if kind == "object":
            return self._object(branch)
        if kind == "array":
            return self._array(branch)
        if kind == "string":
            return self._string(branch)
        return number(self._lark, kind, branch)

    def constants(self, values: list[Any]) -> str:
        texts, words, nested = by_kind(values)
        options = [self.value([_schema_of(value)]) for value in nested]
        options += [
            self._listed_strings(texts),
            self._lark.literals(spellings_of(words)),
        ]
        return any_of(options)

    def _listed_strings(self, texts: list[str]) -> str:
        return self._lark.literals(spellings_of(texts))

    def _string(self, branch: Branch) -> str:
        if grammar := grammar_of(branch):
            quote = expressions.text('"')
            body = with_json_escapes(grammar)
            return self._lark.expression(expressions.sequence(quote, body, quote))
        return self._lark.rule(json_string(branch))

    def _in_brackets(self, brackets: str, contents: str, may_be_empty: bool) -> str:
        opening, closing = brackets[0], brackets[1]
        closers = [in_turn(contents, rf"/{self._space}\{closing}/")]
        if may_be_empty:
            closers.append(quoted(closing))
        return in_turn(rf"/\{opening}{self._space}/", any_of(closers))

    def _array(self, branch: Branch) -> str:
        least, most = branch.counts("Items")
        entries = [self._item(schemas) for schemas in branch.of_items()]
        if NOTHING in entries:
            most = min(most, entries.index(NOTHING))
        if least > most:
            return NOTHING
        rest = EMPTY
        if most >= len(entries):
            rest = self._more(entries[-1], least - len(entries), most - len(entries))
        for index in reversed(range(1, int(min(most, len(entries))))):
            more = in_turn(self._comma, entries[index], rest)
            rest = self._lark.rule(more if index < least else any_of([more, EMPTY]))
        contents = in_turn(entries[0], rest) if most else NOTHING
        return self._in_brackets("[]", contents, may_be_empty=not least)

    def _item(self, schemas: list[Subschema]) -> str:
        return self.value(schemas)

    def _more(self, entry: str, least: int, most: float) -> str:
        if not most:
            return EMPTY
        return f"({self._comma} {entry}){count(max(least, 0), most)}"

    def _object(self, branch: Branch) -> str:
        least, _ = branch.counts("Properties")
        may_be_empty = not (least or branch.names_in("required"))
        return self._in_brackets("{}", self._members(branch), may_be_empty)

    def _members(self, branch: Branch) -> str:
        """One member or more: the declared ones in order, and then any others."""
        required = branch.names_in("required")
        names = self._in_order(unique(branch.names_in("properties") + required))
        members = [self._member(self._key(name), branch.of_key(name)) for name in names]
        other = any_of(
            self._member(self._other_key(of_key, names), of_value)
            for of_key, of_value in branch.of_other_keys()
        )
        last_required = max(map(names.index, required), default=-1)
        least, most = branch.counts("Properties")
        if other == NOTHING and most >= len(names):
            most = math.inf

        @cache
        def members_from(index: int, written: int) -> str:
            if written >= most:
                return NOTHING
            if index == len(names):
                more = self._more(other, least - written - 1, most - written - 1)
                return in_turn(other, more) if least <= most else NOTHING
            # With no upper bound, nothing past the lower one needs counting.
            now_written = written + 1 if most < math.inf else min(written + 1, least)
            rest = [in_turn(self._comma, members_from(index + 1, now_written))]
            if index >= last_required and now_written >= least:
                rest.append(EMPTY)
            options = [in_turn(members[index], any_of(rest))]
            if names[index] not in required:
                options.append(members_from(index + 1, written))
            return self._lark.rule(any_of(options))

        return members_from(0, 0)

    def _in_order(self, names: list[str]) -> list[str]:
        return names

    def _member(self, key: str, schemas: list[Subschema]) -> str:
        return self._lark.rule(in_turn(key, self._colon, self.value(schemas)))

    def _key(self, name: str) -> str:
        return self._listed_strings([name])

    def _other_key(self, schemas: list[Subschema], declared: list[str]) -> str:
        if schemas or self.bare_key:
            return self._key_without_escapes(schemas, declared)
        any_string = json_string(Branch())
        return self._lark.terminal([any_string], but=spellings_of(declared))

    def _key_without_escapes(
        self, schemas: list[Subschema], declared: list[str]
    ) -> str:
        quote = EMPTY if self.bare_key else quoted('"')
        characters = self.bare_key or r'[^"\\\x00-\x1f]*'
        options = []
        for branch in self._finder.of_all(schemas):
            constants, kinds = branch.values()
            demands = [f"/{characters}/", *plain_string(branch)]
            if "string" not in kinds:
                demands.append(self._lark.literals(by_kind(constants)[0]))
            options.append(self._lark.terminal(demands, but=declared))
        return self._lark.terminal([in_turn(quote, any_of(options), quote)])


def by_kind(values: list[Any]) -> tuple[list[str], list[Any], list[Any]]:
    """The strings, the other scalars, and the lists and objects."""
    texts = [value for value in values if isinstance(value, str)]
    nested = [value for value in values if isinstance(value, dict | list)]
    words = [value for value in values if not isinstance(value, str | dict | list)]
    return texts, words, nested


def spellings_of(values: list[Any]) -> list[str]:
    whole = [int(each) for each in values if type(each) is float and each.is_integer()]
    plain = [json.dumps(each, ensure_ascii=False) for each in values + whole]
    return [*plain, *map(json.dumps, values)]


def grammar_of(branch: Branch) -> expressions.Expression | None:
    """Only the text of a custom tool has one."""
    sent = branch.each(GRAMMAR_KEYWORD)
    return read_grammar(Grammar(*sent[0])) if sent else None


def _schema_of(constant: dict[str, Any] | list[Any]) -> Subschema:
    if isinstance(constant, list):
        entries = [{"const": entry} for entry in constant]
        length = {"minItems": len(entries), "items": False}
        return {"type": "array", "prefixItems": entries} | length
    members = {key: {"const": entry} for key, entry in constant.items()}
    keys = {"required": list(constant), "additionalProperties": False}
    return {"type": "object", "properties": members} | keys
