"""DRY for history that the device can read: three Triton kernels, and no state between steps.

A *shift* is a distance back from a row's newest token. The match at a shift is how many tokens agree,
going backwards, between that place and the end of the history.

1. `_match_short` measures every shift in parallel, up to `SHORT` tokens.
2. `_finish_row` completes the longer matches in linear time, and finds the newest breaker.
3. `_penalise` lowers each follower's logit. The longest match gives the lowest logit, so an atomic
   minimum picks it, and nothing has the size of the vocabulary.

This module needs only torch, Triton and NumPy.
"""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from drystream.model.dry_settings import MAX_PENALTY, DrySettings
from drystream.model.transfer import to_device

# Columns of a slot's settings. The two floats are stored as their bits.
_STAGE = tl.constexpr(0)
_WINDOW = tl.constexpr(1)
_ALLOWED = tl.constexpr(2)
_LONGEST_MATCH = tl.constexpr(3)
_TABLE = tl.constexpr(4)
_MULTIPLIER = tl.constexpr(5)
_LOG_BASE = tl.constexpr(6)
_COLUMNS = tl.constexpr(7)
_MAX_PENALTY = tl.constexpr(MAX_PENALTY)

_OFF = -1
_SCRATCH_ENTRIES = 2**23  # 64 MiB: 256 rows of 32k tokens in one launch
_VARYING = ["first_row", "stage", "width"]


@dataclass(frozen=True, slots=True)
class Rows:
    """One step's logits rows, as vLLM's V2 runner describes them."""

    slots: torch.Tensor
    positions: torch.Tensor
    draft_counts: torch.Tensor
    """How many of a row's newest tokens are drafts. They are in `input_ids` only."""
    input_ids: torch.Tensor
    longest: int
    """An upper bound of every row's length, known on the host."""


class GpuDry:
    def __init__(self, slots: int, max_length: int, device: torch.device, block: int = 1024, short: int = 64) -> None:
        self._device = device
        self._sizes = {"BLOCK": block, "SHORT": short}
        self._block = block
        self._max_length = max_length
        self._host_settings = np.full((slots, _COLUMNS.value), _OFF, np.int64)
        self._settings = to_device(self._host_settings, device)
        self._changed = False
        self._tables: dict[bytes, torch.Tensor] = {}
        self._table_of_slot: dict[int, bytes] = {}
        # Allocated now, so that vLLM counts it when it sizes the KV cache.
        width = triton.cdiv(max_length, block) * block
        entries = max(min(_SCRATCH_ENTRIES, 8 * slots * width), width)
        self._matches = torch.empty(entries, dtype=torch.int32, device=device)
        self._originals = torch.empty(entries, dtype=torch.float32, device=device)

    def assign(self, slot: int, settings: DrySettings | None, stage: int = 0) -> None:
        """`stage` is DRY's place among the request's sampling stages."""
        if self._table_of_slot.pop(slot, None) is None and settings is None:
            return
        self._changed = True
        self._host_settings[slot] = _OFF
        if settings:
            table = self._table_of_slot[slot] = settings.breaker_table
            if table not in self._tables:
                self._tables[table] = to_device(np.frombuffer(table, np.int32), self._device)
            floats = np.array([settings.multiplier, settings.log_base]).view(np.int64)
            lengths = (settings.window, settings.allowed_length, settings.longest_match)
            self._host_settings[slot] = (stage, *lengths, self._tables[table].data_ptr(), *floats)

    def flush(self) -> None:
        if self._changed:
            self._settings = to_device(self._host_settings, self._device)
            self._tables = {table: self._tables[table] for table in self._table_of_slot.values()}
            self._changed = False

    def apply(self, logits: torch.Tensor, history: torch.Tensor, rows: Rows, stage: int = 0) -> None:
        """`history` is vLLM's [slot, position] tensor of committed tokens."""
        tiles = triton.cdiv(max(min(rows.longest, self._max_length), 1), self._block)
        width = tiles * self._block
        rows_per_launch = len(self._matches) // width
        # A large batch comes in slices, and Triton would compile anew, mid-service, for an unaligned one.
        columns = (rows.slots, rows.positions, rows.draft_counts, rows.input_ids)
        aligned = (column.clone() if column.data_ptr() % 16 else column for column in columns)
        batch = (self._settings, history, history.stride(0), *aligned)
        scores = (logits, logits.stride(0), logits.shape[1], self._originals)
        for first_row in range(0, len(logits), rows_per_launch):
            count = min(rows_per_launch, len(logits) - first_row)
            # Each row's longest match after the first kernel, and its limit after the second.
            per_row = torch.zeros(count, dtype=torch.int32, device=self._device)
            common = (batch, first_row, stage, width, self._matches, per_row)
            _match_short[count, tiles](*common, scores, **self._sizes)
            _finish_row[(count,)](*common, **self._sizes)
            _penalise[count, tiles](*common, scores, BLOCK=self._block)


@triton.jit
def _open_row(batch: tl.tuple, row: tl.tensor, stage: tl.tensor, width: tl.tensor) -> tl.tuple:
    """The row's settings, and its history, whose size is 0 if DRY does not run at this stage."""
    all_settings, history, history_stride, slots, positions, draft_counts, input_ids = batch
    slot = tl.load(slots + row).to(tl.int64)
    position = tl.load(positions + row).to(tl.int64)
    settings = all_settings + slot * _COLUMNS
    size = tl.minimum(tl.minimum(position + 1, tl.load(settings + _WINDOW)), width)
    size = tl.where(tl.load(settings + _STAGE) == stage, size, 0).to(tl.int32)
    drafts = tl.load(draft_counts + row).to(tl.int32)
    return settings, (history + slot * history_stride + position, input_ids + row, drafts, size)


