"""The adapter for vLLM's V1 runner, where history lives on the host and a request has one row."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from drystream.model.dry_cpu import CpuDry
from drystream.model.histories import Histories, Ints
from drystream.model.plan import Plan
from drystream.model.stage_runner import Slots, StageRunner
from drystream.model.stages import scale_repeats
from drystream.model.transfer import to_device


@dataclass(frozen=True, slots=True)
class _Request:
    plan: Plan
    prompt: Ints
    output: list[int]
    repetition_penalty: float


def _admit(params: SamplingParams, prompt: list[int] | None, output: list[int]) -> _Request | None:
    plan = Plan.parse(params.extra_args)
    return _Request(plan, np.array(prompt or [], np.int32), output, params.repetition_penalty) if plan else None


class DryProcessorV1(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool) -> None:
        rows, vocabulary_size = vllm_config.scheduler_config.max_num_seqs, vllm_config.model_config.get_vocab_size()
        self._histories = Histories(rows, vllm_config.model_config.max_model_len)
        self._dry = CpuDry(self._histories, vocabulary_size)
        self._stages = StageRunner(rows, vocabulary_size, device)
        self._repetition_penalties = np.ones(rows, np.float32)
        self._requests: dict[int, _Request] = {}

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        Plan.parse(sampling_params.extra_args)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        before = dict(self._requests) if batch_update else {}
        if process_dict_updates(self._requests, batch_update, _admit):
            for row in {*before, *self._requests}:
                if self._requests.get(row) is not before.get(row):
                    self._assign(row, self._requests.get(row))
            self._stages.flush()

    def _assign(self, row: int, request: _Request | None) -> None:
        self._stages.assign(row, request.plan if request else None)
        self._dry.assign(row, request.plan.dry if request else None)
        if request:
            self._histories.assign(row, request.prompt, request.output)
            self._repetition_penalties[row] = request.repetition_penalty
        else:
            self._histories.release(row)

    def apply(self, logits: Tensor) -> Tensor:
        if not self._requests:
            return logits
        self._histories.sync()
        batch = _Batch(np.arange(len(logits)), self._histories, self._dry, self._repetition_penalties, logits.device)
        return self._stages.apply(logits, batch)


@dataclass
class _Batch:
    request_slots: Slots
    histories: Histories
    dry: CpuDry
    repetition_penalties: NDArray[np.float32]
    device: torch.device
    most_rows_per_request: int = 1

    @property
    def longest(self) -> int:
        return int(self.histories.lengths[self.request_slots].max())

    def row_slots(self) -> Tensor:
        return torch.arange(len(self.request_slots), device=self.device)

    def lengths(self) -> Tensor:
        return to_device(self.histories.lengths, self.device)

    def prompt_lengths(self) -> Tensor:
        return to_device(self.histories.prompt_lengths, self.device)

    def recent_tokens(self, rows: Tensor, count: int) -> Tensor:
        on_host = rows.cpu().numpy()[:, None]  # V1 waits for the device at every step anyway
        positions = (self.histories.lengths[on_host] - 1 - np.arange(count)).clip(0)
        return to_device(self.histories.tokens[on_host, positions], self.device)

    def apply_dry(self, logits: Tensor, place: int, slots: Slots) -> None:
        found = self.dry.penalties(slots)
        rows, tokens, penalties = found[:, 0].astype(int), found[:, 1].astype(int), found[:, 2].astype(np.float32)
        scales = self.repetition_penalties[rows]
        if logits.is_cpu and (scales == 1).all():
            logits.numpy()[rows, tokens] -= penalties  # torch's indexing would cost more than the search
            return
        # V1 applies its repetition penalty after us, and it belongs before DRY. Every token that DRY
        # penalises is one that it scales, so store the value that it will turn into the right one.
        where, scale = (to_device(rows, self.device), to_device(tokens, self.device)), to_device(scales, self.device)
        lowered = scale_repeats(logits[where], scale) - to_device(penalties, self.device)
        logits[where] = scale_repeats(lowered, 1 / scale)
