"""What a tool's schema says about its parameters.

Every `$ref`, `anyOf`, `oneOf` and `allOf` is followed.
"""

from copy import copy
from typing import Any

from drystream.core.json_schema.drafts import (
    constants_of,
    listed,
    only,
    properties_of,
    types_of,
)
from drystream.core.json_schema.references import ReferenceIndex
from drystream.families.common.segments import Json

_MOST_STEPS = 2000  # references can make a small schema exponentially large
_DEEPEST = 100
_OF_UNDECLARED = ("additionalProperties", "unevaluatedProperties")

Key = str | int
"""A member's name, or an item's index."""
Types = frozenset[str] | None
"""The JSON types that a value may have. None if the schema does not say."""


def allows_string(types: Types) -> bool:
    return not types or "string" in types


class Parameters:
    """The names, types and constants of one tool's parameters."""

    def __init__(self, root: Json) -> None:
        self._references = ReferenceIndex(root)
        self._steps = 0
        self._describe([root])

    def inside(self, key: Key) -> "Parameters":
        """The same for the members or the items of one value."""
        inner = copy(self)
        inner._describe(self._schemas(key))
        return inner

    def _describe(self, schemas: list[Any]) -> None:
        self._declared: dict[str, list[Any]] = {}
        self._undeclared: list[Any] = []
        self._described = self._parts(schemas)
        for part in self._described:
            for key, schema in properties_of(part).items():
                self._declared.setdefault(key, []).append(schema)
            self._undeclared += only(part, *_OF_UNDECLARED).values()
            self._undeclared += properties_of(part, "patternProperties").values()
        self.names = self._declared.keys()

    def types(self, key: Key) -> Types:
        self._steps = 0
        stated = [self._types(schema, ()) for schema in self._schemas(key)]
        known = [types for types in stated if types is not None]
        return frozenset().union(*known) if known else None

    def constants(self, key: Key) -> list[Any]:
        parts = self._parts(self._schemas(key))
        return [value for part in parts for value in constants_of(part)]

    def _schemas(self, key: Key) -> list[Any]:
        if isinstance(key, str):
            return self._declared.get(key, self._undeclared)
        schemas: list[Any] = []
        for part in self._described:
            own = listed(part.get("prefixItems"))[key : key + 1]
            schemas += own or only(part, "items").values()
        return schemas

    def _parts(self, schemas: list[Any]) -> list[Json]:
        """These, and all those that they are made of."""
        found: dict[int, Json] = {}
        pending = list(schemas)
        while pending:
            part = pending.pop()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                pending.append(self._references.target(part))
                for keyword in ("anyOf", "oneOf", "allOf", "then", "else"):
                    pending += listed(part.get(keyword))
        return list(found.values())

    def _types(self, schema: Any, path: tuple[int, ...]) -> Types:
        """Alternatives add types, and everything else narrows them."""
        self._steps += 1
        is_too_far = self._steps > _MOST_STEPS or len(path) > _DEEPEST
        if is_too_far or not isinstance(schema, dict):
            return None
        if id(schema) in path:
            return frozenset()
        path = (*path, id(schema))
        own = types_of(schema)
        limits = [frozenset(own + ["integer"] * ("number" in own)) or None]
        for part in [self._references.target(schema), *listed(schema.get("allOf"))]:
            limits.append(self._types(part, path))
        for keyword in ("anyOf", "oneOf"):
            options = [self._types(part, path) for part in listed(schema.get(keyword))]
            if options and None not in options:
                limits.append(frozenset().union(*filter(None, options)))
        known = [types for types in limits if types is not None]
        if not known:
            return None
        allowed = frozenset.intersection(*known)
        return allowed | {"null"} if schema.get("nullable") is True else allowed
