"""The parser of every family whose thoughts and calls begin with a marker."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from drystream.families.calls.extent import CallRules
from drystream.families.calls.held import MOST_PIECES_REREAD, HeldCall, Piece, Settled
from drystream.families.calls.reading import Reading
from drystream.families.segments import (
    AnswerText,
    Call,
    ParserSettings,
    Pause,
    Role,
    Segment,
    ThoughtEnd,
    ThoughtStart,
    ThoughtText,
    TokenBytes,
)


class _Drafted(NamedTuple):
    """A part of a thought, from its first call on."""

    text: bytes
    reading: Reading
    position: int


class MarkedParser:
    """It is in a call if `_call` is set. That, or plain text, is in a thought if `in_thought` is."""

    def __init__(
        self,
        settings: ParserSettings,
        token_bytes: TokenBytes,
        rules: CallRules,
        drops_leading_space: bool,
    ) -> None:
        self._settings = settings
        self._token_bytes = token_bytes
        self._rules = rules
        self._segments: list[Segment] = []
        self._call: HeldCall | None = None
        self._drafts: list[_Drafted] = []
        self._leading_space: list[AnswerText] | None = (
            [] if drops_leading_space else None
        )
        self._has_answer = False
        self._is_at_line_start = True
        self._is_after_draft = False
        self._has_named_a_thought = False
        self.in_thought = settings.thought == "open"
        self.markers_swallowed = 0

    @property
    def in_markup(self) -> bool:
        return self._call is not None or self._is_after_draft

    @property
    def held_from(self) -> int | None:
        if self._drafts:
            return self._drafts[0].position
        if self._leading_space:
            return self._leading_space[0].position
        if self._call and self._call.pieces:
            return self._call.pieces[0].position
        return None

    def feed(self, token: int, position: int) -> list[Segment]:
        text = self._token_bytes.in_text[token]
        if self._call or not text or self._may_begin_bare_call(text):
            self._read([Piece.of(token, position, self._token_bytes)])
        else:  # most tokens, at half the cost; a marker has no text
            self._write(text, position)
        return self._take_segments()

    def finish(self, turn_ended: bool) -> list[Segment]:
        allowance = MOST_PIECES_REREAD
        while self._call:
            settled = self._call.finish(turn_ended and allowance > 0)
            allowance -= len(settled.rest)
            self._read(self._settle(settled))
        self._release_leading_space()
        self._release_drafts(makes_calls=turn_ended)
        return self._take_segments()

    def _take_segments(self) -> list[Segment]:
        segments, self._segments = self._segments, []
        return segments

    def _read(self, pieces: Iterable[Piece]) -> None:
        unread = deque(pieces)
        while unread:
            piece = unread.popleft()
            if not self._call and self._may_begin_bare_call(piece.shown):
                self._call = HeldCall(self._rules, is_bare=True, in_thought=False)
            if self._call:
                if settled := self._call.add(piece):
                    unread.extendleft(reversed(self._settle(settled)))
            elif piece.role:
                self._cross(piece)
            else:
                self._write(piece.shown, piece.position)

    def _may_begin_bare_call(self, shown: bytes) -> bool:
        rules = self._rules
        if not rules.bare_starts or self.in_thought:
            return False
        if (
            self._settings.answer_is_constrained
            if rules.has_opener
            else self._has_answer
        ):
            return False
        text = b"".join(shown.split())
        # Within a line a tool's name may end a longer word, and without a closer nothing shows that it was a call.
        if not self._is_at_line_start and not (
            rules.has_closer and text.startswith((b"<", b"{"))
        ):
            return False
        return bool(text) and any(
            text.startswith(start) or start.startswith(text)
            for start in rules.bare_starts
        )

    def _cross(self, marker: Piece) -> None:
        if self._is_only_named(marker.role):
            self._has_named_a_thought = marker.role is Role.THOUGHT_OPEN
            self._write(marker.data, marker.position)
            return
        self.markers_swallowed += 1
        if self._settings.answer_is_constrained and self._has_answer:
            return  # inside a JSON string, where a grammar allows any token
        self._leading_space = None
        self._is_at_line_start = True
        if marker.role is Role.THOUGHT_OPEN and not self._drafts:
            self.in_thought = True
            self._segments.append(ThoughtStart(self._settings.thought_label))
        elif marker.role is Role.THOUGHT_CLOSE:
            self._release_drafts(makes_calls=False)
            self.in_thought = False
            self._segments.append(ThoughtEnd())
        elif marker.role is Role.CALL_OPEN and self._rules.tools:
            if not (self.in_thought or self._has_answer):
                self._segments.append(Pause())
            self._call = HeldCall(
                self._rules, is_bare=False, in_thought=self.in_thought
            )
        elif marker.role is Role.CALLS_OPEN and not self.in_thought:
            self._segments.append(Pause())

    def _is_only_named(self, role: Role | None) -> bool:
        """A model that thinks first does not think again in its answer, but may write about its markers."""
        if role is Role.THOUGHT_OPEN:
            is_in_answer = (
                self._has_answer or self._settings.continues_an_answer
            ) and not self.in_thought
            return self._settings.thinks_first and is_in_answer
        return role is Role.THOUGHT_CLOSE and self._has_named_a_thought

    def _write(self, text: bytes, position: int) -> None:
        is_space = not text.strip()
        if self._leading_space is not None and not self.in_thought:
            if is_space:
                self._leading_space.append(AnswerText(text, position))
                return
            self._release_leading_space()
        self._is_at_line_start = text.endswith(b"\n") or (
            self._is_at_line_start and is_space
        )
        if not self.in_thought:
            self._has_answer |= not is_space
            self._segments.append(AnswerText(text, position))
        elif self._drafts:
            self._is_after_draft &= is_space
            self._drafts.append(_Drafted(text, [], position))
        else:
            self._segments.append(ThoughtText(text, position))

    def _release_leading_space(self) -> None:
        self._segments += self._leading_space or []
        self._leading_space = None

    def _settle(self, settled: Settled) -> list[Piece]:
        """Gives the pieces that have to be read again."""
        self._call = None
        reading, own, rest = settled
        as_text = [
            piece._replace(shown=b'"') if piece.role is Role.QUOTE else piece
            for piece in own
        ]
        self.markers_swallowed += bool(own) and own[-1].role is Role.CALL_CLOSE
        if not reading:
            for piece in as_text:  # what is not a call is text, so that nothing is lost
                self._write(piece.shown, piece.position)
            return rest
        self._leading_space = None
        self._is_at_line_start = True
        if self.in_thought:
            self._is_after_draft = True
            self._drafts.append(
                _Drafted(
                    b"".join(piece.shown for piece in as_text), reading, own[0].position
                )
            )
        else:
            self._make(reading, own[0].position)
        return rest

    def _make(self, reading: Reading, position: int) -> None:
        for part in reading:
            self._segments.append(
                part
                if isinstance(part, Call)
                else AnswerText(part.text.encode(), position)
            )

    def _release_drafts(self, makes_calls: bool) -> None:
        """Models do call a tool without closing their thought. If they close it, the call was only a draft."""
        drafts, self._drafts = self._drafts, []
        self._is_after_draft = False
        for draft in drafts:
            if not (makes_calls and draft.reading):
                self._segments.append(ThoughtText(draft.text, draft.position))
        if makes_calls and drafts:
            self._segments.append(ThoughtEnd())
            for draft in drafts:
                self._make(draft.reading, draft.position)
