"""The adapter for vLLM's V1 runner, where history lives on the host and a request has one row."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from drystream.model.dry_cpu import CpuDry, DryRequest, History
from drystream.model.plan import Plan
from drystream.model.stage_runner import StageRunner
from drystream.model.stages import scale_repeats
from drystream.model.transfer import to_device


@dataclass(frozen=True, slots=True)
class _Request:
    plan: Plan
    history: History
    dry: DryRequest | None
    repetition_penalty: float


def _admit(params: SamplingParams, prompt: list[int] | None, output: list[int]) -> _Request | None:
    plan = Plan.parse(params.extra_args)
    if plan is None:
        return None
    history = History(prompt or [], output)
    return _Request(plan, history, DryRequest(plan.dry, history) if plan.dry else None, params.repetition_penalty)


class DryProcessorV1(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool) -> None:
        vocabulary_size = vllm_config.model_config.get_vocab_size()
        self._dry = CpuDry(vocabulary_size, vllm_config.model_config.max_model_len)
        self._stages = StageRunner(vllm_config.scheduler_config.max_num_seqs, vocabulary_size, device)
        self._requests: dict[int, _Request] = {}

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        Plan.parse(sampling_params.extra_args)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        before = list(self._requests) if batch_update else []
        if process_dict_updates(self._requests, batch_update, _admit):
            for row in {*before, *self._requests}:
                self._stages.assign(row, self._requests[row].plan if row in self._requests else None)
            self._stages.flush()

    def apply(self, logits: Tensor) -> Tensor:
        if not self._requests:
            return logits
        return self._stages.apply(logits, _Batch(self._requests, self._dry, len(logits), logits.device))


@dataclass
class _Batch:
    requests: dict[int, _Request]
    dry: CpuDry
    rows: int
    device: torch.device
    most_rows_per_request: int = 1

    @property
    def request_slots(self) -> list[int]:
        return list(self.requests)

    @property
    def longest(self) -> int:
        return max(len(request.history.tokens()) for request in self.requests.values())

    def row_slots(self) -> Tensor:
        return torch.arange(self.rows, device=self.device)

    def lengths(self) -> Tensor:
        return self._per_row({row: len(request.history.tokens()) for row, request in self.requests.items()})

    def prompt_lengths(self) -> Tensor:
        return self._per_row({row: request.history.prompt_length for row, request in self.requests.items()})

    def recent_tokens(self, rows: Tensor, count: int) -> Tensor:
        recent = np.zeros((self.rows, count), np.int32)
        for row, request in self.requests.items():
            tokens = request.history.tokens()[::-1][:count]
            recent[row, : len(tokens)] = tokens
        return to_device(recent, self.device)[rows]

    def apply_dry(self, logits: Tensor, place: int, slots: list[int]) -> None:
        requests = self.requests
        found = self.dry.penalties([(row, dry) for row in slots if (dry := requests[row].dry)])
        if not len(found):
            return
        rows = found[:, 0].astype(np.int64)
        where = (to_device(rows, self.device), to_device(found[:, 1].astype(np.int64), self.device))
        penalties = to_device(found[:, 2].astype(np.float32), self.device)
        if all(requests[row].repetition_penalty == 1 for row in slots):
            logits[where] -= penalties
            return
        # V1 applies its repetition penalty after us, and it belongs before DRY. Every token that DRY
        # penalises is one that it scales, so store the value that it will turn into the right one.
        scale = self._per_row({row: requests[row].repetition_penalty for row in slots})[where[0]].float()
        logits[where] = scale_repeats(scale_repeats(logits[where], scale) - penalties, 1 / scale)

    def _per_row(self, values: dict[int, int] | dict[int, float]) -> Tensor:
        return to_device(np.array([values.get(row, 0) for row in range(self.rows)]), self.device)
