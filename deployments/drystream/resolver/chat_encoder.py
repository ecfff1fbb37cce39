"""Turns a chat into token IDs, such that only the template can write a control token.

The template writes its control tokens as seals (`sandbox.py`), and the client's text passes through it unchanged.
Afterwards each seal gets a secret name, and the tokenizer here knows control tokens by those names only. So whatever
else the rendered prompt spells is text.
"""

import json
import re
import secrets
import sys
from array import array
from dataclasses import replace

from drystream.errors import refuse
from drystream.messages import Chat, Json
from drystream.resolver.seals import Seals, any_of
from drystream.resolver.template import ChatTemplate
from drystream.resolver.vocabulary import Vocabulary
from drystream.resolver.windows import encode_in_windows

_TAG = re.compile(r"<.+>|\[.+\]")
_MOST_MARKERS = 2**16
_MOST_COPIED_CHARACTERS = 2**32


def _require_valid_text(chat: Chat) -> None:
    """The gateway has refused lone surrogates already. They would pass for seals, so this does not rely on that."""
    try:
        json.dumps(
            [chat.messages, chat.tools, chat.template_kwargs], ensure_ascii=False
        ).encode()
    except UnicodeEncodeError:
        raise refuse(
            "messages", "the chat holds a lone surrogate, which is not valid Unicode"
        ) from None


class ChatEncoder:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: ChatTemplate,
        controls: set[int],
        echoed: set[int],
    ) -> None:
        """`controls` add to the special tokens. `echoed` are the markers that an assistant message may carry."""
        self._vocabulary = vocabulary
        # Qwen's markers and Phi-3's </s> are control tokens that the tokenizer does not call special.
        declared = controls | echoed
        control = {
            token["content"]: token["id"]
            for token in vocabulary.added
            if token["special"]
            or token["id"] in declared
            or (
                _TAG.fullmatch(token["content"])
                and token["content"] in template.all_sources
            )
        }
        self.control_ids = frozenset(control.values())
        self._any_echoed = any_of(
            name for name, token in control.items() if token in echoed
        )
        self._seals = Seals(control)
        self._template = template.sealing(self._seals)

        secret_prefix = f"{secrets.randbelow(10**24):024}"
        self._secrets = {
            name: f"<{secret_prefix}{i}>" for i, name in enumerate(control)
        }
        self._encoder = vocabulary.encoder_with(
            [
                token
                | {"content": self._secrets.get(token["content"], token["content"])}
                for token in vocabulary.added
            ]
        )

    def render(self, chat: Chat) -> str:
        """The prompt as text, in which typed control tokens look like the template's."""
        return self._seals.unseal(self._render_sealed(chat))

    def render_for_encoding(self, chat: Chat) -> str:
        return self._seals.unseal(self._render_sealed(chat), self._secrets)

    def encode(self, text: str, most: int = sys.maxsize) -> "array[int]":
        """Reads control tokens only where `render_for_encoding` put them. It may stop once it has more than `most`."""
        return encode_in_windows(
            text, self._encode_window, self._vocabulary.can_cut, most
        )

    def _encode_window(self, text: str) -> list[int]:
        real_ids, tokens = self._encoder.real_ids, []
        for token in self._encoder.encode_unmapped(text):
            if token in real_ids:
                tokens.append(real_ids[token])
            elif (
                token in self.control_ids
            ):  # some vocabularies can also reach one by merging
                for character in self._vocabulary.pieces[token].decode():
                    tokens += self._vocabulary.encode_bare(character)
            else:
                tokens.append(token)
        return tokens

    def _render_sealed(self, chat: Chat) -> str:
        _require_valid_text(chat)
        self._require_few_markers(chat)
        messages = [self._seal_echoed_markers(message) for message in chat.messages]
        return self._template.render(replace(chat, messages=messages))

    def _require_few_markers(self, chat: Chat) -> None:
        """To cut thoughts out, a template may take a step for each marker, and copy the whole message in each step."""
        replies = [
            message["content"]
            for message in chat.messages
            if message["role"] == "assistant"
        ]
        markers = copied = 0
        for reply in replies:
            for _ in self._any_echoed.finditer(reply):
                markers += 1
                copied += len(reply)
                if markers > _MOST_MARKERS or copied > _MOST_COPIED_CHARACTERS:
                    raise refuse(
                        "messages",
                        "the assistant's messages hold too many markers to render",
                    )

    def _seal_echoed_markers(self, message: Json) -> Json:
        """An unsplit reply comes back with its markers, and templates look for them to cut old thoughts."""
        if message["role"] != "assistant":
            return message
        return message | {
            "content": self._seals.seal(message["content"], only=self._any_echoed)
        }
