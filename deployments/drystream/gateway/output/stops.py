"""Finds stop strings in a stream of bytes, and holds back what may become one."""

from collections.abc import Sequence

from drystream.gateway.output.automaton import State


class StopMatcher:
    def __init__(self, stops: Sequence[str]) -> None:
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
        """What can no longer be part of a stop; if `final`, everything."""
        held = self._state.length
        if final or not held:
            released = self._buffer
            self._buffer = bytearray()
        else:
            released = self._buffer[:-held]
            del self._buffer[:-held]
        return released

    def _cut(self, piece: bytes) -> None:
        """Of the stops that `piece` completes, cuts at the one that starts first."""
        state = self._state
        piece_start = len(self._buffer) - len(piece)
        found = []
        for end, byte in enumerate(piece, start=piece_start + 1):
            state = state.transitions[byte]
            if state.completed:
                start = end - len(state.completed)
                found.append((start, state.completed))
        start, stop = min(found)
        del self._buffer[start:]
        self._state = self._root
        self.stop = stop.decode()
