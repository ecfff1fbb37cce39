"""Routes a parser's segments to the reasoning, the answer and the tool calls."""

import secrets
from dataclasses import dataclass

from drystream.core.token_bytes import TokenBytes
from drystream.events import Reasoning, Text, ToolCall
from drystream.families import ParserSettings
from drystream.families.common.segments import (
    AnswerText,
    Call,
    CallPiece,
    Segment,
    SpoiltCall,
    ThoughtEnd,
    ThoughtStart,
    ThoughtText,
)
from drystream.gateway.output.dry_trace import OffsetMap
from drystream.gateway.output.texts import Answer, Thought


@dataclass(slots=True)
class Arguments:
    """The next piece of a call's JSON. A short call has only one."""

    id: str
    name: str
    text: str
    is_first: bool
    call: ToolCall | None = None
    """The last piece has it. If none comes, the JSON stays open."""


Content = Reasoning | Text | Arguments


class Channels:
    """`write` a split reply's tokens, and `read` the events that they have made."""

    def __init__(
        self,
        settings: ParserSettings,
        token_bytes: TokenBytes,
        answer: Answer,
        thought_offsets: OffsetMap | None = None,
    ) -> None:
        self.parser = token_bytes.parser(settings)
        self._single_call = settings.single_call
        self._answer = answer
        self._thought_offsets = thought_offsets
        self._thought: Thought | None = None
        self._events: list[Content] = []
        self._has_ended = False
        self.label_tokens = 0
        self.thought_tokens = 0
        self._last_thought_position = -1
        self.calls: list[Call] = []
        self.spoilt_call: str | None = None
        """The tool whose call was begun in pieces, and could not be finished."""
        self._call_id = ""
        self._sent_of_call = 0
        if settings.thought == "open":
            label = b"" if settings.label_in_prompt else settings.thought_label
            self._thought = Thought(label, thought_offsets)

    def write(self, token: int, position: int) -> bool:
        """True if the reply ends here."""
        return self._route_all(self.parser.feed(token, position))

    def finish(self, turn_ended: bool) -> None:
        if not self._has_ended:
            self._route_all(self.parser.finish(turn_ended))

    def read(self, final: bool = False) -> list[Content]:
        self._collect(final_thought=final, final_answer=final)
        events = self._events
        self._events = []
        return events

    def _route_all(self, segments: list[Segment]) -> bool:
        for segment in segments:
            if self._route(segment):
                self._has_ended = True
                break
        return self._has_ended

    def _route(self, segment: Segment) -> bool:
        """True if the reply ends at this segment."""
        if isinstance(segment, AnswerText):
            return self._answer.write(segment.text, segment.position)
        if isinstance(segment, ThoughtText):
            assert self._thought
            is_label = self._thought.write(segment.text, segment.position)
            if is_label:
                self.label_tokens += 1
            if segment.position != self._last_thought_position:
                self._last_thought_position = segment.position
                self.thought_tokens += 1
        elif isinstance(segment, ThoughtStart):
            self._start_thought(segment.label)
        elif isinstance(segment, ThoughtEnd):
            self._collect(final_thought=True)
            self._thought = None
            self._answer.resume(after_call=False)
        elif isinstance(segment, Call):
            self._make_call(segment)
            return self._single_call
        elif isinstance(segment, CallPiece):
            self._add_arguments(segment.name, segment.text)
        elif isinstance(segment, SpoiltCall):
            self.spoilt_call = segment.name
            return True
        else:
            self._answer.resume(after_call=True)
        return False

    def _start_thought(self, label: bytes) -> None:
        if self._thought:
            self._thought.expect_label(label)
        else:
            self._collect()
            self._thought = Thought(label, self._thought_offsets)

    def _make_call(self, call: Call) -> None:
        last = self._add_arguments(call.name, call.as_json()[self._sent_of_call :])
        last.call = ToolCall(last.id, call.name, call.arguments)
        self._sent_of_call = 0
        self.calls.append(call)
        self._answer.resume(after_call=True)

    def _add_arguments(self, name: str, text: str) -> Arguments:
        is_first = not self._sent_of_call
        if is_first:
            self._answer.interrupt()
            self._collect()
            self._call_id = f"call_{secrets.token_hex(12)}"
        self._sent_of_call += len(text)
        piece = Arguments(self._call_id, name, text, is_first)
        self._events.append(piece)
        return piece

    def _collect(self, final_thought: bool = False, final_answer: bool = False) -> None:
        """Turns the text that is ready into events."""
        if self._thought:
            text = self._thought.read(final_thought)
            if text:
                self._events.append(Reasoning(text))
        text = self._answer.read(final_answer)
        if text:
            self._events.append(Text(text))
