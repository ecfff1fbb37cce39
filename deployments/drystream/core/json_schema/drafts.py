"""Reads the keywords of one schema, in drafts 4 to 2020-12 and as OpenAPI has them."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")
_INCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_IMPLIED_TYPES = {"properties": "object", "items": "array"}
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_TYPE_NAMES |= {list: "array", dict: "object"}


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
    return value if isinstance(value, list) else [value]


def properties_of(schema: Json, keyword: str = "properties") -> Json:
    properties = schema.get(keyword)
    return properties if isinstance(properties, dict) else {}


def required_of(schema: Json) -> list[str]:
    return [name for name in listed(schema.get("required")) if isinstance(name, str)]


def json_type(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "null")


def constants_of(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else listed(schema.get("enum"))


def types_of(schema: Json) -> list[str]:
    """The types that the schema declares, or else those that its keywords imply."""
    declared = [str(kind).lower() for kind in listed(schema.get("type"))]
    implied = [kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in schema]
    return unique(declared or list(map(json_type, constants_of(schema))) or implied)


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


def in_current_draft(schema: Json) -> Json:
    """Converts one schema, and not those in it. One of today comes out equal."""
    for step in (_lower_types, _convert_tuple, _convert_bounds, _split_dependencies):
        schema = step(schema)
    return schema


def _lower_types(schema: Json) -> Json:
    """Gemini's clients write types in capitals."""
    if isinstance(schema.get("type"), str):
        return schema | {"type": schema["type"].lower()}
    if schema.get("type") and isinstance(schema["type"], list):
        return schema | {"type": types_of(schema)}
    return schema


def _convert_tuple(schema: Json) -> Json:
    if not isinstance(schema.get("items"), list):
        return schema
    modern = without(schema, "items", "additionalItems")
    if schema["items"]:
        modern["prefixItems"] = schema["items"]
    if "additionalItems" in schema:
        modern["items"] = schema["additionalItems"]
    return modern


def _convert_bounds(schema: Json) -> Json:
    """In draft 4, an exclusive bound is a flag beside the inclusive one."""
    for exclusive, inclusive in _INCLUSIVE_BOUNDS.items():
        if schema.get(exclusive) is True and inclusive in schema:
            schema = without(schema, inclusive) | {exclusive: schema[inclusive]}
        elif isinstance(schema.get(exclusive), bool):
            schema = without(schema, exclusive)
    return schema


def _split_dependencies(schema: Json) -> Json:
    dependencies = schema.get("dependencies")
    if not isinstance(dependencies, dict):
        return schema
    as_schemas = {
        key: {"required": demand} if isinstance(demand, list) else demand
        for key, demand in dependencies.items()
    }
    if isinstance(modern := schema.get("dependentSchemas"), dict):
        both = as_schemas.keys() & modern.keys()
        joined = {key: {"allOf": [as_schemas[key], modern[key]]} for key in both}
        as_schemas |= modern | joined
    return without(schema, "dependencies") | {"dependentSchemas": as_schemas}
