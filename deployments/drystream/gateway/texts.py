"""The two kinds of text in a reply. Each takes bytes token by token, and gives whole characters."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

from drystream.gateway.phrases import PhraseMatcher
from drystream.gateway.stops import StopMatcher
from drystream.gateway.trace import Ruler

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Written(NamedTuple):
    """What one token added to the answer."""

    position: int
    start: int
    piece: bytes


class Answer:
    def __init__(
        self,
        stops: Sequence[str],
        drop_first_space: bool,
        phrases: PhraseMatcher | None = None,
    ) -> None:
        """`phrases` gets the same text as the stops do."""
        self._phrases = phrases
        self._matcher = StopMatcher(stops)
        self._decoder = _Utf8Decoder("replace")
        self._drop_first_space = drop_first_space
        self._mid_character = False
        self._begun = False
        self._gap: bytearray | None = None
        self.bytes_written = 0
        self.bytes_read = 0
        self.journal: list[Written] | None = None
        """Kept only if someone sets it."""
        self.ruler: Ruler | None = None

    @property
    def stop(self) -> str | None:
        return self._matcher.stop

    def resume(self, after_call: bool) -> None:
        """Whitespace that leads up to the answer's first character, or that only follows a call, is no answer."""
        if after_call or not self._begun:
            self._gap = bytearray()

    def interrupt(self) -> None:
        """The client gets the text on either side of a call apart, so a stop does not match across one."""
        self._matcher.restart()

    def write(self, piece: bytes, position: int) -> bool:
        """Takes the text of the token at `position`. True if a stop fired."""
        own_length = len(piece)
        if self._gap is not None:
            if not piece.strip():
                self._gap += piece
                return False
            piece, self._gap = (
                bytes(self._gap + piece) if self._begun else piece.lstrip(),
                None,
            )
        if not self._begun and piece:
            if self._drop_first_space:
                piece, self._drop_first_space = piece.removeprefix(b" "), False
            self._begun = bool(piece.strip())
        self.bytes_written += len(piece)
        if self.journal is not None and piece:
            own = piece[-own_length:]
            self.journal.append(Written(position, self.bytes_written - len(own), own))
        if self.ruler and piece:
            self.ruler.skip(piece[:-own_length])
            self.ruler.write(piece[-own_length:], position)
        if self._phrases:
            self._phrases.write(piece, position)
        return self._matcher.write(piece)

    def read(self, final: bool = False) -> str:
        released = self._matcher.read(final)
        self.bytes_read += len(released)
        if (
            not self._mid_character and released.isascii()
        ):  # most tokens, at a third of the decoder's cost
            return released.decode()
        text = self._decoder.decode(released, final)
        self._mid_character = bool(self._decoder.getstate()[0])
        return text


class Thought:
    """One thought, without its label and the whitespace at its edges."""

    def __init__(self, label: bytes, ruler: Ruler | None) -> None:
        self._ruler = ruler
        self._position = 0
        self._decoder = _Utf8Decoder("replace")
        self._label = label
        self._label_so_far = b""
        self._ready = bytearray()
        self._trailing_space = bytearray()
        self._begun = False

    def expect_label(self, label: bytes) -> None:
        """Ends the wait for the previous label. `thought` with no newline is still a label; `thou` is text."""
        if self._label_so_far != self._label.rstrip():
            self._append(self._label_so_far)
        self._label, self._label_so_far = label, b""

    def write(self, piece: bytes, position: int) -> bool:
        """True if all of the piece is label."""
        self._position = position
        if self._label and piece:
            self._label_so_far += piece
            if (
                self._label.startswith(self._label_so_far)
                and self._label != self._label_so_far
            ):
                return True
            piece = self._label_so_far.removeprefix(self._label)
            self._label = self._label_so_far = b""
            if not piece:
                return True
        self._append(piece)
        return False

    def read(self, final: bool = False) -> str:
        if final:
            self.expect_label(b"")
            if self._ruler:
                self._ruler.end_text()
        text = self._decoder.decode(self._ready, final)
        self._ready.clear()
        return text

    def _append(self, piece: bytes) -> None:
        if not self._begun:
            piece = piece.lstrip()
        if text := piece.rstrip():
            self._ready += self._trailing_space + text
            self._trailing_space.clear()
            self._begun = True
        self._trailing_space += piece[len(text) :]
        if self._ruler and piece:
            self._ruler.write(piece, self._position)
            self._ruler.trailing_spaces = len(self._trailing_space)
