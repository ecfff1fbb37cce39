"""Holds the filters' scratch space, and launches their kernels."""

import torch
import triton
from torch import Tensor

from drystream.model.sampler.gpu.filters import layout
from drystream.model.sampler.gpu.filters.carrying import Carried
from drystream.model.sampler.gpu.filters.chain import run_filters
from drystream.model.sampler.gpu.filters.layout import TILES, Batch, Scratch
from drystream.model.sampler.gpu.filters.tiles import (
    gather_heads,
    set_bars,
    sweep_tails,
)
from drystream.model.sampler.gpu.history_mirror import RowHistories
from drystream.model.sampler.phases import CODES_IN_A_PHASE

_HEAD = 8192
_SMALLEST_TILE = 2048
_ROWS = 256  # more take turns


class GpuFilters:
    def __init__(self, slots: int, device: torch.device) -> None:
        def lines(size: int, kind: torch.dtype) -> Tensor:
            return torch.zeros((min(8 * slots, _ROWS), size), dtype=kind, device=device)

        self._scratch = Scratch(
            bar=lines(1, torch.float32),
            progress=lines(layout.PROGRESS_SIZE.value, torch.int32),
            arrived_logits=lines(_HEAD, torch.float32),
            arrived_tokens=lines(_HEAD, torch.int32),
            head=lines(_HEAD, torch.float32),
            segments=lines(layout.SEGMENTS_SIZE.value, torch.int32),
            summaries=lines(layout.SUMMARY_SIZE.value * TILES.value, torch.float64),
            log=lines(CODES_IN_A_PHASE * layout.CHANGE_SIZE.value, torch.float64),
        )

    def apply(
        self,
        logits: Tensor,
        rows: RowHistories,
        tables: tuple[Tensor, Tensor],
        carried: Carried,
        pauses: int,
    ) -> None:
        """`tables` are the phase's codes and the settings. No row has more `pauses`."""
        at_once = len(self._scratch.bar)
        for first in range(0, max(len(logits), 1), at_once):
            part = slice(first, first + at_once)
            own = (logits[part], rows.slots[part], rows.lengths[part])
            _launch(Batch(*own, *tables, self._scratch), carried, pauses)


def _launch(batch: Batch, carried: Carried, pauses: int) -> None:
    rows, vocabulary = batch.logits.shape
    tile = triton.next_power_of_2(triton.cdiv(vocabulary, TILES.value))
    tile = max(tile, _SMALLEST_TILE)
    each_tile = (rows, triton.cdiv(vocabulary, tile))
    shared = (batch, batch.logits.stride(0), vocabulary)
    set_bars[(rows,)](*shared, _HEAD, num_warps=8)
    gather_heads[each_tile](*shared, _HEAD, tile, num_warps=4)
    for _ in range(1 + pauses):
        run_filters[(rows,)](*shared, carried, _HEAD, tile, num_warps=16)
        sweep_tails[each_tile](*shared, _HEAD, tile, num_warps=4)
