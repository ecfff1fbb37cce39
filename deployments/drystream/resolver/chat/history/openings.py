"""Gives an empty question to a chat that begins without one.

A chat does so once an agent has trimmed its history.
"""

from functools import cache
from itertools import takewhile
from typing import NamedTuple

from drystream.resolver.chat.history.reshape import (
    Messages,
    Rewrite,
    is_instruction,
    speaker_of,
)

MOST_INSTRUCTIONS = 2


class Opening(NamedTuple):
    """What decides whether a template can do without a first question."""

    instructions: int
    """Any more than `MOST_INSTRUCTIONS` count as that many."""
    first: str | None
    """What follows them: a role, or "call"."""
    is_lone_answer: bool
    speaker: str | None
    """It is "user" if the chat has any question, else "assistant" if any answer."""


def _count_instructions(messages: Messages) -> int:
    return len(list(takewhile(is_instruction, messages)))


def opening_of(messages: Messages) -> Opening:
    count = _count_instructions(messages)
    first = None
    if count < len(messages):
        first = messages[count]["role"]
        if "tool_calls" in messages[count]:
            first = "call"
    speakers = set(map(speaker_of, messages))
    speaker = None
    if "user" in speakers:
        speaker = "user"
    elif "assistant" in speakers:
        speaker = "assistant"
    is_lone_answer = first == "assistant" and count == len(messages) - 1
    return Opening(min(count, MOST_INSTRUCTIONS), first, is_lone_answer, speaker)


def with_empty_question(messages: Messages) -> Messages:
    count = _count_instructions(messages)
    return [*messages[:count], {"role": "user", "content": ""}, *messages[count:]]


@cache
def question_for(opening: Opening) -> Rewrite:
    def rewrite(messages: Messages) -> Messages:
        if opening_of(messages) == opening:
            return with_empty_question(messages)
        return messages

    return rewrite
