"""Makes one simple schema of several that are alternatives."""

import json
from collections import Counter, defaultdict

from drystream.messages import Json
from drystream.resolver.schemas import notation
from drystream.resolver.schemas.drafts import listed, properties_of, required_of


def either(options: list[Json], as_one_of: bool) -> Json:
    """The options are simple already. `as_one_of` is for a template that can print a `oneOf`."""
    distinct = {json.dumps(option): option for option in options}.values()
    real = [option for option in distinct if option.get("type") != "null"]
    if not real:
        return {"type": "null"}
    if len(real) == 1:
        schema = real[0]
    elif as_one_of:
        schema = {"oneOf": real}
    else:
        schema = _collapsed(real)
    if len(real) < len(distinct) or any(option.get("nullable") for option in real):
        return schema | {"nullable": True}
    return schema


def are_objects(options: list[Json]) -> bool:
    return all(option.get("type") == "object" for option in options)


def any_object(options: list[Json], as_one_of: bool) -> Json:
    """It has the keys of all, and requires those that all require."""
    by_name: defaultdict[str, list[Json]] = defaultdict(list)
    for option in options:
        for name, schema in properties_of(option).items():
            by_name[name].append(schema)
    properties = {name: either(schemas, as_one_of) for name, schemas in by_name.items()}
    votes = Counter(
        name for option in options for name in dict.fromkeys(required_of(option))
    )
    required = [name for name, count in votes.items() if count == len(options)]
    return {"type": "object", "properties": properties, "required": required}


def _collapsed(options: list[Json]) -> Json:
    if are_objects(options):
        shapes = " or ".join(map(_outline, options))
        return notation.with_note(
            any_object(options, as_one_of=False), f"One of: {shapes}."
        )

    note = f"One of: {' or '.join(map(notation.describe, options))}."
    if all(option.get("type") == "string" and option.get("enum") for option in options):
        schema = {
            "type": "string",
            "enum": [value for option in options for value in listed(option["enum"])],
        }
        if not any(option.get("description") for option in options):
            return schema
        return notation.with_note(schema, note)

    # A template may look the type up in a table, so it has to be a single real one.
    types = [
        option["type"]
        for option in options
        if option.get("type") not in (None, "object")
    ]
    if not types:
        return {"description": note}
    return {"type": types[0], "description": note}


def _outline(option: Json) -> str:
    if option.get("description"):
        return f"{notation.keys(option)} ({option['description']})"
    return notation.keys(option)
