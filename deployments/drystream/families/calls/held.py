"""The tokens of a call that has begun, and the search for its end.

A marker inside an argument is data, so only reading the call tells whether a marker ends it. A call that reads to
its end is settled there. A faulty one waits for the end of the turn, when all the markers after it can be seen.
"""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from drystream.families.calls.reading import (
    ANY_BOUNDARY,
    ANY_MARKER,
    CLOSE,
    FIRST_BREAK,
    FIRST_STRAY,
    OPEN,
    QUOTE,
    TURN_END,
    CallText,
    Reading,
    Undecided,
    Unreadable,
)
from drystream.families.calls.schemas import Parameters
from drystream.families.segments import Call, Json, Role, Spelling

# Reading again at every marker would take quadratic time, so all readings together may only be this long.
_READINGS_PER_CHARACTER = 4
_FREE_CHARACTERS = 2**14
_LONGEST_START = 200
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
_CALL_SYNTAX = re.compile(rf"""["'}}\]<>{QUOTE}]""")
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
    def of(cls, token: int, position: int, spelling: Spelling) -> "Piece":
        return cls(spelling.markers.get(token), spelling.as_data[token], spelling.split[token], position)


class Settled(NamedTuple):
    reading: Reading
    """Empty if it was no call."""
    own: list[Piece]
    rest: list[Piece]
    """What was held beyond the call's end."""


class CallRules(NamedTuple):
    read: Callable[[CallText], Reading]
    tools: Mapping[str, Json]
    has_opener: bool
    has_closer: bool
    """Without one, the next call or the end of the turn closes a call."""
    bare_starts: tuple[bytes, ...]
    """How a call begins that has no opener. These and `starts` are without whitespace."""
    starts: tuple[bytes, ...]


