"""A reply's boundaries in the form that both DRY kernels read: one flat int32 array.

    count, then for each boundary: kind, length, tokens[LONGEST_BOUNDARY]

A boundary's tokens are stored last first, because the kernels compare backwards.
"""

from collections.abc import Sequence

import numpy as np

SECTION_MARKER, CALL_OPENER, CALL_CLOSER = range(3)
LONGEST_BOUNDARY = 30
MOST_OF_A_KIND = 8
ENTRY_SIZE = 2 + LONGEST_BOUNDARY
LARGEST_TABLE = 1 + 3 * MOST_OF_A_KIND * ENTRY_SIZE


def pack_boundaries(by_kind: Sequence[list[list[int]]]) -> bytes:
    count = sum(len(sequences) for sequences in by_kind)
    table = [count]
    for kind, sequences in enumerate(by_kind):
        for sequence in sequences:
            padding = [0] * (LONGEST_BOUNDARY - len(sequence))
            table += [kind, len(sequence), *reversed(sequence), *padding]
    return np.array(table, np.int32).tobytes()
