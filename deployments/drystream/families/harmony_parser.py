"""Reads `<|start|>assistant<|channel|>analysis<|message|>text<|end|>`, and the messages that follow it."""

import re
from collections import deque
from functools import partial
from typing import Literal

from drystream.families.calls.extent import CallRules
from drystream.families.calls.held import MOST_PIECES_REREAD, HeldCall, Piece, Settled
from drystream.families.calls.json_calls import read_arguments
from drystream.families.calls.reading import CallText, Reading
from drystream.families.segments import (
    AnswerText,
    Call,
    ParserSettings,
    Role,
    Segment,
    ThoughtEnd,
    ThoughtStart,
    ThoughtText,
    TokenBytes,
)

_LONGEST_HEADER = 256
_CHANNELS = rb"analysis|commentary|final"
_HEADER = re.compile(
    rb"(?:\s*(?:assistant|%b|to=[^\s{]+))*\s*(?:(?:json|code)\s*(?=\{))?" % _CHANNELS
)
_THOUGHT_CHANNEL = b"analysis"
_BODIES = (b"{", b'"', b"```")
_FUNCTIONS = "functions."
_BETWEEN_MESSAGES = (Role.MESSAGE_CLOSE, Role.MESSAGE_OPEN, Role.CHANNEL)


class HarmonyParser:
    def __init__(self, settings: ParserSettings, token_bytes: TokenBytes) -> None:
        self._settings = settings
        self._token_bytes = token_bytes
        self._segments: list[Segment] = []
        self._place: Literal["header", "thought", "answer"] = "header"
        if settings.thought != "possible":
            self._place = "thought" if settings.thought == "open" else "answer"
        self._unread: deque[Piece] = deque()
        self._call: HeldCall | None = None
        self._header_pieces: list[Piece] = []
        self._header = b""
        self._is_in_thought_channel = False
        self._has_answer = False
        self._has_just_begun = False
        self.markers_swallowed = 0

    @property
    def in_thought(self) -> bool:
        """True from the channel's name on, which is the token for a spent budget to ban."""
        if self._place != "header":
            return self._place == "thought"
        channel = self._header.removeprefix(b"assistant").split()[:1]
        return (
            bool(channel)
            and _THOUGHT_CHANNEL.startswith(channel[0])
            and self._has_channel_marker()
        )

    @property
    def in_markup(self) -> bool:
        return self._place == "header" or self._has_just_begun

    @property
    def held_from(self) -> int | None:
        held = self._call.pieces if self._call else self._header_pieces
        return held[0].position if held else None

    def feed(self, token: int, position: int) -> list[Segment]:
        self._has_just_begun = False
        self._unread.append(Piece.of(token, position, self._token_bytes))
        self._read()
        return self._take_segments()

    def finish(self, turn_ended: bool) -> list[Segment]:
        allowance = MOST_PIECES_REREAD
        while self._call or (
            self._header.strip() and (turn_ended or not self._is_surely_a_header())
        ):
            if self._call:
                self._settle(self._call.finish(turn_ended and allowance > 0))
            else:
                self._end_header(has_body_marker=False)
            allowance -= len(self._unread)
            self._read()
        return self._take_segments()

    def _take_segments(self) -> list[Segment]:
        segments, self._segments = self._segments, []
        return segments

    def _read(self) -> None:
        while self._unread:
            piece = self._unread.popleft()
            if self._call:
                if settled := self._call.add(piece):
                    self._settle(settled)
            elif self._place == "header":
                self._read_header(piece)
            elif piece.role in _BETWEEN_MESSAGES and not (
                self._settings.answer_is_constrained and self._has_answer
            ):
                self._end_text()
                self._read_header(piece)
            else:
                self.markers_swallowed += piece.role is not None
                self._write(piece)

    def _write(self, piece: Piece) -> None:
        if self._place == "thought":
            self._segments.append(ThoughtText(piece.shown, piece.position))
        else:
            self._has_answer |= bool(piece.shown.strip())
            self._segments.append(AnswerText(piece.shown, piece.position))

    def _end_text(self) -> None:
        if self._place == "thought":
            self._segments.append(ThoughtEnd())
        self._place = "header"

    def _read_header(self, piece: Piece) -> None:
        ends_a_message = piece.role in (Role.MESSAGE_OPEN, Role.MESSAGE_CLOSE)
        has_run_on = len(self._header) > _LONGEST_HEADER or b"{" in self._header
        if has_run_on or (ends_a_message and self._header.strip()):
            self._unread.appendleft(piece)
            # A thought that names the marker goes on. An answer would have ended the turn instead.
            resumes_thought = (
                piece.role is Role.MESSAGE_CLOSE and self._is_in_thought_channel
            )
            self._end_header(has_body_marker=False, resumes_thought=resumes_thought)
            return
        self.markers_swallowed += piece.role is not None
        if piece.role is Role.BODY_OPEN:
            self._end_header(has_body_marker=True)
        elif not ends_a_message:
            self._header_pieces.append(piece)
            self._header += b" " if piece.role else piece.shown

    def _has_channel_marker(self) -> bool:
        return any(piece.role is Role.CHANNEL for piece in self._header_pieces)

    def _is_surely_a_header(self) -> bool:
        words = self._header.strip()
        return (
            self._has_channel_marker()
            or words.startswith(b"to=")
            or b"assistant".startswith(words[:9])
        )

    def _end_header(self, has_body_marker: bool, resumes_thought: bool = False) -> None:
        """Without the marker, the header ends at the first word that has no place in one."""
        header, held = self._header, self._header_pieces
        if not has_body_marker:
            known = _HEADER.match(header) if self._is_surely_a_header() else None
            header = known[0] if known else b""
        self._header_pieces, self._header = [], b""
        channel = re.search(rb"(?<![\w.])(?:assistant)?(%b)" % _CHANNELS, header)
        recipients = re.findall(r"to=([^\s{]+)", header.decode(errors="replace"))
        name = recipients[-1].removeprefix(_FUNCTIONS) if recipients else None
        self._is_in_thought_channel = (
            channel[1] == _THOUGHT_CHANNEL if channel else resumes_thought
        )
        self._has_just_begun = True
        if name is not None and name in self._settings.tools:
            self._begin_call(name)
        else:
            self._begin_text()
        self._unread.extendleft(reversed(_beyond(len(header), held)))

    def _begin_text(self) -> None:
        self._place = "thought" if self._is_in_thought_channel else "answer"
        if self._is_in_thought_channel:
            self._segments.append(ThoughtStart())

    def _begin_call(self, name: str) -> None:
        read = partial(_read_body, name)
        rules = CallRules(
            read,
            self._settings.tools,
            has_opener=True,
            has_closer=False,
            bare_starts=(),
            starts=_BODIES,
        )
        self._call = HeldCall(rules, is_bare=False, in_thought=False)

    def _settle(self, settled: Settled) -> None:
        self._call = None
        self._segments += [part for part in settled.reading if isinstance(part, Call)]
        if not settled.reading:  # what is not a call is text, so that nothing is lost
            self._begin_text()
            for piece in settled.own:
                self._write(piece)
        if settled.own and settled.own[-1].role is Role.MESSAGE_CLOSE:
            self._end_text()
        self._unread.extendleft(reversed(settled.rest))


def _read_body(name: str, source: CallText) -> Reading:
    return [read_arguments(source, name)]


def _beyond(length: int, header: list[Piece]) -> list[Piece]:
    """The text of the pieces, after the header's first `length` bytes."""
    rest = []
    for piece in header:
        if piece.role and not length:
            rest.append(piece)
        elif len(piece.shown) > length:
            text = piece.shown[length:]
            rest.append(Piece(None, text, text, piece.position))
        length = max(length - (1 if piece.role else len(piece.shown)), 0)
    return rest
