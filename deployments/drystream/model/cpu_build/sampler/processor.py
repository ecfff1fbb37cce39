"""The processor for vLLM's V1 runner.

There, history lives on the host, and a request has one row of logits.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from drystream.model.cpu_build.sampler.carrying import Carry
from drystream.model.cpu_build.sampler.history_matrix import Histories, Ints
from drystream.model.sampler.extra_args import parse_plan
from drystream.model.sampler.plan import SamplingPlan
from drystream.model.sampler.prompt_in_brief import prompt_in_brief


@dataclass(frozen=True, slots=True)
class _Request:
    plan: SamplingPlan
    prompt: Ints
    output: list[int]
    repeat_penalty: float
    carry: Carry | None


def _admit(
    params: SamplingParams, prompt: list[int] | None, output: list[int]
) -> _Request | None:
    prompt = prompt_in_brief(params) or prompt or []
    plan = parse_plan(params.extra_args, len(prompt))
    if plan is None:
        return None
    # vLLM admits a request again after each pause, with the same `params`.
    carry = vars(params).setdefault("drystream_carry", Carry.of(plan))
    tokens = np.array(prompt, np.int32)
    return _Request(plan, tokens, output, params.repetition_penalty, carry)


class DryProcessorV1(LogitsProcessor):
    def __init__(
        self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool
    ) -> None:
        # Imported late: vLLM's CPU worker cannot start once Numba is loaded.
        from drystream.model.cpu_build.sampler.stages import CpuStages

        if device.type != "cpu":
            raise ValueError(f"on {device}, use DryProcessor and not DryProcessorV1")
        model = vllm_config.model_config
        rows = vllm_config.scheduler_config.max_num_seqs
        self._histories = Histories(rows, model.max_model_len)
        self._stages = CpuStages(self._histories, model.get_vocab_size())
        self._requests: dict[int, _Request] = {}

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        parse_plan(sampling_params.extra_args)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        if not batch_update:
            return
        before = dict(self._requests)
        if not process_dict_updates(self._requests, batch_update, _admit):
            return
        for row in {*before, *self._requests}:
            request = self._requests.get(row)
            if request is not before.get(row):
                self._assign(row, request)

    def _assign(self, row: int, request: _Request | None) -> None:
        if request:
            self._histories.assign(row, request.prompt, request.output)
            self._stages.assign(
                row, request.plan, request.repeat_penalty, request.carry
            )
        else:
            self._histories.release(row)
            self._stages.assign(row, None)

    def apply(self, logits: Tensor) -> Tensor:
        if self._requests:
            self._histories.sync()
            self._stages.apply(logits)
        return logits
