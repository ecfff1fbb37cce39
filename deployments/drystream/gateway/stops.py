"""Finds stop strings in a stream of bytes, holding back only what can still become one."""

from collections.abc import Sequence


class _Prefix:
    """A state of the Aho-Corasick automaton: the first `length` bytes of each of `stops`."""

    __slots__ = ("completed", "fallback", "length", "stops", "transitions")

    def __init__(self, stops: list[bytes], length: int, fallback: "_Prefix | None") -> None:
        self.stops = [stop for stop in stops if len(stop) > length]
        self.length = length
        self.fallback = fallback
        self.transitions: dict[int, _Prefix] = {}
        whole = next((stop for stop in stops if len(stop) == length), None)
        # The longest stop that ends here, since it starts earliest.
        self.completed: bytes | None = whole or (fallback.completed if fallback else None)


class StopMatcher:
    """The automaton is built as the output reaches it, so long stops cost nothing until they begin to match."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._root = self._state = _Prefix([stop.encode() for stop in stops], 0, None)
        self._buffer = bytearray()
        self.stop: str | None = None

    def write(self, piece: bytes) -> bool:
        """Takes one token's bytes. True if it completes a stop, after which nothing may be written."""
        self._buffer += piece
        state, completed = self._state, False
        for byte in piece:
            state = state.transitions.get(byte) or self._add_transition(state, byte)
            if state.completed:
                completed = True
        if completed:
            self._cut(piece)
        else:
            self._state = state
        return completed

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

    def _add_transition(self, start: _Prefix, byte: int) -> _Prefix:
        lacking, state = [], start
        while byte not in state.transitions:
            lacking.append(state)
            if state.fallback is None:
                break
            state = state.fallback
        target = state.transitions.get(byte, self._root)
        for state in reversed(lacking):
            if stops := [stop for stop in state.stops if stop[state.length] == byte]:
                target = _Prefix(stops, state.length + 1, fallback=target)
            state.transitions[byte] = target
        return target
