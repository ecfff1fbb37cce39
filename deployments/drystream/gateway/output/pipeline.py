"""Turns one choice's token IDs into events.

The result never depends on how the tokens were batched.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from drystream.core.messages import Chunk, Json, OutputRules, PositionLogprobs
from drystream.core.token_bytes import TokenBytes
from drystream.events import Finish, Reasoning, Text, ToolCall
from drystream.families.common.segments import Call
from drystream.gateway.generation.phrases import PhraseMatcher
from drystream.gateway.output.channels import Arguments, Channels, Content
from drystream.gateway.output.dry_trace import Trace
from drystream.gateway.output.texts import Answer, Written


class Logprob(NamedTuple):
    token: int
    piece: bytes
    value: float
    candidates: PositionLogprobs = PositionLogprobs(0)
    pieces: Sequence[bytes] = ()
    """The bytes of every token."""

    @property
    def text(self) -> str:
        return self.piece.decode(errors="replace")

    @property
    def top(self) -> Iterator["Logprob"]:
        """They are made only when they are read, as they take ten times the memory."""
        best = self.candidates
        for token, value in zip(best.top_tokens, best.top_values, strict=True):
            yield Logprob(token, self.pieces[token], value)


@dataclass(slots=True)
class Delta:
    """What one choice has added since the last delta."""

    index: int
    events: list[Content]
    tokens: list[int]
    logprobs: list[Logprob] = field(default_factory=list)
    finish: Finish | None = None
    dry_trace: list[Json] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join([event.text for event in self.events if type(event) is Text])

    @property
    def reasoning(self) -> str:
        texts = [event.text for event in self.events if type(event) is Reasoning]
        return "".join(texts)

    @property
    def arguments(self) -> list[Arguments]:
        """One for each call, with its pieces joined."""
        pieces = [event for event in self.events if type(event) is Arguments]
        joined = []
        for _, group in groupby(pieces, lambda piece: piece.id):
            own = list(group)
            text = "".join(piece.text for piece in own)
            joined.append(replace(own[0], text=text, call=own[-1].call))
        return joined

    @property
    def calls(self) -> list[ToolCall]:
        return [x.call for x in self.events if type(x) is Arguments and x.call]

    def extend(self, later: "Delta") -> None:
        self.events += later.events
        self.tokens += later.tokens
        self.logprobs += later.logprobs
        self.dry_trace += later.dry_trace
        self.finish = later.finish


class Output:
    """The output pipeline of one choice. Only a split reply has channels."""

    def __init__(
        self,
        index: int,
        rules: OutputRules,
        token_bytes: TokenBytes,
        prompt_tokens: int,
        phrases: PhraseMatcher | None = None,
        trace: Trace | None = None,
    ) -> None:
        self._index = index
        self._end_tokens = rules.end_tokens
        self._printed_end_tokens = rules.printed_end_tokens
        self._prompt_tokens = prompt_tokens
        self._trace = trace
        self._hides_thoughts = rules.hides_thoughts
        self.token_count = 0

        self.answer = Answer(
            rules.stops, rules.drop_first_space, phrases, rules.keeps_stop
        )
        thought_offsets = None
        if trace:
            self.answer.offsets = trace.answer
            thought_offsets = trace.reasoning

        self.channels: Channels | None = None
        if settings := rules.parser_settings:
            self.channels = Channels(
                settings, token_bytes, self.answer, thought_offsets
            )
            self._pieces = token_bytes.in_text
        else:
            self._pieces = token_bytes.with_markers

        self._candidates: dict[int, tuple[int, PositionLogprobs]] = {}
        """By position, for the tokens that may yet write to the answer."""
        self._held_logprobs: deque[tuple[int, Logprob]] = deque()
        """A logprob shows its token's text, so it waits until that text is released.

        Each comes with the offset in the answer where its text starts.
        """

    @property
    def markers_swallowed(self) -> int:
        return self.channels.parser.markers_swallowed if self.channels else 0

    @property
    def thought_tokens(self) -> int:
        return self.channels.thought_tokens if self.channels else 0

    @property
    def calls(self) -> list[Call]:
        return self.channels.calls if self.channels else []

    @property
    def spoilt_call(self) -> str | None:
        return self.channels.spoilt_call if self.channels else None

    def feed(self, chunk: Chunk) -> Delta:
        # This runs for every token, so its common path is written out in one piece.
        answer = self.answer
        channels = self.channels
        start = self.token_count
        if chunk.logprobs:
            answer.journal = []
            candidates = zip(chunk.tokens, chunk.logprobs, strict=True)
            self._candidates.update(enumerate(candidates, start))

        position = start
        ended = False
        stop = None
        for token in chunk.tokens:
            if token in self._end_tokens:
                ended = True
                stop = self._end_tokens[token]
                if token in self._printed_end_tokens:
                    self._print_end_token(token, position)
            elif channels:
                ended = channels.write(token, position)
            else:
                ended = answer.write(self._pieces[token], position)
            position += 1
            if ended:
                break
        self.token_count = position

        final = ended or chunk.last
        if channels:
            if final:
                channels.finish(turn_ended=ended)
            events = channels.read(final)
            if self._hides_thoughts:
                events = [event for event in events if type(event) is not Reasoning]
        elif text := answer.read(final):
            events = [Text(text)]
        else:
            events = []

        delta = Delta(self._index, events, chunk.tokens[: position - start], [])
        if self._candidates or self._held_logprobs:
            self._hold_logprobs(range(start, position))
            delta.logprobs = self._release_logprobs(final)
        if self._trace:
            self._trace.add(delta.tokens, chunk.repeats or {}, delta.text)
            held_from = None
            if channels and not final:
                held_from = channels.parser.held_from
            delta.dry_trace = self._trace.release(held_from)
        if final:
            delta.finish = self._finish(ended, answer.stop or stop)
        return delta

    def _print_end_token(self, token: int, position: int) -> None:
        """It may end a thought or the answer, but it is no part of a call."""
        if not self.channels:
            self.answer.write(self._pieces[token], position)
        elif not self.channels.parser.in_markup:
            self.channels.write(token, position)

    def _finish(self, ended: bool, stop: str | None) -> Finish:
        counts = (self._prompt_tokens, self.token_count)
        if self.spoilt_call or (not ended and stop is None):
            return Finish("length", None, *counts)
        if self.calls:
            return Finish("tool_calls", stop, *counts)
        return Finish("stop", stop, *counts)

    def _hold_logprobs(self, new_positions: range) -> None:
        """Makes the logprobs of the tokens that have just been written.

        A split reply has one for each token that wrote to the answer, however late it
        did so. An unsplit reply has one for every token.
        """
        written = self.answer.journal or []
        self.answer.journal = []
        if not self.channels:
            end = self.answer.bytes_written
            written = _with_silent_tokens(written, new_positions, end)
        for position, start, piece in written:
            token, candidates = self._candidates[position]
            logprob = Logprob(token, piece, candidates.chosen, candidates, self._pieces)
            self._held_logprobs.append((start, logprob))
        if not self.channels or self.channels.parser.held_from is None:
            self._candidates.clear()

    def _release_logprobs(self, final: bool) -> list[Logprob]:
        held = self._held_logprobs
        sent = self.answer.bytes_read
        released = []
        while held:
            start, logprob = held[0]
            if start + len(logprob.piece) > sent:
                break
            held.popleft()
            released.append(logprob)
        if final and held:
            start, logprob = held[0]
            if start < sent:  # The text was cut inside this token.
                held.popleft()
                released.append(logprob._replace(piece=logprob.piece[: sent - start]))
        return released


def _with_silent_tokens(
    written: list[Written], positions: range, end: int
) -> list[Written]:
    """Adds the tokens that wrote nothing, each just before the text that follows it."""
    by_position = {each.position: each for each in written}
    next_start = end
    for position in reversed(positions):
        if position in by_position:
            next_start = by_position[position].start
        else:
            by_position[position] = Written(position, next_start, b"")
    return sorted(by_position.values())
