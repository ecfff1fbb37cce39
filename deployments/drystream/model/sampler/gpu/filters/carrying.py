"""The number that mirostat or adaptive-p carries from token to token, on a device.

A preempted request comes back in another slot, so the number is not kept by slot. Each
request has a line of a pool, which it finds again by its identity. The line holds the
numbers of its last few positions, in case vLLM drops a token that it has drawn.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from drystream.model.sampler.gpu.device_copies import to_device
from drystream.model.sampler.gpu.filters.changes import probability_before_adapting
from drystream.model.sampler.gpu.filters.rules import LN_2, adapted_target
from drystream.model.sampler.gpu.history_mirror import RowHistories
from drystream.model.sampler.gpu.phase_columns import SETTINGS_PER_SLOT, setting
from drystream.model.sampler.phases import Slots
from drystream.model.sampler.plan import SamplingPlan

# A line is reused once this many other requests have taken one while its own waited.
_SPARE_LINES = 2**15
_POSITIONS = tl.constexpr(15)  # more steps than vLLM ever has in flight
_LINE_SIZE = tl.constexpr(_POSITIONS.value + 1)  # those, and a note

# Columns of a slot's entry. Line 0 is no request's.
_LINE = tl.constexpr(0)
_FIRST_NUMBER = tl.constexpr(1)
_PROMPT_LENGTH = tl.constexpr(2)
_PREFILL_LENGTH = tl.constexpr(3)
_COLUMNS = tl.constexpr(4)


class Carried(NamedTuple):
    entries: Any
    pool: Any


class GpuCarrying:
    def __init__(self, slots: int, device: torch.device) -> None:
        self._device = device
        self._entries = np.zeros((slots, _COLUMNS.value))
        self._identities: dict[int, int] = {}
        self._lines: OrderedDict[int, int] = OrderedDict()
        shape = (1 + slots + _SPARE_LINES, _LINE_SIZE.value)
        pool = torch.zeros(shape, dtype=torch.float64, device=device)
        self.on_device = Carried(to_device(self._entries, device), pool)
        self._changed = False

    def assign(
        self, slot: int, plan: SamplingPlan | None, prompt: int, prefill: int
    ) -> None:
        """`prefill` is the length of the prompt and the output before a preemption."""
        if slot in self._identities:
            del self._identities[slot]
            self._entries[slot] = 0
            self._changed = True
        if plan and plan.first_carried is not None:
            line = self._line_of(plan.identity)
            self._identities[slot] = plan.identity
            self._entries[slot] = (line, plan.first_carried, prompt, prefill)
            self._changed = True

    def _line_of(self, identity: int) -> int:
        lines = self._lines
        for seated in self._identities.values():
            lines.move_to_end(seated)
        if identity not in lines:
            is_full = len(lines) + 1 == len(self.on_device.pool)
            lines[identity] = lines.popitem(False)[1] if is_full else len(lines) + 1
        return lines[identity]

    def flush(self) -> None:
        if self._changed:
            entries = to_device(self._entries, self._device)
            self.on_device = self.on_device._replace(entries=entries)
            self._changed = False

    def has_work(self, slots: Slots) -> bool:
        return bool(self._entries[slots, _LINE.value].any())

    def accept(
        self, tokens: Tensor, logits: Tensor, rows: RowHistories, settings: Tensor
    ) -> None:
        """`tokens` were drawn from `logits`, as our stages left them."""
        _accept[(len(tokens),)](
            tokens,
            logits,
            logits.stride(0),
            logits.shape[1],
            rows.slots,
            rows.lengths,
            settings,
            self.on_device,
            num_warps=1,
        )


@triton.jit
def _line(carried: Carried, slot: tl.tensor) -> tl.tensor:
    line = tl.load(carried.entries + slot * _COLUMNS + _LINE).to(tl.int64)
    return carried.pool + line * _LINE_SIZE


@triton.jit
def note_of(carried: Carried, slot: tl.tensor) -> tl.tensor:
    """Where mirostat leaves the logarithm of the sum of e to each logit."""
    return _line(carried, slot) + _POSITIONS


@triton.jit
def carried_by(carried: Carried, slot: tl.tensor, length: tl.tensor) -> tl.tensor:
    """The number after a history of this length."""
    entry = carried.entries + slot * _COLUMNS
    is_first = length <= tl.load(entry + _PROMPT_LENGTH)
    learnt = tl.load(_line(carried, slot) + length % _POSITIONS)
    return tl.where(is_first, tl.load(entry + _FIRST_NUMBER), learnt)


@triton.jit(do_not_specialize_on_alignment=["tokens"])
def _accept(
    tokens: tl.tensor,
    logits: tl.tensor,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    slots: tl.tensor,
    lengths: tl.tensor,
    all_settings: tl.tensor,
    carried: Carried,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + row).to(tl.int64)
    length = tl.load(lengths + row)
    token = tl.load(tokens + row)
    entry = carried.entries + slot * _COLUMNS
    # In the middle of a prefill, vLLM draws a token and throws it away.
    counts = (tl.load(entry + _LINE) > 0) & (length >= tl.load(entry + _PREFILL_LENGTH))
    if counts & (token >= 0) & (token < vocabulary):
        settings = all_settings + slot * SETTINGS_PER_SLOT
        logit = tl.load(logits + row * stride + token)
        number = carried_by(carried, slot, length)
        if setting(settings, "mirostat") > 0:
            surprise = (tl.load(note_of(carried, slot)) - logit) / LN_2
            error = surprise - setting(settings, "mirostat_tau")
            number -= setting(settings, "mirostat_eta") * error
        else:
            chosen = probability_before_adapting(
                logit, adapted_target(settings, number)
            )
            number = chosen + setting(settings, "adaptive_decay") * (number - chosen)
        tl.store(_line(carried, slot) + (length + 1) % _POSITIONS, number)
