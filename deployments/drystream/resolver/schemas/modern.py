"""Brings a whole schema up to the draft that xgrammar reads. One that needs no change is returned as it came."""

import json
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from drystream.messages import Json
from drystream.resolver.grammar.schemas import subschemas, unenforced_keywords
from drystream.resolver.schemas import dependencies
from drystream.resolver.schemas.drafts import (
    DEFINITIONS,
    RENAMINGS,
    Step,
    listed,
    merged,
    null_as_a_type,
    without,
)
from drystream.resolver.schemas.references import References

_HOLD_ONE = (
    "items",
    "unevaluatedItems",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
)
_HOLD_A_LIST = ("prefixItems", "anyOf", "oneOf", "allOf")
_HOLD_NAMED = ("properties", "patternProperties")
_UNREAD = ("not", "if", "disallow", "divisibleBy", "extends", *dependencies.KEYWORDS)
# xgrammar follows no index, escape, anchor or ID.
_PLAIN_POINTER = re.compile(r"#(/(?!\d+(/|$))[^/~%]+)*")
_MOST_GROWTH = 40
_MOST_ADDED_CHARACTERS = 2**18
_MOST_ANCESTORS = 16


class _TooLarge(Exception):
    pass


def modernized(root: Json) -> Json:
    """For a grammar."""
    references = References(root)
    spell_out = partial(dependencies.as_alternatives, references=references)
    cheap: list[Step] = [*RENAMINGS, null_as_a_type]
    with suppress(_TooLarge, RecursionError):
        return _Conversion(root, references, [*cheap, spell_out]).result()
    with suppress(_TooLarge, RecursionError):
        return _Conversion(root, references, cheap, inherits=False).result()
    return root


def unread_keywords(modern: Json) -> list[str]:
    """The demands that are left in a modernized schema, and that no grammar will enforce."""
    left = [
        keyword
        for schema in subschemas(modern)
        for keyword in _UNREAD
        if schema.get(keyword)
    ]
    return list(dict.fromkeys([*left, *unenforced_keywords(modern)]))


def renamed(root: Json) -> Json:
    """For a template, which needs only that each thing has one name, and that each `$ref` is a pointer."""
    with suppress(_TooLarge, RecursionError):
        return _Conversion(root, References(root), RENAMINGS).result()
    return root


class _Conversion:
    """A step may move what a pointer leads to. So whatever is referred to gets a new place, under `$defs`."""

    def __init__(
        self,
        root: Json,
        references: References,
        steps: Sequence[Step],
        inherits: bool = True,
    ) -> None:
        self._root = root
        self._references = references
        self._steps = [self._with_ancestors, *steps] if inherits else steps
        self._names: dict[int, str] = {}
        self._pending: deque[tuple[str, Json]] = deque()
        self._has_changed = False
        size = len(json.dumps(root))
        self._characters_left = min(
            size * _MOST_GROWTH, 2 * size + _MOST_ADDED_CHARACTERS
        )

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
        """Draft 3's `extends`."""
        if "extends" not in schema:
            return schema
        lineage = [schema]
        for heir in lineage:
            for parent in listed(heir.get("extends"))[:_MOST_ANCESTORS]:
                if isinstance(parent, dict) and len(lineage) <= _MOST_ANCESTORS:
                    lineage.append(
                        self._references.target(parent.get("$ref"))
                        or without(parent, "$ref")
                    )
                    self._spend(
                        lineage[-1]
                    )  # reading it costs time, however little of it is kept
        return without(merged(lineage[::-1]), "extends")

    def _convert_value(self, keyword: str, value: Any) -> Any:
        if keyword in _HOLD_ONE:
            return self._convert(value)
        if keyword in _HOLD_A_LIST and isinstance(value, list):
            return [self._convert(each) for each in value]
        if keyword in _HOLD_NAMED and isinstance(value, dict):
            self._spend(list(value))
            return {name: self._convert(each) for name, each in value.items()}
        self._spend(value)
        if keyword == "$ref":
            return self._pointer(value)
        return value

    def _pointer(self, reference: Any) -> Any:
        target = self._references.target(reference)
        if target is None:
            return reference
        self._has_changed |= not _PLAIN_POINTER.fullmatch(reference)
        if target is self._root:
            return "#"
        if id(target) not in self._names:
            old_name = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII)
            name = self._names[id(target)] = f"{old_name}_{len(self._names)}"
            self._pending.append((name, target))
        return f"#/$defs/{self._names[id(target)]}"

    def _spend(self, value: Any) -> None:
        self._characters_left -= len(json.dumps(value))
        if self._characters_left < 0:
            raise _TooLarge
