"""Finds stop strings in a stream of bytes, holding back only what can still become one."""

from collections.abc import Sequence

from drystream.gateway.automaton import State


class StopMatcher:
    def __init__(self, stops: Sequence[str]) -> None:
        self._root = self._state = State.start(
            sorted({stop.encode() for stop in stops})
        )
        self._buffer = bytearray()
        self.stop: str | None = None

    def write(self, piece: bytes) -> bool:
        """Takes one token's bytes. True if it completes a stop, after which nothing may be written."""
        self._buffer += piece
        state, completed = self._state, False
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
        released, held = self._buffer, 0 if final else self._state.length
        if not held:
            self._buffer = bytearray()
            return released
        released = released[:-held]
        del self._buffer[:-held]
        return released

    def _cut(self, piece: bytes) -> None:
        state, found = self._state, []
        for end, byte in enumerate(piece, start=len(self._buffer) - len(piece) + 1):
            state = state.transitions[byte]
            if state.completed:
                found.append((end - len(state.completed), state.completed))
        start, stop = min(found)
        del self._buffer[start:]
        self._state, self.stop = self._root, stop.decode()
