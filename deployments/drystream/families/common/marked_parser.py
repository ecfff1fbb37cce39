"""The parser of every family whose thoughts and calls begin with a marker."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from drystream.families.common.calls.extent import CallRules, Opening
from drystream.families.common.calls.held import (
    MOST_PARTS_REREAD,
    HeldCall,
    SettledCall,
)
from drystream.families.common.calls.reading import UnreadableCall
from drystream.families.common.calls.streaming import CallSegment
from drystream.families.common.segments import (
    OPENER_ROLES,
    AnswerText,
    ParserSettings,
    Pause,
    Role,
    Segment,
    ThoughtEnd,
    ThoughtStart,
    ThoughtText,
    TokenBytes,
    TokenPart,
)
from drystream.families.common.spelling import MarkerJoiner, SpeltMarkers

_CALL_ROLES = (Role.CALL_OPEN, Role.CALL_CLOSE)
_MID_SENTENCE = re.compile(rb"(?:[^\s.!?] |`)\Z")


class Habits(NamedTuple):
    """What sets one model's replies apart, beside its markers and its calls."""

    spelt_markers: SpeltMarkers | None
    plain_markers: frozenset[Role]
    """These are ordinary text, which an answer may hold too."""
    drops_leading_space: bool
    drops_headers: bool
    """Text is answer only between the answer's own markers."""
    calls_need_a_block: bool


class _HeldThought(NamedTuple):
    """Text or calls in a thought, from the thought's first call on.

    They wait until it is clear whether the model meant the calls, or only drafted them.
    """

    text: bytes
    calls: list[CallSegment]
    position: int


