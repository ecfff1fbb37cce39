"""DRY on a device: one Triton kernel, which keeps no state between steps.

For each row:

1. `find_matches` measures every shift, and lists those that match enough.
2. `_tokens_since_breaker` finds the limit of them all.
3. Under `dry_scope: reply`, those were only the section's shifts. The source's are now
   measured too, and subtracted.
4. `_penalise` lowers each listed shift's follower. The longest match gives the lowest
   logit, so an atomic minimum picks it, and nothing has the size of the vocabulary.
"""

import numpy as np
import torch
import triton
import triton.language as tl

from drystream.model.sampler.dry.settings import MAX_PENALTY, WHOLE_HISTORY, DrySettings
from drystream.model.sampler.gpu.device_copies import SlotArrays, to_device
from drystream.model.sampler.gpu.dry_matches import (
    any_of,
    find_matches,
    read_hits,
    token_at,
)
from drystream.model.sampler.gpu.dry_scope import (
    SHORTEST_CYCLE,
    section_size,
    subtract_quotations,
)
from drystream.model.sampler.gpu.history_mirror import RowHistories

# Columns of a slot's settings. A window of 0 turns DRY off.
_WINDOW = tl.constexpr(0)
_ALLOWED = tl.constexpr(1)
_LONGEST_MATCH = tl.constexpr(2)
_MULTIPLIER = tl.constexpr(3)
_LOG_BASE = tl.constexpr(4)
_REPLY_START = tl.constexpr(5)
_BOUNDARIES_OFFSET = tl.constexpr(6)
_COLUMNS = tl.constexpr(7)
_WHOLE_HISTORY = tl.constexpr(WHOLE_HISTORY)
_MAX_PENALTY = tl.constexpr(MAX_PENALTY)

# Only the first pass reads the whole history, so only it takes wide blocks.
_SIZES = {"WIDE": 4096, "BLOCK": 512, "SHORT": 64}
_SCRATCH_ENTRIES = 2**23  # 96 MiB: 256 rows of 32k tokens at once


