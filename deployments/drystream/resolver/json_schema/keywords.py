"""Walks a JSON schema, and finds the keywords that xgrammar would not enforce."""

from collections.abc import Iterator
from typing import Any

from drystream.core.messages import Json
from drystream.errors import show

_DATA_KEYWORDS = {"const", "enum", "default", "examples"}
_SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "$defs", "definitions"}

_ENFORCED_FORMATS = (
    *("date", "date-time", "duration", "time"),
    *("email", "hostname", "ipv4", "ipv6", "uuid"),
    *("uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"),
)
_IGNORED_KEYWORDS = {
    "integer": ("multipleOf",),
    "number": ("multipleOf",),
    "array": ("uniqueItems", "contains", "minContains", "maxContains"),
}
_IGNORED_PAIRS = {
    "string": [
        ("pattern", "minLength"),
        ("pattern", "maxLength"),
        ("format", "minLength"),
        ("format", "maxLength"),
    ],
    "object": [
        ("propertyNames", "properties"),
        ("propertyNames", "patternProperties"),
        ("patternProperties", "properties"),
    ],
}


def subschemas(schema: Any) -> Iterator[Json]:
    """The schema and all those in it.

    A `$ref` can point anywhere, so unknown keywords are searched too.
    """
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                yield from subschemas(list(value.values()))
            elif keyword not in _DATA_KEYWORDS:
                yield from subschemas(value)


def unenforced_keywords(root: Json) -> Iterator[str]:
    """What xgrammar would read past in silence."""
    for schema in subschemas(root):
        kinds = schema.get("type")
        if not isinstance(kinds, list):
            kinds = [kinds]
        for kind in kinds:
            yield from _unenforced_for_type(str(kind), schema)
        all_of = schema.get("allOf")
        if isinstance(all_of, list) and len(all_of) > 1:
            yield "allOf with several schemas"


def _unenforced_for_type(kind: str, schema: Json) -> Iterator[str]:
    for keyword in _IGNORED_KEYWORDS.get(kind, ()):
        if keyword in schema:
            yield keyword
    yield from _ignored_pairs(kind, schema)
    if kind == "string":
        if "format" in schema and schema["format"] not in _ENFORCED_FORMATS:
            yield f"the format {show(schema['format'])}"
    elif kind == "object":
        yield from _unenforced_for_keys(schema)


def _unenforced_for_keys(schema: Json) -> Iterator[str]:
    by_pattern = schema.get("patternProperties")
    if isinstance(by_pattern, dict) and len(by_pattern) > 1:
        yield "several patternProperties"
    if "propertyNames" not in schema:
        return
    if schema.get("unevaluatedProperties", True) is not True:
        yield "propertyNames beside unevaluatedProperties"
    if isinstance(schema["propertyNames"], dict):
        yield from _ignored_pairs("string", schema["propertyNames"])


def _ignored_pairs(kind: str, schema: Json) -> Iterator[str]:
    for one, other in _IGNORED_PAIRS.get(kind, ()):
        if schema.get(one) is not None and other in schema:
            yield f"{one} beside {other}"
