"""Prompts as token IDs that the engine is sure to accept."""

import hashlib
import json
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

import numpy as np

from drystream.core.messages import Chat, Image, Json, Prompt, added_tokens
from drystream.errors import LongPromptError, refuse
from drystream.resolver.loading.model_facts import ModelFacts

_IMAGE_TOKEN_KEYS = ("image_token_id", "image_token_index")
_KEY_BLOCK_TOKENS = 16
_LEAST_COUNTED_TOKENS = 2**16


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

    def chat(self, chat: Chat) -> tuple[list[int], list[Image]]:
        """The tokens have a placeholder for each of the images."""
        tokens = self._encode_chat(chat, self._most_counted)
        self._refuse_if_cut_short("messages", len(tokens))
        images = [image for _, image in self._placed_images(chat, tokens)]
        return self._checked("messages", tokens.tolist(), images), images

    def raw(self, prompt: Prompt, add_special: bool) -> list[int]:
        facts = self._facts
        if len(prompt) > self._most_counted:
            raise self._too_long("prompt", len(prompt), is_exact=False)
        tokens = []
        for index, part in enumerate(prompt):
            if isinstance(part, int):
                if part in self._image_tokens:
                    cause = (
                        f"token ID {part} stands for an image, and none came with it"
                    )
                    raise refuse("prompt", cause)
                tokens.append(part)
                continue
            room = self._most_counted - len(tokens)
            encoded = facts.vocabulary.encode_long(
                part, add_special and index == 0, most=room
            )
            tokens += self._with_image_tokens_as_text(encoded)
            self._refuse_if_cut_short("prompt", len(tokens))

        starts_with_text = bool(prompt) and isinstance(prompt[0], str)
        needs_begin_token = not tokens or (facts.always_begins and starts_with_text)
        begin_token = facts.begin_token if add_special else None
        if (
            needs_begin_token
            and begin_token is not None
            and tokens[:1] != [begin_token]
        ):
            tokens.insert(0, begin_token)
        return self._checked("prompt", tokens)

    def _with_image_tokens_as_text(self, tokens: "array[int]") -> Iterable[int]:
        if not self._image_tokens:
            return tokens
        spelt = self._image_tokens
        return chain.from_iterable(spelt.get(token, (token,)) for token in tokens)

    def tokenize_chat(self, chat: Chat) -> "array[int]":
        """With all of each image's tokens."""
        tokens = self._encode_chat(chat)
        for start, image in reversed(self._placed_images(chat, tokens)):
            tokens[start : start + len(image.placeholder)] = array("i", image.tokens)
        return tokens

    def _encode_chat(self, chat: Chat, most: int = sys.maxsize) -> "array[int]":
        encoder = self._facts.chat_encoder
        tokens = encoder.encode(encoder.render_for_encoding(chat), most)
        if chat.add_special_tokens:
            self._facts.vocabulary.add_special(tokens)
        return tokens

    def _placed_images(
        self, chat: Chat, tokens: "array[int]"
    ) -> list[tuple[int, Image]]:
        """Each image, with the position of its placeholder."""
        images = self._facts.template.images_in_order(chat)
        if not images:
            return []
        placeholder = array("i", images[0].placeholder)
        starts = [
            start
            for start in np.flatnonzero(np.asarray(tokens) == placeholder[0]).tolist()
            if tokens[start : start + len(placeholder)] == placeholder
        ]
        if len(starts) != len(images):
            raise refuse(
                "messages",
                f"the chat template shows {len(starts)} of the {len(images)} images",
            )
        return list(zip(starts, images, strict=True))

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

    def _checked(
        self, field: str, tokens: list[int], images: Sequence[Image] = ()
    ) -> list[int]:
        if not tokens:
            raise refuse(field, "it is empty, and no token is added to begin with")
        count = len(tokens) + added_tokens(images)
        if count > self._limit:
            raise self._too_long(field, count, is_exact=True)
        check_ids(self._facts, field, (min(tokens), max(tokens)))
        return tokens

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
