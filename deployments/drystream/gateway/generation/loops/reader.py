"""Divides a reply into clauses, and says where a loop in them can be broken."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Self

from drystream.core.messages import Job, LoopRules
from drystream.core.token_bytes import TokenBytes
from drystream.families.common.calls.streaming import HELD_TOKENS
from drystream.families.common.segments import Call, Segment
from drystream.gateway.generation.loops.calls import EqualCalls
from drystream.gateway.generation.loops.repetition import Repetition
from drystream.gateway.generation.violation import Loop, Violation

_CLAUSE_ENDS = (
    b"\\n",  # as a call's JSON spells it
    *(mark.encode() for mark in ".,;!?。，；！？、।،"),
)
_NEWLINE = ord("\n")
_LONGEST_CLAUSE = 256
_BEGINS_A_CHARACTER = re.compile(rb"[^\x80-\xbf]")


class _Prompt:
    """A reply may hold as many copies as the prompt does, or as the user asked for."""

    def __init__(self, tokens: Sequence[int], pieces: list[bytes]) -> None:
        self._tokens = tokens
        self._pieces = pieces

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def allowed_copies(self, asked: int, text: bytes) -> int:
        if asked > 1:
            asked *= 2  # models miscount, and what is copied may repeat itself
        text = _plain(text).strip()
        return asked * max(self._text.count(text) if text else 1, 1)

    @cached_property
    def _text(self) -> bytes:
        return _plain(b"".join([self._pieces[token] for token in self._tokens]))


def _plain(text: bytes) -> bytes:
    """A file that is copied into a call is spelt otherwise there."""
    text = text.replace(b"\\n", b"\n").replace(b"\\t", b"\t").replace(b'\\"', b'"')
    return text.lower()


class LoopReader:
    """It holds back a clause that may be a loop's, and the beginning of each call."""

    def __init__(self, rules: LoopRules, job: Job, token_bytes: TokenBytes) -> None:
        self._pieces = token_bytes.in_arguments
        self._end_tokens = job.end_tokens
        self._min_tokens = job.min_tokens
        self._close_tokens = rules.close_tokens
        settings = rules.parser_settings
        self._parser = token_bytes.parser(settings) if settings else None
        tools = settings.tools if settings else {}
        self._has_tools = bool(tools)
        recovers = job.sampling.on_loop == "recover"
        self._banned_calls = rules.stuck_calls if recovers else []
        # Only a whole call shows whether it is one of those.
        self._held_tokens = (
            job.sampling.max_tokens if self._banned_calls else HELD_TOKENS
        )

        # An answer may quote its thought, so each has its own count.
        prompt = _Prompt(job.prompt, self._pieces)
        self._in_thoughts = Repetition(partial(prompt.allowed_copies, 1), tools)
        as_asked = partial(prompt.allowed_copies, rules.asked_copies)
        self._outside = Repetition(as_asked, tools)
        self._repetition = self._outside
        self._equal_calls = EqualCalls(rules.asked_calls)

        self._clause = b""
        self._clause_start = 0
        """The position of its first token, or of the first that is not blank."""
        self._has_ended = False
        self.settled = 0

    def settle(self, count: int) -> None:
        self.settled = max(self.settled, count)

    def note_loop(self, loop: Loop) -> None:
        if loop.place == "thought":
            self._in_thoughts.note_loop(None)
        elif loop.place == "answer":
            self._outside.note_loop(None)
        elif loop.place == "call":
            self._outside.note_loop(loop.cut)

    def read(self, token: int, position: int) -> Violation | None:
        # This runs for every token, so its common path is written out in one piece.
        if token in self._end_tokens:
            return self.finish(turn_ended=True)
        piece = self._pieces[token]
        if parser := self._parser:
            start = parser.call_start
            segments = parser.feed(token, position)
            if start is not None and (violation := self._judge(segments, start)):
                return violation
            repetition = self._in_thoughts if parser.in_thought else self._outside
            if repetition is not self._repetition:
                self._repetition = repetition
                self._clause = piece = b""  # this token is a marker

        clause = self._clause
        if len(clause) > _LONGEST_CLAUSE and _BEGINS_A_CHARACTER.match(piece):
            if violation := self._end_clause(clause, position):
                return violation
            clause = b""
        if not clause or (clause.isspace() and not piece.isspace()):
            self._clause_start = position
        clause += piece
        if (_NEWLINE in piece or clause.endswith(_CLAUSE_ENDS)) and clause.strip():
            if violation := self._end_clause(clause, position):
                return violation
            clause = b""
        self._clause = clause

        undecided = position + 1
        if self._has_tools:
            undecided = self._start_of_held_call(position)
        if clause and self._repetition.is_suspect:
            undecided = min(undecided, self._clause_start)
        if undecided > self.settled:
            self.settled = undecided
        return None

    def finish(self, turn_ended: bool = False) -> Violation | None:
        """Some families end a call with the turn."""
        if self._has_ended or not (self._parser and self._has_tools):
            return None
        self._has_ended = True
        call_start = self._parser.call_start
        return self._judge(self._parser.finish(turn_ended), call_start)

    def _start_of_held_call(self, position: int) -> int:
        """The next position if there is none."""
        assert self._parser
        start = self._parser.call_start
        if start is None:
            start = self._parser.held_from  # these tokens may yet begin a call
        if start is None or position - start >= self._held_tokens:
            return position + 1
        return start

    def _judge(self, segments: list[Segment], start: int | None) -> Violation | None:
        """Judges the calls that have just ended. Their tokens begin at `start`."""
        for call in segments:
            if type(call) is not Call:
                continue
            if (call.name, call.arguments) in self._banned_calls:
                loop = Loop("turns", self.settled)
                return Violation("on_loop", self.settled, (), loop)
            is_copy = self._equal_calls.add(call)
            if is_copy and start is not None and start >= self.settled:
                return Violation("on_loop", start, (), Loop("call", start))
        return None

    def _end_clause(self, clause: bytes, position: int) -> Violation | None:
        self._clause = b""
        repetition = self._repetition
        call_start = self._parser.call_start if self._parser else None
        if not repetition.is_loop(clause, self._clause_start, call_start):
            return None
        start = max(self._clause_start, self.settled)
        if call_start is not None:
            return self._loop_in_call(call_start, start, position)
        if start < self._min_tokens:
            return None
        if repetition is self._in_thoughts:
            return Violation(
                "on_loop", start, self._close_tokens, Loop("thought", start)
            )
        return Violation("on_loop", start, (), Loop("answer", start))

    def _loop_in_call(self, call_start: int, start: int, position: int) -> Violation:
        if call_start < self.settled or position - call_start >= self._held_tokens:
            return Violation(
                "on_loop", start, (), Loop("call", start, can_recover=False)
            )
        # A call is drawn again from where it began to repeat. If that was in an earlier
        # call, this whole one is a copy.
        first_repeat = max(self._repetition.second_copy, call_start)
        return Violation("on_loop", first_repeat, (), Loop("call", call_start))
