"""Qwen3 and Hermes: think tags, and `{"name": ..., "arguments": {...}}` for a call."""

import json
from collections.abc import Collection

from drystream.core.expressions import Expression, sequence, text
from drystream.families.common.calls.json_calls import object_starts, read_objects
from drystream.families.common.calls.reading import CallText, ParsedCalls
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS, Markers


class Qwen3(MarkedFamily):
    name = "qwen3"
    template_signs: tuple[str, ...] = ("<tool_call>",)
    markers = {
        Role.CALL_OPEN: "<tool_call>",
        Role.CALL_CLOSE: "</tool_call>",
        Role.RESULT_OPEN: "<tool_response>",
        Role.RESULT_CLOSE: "</tool_response>",
    }
    thoughts = THINK_TAGS

    def read_call(self, source: CallText) -> ParsedCalls:
        return read_objects(source, "arguments")

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["{", "[{", "```json{", "```{"]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return object_starts(tools)

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        head = text(f'\n{{"name": {json.dumps(name)}, "arguments": ')
        return sequence(head, arguments, text("}\n"))
