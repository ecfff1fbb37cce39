"""Llama 3.1 to 3.3: a call is the whole answer, and needs no marker.

It is written as `{"name": ..., "parameters": {...}}`.
"""

import json
import re
from collections.abc import Collection

from drystream.core.expressions import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Expression,
    character,
    choice,
    optional,
    repeat,
    sequence,
    text,
    token,
)
from drystream.families.common.calls.json_calls import (
    object_starts,
    read_arguments,
    read_objects,
)
from drystream.families.common.calls.reading import NAME, SPACE, CallText, ParsedCalls
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import Markers, ReplyShape

# The form that Meta's guide to custom tools teaches.
_FUNCTION = re.compile(f"{SPACE}<function=(?P<name>{NAME})>")
_FUNCTION_END = re.compile(f"{SPACE}</function>")


class Llama3(MarkedFamily):
    name = "llama3"
    template_signs = ("<|start_header_id|>", "ipython")
    markers = {Role.CALL_OPEN: "<|python_tag|>"}
    call_roles = ()
    call_signs = ('{"name":', '[{"name":', '{"type": "function', "<function")
    handover = "<|eom_id|>"
    has_opener = False
    has_closer = False

    def read_call(self, source: CallText) -> ParsedCalls:
        function = source.take(_FUNCTION)
        if not function:
            return read_objects(source, "parameters")
        calls: ParsedCalls = []
        while function:
            calls.append(read_arguments(source, function["name"]))
            source.take(_FUNCTION_END)
            function = source.take(_FUNCTION)
        return calls

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["{", "[{", "<function="]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        objects = [*object_starts(tools), '{"type":"function"', '{"parameters":']
        lists = ["[" + start for start in objects]
        functions = [f"<function={name}>" for name in tools]
        return objects + lists + functions

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        heads = [text(f'{start}, "parameters": ') for start in _starts_of(name)]
        return sequence(choice(*heads), arguments, text("}"))

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        openers = [optional(token(opener)) for opener in markers.call_openers]
        call = self.any_call_format(shape, markers)
        separator = choice(text("; "), text("\n"))
        return sequence(*openers, shape.call_series(call, separator))

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """Without its marker, a call has begun once it has named a tool."""
        calls = self.calls_format(shape, markers)
        answer = _text_unless(
            [each for name in shape.tools for each in _starts_of(name)]
        )
        later = [optional(token(opener), calls) for opener in markers.call_openers]
        return choice(calls, sequence(answer, *later))


def _text_unless(starts: list[str]) -> Expression:
    """Any text that begins with none of these."""
    if "" in starts:
        return NOTHING
    firsts = sorted({start[0] for start in starts})
    others = character(ANY_CHARACTER, [(ord(first), ord(first)) for first in firsts])
    options = [EMPTY, sequence(others, repeat(character(ANY_CHARACTER)))]
    for first in firsts:
        rests = [start[1:] for start in starts if start[0] == first]
        options.append(sequence(text(first), _text_unless(rests)))
    return choice(*options)


def _starts_of(name: str) -> list[str]:
    named = f'"name": {json.dumps(name)}'
    return [f"{{{named}", f'{{"type": "function", {named}']
