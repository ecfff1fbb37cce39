"""Sequence breakers in the form that both DRY kernels search: one flat int32 array.

    count, longest_tail, heads[count], tail_offsets[count], tails...

A breaker is a head token and a tail. Entries are sorted by head, then by offset. At each offset into
`tails` stand a length and that many tokens. Offset 0 is the empty tail, so the first entry of a head
tells whether it is a one-token breaker.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

LONGEST_TAIL = 20
TokenIds = NDArray[np.int32]
BreakerGroup = tuple[TokenIds, tuple[int, ...]]
"""Heads that share one tail."""


def pack(groups: Iterable[BreakerGroup]) -> bytes:
    offsets: dict[tuple[int, ...], int] = {(): 0}
    tails = [0]
    keys = [np.empty(0, np.int64)]
    for heads, tail in groups:
        if tail not in offsets:
            offsets[tail] = len(tails)
            tails += [len(tail), *tail]
        keys.append(heads.astype(np.int64) << 32 | offsets[tail])
    entries = np.sort(np.concatenate(keys))
    entries = np.concatenate([entries[:1], entries[1:][entries[1:] != entries[:-1]]])
    header = [len(entries), max(map(len, offsets))]
    # Narrowing keeps the low half of each entry, which is its offset.
    table: TokenIds = np.concatenate(
        [header, entries >> 32, entries, tails], dtype=np.int32, casting="unsafe"
    )
    return table.tobytes()


def pack_sequences(sequences: Iterable[list[int]]) -> bytes:
    return pack(
        (np.array(sequence[:1], np.int32), tuple(sequence[1:]))
        for sequence in sequences
    )
