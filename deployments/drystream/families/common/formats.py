"""The parts from which a family builds the format of a reply, for its grammar.

A format is plain data, since another process turns it into the grammar. Markers are
named by token ID, since a text would also match one spelt in ordinary tokens.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from drystream.families.common.segments import Json

_MOST_SPACES_IN_AN_ANSWER = 64


class ArgumentTags(NamedTuple):
    """What stands around an argument's key and value."""

    before_key: str
    close: str
    """No string can hold this. The fields below are regular expressions."""
    before_string: str
    before_other: str
    after_value: str


def literal(text: str) -> Json:
    return {"type": "literal", "text": text}


def grammar(syntax: str, text: str) -> Json:
    return {"type": "grammar", "grammar": [syntax, text]}


def token(token_id: int) -> Json:
    return {"type": "token", "ids": [token_id], "negated": False}


def any_tokens_but(excluded: Iterable[int]) -> Json:
    return repeated({"type": "token", "ids": list(excluded), "negated": True})


def text_unless(starts: Iterable[str]) -> Json:
    """Any text that begins with none of these."""
    return {"type": "text_unless", "starts": list(starts)}


def sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}


def either(*elements: Json) -> Json:
    return {"type": "either", "elements": list(elements)}


def repeated(*elements: Json, most: int | None = None) -> Json:
    return {"type": "repeated", "content": sequence(*elements), "most": most}


def optional(*elements: Json) -> Json:
    return repeated(*elements, most=1)


def json_answer(schema: Json) -> Json:
    return {"type": "answer", "schema": schema, "spaces": _MOST_SPACES_IN_AN_ANSWER}


def arguments(schema: Json, **syntax: Any) -> Json:
    """They are JSON, unless they have `tags`, or a `quote` token with its text."""
    return {"type": "arguments", "schema": schema, "spaces": 1} | syntax


def any_tool(
    tools: Mapping[str, Json], format_of: Callable[[str, Json], list[Json]]
) -> Json:
    options = [
        {"type": "tool", "name": name, "content": sequence(*format_of(name, schema))}
        for name, schema in tools.items()
    ]
    return either(*options)


NEWLINES = repeated(literal("\n"), most=2)
