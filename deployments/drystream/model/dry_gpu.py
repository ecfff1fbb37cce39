"""DRY on a device: one Triton kernel, which keeps no state between steps.

A *shift* is a distance back from a row's newest token. The match at a shift is how many tokens agree,
going backwards, between that place and the end of the history. For each row:

1. `_match_short` measures every shift, up to `SHORT` tokens, and lists those that match enough.
2. `_complete_long_matches` finishes the longer ones in linear time.
3. `_tokens_since_breaker` finds the limit of them all.
4. `_penalise` lowers each listed shift's follower. The longest match gives the lowest logit, so an
   atomic minimum picks it, and nothing has the size of the vocabulary.
"""

import numpy as np
import torch
import triton
import triton.language as tl

from drystream.model.dry_settings import MAX_PENALTY, DrySettings
from drystream.model.history_mirror import Rows
from drystream.model.penalties_gpu import scale_repeat
from drystream.model.transfer import SlotArrays, to_device

# Columns of a slot's settings. A window of 0 turns DRY off.
_WINDOW = tl.constexpr(0)
_ALLOWED = tl.constexpr(1)
_LONGEST_MATCH = tl.constexpr(2)
_MULTIPLIER = tl.constexpr(3)
_LOG_BASE = tl.constexpr(4)
_LATER_REPEAT_PENALTY = tl.constexpr(5)
_COLUMNS = tl.constexpr(6)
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
        entries = max(min(_SCRATCH_ENTRIES, 8 * slots * max_length), max_length)
        self._matches = torch.empty(entries, dtype=torch.int32, device=device)
        self._hits = torch.empty(entries, dtype=torch.int32, device=device)
        self._lowered = torch.empty(entries, dtype=torch.float32, device=device)

    def assign(self, slot: int, settings: DrySettings | None) -> None:
        self._tables.assign(slot, settings.breaker_table if settings else None)
        self._host_settings[slot] = 0
        if settings:
            self._host_settings[slot] = (
                settings.window,
                settings.allowed_length,
                settings.longest_match,
                settings.multiplier,
                settings.log_base,
                settings.later_repeat_penalty,
            )

    def flush(self) -> None:
        self._settings = to_device(self._host_settings, self._device)
        self._tables.flush()

    def apply(self, logits: torch.Tensor, rows: Rows) -> None:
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
        size = tl.minimum(tl.minimum(length, width), tl.load(settings + _WINDOW).to(tl.int32))
        if size > 1:
            sequence = (tokens + slot * tokens_stride + length - 1, size)
            table = tl.load(tables + slot).to(tl.pointer_type(tl.int32))
            scores = (logits + row * logits_stride, vocabulary)
            _dry_row(scores, sequence, settings, table, scratch, WIDE, BLOCK, SHORT)
        row += tl.num_programs(0)


