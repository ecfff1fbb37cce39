"""`dry_scope: reply` on a device: finding the section, and excusing what it quotes."""

import triton
import triton.language as tl

from drystream.model.sampler.dry import boundary_table
from drystream.model.sampler.dry import settings as dry_settings
from drystream.model.sampler.gpu.dry_matches import any_of, read_hits, token_at

SHORTEST_CYCLE = tl.constexpr(dry_settings.SHORTEST_CYCLE)
_CYCLE_COPIES = tl.constexpr(dry_settings.CYCLE_COPIES)
_CALL_OPENER = tl.constexpr(boundary_table.CALL_OPENER)
_CALL_CLOSER = tl.constexpr(boundary_table.CALL_CLOSER)
_ENTRY_SIZE = tl.constexpr(boundary_table.ENTRY_SIZE)


@triton.jit
def section_size(
    reply: tl.tuple, boundaries: tl.tensor, WIDE: tl.constexpr
) -> tl.tensor:
    """How many of the reply's newest tokens are the section. In a call, none are."""
    size = reply[1]
    entries = boundaries + 1
    count = tl.load(boundaries)
    since_any = size
    since_opener = size
    since_closer = size
    start = tl.zeros([], tl.int32)
    # The newest opener or closer settles it.
    while (count > 0) & (start < tl.minimum(since_opener, since_closer)):
        back = start + tl.arange(0, WIDE)
        tokens = token_at(reply, back, back < size)
        if _may_end_a_boundary(tokens, entries, count):
            index = tl.zeros([], tl.int32)
            while index < count:
                entry = entries + index * _ENTRY_SIZE
                since = _tokens_since(entry, reply, back)
                since_any = tl.minimum(since_any, since)
                if tl.load(entry) == _CALL_OPENER:
                    since_opener = tl.minimum(since_opener, since)
                if tl.load(entry) == _CALL_CLOSER:
                    since_closer = tl.minimum(since_closer, since)
                index += 1
        start += WIDE
    return tl.where(since_opener < since_closer, 0, since_any)


@triton.jit
def _may_end_a_boundary(
    tokens: tl.tensor, entries: tl.tensor, count: tl.tensor
) -> tl.tensor:
    """Whether the block has a boundary's last token. One reduction rules most out."""
    is_last_token = tokens != tokens
    index = tl.zeros([], tl.int32)
    while index < count:
        is_last_token |= tokens == tl.load(entries + index * _ENTRY_SIZE + 2)
        index += 1
    return any_of(is_last_token)


@triton.jit
def _tokens_since(entry: tl.tensor, reply: tl.tuple, back: tl.tensor) -> tl.tensor:
    """How far back in this block the boundary last ends, or else the reply's size."""
    agreeing = back < reply[1]
    step = tl.zeros([], tl.int32)
    while step < tl.load(entry + 1):
        agreeing &= token_at(reply, back + step, agreeing) == tl.load(entry + 2 + step)
        step += 1
    return tl.min(tl.where(agreeing, back, reply[1]))


@triton.jit
def subtract_quotations(
    scores: tl.tuple,
    sequence: tl.tuple,
    scratch: tl.tuple,
    own_count: tl.tensor,
    hit_count: tl.tensor,
    limit: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Takes what the source explains off the match of each of the section's hits.

    The first `own_count` hits are the section's, and the rest are the source's. This
    needs a number for each follower, and the row's own logits lend the room.
    """
    logits, vocabulary = scores
    matches, hits, saved = scratch
    _borrow_logits(scores, sequence, scratch, hit_count, BLOCK)

    start = own_count
    while start < hit_count:
        _, shift, follower, due = read_hits(
            sequence, hits, start, hit_count, vocabulary, BLOCK
        )
        match = tl.load(matches + shift).to(tl.float32)
        tl.atomic_max(logits + follower, match, mask=due, sem="relaxed")
        start += BLOCK
    tl.debug_barrier()

    start = tl.zeros([], tl.int32)
    while start < own_count:
        _, shift, follower, due = read_hits(
            sequence, hits, start, own_count, vocabulary, BLOCK
        )
        own = tl.load(matches + shift, mask=due, other=0)
        quoted = tl.load(logits + follower, mask=due, other=0.0).to(tl.int32)
        has_enough_copies = own >= shift * (_CYCLE_COPIES - 1)
        is_cycle = has_enough_copies & (own - quoted >= SHORTEST_CYCLE)
        within_breakers = tl.minimum(own, limit) - tl.minimum(quoted, limit)
        tl.debug_barrier()  # threads that share an entry have all read its match
        unquoted = tl.where(is_cycle, own - quoted, within_breakers)
        tl.store(matches + shift, unquoted, mask=due)
        start += BLOCK
    tl.debug_barrier()

    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry, shift, follower, due = read_hits(
            sequence, hits, start, hit_count, vocabulary, BLOCK
        )
        tl.store(logits + follower, tl.load(saved + entry, mask=due), mask=due)
        start += BLOCK
    tl.debug_barrier()


@triton.jit
def _borrow_logits(
    scores: tl.tuple,
    sequence: tl.tuple,
    scratch: tl.tuple,
    hit_count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Shifts share followers, so every logit is saved before any is cleared."""
    logits, vocabulary = scores
    hits = scratch[1]
    saved = scratch[2]
    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry, _, follower, due = read_hits(
            sequence, hits, start, hit_count, vocabulary, BLOCK
        )
        tl.store(saved + entry, tl.load(logits + follower, mask=due), mask=due)
        start += BLOCK
    tl.debug_barrier()

    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry, _, follower, due = read_hits(
            sequence, hits, start, hit_count, vocabulary, BLOCK
        )
        tl.store(logits + follower, 0.0, mask=due)
        start += BLOCK
    tl.debug_barrier()
