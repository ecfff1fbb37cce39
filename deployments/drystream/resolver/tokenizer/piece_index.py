"""Finds the tokens that contain or end with some bytes, without scanning them all."""

from bisect import bisect_left, bisect_right

import numpy as np

from drystream.core.breaker_table import TokenIds


class PieceIndex:
    def __init__(self, pieces: list[bytes]) -> None:
        self._bytes = np.frombuffer(b"".join(pieces), np.uint8)
        lengths = [len(piece) for piece in pieces]
        # The token that each of those bytes belongs to.
        self._owner = np.repeat(np.arange(len(pieces), dtype=np.int32), lengths)
        # The positions at which each of the 256 values occurs.
        by_value = np.argsort(self._bytes, kind="stable")
        counts = np.bincount(self._bytes, minlength=256)
        self._positions = np.split(by_value, np.cumsum(counts)[:-1])

        backwards = [piece[::-1] for piece in pieces]
        order = sorted(range(len(pieces)), key=backwards.__getitem__)
        self._backwards = [backwards[token] for token in order]
        self._backwards_ids = np.array(order, np.int32)

    def containing(self, text: bytes) -> TokenIds:
        """Sorted, without repeats."""
        counts = [len(self._positions[byte]) for byte in text]
        rarest_first = sorted(range(len(text)), key=counts.__getitem__)
        rarest = rarest_first[0]
        starts = self._positions[text[rarest]] - rarest
        starts = starts[(starts >= 0) & (starts + len(text) <= len(self._bytes))]
        for offset in rarest_first[1:]:
            starts = starts[self._bytes[starts + offset] == text[offset]]
        owners = self._owner[starts]
        is_in_one_token = owners == self._owner[starts + len(text) - 1]
        owners = owners[is_in_one_token]
        is_new = np.diff(owners, prepend=-1) != 0
        return np.asarray(owners[is_new], np.int32)

    def ending_with(self, text: bytes) -> TokenIds:
        wanted = text[::-1]
        first = bisect_left(self._backwards, wanted)
        last = bisect_right(
            self._backwards, wanted, first, key=lambda piece: piece[: len(wanted)]
        )
        return self._backwards_ids[first:last]
