"""Prompts as token IDs that the engine is sure to accept."""

import hashlib
import json
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from drystream.core.messages import Chat, Image, Json, Prompt, Truncation, added_tokens
from drystream.errors import LongPromptError, refuse
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.settings.output_rules import read_prompt_end
from drystream.resolver.tokenizer.truncation import Frame, cut, encode_ending

_IMAGE_TOKEN_KEYS = ("image_token_id", "image_token_index")
_KEY_BLOCK_TOKENS = 16
_LEAST_COUNTED_TOKENS = 2**16


class EncodedPrompt(NamedTuple):
    tokens: list[int]
    """They have a placeholder for each of the images."""
    images: Sequence[Image] = ()
    is_truncated: bool = False


class PromptEncoder:
    def __init__(self, facts: ModelFacts, max_prompt_tokens: int) -> None:
        self._facts = facts
        room = max(facts.context - 1, 1)
        self._limit = min(max_prompt_tokens or room, room)
        if self._limit < room:
            self._limit_name = "max_prompt_tokens"
        else:
            self._limit_name = f"a context size of {facts.context}"
        # A client needs the count to know how much to drop. But encoding megabytes
        # takes seconds.
        self._most_counted = max(2 * self._limit, _LEAST_COUNTED_TOKENS)
        self._image_tokens = _image_tokens(facts)

    def chat(self, chat: Chat) -> EncodedPrompt:
        prompt = self._encode_chat(chat, self._most_counted)
        self._refuse_if_cut_short("messages", len(prompt.tokens))
        self._find_placeholders(prompt)
        return self._checked("messages", prompt)

    def raw(
        self, prompt: Prompt, add_special: bool, truncation: Truncation | None
    ) -> EncodedPrompt:
        tokens = self._encode_beginning(prompt, add_special)
        encoded = EncodedPrompt(tokens)
        if truncation:
            frame = self._frame_of(prompt, add_special)
            if truncation.keeps_end and len(tokens) > self._most_counted:
                ending = encode_ending(prompt, self._encode_text, self._most_counted)
                encoded = EncodedPrompt(frame.around(tokens, ending))
            encoded = self._truncated(encoded, truncation, frame)
        self._refuse_if_cut_short("prompt", len(encoded.tokens))
        for token in self._image_tokens:
            if token in encoded.tokens:
                cause = f"token ID {token} stands for an image, and none came with it"
                raise refuse("prompt", cause)
        return self._checked("prompt", encoded)

    def _encode_beginning(self, prompt: Prompt, add_special: bool) -> list[int]:
        """It stops once it has more tokens than are counted."""
        facts = self._facts
        tokens: list[int] = []
        for index, part in enumerate(prompt):
            room = self._most_counted - len(tokens)
            if room < 0:
                break
            if isinstance(part, int):
                tokens.append(part)
            else:
                tokens += self._encode_text(part, add_special and index == 0, room)

        starts_with_text = bool(prompt) and isinstance(prompt[0], str)
        needs_begin_token = not tokens or (facts.always_begins and starts_with_text)
        begin_token = facts.begin_token if add_special else None
        if (
            needs_begin_token
            and begin_token is not None
            and tokens[:1] != [begin_token]
        ):
            tokens.insert(0, begin_token)
        return tokens

    def _encode_text(
        self, text: str, add_special: bool = False, most: int = sys.maxsize
    ) -> Iterable[int]:
        """The name of an image's token is only text."""
        tokens = self._facts.vocabulary.encode_long(text, add_special, most)
        if not self._image_tokens:
            return tokens
        spelt = self._image_tokens
        return chain.from_iterable(spelt.get(token, (token,)) for token in tokens)

    def _frame_of(self, prompt: Prompt, add_special: bool) -> Frame:
        """Only a first part that is a text gets one."""
        facts = self._facts
        if not (add_special and prompt and isinstance(prompt[0], str)):
            return Frame()
        before, after = map(len, facts.vocabulary.around_a_text())
        if facts.always_begins and facts.begin_token is not None:
            before = max(before, 1)
        return Frame(before, after if len(prompt) == 1 else 0)

    def _truncated(
        self, prompt: EncodedPrompt, truncation: Truncation, frame: Frame
    ) -> EncodedPrompt:
        """An image cannot be cut, so all of the images' tokens need room."""
        length = self._limit if truncation.length == -1 else truncation.length
        room = max(length - added_tokens(prompt.images), 0)
        kept = cut(prompt.tokens, room, truncation.keeps_end, frame)
        is_truncated = len(kept) < len(prompt.tokens)
        return EncodedPrompt(kept, prompt.images, is_truncated)

    def tokenize_chat(self, chat: Chat) -> "array[int]":
        """With all of each image's tokens."""
        prompt = self._encode_chat(chat)
        placed = zip(self._find_placeholders(prompt), prompt.images, strict=True)
        tokens = array("i", prompt.tokens)
        for start, image in reversed(list(placed)):
            tokens[start : start + len(image.placeholder)] = array("i", image.tokens)
        return tokens

    def _encode_chat(self, chat: Chat, most: int = sys.maxsize) -> EncodedPrompt:
        facts = self._facts
        encoder = facts.chat_encoder
        text = encoder.render_for_encoding(chat)
        tokens: Sequence[int]
        if chat.truncation and chat.truncation.keeps_end:
            tokens = encode_ending([text], encoder.encode, most)
        else:
            tokens = encoder.encode(text, most)
        frame = Frame()
        if chat.add_special_tokens:
            before, after = facts.vocabulary.around_a_text()
            tokens = [*before, *tokens, *after]
            frame = Frame(len(before), len(after))
        prompt = EncodedPrompt(list(tokens), facts.template.images_in_order(chat))
        if not chat.truncation:
            return prompt
        kept = self._truncated(prompt, chat.truncation, frame)
        if kept.is_truncated and chat.truncation.keeps_end:
            self._refuse_a_cut_thought(prompt, kept)
        return kept

    def _refuse_a_cut_thought(self, whole: EncodedPrompt, kept: EncodedPrompt) -> None:
        """Without its marker, the rest of the thought would be taken for the answer."""
        before = read_prompt_end(self._facts, whole.tokens).thought
        after = read_prompt_end(self._facts, kept.tokens).thought
        if before == "open" and after != "open":
            raise refuse(
                "truncate_prompt_tokens",
                "it would cut off the start of the thought that is to be continued; "
                "raise it, or send a shorter thought",
            )

    def _find_placeholders(self, prompt: EncodedPrompt) -> list[int]:
        """The position of each image's. It refuses a prompt that lacks one."""
        tokens, images, is_truncated = prompt
        if not images:
            return []
        placeholder = list(images[0].placeholder)
        starts = [
            start
            for start in np.flatnonzero(np.asarray(tokens) == placeholder[0]).tolist()
            if tokens[start : start + len(placeholder)] == placeholder
        ]
        if len(starts) == len(images):
            return starts
        if is_truncated:
            raise refuse(
                "truncate_prompt_tokens",
                "it would cut an image, or leave one out; "
                "raise it, or send fewer images",
            )
        raise refuse(
            "messages",
            f"the chat template shows {len(starts)} of the {len(images)} images",
        )

    def tokenize(
        self, text: str, add_special: bool, parse_special: bool
    ) -> "array[int]":
        vocabulary = self._facts.vocabulary
        if parse_special:
            return vocabulary.encode_long(text, add_special)
        tokens = self._facts.chat_encoder.encode(text)
        if add_special:
            vocabulary.add_special(tokens)
        return tokens

    def _refuse_if_cut_short(self, field: str, count: int) -> None:
        if count > self._most_counted:
            raise self._too_long(field, count, is_exact=False)

    def _checked(self, field: str, prompt: EncodedPrompt) -> EncodedPrompt:
        tokens, images, _ = prompt
        if not tokens:
            raise refuse(field, "it is empty, and no token is added to begin with")
        count = len(tokens) + added_tokens(images)
        if count > self._limit:
            raise self._too_long(field, count, is_exact=True)
        check_ids(self._facts, field, (min(tokens), max(tokens)))
        return prompt

    def _too_long(self, field: str, count: int, is_exact: bool) -> LongPromptError:
        length = str(count) if is_exact else f"at least {count}"
        cause = (
            f"it is {length} tokens long, but {self._limit_name} allows {self._limit}"
        )
        return LongPromptError(
            f"{field}: {cause}", field, count, self._limit, self._facts.context
        )


