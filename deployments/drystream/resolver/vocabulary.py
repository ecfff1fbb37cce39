"""Each token's exact bytes, and the ways to encode text."""

import json
import re
import sys
from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from drystream.errors import ConfigError
from drystream.messages import Json
from drystream.resolver.windows import encode_in_windows

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "▁"
_LONG_WORD_CHARACTERS = 64
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level vocabularies write each unprintable byte as the next code point after 255."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return dict(enumerate(sorted(set(range(256)) - printable), start=256))


def _steps(stage: Any) -> Iterator[Json]:
    """A normalizer, pre-tokenizer or decoder, and all the steps nested in it."""
    if isinstance(stage, dict):
        yield stage
        for key in ("normalizers", "pretokenizers", "decoders"):
            for step in stage.get(key, []):
                yield from _steps(step)


def _without_dummy_prefix(stage: Any) -> Any:
    stage = json.loads(json.dumps(stage))
    for step in _steps(stage):
        if step["type"] == "Prepend":
            step.update(type="Sequence", normalizers=[])
        elif step["type"] == "Metaspace":
            step.pop("add_prefix_space", None)
            step["prepend_scheme"] = "never"
        elif step.get("add_prefix_space"):
            step["add_prefix_space"] = False
    return stage


class Encoder:
    """A variant of the tokenizer. It shares the vocabulary, and may know added tokens by other names."""

    def __init__(self, original: Tokenizer, stages: Json, added: list[Json]) -> None:
        empty_model = {"type": "BPE", "vocab": {}, "merges": []}
        self._tokenizer = Tokenizer.from_str(
            json.dumps({"version": "1.0", "model": empty_model, **stages})
        )
        self._tokenizer.model = original.model
        self._tokenizer.add_tokens(
            [
                AddedToken(
                    token["content"], **{flag: token[flag] for flag in _TOKEN_FLAGS}
                )
                for token in added
            ]
        )
        ids = self._tokenizer.get_added_tokens_decoder()
        real = {token["content"]: token["id"] for token in added}
        self.real_ids: dict[int, int] = {
            own: real[token.content] for own, token in ids.items()
        }

    def encode_unmapped(self, text: str) -> list[int]:
        # Unlike `encode`, the batch call releases the GIL.
        return list(
            self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        )

    def encode(self, text: str) -> list[int]:
        return [self.real_ids.get(token, token) for token in self.encode_unmapped(text)]


class Vocabulary:
    def __init__(self, specification: Json) -> None:
        try:
            self._tokenizer = Tokenizer.from_str(json.dumps(specification))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ConfigError(f"tokenizer.json: {error}") from None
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
        self.pieces = self._spell_tokens(
            {step["type"] for step in _steps(specification.get("decoder"))}
        )
        bare_stages = {
            key: _without_dummy_prefix(stage) for key, stage in self._stages.items()
        }
        self._bare = Encoder(self._tokenizer, bare_stages, self.added)
        self._before_text, self._after_text = self._special_tokens_around_text()
        self.adds_dummy_prefix = self.spell(self.encode("a")) == b" a"

    def _spell_tokens(self, decoder_steps: set[str]) -> list[bytes]:
        names = self._tokenizer.get_vocab(with_added_tokens=True)
        added = {token["id"] for token in self.added}
        alphabet = _byte_level_alphabet()
        pieces = [b""] * (max(names.values()) + 1)
        for name, token in names.items():
            if token in self.special:
                pieces[token] = name.encode()
            elif "ByteLevel" in decoder_steps:
                pieces[token] = (
                    name.encode()
                    if token in added
                    else name.translate(alphabet).encode("latin-1", "replace")
                )
            elif "ByteFallback" in decoder_steps and (
                byte := _BYTE_TOKEN.fullmatch(name)
            ):
                pieces[token] = bytes.fromhex(byte[1])
            else:
                pieces[token] = name.replace(_SPACE_MARK, " ").encode()
        return pieces

    def _special_tokens_around_text(self) -> tuple[list[int], list[int]]:
        framed = self._tokenizer.encode("a")
        own = [
            index
            for index, sequence in enumerate(framed.sequence_ids)
            if sequence is not None
        ]
        if not own:
            return framed.ids, []
        return framed.ids[: own[0]], framed.ids[own[-1] + 1 :]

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
        """Like `encode`, in little memory. It may stop once it has more than `most` tokens."""
        tokens = encode_in_windows(text, self._encode_window, self.can_cut, most)
        if add_special:
            tokens[:0] = array("i", self._before_text)
            tokens.extend(self._after_text)
        return tokens

    def _encode_window(self, text: str) -> list[int]:
        return list(
            self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        )

    def can_cut(self, text: str) -> bool:
        """BPE's tokens depend on their neighbours. Another model's depend on the whole word, however long it is."""
        if isinstance(self._tokenizer.model, BPE):
            return True
        if self._tokenizer.pre_tokenizer is None:
            return False
        words = self._tokenizer.pre_tokenizer.pre_tokenize_str(text)
        return bool(words) and all(
            len(word) < _LONG_WORD_CHARACTERS for word, _ in words
        )

    def encode_bare(self, text: str, most: int = sys.maxsize) -> list[int]:
        """As in the middle of a text: without the space that SentencePiece puts in front."""
        return encode_in_windows(text, self._bare.encode, self.can_cut, most).tolist()

    def encode_rest(self, rest: bytes) -> list[int]:
        """Like `encode_bare`, for bytes that may begin inside a character."""
        text = rest.lstrip(bytes(range(0x80, 0xC0)))
        loose, tokens = rest[: len(rest) - len(text)], []
        while loose:
            length = next(
                (
                    n
                    for n in range(len(loose), 0, -1)
                    if loose[:n] in self._loose_byte_tokens
                ),
                None,
            )
            if length is None:
                return []
            tokens.append(self._loose_byte_tokens[loose[:length]])
            loose = loose[length:]
        return tokens + self.encode_bare(text.decode())

    @cached_property
    def _loose_byte_tokens(self) -> dict[bytes, int]:
        return {
            piece: token
            for token, piece in enumerate(self.pieces)
            if b"\x80" <= piece < b"\xc0"
        }

    def encoder_with(self, added: list[Json]) -> Encoder:
        return Encoder(self._tokenizer, self._stages, added)
