"""Makes one simple schema of several that are alternatives."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

from drystream.core.json_schema.drafts import listed, properties_of, required_of, unique
from drystream.core.messages import Json
from drystream.resolver.json_schema import notation


def either(options: list[Json], as_one_of: bool) -> Json:
    """A schema that allows any of the options, which have to be simple already.

    `as_one_of` is for a template that can print a `oneOf`.
    """
    distinct = {json.dumps(option): option for option in options}.values()
    non_null = [option for option in distinct if option.get("type") != "null"]
    if not non_null:
        return {"type": "null"}
    if len(non_null) == 1:
        schema = non_null[0]
    elif as_one_of:
        schema = {"oneOf": non_null}
    else:
        schema = _collapsed(non_null)
    has_null_option = len(non_null) < len(distinct)
    if has_null_option or any(option.get("nullable") for option in non_null):
        return schema | {"nullable": True}
    return schema


def are_objects(options: list[Json]) -> bool:
    return all(option.get("type") == "object" for option in options)


def any_object(options: list[Json], as_one_of: bool) -> Json:
    """An object with the keys of every option. It requires those that all require."""
    by_name: defaultdict[str, list[Json]] = defaultdict(list)
    times_required: Counter[str] = Counter()
    for option in options:
        for name, schema in properties_of(option).items():
            by_name[name].append(schema)
        times_required.update(unique(required_of(option)))
    properties = {name: either(schemas, as_one_of) for name, schemas in by_name.items()}
    required = [name for name, count in times_required.items() if count == len(options)]
    return {"type": "object", "properties": properties, "required": required}


def _collapsed(options: list[Json]) -> Json:
    """A schema with a single type, whose description names the options."""
    if are_objects(options):
        note = _one_of_note(map(_outline, options))
        return notation.with_note(any_object(options, as_one_of=False), note)

    note = _one_of_note(map(notation.describe, options))
    if all(option.get("type") == "string" and option.get("enum") for option in options):
        values = []
        for option in options:
            values += listed(option["enum"])
        schema = {"type": "string", "enum": values}
        if not any(option.get("description") for option in options):
            return schema
        return notation.with_note(schema, note)

    # A template may look the type up in a table, so it has to be a single real one.
    for option in options:
        if option.get("type") not in (None, "object"):
            return {"type": option["type"], "description": note}
    return {"description": note}


def _one_of_note(descriptions: Iterable[str]) -> str:
    return f"One of: {' or '.join(descriptions)}."


def _outline(option: Json) -> str:
    if option.get("description"):
        return f"{notation.keys(option)} ({option['description']})"
    return notation.keys(option)