class HeldCall:
    def __init__(self, rules: CallRules, is_bare: bool, in_thought: bool) -> None:
        self._rules = rules
        self.is_bare = is_bare
        self._breaks = {Role.CALLS_OPEN, Role.CALLS_CLOSE} | ({Role.THOUGHT_CLOSE} if in_thought else set())
        self._starts = rules.bare_starts if is_bare else rules.starts
        self._beginning: bytes | None = b""
        """None once it has begun as a call does."""
        self.pieces: list[Piece] = []
        self._decoder = _Utf8Decoder("replace")
        self._texts: list[str] = []
        self._offsets = [0]
        self._marker_names: dict[int, str] = {}
        self._boundaries = 0
        self._characters_read = 0

    def add(self, piece: Piece) -> Settled | None:
        symbol = self._append(piece)
        is_boundary = bool(ANY_BOUNDARY.match(symbol))
        if (is_boundary or not symbol) and not self._begins_as_a_call(piece):
            return Settled([], self.pieces[:1], self.pieces[1:]) if self.is_bare else Settled([], [], self.pieces)
        if not is_boundary:
            return None
        self._boundaries += 1
        if self._characters_read > _READINGS_PER_CHARACTER * self._offsets[-1] + _FREE_CHARACTERS:
            return None
        text = "".join(self._texts)
        self._characters_read += len(text)
        try:
            return self._settle(*self._read(text))
        except Undecided:
            return None
        except ValueError:
            is_plainly_over = self._boundaries == 1 and symbol != OPEN
            return self._isolate(text + TURN_END) if is_plainly_over else None

    def finish(self, turn_ended: bool) -> Settled:
        text = "".join(self._texts) + TURN_END * turn_ended
        try:
            return self._settle(*self._read(text))
        except ValueError:
            # In a reply that was cut off, any marker may have been part of an argument.
            return self._isolate(text) if turn_ended else Settled([], self.pieces, [])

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

    def _read(self, text: str, is_isolated: bool = False) -> tuple[Reading, int]:
        """The calls, and the offset at which they end. Raises ValueError."""
        rules = self._rules
        if not rules.has_closer:
            text = text.replace(TURN_END, CLOSE)
        source = CallText(text, rules.tools, is_isolated)
        reading = rules.read(source)
        repairs = ["its opening marker was missing"] if self.is_bare and rules.has_opener else []
        end = source.position
        if source.skip(CLOSE):
            end = source.position
        else:
            self._require_end_without_closer(source)
            repairs += ["its closing marker was missing"] if rules.has_closer else []
        if is_isolated and source.peek() not in ("", TURN_END) and text[end - 1] == CLOSE:
            raise ValueError("the closer that was read is part of an argument")
        reading = [self._completed(part, repairs) for part in reading]
        has_a_call = any(isinstance(part, Call) for part in reading)
        return reading if has_a_call else [], end

    def _require_end_without_closer(self, source: CallText) -> None:
        rules = self._rules
        boundary = ANY_BOUNDARY.search(source.text, source.position)
        if not boundary:
            raise Undecided
        following = source.text[source.position : boundary.start()]
        leads_to_a_call = _squeezed(following).startswith(rules.bare_starts)
        if self.is_bare and (rules.has_closer or (following and not leads_to_a_call)):
            raise ValueError("with no marker at either end, it may be an example")
        if leads_to_a_call:
            return
        if _CALL_SYNTAX.search(following) or (rules.has_closer and boundary[0] == CLOSE):
            raise ValueError("what follows may be part of the call")

    def _isolate(self, text: str) -> Settled:
        """Finds the end of a faulty call by the markers alone, and reads it again knowing that."""
        end = self._end_of_faulty_call(text)
        is_closed = text[end] == CLOSE
        ending = CLOSE if is_closed else TURN_END
        try:
            reading, end_of_reading = self._read(text[:end] + ending, is_isolated=True)
        except ValueError:
            return self._settle([], end + is_closed)
        return self._settle(reading, min(end_of_reading, end + is_closed))

    def _end_of_faulty_call(self, text: str) -> int:
        """The offset of its closer or, if it has none, of what comes next. A call that it quotes is passed over."""
        boundaries = [
            boundary.start()
            for boundary in ANY_BOUNDARY.finditer(text)
            if boundary[0] != OPEN or self._opens_a_call(text, boundary.start())
        ]
        end = boundaries[0]
        depth = 0
        for offset, following in pairwise(boundaries):
            if text[offset] == OPEN:
                depth += 1
            elif text[offset] == CLOSE and depth:
                depth -= 1
            elif text[offset] == CLOSE:
                end = offset
                if text[following] != CLOSE and not text[offset + 1 : following].strip():
                    break
        return end

    def _opens_a_call(self, text: str, opener: int) -> bool:
        beginning = text[opener + 1 : opener + _LONGEST_START].translate(self._marker_names)
        return _squeezed(beginning).startswith(self._rules.starts)

    def _settle(self, reading: Reading, end: int) -> Settled:
        index = bisect_right(self._offsets, end) - 1
        own, rest = self.pieces[:index], self.pieces[index:]
        if rest and (used := len(self._texts[index][: end - self._offsets[index]].encode())):
            role, data, shown, position = rest[0]
            own.append(Piece(role, data[:used], shown[:used], position))
            rest[0] = Piece(role, data[used:], shown[used:], position)
        return Settled(reading, own, rest)

    def _completed(self, part: Call | Unreadable, repairs: list[str]) -> Call | Unreadable:
        if isinstance(part, Unreadable) or part.name not in self._rules.tools:
            return Unreadable(ANY_MARKER.sub("", part.text) if isinstance(part, Unreadable) else "")
        parameters = Parameters(self._rules.tools[part.name])
        arguments = {key: value for key, value in part.arguments.items() if not _is_empty(value, key, parameters)}
        if len(arguments) < len(part.arguments):
            repairs = [*repairs, "an empty value was left out"]
        return Call(part.name, self._with_markers_spelt(arguments), (*part.repairs, *repairs))

    def _with_markers_spelt(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._with_markers_spelt(key): self._with_markers_spelt(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [self._with_markers_spelt(entry) for entry in value]
        return value.translate(self._marker_names) if isinstance(value, str) else value


def _squeezed(text: str) -> bytes:
    return "".join(text.split()).encode(errors="replace")


def _is_empty(value: Any, key: str, parameters: Parameters) -> bool:
    if not isinstance(value, str) or value.strip():
        return False
    types = parameters.types(key)
    return bool(types) and "string" not in (types or ())
