"""The adapter for vLLM's V2 runner, where the device can read the history and each draft token has a row."""

from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.sample.logits_processor import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)

from drystream.model.chain import parse_plan
from drystream.model.history_mirror import HistoryMirror
from drystream.model.scoring import score_in_slices_on_v2
from drystream.model.stages_gpu import GpuStages


class DryProcessor(LogitsProcessor):
    def __init__(
        self, vllm_config: VllmConfig, req_states: LogitsProcRequestState
    ) -> None:
        score_in_slices_on_v2()
        if vllm_config.lora_config and req_states.device.type == "cpu":
            from drystream.model.adapters_cpu import replace_lora_operations

            replace_lora_operations()
        # vLLM makes us before it measures the free memory, so its KV cache leaves room for these.
        history = req_states.all_token_ids.gpu
        slots, max_length = history.shape
        self._prompt_lengths = req_states.prompt_len.np
        self._mirror = HistoryMirror(history, req_states.device)
        self._stages = GpuStages(
            slots, max_length, req_states.vocab_size, req_states.device
        )

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        parse_plan(sampling_params.extra_args)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        plan = parse_plan(
            sampling_params.extra_args, int(self._prompt_lengths[req_idx])
        )
        self._mirror.forget(req_idx)
        self._stages.assign(req_idx, plan)
        return plan is not None

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        if self._stages.has_work(ctx.idx_mapping_np):
            rows = self._mirror.catch_up(
                slots=ctx.expanded_idx_mapping,
                positions=ctx.pos,
                draft_counts=ctx.expanded_local_pos,
                input_ids=ctx.input_ids,
                longest=int(ctx.seq_lens_upper_bound_np.max()),
            )
            self._stages.apply(logits, rows, ctx.idx_mapping_np)
        return logits
