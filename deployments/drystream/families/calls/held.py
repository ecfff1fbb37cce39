"""The tokens of a call that has begun, and the search for its end.

A marker inside an argument is data, so only reading the call tells whether a marker ends it. A call that reads to
its end is settled there. A faulty one waits for the end of the turn, when all the markers after it can be seen.
"""

import codecs
import json
from bisect import bisect_right
from typing import Any, NamedTuple

from drystream.families.calls.extent import CallRules, Extent, ExtentFinder
from drystream.families.calls.parameter_types import with_strings_retyped
from drystream.families.calls.reading import (
    ANY_BOUNDARY,
    ANY_MARKER,
    CLOSE,
    FIRST_BREAK,
    FIRST_STRAY,
    OPEN,
    QUOTE,
    TURN_END,
    Reading,
    Undecided,
    Unreadable,
)
from drystream.families.calls.schemas import Parameters
from drystream.families.segments import Call, Role, TokenBytes

# Reading again at every marker would take quadratic time, so all readings together may only be this long.
_READINGS_PER_CHARACTER = 4
_FREE_CHARACTERS = 2**14
_FIRST_CHECK = 256
MOST_PIECES_REREAD = 200_000
"""At the end of a turn, what follows each faulty call is read again. Past this many pieces, the rest is text."""

_SYMBOLS = {
    Role.CALL_OPEN: OPEN,
    Role.CALL_CLOSE: CLOSE,
    Role.QUOTE: QUOTE,
    Role.MESSAGE_OPEN: OPEN,
    Role.MESSAGE_CLOSE: CLOSE,
}
_ROLE_NUMBERS = {role: number for number, role in enumerate(Role)}
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Piece(NamedTuple):
    """A token, or a part of one."""

    role: Role | None
    data: bytes
    """Its text inside an argument."""
    shown: bytes
    """Its text in a thought or an answer."""
    position: int

    @classmethod
    def of(cls, token: int, position: int, token_bytes: TokenBytes) -> "Piece":
        return cls(
            token_bytes.markers.get(token),
            token_bytes.in_arguments[token],
            token_bytes.in_text[token],
            position,
        )


class Settled(NamedTuple):
    reading: Reading
    """Empty if it was no call."""
    own: list[Piece]
    rest: list[Piece]
    """What was held beyond the call's end."""


