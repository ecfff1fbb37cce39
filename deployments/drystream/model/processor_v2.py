"""The adapter for vLLM's V2 runner, where the device can read the history and each draft token has a row."""

from dataclasses import dataclass

import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor, LogitsProcRequestState

from drystream.model.dry_gpu import GpuDry, Rows
from drystream.model.plan import Plan
from drystream.model.stage_runner import Slots, StageRunner


class DryProcessor(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, req_states: LogitsProcRequestState) -> None:
        self._states = req_states
        self._most_drafts = vllm_config.num_speculative_tokens
        self._dry = GpuDry(req_states.max_num_reqs, vllm_config.model_config.max_model_len, req_states.device)
        self._stages = StageRunner(req_states.max_num_reqs, req_states.vocab_size, req_states.device)

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        Plan.parse(sampling_params.extra_args)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        plan = Plan.parse(sampling_params.extra_args)
        self._stages.assign(req_idx, plan)
        self._dry.assign(req_idx, plan.dry if plan else None, plan.dry_place if plan else 0)
        return plan is not None

    def apply_staged_writes(self) -> None:
        self._stages.flush()
        self._dry.flush()

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        has_drafts = len(logits) > len(ctx.idx_mapping_np)
        return self._stages.apply(logits, _Batch(ctx, self._states, self._dry, 1 + self._most_drafts * has_drafts))


@dataclass
class _Batch:
    context: LogitsContext
    states: LogitsProcRequestState
    dry: GpuDry
    most_rows_per_request: int

    @property
    def request_slots(self) -> Slots:
        return self.context.idx_mapping_np

    @property
    def longest(self) -> int:
        return int(self.context.seq_lens_upper_bound_np.max())

    def row_slots(self) -> Tensor:
        return self.context.expanded_idx_mapping

    def lengths(self) -> Tensor:
        return self.context.pos + 1

    def prompt_lengths(self) -> Tensor:
        return self.states.prompt_len.gpu[self.row_slots()]

    def recent_tokens(self, rows: Tensor, count: int) -> Tensor:
        context, history = self.context, self.states.all_token_ids.gpu
        back, rows = torch.arange(count, device=rows.device), rows[:, None]
        committed = history[self.row_slots()[rows], (context.pos[rows] - back).clamp(0, history.shape[1] - 1)]
        drafted = context.input_ids[(rows - back).clamp(min=0)]
        return torch.where(back < context.expanded_local_pos[rows], drafted, committed)

    def apply_dry(self, logits: Tensor, place: int, slots: Slots) -> None:
        context = self.context
        rows = Rows(self.row_slots(), context.pos, context.expanded_local_pos, context.input_ids, self.longest)
        self.dry.apply(logits, self.states.all_token_ids.gpu, rows, place)
