"""Reads a series of Harmony messages.

One is `<|start|>assistant<|channel|>analysis<|message|>text<|end|>`.
"""

import re
from collections import deque
from functools import partial
from typing import Literal

from drystream.families.common.calls.extent import CallRules
from drystream.families.common.calls.held import (
    MOST_PARTS_REREAD,
    HeldCall,
    SettledCall,
)
from drystream.families.common.calls.reading import (
    CallText,
    ParsedCalls,
    UnreadableCall,
)
from drystream.families.common.calls.streaming import CallSegment
from drystream.families.common.forms.json_calls import read_arguments
from drystream.families.common.segments import (
    AnswerText,
    ParserSettings,
    Role,
    Segment,
    ThoughtEnd,
    ThoughtStart,
    ThoughtText,
    TokenBytes,
    TokenPart,
)

_LONGEST_HEADER = 256
_CHANNELS = rb"analysis|commentary|final"
_HEADER = re.compile(
    rb"(?:\s*(?:assistant|%b|to=[^\s{]+))*\s*(?:(?:json|code)\s*(?=\{))?" % _CHANNELS
)
_CHANNEL = re.compile(rb"(?<![\w.])(?:assistant)?(%b)" % _CHANNELS)
_RECIPIENT = re.compile(r"to=([^\s{]+)")
_THOUGHT_CHANNEL = b"analysis"
_BODY_STARTS = ("{", '"', "```")
_FUNCTIONS = "functions."
_BETWEEN_MESSAGES = (Role.MESSAGE_CLOSE, Role.MESSAGE_OPEN, Role.CHANNEL)


