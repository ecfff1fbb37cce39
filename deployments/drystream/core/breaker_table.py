"""Sequence breakers in the form that both DRY kernels search: one flat int32 array.

    count, longest_tail, heads[count], tail_offsets[count], tails...

A breaker is a head token and a tail. Entries are sorted by head, then by offset. At
each offset into `tails` stand a length and that many tokens. Offset 0 is the empty
tail, so the first entry of a head tells whether it is a one-token breaker.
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
    # An entry has its head in the high half and its offset in the low half.
    keys = [np.empty(0, np.int64)]
    for heads, tail in groups:
        if tail not in offsets:
            offsets[tail] = len(tails)
            tails += [len(tail), *tail]
        keys.append(heads.astype(np.int64) << 32 | offsets[tail])
    entries = _sorted_and_distinct(np.concatenate(keys))
    longest_tail = max(map(len, offsets))
    header = [len(entries), longest_tail]
    # Narrowing keeps the low half of each entry, which is its offset.
    table: TokenIds = np.concatenate(
        [header, entries >> 32, entries, tails], dtype=np.int32, casting="unsafe"
    )
    return table.tobytes()


def pack_sequences(sequences: Iterable[list[int]]) -> bytes:
    return pack(map(_as_group, sequences))


def _as_group(sequence: list[int]) -> BreakerGroup:
    heads = np.array(sequence[:1], np.int32)
    return heads, tuple(sequence[1:])


def _sorted_and_distinct(values: NDArray[np.int64]) -> NDArray[np.int64]:
    values = np.sort(values)
    later = values[1:]
    return np.concatenate([values[:1], later[later != values[:-1]]])
