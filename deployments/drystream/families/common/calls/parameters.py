"""What a tool's schema says about its parameters.

Every `$ref`, `anyOf`, `oneOf` and `allOf` is followed.
"""

from typing import Any
from urllib.parse import unquote

from drystream.families.common.segments import Json

_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_IMPLIED_TYPES = {"properties": "object", "items": "array"}
_MOST_STEPS = 2000  # references can make a small schema exponentially large
_DEEPEST = 100

Types = frozenset[str] | None
"""The JSON types that a value may have. None if the schema does not say."""


def json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "null")


def allows_string(types: Types) -> bool:
    return not types or "string" in types


def referred_schema(schema: Json, root: Json) -> Json:
    """What a local `$ref` points to.

    A target that is `true` or cannot be found gives `{}`, which allows anything.
    """
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not (reference == "#" or "/" in reference):
        return {}
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): entry for index, entry in enumerate(target)}
        if not isinstance(target, dict):
            return {}
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key)
    return target if isinstance(target, dict) else {}


class Parameters:
    """The names, types and constants of one tool's parameters."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps = 0
        self._declared: dict[str, list[Any]] = {}
        self._undeclared: list[Any] = []
        for part in self._parts(root):
            properties = part.get("properties")
            if isinstance(properties, dict):
                for key, schema in properties.items():
                    self._declared.setdefault(key, []).append(schema)
            if isinstance(part.get("additionalProperties"), dict):
                self._undeclared.append(part["additionalProperties"])
        self.names = self._declared.keys()

    def types(self, key: str) -> Types:
        self._steps = 0
        stated = [self._types(schema, ()) for schema in self._schemas(key)]
        known = [types for types in stated if types is not None]
        if not known:
            return None
        return frozenset().union(*known)

    def constants(self, key: str) -> list[Any]:
        values = []
        for schema in self._schemas(key):
            for part in self._parts(schema):
                values += _constants(part)
        return values

    def _schemas(self, key: str) -> list[Any]:
        return self._declared.get(key, self._undeclared)

    def _parts(self, schema: Any) -> list[Json]:
        """The schema, and all those that it is made of."""
        found: dict[int, Json] = {}
        pending = [schema]
        while pending:
            part = pending.pop()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                if "$ref" in part:
                    pending.append(referred_schema(part, self._root))
                for keyword in ("anyOf", "oneOf", "allOf", "then", "else"):
                    pending += _listed(part.get(keyword))
        return list(found.values())

    def _types(self, schema: Any, path: tuple[int, ...]) -> Types:
        """Alternatives add types, and everything else narrows them."""
        self._steps += 1
        if not isinstance(schema, dict):
            return None
        if self._steps > _MOST_STEPS or len(path) > _DEEPEST:
            return None
        if id(schema) in path:
            return frozenset()
        path = (*path, id(schema))
        limits = [_own_types(schema)]
        # An empty schema would refer to another empty one, without end.
        referred = referred_schema(schema, self._root) or None
        limits.append(self._types(referred, path))
        limits += [self._types(part, path) for part in _listed(schema.get("allOf"))]
        for keyword in ("anyOf", "oneOf"):
            options = [self._types(part, path) for part in _listed(schema.get(keyword))]
            if options and None not in options:
                limits.append(frozenset().union(*filter(None, options)))
        known = [types for types in limits if types is not None]
        if not known:
            return None
        allowed = frozenset.intersection(*known)
        if schema.get("nullable") is True:
            return allowed | {"null"}
        return allowed


def _own_types(schema: Json) -> Types:
    types = {str(name).lower() for name in _listed(schema.get("type"))}
    if not types:
        types = {json_type(value) for value in _constants(schema)}
    if not types:
        types = {name for keyword, name in _IMPLIED_TYPES.items() if keyword in schema}
    if not types:
        return None
    if "number" in types:
        types.add("integer")
    return frozenset(types)


def _constants(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return _listed(schema.get("enum"))


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]
