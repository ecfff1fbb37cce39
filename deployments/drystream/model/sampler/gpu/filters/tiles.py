"""The kernels that divide a row into head and tail, and that pass over its tail."""

import triton
import triton.language as tl

from drystream.model.sampler.gpu.filters import layout
from drystream.model.sampler.gpu.filters.changes import replay
from drystream.model.sampler.gpu.filters.cuts import find_boundary, nearest, value_of
from drystream.model.sampler.gpu.filters.layout import Batch, Row, own_row
from drystream.model.sampler.gpu.filters.summary import (
    REMOVED,
    load_block,
    store_tile,
    summarise_block,
)

# Of the list, the share that a head is meant to fill. For a vocabulary of 152,000, the
# rest is five standard errors of the guess.
_FILL = tl.constexpr(0.7)
_RUN = tl.constexpr(8)  # the device reads this many neighbours for the price of one


@triton.jit
def set_bars(
    batch: Batch, stride: tl.tensor, vocabulary: tl.tensor, HEAD: tl.constexpr
) -> None:
    row = own_row(batch, stride, vocabulary, HEAD)
    progress = row.scratch.progress
    has_filters = tl.load(row.codes) != 0
    tl.store(progress + layout.LISTED, 0)
    tl.store(progress + layout.NEXT_CODE, 0)
    tl.store(progress + layout.TASK, tl.where(has_filters, layout.SUM_AGAIN, 0))
    if has_filters:
        tl.store(row.scratch.bar, _guess_bar(row, HEAD, HEAD // 2))


@triton.jit
def _guess_bar(row: Row, HEAD: tl.constexpr, SAMPLE: tl.constexpr) -> tl.tensor:
    entry = tl.arange(0, SAMPLE)
    first_of_run = (entry // _RUN).to(tl.int64) * row.vocabulary // SAMPLE * _RUN
    token = first_of_run + entry % _RUN
    sample = tl.load(row.logits + token, mask=token < row.vocabulary, other=REMOVED)
    tl.store(row.scratch.head + entry, sample)
    tl.debug_barrier()

    best = tl.max(sample)
    cut = nearest(best, best, count=SAMPLE / row.vocabulary * HEAD * _FILL)
    size = tl.full([], SAMPLE, tl.int32)
    bar = best - value_of(find_boundary(row.scratch.head, size, cut, SAMPLE).distance)
    return tl.where(row.vocabulary <= HEAD, REMOVED, bar)


@triton.jit
def gather_heads(
    batch: Batch,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    HEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = own_row(batch, stride, vocabulary, HEAD)
    scratch = row.scratch
    tile = tl.program_id(1)
    if tl.load(scratch.progress + layout.TASK) != layout.NOTHING:
        token, block = load_block(row.logits, vocabulary, tile * TILE, TILE)
        is_high = block > tl.load(scratch.bar)
        size = tl.sum(is_high.to(tl.int32))
        first = tl.atomic_add(scratch.progress + layout.LISTED, size, sem="relaxed")
        entry = first + tl.cumsum(is_high.to(tl.int32)) - 1
        moves = is_high & (entry < HEAD)
        tl.store(scratch.arrived_logits + entry, block, mask=moves)
        tl.store(scratch.arrived_tokens + entry, token, mask=moves)
        tl.store(row.logits + token, REMOVED, mask=moves)

        moved = tl.minimum(size, tl.maximum(HEAD - first, 0))
        tl.store(scratch.segments + layout.ARRIVED_AT + tile, first)
        tl.store(scratch.segments + layout.SEGMENT_SIZE + tile, moved)
        tail = tl.where(moves, REMOVED, block)
        store_tile(scratch.summaries, tile, summarise_block(tail))


@triton.jit
def sweep_tails(
    batch: Batch,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    HEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = own_row(batch, stride, vocabulary, HEAD)
    scratch = row.scratch
    tile = tl.program_id(1)
    task = tl.load(scratch.progress + layout.TASK)
    logged = tl.load(scratch.progress + layout.LOGGED)
    token = tile * TILE + tl.arange(0, TILE)
    if task == layout.DROP_TAIL:
        tl.store(row.logits + token, REMOVED, mask=token < vocabulary)
    elif (task != layout.NOTHING) & (logged > 0):
        _, block = load_block(row.logits, vocabulary, tile * TILE, TILE)
        block = replay(block, scratch.log, logged)
        tl.store(row.logits + token, block, mask=token < vocabulary)
        if task == layout.SUM_AGAIN:
            store_tile(scratch.summaries, tile, summarise_block(block))
    if (task == layout.DROP_TAIL) | (task == layout.KEEP_TAIL):
        tl.debug_barrier()
        _put_back_segment(row, tile, TILE)


@triton.jit
def _put_back_segment(row: Row, tile: tl.tensor, TILE: tl.constexpr) -> None:
    scratch = row.scratch
    segment = scratch.segments + tile
    logits = scratch.head + tl.load(segment + layout.ORDERED_AT)
    tokens = scratch.arrived_tokens + tl.load(segment + layout.ARRIVED_AT)
    size = tl.load(segment + layout.SEGMENT_SIZE)
    entry = tl.arange(0, TILE)
    logit = tl.load(logits + entry, mask=entry < size, other=REMOVED)
    token = tl.load(tokens + entry, mask=entry < size, other=0)
    tl.store(row.logits + token, logit, mask=logit > REMOVED)