class HeldCall:
    def __init__(self, rules: CallRules, is_bare: bool, in_thought: bool) -> None:
        self._tools = rules.tools
        self._breaks = {Role.CALLS_OPEN, Role.CALLS_CLOSE} | (
            {Role.THOUGHT_CLOSE} if in_thought else set()
        )
        self._starts = rules.bare_starts if is_bare else rules.starts
        self._beginning: bytes | None = b""
        """None once it has begun as a call does."""
        self.pieces: list[Piece] = []
        self._decoder = _Utf8Decoder("replace")
        self._texts: list[str] = []
        self._offsets = [0]
        self._marker_names: dict[int, str] = {}
        self._finder = ExtentFinder(rules, is_bare, in_thought, self._marker_names)
        self._boundaries = 0
        self._next_check = _FIRST_CHECK
        self._characters_read = 0

    def add(self, piece: Piece) -> Settled | None:
        symbol = self._append(piece)
        is_boundary = bool(ANY_BOUNDARY.match(symbol))
        if (is_boundary or not symbol) and not self._begins_as_a_call(piece):
            return self._give_up()
        if is_boundary:
            return self._try_to_end(at_an_opener=symbol == OPEN)
        return self._give_up() if self._has_turned_into_prose() else None

    def finish(self, turn_ended: bool) -> Settled:
        text = "".join(self._texts) + TURN_END * turn_ended
        try:
            return self._settle(self._finder.by_reading(text))
        except ValueError:
            # In a reply that was cut off, any marker may have been part of an argument.
            return (
                self._settle(self._finder.by_markers(text))
                if turn_ended
                else Settled([], self.pieces, [])
            )

    def _try_to_end(self, at_an_opener: bool) -> Settled | None:
        self._boundaries += 1
        if (
            self._characters_read
            > _READINGS_PER_CHARACTER * self._offsets[-1] + _FREE_CHARACTERS
        ):
            return None
        text = "".join(self._texts)
        self._characters_read += len(text)
        try:
            return self._settle(self._finder.by_reading(text))
        except Undecided:
            return None
        except ValueError:
            is_plainly_over = self._boundaries == 1 and not at_an_opener
            return (
                self._settle(self._finder.by_markers(text + TURN_END))
                if is_plainly_over
                else None
            )

    def _has_turned_into_prose(self) -> bool:
        """An example in an answer must not stall the stream, nor one in a thought escape the reasoning budget."""
        length = self._offsets[-1]
        if (
            length < self._next_check
            or self._boundaries
            or not (self._finder.is_bare or self._finder.in_thought)
        ):
            return False
        self._next_check = length + length // 2
        return self._finder.cannot_be_a_call("".join(self._texts))

    def _give_up(self) -> Settled:
        """All is read again, but for the piece that would only begin a bare call once more."""
        kept = int(self._finder.is_bare)
        return Settled([], self.pieces[:kept], self.pieces[kept:])

    def _append(self, piece: Piece) -> str:
        """The character that stands for the piece, if it is a marker."""
        symbol = ""
        if piece.role is None or piece.role is Role.PUNCTUATION:
            text = self._decoder.decode(piece.data)
        else:
            first = FIRST_BREAK if piece.role in self._breaks else FIRST_STRAY
            symbol = _SYMBOLS.get(piece.role) or chr(first + _ROLE_NUMBERS[piece.role])
            self._marker_names[ord(symbol)] = piece.data.decode()
            text = self._decoder.decode(b"", final=True) + symbol
        self.pieces.append(piece)
        self._texts.append(text)
        self._offsets.append(self._offsets[-1] + len(text))
        return symbol

    def _begins_as_a_call(self, piece: Piece) -> bool:
        """Otherwise the marker was only mentioned, and the text after it need not wait."""
        if self._beginning is None:
            return True
        self._beginning += b"".join(piece.data.split())
        if self._beginning.startswith(self._starts):
            self._beginning = None
            return True
        return any(start.startswith(self._beginning) for start in self._starts)

    def _settle(self, extent: Extent) -> Settled:
        end = extent.end
        index = bisect_right(self._offsets, end) - 1
        own, rest = self.pieces[:index], self.pieces[index:]
        if rest and (
            used := len(self._texts[index][: end - self._offsets[index]].encode())
        ):
            role, data, shown, position = rest[0]
            own.append(Piece(role, data[:used], shown[:used], position))
            rest[0] = Piece(role, data[used:], shown[used:], position)
        reading = [self._completed(part) for part in extent.reading]
        has_a_call = any(isinstance(part, Call) for part in reading)
        return Settled(reading if has_a_call else [], own, rest)

    def _completed(self, part: Call | Unreadable) -> Call | Unreadable:
        if isinstance(part, Unreadable):
            return Unreadable(ANY_MARKER.sub("", part.text))
        if part.name not in self._tools:
            return Unreadable(
                json.dumps(
                    {
                        "name": part.name,
                        "arguments": self._with_markers_spelt(part.arguments),
                    }
                )
            )
        call = with_strings_retyped(part, Parameters(self._tools[part.name]))
        return call._replace(arguments=self._with_markers_spelt(call.arguments))

    def _with_markers_spelt(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self._with_markers_spelt(key): self._with_markers_spelt(entry)
                for key, entry in value.items()
            }
        if isinstance(value, list):
            return [self._with_markers_spelt(entry) for entry in value]
        return value.translate(self._marker_names) if isinstance(value, str) else value
