"""The tokens of a call that has begun, and the search for its end.

A marker inside an argument is data, so only reading the call tells whether a marker
ends it. A call that reads to its end is settled there. A faulty one waits for the end
of the turn, when all the markers after it can be seen.
"""

import codecs
from bisect import bisect_right
from typing import Any, NamedTuple

from drystream.families.common.calls.extent import (
    CallExtent,
    CallRules,
    ExtentFinder,
    NeedsNextWord,
    Opening,
    match_start,
)
from drystream.families.common.calls.parameter_types import with_strings_retyped
from drystream.families.common.calls.parameters import Parameters
from drystream.families.common.calls.reading import (
    ANY_BOUNDARY,
    ANY_MARKER,
    CLOSE,
    FIRST_BREAK,
    FIRST_STRAY,
    OPEN,
    QUOTE,
    TURN_END,
    NeedsMoreText,
    UnreadableCall,
)
from drystream.families.common.calls.streaming import (
    HELD_TOKENS,
    CallSegment,
    CallStream,
)
from drystream.families.common.segments import Call, Role, TokenPart

# Reading again at every marker would take quadratic time, so all readings together
# may only be this long.
_READINGS_PER_CHARACTER = 4
_FREE_CHARACTERS = 2**14
_FIRST_PROSE_CHECK = 256
# At the end of a turn, what follows each faulty call is read again. Past this many
# parts, the rest is text.
MOST_PARTS_REREAD = 200_000

_SYMBOLS = {
    Role.CALL_OPEN: OPEN,
    Role.CALL_CLOSE: CLOSE,
    Role.QUOTE: QUOTE,
    Role.MESSAGE_OPEN: OPEN,
    Role.MESSAGE_CLOSE: CLOSE,
}
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class SettledCall(NamedTuple):
    """What the held tokens turned out to be."""

    calls: list[CallSegment]
    """Empty if they were no call."""
    parts: list[TokenPart]
    """Those up to the call's end."""
    rest: list[TokenPart]
    """Those beyond it, which the parser has to read again."""


