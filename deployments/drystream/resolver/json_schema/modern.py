"""Brings a whole schema into the one form that the validator and the grammar read.

That is draft 2020-12 with no annotations, in which each `$ref` names an entry of the
root's `$defs`.
"""

from typing import Any

from drystream.core.json_schema.drafts import (
    SCHEMA_MAPS,
    in_current_draft,
    only,
    unique,
)
from drystream.core.json_schema.references import ReferenceIndex
from drystream.core.messages import GRAMMAR_KEYWORD, Json
from drystream.errors import show
from drystream.resolver.json_schema.patterns import respelt

STRING_KEYWORDS = ("format", "pattern", "maxLength", "minLength")
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
NUMBER_KEYWORDS = (*_BOUNDS, "multipleOf")
SCALAR_KEYWORDS = ("type", "enum", "const", *STRING_KEYWORDS, *NUMBER_KEYWORDS)

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SCHEMA_LISTS = ("prefixItems", "anyOf", "oneOf", "allOf")
_SCHEMAS = (
    *("items", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
)
_ASSERTIONS = {
    *(*SCALAR_KEYWORDS, *_SCHEMAS, *_SCHEMA_LISTS, *SCHEMA_MAPS, GRAMMAR_KEYWORD),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
}


def modernized(root: Json) -> Json:
    """Each definition's `$comment` says where the client had it. Raises ValueError."""
    if "draft-03" in str(root.get("$schema")):
        raise ValueError("draft 3 of JSON Schema is not supported; use a later one")
    converter = _SchemaConverter(root)
    return {"$ref": converter.pointer_to(root, "#"), "$defs": converter.definitions}


class _SchemaConverter:
    """What is no schema is passed on, for the validator to name."""

    def __init__(self, root: Json) -> None:
        self.definitions: Json = {}
        self._references = ReferenceIndex(root)
        self._names: dict[int, str] = {}
        self._reference_stands_alone = "draft-0" in str(root.get("$schema"))
        """Up to draft 7, the keywords beside a `$ref` mean nothing."""

    def pointer_to(self, target: Any, place: str) -> str:
        if id(target) not in self._names:
            # The name comes first, since the target may refer to itself.
            name = self._names[id(target)] = str(len(self._names))
            converted = self._convert(target, place)
            self.definitions[name] = {"$comment": place, "allOf": [converted]}
        return f"#/$defs/{self._names[id(target)]}"

    def _convert(self, original: Any, place: str) -> Any:
        if not isinstance(original, dict):
            return original
        converted: Json = {}
        pointers = []
        schema = in_current_draft(original)
        if self._reference_stands_alone and "$ref" in schema:
            schema = only(schema, "$ref")
        for keyword, value in schema.items():
            inside = f"{place}/{keyword}"
            if value is None and keyword != "const":
                continue  # typed clients send null for what they leave out
            if keyword in _REFERENCES:
                target = self._target(original, keyword, inside)
                pointers.append(self.pointer_to(target, value))
            elif keyword in _ASSERTIONS:
                converted[keyword] = self._convert_value(keyword, value, inside)
        for pointer in pointers:
            if "$ref" in converted:
                converted = {"allOf": [converted]}
            converted["$ref"] = pointer
        if original.get("nullable") is True:
            return {"anyOf": [converted, {"type": "null"}]}
        return converted

    def _convert_value(self, keyword: str, value: Any, place: str) -> Any:
        if keyword in _SCHEMAS:
            return self._convert(value, place)
        if keyword in _SCHEMA_LISTS and isinstance(value, list):
            return [self._convert(each, f"{place}/{n}") for n, each in enumerate(value)]
        if keyword in SCHEMA_MAPS and isinstance(value, dict):
            spell = respelt if keyword == "patternProperties" else str
            return {
                spell(name): self._convert(each, f"{place}/{name}")
                for name, each in value.items()
            }
        if keyword == "pattern" and isinstance(value, str):
            return respelt(value)
        if keyword == "required" and isinstance(value, list):
            return unique(value) if all(type(key) is str for key in value) else value
        return value

    def _target(self, holder: Json, keyword: str, place: str) -> Any:
        target = self._references.target(holder, keyword)
        if target is None:
            raise ValueError(
                f"at {show(place)}, {show(holder[keyword])} is not in this schema, "
                "and no other document is ever fetched"
            )
        # With one anchor of each name, a dynamic reference is an ordinary one.
        most_anchors = max(self._references.dynamic_anchors.values(), default=0)
        if keyword != "$ref" and most_anchors > 1:
            raise ValueError(f"at {show(place)}, the reference has several targets")
        return target
