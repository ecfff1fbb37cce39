"""Sequence breakers, from what was typed to the table that the sampler searches."""

import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from drystream.config import LiveConfig
from drystream.config.syntax.breakers import unescape
from drystream.core.breaker_table import LONGEST_TAIL, BreakerGroup, pack
from drystream.errors import ConfigError, show
from drystream.resolver.tokenizer.piece_index import PieceIndex
from drystream.resolver.tokenizer.vocabulary import Vocabulary

Breaker = int | str
"""A token by its ID, or a text."""

DEFAULT_TEXTS = ("\n", ":", '"', "*")
LONGEST_TEXT_BYTES = 40
_MOST_ENTRIES = 2**20
_CACHE_BYTES = 64 * 2**20
_CACHE_ENTRY_OVERHEAD = 16 * 2**10  # covers the key, and bounds the number of entries


class Breakers:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._index = PieceIndex(vocabulary.pieces)
        self._tables: LRUCache[frozenset[Breaker], bytes] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda table: len(table) + _CACHE_ENTRY_OVERHEAD
        )
        self._lock = threading.Lock()

    def from_config(self, config: LiveConfig) -> list[Breaker]:
        tokens = config.dry_sequence_breakers
        texts = config.dry_sequence_breaker_text
        if tokens is None and texts is None:
            return list(DEFAULT_TEXTS)
        breakers: list[Breaker] = [
            *map(self._single_token, tokens or []),
            *map(unescape, texts or []),
        ]
        try:
            self.table(breakers)
        except ValueError as error:
            raise ConfigError(f"--dry-sequence-breaker-text: {error}") from None
        return list(dict.fromkeys(breakers))

    def _single_token(self, typed: str) -> int:
        text = unescape(typed)
        tokens = self._vocabulary.encode_bare(text)
        # A count of one is not enough: <unk> is one token, and a normalizer may have
        # changed the text.
        if len(tokens) == 1 and self._vocabulary.spell(tokens) == text.encode():
            return tokens[0]

        if len(tokens) == 1:
            found = "1 token that does not spell it"
        else:
            found = f"{len(tokens)} tokens"
        if tokens:
            found += f": {self.name_tokens(tokens)}"
        quoted = f'"{typed}"' if typed.isprintable() else show(typed)
        raise ConfigError(
            f"DRY sequence breaker {quoted} must be exactly one token, "
            f"but it is {found}\n"
            "To match it as text, use --dry-sequence-breaker-text "
            "(dry_sequence_breaker_text in a file)."
        )

    def table(self, breakers: Sequence[Breaker]) -> bytes:
        """Raises ValueError for a text that is too long."""
        key = frozenset(breakers)
        with self._lock:
            table = self._tables.get(key)
        if table is None:
            table = self._build_table(breakers)
            with self._lock:
                self._tables[key] = table
        return table

    def _build_table(self, breakers: Sequence[Breaker]) -> bytes:
        groups: list[BreakerGroup] = []
        for breaker in dict.fromkeys(breakers):
            groups += self.groups(breaker)
        entries = sum(len(heads) for heads, _ in groups)
        if entries > _MOST_ENTRIES:
            raise ValueError(
                f"these texts match {entries} token sequences; "
                f"the limit is {_MOST_ENTRIES}"
            )
        return pack(groups)

    def groups(self, breaker: Breaker) -> list[BreakerGroup]:
        """The one-token breakers come first."""
        if isinstance(breaker, int):
            return [(np.array([breaker], np.int32), ())]
        text = breaker.encode()
        if len(text) > LONGEST_TEXT_BYTES:
            raise ValueError(
                f"{show(breaker)} is {len(text)} bytes long; "
                f"the limit is {LONGEST_TEXT_BYTES}"
            )
        whole = self._index.containing(text)
        groups: list[BreakerGroup] = [(whole, ())]
        lacks_whole = np.ones(len(self._vocabulary.pieces), np.bool_)
        lacks_whole[whole] = False
        for cut in range(1, len(text)):
            heads = self._index.ending_with(text[:cut])
            if len(heads) == 0:
                continue
            tail = self._vocabulary.encode_rest(text[cut:])
            if not tail:
                continue
            if len(tail) > LONGEST_TAIL:
                raise ValueError(
                    f"{show(breaker)} is {len(tail) + 1} tokens long; "
                    f"the limit is {LONGEST_TAIL + 1}"
                )
            groups.append((heads[lacks_whole[heads]], tuple(tail)))
        return groups

    def describe(self, breaker: Breaker) -> tuple[str, str, str]:
        """Its kind, its text, and the tokens that it matches."""
        if isinstance(breaker, int):
            return "token", self._piece(breaker), self.name_tokens([breaker])
        single, *longer = self.groups(breaker)
        whole, _ = single
        noun = "token" if len(whole) == 1 else "tokens"
        matches = f"in {len(whole)} {noun}"
        if len(whole):
            examples = self.name_tokens(whole[:3].tolist())
            if len(whole) > 3:
                examples += ", …"
            matches += f" ({examples})"
        sequences = sum(len(heads) for heads, _ in longer)
        if sequences:
            matches += f", and {sequences} ways to spell it in several"
        return "text", show(breaker), matches

    def name_tokens(self, tokens: list[int]) -> str:
        return ", ".join(f"{self._piece(token)}={token}" for token in tokens)

    def _piece(self, token: int) -> str:
        return show(self._vocabulary.spell([token]).decode(errors="backslashreplace"))
