"""Rewrites for system and developer messages, which a template may not take everywhere.

A late one stays where it is. Moving it to the top would change the prompt's prefix
whenever a chat gains one.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from itertools import groupby

from drystream.core.messages import Json
from drystream.resolver.chat.history.reshape import (
    Messages,
    Rewrite,
    is_instruction,
    paragraphs,
)


class Place(Enum):
    FIRST = auto()
    AFTER_FIRST = auto()
    """Only instructions come before it."""
    AFTER_QUESTION = auto()
    AFTER_ANSWER = auto()
    AFTER_RESULT = auto()
    BEFORE_RESULT = auto()
    """It parts a call from one of its results."""


def _place_between(before: Json, after: Json | None) -> Place:
    among_calls = before["role"] == "tool" or "tool_calls" in before
    if among_calls and after and after["role"] == "tool":
        return Place.BEFORE_RESULT
    if before["role"] == "tool":
        return Place.AFTER_RESULT
    if before["role"] == "user":
        return Place.AFTER_QUESTION
    return Place.AFTER_ANSWER


def _with_places(messages: Messages) -> Iterator[tuple[Json, Place | None]]:
    """Only an instruction has a place."""
    runs = [list(run) for _, run in groupby(messages, is_instruction)]
    for index, run in enumerate(runs):
        places: list[Place | None]
        if not is_instruction(run[0]):
            places = [None] * len(run)
        elif index == 0:
            places = [Place.AFTER_FIRST] * len(run)
            places[0] = Place.FIRST
        else:
            before = runs[index - 1][-1]
            after = None
            if index + 1 < len(runs):
                after = runs[index + 1][0]
            places = [_place_between(before, after)] * len(run)
        yield from zip(run, places, strict=True)


@cache
def recast(role: str, new_role: str, place: Place) -> Rewrite:
    def rewrite(messages: Messages) -> Messages:
        rewritten = []
        for message, its_place in _with_places(messages):
            if its_place is not place or message["role"] != role:
                rewritten.append(message)
            # An empty instruction is not worth a turn, unless it is the first.
            elif message["content"] or place is Place.FIRST:
                rewritten.append(message | {"role": new_role})
        return rewritten

    return rewrite


def _appended(messages: Messages, place: Place) -> Messages:
    """Instructions in that place become paragraphs of the message before them.

    A run of them stays as it is if all are the developer's.
    """
    rewritten: Messages = []
    for its_place, pairs in groupby(_with_places(messages), lambda pair: pair[1]):
        run = [message for message, _ in pairs]
        if its_place is place and any(message["role"] == "system" for message in run):
            texts = [message["content"] for message in [rewritten[-1], *run]]
            rewritten[-1] = rewritten[-1] | {"content": paragraphs(*texts)}
        else:
            rewritten += run
    return rewritten


def into_first(messages: Messages) -> Messages:
    return _appended(messages, Place.AFTER_FIRST)


def into_result(messages: Messages) -> Messages:
    return _appended(messages, Place.AFTER_RESULT)


def after_all_results(messages: Messages) -> Messages:
    rewritten: Messages = []
    waiting: Messages = []
    for message, place in _with_places(messages):
        if place is Place.BEFORE_RESULT:
            waiting.append(message)
            continue
        if message["role"] != "tool":
            rewritten += waiting
            waiting = []
        rewritten.append(message)
    return rewritten + waiting
