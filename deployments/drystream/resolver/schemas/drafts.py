"""The keywords of older drafts and of OpenAPI, as draft 2020-12 has them.

Each step reads one schema and not those in it. It returns an equal schema if it has nothing to change.
"""

import math
from collections.abc import Callable
from typing import Any

from drystream.messages import Json

Step = Callable[[Json], Json]

DEFINITIONS = ("$defs", "definitions")
_RENAMED_FORMATS = {"ip-address": "ipv4", "host-name": "hostname"}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
# xgrammar reads nothing beside one of these.
_OVERRULE_THE_TYPE = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"}


def without(schema: Json, *keywords: str) -> Json:
    return {
        keyword: value for keyword, value in schema.items() if keyword not in keywords
    }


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
    """Keys and their keywords add up. For anything else the later schema wins, as it usually narrows the earlier."""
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
        result["required"] = list(dict.fromkeys(required))
    return result


def _types(schema: Json) -> Json:
    """Draft 3 has the type "any", and schemas among its types. Gemini's clients write types in capitals."""
    kinds = listed(schema.get("type"))
    if "any" in kinds:
        return without(schema, "type")
    if any(isinstance(kind, dict) for kind in kinds):
        shared = without(schema, "type", "required", "description")
        options = [
            kind if isinstance(kind, dict) else shared | {"type": kind}
            for kind in kinds
        ]
        return without(schema, "type") | {"anyOf": options}
    if isinstance(schema.get("type"), str):
        return schema | {"type": schema["type"].lower()}
    return schema


def _tuple(schema: Json) -> Json:
    if not isinstance(schema.get("items"), list):
        return schema
    modern = without(schema, "items", "additionalItems") | {
        "prefixItems": schema["items"]
    }
    if "additionalItems" in schema:
        modern["items"] = schema["additionalItems"]
    return modern


def _tuple_length(schema: Json) -> Json:
    """xgrammar refuses a tuple that holds a boolean schema, or whose length is not between its bounds."""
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
    return schema | {
        "prefixItems": [{} if entry is True else entry for entry in entries]
    }


def _exclusive_bounds(schema: Json) -> Json:
    for exclusive, inclusive in _BOUNDS.items():
        if schema.get(exclusive) is True and inclusive in schema:
            schema = without(schema, inclusive) | {exclusive: schema[inclusive]}
        elif isinstance(schema.get(exclusive), bool):
            schema = without(schema, exclusive)
    return schema


def _whole_bounds(schema: Json) -> Json:
    """xgrammar refuses an integer whose bound has a fraction."""
    if schema.get("type") != "integer":
        return schema
    roundings = {
        "minimum": math.ceil,
        "maximum": math.floor,
        "exclusiveMinimum": math.floor,
        "exclusiveMaximum": math.ceil,
    }
    for keyword, to_whole in roundings.items():
        bound = schema.get(keyword)
        if isinstance(bound, float) and math.isfinite(bound):
            schema = schema | {keyword: to_whole(bound)}
    return schema


def _required_flags(schema: Json) -> Json:
    """In draft 3 a property says by itself that it is required."""
    if isinstance(schema.get("required"), bool):
        schema = without(schema, "required")
    properties = properties_of(schema)
    flagged = [
        name
        for name, value in properties.items()
        if isinstance(value, dict) and value.get("required") is True
    ]
    if not flagged:
        return schema
    return schema | {"required": list(dict.fromkeys(required_of(schema) + flagged))}


def _false_schemas(schema: Json) -> Json:
    """xgrammar refuses them. To leave one out says the same, as long as an object has only its declared keys."""
    for keyword in ("anyOf", "oneOf"):
        if isinstance(schema.get(keyword), list):
            options = [option for option in schema[keyword] if option is not False]
            schema = schema | {keyword: options or schema[keyword]}
    allowed = {
        name: value
        for name, value in properties_of(schema).items()
        if value is not False
    }
    if len(allowed) < len(properties_of(schema)):
        schema = without(schema, "patternProperties") | {
            "properties": allowed,
            "additionalProperties": False,
        }
    return schema


def _format(schema: Json) -> Json:
    name = schema.get("format")
    if isinstance(name, str) and name in _RENAMED_FORMATS:
        return schema | {"format": _RENAMED_FORMATS[name]}
    return schema


def null_as_a_type(schema: Json) -> Json:
    """Not among `RENAMINGS`, because the templates that read simple schemas know `nullable`."""
    if schema.get("nullable") is not True:
        return schema
    rest = without(schema, "nullable")
    if (
        isinstance(rest.get("type"), str)
        and _OVERRULE_THE_TYPE.isdisjoint(rest)
        and "properties" not in rest
    ):
        return rest | {"type": [rest["type"], "null"]}
    return {"anyOf": [rest, {"type": "null"}]}


RENAMINGS: tuple[Step, ...] = (
    _types,
    _tuple,
    _tuple_length,
    _exclusive_bounds,
    _whole_bounds,
    _required_flags,
    _false_schemas,
    _format,
)
