"""Our logits processor, which also works in plain vLLM and patches nothing.

The device can read the history, and each draft token has a row of logits.
"""

from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.sample.logits_processor import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)

from drystream.model.sampler.extra_args import parse_plan
from drystream.model.sampler.gpu.history_mirror import HistoryMirror
from drystream.model.sampler.gpu.stages import GpuStages
from drystream.model.sampler.prompt_in_brief import prompt_in_brief


class DryProcessor(LogitsProcessor):
    def __init__(
        self, vllm_config: VllmConfig, req_states: LogitsProcRequestState
    ) -> None:
        device = req_states.device
        history = req_states.all_token_ids.gpu
        slots, max_length = history.shape
        self._prompt_lengths = req_states.prompt_len.np
        self._prefill_lengths = req_states.prefill_len.np
        # vLLM measures the free memory later, so its KV cache leaves room for these.
        self._mirror = HistoryMirror(history, device)
        self._stages = GpuStages(slots, max_length, req_states.vocab_size, device)

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        parse_plan(sampling_params.extra_args)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        prompt_length = int(self._prompt_lengths[req_idx])
        prefill_length = int(self._prefill_lengths[req_idx])
        self._mirror.forget(req_idx)
        if brief := prompt_in_brief(sampling_params):
            left_out = prompt_length - len(brief)
            self._mirror.shorten_prompt(req_idx, brief, left_out)
            prompt_length -= left_out
            prefill_length -= left_out
        plan = parse_plan(sampling_params.extra_args, prompt_length)
        self._stages.assign(req_idx, plan, prompt_length, prefill_length)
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

    def accept(self, tokens: Tensor) -> None:
        """Mirostat and adaptive-p learn from each token. Only our server calls this."""
        self._stages.accept(tokens)
