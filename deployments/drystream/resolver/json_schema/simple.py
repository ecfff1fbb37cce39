"""Rewrites a tool's parameters with one type for each value, and no `$ref`.

Some templates read no more than that. What such a schema cannot express goes into a
description. A schema that is simple already comes out equal.
"""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

from drystream.core.json_schema.drafts import (
    DEFINITIONS,
    in_current_draft,
    json_type,
    listed,
    merged,
    only,
    properties_of,
    types_of,
    unique,
    without,
)
from drystream.core.json_schema.references import ReferenceIndex
from drystream.core.messages import Json
from drystream.resolver.json_schema import notation
from drystream.resolver.json_schema.alternatives import any_object, are_objects, either

_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_VALUES_NOTE = "The value is "
_KEYWORDS_OF_TYPE = {"object": ("properties", "required"), "array": ("items",)}
_STRUCTURE_KEYWORDS = ("enum", "properties", "required", "items")
# Templates recurse into a schema, and Python's stack is short.
_DEEPEST_REFERENCE = 48
_MOST_GROWTH = 8
_MOST_MENTIONED_KEYS = 4
_LONGEST_KEY = 40


@dataclass(frozen=True)
class TemplateAbilities:
    """What a template can do beyond a simple schema."""

    one_of: bool
    """It prints the options of a `oneOf`."""
    type_lists: bool
    """It takes a list as a `type`."""
    items: bool
    """It prints more of a list's items than their type."""
    any_default: bool
    """Beside an `enum`, it takes a default that is not a string."""


def simplified(parameters: Json, abilities: TemplateAbilities) -> Json:
    return _SchemaSimplifier(parameters, abilities).result()


class _SchemaSimplifier:
    def __init__(self, root: Json, abilities: TemplateAbilities) -> None:
        self._root = root
        self._abilities = abilities
        self._references = ReferenceIndex(root)
        self._being_expanded = {id(root)}
        """The schemas that are being spelt out. A reference to one is a cycle."""
        self._sizes: dict[int, int] = {}
        self._characters_left = _MOST_GROWTH * len(json.dumps(root))

    def result(self) -> Json:
        schema = self._simplify(self._root, depth=0)
        schema = self._with_keys_of_alternatives(schema)
        if not self._abilities.items and properties_of(schema):
            properties = {
                name: self._with_items_in_words(name, value)
                for name, value in schema["properties"].items()
            }
            schema = schema | {"properties": properties}
        if "type" not in self._root and "properties" in self._root:
            return without(schema, "type")
        return schema

    def _with_keys_of_alternatives(self, root: Json) -> Json:
        """A template reads only the root's properties, so every key has to be there."""
        options = listed(root.get("oneOf"))
        if not options or "properties" in root:
            return root
        if not all(isinstance(option, dict) for option in options):
            return root
        return without(root, "oneOf") | any_object(options, self._abilities.one_of)

    def _with_items_in_words(self, name: str, parameter: Json) -> Json:
        """A list that was simple already is left as the template prints it."""
        items = parameter.get("items")
        if not isinstance(items, dict):
            return parameter
        if not _has_structure(items) and "oneOf" not in items:
            return parameter
        if parameter == properties_of(self._root).get(name):
            return parameter
        note = f"Each item is {notation.describe(items)}."
        return notation.with_note(parameter, note)

    def _simplify(self, schema: Any, depth: int) -> Json:
        if not isinstance(schema, dict):
            return {}
        deeper = depth + 1
        own = without(in_current_draft(schema), "$ref", "allOf", *DEFINITIONS)
        own = self._with_simple_children(own, deeper)
        own = self._with_one_type(own)

        parts = [self._simplify(part, deeper) for part in listed(schema.get("allOf"))]
        if "$ref" in schema:
            parts.append(self._expand_reference(schema, deeper))
        for keyword in ("anyOf", "oneOf"):
            alternatives = listed(schema.get(keyword))
            options = [self._simplify(option, deeper) for option in alternatives]
            # Options with no type only say which keys are required, or narrow a type
            # that the schema has itself.
            if any("type" in option or "oneOf" in option for option in options):
                own = without(own, keyword)
                parts.append(self._either(options, has_own_keys="properties" in own))
        if parts:
            own = _joined(parts, own)
        is_simple_enum = "enum" in schema and _has_one_type(schema) and not parts
        if not is_simple_enum:
            own = _with_values_in_words(own)
        return self._with_printable_default(own)

    def _with_simple_children(self, schema: Json, depth: int) -> Json:
        schema = dict(schema)
        if isinstance(schema.get("required"), bool):
            del schema["required"]  # people write this on a property; no template can
        if properties := properties_of(schema):
            schema["properties"] = {
                name: self._simplify(value, depth) for name, value in properties.items()
            }
        if isinstance(schema.get("items"), dict):
            schema["items"] = self._simplify(schema["items"], depth)
        additional = schema.get("additionalProperties")
        if isinstance(additional, dict) and "properties" not in schema:
            schema["additionalProperties"] = self._simplify(additional, depth)
        if prefix_items := listed(schema.get("prefixItems")):
            entries = [self._simplify(entry, depth) for entry in prefix_items]
            return _tuple_as_list(schema, entries)
        return schema

    def _with_one_type(self, schema: Json) -> Json:
        if "const" in schema:
            schema = without(schema, "const") | {"enum": [schema["const"]]}
        if _has_one_type(schema):
            return schema
        kinds = types_of(schema)
        if not kinds:
            return schema
        if self._abilities.type_lists and not _has_structure(schema):
            return schema
        if len(kinds) == 1:
            return schema | {"type": kinds[0]}
        options = [_narrowed(schema, kind) for kind in kinds if kind in _JSON_TYPES]
        any_option = either(options, self._abilities.one_of)
        return _joined([any_option], without(schema, "type", *_STRUCTURE_KEYWORDS))

    def _either(self, options: list[Json], has_own_keys: bool) -> Json:
        if has_own_keys and are_objects(options):
            return any_object(options, self._abilities.one_of)
        schema = either(options, self._abilities.one_of)
        is_bare = _has_one_type(schema) and not _has_structure(schema)
        if self._abilities.type_lists and is_bare and schema.get("nullable"):
            return schema | {"type": [schema["type"], "null"]}
        return schema

    def _expand_reference(self, holder: Json, depth: int) -> Json:
        target = self._references.target(holder)
        if not isinstance(target, dict):
            return {}
        is_cycle = id(target) in self._being_expanded
        if is_cycle or depth > _DEEPEST_REFERENCE or not self._can_afford(target):
            return _mention(target)
        self._being_expanded.add(id(target))
        schema = self._simplify(target, depth)
        self._being_expanded.remove(id(target))
        return schema

    def _can_afford(self, target: Json) -> bool:
        """Charges the budget for spelling out a definition, if there is enough left.

        The first time is free. Repeats are bounded, since they can multiply without
        end.
        """
        if id(target) not in self._sizes:
            self._sizes[id(target)] = len(json.dumps(target))
            return True
        if self._sizes[id(target)] > self._characters_left:
            return False
        self._characters_left -= self._sizes[id(target)]
        return True

    def _with_printable_default(self, schema: Json) -> Json:
        if self._abilities.any_default:
            return schema
        if not schema.get("enum") and not schema.get("oneOf"):
            return schema
        if "default" not in schema or isinstance(schema["default"], str):
            return schema
        return schema | {"default": notation.values([schema["default"]])}


