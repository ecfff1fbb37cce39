"""XTC, the one filter that removes the best candidates."""

import triton
import triton.language as tl

from drystream.model.sampler.gpu.filters.summary import REMOVED, Summary, load_block
from drystream.model.sampler.gpu.phase_columns import setting


@triton.jit
def xtc_acts(settings: tl.tensor, position: tl.tensor) -> tl.tensor:
    """By a chance that neither batching nor drafts change."""
    seed = setting(settings, "chance_seed").to(tl.int64)
    bits = _scramble(_scramble(seed) ^ position.to(tl.int64))
    return (bits >> 8).to(tl.float64) / 2**24 < setting(settings, "xtc_probability")


@triton.jit
def _scramble(bits: tl.tensor) -> tl.tensor:
    """A 32-bit integer hash. The multiplier is small enough not to overflow int64."""
    for _ in tl.static_range(3):
        bits = (((bits ^ (bits >> 16)) + 1) * 0x45D9F3B).to(tl.uint32).to(tl.int64)
    return bits ^ (bits >> 16)


@triton.jit
def is_top_choice(logits: tl.tensor, settings: tl.tensor, whole: Summary) -> tl.tensor:
    threshold = (setting(settings, "xtc_threshold") * whole.total).to(tl.float32)
    weights = tl.exp(logits - whole.best.to(tl.float32))
    return (weights >= threshold) & (logits > REMOVED)


@triton.jit
def exclude_top_choices(
    logits: tl.tensor,
    size: tl.tensor,
    settings: tl.tensor,
    whole: Summary,
    BLOCK: tl.constexpr,
) -> None:
    likely_count = tl.zeros([], tl.int32)
    least = whole.best.to(tl.float32)
    spared = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < size:
        index, block = load_block(logits, size, start, BLOCK)
        likely = is_top_choice(block, settings, whole)
        likely_count += tl.sum(likely.to(tl.int32))
        least = tl.min(tl.where(likely, tl.minimum(block, least), least))
        spared = tl.max(tl.where(likely & (block == least), index, spared))
        start += BLOCK

    has_choice = likely_count > 1
    left = whole.alive - (likely_count - 1)
    if has_choice & (left >= setting(settings, "min_keep")):
        start = tl.zeros([], tl.int32)
        while start < size:
            index, block = load_block(logits, size, start, BLOCK)
            excluded = (block >= least) & (index != spared)
            tl.store(logits + index, REMOVED, mask=excluded)
            start += BLOCK
