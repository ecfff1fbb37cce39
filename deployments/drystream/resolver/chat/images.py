"""Carries a chat's images through its template.

Inside the resolver an image is a *mark* in its message's text, so whatever moves or
joins texts takes it along. Only for the template does it become a part again.
"""

import re
import secrets
from dataclasses import replace

from drystream.core.messages import Chat, Image, Json
from drystream.resolver.chat.probe import ANSWER, QUESTION, Probe, sample_call
from drystream.resolver.chat.seals import ANY_SEAL

_OPENING = f"<image{secrets.token_hex(16)}"  # no client can guess it
_MARK = re.compile(rf"({_OPENING}\w+>)")
_IMAGE_PART = {"type": "image"}


def with_marks(chat: Chat) -> Chat:
    """The same chat, with only strings for contents."""
    images: dict[str, Image] = {}

    def as_text(part: str | Image) -> str:
        if isinstance(part, str):
            return part
        mark = f"{_OPENING}{part.digest}>"
        images[mark] = part
        return mark

    messages = []
    for message in chat.messages:
        if isinstance(message["content"], list):
            message = message | {"content": "".join(map(as_text, message["content"]))}
        messages.append(message)
    return replace(chat, messages=messages, images=images)


def marks_in(messages: list[Json]) -> list[str]:
    texts = [each["content"] for each in messages if isinstance(each["content"], str)]
    return [mark for text in texts for mark in _MARK.findall(text)]


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}


class ContentParts:
    """Finds out how a template takes an image, and gives it the contents that way."""

    def __init__(self, probe: Probe) -> None:
        text = _text_part(QUESTION)
        without = probe.text([{"role": "user", "content": [text]}])
        shown = probe.text([{"role": "user", "content": [_IMAGE_PART, text]}])
        self.placeholder = _added_seals(shown, without)
        """Empty for a template that takes no images."""
        self._takes_only_parts = QUESTION in without and QUESTION not in probe.opening()

        *asked, call = sample_call().messages
        result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"]}
        result["content"] = [_text_part(ANSWER), _IMAGE_PART]
        returned = probe.text([*asked, call, result])
        self._results_take_parts = ANSWER in returned and self.placeholder in returned

    def adapt(self, message: Json) -> Json:
        content = message["content"]
        if not isinstance(content, str):
            return message
        if _OPENING not in content:
            if self._takes_only_parts:
                return message | {"content": [_text_part(content)]}
            return message
        if message["role"] == "tool" and not self._results_take_parts:
            return message | {"content": _MARK.sub(lambda _: self.placeholder, content)}
        parts = [
            _IMAGE_PART if piece.startswith(_OPENING) else _text_part(piece)
            for piece in _MARK.split(content)
            if piece
        ]
        return message | {"content": parts}


def _added_seals(prompt: str, other: str) -> str:
    """From the first control token that the other prompt lacks, to the last."""
    added = [seal for seal in ANY_SEAL.finditer(prompt) if seal[0] not in other]
    if not added:
        return ""
    return prompt[added[0].start() : added[-1].end()]
