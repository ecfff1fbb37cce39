"""Says a tool's parameters with one type for each value and no `$ref`, for a template that reads no more than that.

What such a schema cannot express goes into a description. A schema that is simple already comes out equal.
"""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

from drystream.families.calls.schemas import json_type
from drystream.messages import Json
from drystream.resolver.schemas import notation
from drystream.resolver.schemas.alternatives import any_object, are_objects, either
from drystream.resolver.schemas.drafts import (
    DEFINITIONS,
    listed,
    merged,
    properties_of,
    without,
)
from drystream.resolver.schemas.modern import renamed
from drystream.resolver.schemas.references import References

_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_VALUES_NOTE = "The value is "
_KEYWORDS_OF_TYPE = {"object": ("properties", "required"), "array": ("items",)}
_STRUCTURE = ("enum", "properties", "required", "items")
# Templates recurse into a schema, and Python's stack is short.
_DEEPEST_REFERENCE = 48
_MOST_GROWTH = 8
_MOST_MENTIONED_KEYS = 4
_LONGEST_KEY = 40


@dataclass(frozen=True)
class Abilities:
    """What a template can do beyond a simple schema."""

    one_of: bool
    type_lists: bool
    items: bool
    """It prints more of a list's items than their type."""
    any_default: bool
    """It takes a default that is no string beside an `enum`."""


def simplified(parameters: Json, abilities: Abilities) -> Json:
    return _Simplifier(renamed(parameters), abilities).result()


class _Simplifier:
    def __init__(self, root: Json, abilities: Abilities) -> None:
        self._root = root
        self._abilities = abilities
        self._references = References(root)
        self._open = {id(root)}
        self._sizes: dict[int, int] = {}
        self._characters_left = _MOST_GROWTH * len(json.dumps(root))

    def result(self) -> Json:
        schema = self._simple(self._root, depth=0)
        # A template reads only the root's properties, so they have to hold those of every alternative.
        options = listed(schema.get("oneOf"))
        if (
            options
            and "properties" not in schema
            and all(isinstance(each, dict) for each in options)
        ):
            schema = without(schema, "oneOf") | any_object(
                options, self._abilities.one_of
            )
        if not self._abilities.items and properties_of(schema):
            properties = {
                name: self._with_items_in_words(name, value)
                for name, value in schema["properties"].items()
            }
            schema = schema | {"properties": properties}
        if "type" not in self._root and "properties" in self._root:
            return without(schema, "type")
        return schema

    def _with_items_in_words(self, name: str, parameter: Json) -> Json:
        """A list that was simple already is left as the template prints it."""
        items = parameter.get("items")
        if not isinstance(items, dict) or items.keys().isdisjoint(
            [*_STRUCTURE, "oneOf"]
        ):
            return parameter
        if parameter == properties_of(self._root).get(name):
            return parameter
        return notation.with_note(
            parameter, f"Each item is {notation.describe(items)}."
        )

    def _simple(self, schema: Any, depth: int) -> Json:
        if not isinstance(schema, dict):
            return {}
        own = self._with_simple_children(
            without(schema, "$ref", "allOf", *DEFINITIONS), depth + 1
        )
        own = self._with_one_type(own)

        parts = [self._simple(part, depth + 1) for part in listed(schema.get("allOf"))]
        if "$ref" in schema:
            parts.append(self._referred(schema["$ref"], depth + 1))
        for keyword in ("anyOf", "oneOf"):
            options = [
                self._simple(option, depth + 1)
                for option in listed(schema.get(keyword))
            ]
            # Others only say which keys are required, or narrow a type that the schema has itself.
            if any("type" in option or "oneOf" in option for option in options):
                own = without(own, keyword)
                parts.append(self._either(options, has_own_keys="properties" in own))
        if parts:
            own = _joined(parts, own)
        if parts or "enum" not in schema or not isinstance(schema.get("type"), str):
            own = _with_values_in_words(own)
        return self._with_printable_default(own)

    def _with_simple_children(self, schema: Json, depth: int) -> Json:
        if properties := properties_of(schema):
            schema = schema | {
                "properties": {
                    name: self._simple(value, depth)
                    for name, value in properties.items()
                }
            }
        if isinstance(schema.get("items"), dict):
            schema = schema | {"items": self._simple(schema["items"], depth)}
        if (
            isinstance(schema.get("additionalProperties"), dict)
            and "properties" not in schema
        ):
            schema = schema | {
                "additionalProperties": self._simple(
                    schema["additionalProperties"], depth
                )
            }
        if entries := [
            self._simple(entry, depth) for entry in listed(schema.get("prefixItems"))
        ]:
            schema = _tuple_as_list(schema, entries)
        return schema

    def _with_one_type(self, schema: Json) -> Json:
        if "const" in schema:
            schema = without(schema, "const") | {"enum": [schema["const"]]}
        if isinstance(schema.get("type"), str):
            return schema
        kinds = list(
            dict.fromkeys(map(str, listed(schema.get("type"))))
        ) or _implied_types(schema)
        if not kinds or (
            self._abilities.type_lists and schema.keys().isdisjoint(_STRUCTURE)
        ):
            return schema
        if len(kinds) == 1:
            return schema | {"type": kinds[0]}
        options = [_narrowed(schema, kind) for kind in kinds if kind in _JSON_TYPES]
        return _joined(
            [either(options, self._abilities.one_of)],
            without(schema, "type", *_STRUCTURE),
        )

    def _either(self, options: list[Json], has_own_keys: bool) -> Json:
        if has_own_keys and are_objects(options):
            return any_object(options, self._abilities.one_of)
        schema = either(options, self._abilities.one_of)
        is_bare = schema.keys().isdisjoint(_STRUCTURE) and isinstance(
            schema.get("type"), str
        )
        if self._abilities.type_lists and is_bare and schema.get("nullable"):
            return schema | {"type": [schema["type"], "null"]}
        return schema

    def _referred(self, reference: object, depth: int) -> Json:
        target = self._references.target(reference)
        if target is None:
            return {}
        if (
            id(target) in self._open
            or depth > _DEEPEST_REFERENCE
            or not self._can_afford(target)
        ):
            return _mention(target)
        self._open.add(id(target))
        schema = self._simple(target, depth)
        self._open.remove(id(target))
        return schema

    def _can_afford(self, target: Json) -> bool:
        """Each definition is shown once in any case. Repeats are bounded, since they can multiply without end."""
        if id(target) not in self._sizes:
            self._sizes[id(target)] = len(json.dumps(target))
            return True
        if self._sizes[id(target)] > self._characters_left:
            return False
        self._characters_left -= self._sizes[id(target)]
        return True

    def _with_printable_default(self, schema: Json) -> Json:
        has_choices = schema.get("enum") or schema.get("oneOf")
        if (
            self._abilities.any_default
            or not has_choices
            or isinstance(schema.get("default", ""), str)
        ):
            return schema
        return schema | {"default": notation.values([schema["default"]])}


