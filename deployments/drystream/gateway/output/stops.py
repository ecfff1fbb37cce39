"""Finds stop strings in a stream of bytes, and holds back what may become one."""

from collections.abc import Sequence

from drystream.gateway.output.automaton import State


class StopMatcher:
    def __init__(self, stops: Sequence[str], keeps_stop: bool = False) -> None:
        self._keeps_stop = keeps_stop
        patterns = sorted({stop.encode() for stop in stops})
        self._root = State.start(patterns)
        self._state = self._root
        self._buffer = bytearray()
        self.stop: str | None = None

    def write(self, piece: bytes) -> bool:
        """Takes one token's bytes. True if they complete a stop.

        Nothing may be written after that.
        """
        self._buffer += piece
        state = self._state
        completed = False
        for byte in piece:
            state = state.transitions.get(byte) or state.add_transition(byte)
            if state.completed:
                completed = True
        if completed:
            self._cut(piece)
        else:
            self._state = state
        return completed

    def restart(self) -> None:
        """No stop can span this point."""
        self._state = self._root

    def read(self, final: bool = False) -> bytearray:
        """What can no longer be cut off; if `final`, everything."""
        held = self._state.length
        if final or not held or self._keeps_stop:
            released = self._buffer
            self._buffer = bytearray()
        else:
            released = self._buffer[:-held]
            del self._buffer[:-held]
        return released

    def _cut(self, piece: bytes) -> None:
        """Of the stops that `piece` completes, cuts at the one that starts first.

        If the stop is kept, it cuts after the one that ends first.
        """
        state = self._state
        piece_start = len(self._buffer) - len(piece)
        found = []
        for end, byte in enumerate(piece, start=piece_start + 1):
            state = state.transitions[byte]
            if state.completed:
                start = end - len(state.completed)
                found.append((end if self._keeps_stop else start, state.completed))
        kept, stop = min(found)
        del self._buffer[kept:]
        self._state = self._root
        self.stop = stop.decode()