@triton.jit
def _dry_row(
    scores: tl.tuple,
    sequence: tl.tuple,
    settings: tl.tensor,
    table: tl.tensor,
    scratch: tl.tuple,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> None:
    allowed = tl.load(settings + _ALLOWED).to(tl.int32)
    most = tl.load(settings + _LONGEST_MATCH).to(tl.int32)
    longest, hit_count = _match_short(sequence, scratch, tl.minimum(allowed, SHORT), tl.minimum(most, SHORT), WIDE)
    tl.debug_barrier()
    if (longest == SHORT) & (most > SHORT):
        longest = _complete_long_matches(sequence, scratch[0], most, BLOCK, SHORT)
    if longest >= allowed:
        limit = _tokens_since_breaker(sequence, table, longest, BLOCK)
        if limit >= allowed:
            _penalise(scores, sequence, settings, table, scratch, hit_count, limit, BLOCK)
    tl.debug_barrier()  # the next row reuses the scratch


@triton.jit
def _token(sequence: tl.tuple, back: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The token `back` places before the newest, or -1."""
    newest, size = sequence
    return tl.load(newest - back, mask=mask & (back < size), other=-1)


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def _match_short(
    sequence: tl.tuple, scratch: tl.tuple, least: tl.tensor, most: tl.tensor, WIDE: tl.constexpr
) -> tl.tuple:
    """Returns the longest match, and how many shifts it listed as having `least` tokens."""
    size = sequence[1]
    matches, hits, _ = scratch
    longest = tl.zeros([], tl.int32)
    hit_count = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < size:
        shift = start + tl.arange(0, WIDE)
        inside = (shift > 0) & (shift < size)
        match = tl.zeros([WIDE], tl.int32)
        agreeing = inside
        any_agree = most > 0
        steps = tl.zeros([], tl.int32)
        while any_agree & (steps < most):
            earlier = _token(sequence, shift + steps, agreeing)
            agreeing &= (shift + steps < size) & (earlier == _token(sequence, steps, size > 0))
            match += agreeing.to(tl.int32)
            any_agree = _any(agreeing)
            steps += any_agree.to(tl.int32)
        tl.store(matches + shift, match, mask=shift < size)
        longest = tl.maximum(longest, steps)

        if steps >= least:
            hit = (inside & (match >= least)).to(tl.int32)
            tl.store(hits + hit_count + tl.cumsum(hit) - 1, shift, mask=hit != 0)
            hit_count += tl.sum(hit)
        start += WIDE
    return longest, hit_count


@triton.jit
def _agreement(sequence: tl.tuple, near: tl.tensor, far: tl.tensor, most: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """How many tokens agree going back from two shifts, up to `most`."""
    length = tl.minimum(most, sequence[1] - far)
    start = tl.zeros([], tl.int32)
    while start < length:
        step = start + tl.arange(0, BLOCK)
        differ = _token(sequence, near + step, step < length) != _token(sequence, far + step, step < length)
        length = tl.min(tl.where(differ, step, length))
        start += BLOCK
    return length


@triton.jit
def _first_shift(
    matches: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    reach: tl.tensor,
    least: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The first shift whose match has `least` tokens and ends at `reach` or beyond; `stop` if none."""
    while start < stop:
        shift = start + tl.arange(0, BLOCK)
        match = tl.load(matches + shift, mask=shift < stop, other=0)
        stop = tl.min(tl.where((shift < stop) & (match >= least) & (shift + match >= reach), shift, stop))
        start += BLOCK
    return stop


@triton.jit
def _complete_long_matches(
    sequence: tl.tuple, matches: tl.tensor, most: tl.tensor, BLOCK: tl.constexpr, SHORT: tl.constexpr
) -> tl.tensor:
    """Returns the longest match. Each visit skips ahead in proportion to its work.

    A skipped shift keeps a match that is too short. That is harmless: a shift that ends inside an earlier
    match is a copy of a smaller shift, with the same follower and no shorter a match.
    """
    size, one = sequence[1], tl.full([], 1, tl.int32)
    longest = one * SHORT
    shift = _first_shift(matches, one, size, 0, SHORT, BLOCK)
    while shift < size:
        match = _agreement(sequence, 0, shift, most, BLOCK)
        longest = tl.maximum(longest, match)
        tl.store(matches + shift, match)
        tl.debug_barrier()
        # Only a shift that lies a period of the matched text further on can outrun this match.
        period = _first_shift(matches, one, match // 2 + 1, match, 0, BLOCK)
        skip = period
        if 2 * period <= match:
            run = period + _agreement(sequence, shift, shift + period, size, BLOCK)
            skip = match - period + 1
            if run > match:
                # The multiples of the period in this run all match alike, until the run's end is in reach.
                tl.store(matches + shift + period, tl.minimum(match, run - period))
                tl.debug_barrier()
                skip = tl.cdiv(run - match, period) * period
        shift = _first_shift(matches, shift + skip, size, 0, SHORT, BLOCK)
    return longest


@triton.jit
def _first_entry(heads: tl.tensor, count: tl.tensor, token: tl.tensor) -> tl.tensor:
    """Where each token's entries begin among the heads, or would."""
    low = tl.zeros_like(token)
    high = tl.where(token >= 0, count, 0)
    remaining = count
    while remaining > 0:
        middle, open_range = (low + high) // 2, low < high
        below = tl.load(heads + middle, mask=open_range, other=0) < token
        low = tl.where(open_range & below, middle + 1, low)
        high = tl.where(open_range & ~below, middle, high)
        remaining //= 2
    return low


@triton.jit
def _tokens_since_breaker(sequence: tl.tuple, table: tl.tensor, longest: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """A breaker further back than the longest match changes nothing, so the search ends there."""
    count, heads, limit = tl.load(table), table + 2, sequence[1]
    stop = tl.minimum(limit, longest + tl.load(table + 1) + 1)
    start = tl.zeros([], tl.int32)
    while start < stop:
        back = start + tl.arange(0, BLOCK)
        head = _token(sequence, back, back < stop)
        entry = _first_entry(heads, count, head)
        listed = tl.load(heads + entry, mask=entry < count, other=-2) == head
        longest_tail = tl.full([BLOCK], -1, tl.int32)
        while _any(listed):
            tail = heads + 2 * count + tl.load(heads + count + entry, mask=listed, other=0)
            length = tl.load(tail, mask=listed, other=0)
            agreeing, step = listed & (length <= back), tl.zeros([], tl.int32)
            while _any(agreeing & (step < length)):
                due = agreeing & (step < length)
                agreeing &= tl.load(tail + 1 + step, mask=due, other=-1) == _token(sequence, back - 1 - step, due)
                step += 1
            longest_tail = tl.where(agreeing, tl.maximum(longest_tail, length), longest_tail)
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
    later = tl.load(settings + _LATER_REPEAT_PENALTY).to(tl.float32)
    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry = start + tl.arange(0, BLOCK)
        listed = entry < hit_count
        shift = tl.load(hits + entry, mask=listed, other=1)
        match = tl.minimum(tl.load(matches + shift), limit)
        follower = _token(sequence, shift - 1, listed & (match >= allowed))
        due = (follower >= 0) & (follower < vocabulary) & ~_is_breaker(table, follower)

        growth = tl.exp((match - allowed).to(tl.float64) * tl.load(settings + _LOG_BASE))
        penalty = tl.minimum(tl.load(settings + _MULTIPLIER) * growth, _MAX_PENALTY)
        logit = scale_repeat(tl.load(logits + follower, mask=due, other=0.0), later)
        logit = scale_repeat(logit - penalty.to(tl.float32), tl.div_rn(1.0, later))
        tl.store(lowered + entry, tl.where(due, logit, float("inf")), mask=listed)
        start += BLOCK
    tl.debug_barrier()

    start = tl.zeros([], tl.int32)
    while start < hit_count:
        entry = start + tl.arange(0, BLOCK)
        logit = tl.load(lowered + entry, mask=entry < hit_count, other=float("inf"))
        due = logit < float("inf")
        follower = _token(sequence, tl.load(hits + entry, mask=due, other=1) - 1, due)
        tl.atomic_min(logits + follower, logit, mask=due, sem="relaxed")
        start += BLOCK
