"""A chat's images as they came, and the notes that stand for those left out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from drystream.core.messages import Chat, Json
from drystream.errors import refuse, show
from drystream.gateway.output.warning import ReplyWarning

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


def refuse_newest_images(chat: Chat) -> None:
    """For a model that cannot see. Its user can still send text in their place."""
    for message in reversed(
        chat.messages[: -1 if chat.continue_final_message else None]
    ):
        if message["role"] == "assistant":
            return
        if message["role"] == "user":
            for image in images_of(message):
                raise refuse(
                    image.field,
                    f"parts of type {show(image.part_type)} are not supported, "
                    "because this model reads only text",
                )
            return


def left_out(chat: Chat, model_sees: bool) -> Iterator[tuple[SentImage, ReplyWarning]]:
    """An agent cannot take back its history, so these become notes."""
    for message in chat.messages:
        role = message["role"]
        if model_sees and role in _ROLES_WITH_IMAGES:
            continue
        place = "a tool's result" if role == "tool" else f"a message of the {role}"
        for image in images_of(message):
            text = (
                f"{image.field.partition('[')[0]}: a part of type "
                f"{show(image.part_type)} in {place} became a note, "
                f"because the model reads only text{' there' * model_sees}"
            )
            yield image, ReplyWarning("adapted", text)