def _has_one_type(schema: Json) -> bool:
    return isinstance(schema.get("type"), str)


def _has_structure(schema: Json) -> bool:
    return not schema.keys().isdisjoint(_STRUCTURE_KEYWORDS)


def _narrowed(schema: Json, kind: str) -> Json:
    """The part of the schema that is about one of its types."""
    keywords = _KEYWORDS_OF_TYPE.get(kind, ())
    narrowed = {"type": kind} | only(schema, *keywords)
    kinds = {kind}
    if kind == "number":
        kinds.add("integer")
    all_values = listed(schema.get("enum"))
    values = [value for value in all_values if json_type(value) in kinds]
    if values:
        narrowed["enum"] = values
    return narrowed


def _joined(parts: list[Json], own: Json) -> Json:
    """As `merged`, but it keeps every description."""
    schema = merged([*parts, own])
    descriptions = []
    for part in [own, *parts]:
        if part.get("description"):
            descriptions.append(str(part["description"]))
    if descriptions:
        schema["description"] = " ".join(unique(descriptions))
    return schema


def _tuple_as_list(schema: Json, entries: list[Json]) -> Json:
    note = f"In order: {', '.join(map(notation.describe, entries))}"
    if isinstance(schema.get("items"), dict):
        note += f", then any number of {notation.describe(schema['items'])}"
        entries = [*entries, schema["items"]]
    as_list = without(schema, "prefixItems", "items")
    as_list.setdefault("type", "array")
    # The items get only a type. To repeat what the note says would double the text at
    # each level.
    kind = entries[0].get("type")
    is_uniform = all(entry.get("type") == kind for entry in entries)
    if is_uniform and kind not in (None, "object"):
        as_list["items"] = {"type": kind}
    return notation.with_note(as_list, f"{note}.")


def _with_values_in_words(schema: Json) -> Json:
    """A template that needs simple schemas prints the `enum` of a string only."""
    if schema.get("type") == "string" or not schema.get("enum"):
        return schema
    if _VALUES_NOTE in str(schema.get("description")):
        return schema
    values = notation.values(listed(schema["enum"]))
    return notation.with_note(schema, f"{_VALUES_NOTE}{values}.")


def _mention(target: Json) -> Json:
    """Stands for a schema that is not spelt out again."""
    if "properties" not in target:
        if target.get("type") in _JSON_TYPES:
            return {"type": target["type"]}
        return {}
    names = islice(properties_of(target), _MOST_MENTIONED_KEYS)
    first_keys = ", ".join(name[:_LONGEST_KEY] for name in names)
    return {
        "type": "object",
        "properties": {},
        "description": f"Like the other object that has {first_keys}.",
    }