@triton.jit
def _token(sequence: tl.tuple, back: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The token `back` places before the newest, or -1."""
    newest, newest_draft, drafts, size = sequence
    mask = mask & (back < size)
    committed = tl.load(newest - back, mask=mask & (back >= drafts), other=-1)
    drafted = tl.load(newest_draft - back, mask=mask & (back < drafts), other=-1)
    return tl.where(back < drafts, drafted, committed).to(tl.int32)


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit(do_not_specialize=_VARYING)
def _match_short(
    batch: tl.tuple,
    first_row: tl.tensor,
    stage: tl.tensor,
    width: tl.tensor,
    matches: tl.tensor,
    per_row: tl.tensor,
    scores: tl.tuple,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    settings, sequence = _open_row(batch, first_row + row, stage, width)
    size = sequence[3]
    if tl.program_id(1) * BLOCK >= size:
        return
    shift = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = (shift > 0) & (shift < size)

    steps = tl.minimum(tl.load(settings + _LONGEST_MATCH), SHORT)
    match, agreeing, step = tl.zeros([BLOCK], tl.int32), inside, tl.zeros([], tl.int32)
    while (step < steps) & _any(agreeing):
        agreeing &= (shift + step < size) & (
            _token(sequence, shift + step, agreeing) == _token(sequence, step, size > 0)
        )
        match += agreeing.to(tl.int32)
        step += 1
    tl.store(matches + row * width + shift, match)
    tl.atomic_max(per_row + row, tl.max(match), sem="relaxed")

    # The last kernel cannot read a logit that its other programs may have lowered already.
    logits, logits_stride, vocabulary, originals = scores
    follower = _token(sequence, shift - 1, inside & (match >= tl.minimum(tl.load(settings + _ALLOWED), SHORT)))
    hit = (follower >= 0) & (follower < vocabulary)
    original = tl.load(logits + (first_row + row).to(tl.int64) * logits_stride + follower, mask=hit)
    tl.store(originals + row * width + shift, original, mask=hit)


@triton.jit
def _agreement(sequence: tl.tuple, near: tl.tensor, far: tl.tensor, most: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """How many tokens agree going back from two shifts, up to `most`."""
    length = tl.minimum(most, sequence[3] - far)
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
    size, one = sequence[3], tl.full([], 1, tl.int32)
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
    count, heads, limit = tl.load(table), table + 2, sequence[3]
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


@triton.jit(do_not_specialize=_VARYING)
def _finish_row(
    batch: tl.tuple,
    first_row: tl.tensor,
    stage: tl.tensor,
    width: tl.tensor,
    matches: tl.tensor,
    per_row: tl.tensor,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    settings, sequence = _open_row(batch, first_row + row, stage, width)
    if sequence[3] == 0:
        return
    longest = tl.load(per_row + row)
    most = tl.load(settings + _LONGEST_MATCH).to(tl.int32)
    if (longest == SHORT) & (most > SHORT):
        longest = _complete_long_matches(sequence, matches + row * width, most, BLOCK, SHORT)
    if longest >= tl.load(settings + _ALLOWED):
        table = tl.load(settings + _TABLE).to(tl.pointer_type(tl.int32))
        longest = tl.minimum(longest, _tokens_since_breaker(sequence, table, longest, BLOCK))
    tl.debug_barrier()
    tl.store(per_row + row, longest)


@triton.jit(do_not_specialize=_VARYING)
def _penalise(
    batch: tl.tuple,
    first_row: tl.tensor,
    stage: tl.tensor,
    width: tl.tensor,
    matches: tl.tensor,
    per_row: tl.tensor,
    scores: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    settings, sequence = _open_row(batch, first_row + row, stage, width)
    limit, allowed = tl.load(per_row + row), tl.load(settings + _ALLOWED)
    if (tl.program_id(1) * BLOCK >= sequence[3]) | (limit < allowed):
        return
    shift = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    match = tl.minimum(tl.load(matches + row * width + shift), limit)
    hit = (shift > 0) & (shift < sequence[3]) & (match >= allowed)
    if _any(hit):
        logits, logits_stride, vocabulary, originals = scores
        follower = _token(sequence, shift - 1, hit)
        table = tl.load(settings + _TABLE).to(tl.pointer_type(tl.int32))
        count, heads = tl.load(table), table + 2
        entry = _first_entry(heads, count, follower)
        is_head = tl.load(heads + entry, mask=hit & (entry < count), other=-2) == follower
        is_breaker = tl.load(heads + count + entry, mask=is_head, other=1) == 0
        hit &= ~is_breaker & (follower >= 0) & (follower < vocabulary)

        multiplier = tl.load(settings + _MULTIPLIER).to(tl.float64, bitcast=True)
        log_base = tl.load(settings + _LOG_BASE).to(tl.float64, bitcast=True)
        penalty = tl.minimum(multiplier * tl.exp((match - allowed).to(tl.float64) * log_base), _MAX_PENALTY)
        lowered = tl.load(originals + row * width + shift, mask=hit, other=0.0) - penalty.to(tl.float32)
        row_logits = logits + (first_row + row).to(tl.int64) * logits_stride
        tl.atomic_min(row_logits + follower, lowered, mask=hit, sem="relaxed")
