"""Gemma 4: a labelled thought channel, and `call:NAME{key:<|"|>text<|"|>,n:1}` for a call."""

import re
from collections.abc import Collection
from typing import ClassVar

from drystream.families.calls.json_calls import finish_call
from drystream.families.calls.reading import ANY_BOUNDARY, MARKERS, NAME, QUOTE, SPACE, CallText, Reading, Undecided
from drystream.families.calls.values import LOOKS_LIKE_A_MEMBER, MISSING_QUOTE, JsonReader
from drystream.families.family import THOUGHT_CHANNEL, Markers
from drystream.families.formats import literal
from drystream.families.gemma4_grammar import ArgumentGrammar
from drystream.families.marked import MarkedFamily
from drystream.families.segments import Json, Role

_HEAD = re.compile(rf"{SPACE}(?P<label>call:|:)?{SPACE}(?P<name>{NAME}){SPACE}(?P<bracket>[{{(])")
_STRING = re.compile(f"{QUOTE}([^{QUOTE}]*+){QUOTE}")
_KEY = re.compile(rf"""[^{{}}\[\],:="{MARKERS}]++""")
_UP_TO_A_QUOTE = re.compile(rf"([^,\]}}{QUOTE}][^{QUOTE}]*+)(?<![:,\[]){QUOTE}")
_WORDS = re.compile(rf"[^{{}}\[\](),:{MARKERS}]++")


class _ArgumentReader(JsonReader):
    key_separators: ClassVar[str] = ":="

    def _key(self) -> str:
        source = self._source
        if source.peek() == QUOTE:
            return source.expect(_STRING)[1]
        key = self._quoted() if self._is_at_quotes() else source.expect(_KEY)[0].strip()
        if source.peek() == "=":
            source.repairs.append("it had = for a colon")
        return key

    def _string(self, start: int) -> str:
        source = self._source
        if string := source.take(_STRING):
            return string[1]
        if self._is_at_quotes():
            source.repairs.append("it had other quotes")
            return self._quoted()
        if not source.is_isolated:
            raise Undecided
        if MISSING_QUOTE in source.repairs and source.peek() == QUOTE:
            raise ValueError("this quote may close the earlier string")
        if source.skip(QUOTE):
            return self._unclosed_string()
        source.position = start
        return self._unopened_string()

    def _unopened_string(self) -> str:
        source = self._source
        in_list = self._closers[-1] == "]"
        source.repairs.append(MISSING_QUOTE)
        if string := source.take(_UP_TO_A_QUOTE):
            text = string[1]
            if ANY_BOUNDARY.search(text) or LOOKS_LIKE_A_MEMBER.search(text) or (in_list and "," in text):
                raise ValueError("the quote could go in two places")
            return text
        words = source.expect(_WORDS)[0].strip()
        if in_list or not words:
            raise ValueError("a comma or a value may be missing")
        return words


class Gemma4(MarkedFamily):
    name = "gemma4"
    template_signs = ("<|tool_call>",)
    markers = {
        Role.CALL_OPEN: "<|tool_call>",
        Role.CALL_CLOSE: "<tool_call|>",
        Role.QUOTE: '<|"|>',
        Role.RESULT_OPEN: "<|tool_response>",
        Role.RESULT_CLOSE: "<tool_response|>",
    }
    call_roles = (Role.CALL_OPEN, Role.CALL_CLOSE, Role.QUOTE)
    thoughts = THOUGHT_CHANNEL
    handover = "<|tool_response>"

    def read_call(self, source: CallText) -> Reading:
        head = source.expect(_HEAD)
        if head["label"] != "call:":
            source.repairs.append("call: was missing")
        if head["bracket"] == "(":
            source.repairs.append("it had parentheses for braces")
        arguments = _ArgumentReader(source).members("}" if head["bracket"] == "{" else ")")
        return [finish_call(source, head["name"], arguments)]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["call:", ":", *(name + bracket for name in tools for bracket in "{(")]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return [f"call:{name}{{" for name in tools]

    def call_format(self, name: str, schema: Json, markers: Markers) -> list[Json]:
        grammar = ArgumentGrammar(schema, markers.ids[Role.QUOTE]).ebnf()
        return [literal(f"call:{name}"), {"type": "grammar", "grammar": grammar}]
