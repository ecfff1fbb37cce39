"""Gemma 4: a labelled thought channel, and calls in a syntax of its own.

A call is `call:NAME{key:<|"|>text<|"|>,n:1}`.
"""

import re
from dataclasses import dataclass
from typing import ClassVar

from drystream.families.common.calls.reading import (
    MARKERS,
    NAME_CHARACTER,
    QUOTE,
    SPACE,
    CallText,
    ParsedCalls,
)
from drystream.families.common.calls.repairs import MISSING_QUOTE, OTHER_QUOTES
from drystream.families.common.forms.form import CallForm
from drystream.families.common.forms.json_calls import finish_call, read_arguments
from drystream.families.common.forms.values import JsonReader
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Call, Role
from drystream.families.family import THOUGHT_CHANNEL

_HEAD = re.compile(
    rf"{SPACE}(?P<label>call:|:)?{SPACE}(?P<name>{NAME_CHARACTER}++)"
    rf"{SPACE}(?P<bracket>[{{(])?"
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

    def _unfinished_string(self, start: int) -> str | None:
        source = self._source
        if not source.text.startswith(QUOTE, start):
            return super()._unfinished_string(start)
        source.position = len(source.text)
        return source.text[start + 1 :]

    def _unopened_string(self) -> str:
        source = self._source
        if string := source.take(_UP_TO_A_QUOTE):
            if source.text[string.start() - 1] not in ":=[,":
                raise ValueError("the space may be part of the string")
            return string[1]
        if self._closers[-1] == "]":
            raise ValueError("a comma may be missing")
        return source.expect(_WORDS)[0].rstrip()


@dataclass(frozen=True)
class _GemmaCall(CallForm):
    @property
    def starts(self) -> list[str]:
        return ["call:", ":", "{name}{", "{name}("]

    def bare_starts(self, closer: str) -> list[str]:
        return ["call:{name}{"]

    def read(self, source: CallText) -> ParsedCalls:
        head = source.expect(_HEAD)
        name = head["name"]
        if head["label"] != "call:":
            source.repairs.append("call: was missing")
        if not head["bracket"]:
            return [read_arguments(source, name)]
        closer = "}"
        if head["bracket"] == "(":
            source.repairs.append("it had parentheses for braces")
            closer = ")"
        with source.inside(lambda arguments: Call(name, arguments)):
            members = _ArgumentReader(source).members(closer)
        return [finish_call(source, name, members)]


GEMMA4 = MarkedFamily(
    name="gemma4",
    template_signs=("<|tool_call>",),
    markers={
        Role.CALL_OPEN: "<|tool_call>",
        Role.CALL_CLOSE: "<tool_call|>",
        Role.QUOTE: '<|"|>',
        Role.RESULT_OPEN: "<|tool_response>",
        Role.RESULT_CLOSE: "<tool_response|>",
    },
    thoughts=THOUGHT_CHANNEL,
    forms=(_GemmaCall("call:{name}{arguments}"),),
    handover="<|tool_response>",
    vllm_tool_parsers=("gemma4",),
    vllm_reasoning_parsers=("gemma4",),
)
