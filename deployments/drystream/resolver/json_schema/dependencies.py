"""Spells out an object whose keys depend on one another.

It becomes one alternative for each set of keys that it can have.
"""

from collections.abc import Iterator
from itertools import compress, product

from drystream.core.messages import Json
from drystream.resolver.json_schema.drafts import (
    listed,
    merged,
    only,
    properties_of,
    required_of,
    without,
)
from drystream.resolver.json_schema.references import ReferenceIndex

KEYWORDS = ("dependencies", "dependentRequired", "dependentSchemas")
_UNDERSTOOD_KEYWORDS = {"properties", "required", "type", "title", "description"}
_MOST_KEYS = 5  # each doubles the alternatives


def as_alternatives(schema: Json, references: ReferenceIndex) -> Json:
    demands = _demands_by_key(schema, references)
    if not demands or "properties" not in schema:
        return schema
    if "anyOf" in schema or "oneOf" in schema:
        return schema
    base = without(schema, *KEYWORDS)
    required = set(required_of(base))
    always_present = [key for key in demands if key in required]
    optional = [key for key in demands if key not in required]
    varied = optional[:_MOST_KEYS]

    options = []
    for presences in product((False, True), repeat=len(varied)):
        present = [*always_present, *compress(varied, presences)]
        absent = set(varied).difference(present)
        parts = [base]
        for key in present:
            parts += demands[key]
        if option := _with_keys(merged(parts), absent):
            options.append(option)
    if not options:
        return schema

    spelt_out = {"anyOf": options}
    if optional != varied or _demands_more_than_keys(schema, references):
        # What the alternatives do not say stays, so the request can be warned of it.
        return spelt_out | only(schema, *KEYWORDS)
    return spelt_out


def _dependents(schema: Json, references: ReferenceIndex) -> Iterator[tuple[str, Json]]:
    """Each key, with a schema that holds once it is present."""
    for keyword in KEYWORDS:
        if not isinstance(schema.get(keyword), dict):
            continue
        for key, demand in schema[keyword].items():
            if not isinstance(demand, dict):
                yield key, {"required": listed(demand)}
            elif target := references.target(demand.get("$ref")):
                yield key, target
            else:
                yield key, demand


def _demands_more_than_keys(schema: Json, references: ReferenceIndex) -> bool:
    dependents = _dependents(schema, references)
    return any(demand.keys() - _UNDERSTOOD_KEYWORDS for _, demand in dependents)


def _demands_by_key(schema: Json, references: ReferenceIndex) -> dict[str, list[Json]]:
    """For each key, the schemas that hold once it is present."""
    demands: dict[str, list[Json]] = {}
    for key, demand in _dependents(schema, references):
        if key not in demands:
            demands[key] = [{"required": [key]}]
        on_keys = {"properties": properties_of(demand), "required": required_of(demand)}
        demands[key].append(on_keys)
    return demands


def _with_keys(option: Json, absent: set[str]) -> Json | None:
    """Declares every required key, and forbids the absent ones.

    Returns None if no object can meet both demands.
    """
    required = required_of(option)
    if not absent.isdisjoint(required):
        return None
    properties = without(properties_of(option), *absent)
    additional = option.get("additionalProperties", True)
    for key in required:
        properties.setdefault(key, additional)
        if properties[key] is False:
            return None
    if absent:  # or else an absent key could come back as an additional one
        option = without(option, "patternProperties") | {"additionalProperties": False}
    return option | {"properties": properties}
