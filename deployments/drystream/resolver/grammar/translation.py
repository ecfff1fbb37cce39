"""A worker's two jobs: to write a reply's grammar, and to judge a value."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from drystream.core.grammar_limits import parser_limits
from drystream.core.messages import Grammar, Json
from drystream.errors import show
from drystream.families import ArgumentTags
from drystream.resolver.grammar import expressions
from drystream.resolver.grammar.expressions import (
    Expression,
    choice,
    opaque,
    repeat,
    sequence,
    text,
    token,
)
from drystream.resolver.grammar.reading.grammars import read_grammar
from drystream.resolver.grammar.schemas.branches import BranchFinder
from drystream.resolver.grammar.schemas.json_values import JsonValues
from drystream.resolver.grammar.schemas.plain_values import (
    TaggedArguments,
    TokenQuotedValues,
)
from drystream.resolver.grammar.writing.lark import (
    ANY_TEXT,
    PANIC,
    LarkWriter,
    in_turn,
    problem_with,
)
from drystream.resolver.json_schema.validation import Schema

_REMEMBERED_SCHEMAS = 128


def translate(reply_format: str, vocabulary_size: int) -> str:
    """Returns a Lark grammar, or raises ValueError."""
    return _written(json.loads(reply_format), vocabulary_size)


def validate(schema: str, value: str) -> str:
    """Both are JSON. Raises ValueError unless the value fits."""
    _read_schema(schema).check(value)
    return ""


@lru_cache(_REMEMBERED_SCHEMAS)
def _read_schema(schema: str) -> Schema:
    return Schema(json.loads(schema), _GrammarKeyword)


def _written(reply_format: Json, vocabulary_size: int) -> str:
    # llguidance's regular expressions panic at two options that spell the same text
    # differently. Single characters cannot do that.
    for by_characters in (False, True):
        lark = LarkWriter(by_characters)
        root = _FormatReader(lark, vocabulary_size).read(reply_format)
        if root is expressions.NOTHING:
            raise ValueError("no text can match it")
        grammar = lark.grammar(start=lark.expression(root))
        # Only a new thread gets the stack size that the worker has set.
        with ThreadPoolExecutor(1) as thread:
            problem = thread.submit(problem_with, grammar).result()
        if problem != PANIC:
            break
    if problem:
        raise ValueError(f"llguidance cannot follow it: {problem.splitlines()[0]}")
    return grammar


class _FormatReader:
    """Reads what `families/common/formats.py` builds."""

    def __init__(self, lark: LarkWriter, vocabulary_size: int) -> None:
        self._lark = lark
        self._vocabulary_size = vocabulary_size
        self._read_once = cache(lambda part: self._read_leaf(json.loads(part)))

    def read(self, part: Json) -> Expression:
        match part["type"]:
            case "sequence":
                return sequence(*map(self.read, part["elements"]))
            case "either":
                return choice(*map(self.read, part["elements"]))
            case "repeated":
                return repeat(self.read(part["content"]), most=part["most"])
            case "tool":
                try:
                    return self.read(part["content"])
                except ValueError as error:
                    raise ValueError(f"in {show(part['name'])}, {error}") from None
        return self._read_once(json.dumps(part))

    def _read_leaf(self, part: Json) -> Expression:
        match part["type"]:
            case "literal":
                return text(part["text"])
            case "token":
                return token(part["ids"], part["negated"])
            case "grammar":
                return read_grammar(Grammar(*part["grammar"]), self._vocabulary_size)
            case "text_unless":
                excluded = in_turn(self._lark.literals(part["starts"]), ANY_TEXT)
                return opaque(self._lark.terminal([ANY_TEXT, f"~({excluded})"]))
        return self._read_value(part)

    def _read_value(self, part: Json) -> Expression:
        schema = _read_schema(json.dumps(part["schema"])).modern
        finder = BranchFinder(schema)
        values = JsonValues(self._lark, finder, part["spaces"])
        if tags := part.get("tags"):
            tags = ArgumentTags(*tags)
            values = TaggedArguments(self._lark, finder, part["spaces"], tags)
        elif quote := part.get("quote"):
            values = TokenQuotedValues(self._lark, finder, *quote)
        kind = {"type": "object"} if part["type"] == "arguments" else {}
        if rule := values.value([schema, kind]):
            return opaque(rule)
        raise ValueError("no value can fit the schema")


class _GrammarKeyword:
    """Checks the text of a custom tool, for a call that began outside the mask."""

    def __init__(self, schema: Json, grammar: list[Any], path: object) -> None:
        self._format = {"type": "grammar", "grammar": grammar}

    def validate(self, instance: Any) -> None:
        lark = _written(self._format, vocabulary_size=0)
        matcher = LLMatcher(
            LLTokenizer("byte"), lark, limits=parser_limits(), log_level=0
        )
        encoded = list(str(instance).encode())
        is_read = matcher.try_consume_tokens(encoded) == len(encoded)
        if not (is_read and matcher.is_accepting()):
            raise ValueError("the text does not match the tool's grammar")
