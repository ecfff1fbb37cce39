"""Looking through a JSON schema before xgrammar does."""

from collections.abc import Iterator
from typing import Any

from drystream.errors import show
from drystream.messages import Json

_HOLD_DATA = {"const", "enum", "default", "examples"}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}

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
        (shape, bound)
        for shape in ("pattern", "format")
        for bound in ("minLength", "maxLength")
    ],
    "object": [
        ("propertyNames", "properties"),
        ("propertyNames", "patternProperties"),
        ("patternProperties", "properties"),
    ],
}


def subschemas(schema: Any) -> Iterator[Json]:
    """The schema and all those in it. A `$ref` can point anywhere, so unknown keywords are searched too."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                yield from subschemas(list(value.values()))
            elif keyword not in _HOLD_DATA:
                yield from subschemas(value)


def unenforced_keywords(root: Json) -> Iterator[str]:
    """What xgrammar would read past in silence."""
    for schema in subschemas(root):
        kinds = schema.get("type")
        for kind in kinds if isinstance(kinds, list) else [kinds]:
            yield from _unenforced_for(str(kind), schema)
        if isinstance(schema.get("allOf"), list) and len(schema["allOf"]) > 1:
            yield "allOf with several schemas"


def _unenforced_for(kind: str, schema: Json) -> Iterator[str]:
    yield from (
        keyword for keyword in _IGNORED_KEYWORDS.get(kind, ()) if keyword in schema
    )
    yield from _ignored_pairs(kind, schema)
    if kind == "string" and schema.get("format", "date") not in _ENFORCED_FORMATS:
        yield f"the format {show(schema['format'])}"
    if kind != "object":
        return
    if (
        isinstance(schema.get("patternProperties"), dict)
        and len(schema["patternProperties"]) > 1
    ):
        yield "several patternProperties"
    if (
        "propertyNames" in schema
        and schema.get("unevaluatedProperties", True) is not True
    ):
        yield "propertyNames beside unevaluatedProperties"
    if isinstance(schema.get("propertyNames"), dict):
        yield from _ignored_pairs("string", schema["propertyNames"])


def _ignored_pairs(kind: str, schema: Json) -> Iterator[str]:
    for one, other in _IGNORED_PAIRS.get(kind, ()):
        if schema.get(one) is not None and other in schema:
            yield f"{one} beside {other}"
