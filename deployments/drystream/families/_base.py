import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from pydantic_core import from_json

Json = dict[str, Any]

THOUGHT_PAIRS = (("<think>", "</think>"), ("<|channel>", "<channel|>"))
"""In the order that they are looked up."""

QUOTE = "\ud800"
"""Stands for the quote token in a call's text. No decoded output can contain a lone surrogate."""


class Role(Enum):
    THOUGHT_OPEN = "thought_open"
    THOUGHT_CLOSE = "thought_close"
    CALL_OPEN = "call_open"
    CALL_CLOSE = "call_close"
    QUOTE = "quote"
    RESULT_OPEN = "result_open"
    RESULT_CLOSE = "result_close"


@dataclass(frozen=True)
class Family:
    name: str
    template_signs: tuple[str, ...]
    """Texts that its chat templates all contain. Of the families that match, the one with most wins."""
    markers: Mapping[Role, str]
    in_argument: Callable[[str], bool]
    """Whether a call's text so far ends inside an argument, where markers are data."""
    parse_call: Callable[[str, Mapping[str, Json]], tuple[str, Json]]
    """A call's text and the tools' schemas to its name and arguments. Raises ValueError."""
    call_format: Callable[[str, Json, Mapping[Role, int]], list[Json]]
    """A tool's name, its schema and the marker IDs to the xgrammar formats of a call's text."""
    thought_label: str = ""
    """What the model writes first in a thought, and is not part of it."""
    tool_boundary: Role | None = None
    """The marker at which the model hands over to the tool."""


def strict_json(text: str) -> Any:
    """Only what can be sent on as JSON: no NaN, no infinity, no lone surrogate."""
    value = from_json(text.encode(), allow_inf_nan=False)
    json.dumps(value, allow_nan=False)
    return value


def literal(text: str) -> Json:
    return {"type": "const_string", "value": text}


def follow_reference(schema: Any, root: Json) -> Json:
    """The schema that a local `$ref` points to. `true`, and what cannot be found, allow anything."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for key in reference.split("/")[1:]:
            schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}
