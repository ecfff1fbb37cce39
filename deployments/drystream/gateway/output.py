"""One choice's token IDs as events. The result never depends on how the tokens were batched."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from drystream.events import Finish, Reasoning, Text, ToolCall
from drystream.families.segments import Call
from drystream.gateway.channels import Channels, Content
from drystream.gateway.phrases import PhraseMatcher
from drystream.gateway.texts import Answer, Written
from drystream.gateway.trace import Trace
from drystream.messages import Candidates, Chunk, Json, OutputRules
from drystream.token_bytes import TokenBytes


class Logprob(NamedTuple):
    token: int
    piece: bytes
    value: float
    top: tuple["Logprob", ...] = ()

    @property
    def text(self) -> str:
        return self.piece.decode(errors="replace")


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
        return "".join(
            [event.text for event in self.events if type(event) is Reasoning]
        )

    @property
    def calls(self) -> list[ToolCall]:
        return [event for event in self.events if type(event) is ToolCall]

    def extend(self, later: "Delta") -> None:
        self.events += later.events
        self.tokens += later.tokens
        self.logprobs += later.logprobs
        self.dry_trace += later.dry_trace
        self.finish = later.finish


class Output:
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
        self._prompt_tokens = prompt_tokens
        self.answer = Answer(rules.stops, rules.drop_first_space, phrases)
        self._trace = trace
        self.answer.ruler = trace.answer if trace else None
        thought_ruler = trace.reasoning if trace else None
        self.channels = (
            Channels(rules.parser_settings, token_bytes, self.answer, thought_ruler)
            if rules.parser_settings
            else None
        )
        self._pieces = (
            token_bytes.in_text if rules.parser_settings else token_bytes.with_markers
        )
        self.token_count = 0
        self._candidates: list[tuple[int, Candidates]] = []
        # A logprob names its token, so it waits, by its place in the answer, for that text to be released.
        self._waiting: deque[tuple[int, Logprob]] = deque()

    @property
    def markers_swallowed(self) -> int:
        return self.channels.parser.markers_swallowed if self.channels else 0

    @property
    def thought_tokens(self) -> int:
        return self.channels.thought_tokens if self.channels else 0

    @property
    def calls(self) -> list[Call]:
        return self.channels.calls if self.channels else []

    def feed(self, chunk: Chunk) -> Delta:
        answer, channels, pieces, end_tokens = (
            self.answer,
            self.channels,
            self._pieces,
            self._end_tokens,
        )
        ended, stop, used = False, None, 0
        if chunk.logprobs:
            answer.journal = []
            self._candidates += zip(chunk.tokens, chunk.logprobs, strict=True)
        for token in chunk.tokens:
            position = self.token_count + used
            used += 1
            if token in end_tokens:
                ended, stop = True, end_tokens[token]
            else:
                ended = (
                    channels.write(token, position)
                    if channels
                    else answer.write(pieces[token], position)
                )
            if ended:
                break
        self.token_count += used

        final = ended or chunk.last
        if channels and final:
            channels.finish(turn_ended=ended)
        delta = Delta(
            self._index,
            channels.read(final) if channels else [],
            chunk.tokens[:used],
            [],
        )
        if not channels and (text := answer.read(final)):
            delta.events.append(Text(text))
        if self._candidates:
            self._hold_logprobs(range(self.token_count - used, self.token_count))
            delta.logprobs = self._release_logprobs(final)
        if self._trace:
            self._trace.add(delta.tokens, chunk.repeats or {})
            delta.dry_trace = self._trace.release(
                channels.parser.held_from if channels and not final else None
            )
        if final:
            delta.finish = self._finish(ended, answer.stop or stop)
        return delta

    def _finish(self, ended: bool, stop: str | None) -> Finish:
        counts = (self._prompt_tokens, self.token_count)
        if not ended and stop is None:
            return Finish("length", None, *counts)
        return Finish("tool_calls" if self.calls else "stop", stop, *counts)

    def _hold_logprobs(self, new_positions: range) -> None:
        """A split reply has one for each token that wrote answer, however late. An unsplit one has them all."""
        written, self.answer.journal = self.answer.journal or [], []
        if not self.channels:
            written = _with_silent_tokens(
                written, new_positions, self.answer.bytes_written
            )
        for position, start, piece in written:
            token, candidates = self._candidates[position]
            top = tuple(
                Logprob(other, self._pieces[other], value)
                for other, value in candidates.top
            )
            self._waiting.append((start, Logprob(token, piece, candidates.chosen, top)))

    def _release_logprobs(self, final: bool) -> list[Logprob]:
        released, sent = [], self.answer.bytes_read
        while (
            self._waiting
            and self._waiting[0][0] + len(self._waiting[0][1].piece) <= sent
        ):
            released.append(self._waiting.popleft()[1])
        if (
            final and self._waiting and self._waiting[0][0] < sent
        ):  # a stop began inside this token
            start, logprob = self._waiting.popleft()
            released.append(logprob._replace(piece=logprob.piece[: sent - start]))
        return released


def _with_silent_tokens(
    written: list[Written], positions: range, end: int
) -> list[Written]:
    """A token that wrote nothing has its place just before the next text."""
    by_position = {each.position: each for each in written}
    for position in reversed(positions):
        end = by_position.setdefault(position, Written(position, end, b"")).start
    return sorted(by_position.values())
