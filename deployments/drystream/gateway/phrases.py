"""Finds banned phrases in an answer, ignoring case, and knows which tokens spelt them."""

import codecs

from drystream.gateway.automaton import State

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class PhraseMatcher:
    """A position is a token's index in the output. Each byte of the case-folded text has the one that began it."""

    def __init__(self, folded_phrases: list[bytes]) -> None:
        self._state = State.start(folded_phrases)
        self._decoder = _Utf8Decoder("replace")
        self.half_character: int | None = None
        """Where a character began whose last bytes are still to come."""
        self.begun: list[int] = []
        """The positions of the text that could still become a phrase."""
        self.found: list[int] = []
        """Those of the phrase that begins earliest, once there is one."""

    def write(self, piece: bytes, position: int) -> None:
        if self.half_character is None and piece.isascii():
            self._advance(piece.lower(), position)
            return
        for index in range(len(piece)):
            self._write_byte(piece[index : index + 1], position)

    def finish(self) -> None:
        """Half a character shows as U+FFFD, which a phrase may hold."""
        if self.half_character is not None:
            self._advance(self._decoder.decode(b"", final=True).encode(), self.half_character)
            self.half_character = None

    def _write_byte(self, byte: bytes, position: int) -> None:
        start = position if self.half_character is None else self.half_character
        for character in self._decoder.decode(byte):
            self._advance(character.casefold().encode(), start)
            start = position
        is_mid_character = bool(self._decoder.getstate()[0])
        self.half_character = start if is_mid_character else None

    def _advance(self, folded: bytes, position: int) -> None:
        state, positions = self._state, self.begun
        for byte in folded:
            state = state.transitions.get(byte) or state.add_transition(byte)
            positions.append(position)
            if state.completed:
                phrase = positions[-len(state.completed) :]
                if not self.found or phrase[0] < self.found[0]:
                    self.found = phrase
        del positions[: len(positions) - state.length]
        self._state = state
