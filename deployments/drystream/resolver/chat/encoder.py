"""Turns a chat into token IDs, such that only the template can write a control token.

The template writes its control tokens as seals (`sandbox.py`), and the client's text
passes through it unchanged. Afterwards each seal gets a secret name, and the tokenizer
here knows control tokens by those names only. So whatever else the rendered prompt
spells is text.
"""

import json
import re
import secrets
import sys
from array import array
from dataclasses import replace

from drystream.core.messages import Chat, Json
from drystream.errors import refuse
from drystream.resolver.chat.seals import Seals, any_of
from drystream.resolver.chat.template import ChatTemplate
from drystream.resolver.tokenizer.vocabulary import Vocabulary
from drystream.resolver.tokenizer.windows import encode_in_windows

_TAG = re.compile(r"<.+>|\[.+\]")
_MOST_MARKERS = 2**16
_MOST_COPIED_CHARACTERS = 2**32


def _require_valid_text(chat: Chat) -> None:
    """Refuses lone surrogates.

    The gateway has done so already. But they would pass for seals, so this does not
    rely on that.
    """
    from_client = [chat.messages, chat.tools, chat.template_kwargs]
    try:
        json.dumps(from_client, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise refuse(
            "messages", "the chat holds a lone surrogate, which is not valid Unicode"
        ) from None


def _control_tokens(
    vocabulary: Vocabulary, template: ChatTemplate, declared: set[int]
) -> dict[str, int]:
    """The ID of each control token, by its name.

    The tokenizer does not call all of them special. Qwen's markers and Phi-3's </s>
    are examples.
    """
    control = {}
    written = template.sources_and_sample
    for token in vocabulary.added:
        name = token["content"]
        is_template_tag = _TAG.fullmatch(name) and name in written
        if token["special"] or token["id"] in declared or is_template_tag:
            control[name] = token["id"]
    return control


class ChatEncoder:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: ChatTemplate,
        controls: set[int],
        echoed: set[int],
    ) -> None:
        """`controls` add to the special tokens.

        `echoed` are the markers that an assistant message may carry.
        """
        self._vocabulary = vocabulary
        control = _control_tokens(vocabulary, template, controls | echoed)
        self.control_ids = frozenset(control.values())
        echoed_names = [name for name, token in control.items() if token in echoed]
        self._any_echoed = any_of(echoed_names)
        self._seals = Seals(control)
        self.template = template.sealing(self._seals)

        secret_prefix = f"{secrets.randbelow(10**24):024}"
        self._secrets = {
            name: f"<{secret_prefix}{i}>" for i, name in enumerate(control)
        }
        renamed = []
        for token in vocabulary.added:
            name = token["content"]
            renamed.append(token | {"content": self._secrets.get(name, name)})
        self._encoder = vocabulary.encoder_with(renamed)

    def render(self, chat: Chat) -> str:
        """The prompt as text, where typed control tokens look like the template's."""
        return self._seals.unseal(self._render_sealed(chat))

    def render_for_encoding(self, chat: Chat) -> str:
        return self._seals.unseal(self._render_sealed(chat), self._secrets)

    def image_placeholder(self) -> tuple[int, ...]:
        return tuple(self._encode_sealed(self.template.image_placeholder))

    def encode_pair(self, query: str, document: str) -> "array[int]":
        return self._encode_sealed(self.template.render_pair(query, document))

    def _encode_sealed(self, text: str) -> "array[int]":
        return self.encode(self._seals.unseal(text, self._secrets))

    def encode(self, text: str, most: int = sys.maxsize) -> "array[int]":
        """Reads control tokens only where `render_for_encoding` put them.

        It may stop once it has more than `most` tokens.
        """
        return encode_in_windows(
            text, self._encode_window, self._vocabulary.can_cut, most
        )

    def _encode_window(self, text: str) -> list[int]:
        real_ids = self._encoder.real_ids
        tokens = []
        for token in self._encoder.encode_unmapped(text):
            if token in real_ids:
                tokens.append(real_ids[token])
            elif token in self.control_ids:
                # Some vocabularies can also reach a control token by merging.
                for character in self._vocabulary.pieces[token].decode():
                    tokens += self._vocabulary.encode_bare(character)
            else:
                tokens.append(token)
        return tokens

    def _render_sealed(self, chat: Chat) -> str:
        _require_valid_text(chat)
        self._require_few_markers(chat)
        messages = [self._seal_echoed_markers(message) for message in chat.messages]
        return self.template.render(replace(chat, messages=messages))

    def _require_few_markers(self, chat: Chat) -> None:
        """Bounds the template's work.

        To cut thoughts out, a template may take a step for each marker, and copy the
        whole message in each step.
        """
        markers = 0
        copied = 0
        for message in chat.messages:
            if message["role"] != "assistant":
                continue
            reply = message["content"]
            for _ in self._any_echoed.finditer(reply):
                markers += 1
                copied += len(reply)
                if markers > _MOST_MARKERS or copied > _MOST_COPIED_CHARACTERS:
                    raise refuse(
                        "messages",
                        "the assistant's messages hold too many markers to render",
                    )

    def _seal_echoed_markers(self, message: Json) -> Json:
        """An unsplit reply comes back with its markers.

        Templates look for them to cut old thoughts.
        """
        if message["role"] != "assistant":
            return message
        content = self._seals.seal(message["content"], only=self._any_echoed)
        return message | {"content": content}
