"""Turns a chat into token IDs, such that only the template can write a control token.

Control tokens in the client's text are swapped for placeholders before rendering. Afterwards the
template's own get secret names, and the placeholders turn back into text. The result is encoded by a
tokenizer that knows control tokens by their secret names only.
"""

import re
import secrets
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

from drystream.messages import Chat, Json
from drystream.resolver.template import ChatTemplate
from drystream.resolver.vocabulary import Vocabulary
from drystream.resolver.windows import encode_in_windows

_TAG = re.compile(r"<.+>|\[.+\]")
_INDEX_DIGITS = 6


def _longest_of(texts: Iterable[str]) -> str:
    """A regular expression shaped as a trie, so that a thousand names cost no more than one."""
    names = sorted(set(texts))
    if len(names) <= 1:
        return re.escape(names[0]) if names else "(?!)"
    branches = [
        re.escape(first) + _longest_of(name[1:] for name in group)
        for first, group in groupby(filter(None, names), key=lambda name: name[0])
    ]
    return f"(?:{'|'.join(branches)}){'?' if '' in names else ''}"


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _map_strings(entry, change) for key, entry in value.items()}
    if isinstance(value, list):
        return [_map_strings(entry, change) for entry in value]
    return change(value) if isinstance(value, str) else value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for entry in chain(value, value.values()) if isinstance(value, dict) else value:
            yield from _strings(entry)


class ChatEncoder:
    def __init__(self, vocabulary: Vocabulary, template: ChatTemplate, markers: set[int], end_tokens: set[int]) -> None:
        self._vocabulary = vocabulary
        self._template = template
        # Qwen's markers and Phi-3's </s> are control tokens that the tokenizer does not call special.
        control = {
            token["content"]: token["id"]
            for token in vocabulary.added
            if token["special"]
            or token["id"] in markers | end_tokens
            or (_TAG.fullmatch(token["content"]) and token["content"] in template.all_sources)
        }
        self.control_ids = frozenset(control.values())
        self._marker_names = {name for name, token in control.items() if token in markers}
        self._names = list(control)
        self._any_name = re.compile(_longest_of(control))

        # Digits survive every template filter: trim, upper, tojson.
        typed_prefix = f"{secrets.randbelow(10**12):012}"  # short, since a chat may need millions
        secret_prefix = f"{secrets.randbelow(10**24):024}"
        self._placeholders = {name: f"{typed_prefix}{i:0{_INDEX_DIGITS}}" for i, name in enumerate(control)}
        self._secrets = {name: f"<{secret_prefix}{i}>" for i, name in enumerate(control)}
        self._any_placeholder = re.compile(rf"{typed_prefix}(\d{{{_INDEX_DIGITS}}})")
        self._encoder = vocabulary.encoder_with(
            [token | {"content": self._secrets.get(token["content"], token["content"])} for token in vocabulary.added]
        )

    def render(self, chat: Chat) -> str:
        """The prompt as text, in which typed control tokens look like the template's."""
        return self._restore(self._render_guarded(chat))

    def count_typed_controls(self, chat: Chat, most: int) -> int:
        """Control tokens in the client's text, which are slow to render. It stops one past `most`."""
        texts = _strings([chat.messages, chat.tools, chat.template_kwargs])
        names = chain.from_iterable(map(self._any_name.finditer, texts))
        return sum(1 for _ in islice(names, most + 1))

    def render_for_encoding(self, chat: Chat) -> str:
        return self._restore(self._any_name.sub(lambda name: self._secrets[name[0]], self._render_guarded(chat)))

    def encode(self, text: str, most: int = sys.maxsize) -> "array[int]":
        """Reads control tokens only where `render_for_encoding` put them. It may stop once it has more than `most`."""
        return encode_in_windows(text, self._encode_window, self._vocabulary.can_cut, most)

    def _encode_window(self, text: str) -> list[int]:
        real_ids, tokens = self._encoder.real_ids, []
        for token in self._encoder.encode_unmapped(text):
            if token in real_ids:
                tokens.append(real_ids[token])
            elif token in self.control_ids:  # some vocabularies can also reach one by merging
                for character in self._vocabulary.pieces[token].decode():
                    tokens += self._vocabulary.encode_bare(character)
            else:
                tokens.append(token)
        return tokens

    def _render_guarded(self, chat: Chat) -> str:
        guarded = replace(
            chat,
            messages=[self._guard_message(message) for message in chat.messages],
            tools=_map_strings(chat.tools, self._guard),
            template_kwargs=_map_strings(chat.template_kwargs, self._guard),
        )
        return self._template.render(guarded)

    def _guard_message(self, message: Json) -> Json:
        guarded: Json = _map_strings(message, self._guard)
        if message["role"] == "assistant":
            # An unsplit reply comes back with its markers, and templates look for them to cut old thoughts.
            guarded["content"] = self._any_name.sub(
                lambda name: name[0] if name[0] in self._marker_names else self._placeholders[name[0]],
                message["content"],
            )
        return guarded

    def _guard(self, text: str) -> str:
        return self._any_name.sub(lambda name: self._placeholders[name[0]], text)

    def _restore(self, text: str) -> str:
        return self._any_placeholder.sub(lambda placeholder: self._names[int(placeholder[1])], text)
