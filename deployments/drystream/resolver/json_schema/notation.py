"""A schema as a few words, for what a template can show only in a description."""

import json
from typing import Any

from drystream.core.json_schema.drafts import listed, properties_of, required_of
from drystream.core.messages import Json


def with_note(schema: Json, note: str) -> Json:
    if schema.get("description"):
        note = f"{schema['description']} {note}"
    return schema | {"description": note}


def values(constants: list[Any]) -> str:
    return " | ".join(json.dumps(value, ensure_ascii=False) for value in constants)


def keys(schema: Json) -> str:
    """As in `{row, seat?}`."""
    return _in_braces(_labels(schema))


def describe(schema: Json) -> str:
    """As in `{row: integer, sides?: array of "left" | "right"} (A seat)`."""
    text = _shape(schema)
    if schema.get("nullable"):
        text += " | null"
    if schema.get("description"):
        text += f" ({schema['description']})"
    return text


def _labels(schema: Json) -> list[str]:
    required = set(required_of(schema))
    labels = []
    for name in properties_of(schema):
        if name in required:
            labels.append(name)
        else:
            labels.append(f"{name}?")
    return labels


def _shape(schema: Json) -> str:
    if schema.get("enum"):
        return values(listed(schema["enum"]))
    if isinstance(schema.get("oneOf"), list):
        options = [option for option in schema["oneOf"] if isinstance(option, dict)]
        return " | ".join(describe(option) for option in options)
    if properties := properties_of(schema):
        pairs = zip(_labels(schema), properties.values(), strict=True)
        return _in_braces([f"{label}: {describe(value)}" for label, value in pairs])
    if isinstance(schema.get("items"), dict):
        return f"array of {describe(schema['items'])}"
    if types := " | ".join(map(str, listed(schema.get("type")))):
        return types
    return "any"


def _in_braces(members: list[str]) -> str:
    return "{" + ", ".join(members) + "}"
