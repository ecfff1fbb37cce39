"""Reads a structural tag as one expression.

Each schema or GBNF grammar in it is read once, however often it is used.
"""

import json
from functools import cache

from drystream.core.messages import Json
from drystream.resolver.grammar.expressions import (
    Expression,
    choice,
    repeat,
    sequence,
    text,
    token,
)
from drystream.resolver.grammar.reading.reader import read_format
from drystream.resolver.grammar.writing.rewrites import (
    with_free_json_unrolled,
    without_loops_in_loops,
)


def read_tag(tag_format: Json, vocabulary_size: int) -> Expression:
    """Raises ValueError if a part of it cannot be read."""

    def read(part: Json) -> Expression:
        match part["type"]:
            case "sequence":
                return sequence(*map(read, part["elements"]))
            case "or":
                return choice(*map(read, part["elements"]))
            case "star":
                return repeat(read(part["content"]))
            case "optional":
                return repeat(read(part["content"]), most=1)
            case "const_string":
                return text(part["value"])
            case "token":
                return token([part["token"]], negated=False)
            case "any_tokens":
                return repeat(token(part["exclude_tokens"], negated=True))
        return read_once(json.dumps(part))

    @cache
    def read_once(serialized: str) -> Expression:
        part = json.loads(serialized)
        expression = read_format(part, vocabulary_size)
        if part["type"] == "json_schema":
            return with_free_json_unrolled(expression)
        return without_loops_in_loops(expression)

    return read(tag_format)