class HarmonyParser:
    def __init__(self, settings: ParserSettings, token_bytes: TokenBytes) -> None:
        self._settings = settings
        self._token_bytes = token_bytes
        self._segments: list[Segment] = []
        self._section: Literal["header", "thought", "answer"] = "header"
        if settings.thought == "open":
            self._section = "thought"
        elif settings.thought == "closed":
            self._section = "answer"
        self._unread: deque[TokenPart] = deque()
        self._call: HeldCall | None = None
        self._header_parts: list[TokenPart] = []
        self._header = b""
        """The text of those parts, with a space for each marker."""
        self._is_in_thought_channel = False
        self._has_answer = False
        self._has_just_begun_body = False
        """The newest token ended a header."""
        self.call_start: int | None = None
        self.markers_swallowed = 0
        self.has_unreadable_call = False

    @property
    def in_thought(self) -> bool:
        """True from the channel's name on, which is what a spent budget has to ban."""
        if self._section != "header":
            return self._section == "thought"
        words = self._header.removeprefix(b"assistant").split()
        if not words:
            return False
        return _THOUGHT_CHANNEL.startswith(words[0]) and self._has_channel_marker()

    @property
    def in_markup(self) -> bool:
        return self._section == "header" or self._has_just_begun_body

    @property
    def held_from(self) -> int | None:
        if self._call:
            return self._call.held_from
        return self._header_parts[0].position if self._header_parts else None

    def feed(self, token: int, position: int) -> list[Segment]:
        self._has_just_begun_body = False
        self._unread.append(TokenPart.whole(token, position, self._token_bytes))
        self._read()
        return self._take_segments()

    def finish(self, turn_ended: bool) -> list[Segment]:
        allowance = MOST_PARTS_REREAD
        while self._call or self._has_header_to_end(turn_ended):
            if self._call:
                self._settle(self._call.finish(turn_ended and allowance > 0))
            else:
                self._end_header(has_body_marker=False)
            allowance -= len(self._unread)
            self._read()
        return self._take_segments()

    def _has_header_to_end(self, turn_ended: bool) -> bool:
        """A header that was cut off is dropped, unless it may have been text."""
        if not self._header.strip():
            return False
        return turn_ended or not self._is_surely_a_header()

    def _take_segments(self) -> list[Segment]:
        segments = self._segments
        self._segments = []
        return segments

    def _read(self) -> None:
        while self._unread:
            part = self._unread.popleft()
            if self._call:
                if settled := self._call.add(part):
                    self._settle(settled)
                else:
                    self._make_calls(self._call.pieces())
            elif self._section == "header":
                self._read_header(part)
            elif part.role in _BETWEEN_MESSAGES and not self._in_constrained_answer():
                self._end_text()
                self._read_header(part)
            else:
                if part.role is not None:
                    self.markers_swallowed += 1
                self._write(part)

    def _in_constrained_answer(self) -> bool:
        """A grammar allows any token inside a JSON string, so a marker ends nothing."""
        return self._settings.answer_is_constrained and self._has_answer

    def _write(self, part: TokenPart) -> None:
        if self._section == "thought":
            self._segments.append(ThoughtText(part.in_text, part.position))
        else:
            if part.in_text.strip():
                self._has_answer = True
            self._segments.append(AnswerText(part.in_text, part.position))

    def _end_text(self) -> None:
        if self._section == "thought":
            self._segments.append(ThoughtEnd())
        self._section = "header"

    def _read_header(self, part: TokenPart) -> None:
        ends_a_message = part.role in (Role.MESSAGE_OPEN, Role.MESSAGE_CLOSE)
        has_run_on = len(self._header) > _LONGEST_HEADER or b"{" in self._header
        if has_run_on or (ends_a_message and self._header.strip()):
            self._unread.appendleft(part)
            # A thought that names the closing marker goes on. An answer would have
            # ended the turn instead.
            is_closer = part.role is Role.MESSAGE_CLOSE
            resumes_thought = is_closer and self._is_in_thought_channel
            self._end_header(has_body_marker=False, resumes_thought=resumes_thought)
            return
        if part.role is not None:
            self.markers_swallowed += 1
        if part.role is Role.BODY_OPEN:
            self._end_header(has_body_marker=True)
        elif not ends_a_message:
            self._header_parts.append(part)
            self._header += b" " if part.role else part.in_text

    def _has_channel_marker(self) -> bool:
        return any(part.role is Role.CHANNEL for part in self._header_parts)

    def _is_surely_a_header(self) -> bool:
        if self._has_channel_marker():
            return True
        words = self._header.strip()
        if words.startswith((b"to=", b"assistant")):
            return True
        return b"assistant".startswith(words)

    def _end_header(self, has_body_marker: bool, resumes_thought: bool = False) -> None:
        header = self._header
        if not has_body_marker:
            header = self._valid_start_of_header()
        parts = self._header_parts
        overrun = _parts_after(len(header), parts)
        self._header_parts = []
        self._header = b""
        if channel := _CHANNEL.search(header):
            self._is_in_thought_channel = channel[1] == _THOUGHT_CHANNEL
        else:
            self._is_in_thought_channel = resumes_thought
        self._has_just_begun_body = True
        name = _recipient(header)
        if name and (
            name in self._settings.tools or self._settings.allows_unknown_tools
        ):
            self.call_start = _parts_after(header.rfind(b"to="), parts)[0].position
            self._begin_call(name)
        else:
            self._begin_text()
        self._unread.extendleft(reversed(overrun))

    def _valid_start_of_header(self) -> bytes:
        """With no marker, a header ends at the first word that has no place in one."""
        if not self._is_surely_a_header():
            return b""
        valid = _HEADER.match(self._header)
        return valid[0] if valid else b""

    def _begin_text(self) -> None:
        if self._is_in_thought_channel:
            self._section = "thought"
            self._segments.append(ThoughtStart())
        else:
            self._section = "answer"

    def _begin_call(self, name: str) -> None:
        rules = CallRules(
            read=partial(_read_body, name),
            tools=self._settings.tools,
            has_opener=True,
            has_closer=False,
            bare_starts=(),
            starts=_BODY_STARTS,
            allows_unknown_tools=self._settings.allows_unknown_tools,
            streams=self._settings.streams_calls,
        )
        self._call = HeldCall(rules, "marked", in_thought=False)

    def _make_calls(self, calls: list[CallSegment]) -> None:
        self._segments += [x for x in calls if not isinstance(x, UnreadableCall)]

    def _settle(self, settled: SettledCall) -> None:
        self._call = self.call_start = None
        calls, parts, rest = settled
        self._make_calls(calls)
        if not calls:
            self.has_unreadable_call = True
            # What is not a call is text, so that nothing is lost.
            self._begin_text()
            for part in parts:
                self._write(part)
        if parts and parts[-1].role is Role.MESSAGE_CLOSE:
            self._end_text()
        self._unread.extendleft(reversed(rest))


def _read_body(name: str, source: CallText) -> ParsedCalls:
    return [read_arguments(source, name)]


def _recipient(header: bytes) -> str | None:
    recipients: list[str] = _RECIPIENT.findall(header.decode(errors="replace"))
    if not recipients or recipients[-1] == "assistant":
        return None
    return recipients[-1].removeprefix(_FUNCTIONS)


def _parts_after(length: int, header_parts: list[TokenPart]) -> list[TokenPart]:
    """What follows a header's first `length` bytes, in which a marker counts as one."""
    rest = []
    for part in header_parts:
        if part.role and not length:
            rest.append(part)
        elif len(part.in_text) > length:
            rest.append(TokenPart.plain(part.in_text[length:], part.position))
        size = 1 if part.role else len(part.in_text)
        length = max(length - size, 0)
    return rest
