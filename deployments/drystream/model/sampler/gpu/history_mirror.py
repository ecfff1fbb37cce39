"""A copy on the device of every request's tokens, which is all that our kernels read.

vLLM keeps the tokens in host memory, and a step that read them all over the bus would
take a millisecond. A history only grows, so each slot has a watermark, and a step
copies only what lies past it. Drafts are written past the watermark and do not move it.
So a rejected draft is overwritten, and nothing is ever rolled back.
"""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from drystream.model.sampler.gpu.device_copies import to_device

# Columns of a slot's entry. The last two are 0 unless its prompt is shortened.
_WATERMARK = tl.constexpr(0)
_OWN_PROMPT_LENGTH = tl.constexpr(1)
_LEFT_OUT = tl.constexpr(2)
_COLUMNS = tl.constexpr(3)


@dataclass(frozen=True, slots=True)
class RowHistories:
    """One step's rows of logits. Row `i` follows `tokens[slots[i], : lengths[i]]`."""

    tokens: Tensor
    slots: Tensor
    lengths: Tensor
    longest: int
    """An upper bound of the lengths, known on the host."""


class HistoryMirror:
    """Only the device knows a step's exact lengths, so a kernel does the copying."""

    def __init__(self, source: Tensor, device: torch.device) -> None:
        """`source` is vLLM's [slot, position] tensor of committed tokens."""
        self._source = source
        self._tokens = torch.empty(source.shape, dtype=torch.int32, device=device)
        shape = (len(source), _COLUMNS.value)
        self._entries = torch.zeros(shape, dtype=torch.int32, device=device)
        self._recycled: set[int] = set()
        self._shortened: dict[int, tuple[list[int], int]] = {}
        # Compiles the kernel, for the types that vLLM's tensors have.
        wide = torch.empty(0, dtype=torch.int64, device=device)
        narrow = torch.empty(0, dtype=torch.int32, device=device)
        self.catch_up(
            slots=wide, positions=wide, draft_counts=narrow, input_ids=narrow, longest=0
        )

    def forget(self, slot: int) -> None:
        self._recycled.add(slot)
        self._shortened.pop(slot, None)

    def shorten_prompt(self, slot: int, prompt: list[int], left_out: int) -> None:
        """The slot's history begins with this, and not with vLLM's longer prompt."""
        self._shortened[slot] = (prompt, left_out)

    def catch_up(
        self,
        slots: Tensor,
        positions: Tensor,
        draft_counts: Tensor,
        input_ids: Tensor,
        longest: int,
    ) -> RowHistories:
        """Each tensor has an entry for each row.

        A row that follows drafts has the newest of them in `input_ids`, and the rows
        before it have the others.
        """
        self._flush()
        row_slots = self._new_column(len(slots))
        row_lengths = self._new_column(len(slots))
        _catch_up[(len(slots),)](
            self._source,
            self._source.stride(0),
            self._tokens,
            self._tokens.shape[1],
            self._entries,
            slots,
            positions,
            draft_counts,
            input_ids,
            row_slots,
            row_lengths,
            BLOCK=2048,
        )
        return RowHistories(self._tokens, row_slots, row_lengths, longest)

    def _flush(self) -> None:
        device = self._tokens.device
        if self._recycled:
            recycled = np.array(list(self._recycled), np.int64)
            self._entries.index_fill_(0, to_device(recycled, device), 0)
            self._recycled.clear()
        for slot, (prompt, left_out) in self._shortened.items():
            entry = [0, len(prompt), left_out]
            self._entries[slot] = to_device(np.array(entry, np.int32), device)
            tokens = to_device(np.array(prompt, np.int32), device)
            self._tokens[slot, : len(prompt)] = tokens
        self._shortened.clear()

    def _new_column(self, length: int) -> Tensor:
        return torch.empty(length, dtype=torch.int32, device=self._tokens.device)


# A large batch comes in slices, and Triton would compile anew for an unaligned one.
@triton.jit(
    do_not_specialize_on_alignment=["slots", "positions", "draft_counts", "input_ids"]
)
def _catch_up(
    source: tl.tensor,
    source_stride: tl.tensor,
    mirror: tl.tensor,
    width: tl.tensor,
    entries: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    draft_counts: tl.tensor,
    input_ids: tl.tensor,
    row_slots: tl.tensor,
    row_lengths: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    slot = tl.load(slots + row).to(tl.int64)
    entry = entries + slot * _COLUMNS
    left_out = tl.load(entry + _LEFT_OUT)
    length = tl.minimum(tl.load(positions + row) + 1, width).to(tl.int32)
    # A row that is still inside its prompt is thrown away, so any length will do.
    length = tl.maximum(length - left_out, tl.minimum(length, 1))
    tl.store(row_slots + row, slot)
    tl.store(row_lengths + row, length)
    tokens = mirror + slot * width

    if tl.load(draft_counts + row) > 0:
        tl.store(tokens + length - 1, tl.load(input_ids + row), mask=length > 0)
    else:
        start = tl.load(entry + _WATERMARK)
        start = tl.maximum(start, tl.load(entry + _OWN_PROMPT_LENGTH))
        committed = source + slot * source_stride + left_out
        while start < length:
            position = start + tl.arange(0, BLOCK)
            inside = position < length
            new = tl.load(committed + position, mask=inside)
            tl.store(tokens + position, new, mask=inside)
            start += BLOCK
        tl.debug_barrier()  # every thread has read the old watermark
        tl.store(entry + _WATERMARK, length)
