"""Qwen3, Hermes and DeepSeek-R1: think tags, and `{"name": ..., "arguments": {...}}` for a call."""

import json
import re
from collections.abc import Mapping

from drystream.families._base import Family, Json, Role, literal, strict_json

_ESCAPE = re.compile(r"\\.", re.DOTALL)


def _in_argument(text: str) -> bool:
    return _ESCAPE.sub("", text).count('"') % 2 == 1


def _parse_call(text: str, tools: Mapping[str, Json]) -> tuple[str, Json]:
    call = strict_json(text)
    if not isinstance(call, dict):
        raise ValueError("a call is an object")
    name, arguments = call.pop("name", None), call.pop("arguments", {})
    if isinstance(arguments, str):
        arguments = strict_json(arguments)
    if not isinstance(name, str) or not isinstance(arguments, dict) or call:
        raise ValueError("a call has a name and arguments, and nothing else")
    return name, arguments


def _call_format(name: str, schema: Json, markers: Mapping[Role, int]) -> list[Json]:
    return [
        literal(f'\n{{"name": {json.dumps(name)}, "arguments": '),
        {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": 1},
        literal("}\n"),
    ]


FAMILY = Family(
    name="qwen3",
    template_signs=("<tool_call>",),
    markers={
        Role.THOUGHT_OPEN: "<think>",
        Role.THOUGHT_CLOSE: "</think>",
        Role.CALL_OPEN: "<tool_call>",
        Role.CALL_CLOSE: "</tool_call>",
        Role.RESULT_OPEN: "<tool_response>",
        Role.RESULT_CLOSE: "</tool_response>",
    },
    in_argument=_in_argument,
    parse_call=_parse_call,
    call_format=_call_format,
)
