"""Parses a body so that no choice of JSON takes much memory, or holds the GIL for long."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import from_json

from drystream.errors import LongPromptError, RequestError, show
from drystream.gateway.json_values import (
    Member,
    ValueBudget,
    count_bytes,
    count_containers,
    count_values,
    long_members,
    most_values,
)

UNREAD = object()
"""Stands for a value that was too costly to parse. No field takes it, but a foreign key is still ignored."""

_TOKEN_FIELDS = ("prompt", "tokens")
_TOKEN_IDS = re.compile(rb"\s*\[([\d\s,]*+)\]\s*")
_SLICE_BYTES = 2**15
_MOST_SHARED_IDS = 2**18


def parse_object(
    text: bytearray, budget: ValueBudget, context: int | None = None
) -> dict[str, Any]:
    """It uses up `text`. Given the context size, it refuses a prompt of far too many IDs without reading them."""
    return _parse_the_rest(
        text, _take_costly_members(text, budget, context, _TOKEN_FIELDS)
    )


def peek(text: bytearray, budget: ValueBudget, key: str) -> object:
    """One short member of the object, or None. It reads no costly one, not even token IDs."""
    text = text.copy()
    return _parse_the_rest(
        text, _take_costly_members(text, budget, None, token_fields=())
    ).get(key)


def _parse_the_rest(text: bytearray, taken: dict[str, object]) -> dict[str, Any]:
    try:
        value = from_json(
            text, cache_strings=False
        )  # with a million keys, the cache doubles the time
    except ValueError as error:
        raise RequestError(f"the body is not valid JSON in UTF-8: {error}") from None
    text.clear()
    if not isinstance(value, dict):
        raise RequestError(f"the body must be a JSON object, not {show(value)}")
    value.update(taken)
    return value


def _take_costly_members(
    text: bytearray,
    budget: ValueBudget,
    context: int | None,
    token_fields: tuple[str, ...],
) -> dict[str, object]:
    """Writes null over the longest members until the rest is within the budget, and returns their values."""
    if len(text) <= budget.limit or most_values(text) <= budget.limit:
        return {}
    if count_values(text) <= budget.limit:
        return {}
    members = long_members(text)
    excess = sum(member.values for member in members) - budget.limit
    taken: dict[str, object] = {}
    for member in sorted(members, key=lambda member: member.values, reverse=True):
        if excess <= 0:
            break
        excess -= member.values
        value: object = UNREAD
        if member.key in token_fields:
            lists = _count_in(text, member, b"[")
            others = lists + _count_in(text, member, b'"{')
            if (
                member.key == "prompt"
                and context
                and 0 < lists * context < member.values - others
            ):
                message = f"prompt: it has more token IDs than a context size of {context} allows"
                raise LongPromptError(
                    message,
                    "prompt",
                    (member.values - others) // lists,
                    context - 1,
                    context,
                )
            value = _token_ids(text, member)
            if (
                value is UNREAD and others <= budget.limit
            ):  # a batch, or IDs mixed with texts
                excess += others
                continue
        taken[member.key] = value
        text[member.start : member.end] = b"null".ljust(member.end - member.start)
    # Short members are cheap, since each needs a key of its own, unless they are made of lists and objects.
    if excess > 0 or count_containers(text) > budget.limit:
        raise RequestError(budget.excess)
    return taken


def _count_in(text: bytearray, member: Member, wanted: bytes) -> int:
    return count_bytes(np.frombuffer(text, np.uint8)[member.start : member.end], wanted)


def _token_ids(text: bytearray, member: Member) -> object:
    """Reads a plain list of IDs a slice at a time. Equal IDs share one object, which saves four fifths."""
    if found := _TOKEN_IDS.fullmatch(text, member.start, member.end):
        start, end = found.span(1)
        tokens: list[int] = []
        shared: dict[int, int] = {}
        with suppress(ValueError):  # the parser of the whole body says where
            while start < end:
                comma = text.find(b",", start + _SLICE_BYTES, end)
                stop = end if comma < 0 else comma
                some = from_json(b"[" + text[start:stop] + b"]")
                tokens += (
                    map(shared.setdefault, some, some)
                    if len(shared) < _MOST_SHARED_IDS
                    else some
                )
                start = stop + 1
            return tokens
    return UNREAD
