"""Runs each request's stages over logits on a device.

Nothing waits for the device. Scratch space is for a fixed number of rows, and more take
turns. So all of it is allocated at the start, before vLLM sizes its KV cache. These
modules need only torch, Triton and NumPy.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from drystream.model.sampler.gpu.device_copies import SlotArrays, to_device
from drystream.model.sampler.gpu.dry import GpuDry
from drystream.model.sampler.gpu.filters.carrying import GpuCarrying
from drystream.model.sampler.gpu.filters.launch import GpuFilters
from drystream.model.sampler.gpu.history_mirror import RowHistories
from drystream.model.sampler.gpu.penalties import GpuPenalties
from drystream.model.sampler.phases import PHASES, Biases, PhaseTable, Slots
from drystream.model.sampler.plan import SamplingPlan, StageSettings


class GpuStages:
    def __init__(
        self, slots: int, max_length: int, vocabulary_size: int, device: torch.device
    ) -> None:
        self._device = device
        self._vocabulary_size = vocabulary_size
        self._table = PhaseTable(slots)
        self._biases = SlotArrays(slots, device)
        self._penalties = GpuPenalties(slots, vocabulary_size, device)
        self._dry = GpuDry(slots, max_length, device)
        self._filters = GpuFilters(slots, device)
        self._carrying = GpuCarrying(slots, device)
        self._unaccepted: tuple[Tensor, RowHistories] | None = None
        self._changed = True
        self._flush()
        self._compile()

    def _compile(self) -> None:
        """Triton compiles a kernel even for a launch with no rows."""
        shape = (0, self._vocabulary_size)
        logits = torch.empty(shape, dtype=torch.float32, device=self._device)
        nothing = torch.empty((0, 0), dtype=torch.int32, device=self._device)
        rows = RowHistories(nothing, nothing, nothing, longest=0)
        for phase in range(len(PHASES)):
            self._run(phase, logits, rows, np.arange(0))
        self._unaccepted = (logits, rows)
        self.accept(torch.empty(0, dtype=torch.int64, device=self._device))

    def assign(
        self, slot: int, plan: SamplingPlan | None, prompt: int, prefill: int
    ) -> None:
        """`prefill` is the length of the prompt and the output before a preemption."""
        if plan is None and not self._table.codes[:, slot].any():
            return
        self._changed = True
        self._table.assign(slot, plan)
        self._dry.assign(slot, plan.dry if plan else None)
        self._carrying.assign(slot, plan, prompt, prefill)
        if plan and "bias" in plan.stages:
            self._biases.assign(slot, self._pack_bias(plan))
        else:
            self._biases.assign(slot, None)

    def _pack_bias(self, plan: SamplingPlan) -> bytes:
        biases = Biases.of(plan, self._vocabulary_size)
        count = np.int32(len(biases.tokens))
        return count.tobytes() + b"".join(column.tobytes() for column in biases)

    def _flush(self) -> None:
        """Sends what was assigned to the device."""
        if not self._changed:
            return
        columns = self._table.settings.view((np.float64, len(StageSettings._fields)))
        self._settings = to_device(columns, self._device)
        self._codes = to_device(self._table.codes, self._device).unbind()
        self._biases.flush()
        self._dry.flush()
        self._carrying.flush()
        self._changed = False

    def has_work(self, slots: Slots) -> bool:
        return bool(self._table.phases(slots))

    def apply(self, logits: Tensor, rows: RowHistories, slots: Slots) -> None:
        """`slots` are those of the step's requests, as the host knows them."""
        self._flush()
        for phase, needing in self._table.phases(slots):
            self._run(phase, logits, rows, needing)
        if self._carrying.has_work(slots):
            self._unaccepted = (logits, rows)

    def accept(self, tokens: Tensor) -> None:
        """Takes the token that was drawn for each row of the step."""
        if self._unaccepted:
            self._carrying.accept(tokens, *self._unaccepted, self._settings)
            self._unaccepted = None

    def _run(
        self, phase: int, logits: Tensor, rows: RowHistories, slots: Slots
    ) -> None:
        match PHASES[phase]:
            case "bias":
                _add_bias[(len(logits),)](
                    logits,
                    logits.stride(0),
                    rows.slots,
                    rows.lengths,
                    self._biases.addresses,
                    BLOCK=512,
                )
            case "penalties":
                self._penalties.apply(logits, rows, self._codes[phase], self._settings)
            case "dry":
                self._dry.apply(logits, rows)
            case "filters":
                tables = (self._codes[phase], self._settings)
                pauses = self._table.most_pauses(phase, slots)
                carried = self._carrying.on_device
                self._filters.apply(logits, rows, tables, carried, pauses)


@triton.jit(do_not_specialize=["logits_stride"])
def _add_bias(
    logits: tl.tensor,
    logits_stride: tl.tensor,
    slots: tl.tensor,
    lengths: tl.tensor,
    addresses: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    address = tl.load(addresses + tl.load(slots + row))
    if address != 0:
        header = address.to(tl.pointer_type(tl.int32))
        count = tl.load(header)
        tokens = header + 1
        amounts = tokens + count
        untils = amounts + count
        length = tl.load(lengths + row)
        start = tl.zeros([], tl.int32)
        while start < count:
            entry = start + tl.arange(0, BLOCK)
            inside = entry < count
            due = inside & (length < tl.load(untils + entry, mask=inside, other=0))
            token = tl.load(tokens + entry, mask=due, other=0)
            bits = tl.load(amounts + entry, mask=due, other=0)
            target = logits + row * logits_stride + token
            amount = bits.to(tl.float32, bitcast=True)
            tl.atomic_add(target, amount, mask=due, sem="relaxed")
            start += BLOCK
