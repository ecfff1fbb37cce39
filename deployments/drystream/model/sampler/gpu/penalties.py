"""The repeat, presence and frequency penalties, as one Triton kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from drystream.model.sampler.gpu.history_mirror import RowHistories
from drystream.model.sampler.gpu.phase_columns import (
    CODES_PER_SLOT,
    SETTINGS_PER_SLOT,
    setting,
)

_BLOCK = 1024
_PROGRAMS = 64  # each needs a counter for every token of the vocabulary


class GpuPenalties:
    def __init__(self, slots: int, vocabulary_size: int, device: torch.device) -> None:
        shape = (min(slots, _PROGRAMS), vocabulary_size)
        self._occurrences = torch.zeros(shape, dtype=torch.int32, device=device)

    def apply(
        self, logits: Tensor, rows: RowHistories, codes: Tensor, settings: Tensor
    ) -> None:
        programs, vocabulary_size = self._occurrences.shape
        _penalise_rows[(min(len(logits), programs),)](
            logits,
            logits.stride(0),
            vocabulary_size,
            len(logits),
            rows.tokens,
            rows.tokens.stride(0),
            rows.slots,
            rows.lengths,
            codes,
            settings,
            self._occurrences,
            BLOCK=_BLOCK,
            num_warps=8,
        )


@triton.jit(do_not_specialize=["logits_stride", "row_count", "tokens_stride"])
def _penalise_rows(
    logits: tl.tensor,
    logits_stride: tl.tensor,
    vocabulary: tl.tensor,
    row_count: tl.tensor,
    tokens: tl.tensor,
    tokens_stride: tl.tensor,
    slots: tl.tensor,
    lengths: tl.tensor,
    codes: tl.tensor,
    settings: tl.tensor,
    occurrences: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    own_occurrences = occurrences + row * vocabulary
    while row < row_count:
        slot = tl.load(slots + row).to(tl.int64)
        if tl.load(codes + slot * CODES_PER_SLOT) != 0:
            _penalise_row(
                logits + row * logits_stride,
                vocabulary,
                tokens + slot * tokens_stride,
                tl.load(lengths + row),
                settings + slot * SETTINGS_PER_SLOT,
                own_occurrences,
                BLOCK,
            )
        row += tl.num_programs(0)


@triton.jit
def _penalise_row(
    logits: tl.tensor,
    vocabulary: tl.tensor,
    history: tl.tensor,
    length: tl.tensor,
    settings: tl.tensor,
    occurrences: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """`occurrences` is all zeros before and after.

    In between, a token has 2 there for each occurrence that counts, and its lowest bit
    set if it has any that does not.
    """
    last_n = setting(settings, "repeat_last_n").to(tl.int32)
    first = tl.where(last_n < 0, 0, tl.maximum(length - last_n, 0))
    first_counted = setting(settings, "first_counted").to(tl.int32)
    start = first
    while start < length:
        position = start + tl.arange(0, BLOCK)
        token = tl.load(history + position, mask=position < length, other=-1)
        known = (token >= 0) & (token < vocabulary)
        counted = position >= first_counted
        tl.atomic_add(occurrences + token, 2, mask=known & counted, sem="relaxed")
        tl.atomic_or(occurrences + token, 1, mask=known & ~counted, sem="relaxed")
        start += BLOCK
    tl.debug_barrier()

    repeat = setting(settings, "repeat_penalty").to(tl.float32)
    presence = setting(settings, "presence_penalty").to(tl.float32)
    frequency = setting(settings, "frequency_penalty").to(tl.float32)
    start = first
    while start < length:
        position = start + tl.arange(0, BLOCK)
        token = tl.load(history + position, mask=position < length, other=-1)
        known = (token >= 0) & (token < vocabulary)
        # Of a token's occurrences, only the one that takes its counter sees it set.
        taken = tl.atomic_xchg(occurrences + token, 0, mask=known, sem="relaxed")
        due = known & (taken != 0)
        count = (taken >> 1).to(tl.float32)
        logit = tl.load(logits + token, mask=due, other=0.0)
        logit = tl.where(logit > 0, tl.div_rn(logit, repeat), logit * repeat)
        logit -= tl.where(count > 0, count * frequency + presence, 0.0)
        tl.store(logits + token, logit, mask=due)
        start += BLOCK
    tl.debug_barrier()
