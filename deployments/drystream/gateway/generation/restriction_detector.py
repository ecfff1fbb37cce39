"""Finds what must not reach the client, by reading a choice's tokens ahead of it.

Each reader runs a pipeline of its own, so it finds the answer and the thought just
where the client will.
"""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Protocol, Self

from drystream.core.messages import Chunk, Job, LoopRules, OutputRules, ThoughtBudget
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.generation.loops.reader import LoopReader
from drystream.gateway.generation.loops.token_cycles import CycleReader
from drystream.gateway.generation.phrases import PhraseMatcher
from drystream.gateway.generation.violation import Violation
from drystream.gateway.output.channels import Channels
from drystream.gateway.output.pipeline import Output
from drystream.gateway.output.texts import Answer

_MOST_CONTINUATION_BYTES = 3


class _Reader(Protocol):
    def read(self, token: int, position: int) -> Violation | None: ...


class RestrictionDetector:
    """Finds a banned phrase, a thought that runs over its budget, and a loop.

    After a violation it is of no more use, and a copy from before takes over.
    """

    def __init__(
        self,
        job: Job,
        rules: OutputRules,
        budget: ThoughtBudget | None,
        loops: LoopRules | None,
        token_bytes: TokenBytes,
    ) -> None:
        self._shared = _constant_parts(rules, budget, loops, token_bytes)
        self._end_tokens = rules.end_tokens
        self._phrases: _PhraseReader | None = None
        self._holders: list[_PhraseReader | LoopReader] = []
        """These read end tokens too, and may go back past the newest token."""
        if rules.banned_phrases:
            self._phrases = _PhraseReader(rules, token_bytes)
            self._holders.append(self._phrases)
        self.loops: LoopReader | None = None
        if loops:
            self.loops = LoopReader(loops, job, token_bytes)
            self._holders.append(self.loops)
        self._readers: list[_Reader] = [*self._holders]
        if budget:
            self._readers.insert(0, _ThoughtReader(budget, token_bytes))
        if rules.cycle_limit:
            self._readers.append(CycleReader(rules.cycle_limit, job.min_tokens))
        self.is_needed = bool(self._readers)
        self.goes_back_often = bool(self._phrases or budget)
        self.length = 0

    def copy(self) -> Self:
        already_copied = {id(part): part for part in self._shared}
        return copy.deepcopy(self, already_copied)

    @property
    def settled(self) -> int:
        """No violation will ever go back before this position."""
        return min([holder.settled for holder in self._holders], default=self.length)

    @property
    def has_ended(self) -> bool:
        """Whether the reply ends at the newest token, so no later one would show."""
        return self._phrases is not None and self._phrases.has_ended

    def read(self, token: int, closes_thought: bool = False) -> Violation | None:
        """Of several violations, it gives the one that goes back furthest."""
        position = self.length
        self.length += 1
        earliest = None
        for reader in self._holders if token in self._end_tokens else self._readers:
            violation = reader.read(token, position)
            if not violation or (closes_thought and reader is not self._phrases):
                continue
            if not earliest or violation.position < earliest.position:
                earliest = violation
        return earliest

    def settle(self, tokens: Iterable[int]) -> None:
        """Reads final tokens. A phrase that begins in them is broken after them."""
        for token in tokens:
            self.read(token)
        for holder in self._holders:
            holder.settle(self.length)

    def finish(self) -> Violation | None:
        """Ending settles an unfinished call, which may make it a violation."""
        for holder in self._holders:
            if violation := holder.finish():
                return violation
        return None


def _constant_parts(
    rules: OutputRules,
    budget: ThoughtBudget | None,
    loops: LoopRules | None,
    token_bytes: TokenBytes,
) -> tuple[object, ...]:
    """What the readers refer to but never change. Copies share it, as it is large."""
    parts: list[object] = [
        token_bytes,
        token_bytes.in_arguments,
        token_bytes.in_text,
        token_bytes.with_markers,
        rules.end_tokens,
    ]
    for owner in (rules, budget, loops):
        if owner and owner.parser_settings:
            parts += [owner.parser_settings, owner.parser_settings.tools]
    if loops:
        parts.append(loops.stuck_calls)
    return tuple(parts)


class _PhraseReader:
    """Finds a banned phrase as soon as the client would see it."""

    def __init__(self, rules: OutputRules, token_bytes: TokenBytes) -> None:
        self._matcher = PhraseMatcher(rules.banned_phrases)
        self._output = Output(
            0, rules, token_bytes, prompt_tokens=0, phrases=self._matcher
        )
        self.settled = 0
        self.has_ended = False

    def read(self, token: int, position: int) -> Violation | None:
        if violation := self._feed(Chunk([token])):
            return violation
        first_undecided = min(self._undecided(), default=position + 1)
        self.settle(first_undecided)
        return None

    def settle(self, count: int) -> None:
        self.settled = max(self.settled, count)

    def finish(self) -> Violation | None:
        if self.has_ended:
            return None
        return self._feed(Chunk([], last=True))

    def _feed(self, chunk: Chunk) -> Violation | None:
        if self._output.feed(chunk).finish:
            self.has_ended = True
            self._matcher.finish()
        # A phrase inside what may become a stop has to wait, because going back now
        # would break the stop.
        if self._output.answer.bytes_read < self._matcher.shows_from:
            return None
        return Violation("banned_strings", self._start_of_phrase())

    def _undecided(self) -> Iterator[int]:
        """The positions that a later violation could still go back to."""
        matcher = self._matcher
        if matcher.found:
            yield self._start_of_phrase()
        if matcher.half_character is not None:
            yield matcher.half_character
        if channels := self._output.channels:
            parser = channels.parser
            if parser.held_from is not None:
                yield parser.held_from
            if parser.in_thought or parser.in_markup:
                # A thought or a call does not wait behind the text before it. A phrase
                # that began in that text is broken after the thought or the call.
                return
        yield from self._unsettled(matcher.begun)[:1]

    def _start_of_phrase(self) -> int:
        return min(self._unsettled(self._matcher.found), default=self.settled)

    def _unsettled(self, positions: list[int]) -> list[int]:
        return positions[bisect_left(positions, self.settled) :]


class _ThoughtReader:
    """Finds the first token of thought that is over the budget."""

    def __init__(self, budget: ThoughtBudget, token_bytes: TokenBytes) -> None:
        self._budget = budget
        self._token_bytes = token_bytes
        answer = Answer([], drop_first_space=False)
        self._channels = Channels(budget.parser_settings, token_bytes, answer)
        self._tokens_inside = 0
        self._has_thought = False

    def read(self, token: int, position: int) -> Violation | None:
        channels = self._channels
        parser = channels.parser
        was_inside = parser.in_thought
        channels.write(token, position)
        channels.read()  # Drops the text, which would make each copy slower.
        if not parser.in_thought:
            if was_inside:
                self._has_thought = True
            return None
        if was_inside:
            if parser.in_markup:
                return None
            self._tokens_inside += 1

        excess = self._tokens_inside - channels.label_tokens - self._budget.tokens
        opens_another_thought = self._has_thought and not was_inside
        if opens_another_thought and excess >= 0:
            # The marker is banned. Closing each new thought might never end.
            return Violation("reasoning_budget", position)
        if excess <= 0:
            return None
        if excess <= _MOST_CONTINUATION_BYTES and self._continues_a_character(token):
            return None
        return Violation("reasoning_budget", position, self._budget.close_tokens)

    def _continues_a_character(self, token: int) -> bool:
        first_byte = self._token_bytes.in_text[token][:1]
        return b"\x80" <= first_byte <= b"\xbf"
