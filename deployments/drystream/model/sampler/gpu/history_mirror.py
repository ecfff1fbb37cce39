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
        self._watermarks = torch.zeros(len(source), dtype=torch.int32, device=device)
        self._recycled: set[int] = set()
        # Compiles the kernel, for the types that vLLM's tensors have.
        wide = torch.empty(0, dtype=torch.int64, device=device)
        narrow = torch.empty(0, dtype=torch.int32, device=device)
        self.catch_up(
            slots=wide, positions=wide, draft_counts=narrow, input_ids=narrow, longest=0
        )

    def forget(self, slot: int) -> None:
        self._recycled.add(slot)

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
        if self._recycled:
            recycled = np.array(list(self._recycled), np.int64)
            self._watermarks.index_fill_(0, to_device(recycled, self._tokens.device), 0)
            self._recycled.clear()
        row_slots = self._new_column(len(slots))
        row_lengths = self._new_column(len(slots))
        _catch_up[(len(slots),)](
            self._source,
            self._source.stride(0),
            self._tokens,
            self._tokens.shape[1],
            self._watermarks,
            slots,
            positions,
            draft_counts,
            input_ids,
            row_slots,
            row_lengths,
            BLOCK=2048,
        )
        return RowHistories(self._tokens, row_slots, row_lengths, longest)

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
    watermarks: tl.tensor,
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
    length = tl.minimum(tl.load(positions + row) + 1, width).to(tl.int32)
    tl.store(row_slots + row, slot)
    tl.store(row_lengths + row, length)
    tokens = mirror + slot * width

    if tl.load(draft_counts + row) > 0:
        tl.store(tokens + length - 1, tl.load(input_ids + row), mask=length > 0)
    else:
        start = tl.load(watermarks + slot)
        while start < length:
            position = start + tl.arange(0, BLOCK)
            inside = position < length
            new = tl.load(source + slot * source_stride + position, mask=inside)
            tl.store(tokens + position, new, mask=inside)
            start += BLOCK
        tl.debug_barrier()  # every thread has read the old watermark
        tl.store(watermarks + slot, length)
