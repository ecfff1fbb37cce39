"""Finds banned phrases in an answer, ignoring case, and the tokens that spelt them."""

import codecs
import math

from drystream.gateway.output.automaton import State

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class PhraseMatcher:
    """Matches the case-folded text, and notes a position for each of its bytes.

    That position is the index, in the output, of the token that began the character.
    """

    def __init__(self, folded_phrases: list[bytes]) -> None:
        self._state = State.start(folded_phrases)
        self._decoder = _Utf8Decoder("replace")
        self._offset = 0
        self.half_character: int | None = None
        """Where a character began whose last bytes are still to come."""
        self.begun: list[int] = []
        """The positions of the text that could still become a phrase."""
        self.found: list[int] = []
        """The positions of the phrase that begins earliest, once there is one."""
        self.shows_from = math.inf
        """The client sees a phrase if it gets this many bytes of the answer."""

    def write(self, piece: bytes, position: int) -> None:
        if self.half_character is None and piece.isascii():
            self._advance(piece.lower(), position, self._offset)
            self._offset += len(piece)
            return
        for index in range(len(piece)):
            self._write_byte(piece[index : index + 1], position)
            self._offset += 1

    def finish(self) -> None:
        """Half a character shows as U+FFFD, which a phrase may hold."""
        if self.half_character is not None:
            self._write_byte(b"", self.half_character)

    def _write_byte(self, byte: bytes, position: int) -> None:
        """An empty `byte` means the end of the text."""
        start = position if self.half_character is None else self.half_character
        offset = self._offset - self._undecoded_length()
        for character in self._decoder.decode(byte, final=not byte):
            for folded in character.casefold().encode():
                self._advance(bytes([folded]), start, offset)
            start = position
            offset = self._offset
        if self._undecoded_length():
            self.half_character = start
        else:
            self.half_character = None

    def _undecoded_length(self) -> int:
        undecoded, _ = self._decoder.getstate()
        return len(undecoded)

    def _advance(self, folded: bytes, position: int, offset: int) -> None:
        state = self._state
        positions = self.begun
        for end, byte in enumerate(folded, start=offset + 1):
            state = state.transitions.get(byte) or state.add_transition(byte)
            positions.append(position)
            if state.completed:
                self._note_phrase(positions[-len(state.completed) :], end)
        del positions[: len(positions) - state.length]
        self._state = state

    def _note_phrase(self, positions: list[int], end: int) -> None:
        self.shows_from = min(self.shows_from, end)
        if not self.found or positions[0] < self.found[0]:
            self.found = positions
