"""Qwen3.5: Qwen3's markers, and `<function=NAME><parameter=KEY>value</parameter></function>` for a call."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from drystream.families import qwen3
from drystream.families._base import Family, Json, Role, follow_reference, literal, strict_json

_FUNCTION = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
# A value may mention the closing tag. The real one is followed by the next parameter, or by nothing.
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))", re.DOTALL)
# The template writes past scalars with Python's str(), so the model does too.
_PYTHON_SPELLINGS = {"True": "true", "False": "false", "None": "null"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def _in_argument(text: str) -> bool:
    return text.rfind("<parameter=") > text.rfind("</parameter>")


def _parse_call(text: str, tools: Mapping[str, Json]) -> tuple[str, Json]:
    function = _FUNCTION.fullmatch(text.strip())
    if not function:
        raise ValueError("a call is one function element")
    name, body = function[1], function[2].rstrip()
    root = tools.get(name, {})
    properties = follow_reference(root, root).get("properties")
    arguments, position = {}, 0
    while position < len(body):
        parameter = _PARAMETER.match(body, position)
        if not parameter:
            raise ValueError("a function holds only parameters")
        schema = properties.get(parameter[1]) if isinstance(properties, dict) else None
        arguments[parameter[1]] = _typed(parameter[2], _alternatives(schema, root))
        position = parameter.end()
    return name, arguments


def _alternatives(schema: Any, root: Json) -> list[Json]:
    """The schema, and all those that it is made of."""
    found: dict[int, Json] = {}
    pending = [schema]
    while pending:
        schema = follow_reference(pending.pop(), root)
        if id(schema) not in found:
            found[id(schema)] = schema
            pending += [part for key in ("anyOf", "oneOf", "allOf") for part in _listed(schema.get(key))]
    return list(found.values())


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "null")


def _typed(text: str, schemas: list[Json]) -> Any:
    constants = [value for schema in schemas for key in ("enum", "const") for value in _listed(schema.get(key))]
    if text not in constants and text.strip() in constants:
        return text.strip()
    types = {str(name).lower() for schema in schemas for name in _listed(schema.get("type"))}
    types |= set(map(_json_type, constants)) | ({"integer"} if "number" in types else set())
    with suppress(ValueError):
        value = strict_json(_PYTHON_SPELLINGS.get(text.strip(), text))
        if isinstance(value, float) and value.is_integer() and types & {"integer", "number"} == {"integer"}:
            value = int(value)
        if not isinstance(value, str) and ("string" not in types or _json_type(value) in types):
            return value
    return text


def _call_format(name: str, schema: Json, markers: Mapping[Role, int]) -> list[Json]:
    return [
        literal(f"\n<function={name}>\n"),
        {"type": "json_schema", "json_schema": schema, "style": "qwen_xml", "max_whitespace_cnt": 1},
        literal("</function>\n"),
    ]


FAMILY = Family(
    name="qwen3.5",
    template_signs=("<tool_call>", "<function="),
    markers=qwen3.FAMILY.markers,
    in_argument=_in_argument,
    parse_call=_parse_call,
    call_format=_call_format,
)