class HeldCall:
    """Collects tokens until it is clear whether they are a call, and where it ends."""

    def __init__(self, rules: CallRules, opening: Opening, in_thought: bool) -> None:
        self.opening = opening
        self._rules = rules
        self._breaks = {Role.CALLS_OPEN, Role.CALLS_CLOSE}
        if in_thought:
            self._breaks.add(Role.THOUGHT_CLOSE)
        self._beginning: bytes | None = b""
        """The text so far, without whitespace. None once it has matched a start."""
        self.parts: list[TokenPart] = []
        self._decoder = _Utf8Decoder("replace")
        self._texts: list[str] = []
        self._offsets = [0]
        """Where each part begins in the joined texts, and where the last one ends."""
        self._marker_names: dict[int, str] = {}
        self._symbols: dict[bytes, str] = {}
        self._finder = ExtentFinder(rules, opening, in_thought, self._marker_names)
        self._stream = CallStream(rules, self._completed)
        # With no opener, or in a thought, only the end tells a call from an example.
        is_certain = not in_thought and (opening == "marked" or not rules.has_opener)
        self._may_stream = rules.streams and is_certain
        self._needs_next_word = False
        self._boundaries_seen = 0
        self._next_prose_check = _FIRST_PROSE_CHECK
        self._characters_read = 0

    @property
    def held_from(self) -> int | None:
        """The position of the first token that may yet be answer."""
        if not self.parts:
            return None
        index = bisect_right(self._offsets, self._stream.end, hi=len(self.parts)) - 1
        return self.parts[index if self._stream.end else 0].position

    def pieces(self) -> list[CallSegment]:
        """What a long call has to send, now that a part has been added."""
        # A marker that looks like data may be the end of a call that has lost a quote.
        if not self._may_stream or self._boundaries_seen:
            return []
        is_due = self._offsets[-1] >= self._stream.next_reading
        if len(self.parts) <= HELD_TOKENS or not is_due:
            return []
        last_start = self._offsets[-1 - HELD_TOKENS]
        return self._stream.advance(self._text(), last_start)

    def add(self, part: TokenPart) -> SettledCall | None:
        symbol = self._append(part)
        is_boundary = bool(symbol and ANY_BOUNDARY.match(symbol))
        if (is_boundary or not symbol) and not self._begins_as_a_call(part):
            return self._give_up()
        if is_boundary or (self._needs_next_word and part.in_text.strip()):
            return self._try_to_end(at_an_opener=symbol == OPEN)
        if self._has_turned_into_prose():
            return self._give_up()
        return None

    def finish(self, turn_ended: bool) -> SettledCall:
        text = self._text()
        if turn_ended:
            text += TURN_END
        try:
            return self._settle(self._finder.by_reading(text))
        except ValueError:
            if turn_ended:
                return self._settle(self._finder.by_markers(text))
            # In a reply that was cut off, any marker may have been part of an argument.
            return SettledCall(self._stream.finish([]), self.parts, [])

    def _text(self) -> str:
        return "".join(self._texts)

    def _try_to_end(self, at_an_opener: bool) -> SettledCall | None:
        self._boundaries_seen += 1
        self._needs_next_word = False
        allowance = _READINGS_PER_CHARACTER * self._offsets[-1] + _FREE_CHARACTERS
        if self._characters_read > allowance:
            return None
        text = self._text()
        self._characters_read += len(text)
        try:
            return self._settle(self._finder.by_reading(text))
        except NeedsMoreText as need:
            self._needs_next_word = isinstance(need, NeedsNextWord) and not at_an_opener
            return None
        except ValueError:
            is_plainly_over = self._boundaries_seen == 1 and not at_an_opener
            if is_plainly_over:
                return self._settle(self._finder.by_markers(text + TURN_END))
            return None

    def _has_turned_into_prose(self) -> bool:
        """Notices an example of a call before the turn ends.

        In an answer it would stall the stream, and in a thought it would escape the
        reasoning budget.
        """
        length = self._offsets[-1]
        if length < self._next_prose_check or self._boundaries_seen:
            return False
        if self.opening == "marked" and not self._finder.in_thought:
            return False
        self._next_prose_check = length + length // 2
        return self._finder.cannot_be_a_call(self._text())

    def _give_up(self) -> SettledCall:
        if spoilt := self._stream.finish([]):
            return SettledCall(spoilt, self.parts, [])
        if self.opening == "bare":
            # If the first part were read again, it would begin the same bare call.
            return SettledCall([], self.parts[:1], self.parts[1:])
        return SettledCall([], [], self.parts.copy())

    def _append(self, part: TokenPart) -> str:
        """Gives the character that stands for the part, if it is a marker."""
        symbol = ""
        if part.role is None or part.role is Role.PUNCTUATION:
            text = self._decoder.decode(part.in_arguments)
        else:
            symbol = self._symbol_for(part.role, part.in_arguments)
            self._marker_names[ord(symbol)] = part.in_arguments.decode()
            text = self._decoder.decode(b"", final=True) + symbol
        self.parts.append(part)
        self._texts.append(text)
        self._offsets.append(self._offsets[-1] + len(text))
        return symbol

    def _symbol_for(self, role: Role, spelling: bytes) -> str:
        if role in _SYMBOLS:
            return _SYMBOLS[role]
        first = FIRST_BREAK if role in self._breaks else FIRST_STRAY
        return self._symbols.setdefault(spelling, chr(first + len(self._symbols)))

    def _begins_as_a_call(self, part: TokenPart) -> bool:
        """If not, the opener was only mentioned, and what follows need not wait."""
        if self._beginning is None:
            return True
        beginning = self._beginning + b"".join(part.in_arguments.split())
        if self.opening == "bare":
            starts = self._rules.bare_starts
            has_begun = beginning.startswith(starts)
            may_begin = any(start.startswith(beginning) for start in starts)
        else:
            start = match_start(self._rules.starts, beginning)
            has_begun = start is not None and not start.partial
            may_begin = start is not None
        self._beginning = None if has_begun else beginning
        return has_begun or may_begin

    def _settle(self, extent: CallExtent) -> SettledCall:
        parts, rest = self._split_at(extent.end)
        calls = [
            self._completed(call)
            if isinstance(call, Call)
            else UnreadableCall(ANY_MARKER.sub("", call.text))
            for call in extent.calls
        ]
        if not any(isinstance(call, Call) for call in calls):
            calls = []
        return SettledCall(self._stream.finish(calls), parts, rest)

    def _split_at(self, offset: int) -> tuple[list[TokenPart], list[TokenPart]]:
        """The parts before and after an offset in the text, which may cut one."""
        index = bisect_right(self._offsets, offset) - 1
        before = self.parts[:index]
        after = self.parts[index:]
        if not after:
            return before, after
        head = self._texts[index][: offset - self._offsets[index]]
        if head:
            first_half, after[0] = after[0].cut_at(len(head.encode()))
            before.append(first_half)
        return before, after

    def _completed(self, call: Call) -> Call:
        schema = self._rules.tools.get(call.name, {})
        call = with_strings_retyped(call, Parameters(schema))
        return call._replace(arguments=self._with_markers_spelt(call.arguments))

    def _with_markers_spelt(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self._with_markers_spelt(key): self._with_markers_spelt(entry)
                for key, entry in value.items()
            }
        if isinstance(value, list):
            return [self._with_markers_spelt(entry) for entry in value]
        if isinstance(value, str):
            return value.translate(self._marker_names)
        return value
