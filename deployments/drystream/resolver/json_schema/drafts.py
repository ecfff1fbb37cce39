"""The keywords of older drafts and of OpenAPI, as draft 2020-12 has them.

Each step reads one schema, and not those in it. It returns an equal schema if it has
nothing to change.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

from drystream.core.messages import Json

RewriteStep = Callable[[Json], Json]

DEFINITIONS = ("$defs", "definitions")
_RENAMED_FORMATS = {"ip-address": "ipv4", "host-name": "hostname"}
_INCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_INTEGER_ROUNDINGS = {
    "minimum": math.ceil,
    "maximum": math.floor,
    "exclusiveMinimum": math.floor,
    "exclusiveMaximum": math.ceil,
}
# xgrammar reads nothing beside one of these.
_OVERRULE_THE_TYPE = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"}


def without(schema: Json, *keywords: str) -> Json:
    return {key: value for key, value in schema.items() if key not in keywords}


def only(schema: Json, *keywords: str) -> Json:
    return {key: schema[key] for key in keywords if key in schema}


def unique(texts: Iterable[str]) -> list[str]:
    """Drops the repeats, and keeps the order."""
    return list(dict.fromkeys(texts))


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]


def properties_of(schema: Json) -> Json:
    properties = schema.get("properties")
    if isinstance(properties, dict):
        return properties
    return {}


def required_of(schema: Json) -> list[str]:
    return [name for name in listed(schema.get("required")) if isinstance(name, str)]


def merged(schemas: list[Json]) -> Json:
    """One schema in which the properties, their keywords and `required` add up.

    For anything else the later schema wins, as it usually narrows the earlier.
    """
    result: Json = {}
    properties: Json = {}
    required: list[str] = []
    for schema in schemas:
        result |= schema
        required += required_of(schema)
        for name, value in properties_of(schema).items():
            if not isinstance(value, dict):
                properties[name] = value
            elif isinstance(properties.get(name), dict):
                properties[name] |= value
            else:
                properties[name] = dict(value)
    if properties:
        result["properties"] = properties
    if required:
        result["required"] = unique(required)
    return result


def _convert_types(schema: Json) -> Json:
    """Draft 3 has the type "any", and schemas among its types.

    Gemini's clients write types in capitals.
    """
    kinds = listed(schema.get("type"))
    if "any" in kinds:
        return without(schema, "type")
    if any(isinstance(kind, dict) for kind in kinds):
        shared = without(schema, "type", "required", "description")
        options = []
        for kind in kinds:
            if isinstance(kind, dict):
                options.append(kind)
            else:
                options.append(shared | {"type": kind})
        return without(schema, "type") | {"anyOf": options}
    if isinstance(schema.get("type"), str):
        return schema | {"type": schema["type"].lower()}
    return schema


def _convert_tuple(schema: Json) -> Json:
    if not isinstance(schema.get("items"), list):
        return schema
    modern = without(schema, "items", "additionalItems")
    modern["prefixItems"] = schema["items"]
    if "additionalItems" in schema:
        modern["items"] = schema["additionalItems"]
    return modern


def _fit_tuple_length(schema: Json) -> Json:
    """xgrammar refuses a tuple with a boolean entry, or a length outside its bounds."""
    entries = schema.get("prefixItems")
    if not isinstance(entries, list):
        return schema
    most = schema.get("maxItems")
    if isinstance(most, int):
        entries = entries[:most]
    if False in entries:
        entries = entries[: entries.index(False)]
        schema = schema | {"items": False}
    least = schema.get("minItems")
    needs_more = isinstance(least, int) and least > len(entries)
    if needs_more and "unevaluatedItems" not in schema:
        schema = {"items": True} | schema
    entries = [{} if entry is True else entry for entry in entries]
    return schema | {"prefixItems": entries}


def _convert_exclusive_bounds(schema: Json) -> Json:
    """Up to draft 4, an exclusive bound is a flag beside the inclusive one."""
    for exclusive, inclusive in _INCLUSIVE_BOUNDS.items():
        if schema.get(exclusive) is True and inclusive in schema:
            schema = without(schema, inclusive) | {exclusive: schema[inclusive]}
        elif isinstance(schema.get(exclusive), bool):
            schema = without(schema, exclusive)
    return schema


def _round_integer_bounds(schema: Json) -> Json:
    """xgrammar refuses an integer whose bound has a fraction."""
    if schema.get("type") != "integer":
        return schema
    for keyword, to_whole in _INTEGER_ROUNDINGS.items():
        bound = schema.get(keyword)
        if isinstance(bound, float) and math.isfinite(bound):
            schema = schema | {keyword: to_whole(bound)}
    return schema


def _collect_required_flags(schema: Json) -> Json:
    """In draft 3 a property says by itself that it is required."""
    if isinstance(schema.get("required"), bool):
        schema = without(schema, "required")
    flagged = []
    for name, value in properties_of(schema).items():
        if isinstance(value, dict) and value.get("required") is True:
            flagged.append(name)
    if not flagged:
        return schema
    return schema | {"required": unique(required_of(schema) + flagged)}


def _drop_false_schemas(schema: Json) -> Json:
    """xgrammar refuses the schema `false`.

    To leave one out says the same, as long as an object has only its declared keys.
    """
    for keyword in ("anyOf", "oneOf"):
        if isinstance(schema.get(keyword), list):
            options = [option for option in schema[keyword] if option is not False]
            if options:
                schema = schema | {keyword: options}
    properties = properties_of(schema)
    allowed = {name: value for name, value in properties.items() if value is not False}
    if len(allowed) < len(properties):
        schema = without(schema, "patternProperties")
        schema["properties"] = allowed
        schema["additionalProperties"] = False
    return schema


def _rename_format(schema: Json) -> Json:
    name = schema.get("format")
    if isinstance(name, str) and name in _RENAMED_FORMATS:
        return schema | {"format": _RENAMED_FORMATS[name]}
    return schema


def null_as_a_type(schema: Json) -> Json:
    """Replaces OpenAPI's `nullable`.

    It is not among `RENAMINGS`, because the templates that read simple schemas know
    that keyword.
    """
    if schema.get("nullable") is not True:
        return schema
    rest = without(schema, "nullable")
    kind = rest.get("type")
    is_plain = _OVERRULE_THE_TYPE.isdisjoint(rest) and "properties" not in rest
    if isinstance(kind, str) and is_plain:
        return rest | {"type": [kind, "null"]}
    return {"anyOf": [rest, {"type": "null"}]}


RENAMINGS: tuple[RewriteStep, ...] = (
    _convert_types,
    _convert_tuple,
    _fit_tuple_length,
    _convert_exclusive_bounds,
    _round_integer_bounds,
    _collect_required_flags,
    _drop_false_schemas,
    _rename_format,
)
