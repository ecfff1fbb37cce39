"""A worker's two jobs: to write a reply's grammar, and to judge a value."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from drystream.core.expressions import NOTHING, Expression, opaque
from drystream.core.grammar_limits import parser_limits
from drystream.core.messages import Grammar, Json
from drystream.errors import show
from drystream.families import Markers, Role
from drystream.families.common.forms.elements import Elements
from drystream.families.common.forms.tagged import Tagged
from drystream.resolver.grammar.constraint import Demands
from drystream.resolver.grammar.reading.grammars import read_grammar
from drystream.resolver.grammar.schemas.branches import BranchFinder
from drystream.resolver.grammar.schemas.json_values import JsonValues
from drystream.resolver.grammar.schemas.plain_values import (
    ElementValues,
    TaggedValues,
    TokenQuotedValues,
)
from drystream.resolver.grammar.writing.lark import PANIC, LarkWriter, problem_with
from drystream.resolver.json_schema.validation import Schema

_MOST_SPACES_IN_AN_ANSWER = 64
_REMEMBERED_SCHEMAS = 128


def translate(demands: bytes, vocabulary_size: int) -> str:
    """Returns a Lark grammar, or raises ValueError."""
    return _written(pickle.loads(demands), vocabulary_size)


def validate(schema: str, value: str) -> str:
    """Both are JSON. Raises ValueError unless the value fits."""
    _read_schema(schema).check(value)
    return ""


@lru_cache(_REMEMBERED_SCHEMAS)
def _read_schema(schema: str) -> Schema:
    return Schema(json.loads(schema), _GrammarKeyword)


def _written(demands: Demands, vocabulary_size: int) -> str:
    # llguidance's regular expressions panic at two options that spell the same text
    # differently. Single characters cannot do that.
    for by_characters in (False, True):
        lark = LarkWriter(by_characters)
        root = _reply(demands, lark, vocabulary_size)
        grammar = lark.grammar(start=lark.expression(root))
        # Only a new thread gets the stack size that the worker has set.
        with ThreadPoolExecutor(1) as thread:
            problem = thread.submit(problem_with, grammar).result()
        if problem != PANIC:
            break
    if problem:
        raise ValueError(f"llguidance cannot follow it: {problem.splitlines()[0]}")
    return grammar


def _reply(demands: Demands, lark: LarkWriter, vocabulary_size: int) -> Expression:
    answer = NOTHING
    if isinstance(demands.answer, Grammar):
        answer = read_grammar(demands.answer, vocabulary_size)
    elif demands.answer is not None:
        answer = _value(lark, demands.answer)
    markers = demands.markers
    if not (markers.family and demands.shape):
        return answer

    tools = {}
    for name, schema in demands.tools.items():
        try:
            tools[name] = _value(lark, schema, of_call=markers)
        except ValueError as error:
            raise ValueError(f"in {show(name)}, {error}") from None
    shape = replace(demands.shape, answer=answer, tools=tools)
    if demands.is_free:
        return markers.family.free_reply_format(shape, markers)
    return markers.family.reply_format(shape, markers)


def _value(lark: LarkWriter, sent: Json, of_call: Markers | None = None) -> Expression:
    """The grammar of an answer, or of arguments as these markers' family has them."""
    schema = _read_schema(json.dumps(sent)).modern
    finder = BranchFinder(schema)
    if of_call:
        values = _values_in_calls(lark, finder, of_call)
    else:
        values = JsonValues(lark, finder, _MOST_SPACES_IN_AN_ANSWER)
    if rule := values.value([schema, {"type": "object"} if of_call else True]):
        return opaque(rule)
    raise ValueError("no value can fit the schema")


def _values_in_calls(
    lark: LarkWriter, finder: BranchFinder, markers: Markers
) -> JsonValues:
    assert markers.family
    form = markers.family.forms[0]
    if isinstance(form, Tagged):
        return TaggedValues(lark, finder, form.tags)
    if isinstance(form, Elements):
        namespace = form.namespace
        return ElementValues(lark, finder, markers.punctuation[namespace], namespace)
    if quote := markers.family.markers.get(Role.QUOTE):
        return TokenQuotedValues(lark, finder, markers.ids[Role.QUOTE], quote)
    return JsonValues(lark, finder)


class _GrammarKeyword:
    """Checks the text of a custom tool, for a call that began outside the mask."""

    def __init__(self, schema: Json, grammar: list[Any], path: object) -> None:
        self._demands = Demands(Grammar(*grammar), {})

    @cached_property
    def _lark(self) -> str:
        return _written(self._demands, vocabulary_size=0)

    def validate(self, instance: object) -> None:
        matcher = LLMatcher(LLTokenizer("byte"), self._lark, limits=parser_limits())
        encoded = list(str(instance).encode())
        if not (matcher.consume_tokens(encoded) and matcher.is_accepting()):
            raise ValueError("the text does not match the tool's grammar")
