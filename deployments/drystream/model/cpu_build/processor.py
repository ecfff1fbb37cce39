"""The processor for vLLM's V1 runner.

There, history lives on the host, and a request has one row of logits.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from drystream.model.chain import parse_plan
from drystream.model.cpu_build.seeds import skip_draws_of_kept_tokens
from drystream.model.histories import Histories, Ints
from drystream.model.kept import count_kept
from drystream.model.plan import SamplingPlan
from drystream.model.scoring import score_in_slices_on_v1


@dataclass(frozen=True, slots=True)
class _Request:
    plan: SamplingPlan
    prompt: Ints
    output: list[int]


def _admit(
    params: SamplingParams, prompt: list[int] | None, output: list[int]
) -> _Request | None:
    prompt = prompt or []
    plan = parse_plan(params.extra_args, len(prompt))
    if plan is None:
        return None
    if plan.dry:
        dry = replace(plan.dry, later_repeat_penalty=params.repetition_penalty)
        plan = replace(plan, dry=dry)
    return _Request(plan, np.array(prompt, np.int32), output)


class _Stages(Protocol):
    def assign(self, row: int, plan: SamplingPlan | None) -> None: ...
    def apply(self, logits: Tensor) -> None: ...


def _stages_for(
    device: torch.device, histories: Histories, vocabulary_size: int
) -> _Stages:
    # Each is imported only where it runs: a CPU's torch may come without Triton.
    if device.type == "cpu":
        from drystream.model.cpu_build.stages import CpuStages

        return CpuStages(histories, vocabulary_size)
    from drystream.model.stages_gpu import GpuStagesV1

    return GpuStagesV1(histories, vocabulary_size, device)


def _patch_runner(vllm_config: VllmConfig, device: torch.device) -> None:
    skip_draws_of_kept_tokens(vllm_config.model_config.get_vocab_size())
    score_in_slices_on_v1()
    if device.type != "cpu":
        return
    from drystream.model.cpu_build.seeds_cpu import spare_generators_of_split_prompts

    spare_generators_of_split_prompts()
    if vllm_config.lora_config:
        from drystream.model.cpu_build.adapters import replace_lora_operations

        replace_lora_operations()


class DryProcessorV1(LogitsProcessor):
    def __init__(
        self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool
    ) -> None:
        # Of our code, only this is sure to run in every worker.
        _patch_runner(vllm_config, device)
        model = vllm_config.model_config
        rows = vllm_config.scheduler_config.max_num_seqs
        self._histories = Histories(rows, model.max_model_len)
        self._stages = _stages_for(device, self._histories, model.get_vocab_size())
        self._requests: dict[int, _Request] = {}

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        parse_plan(sampling_params.extra_args)
        count_kept(sampling_params)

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
            self._stages.assign(row, request.plan)
        else:
            self._histories.release(row)
            self._stages.assign(row, None)

    def apply(self, logits: Tensor) -> Tensor:
        if self._requests:
            self._histories.sync()
            self._stages.apply(logits)
        return logits
