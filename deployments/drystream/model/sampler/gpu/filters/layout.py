"""What the filters' kernels are given, and where a row finds its part of that."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from drystream.model.sampler.gpu.phase_columns import CODES_PER_SLOT, SETTINGS_PER_SLOT

TILES = tl.constexpr(128)
"""The most that a row is divided into."""
SUMMARY_SIZE = tl.constexpr(6)
CHANGE_SIZE = tl.constexpr(4)

# A row's progress.
LISTED = tl.constexpr(0)  # the head's size, which may have outgrown the list
NEXT_CODE = tl.constexpr(1)
LOGGED = tl.constexpr(2)  # how many changes the next sweep has to apply
TASK = tl.constexpr(3)
PROGRESS_SIZE = tl.constexpr(4)

# What the next sweep does with a row.
NOTHING = tl.constexpr(0)
SUM_AGAIN = tl.constexpr(1)
KEEP_TAIL = tl.constexpr(2)
DROP_TAIL = tl.constexpr(3)

# Where a tile's part of the head lies. Tiles reach the list in any order, but sums and
# ties must not depend on that, so the filters work on a copy in the tokens' order.
ARRIVED_AT = tl.constexpr(0)
ORDERED_AT = tl.constexpr(TILES.value)
SEGMENT_SIZE = tl.constexpr(2 * TILES.value)
SEGMENTS_SIZE = tl.constexpr(3 * TILES.value)


class Scratch(NamedTuple):
    """Each is a tensor with a line for each row, or in a `Row` that one line."""

    bar: Any
    """The head is the logits above this."""
    progress: Any
    arrived_logits: Any
    arrived_tokens: Any
    head: Any
    segments: Any
    summaries: Any
    log: Any


class Batch(NamedTuple):
    logits: Any
    slots: Any
    lengths: Any
    codes: Any
    settings: Any
    scratch: Scratch


class Row(NamedTuple):
    logits: Any
    vocabulary: Any
    slot: Any
    length: Any
    codes: Any
    settings: Any
    scratch: Scratch


@triton.jit
def own_row(
    batch: Batch, stride: tl.tensor, vocabulary: tl.tensor, HEAD: tl.constexpr
) -> Row:
    row = tl.program_id(0).to(tl.int64)
    slot = tl.load(batch.slots + row).to(tl.int64)
    scratch = batch.scratch
    return Row(
        batch.logits + row * stride,
        vocabulary,
        slot,
        tl.load(batch.lengths + row),
        batch.codes + slot * CODES_PER_SLOT,
        batch.settings + slot * SETTINGS_PER_SLOT,
        Scratch(
            scratch.bar + row,
            scratch.progress + row * PROGRESS_SIZE,
            scratch.arrived_logits + row * HEAD,
            scratch.arrived_tokens + row * HEAD,
            scratch.head + row * HEAD,
            scratch.segments + row * SEGMENTS_SIZE,
            scratch.summaries + row * SUMMARY_SIZE * TILES,
            scratch.log + row * CODES_PER_SLOT * CHANGE_SIZE,
        ),
    )
