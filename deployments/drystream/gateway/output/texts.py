"""The two kinds of text in a reply: the answer and a thought.

Each takes bytes token by token, and gives whole characters.
"""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

from drystream.gateway.generation.phrases import PhraseMatcher
from drystream.gateway.output.dry_trace import OffsetMap
from drystream.gateway.output.stops import StopMatcher

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Written(NamedTuple):
    """What one token added to the answer."""

    position: int
    start: int
    piece: bytes


class Answer:
    """The reply's text outside thoughts and calls, up to the first stop."""

    def __init__(
        self,
        stops: Sequence[str],
        drop_first_space: bool,
        phrases: PhraseMatcher | None = None,
        keeps_stop: bool = False,
    ) -> None:
        """`phrases` gets the same text as the stops do."""
        self._phrases = phrases
        self._matcher = StopMatcher(stops, keeps_stop)
        self._decoder = _Utf8Decoder("replace")
        self._drop_first_space = drop_first_space
        self._mid_character = False
        self._begun = False
        self._gap: bytearray | None = None
        """Whitespace since `resume`, held until text follows it."""
        self.bytes_written = 0
        self.bytes_read = 0
        self.journal: list[Written] | None = None
        """What each token wrote. It is kept only once a caller sets it to a list."""
        self.offsets: OffsetMap | None = None

    @property
    def stop(self) -> str | None:
        return self._matcher.stop

    def resume(self, after_call: bool) -> None:
        """Goes on after a thought or a call.

        Whitespace is no answer if it leads up to the answer's first character, or if it
        follows a call and no text follows it.
        """
        if after_call or not self._begun:
            self._gap = bytearray()

    def interrupt(self) -> None:
        """Breaks the text at a call.

        The client gets the two sides apart, so a stop does not match across the call.
        """
        self._matcher.restart()

    def write(self, piece: bytes, position: int) -> bool:
        """Takes the text of the token at `position`. True if a stop fired."""
        own_length = len(piece)
        if self._gap is not None:
            if not piece.strip():
                self._gap += piece
                return False
            if self._begun:
                piece = bytes(self._gap + piece)
            else:
                piece = piece.lstrip()
            self._gap = None
        if not self._begun and piece:
            if self._drop_first_space:
                piece = piece.removeprefix(b" ")
                self._drop_first_space = False
            self._begun = bool(piece.strip())
        self.bytes_written += len(piece)
        # The piece may now start with a gap, which is not this token's own text.
        if self.journal is not None and piece:
            own_text = piece[-own_length:]
            start = self.bytes_written - len(own_text)
            self.journal.append(Written(position, start, own_text))
        if self.offsets and piece:
            self.offsets.skip(piece[:-own_length])
            self.offsets.write(piece[-own_length:], position)
        if self._phrases:
            self._phrases.write(piece, position)
        return self._matcher.write(piece)

    def read(self, final: bool = False) -> str:
        released = self._matcher.read(final)
        self.bytes_read += len(released)
        if not self._mid_character and released.isascii():
            # Most tokens go this way, at a third of the decoder's cost.
            return released.decode()
        text = self._decoder.decode(released, final)
        undecoded, _ = self._decoder.getstate()
        self._mid_character = bool(undecoded)
        return text


class Thought:
    """One thought, without its label and the whitespace at its edges."""

    def __init__(self, label: bytes, offsets: OffsetMap | None) -> None:
        self._offsets = offsets
        self._position = 0
        self._decoder = _Utf8Decoder("replace")
        self._label = label
        self._label_so_far = b""
        self._ready = bytearray()
        self._trailing_space = bytearray()
        self._begun = False

    def expect_label(self, label: bytes) -> None:
        """Ends the wait for the previous label, and starts waiting for this one.

        `thought` with no newline is still a label, but `thou` is text.
        """
        if self._label_so_far != self._label.rstrip():
            self._append(self._label_so_far)
        self._label = label
        self._label_so_far = b""

    def write(self, piece: bytes, position: int) -> bool:
        """True if all of the piece is label."""
        self._position = position
        if self._label and piece:
            seen = self._label_so_far + piece
            if self._label.startswith(seen) and self._label != seen:
                self._label_so_far = seen
                return True
            piece = seen.removeprefix(self._label)
            self._label = b""
            self._label_so_far = b""
            if not piece:
                return True
        self._append(piece)
        return False

    def read(self, final: bool = False) -> str:
        if final:
            self.expect_label(b"")
            if self._offsets:
                self._offsets.end_text()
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
        if self._offsets and piece:
            self._offsets.write(piece, self._position)
            self._offsets.trailing_spaces = len(self._trailing_space)
