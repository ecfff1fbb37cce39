"""Mistral: `[TOOL_CALLS]NAME[ARGS]{...}` for each call.

Older releases write one JSON list of all the calls.
"""

import json
import re
from collections.abc import Collection
from string import ascii_letters, digits

from drystream.core.expressions import (
    Expression,
    choice,
    optional,
    repeat,
    sequence,
    text,
)
from drystream.families.common.calls.json_calls import (
    object_starts,
    read_arguments,
    read_objects,
)
from drystream.families.common.calls.reading import NAME, SPACE, CallText, ParsedCalls
from drystream.families.common.calls.repairs import MISSING_SEPARATOR
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import Markers, ReplyShape, ThoughtMarkers

_HEAD = re.compile(
    rf"{SPACE}(?P<name>{NAME})(?:\[CALL_ID\]\w*+)?(?P<separator>{SPACE}\[ARGS\])?"
)
_CALL_ID = repeat(choice(*map(text, ascii_letters + digits)), least=9, most=9)


class Mistral(MarkedFamily):
    """Small 3.2, Magistral, Devstral, Ministral 3 and later.

    Only Small 3.2 writes a call's ID.
    """

    name = "mistral"
    template_signs: tuple[str, ...] = ("[TOOL_CALLS]", "[ARGS]")
    markers = {Role.CALL_OPEN: "[TOOL_CALLS]"}
    call_roles = (Role.CALL_OPEN,)
    punctuation = ("[ARGS]", "[CALL_ID]")
    thoughts = ThoughtMarkers("[THINK]", "[/THINK]")
    may_lack = (*punctuation, thoughts.open, thoughts.close)
    has_closer = False

    def read_call(self, source: CallText) -> ParsedCalls:
        if source.peek() in ("[", "{"):
            return read_objects(source, "arguments")
        head = source.expect(_HEAD)
        if not head["separator"]:
            if source.peek() != "{":
                raise ValueError("only a name follows the marker")
            source.repairs.append(MISSING_SEPARATOR)
        return [read_arguments(source, head["name"])]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        named = [name + following for name in tools for following in "[{"]
        return ["[{", "{", *named]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return [name + marker for name in tools for marker in self.punctuation]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        call_id = optional(markers.punctuation_format("[CALL_ID]"), _CALL_ID)
        separator = markers.punctuation_format("[ARGS]")
        return sequence(text(name), call_id, separator, arguments)

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        opener = markers.marker_format(Role.CALL_OPEN)
        call = sequence(opener, self.any_call_format(shape, markers))
        return shape.call_series(call)


class MistralList(Mistral):
    """7B v0.3, Nemo, Large 2 and Small 3.1."""

    release = "list of calls"
    template_signs = ("[TOOL_CALLS]",)

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["[", *super().call_starts(tools)]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return ["[" + start for start in object_starts(tools)]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        head = text(f'{{"name": {json.dumps(name)}, "arguments": ')
        call_id = optional(text(', "id": "'), _CALL_ID, text('"'))
        return sequence(head, arguments, call_id, text("}"))

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        call = self.any_call_format(shape, markers)
        calls = shape.call_series(call, text(", "))
        opener = markers.marker_format(Role.CALL_OPEN)
        space = optional(text(" "))
        return sequence(opener, space, text("["), calls, text("]"))