def _implied_types(schema: Json) -> list[str]:
    if "properties" in schema:
        return ["object"]
    if "items" in schema:
        return ["array"]
    return list(dict.fromkeys(map(json_type, listed(schema.get("enum")))))


def _narrowed(schema: Json, kind: str) -> Json:
    """The part of the schema that is about one of its types."""
    narrowed = {"type": kind} | {
        key: schema[key] for key in _KEYWORDS_OF_TYPE.get(kind, ()) if key in schema
    }
    kinds = {kind, "integer"} if kind == "number" else {kind}
    if values := [
        value for value in listed(schema.get("enum")) if json_type(value) in kinds
    ]:
        narrowed["enum"] = values
    return narrowed


def _joined(parts: list[Json], own: Json) -> Json:
    """As `merged`, but it keeps every description."""
    schema = merged([*parts, own])
    descriptions = [
        str(each["description"]) for each in [own, *parts] if each.get("description")
    ]
    if descriptions:
        schema["description"] = " ".join(dict.fromkeys(descriptions))
    return schema


def _tuple_as_list(schema: Json, entries: list[Json]) -> Json:
    note = f"In order: {', '.join(map(notation.describe, entries))}"
    if isinstance(schema.get("items"), dict):
        note += f", then any number of {notation.describe(schema['items'])}"
        entries = [*entries, schema["items"]]
    listing = without(schema, "prefixItems", "items") | {
        "type": schema.get("type", "array")
    }
    # The note has the rest. To say it twice would double the text at each level.
    kind = entries[0].get("type")
    if kind not in (None, "object") and all(
        entry.get("type") == kind for entry in entries
    ):
        listing["items"] = {"type": kind}
    return notation.with_note(listing, f"{note}.")


def _with_values_in_words(schema: Json) -> Json:
    """Such templates print the `enum` of a string only."""
    if (
        schema.get("type") == "string"
        or not schema.get("enum")
        or _VALUES_NOTE in str(schema.get("description"))
    ):
        return schema
    return notation.with_note(
        schema, f"{_VALUES_NOTE}{notation.values(listed(schema['enum']))}."
    )


def _mention(target: Json) -> Json:
    """Stands for a schema that is not spelt out again."""
    if "properties" not in target:
        kind = target.get("type")
        return {"type": kind} if kind in _JSON_TYPES else {}
    first_keys = ", ".join(
        name[:_LONGEST_KEY]
        for name in islice(properties_of(target), _MOST_MENTIONED_KEYS)
    )
    return {
        "type": "object",
        "properties": {},
        "description": f"Like the other object that has {first_keys}.",
    }