class MarkedParser:
    """Divides a reply at its markers.

    The parser is in a call if `_call` is set, and otherwise in plain text. Either is
    part of a thought if `in_thought` is set.
    """

    def __init__(
        self,
        settings: ParserSettings,
        token_bytes: TokenBytes,
        rules: CallRules,
        habits: Habits,
    ) -> None:
        self._settings = settings
        self._token_bytes = token_bytes
        self._rules = rules
        self._habits = habits
        spelt = habits.spelt_markers
        self._joiner = MarkerJoiner(spelt) if spelt else None
        self._segments: list[Segment] = []
        self._call: HeldCall | None = None
        self._opener: TokenPart | None = None
        """One in plain text, while it may turn out to be just that."""
        self._drafts: list[_HeldThought] = []
        self._lead: list[AnswerText] | None = None
        """The first whitespace or a header, while a marker may come and drop it."""
        self._is_in_header = habits.drops_headers and settings.thought != "closed"
        if habits.drops_leading_space or self._is_in_header:
            self._lead = []
        self._last_bytes = b""
        self._is_outside_block = habits.calls_need_a_block
        self._has_answer = False
        self._is_at_line_start = True
        self._is_after_draft = False
        self._has_named_a_thought = False
        self.in_thought = settings.thought == "open"
        self.call_start: int | None = None
        self.markers_swallowed = 0
        self.has_unreadable_call = False

    @property
    def in_markup(self) -> bool:
        is_in_marker = self._joiner is not None and len(self._joiner.held) > 1
        return self._call is not None or self._is_after_draft or is_in_marker

    @property
    def held_from(self) -> int | None:
        if self._drafts:
            return self._drafts[0].position
        if self._lead:
            return self._lead[0].position
        if self._opener:
            return self._opener.position
        if self._call and self._call.parts:
            return self._call.held_from
        if self._joiner and self._joiner.held:
            return self._joiner.held[0].position
        return None

    def feed(self, token: int, position: int) -> list[Segment]:
        text = self._token_bytes.in_text[token]
        if self._joiner:
            part = TokenPart.whole(token, position, self._token_bytes)
            self._read(self._joiner.add(part, token))
        elif self._call or not text or self._may_begin_bare_call(text):
            self._read([TokenPart.whole(token, position, self._token_bytes)])
        else:
            # Most tokens come this way, at half the cost. A marker has no text.
            self._write(text, position)
        return self._take_segments()

    def finish(self, turn_ended: bool) -> list[Segment]:
        if self._joiner:
            self._read(self._joiner.finish())
        allowance = MOST_PARTS_REREAD
        while self._call:
            settled = self._call.finish(turn_ended and allowance > 0)
            allowance -= len(settled.rest)
            self._read(self._settle(settled))
        if turn_ended or not self._is_in_header:
            self._release_lead()
        self._release_drafts(makes_calls=turn_ended)
        return self._take_segments()

    def _take_segments(self) -> list[Segment]:
        segments = self._segments
        self._segments = []
        return segments

    def _read(self, parts: Iterable[TokenPart]) -> None:
        unread = deque(parts)
        while unread:
            part = unread.popleft()
            if self._is_outside_block and part.role in _CALL_ROLES:
                part = part._replace(in_text=part.in_arguments)
            is_text = not (self._call or part.role)
            if is_text and self._may_begin_bare_call(part.in_text):
                self._begin_call("bare", part.position)
            if self._call:
                if settled := self._call.add(part):
                    unread.extendleft(reversed(self._settle(settled)))
                elif pieces := self._call.pieces():
                    self._opener = None
                    self._drop_lead()
                    self._make_calls(pieces, part.position)
            elif part.role:
                self._read_marker(part)
            else:
                self._write(part.in_text, part.position)

    def _may_begin_bare_call(self, in_text: bytes) -> bool:
        rules = self._rules
        if not rules.bare_starts or self.in_thought:
            return False
        if rules.has_opener:
            if self._settings.answer_is_constrained:
                return False
        elif self._has_answer:
            return False
        text = b"".join(in_text.split())
        if not self._is_at_line_start:
            # Within a line, a tool's name may end a longer word, and without a closer
            # nothing shows that it was a call.
            may_begin_mid_line = rules.has_closer and text.startswith((b"<", b"{"))
            if not may_begin_mid_line:
                return False
        if not text:
            return False
        if text.startswith(rules.bare_starts):
            return True
        return any(start.startswith(text) for start in rules.bare_starts)

    def _read_marker(self, marker: TokenPart) -> None:
        if self._is_only_named(marker.role):
            if marker.role not in _CALL_ROLES:
                self._has_named_a_thought = marker.role is Role.THOUGHT_OPEN
            self._write(marker.in_arguments, marker.position)
            return
        if marker.role in OPENER_ROLES and _MID_SENTENCE.search(self._last_bytes):
            # The reply shows how calls are written, so its tools may be made up.
            self._rules = self._rules._replace(allows_unknown_tools=False)
        if marker.in_text:
            self._read_loose_marker(marker)
            return
        self.markers_swallowed += 1
        if self._settings.answer_is_constrained and self._has_answer:
            return  # inside a JSON string, where a grammar allows any token
        self._is_at_line_start = True
        if marker.role is Role.THOUGHT_OPEN and not self._drafts:
            self.in_thought = True
            self._segments.append(ThoughtStart(self._settings.thought_label))
        elif marker.role in (Role.THOUGHT_CLOSE, Role.ANSWER_OPEN):
            self._release_drafts(makes_calls=False)
            self.in_thought = False
            self._segments.append(ThoughtEnd())
        elif marker.role is Role.CALL_OPEN and self._rules.tools:
            if not (self.in_thought or self._has_answer):
                self._segments.append(Pause())
            if marker.role in self._habits.plain_markers:
                self._opener = marker._replace(in_text=marker.in_arguments)
            self._begin_call("marked", marker.position)
        elif marker.role is Role.CALLS_OPEN and not self.in_thought:
            self._segments.append(Pause())
        self._note_place(marker.role)
        self._drop_lead()

    def _note_place(self, role: Role | None) -> None:
        if role in (Role.CALLS_OPEN, Role.CALLS_CLOSE):
            is_outside = role is Role.CALLS_CLOSE
            self._is_outside_block = is_outside and self._habits.calls_need_a_block
        elif role in (Role.ANSWER_OPEN, Role.ANSWER_CLOSE, Role.THOUGHT_CLOSE):
            is_outside = role is not Role.ANSWER_OPEN
            self._is_in_header = is_outside and self._habits.drops_headers

    def _read_loose_marker(self, marker: TokenPart) -> None:
        """It is text, unless it begins a call whose block has lost its opener."""
        may_call = self._rules.tools and not self._settings.answer_is_constrained
        if marker.role is Role.CALL_OPEN and may_call:
            self._opener = marker
            self._begin_call("loose", marker.position)
        else:
            self._write(marker.in_text, marker.position)

    def _begin_call(self, opening: Opening, position: int) -> None:
        self.call_start = position
        self._call = HeldCall(self._rules, opening, self.in_thought)

    def _is_only_named(self, role: Role | None) -> bool:
        """Whether an answer merely writes about a marker.

        A model that thinks first does not think again in its answer.
        """
        if role is Role.THOUGHT_OPEN:
            if self.in_thought or not self._settings.thinks_first:
                return False
            return self._has_answer or self._settings.continues_an_answer
        if role is Role.THOUGHT_CLOSE and self._has_named_a_thought:
            return True
        return role in self._habits.plain_markers and self._has_nothing_to_do(role)

    def _has_nothing_to_do(self, role: Role | None) -> bool:
        is_in_value = self._settings.answer_is_constrained and self._has_answer
        if role is Role.CALL_OPEN:
            return is_in_value or not self._rules.tools
        if role is Role.THOUGHT_CLOSE:
            # On a line of its own it is a stray, as after a spent budget.
            return is_in_value or not (self.in_thought or self._is_at_line_start)
        return role is Role.CALL_CLOSE

    def _write(self, text: bytes, position: int) -> None:
        is_space = not text.strip()
        if self._lead is not None and not self.in_thought:
            if is_space or self._is_in_header:
                self._lead.append(AnswerText(text, position))
                return
            self._release_lead()
        if text.endswith(b"\n"):
            self._is_at_line_start = True
        elif not is_space:
            self._is_at_line_start = False
        if not self.in_thought:
            if not is_space:
                self._has_answer = True
            self._last_bytes = self._last_bytes[-1:] + text
            self._segments.append(AnswerText(text, position))
        elif self._drafts:
            if not is_space:
                self._is_after_draft = False
            self._drafts.append(_HeldThought(text, [], position))
        else:
            self._segments.append(ThoughtText(text, position))

    def _drop_lead(self) -> None:
        self._lead = [] if self._is_in_header else None

    def _release_lead(self) -> None:
        if self._lead:
            self._segments += self._lead
        self._lead = None

    def _settle(self, settled: SettledCall) -> list[TokenPart]:
        """Gives the parts that have to be read again."""
        was_marked = self._call is not None and self._call.opening == "marked"
        calls, parts, rest = settled
        if self._opener and not (was_marked and parts):
            parts = [self._opener, *parts]
            was_marked = False
        self._call = self._opener = self.call_start = None
        if parts and parts[-1].role is Role.CALL_CLOSE:
            self.markers_swallowed += 1
        if not calls:
            self.has_unreadable_call |= was_marked and not self.in_thought
            self._is_in_header = False
            # What is not a call is text, so that nothing is lost.
            for part in parts:
                self._write(_as_text(part), part.position)
            return rest
        self._drop_lead()
        self._is_at_line_start = True
        self._is_outside_block = False
        position = parts[0].position
        if self.in_thought:
            text = b"".join(map(_as_text, parts))
            self._drafts.append(_HeldThought(text, calls, position))
            self._is_after_draft = True
        else:
            self._make_calls(calls, position)
        return rest

    def _make_calls(self, calls: list[CallSegment], position: int) -> None:
        for call in calls:
            if isinstance(call, UnreadableCall):
                self._segments.append(AnswerText(call.text.encode(), position))
            else:
                self._segments.append(call)

    def _release_drafts(self, makes_calls: bool) -> None:
        """Models do call a tool without closing their thought.

        If they do close it, the call was only a draft, and stays part of the thought.
        """
        drafts = self._drafts
        self._drafts = []
        self._is_after_draft = False
        for draft in drafts:
            if not (makes_calls and draft.calls):
                self._segments.append(ThoughtText(draft.text, draft.position))
        if makes_calls and drafts:
            self._segments.append(ThoughtEnd())
            for draft in drafts:
                self._make_calls(draft.calls, draft.position)


def _as_text(part: TokenPart) -> bytes:
    if part.role is Role.QUOTE:
        return b'"'
    return part.in_text
