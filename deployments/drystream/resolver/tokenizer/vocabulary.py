"""A vocabulary, and the ways to encode text with it."""

import json
import sys
from array import array
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from drystream.core.messages import Json
from drystream.core.tokenizer_files import (
    TOKEN_FLAGS,
    build_tokenizer,
    spell_tokens,
    steps_of,
)
from drystream.resolver.tokenizer.windows import encode_in_windows

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_LONG_WORD_CHARACTERS = 64


def _without_dummy_prefix(stage: Any) -> Any:
    stage = json.loads(json.dumps(stage))
    for step in steps_of(stage):
        if step["type"] == "Prepend":
            step.update(type="Sequence", normalizers=[])
        elif step["type"] == "Metaspace":
            step.pop("add_prefix_space", None)
            step["prepend_scheme"] = "never"
        elif step.get("add_prefix_space"):
            step["add_prefix_space"] = False
    return stage


def _encode_without_gil(tokenizer: Tokenizer, text: str) -> list[int]:
    """Unlike `encode`, the batch call releases the GIL."""
    encodings = tokenizer.encode_batch_fast([text], add_special_tokens=False)
    return list(encodings[0].ids)


def _as_added_token(token: Json) -> AddedToken:
    flags = {flag: token[flag] for flag in TOKEN_FLAGS}
    return AddedToken(token["content"], **flags)


class FramePiece(NamedTuple):
    """A special token, or the place of a text."""

    text: int | None
    """0 for the first text, and 1 for the second."""
    token: int
    token_type: int


class Encoder:
    """A variant of the tokenizer.

    It shares the vocabulary, and may know added tokens by other names.
    """

    def __init__(self, original: Tokenizer, stages: Json, added: list[Json]) -> None:
        empty_model = {"type": "BPE", "vocab": {}, "merges": []}
        specification = {"version": "1.0", "model": empty_model, **stages}
        self._tokenizer = Tokenizer.from_str(json.dumps(specification))
        self._tokenizer.model = original.model
        self._tokenizer.add_tokens([_as_added_token(token) for token in added])
        real_id_by_name = {token["content"]: token["id"] for token in added}
        self.real_ids: dict[int, int] = {}
        for own_id, token in self._tokenizer.get_added_tokens_decoder().items():
            self.real_ids[own_id] = real_id_by_name[token.content]

    def encode_unmapped(self, text: str) -> list[int]:
        return _encode_without_gil(self._tokenizer, text)

    def encode(self, text: str) -> list[int]:
        return [self.real_ids.get(token, token) for token in self.encode_unmapped(text)]


class Vocabulary:
    def __init__(self, specification: Json) -> None:
        self._tokenizer = build_tokenizer(specification)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._stages = {
            key: specification.get(key) for key in ("normalizer", "pre_tokenizer")
        }
        self.added: list[Json] = [
            token | {"id": self.id_of(token["content"])}
            for token in specification.get("added_tokens", [])
        ]
        self.special = frozenset(
            token["id"] for token in self.added if token["special"]
        )
        self.pieces = spell_tokens(self._tokenizer, specification)
        bare_stages = {
            key: _without_dummy_prefix(stage) for key, stage in self._stages.items()
        }
        self._bare = Encoder(self._tokenizer, bare_stages, self.added)
        self._frame = self.frame()
        self.adds_dummy_prefix = self.spell(self.encode("a")) == b" a"

    def frame(self, is_pair: bool = False) -> list[FramePiece]:
        """What the tokenizer puts around one text or a pair, and where those go."""
        framed = self._tokenizer.encode("a", "b" if is_pair else None)
        pieces = []
        for token, text, kind in zip(
            framed.ids, framed.sequence_ids, framed.type_ids, strict=True
        ):
            piece = FramePiece(text, token if text is None else 0, kind)
            if text is None or piece not in pieces:
                pieces.append(piece)
        return pieces

    def id_of(self, name: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(name)
        return token

    def spell(self, tokens: list[int]) -> bytes:
        return b"".join(
            self.pieces[token] for token in tokens if token < len(self.pieces)
        )

    def encode(self, text: str, add_special: bool = False) -> list[int]:
        """As the model's tokenizer does, special tokens included."""
        return self.encode_long(text, add_special).tolist()

    def encode_long(
        self, text: str, add_special: bool, most: int = sys.maxsize
    ) -> "array[int]":
        """Like `encode`, in little memory.

        It may stop once it has more than `most` tokens.
        """
        tokens = encode_in_windows(text, self._encode_window, self.can_cut, most)
        if add_special:
            self.add_special(tokens)
        return tokens

    def add_special(self, tokens: "array[int]") -> None:
        before, after = self.around_a_text()
        tokens[:0] = array("i", before)
        tokens.extend(after)

    def around_a_text(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before it, and those that go after it."""
        before = list(takewhile(lambda piece: piece.text is None, self._frame))
        after = self._frame[len(before) + 1 :]
        return [piece.token for piece in before], [piece.token for piece in after]

    def _encode_window(self, text: str) -> list[int]:
        return _encode_without_gil(self._tokenizer, text)

    def can_cut(self, text: str) -> bool:
        """BPE's tokens depend on their neighbours.

        Another model's depend on the whole word, however long it is.
        """
        if isinstance(self._tokenizer.model, BPE):
            return True
        if self._tokenizer.pre_tokenizer is None:
            return False
        words = self._tokenizer.pre_tokenizer.pre_tokenize_str(text)
        if not words:
            return False
        return all(len(word) < _LONG_WORD_CHARACTERS for word, _ in words)

    def encode_bare(self, text: str, most: int = sys.maxsize) -> list[int]:
        """As in the middle of a text, without SentencePiece's leading space."""
        return encode_in_windows(text, self._bare.encode, self.can_cut, most).tolist()

    def encode_rest(self, rest: bytes) -> list[int]:
        """Like `encode_bare`, for bytes that may begin inside a character."""
        text = rest.lstrip(_CONTINUATION_BYTES)
        partial_character = rest[: len(rest) - len(text)]
        tokens = []
        while partial_character:
            piece = self._longest_continuation_piece(partial_character)
            if piece is None:
                return []
            tokens.append(self._continuation_tokens[piece])
            partial_character = partial_character.removeprefix(piece)
        return tokens + self.encode_bare(text.decode())

    def _longest_continuation_piece(self, data: bytes) -> bytes | None:
        for length in range(len(data), 0, -1):
            if data[:length] in self._continuation_tokens:
                return data[:length]
        return None

    @cached_property
    def _continuation_tokens(self) -> dict[bytes, int]:
        """The tokens that begin inside a character, by their bytes."""
        return {
            piece: token
            for token, piece in enumerate(self.pieces)
            if b"\x80" <= piece < b"\xc0"
        }

    def encoder_with(self, added: list[Json]) -> Encoder:
        return Encoder(self._tokenizer, self._stages, added)
