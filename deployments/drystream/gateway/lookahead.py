"""Reads a choice's tokens before the client's pipeline does, to find what must not reach it.

Each reader runs a pipeline of its own, so it finds the answer and the thought just where the client will.
"""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Self

from drystream.gateway.channels import Channels
from drystream.gateway.output import Output
from drystream.gateway.phrases import PhraseMatcher
from drystream.gateway.texts import Answer
from drystream.messages import Chunk, OutputRules, ThoughtBudget
from drystream.token_bytes import TokenBytes

Cause = Literal["banned_strings", "reasoning_budget"]

_MOST_CONTINUATION_BYTES = 3


class Objection(NamedTuple):
    """The token at `position` has to go, with all that followed it."""

    cause: Cause
    position: int
    replacement: int | None = None
    """What takes its place. Without one, the model chooses again among the other tokens."""


class Lookahead:
    """After an objection it is of no more use. A copy from before takes over."""

    def __init__(
        self, rules: OutputRules, budget: ThoughtBudget | None, token_bytes: TokenBytes
    ) -> None:
        self._shared = (
            token_bytes,
            token_bytes.in_arguments,
            token_bytes.in_text,
            token_bytes.with_markers,
            rules.end_tokens,
            rules.parser_settings,
            rules.parser_settings and rules.parser_settings.tools,
            budget and budget.parser_settings,
            budget and budget.parser_settings.tools,
        )
        self._end_tokens = rules.end_tokens
        self._phrases = (
            _PhraseReader(rules, token_bytes) if rules.banned_phrases else None
        )
        self._thought = _ThoughtReader(budget, token_bytes) if budget else None
        self.is_needed = bool(self._phrases or self._thought)
        self.length = 0

    def copy(self) -> Self:
        return copy.deepcopy(self, {id(part): part for part in self._shared})

    @property
    def settled(self) -> int:
        """No objection will ever go back before this position."""
        return self._phrases.settled if self._phrases else self.length

    @property
    def has_ended(self) -> bool:
        """The reply ends at the newest token, so a phrase in any later ones would never show."""
        return self._phrases is not None and self._phrases.has_ended

    def read(self, token: int) -> Objection | None:
        position = self.length
        self.length += 1
        if (
            self._thought
            and token not in self._end_tokens
            and (objection := self._thought.read(token, position))
        ):
            return objection
        return self._phrases.read(token, position) if self._phrases else None

    def settle(self, tokens: Iterable[int]) -> None:
        """Reads tokens that are final. If a phrase begins in them, it has to be broken after them."""
        for token in tokens:
            self.read(token)
        if self._phrases:
            self._phrases.settle(self.length)

    def finish(self) -> Objection | None:
        """The end of a reply turns an unfinished call into answer, which may hold a phrase."""
        return self._phrases.finish() if self._phrases else None


class _PhraseReader:
    def __init__(self, rules: OutputRules, token_bytes: TokenBytes) -> None:
        self._matcher = PhraseMatcher(rules.banned_phrases)
        self._output = Output(0, rules, token_bytes, 0, self._matcher)
        self.settled = 0
        self.has_ended = False

    def read(self, token: int, position: int) -> Objection | None:
        if objection := self._feed(Chunk([token])):
            return objection
        self.settle(min(self._undecided(), default=position + 1))
        return None

    def settle(self, count: int) -> None:
        self.settled = max(self.settled, count)

    def finish(self) -> Objection | None:
        return None if self.has_ended else self._feed(Chunk([], last=True))

    def _feed(self, chunk: Chunk) -> Objection | None:
        if self._output.feed(chunk).finish:
            self.has_ended = True
            self._matcher.finish()
        # A phrase inside what may become a stop has to wait. Going back now would break the stop.
        if self._output.answer.bytes_read < self._matcher.shows_from:
            return None
        return Objection("banned_strings", self._start_of_phrase())

    def _undecided(self) -> Iterator[int]:
        channels, matcher = self._output.channels, self._matcher
        if matcher.found:
            yield self._start_of_phrase()
        if matcher.half_character is not None:
            yield matcher.half_character
        parser = channels.parser if channels else None
        if parser and parser.held_from is not None:
            yield parser.held_from
        if not (parser and (parser.in_thought or parser.in_markup)):
            # A thought or a call does not wait behind the text before it. A phrase is then broken after it.
            yield from self._unsettled(matcher.begun)[:1]

    def _start_of_phrase(self) -> int:
        return min(self._unsettled(self._matcher.found), default=self.settled)

    def _unsettled(self, positions: list[int]) -> list[int]:
        return positions[bisect_left(positions, self.settled) :]


class _ThoughtReader:
    def __init__(self, budget: ThoughtBudget, token_bytes: TokenBytes) -> None:
        self._budget = budget
        self._token_bytes = token_bytes
        self._channels = Channels(
            budget.parser_settings, token_bytes, Answer([], drop_first_space=False)
        )
        self._tokens_inside = 0
        self._has_thought = False

    def read(self, token: int, position: int) -> Objection | None:
        channels, parser = self._channels, self._channels.parser
        was_inside = parser.in_thought
        channels.write(token, position)
        channels.read()  # drops the text, which would make each copy slower
        if not parser.in_thought:
            self._has_thought |= was_inside
            return None
        if was_inside and parser.in_markup:
            return None
        self._tokens_inside += was_inside
        excess = self._tokens_inside - channels.label_tokens - self._budget.tokens
        if not was_inside and self._has_thought and excess >= 0:
            return Objection(
                "reasoning_budget", position
            )  # closing each new thought might never lead to an answer
        if excess <= 0 or (
            excess <= _MOST_CONTINUATION_BYTES and self._continues_a_character(token)
        ):
            return None
        return Objection("reasoning_budget", position, self._budget.close_token)

    def _continues_a_character(self, token: int) -> bool:
        return b"\x80" <= self._token_bytes.in_text[token][:1] <= b"\xbf"
