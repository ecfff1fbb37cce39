"""Brings a whole schema up to the draft that xgrammar reads.

A schema that needs no change is returned as it came.
"""

import json
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from drystream.core.messages import Json
from drystream.resolver.json_schema import dependencies
from drystream.resolver.json_schema.drafts import (
    DEFINITIONS,
    RENAMINGS,
    RewriteStep,
    listed,
    merged,
    null_as_a_type,
    unique,
    without,
)
from drystream.resolver.json_schema.keywords import subschemas, unenforced_keywords
from drystream.resolver.json_schema.references import ReferenceIndex

_SCHEMA_KEYWORDS = (
    "items",
    "unevaluatedItems",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
)
_SCHEMA_LIST_KEYWORDS = ("prefixItems", "anyOf", "oneOf", "allOf")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties")
_UNREAD_KEYWORDS = (
    "not",
    "if",
    "disallow",
    "divisibleBy",
    "extends",
    *dependencies.KEYWORDS,
)
# xgrammar follows no index, escape, anchor or ID.
_PLAIN_POINTER = re.compile(r"#(/(?!\d+(/|$))[^/~%]+)*")
_MOST_GROWTH = 40
_MOST_ADDED_CHARACTERS = 2**18
_MOST_ANCESTORS = 16


class _TooLargeError(Exception):
    pass


def modernized(root: Json) -> Json:
    """Converts a schema for a grammar.

    If it would grow too large, `extends` and dependencies are left as they are.
    """
    references = ReferenceIndex(root)
    spell_out = partial(dependencies.as_alternatives, references=references)
    cheap_steps: list[RewriteStep] = [*RENAMINGS, null_as_a_type]
    with suppress(_TooLargeError, RecursionError):
        return _SchemaConverter(root, references, [*cheap_steps, spell_out]).result()
    with suppress(_TooLargeError, RecursionError):
        cheap = _SchemaConverter(root, references, cheap_steps, follows_extends=False)
        return cheap.result()
    return root


def unread_keywords(modern: Json) -> list[str]:
    """The demands left in a modernized schema that no grammar will enforce."""
    unread = []
    for schema in subschemas(modern):
        unread += [keyword for keyword in _UNREAD_KEYWORDS if schema.get(keyword)]
    unread += unenforced_keywords(modern)
    return unique(unread)


def renamed(root: Json) -> Json:
    """Converts a schema for a template.

    A template needs only that each thing has one name, and each `$ref` is a pointer.
    """
    with suppress(_TooLargeError, RecursionError):
        return _SchemaConverter(root, ReferenceIndex(root), RENAMINGS).result()
    return root


class _SchemaConverter:
    """Applies the steps to a schema and to all those in it, within a budget of size.

    A step may move what a pointer leads to. So whatever is referred to gets a new
    place, under `$defs`.
    """

    def __init__(
        self,
        root: Json,
        references: ReferenceIndex,
        steps: Sequence[RewriteStep],
        follows_extends: bool = True,
    ) -> None:
        self._root = root
        self._references = references
        self._steps = list(steps)
        if follows_extends:
            self._steps.insert(0, self._with_ancestors)
        self._names: dict[int, str] = {}
        """The name under `$defs` of each schema that is referred to, by its `id`."""
        self._pending: deque[tuple[str, Json]] = deque()
        self._has_changed = False
        size = len(json.dumps(root))
        relative_limit = size * _MOST_GROWTH
        absolute_limit = 2 * size + _MOST_ADDED_CHARACTERS
        self._characters_left = min(relative_limit, absolute_limit)

    def result(self) -> Json:
        converted: Json = self._convert(self._root)
        definitions = {}
        while self._pending:
            name, target = self._pending.popleft()
            definitions[name] = self._convert(target)
        if not self._has_changed:
            return self._root
        if definitions:
            converted["$defs"] = definitions
        return converted

    def _convert(self, original: Any) -> Any:
        if not isinstance(original, dict):
            self._spend(original)
            return original
        schema = original
        for step in self._steps:
            schema = step(schema)
        self._has_changed |= schema != original

        converted = {}
        for keyword, value in without(schema, *DEFINITIONS).items():
            self._spend(keyword)
            converted[keyword] = self._convert_value(keyword, value)
        return converted

    def _with_ancestors(self, schema: Json) -> Json:
        """Merges in the schemas that draft 3's `extends` names."""
        if "extends" not in schema:
            return schema
        lineage = [schema]
        for heir in lineage:  # it grows as ancestors are found
            for parent in listed(heir.get("extends"))[:_MOST_ANCESTORS]:
                if isinstance(parent, dict) and len(lineage) <= _MOST_ANCESTORS:
                    ancestor = self._references.target(parent.get("$ref"))
                    if not ancestor:
                        ancestor = without(parent, "$ref")
                    lineage.append(ancestor)
                    # Reading it costs time, however little of it is kept.
                    self._spend(ancestor)
        return without(merged(lineage[::-1]), "extends")

    def _convert_value(self, keyword: str, value: Any) -> Any:
        if keyword in _SCHEMA_KEYWORDS:
            return self._convert(value)
        if keyword in _SCHEMA_LIST_KEYWORDS and isinstance(value, list):
            return [self._convert(each) for each in value]
        if keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            self._spend(list(value))
            return {name: self._convert(each) for name, each in value.items()}
        self._spend(value)
        if keyword == "$ref":
            return self._new_pointer(value)
        return value

    def _new_pointer(self, reference: Any) -> Any:
        target = self._references.target(reference)
        if target is None:
            return reference
        self._has_changed |= not _PLAIN_POINTER.fullmatch(reference)
        if target is self._root:
            return "#"
        if id(target) not in self._names:
            old_name = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII)
            name = f"{old_name}_{len(self._names)}"
            self._names[id(target)] = name
            self._pending.append((name, target))
        return f"#/$defs/{self._names[id(target)]}"

    def _spend(self, value: Any) -> None:
        self._characters_left -= len(json.dumps(value))
        if self._characters_left < 0:
            raise _TooLargeError
