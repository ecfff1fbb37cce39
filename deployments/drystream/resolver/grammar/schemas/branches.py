"""Multiplies out `$ref`, `allOf`, `anyOf`, `oneOf` and conditions.

A value then has to fit any one *branch*, and so the own keywords of all its parts.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from typing import Any

from jsonschema_rs import Draft202012Validator

from drystream.core.json_schema.drafts import json_type, listed, only, unique
from drystream.core.messages import Json
from drystream.errors import show
from drystream.resolver.json_schema.modern import SCALAR_KEYWORDS

Subschema = Json | bool

_APPLICATORS = {"$ref", "$defs", "$comment", "allOf", "anyOf", "oneOf"}
_MOST_COMBINATIONS = 64
_LARGEST_COUNT = 2**20


class Branch:
    def __init__(self, *parts: Json) -> None:
        self.parts = list({id(part): part for part in parts}.values())
        self.identity = tuple(map(id, self.parts))

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def names_in(self, keyword: str) -> list[str]:
        return unique(name for names in self.each(keyword) for name in names)

    def counts(self, unit: str) -> tuple[int, float]:
        """The least and the most `Length`, `Items` or `Properties`."""
        least = max(map(int, self.each(f"min{unit}")), default=0)
        most = min(map(int, self.each(f"max{unit}")), default=_LARGEST_COUNT)
        return least, most if most < _LARGEST_COUNT else math.inf

    def values(self) -> tuple[list[Any], list[str]]:
        """The values that can be listed, and the types of all the others."""
        lists = [[value] for value in self.each("const")] + self.each("enum")
        if lists:
            demands = [only(part, *SCALAR_KEYWORDS) for part in self.parts]
            validator = Draft202012Validator({"allOf": demands}, validate_formats=True)
            return list(filter(validator.is_valid, lists[0])), []
        words = [word for word in (True, False, None) if self._allows(json_type(word))]
        number = "number" if self._allows("number") else "integer"
        return words, list(filter(self._allows, ("object", "array", "string", number)))

    def _allows(self, kind: str) -> bool:
        names = {kind, "number"} if kind == "integer" else {kind}
        return all(names.intersection(listed(kinds)) for kinds in self.each("type"))

    def of_items(self) -> list[list[Subschema]]:
        """The schemas for each place in an array. The last holds from there on."""
        length = max(map(len, self.each("prefixItems")), default=0)
        return [
            [_of_item(part, index) for part in self.parts]
            for index in range(length + 1)
        ]

    def of_key(self, name: str) -> list[Subschema]:
        schemas: list[Subschema] = []
        for part in self.parts:
            own = list(only(part.get("properties", {}), name).values())
            for pattern, schema in part.get("patternProperties", {}).items():
                if _pattern_validator(pattern).is_valid(name):
                    own.append(schema)
            schemas += own or [part.get("additionalProperties", True)]
        return schemas

    def of_other_keys(self) -> Iterator[tuple[list[Subschema], list[Subschema]]]:
        """The schemas of each undeclared key that is asked for, and of its value."""
        of_names = self.each("propertyNames")
        for part in self.parts:
            for pattern, schema in part.get("patternProperties", {}).items():
                yield [{"pattern": pattern}, *of_names], [schema]

        of_values = self.each("additionalProperties")
        of_values = of_values or self.each("unevaluatedProperties")
        names = self.names_in("properties")
        declared = [name for name in names if False not in self.of_key(name)]
        declares_none = not (declared or self.names_in("patternProperties"))
        needs_more = self.counts("Properties")[0] > len(declared)
        if of_values or of_names or declares_none or needs_more:
            yield [each for each in of_names if each != {"type": "string"}], of_values


def _of_item(part: Json, index: int) -> Subschema:
    schemas: list[Subschema] = [*part.get("prefixItems", ()), part.get("items", True)]
    return schemas[min(index, len(schemas) - 1)]


@lru_cache(256)
def _pattern_validator(pattern: str) -> Draft202012Validator:
    return Draft202012Validator({"pattern": pattern})


_ANYTHING = [Branch()]
_WITH_ANY_KEYS = [Branch({"additionalProperties": True})]


class BranchFinder:
    def __init__(self, root: Json) -> None:
        self._definitions = root["$defs"]
        self._known: dict[int, tuple[Json, list[Branch]]] = {}
        """It holds on to each schema, so that no other can get its identity."""
        self._being_followed: set[str] = set()

    def of_all(self, schemas: Iterable[Subschema]) -> list[Branch]:
        """Raises ValueError."""
        return reduce(_combined, map(self._of, schemas), _ANYTHING)

    def _of(self, schema: Subschema) -> list[Branch]:
        if isinstance(schema, bool):
            return _ANYTHING * schema
        if schema.get("not") in (True, {}):
            return []
        if id(schema) not in self._known:
            branches = reduce(_combined, self._factors(schema), _ANYTHING)
            self._known[id(schema)] = (schema, branches)
        return self._known[id(schema)][1]

    def _factors(self, schema: Json) -> Iterator[list[Branch]]:
        """They come in the order in which they declare keys."""
        for keyword, value in schema.items():
            if keyword == "$ref":
                yield self._of_reference(value)
            elif keyword == "allOf":
                yield self.of_all(value)
            elif keyword in ("anyOf", "oneOf"):
                yield [branch for option in value for branch in self._of(option)]
            elif keyword == "properties":
                yield [Branch(schema)]
        if schema.keys() - _APPLICATORS:
            yield [Branch(schema)]
        if "if" in schema:
            holds = self.of_all([schema["if"], schema.get("then", True)])
            yield holds + self._of(schema.get("else", True))
        for key, names in schema.get("dependentRequired", {}).items():
            yield self._absent_or(key, {"required": names})
        for key, demand in schema.get("dependentSchemas", {}).items():
            yield self._absent_or(key, demand)

    def _absent_or(self, key: str, demand: Subschema) -> list[Branch]:
        absent = self._of({"properties": {key: False}})
        return absent + self.of_all([{"required": [key]}, demand])

    def _of_reference(self, pointer: str) -> list[Branch]:
        definition = self._definitions[pointer.rpartition("/")[2]]
        if pointer in self._being_followed:
            place = show(definition["$comment"])
            raise ValueError(f"at {place}, the schema is defined only by itself")
        self._being_followed.add(pointer)
        branches = self._of(definition)
        self._being_followed.remove(pointer)
        return branches


def _combined(earlier: list[Branch], later: list[Branch]) -> list[Branch]:
    multiplies = min(len(earlier), len(later)) > 1
    if multiplies and len(earlier) * len(later) > _MOST_COMBINATIONS:
        later = _WITH_ANY_KEYS  # the validator will judge what it said
    return [Branch(*one.parts, *other.parts) for one in earlier for other in later]
