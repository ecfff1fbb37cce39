"""Llama 3.1 to 3.3: a call is the whole answer, and needs no marker.

It is written as `{"name": ..., "parameters": {...}}`.
"""

import json
import re
from collections.abc import Collection

from drystream.families.common.calls.json_calls import (
    object_starts,
    read_arguments,
    read_objects,
)
from drystream.families.common.calls.reading import NAME, SPACE, CallText, ParsedCalls
from drystream.families.common.formats import (
    arguments,
    either,
    literal,
    optional,
    sequence,
    text_unless,
    token,
)
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Json, Role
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

    def call_format(self, name: str, schema: Json, markers: Markers) -> list[Json]:
        heads = [literal(f'{start}, "parameters": ') for start in _starts_of(name)]
        return [either(*heads), arguments(schema), literal("}")]

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Json:
        openers = [optional(token(opener)) for opener in markers.call_openers]
        call = self.any_call_format(shape, markers)
        separator = either(literal("; "), literal("\n"))
        return sequence(*openers, shape.call_series(call, separator))

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Json:
        """Without its marker, a call has begun once it has named a tool."""
        calls = self.calls_format(shape, markers)
        text = text_unless(start for name in shape.tools for start in _starts_of(name))
        later = [optional(token(opener), calls) for opener in markers.call_openers]
        return either(calls, sequence(text, *later))


def _starts_of(name: str) -> list[str]:
    named = f'"name": {json.dumps(name)}'
    return [f"{{{named}", f'{{"type": "function", {named}']
