"""Mistral: `[TOOL_CALLS]NAME[ARGS]{...}` for each call.

Older releases write one JSON list of all the calls.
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
from drystream.families.common.calls.repairs import MISSING_SEPARATOR
from drystream.families.common.formats import (
    arguments,
    grammar,
    literal,
    optional,
    sequence,
)
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Json, Role
from drystream.families.family import Markers, ReplyShape, ThoughtMarkers

_HEAD = re.compile(
    rf"{SPACE}(?P<name>{NAME})(?:\[CALL_ID\]\w*+)?(?P<separator>{SPACE}\[ARGS\])?"
)
_CALL_ID = grammar("regex", "[a-zA-Z0-9]{9}")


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

    def call_format(self, name: str, schema: Json, markers: Markers) -> list[Json]:
        call_id = optional(markers.punctuation_format("[CALL_ID]"), _CALL_ID)
        separator = markers.punctuation_format("[ARGS]")
        return [literal(name), call_id, separator, arguments(schema)]

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Json:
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

    def call_format(self, name: str, schema: Json, markers: Markers) -> list[Json]:
        head = literal(f'{{"name": {json.dumps(name)}, "arguments": ')
        call_id = optional(literal(', "id": "'), _CALL_ID, literal('"'))
        return [head, arguments(schema), call_id, literal("}")]

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Json:
        call = self.any_call_format(shape, markers)
        calls = shape.call_series(call, literal(", "))
        opener = markers.marker_format(Role.CALL_OPEN)
        space = optional(literal(" "))
        return sequence(opener, space, literal("["), calls, literal("]"))
