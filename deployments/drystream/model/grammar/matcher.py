"""Follows a request's grammar with llguidance, in the engine's scheduler.

vLLM's own backend for llguidance knows only the tokenizer's end token, and takes a
grammar that failed for one that ended.
"""

from collections.abc import Collection
from itertools import takewhile
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from torch import Tensor
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from drystream.core.grammar_limits import parser_limits
from drystream.model.grammar.budget import Budget


class _TokenizerStub(SimpleNamespace):
    """Stands for a tokenizer, so that llguidance can read a vocabulary from it."""

    def __call__(self, text: bytes) -> list[int]:
        # llguidance encodes only text that it forces, and our grammars force none.
        return []


class Vocabulary:
    """The model's tokens, indexed once for all grammars."""

    def __init__(self, pieces: list[bytes]) -> None:
        self.size = len(pieces)
        # llguidance needs an end token. Each request has its own, so it gets one past
        # the vocabulary.
        end = self.size
        stub = _TokenizerStub(
            tokens=[*pieces, b"end"],
            eos_token_id=end,
            bos_token_id=None,
            special_token_ids=[end],
        )
        self._tokenizer = LLTokenizer(TokenizerWrapper(stub))
        has_text = [bool(piece) for piece in pieces]
        has_text += [False] * (-self.size % 32)  # a mask is made of 32-bit words
        self.real_tokens = np.packbits(has_text, bitorder="little").view(np.uint32)
        """A mask without the IDs that only pad the model's vocabulary."""

    def matcher(self, lark: str) -> LLMatcher:
        return LLMatcher(self._tokenizer, lark, limits=parser_limits(), log_level=0)


class Grammar(StructuredOutputGrammar):
    """An end token is allowed where the grammar is complete, and nowhere else."""

    def __init__(
        self,
        matcher: LLMatcher,
        vocabulary: Vocabulary,
        end_tokens: Collection[int],
        budget: Budget,
    ) -> None:
        self._matcher = matcher
        self._real_tokens = vocabulary.real_tokens
        self._budget = budget
        self._has_ended = False
        self._end_tokens = frozenset(end_tokens)
        ends = np.array(list(self._end_tokens), np.uint32)
        self._end_words, word_of_each = np.unique(ends // 32, return_inverse=True)
        self._end_bits = np.zeros(len(self._end_words), np.uint32)
        np.bitwise_or.at(self._end_bits, word_of_each, 1 << ends % 32)

    def catch_up(self, kept: list[int]) -> None:
        """Takes the tokens that earlier engine requests wrote under this grammar."""
        for token in kept:
            self._budget.earn_one_kept_token()
            if not self._accept(token):
                raise ValueError("the grammar cannot catch up with the kept tokens")

    def _has_failed(self) -> bool:
        return self._budget.is_spent or self._matcher.is_error()

    def fill_bitmask(self, bitmask: Tensor, batch_index: int) -> None:
        words = bitmask[batch_index].numpy().view(np.uint32)
        if not self._has_failed():
            self._budget.earn_one_token()
            with self._budget.charged():
                allowed = self._matcher.compute_bitmask()
                mask = np.frombuffer(allowed, np.uint32, len(words))
            np.bitwise_and(mask, self._real_tokens, out=words)
        if self._has_failed():
            words.fill(0xFFFF_FFFF)  # whichever token comes, it is rejected
        elif self._matcher.is_accepting():
            words[self._end_words] |= self._end_bits
        else:
            words[self._end_words] &= ~self._end_bits

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        """False makes vLLM end this one request with an error."""
        return all(map(self._accept, tokens))

    def _accept(self, token: int) -> bool:
        if self._has_ended:
            return True
        if self._has_failed():
            return False
        if token in self._end_tokens:
            self._has_ended = self._matcher.is_accepting()
            return self._has_ended
        with self._budget.charged():
            return self._matcher.try_consume_tokens([token]) == 1

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        """The part of a draft that may be tried. An end token is left to the model."""
        if self._has_ended or self._has_failed():
            return []
        draft = list(takewhile(lambda token: token not in self._end_tokens, tokens))
        with self._budget.charged():
            return draft[: self._matcher.validate_tokens(draft)]

    def rollback(self, num_tokens: int) -> None:
        if self._has_ended and num_tokens:
            self._has_ended = False
            num_tokens -= 1
        self._matcher.rollback(num_tokens)

    def is_terminated(self) -> bool:
        return self._has_ended

    def reset(self) -> None:
        self._has_ended = False
        self._matcher.reset()
