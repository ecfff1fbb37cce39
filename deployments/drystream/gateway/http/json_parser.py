"""Parses a body so that no JSON takes much memory, or holds the GIL for long."""

import re
from typing import Any

import numpy as np
from pydantic_core import from_json

from drystream.errors import LongPromptError, RequestError, show
from drystream.gateway.http.json_values import (
    Member,
    ValueBudget,
    count_bytes,
    count_containers,
    count_values,
    long_members,
    max_value_count,
)

UNREAD = object()
"""Stands for a value that was too costly to parse.

No field takes it, but a foreign key is still ignored.
"""

_TOKEN_FIELDS = ("prompt", "tokens")
_TOKEN_IDS = re.compile(rb"\s*\[([\d\s,]*+)\]\s*")
_SLICE_BYTES = 2**15
_MOST_SHARED_IDS = 2**18


def parse_object(
    text: bytearray, budget: ValueBudget, context_size: int | None = None
) -> dict[str, Any]:
    """Parses a JSON object, and empties `text`.

    Given the context size, it refuses a prompt of far too many IDs without reading it.
    """
    taken = _take_costly_members(text, budget, context_size, _TOKEN_FIELDS)
    return _parse_the_rest(text, taken)


def peek(text: bytearray, budget: ValueBudget, key: str) -> object:
    """One short member of the object, or None.

    It reads no costly member, not even token IDs.
    """
    text = text.copy()
    taken = _take_costly_members(text, budget, context_size=None, token_fields=())
    return _parse_the_rest(text, taken).get(key)


def _parse_the_rest(text: bytearray, taken: dict[str, object]) -> dict[str, Any]:
    try:
        # With a million keys, the cache doubles the time.
        value = from_json(text, cache_strings=False)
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
    context_size: int | None,
    token_fields: tuple[str, ...],
) -> dict[str, object]:
    """Writes null over the longest members until the rest is within the budget.

    Returns what stands for each of them: its token IDs, or UNREAD.
    """
    if len(text) <= budget.limit or max_value_count(text) <= budget.limit:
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
            non_ids = lists + _count_in(text, member, b'"{')
            if member.key == "prompt" and context_size:
                _check_prompt_length(member.values - non_ids, lists, context_size)
            value = _token_ids(text, member)
            if value is UNREAD and non_ids <= budget.limit:
                # A batch, or IDs mixed with texts. It stays, and its IDs do not count.
                excess += non_ids
                continue
        taken[member.key] = value
        text[member.start : member.end] = b"null".ljust(member.end - member.start)
    # Short members are cheap, since each needs a key of its own, unless they are made
    # of lists and objects.
    if excess > 0 or count_containers(text) > budget.limit:
        raise RequestError(budget.excess_message)
    return taken


def _check_prompt_length(ids: int, lists: int, context_size: int) -> None:
    """Refuses token IDs that would not fit, however they are divided among lists."""
    if 0 < lists * context_size < ids:
        raise LongPromptError(
            f"prompt: it has more token IDs than a context size of {context_size} "
            "allows",
            field="prompt",
            prompt_tokens=ids // lists,
            allowed_tokens=context_size - 1,
            context_size=context_size,
        )


def _count_in(text: bytearray, member: Member, wanted: bytes) -> int:
    value_bytes = np.frombuffer(text, np.uint8)[member.start : member.end]
    return count_bytes(value_bytes, wanted)


def _token_ids(text: bytearray, member: Member) -> object:
    """Reads a plain list of IDs a slice at a time. Anything else is UNREAD.

    Equal IDs share one object, which saves four fifths of the memory.
    """
    found = _TOKEN_IDS.fullmatch(text, member.start, member.end)
    if not found:
        return UNREAD
    start, end = found.span(1)
    tokens: list[int] = []
    shared: dict[int, int] = {}
    while start < end:
        comma = text.find(b",", start + _SLICE_BYTES, end)
        slice_end = end if comma < 0 else comma
        try:
            ids = from_json(b"[" + text[start:slice_end] + b"]")
        except ValueError:
            return UNREAD  # The parser of the whole body will say where the fault is.
        if len(shared) < _MOST_SHARED_IDS:
            tokens += map(shared.setdefault, ids, ids)
        else:
            tokens += ids
        start = slice_end + 1
    return tokens