class GpuDry:
    def __init__(self, slots: int, max_length: int, device: torch.device) -> None:
        self._device = device
        self._max_length = max_length
        self._host_settings = np.zeros((slots, _COLUMNS.value))
        self._tables = SlotArrays(slots, device)
        entries = min(_SCRATCH_ENTRIES, 8 * slots * max_length)
        entries = max(entries, max_length)
        self._matches = torch.empty(entries, dtype=torch.int32, device=device)
        self._hits = torch.empty(entries, dtype=torch.int32, device=device)
        self._lowered = torch.empty(entries, dtype=torch.float32, device=device)

    def assign(self, slot: int, settings: DrySettings | None) -> None:
        if settings is None:
            self._tables.assign(slot, None)
            self._host_settings[slot] = 0
            return
        self._tables.assign(slot, settings.breaker_table + settings.boundary_table)
        self._host_settings[slot] = (
            settings.window,
            settings.allowed_length,
            settings.longest_match,
            settings.multiplier,
            settings.log_base,
            settings.reply_start,
            len(settings.breaker_table) // 4,
        )

    def flush(self) -> None:
        self._settings = to_device(self._host_settings, self._device)
        self._tables.flush()

    def apply(self, logits: torch.Tensor, rows: RowHistories) -> None:
        width = max(min(rows.longest, self._max_length), 1)
        programs = min(len(logits), len(self._matches) // width)
        _dry_rows[(programs,)](
            logits,
            logits.stride(0),
            logits.shape[1],
            len(logits),
            rows.tokens,
            rows.tokens.stride(0),
            rows.slots,
            rows.lengths,
            self._settings,
            self._tables.addresses,
            self._matches,
            self._hits,
            self._lowered,
            width,
            **_SIZES,
            num_warps=8,  # two programs then fit the registers of one multiprocessor
        )


@triton.jit(do_not_specialize=["logits_stride", "row_count", "tokens_stride", "width"])
def _dry_rows(
    logits: tl.tensor,
    logits_stride: tl.tensor,
    vocabulary: tl.tensor,
    row_count: tl.tensor,
    tokens: tl.tensor,
    tokens_stride: tl.tensor,
    slots: tl.tensor,
    lengths: tl.tensor,
    all_settings: tl.tensor,
    tables: tl.tensor,
    matches: tl.tensor,
    hits: tl.tensor,
    lowered: tl.tensor,
    width: tl.tensor,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scratch = (matches + row * width, hits + row * width, lowered + row * width)
    while row < row_count:
        slot = tl.load(slots + row).to(tl.int64)
        settings = all_settings + slot * _COLUMNS
        length = tl.load(lengths + row)
        size = tl.minimum(length, width)
        if (size > 1) & (tl.load(settings + _WINDOW) > 1):
            sequence = (tokens + slot * tokens_stride + length - 1, size)
            breakers = tl.load(tables + slot).to(tl.pointer_type(tl.int32))
            boundaries = breakers + tl.load(settings + _BOUNDARIES_OFFSET).to(tl.int32)
            scores = (logits + row * logits_stride, vocabulary)
            own_tables = (breakers, boundaries)
            _dry_row(
                scores, sequence, settings, own_tables, scratch, WIDE, BLOCK, SHORT
            )
        row += tl.num_programs(0)


@triton.jit
def _dry_row(
    scores: tl.tuple,
    sequence: tl.tuple,
    settings: tl.tensor,
    tables: tl.tuple,
    scratch: tl.tuple,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> None:
    newest, size = sequence
    breakers, boundaries = tables
    matches = scratch[0]
    hits = scratch[1]
    allowed = tl.load(settings + _ALLOWED).to(tl.int32)
    longest_match = tl.load(settings + _LONGEST_MATCH).to(tl.int32)
    reply_start = tl.load(settings + _REPLY_START).to(tl.int32)
    window_size = tl.minimum(size, tl.load(settings + _WINDOW).to(tl.int32))
    window = (newest, window_size)

    # Under `all` there is no source, and a match counts only while the penalty grows.
    first_quoted = size
    most = longest_match
    if reply_start != _WHOLE_HISTORY:
        reply = (newest, tl.maximum(size - reply_start, 0))
        first_quoted = 1 + section_size(reply, boundaries, WIDE)
        most = size
    own_shifts = (tl.full([], 1, tl.int32), tl.minimum(window_size, first_quoted))
    longest, own_count = find_matches(
        window, own_shifts, (allowed, most), matches, hits, WIDE, BLOCK, SHORT
    )

    if (own_count > 0) & (longest >= allowed):
        limit = _tokens_since_breaker(window, breakers, longest, BLOCK)
        has_scope = reply_start != _WHOLE_HISTORY
        may_penalise = (limit >= allowed) | (longest >= SHORTEST_CYCLE)
        if has_scope & may_penalise:
            _, quoted_count = find_matches(
                sequence,
                (first_quoted, size),
                (1, longest + 1),
                matches,
                hits + own_count,
                WIDE,
                BLOCK,
                SHORT,
            )
            hit_count = own_count + quoted_count
            subtract_quotations(
                scores, sequence, scratch, own_count, hit_count, limit, BLOCK
            )
            limit = longest_match  # the subtraction has applied the breakers
        if limit >= allowed:
            _penalise(
                scores, sequence, settings, breakers, scratch, own_count, limit, BLOCK
            )
    tl.debug_barrier()  # the next row reuses the scratch


@triton.jit
def _first_entry(heads: tl.tensor, count: tl.tensor, token: tl.tensor) -> tl.tensor:
    """Where each token's entries begin among the heads, or would."""
    low = tl.zeros_like(token)
    high = tl.where(token >= 0, count, 0)
    remaining = count
    while remaining > 0:
        middle = (low + high) // 2
        open_range = low < high
        below = tl.load(heads + middle, mask=open_range, other=0) < token
        low = tl.where(open_range & below, middle + 1, low)
        high = tl.where(open_range & ~below, middle, high)
        remaining //= 2
    return low


@triton.jit
def _tokens_since_breaker(
    sequence: tl.tuple, table: tl.tensor, longest: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Searches only as far back as the `longest` match, since no more can matter."""
    count = tl.load(table)
    heads = table + 2
    limit = sequence[1]
    stop = tl.minimum(limit, longest + tl.load(table + 1) + 1)
    start = tl.zeros([], tl.int32)
    while start < stop:
        back = start + tl.arange(0, BLOCK)
        head = token_at(sequence, back, back < stop)
        entry = _first_entry(heads, count, head)
        listed = tl.load(heads + entry, mask=entry < count, other=-2) == head
        longest_tail = tl.full([BLOCK], -1, tl.int32)
        while any_of(listed):
            tails = heads + 2 * count
            tail = tails + tl.load(heads + count + entry, mask=listed, other=0)
            length = tl.load(tail, mask=listed, other=0)
            agreeing = listed & (length <= back)
            step = tl.zeros([], tl.int32)
            while any_of(agreeing & (step < length)):
                due = agreeing & (step < length)
                expected = tl.load(tail + 1 + step, mask=due, other=-1)
                agreeing &= expected == token_at(sequence, back - 1 - step, due)
                step += 1
            longer = tl.maximum(longest_tail, length)
            longest_tail = tl.where(agreeing, longer, longest_tail)
            entry += 1
            listed &= tl.load(heads + entry, mask=entry < count, other=-2) == head
        newest = tl.min(tl.where(longest_tail >= 0, back, stop))
        if newest < stop:
            limit = newest - tl.max(tl.where(back == newest, longest_tail, 0))
            stop = start
        start += BLOCK
    return limit


@triton.jit
def _is_breaker(table: tl.tensor, token: tl.tensor) -> tl.tensor:
    """Whether each token is a breaker by itself."""
    count = tl.load(table)
    heads = table + 2
    entry = _first_entry(heads, count, token)
    is_head = tl.load(heads + entry, mask=entry < count, other=-2) == token
    return tl.load(heads + count + entry, mask=is_head, other=1) == 0


@triton.jit
def _penalise(
    scores: tl.tuple,
    sequence: tl.tuple,
    settings: tl.tensor,
    table: tl.tensor,
    scratch: tl.tuple,
    hit_count: tl.tensor,
    limit: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Shifts share followers, so every logit is read before any is lowered."""
    logits, vocabulary = scores
    matches, hits, lowered = scratch
    allowed = tl.load(settings + _ALLOWED).to(tl.int32)
    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry, shift, follower, due = read_hits(
            sequence, hits, start, hit_count, vocabulary, BLOCK
        )
        match = tl.minimum(tl.load(matches + shift), limit)
        due &= match >= allowed
        due &= ~_is_breaker(table, tl.where(due, follower, -1))

        exponent = (match - allowed).to(tl.float64)
        growth = tl.exp(exponent * tl.load(settings + _LOG_BASE))
        penalty = tl.minimum(tl.load(settings + _MULTIPLIER) * growth, _MAX_PENALTY)
        logit = tl.load(logits + follower, mask=due, other=0.0)
        logit = tl.where(due, logit - penalty.to(tl.float32), float("inf"))
        tl.store(lowered + entry, logit, mask=entry < hit_count)
        start += BLOCK
    tl.debug_barrier()

    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry = start + tl.arange(0, BLOCK)
        logit = tl.load(lowered + entry, mask=entry < hit_count, other=float("inf"))
        due = logit < float("inf")
        shift = tl.load(hits + entry, mask=due, other=1)
        follower = token_at(sequence, shift - 1, due)
        tl.atomic_min(logits + follower, logit, mask=due, sem="relaxed")
        start += BLOCK
