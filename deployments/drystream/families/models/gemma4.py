"""Gemma 4: a labelled thought channel, and calls in a syntax of its own.

A call is `call:NAME{key:<|"|>text<|"|>,n:1}`.
"""

import re
from collections.abc import Collection
from typing import ClassVar

from drystream.core.expressions import Expression, sequence, text
from drystream.families.common.calls.json_calls import finish_call, read_arguments
from drystream.families.common.calls.reading import (
    MARKERS,
    NAME,
    QUOTE,
    SPACE,
    CallText,
    ParsedCalls,
)
from drystream.families.common.calls.repairs import MISSING_QUOTE, OTHER_QUOTES
from drystream.families.common.calls.values import JsonReader
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THOUGHT_CHANNEL, Markers

_HEAD = re.compile(
    rf"{SPACE}(?P<label>call:|:)?{SPACE}(?P<name>{NAME}){SPACE}(?P<bracket>[{{(])?"
)
_STRING = re.compile(f"{QUOTE}([^{QUOTE}]*+){QUOTE}")
_VALUE_START = rf"""[-\s\d"'\[{{{QUOTE}]|[Tt]rue|[Ff]alse|null|None"""
_KEY = re.compile(rf"""(?:[^{{}}\[\],:="{MARKERS}]|=(?!{_VALUE_START}))+""")
_UP_TO_A_QUOTE = re.compile(rf"([^,\]}}{QUOTE}][^{QUOTE}]*+)(?<![:,\[]){QUOTE}")
_WORDS = re.compile(rf'[^{{}}\[\](),:="{MARKERS}]++')


class _ArgumentReader(JsonReader):
    """Reads JSON whose keys are bare, and whose quote is a marker token."""

    key_separators: ClassVar[str] = ":="

    def _key(self) -> str:
        source = self._source
        if source.peek() == QUOTE:
            return source.expect(_STRING)[1]
        if self._is_at_quotes():
            key = self._quoted()
        else:
            key = source.expect(_KEY)[0].strip()
        if source.peek() == "=":
            source.repairs.append("it had = for a colon")
        return key

    def _string(self) -> str:
        source = self._source
        if string := source.take(_STRING):
            return string[1]
        if self._is_at_quotes():
            source.repairs.append(OTHER_QUOTES)
            return self._quoted()
        has_lost_a_quote = MISSING_QUOTE in source.repairs
        source.infer(MISSING_QUOTE)
        if source.peek() != QUOTE:
            return self._unless_ambiguous(self._unopened_string())
        if has_lost_a_quote:
            raise ValueError("this quote may close the earlier string")
        source.position += 1
        return self._unclosed_string()

    def _unopened_string(self) -> str:
        source = self._source
        if string := source.take(_UP_TO_A_QUOTE):
            if source.text[string.start() - 1] not in ":=[,":
                raise ValueError("the space may be part of the string")
            return string[1]
        if self._closers[-1] == "]":
            raise ValueError("a comma may be missing")
        return source.expect(_WORDS)[0].rstrip()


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

    def read_call(self, source: CallText) -> ParsedCalls:
        head = source.expect(_HEAD)
        if head["label"] != "call:":
            source.repairs.append("call: was missing")
        if not head["bracket"]:
            return [read_arguments(source, head["name"])]
        closer = "}"
        if head["bracket"] == "(":
            source.repairs.append("it had parentheses for braces")
            closer = ")"
        members = _ArgumentReader(source).members(closer)
        return [finish_call(source, head["name"], members)]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        unlabelled = [name + bracket for name in tools for bracket in "{("]
        return ["call:", ":", *unlabelled]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return [f"call:{name}{{" for name in tools]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        return sequence(text(f"call:{name}"), arguments)
