"""The parts of xgrammar's structural tags.

Markers are named by token ID, since a grammar's text would also match one spelt in
ordinary tokens.
"""

from collections.abc import Callable, Iterable, Mapping

from drystream.families.common.segments import Json

NEWLINES: Json = {"type": "regex", "pattern": r"\n{0,2}"}


class BadSchema(ValueError):
    """No grammar can be built from this tool's schema."""

    def __init__(self, tool: str) -> None:
        self.tool = tool


def literal(text: str) -> Json:
    return {"type": "const_string", "value": text}


def token(token_id: int) -> Json:
    return {"type": "token", "token": token_id}


def any_tokens_but(excluded: Iterable[int]) -> Json:
    return {"type": "any_tokens", "exclude_tokens": list(excluded)}


def sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}


def either(*elements: Json) -> Json:
    return {"type": "or", "elements": list(elements)}


def optional(element: Json) -> Json:
    return {"type": "optional", "content": element}


def repeated(*elements: Json) -> Json:
    return {"type": "star", "content": sequence(*elements)}


def arguments(schema: Json, style: str = "json") -> Json:
    return {
        "type": "json_schema",
        "json_schema": schema,
        "style": style,
        "max_whitespace_cnt": 1,
    }


def any_tool(
    tools: Mapping[str, Json], format_of: Callable[[str, Json], list[Json]]
) -> Json:
    options = []
    for name, schema in tools.items():
        try:
            options.append(sequence(*format_of(name, schema)))
        except (TypeError, LookupError, AttributeError, RecursionError):
            raise BadSchema(name) from None
    return either(*options)