def _image_tokens(facts: ModelFacts) -> dict[int, list[int]]:
    """The control tokens that only an image may bring, each with its name as text."""
    if not facts.vision:
        return {}
    encoder = facts.chat_encoder
    declared = [facts.model_config.get(key) for key in _IMAGE_TOKEN_KEYS]
    tokens = encoder.control_ids.intersection([*facts.vision.placeholder, *declared])
    pieces = facts.vocabulary.pieces
    return {token: encoder.encode(pieces[token].decode()).tolist() for token in tokens}


def check_ids(facts: ModelFacts, field: str, tokens: Iterable[int]) -> None:
    size = facts.vocabulary_size
    for token in tokens:
        if not 0 <= token < size:
            raise refuse(
                field, f"token ID {token} is outside the vocabulary (0 to {size - 1})"
            )


def prefix_keys(source: object, tokens: "array[int]", cache: object) -> "array[int]":
    """Hashes of ever longer prefixes of a prompt, for the router.

    A chat is known by its opening, which every later turn repeats. A raw prompt has
    only its tokens. `cache` is whatever else two prompts must have in common for the
    engine to share their prefix.
    """
    blocks: Iterable[bytes]
    if isinstance(source, Chat):
        opening = _through_first_question(source.messages)
        blocks = [json.dumps(opening, default=attrgetter("digest")).encode()]
    else:
        blocks = _token_blocks(tokens)
    digest = hashlib.blake2b(repr(cache).encode(), digest_size=8)
    keys = array("Q")
    for block in blocks:
        digest.update(block)
        keys.frombytes(digest.digest())
    return keys


def _through_first_question(messages: list[Json]) -> list[Json]:
    for index, message in enumerate(messages):
        if message["role"] == "user":
            return messages[: index + 1]
    return messages[:1]


def _token_blocks(tokens: "array[int]") -> Iterator[bytes]:
    """The whole blocks, or one short block if there is no whole one."""
    last_start = max(len(tokens) - _KEY_BLOCK_TOKENS, 0)
    for start in range(0, last_start + 1, _KEY_BLOCK_TOKENS):
        yield tokens[start : start + _KEY_BLOCK_TOKENS].tobytes()
