"""Reads blocks of candidates, and sums them up. A logit of -inf is no candidate."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from drystream.model.sampler.gpu.filters.layout import TILES

REMOVED = tl.constexpr(float("-inf"))


class Summary(NamedTuple):
    """All in float64. A candidate's weight is e to the power of its gap to the best."""

    best: Any
    alive: Any
    total: Any
    """The sum of the weights."""
    moment: Any
    """The sum of the gaps, which are at most 0, by those weights."""
    logit_sum: Any
    square_sum: Any


@triton.jit
def load_block(
    logits: tl.tensor, size: tl.tensor, start: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    index = start + tl.arange(0, BLOCK)
    return index, tl.load(logits + index, mask=index < size, other=REMOVED)


@triton.jit
def no_candidates() -> Summary:
    zero = tl.zeros([], tl.float64)
    return Summary(zero + REMOVED, zero, zero, zero, zero, zero)


@triton.jit
def summarise_block(block: tl.tensor) -> Summary:
    is_alive = block > REMOVED
    best = tl.max(block)
    gap = tl.where(is_alive, block - best, 0.0)
    weight = tl.where(is_alive, tl.exp(gap), 0.0)
    # In float64, the squares neither overflow nor cancel.
    wide = tl.where(is_alive, block, 0.0).to(tl.float64)
    return Summary(
        best.to(tl.float64),
        tl.sum(is_alive.to(tl.int32)).to(tl.float64),
        tl.sum(weight).to(tl.float64),
        tl.sum(weight * gap).to(tl.float64),
        tl.sum(wide),
        tl.sum(wide * wide),
    )


@triton.jit
def summarise(logits: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> Summary:
    summary = no_candidates()
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = load_block(logits, size, start, BLOCK)
        summary = merge(summary, summarise_block(block))
        start += BLOCK
    return summary


@triton.jit
def merge(one: Summary, other: Summary) -> Summary:
    best = tl.maximum(one.best, other.best)
    one_total, one_moment = _relative_to(best, one)
    other_total, other_moment = _relative_to(best, other)
    return Summary(
        best,
        one.alive + other.alive,
        one_total + other_total,
        one_moment + other_moment,
        one.logit_sum + other.logit_sum,
        one.square_sum + other.square_sum,
    )


@triton.jit
def _relative_to(best: tl.tensor, summary: Summary) -> tl.tuple:
    gap = tl.where(summary.alive > 0, summary.best - best, 0.0)
    scale = tl.exp(gap)
    return scale * summary.total, scale * (summary.moment + gap * summary.total)


@triton.jit
def store_tile(summaries: tl.tensor, tile: tl.tensor, summary: Summary) -> None:
    for field in tl.static_range(len(summary)):
        tl.store(summaries + field * TILES + tile, summary[field])


@triton.jit
def merge_tiles(summaries: tl.tensor, tile_count: tl.tensor) -> Summary:
    tile = tl.arange(0, TILES)
    used = tile < tile_count
    tiles = Summary(
        tl.load(summaries + tile, mask=used, other=REMOVED),
        tl.load(summaries + TILES + tile, mask=used, other=0.0),
        tl.load(summaries + 2 * TILES + tile, mask=used, other=0.0),
        tl.load(summaries + 3 * TILES + tile, mask=used, other=0.0),
        tl.load(summaries + 4 * TILES + tile, mask=used, other=0.0),
        tl.load(summaries + 5 * TILES + tile, mask=used, other=0.0),
    )
    best = tl.max(tiles.best)
    totals, moments = _relative_to(best, tiles)
    return Summary(
        best,
        tl.sum(tiles.alive),
        tl.sum(totals),
        tl.sum(moments),
        tl.sum(tiles.logit_sum),
        tl.sum(tiles.square_sum),
    )
