"""A chat's images as they came, and the notes that stand for those left out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from drystream.core.messages import Chat, Json
from drystream.errors import show

_ROLES_WITH_IMAGES = ("user", "tool")


@dataclass(frozen=True, eq=False)
class SentImage:
    field: str
    part_type: str
    source: str
    """A link, a data URL or base64. Empty if the part had none of them."""


def note_for(part_type: str) -> str:
    return (
        f"[A part of type {show(part_type)} is left out here, "
        "because only text can be shown.]"
    )


def joined(parts: Iterable[Any]) -> str | list[Any]:
    """Newlines join neighbouring texts, as in llama-server and vLLM.

    Without an image, the result is one string.
    """
    runs: list[Any] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        runs += ["\n".join(run)] if is_text else run
    if all(isinstance(run, str) for run in runs):
        return "".join(runs)
    return runs


def images_of(message: Json) -> list[SentImage]:
    content = message["content"]
    if isinstance(content, str):
        return []
    return [part for part in content if not isinstance(part, str)]


def images_in(chat: Chat) -> list[SentImage]:
    return [image for message in chat.messages for image in images_of(message)]


def with_images(chat: Chat, new_part: Callable[[Any], object]) -> Chat:
    """Replaces each image with a text, or with another image."""
    messages = []
    for message in chat.messages:
        if images_of(message):
            parts = [
                x if isinstance(x, str) else new_part(x) for x in message["content"]
            ]
            message = message | {"content": joined(parts)}
        messages.append(message)
    return replace(chat, messages=messages)


def newest_images(chat: Chat) -> list[SentImage]:
    """Those of a user's message that awaits its answer, and can still be changed."""
    messages = chat.messages[:-1] if chat.continue_final_message else chat.messages
    for message in reversed(messages):
        if message["role"] == "assistant":
            break
        if message["role"] == "user":
            return images_of(message)
    return []


def showable_images(chat: Chat) -> list[SentImage]:
    messages = [each for each in chat.messages if each["role"] in _ROLES_WITH_IMAGES]
    return [image for message in messages for image in images_of(message)]
