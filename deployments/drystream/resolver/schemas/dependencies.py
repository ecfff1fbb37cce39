"""Spells out an object whose keys depend on one another, as one alternative for each set of keys that it can have."""

from collections.abc import Iterator
from itertools import compress, product

from drystream.messages import Json
from drystream.resolver.schemas.drafts import (
    listed,
    merged,
    properties_of,
    required_of,
    without,
)
from drystream.resolver.schemas.references import References

KEYWORDS = ("dependencies", "dependentRequired", "dependentSchemas")
_UNDERSTOOD = {"properties", "required", "type", "title", "description"}
_MOST_KEYS = 5  # each doubles the alternatives


def as_alternatives(schema: Json, references: References) -> Json:
    demands = _demands(schema, references)
    if (
        not demands
        or "properties" not in schema
        or "anyOf" in schema
        or "oneOf" in schema
    ):
        return schema
    base = without(schema, *KEYWORDS)
    required = set(required_of(base))
    certain = [key for key in demands if key in required]
    optional = [key for key in demands if key not in required]
    uncertain = optional[:_MOST_KEYS]

    options = []
    for choices in product((False, True), repeat=len(uncertain)):
        present = [*certain, *compress(uncertain, choices)]
        option = merged([base, *(demand for key in present for demand in demands[key])])
        absent = set(uncertain).difference(present)
        if completed := _with_keys(option, absent):
            options.append(completed)
    if not options:
        return schema
    if optional == uncertain and not _demands_more_than_keys(schema, references):
        return {"anyOf": options}
    # What the alternatives do not say stays, so that the request can be warned of it.
    return {"anyOf": options} | {
        keyword: schema[keyword] for keyword in KEYWORDS if keyword in schema
    }


def _dependents(schema: Json, references: References) -> Iterator[tuple[str, Json]]:
    """Each key, with a schema that holds once it is present."""
    for keyword in KEYWORDS:
        if not isinstance(schema.get(keyword), dict):
            continue
        for key, demand in schema[keyword].items():
            if isinstance(demand, dict):
                yield key, references.target(demand.get("$ref")) or demand
            else:
                yield key, {"required": listed(demand)}


def _demands_more_than_keys(schema: Json, references: References) -> bool:
    return any(
        demand.keys() - _UNDERSTOOD for _, demand in _dependents(schema, references)
    )


def _demands(schema: Json, references: References) -> dict[str, list[Json]]:
    """For each key, the schemas that hold once it is present."""
    demands: dict[str, list[Json]] = {}
    for key, demand in _dependents(schema, references):
        keys = {"properties": properties_of(demand), "required": required_of(demand)}
        demands.setdefault(key, [{"required": [key]}]).append(keys)
    return demands


def _with_keys(option: Json, absent: set[str]) -> Json | None:
    """None if no object can have the required keys and lack the absent ones."""
    required = required_of(option)
    if not absent.isdisjoint(required):
        return None
    properties = {
        key: value for key, value in properties_of(option).items() if key not in absent
    }
    others = option.get("additionalProperties", True)
    for key in required:
        properties.setdefault(key, others)
        if properties[key] is False:
            return None
    if absent:  # or else an absent key could come back as an additional one
        option = without(option, "patternProperties") | {"additionalProperties": False}
    return option | {"properties": properties}
